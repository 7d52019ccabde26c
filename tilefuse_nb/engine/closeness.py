"""When two floats count as the same."""

from __future__ import annotations

from functools import partial

import numpy as np

from tilefuse_nb.engine.data import Array
from tilefuse_nb.engine.piecewise import piecewise
from tilefuse_nb.engine.scalars import constant_array
from tilefuse_nb.ir.nodes import Op

TOLERANCE = 1e-9  # f64 rounds far below this, and one term in a sum of millions is far above it
NOISE = 1e-13  # what is left where numbers near 1 cancel
_SAMPLE = 20_000  # elements that stand for a large tensor
ROUNDING = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23, "f64": 2.0**-52}


def are_close(want: Array, got: Array, tolerance: float, share: float = 0.1, slack: float = 0) -> Array:
    """Within `slack`, and `tolerance` times the element and a `share` of a typical one."""
    same = np.asarray(piecewise(np.equal, want, got))
    if want.dtype.kind != "f" or same.all():
        return same
    # An element near 0 may be the difference of two typical ones.
    floor = tolerance * typical(want) * share + slack + NOISE
    with np.errstate(all="ignore"):
        return np.asarray(piecewise(partial(np.isclose, rtol=tolerance, atol=floor, equal_nan=True), got, want))


def typical(array: Array) -> float:
    if array.size > _SAMPLE:
        array = array.flat[np.random.default_rng(0).integers(array.size, size=_SAMPLE)]
    finite = np.abs(array[np.isfinite(array)])
    return float(np.median(finite)) if finite.size else 0.0


def tolerance_for(before: Op, after: Op) -> float:
    """A compiler that folds constants rounds them to their type, and f64 arithmetic cannot undo that."""
    tolerance = TOLERANCE
    for type, rounding in ROUNDING.items():
        new = _constants(after, type)
        new = new[np.abs(new) < 1e30]  # the rest stand for infinity
        new = new[new * 16 != np.round(new * 16)]  # round numbers were not rounded
        if new.size and not np.isin(new, _constants(before, type)).all():
            tolerance = max(tolerance, 4 * rounding)
    return tolerance


def narrowest_float(function: Op) -> str | None:
    values = (value for op in function.walk() for value in (*op.operands, *op.results))
    return max({value.type.element.text for value in values} & ROUNDING.keys(), key=ROUNDING.__getitem__, default=None)


def _constants(module: Op, type: str) -> Array:
    ops = (op for op in module.walk() if op.name == "arith.constant" and op.result.type.element.text == type)
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.empty(0), *(constant_array(op).ravel().astype(np.float64) for op in ops)])
