"""Reshapes and slices that stand between two ops, and that their maps can do without."""

from __future__ import annotations

from collections.abc import Mapping

from tilefuse_nb.analysis.indices import domain_of, shape_of
from tilefuse_nb.frontends.tensors import (
    Shape,
    is_static,
    reshape,
    select,
    selection_of,
    shapes_between,
    sizes_of,
    without_ones,
)
from tilefuse_nb.frontends.tidying.inlining import OPERAND_RULES, on_generics
from tilefuse_nb.frontends.tidying.kinds import elementwise_maker, is_contraction, view_maker
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in, is_linear, subscript_range
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp, IndexOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, ExpandShapeOp, ExtractOp, ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value, views_to
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.cleanup import fold_slice_of_slice
from tilefuse_nb.passes.forms.building import fill, gather
from tilefuse_nb.passes.fusion.elementwise import can_spare, replace_input
from tilefuse_nb.passes.fusion.reshapes import RESHAPE_RULES, groups_keeping, kept_axes, set_operands, split_loops
from tilefuse_nb.passes.fusion.slice_propagation import collapse, expand
from tilefuse_nb.passes.generics import interchange, rewrite_indices, set_structure
from tilefuse_nb.passes.layout.unit_dims import drop_unit_dims
from tilefuse_nb.passes.rewriter import Pattern, Rewriter

_LOOK_BACK = 4  # ops between an expand_shape and the collapse_shape that it would undo


def _shorten_reshapes(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, ReassociativeReshapeOp):
        return False
    chain = list(views_to(op.result, ReassociativeReshapeOp))
    source = min((each.viewed for each in chain), key=lambda value: bool(value.made_by(ReassociativeReshapeOp)))
    if not is_static(source, op.result) or len(shapes_between(sizes_of(source), sizes_of(op.result))) >= len(chain):
        return False
    rewriter.before(op)
    rewriter.replace(op, [reshape(rewriter, source, sizes_of(op.result))])
    return True


# Axes of size 1


def _kept_by(op: ReassociativeReshapeOp) -> list[int] | None:
    """If all that it does is to add or drop axes of size 1, the other axes."""
    return kept_axes(shape_of(op.expanded), shape_of(op.flat))


def _read_past_new_axes(rewriter: Rewriter, op: GenericOp) -> bool:
    """m = max[:, None];  y[i, j] = x[i, j] - m[i, 0]      ->      y[i, j] = x[i, j] - max[i]"""
    for position, (tensor, map) in enumerate(zip(op.ins, op.indexing_maps)):
        if (added := tensor.made_by(ExpandShapeOp)) and (kept := _kept_by(added)) is not None:
            new = map.with_results(map.results[axis] for axis in kept)
            if can_spare(op, position, [new]):
                replace_input(rewriter, op, position, [(added.source, new)], [op.body.arguments[position]])
                rewriter.erase_if_unused(added)
                return True
    return False


def _drop_kept_axes(rewriter: Rewriter, op: GenericOp) -> bool:
    """An axis of size 1 that no input has, as `keepdims` makes, is added after the op and not by it."""
    if len(op.results) != 1:
        return False
    structure, (output,) = op.structure, op.outs
    *reads, write = structure.maps
    used = dims_in(*(subscript for map in reads for subscript in map.results))
    kept = [axis for axis, size in enumerate(output.type.shape) if size != 1 or write.positions[axis] in used]
    if len(kept) == output.type.rank:
        return False
    maps = [*reads, write.with_results(write.results[axis] for axis in kept)]
    loops = sorted({*used, *dims_in(*maps[-1].results)})
    old_loops = [dim(loops.index(loop)) if loop in loops else 0 for loop in range(write.dims)]
    shape, groups = shape_of(output, rewriter.known), groups_keeping(kept, output.type.rank)
    rewriter.before(op)
    operands = [*op.ins, collapse(rewriter, output, groups)]
    set_operands(rewriter, op, operands, lambda result: expand(rewriter, result, shape, groups))
    maps = [AffineMap(len(loops), tuple(map(old_loops))) for map in maps]
    set_structure(op, structure, maps, [structure.iterators[loop] for loop in loops])
    rewrite_indices(rewriter, op, old_loops)
    return True


def _drop_unwanted_axes(rewriter: Rewriter, op: GenericOp) -> bool:
    """Where all that reads the result first drops axes of size 1."""
    users = [user for result in op.results for user in result.users]
    are_unwanted = all(isinstance(user, CollapseShapeOp) and _kept_by(user) is not None for user in users)
    return bool(users) and are_unwanted and drop_unit_dims(rewriter, op)


def _drop_axes_in_slice(rewriter: Rewriter, op: Op) -> bool:
    """x[:, 2:3] without its second axis is x[:, 2]."""
    slice = op.source.made_by(ExtractSliceOp) if isinstance(op, CollapseShapeOp) else None
    if not slice or not isinstance(op, CollapseShapeOp) or (kept := _kept_by(op)) is None:
        return False
    if (selection := selection_of(slice)) is None:
        return False
    axes = [slice.kept_dimensions[axis] for axis in kept]
    parts = [part[0] if isinstance(part, range) and n not in axes else part for n, part in enumerate(selection)]
    rewriter.before(op)
    rewriter.replace(op, [select(rewriter, slice.source, parts)], rename=True)
    return True


# Joined axes


def _undo_joining(rewriter: Rewriter, op: Op) -> bool:
    """Exporters join batch axes to fit linalg.batch_matmul, and split them afterwards. A generic needs neither.

    collapse; matmul; expand      ->      matmul with more loops
    """
    maker = op.source.made_by(GenericOp) if isinstance(op, ExpandShapeOp) else None
    if not isinstance(op, ExpandShapeOp) or not maker or len(maker.results) > 1 or len(op.source.users) > 1:
        return False
    if not is_static(op.result, *maker.operands) or not (splits := _splits(op)):
        return False
    if not view_maker(op.source) and not _meets_a_collapse(maker, splits, _LOOK_BACK):
        return False
    if not split_loops(rewriter, maker, maker.indexing_maps[-1], op):
        return False
    rewriter.replace(op, [maker.result])
    return True


def _splits(op: ReassociativeReshapeOp) -> dict[int, Shape]:
    """The parts of each flat axis that has several."""
    parts = (without_ones([sizes_of(op.expanded)[axis] for axis in group]) for group in op.reassociation)
    return {axis: sizes for axis, sizes in enumerate(parts) if len(sizes) > 1}


def _meets_a_collapse(op: GenericOp, splits: Mapping[int, Shape], reach: int) -> bool:
    """Whether an axis of the result that is to be split so was joined so, on its way here."""
    if not reach or not splits or not (is_contraction(op) or elementwise_maker(op.result)):
        return False
    of_loop = {op.indexing_maps[-1].positions[axis]: parts for axis, parts in splits.items()}
    for tensor, map in zip(op.ins, op.indexing_maps):
        wanted = {axis: of_loop[loop] for axis, loop in enumerate(map.positions) if loop in of_loop}
        joined, maker = tensor.made_by(CollapseShapeOp), tensor.made_by(GenericOp)
        if joined and is_static(joined.source) and wanted.items() & _splits(joined).items():
            return True
        if maker and len(maker.results) == len(tensor.users) == 1 and _meets_a_collapse(maker, wanted, reach - 1):
            return True
    return False


# Views


def _slice_before_view(rewriter: Rewriter, op: Op) -> bool:
    """So that the view can go into a map. This is how windows get their strides.

    w[i, k] = x[i + k];  y = w[::2]      ->      y[i, k] = x[i * 2 + k]
    """
    if not isinstance(op, ExtractSliceOp) or not (view := view_maker(op.source)):
        return False
    (source,), (read, write), selection = view.ins, view.indexing_maps, selection_of(op)
    if selection is None or not source.type.rank or not is_static(source) or not all(map(is_linear, read.results)):
        return False
    new_loops, shape = iter(range(len(selection))), sizes_of(op.result)
    at = [part.start + dim(next(new_loops)) * part.step if isinstance(part, range) else part for part in selection]
    parts: list[int | range] = []
    subscripts: list[Index] = []
    for subscript in read([at[write.positions.index(loop)] for loop in range(write.dims)]):
        first, last = map(index.constant_of, subscript_range(subscript, shape))
        factors = index.terms_of(subscript)
        step = abs(next(iter(factors.values()))) if len(factors) == 1 else 1
        parts.append(range(first, last + 1, step) if factors else first)
        subscripts += [index.floordiv(subscript - first, step)] if factors else []
    rewriter.before(op)
    part = select(rewriter, source, parts)
    rewriter.replace(op, [gather(rewriter, part, AffineMap(len(shape), tuple(subscripts)), shape, "view")], rename=True)
    rewriter.erase_if_unused(view)
    return True


def _gather_as_slice(rewriter: Rewriter, op: GenericOp) -> bool:
    """A gather at a constant index: y[i] = x[2, i]."""
    load = op.body.yielded[0].made_by(ExtractOp)
    if not load or not elementwise_maker(op.results[0]) or not is_static(op.result, load.source):
        return False
    written, loops = op.indexing_maps[-1].positions, list[int]()
    parts: list[int | range] = []
    for at, size in zip(load.indices, sizes_of(load.source)):
        if (loop := at.made_by(IndexOp)) and sizes_of(op.result)[written.index(loop.dim)] == size:
            loops.append(written.index(loop.dim))
            parts.append(range(size))
        elif isinstance(fixed := constant_value(at), int) and 0 <= fixed < size:
            parts.append(fixed)
        else:
            return False
    rewriter.before(op)
    part, map = select(rewriter, load.source, parts), AffineMap.picking(len(written), loops)
    rewriter.replace(op, [gather(rewriter, part, map, sizes_of(op.result), "view")], rename=True)
    return True


def _write_transposed(rewriter: Rewriter, op: Op) -> bool:
    """A transpose that no reader's map could take goes into the map of the reduction before it."""
    view = view_maker(op.result) if len(op.results) == 1 else None
    maker = view.ins[0].made_by(GenericOp) if view and view.indexing_maps[0].is_permutation else None
    if not view or not maker or len(maker.results) > 1 or len(maker.result.users) > 1:
        return False
    start, old = maker.outs[0].made_by(FillOp), maker.indexing_maps[-1]
    if not start or not old.is_projected_permutation or not is_static(op.result):
        return False
    read, written = (dims_in(*map.results) for map in view.indexing_maps)
    loops = [dims_in(*old.results)[read.index(loop)] for loop in written]
    rewriter.before(maker)
    empty = rewriter.empty([domain_of(maker)[loop] for loop in loops], op.result.type.element, "empty")
    maker.outs, maker.result.type = [fill(rewriter, start.ins[0], empty, "start")], op.result.type
    maker.indexing_maps = (*maker.indexing_maps[:-1], AffineMap.picking(old.dims, loops))
    interchange(rewriter, maker, [*loops, *(loop for loop in range(old.dims) if loop not in loops)])
    rewriter.replace(op, [maker.result])
    return True


RULES: list[Pattern] = [*RESHAPE_RULES, _shorten_reshapes, _drop_axes_in_slice, _undo_joining, _slice_before_view]
RULES += [fold_slice_of_slice, *OPERAND_RULES]
RULES += map(on_generics, (_read_past_new_axes, _drop_kept_axes, _drop_unwanted_axes, _gather_as_slice))
LAST_RULES: list[Pattern] = [_write_transposed]
