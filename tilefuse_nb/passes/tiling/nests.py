"""Building loop nests, and threading tensors through them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.barriers_as_foralls import shares_out_rounds
from tilefuse_nb.analysis.buffers.dependences import dependence_between, writes_memory
from tilefuse_nb.analysis.indices import Box, box_of, shape_of, whole
from tilefuse_nb.analysis.tiles import Band, band_writing, same_box
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, InParallelOp, YieldOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery, SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, ParallelInsertSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Effect, LoopLike, effects_in
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Rewriter, box_operands_of, set_yielded, stem


def open_for(rewriter: Rewriter, name: str, upper: Index, step: Index) -> ForOp:
    """Make a loop from 0, and go on building inside it."""
    bounds = rewriter.value(0), rewriter.value(upper, f"{name}_upper"), rewriter.value(step, f"{name}_step")
    body = Block([(INDEX, rewriter.fresh(name))])
    loop = rewriter.insert(ForOp(lower=bounds[:1], upper=bounds[1:2], step=bounds[2:], regions=[body]))
    rewriter.before(body.insert(YieldOp()))
    return loop


def open_forall(
    rewriter: Rewriter, names: Sequence[str], uppers: Sequence[Index], steps: Sequence[Index], mapping: Sequence[Opaque]
) -> ForallOp:
    loop = ForallOp(
        lower=[0] * len(names),
        upper=[rewriter.index(upper, f"{name}_count") for name, upper in zip(names, uppers)],
        step=[rewriter.index(step, f"{name}_step") for name, step in zip(names, steps)],
        mapping=tuple(mapping),
        regions=[Block((INDEX, rewriter.fresh(name)) for name in names)],
    )
    rewriter.before(rewriter.insert(loop).body.insert(InParallelOp(regions=[Block()])))
    return loop


def add_output(rewriter: Rewriter, loops: Sequence[LoopLike], destination: Value, name: str) -> Value:
    """Hand one more tensor down through the loops and back. Returns the innermost loop's iter_arg for it."""
    tensor, outer = destination, None
    for loop in loops:
        loop.inits = [*loop.inits, tensor]
        result = loop.add_result(tensor.type, rewriter.fresh(f"{name}_written"))
        if outer:
            set_yielded(outer.body, [*outer.body.yielded[:-1], result])
        role = "shared" if isinstance(loop, ForallOp) else "carried"
        tensor, outer = loop.body.add_argument(tensor.type, rewriter.fresh(f"{name}_{role}")), loop
        set_yielded(loop.body, [*loop.body.yielded, tensor])
    return tensor


def write_tile(rewriter: Rewriter, loop: LoopLike, tensor: Value, tile: Value, box: Box) -> None:
    """End each iteration by putting the tile into one of the loop's iter_args."""
    end = loop.body.terminator
    rewriter.before(end)
    if isinstance(loop, ForOp):
        end.replace_operands({tensor: rewriter.insert_tile(tile, tensor, box)})
    else:
        end.body.insert(rewriter.inserting(ParallelInsertSliceOp, tile, tensor, box)).location = rewriter.location


def start_from(loop: LoopLike, number: int, tensor: Value) -> None:
    loop.inits = [*loop.inits[:number], tensor, *loop.inits[number + 1 :]]


def remove_output(rewriter: Rewriter, loop: LoopLike, number: int) -> None:
    """Drop an iter_arg that nothing reads any more."""
    rewriter.release([loop.inits[number]])
    loop.body.arguments.remove(loop.iter_args[number])
    del loop.results[number]
    loop.inits = loop.inits[:number] + loop.inits[number + 1 :]
    set_yielded(loop.body, loop.body.yielded[:number] + loop.body.yielded[number + 1 :])


def shape_by_loops(rewriter: Rewriter, band: Band) -> list[Index]:
    return rewriter.shapes_by_loops.get(band.tensors[-1]) or shape_of(band.tensors[0])


def writes_everything(rewriter: Rewriter, band: Band, asks_isl: bool = False) -> bool:
    shapes = dict.fromkeys(map(tuple, (shape_of(band.tensors[0]), shape_by_loops(rewriter, band))))
    return any(map(band.covers, shapes)) or (asks_isl and any(band.covers(shape, asks_isl) for shape in shapes))


def visits_each_tile_once(band: Band, asks_isl: bool = False) -> bool:
    """Whether every read in the band sees the tensor as it was before the band. In a forall that is the rule."""
    if all(isinstance(loop, ForallOp) for loop in band.loops):
        return True
    return band.reads_only_its_tile() and not band.overlapping_range(asks_isl)


def drop_if_unused(rewriter: Rewriter, result: Value) -> None:
    """A result that nothing uses need not be assembled from its tiles."""
    rewriter.resolve_sizes(result)
    band = None if result.users else band_writing(result)
    if not band or (band.reads and not visits_each_tile_once(band)):
        return
    init = band.start
    numbers = [loop.iter_args.index(tensor) for loop, tensor in zip(band.loops, band.tensors)]
    for tensor in band.tensors:
        tensor.replace_with(init)
    for loop, number in zip(band.loops, numbers):
        remove_output(rewriter, loop, number)
    rewriter.erase(band.insert)


def slice_whole_reads(rewriter: Rewriter, band: Band) -> None:
    """Where the tile is the whole tensor, an op may read the tensor with no slice. Give it one."""
    tensor = band.tensors[-1]
    direct = [read for read in band.reads if not isinstance(read, ExtractSliceOp) and tensor in read.operands]
    if direct and same_box(box_of(band.insert), whole(shape_of(tensor))):
        rewriter.after(tensor)
        tile = rewriter.cast(rewriter.extract(tensor, whole(shape_of(tensor))), tensor.type)
        tensor.replace_with(tile, direct.__contains__)


def ops_to_move(values: Iterable[Value], point: Op) -> list[Op] | None:
    """The ops that must move to just before `point` for the values to be seen there; None if they cannot."""
    moving: dict[Op, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.is_visible_at(point) or value.op in moving:
            continue
        if not value.op or value.op is point or not _may_move_up(value.op, point):
            return None
        moving[value.op] = None
        pending += value.op.needs()
    return sorted(moving, key=position_of)


def _may_move_up(op: Op, point: Op) -> bool:
    """Out of a loop, a write would run only once, and all the iterations would share a buffer."""
    allocates = any(effect is Effect.ALLOCATE and value and value.type.is_memref for effect, value, _ in effects_in(op))
    if op.block is not point.block and (allocates or writes_memory(op)):
        return False
    return not dependence_between(op, point, op)


def position_of(op: Op) -> list[float]:
    """Sorts ops in the order of the text."""
    return [outer.order for outer in reversed([op, *op.ancestors()])]


def move_before(ops: Iterable[Op], point: Op) -> None:
    for op in list(ops):
        point.block.insert(op.detach(), point)


def box_values(slice: SliceOp) -> list[Value]:
    return values_in(slice.offsets + slice.sizes + slice.strides)


def hoist_tile(rewriter: Rewriter, band: Band) -> bool:
    """If the innermost loop updates the same tile in every iteration, let it carry just that tile.

    for k (t) { insert(f(extract(t)), t) }   ->   insert(for k (tile = extract(t)) { f(tile) }, t)
    """
    loop, tensor, insert = band.loops[-1], band.tensors[-1], band.insert
    reads = [read for read in band.reads if tensor in read.operands]
    moving = ops_to_move(box_values(insert), loop)
    if not isinstance(loop, ForOp) or moving is None or not Band([loop], [tensor], insert).reads_only_its_tile():
        return False
    tile_type = insert.source.type
    if shares_out_rounds(loop) or any(read.result.type.rank != tile_type.rank for read in reads):
        return False
    move_before(moving, loop)
    number = loop.iter_args.index(tensor)
    init, result = loop.inits[number], loop.results[number]
    tensor.replace_with(init, lambda user: isinstance(user, ShapeQuery))

    rewriter.before(loop)
    tile = rewriter.make(ExtractSliceOp(source=init, **box_operands_of(insert)), tile_type, f"{stem(init)}_tile")
    start_from(loop, number, tile)
    tensor.type = result.type = tile_type
    if shape := rewriter.shapes_by_loops.pop(tensor, None):
        rewriter.shapes_by_loops.update(dict.fromkeys(band.tensors[-2:-1], shape))
    for read in reads:
        rewriter.replace(read, [tensor])
    loop.body.terminator.replace_operands({insert.result: insert.source})
    loop.block.insert(insert.detach(), loop.next)
    result.replace_with(insert.result)
    result.name, insert.result.name = insert.result.name, result.name
    insert.source, insert.dest = result, init
    return True
