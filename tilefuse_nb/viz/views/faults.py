"""A failed check's counterexample: the op and the iterations to blame, and the elements that went wrong."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilefuse_nb.analysis.indices import Size, expression, ranges_of, shape_of
from tilefuse_nb.analysis.loop_levels import by, loops_around
from tilefuse_nb.analysis.operand_boxes import assembled
from tilefuse_nb.checking.verdict import Finding
from tilefuse_nb.costs.dataflow import shared_loops, tensor_makers
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.interfaces import loop_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.layout import SMALLEST_MARK, FlowLayout, Frame, Panel, rulers_for, runs
from tilefuse_nb.viz.scene import Box, Scene, Spot
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import around
from tilefuse_nb.viz.views.grids import Grid
from tilefuse_nb.viz.wording import Bounds, elements_text, slice_text

_CELLS = 64  # along a side of the mask; in a larger result, a cell is marked if any of its elements is
_SIDE = 190


def sizes_of(module: Op, finding: Finding) -> dict[str, int]:
    """The `?` sizes and integer arguments of the inputs that failed."""
    function = next((op for op in module.find(FuncOp) if op.sym_name == finding.function), None)
    sizes: dict[str, int] = {}
    for argument, given in zip(function.body.arguments if function and function.regions else (), finding.inputs):
        shape = zip(argument.type.shape, np.shape(given))
        sizes |= {str(Size(argument, axis)): size for axis, (static, size) in enumerate(shape) if static is None}
        if not argument.type.is_shaped and np.asarray(given).dtype.kind in "iub":
            sizes[str(argument)] = int(given)
    return sizes


class Fault:
    def __init__(self, subject: Subject, finding: Finding) -> None:
        self.subject, self.finding = subject, finding
        names = set(finding.iterations[0]) if finding.iterations else set()
        inside = [op for f in subject.functions for op in f.walk() if str(op) == finding.op]

        def likelihood(op: Op) -> tuple[bool, ...]:
            """Inserts have no name of their own, but the message names their tensor."""
            variables = {str(loop.variable) for loop in ranges_of(*loops_around(op))}
            function, rank = op.enclosing(FuncOp), len(op.offsets) if isinstance(op, SliceOp) else 0
            is_here = bool(function and function.sym_name == finding.function)
            is_named = any(f" {operand}[" in finding.message for operand in op.operands)
            return is_here, rank == len(finding.element or ()), is_named, variables == names

        self.culprit = max(inside, key=likelihood, default=None)
        self.op = self._nearest_compute_op(self.culprit) if self.culprit else subject.most_telling()
        try:
            self.selections = [self._selection(iteration) for iteration in finding.iterations]
        except Error:
            self.selections = []

    def _nearest_compute_op(self, culprit: Op) -> Op:
        sources = [maker for source in culprit.operands[:1] if source.type.is_tensor for maker in tensor_makers(source)]
        users = [user for result in culprit.results for user in result.users]

        def nearness(op: Op) -> tuple[int, ...]:
            return op is culprit, len(shared_loops(op, culprit)), op in users, op in sources, len(op.operands)

        return max(self.subject.ops, key=nearness)

    def _selection(self, iteration: Mapping[str, int]) -> list[int]:
        trace, selection = self.subject.trace(self.op), list[int]()
        for loop in trace.ranges:
            lower, step = (trace.value(bound, selection) for bound in (loop.lower, loop.step))
            selection.append((iteration.get(str(loop.variable), lower) - lower) // max(step, 1))
        return selection

    def mark_iterations(self, scene: Scene, grid: Grid, frame: Frame) -> None:
        first = grid.level.first_variable
        for selection in self.selections:
            if selection[:first] == grid.selection[:first]:
                guilty = grid.level.selected._replace(iterations=selection[first:])
                cells = (cell for cell in grid.level.cells if cell.holds(guilty))
                scene.marks += [Box("guilty", grid.rect(frame, cell)) for cell in cells]

    def draw(self, flow: FlowLayout) -> None:
        finding, scene = self.finding, flow.scene
        if finding.wrong is not None and finding.element is not None:
            self._draw_mask(flow, np.asarray(finding.wrong), finding.element)
        elif finding.element is not None and isinstance(self.culprit, SliceOp):
            self._draw_slices(flow, self.culprit, finding.element)
        scene.facts["element"] = finding.element
        if self.selections and self.selections[0]:
            who = "iterations are" if len(self.selections) > 1 else "iteration is"
            scene.notes.append(f"The guilty {who} outlined in red.")

    def _frame(
        self, flow: FlowLayout, title: str, caption: str, footer: str, window: Bounds, axes: Sequence[int]
    ) -> Frame:
        rulers = rulers_for([f"dim {axis}" for axis in axes], axes, window, _SIDE)
        flow.scene.words.append(f"{title} of {caption}: {footer}")
        return flow.add([Panel(title, caption, rulers, footer)])[0]

    def _mark_element(self, scene: Scene, frame: Frame, element: Sequence[int]) -> None:
        scene.marks += frame.element_lines()
        scene.marks.append(Box("selected", frame.place([[at, at + 1] for at in element], 6)))
        links = [self.subject.link(self.culprit)] if self.culprit else []
        scene.add_zone("counterexample", [Spot(frame.rect, self.finding.message, links=links)])

    def _draw_mask(self, flow: FlowLayout, wrong: np.ndarray, element: Sequence[int]) -> None:
        axes = sorted(sorted(range(wrong.ndim), key=lambda axis: (wrong.shape[axis], axis))[-2:])
        title = "undefined elements" if self.finding.kind == "undefined" else "wrong elements"
        footer = f"{int(wrong.sum()):,} of {wrong.size:,}, first {list(element)}"
        caption = f"result {self.finding.result}, {by(wrong.shape) or 'a scalar'}"
        frame = self._frame(flow, title, caption, footer, [[0, size] for size in wrong.shape], axes)
        plane = np.atleast_2d(wrong[tuple(slice(None) if axis in axes else at for axis, at in enumerate(element))])
        rows, columns = ([*range(0, size, -(-size // _CELLS)), size] for size in plane.shape)
        cells = np.logical_or.reduceat(np.logical_or.reduceat(plane, rows[:-1], 0), columns[:-1], 1).tolist()
        top = 0
        for row, flags in enumerate(cells, 1):
            if cells[row : row + 1] != [flags]:  # equal rows are drawn as one
                for start, stop in runs(flags):
                    ends = dict(zip(reversed(axes), ([columns[start], columns[stop]], [rows[top], rows[row]])))
                    bounds = [ends.get(axis, [0, 0]) for axis in range(wrong.ndim)]
                    flow.scene.marks.append(Box("flat", frame.place(bounds, 2), styles.WRONG))
                top = row
        self._mark_element(flow.scene, frame, element)
        flow.scene.facts["wrong"] = int(wrong.sum())

    def _box(self, slice: SliceOp, selection: Sequence[int]) -> tuple[Bounds, bool]:
        """The bounds of a slice, and whether it holds all the elements between them."""
        trace, bounds, is_solid = self.subject.trace(self.op), [], True
        for parts in zip(slice.offsets, slice.sizes, slice.strides):
            offset, size, stride = (trace.value(expression(part), selection) for part in parts)
            last = offset + (size - 1) * stride
            bounds.append([min(offset, last), max(offset, last) + 1])
            is_solid &= abs(stride) == 1
        return bounds, is_solid

    def _draw_slices(self, flow: FlowLayout, slice: SliceOp, element: Sequence[int]) -> None:
        if not self.selections or shared_loops(slice, self.op) != loops_around(slice):
            return
        tensor = slice.whole
        shape = [self.subject.trace(self.op).value(size, self.selections[0]) for size in shape_of(tensor)]
        boxes, solid = zip(*map(self._box, [slice, _writer(slice)], self.selections))
        spot = [[at, at + 1] for at in element]
        hull = around([*boxes, spot])
        window = [_window(low, high, size) for (low, high), size in zip(hull, shape)]
        outside = [axis for axis, (low, high) in enumerate(hull) if low < 0 or high > shape[axis]]
        axes = sorted(sorted(range(len(shape)), key=lambda axis: (axis in outside, shape[axis], axis))[-2:])
        caption = f"{self.subject.name(_finished(tensor))}, {by(shape)}"
        if self.finding.kind == "race":
            both = [[max(a[0], b[0]), min(a[1], b[1])] for a, b in zip(boxes[0], boxes[-1])]
            is_known = all(solid) and all(low <= at < high for at, (low, high) in zip(element, both))
            marked: list[Bounds] = [both if is_known else spot]
            footer = f"both touch {elements_text(marked[0])}"
            frame = self._frame(flow, "racing elements", caption, footer, window, axes)
        else:
            marked = _outside(boxes[0], shape)
            footer = f"the slice is {slice_text(boxes[0])}"
            frame = self._frame(flow, "elements out of bounds", caption, footer, window, axes)
            flow.scene.marks.append(Box("outside", frame.rect))
            flow.scene.marks.append(Box("frame", frame.place([[0, size] for size in shape], 1)))
        colours = (styles.BLUE, styles.YELLOW)
        flow.scene.marks += [Box("around", frame.place(box, SMALLEST_MARK), fill) for box, fill in zip(boxes, colours)]
        flow.scene.marks += [Box("flat", frame.place(box, SMALLEST_MARK), styles.WRONG) for box in marked]
        self._mark_element(flow.scene, frame, element)
        flow.scene.facts["marked"] = marked


def _window(low: int, high: int, size: int) -> list[int]:
    """Part of a dimension, with a margin around the slice and all of what sticks out."""
    margin = size if size <= 2 * _CELLS else max(high - low, _CELLS // 2)
    return [max(low - margin, min(low, 0)), min(high + margin, max(high, size))]


def _finished(tensor: Value) -> Value:
    """A tensor that loops carry goes by the name of their result, as in the other panels."""
    loop = loop_of(tensor)
    whole = assembled(loop.results[loop.iter_args.index(tensor)]) if loop and tensor in loop.iter_args else tensor
    return whole if whole.type == tensor.type else tensor


def _writer(slice: SliceOp) -> SliceOp:
    """The other party to a race: the same insert in another iteration, or the insert that a read collides with."""
    loop = loop_of(slice.whole)
    inserts = loop.inserts(slice.whole) if isinstance(loop, ForallOp) else []
    return inserts[0] if inserts and slice not in inserts else slice


def _outside(box: Bounds, shape: Sequence[int]) -> list[Bounds]:
    """The parts of a box that lie past an edge."""
    parts = (
        (axis, ends)
        for axis, ((low, high), size) in enumerate(zip(box, shape))
        for ends in ([low, min(high, 0)], [max(low, size), high])
    )
    return [[*box[:axis], ends, *box[axis + 1 :]] for axis, ends in parts if ends[0] < ends[1]]
