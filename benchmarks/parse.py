"""How fast the reader is, beside xDSL and at ten times the size, and how fast the command starts.

    python benchmarks/parse.py

Needs the `bench` extra. The things compared take turns over a few rounds, so that other load falls on them alike.
"""

from __future__ import annotations

import gc
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser

import tilefuse_nb as tfn

MAPS = """
#all = affine_map<(d0, d1) -> (d0, d1)>
#column = affine_map<(d0, d1) -> (d1)>
"""
# A dense layer with its rows tiled by a loop, as compilers print it.
LAYER = """
func.func @layer{n}(%x: tensor<{M}x{K}xf32>, %w: tensor<{K}x{N}xf32>, %b: tensor<{N}xf32>) -> tensor<{M}x{N}xf32> {{
  %zero = arith.constant 0.000000e+00 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %tiles = arith.constant {tiles} : index
  %empty = tensor.empty() : tensor<{M}x{N}xf32>
  %y = scf.for %i = %c0 to %tiles step %c1 iter_args(%acc = %empty) -> (tensor<{M}x{N}xf32>) {{
    %row = affine.apply affine_map<(d0) -> (d0 * 8)>(%i)
    %0 = tensor.extract_slice %x[%row, 0] [8, {K}] [1, 1] : tensor<{M}x{K}xf32> to tensor<8x{K}xf32>
    %1 = tensor.extract_slice %acc[%row, 0] [8, {N}] [1, 1] : tensor<{M}x{N}xf32> to tensor<8x{N}xf32>
    %2 = linalg.fill ins(%zero : f32) outs(%1 : tensor<8x{N}xf32>) -> tensor<8x{N}xf32>
    %3 = linalg.matmul ins(%0, %w : tensor<8x{K}xf32>, tensor<{K}x{N}xf32>)
        outs(%2 : tensor<8x{N}xf32>) -> tensor<8x{N}xf32>
    %4 = linalg.generic {{indexing_maps = [#all, #column, #all], iterator_types = ["parallel", "parallel"]}}
        ins(%3, %b : tensor<8x{N}xf32>, tensor<{N}xf32>) outs(%1 : tensor<8x{N}xf32>) {{
    ^bb0(%in: f32, %bias: f32, %out: f32):
      %6 = arith.addf %in, %bias : f32
      %7 = math.tanh %6 : f32
      %8 = arith.mulf %6, %7 : f32
      linalg.yield %8 : f32
    }} -> tensor<8x{N}xf32>
    %5 = tensor.insert_slice %4 into %acc[%row, 0] [8, {N}] [1, 1] : tensor<8x{N}xf32> into tensor<{M}x{N}xf32>
    scf.yield %5 : tensor<{M}x{N}xf32>
  }}
  func.return %y : tensor<{M}x{N}xf32>
}}
"""
OPS_PER_LAYER = 20
SCRIPT = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_forall %op tile_sizes [4, 8]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
"""


def model(ops: int) -> str:
    """The layers have 60 different shapes between them."""
    return MAPS + "".join(
        LAYER.format(n=n, tiles=n % 3 + 2, M=8 * (n % 3 + 2), K=16 * (n % 4 + 1), N=32 * (n % 5 + 1))
        for n in range(ops // OPS_PER_LAYER)
    )


def parse_with_xdsl(text: str) -> object:
    context = Context()
    for name, dialect in get_all_dialects().items():
        context.register_dialect(name, dialect)
    return Parser(context, text).parse_module()


def seconds(task: Callable[[], object]) -> float:
    gc.collect()  # so that no task pays for the garbage of the one before
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def parsing_seconds() -> list[float]:
    """xDSL and we on 10,000 ops, and we on 100,000. The short task repeats, so that it meets as much noise."""
    small, large = model(10_000), model(100_000)
    parse_with_xdsl(model(OPS_PER_LAYER))  # it imports its dialects on first use
    rounds = [
        (
            seconds(lambda: parse_with_xdsl(small)),
            mean(seconds(lambda: tfn.parse(small)) for _ in range(10)),
            seconds(lambda: tfn.parse(large)),
        )
        for _ in range(3)
    ]
    return [mean(times) for times in zip(*rounds)]


def peak_megabytes(text: str) -> float:
    tracemalloc.start()
    tfn.parse(text)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


def command_and_numpy_seconds() -> list[float]:
    def running(*command: str | Path) -> float:
        return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))

    with tempfile.TemporaryDirectory() as folder:
        file, tilefuse = Path(folder, "layer.mlir"), Path(sys.executable).with_name("tilefuse")
        file.write_text(model(OPS_PER_LAYER) + SCRIPT)
        rounds = [(running(tilefuse, "opt", file), running(sys.executable, "-c", "import numpy")) for _ in range(9)]
    return [median(times) for times in zip(*rounds)]


def report(what: str, numerator: float, denominator: float, unit: str, target: str) -> None:
    print(f"{what}: {numerator:.3g} {unit} / {denominator:.3g} {unit} = {numerator / denominator:.2f} ({target})")


def main() -> None:
    theirs, ours, ours_large = parsing_seconds()
    report("10,000 ops, xDSL parsing over our parsing and verifying", theirs, ours, "s", "at least 3")
    report("100,000 ops over 10,000, time", ours_large, ours, "s", "at most 12")
    memory, memory_large = peak_megabytes(model(10_000)), peak_megabytes(model(100_000))
    report("100,000 ops over 10,000, peak memory", memory_large, memory, "MB", "at most 12")
    command, numpy = command_and_numpy_seconds()
    report("`tilefuse opt` over importing NumPy", command, numpy, "s", "at most 3")


if __name__ == "__main__":
    main()
