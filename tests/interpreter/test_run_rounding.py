"""`run` rounds after every term of a sum, in the order of the loops. MLIR's own run says what that gives."""

import numpy as np
import pytest
from interpreter_support import assert_like_mlir, function
from mlir_runner import FLOATS

import tilefuse_nb as tfn
from tilefuse_nb.interpreter import lanes, reducing


def inexact(type, *shapes, scale=1):
    return [
        (np.random.default_rng(n).normal(size=shape) * scale).astype(FLOATS[type]) for n, shape in enumerate(shapes)
    ]


def product(type, m, n, k):
    a, b, c = (f"<{rows}x{columns}x{type}>" for rows, columns in ((m, k), (k, n), (m, n)))
    return function(
        f"%a: {a}, %b: {b}, %c: {c}", f"%r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}", f"%r : {c}"
    )


@pytest.mark.parametrize("type", ["f16", "bf16", "f32"])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 2, 700), (50, 60, 70)], ids=["few sums", "many sums"])
def test_a_matmul(type, m, n, k):
    assert_like_mlir(product(type, m, n, k), inexact(type, (m, k), (k, n), (m, n)))


@pytest.mark.parametrize("scale", [2**-9, 100], ids=["subnormal", "overflowing"])
def test_a_matmul_at_the_ends_of_f16(scale):
    assert_like_mlir(product("f16", 50, 60, 20), inexact("f16", (50, 20), (20, 60), (50, 60), scale=scale))


@pytest.mark.parametrize("chunk", [2**21, 64], ids=["whole", "in groups"])
@pytest.mark.parametrize("tiles", ["[0, 0, 0]", "[0, 2, 0]", "[2, 0, 4]"])
def test_two_loops_of_a_sum_and_ragged_tiles_keep_their_order(tiles, chunk, monkeypatch):
    monkeypatch.setattr(lanes, "CHUNK", chunk)
    body = "%r = linalg.reduce { arith.addf } ins(%x : <3x7x30xbf16>) outs(%y : <3xbf16>) dimensions = [1, 2]"
    before = tfn.parse(function("%x: <3x7x30xbf16>, %y: <3xbf16>", body, "%r : <3xbf16>"))
    after = before.transform(f'%op = match value "%r" in %root\ntile_using_for %op tile_sizes {tiles}')
    assert_like_mlir(str(after), inexact("bf16", (3, 7, 30), 3))


def test_a_softmax_sums_in_its_own_type():
    type = "<2x4096xbf16>"
    text = function(
        f"%x: {type}", f"%r = linalg.softmax dimension(1) ins(%x : {type}) outs(%x : {type}) -> {type}", f"%r : {type}"
    )
    assert (tfn.parse(text).run(np.zeros((2, 4096))) == 1 / 256).all()
    assert_like_mlir(text, [np.zeros((2, 4096), FLOATS["bf16"])])


def test_rounding_to_f16_is_numpys():
    numbers = np.random.default_rng(0).integers(0x30000000, 0x48800000, 200_000).astype(np.uint32)
    numbers = np.concatenate([numbers, numbers & 0xFFFFF000, numbers | 0x80000000]).view(np.float32)  # ties too
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(reducing._to_f16(numbers.copy()), numbers.astype(np.float16))


@pytest.mark.parametrize(("combiner", "start"), [("maximumf", -9), ("minimumf", 9)])
def test_an_extreme_puts_0_above_minus_0_in_any_order(combiner, start):
    body = f"%r = linalg.reduce {{ arith.{combiner} }} ins(%x : <4x3xf32>) outs(%y : <4xf32>) dimensions = [1]"
    x = np.array([[0.0, -0.0, start], [-0.0, 0.0, start], [-0.0, start, -0.0], [0.0, start, 0.0]])
    result = tfn.parse(function("%x: <4x3xf32>, %y: <4xf32>", body, "%r : <4xf32>")).run(x, np.full(4, start))
    assert np.signbit(result).tolist() == [start > 0, start > 0, True, False]
