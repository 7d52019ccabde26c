"""NumPy's functions that give another view of the same elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends import tensors
from tilefuse_nb.frontends.tensors import without_ones
from tilefuse_nb.frontends.tracing.loops import broadcast_subscripts, moved
from tilefuse_nb.frontends.tracing.table import FUNCTIONS, traces
from tilefuse_nb.frontends.tracing.trace import Traced, expect_elements
from tilefuse_nb.ir.affine import dim
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Value


def stand_in(array: Traced) -> Any:
    """An array of that shape, in no memory. NumPy checks a call on it, and gives the result's shape."""
    return np.broadcast_to(np.zeros((), array.dtype), array.shape)


def _same_kind(array: Traced, view: Traced) -> Traced:
    """A NumPy scalar's methods give a scalar again."""
    return view if view.shape or array.kind != "scalar" else view.new(view.value)


@traces(np.transpose)
def transpose(a: Traced, axes: Sequence[int] | None = None) -> Traced:
    shape, rank = np.transpose(stand_in(a), axes).shape, len(a.shape)
    order = range(rank)[::-1] if axes is None else normalize_axis_tuple(axes, rank)

    def get(value: Value) -> Value:
        return moved(a, value, [dim(order.index(axis)) for axis in range(rank)], shape, "transposed")

    return _same_kind(a, a.viewed(get, lambda old, new: moved(a, new, list(map(dim, order)), a.shape, "transposed")))


@traces(np.swapaxes)
def _swapaxes(a: Traced, axis1: int, axis2: int) -> Traced:
    one, other = (normalize_axis_index(axis, len(a.shape)) for axis in (axis1, axis2))
    return transpose(a, [{one: other, other: one}.get(axis, axis) for axis in range(len(a.shape))])


@traces(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Traced) -> Traced:
    return _swapaxes(x, -1, -2)


@traces(np.reshape)
def reshape(a: Traced, shape: Any, order: str = "C") -> Traced:
    if order != "C":
        raise Error(f"cannot trace the order `{order}`", hint="A program has no strides. Transpose, then reshape.")
    shape, rewriter = stand_in(a).reshape(shape).shape, a.tracing.rewriter
    if without_ones(shape) != without_ones(a.shape):
        return a.view_or_copy(tensors.reshape(rewriter, a.value, shape))
    view = a.viewed(
        lambda value: tensors.reshape(rewriter, value, shape), lambda old, new: tensors.reshape(rewriter, new, a.shape)
    )
    return _same_kind(a, view)


@traces(np.ravel)
def ravel(a: Traced, order: str = "C") -> Traced:
    """Unlike `reshape`, it copies even one axis, unless that is contiguous."""
    return a.view_or_copy(reshape(a, -1, order).value)


@traces(np.squeeze)
def _squeeze(a: Traced, axis: Any = None) -> Traced:
    return reshape(a, stand_in(a).squeeze(axis).shape)


@traces(np.expand_dims)
def expand_dims(a: Traced, axis: Any) -> Traced:
    return reshape(a, np.expand_dims(stand_in(a), axis).shape)


@traces(np.atleast_1d)
def _atleast_1d(a: Traced) -> Traced:
    return a if a.shape else reshape(a, 1)


@traces(np.atleast_2d)
def _atleast_2d(a: Traced) -> Traced:
    return reshape(a, np.atleast_2d(stand_in(a)).shape)


def _read_only(array: Traced, subscripts: Sequence[Index], shape: Sequence[int], name: str) -> Traced:
    expect_elements(shape)
    return array.viewed(lambda value: moved(array, value, subscripts, shape, name), None)


@traces(np.broadcast_to)
def broadcast_to(array: Traced, shape: Any) -> Traced:
    shape = np.broadcast_to(stand_in(array), shape).shape
    return _read_only(array, broadcast_subscripts(array.shape, range(len(shape)), shape), shape, "broadcast")


@traces(sliding_window_view)
def _windows(x: Traced, window_shape: Any, axis: Any = None) -> Traced:
    shape, rank = sliding_window_view(stand_in(x), window_shape, axis).shape, len(x.shape)
    subscripts: list[Index] = [dim(loop) for loop in range(rank)]
    sliding = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    for loop, along in enumerate(sliding, rank):
        subscripts[along] += dim(loop)
    return _read_only(x, subscripts, shape, "windows")


@traces(np.diagonal)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    shape = stand_in(a).diagonal(offset, axis1, axis2).shape
    expect_elements(shape)
    starts = dict(zip(normalize_axis_tuple((axis1, axis2), len(a.shape)), (max(-offset, 0), max(offset, 0))))
    square = [range(starts[n], starts[n] + shape[-1]) if n in starts else range(size) for n, size in enumerate(a.shape)]
    others = iter(range(len(shape)))
    subscripts = [dim(len(shape) - 1 if axis in starts else next(others)) for axis in range(len(a.shape))]
    rewriter = a.tracing.rewriter
    return a.viewed(
        lambda value: moved(a, tensors.select(rewriter, value, square), subscripts, shape, "diagonal"), None
    )


@traces(np.size)
def _size(a: Traced, axis: Any = None) -> int:
    return int(np.size(stand_in(a), axis))


FUNCTIONS[np.shape] = lambda a: a.shape
FUNCTIONS[np.ndim] = lambda a: len(a.shape)
# NumPy's own code for these only indexes and transposes, which can be traced.
for _function in (np.moveaxis, np.flip, np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit):
    FUNCTIONS[_function] = vars(_function)["__wrapped__"]
