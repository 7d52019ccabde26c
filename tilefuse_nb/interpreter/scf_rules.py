"""scf.forall, scf.for, scf.if and calls.

A forall always runs as lanes. An scf.for runs step by step, unless one of two things makes its order
irrelevant: its iterations each update a tile of their own, or they all add into one tile. For loops that write to
buffers, see memory_races.py.

Nothing here asks the transforms' prover, since a check is there to find its mistakes too. Two slices are the same
if they are spelt alike, and all else is judged from the slices that a run really takes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.barriers_as_foralls import ONCE_PER_BLOCK
from tilefuse_nb.analysis.indices import spelt_alike
from tilefuse_nb.analysis.reads import is_read
from tilefuse_nb.analysis.reductions import depends_on, reduction_into
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.interpreter.barrier_regions import BarrierResults
from tilefuse_nb.interpreter.data import CannotRun, Data, Sizes, either, over_tensor
from tilefuse_nb.interpreter.lanes import Lane, first_where, uniform
from tilefuse_nb.interpreter.machine import STEP_COST, Fault, Machine, Rules
from tilefuse_nb.interpreter.memory_races import tried_as_lanes, watching, writes_buffers
from tilefuse_nb.interpreter.races import Clash, Group, find_clash
from tilefuse_nb.interpreter.scalars import wrapped
from tilefuse_nb.interpreter.slicing import Access, Pending, Place, access_of, write
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp, YieldOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.tensor import DimOp, ExtractOp, ExtractSliceOp, InsertSliceOp, ParallelInsertSliceOp
from tilefuse_nb.ir.index import in_64_bits, length_of
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX

RULES = Rules()
_ROOM_FOR_LANES = 14  # past this many open lanes, an scf.for leaves the remaining axes to what is inside it


def loop_ranges(machine: Machine, loop: LoopLike) -> list[range]:
    bounds = [machine.integers(group, loop) for group in (loop.lower, loop.upper, loop.step)]
    if isinstance(loop, ForOp) and loop.is_unsigned:
        bounds = [tuple(bound % 2 ** loop.operands[0].type.bits for bound in group) for group in bounds]
    if min(bounds[2], default=1) <= 0:
        raise machine.fault("undefined", f"{loop} has a step that is not positive", loop)
    return [range(*triple) for triple in zip(*bounds)]


def _lanes(machine: Machine, loop: LoopLike, is_summed: bool = False) -> list[Lane]:
    variables = zip(loop.induction_variables, loop_ranges(machine, loop))
    return [machine.counting(str(name), steps.start, steps.stop, steps.step, is_summed) for name, steps in variables]


def _variables(machine: Machine, count: int) -> list[Data]:
    return [Data(machine.lanes.variable(axis)) for axis in range(len(machine.lanes) - count, len(machine.lanes))]


def _put_tiles(machine: Machine, start: Data, writes: Sequence[Access], rank: int) -> Data:
    return write(machine, start, [(access.place, access.tile) for access in writes if access.tile], rank)


def _elements_in(writes: Iterable[Access]) -> int:
    return sum(access.tile.array.size for access in writes if access.tile)


# scf.forall


def _foreign_reads(loop: ForallOp) -> list[list[Op]]:
    return [_readers_of(shared, loop.inserts(shared)) for shared in loop.iter_args]


def _readers_of(shared: Value, inserts: Sequence[ParallelInsertSliceOp]) -> list[Op]:
    """The ops that may read what another iteration writes: all but the slices of an iteration's own tile."""
    reads, names, seen = list[Op](), [shared], set[Value]()
    for name in (name for name in names if name not in seen):
        seen.add(name)
        for user in name.users:
            if isinstance(user, LoopLike):
                passed = zip(user.inits, user.iter_args, user.results)
                names += [alias for init, *aliases in passed if init is name for alias in aliases]
            elif isinstance(user, InsertSliceOp) and user.source is not name:
                names.append(user.result)
            elif isinstance(user, YieldOp) and (outer := user.parent_op):
                aliases = [*outer.results, *(outer.iter_args if isinstance(outer, LoopLike) else ())]
                names += [alias for alias, value in zip(aliases, cycle(user.operands)) if value is name]
            elif isinstance(user, ExtractSliceOp):
                if not any(spelt_alike(user, insert) for insert in inserts) and is_read(user.result, lambda _: False):
                    reads.append(user)
            elif not isinstance(user, DimOp | ParallelInsertSliceOp):
                reads.append(user)
    return reads


@RULES.of(ForallOp)
def _forall(machine: Machine, op: ForallOp) -> list[Data]:
    if ONCE_PER_BLOCK in op.attributes and machine.barrier_results and not machine.watched:
        return machine.barrier_results[-1].result_of(op, lambda: _in_parallel(machine, op))
    return _in_parallel(machine, op)


def _in_parallel(machine: Machine, op: ForallOp) -> list[Data]:
    lanes, starts = _lanes(machine, op), [machine.take(init, op) for init in op.inits]
    shapes = [start.shape(shared.type.rank) for start, shared in zip(starts, op.iter_args)]
    machine.check_room(sum(map(math.prod, shapes)))

    def run_all() -> list[list[Group]]:
        machine.barrier_results.append(BarrierResults(machine.lanes, len(lanes)))
        try:
            return machine.in_lanes(
                lanes,
                lambda: _run_iterations(machine, op, starts, shapes),
                lambda touched: _elements_in(access for group in touched for access in group.writes),
            )
        finally:
            machine.barrier_results.pop()

    groups = watching(machine, op, lanes, run_all) if machine.fact(writes_buffers, op) else run_all()
    writes = []
    for number, (shape, shared) in enumerate(zip(shapes, op.iter_args)):
        own = [group[number] for group in groups]
        while (clash := find_clash(machine, own, shape)) and _is_only_overwritten(machine, clash, groups, run_all):
            own = [each._replace(reads=[read for read in each.reads if read.op != clash.access.op]) for each in own]
        if clash:
            does = "both write" if clash.access.tile else "race: one reads and the other writes"
            who = "threads in" if op.title == BarrierRegionOp.name else "iterations of"
            message = f"two {who} {op} {does} {shared}{list(clash.element)}"
            raise Fault("race", message, clash.access.op, [clash.iteration, clash.writer], clash.element)
        writes.append([access for group in own for access in group.writes])
    # A tile may be a view of one tensor and go into another, so with several, none is overwritten.
    starts = starts if len(starts) == 1 else [Data(start.array, start.undefined) for start in starts]
    return [_put_tiles(machine, start, tiles, len(shape)) for start, tiles, shape in zip(starts, writes, shapes)]


def _is_only_overwritten(
    machine: Machine, clash: Clash, groups: list[list[Group]], run_all: Callable[[], list[list[Group]]]
) -> bool:
    """A slice that an inner loop fills tile by tile is not read, if those tiles leave no gap. Run again to see."""
    op = clash.access.op
    if not isinstance(op, ExtractSliceOp) or is_read(op.result, lambda _: True):
        return False
    if op in machine.unreadable:  # a loop around this one is asking the same
        return True
    machine.unreadable.add(op)
    try:
        return _undefined_in(run_all()) == _undefined_in(groups)
    finally:
        machine.unreadable.remove(op)


def _undefined_in(groups: list[list[Group]]) -> int:
    """How many of the elements that the iterations wrote."""
    writes = [(access, access.tile) for row in groups for group in row for access in group.writes if access.tile]
    masks = (np.broadcast_to(tile.mask(), access.when.shape + access.place.sizes) for access, tile in writes)
    return sum(int(np.count_nonzero(mask)) for mask in masks)


def _run_iterations(machine: Machine, op: ForallOp, starts: list[Data], shapes: list[Sizes]) -> list[Group]:
    """What the open lanes of a forall read and write in each shared tensor."""
    when, reads = machine.lanes.snapshot(), [list[Access]() for _ in starts]
    watched_outside = dict(machine.watched)
    for readers, shape, seen in zip(machine.fact(_foreign_reads, op), shapes, reads):
        for reader in readers:
            if isinstance(reader, ExtractSliceOp | ExtractOp):
                machine.watched[reader] = [*machine.watched.get(reader, ()), seen]
            else:
                seen.append(Access(reader, Place.of_box([0] * len(shape), shape), when))
    variables = _variables(machine, len(op.induction_variables))
    try:
        machine.run_block(op.body, [*variables, *(Data(start.array, start.undefined) for start in starts)])
    finally:
        machine.watched = watched_outside
    return [
        Group(when, [access_of(machine, insert, shape) for insert in op.inserts(shared)], seen)
        for shared, shape, seen in zip(op.iter_args, shapes, reads)
    ]


# scf.for


@dataclass
class _Tiling:
    """Nested loops that read and write one tile in each trip. The outer ones move it, and the inner ones do not."""

    moving: list[LoopLike]
    overlaps: bool = False  # found out by running


def _tiling(loop: ForOp) -> _Tiling | None:
    bands = [band for result in loop.results if (band := band_writing(result))]
    if not bands or len(bands) < len(loop.results) or writes_buffers(loop):
        return None
    loops = bands[0].loops
    for band in bands:
        if band.loops != loops or not all(
            isinstance(read, ExtractSliceOp) and band.tensors[-1] in read.operands and spelt_alike(read, band.insert)
            for read in band.reads
        ):
            return None
    if not all(isinstance(op, ForOp) and op.variable.type == INDEX and len(op.inits) == len(bands) for op in loops):
        return None
    box = values_in(at for band in bands for at in band.insert.offsets + band.insert.sizes + band.insert.strides)
    moving = [inner for inner in loops if any(depends_on(value, inner.body.arguments) for value in box)]
    from_data = any(depends_on(value, inner.iter_args) for value in box for inner in loops)
    return _Tiling(moving) if moving == loops[: len(moving)] and not from_data else None


def _accumulation(loop: ForOp) -> LinalgOp | None:
    """The op, if all that the loop does to its one tensor is to let a reduction add into it, or into a fixed tile."""
    if len(loop.results) != 1 or writes_buffers(loop) or loop.operands[0].type != INDEX:
        return None
    start, (end,) = loop.iter_args[0], loop.body.yielded
    users = {user for user in start.users if not isinstance(user, DimOp)}
    if (insert := end.made_by(InsertSliceOp)) and insert in users and len(users) == 2:
        (read,), tiling = users - {insert}, _tiling(loop)
        if not tiling or tiling.moving or sum(end.users.values()) > 1:
            return None
        start, end, users = read.result, insert.source, set(read.result.users)
    op = end.made_by(LinalgOp)
    if not op or op.parent is not loop.body or op.outs != [start] or users != {op} or start.users[op] > 1:
        return None
    structure = op.structure
    is_plain = structure.output_maps[0].is_projected_permutation and sum(end.users.values()) == 1
    return op if is_plain and reduction_into(structure, 0) else None


def goes_step_by_step(loop: LoopLike) -> bool:
    """Whether that is certain before it runs."""
    return isinstance(loop, ForOp) and not _tiling(loop) and not _accumulation(loop)


@RULES.of(ForOp)
def _for(machine: Machine, op: ForOp) -> list[Any]:
    values: list[Any] = [machine.take(init, op) for init in op.inits]
    if machine.fact(writes_buffers, op):
        return [] if _as_lanes_on_buffers(machine, op) else _step_by_step(machine, op, values)
    tiling = machine.fact(_tiling, op)
    if tiling and values and isinstance(values[0], Pending):  # an inner loop of a tiling that has begun
        return _side_by_side(machine, op, values) if op in tiling.moving else _in_order(machine, op, values)
    if tiling and not tiling.overlaps and len(machine.lanes) + len(tiling.moving) <= _ROOM_FOR_LANES:
        ranks = [result.type.rank for result in op.results]
        machine.check_room(sum(math.prod(value.shape(rank)) for value, rank in zip(values, ranks)))
        starts = [Pending(Data(value.array, value.undefined)) for value in values]
        ends = _side_by_side(machine, op, starts) if tiling.moving else _in_order(machine, op, starts)
        tiling.overlaps = any(
            find_clash(machine, [Group(access.when, [access]) for access in end.writes], end.shape(rank))
            for end, rank in zip(ends, ranks)
        )
        if not tiling.overlaps:
            values = values if len(values) == 1 else [start.start for start in starts]
            return [_put_tiles(machine, value, end.writes, rank) for value, end, rank in zip(values, ends, ranks)]
    return _step_by_step(machine, op, values)


def _as_lanes_on_buffers(machine: Machine, loop: ForOp) -> bool:
    """Whether the loop has run."""
    if loop.inits or loop.variable.type != INDEX or loop in machine.buffers.in_order:
        return False
    if len(machine.lanes) >= _ROOM_FOR_LANES or loop_ranges(machine, loop)[0][1:2] == range(0):
        return False
    lanes = _lanes(machine, loop)

    def run() -> None:
        machine.in_lanes(lanes, lambda: machine.run_block(loop.body, _variables(machine, 1)))

    return tried_as_lanes(machine, loop, lanes, run)


def _side_by_side(machine: Machine, loop: ForOp, starts: list[Pending]) -> list[Pending]:
    groups = machine.in_lanes(
        _lanes(machine, loop),
        lambda: machine.run_region(loop.body, [*_variables(machine, 1), *starts]),
        lambda ends: _elements_in(access for end in ends for access in end.writes),
    )
    return [
        Pending(start.start, [access for group in groups for access in group[n].writes])
        for n, start in enumerate(starts)
    ]


def _in_order(machine: Machine, loop: ForOp, values: list[Any]) -> list[Any]:
    """A loop that stays on one tile."""
    op = machine.fact(_accumulation, loop)
    return _all_at_once(machine, loop, op, values) if op else _step_by_step(machine, loop, values)


def _all_at_once(machine: Machine, loop: ForOp, op: Op, values: list[Any]) -> list[Any]:
    """The loop's steps become lanes, and the op reduces along them as it does along its own loops."""
    outside = machine.lanes.snapshot()

    def body() -> None:
        machine.folded[op] = len(machine.lanes) - 1
        try:
            (end,) = machine.run_region(loop.body, [*_variables(machine, 1), *values])
        finally:
            del machine.folded[op]
        values[0] = Pending(end.start, [end.writes[0]._replace(when=outside)]) if isinstance(end, Pending) else end

    machine.in_lanes(_lanes(machine, loop, is_summed=True), body)
    return values


def _step_by_step(machine: Machine, loop: ForOp, values: list[Any]) -> list[Any]:
    (steps,), variable, start = loop_ranges(machine, loop), loop.variable, machine.spent
    op = machine.fact(_accumulation, loop)
    if op and op.outs == loop.iter_args and len(machine.lanes) < _ROOM_FOR_LANES:
        return _all_at_once(machine, loop, op, values)
    trips = length_of(steps)
    try:
        for done, step in enumerate(steps, 1):
            machine.lanes.sequential[str(variable)] = step
            counter = in_64_bits(step) if variable.type == INDEX else wrapped(np.uint64(step % 2**64), variable.type)
            machine.spend(STEP_COST)
            values = machine.run_region(loop.body, [Data(counter), *values])
            if done >= 3:  # the first steps may copy what later ones update in place
                machine.foresee(start, done / trips)
            elif done == 1:
                start = machine.spent
    finally:
        machine.lanes.sequential.pop(str(variable), None)
    return values


# Branches and calls


@RULES.of(IfOp)
def _if(machine: Machine, op: IfOp) -> list[Data]:
    condition = machine[op.condition]
    if machine.fact(writes_buffers, op) or any(result.type.is_memref for result in op.results):
        condition = Data(machine.index(op.condition, op))  # no mask can follow it into memory
    branch = op.regions[0 if uniform(condition.array) else 1 :][:1]
    results: list[Data] = machine.run_region(branch[0], []) if branch else []
    for number, (data, result) in enumerate(zip(results, op.results) if condition.undefined is not None else ()):
        unknown = over_tensor(Data(condition.undefined), data.shape(result.type.rank)).array
        results[number] = Data(data.array, either(data.undefined, unknown))
    return results


@RULES.of(WhileOp)
def _while(machine: Machine, op: WhileOp) -> list[Data]:
    (before, after), values = op.regions, [machine.take(init, op) for init in op.inits]
    while True:
        machine.spend(STEP_COST)
        _, *values = machine.run_region(before, values)
        if not uniform(machine.index(before.yielded[0], op)):
            return values
        values = machine.run_region(after, values)


@RULES.of(AssertOp)
def _assert(machine: Machine, op: AssertOp) -> list[Data]:
    failed = ~machine[op.condition].array
    if failed.any():
        raise machine.fault("assertion", f"an assertion fails: {op.msg}", op, first_where(failed))
    return []


@RULES.of(CallOp)
def _call(machine: Machine, op: CallOp) -> list[Data]:
    function, arguments = machine.fact(CallOp.function, op), [machine[argument] for argument in op.operands]
    if function.regions:
        return call(machine, function, arguments)
    if not machine.external or any(value.type.is_memref for value in op.operands + op.results):
        raise CannotRun(f"{function} has no body, so it cannot run", hint="Define it. `check` can do without one.")
    return machine.external(machine, function, arguments)


def call(machine: Machine, function: Op, arguments: Sequence[Data]) -> list[Data]:
    if len(machine.callers) > limits.CALL_DEPTH:
        raise CannotRun(f"calls go deeper than the limit of {limits.CALL_DEPTH}", hint="Does the recursion end?")
    machine.callers.append(machine.values)
    machine.values, stack = {}, machine.buffers.stack
    height = len(stack)
    try:
        return machine.run_region(function.body, arguments)
    finally:
        while len(stack) > height:
            stack.pop().ended_by = function
        machine.values = machine.callers.pop()
