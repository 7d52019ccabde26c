"""The ops that compute, the loops around them as levels of tiling, and what those levels are called."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.legacy import LOOPS, STRUCTURED_OPS
from tilefuse_nb.ir.nodes import Op

SAME_SHAPE_OPS = ("linalg.softmax", "bufferization.materialize_in_destination")  # of source and result
COMPUTE_OPS = STRUCTURED_OPS | {*SAME_SHAPE_OPS, "linalg.pack", "linalg.unpack", "tensor.pad"}


def compute_ops(root: Op) -> list[Op]:
    """In program order, leaving out any in the body of another."""
    inner = (op for region in root.regions for op in region if op.regions or op.name in COMPUTE_OPS)
    return [found for op in inner for found in ([op] if op.name in COMPUTE_OPS else compute_ops(op))]


def loops_around(op: Op) -> list[Op]:
    """From the outside in."""
    return [outer for outer in op.ancestors() if isinstance(outer, LoopLike)][::-1]


def bands_of(loops: Sequence[Op]) -> list[list[Op]]:
    """The loops by level: a forall is a level, and so is a run of `scf.for` loops that one tiling made."""
    bands: list[list[Op]] = []
    for loop in loops:
        if bands and _continues(bands[-1], loop):
            bands[-1].append(loop)
        else:
            bands.append([loop])
    return bands


def _continues(band: Sequence[Op], loop: Op) -> bool:
    if not isinstance(loop, ForOp) or not isinstance(band[-1], ForOp):
        return False
    bounds = index.variables(*ranges_of(loop)[0][1:])
    between = ("tensor.extract_slice", *COMPUTE_OPS, *LOOPS)
    is_alone = not any(op is not loop and op.name in between for op in band[-1].body)
    return is_alone and not any(range.variable in bounds for range in ranges_of(*band))


def noun_for(loop: Op) -> str:
    """What one iteration is called."""
    return "step" if isinstance(loop, ForOp) else owner_of(loop) or "parallel tile"


def by(sizes: Iterable[object]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sizes))


def counted(trips: Sequence[int], noun: str) -> str:
    return f"{by(trips) or 1} {noun}{'' if math.prod(trips) == 1 else 's'}"
