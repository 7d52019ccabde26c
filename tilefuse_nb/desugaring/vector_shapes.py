"""The vector ops that only move lanes about, as slices and reshapes."""

from __future__ import annotations

import math
from itertools import groupby, product

from tilefuse_nb.desugaring.vector_builder import Box, Rules, VectorBuilder, identity, lengths, term, unspread
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.dialects import scalar, tensor, vector
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import I64, INDEX, IntegerType, Type

RULES = Rules()


@RULES.of(scalar.PoisonOp)
def _poison(builder: VectorBuilder, op: Op) -> list[Value]:
    type = op.result.type
    undefined = builder.undefined(type.shape, type.element)
    return [undefined if type.is_tensor else builder.element(undefined)]


@RULES.of(vector.VectorBroadcastOp)
def _broadcast(builder: VectorBuilder, op: vector.VectorBroadcastOp) -> list[Value]:
    shape, source = lengths(op.result), op.source
    if not source.type.is_tensor:
        return [builder.splat(source, shape)]
    first = len(shape) - source.type.rank
    kept = [axis for axis, length in enumerate(lengths(source), first) if length == shape[axis]]
    return [builder.spread(builder.reshaped(source, [shape[axis] for axis in kept]), kept, shape)]


@RULES.of(vector.VectorTransposeOp)
def _transpose(builder: VectorBuilder, op: vector.VectorTransposeOp) -> list[Value]:
    axes = [op.permutation.index(axis) for axis in range(len(op.permutation))]
    return [builder.spread(op.source, axes, lengths(op.result))]


@RULES.of(vector.ShapeCastOp)
def _shape_cast(builder: VectorBuilder, op: vector.ShapeCastOp) -> list[Value]:
    return [builder.reshaped(op.source, lengths(op.result))]


# Parts


@RULES.of(vector.VectorExtractOp)
def _extract(builder: VectorBuilder, op: vector.VectorExtractOp) -> list[Value]:
    if -1 in op.position:
        return [*_poison(builder, op)]
    if not op.result.type.is_tensor:
        return [builder.element(op.source, [*map(term, op.position)])]
    source, lanes = unspread(op.source)
    if not all(isinstance(at, int) for at in op.position):  # one along a broadcast must be checked too
        source, lanes = op.source, identity(op.source.type.rank)
    axes = [axis - len(op.position) for axis in dims_in(*lanes.results)]
    sizes = [length if axis >= 0 else 1 for axis, length in zip(axes, lengths(source))]
    box = builder.box([op.position[axis] if axis < 0 else 0 for axis in axes], sizes)
    part = builder.part(source, box, [n for n, axis in enumerate(axes) if axis >= 0]) if axes else source
    return [builder.spread(part, [axis for axis in axes if axis >= 0], lengths(op.result))]


@RULES.of(vector.VectorInsertOp)
def _insert(builder: VectorBuilder, op: vector.VectorInsertOp) -> list[Value]:
    if -1 in op.position:
        return [*_poison(builder, op)]
    if op.source.type.is_tensor:
        box = builder.box(op.position, [1] * len(op.position) + lengths(op.source))
        return [builder.with_part(op.dest, box, op.source)]
    indices = [builder.value(term(at)) for at in op.position]
    return [builder.make(tensor.InsertOp(value=op.source, dest=op.dest, indices=indices), op.dest.type)]


@RULES.of(vector.ExtractStridedSliceOp)
def _extract_strided_slice(builder: VectorBuilder, op: vector.ExtractStridedSliceOp) -> list[Value]:
    return [builder.part(op.source, builder.box(op.offsets, lengths(op.result)))]


@RULES.of(vector.InsertStridedSliceOp)
def _insert_strided_slice(builder: VectorBuilder, op: vector.InsertStridedSliceOp) -> list[Value]:
    sizes = [1] * (op.dest.type.rank - op.source.type.rank) + lengths(op.source)
    return [builder.with_part(op.dest, builder.box(op.offsets, sizes), op.source)]


@RULES.of(vector.VectorFromElementsOp)
def _from_elements(builder: VectorBuilder, op: vector.VectorFromElementsOp) -> list[Value]:
    return [builder.make(tensor.FromElementsOp(elements=op.elements), op.result.type)]


@RULES.of(vector.ToElementsOp)
def _to_elements(builder: VectorBuilder, op: vector.ToElementsOp) -> list[Value]:
    return [builder.element(op.source, lane) for lane in product(*map(range, lengths(op.source)))]


@RULES.of(vector.ShuffleOp)
def _shuffle(builder: VectorBuilder, op: vector.ShuffleOp) -> list[Value]:
    """Rows that stay neighbours move together."""
    first, second = (builder.reshaped(value, lengths(value) or [1]) for value in (op.v1, op.v2))
    (split, *row), result = lengths(first), builder.undefined(lengths(op.result), op.result.type.element)
    picks = [(to, at) for to, at in enumerate(op.mask) if at >= 0]
    runs = groupby(enumerate(picks), lambda each: (each[1][0] - each[0], each[1][1] - each[0], each[1][1] >= split))
    for (_, _, is_second), run in runs:
        (_, (to, at)), *others = run
        sizes = [1 + len(others), *row]
        rows = builder.part(second if is_second else first, builder.box([at - split * is_second], sizes))
        result = builder.with_part(result, builder.box([to], sizes), rows)
    return [result]


def _every_other(builder: VectorBuilder, shape: list[int], start: int) -> Box:
    leading = len(shape) - 1
    return builder.box([0] * leading + [start], shape, [1] * leading + [2])


@RULES.of(vector.InterleaveOp)
def _interleave(builder: VectorBuilder, op: vector.InterleaveOp) -> list[Value]:
    shape, result = lengths(op.lhs) or [1], builder.undefined(lengths(op.result), op.result.type.element)
    for start, half in enumerate((op.lhs, op.rhs)):
        result = builder.with_part(result, _every_other(builder, shape, start), half)
    return [result]


@RULES.of(vector.DeinterleaveOp)
def _deinterleave(builder: VectorBuilder, op: vector.DeinterleaveOp) -> list[Value]:
    shape, kept = lengths(op.results[0]) or [1], range(op.results[0].type.rank)
    return [builder.part(op.source, _every_other(builder, shape, start), kept) for start in range(2)]


# Bits


def _same_bits(builder: VectorBuilder, value: Value, element: Type) -> Value:
    if INDEX in (value.type.element, element) and I64 not in (value.type.element, element):
        value = _same_bits(builder, value, I64)
    kind = scalar.IndexCastOp if INDEX in (value.type.element, element) else scalar.BitcastOp
    return (
        value if value.type.element == element else builder.scalar(kind, value, type=value.type.with_element(element))
    )


@RULES.of(vector.VectorBitcastOp)
def _bitcast(builder: VectorBuilder, op: vector.VectorBitcastOp) -> list[Value]:
    """Cut each element into digits that both types are made of, lowest first, and put those together again."""
    source, target = op.source.type.element, op.result.type.element
    digit, rank = IntegerType(math.gcd(source.bits, target.bits), ""), op.source.type.rank
    words, digits = AffineMap.picking(rank + 1, range(rank)), identity(rank + 1)

    def shift(inner: VectorBuilder, word: Type) -> Value:
        bits = inner.value(term(inner.make(IndexOp(dim=rank), INDEX)) * digit.bits)
        return inner.scalar(scalar.IndexCastOp, bits, type=word)

    def cut(inner: VectorBuilder, elements: list[Value]) -> Value:
        shifted = inner.scalar(scalar.ShRUIOp, elements[0], shift(inner, elements[0].type))
        return inner.scalar(scalar.TruncIOp, shifted, type=digit)

    def join(inner: VectorBuilder, elements: list[Value]) -> Value:
        wide = inner.scalar(scalar.ExtUIOp, elements[0], type=elements[1].type)
        return inner.scalar(scalar.OrIOp, elements[1], inner.scalar(scalar.ShLIOp, wide, shift(inner, wide.type)))

    value, shape = op.source, lengths(op.result)
    if source.bits > digit.bits:
        out = builder.undefined([*lengths(value), source.bits // digit.bits], digit)
        value = builder.generic([(_same_bits(builder, value, IntegerType(source.bits, "")), words)], (out, digits), cut)
    if target.bits > digit.bits:
        value = builder.reshaped(_same_bits(builder, value, digit), [*shape, target.bits // digit.bits])
        zeros = builder.splat(builder.constant(0, IntegerType(target.bits, "")), shape)
        value = builder.generic([(value, digits)], (zeros, words), join)
    return [_same_bits(builder, builder.reshaped(value, shape), target)]
