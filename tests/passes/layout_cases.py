"""Padding and packing, as cases for test_like_mlir.py: a payload and a script for each name."""

from sample_payloads import Function, convolution, matmul, rows

RAGGED, DYNAMIC = matmul(13, 7, 10), matmul("?", "?", "?")
PACKS, UNPACKS = (f'%all = match ops{{["linalg.{op}"]}} in %root' for op in ("pack", "unpack"))
PACKED = "%p = pack $mm packed_sizes = [4, 2, 3]"
BLIS = (
    "%t, %j, %i, %k = tile_using_for $mm tile_sizes [3, 4, 1] interchange = [1, 0, 2];"
    '%micro = pad %t {padding_dimensions = [0, 1, 2], nofold_flags = [1, 1, 1], copy_back_op = "none"};'
    "%a = get_producer_of_operand %micro[0]; %b = get_producer_of_operand %micro[1];"
    "%c = get_producer_of_operand %micro[2]; hoist_pad %c by 1 loops; hoist_pad %b by 2 loops; hoist_pad %a by 3 loops"
)


def patterns(name):
    return f"apply_patterns to %root {{ transform.apply_patterns.{name} }}"


def padded_operand(number, sizes="[4, 3, 4]", copy="none"):
    """A tiled and padded matmul, with %pad for one of its pads and %outer for the outermost loop."""
    return (
        f"%t, %outer = tile_using_for $mm tile_sizes {sizes};"
        f'%p = pad %t {{padding_dimensions = [0, 1, 2], nofold_flags = [1, 1, 1], copy_back_op = "{copy}"}};'
        f"%pad = get_producer_of_operand %p[{number}];"
    )


def relayout(function, name, op, source, dest, layout):
    shape = function.types[dest].removeprefix("tensor<").removesuffix("f32>")
    return function.op(name, shape, f"linalg.{op} %{source} {layout} into %{dest} : @{source} -> @{dest}")


def layout(axes, tiles, order=None, pads=False):
    outer = f"outer_dims_perm = {order} " * bool(order)
    return f"{'padding_value(%one : f32) ' * pads}{outer}inner_dims_pos = {axes} inner_tiles = {tiles}"


def packing(plain, packed, *arguments):
    return relayout(Function(a=plain, c=packed), "out", "pack", "a", "c", layout(*arguments)).returning("out")


def unpacking(plain, packed, *arguments):
    return relayout(Function(a=packed, c=plain), "out", "unpack", "a", "c", layout(*arguments)).returning("out")


def transpose(function, name, source, dest, permutation):
    shape = function.types[dest].removeprefix("tensor<").removesuffix("f32>")
    operands = f"ins(%{source} : @{source}) outs(%{dest} : @{dest})"
    return function.op(name, shape, f"linalg.transpose {operands} permutation = {permutation}")


def pad_then_pack(rows, tiles):
    function = Function(a=f"{rows}x6", c=f"{tiles}x6x4")
    function.pad("mid", f"{tiles * 4}x6", "a", f"low[0, 0] high[{tiles * 4 - rows}, 0]")
    return relayout(function, "out", "pack", "mid", "c", layout([0], [4])).returning("out")


def unpack_then_slice(rows):
    function = relayout(Function(a="3x6x4", c="12x6"), "mid", "unpack", "a", "c", layout([0], [4]))
    return function.op("out", f"{rows}x6", f"tensor.extract_slice %mid[0, 0] [{rows}, 6] [1, 1] : @mid to @out")


def transposes_around_pack():
    function = transpose(Function(a="5x6x7", b="6x7x5", c="3x6x2x2x4", d="6x2x3x4x2"), "first", "a", "b", [1, 2, 0])
    relayout(function, "mid", "pack", "first", "c", layout([2, 1], [2, 4], [2, 0, 1], True))
    return transpose(function, "out", "mid", "d", [1, 2, 0, 4, 3]).returning("out")


def transposes_around_unpack():
    function = Function(a="2x3x6x4x2", b="3x6x2x2x4", c="6x7x5", d="7x5x6")
    transpose(function, "first", "a", "b", [1, 2, 0, 4, 3])
    relayout(function, "mid", "unpack", "first", "c", layout([2, 1], [2, 4], [2, 0, 1]))
    return transpose(function, "out", "mid", "d", [1, 2, 0]).returning("out")


PERMUTED = ("7x6x5", "3x2x6x2x4", [2, 0], [2, 4], [2, 0, 1])
ONE_TILE = ("3x6x1x2", "1x6x1x1x2x4", [3, 0], [2, 4], [3, 1, 2, 0])
FOLD, DECOMPOSE = patterns("tensor.fold_into_pack_and_unpack"), patterns("linalg.decompose_pack_unpack")
CASES = {
    "pack, ragged": (RAGGED, PACKED),
    "pack, dynamic": (DYNAMIC, "pack $mm packed_sizes = [4, 0, 3]"),
    "pack a reduction": (rows(k=7), "pack $out packed_sizes = [0, 4]"),
    "pack greedily": (RAGGED, "pack_greedily $mm matmul_packed_sizes = [4, 2, 3] matmul_inner_dims_order = [1, 2, 0]"),
    "pack a convolution greedily": (
        Function(a="3x5x5x2", w="2x2x2x4", c="3x4x4x4").named("out", "conv_2d_nhwc_hwcf", "a w", "c").returning("out"),
        "pack_greedily $out matmul_packed_sizes = [2, 0, 2] matmul_padded_sizes_next_multiple_of = [0, 3, 0]"
        " matmul_inner_dims_order = [2, 0, 1]",
    ),
    "transpose a pack": (
        RAGGED,
        f"{PACKED}; %b = get_producer_of_operand %p[1];"
        "pack_transpose %b with_compute_op(%p) outer_perm = [1, 0] inner_perm = [1, 0]",
    ),
    "transpose an unpack": (
        DYNAMIC,
        f"{PACKED}; %c = get_consumers_of_result %p[0]; pack_transpose %c with_compute_op(%p) outer_perm = [1, 0]",
    ),
    "tile a ragged unpack by its tiles": (unpacking("7x5", "2x3x4x2", [0, 1], [4, 2]), "tile_using_for $out [4, 2]"),
    "lower a pack": (packing(*PERMUTED, True), f"{PACKS}; %p, %e, %t = lower_pack %all; tile_using_for %t [1]"),
    "lower a dynamic pack": (packing("?x?", "?x?x4", [1], [4], [1, 0], True), f"{PACKS}; lower_pack %all"),
    "lower a pack of one tile": (packing("3x5", "1x1x4x5", [0, 1], [4, 5], None, True), f"{PACKS}; lower_pack %all"),
    "lower an unpack": (unpacking(*PERMUTED), f"{UNPACKS}; lower_unpack %all"),
    "lower a dynamic unpack": (unpacking("?x?", "?x?x4", [1], [4], [1, 0]), f"{UNPACKS}; lower_unpack %all"),
    "lower an unpack of one tile": (unpacking("3x5", "1x1x4x5", [0, 1], [4, 5]), f"{UNPACKS}; lower_unpack %all"),
    "decompose a pack": (packing(*ONE_TILE, True), DECOMPOSE),
    "decompose an unpack": (unpacking(*ONE_TILE[:1], "1x6x1x1x2x4", *ONE_TILE[2:4]), DECOMPOSE),
    "decompose a pad": (
        Function(a="?x6").pad("out", "?x9", "a", "low[1, 2] high[3, 1]").returning("out"),
        patterns("linalg.decompose_pad"),
    ),
    "fold a pad into a pack": (pad_then_pack(9, 3), FOLD),
    "keep a pad of a whole tile": (pad_then_pack(8, 3), FOLD),
    "fold a slice into an unpack": (unpack_then_slice(9).returning("out"), FOLD),
    "keep a slice that drops a tile": (unpack_then_slice(8).returning("out"), FOLD),
    "fold transposes into a pack": (transposes_around_pack(), FOLD),
    "fold transposes into an unpack": (transposes_around_unpack(), FOLD),
    "pad loops to sizes": (RAGGED, "%t = tile_using_for $mm [4]; pad_tiling_interface %t to padding_sizes [6, 8]"),
    "pad loops to multiples": (
        convolution(),
        "pad_tiling_interface $out to padding_sizes [0, 0, 4, 3] pad_to_multiple_of",
    ),
    "pad loops, then simplify": (
        matmul(8, 4, "?"),
        "%p = pad_tiling_interface $mm to padding_sizes [0, 0, 4] pad_to_multiple_of; tile_using_for %p [0, 0, 4];"
        f'apply_registered_pass "resolve-shaped-type-result-dims" to %root; {patterns("canonicalization")};'
        'apply_cse to %root; %mins = match ops{["affine.min"]} in %root; affine.simplify_min_max_affine_ops %mins',
    ),
    "hoist a pad": (RAGGED, padded_operand(0) + "hoist_pad %pad by 3 loops"),
    "hoist a pad, dynamic": (DYNAMIC, padded_operand(1) + "hoist_pad %pad by 3 loops, transpose by [1, 0]"),
    "hoist the pad of an output": (RAGGED, padded_operand(2) + "hoist_pad %pad by 1 loops"),
    "build the packing loops": (RAGGED, padded_operand(1) + "hoist_pad.build_packing_loop_nest %pad above %outer"),
    "micro-panels, ragged": (RAGGED, BLIS),
    "micro-panels, even": (matmul(), BLIS),
}
