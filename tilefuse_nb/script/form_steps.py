"""Steps that put one op in another form."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.linalg import BroadcastOp, ContractionOp, ElementwiseOp, TransposeOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceLike
from tilefuse_nb.ir.dialects.transform import form_ops as ops
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.forms import (
    convolutions,
    destination_passing,
    flattening,
    softmax,
    specialization,
    transposition,
)
from tilefuse_nb.script.interpreter import Line, Payloads, by_result, transform


@transform(ops.SpecializeOp)
def specialize(op: ops.SpecializeOp, line: Line) -> Payloads:
    """Turns a `linalg.generic` into the named op with the same maps and body. It undoes `generalize`.

    %named = specialize %generic

    linalg.generic { out + lhs * rhs }      ->      linalg.matmul
    """
    targets = line.ops(op.target)
    done = [specialization.specialize(line.rewriter, target) for target in targets]
    for named in set(done) - set(targets):
        if isinstance(named, ContractionOp) and (named.indexing_maps or named.casts_unsigned()):
            line.interpreter.beyond_mlir[op] = "mlir-opt would drop this matmul's transpose or its unsigned cast"
    return [done]


@transform(ops.DecomposeInterfaceOp)
def decompose_interface(op: ops.DecomposeInterfaceOp, line: Line) -> Payloads:
    """Spells a softmax out as four generics, and returns the last.

    %division = decompose_interface %softmax

    softmax x      ->      max; exp(x - max); sum; exp / sum
    """
    return [[softmax.decompose_softmax(line.rewriter, target) for target in line.ops(op.target)]]


@transform(ops.DecomposeOp)
def decompose(op: ops.DecomposeOp, line: Line) -> Payloads:
    """Makes a 2-D convolution or pooling 1-D, if its kernel and its output both have one row, or one column.

    %narrow = decompose %tile

    conv_2d 1x8 by 1x3      ->      slices; conv_1d 8 by 3; insert
    """
    done = []
    for target in line.ops(op.target):
        done.append(convolutions.drop_unit_window(line.rewriter, target))
        if not convolutions.reads_all_rows(done[-1]):
            line.interpreter.beyond_mlir[op] = "mlir-opt decomposes only where the image's type has one row"
    return [done]


@transform(ops.Img2ColOp)
def convert_conv2d_to_img2col(op: ops.Img2ColOp, line: Line) -> Payloads:
    """Copies each window of the image to a row of a matrix, so that the convolution becomes a matmul.

    It takes `nhwc_hwcf`, `nhwc_fhwc`, `nchw_fchw` and depthwise `nhwc_hwc`. Returns the copy and the last op.

        %columns, %result = convert_conv2d_to_img2col %conv

        conv 14x14x16 by 3x3x4      ->      copy to 196x36; matmul 196x16x36; expand_shape
    """
    done = []
    for target in line.ops(op.target):
        beyond = convolutions.what_mlir_lacks_for_img2col(target)
        done.append(convolutions.img2col(line.rewriter, target))
        if beyond:
            line.interpreter.beyond_mlir[op] = f"mlir-opt has no img2col for {beyond}"
    return by_result(done, 2)


@transform(ops.TransposeMatmulOp)
def transpose_matmul(op: ops.TransposeMatmulOp, line: Line) -> Payloads:
    """Transposes a matmul's first input beforehand, or with `<rhs>` its second. Returns the matmul.

    %transposed = transpose_matmul %matmul <rhs>

    c += a[m, k] * b[k, n]      ->      t = transpose b; c += a[m, k] * t[n, k]
    """
    for target in line.ops(op.target):
        transposition.transpose_matmul(line.rewriter, target, int(op.side.value))
        if isinstance(target, ContractionOp) and target.casts_unsigned():
            line.interpreter.beyond_mlir[op] = "mlir-opt would drop this matmul's unsigned cast"
    return [line.ops(op.target)]


@transform(ops.TransposeConv2DOp)
def transpose_conv2d(op: ops.TransposeConv2DOp, line: Line) -> Payloads:
    """Transposes a convolution's kernel beforehand, so that its filters come last. Returns the convolution.

    %transposed = transpose_conv2d %conv

    conv_2d_nhwc_fhwc      ->      transpose; conv_2d_nhwc_hwcf
    """
    for target in line.ops(op.target):
        transposition.transpose_conv2d(line.rewriter, target)
        if isinstance(target, LinalgOp) and None in target.ins[1].type.shape:
            line.interpreter.beyond_mlir[op] = "mlir-opt cannot transpose a kernel with a `?`"
    return [line.ops(op.target)]


@transform(ops.FlattenElementwiseOp)
def flatten_elementwise(op: ops.FlattenElementwiseOp, line: Line) -> Payloads:
    """Gives an elementwise op one loop over all its elements.

    %flat = flatten_elementwise %relu

    relu 4x6      ->      collapse_shape; relu 24; expand_shape
    """
    for target in line.ops(op.target):
        if isinstance(target, BroadcastOp | ElementwiseOp | TransposeOp) and target.outs[0].type.rank > 1:
            line.interpreter.beyond_mlir[op] = f"mlir-opt cannot flatten a {target.name}"
        flattening.flatten_elementwise(line.rewriter, target)
    return [line.ops(op.target)]


@transform(ops.RewriteInDestinationPassingStyleOp)
def rewrite_in_destination_passing_style(op: ops.RewriteInDestinationPassingStyleOp, line: Line) -> Payloads:
    """Turns a `tensor.pad`, `generate` or `from_elements` into writes to an empty tensor, and returns the last write.

    %insert = rewrite_in_destination_passing_style %pad

    pad x      ->      empty; fill; insert x
    """
    return [[destination_passing.with_destination(line.rewriter, target) for target in line.ops(op.target)]]


@transform(ops.InsertSliceToCopyOp)
def insert_slice_to_copy(op: ops.InsertSliceToCopyOp, line: Line) -> Payloads:
    """Shows the copy that an insert implies as a `linalg.copy`, which can be tiled. Returns that copy.

    %copy = insert_slice_to_copy %insert

    insert x into t      ->      slice of t; copy x to it; insert
    """
    for target in line.ops(op.target):
        if isinstance(target, InsertSliceLike) and target.source.type.rank < target.dest.type.rank:
            line.interpreter.beyond_mlir[op] = "mlir-opt cannot copy a tile of a lower rank"
    return [[destination_passing.insert_slice_to_copy(line.rewriter, target) for target in line.ops(op.target)]]


@transform(ops.CopyToMemRefOp)
def linalg_copy_to_memref(op: ops.CopyToMemRefOp, line: Line) -> Payloads:
    """Turns a `linalg.copy` between buffers of one element type into a `memref.copy`.

    %plain = linalg_copy_to_memref %copy

    linalg.copy      ->      memref.copy
    """
    return [[destination_passing.copy_to_memref(line.rewriter, target) for target in line.ops(op.target)]]
