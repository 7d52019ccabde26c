"""Simpler forms of transfers: what was just written need not be read, and a slice is only an offset."""

from __future__ import annotations

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import expression, has_unit_strides, shape_of, whole
from tilefuse_nb.analysis.tiles import may_overlap, same_box, same_slice
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder, lanes_of, pattern, producer, with_mask
from tilefuse_nb.passes.vectorization.overlap import (
    box_in_use,
    box_of_lanes,
    gives_back,
    is_all_true,
    is_full,
    same_lanes,
)


def tighten(rewriter: Rewriter, op: Op) -> bool:
    """Say which dimensions are in bounds, and drop a mask that is all true."""
    if not isinstance(op, TransferOp):
        return False
    if op.mask and is_all_true(op.mask):
        op.mask = None
        return True
    if all(old := op.in_bounds):
        return False
    box, shape = box_of_lanes(op), shape_of(op.base)
    new = tuple(
        inside or axis < 0 or at_most(box[axis].end, shape[axis]) for inside, axis in zip(old, Place.of(op).axes)
    )
    if new != old:
        op.given_in_bounds = new
    return new != old


def _last_write(transfer: TransferOp) -> TransferWriteOp | None:
    """The nearest of the writes that made its base which may touch its elements."""
    write = producer(transfer.base, TransferWriteOp)
    while write and not may_overlap(box_of_lanes(write), box_of_lanes(transfer)):
        write = producer(write.base, TransferWriteOp)
    return write


@pattern(TransferReadOp)
def forward_written(builder: VectorBuilder, op: TransferReadOp) -> Value | None:
    """read(write(v, t))   ->   v"""
    if not (write := _last_write(op)) or not gives_back(op, write):
        return None
    return builder.arrange(write.value, Place.of(write).axes, Place.of(op).axes, lanes_of(op.result))


def _covers(write: TransferOp, tensor: Value) -> bool:
    box = box_in_use(write)
    return box is not None and same_box(box, whole(shape_of(tensor)))


@pattern(TransferWriteOp)
def fold_write_of_read(builder: VectorBuilder, op: TransferWriteOp) -> Value | None:
    """write(read(t), t)   ->   t, and so is a write of all of t over all of another tensor"""
    read = producer(op.value, TransferReadOp)
    if not read or not op.results or read.base.type != op.base.type or read.permutation_map != op.permutation_map:
        return None
    is_same = read.base is op.base or (is_full(read) and _covers(op, op.base) and _covers(read, read.base))
    return read.base if is_same and same_lanes(read, op) else None


def drop_overwritten(rewriter: Rewriter, op: Op) -> bool:
    """write(w, write(v, t))   ->   write(w, t)"""
    if not isinstance(op, TransferWriteOp) or not (earlier := _last_write(op)) or not same_lanes(earlier, op):
        return False
    user: TransferWriteOp | None = op
    while user and user is not earlier:  # nothing else may see the earlier write
        if sum(user.base.users.values()) > 1:
            return False
        user = producer(user.base, TransferWriteOp)
    rewriter.replace(with_mask(earlier), [earlier.base])
    return True


def _in_whole(builder: VectorBuilder, place: Place, slice: SliceOp) -> Place:
    """The same elements, in the tensor that `place.base` is a slice of."""
    kept = slice.kept_dimensions
    starts = dict(zip(kept, place.indices))
    indices = [
        builder.index(expression(offset, builder.rewriter.known) + expression(starts.get(axis, 0)))
        for axis, offset in enumerate(slice.offsets)
    ]
    return place._replace(base=slice.whole, indices=indices, axes=[kept[n] if n >= 0 else n for n in place.axes])


@pattern(TransferReadOp)
def read_through_slice(builder: VectorBuilder, op: TransferReadOp) -> Value | None:
    """read(extract_slice(t))   ->   read(t)"""
    slice, place = op.base.made_by(ExtractSliceOp), Place.of(op)
    if not slice or not has_unit_strides(slice) or not place.is_inside:
        return None
    return builder.read(_in_whole(builder, place, slice), lanes_of(op.result), op.padding)


@pattern(InsertSliceOp)
def write_through_slice(builder: VectorBuilder, op: InsertSliceOp) -> Op | None:
    """insert_slice(write(v, tile), t)   ->   write(v, t), if the rest of the tile is as t has it"""
    write = producer(op.source, TransferWriteOp)
    if not write or not has_unit_strides(op) or not (place := Place.of(write)).is_inside:
        return None
    tile = write.base.made_by(ExtractSliceOp)
    if not _covers(write, write.base) and not (tile and tile.source is op.dest and same_slice(tile, op)):
        return None
    builder.masks_by_region = with_mask(write) is not write
    return builder.write(write.value, _in_whole(builder, place, op))


FOLDS = [tighten, forward_written, fold_write_of_read, drop_overwritten]
SUBSET_PATTERNS = [read_through_slice, write_through_slice]
