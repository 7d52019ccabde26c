"""Marking. The figures are worked out on paper, for an exp that a sum of neighbours reads."""

import pytest

import tilefuse_nb as tfn
from tilefuse_nb import Exercise, Goal

PAIRS = """
func.func @pairs(%x: tensor<9xf32>, %ones: tensor<2xf32>, %start: tensor<8xf32>) -> tensor<8xf32> {
  %empty = tensor.empty() : tensor<9xf32>
  %p = linalg.exp ins(%x : tensor<9xf32>) outs(%empty : tensor<9xf32>) -> tensor<9xf32>
  %r = linalg.conv_1d ins(%p, %ones : tensor<9xf32>, tensor<2xf32>) outs(%start : tensor<8xf32>) -> tensor<8xf32>
  return %r : tensor<8xf32>
}"""
pairs = tfn.parse(PAIRS)
LAST = '%r = match value "%r" in %root\n'
FUSED = LAST + "fuse %r tile_sizes [2] {use_forall}"  # 4 tiles compute 3 exps each: 12 for 9
THREADED = LAST + "tile_using_forall %r num_threads [6] (mapping = [#gpu.thread<x>])"  # 2 each, so 2 have none


@pytest.mark.parametrize(
    ("name", "script", "figure", "source"),
    [
        ("recomputation", FUSED, 3, "computes 12 points, of which 9 are new"),
        ("arithmetic", FUSED, 12 + 8 * 2 * 2, "linalg.conv_1d %r: 32 operations"),
        ("working_set", FUSED, 4 * (3 + 3 + 2 + 2), "4 parallel tiles: 40 bytes touched"),
        ("bytes_moved", FUSED, 4 * 4 * (3 + 2 + 2 + 2), "4 parallel tiles: 144 bytes moved"),
        ("kernels", THREADED, 2, "untiled linalg.exp %p"),
        ("threads", THREADED, 6, "6 threads, 2 idle"),
        ("idle_threads", THREADED, 2, "6 threads, 2 idle"),
    ],
)
def test_a_bound_is_met_at_the_figure_and_a_miss_says_where_it_comes_from(name, script, figure, source):
    answer = pairs.transform(script)
    assert Exercise(pairs, Goal(name, at_least=figure, at_most=figure, equals=figure)).mark(answer)
    for bound in ({"at_most": figure - 1}, {"at_least": figure + 1}, {"equals": figure + 1}):
        mark = Exercise(pairs, Goal(name, **bound, hint="Think again.")).mark(answer)
        assert not mark
        assert all(words in str(mark) for words in (f"measured {figure}\n", source, "hint: Think again."))


def test_every_goal_must_be_met_and_only_a_miss_shows_its_hint():
    goals = Goal("kernels", equals=1, hint="first"), Goal("recomputation", equals=0, hint="second")
    mark = Exercise(pairs, *goals).mark(FUSED)
    assert not mark
    assert "✓ kernels: exactly 1" in str(mark) and "first" not in str(mark) and "second" in str(mark)


def test_a_goal_on_a_view_misses_where_the_view_does_not_apply():
    exercise = Exercise(pairs, Goal("idle", view="threads", op="conv_1d", equals=2))
    assert exercise.mark(THREADED)
    assert "✗ idle of conv_1d: exactly 2; not measured" in str(mark := exercise.mark(LAST)) and not mark


def test_a_teachers_measure_is_bounded_or_must_be_true():
    def loops(answer):
        return str(answer).count("= scf.forall")

    for goal in (Goal("loops", loops, equals=1), Goal("it has a loop", loops)):
        assert [bool(Exercise(pairs, goal).mark(script)) for script in (FUSED, LAST)] == [True, False]


def test_a_wrong_answer_misses_though_it_meets_the_goals():
    racy = pairs.transform(LAST + "tile_using_forall %r num_threads [0, 2]", force=True)
    mark = Exercise(pairs, Goal("threads", at_least=2)).mark(racy)
    assert not mark and "race" in str(mark) and "line 2" in str(mark)


def test_an_answer_must_descend_from_the_program_unless_it_is_by_hand():
    pasted = str(pairs.transform(FUSED))
    assert "not a schedule of <Program @pairs>" in str(mark := Exercise(pairs).mark(tfn.parse(pasted))) and not mark
    assert Exercise(pairs).mark(tfn.parse(PAIRS).transform(LAST).transform("tile_using_for %r tile_sizes [4]"))
    assert Exercise(pairs, by_hand=True).mark(pasted)
    assert not Exercise(pairs, by_hand=True).mark(pasted.replace("linalg.exp", "linalg.abs"))
    assert not Exercise(pairs, by_hand=True).mark("")
    assert not Exercise(pairs, by_hand=True).mark(pasted.replace("@pairs", "@other").replace("%x:", "%n: i32, %x:"))


@pytest.mark.parametrize(("answer", "words"), [(None, "not a NoneType"), (LAST + "tile %q", "<answer>:2:")])
def test_what_is_no_answer_is_a_miss_and_not_an_exception(answer, words):
    mark = Exercise(pairs).mark(answer)
    assert not mark and words in str(mark)


def test_sizes_and_function_choose_what_is_measured():
    open_sized = """
    func.func @negate(%x: tensor<?xf32>) -> tensor<?xf32> {
      %r = linalg.negf ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    both = tfn.parse(PAIRS + open_sized)
    assert Exercise(both, Goal("arithmetic", equals=100), function="negate", sizes=100).mark(both)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: Goal("working set", at_most=1), "Did you mean `working_set`"),
        (lambda: Goal("working_set", 1024), "at_most=1024"),
        (lambda: Goal("working_set"), "has no bound"),
        (lambda: Goal("working_set", at_most="32 KB"), "take numbers"),
        (lambda: Goal("sectors", tensor="%x", at_most=4), "needs a view"),
        (lambda: Goal("sectors", view="banks", at_most=4), "needs a view"),
        (lambda: Exercise(PAIRS), "takes a program"),
        (lambda: Exercise(pairs, [Goal("kernels", equals=1)]), "one by one"),
        (lambda: Exercise(pairs, Goal("tiles", view="tiles", at_most=4)).mark(FUSED), "not a number"),
    ],
)
def test_a_teachers_mistake_is_an_error(write, words):
    with pytest.raises(tfn.Error, match=words):
        write()
