"""tensor.pad itself: making one, spelling it out, and tidying it."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.indices import Expander, Span, expression, shape_of
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.scalar import PoisonOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, GenerateOp, PadOp, TensorYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, Shape, shapes_agree, static_shape
from tilefuse_nb.passes.rewriter import Rewriter, stem


def pad_to(rewriter: Rewriter, tensor: Value, sizes: Sequence[Index], padding: Value, nofold: bool = False) -> PadOp:
    """Pad at the high end of each dimension, up to these sizes."""
    body = Block((INDEX, f"i{axis}") for axis, _ in enumerate(sizes))
    body.insert(TensorYieldOp(yielded=[padding]))
    shape = shape_of(tensor, rewriter.known)
    highs = [rewriter.index(simplify(size - old), "high") for size, old in zip(sizes, shape)]
    pad = PadOp(source=tensor, low=[0] * len(sizes), high=highs, nofold=nofold, regions=[body])
    rewriter.make(pad, rewriter.sized(sizes, padding.type)[1], f"{stem(tensor)}_padded")
    pad.result.type = pad.result.type.with_shape(best_known(pad.result.type.shape, pad.static_result_shape()))
    return pad


def best_known(shape: Shape, other: Shape) -> Shape:
    """Two views of one shape, with a `?` only where both have one."""
    return tuple(second if first is None else first for first, second in zip(shape, other))


def constant_padding(pad: PadOp) -> Value | None:
    """The padding, if it is the same at every position."""
    (value,) = pad.body.yielded
    return value if value.block is not pad.body or isinstance(value.op, ConstantLike | PoisonOp) else None


def outside_pad(rewriter: Rewriter, pad: PadOp, padding: Value) -> Value:
    """Its constant padding, as a value that ops after the pad can see."""
    return rewriter.clone(padding.op).result if padding.op and padding.block is pad.body else padding


def refuse_to_pad_everywhere(rewriter: Rewriter, pad: PadOp) -> None:
    """Its region was written for the positions of the padding, and may fail at the others."""
    if not constant_padding(pad) and (risky := next(fallible_ops(pad.body), None)):
        rewriter.refuse(
            f"the region of {pad} would run for every element, not just for the padding, and {risky} may fail there",
            "Leave this pad as it is, or compute its value before it.",
        )


def decompose_pad(rewriter: Rewriter, op: Op) -> bool:
    """pad(x)   ->   insert(x, fill(empty)), or `generate` in place of the fill if the padding varies."""
    if not isinstance(op, PadOp):
        return False
    refuse_to_pad_everywhere(rewriter, op)
    rewriter.before(op)
    type, name, known = op.result.type, stem(op.result), rewriter.known
    sizes = [
        rewriter.value(size, "size") for size, static in zip(shape_of(op.result, known), type.shape) if static is None
    ]
    if padding := constant_padding(op):
        empty = rewriter.make(EmptyOp(sizes=sizes), type, f"{name}_empty")
        border = rewriter.make(FillOp(ins=[outside_pad(rewriter, op, padding)], outs=[empty]), type, f"{name}_filled")
    else:
        border = rewriter.make(GenerateOp(sizes=sizes, regions=[op.body.clone({})]), type, f"{name}_filled")
    box = [Span(expression(low, known), size) for low, size in zip(op.low, shape_of(op.source, known))]
    rewriter.replace(op, [rewriter.insert_tile(op.source, border, box)], rename=True)
    return True


def fold_pad_of_nothing(rewriter: Rewriter, op: Op) -> bool:
    if isinstance(op, PadOp) and not op.nofold and all(expression(amount) == 0 for amount in op.low + op.high):
        rewriter.replace(op, [op.source])
    return not op.parent


def make_pad_static(rewriter: Rewriter, op: Op) -> bool:
    """Constant amounts, and sizes that a cast hid, become part of the types."""
    if not isinstance(op, PadOp):
        return False

    def static(amount: OpFoldResult) -> OpFoldResult:
        return known if isinstance(known := expression(amount), int) and known >= 0 else amount

    low, high = [*map(static, op.low)], [*map(static, op.high)]
    source = op.source.type.with_shape(static_shape(shape_of(op.source)))
    sums = op.result_shape(Expander())
    if (low, high, source) == (op.low, op.high, op.source.type) or not shapes_agree(
        static_shape(sums), op.result.type.shape
    ):
        return False
    rewriter.before(op)
    op.source, op.low, op.high = rewriter.cast(op.source, source), low, high
    rewriter.retype(op.result, source.with_shape(best_known(op.result.type.shape, op.static_result_shape())))
    return True
