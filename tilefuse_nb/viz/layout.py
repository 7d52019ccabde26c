"""Panels: frames with titles and rulers, laid out on a scene."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tilefuse_nb.viz.scene import Box, Label, Line, Mark, Rect, Scene
from tilefuse_nb.viz.styles import SHARED
from tilefuse_nb.viz.wording import Bounds

PAGE_WIDTH = 1080
_USUAL_WIDTH = 960  # of an output in JupyterLab on a laptop
CHARACTER = 6.7  # pixels, at most, of a label's character
DIGIT = 7
LINE = 15
BAR = 24  # the thickness of a panel with fewer than two dimensions
SMALLEST_MARK = 4  # a thread's slice of a large tensor must still show
_GAP = 8
_LEFT = 34  # of a frame, for four digits
_HEAD = 3 * LINE + 5
_FOOT = 24  # under a frame, for one line
_SMALLEST_ELEMENT = 7  # that gets grid lines


class Ruler(NamedTuple):
    name: str  # rows with no name get no ticks
    axis: int  # the dimension that it measures
    start: int
    stop: int
    length: float  # pixels

    @property
    def scale(self) -> float:
        return self.length / max(self.stop - self.start, 1)


class Panel(NamedTuple):
    """A frame under a title, with a ruler at its top and its left."""

    title: str
    caption: str
    rulers: Sequence[Ruler]  # rows and columns, or columns alone, or none
    footer: str = ""
    overhang: tuple[float, float] = (0, 0)  # pixels right of the frame and below it, for tiles past the end
    least_width: float = 0

    @property
    def rows(self) -> Ruler | None:
        return self.rulers[0] if len(self.rulers) == 2 else None

    @property
    def columns(self) -> Ruler | None:
        return self.rulers[-1] if self.rulers else None

    @property
    def margin(self) -> float:
        digits = len(str(self.rows.stop)) if self.rows else 0
        is_upright = self.rows is not None and len(self.rows.name) > 2
        return max(digits * DIGIT + 12 * is_upright, 4 * DIGIT) + _LEFT - 4 * DIGIT

    @property
    def frame_size(self) -> tuple[float, float]:
        return self.columns.length if self.columns else BAR, self.rows.length if self.rows else BAR

    @property
    def width(self) -> float:
        """Without the margin."""
        characters = max(len(self.title) * 1.1, len(self.caption) * 0.88, len(self.footer) * 0.88)
        return max(self.frame_size[0] + self.overhang[0], characters * CHARACTER, self.least_width) + _GAP

    @property
    def height(self) -> float:
        return _HEAD + self.frame_size[1] + self.overhang[1] + _FOOT


class Frame(NamedTuple):
    """A panel in its place."""

    panel: Panel
    rect: Rect

    @property
    def outer_rect(self) -> Rect:
        """With its labels."""
        (x, y, _, _), panel = self.rect, self.panel
        return x - panel.margin, y - _HEAD, panel.margin + panel.width, panel.height

    def place(self, bounds: Bounds, least: float = 0) -> Rect:
        """Where a box of elements lies. With `least`, it is kept inside the frame and at least that many pixels."""

        def along(ruler: Ruler | None, origin: float, length: float) -> tuple[float, float]:
            if not ruler:
                return origin, length
            start, stop = bounds[ruler.axis]
            low, high = (start - ruler.start) * ruler.scale, (stop - ruler.start) * ruler.scale
            size = high - low
            if least:
                size = max(min(high, length) - max(low, 0), least)
                low = min(max(low, 0), length - size)
            return round(origin + low, 1), round(size, 1)

        x, width = along(self.panel.columns, self.rect[0], self.rect[2])
        y, height = along(self.panel.rows, self.rect[1], self.rect[3])
        return x, y, width, height

    def shows(self, bounds: Bounds) -> bool:
        return all(bounds[r.axis][0] < r.stop and r.start < bounds[r.axis][1] for r in self.panel.rulers)

    def below(self, text: str, style: str = "code") -> Label:
        x, y, _, height = self.rect
        return Label(style, (x, y + height + self.panel.overhang[1] + LINE), text)

    def element_lines(self) -> list[Line]:
        """Lines between the elements, where they fit."""
        (x, y, width, height), rows, columns = self.rect, self.panel.rows, self.panel.columns
        if any(ruler.scale < _SMALLEST_ELEMENT for ruler in self.panel.rulers):
            return []

        def cuts(ruler: Ruler | None, origin: float) -> list[float]:
            return [round(origin + n * ruler.scale, 1) for n in range(1, ruler.stop - ruler.start)] if ruler else []

        upright = [Line("grid", [(cut, y), (cut, y + height)]) for cut in cuts(columns, x)]
        return [*upright, *(Line("grid", [(x, cut), (x + width, cut)]) for cut in cuts(rows, y))]


def lengths(extents: Sequence[int], longest: float, largest: int = 0) -> list[float]:
    """Pixels for each extent. True to scale down to half the largest, then compressed, so 3 shows beside 4096."""
    shares = [extent / max(largest, *extents, 1) for extent in extents]
    return [round(longest * max(share, (share / 2) ** 0.5, 0.4)) for share in shares]


def rulers_for(
    names: Sequence[str], axes: Sequence[int], window: Bounds, longest: float, largest: int = 0
) -> list[Ruler]:
    pixels = lengths([window[axis][1] - window[axis][0] for axis in axes], longest, largest)
    return [
        Ruler(name, axis, window[axis][0], window[axis][1], length) for name, axis, length in zip(names, axes, pixels)
    ]


def centred(text: str, rect: Rect, style: str = "label") -> list[Mark]:
    """A label in the middle of a box, if it fits."""
    x, y, width, height = rect
    fits = len(text) * CHARACTER * 0.95 + 1 <= width and height >= 11
    return [Label(style, (round(x + width / 2, 1), round(y + height / 2 + 3.5, 1)), text, "middle")] if fits else []


def runs(flags: Sequence[object]) -> list[tuple[int, int]]:
    """The stretches that are true."""
    stretches = [list(places) for flag, places in groupby(range(len(flags)), lambda n: bool(flags[n])) if flag]
    return [(stretch[0], stretch[-1] + 1) for stretch in stretches]


Entry = tuple[str, str, str]  # of a legend: a style, a fill and its meaning


def _sample_rects(entries: Sequence[Entry], x: float, y: float) -> list[Rect]:
    widths = [round(34 + len(meaning) * CHARACTER * 0.88) for _, _, meaning in entries]
    return [(x + sum(widths[:n]), y, width, 20) for n, width in enumerate(widths)]


def samples(scene: Scene, entries: Sequence[Entry], left: float, top: float) -> list[Rect]:
    """Returns where each lies."""
    rects = _sample_rects(entries, left, top)
    for (style, fill, meaning), (x, y, _, _) in zip(entries, rects):
        box = x, y + 2, 12, 12
        scene.marks += [Box("flat", box, SHARED)] * (style == "short")
        scene.marks += [Box(style, box, fill), Label("caption", (x + 17, y + 12), meaning)]
    return rects


def overlap(one: Rect, other: Rect) -> bool:
    return all(one[n] + 1 < other[n] + other[n + 2] and other[n] + 1 < one[n] + one[n + 2] for n in (0, 1))


def legend(scene: Scene, entries: Sequence[Entry], left: float = _LEFT, top: float = 0) -> None:
    """A row of samples, at `top` if it fits there, and else under all that is drawn."""
    taken = [part for group in scene.groups for part in group.parts]
    if not top or any(overlap(rect, part) for rect in _sample_rects(entries, left, top) for part in taken):
        top = scene.height
    if entries:
        scene.add_group(*samples(scene, entries, left, top), is_row=True)


class FlowLayout:
    """Puts groups of panels on a scene from left to right, and begins a new row when the page is full."""

    def __init__(self, scene: Scene, left: float = 0) -> None:
        self.scene, self.margin = scene, left
        self._left, self._top, self._bottom = left, 0.0, 0.0

    def fits(self, row: Sequence[Panel]) -> bool:
        return self._left + sum(panel.margin + panel.width for panel in row) <= _USUAL_WIDTH

    @property
    def row_height(self) -> float:
        return self._bottom - self._top

    def new_row(self) -> None:
        self._left, self._top = self.margin, self._bottom

    def add(self, panels: Sequence[Panel], cells: Sequence[tuple[int, int]] = ((0, 0),)) -> list[Frame]:
        """`cells` gives each panel's row and column in the group."""
        rows, columns = (range(1 + max(cell[side] for cell in cells)) for side in (0, 1))
        in_column = [[panel for panel, cell in zip(panels, cells) if cell[1] == column] for column in columns]
        margins = [max(panel.margin for panel in column) for column in in_column]
        widths = [margin + max(panel.width for panel in column) for margin, column in zip(margins, in_column)]
        heights = [max(panel.height for panel, cell in zip(panels, cells) if cell[0] == row) for row in rows]
        if self._left > self.margin and self._left + sum(widths) > PAGE_WIDTH:
            self.new_row()
        lefts = [round(self._left + sum(widths[:column]) + margins[column]) for column in columns]
        tops = [self._top + sum(heights[:row]) for row in rows]
        frames = [self._draw(panel, lefts[column], tops[row]) for panel, (row, column) in zip(panels, cells)]
        self._left, self._bottom = self._left + sum(widths), max(self._bottom, self._top + sum(heights))
        self.scene.add_group(*(frame.outer_rect for frame in frames))
        self.scene.reach(self._left, self._bottom)
        return frames

    def _draw(self, panel: Panel, x: float, top: float) -> Frame:
        y, (width, height) = round(top + _HEAD), panel.frame_size
        frame = Frame(panel, (x, y, width, height))
        labels = [
            Label("title", (x, top + LINE - 2), panel.title),
            Label("caption", (x, top + 2 * LINE - 2), panel.caption),
            frame.below(panel.footer, "caption"),
        ]
        if columns := panel.columns:
            start, stop = str(columns.start), str(columns.stop)
            labels.append(Label("tick", (x + width, y - 5), stop, "end"))
            # In a narrow panel the name takes the place of the first tick.
            if (len(columns.name) + 2 * len(stop) + 1) * CHARACTER <= width:
                labels.append(Label("tick", (x, y - 5), start))
                labels.append(Label("name", (x + width / 2, y - 5), columns.name, "middle"))
            else:
                labels.append(Label("name", (x + width - (len(stop) + 1) * CHARACTER, y - 5), columns.name, "end"))
        if (rows := panel.rows) and rows.name:
            labels.append(Label("tick", (x - 5, y + 8), str(rows.start), "end"))
            labels.append(Label("tick", (x - 5, y + height), str(rows.stop), "end"))
            if len(rows.name) <= 2:
                labels += [Label("name", (x - 5, y + height / 2 + 4), rows.name, "end")] * (height >= 36)
            else:
                beside = x - 7 - DIGIT * len(str(rows.stop)), y + height / 2
                labels.append(Label("upright", beside, rows.name, "middle"))
        self.scene.marks += [Box("frame", frame.rect), *(label for label in labels if label.text)]
        return frame
