"""The `cpu` backend beside OpenBLAS, NumPy and MLIR, all in one run.

env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/cpu.py [LAYER.mlir]

The file is a dense layer of 1024 x 1024 with a script of its own. Without one, that of check.py is taken.
"""

from __future__ import annotations

import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from check import FOR_CACHES, LOWERING, layer, run_in_mlir

import tilefuse_nb as tfn
from tilefuse_nb.timing import sample_arguments, seconds

SCHEDULES = Path(__file__).with_name("schedules")
ROUNDS = 15
# Returns the seconds of one call, so that MLIR's compile time does not count.
DRIVER = """
func.func private @rtclock() -> f64
func.func @driver() -> f32 {
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : index
  %a = tensor.splat %one : tensor<1024x1024xf32>
  %b = tensor.splat %one : tensor<1024x1024xf32>
  %bias = tensor.splat %one : tensor<1024xf32>
  %start = func.call @rtclock() : () -> f64
  %out = func.call @main(%a, %b, %bias)
    : (tensor<1024x1024xf32>, tensor<1024x1024xf32>, tensor<1024xf32>) -> tensor<1024x1024xf32>
  %end = func.call @rtclock() : () -> f64
  %first = tensor.extract %out[%c0, %c0] : tensor<1024x1024xf32>
  vector.print %first : f32
  %elapsed = arith.subf %end, %start : f64
  %seconds = arith.truncf %elapsed : f64 to f32
  return %seconds : f32
}
"""


def dense(a: Any, b: Any, bias: Any) -> Any:
    out = a @ b
    out += bias
    return np.maximum(out, 0, out=out)


def blur(image: Any) -> Any:
    third = np.float32(1 / 3)
    across = image[:, :-2] + image[:, 1:-1]
    across += image[:, 2:]
    across *= third
    down = across[:-2] + across[1:-1]
    down += across[2:]
    down *= third
    return down


def compiled(program: tfn.Program, name: str) -> Any:
    start = time.perf_counter()
    kernel = program.compile("cpu")
    print(f"{name}: first compile {time.perf_counter() - start:.2f} s")
    return kernel


def race(peer: Callable[..., Any], kernels: Sequence[Callable[..., Any]], arguments: Sequence[Any]) -> list[float]:
    """The median seconds of the peer, and then of each kernel. They take turns, so that all meet the same machine."""
    for kernel in kernels:
        np.testing.assert_allclose(kernel(*arguments), peer(*arguments), rtol=1e-3, atol=1e-3)
    times: list[list[float]] = [[] for _ in (peer, *kernels)]
    for _ in range(ROUNDS):
        for runner, own in zip((peer, *kernels), times):
            time.sleep(0.2)  # the threads of one library spin for a while after a call, and would slow the other's
            own += seconds(partial(runner), arguments)  # whole calls, for the kernel as for its peer
    return [statistics.median(own) for own in times]


def mlir_seconds(program: tfn.Program) -> float:
    flags = LOWERING.replace("--convert-to-llvm", "--convert-vector-to-llvm --convert-to-llvm").split()[2:]
    printed = "".join(run_in_mlir(str(program) + DRIVER, flags) for _ in range(3))
    return min(map(float, re.findall(r"\d\.\d+e[-+]\d+", printed)))  # the element that it also prints has no exponent


def main(paths: Sequence[str]) -> None:
    def scheduled(text: str) -> tfn.Program:
        return tfn.parse(text).transform()

    plain = scheduled(Path(paths[0]).read_text() if paths else layer(1024, 1024, 1024, FOR_CACHES))
    packed, fused = (scheduled((SCHEDULES / name).read_text()) for name in ("cpu_dense.mlir", "cpu_blur.mlir"))
    kernels = [compiled(plain, "dense layer, cache tiles"), compiled(packed, "dense layer, B packed")]
    blas, tiled, best = race(dense, kernels, sample_arguments(packed))
    mlir, work = mlir_seconds(plain), 2 * 1024**3 / 1e9
    print(f"OpenBLAS {work / blas:.1f} GFLOP/s; MLIR, one thread at -O3, {work / mlir:.1f} GFLOP/s")
    print(f"cache tiles: {work / tiled:.1f} GFLOP/s, {blas / tiled:.0%} of OpenBLAS, {mlir / tiled:.1f} times MLIR")
    print(f"B packed: {work / best:.1f} GFLOP/s, {blas / best:.0%} of OpenBLAS")
    image = np.random.default_rng(0).random((4098, 4098), np.float32)
    numpy, ours = race(blur, [compiled(fused, "blur")], [image])
    print(f"blur: {ours * 1e3:.1f} ms; NumPy {numpy * 1e3:.1f} ms; {numpy / ours:.1f} times NumPy")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # so that each compile is a first one
        main(sys.argv[1:])
