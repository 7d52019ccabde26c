"""An error points at the line that has the mistake, and its hint is part of the repair. `‸` marks the place."""

import pytest
from deleted_tokens import NOTEBOOKS, described, end_of_a_line, measure, one_token
from ir_support import assert_refused

import tilefuse_nb as tfn
from tilefuse_nb.errors import did_you_mean

PROGRAM = """!row = tensor<4xf32>
func.func @f(%x: !row,
             %y: !row)
    -> !row {
  %zero = arith.constant 0.0 : f32
  %r = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>,
                     affine_map<(i) -> (i)>],
    iterator_types = ["parallel"]
  } ins(%x : !row)
    outs(%y : !row) {
  ^bb0(%in: f32, %out: f32):
    %max = arith.maximumf %in, %zero : f32
    linalg.yield %max : f32
  } -> !row
  return %r : !row
}
"""
MATCH = '%op = match ops{["linalg.generic"]} in %root\n'


@pytest.mark.parametrize(
    "right, wrong, words",
    [
        ("%r : !row\n", "%r‸\n", ["expected `:`, found the end of the line", "%r is tensor<4xf32>"]),
        ("%zero : f32\n", "%zero :‸ // the type\n\n", ["expected a type"]),
        ("0.0 : f32", "0.0‸", ["no type", "line 13", "Add `: f32`"]),
        ("  return", "  %c = ‸arith.constant 0\n  %n = tensor.dim %r, %c : !row\n  return", ["`: index`"]),
        ("%max = arith.maximumf %in, %zero : f32", "%max =‸", ["an op after `=`"]),
        ("%zero = arith", "‸= arith", ["found `=`"]),
        ("return %r", "‸= return %r", ["a name before `=`"]),
        ("} -> !row", "}‸", ["expected `->`"]),
        ("outs(%y", "‸out(%y", ["expected `outs`, found `out`"]),
        ("ins(%x : !row)", "ins‸", ["expected `(`"]),
        ("-> !row {", "-> !row‸", ["`}` at line 17", "Add the missing `{`"]),
        ("generic {", "generic‸", ["`}` at line 10", "Add the missing `{`"]),
        ("(%y : !row) {", "(%y : !row)‸", ["`}` at line 15", "Add the missing `{`"]),
        ("} -> !row", "‸-> !row", ["`{` at line 11", "Add the missing `}`"]),
        ("} ins", "‸ins", ["`{` at line 6"]),
        ("%y: !row)", "%y: !row‸", ["`(` at line 2"]),
        ("@f(", "@f‸", ["`)` at line 3"]),
        ("(i)>],", "(i)>‸,", ["`[` at line 7"]),
        ("(i)>,", "(i)>‸", ["expected `,` or `]`"]),
        ("indexing_maps = [", "indexing_maps = ‸", ["`]` at line 8"]),
        ("indexing_maps =", "‸=", ["the name of an attribute"]),
        ("%y: !row)", "%y: !row)‸)", ["closes nothing", "Remove it"]),
        ("(%y : !row) {", "(%y : !row‸ {", ["Add the missing `)` here"]),
        ("%out: f32):", "%out: f32‸:", ["Add the missing `)` here"]),
        ("<4x", "<4‸\N{ZERO WIDTH SPACE}x", ["invisible", "U+200B ZERO WIDTH SPACE"]),
        ("<4x", "<4‸\N{MULTIPLICATION SIGN}", ["MULTIPLICATION SIGN", "ASCII"]),
        *(("tensor<4x", f"‸tensor<{size}x", ["`${N}`"]) for size in ("$N", "{N}", "N", "2x$N", "2x{N}")),
        ("tensor<4x", "‸tensor<${N}x", ["Only a cell or a sweep"]),
    ],
)
def test_a_mistake_in_a_program(right, wrong, words):
    assert right in PROGRAM
    assert_refused(tfn.parse, PROGRAM.replace(right, wrong, 1), words)


@pytest.mark.parametrize(
    "script, words",
    [
        ('%all = match ops{["linalg.generic"]}‸\ngeneralize %all', ["expected `in`"]),
        ("fuse_into_containing_op %op‸\n\n// next\nprint", ["expected `into`"]),
        ("fuse_into_containing_op %op into‸\n%a = generalize %op", ["a value"]),
        ("%tile,‸\n%a = generalize %tile", ["a name after `,`"]),
        ("%tile =‸\ngeneralize %tile", ["an op after `=`"]),
        ("tile_using_for %op tile_sizes [2‸\nprint", ["Add the missing `]`"]),
        ("apply_patterns to %root‸\n  canonicalization\n}", ["Add the missing `{`"]),
        ("apply_patterns to %root {\n  canonicalization‸\nprint", ["Add the missing `}`"]),
        ("apply_patterns to %root { canonicalization‸\nprint", ["Add the missing `}` here"]),
        ("tile_using_for %op tile_sizes [2]‸}", ["Remove it"]),
        ("tile_using_for %op tile_sizes [‸$T]", ["`${T}`"]),
        ("tile_using_for %op tile_sizes [‸{T}]", ["`${T}`"]),
        ("‸unroll %op {factor = {T}}", ["`${T}`"]),
    ],
)
def test_a_mistake_in_a_script(script, words):
    assert_refused(tfn.parse(PROGRAM).transform, MATCH + script, words)


def test_a_missing_brace_is_found_without_indentation():
    flat = "\n".join(line.strip() for line in PROGRAM.splitlines())
    assert_refused(tfn.parse, flat.replace("(%y : !row) {", "(%y : !row)‸"), ["Add the missing `{` here"])


def test_line_ends_never_make_a_valid_text_invalid():
    one_word_a_line = "\n".join(PROGRAM.split())
    assert str(tfn.parse(one_word_a_line)).split() == str(tfn.parse(PROGRAM)).split()


def test_an_invisible_character_in_a_string_is_named():
    (warning,) = tfn.parse(PROGRAM).transform(MATCH.replace("generic", "gen\N{SOFT HYPHEN}eric")).notes
    assert "U+00AD SOFT HYPHEN" in str(warning)


@pytest.mark.parametrize(
    "word, nearest",
    [("linalg.mat", "linalg.matmul"), ("arith.exp", "math.exp"), ("%rot", "%root"), ("%loop", ""), ("linalg.pad", "")],
)
def test_a_suggestion_is_near_in_more_than_its_prefix(word, nearest):
    known = ["linalg.mul", "linalg.matmul", "math.exp", "arith.extf", "%root"] + ["linalg.max"] * bool(nearest)
    assert did_you_mean(word, known) == (nearest and f"Did you mean `{nearest}`?")


@pytest.mark.parametrize("deletions_of", [one_token, end_of_a_line])
def test_a_sample_of_deletions_in_the_course(deletions_of):
    tally, failures = measure(deletions_of, NOTEBOOKS[:7], sample=0.1, seed=1)
    report = "\n".join(described(*failure) for failure in failures)
    assert tally["errors"] > 300
    assert tally["on that line"] >= 0.95 * tally["errors"] and not tally["misleading hints"], report
