"""linalg-fuse-elementwise-ops, on one small model for each rule."""

import numpy as np
import pytest
from model_text import FUSE, GENERALIZE, Model
from schedule_support import apply, outline, right

import tilefuse_nb as tfn
from tilefuse_nb.passes.fusion import elementwise

SQUARE, NEGATE, ADD, SUM = "arith.mulf %a, %a", "arith.negf %a", "arith.addf %a, %b", "arith.addf %a, %out"
TIMES_COLUMN = (
    "%n = linalg.index 1 : index; %w = arith.index_cast %n : index to i32; %f = arith.sitofp %w : i32 to f32;"
    "arith.mulf %a, %f"
)
X = np.arange(-5, 19, dtype=np.float32).reshape(4, 6)


def squared(shape=(4, 6)):
    return Model(x=shape).generic("t[i, j] <- x[i, j]", shape, SQUARE)


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize("shape", [(4, 6), ("?", "?")])
def test_a_producer_is_computed_inside_a_reduction(shape):
    fused = right(squared(shape).generic("s[i] <- t[i, j]", shape[:1], SUM).returning("s"), FUSE)
    assert outline(fused) == "generic"
    assert np.array_equal(fused.run(X, ones(4, 6), ones(4)), (X * X).sum(1) + 1)


def test_an_index_keeps_its_meaning_through_a_transpose_and_a_stride():
    model = Model(x=(4, 6)).generic("t[j, i] <- x[i, j]", (6, 4), TIMES_COLUMN)
    fused = right(model.generic("y[i, j] <- t[i * 2 + 1, j]", (3, 4), NEGATE).returning("y"), FUSE)
    assert outline(fused) == "generic"
    assert np.array_equal(fused.run(X, ones(6, 4), ones(3, 4)), -(X * np.arange(6)).T[1::2])


def test_a_destination_that_is_read_becomes_an_input():
    model = Model(x=(4, 6)).generic("t[i, j] <- x[i, j]", (4, 6), SUM).generic("y[i, j] <- t[i, j]", (4, 6), SQUARE)
    fused = right(model.returning("y"), FUSE)
    assert outline(fused) == "generic"
    assert np.array_equal(fused.run(X, 2 * X, ones(4, 6)), 9 * X * X)


@pytest.mark.parametrize(
    "payload",
    [
        squared().generic("y[i, j] <- t[i, j]", (4, 6), NEGATE).returning("y", "t"),
        squared((4, 4)).generic("y[i, j] <- t[i, j], t[j, i]", (4, 4), ADD).returning("y"),
        squared().generic("y[i, j] <- x[i, j]", (4, 6), SUM, start="t").returning("y"),
        Model(x=(4, 6)).generic("s[i] <- x[i, j]", [4], SUM).generic("y[i] <- s[i]", [4], NEGATE).returning("y"),
        Model(x=[3]).generic("t[i * 2] <- x[i]", [6], NEGATE).generic("y[i] <- t[i]", [6], NEGATE).returning("y"),
        Model(x=[4]).generic("t[i, j] <- x[i]", (4, 6), NEGATE).generic("s[i] <- t[i, j]", [4], SUM).returning("s"),
    ],
    ids=["used twice", "read in two places", "a destination", "a reduction", "gaps", "the only extent of a loop"],
)
def test_a_producer_stays_that_is(payload):
    assert outline(right(payload, FUSE)) == "generic generic"


def test_a_diamond_becomes_one_op_that_computes_its_top_once():
    model = squared().generic("u[i, j] <- t[i, j]", (4, 6), "math.absf %a")
    fused = right(model.generic("y[i, j] <- t[i, j], u[i, j]", (4, 6), ADD).returning("y"), FUSE)
    assert outline(fused) == "generic"
    assert str(fused).count("arith.mulf") == 1


@pytest.mark.parametrize(("second", "turn"), [("i, j", np.asarray), ("j, i", np.transpose)])
def test_a_producer_whose_results_all_go_to_one_user_is_computed_once(second, turn):
    square, each = "tensor<4x4xf32>", "affine_map<(i, j) -> (i, j)>"
    payload = f"""func.func @main(%x: {square}) -> {square} {{
      %u, %v = linalg.generic {{indexing_maps = [{each}, {each}, {each}], iterator_types = ["parallel", "parallel"]}}
          ins(%x : {square}) outs(%x, %x : {square}, {square}) {{
        ^bb0(%a: f32, %first: f32, %second: f32):
          %squared = {SQUARE} : f32
          %negated = arith.negf %second : f32
          linalg.yield %squared, %negated : f32, f32
      }} -> ({square}, {square})
      %y = linalg.elementwise kind=#linalg.elementwise_kind<sub>
          indexing_maps = [affine_map<(i, j) -> ({second})>, {each}, {each}]
          ins(%v, %u : {square}, {square}) outs(%x : {square}) -> {square}
      return %y : {square}
    }}"""
    fused, x = right(payload, f"{GENERALIZE}; {FUSE}"), X[:, :4].copy()
    assert outline(fused) == "generic"
    assert str(fused).count("arith.mulf") == str(fused).count("arith.negf") == 1
    assert np.array_equal(fused.run(x), turn(-x) - x * x)


def test_fusion_goes_through_reshapes_and_whole_slices():
    model = squared().reshape("flat", "t", [[0, 1]], [24]).generic("u[i] <- flat[i]", [24], NEGATE)
    model.add("all", [24], "tensor.extract_slice %u[0] [24] [1] : tensor<24xf32> to tensor<24xf32>")
    model.reshape("back", "all", [[0, 1]], (4, 6)).generic("y[i, j] <- back[i, j]", (4, 6), TIMES_COLUMN)
    fused = right(model.returning("y"), FUSE)
    assert outline(fused) == "generic"
    assert np.array_equal(fused.run(X, ones(4, 6), ones(24), ones(4, 6)), -X * X * np.arange(6))


@pytest.mark.parametrize(
    "twos", ["linalg.fill ins(%two : f32) outs(%x : tensor<4x6xf32>) ->", "arith.constant dense<2.0> :"]
)
def test_a_tensor_of_one_number_becomes_that_number(twos):
    model = Model(x=(4, 6)).add("two", (), "arith.constant 2.0 : f32").add("twos", (4, 6), f"{twos} tensor<4x6xf32>")
    fused = right(model.generic("y[i, j] <- x[i, j], twos[i, j]", (4, 6), ADD).returning("y"), FUSE)
    assert "%twos = " + twos not in str(fused)
    assert np.array_equal(fused.run(X, ones(4, 6)), X + 2)


def test_a_fused_op_stops_growing_at_the_limit(monkeypatch):
    monkeypatch.setattr(elementwise, "MOST_INPUTS", 4)
    model = Model(t0=[4], **{f"bias{n}": [4] for n in range(6)})
    for n in range(6):
        model.generic(f"t{n + 1}[i] <- t{n}[i], bias{n}[i]", [4], ADD)
    assert outline(right(model.returning("t6"), FUSE)) == "generic generic"  # each adds three biases


def test_named_ops_take_part_once_generalized():
    model = squared()
    model.add("y", (4, 6), f"linalg.abs ins({model.typed('t')}) outs({model.typed('x')}) -> tensor<4x6xf32>")
    unchanged = right(model.returning("y"), FUSE)
    assert outline(unchanged) == "generic abs"
    assert "linalg-generalize-named-ops" in unchanged.notes[0].hint
    assert outline(right(model.returning("y"), f"{GENERALIZE}; {FUSE}")) == "generic"


def test_root_outlives_a_pass_and_other_handles_do_not():
    payload = squared().generic("y[i, j] <- t[i, j]", (4, 6), NEGATE).returning("y")
    tiled = right(payload, f'{FUSE}; %y = match value "%y" in %root; tile_using_for %y tile_sizes [2]')
    assert outline(tiled) == "for { generic }"
    with pytest.raises(tfn.Error, match="%y is no longer valid"):
        apply(payload, f"{FUSE}; tile_using_for $y tile_sizes [2]")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (FUSE.replace("-ops", ""), "not supported(.|\n)*`linalg-fuse-elementwise-ops`"),
        (FUSE.replace("%root", "$t"), "runs on a function or a module, not on linalg.generic %t"),
    ],
)
def test_a_wrong_name_or_target_is_explained(script, message):
    with pytest.raises(tfn.Error, match=message):
        apply(squared().returning("t"), script)
