"""The pass that broke a function is named, and no other."""

import pytest
from dump_samples import BLOB, BOTH, DYNAMIC, MATMUL, SLICED, fused_matmul, log_of, model, real_log

import tilefuse_nb as tfn

PASSES = ("--cse", "--transform-interpreter", "--linalg-generalize-named-ops", "--canonicalize")
WRONG = MATMUL.replace("0.0", "1.0")
RACY = DYNAMIC.replace("%shared[%i]", "%shared[0]")
INITIALIZER = """util.global private @w : tensor<2xf32>
  util.initializer {
    %w = arith.constant dense<N.0> : tensor<2xf32>
    util.global.store %w, @w : tensor<2xf32>
    util.return
  }"""


def one_pass(before, after):
    return log_of(before, when="Before") + log_of(after)


@pytest.mark.parametrize(
    "flags",
    [
        "--mlir-print-ir-after-all",
        "--mlir-print-ir-before-all --mlir-print-debuginfo",
        "--mlir-print-ir-before-all --mlir-print-ir-after-all --mlir-print-op-generic",
        "--mlir-print-ir-after-all --mlir-print-ir-module-scope --mlir-disable-threading",
        "--mlir-print-ir-before=transform-interpreter",
    ],
)
def test_a_fill_in_the_k_loop_is_blamed_on_the_interpreter(flags):
    text = real_log(fused_matmul(4, 3, 4), *PASSES, *flags.split())
    log = tfn.read_log(text)
    assert log.culprit.pass_name == "InterpreterPass (transform-interpreter)"
    assert log.verdict.status == "differs" and log.culprit.pass_name in log.verdict.headline
    assert text.splitlines()[log.culprit.line - 1].startswith(("// -----//", "#map"))
    assert [step for step in log.steps if step.verdict is not None and not step.verdict] == [log.culprit]

    right = tfn.read_log(real_log(fused_matmul(4, 3), *PASSES, *flags.split()))
    assert right.verdict.status == ("same" if "before" in flags else "cannot tell") and right.culprit is None


def test_dumps_are_checked_down_to_the_llvm_dialect():
    lowering = ("--convert-linalg-to-loops", "--convert-scf-to-cf", "--convert-func-to-llvm")
    flags = ("--one-shot-bufferize=bufferize-function-boundaries", *lowering, "--mlir-print-ir-after-all")
    text = real_log(fused_matmul(4, 3), *PASSES, *flags)
    log = tfn.read_log(text, name="passes.log")
    assert [step.verdict.status for step in log.steps[1:]] == ["same"] * 6 + ["cannot tell"]
    assert log.culprit is None and log.verdict.status == "cannot tell"
    assert log.steps[-1].program is None and "llvm.func" in text.splitlines()[log.steps[-1].error.line - 1]


def test_functions_that_are_dumped_alone_keep_their_callees():
    caller = """func.func @main(%a: tensor<8x12xf32>, %b: tensor<12x6xf32>) -> tensor<8x6xf32> {
      %c = call @product(%a, %b) : (tensor<8x12xf32>, tensor<12x6xf32>) -> tensor<8x6xf32>
      return %c : tensor<8x6xf32>
    }\n"""
    right, wrong = (text.replace("@main", "private @product") for text in (MATMUL, WRONG))
    pipeline = "--pass-pipeline=builtin.module(cse,func.func(linalg-generalize-named-ops,cse),inline)"
    assert tfn.read_log(real_log(caller + right, pipeline, *BOTH)).verdict
    log = tfn.read_log(log_of(caller + right, caller, wrong))
    assert (log.culprit.pass_name, log.culprit.function) == ("Pass2", "main")


def test_each_function_has_its_own_history():
    other = WRONG.replace("@main", "@other")
    text = log_of(MATMUL, other, MATMUL, other.replace("1.0", "2.0"))
    assert tfn.read_log(text).culprit.before.pass_name == "Pass1"
    assert tfn.read_log(text, function="@main").culprit is None


def test_the_pass_that_adds_a_race_is_named_once():
    log = tfn.read_log(log_of(DYNAMIC, DYNAMIC, RACY, RACY.replace("%square", "%product")))
    assert log.culprit.pass_name == "Pass2" and log.verdict.findings[0].kind == "race"
    assert log.steps[3].verdict.status == "cannot tell"


def test_a_race_in_the_input_is_no_pass_s_fault():
    log = tfn.read_log(log_of(RACY, RACY.replace("%square", "%product")))
    assert log.culprit is None and log.verdict.status == "differs" and "first dump" in log.verdict.headline


def test_a_fault_across_an_unreadable_dump_names_both_ends():
    log = tfn.read_log(log_of(MATMUL, MATMUL.replace("linalg.matmul", "other.matmul"), WRONG))
    assert "between the dumps at line 1 (After Pass0) and line 19 (After Pass2)" in log.verdict.headline


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SLICED, SLICED.replace("offset(%c64)", "offset(%c0)").replace("%0, %1", "%1, %0")),
        [
            model("arith.constant dense_resource<__elided__> : tensor<2xf32>").replace("subf", op)
            for op in ("subf", "addf")
        ],
    ],
    ids=["bindings", "elided constants"],
)
def test_no_pass_is_blamed_when_the_arguments_may_mean_something_else(before, after):
    log = tfn.read_log(log_of(before, after))
    assert log.culprit is None and log.verdict.status == "cannot tell"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SLICED, SLICED.replace("binding(1)", "binding(2)")),
        [model(f"arith.constant dense_resource<{name}> : tensor<2xf32>") for name in ("scale", "bias")],
        [model(f"util.global.load immutable @{name} : tensor<2xf32>") for name in ("scale", "bias")],
        [model("util.global.load immutable @w : tensor<2xf32>", INITIALIZER.replace("N", n)) for n in "12"],
    ],
    ids=["binding", "resource", "global", "initializer"],
)
def test_the_same_ops_on_other_data_are_not_the_same(before, after):
    assert tfn.read_log(one_pass(before, before)).verdict
    assert tfn.read_log(one_pass(before, after)).verdict.status == "cannot tell"


def test_green_says_that_elided_constants_were_not_seen():
    text = model("arith.constant dense_resource<__elided__> : tensor<2xf32>")
    verdict = tfn.read_log(one_pass(text, text.replace("%2", "%difference"))).verdict
    assert verdict and "Elided constants are taken to be unchanged" in verdict.headline


def test_a_brace_in_a_string_does_not_end_a_function():
    marked = MATMUL.replace("tensor.empty()", 'tensor.empty() {note = "}"}')
    assert tfn.read_log(one_pass(marked, marked.replace("0.0", "1.0"))).culprit


def test_blobs_are_compared():
    text = model("arith.constant dense_resource<w> : tensor<2xf32>", after=BLOB)
    folded = model("arith.constant dense<[1.0, 2.0]> : tensor<2xf32>")
    assert tfn.read_log(log_of(text, folded, folded.replace("2.0", "3.0"))).culprit.pass_name == "Pass2"


def test_a_log_as_an_editor_saves_it():
    text = log_of(MATMUL, MATMUL, WRONG, when="Before")
    saved = "\ufeff" + text.replace("  ", "\t").replace("\n", "\r\n")
    assert str(tfn.read_log(saved)) == str(tfn.read_log(text))
    assert tfn.read_log(saved).culprit.pass_name == "Pass1"


def test_ir_that_is_printed_between_dumps_is_not_a_dump():
    printed = f"{MATMUL}\n[[[ IR printer: ]]]\n{WRONG}\nfile:1:1: warning: unused\n{MATMUL.splitlines()[0]}\n^"
    assert [step.changed for step in tfn.read_log(log_of(MATMUL, printed, MATMUL)).steps] == [True, False, False]


def test_functions_of_one_name_in_two_modules_are_not_compared():
    both = f"module {{\nmodule @a {{\n{MATMUL}}}\nmodule @b {{\n{WRONG}}}\n}}"
    for dumps in ([both, MATMUL, WRONG], [both, both.replace("0.0", "2.0")]):
        assert tfn.read_log(log_of(*dumps)).verdict.status == "cannot tell"


def test_one_dump_proves_nothing():
    assert tfn.read_log(log_of(MATMUL)).verdict.status == "cannot tell"


def test_a_log_that_is_cut_off_is_read_up_to_there():
    log = tfn.read_log(log_of(MATMUL, MATMUL, WRONG[:200]))
    assert [step.program is not None for step in log.steps] == [True, True, False]


def test_what_is_not_a_log_is_refused():
    with pytest.raises(tfn.Error, match="not a pass log"):
        tfn.read_log(MATMUL)
    with pytest.raises(tfn.Error, match="Did you mean `main`"):
        tfn.read_log(log_of(MATMUL), function="mian")
