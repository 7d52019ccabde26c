"""Steps that rewrite one op: splitting it, reducing it in parts, and reordering its loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.transform import rewriting_ops as ops
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value, values_in
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes import generics
from tilefuse_nb.passes.layout import promotion
from tilefuse_nb.passes.reductions import online, partial_reductions, split_reductions
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.passes.tiling import splitting, tileable, tiling
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, is_parameter, transform


@transform(ops.SplitOp)
def split(op: ops.SplitOp, line: Line) -> Payloads:
    """Cuts an op in two along a loop, or with `multiway` after each of a list of chunk sizes.

    Returns one handle with all the first parts and then all the second ones.

        %parts = split %matmul after 12 {dimension = 0}

        matmul 20x8x8      ->      matmul 12x8x8; matmul 8x8x8
    """
    if op.multiway:
        target, given = line.one(op.target), line.read(*values_in(op.chunk_sizes)) or op.chunk_sizes
        return [splitting.split_many(line.rewriter, target, op.dimension, [line.size_from(size, 0) for size in given])]
    targets = line.ops(op.target)
    points = [line.sizes(op.chunk_sizes, n)[0] for n, _ in enumerate(targets)]
    pairs = [splitting.split(line.rewriter, target, op.dimension, point) for target, point in zip(targets, points)]
    firsts, seconds = by_result(pairs, 2)
    return [firsts, seconds] if len(op.results) == 2 else [[*firsts, *seconds]]  # two results until MLIR 19


def _as_payload(op: ops.TileSizesOp, line: Line, target: Op, sizes: Sequence[Index], name: str) -> list[Any]:
    """Numbers where the script asks for parameters, and otherwise ops that compute the sizes."""
    types = {result.type for result in op.results} - {UNTYPED}
    is_static = isinstance(splitting.extent_of(line.rewriter, target, op.dimension), int)
    if any(map(is_parameter, types)) and not is_static:
        raise Failure(
            f"that loop of {target} has a dynamic size, so its tile sizes cannot be parameters",
            hint="Ask for !transform.any_op.",
        )
    if is_static and all(map(is_parameter, types)):
        return list(sizes)
    line.rewriter.before(target)
    folds = isinstance(op, ops.ContinuousTileSizesOp)  # as in MLIR, where only this one makes constants
    return [
        line.rewriter.constant(Number.of(size, INDEX), name).op
        if folds and isinstance(size, int)
        else line.rewriter.held_value(size, name).op
        for size in sizes
    ]


@transform(ops.MultitileSizesOp)
def multitile_sizes(op: ops.MultitileSizesOp, line: Line) -> Payloads:
    """Finds two tile sizes near a target that together fill a loop with no short tile, and where to split it.

    %low, %high, %point = multitile_sizes %matmul {dimension = 0, target_size = 3}

    13 rows      ->      low 2, high 3, point 4:  2 + 2 + 3 + 3 + 3
    """
    rows = []
    for target in line.ops(op.target):
        sizes = splitting.two_sizes(line.rewriter, target, op.dimension, op.target_size, op.divisor)
        rows.append(_as_payload(op, line, target, sizes, "tile_size"))
    return by_result(rows, 3)


@transform(ops.ContinuousTileSizesOp)
def continuous_tile_sizes(op: ops.ContinuousTileSizesOp, line: Line) -> Payloads:
    """Finds tile sizes that fill a loop: the target, then falling powers of two. Also returns each size's share.

    %sizes, %chunks = continuous_tile_sizes %matmul {dimension = 0, target_size = 9}

    25 rows      ->      sizes 9, 4, 2, 1 and chunks 18, 4, 2, 1
    """
    target = line.one(op.target)
    lists = splitting.shrinking_sizes(splitting.extent_of(line.rewriter, target, op.dimension), op.target_size)
    return [_as_payload(op, line, target, sizes, name) for sizes, name in zip(lists, ("tile_size", "chunk_size"))]


@transform(ops.SplitReductionOp)
def split_reduction(op: ops.SplitReductionOp, line: Line) -> Payloads:
    """Makes a reduction partly parallel, with no loops.

    It takes `inner_parallel`, `use_scaling_algorithm` and `use_alloc`.
    Returns the empty tensor, its fill, the partial op and the op that combines the parts.

        %empty, %fill, %parts, %total = split_reduction %sum {split_factor = 4, insert_split_dimension = 0}

        sum of 32      ->      4 sums of 8; sum of 4
    """
    options = op.split_factor, op.insert_split_dimension, op.inner_parallel, op.use_scaling_algorithm, op.use_alloc
    done = [split_reductions.split_reduction(line.rewriter, target, *options) for target in line.ops(op.target)]
    return by_result(([fills[0].operands[-1].op, *fills, partial, *merges] for fills, partial, merges, _ in done), 4)


def _tile_reduction(op: ops.TileReductionOp, line: Line) -> Payloads:
    if op.num_threads and any(op.tile_sizes):
        line.note("warning", "with `num_threads`, the `tile_sizes` are not used. MLIR 22 does the same.")
    sizes, chosen, targets = op.num_threads or op.tile_sizes, op.reduction_dims, line.ops(op.target)
    results = 2 * max((len(target.results) for target in targets), default=max(1, len(op.results) // 2 - 1)) + 2
    line.expect_results(results, "a fill for each result, the partial op, a merge for each result, and the loop")
    done = [
        partial_reductions.tile_reduction_using_for(line.rewriter, target, sizes, chosen)
        if isinstance(op, ops.TileReductionUsingForOp)
        else partial_reductions.tile_reduction_using_forall(
            line.rewriter, target, sizes, chosen, bool(op.num_threads), op.mapping
        )
        for target in targets
    ]
    return by_result(([*fills, partial, *merges, loops[0]] for fills, partial, merges, loops in done), results)


@transform(ops.TileReductionUsingForOp)
def tile_reduction_using_for(op: ops.TileReductionUsingForOp, line: Line) -> Payloads:
    """Tiles a reduction so that the tile is parallel: each position in it keeps a partial result.

    %fill, %tile, %total, %loop = tile_reduction_using_for %sum by tile_sizes = [8]

    sum of 32      ->      for step 8 { parts[0:8] += x }; sum of 8
    """
    return _tile_reduction(op, line)


@transform(ops.TileReductionUsingForallOp)
def tile_reduction_using_forall(op: ops.TileReductionUsingForallOp, line: Line) -> Payloads:
    """Spreads a reduction over threads, each with a partial result of its own.

    %fill, %tile, %total, %threads = tile_reduction_using_forall %sum by num_threads = [4]

    sum of 32      ->      forall t in 4 { parts[t] = sum of 8 }; sum of 4
    """
    return _tile_reduction(op, line)


@transform(ops.OnlineReductionOp)
def online_reduction(op: ops.OnlineReductionOp, line: Line) -> Payloads:
    """Computes a maximum and the sums of `exp(score - maximum)` in one pass, and rescales those as the maximum grows.

    Give the maximum, a `linalg.softmax`, or any op after them, and one size: that of a tile of the loop that the
    maximum runs along. A sum may multiply its terms by anything that does not depend on the maximum, such as
    attention's values. Factors of a whole row, such as a softmax's divisor, are applied after the loop. Any other sum
    stays behind with a note, or is refused if it was named. Sums in f16 or bf16 are carried in f32. Producers that only
    the loop reads are fused into it.

    With `num_threads [n]`, and maybe a `mapping`, each thread takes a share of the keys, and their parts are rescaled
    and added afterwards. The step then applies again inside a thread. It returns the maximum of a tile, the sums of a
    tile, and the loop. mlir-opt lacks this step, so `export()` starts from the program that it leaves.

        %max, %sums, %keys = online_reduction %softmax tile_sizes [128]

        max; exp; sum; divide; matmul      ->      for keys { max; exp; rescale; sum; matmul }; divide
    """
    given, rows = op.num_threads or op.tile_sizes, []
    if len(op.num_threads) + len(op.tile_sizes) != 1:
        hint = "It cuts only the loop that the maximum runs along. Cut the others first, with `fuse`."
        raise Error("this step needs one size, as in `tile_sizes [128]` or `num_threads [4]`", hint=hint)
    if op.mapping and not op.num_threads:
        raise Error(
            "tiles run one after another, so they take no mapping", hint="For threads, write `num_threads […]`."
        )
    line.interpreter.beyond_mlir[op] = "mlir-opt has no online_reduction"
    for n, target in enumerate(line.ops(op.target)):
        (size,) = line.sizes(given, n)
        if isinstance(size, int) and size < 1:
            raise Failure(f"the size must be above 0, not {size}")
        if not target.parent:
            raise Failure(
                f"{target} is already in the loop of another op of {op.target}", hint="Give only one of them."
            )
        rows.append(online.online_reduction(line.rewriter, target, size, bool(op.num_threads), op.mapping))
    return [[row.maximum for row in rows], [sum for row in rows for sum in row.sums], [row.loop for row in rows]]


@transform(ops.InterchangeOp)
def interchange(op: ops.InterchangeOp, line: Line) -> Payloads:
    """Reorders the loops of a `linalg.generic`.

    %swapped = interchange %generic iterator_interchange = [1, 0]

    loops (i, j)      ->      loops (j, i)
    """
    order = op.iterator_interchange
    for generic in line.ops(op.target) if order else ():
        if not isinstance(generic, GenericOp):
            raise Failure(
                f"the loops of {generic} are fixed by its name", hint=f"Write `generalize {op.target}` first."
            )
        target = tileable(generic, line.rewriter)
        if len(order) != (loops := len(target.domain)):
            raise Failure(f"the interchange has {len(order)} entries, but {generic} has {count(loops, 'loop')}")
        tiling.loop_order(target, order)
        tiling.check_order(target, dict.fromkeys(order, 1))
        generics.interchange(line.rewriter, generic, order)
    return [line.ops(op.target)]


@transform(ops.GeneralizeOp)
def generalize(op: ops.GeneralizeOp, line: Line) -> Payloads:
    """Spells a named op out as maps and a body.

    %generic = generalize %matmul

    linalg.matmul      ->      linalg.generic { out + lhs * rhs }
    """
    for target in line.ops(op.target):
        generics.generalize(target)
    return [line.ops(op.target)]


@transform(ops.PromoteTensorOp)
def promote_tensor(op: ops.PromoteTensorOp, line: Line) -> Payloads:
    """Copies a tensor to a new buffer, which all its users then read. Returns the copy, as a value.

    %operand = get_operand %tile[0]
    %shared = promote_tensor to #gpu.address_space<workgroup> %operand

    matmul(a)      ->      matmul(materialize a in alloc_tensor)
    """
    tensors = line.read(op.target)
    for tensor in tensors:
        if not isinstance(tensor, Value) or not (tensor.type.is_tensor and tensor.type.is_ranked):
            raise Failure(f"{tensor} is not a ranked tensor", hint="Get one with `get_operand %op[0]`.")
    # In MLIR a tile slices even an operand that it reads whole, and only that slice is promoted.
    readers, sliced = _readers(line, op.target), line.interpreter.listener.whole_slices
    copies = []
    for tensor in tensors:
        reader = next((user for user in readers if user in tensor.users and (tensor, user.block) in sliced), None)
        copies.append(promotion.promote(line.rewriter, tensor, op.memory_space, reader))
    return [copies]


def _readers(line: Line, handle: Value) -> list[Op]:
    """The ops that `get_operand` took these values from, through any steps that only regroup them."""
    if handle in line.interpreter.readers:
        return line.interpreter.readers[handle]
    maker, bound = handle.op or handle.block.parent, line.interpreter.handles.by_value
    sources = [source for source in (maker.operands if maker else ()) if source in bound]
    holding_values = (source for source in sources if any(isinstance(item, Value) for item in bound[source].payload))
    return [op for source in holding_values for op in _readers(line, source)]
