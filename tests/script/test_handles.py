"""Handles are consumed or read as in MLIR, and each misuse says what to do."""

import pytest
from sample_payloads import Function, diamond, layer, matmul
from schedule_support import RUN_SCRIPT, apply, expand, outline
from support import mlir_each

import tilefuse_nb as tfn

ALL = "%all = match interface{LinalgOp} in %root;"
ROWS = "%tile, %rows = tile_using_for $mm [4];"
MISUSES = {
    "consumed": (ROWS + "generalize %mm", "`tile_using_for` at <script>, line 2, consumed it", "Use %tile"),
    "consumed under another name": (ALL + ROWS + "generalize %all", "consumed %mm, which holds the same", "again"),
    "consumed with its loop": (ROWS + "unroll %rows {factor = 3}; generalize %tile", "ops around them", "again"),
    "producer consumed": (
        "%t, %l = tile_using_forall $out tile_sizes [4]; %in, %same = fuse_into_containing_op $mm into %l;"
        "generalize %mm",
        "consumed it",
        "Use %in",
    ),
    "repeated": ("%twice = merge_handles $mm, %mm; generalize %twice", "holds an op twice", "deduplicate"),
    "too few names": (ALL + "%a, %b = split_handle %all", "holds 3 entries, not 2", "linalg.matmul %mm"),
    "several containers": (ALL + "fuse_into_containing_op $fill into %all", "must hold one op", "split_handle"),
    "too many results": ("%t, %i, %j = tile_using_for $mm [4]", "returns 2 handles, not 3", "the tile and 1 loop"),
    "wrong type": (
        '%l = transform.cast $mm : !transform.any_op to !transform.op<"scf.for">',
        "cannot hold linalg.matmul",
        "any_op",
    ),
    "a size for each op": (ALL + "%p = param.constant 4; tile_using_for %all [%p]", "1 size, for 3 ops", "replicate"),
    "no producer": ("get_producer_of_operand $mm[0]", "%a is not the result of an op", "Arguments"),
    "not built": ("transform.loop.pipeline $mm", "`transform.loop.pipeline` is not", "mlir-opt"),
    "a consumer as a producer": (
        "%t, %l = tile_using_forall $mm tile_sizes [4]; fuse_into_containing_op $out into %l",
        "nothing in scf.forall",
        "`fuse_consumer`",
    ),
    "a producer as a consumer": (
        "%t, %l = tile_using_forall $mm tile_sizes [4]; fuse_consumer $fill into %l",
        "does not take a result",
        "`fuse_into_containing_op`",
    ),
    "scalable": ("tile_using_for $mm tile_sizes [[4]]", "scalable sizes", ""),
}


@pytest.mark.parametrize("script, cause, remedy", MISUSES.values(), ids=MISUSES)
def test_a_misuse_is_named_at_its_line(script, cause, remedy):
    with pytest.raises(tfn.Error) as caught:
        apply(layer(), script)
    assert cause in caught.value.message and remedy in caught.value.hint
    assert caught.value.line == len(expand(script).splitlines())


def test_mlir_too_ends_the_handles_that_we_end():
    """Each script is exported while it is still valid, and then gets one more use of the handle."""
    ended = [(ROWS, "%mm"), (ALL + ROWS, "%all"), (ROWS + "unroll %rows {factor = 3}", "%tile")]
    fusion = "%t, %l = tile_using_forall $out tile_sizes [4]; fuse_into_containing_op $mm into %l"
    cases = [*ended, (fusion, "%mm"), (fusion, "%l"), (fusion, "%t"), (ROWS + "apply_licm to %rows", "%rows")]
    texts, ours = [], []
    for script, handle in cases:
        program, use = apply(layer(), script), f"transform.verify {handle} : !transform.any_op\n"
        texts.append(program.export().replace("transform.yield", use + "transform.yield"))
        try:
            ours.append(bool(program.transform(use)))
        except tfn.Error:
            ours.append(False)
    assert ours == [text is not None for text in mlir_each(texts, *RUN_SCRIPT)] == [False] * 4 + [True] * 3


def test_a_match_that_finds_nothing_warns_with_the_nearest_name():
    program = apply(layer(), '%m = match ops{["linalg.matmull"]} in %root; tile_using_for %m [4]')
    (note,) = program.notes
    assert note.severity == "warning" and "`linalg.matmul`" in note.hint
    assert outline(program) == "fill matmul generic"


@pytest.mark.parametrize("name, found", [("_a", "left"), ("_b", "right")])
def test_an_old_name_matches_only_what_it_meant(name, found):
    function = Function(a="8x8").named("plain", "matmul", "a a", "a").named("left", "matmul_transpose_a", "a a", "a")
    payload = function.named("right", "matmul_transpose_b", "a a", "a").returning("plain left right")
    (step,) = apply(payload, f'%m = match ops{{["linalg.matmul_transpose{name}"]}} in %root').steps
    assert step.handles == {"%m": (f"linalg.matmul %{found}",)}


def test_a_suppressed_failure_skips_one_step_and_a_propagated_one_stops():
    script = "sequence %root failures({}) {{ ^bb0(%r):; %t, %l = tile_using_for $mm [4]; peel %l; generalize %t }}"
    program = apply(matmul(), script.format("suppress"))
    assert outline(program) == "for { generic }" and "already divides" in program.notes[0].message
    with pytest.raises(tfn.Error, match="already divides"):
        apply(matmul(), script.format("propagate"))


def test_a_consumed_handle_is_an_error_even_where_failures_are_suppressed():
    with pytest.raises(tfn.Error, match="no longer valid"):
        apply(matmul(), "sequence %root failures(suppress) { ^bb0(%r):; generalize $mm; generalize %mm }")


def test_a_sequence_cannot_include_itself():
    script = "named_sequence @again(%op) { include @again failures(propagate) (%op); yield };"
    with pytest.raises(tfn.Error, match="includes itself"):
        apply(matmul(), script + "include @again failures(propagate) (%root)")


def test_print_and_the_remarks_show_what_a_handle_holds_at_that_line():
    script = (
        'print $top {name = "before"}; %t, %l = tile_using_for %top [4]; print %t; emit_remark_at %t, "here";'
        '%n = num_associations %t; emit_param_as_remark %n, "count"'
    )
    before, after, at, number = (note.message for note in apply(diamond(), script).notes)
    assert before.startswith("before\n%top = linalg.negf") and "12x8" in before
    assert "4x8" in after and "12x8" not in after
    assert at.startswith("here: linalg.negf %top_tile") and number == "count: 1"


def test_no_loop_variable_is_named_like_a_constant():
    image, window = "tensor<1x5x4xf32>", "tensor<1x4x4xf32>"
    payload = f"""func.func @f(%c: {image}, %w: {window}) -> {image} {{
      %r = linalg.conv_1d_nwc_wcf ins(%c, %w : {image}, {window}) outs(%c : {image}) -> {image}
      return %r : {image}
    }}"""
    assert "scf.for %c_2 = %c0 to %c4 step %c2" in str(apply(payload, "tile_using_for $r [0, 0, 0, 0, 2]"))
