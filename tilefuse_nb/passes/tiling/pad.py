"""Tiles of tensor.pad: a slice of the source, which may be empty, with what is left of the padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.indices import Box, Span, expression
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.generics import redefine
from tilefuse_nb.passes.rewriter import stem
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, spans_all


def _clamp(value: Index, limit: Index) -> Index:
    return index.minimum(index.maximum(value, 0), limit)


class Pad(TilingInterface):
    def _padding(self) -> list[tuple[Index, Index]]:
        known = self.rewriter.known
        return [
            (expression(low, known), expression(high, known))
            for low, high in zip(self.op.mixed("low"), self.op.mixed("high"))
        ]

    def destinations(self) -> list[Value]:
        return [self.rewriter.empty(self.domain, self.op.result.type.element, f"{stem(self.op.result)}_empty")]

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        rewriter, source, cut = self.rewriter, self.op.source, self.cut_loops(box)
        inside, lows, highs = [], [], []
        for axis, (span, extent, (low, high)) in enumerate(zip(box, self.shape(source), self._padding())):
            if axis not in cut:
                inside.append(Span(0, extent))
            elif low == high == 0:
                inside.append(span)
            else:
                start = _clamp(span.offset - low, extent)
                inside.append(Span(start, _clamp(span.end - low, extent) - start))
                low = _clamp(low - span.offset, span.size)
                high = span.size - low - inside[-1].size
            lows.append(rewriter.index(low, "low"))
            highs.append(rewriter.index(high, "high"))
        _, type = rewriter.sized([span.size for span in box], source.type.element)
        tiled = self.copy(source=[inputs.get(0) or rewriter.extract(source, inside)])
        tiled.set("low", lows)
        tiled.set("high", highs)
        parts = zip(lows, tiled.source.type.shape, highs, type.shape)
        tiled.result.type = type.with_shape(
            low + size + high if isinstance(low, int) and isinstance(size, int) and isinstance(high, int) else wanted
            for low, size, high, wanted in parts
        )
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
