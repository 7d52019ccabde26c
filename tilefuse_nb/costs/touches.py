"""Which of a nest's accesses bring elements into an iteration of a loop, and which take them out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.indices import expression, init_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.operand_boxes import Access, Axis, assembled
from tilefuse_nb.analysis.registers import unmasked
from tilefuse_nb.costs.access_counts import AccessCounts, Factor
from tilefuse_nb.costs.buffer_uses import users_of
from tilefuse_nb.costs.dataflow import input_of
from tilefuse_nb.costs.spaces import own_accesses
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.dialects.gpu import space_of
from tilefuse_nb.ir.dialects.memref import AllocLike, GetGlobalOp
from tilefuse_nb.ir.dialects.tensor import EmptyLike, ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.dialects.vector_memory import VectorWrite
from tilefuse_nb.ir.interfaces import LoopLike, ViewLike, destination_of, loop_of, source_of
from tilefuse_nb.ir.nodes import Op, Value

_RECENT = 4  # writes, each of which may be all that a read needs


class Touch(NamedTuple):
    counts: AccessCounts
    access: Access


def variables_in(loop: Op) -> int:
    """How many induction variables the body of a loop sees. An untiled op stands for a loop with none."""
    return sum(len(each.upper) for each in (*loops_around(loop), loop)) if isinstance(loop, LoopLike) else 0


def by_tensor(all_counts: Sequence[AccessCounts]) -> Iterable[list[Touch]]:
    """Each in program order. A load and the store that puts it back are one update, as the op that they came from."""
    updates = [access.by for counts in all_counts for access in counts.trace.accesses if len(access.by) == 2]
    loops = {counts.trace.op: counts.trace.loops for counts in all_counts}
    load_of = {store: load for load, store in updates if load in loops and loops[load] == loops.get(store)}
    loads, tensors = set(load_of.values()), dict[Hashable, list[Touch]]()
    for counts in (counts for counts in all_counts if counts.trace.op not in loads):
        op = counts.trace.op
        for placed, own in zip(own_accesses(op, counts.trace.origins), own_accesses(op, {})):
            access = own if _is_reused(own.root) else placed
            access = access._replace(role="updates", by=(load_of[op], op)) if op in load_of else access
            tensors.setdefault(_storage(access), []).append(Touch(counts, access))
    return tensors.values()


def _is_reused(root: Value) -> bool:
    """Such a buffer is the same memory each time, wherever its contents belong."""
    if alloc := root.made_by(AllocLike):
        return not loops_around(alloc) or space_of(root) != "global"
    return bool(root.made_by(AllocTensorOp))


def _storage(access: Access) -> Hashable:
    """Ops that begin from slices of one `tensor.empty` each make a tensor of their own."""
    value, first = access.value, None
    while access.root.made_by(EmptyLike) and (earlier := _viewed(value) or destination_of(value)):
        if not value.made_by(ViewLike):
            first = value.op or loop_of(value)
        value = earlier
    return access.root, first


def transfers_of(touches: Sequence[Touch], loop: Op) -> tuple[list[Touch], list[Touch]]:
    """Of one tensor: the touches that bring elements into an iteration of the loop, and those that take them out."""
    loads = _loads(touches, loop)
    stores = [part for touch in touches if (part := _stored_part(touch, loop, bool(loads)))]
    if loads and all(touch.access.role != "writes" for touch in touches):
        loads = list(touches)  # as in the parts of a split op: each updates elements that came from outside
    return loads, stores


def kept_inside(touches: Sequence[Touch], loop: Op) -> list[Touch]:
    """The writes that do not outlast an iteration."""
    is_loaded = bool(_loads(touches, loop))
    return [touch for touch in touches if touch.access.role != "reads" and not _stored_part(touch, loop, is_loaded)]


def is_passed_on(touches: Sequence[Touch], kernel: Op) -> bool:
    """Whether the kernel makes a tensor's elements for its own ops, and does not just work on a part of a result."""
    is_made_here = sum(bool(input_of(access)) for _, access in touches) > len(_loads(touches, kernel))
    return bool(kept_inside(touches, kernel)) or (is_made_here and any(t.access.role != "updates" for t in touches))


def is_in(value: Value, loop: Op) -> bool:
    """Whether an iteration of the loop makes the value."""
    maker = value.op or value.block.parent
    return maker is not None and loop.encloses(maker)


def _is_allocated_in(memref: Value, loop: Op) -> bool:
    """Whichever buffer it is: a branch in the loop may also pick one from outside."""
    return all(is_in(root, loop) and not root.made_by(GetGlobalOp) for root in Aliases().roots(memref))


def _viewed(value: Value) -> Value | None:
    if (inner := unmasked(value)) is not value:
        return inner
    return view.viewed if (view := value.made_by(ViewLike)) else init_of(value)


# Loads


def _loads(touches: Sequence[Touch], loop: Op) -> list[Touch]:
    """Those that read elements that were there before the iteration.

    A tensor's name says which op made it. For a buffer or a transfer, only the places of earlier writes do.
    """
    depth, loads, written = variables_in(loop), list[Touch](), list[int]()

    @cache
    def ends(number: int, axis: int) -> list[Factor]:
        counts, access = touches[number]
        return [end.reshape(end.shape[:depth]) for end in counts.bounds(access.axes[axis], depth)]

    def covers(writers: Sequence[int], reader: int) -> bool:
        for axis, _ in enumerate(touches[reader].access.axes if writers else ()):
            (low, high), (lows, highs) = ends(reader, axis), zip(*(ends(writer, axis) for writer in writers))
            if not ((reduce(np.minimum, lows) <= low) & (high <= reduce(np.maximum, highs))).all():
                return False
        return bool(writers)

    for number, touch in enumerate(touches):
        if _is_from_outside(touch.access, loop):
            groups = [*([writer] for writer in written[-_RECENT:]), [] if loads else written]
            is_by_place = touch.access.by or touch.access.value.type.is_memref
            loads += [] if is_by_place and any(covers(group, number) for group in groups) else [touch]
        written += [number] * (touch.access.role != "reads")
    return loads


def _is_from_outside(access: Access, loop: Op) -> bool:
    def earlier(value: Value) -> Value | None:
        return write.base if access.by and (write := value.made_by(VectorWrite)) else _viewed(value)

    if not (value := input_of(access)):
        return False
    if value.type.is_memref:
        return not _is_allocated_in(value, loop)
    while is_in(value, loop) and (source := earlier(value)):
        value = source
    return not is_in(value, loop) and not value.made_by(EmptyLike)


# Stores


def _stored_part(touch: Touch, loop: Op, is_loaded: bool) -> Touch | None:
    """What the op writes that outlasts the iteration. `is_loaded`: an iteration reads what another left there."""
    counts, access = touch
    if access.role == "reads":
        return None
    if access.value.type.is_memref:
        buffer = source_of(access.value)
        is_scratch = buffer.made_by(AllocLike) and not is_loaded and all(map(loop.encloses, users_of(buffer)))
        return None if is_scratch or _is_allocated_in(buffer, loop) else touch
    value: Value | None = access.tensor
    axes = access.axes
    while value and is_in(value, loop):
        if not (later := _continued(value)) and (cut := _unpadding(value, counts.trace.op, axes)):
            sizes = map(expression, cut.sizes)
            axes = [axis._replace(size=index.minimum(size, axis.size)) for axis, size in zip(axes, sizes)]
            later = assembled(cut.result)
        value = later
    return Touch(counts, access._replace(axes=axes)) if value else None


def _continued(tensor: Value) -> Value | None:
    """The tensor that this one becomes when more tiles are put into it, as by the other parts of a split op."""
    for user in tensor.users:
        if isinstance(user, LoopLike) and tensor in user.inits:
            return assembled(user.results[user.inits.index(tensor)])
        if isinstance(user, InsertSliceOp | VectorWrite) and tensor in user.destinations:
            return assembled(user.result)
    return None


def _unpadding(tensor: Value, writer: Op, axes: Sequence[Axis]) -> ExtractSliceOp | None:
    """The slice that takes a padded tile's corner, to be inserted."""
    for user in tensor.users:
        if isinstance(user, ExtractSliceOp) and assembled(user.result) is not user.result:
            is_corner = len(user.sizes) == len(axes) and all(expression(offset) == 0 for offset in user.offsets)
            if is_corner and all(loop.encloses(writer) for loop in loops_around(user)):
                return user
    return None
