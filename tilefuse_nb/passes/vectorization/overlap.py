"""Which elements a transfer touches, and whether two transfers touch the same ones."""

from __future__ import annotations

from tilefuse_nb.analysis.bounds import at_most, equal
from tilefuse_nb.analysis.indices import Box, Span, expression, shape_of
from tilefuse_nb.analysis.tiles import same_box
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import PoisonOp
from tilefuse_nb.ir.dialects.vector import ConstantMaskOp, CreateMaskOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.vectorization.builder import Place, lanes_of, mask_of, splat_of


def mask_sizes(mask: Value) -> list[Index] | None:
    """How many lanes are on along each dimension, if they are the first ones. A size may be past the mask's."""
    if created := mask.made_by(CreateMaskOp):
        return [expression(size) for size in created.sizes]
    if constant := mask.made_by(ConstantMaskOp):
        return list(constant.mask_dim_sizes)
    number = splat_of(mask)
    return [lanes * bool(number.value) for lanes in lanes_of(mask) or [1]] if number else None


def is_all_true(mask: Value) -> bool:
    sizes = mask_sizes(mask)
    return sizes is not None and all(map(at_most, lanes_of(mask) or [1], sizes))


def _same_mask(one: Value | None, other: Value | None) -> bool:
    if one is other or not one or not other:
        return one is other
    sizes, others = mask_sizes(one), mask_sizes(other)
    return one.type == other.type and sizes is not None and others is not None and all(map(equal, sizes, others))


def box_of_lanes(transfer: TransferOp) -> Box:
    """In its base, with the lanes that are masked off or out of bounds."""
    lanes = dict(zip(Place.of(transfer).axes, lanes_of(transfer.vector)))
    return [Span(expression(start), lanes.get(axis, 1)) for axis, start in enumerate(transfer.indices)]


def box_in_use(transfer: TransferOp) -> Box | None:
    """Without the lanes that are masked off. None if the others are not known to make a box."""
    box, mask = box_of_lanes(transfer), mask_of(transfer)
    if not mask:
        return box
    sizes, axes = mask_sizes(mask), sorted(axis for axis in Place.of(transfer).axes if axis >= 0)
    if sizes is None or not axes:
        return None
    for axis, size in zip(axes, sizes):
        box[axis] = Span(
            box[axis].offset, size if at_most(size, box[axis].size) else index.minimum(size, box[axis].size)
        )
    return box


def is_inside(box: Box, shaped: Value) -> bool:
    return all(at_most(0, span.offset) and at_most(span.end, size) for span, size in zip(box, shape_of(shaped)))


def is_full(transfer: TransferOp) -> bool:
    """Whether every lane is moved."""
    place = Place.of(transfer)
    return not place.mask and place.is_inside


def same_lanes(one: TransferOp, other: TransferOp) -> bool:
    """If they have one base, or bases of one shape. Their vectors may order the elements differently."""
    axes, others = ({axis for axis in Place.of(each).axes if axis >= 0} for each in (one, other))
    return (
        axes == others and same_box(box_of_lanes(one), box_of_lanes(other)) and _same_mask(mask_of(one), mask_of(other))
    )


def gives_back(read: TransferReadOp, write: TransferWriteOp) -> bool:
    """Whether the written vector can stand for the read one. In a lane that is not moved, it is not the padding."""
    return same_lanes(read, write) and (is_full(read) or is_full(write) or bool(read.padding.made_by(PoisonOp)))
