"""Fusing a chain of 1,000 ops should cost at most 12 times a chain of 100, in time and in memory."""

from __future__ import annotations

import statistics
import time
import tracemalloc
from collections.abc import Callable

import tilefuse_nb as tfn

TYPE = "tensor<64x64xf32>"
LIMIT = 12


def chain(length: int) -> tfn.Program:
    ops = (f"%v{n + 1} = linalg.add ins(%v{n}, %b : {TYPE}, {TYPE}) outs(%e : {TYPE}) -> {TYPE}" for n in range(length))
    body = "\n".join([f"%e = tensor.empty() : {TYPE}", *ops, f"return %v{length} : {TYPE}"])
    return tfn.parse(f"func.func @main(%v0: {TYPE}, %b: {TYPE}) -> {TYPE} {{\n{body}\n}}")


def one_step(length: int) -> str:
    return f'%last = match value "%v{length}" in %root\nfuse %last tile_sizes [8, 8]'


def step_by_step(length: int) -> str:
    lines = [
        '%all = match ops{["linalg.add"]} in %root',
        f"%ops:{length} = split_handle %all",
        f"%tile, %loop = tile_using_forall %ops#{length - 1} tile_sizes [8, 8]",
    ]
    return "\n".join(lines + [f"fuse_into_containing_op %ops#{n} into %loop" for n in reversed(range(length - 1))])


def consumers(length: int) -> str:
    lines = ['%all = match ops{["linalg.add"]} in %root', f"%ops:{length} = split_handle %all"]
    lines.append("%tile, %loop = tile_using_forall %ops#0 tile_sizes [8, 8]")
    return "\n".join(lines + [f"%tile, %loop = fuse_consumer %ops#{n} into %loop" for n in range(1, length)])


def to_a_fixed_point(length: int) -> str:
    lines = [f'%middle = match value "%v{length // 2}" in %root', "tile_using_forall %middle tile_sizes [8, 8]"]
    return "\n".join([*lines, "fuse_and_hoist %root"])


def cost(script_for: Callable[[int], str], length: int) -> tuple[float, int]:
    """The median CPU time, and the peak memory, of the transform with its steps kept."""
    program, script, times = chain(length), script_for(length), []
    for _ in range(3_000 // length):
        start = time.process_time()
        steps = program.transform(script).steps
        times.append(time.process_time() - start)
    assert str(steps[-1].program).count("outs(%e :") == 0, "an op was left outside the loop"
    tracemalloc.start()
    steps = program.transform(script).steps
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return statistics.median(times), peak


def main() -> None:
    for script_for in (one_step, step_by_step, consumers, to_a_fixed_point):
        (short, small), (long, large) = cost(script_for, 100), cost(script_for, 1_000)
        print(
            f"{script_for.__name__:17} time {short:.3f} s -> {long:.3f} s = {long / short:4.1f}x   "
            f"memory {small / 1e6:.1f} MB -> {large / 1e6:.1f} MB = {large / small:4.1f}x   (limit {LIMIT}x)"
        )


if __name__ == "__main__":
    main()
