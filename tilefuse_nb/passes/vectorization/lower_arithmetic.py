"""Lowering contractions, outer products and reductions: unroll some loops, and do the others with one simple op."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilefuse_nb.ir.dialects import vector
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, ExtFOp, ExtSIOp, MulFOp, MulIOp
from tilefuse_nb.ir.dialects.vector import Combining, MultiReductionOp, OuterProductOp, VectorContractOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.types import Type
from tilefuse_nb.passes.rewriter import Pattern
from tilefuse_nb.passes.vectorization.builder import VectorBuilder, expect_few, lanes_of, mask_of, pattern, positions_in
from tilefuse_nb.passes.vectorization.contractions import ADD, Operand, operands_of

# From the inputs' parts and the accumulator's, with the mask's, to the new accumulator.
_Kernel = Callable[[VectorBuilder, Combining, Sequence[Operand], Operand, Operand | None], Value]


def _unroll(
    builder: VectorBuilder, op: Combining, inputs: Sequence[Operand], acc: Operand, kept: Sequence[int], kernel: _Kernel
) -> Value:
    """Run the kernel for each iteration of the loops that are not `kept`. The parallel ones kept are `acc`'s last."""
    sizes = [size or 0 for size in op.mask_shape]
    parallel = [loop for loop in acc.loops if loop not in kept]
    reducing = [loop for loop in range(len(sizes)) if loop not in kept and loop not in acc.loops]
    expect_few(math.prod(sizes[loop] for loop in parallel + reducing))
    order = [*parallel, *reducing, *kept]
    inputs = [operand.leading(builder, order) for operand in inputs]
    mask = Operand(given, range(len(sizes))).leading(builder, order) if (given := mask_of(op)) else None

    def part_at(position: tuple[int, ...]) -> Value:
        total = acc.at(builder, dict(zip(parallel, position)))
        for step in positions_in([sizes[loop] for loop in reducing]):
            point = dict(zip(order, position + step))
            parts = [operand.at(builder, point) for operand in inputs]
            total = total._replace(value=kernel(builder, op, parts, total, mask.at(builder, point) if mask else None))
        return total.value

    return builder.assemble(acc.value.type, len(parallel), part_at)


def _product(builder: VectorBuilder, factors: Sequence[Value]) -> Value:
    multiply = MulFOp if factors[0].type.element.is_float else MulIOp
    return builder.elementwise(multiply, *factors) if len(factors) > 1 else factors[0]


def _lane_by_lane(
    builder: VectorBuilder, op: Combining, parts: Sequence[Operand], acc: Operand, mask: Operand | None
) -> Value:
    shape, type = lanes_of(acc.value), acc.value.type
    factors = [builder.arrange(part.value, part.loops, acc.loops, shape) for part in parts]
    if len(factors) == 2 and op.kind == ADD and type.element.is_float:
        new = builder.make(vector.VectorFmaOp(lhs=factors[0], rhs=factors[1], acc=acc.value), type, "fma")
    else:
        new = builder.elementwise(SCALAR_OPS[op.combiner], acc.value, _product(builder, factors))
    return builder.where(mask.value if mask else None, new, acc.value)


def _horizontal(
    builder: VectorBuilder, op: Combining, parts: Sequence[Operand], acc: Operand, mask: Operand | None
) -> Value:
    terms = _product(builder, [part.value for part in parts])
    flat = [math.prod(lanes_of(terms))]
    reduction = vector.ReductionOp(source=builder.shape_cast(terms, flat), acc=acc.value)
    reduction.attributes["kind"] = op.kind
    return builder.make(reduction, acc.value.type, "reduced", builder.shape_cast(mask.value, flat) if mask else None)


def _outer(
    builder: VectorBuilder, op: Combining, parts: Sequence[Operand], acc: Operand, mask: Operand | None
) -> Value:
    lhs, rhs = sorted(parts, key=lambda part: acc.loops[0] not in part.loops)
    product = OuterProductOp(lhs=lhs.value, rhs=rhs.value, acc=acc.value, kind=op.kind)
    return builder.where(mask.value if mask else None, builder.make(product, acc.value.type, "outer"), acc.value)


def _widened(builder: VectorBuilder, operand: Operand, element: Type) -> Operand:
    if (type := operand.value.type).element == element:
        return operand
    extend = (ExtFOp if element.is_float else ExtSIOp)(inputs=[operand.value])
    return operand._replace(value=builder.make(extend, type.with_element(element), "wide"))


def lower_contraction(strategy: str) -> Pattern:
    """`outerproduct` and `parallelarith` unroll the reducing loops. Any other makes a dot product of each result."""

    @pattern(VectorContractOp)
    def lower(builder: VectorBuilder, op: VectorContractOp) -> Value:
        *inputs, acc = operands_of(op)
        inputs = [_widened(builder, operand, op.result.type.element) for operand in inputs]
        sides = [{n for n, operand in enumerate(inputs) if loop in operand.loops} for loop in acc.loops]
        if strategy == "outerproduct" and sides[-1:] in ([{0}], [{1}]):
            rank = 2 if sides[-2:] in ([{0}, {1}], [{1}, {0}]) else 1
            return _unroll(builder, op, inputs, acc, acc.loops[-rank:], _outer)
        if strategy in ("outerproduct", "parallelarith") and acc.loops:
            return _unroll(builder, op, inputs, acc, acc.loops, _lane_by_lane)
        shared = [loop for loop in inputs[0].loops if loop in inputs[1].loops and loop not in acc.loops]
        if not shared:
            return _unroll(builder, op, inputs, acc, [], _scalars)
        return _unroll(builder, op, inputs, acc, shared[-1:], _horizontal)

    return lower


def _scalars(
    builder: VectorBuilder, op: Combining, parts: Sequence[Operand], acc: Operand, mask: Operand | None
) -> Value:
    term = _product(builder, [builder.extract(part.value, []) for part in parts])
    return builder.where(
        mask.value if mask else None, builder.elementwise(SCALAR_OPS[op.combiner], acc.value, term), acc.value
    )


def lower_multi_reduction(strategy: str) -> Pattern:
    """`innerparallel` combines whole rows lane by lane. `innerreduction` reduces a row for each result."""

    @pattern(MultiReductionOp)
    def lower(builder: VectorBuilder, op: MultiReductionOp) -> Value:
        loops = range(op.source.type.rank)
        source, acc = Operand(op.source, loops), Operand(op.acc, [n for n in loops if n not in op.reduction_dims])
        if acc.loops and (strategy == "innerparallel" or not op.reduction_dims):
            return _unroll(builder, op, [source], acc, acc.loops, _lane_by_lane)
        return _unroll(builder, op, [source], acc, sorted(op.reduction_dims), _horizontal)

    return lower


@pattern(OuterProductOp)
def lower_outerproduct(builder: VectorBuilder, op: OuterProductOp) -> Value:
    """Each row is one element of `lhs`, broadcast, times `rhs`."""
    loops = range(op.result.type.rank)
    lhs, rhs = Operand(op.lhs, [0]), Operand(op.rhs, loops[1:])
    if op.acc:
        return _unroll(builder, op, [lhs, rhs], Operand(op.acc, loops), loops[-1:], _lane_by_lane)
    return builder.assemble(
        op.result.type, len(rhs.loops), lambda row: _product(builder, [builder.extract(op.lhs, row), op.rhs])
    )
