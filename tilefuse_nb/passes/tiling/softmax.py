"""Tiles of linalg.softmax, which must hold whole rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.indices import Box
from tilefuse_nb.analysis.tiles import same_box
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, spans_all


class Softmax(TilingInterface):
    op: SoftmaxOp

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        source = inputs.get(0) or self.rewriter.extract(self.op.ins[0], box)
        tiled = self.clone_onto(self.op, outputs)
        tiled.ins, tiled.outs = [source], outputs
        return TilingResult(tiled, tiled.results)

    def iteration_tile_from_result(self, result: int, slice: Box) -> Box:
        row = self.op.dimension
        return [*slice[:row], self.whole()[row], *slice[row + 1 :]]

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        row, ((position, slice), *others) = self.op.dimension, slices.items()
        if not spans_all(slice[row], self.shape(self.op.operands[position])[row]):
            return self.why_whole(row)
        if not all(same_box(slice, other) for _, other in others):
            return "its input and its output come in different tiles"
        return self.iteration_tile_from_result(0, slice)

    def why_whole(self, loop: int) -> str:
        return f"each element is divided by a sum over all of dimension {loop}" if loop == self.op.dimension else ""
