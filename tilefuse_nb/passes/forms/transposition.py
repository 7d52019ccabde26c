"""Transposing an input beforehand, so that the op reads it in another order."""

from __future__ import annotations

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.linalg import WITH_FILTERS_LAST, BatchMatmulOp, MatmulOp, NamedOp, TransposeOp
from tilefuse_nb.ir.dialects.memref import DeallocOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.forms.building import allocate, expect_on_tensors, identity
from tilefuse_nb.passes.layout.relayouts import transposed
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem


def transpose_matmul(rewriter: Rewriter, op: Op, position: int) -> None:
    """c[m, n] += a[m, k] * b[k, n]      ->      t = transpose b; c[m, n] += a[m, k] * t[n, k]"""
    if not isinstance(op, (MatmulOp, BatchMatmulOp)):
        raise Failure(f"{op} is not a {MatmulOp.name} or a {BatchMatmulOp.name}", hint="`specialize` names a generic.")
    expect_on_tensors(op)
    maps, rank = list(op.structure.maps), op.result.type.rank
    if tuple(maps) != op.implied_maps(identity(rank)):
        hint = "This step takes only a plain matmul. Edit the maps in the payload."
        raise Failure(f"{op} already has `indexing_maps` of its own", hint=hint)
    permutation = [*range(rank - 2), rank - 1, rank - 2]
    maps[position] = maps[position].with_results(maps[position].results[axis] for axis in permutation)
    _transpose_input(rewriter, op, position, permutation)
    op.indexing_maps = tuple(maps)


def transpose_conv2d(rewriter: Rewriter, op: Op) -> None:
    """The kernel goes from the layout fhwc to hwcf."""
    if not isinstance(op, NamedOp) or type(op) not in WITH_FILTERS_LAST:
        hint = f"This step takes {' and '.join(kind.name for kind in WITH_FILTERS_LAST)}."
        raise Failure(f"{op} is not a convolution with a kernel in the layout fhwc", hint=hint)
    _transpose_input(rewriter, op, 1, [1, 2, 3, 0])
    op.become(WITH_FILTERS_LAST[type(op)])


def _transpose_input(rewriter: Rewriter, op: LinalgOp, position: int, permutation: list[int]) -> None:
    rewriter.before(op)
    source = op.ins[position]
    if op.is_on_buffers:
        type = source.type.with_shape(source.type.shape[axis] for axis in permutation)
        sizes = shape_of(source, rewriter.known)
        turned = allocate(rewriter, type, [sizes[axis] for axis in permutation], f"{stem(source)}_transposed")
        rewriter.insert(TransposeOp(ins=[source], outs=[turned], permutation=IntArray(permutation)))
        rewriter.insert(DeallocOp(memref=turned), op.next)
    else:
        turned = transposed(rewriter, source, permutation).result
    op.ins = [*op.ins[:position], turned, *op.ins[position + 1 :]]
