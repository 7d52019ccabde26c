"""linalg-fold-unit-extent-dims."""

import re

import numpy as np
import pytest
from model_text import FOLD, Model
from schedule_support import right


def maps(program):
    return re.findall(r"affine_map<(.*?\))>", str(program))


@pytest.mark.parametrize("rows", [4, "?"])
def test_loops_and_dimensions_of_size_one_go(rows):
    model = Model(x=(rows, 1, 6)).generic("s[i, j, 0] <- x[i, j, k]", (rows, 1, 1), "arith.addf %a, %out")
    assert maps(right(model.returning("s"), FOLD)) == ["(i, k) -> (i, k)", "(i, k) -> (i)"]


def test_the_reshapes_between_two_ops_cancel():
    model = Model(x=(4, 1)).generic("t[i, j] <- x[i, j]", (4, 1), "arith.negf %a", start="x")
    folded = right(model.generic("y[i, j] <- t[i, j]", (4, 1), "math.absf %a").returning("y"), FOLD)
    assert "ins(%t : tensor<4xf32>)" in str(folded)
    assert str(folded).count("expand_shape") == 1


def test_indices_are_renumbered():
    body = (
        "%i = linalg.index 0 : index; %j = linalg.index 1 : index; %n = arith.subi %j, %i : index;"
        "%w = arith.index_cast %n : index to i32; %f = arith.sitofp %w : i32 to f32; arith.addf %a, %f"
    )
    folded = right(Model(x=(1, 3)).generic("y[i, j] <- x[i, j]", (1, 3), body, start="x").returning("y"), FOLD)
    assert maps(folded) == ["(j) -> (j)"] * 2
    assert folded.run(np.full((1, 3), 10, np.float32)).tolist() == [[10, 11, 12]]


@pytest.mark.parametrize(("length", "read"), [(4, "(i) -> (i)"), (6, "(i, k) -> (i + k)")])
def test_a_window_of_one_stays_where_the_input_is_longer_than_the_loop(length, read):
    model = Model(x=[length], w=[1]).generic("y[i] <- x[i + k], w[k]", [4], "arith.mulf %a, %b")
    assert maps(right(model.returning("y"), FOLD))[0] == read


def test_one_element_becomes_a_scalar_with_the_patterns_too():
    payload = Model(x=(1, 1)).generic("y[i, j] <- x[j, i]", (1, 1), "arith.addf %a, %out").returning("y")
    patterns = "apply_patterns to %root { transform.apply_patterns.linalg.fold_unit_extent_dims_via_reshapes }"
    assert maps(right(payload, FOLD)) == maps(right(payload, patterns)) == ["() -> ()"] * 2
