"""Arithmetic within a body that need not be done: `x + 0`, `x * 1`, `2 * 3`, or a call of `pow` for a square."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb.frontends.tensors import number
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.func import FuncOp, ReturnOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.dialects.scalar import AssociativeOp, ConstantOp, MathOp, ScalarOp, SelectOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import FLOAT_FORMATS, I1
from tilefuse_nb.passes.rewriter import Pattern, Rewriter

MATH = {kind.name.partition(".")[2]: kind for kind in scalar.ROWS if issubclass(kind, MathOp)}
_SEE_THE_SIGN = tuple(MATH[name] for name in ("copysign", "atan2", "powf", "fpowi", "rsqrt"))
_LOSE_THE_SIGN = (scalar.CmpOp, scalar.ExpOp, scalar.LogOp, MATH["absf"], ReturnOp)


def _is_on_scalars(op: Op) -> bool:
    types = [value.type for value in (*op.operands, *op.results)]
    is_known = all(type.is_integer or type.text in FLOAT_FORMATS for type in types)
    return isinstance(op, ScalarOp) and len(op.results) == 1 and is_known


def _hoist_constant(rewriter: Rewriter, op: Op) -> bool:
    """Out of a body, so that equal ones can be shared."""
    if not isinstance(op, ConstantOp) or not (outer := op.parent_op) or isinstance(outer, FuncOp):
        return False
    outer.block.insert(op.detach(), outer)
    return True


def _fold_constants(rewriter: Rewriter, op: Op) -> bool:
    if not _is_on_scalars(op) or op.may_trap() or isinstance(op, scalar.FPToSIOp | scalar.FPToUIOp | scalar.ShiftOp):
        return False  # these may give poison, which is no number
    makers = [maker for operand in op.operands if (maker := operand.made_by(ConstantOp))]
    if len(makers) < len(op.operands):
        return False
    (result,) = results_of(op, [constant_array(maker) for maker in makers])
    rewriter.before(op)
    rewriter.replace(op, [rewriter.constant(number(result, op.result.type), "cst")])
    return True


def _drop_neutral(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, ScalarOp) or not _is_on_scalars(op) or (same := _unchanged_input(op)) is None:
        return False
    if isinstance(op, scalar.AddFOp | scalar.SubFOp) and _shows_sign_of_zero(op.result):
        return False
    rewriter.replace(op, [same])
    return True


def _unchanged_input(op: ScalarOp) -> Value | None:
    if isinstance(op, SelectOp):
        condition, yes, no = op.inputs
        if yes.type == I1 and constant_value(yes) and constant_value(no) == 0:
            return condition
        holds = True if yes is no else constant_value(condition)
        return None if holds is None else yes if holds else no
    if isinstance(op, AssociativeOp):
        neutral = abs(op.neutral) if op.result.type == I1 else op.neutral
        return next((one for one, other in (op.inputs, op.inputs[::-1]) if constant_value(other) == neutral), None)
    if isinstance(op, scalar.SubOp | scalar.DivisionOp) and not getattr(op, "is_remainder", False):
        return op.inputs[0] if constant_value(op.inputs[1]) == int(isinstance(op, scalar.DivisionOp)) else None
    return None


def _shows_sign_of_zero(start: Value) -> bool:
    """`-0.0 + 0` is `0.0`. The two are equal, but whether that reaches an op that can tell, as `1 / x` can."""
    pending, seen = [start], {start}
    for value in pending:
        for user in value.users:
            divides = isinstance(user, scalar.DivFOp) and user.inputs[1] is value
            if divides or isinstance(user, (scalar.BitcastOp, *_SEE_THE_SIGN)):
                return True
            reached = set(_reached_through(user, value)) - seen
            seen |= reached
            pending += reached
    return False


def _reached_through(user: Op, value: Value) -> Iterator[Value]:
    if isinstance(user, LinalgYieldOp) and user.parent_op:
        yield from user.parent_op.results
    elif isinstance(user, LinalgOp) and user.regions:
        yield from (element for operand, element in zip(user.operands, user.body.arguments) if operand is value)
    elif not isinstance(user, _LOSE_THE_SIGN) and not _adds_a_number(user):
        yield from user.results


def _adds_a_number(op: Op) -> bool:
    """One that is not 0, or a running sum, which starts from 0.0 and so is never -0.0."""
    outer = op.parent_op
    sums = outer.structure.accumulators if isinstance(outer, LinalgOp) else []
    return isinstance(op, scalar.AddFOp) and any(constant_value(term) or term in sums for term in op.inputs)


def _multiply_out(rewriter: Rewriter, op: Op) -> bool:
    """A small power of a float. Compilers do the same, and `pow` is a hundred times slower."""
    if not isinstance(op, MATH["powf"] | scalar.FPowIOp) or not _is_on_scalars(op):
        return False
    base, exponent = op.operands[0], constant_value(op.operands[1]) or math.nan
    if exponent not in (1, 2, 3, 4):
        return False
    rewriter.before(op)
    power = base
    for _ in range(int(exponent) - 1):
        power = rewriter.make(scalar.MulFOp(inputs=[power, base]), base.type, "power")
    rewriter.replace(op, [power])
    return True


RULES: list[Pattern] = [_hoist_constant, _fold_constants, _drop_neutral, _multiply_out]
