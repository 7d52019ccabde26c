"""Saying where producer fusion did less than it seems to: an op stayed outside, or every tile computes all of it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.errors import count
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.packing import PackOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, ShapeQuery
from tilefuse_nb.ir.dialects.tensor import EmptyLike, ExtractOp, ExtractSliceOp, ReshapeOp
from tilefuse_nb.ir.interfaces import ConstantLike, LoopLike, ViewLike, source_of, views_to
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.fusion.producers import Fused
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.tiling import is_tileable, other_tileable_ops, tileable

_PLACED_ON_PURPOSE = (MaterializeInDestinationOp, BarrierRegionOp)


def note_stops(rewriter: Rewriter, loop: Op, explained: Collection[Op], through_views: bool) -> None:
    """For each op that `fuse` left outside the loop, though the loop reads its result."""
    told = set(explained)
    for tensor in loop.needs():
        producer, views = source_of(tensor).op, list(views_to(tensor))
        if not producer or producer in told or not _does_work(producer) or isinstance(producer, _PLACED_ON_PURPOSE):
            continue
        readers = [user for user in tensor.users if _is_within(user, loop) and not isinstance(user, ShapeQuery)]
        if readers and (is_tileable(producer) or readers != [loop]):  # any op may make what a loop starts from
            told.add(producer)
            cause, hint = _why_outside(producer, views, readers, through_views)
            rewriter.note(f"{producer} stays outside the loops: {cause}", hint)


def _why_outside(producer: Op, views: Sequence[Op], readers: Sequence[Op], through_views: bool) -> tuple[str, str]:
    if isinstance(producer, LoopLike):
        return "it is a loop already", "Fuse before you tile it, or move its reader into it with `fuse_consumer`."
    if not is_tileable(producer):
        return "it cannot be tiled", _which_have_tiles()
    if not any(result.type.rank for result in producer.results):
        return "its result is one element, which all the tiles share", ""
    if reshape := next((view for view in views if isinstance(view, ReshapeOp)), None):
        return f"no tile can pass through {reshape}", "Write it as tensor.collapse_shape and tensor.expand_shape."
    if not any(isinstance(reader, ExtractSliceOp) for reader in readers):
        if isinstance(readers[0], LoopLike):
            return f"{readers[0]} starts from its result, and no tile of it can start an iteration", ""
        return f"{_named(readers[0])} takes no slice of its result, and may read any element", ""
    if through_views and views:
        return f"the tile cannot pass through {views[0]}", ""
    if view := next((view for view in views if not isinstance(view, ReassociativeReshapeOp)), None):
        return f"{view} stands between them", "Add `{apply_cleanup}`, which looks through slices and casts."
    if isinstance(producer, PackOp):
        return "the tiles cut its inner tiles, and each part would pack one whole", "Leave the inner dimensions whole."
    return "the loops slice its result only by way of other ops", "Name it in `fuse_into_containing_op`."


def is_whole_in_each_tile(rewriter: Rewriter, producer: Op, fused: Sequence[Fused], loop: Op) -> bool:
    target = tileable(producer, rewriter)
    return any(not target.cut_loops(box) and _repeats(tile.op, loop) for box, tile in fused)


def note_whole_tiles(rewriter: Rewriter, producers: Sequence[Op]) -> None:
    """One note for them all: the producers of such an op are whole too."""
    if producers:
        others = f", and of {count(len(producers) - 1, 'more op')}" * (len(producers) > 1)
        rewriter.note(
            f"every tile computes all of {producers[0]}{others}: the part that a tile reads needs all its iterations",
            "To compute it once, tile without fusing, and give `fuse_into_containing_op` only the other producers.",
        )


def note_whole_copies(rewriter: Rewriter, producer: Op, copies: Sequence[Op], loop: Op) -> None:
    copy = next((copy for copy in copies if _repeats(copy, loop)), None)
    if not copy or not _does_work(producer):
        return
    cause, hint = "it cannot be tiled", f"{_which_have_tiles()} Leave it out of the handle, and it runs once."
    if is_tileable(producer):
        reader = next(user for result in copy.results for user in result.users)
        cause = f"{_named(reader)} reads its result whole, and takes no slice"
        hint = "Leave it out of the handle, and it runs once."
    rewriter.note(f"every tile computes all of {producer}: {cause}", hint)


def _does_work(op: Op) -> bool:
    return not isinstance(op, EmptyLike | ViewLike | ConstantLike) and any(
        result.type.is_tensor for result in op.results
    )


def _repeats(op: Op, outermost: Op) -> bool:
    loops = [outer for outer in op.ancestors() if isinstance(outer, LoopLike) and _is_within(outer, outermost)]
    return not all(at_most(range.upper, range.lower + range.step) for range in ranges_of(*loops))


def _is_within(op: Op, loop: Op) -> bool:
    return op is loop or loop.encloses(op)


def _which_have_tiles() -> str:
    return f"Only linalg's ops{other_tileable_ops()} have tiles."


def _named(reader: Op) -> str:
    return f"{reader} in {reader.parent_op}" if isinstance(reader, ExtractOp) else str(reader)
