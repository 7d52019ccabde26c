"""Vectorizing the ops that only move elements: each is a read, a change of shape, and a write."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import expression, has_unit_strides, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.memref import MemRefCopyOp
from tilefuse_nb.ir.dialects.packing import Layout, PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractSliceOp, InsertSliceOp, PadOp
from tilefuse_nb.ir.dialects.vector_memory import TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.layout.pads import constant_padding, outside_pad
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.vectorization.bodies import expect_lane_type
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder, lanes_of, mask_of, pattern, producer
from tilefuse_nb.passes.vectorization.vector_sizes import Lanes, Options, choose_lanes


def _start_of(builder: VectorBuilder, tensor: Value, shape: Sequence[int]) -> Place:
    """For a vector that may be larger than the tensor."""
    sizes = shape_of(tensor, builder.rewriter.known)
    return builder.start_of(tensor, mask=builder.mask(sizes, shape))


def _lanes_for(rewriter: Rewriter, op: Op, tensor: Value, options: Options) -> Lanes:
    expect_lane_type(op, tensor.type.element)
    return choose_lanes(rewriter, op, tensor.type.shape, shape_of(tensor, rewriter.known), options, "dimension")


# tensor.pad


def _end_padding(op: PadOp) -> Value | None:
    """The one value that it pads with, if it pads only at the end."""
    return constant_padding(op) if all(expression(low) == 0 for low in op.low) else None


def vectorize_pad(rewriter: Rewriter, op: PadOp, options: Options) -> list[Value]:
    """The lanes past the source's end read as the padding."""
    if not (padding := constant_padding(op)):
        raise Failure(f"{op} computes its padding, and a read pads with one value", hint="Define the value above it.")
    # Along a dimension of size 1, padding at the start leaves nothing of the source, so it might be at the end.
    if any(expression(low) != 0 and size != 1 for low, size in zip(op.low, op.result.type.shape)):
        hint = "`vectorize_children_and_apply_patterns` with `{vectorize_padding}` makes it a fill and an insert."
        raise Failure(f"{op} pads at the start, and a read pads only at the end", hint=hint)
    lanes = _lanes_for(rewriter, op, op.result, options)
    builder = VectorBuilder(rewriter, op)
    padded = builder.read(_start_of(builder, op.source, lanes.shape), lanes.shape, outside_pad(rewriter, op, padding))
    builder.masks_by_region = True
    sizes = zip(shape_of(op.result, rewriter.known), op.result.type.shape)
    empty = EmptyOp(sizes=[builder.index(size) for size, static in sizes if static is None])
    return builder.write(
        padded, builder.start_of(builder.make(empty, op.result.type, "empty"), mask=lanes.mask(builder))
    ).results


@pattern(TransferReadOp)
def read_through_pad(builder: VectorBuilder, op: TransferReadOp) -> Value | None:
    """read(pad(x))   ->   read(x), out of bounds"""
    pad, place = op.base.made_by(PadOp), Place.of(op)
    if not pad or not (padding := _end_padding(pad)) or place.mask or not place.is_inside:
        return None
    # Only a dimension that the vector runs along can be out of bounds.
    if any(axis not in place.axes and expression(high) != 0 for axis, high in enumerate(pad.high)):
        return None
    unpadded = place._replace(base=pad.source, in_bounds=[False] * len(place.axes))
    return builder.read(unpadded, lanes_of(op.result), outside_pad(builder.rewriter, pad, padding))


@pattern(ExtractSliceOp)
def write_through_pad(builder: VectorBuilder, op: ExtractSliceOp) -> Op | None:
    """unpad(write(v, pad(x)))   ->   write(v, x), out of bounds"""
    write = producer(op.source, TransferWriteOp)
    pad = write.base.made_by(PadOp) if write else None
    if not write or not pad or mask_of(write) or not _end_padding(pad) or op.result.type != pad.source.type:
        return None
    place = Place.of(write)
    is_unpadding = all(expression(offset) == 0 for offset in op.offsets) and has_unit_strides(op)
    if not is_unpadding or shape_of(op.result) != shape_of(pad.source) or len(place.axes) != op.result.type.rank:
        return None
    return builder.write(write.value, place._replace(base=pad.source, in_bounds=[False] * len(place.axes)))


@pattern(InsertSliceOp)
def insert_through_pad(builder: VectorBuilder, op: InsertSliceOp) -> Op | None:
    """insert(pad(x), t)   ->   write(read(x), t)"""
    pad, shape = op.source.made_by(PadOp), [size or 0 for size in op.source.type.shape]
    if not pad or not (padding := _end_padding(pad)) or 0 in shape or not has_unit_strides(op):
        return None
    whole = builder.start_of(pad.source)._replace(in_bounds=[False] * len(shape))
    padded = builder.read(whole, shape, outside_pad(builder.rewriter, pad, padding))
    return builder.write(padded, _place_of_slice(builder, op))


PAD_PATTERNS = [read_through_pad, write_through_pad, insert_through_pad]


# Slices and copies


def _place_of_slice(builder: VectorBuilder, op: InsertSliceOp, mask: Value | None = None) -> Place:
    indices = [builder.index(offset) if isinstance(offset, int) else offset for offset in op.offsets]
    return Place(op.dest, indices, op.kept_dimensions, [True] * op.source.type.rank, mask)


def vectorize_insert_slice(rewriter: Rewriter, op: InsertSliceOp, options: Options) -> list[Value]:
    if not has_unit_strides(op):
        raise Failure(f"{op} has strides, and a vector is written to neighbouring elements", hint="Leave it as it is.")
    room = [size or op.dest.type.shape[axis] for size, axis in zip(op.source.type.shape, op.kept_dimensions)]
    sizes = [expression(op.sizes[axis], rewriter.known) for axis in op.kept_dimensions]
    if not options.vector_sizes and all(room):
        options = options._replace(vector_sizes=[size or 0 for size in room])
    # A slice that is in bounds is no larger than its tensor.
    sizes = [size if not most or at_most(size, most) else index.minimum(size, most) for size, most in zip(sizes, room)]
    expect_lane_type(op, op.source.type.element)
    lanes = choose_lanes(rewriter, op, op.source.type.shape, sizes, options, "dimension")
    builder = VectorBuilder(rewriter, op, masks_by_region=True)
    tile = builder.read(builder.start_of(op.source, mask=lanes.mask(builder)), lanes.shape)
    return builder.write(tile, _place_of_slice(builder, op, lanes.mask(builder))).results


@pattern(MemRefCopyOp)
def vectorize_copy(builder: VectorBuilder, op: MemRefCopyOp) -> Op | None:
    shape, element = [size or 0 for size in op.source.type.shape], op.source.type.element
    if 0 in shape or None in op.target.type.shape or not (element.is_float or element.is_integer):
        return None
    return builder.write(builder.read(builder.start_of(op.source), shape), builder.start_of(op.target))


# linalg.pack and linalg.unpack


def _packed_lanes(rewriter: Rewriter, op: RelayoutOp, options: Options) -> Lanes:
    layout, rank = op.layout, len(op.layout.order)
    tiles = [int(constant_value(tile) or 0) for tile in op.inner_tiles]
    static = (*layout.packed.type.shape[:rank], *(tile or None for tile in tiles))
    sizes: list[Index] = [*shape_of(layout.packed, rewriter.known)[:rank], *map(expression, op.inner_tiles)]
    expect_lane_type(op, layout.packed.type.element)
    lanes = choose_lanes(rewriter, op, static, sizes, options, "packed dimension")
    if lanes.sizes[rank:] != list(lanes.shape[rank:]):
        rewriter.refuse(
            f"the inner tiles of {op} need not be {lanes.shape[rank:]}, so its elements would land in the wrong tiles",
            "Make the tiles constants, and give just those as the last vector sizes.",
        )
    return lanes


def _plain_order(layout: Layout) -> tuple[list[int], list[list[int]]]:
    """The packed dimensions in the plain tensor's order, with each tile after its count; and grouped likewise."""
    inner = {axis: [len(layout.order) + n] for n, axis in enumerate(layout.tiles)}
    groups = [[layout.order.index(axis), *inner.get(axis, [])] for axis in range(len(layout.order))]
    return [axis for group in groups for axis in group], groups


def _plain_shape(lanes: Lanes, groups: Sequence[Sequence[int]]) -> list[int]:
    return [size or 0 for size in static_shape(index.product(lanes.shape_along(group)) for group in groups)]


def vectorize_pack(rewriter: Rewriter, op: PackOp, options: Options) -> list[Value]:
    """read 8x16;  shape_cast to 2x4x2x8;  transpose to 2x2x4x8;  write"""
    lanes, (order, groups) = _packed_lanes(rewriter, op, options), _plain_order(op.layout)
    builder, shape = VectorBuilder(rewriter, op), _plain_shape(lanes, groups)
    plain = builder.read(_start_of(builder, op.source, shape), shape, op.padding_value)
    packed = builder.arrange(builder.shape_cast(plain, lanes.shape_along(order)), order, lanes.loops, lanes.shape)
    builder.masks_by_region = True
    return builder.write(packed, builder.start_of(op.dest, mask=lanes.mask(builder))).results


def vectorize_unpack(rewriter: Rewriter, op: UnPackOp, options: Options) -> list[Value]:
    """read 2x2x4x8;  transpose to 2x4x2x8;  shape_cast to 8x16;  write"""
    lanes, (order, groups) = _packed_lanes(rewriter, op, options), _plain_order(op.layout)
    builder, shape = VectorBuilder(rewriter, op, masks_by_region=True), _plain_shape(lanes, groups)
    packed = builder.read(builder.start_of(op.source, mask=lanes.mask(builder)), lanes.shape)
    plain = builder.shape_cast(builder.transpose(packed, order), shape)
    return builder.write(plain, _start_of(builder, op.dest, shape)).results
