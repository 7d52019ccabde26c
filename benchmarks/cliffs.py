"""Each layer fused into tiles of rows, beside the same layer unfused, on the `cpu` backend.

python benchmarks/cliffs.py [LAYER.mlir ...] [--tiles 1 7 32]

Without files, the layers are those of layers.py. It fails if a first compile takes 3 s, or if a kernel that recomputes
nothing takes 1.5 times the unfused one's time.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from layers import LAYERS

import tilefuse_nb as tfn
from tilefuse_nb.timing import sample_arguments

TILES = (1, 2, 3, 4, 7, 8, 12, 16, 24, 32, 50, 64, 100, 127, 128)
TIDY = """%few = apply_registered_pass "linalg-fold-unit-extent-dims" to %root
apply_registered_pass "linalg-fuse-elementwise-ops" to %few"""
FUSE = """%return = match ops{{["func.return"]}} in %root
%last = get_producer_of_operand %return[0]
fuse %last tile_sizes {} {{use_forall}}"""
MOST_SECONDS, MOST_RATIO, ROUNDS = 3, 1.5, 3


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def holds(name: str, text: str, tiles: Sequence[int]) -> bool:
    plain = tfn.parse(str(tfn.parse(text).transform(TIDY)))
    arguments, unfused = sample_arguments(plain), plain.compile("cpu")
    expected, is_good = plain.run(*arguments, work=10**12), True
    for tile in tiles:
        sizes = [1] * (expected.ndim > 2) + [tile]  # one image or one head at a time
        program = plain.transform(FUSE.format(sizes))
        compiling, fused = timed(program.compile, "cpu")
        np.testing.assert_allclose(fused(*arguments), expected, atol=1e-3 * abs(expected).max())
        rounds = [[timed(kernel, *arguments)[0] for kernel in (unfused, fused)] for _ in range(ROUNDS)]
        before, after = np.median(rounds, axis=0)
        recomputes = bool(tfn.cost(program).recomputation)
        is_cliff = compiling > MOST_SECONDS or (after > MOST_RATIO * before and not recomputes)
        figures = f"{compiling:5.2f} s {after * 1e3:8.1f} ms {before * 1e3:8.1f} ms {after / before:6.2f}"
        print(f"{name:10} {sizes!s:9} {figures}{'  recomputes' * recomputes}{'  CLIFF' * bool(is_cliff)}", flush=True)
        is_good &= not is_cliff
    return is_good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--tiles", nargs="+", type=int, default=TILES)
    options = parser.parse_args()
    texts = {path.stem: path.read_text() for path in options.files} or {make.__name__: make() for make in LAYERS}
    print(f"{'layer':10} {'tile':9} compile {'fused':>11} {'unfused':>11}  ratio")
    verdicts = [holds(name, text, options.tiles) for name, text in texts.items()]
    return int(not all(verdicts))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # so that each compile is a first one
        sys.exit(main())
