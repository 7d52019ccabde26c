"""The Steps view on paper. In the browser it is the panes themselves."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import window
from tilefuse_nb.viz.layout import CHARACTER, LINE
from tilefuse_nb.viz.listings import Row
from tilefuse_nb.viz.scene import Box, Label, Scene
from tilefuse_nb.viz.views.interface import View, ViewState

_LINES = 32
_FILLS = {"chosen": styles.BLUE, "added": styles.MINT, "removed": styles.ORANGE}


def draw(scene: Scene, state: ViewState) -> None:
    if state.unreadable:
        raise state.unreadable
    script, nest, ir = state.script, state.nest, state.ir
    columns = 72 if ir else 130
    below = _pane(scene, (4, 0), "script", script, columns, _LINES // 2) if script else 0
    _pane(scene, (4, below), "loops and ops", nest, columns, _LINES // 2 if script else _LINES)
    if ir:
        _pane(scene, (scene.width + 16, 0), "IR", ir, 96, _LINES)
    scene.words += [f"{row.gutter:>3} {row.text}".rstrip() for row in script if row.kind in ("chosen", "detail")]
    scene.words += [row.text for row in nest]
    scene.facts |= {kind: sum(row.kind == kind for row in ir) for kind in ("added", "removed")}
    if any(scene.facts.values()):
        scene.words.append(f"lines of IR: {scene.facts['added']} added, {scene.facts['removed']} removed")
    scene.words += [state.verdict.headline] if state.verdict is not None else []


VIEW = View(draw, settings=(), is_of_op=False, is_listing=True)


def _pane(scene: Scene, corner: tuple[float, float], title: str, rows: Sequence[Row], columns: int, most: int) -> float:
    """Returns where it ends."""
    gutter = max((len(row.gutter) + 1 for row in rows if row.gutter), default=0)
    focus = next((number for number, row in enumerate(rows) if row.kind in _FILLS), 0)
    part = window(len(rows), focus, most, most // 4)
    (x, y), shown, width = corner, rows[part.start : part.stop], columns * CHARACTER + 12
    title += f", lines {part.start + 1} to {part.stop} of {len(rows)}" * (len(rows) > most)
    wrapped = [_wrapped(row, gutter, columns - len(row.aside)) for row in shown]
    height, top = sum(map(len, wrapped)) * LINE + 6, y + 23
    scene.marks += [Label("title", (x, y + 13), title), Box("frame", (x, y + 20, width, height))]
    for row, lines in zip(shown, wrapped):
        if row.kind in _FILLS:
            scene.marks.append(Box("wash", (x, top, width, len(lines) * LINE), _FILLS[row.kind]))
        style = "aside" if row.kind in ("detail", "later") else "code"
        scene.marks += [Label(style, (x + 5, top + 11 + n * LINE), line) for n, line in enumerate(lines)]
        scene.marks += [Label("tick", (x + width - 5, top + 11), row.aside, "end")] * bool(row.aside)
        top += len(lines) * LINE
    scene.reach(x + width + 4, bottom := y + 28 + height)
    return bottom


def _wrapped(row: Row, gutter: int, columns: int) -> list[str]:
    start = f"{row.gutter} ".rjust(gutter) * bool(gutter) + " " * min(len(row.text) - len(row.text.lstrip()), 24)
    lines = textwrap.wrap(row.text.strip(), columns, initial_indent=start, subsequent_indent=" " * (len(start) + 4))
    return lines or [start]
