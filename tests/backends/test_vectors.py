"""What each vector op means, on every backend."""

from functools import cache

import numpy as np
import pytest
from mlir_runner import run_with_mlir
from vector_programs import OPS, RandomMoves, every_op, function

import tilefuse_nb as tfn
from tilefuse_nb.desugaring import vectors
from tilefuse_nb.ir.dialects import OPS as KINDS
from tilefuse_nb.ir.dialects.vector import MaskOp, VectorOp


def test_every_vector_op_has_a_meaning():
    assert {kind for kind in KINDS.values() if issubclass(kind, VectorOp)} - set(vectors.RULES) == {MaskOp}


@cache
def as_mlir_runs_them():
    return run_with_mlir(*every_op())


def expect_as_mlir(backend):
    text, arguments = every_op()
    for (op, _), ours, theirs in zip(
        OPS, tfn.parse(text).compile(backend)(*arguments), as_mlir_runs_them(), strict=True
    ):
        assert np.array_equal(ours, theirs), op


def expect_as_lane_by_lane(backend, seed, count):
    moves = RandomMoves(seed, count)
    results = tfn.parse(moves.text).compile(backend)(*moves.arguments)
    for (name, _), ours, expected in zip(moves.results, results, moves.expected, strict=True):
        assert np.array_equal(ours, expected), f"{name} in {moves.text}"


def test_ops_compute_and_shuffle_as_in_mlir():
    expect_as_mlir("numpy")


def test_transfers_move_the_lanes_that_are_on():
    expect_as_lane_by_lane("numpy", 0, 120)


def test_compiled_ops_compute_and_shuffle_as_in_mlir(backend):
    expect_as_mlir(backend)


def test_compiled_transfers_move_the_lanes_that_are_on(backend):
    expect_as_lane_by_lane(backend, 1, 6)


def reading(attributes, padding="arith.constant 7.0"):
    lines = [f"%pad = {padding} : f32", f"%v = vector.transfer_read %t[%i], %pad {attributes} : tensor<?xf32>, <4xf32>"]
    return tfn.parse(function(["%t: tensor<?xf32>", "%i: index"], lines, [("%v", "<4xf32>")]))


def test_an_in_bounds_that_does_not_hold_is_a_fault_of_the_transfer():
    assert reading("").run(np.arange(6), 3).tolist() == [3, 4, 5, 7]
    with pytest.raises(tfn.Error, match=r"vector\.transfer_read %v reaches %t\[6\]") as raised:
        reading("{in_bounds = [true]}").run(np.arange(6), 3)
    assert raised.value.line == 3


def test_poison_is_undefined():
    assert np.array_equal(reading("", "ub.poison").run(np.arange(6), 3), [3, 4, 5, np.nan], equal_nan=True)
