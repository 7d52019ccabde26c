"""The points of a sweep, from what the user wrote."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, did_you_mean

Point = dict[str, Any]
Grid = Mapping[str, Any] | Iterable[Mapping[str, Any]]
_SHAPE = 'Write {"M": [16, 32], "N": [8, 64]} for every combination, or [{"M": 16, "N": 8}, …] for some.'


def points_of(grid: Grid) -> list[Point]:
    if isinstance(grid, Mapping):
        axes = [_values(values) for values in grid.values()]
        _expect_few(math.prod(map(len, axes)))
        points = [dict(zip(grid, values)) for values in itertools.product(*axes)]
    else:
        listed = _values(grid)
        if not all(isinstance(point, Mapping) for point in listed):
            raise Error("the grid must be a dict of lists, or a list of dicts", hint=_SHAPE)
        points = list(map(dict, listed))
    if not points:
        raise Error("the grid has no points", hint=_SHAPE)
    return points


def expect_names(points: Iterable[Point], placeholders: Collection[str], columns: Collection[str]) -> None:
    """A misspelt name would otherwise fail at every point, or worse, give the same row for each of its values."""
    for point in points:
        for name in placeholders:
            if name not in point:
                hint = did_you_mean(name, map(str, point)) or f'One value will do, as in `"{name}": 32`.'
                raise Error(f"the grid gives no value for `${{{name}}}`", hint=hint)
        for name in point:
            if name not in placeholders:
                hint = "In an f-string, write two braces on each side."
                raise Error(f"the grid has `{name}`, but the script has no `${{{name}}}`", hint=hint)
            if name in columns:
                raise Error(f"the table has a column `{name}` of its own", hint=f"Call yours `{name.upper()}`.")


def _values(given: object) -> list[Any]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    values = list(itertools.islice(given, limits.SWEEP_POINTS + 1))
    _expect_few(len(values))
    return values


def _expect_few(points: int) -> None:
    if points > limits.SWEEP_POINTS:
        hint = "Sweep a coarse grid first, and then a fine one around its best points."
        raise Error(f"the grid has more than the limit of {limits.SWEEP_POINTS:,} points", hint=hint)
