"""The affine dialect's loops, `scf.parallel` and `scf.execute_region` as core ops. In MLIR, mostly --lower-affine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from tilefuse_nb.ir import index
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.affine_loops import AffineForOp, AffineIfOp, AffineLoadOp, AffineStoreOp, AffineYieldOp
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp
from tilefuse_nb.ir.dialects.scalar import AndIOp, CmpIOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp, InParallelOp, YieldOp
from tilefuse_nb.ir.dialects.scf_lowered import ExecuteRegionOp, ParallelOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import USER_OP, Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import I1, INDEX
from tilefuse_nb.ir.verifier import types_of


def applies_to(op: Op) -> bool:
    return isinstance(op, AffineForOp | AffineIfOp | AffineLoadOp | AffineStoreOp | ParallelOp | ExecuteRegionOp)


def rewrite(root: Op) -> None:
    for op in list(root.walk_inside_out()):
        _lower(op)


def folded(value: Value) -> OpFoldResult:
    return number if isinstance(number := constant_value(value), int) else value


def _variables(values: Sequence[Value]) -> list[Index]:
    return [index.variable(value) for value in values]


def _recast(op: Op, kind: type[OpT], *groups: str) -> OpT:
    """In place, so that it keeps its results, regions and title. It loses its attributes and these operands."""
    op.attributes = {USER_OP: op.title}
    for group in groups:
        op.set(group, [])
    return op.become(kind)


def _inline(block: Block, arguments: Sequence[Value], builder: Builder) -> list[Value]:
    """Move its ops to where the builder is, and return what it yields."""
    for argument, value in zip(block.arguments, arguments):
        argument.replace_with(value)
    for op in list(block)[:-1]:
        builder.block.insert(op.detach(), builder.point)
    return block.yielded


@singledispatch
def _lower(op: Op) -> None:
    pass


@_lower.register
def _yield(op: AffineYieldOp) -> None:
    op.become(YieldOp)


@_lower.register
def _for(op: AffineForOp) -> None:
    builder = Builder(op)
    lower = builder.value(index.maximum(*op.lower_map(_variables(op.lower_inputs))))
    upper = builder.value(index.minimum(*op.upper_map(_variables(op.upper_inputs))))
    step = builder.constant(op.step.value)
    loop = _recast(op, ForOp, "lower_inputs", "upper_inputs")
    loop.lower, loop.upper, loop.step = [lower], [upper], [step]


@_lower.register
def _if(op: AffineIfOp) -> None:
    builder, condition = Builder(op), None
    for slack, is_equation in op.constraints(_variables(op.inputs)):
        predicate = CmpIOp.predicates.index("eq" if is_equation else "sge")
        holds = builder.make(CmpIOp(inputs=[builder.value(slack), builder.constant(0)], predicate_number=predicate), I1)
        condition = builder.make(AndIOp(inputs=[condition, holds]), I1) if condition else holds
    _recast(op, IfOp, "inputs").condition = condition or builder.constant(1, I1)


@_lower.register
def _access(op: AffineLoadOp | AffineStoreOp) -> None:
    op.indices = list(map(Builder(op).value, op.map(_variables(op.indices))))
    _recast(op, LoadOp if isinstance(op, AffineLoadOp) else StoreOp)


@_lower.register
def _execute_region(op: ExecuteRegionOp) -> None:
    builder = Builder(op)
    builder.replace_origin(_inline(op.body, [], builder))


@_lower.register
def _parallel(op: ParallelOp) -> None:
    if op.results:
        builder = Builder(op)
        builder.replace_origin(_reduce_in_order(op, builder, [], op.inits))
        return
    op.body.terminator.erase()
    op.body.insert(InParallelOp(regions=[Block()], location=op.location))
    bounds = [list(map(folded, group)) for group in (op.lower, op.upper, op.step)]
    loop = _recast(op, ForallOp)
    loop.lower, loop.upper, loop.step = bounds


def _reduce_in_order(op: ParallelOp, builder: Builder, variables: list[Value], partial: list[Value]) -> list[Value]:
    """An scf.for for each of the dimensions that are left, as --convert-scf-to-cf runs them."""
    if (axis := len(variables)) == len(op.upper):
        terms = _inline(op.body, variables, builder)
        combiners = op.body.terminator.regions
        return [_inline(combiner, pair, builder)[0] for combiner, *pair in zip(combiners, partial, terms)]
    body = Block([(INDEX, op.body.arguments[axis].name), *((value.type, value.name) for value in partial)])
    lower, upper, step = op.lower[axis], op.upper[axis], op.step[axis]
    loop = ForOp(
        lower=[lower], upper=[upper], step=[step], inits=partial, regions=[body], result_types=types_of(partial)
    )
    inner = builder.inside(builder.insert(loop).body)
    inner.insert(YieldOp(yielded=_reduce_in_order(op, inner, [*variables, body.arguments[0]], body.arguments[1:])))
    return loop.results
