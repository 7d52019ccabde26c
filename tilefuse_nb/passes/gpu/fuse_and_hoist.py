"""IREE's fuse-and-hoist: move all that can be moved into the parallel loops, until nothing is left to move.

Why it ends. Call an op's *slack* the number of foralls in its function that it is not inside. No rewrite
adds a forall, or takes an op out of one.

- Merging removes a forall, and so does fusing one into another. That can happen only so often.
- Hoisting moves a forall out of an scf.for, and nothing moves one in. Carrying only a tile moves an insert
  out of an scf.for, and only a rewrite of another kind puts one there.
- Every other rewrite takes away one use of an op from outside a loop, and makes new ops only inside a
  forall that the op was not in. The new ops have less slack than the old one, so the uses, counted by
  slack, fall in the multiset order.

The last point needs the rule in `_fuse_producer`. A tile of an unaligned unpack ends in a slice of its own
result. That slice and that unpack are in the same forall, so fusing them would lower no slack: it would
make the same pair again, for ever.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import partial

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.buffers.dependences import accesses
from tilefuse_nb.analysis.indices import Span, box_of, expression, has_unit_strides, shape_of
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CastOp, CollapseShapeOp, ExtractSliceOp, PadOp
from tilefuse_nb.ir.interfaces import ViewLike, source_of
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.fusion import consumers, producers
from tilefuse_nb.passes.fusion.destinations import fuse_destination
from tilefuse_nb.passes.fusion.slice_propagation import collapse, collapse_box, look_through
from tilefuse_nb.passes.gpu import shared_memory
from tilefuse_nb.passes.gpu.hoisting import carry_only_the_tile, hoist_out_of_for
from tilefuse_nb.passes.gpu.warps import merge_warps_and_lanes
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.passes.tiling.nests import add_output, drop_if_unused, slice_whole_reads, write_tile, writes_everything


def fuse_and_hoist(rewriter: Rewriter, scope: Op, workgroup_size: int | None = None) -> None:
    """A rewrite is tried only when those before it have nothing left to do."""
    if write := next((access for access in accesses(scope) if access.changes), None):
        hint = "Run it before you bufferize."
        return rewriter.note(f"nothing is fused or hoisted: that works on tensors, and {write.op} changes memory", hint)
    rewrites, position = list(_REWRITES), 0
    rewrites.append(partial(_fuse_into_consuming_threads, workgroup_size=workgroup_size))
    while position < len(rewrites):
        loops = [op for op in scope.walk_inside_out() if isinstance(op, ForallOp)]
        changed = False
        for loop in loops:
            while loop.parent and rewrites[position](rewriter, loop):
                changed = True
        position = 0 if changed else position + 1
    for loop in scope.find(ForallOp):
        _note_if_kept_apart(rewriter, loop, workgroup_size)


def _fuse_producer(rewriter: Rewriter, forall: ForallOp) -> bool:
    """Compute a slice of an op's result where it is taken, unless the op is in the slice's loop already."""
    changed, slices = False, forall.find(ExtractSliceOp)
    while slices:
        slice = slices.pop()
        producer = slice.source.op if slice.enclosing(ForallOp) is forall and slice.result.users else None
        if not producer or forall.encloses(producer):
            continue
        if is_tileable(producer):
            taken = producers.worth_fusing(rewriter, producer, producers.slices_within(rewriter, producer, forall))
            for _, tile in producers.fuse_slices(rewriter, producer, taken):
                slices += filter(None, (operand.made_by(ExtractSliceOp) for operand in tile.op.operands))
            rewriter.sweep_unused()
            if taken:
                rewriter.erase_if_unused(producer)
                rewriter.did(f"fuse the producer {producer} into {forall}")
                changed = True
        elif _is_view_of_tileable(producer) and (earlier := look_through(rewriter, slice)):
            slices.append(earlier)
            rewriter.did(f"move a slice up past {producer}")
            changed = True
    return changed


def _is_view_of_tileable(op: Op) -> bool:
    if not isinstance(op, ViewLike):
        return False
    earlier = source_of(op.result, ExtractSliceOp, CastOp).op
    return isinstance(earlier, ReassociativeReshapeOp) or bool(earlier and is_tileable(earlier))


def _fuse_destination(rewriter: Rewriter, forall: ForallOp) -> bool:
    """Start each tile from a tile of the op that the loop starts from."""
    for init, result in zip(forall.inits, forall.results):
        if isinstance(init.op, ExtractSliceOp) and _skip_unused_padding(rewriter, init.op):
            return True
        if init.op and is_tileable(init.op) and (band := band_writing(result)) and writes_everything(rewriter, band):
            slice_whole_reads(rewriter, band)
            if all(isinstance(read, ExtractSliceOp) for read in band.reads):
                fuse_destination(rewriter, band, must_fuse=False)
                rewriter.erase_if_unused(init.op)
                rewriter.did(f"fuse {init.op}, which the loop starts from, into {forall}")
                return True
    return False


def _skip_unused_padding(rewriter: Rewriter, slice: ExtractSliceOp) -> bool:
    """A slice of a pad that holds none of the padding is a slice of the pad's source."""
    pad = slice.source.made_by(PadOp)
    if not pad or pad.nofold or not has_unit_strides(slice):
        return False
    box = [Span(span.offset - expression(low), span.size) for span, low in zip(box_of(slice), pad.low)]
    if not all(at_most(0, span.offset) and at_most(span.end, size) for span, size in zip(box, shape_of(pad.source))):
        return False
    rewriter.before(slice)
    slice.offsets, slice.source = rewriter.box_operands(box)["offsets"], pad.source
    rewriter.erase_if_unused(pad)
    rewriter.did(f"read past {pad}, whose padding is not used")
    return True


def _fuse_consumer(rewriter: Rewriter, forall: ForallOp) -> bool:
    """Run an op that comes after the loop on each tile, where that is right."""
    users = {user for result in forall.results for user in result.users if user.parent is forall.parent}
    for user in sorted(users, key=lambda user: user.order):
        results = [operand for operand in user.operands if operand.op is forall]
        if isinstance(user, CollapseShapeOp):
            if not _fuse_collapse(rewriter, forall, user):
                continue
        elif is_tileable(user):
            try:
                plan = consumers.plan_fusion(rewriter, user, forall)
            except Failure:
                continue
            if consumers.fault_of(plan):
                continue
            consumers.apply_fusion(plan)
        else:
            continue
        for result in dict.fromkeys(results):
            drop_if_unused(rewriter, result)
        rewriter.did(f"fuse the consumer {user} into {forall}")
        return True
    return False


def _fuse_collapse(rewriter: Rewriter, forall: ForallOp, reshape: CollapseShapeOp) -> bool:
    """Collapse each tile, where its elements lie side by side in the collapsed tensor."""
    result, groups = reshape.source, reshape.reassociation
    band = band_writing(result)
    if not band or not groups or not has_unit_strides(band.insert) or band.insert.source.type.rank < result.type.rank:
        return False
    box = collapse_box(box_of(band.insert, rewriter.known), shape_of(band.tensors[0], rewriter.known), groups)
    if box is None:
        return False
    rewriter.before(forall)
    start = collapse(rewriter, band.start, groups)
    tensor = add_output(rewriter, [forall], start, stem(reshape.result))
    rewriter.before(forall.body.terminator)
    write_tile(rewriter, forall, tensor, collapse(rewriter, band.insert.source, groups), box)
    rewriter.replace(reshape, forall.results[-1:], rename=True)
    return True


def _fuse_into_consuming_threads(rewriter: Rewriter, producer: ForallOp, workgroup_size: int | None) -> bool:
    """forall { produce }; forall { consume }   ->   forall { barrier_region { produce }; consume }"""
    size = workgroup_size or _declared_workgroup_size(producer)
    consumer = shared_memory.consumer_of(rewriter, producer, size) if size else None
    if not size or not consumer or shared_memory.why_no_barrier(consumer):
        return False
    while later := shared_memory.consumer_of(rewriter, consumer, size):  # the last goes first: regions cannot nest
        producer, consumer = consumer, later
    shared_memory.fuse_through_shared_memory(rewriter, producer, consumer)
    rewriter.did(f"fuse {producer} into {consumer}, through shared memory")
    return True


def _note_if_kept_apart(rewriter: Rewriter, producer: ForallOp, workgroup_size: int | None) -> None:
    size = workgroup_size or _declared_workgroup_size(producer)
    consumer = shared_memory.consumer_of(rewriter, producer, size) if size else None
    if consumer and (why := shared_memory.why_no_barrier(consumer)):
        message = f"{producer} is not fused into {consumer}: a barrier waits for a whole block, but {why}"
        hint = "Put both loops directly in the forall over blocks, and give the second all of a block's threads."
        rewriter.note(message, hint)


def _declared_workgroup_size(op: Op) -> int | None:
    info = (op.enclosing(FuncOp) or op).attributes.get("translation_info")
    sizes = re.search(r"\bworkgroup_size\s*=\s*\[([\d\s,]+)\]", str(info))
    return math.prod(map(int, re.findall(r"\d+", sizes[1]))) if sizes else None


_REWRITES: list[Callable[[Rewriter, ForallOp], bool]] = [
    carry_only_the_tile,
    hoist_out_of_for,
    _fuse_consumer,
    _fuse_destination,
    _fuse_producer,
    merge_warps_and_lanes,
]
