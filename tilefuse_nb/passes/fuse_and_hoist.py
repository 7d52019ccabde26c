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

from tilefuse_nb.analysis.barriers import holds_barrier, varying
from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import Span, box_of, expression, has_unit_strides, shape_of
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.analysis.tiles import Band, band_writing, same_slice
from tilefuse_nb.ir.dialects.gpu import is_mapped_to, linear_threads
from tilefuse_nb.ir.dialects.iree_gpu import BARRIER_REGION
from tilefuse_nb.ir.dialects.scf import carried, induction_variables, parallel_inserts
from tilefuse_nb.ir.dialects.tensor import RESHAPES
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes import consumers, producers, shared_memory
from tilefuse_nb.passes.destinations import fuse_destination
from tilefuse_nb.passes.loops import hoist_subset
from tilefuse_nb.passes.nests import (
    add_output,
    box_values,
    drop_if_unused,
    hoist_tile,
    move_before,
    ops_to_move,
    slice_whole_reads,
    write_tile,
    writes_everything,
)
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_plumbing, stem
from tilefuse_nb.passes.slices import collapse, collapse_box, compose, look_through
from tilefuse_nb.passes.tileable import is_tileable


def fuse_and_hoist(rewriter: Rewriter, scope: Op, workgroup_size: int | None = None) -> None:
    """A rewrite is tried only when those before it have nothing left to do."""
    rewrites, position = list(_REWRITES), 0
    rewrites.append(partial(_fuse_into_consuming_threads, workgroup_size=workgroup_size))
    while position < len(rewrites):
        loops = [op for op in scope.walk_inside_out() if op.name == "scf.forall"]
        changed = False
        for loop in loops:
            while loop.parent and rewrites[position](rewriter, loop):
                changed = True
        position = 0 if changed else position + 1


def _carry_only_the_tile(rewriter: Rewriter, forall: Op) -> bool:
    """for k { insert(forall(slice)) }   ->   insert(for k (slice) { forall }), from which the forall can be hoisted"""
    loop = forall.parent_op
    for result in loop.results if loop and loop.name == "scf.for" else ():
        band = band_writing(result)
        if band and band.insert.operand("source").op is forall and hoist_subset(rewriter, band):
            rewriter.did(f"let the loop over {band.loops[0].body.arguments[0]} carry only the tile of {forall}")
            return True
    return False


def _hoist_out_of_for(rewriter: Rewriter, forall: Op) -> bool:
    """for k { forall t { tile[t] = f(tile[t]) } }   ->   forall t { for k { tile[t] = f(tile[t]) } }"""
    loop = forall.parent_op
    if not loop or loop.name != "scf.for" or not forall.results or loop.body.yielded != forall.results:
        return False
    bands = [band for result in loop.results if (band := band_writing(result))]
    others = [op for op in list(loop.body)[:-1] if op is not forall]
    if len(bands) < len(loop.results) or any(inner.name == "scf.forall" for op in others for inner in op.walk()):
        return False
    if any(map(holds_barrier, others)) or _shares_carried_tiles(loop):
        return False
    for band in bands:
        slice_whole_reads(rewriter, band)
        inside = all(
            forall.encloses(read)
            and read.results[:1]
            and read.results[0].type.rank == band.insert.operands[0].type.rank
            for read in band.reads
        )
        fixed = box_values(band.insert) + [
            value for group in ("lower", "upper", "step") for value in forall.values(group)
        ]
        if (
            not inside
            or not band.reads_only_its_tile()
            or any(depends_on(value, loop.body.arguments) for value in fixed)
        ):
            return False

    for tensor, init in zip(carried(loop), loop.values("inits")):
        tensor.replace_with(init, lambda user: user.name == "tensor.dim")
    forall.set("inits", loop.values("inits"))
    move_before(
        ops_to_move([v for group in ("lower", "upper", "step") for v in forall.values(group)], loop) or [], loop
    )
    move_before([forall], loop)
    move_before(list(forall.body)[:-1], loop.body.terminator)
    move_before([loop], forall.body.terminator)
    written = []
    for band, inner, outer in zip(bands, loop.results, forall.results):
        inner.replace_with(outer)
        inner.name, outer.name = outer.name, inner.name
        band.tensors[1].replace_with(band.tensors[0], loop.encloses)
        rewriter.before(loop.body.terminator)
        groups = band.insert.groups | {"dest": [band.tensors[0]]}
        written.append(rewriter.make("tensor.insert_slice", groups, inner.type, f"{stem(inner)}_written"))
    loop.set("inits", carried(forall))
    loop.body.terminator.set("values", written)
    for band, value, result in zip(bands, written, loop.results):
        assert value.op
        hoisted = hoist_tile(rewriter, Band([loop], band.tensors[:1], value.op))
        assert hoisted
        band.insert.set("source", [result])
        rewriter.erase(value.op)
    rewriter.did(f"hoist {forall} out of the loop over {loop.body.arguments[0]}")
    return True


def _shares_carried_tiles(loop: Op) -> bool:
    """After hoisting, a thread has only its own tile of what the loop carries."""
    needs = [value for op in loop.walk() if op.name == BARRIER_REGION for value in op.needs()]
    return bool(needs and varying(carried(loop)).intersection(needs))


def _fuse_producer(rewriter: Rewriter, forall: Op) -> bool:
    """Compute a slice of an op's result where it is taken, unless the op is in the slice's loop already."""
    changed, slices = False, [op for op in forall.walk() if op.name == "tensor.extract_slice"]
    while slices:
        slice = slices.pop()
        around = next((op for op in slice.ancestors() if op.name == "scf.forall"), None)
        producer = slice.operand("source").op if around is forall and slice.result.users else None
        if not producer or forall.encloses(producer):
            continue
        if is_tileable(producer):
            taken = producers.worth_fusing(rewriter, producer, producers.slices_within(rewriter, producer, forall))
            for _, tile in producers.fuse_slices(rewriter, producer, taken):
                slices += filter(None, (operand.made_by("tensor.extract_slice") for operand in tile.op.operands))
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


def _is_view_of_tileable(op: Op | None) -> bool:
    while op and op.name in ("tensor.extract_slice", "tensor.cast", *RESHAPES):
        if op.name in RESHAPES:
            return True
        op = op.operand("source").op
    return bool(op and is_tileable(op))


def _fuse_destination(rewriter: Rewriter, forall: Op) -> bool:
    """Start each tile from a tile of the op that the loop starts from."""
    for init, result in zip(forall.values("inits"), forall.results):
        if init.op and _skip_unused_padding(rewriter, init.op):
            return True
        if init.op and is_tileable(init.op) and (band := band_writing(result)) and writes_everything(rewriter, band):
            slice_whole_reads(rewriter, band)
            if all(read.name == "tensor.extract_slice" for read in band.reads):
                fuse_destination(rewriter, band, must_fuse=False)
                rewriter.erase_if_unused(init.op)
                rewriter.did(f"fuse {init.op}, which the loop starts from, into {forall}")
                return True
    return False


def _skip_unused_padding(rewriter: Rewriter, slice: Op) -> bool:
    """A slice of a pad that holds none of the padding is a slice of the pad's source."""
    pad = slice.operand("source").made_by("tensor.pad") if slice.name == "tensor.extract_slice" else None
    if not pad or "nofold" in pad.attributes or not has_unit_strides(slice):
        return False
    box = [Span(span.offset - expression(low), span.size) for span, low in zip(box_of(slice), pad.mixed("low"))]
    if not all(
        at_most(0, span.offset) and at_most(span.end, size) for span, size in zip(box, shape_of(pad.operand("source")))
    ):
        return False
    rewriter.before(slice)
    slice.set("offsets", rewriter.box_operands(box)["offsets"])
    slice.set("source", pad.values("source"))
    rewriter.erase_if_unused(pad)
    rewriter.did(f"read past {pad}, whose padding is not used")
    return True


def _fuse_consumer(rewriter: Rewriter, forall: Op) -> bool:
    """Run an op that comes after the loop on each tile, where that is right."""
    users = {user for result in forall.results for user in result.users if user.parent is forall.parent}
    for user in sorted(users, key=lambda user: user.order):
        results = [operand for operand in user.operands if operand.op is forall]
        if user.name == "tensor.collapse_shape":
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


def _fuse_collapse(rewriter: Rewriter, forall: Op, reshape: Op) -> bool:
    """Collapse each tile, where its elements lie side by side in the collapsed tensor."""
    result, groups = reshape.operand("source"), reshape.attributes["reassociation"]
    band = band_writing(result)
    if (
        not band
        or not groups
        or not has_unit_strides(band.insert)
        or band.insert.operand("source").type.rank < result.type.rank
    ):
        return False
    box = collapse_box(box_of(band.insert, rewriter.known), shape_of(band.tensors[0], rewriter.known), groups)
    if box is None:
        return False
    rewriter.before(forall)
    start = collapse(rewriter, forall.values("inits")[result.number], groups)
    tensor = add_output(rewriter, [forall], start, stem(reshape.result))
    rewriter.before(forall.body.terminator)
    write_tile(rewriter, forall, tensor, collapse(rewriter, band.insert.operand("source"), groups), box)
    rewriter.replace(reshape, forall.results[-1:], rename=True)
    return True


def _merge_warps_and_lanes(rewriter: Rewriter, warps: Op) -> bool:
    """forall warp { forall lane { … } }   ->   forall thread { … }"""
    *ops, end = warps.body
    work = [op for op in ops if not is_plumbing(op)]
    if not is_mapped_to(warps, "#gpu.warp<") or len(work) != 1 or work[0].name != "scf.forall":
        return False
    (lanes,), outer_inserts = work, parallel_inserts(warps)
    bounds = [value for group in ("lower", "upper", "step") for value in lanes.values(group)]
    moving = ops_to_move(bounds, warps)
    if (
        not is_mapped_to(lanes, "#gpu.lane<", "#iree_gpu.lane_id<")
        or holds_barrier(lanes)
        or moving is None
        or len(outer_inserts) != len(lanes.results)
    ):
        return False
    pairs = []
    for result, init in zip(lanes.results, lanes.values("inits")):
        insert, read = next(iter(result.users), None), init.made_by("tensor.extract_slice")
        if (
            insert not in outer_inserts
            or len(result.users) > 1
            or not insert
            or not read
            or not parallel_inserts(lanes, carried(lanes)[result.number])
        ):
            return False
        is_own_tile = read.operand("source") is insert.operand("dest") and same_slice(read, insert)
        band = band_writing(result)
        if not is_own_tile and not (band and writes_everything(rewriter, band)):
            return False
        pairs.append((insert, init))

    move_before(moving, warps)
    move_before(list(lanes.body)[:-1], end)
    for variable in induction_variables(lanes):
        variable.replace_with(warps.body.add_argument(variable.type, variable.name))
        warps.body.arguments.insert(len(warps.mixed("upper")) + variable.number, warps.body.arguments.pop())
    for group in ("lower", "upper", "step"):
        warps.set(group, warps.mixed(group) + lanes.mixed(group))
    warps.attributes["mapping"] = linear_threads(len(warps.mixed("upper")))
    for tensor, (outer, init) in zip(carried(lanes), pairs):
        for insert in parallel_inserts(lanes, tensor):
            rewriter.before(end)
            compose(rewriter, insert, outer)
            insert.set("dest", outer.values("dest"))
            end.body.insert(insert.detach())
        reads = [user for user in tensor.users if user.name == "tensor.extract_slice"]
        tensor.replace_with(init)
        for read in reads:
            look_through(rewriter, read)
        rewriter.erase(outer)
    rewriter.erase(lanes)
    rewriter.did(f"merge the warps and the lanes of {warps} into threads")
    return True


def _fuse_into_consuming_threads(rewriter: Rewriter, producer: Op, workgroup_size: int | None) -> bool:
    """forall { produce }; forall { consume }   ->   forall { barrier_region { produce }; consume }"""
    size = workgroup_size or _declared_workgroup_size(producer)
    consumer = shared_memory.consumer_of(rewriter, producer, size) if size else None
    if not size or not consumer:
        return False
    while later := shared_memory.consumer_of(rewriter, consumer, size):  # the last goes first: regions cannot nest
        producer, consumer = consumer, later
    shared_memory.fuse_through_shared_memory(rewriter, producer, consumer)
    rewriter.did(f"fuse {producer} into {consumer}, through shared memory")
    return True


def _declared_workgroup_size(op: Op) -> int | None:
    info = next((outer.attributes.get("translation_info") for outer in op.ancestors() if outer.name == "func.func"), "")
    sizes = re.search(r"\bworkgroup_size\s*=\s*\[([\d\s,]+)\]", str(info))
    return math.prod(map(int, re.findall(r"\d+", sizes[1]))) if sizes else None


_REWRITES: list[Callable[[Rewriter, Op], bool]] = [
    _carry_only_the_tile,
    _hoist_out_of_for,
    _fuse_consumer,
    _fuse_destination,
    _fuse_producer,
    _merge_warps_and_lanes,
]
