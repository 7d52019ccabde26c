"""The panels of an op's tensors, on which a tile's slices light up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.loop_levels import by
from tilefuse_nb.analysis.operand_boxes import Access
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dims_in
from tilefuse_nb.viz.layout import CHARACTER, FlowLayout, Frame, Panel, rulers_for
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.wording import Bounds, slice_text

_TALLEST, _OVERHANG = 420, 48  # pixels: for two rows of panels, and past the end of one


class Operand(NamedTuple):
    name: str
    access: Access
    shape: list[int]
    strides: list[int]
    axes: list[int]  # the one or two on show
    subscripts: list[str]  # of those
    beyond: Mapping[int, int] = {}  # elements past the end of a dimension, where a vector's lanes may lie

    @property
    def title(self) -> str:
        return f"{self.access.role} {self.name}"

    @property
    def whole(self) -> Bounds:
        return [[0, size] for size in self.shape]

    @property
    def type(self) -> str:
        return f"{by(self.shape)} {self.access.tensor.type.element}".strip()

    @property
    def is_never_whole(self) -> bool:
        """Only a tile of it exists at a time, which is drawn at its place in the whole."""
        return any(own is not None and own < size for own, size in zip(self.access.root.type.shape, self.shape))

    def text(self, bounds: Bounds) -> str:
        return slice_text(bounds, self.strides)


def operands_of(subject: Subject, trace: Trace, at: Sequence[int], picked: Sequence[int] = ()) -> list[Operand]:
    """Each shows the dimensions that the `picked` loops of the op index, or else those that its tiles cut."""
    loops: dict[index.Atom, str] = {Dim(position): name for position, name in enumerate(trace.names)}
    variables = {loop.variable for loop in trace.ranges}

    def operand(access: Access) -> Operand:
        shape = [trace.value(axis.extent, at) for axis in access.axes]

        def interest(axis: int) -> tuple[int, ...]:
            is_picked = any(loop in picked for loop in dims_in(access.subscripts.get(axis, 0)))
            moves = bool(variables & set(trace.inputs_of(access.axes[axis].offset)))
            return is_picked, shape[axis] > 1, moves, shape[axis], -axis

        axes = sorted(sorted(range(len(shape)), key=interest)[-2:])
        names = [
            index.spell(access.subscripts[axis], loops.__getitem__).replace(" ", "")
            if axis in access.subscripts
            else f"dim {axis}"
            for axis in axes
        ]
        strides = [trace.value(axis.stride, at) for axis in access.axes]
        return Operand(subject.access_name(trace.op, access), access, shape, strides, axes, names)

    return [operand(access) for access in trace.accesses]


def _panels(operands: Sequence[Operand], longest: int) -> list[Panel]:
    largest = max((operand.shape[axis] for operand in operands for axis in operand.axes), default=1)

    def panel(operand: Operand) -> Panel:
        rulers = rulers_for(operand.subscripts, operand.axes, operand.whole, longest, largest)
        *_, below, right = 0.0, 0.0, *(min(operand.beyond.get(r.axis, 0) * r.scale, _OVERHANG) for r in rulers)
        widest = len(operand.text([[size, size] for size in operand.shape])) * CHARACTER
        caption = operand.type + ", never whole" * operand.is_never_whole
        return Panel(operand.title, caption, rulers, overhang=(right, below), least_width=widest)

    return [panel(operand) for operand in operands]


def draw_operands(flow: FlowLayout, operands: Sequence[Operand]) -> list[Frame]:
    large, small = _panels(operands, 170), _panels(operands, 132)
    if cells := _product_layout(operands):
        fits = flow.fits(large[:2]) and large[0].height + large[1].height <= _TALLEST
        return flow.add(large if fits else small, cells)
    panels = large if flow.fits(large) else small
    if len(panels) in (3, 4) and not flow.fits(panels):
        return flow.add(panels, [divmod(n, 2) for n, _ in enumerate(panels)])
    return [frame for panel in panels for frame in flow.add([panel])]


def _product_layout(operands: Sequence[Operand]) -> list[tuple[int, int]] | None:
    """A left of C and B above it, if the op is a matrix product: C's rows are A's, and its columns are B's."""
    match [[dims_in(operand.access.subscripts.get(axis, 0)) for axis in operand.axes] for operand in operands]:
        case [[m, k], [same_k, n], result] if k == same_k and result == [m, n]:
            return [(1, 0), (0, 1), (1, 1)]
    return None
