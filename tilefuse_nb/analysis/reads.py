"""Whether a tensor's elements are looked at."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import box_of, domain_of, has_unit_strides, ranges_of, shape_of, whole
from tilefuse_nb.analysis.tiles import Band, band_writing, same_box
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.dialects.vector_memory import TransferWriteOp
from tilefuse_nb.ir.interfaces import DestinationStyle, ViewLike, constant_value, destination_of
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
    if isinstance(op, TransferWriteOp):
        return not _fills_its_tensor(op)
    return not (isinstance(op, DestinationStyle) and op.overwrites_all)


def _fills_its_tensor(op: TransferWriteOp) -> bool:
    if op.mask or isinstance(op.parent_op, MaskOp):
        return False
    starts_at_0 = all(constant_value(at) == 0 for at in op.indices)
    lanes = dict(zip(op.permutation_map.positions, op.vector.type.shape))
    return starts_at_0 and all(lanes.get(axis, 1) == size for axis, size in enumerate(op.base.type.shape))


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


def starts_from_destination(result: Value) -> bool:
    """As `needs_destination`, but it looks further: through views, and into loops that are sure to run."""
    op = result.op
    if isinstance(op, ViewLike):
        return is_looked_at(result)
    if isinstance(op, InsertSliceOp):
        return not (has_unit_strides(op) and same_box(box_of(op), whole(shape_of(op.dest))))
    if isinstance(op, LinalgOp) and not op.reads_destination(result.number):
        map = op.structure.output_maps[result.number]
        others = (size for loop, size in enumerate(domain_of(op)) if loop not in map.positions)
        return not (map.is_projected_permutation and all(at_most(1, size) for size in others))
    if isinstance(op, ForOp) and all(at_most(range.lower + 1, range.upper) for range in ranges_of(op)):
        return needs_destination(result) and (op.is_unsigned or is_looked_at(op.iter_args[result.number]))
    return needs_destination(result)


def is_looked_at(tensor: Value) -> bool:
    """As `is_read`, by `starts_from_destination`."""
    for user, uses in tensor.users.items():
        is_viewed = isinstance(user, ViewLike) and user.viewed is tensor
        updated = [result for result in user.results if is_viewed or destination_of(result) is tensor]
        if not isinstance(user, ShapeQuery) and (len(updated) < uses or any(map(starts_from_destination, updated))):
            return True
    return False
