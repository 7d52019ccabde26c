"""A parallel loop is an array axis.

The body of a forall is evaluated once, with each induction variable an array along an axis of its own: a
lane for each iteration. Values that do not depend on a variable have length 1 along its axis, and cost
nothing extra. An inner loop's axes go in front of the outer ones, so NumPy's broadcasting lines them up.
The loops of a linalg op are lanes too.

Some things must be the same in all lanes: a tile's shape, a trip count, a branch. Where one is not, or
where an array would be too large, `Diverged` is raised. The loop that owns the axis then splits its lanes
into groups and evaluates its body again for each. Nothing outside the body has been changed by then.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from tilefuse_nb.interpreter.data import Array, CannotRun, Sizes, with_axes

T = TypeVar("T")
CHUNK = 2**21  # elements in one array, where lanes can be split to keep to it
_MOST_AXES = 32  # NumPy allows 64, and a view of a tensor's windows needs two for each dimension


class Diverged(Exception):
    def __init__(self, axis: int, groups: list[Array]) -> None:
        self.axis = axis  # counted from the outermost loop
        self.groups = groups  # positions along it


class Lane(NamedTuple):
    name: str  # of the induction variable
    values: Array
    is_ordered: bool = False  # a float sum runs along it, so its groups must go one after another


Iteration = dict[str, int]


def uniform(array: Array) -> int:
    """The one value that all lanes have."""
    if array.size == 1:
        return int(array.item())
    first = array.flat[0]
    if (array != first).any():
        for axis in range(array.ndim):
            rows = np.moveaxis(array, -1 - axis, 0).reshape(array.shape[-1 - axis], -1)
            if (rows != rows[0]).any():
                keys = rows[:, 0] if rows.shape[1] == 1 else rows  # NumPy is much slower on rows
                labels = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
                order = np.argsort(labels, kind="stable")
                raise Diverged(axis, np.split(order, np.flatnonzero(np.diff(labels[order])) + 1))
    return int(first)


def keep_small(lanes: Sizes, elements_each: int) -> None:
    """Ask for the outermost loop that can be split to be split, if these lanes hold too much between them."""
    total = math.prod(lanes) * elements_each
    if total > CHUNK:
        for axis, length in enumerate(reversed(lanes)):
            if length > 1:
                raise Diverged(axis, np.array_split(np.arange(length, dtype=np.intp), min(length, -(-total // CHUNK))))


def _keeping_order(split: Diverged, lanes: Sequence[Lane]) -> Diverged:
    """An ordered loop splits only into runs of neighbours, and only once those around it go one step at a time."""
    if not lanes[split.axis].is_ordered:
        return split
    for axis, lane in enumerate(lanes[: split.axis]):
        if lane.is_ordered and len(lane.values) > 1:
            return Diverged(axis, list(np.arange(len(lane.values), dtype=np.intp)[:, None]))
    runs = (run for group in split.groups for run in np.split(group, np.flatnonzero(np.diff(group) > 1) + 1))
    return Diverged(split.axis, sorted(runs, key=lambda run: run[0]))


def positions(lanes: Sizes) -> list[Array]:
    """Index arrays that give each lane its own entry of an array with these lane axes."""
    return [np.arange(n, dtype=np.int64).reshape(-1, *[1] * (len(lanes) - 1 - axis)) for axis, n in enumerate(lanes)]


class Lanes:
    """The loops that are open now, from the outermost in."""

    def __init__(self) -> None:
        self.open: list[Lane] = []
        self.sequential: Iteration = {}

    def __len__(self) -> int:
        return len(self.open)

    @property
    def shape(self) -> Sizes:
        return tuple(len(lane.values) for lane in reversed(self.open))

    def variable(self, axis: int) -> Array:
        return self.open[axis].values.reshape(-1, *[1] * axis)

    @contextmanager
    def opened(self, lanes: Sequence[Lane]) -> Iterator[None]:
        depth = len(self.open)
        if depth + len(lanes) > _MOST_AXES:
            raise CannotRun(f"cannot run more than {_MOST_AXES} loops inside one another")
        self.open += lanes
        try:
            yield
        finally:
            del self.open[depth:]

    def each_group(self, lanes: Sequence[Lane], body: Callable[[], T], after: Callable[[T, float], None]) -> list[T]:
        """Run `body` with these lanes open, as many of them at a time as can go together.

        `after` hears each group's result, and what share of the lanes is done.
        """
        depth, results = len(self.open), []
        total = math.prod(len(lane.values) for lane in lanes)
        pending, done = [list(lanes)] if total else [], 0
        while pending:
            group = pending.pop()
            try:
                with self.opened(group):
                    results.append(body())
            except Diverged as split:
                split = _keeping_order(split, [*self.open, *group])
                if (axis := split.axis - depth) < 0:
                    raise split from None
                parts = (group[axis]._replace(values=group[axis].values[part]) for part in reversed(split.groups))
                pending += [[*group[:axis], part, *group[axis + 1 :]] for part in parts]
            else:
                done += math.prod(len(lane.values) for lane in group)
                after(results[-1], done / total)
        return results

    def snapshot(self) -> Snapshot:
        return Snapshot(tuple(self.open), dict(self.sequential))


class Snapshot(NamedTuple):
    """Which iterations the lanes stood for at some moment."""

    open: tuple[Lane, ...]
    sequential: Iteration

    @property
    def shape(self) -> Sizes:
        return tuple(len(lane.values) for lane in reversed(self.open))

    def iteration(self, position: Sequence[int]) -> Iteration:
        """`position` is an index into an array of lanes, which may lack the inner ones."""
        along = [*reversed(position), *[0] * len(self.open)]
        return {**{lane.name: int(lane.values[at]) for lane, at in zip(self.open, along)}, **self.sequential}


def first_where(condition: Array) -> tuple[int, ...]:
    return tuple(int(at) for at in np.unravel_index(np.argmax(condition), condition.shape))


def at_lane(array: Array, position: Sequence[int]) -> int:
    array = with_axes(array, len(position))
    return int(array[tuple(at if length > 1 else 0 for at, length in zip(position, array.shape))])


def describe(iteration: Iteration) -> str:
    return ", ".join(f"{name} = {value}" for name, value in iteration.items())
