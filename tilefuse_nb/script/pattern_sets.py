"""What each op in the region of an `apply_patterns` stands for."""

from __future__ import annotations

from tilefuse_nb.errors import Error
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects.transform.loop_ops import AllocToAllocaOp, PatternSetOp, RewriteAsConstantOp
from tilefuse_nb.ir.dialects.transform.vector_ops import VECTOR_PATTERN_SET_OPS, VectorPatternSetOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes import cleanup
from tilefuse_nb.passes.bufferization import lifetimes, views
from tilefuse_nb.passes.forms import operand_patterns, tensor_patterns
from tilefuse_nb.passes.fusion import reshapes
from tilefuse_nb.passes.layout import pack_folding, pack_lowering, pads, unit_dims
from tilefuse_nb.passes.rewriter import Pattern
from tilefuse_nb.passes.vectorization.transfer_folding import SUBSET_PATTERNS
from tilefuse_nb.script.interpreter import Line
from tilefuse_nb.script.vector_steps import vector_patterns

PATTERN_SETS: dict[str, list[Pattern]] = {
    "canonicalization": cleanup.CANONICALIZATION,
    "linalg.tiling_canonicalization": cleanup.CANONICALIZATION,
    "linalg.decompose_pack_unpack": [pack_lowering.decompose_pack, pack_lowering.decompose_unpack],
    "linalg.decompose_pad": [pads.decompose_pad],
    "linalg.fold_pack_unpack_into_empty": [pack_folding.fold_into_empty],
    "tensor.fold_into_pack_and_unpack": pack_folding.INTO_PACK_AND_UNPACK,
    "scf.for_loop_canonicalization": [cleanup.fold_index],
    "tensor.merge_consecutive_insert_extract_slice": [cleanup.fold_slice_of_slice],
    "tensor.fold_tensor_subset_ops": [cleanup.fold_slice_of_slice, *SUBSET_PATTERNS],
    "tensor.fold_tensor_empty": [cleanup.fold_slice_of_empty],
    "linalg.fold_unit_extent_dims_via_reshapes": unit_dims.RULES,
    "linalg.fold_unit_extent_dims_via_slices": unit_dims.SLICE_RULES,
    "linalg.fold_add_into_dest": [operand_patterns.fold_add_into_dest],
    "linalg.erase_unnecessary_inputs": [operand_patterns.erase_unnecessary_input],
    "tensor.decompose_concat": [tensor_patterns.decompose_concat],
    "tensor.drop_redundant_insert_slice_rank_expansion": tensor_patterns.RANK_EXPANSION_FOLDING,
    "tensor.reassociative_reshape_folding": tensor_patterns.RESHAPE_FOLDING,
    "tensor.rewrite_as_constant": [tensor_patterns.generate_to_constant, tensor_patterns.lone_pad_to_constant],
    "tensor.bubble_up_extract_slice": [reshapes.slice_before_reshape],
    "memref.alloc_to_alloca": [lifetimes.alloc_to_alloca(0)],
    "memref.fold_memref_alias_ops": [views.fold_view_of_view, views.fold_view_into_access],
    "memref.expand_strided_metadata": [views.expand_strided_metadata],
    "memref.resolve_ranked_shaped_type_result_dims": [cleanup.resolve_size],
}


class UsersPatternOp(UserDefined, PatternSetOp):
    def pattern(self, line: Line) -> Pattern:
        raise NotImplementedError


def pattern_names() -> list[str]:
    """The user's own are among them."""
    own = (kind.short_name() for kind in current_context().definitions if issubclass(kind, PatternSetOp))
    return [*PATTERN_SETS, *VECTOR_PATTERN_SET_OPS, *own]


def patterns_of(op: Op, line: Line) -> list[Pattern]:
    if not isinstance(op, PatternSetOp):
        raise Error(f"`{op.name}` is not a set of patterns", op.location, f"They are: {', '.join(pattern_names())}.")
    if isinstance(op, VectorPatternSetOp):
        return vector_patterns(op)
    if isinstance(op, AllocToAllocaOp):
        return [lifetimes.alloc_to_alloca(op.size_limit)]
    if isinstance(op, RewriteAsConstantOp) and op.aggressive:
        return [*PATTERN_SETS[op.short_name()], tensor_patterns.pad_to_constant]
    return [op.pattern(line)] if isinstance(op, UsersPatternOp) else PATTERN_SETS[op.short_name()]
