"""Habits from Python get a hint that names the MLIR spelling."""

from pathlib import Path

import pytest

import tilefuse_nb as tfn

PROGRAM = "func.func @f(%x: f32) -> f32 {\n  %y = arith.negf %x : f32\n  return %y : f32\n}"


@pytest.mark.parametrize(
    "script, hint",
    [
        ('mm = match ops{["linalg.matmul"]} in %root', "Write `%mm =`."),
        ("print\n  tile, loop = tile_using_for %root tile_sizes [4]", "Write `%tile, %loop =`."),
        ("%tile, loop = tile_using_for %root tile_sizes [4]", "Write `%tile, %loop =`."),
        ('%mm = match ops{["linalg.matmul"]} in root', "Write `%root`."),
        ("%mm = match ops{['linalg.matmul']} in %root", "double quotes"),
        ("%mm = match ops{[“linalg.matmul”]} in %root", "double quotes"),
        ("# tile it\nprint", "`//`"),
        ("tile_using_for %root tile_sizes [4]  # rows", "`//`"),
        ("tile_using_for %root tile_sizes [T]", "`${T}`"),
        ("tile_using_for %tile tile_sizes [4]", "`%tile = match"),
    ],
)
def test_a_mistake_in_a_script(script, hint):
    with pytest.raises(tfn.Error) as caught:
        tfn.parse(PROGRAM).transform(script)
    assert hint in caught.value.hint


@pytest.mark.parametrize(
    "text, hint",
    [
        (PROGRAM.replace("%y =", "y ="), "Write `%y =`."),
        (PROGRAM.replace("negf %x", "negf x"), "Write `%x`."),
        ("layer.mlir", "read_text"),
        ("../models/layer.mlir\n", "read_text"),
        (Path("layer.mlir"), "read_text"),
        (PROGRAM.encode(), "read_text"),
        ("# my layer\n" + PROGRAM, "`//`"),
        (f"```mlir\n{PROGRAM}\n```", "fences"),
    ],
)
def test_a_mistake_in_a_program(text, hint):
    with pytest.raises(tfn.Error) as caught:
        tfn.parse(text)
    assert hint in caught.value.hint
