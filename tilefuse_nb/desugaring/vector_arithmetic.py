"""The vector ops that compute, as linalg ops that accumulate straight into their `acc`."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.reductions import Reduction
from tilefuse_nb.desugaring.vector_builder import Operand, Rules, VectorBuilder, identity, lengths, prefix_of, unspread
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.dialects import scalar, vector
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.types import I1, INDEX

RULES = Rules()


def _accumulate(
    builder: VectorBuilder, factors: Sequence[Operand], acc: Operand, combiner: type[scalar.ScalarOp] | None
) -> Value:
    """`acc = combiner(acc, the product of the factors)`, at each point that the mask leaves on."""
    start, map = acc
    element, mask = start.type.element, builder.mask
    prefix = prefix_of(mask) if mask else None
    guards = [(mask, identity(map.dims))] if mask and not prefix else []
    narrow = [
        (source, own.with_results(spread(own.results)))
        for value, own in factors
        for source, spread in [unspread(value)]
    ]
    if len(dims_in(*(result for _, own in (*narrow, acc) for result in own.results))) == map.dims:
        factors = narrow

    def body(inner: VectorBuilder, elements: list[Value]) -> Value:
        widen, multiply = (scalar.ExtFOp, scalar.MulFOp) if element.is_float else (scalar.ExtSIOp, scalar.MulIOp)
        wide = [x if x.type == element else inner.scalar(widen, x, type=element) for x in elements[: len(factors)]]
        result = inner.scalar(multiply, *wide) if len(wide) > 1 else wide[0]
        result = inner.scalar(combiner, elements[-1], result) if combiner else result
        return inner.scalar(scalar.SelectOp, elements[-2], result, elements[-1]) if guards else result

    whole = start if start.type.is_tensor else builder.splat(start)
    if prefix:
        *ins, out = [(builder.corner(value, own(prefix)), own) for value, own in (*factors, (whole, map))]
        total = builder.with_corner(whole, map(prefix), builder.generic(ins, out, body))
    else:
        total = builder.generic([*factors, *guards], (whole, map), body)
    return total if start.type.is_tensor else builder.element(total)


@RULES.of(vector.VectorContractOp)
def _contract(builder: VectorBuilder, op: vector.VectorContractOp) -> list[Value]:
    *factors, acc = zip(op.operands, op.indexing_maps)
    return [_accumulate(builder, factors, acc, scalar.SCALAR_OPS[op.combiner])]


@RULES.of(vector.OuterProductOp)
def _outer_product(builder: VectorBuilder, op: vector.OuterProductOp) -> list[Value]:
    type = op.result.type
    factors = [(op.lhs, AffineMap.picking(type.rank, [0])), (op.rhs, AffineMap.picking(type.rank, range(1, type.rank)))]
    acc = op.acc or builder.undefined(type.shape, type.element)
    combiner = scalar.SCALAR_OPS[op.combiner] if op.acc else None
    return [_accumulate(builder, factors, (acc, identity(type.rank)), combiner)]


@RULES.of(vector.VectorFmaOp)
def _fma(builder: VectorBuilder, op: vector.VectorFmaOp) -> list[Value]:
    """MLIR makes it an `llvm.fmuladd`, which may round once or twice."""
    every = identity(op.result.type.rank)
    return [_accumulate(builder, [(op.lhs, every), (op.rhs, every)], (op.acc, every), scalar.AddFOp)]


@RULES.of(vector.MultiReductionOp)
def _multi_reduction(builder: VectorBuilder, op: vector.MultiReductionOp) -> list[Value]:
    rank = op.source.type.rank
    kept = AffineMap.picking(rank, (axis for axis in range(rank) if axis not in op.reduction_dims))
    product = op.source.made_by(scalar.MulOp) if len(op.source.users) == 1 else None  # a contraction, spelt out
    factors = [(factor, identity(rank)) for factor in (product.inputs if product else [op.source])]
    return [_accumulate(builder, factors, (op.acc, kept), scalar.SCALAR_OPS[op.combiner])]


@RULES.of(vector.ReductionOp)
def _reduction(builder: VectorBuilder, op: vector.ReductionOp) -> list[Value]:
    rank, combiner, acc = op.source.type.rank, scalar.SCALAR_OPS[op.combiner], op.acc
    if not acc:
        assert issubclass(combiner, scalar.AssociativeOp)
        acc = builder.make(scalar.ConstantOp(value=Reduction(combiner(inputs=[]), op.result).identity), op.result.type)
    return [_accumulate(builder, [(op.source, identity(rank))], (acc, AffineMap(rank, ())), combiner)]


@RULES.of(vector.StepOp)
def _step(builder: VectorBuilder, op: vector.StepOp) -> list[Value]:
    out = builder.undefined(lengths(op.result), INDEX), identity(1)
    return [builder.generic([], out, lambda inner, _: inner.make(IndexOp(dim=0), INDEX))]


@RULES.of(vector.CreateMaskOp)
@RULES.of(vector.ConstantMaskOp)
def _mask(builder: VectorBuilder, op: vector.CreateMaskOp | vector.ConstantMaskOp) -> list[Value]:
    shape = lengths(op.result)
    sizes = op.sizes if isinstance(op, vector.CreateMaskOp) else [*map(builder.constant, op.mask_dim_sizes)]

    def is_on(inner: VectorBuilder, _: list[Value]) -> Value:
        lane = [inner.make(IndexOp(dim=axis), INDEX) for axis in range(len(shape))] or [inner.constant(0)]
        return inner.all_of([*map(inner.is_below, lane, sizes)])

    return [builder.generic([], (builder.undefined(shape, I1), identity(len(shape))), is_on)]
