"""More answers to the course's exercises. Each is a whole cell, or pairs of replacements to make in the solution."""

CANONICALIZE = "apply_patterns to %root { transform.apply_patterns.canonicalization }"
BLOCKS = "(mapping = [#gpu.block<y>, #gpu.block<x>])"
DUMMY_MAIN = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}"""
BACKWARDS = "[op for op in reversed(loop.parent.find()) if op in producers]"


def script(program, result, *steps):
    return "\n".join([f"%%transform {program} -o answer", f'%op = match value "{result}" in %root', *steps])


def with_dummy(program):
    return f"answer = tfn.parse(str({program}) + {DUMMY_MAIN!r})"


RIGHT = {
    "2.1": (
        "linalg.fill ins(%lowest : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>",
        "tensor.extract_slice %x[0, 0] [8, 1] [1, 1] : tensor<8x3xf32> to tensor<8xf32>",
    ),
    "2.2": (
        "@dense",
        "@main",
        "linalg.matmul",
        "linalg.contract indexing_maps = [#a, #b, #c]",
        "func.func",
        """
#a = affine_map<(m, n, k) -> (m, k)>
#b = affine_map<(m, n, k) -> (k, n)>
#c = affine_map<(m, n, k) -> (m, n)>
func.func""",
    ),
    "3.1": ("(i, k) ->", "(k, i) ->", '"parallel", "reduction"', '"reduction", "parallel"'),
    "3.2": script(
        "halve", "%out", "%half, %l = tile_using_forall %op num_threads [2]", "tile_using_for %half tile_sizes [6]"
    ),
    "4.1": script(
        "square",
        "%r",
        "%tile, %l = tile_using_forall %op tile_sizes [16, 16]",
        "tile_using_for %tile tile_sizes [0, 0, 16]",
    ),
    "4.2": script(
        "prime",
        "%r",
        "%parts = split %op after 7 {dimension = 0}",
        "%first, %rest = split_handle %parts",
        "%generic = generalize %rest",
        "tile_using_for %generic tile_sizes [6]",
    ),
    "5.1": (
        "[32, 8] (mapping = [#gpu.thread<x>, #gpu.thread<y>])",
        "[32, 8] (mapping = [#gpu.thread<linear_dim_0>, #gpu.thread<linear_dim_1>])",
    ),
    "5.2": ("num_threads = 64", "num_threads = 32"),
    "6.1": ("[0, 2] {use_forall}", "[0, 1]"),
    "6.2": (
        "%tile, %loop = tile_using_forall %out tile_sizes [16, 16]",
        "%tile, %loop = tile_using_forall %out tile_sizes [16, 32]\ntile_using_for %tile tile_sizes [0, 16]",
    ),
    "7.1": (
        "tile_reduction_using_forall %matmul by num_threads = [0, 0, 32], mapping = [#gpu.thread<x>]",
        "%fill, %tile, %sum, %loop = tile_reduction_using_for %matmul by tile_sizes = [0, 0, 32]\n"
        "tile_using_forall %tile num_threads [0, 0, 32]",
    ),
    "7.2": ("[1, 8]", "[2, 4]"),
    "8.1": ("[4]", "[8]"),
    "8.2": ("left.op is None and right.op is not None", "right.op and not left.op", "limit=9", "limit=50"),
    "9.1": 'answer = nest.transform("fuse_consumer %mul into %blocks")',
    "9.2": "%%transform deep -o answer\nfuse_consumer %tanh into %blocks",
    "10.1": ("%log[%far, 0] [2, 8] [1, 1] : !log", "%shared[%near, 0] [2, 8] [1, 1] : !rows"),
    "10.2": ("ext.maximum(0, ext.minimum(share, left))", "ext.minimum(share, ext.maximum(left, 0))"),
    "11.1": (BACKWARDS, "sorted(set(producers), key=loop.parent.find().index, reverse=True)"),
    "11.2": ("slice.box", "str(slice.box)"),
    "12.1": script("copies", "%doubled", "tile_using_forall %op tile_sizes [4, 4]"),
    "12.2": ("[0, 2]", "[0, 4, 8]"),
    "13.1": ("[64, 128]", "[128, 128]"),
    "13.2": ("[64, 64, 16]", "[64, 64, 20]", "[0, 0, 16]", "[0, 0, 20]", "tile_sizes [64, 64]", "tile_sizes [50, 50]"),
    "14.1": ("[1, 11] {use_forall}", "[1, 12]"),
    "14.2": ("[1, 0, 2] {use_forall}", "[1, 0, 2]"),
    "15.1": (" interchange = [1, 0, 2]", "", "%n, %m", "%m, %n"),
    "15.2": ("[6, 16, 1]", "[4, 24, 1]"),
    "16.1": (
        "tensor<64",
        "memref<64",
        "tensor<f32>",
        "memref<f32>",
        "%energy = ",
        "",
        "%next = ",
        "",
        ") -> memref<f32>",
        ")",
        ") -> !v",
        ")",
        "%next, %energy",
        "%state, %total",
    ),
    "16.2": ("[16]", "[8]"),
    "17.1": ("[1024]", "[256]", "[4]", "[1]"),
    "17.2": ("2097120", "1048560", "ceildiv 32", "ceildiv 16", "* 32", "* 16", "(32,", "(16,"),
    "18.1": ("[80]", "[64]", "0, 32]", "0, 44]"),
}

# With words of the mark that each gets.
WRONG = {
    "2.1": [('answer = tfn.parse(str(row_max).replace("%of_two", "%linalg.reduce"))', "✗ ops that compare")],
    "2.2": [
        (with_dummy("dense"), "kernels: exactly 1; measured 3"),
        (
            (
                "%sum = linalg.matmul",
                "%zeros = arith.constant dense<0.0> : tensor<6x8xf32>\n%ab = linalg.matmul",
                "outs(%c",
                "outs(%zeros",
                "return",
                "%sum = arith.addf %ab, %c : tensor<6x8xf32>\nreturn",
            ),
            "cannot measure arith.addf",
        ),
    ],
    "3.1": [(with_dummy("two_ops"), "ops: exactly 1; measured 2")],
    "3.2": [
        (script("halve", "%out", "%parts = split %op after 6 {dimension = 0}"), "samples: exactly 15; measured 39")
    ],
    "4.1": [
        (
            script(
                "square",
                "%r",
                "%tile, %l = tile_using_forall %op tile_sizes [16, 16]",
                "tile_using_for %tile tile_sizes [4, 4, 4]",
            ),
            "✗ bytes moved: at most 262,144; measured 1,048,576",
        )
    ],
    "4.2": [
        (
            script(
                "prime",
                "%r",
                "%parts = split %op after 32 {dimension = 0}",
                "%first, %rest = split_handle %parts",
                "generalize %rest",
                "tile_using_for %first tile_sizes [8]",
            ),
            "rows in a tile: at least 6 and at most 8; measured 5",
        ),
        (script("prime", "%r", "tile_using_forall %op num_threads [5]", CANONICALIZE), "✗ tiles with a `?`"),
    ],
    "7.1": [
        (
            (
                "tile_reduction_using_forall %matmul by num_threads = [0, 0, 32], mapping = [#gpu.thread<x>]",
                "%fill, %tile, %sum, %loop = tile_reduction_using_for %matmul by tile_sizes = [0, 0, 32]\n"
                "tile_using_forall %fill num_threads [0, 0, 32]",
            ),
            "threads: at least 32; measured 1",
        )
    ],
    "8.2": [((" and right.op is not None", "", "force=True)", 'force=True).transform("")'), "✗ rewrites cut off")],
    "9.1": [
        (
            ("zip(block, strip)", "zip([(outer.variables[0] * 6, 6), (outer.variables[1] * 8, 8)], strip)"),
            "✗ the same steps, with blocks of 12",
        )
    ],
    "9.2": [
        ("%%transform deep -o answer\ntile_using_for %tanh tile_sizes [2, 8]", "✗ loop levels"),
        (
            ("%tanh_strip = fuse_one_level %tanh_block, %strips", "tile_using_for %tanh_block tile_sizes [2]"),
            "✗ loop levels",
        ),
    ],
    "10.1": [(with_dummy("further_down"), "threads: exactly 3; measured 1")],
    "11.1": [
        ((BACKWARDS, "[producers[2], producers[0], producers[1]]"), "listed as %a, %b, %c"),
        ((BACKWARDS, "sorted(producers, key=lambda op: str(op.results[0]), reverse=True)"), "chain %c → %a → %b"),
    ],
    "11.2": [
        (
            (
                "for slice in slices_in(loop, producer)",
                "for n, slice in enumerate(slices_in(loop, producer))",
                "slice.box",
                "n // 2",
            ),
            "mirrored read first",
        )
    ],
    "12.2": [
        (
            (
                "tile_using_for %image tile_sizes [0, 2]",
                "%parts = split %image after 2 {dimension = 1}",
            ),
            "pixels in a tile: at most 32; measured 224",
        )
    ],
    "13.1": [(script("matmul", "%c", "tile_using_forall %op tile_sizes [64, 64]"), "mapped to threads")],
    "13.2": [
        (
            script("ragged", "%c", f"tile_using_forall %op tile_sizes [64, 64] {BLOCKS}", "fuse_and_hoist %root"),
            "mapped to threads",
        )
    ],
    "15.1": [
        (("6, 8, 1", "12, 8, 1"), "points in a step: at most 48; measured 96"),
        (("hoist_redundant_vector_transfers %function", ""), "✗ bytes moved"),
        (script("odd", "%r", "tile_using_for %op tile_sizes [6, 8]"), "vector width: at least 8; measured 1"),
    ],
    "15.2": [(("[1, 1, 1]", "[1, 0, 1]", "%b = get", "// get", "hoist_pad %b by 3 loops", ""), "✗ strided loads")],
    "16.2": [
        (("eliminate_empty_tensors %root", ""), "✗ copies"),
        (("[16]", "[32]"), "buffer bytes: at most 64; measured 128"),
    ],
    "17.1": [(script("negate", "%r", "tile_using_forall %op num_threads [256]"), "✗ proved")],
}
