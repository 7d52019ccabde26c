"""A traced function is the few ops that a person would write."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy_support import normal, ops_of, traced

import tilefuse_nb as tfn

A, B, BATCH, IMAGE, FILTERS = normal(4, 6), normal(6, 5), normal(3, 4, 6), normal(2, 9, 9, 3), normal(3, 3, 3, 4)


def softmax(x):
    top = x.max(axis=-1, keepdims=True)
    powers = np.exp(x - top)
    shares = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def gelu(x, bias):
    x = x + bias
    return 0.5 * x * (1 + np.tanh(0.79788 * (x + 0.044715 * x**3)))


def convolution(image, filters, stride=1):
    windows = sliding_window_view(image, (3, 3), axis=(1, 2))[:, ::stride, ::stride]
    return np.einsum("nhwcij,ijcf->nhwf", windows, filters)


def pooling(image):
    return sliding_window_view(image, (3, 3), axis=(1, 2))[:, ::2, ::2].max(axis=(-2, -1))


@pytest.mark.parametrize(
    ("function", "arguments", "ops"),
    [
        (lambda a, b: a @ b, (A, B), "fill matmul"),
        (lambda a, b: (b.T @ a.T).T, (A, B), "fill matmul"),
        (lambda a, b: (a[:, :, None] * b).sum(1), (A, B), "fill matmul"),
        (lambda a, b: a @ b, (BATCH, B), "fill batch_matmul"),
        (lambda a: a @ a.mT, (BATCH,), "fill batch_matmul"),
        (lambda a, v: a @ v, (A, A[0]), "fill matvec"),
        (lambda a, b: np.tanh(a) @ b + 1, (A, B), "generic fill matmul generic"),
        (lambda a: (a * a).sum(1), (A,), "fill generic"),
        (lambda a: a.T, (A,), "transpose"),
        (lambda a: sum([a * 1, 0, np.zeros((4, 6), np.float32)]) / 1 - 0, (A,), ""),
        (lambda a, unused: (np.exp(unused), a)[1], (A, B), ""),
        (lambda a: np.exp(a) + np.exp(a).sum(), (A,), "generic fill generic generic"),
        (gelu, (A, A[0]), "generic"),
        (softmax, (BATCH,), "fill generic generic fill generic generic"),
        (convolution, (IMAGE, FILTERS), "fill generic"),
        (pooling, (IMAGE,), "fill generic"),
    ],
)
def test_the_ops(function, arguments, ops):
    assert ops_of(traced(function, *arguments)) == ops.split()


def test_windows_and_their_strides_go_into_the_map():
    assert "(d0, d1 + d4, d2 + d5, d6)" in str(traced(convolution, IMAGE, FILTERS))
    assert "(d0, d1 * 2 + d4, d2 * 2 + d5, d6)" in str(traced(lambda x, w: convolution(x, w, 2), IMAGE, FILTERS))


def test_names_are_the_users():
    lines = traced(softmax, A).summary()
    assert "%powers[i, j] = exp(%x[i, j] - %top[i])" in lines and lines.endswith("return %shares")
    greek = eval("lambda \N{GREEK SMALL LETTER ALPHA}, unused, *rest: rest[1]")
    assert traced(greek, 1.0, 2, A, A).summary().startswith("@main(%alpha: f64, %unused: i64, %rest0: 4x6xf32, %rest1")


def test_what_a_constant_repeats_is_stored_once():
    row, example = normal(1000), np.broadcast_to(np.float32(0), (1000, 1000))
    program = tfn.from_numpy(lambda x: x * np.broadcast_to(row, x.shape) + np.full(x.shape, 2, np.float32), example)
    assert ops_of(program) == ["constant", "generic"] and len(str(program)) < 10_000


@pytest.mark.parametrize(("function", "argument", "last"), [(softmax, BATCH, "shares"), (pooling, IMAGE, "max")])
def test_the_program_is_an_original_that_can_be_scheduled(function, argument, last):
    program = tfn.from_numpy(function, argument)
    fused = program.transform(f'%last = match value "%{last}" in %root\nfuse %last tile_sizes [1, 3] {{use_forall}}')
    assert not program.steps and "scf.forall" in str(fused) and tfn.check(program, fused)


def test_a_write_to_an_argument_is_noted():
    def function(x):
        x += 1
        return x * 2

    (note,) = traced(function, A).notes
    assert "writes to its argument `x`" in str(note)


def test_it_needs_no_framework():
    script = """import sys, tilefuse_nb as tfn
assert "numpy" not in sys.modules
tfn.from_numpy(abs, 1.0)
assert not {"jax", "torch", "onnx", "iree", "scipy"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
