"""Hoisting subsets: where every iteration reads and writes the same part of a tensor, the loop carries just that.

A subset is a slice, or the vector of a transfer. Masked transfers are left to vectorization/hoisting.py.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.barriers_as_foralls import shares_out_rounds
from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import box_of, has_unit_strides, ranges_of, shape_of
from tilefuse_nb.analysis.tiles import Band, band_writing, may_overlap, same_box, same_slice
from tilefuse_nb.ir.dialects.scalar import PoisonOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery, SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.dialects.vector import Combining, VectorFmaOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.loops.counted import invariant_ops
from tilefuse_nb.passes.loops.dependences import box_touched
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_whole, set_yielded, stem
from tilefuse_nb.passes.tiling.nests import box_values, hoist_tile, move_before, remove_output
from tilefuse_nb.passes.vectorization.builder import mask_of

_Read = ExtractSliceOp | TransferReadOp
_Write = InsertSliceOp | TransferWriteOp
_Subset = _Read | _Write


def hoist_subsets(rewriter: Rewriter, loop: Op) -> bool:
    if not isinstance(loop, LoopLike):
        raise Failure(f"{loop} is not a loop")
    moved = False
    for result in loop.results:
        while (band := band_writing(result)) and hoist_subset(rewriter, band):
            moved = True
    if isinstance(loop, ForOp) and not shares_out_rounds(loop):
        for tensor in [carried for carried in loop.iter_args if carried.type.is_tensor]:
            while tensor in loop.iter_args and _hoist_one_of_many(rewriter, loop, tensor):
                moved = True
    return moved


def hoist_subset(rewriter: Rewriter, band: Band) -> bool:
    """As `hoist_tile`, but a tile that is the whole tensor needs no slices at all."""
    loop, insert = band.loops[-1], band.insert
    if invariant_ops(box_values(insert), loop) is None or not _may_slice_early(band) or not hoist_tile(rewriter, band):
        return False
    result = insert.source
    for slice in (loop.inits[result.number].made_by(ExtractSliceOp), insert):
        if slice and is_whole(slice):
            rewriter.replace(slice, [slice.source], rename=slice is insert)
    return True


def _may_slice_early(band: Band) -> bool:
    """If the loop may not run at all, its tile need not lie inside the tensor."""
    spans = zip(box_of(band.insert), shape_of(band.tensors[-1]))
    return _is_sure_to_run(band.loops[-1]) or (
        has_unit_strides(band.insert)
        and all(at_most(0, span.offset) and at_most(span.end, size) for span, size in spans)
    )


def _is_sure_to_run(loop: LoopLike) -> bool:
    return all(at_most(range.lower + 1, range.upper) for range in ranges_of(loop))


def _tensor_of(op: _Subset) -> Value:
    return op.base if isinstance(op, TransferOp) else op.whole


def _part_of(op: _Subset) -> Value:
    return op.vector if isinstance(op, TransferOp) else op.tile


def _subsets_of(loop: ForOp, tensor: Value) -> list[_Subset] | None:
    """The reads and writes on the one way from an iter_arg to its yield, in order. None if anything else uses it."""
    found, end = list[_Subset](), loop.body.yielded[loop.iter_args.index(tensor)]
    while True:
        found += (user for user in tensor.users if isinstance(user, _Read))
        others = [user for user in tensor.users if not isinstance(user, _Read | ShapeQuery)]
        if len(others) != 1 or tensor.users[user := others[0]] > 1 or user.block is not loop.body:
            return None
        if isinstance(user, _Write) and _tensor_of(user) is tensor:
            found, tensor = [*found, user], user.result
        elif isinstance(user, ForOp):
            number = user.inits.index(tensor)
            if (inner := _subsets_of(user, user.iter_args[number])) is None:
                return None
            found, tensor = found + inner, user.results[number]
        else:
            return found if user is loop.body.terminator and tensor is end else None


def _is_same_subset(one: _Subset, other: _Subset) -> bool:
    if _part_of(one).type != _part_of(other).type:
        return False
    if isinstance(one, SliceOp) and isinstance(other, SliceOp):
        return same_slice(one, other)
    return (
        isinstance(one, TransferOp)
        and isinstance(other, TransferOp)
        and one.permutation_map == other.permutation_map
        and same_box(box_touched(one, one.base), box_touched(other, other.base))
    )


def _hoist_one_of_many(rewriter: Rewriter, loop: ForOp, tensor: Value) -> bool:
    """Hoist one subset, if the tensor has one that no other read or write touches."""
    subsets = _subsets_of(loop, tensor) or []
    own = [
        op for op in subsets if _tensor_of(op).block is loop.body and not (isinstance(op, TransferOp) and mask_of(op))
    ]
    for write in (op for op in own if isinstance(op, _Write)):
        group = [op for op in own if _is_same_subset(op, write)]
        box = box_touched(write, tensor)
        if isinstance(group[0], _Write) or any(
            may_overlap(box, box_touched(op, tensor)) for op in subsets if op not in group
        ):
            continue
        places = [
            value for op in (group[0], write) for value in op.operands if value not in (_tensor_of(op), _part_of(op))
        ]
        if (moving := invariant_ops(places, loop)) is not None and _keeps_values(rewriter, loop, tensor, group):
            move_before(moving, loop)
            _carry(rewriter, loop, tensor, group, write)
            return True
    return False


def _keeps_values(rewriter: Rewriter, loop: ForOp, tensor: Value, group: Sequence[_Subset]) -> bool:
    spans = zip(box_touched(group[0], tensor), shape_of(tensor))
    doubtful = {
        axis for axis, (span, size) in enumerate(spans) if not (at_most(0, span.offset) and at_most(span.end, size))
    }
    clipped = [_clipped_axes(op) for op in group]
    if any(doubtful - axes for axes in clipped) and not _is_sure_to_run(loop):
        message = f"{loop} may not run at all, and then {group[0]} need not lie inside {tensor}"
        return not rewriter.avoids(message, "it stays in the loop")
    has_padding = any(isinstance(op, TransferReadOp) and not op.padding.made_by(PoisonOp) for op in group)
    if has_padding and any(doubtful & axes for axes in clipped) and not _keeps_lanes_apart(loop, group):
        message = f"some lanes of {group[0]} are padding, which a carried vector would not get again"
        return not rewriter.avoids(message, "it stays in the loop")
    return True


def _clipped_axes(op: _Subset) -> set[int | None]:
    """Those along which it may pass the end of its tensor, and do no harm."""
    if not isinstance(op, TransferOp):
        return set()
    return {axis for axis, is_inside in zip(op.permutation_map.positions, op.in_bounds) if not is_inside}


def _keeps_lanes_apart(loop: ForOp, group: Sequence[_Subset]) -> bool:
    """Whether each lane that is read ends up in that lane of the writes, and nowhere else."""
    pending = [op.result for op in group if isinstance(op, _Read)]
    for vector in pending:
        for user in (user for user in vector.users if user not in group):
            inner = user if user.regions else user.parent_op if user is user.block.last else None
            is_accumulator = (
                isinstance(user, Combining) and user.groups["acc"] == [vector] and user.operands.count(vector) == 1
            )
            if isinstance(inner, ForOp) and inner is not loop:
                passed = inner.inits if user is inner else user.operands
                made = [
                    each
                    for value, *pair in zip(passed, inner.iter_args, inner.results)
                    if value is vector
                    for each in pair
                ]
            elif (
                is_accumulator or isinstance(user, VectorFmaOp) or (isinstance(user, ScalarOp) and not user.may_trap())
            ):
                made = user.results
            else:
                return False
            pending += [value for value in made if value not in pending]
    return True


def _carry(rewriter: Rewriter, loop: ForOp, tensor: Value, group: Sequence[_Subset], write: _Write) -> None:
    """Read the subset before the loop and write it after, and let the loop carry it between."""
    number, read = loop.iter_args.index(tensor), group[0]
    init, result, type = loop.inits[number], loop.results[number], read.result.type
    rewriter.before(loop)
    loop.inits = [*loop.inits, rewriter.clone(read, "", {_tensor_of(read): init}).result]
    part = loop.body.add_argument(type, rewriter.fresh(f"{stem(read.result)}_carried"))
    last = loop.add_result(type, rewriter.fresh(stem(_part_of(write))))
    rewriter.after(last)
    written = rewriter.clone(write, "", {_part_of(write): last, _tensor_of(write): result})
    result.replace_with(written.result, lambda user: user is not written)
    result.name, written.result.name = written.result.name, result.name

    for op in group:
        part = _part_of(op) if isinstance(op, _Write) else part
        rewriter.replace(op, [_tensor_of(op) if isinstance(op, _Write) else part])
    set_yielded(loop.body, [*loop.body.yielded, part])
    if loop.body.yielded[number] is tensor:
        tensor.replace_with(init)
        result.replace_with(init)
        remove_output(rewriter, loop, number)
