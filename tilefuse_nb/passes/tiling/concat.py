"""Tiles of tensor.concat: the concat of each input's part of the tile, which along the joined axis may be empty."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.indices import Box, Span
from tilefuse_nb.ir.dialects.tensor import ConcatOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, part_within, spans_all


class Concat(TilingInterface):
    op: ConcatOp

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        axis, tiles = self.op.dim, []
        start: Index = 0
        for number, tensor in enumerate(self.op.inputs):
            extent = self.shape(tensor)[axis]
            part = part_within(box[axis], start, extent) if axis in self.cut_loops(box) else Span(0, extent)
            tiles.append(inputs.get(number) or self.rewriter.extract(tensor, [*box[:axis], part, *box[axis + 1 :]]))
            start += extent
        _, type = self.rewriter.sized([span.size for span in box], self.op.result.type.element)
        tiled = self.rewriter.clone(self.op, "_tile")
        tiled.inputs, tiled.result.type = tiles, type
        return TilingResult(tiled, tiled.results)

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        axis, (first, *others) = self.op.dim, slices.values()
        if not all(spans_all(box[axis], self.shape(self.op.inputs[number])[axis]) for number, box in slices.items()):
            return f"the loop cuts dimension {axis}, and no tile would write the other inputs there"
        if not all(n == axis or all(map(equal, a, b)) for box in others for n, (a, b) in enumerate(zip(first, box))):
            return "the loop writes different tiles of its inputs"
        return [*first[:axis], self.whole()[axis], *first[axis + 1 :]]
