"""The remaining ops on tensors: making, reshaping, padding, packing, and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Data, Sizes, dtype_of, either_along, over_tensor
from tilefuse_nb.interpreter.lanes import uniform
from tilefuse_nb.interpreter.machine import Machine, Rules, RunTimeSizes
from tilefuse_nb.interpreter.memref_rules import copy_into, on_buffers
from tilefuse_nb.interpreter.piecewise import PIECE, copied, pieces
from tilefuse_nb.interpreter.scalars import expect_one_shape
from tilefuse_nb.interpreter.slicing import Place, write
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.dialects import shaped, tensor
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp
from tilefuse_nb.ir.interfaces import InferShape, SameShape, ViewLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import shapes_agree

RULES = Rules()


def _fitting(machine: Machine, op: Op, shape: Sequence[int]) -> Sizes:
    """The shape, once it is known to be one that the result's type allows."""
    dtype_of(op.result.type)
    if min(shape, default=0) < 0 or not shapes_agree(tuple(shape), op.result.type.shape):
        raise machine.fault("shape", f"{op} would have the shape {list(shape)}, which is not {op.result.type}", op)
    if math.prod(shape) >= 2**56:
        machine.reserve(tuple(shape), len(shape))
    return tuple(shape)


def _result_shape(machine: Machine, op: InferShape) -> Sizes:
    return _fitting(machine, op, RunTimeSizes(machine, op).of_result())


def _undefined(machine: Machine, op: Op, shape: Sizes) -> Data:
    return over_tensor(Data(np.zeros((), machine.dtype(op.result.type)), np.ones((), bool)), shape)


def _reshape(machine: Machine, data: Data, rank: int, shape: Sequence[int]) -> Data:
    if any(data.array.strides):
        machine.reserve(data.array.shape, rank)
        if data.array.size > PIECE and not data.array.flags.c_contiguous:
            data = data.moved(copied)
    return data.reshaped(rank, shape)


def _transpose(data: Data, order: Sequence[int]) -> Data:
    return data.moved(lambda array: np.moveaxis(array, [axis - len(order) for axis in order], range(-len(order), 0)))


@RULES.of(tensor.EmptyLike)
def _empty(machine: Machine, op: tensor.EmptyLike) -> list[Data]:
    copy = op.copy if isinstance(op, AllocTensorOp) else None
    return [machine[copy] if copy else _undefined(machine, op, _result_shape(machine, op))]


@RULES.of(tensor.SplatOp)
def _splat(machine: Machine, op: tensor.SplatOp) -> list[Data]:
    return [over_tensor(machine[op.value], _result_shape(machine, op))]


@RULES.of(shaped.DimLike)
def _dim(machine: Machine, op: shaped.DimLike) -> list[Data]:
    shape, axis = machine.shape(op.source), uniform(machine[op.index].array)
    if not 0 <= axis < len(shape):
        raise machine.fault("bounds", f"{op} asks for dimension {axis} of a tensor of rank {len(shape)}", op)
    return [Data(shape[axis])]


@RULES.of(shaped.RankLike)
def _rank(machine: Machine, op: shaped.RankLike) -> list[Data]:
    return [Data(op.source.type.rank)]


@RULES.of(tensor.CastOp, MaterializeInDestinationOp)
def _same_elements(machine: Machine, op: SameShape) -> list[Data]:
    source = op.operands[0]
    if not op.results:
        return copy_into(machine, op, *op.operands)
    _fitting(machine, op, machine.shape(source))
    if isinstance(op, MaterializeInDestinationOp) and not RunTimeSizes(machine, op).fit():
        raise machine.fault("shape", f"{op} has a source and a destination of different shapes", op)
    return [machine[source]]


def _reshaped(machine: Machine, op: ViewLike, new: list[int], fits: bool = True) -> list[Data]:
    old = machine.shape(op.viewed)
    if math.prod(old) != math.prod(new) or not fits:
        raise machine.fault("shape", f"{op} cannot make the shape {new} of {list(old)}", op)
    return [_reshape(machine, machine[op.viewed], len(old), _fitting(machine, op, new))]


@RULES.of(shaped.ReassociativeReshapeOp)
def _regroup(machine: Machine, op: shaped.ReassociativeReshapeOp) -> list[Data]:
    sizes = RunTimeSizes(machine, op)
    return _reshaped(machine, op, sizes.of_result(), sizes.fit())


@RULES.of(tensor.ReshapeOp)
def _reshape_freely(machine: Machine, op: tensor.ReshapeOp) -> list[Data]:
    return _reshaped(machine, op, [uniform(machine[op.shape].array[..., axis]) for axis in range(op.result.type.rank)])


@RULES.of(tensor.ConcatOp)
def _concat(machine: Machine, op: tensor.ConcatOp) -> list[Data]:
    if not RunTimeSizes(machine, op).fit():
        raise machine.fault("shape", f"{op} joins tensors whose other sizes differ", op)
    tiles, offsets = [], [0] * op.result.type.rank
    for part in op.inputs:
        tiles.append((Place.of_box(offsets, machine.shape(part)), machine[part]))
        offsets[op.dim] += machine.shape(part)[op.dim]
    return [write(machine, _undefined(machine, op, _result_shape(machine, op)), tiles, len(offsets))]


@RULES.of(tensor.FromElementsOp)
def _from_elements(machine: Machine, op: tensor.FromElementsOp) -> list[Data]:
    shape = [size or 0 for size in op.result.type.shape]
    tiles = [(Place.of_box([n], (1,)), over_tensor(machine[element], (1,))) for n, element in enumerate(op.operands)]
    return [_reshape(machine, write(machine, _undefined(machine, op, (len(tiles),)), tiles, 1), 1, shape)]


def _generated(machine: Machine, op: Op, box: Place) -> list[tuple[Place, Data]]:
    """Run the op's body for each index in a box, with the indices as lanes."""
    rank, depth = len(box.sizes), len(machine.lanes)

    def body() -> tuple[Place, Data]:
        point = [machine.lanes.variable(depth + axis) for axis in range(rank)]
        machine.reserve(machine.lanes.shape[:rank] + (1,) * depth, 0)
        (element,) = machine.run_region(op.body, [Data(at) for at in point])
        return Place.of_element(point), over_tensor(element, (1,) * rank)

    bounds = zip(op.body.arguments, map(int, box.offsets), box.sizes)
    return machine.in_lanes([machine.counting(str(name), start, start + size) for name, start, size in bounds], body)


def _filled(machine: Machine, op: Op, shape: Sizes, boxes: Sequence[Place]) -> Data:
    """A tensor in which these boxes hold what the op's body yields."""
    if not any(argument.users for argument in op.body.arguments):
        return over_tensor(machine.run_region(op.body, [Data(0)] * len(shape))[0], shape)
    machine.reserve(shape, len(shape))
    tiles = [tile for box in boxes for tile in _generated(machine, op, box)]
    return write(machine, _undefined(machine, op, shape), tiles, len(shape))


@RULES.of(tensor.GenerateOp)
def _generate(machine: Machine, op: tensor.GenerateOp) -> list[Data]:
    shape = _result_shape(machine, op)
    return [_filled(machine, op, shape, [Place.of_box([0] * len(shape), shape)])]


@RULES.of(tensor.PadOp)
def _pad(machine: Machine, op: tensor.PadOp) -> list[Data]:
    source, inner = machine[op.source], machine.shape(op.source)
    low, high = machine.integers(op.low, op), machine.integers(op.high, op)
    if min(low + high, default=0) < 0:
        raise machine.fault("bounds", f"{op} has a negative padding", op)
    shape = _result_shape(machine, op)
    borders = [
        Place.of_box([*low[:axis], start, *[0] * len(shape[axis + 1 :])], (*inner[:axis], size, *shape[axis + 1 :]))
        for axis in range(len(shape))
        for start, size in ((0, low[axis]), (low[axis] + inner[axis], high[axis]))
    ]
    return [write(machine, _filled(machine, op, shape, borders), [(Place.of_box(low, inner), source)], len(shape))]


@RULES.of(RelayoutOp)
def _packing(machine: Machine, op: RelayoutOp) -> list[Data]:
    """Pad to whole tiles, split each dimension in two, and transpose; or the reverse."""
    layout, source = op.layout, machine[op.source]
    plain, packed, rank = machine.shape(layout.plain), machine.shape(layout.packed), layout.plain.type.rank
    tiles = dict(zip(layout.tiles, machine.integers(list(layout.tiles.values()), op)))
    outer = layout.to_plain_order(packed[:rank])
    rounded = tuple(count * tiles.get(axis, 1) for axis, count in enumerate(outer))
    ragged = tiles if op.may_be_ragged else {}  # only the last tile may reach past the end
    fits = all(0 <= rounded[axis] - size < ragged.get(axis, 1) for axis, size in enumerate(plain))
    if not fits or packed[rank:] != tuple(tiles.values()):
        raise machine.fault("shape", f"{op} cannot relate the shape {list(plain)} to {list(packed)}", op)
    # For each axis of the split shape, where it stands in the packed one.
    split = [
        place
        for axis in range(rank)
        for place in (layout.order.index(axis), *([rank + list(tiles).index(axis)] if axis in tiles else []))
    ]
    if not isinstance(op, PackOp):
        whole = _reshape(machine, _transpose(source, split), len(split), rounded)
        corner: tuple[Any, ...] = (..., *map(slice, plain))
        return [whole.moved(lambda array: array[corner])]
    if op.padding_value and rounded != plain:
        padding = over_tensor(machine[op.padding_value], rounded)
        source = write(machine, padding, [(Place.of_box([0] * rank, plain), source)], rank)
    in_tiles = _reshape(machine, source, rank, [packed[place] for place in split])
    return [_transpose(in_tiles, [split.index(n) for n in range(len(split))])]


@RULES.of(SoftmaxOp)
def _softmax(machine: Machine, op: SoftmaxOp) -> list[Data]:
    if not op.is_on_buffers:
        expect_one_shape(machine, op)
        return _shares(machine, op, machine[op.ins[0]])
    shape = machine.shape(op.ins[0])
    if shape != machine.shape(op.outs[0]):
        raise machine.fault("shape", f"{op} has operands of different shapes", op)
    maps = [AffineMap.picking(len(shape), range(len(shape)))] * 2
    return on_buffers(machine, op, maps, shape, lambda operands: _shares(machine, op, operands[0]))


def _shares(machine: Machine, op: SoftmaxOp, source: Data) -> list[Data]:
    rank = op.ins[0].type.rank
    machine.reserve(source.array.shape, rank)
    axis, mask = op.dimension - rank, source.undefined
    result = np.empty(source.array.shape, source.array.dtype)
    rows, shares = np.moveaxis(source.array, axis, -1), np.moveaxis(result, axis, -1)
    for box in pieces(rows.shape[:-1], rows.shape[-1]):
        powers = np.exp(rows[box] - rows[box].max(-1, keepdims=True, initial=-np.inf))
        totals = powers.sum(-1, keepdims=True) if machine.wide else np.add.accumulate(powers, -1)[..., -1:]
        shares[box] = powers / totals
    if mask is not None:
        mask = np.broadcast_to(either_along(mask, (axis,)), mask.shape)
    return [Data(result, mask)]
