"""The ops that compute, the loops around them as levels of tiling, and what those levels are called."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.bufferization import CloneOp
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.memref import MemRefCopyOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.shaped import ExtractSliceLike
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.dialects.vector import Maskable
from tilefuse_nb.ir.interfaces import DestinationStyle, LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp


def is_compute_op(op: Op | None) -> bool:
    """Whether it works out each element of its results, and so has tiles to draw and to count."""
    is_whole = isinstance(op, DestinationStyle) and op.overwrites_all
    is_copy = isinstance(op, MemRefCopyOp | CloneOp) and all(operand.type.is_ranked for operand in op.operands)
    return is_whole or is_copy or isinstance(op, (LinalgOp, PadOp)) or is_on_registers(op)


def compute_ops(root: Op) -> list[Op]:
    """In program order, leaving out any in the body of another."""
    inner = (op for region in root.regions for op in region if op.regions or is_compute_op(op))
    return [found for op in inner for found in ([op] if is_compute_op(op) else compute_ops(op))]


def loops_around(op: Op) -> list[LoopLike]:
    """From the outside in."""
    return [outer for outer in op.ancestors() if isinstance(outer, LoopLike)][::-1]


def bands_of(loops: Sequence[LoopLike]) -> list[list[LoopLike]]:
    """The loops by level: a forall is a level, and so is a run of `scf.for` loops that one tiling made."""
    bands: list[list[LoopLike]] = []
    for loop in loops:
        if bands and _continues(bands[-1], loop):
            bands[-1].append(loop)
        else:
            bands.append([loop])
    return bands


def _continues(band: Sequence[LoopLike], loop: LoopLike) -> bool:
    if not isinstance(loop, ForOp) or not isinstance(band[-1], ForOp):
        return False
    bounds = index.variables(*ranges_of(loop)[0][1:])
    others = (inner for op in band[-1].body if op is not loop for inner in (op, *op.find(Maskable)))
    is_alone = not any(isinstance(op, (ExtractSliceLike, LoopLike)) or is_compute_op(op) for op in others)
    return is_alone and not any(range.variable in bounds for range in ranges_of(*band))


def noun_for(loop: Op) -> str:
    """What one iteration is called."""
    return "step" if isinstance(loop, ForOp) else owner_of(loop) or "parallel tile"


def by(sizes: Iterable[object]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sizes))


def counted(trips: Sequence[int], noun: str) -> str:
    return f"{by(trips) or 1} {noun}{'' if math.prod(trips) == 1 else 's'}"
