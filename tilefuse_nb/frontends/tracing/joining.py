"""NumPy's functions that copy elements into a larger array, or to other places."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends import tensors
from tilefuse_nb.frontends.tracing.elements import DType, type_of
from tilefuse_nb.frontends.tracing.indexing import get_item, take
from tilefuse_nb.frontends.tracing.loops import cast, is_traced, moved, operands, promoted
from tilefuse_nb.frontends.tracing.table import traces
from tilefuse_nb.frontends.tracing.trace import Traced, expect_elements
from tilefuse_nb.frontends.tracing.views import expand_dims, ravel, reshape
from tilefuse_nb.ir.affine import dim
from tilefuse_nb.ir.dialects.tensor import ConcatOp, PadOp, TensorYieldOp
from tilefuse_nb.ir.nodes import Block
from tilefuse_nb.ir.types import INDEX, tensor_type


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


@traces(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Traced:
    parts = [ravel(part) if axis is None else part for part in operands(*arrays)]
    return _joined(parts, axis or 0, promoted(*arrays))


def _joined(parts: Sequence[Traced], axis: int, dtype: DType | None = None) -> Traced:
    first, dtype = parts[0], promoted(*parts) if dtype is None else dtype
    axis = normalize_axis_index(axis, len(first.shape))
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        shapes = " and ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise Error(f"cannot join the shapes {shapes} along axis {axis}", hint="All other sizes must be equal.")
    if len(parts) == 1:
        return cast(first, dtype)
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    op = ConcatOp(inputs=[cast(part, dtype).value for part in parts], dim=axis)
    return first.new(first.tracing.rewriter.make(op, tensor_type(shape, type_of(dtype)), "joined"), dtype)


@traces(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    return _joined([expand_dims(part, axis) for part in operands(*arrays)], axis)


def _with_rank(array: Traced, rank: int) -> Traced:
    return reshape(array, (1,) * (rank - len(array.shape)) + array.shape)


@traces(np.hstack)
def _hstack(tup: Sequence[Any]) -> Traced:
    parts = [_with_rank(part, 1) for part in operands(*tup)]
    return _joined(parts, int(len(parts[0].shape) > 1))


@traces(np.vstack)
def _vstack(tup: Sequence[Any]) -> Traced:
    return _joined([_with_rank(part, 2) for part in operands(*tup)], 0)


@traces(np.pad)
def _pad(array: Traced, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Traced:
    if isinstance(pad_width, dict) or np.asarray(pad_width).dtype.kind != "i" or np.min(pad_width) < 0:
        raise Error("`pad_width` must be integers, none negative", hint="Give a pair for each axis: ((1, 1), (0, 2)).")
    widths = np.broadcast_to(pad_width, (len(array.shape), 2)).tolist()
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, (size, width) in enumerate(zip(array.shape, widths)):
            array = take(array, np.pad(np.arange(size, dtype=np.int64), width, mode), axis) if any(width) else array
        return array.new(array.value, kind="array")
    if mode != "constant" or is_traced(constant_values) or np.size(constant_values) != 1:
        hint = "The modes are constant, with one fixed number, and edge, reflect, symmetric and wrap."
        raise Error("cannot trace this kind of padding", hint=hint)
    rewriter, element = array.tracing.rewriter, type_of(array.dtype)
    filler = np.pad(np.zeros(1, array.dtype), 1, constant_values=constant_values)[0]
    body = Block((INDEX, f"i{axis}") for axis in range(len(widths)))
    body.insert(TensorYieldOp(yielded=[rewriter.constant(tensors.number(filler, element), "cst")]))
    op = PadOp(source=array.value, low=[low for low, _ in widths], high=[high for _, high in widths], regions=[body])
    shape = [size + sum(width) for size, width in zip(array.shape, widths)]
    return array.new(rewriter.make(op, tensor_type(shape, element), "padded"), kind="array")


def _repeated(array: Traced, outer: Sequence[int], inner: Sequence[int]) -> Traced:
    """Each axis gets copies of all of it, and of each element: a broadcast, then a reshape."""
    axes = list(zip(outer, array.shape, inner))
    expect_elements(shape := [math.prod(axis) for axis in axes])
    loops = [(axis, n) for axis, sizes in enumerate(axes) for n, size in enumerate(sizes) if n == 1 or size != 1]
    subscripts = [dim(loops.index((axis, 1))) for axis in range(len(axes))]
    copies = moved(array, array.value, subscripts, [axes[axis][n] for axis, n in loops], "repeated")
    return array.new(tensors.reshape(array.tracing.rewriter, copies, shape), kind="array")


@traces(np.repeat)
def _repeat(a: Traced, repeats: Any, axis: int | None = None) -> Traced:
    a = ravel(a) if axis is None else a
    axis, ones = normalize_axis_index(axis or 0, len(a.shape)), [1] * len(a.shape)
    if np.ndim(repeats) or repeats < 0:
        return take(a, np.repeat(np.arange(a.shape[axis], dtype=np.int64), repeats), axis)
    return _repeated(a, ones, [*ones[:axis], operator.index(repeats), *ones[axis + 1 :]])


@traces(np.tile)
def _tile(A: Traced, reps: Any) -> Traced:
    counts = np.broadcast_shapes(reps)
    array = _with_rank(A, len(counts))
    return _repeated(array, (1,) * (len(array.shape) - len(counts)) + counts, [1] * len(array.shape))


@traces(np.roll)
def _roll(a: Traced, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return a.new(reshape(_roll(ravel(a), shift, 0), a.shape).value, kind="array")
    for by, along in np.broadcast(np.asarray(shift), axis):
        along = normalize_axis_index(along, len(a.shape))
        if cut := -int(by) % a.shape[along]:
            a = _joined([get_item(a, _along(along, part)) for part in (slice(cut, None), slice(cut))], along)
    return a.new(a.value)


@traces(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    axis, minus = normalize_axis_index(axis, len(a.shape)), np.not_equal if a.dtype == bool else np.subtract
    if n < 0:
        raise Error(f"the order of a difference cannot be {n}")
    for _ in range(n):
        a = minus(a[_along(axis, slice(1, None))], a[_along(axis, slice(-1))])
    return a
