"""The points that an interrupted sweep has still to run, and how two tables share out a grid."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilefuse_nb.placeholders import spelled
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.rows import COLUMNS, Row


class Pending(NamedTuple):
    point: Point
    run: Callable[..., Any] | None = None  # its sweep, which takes pending points and gives a table
    judged: Row | None = None  # its row so far, if only the time is missing


class Remainder(NamedTuple):
    pending: Sequence[Pending] = ()
    grid: Sequence[Point] = ()  # all the points, for their order

    def __reduce__(self) -> tuple[Any, ...]:
        """A stored table keeps its points, and not the program and the user's steps."""
        return Remainder, ([each._replace(run=None) for each in self.pending], self.grid)


def place_of(row: Mapping[str, Any]) -> Hashable:
    """Tells the points apart, whatever their values are."""
    return frozenset((name, spelled(value)) for name, value in row.items() if name not in COLUMNS)


def joined(parts: Iterable[tuple[Sequence[Row], Remainder]]) -> tuple[list[Row], Remainder]:
    """The rows one after another; but those that fill a gap in another part go to their places in its grid."""
    rows, remainders = list[Row](), list[Remainder]()
    for own, remainder in parts:
        rows.extend(own)
        remainders.append(remainder)
    pending = [each for remainder in remainders for each in remainder.pending]
    if not pending:
        return rows, Remainder()
    untimed = {id(each.judged) for each in pending if each.judged}
    present = set(map(id, rows))
    done = {place_of(row) for row in rows if id(row) not in untimed}
    left: dict[Hashable, Pending] = {}
    for each in sorted(pending, key=lambda each: each.judged is not None):  # the one that has got furthest stays
        if (place := place_of(each.point)) not in done:
            left[place] = each
    rows = [row for row in rows if id(row) not in untimed]
    rows += [each.judged for each in left.values() if each.judged and id(each.judged) in present]
    grid = {place_of(point): point for remainder in remainders for point in remainder.grid}
    order = {place: number for number, place in enumerate(grid)}
    gaps = {place_of(each.point) for each in pending}
    if any(place_of(row) in gaps for row in rows):
        rows.sort(key=lambda row: order.get(place_of(row), len(order)))
    rest = sorted(left.values(), key=lambda each: order.get(place_of(each.point), len(order)))
    return rows, Remainder(rest, list(grid.values()) if rest else ())
