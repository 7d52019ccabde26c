"""Lowering transfers, one feature at a time: the mask around them, their permutation, their rank, and the op itself."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import expression, shape_of
from tilefuse_nb.ir.dialects import vector_memory as memory
from tilefuse_nb.ir.dialects.memref import SubViewOp, memref_of
from tilefuse_nb.ir.dialects.scalar import AndIOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.dialects.vector_memory import GatherOp, TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.rewriter import Pattern, stem
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder, lanes_of, pattern
from tilefuse_nb.passes.vectorization.lower_shapes import leading_ones


@pattern(MaskOp)
def lower_masked_transfer(builder: VectorBuilder, op: MaskOp) -> Value | Op | None:
    """mask(m) { read(t) }   ->   read(t, m)"""
    inner = op.masked
    if not isinstance(inner, TransferOp | GatherOp):
        return None
    mask = builder.elementwise(AndIOp, inner.mask, op.mask) if inner.mask else op.mask
    lowered = builder.rewriter.clone(inner)
    lowered.set("mask", [mask])
    return builder.where(op.mask, lowered.result, op.passthru) if op.passthru else lowered


def _along(place: Place, shape: Sequence[int], axes: Sequence[int]) -> tuple[Place, list[int]]:
    """The same elements in a vector that runs along other axes. An axis that is new or left out has one lane."""
    sizes, inside = dict(zip(place.axes, shape)), dict(zip(place.axes, place.in_bounds))
    new = place._replace(axes=axes, in_bounds=[inside.get(axis, True) for axis in axes])
    return new, [sizes.get(axis, 1) for axis in axes]


def _fitting_mask(builder: VectorBuilder, place: Place, shape: Sequence[int]) -> Place:
    sizes = [size for axis, size in sorted(zip(place.axes, shape)) if axis >= 0]
    return place._replace(mask=builder.shape_cast(place.mask, sizes or [1])) if place.mask else place


@pattern(TransferReadOp)
def read_in_order(builder: VectorBuilder, op: TransferReadOp) -> Value | None:
    """Read in the base's order of dimensions, then broadcast and transpose."""
    place, shape = Place.of(op), lanes_of(op.result)
    axes = sorted(axis for axis in place.axes if axis >= 0)
    if axes == place.axes or (place.mask and not axes):
        return None
    return builder.arrange(builder.read(*_along(place, shape, axes), op.padding), axes, place.axes, shape)


@pattern(TransferWriteOp)
def write_in_order(builder: VectorBuilder, op: TransferWriteOp) -> Op | None:
    """Transpose, then write along the base's last dimensions."""
    place = Place.of(op)
    if place.is_minor_identity:
        return None
    new, shape = _along(place, lanes_of(op.value), range(min(place.axes), op.base.type.rank))
    return builder.write(builder.arrange(op.value, place.axes, new.axes, shape), _fitting_mask(builder, new, shape))


PERMUTATION_PATTERNS = [read_in_order, write_in_order]


def _reshaped(builder: VectorBuilder, op: TransferOp, place: Place, shape: Sequence[int]) -> Value | Op:
    """The transfer with a vector of another shape, that has the same elements in the same order."""
    place = _fitting_mask(builder, place, shape)
    if isinstance(op, TransferReadOp):
        return builder.shape_cast(builder.read(place, shape, op.padding), lanes_of(op.result))
    return builder.write(builder.shape_cast(op.vector, shape), place)


@pattern(TransferOp)
def trim_transfer(builder: VectorBuilder, op: TransferOp) -> Value | Op | None:
    """A leading dimension with one lane goes, if it is in bounds."""
    place = Place.of(op)
    if not leading_ones(op.vector) or not place.in_bounds[0]:
        return None
    return _reshaped(builder, op, *_along(place, lanes_of(op.vector), place.axes[1:]))


@pattern(TransferOp)
def drop_unit_dims_by_subview(builder: VectorBuilder, op: TransferOp) -> Value | Op | None:
    """read(memref<1x4x1>)   ->   shape_cast(read(subview to memref<4>))"""
    base, place, shape = op.base, Place.of(op), lanes_of(op.vector)
    kept = [axis for axis, size in enumerate(base.type.shape) if size != 1]
    dropped = set(range(base.type.rank)) - set(kept)
    if not base.type.is_memref or not dropped or any(expression(op.indices[axis]) != 0 for axis in dropped):
        return None
    axes = [axis for axis in place.axes if axis not in dropped]
    if any(size != 1 for axis, size in zip(place.axes, shape) if axis in dropped) or (place.mask and not axes):
        return None
    sizes = [builder.index(size) if static is None else static for size, static in zip(shape_of(base), base.type.shape)]
    view = SubViewOp(source=base, offsets=[0] * len(sizes), sizes=sizes, strides=[1] * len(sizes))
    result = builder.make(view, base.type.with_shape(base.type.shape[axis] for axis in kept), stem(base))
    result.type = view.viewed_type(result.type.shape)
    place, shape = _along(place, shape, axes)
    axes = [kept.index(axis) if axis >= 0 else axis for axis in axes]
    return _reshaped(builder, op, place._replace(base=result, indices=[op.indices[n] for n in kept], axes=axes), shape)


def has_contiguous_rows(memref: Value) -> bool:
    return memref_of(memref).strides[-1:] in ((), (1,))


def lower_transfer(max_rank: int) -> Pattern:
    """To vector.load and vector.store, or their masked forms, which know no padding and no permutation."""

    @pattern(TransferOp)
    def lower(builder: VectorBuilder, op: TransferOp) -> Value | Op | None:
        place, shape, base = Place.of(op), lanes_of(op.vector), op.base
        if not base.type.is_memref or not has_contiguous_rows(base) or not place.is_inside or builder.masks_by_region:
            return None
        minor = range(base.type.rank - len(shape), base.type.rank)
        if len(shape) > min(max_rank, base.type.rank) or any(0 <= a != b for a, b in zip(place.axes, minor)):
            return None
        if place.mask and (len(shape) != 1 or not place.is_minor_identity):
            return None
        if isinstance(op, TransferReadOp):
            return builder.broadcast(_load(builder, op, _along(place, shape, minor)[1]), shape)
        if place.mask:
            store = memory.MaskedStoreOp(value=op.vector, base=base, indices=op.indices, mask=place.mask)
            return builder.insert(store, [], "")
        return builder.insert(memory.VectorStoreOp(value=op.vector, base=base, indices=op.indices), [], "")

    return lower


def _load(builder: VectorBuilder, op: TransferReadOp, shape: Sequence[int]) -> Value:
    load: Op
    if op.mask:
        padding = builder.broadcast(op.padding, shape)
        load = memory.MaskedLoadOp(base=op.base, indices=op.indices, mask=op.mask, passthru=padding)
    else:
        load = memory.VectorLoadOp(base=op.base, indices=op.indices)
    return builder.make(load, op.result.type.with_shape(shape), stem(op.result))
