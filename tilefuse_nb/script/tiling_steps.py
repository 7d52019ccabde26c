"""Steps that tile and fuse."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilefuse_nb.analysis.barriers_as_foralls import meets_at_barrier
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.gpu import linear_threads
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.tensor import DimOp, InsertSliceLike
from tilefuse_nb.ir.dialects.transform import RETURNS_NO_LOOPS
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.fusion import consumers
from tilefuse_nb.passes.fusion.fuse_into import fuse_all, fuse_into
from tilefuse_nb.passes.gpu.copy_mapping import threads_for_copy
from tilefuse_nb.passes.layout.promotion import as_copy
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.passes.tiling import is_tileable, tileable, tiling
from tilefuse_nb.passes.tiling.nests import position_of
from tilefuse_nb.script.interpreter import Line, Payloads, transform


def by_result(rows: Iterable[Sequence[object]], results: int) -> Payloads:
    """From a row of ops for each target, to a handle for each column."""
    rows = list(rows)
    return [[row[column] for row in rows if column < len(row) and row[column] is not None] for column in range(results)]


def _targets(line: Line) -> list[tuple[int, Op]]:
    """All are checked first, so that a failure leaves nothing half done."""
    for op in line.ops():
        tileable(op, line.rewriter)
    return list(enumerate(line.ops()))


def _expect_loops(line: Line, loops: int) -> int:
    line.expect_results(1 + loops, f"the tile and {count(loops, 'loop')}")
    return 1 + loops


def _nonzero(line: Line, group: str) -> int:
    return sum(size != 0 for size in line.op.mixed(group))


def _named_loops(line: Line) -> list[int]:
    return [loop for loop, size in enumerate(line.op.mixed("sizes")) if size != 0]


@transform("structured.tile_using_for", consumes=["target"])
def tile_using_for(line: Line) -> Payloads:
    """Cuts an op's loops into tiles that run one after another. A size of 0 leaves a loop whole.

    `interchange` gives the order of the new loops. Returns the tile, then the loops from the outside in.

        %tile, %rows, %k = tile_using_for %matmul tile_sizes [4, 0, 8] interchange = [0, 2, 1]

        matmul 16x16x16      ->      for m step 4 { for k step 8 { matmul 4x16x8 } }
    """
    results, order = _expect_loops(line, _nonzero(line, "sizes")), line.integers("interchange")
    rows = []
    for n, op in _targets(line):
        sizes = line.sizes("sizes", n)
        tile, loops = tiling.tile_using_for(line.rewriter, op, sizes, order)
        # A parameter may turn out to be 0. Its handle then stays empty, and the others keep their places.
        named = [loop for loop in (*order, *range(len(order), len(sizes))) if loop in _named_loops(line)]
        made = iter(loops)
        rows.append([tile, *(next(made) if sizes[loop] != 0 else None for loop in named)])
    return by_result(rows, results)


@transform("structured.tile_using_forall", consumes=["target"])
def tile_using_forall(line: Line) -> Payloads:
    """Cuts an op's loops into tiles that run in parallel, by `tile_sizes` or by `num_threads`.

    A thread that starts past the end gets an empty tile. Returns the tile and the loop. Threads that would
    update the same element are refused.

        %tile, %blocks = tile_using_forall %matmul tile_sizes [8, 8] (mapping = [#gpu.block<y>, #gpu.block<x>])

        matmul 16x32x16      ->      forall (2, 4) { matmul 8x8x16 }
    """
    given = [
        group for group in ("num_threads", "tile_sizes") if line.op.mixed(group) or line.op.mixed(f"packed_{group}")
    ]
    if len(given) != 1:
        raise Error("this step needs either `num_threads […]` or `tile_sizes […]`")
    results, mapping = _expect_loops(line, 1), line.attributes.get("mapping", ())
    tiled = [
        tiling.tile_using_forall(line.rewriter, op, line.sizes(given[0], n), given[0] == "num_threads", mapping)
        for n, op in _targets(line)
    ]
    return by_result(([op, *loops] for op, loops in tiled), results)


@transform("structured.fuse", "test.fuse_and_yield", consumes=["target"])
def fuse(line: Line) -> Payloads:
    """Tiles an op, and fuses all its producers into the loops. One that would reset an accumulator stays outside.

    `use_forall` makes one parallel loop. A producer behind reshapes is fused where the tile allows it, and
    `apply_cleanup` also reaches those behind slices and casts. `fuse_and_yield` makes the loops return the producers
    that later ops use. A note names each producer that stays outside, or that every tile computes whole, and says why.

        %tile, %i, %j = fuse %relu tile_sizes [4, 8]

        fill; matmul; relu      ->      for i { for j { fill; matmul; relu } }
    """
    is_parallel, rows = line.flag("use_forall"), []
    results = _expect_loops(line, 1 if is_parallel else _nonzero(line, "tile_sizes"))
    for n, op in _targets(line):
        if not op.parent:
            raise Failure(
                f"{op} was already fused into another op of {line.op.operand('target')}", hint="Give only the last op."
            )
        sizes = line.sizes("tile_sizes", n)
        order = [loop for loop in line.sizes("tile_interchange", n) if isinstance(loop, int)]
        if is_parallel:
            tile, loops = tiling.tile_using_forall(line.rewriter, op, sizes, normalized=False, interchange=order)
        else:
            tile, loops = tiling.tile_using_for(line.rewriter, op, sizes, order)
        if loops:
            fuse_all(line.rewriter, tile, loops, line.flag("apply_cleanup"), line.op.name.endswith("yield"))
        rows.append([tile, *loops])
    return by_result(rows, results)


@transform("structured.fuse_into_containing_op", consumes=["producers"], allows_repeats=True)
def fuse_into_containing_op(line: Line) -> Payloads:
    """Computes, inside a loop, just the slices of the producers that the loop reads.

    The handle may list producers in any order, and more than once. An op that cannot be tiled is copied
    whole, and a note says when every tile computes all of an op. Returns the fused ops and the loop, whose own handle
    stays valid.

    A producer fuses through `expand_shape` and `collapse_shape` if the tile is a box on both sides. Of 12 elements seen
    as 3x4, tiles of 2, 4 and 8 are; a tile of 3 is refused.

        %fused, %loop = fuse_into_containing_op %matmul into %blocks

        matmul; forall { relu }      ->      forall { matmul; relu }
    """
    if len(line.op.results) == 1:  # its only result until MLIR 17
        line.op.add_result(line.op.result.type, "")
    if not line.ops("producers"):
        return [[], line.ops("container")]
    container = line.one("container")
    if is_tileable(container) and all(map(is_tileable, line.ops("producers"))):
        raise Failure(
            f"{container} is not a loop", hint="Fuse into the loop that tiling returned, which is its last result."
        )
    for op in line.ops("producers"):
        if meets_at_barrier(op):
            raise Failure(f"{op} waits for the other threads of its loop, so it cannot move into {container}")
    return [fuse_into(line.rewriter, line.ops("producers"), container), [container]]


def _loops(line: Line) -> list[Op]:
    loops = line.ops("loops")
    if not loops or any(not isinstance(loop, LoopLike) for loop in loops):
        raise Failure("a consumer is fused into loops, and these handles hold none, or other ops")
    return sorted(loops, key=position_of)


def _loop_handles(line: Line) -> list[list[Op]]:
    handles = [line.read(handle) for handle in line.op.values("loops")]
    depths = [max((len(list(loop.ancestors())) for loop in loops), default=0) for loops in handles]
    line.interpreter.loop_orders[line.op] = sorted(range(len(handles)), key=depths.__getitem__, reverse=True)
    return handles


@transform("test.fuse_consumer", "fuse_consumer", consumes=["target", "loops"])
def fuse_consumer(line: Line) -> Payloads:
    """Runs an op on each tile as a loop nest makes it, through any nest of `forall` and `for`.

    `transform.test.fuse_consumer` takes every loop to go into. The short name also takes just one, and then
    finds the nest, down to the deepest loop where the tile is final. Returns the fused op and the loops.

        %fused, %loop = fuse_consumer %relu into %blocks

        forall { matmul }; relu      ->      forall { matmul; relu }
    """
    consumer, loops, handles = line.one(), _loops(line), _loop_handles(line)
    if line.op.name == "transform.fuse_consumer" and len(loops) == 1:
        outer = loops[0].ancestor_in(consumer.block) or loops[0]
        return [[consumers.fuse_consumer(line.rewriter, consumer, outer, None)], *handles]
    return [[consumers.fuse_consumer(line.rewriter, consumer, loops[0], loops)], *handles]


@transform("test.fuse_consumer_using_slice", consumes=["target", "loops"])
def fuse_consumer_using_slice(line: Line) -> Payloads:
    """As `fuse_consumer`, but names the insert, and fuses the first op that reads what it writes.

    %fused, %loop = fuse_consumer_using_slice %insert in (%blocks)

    forall { matmul; insert }; relu      ->      forall { matmul; relu; insert }
    """
    inserts, fused = line.ops(), []
    loops = _loops(line) if line.op.values("loops") or not inserts else _nest_around(inserts[0])
    handles = _loop_handles(line)
    if (
        not inserts
        or not loops
        or any(not isinstance(insert, InsertSliceLike) or not loops[0].encloses(insert) for insert in inserts)
    ):
        raise Failure("this step needs an insert_slice or a parallel_insert_slice inside the loops")
    results = [result for result in loops[0].results if inserts[0] in _inserts_making(result)]
    for _ in range(line.attributes.get("consumers", 1)):
        users = [user for result in results for user in result.users if not isinstance(user, DimOp) and user.results]
        if not users:
            raise Failure(f"no op after {loops[0]} reads what that insert writes")
        consumer = min(users, key=position_of)
        fused.append(consumers.fuse_consumer(line.rewriter, consumer, loops[0], loops))
    return [fused, fused] if line.flag(RETURNS_NO_LOOPS) else [fused, *handles]


def _nest_around(insert: Op) -> list[Op]:
    """Until MLIR 20 a script named no loops: they were the innermost, and those that only pass on its results."""
    nest = [op for op in insert.ancestors() if isinstance(op, LoopLike)][:1]
    while nest and (outer := nest[0].parent_op) and isinstance(outer, ForOp) and outer.body.yielded == nest[0].results:
        nest.insert(0, outer)
    return nest


def _inserts_making(result: Value) -> list[Op]:
    band = band_writing(result)
    return [band.insert, *_inserts_making(band.insert.operand("source"))] if band else []


@transform("structured.scalarize", consumes=["target"])
def scalarize(line: Line) -> Payloads:
    """Tiles every loop of dynamic size by 1.

    %tile = scalarize %matmul

    matmul ?x8x8      ->      for m { matmul 1x8x8 }
    """
    sizes = [[int(not isinstance(size, int)) for size in tileable(op, line.rewriter).domain] for op in line.ops()]
    return [[tiling.tile_using_for(line.rewriter, op, ones).op for op, ones in zip(line.ops(), sizes)]]


@transform("structured.gpu.map_copy_to_threads", consumes=["target"])
def map_copy_to_threads(line: Line) -> Payloads:
    """Spreads a static `linalg.copy` or `tensor.pad` over threads, each moving an aligned run of up to 128 bits.

    It also takes the copy that `promote_tensor` makes, which MLIR does not. Returns the loop, then the tile.

        %threads, %tile = map_copy_to_threads %copy total_num_threads = 32 desired_bit_alignment = 128

        copy 8x32 of f32      ->      forall (4, 8) { copy 2x4 }
    """
    rows, given = [], line.attributes
    counts = [threads_for_copy(op, given["total_num_threads"], given["desired_bit_alignment"]) for op in line.ops()]
    for op, threads in zip(line.ops(), counts):
        if isinstance(op, MaterializeInDestinationOp):
            line.interpreter.beyond_mlir[line.op] = "mlir-opt does not map a materialize_in_destination to threads"
            op = as_copy(line.rewriter, op)
        mapping = linear_threads(len(threads))
        tile, loops = tiling.tile_using_forall(line.rewriter, op, threads, True, mapping)
        rows.append([*loops, tile])
    return by_result(rows, 2)
