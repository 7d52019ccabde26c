"""How the tiles of a loop nest lie in a tensor: whether they overlap, and whether they leave gaps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most, equal, last_value
from tilefuse_nb.analysis.indices import Box, Range, Span, box_of, expression, ranges_of, spelt_alike
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceLike, InsertSliceOp, ShapeQuery, SliceOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value

_ENUMERATED = 4096  # iterations that are worth listing one by one when no proof is found


class Band(NamedTuple):
    """Loops that hand one tensor straight inwards, and the one insert at the bottom that writes its tiles."""

    loops: list[LoopLike]
    tensors: list[Value]  # its name in each loop's body
    insert: InsertSliceLike

    @property
    def ranges(self) -> list[Range]:
        return ranges_of(*self.loops)

    @property
    def number(self) -> int:
        """The tensor's place among the outermost loop's iter_args."""
        return self.loops[0].iter_args.index(self.tensors[0])

    @property
    def start(self) -> Value:
        """The tensor as it is before the loops."""
        return self.loops[0].inits[self.number]

    @property
    def reads(self) -> list[Op]:
        """The other ops that look at the tensor's elements."""
        plumbing = (*self.loops, self.insert)
        return [
            user
            for tensor in self.tensors
            for user, uses in tensor.users.items()
            if (user not in plumbing or uses > 1) and not isinstance(user, ShapeQuery)
        ]

    def reads_only_its_tile(self) -> bool:
        return all(isinstance(read, ExtractSliceOp) and same_slice(read, self.insert) for read in self.reads)


def band_writing(result: Value) -> Band | None:
    """The band that makes this result of a loop, if the loop makes it tile by tile."""
    loops: list[LoopLike] = []
    tensors: list[Value] = []
    while loop := result.made_by(LoopLike):
        if tensors and loop.inits[result.number] is not tensors[-1]:
            return None
        loops.append(loop)
        tensors.append(loop.iter_args[result.number])
        if isinstance(loop, ForallOp):
            inserts = loop.inserts(tensors[-1])
            return Band(loops, tensors, inserts[0]) if len(inserts) == 1 else None
        result = loop.body.yielded[result.number]
        if result.block is not loop.body or sum(result.users.values()) > 1:
            return None
    insert = result.made_by(InsertSliceOp)
    return Band(loops, tensors, insert) if insert and loops and insert.dest is tensors[-1] else None


def same_slice(left: SliceOp, right: SliceOp) -> bool:
    if len(left.sizes) == len(right.sizes) and spelt_alike(left, right):
        return True
    strides = [[expression(stride) for stride in slice.strides] for slice in (left, right)]
    return strides[0] == strides[1] and same_box(box_of(left), box_of(right))


def same_box(left: Box, right: Box) -> bool:
    return len(left) == len(right) and all(
        equal(a.offset, b.offset) and equal(a.size, b.size) for a, b in zip(left, right)
    )


def may_overlap(left: Box, right: Box, at_most: Callable[[Index, Index], bool] = at_most) -> bool:
    """Whether two boxes can share an element: along no dimension does either end by the time that either begins."""
    pairs = ((end, start) for a, b in zip(left, right) for end in (a.end, b.end) for start in (b.offset, a.offset))
    return not any(at_most(end, start) for end, start in pairs)


def varies_with(spans: Sequence[Span], range: Range) -> bool:
    return range.variable in index.variables(*(part for span in spans for part in span))


def _at(expression: Index, range: Range, value: Index) -> Index:
    return index.substitute(expression, {range.variable: value})


def _next(expression: Index, range: Range) -> Index:
    return _at(expression, range, index.variable(range.variable) + range.step)


def overlapping_range(box: Box, ranges: Sequence[Range]) -> Range | None:
    """A variable in which two iterations may differ and yet share an element; None if the tiles are disjoint."""
    undecided = [range for range in ranges if not at_most(range.upper, range.lower + range.step)]
    while undecided:
        for range in undecided:
            others = [other for other in undecided if other is not range]
            if any(
                _separates(span, range, others) or _separates(Span(-span.end, span.size), range, others) for span in box
            ):
                undecided = others
                break
        else:
            tiles = _grid(box, ranges)
            return None if tiles is not None and len(set(tiles)) == len(tiles) else undecided[0]
    return None


def _separates(span: Span, range: Range, others: Sequence[Range]) -> bool:
    """Whether this span ends before any span of a later value of the variable begins."""
    if not varies_with([span], range):
        return False
    first = span.offset
    for other in reversed(others):
        first = _at(first, other, other.lower)
    return (
        at_most(first, span.offset) and at_most(span.end, _next(first, range)) and at_most(first, _next(first, range))
    )


def covers(box: Box, ranges: Sequence[Range], shape: Sequence[Index]) -> bool:
    """Whether every element of the shape is in the tile of some iteration."""
    spans = list(box)
    for range in reversed(ranges):
        moving = [axis for axis, span in enumerate(spans) if varies_with([span], range)]
        if at_most(range.lower + 1, range.upper) and (not moving or at_most(range.upper, range.lower + range.step)):
            spans = [Span(_at(span.offset, range, range.lower), _at(span.size, range, range.lower)) for span in spans]
        elif len(moving) == 1 and (union := _union(spans[moving[0]], range)):
            spans[moving[0]] = union
        else:
            break
    else:
        if all(at_most(span.offset, 0) and at_most(size, span.end) for span, size in zip(spans, shape)):
            return True
    tiles = _grid(box, ranges)
    if tiles is None:
        return False
    rows = [{tile[axis] for tile in tiles} for axis, _ in enumerate(shape)]
    full = all(
        sum(size for _, size in row) == extent
        and min(row, default=(0,))[0] == 0
        and sum(max(row, default=(0,))) == extent
        for row, extent in zip(rows, shape)
    )
    return full and len(set(tiles)) == math.prod(map(len, rows))


def _union(span: Span, range: Range) -> Span | None:
    """A span that the iterations cover together: each must reach the next one's offset, or a fixed end."""
    following = _next(span.offset, range)
    if not at_most(span.offset, following):
        return None
    ends = [end for end in _lower_bounds(span.end) if not at_most(following, end)]
    if range.variable in index.variables(*ends):
        return None
    exact = isinstance(range.step, int) and isinstance(range.upper - range.lower, int)
    beyond = _at(span.offset, range, last_value(range) + range.step if exact else range.upper)
    start = _at(span.offset, range, range.lower)
    return Span(start, index.minimum(beyond, *ends) - start)


def _lower_bounds(expression: Index) -> list[Index]:
    """Expressions whose minimum is at most this one."""
    for atom, factor in index.terms_of(expression).items():
        if isinstance(atom, Call) and atom.function in ("min", "max") and factor > 0:
            cases = atom.arguments
            if atom.function == "max":  # the clamp at 0 of an empty tile
                cases = tuple(case for case in cases if not isinstance(case, int))[:1]
            rest = expression - index.variable(atom) * factor
            return [bound for case in cases for bound in _lower_bounds(rest + case * factor)]
    return [expression]


def _grid(box: Box, ranges: Sequence[Range]) -> list[tuple[tuple[int, int], ...]] | None:
    """Each iteration's (offset, size) pairs, if there are few, all static, and they line up in rows and columns."""
    steps = []
    for _, lower, upper, step in ranges:
        if not (isinstance(lower, int) and isinstance(upper, int) and isinstance(step, int)):
            return None
        steps.append(range(lower, upper, step))
    if math.prod(map(len, steps)) > _ENUMERATED:
        return None
    tiles = []
    for point in itertools.product(*steps):
        values: dict[Atom, Index] = {loop.variable: value for loop, value in zip(ranges, point)}
        pairs = [(index.substitute(span.offset, values), index.substitute(span.size, values)) for span in box]
        static = tuple((offset, size) for offset, size in pairs if isinstance(offset, int) and isinstance(size, int))
        if len(static) < len(box):
            return None
        if all(size > 0 for _, size in static):
            tiles.append(static)
    rows = (sorted({tile[axis] for tile in tiles}) for axis, _ in enumerate(box))
    return tiles if all(sum(a) <= b[0] for row in rows for a, b in itertools.pairwise(row)) else None
