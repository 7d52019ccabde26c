"""The Steps view on paper. In the browser it is the panes themselves."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.viz import styles
from tilefuse_nb.viz.layout import CHARACTER, LINE
from tilefuse_nb.viz.listings import Row
from tilefuse_nb.viz.scene import Box, Label, Scene
from tilefuse_nb.viz.wording import shortened

_LINES = 32
_FILLS = {"chosen": styles.BLUE, "added": styles.MINT, "removed": styles.ORANGE}


def draw(scene: Scene, script: Sequence[Row], nest: Sequence[Row], ir: Sequence[Row]) -> None:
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


def _pane(scene: Scene, corner: tuple[float, float], title: str, rows: Sequence[Row], columns: int, most: int) -> float:
    """Returns where it ends."""
    focus = next((number for number, row in enumerate(rows) if row.kind in _FILLS), 0)
    first = max(0, min(focus - most // 4, len(rows) - most))
    (x, y), shown = corner, rows[first : first + most]
    width, gutter = columns * CHARACTER + 12, max((len(row.gutter) + 1 for row in shown if row.gutter), default=0)
    title += f", lines {first + 1} to {first + len(shown)} of {len(rows)}" * (len(rows) > most)
    scene.marks += [Label("title", (x, y + 13), title), Box("frame", (x, y + 20, width, len(shown) * LINE + 6))]
    for number, row in enumerate(shown):
        top = y + 23 + number * LINE
        if row.kind in _FILLS:
            scene.marks.append(Box("wash", (x, top, width, LINE), _FILLS[row.kind]))
        text = shortened(f"{row.gutter} ".rjust(gutter) * bool(gutter) + row.text, columns - len(row.aside) * 5 // 6)
        scene.marks.append(Label("aside" if row.kind in ("detail", "later") else "code", (x + 5, top + 11), text))
        scene.marks += [Label("tick", (x + width - 5, top + 11), row.aside, "end")] * bool(row.aside)
    scene.reach(x + width + 4, bottom := y + 34 + len(shown) * LINE)
    return bottom
