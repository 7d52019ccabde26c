"""What the checker finds, and what it says of it. Each faulty program is one edit away from a right one."""

import numpy as np
import pytest
from interpreter_support import check, edited, function

import tilefuse_nb as tfn

NEGATED = function("%x: <8xf32>", "%r = arith.negf %x : <8xf32>", "%r : <8xf32>")
IN_PAIRS = function(
    "%x: <8xf32>",
    """%r = scf.forall (%t) in (4) shared_outs(%out = %x) -> <8xf32> {
      %at = arith.muli %t, %c2 : index
      %next = affine.apply @(t) -> ((2 * t + 2) mod 8)@(%t)
      %pair = tensor.extract_slice %out[%at] [2] [1] : <8xf32> to <2xf32>
      %done = arith.negf %pair : <2xf32>
      scf.forall.in_parallel { tensor.parallel_insert_slice %done into %out[%at] [2] [1] : <2xf32> into <8xf32> }
    }""",
    "%r : <8xf32>",
)
ON_EMPTY = ("%r = scf", "%e = tensor.empty() : <8xf32>\n%r = scf", "%out = %x", "%out = %e")


def finding_after(*edits):
    verdict = check(NEGATED, edited(IN_PAIRS, *edits))
    assert not verdict and verdict.status == "differs", verdict
    return verdict.findings[0]


def test_a_right_program_passes_and_says_what_was_tried():
    verdict = check(NEGATED, IN_PAIRS)
    assert verdict and verdict.findings == ()
    assert verdict.tried == ("Tried @main in f64 on 3 sets of inputs (both signs, positive, negative), seed 0.",)


def test_a_wrong_value_is_a_counterexample_that_runs_again():
    edits = (
        "%done = arith.negf %pair",
        "%is_2 = arith.cmpi eq, %t, %c2 : index\n%minus = arith.negf %pair : <2xf32>\n"
        "%done = arith.select %is_2, %pair, %minus",
    )
    finding = finding_after(*edits)
    (x,) = finding.inputs
    assert (finding.kind, finding.result, finding.element) == ("value", 0, (4,))
    assert (finding.expected, finding.actual) == (-x[4], x[4])
    assert (finding.op, finding.iterations) == ("arith.select %done", ({"%t": 2},))
    assert np.flatnonzero(finding.wrong).tolist() == [4, 5]
    assert tfn.parse(edited(IN_PAIRS, *edits)).run(x)[4] == finding.actual


def test_an_element_that_nothing_wrote():
    assert "No op wrote it: it comes from an argument" in str(finding_after("in (4)", "in (3)"))
    finding = finding_after(*ON_EMPTY, "in (4)", "in (3)", "slice %out", "slice %x")
    assert (finding.kind, finding.element, finding.actual) == ("undefined", (6,), None)
    assert finding.op == "tensor.empty %e"


def test_undefined_data_taints_even_a_product_with_zero():
    zeroed = """%e = tensor.empty() : <2xf32>\n%zeros = arith.constant dense<0.0> : <2xf32>
    %none = arith.mulf %e, %zeros : <2xf32>\n%done = arith.subf %none, %pair"""
    assert finding_after("%done = arith.negf %pair", zeroed).kind == "undefined"


def test_what_was_undefined_may_become_anything():
    assert check(edited(IN_PAIRS, *ON_EMPTY, "in (4)", "in (3)", "slice %out", "slice %x"), NEGATED)


def test_two_writes_race_even_if_they_agree():
    finding = finding_after("in (4)", "in (7)", "%t, %c2", "%t, %c1", "slice %out", "slice %x")
    (element,), threads = finding.element, {iteration["%t"] for iteration in finding.iterations}
    assert finding.kind == "race" and threads == {element - 1, element}


@pytest.mark.parametrize(
    "read",
    [
        "%s = tensor.extract_slice %out[%next] [2] [1] : <8xf32> to <2xf32>\n%u = math.absf %s : <2xf32>",
        "%u = tensor.extract %out[%next] : <8xf32>",
        "%u = math.absf %out : <8xf32>",
        "scf.for %k = %c0 to %c2 step %c1 { %u = tensor.extract %out[%next] : <8xf32> }",
    ],
    ids=["slice", "element", "whole", "in a loop"],
)
def test_a_read_of_what_another_iteration_writes(read):
    finding = finding_after("%done =", f"{read}\n%done =")
    reader, writer = (iteration["%t"] for iteration in finding.iterations)
    assert finding.kind == "race" and "one reads" in str(finding)
    assert reader != writer == finding.element[0] // 2


def test_reading_what_no_other_iteration_writes_is_no_race():
    text = edited(IN_PAIRS, "in (4)", "in (3)", "%done =", "%u = tensor.extract %out[%c7] : <8xf32>\n%done =")
    assert check(text, text)


def test_a_slice_must_be_in_bounds_even_if_unread_unless_it_is_empty():
    unread = "%u = tensor.extract_slice %x[%at] [%c3] [1] : <8xf32> to <?xf32>\n%done ="
    finding = finding_after("%done =", unread)
    assert (finding.kind, finding.element, finding.iterations) == ("bounds", (8,), ({"%t": 3},))
    assert check(NEGATED, edited(IN_PAIRS, "%done =", unread.replace("[%at] [%c3]", "[%c8] [%c0]")))


def test_wrong_shapes_and_types():
    prefix = function("%x: <8xf32>", "%r = tensor.extract_slice %x[0] [%c7] [1] : <8xf32> to <?xf32>", "%r : <?xf32>")
    assert "has the shape [7], not [8]" in str(check(NEGATED, prefix).findings[0])
    narrow = function("%x: <8xf32>", "%r = arith.truncf %x : <8xf32> to <8xf16>", "%r : <8xf16>")
    assert check(NEGATED, narrow).findings[0].kind == "shape"


def test_a_fault_of_the_first_program_is_named_as_such():
    racy = edited(IN_PAIRS, "%t, %c2", "%t, %c1")
    assert "already in the first program" in str(check(racy, racy).findings[0])


def test_the_first_step_that_broke_is_named():
    body = "%r = linalg.matmul ins(%a, %a : <4x4xf32>, <4x4xf32>) outs(%a : <4x4xf32>) -> <4x4xf32>"
    before = tfn.parse(function("%a: <4x4xf32>", body, "%r : <4x4xf32>"))
    script = """%mm = match ops{["linalg.matmul"]} in %root
    %rows = tile_using_for %mm tile_sizes [2]
    %terms = tile_using_forall %rows tile_sizes [0, 0, 2]
    tile_using_for %terms tile_sizes [0, 2]"""
    assert tfn.check(before, before.transform(script, force=True)).step.line == 3


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%z = arith.subf %x, %x : <8xf32>\n%r = arith.divf %z, %z : <8xf32>", "all NaN or undefined"),
        ("%r = tensor.empty() : <8xf32>", "a `tensor.empty` that nothing filled"),
    ],
)
def test_nothing_to_compare_is_not_a_pass(body, words):
    text = function("%x: <8xf32>", body, "%r : <8xf32>")
    verdict = check(text, text)
    assert not verdict and verdict.status == "cannot tell" and words in verdict.headline


def test_elements_that_were_never_numbers_are_in_the_headline():
    body = """%shift = arith.constant dense<[0.0, 0.0, -50.0, -6000.0, 0x7FC00000]> : <5xf32>
    %y = arith.addf %x, %shift : <5xf32>\n%r = math.sqrt %y : <5xf32>"""
    text = function("%x: <5xf32>", body, "%r : <5xf32>")
    assert "Not checked: 1 of 5 elements of result 0, which were NaN" in check(text, text).headline


def test_every_function_is_compared_or_missed_aloud():
    two = NEGATED + NEGATED.replace("@main", "@other")
    wrong = NEGATED + edited(NEGATED, "@main", "@other", "arith.negf", "math.absf")
    assert [finding.function for finding in check(two, wrong).findings] == ["other"]
    assert check(two, wrong, function="main")
    assert "no function @other" in check(two, NEGATED).headline
    assert check("", "").status == "cannot tell"


@pytest.mark.parametrize(
    "options",
    [{"seed": -1}, {"seed": 1.5}, {"sizes": ["a"]}, {"memory": "1G"}, {"work": 0}, {"inputs": 3}, {"inputs": []}],
    ids=str,
)
def test_bad_options_are_errors(options):
    with pytest.raises(tfn.Error):
        check(NEGATED, NEGATED, **options)
