"""The Threads view: the grid, one block's warps and lanes, and the elements that each thread owns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.analysis.launch import block_shape, kernel_around, why_no_launch
from tilefuse_nb.analysis.loop_levels import by
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.thread_assignment import Turns, is_mapped, turns_by_thread, variables_by_loop
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.gpu import THREADS_OF, WARP, owner_of
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import Choice, within
from tilefuse_nb.viz.layout import FlowLayout, Frame, Panel, Ruler, centred, legend, rulers_for
from tilefuse_nb.viz.scene import NOWHERE, Box, Mark, Marker, Patch, Scene, Spot, menu
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import around, cuts_around
from tilefuse_nb.viz.views.grids import Grid
from tilefuse_nb.viz.views.interface import View, ViewState
from tilefuse_nb.viz.views.levels import Band, Tile, bands_for, levels_of, selection_in
from tilefuse_nb.viz.views.operands import Operand, operands_of
from tilefuse_nb.viz.wording import TIMES, Bounds, elements_text, listed

_MOST_TURNS = 2**17  # of all the threads together
_CELLS = 32  # along a side


class _Shares(NamedTuple):
    """What each thread touches of a tensor. The arrays have the shape (dimensions, threads, turns)."""

    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    strides: NDArray[np.int64]
    runs: NDArray[np.bool_]  # (threads, turns)

    def bounds(self) -> NDArray[np.int64]:
        """(threads, dimensions, 2)"""
        last, far = self.offsets + (self.sizes - 1) * self.strides, 2**62
        low = np.minimum(self.offsets, last).min(-1, where=self.runs, initial=far)
        high = np.maximum(self.offsets, last).max(-1, where=self.runs, initial=-far) + 1
        return np.stack([low.T, high.T], -1)

    def holds(self, axis: int, points: Sequence[int]) -> NDArray[np.bool_]:
        """(threads, turns, points)"""
        offset, size, stride = (part[axis][..., None] for part in self[:3])
        turn, rest = np.divmod(np.array(points, np.int64) - offset, np.where(stride == 0, 1, stride))
        return np.asarray((turn >= 0) & (turn < size) & (rest == 0) & self.runs[..., None])


def draw(scene: Scene, state: ViewState) -> None:
    (subject, op, _), choice = state.target(), state.choice
    counts = subject.counts(op)
    if not is_mapped(counts):
        raise Error(
            "no loop around it is mapped to threads",
            hint="Tile it with `tile_using_forall %op num_threads [32] (mapping = [#gpu.thread<x>])`.",
        )
    trace, kernel = counts.trace, kernel_around(counts.trace.loops)
    if problem := why_no_launch(kernel):
        raise problem
    shape, turns = block_shape(kernel), turns_by_thread(counts, kernel)
    selection = selection_in(trace, choice.at)
    operands = operands_of(subject, trace, selection)
    operand = operands[shown := within(choice.tensor, len(operands), len(operands))]
    options = [(other.title, {"tensor": n}) for n, other in enumerate(operands)]
    scene.controls.append(menu("tensor", options, shown))

    flow = FlowLayout(scene)
    block_name = _draw_grid(flow, subject, trace, selection, choice)
    block = _Block(subject, counts, shape, turns, selection, operand)
    block.draw(flow, block_name)
    blocks = math.prod(
        trips for trips, loop in zip(counts.trips, variables_by_loop(counts)) if owner_of(loop) == "block"
    )
    idle = block.busy.count(False)
    scene.facts |= {"blocks": blocks, "threads": len(block.busy), "idle": idle, "most_owners": block.most_owners}
    scene.words += [
        f"{count(blocks, 'block')} of {count(len(block.busy), 'thread')}, in {count(block.warps, 'warp')}",
        f"in {block_name}: {idle:,} idle, and at most {block.most_owners} for one element of {operand.name}",
        scene.rest.says,
    ]
    scene.notes += _notes(counts, turns)
    scene.hint = "Point at a thread to see its elements, or at an element to see its threads."


VIEW = View(draw, settings=("op", "tensor"), is_of_block=True)


def block_depth(counts: AccessCounts) -> int:
    """How many induction variables there are down to the last that is mapped to blocks."""
    return max((n + 1 for n, loop in enumerate(variables_by_loop(counts)) if owner_of(loop) == "block"), default=0)


def _notes(counts: AccessCounts, turns: Turns) -> Iterator[str]:
    if turns.rounds > 1:
        part = f" The first {turns.runs.shape[1]:,} are drawn." * (turns.runs.shape[1] < turns.rounds)
        yield f"There are more iterations than threads, so the threads take them in {turns.rounds:,} rounds.{part}"
    *_, team = filter(None, map(owner_of, counts.trace.loops))
    if THREADS_OF[team] > 1:
        yield f"The schedule stops at {team}s. The backend shares out a {team}'s tile among its threads."


def _block_spot(band: Band, links: Sequence[str], tile: Tile) -> Spot:
    return Spot(NOWHERE, band.owner(tile), links=links)


def _draw_grid(flow: FlowLayout, subject: Subject, trace: Trace, selection: Sequence[int], choice: Choice) -> str:
    """Returns the name of the selected block."""
    bands = bands_for(trace, subject.name)
    depth = max((n + 1 for n, band in enumerate(bands) if band.noun == "block"), default=0)
    levels, names = levels_of(trace, bands[:depth], selection, choice.zoom or (), None), []
    for n, level in enumerate(levels):
        grid, links = Grid(trace, levels, n, selection, choice), [*map(subject.link, level.band.loops)]
        (frame,) = flow.add([grid.panel(150)])
        grid.draw(flow.scene, frame, partial(_block_spot, level.band, links))
        names.append(level.band.owner(level.selected))
    return " / ".join(names) or "the only block"


def _shares(counts: AccessCounts, own: Turns, selection: Sequence[int], operand: Operand) -> _Shares:
    """In the selected block, over all the turns of the other loops that move the tensor's slice or leave it empty."""
    trace, (mapped, runs, _) = counts.trace, own
    parts = [axis[:3] for axis in operand.access.axes]
    moving = trace.movers(
        *(part for each in parts for part in each), *(axis.size for axis in trace.axes), *dict(trace.guards)
    )
    free = [n for n in moving if n >= block_depth(counts) and n not in mapped]
    while free and runs.size * math.prod(counts.trips[n] for n in free) > _MOST_TURNS:
        free.remove(max(free, key=counts.trips.__getitem__))  # it stays at its selected turn
    trips = [max(counts.trips[n], 1) for n in free]
    turns = dict(zip(free, np.indices(trips, np.int64).reshape(len(free), 1, 1, math.prod(trips))))
    known, running = trace.at([]), runs[..., None]
    for n, at in enumerate(selection):
        iteration = mapped[n][..., None] if n in mapped else turns.get(n, at)
        running = running & (iteration < trace.trip_counts(n, known))
        trace.enter(n, iteration, known)
    for axis in trace.axes:
        running = running & (trace.evaluate(axis.size, known) > 0)
    running = running & trace.passes_guards(known)
    full = (*runs.shape, math.prod(trips))
    spans = [[np.broadcast_to(trace.evaluate(part, known), full) for part in each] for each in parts]
    arrays = np.array(spans, np.int64)
    offsets, sizes, strides = np.moveaxis(arrays.reshape(len(parts), 3, len(runs), math.prod(full[1:])), 1, 0)
    return _Shares(offsets, sizes, strides, np.broadcast_to(running, full).reshape(len(runs), -1))


class _Block:
    def __init__(
        self,
        subject: Subject,
        counts: AccessCounts,
        shape: Sequence[int],
        turns: Turns,
        selection: Sequence[int],
        operand: Operand,
    ) -> None:
        self.shape, self.turns, self.selection, self.operand = shape, turns, selection, operand
        shares = _shares(counts, turns, selection, operand)
        self.busy = [bool(own.any()) for own in shares.runs]
        self.warps, self.bounds = -(-len(self.busy) // WARP), shares.bounds().tolist()
        is_selected = np.all([turns.runs, *(each == selection[n] for n, each in turns.iterations.items())], 0)
        self.selected = int(np.any(is_selected, 1).argmax())
        self.links = [subject.link(loop) for loop in counts.trace.loops if owner_of(loop) in THREADS_OF]
        self.links.append(subject.tile_link(counts.trace.op))
        self.cells, self.owners = self._cells(shares)
        self.most_owners = max(map(len, self.owners), default=0)

    def _cells(self, shares: _Shares) -> tuple[list[Bounds], list[list[int]]]:
        """Boxes of elements that have the same owners, in the selected thread's first plane; and those owners."""
        if not any(self.busy):
            return [], []
        focus = self.bounds[self.selected if self.busy[self.selected] else self.busy.index(True)]
        busy, axes = np.array(self.bounds, np.int64)[self.busy], self.operand.axes
        edges, inside = [], shares.runs[..., None]
        for axis, (start, _) in enumerate(focus):
            span = busy[:, axis, 0].min(), busy[:, axis, 1].max()
            offsets, sizes, strides = (part[axis][shares.runs] for part in shares[:3])
            most = _CELLS if len(axes) == 2 else 2 * _CELLS
            cuts = cuts_around(start, span, offsets, sizes, strides, most) if axis in axes else [start, start + 1]
            edges.append(cuts)
            inside = inside if axis in axes else inside & shares.holds(axis, [start])
        rows, columns = [inside, inside, *(shares.holds(axis, edges[axis][:-1]) & inside for axis in axes)][-2:]
        owned = np.matmul(rows.transpose(0, 2, 1), columns, dtype=np.float32) > 0
        cells: list[Bounds] = list(product(*map(pairwise, edges)))
        return cells, [np.flatnonzero(column).tolist() for column in owned.reshape(len(owned), -1).T]

    def name(self, thread: int) -> str:
        rest, x = divmod(thread, self.shape[0])
        z, y = divmod(rest, self.shape[1])
        ids = [f"{name}={id}" for name, id, size in zip("zyx", (z, y, x), self.shape[::-1]) if size > 1]
        place = [*ids * (len(ids) > 1), f"warp {thread // WARP}", f"lane {thread % WARP}"]
        return f"thread {thread} ({', '.join(place)})"

    def colour(self, thread: int) -> str:
        return styles.owner_colour([thread // WARP if self.warps > 1 else thread])

    def _pick(self, thread: int) -> Patch | None:
        mapped, runs = self.turns.iterations, self.turns.runs[thread]
        at = [int(mapped[n][thread, runs.argmax()]) if n in mapped else at for n, at in enumerate(self.selection)]
        return {"at": at, "time": None} if runs.any() else None

    def draw(self, flow: FlowLayout, block_name: str) -> None:
        scene, operand, threads = flow.scene, self.operand, len(self.busy)
        sizes = by([size for size in self.shape[::-1] if size > 1] or [1])
        rulers = [
            Ruler("warp", 0, 0, self.warps, self.warps * min(26, 330 // self.warps)),
            Ruler("lane", 1, 0, WARP, WARP * 12),
        ]
        footer = f"{self.busy.count(False):,} of {threads:,} idle"
        (lanes,) = flow.add([Panel(f"{sizes} threads", f"of {block_name}", rulers[self.warps == 1 :], footer)])
        window = around(self.cells) if self.cells else operand.whole
        rulers = rulers_for(operand.subscripts, operand.axes, window, 288)
        (elements,) = flow.add([Panel(operand.title, f"{elements_text(window)} of {operand.type}", rulers)])

        first_thread = len(scene.spots)
        owned: list[list[int]] = [[] for _ in range(threads)]
        for cell, owners in enumerate(self.owners):
            for thread in owners:
                owned[thread].append(first_thread + threads + cell)
        spots = [self._thread(scene, lanes, thread, owned[thread]) for thread in range(threads)]
        scene.add_zone("threads", spots, self.selected)
        selected = spots[self.selected]
        scene.marker = Marker(len(scene.zones) - 1, len(scene.marks))
        scene.marks.append(Box("selected", selected.rect))
        scene.rest = selected._replace(links=(), pick=None)
        self._draw_elements(scene, elements, first_thread)
        legend(
            scene,
            [("tile", styles.BLUE, f"one colour for each {'warp' if self.warps > 1 else 'thread'}")]
            + [("empty", "", "idle thread")] * (not all(self.busy))
            + [("tile", styles.SHARED, "in several warps" if self.warps > 1 else "in several threads")]
            * self._is_mixed(),
            lanes.rect[0],
            lanes.rect[1] + lanes.rect[3] + 24,
        )

    def _is_mixed(self) -> bool:
        return any(self._fill(owners) == styles.SHARED for owners in self.owners if owners)

    def _fill(self, owners: Sequence[int]) -> str:
        is_one = owners[0] // WARP == owners[-1] // WARP if self.warps > 1 else len(owners) == 1
        return self.colour(owners[0]) if is_one else styles.SHARED

    def _thread(self, scene: Scene, frame: Frame, thread: int, cells: Sequence[int]) -> Spot:
        warp, lane = divmod(thread, WARP)
        rect, says = frame.place([[warp, warp + 1], [lane, lane + 1]]), f"{self.name(thread)} is idle"
        scene.marks.append(Box("tile", rect, self.colour(thread)) if self.busy[thread] else Box("empty", rect))
        if self.busy[thread]:
            boxes = [self.cells[cell - len(scene.spots) - len(self.busy)] for cell in cells]
            held = sum(math.prod(box[axis][1] - box[axis][0] for axis in self.operand.axes) for box in boxes)
            whole = math.prod(self.bounds[thread][axis][1] - self.bounds[thread][axis][0] for axis in self.operand.axes)
            part = "" if held == whole else "elements within "
            elements = self.operand.name + elements_text(self.bounds[thread])
            says = f"{self.name(thread)} {self.operand.access.role} {part}{elements}"
        return Spot(rect, says, lit=cells, links=self.links, pick=self._pick(thread))

    def _draw_elements(self, scene: Scene, frame: Frame, first_thread: int) -> None:
        spots, labels = [], list[list[Mark]]()
        for cell, owners in zip(self.cells, self.owners):
            rect, name = frame.place(cell), self.operand.name + elements_text(cell)
            who = self.name(owners[0]) if len(owners) == 1 else f"{len(owners)} threads: {listed(owners, 8)}"
            pick = self._pick(owners[0]) if owners else None
            lit = [first_thread + thread for thread in owners]
            says = f"{name} belongs to {who if owners else 'no thread of this block'}"
            spots.append(Spot(rect, says, lit=lit, pick=pick))
            if owners:
                scene.marks.append(Box("tile", rect, self._fill(owners)))
                labels.append(centred(str(owners[0]) if len(owners) == 1 else f"{TIMES}{len(owners)}", rect))
        fitting = sum(map(bool, labels)) * 2 >= len(labels)
        scene.marks += [label for each in labels for label in each] * fitting
        scene.add_zone("elements", spots)
