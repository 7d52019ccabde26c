"""Steps that tile and fuse."""

from __future__ import annotations

from tilefuse_nb.analysis.barriers_as_foralls import meets_at_barrier
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.gpu import linear_threads
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.tensor import ConcatOp, DimOp, InsertSliceLike
from tilefuse_nb.ir.dialects.transform import TargetOp
from tilefuse_nb.ir.dialects.transform import tiling_ops as ops
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.fusion import consumers
from tilefuse_nb.passes.fusion.fuse_into import fuse_all, fuse_into
from tilefuse_nb.passes.gpu.copy_mapping import threads_for_copy
from tilefuse_nb.passes.layout.promotion import as_copy
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.passes.tiling import is_tileable, tileable, tiling
from tilefuse_nb.passes.tiling.nests import position_of
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, transform


def _targets(op: TargetOp, line: Line) -> list[tuple[int, Op]]:
    """All is checked first, so that a failure leaves nothing half done."""
    line.expect_results(op.handles_returned(), f"the tile and {count(op.handles_returned() - 1, 'loop')}")
    for target in line.ops(op.target):
        tileable(target, line.rewriter)
        if isinstance(target, ConcatOp):
            line.interpreter.beyond_mlir[op] = f"mlir-opt cannot tile a {target.name}"
    return list(enumerate(line.ops(op.target)))


@transform(ops.TileUsingForOp)
def tile_using_for(op: ops.TileUsingForOp, line: Line) -> Payloads:
    """Cuts an op's loops into tiles that run one after another. A size of 0 leaves a loop whole.

    `interchange` gives the order of the new loops. Returns the tile, then the loops from the outside in.

        %tile, %rows, %k = tile_using_for %matmul tile_sizes [4, 0, 8] interchange = [0, 2, 1]

        matmul 16x16x16      ->      for m step 4 { for k step 8 { matmul 4x16x8 } }
    """
    rows, order = [], op.interchange
    for n, target in _targets(op, line):
        sizes = line.sizes(op.sizes, n)
        tile, loops = tiling.tile_using_for(line.rewriter, target, sizes, order)
        # A parameter may turn out to be 0. Its handle then stays empty, and the others keep their places.
        written = {loop for loop, size in enumerate(op.sizes) if size != 0}
        named, made = [loop for loop in (*order, *range(len(order), len(sizes))) if loop in written], iter(loops)
        rows.append([tile, *(next(made) if sizes[loop] != 0 else None for loop in named)])
    return by_result(rows, op.handles_returned())


@transform(ops.TileUsingForallOp)
def tile_using_forall(op: ops.TileUsingForallOp, line: Line) -> Payloads:
    """Cuts an op's loops into tiles that run in parallel, by `tile_sizes` or by `num_threads`.

    A thread that starts past the end gets an empty tile. Returns the tile and the loop. Threads that would
    update the same element are refused.

        %tile, %blocks = tile_using_forall %matmul tile_sizes [8, 8] (mapping = [#gpu.block<y>, #gpu.block<x>])

        matmul 16x32x16      ->      forall (2, 4) { matmul 8x8x16 }
    """
    by_threads, packed = bool(op.num_threads or op.packed_num_threads), op.packed_num_threads or op.packed_tile_sizes
    if by_threads == bool(op.tile_sizes or op.packed_tile_sizes):
        raise Error("this step needs either `num_threads […]` or `tile_sizes […]`")
    rows = []
    for n, target in _targets(op, line):
        if packed:
            sizes = [line.size_from(item, n) for item in line.read(packed)]
        else:
            sizes = line.sizes(op.num_threads or op.tile_sizes, n)
        tile, loops = tiling.tile_using_forall(line.rewriter, target, sizes, by_threads, op.mapping)
        rows.append([tile, *loops])
    return by_result(rows, 2)


@transform(ops.FuseOp, ops.FuseAndYieldOp)
def fuse(op: ops.TileAndFuseOp, line: Line) -> Payloads:
    """Tiles an op, and fuses all its producers into the loops. One that would reset an accumulator stays outside.

    `use_forall` makes one parallel loop. A producer behind reshapes is fused where the tile allows it, and
    `apply_cleanup` also reaches those behind slices and casts. `fuse_and_yield` makes the loops return the producers
    that later ops use. A note names each producer that stays outside, or that every tile computes whole, and says why.

        %tile, %i, %j = fuse %relu tile_sizes [4, 8]

        fill; matmul; relu      ->      for i { for j { fill; matmul; relu } }
    """
    rows = []
    for n, target in _targets(op, line):
        if not target.parent:
            raise Failure(f"{target} was already fused into another op of {op.target}", hint="Give only the last op.")
        sizes = line.sizes(op.tile_sizes, n)
        order = [loop for loop in line.sizes(op.tile_interchange, n) if isinstance(loop, int)]
        if op.use_forall:
            tile, loops = tiling.tile_using_forall(line.rewriter, target, sizes, normalized=False, interchange=order)
        else:
            tile, loops = tiling.tile_using_for(line.rewriter, target, sizes, order)
        if loops:
            fuse_all(line.rewriter, tile, loops, op.apply_cleanup, isinstance(op, ops.FuseAndYieldOp))
        rows.append([tile, *loops])
    return by_result(rows, op.handles_returned())


@transform(ops.FuseIntoContainingOp)
def fuse_into_containing_op(op: ops.FuseIntoContainingOp, line: Line) -> Payloads:
    """Computes, inside a loop, just the slices of the producers that the loop reads.

    The handle may list producers in any order, and more than once. An op that cannot be tiled is copied
    whole, and a note says when every tile computes all of an op. Returns the fused ops and the loop, whose own handle
    stays valid.

    A producer fuses through `expand_shape` and `collapse_shape` if the tile is a box on both sides. Of 12 elements seen
    as 3x4, tiles of 2, 4 and 8 are; a tile of 3 is refused.

        %fused, %loop = fuse_into_containing_op %matmul into %blocks

        matmul; forall { relu }      ->      forall { matmul; relu }
    """
    if len(op.results) == 1:  # its only result until MLIR 17
        op.add_result(op.result.type, "")
    if not (producers := line.ops(op.producers)):
        return [[], line.ops(op.container)]
    container = line.one(op.container)
    if is_tileable(container) and all(map(is_tileable, producers)):
        hint = "Fuse into the loop that tiling returned, which is its last result."
        raise Failure(f"{container} is not a loop", hint=hint)
    for producer in filter(meets_at_barrier, producers):
        raise Failure(f"{producer} waits for the other threads of its loop, so it cannot move into {container}")
    return [fuse_into(line.rewriter, producers, container), [container]]


def _loops(op: ops.ConsumerFusionOp, line: Line) -> list[LoopLike]:
    held = line.ops(*op.loops)
    loops = [loop for loop in held if isinstance(loop, LoopLike)]
    if not loops or loops != held:
        raise Failure("a consumer is fused into loops, and these handles hold none, or other ops")
    return sorted(loops, key=position_of)


def _loop_handles(op: ops.ConsumerFusionOp, line: Line) -> list[list[Op]]:
    handles = [line.read(handle) for handle in op.loops]
    depths = [max((len(list(loop.ancestors())) for loop in loops), default=0) for loops in handles]
    line.interpreter.loop_orders[op] = sorted(range(len(handles)), key=depths.__getitem__, reverse=True)
    return handles


@transform(ops.FuseConsumerOp, ops.FuseConsumerIntoNestOp)
def fuse_consumer(op: ops.FuseConsumerOp, line: Line) -> Payloads:
    """Runs an op on each tile as a loop nest makes it, through any nest of `forall` and `for`.

    `transform.test.fuse_consumer` takes every loop to go into. The short name also takes just one, and then
    finds the nest, down to the deepest loop where the tile is final. Returns the fused op and the loops.

        %fused, %loop = fuse_consumer %relu into %blocks

        forall { matmul }; relu      ->      forall { matmul; relu }
    """
    consumer, loops, handles = line.one(op.target), _loops(op, line), _loop_handles(op, line)
    if isinstance(op, ops.FuseConsumerIntoNestOp) and len(loops) == 1:
        outer = loops[0].ancestor_in(consumer.block) or loops[0]
        return [[consumers.fuse_consumer(line.rewriter, consumer, outer, None)], *handles]
    return [[consumers.fuse_consumer(line.rewriter, consumer, loops[0], loops)], *handles]


@transform(ops.FuseConsumerUsingSliceOp)
def fuse_consumer_using_slice(op: ops.FuseConsumerUsingSliceOp, line: Line) -> Payloads:
    """As `fuse_consumer`, but names the insert, and fuses the first op that reads what it writes.

    %fused, %loop = fuse_consumer_using_slice %insert in (%blocks)

    forall { matmul; insert }; relu      ->      forall { matmul; relu; insert }
    """
    inserts, fused = line.ops(*op.target), []
    loops = _loops(op, line) if op.loops or not inserts else _nest_around(inserts[0])
    handles = _loop_handles(op, line)
    if not (inserts and loops and all(isinstance(at, InsertSliceLike) and loops[0].encloses(at) for at in inserts)):
        raise Failure("this step needs an insert_slice or a parallel_insert_slice inside the loops")
    results = [result for result in loops[0].results if inserts[0] in _inserts_making(result)]
    for _ in range(op.consumers):
        users = [user for result in results for user in result.users if not isinstance(user, DimOp) and user.results]
        if not users:
            raise Failure(f"no op after {loops[0]} reads what that insert writes")
        consumer = min(users, key=position_of)
        fused.append(consumers.fuse_consumer(line.rewriter, consumer, loops[0], loops))
    return [fused, fused] if op.returns_no_loops else [fused, *handles]


def _nest_around(insert: Op) -> list[LoopLike]:
    """Until MLIR 20 a script named no loops: they were the innermost, and those that only pass on its results."""
    nest = [op for op in insert.ancestors() if isinstance(op, LoopLike)][:1]
    while nest and (outer := nest[0].parent_op) and isinstance(outer, ForOp) and outer.body.yielded == nest[0].results:
        nest.insert(0, outer)
    return nest


def _inserts_making(result: Value) -> list[Op]:
    band = band_writing(result)
    return [band.insert, *_inserts_making(band.insert.source)] if band else []


@transform(ops.ScalarizeOp)
def scalarize(op: ops.ScalarizeOp, line: Line) -> Payloads:
    """Tiles every loop of dynamic size by 1.

    %tile = scalarize %matmul

    matmul ?x8x8      ->      for m { matmul 1x8x8 }
    """
    targets = line.ops(op.target)
    sizes = [[int(not isinstance(size, int)) for size in tileable(target, line.rewriter).domain] for target in targets]
    return [[tiling.tile_using_for(line.rewriter, target, ones).op for target, ones in zip(targets, sizes)]]


@transform(ops.MapCopyToThreadsOp)
def map_copy_to_threads(op: ops.MapCopyToThreadsOp, line: Line) -> Payloads:
    """Spreads a static `linalg.copy` or `tensor.pad` over threads, each moving an aligned run of up to 128 bits.

    It also takes the copy that `promote_tensor` makes, which MLIR does not. Returns the loop, then the tile.

        %threads, %tile = map_copy_to_threads %copy total_num_threads = 32 desired_bit_alignment = 128

        copy 8x32 of f32      ->      forall (4, 8) { copy 2x4 }
    """
    rows, copies = [], line.ops(op.target)
    counts = [threads_for_copy(copy, op.total_num_threads, op.desired_bit_alignment) for copy in copies]
    for copy, threads in zip(copies, counts):
        if isinstance(copy, MaterializeInDestinationOp):
            line.interpreter.beyond_mlir[op] = "mlir-opt does not map a materialize_in_destination to threads"
            copy = as_copy(line.rewriter, copy)
        tile, loops = tiling.tile_using_forall(line.rewriter, copy, threads, True, linear_threads(len(threads)))
        rows.append([*loops, tile])
    return by_result(rows, 2)
