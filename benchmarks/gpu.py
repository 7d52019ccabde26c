"""The `cuda` backend beside cuBLAS and a device copy, in one run.

make gpu, or python benchmarks/gpu.py

With no GPU, it reports what NVRTC makes of each kernel, and then says what is missing.
"""

from __future__ import annotations

import os
import re
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tilefuse_nb as tfn
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.backends.cuda.cupy_device import Gpu
from tilefuse_nb.backends.cuda.resources import ptx
from tilefuse_nb.timing import seconds

MEMORY = 32 * 2**30  # for the results on NumPy, against which each kernel is checked


def scheduled(name: str) -> tfn.Program:
    return tfn.parse((Path(__file__).with_name("schedules") / f"gpu_{name}.mlir").read_text()).transform()


def describe(program: tfn.Program, backend: str) -> None:
    kernel = program.compile(backend)
    moves = Counter(re.findall(r"\b(?:ld|st)\.(?:global|shared)[\w.]*", ptx(kernel.source)))
    for name, resources in kernel.resources.items():
        print(f"{name}: {resources}; {', '.join(f'{count} {move}' for move, count in moves.items())}")


def copy_rate(program: tfn.Program) -> float:
    """In GB/s, of an array like the program's argument."""
    (type,) = (argument.type for argument in choose_function(program._module, None).body.arguments)
    array = np.zeros([size or 0 for size in type.shape], np.float32)
    return 2 * array.nbytes / statistics.median(seconds(lambda x: x.copy(), [array], program.compile("cuda"))) / 1e9


def main(scheduled: Callable[[str], tfn.Program] = scheduled) -> None:
    os.environ["CUPY_TF32"] = "0"
    programs, backend = {name: scheduled(name) for name in ("matmul", "chain", "transpose")}, "cuda-sim"
    try:
        print(Gpu(""))
        backend = "cuda"  # which needs no C++ compiler
    finally:
        for program in programs.values():
            describe(program, backend)
    ours, cublas = tfn.time(programs.pop("matmul"), backend="cuda", memory=MEMORY).rows
    print(f"matmul: {ours.gflops:,.0f} GFLOP/s, {ours.gflops / cublas.gflops:.0%} of {cublas.name}", flush=True)
    for name, program in programs.items():
        ours, copy = (tfn.time(program, backend="cuda", memory=MEMORY).rows[0], copy_rate(program))
        print(f"{name}: {ours.gbps:,.0f} GB/s, {ours.gbps / copy:.0%} of a device copy", flush=True)


if __name__ == "__main__":
    try:
        main()
    except tfn.Error as error:
        sys.exit(str(error))
