"""The scalar ops that compute indices and conditions from indices, as expressions over counters and parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.checking.proof.sets import Choice, Condition, Sets, Unsupported, all_of, any_of, negated
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.index import Atom, Call, Index

_LARGEST_VARIABLE = 2**31  # up to which no index may wrap round, since isl's integers do not
_MOST_ATOMS = 2_000  # in one index, written out: `x floordiv 2 + x mod 3`, again and again, doubles them
_DEEPEST_DIVISION = 10  # one within another. Each doubles the time of one step of isl's, which nothing can interrupt
_LONGEST_CONDITION = 200_000  # characters


def expect_tractable(meaning: Index | Condition) -> None:
    if isinstance(meaning, str):
        if len(meaning) > _LONGEST_CONDITION:
            raise Unsupported("a condition is too long a formula")
    elif _length(meaning) > _MOST_ATOMS or _divisions_deep(meaning) > _DEEPEST_DIVISION:
        raise Unsupported("an index is too long a formula")
    elif meaning != -(2**63) and _largest(meaning) >= 2**63:
        raise Unsupported("an index may overflow 64 bits")


def _parts(atom: Atom) -> Sequence[Index]:
    return (atom.then, atom.otherwise) if isinstance(atom, Choice) else atom.arguments if isinstance(atom, Call) else ()


def _length(expression: Index) -> int:
    return sum(1 + sum(map(_length, _parts(atom))) for atom in index.terms_of(expression))


def _divisions_deep(expression: Index) -> int:
    depths = (
        (isinstance(atom, Call) and atom.function in index.DIVISIONS)
        + max(map(_divisions_deep, _parts(atom)), default=0)
        for atom in index.terms_of(expression)
    )
    return max(depths, default=0)


def _largest(expression: Index) -> int:
    """A bound on its magnitude. A product of unknowns counts as one more unknown."""
    total = abs(index.constant_of(expression))
    for atom, factor in index.terms_of(expression).items():
        parts = _parts(atom)
        bounds = list(map(_largest, parts)) or [_LARGEST_VARIABLE]
        if isinstance(atom, Call) and atom.function in index.DIVISIONS and isinstance(divisor := parts[1], int):
            bounds = [divisor if atom.function == "mod" else bounds[0] // divisor + 1]
        total += abs(factor) * max(bounds)
    return total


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
