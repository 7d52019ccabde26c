"""Steps that make vectors and keep them in registers, and the sets of patterns that lower them."""

from __future__ import annotations

from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.transform import TargetOp
from tilefuse_nb.ir.dialects.transform import vector_ops as ops
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.passes.rewriter import Failure, Pattern
from tilefuse_nb.passes.vectorization import (
    contractions,
    data_movement,
    hoisting,
    lower_arithmetic,
    lower_shapes,
    lower_transfers,
    transfer_folding,
    vectorize,
)
from tilefuse_nb.passes.vectorization.builder import within_limit
from tilefuse_nb.passes.vectorization.folding import fold_vector_op
from tilefuse_nb.passes.vectorization.transfer_loops import transfer_to_scf
from tilefuse_nb.passes.vectorization.vector_sizes import Options
from tilefuse_nb.script.interpreter import Line, Payloads, transform


def _vector_size(line: Line, given: OpFoldResult) -> int:
    """A handle holds one number, or one op that makes a constant."""
    if isinstance(given, int):
        return given
    held = line.read(given)
    if len(held) == 1:
        (item,) = held[0].results if isinstance(held[0], Op) and len(held[0].results) == 1 else held
        size = expression(item) if isinstance(item, Value) else line.size_from(item, 0)
        if not index.terms_of(size):
            return index.constant_of(size)
    raise Error(f"{given} must hold one constant, since a vector's size is static", hint="Write the number itself.")


@transform(ops.VectorizeOp)
def vectorize_op(op: ops.VectorizeOp, line: Line) -> Payloads:
    """Turns a structured op, a pad, a pack, an unpack or an insert_slice into ops on vectors. It makes no loops.

    A `?` needs `vector_sizes`, one for each loop and at least as large: the lanes left over are masked off.
    It takes `vectorize_nd_extract`, `create_named_contraction` and `assume_dynamic_dims_match_vec_sizes`.

        vectorize %tile vector_sizes [4, 8, 1]

        matmul ?x8x1, with ? at most 4      ->      read; read; read; multi_reduction(a * b, c); write
    """
    options = Options(
        [_vector_size(line, size) for size in op.vector_sizes],
        op.vectorize_nd_extract,
        op.assume_dynamic_dims_match_vec_sizes,
        op.create_named_contraction,
    )
    for target in line.ops(op.target):
        vectorize.vectorize(line.rewriter, target, options)
    return []


def _functions(op: TargetOp, line: Line) -> list[Op]:
    for scope in line.ops(op.target):
        if not isinstance(scope, FuncOp | ModuleOp):
            hint = "Give it %root, or a handle to func.func ops."
            raise Failure(f"this step works on a function or a module, not on {scope}", hint=hint)
    return line.ops(op.target)


@transform(ops.VectorizeChildrenOp)
def vectorize_children(op: ops.VectorizeChildrenOp, line: Line) -> Payloads:
    """Vectorizes every op of a static shape in a function, and tidies up. A note says why any other op is left.

    It takes `vectorize_padding`, `vectorize_nd_extract`, `fold_type_extensions_into_contract` and MLIR's other flags.

        %function = vectorize_children_and_apply_patterns %root

        slice; matmul 4x8x1; insert      ->      read; read; read; contract; write
    """
    patterns = [
        *lower_transfers.PERMUTATION_PATTERNS * (not op.disable_transfer_permutation_map_lowering_patterns),
        *contractions.REDUCTION_TO_CONTRACT * (not op.disable_multi_reduction_to_contract_patterns),
        *[contractions.fold_extensions] * op.fold_type_extensions_into_contract,
    ]
    options = Options(nd_extract=op.vectorize_nd_extract, flatten_depthwise=op.flatten_1d_depthwise_conv)
    for scope in _functions(op, line):
        for failure in vectorize.vectorize_children(line.rewriter, scope, options, patterns, op.vectorize_padding):
            line.note("note", f"not vectorized: {failure.message}", failure.hint)
    return [line.ops(op.target)]


@transform(ops.HoistVectorTransfersOp)
def hoist_transfers(op: ops.HoistVectorTransfersOp, line: Line) -> Payloads:
    """Where every iteration of a `for` reads a vector and writes it back, lets the loop carry the vector.

    %function = hoist_redundant_vector_transfers %root

    for k { read c; contract; write c }      ->      read c; for k { contract }; write c
    """
    for scope in _functions(op, line):
        hoisting.hoist_transfers(line.rewriter, scope, op.verify_non_zero_trip)
    return [line.ops(op.target)]


@transform(ops.HoistVectorBroadcastsOp)
def hoist_broadcasts(op: ops.HoistVectorBroadcastsOp, line: Line) -> Payloads:
    """Where a `for` carries a broadcast and uses only one part of it, lets it carry that part.

    %function = hoist_redundant_vector_broadcasts %root

    for { extract; f; broadcast }      ->      extract; for { f }; broadcast
    """
    for scope in line.ops(op.target):
        hoisting.hoist_broadcasts(line.rewriter, scope)
    return [line.ops(op.target)]


_MASK_PATTERNS = [lower_shapes.lower_create_mask, lower_shapes.lower_constant_mask]
_WITHOUT_OPTIONS: dict[str, list[Pattern]] = {
    "pad_vectorization": data_movement.PAD_PATTERNS,
    "fold_tensor_subset_ops_into_vector_transfers": transfer_folding.SUBSET_PATTERNS,
    "cast_away_vector_leading_one_dim": [
        lower_transfers.trim_transfer,
        lower_shapes.trim_elementwise,
        lower_shapes.trim_contraction,
    ],
    "fold_arith_extension": [contractions.fold_extensions],
    "lower_broadcast": [lower_shapes.lower_broadcast],
    "lower_create_mask": _MASK_PATTERNS,
    "lower_masked_transfers": [lower_transfers.lower_masked_transfer],
    "lower_masks": _MASK_PATTERNS,
    "lower_outerproduct": [lower_arithmetic.lower_outerproduct],
    "lower_shape_cast": [lower_shapes.lower_shape_cast],
    "materialize_masks": [lower_shapes.materialize_mask],
    "rank_reducing_subview_patterns": [lower_transfers.drop_unit_dims_by_subview],
    "reduction_to_contract": contractions.REDUCTION_TO_CONTRACT,
    "sink_ops": contractions.SINK_PATTERNS,
    "transfer_permutation_patterns": lower_transfers.PERMUTATION_PATTERNS,
}


def vector_patterns(op: ops.VectorPatternSetOp) -> list[Pattern]:
    match op:
        case ops.LowerContractionOp():
            own = [lower_arithmetic.lower_contraction(op.strategy)]
        case ops.LowerMultiReductionOp():
            own = [lower_arithmetic.lower_multi_reduction(op.strategy)]
        case ops.LowerTransposeOp():
            by_shuffle = op.strategy.startswith("shuffle") or op.avx2_lowering_strategy
            own = [lower_shapes.transpose_by_shuffle if by_shuffle else lower_shapes.transpose_by_elements]
        case ops.LowerTransferOp():
            own = [lower_transfers.lower_transfer(op.max_transfer_rank)]
        case ops.TransferToScfOp():
            own = [transfer_to_scf(op.max_transfer_rank, op.full_unroll)]
        case _:
            own = _WITHOUT_OPTIONS[op.name.rpartition(".")[2]]
    return [fold_vector_op, *map(within_limit, own)]
