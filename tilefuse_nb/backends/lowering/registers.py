"""Turning parallel loops into plain ones, and keeping small tiles in arrays that a compiler puts in registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import Counter, Variable, static_bound
from tilefuse_nb.backends.lowering.footprints import Footprint, sweep_of
from tilefuse_nb.backends.lowering.statements import (
    Access,
    Allocate,
    Barrier,
    Bind,
    Body,
    Buffer,
    Load,
    Loop,
    Parallel,
    Require,
    Statement,
    Store,
    accesses_in,
    bodies,
    defined_in,
    find,
    holds,
    is_write,
    nested,
    rewritten,
    written_in,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Index, linearized

Fits = Callable[[int, Buffer], bool]  # whether so many of a buffer's elements fit in registers
_MOST_COPIES = 1024


def most_trips(trips: Iterable[Index]) -> int | None:
    """How often a nest's body can run, if there is a limit."""
    bounds = [static_bound(count) for count in trips]
    return None if None in bounds else math.prod(bound or 0 for bound in bounds)


def in_own_order(op: Parallel) -> Body:
    order = sorted([*op.counters, *op.reducing], key=lambda counter: counter.serial)
    return nested(order, op.body, op.counters, op.op)


def in_order(body: Body, fits: Fits, threaded: Collection[Statement] = ()) -> Body:
    """An op keeps its own order of loops, except on a register tile, which is swept once per step of the reduction."""

    def serial(loops: Statement) -> Body:
        if not isinstance(loops, Parallel) or loops in threaded:
            return [loops]
        if loops.is_forall:
            return nested(loops.counters, loops.body, op=loops.op)
        elements = most_trips(counter.trips for counter in loops.counters)
        if elements is None or not all(fits(elements, buffer) for buffer in written_in(loops.body)):
            return in_own_order(loops)
        return nested([*loops.reducing, *loops.counters], loops.body, loops.counters, loops.op)

    return rewritten(body, serial)


class Tile(NamedTuple):
    """The one part of a buffer that some statements touch."""

    footprint: Footprint
    shape: list[int]
    counters: dict[Access, Sequence[Counter]]

    def move_to(self, local: Buffer) -> None:
        for access, counters in self.counters.items():
            trips = [index.floordiv(index.variable(counter) - counter.lower, counter.step) for counter in counters]
            access.buffer, access.address = local, linearized(trips, self.shape)


def _only_tile(buffer: Buffer, scope: Body, changing: Collection[Atom], fits: Fits) -> Tile | None:
    footprints, counters = set[Footprint](), dict[Access, Sequence[Counter]]()
    for access, around in accesses_in(scope):
        if access.buffer is buffer:
            if not (sweep := sweep_of(access, around, changing)):
                return None
            footprints.add(sweep.footprint)
            counters[access] = sweep.counters
    if len(footprints) != 1:
        return None
    footprint = footprints.pop()
    elements = most_trips(axis.trips for axis in footprint.axes)
    if not elements or not fits(elements, buffer) or not footprint.has_no_repeats:
        return None
    return Tile(footprint, [static_bound(axis.trips) or 0 for axis in footprint.axes], counters)


def give_threads_their_parts(body: Body, fits: Fits) -> None:
    """A block's temporary need not be shared if each thread only ever touches its own part."""
    for position, statement in enumerate(body):
        if isinstance(statement, Allocate) and statement.buffer.space == "shared":
            buffer, rest = statement.buffer, body[position + 1 :]
            if tile := _only_tile(buffer, rest, defined_in(rest), fits):
                buffer.size, buffer.space, statement.shape = math.prod(tile.shape), "local", tile.shape
                buffer.is_in_registers = True
                tile.move_to(buffer)
        for inner in bodies(statement):
            give_threads_their_parts(inner, fits)


def keep_in_registers(body: Body, fits: Fits) -> Body:
    """Where every trip of a loop updates the same small tile, load it before the loop and store it after."""
    kept: Body = []
    for statement in body:
        after = _promote(kept, statement, fits) if isinstance(statement, Loop) else []
        for inner in bodies(statement):
            inner[:] = keep_in_registers(inner, fits)
        kept += [statement, *after]
    return kept


def tile_kept_by(loop: Loop, buffer: Buffer, fits: Fits) -> Tile | None:
    """The one small tile of the buffer that every trip of the loop touches."""
    tile = _only_tile(buffer, [loop], defined_in([loop]), fits)
    return None if not tile or any(loop.counter in counters for counters in tile.counters.values()) else tile


def _promote(before: Body, loop: Loop, fits: Fits) -> Body:
    """Adds to the statements before the loop, and returns those to put after it."""
    after = Body()
    if loop.is_elementwise or loop.counter.trips in (0, 1):
        return after
    own = [temporary.buffer for temporary in find(loop.body, Allocate)]
    writes = {access.buffer: access for access, _ in accesses_in(loop.body) if is_write(access)}
    for buffer, write in writes.items():
        if buffer in own or buffer.is_in_registers or not (tile := tile_kept_by(loop, buffer, fits)):
            continue
        local = Buffer(f"{buffer.name}_regs", buffer.element, math.prod(tile.shape), "local", is_in_registers=True)
        after.append(_copy(tile, local, write, loop, is_back=True))
        start = _last_overwrite(buffer, before)
        scope = [*before[start:], loop]
        if start < len(before) and (filled := _only_tile(buffer, scope, defined_in(scope), fits)):
            before.insert(start, Allocate(local, write.op, tile.shape))
            filled.move_to(local)
        else:
            before += _load_before(loop, tile, local, write)
    return after


def copy_once_before(loop: Loop, buffer: Buffer, tile: Tile) -> Body:
    """Make the loop read a dense copy of its tile. Returns the statements that fill the copy."""
    local = Buffer(f"{buffer.name}_dense", buffer.element, math.prod(tile.shape), "local")
    return _load_before(loop, tile, local, next(iter(tile.counters)))


def _load_before(loop: Loop, tile: Tile, local: Buffer, access: Access) -> Body:
    """Move the loop's accesses to `local`. Returns the statements that make and fill it."""
    before: Body = [Allocate(local, access.op, tile.shape), _copy(tile, local, access, loop, is_back=False)]
    tile.move_to(local)
    return before


def _last_overwrite(buffer: Buffer, body: Body) -> int:
    """The position of the last statement to touch the buffer, if it only writes, as a fill does. Or else the end."""
    for position in reversed(range(len(body))):
        if accesses := [access for access, _ in accesses_in([body[position]]) if access.buffer is buffer]:
            return position if all(map(is_write, accesses)) else len(body)
    return len(body)


def _copy(tile: Tile, local: Buffer, access: Access, loop: Loop, is_back: bool) -> Statement:
    base, axes, guards = tile.footprint
    counters = [Counter(counter.name, upper=axis.trips) for counter, axis in zip(tile.counters[access], axes)]
    at = [index.variable(counter) for counter in counters]
    in_memory = access.buffer, base + sum(axis.stride * n for axis, n in zip(axes, at))
    in_registers = local, linearized(at, tile.shape)
    source, target = (in_registers, in_memory) if is_back else (in_memory, in_registers)
    element = Variable("element", local.element)
    move: Body = [Load(element, *source, access.op), Store(index.variable(element), *target, access.op)]
    conditions = sorted(guards, key=repr)
    if holds(loop.body, Require):  # the tile is loaded before the loop has checked its bounds
        conditions += [base, access.buffer.size - 1 - base - sum(axis.stride * (axis.trips - 1) for axis in axes)]
    tile_of = f"tile of %{access.buffer.name}"
    note = f"Store the {tile_of} once, after the loop." if is_back else f"Load the {tile_of} once, before the loop."
    return Bind({}, index.minimum(*conditions) if conditions else 0, nested(counters, move, counters), note=note)


def unroll_register_tiles(body: Body, fits: Fits) -> None:
    """Registers have no addresses, so a compiler must unroll each loop that indexes them.

    A short loop around those is unrolled too, so that the loads of one trip can overlap the sums of another.
    """
    for access, around in accesses_in(body):
        buffer = access.buffer
        if buffer.is_in_registers:
            variables = index.variables(access.address)
            loops = [loop for loop in around if isinstance(loop, Loop) and loop.counter in variables]
            if (trips := most_trips(loop.counter.trips for loop in loops)) and fits(trips, buffer):
                for loop in loops:
                    loop.unrolled = static_bound(loop.counter.trips) or 0
    for outer in reversed([loop for loop in find(body, Loop) if holds(loop.body, Loop)]):
        count = outer.counter.trips
        if isinstance(count, int) and _copies(outer.body) * count <= _MOST_COPIES and not holds(outer.body, Barrier):
            outer.unrolled = count


def _copies(body: Body) -> float:
    """Of the innermost statements, once all is unrolled; infinite if some loop is not."""
    total = 0.0
    for statement in body:
        inner = sum(map(_copies, bodies(statement)))
        total += max(inner, 1) * (statement.unrolled or math.inf) if isinstance(statement, Loop) else inner
    return total
