"""The magics, through a real IPython shell."""

import json
import re
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest
from IPython.utils.capture import capture_output

import tilefuse_nb as tfn

LAYER = """func.func @f(%a: tensor<8x4xf32>, %b: tensor<4x6xf32>, %c: tensor<8x6xf32>) -> tensor<8x6xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<8x4xf32>, tensor<4x6xf32>) outs(%c : tensor<8x6xf32>) -> tensor<8x6xf32>
  return %r : tensor<8x6xf32>
}
"""
MATCH = '%mm = match ops{["linalg.matmul"]} in %root\n'
TILE = MATCH + "tile_using_forall %mm tile_sizes [4, 2]\n"
RACE = MATCH + "tile_using_forall %mm num_threads [0, 0, 2]\n"


class Cell(NamedTuple):
    error: BaseException | None
    printed: str
    outputs: list[dict]

    @property
    def text(self):
        return "\n".join(output["text/plain"] for output in self.outputs)


@pytest.fixture
def shell(fresh_shell):
    run(fresh_shell, "%load_ext tilefuse_nb")
    run(fresh_shell, "%%tileir layer\n" + LAYER)
    return fresh_shell


def run(shell, cell):
    with capture_output() as captured:
        result = shell.run_cell(cell)
    return Cell(result.error_in_exec, captured.stdout + captured.stderr, [output.data for output in captured.outputs])


def test_a_transform_binds_checks_and_draws(shell):
    before = str(shell.user_ns["layer"])
    report, picture = run(shell, "%%transform layer -o tiled\n" + TILE).outputs
    assert "scf.forall" in str(shell.user_ns["tiled"])
    assert str(shell.user_ns["layer"]) == before
    assert report["text/plain"].startswith(tfn.check(shell.user_ns["layer"], shell.user_ns["tiled"]).headline)
    assert 'class="tf-box tf-same"' in report["text/html"]
    assert "reads %a[0:4, 0:4]" in picture["text/plain"]
    assert "image/png" in picture


def test_without_an_output_name_the_result_is_only_shown(shell):
    names = set(shell.user_ns)
    assert "scf.forall" in run(shell, "%%transform layer\n" + TILE).text
    assert {name for name in set(shell.user_ns) - names if name[0] != "_"} == set()


def test_force_shows_the_damage_and_no_check_does_not_look(shell):
    assert 'tf-box tf-differs"' in run(shell, "%%transform layer -o racy --force\n" + RACE).outputs[0]["text/html"]
    unchecked = run(shell, "%%transform layer --force --no-check\n" + RACE).outputs[0]["text/html"]
    assert 'tf-box tf-warning"' in unchecked and 'tf-box tf-differs"' not in unchecked
    assert 'tf-box tf-differs"' in run(shell, "%tilecheck layer racy").outputs[0]["text/html"]


FILLED = LAYER.replace("  %r =", "  %zero = arith.constant 0.0 : f32\n  %i = FILL\n  %r =").replace(
    "outs(%c", "outs(%i"
)
FILLED = FILLED.replace("FILL", "linalg.fill ins(%zero : f32) outs(%c : tensor<8x6xf32>) -> tensor<8x6xf32>")
RESET = """%fill = match ops{["linalg.fill"]} in %root
%step, %k = tile_using_for %mm tile_sizes [0, 0, 2]
fuse_into_containing_op %fill into %k
"""  # each step along K starts from zero again
GO_ON = "%row, %rows = tile_using_for %step tile_sizes [1]\n"


@pytest.fixture
def broken(shell):
    run(shell, "%%tileir layer\n" + FILLED)
    run(shell, "%%transform layer -o broken --force\n" + MATCH + RESET)
    return shell.user_ns["broken"]


def headline(cell):
    return next(output for output in cell.outputs if "text/html" in output)["text/plain"].splitlines()[0]


def test_the_verdict_covers_the_scripts_of_earlier_cells(shell, broken):
    cell = run(shell, "%%transform broken -o more\n" + GO_ON)
    assert tfn.check(broken, shell.user_ns["more"])  # this cell's own script is right
    assert 'tf-box tf-differs"' in cell.outputs[0]["text/html"]
    assert "`layer`, 2 scripts earlier. An earlier script broke it: the one that made `broken`." in headline(cell)
    assert "line 5: fuse_into_containing_op %fill into %k" in cell.text


def test_each_step_is_checked_against_the_original(broken):
    more = broken.transform(GO_ON + "tile_using_for %row tile_sizes [0, 1]")
    stages = tfn.explore(more, against=more._original)._page.history.stages[1:]
    assert [stage.checked().status for stage in stages] == ["same"] * 3 + ["differs"] * 3
    assert [stage.remark for stage in stages] == ["", "", "", "breaks it", "", ""]
    assert "An earlier script broke it: number 1 of 2." in repr(tfn.explore(more, "steps", step=0))


def test_one_step_is_blamed_when_two_cells_have_the_same_text(shell):
    script = MATCH + "tile_using_forall %mm tile_sizes [0, 0, 2]"
    twice = shell.user_ns["layer"].transform(script, force=True).transform(script, force=True)
    stages = tfn.explore(twice, against=shell.user_ns["layer"])._page.history.stages
    assert [stage.remark for stage in stages] == ["", "", "breaks it", "", ""]


def test_a_headline_names_what_it_compared(shell):
    assert "with `layer`, 1 script earlier" in headline(run(shell, "%%transform layer -o tiled\n" + TILE))
    wrong = headline(run(shell, "%%transform tiled --force\n" + RACE))
    assert wrong.startswith("Wrong") and wrong.endswith("with `layer`, 2 scripts earlier.")
    assert "the original program, 1 script" in headline(run(shell, "%%transform layer -o layer\n" + TILE))
    assert "the original program, 2 scripts" in headline(run(shell, "%%transform tiled\n" + TILE))


def test_a_comparison_with_a_transformed_program_says_what_it_leaves_out(shell, broken):
    shell.user_ns["more"] = more = broken.transform(GO_ON)
    said = headline(run(shell, "%tilecheck broken more"))
    assert said.endswith("with `broken`, 1 script earlier. That leaves out the 1 script that made it.")
    assert "That leaves out" in repr(tfn.explore(more, against=broken))


@pytest.mark.usefixtures("no_proofs")
def test_an_undecided_verdict_recalls_a_step_that_an_earlier_cell_forced(shell, broken):
    run(shell, "%config TileMagics.work = 10")
    said = headline(run(shell, "%%transform broken\n" + GO_ON))
    assert said.startswith("Cannot tell") and "A step was forced" in said


@pytest.mark.usefixtures("no_proofs")
def test_the_configured_limits_hold_for_a_pass_log(shell):
    dumps = {"Inliner (inline)": LAYER, "Tiler (tile)": tfn.parse(LAYER).transform(TILE)}
    log = "".join(f"// -----// IR Dump After {name} //----- //\n{text}\n" for name, text in dumps.items())
    run(shell, "%config TileMagics.work = 10")
    assert "the limit is 1.00e+01" in run(shell, "%%tileir log\n" + log).text


@pytest.mark.parametrize(
    "cell, words",
    [
        ("# my schedule\n%%transform layer\n" + TILE, "must be the first line"),
        ("%load_ext tilefuse_nb\n\n%%tileir again\n" + LAYER, "must be the first line"),
        ("T = 4\n%%transform layer\n" + TILE, "must be the first line"),
        (f"%%tileir again\n{LAYER}\n%%transform again\n{TILE}", "`%%transform` must be the first line"),
        ("%%transform layer tiled\n" + TILE, "`-o tiled`"),
        ("%%transform layer \N{EN DASH}o tiled\n" + TILE, "EN DASH"),
        ("%tileir again\n" + LAYER, "two percent signs"),
        (LAYER, "Put `%%tileir NAME`"),
        ("#map = affine_map<(i) -> (i)>\nmodule {\n}", "Put `%%tileir NAME`"),
        (TILE, "Put `%%transform NAME"),
        ("!m = tensor<4xf32>\n" + LAYER, "Put `%%tileir NAME`"),
        ("// my layer\n" + LAYER, "Put `%%tileir NAME`"),
        ("%0 = tensor.empty() : tensor<4xf32>", "Put `%%tileir NAME`"),
        ("tile_using_for %mm tile_sizes [4]", "Put `%%transform NAME"),
        ("%again = generalize %mm", "Put `%%transform NAME"),
        ("%tileir again --view none\n!m = tensor<4xf32>\n" + LAYER, "two percent signs"),
        ("%transform layer -o tiled\n" + TILE, "`%%transform`, with two percent signs"),
        (" %%tileir again\n" + LAYER, "Remove the spaces"),
    ],
)
def test_a_cell_that_lacks_its_magic_is_told_so(shell, cell, words):
    assert words in run(shell, cell).printed


@pytest.mark.parametrize(
    "cell",
    [
        "\n\n%%transform layer\n" + TILE,
        "%%time\n%%transform layer\n" + TILE,
        f"text = '''\n%%tileir x\n{LAYER}'''",
        "fuse = 7\nfuse %2",
        "module = {}",
    ],
)
def test_a_cell_that_only_looks_misplaced_runs(shell, cell):
    assert shell.run_cell(cell).success


@pytest.mark.parametrize("sizes", ["(4, 2)", "np.array([4, 2])", "list(np.array([4, 2]))"])
def test_any_sequence_stands_for_a_list(shell, sizes):
    run(shell, f"import numpy as np; T = {sizes}")
    run(shell, "%%transform layer -o tiled\n" + TILE.replace("[4, 2]", "${T}"))
    assert "in (2, 3)" in str(shell.user_ns["tiled"])


def test_the_script_pane_leaves_out_prefixes_and_types(shell):
    match = 'transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op'
    shown = str(tfn.explore(shell.user_ns["layer"].transform("%mm = " + match), "steps"))
    assert f"1 {MATCH}" in shown


def test_a_log_or_a_text_in_place_of_a_program_says_how_to_get_one(shell):
    shell.user_ns.update(text=LAYER, log=tfn.read_log("// -----// IR Dump After CSE (cse) //----- //\n" + LAYER))
    assert "parse(text)" in run(shell, "%%transform text\n" + TILE).printed
    assert "log.steps[-1].program" in run(shell, "%%transform log\n" + TILE).printed


def test_a_magic_takes_a_comment_and_flags_in_any_position(shell, tmp_path):
    (tmp_path / "a #1.mlir").write_text(LAYER)
    run(shell, "import numpy as np; a, b, c = (np.ones(shape, 'f') for shape in [(8, 4), (4, 6), (8, 6)])")
    for cell in (
        '%tileir read --view none "a #1.mlir"  # it\'s mine',
        "%%transform --view none read -o tiled // the tiles\n" + TILE,
        "%tilerun tiled a -o sums b c #run it",
        "%tilehelp peel  # what's that?",
    ):
        assert not run(shell, cell).error
    assert (shell.user_ns["sums"] == 5).all()


@pytest.mark.parametrize(
    "cell", ["%tilerun layer", "%%transform layer --view none\n" + TILE, "%tilecheck layer layer", "%%tileir log\nLOG"]
)
@pytest.mark.usefixtures("no_proofs")
def test_the_hint_for_a_limit_is_a_line_that_lifts_it(shell, cell):
    dumps = {"Before Tiler (tile)": LAYER, "After Tiler (tile)": tfn.parse(LAYER).transform(TILE)}
    cell = cell.replace("LOG", "".join(f"// -----// IR Dump {name} //----- //\n{ir}\n" for name, ir in dumps.items()))
    run(shell, "%config TileMagics.view = 'none'\n%config TileMagics.work = 10")
    refused = run(shell, cell)
    remedy = re.search(r"`(%config TileMagics.work = \w+)`", refused.printed + refused.text)
    assert not run(shell, remedy[1]).printed
    again = run(shell, cell)
    assert not again.error and "the limit is" not in again.text
    assert "`work=" in str(tfn.check(shell.user_ns["layer"], shell.user_ns["layer"], work=10))


@pytest.mark.parametrize(
    "cell, stopped_in, said",
    [
        ("%%transform layer -o tiled\n" + TILE, "magics.commands.check", "`tiled` is bound, but not checked."),
        ("%%transform layer -o tiled\n" + TILE, "api.Program.transform", "Nothing was bound"),
        ("%%transform layer -o tiled\n" + TILE, "magics.drawing.Drawing.draw", "`tiled` is bound."),
        ("%tilerun layer -o tiled", "api.Program.compile", "Nothing was bound"),
    ],
)
def test_stop_says_in_one_line_what_was_bound(shell, monkeypatch, cell, stopped_in, said):
    monkeypatch.setattr(f"tilefuse_nb.{stopped_in}", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    stopped = run(shell, cell)
    assert isinstance(stopped.error, KeyboardInterrupt)
    assert stopped.printed.startswith(f"Stopped. {said}") and len(stopped.printed.splitlines()) == 1
    assert ("tiled" in shell.user_ns) == ("is bound" in said)


@pytest.mark.parametrize(
    "name, call",
    [
        ("check", "tfn.check(layer, layer)"),
        ("mark", "tfn.Exercise(layer).mark(layer)"),
        ("run", "layer.run()"),
        ("time", "tfn.time(layer, backend='numpy')"),
    ],
)
def test_stop_in_a_python_call_takes_one_line_too(shell, monkeypatch, name, call):
    for stopped_in in "checking.checker.compare", "backends.registry.make_kernel":
        monkeypatch.setattr(f"tilefuse_nb.{stopped_in}", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    stopped = run(shell, f"import tilefuse_nb as tfn\nresult = {call}")
    assert isinstance(stopped.error, KeyboardInterrupt) and "result" not in shell.user_ns
    assert stopped.printed.startswith(f"Stopped in `{name}`.") and len(stopped.printed.splitlines()) == 1


def test_only_dollar_braces_are_substituted(shell):
    shell.user_ns.update(sizes=[4, 3], mm="never")
    cell = run(shell, "%%transform layer\n// ${unset} $mm {mm}\n" + MATCH + "tile_using_for %mm tile_sizes ${sizes}")
    assert "each 4 \N{MULTIPLICATION SIGN} 3" in cell.text


def test_a_file_with_its_own_script_says_how_to_run_it(shell, tmp_path):
    text = tfn.parse(LAYER).transform(TILE).export()
    (tmp_path / "my layer.mlir").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "`%transform own -o own_tiled`" in run(shell, '%tileir own "my layer.mlir"').text
    run(shell, "%transform own -o own_tiled")
    assert "scf.forall" in str(shell.user_ns["own_tiled"])


@pytest.mark.usefixtures("no_proofs")
def test_config_holds_the_defaults_and_a_flag_beats_them(shell):
    run(shell, "%config TileMagics.view = 'cost'\n%config TileMagics.check = False")
    assert run(shell, "%%transform layer -o tiled\n" + TILE).text.split("\n")[1] == "cost of @f"
    assert "over parallel tiles" in run(shell, "%%transform layer -o tiled --view tiles\n" + TILE).text
    run(shell, "%config TileMagics.check = True\n%config TileMagics.work = 10")
    closed = run(shell, "%%transform layer -o tiled --view none\n" + TILE)
    assert "Cannot tell" in closed.text and "image/png" not in closed.outputs[-1]


def test_a_failed_check_opens_on_its_counterexample(shell):
    assert "racing elements" in run(shell, "%%transform layer -o racy --force\n" + RACE).text
    assert "racing elements" in run(shell, "%tilecheck layer racy").text


def test_a_pass_log_opens_on_the_pass_that_broke_it(shell):
    tiled = str(tfn.parse(LAYER).transform(TILE))
    dumps = {"Inliner (inline)": LAYER, "Tiler (tile)": tiled, "Idle (idle)": tiled}
    dumps |= {
        "Folder (fold)": tiled.replace("%a[%m_offset,", "%a[0,"),
        "Lower (lower)": tiled.replace("tensor", "memref"),
    }
    log = "".join(f"// -----// IR Dump After {name} //----- //\n{text}\n" for name, text in dumps.items())
    text = run(shell, "%%tileir log\n" + log).text
    assert "4 of its 5 dumps are new" in text and "wrong elements of result 0" in text
    steps = tfn.explore(shell.user_ns["log"], "steps")._page.script
    assert [row.kind for row in steps] == ["", "", "chosen", "later"] and "breaks it" in steps[2].aside
    assert "this dump cannot be read" in repr(tfn.explore(shell.user_ns["log"], step=-1))


def test_a_large_input_opens_on_its_summary_and_its_output_stays_small(shell):
    type = "tensor<4000xf32>"
    lines = [f"%v0 = arith.constant dense<{[0.5] * 3999 + [1.0]}> : {type}"]
    lines += [
        f"%v{n + 1} = linalg.add ins(%v{n}, %x : {type}, {type}) outs(%x : {type}) -> {type}" for n in range(2000)
    ]
    body = "\n".join(lines)
    cell = run(shell, f"%%tileir big\nfunc.func @f(%x: {type}) -> {type} {{\n{body}\nreturn %v2000 : {type}\n}}")
    assert "%v2[i] = %v1[i] + %x[i]" in cell.text
    assert len(json.dumps(cell.outputs)) < 1_000_000


def test_each_step_of_a_large_problem_is_proved_at_a_click(shell):
    run(shell, "%%tileir large --view none\n" + LAYER.replace("8x", "1000000x"))
    run(shell, "%%transform large -o tiled --view none --no-check\n" + TILE)
    assert "Proved for all" in repr(tfn.explore(shell.user_ns["tiled"], "steps"))


@pytest.mark.usefixtures("no_proofs")
def test_a_large_problem_is_drawn_before_it_is_checked(shell):
    run(shell, "%config TileMagics.work = 10")
    run(shell, "%%tileir large --view none\n" + LAYER.replace("8x", "1000000x"))
    picture, report = run(shell, "%%transform large -o tiled\n" + TILE).outputs
    assert "image/png" in picture and report["text/plain"].startswith("Cannot tell")
    assert "Not checked" in repr(tfn.explore(shell.user_ns["tiled"], "steps"))


@pytest.mark.usefixtures("no_proofs")
def test_a_picture_that_came_before_the_check_gets_its_verdict(shell, monkeypatch):
    monkeypatch.setattr("tilefuse_nb.exploring._QUICK_ELEMENTS", 8)
    early, report, late = run(shell, "%%transform layer -o tiled --view steps\n" + TILE).outputs
    assert "Not checked" in early["text/plain"]
    assert report["text/plain"].splitlines()[0] in late["text/plain"] and "Not checked" not in late["text/plain"]


def test_a_failure_to_draw_is_reported_and_keeps_the_result(shell, monkeypatch):
    monkeypatch.setattr("tilefuse_nb.viz.views.tiles.levels_of", None)
    assert "No picture: drawing failed with TypeError" in run(shell, "%%transform layer -o tiled\n" + TILE).text
    assert "tiled" in shell.user_ns


def test_strings_in_the_ir_stay_text(shell):
    cell = run(shell, "%%tileir marked\n" + LAYER.replace("matmul ins", 'matmul {note = "<b>bold</b>"} ins'))
    assert "&lt;b&gt;bold" in cell.outputs[0]["text/html"]
    assert "<b>bold" not in cell.outputs[0]["text/html"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%tileir layer\n" + LAYER.replace("matmul", "matmull"), "<layer>:3:"),
        ("\n \n%%tileir layer\n" + LAYER.replace("matmul", "matmull"), "<layer>:5:"),
        ("\n%%transform layer -o layer\n" + RACE, "<script>:4:"),
        ("%%tileir layer\n// to do", "no function in this cell"),
        ("%%transform layer -o layer\ntile %root [4]\npeal %root", "`%tilehelp` lists"),
        ("%tileir layer model.pt", "from_torch"),
        ("%%tileir 2nd\n" + LAYER, "cannot be the name of a Python variable"),
        ("%%tileir\n" + LAYER, "required: NAME"),
        ("%tileir layer", "either its cell or a file"),
        ("%tileir layer missing.mlir", "cannot read missing.mlir"),
        ("%tileir layer .", "cannot read ."),
        ("%tileir layer 'open", "`%tileir?`"),
        ("%%transform layer -o layer --fast\n" + TILE, "unrecognized arguments: --fast"),
        ("%%transform lyer -o layer\n" + TILE, "Did you mean `layer`?"),
        ("%%transform number -o layer\n" + TILE, "is a Python int, not a program"),
        ("%%transform layer -o layer\n" + RACE, "<script>:3:"),
        ("%%transform layer -o layer\n" + TILE.replace("4", "${numbr}"), "<script>:3:35: error: there is no Python"),
        ("%%transform layer -o layer\n" + TILE.replace("4", "${number + 1}"), "name of a Python variable"),
        ("%%transform layer -o layer\n" + TILE.replace("4", "${number"), "never closed"),
        ("%transform layer -o layer", "holds no script"),
        ("%%transform layer -o layer --op %q\n" + TILE, "there is no op `%q`"),
        ("%%transform layer -o layer --view all\n" + TILE, "invalid choice"),
        ("%%transform layer -o layer --slider T\n" + TILE, "has no `${T}`"),
        ("%%transform layer -o layer --slider T=4:\n" + TILE, "cannot read `--slider T=4:`"),
        ("%%transform layer -o layer --slider T=9:1\n" + TILE.replace("4", "${T}"), "gives 0"),
        ("%tileir layer missing.mlir --size many", "invalid int value"),
        ("%tilecheck layer", "required: AFTER"),
    ],
)
def test_errors_show_no_traceback_and_change_nothing(shell, cell, message):
    layer, shell.user_ns["number"] = shell.user_ns["layer"], 4
    result = run(shell, cell)
    assert isinstance(result.error, tfn.Error)
    assert message in result.printed
    assert "Traceback" not in result.printed
    assert shell.user_ns["layer"] is layer


@pytest.mark.parametrize(("magic", "argument"), [("tileir", "FILE"), ("transform", "--force"), ("tilecheck", "AFTER")])
def test_each_magic_has_help(shell, magic, argument):
    assert argument in shell.object_inspect(f"%{magic}")["docstring"]


def test_importing_the_package_loads_no_notebook_library():
    code = "import sys, tilefuse_nb; print({'IPython', 'matplotlib', 'anywidget'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_a_cell_opens_on_lanes_and_on_buffers(shell):
    script = MATCH + "%t, %i = tile_using_for %mm tile_sizes [3]\nvectorize %t vector_sizes [3, 6, 4]\n"
    assert "in %a: 8 of 12 lanes on; 4 masked off" in run(shell, "%%transform layer\n" + script).text
    assert "3 buffers, 0 of them allocated" in run(shell, "%%tileir layer --view buffers\n" + LAYER).text
