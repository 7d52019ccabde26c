"""Sweeps: their rows, what they survive, and where they run."""

import contextlib
import itertools
import math
import os
import pickle
import signal
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pandas
import psutil
import pytest
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.sweeping import job
from tilefuse_nb.sweeping.pickling import pack, unpack
from tilefuse_nb.sweeping.table import Table

ext = tfn.extending
TEXT = """func.func @f(%a: tensor<${S}x8xf32>, %b: tensor<8x${S}xf32>, %c: tensor<${S}x${S}xf32>)
    -> tensor<${S}x${S}xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<${S}x8xf32>, tensor<8x${S}xf32>)
      outs(%c : tensor<${S}x${S}xf32>) -> tensor<${S}x${S}xf32>
  return %r : tensor<${S}x${S}xf32>
}"""
MATMUL = tfn.parse(TEXT.replace("${S}", "16"))
MATCH = '%mm = match ops{["linalg.matmul"]} in %root\n'
TILE = MATCH + "tile_using_forall %mm tile_sizes [${M}, ${N}, ${K}]"
MISBEHAVE = MATCH + 'misbehave %mm {how = "${HOW}"}'


def sweep(*arguments, **options):
    return tfn.sweep(*arguments, progress=False, **options)


def column(table, name):
    return [row[name] for row in table]


def define_misbehave():
    notebook = os.getpid()

    @ext.transform()
    def misbehave(edit, op, *, how: str):
        print("what a step prints disturbs nothing")
        if how == "raise":
            raise KeyError("oops")
        if how == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "interrupt":
            time.sleep(0.2)
            os.kill(notebook, signal.SIGINT)
        if how in ("hang", "interrupt"):
            time.sleep(600)
        if how == "wary":
            edit.refuse("it may be wrong", "Leave it out.")
        if how == "wrong":
            edit.replace(op, op.operands[2:])


def workers_left():
    children = psutil.Process().children()
    return [child for child in children if child.status() != "zombie" and "sweeping" in " ".join(child.cmdline())]


@pytest.fixture(scope="module")
def table():
    return sweep(MATMUL, TILE, {"M": [8, 2, 16], "N": [4, 8], "K": [0, 4]})


def test_rows_hold_the_verdict_and_the_cost_in_the_order_of_the_grid(table):
    frame = pandas.DataFrame(table)
    assert list(zip(frame.M, frame.N, frame.K)) == list(itertools.product([8, 2, 16], [4, 8], [0, 4]))
    tiled, racy = frame[frame.K == 0], frame[frame.K == 4]
    assert set(tiled.status) == {"same"}
    assert set(tiled.arithmetic) == {2 * 16 * 16 * 8}
    assert list(tiled.working_set) == list(4 * (8 * tiled.M + 8 * tiled.N + tiled.M * tiled.N))
    assert set(racy.status) == {"refused"}
    assert racy.message.str.startswith("line 2: ").all()
    assert racy.bytes_moved.isna().all()
    assert not workers_left()


def test_the_plots_show_the_best_of_each_cell_and_the_front(table):
    image = table.heatmap("working_set").axes[0].images[0].get_array()
    assert image.tolist() == [[4 * (8 * m + 8 * n + m * n) for n in (4, 8)] for m in (2, 8, 16)]
    assert "refused" in [text.get_text() for text in table.heatmap(x="K", y="M").axes[0].texts]
    plot = table.pareto()
    assert list(plot.axes[0].lines[0].get_xdata()) == column(table.front(), "working_set")
    assert repr(plot).startswith("Pareto front of working_set and bytes_moved")
    assert plot._repr_png_().startswith(b"\x89PNG")


def test_the_front_is_the_rows_that_nothing_beats():
    figures = [(1, 9), (2, 9), (2, 5), (2, 5), (3, 6), (4, 1), (0, 0), (0, math.nan)]
    rows = Table({"status": "same", "working_set": x, "seconds": y, "intensity": y, "message": ""} for x, y in figures)
    rows[6]["status"] = "differs"
    assert [(row["working_set"], row["seconds"]) for row in rows.front()] == [(1, 9), (2, 5), (2, 5), (4, 1)]
    assert rows.front("working_set", "intensity") == rows[:1]
    assert rows.best() is rows[5]
    with pytest.raises(tfn.Error, match="Did you mean `seconds`"):
        rows.best("second")


RACY = MATMUL.transform(MATCH + "%tile, %loop = tile_using_forall %mm tile_sizes [0, 0, 4]", force=True)
GO_ON = "tile_using_for %tile tile_sizes [${T}]"


def test_a_sweep_of_a_wrong_program_is_wrong_and_blames_the_earlier_script():
    rows = sweep(RACY, GO_ON, {"T": [2, 4]})
    assert column(rows, "status") == ["differs"] * 2
    assert "with the original program, 2 scripts earlier" in repr(rows).splitlines()[0]
    assert "An earlier script broke it: number 1 of 2." in rows[0]["message"]
    assert "line 2: %tile, %loop = tile_using_forall" in rows[0]["message"]
    with pytest.raises(tfn.Error, match="no usable row"):
        rows.best()


def test_a_fault_that_is_no_race_is_found_in_an_earlier_script_too():
    define_misbehave()
    wrong = MATMUL.transform(MISBEHAVE.replace("${HOW}", "wrong"))
    assert column(sweep(wrong, "apply_cse to %root", {}), "status") == ["differs"]


@pytest.mark.parametrize(
    ("size", "check", "statuses"), [(2**17, True, ["same", "differs"]), (16, False, ["unchecked", "forced"])]
)
def test_a_forced_step_that_no_check_clears_is_never_chosen(size, check, statuses):
    points = [{"S": size, "M": 2, "N": 2, "K": 0}, {"S": size, "M": 8, "N": 8, "K": 4}]
    rows = right, racy = sweep(TEXT, TILE, points, force=True, check=check)
    assert column(rows, "status") == statuses
    assert racy["bytes_moved"] < right["bytes_moved"]
    assert rows.best() is right and rows.front() == [right]
    assert "M=2" in repr(rows.heatmap()) and "M=8" not in repr(rows.heatmap()) + repr(rows.pareto())


def test_a_race_is_never_timed_in_a_sweep():
    (forced,) = sweep(RACY, GO_ON, {"T": 2}, check=False, time="numpy")
    (by_hand,) = sweep(str(RACY), MATCH + "tile_using_for %mm tile_sizes [2]", {}, check=False, time="numpy")
    assert (forced["status"], by_hand["status"]) == ("forced", "differs")
    assert "would race" in forced["message"]
    assert math.isnan(forced["seconds"]) and math.isnan(by_hand["seconds"])


def test_a_forced_step_that_the_check_clears_is_usable():
    define_misbehave()
    best = sweep(MATMUL, MISBEHAVE, {"HOW": "wary"}, force=True).best()
    assert (best["status"], best["message"]) == ("same", "warning: forced: it may be wrong")


def test_a_point_is_checked_at_the_sizes_that_it_is_timed_at(monkeypatch):
    checked = []
    monkeypatch.setattr(job, "check", lambda *pair, **options: checked.append(options) or tfn.check(*pair, **options))
    task = job.Job([tfn.parse(TEXT.replace("${S}", "?"))], TILE, [], False, True, "numpy", None, 77)
    assert list(task.time(GRID))[-1]["seconds"] > 0
    assert [array.shape for array in checked[0]["inputs"]] == [(77, 8), (8, 77), (77, 77)]


def test_a_row_keeps_what_a_green_verdict_left_unchecked(monkeypatch):
    monkeypatch.setattr(job, "check", lambda *pair, **options: Verdict("same", "Same values. Not tried: NaN."))
    updates = list(job.Job([MATMUL], TILE, [], False, True, None, None, None).judge(GRID))
    assert updates[-2:] == [{"status": "same"}, {"message": "Not tried: NaN."}]


def test_a_tie_is_not_broken_in_silence():
    """The innermost tiles decide the bytes moved, so the outer ones tie."""
    script = MATCH + "%t, %l = tile_using_forall %mm tile_sizes [${M}, 8]\ntile_using_forall %t tile_sizes [${T}]"
    rows = sweep(MATMUL, script, {"T": [2, 4], "M": [4, 8, 16]})
    with pytest.warns(UserWarning, match=r"`bytes_moved` cannot tell 3 points apart: \(T=4 M=4\)") as warned:
        best = rows.best()
    assert 'time="cpu"' in str(warned[0].message) and 'best("bytes_moved", "outer_bytes_moved")' in str(
        warned[0].message
    )
    assert best == rows[3] and isinstance(best, dict) and "ties with 2 other points" in repr(best)
    with warnings.catch_warnings(action="error"):
        assert rows.best("bytes_moved", "outer_bytes_moved") is rows[5]
        heatmap, pareto = rows.heatmap(), rows.pareto()
    assert "3 points tie" in repr(heatmap) and "M=" not in repr(heatmap) + heatmap.axes[0].get_title("left")
    assert [patch.get_xy() for patch in heatmap.axes[0].patches] == [(x - 0.5, 0.5) for x in range(3)]
    assert {text.get_text() for text in pareto.axes[0].texts} == {"3 points tie"}
    assert len({(row["bytes_moved"], row["outer_bytes_moved"]) for row in rows}) == 6 and "outer_" in repr(rows)


def test_a_row_says_what_its_cost_leaves_out_and_a_table_that_its_times_are_simulated():
    text = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      %r = math.exp %x : tensor<4xf32>
      return %r : tensor<4xf32>
    }"""
    require("c++")
    rows = sweep(text, "apply_cse to %root", {}, time="cuda-sim")
    assert "math.exp is not counted" in rows[0]["message"]
    assert "say nothing about a GPU" in repr(rows)


def test_a_users_text_stays_text():
    rows = Table([{"T": "<b>$x_$", "status": "same", "bytes_moved": 4, "message": "<script>"}])
    assert "<b>" not in rows._repr_html_()
    assert "&lt;script&gt;" in rows._repr_html_()
    assert rows.heatmap()._repr_png_()


def test_a_crash_a_hang_or_a_wrong_result_is_one_row():
    define_misbehave()
    rows = sweep(MATMUL, MISBEHAVE, {"HOW": ["raise", "die", "well", "wrong"]})
    assert column(rows, "status") == ["crashed", "crashed", "same", "differs"]
    assert column(rows, "message")[0] == "KeyError: 'oops'"
    assert column(rows, "message")[1] == "the process ended (Killed), while transforming"
    rows = sweep(MATMUL, MISBEHAVE, {"HOW": ["hang", "well"]}, timeout=2, check=False)
    assert column(rows, "status") == ["timed out", "unchecked"]
    assert not workers_left()


def test_an_interrupt_keeps_the_finished_rows():
    define_misbehave()
    with ThreadPoolExecutor(1) as executor:
        rows = sweep(MATMUL, MISBEHAVE, {"HOW": ["well", "wrong", "interrupt", "hang"]}, executor=executor)
    assert column(rows, "status") == ["same", "differs"]
    assert rows.unfinished == [{"HOW": "interrupt"}, {"HOW": "hang"}]
    assert repr(rows).startswith("2 points: 1 same, 1 differs. Unfinished: of 4 points, 2 not run. To go on: ")
    assert not workers_left()


class Stopping(ThreadPoolExecutor):
    """Presses Stop as some point is handed to it."""

    def __init__(self, should_stop):
        super().__init__(1)
        self.should_stop, self.given = should_stop, []

    def submit(self, function, task, point):
        if self.should_stop(task, point):
            raise KeyboardInterrupt
        self.given.append((point["M"], task.is_timed))
        return super().submit(function, task, point)


def test_an_interrupted_timed_sweep_keeps_its_points_and_goes_on_to_one_whole_table(capsys):
    grid = {"M": [1, 2, 4, 8, 12, 14, 16], "N": 8, "K": 0}
    with Stopping(lambda task, point: task.is_timed and point["M"] == "8") as executor:
        rows = tfn.sweep(MATMUL, TILE, grid, time="numpy", check=False, executor=executor)
    assert column(rows, "M") == [1, 2, 4, 8, 12, 14] and column(rows.unfinished, "M") == [8, 12, 14, 16]
    assert [seconds > 0 for seconds in column(rows, "seconds")] == [True] * 3 + [False] * 3
    said = capsys.readouterr().err
    assert "1 not run and 3 not timed. To go on: `table = table.resume()`" in said and "6/7" in said

    with pytest.warns(UserWarning, match=r"only the best so far.*resume\(\)"):
        assert "4 points unfinished" in repr(rows.best())
    heatmap, pareto = rows.heatmap(), rows.pareto()
    assert "Best so far" in heatmap.axes[0].get_title("left") and "1 not run" in pareto.axes[0].get_title("left")
    assert [text.get_text() for text in heatmap.axes[0].texts if "no" in text.get_text()].count("not run") == 1
    assert all("resume()" in repr(each) for each in (heatmap, pareto, rows.front(), rows[:2]))

    with Stopping(lambda task, point: task.is_timed and point["M"] == "14") as executor:
        further = rows.resume(executor=executor, progress=False)
    assert executor.given == [("8", True), ("12", True), ("16", False)]
    assert column(further, "M") == grid["M"] and column(further.unfinished, "M") == [14, 16]
    whole = further.resume(progress=False)
    assert column(whole, "M") == grid["M"] and min(column(whole, "seconds")) > 0 and whole[:3] == rows[:3]
    assert not whole.unfinished and "Unfinished" not in repr(whole) + repr(whole.heatmap())
    assert len(rows) == 6 and len(rows.unfinished) == 4

    stored = pickle.loads(pickle.dumps(rows))
    with pytest.raises(tfn.Error, match="add the two tables"):
        stored.resume()
    more = sweep(MATMUL, TILE, stored.unfinished, time="numpy", check=False)
    (extended := stored.copy()).extend(more)
    for total in (stored + more, more + stored, extended):
        assert column(total, "M") == grid["M"] and not total.unfinished and min(column(total, "seconds")) > 0


def test_slices_and_sums_are_tables(table):
    for rows in (table[:5] + table[5:], list(table[:5]) + table[5:], sum([table[:5], table[5:]]), table.copy()):
        assert isinstance(rows, Table) and repr(rows) == repr(table)
    assert table[:4].best("working_set") is table[0]
    other = Table([{"T": 2, "status": "same", "bytes_moved": 1, "working_set": 1, "seconds": 0.5, "message": ""}])
    both = table + other
    assert both.best() is both.best("bytes_moved") is other[0] and "T=2" in repr(both.heatmap("bytes_moved"))
    assert repr(both).splitlines()[1].split()[:5] == ["M", "N", "K", "T", "status"]


def test_a_process_pool_outlives_a_crash():
    define_misbehave()
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        rows = sweep(MATMUL, MISBEHAVE, {"HOW": ["die", "well"]}, executor=executor)
    assert column(rows, "status") == ["crashed", "same"]
    assert "shutdown" in sweep(MATMUL, MISBEHAVE, {"HOW": "well"}, executor=executor)[0]["message"]


def test_a_dask_cluster_outlives_a_crash_and_a_hang():
    from distributed import Client, LocalCluster

    define_misbehave()
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        pids, grid = client.run(os.getpid), {"HOW": ["hang", "die", "well", "well"]}
        rows = sweep(MATMUL, MISBEHAVE, grid, executor=client.get_executor(), timeout=2, check=False)
        assert client.run(os.getpid) == pids
    assert column(rows, "status") == ["timed out", "crashed", "unchecked", "unchecked"]


def test_a_timed_point_has_the_executor_to_itself():
    require("c++")

    class Watched(ThreadPoolExecutor):
        def submit(self, function, task, point):
            def watched():
                start = time.monotonic()
                row = function(task, point)
                spans.append((start, time.monotonic(), task.is_timed))
                return row

            return super().submit(watched)

    spans = []
    with Watched(2) as executor:
        rows = sweep(TEXT, TILE, {"S": [8, 512], "M": 8, "N": 8, "K": [0, 4]}, time="cpu", executor=executor)
    assert column(rows, "status") == ["same", "refused"] * 2
    assert rows[0]["seconds"] > 0
    assert math.isnan(rows[1]["seconds"])
    assert rows[2]["arithmetic"] == 2 * 512 * 512 * 8
    timed = [span for span in spans if span[2]]
    assert len(timed) == 2
    assert all(other is span or other[1] <= span[0] or span[1] <= other[0] for span in timed for other in spans)


def test_a_sweep_goes_on_from_live_handles_with_the_users_ops():
    ext.structured_op("my.blur", "[i + k], [k] -> [i]")(lambda x, w, out: out + x * w)
    program = tfn.parse("""func.func @f(%x: tensor<10xf32>, %w: tensor<3xf32>, %o: tensor<8xf32>) -> tensor<8xf32> {
      %neg = linalg.negf ins(%x : tensor<10xf32>) outs(%x : tensor<10xf32>) -> tensor<10xf32>
      %r = my.blur ins(%neg, %w : tensor<10xf32>, tensor<3xf32>) outs(%o : tensor<8xf32>) -> tensor<8xf32>
      return %r : tensor<8xf32>
    }""").transform('%blur = match ops{["my.blur"]} in %root')
    rows = sweep(program, "fuse %blur tile_sizes ${T}", [{"T": [2]}, {"T": (4,)}])
    assert column(rows, "status") == ["same", "same"]
    assert column(rows, "recomputation") == [4 * 4 - 10, 2 * 6 - 10]


def define_mark(label, lock=None):
    @ext.transform()
    def mark(edit, op):
        with lock or contextlib.nullcontext():
            edit.run('%f = match ops{["linalg.matmul"]} in %op\nannotate %f "NAME"'.replace("NAME", label), op=op)


def test_a_packed_program_replays_with_the_function_that_made_it():
    define_mark("first")
    program = MATMUL.transform("mark %root\napply_cse to %root")
    define_mark("second")
    assert "{first}" in str(unpack(pack(program)).steps[0].program)


def test_a_program_is_packed_without_a_function_that_cannot_be():
    define_mark("first", threading.Lock())
    program = unpack(pack(MATMUL.transform("mark %root\napply_cse to %root")))
    assert "{first}" in str(program)
    with pytest.raises(tfn.Error, match="`mark` cannot be sent"):
        str(program.steps[0].program)


def test_a_long_program_survives_packing():
    ops = "\n".join(f"%v{n + 1} = arith.addf %v{n}, %v0 : f32" for n in range(2000))
    program = tfn.parse(f"func.func @f(%v0: f32) -> f32 {{\n{ops}\nreturn %v2000 : f32\n}}")
    assert str(unpack(pack(program))) == str(program)


def test_a_long_chain_of_scripts_survives_packing():
    program = MATMUL
    for _ in range(600):
        program = program.transform(MATCH)
    assert column(sweep(program, TILE, GRID), "status") == ["same"]


GRID = {"M": 4, "N": 4, "K": 0}


@pytest.mark.parametrize(
    ("script", "grid", "options", "message"),
    [
        (TILE, {"M": 4, "N": 4}, {}, r"no value for `\$\{K\}`"),
        (TILE, {**GRID, "L": [1, 2]}, {}, "the script has no"),
        (TILE + " ${threads}", {**GRID, "threads": 1}, {}, "column `threads` of its own"),
        (TILE, {**GRID, "M": []}, {}, "no points"),
        (TILE, [4, 8], {}, "a dict of lists, or a list of dicts"),
        (TILE, {**GRID, "M": itertools.count()}, {}, "limit of 100,000 points"),
        (TILE, dict.fromkeys(GRID, range(1000)), {}, "limit of 100,000 points"),
        (TILE + " ${M * 2}", GRID, {}, "2:53: error: `.*` takes the name"),
        (TILE, GRID, {"time": True}, "no `True` backend"),
        (TILE, GRID, {"timeout": 0}, "positive number"),
        (TILE, GRID, {"executor": 4}, "get_executor"),
        (TILE, GRID, {"function": "g"}, "@g"),
        (MATCH + "locked %mm", {}, {}, "`locked` cannot be sent"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(script, grid, options, message):
    lock = threading.Lock()

    @ext.transform()
    def locked(edit, op):
        lock.acquire()

    with pytest.raises(tfn.Error, match=message):
        sweep(MATMUL, script, grid, **options)
