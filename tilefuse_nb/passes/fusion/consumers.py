"""Consumer fusion: where a loop inserts a tile that a later op reads, run that op on the tile, there.

    %p = for %i { insert %tile at [%i] }            %p, %c = for %i {
    %c = op ins(%p)                          ->       insert %tile at [%i]
                                                      insert op ins(%tile) at [%i]
                                                    }

In a nest of nests the consumer goes in one level at a time, along the chain of inserts.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.buffers.dependences import dependence_between, writes_memory
from tilefuse_nb.analysis.indices import Box, Range, box_of, has_unit_strides, ranges_of, whole
from tilefuse_nb.analysis.reductions import reduction_into
from tilefuse_nb.analysis.tiles import (
    Band,
    band_writing,
    come_in_order,
    covers,
    overlapping_range,
    same_box,
    varies_with,
)
from tilefuse_nb.ir.dialects.scalar import MaxOp, MinOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceLike, InsertSliceOp, is_undefined
from tilefuse_nb.ir.interfaces import LoopLike, destination_of, loop_of, source_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.layout.padded_terms import constant_fill, fold, is_neutral
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling import nests, tileable
from tilefuse_nb.passes.tiling.interface import TilingInterface
from tilefuse_nb.passes.tiling.structured import Structured

_TILE_THE_CONSUMER = "Tile the consumer instead, and fuse the producer into its loop with fuse_into_containing_op."


class Fault(NamedTuple):
    cause: str
    remedy: str


class Plan(NamedTuple):
    target: TilingInterface
    bands: dict[int, Band]  # by the position of the operand that each makes
    box: Box  # of the consumer's iterations
    moving: list[Op]  # what the consumer needs from after the loop

    @property
    def loops(self) -> list[LoopLike]:
        return next(iter(self.bands.values())).loops

    def cuts_reduction(self, range: Range) -> bool:
        return varies_with([self.box[number] for number in self.target.reducing_loops()], range)


def fuse_consumer(rewriter: Rewriter, consumer: Op, loop: Op, within: Collection[Op] | None) -> Op:
    """Fuse into `loop`, and on into the loops `within` it; with None, as deep as is right."""
    results = [operand for operand in consumer.operands if operand.op is loop]
    for result in results if within is not None else []:
        _hoist_from_other_loops(rewriter, result, within or ())
    plan = plan_fusion(rewriter, consumer, loop)
    if fault := fault_of(plan):
        safer = None if rewriter.force else _after_the_reduction(rewriter, plan, results)
        if safer:
            rewriter.avoids(fault.cause, f"{consumer} stays outside the loops that accumulate")
        elif fault := fault_of(plan, asks_isl=True):
            rewriter.refuse(*fault)
        plan, within = (safer, ()) if safer else (plan, within)
    elif within is None:
        plan = _after_the_reduction(rewriter, plan, results) or plan
    tiles = [band.insert.source for band in plan.bands.values()]
    fused = apply_fusion(plan)
    for result in results:
        if result in loop.results:
            nests.drop_if_unused(rewriter, result)
    inner = tiles[0].made_by(LoopLike)
    if (
        inner
        and inner.block is fused.block
        and (inner in within if within is not None else _can_fuse(rewriter, fused, inner))
    ):
        return fuse_consumer(rewriter, fused, inner, within)
    return fused


def _hoist_from_other_loops(rewriter: Rewriter, result: Value, wanted: Collection[Op]) -> None:
    while (band := band_writing(result)) and band.loops[-1] not in wanted:
        if not nests.hoist_tile(rewriter, band):
            raise Failure(
                f"the tiles of {result} are made in {band.loops[-1]}, which is not among the loops to fuse into",
                hint="List every loop of the nest, or write `fuse_consumer`, which finds them.",
            )


def _after_the_reduction(rewriter: Rewriter, plan: Plan, results: list[Value]) -> Plan | None:
    """The plan that stops above inner loops which only accumulate into the tile, if there are such."""
    hoisted = False
    for result in results:
        while (band := band_writing(result)) and len(band.loops) > 1 and nests.hoist_tile(rewriter, band):
            hoisted = True
    if not hoisted:
        return None
    plan = plan_fusion(rewriter, plan.target.op, plan.loops[0])
    if fault_of(plan) and (fault := fault_of(plan, asks_isl=True)):
        rewriter.refuse(*fault)
    return plan


def _can_fuse(rewriter: Rewriter, consumer: Op, loop: LoopLike) -> bool:
    """Whether going deeper is right, and computes nothing twice."""
    try:
        plan = plan_fusion(rewriter, consumer, loop)
    except Failure:
        return False
    return not fault_of(plan) and any(varies_with(plan.box, range) for range in ranges_of(loop))


def plan_fusion(rewriter: Rewriter, consumer: Op, loop: Op) -> Plan:
    """Raises `Failure` if there is no tile of the consumer to put in the loop."""
    for result in loop.results:
        rewriter.resolve_sizes(result)
    target = tileable(consumer, rewriter)
    made = {position: operand for position, operand in enumerate(consumer.operands) if operand.op is loop}
    if not made or consumer.block is not loop.block:
        hint = "Fuse the ops between them first."
        if any(loop.encloses(user) or user is loop for result in consumer.results for user in result.users):
            hint = "The loop reads its result, so it is a producer. Move it in with `fuse_into_containing_op`."
        raise Failure(f"{consumer} does not take a result of {loop} as it is", hint=hint)
    bands = {position: band for position, result in made.items() if (band := band_writing(result))}
    if len(bands) < len(made) or len({tuple(band.loops) for band in bands.values()}) > 1:
        raise Failure(f"{loop} does not make what {consumer} reads by inserting one tile in each iteration")
    if not all(has_unit_strides(band.insert) for band in bands.values()):
        raise Failure(f"{loop} inserts its tiles with a stride, so they are not tiles of {consumer}")
    box = _iterations_reading(target, bands)
    if isinstance(box, str):
        raise Failure(f"{consumer} cannot go into {loop}: {box}", hint=_TILE_THE_CONSUMER)
    used_inside = [value for region in consumer.regions for op in region for value in op.needs() if value.op is loop]
    moving = nests.ops_to_move([value for value in consumer.needs() if value.op is not loop] + used_inside, loop)
    if moving is None:
        message = f"{consumer} cannot go into {loop}: another of its operands needs the loop's finished result"
        raise Failure(message, hint="Fuse the op that makes that operand first.")
    return Plan(target, bands, box, moving)


def _iterations_reading(target: TilingInterface, bands: dict[int, Band]) -> Box | str:
    slices = {position: box_of(band.insert, target.rewriter.known) for position, band in bands.items()}
    box = target.iteration_tile_from_operands(slices)
    if isinstance(box, str) or len(slices) == 1:
        return box
    # Two tiles that cut different loops move together, and so visit only a diagonal of the iterations.
    alone = (target.iteration_tile_from_operands({position: slice}) for position, slice in slices.items())
    if any(not isinstance(own, str) and same_box(own, box) for own in alone) or covers(
        box, next(iter(bands.values())).ranges, target.domain
    ):
        return box
    return "it pairs each tile of one operand with every tile of another, and an iteration holds only one of each"


def fault_of(plan: Plan, asks_isl: bool = False) -> Fault | None:
    """Why the plan would change the values, if it would."""
    target, consumer, loop = plan.target, plan.target.op, plan.loops[0]
    if writes_memory(consumer):
        return Fault(
            f"{consumer} writes to memory, and its tiles would do so in a new order", "Leave it after the loop."
        )
    if found := dependence_between(consumer, loop, consumer):
        return Fault(f"{consumer} would run too early: {found}", "Leave it after the loop.")
    if target.reducing_loops() and (fault := _fault_in_reduction(plan, asks_isl)):
        return fault
    for position, band in plan.bands.items():
        is_sequential = any(isinstance(level, ForOp) for level in band.loops)
        again = band.overlapping_range(asks_isl) if is_sequential else None
        adds = again and target.reads_destination() and not _starts_from_tile(plan)
        adds = adds and not _later_values_win(target, position, band)
        if again and (adds or target.can_fail_on(position)):
            harm = (
                "would add its unfinished values to its output each time"
                if adds
                else "could fail on its unfinished values"
            )
            return Fault(
                f"the loop over {again.variable} comes to the same tile again and again, so the tile is not final, "
                f"and {consumer} {harm}",
                "Fuse into the loops over the parallel dimensions only, and leave the reduction inside them.",
            )
        gaps_are_harmless = _starts_undefined(band) and target.spreads_undefined(position) and not again
        gaps_are_harmless = gaps_are_harmless or _gaps_add_nothing(target, position, band)
        if not gaps_are_harmless and not nests.writes_everything(target.rewriter, band, asks_isl):
            return Fault(
                f"we cannot show that {loop} writes all of its result: it may leave gaps, or not "
                f"run at all, and {consumer} would skip those elements",
                _TILE_THE_CONSUMER,
            )
    return None


def _fault_in_reduction(plan: Plan, asks_isl: bool) -> Fault | None:
    """Where the loops cut a dimension that the consumer reduces, several tiles may update one element."""
    target, consumer, ranges = plan.target, plan.target.op, ranges_of(*plan.loops)
    threads = ranges_of(*(loop for loop in plan.loops if isinstance(loop, ForallOp)))
    for range in threads:
        if plan.cuts_reduction(range) and not at_most(range.upper, range.lower + range.step):
            places = target.result_tile_positions(plan.box) if asks_isl else []
            if places and not any(overlapping_range(place, ranges, asks_isl) for place in places):
                return None
            return Fault(
                f"threads would race: {consumer} reduces along the dimension that {range.variable} shares out, "
                "so they would all update the same elements",
                "Leave that dimension whole in the loop, or spread the consumer with tile_reduction_using_forall.",
            )
    if target.is_order_free() or come_in_order(plan.box, ranges, target.accumulating_loops(), asks_isl):
        return None
    return Fault(
        f"the tiles would reach {consumer} in a new order, and its body depends on the order", _TILE_THE_CONSUMER
    )


def _gaps_add_nothing(target: TilingInterface, position: int, band: Band) -> bool:
    """Whether what the loops leave unwritten is the identity of the consumer's reduction, as in a partial result."""
    number = constant_fill(band.start)
    is_sequential = all(isinstance(loop, ForOp) for loop in band.loops)
    if number is None or not is_sequential or not isinstance(target, Structured) or position >= target.inputs:
        return False
    body = target.structure.body
    return all(
        (reduction := reduction_into(target.structure, result.number))
        and is_neutral(fold(body, {body.arguments[position]: number}, reduction.term), reduction, result)
        for result in target.op.results
    )


def _later_values_win(target: TilingInterface, position: int, band: Band) -> bool:
    """A maximum of running maxima is that of the final ones, so the unfinished ones do no harm. Likewise a minimum."""
    tile = band.insert.source
    maker, start = tile.made_by(LinalgOp), destination_of(tile)
    if not maker or not start or not isinstance(target, Structured) or len(target.op.results) > 1:
        return False
    inner, outer = reduction_into(maker.structure, tile.number), reduction_into(target.structure, 0)
    if not inner or not outer or outer.term is not target.structure.body.arguments[position]:
        return False
    is_running = start.op in band.reads and band.tensors[-1] in start.op.operands and band.reads_only_its_tile()
    return is_running and isinstance(inner.combiner, MaxOp | MinOp) and type(inner.combiner) is type(outer.combiner)


def _starts_from_tile(plan: Plan) -> bool:
    """Whether every output of the consumer is a tile that the loop makes anew each time, with nothing lost."""
    if any(map(plan.cuts_reduction, ranges_of(*plan.loops))):
        return False  # each part of the reduction would start afresh
    outputs = len(plan.target.op.results)
    return all(len(plan.target.op.operands) - 1 - n in plan.bands for n in range(outputs))


def _starts_undefined(band: Band) -> bool:
    tensor = source_of(band.start, ExtractSliceOp)
    while isinstance(loop := loop_of(tensor), ForallOp):
        tensor = source_of(loop.inits[loop.iter_args.index(tensor)], ExtractSliceOp)
    return is_undefined(tensor)


def apply_fusion(plan: Plan) -> Op:
    target, loops = plan.target, plan.loops
    rewriter, consumer = target.rewriter, target.op
    nests.move_before(plan.moving, loops[0])
    rewriter.before(loops[0])
    destinations = target.destinations()
    own = {consumer.operands[position]: band for position, band in plan.bands.items()}
    starts = [own[dest].start if dest in own else dest for dest in destinations]
    tensors = [
        nests.add_output(rewriter, loops, start, stem(result)) for start, result in zip(starts, consumer.results)
    ]
    results = loops[0].results[-len(tensors) :]
    shapes = {position: nests.shape_by_loops(rewriter, band) for position, band in plan.bands.items()}
    for number, tensor in enumerate(tensors):
        rewriter.shapes_by_loops[tensor] = target.result_shape(number, plan.box, shapes)

    rewriter.before(loops[-1].body.terminator)
    tiles = {result: _inserted_tile(rewriter, band.insert) for result, band in own.items()}
    places = target.result_tile_positions(plan.box)
    outputs = [
        tiles.get(dest) or rewriter.extract(tensor, place) for dest, tensor, place in zip(destinations, tensors, places)
    ]
    tile = target.tiled_implementation(
        plan.box, outputs, {position: tiles[consumer.operands[position]] for position in plan.bands}
    )
    for tensor, result, place in zip(tensors, tile.results, places):
        nests.write_tile(rewriter, loops[-1], tensor, result, place)
    rewriter.replace(consumer, results, rename=True)
    return tile.op


def _inserted_tile(rewriter: Rewriter, insert: InsertSliceLike) -> Value:
    """The tile, with any dimensions that a rank-reducing insert leaves out put back."""
    tile, sizes = insert.source, [span.size for span in box_of(insert, rewriter.known)]
    if tile.type.rank == len(sizes):
        return tile
    full = rewriter.empty(sizes, tile.type.element, f"{stem(tile)}_empty")
    widened = InsertSliceOp(source=tile, dest=full, **rewriter.box_operands(whole(sizes)))
    widened.sizes = insert.sizes
    return rewriter.make(widened, full.type, f"{stem(tile)}_tile")
