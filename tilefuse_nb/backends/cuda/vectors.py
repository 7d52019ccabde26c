"""Loading and storing up to 16 bytes at once, where a thread walks along a row from an aligned start."""

from __future__ import annotations

import math

from tilefuse_nb.analysis.bounds import Counter, is_multiple
from tilefuse_nb.backends.lowering.footprints import stride_of
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Body,
    Buffer,
    Compute,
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
from tilefuse_nb.ir import index

WIDEST = 16  # bytes; every buffer starts at a multiple of it
_NARROWEST = 4


def use_vectors(body: Body) -> Body:
    return rewritten(body, lambda statement: _vectorized(statement) if isinstance(statement, Loop) else [statement])


def _widest_vector(access: Statement, loop: Loop) -> int:
    """In elements."""
    counter = loop.counter
    if not isinstance(access, Load | Store) or access.buffer.space == "local" or not isinstance(counter.upper, int):
        return 1
    start = index.substitute(access.address, {counter: 0})
    if stride_of(access.address, counter) != 1 or defined_in(loop.body) & {*index.variables(start)}:
        return 1
    width = math.gcd(WIDEST // access.buffer.itemsize, counter.upper)
    while not is_multiple(start, width):
        width //= 2
    return width if width * access.buffer.itemsize >= _NARROWEST else 1


def _vectorized(loop: Loop) -> Body:
    """Cut the loop into strips. Each loads its vectors, runs the old body on their elements, and stores."""
    if not loop.is_elementwise or not all(isinstance(inner, Load | Store | Compute | Name) for inner in loop.body):
        return [loop]
    widths = {access: _widest_vector(access, loop) for access in loop.body}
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
