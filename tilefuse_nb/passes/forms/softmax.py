"""linalg.softmax as four structured ops, which tile and fuse as any others do.

top[i] = max of x[i, j]
power[i, j] = exp(x[i, j] - top[i])
total[i] = sum of power[i, j]
y[i, j] = power[i, j] / total[i]
"""

from __future__ import annotations

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.reductions import number_in
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp, ScalarBody
from tilefuse_nb.ir.dialects.scalar import AddFOp, AssociativeOp, DivFOp, ExpOp, MaxNumFOp, ScalarOp, SubFOp
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import Type
from tilefuse_nb.passes.forms.building import expect_on_tensors, fill, generic, identity, maker_of
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem


def decompose_softmax(rewriter: Rewriter, op: Op) -> Op:
    """Returns the division."""
    if not isinstance(op, SoftmaxOp):
        raise Failure(f"{op} is not made of simpler ops", hint=f"This step works on {SoftmaxOp.name}.")
    expect_on_tensors(op)
    (source,), (out,), name, element = op.ins, op.outs, stem(op.result), op.result.type.element
    others = [axis for axis in range(source.type.rank) if axis != op.dimension]
    every, row = identity(source.type.rank), AffineMap.picking(source.type.rank, others)
    lowest, zero = number_in(element, MaxNumFOp.neutral), number_in(element, AddFOp.neutral)
    rewriter.before(op)
    rows = rewriter.empty(row(shape_of(source, rewriter.known)), element, f"{name}_rows")

    def reduce(tensor: Value, combiner: type[AssociativeOp], neutral: Number, name: str) -> Value:
        start = fill(rewriter, rewriter.constant(neutral, f"{name}_neutral"), rows, f"{name}_start")
        return generic(rewriter, [tensor], start, [every, row], _body(element, 2, combiner), name)

    top = reduce(source, MaxNumFOp, lowest, f"{name}_max")
    powers = generic(rewriter, [source, top], out, [every, row, every], _body(element, 3, SubFOp, ExpOp), f"{name}_exp")
    total = reduce(powers, AddFOp, zero, f"{name}_sum")
    shares = generic(rewriter, [powers, total], out, [every, row, every], _body(element, 3, DivFOp), name)
    rewriter.replace(op, [shares], rename=True)
    return maker_of(shares)


def _body(element: Type, operands: int, *chain: type[ScalarOp]) -> Block:
    """The first op takes the first two elements, and each other op the result before it."""
    body = ScalarBody([element] * operands, unsigned=False)
    values = body.block.arguments[:2]
    for kind in chain:
        values = [body.emit(kind.name, *values)]
    body.block.insert(LinalgYieldOp(yielded=values))
    return body.block
