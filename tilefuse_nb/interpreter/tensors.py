"""The remaining ops on tensors: making, reshaping, padding, packing, and softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Data, Sizes, dtype_of, either_along, over_tensor
from tilefuse_nb.interpreter.lanes import uniform
from tilefuse_nb.interpreter.machine import Machine, rule
from tilefuse_nb.interpreter.piecewise import PIECE, copied, pieces
from tilefuse_nb.interpreter.slices import Place, write
from tilefuse_nb.ir.dialects.packing import UnPackOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, ExpandShapeOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import shapes_agree


def _fitting(machine: Machine, op: Op, shape: Sequence[int]) -> Sizes:
    """The shape, once it is known to be one that the result's type allows."""
    dtype_of(op.result.type)
    if min(shape, default=0) < 0 or not shapes_agree(tuple(shape), op.result.type.shape):
        raise machine.fault("shape", f"{op} would have the shape {list(shape)}, which is not {op.result.type}", op)
    if math.prod(shape) >= 2**56:
        machine.reserve(tuple(shape), len(shape))
    return tuple(shape)


def _given_shape(machine: Machine, op: Op) -> Sizes:
    dynamic = iter(machine.integers(op.mixed("sizes"), op))
    return _fitting(machine, op, [next(dynamic) if size is None else size for size in op.result.type.shape])


def _box(offsets: Sequence[int], sizes: Sizes) -> Place:
    return Place([np.asarray(offset) for offset in offsets], sizes, (1,) * len(sizes))


def _undefined(machine: Machine, op: Op, shape: Sizes) -> Data:
    return over_tensor(Data(np.zeros((), machine.dtype(op.result.type)), np.ones((), bool)), shape)


def _reshape(machine: Machine, data: Data, rank: int, shape: Sequence[int]) -> Data:
    if any(data.array.strides):
        machine.reserve(data.array.shape, rank)
        if data.array.size > PIECE and not data.array.flags.c_contiguous:
            data = data.moved(copied)
    return data.moved(lambda array: array.reshape((*array.shape[: array.ndim - rank], *shape)))


def _transpose(data: Data, order: Sequence[int]) -> Data:
    return data.moved(lambda array: np.moveaxis(array, [axis - len(order) for axis in order], range(-len(order), 0)))


@rule("tensor.empty", "bufferization.alloc_tensor")
def _empty(machine: Machine, op: Op) -> list[Data]:
    return [machine[op.operand("copy")] if op.mixed("copy") else _undefined(machine, op, _given_shape(machine, op))]


@rule("tensor.splat")
def _splat(machine: Machine, op: Op) -> list[Data]:
    return [over_tensor(machine[op.value], _given_shape(machine, op))]


@rule("tensor.dim")
def _dim(machine: Machine, op: Op) -> list[Data]:
    shape, axis = machine.shape(op.source), uniform(machine[op.index].array)
    if not 0 <= axis < len(shape):
        raise machine.fault("bounds", f"{op} asks for dimension {axis} of a tensor of rank {len(shape)}", op)
    return [Data(shape[axis])]


@rule("tensor.rank")
def _rank(machine: Machine, op: Op) -> list[Data]:
    return [Data(op.source.type.rank)]


@rule("tensor.cast", "bufferization.materialize_in_destination")
def _same_elements(machine: Machine, op: Op) -> list[Data]:
    shape = _fitting(machine, op, machine.shape(op.source))
    if op.mixed("dest") and shape != machine.shape(op.dest):
        raise machine.fault("shape", f"{op} has a source and a destination of different shapes", op)
    return [machine[op.source]]


@rule("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape")
def _regroup(machine: Machine, op: Op) -> list[Data]:
    source = op.source
    old, groups = machine.shape(source), op.attributes.get("reassociation", ())
    if isinstance(op, CollapseShapeOp):
        new = tuple(math.prod(old[axis] for axis in group) for group in groups)
    elif isinstance(op, ExpandShapeOp):
        new = machine.integers(op.mixed("output_shape"), op)
    else:
        new = tuple(uniform(machine[op.shape].array[..., axis]) for axis in range(op.result.type.rank))
    keeps_groups = not isinstance(op, ExpandShapeOp) or old == tuple(
        math.prod(new[axis] for axis in group) for group in groups
    )
    if math.prod(old) != math.prod(new) or not keeps_groups:
        raise machine.fault("shape", f"{op} cannot make the shape {list(new)} of {list(old)}", op)
    return [_reshape(machine, machine[source], len(old), _fitting(machine, op, new))]


@rule("tensor.concat")
def _concat(machine: Machine, op: Op) -> list[Data]:
    axis, shapes = op.attributes["dim"], [machine.shape(tensor) for tensor in op.operands]
    if len({shape[:axis] + shape[axis + 1 :] for shape in shapes}) > 1:
        raise machine.fault("shape", f"{op} joins tensors whose other sizes differ", op)
    tiles, offsets = [], [0] * len(shapes[0])
    for tensor, shape in zip(op.operands, shapes):
        tiles.append((_box(offsets, shape), machine[tensor]))
        offsets[axis] += shape[axis]
    whole = _fitting(machine, op, [*shapes[0][:axis], offsets[axis], *shapes[0][axis + 1 :]])
    return [write(machine, _undefined(machine, op, whole), tiles, len(whole))]


@rule("tensor.from_elements")
def _from_elements(machine: Machine, op: Op) -> list[Data]:
    shape = _given_shape(machine, op)
    tiles = [(_box([n], (1,)), over_tensor(machine[element], (1,))) for n, element in enumerate(op.operands)]
    return [_reshape(machine, write(machine, _undefined(machine, op, (len(tiles),)), tiles, 1), 1, shape)]


def _generated(machine: Machine, op: Op, box: Place) -> list[tuple[Place, Data]]:
    """Run the op's body for each index in a box, with the indices as lanes."""
    rank, depth = len(box.sizes), len(machine.lanes)

    def body() -> tuple[Place, Data]:
        point = [machine.lanes.variable(depth + axis) for axis in range(rank)]
        machine.reserve(machine.lanes.shape[:rank] + (1,) * depth, 0)
        (element,) = machine.run_region(op.body, [Data(at) for at in point])
        return Place(point, (1,) * rank, (1,) * rank), over_tensor(element, (1,) * rank)

    bounds = zip(op.body.arguments, map(int, box.offsets), box.sizes)
    return machine.in_lanes([machine.counting(str(name), start, start + size) for name, start, size in bounds], body)


def _filled(machine: Machine, op: Op, shape: Sizes, boxes: Sequence[Place]) -> Data:
    """A tensor in which these boxes hold what the op's body yields."""
    if not any(argument.users for argument in op.body.arguments):
        return over_tensor(machine.run_region(op.body, [Data(0)] * len(shape))[0], shape)
    machine.reserve(shape, len(shape))
    tiles = [tile for box in boxes for tile in _generated(machine, op, box)]
    return write(machine, _undefined(machine, op, shape), tiles, len(shape))


@rule("tensor.generate")
def _generate(machine: Machine, op: Op) -> list[Data]:
    shape = _given_shape(machine, op)
    return [_filled(machine, op, shape, [_box([0] * len(shape), shape)])]


@rule("tensor.pad")
def _pad(machine: Machine, op: Op) -> list[Data]:
    source, inner = machine[op.source], machine.shape(op.source)
    low, high = machine.integers(op.mixed("low"), op), machine.integers(op.mixed("high"), op)
    if min(low + high, default=0) < 0:
        raise machine.fault("bounds", f"{op} has a negative padding", op)
    shape = _fitting(machine, op, [sum(parts) for parts in zip(low, inner, high)])
    borders = [
        _box([*low[:axis], start, *[0] * len(shape[axis + 1 :])], (*inner[:axis], size, *shape[axis + 1 :]))
        for axis in range(len(shape))
        for start, size in ((0, low[axis]), (low[axis] + inner[axis], high[axis]))
    ]
    return [write(machine, _filled(machine, op, shape, borders), [(_box(low, inner), source)], len(shape))]


@rule("linalg.pack", "linalg.unpack")
def _packing(machine: Machine, op: Op) -> list[Data]:
    """Pad to whole tiles, split each dimension in two, and transpose; or the reverse."""
    layout, source = op.layout, machine[op.source]
    plain, packed, rank = machine.shape(layout.plain), machine.shape(layout.packed), layout.plain.type.rank
    tiles = dict(zip(layout.tiles, machine.integers(list(layout.tiles.values()), op)))
    outer = layout.to_plain_order(packed[:rank])
    rounded = tuple(count * tiles.get(axis, 1) for axis, count in enumerate(outer))
    may_round = isinstance(op, UnPackOp) or op.mixed("padding_value")
    fits = all(
        whole >= size if may_round and axis in tiles else whole == size
        for axis, (whole, size) in enumerate(zip(rounded, plain))
    )
    if not fits or packed[rank:] != tuple(tiles.values()):
        raise machine.fault("shape", f"{op} cannot relate the shape {list(plain)} to {list(packed)}", op)
    # For each axis of the split shape, where it stands in the packed one.
    split = [
        place
        for axis in range(rank)
        for place in (layout.order.index(axis), *([rank + list(tiles).index(axis)] if axis in tiles else []))
    ]
    if isinstance(op, UnPackOp):
        whole = _reshape(machine, _transpose(source, split), len(split), rounded)
        corner: tuple[Any, ...] = (..., *map(slice, plain))
        return [whole.moved(lambda array: array[corner])]
    if rounded != plain:
        padding = over_tensor(machine[op.operand("padding_value")], rounded)
        source = write(machine, padding, [(_box([0] * rank, plain), source)], rank)
    in_tiles = _reshape(machine, source, rank, [packed[place] for place in split])
    return [_transpose(in_tiles, [split.index(n) for n in range(len(split))])]


@rule("linalg.softmax")
def _softmax(machine: Machine, op: Op) -> list[Data]:
    source, rank = machine[op.operand("ins")], op.result.type.rank
    if source.shape(rank) != machine.shape(op.operand("outs")):
        raise machine.fault("shape", f"{op} has operands of different shapes", op)
    machine.reserve(source.array.shape, rank)
    axis, mask = op.attributes["dimension"] - rank, source.undefined
    result = np.empty(source.array.shape, source.array.dtype)
    rows, shares = np.moveaxis(source.array, axis, -1), np.moveaxis(result, axis, -1)
    for box in pieces(rows.shape[:-1], rows.shape[-1]):
        powers = np.exp(rows[box] - rows[box].max(-1, keepdims=True, initial=-np.inf))
        totals = powers.sum(-1, keepdims=True) if machine.wide else np.add.accumulate(powers, -1)[..., -1:]
        shares[box] = powers / totals
    if mask is not None:
        mask = np.broadcast_to(either_along(mask, (axis,)), mask.shape)
    return [Data(result, mask)]
