"""Steps that change how an op's operands lie in memory: padding them, and packing them into tiles."""

from __future__ import annotations

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Attribute, Number, Opaque, scalar_value
from tilefuse_nb.ir.dialects.affine import AffineMaxOp, AffineMinOp
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.dialects.transform import layout_ops as ops
from tilefuse_nb.ir.nodes import Op, OpT, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import Type
from tilefuse_nb.passes.generics import expect_structured
from tilefuse_nb.passes.layout import pack_lowering, packing, pad_hoisting, padding, sizes
from tilefuse_nb.passes.layout.added_steps import Padding
from tilefuse_nb.passes.layout.relayouts import expect_permutation
from tilefuse_nb.passes.rewriter import Failure
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, transform

_COPIES: dict[str, padding.CopyBack] = {
    kind.name if kind else "none": kind for kind in (MaterializeInDestinationOp, CopyOp, None)
}


def _held(line: Line, handle: Value, *kinds: type[OpT]) -> list[OpT]:
    """The handle's ops, which must all be of these classes."""
    for op in line.ops(handle):
        if not isinstance(op, kinds):
            hint = f'Find one with `match ops{{["{kinds[0].name}"]}}` or `get_producer_of_operand`.'
            raise Failure(f"{handle} holds {op}, not {' or '.join(kind.name for kind in kinds)}", hint=hint)
    return [op for op in line.ops(handle) if isinstance(op, kinds)]


def _padding_value(given: Attribute | None, type: Type) -> Padding:
    if given is None:
        return Number.of(0, type)
    if isinstance(given, Opaque) and given.text == padding.POISON:
        return None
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


def _padding_values(op: ops.PaddingOp, target: Op) -> list[Padding]:
    given, operands = op.padding_values, expect_structured(target).operands
    if 0 < len(given) < len(operands):
        raise Failure(
            f"padding_values has {count(len(given), 'value')}, but {target} has {len(operands)} operands",
            hint="Give one for each input and output, or none to pad with zeros.",
        )
    return [_padding_value(given[n] if given else None, each.type.element) for n, each in enumerate(operands)]


@transform(ops.PadOperandsOp)
def pad(op: ops.PadOperandsOp, line: Line) -> Payloads:
    """Pads operands up to static sizes. The steps that this adds to a reduction must leave its result as it is.

    A padding value that would change the result is refused, with one that would not. Where no value would do, the body
    masks the added steps, with a note. That is so for the window of a convolution: its added steps read real elements,
    and `0 * x` is NaN where x is infinite.

    It takes `pad_to_multiple_of`, `nofold_flags` and `copy_back_op`. Returns the op, the pads and the copies.

        %padded, %pads, %copy = pad %tile {padding_values = [0.0 : f32, 0.0 : f32, 0.0 : f32], padding_dimensions = [0]}

        matmul ?x8x8, with ? at most 4      ->      pad; pad; matmul 4x8x8; slice
    """
    if op.copy_back_op not in _COPIES:
        raise Error(f"`{op.copy_back_op}` is not a copy_back_op", hint=f"They are: {', '.join(_COPIES)}.")
    done, copy_back, loops = [], _COPIES[op.copy_back_op], op.padding_dimensions
    for n, target in enumerate(line.ops(op.target)):
        multiples = line.sizes(op.pad_to_multiple_of, n) or [1] * len(loops)
        if len(multiples) != len(loops):
            raise Failure(
                f"pad_to_multiple_of has {count(len(multiples), 'size')}, for {count(len(loops), 'padded loop')}",
                hint=f"Name a loop for each size, as in `{{padding_dimensions = {list(range(len(multiples)))}}}`.",
            )
        values = _padding_values(op, target)
        done.append(padding.pad(line.rewriter, target, dict(zip(loops, multiples)), values, op.nofold_flags, copy_back))
    pads, copies = [pad for each in done for pad in each.pads], [copy for each in done for copy in each.copies]
    return [[each.op for each in done], pads, copies]


@transform(ops.PadTilingInterfaceOp)
def pad_tiling_interface(op: ops.PadTilingInterfaceOp, line: Line) -> Payloads:
    """As `pad`, with a size for each loop, or with `pad_to_multiple_of` a multiple. Returns the op and the pads.

    %padded, %pads = pad_tiling_interface %matmul to padding_sizes [8, 0, 4] pad_to_multiple_of

    matmul 13x5x7      ->      pad; pad; pad; matmul 16x5x8; slice
    """
    done = [
        padding.pad_loops(
            line.rewriter, target, line.sizes(op.padding_sizes, n), op.pad_to_multiple_of, _padding_values(op, target)
        )
        for n, target in enumerate(line.ops(op.target))
    ]
    return [[each.op for each in done], [pad for each in done for pad in each.pads]]


def _hoist(op: ops.HoistPadOp | ops.BuildPackingLoopNestOp, line: Line, pad: PadOp, loops: list[ForOp]) -> Op:
    replaces = isinstance(op, ops.HoistPadOp)
    hoisted = pad_hoisting.hoist_pad(line.rewriter, pad, loops, op.transpose, replaces)
    if hoisted.is_output:
        line.interpreter.needing_licm.add(op)
    if hoisted.is_output and len(loops) > 1:
        line.interpreter.beyond_mlir[op] = "mlir-opt hoists the pad of an output out of one loop only"
    if hoisted.slices > 1:
        line.interpreter.beyond_mlir[op] = "mlir-opt cannot hoist the pad of a slice of a slice"
    return hoisted.pad if replaces else hoisted.outermost


@transform(ops.HoistPadOp)
def hoist_pad(op: ops.HoistPadOp, line: Line) -> Payloads:
    """Pads all of an input's tiles before the loops, into one tensor: that packs them. Returns the pad.

    The pad of an output leaves its reduction's loop, which then carries the padded tile.

        %hoisted = hoist_pad %pad by 2 loops, transpose by [1, 0]

        for j { for k { use(pad(a[k])) } }      ->      for k { p[k] = pad(a[k]) }; for j { for k { use(p[k]) } }
    """
    pads = _held(line, op.target, PadOp)
    if op.num_loops < 1:
        raise Failure(f"a pad cannot leave {op.num_loops} loops", hint="Give 1 or more.")
    for pad in pads:
        if not pad_hoisting.loops_around(pad):
            raise Failure(f"{pad} is not directly in an {ForOp.name}", hint="Tile with `tile_using_for`, then pad.")
    return [[_hoist(op, line, pad, pad_hoisting.loops_around(pad, op.num_loops)) for pad in pads]]


@transform(ops.BuildPackingLoopNestOp)
def build_packing_loop_nest(op: ops.BuildPackingLoopNestOp, line: Line) -> Payloads:
    """The first half of `hoist_pad`: it builds the loops that pack, and returns them. Nothing uses their result.

    %packing = hoist_pad.build_packing_loop_nest %pad above %loop

    for k { use(pad(a[k])) }      ->      for k { p[k] = pad(a[k]) }; for k { use(pad(a[k])) }
    """
    line.one(op.target)
    (pad,), outermost = _held(line, op.target, PadOp), line.one(op.loop)
    loops = pad_hoisting.loops_around(pad)
    if not isinstance(outermost, ForOp) or outermost not in loops:
        raise Failure(f"{outermost} is not a loop around {pad}", hint=f"It and all between must be {ForOp.name} ops.")
    return [[_hoist(op, line, pad, loops[: loops.index(outermost) + 1])]]


@transform(ops.SimplifyMinMaxOp)
def simplify_min_max_affine_ops(op: ops.SimplifyMinMaxOp, line: Line) -> Payloads:
    """Drops the cases of an `affine.min` or `affine.max` that can never win. Tiling here leaves none, unlike MLIR's.

    affine.simplify_min_max_affine_ops %mins

    for i to 8 * n step 8 { min(8, 8 * n - i) }      ->      8
    """
    for extreme in _held(line, op.target, AffineMinOp, AffineMaxOp):
        sizes.simplify_extreme(line.rewriter, extreme)
    return []


@transform(ops.PackOperandsOp)
def pack(op: ops.PackOperandsOp, line: Line) -> Payloads:
    """Copies an op's operands into layouts in tiles, and gives it a loop within each tile. Returns the new generic.

    A short last tile is padded with a value that leaves a reduction as it is, or else the added steps are masked.

        %packed = pack %matmul packed_sizes = [4, 8, 0]

        c[m, n] += a[m, k] * b[k, n]      ->      C[m, n, mm, nn] += A[m, k, mm] * B[k, n, nn]
    """
    if not line.ops(op.target):
        return [[]]
    return [[packing.pack(line.rewriter, line.one(op.target), line.sizes(op.packed_sizes, 0))]]


@transform(ops.PackGreedilyOp)
def pack_greedily(op: ops.PackGreedilyOp, line: Line) -> Payloads:
    """Finds the m, n and k of a matmul within any op, makes them its last loops in the given places, and packs them.

    `matmul_padded_sizes_next_multiple_of` makes one padded tile of a loop whose packed size is 0.

        %packed = pack_greedily %conv matmul_packed_sizes = [8, 16, 4] matmul_inner_dims_order = [1, 2, 0]

        loops (m, n, k)      ->      loops (k, m, n, kk, mm, nn)
    """
    given, multiples, places = (
        op.matmul_packed_sizes,
        op.matmul_padded_sizes_next_multiple_of,
        op.matmul_inner_dims_order,
    )
    if len(given) != 3 or len(multiples) not in (0, 3) or len(places) != 3:
        raise Error("each list of this step needs three entries", hint="They are for m, n and k.")
    expect_permutation(places, 3, "matmul_inner_dims_order", "m, n and k")
    if any(multiple < 0 or (multiple and size != 0) for size, multiple in zip(given, multiples)):
        raise Error("a loop is either packed, or padded to a positive multiple", hint="Make one of its two entries 0.")
    targets = [(n, target) for n, target in enumerate(line.ops(op.target)) if isinstance(target, LinalgOp)]
    sizes = [line.sizes(given, n) for n, _ in targets]
    return [[packing.pack_greedily(line.rewriter, op, own, multiples, places) for (_, op), own in zip(targets, sizes)]]


@transform(ops.PackTransposeOp)
def pack_transpose(op: ops.PackTransposeOp, line: Line) -> Payloads:
    """Reorders the outer or inner dimensions of one packed operand. Returns the op, the pack and an output's unpack.

    %op, %pack, %unpack = pack_transpose %pack_b with_compute_op(%packed) outer_perm = [1, 0]

    B[k, n, nn]      ->      B[n, k, nn]
    """
    if not op.outer_perm and not op.inner_perm:
        raise Error("this step has nothing to transpose", hint="Give `outer_perm = […]`, `inner_perm = […]` or both.")
    if not line.ops(op.target) or not line.ops(op.compute):
        return [[], [], []]
    line.one(op.target)
    kinds: tuple[type[RelayoutOp], ...] = (PackOp, UnPackOp)
    (relayout,), compute = _held(line, op.target, *kinds), expect_structured(line.one(op.compute))
    compute, pack, unpack = packing.pack_transpose(line.rewriter, relayout, compute, op.outer_perm, op.inner_perm)
    if unpack and unpack is not relayout:
        line.interpreter.beyond_mlir[op] = "mlir-opt transposes an output only when it is given the unpack"
    return by_result([(compute, pack, unpack)], 3)


@transform(ops.LowerPackOp)
def lower_pack(op: ops.LowerPackOp, line: Line) -> Payloads:
    """Spells a pack out. One whole tile is only padded and inserted, unless `lowerPadLikeWithInsertSlice = false`.

    %pad, %expand, %transpose = lower_pack %pack

    pack 7x5 by 4      ->      pad to 8x5; expand to 2x4x5; transpose to 2x5x4
    """
    packs = _held(line, op.target, PackOp)
    if any(values_in(pack.inner_tiles) for pack in packs):
        line.interpreter.beyond_mlir[op] = "mlir-opt cannot lower a pack whose tiles are not static"
    return by_result([pack_lowering.lower_pack(line.rewriter, pack, op.may_insert) for pack in packs], 3)


@transform(ops.LowerUnPackOp)
def lower_unpack(op: ops.LowerUnPackOp, line: Line) -> Payloads:
    """Spells an unpack out. One whole tile is only sliced, unless `lowerUnpadLikeWithExtractSlice = false`.

    %empty, %transpose, %collapse, %slice = lower_unpack %unpack

    unpack 2x5x4      ->      transpose to 2x4x5; collapse to 8x5; slice 7x5; copy
    """
    unpacks = _held(line, op.target, UnPackOp)
    return by_result([pack_lowering.lower_unpack(line.rewriter, unpack, op.may_extract) for unpack in unpacks], 4)
