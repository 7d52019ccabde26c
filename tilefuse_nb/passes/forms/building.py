"""The few ops of which the other forms are made."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import Box
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import Attribute, Dense
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp
from tilefuse_nb.ir.dialects.linalg_bodies import named_body
from tilefuse_nb.ir.dialects.memref import AllocOp, SubViewOp, memref_of
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp, OnTensorsOrBuffers
from tilefuse_nb.ir.types import I64, Type, memref_type, static_shape, tensor_type
from tilefuse_nb.passes.rewriter import Failure, Rewriter, box_operands_of, stem


def expect_on_tensors(op: OnTensorsOrBuffers) -> None:
    if op.is_on_buffers:
        raise Failure(f"{op} works on memrefs, and this step needs tensors", hint="Apply it before bufferization.")


def maker_of(value: Value) -> Op:
    assert value.op
    return value.op


def identity(rank: int) -> AffineMap:
    return AffineMap.picking(rank, range(rank))


def insert_structured(rewriter: Rewriter, op: LinalgOp, name: str) -> Value:
    """Returns what it wrote: its result, or else its buffer."""
    (out,) = op.outs
    return rewriter.insert(op).outs[0] if out.type.is_memref else rewriter.make(op, out.type, name)


def generic(
    rewriter: Rewriter, ins: Sequence[Value], out: Value, maps: Sequence[AffineMap], body: Block, name: str
) -> Value:
    """It reduces along the loops that its output lacks."""
    kinds = tuple("parallel" if loop in dims_in(*maps[-1].results) else "reduction" for loop in range(maps[-1].dims))
    op = GenericOp(ins=ins, outs=[out], indexing_maps=tuple(maps), iterator_types=kinds, regions=[body])
    return insert_structured(rewriter, op, name)


def gather(rewriter: Rewriter, source: Value, map: AffineMap, sizes: Sequence[Index], name: str) -> Value:
    """result[i…] = source[map(i…)]"""
    element = source.type.element
    empty, body = rewriter.empty(sizes, element, f"{name}_empty"), named_body("move", (element, element), False)
    return generic(
        rewriter, [source], empty, [map, AffineMap.picking(map.dims, range(map.dims), map.names)], body.clone({}), name
    )


def dynamic_sizes(rewriter: Rewriter, type: Type, sizes: Sequence[Index]) -> list[Value]:
    """One for each `?` of the type."""
    return [rewriter.value(size, "size") for size, static in zip(sizes, type.shape) if static is None]


def allocate(rewriter: Rewriter, type: Type, sizes: Sequence[Index], name: str) -> Value:
    """An empty tensor or a new buffer, of just this type."""
    kind = AllocOp if type.is_memref else EmptyOp
    return rewriter.make(kind(sizes=dynamic_sizes(rewriter, type, sizes)), type, name)


def fill(rewriter: Rewriter, scalar: Value, out: Value, name: str) -> Value:
    return insert_structured(rewriter, FillOp(ins=[scalar], outs=[out]), name)


def keep_axes(rewriter: Rewriter, source: Value, box: Box, kept: Sequence[int]) -> Value:
    """A slice without its other dimensions, which have size 1. That of a memref must start at 0."""
    operands, name = rewriter.box_operands(box), f"{stem(source)}_tile"
    type = source.type.with_shape(static_shape(operands["sizes"])[axis] for axis in kept)
    if not type.is_memref:
        return rewriter.make(ExtractSliceOp(source=source, **operands), type, name)
    buffer = memref_of(source)
    layout = (*(buffer.strides[axis] for axis in kept), buffer.offset)
    return rewriter.make(
        SubViewOp(source=source, **operands), memref_type(type.shape, type.element, layout, buffer.space), name
    )


def put_back(rewriter: Rewriter, tile: Value, place: Value) -> Value:
    """Insert a tile where the slice `place` was taken."""
    slice = place.made_by(ExtractSliceOp)
    assert slice
    insert = InsertSliceOp(source=tile, dest=slice.source, **box_operands_of(slice))
    return rewriter.make(insert, slice.source.type, f"{stem(tile)}_written")


def window_attributes(strides: Sequence[int], dilations: Sequence[int]) -> dict[str, Attribute]:
    """Ones go without saying."""
    given = {"strides": list(strides), "dilations": list(dilations)}
    return {name: Dense(str(row), tensor_type([len(row)], I64)) for name, row in given.items() if set(row) != {1}}
