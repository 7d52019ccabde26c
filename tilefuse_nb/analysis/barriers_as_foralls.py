"""What a barrier region means, said with a plain forall.

The region's result holds the writes of every thread of the nearest forall. So it is the result of a forall
over those threads, which makes the same writes and has the same races:

    forall t in 64 {                                  forall t in 64 {
      %all = barrier_region { insert f(t) }    ->       %all = forall s in 64 { insert f(s) }
      use(%all, t)                                      use(%all, t)
    }                                                 }

The new forall is the same for every t, and moves out of the thread loop unless a loop in between holds it back.
Where threads take turns in a loop, it has an iteration for each round. Its races are left for the run to find.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tilefuse_nb.analysis.indices import expression, ranges_of, spelt_alike
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.analysis.rounds import is_only_overwritten, overwrites, reads_own_tile, taken_in_turns, thread_count
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import UNIT, Number
from tilefuse_nb.ir.dialects.gpu import linear_threads
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp, BarrierYieldOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp, InParallelOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import DimOp, ExtractSliceOp, InsertOp, InsertSliceOp, ParallelInsertSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike, Terminator, destination_of
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.ir.verifier import invalid

ONCE_PER_BLOCK = "tilefuse.once_per_block"  # on a forall that the threads around it run together


def holds_barrier(op: Op) -> bool:
    return bool(op.find(BarrierRegionOp))


def meets_at_barrier(op: Op) -> bool:
    """Whether the op is, or holds, a barrier for the threads of a loop around it."""
    return any(region.enclosing(ForallOp) is op.enclosing(ForallOp) for region in op.find(BarrierRegionOp))


def shares_out_rounds(loop: Op) -> bool:
    """Whether this is the loop in which a region's threads take turns over its tiles."""
    region = loop.parent_op
    return isinstance(region, BarrierRegionOp) and bool(loop.results) and region.body.yielded == loop.results


def varying(loop: Op, sources: Iterable[Value]) -> set[Value]:
    """These arguments of a loop, and all that one run of the loop computes from them."""
    found = set(pending := list(sources))
    while pending:
        for user in pending.pop().users:
            made = [value for value in _computed_by(user, found) if value.op is not loop]
            pending += (value for value in made if value not in found)
            found.update(made)
    return found


def _private_to(threads: ForallOp) -> set[Value]:
    return varying(threads, threads.induction_variables)


def _computed_by(user: Op, found: set[Value]) -> list[Value]:
    """What this op computes from the values found so far. A terminator computes its parent's results."""
    if isinstance(user, ParallelInsertSliceOp):
        return (user.enclosing(ForallOp) or user).results
    op = user.parent_op if isinstance(user, Terminator) and user.parent_op else user
    if isinstance(op, LoopLike) and not found.intersection(op.bound_values):
        rows = zip(op.inits, op.body.yielded or op.inits, op.iter_args, op.results)
        return [value for *given, argument, result in rows if found.intersection(given) for value in (argument, result)]
    return op.results + [argument for region in user.regions for argument in region.arguments]


def without_barriers(root: OpT, values: dict[Value, Value] | None = None, ops: dict[Op, Op] | None = None) -> OpT:
    """A copy of a function or module with a forall for each barrier region; or itself, if it has none.

    `values` and `ops` are filled as by `Op.clone`. The forall keeps its region's location and result names.
    """
    if not holds_barrier(root):
        return root
    root = root.clone({} if values is None else values, ops)
    for region in [op for op in root.walk_inside_out() if isinstance(op, BarrierRegionOp)]:
        threads = region.enclosing(ForallOp)
        if threads and thread_count(threads) != 1:  # or there is nobody to wait for
            region.ins = [_with_all_writes(operand, region, threads) for operand in region.ins]
            if any(map(_is_written, region.body.arguments)):
                _replace(region, _as_forall(region, threads))
                continue
        inline_region(region)
    return root


def _with_all_writes(operand: Value, region: Op, threads: ForallOp) -> Value:
    """Threads may also write the buffer on their way to the barrier. That is as if in a region of its own."""
    private, writes, buffer = _private_to(threads), list[Op](), operand
    while buffer in private:
        if not buffer.op or not (earlier := destination_of(buffer)):
            raise _cannot_run(region, "its operands differ from thread to thread, so they are not one buffer")
        writes.insert(0, buffer.op)
        buffer = earlier
    if not writes:
        return operand
    body = Block([(buffer.type, buffer.name)])
    values = {buffer: body.arguments[0]}
    for write in writes:
        body.insert(write.clone(values))
    body.insert(BarrierYieldOp(yielded=[values[operand]]))
    own = region.block.insert(BarrierRegionOp(ins=[buffer], regions=[body], location=region.location), region)
    own.add_result(operand.type, operand.name)
    (whole,) = _as_forall(own, threads)
    own.erase()
    return whole


def _is_written(tensor: Value) -> bool:
    return any(destination_of(result) is tensor for user in tensor.users for result in user.results)


def _replace(region: Op, results: Sequence[Value]) -> None:
    for old, new in zip(region.results, results):
        old.replace_with(new)
    region.erase()


def inline_region(region: Op) -> None:
    for argument, operand in zip(region.body.arguments, region.operands):
        argument.replace_with(operand)
    for op in list(region.body)[:-1]:
        region.block.insert(op.detach(), region)
    _replace(region, region.body.yielded)


def _cannot_run(region: Op, why: str) -> Error:
    hint = "Within it, insert each thread's tiles into the operands, directly or in one scf.for, and yield those."
    return invalid(region, f"cannot be run: {why}", hint)


def _as_forall(region: BarrierRegionOp, threads: ForallOp) -> list[Value]:
    private = _private_to(threads)
    _check_is_reached_by_all(region, threads, private)
    for op in list(region.body)[:-1]:  # the bounds of its loop become the forall's, and are needed before it
        is_common = all(value not in private and value.is_visible_at(region) for value in op.needs())
        if is_common and not any(result.type.is_tensor for result in op.results):
            region.block.insert(op.detach(), region)
    loops = [loop for value in region.body.yielded[:1] if (loop := value.made_by(ForOp))]
    if loops and (loops[0].results != region.body.yielded or loops[0].inits != region.body.arguments):
        raise _cannot_run(region, "its loop does not carry just its operands")
    block, tensors = (loops[0].body, loops[0].iter_args) if loops else (region.body, region.body.arguments)
    if not _yields_each(block, tensors, may_replace=bool(loops)):
        raise _cannot_run(region, "it writes its operands, and does not yield them")
    dimensions = _dimensions(region, threads, loops, private)
    updates = [_update(tensor, value) for tensor, value in zip(tensors, block.yielded)]
    if not _runs_once(dimensions):
        for update in updates:
            _check_writes_are_known(region, threads, update, private)
            for loop in loops:
                _check_rounds_are_independent(region, loop, update, private)

    variables = [variable for variable, *_ in dimensions]
    body = Block((value.type, value.name) for value in variables + region.body.arguments)
    shared = body.arguments[len(variables) :]
    values = dict(zip(variables + region.body.arguments + tensors, body.arguments + shared))
    inserts = [insert for update in updates for insert in _parallel_inserts(update, block.terminator)]
    work = [op for op in list(block)[:-1] if not any(op in update.inserts for update in updates)]
    work = _with_private_inputs(region, threads, work, inserts, private, set(values))
    values |= _outputs_as_they_start(region, threads, work + inserts)
    for op in work:
        body.insert(op.clone(values))
    end = body.insert(InParallelOp(regions=[Block()]))
    for insert in inserts:
        end.body.insert(insert).replace_operands(values)

    _, lower, upper, step = zip(*dimensions)
    forall = ForallOp(lower=lower, upper=upper, step=step, inits=region.ins, regions=[body], location=region.location)
    forall.mapping = linear_threads(len(variables))
    is_free = region.block is threads.body and all(value.is_visible_at(threads) for value in forall.needs())
    if not is_free:
        forall.attributes[ONCE_PER_BLOCK] = UNIT
    (threads if is_free else region).block.insert(forall, threads if is_free else region)
    return [forall.add_result(result.type, result.name) for result in region.results]


def _yields_each(block: Block, buffers: list[Value], may_replace: bool) -> bool:
    """Whether it yields the buffers in order. Folding an insert of a whole tensor leaves a loop that replaces one."""
    for buffer, origin in zip(buffers, block.yielded):
        while origin not in buffers and (earlier := destination_of(origin)):
            origin = earlier
        if origin is not buffer and (origin in buffers or not may_replace):
            return False
    return len(buffers) == len(block.yielded)


def _check_is_reached_by_all(region: Op, threads: ForallOp, private: set[Value]) -> None:
    for outer in itertools.takewhile(lambda op: op is not threads, region.ancestors()):
        deciding = outer.bound_values if isinstance(outer, LoopLike) else outer.operands * isinstance(outer, IfOp)
        if private.intersection(deciding):
            hint = "Every thread must come to a barrier, and equally often."
            raise invalid(region, f"is inside {outer}, which runs differently for different threads", hint)


class _Update(NamedTuple):
    """What a thread does to one buffer, in the region or in one round."""

    buffer: Value
    base: Value  # what the inserts go into: the buffer, or a tensor that replaces all of it
    inserts: list[InsertSliceOp]


def _update(buffer: Value, final: Value) -> _Update:
    inserts: list[InsertSliceOp] = []
    while (insert := final.made_by(InsertSliceOp)) and insert.block is buffer.block:
        inserts.insert(0, insert)
        final = insert.dest
    return _Update(buffer, final, inserts)


def _parallel_inserts(update: _Update, end: Op) -> Iterator[Op]:
    buffer, base, inserts = update
    write = partial(ParallelInsertSliceOp, dest=buffer)
    if base is not buffer:
        sizes, at = [_size(buffer, axis, end) for axis in range(buffer.type.rank)], (base.op or end).location
        yield write(source=base, offsets=[0] * len(sizes), sizes=sizes, strides=[1] * len(sizes), location=at)
    for op in inserts:
        yield write(source=op.source, offsets=op.offsets, sizes=op.sizes, strides=op.strides, location=op.location)


def _size(tensor: Value, axis: int, point: Op) -> OpFoldResult:
    if (size := tensor.type.shape[axis]) is not None:
        return size
    number = point.block.insert(ConstantOp(value=Number.of(axis, INDEX), result_types=[INDEX]), point).result
    return point.block.insert(DimOp(source=tensor, index=number, result_types=[INDEX]), point).result


def _check_writes_are_known(region: Op, threads: ForallOp, update: _Update, private: set[Value]) -> None:
    """An op that is no insert counts as writing the whole buffer. That would blame threads that each write a part."""
    buffer, base, _ = update
    if not base.op or not depends_on(base, [buffer]):
        return
    if destination_of(base) and not isinstance(base.op, LoopLike | InsertOp):
        return
    own = [value for value in private if not value.op and value is not buffer and value.is_visible_at(base.op)]
    if depends_on(base, threads.induction_variables + own):
        raise _cannot_run(region, f"we cannot tell which elements of {buffer} it writes to make {base}")


def _check_rounds_are_independent(region: Op, loop: ForOp, update: _Update, private: set[Value]) -> None:
    """A thread's rounds become parallel too. One that builds on an earlier one would be taken for a race."""
    (rounds,), (buffer, base, inserts) = ranges_of(loop), update
    if base is not buffer or _is_single(rounds.lower, rounds.upper, rounds.step):
        return  # if all write everything, then two threads race before any has a second round
    moving = [insert for insert in inserts if private.intersection(insert.offsets + insert.sizes + insert.strides)]
    if any(overwrites(later, earlier, rounds) for later in moving for earlier in moving):
        raise _cannot_run(region, f"a round of {loop} overwrites what an earlier one wrote")
    users = [user for value in (buffer, *(insert.result for insert in inserts)) for user in value.users]
    reads = [user for user in users if user not in inserts and user.results and not isinstance(user, ShapeQuery)]
    if not all(reads_own_tile(read, inserts) or is_only_overwritten(read) for read in reads):
        raise _cannot_run(region, f"a round of {loop} may read what an earlier one wrote")


class _Dimension(NamedTuple):
    """Of the new forall."""

    variable: Value
    lower: OpFoldResult
    upper: OpFoldResult
    step: OpFoldResult


def _dimensions(region: Op, threads: ForallOp, loops: list[ForOp], private: set[Value]) -> list[_Dimension]:
    rows = (zip(loop.induction_variables, loop.lower, loop.upper, loop.step) for loop in (*loops, threads))
    if any(loop.variable.type != INDEX or loop.is_unsigned for loop in loops):
        raise _cannot_run(region, f"{loops[0]} does not count in signed indices")
    if not loops or loops[0].variable not in private:
        return [_Dimension(*row) for row in itertools.chain(*rows)]
    (loop,), (rounds,) = loops, ranges_of(*loops)
    if loop.upper[0] in private or not (turns := taken_in_turns(rounds, threads)):
        raise _cannot_run(region, f"{loop} differs by thread, but the threads do not take its values in turns")
    return [_Dimension(rounds.variable, turns[0], loop.upper[0], turns[1])]


def _is_single(lower: Index, upper: Index, step: Index) -> bool:
    """Whether a loop has one trip at most."""
    return isinstance(room := lower + step - upper, int) and room >= 0


def _runs_once(dimensions: list[_Dimension]) -> bool:
    return all(_is_single(*map(expression, bounds)) for _, *bounds in dimensions)


def _outputs_as_they_start(region: Op, threads: ForallOp, work: list[Op]) -> dict[Value, Value]:
    """Every thread runs the new forall, so one thread's read of its own output tile would seem a read by all."""
    for output in threads.iter_args:
        own = threads.inserts(output)
        for read in (user for op in work for user in op.walk() if output in user.operands):
            is_own = isinstance(read, ExtractSliceOp) and any(spelt_alike(read, insert) for insert in own)
            if not isinstance(read, ShapeQuery) and not is_own:
                raise _cannot_run(region, f"it reads {output}, and not just as the tile that the thread writes there")
    return dict(zip(threads.iter_args, threads.inits))


def _with_private_inputs(
    region: Op, threads: ForallOp, work: list[Op], inserts: list[Op], private: set[Value], given: set[Value]
) -> list[Op]:
    """The work, and the ops before it that each thread computes for itself, in order."""
    chosen, pending = set(work), work + inserts
    while pending:
        for value in pending.pop().needs():
            if value in given or value.op in chosen or (value not in private and value.is_visible_at(region)):
                continue
            if not value.op:
                raise _cannot_run(region, f"it uses {value}, which each thread keeps for itself")
            chosen.add(value.op)
            pending.append(value.op)
    return [op for op in threads.walk() if op in chosen]
