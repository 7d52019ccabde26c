"""Steps that rewrite one op: splitting it, reducing it in parts, padding it, and reordering its loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Attribute, Number, scalar_value
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp, GenericOp
from tilefuse_nb.ir.dialects.transform import ANY_VALUE
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.types import Type
from tilefuse_nb.passes import generics
from tilefuse_nb.passes.layout import padding, promotion
from tilefuse_nb.passes.reductions import partial_reductions, split_reductions
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.passes.tiling import splitting, tileable, tiling
from tilefuse_nb.script.interpreter import Line, Payloads, is_parameter, transform
from tilefuse_nb.script.tiling_steps import by_result

_COPIES: dict[str, padding.CopyBack] = {kind.name: kind for kind in (MaterializeInDestinationOp, CopyOp)} | {
    "none": None
}


@transform("structured.split", consumes=["target"])
def split(line: Line) -> Payloads:
    """Cuts an op in two along a loop, or with `multiway` after each of a list of chunk sizes.

    Returns one handle with all the first parts and then all the second ones.

        %parts = split %matmul after 12 {dimension = 0}

        matmul 20x8x8      ->      matmul 12x8x8; matmul 8x8x8
    """
    rewriter, loop = line.rewriter, line.attributes["dimension"]
    if line.flag("multiway"):
        sizes = [item for handle in line.op.values("chunk_sizes") for item in line.read(handle)] or line.op.mixed(
            "chunk_sizes"
        )
        return [splitting.split_many(rewriter, line.one(), loop, [line.size_from(size, 0) for size in sizes])]
    points = [line.sizes("chunk_sizes", n)[0] for n, _ in enumerate(line.ops())]
    pairs = [splitting.split(rewriter, op, loop, point) for op, point in zip(line.ops(), points)]
    firsts, seconds = ([op for pair in pairs if (op := pair[side])] for side in (0, 1))
    return [firsts, seconds] if len(line.op.results) == 2 else [firsts + seconds]  # two results until MLIR 19


def _as_payload(line: Line, op: Op, sizes: Sequence[Index], name: str) -> list[Any]:
    """Numbers where the script asks for parameters, and otherwise ops that compute the sizes."""
    types = {result.type for result in line.op.results} - {UNTYPED}
    is_static = isinstance(splitting.extent_of(line.rewriter, op, line.attributes["dimension"]), int)
    if any(map(is_parameter, types)) and not is_static:
        raise Failure(
            f"that loop of {op} has a dynamic size, so its tile sizes cannot be parameters",
            hint="Ask for !transform.any_op.",
        )
    if is_static and all(map(is_parameter, types)):
        return list(sizes)
    line.rewriter.before(op)
    return [line.rewriter.held_value(size, name).op for size in sizes]


@transform("structured.multitile_sizes")
def multitile_sizes(line: Line) -> Payloads:
    """Finds two tile sizes near a target that together fill a loop with no short tile, and where to split it.

    %low, %high, %point = multitile_sizes %matmul {dimension = 0, target_size = 3}

    13 rows      ->      low 2, high 3, point 4:  2 + 2 + 3 + 3 + 3
    """
    given, rows = line.attributes, []
    for op in line.ops():
        sizes = splitting.two_sizes(
            line.rewriter, op, given["dimension"], given["target_size"], given.get("divisor", 1)
        )
        rows.append(_as_payload(line, op, sizes, "tile_size"))
    return by_result(rows, 3)


@transform("structured.continuous_tile_sizes")
def continuous_tile_sizes(line: Line) -> Payloads:
    """Finds tile sizes that fill a loop: the target, then falling powers of two. Also returns each size's share.

    %sizes, %chunks = continuous_tile_sizes %matmul {dimension = 0, target_size = 9}

    25 rows      ->      sizes 9, 4, 2, 1 and chunks 18, 4, 2, 1
    """
    op = line.one()
    extent = splitting.extent_of(line.rewriter, op, line.attributes["dimension"])
    lists = splitting.shrinking_sizes(extent, line.attributes["target_size"])
    return [_as_payload(line, op, sizes, name) for sizes, name in zip(lists, ("tile_size", "chunk_size"))]


@transform("structured.split_reduction", consumes=["target"])
def split_reduction(line: Line) -> Payloads:
    """Makes a reduction partly parallel, with no loops.

    It takes `inner_parallel`, `use_scaling_algorithm` and `use_alloc`.
    Returns the empty tensor, its fill, the partial op and the op that combines the parts.

        %empty, %fill, %parts, %total = split_reduction %sum {split_factor = 4, insert_split_dimension = 0}

        sum of 32      ->      4 sums of 8; sum of 4
    """
    flags = [line.flag(name) for name in ("inner_parallel", "use_scaling_algorithm", "use_alloc")]
    factor, position = line.attributes["split_factor"], line.attributes.get("insert_split_dimension", 0)
    done = [split_reductions.split_reduction(line.rewriter, op, factor, position, *flags) for op in line.ops()]
    return by_result(([fills[0].operand("outs").op, *fills, partial, *merges] for fills, partial, merges, _ in done), 4)


def _tile_reduction(line: Line, is_parallel: bool) -> Payloads:
    threads, mapping = line.integers("num_threads"), line.attributes.get("mapping", ())
    if threads and any(line.integers("tile_sizes")):
        line.note("warning", "with `num_threads`, the `tile_sizes` are not used. MLIR 22 does the same.")
    sizes, chosen = threads or line.integers("tile_sizes"), line.integers("reduction_dims")
    results = 2 * max((len(op.results) for op in line.ops()), default=max(1, len(line.op.results) // 2 - 1)) + 2
    line.expect_results(results, "a fill for each result, the partial op, a merge for each result, and the loop")
    done = [
        partial_reductions.tile_reduction_using_forall(line.rewriter, op, sizes, chosen, bool(threads), mapping)
        if is_parallel
        else partial_reductions.tile_reduction_using_for(line.rewriter, op, sizes, chosen)
        for op in line.ops()
    ]
    return by_result(([*fills, partial, *merges, loops[0]] for fills, partial, merges, loops in done), results)


@transform("structured.tile_reduction_using_for", consumes=["target"])
def tile_reduction_using_for(line: Line) -> Payloads:
    """Tiles a reduction so that the tile is parallel: each position in it keeps a partial result.

    %fill, %tile, %total, %loop = tile_reduction_using_for %sum by tile_sizes = [8]

    sum of 32      ->      for step 8 { parts[0:8] += x }; sum of 8
    """
    return _tile_reduction(line, False)


@transform("structured.tile_reduction_using_forall", consumes=["target"])
def tile_reduction_using_forall(line: Line) -> Payloads:
    """Spreads a reduction over threads, each with a partial result of its own.

    %fill, %tile, %total, %threads = tile_reduction_using_forall %sum by num_threads = [4]

    sum of 32      ->      forall t in 4 { parts[t] = sum of 8 }; sum of 4
    """
    return _tile_reduction(line, True)


@transform("structured.interchange", consumes=["target"])
def interchange(line: Line) -> Payloads:
    """Reorders the loops of a `linalg.generic`.

    %swapped = interchange %generic iterator_interchange = [1, 0]

    loops (i, j)      ->      loops (j, i)
    """
    order = line.integers("iterator_interchange")
    for op in line.ops() if order else ():
        if not isinstance(op, GenericOp):
            raise Failure(
                f"the loops of {op} are fixed by its name",
                hint=f"Write `generalize {line.rewriter.listener.subject}` first.",
            )
        target = tileable(op, line.rewriter)
        if len(order) != len(target.domain):
            raise Failure(f"the interchange has {len(order)} entries, but {op} has {count(len(target.domain), 'loop')}")
        tiling.loop_order(target, order)
        if generics.reorders_updates(target.accumulating_loops(), order) and not target.is_order_free():
            tiling.refuse_reordering(target)
        generics.interchange(line.rewriter, op, order)
    return [line.ops()]


@transform("structured.generalize", consumes=["target"])
def generalize(line: Line) -> Payloads:
    """Spells a named op out as maps and a body.

    %generic = generalize %matmul

    linalg.matmul      ->      linalg.generic { out + lhs * rhs }
    """
    for op in line.ops():
        generics.generalize(op)
    return [line.ops()]


def _padding_value(given: Attribute, type: Type) -> Number:
    if given is None:
        return Number.of(0, type)
    if isinstance(given, str):  # as MLIR 15 wrote them
        given = Number(given.partition(":")[0].strip(), type)
        scalar_value(given.text, type)
    if isinstance(given, int) and type.text in ("i64", "i1"):
        return Number.of(given, type)
    if not isinstance(given, Number) or given.type != type:
        raise Failure(
            f"the padding value `{given}` is not of the operand's type, {type}",
            hint=f"For example: `{Number.of(0, type)}`.",
        )
    return given


@transform("structured.pad", consumes=["target"])
def pad(line: Line) -> Payloads:
    """Pads operands up to static sizes. The steps that this adds to a reduction must leave its result as it is.

    A padding value that would change the result is refused, with one that would not. Where no value would do, the body
    masks the added steps, with a note. That is so for the window of a convolution: its added steps read real elements,
    and `0 * x` is NaN where x is infinite.

    It takes `pad_to_multiple_of`, `nofold_flags` and `copy_back_op`. Returns the op, the pads and the copies.

        %padded, %pads, %copy = pad %tile {padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32], padding_dimensions = [0]}

        matmul ?x8x8, with ? at most 4      ->      pad; pad; matmul 4x8x8; slice
    """
    copy_back, given = (
        line.attributes.get("copy_back_op", MaterializeInDestinationOp.name),
        line.attributes.get("padding_values", ()),
    )
    if copy_back not in _COPIES:
        raise Error(f"`{copy_back}` is not a copy_back_op", hint=f"They are: {', '.join(_COPIES)}.")
    done = []
    for n, op in enumerate(line.ops()):
        loops = line.integers("padding_dimensions")
        multiples = line.sizes("pad_to_multiple_of", n) or [1] * len(loops)
        if len(multiples) != len(loops):
            raise Failure(
                f"pad_to_multiple_of has {count(len(multiples), 'size')}, for {count(len(loops), 'padded loop')}",
                hint=f"Name a loop for each size, as in `{{padding_dimensions = {list(range(len(multiples)))}}}`.",
            )
        if 0 < len(given) < len(op.operands):
            raise Failure(
                f"padding_values has {count(len(given), 'value')}, but {op} has {len(op.operands)} operands",
                hint="Give one for each input and output, or none to pad with zeros.",
            )
        values = [
            _padding_value(value, operand.type.element)
            for value, operand in zip(given or [None] * len(op.operands), op.operands)
        ]
        done.append(
            padding.pad(
                line.rewriter,
                op,
                dict(zip(loops, multiples)),
                values,
                line.integers("nofold_flags"),
                _COPIES[copy_back],
            )
        )
    return [
        [padded.op for padded in done],
        [op for padded in done for op in padded.pads],
        [op for padded in done for op in padded.copies],
    ]


@transform("structured.promote_tensor", gives=ANY_VALUE)
def promote_tensor(line: Line) -> Payloads:
    """Copies a tensor to a new buffer, which all its users then read. Returns the copy, as a value.

    %operand = get_operand %tile[0]
    %shared = promote_tensor to #gpu.address_space<workgroup> %operand

    matmul(a)      ->      matmul(materialize a in alloc_tensor)
    """
    tensors = line.read(line.op.operand("target"))
    for tensor in tensors:
        if not isinstance(tensor, Value) or not (tensor.type.is_tensor and tensor.type.is_ranked):
            raise Failure(f"{tensor} is not a ranked tensor", hint="Get one with `get_operand %op[0]`.")
    # In MLIR a tile slices even an operand that it reads whole, and only that slice is promoted.
    readers, sliced = _readers(line, line.op.operand("target")), line.interpreter.listener.whole_slices
    copies = []
    for tensor in tensors:
        reader = next((op for op in readers if op in tensor.users and (tensor, op.block) in sliced), None)
        copies.append(promotion.promote(line.rewriter, tensor, line.attributes.get("memory_space"), reader))
    return [copies]


def _readers(line: Line, handle: Value) -> list[Op]:
    """The ops that `get_operand` took these values from, through any steps that only regroup them."""
    if handle in line.interpreter.readers:
        return line.interpreter.readers[handle]
    maker, bound = handle.op or handle.block.parent, line.interpreter.handles.by_value
    sources = [source for source in (maker.operands if maker else ()) if source in bound]
    holding_values = (source for source in sources if any(isinstance(item, Value) for item in bound[source].payload))
    return [op for source in holding_values for op in _readers(line, source)]
