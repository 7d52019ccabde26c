"""A log's verdict claims only what its dumps show, whichever flags made it and however many runs it holds."""

import re
from itertools import combinations

import pytest
from dump_samples import AFTER, BEFORE, BOTH, MATMUL, fused_matmul, real_log

import tilefuse_nb as tfn
from tilefuse_nb.cli import main

INTERPRETER = "InterpreterPass (transform-interpreter)"
RIGHT, BROKEN = fused_matmul(4, 3), fused_matmul(4, 3, 4)
OTHER = RIGHT.replace("0.0", "1.0")  # another @main, with the same signature
PASSES = ("--cse", "--transform-interpreter", "--canonicalize")
SPLIT, CHANGE = "--split-input-file", "--mlir-print-ir-after-change"
SCOPE = ("--mlir-print-ir-module-scope", "--mlir-disable-threading")
ON_FUNCTIONS = "func.func(cse,canonicalize)"


def scalar(name, number, callee=None):
    """CSE and then the canonicalizer each find something to do."""
    use = f"call @{callee}(%sum) : (i32) -> i32" if callee else "arith.addi %sum, %x : i32"
    return f"""func.func {name}(%x: i32) -> i32 {{
      %n = arith.constant {number} : i32
      %one = arith.constant 1 : i32
      %a = arith.muli %x, %n : i32
      %b = arith.muli %x, %n : i32
      %c = arith.muli %b, %one : i32
      %sum = arith.addi %a, %c : i32
      %r = {use}
      return %r : i32
    }}\n"""


def calling(number):
    return scalar("@main", number, "helper") + scalar("private @helper", number + 1)


def pipeline(passes):
    return f"--pass-pipeline=builtin.module({passes})"


def errors_of(text, *flags):
    return real_log(text, *flags, output=False)


def verdict_on(text, *flags, output=False):
    return tfn.read_log(real_log(text, *flags, output=output)).verdict


def parts(*texts):
    return "// -----\n".join(texts)


def dumps_of(text):
    return re.split(r"(?m)^(?=// -----// IR Dump)", text)[1:]


# The first and the last pass


@pytest.mark.parametrize(
    ("flags", "missing", "tally"),
    [
        (["--transform-interpreter", "--canonicalize", AFTER], BEFORE, "1 of 2"),
        (["--transform-interpreter", "--canonicalize", AFTER, *SCOPE], BEFORE, "1 of 2"),
        (["--linalg-generalize-named-ops", "--symbol-dce", AFTER], BEFORE, "0 of 1"),
        ([*PASSES, AFTER, CHANGE], BEFORE, "1 of 2"),
        ([*PASSES, "--mlir-print-ir-after=transform-interpreter"], BEFORE, "0 of 1"),
        (["--canonicalize", "--transform-interpreter", BEFORE], AFTER, "0 of 1"),
        ([*PASSES, "--mlir-print-ir-before=transform-interpreter"], AFTER, "0 of 1"),
    ],
)
def test_a_pass_with_a_side_missing_is_named_with_the_flag(flags, missing, tally, tmp_path, capsys):
    (log := tmp_path / "passes.log").write_text(errors_of(BROKEN, *flags))
    assert main(["check", str(log)]) == 2
    headline = capsys.readouterr().out.splitlines()[0]
    unchecked = "(transform-interpreter)" if "--symbol-dce" not in flags else "(linalg-generalize-named-ops)"
    assert f"{unchecked} is not checked" in headline and f"add {missing}." in headline
    assert f"Checked {tally} change" in headline


@pytest.mark.parametrize(("text", "status"), [(RIGHT, "same"), (BROKEN, "differs")])
@pytest.mark.parametrize("extra", [(), SCOPE, ("--mlir-timing", "--dump-pass-pipeline", "--mlir-print-debuginfo")])
def test_both_flags_settle_it(text, status, extra):
    verdict = verdict_on(text, "--transform-interpreter", "--canonicalize", *BOTH, *extra, output=True)
    assert verdict.status == status and "Checked 2 of 2 changes." in verdict.headline
    assert "--mlir" not in verdict.headline and "starts over" not in verdict.headline


def test_blame_from_one_side_says_how_to_be_sure():
    headline = verdict_on(BROKEN, *PASSES, AFTER).headline
    assert f"is {INTERPRETER};" in headline and "Checked 2 of 3 changes" in headline and BEFORE in headline


def test_a_chosen_pass_is_not_blamed_for_those_between_its_runs():
    passes, after = ("--canonicalize", *PASSES), "--mlir-print-ir-after=canonicalize"
    verdict = verdict_on(BROKEN, *passes, after)
    assert verdict.status == "cannot tell" and "differs from its last dump" in verdict.headline
    headline = verdict_on(BROKEN, *passes, after, after.replace("after", "before")).headline
    assert "Its only pass is Canonicalizer" in headline and "starts over" in headline


def test_the_output_is_checked_against_the_last_dump():
    verdict = verdict_on(BROKEN, *PASSES, "--mlir-print-ir-before=cse", "--mlir-print-ir-after=cse", output=True)
    assert verdict.status == "differs" and "A pass between the dumps" in verdict.headline


def test_ir_that_a_script_prints_is_not_the_output():
    printing = BROKEN.replace("  %mm =", "  transform.print %root : !transform.any_op\n  %mm =")
    text = real_log(printing, "--transform-interpreter", BEFORE)
    assert tfn.read_log(text).culprit.pass_name == INTERPRETER
    without_output = text[: text.rindex("module attributes")]
    assert "IR printer" in without_output and "lacks its output" in tfn.read_log(without_output).verdict.headline


# Passes that do not finish


@pytest.mark.parametrize("flags", [BOTH, (AFTER,), ("--mlir-print-ir-after-failure",)])
def test_a_pass_that_fails_is_not_checked(flags):
    verdict = verdict_on(MATMUL, "--cse", "--test-pass-failure", *flags)
    assert verdict.status == "cannot tell" and "(test-pass-failure) failed" in verdict.headline


def test_what_a_failed_pass_left_is_not_its_result():
    failing = BROKEN.replace(
        "  transform.yield", '  transform.match.operation_name %root ["x"] : !transform.any_op\n  transform.yield'
    )
    log = tfn.read_log(errors_of(failing, "--transform-interpreter", *BOTH))
    assert log.steps[-1].changed and log.culprit is None and f"{INTERPRETER} failed" in log.verdict.headline


@pytest.mark.parametrize(("flags", "words"), [(BOTH, r"crashed in \S+ \S+Crash"), ((AFTER,), "crashed after CSE")])
def test_a_crash(flags, words, monkeypatch):
    monkeypatch.setenv("LLVM_DISABLE_SYMBOLIZATION", "1")
    verdict = verdict_on(MATMUL, "--cse", "--test-pass-crash", *flags)
    assert verdict.status == "cannot tell" and re.search(words, verdict.headline)


def test_a_log_that_is_cut_inside_a_pass_is_neither_green_nor_red():
    text = errors_of(calling(3), "--cse", "--canonicalize", *BOTH)
    start = text.index("\n", text.index("Before Canonicalizer"))
    for end in range(start, len(text.rstrip()), 23):
        assert tfn.read_log(text[:end]).verdict.status == "cannot tell", text[:end]


# Several functions


@pytest.mark.parametrize(
    "passes",
    [ON_FUNCTIONS, f"{ON_FUNCTIONS},inline,cse", f"canonicalize,inline,{ON_FUNCTIONS}", f"cse,{ON_FUNCTIONS},cse,sccp"],
)
@pytest.mark.parametrize("extra", [(), SCOPE, ("--mlir-print-op-generic", "--mlir-print-debuginfo")])
def test_nested_pipelines_are_green_with_both_flags(passes, extra):
    text = "func.func private @outside(i32) -> i32\n" + calling(3) + scalar("@other", 9, "outside")
    verdict = verdict_on(text, pipeline(passes), *BOTH, *extra)
    assert verdict and "starts over" not in verdict.headline


@pytest.mark.parametrize(("flag", "name"), [(AFTER, "CSE (cse)"), (BEFORE, "Canonicalizer (canonicalize)")])
def test_each_function_has_an_unchecked_end(flag, name):
    headline = verdict_on(scalar("@f", 3) + scalar("@g", 5), pipeline(ON_FUNCTIONS), flag).headline
    assert f"{name} is not checked" in headline and "Checked 2 of 4 changes" in headline


def test_only_the_last_pass_lacks_its_output_though_a_function_is_erased():
    headline = verdict_on(calling(3), "--inline", "--cse", BEFORE).headline
    assert re.findall(r"(\S+) is not checked", headline) == ["(cse)"]


def interleavings(text, name):
    """Each order in which two threads could print these dumps, if one of them has those that hold `name`."""
    dumps = dumps_of(text)
    for places in combinations(range(len(dumps)), sum(name in dump for dump in dumps)):
        threads = {is_first: [dump for dump in dumps if (name in dump) == is_first] for is_first in (True, False)}
        yield "".join(threads[number in places].pop(0) for number in range(len(dumps)))


def test_threads_may_print_in_any_order():
    text = errors_of(calling(3), pipeline(ON_FUNCTIONS), *BOTH)
    last = [dump for dump in dumps_of(text) if "private @helper" in dump][-1]
    for order in list(interleavings(text, "private @helper"))[::5]:
        assert "Checked 4 of 4 changes" in tfn.read_log(order).verdict.headline
        culprit = tfn.read_log(order.replace(last, last.replace("constant 4", "constant 5"))).culprit
        assert (culprit.pass_name, culprit.function) == ("Canonicalizer (canonicalize)", "main")


@pytest.mark.parametrize("flags", [BOTH, (AFTER,), (BEFORE,)])
@pytest.mark.parametrize("passes", [ON_FUNCTIONS, "cse,canonicalize"])
@pytest.mark.slow
def test_namesakes_in_threads_are_not_blamed(flags, passes):
    modules = f"module @a {{\n{scalar('@f', 3)}}}\nmodule @b {{\n{scalar('@f', 5)}}}\n"
    text = errors_of(modules, pipeline(f"builtin.module({passes})"), *flags)
    for order in interleavings(text, "constant 3"):
        assert tfn.read_log(order).culprit is None, order


def test_a_dump_under_another_thread_s_heading_is_not_blamed():
    """IREE's threads do not wait for each other to finish printing."""
    first, second, third, last = dumps_of(errors_of(scalar("@f", 3), pipeline(ON_FUNCTIONS), *BOTH))
    torn = last.replace("\n", "\n// -----// IR Dump After Other //----- //\n", 1).replace("constant 3", "constant 4")
    verdict = tfn.read_log(first + second + third + torn).verdict
    assert verdict.status == "cannot tell" and "--mlir-disable-threading" in verdict.headline


def test_a_public_function_that_vanishes_is_not_checked():
    text = errors_of(scalar("@f", 3) + scalar("@g", 5), "--cse", *BOTH)
    before, after = dumps_of(text)
    log = before + after.replace("@g", "@h")
    assert "CSE (cse) removed or renamed @g" in tfn.read_log(log).verdict.headline
    assert tfn.read_log(log, function="f").verdict


def test_a_function_that_nothing_calls_may_be_treated_as_dead():
    verdict = verdict_on(scalar("@f", 3) + scalar("private @g", 5), "--remove-dead-values", *BOTH)
    assert verdict.status != "differs"


# Several compilations


@pytest.mark.parametrize("output", [False, True])
@pytest.mark.parametrize("flags", [BOTH, (AFTER,), (BEFORE,), (AFTER, CHANGE), (*BOTH, CHANGE)])
def test_each_part_of_a_split_file_is_checked_by_itself(flags, output):
    right = verdict_on(parts(RIGHT, OTHER, RIGHT), SPLIT, *PASSES, *flags, output=output)
    assert right.status == ("same" if flags[:2] == BOTH else "cannot tell")
    if flags != (AFTER, CHANGE):  # there the interpreter's dump is each part's first
        text = real_log(parts(OTHER, BROKEN, OTHER), SPLIT, *PASSES, *flags, output=output)
        log = tfn.read_log(text)
        assert log.culprit.pass_name == INTERPRETER and "constant 0.0" in log.culprit.before.source
        assert [step for step in log.steps if step.verdict is not None and step.verdict.status == "differs"] == [
            log.culprit
        ]


@pytest.mark.parametrize("flags", [BOTH, (AFTER,), (BEFORE,)])
@pytest.mark.parametrize("passes", ["canonicalize", ON_FUNCTIONS, f"{ON_FUNCTIONS},inline", f"sccp,{ON_FUNCTIONS}"])
def test_parts_with_several_functions(flags, passes):
    wider = calling(7).replace("i32", "i64")
    text = parts(calling(3), calling(5), wider, scalar("@helper", 2), scalar("@alone", 2), calling(3))
    verdict = verdict_on(text, SPLIT, pipeline(passes), *flags)
    assert verdict.status == ("same" if flags == BOTH else "cannot tell")


def test_output_that_breaks_into_the_dumps_changes_nothing():
    text, flags = parts(*[RIGHT, OTHER] * 4), (SPLIT, *PASSES, *BOTH)
    mixed = real_log(text, *flags)
    assert re.search(r"(?m)^.+// -----// IR Dump", mixed)
    for log in (mixed, errors_of(text, *flags)):
        assert "Checked 16 of 16 changes" in tfn.read_log(log).verdict.headline


@pytest.mark.parametrize("flags", [BOTH, (AFTER,), (BEFORE,)])
def test_a_part_that_fails_leaves_the_next_one_checked(flags):
    log = tfn.read_log(errors_of(parts(MATMUL.replace("0.0", "2.0"), BROKEN), SPLIT, *PASSES, *flags))
    assert log.culprit.pass_name == INTERPRETER


def test_runs_appended_to_one_file():
    def run(text, *flags, output=False):
        return real_log(text, *flags, *BOTH, output=output)

    first, second = run(RIGHT, *PASSES), run(OTHER, "--canonicalize")
    assert tfn.read_log(first + run(OTHER, *PASSES)).verdict
    unknown = tfn.read_log(first + second).verdict
    assert unknown.status == "cannot tell" and "`// -----`" in str(unknown)
    assert tfn.read_log(parts(first, second)).verdict
    assert tfn.read_log(run(RIGHT, *PASSES, output=True) + second).verdict
    assert tfn.read_log(first + run(OTHER, "--canonicalize", "--dump-pass-pipeline")).verdict


def test_the_end_of_one_run_does_not_stand_in_for_the_start_of_the_next():
    after_only = real_log(RIGHT, "--cse", *BOTH) + real_log(RIGHT, "--canonicalize", AFTER)
    assert "(canonicalize) is not checked" in tfn.read_log(after_only).verdict.headline
    before_only = real_log(parts(BROKEN, RIGHT), SPLIT, "--transform-interpreter", BEFORE)
    assert f"{INTERPRETER} is not checked" in tfn.read_log(before_only).verdict.headline
