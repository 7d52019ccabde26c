"""A second opinion from isl, for a step that would otherwise be refused.

isl is exact where `bounds.py` guesses, but it is slower, and it is not installed everywhere. So it never decides what
a step builds, and with no answer from it the refusal stands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec

from tilefuse_nb.analysis import bounds
from tilefuse_nb.analysis.bounds import Counter, Variable, range_of
from tilefuse_nb.analysis.indices import Box, Range, Size, Span, whole
from tilefuse_nb.ir import index, isl_syntax
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import loop_of
from tilefuse_nb.ir.nodes import Value

_OPERATIONS = 1_000_000  # of isl's, for one question: it can take exponential time
_LONGEST = 20_000  # characters in one question
_CASES = 32  # values of a loop's variable that are listed, to make a product with it affine


class _System:
    """The unknowns of one question, and what is known of each, in isl's syntax."""

    def __init__(self) -> None:
        self.names: dict[Atom, str] = {}
        self.facts: dict[Atom, str] = {}
        self.vague: list[Atom] = []  # their facts allow values that they never have

    def nonnegative(self, *slacks: Index) -> str:
        return _all(f"{isl_syntax.spell(slack, self.name)} >= 0" for slack in slacks)

    def equal(self, left: Iterable[Index], right: Iterable[Index]) -> str:
        return _all(f"{isl_syntax.spell(a - b, self.name)} = 0" for a, b in zip(left, right))

    def within(self, point: Sequence[Index], box: Box) -> str:
        return _all(self.nonnegative(at - span.offset, span.end - 1 - at) for at, span in zip(point, box))

    def before(self, left: Sequence[Index], right: Sequence[Index]) -> str:
        """In lexicographic order."""
        return _any(_all([self.equal(left[:n], right), self.nonnegative(right[n] - a - 1)]) for n, a in enumerate(left))

    def name(self, atom: Atom) -> str:
        if atom not in self.names:
            self.names[atom] = f"x{len(self.names)}"
            self.facts[atom] = self._fact(atom)
        return self.names[atom]

    def _fact(self, atom: Atom) -> str:
        value = index.variable(atom)
        if range := range_of(atom):
            limits = self.nonnegative(value - range.lower, range.upper - 1 - value)
            if isinstance(range.step, int) and range.step > 0:
                return _all([limits, self.equal([(value - range.lower) % range.step], [0])])
            self.vague.append(atom)
            return limits
        factors = index.arguments_of(atom, "*") if isinstance(atom, Call) else ()
        for n, factor in enumerate(factors):
            if cases := _few_values(factor):
                rest = index.product([*factors[:n], *factors[n + 1 :]])
                return _any(self.equal([factor, value], [case, rest * case]) for case in cases)
        self.vague.append(atom)
        is_size = isinstance(atom, Size) or (isinstance(atom, Variable) and atom.is_size)
        return self.nonnegative(value) if is_size else "true"

    def for_some(self, atoms: Sequence[Atom], condition: str) -> str:
        return f"exists ({self._list(atoms)} : {self._given(atoms, condition)})" if atoms else condition

    def set(self, condition: str, without: Sequence[Atom] = ()) -> str:
        atoms = [atom for atom in self.names if atom not in without]
        return f"{{ [{self._list(atoms)}] : {self._given(atoms, condition)} }}"

    def _list(self, atoms: Sequence[Atom]) -> str:
        return ", ".join(self.names[atom] for atom in atoms)

    def _given(self, atoms: Sequence[Atom], condition: str) -> str:
        return _all([*(self.facts[atom] for atom in atoms), condition])


def _all(conditions: Iterable[str]) -> str:
    return f"({' and '.join(conditions) or 'true'})"


def _any(conditions: Iterable[str]) -> str:
    return f"({' or '.join(conditions) or 'false'})"


def _few_values(factor: Index) -> Sequence[int]:
    loop = range_of(index.sole_atom(factor))
    if loop and isinstance(loop.lower, int) and isinstance(loop.upper, int) and isinstance(loop.step, int):
        values = range(loop.lower, loop.upper, loop.step) if loop.step > 0 else range(0)
        return () if values[_CASES:] else values
    return ()


def _is_subset(question: Callable[[_System], tuple[str, str] | None]) -> bool:
    """Whether isl shows the first of the two sets to lie within the second."""
    if not find_spec("islpy"):
        return False
    import islpy as isl

    context = isl.Context()
    context.set_max_operations(_OPERATIONS)
    try:
        texts = question(_System())
        if not texts or sum(map(len, texts)) > _LONGEST:
            return False
        inner, outer = (isl.Set.read_from_str(context, text) for text in texts)
        return bool(inner.is_subset(outer))
    except (isl.Error, OverflowError):
        return False


def _is_impossible(condition: Callable[[_System], str]) -> bool:
    return _is_subset(lambda system: (system.set(condition(system)), system.set("false")))


def _point(box: Box) -> list[Index]:
    return [index.variable(Variable("element")) for _ in box]


def _moves_in_plain_sight(box: Box, ranges: Sequence[Range]) -> bool:
    """Whether nothing changes from one iteration to the next but the loops' own variables."""
    outermost, own = loop_of(ranges[0].variable) if ranges else None, [range.variable for range in ranges]
    atoms = index.variables(*(part for span in box for part in span), *(part for each in ranges for part in each[1:]))
    values = (atom.tensor if isinstance(atom, Size) else atom for atom in atoms if atom not in own)
    is_fixed = (isinstance(value, Value) and outermost and value.is_visible_at(outermost) for value in values)
    return all(map(range_of, own)) and all(is_fixed)


def at_most(small: Index, large: Index) -> bool:
    """As `bounds.at_most`, which it asks first."""
    if isinstance(slack := large - small, int):
        return slack >= 0
    return bounds.at_most(small, large) or _is_impossible(lambda system: system.nonnegative(-slack - 1))


def are_apart(left: Box, right: Box) -> bool:
    point = _point(left)
    return _is_impossible(lambda system: _all(system.within(point, box) for box in (left, right)))


def covers(box: Box, ranges: Sequence[Range], shape: Sequence[Index]) -> bool:
    """Whether every element of the shape is in the tile of some iteration."""
    point, elements, own = _point(box), whole(list(shape)), {range.variable for range in ranges}

    def question(system: _System) -> tuple[str, str] | None:
        for range in ranges:  # one that the tile does not mention must still run
            system.name(range.variable)
        needed, reached = system.within(point, elements), system.within(point, box)
        moving = [atom for atom in system.names if own.intersection(index.variables(index.variable(atom)))]
        if set(moving) & set(system.vague):
            return None
        return system.set(needed, moving), system.set(system.for_some(moving, reached), moving)

    return _moves_in_plain_sight([*box, *elements], ranges) and _is_subset(question)


def are_disjoint(box: Box, ranges: Sequence[Range]) -> bool:
    """Whether no two iterations have an element in common."""
    return _no_two_iterations(box, ranges, _System.equal)


def come_in_order(box: Box, ranges: Sequence[Range], axes: Sequence[int]) -> bool:
    """Whether elements that differ only along these axes are reached in lexicographic order."""
    others = [axis for axis, _ in enumerate(box) if axis not in axes]

    def overtakes(system: _System, first: Sequence[Index], second: Sequence[Index]) -> str:
        alike = system.equal((first[axis] for axis in others), (second[axis] for axis in others))
        return _all([alike, system.before([second[axis] for axis in axes], [first[axis] for axis in axes])])

    return _no_two_iterations(box, ranges, overtakes)


def _no_two_iterations(
    box: Box, ranges: Sequence[Range], relation: Callable[[_System, Sequence[Index], Sequence[Index]], str]
) -> bool:
    """Whether no element of a tile stands in the relation to one of a later tile."""
    later: dict[Atom, Index] = {}
    for range in ranges:
        lower, upper, step = (index.substitute(limit, later) for limit in range[1:])
        later[range.variable] = index.variable(Counter("later", lower=lower, upper=upper, step=step))
    later_box = [Span(index.substitute(offset, later), index.substitute(size, later)) for offset, size in box]
    first, second = _point(box), _point(box)

    def condition(system: _System) -> str:
        order = system.before([index.variable(variable) for variable in later], list(later.values()))
        return _all(
            [order, system.within(first, box), system.within(second, later_box), relation(system, first, second)]
        )

    return _moves_in_plain_sight(box, ranges) and _is_impossible(condition)
