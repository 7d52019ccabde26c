"""Reducing along lanes with NumPy.

Where the order of the terms cannot matter, a sum of products is a `matmul`, and anything else a ufunc's `reduce`.
A float sum in its declared type rounds after every term, so there the terms go one by one, in the loops' order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.analysis.reductions import is_rounding
from tilefuse_nb.interpreter import scalars
from tilefuse_nb.interpreter.data import Array, Data, Sizes, broadcast, either, either_along, with_axes
from tilefuse_nb.interpreter.lanes import CHUNK, keep_small
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.ir.dialects.scalar import AssociativeOp, MaximumFOp, MinimumFOp, ScalarOp
from tilefuse_nb.ir.types import Type
from tilefuse_nb.tab import IS_TAB

MATMUL_SPEED = 16  # multiply-adds that BLAS does in the time of one of NumPy's scalar operations
_FEW_PRODUCTS = 2**22
_IN_CACHE = 2**15  # running totals
_IS_MINUS_ZERO: dict[type[ScalarOp], Any] = {MaximumFOp: np.all, MinimumFOp: np.any}  # of the terms' signs
_UFUNCS: dict[type[ScalarOp], Any] = {**scalars.FUNCTIONS, MaximumFOp: np.maximum, MinimumFOp: np.minimum}


def goes_in_order(machine: Machine, type: Type, products: int, operands: int) -> bool:
    """Whether a sum of this many products, of this many elements, is taken term by term, and not by BLAS.

    In f32 and f64, BLAS rounds to the same type. It only adds in another order, and is a hundred times as fast.
    """
    if machine.wide or not type.is_float:
        return False
    return products <= max(_FEW_PRODUCTS, 8 * operands) or (type.bits < 32 and not machine.is_hurried)


def reduce_lanes(machine: Machine, combiner: AssociativeOp, start: Data, factors: list[Data], axes: Sizes) -> Data:
    """Combine `start` with a term, or the product of two, along some lanes. Those keep their place, with length 1."""
    type = combiner.result.type
    along = tuple(length if axis in axes else 1 for axis, length in enumerate(machine.lanes.shape))

    def spread(array: Array) -> Array:
        return np.broadcast_to(array, broadcast(array.shape, along))

    terms = [spread(factor.array) for factor in factors]
    points = math.prod(broadcast(*(term.shape for term in terms)))
    if is_rounding(combiner) and goes_in_order(machine, type, points, sum(term.size for term in terms)):
        total = _in_order(machine, _UFUNCS[combiner.__class__], with_axes(start.array, len(along)), terms, axes)
    else:
        own = Data(scalars.converted(machine, _in_any_order(machine, combiner, terms, axes), type))
        total = scalars.apply(machine, combiner, [Data(start.array), own], type, type)[0].array
    masks = (either_along(spread(factor.undefined), axes) for factor in factors if factor.undefined is not None)
    return Data(total, either(start.undefined, *masks))


def _in_any_order(machine: Machine, combiner: AssociativeOp, terms: list[Array], axes: Sizes) -> Array:
    if len(terms) == 2:
        return _sum_of_products(machine, terms[0], terms[1], axes)
    type = combiner.result.type
    machine.reserve(terms[0].shape, 0)
    term = _at_least_f32(terms[0]) if type.is_float else scalars.as_read_by(combiner, terms[0], type.bits)
    total = np.asarray(_UFUNCS[combiner.__class__].reduce(term, axis=axes, keepdims=True))
    if combiner.__class__ in _IS_MINUS_ZERO and not total.all():  # NumPy takes 0 and -0 for equal
        is_minus = _IS_MINUS_ZERO[combiner.__class__](np.signbit(term), axis=axes, keepdims=True)
        return np.where(total == 0, np.where(is_minus, -abs(total), abs(total)), total)
    return total


def _at_least_f32(array: Array) -> Array:
    """NumPy is slow in 16 bits."""
    return array.astype(np.float32) if array.itemsize < 4 else array


def _kept(shape: Sizes, axes: Sizes) -> Sizes:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def _sum_of_products(machine: Machine, left: Array, right: Array, axes: Sizes) -> Array:
    shape, terms = _kept(broadcast(left.shape, right.shape), axes), math.prod(left.shape[axis] for axis in axes)
    keep_small(shape, 1 + terms // 1024)  # one call of BLAS cannot be interrupted
    _make_room_for_matrices(machine, left, right)
    machine.reserve(shape, 0)
    machine.spend(math.prod(shape) * terms / MATMUL_SPEED)
    if left.dtype.kind != "i":
        return _matmul(_at_least_f32(left), _at_least_f32(right), axes, shape)
    if terms * _largest(left) * _largest(right) < 2**53:  # exact in f64, where BLAS can do it
        return _matmul(left.astype(np.float64), right.astype(np.float64), axes, shape).astype(np.int64)
    keep_small(shape, 1 + terms // 32)
    machine.spend(math.prod(shape) * terms)
    return _matmul(left, right, axes, shape)


def _make_room_for_matrices(machine: Machine, left: Array, right: Array) -> None:
    for array in (left, right):  # they may be copied, which is worth some more memory
        if array.size > 2**24:
            keep_small(array.shape, 1)
    machine.check_room(left.size + right.size)
    machine.spend(left.size + right.size)


def _largest(array: Array) -> int:
    return max(-int(array.min()), int(array.max()))


class _Axes(NamedTuple):
    """Each lane axis of a sum of products is one of these. Those of a kind become one axis of a batched matmul."""

    batch: Sequence[int]
    rows: Sequence[int]
    columns: Sequence[int]
    summed: Sequence[int]

    @staticmethod
    def of(left: Array, right: Array, summed: Sequence[int]) -> _Axes:
        kept = [axis for axis in range(left.ndim) if axis not in summed]
        return _Axes(
            _in_memory_order(left, [axis for axis in kept if left.shape[axis] == right.shape[axis]]),
            _in_memory_order(left, [axis for axis in kept if left.shape[axis] > right.shape[axis]]),
            _in_memory_order(right, [axis for axis in kept if left.shape[axis] < right.shape[axis]]),
            summed,
        )

    def matrices(self, array: Array, first: Sequence[int], second: Sequence[int]) -> Array:
        order = [*self.batch, *first, *second]
        sizes = [math.prod(array.shape[axis] for axis in group) for group in (self.batch, first, second)]
        return array.transpose(*order, *(axis for axis in range(array.ndim) if axis not in order)).reshape(sizes)

    def lanes(self, product: Array, shape: Sizes) -> Array:
        order = [axis for group in self for axis in group]
        return product.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _in_memory_order(array: Array, axes: Sequence[int]) -> list[int]:
    """In this order the tiles of a matrix join up into that matrix again, with no copy."""
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))


def _matmul(left: Array, right: Array, summed: Sequence[int], shape: Sizes) -> Array:
    axes = _Axes.of(left, right, _in_memory_order(left, summed))
    a, b = axes.matrices(left, axes.rows, axes.summed), axes.matrices(right, axes.summed, axes.columns)
    # A browser has no BLAS, and without it `@` takes up to ten times as long.
    return axes.lanes(np.einsum("bik,bkj->bij", a, b) if IS_TAB else a @ b, shape)


# Term by term


def _in_order(machine: Machine, combine: Any, start: Array, terms: list[Array], axes: Sizes) -> Array:
    every = broadcast(start.shape, *(term.shape for term in terms))
    shape, summed = _kept(every, axes), sorted(axes, reverse=True)  # an inner loop's axis is in front of an outer one's
    start = np.broadcast_to(start, shape)
    if len(terms) == 2 and math.prod(shape) >= _IN_CACHE // 16:
        return _outer_products(machine, start, terms[0], terms[1], summed)
    machine.reserve(every, 0)
    kept = [axis for axis in range(len(every)) if axis not in axes]
    term = np.broadcast_to(terms[0] * terms[1] if len(terms) == 2 else terms[0], every)
    rows = term.transpose(*kept, *summed).reshape(start.size, -1)
    running = combine.accumulate(np.concatenate([start.reshape(-1, 1), rows], 1), axis=1)
    return np.array(running[:, -1]).reshape(shape)


def _outer_products(machine: Machine, start: Array, left: Array, right: Array, summed: Sequence[int]) -> Array:
    """For many totals at once, each step adds one product to all of them."""
    keep_small(start.shape, CHUNK // _IN_CACHE)
    along = tuple(size if right.shape[axis] == 1 else 1 for axis, size in enumerate(start.shape))
    left = np.broadcast_to(left, broadcast(left.shape, along))  # the totals may start apart in lanes that share terms
    _make_room_for_matrices(machine, left, right)
    axes, is_half = _Axes.of(left, right, summed), start.dtype == np.float16
    total, lefts, rights = (
        axes.matrices(array, first, second).astype(np.float32 if is_half else start.dtype, order="C")
        for array, first, second in (
            (start, axes.rows, axes.columns),
            (left, summed, axes.rows),
            (right, summed, axes.columns),
        )
    )
    rounded = _to_f16 if is_half else np.asarray
    for step in range(lefts.shape[1]):
        machine.spend(total.size)
        total += rounded(lefts[:, step, :, None] * rights[:, step, None, :])
        total = rounded(total)
    return axes.lanes(total.astype(start.dtype), start.shape)


def _to_f16(numbers: Array) -> Array:
    """Round f32 to the nearest f16, in place. NumPy's own f16 takes seven times as long."""
    shift = numbers.view(np.int32) & 0x7F800000
    np.maximum(shift, 0x38800000, out=shift)  # the exponent, but 2**-14 for a subnormal number
    shift += 0x06C00000  # times 1.5 * 2**13: adding that pushes out the 13 bits that f16 lacks
    numbers += shift.view(np.float32)
    numbers -= shift.view(np.float32)
    numbers *= np.float32(2.0**112)  # from 2**16 up, this overflows
    numbers *= np.float32(2.0**-112)
    return numbers
