"""Fusing the producer that a loop starts from, such as the fill before a matmul.

%init = fill outs(%empty)                       for %i (%iter_arg = %empty) {
for %i (%iter_arg = %init) {           ->         matmul outs(fill outs(%iter_arg[%i]))
  matmul outs(%iter_arg[%i])                    }
}
"""

from __future__ import annotations

from tilefuse_nb.analysis.indices import box_of
from tilefuse_nb.analysis.reads import is_looked_at
from tilefuse_nb.analysis.tiles import Band, band_writing, same_box
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.fusion.producers import bounding_box, output_tiles, read_from_tile
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling import nests, tileable


def bands_starting_from(producer: Op, container: Op) -> list[Band]:
    """The bands through the container whose tensor starts as a result of the producer."""
    loops = [loop for loop in (container, *container.ancestors()) if isinstance(loop, LoopLike)]
    starts = [result for loop in loops for init, result in zip(loop.inits, loop.results) if init.op is producer]
    return [band for result in starts if (band := band_writing(result)) and container in band.loops]


def fuse_destination(rewriter: Rewriter, band: Band, must_fuse: bool) -> list[Op]:
    """Start each tile from a tile of the producer, and the loop from the producer's own destination.

    That is right only if the loop comes to each tile once, and comes to all of them.
    """
    outer, number, init = band.loops[0], band.number, band.start
    producer = init.op
    assert producer
    nests.slice_whole_reads(rewriter, band)
    if not nests.visits_each_tile_once(band):
        if not (shorter := _above_the_accumulation(rewriter, band, producer, must_fuse)):
            return []
        band = shorter
    slices = [read for read in band.reads if isinstance(read, ExtractSliceOp)]
    if slices != band.reads:
        if must_fuse:
            raise Failure(f"{outer} reads all of its destination at once, so no tile of {producer} can start it")
        return []
    gaps = f"we cannot show that the tiles of {outer} cover all of {init}, and the rest would lose its values"
    stays = f"{producer} also stays before the loop"
    is_replaced = nests.writes_everything(rewriter, band) or not rewriter.avoids(gaps, stays)

    target, copies = tileable(producer, rewriter), []
    for read in slices:
        tensor = read.source
        box = target.iteration_tile_from_result(init.number, bounding_box(rewriter, read))
        place = target.result_tile_position(init.number, box)
        rewriter.before(read)
        outputs = output_tiles(target, box)
        if is_replaced and same_box(place, box_of(band.insert)):
            outputs[init.number] = rewriter.extract(tensor, place)
        tile = target.tiled_implementation(box, outputs, {})
        read_from_tile(rewriter, read, tile.results[init.number], place)
        copies.append(tile.op)
    if is_replaced:
        rewriter.before(outer)
        nests.start_from(outer, number, rewriter.cast(target.destinations()[init.number], init.type))
    return copies


def _above_the_accumulation(rewriter: Rewriter, band: Band, producer: Op, must_fuse: bool) -> Band | None:
    """The band without its inner loops that only add to one tile. None if the producer has to stay outside."""
    cause, result = _resets_accumulator(band, producer), band.loops[0].results[band.number]
    if rewriter.force:
        if not (must_fuse and _loses_nothing(rewriter, band, producer)):
            rewriter.refuse(cause, "Tile the reduction in a later step, after the fusion.")
        return band
    while len(band.loops) > 1 and nests.hoist_tile(rewriter, band):
        band = band_writing(result) or band
    if nests.visits_each_tile_once(band):
        rewriter.avoids(cause, f"{producer} stays outside the loops that accumulate")
        return band
    if must_fuse:
        if _loses_nothing(rewriter, band, producer):
            return band
        rewriter.refuse(cause, "Tile the parallel loops alone, fuse into those, and only then tile the reduction.")
    rewriter.avoids(cause, f"{producer} stays outside the loops")
    return None


def _loses_nothing(rewriter: Rewriter, band: Band, producer: Op) -> bool:
    """Whether no iteration needs what an earlier one left: each overwrites its tile, or isl tells the tiles apart."""
    overwrites = all(isinstance(read, ExtractSliceOp) and not is_looked_at(read.result) for read in band.reads)
    if overwrites and not tileable(producer, rewriter).reads_destination():
        return True
    return nests.visits_each_tile_once(band, asks_isl=True)


def _resets_accumulator(band: Band, producer: Op) -> str:
    range = band.overlapping_range()
    if not range:
        return f"an iteration of {band.loops[0]} reads what earlier ones wrote, and {producer} would run in their place"
    return (
        f"every step of the loop over {range.variable} adds to the same tile, so {producer} inside it "
        "would reset the accumulator each time"
    )
