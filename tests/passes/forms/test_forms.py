"""The steps and patterns that put one op in another form: MLIR's ops and shapes, and the same values."""

import re

import pytest
from form_payloads import function, generic, on, on_all, one_op, patterns, windowed
from schedule_support import RUN_SCRIPT, TIDY, apply, outline, right, verdict
from support import mlir_each

import tilefuse_nb as tfn
from tilefuse_nb.passes.rewriter import Failure, Refusal

SPECIALIZE, FLATTEN, IMG2COL = map(on_all, ("specialize", "flatten_elementwise", "convert_conv2d_to_img2col"))
DECOMPOSE, SOFTMAX = on_all("decompose"), on("linalg.softmax", "decompose_interface")
SPECIALIZE_ALL = 'apply_registered_pass "linalg-specialize-generic-ops" to %root'
WITH_DESTINATION = "rewrite_in_destination_passing_style"
TO_COPY = on("tensor.parallel_insert_slice", "insert_slice_to_copy")
PRODUCT = "%p = arith.mulf %x, %y : f32; arith.addf %p, %out"
ABSOLUTE = generic(
    "ik,kj->ij", "2x3 3x4 2x4", PRODUCT.replace("; arith.addf %p", "; %q = math.absf %p : f32; arith.addf %q")
)
NUMBERED = (
    "%i = linalg.index 0 : index; %j = linalg.index 1 : index; %d = arith.subi %i, %j : index;"
    "%n = arith.index_cast %d : index to i32; arith.addi %x, %n"
)


def pad(amounts, body, source="3x?", result="6x?", flag=""):
    types = f"tensor<{source}xf32> to tensor<{result}xf32>"
    return function(
        f"{source} f32",
        f"%r = tensor.pad %a {flag} {amounts} {{ ^bb0(%i: index, %j: index):\n{body} }} : {types}",
        result,
    )


def added(before, terms):
    types = "tensor<3x3xf32>, tensor<3x3xf32>"
    lines = f"""%zero = arith.constant 0.0 : f32
      %zeros = linalg.fill ins(%zero : f32) outs(%c : tensor<3x3xf32>) -> tensor<3x3xf32>
      %early = linalg.abs ins(%a : tensor<3x3xf32>) outs(%c : tensor<3x3xf32>) -> tensor<3x3xf32>
      %mm = linalg.matmul ins(%a, %b : {types}) outs({before} : tensor<3x3xf32>) -> tensor<3x3xf32>
      %late = linalg.abs ins(%c : tensor<3x3xf32>) outs(%c : tensor<3x3xf32>) -> tensor<3x3xf32>
      %r = linalg.add ins({terms} : {types}) outs(%c : tensor<3x3xf32>) -> tensor<3x3xf32>"""
    return function("3x3 3x3 3x3", lines, "3x3")


def padded_constant(elements, type, more=""):
    lines = f"""%k = arith.constant dense<{elements}> : tensor<2x2x{type}>
      %v = arith.constant {"7.0" if type == "f32" else 7} : {type}
      %p = tensor.pad %k low[1, 0] high[0, 1] {{ ^bb0(%i: index, %j: index): tensor.yield %v : {type} }}
        : tensor<2x2x{type}> to tensor<3x3x{type}>
      %r = tensor.insert_slice {more or "%a"} into %p[0, 1] [2, 2] [1, 1]
        : tensor<2x2x{type}> into tensor<3x3x{type}>"""
    return function(f"2x2x{type}", lines, f"3x3x{type}")


ROW = "%s = tensor.extract_slice %a[1, 0, 1] [1, 1, 4] [1, 1, 1] : tensor<2x1x6xf32> to tensor<4xf32>\n"
EXPANDED = "tensor.expand_shape {} [[0, 1]] output_shape [1, 4] : tensor<4xf32> into tensor<1x4xf32>"
WHOLE = "tensor.insert_slice {} into %b[0, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<1x4xf32>"
IN_FORALL = """%r = scf.forall (%i) in (3) shared_outs(%o = %b) -> tensor<3x4xf32> {
  scf.forall.in_parallel {
    tensor.parallel_insert_slice %a into %o[%i, 0] [1, 4] [1, 1] : tensor<4xf32> into tensor<3x4xf32>
  }
}"""
TWICE = generic("ij,ij,j->ij", "2x3 2x3 3 2x3", "arith.mulf %x, %y").replace("ins(%a, %b", "ins(%a, %a")
OWN_INPUT = generic("i,ij->i", "2 2x3 2", "%p = arith.mulf %x, %y : f32; arith.addf %p, %out").replace(
    "outs(%c", "outs(%a"
)

CASES = {
    "softmax": (one_op("softmax dimension(0)", "3x? 3x?"), SOFTMAX),
    "softmax of a row": (one_op("softmax dimension(0)", "5xf16 5xf16"), SOFTMAX),
    "one row": (windowed("conv_2d_nchw_fchw", {"h": 1, "kh": 1}, [1, 2], [1, 3], hidden="n w")[0], DECOMPOSE),
    "one column": (windowed("pooling_nhwc_max", {"w": 1, "kw": 1}, [2, 1])[0], DECOMPOSE),
    "one pixel": (windowed("conv_2d", dict.fromkeys(("h", "w", "kh", "kw"), 1))[0], DECOMPOSE),
    "img2col": (windowed("conv_2d_nhwc_fhwc", {"kh": 3, "f": 5}, [2, 1], element="i8")[0], IMG2COL),
    "img2col, channels first": (windowed("conv_2d_nchw_fchw", {"w": 3, "c": 3})[0], IMG2COL),
    "img2col, depthwise": (windowed("depthwise_conv_2d_nhwc_hwc", {"n": 1, "c": 3, "h": 4}, [1, 2])[0], IMG2COL),
    "lhs": (one_op("matmul", "?x3 3x4 ?x4"), on_all("transpose_matmul")),
    "rhs": (one_op("batch_matmul", "2x5x3 2x3x? 2x5x?"), on_all("transpose_matmul @ <rhs>")),
    "kernel": (windowed("conv_2d_nhwc_fhwc_q", {"f": 3}, [2, 1], element="i32")[0], on_all("transpose_conv2d")),
    "kernel in a buffer": (windowed("conv_2d_nhwc_fhwc", {"f": 3}, container="memref")[0], on_all("transpose_conv2d")),
    "flat": (generic("ij,->ij", "?x3xi32 i32 ?x3xi32", NUMBERED), FLATTEN),
    "flat map": (one_op("map { arith.addf }", "2x3 2x3 2x3", " "), FLATTEN),
    "flat view": (one_op("abs", "memref<2x3xf32,strided<[6,2],offset:1>> 2x3", container="memref"), FLATTEN),
    "flat already": (one_op("abs", "3 3"), FLATTEN),
    "named copy": (generic("ij->ij", "2x? 2x?", "%x", "memref"), SPECIALIZE),
    "named fill": (generic("->ij", "2x3", "%k = arith.constant 2.0 : f32; %k"), SPECIALIZE_ALL),
    "named transpose": (generic("kij->ijk", "4x2x3 2x3x4", "%x"), SPECIALIZE),
    "named broadcast": (generic("ik->ijk", "2x4 2x3x4", "%x"), SPECIALIZE),
    "named sub": (generic("i,i->i", "? ? ?", "arith.subf %y, %x"), SPECIALIZE),
    "named matmul": (generic("ki,ij->kj", "2x3 3x4 2x4", PRODUCT), SPECIALIZE),
    "named batch": (generic("bik,bkj->bij", "2x2x3 2x3x4 2x2x4", PRODUCT), SPECIALIZE),
    "named pooling": (windowed("pooling_nchw_max", {}, [2, 1], [1, 3])[0], on_all("%g = generalize @; specialize %g")),
    "named after its inputs": (generic("ki,j->ijk", "4x2 3 2x3x4", "arith.divf %x, %y"), SPECIALIZE_ALL),
    "no name": (generic("i,i->i", "3 3 3", "arith.maximumf %y, %x"), SPECIALIZE_ALL),
    "elements": (
        function("f32 f32", "%r = tensor.from_elements %a, %b, %b, %b, %a, %b : tensor<2x3xf32>", "2x3"),
        on("tensor.from_elements", WITH_DESTINATION),
    ),
    "pad": (pad("low[1, 2] high[2, 0]", "tensor.yield %b : f32"), on("tensor.pad", WITH_DESTINATION)),
    "pad by position": (
        pad(
            "low[1, 2] high[2, 0]",
            "%n = arith.index_cast %j : index to i32\n%f = arith.sitofp %n : i32 to f32\ntensor.yield %f : f32",
        ),
        on("tensor.pad", WITH_DESTINATION),
    ),
    "pad by nothing": (
        pad("low[0, 0] high[0, 0]", "tensor.yield %b : f32", result="3x?", flag="nofold"),
        on("tensor.pad", WITH_DESTINATION),
    ),
    "parallel insert": (function("1x4 3x4", IN_FORALL.replace("<4x", "<1x4x"), "3x4"), TO_COPY),
    "plain copy": (one_op("copy", "2x? 2x3", container="memref"), on_all("linalg_copy_to_memref")),
    "add": (added("%zeros", "%c, %mm"), patterns("linalg.fold_add_into_dest")),
    "add to a sum": (added("%early", "%c, %mm"), patterns("linalg.fold_add_into_dest")),
    "add what comes later": (added("%zeros", "%mm, %late"), patterns("linalg.fold_add_into_dest")),
    "add twice": (added("%zeros", "%mm, %mm"), patterns("linalg.fold_add_into_dest")),
    "inputs": (TWICE, patterns("linalg.erase_unnecessary_inputs")),
    **{
        f"ones by {way}, {container}": (
            generic("ijk->ij", "1x?x3 1x?", "arith.addf %x, %out", container),
            patterns(f"linalg.fold_unit_extent_dims_via_{way}"),
        )
        for way in ("slices", "reshapes")
        for container in ("tensor", "memref")
    },
    "concat": (
        function(
            "2x? 2x3",
            "%r = tensor.concat dim(1) %a, %b, %a"
            " : (tensor<2x?xf32>, tensor<2x3xf32>, tensor<2x?xf32>) -> tensor<?x?xf32>",
            "?x?",
        ),
        patterns("tensor.decompose_concat"),
    ),
    "expanded slice": (
        function(
            "2x1x6",
            ROW + "%r = tensor.expand_shape %s [[0, 1, 2]] output_shape [1, 1, 4]"
            " : tensor<4xf32> into tensor<1x1x4xf32>",
            "1x1x4",
        ),
        patterns("tensor.reassociative_reshape_folding"),
    ),
    "expanded tile": (
        function(
            "4 3x4",
            f"%e = {EXPANDED.format('%a')}\n%r = tensor.insert_slice %e into %b[1, 0] [1, 4] [1, 1]"
            " : tensor<1x4xf32> into tensor<3x4xf32>",
            "3x4",
        ),
        patterns("tensor.reassociative_reshape_folding"),
    ),
    "slice, then its rank": (
        function("2x1x6 1x4", f"{ROW}%r = {WHOLE.format('%s')}", "1x4"),
        patterns("tensor.drop_redundant_insert_slice_rank_expansion"),
    ),
    "rank, then a slice": (
        function(
            "4 1x4",
            f"%e = {WHOLE.format('%a')}\n%r = tensor.extract_slice %e[0, 1] [1, 2] [1, 2]"
            " : tensor<1x4xf32> to tensor<2xf32>",
            "2",
        ),
        patterns("tensor.drop_redundant_insert_slice_rank_expansion"),
    ),
    "generated": (
        function(
            "",
            "%k = arith.constant true\n%r = tensor.generate { ^bb0(%i: index): tensor.yield %k : i1 } : tensor<3xi1>",
            "3xi1",
        ),
        patterns("tensor.rewrite_as_constant"),
    ),
    "padded list": (padded_constant("[[1.5, -0.0], [3.0, 4.0]]", "f32"), patterns("tensor.rewrite_as_constant")),
    "padded bytes": (padded_constant('"0x01FF0380"', "i8"), patterns("tensor.rewrite_as_constant")),
    "padded, and used": (padded_constant("2", "i8", "%k"), patterns("tensor.rewrite_as_constant")),
    "padded all the same": (padded_constant("2", "i8", "%k"), patterns("tensor.rewrite_as_constant aggressive")),
}


def ops_and_types(text):
    """Of what MLIR printed, but for the ops that only compute indices, and the buffers that it forgets to free."""
    lines = re.findall(
        r"(?m)^ *(?:%.*? = )?((?:linalg|tensor|memref|bufferization)\.(?!dim|dealloc|index|yield)\w+)(.*)", text
    )
    return sorted((name, re.findall(r"(?:tensor|memref)<[\w?]*>", re.sub(r"\{.*\}", "", rest))) for name, rest in lines)


@pytest.fixture(scope="module")
def tidied():
    programs = [apply(*case) for case in CASES.values()]
    ours = mlir_each([str(program) for program in programs], *TIDY)
    return dict(zip(CASES, zip(ours, mlir_each([program.export() for program in programs], *RUN_SCRIPT, *TIDY))))


@pytest.mark.parametrize("name", CASES)
def test_the_ops_and_their_shapes_are_mlirs(name, tidied):
    ours, theirs = tidied[name]
    assert ops_and_types(ours) == ops_and_types(theirs)


@pytest.mark.parametrize("name", CASES)
def test_the_values_are_kept(name):
    right(*CASES[name])


@pytest.mark.parametrize(
    ("payload", "script", "ops"),
    [
        (generic("ji->ij", "?x2 2x3", "%x"), SPECIALIZE, "transpose"),
        (generic("j->ij", "? 2x3", "%x", "memref"), SPECIALIZE, "broadcast"),
        (
            one_op("matmul {cast = #linalg.type_fn<cast_unsigned>}", "2x3xi8 3x2xi8 2x2xi32"),
            on_all("%g = generalize @; %n = specialize %g; transpose_matmul %n"),
            "transpose matmul",
        ),
        (one_op("broadcast", "tensor<f32> 2x3", "dimensions = [0, 1]"), FLATTEN, "broadcast"),
        (one_op("elementwise kind=#linalg.elementwise_kind<abs>", "2x? 2x?"), FLATTEN, "elementwise"),
        (generic("ji->ji", "?x?xi32 ?x?xi32", NUMBERED), FLATTEN, "generic"),
        (generic("ij->ij", "2x?xi32 2x?xi32", NUMBERED, "memref"), FLATTEN, "generic"),
        (generic("ik,jk->ij", "3x3 3x3 3x3", PRODUCT), SPECIALIZE, "matmul"),
        (function("4 3x4", IN_FORALL, "3x4"), TO_COPY, "forall { copy }"),
        (ABSOLUTE, SPECIALIZE_ALL, "generic"),
        (OWN_INPUT, patterns("linalg.erase_unnecessary_inputs"), "generic"),
        (
            generic("ij->ij", "2x3 2x3", "%x", "memref"),
            'apply_registered_pass "linalg-fuse-elementwise-ops" to %root',
            "generic",
        ),
    ],
)
def test_it_is_right_where_mlir_may_fail_or_be_wrong(payload, script, ops):
    assert outline(right(payload, script)) == ops


@pytest.mark.parametrize(
    ("payload", "script", "cause"),
    [
        (ABSOLUTE, SPECIALIZE, "does more than a matmul's"),
        (generic("ji->ij", "3x3 3x3", "arith.negf %x"), FLATTEN, "goes through %a in another order"),
        (
            pad(
                "low[3, 0] high[0, 0]",
                "%v = tensor.extract %a[%i, %j] : tensor<3x2xf32>\ntensor.yield %v : f32",
                "3x2",
                "6x2",
            ),
            on("tensor.pad", WITH_DESTINATION),
            "tensor.extract %v may fail",
        ),
    ],
)
def test_a_refusal_prevents_real_damage(payload, script, cause):
    with pytest.raises(Refusal, match=cause):
        apply(payload, script)
    assert verdict(payload, apply(payload, script, force=True)).status == "differs"


@pytest.mark.parametrize(
    ("payload", "script"),
    [(ABSOLUTE, SPECIALIZE_ALL), (OWN_INPUT, patterns("linalg.erase_unnecessary_inputs"))],
    ids=["specialize", "inputs"],
)
def test_a_pass_does_mlirs_damage_only_under_force(payload, script):
    assert verdict(payload, apply(payload, script, force=True)).status == "differs"


@pytest.mark.parametrize(
    ("payload", "script", "cause"),
    [
        (one_op("softmax dimension(0)", "3 3", container="memref"), SOFTMAX, "works on memrefs"),
        (one_op("abs", "3 3"), on_all("decompose_interface"), "not made of simpler ops"),
        (windowed("conv_2d", {"h": 1})[0], DECOMPOSE, "no window in which both"),
        (windowed("conv_2d", {})[0], IMG2COL, "does not work on linalg.conv_2d %r"),
        (windowed("conv_2d_nhwc_hwcf", {}, hidden="c")[0], IMG2COL, "loop `c` .* needs a static size"),
        (one_op("matmul", "2x2 2x2 2x2"), on_all("%t = transpose_matmul @; transpose_matmul %t"), "of its own"),
        (one_op("matmul", "2x2 2x2 2x2"), on_all("transpose_conv2d"), "not a convolution"),
        (one_op("matmul", "2x2 2x2 2x2"), FLATTEN, "not elementwise"),
        (generic("j->ij", "3 2x3", "%x"), FLATTEN, "broadcasts %a"),
        (
            one_op("abs", "memref<2x3xf32,strided<[4,1]>> 2x3", container="memref"),
            FLATTEN,
            "may not follow one another",
        ),
        (generic("i,i->i", "3 3 3", "arith.addf %x, %x"), SPECIALIZE, "no named op"),
        (generic("i->i", "3 3xi32", "%n = arith.fptosi %x : f32 to i32; %n"), SPECIALIZE, "no named op"),
        (one_op("copy", "3 3"), on_all("linalg_copy_to_memref"), "works on tensors"),
        (one_op("copy", "3xf16 3", container="memref"), on_all("linalg_copy_to_memref"), "converts nothing"),
        (one_op("copy", "3 3"), on_all("insert_slice_to_copy"), "does not insert"),
        (one_op("copy", "3 3"), on_all(WITH_DESTINATION), "cannot be given a destination"),
    ],
)
def test_a_step_that_does_not_apply_says_why(payload, script, cause):
    with pytest.raises(Failure, match=cause):
        apply(payload, script)


@pytest.mark.parametrize(
    ("payload", "script", "why"),
    [
        (windowed("conv_2d_nhwc_hwcf", {}, dilations=[2, 1])[0], IMG2COL, "dilated"),
        (windowed("conv_2d_nhwc_hwcf", {}, hidden="n")[0], IMG2COL, "a size that is"),
        (windowed("depthwise_conv_2d_nhwc_hwc", {})[0], IMG2COL, "batch"),
        (windowed("conv_2d", {"h": 1, "kh": 1}, spare=1)[0], DECOMPOSE, "one row"),
        (windowed("conv_2d_nhwc_fhwc", {}, hidden="f")[0], on_all("transpose_conv2d"), "kernel"),
        (generic("ik,jk->ij", "3x3 3x3 3x3", PRODUCT), SPECIALIZE, "transpose"),
        (function("4 3x4", IN_FORALL, "3x4"), TO_COPY, "lower rank"),
    ],
)
def test_what_mlir_cannot_do_is_not_exported(payload, script, why):
    with pytest.raises(tfn.Error, match=f"{why}.*cannot be exported"):
        apply(payload, script).export()
