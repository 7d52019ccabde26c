"""Choosing how many threads share a copy, as MLIR's `gpu.map_copy_to_threads` does."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.rewriter import Failure

_COPIES = (CopyOp, PadOp, MaterializeInDestinationOp)
_WIDEST_LOAD = 128  # bits
_MOST_THREADS = 2**16
_PAD_FIRST = "Where tiles are ragged, `pad` the op with `nofold_flags`, and map its pads."


def threads_for_copy(op: Op, threads: int, alignment: int) -> list[int]:
    """Use the widest vector with which every thread has work; if there is none, the widest of all."""
    written = op.outs if isinstance(op, CopyOp) else op.results if isinstance(op, _COPIES) else []
    shape = [size for value in written for size in value.type.shape if size]
    if not written or not 0 < len(shape) == written[0].type.rank <= 3:
        raise Failure(f"{op} is not a copy or a pad with a static shape of rank 1 to 3", hint=_PAD_FIRST)
    if not 0 < threads <= _MOST_THREADS:
        raise Failure(f"total_num_threads must be from 1 to {_MOST_THREADS:,}")
    bits = written[0].type.element.bits or _WIDEST_LOAD
    if alignment <= 0 or alignment % bits:
        alignment = bits
    widest = math.gcd(alignment // bits, shape[-1], _WIDEST_LOAD // bits)
    candidates = []
    for vector in (widest >> halvings for halvings in range(widest.bit_length())):
        candidates.append(_most_threads([*shape[:-1], shape[-1] // vector], threads))
        if not candidates[-1]:
            raise Failure(
                f"a row of {op} needs {shape[-1] // vector} threads at {vector} elements each, and there are {threads}",
                hint="Tile the last dimension first, or give more threads.",
            )
        if math.prod(candidates[-1]) == threads:
            return candidates[-1]
    return candidates[0]


def _most_threads(sizes: Sequence[int], limit: int) -> list[int]:
    """A thread for each vector of a row, and a divisor of each other size, with the largest product that fits."""
    if len(sizes) == 1:
        return [sizes[0]] if sizes[0] <= limit else []
    divisors = (n for n in range(1, min(sizes[0], limit) + 1) if sizes[0] % n == 0)
    choices = ([n, *rest] for n in divisors if (rest := _most_threads(sizes[1:], limit // n)))
    return max(choices, key=math.prod, default=[])
