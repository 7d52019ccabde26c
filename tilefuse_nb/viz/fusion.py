"""The Fusion view: what one consumer tile needs of each producer, and how often each element is computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.engine.census import Census
from tilefuse_nb.engine.dataflow import input_of, makers, producers_of, shared_loops
from tilefuse_nb.engine.placement import bands_of, function_of, loops_around
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.cuts import cuts_around, nearest
from tilefuse_nb.viz.graph import draw_graph
from tilefuse_nb.viz.grids import Grid
from tilefuse_nb.viz.layout import CHARACTER, SMALLEST_MARK, Frame, Panel, Shelf, centred, legend, rulers_for
from tilefuse_nb.viz.levels import Tile, bands_for, levels_of, selection_in
from tilefuse_nb.viz.operands import Operand, operands_of
from tilefuse_nb.viz.scene import NOWHERE, Box, Mark, Scene, Spot
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.wording import TIMES, Bounds, elements_text, slice_text

_NODES, _MAPS = 12, 5
_CELLS = 17  # along a side of a heat map: 8 tiles and their halos, and one more
_CUTS = (1024, 256, 64)  # along a side, before neighbours that are computed equally often are joined
_SIDE = 170


def last_consumer(subject: Subject, op: Op) -> Op:
    """The op to open on: the last in the same loop nest that has a producer, or else in the function."""
    function, nest = function_of(op), loops_around(op)[:1]
    later = [other for other in reversed(subject.ops) if function_of(other) is function]
    fed = (
        other
        for other in sorted(later, key=lambda other: loops_around(other)[:1] != nest)
        if any(map(makers, other.operands))
    )
    return next(fed, op)


class _Producer(NamedTuple):
    op: Op
    result: Operand
    computed: int  # elements, counting each time
    distinct: int
    repeating: list[int]  # the induction variables whose iterations may compute an element again


def draw(scene: Scene, subject: Subject, consumer: Op, choice: Choice) -> None:
    upstream = [consumer]
    for op in upstream:
        upstream += [maker for maker in producers_of(subject.trace(op)) if maker not in upstream][
            : _NODES - len(upstream)
        ]
    later = [op for op in subject.ops[subject.ops.index(consumer) + 1 :][:50] if consumer in _makers_of(op)]
    ops = sorted({*upstream, *later[:2]}, key=subject.ops.index)
    if len(ops) == 1:
        raise Error("no other op makes what it reads or reads what it makes, so there is nothing to fuse")

    trace, direct = subject.trace(consumer), producers_of(subject.trace(consumer))
    selection = selection_in(trace, choice.at)
    near = [op for op in upstream[1:] if op in direct or shared_loops(op, consumer)]
    producers = [_producer(subject, op) for op in near]
    asides = {p.op: f"{p.computed / p.distinct:.3g}{TIMES}" for p in producers if p.computed > p.distinct > 0}
    draw_graph(scene, subject, ops, {op: producers_of(subject.trace(op)) for op in ops}, consumer, asides)

    depth = max([1, *(len(bands_of(shared_loops(op, consumer))) for op in near)])
    levels = levels_of(trace, bands_for(trace, subject.name)[:depth], selection, choice.zoom or (), None)
    if not levels:
        raise Error("its outermost loop has no iterations")
    shelf, grids = Shelf(scene, scene.width), [Grid(trace, levels, n, selection, choice) for n, _ in enumerate(levels)]
    side = _SIDE + (len(grids) + len(producers) <= 2) * (170 if len(trace.axes) == 1 else 50)
    frames = [shelf.add([grid.panel(side)._replace(caption=_caption(subject, grid))])[0] for grid in grids]
    needs = _Needs(subject, grids, producers[:_MAPS])
    counts = needs.add_heat_maps(shelf, side)
    for grid, frame in zip(grids, frames):
        grid.draw(scene, frame, needs.pointing_at(grid))
    scene.rest = needs.pointing_at(grids[-1])(levels[-1].selected)._replace(links=())
    scene.hint = "Point at a tile to see what it needs. Click an op to make it the consumer."
    shown = sorted(counts) if len(counts) <= 5 else [min(counts), max(counts)]
    heat = [("tile" if n else "frame", _heat(n, max(counts)), _how_often(n)) for n in shown]
    has_extra = any(mark.style == "made" for spot in scene.spots for mark in spot.marks)
    outlines = [("selected", "", "needed by the tile"), *[("made", "", "computed with it")] * has_extra]
    legend(scene, heat and heat + outlines, shelf.margin + 33)

    scene.words.append(scene.rest.says)
    for producer in producers:
        how = "fused" if shared_loops(producer.op, consumer) else "not fused"
        scene.words.append(f"{producer.result.name} ({producer.op.title}, {how}): {_tally(producer)}")
    scene.notes += ["It reads no other op's result. Click its consumer."] * (not producers)
    scene.notes += [f"The nearest {_MAPS} producers have heat maps."] * (len(producers) > _MAPS)
    for key in ("computed", "elements"):
        scene.facts[key] = {}
    for producer in producers:
        name = producer.result.name
        scene.facts["computed"][name] = scene.facts["computed"].get(name, 0) + producer.computed
        scene.facts["elements"][name] = max(scene.facts["elements"].get(name, 0), producer.distinct)


def _makers_of(op: Op) -> list[Op]:
    return [maker for operand in op.operands for maker in makers(operand)]


def _caption(subject: Subject, grid: Grid) -> str:
    return grid.panel(0).caption if grid.depth else f"of the consumer, {subject.result_name(grid.trace.op)}"


def _repeating_loops(census: Census, advancing: Sequence[int]) -> list[int]:
    """A loop that steps through a reduction finishes an element, and one that brings new inputs replaces it."""
    trace = census.trace

    def movers(kind: str) -> set[int]:
        used = trace.inputs_of(*(axis.offset for axis, own in zip(trace.axes, trace.iterators) if own == kind))
        return {number for number, loop in enumerate(trace.ranges) if loop.variable in used}

    return sorted(set(census.loops) - set(advancing) - (movers("reduction") - movers("parallel")))


def _producer(subject: Subject, op: Op) -> _Producer:
    census = subject.census(op)
    result = next(o for o in operands_of(subject, census.trace, [0] * len(census.loops)) if o.access.role != "reads")
    lengths = [int(census.length(axis, 0).item()) for axis in census.trace.axes]
    each = math.prod(length for length, kind in zip(lengths, census.trace.iterators) if kind != "parallel")
    advancing = subject.advancing_loops(op)
    distinct = math.prod([*lengths, *(census.trips[number] for number in advancing)])
    computed, distinct = (min(points, census.points()) // max(each, 1) for points in (census.points(), distinct))
    return _Producer(op, result, computed, distinct, _repeating_loops(census, advancing))


def _tally(producer: _Producer) -> str:
    if producer.computed == producer.distinct:
        return f"{count(producer.distinct, 'element')}, each once"
    return f"{producer.computed:,} computed for {count(producer.distinct, 'element')}"


def _how_often(times: int) -> str:
    return {0: "never computed", 1: "computed once", 2: "twice"}.get(times, f"{times:,} times")


def _heat(times: int, most: int) -> str:
    if times < 2:
        return styles.ONCE * times
    return styles.blend(styles.TWICE, styles.OFTEN, math.log(times / 2) / math.log(max(most, 4) / 2))


class _Region(NamedTuple):
    needed: Bounds | None
    made: Bounds | None  # only if it is more


def _is_more(made: Bounds | None, needed: Bounds | None) -> bool:
    return made is not None and needed is not None and _around([made, needed]) == made != needed


class _Needs:
    def __init__(self, subject: Subject, grids: Sequence[Grid], producers: Sequence[_Producer]) -> None:
        self.subject, self.grids, self.producers = subject, grids, producers
        self.consumer, self.frames = grids[0].trace, list[Frame]()

    def _regions(self, producer: _Producer, grid: Grid, tiles: Sequence[Tile]) -> list[_Region]:
        made = self._made(producer, grid, tiles)
        reads = [number for number, _ in enumerate(self.consumer.accesses) if self._is_fed_by(producer, number)]
        needed = [_around([tile.slices[number] for number in reads]) for tile in tiles] if reads else made
        return [_Region(need, make if _is_more(make, need) else None) for need, make in zip(needed, made)]

    def _made(self, producer: _Producer, grid: Grid, tiles: Sequence[Tile]) -> list[Bounds | None]:
        """In the loops that it shares with each tile."""
        trace, shared = self.subject.trace(producer.op), len(ranges_of(*shared_loops(producer.op, self.consumer.op)))
        if not shared:
            return [None] * len(tiles)
        outer, written = grid.selection[: grid.level.first_variable], trace.accesses.index(producer.result.access)
        ends = np.array([[[*outer, *tile.iterations], [*outer, *tile.last]] for tile in tiles])
        made = trace.tiles(list(np.moveaxis(ends, -1, 0)[:shared]))
        return [None if empty.all() else _around(box.tolist()) for box, empty in zip(made.slices[written], made.empty)]

    def _is_fed_by(self, producer: _Producer, number: int) -> bool:
        """Directly, with no reshape between them."""
        access = self.consumer.accesses[number]
        value = input_of(access)
        shape = [self.consumer.value(axis.extent, self.grids[0].selection) for axis in access.axes]
        return bool(value and producer.op in makers(value)) and shape == producer.result.shape

    def pointing_at(self, grid: Grid) -> Callable[[Tile], Spot]:
        tiles = [*grid.level.cells, grid.level.selected]
        regions = [self._regions(producer, grid, tiles) for producer in self.producers]
        owners = [outer.level.band.owner(outer.level.selected) for outer in self.grids[: grid.depth]]

        def spot(tile: Tile) -> Spot:
            marks, needs = list[Mark](), list[str]()
            for producer, frame, each in zip(self.producers, self.frames, regions):
                needed, made = each[tiles.index(tile)]
                if needed is not None and not tile.is_empty:
                    shown = [(style, box) for style, box in (("made", made), ("selected", needed)) if box is not None]
                    marks += [Box(style, frame.place(box, SMALLEST_MARK)) for style, box in shown if frame.shows(box)]
                    marks.append(frame.below(slice_text(needed)))
                    extra = f" (of {slice_text(made)} computed)" if made else ""
                    needs.append(producer.result.name + slice_text(needed) + extra)
            owner = " / ".join([*owners, grid.level.band.owner(tile)])
            says = f"{owner} need{'s' * (not tile.is_group)} {', '.join(needs) or 'nothing'}"
            return Spot(NOWHERE, says, marks, links=grid.links(self.subject))

        return spot

    def add_heat_maps(self, shelf: Shelf, side: int) -> set[int]:
        """Returns the counts that occur."""
        last = self.grids[-1]
        focus = [self._regions(p, last, [last.level.selected])[0].needed or p.result.whole for p in self.producers]
        maps = [_counts(self.subject.census(p.op), p, region) for p, region in zip(self.producers, focus)]
        counts = {times for cells in maps for _, times in cells}
        for producer, cells in zip(self.producers, maps):
            result, window = producer.result, _around([bounds for bounds, _ in cells])
            rulers = rulers_for(result.subscripts, result.axes, window, side)
            is_part = any(list(own) != whole for own, whole in zip(window, result.whole))
            title = result.name + (elements_text(window) if is_part else "")
            widest = len(slice_text([[size, size] for size in result.shape])) * CHARACTER
            (frame,) = shelf.add([Panel(title, _tally(producer), rulers, least_width=widest)])
            self.frames.append(frame)
            spots, links = [], [self.subject.link(producer.op)]
            for bounds, times in cells:
                rect = frame.place(bounds)
                shelf.scene.marks += [Box("flat", rect, _heat(times, max(counts)))] * bool(times)
                how = _how_often(times) if times < 2 else f"computed {_how_often(times)}"
                spots.append(Spot(rect, f"{result.name}{elements_text(bounds)} is {how}"))
            shelf.scene.marks += frame.element_lines()
            for bounds, times in cells:
                shelf.scene.marks += centred(str(times), frame.place(bounds)) * bool(times)
            x, y, width, _ = frame.rect
            shelf.scene.add_zone(
                title, [*spots, Spot((x - 4, y - 52, width + 8, 35), self.subject.label(producer.op), links=links)]
            )
        return counts


def _around(boxes: Sequence[Bounds]) -> Bounds:
    return [[min(ends[0] for ends in axis), max(ends[1] for ends in axis)] for axis in zip(*boxes)]


def _counts(census: Census, producer: _Producer, focus: Bounds) -> list[tuple[Bounds, int]]:
    """Of as much of the result as can be counted at once."""
    for cuts in _CUTS:
        with suppress(Error):
            return _counts_near(census, producer, focus, cuts)
    return _counts_near(census, producer, focus, _CELLS)


def _counts_near(census: Census, producer: _Producer, focus: Bounds, cuts: int) -> list[tuple[Bounds, int]]:
    """Cells of the result around the focus, in the focus's first plane, and how often each is computed."""
    result, edges = producer.result, [[start, start + 1] for start, _ in focus]
    is_small = all(result.shape[axis] <= _CELLS for axis in result.axes)  # then each element gets its own number
    for axis in result.axes:
        offsets, sizes, strides = (census.values(part) for part in result.access.axes[axis][:3])
        edges[axis] = cuts_around(focus[axis][0], result.whole[axis], offsets, sizes, 0 if is_small else strides, cuts)
    starts = [
        np.reshape(each[:-1], (1,) * len(census.loops) + ((1, -1) if [axis] == result.axes[-1:] else (-1, 1)))
        for axis, each in enumerate(edges)
    ]
    counts = census.coverage(list(zip(result.access.axes, starts)), producer.repeating)
    counts = np.broadcast_to(counts, [1, 1, *(len(edges[axis]) - 1 for axis in result.axes)][-2:])
    for side, axis in zip((1, 0), reversed(result.axes)) if not is_small else ():
        changes = np.flatnonzero(np.diff(counts, axis=side, prepend=-1).any(1 - side))
        merged = [*(edges[axis][change] for change in changes), edges[axis][-1]]
        first, edges[axis] = nearest(merged, focus[axis][0], _CELLS)
        counts = counts.take(changes[first : first + _CELLS], side)
    return list(zip(product(*map(pairwise, edges)), counts.ravel().tolist()))
