"""Time in a loop nest. Sequential loops count it; the iterations of a parallel loop share a moment."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.ir.index import length_of
from tilefuse_nb.viz.scene import replaced
from tilefuse_nb.viz.views.levels import Band, cells_of, grouped, linearized, only
from tilefuse_nb.viz.wording import Bounds

_LISTED = 2**18  # moments of a ragged nest; with more, a short loop's last moment is shown again
_TOGETHER = 1024  # parallel tiles to tell apart


class Clock:
    def __init__(self, trace: Trace, bands: Sequence[Band], selection: Sequence[int]) -> None:
        self.trace, self.selection = trace, selection
        kinds = [band.is_parallel for band in bands for _ in band.names]
        self.sequential = [number for number, is_parallel in enumerate(kinds) if not is_parallel]
        first = [at * is_parallel for at, is_parallel in zip(selection, kinds)]
        self._trips = [max(trace.trips(first[:number]), 1) for number in self.sequential]
        self._listed = self._list() if self._is_ragged() and math.prod(self._trips) <= _LISTED else None
        self.length = math.prod(self._trips) if self._listed is None else len(self._listed)

    def _is_ragged(self) -> bool:
        bounds = [bound for number in self.sequential for bound in self.trace.ranges[number][1:]]
        return bool(set(self.trace.movers(*bounds)) & set(self.sequential))

    def _list(self) -> np.ndarray | None:
        """A row for each moment, in order."""
        rows = np.zeros((1, 0), np.int64)
        for number, at in enumerate(self.selection):
            trips = np.ones(len(rows), np.int64)
            if number in self.sequential:
                trips = trips * self.trace.trip_counts(number, self.trace.at(list(rows.T)))
            if not 0 < trips.sum() <= _LISTED:
                return None
            repeats = trips.astype(np.intp)  # some versions of NumPy take no wider type
            turns = np.arange(trips.sum(), dtype=np.int64) - np.repeat(trips.cumsum() - trips, repeats)
            rows = np.column_stack([np.repeat(rows, repeats, 0), turns if number in self.sequential else turns + at])
        return rows

    @property
    def now(self) -> int:
        if self._listed is not None:
            return int((self._listed == self.selection).all(1).argmax())
        at = [min(self.selection[number], trips - 1) for number, trips in zip(self.sequential, self._trips)]
        return linearized(at, self._trips)

    def selection_at(self, time: int) -> list[int]:
        time, selection = max(0, min(time, self.length - 1)), list(self.selection)
        if self._listed is not None:
            return [int(at) for at in self._listed[time]]
        for number, trips in reversed(list(zip(self.sequential, self._trips))):
            time, selection[number] = divmod(time, trips)
        return selection


class Running(NamedTuple):
    """A tile that runs at some moment, or a box around neighbours that do."""

    owner: list[int]  # its place in the outermost parallel level
    slices: list[Bounds]
    is_shared: list[bool]  # for each slice: another owner has the very same


def together(trace: Trace, levels: Sequence[Band], selection: Sequence[int]) -> tuple[list[Running], int]:
    """All that runs at the selection's moment, and the most tiles that one of those stands for."""
    windows: list[range] = []
    owners = slice(0)
    for depth, band in enumerate(levels):
        own = range(len(windows), len(windows) + len(band.names))
        if band.is_parallel and owners.stop and all(inner.is_parallel for inner in levels[depth:]):
            break
        if band.is_parallel and not owners.stop:
            owners = slice(own.start, own.stop)
        for n in own:
            windows.append(range(max(trace.trips(selection[:n]), 1)) if band.is_parallel else only(selection[n]))
    if math.prod(map(length_of, windows)) > _TOGETHER:
        windows = grouped(windows)

    # A box around many tiles may look like another that has none of its slices, so only real tiles prove sharing.
    firsts = cells_of(trace, [], windows, are_groups=False)
    nexts = [
        cells_of(trace, [], replaced(windows, n, range(1, window.stop, window.step)), are_groups=False)
        for n, window in list(enumerate(windows))[owners]
        if window.step > 1
    ]
    users: dict[str, set[tuple[int, ...]]] = defaultdict(set)
    for tile in chain(firsts, *nexts):
        for numbered in enumerate(() if tile.is_empty else tile.slices):
            users[str(numbered)].add(tuple(tile.iterations[owners]))
    running = [
        Running(
            [at // window.step for at, window in zip(cell.iterations, windows)][owners],
            cell.slices,
            [len(users[str(numbered)]) > 1 for numbered in enumerate(first.slices)],
        )
        for first, cell in zip(firsts, cells_of(trace, [], windows))
        if not cell.is_empty
    ]
    return running, math.prod(window.step for window in windows)
