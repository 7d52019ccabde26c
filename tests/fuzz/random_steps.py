"""Random script steps, legal or not, each chosen by looking at the program as it stands.

Each writer returns the last line of a step, or nothing where the program has no op for it.
"""

import itertools
import math
from typing import NamedTuple

import random_buffers
import random_forms
import random_layouts
import random_loops
import random_vectors
from payload_builder import commas

from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.ir.dialects.transform.loop_ops import PATTERN_SET_OPS
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.tiling import is_tileable

LOOPS = ("scf.for", "scf.forall")
VIEWS = ("tensor.extract_slice", "tensor.expand_shape", "tensor.collapse_shape", "tensor.empty", "tensor.cast")
TILE_SIZES = (1, 2, 2, 2, 3, 3, 4, 4, 5, 8, 16)
MOST_TILED_LOOPS = 3


class Step(NamedTuple):
    transform: str
    script: str


def iterators(op):
    if isinstance(op, LinalgOp):
        return op.structure.iterators
    rank = (op.operands[0] if op.name == "linalg.pack" else op.result).type.rank
    whole = op.dimension if op.name == "linalg.softmax" else None
    return tuple("reduction" if loop == whole else "parallel" for loop in range(rank))


def names_of(op):
    return {name for result in op.results for name in (result.name, result.name.partition("#")[0])}


def nest_making(result):
    """The loop that returns a value, and the loops within it whose results it is built from."""
    nest = [result.op]
    while inner := [op for op in nest[-1].body if op.name in LOOPS]:
        nest.append(inner[-1])
    return nest


class Scene:
    """The program's ops by role, and the lines that give handles to them."""

    def __init__(self, random, program, number):
        self.random, self.program, self.lines = random, program, []
        self._names = (f"%{letter}{number}" for letter in "abcdefghijklmnopqrstuvwxyz")
        self.ops = [op for op in program._module.walk_inside_out() if op.results]
        self.tileable = [op for op in self.ops if is_tileable(op) and iterators(op)]
        self.structured = [op for op in self.tileable if isinstance(op, LinalgOp)]
        self.reductions = [op for op in self.structured if "reduction" in iterators(op)]
        self.loops = [op for op in self.ops if op.name in LOOPS]
        self.fors = [op for op in self.loops if op.name == "scf.for"]

    def chance(self, share):
        return self.random.random() < share

    def choose(self, items):
        return self.random.choice(items) if items else None

    def target(self, ops):
        """Fills are common and dull, so they are chosen less often."""
        return self.random.choices(ops, [1 if op.name == "linalg.fill" else 5 for op in ops])[0] if ops else None

    def define(self, text, count=1):
        names = list(itertools.islice(self._names, count))
        self.lines.append(f"{commas(names)} = {text}")
        return names

    def handle(self, op):
        name = op.results[0].name.partition("#")[0]
        namesakes = [other for other in self.ops if name in names_of(other)]
        (found,) = self.define(f'match value "%{name}" in %root')
        if len(namesakes) == 1:
            return found
        wanted, place = next(self._names), namesakes.index(op)
        parts = [wanted if n == place else f"{found}_{n}" for n in range(len(namesakes))]
        self.lines.append(f"{commas(parts)} = split_handle {found}")
        return wanted

    def sizes(self, op, reduction_share, parallel_share=0.65):
        shares = [reduction_share if kind == "reduction" else parallel_share for kind in iterators(op)]
        sizes = [self.random.choice(TILE_SIZES) * self.chance(share) for share in shares]
        for loop in self.random.sample(range(len(sizes)), max(0, len(sizes) - MOST_TILED_LOOPS)):
            sizes[loop] = 0
        if not any(sizes):
            sizes[shares.index(max(shares))] = self.random.choice(TILE_SIZES)
        return sizes

    def order(self, op):
        return self.random.sample(range(len(iterators(op))), len(iterators(op)))

    def loop_of(self, op):
        return self.random.randrange(len(iterators(op)))

    def flag(self, name, share):
        return [name] * self.chance(share)


def tile_using_for(s):
    if op := s.target(s.tileable):
        sizes, order = s.sizes(op, 0.5), f" interchange = {s.order(op)}" * s.chance(0.25)
        if s.chance(0.1):
            loop = next(loop for loop, size in enumerate(sizes) if size)
            (sizes[loop],) = s.define(f"transform.param.constant {sizes[loop]} : i64")
        return f"tile_using_for {s.handle(op)} tile_sizes [{commas(sizes)}]{order}"


def tile_using_forall(s):
    if op := s.target(s.tileable):
        sizes = s.sizes(op, 0.08)
        unit, axes = s.random.choice(["block", "warp", "thread"]), reversed(range(sum(map(bool, sizes))))
        mapping = f" (mapping = [{commas(f'#gpu.{unit}<linear_dim_{n}>' for n in axes)}])" * s.chance(0.3)
        return f"tile_using_forall {s.handle(op)} {s.random.choice(['tile_sizes', 'num_threads'])} {sizes}{mapping}"


def last_op(s):
    return s.tileable[-1] if s.tileable and s.chance(0.6) else s.target(s.tileable)


def fuse(s):
    if op := last_op(s):
        flags = s.flag("use_forall", 0.35) + s.flag("apply_cleanup", 0.4)
        sizes = s.sizes(op, 0.08 if "use_forall" in flags else 0.35)
        order = f" interchange {s.order(op)}" * s.chance(0.2)
        return f"fuse {s.handle(op)} tile_sizes {sizes}{order}" + f" {{{commas(flags)}}}" * bool(flags)


def fuse_and_yield(s):
    if op := last_op(s):
        forall = " use_forall true" * s.chance(0.3)
        return f"transform.test.fuse_and_yield {s.handle(op)} {s.sizes(op, 0.08 if forall else 0.3)}{forall}"


def producers_for(loop):
    ops = dict.fromkeys(value.op for value in loop.needs() if value.op and value.type.is_tensor)
    views = [op for op in ops if op.name in VIEWS and any(map(loop.encloses, op.result.users))]
    return [op for op in ops if is_tileable(op)] + views


def fuse_into_containing_op(s):
    pairs = [(op, loop) for loop in s.loops for op in producers_for(loop) if is_tileable(op) or s.chance(0.15)]
    if pair := s.choose(pairs):
        producer, loop = pair
        handles = [s.handle(producer)]
        if s.chance(0.25):
            others = [producer, *producers_for(loop), *producers_for(producer)]
            handles += [s.handle(s.choose(others)) for _ in range(2)]
            s.random.shuffle(handles)
            handles = s.define(f"merge_handles {commas(handles)}")
        return f"fuse_into_containing_op {handles[0]} into {s.handle(loop)}"


def consumer_and_result(s):
    results = [result for loop in s.loops for result in loop.results]
    return s.choose([(user, result) for result in results for user in result.users if is_tileable(user)])


def fuse_consumer(s):
    if pair := consumer_and_result(s):
        return f"fuse_consumer {s.handle(pair[0])} into {s.handle(pair[1].op)}"


def upstream_fuse_consumer(s):
    if pair := consumer_and_result(s):
        nest = nest_making(pair[1])
        nest = nest if s.chance(0.7) else nest[: s.random.randint(1, len(nest))]
        return f"transform.test.fuse_consumer {s.handle(pair[0])} into ({commas(map(s.handle, nest))})"


def scalarize(s):
    if op := s.target([op for op in s.structured if any(None in value.type.shape for value in op.operands)]):
        return f"scalarize {s.handle(op)}"


def map_copy_to_threads(s):
    copies = [op for op in s.tileable if op.name in ("linalg.copy", "tensor.pad")]
    if op := s.choose([op for op in copies if None not in op.result.type.shape]):
        threads, bits = s.random.choice([1, 2, 3, 4, 8, 32]), s.random.choice([32, 32, 64, 128])
        options = f"total_num_threads = {threads} desired_bit_alignment = {bits}"
        return f"transform.structured.gpu.map_copy_to_threads {s.handle(op)} {options}"


def split(s):
    if op := s.target(s.structured):
        return f"split {s.handle(op)} after {s.random.choice(TILE_SIZES)} {{dimension = {s.loop_of(op)}}}"


def multitile_sizes(s):
    if op := s.target(s.structured):
        target, loop = s.handle(op), s.loop_of(op)
        options = f"dimension = {loop}, target_size = {s.random.randint(1, 5)}, divisor = {s.choose([1, 1, 1, 2])}"
        low, high, point = s.define(f"multitile_sizes {target} {{{options}}}", 3)
        (parts,) = s.define(f"split {target} after {point} {{dimension = {loop}}}")
        if s.chance(0.3):
            return s.lines.pop()
        first, second = s.define(f"split_handle {parts}", 2)
        s.lines.append(f"tile_using_for {first} tile_sizes [{commas([0] * loop + [low])}]")
        return f"tile_using_for {second} tile_sizes [{commas([0] * loop + [high])}]"


def continuous_tile_sizes(s):
    if op := s.target(s.structured):
        target, loop = s.handle(op), s.loop_of(op)
        options = f"dimension = {loop}, target_size = {s.random.randint(1, 6)}"
        _, chunks = s.define(f"continuous_tile_sizes {target} {{{options}}}", 2)
        return f"split {target} after {chunks} {{dimension = {loop}, multiway}}"


def split_reduction(s):
    if op := s.target([op for op in s.reductions if iterators(op).count("reduction") == 1 or s.chance(0.1)]):
        extent = domain_of(op)[iterators(op).index("reduction")]
        factors = [n for n in range(2, 10) if (isinstance(extent, int) and extent % n == 0) or s.chance(0.02)]
        if not factors:
            return None
        position = s.random.randint(0, op.results[0].type.rank)
        options = [f"split_factor = {s.choose(factors)}", f"insert_split_dimension = {position}"]
        options += s.flag("inner_parallel", 0.3) + s.flag("use_scaling_algorithm", 0.2) + s.flag("use_alloc", 0.15)
        return f"split_reduction {s.handle(op)} {{{commas(options)}}}"


def tile_reduction_using_for(s):
    if op := s.target(s.reductions):
        return f"tile_reduction_using_for {s.handle(op)} by tile_sizes = {s.sizes(op, 0.7, 0.05)}"


def tile_reduction_using_forall(s):
    if op := s.target(s.reductions):
        group = s.choose(["num_threads", "num_threads", "tile_sizes"])
        return f"tile_reduction_using_forall {s.handle(op)} by {group} = {s.sizes(op, 0.7, 0.05)}"


def interchange(s):
    if op := s.target([op for op in s.structured if len(iterators(op)) > 1]):
        target = s.handle(op) if op.name == "linalg.generic" else s.define(f"generalize {s.handle(op)}")[0]
        return f"interchange {target} iterator_interchange = {s.order(op)}"


def generalize(s):
    if op := s.target([op for op in s.structured if op.name != "linalg.generic"]):
        return f"generalize {s.handle(op)}"


def pad(s):
    if op := s.target(s.structured):
        padded = [loop for loop, size in enumerate(s.sizes(op, 0.5)) if size]
        number, types = s.choose([0, 0, 0, 1]), [value.type.element for value in op.operands]
        values = commas(f"{float(number) if type.is_float else number} : {type.text}" for type in types)
        options = [f"padding_values = [{values}]", f"padding_dimensions = {padded}"]
        options += s.flag(f"nofold_flags = {[s.random.randint(0, 1) for _ in types]}", 0.3)
        options += s.flag(f'copy_back_op = "{s.choose(["linalg.copy", "none"])}"', 0.5)
        multiples = f" pad_to_multiple_of {[s.random.randint(1, 4) for _ in padded]}" * s.chance(0.7)
        return f"transform.structured.pad {s.handle(op)}{multiples} {{{commas(options)}}}"


def peel(s):
    if loop := s.choose(s.fors):
        return f"transform.loop.peel {s.handle(loop)}" + " {peel_front = true}" * s.chance(0.3)


def unroll(s):
    if loop := s.choose(s.fors):
        return f"transform.loop.unroll {s.handle(loop)} {{factor = {s.random.randint(1, 4)}}}"


def feeds(op, later):
    return any(user is later or feeds(user, later) for result in op.results for user in result.users)


def fuse_sibling(s):
    """Loops with equal bounds are rare, so this mostly tiles two ops alike first."""
    loops = [(a, b) for a, b in itertools.permutations(s.loops, 2) if a.block is b.block and a.name == b.name]
    if loops and s.chance(0.3):
        first, second = map(s.handle, s.choose(loops))
        return f"transform.loop.fuse_sibling {first} into {second}"
    pairs = [(a, b) for a, b in itertools.permutations(s.tileable, 2) if a.block is b.block]
    pairs = [(a, b) for a, b in pairs if a.results[0].type.shape[:1] == b.results[0].type.shape[:1]]
    pairs = [(a, b) for a, b in pairs if not (feeds(a, b) or feeds(b, a)) or s.chance(0.05)]
    if pair := s.choose(pairs):
        step = s.choose(["for {} tile_sizes", "forall {} tile_sizes", "forall {} num_threads"])
        size, handles = s.random.randint(1, 4), [s.handle(op) for op in pair]
        first, second = (s.define(f"tile_using_{step.format(handle)} [{size}]", 2)[1] for handle in handles)
        return f"transform.loop.fuse_sibling {first} into {second}"


def apply_patterns(s):
    patterns = "canonicalization" if s.chance(0.6) else s.choose(list(PATTERN_SET_OPS))
    return s.loops and f"apply_patterns to %root {{ transform.apply_patterns.{patterns} }}"


def apply_cse(s):
    return s.loops and "apply_cse to %root"


def apply_dce(s):
    return s.loops and "apply_dce to %root"


def apply_licm(s):
    return s.loops and f"apply_licm to {s.handle(s.choose(s.loops))}"


def fuse_and_hoist(s):
    threads = [math.prod(op.upper) for op in s.loops if is_over_threads(op)]
    size = f" {{workgroup_size = {s.choose(threads)}}}" * bool(threads)
    return len(s.loops) > len(s.fors) and f"fuse_and_hoist %root{size}"


def is_over_threads(loop):
    return "thread" in str(getattr(loop, "mapping", "")) and all(isinstance(n, int) and n for n in loop.upper)


def through_shared_memory(s):
    """A producer and its consumer on threads are rare by chance, so this maps both."""
    pairs = [(value.op, op) for op in s.tileable for value in op.operands if value.op in s.tileable]
    if pair := s.choose(pairs):
        handles = [s.handle(op) for op in pair]
        for op, handle in zip(pair, handles):
            counts = [min(size, 4) for size in s.sizes(op, 0.02)]
            mapping = commas(f"#gpu.thread<linear_dim_{n}>" for n in range(sum(map(bool, counts))))
            s.lines.append(f"tile_using_forall {handle} num_threads {counts} (mapping = [{mapping}])")
        return f"fuse_and_hoist %root {{workgroup_size = {math.prod(filter(None, counts))}}}"


def promote_tensor(s):
    if op := s.target(s.structured):
        position = s.choose([n for n, value in enumerate(op.operands) if value.type.is_tensor])
        return promotion(s, op, position, is_mapped=not s.chance(0.6), bits=64)


def promotion(s, op, position, is_mapped, bits):
    """Promotes one operand, and perhaps spreads its copy over threads."""
    (operand,) = s.define(f"get_operand {s.handle(op)}[{position}]")
    (promoted,) = s.define(f"promote_tensor {operand}")
    if not is_mapped:
        return s.lines.pop()
    (copy,) = s.define(f"get_defining_op {promoted}")
    return f"map_copy_to_threads {copy} total_num_threads = {s.choose([2, 4, 8])} desired_bit_alignment = {bits}"


def hoist_subsets(s):
    return s.fors and f"hoist_loop_invariant_subsets {s.handle(s.choose(s.fors))}"


WRITERS = {
    tile_using_for: 8,
    tile_using_forall: 10,
    fuse: 6,
    fuse_and_yield: 3,
    fuse_into_containing_op: 30,
    fuse_consumer: 25,
    upstream_fuse_consumer: 15,
    scalarize: 1,
    map_copy_to_threads: 2,
    split: 2,
    multitile_sizes: 1,
    continuous_tile_sizes: 1,
    split_reduction: 3,
    tile_reduction_using_for: 2,
    tile_reduction_using_forall: 2,
    interchange: 1,
    generalize: 1,
    pad: 3,
    peel: 4,
    unroll: 4,
    fuse_sibling: 6,
    apply_patterns: 5,
    apply_cse: 1,
    apply_dce: 1,
    apply_licm: 2,
    fuse_and_hoist: 12,
    through_shared_memory: 2,
    promote_tensor: 2,
    hoist_subsets: 5,
    **random_buffers.WRITERS,
    **random_layouts.WRITERS,
    **random_forms.WRITERS,
    **random_vectors.WRITERS,
    **random_loops.WRITERS,
}


def random_step(random, program, number):
    scene = Scene(random, program, number)
    for _ in range(20):
        (writer,) = random.choices(list(WRITERS), list(WRITERS.values()))
        if line := writer(scene):
            return Step(writer.__name__, "\n".join([*scene.lines, line]))
    return Step("apply_dce", "apply_dce to %root")


def random_schedule(random):
    """A function from the current program to the next step, or to None after one to five steps."""
    numbers = iter(range(1, random.choice([1, 2, 3, 3, 4, 4, 5, 5]) + 1))
    return lambda program: (number := next(numbers, None)) and random_step(random, program, number)
