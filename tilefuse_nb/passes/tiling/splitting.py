"""Splitting an op in two along a loop, and choosing sizes with which tiles fill a dimension exactly."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import Span, expression
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.func import AssertOp
from tilefuse_nb.ir.dialects.scalar import CmpIOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import I1
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling import tileable, tiling


def extent_of(rewriter: Rewriter, op: Op, loop: int) -> Index:
    domain = tileable(op, rewriter).domain
    if not 0 <= loop < len(domain):
        raise Failure(
            f"{op} has {count(len(domain), 'loop')}, so there is no dimension {loop}", hint="They count from 0."
        )
    return domain[loop]


def split(rewriter: Rewriter, op: Op, loop: int, point: Index) -> tuple[Op | None, Op | None]:
    """The parts before and after the point. If one would be empty, the op itself is the other."""
    extent, target = extent_of(rewriter, op, loop), tileable(op, rewriter)
    computed = index.sole_atom(point)
    if isinstance(computed, Value) and isinstance(extent, int) and isinstance(number := expression(computed), int):
        point = number
    if at_most(extent, point):
        return op, None
    if at_most(point, 0):
        return None, op
    tiling.check_cuts(target, {loop: point})
    tiling.check_order(target, {loop: point})
    rewriter.before(op)
    point = index.maximum(0, index.minimum(point, extent))
    tensors, parts = target.destinations(), []
    for span in (Span(0, point), Span(point, extent - point)):
        box = target.whole()
        box[loop] = span
        places = target.result_tile_positions(box)
        tile = target.tiled_implementation(
            box, [rewriter.extract(tensor, place) for tensor, place in zip(tensors, places)], {}
        )
        tensors = [rewriter.insert_tile(*triple) for triple in zip(tile.results, tensors, places)] or tensors
        parts.append(tile.op)
    rewriter.replace(op, tensors, rename=True)
    return parts[0], parts[1]


def split_many(rewriter: Rewriter, op: Op, loop: int, chunks: Sequence[Index]) -> list[Op]:
    parts: list[Op | None] = [op]
    for chunk in chunks:
        if rest := parts[-1]:
            parts[-1:] = split(rewriter, rest, loop, chunk)
    return [part for part in parts if part]


def two_sizes(rewriter: Rewriter, op: Op, loop: int, target: int, divisor: int) -> list[Index]:
    """A low and a high tile size near the target, and where the tiles of the low size end."""
    extent = extent_of(rewriter, op, loop)
    if target <= 0 or divisor <= 0:
        raise Failure("target_size and divisor must be above 0")
    if isinstance(extent, int) and (extent % divisor or not extent):
        raise Failure(
            f"tiles that are multiples of {divisor} cannot fill the size {extent}",
            hint="Choose a divisor of that size.",
        )
    units = index.floordiv(extent, divisor)
    tiles = index.maximum(1, index.ceildiv(units, index.ceildiv(target, divisor)))
    low, high_tiles = index.floordiv(units, tiles) * divisor, index.mod(units, tiles)
    aborts = f"MLIR would make the program abort at any size that is not a multiple of {divisor}"
    if index.mod(extent, divisor) != 0 and not rewriter.avoids(aborts, "the last tile may be short"):
        rewriter.before(op)
        inputs = [rewriter.value(index.mod(extent, divisor), "remainder"), rewriter.value(0)]
        fits = rewriter.make(CmpIOp(inputs=inputs, predicate_number=CmpIOp.predicates.index("eq")), I1, "fits")
        rewriter.insert(AssertOp(condition=fits, msg=f"the size is not a multiple of {divisor}"))
    return [index.maximum(1, low), low + divisor, (tiles - high_tiles) * low]


def shrinking_sizes(extent: Index, target: int) -> tuple[list[Index], list[Index]]:
    """The target, then falling powers of two for what is left; and how much of the extent each covers."""
    if target <= 0:
        raise Failure("target_size must be above 0")
    sizes, chunks, size = list[Index](), list[Index](), target
    while size and extent != 0:
        chunk = index.floordiv(extent, size) * size
        if chunk != 0:
            sizes.append(size)
            chunks.append(chunk)
        extent, size = index.mod(extent, size), (1 << (size - 1).bit_length()) // 2
    return sizes, chunks
