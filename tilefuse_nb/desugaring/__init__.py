"""What the lowered ops mean, said once in terms of the core ops, for the interpreter, the backends and the costs.

The core is linalg, tensor, memref, bufferization, scf's `for`, `forall`, `if` and `while`, and the scalar ops. The copy
that is made here is run and measured, and never shown.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.desugaring import boundary, carried_buffers, kernels, loops, vectors
from tilefuse_nb.ir.nodes import Op, OpT, Value


class Stage(NamedTuple):
    applies_to: Callable[[Op], bool]  # one op
    rewrite: Callable[[Op], None]  # all of a module or a function, in place


# The costs and the pictures need only these: they show vectors and buffers as they are.
LOOP_STAGES = [Stage(loops.applies_to, loops.rewrite), Stage(kernels.applies_to, kernels.rewrite)]
STAGES = [
    *LOOP_STAGES,
    Stage(vectors.has_vectors, vectors.without_vectors),
    Stage(carried_buffers.applies_to, carried_buffers.rewrite),
    Stage(boundary.has_memref_signature, boundary.give_tensor_signatures),
]


def desugared(
    root: OpT,
    values: dict[Value, Value] | None = None,
    ops: dict[Op, Op] | None = None,
    stages: Sequence[Stage] = STAGES,
) -> OpT:
    """The root itself if it has only core ops, and else a copy. `values` and `ops` get what each one became."""
    copy = root
    for stage in stages:
        if any(map(stage.applies_to, copy.walk())):
            copy = root.clone({} if values is None else values, ops) if copy is root else copy
            stage.rewrite(copy)
    return copy
