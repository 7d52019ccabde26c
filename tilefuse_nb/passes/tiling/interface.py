"""MLIR's TilingInterface: an op describes its tiles, and the drivers build the loops.

Tiling asks the first three questions below. Producer fusion adds 4a, and consumer fusion 4b. MLIR leaves it to the
user to tile only where that is right; here an op also says what decides that.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.buffers.dependences import accesses, may_alias, same_elements
from tilefuse_nb.analysis.indices import Box, Span, shape_of, whole
from tilefuse_nb.ir.index import Index, maximum, minimum
from tilefuse_nb.ir.interfaces import DestinationStyle
from tilefuse_nb.ir.nodes import Op, OpT, Value
from tilefuse_nb.ir.structured import OnTensorsOrBuffers
from tilefuse_nb.passes.rewriter import Rewriter, stem


class TilingResult(NamedTuple):
    op: Op  # the small copy of the op
    results: list[Value]  # each fills its `result_tile_position`


def spans_all(span: Span, size: Index) -> bool:
    return equal(span.offset, 0) and equal(span.size, size)


def clamp(value: Index, limit: Index) -> Index:
    return minimum(maximum(value, 0), limit)


def part_within(span: Span, start: Index, extent: Index) -> Span:
    """What a span of a result takes of a tensor that lies in it from `start` on. It may be empty."""
    first = clamp(span.offset - start, extent)
    return Span(first, clamp(span.end - start, extent) - first)


class TilingInterface(ABC):
    """The defaults suit an op whose loops run over the elements of its one result.

    An implementation narrows `op` to its own class, and needs only the two abstract methods.
    """

    def __init__(self, op: Op, rewriter: Rewriter) -> None:
        self.op = op
        self.rewriter = rewriter
        self.is_on_buffers = isinstance(op, OnTensorsOrBuffers) and op.is_on_buffers
        self.written = op.destinations if isinstance(op, DestinationStyle) and self.is_on_buffers else op.results
        self.domain = self.iteration_domain()
        self.loop_names: Sequence[str] = "ijklmnopqrstuvwx"[: len(self.domain)]

    def iteration_domain(self) -> list[Index]:
        """1. How far does each loop run?"""
        return self.shape(self.written[0])

    @abstractmethod
    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        """2. Build the op for these iterations only.

        `outputs` are the tiles of its destinations. `inputs` are tiles that are at hand already, by
        operand position; the op slices the others itself.
        """

    def result_tile_position(self, result: int, box: Box) -> Box:
        """3. Where in the result does that tile land?"""
        return box

    def iteration_tile_from_result(self, result: int, slice: Box) -> Box:
        """4a. Which iterations make this slice of a result? They may make more.

        In MLIR, getIterationDomainTileFromResultTile.
        """
        return slice

    @abstractmethod
    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        """4b. Which iterations read just these slices of the operands? If there are none such, why not.

        In MLIR, getIterationDomainTileFromOperandTiles.
        """

    def destinations(self) -> list[Value]:
        """What each result starts as. An op that names no destination gets an empty tensor."""
        if isinstance(self.op, DestinationStyle):
            return self.op.destinations
        result = self.op.result
        return [self.rewriter.empty(self.domain, result.type.element, f"{stem(result)}_empty")]

    def is_worth_fusing(self, slice: Box) -> bool:
        """Whether a step that picks producers by itself should take this slice."""
        return True

    # What the drivers need to know to stay right.

    def why_whole(self, loop: int) -> str:
        """Why this loop cannot be cut at all, if that is so."""
        return ""

    def reducing_loops(self) -> list[int]:
        """The loops whose tiles land on the same elements of a result. So does an empty tile of one."""
        return []

    def accumulating_loops(self) -> list[int]:
        """Those of them that have more than one iteration."""
        return [loop for loop in self.reducing_loops() if self.domain[loop] != 1]

    def is_order_free(self) -> bool:
        """Whether those updates may come in any order."""
        return True

    def is_permutable(self) -> bool:
        """Whether they may come in any order that tiling and interchange can give."""
        return True

    def reduces_in_parts(self, loop: int) -> bool:
        """Whether each tile of this loop could have partial results of its own."""
        return False

    def go_in_step(self, left: int, right: int) -> bool:
        """Whether each iteration uses these operands under the same subscripts, which no other iteration uses."""
        return True

    def memory_dependence(self) -> str:
        """How an iteration may see or overwrite another's work, but for updates of one element of an output."""
        operands, inner = self.op.operands, list(accesses(*(op for region in self.op.regions for op in region)))
        memrefs = [(position, operand) for position, operand in enumerate(operands) if operand.type.is_memref]
        for position, output in memrefs[-len(self.written) :] if self.is_on_buffers else ():
            for earlier, other in (pair for pair in memrefs if pair[0] < position and may_alias(pair[1], output)):
                if not (same_elements(other, output) and self.go_in_step(earlier, position)):
                    both = f"{output} twice, under different subscripts"
                    return f"it uses {both}" if other is output else f"{output} may overlap {other}"
            for access in inner:
                if access.memref and may_alias(access.memref, output):
                    return f"{access.op} in its body uses {access.memref}, which may overlap {output}"
        return next((f"{access.op} in its body writes to memory" for access in inner if access.changes), "")

    def reads_destination(self) -> bool:
        return False

    def can_fail_on(self, operand: int) -> bool:
        """Whether some elements of this operand would make it fail, as a divisor of 0 does."""
        return False

    def spreads_undefined(self, operand: int) -> bool:
        """Whether an undefined element of this operand leaves undefined all that its iterations write."""
        return False

    def result_shape(self, result: int, box: Box, operands: Mapping[int, Sequence[Index]]) -> list[Index]:
        """The result's shape, with each size that `box` cuts taken from the domain, or from these operands' shapes."""
        return self.shape(self.op.results[result])

    # For the drivers and the implementations.

    def shape(self, tensor: Value) -> list[Index]:
        return shape_of(tensor, self.rewriter.known)

    def result_tile_positions(self, box: Box) -> list[Box]:
        return [self.result_tile_position(number, box) for number, _ in enumerate(self.written)]

    def whole(self) -> Box:
        return whole(self.domain)

    def cut_loops(self, box: Box) -> list[int]:
        return [loop for loop, (span, size) in enumerate(zip(box, self.domain)) if not spans_all(span, size)]

    def clone_onto(self, op: OpT, outputs: Sequence[Value]) -> OpT:
        """A copy whose results have the types of these tiles. Its operands are still to be replaced."""
        copy = self.rewriter.clone(op, "_tile")
        for result, output in zip(copy.results, outputs):
            result.type = output.type
        return copy
