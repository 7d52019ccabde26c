"""Whether a tensor's elements are looked at."""

from __future__ import annotations

from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of


def is_read(tensor: Value) -> bool:
    """A tensor that ops only overwrite gives them nothing but its shape."""
    for user in tensor.users:
        if user.name in STRUCTURED_OPS:
            structure = structure_of(user)
            for operand, argument, map in zip(user.operands, structure.body.arguments, structure.maps):
                if operand is tensor and (argument.users or not map.is_projected_permutation):
                    return True
        elif user.name != "tensor.dim":
            return True
    return False
