"""Reducing along lanes with NumPy: a sum of products is a `matmul`, and anything else a ufunc's `reduce`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilefuse_nb.engine import scalars
from tilefuse_nb.engine.data import Array, Data, Sizes, broadcast, either, either_along
from tilefuse_nb.engine.lanes import keep_small
from tilefuse_nb.engine.machine import Machine
from tilefuse_nb.ir.nodes import Op

MATMUL_SPEED = 16  # multiply-adds that BLAS does in the time of one of NumPy's scalar operations
_UFUNCS: dict[str, Any] = {
    **scalars.ON_FLOATS,
    **scalars.ON_SIGNED,
    **scalars.ON_UNSIGNED,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
}


def reduce_lanes(machine: Machine, combiner: Op, factors: list[Data], axes: tuple[int, ...]) -> Data:
    """Combine a term, or the product of two, along some lanes. Those keep their place, with length 1."""
    type = combiner.result.type
    along = tuple(length if axis in axes else 1 for axis, length in enumerate(machine.lanes.shape))

    def spread(array: Array) -> Array:
        return np.broadcast_to(array, broadcast(array.shape, along))

    terms = [spread(factor.array) for factor in factors]
    if len(terms) == 2:
        total = _sum_of_products(machine, terms[0], terms[1], axes)
    else:
        machine.reserve(terms[0].shape, 0)
        read = scalars.unsigned if combiner.name in scalars.ON_UNSIGNED else scalars.signed
        term = _at_least_f32(terms[0]) if type.is_float else read(terms[0], type.bits)
        total = _UFUNCS[combiner.name].reduce(term, axis=axes, keepdims=True)
    masks = (either_along(spread(factor.undefined), axes) for factor in factors if factor.undefined is not None)
    return Data(scalars.converted(machine, total, type), either(*masks))


def _at_least_f32(array: Array) -> Array:
    """NumPy is slow, and for long sums poor, in 16 bits."""
    return array.astype(np.float32) if array.itemsize < 4 else array


def _sum_of_products(machine: Machine, left: Array, right: Array, axes: tuple[int, ...]) -> Array:
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(broadcast(left.shape, right.shape)))
    terms = math.prod(left.shape[axis] for axis in axes)
    keep_small(shape, 1 + terms // 1024)  # one call of BLAS cannot be interrupted
    for array in (left, right):  # they may be copied into matrices, which is worth some more memory
        if array.size > 2**24:
            keep_small(array.shape, 1)
    machine.check_room(left.size + right.size)
    machine.reserve(shape, 0)
    machine.spend(math.prod(shape) * terms / MATMUL_SPEED + left.size + right.size)
    if left.dtype.kind != "i":
        return _matmul(_at_least_f32(left), _at_least_f32(right), axes, shape)
    if terms * _largest(left) * _largest(right) < 2**53:  # exact in f64, where BLAS can do it
        return _matmul(left.astype(np.float64), right.astype(np.float64), axes, shape).astype(np.int64)
    keep_small(shape, 1 + terms // 32)
    machine.spend(math.prod(shape) * terms)
    return _matmul(left, right, axes, shape)


def _largest(array: Array) -> int:
    return max(-int(array.min()), int(array.max()))


def _matmul(left: Array, right: Array, summed: Sequence[int], shape: Sizes) -> Array:
    """Each axis is a batch, a row, a column or summed. Those of a kind become one axis of a batched matmul."""
    kept = [axis for axis in range(left.ndim) if axis not in summed]
    batch = _in_memory_order(left, [axis for axis in kept if left.shape[axis] == right.shape[axis]])
    rows = _in_memory_order(left, [axis for axis in kept if left.shape[axis] > right.shape[axis]])
    columns = _in_memory_order(right, [axis for axis in kept if left.shape[axis] < right.shape[axis]])
    summed = _in_memory_order(left, summed)

    def as_matrices(array: Array, first: Sequence[int], second: Sequence[int], unit: Sequence[int]) -> Array:
        sizes = [math.prod(array.shape[axis] for axis in group) for group in (batch, first, second)]
        return array.transpose(*batch, *first, *second, *unit).reshape(sizes)

    product: Array = as_matrices(left, rows, summed, columns) @ as_matrices(right, summed, columns, rows)
    order = [*batch, *rows, *columns, *summed]
    return product.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _in_memory_order(array: Array, axes: Sequence[int]) -> list[int]:
    """In this order the tiles of a matrix join up into that matrix again, with no copy."""
    return sorted(axes, key=lambda axis: -abs(array.strides[axis]))
