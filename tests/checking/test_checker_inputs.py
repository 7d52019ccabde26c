"""Faults that only some inputs show, and legal changes that no input may make look like one."""

import numpy as np
import pytest
from interpreter_support import check, edited, function, spelt_out

import tilefuse_nb as tfn


def reduced(combiner, start, type="f16", dropped=None):
    """Of 4,096 terms, as two parts with perhaps one term between them."""
    first, second = (2048, 2048) if dropped is None else (dropped, dropped + 1)
    body = f"%r0 = arith.constant dense<{start}> : <{type}>\n"
    for n, (offset, size) in enumerate([(second, 4096 - second), (0, first)]):
        body += f"""%part{n} = tensor.extract_slice %x[{offset % 4096}] [{size}] [1] : <4096x{type}> to <{size}x{type}>
        %r{n + 1} = linalg.reduce {{ arith.{combiner} }} ins(%part{n} : <{size}x{type}>) outs(%r{n} : <{type}>)
          dimensions = [0]\n"""
    return function(f"%x: <4096x{type}>", body, f"%r2 : <{type}>")


@pytest.mark.parametrize(
    "reduction",
    [("addf", 0.0), ("maximumf", "0xFC00"), ("minnumf", "0x7C00"), ("maxsi", -128, "i8"), ("andi", "true", "i1")],
    ids=lambda reduction: reduction[0],
)
def test_one_dropped_term_in_4096(reduction):
    whole = reduced(*reduction)
    for dropped in (0, 1234, 4095):
        assert check(whole, reduced(*reduction, dropped=dropped)).status == "differs", dropped
    for script in ("tile_using_for %op tile_sizes [100]", "tile_reduction_using_for %op by tile_sizes = [64]"):
        before = tfn.parse(whole)
        assert tfn.check(before, before.transform(f'%op = match value "%r1" in %root\n{script}'))


def test_a_term_that_a_maximum_takes_twice_is_no_fault():
    whole = reduced("maximumf", "0xFC00")
    assert check(
        whole,
        edited(whole, "%x[0] [2048]", "%x[0] [2050]")
        .replace("<2048xf16>", "<2050xf16>")
        .replace("%x[2048] [2048]", "%x[2046] [2050]"),
    )


def test_both_signs():
    (finding,) = check(reduced("maximumf", "0xFC00"), reduced("maximumf", 0.0)).findings
    assert finding.actual == 0 > finding.expected
    assert check(reduced("minimumf", "0x7C00"), reduced("minimumf", 0.0)).status == "differs"


def elementwise(lines, type="f32"):
    return function(f"%x: <64x{type}>", lines.replace("T", f"<64x{type}>"), f"%r : <64x{type}>")


@pytest.mark.parametrize(
    ("type", "op", "bound"), [("f32", "minimumf", 6.0), ("f16", "maxnumf", -900.0), ("i32", "minsi", 255)]
)
def test_inputs_reach_past_a_clamp(type, op, bound):
    clamped = elementwise(f"%b = arith.constant dense<{bound}> : T\n%r = arith.{op} %x, %b : T", type)
    assert check(clamped, edited(clamped, "%x, %b", "%b, %x"))
    assert check(clamped, edited(clamped, "%x, %b", "%x, %x")).status == "differs"


def test_integers_reach_past_a_truncation():
    narrowed = elementwise("%n = arith.trunci %x : T to <64xi16>\n%r = arith.extsi %n : <64xi16> to T", "i32")
    assert check(elementwise("%r = arith.ori %x, %x : T", "i32"), narrowed).status == "differs"


def test_inputs_meet_a_comparison_exactly():
    step = "%z = arith.constant dense<0.0> : T\n%c = arith.cmpf ogt, %x, %z : T\n%r = arith.uitofp %c : <64xi1> to T"
    assert check(elementwise(step), elementwise(step.replace("ogt", "oge"))).status == "differs"


def attention(scale):
    body = f"""%zeros = arith.constant dense<0.0> : <64x64xf16>
    %scale = arith.constant dense<{scale}> : <64x64xf16>
    %scores = linalg.matmul ins(%q, %k : <64x512xf16>, <512x64xf16>) outs(%zeros : <64x64xf16>) -> <64x64xf16>
    %scaled = arith.mulf %scores, %scale : <64x64xf16>
    %p = linalg.softmax dimension(1) ins(%scaled : <64x64xf16>) outs(%zeros : <64x64xf16>) -> <64x64xf16>
    %r = linalg.matmul ins(%p, %v : <64x64xf16>, <64x64xf16>) outs(%zeros : <64x64xf16>) -> <64x64xf16>"""
    return function("%q: <64x512xf16>, %k: <512x64xf16>, %v: <64x64xf16>", body, "%r : <64x64xf16>")


@pytest.mark.parametrize("scale", [0.0442, 1.0, 1000.0])
def test_a_doubled_scale_in_attention(scale):
    before = tfn.parse(attention(scale))
    assert tfn.check(
        before, before.transform('%s = match value "%scores" in %root\ntile_using_for %s tile_sizes [0, 0, 96]')
    )
    assert check(attention(scale), attention(2 * scale)).status == "differs"


def test_a_folded_constant_is_rounding_but_a_changed_one_is_not():
    divided = elementwise("%c = arith.constant dense<3.0> : T\n%r = arith.divf %x, %c : T")
    assert check(divided, edited(divided, "3.0", "0.33333334", "divf", "mulf"))
    assert not check(divided, edited(divided, "3.0", "0.3333", "divf", "mulf"))


COPIED = function(
    "%x: <?xf32>, %y: <?xf32>", "%r = linalg.copy ins(%x : <?xf32>) outs(%y : <?xf32>) -> <?xf32>", "%r : <?xf32>"
)


def copied_if(condition):
    """Tiles of 16, each copied unless the condition holds."""
    body = f"""%n = tensor.dim %x, %c0 : <?xf32>
    %r = scf.forall (%i) = (0) to (%n) step (16) shared_outs(%out = %y) -> <?xf32> {{
      %size = affine.min @(i, n) -> (16, n - i)@(%i, %n)
      %c15 = arith.constant 15 : index
      %skip = arith.cmpi {condition} : index
      %from = arith.select %skip, %y, %x : <?xf32>
      %tile = tensor.extract_slice %from[%i] [%size] [1] : <?xf32> to <?xf32>
      scf.forall.in_parallel {{ tensor.parallel_insert_slice %tile into %out[%i] [%size] [1] : <?xf32> into <?xf32> }}
    }}"""
    return function("%x: <?xf32>, %y: <?xf32>", body, "%r : <?xf32>")


@pytest.mark.parametrize(
    ("condition", "size"), [("eq, %n, %c1", 1), ("eq, %n, %c7", 7), ("eq, %size, %c15", 15), ("eq, %size, %c6", 6)]
)
def test_sizes_are_one_a_prime_and_each_constant(condition, size):
    assert [array.shape for array in check(COPIED, copied_if(condition)).findings[0].inputs] == [(size,), (size,)]


def test_users_give_sizes_inputs_and_a_seed():
    rare = copied_if("eq, %size, %c6")
    assert check(COPIED, rare, sizes=[21])
    assert check(COPIED, rare, sizes=[22]).findings[0].element == (16,)
    assert check(COPIED, rare, inputs=[np.ones(6), np.zeros(6)]).findings[0].expected == 1
    first, again, other = (check(COPIED, rare, sizes=[6], seed=seed).findings[0].inputs[0] for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_sizes_keep_to_what_a_convolution_allows():
    type = "<?x?x?xf32>"
    line = f"linalg.conv_1d_nwc_wcf {{strides = dense<2> : <1xi64>}} ins(%x, %w : {type}, {type}) outs(%y : {type})"
    before = tfn.parse(function(f"%x: {type}, %w: {type}, %y: {type}", f"%r = {line} -> {type}", f"%r : {type}"))
    verdict = tfn.check(before, before.transform('%c = match value "%r" in %root\ntile_using_for %c tile_sizes [0, 4]'))
    assert verdict and "Left out" not in str(verdict), verdict


@pytest.mark.parametrize("value", [0, 1, 3])
def test_several_index_arguments(value):
    picked = function("%x: <8xf32>, %i: index", "%r = tensor.extract %x[%i] : <8xf32>", "%r : f32")
    other = f"""%is = arith.cmpi eq, %i, %c{value} : index
    %j = arith.select %is, %c7, %i : index
    %r = tensor.extract %x[%j]"""
    assert check(picked, edited(picked, "%r = tensor.extract %x[%i]", other)).findings[0].inputs[1] == value


@pytest.mark.parametrize("rows", [3, 1000])
def test_gather_indices_stay_in_range_and_reach_its_end(rows):
    body = f"""%r = tensor.generate {{ ^bb0(%i: index):
      %id = tensor.extract %ids[%i] : <16xi32>
      %row = arith.index_cast %id : i32 to index
      %v = tensor.extract %table[%row] : <{rows}xf32>
      tensor.yield %v : f32 }} : <16xf32>"""
    gather = function(f"%table: <{rows}xf32>, %ids: <16xi32>", body, "%r : <16xf32>")
    assert check(gather, gather)
    clamped = f"%at = affine.min @(i) -> (i, {rows - 2})@(%row)\n%v = tensor.extract %table[%at]"
    (finding,) = check(gather, edited(gather, "%v = tensor.extract %table[%row]", clamped)).findings
    assert finding.inputs[1].min() >= 0 and finding.inputs[1].max() == rows - 1


def test_external_functions_are_pure_and_all_different():
    def calling(*calls):
        body = "\n".join(f"%r{n} = func.call @{call} : (<4xf32>, <4xf32>) -> <4xf32>" for n, call in enumerate(calls))
        declared = "".join(f"func.func private @{name}(<4xf32>, <4xf32>) -> <4xf32>\n" for name in "fg")
        return function("%x: <4xf32>, %y: <4xf32>", body, f"%r{len(calls) - 1} : <4xf32>") + spelt_out(declared)

    assert check(calling("f(%x, %y)"), calling("g(%x, %x)", "f(%x, %y)", "f(%x, %y)"))
    for other in ("g(%x, %y)", "f(%y, %x)", "f(%x, %x)"):
        assert check(calling("f(%x, %y)"), calling(other)).status == "differs"


def test_inputs_reach_past_a_remainder():
    wrapped = elementwise("%b = arith.constant dense<3.0> : T\n%r = arith.remf %x, %b : T", "f32")
    assert check(wrapped, edited(wrapped, "remf %x, %b", "maximumf %x, %x")).status == "differs"
