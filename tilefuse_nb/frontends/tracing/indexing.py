"""Reading and writing part of an array: slices, which are views, and arrays of indices, which gather."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends import tensors
from tilefuse_nb.frontends.tensors import Selection, box_of_selection, select, sizes_of
from tilefuse_nb.frontends.tracing.elements import BOOL, INT64, Element
from tilefuse_nb.frontends.tracing.loops import (
    Read,
    as_dtype,
    broadcast_subscripts,
    cast,
    is_traced,
    loop_nest,
    operands,
    promoted,
)
from tilefuse_nb.frontends.tracing.table import traces
from tilefuse_nb.frontends.tracing.trace import Traced, expect_elements
from tilefuse_nb.frontends.tracing.views import broadcast_to, ravel, reshape, stand_in
from tilefuse_nb.ir.dialects.tensor import ExtractOp, InsertSliceOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.rewriter import stem

_WHOLE = slice(None)


def _is_array(part: object) -> bool:
    return is_traced(part) or isinstance(part, np.ndarray | list | tuple | range | bool | np.bool_)


def _parts(array: Traced, key: Any) -> tuple[list[Any], tuple[int, ...]]:
    """The key with its `...` spelt out, and the shape that it gives. NumPy checks it."""
    parts = [part if is_traced(part) or not _is_array(part) else np.asarray(part) for part in _as_tuple(key)]
    if any(_is_array(part) and part.dtype == BOOL for part in parts):
        message = "cannot trace an index that is a boolean mask: how many elements it picks depends on their values"
        raise Error(message, hint="Keep the shape, with `np.where(mask, x, 0)`.")
    shape = np.shape(stand_in(array)[tuple(stand_in(part) if isinstance(part, Traced) else part for part in parts)])
    expect_elements(shape)
    missing = len(array.shape) - sum(part is not None and part is not ... for part in parts)
    at = next((n for n, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *[_WHOLE] * missing, *parts[at + 1 :]], shape


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def get_item(array: Traced, key: Any) -> Traced:
    parts, shape = _parts(array, key)
    if any(map(_is_array, parts)):
        return _gathered(array, key, parts)
    view = _sliced(array, parts, shape)
    return view if shape or any(part is ... for part in _as_tuple(key)) else view.new(view.value)


def set_item(array: Traced, key: Any, new: Any) -> None:
    parts, shape = _parts(array, key)
    if array.kind != "array":
        raise Error("a scalar cannot be written to", hint="Give the variable a new value instead.")
    if any(map(_is_array, parts)):
        raise Error("cannot trace a write at an array of indices", hint="Write to slices, or use `np.where`.")
    place, old = _sliced(array, parts, shape), new.view_of if isinstance(new, Traced) else None
    picked = old.picked if old and old.parent is array else None
    assert place.view_of
    if picked == place.view_of.picked and new.shape == shape:  # as after `x[1:] += 1`
        return
    is_shift = picked and _steps(picked) == _steps(place.view_of.picked or ())
    may_overlap = is_traced(new) and new.memory in (array.memory, *array.memory.maybe_same)
    if len(shape) == 1 and may_overlap and math.prod(new.shape) > 1 and not is_shift:
        message = "NumPy copies one line of an array to another element by element, so where they cross, order matters"
        raise Error(message, hint="Assign a `.copy()` of it.")
    assign(place, new)


def _steps(picked: Selection) -> list[int]:
    return [part.step if isinstance(part, range) else 0 for part in picked]


def assign(place: Traced, new: Any) -> None:
    (source,) = operands(as_dtype(new, place.dtype), beside=place)
    while len(source.shape) > len(place.shape) and source.shape[0] == 1:
        source = reshape(source, source.shape[1:])
    place.write(broadcast_to(cast(source, place.dtype), place.shape).value)


def _sliced(array: Traced, parts: Sequence[Any], shape: Sequence[int]) -> Traced:
    rewriter, of_axes = array.tracing.rewriter, [part for part in parts if part is not None]
    picked: Selection = [range(size)[part] for part, size in zip(of_axes, array.shape)]
    spans = [part for part in picked if isinstance(part, range)]
    backwards = [axis for axis, span in enumerate(spans) if span.step < 0 and len(span) > 1]
    forwards = [part[::-1] if isinstance(part, range) and part.step < 0 else part for part in picked]

    def get(value: Value) -> Value:
        return tensors.reshape(rewriter, _flipped(array, select(rewriter, value, forwards), backwards), shape)

    def put(old: Value, new: Value) -> Value:
        tile = _flipped(array, tensors.reshape(rewriter, new, [len(span) for span in spans]), backwards)
        if tile.type == old.type:
            return tile
        return rewriter.make(InsertSliceOp(source=tile, dest=old, **box_of_selection(forwards)), old.type, stem(old))

    return array.viewed(get, put, picked)


def _extracting(
    array: Traced, name: str, shape: Sequence[int], reads: Sequence[Read], position: Callable[..., list[Element]]
) -> Traced:
    """An op whose body loads each element from where `position` says. That gets the loops, then what is read."""

    def body(*elements: Element) -> list[Element]:
        block = elements[0].body
        at = position([Element.position(block, loop) for loop in range(len(shape))], *elements[:-1])
        return [Element.made(block, ExtractOp(source=array.value, indices=[n.as_index() for n in at]), array.dtype)]

    return loop_nest(array, name, shape, reads, range(len(shape)), [(array.dtype, None)], body)[0]


def _flipped(array: Traced, value: Value, axes: Sequence[int]) -> Value:
    """Not by a map, since tiling takes every subscript to grow with its loop."""
    shape = sizes_of(value)

    def position(loops: list[Element]) -> list[Element]:
        return [at.like(shape[axis] - 1) - at if axis in axes else at for axis, at in enumerate(loops)]

    return _extracting(array.new(value), "flipped", shape, [], position).value if axes else value


def _gathered(array: Traced, key: Any, parts: Sequence[Any]) -> Traced:
    """Beside an array, an integer counts as an array too. They take the place of their axes if they stand together."""
    places = [n for n, part in enumerate(_as_tuple(key)) if not (part is None or part is ... or type(part) is slice)]
    is_index = [not (part is None or type(part) is slice) for part in parts]
    source = get_item(array, (*(_WHOLE if picks else part for part, picks in zip(parts, is_index)), ...))
    indices = {axis: parts[axis] for axis, picks in enumerate(is_index) if picks}
    return _gather(source, indices, min(indices) if places[-1] - places[0] < len(places) else 0)


def _gather(source: Traced, indices: Mapping[int, Any], first: int) -> Traced:
    """`indices` are by axis, and the shape that they broadcast to starts at the result's axis `first`."""
    from_start = [at if is_traced(at) else np.asarray(at, INT64) % source.shape[n] for n, at in indices.items()]
    arrays = operands(*from_start, beside=source)
    inner = np.broadcast_shapes(*(array.shape for array in arrays))
    others = [size for axis, size in enumerate(source.shape) if axis not in indices]
    shape, picking = [*others[:first], *inner, *others[first:]], range(first, first + len(inner))

    def position(loops: list[Element], *elements: Element) -> list[Element]:
        at = [each for loop, each in enumerate(loops) if loop not in picking]
        for (axis, given), element in zip(indices.items(), elements):
            index, may_be_negative = element.to(INT64), is_traced(given) and given.dtype.kind == "i"
            at.insert(axis, (index < 0).choose(index + source.shape[axis], index) if may_be_negative else index)
        return at

    reads = [(array, broadcast_subscripts(array.shape, picking, shape)) for array in arrays]
    return _extracting(source, "gathered", shape, reads, position)


@traces(np.take)
def take(a: Traced, indices: Any, axis: int | None = None) -> Traced:
    array = ravel(a) if axis is None else a
    if promoted(indices) == BOOL:  # here it is no mask
        indices = cast(indices, INT64) if is_traced(indices) else np.asarray(indices, INT64)
    taken = get_item(array, (*[_WHOLE] * normalize_axis_index(operator.index(axis or 0), len(array.shape)), indices))
    return taken.new(taken.value)


@traces(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int = -1) -> Traced:
    array, _ = operands(arr, indices)
    if np.ndim(indices) != len(array.shape):
        raise Error("`indices` must have as many dimensions as the array", hint="Use `keepdims=True`.")
    key: list[Any] = list(np.ix_(*map(range, array.shape)))
    key[axis] = indices
    return get_item(array, tuple(key))
