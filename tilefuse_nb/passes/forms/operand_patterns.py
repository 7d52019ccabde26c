"""Patterns that let a structured op's destination do the work of an input."""

from __future__ import annotations

from tilefuse_nb.analysis.reductions import accumulating_loops, reduction_into
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg import CopyOp, GenericOp, LinalgAddOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.forms.specialization import is_sum_of_products
from tilefuse_nb.passes.fusion.elementwise import can_spare, everywhere, replace_input
from tilefuse_nb.passes.rewriter import Rewriter


def fold_add_into_dest(rewriter: Rewriter, op: Op) -> bool:
    """t = 0; t += a * b; y = t + c      ->      y = c; y += a * b"""
    if not isinstance(op, LinalgAddOp) or op.is_on_buffers:
        return False
    for summed, addend in (op.ins, op.ins[::-1]):
        contraction = summed.made_by(LinalgOp)
        if not contraction or summed.users != {op: 1} or not addend.is_visible_at(contraction):
            continue
        has_one_shape = addend.type.is_tensor and addend.type.rank == summed.type.rank == op.result.type.rank
        if has_one_shape and _is_contraction(contraction) and _is_zero(contraction.outs[0]):
            rewriter.before(contraction)
            contraction.outs = [rewriter.cast(addend, summed.type)]
            rewriter.replace(op, [summed], rename=True)
            rewriter.did(f"start {contraction} from {addend}, and drop the sum after it")
            return True
    return False


def _is_contraction(op: LinalgOp) -> bool:
    """As in MLIR, it must also write its output in the order of its loops."""
    structure = op.structure
    written = dims_in(*structure.maps[-1].results)
    is_plain = all(map.is_projected_permutation for map in structure.maps) and written == sorted(written)
    reduces = "reduction" in structure.iterators and len(op.outs) == 1 and reduction_into(structure, 0) is not None
    return is_plain and reduces and is_sum_of_products(structure.body)


def _is_zero(tensor: Value) -> bool:
    while copy := tensor.made_by(CopyOp):
        tensor = copy.ins[0]
    scalar = everywhere(tensor)
    return scalar is not None and (scalar.value if isinstance(scalar, Number) else constant_value(scalar)) == 0


def erase_unnecessary_input(rewriter: Rewriter, op: Op) -> bool:
    """One that is not read, or whose elements another operand gives as well."""
    if not isinstance(op, GenericOp):
        return False
    reads, elements = list(zip(op.operands, op.indexing_maps)), op.body.arguments
    for position, tensor in enumerate(op.ins):
        twins = [n for n in range(position + 1, len(reads)) if reads[n] == reads[position]]
        if tensor.type.is_tensor and accumulating_loops(op.structure) and twins and twins[-1] >= len(op.ins):
            if elements[position].users and rewriter.force:
                message = f"{op} would read its running total in place of the input {tensor}"
                rewriter.refuse(message, "Without force, that input stays.")
            else:
                twins = [n for n in twins if n < len(op.ins)]
        if twins or (not elements[position].users and can_spare(op, position)):
            for twin in twins[-1:]:
                elements[position].replace_with(elements[twin])
            replace_input(rewriter, op, position, [], [])
            rewriter.did(f"drop the input {tensor} of {op}")
            return True
    return False
