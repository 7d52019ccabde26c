"""Each kind of op on vectors, what is refused, and what each step and pattern leaves behind."""

import re

import numpy as np
import pytest
from schedule_support import RUN_SCRIPT, TIDY, apply, outline, right, verdict
from support import mlir_each, mlir_opt

import tilefuse_nb as tfn

CHILDREN = "vectorize_children_and_apply_patterns %root"
HOIST = "hoist_redundant_vector_transfers %root"


def patterns(*names):
    lines = "\n".join(f"transform.apply_patterns.{'vector.' * ('.' not in name)}{name}" for name in names)
    return f"apply_patterns to %root {{ {lines} }}"


def function(body, result="", **arguments):
    """It returns %r. A type that is only a shape is a tensor of f32."""

    def full(type):
        return f"tensor<{type}xf32>" if re.fullmatch(r"[\d?x]+", type) else type

    types = {name: full(type) for name, type in arguments.items()} | {"r": full(result)}
    body = re.sub(r"\$(\w+)", lambda name: types[name[1]], body)
    signature = ", ".join(f"%{name}: {types[name]}" for name in arguments)
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5)) + "%one = arith.constant 1.0 : f32"
    arrow, returned = (f"-> {types['r']}", f"%r : {types['r']}") if result else ("", "")
    return f"func.func @main({signature}) {arrow} {{\n{constants}\n{body}\nreturn {returned}\n}}"


def named(op, a, b, c):
    if c.startswith("memref"):
        return function(f"linalg.{op} ins(%a, %b : $a, $b) outs(%c : $c)", a=a, b=b, c=c)
    return function(f"%r = linalg.{op} ins(%a, %b : $a, $b) outs(%c : $c) -> $c", c, a=a, b=b, c=c)


def each_element(body, out, **arguments):
    """A generic over two loops %i and %j, which yields %y."""
    return function(
        f"""%r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} outs(%out : $out) {{
        ^bb0(%x: f32):
          %i = linalg.index 0 : index
          %j = linalg.index 1 : index
          {body}
          linalg.yield %y : f32
        }} -> $out""",
        out,
        out=out,
        **arguments,
    )


def pad(source, result, low, high, then=""):
    name = "%p" if then else "%r"
    padded = f"""{name} = tensor.pad %a low{low} high{high} {{
      ^bb0(%i: index, %j: index):
        tensor.yield %one : f32
      }} : $a to tensor<{result}xf32>"""
    return function(f"{padded}\n{then}", "8x8" if then else result, a=source, b="8x8")


def relayout(op, source, dest, options=""):
    tiles = "inner_dims_pos = [1, 0] inner_tiles = [2, 3]"
    return function(f"%r = linalg.{op} %a {options} {tiles} into %b : $a -> $b", dest, a=source, b=dest)


def spacing(stride, dilation):
    return f"{{strides = dense<{stride}> : tensor<1xi64>, dilations = dense<{dilation}> : tensor<1xi64>}}"


def ops_in(program):
    return set(re.findall(r"\b(?:vector|linalg|scf|memref)\.(\w+)", str(program))) - {"yield", "kind"}


MATMUL = named("matmul", "4x3", "3x6", "4x6")
UNSIGNED = named("matmul {cast = #linalg.type_fn<cast_unsigned>}", *(f"tensor<2x2x{t}>" for t in ("i8", "i8", "i32")))
TABLE = "%y = tensor.extract %t[{}] : $t"
FOLDED = "%k = affine.apply affine_map<(i, j) -> ((i - j * 3) mod 4 + j floordiv 2)>(%i, %j)\n" + TABLE.format("%k")
INSERT = "%r = tensor.insert_slice %a into %b[1, 2, 0] [2, 1, 3] [1, 1, 1] : $a into $b"
OPS = {
    "conv": (named("conv_1d", "6", "3", "4"), "", "extract_strided_slice"),
    "channels": (named(f"conv_1d_nwc_wcf {spacing(2, 3)}", "1x9x2", "2x2x3", "1x3x3"), "", "contract"),
    "channels first": (named(f"conv_1d_ncw_fcw {spacing(1, 2)}", "2x2x5", "3x2x2", "2x3x3"), "", "contract"),
    "depthwise": (named(f"depthwise_conv_1d_nwc_wc {spacing(2, 1)}", "1x6x3", "2x3", "1x3x3"), "", "broadcast"),
    "pooling": (named(f"pooling_ncw_max {spacing(2, 1)}", "1x2x6", "2", "1x2x3"), "", "insert_strided_slice"),
    "contraction": (MATMUL, "vector_sizes [4, 8, 4] {create_named_contraction}", "contract"),
    "unsigned": (UNSIGNED, "{create_named_contraction}", "contract"),
    "uniform": (each_element(TABLE.format("%c2"), "2x3", t="5"), "", "broadcast"),
    "contiguous": (each_element(TABLE.format("%j"), "2x3", t="3"), "vector_sizes [2, 4]", "transfer_read"),
    "turned": (each_element(TABLE.format("%j, %i"), "2x3", t="3x2"), "{vectorize_nd_extract}", "transfer_read"),
    "diagonal": (each_element(TABLE.format("%j, %j"), "2x3", t="3x3"), "{vectorize_nd_extract}", "gather"),
    "gather": (each_element(FOLDED, "2x3", t="5"), "vector_sizes [4, 8]", "gather"),
    "pad": (pad("2x3", "4x4", [0, 0], [2, 1]), "vector_sizes [4, 8]", "constant_mask"),
    "pack": (relayout("pack", "5x3", "2x2x2x3", "padding_value(%one : f32)"), "", "transpose"),
    "masked pack": (
        relayout("pack", "3x4", "2x1x2x3", "outer_dims_perm = [1, 0]"),
        "vector_sizes [3, 2, 2, 3]",
        "mask",
    ),
    "unpack": (relayout("unpack", "2x2x2x3", "5x3", "outer_dims_perm = [1, 0]"), "", "shape_cast"),
    "insert": (function(INSERT, "4x4x4", a="2x3", b="4x4x4"), "vector_sizes [4, 4]", "mask"),
}


@pytest.mark.parametrize(("payload", "options", "wanted"), OPS.values(), ids=OPS)
def test_an_op_becomes_vectors(payload, options, wanted):
    program = right(payload, f"vectorize $r {options}")
    assert wanted in ops_in(program) and not outline(program)


def test_mlir_leaves_the_same_ops():
    payloads = [
        *(payload for payload, _, _ in OPS.values() if payload is not OPS["insert"][0]),
        named("matmul", "?x3", "3x6", "?x6"),
        named("conv_2d", "4x4", "2x2", "3x3"),
        pad("?x3", "?x5", [1, 1], [0, 1]),
        pad("2x3", "3x5", [1, 1], [0, 1]),
    ]
    programs = [apply(text, f"{CHILDREN} {flags}") for flags in ("", "{vectorize_padding}") for text in payloads]
    theirs = mlir_each([program.export() for program in programs], *RUN_SCRIPT, *TIDY)
    ours = mlir_each([str(program) for program in programs], *TIDY)
    assert all(theirs) and list(map(outline, ours)) == list(map(outline, theirs))


def test_a_note_says_why_an_op_is_left():
    (note,) = apply(named("matmul", "?x3", "3x6", "?x6"), CHILDREN).notes
    assert "loop 0 of linalg.matmul %r has a dynamic size" in note.message


IN_PLACE = function("linalg.transpose ins(%a : $a) outs(%a : $a) permutation = [1, 0]", a="memref<3x3xf32>")
ANY = "%op = match interface{LinalgOp} in %root; "
DYNAMIC = named("matmul", "?x3", "3x2", "?x2")
ASSUME = "vector_sizes [2, 2, 3] {assume_dynamic_dims_match_vec_sizes}"


@pytest.mark.parametrize(
    ("payload", "script", "cause"),
    [
        (DYNAMIC, "vectorize $r vector_sizes [2, 2, 3]", "all past the first 2 would be left out"),
        (DYNAMIC, f"%t = tile_using_for $r tile_sizes [2]; vectorize %t {ASSUME}", "need not be 2"),
        (IN_PLACE, ANY + "vectorize %op", "may be the same memory"),
    ],
)
def test_what_would_change_the_values_is_refused(payload, script, cause):
    with pytest.raises(tfn.Error, match=cause):
        apply(payload, script)
    assert not verdict(payload, apply(payload, script, force=True))


@pytest.mark.parametrize(
    ("payload", "script", "cause"),
    [
        (MATMUL, "vectorize $r vector_sizes [4, 6]", "2 vector sizes, but"),
        (MATMUL, "vectorize $r vector_sizes [4, 4, 4]", "cannot hold loop 1"),
        (MATMUL, "vectorize $r vector_sizes [4, [8], 4]", "scalable"),
        (MATMUL, "vectorize $one", "cannot be vectorized"),
        (MATMUL, patterns("lower_contraction lowering_strategy = outer"), "has no strategy `outer`"),
        (named("conv_2d", "4x4", "2x2", "3x3"), "vectorize $r", "window in several dimensions"),
        (named("depthwise_conv_1d_ncw_cw", "1x2x4", "2x2", "1x2x3"), "vectorize $r", "layout"),
        (OPS["turned"][0], "vectorize $r", "vectorize_nd_extract"),
        (pad("2x3", "3x5", [1, 1], [0, 1]), "vectorize $r", "pads at the start"),
        (
            named("matmul", *["300x300"] * 3),
            f"{CHILDREN}; {patterns('lower_contraction lowering_strategy = dot')}",
            "limit",
        ),
    ],
)
def test_what_does_not_apply_says_why(payload, script, cause):
    with pytest.raises(tfn.Error, match=cause) as caught:
        apply(payload, script)
    assert caught.value.line and caught.value.hint


def test_an_empty_loop_reads_no_table():
    for subscript in ("%c4", "%j"):
        payload = each_element(TABLE.format(subscript), "?x3", t="?")
        program = apply(payload, "vectorize $r vector_sizes [2, 3]", force=True)
        assert program.run(np.zeros((0, 3), np.float32), np.zeros(1, np.float32)).shape == (0, 3)


def loop_bodies(program):
    """The ops in the innermost loop."""
    return ops_in(str(program).rpartition("scf.for")[2].partition("scf.yield")[0])


@pytest.mark.parametrize("container", ["tensor", "memref"])
@pytest.mark.parametrize("sizes", [("4x3", "3x8", "4x8"), ("?x?",) * 3])
def test_a_micro_kernel_carries_its_accumulator(container, sizes):
    payload = named("matmul", *(f"{container}<{shape}xf32>" for shape in sizes))
    tiled = ANY + "%t = tile_using_for %op tile_sizes [2, 4, 1]; vectorize %t vector_sizes [2, 4, 1]"
    program = right(payload, f"{tiled}; {CHILDREN}; {HOIST}; {patterns('lower_contraction')}")
    assert "outerproduct" in loop_bodies(program) and "transfer_write" not in loop_bodies(program)
    assert re.search(r"scf.for %k.* -> \(vector<2x4xf32>\)", str(program))


def updating(other="", upper="%c4", at="%c0", in_bounds="true", padding="%one"):
    """A loop that squares four elements of a buffer again and again."""
    return function(
        f"""%view = memref.subview %m[2] [4] [1] : $m to memref<4xf32, strided<[1], offset: 2>>
        scf.for %i = %c0 to {upper} step %c1 {{
          %v = vector.transfer_read %m[{at}], {padding} {{in_bounds = [{in_bounds}]}} : $m, vector<4xf32>
          %w = arith.mulf %v, %v : vector<4xf32>
          {other}
          vector.transfer_write %w, %m[{at}] {{in_bounds = [{in_bounds}]}} : vector<4xf32>, $m
        }}""",
        m="memref<8xf32>",
        n="index",
    )


@pytest.mark.parametrize(
    ("payload", "is_hoisted"),
    [
        (updating(), True),
        (updating("vector.transfer_write %v, %m[%c4] : vector<4xf32>, $m"), True),
        (updating("vector.transfer_write %v, %m[%c3] : vector<4xf32>, $m"), False),
        (updating("memref.store %one, %view[%c0] : memref<4xf32, strided<[1], offset: 2>>"), False),
        (updating(at="%i"), False),
        (updating(upper="%n"), True),
        (updating(upper="%n", at="%n"), False),  # it may not run, and then %n may be anything
        (updating(at="%n", in_bounds="false"), False),  # each read pads again
    ],
)
def test_a_pair_leaves_its_loop_only_if_nothing_else_touches_it(payload, is_hoisted):
    assert ("iter_args" in str(apply(payload, HOIST))) == is_hoisted


def test_tiles_of_one_tensor_are_each_carried():
    script = f"""%t, %k, %j = tile_using_for $r tile_sizes [0, 3, 1] interchange = [2, 1, 0]; unroll %j {{factor = 2}}
        {CHILDREN}; %loop = match ops{{["scf.for"]}} in %root; hoist_loop_invariant_subsets %loop"""
    assert "-> (vector<4x3xf32>, vector<4x3xf32>)" in str(right(MATMUL, script))


@pytest.mark.parametrize(("upper", "carried"), [("%c3", "f32"), ("%n", "vector<4xf32>")])
def test_a_broadcast_leaves_a_loop_that_runs(upper, carried):
    body = f"""%v = vector.transfer_read %a[%c0], %one : $a, vector<4xf32>
      %last = scf.for %i = %c0 to {upper} step %c1 iter_args(%x = %v) -> (vector<4xf32>) {{
        %e = vector.extract %x[1] : f32 from vector<4xf32>
        %s = arith.addf %e, %one : f32
        %b = vector.broadcast %s : f32 to vector<4xf32>
        scf.yield %b : vector<4xf32>
      }}
      %r = vector.transfer_write %last, %a[%c0] : vector<4xf32>, $a"""
    assert f"-> ({carried})" in str(
        right(function(body, "4", a="4", n="index"), "hoist_redundant_vector_broadcasts %root")
    )


BUFFERS = named("batch_matmul", "memref<1x2x3xf32>", "memref<1x3x4xf32>", "memref<1x2x4xf32>")
PLAIN, MASKED = ANY + "vectorize %op", ANY + "vectorize %op vector_sizes [1, 4, 4, 4]"
ROWS = f"{CHILDREN}; {patterns('transfer_to_scf full_unroll = true')}"
LOWERINGS = [
    (CHILDREN, "lower_contraction", "contract", "outerproduct"),
    (CHILDREN, "lower_contraction lowering_strategy = dot", "contract", "reduction"),
    (CHILDREN, 'lower_contraction lowering_strategy = "parallelarith"', "contract", "fma"),
    (f"{CHILDREN}; {patterns('lower_contraction')}", "lower_outerproduct", "outerproduct", "fma"),
    (PLAIN, "lower_multi_reduction", "multi_reduction", "transpose"),
    (MASKED, "lower_multi_reduction lowering_strategy = innerreduction", "multi_reduction", "reduction"),
    (MASKED, "reduction_to_contract", "multi_reduction", "contract"),
    (f"{PLAIN}; {patterns('transfer_permutation_patterns')}", "lower_transpose", "transpose", "insert"),
    (f"{PLAIN}; {patterns('transfer_permutation_patterns')}", "lower_broadcast", "broadcast", "insert"),
    (
        f"{PLAIN}; {patterns('lower_multi_reduction')}",
        "lower_transpose lowering_strategy = shuffle_1d",
        "transpose",
        "shuffle",
    ),
    (f"{CHILDREN}; {patterns('cast_away_vector_leading_one_dim')}", "lower_shape_cast", "shape_cast", "contract"),
    (MASKED, "lower_masks", "constant_mask", "insert"),
    (CHILDREN, "rank_reducing_subview_patterns", "", "subview"),
    (CHILDREN, "transfer_to_scf", "", "for"),
    (ROWS, "lower_transfer", "transfer_read", "load"),
]


@pytest.mark.parametrize(("first", "name", "gone", "made"), LOWERINGS, ids=[row[1] for row in LOWERINGS])
def test_a_pattern_does_what_it_says(first, name, gone, made):
    program = apply(BUFFERS, f"{first}; {patterns(name)}")
    assert made in ops_in(program) and gone not in ops_in(program)
    a, b, c = (
        np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in ((1, 2, 3), (1, 3, 4), (1, 2, 4))
    )
    np.testing.assert_array_equal(program.run(a, b, c), c + a @ b)


def test_transfers_become_the_loops_that_mlir_makes():
    program = apply(BUFFERS, f"{PLAIN}; {patterns('transfer_to_scf')}")
    assert outline(mlir_opt(str(program), *TIDY)) == outline(mlir_opt(program.export(), *RUN_SCRIPT, *TIDY))


def test_only_signed_extensions_fold_into_a_contraction():
    signed = UNSIGNED.replace("cast_unsigned", "cast_signed")
    script = f"{CHILDREN} {{fold_type_extensions_into_contract}}"
    assert "arith.ext" not in str(right(signed, script)) and "arith.extui" in str(right(UNSIGNED, script))


@pytest.mark.parametrize(
    "then",
    [
        "%r = tensor.insert_slice %p into %b[1, 2] [4, 4] [1, 1] : tensor<4x4xf32> into $b",
        """%v = vector.transfer_read %p[%c1, %c0], %one {in_bounds = [true, true]} : tensor<4x4xf32>, vector<3x4xf32>
        %r = vector.transfer_write %v, %b[%c0, %c0] : vector<3x4xf32>, $b""",
        """%v = vector.transfer_read %b[%c0, %c0], %one : $b, vector<4x4xf32>
        %w = vector.transfer_write %v, %p[%c0, %c0] : vector<4x4xf32>, tensor<4x4xf32>
        %s = tensor.extract_slice %w[0, 0] [2, 3] [1, 1] : tensor<4x4xf32> to $a
        %r = tensor.insert_slice %s into %b[4, 4] [2, 3] [1, 1] : $a into $b""",
    ],
)
def test_a_pad_folds_into_its_user(then):
    assert not outline(right(pad("2x3", "4x4", [0, 0], [2, 1], then), patterns("linalg.pad_vectorization")))


def test_what_was_written_is_not_read_again():
    body = """%f = linalg.fill ins(%one : f32) outs(%c : $c) -> $c
      %r = linalg.matmul ins(%a, %b : $a, $b) outs(%f : $c) -> $c"""
    text = str(right(function(body, "4x6", a="4x3", b="3x6", c="4x6"), CHILDREN))
    assert (text.count("transfer_read"), text.count("transfer_write")) == (2, 1)
