"""1,000 points of transform and cost on a 1024 matmul should take under 30 s on two cores.

The peer is a plain loop over the same points in this process, which no crash or hang would survive.
"""

from __future__ import annotations

import itertools
import os
import time
from string import Template

import tilefuse_nb as tfn

TYPE = "tensor<1024x1024xf32>"
MATMUL = f"""func.func @main(%a: {TYPE}, %b: {TYPE}) -> {TYPE} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {TYPE}
  %init = linalg.fill ins(%zero : f32) outs(%empty : {TYPE}) -> {TYPE}
  %c = linalg.matmul ins(%a, %b : {TYPE}, {TYPE}) outs(%init : {TYPE}) -> {TYPE}
  return %c : {TYPE}
}}"""
SCRIPT = """
%mm = match ops{["linalg.matmul"]} in %root
%fill = match ops{["linalg.fill"]} in %root
%block, %blocks = tile_using_forall %mm tile_sizes [${M}, ${N}]
fuse_into_containing_op %fill into %blocks
tile_using_for %block tile_sizes [0, 0, ${K}]
"""
SIZES = [4, 8, 16, 24, 32, 48, 64, 100, 128, 256]  # some leave ragged edges
LIMIT = 30


def main() -> None:
    program, start, before = tfn.parse(MATMUL), time.perf_counter(), os.times()
    table = tfn.sweep(program, SCRIPT, dict.fromkeys("MNK", SIZES), check=False, progress=False)
    swept, cpu = time.perf_counter() - start, sum(os.times()[:4]) - sum(before[:4])

    start = time.perf_counter()
    scripts = (Template(SCRIPT).substitute(M=m, N=n, K=k) for m, n, k in itertools.product(SIZES, repeat=3))
    moved = [tfn.cost(program.transform(script)).bytes_moved for script in scripts]
    looped = time.perf_counter() - start

    assert moved == [row["bytes_moved"] for row in table]
    load = f"{cpu:.1f} s of CPU on {os.cpu_count()} cores"
    print(f"sweep of {len(table):,} points  {swept:5.1f} s (limit {LIMIT} s), {load}")
    print(f"plain loop             {looped:5.1f} s, so the sweep takes {swept / looped:.2f}x its time")


if __name__ == "__main__":
    main()
