"""How far apart two results are."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb.interpreter.data import Array, Data
from tilefuse_nb.interpreter.piecewise import piecewise
from tilefuse_nb.ir.types import FLOAT_FORMATS

ROUNDING = {name: format.epsilon for name, format in FLOAT_FORMATS.items()}
_SAMPLE = 20_000  # elements that stand for a large tensor


def is_float(array: Array) -> bool:
    return array.dtype.kind not in "biu"


def distance(one: Array, other: Array) -> Array:
    """Two NaNs are 0 apart. A NaN or an infinity is infinitely far from anything else."""

    def of_piece(a: Array, b: Array) -> Array:
        if not is_float(a):
            return np.where(a == b, 0, np.maximum(1, np.abs(a.astype(np.float64) - b)))
        a, b = a.astype(np.float64), b.astype(np.float64)
        gap = np.abs(a - b)
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(gap), np.inf, gap))

    with np.errstate(all="ignore"):
        return np.asarray(piecewise(of_piece, one, other))


def magnitude(array: Array) -> Array:
    """0 for what is not a finite float."""

    def of_piece(piece: Array) -> Array:
        return np.nan_to_num(np.abs(piece.astype(np.float64)), nan=0, posinf=0)

    with np.errstate(all="ignore"):
        return np.asarray(piecewise(of_piece, array)) if is_float(array) else np.zeros(array.shape)


def typical(array: Array) -> float:
    """An element near 0 may be the difference of two of this size."""
    if array.size > _SAMPLE:
        array = array.flat[np.random.default_rng(0).integers(array.size, size=_SAMPLE)]
    sizes = magnitude(array)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def are_identical(wanted: Sequence[Data], found: Sequence[Data]) -> bool:
    """But for what the first leaves undefined."""

    def agree(a: Array, b: Array, is_free: Array, is_undefined: Array) -> Array:
        return np.asarray(is_free | (~is_undefined & ((a == b) | ((a != a) & (b != b)))))

    def is_same(want: Data, got: Data) -> bool:
        if want.array.shape != got.array.shape:
            return False
        if got.undefined is None and piecewise(np.equal, want.array, got.array).all():
            return True
        return bool(piecewise(agree, want.array, got.array, want.mask(), got.mask()).all())

    with np.errstate(all="ignore"):
        return all(map(is_same, wanted, found))
