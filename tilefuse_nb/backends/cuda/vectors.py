"""Loading and storing up to 16 bytes at once, where a thread walks along a row from an aligned start."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tilefuse_nb.analysis.bounds import Counter, is_multiple, static_bound
from tilefuse_nb.backends.lowering.footprints import stride_of
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Body,
    Buffer,
    Compute,
    If,
    Load,
    Loop,
    Name,
    Statement,
    Store,
    Vector,
    copy_in,
    defined_in,
    rewritten,
    substituted,
    value_of,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Index

WIDEST = 16  # bytes; every buffer starts at a multiple of it
_NARROWEST = 4


def use_vectors(body: Body) -> Body:
    return rewritten(body, lambda statement: _widened(statement) if isinstance(statement, Loop) else [statement])


def _widened(loop: Loop) -> Body:
    """The program's own vectors get wide accesses even if only a run can tell that they are whole and aligned."""
    counter, accesses = loop.counter, [each for each in loop.body if isinstance(each, Load | Store)]
    length = static_bound(counter.upper) if accesses and all(is_on_vectors(each.op) for each in accesses) else None
    if not length or not _is_plain(loop):
        return _vectorized(loop)
    whole = Loop(Counter(counter.name, upper=length), [], loop.op, is_elementwise=True)
    whole.body = [substituted(each, {counter: index.variable(whole.counter)}) for each in loop.body]
    slacks, widths = [counter.upper - length], dict[Statement, int]()
    for access in whole.body:
        if (start := _start_of_run(access, whole)) is not None and isinstance(access, Load | Store):
            width = math.gcd(WIDEST // access.buffer.itemsize, length)
            is_open = not isinstance(start, int) and not is_multiple(start, width)
            if is_open and width * access.buffer.itemsize >= _NARROWEST:
                slacks.append(-index.mod(start, width))
                widths[access] = width
    wide, slacks = _vectorized(whole, widths), [slack for slack in slacks if slack != 0]
    return [loop] if wide == [whole] else [If(index.minimum(*slacks), wide, [loop])] if slacks else wide


def _is_plain(loop: Loop) -> bool:
    return loop.is_elementwise and all(isinstance(inner, Load | Store | Compute | Name) for inner in loop.body)


def _start_of_run(access: Statement, loop: Loop) -> Index | None:
    """If the loop walks along a row in memory."""
    counter = loop.counter
    if not isinstance(access, Load | Store) or access.buffer.space == "local" or not isinstance(counter.upper, int):
        return None
    start = index.substitute(access.address, {counter: 0})
    return (
        None if stride_of(access.address, counter) != 1 or defined_in(loop.body) & {*index.variables(start)} else start
    )


def _widest_vector(access: Statement, loop: Loop) -> int:
    """In elements."""
    if (start := _start_of_run(access, loop)) is None or not isinstance(access, Load | Store):
        return 1
    width = math.gcd(WIDEST // access.buffer.itemsize, index.constant_of(loop.counter.upper))
    while not is_multiple(start, width):
        width //= 2
    return width if width * access.buffer.itemsize >= _NARROWEST else 1


def _vectorized(loop: Loop, aligned: Mapping[Statement, int] | None = None) -> Body:
    """Cut the loop into strips. Each loads its vectors, runs the old body on their elements, and stores."""
    if not _is_plain(loop):
        return [loop]
    widths = {access: _widest_vector(access, loop) for access in loop.body} | dict(aligned or {})
    strip, counter = max(widths.values(), default=1), loop.counter
    if strip == 1:
        return [loop]
    strips = Counter(f"{counter.name}_vector", upper=counter.upper // strip)
    lane, start = Counter(counter.name, upper=strip), value_of(strips) * strip
    loads, elements, stores = Body(), Body(), Body()
    is_copy = copy_in(loop.body) and min(widths.values()) > 1  # what is loaded is stored as it is
    for statement, width in widths.items():
        elements.append(element := substituted(statement, {counter: start + index.variable(lane)}))
        if width > 1 and isinstance(element, Load | Store):
            buffer, is_store = element.buffer, isinstance(element, Store)
            if not (is_copy and is_store):
                local = Buffer(f"{buffer.name}_vector", buffer.element, strip, "local", is_in_registers=True)
                loads.append(Allocate(local, element.op, [strip]))
            for first in range(0, strip, width):
                address = index.substitute(element.address, {lane: first})
                (stores if is_store else loads).append(
                    Vector(is_store, width, buffer, address, local, first, element.op)
                )
            element.buffer, element.address = local, index.variable(lane)
    body = [*loads, *([] if is_copy else [Loop(lane, elements)]), *stores]
    return [Loop(strips, body, loop.op)] if strips.upper != 1 else body
