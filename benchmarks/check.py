"""Transforming and checking by trials, in a warm process, beside MLIR compiling and running both versions.

python benchmarks/check.py [FILE.mlir ...]   # each file holds a payload with static shapes, and its script
"""

from __future__ import annotations

import shutil
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import tilefuse_nb as tfn
from tilefuse_nb import limits
from tilefuse_nb.analysis.symbol_table import choose_function

LAYER = """
!x = tensor<{m}x{k}xf32>
!w = tensor<{k}x{n}xf32>
!y = tensor<{m}x{n}xf32>
func.func @main(%x: !x, %w: !w, %shift: tensor<{n}xf32>) -> !y {{
  %none = arith.constant 0.0 : f32
  %blank = tensor.empty() : !y
  %zeros = linalg.fill ins(%none : f32) outs(%blank : !y) -> !y
  %xw = linalg.matmul ins(%x, %w : !x, !w) outs(%zeros : !y) -> !y
  %y = linalg.generic {{
      indexing_maps = [affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>, affine_map<(m, n) -> (m, n)>],
      iterator_types = ["parallel", "parallel"]}} ins(%shift, %xw : tensor<{n}xf32>, !y) outs(%blank : !y) {{
  ^bb0(%s: f32, %v: f32, %old: f32):
    %shifted = arith.addf %v, %s : f32
    %kept = arith.maximumf %none, %shifted : f32
    linalg.yield %kept : f32
  }} -> !y
  return %y : !y
}}
"""
OUTER_TILES = """
%y = match value "%y" in %root
%xw = match value "%xw" in %root
%zeros = match value "%zeros" in %root
%y_tile, %grid = tile_using_forall %y tile_sizes [{rows}, 64]
%xw_tile, %grid1 = fuse_into_containing_op %xw into %grid
%zeros_tile, %grid2 = fuse_into_containing_op %zeros into %grid1
%step = tile_using_for %xw_tile tile_sizes [0, 0, {depth}]
"""
FOR_THREADS = OUTER_TILES.format(rows=64, depth=16) + "".join(
    f"tile_using_forall {handle} num_threads [16, 16]\n" for handle in ("%zeros_tile", "%step", "%y_tile")
)
FOR_CACHES = OUTER_TILES.format(rows=128, depth=128) + "tile_using_for %step tile_sizes [4, 0, 1]"
LOWERING = (
    "--transform-interpreter --test-transform-dialect-erase-schedule --canonicalize --cse"
    " --one-shot-bufferize=bufferize-function-boundaries --buffer-deallocation-pipeline --canonicalize"
    " --scf-forall-to-for --convert-bufferization-to-memref --convert-linalg-to-loops --expand-strided-metadata"
    " --lower-affine --convert-scf-to-cf --convert-to-llvm --reconcile-unrealized-casts"
)


def layer(m: int, n: int, k: int, script: str) -> str:
    return tfn.parse(LAYER.format(m=m, n=n, k=k)).transform(script).export()


def transform_and_check(text: str) -> None:
    before = tfn.parse(text)
    verdict = tfn.check(before, before.transform())
    assert verdict, verdict


def with_driver(text: str, program: tfn.Program) -> str:
    """The text with a function that calls @main once, on tensors of ones."""
    function = choose_function(program._module, None)
    types, (result,) = [argument.type for argument in function.body.arguments], function.body.yielded
    lines = ["func.func @driver() -> f32 {", "%c0 = arith.constant 0 : index"]
    lines += [f"%in{n} = arith.constant dense<1.0> : {type}" for n, type in enumerate(types)]
    names, listed = ", ".join(f"%in{n}" for n in range(len(types))), ", ".join(map(str, types))
    lines += [f"%out = func.call @main({names}) : ({listed}) -> {result.type}"]
    lines += [f"%first = tensor.extract %out[{', '.join(['%c0'] * result.type.rank)}] : {result.type}"]
    return text.replace("func.func @main", "\n".join([*lines, "return %first : f32 }", "func.func @main"]), 1)


def run_in_mlir(text: str, flags: list[str]) -> str:
    runner = shutil.which("mlir-runner-22")
    assert runner, "this benchmark needs MLIR 22"
    library = min(Path(runner).resolve().parents[1].glob("lib/libmlir_c_runner_utils.so*"))
    for command in (["mlir-opt-22", *flags], [runner, "-O3", "-e", "driver", f"--shared-libs={library}"]):
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def seconds(action: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def ours(text: str) -> tuple[float, float]:
    """Seconds, and the peak of what Python and NumPy allocate, in MB."""
    tracemalloc.start()
    transform_and_check(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds(lambda: transform_and_check(text), 3), peak / 1e6


def mlirs(text: str) -> float:
    """Seconds to compile and run the program once as it is, and once after its script."""
    text, flags = with_driver(text, tfn.parse(text)), LOWERING.split()
    return seconds(lambda: run_in_mlir(text, flags[1:]), 2) + seconds(lambda: run_in_mlir(text, flags), 2)


def main(paths: list[str]) -> None:
    limits.PROOF_SECONDS = 0  # proof.py times proofs
    programs = {Path(path).name: Path(path).read_text() for path in paths} or {
        "512^3 over threads": layer(512, 512, 512, FOR_THREADS),
        "1024^3 in cache tiles": layer(1024, 1024, 1024, FOR_CACHES),
    }
    for name, text in programs.items():
        (mine, peak), theirs = ours(text), mlirs(text)
        print(f"{name}: {mine:.2f} s and {peak:.0f} MB; MLIR {theirs:.2f} s; ratio {mine / theirs:.2f}")
    base, _ = ours(layer(512, 512, 512, FOR_THREADS))
    for m, n, k in ((5120, 512, 512), (512, 512, 5120)):
        mine, peak = ours(layer(m, n, k, FOR_THREADS))
        print(f"ten times the thread tiles ({m}x{n}x{k}): {mine / base:.1f} times the time, {peak:.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:])
