"""Matmuls and convolutions of 16-bit floats add up in f32, as the frameworks' own kernels do.

StableHLO leaves the accumulator's type open, and IREE takes the result's. A sum of bf16 ones would stop at 256.
"""

from __future__ import annotations

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.linalg_bodies import compute_alike, named_body
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import F32, Type
from tilefuse_nb.passes.forms.building import generic, identity
from tilefuse_nb.passes.rewriter import Rewriter, stem


def widen_accumulators(rewriter: Rewriter, function: Op) -> None:
    for op in filter(_sums_in_16_bits, function.find(LinalgOp)):
        _widen(rewriter, op)


def _sums_in_16_bits(op: LinalgOp) -> bool:
    types = tuple(operand.type.element for operand in op.operands)
    if len(op.ins) != 2 or len(types) != 3 or not all(type.is_float and type.bits == 16 for type in types):
        return False
    return len(set(types)) == 1 and compute_alike(op.structure.body, named_body("multiply_add", types, False))


def _widen(rewriter: Rewriter, op: LinalgOp) -> None:
    narrow = op.result.type.element
    rewriter.before(op)
    op.outs = [_converted(rewriter, op.outs[0], F32)]
    if isinstance(op, GenericOp):
        for inner in list(op.regions.pop()):
            inner.erase()
        op.add_region(named_body("multiply_add", (narrow, narrow, F32), False).clone({}))
    rewriter.retype(op.result, op.outs[0].type, lambda total: _converted(rewriter, total, narrow))


def _converted(rewriter: Rewriter, tensor: Value, element: Type) -> Value:
    body, maps = named_body("copy", (tensor.type.element, element), False), [identity(tensor.type.rank)] * 2
    empty = rewriter.empty(shape_of(tensor), element, "empty")
    return generic(rewriter, [tensor], empty, maps, body.clone({}), f"{stem(tensor)}_{element}")
