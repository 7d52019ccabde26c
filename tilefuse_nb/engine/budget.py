"""Refusing a run before it starts, where the shapes and trip counts in the text already put it past a limit.

This is a lower bound: what depends on a `?` or a branch counts for nothing. The machine counts that as it runs.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.engine.loops import goes_step_by_step
from tilefuse_nb.engine.machine import STEP_COST, check_memory, check_work
from tilefuse_nb.engine.reducing import MATMUL_SPEED
from tilefuse_nb.ir.dialects.func import callee
from tilefuse_nb.ir.dialects.scf import LOOPS
from tilefuse_nb.ir.kinds import TERMINATORS
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of


class _Needs(NamedTuple):
    steps: int = 0  # ops that are dispatched one by one
    arithmetic: int = 0
    largest: int = 0  # elements in one computed tensor


def check_budget(function: Op, memory: int, work: int) -> None:
    try:
        steps, arithmetic, largest = _needs_of(function.body, {})
    except RecursionError:
        return  # the run will say that the calls go too deep
    check_memory(8 * max([largest, *map(_elements_in, function.body.yielded)]), memory)
    check_work(min(steps * STEP_COST + arithmetic, 10**300), work)


def _needs_of(block: Block, known: dict[Block, _Needs]) -> _Needs:
    if block not in known:
        known[block] = _Needs()  # for a recursive call
        each = [_Needs(), *(_needs_of_op(op, known) for op in block if op.name not in TERMINATORS)]
        steps, arithmetic, largest = zip(*each)
        known[block] = _Needs(sum(steps), sum(arithmetic), max(largest))
    return known[block]


def _needs_of_op(op: Op, known: dict[Block, _Needs]) -> _Needs:
    if op.name == "func.call" and (function := callee(op)).regions:
        inner = _needs_of(function.body, known)
        return inner._replace(steps=inner.steps + 1)
    if op.name in LOOPS and (trips := _trips(op)):
        inner = _needs_of(op.body, known)
        steps = (inner.steps + 1) * trips if goes_step_by_step(op) else inner.steps
        return _Needs(steps + 1, inner.arithmetic * trips, inner.largest)
    if op.name in STRUCTURED_OPS:
        return _needs_of_structured(op)
    return _Needs(1)


def _needs_of_structured(op: Op) -> _Needs:
    maps, _, body = structure_of(op)
    names = [inner.name for inner in body if inner.name not in TERMINATORS]
    if not names:  # a fill or a copy is only a view
        return _Needs(1)
    sizes = {
        loop: size or 0
        for map, operand in zip(maps, op.operands)
        for loop, size in zip(map.positions, operand.type.shape)
        if loop is not None
    }
    may_be_matmul = any(name.startswith("arith.mul") for name in names)
    points = math.prod(sizes.values())
    return _Needs(1, points // MATMUL_SPEED if may_be_matmul else points, max(map(_elements_in, op.results), default=0))


def _trips(loop: Op) -> int:
    trips = 1
    for _, lower, upper, step in ranges_of(loop):
        span = upper - lower
        trips *= max(0, -(-span // step)) if isinstance(span, int) and isinstance(step, int) and step > 0 else 0
    return trips


def _elements_in(value: Value) -> int:
    return math.prod(size or 0 for size in value.type.shape) if value.type.is_ranked else 0
