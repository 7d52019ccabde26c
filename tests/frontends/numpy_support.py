"""Comparing a traced function with the same function run by NumPy."""

import copy
import warnings

import numpy as np

import tilefuse_nb as tfn


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def by_numpy(function, *arguments):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return tuple(map(np.asarray, as_tuple(function(*copy.deepcopy(arguments)))))


def assert_alike(results, expected, ulps=32):
    """Types, shapes and integers exactly, and floats to a few roundings."""
    results = as_tuple(results)
    assert [(each.shape, each.dtype) for each in results] == [(each.shape, each.dtype) for each in expected]
    for result, wanted in zip(results, expected):
        if wanted.dtype.kind == "f":
            tolerance = ulps * float(np.finfo(wanted.dtype).eps)
            np.testing.assert_allclose(result.astype(float), wanted.astype(float), rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(result, wanted)


def traced(function, *arguments, ulps=32):
    """The function's program, once that is seen to give NumPy's results."""
    program = tfn.from_numpy(function, *arguments)
    assert_alike(program.run(*arguments), by_numpy(function, *arguments), ulps)
    return program


def ops_of(program):
    """The function's own ops, as the summary lists them, without their dialects."""
    return [line.split()[0].partition(".")[2] for line in program.summary().splitlines()[1:-1]]
