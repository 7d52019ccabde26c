"""Patterns that take views of memrefs away: into the accesses through them, or into strides and offsets."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import Expander, expression, has_unit_strides, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.dialects import memref
from tilefuse_nb.ir.dialects.memref import SubViewOp, memref_of, row_major
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.vector_memory import MaskedLoadOp, MaskedStoreOp, TransferOp, VectorLoadOp, VectorStoreOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, memref_type
from tilefuse_nb.passes.fusion.slice_propagation import compose, linearize
from tilefuse_nb.passes.rewriter import Rewriter, stem

_ROWS = (VectorLoadOp, VectorStoreOp, MaskedLoadOp, MaskedStoreOp)
_STRIDED = (SubViewOp, memref.MemRefExpandShapeOp, memref.MemRefCollapseShapeOp)


def _in_source(rewriter: Rewriter, view: SubViewOp | ReassociativeReshapeOp, at: Sequence[Index]) -> list[Index]:
    """The subscripts of the same element."""
    if isinstance(view, SubViewOp):
        moves = dict(zip(view.kept_dimensions, at))
        pairs = ((expression(each, rewriter.known) for each in pair) for pair in zip(view.offsets, view.strides))
        return [offset + moves.get(axis, 0) * stride for axis, (offset, stride) in enumerate(pairs)]
    shape, groups = shape_of(view.expanded, rewriter.known), view.reassociation
    if view.flat is view.source:
        return [linearize([at[axis] for axis in group], [shape[axis] for axis in group]) for group in groups]
    found: list[Index] = [0] * len(shape)
    for group, position in zip(groups, at):
        for axis, stride in zip(group, row_major([shape[axis] for axis in group])):
            steps = index.floordiv(position, stride)
            found[axis] = steps if axis == group[0] else index.mod(steps, shape[axis])
    return found


def fold_view_into_access(rewriter: Rewriter, op: Op) -> bool:
    """load %m[box][%i]   ->   load %m[offset + %i]"""
    if isinstance(op, memref.LoadOp | memref.StoreOp):
        group, view = "memref", op.memref.op
    elif isinstance(op, (TransferOp, *_ROWS)) and isinstance(view := op.base.op, SubViewOp) and _keeps_lanes(op, view):
        group = "base"
    else:
        return False
    if not isinstance(view, SubViewOp | ReassociativeReshapeOp):
        return False
    rewriter.before(op)
    rewriter.release(op.operands)
    at = _in_source(rewriter, view, [expression(each, rewriter.known) for each in op.indices])
    if isinstance(op, TransferOp) and isinstance(view, SubViewOp) and view.source.type.rank > view.result.type.rank:
        results = op.permutation_map([dim(axis) for axis in view.kept_dimensions])
        op.given_map = AffineMap(len(at), tuple(results))
    op.set(group, [view.source])
    op.indices = [rewriter.value(each, "at") for each in at]
    return True


def _keeps_lanes(op: Op, view: SubViewOp) -> bool:
    """Lanes past the end of a subview are not past the end of its source."""
    if isinstance(op, TransferOp):
        return has_unit_strides(view) and all(op.in_bounds)
    rank, lanes = view.source.type.rank, op.vector.type.rank if isinstance(op, _ROWS) else 0
    return has_unit_strides(view) and view.kept_dimensions[-lanes:] == list(range(rank))[-lanes:]


def fold_view_of_view(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, SubViewOp) or not (outer := op.source.made_by(SubViewOp)):
        return False
    rewriter.before(op)
    compose(rewriter, op, outer)
    op.source = outer.source
    rewriter.retype(op.result, op.viewed_type(op.result.type.shape))
    return True


def expand_strided_metadata(rewriter: Rewriter, op: Op) -> bool:
    """A view becomes a reinterpret_cast of its buffer, with its offset and its strides computed."""
    if not isinstance(op, _STRIDED):
        return False
    rewriter.before(op)
    type, sizes = memref_of(op.result), Expander(rewriter.known)
    base, strides, offset = _metadata(rewriter, op.viewed)
    strides, offset = op.layout(strides, offset, sizes)

    def operands(computed: Sequence[Index], written: Sequence[int | None], name: str) -> list[OpFoldResult]:
        return [rewriter.value(each, name) if static is None else static for each, static in zip(computed, written)]

    cast = memref.ReinterpretCastOp(
        source=base,
        offsets=operands([offset], [type.offset], "offset"),
        sizes=operands(op.result_shape(sizes), type.shape, "size"),
        strides=operands(strides, type.strides, "stride"),
    )
    rewriter.replace(op, [rewriter.make(cast, type, "view")], rename=True)
    return True


def _metadata(rewriter: Rewriter, view: Value) -> tuple[Value, list[Index], Index]:
    """Its buffer, its strides and its offset."""
    type = memref_of(view)
    if cast := view.made_by(memref.ReinterpretCastOp):
        return cast.source, *cast.layout([], 0, Expander(rewriter.known))
    op = rewriter.insert(memref.ExtractStridedMetadataOp(source=view))
    base = op.add_result(memref_type((), type.element, space=type.space), rewriter.fresh(f"{stem(view)}_base"))
    names = ["offset", *["size"] * type.rank, *["stride"] * type.rank]
    offset, *rest = (index.variable(op.add_result(INDEX, rewriter.fresh(name))) for name in names)
    strides = [found if static is None else static for found, static in zip(rest[type.rank :], type.strides)]
    return base, strides, offset if type.offset is None else type.offset
