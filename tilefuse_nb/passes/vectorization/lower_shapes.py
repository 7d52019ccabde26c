"""Lowering the ops that rearrange lanes or make masks, to ops on one row or one element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.ir.attributes import Dense, IntArray
from tilefuse_nb.ir.dialects import vector
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.vectorization.builder import VectorBuilder, expect_few, lanes_of, mask_of, pattern, positions_in
from tilefuse_nb.passes.vectorization.contractions import Operand, contract, operands_of


@pattern(vector.VectorBroadcastOp)
def lower_broadcast(builder: VectorBuilder, op: vector.VectorBroadcastOp) -> Value | None:
    """Only broadcasts of a scalar are left."""
    if not op.source.type.is_vector:
        return None
    has, shape = lanes_of(op.source), lanes_of(op.result)
    if math.prod(has) == 1:
        return builder.broadcast(builder.extract(op.source, [0] * len(has)), shape)
    added, rows = len(shape) - len(has), dict[tuple[int, ...], Value]()

    def row_at(position: tuple[int, ...]) -> Value:
        inner = tuple(at if size > 1 else 0 for at, size in zip(position[added:], has))
        if inner not in rows:
            rows[inner] = builder.broadcast(builder.extract(op.source, inner), shape[-1:])
        return rows[inner]

    return builder.assemble(op.result.type, len(shape) - 1, row_at)


def _before_transposing(position: Sequence[int], permutation: Sequence[int]) -> list[int]:
    return [at for _, at in sorted(zip(permutation, position))]


@pattern(vector.VectorTransposeOp)
def transpose_by_elements(builder: VectorBuilder, op: vector.VectorTransposeOp) -> Value:
    """The last dimensions, if they stay in place, move as vectors."""
    rank = max((n + 1 for n, axis in enumerate(op.permutation) if axis != n), default=0)
    if not rank:
        return op.source
    return builder.assemble(
        op.result.type, rank, lambda at: builder.extract(op.source, _before_transposing(at, op.permutation))
    )


@pattern(vector.VectorTransposeOp)
def transpose_by_shuffle(builder: VectorBuilder, op: vector.VectorTransposeOp) -> Value:
    number = {position: n for n, position in enumerate(positions_in(lanes_of(op.source)))}
    picks = (number[tuple(_before_transposing(at, op.permutation))] for at in positions_in(lanes_of(op.result)))
    flat = builder.shape_cast(op.source, [len(number)])
    shuffled = builder.make(vector.ShuffleOp(v1=flat, v2=flat, mask=IntArray(picks)), flat.type, "shuffled")
    return builder.shape_cast(shuffled, lanes_of(op.result))


@pattern(vector.ShapeCastOp)
def lower_shape_cast(builder: VectorBuilder, op: vector.ShapeCastOp) -> Value:
    """The elements move in the longest runs that lie within a row of both shapes."""
    has, shape = lanes_of(op.source), lanes_of(op.result)
    if math.prod(has) == 1:
        return builder.broadcast(builder.extract(op.source, [0] * len(has)), shape)
    length = math.gcd(has[-1], shape[-1])
    expect_few(math.prod(has) // length)
    rows = (builder.extract(op.source, position) for position in positions_in(has[:-1]))
    runs = (builder.slice(row, [start], [length]) for row in rows for start in range(0, has[-1], length))

    def next_row(position: tuple[int, ...]) -> Value:
        row = builder.constant(0, op.result.type.with_shape(shape[-1:]))
        for start in range(0, shape[-1], length):
            row = builder.insert_slice(next(runs), row, [start])
        return row

    return builder.assemble(op.result.type, len(shape) - 1, next_row)


# Masks


@pattern(vector.CreateMaskOp)
def lower_create_mask(builder: VectorBuilder, op: vector.CreateMaskOp) -> Value | None:
    """Each row is the mask of the other dimensions, or all false."""
    type = op.result.type
    if type.rank < 2:
        return None
    row = builder.make(vector.CreateMaskOp(sizes=op.sizes[1:]), type.with_shape(type.shape[1:]), "mask")
    off = builder.constant(0, row.type)
    return builder.assemble(
        type, 1, lambda at: builder.where(builder.is_less(builder.index(at[0]), op.sizes[0]), row, off)
    )


@pattern(vector.ConstantMaskOp)
def lower_constant_mask(builder: VectorBuilder, op: vector.ConstantMaskOp) -> Value:
    type, (*leading, last) = op.result.type, op.mask_dim_sizes
    if not type.rank or not all(op.mask_dim_sizes):
        return builder.constant(all(op.mask_dim_sizes), type)
    lanes = ", ".join("true" if at < last else "false" for (at,) in positions_in(lanes_of(op.result)[-1:]))
    row_type = type.with_shape(type.shape[-1:])
    row, mask = (
        builder.make(ConstantOp(value=Dense(f"[{lanes}]", row_type)), row_type, "mask"),
        builder.constant(0, type),
    )
    for position in positions_in(leading):
        mask = builder.insert_at(row, mask, position)
    return mask


@pattern(vector.CreateMaskOp)
def materialize_mask(builder: VectorBuilder, op: vector.CreateMaskOp) -> Value | None:
    """create_mask(n)   ->   [0, 1, 2, …] < n"""
    if op.result.type.rank != 1:
        return None
    steps = builder.make(vector.StepOp(), op.result.type.with_element(INDEX), "steps")
    return builder.is_less(steps, builder.broadcast(op.sizes[0], lanes_of(steps)))


# Leading dimensions of size 1


def leading_ones(value: Value) -> int:
    """How many can go. The last dimension always stays."""
    return next((n for n, size in enumerate(lanes_of(value)[:-1]) if size != 1), max(value.type.rank - 1, 0))


@pattern(ScalarOp, vector.VectorFmaOp)
def trim_elementwise(builder: VectorBuilder, op: Op) -> list[Value] | None:
    shape = lanes_of(op.results[0])
    if not op.results[0].type.is_vector or not (ones := leading_ones(op.results[0])):
        return None
    trimmed = {value: builder.shape_cast(value, shape[ones:]) for value in op.operands if value.type.is_vector}
    copy = builder.rewriter.clone(op, "", trimmed)
    for result in copy.results:
        result.type = result.type.with_shape(shape[ones:])
    return [builder.shape_cast(result, shape) for result in copy.results]


@pattern(vector.VectorContractOp)
def trim_contraction(builder: VectorBuilder, op: vector.VectorContractOp) -> Value | None:
    """The first loop of the accumulator goes, if it has one iteration."""
    if not leading_ones(op.acc):
        return None
    operands, mask = operands_of(op), mask_of(op)
    dropped = operands[2].loops[0]

    def without(operand: Operand) -> Operand:
        sizes = {loop: size for loop, size in zip(operand.loops, lanes_of(operand.value)) if loop != dropped}
        return Operand(builder.shape_cast(operand.value, list(sizes.values())), list(sizes))

    lhs, rhs, acc = map(without, operands)
    mask = without(Operand(mask, range(mask.type.rank))).value if mask else None
    return builder.shape_cast(contract(builder, lhs, rhs, acc, mask, op.kind), lanes_of(op.result))
