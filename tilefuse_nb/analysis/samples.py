"""Trying an inequality on a few numbers. Most that are asked about are false, and a proof is slow to give up."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Protocol

from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Call, Index

# What the unknown sizes are, in the order in which they come up.
_UNKNOWNS = ((61, 7, 23), (1,), (5, 47, 2), (240,), (2, 3), (14, 11))


class Steps(Protocol):
    @property
    def lower(self) -> Index: ...
    @property
    def upper(self) -> Index: ...
    @property
    def step(self) -> Index: ...


class _NeverHappens(Exception):
    """With these numbers a loop does not run, or a divisor is not positive."""


class _Sample:
    def __init__(self, range_of: Callable[[Atom], Steps | None], unknowns: Sequence[int], is_last: bool) -> None:
        self.range_of = range_of
        self.unknowns = itertools.cycle(unknowns)
        self.is_last = is_last  # every loop is in its last iteration, or else its first
        self.numbers: dict[Atom, int] = {}

    def value(self, expression: Index) -> int:
        total = index.constant_of(expression)
        for atom, factor in index.terms_of(expression).items():
            if (number := self.numbers.get(atom)) is None:
                number = self.numbers[atom] = self._choose(atom)
            total += number * factor
        return total

    def _choose(self, atom: Atom) -> int:
        if isinstance(atom, Call):
            arguments = [self.value(argument) for argument in atom.arguments]
            if atom.function in index.DIVISIONS and arguments[1] <= 0:
                raise _NeverHappens
            return index.constant_of(index.FUNCTIONS[atom.function](*arguments))
        if not (steps := self.range_of(atom)):
            return next(self.unknowns)
        lower, upper, step = map(self.value, (steps.lower, steps.upper, steps.step))
        if step <= 0 or upper <= lower:
            raise _NeverHappens
        return range(lower, upper, step)[-self.is_last]


def can_be_negative(expression: Index, range_of: Callable[[Atom], Steps | None]) -> bool:
    """Whether an example shows it. That none does shows nothing."""
    for unknowns, is_last in itertools.product(_UNKNOWNS, (False, True)):
        try:
            if _Sample(range_of, unknowns, is_last).value(expression) < 0:
                return True
        except _NeverHappens:
            continue
    return False
