"""Peeling and unrolling. Both keep the order of the iterations, so they are always right."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import at_most, is_multiple, simplify
from tilefuse_nb.analysis.indices import Range, expression
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineMaxOp, AffineMinOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.loops.counted import (
    Counted,
    count_in_indices,
    cut,
    expect_counted,
    inline_if_single,
    set_bounds,
)
from tilefuse_nb.passes.rewriter import Failure, Rewriter, set_yielded


def peel(rewriter: Rewriter, loop: Op, front: bool) -> tuple[Op, Op]:
    """Returns the main loop, and a loop of at most one iteration: the first, or the last if that is short."""
    loop, (_, lower, upper, step) = expect_counted(rewriter, loop)
    if front and at_most(upper, lower + step):
        raise Failure(f"{loop} has at most one iteration, so there is nothing to peel")
    if not front and (step == 1 or index.mod(upper - lower, step) == 0):
        raise Failure(f"the step of {loop} already divides its range, so there is no short iteration to peel")
    _, lower, upper, step = count_in_indices(rewriter, loop)
    if front:
        loops = loop, cut(rewriter, loop, index.minimum(lower + step, upper), lower + step)
    else:
        split = lower + index.floordiv(upper - lower, step) * step
        loops = cut(rewriter, loop, split, index.maximum(lower, split)), loop
    for part in loops:
        _drop_needless_clamps(rewriter, part)
    return loops


def _drop_needless_clamps(rewriter: Rewriter, loop: Op) -> None:
    for op in [op for op in loop.walk() if isinstance(op, AffineMinOp | AffineMaxOp)]:
        old = expression(op.result)
        if (new := simplify(old)) != old:
            rewriter.before(op)
            rewriter.replace(op, [rewriter.value(new, op.result.name or "size")])


def unroll(rewriter: Rewriter, loop: Op, factor: int) -> None:
    loop, range_ = expect_counted(rewriter, loop)
    check_factor(loop, range_, factor)
    if isinstance(range_.trips, int) and range_.trips < factor:
        return
    main, counters = lengthen_step(rewriter, loop, factor)
    *ops, end_of_body = main.body
    yielded = values = main.body.yielded
    rewriter.before(end_of_body)
    for later in counters:
        counter = rewriter.value(later, main.body.arguments[0].name or "i")
        values = _copy_body(rewriter, main, ops, yielded, [counter, *values])
    set_yielded(main.body, values)
    inline_if_single(rewriter, main)


def check_factor(loop: Op, range_: Range, factor: int) -> None:
    if factor < 1:
        raise Failure("the factor must be 1 or more")
    function, copies = loop.enclosing(FuncOp) or loop, factor - 1
    size = sum(1 for _ in loop.walk()) * copies + sum(1 for _ in function.walk())
    if size > limits.UNROLLED_OPS and not (isinstance(range_.trips, int) and range_.trips < factor):
        raise Error(
            f"unrolling would make {size:,} ops, and the limit is {limits.UNROLLED_OPS:,}", hint="Use a smaller factor."
        )


def lengthen_step(rewriter: Rewriter, loop: Counted, factor: int) -> tuple[Counted, list[Index]]:
    """A loop that stops at every `factor`-th iteration, and the variable's values in those between.

    The iterations that are left over keep a loop of their own.
    """
    range_ = count_in_indices(rewriter, loop)
    main, lower, step = loop, range_.lower, range_.step
    if not is_multiple(range_.trips, factor):
        end = lower + index.floordiv(range_.trips, factor) * factor * step
        main = cut(rewriter, loop, end, index.maximum(lower, end))
        inline_if_single(rewriter, loop)
    set_bounds(rewriter, main, step=step * factor)
    return main, [index.variable(main.body.arguments[0]) + step * copy for copy in range(1, factor)]


def _copy_body(
    rewriter: Rewriter, loop: Op, ops: Sequence[Op], yielded: Sequence[Value], arguments: Sequence[Value]
) -> list[Value]:
    values = dict(zip(loop.body.arguments, arguments))
    for op in ops:
        rewriter.clone(op, "", values)
    return [values.get(value, value) for value in yielded]
