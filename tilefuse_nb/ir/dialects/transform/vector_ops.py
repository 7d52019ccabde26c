"""Transform ops that make vectors, and the sets of patterns that lower them."""

from __future__ import annotations

from typing import ClassVar

from tilefuse_nb.errors import did_you_mean
from tilefuse_nb.ir.dialects.transform import OPERAND_TYPES, ConsumingOp, InPlaceOp, step_format
from tilefuse_nb.ir.dialects.transform.loop_ops import ApplyPatternsOp, PassLikeOp, PatternSetOp
from tilefuse_nb.ir.fields import Attr, Flag, Indices
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.verifier import invalid, listed


class VectorizeOp(InPlaceOp, ConsumingOp):
    name = "transform.structured.vectorize"
    format = step_format("%target <vector_sizes [#vector_sizes]>", types=OPERAND_TYPES)
    vector_sizes: Indices
    vectorize_nd_extract: Flag
    assume_dynamic_dims_match_vec_sizes: Flag
    create_named_contraction: Flag


class _OnFunctions(ConsumingOp, PassLikeOp):
    returns_its_target = True


class VectorizeChildrenOp(_OnFunctions):
    name = "transform.structured.vectorize_children_and_apply_patterns"
    fold_type_extensions_into_contract: Flag
    vectorize_padding: Flag
    vectorize_nd_extract: Flag
    flatten_1d_depthwise_conv: Flag
    disable_multi_reduction_to_contract_patterns: Flag
    disable_transfer_permutation_map_lowering_patterns: Flag


class HoistVectorTransfersOp(_OnFunctions):
    name = "transform.structured.hoist_redundant_vector_transfers"
    verify_non_zero_trip: Flag


class HoistVectorBroadcastsOp(_OnFunctions):
    name = "transform.structured.hoist_redundant_vector_broadcasts"


_OPTIONS = ("lowering_strategy", "avx2_lowering_strategy", "max_transfer_rank", "full_unroll")


def _read_options(cursor: Cursor, op: VectorPatternSetOp) -> None:
    """`name = value`, in any order. A strategy is a word, with or without quotes."""
    while (name := cursor.next.text) in op.attribute_kinds:
        cursor.take()
        cursor.expect("=")
        is_word = name == "lowering_strategy" and cursor.next.type == "WORD"
        op.attributes[name] = cursor.take().text if is_word else cursor.attribute()


def _write_options(printer: Printer, op: VectorPatternSetOp) -> str:
    return " ".join(f"{name} = {printer.attribute(op.attributes[name])}" for name in _OPTIONS if name in op.attributes)


class VectorPatternSetOp(PatternSetOp):
    format = Format("{} attributes", Part(_read_options, _write_options, _OPTIONS))


class _WithStrategy(VectorPatternSetOp):
    strategies: ClassVar[tuple[str, ...]]  # the first is the default
    lowering_strategy: Attr[str] = Attr("")

    @property
    def strategy(self) -> str:
        return self.lowering_strategy or self.strategies[0]

    def verify(self) -> None:
        if self.strategy not in self.strategies:
            hint = f"{did_you_mean(self.strategy, self.strategies)} They are {listed(self.strategies)}."
            raise invalid(self, f"has no strategy `{self.strategy}`", hint.strip())


class LowerContractionOp(_WithStrategy):
    name = f"{ApplyPatternsOp.name}.vector.lower_contraction"
    strategies = ("outerproduct", "dot", "parallelarith", "llvmintr")


class LowerMultiReductionOp(_WithStrategy):
    name = f"{ApplyPatternsOp.name}.vector.lower_multi_reduction"
    strategies = ("innerparallel", "innerreduction")


class LowerTransposeOp(_WithStrategy):
    name = f"{ApplyPatternsOp.name}.vector.lower_transpose"
    strategies = ("eltwise", "shuffle_1d", "shuffle_16x16", "llvmintr")
    avx2_lowering_strategy: Attr[bool] = Attr(False)


class LowerTransferOp(VectorPatternSetOp):
    name = f"{ApplyPatternsOp.name}.vector.lower_transfer"
    max_transfer_rank: Attr[int] = Attr(1)


class TransferToScfOp(VectorPatternSetOp):
    name = f"{ApplyPatternsOp.name}.vector.transfer_to_scf"
    max_transfer_rank: Attr[int] = Attr(1)
    full_unroll: Attr[bool] = Attr(False)


ROWS: list[type[VectorPatternSetOp]] = [
    *(
        VectorPatternSetOp.row(f"{ApplyPatternsOp.name}.{name}")
        for name in (
            "linalg.pad_vectorization",
            "tensor.fold_tensor_subset_ops_into_vector_transfers",
            "vector.cast_away_vector_leading_one_dim",
            "vector.fold_arith_extension",
            "vector.lower_broadcast",
            "vector.lower_create_mask",
            "vector.lower_masked_transfers",
            "vector.lower_masks",
            "vector.lower_outerproduct",
            "vector.lower_shape_cast",
            "vector.materialize_masks",
            "vector.rank_reducing_subview_patterns",
            "vector.reduction_to_contract",
            "vector.sink_ops",
            "vector.transfer_permutation_patterns",
        )
    ),
    LowerContractionOp,
    LowerMultiReductionOp,
    LowerTransposeOp,
    LowerTransferOp,
    TransferToScfOp,
]
VECTOR_PATTERN_SET_OPS = {kind.short_name(): kind for kind in ROWS}
