"""Matchers pick the ops that MLIR's pick, and an entry point's other arguments are bound as mlir-opt binds them."""

import re

import pytest
from sample_payloads import ADD, HORNER, MAX, Function
from schedule_support import RUN_SCRIPT, outline
from support import mlir_each, mlir_opt

import tilefuse_nb as tfn
from tilefuse_nb import cli

STRIDED = "strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>"
PAYLOAD = (
    Function(a="4x6", b="6x?", c="4x?", v="4", im="1x9x9x3", w="3x3x3x5", y="1x4x3x5", d="3x3x3", z="1x7x7x3")
    .named("fill", "fill", "zero", "c")
    .named("mm", "matmul", "a b", "fill")
    .generic("sum", "mm c", "c", "i, j -> i, j | i, j | i, j", ADD)
    .generic("wide", "v", "c", "i, j -> i|i, j", "%y0 = arith.negf %x0 : f32")
    .named("copy", "copy", "wide", "c")
    .generic("top", "sum", "v", "i, j -> i, j | i", MAX, "j")
    .generic("horner", "sum", "v", "i, j -> i, j | i", HORNER, "j")
    .named("conv", f"conv_2d_nhwc_hwcf {{{STRIDED}}}", "im w", "y")
    .named("depthwise", "depthwise_conv_2d_nhwc_hwc", "im d", "z")
    .returning("copy top horner conv depthwise")
)
CONDITIONS = [
    "match.structured.body %s {elementwise}",
    "match.structured.body %s {passthrough}",
    "match.structured.body %s {reduction_position = 0}",
    'match.structured.body %s {contraction = ["arith.mulf", "arith.addf"]}',
    "match.structured.dim %s[all] {parallel}",
    "match.structured.dim %s[-1] {reduction}\n match.structured.dim %s[except(-1)] {parallel}",
    "match.structured.input %s[all] {permutation}",
    "match.structured.input %s[1] {projected_permutation}",
    "%made = match.structured.init %s[0] : (!transform.any_op) -> !transform.any_op",
    '%user = match.structured.result %s[0] single\nmatch.operation_name %user ["linalg.generic", "linalg.copy"]',
    "%n = match.structured.rank %s\n %two = param.constant 2 : i64\n match.param.cmpi gt %n, %two",
    "%n = match.structured.num_inputs %s\n %m = match.structured.num_inits %s\n match.param.cmpi eq %n, %m",
    "match.structured.classify_convolution_dims %s",
    "match.structured.classify_contraction_dims %s",
]


def marking(condition):
    return f"""named_sequence @matcher(%op) {{
      match.structured %op {{ ^bb0(%s): {condition}
      }}
      yield %op
    }}
    named_sequence @mark(%op) {{ annotate %op "marked" }}
    foreach_match in %root @matcher -> @mark
    apply_dce to %root"""


def marks(text):
    lines = re.split(r"= linalg\.", str(text))[1:]
    return ["marked" in line for line in lines]


@pytest.fixture(scope="module")
def marked_by_mlir():
    exported = [tfn.parse(PAYLOAD).transform(marking(condition)).export() for condition in CONDITIONS]
    return dict(zip(CONDITIONS, mlir_each(exported, *RUN_SCRIPT)))


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_matcher_picks_what_mlirs_picks(condition, marked_by_mlir):
    ours = marks(tfn.parse(PAYLOAD).transform(marking(condition)))
    assert ours == marks(marked_by_mlir[condition])
    assert set(ours) == {True, False}


CONVOLUTION = "RESULTS = match.structured.classify_convolution_dims %s"


def measured(name, line, results):
    handles = ", ".join(f"%r{n}" for n in range(results))
    script = f"""%op = match value "%{name}" in %root
      {handles} = match.structured %op {{ ^bb0(%s): {line.replace("RESULTS", handles)}
        match.structured.yield {handles} }}"""
    return [" ".join(held) for held in tfn.parse(PAYLOAD).transform(script).steps[-1].handles.values()]


@pytest.mark.parametrize(
    ("name", "line", "expected"),
    [
        ("mm", "RESULTS = match.structured.classify_contraction_dims %s", ["", "0", "1", "2"]),
        ("conv", CONVOLUTION, ["0", "1 2", "3", "4 5", "6", "", "2 1", "1 3"]),
        ("depthwise", CONVOLUTION, ["0", "1 2", "", "4 5", "", "3", "1 1", "1 1"]),
        ("mm", "RESULTS = match.structured.dim %s[-1, 0, 1]", [f"6 4 {-(2**63)}"]),
        ("mm", "%v = match.structured.input %s[0]\n RESULTS = match.structured.elemental_bitwidth %v", ["32"]),
        ("mm", "%v = match.structured.result %s[-1]\n RESULTS = get_type %v", ["tensor<4x?xf32>"]),
        (
            "wide",
            "RESULTS = match.structured.input %s[0] : (!transform.any_op) -> !transform.affine_map",
            ["affine_map<(i, j) -> (i)>"],
        ),
    ],
)
def test_a_matcher_returns_what_it_measures(name, line, expected):
    assert measured(name, line, len(expected)) == expected


TILE_BY_RANK = """
named_sequence @is_matmul(%op) {
  match.operation_name %op ["linalg.matmul"]
  %rank = match.structured %op { ^bb0(%s):
    %n = match.structured.rank %s
    match.structured.yield %n }
  yield %op, %rank
}
named_sequence @tile(%op, %size) {
  %tile, %loop = tile_using_for %op tile_sizes [%size]
  yield %loop
}
%found, %ranks = collect_matching @is_matmul in %root
%program, %loops = foreach_match in %root @is_matmul -> @tile
peel %loops
%none = select "linalg.add" in %root
match.operation_empty %none
"""


def test_an_action_gets_what_its_matcher_yields_here_and_in_mlir():
    program = tfn.parse(PAYLOAD).transform(TILE_BY_RANK)
    assert program.steps[0].handles == {"%found": ("linalg.matmul %mm",), "%ranks": ("3",)}
    assert outline(program).startswith("fill for { matmul } for { matmul } generic")
    assert outline(mlir_opt(program.export(), *RUN_SCRIPT)) == outline(program)


def test_a_suppressed_matcher_yields_what_it_had_made():
    script = """%op = match value "%mm" in %root
      %early, %late = match.structured failures(suppress) %op { ^bb0(%s):
        %rank = match.structured.rank %s
        %sizes = match.structured.dim %s[all] {parallel}
        match.structured.yield %rank, %sizes }"""
    assert tfn.parse(PAYLOAD).transform(script).steps[-1].handles == {"%early": ("3",), "%late": ()}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("named_sequence @m(%op) { generalize %op }\ncollect_matching @m in %root", "only looks at ops"),
        ("named_sequence @m(%op) { yield %op }\nforeach_match in %root @m -> @missing", "@missing is not defined"),
        ("named_sequence @m(%op) { yield %op, %op }\nforeach_match in %root @m -> @m", "takes 1 handle, not 2"),
        ("match.param.cmpi eq %root, %root", "must hold integers"),
        ("match.param.cmpi slt %root, %root", "one of eq, ne"),
        ("match.structured.body %root", "just one of"),
        ("match.structured.rank %root", "not a structured op"),
    ],
)
def test_a_misused_matcher_is_named(script, cause):
    with pytest.raises(tfn.Error, match=cause) as caught:
        tfn.parse(PAYLOAD).transform(script)
    assert caught.value.line


def with_arguments(type, run_line=""):
    return f"""{run_line}
    {PAYLOAD}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: !transform.any_op, %ops: {type}) {{
        %t, %l = transform.structured.tile_using_for %ops tile_sizes [2]
          : ({type}) -> (!transform.any_op, !transform.any_op)
        transform.yield
      }}
    }}"""


def test_arguments_are_bound_by_type_by_run_line_or_by_option(tmp_path, capsys):
    flag, untyped = "--transform-interpreter=debug-bind-trailing-args=linalg.matmul", "!transform.any_op"
    expected = outline(mlir_opt(with_arguments(untyped), flag, RUN_SCRIPT[1]))
    assert "for { matmul }" in expected
    typed = tfn.parse(with_arguments('!transform.op<"linalg.matmul">')).transform()
    assert outline(typed) == outline(mlir_opt(typed.export(), *RUN_SCRIPT)) == expected
    assert outline(tfn.parse(with_arguments(untyped)).transform(bind=["linalg.matmul"])) == expected

    file = tmp_path / "two.mlir"
    file.write_text(with_arguments(untyped, f'// RUN: mlir-opt "{flag}"') + "\n// -----\n" + with_arguments(untyped))
    assert cli.main(["opt", str(file), "--split-input-file"]) == 0
    assert outline(capsys.readouterr().out) == f"{expected} {expected}"
    assert cli.main(["opt", str(file), "--split-input-file", "--bind", "linalg.copy"]) == 0
    assert outline(capsys.readouterr().out).count("for { copy }") == 2


def test_results_and_numbers_can_be_bound():
    script = "named_sequence @__transform_main(%root, %values, %numbers) {}"
    steps = tfn.parse(PAYLOAD).transform(script, bind="^linalg.matmul,#4;-1").steps
    assert {name: held for step in steps for name, held in step.handles.items()} == {
        "%values": ("%mm",),
        "%numbers": ("4", "-1"),
    }


@pytest.mark.parametrize(("bind", "cause"), [(None, "nothing says"), ("a,b", "is given 2"), ("#x", "does not say")])
def test_an_argument_that_is_not_bound_is_named(bind, cause):
    with pytest.raises(tfn.Error, match=cause) as caught:
        tfn.parse(with_arguments("!transform.any_op")).transform(bind=bind)
    assert caught.value.line
    assert "bind" in caught.value.hint
