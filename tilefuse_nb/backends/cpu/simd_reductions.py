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
            arranged += _in_vectors(statement, found)
        else:
            for inner in bodies(statement):
                inner[:] = with_simd_reductions(inner, vector_bytes)
            arranged.append(statement)
    return arranged


def _in_vectors(loop: Loop, reduction: Reduction) -> Body:
    lanes, counter, (result,), op = reduction.lanes, loop.counter, reduction.combiner.results, reduction.combiner.op
    parts = Buffer("terms" if reduction.keeps_order else "partial", result.type, lanes, "local", is_in_registers=True)
    whole = in_whole_vectors(counter.upper, lanes)
    chunk, part = Counter(counter.name, upper=whole, step=lanes), Variable("part", result.type)

    def each_lane(body_at: Callable[[Index], Body], count: Index = lanes, is_elementwise: bool = True) -> Statement:
        lane = Counter("n", upper=count)
        return Loop(lane, body_at(index.variable(lane)), is_elementwise=is_elementwise)

    def start(lane: Index) -> Body:
        if isinstance(op, _COUNTING):
            return [Store(int(op.neutral), parts, lane, op)]
        return [*reduction.reading, Store(reduction.total, parts, lane, op)]

    def take_terms(first: Index, lane: Index) -> Body:
        position: dict[Atom, Index] = {counter: first + lane}
        making = [substituted(statement, position) for statement in reduction.making]
        term = index.substitute(reduction.term, position)
        if reduction.keeps_order:
            return [*making, Store(term, parts, lane, op)]
        combining = [Load(part, parts, lane, op), reduction.combine(index.variable(part), term)]
        return [*making, *combining, Store(index.variable(result), parts, lane, op)]

    def add_to_total(lane: Index) -> Body:
        combining = reduction.combine(reduction.total, index.variable(part))
        return [*reduction.reading, Load(part, parts, lane, op), combining, reduction.writing]

    def fold(half: int, lane: Index) -> Body:
        other = Variable("other", result.type)
        loads: Body = [Load(part, parts, lane, op), Load(other, parts, half + lane, op)]
        combining = reduction.combine(index.variable(part), index.variable(other))
        return [*loads, combining, Store(index.variable(result), parts, lane, op)]

    taking, is_ragged = each_lane(partial(take_terms, index.variable(chunk))), not is_multiple(counter.upper, lanes)
    if reduction.keeps_order:
        body: Body = [Loop(chunk, [Allocate(parts, op), taking, each_lane(add_to_total, lanes, False)], loop.op)]
        rest = Counter(counter.name, lower=whole, upper=counter.upper)
        one_by_one = Loop(rest, [substituted(statement, {counter: index.variable(rest)}) for statement in loop.body])
        return [*body, *[one_by_one] * is_ragged]
    body = [Allocate(parts, op), each_lane(start), Loop(chunk, [taking], loop.op)]
    body += [
        each_lane(partial(take_terms, whole), simplify(index.mod(index.maximum(counter.upper, 0), lanes)))
    ] * is_ragged
    halves = [lanes >> times for times in range(1, lanes.bit_length()) if lanes >> times >= _LAST_PARTS]
    body += [each_lane(partial(fold, half), half) for half in halves]
    return [*body, each_lane(add_to_total, min([lanes, *halves]), False)]
