"""Arranging loops for a CPU: which get threads, which are SIMD, which are unrolled, and what stays in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb.analysis.bounds import Counter, at_most, is_multiple
from tilefuse_nb.codegen import registers
from tilefuse_nb.codegen.footprints import stride_of
from tilefuse_nb.codegen.statements import (
    Allocate,
    Body,
    Buffer,
    Compute,
    Function,
    Load,
    Loop,
    Name,
    Parallel,
    Require,
    Statement,
    Store,
    accesses_in,
    bodies,
    defined_in,
    holds,
    rewritten,
    substituted,
    walk,
    written_in,
)
from tilefuse_nb.codegen.toolchain import VectorUnit
from tilefuse_nb.ir import index

_REGISTER_BYTES = 2048  # all that AVX-512 has; a smaller machine takes such a tile in strips
_STACK_BYTES = 256 * 1024  # for all temporaries together; a thread's stack may be as small as 512 KB
_CACHED_BYTES = 64 * 1024
_PAGE, _WAYS = 4096, 8  # the first cache holds so many lines that lie a page apart
_ON_VECTORS = ("arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.negf")
_MOST_UNROLLED = 32  # copies of a loop's body


def _fits(elements: int, buffer: Buffer) -> bool:
    return elements * buffer.itemsize <= _REGISTER_BYTES


def _outermost_foralls(body: Body) -> Iterator[Statement]:
    for statement in body:
        if not isinstance(statement, Parallel):
            yield from (forall for inner in bodies(statement) for forall in _outermost_foralls(inner))
        elif statement.is_forall and statement.counters:
            yield statement


def _unroll_around_vectors(body: Body) -> int | None:
    """Unroll the small loops of an op, but not the one that is to be SIMD. Returns the copies that this makes."""
    copies: int | None = 1
    for statement in body:
        inner = [_unroll_around_vectors(nested) for nested in bodies(statement)]
        made = None if None in inner else max([1, *filter(None, inner)])
        if isinstance(statement, Loop) and statement.lanes > 1:
            made = statement.unrolled
        elif isinstance(statement, Loop) and not is_simd(statement):
            trips, is_the_users = statement.counter.trips, statement.op and statement.op.name.startswith("scf.")
            made = made * trips if made and isinstance(trips, int) and not is_the_users else None
            made = made if made and made <= _MOST_UNROLLED else None
            statement.unrolled = trips if made and isinstance(trips, int) else 0
        copies = max(copies, made) if copies and made else None
    return copies


def is_simd(loop: Loop) -> bool:
    """The innermost parallel loop of an op. Each lane runs any reduction inside it for itself."""
    is_innermost = not any(isinstance(inner, Loop) and inner.is_elementwise for inner in walk(loop.body))
    return loop.is_elementwise and is_innermost and not may_throw(loop.body)


def may_throw(body: Body) -> bool:
    return holds(body, Require) or any(isinstance(s, Allocate) and s.buffer.space != "local" for s in walk(body))


def _in_strips(loop: Statement, unit: VectorUnit) -> Body:
    """A tile that is wider than this machine's registers goes through the whole loop one strip at a time.

    for k { for i in 4 { for j in 64 { c[i, j] += … } } }   ->   for strip in 4 { for k { for i in 4 { for j in 16 …
    """
    nest = [loop] if isinstance(loop, Loop) and not loop.is_elementwise else []
    while nest and len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], Loop):
        nest.append(inner)
    trips = [inner.counter.upper for inner in nest if inner.is_elementwise]
    if not trips or not nest[-1].is_elementwise or not all(isinstance(count, int) for count in trips):
        return [loop]
    row, outputs = nest[-1], written_in([loop])
    if not all(isinstance(statement, Load | Store | Compute | Name) for statement in row.body):
        return [loop]
    if not all(registers.tile_kept_by(nest[0], buffer, _fits) for buffer in outputs):
        return [loop]
    *rows, length = map(index.constant_of, trips)
    itemsizes = [buffer.itemsize for buffer in outputs]
    room = unit.bytes * (unit.registers * 3 // 4) // (math.prod(rows) * sum(itemsizes))  # the rest hold operands
    lanes = unit.bytes // max(itemsizes)
    widths = [width for width in range(lanes, max(room, lanes) + 1, lanes) if length % width == 0]
    if not widths or widths[-1] == length:
        return [loop]
    strip = Counter(f"{row.counter.name}_strip", upper=length // widths[-1])
    whole, row.counter = row.counter, Counter(row.counter.name, upper=widths[-1])
    position = index.variable(strip) * widths[-1] + index.variable(row.counter)
    row.body = [substituted(statement, {whole: position}) for statement in row.body]
    return [Loop(strip, [loop], is_elementwise=True)]


def _lanes(row: Loop, unit: VectorUnit) -> int:
    """A row of a register tile is written in vectors: compilers that vectorise it themselves leave it in memory."""
    accesses, length = [access for access, _ in accesses_in(row.body)], row.counter.upper
    if not row.is_elementwise or not isinstance(length, int) or not any(a.buffer.is_in_registers for a in accesses):
        return 1
    element, changing = accesses[0].buffer.element, defined_in(row.body)

    def has_vector_form(statement: Statement) -> bool:
        if not isinstance(statement, Load | Store):
            return (
                isinstance(statement, Compute)
                and statement.op.name in _ON_VECTORS
                and statement.op.result.type.element == element
            )
        strides = (1,) if isinstance(statement, Store) else (0, 1)
        is_regular = stride_of(statement.address, row.counter) in strides and changing.isdisjoint(
            index.variables(statement.address)
        )
        return is_regular and statement.buffer.element == element

    if element.text not in ("f32", "f64") or not all(map(has_vector_form, row.body)) or not length:
        return 1
    return math.gcd(length, unit.bytes // accesses[0].buffer.itemsize)


def _without_set_conflicts(body: Body, room: int) -> Body:
    """Rows that lie a multiple of 4 KB apart share one cache set, and evict one another however small the tile is.

    So a loop that reads the same such tile again and again gets a dense copy of it, if the stack has `room`.
    """
    arranged: Body = []
    for statement in body:
        if isinstance(statement, Loop) and not statement.is_elementwise and at_most(_WAYS, statement.counter.trips):
            written = written_in([statement])
            for buffer in dict.fromkeys(access.buffer for access, _ in accesses_in([statement])):
                tile = registers.tile_kept_by(statement, buffer, _fits_in_cache) if buffer not in written else None
                if tile and _conflicts(tile, buffer) and (size := math.prod(tile.shape) * buffer.itemsize) <= room:
                    arranged += registers.copy_once_before(statement, buffer, tile)
                    room -= size
        for inner in bodies(statement):
            inner[:] = _without_set_conflicts(inner, room)
        arranged.append(statement)
    return arranged


def _fits_in_cache(elements: int, buffer: Buffer) -> bool:
    return elements * buffer.itemsize <= _CACHED_BYTES


def _conflicts(tile: registers.Tile, buffer: Buffer) -> bool:
    axes = zip(tile.footprint.axes, tile.shape)
    return any(rows > _WAYS and is_multiple(axis.stride * buffer.itemsize, _PAGE) for axis, rows in axes)


def arrange(function: Function, unit: VectorUnit) -> None:
    body, stack = registers.in_order(function.body, _fits, {*_outermost_foralls(function.body)}), 0
    for temporary in walk(body):
        if isinstance(temporary, Allocate) and temporary.buffer not in function.results:
            size = temporary.buffer.size
            if isinstance(size, int) and stack + size * temporary.buffer.itemsize <= _STACK_BYTES:
                temporary.buffer.space, stack = "local", stack + size * temporary.buffer.itemsize
    body = rewritten(body, lambda statement: _in_strips(statement, unit))
    body = _without_set_conflicts(body, _STACK_BYTES - stack)
    function.body = registers.keep_in_registers(body, _fits)
    for loop in walk(function.body):
        if isinstance(loop, Loop) and (lanes := _lanes(loop, unit)) > 1:
            loop.lanes, loop.unrolled = lanes, index.constant_of(loop.counter.upper) // lanes
    _unroll_around_vectors(function.body)
