"""Producers and consumers from top to bottom, inside the boxes of their loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.loop_levels import bands_of, counted, loops_around, noun_for
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import NEW_OP
from tilefuse_nb.viz.scene import Box, Label, Line, Mark, Rect, Scene, Spot
from tilefuse_nb.viz.subject import Subject, short_title
from tilefuse_nb.viz.wording import ARROW, shortened

_NODE, _WIDTH, _INDENT, _HEADER, _GAP, _LANE = 22, 190, 8, 18, 13, 7


class _Layout(NamedTuple):
    nodes: dict[Op, Rect]
    boxes: list[Mark]
    loop_spots: list[Spot]
    width: float
    height: float


def draw_graph(
    scene: Scene,
    subject: Subject,
    ops: Sequence[Op],
    producers: Mapping[Op, Sequence[Op]],
    chosen: Op,
    asides: Mapping[Op, str],
) -> None:
    """`ops` are in program order. `asides` has a short word to put at the right of some."""
    layout = _laid_out(subject, ops)
    scene.marks += layout.boxes
    edges = [(maker, op) for op in ops for maker in producers[op] if maker in layout.nodes]
    far = [edge for edge in edges if edge not in set(pairwise(ops))]
    for maker, user in edges:
        lane = layout.width + _LANE * (far.index((maker, user)) % 5) if (maker, user) in far else 0
        scene.marks += _arrow(layout.nodes[maker], layout.nodes[user], lane)
    spots = []
    for op, rect in layout.nodes.items():
        scene.marks += _node(subject, op, rect, asides.get(op, ""))
        scene.marks += [Box("chosen", rect)] * (op is chosen)
        pick = {**NEW_OP, "op": subject.ops.index(op)}
        spots.append(Spot(rect, subject.label(op), links=[subject.link(op)], pick=pick))
    scene.add_zone("loop boxes", layout.loop_spots)
    scene.add_zone("ops", spots, ops.index(chosen))
    scene.add_group((0, 0, layout.width + _LANE * min(len(far), 5), layout.height + 8))


def _laid_out(subject: Subject, ops: Sequence[Op]) -> _Layout:
    """Going down, a loop's box opens at its first op and closes after its last."""
    nests = {op: bands_of(loops_around(op)) for op in ops}
    left = 4 + _INDENT * max(map(len, nests.values()))
    nodes: dict[Op, Rect] = {}
    loop_spots: list[Spot] = []
    boxes: list[Mark] = []
    opened: list[tuple[Sequence[Op], float, str]] = []
    y = 4.0

    def close(depth: int) -> None:
        nonlocal y
        while len(opened) > depth:
            band, top, title = opened.pop()
            x, y = 4 + _INDENT * len(opened), y + 6
            width, fill = _WIDTH + 2 * (left - x), styles.BLUE if isinstance(band[0], ForallOp) else styles.LAST_STEP
            boxes[:0] = [Box("loop", (x, top, width, y - top), fill), Label("caption", (x + 6, top + 13), title)]
            loop_spots.append(Spot((x, top, width, _HEADER - 2), title, links=[subject.link(loop) for loop in band]))

    for op in ops:
        kept = sum(band[0] is own[0] for (band, *_), own in zip(opened, nests[op]))
        close(kept)
        y += _GAP * bool(nodes)
        for band in nests[op][kept:]:
            first = len(ranges_of(*loops_around(band[0])))
            trips = subject.counts(op).trips[first : first + len(ranges_of(*band))]
            opened.append((band, y, counted(trips, noun_for(band[0]))))
            y += _HEADER
        nodes[op] = (left, y, _WIDTH, _NODE)
        y += _NODE
    close(0)
    return _Layout(nodes, boxes, loop_spots, 2 * left + _WIDTH, y)


def _node(subject: Subject, op: Op, rect: Rect, aside: str) -> list[Mark]:
    x, top, width, _ = rect
    name, result = short_title(op), shortened(subject.result_name(op), 14)
    text = f"{shortened(name, max(25 - len(result) - len(aside), 7))} {ARROW} {result}"
    marks: list[Mark] = [Box("node", rect), Label("text", (x + 6, top + 15), text)]
    return [*marks, Label("title", (x + width - 5, top + 15), aside, "end")] if aside else marks


def _arrow(source: Rect, target: Rect, lane: float) -> list[Mark]:
    """Straight down, or else round by a lane at the right."""
    right = source[0] + source[2]
    if not lane:
        x, y = right - 40, target[1]
        return [
            Line("edge", [(x, source[1] + _NODE), (x, y - 4)]),
            Line("head", [(x - 4, y - 7), (x + 4, y - 7), (x, y)]),
        ]
    start, y = source[1] + _NODE * 0.7, target[1] + _NODE * 0.35
    path = Line("edge", [(right, start), (lane, start), (lane, y), (right + 4, y)])
    return [path, Line("head", [(right + 7, y - 4), (right + 7, y + 4), (right, y)])]
