"""Paints a scene with matplotlib, for papers and for readers who have no kernel. It never touches pyplot."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import BoxStyle
from matplotlib.path import Path
from PIL import Image

from tilefuse_nb.viz.scene import Box, Label, Line, Scene
from tilefuse_nb.viz.still import HEADER, still_of
from tilefuse_nb.viz.styles import HALO, STYLES, THEMES

_SCREEN_DPI, _PRINT_DPI = 108, 216
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_TYPE_SIZE = 0.95  # DejaVu is wider than the browser's fonts


class Picture(Figure):
    """A figure that shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        return small_png(self)


@contextmanager
def _own_settings() -> Iterator[None]:
    """Places are exact, so the user's layout settings must not move them."""
    settings: Any = {"savefig.bbox": "standard", "pdf.fonttype": 42}
    with warnings.catch_warnings(), matplotlib.rc_context(settings):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name may be in any script
        yield


def rendered(figure: Figure, format: str) -> bytes:
    file = io.BytesIO()
    undated = {"png": {"Software": None}, "pdf": {"CreationDate": None}}[format]
    with _own_settings():
        figure.savefig(file, format=format, dpi=_PRINT_DPI, metadata=undated, facecolor="auto")
    return file.getvalue()


def pixels(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(_SCREEN_DPI)
    with _own_settings():
        canvas.draw()  # type: ignore[no-untyped-call]
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]


def small_png(figure: Figure) -> bytes:
    """For a notebook. A picture has few colours, so a palette makes it a third of the size."""
    file = io.BytesIO()
    pixels(figure).quantize(method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(file, "png")
    return file.getvalue()


def figure_of(scene: Scene, theme: str) -> Figure:
    """One point of the figure is one pixel of the scene."""
    (width, bottom, shapes, labels), colours = still_of(scene), THEMES[theme]
    figure = Picture(figsize=(width / 72, (HEADER + bottom) / 72), facecolor=colours["page"])
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(bottom, -HEADER))
    axes.set_axis_off()
    for style, alike in groupby(shapes, lambda shape: shape.style):
        _paint(axes, list(alike), STYLES[style], colours)
    for label in labels:
        _write(axes, label, STYLES[label.style], colours)
    return figure


def _write(axes: Axes, label: Label, style: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    axes.text(
        *label.at,
        label.text,
        size=style["size"] * _TYPE_SIZE,
        color=colours.get(style["fill"], style["fill"]),
        family="monospace" if style.get("mono") else "sans-serif",
        weight="bold" if style.get("bold") else "normal",
        style="italic" if style.get("italic") else "normal",
        rotation=90 * style.get("upright", False),
        rotation_mode="anchor",
        ha=_ALIGNMENTS[label.anchor],
        parse_math=False,
        usetex=False,
    )


def _outline(shape: Box | Line, radius: float) -> Path:
    if isinstance(shape, Line):
        return Path(shape.points)
    x, y, width, height = shape.rect
    if radius:
        return BoxStyle.Round(0, radius)(x, y, width, height, 1)
    return Path([(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)], closed=True)


def _paint(axes: Axes, shapes: Sequence[Box | Line], style: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    def fill(shape: Box | Line) -> tuple[str, float]:
        colour = (isinstance(shape, Box) and shape.fill) or style.get("fill")
        return (colours.get(colour, colour), style.get("opacity", 1)) if colour else ("black", 0)

    def add(**looks: Any) -> None:
        axes.add_collection(PathCollection(paths, joinstyle="miter", **looks), autolim=False)

    paths, width = [_outline(shape, style.get("round", 0)) for shape in shapes], style.get("width", 0)
    if style.get("halo"):
        add(facecolors="none", edgecolors=colours["page"], linewidths=width + HALO)
    if style.get("hatch"):
        add(facecolors="none", edgecolors=[(0, 0, 0, 0.35)], linewidths=0, hatch="///")
    else:
        stroke = colours.get(style.get("stroke", ""), style.get("stroke", "none"))
        dashes = [(0, (3, 2))] if style.get("dashed") else "solid"
        add(facecolors=[fill(shape) for shape in shapes], edgecolors=stroke, linewidths=width, linestyles=dashes)
