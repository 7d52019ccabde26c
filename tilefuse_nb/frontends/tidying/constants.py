"""Constant tensors. What only moves their elements is done now, but a broadcast is not: that would store copies."""

from __future__ import annotations

import numpy as np

from tilefuse_nb.frontends.tensors import constant, filled, is_static, is_uniform, selection_of, sizes_of
from tilefuse_nb.frontends.tidying.kinds import elementwise_maker, view_maker
from tilefuse_nb.interpreter.data import Array, CannotRun, within_memory
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp, ExtractSliceOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.forms.building import fill
from tilefuse_nb.passes.fusion.reshapes import fold_reshape_of_fill
from tilefuse_nb.passes.rewriter import Pattern, Rewriter


def _elements(tensor: Value) -> Array | None:
    op = tensor.made_by(ConstantOp)
    if not op or not tensor.type.is_tensor or not is_static(tensor):
        return None
    try:
        with within_memory("the constant"):
            return np.broadcast_to(constant_array(op), sizes_of(tensor))
    except CannotRun:  # a type that NumPy lacks, or a shape that it cannot hold
        return None


def _replace(rewriter: Rewriter, op: Op, elements: Array) -> None:
    rewriter.before(op)
    rewriter.replace(op, [constant(rewriter, elements, op.result.type.element, "cst")], rename=True)


def fill_uniform_constants(rewriter: Rewriter, function: Op) -> None:
    """Such as a bias of zeros. The other rules then need only know linalg.fill."""
    for op in function.find(ConstantOp):
        elements = _elements(op.result)
        if elements is not None and op.result.type.element.text[0] in "ifb" and is_uniform(elements):
            _replace(rewriter, op, elements)


def _fold_move(rewriter: Rewriter, op: Op) -> bool:
    """A transpose, a reshape or a slice of a constant is a constant."""
    view = view_maker(op.result) if len(op.results) == 1 else None
    moves = view.indexing_maps[0].is_permutation if view else isinstance(op, ReassociativeReshapeOp | ExtractSliceOp)
    if not moves or not is_static(op.result) or (elements := _elements(op.operands[0])) is None:
        return False
    if view:
        read, written = (dims_in(*map.results) for map in view.indexing_maps)
        elements = elements.transpose([read.index(loop) for loop in written])
    elif isinstance(op, ExtractSliceOp):
        if (selection := selection_of(op)) is None:
            return False
        elements = elements[tuple(slice(s.start, s.stop, s.step) if isinstance(s, range) else s for s in selection)]
    _replace(rewriter, op, np.reshape(elements, sizes_of(op.result)))
    return True


def _fold_part_of_fill(rewriter: Rewriter, op: Op) -> bool:
    whole = op.source.made_by(FillOp) if isinstance(op, ExtractSliceOp | ExtractOp) else None
    if not whole or not is_static(op.result) or (isinstance(op, ExtractOp) and op.indices):
        return False
    rewriter.before(op)
    (scalar,) = whole.ins
    rewriter.replace(
        op, [filled(rewriter, scalar, sizes_of(op.result), "fill") if op.result.type.is_tensor else scalar]
    )
    return True


def _same_everywhere(rewriter: Rewriter, op: Op) -> bool:
    """A generic that yields a scalar from outside is a fill."""
    generic = elementwise_maker(op.result) if len(op.results) == 1 else None
    if not generic or (scalar := generic.body.yielded[0]).block is generic.body:
        return False
    rewriter.before(op)
    rewriter.replace(op, [fill(rewriter, scalar, generic.outs[0], "fill")], rename=True)
    return True


RULES: list[Pattern] = [_fold_move, _fold_part_of_fill, _same_everywhere, fold_reshape_of_fill]
