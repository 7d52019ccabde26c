"""Patterns on the ops of the tensor dialect. Each takes one op of its kind away."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

from tilefuse_nb.analysis.indices import Span, box_of, has_unit_strides, shape_of, whole
from tilefuse_nb.analysis.tiles import same_box, same_slice
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, SliceOp, element_count, kept_dimensions
from tilefuse_nb.ir.dialects.tensor import ConcatOp, ExtractSliceOp, GenerateOp, InsertSliceLike, InsertSliceOp, PadOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Type, static_shape
from tilefuse_nb.passes.fusion.slice_propagation import linearize
from tilefuse_nb.passes.rewriter import Pattern, Rewriter, box_operands_of, stem

MOST_ELEMENTS = 1 << 20  # of a constant that a pattern writes out


def decompose_concat(rewriter: Rewriter, op: Op) -> bool:
    """concat a, b      ->      empty; insert a; insert b"""
    if not isinstance(op, ConcatOp):
        return False
    rewriter.before(op)
    shape = shape_of(op.result, rewriter.known)
    joined = rewriter.empty(shape, op.result.type.element, f"{stem(op.result)}_empty")
    offset: Index = 0
    for tensor in op.inputs:
        box = whole(shape_of(tensor, rewriter.known))
        box[op.dim] = Span(offset, box[op.dim].size)
        joined, offset = rewriter.insert_tile(tensor, joined, box), box[op.dim].end
    rewriter.replace(op, [joined], rename=True)
    return True


# A slice can add or drop dimensions of size 1 by itself, and needs no second op for that.


def _can_have(slice: SliceOp, tile: Type) -> bool:
    return kept_dimensions(static_shape(slice.sizes), tile.shape) is not None


def _only_changes_rank(op: Op | None) -> bool:
    """Whether its result is its first operand, with dimensions of size 1 added or dropped."""
    if isinstance(op, InsertSliceOp):
        return has_unit_strides(op) and same_box(box_of(op), whole(shape_of(op.dest)))
    if isinstance(op, ReassociativeReshapeOp):
        return kept_dimensions(op.expanded.type.shape, op.flat.type.shape) is not None
    return False


def _fold_into_extract(rewriter: Rewriter, op: Op) -> bool:
    slice = op.operands[0].made_by(ExtractSliceOp)
    if not slice or not _only_changes_rank(op) or not _can_have(slice, op.result.type):
        return False
    rewriter.before(op)
    tile = rewriter.make(ExtractSliceOp(source=slice.source, **box_operands_of(slice)), op.result.type, "tile")
    rewriter.replace(op, [tile], rename=True)
    return True


def fold_reshape_of_extract(rewriter: Rewriter, op: Op) -> bool:
    return isinstance(op, ReassociativeReshapeOp) and _fold_into_extract(rewriter, op)


def fold_insert_of_reshape(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, InsertSliceLike) or not (reshape := op.source.made_by(ReassociativeReshapeOp)):
        return False
    if not _only_changes_rank(reshape) or not _can_have(op, reshape.source.type):
        return False
    op.source = reshape.source
    return True


def fold_expansion_of_extract(rewriter: Rewriter, op: Op) -> bool:
    """extract 1x4 as 4; insert that into all of a 1x4      ->      extract 1x4"""
    return isinstance(op, InsertSliceOp) and _fold_into_extract(rewriter, op)


def fold_extract_of_expansion(rewriter: Rewriter, op: Op) -> bool:
    """insert 8 into all of a 1x8; extract 1x4 as 4      ->      extract 4"""
    if not isinstance(op, ExtractSliceOp) or not (insert := op.source.made_by(InsertSliceOp)):
        return False
    kept, sizes = insert.kept_dimensions, static_shape(op.sizes)
    if not _only_changes_rank(insert) or any(size != 1 for axis, size in enumerate(sizes) if axis not in kept):
        return False
    if kept_dimensions(tuple(sizes[axis] for axis in kept), op.result.type.shape) is None:
        return False
    op.source = insert.source
    op.offsets, op.sizes, op.strides = ([row[axis] for axis in kept] for row in (op.offsets, op.sizes, op.strides))
    return True


def fold_extract_of_insert(rewriter: Rewriter, op: Op) -> bool:
    """It takes out just what was put in."""
    if not isinstance(op, ExtractSliceOp) or not (insert := op.source.made_by(InsertSliceOp)):
        return False
    if insert.source.type == op.result.type and same_slice(insert, op):
        rewriter.replace(op, [insert.source])
    return not op.parent


# Constants


def _literal(scalar: Value) -> str | None:
    value = constant.value if (constant := scalar.made_by(ConstantOp)) else None
    return value.text if isinstance(value, Number) else str(int(value)) if isinstance(value, int) else None


def _replace_by_constant(rewriter: Rewriter, op: Op, text: str) -> None:
    rewriter.before(op)
    constant = ConstantOp(value=Dense(text, op.result.type))
    rewriter.replace(op, [rewriter.make(constant, op.result.type, "constant")], rename=True)


def generate_to_constant(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, GenerateOp) and not op.sizes and (literal := _literal(op.body.yielded[0])):
        _replace_by_constant(rewriter, op, literal)
    return not op.parent


def pad_to_constant(rewriter: Rewriter, op: Op) -> bool:
    """A pad of a constant, with a constant."""
    if not isinstance(op, PadOp) or op.nofold or not (constant := op.source.made_by(ConstantOp)):
        return False
    padding, size = _literal(op.body.yielded[0]), element_count(op.result.type.shape)
    lows = [low for amount in op.low if isinstance(low := constant_value(amount), int) and low >= 0]
    if not padding or not size or size > MOST_ELEMENTS or len(lows) < len(op.low):
        return False
    inner, outer = ([size or 0 for size in each.type.shape] for each in (op.source, op.result))
    if not isinstance(constant.value, Dense) or any(low + a > b for low, a, b in zip(lows, inner, outer)):
        return False
    literals = [padding] * size
    for place, literal in zip(product(*(range(a, a + n) for a, n in zip(lows, inner))), _literals(constant.value)):
        literals[index.constant_of(linearize(place, outer))] = literal
    _replace_by_constant(rewriter, op, _nested(literals, outer))
    return True


def lone_pad_to_constant(rewriter: Rewriter, op: Op) -> bool:
    """If the constant has another user, the program would then hold its elements twice."""
    return isinstance(op, PadOp) and len(op.source.users) == 1 and pad_to_constant(rewriter, op)


def _literals(dense: Dense) -> list[str]:
    """One for each element."""
    type, elements, size = dense.type.element, dense.elements(), element_count(dense.type.shape) or 0
    if not isinstance(elements, bytes):
        literals = [Number.of(element, type).text for element in elements]
    elif type.bits == 1:
        literals = [str(byte >> bit & 1) for byte in elements for bit in range(8)]
    else:
        width = math.ceil(type.bits / 8)
        words = (elements[start : start + width] for start in range(0, len(elements), width))
        literals = [
            f"0x{word[::-1].hex()}" if type.is_float else str(int.from_bytes(word, "little", signed=True))
            for word in words
        ]
    return [literals[n % len(literals)] for n in range(size)]


def _nested(literals: list[str], shape: Sequence[int]) -> str:
    for size in reversed(shape):
        literals = [f"[{', '.join(literals[start : start + size])}]" for start in range(0, len(literals), size)]
    return literals[0]


RESHAPE_FOLDING: list[Pattern] = [fold_reshape_of_extract, fold_insert_of_reshape]
RANK_EXPANSION_FOLDING: list[Pattern] = [fold_expansion_of_extract, fold_extract_of_expansion]
