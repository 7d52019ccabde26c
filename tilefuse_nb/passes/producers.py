"""Producer fusion: where a loop takes a slice of an op's result, compute just that slice, there.

%p = op ins(%a)                          for %i {
for %i { use(%p[%i]) }          ->         use(op ins(%a[%i]))
                                         }

A reshape between the two is fused like any producer, where the tile allows it: see reshapes.py.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Box, Span, box_of, expression, has_unit_strides, ranges_of, shape_of
from tilefuse_nb.analysis.tiles import Band, band_writing, covers, overlapping_range, same_box
from tilefuse_nb.errors import Note
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import LOOPS
from tilefuse_nb.ir.dialects.tensor import RESHAPES
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.nests import (
    add_output,
    hoist_tile,
    position_of,
    slice_whole_reads,
    visits_each_tile_once,
    write_tile,
    writes_everything,
)
from tilefuse_nb.passes.reshapes import Reshape, before_reshapes, hides_producer, mlir_slices_through
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.slices import look_through
from tilefuse_nb.passes.tileable import is_tileable, tileable
from tilefuse_nb.passes.tileable.interface import Tile, Tileable


class Fused(NamedTuple):
    box: Box  # of the producer's iterations
    tile: Tile


def fuse_into(rewriter: Rewriter, producers: Iterable[Op], container: Op) -> list[Op]:
    """Fuse each producer once, users before what they use. Returns the copies inside the container."""
    if not container.regions or container.name in ("func.func", "builtin.module"):
        raise Failure(
            f"{container} is not a loop", hint="Fuse into the loop that tiling returned, which is its last result."
        )
    copies: list[Op] = []
    for producer in sorted(set(producers), key=position_of, reverse=True):
        if producer is container or container.encloses(producer) or producer.encloses(container):
            raise Failure(f"{producer} is already part of {container}", hint="Fuse it into a loop that comes after it.")
        made, is_destination = [], False
        obstacle = _fuse_reshapes_after(rewriter, producer, container)
        if hides_producer(producer):
            made = _fuse_named_reshape(rewriter, producer, container)
        elif is_tileable(producer):
            fused = fuse_slices(rewriter, producer, slices_within(rewriter, producer, container))
            if fused and producer.name == "linalg.generic" and container.name == "scf.forall":
                yield_for_later_users(rewriter, producer, fused[0], [container], also_unread=False)
            made = [tile.op for _, tile in fused]
            for band in bands_starting_from(producer, container):
                made += fuse_destination(rewriter, band, must_fuse=True)
                is_destination = True
        made += _clone_within(rewriter, producer, container)
        if not made and not is_destination:
            raise obstacle or _nothing_to_fuse(producer, container)
        if obstacle:
            _note_obstacle(rewriter, obstacle, f"{producer} is also computed whole")
        copies += made
        rewriter.erase_if_unused(producer)
    return copies


def fuse_all(rewriter: Rewriter, tiled: Op, loops: Sequence[Op], through_views: bool, yields: bool = False) -> None:
    """Fuse every producer that the new loops read, and the producers of those, latest first."""
    container = loops[0]
    pending: list[tuple[list[float], Op]] = []
    queued: set[Op] = set()

    def enqueue(values: Iterable[Value]) -> None:
        for value in values:
            op = value.op
            if op and container.encloses(op) and op.name == "tensor.extract_slice":
                while (
                    through_views
                    and not container.encloses(op.operand("source").op or op)
                    and (up := look_through(rewriter, op))
                ):
                    op = up
                op = op.operand("source").op
            if op and op not in queued and (is_tileable(op) or hides_producer(op)) and not container.encloses(op):
                queued.add(op)
                heapq.heappush(pending, ([-order for order in position_of(op)] + [float("inf")], op))

    enqueue([*tiled.operands, *container.values("inits")])
    while pending:
        _, producer = heapq.heappop(pending)
        if producer.name in RESHAPES:
            tiles, obstacle = _fuse_reshape(rewriter, producer, _direct_slices(producer, container))
            if obstacle:
                _note_obstacle(rewriter, obstacle, f"{before_reshapes(producer.result).op} stays outside the loops")
            rewriter.crossings += [mlir_slices_through(producer) for _ in tiles]
            enqueue(tile.operand("source") for tile in tiles)
            rewriter.erase_if_unused(producer)
            continue
        fused = fuse_slices(rewriter, producer, worth_fusing(rewriter, producer, _direct_slices(producer, container)))
        if fused and yields:
            yield_for_later_users(rewriter, producer, fused[0], loops, also_unread=True)
        made = [tile.op for _, tile in fused]
        for band in bands_starting_from(producer, container):
            made += fuse_destination(rewriter, band, must_fuse=False)
        enqueue([*(operand for op in made for operand in op.operands), *container.values("inits")])
        rewriter.sweep_unused()
        rewriter.erase_if_unused(producer)


def _direct_slices(producer: Op, container: Op) -> list[Op]:
    users = (user for result in producer.results for user in result.users)
    return [
        user for user in users if user.name == "tensor.extract_slice" and user.result.users and container.encloses(user)
    ]


def worth_fusing(rewriter: Rewriter, producer: Op, slices: Iterable[Op]) -> list[Op]:
    target = tileable(producer, rewriter)
    return [slice for slice in slices if target.is_worth_fusing(box_of(slice))]


def slices_within(rewriter: Rewriter, producer: Op, container: Op) -> list[Op]:
    """The container's slices of the producer. Slices of slices are folded first."""
    views = list(producer.results)
    for view in views:
        for user in [user for user in view.users if user.name == "tensor.extract_slice"]:
            if not container.encloses(user):
                views.append(user.result)
                continue
            while user.operand("source").op is not producer:
                look_through(rewriter, user)
    rewriter.sweep_unused()
    return _direct_slices(producer, container)


def fuse_slices(rewriter: Rewriter, producer: Op, slices: Iterable[Op]) -> list[Fused]:
    """Replace each slice by a tile of the producer. Slices that need the same tile share it."""
    target = Reshape(producer, rewriter) if producer.name in RESHAPES else tileable(producer, rewriter)
    done: list[Fused] = []
    for slice in sorted(slices, key=position_of):
        number = slice.operand("source").number
        box = target.box_making(number, _bounding_box(rewriter, slice))
        fused = next(
            (old for old in done if same_box(old.box, box) and old.tile.results[number].is_visible_at(slice)), None
        )
        if not fused:
            rewriter.before(slice)
            fused = Fused(box, target.tile(box, _output_tiles(target, box), {}))
            done.append(fused)
        _read_from_tile(rewriter, slice, fused.tile.results[number], target.result_box(number, box))
    return done


def _output_tiles(target: Tileable, box: Box) -> list[Value]:
    return [target.rewriter.extract(dest, target.result_box(n, box)) for n, dest in enumerate(target.destinations())]


def _bounding_box(rewriter: Rewriter, slice: Op) -> Box:
    """A strided slice needs the elements between those that it picks too."""
    box = box_of(slice, rewriter.known)
    for axis, (span, extent) in enumerate(zip(box, shape_of(slice.operand("source")))):
        stride = expression(slice.mixed("strides")[axis])
        if stride != 1:
            forwards = isinstance(stride, int) and stride > 0
            box[axis] = (
                Span(span.offset, index.maximum((span.size - 1) * stride + 1, 0)) if forwards else Span(0, extent)
            )
    return box


def _read_from_tile(rewriter: Rewriter, slice: Op, tile: Value, place: Box) -> None:
    wanted = box_of(slice, rewriter.known)
    if has_unit_strides(slice) and slice.result.type.rank == len(place) and same_box(wanted, place):
        rewriter.replace(slice, [tile], rename=stem(slice.result) == stem(tile))
    else:
        rewriter.before(slice)
        rewriter.release(slice.operands)
        slice.set(
            "offsets", [rewriter.index(inner.offset - outer.offset, "offset") for inner, outer in zip(wanted, place)]
        )
        slice.set("source", [tile])


def _clone_within(rewriter: Rewriter, producer: Op, container: Op) -> list[Op]:
    """A user that takes no slice gets a whole copy of the producer."""
    for result in producer.results:
        if is_tileable(producer) or producer.name in RESHAPES:
            rewriter.resolve_sizes(result)
    users = {user for result in producer.results for user in result.users if container.encloses(user)}
    copies: list[Op] = []
    for user in sorted(users, key=position_of):
        if not (copies and copies[-1].results[0].is_visible_at(user)):
            rewriter.before(user.parent_op if user.name == "tensor.parallel_insert_slice" and user.parent_op else user)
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


def _fuse_reshape(rewriter: Rewriter, reshape: Op, slices: Sequence[Op]) -> tuple[list[Op], Failure | None]:
    """Take the slices before the reshape. Returns the small reshapes, and why a slice stayed, if one did."""
    target = Reshape(reshape, rewriter)
    obstacles = {slice: target.obstacle(_bounding_box(rewriter, slice)) for slice in slices}
    fused = fuse_slices(rewriter, reshape, [slice for slice in slices if not obstacles[slice]])
    return [tile.op for _, tile in fused], next(filter(None, obstacles.values()), None)


def _fuse_named_reshape(rewriter: Rewriter, reshape: Op, container: Op) -> list[Op]:
    """MLIR copies it whole, after which its producer can only be copied whole too."""
    slices, target = slices_within(rewriter, reshape, container), Reshape(reshape, rewriter)
    for slice in slices:
        if obstacle := target.obstacle(_bounding_box(rewriter, slice)):
            rewriter.refuse(obstacle.message, obstacle.hint)
    return _fuse_reshape(rewriter, reshape, slices)[0]


def _fuse_reshapes_after(rewriter: Rewriter, producer: Op, container: Op) -> Failure | None:
    """Fuse the reshapes between the producer and the container, so that the container reads the producer itself."""
    views = list(producer.results) if is_tileable(producer) or hides_producer(producer) else []
    for view in views:
        views += [
            user.result
            for user in view.users
            if user.name in RESHAPES or (user.name == "tensor.extract_slice" and not container.encloses(user))
        ]
    first = None
    reshapes = [op for view in views[len(producer.results) :] if (op := view.made_by(*RESHAPES))]
    for reshape in sorted(reshapes, key=position_of, reverse=True):
        if not reshape.parent:
            continue
        tiles, obstacle = _fuse_reshape(rewriter, reshape, slices_within(rewriter, reshape, container))
        copies = [] if obstacle or container.encloses(reshape) else _clone_within(rewriter, reshape, container)
        if tiles or copies:
            rewriter.crossings.append(mlir_slices_through(reshape) and not copies)
            rewriter.erase_if_unused(reshape)
        first = first or obstacle
    return first


def _note_obstacle(rewriter: Rewriter, obstacle: Failure, outcome: str) -> None:
    rewriter.notes.append(Note("note", f"{outcome}: {obstacle.message}", rewriter.location, obstacle.hint))


# A producer that a loop starts from


def bands_starting_from(producer: Op, container: Op) -> list[Band]:
    """The bands through the container whose tensor starts as a result of the producer."""
    loops = [loop for loop in (container, *container.ancestors()) if loop.name in LOOPS]
    starts = [
        result for loop in loops for init, result in zip(loop.values("inits"), loop.results) if init.op is producer
    ]
    return [band for result in starts if (band := band_writing(result)) and container in band.loops]


def start_of(band: Band) -> tuple[int, Value]:
    outer = band.loops[0]
    number = band.tensors[0].number - len(outer.mixed("upper"))
    return number, outer.values("inits")[number]


def fuse_destination(rewriter: Rewriter, band: Band, must_fuse: bool) -> list[Op]:
    """Start each tile from a tile of the producer, and the loop from the producer's own destination.

    That is right only if the loop comes to each tile once, and comes to all of them.
    """
    outer, (number, init) = band.loops[0], start_of(band)
    producer = init.op
    assert producer
    slice_whole_reads(rewriter, band)
    if not visits_each_tile_once(band):
        cause = _resets_accumulator(band, producer)
        if rewriter.force:
            rewriter.refuse(cause, "Tile the reduction in a later step, after the fusion.")
        else:
            while len(band.loops) > 1 and hoist_tile(rewriter, band):
                band = band_writing(outer.results[number]) or band
            if visits_each_tile_once(band):
                rewriter.avoids(cause, f"{producer} stays outside the loops that accumulate")
            elif must_fuse:
                hint = "Tile the parallel loops alone, fuse into those, and only then tile the reduction."
                rewriter.refuse(cause, hint)
            else:
                rewriter.avoids(cause, f"{producer} stays outside the loops")
                return []
    if any(read.name != "tensor.extract_slice" for read in band.reads):
        if must_fuse:
            raise Failure(f"{outer} reads all of its destination at once, so no tile of {producer} can start it")
        return []
    gaps = f"we cannot show that the tiles of {outer} cover all of {init}, and the rest would lose its values"
    stays = f"{producer} also stays before the loop"
    is_replaced = writes_everything(rewriter, band) or not rewriter.avoids(gaps, stays)

    target, copies = tileable(producer, rewriter), []
    for read in band.reads:
        tensor = read.operand("source")
        box = target.box_making(init.number, _bounding_box(rewriter, read))
        place = target.result_box(init.number, box)
        rewriter.before(read)
        outputs = _output_tiles(target, box)
        if is_replaced and same_box(place, box_of(band.insert)):
            outputs[init.number] = rewriter.extract(tensor, place)
        tile = target.tile(box, outputs, {})
        _read_from_tile(rewriter, read, tile.results[init.number], place)
        copies.append(tile.op)
    if is_replaced:
        rewriter.before(outer)
        start = rewriter.cast(target.destinations()[init.number], init.type)
        outer.set("inits", [start if n == number else old for n, old in enumerate(outer.values("inits"))])
    return copies


def _resets_accumulator(band: Band, producer: Op) -> str:
    range = overlapping_range(box_of(band.insert), band.ranges)
    if not range:
        return f"an iteration of {band.loops[0]} reads what earlier ones wrote, and {producer} would run in their place"
    return (
        f"every step of the loop over {range.variable} adds to the same tile, so {producer} inside it "
        "would reset the accumulator each time"
    )


# A producer that ops after the loop use too


def yield_for_later_users(
    rewriter: Rewriter, producer: Op, fused: Fused, loops: Sequence[Op], also_unread: bool
) -> None:
    """Let the loop assemble the producer's result from its tiles, so that it need not be computed twice."""
    outer, target = loops[0], tileable(producer, rewriter)

    def is_later(user: Op) -> bool:
        beside = user.ancestor_in(outer.block)
        return beside is not None and beside.order > outer.order

    for result, tile in zip(producer.results, fused.tile.results):
        if tile.block is not loops[-1].body or not (tile.users or also_unread) or not any(map(is_later, result.users)):
            continue
        place, ranges = target.result_box(result.number, fused.box), ranges_of(*loops)
        if overlapping_range(place, ranges):
            fault = f"the tiles of {result} that {outer} computes may overlap"
        elif not covers(place, ranges, shape_of(result)):
            fault = f"the tiles of {result} that {outer} computes may leave gaps"
        else:
            fault = ""
        if fault and rewriter.avoids(fault, f"{producer} also stays before the loop, for its other users"):
            continue
        rewriter.before(outer)
        tensor = add_output(rewriter, loops, target.destinations()[result.number], stem(result))
        if outputs := fused.tile.op.values("outs"):
            rewriter.before(fused.tile.op)
            rewriter.release(outputs)
            outputs[result.number] = rewriter.cast(rewriter.extract(tensor, place), outputs[result.number].type)
            fused.tile.op.set("outs", outputs)
        write_tile(rewriter, loops[-1], tensor, tile, place)
        rewriter.after(outer)
        result.replace_with(rewriter.cast(outer.results[-1], result.type), is_later)
