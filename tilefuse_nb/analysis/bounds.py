"""Proving inequalities between index expressions, for all inputs and all iterations.

To show `e >= 0`, replace its innermost atom by a bound on that atom, and go on until a number is left.
A proof that fails means only "not shown", so callers must stay right without it.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from tilefuse_nb.analysis.indices import Range, Size, ranges_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import sole_dim
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.index import Atom, Call, Expr, Index
from tilefuse_nb.ir.interfaces import LoopLike, loop_of
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, Type

_EFFORT = 400  # steps for one proof
_QUICK = 6  # steps after which we look for a counterexample
_LARGEST = 2**31 - 1  # the longest range that `bisect` takes where Python has 32 bits
_EXAMPLES = ((61, 7, 23), (1,), (5, 47, 2), (240,), (2, 3), (14, 11))  # the unknowns, in the order that they come up


@dataclass(eq=False)
class Variable:
    """A variable of generated code."""

    name: str
    type: Type = INDEX
    is_size: bool = False  # and so not negative
    serial: int = field(default_factory=itertools.count().__next__)

    def __repr__(self) -> str:
        return f"{self.serial:012}{self.name}"  # sorts in order of creation


@dataclass(eq=False, repr=False)
class Counter(Variable):
    """One that is `lower`, or some steps on from there, and below `upper`."""

    lower: Index = 0
    upper: Index = 0
    step: Index = 1

    @property
    def trips(self) -> Index:
        return simplify(index.maximum(0, index.ceildiv(self.upper - self.lower, self.step)))


def range_of(atom: Atom) -> Range | Counter | None:
    if isinstance(atom, Counter):
        return atom
    loop = loop_of(atom) if isinstance(atom, Value) else None
    if loop and atom in loop.induction_variables and not (isinstance(loop, ForOp) and loop.is_unsigned):
        return next(range for range in ranges_of(loop) if range.variable is atom)
    return None


def last_value(range: Range | Counter) -> Index:
    """A bound on the induction variable that is exact where the trip count can be told."""
    length, step = range.upper - range.lower, range.step
    if isinstance(step, int) and isinstance(length, int):
        return range.lower + (length - 1) // step * step
    return range.upper - step if isinstance(step, int) and index.common_factor(length) % step == 0 else range.upper - 1


def _positive_operands(op: Op) -> Sequence[OpFoldResult]:
    """A step, a tile or a divisor is positive, or the program has no meaning."""
    if isinstance(op, AffineApplyOp):
        calls = (atom for atom in index.atoms(*op.map.results) if isinstance(atom, Call))
        divisors = (sole_dim(call.arguments[1]) for call in calls if call.function in index.DIVISIONS)
        return [op.inputs[position] for position in divisors if position is not None]
    return op.step if isinstance(op, LoopLike) else op.inner_tiles if isinstance(op, RelayoutOp) else ()


def _depth(atom: Atom) -> tuple[int, int, int]:
    """Atoms are eliminated deepest first, since their bounds speak of shallower ones."""
    if isinstance(atom, Call):
        inner = (term for argument in atom.arguments for term in index.terms_of(argument))
        loops, serial, height = max(map(_depth, inner), default=(0, 0, 0))
        return loops, serial, height + 1
    if isinstance(atom, Counter):
        return 1, atom.serial, 0
    if isinstance(atom, Value) and (loop := loop_of(atom)):
        return 1 + sum(1 for _ in loop.ancestors()), atom.serial, 0
    return 0, 0, 0


def _deepest_factor(atom: Atom) -> tuple[Atom, list[Index]]:
    """Of a product, with the other factors. Any other atom is its own only factor."""
    if not isinstance(atom, Call) or atom.function != "*":
        return atom, []
    *others, deepest = sorted(atom.arguments, key=lambda factor: _depth(index.sole_atom(factor)))
    return index.sole_atom(deepest), others


def _splits(atom: Atom, factor: int) -> bool:
    """Whether a sum with this term is 0 or more just when it is so with each of the atom's arguments in its place."""
    return isinstance(atom, Call) and atom.function == ("min" if factor > 0 else "max")


class _Prover:
    def __init__(self, goal: Index) -> None:
        self.goal = goal
        self.effort = _EFFORT
        self.ranges: dict[Atom, Range | Counter | None] = {}

    def range_of(self, atom: Atom) -> Range | Counter | None:
        if atom not in self.ranges:
            self.ranges[atom] = range_of(atom)
        return self.ranges[atom]

    def has_counterexample(self) -> bool:
        """Most goals are false, and a proof is slow to give up. That no example shows it shows nothing."""
        for unknowns, is_last in itertools.product(_EXAMPLES, (False, True)):
            with suppress(Error):  # with these numbers a loop does not run, or a divisor is not positive
                if self.example(itertools.cycle(unknowns), is_last) < 0:
                    return True
        return False

    def example(self, unknowns: Iterator[int], is_last: bool) -> int:
        """The goal's value with every loop in its last iteration, or else its first."""
        known: dict[Atom, int] = {}

        def choose(atom: Atom) -> int:
            if not (loop := self.range_of(atom)):
                return next(unknowns)
            lower, upper, step = (index.evaluate(bound, known, choose) for bound in (loop.lower, loop.upper, loop.step))
            if step <= 0 or upper <= lower:
                raise Error("the loop does not run")
            return range(lower, upper, step)[-is_last]

        return int(index.evaluate(self.goal, known, choose))

    def nonnegative(self, goal: Index) -> bool:
        if isinstance(goal, int):
            return goal >= 0
        self.effort -= 1
        if self.effort == _EFFORT - _QUICK and self.has_counterexample():
            self.effort = -1
        if self.effort < 0:
            return False
        # Splitting into cases that must all hold loses nothing, so it comes before any guess.
        atoms = [atom for atom, factor in goal.terms.items() if _splits(atom, factor)] or list(goal.terms)
        atom = max(atoms, key=_depth) if len(atoms) > 1 else atoms[0]
        factor = goal.terms[atom]
        rest = goal - index.variable(atom) * factor
        inner, others = _deepest_factor(atom)
        if isinstance(inner, Call) and inner.function in ("min", "max") and all(map(self.nonnegative, others)):
            cases = (self.nonnegative(rest + case * index.product(others) * factor) for case in inner.arguments)
            if all(cases) if _splits(inner, factor) else any(cases):
                return True
        # With `atom >= bound / scale` (or <=, for a negative factor), and everything an integer:
        return any(
            self.nonnegative(rest * scale + bound * factor + scale - 1)
            for bound, scale in self.bounds(atom, factor > 0)
        )

    def bounds(self, atom: Atom, lower: bool) -> Iterator[tuple[Index, int]]:
        if isinstance(atom, Call):
            if atom.function == "*":
                yield from self.product_bounds(atom, lower)
            elif atom.function not in ("min", "max"):
                yield from self.division_bounds(atom, lower)
        elif range := self.range_of(atom):
            yield range.lower if lower else last_value(range), 1
        elif lower and isinstance(atom, Variable) and atom.is_size:
            yield 0, 1
        elif lower and isinstance(atom, Value | Size):
            if isinstance(atom, Value) and any(atom in _positive_operands(user) for user in atom.users):
                yield 1, 1
            elif isinstance(atom, Size) or atom.made_by(IndexOp):
                yield 0, 1

    def division_bounds(self, call: Call, lower: bool) -> Iterator[tuple[Index, int]]:
        dividend, divisor = call.arguments
        if call.function == "mod":
            yield 0 if lower else divisor - 1, 1
            yield dividend - index.floordiv(dividend, divisor) * divisor, 1
        elif isinstance(divisor, int):
            slack = (1 - divisor) * lower if call.function == "floordiv" else (divisor - 1) * (not lower)
            yield dividend + slack, divisor
            if (number := _outer_bound_of_atom(call, lambda atom: False, upper=not lower)) is not None:
                yield number, 1  # rounded as the division rounds
        elif self.nonnegative(dividend):
            yield (int(call.function == "ceildiv" and self.nonnegative(dividend - 1)) if lower else dividend), 1

    def product_bounds(self, call: Call, lower: bool) -> Iterator[tuple[Index, int]]:
        inner, factors = _deepest_factor(call)
        others = index.product(factors)
        if isinstance(inner, Call) and inner.function in ("floordiv", "ceildiv") and inner.arguments[1] == others:
            slack = (1 - others) * lower if inner.function == "floordiv" else (others - 1) * (not lower)
            yield inner.arguments[0] + slack, 1
        elif all(map(self.nonnegative, factors)):
            yield from ((bound * others, scale) for bound, scale in self.bounds(inner, lower))
        if lower and all(map(self.nonnegative, call.arguments)):
            yield 0, 1


def at_most(small: Index, large: Index) -> bool:
    goal = large - small
    return goal >= 0 if isinstance(goal, int) else _Prover(goal).nonnegative(goal)


def equal(left: Index, right: Index) -> bool:
    return left == right or (at_most(left, right) and at_most(right, left))


def static_bound(size: Index) -> int | None:
    """The least number from 0 up that the expression can be shown never to pass."""
    if isinstance(size, int):
        return max(size, 0)
    if not at_most(size, _LARGEST):
        return None
    return bisect.bisect_left(range(_LARGEST), True, key=lambda bound: at_most(size, bound))


def outer_bound(expression: Index, is_outer: Callable[[Atom], bool], upper: bool = True) -> Index | None:
    """An upper or a lower bound that speaks only of the outer variables."""
    total: Index = index.constant_of(expression)
    for atom, factor in index.terms_of(expression).items():
        bound = _outer_bound_of_atom(atom, is_outer, upper == (factor > 0))
        if bound is None:
            return None
        total += bound * factor
    return total


def _outer_bound_of_atom(atom: Atom, is_outer: Callable[[Atom], bool], upper: bool) -> Index | None:
    if all(map(is_outer, index.variables(index.variable(atom)))):
        return index.variable(atom)
    if not isinstance(atom, Call):
        range = range_of(atom)
        return outer_bound(last_value(range) if upper else range.lower, is_outer, upper) if range else None
    arguments = atom.arguments
    if atom.function == "mod":
        return outer_bound(arguments[1] - 1, is_outer) if upper else 0
    bounds = [bound for argument in arguments if (bound := outer_bound(argument, is_outer, upper)) is not None]
    if atom.function == ("min" if upper else "max"):
        return index.FUNCTIONS[atom.function](*bounds) if bounds else None
    if atom.function == "*":
        is_monotonic = all(at_most(0, argument) for argument in arguments)
        bounds = [bound if at_most(0, bound) else index.maximum(bound, 0) for bound in bounds]
    else:
        is_monotonic = atom.function in ("min", "max") or all(map(is_outer, index.variables(arguments[1])))
    return index.FUNCTIONS[atom.function](*bounds) if is_monotonic and len(bounds) == len(arguments) else None


def is_multiple(expression: Index, divisor: Index) -> bool:
    if not isinstance(divisor, int):
        return expression in (0, divisor)
    return index.constant_of(expression) % divisor == 0 and all(
        factor % divisor == 0 or _atom_is_multiple(atom, factor, divisor)
        for atom, factor in index.terms_of(expression).items()
    )


def _atom_is_multiple(atom: Atom, factor: int, divisor: int) -> bool:
    if isinstance(atom, Call):
        combine = {"min": all, "max": all, "*": any}.get(atom.function)
        return bool(combine and combine(is_multiple(argument * factor, divisor) for argument in atom.arguments))
    range = range_of(atom)
    return bool(range and is_multiple(range.lower * factor, divisor) and is_multiple(range.step * factor, divisor))


def simplify(expression: Index) -> Index:
    """The expression without the `min`, `max` and `mod` that its loops' bounds make needless."""
    done: dict[Atom, Index] = {}  # a tile's size comes up many times in the size of a tile of it

    def once(atom: Atom) -> Index:
        if not isinstance(atom, Call):
            return index.variable(atom)
        if atom not in done:
            done[atom] = _simplify_call(atom, [index.rebuild(argument, once) for argument in atom.arguments])
        return done[atom]

    return index.rebuild(expression, once) if isinstance(expression, Expr) else expression


def _simplify_call(atom: Call, arguments: list[Index]) -> Index:
    if atom.function in ("min", "max"):
        for candidate in sorted(arguments, key=lambda argument: isinstance(argument, int)):
            others = [other for other in arguments if other is not candidate]
            if any(
                at_most(other, candidate) if atom.function == "min" else at_most(candidate, other) for other in others
            ):
                arguments = others
    elif atom.function != "*" and isinstance(divisor := arguments[1], int):
        dividend = arguments[0]
        aligned = index.linear(
            {a: f for a, f in index.terms_of(dividend).items() if is_multiple(index.variable(a) * f, divisor)}
        )
        rest = dividend - aligned
        if at_most(0, rest) and at_most(rest, divisor - 1) and atom.function != "ceildiv":
            return rest if atom.function == "mod" else aligned // divisor
        return (0 if atom.function == "mod" else aligned // divisor) + index.FUNCTIONS[atom.function](rest, divisor)
    return index.FUNCTIONS[atom.function](*arguments)
