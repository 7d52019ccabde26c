"""Keeping one branch of an `scf.if`. MLIR takes the script's word that it is the one that runs; here it is proved."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.analysis import bounds, integer_sets
from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.ir.dialects.scalar import AndIOp, CmpOp, OrIOp
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.nests import move_before

_Prover = Callable[[Index, Index], bool]


def take_branch(rewriter: Rewriter, branch: Op, takes_else: bool) -> None:
    if not isinstance(branch, IfOp):
        raise Failure(f"{branch} is not an scf.if")
    if takes_else and len(branch.regions) < 2:
        raise Failure(f"{branch} has no `else`", hint="Leave out `take_else_branch`.")
    provers = (bounds.at_most, integer_sets.at_most)
    if not any(_is_always(branch.condition, not takes_else, {}, at_most) for at_most in provers):
        rewriter.refuse(
            f"{branch.condition} cannot be shown to be always {'false' if takes_else else 'true'}, "
            f"so {branch} may need its other branch",
            "Peel the iterations that need it, or use `force` if you know that none does.",
        )
    taken = branch.regions[takes_else]
    move_before(list(taken)[:-1], branch)
    rewriter.replace(branch, taken.yielded)


def _is_always(condition: Value, truth: bool, known: dict[Value, bool], at_most: _Prover) -> bool:
    op = condition.op
    if condition not in known:
        if (number := constant_value(condition)) is not None:
            known[condition] = bool(number) == truth
        elif op and isinstance(op, (AndIOp, OrIOp)):
            needed = all if isinstance(op, AndIOp) == truth else any
            known[condition] = needed(_is_always(operand, truth, known, at_most) for operand in op.operands)
        else:
            known[condition] = isinstance(op, CmpOp) and op.inputs[0].type == INDEX and _outcome(op, at_most) is truth
    return known[condition]


def _outcome(compare: CmpOp, at_most: _Prover) -> bool | None:
    """None if it is not shown to be always the same."""
    left, right = map(expression, compare.inputs)
    predicate = compare.predicate
    if predicate in ("eq", "ne"):
        are_equal = at_most(left, right) and at_most(right, left)
        is_known = are_equal or at_most(left + 1, right) or at_most(right + 1, left)
        return are_equal == (predicate == "eq") if is_known else None
    if predicate[0] == "u" and not (at_most(0, left) and at_most(0, right)):
        return None
    small, large = (left, right) if predicate[1] == "l" else (right, left)
    small += predicate[2] == "t"
    return True if at_most(small, large) else False if at_most(large + 1, small) else None
