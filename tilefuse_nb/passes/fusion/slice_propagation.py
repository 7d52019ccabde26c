"""Moving a slice up past the op that made its source, so that it reaches a producer that can be tiled."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import at_most, equal, is_multiple, simplify
from tilefuse_nb.analysis.indices import Box, Span, box_of, expression, has_unit_strides, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.memref import MemRefCollapseShapeOp, collapsed_type
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, SliceOp
from tilefuse_nb.ir.dialects.tensor import CastOp, CollapseShapeOp, ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.rewriter import Rewriter, stem
from tilefuse_nb.passes.tiling.interface import spans_all

Groups = tuple[tuple[int, ...], ...]  # a reassociation: for each dimension of the flat tensor, those of the expanded


def look_through(rewriter: Rewriter, slice: ExtractSliceOp) -> ExtractSliceOp | None:
    """Returns the slice that now reads the op's own source, or None if the op is in the way."""
    if not (view := slice.source.op):
        return None
    rewriter.before(slice)
    rewriter.release([slice.source])
    if isinstance(view, ReassociativeReshapeOp):
        is_plain = has_unit_strides(slice) and slice.result.type.rank == slice.source.type.rank
        return _swap_with_reshape(rewriter, slice, view) if is_plain else None
    if isinstance(view, ExtractSliceOp):
        compose(rewriter, slice, view)
    elif not (isinstance(view, CastOp) and view.source.type.is_ranked):
        return None
    slice.source = view.source
    return slice


def compose(rewriter: Rewriter, inner: SliceOp, outer: SliceOp) -> None:
    """`inner` works within the slice `outer`. Give it the box that means the same in the whole tensor."""
    offsets, sizes, strides, known = list(outer.offsets), list(outer.sizes), list(outer.strides), rewriter.known
    for axis, offset, size, stride in zip(outer.kept_dimensions, inner.offsets, inner.sizes, inner.strides):
        start, step = expression(offsets[axis], known), expression(strides[axis], known)
        offsets[axis] = rewriter.index(start + expression(offset, known) * step, "offset")
        strides[axis] = rewriter.index(expression(stride, known) * step, "stride")
        sizes[axis] = size
    rewriter.release(inner.operands)
    inner.offsets, inner.sizes, inner.strides = offsets, sizes, strides


def keep_empty_slices_valid(rewriter: Rewriter, module: Op) -> None:
    """An empty tile may start outside its tensor. MLIR allows that only where the offset is a value."""
    for slice in module.find(SliceOp):
        for axis, (offset, extent) in enumerate(zip(slice.offsets, slice.whole.type.shape)):
            if isinstance(offset, int) and (offset < 0 or (extent is not None and offset >= extent)):
                rewriter.before(slice)
                slice.offsets = [*slice.offsets[:axis], rewriter.value(offset), *slice.offsets[axis + 1 :]]


def linearize(subscripts: Sequence[Index], shape: Sequence[Index]) -> Index:
    """An element's position in row-major order."""
    position: Index = 0
    for subscript, size in zip(subscripts, shape):
        position = position * size + subscript
    return position


def delinearize(position: Index, shape: Sequence[Index]) -> list[Index]:
    """The subscripts of the element at this position. The first size is not needed."""
    subscripts = []
    for axis in range(len(shape)):
        block, stride = (index.product(size or 1 for size in shape[start:]) for start in (axis, axis + 1))
        subscripts.append(index.floordiv(index.mod(position, block) if axis else position, stride))
    return subscripts


def collapse_box(box: Box, shape: Sequence[Index], groups: Groups) -> Box | None:
    """The same elements in the collapsed tensor, if they lie side by side there."""
    collapsed = []
    for group in groups:
        wide = [axis for axis in group if not equal(box[axis].size, 1)]
        if wide and not all(spans_all(box[axis], shape[axis]) for axis in group if axis > wide[0]):
            return None
        offset = linearize([box[axis].offset for axis in group], [shape[axis] for axis in group])
        collapsed.append(Span(offset, index.product(box[axis].size for axis in group)))
    return collapsed


def expand_box(box: Box, shape: Sequence[Index], groups: Groups) -> Box | None:
    """The same elements in the expanded tensor, if they form a box there."""
    expanded = [Span(0, size) for size in shape]
    for (offset, size), group in zip(box, groups):
        if spans_all(Span(offset, size), index.product(shape[axis] for axis in group)):
            continue
        outermost, *others = [axis for axis in group if shape[axis] != 1] or group[:1]
        if any(shape[axis] == 0 for axis in others):
            return None
        row: Index = 1  # the elements of the inner dimensions that the box takes whole
        while others and is_multiple(offset, longer := row * shape[others[-1]]) and is_multiple(size, longer):
            row, others = longer, others[:-1]
        offset, size = simplify(index.floordiv(offset, _as_divisor(row))), index.floordiv(size, _as_divisor(row))
        for axis in reversed(others):
            extent, divisor = shape[axis], _as_divisor(shape[axis])
            divides = size != 0 and is_multiple(extent, size) and is_multiple(offset, size)
            if not (divides or at_most(index.mod(offset, extent) + size, extent)):
                return None
            expanded[axis] = Span(index.mod(offset, divisor), size)
            size = 1 if at_most(1, size) else index.minimum(size, 1)  # an empty tile may start past the last row
            offset = simplify(index.floordiv(offset, divisor))
        expanded[outermost] = Span(offset, size)
    return expanded


def _as_divisor(size: Index) -> Index:
    """A `?` may be 0, and the tile is then empty."""
    return simplify(index.maximum(size, 1))


def _swap_with_reshape(
    rewriter: Rewriter, slice: ExtractSliceOp, reshape: ReassociativeReshapeOp
) -> ExtractSliceOp | None:
    source, groups, box = reshape.source, reshape.reassociation, box_of(slice, rewriter.known)
    expands = isinstance(reshape, ExpandShapeOp)
    shape = shape_of(reshape.expanded, rewriter.known)
    earlier = (collapse_box if expands else expand_box)(box, shape, groups)
    if earlier is None or not groups:
        return None
    tile = rewriter.extract(source, earlier)
    reshaped = (
        expand(rewriter, tile, [span.size for span in box], groups) if expands else collapse(rewriter, tile, groups)
    )
    rewriter.replace(slice, [reshaped], rename=True)
    return tile.made_by(ExtractSliceOp)


def _collapsed_shape(shape: Sequence[int | None], groups: Groups) -> list[int | None]:
    sizes = [[shape[axis] for axis in group] for group in groups]
    return [None if None in group else math.prod(size or 0 for size in group) for group in sizes]


def collapse(rewriter: Rewriter, tensor: Value, groups: Groups) -> Value:
    if tensor.type.is_memref:
        view = MemRefCollapseShapeOp(source=tensor, reassociation=groups)
        return rewriter.make(view, collapsed_type(tensor, groups), f"{stem(tensor)}_flat")
    type = tensor.type.with_shape(_collapsed_shape(tensor.type.shape, groups))
    return rewriter.make(CollapseShapeOp(source=tensor, reassociation=groups), type, f"{stem(tensor)}_flat")


def expand(rewriter: Rewriter, tensor: Value, sizes: Sequence[Index], groups: Groups) -> Value:
    shape = [rewriter.index(size, "size") for size in sizes]
    type = tensor.type.with_shape(static_shape(shape))
    tensor = rewriter.cast(tensor, type.with_shape(_collapsed_shape(type.shape, groups)))
    reshape = ExpandShapeOp(source=tensor, reassociation=groups, output_shape=shape)
    return rewriter.make(reshape, type, f"{stem(tensor)}_expanded")
