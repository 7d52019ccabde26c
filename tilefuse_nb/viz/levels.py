"""An op's loops as levels of tiling: which loops make a level, what to call them, and which tiles to show."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.engine.placement import COMPUTE_OPS
from tilefuse_nb.engine.trace import Tiles, Trace
from tilefuse_nb.ir import index
from tilefuse_nb.ir.nodes import Op, Value

# Tiles in one panel. With more, a slider pages through them.
ALONG_A_LINE = 64
ALONG_A_SIDE = 32
IN_A_GRID = ALONG_A_SIDE**2

_OWNERS = ("block", "workgroup", "warpgroup", "warp", "thread", "lane")  # as found in a mapping's attribute


class Band(NamedTuple):
    """The loops of one level."""

    noun: str  # what one iteration is called
    names: list[str]  # for each induction variable: the id that it is mapped to, or its own name
    is_parallel: bool
    is_mapped: bool

    def counted(self, trips: Sequence[int]) -> str:
        return f"{by(trips) or 1} {self.noun}{'' if math.prod(trips) == 1 else 's'}"

    def owner(self, iterations: Sequence[int], values: Sequence[int]) -> str:
        ids = ", ".join(f"{name}={id}" for name, id in zip(self.names, iterations if self.is_mapped else values))
        if not ids:
            return "the whole op"
        return f"{self.noun} ({ids})" if len(self.names) > 1 else f"{self.noun} {ids}"


NO_LOOPS = Band("tile", [], True, False)


class Sample(NamedTuple):
    """The tiles of one level that the picture shows, inside the selected tile of the level before."""

    band: Band
    first_variable: int
    trips: list[int]
    movers: list[list[int]]  # for each axis of the iteration space, the level's variables that move it
    axes: list[int]  # the one or two on show
    iterations: np.ndarray  # a row for each tile
    tiles: Tiles  # with one leading axis
    selected: int
    parent: np.ndarray  # the box that they cut up
    partly_shown: list[int]  # variables


def by(sizes: Sequence[object]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, sizes))


def bands_of(loops: Sequence[Op], printed: Mapping[Value, str]) -> list[Band]:
    """A forall is a level, and so is a run of `scf.for` loops that one tiling made."""
    groups: list[list[Op]] = []
    for loop in loops:
        if groups and _continues(groups[-1], loop):
            groups[-1].append(loop)
        else:
            groups.append([loop])
    return [_band(group, printed) for group in groups]


def _continues(group: Sequence[Op], loop: Op) -> bool:
    if loop.name != "scf.for" or group[-1].name != "scf.for":
        return False
    bounds = index.variables(*ranges_of(loop)[0][1:])
    slices_between = any(op.name == "tensor.extract_slice" or op.name in COMPUTE_OPS for op in group[-1].body)
    return not slices_between and not any(range.variable in bounds for range in ranges_of(*group))


def _band(loops: Sequence[Op], printed: Mapping[Value, str]) -> Band:
    names = [printed[range.variable] for range in ranges_of(*loops)]
    if loops[0].name == "scf.for":
        return Band("step", names, False, False)
    mapping = [str(entry).partition("<") for entry in loops[0].attributes.get("mapping", ())]
    noun = next((owner for owner in _OWNERS if mapping and owner in mapping[0][0]), None)
    if not noun:
        return Band("parallel tile", names, True, False)
    ids = [id.rstrip(">").replace("linear_dim_", "dim") or name for (*_, id), name in zip(mapping, names)]
    return Band(noun, ids, True, True)


def sample_levels(trace: Trace, bands: Sequence[Band], wanted: Sequence[int]) -> tuple[list[Sample], list[int]]:
    """The levels down to the first tile with nothing in it, and the selection moved into the loops' bounds."""
    samples: list[Sample] = []
    selection: list[int] = []
    parent = np.array([[0, extent] for extent in _extents(trace)], int)
    for band in bands or [NO_LOOPS]:
        first, trips = len(selection), []
        for number in range(first, first + len(band.names)):
            trips.append(trace.trips(selection))
            iteration = wanted[number] if number < len(wanted) else int(trips[-1] > 2)  # off the corner, offsets show
            selection.append(max(0, min(iteration, trips[-1] - 1)))
        if 0 in trips:
            return samples, selection[:first]
        samples.append(sample := _sample(trace, band, selection, trips, parent.reshape(-1, 2)))
        if sample.tiles.empty[sample.selected]:
            break
        parent = sample.tiles.box[sample.selected]
    return samples, selection


def _extents(trace: Trace) -> list[int]:
    return [trace.value(axis.tiled_extent, [0] * len(trace.ranges)) for axis in trace.axes]


def _sample(trace: Trace, band: Band, selection: list[int], trips: list[int], parent: np.ndarray) -> Sample:
    first = len(selection) - len(trips)
    outer, chosen = selection[:first], selection[first:]
    inputs = [trace.inputs_of(axis.tile_offset) for axis in trace.axes]
    movers = [
        [n for n, count in enumerate(trips) if count > 1 and trace.ranges[first + n].variable in used]
        for used in inputs
    ]
    axes = _axes_to_show(trace, movers, np.diff(parent).ravel().tolist())
    shown = sorted({n for axis in axes for n in movers[axis]})

    page = ALONG_A_LINE if sum(bool(movers[axis]) for axis in axes) == 1 else IN_A_GRID
    windows = [np.array([iteration]) for iteration in chosen]
    for done, n in enumerate(sorted(shown, key=trips.__getitem__)):
        length = min(trips[n], max(1, round(page ** (1 / (len(shown) - done)))))
        if sum(n in movers[axis] for axis in axes) == 1:
            length = min(length, ALONG_A_LINE)
        start = chosen[n] // length * length
        windows[n], page = np.arange(start, min(start + length, trips[n])), page // length
    grid = np.ix_(*windows)
    tiles = trace.tiles([*outer, *grid])

    shape = tiles.empty.shape
    iterations = np.array([np.broadcast_to(part, shape).ravel() for part in grid], int).T.reshape(
        tiles.empty.size, len(grid)
    )
    at = tuple(int(iteration - window[0]) for iteration, window in zip(chosen, windows))
    # One variable may move three axes. Tiles that lie behind the selected one's plane are left to its slider.
    hidden = [axis for axis, moved in enumerate(movers) if moved and axis not in axes]
    in_plane = np.asarray((tiles.box[..., hidden, 0] == tiles.box[at][hidden, 0]).all(-1))
    iterations = iterations[in_plane.ravel()]
    tiles = Tiles(
        [values[in_plane] for values in tiles.values[first:]],
        tiles.box[in_plane],
        [slices[in_plane] for slices in tiles.slices],
        tiles.empty[in_plane],
    )
    partly_shown = [n for n, count in enumerate(trips) if len(set(iterations[:, n])) < count]
    selected = iterations.tolist().index(chosen)
    return Sample(band, first, trips, movers, axes, iterations, tiles, selected, parent, partly_shown)


def _axes_to_show(trace: Trace, movers: Sequence[Sequence[int]], sizes: Sequence[int]) -> list[int]:
    """The two that this level cuts, or else the parallel ones that there is most to see of."""
    extents = _extents(trace)

    def interest(axis: int) -> tuple[int, ...]:
        return bool(movers[axis]), sizes[axis] > 1, trace.iterators[axis] == "parallel", extents[axis], -axis

    return sorted(sorted(range(len(sizes)), key=interest)[-2:])
