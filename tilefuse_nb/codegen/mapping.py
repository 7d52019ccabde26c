"""Sharing a kernel's loops out among its blocks, warps and threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import Counter, at_most, simplify, static_bound
from tilefuse_nb.codegen.device import MAX_BLOCK, MAX_THREADS
from tilefuse_nb.codegen.registers import most_trips
from tilefuse_nb.codegen.statements import (
    Allocate,
    Bind,
    Body,
    Launch,
    Loop,
    Parallel,
    Region,
    Statement,
    bodies,
    holds,
    nested,
    value_of,
    walk,
)
from tilefuse_nb.codegen.views import delinearized, linearized
from tilefuse_nb.engine.data import CannotRun
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import WARP
from tilefuse_nb.ir.index import Index

_PLAIN_BLOCK = 256  # threads, where the schedule does not say
_LEVELS = ("block", "warp", "thread", "lane")


class Mapped(NamedTuple):
    level: str
    axes: dict[int, Counter]  # 0 is x, or the linear dimension that moves fastest
    is_linear: bool

    @property
    def slowest_first(self) -> list[Counter]:
        return [self.axes[axis] for axis in sorted(self.axes, reverse=True)]


def impossible(loop: Parallel, message: str, hint: str) -> CannotRun:
    return CannotRun(message, loop.op.location, hint)


def mapped(statement: Statement) -> Mapped | None:
    if not isinstance(statement, Parallel) or not statement.is_forall:
        return None
    entries = statement.op.attributes.get("mapping", ())
    levels = {str(entry).removeprefix("#gpu.").partition("<")[0] for entry in entries}
    if not levels:
        return None
    is_linear = ["linear" in entry.inner for entry in entries]
    if len(levels) > 1 or not levels <= {*_LEVELS} or len({*entries}) < len(entries) or len({*is_linear}) > 1:
        message = f"CUDA cannot run a forall mapped to [{', '.join(map(str, entries))}]"
        raise impossible(statement, message, "Map each forall to one of #gpu.block, #gpu.warp and #gpu.thread.")
    axes = ["0123456789".index(e.inner[-1]) if is_linear[0] else "xyz".index(e.inner) for e in entries]
    return Mapped(levels.pop(), dict(zip(axes, statement.counters)), is_linear[0])


def levels_in(body: Sequence[Statement]) -> set[str]:
    return {mapping.level for statement in walk(body) if (mapping := mapped(statement))}


def _ids(name: str, sizes: Sequence[Index]) -> list[Counter]:
    return [Counter(f"{name}.{axis}", upper=size) for axis, size in zip("xyz", [*sizes, 1, 1, 1])]


def _bind(counters: Sequence[Counter], trips: Sequence[Index], body: Body, *conditions: Index) -> Bind:
    """Run the iteration that has these trip numbers, if the loops have one."""
    slacks = [*conditions, *(counter.trips - 1 - trip for counter, trip in zip(counters, trips))]
    open = [slack for slack in slacks if not at_most(0, slack)]
    values = {counter: counter.lower + counter.step * trip for counter, trip in zip(counters, trips)}
    return Bind(values, index.minimum(*open) if open else 0, body)


def _numbered(counters: Sequence[Counter], position: Index, body: Body) -> Bind:
    """Run the iteration at this position, counting with the last loop fastest."""
    if not counters:
        return _bind([], [], body, -position)
    sizes = [static_bound(counter.trips) or index.maximum(counter.trips, 1) for counter in counters]
    return _bind(counters, [simplify(trip) for trip in delinearized(position, [*map(simplify, sizes)])], body)


def _positions(counters: Sequence[Counter]) -> Index:
    """How many `_numbered` needs. Inner loops that are ragged count at their longest."""
    inner = (static_bound(counter.trips) or counter.trips for counter in counters[1:])
    return index.product([*(counter.trips for counter in counters[:1]), *inner])


def _spread(counters: Sequence[Counter], member: Index, members: int, body: Body, is_for_warps: bool = False) -> Bind:
    """Neighbouring threads take neighbouring iterations, in as many rounds as it takes."""
    round = Counter("round", upper=simplify(index.ceildiv(_positions(counters), members)))
    is_once = at_most(_positions(counters), members)
    work = _numbered(counters, member if is_once else index.variable(round) * members + member, body)
    work.is_for_warps = is_for_warps
    is_member = 0 if at_most(member, members - 1) else members - 1 - member  # part of a warp is none
    return work if is_once else Bind({}, is_member, [Loop(round, [work])], is_for_warps=is_for_warps)


def plain_kernel(loops: Parallel) -> Launch:
    """A thread for each element of an op, or for each iteration of a forall that has no mapping."""
    _refuse_inner_mappings(loops.body, "an op")
    positions = _positions(loops.counters)
    size = max(1, min(positions, _PLAIN_BLOCK)) if isinstance(positions, int) else _PLAIN_BLOCK
    blocks, threads = _ids("blockIdx", [simplify(index.ceildiv(positions, size))]), _ids("threadIdx", [size])
    thread = Counter("thread", upper=blocks[0].upper * size)
    work = _numbered(loops.counters, value_of(thread), nested(loops.reducing, loops.body))
    whole = Bind({thread: value_of(blocks[0]) * size + value_of(threads[0])}, 0, [work], loops.op)
    whole.is_elementwise = not loops.is_forall
    return Launch([whole], loops.op, blocks, threads)


def mapped_kernel(statement: Statement) -> Launch:
    """For a forall over blocks. Anything else that holds mapped loops runs in one block."""
    mapping, body, op = mapped(statement), [statement], next(s.op for s in walk([statement]) if isinstance(s, Parallel))
    blocks, grid = _ids("blockIdx", []), Bind({}, 0, [])
    if mapping and mapping.level == "block" and isinstance(statement, Parallel):
        counters, body = mapping.slowest_first, statement.body
        if mapping.is_linear:
            blocks = _ids("blockIdx", [_positions(counters)])
            grid = _numbered(counters, value_of(blocks[0]), [])
        else:
            blocks = _ids("blockIdx", [mapping.axes[axis].trips if axis in mapping.axes else 1 for axis in range(3)])
            grid = _bind(counters, [value_of(blocks[axis]) for axis in sorted(mapping.axes, reverse=True)], [])
        grid.op = op
    block = _Block(_block_size(body))
    grid.values = {**grid.values, **block.numbering}
    grid.body = block.together(body, block.thread, block.size)
    return Launch([grid], op, blocks, block.ids)


def _block_size(body: Body) -> list[int]:
    """The largest forall along each axis, grown until the linear ones fit too.

    No thread may miss a barrier. So a forall that holds one sets the size, and a larger one runs in rounds.
    """
    loops = _outermost_mapped(body)
    waiting = [(loop, mapping) for loop, mapping in loops if mapping.level == "thread" and holds(loop.body, Region)]
    size, needed, largest = [1, 1, 1], WARP if "warp" in levels_in(body) else 1, None
    for loop, mapping in waiting[:1] or loops:
        before = math.prod(size), needed
        trips = most_trips(counter.trips for counter in loop.counters)
        if _has_axes(mapping):
            for axis, counter in mapping.axes.items():
                size[axis] = max(size[axis], static_bound(counter.trips) or 1)
        elif mapping.level != "block":
            needed = max(needed, _PLAIN_BLOCK if trips is None else trips * (WARP if mapping.level == "warp" else 1))
        largest = loop if before != (math.prod(size), needed) else largest
    if not levels_in(body):
        elements = [most_trips(c.trips for c in loops.counters) for loops in walk(body) if isinstance(loops, Parallel)]
        needed = min(_PLAIN_BLOCK, max([1, *(_PLAIN_BLOCK if count is None else count for count in elements)]))
    last = 1 if size[1] * size[2] > 1 else 0
    size[last] = max(size[last], -(-needed * size[last] // math.prod(size)))
    if largest and (math.prod(size) > MAX_THREADS or size[2] > MAX_BLOCK[2]):
        raise impossible(
            largest,
            f"this forall makes the block {size[0]} x {size[1]} x {size[2]} = {math.prod(size):,} threads, "
            f"and CUDA allows {MAX_THREADS:,}, with at most {MAX_BLOCK[2]} along z",
            "Give each thread a larger tile, or each block a smaller one. A block has, along each axis, the threads "
            "of its largest forall; with `linear_dim_N` mappings only the total counts.",
        )
    return size


def _has_axes(mapping: Mapped) -> bool:
    """Whether the loop's dimensions become those of the block."""
    is_bounded = most_trips(counter.trips for counter in mapping.axes.values()) is not None
    return mapping.level == "thread" and not mapping.is_linear and is_bounded


def _outermost_mapped(body: Body) -> list[tuple[Parallel, Mapped]]:
    found = []
    for statement in body:
        if isinstance(statement, Parallel) and (mapping := mapped(statement)):
            found.append((statement, mapping))
        else:
            found += [pair for inner in bodies(statement) for pair in _outermost_mapped(inner)]
    return found


def _refuse_inner_mappings(body: Body, outer: str, allowed: Sequence[str] = ()) -> None:
    for loop, mapping in _outermost_mapped(body):
        if mapping.level not in allowed:
            hint = "Nest them as blocks, then warps, then threads, each once; one forall can have several dimensions."
            raise impossible(loop, f"a forall over {mapping.level}s cannot run inside {outer}", hint)


class _Block:
    def __init__(self, size: Sequence[int]) -> None:
        self.ids, self.size = _ids("threadIdx", size), math.prod(size)
        thread = Counter("thread", upper=self.size)
        self.numbering = {thread: linearized([value_of(id) for id in reversed(self.ids)], size[::-1])}
        self.thread = value_of(thread)

    def together(self, body: Body, member: Index, members: int, warp: Index | None = None) -> Body:
        """Statements that all the threads of the block run, or all those of one `warp`."""
        team, allowed = ("blocks", _LEVELS[1:]) if warp is None else ("warps", _LEVELS[2:])
        _refuse_inner_mappings(body, f"a forall over {team}", allowed)
        shared: Body = []
        for statement in body:
            if not isinstance(statement, Parallel):
                if isinstance(statement, Allocate):
                    self.share(statement, warp)
                for inner in bodies(statement):
                    inner[:] = self.together(inner, member, members, warp)
                shared.append(statement)
            elif statement.is_forall and not mapped(statement) and levels_in(statement.body):
                shared += self.together(
                    nested(statement.counters, statement.body, op=statement.op), member, members, warp
                )
            else:
                shared.append(bind := self.loops(statement, member, members, is_in_warp=warp is not None))
                bind.op, bind.is_elementwise = statement.op, not statement.is_forall
        return shared

    def share(self, temporary: Allocate, warp: Index | None) -> None:
        temporary.buffer.space = "shared"
        if warp is not None:
            temporary.owner = warp, self.size // WARP

    def loops(self, loops: Parallel, member: Index, members: int, is_in_warp: bool) -> Bind:
        mapping = mapped(loops)
        if mapping and mapping.level == "warp":
            return self.warps(loops, mapping)
        _refuse_inner_mappings(loops.body, "a forall over threads" if loops.is_forall else "an op")
        if not mapping:
            return _spread(loops.counters, member, members, nested(loops.reducing, loops.body))
        fits = (at_most(counter.trips, self.ids[axis].upper) for axis, counter in mapping.axes.items())
        if _has_axes(mapping) and not is_in_warp and all(fits):
            axes, spare = sorted(mapping.axes, reverse=True), {0, 1, 2} - {*mapping.axes}
            trips, idle = [value_of(self.ids[axis]) for axis in axes], [-value_of(self.ids[axis]) for axis in spare]
            return _bind(mapping.slowest_first, trips, loops.body, *idle)
        count = most_trips(counter.trips for counter in loops.counters) or 0
        if count > WARP and (is_in_warp or mapping.level == "lane"):
            message = f"this forall needs {count:,} lanes, and a warp has {WARP}"
            raise impossible(loops, message, "Give each lane a larger tile, or use more warps.")
        return _spread(mapping.slowest_first, member, members, loops.body)

    def warps(self, loop: Parallel, mapping: Mapped) -> Bind:
        warp, lane = simplify(self.thread // WARP), simplify(self.thread % WARP)
        body = self.together(loop.body, lane, WARP, warp)
        return _spread(mapping.slowest_first, warp, self.size // WARP, body, is_for_warps=True)
