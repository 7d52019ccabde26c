"""The canonical forms of vector ops. As in MLIR, every other set of vector patterns folds as it goes."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.ir.dialects import vector
from tilefuse_nb.ir.dialects.vector import ShapeCastOp, VectorBroadcastOp, VectorInsertOp, VectorTransposeOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.tiling.nests import move_before
from tilefuse_nb.passes.vectorization import transfer_folding
from tilefuse_nb.passes.vectorization.builder import VectorBuilder, lanes_of, pattern, splat_of
from tilefuse_nb.passes.vectorization.overlap import is_all_true


def _drop_full_mask(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, vector.MaskOp) or not (is_all_true(op.mask) or not (op.masked or op.passthru)):
        return False
    results = op.body.yielded
    move_before(list(op.body)[:-1], op)
    rewriter.replace(op, results, rename=True)
    return True


@pattern(vector.CreateMaskOp)
def _fold_create_mask(builder: VectorBuilder, op: vector.CreateMaskOp) -> Value | None:
    sizes = [expression(size) for size in op.sizes]
    if is_all_true(op.result):
        return builder.constant(1, op.result.type)
    return builder.mask(sizes, lanes_of(op.result)) if op.result.type.rank and set(map(type, sizes)) == {int} else None


@pattern(VectorBroadcastOp, ShapeCastOp, VectorTransposeOp, vector.ExtractStridedSliceOp, vector.VectorExtractOp)
def _fold_uniform(builder: VectorBuilder, op: Op) -> Value | None:
    """However it is rearranged, a vector whose lanes are all equal stays so."""
    source, type = op.operands[0], op.result.type
    if number := splat_of(source):
        return builder.splat(number, type)
    if (broadcast := source.made_by(VectorBroadcastOp)) and not broadcast.source.type.is_vector:
        return builder.broadcast(broadcast.source, lanes_of(op.result)) if type.is_vector else broadcast.source
    if source.type == type and not isinstance(op, VectorTransposeOp):
        return source
    return None if constant_value(source) is None else builder.broadcast(source, lanes_of(op.result))


@pattern(VectorBroadcastOp)
def _fold_broadcasts(builder: VectorBuilder, op: VectorBroadcastOp) -> Value | None:
    inner = op.source.made_by(VectorBroadcastOp)
    return builder.broadcast(inner.source, lanes_of(op.result)) if inner else None


@pattern(VectorTransposeOp)
def _fold_transposes(builder: VectorBuilder, op: VectorTransposeOp) -> Value | None:
    if inner := op.source.made_by(VectorTransposeOp):
        return builder.transpose(inner.source, [inner.permutation[axis] for axis in op.permutation])
    return op.source if list(op.permutation) == sorted(op.permutation) else None


def _only_reshapes(op: Op | None) -> bool:
    """Whether it keeps all its operand's elements, once each and in their order."""
    if isinstance(op, VectorTransposeOp):
        wide = [axis for axis in op.permutation if op.source.type.shape[axis] != 1]
        return wide == sorted(wide)
    if isinstance(op, VectorBroadcastOp | vector.VectorExtractOp) and op.source.type.is_vector:
        before, after = ([size for size in value.type.shape if size != 1] for value in (op.source, op.result))
        return before == after and not op.may_trap()
    return isinstance(op, ShapeCastOp)


@pattern(ShapeCastOp)
def _fold_shape_casts(builder: VectorBuilder, op: ShapeCastOp) -> Value | None:
    inner = op.source.op
    return builder.shape_cast(inner.operands[0], lanes_of(op.result)) if inner and _only_reshapes(inner) else None


def _static(position: Sequence[object]) -> list[int] | None:
    known = [at for at in position if isinstance(at, int) and at >= 0]
    return known if len(known) == len(position) else None


@pattern(vector.VectorExtractOp)
def _fold_extract(builder: VectorBuilder, op: vector.VectorExtractOp) -> Value | None:
    """Take the part from where it was put in."""
    source, position = op.source, _static(op.position)
    if position is None:
        return None
    if (outer := source.made_by(vector.VectorExtractOp)) and (first := _static(outer.position)) is not None:
        return builder.extract(outer.source, first + position)
    if broadcast := source.made_by(VectorBroadcastOp):
        added = source.type.rank - broadcast.source.type.rank
        inner = [at if size > 1 else 0 for at, size in zip(position[added:], lanes_of(broadcast.source))]
        part = builder.extract(broadcast.source, inner)
        return builder.broadcast(part, lanes_of(op.result)) if op.result.type.is_vector else part
    while (insert := source.made_by(VectorInsertOp)) and (at := _static(insert.position)) is not None:
        if at == position[: len(at)]:
            return builder.extract(insert.source, position[len(at) :])
        if position == at[: len(position)]:
            break
        source = insert.dest
    return None if source is op.source else builder.extract(source, position)


_FOLDS = [
    _drop_full_mask,
    _fold_create_mask,
    _fold_uniform,
    _fold_broadcasts,
    _fold_transposes,
    _fold_shape_casts,
    _fold_extract,
    *transfer_folding.FOLDS,
]


def fold_vector_op(rewriter: Rewriter, op: Op) -> bool:
    return isinstance(op, vector.VectorOp) and any(fold(rewriter, op) for fold in _FOLDS)
