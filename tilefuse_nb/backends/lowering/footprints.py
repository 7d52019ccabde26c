"""The elements that one load or store touches while the loops around it run.

Accesses with equal footprints touch the same elements, and on a GPU each thread touches the same ones in both.
That is what lets a tile stay in registers, and a barrier be left out.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import Counter, at_most, simplify
from tilefuse_nb.backends.lowering.statements import Access, Bind, If, Loop, Parallel, Statement
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Index


class Axis(NamedTuple):
    stride: Index
    trips: Index


class Footprint(NamedTuple):
    """`base + Σ stride * n`, for each `n` below its trips, wherever all the guards hold."""

    base: Index
    axes: tuple[Axis, ...]  # the longest stride first
    guards: frozenset[Index]

    @staticmethod
    def in_order(axes: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(sorted(axes, key=lambda axis: _longest_first(axis.stride)))

    @property
    def variables(self) -> list[Atom]:
        return index.variables(self.base, *self.guards, *(part for axis in self.axes for part in axis))

    @property
    def has_no_repeats(self) -> bool:
        reach: Index = 0
        for axis in reversed(self.axes):
            if not at_most(reach + 1, axis.stride):
                return False
            reach += axis.stride * (axis.trips - 1)
        return True


class Sweep(NamedTuple):
    footprint: Footprint
    counters: Sequence[Counter]  # the one that walks along each axis


def stride_of(address: Index, counter: Counter) -> Index | None:
    """How far the address moves when the counter grows by one, if that is always as far."""
    start = index.substitute(address, {counter: 0})
    stride = index.substitute(address, {counter: 1}) - start
    return stride if start + stride * index.variable(counter) == address else None


def sweep_of(access: Access, around: Sequence[Statement], changing: Collection[Atom]) -> Sweep | None:
    """`around` are the statements to sweep over, from the outside in. The footprint may use nothing `changing`."""
    values: dict[Atom, Index] = {}
    trip_numbers: dict[Counter, Counter] = {}
    guards: list[Index] = []

    def outside(expression: Index) -> Index:
        return simplify(index.substitute(expression, values))

    for statement, inner in zip(around, [*around[1:], access]):
        if isinstance(statement, Parallel):
            return None
        if isinstance(statement, Bind):
            values.update({counter: outside(value) for counter, value in statement.values.items()})
            guards.append(index.substitute(statement.condition, values))  # not simplified: it is yet to hold
        elif isinstance(statement, If):
            guards.append(outside(statement.condition if inner in statement.body else -statement.condition - 1))
        elif isinstance(statement, Loop):
            counter = statement.counter
            trip_numbers[counter] = number = Counter(counter.name, upper=outside(counter.trips))
            step = outside(counter.step) * index.variable(number)
            values[counter] = outside(counter.lower) + (0 if number.upper == 1 else step)

    base, axes = outside(access.address), list[tuple[Axis, Counter]]()
    for counter, number in trip_numbers.items():
        stride = stride_of(base, number)
        if stride is None:
            return None
        base -= stride * index.variable(number)
        if stride != 0:
            axes.append((Axis(stride, number.upper), counter))
        elif not at_most(1, counter.trips):
            guards.append(number.upper - 1)
    axes.sort(key=lambda pair: _longest_first(pair[0].stride))
    footprint = Footprint(base, tuple(axis for axis, _ in axes), frozenset(guard for guard in guards if guard != 0))
    if any(variable in changing or variable in trip_numbers.values() for variable in footprint.variables):
        return None
    return Sweep(footprint, [counter for _, counter in axes])


def _longest_first(stride: Index) -> tuple[int, int]:
    """A guess where strides are not numbers: the more variables, the longer."""
    return -len(index.variables(stride)), -index.common_factor(stride)
