"""Promotion: let a linalg op work on small buffers of its own, in place of subviews of large ones.

op ins(%a[tile]) outs(%c[tile])      ->      %x = alloc; %y = alloc; copy %a[tile] to %x; copy %c[tile] to %y
                                             op ins(%x) outs(%y)
                                             copy %y to %c[tile]
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import equal, static_bound
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.reductions import reduction_into
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.gpu import BarrierOp, LaunchOp
from tilefuse_nb.ir.dialects.linalg import CopyOp, FillOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocOp, DeallocOp, MemRefCopyOp, SubViewOp
from tilefuse_nb.ir.dialects.scalar import AddOp, ConversionOp, MulOp, SubOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.scf_lowered import ParallelOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import memref_type, static_shape
from tilefuse_nb.passes.bufferization import memrefs
from tilefuse_nb.passes.generics import expect_structured
from tilefuse_nb.passes.rewriter import Failure, Rewriter, resized, stem
from tilefuse_nb.passes.tiling import tileable


class Promotion(NamedTuple):
    operands: Collection[int]
    full_tiles: Collection[int]  # the operands for which the op sees the whole buffer, with zeros past the tile
    exact_sizes: bool = False  # in place of the largest that a tile can have
    use_alloca: bool = False
    space: str = ""
    gpu_memory: str = ""  # workgroup or private
    alignment: int | None = None


def plan_promotion(rewriter: Rewriter, op: Op, how: Promotion) -> dict[int, list[Index]]:
    """The sizes of each buffer, by the position of its operand."""
    op = expect_structured(op)
    if not op.is_on_buffers:
        hint = "Bufferize first. On tensors, use `promote_tensor`, or `pad` with `nofold_flags`."
        raise Failure(f"{op} works on tensors, and only memrefs are promoted", hint=hint)
    views = {n: each for n, each in enumerate(op.operands) if n in how.operands and each.made_by(SubViewOp)}
    if not views:
        raise Failure(f"none of those operands of {op} is a subview", hint="Tile it first, and promote the tile.")
    for view in (views[number] for number in how.full_tiles if number in views):
        if not (view.type.element.is_float or view.type.element.is_integer):
            raise Failure(
                f"there is no zero of {view.type.element} to fill a full tile with", hint="Use partial tiles."
            )
    if cause := tileable(op, rewriter).memory_dependence():
        rewriter.refuse(f"{op} would no longer see its own writes: {cause}", "Leave it as it is.")
    sizes = {n: [_room_for(size, how) for size in shape_of(view, rewriter.known)] for n, view in views.items()}
    for number in (number for number in sizes if how.gpu_memory and None in static_shape(sizes[number])):
        hint = "Tile by constant sizes."
        raise Failure(f"{how.gpu_memory} memory needs a static size, and {views[number]} has no bound", hint=hint)
    return sizes


def _room_for(size: Index, how: Promotion) -> Index:
    return size if how.exact_sizes or (bound := static_bound(size)) is None else bound


def promote(rewriter: Rewriter, op: Op, how: Promotion, sizes: Mapping[int, Sequence[Index]]) -> None:
    op = expect_structured(op)
    full, operands = {number: sizes[number] for number in how.full_tiles if number in sizes}, op.operands
    fault = _why_not_on_full_tiles(op, full)
    if fault and rewriter.avoids(fault, f"{op} works on just the part of each buffer that holds the tile"):
        full, fault = {}, ""
    buffers = {number: _allocate(rewriter, op, operands[number], sizes[number], how) for number in sizes}
    rewriter.before(op)
    parts = {number: _part_for(rewriter, buffers[number], operands[number]) for number in sizes}
    for buffer in (buffers[number] for number in full):
        zero = rewriter.constant(Number.of(0, buffer.type.element), "zero")
        rewriter.insert(FillOp(ins=[zero], outs=[buffer]))
    for number, part in parts.items():
        _copy(rewriter, operands[number], part, how)
    used = [buffers[n] if n in full else parts.get(n, operand) for n, operand in enumerate(operands)]
    if fault or op.needs_exact_shapes:
        used = [
            rewriter.cast(new, resized(new.type, old.type.shape)) if new is not old else old
            for new, old in zip(used, operands)
        ]
    op.ins, op.outs = used[: len(op.ins)], used[len(op.ins) :]
    rewriter.before(op.next or op)
    for number in (number for number in sizes if number >= len(op.ins)):
        _copy(rewriter, parts[number], operands[number], how)
    for buffer in buffers.values() if not (how.use_alloca or how.gpu_memory) else ():
        rewriter.insert(DeallocOp(memref=buffer))


def _allocate(rewriter: Rewriter, op: Op, view: Value, sizes: Sequence[Index], how: Promotion) -> Value:
    """GPU memory is set aside once, for all that a thread or a block does."""
    owner = next(outer for outer in op.ancestors() if isinstance(outer, FuncOp | ForallOp | ParallelOp | LaunchOp))
    rewriter.before(owner.body.first or op if how.gpu_memory else op)
    space = f"#gpu.address_space<{how.gpu_memory}>" if how.gpu_memory else how.space
    is_on_stack = how.gpu_memory == "private" if how.gpu_memory else how.use_alloca
    type = memref_type(static_shape(sizes), view.type.element, space=space)
    buffer = memrefs.allocate(rewriter, type, sizes, f"{stem(view)}_buffer", AllocaOp if is_on_stack else AllocOp)
    if how.alignment and buffer.op:
        buffer.op.attributes["alignment"] = how.alignment
    return buffer


def _part_for(rewriter: Rewriter, buffer: Value, view: Value) -> Value:
    is_whole = None not in view.type.shape and buffer.type.shape == view.type.shape
    return buffer if is_whole else memrefs.window(rewriter, buffer, [0] * view.type.rank, view)


def _copy(rewriter: Rewriter, source: Value, target: Value, how: Promotion) -> None:
    if how.gpu_memory == "workgroup":
        rewriter.insert(BarrierOp())
    memrefs.copy(rewriter, source, target, MemRefCopyOp if how.gpu_memory else CopyOp)
    if how.gpu_memory == "workgroup":
        rewriter.insert(BarrierOp())


def _why_not_on_full_tiles(op: LinalgOp, full: Mapping[int, Sequence[Index]]) -> str:
    """A buffer that is larger than its tile adds iterations, which read zeros."""
    structure, operands = op.structure, op.operands
    shapes = [full.get(number) or shape_of(operand) for number, operand in enumerate(operands)]
    longer: dict[int, Index] = {}
    for number in full:
        for loop, room, size in zip(structure.maps[number].positions, shapes[number], shape_of(operands[number])):
            if loop is not None and not equal(room, size):
                longer[loop] = room
    for loop, room in longer.items():
        name, users = (
            structure.loop_names[loop],
            [n for n, map in enumerate(structure.maps) if loop in dims_in(*map.results)],
        )
        for number in users:
            subscripts = zip(structure.maps[number].results, structure.maps[number].positions, shapes[number])
            if not all(own == loop and equal(size, room) for each, own, size in subscripts if loop in dims_in(each)):
                return (
                    f"a full tile makes the loop `{name}` of {op} longer, and it may then run past {operands[number]}"
                )
        if any(fallible_ops(structure.body)):
            return f"{op} could fail on the zeros in a full tile"
        zeros = [structure.body.arguments[number] for number in users]
        for output in (n for n, _ in enumerate(op.outs) if len(op.ins) + n not in users):
            reduction = reduction_into(structure, output)
            if not (reduction and isinstance(reduction.combiner, AddOp) and _is_zero(reduction.term, zeros)):
                return f"the zeros in a full tile would take part in the reduction over `{name}` of {op}"
    return ""


def _is_zero(value: Value, zeros: Collection[Value]) -> bool:
    """A product of floats needs both, since 0 times infinity is NaN."""
    if not isinstance(op := value.op, AddOp | SubOp | MulOp | ConversionOp):
        return value in zeros
    combine = any if isinstance(op, MulOp) and value.type.is_integer else all
    return combine(_is_zero(operand, zeros) for operand in op.inputs)
