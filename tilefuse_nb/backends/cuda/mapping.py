"""Sharing a kernel's loops out among its blocks, warpgroups, warps and threads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import Counter, at_most, simplify, static_bound
from tilefuse_nb.analysis.launch import PLAIN_BLOCK, MappedLoop, block_shape, misplaced, why_no_launch
from tilefuse_nb.backends.lowering.registers import most_trips
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Bind,
    Body,
    Launch,
    Loop,
    Parallel,
    Region,
    Statement,
    bodies,
    find,
    holds,
    nested,
    value_of,
    walk,
)
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import THREADS_OF, Mapping, mapping_of
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.index import Index, delinearized, linearized


def mapped(statement: Statement) -> Mapping | None:
    return mapping_of(statement.op) if isinstance(statement, Parallel) and statement.is_forall else None


def _mapped_loops(body: Sequence[Statement]) -> list[MappedLoop]:
    """The outermost ones."""
    found = []
    for statement in body:
        inner = [loop for part in bodies(statement) for loop in _mapped_loops(part)]
        if isinstance(statement, Parallel) and isinstance(statement.op, ForallOp) and (mapping := mapped(statement)):
            trips = [static_bound(counter.trips) for counter in statement.counters]
            inner = [MappedLoop(statement.op, mapping, trips, holds(statement.body, Region), inner)]
        found += inner
    return found


def _refuse(problem: Error | None) -> None:
    if problem:
        raise CannotRun(problem.message, problem._location, problem.hint)


def _refuse_mappings_in(op: Parallel) -> None:
    for loop in _mapped_loops(op.body):
        _refuse(misplaced(loop, "an op"))


def _by_axis(loop: Parallel, mapping: Mapping) -> dict[int, Counter]:
    """The slowest first."""
    return dict(sorted(zip(mapping.axes, loop.counters), key=lambda pair: -pair[0]))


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


def _spread(counters: Sequence[Counter], member: Index, members: int, body: Body, team: str = "") -> Bind:
    """Neighbouring threads take neighbouring iterations, in as many rounds as it takes."""
    round = Counter("round", upper=simplify(index.ceildiv(_positions(counters), members)))
    is_once = at_most(_positions(counters), members)
    work = _numbered(counters, member if is_once else index.variable(round) * members + member, body)
    work.team = team
    is_member = 0 if at_most(member, members - 1) else members - 1 - member  # part of a team is none
    return work if is_once else Bind({}, is_member, [Loop(round, [work])], team=team)


def plain_kernel(loops: Parallel) -> Launch:
    """A thread for each element of an op, or for each iteration of a forall that has no mapping."""
    _refuse_mappings_in(loops)
    positions = _positions(loops.counters)
    size = max(1, min(positions, PLAIN_BLOCK)) if isinstance(positions, int) else PLAIN_BLOCK
    blocks, threads = _ids("blockIdx", [simplify(index.ceildiv(positions, size))]), _ids("threadIdx", [size])
    thread = Counter("thread", upper=blocks[0].upper * size)
    work = _numbered(loops.counters, value_of(thread), nested(loops.reducing, loops.body))
    whole = Bind({thread: value_of(blocks[0]) * size + value_of(threads[0])}, 0, [work], loops.op)
    whole.is_elementwise = not loops.is_forall
    return Launch([whole], loops.op, blocks, threads)


def mapped_kernel(statement: Statement) -> Launch:
    """For a forall over blocks. Anything else that holds mapped loops runs in one block."""
    _refuse(why_no_launch(loops := _mapped_loops([statement])))
    mapping, body, op = mapped(statement), [statement], find([statement], Parallel)[0].op
    blocks, grid = _ids("blockIdx", []), Bind({}, 0, [])
    if mapping and mapping.level == "block" and isinstance(statement, Parallel):
        along, body = _by_axis(statement, mapping), statement.body
        counters = [*along.values()]
        if mapping.is_linear:
            blocks = _ids("blockIdx", [_positions(counters)])
            grid = _numbered(counters, value_of(blocks[0]), [])
        else:
            blocks = _ids("blockIdx", [along[axis].trips if axis in along else 1 for axis in range(3)])
            grid = _bind(counters, [value_of(blocks[axis]) for axis in along], [])
        grid.op = op
    block = _Block(block_shape(loops) if levels_in(body) else [_threads_for_ops(body), 1, 1])
    grid.values = {**grid.values, **block.numbering}
    grid.body = block.together(body, "block")
    return Launch([grid], op, blocks, block.ids)


def _threads_for_ops(body: Body) -> int:
    """Where the schedule stops at blocks: one for each element of the largest op, up to a plain block."""
    elements = [most_trips(c.trips for c in loops.counters) for loops in find(body, Parallel)]
    return min(PLAIN_BLOCK, max([1, *(PLAIN_BLOCK if count is None else count for count in elements)]))


class _Block:
    """A `team` is the threads that run some statements together: the block, one warpgroup or one warp."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape, self.ids, self.size = shape, _ids("threadIdx", shape), math.prod(shape)
        thread = Counter("thread", upper=self.size)
        self.numbering = {thread: linearized([value_of(id) for id in reversed(self.ids)], shape[::-1])}
        self.thread = value_of(thread)

    def together(self, body: Body, team: str) -> Body:
        shared: Body = []
        for statement in body:
            if not isinstance(statement, Parallel):
                if isinstance(statement, Allocate):
                    self.share(statement, team)
                for inner in bodies(statement):
                    inner[:] = self.together(inner, team)
                shared.append(statement)
            elif statement.is_forall and not mapped(statement) and levels_in(statement.body):
                shared += self.together(nested(statement.counters, statement.body, op=statement.op), team)
            else:
                shared.append(bind := self.loops(statement, team))
                bind.op, bind.is_elementwise = statement.op, not statement.is_forall
        return shared

    def place(self, level: str, team: str) -> tuple[Index, int]:
        """Which of its team's warpgroups, warps or threads a thread belongs to, and how many those are."""
        size = THREADS_OF.get(team, self.size)
        return simplify(simplify(self.thread % size) // THREADS_OF[level]), size // THREADS_OF[level]

    def share(self, temporary: Allocate, team: str) -> None:
        temporary.buffer.space = "shared"
        if team != "block":
            temporary.owner = self.place(team, "block")

    def loops(self, loops: Parallel, team: str) -> Bind:
        if not (mapping := mapped(loops)):
            _refuse_mappings_in(loops)
            return _spread(loops.counters, *self.place("thread", team), nested(loops.reducing, loops.body))
        level, along = mapping.level, _by_axis(loops, mapping)
        counters = [*along.values()]
        if THREADS_OF[level] > 1:
            return _spread(counters, *self.place(level, team), self.together(loops.body, level), level)
        if team == "block" and _mapped_loops([loops])[0].lies_along(self.shape):
            idle = [-value_of(id) for axis, id in enumerate(self.ids) if axis not in along]
            return _bind(counters, [value_of(self.ids[axis]) for axis in along], loops.body, *idle)
        return _spread(counters, *self.place(level, team), loops.body)
