"""Paints a scene with matplotlib, for readers who have no kernel. It never touches pyplot's state."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from tilefuse_nb.viz.layout import CHARACTER, LINE
from tilefuse_nb.viz.scene import Level, Rect, Scene, readout, selected_tiles, slice_rect, slice_text

INK, FAINT, FRAME, PAPER = "#1c1c1c", "#616161", "#9e9e9e", "#f3f3f3"
HEADER = 28
NARROWEST = 640
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"size": 11.5, "weight": "bold"},
    "caption": {"size": 10.5, "color": FAINT},
    "tick": {"size": 9.5, "color": FAINT},
    "name": {"size": 11, "style": "italic"},
    "upright name": {"size": 11, "style": "italic", "rotation": 90, "rotation_mode": "anchor"},
    "label": {"size": 10},
    "slice": {"size": 10.5, "family": "monospace"},
    "readout": {"size": 11.5},
}


def page_width(scene: Scene) -> int:
    return max(scene["width"], NARROWEST)


def figure(scene: Scene) -> Figure:
    """One point of the figure is one pixel of the scene."""
    width = page_width(scene)
    columns = int(width / CHARACTER)
    said = [line for part in readout(scene) for line in textwrap.wrap(part, columns)] if scene["levels"] else []
    if len(" ".join(said)) <= columns:
        said = [" ".join(said)]
    notes = textwrap.wrap(" ".join(scene["notes"]), columns)
    bottom = scene["height"] + (len(said) + len(notes)) * (LINE + 2) + 6
    result = Figure(figsize=(width / 72, (HEADER + bottom) / 72), facecolor="white")
    axes = result.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(bottom, -HEADER))
    axes.set_axis_off()

    _text(axes, scene["title"], 6, -12, "readout")
    for text in scene["texts"]:
        _text(axes, text["text"], text["x"], text["y"], text["style"], text["anchor"])
    for level in scene["levels"]:
        _level(axes, level)
    _operands(axes, scene)
    for n, line in enumerate(said + notes):
        _text(axes, line, 6, scene["height"] + 12 + n * (LINE + 2), "readout" if n < len(said) else "caption")
    return result


def png(scene: Scene) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        figure(scene).savefig(file, format="png", dpi=108, metadata={"Software": None})
    return file.getvalue()


def _text(axes: Axes, text: str, x: float, y: float, style: str, anchor: str = "start") -> None:
    align = {"start": "left", "middle": "center", "end": "right"}[anchor]
    axes.text(x, y, text, {"color": INK, **_STYLES[style]}, ha=align, parse_math=False, usetex=False)


def _rects(axes: Axes, rects: Sequence[Rect], **style: Any) -> None:
    corners = [[(x, y), (x + width, y), (x + width, y + height), (x, y + height)] for x, y, width, height in rects]
    axes.add_collection(PolyCollection(corners, joinstyle="miter", **style), autolim=False)


def _level(axes: Axes, level: Level) -> None:
    _rects(axes, [level["frame"]], facecolor=PAPER, edgecolor=FRAME, linewidth=1)
    filled = [tile for tile in level["tiles"] if tile["kind"] != "empty"]
    colours = [tile["colour"] for tile in filled]
    _rects(axes, [tile["rect"] for tile in filled], facecolors=colours, edgecolor="white", linewidth=0.6)
    short, empty = ([tile["rect"] for tile in level["tiles"] if tile["kind"] == kind] for kind in ("short", "empty"))
    _rects(axes, short, facecolor="none", edgecolor=(0, 0, 0, 0.3), linewidth=0, hatch="//")
    _rects(axes, empty, facecolor="none", edgecolor=FRAME, linewidth=0.8, linestyle=(0, (3, 2)))
    _rects(axes, [level["tiles"][level["selected"]]["rect"]], facecolor="none", edgecolor=INK, linewidth=2)
    for tile in level["tiles"]:
        if tile["label"]:
            x, y, width, height = tile["rect"]
            _text(axes, tile["label"], x + width / 2, y + height / 2 + 3.5, "label", "middle")


def _operands(axes: Axes, scene: Scene) -> None:
    tiles = selected_tiles(scene)
    for number, operand in enumerate(scene["operands"]):
        _rects(axes, [operand["frame"]], facecolor=PAPER, edgecolor=FRAME, linewidth=1)
        if tiles[-1]["kind"] == "empty":
            continue
        for tile in tiles:
            rect = slice_rect(operand, tile["slices"][number])
            if tile is tiles[-1]:
                _rects(axes, [rect], facecolor=tile["colour"], edgecolor=INK, linewidth=1.5)
            else:
                _rects(axes, [rect], facecolor=(tile["colour"], 0.4), edgecolor=FAINT, linewidth=0.5)
        x, y, _, height = operand["frame"]
        _text(axes, slice_text(operand, tiles[-1]["slices"][number]), x, y + height + 15, "slice")
