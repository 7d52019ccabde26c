"""Arranging loops for a CPU: which get threads, which are SIMD, which are unrolled, and what stays in registers."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import Counter, at_most, is_multiple, simplify, static_bound
from tilefuse_nb.backends.cpu.simd import lanes_for, mark_simd_loops, masked_length
from tilefuse_nb.backends.cpu.simd_reductions import reduction_along, with_simd_reductions
from tilefuse_nb.backends.cpu.target import VectorUnit
from tilefuse_nb.backends.cpu.vector_loops import (
    counting_tiles,
    mark_registers,
    prefetch_results,
    steps_within_an_op,
    with_body_for_whole_tiles,
    with_loop_for_whole_tiles,
    with_whole_register_tiles,
)
from tilefuse_nb.backends.lowering import registers
from tilefuse_nb.backends.lowering.builder import may_be_huge
from tilefuse_nb.backends.lowering.footprints import stride_of
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Body,
    Buffer,
    Compute,
    Function,
    If,
    Load,
    Loop,
    Name,
    Parallel,
    Poll,
    Require,
    Statement,
    Store,
    accesses_in,
    bodies,
    copy_in,
    counters_of,
    find,
    rewritten,
    substituted,
    written_in,
)
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import MathOp
from tilefuse_nb.ir.index import Index

_REGISTER_BYTES = 2048  # all that AVX-512 has; a smaller machine takes such a tile in strips
STACK_BYTES = 256 * 1024  # for all temporaries together; a thread's stack may be as small as 512 KB
_CACHED_BYTES = 64 * 1024
_PAGE, _WAYS = 4096, 8  # the first cache holds so many lines that lie a page apart
_MOST_UNROLLED = 32  # copies of a loop's body
_MOST_IN_A_VECTOR_OP = 64  # beyond that, GCC reorders the copies until it runs out of registers
_LONG_BODY, _OPS_IN_A_FUNCTION = 16, 8  # ops; a longer body counts as several copies
_BETWEEN_POLLS = 10**6  # statements


def _fits(elements: int, buffer: Buffer) -> bool:
    return elements * buffer.itemsize <= _REGISTER_BYTES


def _outermost_foralls(body: Body) -> Iterator[Statement]:
    for statement in body:
        if not isinstance(statement, Parallel):
            yield from (forall for inner in bodies(statement) for forall in _outermost_foralls(inner))
        elif statement.is_forall and statement.counters:
            yield statement


def _unless_a_register_tile(op: Statement, unit: VectorUnit) -> Body:
    """A small result is a register tile only if sweeping it at each step of the reduction pays.

    It does in vectors. In scalars it does for a few rows, unless their reductions gain more from vectors of their own.
    """
    if not isinstance(op, Parallel) or not op.counters or not op.reducing:
        return [op]
    if lanes_for(op.counters[-1], op.body, unit.bytes) > 1:
        return [op]
    written = written_in([op])
    used = [index.variables(access.address) for access, _ in accesses_in(op.body) if access.buffer not in written]
    rows = [registers.most_trips(counter.trips for counter in op.counters if counter in each) for each in used]
    reduction = reduction_along(op.reducing[-1], op.body, unit.bytes)
    if all(count and count <= _WAYS for count in rows) and not (reduction and reduction.gains_much):
        return [op]
    return registers.in_own_order(op)


def _unroll_register_tiles(body: Body) -> float:
    """Registers have no addresses, so unroll the loops that index them. Returns the copies that this makes."""
    ops = [statement.op for statement in body if isinstance(statement, Compute)]
    copies = max(1.0, sum(_OPS_IN_A_FUNCTION if isinstance(op, MathOp) else 1 for op in ops) / _LONG_BODY)
    for statement in body:
        made = max(map(_unroll_register_tiles, bodies(statement)), default=1)
        if isinstance(statement, Loop):
            addresses = [access.address for access, _ in accesses_in([statement]) if access.buffer.is_in_registers]
            trips = static_bound(statement.counter.trips) if statement.counter in index.variables(*addresses) else None
            if trips and (statement.lanes > 1 or trips == statement.counter.trips or masked_length(statement)):
                made *= trips // statement.lanes + (trips % statement.lanes).bit_count()
                statement.unrolled = trips if made <= _MOST_UNROLLED else 0
            elif made * (steps := steps_within_an_op(statement)) <= _MOST_IN_A_VECTOR_OP and steps:
                statement.unrolled, made = steps, made * steps
        copies = max(copies, made)
    return copies


def _add_polls(body: Body) -> float:
    """To each loop that may run for long. Returns how many statements the body may run."""
    total = 0.0
    for statement in body:
        work = 1 + sum(map(_add_polls, bodies(statement)))
        for counter in counters_of(statement):
            work *= math.inf if (trips := static_bound(counter.trips)) is None else max(trips, 1)
        if isinstance(statement, Loop) and work > _BETWEEN_POLLS:
            statement.body.insert(0, Poll())
        total += work
    return total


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
    widest = unit.bytes * (unit.registers * 3 // 4) // (math.prod(rows) * sum(itemsizes))  # the rest hold operands
    lanes = unit.bytes // max(itemsizes)
    widths = [width for width in range(lanes, max(widest, lanes) + 1, lanes) if length % width == 0]
    if not widths or widths[-1] == length:
        return [loop]
    strip = Counter(f"{row.counter.name}_strip", upper=length // widths[-1])
    whole, row.counter = row.counter, Counter(row.counter.name, upper=widths[-1])
    position = index.variable(strip) * widths[-1] + index.variable(row.counter)
    row.body = [substituted(statement, {whole: position}) for statement in row.body]
    return [Loop(strip, [loop], is_elementwise=True)]


def _split_at_guards(loop: Statement) -> Body:
    """A branch that differs from lane to lane rules vectors out. In a pad or a pack, it only marks a row's two ends.

    for i in 64 { if i < n { copy } else { pad } }   ->   for i in n { copy }; for i in 64 - n { pad }
    """
    match loop:
        case Loop(counter, [If(condition, then, otherwise)], is_elementwise=True) if counter.lower == 0:
            slacks = index.arguments_of(atom, "min") if (atom := index.sole_atom(condition)) else (condition,)
        case _:
            return [loop]
    strides = {slack: stride_of(slack, counter) for slack in slacks}
    is_a_copy = copy_in(then) and all(isinstance(each, Store) for each in otherwise)
    if not is_a_copy or counter.step != 1 or not {0} < {0, *strides.values()} <= {-1, 0, 1}:
        return [loop]
    rising, falling, still = (
        [index.substitute(slack, {counter: 0}) for slack, stride in strides.items() if stride == by]
        for by in (1, -1, 0)
    )
    first = simplify(index.minimum(index.maximum(0, *(-slack for slack in rising)), counter.upper))
    end = simplify(index.maximum(first, index.minimum(counter.upper, *(slack + 1 for slack in falling))))

    def part(start: Index, stop: Index, body: Body) -> Body:
        own = Counter(counter.name, upper=simplify(stop - start))
        moved = [substituted(each, {counter: index.variable(own) + start}) for each in body]
        return [Loop(own, moved, loop.op, is_elementwise=True)] * bool(own.upper != 0 and body)

    parts = [*part(0, first, otherwise), *part(first, end, then), *part(end, counter.upper, otherwise)]
    return [If(index.minimum(*still), parts, part(0, counter.upper, otherwise))] if still else parts


def _without_set_conflicts(body: Body, free: int) -> Body:
    """Rows that lie a multiple of 4 KB apart share one cache set, and evict one another however small the tile is.

    So a loop that reads the same such tile again and again gets a dense copy of it, if the stack can hold one.
    """
    arranged: Body = []
    for statement in body:
        if isinstance(statement, Loop) and not statement.is_elementwise and at_most(_WAYS, statement.counter.trips):
            written = written_in([statement])
            for buffer in dict.fromkeys(access.buffer for access, _ in accesses_in([statement])):
                tile = registers.tile_kept_by(statement, buffer, _fits_in_cache) if buffer not in written else None
                if tile and _conflicts(tile, buffer) and (size := math.prod(tile.shape) * buffer.itemsize) <= free:
                    arranged += registers.copy_once_before(statement, buffer, tile)
                    free -= size
        for inner in bodies(statement):
            inner[:] = _without_set_conflicts(inner, free)
        arranged.append(statement)
    return arranged


def _fits_in_cache(elements: int, buffer: Buffer) -> bool:
    return elements * buffer.itemsize <= _CACHED_BYTES


def _conflicts(tile: registers.Tile, buffer: Buffer) -> bool:
    axes = zip(tile.footprint.axes, tile.shape)
    return any(rows > _WAYS and is_multiple(axis.stride * buffer.itemsize, _PAGE) for axis, rows in axes)


def _refuse_countless(loop: Statement, function: Function) -> Body:
    """OpenMP's count of the iterations may overflow, and its threads step through them all even after a fault."""
    trips = [counter.trips for counter in counters_of(loop)]
    if not isinstance(loop, Parallel) or not (
        may_be_huge(*trips) or at_most(limits.THREAD_ITERATIONS + 1, index.product(trips))
    ):
        return [loop]
    spare: Index = limits.THREAD_ITERATIONS
    for count in trips:
        spare = index.floordiv(spare, index.maximum(count, 1))
    message = f"{loop.op} has more than {limits.THREAD_ITERATIONS:,} iterations"
    function.errors.append(Error(message, loop.op.location, "Use larger tiles."))
    return [Require(simplify(index.maximum(spare - 1, *(-count for count in trips))), len(function.errors)), loop]


def arrange(function: Function, unit: VectorUnit) -> None:
    body, stack = rewritten(function.body, lambda statement: _unless_a_register_tile(statement, unit)), 0
    body = registers.in_order(body, _fits, {*_outermost_foralls(body)})
    for buffer in (temporary.buffer for temporary in find(body, Allocate) if temporary.buffer not in function.results):
        if isinstance(buffer.size, int) and stack + buffer.size * buffer.itemsize <= STACK_BYTES:
            buffer.space, stack = "local", stack + buffer.size * buffer.itemsize
    body = rewritten(body, _split_at_guards)
    mark_registers(body, unit, _MOST_UNROLLED)
    body = with_whole_register_tiles(rewritten(rewritten(body, counting_tiles), with_loop_for_whole_tiles), _fits)
    body = rewritten(body, lambda statement: _in_strips(statement, unit))
    body = _without_set_conflicts(body, STACK_BYTES - stack)
    body = rewritten(registers.keep_in_registers(body, _fits), with_body_for_whole_tiles)
    threaded = {*_outermost_foralls(body)}
    body = rewritten(body, lambda loop: _refuse_countless(loop, function) if loop in threaded else [loop])
    mark_simd_loops(body, unit.bytes)
    function.body = with_simd_reductions(body, unit.bytes)
    mark_simd_loops(function.body, unit.bytes)
    _unroll_register_tiles(function.body)
    prefetch_results(function.body)
    _add_polls(function.body)
