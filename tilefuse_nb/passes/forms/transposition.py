"""Transposing an input beforehand, so that the op reads it in another order."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.linalg import WITH_FILTERS_LAST, BatchMatmulOp, MatmulOp
from tilefuse_nb.ir.dialects.memref import DeallocOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.forms.building import expect_on_tensors, identity, transpose
from tilefuse_nb.passes.rewriter import Failure, Rewriter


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
    if not isinstance(op, tuple(WITH_FILTERS_LAST)):
        hint = f"This step takes {' and '.join(kind.name for kind in WITH_FILTERS_LAST)}."
        raise Failure(f"{op} is not a convolution with a kernel in the layout fhwc", hint=hint)
    _transpose_input(rewriter, op, 1, [1, 2, 3, 0])
    if op.is_on_buffers:
        rewriter.insert(DeallocOp(memref=op.ins[1]), op.next)
    op.become(WITH_FILTERS_LAST[type(op)])


def _transpose_input(rewriter: Rewriter, op: LinalgOp, position: int, permutation: list[int]) -> None:
    rewriter.before(op)
    inputs = list(op.ins)
    inputs[position] = transpose(rewriter, inputs[position], permutation)
    op.ins = inputs
