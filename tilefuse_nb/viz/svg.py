"""Paints a still as SVG. It needs no matplotlib, which a browser tab does not have at hand."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from tilefuse_nb.errors import is_invisible
from tilefuse_nb.viz.scene import Box, Label, Line, Scene
from tilefuse_nb.viz.still import HEADER, still_of
from tilefuse_nb.viz.styles import HALO, STYLES, THEMES


def svg_of(scene: Scene, theme: str) -> str:
    (width, bottom, shapes, labels), colours = still_of(scene), THEMES[theme]
    page = Box("flat", (0, -HEADER, width, HEADER + bottom), "page")
    size = {"width": _numbers(width), "height": _numbers(HEADER + bottom), "viewBox": _numbers(*page.rect)}
    root = Element("svg", {"xmlns": "http://www.w3.org/2000/svg", **size})
    stripes = _add(root, "pattern", id="hatch", width=5, height=5, patternUnits="userSpaceOnUse")
    stripes.set("patternTransform", "rotate(45)")
    _add(stripes, "rect", width=1.2, height=5, opacity=0.35)
    for name, alike in groupby([page, *shapes], lambda shape: shape.style):
        _paint(root, list(alike), STYLES[name], colours)
    for label in labels:
        _write(root, label, STYLES[label.style], colours)
    return tostring(root, "unicode")


def _paint(root: Element, shapes: list[Box | Line], style: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    def paint(colour: str) -> str:
        return colours.get(colour, colour)

    width, radius = style.get("width", 0), style.get("round")
    if style.get("halo"):
        halos = _add(root, "g", fill="none", stroke=colours["page"], stroke_width=width + HALO)
        for shape in shapes:
            _outline(halos, shape, radius)
    fill = "url(#hatch)" if style.get("hatch") else paint(style.get("fill", "none"))
    line = {"stroke": paint(style.get("stroke", "none")), "stroke_dasharray": style.get("dashed") and "3 2"}
    group = _add(root, "g", fill=fill, fill_opacity=style.get("opacity"), stroke_width=width, **line)
    for shape in shapes:
        element = _outline(group, shape, radius)
        if isinstance(shape, Box) and shape.fill and not style.get("hatch"):
            element.set("fill", paint(shape.fill))


def _outline(parent: Element, shape: Box | Line, radius: float | None) -> Element:
    if isinstance(shape, Line):
        return _add(parent, "polyline", points=" ".join(_numbers(*point) for point in shape.points))
    x, y, width, height = shape.rect
    return _add(parent, "rect", x=x, y=y, width=width, height=height, rx=radius)


def _write(root: Element, label: Label, style: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    _add(
        root,
        "text",
        transform=f"translate({_numbers(*label.at)})" + " rotate(-90)" * style.get("upright", False),
        **{"xml:space": "preserve"},  # Chromium does not inherit it
        text_anchor=label.anchor,
        fill=colours.get(style["fill"], style["fill"]),
        font_size=style["size"],
        font_family="monospace" if style.get("mono") else "Helvetica, Arial, sans-serif",
        font_weight=style.get("bold") and "bold",
        font_style=style.get("italic") and "italic",
    ).text = "".join(" " if is_invisible(c) else c for c in label.text)  # XML cannot hold a control character


def _add(parent: Element, tag: str, **attributes: str | float | None) -> Element:
    given = {name.replace("_", "-"): value for name, value in attributes.items() if value is not None}
    return SubElement(parent, tag, {name: v if isinstance(v, str) else _numbers(v) for name, v in given.items()})


def _numbers(*numbers: float) -> str:
    return " ".join(f"{round(number, 2):g}" for number in numbers)
