"""The panel of one level: its tiles in the op's iteration space."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilefuse_nb.analysis.loop_levels import by, counted
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.layout import SMALLEST_MARK, Frame, Panel, Ruler, centred, lengths
from tilefuse_nb.viz.scene import VALUE, Box, Control, Mark, Marker, Patch, Position, Rect, Scene, Spot, replaced
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import around
from tilefuse_nb.viz.views.levels import Level, Tile, linearized
from tilefuse_nb.viz.wording import Bounds

_WIDE_TILE = 26  # pixels: enough for a label


class Grid:
    def __init__(
        self, trace: Trace, levels: Sequence[Level], depth: int, selection: Sequence[int], choice: Choice
    ) -> None:
        self.trace, self.level, self.depth, self.selection = trace, levels[depth], depth, selection
        self._outer = levels[:depth]
        self._zoom = [*(choice.zoom or ()), *[0] * len(levels)][: len(levels)]
        self._is_playing = choice.time is not None
        self._places = [self._place(cell) for cell in self.level.cells]
        self._overlaps = self.level.overlaps
        self._now = next((n for n, cell in enumerate(self.level.cells) if cell.holds(self.level.selected)), 0)

    def _place(self, tile: Tile) -> Bounds:
        """An empty tile stands where its turn would be."""
        level, place = self.level, list(tile.box)
        for axis in level.axes:
            (start, stop), size, origin = place[axis], max(level.full[axis], 1), level.cells[0]
            if stop <= start:
                if len(level.movers[axis]) == 1:
                    (n,) = level.movers[axis]
                    start = origin.box[axis][0] + (tile.iterations[n] - origin.iterations[n]) * size
                    size *= tile.last[n] - tile.iterations[n] + 1
                place[axis] = [start, start + size]
        return place

    def panel(self, longest: int) -> Panel:
        level, names = self.level, self.trace.names
        frames, spans = [], []  # a span includes the empty tiles past the frame's end
        for axis in level.axes:
            start, stop = level.parent[axis]
            low, high = min(place[axis][0] for place in self._places), max(place[axis][1] for place in self._places)
            if level.movers[axis] and (self._zoom[self.depth] or set(level.movers[axis]) & set(level.hidden)):
                start, stop = low, stop if low < stop < high else high
            frames.append((start := min(start, low), stop := max(stop, start + 1)))
            spans.append(max(high, stop) - start)
        rulers, overhangs = [], [0.0, 0.0]
        for axis, (start, stop), span, length in zip(level.axes, frames, spans, lengths(spans, longest)):
            length = max(length, min(longest, len({place[axis][0] for place in self._places}) * _WIDE_TILE))
            rulers.append(Ruler(names[axis], axis, start, stop, round(length * (stop - start) / span)))
            overhangs.append(length - rulers[-1].length)
        space = f"iteration space {by(names)}" if 0 < len(names) <= 3 else "iteration space"
        # Nothing that sets the panel's width may change with the selection, or panels would move under the pointer.
        return Panel(
            title=counted(level.trips, level.band.noun) if level.band.names else "not tiled",
            caption=f"in the marked {self._outer[-1].band.noun}" if self._outer else space,
            rulers=rulers,
            footer=level.size_text,
            overhang=(overhangs[-1], overhangs[-2]),
            least_width=longest,
        )

    def colour(self, tile: Tile) -> str:
        level = self.level
        if level.band.is_parallel:
            spans = [last - first + 1 for first, last in zip(level.cells[0].iterations, level.cells[0].last)]
            ids = [at // span for at, span in zip(tile.iterations, spans)]
            return styles.owner_colour(ids, level.first_variable)
        if self._is_playing and tile.holds(level.selected):
            return styles.YELLOW
        return styles.blend(styles.FIRST_STEP, styles.LAST_STEP, self._turn(tile) / max(math.prod(level.trips) - 1, 1))

    def path(self, tile: Tile) -> str:
        """Who runs the tile, from the outermost level in."""
        return " / ".join([*(level.band.owner(level.selected) for level in self._outer), self.level.band.owner(tile)])

    def links(self, subject: Subject) -> list[str]:
        return [*map(subject.link, self.level.band.loops), subject.tile_link(self.trace.op)]

    def is_short(self, tile: Tile) -> bool:
        sizes = (stop - start for start, stop in tile.box)
        return not tile.is_empty and not tile.is_group and any(map(int.__lt__, sizes, self.level.full))

    def _staggered(self, frame: Frame, rect: Rect, number: int) -> Rect:
        """Tiles that overlap along a bar take turns at its two halves."""
        x, y, width, height = rect
        return (x, y + number % 2 * height / 2, width, height / 2) if self._overlaps and not frame.panel.rows else rect

    def rect(self, frame: Frame, tile: Tile) -> Rect:
        number = next((n for n, cell in enumerate(self.level.cells) if cell.holds(tile)), 0)
        rect = self._staggered(frame, frame.place(self._place(tile)), number)
        return rect if min(rect[2:]) >= SMALLEST_MARK else frame.place(self._place(tile), SMALLEST_MARK)

    def draw(self, scene: Scene, frame: Frame, spot: Callable[[Tile], Spot], is_last: bool = False) -> None:
        """`spot` says what pointing at a tile shows. With `is_last`, no other panel follows this one's selection."""
        level, labels = self.level, list[Mark]()
        rects = [self._staggered(frame, frame.place(place), n) for n, place in enumerate(self._places)]
        is_labelled = bool(level.band.loops) and not (self._overlaps and frame.panel.rows)  # or labels would collide
        for number, (cell, rect) in enumerate(zip(level.cells, rects)):
            is_later = self._is_playing and not level.band.is_parallel and number > self._now
            style = "empty" if cell.is_empty else "later" if is_later else "tile"
            fill = self.colour(cell) if style == "tile" else ""
            scene.marks.append(Box("overlap" if fill and self._overlaps and frame.panel.rows else style, rect, fill))
            label = centred(",".join(map(str, level.band.ids(cell))), rect, "label" if style == "tile" else "tick")
            is_labelled &= not cell.is_group and bool(label or cell.is_empty or self.is_short(cell))
            labels += label
        scene.marks += [Box("short", rect) for cell, rect in zip(level.cells, rects) if self.is_short(cell)]
        scene.marks += labels * is_labelled
        is_all_lit = self._is_playing and level.band.is_parallel and not self.depth
        scene.marks.append(Box("selected", frame.rect if is_all_lit else self.rect(frame, level.selected)))
        spots = (spot(cell)._replace(rect=rect, pick=self._pick(cell)) for cell, rect in zip(level.cells, rects))
        scene.add_zone(frame.panel.title, spots, self._now)
        self._add_controls(scene)
        self._add_position(scene, is_last)

    def _add_position(self, scene: Scene, is_last: bool) -> None:
        level, cells = self.level, self.level.cells
        shown = around([list(zip(cell.iterations, cell.last)) for cell in cells])
        is_full = len(cells) == math.prod(last - first + 1 for first, last in shown)
        is_in_order = bool(level.band.loops) and not level.band.is_parallel
        is_timed = self._is_playing and is_in_order
        marks = is_last and is_full and not is_timed and all(shown[n][0] == shown[n][1] for n in level.hidden)
        if marks and not (self._is_playing and not self.depth):  # then all its tiles are outlined
            times = [self._turn(cell) - self._turn(cells[0]) for cell in cells] * is_in_order
            scene.marker = Marker(len(scene.zones) - 1, len(scene.marks) - 1, times)
        at = shown if marks else [[at, at] for at in level.selected.iterations]
        scene.positions.append(Position(level.first_variable, self._zoom[self.depth], at, shown, is_timed))

    def _turn(self, tile: Tile) -> int:
        return linearized(tile.iterations, self.level.trips)

    def _pick(self, cell: Tile) -> Patch:
        pick = {"at": replaced(self.selection, self.level.first_variable, *cell.iterations), "time": None}
        if cell.is_group:
            pick["zoom"] = replaced(self._zoom, self.depth, self._zoom[self.depth] + 1)
        return pick

    def _add_controls(self, scene: Scene) -> None:
        level, band = self.level, self.level.band
        for n in level.hidden:
            variable = level.first_variable + n
            patch = {"at": replaced(self.selection, variable, VALUE), "time": None}
            label = f"{band.noun} {band.names[n]}"
            scene.controls.append(Control("slider", label, self.selection[variable], level.trips[n] - 1, patch))
        if zoom := self._zoom[self.depth]:
            patch = {"zoom": replaced(self._zoom, self.depth, zoom - 1)}
            scene.controls.append(Control("button", f"Zoom out of the {band.noun}s", patch=patch))
        if level.cells[0].is_group:
            scene.notes.append(f"One cell stands for {band.owner(level.cells[0])}.")
            scene.hint = "Click a cell to zoom in."
