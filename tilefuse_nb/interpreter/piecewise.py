"""Work on a large array in pieces. Python acts on an interrupt only between two calls of NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Array, Sizes, broadcast, with_axes

PIECE = 2**21  # elements
_SMALL = 2**14


def pieces(shape: Sizes, elements_each: int = 1) -> Iterator[tuple[slice, ...]]:
    """Boxes that cover the shape, in order."""
    row = math.prod(shape[1:]) * elements_each
    if not shape or shape[0] * row <= PIECE:
        yield ()
        return
    rows = max(1, PIECE // row)
    for start in range(0, shape[0], rows):
        yield from ((slice(start, start + rows), *rest) for rest in pieces(shape[1:], elements_each))


def piecewise(function: Callable[..., Any], *arrays: Array) -> Any:
    """For a function that works element by element, and gives an array or a tuple of them."""
    shape = broadcast(*(array.shape for array in arrays))
    if math.prod(shape) <= _SMALL:
        return function(*arrays)
    # Where two arrays lie differently in memory, NumPy follows neither, and lanes are then in the worst order.
    leader = with_axes(max(arrays, key=lambda array: array.size * any(array.strides)), len(shape))
    order = sorted(range(len(shape)), key=lambda axis: -abs(leader.strides[axis]))
    turned = [with_axes(array, len(shape)).transpose(order) for array in arrays]
    wholes = [whole.transpose(np.argsort(order)) for whole in _joined(function, turned)]
    return tuple(wholes) if len(wholes) > 1 else wholes[0]


def _joined(function: Callable[..., Any], arrays: Sequence[Array]) -> Sequence[Array]:
    shape, wholes = broadcast(*(array.shape for array in arrays)), list[Array]()
    for box in pieces(shape):
        made = function(*(np.broadcast_to(array, shape)[box] if box else array for array in arrays))
        parts = made if isinstance(made, tuple) else (made,)
        if not box:
            return parts
        wholes = wholes or [np.empty(shape, part.dtype) for part in parts]
        for whole, part in zip(wholes, parts):
            whole[box] = part
    return wholes


def assign(target: Array, source: Array) -> None:
    if target.size <= PIECE:
        target[...] = source
        return
    source = np.broadcast_to(source.reshape(source.shape[-target.ndim :]), target.shape)
    for box in pieces(target.shape):
        target[box] = source[box]


def copied(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """In C order."""
    copy = np.empty(array.shape, array.dtype if dtype is None else dtype)
    assign(copy, array)
    return copy


def as_type(array: Array, dtype: np.dtype[Any]) -> Array:
    return array if array.dtype == dtype else copied(array, dtype=dtype)
