"""A vector is a small tensor of a static shape, and poison is an element of `tensor.empty`.

    %v = vector.transfer_read %t[%i], %pad : tensor<?xf32>, vector<8xf32>
    ->  %n = max(0, min(8, dim(%t) - %i));  %part = extract_slice %t[%i] [%n];  %v = pad %part high[8 - %n]

So a lane that is off touches no memory, and an `in_bounds` that does not hold is a slice that is out of bounds.
"""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.desugaring import vector_arithmetic, vector_shapes, vector_transfers
from tilefuse_nb.desugaring.vector_builder import Rules, VectorBuilder, is_on_vectors, mark_vectors
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, MulOp, PoisonOp, SelectOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractOp, InsertSliceOp, PadOp
from tilefuse_nb.ir.dialects.vector import ConstantMaskOp, CreateMaskOp, MaskOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import FunctionType, Type, tensor_type

RULES = Rules(vector_transfers.RULES | vector_arithmetic.RULES | vector_shapes.RULES)


def _values_of(op: Op) -> Iterator[Value]:
    yield from op.results
    for region in op.regions:
        yield from region.arguments


def has_vectors(op: Op) -> bool:
    if isinstance(op, FuncOp):
        return any(type.is_vector for type in op.function_type.inputs + op.function_type.results)
    return isinstance(op, PoisonOp) or any(value.type.is_vector for value in _values_of(op))


def without_vectors(root: Op) -> None:
    originals = list(root.walk())
    for op in originals:
        _retype(op)
    # Masks go last: their users want to see how they were made, and may then not need them.
    masks = [op for op in originals if isinstance(op, CreateMaskOp | ConstantMaskOp)]
    for op in originals:
        if isinstance(op, MaskOp):
            _unmask(op)
        elif op.parent and type(op) in RULES and not isinstance(op, CreateMaskOp | ConstantMaskOp):
            _rewrite(op)
    for op in masks:
        if op.result.users:
            _rewrite(op)
        else:
            op.erase()
    _drop_unused(root, set(originals))


def _as_tensor(type: Type) -> Type:
    return tensor_type(type.shape, type.element) if type.is_vector else type


def _retype(op: Op) -> None:
    if vectors := [result for result in op.results if result.type.is_vector]:
        mark_vectors(op, vectors)
    for value in _values_of(op):
        value.type = _as_tensor(value.type)
    if isinstance(op, ConstantOp) and isinstance(op.value, Dense):
        op.value = Dense(op.value.text, op.result.type)
    elif isinstance(op, FuncOp):
        type = op.function_type
        op.function_type = FunctionType(tuple(map(_as_tensor, type.inputs)), tuple(map(_as_tensor, type.results)))


def _rewrite(op: Op, mask: Value | None = None) -> None:
    builder = VectorBuilder(op, mask=mask)
    builder.replace_origin(RULES[type(op)](builder, op))


def _unmask(op: MaskOp) -> None:
    if inner := op.masked:
        for yielded, result in zip(op.body.yielded, op.results):
            yielded.name = result.name if yielded.op is inner else yielded.name
        _rewrite(op.block.insert(inner.detach(), before=op), op.mask)
    builder, results = VectorBuilder(op), op.body.yielded
    if op.passthru and op.passthru.type.shape == op.mask.type.shape:
        results = [builder.scalar(SelectOp, op.mask, results[0], op.passthru)]
    builder.replace_origin(results)


def _drop_unused(root: Op, originals: set[Op]) -> None:
    """Where all its users looked through a vector, to its corner or to what it spreads, it is not made."""
    for op in reversed(list(root.walk())):
        is_ours = op not in originals or (isinstance(op, MulOp) and is_on_vectors(op))
        if is_ours and op.parent and not any(result.users for result in op.results):
            is_corner = isinstance(op, InsertSliceOp) and set(op.offsets) == {0}
            is_poison = isinstance(op, ExtractOp) and not op.indices
            if isinstance(op, PadOp | AffineApplyOp | EmptyOp | GenericOp | MulOp) or is_poison or is_corner:
                op.erase()
