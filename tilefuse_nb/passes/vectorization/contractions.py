"""Finding the vector.contract in a product and a sum, and moving broadcasts and transposes out of its way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.scalar import ConversionOp, ExtFOp, ExtSIOp, MulOp, ScalarOp
from tilefuse_nb.ir.dialects.vector import (
    MultiReductionOp,
    VectorBroadcastOp,
    VectorContractOp,
    VectorTransposeOp,
    combining_kind,
)
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.vectorization.builder import VectorBuilder, lanes_of, mask_of, pattern, splat_of

ADD = combining_kind("add")


class Operand(NamedTuple):
    """A vector, with the loop along which each of its dimensions runs."""

    value: Value
    loops: Sequence[int]

    def leading(self, builder: VectorBuilder, loops: Sequence[int]) -> Operand:
        """Transposed so that those of these loops that it has come first, in that order."""
        order = [loop for loop in loops if loop in self.loops] + [loop for loop in self.loops if loop not in loops]
        return Operand(builder.transpose(self.value, list(map(self.loops.index, order))), order)

    def at(self, builder: VectorBuilder, point: Mapping[int, int]) -> Operand:
        """Its part in one iteration of some loops, which must lead."""
        position = [point[loop] for loop in self.loops if loop in point]
        return Operand(builder.extract(self.value, position), self.loops[len(position) :]) if position else self


def operands_of(op: VectorContractOp) -> list[Operand]:
    return [Operand(value, dims_in(*map.results)) for value, map in zip(op.operands, op.indexing_maps)]


def contract(
    builder: VectorBuilder, lhs: Operand, rhs: Operand, acc: Operand, mask: Value | None = None, kind: Opaque = ADD
) -> Value:
    """The loops keep their order, whatever their numbers."""
    loops = sorted({*lhs.loops, *rhs.loops})
    op = VectorContractOp(
        lhs=lhs.value,
        rhs=rhs.value,
        acc=acc.value,
        indexing_maps=tuple(AffineMap.picking(len(loops), map(loops.index, each.loops)) for each in (lhs, rhs, acc)),
        iterator_types=tuple("parallel" if loop in acc.loops else "reduction" for loop in loops),
        kind=kind,
    )
    return builder.make(op, acc.value.type, "contracted", mask)


@pattern(MultiReductionOp)
def reduction_to_contract(builder: VectorBuilder, op: MultiReductionOp) -> Value | None:
    """multi_reduction<add>(a * b, c)   ->   contract(a, b, c)"""
    product, loops = op.source.made_by(MulOp), range(op.source.type.rank)
    if not product or op.kind != ADD or not op.reduction_dims:
        return None
    lhs, rhs = (Operand(factor, loops) for factor in product.inputs)
    return contract(builder, lhs, rhs, Operand(op.acc, [n for n in loops if n not in op.reduction_dims]), mask_of(op))


def _before_rearranging(operand: Operand, may_lack: set[int]) -> Operand:
    if transpose := operand.value.made_by(VectorTransposeOp):
        return Operand(transpose.source, [loop for _, loop in sorted(zip(transpose.permutation, operand.loops))])
    if (broadcast := operand.value.made_by(VectorBroadcastOp)) and (rank := broadcast.source.type.rank):
        stretches = lanes_of(broadcast.source) != lanes_of(operand.value)[-rank:]
        if not stretches and may_lack.issuperset(operand.loops[:-rank]):
            return Operand(broadcast.source, operand.loops[-rank:])
    return operand


@pattern(VectorContractOp)
def fold_into_maps(builder: VectorBuilder, op: VectorContractOp) -> Value | None:
    """A contraction's maps can transpose an input, and broadcast it along a parallel loop that the other has."""
    lhs, rhs, acc = operands_of(op)
    lhs = _before_rearranging(lhs, {*rhs.loops} & {*acc.loops})
    rhs = _before_rearranging(rhs, {*lhs.loops} & {*acc.loops})
    is_same = lhs.value is op.lhs and rhs.value is op.rhs
    return None if is_same else contract(builder, lhs, rhs, acc, mask_of(op), op.kind)


@pattern(VectorTransposeOp)
def fold_transposed_result(builder: VectorBuilder, op: VectorTransposeOp) -> Value | None:
    """transpose(contract(a, b, transpose(c)))   ->   contract(a, b, c)"""
    inner = op.source.made_by(VectorContractOp)
    if not inner or len(op.source.users) > 1 or not inner.acc.made_by(VectorTransposeOp):
        return None
    lhs, rhs, acc = operands_of(inner)
    start = _before_rearranging(acc, set())
    is_undone = start.loops == [acc.loops[axis] for axis in op.permutation]
    return contract(builder, lhs, rhs, start, None, inner.kind) if is_undone else None


@pattern(VectorContractOp)
def fold_extensions(builder: VectorBuilder, op: VectorContractOp) -> Value | None:
    """contract(extf(a), extf(b), c)   ->   contract(a, b, c), which widens its inputs itself"""
    lhs, rhs, acc = operands_of(op)
    left, right = (each.value.made_by(ExtFOp, ExtSIOp) for each in (lhs, rhs))
    if not left or not right or left.inputs[0].type.element != right.inputs[0].type.element:
        return None
    narrow = lhs._replace(value=left.inputs[0]), rhs._replace(value=right.inputs[0])
    return contract(builder, *narrow, acc, mask_of(op), op.kind)


def _sink(builder: VectorBuilder, op: ScalarOp) -> list[Value] | None:
    """f(broadcast(a), broadcast(b))   ->   broadcast(f(a, b)), and likewise for a transpose"""
    varying = [value for value in op.inputs if not splat_of(value)]
    moves = [move for value in varying if (move := value.made_by(VectorBroadcastOp, VectorTransposeOp))]
    forms = {
        (type(move), move.source.type.is_vector, move.source.type.shape, *move.attributes.values()) for move in moves
    }
    if len(moves) < len(varying) or len(forms) != 1:
        return None
    sources, first = {move.result: move.source for move in moves}, moves[0]
    inputs = [
        builder.splat(number, first.source.type.with_element(number.type))
        if (number := splat_of(value))
        else sources[value]
        for value in op.inputs
    ]
    results = builder.like(op, inputs).results
    if isinstance(first, VectorTransposeOp):
        return [builder.transpose(result, first.permutation) for result in results]
    return [builder.broadcast(result, lanes_of(first.result)) for result in results]


SINK_PATTERNS = [pattern(ScalarOp)(_sink)]
REDUCTION_TO_CONTRACT = [reduction_to_contract, fold_into_maps, fold_transposed_result, pattern(ConversionOp)(_sink)]
