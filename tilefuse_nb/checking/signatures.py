"""Two versions of a function, on tensors or on memrefs, as two functions with one signature of tensors.

Bufferization leaves a result where it was, or in an argument that was there, or in a new last argument. Once each
has been found, it is a result again in both. So is every argument that the caller may look at after the call, if
either version may change it. The arguments are the first version's.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.analysis.aliases import Aliases, destination_behind, may_be_updated
from tilefuse_nb.analysis.indices import Size, shape_of
from tilefuse_nb.analysis.symbol_table import functions_of
from tilefuse_nb.desugaring.boundary import boundary_of, buffer_for, contents_of, set_results
from tilefuse_nb.interpreter.barrier_regions import runnable
from tilefuse_nb.interpreter.data import Array, CannotRun
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.memref import GetGlobalOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import DimOp, EmptyOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import USER_OP, Op, Value
from tilefuse_nb.ir.types import INDEX, Type, shapes_agree
from tilefuse_nb.ir.verifier import listed

_MOST_STEPS = 10_000


class Place(NamedTuple):
    """Where a version leaves something for its caller."""

    number: int
    is_argument: bool = False


class Version:
    """A function as it was written, and as it runs."""

    def __init__(self, name: str, written: FuncOp, function: FuncOp) -> None:
        self.name, self.written, self.function, self.boundary = name, written, function, boundary_of(function)
        self.arguments = function.body.arguments
        self.results = function.body.yielded[: self.boundary.own_results]

    @cached_property
    def destinations(self) -> list[int]:
        """For each result, the argument that it is, or that it is made by updating. Or else -1."""
        roots = [destination_behind(result) for result in self.results]
        updated = (root.number if root and root.owner is self.function.body else -1 for root in roots)
        return [holder if holder >= 0 else root for holder, root in zip(self.boundary.holders, updated)]

    def ignores(self, argument: int) -> bool:
        return all(isinstance(user, ShapeQuery) for user in self.written.body.arguments[argument].users)

    def gives_up(self, argument: int) -> bool:
        """Whether the argument is a tensor that bufferization may overwrite."""
        attributes = self.written.arg_attrs[argument] if self.written.arg_attrs else {}
        is_writable = attributes.get("bufferization.writable", True)
        given = self.written.body.arguments[argument]
        return given.type.is_tensor and bool(is_writable) and may_be_updated(given)

    def returned_as(self, place: Place) -> Place:
        """A result of the function that runs, if there is one for that place."""
        holders = self.boundary.holders
        return Place(holders.index(place.number)) if place.is_argument and place.number in holders else place

    def kept_state(self) -> Iterator[str]:
        """The globals that it writes, and that a later call or another function may look at."""
        for root in Aliases().written(self.function):
            if (op := root.made_by(GetGlobalOp)) and (
                op.definition.sym_visibility != "private" or isinstance(op.definition.initial_value, Dense)
            ):
                yield str(op.symbol)


def versions_of(module: Op) -> dict[FuncOp, Version]:
    """By the functions as they were written."""
    running = functions_of(runnable(module))
    return {written: Version(name, written, running[name]) for name, written in functions_of(module).items()}


class Output(NamedTuple):
    """One result of the paired functions."""

    places: tuple[Place, Place]
    name: str  # for messages
    is_input: bool = False  # a tensor that one version leaves alone, and whose buffer the other may change


class Pairing:
    """Raises `CannotRun` if the two cannot be paired. Two functions on tensors stay as they are."""

    def __init__(self, first: Version, second: Version) -> None:
        self.versions = first, second
        self._shared = min(len(first.arguments), len(second.arguments))
        self.functions = first.function, second.function
        self.outputs = [Output((Place(n), Place(n)), f"result {n}") for n in range(len(first.results))]
        self.has_buffers = bool(first.boundary.buffers or second.boundary.buffers)
        if self.has_buffers:
            self.outputs = self._results()
            self.outputs += self._buffers()
            self.functions = self._rebuilt(0), self._rebuilt(1)

    def gaps(self) -> list[str]:
        names = sorted({name for version in self.versions for name in version.kept_state()})
        return [f"what is left in {listed(names)}"] * bool(names)

    def second_arguments(self, arguments: Sequence[Array], results: Sequence[Array]) -> list[Array]:
        """For the second version as `run` takes it. `results` give the shapes of its out-parameters."""
        if not self.has_buffers:
            return list(arguments)
        given = {output.places[1]: result for output, result in zip(self.outputs, results)}
        added = range(len(arguments), len(self.versions[1].arguments))
        return [*arguments[: self._shared], *(np.zeros_like(given[Place(number, True)]) for number in added)]

    def second_results(self, arguments: Sequence[Array], returned: Sequence[Any]) -> list[Any]:
        """From what `run` takes and gives, to the paired results."""
        places = (self.versions[1].returned_as(output.places[1]) for output in self.outputs)
        return [(arguments if is_argument else returned)[number] for number, is_argument in places]

    def _cannot(self, why: str) -> CannotRun:
        first, second = (version.written.function_type for version in self.versions)
        return CannotRun(f"its type is {first} at first, and then {second}, and {why}")

    def _results(self) -> list[Output]:
        long, short = sorted(self.versions, key=lambda version: -len(version.results))
        added = list(range(self._shared, len(short.arguments)))
        types = [[each.type for each in version.arguments[: self._shared]] for version in self.versions]
        are_alike = all((a.element, a.rank) == (b.element, b.rank) for a, b in zip(*types))
        if not are_alike or len(long.arguments) > self._shared or not set(added) <= set(short.boundary.buffers):
            raise self._cannot("the arguments do not correspond")
        if len(long.results) == len(short.results) and not added:
            return self.outputs
        ways = list(_Search(long, short, added).ways())
        most = max((likelihood for likelihood, _ in ways), default=0)
        best = [places for likelihood, places in ways if likelihood == most]
        if len(best) != 1:
            raise self._cannot("its buffers can stand for its results " + ("in several ways" if ways else "in no way"))
        pairs = [(Place(number), place) for number, place in enumerate(best[0])]
        if long is self.versions[0]:
            return [Output(pair, f"result {pair[0].number}") for pair in pairs]
        pairs.sort(key=lambda pair: short.returned_as(pair[1])[::-1])
        return [Output((own, other), self._name_of(own)) for other, own in pairs]

    def _name_of(self, place: Place) -> str:
        argument = place.is_argument and self.versions[0].arguments[place.number]
        return f"the buffer {argument}" if argument else f"result {place.number}"

    def _buffers(self) -> Iterator[Output]:
        """Those that either version may change, if the other one cares."""
        first, second = self.versions
        compared = {(first.returned_as(a), second.returned_as(b)) for (a, b), _, _ in self.outputs}
        changed = dict.fromkeys(first.boundary.changed + second.boundary.changed)
        for place in (Place(number, True) for number in changed if number < self._shared):
            on_tensors = [version for version in self.versions if place.number not in version.boundary.buffers]
            if not on_tensors:
                is_freed = place.number in first.boundary.changed and first.returned_as(place).is_argument
                if not is_freed and (first.returned_as(place), second.returned_as(place)) not in compared:
                    yield Output((place, place), self._name_of(place))
            elif not on_tensors[0].gives_up(place.number) and not any(place in each.places for each in self.outputs):
                yield Output((place, place), f"the input {first.arguments[place.number]}", is_input=True)

    def _rebuilt(self, side: int) -> FuncOp:
        version, other = self.versions[side], self.versions[1 - side]
        function = version.function.clone({})
        function.parent = version.function.parent  # not among the module's ops, but it finds its callees there
        body = function.body
        results = [self._value_at(version, function, output.places[side]) for output in self.outputs]
        for argument in body.arguments[self._shared :]:
            output = next(each for each in self.outputs if each.places[side] == Place(argument.number, True))
            like = other.results[output.places[0].number] if side else version.arguments[argument.number]
            undefined = self._undefined(function, argument, like)
            results = [undefined if result is argument else result for result in results]
        if side:
            del body.arguments[self._shared :]
            for argument in other.arguments[self._shared :]:
                body.add_argument(argument.type, argument.name)
        set_results(function, results)
        return function

    @staticmethod
    def _value_at(version: Version, function: FuncOp, place: Place) -> Value:
        number, is_argument = version.returned_as(place)
        if not is_argument:
            return function.body.yielded[number]
        argument = function.body.arguments[number]
        return contents_of(buffer_for(argument), function) if number in version.boundary.changed else argument

    def _undefined(self, function: FuncOp, argument: Value, like: Value) -> Value:
        """An out-parameter holds nothing at first. It has the shape of a value in the first version."""
        builder, first = Builder(next(iter(function.body))), self.versions[0].function.body
        shape = [size for size, own in zip(shape_of(like), argument.type.shape) if own is None]
        known: dict[Atom, Index] = {}
        for atom in index.variables(*shape):
            source = atom.tensor if isinstance(atom, Size) else atom
            if not isinstance(source, Value) or source.owner is not first:
                raise self._cannot(f"the arguments do not settle the shape that {argument} must have")
            own = function.body.arguments[source.number]
            if isinstance(atom, Size):
                own = builder.make(DimOp(source=own, index=builder.constant(atom.axis)), INDEX)
            known[atom] = index.variable(own)
        sizes = [builder.value(index.substitute(size, known)) for size in shape]
        empty = EmptyOp(sizes=sizes, attributes={USER_OP: "the out-parameter"}, location=function.location)
        argument.replace_with(
            builder.make(empty, argument.type, argument.name), lambda user: not isinstance(user, DimOp)
        )
        return empty.result


class _Fate(Enum):
    RETURNED, ADDED, IN_PLACE = range(3)


class _Search:
    """Where the `short` version leaves each result of the `long` one. `added` are its out-parameters."""

    def __init__(self, long: Version, short: Version, added: list[int]) -> None:
        self.long, self.short, self.added = long, short, added
        self.shared = [number for number in short.boundary.buffers if number not in added]
        self.written = [n for n in short.boundary.holders[len(short.results) :] if n not in added]
        self.steps_left = _MOST_STEPS

    def ways(self) -> Iterator[tuple[int, list[Place]]]:
        """Each with how many of its results land in their own destinations."""
        for fates in self._fates([]):
            moved = self._in_place([number for number, fate in enumerate(fates) if fate is _Fate.IN_PLACE])
            if moved is not None:
                sources = {
                    _Fate.RETURNED: map(Place, itertools.count()),
                    _Fate.ADDED: (Place(number, True) for number in self.added),
                    _Fate.IN_PLACE: (Place(number, True) for number in moved),
                }
                places = [next(sources[fate]) for fate in fates]
                yield sum(map(self._is_at_home, itertools.count(), places)), places

    def _is_at_home(self, result: int, place: Place) -> bool:
        holder = place.number if place.is_argument else self.short.boundary.holders[place.number]
        return holder == self.long.destinations[result] >= 0

    def _fates(self, earlier: list[_Fate]) -> Iterator[list[_Fate]]:
        """The results that stay keep their order, and so do those that become out-parameters."""
        returned = self.short.results[earlier.count(_Fate.RETURNED) :]
        added = [self.short.arguments[number] for number in self.added[earlier.count(_Fate.ADDED) :]]
        rest = self.long.results[len(earlier) :]
        self.steps_left -= 1
        if self.steps_left < 0:
            raise CannotRun("there are too many ways in which its buffers could stand for its results")
        if not rest and not returned and not added:
            yield earlier
        for fate, values in ((_Fate.RETURNED, returned), (_Fate.ADDED, added)):
            if values and len(rest) >= len(returned) + len(added) and _fit(rest[0].type, values[0].type):
                yield from self._fates([*earlier, fate])
        if len(rest) > len(returned) + len(added):
            yield from self._fates([*earlier, _Fate.IN_PLACE])

    def _in_place(self, results: list[int]) -> list[int] | None:
        """A result is in its destination. If that is not written, it is in the next of the other buffers."""
        homes = {result: home for result in results if (home := self.long.destinations[result]) in self.shared}
        exact = self.long.boundary.holders
        found = {result: home for result, home in homes.items() if home in self.written or home == exact[result]}
        rest, free = (
            [each for each in results if each not in found],
            [n for n in self.shared if n not in found.values()],
        )
        ignored, written = list(filter(self.long.ignores, free)), [n for n in free if n in self.written]
        unwritten_homes = [homes[result] for result in rest if result in homes]
        for buffers in ([n for n in written if n in ignored], written, ignored, unwritten_homes) if rest else [[]]:
            chosen = found | dict(zip(rest, buffers))
            if len(buffers) == len(rest) and all(self._holds(buffer, result) for result, buffer in chosen.items()):
                return [chosen[result] for result in results]
        return None

    def _holds(self, buffer: int, result: int) -> bool:
        return _fit(self.long.results[result].type, self.short.arguments[buffer].type)


def _fit(one: Type, other: Type) -> bool:
    return (one.element, one.is_shaped) == (other.element, other.is_shaped) and shapes_agree(one.shape, other.shape)
