"""Sums of products. Each is said as an einsum: a label for each axis, and a loop for each label."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends import tensors
from tilefuse_nb.frontends.tracing.elements import DType, Element, accumulating
from tilefuse_nb.frontends.tracing.loops import Read, cast, loop_nest, operands
from tilefuse_nb.frontends.tracing.table import traces
from tilefuse_nb.frontends.tracing.trace import Traced
from tilefuse_nb.frontends.tracing.views import ravel, stand_in
from tilefuse_nb.ir.affine import dim

Labels = Sequence[Hashable]
Factor = tuple[Traced, Labels]


def contract(factors: Sequence[Factor], output: Labels, dtype: DType | None = None, name: str = "product") -> Traced:
    """The loops are the output's, then those that are summed, in the order of the last factor."""
    arrays = [array for array, _ in factors]
    dtype = np.result_type(*(array.dtype for array in arrays)) if dtype is None else dtype
    loops = list(dict.fromkeys([*output, *(label for _, labels in reversed(factors) for label in labels)]))
    sizes = [_size_of(label, factors) for label in loops]
    is_summed = len(loops) > len(output)
    wide = accumulating(dtype) if is_summed else dtype

    def read(array: Traced, labels: Labels) -> Read:
        """An axis of size 1 that is broadcast goes, so that the map is that of a plain matmul."""
        own = [loops.index(label) for label, size in zip(labels, array.shape) if size == sizes[loops.index(label)]]
        value = tensors.reshape(array.tracing.rewriter, array.value, [sizes[loop] for loop in own])
        return array.new(value), list(map(dim, own))

    def body(*elements: Element) -> list[Element]:
        product = reduce(operator.mul, (element.to(dtype).to(wide) for element in elements[:-1]))
        return [elements[-1] + product if is_summed else product]

    reads, starts = [read(*factor) for factor in factors], [(wide, 0 if is_summed else None)]
    return cast(loop_nest(arrays[0], name, sizes, reads, range(len(output)), starts, body)[0], dtype)


def _size_of(label: Hashable, factors: Sequence[Factor]) -> int:
    sizes = {size for array, labels in factors for size, own in zip(array.shape, labels) if own == label}
    if len(sizes - {1}) > 1:
        raise _mismatch([array for array, _ in factors], *sorted(sizes - {1})[:2])
    return max(sizes)


def _mismatch(arrays: Sequence[Traced], one: int, other: int) -> Error:
    message = f"cannot multiply the shapes {' and '.join(str(array.shape) for array in arrays)}: {one} is not {other}"
    return Error(message, hint="Axes that are summed together need one size, and so do those of a batch.")


def _expect_equal(a: Traced, a_axes: Sequence[int], b: Traced, b_axes: Sequence[int]) -> None:
    """Unlike einsum, these functions do not broadcast an axis that they sum over."""
    for one, other in zip(a_axes, b_axes, strict=True):
        if a.shape[one] != b.shape[other]:
            raise _mismatch([a, b], a.shape[one], b.shape[other])


def _batched(a: Traced, of_a: str, b: Traced, of_b: str, of_result: str, dtype: Any, name: str) -> Traced:
    """The letters label the last axes. The others are a batch, and broadcast."""
    batches = [range(len(own) - len(array.shape), 0) for array, own in ((a, of_a), (b, of_b))]
    if any(batch.start > 0 for batch in batches):
        raise Error(f"the shapes {a.shape} and {b.shape} have too few axes for `{name}`", hint="For a scalar, use `*`.")
    _expect_equal(a, [of_a.index("k") - len(of_a)], b, [of_b.index("k") - len(of_b)])
    factors = [(a, [*batches[0], *of_a]), (b, [*batches[1], *of_b])]
    return contract(factors, [*max(batches, key=len), *of_result], None if dtype is None else np.dtype(dtype), name)


@traces(np.matmul, np.linalg.matmul)
def _matmul(x1: Any, x2: Any, *, dtype: Any = None) -> Traced:
    a, b = operands(x1, x2)
    m, n = "m" * (len(a.shape) > 1), "n" * (len(b.shape) > 1)
    return _batched(a, f"{m}k", b, f"k{n}", m + n, dtype, "matmul")


@traces(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, dtype: Any = None) -> Traced:
    a, b = operands(x1, x2)
    return _batched(a, "k", b, "k", "", dtype, "vecdot")


@traces(np.tensordot)
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Traced:
    a, b = operands(a, b)
    pair = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = (normalize_axis_tuple(own, len(array.shape)) for own, array in zip(pair, (a, b), strict=True))
    _expect_equal(a, of_a, b, of_b)
    left = range(len(a.shape))
    right = [of_a[of_b.index(axis)] if axis in of_b else len(left) + axis for axis in range(len(b.shape))]
    result = contract([(a, left), (b, right)], [label for label in (*left, *right) if label not in of_a], name="dot")
    return result.new(result.value, kind="array")


def _over_one_axis(a: Any, b: Any, of_b: int) -> Traced:
    a, b = operands(a, b)
    result = _tensordot(a, b, (-1, max(of_b, -len(b.shape))) if a.shape and b.shape else 0)
    return result.new(result.value)


@traces(np.dot)
def _dot(a: Any, b: Any) -> Traced:
    return _over_one_axis(a, b, -2)


@traces(np.inner)
def _inner(a: Any, b: Any) -> Traced:
    return _over_one_axis(a, b, -1)


@traces(np.vdot)
def _vdot(a: Any, b: Any) -> Traced:
    return _dot(*map(ravel, operands(a, b)))


@traces(np.outer)
def _outer(a: Any, b: Any) -> Traced:
    return contract(list(zip(map(ravel, operands(a, b)), "ij")), "ij", name="outer")


@traces(np.einsum)
def _einsum(subscripts: Any, *arrays: Any, dtype: Any = None, optimize: Any = False) -> Traced:
    if type(subscripts) is not str:
        raise Error("cannot trace an einsum with lists of axes", hint="Name them in a string, such as 'ij,jk->ik'.")
    traced = operands(*arrays)
    # On one element of each, NumPy checks the string and says the type.
    result = np.einsum(subscripts, *(np.ones([1] * len(a.shape), a.dtype) for a in traced), dtype=dtype).dtype
    factors, output = _labelled(subscripts.replace(" ", ""), traced)
    if len(factors) == 1 and set(output) == set(factors[0][1]):  # NumPy gives a view, in the operand's type
        moved = contract(factors, output, name="einsum")
        return traced[0].view_or_copy(moved.value) if output else moved
    if optimize is not False and len(factors) > 2:
        for positions in np.einsum_path(subscripts, *map(stand_in, traced), optimize=optimize)[0][1:-1]:
            now = [factors[position] for position in sorted(positions)]
            factors = [factor for position, factor in enumerate(factors) if position not in positions]
            later = {*output, *(label for _, labels in factors for label in labels)}
            kept = list(dict.fromkeys(label for _, labels in now for label in labels if label in later))
            factors.append((contract(now, kept, result, "einsum"), kept))
    return contract(factors, output, result, "einsum")


def _labelled(subscripts: str, arrays: Sequence[Traced]) -> tuple[list[Factor], Labels]:
    """The axes that `...` stands for are labelled …, -2, -1, so that they line up as in broadcasting."""

    def labels(term: str, unnamed: int) -> Labels:
        before, dots, after = term.partition("...")
        return [*before, *range(-unnamed if dots else 0, 0), *after]

    inputs, arrow, output = subscripts.partition("->")
    terms, letters = inputs.split(","), inputs.replace(".", "").replace(",", "")
    unnamed = [len(array.shape) - len(term.replace(".", "")) for array, term in zip(arrays, terms)]
    factors = [(array, labels(term, count)) for array, term, count in zip(arrays, terms, unnamed)]
    for array, own in factors:
        for axis, label in enumerate(own):
            _expect_equal(array, [own.index(label)], array, [axis])
    output = output if arrow else "..." + "".join(sorted(letter for letter in letters if letters.count(letter) == 1))
    return factors, labels(output, max(unnamed))
