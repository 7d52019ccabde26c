"""Tiles of linalg.pack and linalg.unpack. Neither can cut an inner tile in two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.bounds import at_most, equal, is_multiple, simplify
from tilefuse_nb.analysis.indices import Box, Span, expression, whole
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.index import Call, Index
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.rewriter import Rewriter, stem
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, spans_all


def _possible_sizes(size: Index) -> list[Index]:
    """The cases of a ragged tile's size: for `max(0, min(8, n - i))` they are 0, 8 and `n - i`."""
    atom = index.sole_atom(size)
    if isinstance(atom, Call) and atom.function in ("min", "max"):
        return [case for argument in atom.arguments for case in _possible_sizes(argument)]
    return [size]


def _tiles_in(span: Span, tile: Index) -> Span:
    """The inner tiles that hold a span which starts where one does."""
    is_one = at_most(1, span.size) and at_most(span.size, tile)
    return Span(index.floordiv(span.offset, tile), 1 if is_one else index.ceildiv(span.size, tile))


def _start_of(number: Index, tile: Index) -> Index:
    """Where an inner tile starts. Tile `i floordiv 8` starts at `i` if that is a multiple of 8."""
    position, *divisor = index.arguments_of(index.sole_atom(number), "floordiv")
    return position if divisor == [tile] and is_multiple(position, tile) else number * tile


class _Relayout(TilingInterface):
    op: RelayoutOp

    def __init__(self, op: RelayoutOp, rewriter: Rewriter) -> None:
        self.layout = op.layout
        super().__init__(op, rewriter)
        self.rank = self.layout.plain.type.rank
        self.plain_shape = self.shape(self.layout.plain)
        self.inner = whole(self.shape(self.layout.packed)[self.rank :])
        self.tiles = [expression(self.layout.tiles.get(axis, 1), rewriter.known) for axis in range(self.rank)]

    def _tile(self, source: Value, dest: Value) -> TilingResult:
        tiled = self.clone_onto(self.op, [dest])
        tiled.source, tiled.dest = source, dest
        return TilingResult(tiled, tiled.results)

    def plain_box(self, outer: Box) -> Box:
        """The plain elements in these outer tiles. The last tile may hang over the end."""
        box = []
        extents = self.layout.to_plain_order(self.shape(self.layout.packed))
        for span, tile, tiles, extent in zip(self.layout.to_plain_order(outer), self.tiles, extents, self.plain_shape):
            offset, size = _start_of(span.offset, tile), span.size * tile
            if spans_all(span, tiles):
                size = extent
            elif tile != 1 and self.op.may_be_ragged:
                size = index.minimum(size, extent - offset)
                size = size if at_most(1, span.size) else index.maximum(size, 0)
            box.append(Span(offset, size))
        return box


class Pack(_Relayout):
    """The loops run over the outer dimensions of the result."""

    def iteration_domain(self) -> list[Index]:
        return self.shape(self.op.result)[: self.layout.plain.type.rank]

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        source = inputs.get(0) or self.rewriter.extract(self.layout.plain, self.plain_box(box))
        return self._tile(source, *outputs)

    def result_tile_position(self, result: int, box: Box) -> Box:
        return box + self.inner

    def iteration_tile_from_result(self, result: int, slice: Box) -> Box:
        return slice[: self.rank]

    def is_worth_fusing(self, slice: Box) -> bool:
        """Each part of an inner tile would pack the whole of it again."""
        return all(spans_all(span, inner.size) for span, inner in zip(slice[self.rank :], self.inner))

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        if list(slices) != [0]:
            return "the loop makes its destination"
        outer = self.layout.to_plain_order(self.whole())
        for axis, (span, tile, extent) in enumerate(zip(slices[0], self.tiles, self.plain_shape)):
            if spans_all(span, extent):
                continue
            ends_well = all(
                is_multiple(size, tile) or equal(span.offset + size, extent) for size in _possible_sizes(span.size)
            )
            if not is_multiple(span.offset, tile) or not ends_well:
                return f"its tiles in dimension {axis} are not multiples of the inner tile, {self.layout.tiles[axis]}"
            outer[axis] = _tiles_in(span, tile)
        return self.layout.to_packed_order(outer)


class Unpack(_Relayout):
    """The loops run over the result. A tile that starts inside an inner tile unpacks more, and slices that."""

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        if 0 in inputs:
            shape = inputs[0].type.shape[: self.rank] + self.layout.packed.type.shape[self.rank :]
            return self._tile(self.rewriter.cast(inputs[0], inputs[0].type.with_shape(shape)), *outputs)
        rewriter, cut = self.rewriter, self.cut_loops(box)
        outer = self.layout.to_plain_order(whole(self.shape(self.layout.packed)))
        sizes, wanted, aligned = [span.size for span in box], whole([span.size for span in box]), True
        for axis, (span, tile) in enumerate(zip(box, self.tiles)):
            full_sizes = [size for size in _possible_sizes(simplify(span.size)) if isinstance(size, int)]
            starts_well = is_multiple(span.offset, tile)
            if axis not in self.layout.tiles:
                outer[axis] = span if axis in cut else outer[axis]
            elif (
                starts_well and (full_sizes or axis not in cut) and all(is_multiple(size, tile) for size in full_sizes)
            ):
                if axis in cut:
                    outer[axis] = _tiles_in(span, tile)
            else:
                first = index.floordiv(span.offset, tile)
                count = index.floordiv(span.end - 1, tile) - first + 1
                if not at_most(1, span.size):
                    count = index.maximum(index.minimum(count, span.size), 0)
                outer[axis], aligned = Span(first, count), False
                sizes[axis], wanted[axis] = count * tile, Span(index.mod(span.offset, tile), span.size)
        source = rewriter.extract(self.layout.packed, self.layout.to_packed_order(outer) + self.inner)
        if aligned:
            return self._tile(source, *outputs)
        tiled, _ = self._tile(source, rewriter.empty(sizes, source.type.element, f"{stem(self.op.result)}_rounded"))
        return TilingResult(tiled, [rewriter.extract(tiled.result, wanted)])

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        if list(slices) != [0]:
            return "the loop makes its destination"
        if not all(spans_all(span, inner.size) for span, inner in zip(slices[0][self.rank :], self.inner)):
            return "the loop cuts its inner tiles, so no iteration would hold a box of the result"
        return self.plain_box(slices[0][: self.rank])
