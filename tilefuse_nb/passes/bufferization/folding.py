"""The canonical forms of ops on memrefs. Most of them tidy up after MLIR's bufferization."""

from __future__ import annotations

from tilefuse_nb.analysis.buffers.dependences import same_elements
from tilefuse_nb.analysis.indices import has_unit_strides
from tilefuse_nb.ir.dialects import memref
from tilefuse_nb.ir.dialects.bufferization import ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.memref import AllocLike, DeallocOp, MemRefCastOp, SubViewOp, memref_of
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.vector_memory import TransferOp
from tilefuse_nb.ir.interfaces import constant_value, is_removable
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import memref_type, static_shape
from tilefuse_nb.passes.bufferization.memrefs import can_cast
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.tiling.nests import remove_output

_TAKE_ANY_LAYOUT = (memref.LoadLike, memref.StoreLike, memref.MemRefCopyOp, DeallocOp, TransferOp, ShapeQuery)


def fold_self_copy(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, memref.MemRefCopyOp | CopyOp) and not op.results:
        source, target = op.operands
        if source.type.is_memref and source.type.rank == target.type.rank and same_elements(source, target):
            rewriter.erase(op)
    return not op.parent


def _before_widening(value: Value) -> Value:
    """The source of a cast that only forgets sizes, strides or the offset."""
    if not (cast := value.made_by(MemRefCastOp)):
        return value
    forgets = all(size in (None, known) for size, known in zip(value.type.shape, cast.source.type.shape))
    return cast.source if forgets and can_cast(memref_of(cast.source), memref_of(value)) else value


def fold_memref_casts(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, MemRefCastOp) and (source := _before_widening(op.source)).type == op.result.type:
        rewriter.replace(op, [source])
        return True
    sources = {operand: source for operand in op.operands if (source := _before_widening(operand)) is not operand}
    keeps_shapes = all(old.type.shape == new.type.shape for old, new in sources.items())
    takes_them = isinstance(op, LinalgOp) and (keeps_shapes or not op.needs_exact_shapes)
    if not sources or not (
        takes_them or isinstance(op, _TAKE_ANY_LAYOUT) or (isinstance(op, SubViewOp) and keeps_shapes)
    ):
        return False
    op.replace_operands(sources)
    if isinstance(op, SubViewOp):
        rewriter.retype(op.result, op.viewed_type(op.result.type.shape))
    return True


def _static(entry: OpFoldResult) -> OpFoldResult:
    number = constant_value(entry)
    return int(number) if number is not None and number > 0 else entry


def make_memref_static(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, SubViewOp) and (sizes := [*map(_static, op.sizes)]) != op.sizes:
        kept, op.sizes = op.kept_dimensions, sizes
        old, op.result.type = op.result.type, op.result.type.with_shape(static_shape(sizes)[axis] for axis in kept)
        new, op.result.type = op.viewed_type(op.result.type.shape), old
        rewriter.retype(op.result, new)
        return True
    if (
        isinstance(op, AllocLike)
        and not (type := memref_of(op.result)).layout
        and [*map(_static, op.sizes)] != op.sizes
    ):
        dynamic = iter(op.sizes)
        shape = static_shape([_static(next(dynamic)) if size is None else size for size in type.shape])
        op.sizes = [size for size in op.sizes if _static(size) is size]
        rewriter.retype(op.result, memref_type(shape, type.element, space=type.space))
        return True
    return False


def fold_whole_subview(rewriter: Rewriter, op: Op) -> bool:
    """As in MLIR, only where the sizes are static."""
    is_whole = isinstance(op, SubViewOp) and op.result.type.shape == op.source.type.shape == tuple(op.sizes)
    if isinstance(op, SubViewOp) and is_whole and has_unit_strides(op) and same_elements(op.source, op.result):
        rewriter.replace(op, [op.source])
    return not op.parent


def fold_round_trip(rewriter: Rewriter, op: Op) -> bool:
    """to_tensor(to_buffer(%t) read_only)   ->   %t"""
    if isinstance(op, ToTensorOp) and (crossing := op.source.made_by(ToBufferOp)) and crossing.read_only:
        rewriter.replace(op, [crossing.source])
    return not op.parent


def drop_unused_buffer(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, AllocLike) and all(isinstance(user, DeallocOp) for user in op.result.users):
        for each in (*op.result.users, op):
            rewriter.erase(each)
    return not op.parent


def drop_constant_iter_arg(rewriter: Rewriter, op: Op) -> bool:
    """One that every iteration passes on as it came."""
    if not isinstance(op, ForOp):
        return False
    for number, (init, name, yielded) in enumerate(zip(op.inits, op.iter_args, op.body.yielded)):
        if name.type.is_memref and yielded in (init, name):
            name.replace_with(init)
            op.results[number].replace_with(init)
            remove_output(rewriter, op, number)
            return True
    return False


def drop_idle_loop(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, ForOp | ForallOp | IfOp) and not op.results and is_removable(op):
        rewriter.erase(op)
    return not op.parent


CANONICALIZATION = [
    fold_self_copy,
    fold_memref_casts,
    make_memref_static,
    fold_whole_subview,
    fold_round_trip,
    drop_unused_buffer,
    drop_constant_iter_arg,
    drop_idle_loop,
]
