"""Making a write explicit: an op gets a destination, or a copy gets an op of its own."""

from __future__ import annotations

from itertools import product

from tilefuse_nb.analysis.indices import Span, expression, shape_of
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.dialects.linalg import CopyOp, IndexOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.dialects.memref import MemRefCopyOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, FromElementsOp, GenerateOp, InsertOp, InsertSliceLike, PadOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.forms.building import (
    allocate,
    dynamic_sizes,
    fill,
    generic,
    identity,
    insert_structured,
    maker_of,
)
from tilefuse_nb.passes.layout.pads import constant_padding, outside_pad, refuse_to_pad_everywhere
from tilefuse_nb.passes.rewriter import Failure, Rewriter, box_operands_of, stem


def with_destination(rewriter: Rewriter, op: Op) -> Op:
    """Returns the last op that writes the result."""
    rewriter.before(op)
    if isinstance(op, FromElementsOp):
        result = _insert_elements(rewriter, op)
    elif isinstance(op, GenerateOp):
        result = _generate(rewriter, op, _empty_like(rewriter, op.result))
    elif isinstance(op, PadOp):
        result = _pad(rewriter, op)
    else:
        hint = f"This step takes {PadOp.name}, {GenerateOp.name} and {FromElementsOp.name}."
        raise Failure(f"{op} cannot be given a destination", hint=hint)
    rewriter.replace(op, [result], rename=True)
    return maker_of(result)


def _empty_like(rewriter: Rewriter, tensor: Value) -> Value:
    return allocate(rewriter, tensor.type, shape_of(tensor, rewriter.known), f"{stem(tensor)}_empty")


def _insert_elements(rewriter: Rewriter, op: FromElementsOp) -> Value:
    tensor = _empty_like(rewriter, op.result)
    for element, place in zip(op.elements, product(*(range(size or 0) for size in tensor.type.shape))):
        insert = InsertOp(value=element, dest=tensor, indices=[rewriter.value(subscript) for subscript in place])
        tensor = rewriter.make(insert, tensor.type, f"{stem(op.result)}_written")
    return tensor


def _generate(rewriter: Rewriter, op: GenerateOp | PadOp, out: Value) -> Value:
    """The op's region takes the subscripts as arguments. A generic's body asks for them."""
    body, values = Block([(out.type.element, "out")]), dict[Value, Value]()
    for loop, subscript in enumerate(op.body.arguments):
        if subscript.users:
            values[subscript] = body.insert(IndexOp(dim=loop, location=op.location)).add_result(INDEX, subscript.name)
    for inner in op.body:
        body.insert(inner.clone(values))
    body.terminator.become(LinalgYieldOp)
    return generic(rewriter, [], out, [identity(out.type.rank)], body, f"{stem(op.result)}_generated")


def _pad(rewriter: Rewriter, op: PadOp) -> Value:
    """Write the padding everywhere, and then the source over it."""
    name, type = stem(op.result), op.result.type
    if op.nofold and all(constant_value(amount) == 0 for amount in op.low + op.high):  # it only asks for a copy
        sizes = dynamic_sizes(rewriter, type, shape_of(op.result, rewriter.known))
        buffer = rewriter.make(AllocTensorOp(sizes=sizes), type, f"{name}_buffer")
        return insert_structured(rewriter, CopyOp(ins=[op.source], outs=[buffer]), name)

    refuse_to_pad_everywhere(rewriter, op)
    empty = _empty_like(rewriter, op.result)
    if padding := constant_padding(op):
        padded = fill(rewriter, outside_pad(rewriter, op, padding), empty, f"{name}_filled")
    else:
        padded = _generate(rewriter, op, empty)
    sizes_read = shape_of(op.source, rewriter.known)
    box = [Span(expression(low, rewriter.known), size) for low, size in zip(op.low, sizes_read)]
    return rewriter.insert_tile(op.source, padded, box)


def insert_slice_to_copy(rewriter: Rewriter, op: Op) -> Op:
    """insert tile into t[box]      ->      insert (copy tile to t[box]) into t[box]"""
    if not isinstance(op, InsertSliceLike):
        hint = "This step takes an insert_slice or a parallel_insert_slice."
        raise Failure(f"{op} does not insert a slice", hint=hint)
    if not op.source.made_by(CopyOp):
        rewriter.before(op if op.results else op.parent_op or op)
        place = ExtractSliceOp(source=op.dest, **box_operands_of(op))
        copy = CopyOp(ins=[op.source], outs=[rewriter.make(place, op.source.type, f"{stem(op.dest)}_tile")])
        op.source = insert_structured(rewriter, copy, f"{stem(op.source)}_copy")
    return maker_of(op.source)


def copy_to_memref(rewriter: Rewriter, op: Op) -> Op:
    if not isinstance(op, CopyOp):
        raise Failure(f"{op} is not a {CopyOp.name}", hint="`specialize` names a generic that only copies.")
    source, target = op.operands
    if not op.is_on_buffers:
        raise Failure(f"{op} works on tensors, and {MemRefCopyOp.name} needs memrefs", hint="Bufferize first.")
    if (source.type.is_memref, source.type.rank, source.type.element) != (True, target.type.rank, target.type.element):
        raise Failure(f"{op} makes {target.type} of {source.type}, and {MemRefCopyOp.name} converts nothing")
    copy = rewriter.insert(MemRefCopyOp(source=source, target=target), op)
    rewriter.erase(op)
    return copy
