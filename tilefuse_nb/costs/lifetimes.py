"""Each buffer of a function: when it lives, what shares it, and what is copied into it.

On memrefs that is read from the ops. On tensors it is what One-Shot Bufferize would make of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.buffers.plan import BufferPlan, Options, Reason
from tilefuse_nb.analysis.buffers.sharing import plan_buffers
from tilefuse_nb.analysis.loop_levels import is_compute_op, loops_around
from tilefuse_nb.analysis.operand_boxes import outputs_of
from tilefuse_nb.ir.dialects.bufferization import CloneOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import FuncOp, ReturnOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocLike, DeallocOp, GetGlobalOp, MemRefCopyOp
from tilefuse_nb.ir.dialects.scf import InParallelOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import EmptyLike, ParallelInsertSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.interfaces import ConstantLike, DestinationStyle, Effect, ReturnLike, ViewLike
from tilefuse_nb.ir.nodes import Op, Value

Uses = dict[Value, str]  # by buffer: "reads", "writes", "names" or "frees"


class Life(NamedTuple):
    root: Value  # the first value in the buffer
    kind: str  # "argument", "constant", "global", "tensor", "heap" or "stack"
    members: list[Value]  # all that lie in it, or in part of it
    first: Op
    last: Op  # that needs it, itself or within
    freed: Op | None
    why: str = ""  # it is not its destination's buffer

    @property
    def is_allocated(self) -> bool:
        return self.kind in ("heap", "stack")


class Copy(NamedTuple):
    op: Op
    copied: Value
    source: Value  # a buffer
    target: Value
    why: str = ""
    reader: Op | None = None  # whose later read forces it


class Lifetimes(NamedTuple):
    is_planned: bool  # and not yet in the IR
    buffers: list[Life]
    copies: list[Copy]
    uses: dict[Op, Uses]  # in program order, with the loops and branches around them


def has_buffers(function: Op) -> bool:
    return any(value.type.is_memref for op in function.walk() for value in op.operands)


def lifetimes_of(function: FuncOp) -> Lifetimes:
    return _on_memrefs(function) if has_buffers(function) else _planned(function)


def _is_nest(op: Op) -> bool:
    return bool(op.regions) and not is_compute_op(op) and not isinstance(op, MaskOp)


def _steps(nest: Op) -> Iterator[Op]:
    for op in (op for region in nest.regions for op in region if not isinstance(op, ShapeQuery)):
        yield from [op] * (not isinstance(op, InParallelOp))
        yield from _steps(op) if _is_nest(op) else ()


def _kind(root: Value) -> str:
    if not root.op and isinstance(root.block.parent, FuncOp):
        return "argument"
    kinds = {ConstantLike: "constant", GetGlobalOp: "global", AllocaOp: "stack"}
    return next((name for kind, name in kinds.items() if isinstance(root.op, kind)), "heap")


# On tensors


def _planned(function: FuncOp) -> Lifetimes:
    plan = plan_buffers(function, Options(bufferize_function_boundaries=True))
    buffers = [
        Life(
            root,
            _kind(root),
            [*filter(_is_named, tensors)],
            first,
            last,
            None,
            plan.reasons[root].why if root in plan.reasons else "",
        )
        for root, tensors, _, first, last in plan.buffers
    ]
    copies = [copy for reason in plan.copies for copy in _planned_copy(plan, reason)]
    uses = {op: _planned_uses(plan, op) for op in _steps(function)}
    return Lifetimes(True, buffers, copies, uses)


def _is_named(tensor: Value) -> bool:
    return not isinstance(tensor.block.parent, MaskOp)


def _roots(plan: BufferPlan, *tensors: Value) -> list[Value]:
    return [place.root for tensor in tensors for place in plan.places.get(tensor, ())]


def _planned_uses(plan: BufferPlan, op: Op) -> Uses:
    if isinstance(op, ReturnLike) and not isinstance(op, ReturnOp):
        return {}
    if _is_nest(op) or isinstance(op, ViewLike | ConstantLike) or (isinstance(op, EmptyLike) and op.is_undefined):
        return dict.fromkeys(_roots(plan, *op.results), "names")
    inner = (op.masked if isinstance(op, MaskOp) else None) or op
    read = inner.operands + [value for value in inner.needs() if value not in inner.operands]
    for destination in inner.destinations if isinstance(inner, DestinationStyle) else ():
        read.remove(destination)  # it is updated where it lies, or copied, or not needed
    written = [op.dest] if isinstance(op, ParallelInsertSliceOp) else op.results
    return dict.fromkeys(_roots(plan, *read), "reads") | dict.fromkeys(_roots(plan, *written), "writes")


def _planned_copy(plan: BufferPlan, reason: Reason) -> Iterator[Copy]:
    op, tensor = reason.op, reason.tensor
    made = [result for result, own in plan.reasons.items() if own is reason] or op.results
    if isinstance(op, ParallelInsertSliceOp):
        made = [op.dest]
    elif isinstance(op, ReturnLike) and op.parent_op and tensor in op.operands:
        made = op.parent_op.results[op.operands.index(tensor) :]
    for source, target in zip(_roots(plan, tensor)[:1], _roots(plan, *made)):
        yield Copy(op, tensor, source, target, reason.why, reason.conflict.reader if reason.conflict else None)


# On memrefs


def _on_memrefs(function: FuncOp) -> Lifetimes:
    aliases = Aliases()

    def roots(value: Value) -> list[Value]:
        """A tensor that `to_tensor` makes still needs its buffer."""
        crossing = value.made_by(ToTensorOp)
        return aliases.roots(memref) if (memref := crossing.source if crossing else value).type.is_memref else []

    def uses_of(op: Op) -> Uses:
        named = {root: "names" for result in op.results for root in roots(result)}
        if (
            _is_nest(op)
            or isinstance(op, ViewLike | AllocLike)
            or (isinstance(op, ReturnLike) and not isinstance(op, ReturnOp))
        ):
            return named
        if isinstance(op, DeallocOp):
            return dict.fromkeys(roots(op.memref), "frees")
        written = [root for effect, root in aliases.effects(op) if effect is Effect.WRITE]
        written += op.results if isinstance(op, CloneOp) else []
        read = {root: "reads" for value in op.needs() for root in roots(value)}
        return named | read | dict.fromkeys(written, "writes")

    uses = {op: uses_of(op) for op in _steps(function)}
    members: dict[Value, list[Value]] = {}
    for value in [*function.body.arguments, *(result for op in uses for result in op.results)]:
        for root in roots(value):
            members.setdefault(root, []).append(value)
    buffers = [_life(function, root, values, uses) for root, values in members.items()]
    copies = []
    for op in (op for op in uses if isinstance(op, MemRefCopyOp | CloneOp | CopyOp)):
        copied, written = op.operands[0], outputs_of(op)[0]
        for source, target in zip(roots(copied)[:1], roots(written)):
            copies.append(_with_reader(Copy(op, copied, source, target), uses))
    return Lifetimes(False, buffers, copies, uses)


def _life(function: FuncOp, root: Value, members: list[Value], uses: dict[Op, Uses]) -> Life:
    first, own = root.op or function, {op: each[root] for op, each in uses.items() if root in each}
    last = next((op for op in reversed(own) if own[op] != "frees"), first)
    is_made = root.made_by(AllocLike, CloneOp) or _kind(root) != "heap"
    freed = next((op for op in reversed(own) if own[op] == "frees"), None)
    return Life(root, _kind(root) if is_made else "tensor", members, first, last.ancestor_in(root.block) or last, freed)


def _with_reader(copy: Copy, uses: dict[Op, Uses]) -> Copy:
    """The op that still reads the original after another has written to the copy."""
    ops, writer = list(uses), None
    for op in ops[ops.index(copy.op) + 1 :] if copy.source is not copy.target else ():
        if uses[op].get(copy.source) == "writes":
            return copy
        writer = writer or (op if uses[op].get(copy.target) == "writes" else None)
        if writer and uses[op].get(copy.source) == "reads":
            why = f"{_title(writer)} writes to the copy, and {'it' if op is writer else _title(op)} then reads"
            return copy._replace(why=f"{why} {copy.source}", reader=op)
    for loop in loops_around(copy.op)[-1:]:
        if writer and loop.encloses(writer) and copy.copied.is_visible_at(loop):
            why = f"{_title(writer)} writes to the copy, and another iteration reads {copy.source} again"
            return copy._replace(why=why, reader=copy.op)
    return copy


def _title(op: Op) -> str:
    return ((op.masked if isinstance(op, MaskOp) else None) or op).title
