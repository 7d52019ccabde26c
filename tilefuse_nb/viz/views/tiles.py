"""The Tiles view: a panel for each level of tiling, then the op's operands and results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tilefuse_nb.analysis.loop_levels import counted
from tilefuse_nb.analysis.open_sizes import LARGEST
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.costs.dataflow import makers
from tilefuse_nb.costs.lanes import has_odd_mask
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import NEW_OP
from tilefuse_nb.viz.layout import SMALLEST_MARK, Entry, FlowLayout, Frame, legend
from tilefuse_nb.viz.scene import NOWHERE, VALUE, Box, Control, Mark, Rect, Scene, Spot, menu
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.grids import Grid
from tilefuse_nb.viz.views.interface import View, ViewState
from tilefuse_nb.viz.views.lanes import LEGEND, Vector, draw_lanes, vectors_of, with_room
from tilefuse_nb.viz.views.layouts import draw_packing, packing_of
from tilefuse_nb.viz.views.levels import Level, Tile, bands_for, levels_of, selection_in
from tilefuse_nb.viz.views.moments import Clock, Running, together
from tilefuse_nb.viz.views.operands import Operand, draw_operands, operands_of
from tilefuse_nb.viz.views.points import by_points
from tilefuse_nb.viz.wording import elements_text

_SHOWN_OPERANDS, _SHOWN_PARTS = 12, 8


def draw(scene: Scene, state: ViewState) -> None:
    (subject, op, _), choice = state.target(), state.choice
    fault = state.fault if state.fault and state.fault.op is op else None
    if fault and fault.selections and choice.at is None:
        choice = choice._replace(at=fault.selections[0])
    trace = subject.trace(op)
    trace = trace if trace.loops or is_on_registers(op) else by_points(trace)
    bands = bands_for(trace, subject.name)
    selection = _first_selection(subject, trace) if choice.at is None else selection_in(trace, choice.at)
    clock = Clock(trace, bands, selection)
    if choice.time is not None:
        clock.selection = selection = selection_in(trace, clock.selection_at(choice.time))
    axes = choice.axes if choice.axes and max(choice.axes) < len(trace.axes) else None
    if not (levels := levels_of(trace, bands, selection, choice.zoom or (), axes)):
        raise Error("its outermost loop has no iterations" if trace.loops else "it has no elements")
    if clock.length > 1:
        scene.controls.append(Control("player", "time", clock.now, clock.length - 1, {"time": VALUE}))
    if len(levels) > 1:
        scene.hint = "Click a tile to look inside it."

    flow, grids = FlowLayout(scene), [Grid(trace, levels, depth, selection, choice) for depth, _ in enumerate(levels)]
    if fault:
        fault.draw(flow)
    frames = _add_levels(flow, grids, crowded=bool(fault))
    free = scene.height  # under the levels, unless the operands go there
    operands = operands_of(subject, trace, selection, axes or ())[-_SHOWN_OPERANDS:]
    vectors, tile = vectors_of(operands), levels[-1].selected
    is_open = len(levels) == len(bands) and not tile.is_empty
    packing = packing_of(subject, trace, operands, selection, tile.slices) if is_open else None
    if packing and isinstance(op, PadOp):  # the tile is drawn at its place in the plain tensor
        operands[-1] = operands[-1]._replace(name=subject.name(op.result))
    tensors = draw_operands(flow, with_room(operands, vectors))
    highlights = _Highlights(subject, grids, operands, tensors, [*zip(vectors, draw_lanes(flow, vectors))])
    entries = draw_packing(flow, packing) if packing else []
    for grid, frame in zip(grids, frames):
        grid.draw(scene, frame, partial(highlights.spot, grid.depth), grid.depth == len(bands) - 1 and not packing)
        if fault:
            fault.mark_iterations(scene, grid, frame)
    scene.add_zone("tensors", map(partial(_tensor_spot, subject, op), operands, highlights.frames))
    if highlights.frames:
        _draw_other_parts(scene, subject, trace, operands[-1], highlights.frames[-1])
    scene.marks += [line for frame in highlights.frames for line in frame.element_lines()]
    scene.rest = highlights.spot(len(levels) - 1, levels[-1].selected)._replace(links=())
    if choice.time is not None and any(band.is_parallel for band in bands):
        running, crowd = together(trace, bands, selection)
        scene.rest = highlights.moment(running, clock)
        scene.notes += [f"On the tensors, one box is drawn around up to {crowd:,} parallel tiles."] * (crowd > 1)
    if len(trace.axes) > 2:
        scene.controls += _axis_menus(trace, axes, levels[0].axes)
    fills = {
        mark.fill
        for spot in (scene.rest, *scene.spots)
        for mark in spot.marks
        if isinstance(mark, Box) and mark.style == "lanes"
    }
    _explain(scene, grids, operands, 0 if packing else free, entries + [each for each in LEGEND if each[1] in fills])
    if vectors and is_open:
        _explain_lanes(scene, trace, vectors, selection)


VIEW = View(draw, settings=("op", "time", "axes"))


def _first_selection(subject: Subject, trace: Trace) -> list[int]:
    """The ragged edge, if it has lanes that are off or a packed tile that is padded."""
    usual, last = selection_in(trace, None), selection_in(trace, [LARGEST] * len(trace.ranges))
    if not (is_on_registers(trace.op) or isinstance(trace.op, RelayoutOp | PadOp)) or (tile := trace.tiles(last)).empty:
        return usual
    operands = operands_of(subject, trace, last)
    packing = packing_of(subject, trace, operands, last, [bounds.tolist() for bounds in tile.slices])
    is_padded = packing is not None and packing.chosen.box != packing.chosen.filled
    return last if is_padded or any(vector.state(trace, last).rings for vector in vectors_of(operands)) else usual


def _draw_other_parts(scene: Scene, subject: Subject, trace: Trace, result: Operand, frame: Frame) -> None:
    """Splitting and peeling leave several ops that fill one result. Their tiles are drawn on it together."""
    parts = [op for op in subject.ops if type(op) is type(trace.op) and op.location == trace.op.location]
    if is_on_registers(trace.op) or not (trace.op.location and 1 < len(parts) <= _SHOWN_PARTS):
        return
    spots, marks = [], []
    for op in parts:
        with suppress(Error):
            part = subject.trace(op)
            levels = levels_of(part, bands_for(part, subject.name)[:1], selection_in(part, []), (), None)
            if not levels or part.accesses[-1].root is not result.access.root:
                continue
            (level,), pick = levels, {**NEW_OP, "op": subject.ops.index(op)}
            rects = [frame.place(cell.slices[-1], 1) for cell in level.cells if not cell.is_empty]
            marks += [Box("part", rect, styles.FIRST_STEP if op is trace.op else styles.SHARED) for rect in rects]
            if op is not trace.op:
                says = f"another part of the op: {counted(level.trips, level.band.noun)}, {level.size_text}"
                spots += [Spot(rect, says, links=[subject.link(op)], pick=pick) for rect in rects]
                scene.notes.append(f"In grey on {result.name}, {says}.")
    scene.marks += marks * bool(spots)
    scene.add_zone("other parts", spots)


def _tensor_spot(subject: Subject, op: Op, operand: Operand, frame: Frame) -> Spot:
    sources = makers(operand.access.value, op)[:1]
    says = f"{operand.name} is {operand.type}" + "".join(f", made by {source.title}" for source in sources)
    pick = {**NEW_OP, "op": subject.ops.index(sources[0])} if sources not in ([], [op]) else None
    return Spot(frame.rect, says, links=[subject.link(source) for source in sources], pick=pick)


def _add_levels(flow: FlowLayout, grids: Sequence[Grid], crowded: bool) -> list[Frame]:
    is_line = len(grids[0].trace.axes) == 1  # then each level is a bar, and they stand one below the other
    longest = 400 if is_line else {1: 260, 2: 210}.get(len(grids) + crowded, 160)
    across = 1 if is_line else len(grids) if len(grids) + crowded <= 3 else -(-len(grids) // 2)
    return flow.add([grid.panel(longest) for grid in grids], [divmod(n, across) for n, _ in enumerate(grids)])


class _Highlights:
    """What pointing at a tile shows."""

    def __init__(
        self,
        subject: Subject,
        grids: Sequence[Grid],
        operands: Sequence[Operand],
        frames: Sequence[Frame],
        lanes: Sequence[tuple[Vector, Frame]],
    ) -> None:
        self._lanes = lanes
        self.subject, self.grids, self.operands, self.frames = subject, grids, operands, frames
        self._around: list[list[Mark]] = [[]]  # for each depth, the slices of the selected tiles outside it
        for grid in grids:
            self._around.append([*self._around[-1], *self._slices(grid, grid.level.selected, "around")])

    def _slices(self, grid: Grid, tile: Tile, style: str) -> list[Mark]:
        pairs = zip(self.frames, tile.slices[-len(self.frames) :])
        rects = (
            frame.place(bounds, SMALLEST_MARK) for frame, bounds in pairs if all(low < high for low, high in bounds)
        )
        return [Box(style, rect, grid.colour(tile)) for rect in rects]

    def spot(self, depth: int, tile: Tile) -> Spot:
        grid, marks = self.grids[depth], list(self._around[depth])
        owner, links = grid.path(tile), grid.links(self.subject)
        if tile.is_empty:
            return Spot(NOWHERE, f"{owner} has nothing to do", marks, links=links)
        slices = tile.slices[-len(self.frames) :]
        iterations = [*grid.selection[: grid.level.first_variable], *tile.iterations]
        for vector, frame in self._lanes if len(iterations) == len(grid.selection) and not tile.is_group else ():
            state = vector.state(grid.trace, iterations)
            marks += vector.on_own_panel(frame, state)
            marks += vector.on_tensor(self.frames[vector.number], state, slices[vector.number])
        marks += self._slices(grid, tile, "slice")
        marks += [
            frame.below(operand.text(bounds)) for operand, frame, bounds in zip(self.operands, self.frames, slices)
        ]
        ranges = ", ".join(f"{name} {start}:{stop}" for name, (start, stop) in zip(grid.trace.names, tile.box))
        verb = "compute" if tile.is_group else "computes"
        if place := grid.trace.misplaced(tile.box, tile.slices):
            ranges += f", but the tile is inserted at {elements_text(place)}"
        return Spot(NOWHERE, f"{owner} {verb} {ranges or 'one element'}", marks, links=links)

    def moment(self, running: Sequence[Running], clock: Clock) -> Spot:
        """The slices of all the parallel tiles, each in its owner's colour, or grey where owners share it."""
        parallel = [grid.level for grid in self.grids if grid.level.band.is_parallel]
        first, shown = parallel[0].first_variable if parallel else 0, slice(-len(self.frames), None)
        colours: dict[Rect, str] = {}
        for owner, slices, sharing in running:
            for frame, bounds, is_shared in zip(self.frames, slices[shown], sharing[shown]):
                colour = styles.SHARED if is_shared else styles.owner_colour(owner, first)
                colours.setdefault(frame.place(bounds, 2), colour)  # one may lie behind another
        steps = [grid.level.band.owner(grid.level.selected) for grid in self.grids if not grid.level.band.is_parallel]
        crowd = " of ".join(counted(level.trips, level.band.noun) for level in parallel)
        says = f"time {clock.now} of 0…{clock.length - 1}: " + ", ".join([*steps, f"{crowd} at once"])
        return Spot(NOWHERE, says, [Box("together", rect, colour) for rect, colour in colours.items()])


def _axis_menus(trace: Trace, picked: Sequence[int] | None, shown: Sequence[int]) -> list[Control]:
    menus = []
    for side, label in enumerate(("rows", "columns")):
        options: list[tuple[str, dict[str, object]]] = [("auto", {"axes": None, "zoom": None})]
        own, other = (picked or shown)[side], (picked or shown)[1 - side]
        for axis, name in enumerate(trace.names):
            pair = [axis, own if axis == other else other]
            options.append((name, {"axes": pair[::-1] if side else pair, "zoom": None}))
        menus.append(menu(label, options, picked[side] + 1 if picked else 0))
    return menus


def _explain_lanes(scene: Scene, trace: Trace, vectors: Sequence[Vector], selection: Sequence[int]) -> None:
    states = [(vector, vector.state(trace, selection)) for vector in vectors]
    scene.words += [f"{vector.op.vector.type} in {vector.operand.name}: {state.text}" for vector, state in states]
    scene.facts["lanes"] = {vector.operand.name: {"on": state.on, "of": state.lengths} for vector, state in states}
    if any(has_odd_mask(vector.op) for vector in vectors):
        scene.notes.append("A mask that is not a corner of its vector is drawn as all on.")


def _explain(
    scene: Scene, grids: Sequence[Grid], operands: Sequence[Operand], legend_top: float, entries: list[Entry]
) -> None:
    trace, levels = grids[0].trace, [grid.level for grid in grids]
    has_short = any(grid.is_short(cell) for grid in grids for cell in grid.level.cells)
    has_empty = any(cell.is_empty for level in levels for cell in level.cells)
    has_steps = any(not level.band.is_parallel and len(level.cells) > 1 for level in levels)
    legend(
        scene,
        [("tile", styles.FIRST_STEP, "runs first"), ("tile", styles.LAST_STEP, "runs last")] * has_steps
        + [("short", "", "short tile")] * has_short
        + [("empty", "", "empty tile")] * has_empty
        + [("together", styles.SHARED, "shared by parallel tiles")]
        * any(mark[::2] == ("together", styles.SHARED) for mark in scene.rest.marks)
        + entries,
        top=legend_top,
    )
    tile = levels[-1].selected
    slices = {} if tile.is_empty else dict(enumerate(tile.slices[-len(operands) :]))
    scene.words += [f"{counted(level.trips, level.band.noun)}: {level.size_text}" for level in levels]
    scene.words.append(scene.rest.says)
    scene.words += [f"  {o.title}{o.text(slices[n])}" for n, o in enumerate(operands) if n in slices]
    scene.words += [f"Some tiles are {kind}." for kind, has in (("short", has_short), ("empty", has_empty)) if has]
    scene.facts["tiles"] = [math.prod(level.trips) for level in levels]
    scene.facts["slices"] = {operand.name: slices[n] for n, operand in enumerate(operands) if n in slices}
    scene.notes += [note for level in levels for note in _notes(trace, level)]
    if trace.guarded_by_data:
        scene.notes.append("The op stands in an scf.if that depends on data; it is drawn as if it always ran.")
    scene.hint = f"Point at a {levels[0].band.noun if not trace.loops else 'tile'} to see its slices. {scene.hint}"


def _notes(trace: Trace, level: Level) -> list[str]:
    notes, noun = [], level.band.noun
    if level.overlaps:
        notes.append(f"The boxes of the {noun}s overlap.")
    moving = trace.inputs_of(*(part for access in trace.accesses for axis in access.axes for part in axis[:2]))
    for n in level.hidden:
        if trace.ranges[level.first_variable + n].variable not in moving:
            notes.append(f"Every {noun} {level.band.names[n]} has the same place in these tensors.")
    if any(n in level.hidden for axis in level.axes for n in level.movers[axis]):
        notes.append(f"Showing {len(level.cells):,} of {math.prod(level.trips):,} {noun}s.")
    return notes
