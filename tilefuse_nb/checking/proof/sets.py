"""From index expressions to isl's sets and maps. Every space is a flat tuple of integers, `dim(0)`, `dim(1)`, …"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import islpy as isl

from tilefuse_nb.ir import index, isl_syntax
from tilefuse_nb.ir.affine import Dim, dim
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.nodes import Op

Set = isl.Set
Map = isl.Map
IN, OUT, SET, PARAMETER = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set, isl.dim_type.param
Condition = str  # in isl's syntax
_OPERATIONS = 4_000_000  # of isl's, between two looks at the clock: it can take exponential time
_MOST_DIVISIONS = 22


class Unsupported(Exception):
    """Why there is no proof, and no counterexample either."""


class NotAffine(Exception):
    """A loop variable or a size is multiplied or divided by this expression of the sizes."""

    def __init__(self, factor: Index) -> None:
        self.factor = factor


class Parameter(NamedTuple):
    """A `?` of an argument, an index argument, or an index that is read from the data outside all loops."""

    argument: int  # or for one from the data, negative
    axis: int | None

    @property
    def name(self) -> str:
        return f"p{self.argument}_{self.axis}".replace("-", "_")


@dataclass(frozen=True)
class Choice:
    """An atom: one index or another."""

    condition: Condition
    then: Index
    otherwise: Index


def dims(start: int, count: int) -> list[Index]:
    return [dim(start + n) for n in range(count)]


def all_of(conditions: Iterable[Condition]) -> Condition:
    needed = [condition for condition in conditions if condition != "true"]
    return "false" if "false" in needed else f"({' and '.join(needed)})" if needed else "true"


def any_of(conditions: Iterable[Condition]) -> Condition:
    possible = [condition for condition in conditions if condition != "false"]
    return "true" if "true" in possible else f"({' or '.join(possible)})" if possible else "false"


def negated(condition: Condition) -> Condition:
    return {"true": "false", "false": "true"}.get(condition) or f"(not {condition})"


class Sets:
    """One proof's isl context, and what it has settled about the parameters."""

    def __init__(self, parameters: Sequence[Parameter], deadline: float, fixed: Mapping[Index, int]) -> None:
        self.context, self.deadline = isl.Context(), deadline
        self.context.set_max_operations(_OPERATIONS)
        self.parameters, self.fixed = list(parameters), fixed  # a value for each factor that is not affine
        self.equated: dict[Atom, Index] = {}  # sizes that the first program's ops make equal to others
        self._made: dict[str, Map] = {}

    def tick(self) -> None:
        self.context.reset_operations()
        if time.process_time() > self.deadline:
            raise TimeoutError

    def equate(self, slack: Index) -> None:
        """Fewer parameters make every set simpler."""
        slack = index.substitute(slack, self.equated)
        for atom, factor in reversed(sorted(index.terms_of(slack).items(), key=repr)):
            rest = slack - index.variable(atom) * factor
            if isinstance(atom, Parameter) and abs(factor) == 1 and atom not in index.variables(rest):
                self.equated = {old: index.substitute(new, {atom: rest * -factor}) for old, new in self.equated.items()}
                self.equated[atom] = rest * -factor
                return

    # Conditions

    def at_least_zero(self, expression: Index) -> Condition:
        return self._compared(index.substitute(expression, self.equated) if self.equated else expression, ">=")

    def equal(self, left: Index, right: Index, as_written: bool = False) -> Condition:
        return self._compared(left - right if as_written else index.substitute(left - right, self.equated), "=")

    def all_equal(self, left: Sequence[Index], right: Sequence[Index]) -> Condition:
        return all_of(map(self.equal, left, right))

    def within(self, subscripts: Sequence[Index], sizes: Sequence[Index]) -> Condition:
        return all_of(self.at_least_zero(slack) for at, size in zip(subscripts, sizes) for slack in (at, size - 1 - at))

    def before(self, left: Sequence[Index], right: Sequence[Index]) -> Condition:
        """In lexicographic order."""
        steps = range(len(left))
        return any_of(
            all_of([self.all_equal(left[:n], right), self.at_least_zero(right[n] - left[n] - 1)]) for n in steps
        )

    def _compared(self, expression: Index, sign: str) -> Condition:
        if isinstance(expression, int):
            return "true" if expression == 0 or (expression > 0 and sign == ">=") else "false"
        if choice := next((atom for atom in index.variables(expression) if isinstance(atom, Choice)), None):
            self.tick()
            cases = ((choice.condition, choice.then), (negated(choice.condition), choice.otherwise))
            return any_of(
                all_of([c, self._compared(index.substitute(expression, {choice: v}), sign)]) for c, v in cases
            )
        for atom, factor in expression.terms.items() if sign == ">=" else ():
            if isinstance(atom, Call) and atom.function == ("min" if factor > 0 else "max"):  # so it stays convex
                rest = expression - index.variable(atom) * factor
                return all_of(self._compared(rest + part * factor, sign) for part in atom.arguments)
        return f"({self._spell(expression)} {sign} 0)"

    def _spell(self, expression: Index) -> str:
        try:
            return isl_syntax.spell(expression, self._atom)
        except OverflowError as error:
            raise Unsupported(str(error)) from None

    def _atom(self, atom: Atom) -> str:
        """A variable, or a product or a division that is affine once its factors are fixed."""
        if not isinstance(atom, Call):
            assert isinstance(atom, Dim | Parameter)
            return f"d{atom.position}" if isinstance(atom, Dim) else atom.name
        if atom.function == "*":
            *factors, last = sorted(atom.arguments, key=lambda part: (moves(part), part not in self.fixed))
            return self._spell(index.product(map(self._fixed, factors)) * last)
        if (divisor := self._fixed(atom.arguments[1])) <= 0:  # the op that divides has an obligation, which fails
            return "0"
        return self._spell(index.FUNCTIONS[atom.function](atom.arguments[0], divisor))

    def _fixed(self, factor: Index) -> int:
        if isinstance(factor, int):
            return factor
        if moves(factor):
            raise Unsupported("an index is multiplied or divided by one that changes with a loop, so it is not affine")
        if factor not in self.fixed:
            raise NotAffine(factor)
        return self.fixed[factor]

    # Sets and maps

    def relation(self, inputs: int, outputs: int, *conditions: Condition) -> Map:
        """The conditions count the outputs on from the inputs."""
        names = [f"d{n}" for n in range(inputs + outputs)]
        text = f"{{ [{', '.join(names[:inputs])}] -> [{', '.join(names[inputs:])}] : {all_of(conditions)} }}"
        if text not in self._made:
            self.tick()
            parameters = ", ".join(parameter.name for parameter in self.parameters)
            self._made[text] = Map.read_from_str(self.context, f"[{parameters}] -> {text}").coalesce()
        return self._made[text]

    def function(self, inputs: int, results: Sequence[Index], *conditions: Condition) -> Map:
        return self.relation(inputs, len(results), self.all_equal(dims(inputs, len(results)), results), *conditions)

    def set(self, count: int, *conditions: Condition) -> Set:
        return self.relation(count, 0, *conditions).domain()


def moves(expression: Index) -> bool:
    return not all(isinstance(atom, Parameter) for atom in index.variables(expression))


class Counter(NamedTuple):
    """A loop's variable, for messages."""

    op: Op
    name: str
    value: Index


class Scope(NamedTuple):
    """The instances of an op: a point for each iteration of the loops around it in which it runs."""

    sets: Sets
    depth: int = 0
    conditions: tuple[Condition, ...] = ()
    loops: tuple[Counter, ...] = ()

    @property
    def counters(self) -> list[Index]:
        return dims(0, self.depth)

    @property
    def instances(self) -> Set:
        return self.sets.set(self.depth, *self.conditions)

    def where(self, *conditions: Condition) -> Scope:
        return self._replace(conditions=self.conditions + conditions)

    def over(self, sizes: Sequence[Index]) -> tuple[Scope, list[Index]]:
        """With a point for each element of a shape, and the subscripts of that element."""
        at = dims(self.depth, len(sizes))
        return self._replace(depth=self.depth + len(sizes)).where(self.sets.within(at, sizes)), at

    def to(self, results: Sequence[Index]) -> Map:
        return self.sets.function(self.depth, results, *self.conditions)


def expect_few_divisions(map: Map) -> None:
    """With each further one, a single step of isl's takes longer, and nothing can interrupt it."""
    if any(part.dim(isl.dim_type.div) > _MOST_DIVISIONS for part in map.get_basic_maps()):
        raise Unsupported("an element is moved by too many divisions, one after another")


def identity(set: Set) -> Map:
    return set.identity()


def widened(map: Map, at: int, count: int) -> Map:
    """With further inputs, which it ignores."""
    return map.insert_dims(IN, at, count) if count else map


def longer(map: Map, count: int) -> Map:
    """With further inputs, which it hands on."""
    extra = Set.universe(map.get_space().params().set_from_params().add_dims(OUT, count))
    return map.flat_product(identity(extra)) if count else map


def first_dims(set: Set, count: int) -> Set:
    return set.project_out(SET, count, set.dim(SET) - count)


def as_map(set: Set, inputs: int) -> Map:
    return Map.from_range(set).move_dims(IN, 0, OUT, 0, inputs)


def as_set(map: Map) -> Set:
    return map.wrap().flatten()


def union(sets: Iterable[Set], like: Set) -> Set:
    total = Set.empty(like.get_space())
    for each in sets:
        total = total.union(each)
    return total.coalesce()
