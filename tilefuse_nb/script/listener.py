"""What a script's interpreter hears from the passes, and tells them."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.passes.rewriter import Listener


class Paused(Exception):
    """A pass has made as many rewrites as someone wants to look at."""


class ScriptListener(Listener):
    def __init__(self, is_held: Callable[[Op], bool]) -> None:
        self._is_held = is_held
        self.rewrites: list[str] = []  # what the fixed-point passes did, one by one
        self.pause_after: int | None = None
        self.crossings: list[bool] = []  # for each reshape that this step fused through, whether MLIR could have
        self.whole_slices: set[tuple[Value, Block]] = set()  # where MLIR would still have a slice of all of a tensor

    def is_held(self, op: Op) -> bool:
        return self._is_held(op)

    def notify_rewrite(self, description: str) -> None:
        self.rewrites.append(description)
        if len(self.rewrites) == self.pause_after:
            raise Paused

    def notify_fused_through(self, reshape: ReassociativeReshapeOp, is_sliced: bool) -> None:
        """At an offset that a loop computes, MLIR passes a collapse_shape only where it joins dimensions of size 1."""
        shape = reshape.expanded.type.shape
        joins_ones = all(sum(shape[axis] != 1 for axis in group) < 2 for group in reshape.reassociation)
        self.crossings.append(is_sliced and (isinstance(reshape, ExpandShapeOp) or joins_ones))

    def notify_whole_slice_dropped(self, slice: ExtractSliceOp) -> None:
        self.whole_slices.update((slice.source, user.block) for user in slice.result.users)
