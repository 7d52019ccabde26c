"""A scene as a page that nobody points at: with its title above, and what it says at rest below."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

from tilefuse_nb.viz.layout import CHARACTER, LINE
from tilefuse_nb.viz.scene import Box, Label, Line, Mark, Scene

HEADER = 28  # pixels above the scene
_NARROWEST = 640


class Still(NamedTuple):
    width: int
    bottom: float
    shapes: list[Box | Line]
    labels: list[Label]  # painted over the shapes


def page_width(scene: Scene) -> int:
    return round(max(scene.width + 6, _NARROWEST))


def still_of(scene: Scene) -> Still:
    columns = int(page_width(scene) / CHARACTER * 1.1)
    lines = [("text", line) for line in textwrap.wrap(scene.rest.says, columns)]
    lines += [("caption", line) for line in textwrap.wrap(" ".join(scene.notes), columns)]
    marks: list[Mark] = [Label("text", (6, -12), scene.title), *scene.marks, *scene.rest.marks]
    marks += [Box("lit", scene.spots[number].rect) for number in scene.rest.lit]
    marks += [Label(style, (6, scene.height + 12 + n * (LINE + 2)), line) for n, (style, line) in enumerate(lines)]
    shapes = [mark for mark in marks if not isinstance(mark, Label)]
    labels = [mark for mark in marks if isinstance(mark, Label)]
    return Still(page_width(scene), scene.height + len(lines) * (LINE + 2) + 6, shapes, labels)
