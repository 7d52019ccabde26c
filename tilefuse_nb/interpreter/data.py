"""Values at run time: an array, and beside it which of its elements are undefined."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

Array = np.ndarray[Any, np.dtype[Any]]
Sizes = tuple[int, ...]
LARGEST_VIEW = sys.maxsize  # in bytes, repeated elements too. In a browser that is 2 GiB
_TOO_LARGE = re.compile("too big|too large|Maximum allowed (dimension|size)")  # NumPy has no class for it


class CannotRun(Error):
    """The program may be fine, but we cannot run it: a type that NumPy lacks, or a limit."""


@contextmanager
def within_memory(task: str) -> Iterator[None]:
    """Refuses a task that needs an array for which there is no room, or whose size passes `LARGEST_VIEW`."""
    hint = "Try the schedule on smaller shapes."
    try:
        yield
    except MemoryError:
        raise CannotRun(f"this machine has too little memory for {task}", hint=hint) from None
    except (ValueError, OverflowError) as error:
        if LARGEST_VIEW >> 32 or not _TOO_LARGE.search(str(error)):  # with 64 bits, the limits refuse it sooner
            raise
        message = f"{task} needs an array that spans 2 GiB of memory or more, and this Python has only 32 bits"
        raise CannotRun(message, hint=hint) from None


class Data:
    """The last axes of `array` are the tensor's own. Any before those are lanes; see lanes.py.

    `undefined` follows each element into all that is computed from it. It is a mask of bools, except when
    writers.py and extremes.py put integers there, to follow something else. Where several meet, signed ones add up,
    and of unsigned ones the greatest stays.
    """

    __slots__ = ("array", "is_owned", "undefined")

    def __init__(self, array: Any, undefined: Array | None = None, is_owned: bool = False) -> None:
        self.array: Array = np.asarray(array, np.int64 if type(array) is int else None)
        self.undefined = undefined  # has the tensor's axes too; None where all is defined
        self.is_owned = is_owned  # nothing else sees this memory, so the value's last user may overwrite it

    def moved(self, move: Callable[[Array], Array]) -> Data:
        """Rearrange the elements."""
        return Data(move(self.array), None if self.undefined is None else move(self.undefined))

    def reshaped(self, rank: int, shape: Sequence[int]) -> Data:
        """The lanes stay."""
        return self.moved(lambda array: array.reshape((*array.shape[: array.ndim - rank], *shape)))

    def shape(self, rank: int) -> Sizes:
        return tuple(self.array.shape[self.array.ndim - rank :])

    def lanes(self, rank: int) -> Sizes:
        arrays = [self.array] if self.undefined is None else [self.array, self.undefined]
        return broadcast(*(array.shape[: array.ndim - rank] for array in arrays))

    def mask(self) -> Array:
        return np.broadcast_to(False, self.array.shape) if self.undefined is None else self.undefined


@lru_cache(maxsize=4096)
def broadcast(*shapes: Sizes) -> Sizes:
    """NumPy's own stops at 32 axes. Lanes always agree, so this need not check."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1:
                result[axis] = size
    return tuple(result)


def with_axes(array: Array, ndim: int) -> Array:
    return array.reshape((1,) * (ndim - array.ndim) + array.shape)


def last_axes(array: Array, count: int) -> Array:
    """Drop leading axes of length 1, such as a reduction leaves."""
    return array.reshape(array.shape[max(0, array.ndim - count) :])


def strided(array: Array, shape: Sizes, strides: Sequence[int]) -> Array:
    bits = array.view(f"u{array.itemsize}")  # as_strided would lose a dtype from outside NumPy, such as bfloat16
    return as_strided(bits, shape, strides).view(array.dtype)


def along_axes(sizes: Sizes, strides: Sequence[int]) -> list[Array]:
    """How far each element of a box lies from its corner: an array for each axis, which broadcast to the box."""
    return list(np.ix_(*(np.arange(size, dtype=np.int64) * stride for size, stride in zip(sizes, strides))))


def without_copies(array: Array) -> Array:
    """One element along each axis on which a view repeats it."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


def over_tensor(scalar: Data, shape: Sequence[int]) -> Data:
    """A tensor that holds a scalar, or each lane's scalar, everywhere. It takes no memory."""
    return scalar.moved(lambda array: np.broadcast_to(array[(..., *[None] * len(shape))], (*array.shape, *shape)))


def either(*masks: Array | None) -> Array | None:
    """Undefined wherever any of these is."""
    union = None
    for mask in masks:
        if mask is not None:
            union = mask if union is None else _join(np.result_type(union, mask))(union, mask)
    return union


def either_along(mask: Array, axes: tuple[int, ...]) -> Array:
    """As `either`, for the elements along some axes. Those stay, with length 1."""
    return np.asarray(_join(mask.dtype).reduce(mask, axes, mask.dtype, keepdims=True, initial=0))


def _join(dtype: np.dtype[Any]) -> np.ufunc:
    return np.add if dtype.kind == "i" else np.maximum


@lru_cache(maxsize=1024)
def dtype_of(type: Type, wide: bool = False) -> np.dtype[Any]:
    """`wide` computes every float in f64, so that rounding cannot hide a fault."""
    element = type.element
    if not type.is_ranked:
        hint = "Give the tensor a rank, as in tensor<?x?xf32>."
        raise CannotRun(f"cannot run on {type}: its rank is unknown", hint=hint)
    if element.text in FLOAT_FORMATS:
        if element.text == "bf16" and not wide:
            try:
                import ml_dtypes
            except ImportError as error:
                message = "cannot run on bf16: that needs the package ml_dtypes, which cannot be imported"
                remedy = error.hint if isinstance(error, Error) else "Install it."  # a browser tab fetches it
                raise CannotRun(message, hint=f"{remedy} Or use f16 or f32.") from None
            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(f"float{64 if wide else element.bits}")
    if element.text == "i1":
        return np.dtype(bool)
    if element.text.startswith(("i", "si", "ui")) and 0 < element.bits <= 64:
        bits = max(8, 1 << (element.bits - 1).bit_length())
        return np.dtype(f"{'u' * element.text.startswith('u')}int{bits}")
    raise CannotRun(
        f"cannot run on {element}", hint="The types that run are f16, bf16, f32, f64, i1 to i64, and index."
    )
