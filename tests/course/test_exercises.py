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
        return sum(not level.name.startswith("untiled") for level in tfn.cost(answer).levels)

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


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        (Goal("first", lambda answer: next(iter(())), at_most=1), "StopIteration"),
        (Goal("nothing", lambda answer: None, at_most=1), "None, which is not a number"),
        (Goal("tiles", view="tiles", at_most=4), "which is not a number"),
        (Goal("tile_size", op="matmul", at_most=4), "there is no op `matmul`"),
        (Goal("tile_size", tensor="%y", at_most=4), "has no %y"),
        (Goal("tile_size", axis=1, at_most=4), "with an axis 1"),
        (Goal("conflict", view="memory", at_most=1), "no such load or store in shared memory"),
    ],
)
def test_a_figure_that_cannot_be_measured_is_a_miss(goal, words):
    mark = Exercise(pairs, goal).mark(FUSED)
    assert not mark and "not measured" in str(mark) and words in str(mark)


def test_a_step_that_raises_is_a_miss():
    @tfn.extending.transform()
    def mine(edit, op):
        return {}["tile"]

    mark = Exercise(pairs).mark(LAST + "mine %r")
    assert not mark and "KeyError: 'tile'" in str(mark) and "<answer>:2" in str(mark)


PARTS = LAST + "%parts = split %r after 2 {dimension = 0}\n%first, %rest = split_handle %parts\n"
ON_X = "(mapping = [#gpu.thread<x>])"


@pytest.mark.parametrize("rewrite", ["", "generalize %rest"])
@pytest.mark.parametrize(
    ("goal", "words"),
    [
        (Goal("tile_size", op="conv_1d", at_most=2), "measured 12"),
        (Goal("tile_size", op="conv_1d", axis=0, at_most=2), "measured 6"),
        (Goal("tile_size", op="conv_1d", tensor="%p", at_most=2), "measured 7"),
        (Goal("threads", at_least=2), "measured 1"),
        (Goal("threads", view="threads", at_least=2), "not measured"),
        (Goal("tiles", view="tiles", op="conv_1d", equals=[2]), "measured [6]"),
    ],
)
def test_a_goal_holds_in_every_part_of_an_op(goal, words, rewrite):
    exercise = Exercise(pairs, goal)
    mark = exercise.mark(f"{PARTS}tile_using_forall %first tile_sizes [1] {ON_X}\n{rewrite}")
    assert not mark and words in str(mark)


def test_a_goal_holds_in_every_tile_block_and_warp():
    def measured(script, name, **options):
        return str(Exercise(pairs, Goal(name, **options)).mark(LAST + script))

    ragged = "tile_using_forall %r tile_sizes [3]"
    assert "Passed" in (mark := measured(ragged, "tile_size", op="%r", axis=0, at_most=3)) and "measured 2 to 3" in mark
    assert "✗ tile size of %r: at least 3; measured 2" in measured(ragged, "tile_size", op="%r", axis=0, at_least=3)
    assert "✓ tiles of %r: exactly 4" in measured("tile_using_forall %r num_threads [6]", "tiles", op="%r", equals=4)
    blocks = "%t, %b = tile_using_forall %r tile_sizes [3] (mapping = [#gpu.block<x>])\n"
    threads = f"{blocks}tile_using_forall %t num_threads [3] {ON_X}"
    assert "✗ idle: exactly 0; measured 1" in measured(threads, "idle", view="threads", equals=0)

    row = tfn.parse("""func.func @f(%x: tensor<40xf32>) -> tensor<40xf32> {
      %e = tensor.empty() : tensor<40xf32>
      %r = linalg.exp ins(%x : tensor<40xf32>) outs(%e : tensor<40xf32>) -> tensor<40xf32>
      return %r : tensor<40xf32>
    }""")
    exercise = Exercise(row, Goal("sectors", view="memory", tensor="%x", equals=4))
    assert "measured 1" in str(exercise.mark(f"{LAST}tile_using_forall %r num_threads [40] {ON_X}"))


def exps(size):
    return tfn.parse(f"""!t = tensor<{size}xf32>
    func.func @f(%x: !t) -> !t {{
      %e = tensor.empty() : !t
      %r = linalg.exp ins(%x : !t) outs(%e : !t) -> !t
      return %r : !t
    }}""")


@pytest.mark.parametrize(
    ("outer", "place"),
    [
        ("tile_using_forall %r tile_sizes [28] (mapping = [#gpu.block<x>])", "block x=1, warp 0"),
        ("tile_using_for %r tile_sizes [28]", "turn 1"),
    ],
)
@pytest.mark.parametrize("size", [28 * 3, 28 * 3 + 2, 28 * 400])
def test_sectors_are_counted_in_later_blocks_and_turns(outer, place, size):
    """112 bytes touch 4 sectors wherever they start, but 120 bytes touch 5 if they start at byte 120."""
    for tile in 28, 30:
        starts = range(0, size, tile)
        touched = [len({4 * element // 32 for element in range(at, min(at + tile, size))}) for at in starts]
        script = f"{LAST}%t, %l = {outer}\ntile_using_forall %t tile_sizes [1] {ON_X}".replace("28", str(tile))
        answer = exps(size).transform(script)
        mark = Exercise(exps(size), Goal("sectors", view="memory", tensor="%x", at_most=4)).mark(answer)
        assert bool(mark) == (max(touched) <= 4) == (tile == 28)
        assert f"measured {min(touched)}" in str(mark) if mark else "measured 5" in str(mark) and place in str(mark)


def test_an_address_from_data_meets_no_goal():
    gather = tfn.parse("""func.func @f(%x: tensor<999xf32>, %at: tensor<32xindex>) -> tensor<32xf32> {
      %e = tensor.empty() : tensor<32xf32>
      %r = linalg.map ins(%at : tensor<32xindex>) outs(%e : tensor<32xf32>) (%i: index) {
        %element = tensor.extract %x[%i] : tensor<999xf32>
        linalg.yield %element : f32
      }
      return %r : tensor<32xf32>
    }""")
    exercise = Exercise(gather, Goal("sectors", view="memory", at_most=8))
    assert "depends on data" in str(exercise.mark(f"{LAST}tile_using_forall %r num_threads [32] {ON_X}"))


def test_threads_are_counted_in_every_launch_of_a_kernel():
    """Parts of 5 in blocks of 3 give tiles of 3, 2, 3, 2, 3 and 1."""
    script = f"""{LAST}%part, %parts = tile_using_for %r tile_sizes [5]
    %t, %b = tile_using_forall %part tile_sizes [3] (mapping = [#gpu.block<x>])
    tile_using_forall %t num_threads [3] {ON_X}"""
    assert "measured 2" in str(Exercise(exps(14), Goal("idle", view="threads", at_most=1)).mark(script))


@pytest.mark.parametrize("goal", [Goal("steps", at_most=2), Goal("lines", lambda answer: len(answer.steps), at_most=2)])
def test_steps_are_counted_over_every_script_since_the_exercises_program(goal):
    start = pairs.transform(LAST)
    exercise, short = Exercise(start, goal), start.transform("apply_cse to %root\nfuse %r tile_sizes [2]")
    assert exercise.mark(short.transform(""))
    assert "measured 3" in str(exercise.mark(short.transform("apply_cse to %root").transform("")))


def test_steps_within_a_block_count():
    script = LAST + "foreach %r : !transform.any_op {\n^bb0(%op: !transform.any_op):\nfuse %op tile_sizes [2]\n}"
    assert Exercise(pairs, Goal("steps", equals=3)).mark(script)


@pytest.mark.parametrize("goal", [Goal("kernels", equals=1), Goal("ops", lambda a: len(tfn.cost(a).ops), equals=1)])
def test_only_the_function_that_was_checked_is_measured(goal):
    dummy = """func.func @main(%x: tensor<9xf32>) -> tensor<9xf32> {
      %r = linalg.exp ins(%x : tensor<9xf32>) outs(%x : tensor<9xf32>) -> tensor<9xf32>
      return %r : tensor<9xf32>
    }"""
    calling = PAIRS.replace(
        "linalg.exp ins(%x : tensor<9xf32>) outs(%empty : tensor<9xf32>)", "call @main(%x) : (tensor<9xf32>)"
    )
    for text in (PAIRS + dummy, calling + dummy):
        assert "exactly 1; measured 2" in str(Exercise(pairs, goal, by_hand=True).mark(text))


def test_the_answers_scripts_must_pass_on_the_other_programs_too():
    longer = tfn.parse(PAIRS.replace("<9x", "<17x").replace("<8x", "<16x"))
    exercise = Exercise(pairs, Goal("tiles", op="%r", equals=4), also={"on 16 outputs": longer})
    assert exercise.mark(pairs.transform(LAST).transform("tile_using_forall %r num_threads [4]"))
    mark = exercise.mark(FUSED)
    assert not mark and "✗ the same steps, on 16 outputs:" in str(mark) and "measured 8" in str(mark)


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
        (lambda: Goal("kernels", op="exp", at_most=4), "`op=` is for arithmetic"),
        (lambda: Goal("tile_size", axis=-1, at_most=4), "counts from 0"),
        (lambda: Exercise(pairs, also=[pairs]), "dict of programs"),
        (lambda: Exercise(pairs, also={"again": pairs}, by_hand=True), "no script"),
    ],
)
def test_a_teachers_mistake_is_an_error(write, words):
    with pytest.raises(tfn.Error, match=words):
        write()


MATMUL = tfn.parse("""
func.func @f(%a: tensor<4x6xf32>, %b: tensor<6x16xf32>, %c: tensor<4x16xf32>) -> tensor<4x16xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<4x6xf32>, tensor<6x16xf32>) outs(%c : tensor<4x16xf32>) -> tensor<4x16xf32>
  return %r : tensor<4x16xf32>
}""")
VECTORIZED = LAST + "%t, %i, %j, %k = tile_using_for %r tile_sizes {}\nvectorize %t\n"
HOISTED = VECTORIZED + "hoist_redundant_vector_transfers %root\n"
UNROLLED = """%sum = match ops{["vector.multi_reduction"]} in %root
%loop = get_parent_op %sum {op_name = "scf.for"}
unroll %loop {factor = 2}"""
STEPS = LAST + "%t, %i = tile_using_for %r tile_sizes [2]\n"
PADDED = STEPS + 'pad %t {padding_dimensions = [0, 1, 2], nofold_flags = [1, 0, 0], copy_back_op = "none"}\n'
BUFFERIZED = "one_shot_bufferize %root {bufferize_function_boundaries = true}\n"


@pytest.mark.parametrize(
    ("name", "script", "figure"),
    [
        ("vector_width", STEPS, 1),
        ("vector_width", VECTORIZED.format([2, 8, 1]), 8),
        ("strided_loads", HOISTED.format([2, 8, 1]), 2),
        ("strided_loads", HOISTED.format([2, 16, 1]), 1),  # whole rows of %b follow one another
        ("strided_loads", HOISTED.format([1, 16, 1]), 0),  # and so do the elements of a row of %a
        ("strided_loads", HOISTED.format([1, 16, 1]) + UNROLLED, 0),
        ("strided_loads", VECTORIZED.format([1, 16, 1]), 1),  # the sums are loaded again and again
        ("copies", STEPS, 0),
        ("copies", PADDED, 1),  # a 2 x 6 tile of %a
        ("copies", PADDED + BUFFERIZED, 1),
        ("buffer_bytes", PADDED, 2 * 6 * 4),
        ("allocations", PADDED, 2),
        ("allocations", PADDED + BUFFERIZED + "buffer_loop_hoisting %root", 1),
    ],
)
def test_the_figures_of_vectors_and_buffers(name, script, figure):
    assert (mark := Exercise(MATMUL, Goal(name, equals=figure)).mark(script)), mark


def test_a_copy_counts_when_it_is_written_as_loads_and_stores():
    loops = BUFFERIZED.replace("true", 'true, memcpy_op = "linalg.copy"')
    loops += '%copy = match ops{["linalg.copy"]} in %root\nconvert_to_loops %copy'
    assert (mark := Exercise(MATMUL, Goal("copies", equals=1)).mark(PADDED + loops)), mark


def test_storing_a_vector_that_was_computed_is_no_copy():
    script = '%p = match value "%p" in %root\nvectorize %p vector_sizes [16]'
    assert (mark := Exercise(pairs, Goal("copies", equals=0)).mark(script)), mark


def test_a_proof_for_a_range_of_sizes_is_not_a_proof_for_all():
    exercise = Exercise(tfn.parse(str(MATMUL).replace("<4x", "<?x")), Goal("proved"))
    assert exercise.mark(LAST + "tile_using_forall %r tile_sizes [3]")
    assert "from 0 to 32" in str(mark := exercise.mark(LAST + "tile_using_forall %r num_threads [3]")) and not mark
