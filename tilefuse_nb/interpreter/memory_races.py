"""Whether the iterations of a loop on buffers touch one another's elements, judged from what they really touched.

In a forall that is a race. An scf.for runs as lanes too, in the hope that they do not; if they do, all that it wrote is
undone, and it runs step by step.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tilefuse_nb.interpreter.data import Array, CannotRun, broadcast
from tilefuse_nb.interpreter.lanes import Lane, first_where
from tilefuse_nb.interpreter.machine import Fault, Machine
from tilefuse_nb.interpreter.memory import Buffer, MemRef, Touch, Watch
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.gpu import FENCED, owner_of, space_of
from tilefuse_nb.ir.dialects.memref import GetGlobalOp
from tilefuse_nb.ir.interfaces import Effect, effects_in
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import Type

T = TypeVar("T")


class _OutOfOrder(Exception):
    def __init__(self, watch: Watch) -> None:
        self.watch = watch


def writes_buffers(op: Op) -> bool:
    """A call may, if it is given one or if it can reach a global."""
    if FENCED in op.attributes:  # what it reads may race with a later loop
        return True
    pending, seen = [op], {op}
    for scope in pending:
        for effect, memref, inner in effects_in(scope):
            if isinstance(inner, CallOp):
                if any(value.type.is_memref for value in inner.arguments) or inner.function().find(GetGlobalOp):
                    return True
                pending += {inner.function()} - seen
                seen.add(inner.function())
            elif scope is op and memref and effect in (Effect.WRITE, Effect.FREE):
                return True
    return False


def note_touch(machine: Machine, op: Op, memref: MemRef, is_write: bool) -> None:
    buffer, watches = memref.buffer, machine.buffers.watches
    around = [watch for watch in watches if buffer.born < watch.born]
    if is_write and buffer.depth + sum(len(watch.lanes) for watch in around) < len(machine.lanes):
        raise CannotRun(f"cannot run {op} here", hint="The body of a linalg op, a pad or a generate may only read.")
    for watch in around if is_write else ():
        lengths = (1,) * len(machine.lanes) + memref.offset.shape
        if not watch.is_parallel and lengths[-1 - watch.depth] < len(machine.lanes.open[watch.depth].values):
            raise _OutOfOrder(watch)  # the usual case, a reduction, needs no search
    if around and buffer.is_writable:
        watches[-1].note(Touch(op, memref, is_write, machine.lanes.snapshot()))


def watching(machine: Machine, loop: Op, lanes: Sequence[Lane], run: Callable[[], T], is_parallel: bool = True) -> T:
    watch, watches = Watch(loop, lanes, len(machine.lanes), is_parallel), machine.buffers.watches
    watches.append(watch)
    try:
        result = run()
    finally:
        watches.pop()
    for buffer in dict.fromkeys(touch.memref.buffer for touch in watch.touches if touch.is_write):
        if clash := _find_clash(machine, watch, buffer):
            raise _race(watch, clash) if is_parallel else _OutOfOrder(watch)
    if isinstance(fenced := loop.attributes.get(FENCED), tuple):
        _check_since_last_fence(machine, watch, fenced)
    for touch in watch.touches if watches else ():
        watches[-1].note(touch)
    return result


def tried_as_lanes(machine: Machine, loop: Op, lanes: Sequence[Lane], run: Callable[[], object]) -> bool:
    """Whether that gave what going step by step would. If not, nothing has changed."""
    try:
        with machine.buffers.undone_on_failure():
            watching(machine, loop, lanes, run, is_parallel=False)
    except _OutOfOrder as found:
        if found.watch.loop is not loop:
            raise
        machine.buffers.in_order.add(loop)
        return False
    except Fault:  # it may come of a value that an earlier iteration should have written first
        return False
    return True


class _Clash(NamedTuple):
    touch: Touch
    where: tuple[int, ...]  # the lane, and then the element within the memref
    writer: int  # the other iteration, by number


def _numbers(watch: Watch, touch: Touch) -> Array:
    """Of each lane's iteration, from 0. Each lane of the loops around counts on from where the last one ended."""
    numbers, count = np.zeros((), np.int64), 1
    for axis in reversed(range(watch.depth + len(watch.lanes))):
        values = touch.when.open[axis].values
        every = watch.lanes[axis - watch.depth].values if axis >= watch.depth else values
        numbers = numbers + count * np.searchsorted(every, values).astype(np.int64).reshape(-1, *[1] * axis)
        count *= len(every)
    return numbers


def _find_clash(machine: Machine, watch: Watch, buffer: Buffer) -> _Clash | None:
    """Stamp each written element with its iteration, then see that each iteration finds its own stamp, or none."""
    touches = [touch for touch in watch.touches if touch.memref.buffer is buffer]
    if len({touch.memref.element for touch in touches}) > 1:
        raise CannotRun(f"{watch.loop} sees {buffer.origin} under two element types, and writes to it")
    length = max(int(touch.memref.offset.max()) + touch.memref.reach[1] for touch in touches) + 1
    machine.check_room(length)
    stamps, iterations = np.zeros(length, np.int64), math.prod(len(lane.values) for lane in watch.lanes)
    stamped = []
    for touch in touches:
        numbers = _numbers(watch, touch) + 1
        offsets = np.broadcast_to(touch.memref.offset, broadcast(numbers.shape, touch.memref.offset.shape))
        machine.spend(2 * offsets.size * math.prod(touch.memref.sizes))
        stamped.append((touch, offsets, numbers.reshape(numbers.shape + (1,) * len(touch.memref.sizes))))
        if touch.is_write:
            touch.memref.windows(stamps)[offsets] = stamped[-1][2]
    for touch, offsets, mine in stamped:
        found = touch.memref.windows(stamps)[offsets]
        foreign = (found != mine) & (found != 0)
        # A stamp from another lane of the loops around is for those to judge.
        if foreign.any() and (foreign := foreign & ((found - 1) // iterations == (mine - 1) // iterations)).any():
            where = first_where(foreign)
            return _Clash(touch, where, int(found[where] - 1) % iterations)
    return None


def _check_since_last_fence(machine: Machine, watch: Watch, fenced: Collection[object]) -> None:
    """A barrier orders only the memory that it fences, so the rest must keep apart from what came before it too."""
    threads, earlier = math.prod(len(lane.values) for lane in watch.lanes), machine.buffers.unfenced
    later: dict[tuple[Buffer, Type], Array] = {}
    for touch in watch.touches:
        if (alloc := touch.memref.buffer.origin.op) and FENCED in alloc.attributes:
            continue
        memref, key = touch.memref, (touch.memref.buffer, touch.memref.element)
        if key not in later:
            machine.reserve((5, size := int(memref.base.max()) + memref.capacity), 2)
            later[key] = earlier[key].copy() if key in earlier else np.zeros((2, 2, size), np.int64)
        numbers = _numbers(watch, touch) % threads
        places, mine = np.broadcast_arrays(
            memref.windows(np.arange(later[key].shape[-1], dtype=np.intp))[memref.offset],
            numbers.reshape(numbers.shape + (1,) * len(memref.sizes)),
        )
        for last, first in earlier[key][int(not touch.is_write) :] if key in earlier else ():
            for other in (last[places] - 1, threads - first[places]):
                if (foreign := (last[places] > 0) & (other != mine)).any():
                    where = first_where(foreign)
                    raise _race(watch, _Clash(touch, where, int(other[where])), is_across_barrier=True)
        for stamps, stamp in zip(later[key][int(touch.is_write)], (mine + 1, threads - mine)):
            np.maximum.at(stamps, places, stamp)
    kept = (earlier | later).items()
    machine.buffers.unfenced = {key: stamps for key, stamps in kept if space_of(key[0].origin) not in fenced}


def _race(watch: Watch, clash: _Clash, is_across_barrier: bool = False) -> Fault:
    touch, memref = clash.touch, clash.touch.memref
    rank = len(clash.where) - len(memref.sizes)
    lane, within = clash.where[:rank], clash.where[rank:]
    mine, steps = touch.when.iteration(lane), np.unravel_index(clash.writer, [len(own.values) for own in watch.lanes])
    theirs = mine | {own.name: int(own.values[step]) for own, step in zip(watch.lanes, steps)}
    element = memref.element_of_buffer(lane, within)
    place = f"{memref.buffer.origin}{list(element)}"
    does = "both write" if touch.is_write else "race: one reads and the other writes"
    message = f"two iterations of {watch.loop} {does} {place}"
    if is_across_barrier:
        left_out = f"the `memfence` of the barrier between them leaves out {space_of(memref.buffer.origin)} memory"
        message = f"two threads of {watch.loop} race on {place}: {left_out}"
    elif (owner := owner_of(watch.loop)) == "block":
        message = f"two blocks of {watch.loop} {does} {place}"
    elif owner:
        message = f"two {owner}s of {watch.loop} {does} {place}, with no barrier between them"
    return Fault("race", message, touch.op, [mine, theirs], element)
