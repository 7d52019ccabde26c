"""The kinds of linalg.generic that the rules tell apart."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.forms.specialization import is_sum_of_products


def elementwise_maker(tensor: Value) -> GenericOp | None:
    """The op that makes each element of the tensor in one iteration, from its inputs alone."""
    op = tensor.made_by(GenericOp)
    is_plain = op and len(op.results) == 1 and op.indexing_maps[-1].is_permutation
    return op if op and is_plain and not op.body.arguments[-1].users else None


def view_maker(tensor: Value) -> GenericOp | None:
    """The op that makes the tensor by only moving elements: a transpose, a broadcast, windows or a diagonal."""
    op = elementwise_maker(tensor)
    return op if op and len(op.ins) == 1 and op.body.yielded == op.body.arguments[:1] else None


def is_contraction(op: GenericOp) -> bool:
    """A sum of products that reads some elements many times, as a matmul or a convolution does."""
    is_reused = not all(map.is_permutation for map in op.indexing_maps[:-1])
    return len(op.ins) == 2 and len(op.outs) == 1 and is_reused and is_sum_of_products(op.body)
