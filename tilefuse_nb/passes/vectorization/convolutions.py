"""Vectorizing a convolution or a pooling with one window: read the image once, and unroll the window's taps.

out[w] += image[w + k] * kernel[k]   ->   out += image[0:W] * kernel[0];  out += image[1:W+1] * kernel[1];  …
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, dims_in
from tilefuse_nb.ir.dialects.linalg import NamedOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import Structure
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.vectorization.bodies import VectorBody, expect_vectorizable
from tilefuse_nb.passes.vectorization.builder import VectorBuilder, lanes_of, positions_in
from tilefuse_nb.passes.vectorization.contractions import Operand
from tilefuse_nb.passes.vectorization.structured import is_sum_of_products, loop_sizes, refuse_overlap, sum_of_products
from tilefuse_nb.passes.vectorization.vector_sizes import Lanes, Options, choose_lanes


class _Window(NamedTuple):
    """The image's dimension `axis` has the subscript `position * stride + tap * dilation`."""

    axis: int
    position: int
    tap: int
    stride: int
    dilation: int


def has_window(op: Op) -> bool:
    return isinstance(op, NamedOp) and None in op.structure.maps[0].positions


def _window_of(op: NamedOp) -> _Window:
    image, kernel, *_, out = op.structure.maps
    if image.positions.count(None) > 1:
        hint = "Tile all but one dimension of the output and of the kernel by 1, and `decompose` it."
        raise Failure(f"{op} has a window in several dimensions, and only one can be vectorized", hint=hint)
    is_channels_first = len(kernel.results) == 2 and image.positions[-1] is None
    if len(out.results) != len(image.results) or is_channels_first:
        raise Failure(f"the layout of {op} cannot be vectorized", hint="Of the depthwise ones, only `nwc_wc` can.")
    axis = image.positions.index(None)
    position, tap = sorted(dims_in(image.results[axis]), key=lambda loop: loop not in out.positions)
    factors = index.terms_of(image.results[axis])
    return _Window(axis, position, tap, factors[Dim(position)], factors[Dim(tap)])


def vectorize_convolution(rewriter: Rewriter, op: NamedOp, options: Options) -> list[Value]:
    structure, window = op.structure, _window_of(op)
    expect_vectorizable(op, structure.body, options)
    lanes = _choose_lanes(rewriter, op, window, options)
    refuse_overlap(rewriter, op)

    builder = VectorBuilder(rewriter, op, masks_by_region=True)
    image, total = (_read(builder, lanes, op.operands[n], structure.maps[n]) for n in (0, 2))
    image_loops = [window.position if loop is None else loop for loop in structure.maps[0].positions]
    kernel_loops, out_loops = (dims_in(*map.results) for map in structure.maps[1:])
    taps = Operand(op.ins[1], [])  # a pooling's kernel gives only the window's size
    if structure.body.arguments[1].users:
        taps = Operand(_read(builder, lanes, op.ins[1], structure.maps[1]), kernel_loops).leading(builder, [window.tap])
    for (tap,) in positions_in([lanes.shape[window.tap]]):
        operands = [
            Operand(_under_tap(builder, image, window, tap, lanes.shape[window.position]), image_loops),
            taps.at(builder, {window.tap: tap}),
            Operand(total, out_loops),
        ]
        if is_sum_of_products(structure, [loop for loop in lanes.loops if loop != window.tap]):
            total = sum_of_products(builder, structure, operands)
        else:
            total = _lane_by_lane(builder, structure, operands, options.flatten_depthwise and len(kernel_loops) == 2)
    return builder.write(total, builder.start_of(op.outs[0], mask=lanes.mask(builder, out_loops))).results


def _choose_lanes(rewriter: Rewriter, op: NamedOp, window: _Window, options: Options) -> Lanes:
    """Only the channels of a depthwise convolution are ever masked."""
    static, sizes = loop_sizes(rewriter, op)
    image, kernel, _ = op.structure.maps
    channels = kernel.positions[-1] if len(kernel.results) == 2 else None
    fixed = [size for loop, size in enumerate(static) if loop != channels] + [op.ins[0].type.shape[window.axis]]
    if None in fixed:
        hint = "Tile by sizes that divide it, or `peel` or `pad` first."
        raise Failure(f"{op} has a dynamic size, which only a depthwise convolution's channels may have", hint=hint)
    if len(options.vector_sizes) == image.dims:
        given = [min(lanes, size or lanes) for lanes, size in zip(options.vector_sizes, static)]
        options = options._replace(vector_sizes=given)
    return choose_lanes(rewriter, op, static, sizes, options)


def _read(builder: VectorBuilder, lanes: Lanes, operand: Value, map: AffineMap) -> Value:
    """All that the loops reach of the operand, in its own layout."""
    shape, sizes = ([last + 1 for last in map([n - 1 for n in ends])] for ends in (lanes.shape, lanes.sizes))
    static = [index.constant_of(size) for size in shape]
    return builder.read(builder.start_of(operand, mask=builder.mask(sizes, static)), static)


def _under_tap(builder: VectorBuilder, image: Value, window: _Window, tap: int, positions: int) -> Value:
    """The element that this tap meets at each position of the output."""

    def along_axis(value: int, others: Sequence[int]) -> list[int]:
        return [value if axis == window.axis else other for axis, other in enumerate(others)]

    shape, zeros, first = lanes_of(image), [0] * image.type.rank, tap * window.dilation
    if window.stride == 1:
        return builder.slice(image, along_axis(first, zeros), along_axis(positions, shape))
    met = builder.constant(0, image.type.with_shape(along_axis(positions, shape)))
    for (position,) in positions_in([positions]):
        column = builder.slice(image, along_axis(first + position * window.stride, zeros), along_axis(1, shape))
        met = builder.insert_slice(column, met, along_axis(position, zeros))
    return met


def _lane_by_lane(builder: VectorBuilder, structure: Structure, operands: Sequence[Operand], flatten: bool) -> Value:
    """One tap, where no channels are summed. To `flatten` is to make one dimension of positions and channels."""
    shape, loops = lanes_of(operands[-1].value), operands[-1].loops
    flat = [shape[0], math.prod(shape[1:])] if flatten else shape
    arguments = {
        argument: builder.shape_cast(builder.arrange(operand.value, operand.loops, loops, shape), flat)
        for argument, operand in zip(structure.body.arguments, operands)
        if argument.users
    }
    body = VectorBody(builder, Lanes(flat, flat), arguments)
    for inner in list(structure.body)[:-1]:
        body.add(inner)
    return builder.shape_cast(body.get(structure.body.yielded[0]), shape)
