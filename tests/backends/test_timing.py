"""`time` and the magics that compile. No test looks at how long anything took."""

import numpy as np
import pytest
from backend_support import shipped
from IPython.utils.capture import capture_output
from support import require
from test_backends import MATMUL, whole

import tilefuse_nb as tfn
from tilefuse_nb import timing

DYNAMIC = tfn.parse(MATMUL.replace("T", "f32"))
MATCH = '%mm = match ops{["linalg.matmul"]} in %root\n'


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    require("c++")
    monkeypatch.setattr(timing, "_MOST_CALLS", 5)


def test_rates_are_the_work_over_the_median():
    timings = tfn.time({"$x$ <b>": DYNAMIC}, sizes={"%a": (6, 8), "%b": (8, 10)})
    assert [row.name for row in timings.rows] == ["$x$ <b>", "NumPy, op by op"]
    for row in timings.rows:
        assert row.fastest <= row.seconds <= row.slowest
        assert row.gflops * row.seconds * 1e9 == pytest.approx(2 * 6 * 8 * 10)
        assert row.gbps * row.seconds * 1e9 == pytest.approx(4 * (6 * 8 + 8 * 10 + 2 * 6 * 10))
    flops, _ = timings.figure().axes
    assert [bar.get_width() for bar in flops.patches] == pytest.approx([row.gflops for row in timings.rows])


def test_a_plain_product_stands_beside_blas():
    assert tfn.time(shipped("gpu_matmul", n4096=128)).rows[-1].name == "NumPy's BLAS"


def test_what_is_wrong_is_not_timed():
    script = '%mm = match value "%c" in %root\n%fill = match value "%init" in %root\n'
    script += "%step, %k = tile_using_for %mm tile_sizes [0, 0, 16]\nfuse_into_containing_op %fill into %k"
    broken = shipped("gpu_matmul", n4096=128)._parent.transform(script, force=True)
    with pytest.raises(tfn.Error, match="`broken` is not timed, because it is wrong: result 0"):
        tfn.time({"broken": broken})
    with pytest.raises(tfn.Error, match="`<lambda>` is not timed"):
        tfn.time(DYNAMIC, peer=lambda a, b, c: a @ b, sizes=8)
    with pytest.raises(tfn.Error, match="the peer `<lambda>` raised TypeError") as caught:
        tfn.time(DYNAMIC, peer=lambda a, b: a @ b, sizes=8)
    assert "%a, %b, %c" in caught.value.hint
    with pytest.raises(tfn.Error, match=r"`other` is not timed, because .* takes 2 arguments"):
        tfn.time({"first": DYNAMIC, "other": shipped("gpu_matmul", n4096=128)}, sizes=8)


def doubling(stride):
    """Four threads double four elements each. At a stride below 4 they race, and still write the right values."""
    whole, tile = f"tensor<{3 * stride + 4}xf32>", "tensor<4xf32>"
    return tfn.parse(f"""func.func @f(%x: {whole}) -> {whole} {{
      %r = scf.forall (%i) in (4) shared_outs(%o = %x) -> ({whole}) {{
        %at = affine.apply affine_map<(i) -> (i * {stride})>(%i)
        %in = tensor.extract_slice %x[%at] [4] [1] : {whole} to {tile}
        %two = linalg.add ins(%in, %in : {tile}, {tile}) outs(%in : {tile}) -> {tile}
        scf.forall.in_parallel {{ tensor.parallel_insert_slice %two into %o[%at] [4] [1] : {tile} into {whole} }}
      }}
      return %r : {whole}
    }}""")


def doubled(size):
    type = f"tensor<{size}xf32>"
    return tfn.parse(f"""func.func @f(%x: {type}) -> {type} {{
      %r = linalg.add ins(%x, %x : {type}, {type}) outs(%x : {type}) -> {type}
      return %r : {type}
    }}""")


@pytest.mark.parametrize("work", [10, 10**9])
def test_a_race_written_by_hand_is_not_timed_though_its_result_is_right(work):
    racy, x = doubling(3), np.arange(13, dtype=np.float32)
    np.testing.assert_array_equal(racy.compile("cpu")(x), 2 * x)
    tidied = racy.transform("apply_cse to %root")
    for programs in ({"racy": racy}, {"plain": doubled(13), "racy": racy}, {"plain": doubled(13), "racy": tidied}):
        with pytest.raises(tfn.Error, match=r"`racy` is not timed, because .*both write"):
            tfn.time(programs, work=work)
    assert len(tfn.time({"plain": doubled(16), "apart": doubling(4)}, work=work).rows) == 3


@pytest.mark.usefixtures("no_proofs")
def test_a_forced_race_is_not_timed_whichever_script_made_it():
    racy = DYNAMIC.transform(MATCH + "%tile, %loop = tile_using_forall %mm tile_sizes [0, 0, 16]", force=True)
    later = racy.transform("tile_using_for %tile tile_sizes [2]")
    for program, hint in ((racy, "This step breaks it."), (later, "An earlier script broke it: number 1 of 2.")):
        with pytest.raises(tfn.Error, match="`racy` is not timed, because it is wrong") as caught:
            tfn.time({"plain": DYNAMIC, "racy": program}, sizes=8)  # at this size there is only one tile
        assert caught.value.line == 2 and caught.value.hint.endswith(hint)
    with pytest.raises(tfn.Error, match="no check clears a step that was forced") as caught:
        tfn.time(later, sizes=8, work=10)
    assert caught.value.line == 2 and "work=" in caught.value.hint


def test_a_forced_step_that_the_check_clears_is_timed():
    @tfn.extending.transform()
    def wary(edit, op):
        edit.refuse("it may be wrong", "Leave it out.")

    harmless = DYNAMIC.transform(MATCH + "wary %mm", force=True)
    assert repr(tfn.time(harmless, sizes=8)).startswith("On cpu, each result checked first.\nschedule")


@pytest.mark.usefixtures("no_proofs")
def test_the_chart_names_a_schedule_that_was_too_large_to_check():
    tiled = DYNAMIC.transform(MATCH + "tile_using_forall %mm tile_sizes [4, 4]")
    timings = tfn.time({"plain": DYNAMIC, "tiled": tiled}, sizes=8, work=10)
    assert "Not checked for races and bounds: tiled." in timings.figure().get_suptitle()
    assert "tiled: Cannot tell" in repr(timings)


@pytest.mark.usefixtures("no_proofs")
def test_the_magics(fresh_shell):
    shell, (a, b, c) = fresh_shell, whole(3, 5, 5)
    shell.run_line_magic("load_ext", "tilefuse_nb")
    shell.user_ns.update(plain=DYNAMIC, a=a, b=b, c=c)
    shell.run_line_magic("tilerun", "plain a b c -o d --backend cpu")
    np.testing.assert_array_equal(shell.user_ns["d"], a @ b + c)
    assert shell.run_line_magic("tilerun", "plain --size 7").shape == (7, 7)
    with capture_output() as shown:
        shell.run_line_magic("tilesource", "plain --backend cuda")
        shell.run_line_magic("tiletime", "plain --size 7 -o times")
    source, chart = (output.data for output in shown.outputs)
    assert "__global__" in source["text/plain"] and "&lt;" in source["text/html"]
    assert "image/png" in chart and shell.user_ns["times"].rows[0].name == "plain"
    with pytest.raises(tfn.Error, match=r"no Python variable `np\.matmull`"):
        shell.run_line_magic("tiletime", "plain --peer np.matmull")
    script = MATCH + "tile_using_forall %mm tile_sizes [0, 0, 2]"
    shell.user_ns["racy"] = DYNAMIC.transform(script, force=True)
    with pytest.raises(tfn.Error, match="`racy` is not timed, because it is wrong"):
        shell.run_line_magic("tiletime", "plain racy")
    shell.run_line_magic("config", "TileMagics.work = 10")
    with pytest.raises(tfn.Error, match="no check clears"):
        shell.run_line_magic("tiletime", "plain racy")
