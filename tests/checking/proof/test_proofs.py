"""What is proved, and how the verdict says so."""

import pytest
from interpreter_support import function
from proof_campaign import outcomes
from schedule_support import apply
from support import mlir_opt, require

import tilefuse_nb as tfn
from tilefuse_nb import limits
from tilefuse_nb.checking import checker
from tilefuse_nb.interpreter import execution

FOR_ALL = "Proved for all sizes and inputs: same values, no race, in bounds."


def layer(m="?", n="?", k="?"):
    a, b, c = f"<{m}x{k}xf32>", f"<{k}x{n}xf32>", f"<{m}x{n}xf32>"
    body = f"""%zero = arith.constant 0.0 : f32
    %f = linalg.fill ins(%zero : f32) outs(%c : {c}) -> {c}
    %mm = linalg.matmul ins(%a, %b : {a}, {b}) outs(%f : {c}) -> {c}
    %r = linalg.max ins(%mm, %c : {c}, {c}) outs(%c : {c}) -> {c}"""
    return function(f"%a: {a}, %b: {b}, %c: {c}", body, f"%r : {c}")


SCRIPTS = [
    "%t, %i, %j, %k = tile_using_for $mm tile_sizes [64, 48, 32]; tile_using_for %t tile_sizes [7, 5, 3]",
    "%t, %loop = tile_using_forall $r tile_sizes [8, 3]; fuse_into_containing_op $mm into %loop",
    "%t, %k = tile_using_for $mm tile_sizes [0, 0, 8]; peel %k",
    "%t, %i = tile_using_for $mm tile_sizes [5]; unroll %i {factor = 3}",
    "split $mm after 9 {dimension = 2}",
    "tile_reduction_using_for $mm by tile_sizes = [0, 0, 4]",
    "%t, %i, %j, %k = tile_using_for $mm tile_sizes [4, 4, 4]; pad %t {padding_dimensions = [0, 1, 2]}",
    "pack $mm packed_sizes = [4, 8, 2]",
    "%t, %i, %j, %k = tile_using_for $mm tile_sizes [4, 8, 1]; vectorize %t vector_sizes [4, 8, 1]",
    "tile_using_for $mm tile_sizes [4, 8]; one_shot_bufferize %root {bufferize_function_boundaries = true}",
]


@pytest.mark.parametrize("sizes", [("?", "?", "?"), (100_003, 70_001, 90_007)], ids=["any", "large"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_schedule_is_proved_with_nothing_run(script, sizes, monkeypatch):
    after = apply(layer(*sizes), script)
    monkeypatch.setattr(execution, "call", None)
    assert tfn.prove(tfn.parse(layer(*sizes)), tfn.parse(str(after))).headline == FOR_ALL


def test_so_is_what_mlir_lowers_it_to():
    tiled = str(apply(layer(), "tile_using_for $mm tile_sizes [4, 8, 3]"))
    loops = mlir_opt(tiled, "--one-shot-bufferize=bufferize-function-boundaries", "--convert-linalg-to-loops")
    assert tfn.check(tfn.parse(layer()), tfn.parse(loops)).headline == FOR_ALL


@pytest.mark.parametrize("tiles", ["4, 0", "0, 4", "1, 0, 1"])
@pytest.mark.parametrize("filter", ["<2x2xf32>", "<?x?xf32>"])
def test_an_image_too_small_for_its_filter_is_no_input_even_if_the_result_is_empty(filter, tiles):
    body = f"%r = linalg.conv_2d ins(%x, %w : <?x?xf32>, {filter}) outs(%y : <?x?xf32>) -> <?x?xf32>"
    text = function(f"%x: <?x?xf32>, %w: {filter}, %y: <?x?xf32>", body, "%r : <?x?xf32>")
    tiling = f"%t = tile_using_for $r tile_sizes [{tiles}]"
    once, twice = apply(text, tiling), apply(text, f"{tiling}; tile_using_for %t tile_sizes [3, 3]")
    assert tfn.check(tfn.parse(text), once).headline == FOR_ALL
    assert tfn.check(once, twice).status == "same"


def test_an_unread_slice_past_an_image_that_fits_is_still_found():
    body = "%r = linalg.conv_1d ins(%x, %w : <?xf32>, <2xf32>) outs(%y : <?xf32>) -> <?xf32>"
    stray = "%s = tensor.extract_slice %x[1] [2] [1] : <?xf32> to <2xf32>\n"
    programs = (function("%x: <?xf32>, %w: <2xf32>, %y: <?xf32>", way, "%r : <?xf32>") for way in (body, stray + body))
    assert tfn.prove(*map(tfn.parse, programs)).headline == "Wrong: a slice leaves its tensor."


def test_a_constant_of_one_element_can_be_the_identity():
    added = """%none = arith.constant dense<0.0> : <1xf32>
    %r = arith.addf %x, %none : <1xf32>"""
    assert tfn.prove(
        *(tfn.parse(function("%x: <1xf32>", *way)) for way in (("", "%x : <1xf32>"), (added, "%r : <1xf32>")))
    )


def test_the_reason_says_who_computes_each_point():
    after = apply(layer(), "tile_using_forall $mm tile_sizes [64, 128] (mapping = [#gpu.block<y>, #gpu.block<x>])")
    reason = "Each (m, n, k) of linalg.matmul %mm is computed once, by block (m / 64, n / 128)."
    assert reason in str(tfn.check(tfn.parse(layer()), after))


def test_a_tile_size_that_depends_on_a_size_is_proved_for_a_stated_range():
    before, after = tfn.parse(layer()), apply(layer(), "tile_using_forall $mm num_threads [4]")
    assert tfn.prove(before, after).headline.startswith("Proved for dim(%a, 0) from 0 to 32, and all other sizes")
    assert not tfn.prove(before, after).proved and tfn.prove(before, before).proved
    tried = tfn.check(before, after)  # its sizes go past that range
    assert tried.headline.startswith("Same on the inputs tried") and "not affine" in str(tried)


def test_inputs_that_are_asked_for_are_run():
    before, after = tfn.parse(layer()), apply(layer(), SCRIPTS[0])
    assert tfn.check(before, after, sizes=[5]).headline.startswith("Same on the inputs tried")


def test_a_kernel_is_run_even_after_a_proof():
    require("c++")
    verdict = tfn.check(tfn.parse(layer(5, 6, 7)), apply(layer(5, 6, 7), SCRIPTS[1]), backend="cpu")
    assert verdict.headline.startswith("Proved") and "the cpu kernel agrees" in verdict.headline
    assert "Tried @main" in str(verdict)


def test_without_isl_the_verdict_says_that_no_proof_was_tried(monkeypatch):
    monkeypatch.setattr(checker, "find_spec", lambda name: None)
    before, after = tfn.parse(layer(5, 6, 7)), apply(layer(5, 6, 7), SCRIPTS[1])
    assert tfn.check(before, after).status == "same" and "No proof was tried" in str(tfn.check(before, after))
    assert tfn.prove(before, after).status == "cannot tell" and "islpy" in tfn.prove(before, after).headline


def test_a_proof_past_its_time_gives_way_to_trials(monkeypatch):
    monkeypatch.setattr(limits, "PROOF_SECONDS", 1e-6)
    verdict = tfn.check(tfn.parse(layer(5, 6, 7)), apply(layer(5, 6, 7), SCRIPTS[1]))
    assert verdict.headline.startswith("Same on the inputs tried") and "more than its limit" in str(verdict)


def test_random_schedules_are_proved_and_their_planted_faults_are_not():
    rows = [row for seed in range(103, 109) for row in outcomes(seed, with_trials=seed % 4 == 0)]
    assert not [row for row in rows if row[1].isupper()]
    assert rows.count(("schedule", "proved")) >= 5 and rows.count(("fault", "differs")) >= 10
