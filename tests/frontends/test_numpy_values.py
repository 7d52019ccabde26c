"""A traced function gives what NumPy gives: the same types, and the same values."""

import itertools
from functools import partial

import numpy as np
import pytest
import random_functions
from numpy.lib.stride_tricks import sliding_window_view
from numpy_support import assert_alike, by_numpy, normal, traced
from support import mlir_each, require, require_package

import tilefuse_nb as tfn
from tilefuse_nb.frontends.tracing.ufuncs import rule_of

UFUNCS = [each for each in dict.fromkeys(filter(np.ufunc.__instancecheck__, vars(np).values())) if rule_of(each)]
SLOW = partial(pytest.param, marks=pytest.mark.slow)


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 0.1, 3, 7, 1e4, -1e-3, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0, 1, 2, 7, 8, 64, high - 1, high, *([-1, -2, -7, low] if low else [])], dtype)


def accepted(calls, *arguments):
    """One function that makes each of the calls that NumPy allows."""

    def is_allowed(call):
        try:
            by_numpy(call, *arguments)
        except (TypeError, ValueError, OverflowError):
            return False
        return True

    allowed = list(filter(is_allowed, calls))
    return lambda *given: [call(*given) for call in allowed]


def on_edges(left, right):
    a, b = edges(left)[:, None], edges(right)
    # The reciprocal of an integer 0 is whatever the processor makes of an infinity.
    ufuncs = [ufunc for ufunc in UFUNCS if ufunc is not np.reciprocal or a.dtype.kind == "f"]
    calls = [partial(lambda ufunc, *given: ufunc(*given[: ufunc.nin]), ufunc) for ufunc in ufuncs]
    return accepted(calls, a, b), a, b


TYPES = ["float32", "int8", "uint64", "bool", *map(SLOW, ["float16", "float64", "int32", "int64", "uint8"])]
PAIRS = [("int64", "uint64"), ("uint8", "int8"), ("int32", "float32"), ("bool", "float16"), ("uint64", "int8")]


@pytest.mark.parametrize("dtype", TYPES)
def test_each_ufunc_on_the_edges_of_a_type(dtype):
    traced(*on_edges(dtype, dtype), ulps=4)


@pytest.mark.slow
@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_each_ufunc_on_two_types(left, right):
    traced(*on_edges(left, right), ulps=4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "uint64"])
def test_the_compiled_ufuncs_agree_too(dtype):
    require("c++")
    function, *arguments = on_edges(dtype, dtype)
    assert_alike(tfn.from_numpy(function, *arguments).compile("cpu")(*arguments), by_numpy(function, *arguments), 8)


@pytest.mark.parametrize("dtype", TYPES)
def test_each_reduction_on_the_edges_of_a_type(dtype):
    rows = np.array(list(itertools.product(edges(dtype), repeat=2)))
    names = "sum prod max min nanmax mean var std any all argmax argmin ptp count_nonzero"
    if dtype == "float16":  # NumPy's sum of squares overflows sooner than ours
        names = names.replace("var std", "")
    traced(accepted([partial(getattr(np, name), axis=1) for name in names.split()], rows), rows)


@pytest.mark.parametrize("number", [3, -2.5, True, np.float32(0.1), np.uint8(200)])
def test_a_python_number_takes_the_arrays_type_and_a_numpy_scalar_does_not(number):
    def function(small, half, n):
        return small + n, half * n, half * (n * 2 + n), half * np.sqrt(abs(n)), small < n * 1000.0, np.where(n, half, n)

    traced(function, np.arange(4, dtype=np.int8), normal(4, dtype=np.float16), number)


def test_a_scalar_argument_is_not_its_example():
    program = tfn.from_numpy(lambda x, alpha, n: (x * alpha, x.astype(np.int8) < n), x := normal(5), 2.0, 1)
    assert_alike(program.run(x, 0.1, 1000), (x * 0.1, np.ones(5, bool)))


X, Y, IMAGE = normal(4, 6), normal(6, 5), normal(2, 7, 8, 3)
TABLE, MASK = normal(30, 6), np.tri(20, dtype=bool)


def accumulated(x):
    total = np.zeros_like(x, shape=(2, 6))
    first = total[0]
    for row in x:
        total += row
    total.T[1:3] *= 2
    np.exp(first, out=first, dtype=np.float32)
    return total, first


def rebound(x):
    total = before = x.sum()
    corner, copy = x[0, 0], x.copy()
    total += 1
    copy[0] = copy[1]
    copy[1:] += copy[:-1]
    return total, before, corner, copy, x


FUNCTIONS = {
    "chained einsum": (lambda x, y: np.einsum("ij,jk,lk,lm->im", x, y, y, y, optimize=True), X, Y),
    "einsum's dots": (lambda i, x: np.einsum("...wc, ...c", i, x[:1, :3]), IMAGE, X),
    "statistics": (lambda i: (i.mean((1, 2)), i.var(0, ddof=1, keepdims=True), i.std(), np.linalg.norm(i)), IMAGE),
    "strided windows": (lambda i: sliding_window_view(i, (3, 5), (1, 2))[:, ::2, 1::2, :, :, ::2].mean((4, 5)), IMAGE),
    "closed over": (lambda x: (TABLE @ x.T, np.where(MASK, x[0, 0], TABLE[:20, :1]), TABLE[:2] * 2), X),
    "embedding": (lambda t, i: (t[i], np.take(t.T, i, axis=1)), TABLE, np.array([[0, 29], [-1, 3]], np.int8)),
    "along an axis": (lambda x: np.take_along_axis(x, x.argmax(1, keepdims=True), 1), X),
    "ufunc methods": (lambda x: (np.add.reduce(x), np.subtract.outer(x[0], x[1]), x.max(initial=1.5)), X),
    "rounding": (lambda x: (x.round(1), np.round(x * 100, -1), (x * 300).astype(np.uint8), abs(x) ** 0.5, x**-1), X),
    "stacks": (lambda x: (np.hstack([x, x]), np.vstack([x, x[0]]), np.diff(x, 2), np.trace(x, 1), np.triu(x[0])), X),
    "half products": (lambda x: (x @ x.T, x.sum(1)), np.ones((2, 5000), np.float16)),
    "the sign of zero": (lambda x: (1 / (x + 0.0), np.signbit(np.abs(x).T * x + 0)), np.array([[-0.0, 1]])),
    "isinstance": (lambda x, n: x * (isinstance(x, np.ndarray) + 2 * np.isscalar(n) + 4 * np.isscalar(x)), X, 1.0),
    "writes through views": (accumulated, X),
    "scalars are not views": (rebound, X),
}  # fmt: skip


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    traced(*FUNCTIONS[name], ulps=64)


def test_a_constant_is_taken_as_it_is_when_used():
    def function(x):
        weights = np.ones(6, np.float32)
        first = x * weights
        weights[2] = 5
        return first, x * weights

    traced(function, X)


def test_scipys_erf():
    special = require_package("scipy.special")
    traced(lambda x: (special.erf(x), special.expit(x)), X)


def test_random_functions():
    assert sum(random_functions.compare(seed) is not None for seed in range(60)) > 54


@pytest.mark.slow
def test_more_random_functions_which_mlir_accepts():
    programs = [program for seed in range(60, 560) if (program := random_functions.compare(seed))]
    assert len(programs) > 460
    assert [str(program) for program, read in zip(programs, mlir_each(list(map(str, programs)))) if not read] == []
