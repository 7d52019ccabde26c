"""The lanes of the vectors that a tile loads and stores: each in a panel of its own, and on its tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.loop_levels import by
from tilefuse_nb.costs.lanes import Lanes, lanes_of
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.ir.dialects.vector_memory import VectorAccess
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.layout import CHARACTER, Entry, FlowLayout, Frame, Panel, Ruler
from tilefuse_nb.viz.scene import Box, Mark, Rect
from tilefuse_nb.viz.views.operands import Operand
from tilefuse_nb.viz.wording import Bounds

_LANE, _WIDEST, _TALLEST = 16, 176, 96  # pixels
_MASKED, _PAST, _FAULTY = "masked off", "past the end, so off", "out of bounds, and on"
LEGEND: list[Entry] = [
    ("lanes", styles.MINT, "lanes that are on"),
    ("lanes", styles.SHARED, _MASKED),
    ("lanes", styles.TWICE, _PAST),
    ("lanes", styles.WRONG, _FAULTY),
]
_FILLS = {meaning: fill for _, fill, meaning in LEGEND}


class State(NamedTuple):
    """Of one vector in one iteration. Each entry is a number of lanes along a dimension, counted from the first."""

    lengths: list[int]
    unmasked: list[int]
    on: list[int]
    safe: list[int]  # on, and inside the tensor

    @property
    def rings(self) -> list[tuple[str, list[int], list[int]]]:
        """Each kind of lane lies between two boxes."""
        every = zip((_MASKED, _PAST, _FAULTY), self, self[1:])
        return [(kind, outer, inner) for kind, outer, inner in every if math.prod(outer) > math.prod(inner)]

    @property
    def text(self) -> str:
        off = (f"{math.prod(outer) - math.prod(inner):,} {kind}" for kind, outer, inner in self.rings)
        return "; ".join([f"{math.prod(self.on):,} of {math.prod(self.lengths):,} lanes on", *off])


class Vector(NamedTuple):
    number: int  # among the operands
    operand: Operand
    op: VectorAccess
    lanes: dict[int, Lanes]  # by dimension of the whole tensor

    def state(self, trace: Trace, iterations: Sequence[int]) -> State:
        known, lanes = trace.at(iterations), self.lanes.values()
        counts = [[int(trace.evaluate(n, known)) for n in (each.unmasked, each.on, each.inside)] for each in lanes]
        unmasked, on, inside = map(list, zip(*counts))
        return State([each.length for each in lanes], unmasked, on, list(map(min, on, inside)))

    def panel(self) -> Panel:
        numbered = [(n, axis, each.length) for n, (axis, each) in enumerate(self.lanes.items())]
        shown = [each for each in numbered if each[2] > 1][-2:] or numbered[-1:]
        names, rulers = dict(zip(self.operand.axes, self.operand.subscripts)), []
        for (n, axis, length), most in zip(shown, (_TALLEST, _WIDEST)[-len(shown) :]):
            rulers.append(Ruler(names.get(axis, f"dim {axis}"), n, 0, length, max(min(length * _LANE, most), 24)))
        widest = len(_footer(State(*[[length for _, _, length in numbered]] * 4))) * CHARACTER
        return Panel(f"lanes in {self.operand.name}", str(self.op.vector.type), rulers, least_width=widest)

    def on_own_panel(self, frame: Frame, state: State) -> list[Mark]:
        shown = [ruler.axis for ruler in frame.panel.rulers]
        boxes = [(box, _FILLS[kind]) for kind, outer, inner in state.rings for box in _between(outer, inner, shown)]
        boxes += [([[0, size] for size in state.safe], styles.MINT)] * all(state.safe)
        return [*(Box("lanes", frame.place(box), fill) for box, fill in boxes), frame.below(_footer(state))]

    def on_tensor(self, frame: Frame, state: State, bounds: Bounds) -> list[Mark]:
        """The lanes that are off, where they would lie."""
        numbers, strides, marks = {axis: n for n, axis in enumerate(self.lanes)}, self.operand.strides, list[Mark]()
        shown = [numbers[axis] for axis in self.operand.axes if axis in numbers]
        for kind, outer, inner in state.rings if min(strides) > 0 else ():
            for box in _between(outer, inner, shown):
                moved = [
                    [start + lane * stride for lane in box[numbers[axis]]] if axis in numbers else [start, stop]
                    for axis, ((start, stop), stride) in enumerate(zip(bounds, strides))
                ]
                marks.append(Box("off", _clipped(frame.place(moved), frame), _FILLS[kind]))
        return marks


def _footer(state: State) -> str:
    return f"{by(state.on)} on"


def _between(outer: Sequence[int], inner: Sequence[int], shown: Sequence[int]) -> list[Bounds]:
    """In the first plane: what one box from the origin has beyond another."""
    rest, parts = [[0, size] for size in outer], list[Bounds]()
    if not all(inner):
        return [rest]
    for n in shown:
        parts += [[*rest[:n], [inner[n], outer[n]], *rest[n + 1 :]]] * (inner[n] < outer[n])
        rest[n] = [0, inner[n]]
    return parts


def _clipped(rect: Rect, frame: Frame) -> Rect:
    right, bottom = (frame.rect[n] + frame.rect[n + 2] + frame.panel.overhang[n] for n in (0, 1))
    x, y = min(rect[0], right), min(rect[1], bottom)
    return x, y, min(rect[2], right - x), min(rect[3], bottom - y)


def vectors_of(operands: Sequence[Operand]) -> list[Vector]:
    vectors = []
    for number, operand in enumerate(operands):
        for op in operand.access.by[-1:]:
            if isinstance(op, VectorAccess) and (lanes := lanes_of(op)):
                vectors.append(Vector(number, operand, op, {operand.access.kept[n]: lanes[n] for n in lanes}))
    return vectors


def with_room(operands: Sequence[Operand], vectors: Sequence[Vector]) -> list[Operand]:
    """For the lanes that stick out of the last tile."""
    roomy = list(operands)
    for number, operand, _, lanes in vectors:
        may_stick_out = {axis: each.length for axis, each in lanes.items() if each.inside != each.length}
        roomy[number] = operand._replace(beyond={n: -operand.shape[n] % size for n, size in may_stick_out.items()})
    return roomy


def draw_lanes(flow: FlowLayout, vectors: Sequence[Vector]) -> list[Frame]:
    """In a column beside the tensors if there is room, and else in a row below."""
    panels = [vector.panel() for vector in vectors]
    if not panels:
        return []
    if sum(panel.height for panel in panels) <= flow.row_height + 60 and all(flow.fits([each]) for each in panels):
        frames = flow.add(panels, [(row, 0) for row, _ in enumerate(panels)])
    else:
        flow.new_row()
        frames = [frame for panel in panels for frame in flow.add([panel])]
    flow.scene.marks += [line._replace(style="edge") for frame in frames for line in frame.element_lines()]
    return frames
