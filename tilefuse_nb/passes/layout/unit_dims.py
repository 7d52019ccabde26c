"""MLIR's linalg-fold-unit-extent-dims: take the loops and the dimensions of size 1 out of each linalg.generic.

for i in 8, j in 1: y[i, j] = f(x[i, 0])      ->      for i in 8: y[i] = f(x[i])

The operands are collapsed and the results expanded again. Between two such ops those reshapes cancel.
Slices can do the work of the reshapes.

Why it ends. `drop_unit_dims` leaves its op with fewer loops or dimensions, and no rule adds any to a generic.
The other rules take a reshape away, or move it to an earlier tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tilefuse_nb.analysis.indices import domain_of, shape_of, whole
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in, sole_dim
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.memref import memref_of
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import Structure
from tilefuse_nb.passes.cleanup import fold_slice_of_empty
from tilefuse_nb.passes.forms.building import keep_axes, put_back
from tilefuse_nb.passes.forms.tensor_patterns import fold_extract_of_insert
from tilefuse_nb.passes.fusion.reshapes import RESHAPE_RULES, groups_keeping, keeps_extents, set_operands
from tilefuse_nb.passes.fusion.slice_propagation import collapse, expand
from tilefuse_nb.passes.generics import names_of, rewrite_indices, set_structure
from tilefuse_nb.passes.rewriter import Pattern, Rewriter


def drop_unit_dims(rewriter: Rewriter, op: Op, by_slices: bool = False) -> bool:
    if not isinstance(op, GenericOp) or not any(1 in operand.type.shape for operand in op.operands):
        return False
    structure, domain = op.structure, domain_of(op)
    loops = _loops_to_keep(op, structure, domain)
    old_loops = [dim(loops.index(loop)) if loop in loops else 0 for loop in range(len(domain))]
    subscripts = [map(old_loops) for map in structure.maps]
    axes = [_axes_to_keep(operand, row) for operand, row in zip(op.operands, subscripts)]
    if len(loops) == len(domain) and all(len(kept) == len(row) for kept, row in zip(axes, subscripts)):
        return False

    names = names_of(structure, loops)
    maps = [AffineMap(len(loops), tuple(row[axis] for axis in kept), 0, names) for row, kept in zip(subscripts, axes)]
    (_slice_operands if by_slices else _collapse_operands)(rewriter, op, axes)
    set_structure(op, structure, maps, [structure.iterators[loop] for loop in loops])
    rewrite_indices(rewriter, op, old_loops)
    rewriter.did(f"drop the dimensions of size 1 from {op}")
    return True


def _loops_to_keep(op: GenericOp, structure: Structure, domain: Sequence[Index]) -> list[int]:
    """Without j, `x[i + j]` would say that i runs over all of x. If it may not, the loops of such sums stay."""
    every = range(len(domain))
    at_zero = [0 if size == 1 else dim(loop) for loop, size in enumerate(domain)]
    needed: list[int] = []
    if not all(keeps_extents(operand, map, at_zero, op) for operand, map in zip(op.operands, structure.maps)):
        needed = dims_in(*(result for map in structure.maps for result in map.results if sole_dim(result) is None))
    return [loop for loop in every if domain[loop] != 1 or loop in needed]


def _axes_to_keep(operand: Value, subscripts: Sequence[Index]) -> list[int]:
    if operand.type.is_memref and memref_of(operand).layout:  # as in MLIR
        return list(range(operand.type.rank))
    return [axis for axis, subscript in enumerate(subscripts) if subscript != 0 or operand.type.shape[axis] != 1]


def _collapse_operands(rewriter: Rewriter, op: GenericOp, axes: Sequence[Sequence[int]]) -> None:
    rewriter.before(op)
    groups = [groups_keeping(kept, operand.type.rank) for operand, kept in zip(op.operands, axes)]
    shapes = [shape_of(output, rewriter.known) for output in op.outs]
    output_groups = groups[len(op.ins) :]
    operands = [
        collapse(rewriter, operand, joined) if len(joined) < operand.type.rank else operand
        for operand, joined in zip(op.operands, groups)
    ]
    set_operands(
        rewriter,
        op,
        operands,
        lambda result: expand(rewriter, result, shapes[result.number], output_groups[result.number]),
    )


def _slice_operands(rewriter: Rewriter, op: GenericOp, axes: Sequence[Sequence[int]]) -> None:
    rewriter.before(op)
    operands = [
        keep_axes(rewriter, operand, whole(shape_of(operand, rewriter.known)), kept)
        if len(kept) < operand.type.rank
        else operand
        for operand, kept in zip(op.operands, axes)
    ]
    set_operands(rewriter, op, operands, lambda result: put_back(rewriter, result, op.outs[result.number]))


RULES: list[Pattern] = [drop_unit_dims, *RESHAPE_RULES]
SLICE_RULES: list[Pattern] = [partial(drop_unit_dims, by_slices=True), fold_slice_of_empty, fold_extract_of_insert]
