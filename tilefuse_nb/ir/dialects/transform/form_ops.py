"""Transform ops that put one op in another form."""

from __future__ import annotations

from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.transform import ConsumingOp, step_format
from tilefuse_nb.ir.fields import Attr
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Part
from tilefuse_nb.ir.types import I32
from tilefuse_nb.ir.verifier import invalid

_SIDES = ("lhs", "rhs")


class SpecializeOp(ConsumingOp):
    name = "transform.structured.specialize"


class DecomposeOp(ConsumingOp):
    name = "transform.structured.decompose"


class DecomposeInterfaceOp(ConsumingOp):
    name = "transform.structured.decompose_interface"


class Img2ColOp(ConsumingOp):
    name = "transform.structured.convert_conv2d_to_img2col"
    returns = 2


class FlattenElementwiseOp(ConsumingOp):
    name = "transform.structured.flatten_elementwise"


class TransposeConv2DOp(ConsumingOp):
    name = "transform.structured.transpose_conv2d"


def _read_side(cursor: Cursor, op: TransposeMatmulOp) -> None:
    if cursor.accept("<"):
        if cursor.next.text not in _SIDES:
            raise cursor.expected("`lhs` or `rhs`")
        op.side = Number.of(_SIDES.index(cursor.take().text), I32)
        cursor.expect(">")


class TransposeMatmulOp(ConsumingOp):
    name = "transform.structured.transpose_matmul"
    format = step_format(
        "%target {}", Part(_read_side, lambda printer, op: "<rhs>" * int(op.side.value), ("inputToTranspose",))
    )
    side: Attr[Number] = Attr(Number.of(0, I32), key="inputToTranspose")

    def verify(self) -> None:
        if self.side.type != I32 or self.side.value not in (0, 1):
            raise invalid(self, "transposes its `<lhs>` or its `<rhs>`")


class RewriteInDestinationPassingStyleOp(ConsumingOp):
    name = "transform.structured.rewrite_in_destination_passing_style"


class InsertSliceToCopyOp(ConsumingOp):
    name = "transform.structured.insert_slice_to_copy"


class CopyToMemRefOp(ConsumingOp):
    name = "transform.structured.linalg_copy_to_memref"
