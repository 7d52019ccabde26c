"""The scalar ops that compute indices and conditions from indices, as expressions over counters and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.checking.proof.sets import Choice, Condition, Sets, all_of, any_of, negated
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.index import Index


def _towards_zero(dividend: Index, divisor: Index) -> Index:
    return index.floordiv(index.maximum(dividend, 0), divisor) + index.ceildiv(index.minimum(dividend, 0), divisor)


# An unsigned op is here only for operands that are not negative, and a division only for a positive divisor.
ARITHMETIC: dict[type, Callable[[Index, Index], Index]] = {
    scalar.AddIOp: lambda a, b: a + b,
    scalar.SubIOp: lambda a, b: a - b,
    scalar.MulIOp: lambda a, b: a * b,
    scalar.MinSIOp: index.minimum,
    scalar.MaxSIOp: index.maximum,
    scalar.MinUIOp: index.minimum,
    scalar.MaxUIOp: index.maximum,
    scalar.FloorDivSIOp: index.floordiv,
    scalar.CeilDivSIOp: index.ceildiv,
    scalar.DivUIOp: index.floordiv,
    scalar.CeilDivUIOp: index.ceildiv,
    scalar.RemUIOp: index.mod,
    scalar.DivSIOp: _towards_zero,
    scalar.RemSIOp: lambda a, b: a - _towards_zero(a, b) * b,
}


def bitwise(op: scalar.ScalarOp, operands: Sequence[Index]) -> Index | None:
    """A shift by a constant, or a mask of the low bits."""
    value, constant = operands[0], operands[-1]
    if isinstance(op, scalar.AndIOp) and isinstance(value, int):
        value, constant = constant, value
    if not isinstance(constant, int) or constant < 0:
        return None
    if isinstance(op, scalar.AndIOp):
        return None if constant & (constant + 1) else index.mod(value, constant + 1)
    if constant >= 31:
        return None
    return (
        value * 2**constant
        if isinstance(op, scalar.ShLIOp)
        else value // 2**constant
        if isinstance(op, scalar.ShRSIOp)
        else None
    )


def compared(sets: Sets, predicate: str, left: Index, right: Index) -> Condition:
    if predicate in ("eq", "ne"):
        return sets.equal(left, right) if predicate == "eq" else negated(sets.equal(left, right))
    slack = right - left if predicate[1] == "l" else left - right
    return sets.at_least_zero(slack - (predicate[2] == "t"))


def combined(op: scalar.BitwiseOp, conditions: Sequence[Condition]) -> Condition:
    both, either = all_of(conditions), any_of(conditions)
    return (
        both
        if isinstance(op, scalar.AndIOp)
        else either
        if isinstance(op, scalar.OrIOp)
        else all_of([either, negated(both)])
    )


def chosen(condition: Condition, then: Index, otherwise: Index) -> Index:
    if then == otherwise or condition in ("true", "false"):
        return otherwise if condition == "false" else then
    return index.variable(Choice(condition, then, otherwise))
