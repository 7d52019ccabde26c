"""Where panels and their labels go on the canvas. Both painters take their places from here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.viz.scene import Rect, Text

PAGE_WIDTH = 1100
CHARACTER = 6.7  # pixels, at most, of a label's character
LINE = 15
BAR = 22  # the thickness of a panel with fewer than two dimensions
GAP = 8
FOOT = 24  # under a frame, for one line


class Ruler(NamedTuple):
    name: str
    start: int
    stop: int
    length: float  # pixels


class Panel(NamedTuple):
    """A frame under a title, with a ruler at its top and its left."""

    title: str
    caption: str
    rows: Ruler | None
    columns: Ruler | None
    footer: str = ""
    overhang: tuple[float, float] = (0, 0)  # pixels right of the frame and below it, for tiles past the end
    least_width: float = 0

    @property
    def margin(self) -> float:
        return max(len(str(self.rows.stop)), 4) * 6 + 9 if self.rows else 33

    @property
    def frame_size(self) -> tuple[float, float]:
        return self.columns.length if self.columns else BAR, self.rows.length if self.rows else BAR

    @property
    def width(self) -> float:
        """Without the margin."""
        characters = max(len(self.title) * 1.1, len(self.caption) * 0.85, len(self.footer) * 0.85)
        return max(self.frame_size[0] + self.overhang[0], characters * CHARACTER, self.least_width) + GAP

    @property
    def height(self) -> float:
        return 3 * LINE + 5 + self.frame_size[1] + self.overhang[1] + FOOT


def lengths(extents: Sequence[int], longest: float, largest: int) -> list[float]:
    """Pixels for each extent. True to scale down to half the largest, then compressed, so 3 shows beside 4096."""
    shares = [extent / max(largest, 1) for extent in extents]
    return [round(longest * max(share, (share / 2) ** 0.5, 0.4)) for share in shares]


class Canvas:
    def __init__(self) -> None:
        self.texts: list[Text] = []
        self.width = self.height = 0.0
        self._left = self._top = 0.0

    def add(self, panels: Sequence[Panel], cells: Sequence[tuple[int, int]]) -> list[Rect]:
        """Put a grid of panels right of the last one, or below if the page is full. Returns their frames."""
        rows, columns = (range(1 + max(cell[side] for cell in cells)) for side in (0, 1))
        in_column = [[panel for panel, cell in zip(panels, cells) if cell[1] == column] for column in columns]
        margins = [max(panel.margin for panel in column) for column in in_column]
        widths = [margin + max(panel.width for panel in column) for margin, column in zip(margins, in_column)]
        heights = [max(panel.height for panel, cell in zip(panels, cells) if cell[0] == row) for row in rows]
        if self._left and self._left + sum(widths) > PAGE_WIDTH:
            self._left, self._top = 0, self.height
        frames = [
            self._label(
                panel, round(self._left + sum(widths[:column]) + margins[column]), self._top + sum(heights[:row])
            )
            for panel, (row, column) in zip(panels, cells)
        ]
        self._left += sum(widths)
        self.width, self.height = max(self.width, self._left), max(self.height, self._top + sum(heights))
        return frames

    def _label(self, panel: Panel, x: float, top: float) -> Rect:
        y, (width, height) = round(top + 3 * LINE + 5), panel.frame_size
        texts = [
            Text(text=panel.title, x=x, y=top + LINE - 2, anchor="start", style="title"),
            Text(text=panel.caption, x=x, y=top + 2 * LINE - 2, anchor="start", style="caption"),
            Text(text=panel.footer, x=x, y=y + height + panel.overhang[1] + LINE, anchor="start", style="caption"),
        ]
        if columns := panel.columns:
            start, stop = str(columns.start), str(columns.stop)
            texts.append(Text(text=stop, x=x + width, y=y - 5, anchor="end", style="tick"))
            # In a narrow panel the name takes the place of the first tick.
            if (len(columns.name) + 2 * len(stop) + 1) * CHARACTER <= width:
                texts.append(Text(text=start, x=x, y=y - 5, anchor="start", style="tick"))
                texts.append(Text(text=columns.name, x=x + width / 2, y=y - 5, anchor="middle", style="name"))
            else:
                right = x + width - (len(stop) + 1) * CHARACTER
                texts.append(Text(text=columns.name, x=right, y=y - 5, anchor="end", style="name"))
        if rows := panel.rows:
            texts.append(Text(text=str(rows.start), x=x - 5, y=y + 8, anchor="end", style="tick"))
            texts.append(Text(text=str(rows.stop), x=x - 5, y=y + height, anchor="end", style="tick"))
            if len(rows.name) <= 2:
                texts.append(Text(text=rows.name, x=x - 5, y=y + height / 2 + 4, anchor="end", style="name"))
            else:
                texts.append(Text(text=rows.name, x=x - 13, y=y + height / 2, anchor="middle", style="upright name"))
        self.texts += [text for text in texts if text["text"]]
        return [x, y, width, height]
