"""Refusing a run before it starts, where the shapes and trip counts in the text already put it past a limit.

This is a lower bound: what depends on a branch, a loop variable or an unknown `?` counts for nothing.
The machine counts that as it runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Size, domain_of, ranges_of, shape_of
from tilefuse_nb.engine.data import Array, Sizes, dtype_of
from tilefuse_nb.engine.loops import goes_step_by_step
from tilefuse_nb.engine.machine import STEP_COST, Machine, check_memory, check_work, last_uses
from tilefuse_nb.engine.reducing import MATMUL_SPEED
from tilefuse_nb.engine.scalars import cost_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import callee
from tilefuse_nb.ir.dialects.scf import LOOPS
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.kinds import TERMINATORS
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of
from tilefuse_nb.ir.types import INDEX

Extent = Sizes | int  # an argument's shape, or its value if it is an `index`


class _Needs(NamedTuple):
    steps: int = 0  # ops that are dispatched one by one
    arithmetic: Fraction | int = 0
    memory: int = 0  # the most bytes of computed tensors at one time
    has_new_results: bool = False  # and not views of older tensors


def extents_of(function: Op, arguments: Sequence[Array]) -> list[Extent]:
    pairs = zip(function.body.arguments, arguments)
    return [int(array) if parameter.type == INDEX else array.shape for parameter, array in pairs]


def check_budget(machine: Machine, function: Op, extents: Sequence[Extent]) -> None:
    sizes: dict[Atom, int] = {}
    for parameter, extent in zip(function.body.arguments, extents):
        if isinstance(extent, int):
            sizes[parameter] = extent
        else:
            sizes |= {Size(parameter, axis): size for axis, size in enumerate(extent)}
    budget = _Budget(machine.wide, sizes)
    try:
        needs = budget.of_block(function.body)
    except RecursionError:
        return  # the run will say that the calls go too deep
    given = sum(map(budget.bytes_in, function.body.arguments))
    check_memory(max([given + needs.memory, *map(budget.bytes_in, function.body.yielded)]), machine.memory)
    check_work(float(min(needs.steps * STEP_COST + needs.arithmetic, 10**300)), machine.work)


class _Budget:
    def __init__(self, wide: bool, sizes: Mapping[Atom, int]) -> None:
        self.wide, self.sizes = wide, sizes
        self.known: dict[Block, _Needs] = {}

    def bytes_in(self, value: Value) -> int:
        return (elements := self._elements_in(value)) and elements * dtype_of(value.type, self.wide).itemsize

    def of_block(self, block: Block) -> _Needs:
        if block in self.known:
            return self.known[block]
        self.known[block] = _Needs()  # for a recursive call
        steps = peak = in_use = 0
        arithmetic: Fraction | int = 0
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
        if op.name in LOOPS and (trips := self._trips(op)):
            inner = self.of_block(op.body)
            steps = (inner.steps + 1) * trips if goes_step_by_step(op) else inner.steps
            return _Needs(steps + 1, inner.arithmetic * trips, inner.memory)
        if op.name in STRUCTURED_OPS:
            return self._of_structured(op)
        if op.name.startswith(("arith.", "math.", "linalg.softmax")) and op.operands and op.results[0].type.is_tensor:
            return _Needs(1, self._elements_in(op.results[0]) * cost_of(op), has_new_results=True)
        return _Needs(1)

    def _of_structured(self, op: Op) -> _Needs:
        names = [inner.name for inner in structure_of(op).body if inner.name not in TERMINATORS]
        if not names:  # a fill or a copy is only a view
            return _Needs(1)
        points = math.prod(map(self._at_least, domain_of(op)))
        may_be_matmul = any(name.startswith("arith.mul") for name in names)
        return _Needs(1, Fraction(points, MATMUL_SPEED) if may_be_matmul else points, has_new_results=True)

    def _trips(self, loop: Op) -> int:
        spans = [(self._at_least(upper - lower), self._at_least(step)) for _, lower, upper, step in ranges_of(loop)]
        return math.prod(step and -(-span // step) for span, step in spans)

    def _elements_in(self, value: Value) -> int:
        is_tensor = value.type.is_tensor and value.type.is_ranked
        return math.prod(map(self._at_least, shape_of(value))) if is_tensor else 0

    def _at_least(self, size: Index) -> int:
        try:
            number = size if isinstance(size, int) else index.substitute(size, self.sizes)
        except Error:  # a divisor of 0
            return 0
        return max(0, number) if isinstance(number, int) else 0
