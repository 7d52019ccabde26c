"""The Fusion view: what one consumer tile needs of each producer, and how often each element is computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.loop_levels import bands_of, loops_around
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.costs.dataflow import input_of, makers, producers_of, shared_loops
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.layout import CHARACTER, SMALLEST_MARK, FlowLayout, Frame, Panel, centred, legend, rulers_for
from tilefuse_nb.viz.scene import NOWHERE, Box, Mark, Scene, Spot
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import around
from tilefuse_nb.viz.views.graph import draw_graph
from tilefuse_nb.viz.views.grids import Grid
from tilefuse_nb.viz.views.heat import Producer
from tilefuse_nb.viz.views.interface import View, ViewState
from tilefuse_nb.viz.views.levels import Tile, bands_for, levels_of, selection_in
from tilefuse_nb.viz.wording import TIMES, Bounds, elements_text, slice_text

_NODES, _MAPS = 12, 5
_SIDE = 170


def _last_consumer(subject: Subject, op: Op) -> Op:
    """The op to open on: the last in the same loop nest that has a producer, or else in the function."""
    function, nest = op.enclosing(FuncOp), loops_around(op)[:1]
    later = [other for other in reversed(subject.ops) if other.enclosing(FuncOp) is function]
    return next(filter(_makers_of, sorted(later, key=lambda other: loops_around(other)[:1] != nest)), op)


def _upstream(subject: Subject, consumer: Op) -> list[Op]:
    """The consumer and the ops that feed it, the nearest first."""
    upstream = [consumer]
    for op in upstream:
        new = [maker for maker in producers_of(subject.trace(op)) if maker not in upstream]
        upstream += new[: _NODES - len(upstream)]
    return upstream


def draw(scene: Scene, state: ViewState) -> None:
    subject, consumer, _ = state.target()
    upstream = _upstream(subject, consumer)
    if any(map(is_on_registers, upstream)):
        raise Error(
            "its work is now separate loads, arithmetic and stores, which make no tensor to count",
            hint="Pick a step before it is vectorized or turned into loops.",
        )
    later = [op for op in subject.ops[subject.ops.index(consumer) + 1 :][:50] if consumer in _makers_of(op)]
    ops = sorted({*upstream, *later[:2]}, key=subject.ops.index)
    if len(ops) == 1:
        raise Error("no other op makes what it reads or reads what it makes, so there is nothing to fuse")

    direct = producers_of(subject.trace(consumer))
    near = [op for op in upstream[1:] if op in direct or shared_loops(op, consumer)]
    producers: list[Producer] = []
    for op in near:
        if not any(op in known.copies for known in producers):
            producers.append(Producer(subject, op))
    asides = {
        op: f"{p.computed / p.distinct:.3g}{TIMES}" for p in producers if p.computed > p.distinct > 0 for op in p.copies
    }
    draw_graph(scene, subject, ops, {op: producers_of(subject.trace(op)) for op in ops}, consumer, asides)

    depth = max([1, *(len(bands_of(shared_loops(op, consumer))) for op in near)])
    mapped = [producer for producer in producers if not isinstance(producer.op, FillOp)] or producers
    _draw_panels(scene, subject, consumer, mapped[:_MAPS], depth, state.choice)
    _explain(scene, consumer, producers)
    scene.notes += [f"The nearest {_MAPS} producers have heat maps."] * (len(mapped) > _MAPS)


VIEW = View(draw, opening_op=_last_consumer)


def _draw_panels(
    scene: Scene, subject: Subject, consumer: Op, producers: Sequence[Producer], depth: int, choice: Choice
) -> None:
    """The consumer's tiles down to `depth` levels, and a heat map for each producer."""
    trace = subject.trace(consumer)
    selection = selection_in(trace, choice.at)
    bands = bands_for(trace, subject.name)[:depth]
    levels = levels_of(trace, bands, selection, choice.zoom or (), None)
    if not levels:
        raise Error("its outermost loop has no iterations")
    flow, grids = (
        FlowLayout(scene, scene.width),
        [Grid(trace, levels, n, selection, choice) for n, _ in enumerate(levels)],
    )
    side = _SIDE + (len(grids) + len(producers) <= 2) * (170 if len(trace.axes) == 1 else 50)
    frames = [flow.add([_panel(subject, grid, side)])[0] for grid in grids]
    needs = _Needs(subject, grids, producers)
    counts = needs.add_heat_maps(flow, side)
    for grid, frame in zip(grids, frames):
        grid.draw(scene, frame, needs.pointing_at(grid), grid.depth == len(bands) - 1 and needs.shows_all)
    scene.rest = needs.pointing_at(grids[-1])(levels[-1].selected)._replace(links=())
    scene.hint = "Point at a tile to see what it needs. Click an op to make it the consumer."
    shown = sorted(counts) if len(counts) <= 5 else [min(counts), max(counts)]
    heat = [("tile" if n else "frame", _heat(n, max(counts)), _how_often(n)) for n in shown]
    has_extra = any(mark.style == "made" for spot in scene.spots for mark in spot.marks)
    outlines = [("selected", "", "needed by the tile"), *[("made", "", "computed with it")] * has_extra]
    legend(scene, heat and heat + outlines, flow.margin + 34)


def _explain(scene: Scene, consumer: Op, producers: Sequence[Producer]) -> None:
    scene.words.append(scene.rest.says)
    for producer in producers:
        how = "fused" if shared_loops(producer.op, consumer) else "not fused"
        scene.words.append(f"{producer.result.name} ({producer.op.title}, {how}): {_tally(producer)}")
    scene.notes += ["It reads no other op's result. Click its consumer."] * (not producers)
    scene.facts["computed"] = {producer.result.name: producer.computed for producer in producers}
    scene.facts["elements"] = {producer.result.name: producer.distinct for producer in producers}


def _makers_of(op: Op) -> list[Op]:
    return [maker for operand in op.operands for maker in makers(operand, op)]


def _panel(subject: Subject, grid: Grid, side: int) -> Panel:
    panel = grid.panel(side)
    return panel if grid.depth else panel._replace(caption=f"of the consumer, {subject.result_name(grid.trace.op)}")


def _tally(producer: Producer) -> str:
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
    return made is not None and needed is not None and around([made, needed]) == made != needed


class _Needs:
    def __init__(self, subject: Subject, grids: Sequence[Grid], producers: Sequence[Producer]) -> None:
        self.subject, self.grids, self.producers = subject, grids, producers
        self.consumer, self.frames = grids[0].trace, list[Frame]()
        self.shows_all = True  # of each producer; or else its heat map follows the selection

    def _regions(self, producer: Producer, grid: Grid, tiles: Sequence[Tile]) -> list[_Region]:
        made = self._made(producer, grid, tiles)
        reads = [number for number, _ in enumerate(self.consumer.accesses) if self._is_fed_by(producer, number)]
        needed = [around([tile.slices[number] for number in reads]) for tile in tiles] if reads else made
        return [_Region(need, make if _is_more(make, need) else None) for need, make in zip(needed, made)]

    def _made(self, producer: Producer, grid: Grid, tiles: Sequence[Tile]) -> list[Bounds | None]:
        """In the loops that it shares with each tile."""
        trace, shared = self.subject.trace(producer.op), len(ranges_of(*shared_loops(producer.op, self.consumer.op)))
        if not shared:
            return [None] * len(tiles)
        outer, written = grid.selection[: grid.level.first_variable], producer.operand
        ends = np.array([[[*outer, *tile.iterations], [*outer, *tile.last]] for tile in tiles], np.int64)
        made = trace.tiles(list(np.moveaxis(ends, -1, 0)[:shared]))
        return [None if empty.all() else around(box.tolist()) for box, empty in zip(made.slices[written], made.empty)]

    def _is_fed_by(self, producer: Producer, number: int) -> bool:
        """Directly, with no reshape between them."""
        access = self.consumer.accesses[number]
        value = input_of(access)
        shape = [self.consumer.value(axis.extent, self.grids[0].selection) for axis in access.axes]
        return (
            bool(value and set(producer.copies) & set(makers(value, self.consumer.op)))
            and shape == producer.result.shape
        )

    def pointing_at(self, grid: Grid) -> Callable[[Tile], Spot]:
        tiles = [*grid.level.cells, grid.level.selected]
        regions = [self._regions(producer, grid, tiles) for producer in self.producers]

        def spot(tile: Tile) -> Spot:
            marks, needs, number = list[Mark](), list[str](), tiles.index(tile)
            for producer, frame, each in zip(self.producers, self.frames, regions):
                needed, made = each[number]
                if needed is not None and not tile.is_empty:
                    shown = [(style, box) for style, box in (("made", made), ("selected", needed)) if box is not None]
                    marks += [Box(style, frame.place(box, SMALLEST_MARK)) for style, box in shown if frame.shows(box)]
                    marks.append(frame.below(slice_text(needed)))
                    extra = f" (of {slice_text(made)} computed)" if made else ""
                    needs.append(producer.result.name + slice_text(needed) + extra)
            says = f"{grid.path(tile)} need{'s' * (not tile.is_group)} {', '.join(needs) or 'nothing'}"
            return Spot(NOWHERE, says, marks, links=grid.links(self.subject))

        return spot

    def add_heat_maps(self, flow: FlowLayout, side: int) -> set[int]:
        """Returns the counts that occur."""
        last = self.grids[-1]
        focus = [self._regions(p, last, [last.level.selected])[0].needed or p.result.whole for p in self.producers]
        maps = [p.cells(region) for p, region in zip(self.producers, focus)]
        counts = {times for cells in maps for _, times in cells}
        for producer, cells in zip(self.producers, maps):
            result, window = producer.result, around([bounds for bounds, _ in cells])
            rulers = rulers_for(result.subscripts, result.axes, window, side)
            is_part = any(list(own) != whole for own, whole in zip(window, result.whole))
            self.shows_all &= not is_part
            title = result.name + (elements_text(window) if is_part else "")
            widest = len(slice_text([[size, size] for size in result.shape])) * CHARACTER
            (frame,) = flow.add([Panel(title, _tally(producer), rulers, least_width=widest)])
            self.frames.append(frame)
            scale = max((ruler.scale for ruler in rulers), default=0)
            spots, links = [], [self.subject.link(op) for op in producer.copies]
            for bounds, times in cells:
                rect = frame.place(bounds)
                flow.scene.marks += [Box("flat", rect, _heat(times, max(counts)))] * bool(times)
                how = _how_often(times) if times < 2 else f"computed {_how_often(times)}"
                spots.append(Spot(rect, f"{result.name}{elements_text(bounds)} is {how}"))
            flow.scene.marks += frame.element_lines()
            for bounds, times in cells:
                x, y, width, height = frame.place(bounds)  # in a corner, where no outline strikes it through
                corner = x, y, min(width, max(scale, 24)), min(height, max(scale, 18))
                flow.scene.marks += centred(str(times), corner) * bool(times and len(cells) > 1)
            x, y, width, _ = frame.rect
            heading = Spot((x - 4, y - 52, width + 8, 35), self.subject.label(producer.op), links=links)
            flow.scene.add_zone(title, [*spots, heading])
        return counts
