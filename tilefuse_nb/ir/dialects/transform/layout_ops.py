"""Transform ops that pad and pack an op's operands."""

from __future__ import annotations

from typing import ClassVar

from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.dialects.linalg import TransposeOp
from tilefuse_nb.ir.dialects.packing import PackOp, UnPackOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, EmptyOp, ExpandShapeOp, ExtractSliceOp, PadOp
from tilefuse_nb.ir.dialects.transform import ConsumingOp, InPlaceOp, Integers, TargetOp, step_format
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand
from tilefuse_nb.ir.nodes import Op

_TRANSPOSE = "<, transpose by $transpose[]>"


class PaddingOp(ConsumingOp):
    padding_values: Attr[tuple[Attribute, ...]] = Attr(())


class PadOperandsOp(PaddingOp):
    name = "transform.structured.pad"
    format = step_format("%target <pad_to_multiple_of [#pad_to_multiple_of]> <use_prescribed_tensor_shapes>")
    returns = 3
    pad_to_multiple_of: Indices
    padding_dimensions: Integers
    nofold_flags: Integers
    copy_back_op: Attr[str] = Attr("bufferization.materialize_in_destination")
    transpose_paddings: Attr[object] = Attr(None)  # MLIR reads it, and pads the same


class PadTilingInterfaceOp(PaddingOp):
    name = "transform.structured.pad_tiling_interface"
    format = step_format("%target to <padding_sizes [#padding_sizes]> <pad_to_multiple_of>")
    returns = 2
    padding_sizes: Indices
    pad_to_multiple_of: Flag


class HoistPadOp(ConsumingOp):
    name = "transform.structured.hoist_pad"
    format = step_format(f"%target by $num_loops loops{_TRANSPOSE}")
    num_loops: Attr[int]
    transpose: Integers


class BuildPackingLoopNestOp(TargetOp):
    name = "transform.structured.hoist_pad.build_packing_loop_nest"
    format = step_format(f"%target above %loop{_TRANSPOSE}")
    loop: Operand
    transpose: Integers

    @classmethod
    def short_name(cls) -> str:
        return cls.name.removeprefix("transform.structured.")


class SimplifyMinMaxOp(InPlaceOp, ConsumingOp):
    name = "transform.affine.simplify_min_max_affine_ops"

    @classmethod
    def short_name(cls) -> str:
        return cls.name.removeprefix("transform.")


class PackOperandsOp(ConsumingOp):
    name = "transform.structured.pack"
    format = step_format("%target packed_sizes = [#packed_sizes]")
    packed_sizes: Indices


class PackGreedilyOp(ConsumingOp):
    name = "transform.structured.pack_greedily"
    format = step_format(
        "%target matmul_packed_sizes = [#matmul_packed_sizes]"
        " <matmul_padded_sizes_next_multiple_of = $matmul_padded_sizes_next_multiple_of[]>"
        " matmul_inner_dims_order = $matmul_inner_dims_order[]"
    )
    matmul_packed_sizes: Indices
    matmul_padded_sizes_next_multiple_of: Integers
    matmul_inner_dims_order: Integers


class PackTransposeOp(TargetOp):
    name = "transform.structured.pack_transpose"
    format = step_format("%target with_compute_op(%compute) <outer_perm = $outer_perm[]> <inner_perm = $inner_perm[]>")
    returns = 3
    consumes = ("target", "compute")
    compute: Operand
    outer_perm: Integers
    inner_perm: Integers


class LowerRelayoutOp(ConsumingOp):
    """MLIR wants the type of each of its handles to name the op that it holds."""

    takes: ClassVar[type[Op]]
    makes: ClassVar[tuple[type[Op], ...]]


class LowerPackOp(LowerRelayoutOp):
    name = "transform.structured.lower_pack"
    takes = PackOp
    makes = (PadOp, ExpandShapeOp, TransposeOp)
    returns = len(makes)
    may_insert: Attr[bool] = Attr(True, key="lowerPadLikeWithInsertSlice")


class LowerUnPackOp(LowerRelayoutOp):
    name = "transform.structured.lower_unpack"
    takes = UnPackOp
    makes = (EmptyOp, TransposeOp, CollapseShapeOp, ExtractSliceOp)
    returns = len(makes)
    may_extract: Attr[bool] = Attr(True, key="lowerUnpadLikeWithExtractSlice")
