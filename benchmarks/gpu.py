"""The `cuda` backend beside cuBLAS and a device copy, in one run.

python benchmarks/gpu.py

With no GPU, it reports what NVRTC makes of each kernel, and then says what is missing.
"""

from __future__ import annotations

import os
import re
import statistics
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import tilefuse_nb as tfn
from tilefuse_nb.codegen.resources import ptx
from tilefuse_nb.timing import seconds

MEMORY = 32 * 2**30  # for the results on NumPy, against which each kernel is checked


def scheduled(name: str) -> tfn.Program:
    return tfn.parse((Path(__file__).with_name("schedules") / f"gpu_{name}.mlir").read_text()).transform()


def describe(program: tfn.Program) -> None:
    kernel = program.compile("cuda-sim")
    moves = Counter(re.findall(r"\b(?:ld|st)\.(?:global|shared)[\w.]*", ptx(kernel.source)))
    for name, resources in kernel.resources.items():
        print(f"{name}: {resources}; {', '.join(f'{count} {move}' for move, count in moves.items())}")


def device_copy(array: Any) -> Any:
    return array.copy()


def main() -> None:
    os.environ["CUPY_TF32"] = "0"
    programs = {name: scheduled(name) for name in ("matmul", "chain", "transpose")}
    for program in programs.values():
        describe(program)
    ours, cublas = tfn.time(programs.pop("matmul"), backend="cuda", memory=MEMORY).rows
    print(f"matmul: {ours.gflops:,.0f} GFLOP/s, {ours.gflops / cublas.gflops:.0%} of {cublas.name}")
    for name, program in programs.items():
        ours, _ = tfn.time(program, backend="cuda", memory=MEMORY).rows
        array = np.zeros(2**26, np.float32)  # as large as the argument of each
        copy = 2 * array.nbytes / statistics.median(seconds(device_copy, [array], program.compile("cuda"))) / 1e9
        print(f"{name}: {ours.gbps:,.0f} GB/s, {ours.gbps / copy:.0%} of a device copy")


if __name__ == "__main__":
    try:
        main()
    except tfn.Error as error:
        sys.exit(str(error))
