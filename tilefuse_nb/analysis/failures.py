"""Which ops can fail. A transform may run any other op on values that the program never gave it."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.nodes import Block, Op


def can_fail(op: Op, callers: tuple[Op, ...] = ()) -> bool:
    """As `Op.may_trap`, but a call is judged by its function's body."""
    if not isinstance(op, CallOp):
        return op.may_trap()
    called = op.function()
    return not called.regions or called in callers or any(fallible_ops(called.body, (*callers, called)))


def fallible_ops(body: Block, callers: tuple[Op, ...] = ()) -> Iterator[Op]:
    return (op for outer in body for op in outer.walk() if can_fail(op, callers))
