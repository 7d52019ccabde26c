"""Convolutions in simpler terms: with one window fewer, or as a product of matrices."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.indices import Span, domain_of, shape_of, whole
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in, sole_dim
from tilefuse_nb.ir.dialects import linalg
from tilefuse_nb.ir.dialects.linalg import NamedOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.forms.building import (
    expect_on_tensors,
    gather,
    generic,
    insert_structured,
    keep_axes,
    maker_of,
    put_back,
    window_attributes,
)
from tilefuse_nb.passes.fusion.slice_propagation import Groups, collapse, delinearize, expand
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem


def _expect_one_of(op: Op, kinds: Sequence[type[NamedOp]]) -> NamedOp:
    if not isinstance(op, NamedOp) or type(op) not in kinds:
        names = ", ".join(kind.name.partition(".")[2] for kind in kinds)
        raise Failure(f"this step does not work on {op}", hint=f"It takes linalg's {names}.")
    expect_on_tensors(op)
    return op


def drop_unit_window(rewriter: Rewriter, op: Op) -> Op:
    """One row of the output, from a kernel of one row, needs one row of the image. So too with columns.

    y[0, w] += x[0 + 0, w + kw] * k[0, kw]      ->      y[w] += x[w + kw] * k[kw]
    """
    op = _expect_one_of(op, list(linalg.WITH_ONE_WINDOW))
    maps = op.structure.maps
    sizes = {loop: size for map, each in zip(maps, op.operands) for loop, size in zip(map.positions, each.type.shape)}
    windows = [set(dims_in(subscript)) for subscript in maps[0].results if sole_dim(subscript) is None]
    unit = next((n for n, window in enumerate(windows) if all(sizes[loop] == 1 for loop in window)), None)
    if unit is None:
        hint = "Tile the output's rows and the kernel's rows by 1 first, or else the columns of both."
        raise Failure(f"{op} has no window in which both the kernel and the output have size 1", hint=hint)

    rewriter.before(op)
    slices = []
    for map, operand in zip(maps, op.operands):
        kept = [axis for axis, subscript in enumerate(map.results) if windows[unit].isdisjoint(dims_in(subscript))]
        box = [
            span if axis in kept else Span(0, 1) for axis, span in enumerate(whole(shape_of(operand, rewriter.known)))
        ]
        slices.append(keep_axes(rewriter, operand, box, kept))
    *ins, out = slices
    spacing = window_attributes([op.per_window("strides")[1 - unit]], [op.per_window("dilations")[1 - unit]])
    narrow = linalg.WITH_ONE_WINDOW[type(op)](ins=ins, outs=[out], attributes=spacing)
    row = insert_structured(rewriter, narrow, f"{stem(op.result)}_row")
    rewriter.replace(op, [put_back(rewriter, row, out)], rename=True)
    return narrow


def img2col(rewriter: Rewriter, op: Op) -> tuple[Op, Op]:
    """Copy each window of the image to a row of a matrix. Returns that copy, and the op that gives the result.

    y[h, w, f] += x[h + kh, w + kw, c] * k[kh, kw, c, f]      ->      y[hw, f] += columns[hw, tap] * k[tap, f]
    """
    op = _expect_one_of(op, [*linalg.DENSE_CONVOLUTIONS, linalg.DepthwiseConv2DNhwcHwcOp])
    is_dense = isinstance(op, linalg.DENSE_CONVOLUTIONS)
    columns, result = (_as_matmul if is_dense else _as_batch_matvec)(rewriter, op)
    rewriter.replace(op, [result], rename=True)
    return maker_of(columns), maker_of(result)


def _as_matmul(rewriter: Rewriter, op: NamedOp) -> tuple[Value, Value]:
    (image, kernel, out), structure = op.operands, op.structure
    image_map, kernel_map, out_map = structure.maps
    names, sizes = structure.loop_names, domain_of(op, rewriter.known)
    # Each loop of the product stands for a run of the convolution's.
    pixels = [names.index("h"), names.index("w")]
    taps = [loop for loop in dims_in(*kernel_map.results) if structure.iterators[loop] == "reduction"]
    runs = {"n": [names.index("n")], "pixel": pixels, "f": [names.index("f")], "tap": taps}
    for loop in (*pixels[1:], *taps[1:]):
        if not isinstance(sizes[loop], int) or not sizes[loop]:
            hint = "Tile or pad it to a fixed size first. A subscript can be divided only by a number."
            raise Failure(f"the loop `{names[loop]}` of {op} needs a static size above 0", hint=hint)

    def flattened(map: AffineMap) -> tuple[list[str], Groups]:
        axes = dims_in(*map.results)
        groups = sorted((tuple(axes.index(loop) for loop in run), name) for name, run in runs.items() if run[0] in axes)
        return [name for _, name in groups], tuple(group for group, _ in groups)

    (kernel_loops, kernel_groups), (out_loops, out_groups) = flattened(kernel_map), flattened(out_map)
    is_channel_last = out_loops[-1] == "f"
    column_loops = ["n", "pixel", "tap"] if is_channel_last else ["n", "tap", "pixel"]
    old_loops: list[Index] = [0] * len(names)
    for axis, name in enumerate(column_loops):
        for loop, part in zip(runs[name], delinearize(dim(axis), [sizes[loop] for loop in runs[name]])):
            old_loops[loop] = part

    rewriter.before(op)
    read = AffineMap(3, tuple(image_map(old_loops)), 0, tuple(column_loops))
    extents = [index.product(sizes[loop] for loop in runs[name]) for name in column_loops]
    columns = gather(rewriter, _part_read(rewriter, image, read, extents), read, extents, f"{stem(image)}_columns")
    factors = [(columns, column_loops), (collapse(rewriter, kernel, kernel_groups), kernel_loops)]
    body, loops = structure.body.clone({}), [*out_loops, "tap"]
    if not is_channel_last:
        factors.reverse()
        body.arguments[:2] = reversed(body.arguments[:2])
    maps = [AffineMap.picking(4, map(loops.index, row), loops) for row in (*(row for _, row in factors), out_loops)]
    flat = collapse(rewriter, out, out_groups)
    product = generic(rewriter, [factor for factor, _ in factors], flat, maps, body, f"{stem(op.result)}_flat")
    return columns, expand(rewriter, product, shape_of(out, rewriter.known), out_groups)


def _part_read(rewriter: Rewriter, image: Value, read: AffineMap, extents: Sequence[Index]) -> Value:
    """A loop that stands alone as a subscript must run over all that dimension, and an image may have rows to spare."""
    sizes = shape_of(image, rewriter.known)
    needed = [size if loop is None else extents[loop] for loop, size in zip(read.positions, sizes)]
    return image if all(map(equal, sizes[1:], needed[1:])) else rewriter.extract(image, whole(needed))


def _as_batch_matvec(rewriter: Rewriter, op: NamedOp) -> tuple[Value, Value]:
    """In a depthwise convolution each channel has its own matrix of windows, and its own vector of weights."""
    (image, kernel, out), name = op.operands, stem(op.result)
    n, h, w, c, kh, kw = domain_of(op, rewriter.known)
    rewriter.before(op)

    def channels_first(tensor: Value) -> Value:
        sizes, name = shape_of(tensor, rewriter.known), f"{stem(tensor)}_planes"
        return gather(rewriter, tensor, AffineMap.picking(4, [0, 2, 3, 1], "nchw"), [n, c, *sizes[1:3]], name)

    planes, batch = channels_first(image), [] if n == 1 else [n]  # each image of a batch needs the weights again
    first = len(batch)
    order = AffineMap.picking(first + 3, [first + 1, first + 2, first])
    weights = gather(rewriter, kernel, order, [*batch, c, kh, kw], f"{stem(kernel)}_planes")
    start = channels_first(out)
    batches, rows, across, channels = op.structure.maps[0]([dim(loop) for loop in (0, 2, 3, 1, 4, 5)])
    read = AffineMap(6, (batches, channels, rows, across), 0, ("n", "c", "h", "w", "kh", "kw"))
    columns = gather(rewriter, planes, read, [n, c, h, w, kh, kw], f"{stem(image)}_columns")
    pairs = ((0, 1), (2, 3), (4, 5))
    vectors = collapse(rewriter, weights, (tuple(range(first + 1)), (first + 1, first + 2)))
    product = linalg.BatchMatvecOp(
        ins=[collapse(rewriter, columns, pairs), vectors], outs=[collapse(rewriter, start, pairs[:2])]
    )
    summed = expand(rewriter, insert_structured(rewriter, product, f"{name}_flat"), [n, c, h, w], pairs[:2])
    return columns, gather(rewriter, summed, AffineMap.picking(4, [0, 3, 1, 2], "nhwc"), [n, h, w, c], name)


# Where mlir-opt would fail


def reads_all_rows(narrow: Op) -> bool:
    """Whether `drop_unit_window` left out no part of the image in making this op."""
    slice = narrow.operands[0].made_by(ExtractSliceOp)
    return bool(slice and static_shape(slice.sizes).count(1) == slice.source.type.shape.count(1))


def what_mlir_lacks_for_img2col(op: Op) -> str:
    if not isinstance(op, NamedOp):
        return ""
    if set(op.per_window("dilations")) != {1}:
        return "a dilated convolution"
    if any(None in operand.type.shape for operand in op.operands):
        return "a size that is `?`"
    return (
        "a depthwise batch" if isinstance(op, linalg.DepthwiseConv2DNhwcHwcOp) and op.result.type.shape[0] != 1 else ""
    )
