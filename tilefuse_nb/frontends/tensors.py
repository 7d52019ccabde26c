"""Making tensors of a static shape: constants, reshapes and slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tilefuse_nb.interpreter.data import Array, dtype_of, without_copies
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, TensorBitcastOp
from tilefuse_nb.ir.index import length_of
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.types import I1, IntegerType, Type, tensor_type
from tilefuse_nb.passes.forms.building import fill, gather
from tilefuse_nb.passes.fusion.reshapes import groups_keeping
from tilefuse_nb.passes.fusion.slice_propagation import Groups, collapse, expand
from tilefuse_nb.passes.rewriter import Rewriter, SliceBox, stem

Shape = tuple[int, ...]
Selection = Sequence[int | range]  # for each axis; an integer drops it
_SPELT_OUT = 100  # elements of a constant; as in MLIR, more are printed in hex


def is_static(*values: Value) -> bool:
    return all(size for value in values for size in value.type.shape)


def sizes_of(value: Value) -> Shape:
    return tuple(size or 0 for size in value.type.shape)


# Constants


def number(scalar: Any, type: Type) -> Number:
    """With the fewest digits that give this very number: 0.1, not 0.10000000149011612."""
    with np.errstate(all="ignore"):
        exact = np.asarray(scalar).astype(dtype_of(type))[()]
    if not type.is_float:
        return Number.of(int(exact), type)
    short = float(str(exact))
    return Number.of(short if exact.dtype.type(short) == exact else float(exact), type)


def filled(rewriter: Rewriter, scalar: Value | Number, shape: Sequence[int], name: str) -> Value:
    scalar = rewriter.constant(scalar, "cst") if isinstance(scalar, Number) else scalar
    return fill(rewriter, scalar, rewriter.empty(shape, scalar.type, "empty"), name)


def is_uniform(array: Array) -> bool:
    """By its bits, which tell -0.0 from 0.0."""
    bits = without_copies(array).view(f"u{array.itemsize}")
    return bool((bits == bits.flat[0]).all())


def constant(rewriter: Rewriter, array: Array, element: Type, name: str) -> Value:
    """What the array only repeats is stored once."""
    if is_uniform(array):
        return filled(rewriter, number(array.flat[0], element), array.shape, name)
    axes = [axis for axis, size in enumerate(array.shape) if array.strides[axis] or size == 1]
    if len(axes) < array.ndim:
        stored = constant(rewriter, without_copies(array).reshape([array.shape[axis] for axis in axes]), element, name)
        return gather(rewriter, stored, AffineMap.picking(array.ndim, axes), array.shape, name)
    if array.size <= _SPELT_OUT:
        text = _spelt_out(array, element)
    else:
        data = np.packbits(array, bitorder="little") if element == I1 else array
        text = f'"0x{data.tobytes().hex().upper()}"'
    type = tensor_type(array.shape, element)
    return rewriter.make(ConstantOp(value=Dense(text, type)), type, name)


def _spelt_out(array: Array, element: Type) -> str:
    if array.ndim:
        return f"[{', '.join(_spelt_out(row, element) for row in array)}]"
    return str(number(array, element)).partition(" :")[0]


# Reshapes


def without_ones(shape: Sequence[int]) -> Shape:
    return tuple(size for size in shape if size != 1)


def _groups(flat: Shape, expanded: Shape) -> Groups | None:
    """The axes of `expanded` that make up each axis of `flat`, if there are such."""
    starts: list[int] = []
    for axis in range(len(flat)):
        later = range(starts[-1] + 1 if starts else 0, len(expanded))
        starts += [start for start in later if math.prod(expanded[:start]) == math.prod(flat[:axis])][:1]
    return groups_keeping(starts, len(expanded)) if len(starts) == len(flat) else None


def shapes_between(old: Shape, new: Shape) -> list[Shape]:
    """The result of each op of a reshape. MLIR's ops only join axes or only split them, so it may take two."""
    if old == new:
        return []
    if _groups(old, new) is not None or _groups(new, old) is not None:
        return [new]
    old_cuts, new_cuts = ({math.prod(shape[:axis]) for axis in range(len(shape) + 1)} for shape in (old, new))
    return [tuple(end // start for start, end in pairwise(sorted(old_cuts & new_cuts))), new]


def reshape(rewriter: Rewriter, tensor: Value, shape: Sequence[int]) -> Value:
    for step in shapes_between(sizes_of(tensor), tuple(shape)):
        if (groups := _groups(sizes_of(tensor), step)) is not None:
            tensor = expand(rewriter, tensor, step, groups)
        else:
            tensor = collapse(rewriter, tensor, _groups(step, sizes_of(tensor)) or ())
    return tensor


# Slices


def box_of_selection(selection: Selection) -> SliceBox:
    spans = [range(part, part + 1) if isinstance(part, int) else part for part in selection]
    return SliceBox(
        offsets=[span.start for span in spans],
        sizes=[length_of(span) for span in spans],
        strides=[span.step if length_of(span) > 1 else 1 for span in spans],
    )


def select(rewriter: Rewriter, tensor: Value, selection: Selection) -> Value:
    if list(selection) == [range(size) for size in sizes_of(tensor)]:
        return tensor
    type = tensor.type.with_shape(length_of(part) for part in selection if isinstance(part, range))
    return rewriter.make(ExtractSliceOp(source=tensor, **box_of_selection(selection)), type, f"{stem(tensor)}_part")


def selection_of(slice: ExtractSliceOp) -> Selection | None:
    """If all of the box is static."""
    selection: list[int | range] = []
    for axis, (offset, size, stride) in enumerate(zip(slice.offsets, slice.sizes, slice.strides)):
        if not (isinstance(offset, int) and isinstance(size, int) and isinstance(stride, int) and size * stride > 0):
            return None
        selection.append(range(offset, offset + size * stride, stride) if axis in slice.kept_dimensions else offset)
    return selection


# Signs


def with_sign(rewriter: Rewriter, tensor: Value, sign: str) -> Value:
    """Ops compute on integers with no sign, "". Only a signature says "u", for its caller's sake."""
    type = tensor.type.with_element(IntegerType(tensor.type.element.bits, sign))
    return rewriter.make(TensorBitcastOp(inputs=[tensor]), type, f"{stem(tensor)}_bits")
