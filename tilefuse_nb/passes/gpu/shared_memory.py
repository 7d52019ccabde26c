"""Fusing one loop over threads into another. They share the work out differently, so they meet in shared memory.

%p = forall s in 128 { insert f(s) }            forall t in 64 {
forall t in 64 { use(%p) }               ->       %p = barrier_region { for s in (t, t + 64) { insert f(s) } }
                                                  use(%p)
                                                }
"""

from __future__ import annotations

from functools import partial

from tilefuse_nb.analysis.barriers_as_foralls import holds_barrier, inline_region
from tilefuse_nb.analysis.bounds import at_most, is_multiple, simplify
from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.rounds import reads_own_tile, thread_count, thread_id, thread_ranges
from tilefuse_nb.analysis.tiles import Band, band_writing
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.dialects.gpu import THREADS_OF, is_mapped_to, owner_of
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp, BarrierYieldOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp, is_undefined
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.passes.layout.promotion import allocate
from tilefuse_nb.passes.rewriter import Rewriter, box_operands_of, is_plumbing, set_yielded, stem
from tilefuse_nb.passes.tiling.nests import add_output, move_before, open_for, position_of, writes_everything

_SHARED_MEMORY = Opaque("#gpu.address_space<workgroup>")


def trip_count(forall: ForallOp) -> Index:
    return simplify(index.product(index.maximum(range.trips, 0) for range in ranges_of(forall)))


def consumer_of(rewriter: Rewriter, producer: ForallOp, workgroup_size: int) -> ForallOp | None:
    """The loop to fuse into. Every thread of the block must reach a barrier, so it must use them all."""
    can_share = (_can_share(rewriter, band_writing(result)) for result in producer.results)
    if not is_mapped_to(producer, "#gpu.thread<") or holds_barrier(producer) or not all(can_share):
        return None
    _, users = _views_and_users(producer)
    beside = {user.ancestor_in(producer.block) for user in users}
    consumer = beside.pop() if len(beside) == 1 else None
    if not isinstance(consumer, ForallOp) or consumer in users or not is_mapped_to(consumer, "#gpu.thread<"):
        return None
    return consumer if thread_count(consumer) == workgroup_size else None


def why_no_barrier(consumer: ForallOp) -> str | None:
    """A barrier waits for a whole block. This is what shows that the loop's threads are not one, if anything does."""
    around, size = list(consumer.ancestors()), thread_count(consumer)
    if part := next((outer for outer in around if owner_of(outer) in THREADS_OF), None):
        return f"it is inside {part}, which has only part of one"
    blocks = [outer for outer in around if is_mapped_to(outer, "#gpu.block<")]
    kernel = (blocks or [outer for outer in around if isinstance(outer, ForOp)] or [consumer])[-1]
    for other in kernel.walk():
        if (team := THREADS_OF.get(owner_of(other), 1)) > 1 and not at_most(team, size):
            return f"{other} needs a block of {team} threads or more"
        if (
            isinstance(other, ForallOp)
            and is_mapped_to(other, "#gpu.thread<")
            and holds_barrier(other)
            and thread_count(other) != size
        ):
            return f"the barrier in {other} waits for another number of threads"
    return None


def _can_share(rewriter: Rewriter, band: Band | None) -> bool:
    """Shared memory starts undefined, so the loop must too, or else write all of it."""
    return band is not None and (is_undefined(band.start) or writes_everything(rewriter, band))


def _views_and_users(producer: Op) -> tuple[list[Op], list[Op]]:
    """The slices and reshapes between the loops, which move along, and the ops that read those or the results."""
    views, users = [producer], list[Op]()
    for view in views:
        for user in (user for result in view.results for user in result.users if user not in views):
            (views if is_plumbing(user) and user.block is producer.block else users).append(user)
    return sorted(views[1:], key=position_of), users


def fuse_through_shared_memory(rewriter: Rewriter, producer: ForallOp, consumer: ForallOp) -> None:
    for result in producer.results:
        rewriter.resolve_sizes(result)
    bands = [band for result in producer.results if (band := band_writing(result))]
    views, users = _views_and_users(producer)
    rewriter.before(producer)
    buffers = [_buffer_for(rewriter, band.start, stem(result)) for band, result in zip(bands, producer.results)]

    # Regions stand together at the top, where they can share their barriers.
    readers = {user.ancestor_in(consumer.body) for user in users}
    point = next(op for op in consumer.body if op in readers or not isinstance(op, BarrierRegionOp | AffineIndexOp))
    rewriter.before(point)
    body = Block((buffer.type, rewriter.fresh(f"{stem(old)}_shared")) for buffer, old in zip(buffers, producer.results))
    region = rewriter.insert(
        BarrierRegionOp(ins=buffers, result_types=[buffer.type for buffer in buffers], regions=[body])
    )
    rewriter.before(body.insert(BarrierYieldOp(yielded=body.arguments)))
    loops, iteration = _share_out(rewriter, trip_count(producer), consumer)
    tensors = [add_output(rewriter, loops, argument, stem(argument)) for argument in body.arguments]
    for loop in loops:
        set_yielded(body, loop.results)
    _run_iteration(rewriter, producer, iteration, bands, tensors)
    move_before(views, point)
    rewriter.replace(producer, region.results, rename=True)
    if thread_count(consumer) == 1:  # nothing would tie the region to its loop, and there is nobody to wait for
        inline_region(region)


def _buffer_for(rewriter: Rewriter, init: Value, name: str) -> Value:
    if init.made_by(AllocTensorOp) and is_undefined(init) and len(init.users) == 1:
        buffer = init
    else:
        buffer = allocate(rewriter, init, name, _SHARED_MEMORY)
    assert buffer.op
    while isinstance(loop := buffer.op.parent_op, ForOp):
        if not all(size.is_visible_at(loop) for size in buffer.op.operands):
            break
        move_before([buffer.op], loop)
    return buffer


def _share_out(rewriter: Rewriter, iterations: Index, consumer: ForallOp) -> tuple[list[ForOp], Index]:
    """Thread t takes iterations t, t + threads and so on. Returns its loop, if it needs one, and the iteration."""
    thread, threads = thread_id(consumer), thread_count(consumer)
    if iterations == threads:
        return [], thread
    is_even = is_multiple(iterations, threads)
    lower = rewriter.value(0 if is_even else thread, "thread")
    loop = open_for(rewriter, "round" if is_even else "share", iterations, threads)
    rewriter.release(values_in(loop.lower))
    loop.lower = [lower]
    return [loop], index.variable(loop.variable) + (thread if is_even else 0)


def _run_iteration(
    rewriter: Rewriter, producer: ForallOp, iteration: Index, bands: list[Band], tensors: list[Value]
) -> None:
    """Move the producer's body to the end of the block that is being built."""
    end = rewriter.point
    *inner, outermost = thread_ranges(producer)
    for range in (*inner, outermost):
        position = iteration if range is outermost else index.mod(iteration, range.trips)
        if range.variable.users:
            value = rewriter.value(simplify(range.lower + position * range.step), f"{range.variable.name}_of_share")
            range.variable.replace_with(value)
        iteration = index.floordiv(iteration, range.trips if range.trips != 0 else 1)
    move_before(list(producer.body)[:-1], end)
    for band, tensor in zip(bands, tensors):
        if is_undefined(band.start):  # each tile is made where it will stay
            band.tensors[0].replace_with(tensor, partial(reads_own_tile, inserts=[band.insert]))
        band.tensors[0].replace_with(band.start)
        insert = InsertSliceOp(source=band.insert.source, dest=tensor, **box_operands_of(band.insert))
        end.replace_operands({tensor: rewriter.make(insert, tensor.type, f"{stem(tensor)}_written")})
