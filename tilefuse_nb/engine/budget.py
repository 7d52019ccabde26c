"""Refusing a run before it starts, where the shapes and trip counts in the text already put it past a limit.

This is a lower bound: what depends on a `?` or a branch counts for nothing. The machine counts that as it runs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.engine.data import dtype_of
from tilefuse_nb.engine.loops import goes_step_by_step
from tilefuse_nb.engine.machine import STEP_COST, Machine, check_memory, check_work, last_uses
from tilefuse_nb.engine.reducing import MATMUL_SPEED
from tilefuse_nb.engine.scalars import cost_of
from tilefuse_nb.ir.dialects.func import callee
from tilefuse_nb.ir.dialects.scf import LOOPS
from tilefuse_nb.ir.kinds import TERMINATORS
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of


class _Needs(NamedTuple):
    steps: int = 0  # ops that are dispatched one by one
    arithmetic: int = 0
    memory: int = 0  # the most bytes of computed tensors at one time
    has_new_results: bool = False  # and not views of older tensors


def check_budget(machine: Machine, function: Op) -> None:
    budget = _Budget(machine.wide)
    try:
        needs = budget.of_block(function.body)
    except RecursionError:
        return  # the run will say that the calls go too deep
    given = sum(map(budget.bytes_in, function.body.arguments))
    check_memory(max([given + needs.memory, *map(budget.bytes_in, function.body.yielded)]), machine.memory)
    check_work(min(needs.steps * STEP_COST + needs.arithmetic, 10**300), machine.work)


class _Budget:
    def __init__(self, wide: bool) -> None:
        self.wide = wide
        self.known: dict[Block, _Needs] = {}

    def bytes_in(self, value: Value) -> int:
        return (elements := _elements_in(value)) and elements * dtype_of(value.type, self.wide).itemsize

    def of_block(self, block: Block) -> _Needs:
        if block in self.known:
            return self.known[block]
        self.known[block] = _Needs()  # for a recursive call
        steps = arithmetic = peak = in_use = 0
        held, dying = dict[Value, int](), last_uses(block)
        for op in (op for op in block if op.name not in TERMINATORS):
            needs = self._of_op(op)
            steps, arithmetic = steps + needs.steps, arithmetic + needs.arithmetic
            for result in op.results if needs.has_new_results else ():
                held[result] = self.bytes_in(result)
                in_use += held[result]
            peak = max(peak, in_use + needs.memory)
            in_use -= sum(held.pop(value, 0) for value in dying.get(op, ()))
        self.known[block] = _Needs(steps, arithmetic, peak)
        return self.known[block]

    def _of_op(self, op: Op) -> _Needs:
        if op.name == "func.call" and (function := callee(op)).regions:
            inner = self.of_block(function.body)
            return inner._replace(steps=inner.steps + 1)
        if op.name in LOOPS and (trips := _trips(op)):
            inner = self.of_block(op.body)
            steps = (inner.steps + 1) * trips if goes_step_by_step(op) else inner.steps
            return _Needs(steps + 1, inner.arithmetic * trips, inner.memory)
        if op.name in STRUCTURED_OPS:
            return _needs_of_structured(op)
        if op.name.startswith(("arith.", "math.", "linalg.softmax")) and op.operands and op.results[0].type.is_tensor:
            return _Needs(1, _elements_in(op.results[0]) * cost_of(op), has_new_results=True)
        return _Needs(1)


def _needs_of_structured(op: Op) -> _Needs:
    maps, _, body = structure_of(op)
    work = [inner for inner in body if inner.name not in TERMINATORS]
    if not work:  # a fill or a copy is only a view
        return _Needs(1)
    sizes = {
        loop: size or 0
        for map, operand in zip(maps, op.operands)
        for loop, size in zip(map.positions, operand.type.shape)
        if loop is not None
    }
    may_be_matmul = any(inner.name.startswith("arith.mul") for inner in work)
    points = math.prod(sizes.values())
    return _Needs(1, points // MATMUL_SPEED if may_be_matmul else points, has_new_results=True)


def _trips(loop: Op) -> int:
    trips = 1
    for _, lower, upper, step in ranges_of(loop):
        span = upper - lower
        trips *= max(0, -(-span // step)) if isinstance(span, int) and isinstance(step, int) and step > 0 else 0
    return trips


def _elements_in(value: Value) -> int:
    return math.prod(size or 0 for size in value.type.shape) if value.type.is_tensor and value.type.is_ranked else 0
