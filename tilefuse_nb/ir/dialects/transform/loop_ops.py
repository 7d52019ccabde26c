"""Transform ops on loops and on whole functions."""

from __future__ import annotations

from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.dialects.transform import (
    OPERAND_TYPES,
    ConsumingOp,
    InPlaceOp,
    Switch,
    TargetOp,
    TransformOp,
    step_format,
)
from tilefuse_nb.ir.fields import Attr, Flag, Operand
from tilefuse_nb.ir.text.formats import Format

_TO_TARGET = step_format("to %target", types=OPERAND_TYPES)


class HoistLoopInvariantSubsetsOp(InPlaceOp):
    name = "transform.loop.hoist_loop_invariant_subsets"


class PeelOp(ConsumingOp):
    name = "transform.loop.peel"
    returns = 2
    peel_front: Switch
    fail_if_already_divisible: Switch


class UnrollOp(InPlaceOp, ConsumingOp):
    name = "transform.loop.unroll"
    factor: Attr[int]


class UnrollAndJamOp(InPlaceOp, ConsumingOp):
    name = "transform.loop.unroll_and_jam"
    factor: Attr[int]


class CoalesceOp(ConsumingOp):
    name = "transform.loop.coalesce"


class CoalesceNestedOp(CoalesceOp):
    name = "transform.loop.coalesce_nested"


class OutlineOp(ConsumingOp):
    name = "transform.loop.outline"
    returns = 2
    func_name: Attr[str]


class ForallToForOp(ConsumingOp):
    name = "transform.loop.forall_to_for"


class ForallToParallelOp(ConsumingOp):
    name = "transform.loop.forall_to_parallel"


class ParallelToForOp(ConsumingOp):
    name = "transform.loop.parallel_for_to_nested_fors"


class PromoteIfOneIterationOp(InPlaceOp, ConsumingOp):
    name = "transform.loop.promote_if_one_iteration"


class TakeAssumedBranchOp(TargetOp):
    name = "transform.scf.take_assumed_branch"
    format = step_format("%target <take_else_branch>")
    returns = 0
    take_else_branch: Flag


class FuseSiblingOp(TargetOp):
    name = "transform.loop.fuse_sibling"
    format = step_format("%target into %source")
    consumes = ("target", "source")
    source: Operand


class FuseAndHoistOp(InPlaceOp):
    name = "transform.fuse_and_hoist"
    workgroup_size: Attr[int | None] = Attr(None)


class PassLikeOp(TargetOp):
    """It rewrites all that is inside its targets."""


class ApplyCseOp(InPlaceOp, PassLikeOp):
    name = "transform.apply_cse"
    format = _TO_TARGET


class ApplyDceOp(InPlaceOp, PassLikeOp):
    name = "transform.apply_dce"
    format = _TO_TARGET


class ApplyLicmOp(InPlaceOp):
    name = "transform.apply_licm"
    format = _TO_TARGET


class ApplyRegisteredPassOp(ConsumingOp, PassLikeOp):
    name = "transform.apply_registered_pass"
    format = step_format("$pass_name <with options = $options> to %target")
    returns_its_target = True
    pass_name: Attr[str]
    options: Attr[object] = Attr(None)

    @property
    def option_values(self) -> dict[str, Attribute]:
        """Until MLIR 21 they were one string, as on the command line."""
        if isinstance(self.options, dict):
            return self.options
        pairs = (word.partition("=") for word in str(self.options or "").split())
        return {name: {"": True, "true": True, "false": False}.get(value, value) for name, _, value in pairs}


class ApplyPatternsOp(InPlaceOp, PassLikeOp):
    name = "transform.apply_patterns"
    format = step_format("to %target region", types=OPERAND_TYPES)
    terminators = (None,)
    apply_cse: Flag = Flag()
    max_iterations: Attr[object] = Attr(None)
    max_num_rewrites: Attr[object] = Attr(None)


class PatternSetOp(TransformOp):
    """It stands in the region of an `apply_patterns`."""

    format = Format("attributes")
    returns = 0

    @classmethod
    def short_name(cls) -> str:
        return cls.name.removeprefix(f"{ApplyPatternsOp.name}.")


class RewriteAsConstantOp(PatternSetOp):
    name = "transform.apply_patterns.tensor.rewrite_as_constant"
    format = Format("<aggressive> attributes")
    aggressive: Flag = Flag()


class AllocToAllocaOp(PatternSetOp):
    name = "transform.apply_patterns.memref.alloc_to_alloca"
    format = Format("<size_limit($size_limit)> attributes")
    size_limit: Attr[int] = Attr(0)


PATTERN_SET_OPS = {
    name: PatternSetOp.row(f"{ApplyPatternsOp.name}.{name}")
    for name in (
        "canonicalization",
        "linalg.tiling_canonicalization",
        "linalg.fold_unit_extent_dims_via_reshapes",
        "linalg.decompose_pack_unpack",
        "linalg.decompose_pad",
        "linalg.fold_pack_unpack_into_empty",
        "tensor.fold_into_pack_and_unpack",
        "linalg.fold_unit_extent_dims_via_slices",
        "linalg.fold_add_into_dest",
        "linalg.erase_unnecessary_inputs",
        "tensor.decompose_concat",
        "tensor.drop_redundant_insert_slice_rank_expansion",
        "tensor.reassociative_reshape_folding",
        "scf.for_loop_canonicalization",
        "tensor.merge_consecutive_insert_extract_slice",
        "tensor.fold_tensor_subset_ops",
        "tensor.fold_tensor_empty",
        "tensor.bubble_up_extract_slice",
        "memref.fold_memref_alias_ops",
        "memref.expand_strided_metadata",
        "memref.resolve_ranked_shaped_type_result_dims",
    )
}
PATTERN_SET_OPS[RewriteAsConstantOp.short_name()] = RewriteAsConstantOp
PATTERN_SET_OPS[AllocToAllocaOp.short_name()] = AllocToAllocaOp
BubbleUpExtractSliceOp = PATTERN_SET_OPS["tensor.bubble_up_extract_slice"]
ROWS = list(PATTERN_SET_OPS.values())
