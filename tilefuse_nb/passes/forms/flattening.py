"""An elementwise op with one loop over all its elements.

for i in 4, j in 6: y[i, j] = f(x[i, j])      ->      for i in 24: y[i] = f(x[i])
"""

from __future__ import annotations

from tilefuse_nb.analysis.indices import domain_of, shape_of
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.linalg import BroadcastOp, ElementwiseOp, GenericOp, TransposeOp
from tilefuse_nb.ir.dialects.memref import has_no_gaps
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.fusion.reshapes import set_operands
from tilefuse_nb.passes.fusion.slice_propagation import collapse, delinearize, expand
from tilefuse_nb.passes.generics import expect_structured, rewrite_indices
from tilefuse_nb.passes.rewriter import Failure, Rewriter


def flatten_elementwise(rewriter: Rewriter, op: Op) -> None:
    op = expect_structured(op)
    structure = op.structure
    _expect_elementwise(op)
    if (loops := len(structure.iterators)) < 2:
        return
    _expect_one_order(rewriter, op)

    rewriter.before(op)
    groups, shapes = (tuple(range(loops)),), [shape_of(out, rewriter.known) for out in op.outs]
    subscripts = dict(zip(structure.maps[-1].positions, delinearize(dim(0), shapes[-1])))
    operands = [collapse(rewriter, operand, groups) if operand.type.rank else operand for operand in op.operands]
    set_operands(rewriter, op, operands, lambda result: expand(rewriter, result, shapes[result.number], groups))
    if isinstance(op, GenericOp | ElementwiseOp):
        op.indexing_maps = tuple(AffineMap.picking(1, [0] if map.results else []) for map in structure.maps)
    if isinstance(op, GenericOp):
        op.iterator_types = ("parallel",)
    elif isinstance(op, TransposeOp):
        op.permutation = IntArray([0])
    elif isinstance(op, BroadcastOp) and op.dimensions:
        op.dimensions = IntArray([0])
    rewrite_indices(rewriter, op, [subscripts[loop] for loop in range(loops)])


def _expect_elementwise(op: LinalgOp) -> None:
    structure = op.structure
    writes_once = all(map.is_permutation for map in structure.output_maps) and "reduction" not in structure.iterators
    if not writes_once or not all(map.is_projected_permutation for map in structure.maps):
        hint = "It must reduce nothing, and each subscript must be one loop."
        raise Failure(f"{op} is not elementwise", hint=hint)


def _expect_one_order(rewriter: Rewriter, op: LinalgOp) -> None:
    """Each operand must hold one element, or have the n-th iteration's element in its n-th place."""
    walked = [(operand, map) for operand, map in zip(op.operands, op.structure.maps) if map.results]
    for operand, map in walked:
        if not map.is_permutation:
            hint = "Only a scalar may be broadcast. Make the full operand first, with linalg.broadcast."
            raise Failure(f"{op} broadcasts {operand}, so one loop cannot index it", hint=hint)
        if operand.type.is_memref and not has_no_gaps(operand):
            hint = "Copy it to a buffer of its own first."
            raise Failure(f"the rows of {operand} ({operand.type}) may not follow one another in memory", hint=hint)
    # A loop of one step takes no part in the order.
    steps = [loop for loop, size in enumerate(domain_of(op)) if size != 1]
    orders = [(operand, [loop for loop in map.positions if loop in steps]) for operand, map in walked]
    out, written = orders[-1]
    for operand, order in orders:
        if order != written:
            rewriter.refuse(
                f"{op} goes through {operand} in another order than through {out}, which one loop cannot do",
                "Transpose it first, in an op of its own.",
            )
