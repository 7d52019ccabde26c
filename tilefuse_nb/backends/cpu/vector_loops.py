"""The loops right around the program's own vectors, where every instruction counts."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from typing import TypeGuard

from tilefuse_nb.analysis.bounds import Counter, static_bound
from tilefuse_nb.backends.cpu.simd import is_of_a_vector, masked_length
from tilefuse_nb.backends.cpu.target import VectorUnit
from tilefuse_nb.backends.lowering.footprints import sweep_of
from tilefuse_nb.backends.lowering.registers import Fits, tile_kept_by
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Bind,
    Body,
    If,
    Load,
    Loop,
    Parallel,
    Prefetch,
    Statement,
    Store,
    accesses_in,
    bodies,
    defined_in,
    find,
    holds,
    is_write,
    substituted,
    written_in,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.structured import LinalgOp

_LINE = 64  # bytes
_MOST_PREFETCHES = 32


def mark_registers(body: Body, unit: VectorUnit, most_vectors: int) -> None:
    """A vector that only passes through may be larger than the registers. Such an accumulator goes in strips."""
    updated = {(load.buffer, load.op) for load in find(body, Load)} & {(s.buffer, s.op) for s in find(body, Store)}
    accumulators = {buffer for buffer, _ in updated}
    for buffer in (made.buffer for made in find(body, Allocate)):
        if buffer.is_vector and buffer.space == "local" and isinstance(buffer.size, int):
            room = unit.bytes * (unit.registers if buffer in accumulators else most_vectors)
            buffer.is_in_registers = buffer.size * buffer.itemsize <= room


def steps_within_an_op(loop: Loop) -> int:
    """If the loop is the reduction of one op on whole vectors: its trips. Or else 0."""
    is_own = isinstance(loop.op, LinalgOp) and is_on_vectors(loop.op) and not loop.is_elementwise
    is_whole = is_own and all(isinstance(each.counter.upper, int) for each in find([loop], Loop))
    return index.constant_of(loop.counter.upper) if is_whole else 0


def _is_innermost(loop: Statement) -> TypeGuard[Loop]:
    """Whether it is an `scf.for` over vectors, with none of the program's loops inside."""
    if not isinstance(loop, Loop) or not isinstance(loop.op, ForOp) or loop.is_elementwise or holds([loop], Parallel):
        return False
    inner = (each for each in find(loop.body, Loop) if not each.is_elementwise)
    return (
        not any(isinstance(each.op, LoopLike | WhileOp) for each in inner)
        and all(made.buffer.space == "local" for made in find(loop.body, Allocate))
        and any(is_of_a_vector(access) for access, _ in accesses_in(loop.body))
    )


def counting_tiles(loop: Statement) -> Body:
    """A packed tile's number is `k / step`. A compiler divides anew on each trip, so count that instead of `k`."""
    if not _is_innermost(loop) or loop.counter.lower != 0 or not isinstance(step := loop.counter.step, int):
        return [loop]
    old, addresses = loop.counter, [access.address for access, _ in accesses_in(loop.body)]
    if step == 1 or index.sole_atom(index.variable(old) // step) not in index.atoms(*addresses):
        return [loop]
    tile = Counter(f"{old.name}_tile", upper=index.ceildiv(old.upper, step))
    values: dict[Atom, Index] = {old: index.variable(tile) * step}
    return [Loop(tile, [_copied(each, {}, values) for each in loop.body], loop.op)]


def prefetch_results(body: Body) -> None:
    """While a loop sums up a tile in registers, fetch the rows that the tile then goes to."""
    for statement, following in zip(list(body), [*body[1:], None]):
        for inner in bodies(statement):
            prefetch_results(inner)
        if isinstance(following, Loop) and following.is_elementwise and _is_innermost(statement):
            position = body.index(statement)
            body[position:position] = _prefetches(following, defined_in([statement, following]))


def _prefetches(loop: Loop, changing: set[Atom]) -> Body:
    prefetches = Body()
    for store, around in accesses_in([loop]):
        sweep = sweep_of(store, around, changing) if is_write(store) and store.buffer.space == "global" else None
        if sweep and sweep.footprint.axes and sweep.footprint.axes[-1].stride == 1:
            base, axes, _ = sweep.footprint
            *rows, length = (static_bound(axis.trips) or 0 for axis in axes)
            lines = sorted({*range(0, length, _LINE // store.buffer.itemsize), length - 1}) if length else []
            for row in product(*map(range, rows)) if math.prod(rows) * len(lines) <= _MOST_PREFETCHES else ():
                start = base + sum(axis.stride * n for axis, n in zip(axes, row))
                prefetches += [Prefetch(store.buffer, start + at) for at in lines]
    return prefetches


def with_loop_for_whole_tiles(loop: Statement) -> Body:
    """Most tiles are whole. Where a loop's masks stay the same from trip to trip, those get a loop without."""
    if not _is_innermost(loop) or not (masks := _masks(loop, defined_in([loop]))):
        return [loop]
    return [_unmasked_if_whole([loop], masks)]


def with_body_for_whole_tiles(loop: Statement) -> Body:
    """The same for masks that change, as in a loop whose last trip is short."""
    if _is_innermost(loop) and not _masks(loop, defined_in([loop])) and (masks := _masks(loop, defined_in(loop.body))):
        loop.body = [_unmasked_if_whole(loop.body, masks)]
    return [loop]


def with_whole_register_tiles(body: Body, fits: Fits) -> Body:
    """The same for a loop that keeps a ragged tile in registers, together with the fill before it."""
    arranged: Body = []
    for statement in body:
        if masks := _ragged_sides(statement, fits):
            is_filled = arranged and isinstance(arranged[-1], Loop) and arranged[-1].is_elementwise
            together = [arranged.pop(), statement] if is_filled else [statement]
            arranged.append(_unmasked_if_whole(together, masks))
            continue
        for inner in bodies(statement):
            inner[:] = with_whole_register_tiles(inner, fits)
        arranged.append(statement)
    return arranged


def _ragged_sides(loop: Statement, fits: Fits) -> dict[Index, int]:
    if not isinstance(loop, Loop) or loop.is_elementwise or holds([loop], Parallel):
        return {}
    if any(made.buffer.space != "local" for made in find(loop.body, Allocate)):
        return {}
    if any(is_of_a_vector(access) for access, _ in accesses_in([loop])):
        return {}
    tiles = [tile for buffer in written_in([loop]) if (tile := tile_kept_by(loop, buffer, fits))]
    sides = (side for tile in tiles for side in zip(tile.footprint.axes, tile.shape))
    return {axis.trips: length for axis, length in sides if not isinstance(axis.trips, int)}


def _masks(loop: Loop, changing: set[Atom]) -> dict[Index, int]:
    """For each count of lanes that are on, and that uses nothing `changing`: how many lanes there are."""
    masks = {each.counter.upper: length for each in find(loop.body, Loop) if (length := masked_length(each))}
    return {on: length for on, length in masks.items() if changing.isdisjoint(index.variables(on))}


def _unmasked_if_whole(body: Body, masks: Mapping[Index, int]) -> If:
    values: dict[Atom, Index] = {}
    whole = [_copied(statement, masks, values) for statement in body]
    return If(index.minimum(*(on - length for on, length in masks.items())), whole, body)


def _copied(statement: Statement, uppers: Mapping[Index, int], values: dict[Atom, Index]) -> Statement:
    """With other values for some variables, and with loops that ran to one of the `uppers` running to its number."""
    copy = substituted(statement, values)
    if isinstance(copy, Loop):
        old = copy.counter
        lower, upper, step = (index.substitute(each, values) for each in (old.lower, old.upper, old.step))
        copy.counter = Counter(old.name, lower=lower, upper=uppers.get(upper, upper), step=step)
        values[old] = index.variable(copy.counter)
    if isinstance(copy, Loop | If | Bind):
        copy.body = [_copied(inner, uppers, values) for inner in copy.body]
    if isinstance(copy, If):
        copy.otherwise = [_copied(inner, uppers, values) for inner in copy.otherwise]
    return copy
