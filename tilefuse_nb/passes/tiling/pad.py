"""Tiles of tensor.pad: a slice of the source, which may be empty, with what is left of the padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.indices import Box, Span, expression
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.generics import redefine
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, clamp, part_within, spans_all


class Pad(TilingInterface):
    op: PadOp

    def _padding(self) -> list[tuple[Index, Index]]:
        known = self.rewriter.known
        return [(expression(low, known), expression(high, known)) for low, high in zip(self.op.low, self.op.high)]

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        rewriter, source, cut = self.rewriter, self.op.source, self.cut_loops(box)
        inside, lows, highs = [], [], []
        for axis, (span, extent, (low, high)) in enumerate(zip(box, self.shape(source), self._padding())):
            if axis not in cut:
                inside.append(Span(0, extent))
            elif low == high == 0:
                inside.append(span)
            else:
                inside.append(part_within(span, low, extent))
                low = clamp(low - span.offset, span.size)
                high = span.size - low - inside[-1].size
            lows.append(rewriter.index(low, "low"))
            highs.append(rewriter.index(high, "high"))
        _, type = rewriter.sized([span.size for span in box], source.type.element)
        source = inputs.get(0) or rewriter.extract(source, inside)
        tiled = rewriter.clone(self.op, "_tile")
        tiled.source, tiled.low, tiled.high = source, lows, highs
        inferred = zip(tiled.static_result_shape(), type.shape)
        tiled.result.type = type.with_shape(wanted if size is None else size for size, wanted in inferred)
        for position, span in zip(tiled.body.arguments, box):
            redefine(rewriter, position, index.variable(position) + span.offset)
        return TilingResult(tiled, tiled.results)

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        box = self.whole()
        for axis, (span, extent, padding) in enumerate(zip(slices[0], self.shape(self.op.source), self._padding())):
            if not spans_all(span, extent):
                if padding != (0, 0):
                    return f"the loop cuts dimension {axis}, and no tile would write the padding there"
                box[axis] = span
        return box
