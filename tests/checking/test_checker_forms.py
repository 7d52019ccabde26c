"""Programs on tensors against programs on memrefs, and those against one another."""

import re

import numpy as np
import pytest
from interpreter_support import check, edited, function, numbers, run
from support import mlir_opt

import tilefuse_nb as tfn

BUFFERIZE = "--one-shot-bufferize=bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"
DROP_RESULTS = "--drop-equivalent-buffer-results"
OUT_PARAMETERS = "--buffer-results-to-out-params=modify-public-functions"


def on_memrefs(arguments, body, results=""):
    """`[4xf32]` stands for the memref type. The body begins at line 11."""
    return re.sub(r"\[((?:[\d?]+x)+\w+)\]", r"memref<\1>", function(arguments, body, results))


SUM_AND_SQUARE = function(
    "%x: <?xf32>, %y: <?xf32>",
    """%n = tensor.dim %x, %c0 : <?xf32>
    %e = tensor.empty(%n) : <?xf32>
    %square = linalg.mul ins(%x, %x : <?xf32>, <?xf32>) outs(%e : <?xf32>) -> <?xf32>
    %sum = linalg.add ins(%square, %y : <?xf32>, <?xf32>) outs(%y : <?xf32>) -> <?xf32>
    %one = arith.constant 1.0 : f32""",
    "%square, %one, %sum : <?xf32>, f32, <?xf32>",
)
DOUBLED = function(
    "%x: <4xf32>",
    "%e = tensor.empty() : <4xf32>\n%r = linalg.add ins(%x, %x : <4xf32>, <4xf32>) outs(%e : <4xf32>) -> <4xf32>",
    "%r : <4xf32>",
)
DOUBLED_IN_BUFFERS = on_memrefs(
    "%x: [4xf32]",
    """%r = memref.alloc() : [4xf32]
    %own = memref.alloc() : [4xf32]
    memref.copy %x, %own : [4xf32] to [4xf32]
    linalg.add ins(%x, %own : [4xf32], [4xf32]) outs(%r : [4xf32])
    memref.dealloc %own : [4xf32]""",
    "%r : [4xf32]",
)
COPY = "memref.copy %x, %own : memref<4xf32> to memref<4xf32>"


def test_run_returns_the_arguments_that_are_written_through_views_loops_and_calls():
    fill = """func.func private @fill(%m: memref<2xf32, strided<[1], offset: ?>>, %v: f32) {
      linalg.fill ins(%v : f32) outs(%m : memref<2xf32, strided<[1], offset: ?>>)
      return
    }"""
    main = on_memrefs(
        "%a: [4xf32], %b: [4xf32], %c: [4xf32], %d: [4xf32]",
        """%r:2 = scf.for %i = %c0 to %c2 step %c1 iter_args(%from = %a, %to = %b) -> ([4xf32], [4xf32]) {
          %v = memref.load %from[%i] : [4xf32]
          %part = memref.subview %to[%i] [2] [1] : [4xf32] to memref<2xf32, strided<[1], offset: ?>>
          func.call @fill(%part, %v) : (memref<2xf32, strided<[1], offset: ?>>, f32) -> ()
          scf.yield %from, %c : [4xf32], [4xf32]
        }
        memref.copy %r#0, %d : [4xf32] to [4xf32]""",
        "%d : [4xf32]",
    )
    d, b, c = run(fill + main, [np.arange(4.0) + 5, *np.zeros((3, 4))])
    assert [d.tolist(), b.tolist(), c.tolist()] == [[5, 6, 7, 8], [5, 5, 0, 0], [0, 6, 6, 0]]


def test_an_argument_lies_in_memory_as_its_layout_says():
    columns = "memref<2x3xf32, strided<[1, 2]>>"
    cast = f"%flat = memref.reinterpret_cast %m to offset: [0], sizes: [6], strides: [1] : {columns} to [6xf32]"
    (flat,) = run(on_memrefs(f"%m: {columns}", cast, "%flat : [6xf32]"), [matrix := numbers((2, 3))])
    assert flat.tolist() == matrix.T.ravel().tolist()


@pytest.mark.parametrize("passes", [[], [DROP_RESULTS], [OUT_PARAMETERS], [DROP_RESULTS, OUT_PARAMETERS]], ids=str)
def test_a_result_is_found_wherever_mlir_has_put_it(passes):
    private = SUM_AND_SQUARE.replace("func.func", "func.func private") if DROP_RESULTS in passes else SUM_AND_SQUARE
    lowered = mlir_opt(private, BUFFERIZE, *passes)
    assert check(SUM_AND_SQUARE, lowered) and check(lowered, SUM_AND_SQUARE, sizes=[3])
    for right, wrong, result in (("linalg.mul", "linalg.div", 0), ("linalg.add", "linalg.sub", 2)):
        (finding,) = check(SUM_AND_SQUARE, lowered.replace(right, wrong)).findings
        x, y = finding.inputs
        assert (finding.kind, finding.result, finding.op) == ("value", result, wrong)
        assert finding.expected == pytest.approx((x * x + y * bool(result))[finding.element])


def test_an_out_parameter_starts_undefined():
    adding = on_memrefs(
        "%x: [4xf32], %out: [4xf32]", "linalg.add ins(%x, %out : [4xf32], [4xf32]) outs(%out : [4xf32])"
    )
    assert "%out[0] is never written before linalg.add at line 11 reads it" in str(check(DOUBLED, adding))
    assert check(DOUBLED, edited(adding, "ins(%x, %out", "ins(%x, %x"))


def test_a_written_binding_stands_for_the_result_that_was_stored_to_it():
    dispatch = edited(DOUBLED, "%x: <4xf32>", "%x: <4xf32>, %out: <4xf32>")
    adding = "linalg.add ins(%x, %x : [4xf32], [4xf32]) outs(%out : [4xf32])"
    assert check(dispatch, on_memrefs("%x: [4xf32], %out: [4xf32]", adding))
    assert "No op wrote it" in str(check(dispatch, on_memrefs("%x: [4xf32], %out: [4xf32]", "")))


def test_a_read_of_memory_that_was_never_written_names_the_read_that_matters():
    half = "memref<2xf32, strided<[1]>>"
    parts = [f"%{name}2 = memref.subview %{name}[0] [2] [1] : memref<4xf32> to {half}" for name in ("x", "own")]
    harmless = "%unused = memref.load %r[%c3] : memref<4xf32>"
    short_copy = "\n".join([harmless, *parts, f"memref.copy %x2, %own2 : {half} to {half}"])
    assert check(DOUBLED, edited(DOUBLED_IN_BUFFERS, COPY, f"{harmless}\n{COPY}"))
    (finding,) = check(DOUBLED, edited(DOUBLED_IN_BUFFERS, COPY, short_copy)).findings
    assert (finding.kind, finding.element) == ("undefined", (2,))
    assert "%own[2] is never written before linalg.add at line 17 reads it" in finding.message


def test_a_read_of_freed_memory():
    early = edited(DOUBLED_IN_BUFFERS, COPY, f"{COPY}\nmemref.dealloc %own : memref<4xf32>")
    (finding,) = check(DOUBLED, early).findings
    assert finding.kind == "freed"
    assert "linalg.add at line 15 uses the buffer %own, which memref.dealloc at line 14 has freed" in finding.message


def test_only_a_destination_may_be_overwritten():
    in_place = on_memrefs("%x: [4xf32]", "linalg.add ins(%x, %x : [4xf32], [4xf32]) outs(%x : [4xf32])", "%x : [4xf32]")
    (finding,) = check(DOUBLED, in_place).findings
    assert (finding.kind, finding.actual) == ("overwritten", 2 * finding.expected)
    assert "the input %x of @main, element [0]" in finding.message and "linalg.add at line 11" in finding.message
    given_up = edited(DOUBLED, "outs(%e", "outs(%x")
    assert check(given_up, in_place)
    kept = edited(given_up, "%x: <4xf32>", "%x: <4xf32> {bufferization.writable = false}")
    assert check(kept, in_place).findings[0].kind == "overwritten"


def test_on_memrefs_every_buffer_that_either_writes_is_compared():
    also = edited(DOUBLED_IN_BUFFERS, "return", "memref.copy %r, %x : memref<4xf32> to memref<4xf32>\nreturn")
    assert check(also, also)
    for pair in ((DOUBLED_IN_BUFFERS, also), (also, DOUBLED_IN_BUFFERS)):
        assert check(*pair).findings[0].message.startswith("the buffer %x of @main")


def test_what_cannot_be_paired_has_no_verdict():
    three = "%x: [4xf32], %a: [4xf32], %b: [4xf32]"
    verdict = check(DOUBLED, on_memrefs(three, ""))
    assert verdict.status == "cannot tell" and "in no way" in verdict.headline
    verdict = check(DOUBLED, on_memrefs("%x: [4xf16]", ""))
    assert verdict.status == "cannot tell" and "the arguments do not correspond" in verdict.headline


def test_a_global_that_outlives_the_call_is_named_as_unchecked():
    kept = "%g = memref.get_global @last : memref<4xf32>\nmemref.copy %x, %g : memref<4xf32> to memref<4xf32>\n"
    keeping = "memref.global @last : memref<4xf32> = uninitialized\n" + edited(DOUBLED_IN_BUFFERS, COPY, kept + COPY)
    assert "Not checked: what is left in @last" in check(DOUBLED, keeping).headline


LARGEST = on_memrefs(
    "%x: [?xf32], %y: [?xf32], %best: [1xf32]",
    """%n = memref.dim %x, %c0 : [?xf32]
    scf.for %i = %c0 to %n step %c1 {
      %a = memref.load %x[%i] : [?xf32]
      %b = memref.load %y[%i] : [?xf32]
      %term = arith.addf %a, %b : f32
      %old = memref.load %best[%c0] : [1xf32]
      %new = arith.maximumf %old, %term : f32
      memref.store %new, %best[%c0] : [1xf32]
    }""",
)


def test_arithmetic_is_followed_through_buffers():
    (finding,) = check(LARGEST, edited(LARGEST, "maximumf", "maxnumf"), sizes=[5]).findings
    assert np.isnan(finding.expected)
    assert "declared types" not in str(check(DOUBLED, DOUBLED_IN_BUFFERS))


def test_a_term_that_a_loop_drops_from_a_maximum_in_memory():
    static = LARGEST.replace("?", "60")
    assert check(static, edited(static, "= %c0 to", "= %c1 to")).status == "differs"


def test_sizes_are_tried_past_a_vector_and_agree_where_loops_sweep_them():
    masked = function(
        "%x: <?xf32>",
        """%n = tensor.dim %x, %c0 : <?xf32>
        %pad = ub.poison : f32
        %on = vector.create_mask %n : vector<40xi1>
        %v = vector.transfer_read %x[%c0], %pad, %on : <?xf32>, vector<40xf32>
        %w = arith.negf %v : vector<40xf32>
        %r = vector.transfer_write %w, %x[%c0], %on : vector<40xf32>, <?xf32>""",
        "%r : <?xf32>",
    )
    negated = function("%x: <?xf32>", "%r = arith.negf %x : <?xf32>", "%r : <?xf32>")
    assert check(negated, masked, sizes=[1, 39, 40]) and check(negated, masked).findings[0].element == (40,)
    assert check(LARGEST, edited(LARGEST, "memref.dim %x", "memref.dim %y"))


def test_a_large_nest_of_loops_is_foreseen_to_run_as_lanes():
    square = "<96x96xf32>"
    matmul = f"%r = linalg.matmul ins(%a, %b : {square}, {square}) outs(%c : {square}) -> {square}"
    text = function(f"%a: {square}, %b: {square}, %c: {square}", matmul, f"%r : {square}")
    assert check(text, mlir_opt(text, BUFFERIZE, "--convert-linalg-to-affine-loops"), work=10**8)


def test_time_takes_a_program_with_an_out_parameter():
    out = on_memrefs("%x: [4xf32], %out: [4xf32]", "linalg.add ins(%x, %x : [4xf32], [4xf32]) outs(%out : [4xf32])")
    programs = {"tensors": tfn.parse(DOUBLED), "wrong": tfn.parse(out.replace("linalg.add", "linalg.mul"))}
    with pytest.raises(tfn.Error, match="`wrong` is not timed, because result 0 differs"):
        tfn.time(programs, backend="numpy")


def test_inputs_on_which_a_loop_never_ends_are_left_out():
    halving = function(
        "%x: f32",
        """%one = arith.constant 1.0 : f32
        %half = arith.constant 0.5 : f32
        %r = scf.while (%y = %x) : (f32) -> f32 {
          %is_large = arith.cmpf ogt, %y, %one : f32
          scf.condition(%is_large) %y : f32
        } do {
        ^bb0(%y: f32):
          %next = arith.mulf %y, %half : f32
          scf.yield %next : f32
        }""",
        "%r : f32",
    )
    verdict = check(halving, edited(halving, "0.5", "2.0", "mulf", "divf"))
    assert verdict and "Not checked: some inputs (NaN and extremes)" in verdict.headline


def test_a_missing_barrier_is_a_race():
    shared = "memref<4xf32, #gpu.address_space<workgroup>>"
    kernel = on_memrefs(
        "%x: [4xf32], %out: [4xf32]",
        f"""gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
                       threads(%t, %ty, %tz) in (%sx = %c4, %sy = %c1, %sz = %c1) {{
          %s = memref.alloc() : {shared}
          %other = arith.subi %c3, %t : index
          %theirs = memref.load %x[%other] : [4xf32]
          memref.store %theirs, %s[%other] : {shared}
          gpu.barrier
          %own = memref.load %s[%t] : {shared}
          %twice = arith.addf %own, %own : f32
          memref.store %twice, %out[%t] : [4xf32]
          gpu.terminator
        }}""",
    )
    assert check(DOUBLED, kernel)
    (finding,) = check(DOUBLED, edited(kernel, "gpu.barrier", "")).findings
    assert finding.kind == "race" and "memref.load %own at line 18" in finding.message
