"""Vectors for a reduction along a row, where no parallel loop is contiguous.

A maximum or an integer sum is the same in any order, so each lane keeps a partial result:

    for k in n { m = max(m, x[k]) }   ->   for k in n / 8 { for i in 8 { part[i] = max(part[i], x[8k + i]) } }

A float sum must keep its order. Its terms are computed in vectors, and then added one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import Counter, Variable, is_multiple, simplify, static_bound
from tilefuse_nb.analysis.reductions import is_rounding
from tilefuse_nb.backends.cpu.simd import in_whole_vectors, varying_along
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Body,
    Buffer,
    Compute,
    Load,
    Loop,
    Name,
    Statement,
    Store,
    bodies,
    defined_in,
    expressions_of,
    find,
    substituted,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import AddIOp, AssociativeOp, DivFOp, MathOp, MulIOp, XOrIOp
from tilefuse_nb.ir.index import Atom, Index

_COUNTING = (AddIOp, XOrIOp, MulIOp)  # the others may take the total in any number of times
_INTERLEAVED = 4  # vectors of partial results, so that one need not wait for another
_LAST_PARTS = 4  # until so few are left, one half of the partial results is combined with the other


class Reduction(NamedTuple):
    """A loop's body, taken apart: `total = combiner(total, term)`."""

    making: Body  # the term
    term: Index
    total: Index
    reading: Body  # the total, if it is in memory
    combiner: Compute
    writing: Store | Assign
    lanes: int

    @property
    def keeps_order(self) -> bool:
        return is_rounding(self.combiner.op)

    @property
    def gains_much(self) -> bool:
        return not self.keeps_order or any(isinstance(each.op, (MathOp, DivFOp)) for each in find(self.making, Compute))

    def combine(self, total: Index, term: Index) -> Compute:
        return replace(self.combiner, operands=[total if x == self.total else term for x in self.combiner.operands])


def reduction_along(counter: Counter, body: Body, vector_bytes: int) -> Reduction | None:
    """If the body is one that gains from vectors."""
    match body:
        case [*making, Compute([result], op, operands) as combiner, Store() | Assign(kind="again") as writing]:
            pass
        case _:
            return None
    is_combined = isinstance(op, AssociativeOp) and writing.value == index.variable(result)
    if not is_combined or counter.lower != 0 or counter.step != 1:
        return None
    if isinstance(writing, Store):
        reading = [load for load in making if isinstance(load, Load) and load.buffer is writing.buffer]
        if [load.address for load in reading] != [writing.address]:
            return None
        total, uses = reading[0].variable, index.variables(writing.address)
    else:
        reading, total, uses = [], writing.variable, []
    making = [statement for statement in making if statement not in reading and not isinstance(statement, Name)]
    terms = [operand for operand in operands if operand != index.variable(total)]
    if len(terms) != 1 or not all(isinstance(statement, Load | Compute) for statement in making):
        return None
    if total in index.variables(*terms, *(part for statement in making for part in expressions_of(statement))):
        return None
    probe = Store(terms[0], Buffer("terms", result.type, 0), index.variable(counter), op)
    varying = varying_along(counter, [*making, probe])
    if not varying or not {counter, *defined_in(making)}.isdisjoint(uses):
        return None
    lanes, most = varying.lanes(vector_bytes), static_bound(counter.upper)
    if is_rounding(op) and not find(making, Compute):
        return None
    if not is_rounding(op) and (most is None or most >= 8 * _INTERLEAVED * lanes):
        lanes *= _INTERLEAVED
    if (math.inf if most is None else most) < 2 * lanes:
        return None
    return Reduction(making, terms[0], index.variable(total), [*reading], combiner, writing, lanes)


def with_simd_reductions(body: Body, vector_bytes: int) -> Body:
    """Call after the SIMD loops are marked: inside one of those, each lane has a reduction of its own."""
    arranged: Body = []
    for statement in body:
        if isinstance(statement, Loop) and statement.lanes > 1:
            arranged.append(statement)
        elif isinstance(statement, Loop) and (
            found := reduction_along(statement.counter, statement.body, vector_bytes)
        ):
            vectors = _InVectors(statement, found)
            arranged += vectors.in_order() if found.keeps_order else vectors.in_any_order()
        else:
            for inner in bodies(statement):
                inner[:] = with_simd_reductions(inner, vector_bytes)
            arranged.append(statement)
    return arranged


def _each_lane(count: Index, body_at: Callable[[Index], Body], is_elementwise: bool = True) -> Statement:
    lane = Counter("n", upper=count)
    return Loop(lane, body_at(index.variable(lane)), is_elementwise=is_elementwise)


class _InVectors:
    def __init__(self, loop: Loop, reduction: Reduction) -> None:
        self.loop, self.reduction, self.op, lanes = loop, reduction, reduction.combiner.op, reduction.lanes
        (result,), name = reduction.combiner.results, "terms" if reduction.keeps_order else "partial"
        self.parts = Buffer(name, result.type, lanes, "local", is_in_registers=True)
        self.part, self.result = Variable("part", result.type), index.variable(result)
        self.whole, self.is_ragged = (
            in_whole_vectors(loop.counter.upper, lanes),
            not is_multiple(loop.counter.upper, lanes),
        )
        self.chunk = Counter(loop.counter.name, upper=self.whole, step=lanes)

    def in_order(self) -> Body:
        loop, lanes = self.loop, self.reduction.lanes

        def keep_term(lane: Index) -> Body:
            making, term = self._term_at(index.variable(self.chunk) + lane)
            return [*making, Store(term, self.parts, lane, self.op)]

        chunk = [Allocate(self.parts, self.op), _each_lane(lanes, keep_term), self._into_total(lanes)]
        rest = Counter(loop.counter.name, lower=self.whole, upper=loop.counter.upper)
        one_by_one = Loop(rest, [substituted(each, {loop.counter: index.variable(rest)}) for each in loop.body])
        return [Loop(self.chunk, chunk, loop.op), *[one_by_one] * self.is_ragged]

    def in_any_order(self) -> Body:
        reduction, parts, op, lanes = self.reduction, self.parts, self.op, self.reduction.lanes

        def start(lane: Index) -> Body:
            if isinstance(op, _COUNTING):
                return [Store(int(op.neutral), parts, lane, op)]
            return [*reduction.reading, Store(reduction.total, parts, lane, op)]

        def take_term(first: Index, lane: Index) -> Body:
            making, term = self._term_at(first + lane)
            return [*making, *self._into_part(lane, term)]

        def fold(half: int, lane: Index) -> Body:
            other = Variable("other", parts.element)
            return [Load(other, parts, half + lane, op), *self._into_part(lane, index.variable(other))]

        chunks = Loop(self.chunk, [_each_lane(lanes, partial(take_term, index.variable(self.chunk)))], self.loop.op)
        left = simplify(index.mod(index.maximum(self.loop.counter.upper, 0), lanes))
        halves = [lanes >> times for times in range(1, lanes.bit_length()) if lanes >> times >= _LAST_PARTS]
        body = [Allocate(parts, op), _each_lane(lanes, start), chunks]
        body += [_each_lane(left, partial(take_term, self.whole))] * self.is_ragged
        return [*body, *(_each_lane(n, partial(fold, n)) for n in halves), self._into_total(min([lanes, *halves]))]

    def _term_at(self, at: Index) -> tuple[Body, Index]:
        position: dict[Atom, Index] = {self.loop.counter: at}
        making = [substituted(statement, position) for statement in self.reduction.making]
        return making, index.substitute(self.reduction.term, position)

    def _into_part(self, lane: Index, term: Index) -> Body:
        combining = self.reduction.combine(index.variable(self.part), term)
        return [Load(self.part, self.parts, lane, self.op), combining, Store(self.result, self.parts, lane, self.op)]

    def _into_total(self, count: int) -> Statement:
        reduction = self.reduction

        def add(lane: Index) -> Body:
            combining = reduction.combine(reduction.total, index.variable(self.part))
            return [*reduction.reading, Load(self.part, self.parts, lane, self.op), combining, reduction.writing]

        return _each_lane(count, add, is_elementwise=False)
