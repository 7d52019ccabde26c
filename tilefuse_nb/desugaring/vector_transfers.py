"""Moving vectors. A box of lanes is a slice, and any other set of lanes goes element by element, each under a guard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.desugaring.vector_builder import (
    Box,
    Rules,
    VectorBuilder,
    clamped,
    lengths,
    mark_vectors,
    prefix_of,
    term,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects import tensor
from tilefuse_nb.ir.dialects import vector_memory as ops
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp, ToTensorOp
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp, SubViewOp, subview_type
from tilefuse_nb.ir.dialects.scalar import IndexCastOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp, YieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Value
from tilefuse_nb.ir.types import INDEX, memref_type, static_shape, tensor_type

RULES = Rules()


class _Lanes(NamedTuple):
    """Which elements an op moves. Its dimensions are in the order of the base's."""

    op: ops.VectorAccess
    axes: Sequence[int]  # the base's dimension along which each runs
    shape: Sequence[int]
    masks: Sequence[Value]
    open_ended: Sequence[int] = ()  # the base's dimensions past whose end it may run


def _lanes(builder: VectorBuilder, op: ops.VectorAccess) -> _Lanes:
    own = op.mask if isinstance(op, ops.TransferOp | ops.MaskedLoadOp | ops.MaskedStoreOp) else None
    masks, shape, rank = [mask for mask in (builder.mask, own) if mask], lengths(op.vector), op.base.type.rank
    if isinstance(op, ops.GatherOp | ops.ScatterOp):
        return _Lanes(op, [], shape, [*masks, op.mask])
    if not isinstance(op, ops.TransferOp):
        return _Lanes(op, range(rank - len(shape), rank), shape, masks) if rank else _Lanes(op, [], [], masks)
    dimensions = zip(op.permutation_map.positions, shape, op.in_bounds)
    moving = sorted((axis, length, is_inside) for axis, length, is_inside in dimensions if axis is not None)
    open_ended = [axis for axis, _, is_inside in moving if not is_inside]
    return _Lanes(op, [axis for axis, _, _ in moving], [length for _, length, _ in moving], masks, open_ended)


# A box of lanes


def _sizes(builder: VectorBuilder, lanes: _Lanes) -> list[Index] | None:
    """Of the box, if the lanes that move are one."""
    op, sizes = lanes.op, list[Index](lanes.shape)
    if isinstance(op, ops.GatherOp | ops.ScatterOp):
        return None
    for mask in lanes.masks:
        if not (prefix := prefix_of(mask)) or len(prefix) != len(sizes):
            return None
        sizes = [
            on if size == length else index.minimum(size, on) for size, on, length in zip(sizes, prefix, lanes.shape)
        ]
    for n, (axis, length) in enumerate(zip(lanes.axes, lanes.shape)):
        if axis in lanes.open_ended:
            left = clamped(builder.size(op.base, axis) - term(op.indices[axis]), length)
            sizes[n] = left if sizes[n] == length else sizes[n] if left == length else index.minimum(sizes[n], left)
    return sizes


def _box(builder: VectorBuilder, lanes: _Lanes, sizes: Sequence[Index]) -> Box:
    along = dict(zip(lanes.axes, sizes))
    return builder.box(lanes.op.indices, [along.get(axis, 1) for axis in range(lanes.op.base.type.rank)])


def _subview(builder: VectorBuilder, lanes: _Lanes, box: Box) -> Value:
    base = lanes.op.base
    if not base.type.rank:
        return base
    whole = subview_type(base, box["offsets"], box["sizes"])
    layout = (*(whole.strides[axis] for axis in lanes.axes), whole.offset)
    type = memref_type([whole.shape[axis] for axis in lanes.axes], whole.element, layout, whole.space)
    return builder.make(SubViewOp(source=base, **box), type)


def _read_box(builder: VectorBuilder, lanes: _Lanes, sizes: Sequence[Index]) -> Value:
    base, box = lanes.op.base, _box(builder, lanes, sizes)
    if base.type.is_tensor:
        return builder.part(base, box, lanes.axes) if base.type.rank else base
    snapshot = ToTensorOp(source=_subview(builder, lanes, box))
    return builder.make(snapshot, tensor_type(static_shape(sizes), base.type.element))


def _write_box(builder: VectorBuilder, lanes: _Lanes, sizes: Sequence[Index], corner: Value) -> list[Value]:
    base, box = lanes.op.base, _box(builder, lanes, sizes)
    if base.type.is_tensor:
        return [builder.with_part(base, box, corner) if base.type.rank else corner]
    store = MaterializeInDestinationOp(source=corner, dest=_subview(builder, lanes, box), writable=True)
    mark_vectors(builder.insert(store))
    return []


# Element by element


def _subscripts(builder: VectorBuilder, lanes: _Lanes, lane: Sequence[Index]) -> list[Value]:
    op = lanes.op
    at = [*map(term, op.indices)]
    for axis, step in zip(lanes.axes, lane):
        at[axis] += step
    if isinstance(op, ops.GatherOp | ops.ScatterOp) and at:
        offset = builder.element(op.offsets, lane)
        at[-1] += term(offset if offset.type == INDEX else builder.scalar(IndexCastOp, offset, type=INDEX))
        for axis in range(len(at) - 1, 0, -1):
            size = index.maximum(builder.size(op.base, axis), 1)
            at[axis - 1 : axis + 1] = at[axis - 1] + index.floordiv(at[axis], size), index.mod(at[axis], size)
    return [*map(builder.value, at)]


def _guarded(
    builder: VectorBuilder,
    lanes: _Lanes,
    lane: Sequence[Index],
    access: Callable[[VectorBuilder, list[Value]], list[Value]],
    otherwise: Sequence[Value],
) -> list[Value]:
    """Access the lane's element only if the lane is on."""
    op = lanes.op
    conditions = [builder.element(mask, lane or [0] * mask.type.rank) for mask in lanes.masks]
    for axis, step in zip(lanes.axes, lane):
        if axis in lanes.open_ended:
            at, end = term(op.indices[axis]) + step, builder.size(op.base, axis)
            conditions.append(builder.is_below(builder.value(at), builder.value(end)))
    on, off = builder.inside(Block()), builder.inside(Block())
    on.insert(YieldOp(yielded=access(on, _subscripts(on, lanes, lane))))
    off.insert(YieldOp(yielded=otherwise))
    types = [value.type for value in otherwise]
    branch = IfOp(condition=builder.all_of(conditions), regions=[on.block, off.block], result_types=types)
    return builder.insert(branch).results


def _read_each(builder: VectorBuilder, lanes: _Lanes, fallback: Value) -> Value:
    base, inner = lanes.op.base, builder.inside(Block([(INDEX, "lane")] * len(lanes.shape)))
    lane = [*map(term, inner.block.arguments)]

    def read(on: VectorBuilder, at: list[Value]) -> list[Value]:
        op = LoadOp(memref=base, indices=at) if base.type.is_memref else tensor.ExtractOp(source=base, indices=at)
        return [on.make(op, base.type.element)]

    otherwise = inner.element(fallback, lane) if fallback.type.is_tensor else fallback
    inner.insert(tensor.TensorYieldOp(yielded=_guarded(inner, lanes, lane, read, [otherwise])))
    return builder.make(tensor.GenerateOp(regions=[inner.block]), tensor_type(lanes.shape, base.type.element))


def _write_each(
    builder: VectorBuilder, lanes: _Lanes, vector: Value, tensors: Sequence[Value], lane: Sequence[Index] = ()
) -> list[Value]:
    """In order, so that of two lanes that scatter to one element, the later one wins."""

    def write(on: VectorBuilder, at: list[Value]) -> list[Value]:
        element = on.element(vector, lane)
        if not tensors:
            on.insert(StoreOp(value=element, memref=lanes.op.base, indices=at))
        return [on.make(tensor.InsertOp(value=element, dest=dest, indices=at), dest.type) for dest in tensors]

    if len(lane) == len(lanes.shape):
        return _guarded(builder, lanes, lane, write, tensors)
    inner = builder.inside(Block([(INDEX, "lane"), *((dest.type, dest.name) for dest in tensors)]))
    step, *carried = inner.block.arguments
    inner.insert(YieldOp(yielded=_write_each(inner, lanes, vector, carried, [*lane, term(step)])))
    zero, end, one = map(builder.constant, (0, lanes.shape[len(lane)], 1))
    types = [dest.type for dest in tensors]
    loop = ForOp(lower=[zero], upper=[end], step=[one], inits=tensors, regions=[inner.block], result_types=types)
    return builder.insert(loop).results


# The ops


@RULES.of(ops.TransferReadOp)
def _transfer_read(builder: VectorBuilder, op: ops.TransferReadOp) -> list[Value]:
    lanes = _lanes(builder, op)
    if (sizes := _sizes(builder, lanes)) is None:
        read = _read_each(builder, lanes, op.padding)
    else:
        read = builder.padded(_read_box(builder, lanes, sizes), sizes, lanes.shape, op.padding)
    return [builder.spread(read, [op.permutation_map.positions.index(axis) for axis in lanes.axes], lengths(op.result))]


@RULES.of(ops.VectorLoadOp)
def _load(builder: VectorBuilder, op: ops.VectorLoadOp) -> list[Value]:
    lanes = _lanes(builder, op)
    return [builder.spread(_read_box(builder, lanes, lanes.shape), range(len(lanes.shape)), lengths(op.result))]


@RULES.of(ops.MaskedLoadOp)
@RULES.of(ops.GatherOp)
def _masked_load(builder: VectorBuilder, op: ops.MaskedLoadOp | ops.GatherOp) -> list[Value]:
    lanes = _lanes(builder, op)
    passthru = builder.reshaped(op.passthru, lanes.shape)
    if (sizes := _sizes(builder, lanes)) is None:
        return [builder.reshaped(_read_each(builder, lanes, passthru), lengths(op.result))]
    return [builder.with_corner(passthru, sizes, _read_box(builder, lanes, sizes))]


@RULES.of(ops.TransferWriteOp)
@RULES.of(ops.VectorStoreOp)
@RULES.of(ops.MaskedStoreOp)
@RULES.of(ops.ScatterOp)
def _write(builder: VectorBuilder, op: ops.VectorWrite) -> list[Value]:
    lanes = _lanes(builder, op)
    if isinstance(op, ops.TransferOp):
        axes = [lanes.axes.index(axis) for axis in op.permutation_map.positions]
        vector = builder.spread(op.value, axes, lanes.shape)
    else:
        vector = builder.reshaped(op.value, lanes.shape)
    if (sizes := _sizes(builder, lanes)) is None:
        return _write_each(builder, lanes, vector, op.destinations)
    return _write_box(builder, lanes, sizes, builder.corner(vector, sizes))
