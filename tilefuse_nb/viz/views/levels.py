"""An op's loops as levels of tiling: what to call them, and which of their tiles to show."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from statistics import mode
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.loop_levels import bands_of, by, counted, noun_for
from tilefuse_nb.costs.trace import Tiles, Trace
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.index import length_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.viz.views.cuts import around
from tilefuse_nb.viz.wording import Bounds

# Cells in one panel. With more tiles, a cell stands for a group of them until the user zooms in.
ALONG_A_SIDE, IN_A_GRID = 32, 256
IN_A_PAGE = 1024  # for tiles that are dealt out in an order that cannot be grouped


class Band(NamedTuple):
    """The loops of one level."""

    noun: str  # what one iteration is called
    names: list[str]  # for each induction variable: the id that it is mapped to, or its own name
    loops: Sequence[Op] = ()

    @property
    def is_parallel(self) -> bool:
        return any(isinstance(loop, ForallOp) for loop in self.loops)

    @property
    def is_mapped(self) -> bool:
        return any(map(owner_of, self.loops))

    def ids(self, tile: Tile) -> Sequence[int]:
        return tile.iterations if self.is_mapped else tile.values

    def owner(self, tile: Tile) -> str:
        if not self.names:
            return "the whole op"
        if tile.is_group:
            return counted([last - first + 1 for first, last in zip(tile.iterations, tile.last)], self.noun)
        ids = ", ".join(f"{name}={id}" for name, id in zip(self.names, self.ids(tile)))
        return f"{self.noun} ({ids})" if len(self.names) > 1 else f"{self.noun} {ids}"


class Tile(NamedTuple):
    """One iteration of a level's loops, or a group of them."""

    iterations: list[int]  # counted from 0
    last: list[int]  # of the group
    values: list[int]
    box: Bounds  # in the op's iteration space
    slices: list[Bounds]  # for each operand
    is_empty: bool

    @property
    def is_group(self) -> bool:
        return self.last != self.iterations

    def holds(self, other: Tile) -> bool:
        return all(first <= at <= last for first, at, last in zip(self.iterations, other.iterations, self.last))


class Level(NamedTuple):
    """The tiles of one level, inside the selected tile of the level before."""

    band: Band
    first_variable: int
    trips: list[int]
    movers: list[list[int]]  # for each axis of the iteration space, the level's variables that move it
    axes: list[int]  # the one or two on show
    cells: list[Tile]
    selected: Tile
    parent: Bounds  # the box that they cut up
    full: list[int]  # the most common size along each axis; a tile with less is short
    largest: list[int]
    is_even: bool
    hidden: list[int]  # variables that the panel does not show all of, and cannot zoom out on

    @property
    def overlaps(self) -> bool:
        boxes = [cell.box for cell in self.cells if not cell.is_group and not cell.is_empty]
        return sum(map(_volume, boxes)) > _volume(around([self.parent, *boxes]))  # a padded tile may stick out

    @property
    def size_text(self) -> str:
        size = by(self.largest) or "one element"
        return f"each {'up to ' * (not self.is_even)}{size}" if self.band.names else size


def _volume(box: Bounds) -> int:
    return math.prod(stop - start for start, stop in box)


def bands_for(trace: Trace, name: Callable[[Value], str]) -> list[Band]:
    if not trace.loops:
        return [Band("point" if trace.ranges else "tile", [loop.variable.name for loop in trace.ranges])]
    bands = []
    for loops in bands_of(trace.loops):
        names = [name(loop.variable) for loop in ranges_of(*loops)]
        if isinstance(loops[0], ForallOp) and owner_of(loops[0]):
            ids = [str(entry).partition("<")[2].rstrip(">") for entry in loops[0].mapping]
            names = [id.replace("linear_dim_", "dim") if id[:1].isalpha() else own for id, own in zip(ids, names)]
        bands.append(Band(noun_for(loops[0]), names, loops))
    return bands


def selection_in(trace: Trace, wanted: Sequence[int] | None) -> list[int]:
    """An iteration of every loop. Left to choose, it takes one off the corner, where offsets show."""
    selection: list[int] = []
    for number, _ in enumerate(trace.ranges):
        trips = trace.trips(selection)
        iteration = trips // 3 if wanted is None else wanted[number] if number < len(wanted) else 0
        selection.append(max(0, min(iteration, trips - 1)))
    return selection_in(trace, []) if wanted is None and trace.tiles(selection).empty else selection


def levels_of(
    trace: Trace, bands: Sequence[Band], selection: Sequence[int], zoom: Sequence[int], axes: Sequence[int] | None
) -> list[Level]:
    """The levels down to the first tile with nothing in it."""
    levels: list[Level] = []
    parent: Bounds = [[0, trace.value(axis.tiled_extent, selection)] for axis in trace.axes]
    first = 0
    for band, closeness in zip(bands, [*zoom, *[0] * len(bands)]):
        stop = first + len(band.names)
        trips = [trace.trips(selection[:number]) for number in range(first, stop)]
        if 0 in trips:
            break
        choose = partial(_axes_to_show, trace, parent, axes, levels[-1].axes if levels else ())
        levels.append(level := _level(trace, band, selection[:stop], trips, parent, closeness, choose))
        if level.selected.is_empty:
            break
        parent, first = level.selected.box, stop
    return levels


def _level(
    trace: Trace,
    band: Band,
    selection: Sequence[int],
    trips: list[int],
    parent: Bounds,
    zoom: int,
    choose_axes: Callable[[Sequence[Sequence[int]]], list[int]],
) -> Level:
    first = len(selection) - len(trips)
    outer, chosen = selection[:first], selection[first:]
    movers = [
        [n for n, count in enumerate(trips) if count > 1 and trace.ranges[first + n].variable in used]
        for used in (trace.inputs_of(axis.tile_offset) for axis in trace.axes)
    ]
    axes = choose_axes(movers)
    shown = sorted({n for axis in axes for n in movers[axis]})
    is_grid = all(sum(n in moved for moved in movers) == 1 for n in shown) and all(len(movers[a]) < 2 for a in axes)
    windows = [only(iteration) for iteration in chosen]
    counts, at = [trips[n] for n in shown], [chosen[n] for n in shown]
    for n, window in zip(shown, _groups(counts, at, zoom) if is_grid else _page(counts, at)):
        windows[n] = window

    (selected,) = cells_of(trace, outer, [only(iteration) for iteration in chosen])
    # One variable may move three axes. Tiles that lie behind the selected one's plane are left to its slider.
    behind = [axis for axis, moved in enumerate(movers) if axis not in axes and set(moved) & set(shown)]
    cells = [c for c in cells_of(trace, outer, windows) if all(c.box[a][0] == selected.box[a][0] for a in behind)]
    singles = [*cells_of(trace, outer, [range(1)] * len(trips)), selected, *(c for c in cells if not c.is_group)]
    spans = [{tuple(tile.box[axis]) for tile in singles} for axis in range(len(movers))]
    sizes = [sorted((stop - start for start, stop in each if start < stop), reverse=True) or [0] for each in spans]
    on_show = [len({cell.iterations[n] for cell in cells}) for n in range(len(trips))]
    hidden = [n for n, count in enumerate(trips) if on_show[n] < count and not (is_grid and n in shown)]
    is_even = all(each[0] == each[-1] for each in sizes)
    full, largest = [*map(mode, sizes)], [*map(max, sizes)]
    return Level(band, first, trips, movers, axes, cells, selected, parent, full, largest, is_even, hidden)


def _groups(trips: Sequence[int], chosen: Sequence[int], zoom: int) -> list[range]:
    """Every so many iterations, a power of two. Each zoom spreads the few cells around the selection over the panel."""
    windows = [range(count) for count in trips]
    for closer in range(zoom + 1):
        if closer:
            if all(window.step == 1 for window in windows):
                break
            spans = [max(window.step, ALONG_A_SIDE // 2) for window in windows]
            windows = [
                range(at // span * span, min((at // span + 1) * span, n)) for at, span, n in zip(chosen, spans, trips)
            ]
        windows = grouped(windows)
    return windows


def grouped(windows: Sequence[range]) -> list[range]:
    """With steps so long that they fit a panel."""
    groups = list(windows)
    while math.prod(map(length_of, groups)) > IN_A_GRID or max(map(length_of, groups), default=0) > ALONG_A_SIDE:
        widest = max(range(len(groups)), key=lambda n: length_of(groups[n]))
        groups[widest] = range(groups[widest].start, groups[widest].stop, 2 * groups[widest].step)
    return groups


def linearized(iterations: Sequence[int], trips: Sequence[int]) -> int:
    return sum(at * math.prod(trips[n + 1 :]) for n, at in enumerate(iterations))


def only(iteration: int) -> range:
    return range(iteration, iteration + 1)


def _page(trips: Sequence[int], chosen: Sequence[int]) -> list[range]:
    windows, left = {}, IN_A_PAGE
    for done, n in enumerate(sorted(range(len(trips)), key=trips.__getitem__)):
        length = min(trips[n], max(1, round(left ** (1 / (len(trips) - done)))))
        start = chosen[n] // length * length
        windows[n], left = range(start, min(start + length, trips[n])), left // length
    return [windows[n] for n in range(len(trips))]


def cells_of(trace: Trace, outer: Sequence[int], windows: Sequence[range], are_groups: bool = True) -> list[Tile]:
    """With `are_groups`, a cell reaches over the iterations that a window steps over."""
    firsts = np.ix_(*(np.arange(each.start, each.stop, each.step, dtype=np.int64) for each in windows))
    lasts = [np.minimum(start + window.step, window.stop) - 1 for start, window in zip(firsts, windows)]
    tiles = trace.tiles([*outer, *firsts])
    if are_groups and any(window.step > 1 for window in windows):
        tiles = _hull(tiles, trace.tiles([*outer, *lasts]))
    shape, count = tiles.empty.shape, tiles.empty.size

    def rows(columns: Sequence[np.ndarray]) -> list[list[int]]:
        table = np.array([np.broadcast_to(column, shape).ravel() for column in columns], np.int64)
        return list(table.T.reshape(count, len(columns)).tolist())

    def boxes(array: np.ndarray) -> list[Bounds]:
        return list(array.reshape(count, *array.shape[-2:]).tolist())

    slices = [list(each) for each in zip(*map(boxes, tiles.slices))] or [[]] * count
    values, empty = rows(tiles.values[len(outer) :]), tiles.empty.ravel().tolist()
    return list(map(Tile, rows(firsts), rows(lasts), values, boxes(tiles.box), slices, empty))


def _hull(first: Tiles, last: Tiles) -> Tiles:
    def around(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.stack([np.minimum(one, other)[..., 0], np.maximum(one, other)[..., 1]], -1)

    slices = list(map(around, first.slices, last.slices))
    return Tiles(first.values, around(first.box, last.box), slices, first.empty & last.empty)


def _axes_to_show(
    trace: Trace, parent: Bounds, picked: Sequence[int] | None, outer: Sequence[int], movers: Sequence[Sequence[int]]
) -> list[int]:
    """The user's pick, or the two that this level cuts, or those of the level outside, or the longest."""

    def interest(axis: int) -> tuple[int, ...]:
        size = parent[axis][1] - parent[axis][0]
        return size > 1, bool(movers[axis]), axis in outer, trace.iterators[axis] == "parallel", size, -axis

    return list(picked or sorted(sorted(range(len(parent)), key=interest)[-2:]))
