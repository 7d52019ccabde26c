"""Who wrote this element? Run again, with each element carrying a tag where it would carry `undefined`.

Ops that only move elements move the tags too. An op that computes elements tags them as its own, and an
insert tags those that nothing has computed.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

import numpy as np

from tilefuse_nb.interpreter.data import Array, Data, Sizes, over_tensor
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.lanes import Iteration, Snapshot
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, SliceOp
from tilefuse_nb.ir.dialects.tensor import CastOp, InsertOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op

_MOVERS = (LoopLike, IfOp, SliceOp, InsertOp, CastOp, ReassociativeReshapeOp)


def writer_of(
    machine: Machine, function: Op, inputs: Sequence[Array], result: int, element: Sizes
) -> tuple[Op, Iteration] | None:
    """None if the element comes straight from an argument."""
    value = function.body.yielded[result]
    if not value.type.is_tensor:
        return (value.op, {}) if value.op else None
    tagger = _Tagger(machine)
    tag = int(execute(machine, function, inputs)[result].mask()[element])
    return tagger.owner_of(tag) if tag else None


class _Tagger:
    """Each run of an op takes the next tags, one for each of its lanes."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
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
        return over_tensor(Data(np.arange(*self.firsts[-2:]).reshape(when.shape)), shape).array

    def _run(self, machine: Machine, op: Op) -> Sequence[Data]:
        if isinstance(op, _MOVERS) or (isinstance(op, CallOp) and op.function().regions):
            return run_op(machine, op)
        tagged = {operand: data for operand in op.needs() if isinstance(data := machine.values[operand], Data)}
        machine.values.update({operand: Data(data.array) for operand, data in tagged.items()})
        machine.run_op = run_op
        try:
            results = run_op(machine, op)
        finally:
            machine.values.update(tagged)
            machine.run_op = self._run
        return [
            Data(data.array, self._new_tags(op, data.shape(value.type.rank)) if value.type.is_tensor else None)
            for data, value in zip(results, op.results)
        ]

    def _insert(self, op: Op, tile: Data, rank: int) -> Data:
        is_inside_an_op = self.machine.run_op is run_op
        if is_inside_an_op or tile.mask().all():
            return tile
        return Data(tile.array, np.where(tile.mask(), tile.mask(), self._new_tags(op, tile.shape(rank))))
