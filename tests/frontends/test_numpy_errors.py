"""What cannot be traced is refused at the user's own line."""

import math

import numpy as np
import pytest
from numpy_support import normal, traced

import tilefuse_nb as tfn
from tilefuse_nb import limits

X = normal(4, 6)


@pytest.mark.parametrize(
    ("function", "at", "words"),
    [
        (lambda x: max(x.sum(), 0), "max(", "cannot branch.*np.where"),
        (lambda x: x / float(x.max()), "float(", "Python number"),
        (lambda x: x * math.sqrt(x[0, 0]), "math.sqrt(", "np.sqrt"),
        (lambda x: 2 * np.asarray(x), "np.asarray(", "plain NumPy array"),
        (lambda x: 2 * X[x.argmax(0)], "X[", "must be an argument"),
        (lambda x: 2 * x[x > 0], "x[x", "boolean mask.*np.where"),
        (lambda x: 2 * np.sort(x), "np.sort(", "cannot trace `np.sort`"),
        (lambda x: 2 * x.cumsum(), "x.cumsum", "`cumsum`"),
        (lambda x: 2 * np.nextafter(x, 1), "np.nextafter(", "ufunc `nextafter`"),
        (lambda x: 2 * x.sum(where=x > 0), "x.sum(", "`np.sum`.*'where'"),
        (lambda x: 2 * np.add(X, x, out=X), "np.add(", r"a = a \+ b"),
        (lambda x: 2 * x.reshape(x.argmax(), -1), "x.reshape(", "size, an axis"),
        (lambda x: 2 * x.reshape(5, -1), "x.reshape(", "cannot reshape array of size 24"),
        (lambda x: 2 * (x @ x), "x @ x", r"\(4, 6\) and \(4, 6\): 6 is not 4"),
        (lambda x: 2 * (x[:, :1] @ x), "x[:, :1] @", "1 is not 4"),
        (lambda x: 2 * (x + x.T), "x + x.T", "do not broadcast"),
        (lambda x: 2 * (x * 1j), "x * 1j", "complex128"),
        (lambda x: 2 * (x.astype("i1") + 300), "x.astype", "300 out of bounds for int8"),
        (lambda x: x + [0] * x.argmax(), "[0] *", "repeat a list"),
        (lambda x: 2 * np.split(np.tile(x, 1000), 3000, 1)[0], "np.split(", "limit"),
        (lambda x: 2 * x[7], "x[7]", "out of bounds"),
        (lambda x: 2 * x[4:], "x[4:]", "no elements"),
        (lambda x: 2 * x.shaep, "x.shaep", "no attribute `shaep`"),
        (lambda x: np.broadcast_to(x, (2, 4, 6)).fill(0), "np.broadcast_to(", "read-only"),
    ],
)
def test_the_line_and_the_column(function, at, words):
    with pytest.raises(tfn.Error, match=f"(?s){words}") as caught:
        tfn.from_numpy(function, X)
    error = caught.value
    assert str(error).startswith(f"{__file__}:{function.__code__.co_firstlineno}:") and error.hint
    assert str(error).splitlines()[1][error.column + 1 :].startswith(at)


def stores_in_plain_array(x):
    out = np.zeros(4)
    out[0] = x.sum()  # here
    return out


def swallows_the_refusal(x):
    try:
        scale = float(x.max())  # here
    except Exception:
        scale = 1
    return x / scale


def writes_to_a_reshape(x):
    y = x * 2
    y.reshape(-1)[0] = 5
    return y + 1  # here


def crosses_itself(x):
    x[:, 2] = x[1, :4]  # here
    return x


def never_ends(x):
    while True:
        x = x + 1  # here


def sets_a_shape(x):
    x.shape = (24,)  # here
    return x


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (stores_in_plain_array, "np.zeros_like"),
        (swallows_the_refusal, "Python number"),
        (writes_to_a_reshape, "may or may not have changed"),
        (crosses_itself, "order matters"),
        (never_ends, f"limit of {limits.TRACED_STEPS:,} steps"),
        (sets_a_shape, "reshape"),
    ],
)
def test_the_line_within_a_helper(function, words):
    with pytest.raises(tfn.Error, match=words) as caught:
        tfn.from_numpy(lambda x: function(x), X)
    assert str(caught.value).splitlines()[1].endswith("# here")


@pytest.mark.slow
def test_a_loop_just_within_the_limit():
    def function(x):
        for _ in range(limits.TRACED_STEPS // 2 - 1):
            x = np.sin(x) + 1
        return x

    assert "math.sin" in traced(function, X).compile().source


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X, X), "expected a function"),
        ((lambda x, y: x, X), "missing a required argument: 'y'"),
        ((lambda x: x, [1.0]), "`x` is a list"),
        ((lambda x: x, np.ma.masked_array(X)), "MaskedArray"),
        ((lambda x: x, np.array(["a"])), "cannot trace <U1"),
        ((lambda x: None, X), "returns nothing"),
        ((lambda x: {"y": x}, X), "returns a dict"),
    ],
)
def test_a_wrong_call(arguments, words):
    with pytest.raises(tfn.Error, match=words):
        tfn.from_numpy(*arguments)


def test_an_array_that_outlives_its_trace():
    kept = []
    tfn.from_numpy(lambda x: kept.append(x) or x, X)
    with pytest.raises(tfn.Error, match="left over"):
        kept[0] + 1
    with pytest.raises(tfn.Error, match="another call"):
        tfn.from_numpy(lambda x: x + kept[0], X)


def test_in_a_cell(fresh_shell, capsys):
    fresh_shell.run_cell("import numpy as np, tilefuse_nb as tfn\ndef f(x):\n    return 1 + np.sort(x)", True)
    fresh_shell.run_cell("tfn.from_numpy(f, np.ones(3))", True)
    shown = capsys.readouterr().out
    assert "In[1]:3:16: error: cannot trace `np.sort`\n      return 1 + np.sort(x)" in shown
    assert "Traceback" not in shown
