"""What a barrier region means, said with a plain forall.

The region's result holds the writes of every thread of the nearest forall. So it is the result of a forall
over those threads, which makes the same writes and has the same races:

    forall t in 64 {                                  forall t in 64 {
      %all = barrier_region { insert f(t) }    ->       %all = forall s in 64 { insert f(s) }
      use(%all, t)                                      use(%all, t)
    }                                                 }

The new forall is the same for every t, and moves out of the thread loop unless a loop in between holds it back.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.bounds import at_most, equal, simplify
from tilefuse_nb.analysis.indices import Range, box_of, destination_of, ranges_of
from tilefuse_nb.analysis.reads import is_read
from tilefuse_nb.analysis.tiles import same_slice, varies_with
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import UNIT
from tilefuse_nb.ir.dialects.gpu import is_mask, linear_threads
from tilefuse_nb.ir.dialects.iree_gpu import BARRIER_REGION
from tilefuse_nb.ir.dialects.scf import BOUND_GROUPS, LOOPS, bound_values, carried, induction_variables
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.kinds import TERMINATORS, invalid
from tilefuse_nb.ir.nodes import Block, Mixed, Op, Value

ONCE_PER_BLOCK = "tilefuse.once_per_block"  # on a forall that the threads around it run together


def holds_barrier(op: Op) -> bool:
    return any(inner.name == BARRIER_REGION for inner in op.walk())


def threads_of(op: Op) -> Op | None:
    """The loop whose iterations meet at a barrier that stands here."""
    return next((outer for outer in op.ancestors() if outer.name == "scf.forall"), None)


def meets_at_barrier(op: Op) -> bool:
    """Whether the op is, or holds, a barrier for the threads of a loop around it."""
    return any(inner.name == BARRIER_REGION and threads_of(inner) is threads_of(op) for inner in op.walk())


def shares_out_rounds(loop: Op) -> bool:
    """Whether this is the loop in which a region's threads take turns over its tiles."""
    region = loop.parent_op
    return bool(region and region.name == BARRIER_REGION and loop.results and region.body.yielded == loop.results)


def thread_ranges(forall: Op) -> list[Range]:
    """From the fastest dimension to the slowest: x, y, z, or linear_dim_0 and up."""
    ranges = ranges_of(forall)
    axes = [entry.inner for entry in forall.attributes.get("mapping", ()) if not is_mask(entry)]
    return [range for _, range in sorted(zip(axes, ranges), key=lambda pair: pair[0])] or ranges[::-1]


def thread_id(forall: Op) -> Index:
    """Numbers the iterations from 0, as the hardware numbers a block's threads."""
    number: Index = 0
    for range in reversed(thread_ranges(forall)):
        number = number * range.trips + index.floordiv(index.variable(range.variable) - range.lower, range.step)
    return number


def varying(sources: Iterable[Value]) -> set[Value]:
    """These values, and all that are computed from them."""
    found = set(pending := list(sources))
    while pending:
        for user in pending.pop().users:
            made = _computed_by(user, found)
            pending += (value for value in made if value not in found)
            found.update(made)
    return found


def _computed_by(user: Op, found: set[Value]) -> list[Value]:
    """What this op computes from the values found so far. A terminator computes its parent's results."""
    if user.name == "tensor.parallel_insert_slice":
        return (threads_of(user) or user).results
    op = user.parent_op if user.name in TERMINATORS and user.parent_op else user
    if op.name in LOOPS and not found.intersection(bound_values(op)):
        rows = zip(op.values("inits"), op.body.yielded or op.values("inits"), carried(op), op.results)
        return [value for *given, argument, result in rows if found.intersection(given) for value in (argument, result)]
    return op.results + [argument for region in user.regions for argument in region.arguments]


def without_barriers(root: Op, values: dict[Value, Value] | None = None, ops: dict[Op, Op] | None = None) -> Op:
    """A copy of a function or module with a forall for each barrier region; or itself, if it has none.

    `values` and `ops` are filled as by `Op.clone`. The forall keeps its region's location and result names.
    """
    if not holds_barrier(root):
        return root
    root = root.clone({} if values is None else values, ops)
    for region in [op for op in root.walk_inside_out() if op.name == BARRIER_REGION]:
        if threads := threads_of(region):
            region.set("ins", [_with_all_writes(operand, region, threads) for operand in region.operands])
        is_written = any(_is_written(argument) for argument in region.body.arguments)
        _replace(region, _as_forall(region, threads) if threads and is_written else _inlined(region))
    return root


def _with_all_writes(operand: Value, region: Op, threads: Op) -> Value:
    """Threads may also write the buffer on their way to the barrier. That is as if in a region of its own."""
    private, writes, buffer = varying(induction_variables(threads)), list[Op](), operand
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
    body.insert(Op("iree_gpu.yield", {"values": [values[operand]]}))
    own = region.block.insert(Op(BARRIER_REGION, {"ins": [buffer]}, {}, (), [body], region.location), region)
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


def _inlined(region: Op) -> list[Value]:
    for argument, operand in zip(region.body.arguments, region.operands):
        argument.replace_with(operand)
    for op in list(region.body)[:-1]:
        region.block.insert(op.detach(), region)
    return region.body.yielded


def _cannot_run(region: Op, why: str) -> Error:
    hint = "Within it, insert each thread's tiles into the operands, directly or in one scf.for, and yield those."
    return invalid(region, f"cannot be run: {why}", hint)


def _as_forall(region: Op, threads: Op) -> list[Value]:
    private = varying(induction_variables(threads))
    _check_is_reached_by_all(region, threads, private)
    for op in list(region.body)[:-1]:  # the bounds of its loop become the forall's, and are needed before it
        is_common = all(value not in private and value.is_visible_at(region) for value in op.needs())
        if is_common and not any(result.type.is_tensor for result in op.results):
            region.block.insert(op.detach(), region)
    loops = [loop for value in region.body.yielded[:1] if (loop := value.made_by("scf.for"))]
    if loops and (loops[0].results != region.body.yielded or loops[0].values("inits") != region.body.arguments):
        raise _cannot_run(region, "its loop does not carry just its operands")
    block, tensors = (loops[0].body, carried(loops[0])) if loops else (region.body, region.body.arguments)
    if len(tensors) != len(block.yielded):
        raise _cannot_run(region, "it writes its operands, and does not yield them")
    writes = [_writes(region, tensor, value) for tensor, value in zip(tensors, block.yielded)]
    for loop in loops:
        _check_tiles_are_written_once(region, loop, tensors, writes)
    dimensions = _dimensions(region, threads, loops, private)

    variables = [variable for variable, *_ in dimensions]
    body = Block((value.type, value.name) for value in variables + region.body.arguments)
    shared = body.arguments[len(variables) :]
    values = dict(zip(variables + region.body.arguments + tensors, body.arguments + shared))
    inserts = [_as_parallel_insert(write, tensor) for tensor, chain in zip(tensors, writes) for write in chain]
    work = [op for op in list(block)[:-1] if not any(op in chain for chain in writes)]
    for op in _with_private_inputs(region, threads, work, inserts, private, set(values)):
        body.insert(op.clone(values))
    end = body.insert(Op("scf.forall.in_parallel", regions=[Block()]))
    for insert in inserts:
        end.body.insert(insert).replace_operands(values)

    bounds = {group: [dimension[n] for dimension in dimensions] for n, group in enumerate(BOUND_GROUPS, 1)}
    forall = Op("scf.forall", {**bounds, "inits": region.operands}, {}, (), [body], region.location)
    forall.attributes["mapping"] = linear_threads(len(variables))
    is_free = region.block is threads.body and all(value.is_visible_at(threads) for value in forall.needs())
    if not is_free:
        forall.attributes[ONCE_PER_BLOCK] = UNIT
    (threads if is_free else region).block.insert(forall, threads if is_free else region)
    return [forall.add_result(result.type, result.name) for result in region.results]


def _check_is_reached_by_all(region: Op, threads: Op, private: set[Value]) -> None:
    for outer in itertools.takewhile(lambda op: op is not threads, region.ancestors()):
        deciding = bound_values(outer) + outer.values("condition")
        if private.intersection(deciding):
            hint = "Every thread must come to a barrier, and equally often."
            raise invalid(region, f"is inside {outer}, which runs differently for different threads", hint)


def _writes(region: Op, tensor: Value, final: Value) -> list[Op]:
    """The ops that update `tensor` until it is `final`, in order."""
    writes: list[Op] = []
    while final is not tensor:
        earlier = destination_of(final)
        if not final.op or not earlier or final.block is not tensor.block or final.made_by(*LOOPS):
            raise _cannot_run(region, f"we cannot tell which elements of {tensor} it writes to make {final}")
        writes.insert(0, final.op)
        final = earlier
    return writes


def _as_parallel_insert(write: Op, tensor: Value) -> Op:
    """Any other write than an insert is of the whole tensor."""
    if write.name == "tensor.insert_slice":
        return Op("tensor.parallel_insert_slice", write.groups | {"dest": [tensor]}, location=write.location)
    shape = [size for size in tensor.type.shape if size is not None]
    if len(shape) < tensor.type.rank or len(write.results) > 1 or write.name == "tensor.insert":
        raise _cannot_run(next(op for op in write.ancestors() if op.name == BARRIER_REGION), f"it writes by {write}")
    box = {"offsets": [0] * len(shape), "sizes": shape, "strides": [1] * len(shape)}
    groups: dict[str, Sequence[Mixed]] = {"source": write.results, "dest": [tensor], **box}
    return Op("tensor.parallel_insert_slice", groups, location=write.location)


def _check_tiles_are_written_once(region: Op, loop: Op, tensors: list[Value], writes: list[list[Op]]) -> None:
    """A thread's rounds become parallel too, so none may build on an earlier one."""
    (range,) = ranges_of(loop)
    if at_most(range.upper, range.lower + range.step):
        return
    for tensor, chain in zip(tensors, writes):
        inserts = [write for write in chain if write.name == "tensor.insert_slice"]
        if len(inserts) < len(chain) or not all(varies_with(box_of(insert), range) for insert in inserts):
            raise _cannot_run(region, f"every round of {loop} writes the same elements")
        reads = [user for value in (tensor, *(insert.result for insert in inserts)) for user in value.users]
        reads = [read for read in reads if read not in chain and read.results and read.name != "tensor.dim"]
        if not all(
            read.name == "tensor.extract_slice"
            and (any(same_slice(read, insert) for insert in inserts) or not is_read(read.result))
            for read in reads
        ):
            raise _cannot_run(region, f"a round of {loop} may read what an earlier one wrote")


def _dimensions(
    region: Op, threads: Op, loops: list[Op], private: set[Value]
) -> list[tuple[Value, Mixed, Mixed, Mixed]]:
    """The variable and bounds of each dimension of the new forall."""
    own = [row for loop in (*loops, threads) for row in zip(induction_variables(loop), *map(loop.mixed, BOUND_GROUPS))]
    if not loops or loops[0].body.arguments[0] not in private:
        return own
    (loop,), (range,) = loops, ranges_of(*loops)
    count = index.product(range.trips for range in ranges_of(threads))
    if not equal(range.lower, simplify(thread_id(threads))) or range.step != count or loop.operand("upper") in private:
        raise _cannot_run(
            region, f"{loop} differs by thread, but does not step from the thread's number by their count"
        )
    return [(range.variable, 0, loop.operand("upper"), 1)]  # between them, the threads take each value once


def _with_private_inputs(
    region: Op, threads: Op, work: list[Op], inserts: list[Op], private: set[Value], given: set[Value]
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
