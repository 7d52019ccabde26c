"""Giving a tensor a buffer of its own, such as one in a GPU's shared memory."""

from __future__ import annotations

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import ParallelInsertSliceOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.rewriter import Rewriter, stem


def allocate(rewriter: Rewriter, like: Value, name: str, space: Attribute | None) -> Value:
    """An undefined tensor of the same type and sizes."""
    sizes = zip(shape_of(like, rewriter.known), like.type.shape)
    dynamic = [rewriter.value(size, "size") for size, static in sizes if static is None]
    return rewriter.make(AllocTensorOp(sizes=dynamic, memory_space=space), like.type, f"{name}_buffer")


def promote(rewriter: Rewriter, tensor: Value, space: Attribute | None, reader: Op | None = None) -> Value:
    """use(%t)   ->   use(materialize %t in alloc_tensor). A tensor that is only overwritten needs no copy.

    A `reader` is a tile that reads all of the tensor. It alone gets the copy, where its slice would stand.
    """
    users = {reader} if reader else {user for user in tensor.users if _can_use_a_copy(user, tensor)}
    rewriter.after(tensor)
    if reader:
        rewriter.before(_place_of_slice(tensor, reader))
    promoted = allocate(rewriter, tensor, stem(tensor), space)
    if any(_needs_elements(user, tensor) for user in users):
        copy = MaterializeInDestinationOp(source=tensor, dest=promoted)
        promoted = rewriter.make(copy, tensor.type, f"{stem(tensor)}_promoted")
    tensor.replace_with(promoted, users.__contains__)
    rewriter.release([tensor])
    return promoted


def _can_use_a_copy(user: Op, tensor: Value) -> bool:
    return not isinstance(user, ShapeQuery) and not (isinstance(user, ParallelInsertSliceOp) and user.dest is tensor)


def _place_of_slice(tensor: Value, reader: Op) -> Op:
    """Tiling slices an op's inputs in order, so this is before all that makes the later ones."""
    inputs = reader.ins if isinstance(reader, LinalgOp) and tensor in reader.ins else [tensor]
    later, point = inputs[inputs.index(tensor) + 1 :], reader
    for value in later:
        if (op := value.op) and op.block is reader.block and value.type.is_tensor and tensor.is_visible_at(op):
            point = op if op.order < point.order else point
            later += [operand for operand in op.operands if operand not in later]
    return point


def _needs_elements(user: Op, tensor: Value) -> bool:
    if not isinstance(user, LinalgOp) or tensor in user.ins:
        return True
    structure = user.structure
    return any(
        accumulator.users or not map.is_permutation
        for output, accumulator, map in zip(user.outs, structure.accumulators, structure.output_maps)
        if output is tensor
    )


def as_copy(rewriter: Rewriter, materialize: MaterializeInDestinationOp) -> CopyOp:
    """The linalg.copy that means the same, and can be tiled."""
    rewriter.before(materialize)
    copy = CopyOp(ins=[materialize.source], outs=[materialize.dest])
    rewriter.replace(materialize, [rewriter.make(copy, materialize.result.type, "copy")], rename=True)
    return copy
