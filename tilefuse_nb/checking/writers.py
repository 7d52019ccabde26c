"""Who wrote this element? Run again, with each element carrying a tag where it would carry `undefined`.

Ops that only move elements move the tags too. An op that computes elements tags them as its own, and an
insert or a store tags those that nothing has computed.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.interpreter.data import Array, Data, Sizes, over_tensor
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.lanes import Iteration, Snapshot, first_where
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.memory import MemRef
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.memref import AllocLike, GetGlobalOp, LoadOp, MemRefCopyOp, StoreOp
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, SliceOp
from tilefuse_nb.ir.dialects.tensor import CastOp, InsertOp
from tilefuse_nb.ir.interfaces import Effect, LoopLike, MemoryEffects
from tilefuse_nb.ir.nodes import Op, Value

_MOVERS: tuple[type[Op], ...] = (LoopLike, IfOp, WhileOp, SliceOp, InsertOp, CastOp, ReassociativeReshapeOp)
_MOVERS += (StoreOp, MemRefCopyOp, ToTensorOp)


def writer_of(
    machine: Machine, function: Op, inputs: Sequence[Array], result: int, element: Sizes, follows_copies: bool = True
) -> tuple[Op, Iteration] | None:
    """None if the element comes straight from an argument."""
    value = function.body.yielded[result]
    if not value.type.is_tensor:
        return (value.op, {}) if value.op else None
    tagger = _Tagger(machine, follows_copies)
    tag = int(execute(machine, function, inputs)[result].mask()[element])
    return tagger.owner_of(tag) if tag else None


class _Tagger:
    """Each run of an op takes the next tags, one for each of its lanes."""

    def __init__(self, machine: Machine, follows_copies: bool) -> None:
        self.machine, self.follows_copies = machine, follows_copies
        self.computing: Op | None = None
        self.firsts = [1]
        self.runs: list[tuple[Op, Snapshot]] = []
        machine.run_op, machine.on_insert = self._run, self._insert

    def owner_of(self, tag: int) -> tuple[Op, Iteration]:
        number = bisect.bisect_right(self.firsts, tag) - 1
        op, when = self.runs[number]
        position = np.unravel_index(tag - self.firsts[number], when.shape) if when.shape else ()
        return op, when.iteration([int(at) for at in position])

    def _new_tags(self, op: Op, shape: Sizes) -> Array:
        when = self.machine.lanes.snapshot()
        when = when._replace(open=when.open[: self.machine.folded.get(op)])
        self.machine.reserve(when.shape, 0)
        self.runs.append((op, when))
        self.firsts.append(self.firsts[-1] + math.prod(when.shape))
        return over_tensor(Data(np.arange(*self.firsts[-2:], dtype=np.int64).reshape(when.shape)), shape).array

    def _run(self, machine: Machine, op: Op) -> Sequence[Any]:
        if machine.fact(_only_moves, op):
            results = run_op(machine, op)
            view = _fresh_buffer(op, results)
            if view and (marks := view.buffer.undefined) is not None and marks.dtype == bool:
                view.buffer.undefined = marks * self._new_tags(op, ()).flat[0]
            return results
        tagged = {operand: data for operand in op.needs() if isinstance(data := machine.values[operand], Data)}
        machine.values.update({operand: Data(data.array) for operand, data in tagged.items()})
        machine.run_op, self.computing = run_op, op
        try:
            results = run_op(machine, op)
        finally:
            machine.values.update(tagged)
            machine.run_op, self.computing = self._run, None
        return [
            Data(data.array, self._new_tags(op, data.shape(value.type.rank)) if value.type.is_tensor else None)
            for data, value in zip(results, op.results)
        ]

    def _insert(self, op: Op, tile: Data, rank: int) -> Data:
        if op is self.computing or not (op.results or self.follows_copies or isinstance(op, SliceOp)):
            return Data(tile.array, self._new_tags(op, tile.shape(rank)))
        if self.computing or tile.mask().all():
            return tile
        return Data(tile.array, np.where(tile.mask(), tile.mask(), self._new_tags(op, tile.shape(rank))))


def _only_moves(op: Op) -> bool:
    if isinstance(op, CallOp):
        return bool(op.function().regions)
    is_into_buffer = isinstance(op, MaterializeInDestinationOp) and not op.results
    return isinstance(op, _MOVERS) or is_into_buffer or any(result.type.is_memref for result in op.results)


def _fresh_buffer(op: Op, results: Sequence[Any]) -> MemRef | None:
    view: MemRef | None = results[0] if isinstance(op, AllocLike | GetGlobalOp | ToBufferOp) else None
    return view


class BlindRead(NamedTuple):
    """Of an element that nothing had written."""

    op: Op
    buffer: Value
    element: Sizes


def blind_read_behind(
    new_machine: Callable[[], Machine], function: Op, inputs: Sequence[Array], result: int, element: Sizes
) -> BlindRead | None:
    """Why an element of a result is undefined: one run finds the memory that it comes from, and one who read that."""
    if not any(isinstance(op, AllocLike | GetGlobalOp | ToBufferOp) for op in module_of(function).walk()):
        return None
    tag = int(execute(_Addresses(new_machine()).machine, function, inputs)[result].mask()[element])
    if tag < _Addresses.FIRST:
        return None
    execute((addresses := _Addresses(new_machine(), tag)).machine, function, inputs)
    return addresses.found


class _Addresses:
    """Each element of a new buffer is undefined under a tag of its own, until it is written."""

    FIRST = 2  # 1 stands for any other cause

    def __init__(self, machine: Machine, wanted: int = 0) -> None:
        self.machine, self.wanted, self.next = machine, wanted, self.FIRST
        self.source: tuple[Value, Sizes] | None = None
        self.found: BlindRead | None = None
        machine.run_op = self._run

    def _run(self, machine: Machine, op: Op) -> Sequence[Any]:
        if self.source and not self.found and isinstance(op, MemoryEffects) and not isinstance(op, LoadOp):
            for view in (machine.memref(value) for effect, value in op.effects() if value and effect is Effect.READ):
                if view.buffer.undefined is not None and all(view.sizes):
                    self._look_for_it(op, view.windows(view.buffer.undefined)[view.offset])
        results = run_op(machine, op)
        if isinstance(op, LoadOp):
            self._look_for_it(op, results[0].mask())
        elif fresh := _fresh_buffer(op, results):
            self._number(fresh)
        return results

    def _look_for_it(self, op: Op, marks: Array) -> None:
        if self.source and not self.found and np.any(marks == self.wanted):
            self.found = BlindRead(op, *self.source)

    def _number(self, view: MemRef) -> None:
        if (marks := view.buffer.undefined) is None or not all(view.sizes) or not (marks == 1).any():
            return
        first, self.next = self.next, self.next + len(marks)
        view.buffer.undefined = np.where(marks == 1, np.arange(first, self.next, dtype=np.uint64), marks)
        if first <= self.wanted < self.next:
            where = first_where(np.asarray(view.windows(view.buffer.undefined)[view.offset] == self.wanted))
            self.source = view.buffer.origin, where[len(where) - len(view.sizes) :]
