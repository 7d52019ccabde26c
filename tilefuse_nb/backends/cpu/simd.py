"""Which loops run in a CPU's vectors. We decide, and the compiler's own vectoriser is off.

It has miscompiled short loops with strided accesses, and taken minutes over others. Here a loop gets vectors only if
its iterations are independent, take the same branches, and touch consecutive elements.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import Counter, Variable, is_multiple, simplify, static_bound
from tilefuse_nb.backends.lowering.footprints import stride_of
from tilefuse_nb.backends.lowering.statements import (
    Access,
    Allocate,
    Assign,
    Body,
    Buffer,
    Compute,
    Load,
    Loop,
    Parallel,
    Store,
    accesses_in,
    bodies,
    expressions_of,
    walk,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.types import INDEX, Type

_LONGEST_VECTOR = 256  # lanes; a longer one is a loop like any other


class Varying(NamedTuple):
    """What differs from lane to lane. All else stays a scalar."""

    variables: set[Atom]
    buffers: set[Buffer]  # of one element, which each iteration has to itself
    itemsize: int  # of the widest number that is computed with

    def lanes(self, vector_bytes: int) -> int:
        return vector_bytes // self.itemsize


def varying_along(counter: Counter, body: Body) -> Varying | None:
    """None if the body cannot run in vectors along this counter."""
    variables, buffers, types = set[Atom]([counter]), set[Buffer](), set[Type]()

    def varies(*expressions: Index) -> bool:
        return not variables.isdisjoint(index.variables(*expressions))

    def step_of(expression: Index) -> Index | None:
        others = variables.intersection(index.variables(expression)) - {counter}
        return None if others else stride_of(expression, counter)

    def is_operand(value: Index) -> bool:
        """One that varies must be a vector already, or else count up with the lanes."""
        if varies(value) and (index.sole_atom(value) is counter or index.sole_atom(value) not in variables):
            types.add(INDEX)
            return step_of(value) is not None
        return True

    for statement in walk(body):
        made: list[Variable] = []
        match statement:
            case Allocate(buffer) if buffer.size == 1 and buffer.space == "local":
                buffers.add(buffer)
                types.add(buffer.element)
            case Load(variable, buffer, address) if buffer in buffers or varies(address):
                if buffer not in buffers and step_of(address) != 1:
                    return None
                made = [variable]
            case Store(value, buffer, address):
                if not is_operand(value) or (buffer not in buffers and step_of(address) != 1):
                    return None
                types.add(buffer.element)
            case Compute(results, op, operands) if varies(*operands):
                if not all(map(is_operand, operands)):
                    return None
                types.update(operand.type.element for operand in op.operands)
                made = list(results)
            case Assign(variable, value, kind) if kind != "constant" or varies(value):
                if not is_operand(value) or (kind == "again" and variable not in variables):
                    return None
                made = [variable]
            case Allocate() | Parallel():
                return None
            case _ if varies(*expressions_of(statement)):
                return None
        variables.update(made)
        types.update(variable.type for variable in made)
    return Varying(variables, buffers, max(map(_computes_in, types))) if types else None


def _computes_in(type: Type) -> int:
    return max(dtype_of(type).itemsize, 4 if type.is_float else 1)


def mark_simd_loops(body: Body, vector_bytes: int) -> bool:
    """In each nest, the innermost parallel loop that can. Each lane runs any loop inside that for itself."""
    has_any = False
    for statement in body:
        marked = [mark_simd_loops(inner, vector_bytes) for inner in bodies(statement)]
        if isinstance(statement, Loop) and statement.is_elementwise and not any(marked):
            statement.lanes = lanes_for(statement.counter, statement.body, vector_bytes)
            marked.append(statement.lanes > 1)
        has_any |= any(marked)
    return has_any


def lanes_for(counter: Counter, body: Body, vector_bytes: int) -> int:
    if counter.lower != 0 or counter.step != 1 or not (varying := varying_along(counter, body)):
        return 1
    lanes, most = varying.lanes(vector_bytes), static_bound(counter.upper)
    return lanes if most is None else min(lanes, _power_of_two_up_to(most))


def _power_of_two_up_to(number: int) -> int:
    return 1 << max(number.bit_length() - 1, 0)


def in_whole_vectors(length: Index, lanes: int) -> Index:
    return simplify(index.floordiv(index.maximum(length, 0), lanes) * lanes)


class Part(NamedTuple):
    """Of a SIMD loop's range."""

    lower: Index
    upper: Index
    lanes: int


def is_of_a_vector(access: Access) -> bool:
    return is_on_vectors(access.op) or access.buffer.is_vector


def masked_length(loop: Loop) -> int | None:
    """If the loop is over the first lanes of one of the program's vectors, or of a register tile: how many that has."""
    counter = loop.counter
    if not loop.is_elementwise or isinstance(counter.upper, int):
        return None
    is_masked = any(is_of_a_vector(access) or access.buffer.is_in_registers for access, _ in accesses_in([loop]))
    length = static_bound(counter.upper) if is_masked and counter.lower == 0 and counter.step == 1 else None
    return length if length and length <= _LONGEST_VECTOR else None


def parts_of(loop: Loop) -> Iterator[Part]:
    """Whole vectors first. A rest of a known length gets narrower ones, and any other goes one by one."""
    length, lanes = masked_length(loop) or loop.counter.upper, loop.lanes
    if is_multiple(length, lanes):
        yield Part(0, length, lanes)
    elif not isinstance(length, int):
        whole = in_whole_vectors(length, lanes)
        yield from (Part(0, whole, lanes), Part(whole, length, 1))
    else:
        done = 0
        while done < length:
            lanes = min(lanes, _power_of_two_up_to(length - done))
            yield Part(done, done := done + (length - done) // lanes * lanes, lanes)
