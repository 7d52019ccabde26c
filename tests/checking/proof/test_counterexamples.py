"""What is false is never proved, and the sizes at which it fails are those worked out on paper."""

import numpy as np
import pytest
from interpreter_support import edited, function

import tilefuse_nb as tfn


def prove(before, after):
    return tfn.prove(tfn.parse(before), tfn.parse(after))


NEGATED = function("%x: <?xf32>", "%r = linalg.negf ins(%x : <?xf32>) outs(%x : <?xf32>) -> <?xf32>", "%r : <?xf32>")
TILED = function(
    "%x: <?xf32>",
    """%n = tensor.dim %x, %c0 : <?xf32>
    %end = affine.min @(n) -> (n)@(%n)
    %r = scf.forall (%i) = (0) to (%end) step (8) shared_outs(%out = %x) -> (<?xf32>) {
      %size = affine.min @(i)[n] -> (8, n - i)@(%i)[%n]
      %at = affine.apply @(j) -> (j)@(%i)
      %tile = tensor.extract_slice %x[%i] [%size] [1] : <?xf32> to <?xf32>
      %new = linalg.negf ins(%tile : <?xf32>) outs(%tile : <?xf32>) -> <?xf32>
      scf.forall.in_parallel { tensor.parallel_insert_slice %new into %out[%at] [%size] [1] : <?xf32> into <?xf32> }
    }""",
    "%r : <?xf32>",
)


@pytest.mark.parametrize(
    ("old", "new", "kind", "length"),
    [
        ("(n) -> (n)", "(n) -> (n, 1000)", "value", 1001),
        ("(n) -> (n)", "(n) -> (n - 1)", "value", 1),
        ("(8, n - i)", "(8, n)", "bounds", 9),
        ("(8, n - i)", "(9, n - i)", "race", 9),
        ("(j) -> (j)", "(j) -> (j mod 4096)", "race", 4097),
        ("(n) -> (n)", "(n) -> (n, 4000000)", "value", 4_000_001),
    ],
)
def test_the_smallest_size_that_fails_is_found(old, new, kind, length):
    assert prove(NEGATED, TILED)
    (finding,) = prove(NEGATED, edited(TILED, old, new)).findings
    assert (finding.kind, finding.inputs[0].shape) == (kind, (length,))


def test_a_check_reports_that_size_too():
    capped = tfn.parse(edited(TILED, "(n) -> (n)", "(n) -> (n, 1000)"))
    assert tfn.check(tfn.parse(NEGATED), capped).findings[0].inputs[0].shape == (1001,)


def test_at_sizes_too_large_to_run_one_element_is_computed():
    a, b, c = "<90000x300xf32>", "<300x80000xf32>", "<90000x80000xf32>"
    text = function(
        f"%a: {a}, %b: {b}, %c: {c}", f"%r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}", f"%r : {c}"
    )
    tiled = tfn.parse(text).transform('%r = match value "%r" in %root\ntile_using_for %r tile_sizes [0, 0, 20]')
    (finding,) = tfn.check(tfn.parse(text), tfn.parse(edited(str(tiled), "constant 300", "constant 280"))).findings
    (x, y, z), (m, n) = finding.inputs, finding.element
    assert (finding.expected, finding.actual) == tuple(z[m, n] + np.dot(x[m, :k], y[:k, n]) for k in (300, 280))


def elementwise(body, type="f32"):
    generic = f"""%r = linalg.generic {{indexing_maps = [@(i) -> (i)@, @(i) -> (i)@], iterator_types = ["parallel"]}}
        ins(%x : <?x{type}>) outs(%y : <?x{type}>) {{
    ^bb0(%a: {type}, %b: {type}):
      %zero = arith.constant {"0.0" if type[0] == "f" else 0} : {type}
      {body.replace(";", f" : {type}" + chr(10))} : {type}
      linalg.yield %v : {type}
    }} -> <?x{type}>"""
    return function(f"%x: <?x{type}>, %y: <?x{type}>", generic, f"%r : <?x{type}>")


@pytest.mark.parametrize(
    ("first", "second", "type"),
    [
        ("%v = arith.subf %a, %b", "%v = arith.subf %b, %a", "f32"),
        ("%v = arith.maximumf %a, %b", "%v = arith.maxnumf %a, %b", "f32"),
        ("%v = arith.addf %a, %b", "%s = arith.addf %a, %b; %v = arith.addf %s, %b", "f32"),
        ("%v = arith.addf %a, %zero", "%z = arith.mulf %b, %zero; %v = arith.addf %a, %z", "f32"),  # NaN * 0
        ("%v = arith.maximumf %a, %b", "%m = arith.maximumf %a, %b; %v = arith.maximumf %m, %zero", "f32"),
        ("%v = arith.divsi %a, %b", "%v = arith.divui %a, %b", "i32"),
        ("%v = arith.addi %a, %b", "%q = arith.divsi %a, %b; %v = arith.addi %a, %b", "i32"),  # it may divide by 0
        ("%v = arith.xori %a, %b", "%t = arith.xori %a, %b; %v = arith.xori %t, %b", "i32"),
    ],
)
def test_another_term_is_not_proved(first, second, type):
    assert prove(elementwise(first, type), elementwise(first, type))
    assert not prove(elementwise(first, type), elementwise(second, type))


@pytest.mark.parametrize(
    ("first", "second", "type"),
    [
        (
            "%k = arith.constant 0.3; %s = arith.addf %a, %b; %v = arith.mulf %s, %k",
            "%k = arith.constant 0.3; %s = arith.mulf %a, %k; %t = arith.mulf %b, %k; %v = arith.addf %s, %t",
            "f16",
        ),
        ("%v = arith.shli %a, %b", "%k = arith.constant 31; %m = arith.andi %b, %k; %v = arith.shli %a, %m", "i32"),
    ],
    ids=["rounding", "undefined at first"],
)
def test_one_element_alone_is_no_counterexample_where_a_whole_run_is_none(first, second, type):
    small = [elementwise(body, type) for body in (first, second)]
    flat = (text.replace("<?x", "<90000x80000x").replace("(i)", "(i, j)") for text in small)
    large = [text.replace('"parallel"', '"parallel", "parallel"') for text in flat]
    assert tfn.check(*map(tfn.parse, small)).status == "same"
    assert prove(*large).status == "cannot tell"


def folded(op, subscript):
    loop = f"""%n = tensor.dim %x, %c0 : <?xf32>
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%total = %start) -> (f32) {{
      %at = affine.apply @(i)[n] -> ({subscript})@(%i)[%n]
      %term = tensor.extract %x[%at] : <?xf32>
      %next = arith.{op} %term, %total : f32
      scf.yield %next : f32
    }}"""
    return function("%x: <?xf32>, %start: f32", loop, "%r : f32")


def test_only_an_associative_op_may_take_its_terms_in_another_order():
    assert prove(folded("addf", "i"), folded("addf", "n - 1 - i"))
    assert prove(folded("subf", "i"), folded("subf", "i"))
    assert prove(folded("subf", "i"), folded("subf", "n - 1 - i")).status == "differs"
    assert prove(folded("addf", "i"), folded("addf", "(i floordiv 2) * 2")).status == "differs"


def test_an_op_that_stands_in_the_way_is_named():
    verdict = prove(elementwise("%v = arith.subf %a, %b"), elementwise("%n = arith.negf %b; %v = arith.addf %a, %n"))
    assert verdict.status == "cannot tell" and "arith.subf" in verdict.headline


def test_a_promise_that_stands_in_the_way_is_named():
    verdict = prove(*(elementwise(f"%v = arith.addi %a, %b {flags}", "i8") for flags in ("", "overflow<nsw>")))
    assert verdict.status == "cannot tell" and "only the second promises `nsw`" in verdict.headline
