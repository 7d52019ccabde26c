"""Giving a tensor a buffer of its own, such as one in a GPU's shared memory."""

from __future__ import annotations

from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.ir.attributes import Attribute
from tilefuse_nb.ir.dialects.tensor import DimOp, ParallelInsertSliceOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.rewriter import Rewriter, stem

MATERIALIZE = "bufferization.materialize_in_destination"


def allocate(rewriter: Rewriter, like: Value, name: str, space: Attribute | None) -> Value:
    """An undefined tensor of the same type and sizes."""
    sizes = zip(shape_of(like, rewriter.known), like.type.shape)
    dynamic = [rewriter.value(size, "size") for size, static in sizes if static is None]
    attributes = {} if space is None else {"memory_space": space}
    return rewriter.make("bufferization.alloc_tensor", {"sizes": dynamic}, like.type, f"{name}_buffer", attributes)


def promote(rewriter: Rewriter, tensor: Value, space: Attribute | None) -> Value:
    """use(%t)   ->   use(materialize %t in alloc_tensor). A tensor that is only overwritten needs no copy."""
    users = {user for user in tensor.users if not isinstance(user, DimOp) and not _is_loops_own_insert(user, tensor)}
    point = tensor.op.next if tensor.op else tensor.block.first
    assert point
    rewriter.before(point)
    promoted = allocate(rewriter, tensor, stem(tensor), space)
    if any(_needs_elements(user, tensor) for user in users):
        groups = {"source": [tensor], "dest": [promoted]}
        promoted = rewriter.make(MATERIALIZE, groups, tensor.type, f"{stem(tensor)}_promoted")
    tensor.replace_with(promoted, users.__contains__)
    rewriter.release([tensor])
    return promoted


def _is_loops_own_insert(user: Op, tensor: Value) -> bool:
    return isinstance(user, ParallelInsertSliceOp) and user.dest is tensor


def _needs_elements(user: Op, tensor: Value) -> bool:
    if not isinstance(user, LinalgOp) or tensor in user.values("ins"):
        return True
    structure = user.structure
    return any(
        accumulator.users or not map.is_permutation
        for output, accumulator, map in zip(user.values("outs"), structure.accumulators, structure.output_maps)
        if output is tensor
    )


def as_copy(rewriter: Rewriter, materialize: Op) -> Op:
    """The linalg.copy that means the same, and can be tiled."""
    rewriter.before(materialize)
    groups = {"ins": materialize.values("source"), "outs": materialize.values("dest")}
    copy = rewriter.make("linalg.copy", groups, materialize.result.type, "copy")
    rewriter.replace(materialize, [copy], rename=True)
    assert copy.op
    return copy.op
