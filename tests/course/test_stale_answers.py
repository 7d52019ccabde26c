"""A cell that fails leaves the earlier answer bound. The mark must not take that for the new one."""

import pytest

SETUP = """%load_ext tilefuse_nb
import tilefuse_nb as tfn
TEXT = '''func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}'''
SCRIPT = '%r = match value "%r" in %root\\ntile_using_forall %r tile_sizes [2]'
program = tfn.parse(TEXT)
def stop():
    raise KeyboardInterrupt"""
BODY = '\n%r = match value "%r" in %root\ntile_using_forall %r tile_sizes [2]'
RIGHT = "%%transform program -o answer --view none" + BODY
MARK = 'tfn.Exercise(program, tfn.Goal("threads", equals=4)).mark(answer)'


@pytest.fixture(params=["with ids", "without"])
def run(request, fresh_shell):
    def run(text, id, succeeds=True):
        result = fresh_shell.run_cell(text, cell_id=id if request.param == "with ids" else None)
        assert succeeds in (result.success, None)
        return result.result

    run(SETUP, "setup")
    run(RIGHT, "answer")
    return run


@pytest.mark.parametrize(
    "failing",
    [
        RIGHT.replace("[2]", "[2"),
        RIGHT.replace("program", "progam"),
        RIGHT.replace("-o", "-0"),
        RIGHT.replace("%%transform", "%%transfrom"),
        RIGHT.replace("%%transform", "%transform"),
        BODY,
        "%%tileir answer\nfunc.func @f(",
        "%tileir answer missing.mlir",
        "answer = program.transform('nonsense')",
        "answer = program.transform(SCRIPT",
        "answer, other = 1 / 0",
        "stop()\nanswer = program",
        "answer = program.transform(SCRIPT)\nanswer = answer.transform('nonsense')",
        "%%capture\nanswer = 1 / 0",
    ],
)
def test_an_answer_cell_that_fails_is_not_passed(run, failing):
    run(failing, "answer", succeeds=None)  # `%%capture` reports success
    run("unrelated = 1", "other")
    mark = run(MARK, "mark")
    assert not mark and "The cell that sets `answer` failed when it last ran." in str(mark)
    assert run("tfn.cost(answer).threads", "other") == 4
    run(RIGHT, "answer")
    assert run(MARK, "mark")


@pytest.mark.parametrize(
    "failing",
    [
        "answer.summry()",
        "%tilecheck program answer --nonsense",
        "%%transform answer -o further\nnonsense",
        "%%transform program // unlike my answer\nnonsense",
        RIGHT.replace("-o answer", "-o other").replace("[2]", "[2"),
        "def f():\n    answer = 1\n    return 1 / 0\nf()",
    ],
)
def test_other_cells_may_fail(run, failing):
    run(failing, "other", succeeds=False)
    assert run(MARK, "mark")


def test_a_copy_of_the_answer_is_still_good(run):
    run("good = answer", "other")
    run("answer = 1 / 0", "answer", succeeds=False)
    assert run(MARK.replace("(answer)", "(good)"), "mark")
    run("answer = good", "answer")
    assert run(MARK, "mark")


def test_a_script_as_text_goes_stale_too_and_its_own_cell_may_mark_it(run):
    run("answer = SCRIPT", "answer")
    run("answer = SCRIPT + 1", "answer", succeeds=False)
    assert not run(MARK, "mark")
    assert run(f"answer = SCRIPT\n{MARK}", "answer")


def test_a_cell_that_no_longer_sets_the_answer(fresh_shell):
    for text, id in (SETUP, "setup"), (RIGHT, "answer"), (RIGHT.replace("-o answer", ""), "answer"):
        assert fresh_shell.run_cell(text, cell_id=id).success
    assert "once set `answer` no longer does" in str(fresh_shell.run_cell(MARK, cell_id="mark").result)
