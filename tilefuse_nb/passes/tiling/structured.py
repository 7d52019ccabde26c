"""Tiles of matmuls, convolutions, generics and the rest: push the tile through each indexing map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import reductions
from tilefuse_nb.analysis.bounds import at_most, simplify
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.indices import Box, Span, describe_box, domain_of
from tilefuse_nb.analysis.tiles import same_box
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, dim, dims_in, is_linear, sole_dim, subscript_range
from tilefuse_nb.ir.dialects.scalar import SelectOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp, GenerateOp, TensorYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.generics import rewrite_indices, set_structure
from tilefuse_nb.passes.rewriter import Refusal, Rewriter, resized, stem
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult, spans_all


class Window(NamedTuple):
    """What a tile touches along one dimension of an operand, and the subscript that indexes just that."""

    span: Span
    subscript: Index


class Structured(TilingInterface):
    op: LinalgOp

    def __init__(self, op: LinalgOp, rewriter: Rewriter) -> None:
        super().__init__(op, rewriter)
        self.structure = op.structure
        self.loop_names = self.structure.loop_names
        self.inputs = len(op.ins)

    def iteration_domain(self) -> list[Index]:
        return domain_of(self.op, self.rewriter.known)

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        tiles, maps, cut = [], [], self.cut_loops(box)
        for position, (operand, map) in enumerate(zip(self.op.operands, self.structure.maps)):
            windows = self._windows(position, box, cut)
            if windows is None:
                loops = sorted(dims_in(*map.results))
                tiles.append(self._gather(operand, map, box, loops))
                maps.append(map.with_results(dim(loop) for loop in loops))
                continue
            maps.append(map.with_results(window.subscript for window in windows))
            if position >= self.inputs:
                tiles.append(outputs[position - self.inputs])
            elif position in inputs or not windows:
                tiles.append(inputs.get(position, operand))
            else:
                tiles.append(self.rewriter.extract(operand, [window.span for window in windows]))
        if self.op.needs_exact_shapes:
            tiles[: self.inputs] = self._inputs_typed_alike(tiles)
        tiled = self.with_operands(tiles[: self.inputs], tiles[self.inputs :])
        if tuple(maps) != self.structure.maps:
            set_structure(tiled, self.structure, maps, self.structure.iterators)
        rewrite_indices(self.rewriter, tiled, [dim(loop) + span.offset for loop, span in enumerate(box)])
        return TilingResult(tiled, tiled.results)

    def result_tile_position(self, result: int, box: Box) -> Box:
        windows = self._windows(self.inputs + result, box, self.cut_loops(box))
        if windows is None:
            map = self.structure.output_maps[result]
            raise Refusal(
                f"{self.op} writes through {map}, so a tile of these sizes does not write a box of its result",
                hint="Tile only loops that index the result plainly, or by a multiple of the map's divisors.",
            )
        return [window.span for window in windows]

    def iteration_tile_from_result(self, result: int, slice: Box) -> Box:
        box, map = self.whole(), self.structure.output_maps[result]
        needed_whole = self.accumulating_loops()  # a running total needs every step before it
        for axis, (loop, span, size) in enumerate(zip(map.positions, slice, self.shape(self.op.results[result]))):
            elsewhere = dims_in(*map.results[:axis], *map.results[axis + 1 :])
            if loop is not None and loop not in needed_whole + elsewhere and not spans_all(span, size):
                box[loop] = span
        return box

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        box = self.whole()
        for position, slice in slices.items():
            for loop, span, size in zip(
                self.structure.maps[position].positions, slice, self.shape(self.op.operands[position])
            ):
                if loop is not None and not spans_all(span, size):
                    box[loop] = span
        for position, slice in slices.items():
            windows = self._windows(position, box, self.cut_loops(box))
            if windows is None or not same_box([window.span for window in windows], slice):
                operand, map = self.op.operands[position], self.structure.maps[position]
                read = f"{operand}[{', '.join(map.spell(result) for result in map.results)}]"
                return f"it reads {read}, which reaches outside the tile {describe_box(slice)} that one iteration makes"
        return box

    def reducing_loops(self) -> list[int]:
        return reductions.accumulating_loops(self.structure)

    def is_order_free(self) -> bool:
        return reductions.is_order_free(self.structure)

    def is_permutable(self) -> bool:
        return reductions.is_permutable(self.structure)

    def reduces_in_parts(self, loop: int) -> bool:
        return all(
            map.is_projected_permutation and loop not in map.positions and reductions.reduction_into(self.structure, n)
            for n, map in enumerate(self.structure.output_maps)
        )

    def go_in_step(self, left: int, right: int) -> bool:
        return self.structure.maps[left] == self.structure.maps[right] and self.structure.maps[left].is_permutation

    def reads_destination(self) -> bool:
        return any(accumulator.users for accumulator in self.structure.accumulators)

    def can_fail_on(self, operand: int) -> bool:
        body = self.structure.body
        outermost = (op.ancestor_in(body) or op for op in fallible_ops(body))  # a branch's condition counts too
        return any(reductions.depends_on(value, [body.arguments[operand]]) for op in outermost for value in op.needs())

    def spreads_undefined(self, operand: int) -> bool:
        body = self.structure.body
        chooses = any(isinstance(op, SelectOp) or op.regions for op in body)
        return not chooses and all(reductions.depends_on(value, [body.arguments[operand]]) for value in body.yielded)

    def result_shape(self, result: int, box: Box, operands: Mapping[int, Sequence[Index]]) -> list[Index]:
        sizes = {loop: self.domain[loop] for loop in self.cut_loops(box)}
        for position, shape in operands.items():
            pairs = zip(self.structure.maps[position].positions, shape)
            sizes.update((loop, size) for loop, size in pairs if loop is not None and loop in sizes)
        own = zip(self.structure.output_maps[result].positions, self.shape(self.op.results[result]))
        return [size if loop is None else sizes.get(loop, size) for loop, size in own]

    def with_operands(self, ins: Sequence[Value], outs: Sequence[Value]) -> LinalgOp:
        copy = self.clone_onto(self.op, outs)
        copy.ins, copy.outs = ins, outs
        return copy

    def _inputs_typed_alike(self, tiles: list[Value]) -> list[Value]:
        """A tile that is at hand may have a `?` where the others have a number. The output decides."""
        pairs = list(zip(tiles, self.structure.maps))
        sizes = {loop: size for tile, map in pairs for loop, size in zip(map.positions, tile.type.shape)}
        return [
            self.rewriter.cast(tile, resized(tile.type, (sizes[loop] for loop in map.positions)))
            for tile, map in pairs[: self.inputs]
        ]

    def _windows(self, position: int, box: Box, cut: list[int]) -> list[Window] | None:
        windows = []
        for subscript, extent in zip(self.structure.maps[position].results, self.shape(self.op.operands[position])):
            loops = [loop for loop in dims_in(subscript) if loop in cut]
            if not loops:
                window: Window | None = Window(Span(0, extent), subscript)
            elif sole_dim(subscript) is not None:
                window = Window(box[loops[0]], subscript)
            else:
                # With no iterations along a loop of the subscript, cut or not, the operand may be of any size.
                may_be_empty = not all(at_most(1, box[loop].size) for loop in dims_in(subscript))
                window = _window(subscript, box, extent, may_be_empty)
            if window is None:
                return None
            windows.append(window)
        return windows

    def _gather(self, operand: Value, map: AffineMap, box: Box, loops: list[int]) -> Value:
        """Where no slice will do, copy the elements that the tile reads, in the order that it reads them."""
        rewriter = self.rewriter
        if self.is_on_buffers:
            raise Refusal(
                f"{self.op} reads {operand} through {map}, so a tile of these sizes does not read a subview of it",
                hint="Tile by a multiple of the map's divisors, or tile before you bufferize.",
            )
        body = Block((INDEX, rewriter.fresh(self.loop_names[loop])) for loop in loops)
        end = body.insert(TensorYieldOp())
        sizes, type = rewriter.sized([box[loop].size for loop in loops], operand.type.element)
        gathered = rewriter.make(GenerateOp(sizes=sizes, regions=[body]), type, f"{stem(operand)}_tile")
        point, outside = [span.offset for span in box], rewriter.point
        for loop, argument in zip(loops, body.arguments):
            point[loop] += index.variable(argument)
        rewriter.before(end)
        indices = [rewriter.value(simplify(subscript)) for subscript in map(point)]
        end.yielded = [rewriter.make(ExtractOp(source=operand, indices=indices), type.element, "element")]
        rewriter.before(outside)
        return gathered


def _window(subscript: Index, box: Box, extent: Index, may_be_empty: bool) -> Window | None:
    """Split the subscript at (tile's offset + d) into a part that moves with the tile and a part that depends on d.

    For `2 * i + k` that always works. For `i mod 3` it works only where the offset is a multiple of 3.
    """
    shifted = simplify(
        index.substitute(subscript, {Dim(loop): dim(loop) + span.offset for loop, span in enumerate(box)})
    )
    local = index.linear(
        {atom: factor for atom, factor in index.terms_of(shifted).items() if dims_in(index.variable(atom))}
    )
    if not all(isinstance(variable, Dim) for variable in index.variables(local)):
        return None
    low, high = subscript_range(local, [span.size for span in box])
    low = simplify(low)
    if not isinstance(low, int):
        return None
    offset, size = shifted - local + low, high - low + 1
    if may_be_empty or not is_linear(local):
        size = index.minimum(size, extent - offset)
    return Window(Span(offset, index.maximum(size, 0) if may_be_empty else size), local - low)
