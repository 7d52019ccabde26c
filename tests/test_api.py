"""The Python API, used as a program would use it."""

import subprocess
import sys

import numpy as np
import pytest
from support import mlir_opt

import tilefuse_nb as tfn

LAYER = """func.func @main(%a: tensor<6x8xf32>, %b: tensor<8x4xf32>, %c: tensor<6x4xf32>) -> tensor<6x4xf32> {
  %zero = arith.constant 0.0 : f32
  %init = linalg.fill ins(%zero : f32) outs(%c : tensor<6x4xf32>) -> tensor<6x4xf32>
  %p = linalg.matmul ins(%a, %b : tensor<6x8xf32>, tensor<8x4xf32>) outs(%init : tensor<6x4xf32>) -> tensor<6x4xf32>
  return %p : tensor<6x4xf32>
}
"""
MATCHES = '%mm = match value "%p" in %root\n%fill = match value "%init" in %root\n'
ROWS = MATCHES + "%tile, %rows = tile_using_forall %mm tile_sizes [4]\n"
RESETS = MATCHES + "%tile, %k = tile_using_for %mm tile_sizes [0, 0, 2]\nfuse_into_containing_op %fill into %k\n"


@pytest.fixture
def program():
    return tfn.parse(LAYER)


def test_a_program_never_changes(program):
    tiled = program.transform(ROWS)
    text = str(tiled)
    tiled.transform("fuse_into_containing_op %fill into %rows")
    with pytest.raises(tfn.Error):
        tiled.transform("generalize %fill\ntile_using_forall %tile tile_sizes [0, 0, 2]")
    assert (str(program), str(tiled)) == (LAYER, text)
    assert "linalg.generic" in str(tiled.transform("generalize %fill"))  # the handle is still live too


def test_a_run_gives_numpys_values_and_leaves_its_arguments(program):
    a, b, c = (
        np.arange(rows * columns, dtype="f").reshape(rows, columns) for rows, columns in [(6, 8), (8, 4), (6, 4)]
    )
    fused = program.transform(ROWS + "fuse_into_containing_op %fill into %rows")
    np.testing.assert_array_equal(fused.run(a, b, c), a @ b)
    np.testing.assert_array_equal(c.ravel(), range(24))


def test_each_step_has_its_line_its_handles_and_the_program_after_it(program):
    final = program.transform(ROWS + "fuse_into_containing_op %fill into %rows", name="cell", line=10)
    assert [step.line for step in final.steps] == [10, 11, 12, 13]
    match, _, tile, fuse = final.steps
    assert match.handles == {"%mm": ("linalg.matmul %p",)} and str(match.program) == LAYER
    assert (list(tile.handles), tile.consumed, fuse.consumed) == (["%tile", "%rows"], ("%mm",), ("%fill",))
    assert str(tile.program) == str(program.transform(ROWS)) != str(fuse.program) == str(final)
    assert program.steps == ()


def test_a_pass_shows_its_rewrites_one_by_one(program):
    script = (
        MATCHES + "%t, %k = tile_using_for %mm [0, 0, 2]\ntile_using_forall %t tile_sizes [2]\nfuse_and_hoist %root"
    )
    final = program.transform(script)
    rewrites = final.steps[-1].rewrites
    assert [rewrite.text.split()[0] for rewrite in rewrites] == ["let", "hoist", "fuse"]
    assert all(tfn.check(program, rewrite.program) for rewrite in rewrites)
    assert len({str(rewrite.program) for rewrite in rewrites}) == 3 and str(rewrites[-1].program) == str(final)


def test_an_export_holds_every_script_and_runs_in_mlir_and_here(program):
    final = program.transform(ROWS).transform("fuse_into_containing_op %fill into %rows")
    theirs = mlir_opt(final.export(), "--transform-interpreter", "--test-transform-dialect-erase-schedule")
    assert theirs.index("scf.forall") < theirs.rindex("linalg.fill") and tfn.check(program, tfn.parse(theirs))
    again = tfn.parse(final.export())
    assert again.has_script and str(again) == LAYER and str(again.transform()) == str(final)


def test_a_refusal_has_a_place_and_force_shows_which_step_broke(program):
    with pytest.raises(tfn.Error) as caught:
        program.transform(RESETS, name="cell", line=3)
    assert (caught.value.line, caught.value.column) == (6, 1) and str(caught.value).startswith("cell:6:1: error: ")
    forced = program.transform(RESETS + "apply_cse to %root", force=True)
    verdict = tfn.check(program, forced)
    assert not verdict and verdict.step.line == 4
    assert [note.severity for note in forced.notes] == ["warning"]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda program: program.transform(), "holds no transform script"),
        (lambda program: program.transform(LAYER), "is an op of a program"),
        (lambda program: program.transform("generalize %nothing"), "%nothing"),
        (lambda program: program.compile("tpu"), "tpu"),
        (lambda program: tfn.check(program, LAYER), "not a str"),
        (lambda program: tfn.parse(LAYER + MATCHES), "is a step of a script"),
    ],
)
def test_misuse_is_an_error_that_says_so(program, call, words):
    with pytest.raises(tfn.Error, match=words):
        call(program)


def test_importing_and_transforming_load_nothing_for_notebooks():
    code = f"import sys, tilefuse_nb\ntilefuse_nb.parse({LAYER!r}).transform({ROWS!r})\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lark" in loaded and not {"IPython", "matplotlib", "anywidget", "ipywidgets"} & set(loaded)
