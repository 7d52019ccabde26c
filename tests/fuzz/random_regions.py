"""Schedules that put ops on threads and call fuse_and_hoist, so that many make a barrier region, and then go on."""

import random_steps as steps
from payload_builder import Builder, Tensor, commas
from random_payloads import elementwise, matmul, named_elementwise, random_payload, transpose

THREAD_GRIDS = {1: [[1], [1, 1]], 2: [[2], [1, 2]], 4: [[4], [2, 2], [1, 4]], 6: [[6], [2, 3], [3, 2]]}


def loop_payload(random):
    """A loop of the user's own, whose ops read the tensor that it carries, and write into it."""
    b = Builder(random)
    (side,) = b.argument([b.new_dim()]).dims
    start = b.argument([side, side])
    first, one, count, *_ = (b.constant(n, "index") for n in (0, 1, random.randint(1, 3)))
    for number in (0, 1, -2):
        b.constant(number)
    x = Tensor("%carried", start.dims, start.type)
    b.results.append(x)
    b.lines.append(
        f"%loop = scf.for %step = {first} to {count} step {one} iter_args(%carried = {start.name}) -> {x.type} {{"
    )
    b.new_dim = lambda: side
    b.destination = lambda dims, is_read=False: random.choice([*b.results, b.results[0], b.fill(dims)])
    for _ in range(random.randint(2, 3)):
        maker = random.choice([elementwise, named_elementwise, matmul, transpose])
        b.results += maker(b, x if b.chance(0.8) else random.choice(b.results))
        x = b.results[-1]
    b.lines += [f"scf.yield {x}", "}"]
    return b.finish([x._replace(name="%loop")])


def over_threads(s, op, threads):
    """Mostly as many as the workgroup has, since only such a loop takes in others."""
    parallel = [loop for loop, kind in enumerate(steps.iterators(op)) if kind == "parallel"]
    grids = [grid for grid in THREAD_GRIDS[threads] if len(grid) <= len(parallel)]
    group, sizes = s.choose(["num_threads", "tile_sizes"]), s.sizes(op, 0)
    if grids and s.chance(0.65):
        counts = s.choose(grids)
        chosen = dict(zip(sorted(s.random.sample(parallel, len(counts))), counts))
        group, sizes = "num_threads", [chosen.get(loop, 0) for loop in range(len(sizes))]
    return forall(s, op, "thread", group, sizes)


def forall(s, op, unit, group, sizes):
    names = s.choose([["x", "y", "z"], [f"linear_dim_{n}" for n in range(3)]])[: sum(map(bool, sizes))]
    mapping = commas(f"#gpu.{unit}<{name}>" for name in s.random.sample(names, len(names)))
    return f"tile_using_forall {s.handle(op)} {group} {sizes} (mapping = [{mapping}])"


def over_blocks_or_warps(s):
    """With all that it reads, so that several ops are inside."""
    if s.tileable and not any(op.name == "scf.forall" for op in s.loops):
        s.lines.append(
            forall(s, s.tileable[-1], s.choose(["block"] * 4 + ["warp"]), "tile_sizes", s.sizes(s.tileable[-1], 0))
        )
        return "fuse_and_hoist %root"


def region_schedule(random):
    threads = random.choice([1, 2, 2, 4, 4, 4, 6, 6])

    def map_to_threads(s):
        free = [op for op in s.tileable if not any("thread" in str(loop.attributes) for loop in op.ancestors())]
        return (op := s.target(free)) and over_threads(s, op, threads)

    def fuse_and_hoist(s):
        return f"fuse_and_hoist %root {{workgroup_size = {threads}}}"

    def any_step(s):
        return steps.random_step(random, s.program, random.randrange(10**6)).script

    before = random.choices(
        [steps.fuse, steps.tile_using_for, steps.promote_tensor, over_blocks_or_warps], k=random.choice([0, 0, 1, 2])
    )
    later = [steps.apply_patterns, steps.unroll, steps.apply_licm, steps.apply_cse, fuse_and_hoist, *[any_step] * 5]
    after = random.choices(later, k=random.choice([0, 1, 2, 3]))
    writers = enumerate([*before, *[map_to_threads] * random.randint(2, 4), fuse_and_hoist, *after])

    def next_step(program):
        for number, writer in writers:
            scene = steps.Scene(random, program, number)
            if line := writer(scene):
                return steps.Step(writer.__name__, "\n".join([*scene.lines, line]))

    return next_step


def region_case(random):
    return random.choice([loop_payload, random_payload])(random), region_schedule(random)
