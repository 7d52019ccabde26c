"""The two drivers of producer fusion: one fuses the ops that it is given, and the other all that it can reach.

A reshape between a producer and the loop is fused like any producer, where the tile allows it: see reshapes.py.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.buffers.dependences import dependence_between, writes_memory
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, ShapeQuery
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, ParallelInsertSliceOp
from tilefuse_nb.ir.interfaces import Effect, LoopLike, effects_in, source_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.fusion import fusion_notes
from tilefuse_nb.passes.fusion.destinations import bands_starting_from, fuse_destination
from tilefuse_nb.passes.fusion.producers import (
    bounding_box,
    direct_slices,
    fuse_slices,
    slices_within,
    worth_fusing,
    yield_for_later_users,
)
from tilefuse_nb.passes.fusion.reshapes import Reshape, hides_producer
from tilefuse_nb.passes.fusion.slice_propagation import look_through
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.passes.tiling.nests import box_values, position_of


def fuse_into(rewriter: Rewriter, producers: Iterable[Op], container: Op) -> list[Op]:
    """Fuse each producer once, users before what they use. Returns the copies inside the container."""
    if not container.regions or isinstance(container, FuncOp | ModuleOp):
        raise Failure(
            f"{container} is not a loop", hint="Fuse into the loop that tiling returned, which is its last result."
        )
    copies: list[Op] = []
    whole: list[Op] = []
    for producer in sorted(set(producers), key=position_of, reverse=True):
        if producer is container or container.encloses(producer) or producer.encloses(container):
            raise Failure(f"{producer} is already part of {container}", hint="Fuse it into a loop that comes after it.")
        if not producer.results:
            hint = "Fuse on tensors, and bufferize afterwards. On memrefs, tile both ops and use `fuse_sibling`."
            raise Failure(f"{producer} has no result for {container} to use", hint=hint)
        if cause := _why_in_place(producer, container):
            rewriter.refuse(f"{producer} cannot run inside {container}: {cause}", "Leave it out of the handle.")
        made, is_destination = [], False
        obstacle = _fuse_reshapes_after(rewriter, producer, container)
        if isinstance(producer, ReassociativeReshapeOp) and hides_producer(producer):
            made = _fuse_named_reshape(rewriter, producer, container)
        elif is_tileable(producer):
            fused = fuse_slices(rewriter, producer, slices_within(rewriter, producer, container))
            whole += [producer] * fusion_notes.is_whole_in_each_tile(rewriter, producer, fused, container)
            if fused and isinstance(producer, GenericOp) and isinstance(container, ForallOp):
                yield_for_later_users(rewriter, producer, fused[0], [container], also_unread=False)
            made = [tile.op for _, tile in fused]
            for band in bands_starting_from(producer, container):
                made += fuse_destination(rewriter, band, must_fuse=True)
                is_destination = True
        made += (clones := _clone_within(rewriter, producer, container))
        if not made and not is_destination:
            raise obstacle or _nothing_to_fuse(producer, container)
        if obstacle:
            rewriter.note(f"{producer} is also computed whole: {obstacle.message}", obstacle.hint)
        else:
            fusion_notes.note_whole_copies(rewriter, producer, clones, container)
        copies += made
        rewriter.erase_if_unused(producer)
    fusion_notes.note_whole_tiles(rewriter, whole)
    return copies


def fuse_all(
    rewriter: Rewriter, tiled: Op, loops: Sequence[LoopLike], through_views: bool, yields: bool = False
) -> None:
    """Fuse every producer that the new loops read, and the producers of those, latest first."""
    container = loops[0]
    pending: list[tuple[list[float], Op]] = []
    queued: set[Op] = set()
    whole: list[Op] = []
    explained: set[Op] = set()  # a note already says why these stay outside

    def enqueue(values: Iterable[Value]) -> None:
        for value in values:
            op = value.op
            if isinstance(op, ExtractSliceOp) and container.encloses(op):
                op = (_past_views(rewriter, op, container) if through_views else op).source.op
            if op and op not in queued and (is_tileable(op) or hides_producer(op)) and not container.encloses(op):
                queued.add(op)
                heapq.heappush(pending, ([-order for order in position_of(op)] + [float("inf")], op))

    enqueue([*tiled.operands, *container.inits])
    while pending:
        _, producer = heapq.heappop(pending)
        if (cause := _why_in_place(producer, container)) and rewriter.avoids(
            cause, f"{producer} stays outside the loops"
        ):
            explained.add(producer)
            continue
        if isinstance(producer, ReassociativeReshapeOp):
            tiles, obstacle = _fuse_reshape(rewriter, producer, direct_slices(producer, container))
            if obstacle and (hidden := source_of(producer.result, ReassociativeReshapeOp).op):
                rewriter.note(f"{hidden} stays outside the loops: {obstacle.message}", obstacle.hint)
                explained.add(hidden)
            if tiles:
                rewriter.listener.notify_fused_through(producer, is_sliced=True)
            enqueue(tile.operands[0] for tile in tiles)
            rewriter.erase_if_unused(producer)
            continue
        fused = fuse_slices(rewriter, producer, worth_fusing(rewriter, producer, direct_slices(producer, container)))
        whole += [producer] * fusion_notes.is_whole_in_each_tile(rewriter, producer, fused, container)
        if fused and yields:
            yield_for_later_users(rewriter, producer, fused[0], loops, also_unread=True)
        made, notes = [tile.op for _, tile in fused], len(rewriter.notes)
        for band in bands_starting_from(producer, container):
            made += fuse_destination(rewriter, band, must_fuse=False)
        if len(rewriter.notes) > notes:
            explained.add(producer)
        enqueue([*(operand for op in made for operand in op.operands), *container.inits])
        rewriter.sweep_unused()
        rewriter.erase_if_unused(producer)
    rewriter.sweep_unused()
    fusion_notes.note_whole_tiles(rewriter, whole)
    fusion_notes.note_stops(rewriter, container, explained, through_views)


def fuse_unshared(rewriter: Rewriter, loop: LoopLike) -> None:
    """Fuse the producers that only this loop reads, and of which each iteration reads another part."""
    producer = loop.previous
    while producer:
        users = [user for result in producer.results for user in result.users if not isinstance(user, ShapeQuery)]
        slices, is_reshape = direct_slices(producer, loop), hides_producer(producer)
        moving = [each for each in slices if not all(value.is_visible_at(loop) for value in box_values(each))]
        if users and len(moving) == len(users) and not _why_in_place(producer, loop):
            if isinstance(producer, ReassociativeReshapeOp) and is_reshape:
                _fuse_reshape(rewriter, producer, slices)
            elif is_tileable(producer):
                fuse_slices(rewriter, producer, worth_fusing(rewriter, producer, slices))
        fused, producer = producer, producer.previous
        if slices:
            rewriter.erase_if_unused(fused)


def _why_in_place(producer: Op, container: Op) -> str:
    """Why an op that touches memory may not run later, and again."""
    if writes_memory(producer):
        return "it writes to memory, and would do so again in each iteration"
    if any(effect is Effect.ALLOCATE and value in producer.results for effect, value, _ in effects_in(producer)):
        return "each iteration would get a buffer of its own" * producer.results[0].type.is_memref
    return str(dependence_between(producer, producer, container) or "")


def _past_views(rewriter: Rewriter, slice: ExtractSliceOp, container: Op) -> ExtractSliceOp:
    while not container.encloses(slice.source.op or slice) and (earlier := look_through(rewriter, slice)):
        slice = earlier
    return slice


def _clone_within(rewriter: Rewriter, producer: Op, container: Op) -> list[Op]:
    """A user that takes no slice gets a whole copy of the producer."""
    for result in producer.results:
        if is_tileable(producer) or isinstance(producer, ReassociativeReshapeOp):
            rewriter.resolve_sizes(result)
    users = {user for result in producer.results for user in result.users if container.encloses(user)}
    copies: list[Op] = []
    for user in sorted(users, key=position_of):
        if not (copies and copies[-1].results[0].is_visible_at(user)):
            rewriter.before(user.parent_op if isinstance(user, ParallelInsertSliceOp) and user.parent_op else user)
            copies.append(rewriter.clone(producer))
        user.replace_operands(dict(zip(producer.results, copies[-1].results)))
    return copies


def _nothing_to_fuse(producer: Op, container: Op) -> Failure:
    between = [user for result in producer.results for user in result.users if user.results and user is not container]
    hint = "Fuse it into a loop that reads its result."
    if any(operand.op is container for operand in producer.operands):
        hint = "It reads the loop's result, so it is a consumer. Move it in with `fuse_consumer`."
    elif between and position_of(between[0]) < position_of(container):
        hint = f"Its result goes to {between[0]}, which is outside the loop. Fuse that op first."
    return Failure(f"nothing in {container} uses the result of {producer}", hint=hint)


# A producer behind reshapes


def _fuse_reshape(
    rewriter: Rewriter, reshape: ReassociativeReshapeOp, slices: Sequence[ExtractSliceOp]
) -> tuple[list[Op], Failure | None]:
    """Take the slices before the reshape. Returns the small reshapes, and why a slice stayed, if one did."""
    target = Reshape(reshape, rewriter)
    obstacles = {slice: target.obstacle(bounding_box(rewriter, slice)) for slice in slices}
    fused = fuse_slices(rewriter, reshape, [slice for slice in slices if not obstacles[slice]])
    return [tile.op for _, tile in fused], next(filter(None, obstacles.values()), None)


def _fuse_named_reshape(rewriter: Rewriter, reshape: ReassociativeReshapeOp, container: Op) -> list[Op]:
    """MLIR copies it whole, after which its producer can only be copied whole too."""
    slices, target = slices_within(rewriter, reshape, container), Reshape(reshape, rewriter)
    for slice in slices:
        if obstacle := target.obstacle(bounding_box(rewriter, slice)):
            rewriter.refuse(obstacle.message, obstacle.hint)
    return _fuse_reshape(rewriter, reshape, slices)[0]


def _fuse_reshapes_after(rewriter: Rewriter, producer: Op, container: Op) -> Failure | None:
    """Fuse the reshapes between the producer and the container, so that the container reads the producer itself."""
    views = list(producer.results) if is_tileable(producer) or hides_producer(producer) else []
    for view in views:
        views += [
            user.result
            for user in view.users
            if isinstance(user, ReassociativeReshapeOp)
            or (isinstance(user, ExtractSliceOp) and not container.encloses(user))
        ]
    first = None
    reshapes = [op for view in views[len(producer.results) :] if (op := view.made_by(ReassociativeReshapeOp))]
    for reshape in sorted(reshapes, key=position_of, reverse=True):
        if not reshape.parent:
            continue
        tiles, obstacle = _fuse_reshape(rewriter, reshape, slices_within(rewriter, reshape, container))
        copies = [] if obstacle or container.encloses(reshape) else _clone_within(rewriter, reshape, container)
        if tiles or copies:
            rewriter.listener.notify_fused_through(reshape, is_sliced=not copies)
            rewriter.erase_if_unused(reshape)
        first = first or obstacle
    return first
