"""What a tracer or an exporter printed, as the few ops that a person would write.

Every op is first made a linalg.generic, so that one set of rules serves for all. At the end, matmuls, transposes and
broadcasts get their names back.

Why it ends. A rule removes an op, an operand or an axis of size 1, or else it moves a slice or a reshape to an earlier
tensor. Inlining an op with several users copies it, but only towards the end of the function.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.frontends.tidying import constants, inlining, naming, scalars, shapes
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.loops.functions import inline_calls
from tilefuse_nb.passes.rewriter import Pattern, Rewriter


def tidy(module: ModuleOp) -> None:
    rewriter = Rewriter()
    inline_calls(rewriter, module)
    for function in module.find(FuncOp):
        naming.forget_names(function)
        constants.fill_uniform_constants(rewriter, function)
        while _apply_a_stage(rewriter, function):
            pass
        naming.give_names(rewriter, function)


def _apply_a_stage(rewriter: Rewriter, function: FuncOp) -> bool:
    """A stage waits for those before it: a transposed constant must be folded before a map can take its place."""
    cleanup.apply_patterns(rewriter, function, [*cleanup.CANONICALIZATION, *constants.RULES, *scalars.RULES])
    cleanup.eliminate_common_subexpressions(rewriter, function)
    stages = (shapes.RULES, inlining.RULES, shapes.LAST_RULES)
    return any(_apply(rewriter, function, rules) for rules in stages)


def _apply(rewriter: Rewriter, function: FuncOp, rules: Sequence[Pattern]) -> bool:
    """Last op first: a consumer then takes in its whole chain, and no body is moved twice."""
    changed = False
    for op in reversed(list(function.body)):
        if op.results and op.parent:
            rewriter.erase_if_unused(op)
        while op.parent and any(rule(rewriter, op) for rule in rules):
            changed = True
    return changed
