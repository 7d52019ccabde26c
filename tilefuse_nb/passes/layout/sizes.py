"""Making plain the sizes that padding has settled, so that the tiles of a padded op can be static."""

from __future__ import annotations

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.tensor import DimOp
from tilefuse_nb.ir.index import Call
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.rewriter import Rewriter


def resolve_result_sizes(rewriter: Rewriter, scope: Op) -> None:
    """dim(pad(x, high))   ->   dim(x) + high"""
    for tensor in dict.fromkeys(op.source for op in scope.find(DimOp)):
        rewriter.resolve_sizes(tensor)


def simplify_extreme(rewriter: Rewriter, op: Op) -> None:
    """An affine.min or affine.max without the cases that never win."""
    old = expression(op.result)
    new = simplify(old)
    atom = index.sole_atom(new)
    if atom is not op.result and (new != old or not isinstance(atom, Call)):
        if rewriter.known.get(new) is op.result:
            del rewriter.known[new]
        rewriter.before(op)
        rewriter.replace(op, [rewriter.value(new, "size")])
