"""Compiles random programs under random schedules, and compares each kernel with NumPy on the original.

python tests/backends/backend_campaign.py --cases 2000 --seed 0 [--gpu-schedules | --regions] [--backend cpu] [--show N]
CXX=clang++ python tests/backends/backend_campaign.py --backend cpu
pytest --record-programs FOLDER && python tests/backends/backend_campaign.py --recorded FOLDER
"""

import argparse
import pickle
import random
import sys
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "fuzz")]  # for a run as a script

import random_steps as steps
from random_payloads import random_payload
from random_regions import region_case
from schedule_judge import gist

import tilefuse_nb as tfn
from tilefuse_nb.ir.dialects.gpu import is_mapped_to

AGREES, REFUSED, UNDECIDED, WRONG = "agrees", "refused", "cannot tell", "wrong"
ROWS = (*[None] * 6, 11, 17, 19, 33, 35, 67)  # some are long enough for several vectors and a rest


def is_inside(op, unit):
    return any(is_mapped_to(outer, f"#gpu.{unit}<") for outer in op.ancestors() if outer.name == "scf.forall")


def mapped(s, op, unit):
    sizes = s.sizes(op, 0)
    count = sum(map(bool, sizes))
    axes = s.random.choice([["x", "y", "z"], [f"linear_dim_{n}" for n in range(3)]])[:count][::-1]
    axes = s.random.sample(axes, count) if s.chance(0.2) else axes
    mapping = ", ".join(f"#gpu.{unit}<{axis}>" for axis in axes)
    group = s.random.choice(["tile_sizes", "num_threads"])
    return f"tile_using_forall {s.handle(op)} {group} {[min(size, 8) for size in sizes]} (mapping = [{mapping}])"


def over_blocks(s):
    return s.tileable and mapped(s, s.tileable[-1], "block")


def over_warps_or_threads(s):
    if op := s.target([op for op in s.tileable if not is_inside(op, "thread")]):
        return mapped(s, op, "warp" if s.chance(0.15) and not is_inside(op, "warp") else "thread")


def promote_operand(s):
    if op := s.target([op for op in s.structured if is_inside(op, "block")]):
        position = s.random.randrange(len(op.operands))
        return steps.promotion(s, op, position, is_mapped=not (s.chance(0.5) or is_inside(op, "thread")), bits=128)


def fuse_thread_loops(s):
    return s.loops and f"fuse_and_hoist %root {{workgroup_size = {s.choose([2, 2, 3, 4, 4, 6, 8])}}}"


GPU_STEPS = {
    over_warps_or_threads: 8,
    steps.fuse_into_containing_op: 10,
    steps.tile_using_for: 4,
    promote_operand: 4,
    steps.fuse_consumer: 2,
    steps.pad: 1,
    fuse_thread_loops: 3,
    steps.hoist_subsets: 2,
}


def gpu_schedule(source):
    """Blocks first, and then steps of the kind that make temporaries, barriers and register tiles."""
    writers = iter([over_blocks, *source.choices(list(GPU_STEPS), list(GPU_STEPS.values()), k=source.randint(2, 12))])

    def next_step(program):
        for writer in writers:
            scene = steps.Scene(source, program, source.randrange(10**6))
            if line := writer(scene):
                return steps.Step(writer.__name__, "\n".join([*scene.lines, line]))

    return next_step


def random_case(name, is_for_gpu, has_regions=False):
    """A program, what a schedule makes of it, and inputs. Steps that are refused are left out."""
    source = random.Random(name)
    schedule = gpu_schedule if is_for_gpu else steps.random_schedule
    row = None if is_for_gpu or has_regions else source.choice(ROWS)
    payload, next_step = region_case(source) if has_regions else (random_payload(source, row), schedule(source))
    original = program = tfn.parse(payload.text)
    while step := next_step(program):
        with suppress(tfn.Error):
            program = program.transform(step.script)
    return original, program, payload.inputs(9), None


def recorded_case(path):
    """A program that some test ran on NumPy."""
    text, function, inputs = pickle.loads(path.read_bytes())
    program = tfn.parse(text)
    return program, program, inputs, function


def outcome(original, program, inputs, function, backend):
    try:
        program.compile(backend, function=function)
    except tfn.Error as error:
        return WRONG if "generated code" in error.message else REFUSED, error.message
    verdict = tfn.check(original, program, backend=backend, inputs=inputs, function=function)
    if verdict:
        return AGREES, ""
    is_the_backends = f"the {backend} backend" in str(verdict) and "rounding" not in verdict.headline
    return WRONG if is_the_backends else UNDECIDED, str(verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", action="append", help="default: cpu and cuda-sim")
    parser.add_argument("--gpu-schedules", action="store_true", help="map to blocks, warps and threads")
    parser.add_argument("--regions", action="store_true", help="fuse loops over threads into barrier regions")
    parser.add_argument("--recorded", type=Path, metavar="FOLDER", help="take the cases from here")
    parser.add_argument("--show", type=int, metavar="N", help="print case N and its source")
    options, counts = parser.parse_args(), Counter()
    paths = sorted(options.recorded.iterdir()) if options.recorded else []
    for number in range(len(paths) or options.cases) if options.show is None else [options.show]:
        name = f"{options.seed}/{number}"
        case = recorded_case(paths[number]) if paths else random_case(name, options.gpu_schedules, options.regions)
        for backend in options.backend or ["cpu", "cuda-sim"]:
            try:
                kind, detail = outcome(*case, backend)
            except Exception:
                kind, detail = WRONG, traceback.format_exc(-4)
            counts[backend, kind, gist(detail) if kind in (REFUSED, UNDECIDED) else ""] += 1
            if kind == WRONG:
                print(f"case {number} on {backend}: {detail}\n", flush=True)
            if options.show is not None:
                _, program, inputs, function = case
                print(program, inputs, program.compile(backend, function=function).source, sep="\n")
    for key, count in sorted(counts.items()):
        print(f"{count:6}", *key)
    return int(any(kind == WRONG for _, kind, _ in counts))


if __name__ == "__main__":
    sys.exit(main())
