"""Choosing memory before One-Shot Bufferize does: a buffer for one op, or none for an empty tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.buffers.dependences import dependence_between
from tilefuse_nb.analysis.buffers.plan import BufferPlan
from tilefuse_nb.analysis.indices import expression, init_of, same_shape_as, shape_of
from tilefuse_nb.analysis.reads import starts_from_destination
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp, ToTensorOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp
from tilefuse_nb.ir.dialects.memref import AllocLike, AllocOp, DeallocOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scf import InParallelOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractSliceOp, InsertSliceLike, PadOp, is_undefined
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.interfaces import ConstantLike, LoopLike, Terminator, ViewLike, destination_of, is_pure, loop_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import OnTensorsOrBuffers
from tilefuse_nb.passes.bufferization import memrefs
from tilefuse_nb.passes.bufferization.conversion import Converter
from tilefuse_nb.passes.rewriter import Failure, Rewriter, box_operands_of, stem
from tilefuse_nb.passes.tiling.nests import box_values, move_before, ops_to_move, start_from


class Allocation(NamedTuple):
    space: str
    kind: type[AllocLike]
    copy: memrefs.CopyKind
    emit_dealloc: bool


def _updated_by(result: Value) -> Value | None:
    return result.op.viewed if isinstance(result.op, ViewLike) else destination_of(result)


def _set_destination(result: Value, tensor: Value) -> None:
    """Of that result alone, though the op may use its old destination elsewhere too."""
    op, number = result.op, result.number
    assert op
    if isinstance(op, LoopLike):
        start_from(op, number, tensor)
    elif isinstance(op, OnTensorsOrBuffers):
        op.set("outs", [*op.destinations[:number], tensor, *op.destinations[number + 1 :]])
    else:
        op.set(next(group for group in ("dest", "base", "source") if group in op.groups), [tensor])


def expect_allocatable(op: Op, destination_only: bool) -> None:
    inner = op.masked or op if isinstance(op, MaskOp) else op
    if isinstance(op, PadOp | AllocTensorOp):
        return
    tensors = [result for result in inner.results if result.type.is_tensor]
    if not tensors or not all(_updated_by(each) and each.type.is_ranked for each in tensors):
        hint = "It takes a pad, an alloc_tensor, or an op that updates a tensor, such as a linalg op."
        raise Failure(f"{op} has no destination to put in a buffer", hint=hint)
    if isinstance(op, LoopLike | RelayoutOp) and not destination_only:
        raise Failure(f"{op} cannot be bufferized by itself", hint="Add `bufferize_destination_only`.")


def bufferize_to_allocation(rewriter: Rewriter, op: Op, how: Allocation, destination_only: bool) -> Value:
    """%r = op outs(%t)   ->   %m = alloc; materialize %t in %m; op outs(%m); %r = to_tensor %m"""
    block, name = op.block, str(op)
    rewriter.before(op)
    escapes = any(isinstance(user, Terminator) for result in op.results for user in result.users)
    if isinstance(op, PadOp | AllocTensorOp):
        buffers = [_made_in_buffer(rewriter, op, how)]
    else:
        inner = op.masked or op if isinstance(op, MaskOp) else op
        results = [result for result in inner.results if result.type.is_tensor]
        if shared := next(filter(None, map(_shared_by_threads, results)), None):
            message = f"threads would race: each would write back its own copy of all of {shared}, which they share"
            rewriter.refuse(message, "Bufferize the op that computes the tile.")
        buffers = [_destination_in_buffer(rewriter, result, how) for result in results]
        for result, buffer in zip(results, buffers):
            _set_destination(result, memrefs.as_tensor(rewriter, buffer, writable=True) if destination_only else buffer)
        if not destination_only:
            _convert_alone(rewriter, op, inner)
    freed = f"the result of {name} leaves its block, and would be read after its buffer is freed"
    if how.emit_dealloc and how.kind is AllocOp and not (escapes and rewriter.avoids(freed, "there is no dealloc")):
        for buffer in buffers:
            rewriter.insert(DeallocOp(memref=buffer), block.terminator)
    return buffers[0]


def _shared_by_threads(result: Value) -> Value | None:
    """The argument of a barrier region that this result is a new version of."""
    tensor = result
    while earlier := destination_of(tensor) or init_of(tensor):
        tensor = earlier
    return tensor if not tensor.op and isinstance(tensor.block.parent, BarrierRegionOp) else None


def _made_in_buffer(rewriter: Rewriter, op: PadOp | AllocTensorOp, how: Allocation) -> Value:
    type, sizes = memrefs.dense(op.result.type, how.space), memrefs.result_sizes(rewriter, op)
    buffer = memrefs.allocate(rewriter, type, sizes, f"{stem(op.result)}_buffer", how.kind)
    if isinstance(op, PadOp):
        if any(expression(amount) != 0 for amount in op.low + op.high):
            _fill_with_padding(rewriter, buffer, op)
        lows = [expression(low, rewriter.known) for low in op.low]
        memrefs.copy(rewriter, op.source, memrefs.window(rewriter, buffer, lows, op.source), how.copy)
    elif op.copy:
        memrefs.copy(rewriter, op.copy, buffer, how.copy)
    rewriter.replace(op, [memrefs.as_tensor(rewriter, buffer, op.result.type, writable=True)], rename=True)
    return buffer


def _fill_with_padding(rewriter: Rewriter, buffer: Value, pad: PadOp) -> None:
    (value,) = pad.body.yielded
    if isinstance(value.op, ConstantLike) and not value.is_visible_at(pad):
        value = rewriter.clone(value.op).result
    if value.is_visible_at(pad):
        rewriter.insert(FillOp(ins=[value], outs=[buffer]))
    else:
        map = memrefs.generate_into(rewriter, buffer, pad.body)
        structure, generic = map.structure, map.become(GenericOp)
        generic.indexing_maps, generic.iterator_types = structure.maps, structure.iterators


def _destination_in_buffer(rewriter: Rewriter, result: Value, how: Allocation) -> Value:
    dest = _updated_by(result)
    assert dest
    type, sizes = memrefs.dense(dest.type, how.space), shape_of(dest, rewriter.known)
    buffer = memrefs.allocate(rewriter, type, sizes, f"{stem(result)}_buffer", how.kind)
    if starts_from_destination(result) and not is_undefined(dest):
        memrefs.copy(rewriter, dest, buffer, how.copy)
    return buffer


def _convert_alone(rewriter: Rewriter, op: Op, inner: Op) -> None:
    """`inner` is the op, or the one that it masks. Its destinations are buffers already."""
    inner.replace_operands({value: memrefs.as_memref(rewriter, value) for value in dict.fromkeys(inner.operands)})
    for result in op.results:
        users = set(result.users)
        rewriter.after(result)
        tensor = rewriter.insert(ToTensorOp(source=result, restrict=True, writable=True))
        result.replace_with(tensor.add_result(result.type, result.name), users.__contains__)
        result.name = rewriter.fresh(f"{stem(result)}_view")
    rewriter.before(inner)
    converter = Converter(rewriter, BufferPlan(in_place=set(inner.results)))
    converter.explained.add(inner)
    converter.convert(inner)
    if op is not inner:
        converter.drop_results(op, op.body.yielded)
        op.body.terminator.set("yielded", [])


# Empty tensors


def _start_of(tensor: Value) -> tuple[EmptyOp, Value | None] | None:
    """The empty tensor of which this is an update, and the result that updates it first, if there is one."""
    later = None
    while not (empty := tensor.made_by(EmptyOp)):
        if not (earlier := same_shape_as(tensor)):
            return None
        if loop := loop_of(tensor):
            tensor = loop.results[loop.iter_args.index(tensor)]
        later, tensor = mask.body.yielded[tensor.number] if (mask := tensor.made_by(MaskOp)) else tensor, earlier
    return empty, later


def eliminate_empty_tensors(rewriter: Rewriter, scope: Op) -> None:
    """insert(op outs(empty), %t[box])   ->   insert(op outs(%t[box]), %t[box])"""
    for op in list(scope.walk_inside_out()):
        if isinstance(op, InsertSliceLike | MaterializeInDestinationOp) and (start := _start_of(op.source)):
            empty, first = start
            user = first.op if first and first.op else op
            if part := _target_at(rewriter, op, _in_a_body(user)):
                part = rewriter.cast(part, empty.result.type)
                if first:
                    _set_destination(first, part)
                else:
                    op.set("source", [part])
                rewriter.release(empty.results)


def _in_a_body(op: Op) -> Op:
    return op.parent_op if isinstance(op.parent_op, MaskOp | InParallelOp) else op


def _target_at(rewriter: Rewriter, op: InsertSliceLike | MaterializeInDestinationOp, point: Op) -> Value | None:
    """What the op overwrites, as a tensor at an earlier point."""
    needs = [op.dest, *(box_values(op) if isinstance(op, InsertSliceLike) else ())]
    moving = ops_to_move(needs, point)
    if moving is None or not all(each.block is point.block and is_pure(each) for each in moving):
        return None
    move_before(moving, point)
    rewriter.before(point)
    if isinstance(op, InsertSliceLike):
        may_be_outside = not point.ancestor_in(_in_a_body(op).block)  # the box, where the insert never runs
        if may_be_outside and not rewriter.force:
            return None
        return rewriter.make(
            ExtractSliceOp(source=op.dest, **box_operands_of(op)), op.source.type, f"{stem(op.dest)}_tile"
        )
    if op.results:
        return op.dest
    if not op.restrict or (point is not op and dependence_between(op, point.ancestor_in(op.block) or point, op)):
        return None
    op.restrict = False
    return memrefs.as_tensor(rewriter, op.dest, writable=True)


def reuse_outputs_for_empty_inputs(rewriter: Rewriter, scope: Op) -> None:
    """generic ins(op outs(empty)) outs(%t)   ->   generic outs(op outs(%t)), where the generic never reads %t"""
    for op in [op for op in scope.find(GenericOp) if op.results and "reduction" not in op.iterator_types]:
        for position, value in enumerate(list(op.ins)):
            start, output = _start_of(value), _unread_output_like(op, position)
            if start and output is not None and op.operands[output].is_visible_at(start[0]):
                empty, arguments, operands = start[0], op.body.arguments, op.operands
                rewriter.before(empty)
                empty.result.replace_with(rewriter.cast(operands[output], empty.result.type))
                _replace_operand(op, output, op.ins[position])
                _replace_operand(op, position, rewriter.cast(empty.result, value.type))
                arguments[position].replace_with(arguments[output])


def _unread_output_like(op: GenericOp, position: int) -> int | None:
    maps, operands = op.indexing_maps, op.operands
    unread = (number for number in range(len(op.ins), len(operands)) if not op.body.arguments[number].users)
    alike = (n for n in unread if (maps[n], operands[n].type) == (maps[position], operands[position].type))
    return next(alike, None) if maps[position].is_permutation and op.body.arguments[position].users else None


def _replace_operand(op: GenericOp, position: int, value: Value) -> None:
    operands: Sequence[Value] = [*op.operands[:position], value, *op.operands[position + 1 :]]
    op.ins, op.outs = operands[: len(op.ins)], operands[len(op.ins) :]
