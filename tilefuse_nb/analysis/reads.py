"""Whether a tensor's elements are looked at."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.analysis.tiles import Band, band_writing
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.interfaces import DestinationStyle, destination_of
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.structured import LinalgOp


def needs_destination(result: Value, fills: Callable[[Band], bool] = Band.covers) -> bool:
    """Whether the elements that the op's destination starts with can matter."""
    op = result.op
    if isinstance(op, LinalgOp):
        structure = op.structure
        map = structure.output_maps[result.number]
        return bool(structure.accumulators[result.number].users) or not map.is_permutation
    if band := band_writing(result):
        reads = (not isinstance(read, ExtractSliceOp) or is_read(read.result, fills) for read in band.reads)
        return not fills(band) or any(reads)
    return not (isinstance(op, DestinationStyle) and op.overwrites_all)


def is_read(tensor: Value, fills: Callable[[Band], bool] = Band.covers) -> bool:
    """A tensor that ops only overwrite or ignore gives them nothing but its shape.

    `fills` says whether the tiles of a loop nest leave no gap.
    """
    for user, uses in tensor.users.items():
        updated = [result for result in user.results if destination_of(result) is tensor]
        inputs = zip(user.ins, user.structure.body.arguments) if isinstance(user, LinalgOp) else ()
        ignored = sum(operand is tensor and not element.users for operand, element in inputs)
        is_needed = len(updated) + ignored < uses or any(needs_destination(result, fills) for result in updated)
        if is_needed and not isinstance(user, ShapeQuery):
            return True
    return False
