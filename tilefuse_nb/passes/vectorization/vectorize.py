"""The two drivers: vectorizing one op, and all the ops in a function that allow it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.ir.dialects.linalg import NamedOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp, PadOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.layout.pads import decompose_pad
from tilefuse_nb.passes.rewriter import Failure, Pattern, Rewriter
from tilefuse_nb.passes.vectorization import contractions, data_movement, folding, transfer_folding
from tilefuse_nb.passes.vectorization.builder import replace
from tilefuse_nb.passes.vectorization.convolutions import has_window, vectorize_convolution
from tilefuse_nb.passes.vectorization.structured import vectorize_structured
from tilefuse_nb.passes.vectorization.vector_sizes import Options


def vectorize(rewriter: Rewriter, op: Op, options: Options) -> None:
    match op:
        case NamedOp() if has_window(op):
            results = vectorize_convolution(rewriter, op, options)
        case LinalgOp():
            results = vectorize_structured(rewriter, op, options)
        case PadOp():
            results = data_movement.vectorize_pad(rewriter, op, options)
        case PackOp():
            results = data_movement.vectorize_pack(rewriter, op, options)
        case UnPackOp():
            results = data_movement.vectorize_unpack(rewriter, op, options)
        case InsertSliceOp():
            results = data_movement.vectorize_insert_slice(rewriter, op, options)
        case _:
            hint = "It takes a structured op, a pad, a pack, an unpack or an insert_slice."
            raise Failure(f"{op} cannot be vectorized", hint=hint)
    replace(rewriter, op, results)


def vectorize_children(
    rewriter: Rewriter, scope: Op, options: Options, patterns: Sequence[Pattern], vectorizes_pads: bool
) -> list[Failure]:
    """Returns why each structured op that is left could not be vectorized."""
    left: dict[Op, Failure] = {}

    def vectorize_if_possible(rewriter: Rewriter, op: Op) -> bool:
        try:
            vectorize(rewriter, op, options)
        except Failure as failure:
            left[op] = failure
        return not op.parent

    def where(applies: Callable[[Op], bool]) -> Pattern:
        return lambda rewriter, op: applies(op) and vectorize_if_possible(rewriter, op)

    rounds = [[where(_is_child_to_vectorize), data_movement.vectorize_copy]]
    if vectorizes_pads:  # a pad folds into its users if it can
        rounds += [data_movement.PAD_PATTERNS, [decompose_pad]]
    rounds.append([where(_is_slice_to_vectorize)])
    tidying = [folding.fold_vector_op, *transfer_folding.SUBSET_PATTERNS, *contractions.SINK_PATTERNS, *patterns]
    for n in range(len(rounds)):
        cleanup.apply_patterns(rewriter, scope, [*(each for round in rounds[: n + 1] for each in round), *tidying])
    return [failure for op, failure in left.items() if op.parent and isinstance(op, LinalgOp)]


def _is_child_to_vectorize(op: Op) -> bool:
    """`vectorize` takes some packs that MLIR leaves."""
    if isinstance(op, RelayoutOp):
        padding = op.padding_value if isinstance(op, PackOp) else None
        return None not in op.source.type.shape + op.dest.type.shape and not (
            padding and not padding.made_by(ConstantOp)
        )
    return isinstance(op, LinalgOp)


def _is_slice_to_vectorize(op: Op) -> bool:
    """What a loop or a structured op has left in a tile is updated in place, and a vector would copy it."""
    return (
        isinstance(op, InsertSliceOp)
        and None not in op.source.type.shape
        and not isinstance(op.source.op, LoopLike | LinalgOp)
    )
