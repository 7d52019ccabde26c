"""How the tiles of a loop nest lie in a tensor: whether they overlap, and whether they leave gaps.

With `asks_isl`, what the rules here cannot show goes to `integer_sets.py`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.analysis.bounds import Variable, at_most, equal
from tilefuse_nb.analysis.indices import (
    Box,
    Range,
    Size,
    Span,
    box_of,
    expression,
    has_unit_strides,
    init_of,
    iterations_of,
    ranges_of,
    shape_of,
    spelt_alike,
)
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery, SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp, InsertSliceLike, InsertSliceOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value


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

    def overlapping_range(self, asks_isl: bool = False) -> Range | None:
        """A strided tile counts as the box around it. A dimension that may run backwards tells no tiles apart."""
        spans = zip(box_of(self.insert), map(expression, self.insert.strides))
        box = [Span(offset, (size - 1) * stride + 1) for (offset, size), stride in spans if at_most(1, stride)]
        return overlapping_range(box, self.ranges, asks_isl)

    def covers(self, shape: Sequence[Index] | None = None, asks_isl: bool = False) -> bool:
        """Whether its tiles are shown to leave no gap in the tensor, or in one of this shape."""
        shape = shape_of(self.tensors[0]) if shape is None else shape
        return has_unit_strides(self.insert) and covers(box_of(self.insert), self.ranges, shape, asks_isl)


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


def _runs_once(range: Range) -> bool:
    return at_most(range.upper, range.lower + range.step)


def _may_change(atoms: Iterable[Atom], moving: Sequence[Range], nest: Sequence[Range]) -> bool:
    """Whether any is computed from a moving variable or from an iter_arg, by ops that no expression shows."""
    if not (values := [atom.tensor if isinstance(atom, Size) else atom for atom in atoms]):
        return False
    variables = [range.variable for range in moving]
    arguments = (argument for range in nest for argument in range.variable.block.arguments)
    sources = [argument for argument in arguments if argument in variables or init_of(argument)]
    return any(isinstance(value, Value) and depends_on(value, sources) for value in values)


def _free_ranges(ranges: Sequence[Range]) -> list[Range]:
    """Those whose variable may take more than one value."""
    return [
        range for range in ranges if not _runs_once(range) or _may_change(index.variables(range.lower), ranges, ranges)
    ]


def overlapping_range(box: Box, ranges: Sequence[Range], asks_isl: bool = False) -> Range | None:
    """A variable in which two iterations may differ and yet share an element; None if the tiles are disjoint."""
    undecided = _free_ranges(ranges)
    both_ways = [each for span in box for each in (span, Span(-span.end, span.size))]
    while undecided:
        decided = (range for range in undecided for span in both_ways if _separates(span, range, undecided, ranges))
        if not (range := next(decided, None)):
            tiles = _grid(box, ranges)
            is_apart = tiles is not None and len(set(tiles)) == len(tiles)
            return None if is_apart or (asks_isl and integer_sets.are_disjoint(box, ranges)) else undecided[0]
        undecided = [other for other in undecided if other is not range]
    return None


def _separates(span: Span, range: Range, moving: Sequence[Range], nest: Sequence[Range]) -> bool:
    """Whether this span ends before any span of a later value of the variable begins, however the others move."""
    if not varies_with([span], range):
        return False
    first = span.offset
    for other in reversed(moving):
        first = first if other is range else _at(first, other, other.lower)
    if _may_change({*index.variables(first, range.lower, range.step)} - {range.variable}, moving, nest):
        return False
    following = _next(first, range)
    return at_most(first, span.offset) and at_most(span.end, following) and at_most(first, following)


def come_in_order(box: Box, ranges: Sequence[Range], axes: Sequence[int], asks_isl: bool = False) -> bool:
    """Whether elements that differ only along these axes are reached in lexicographic order, in each pass over them."""
    return _ascends(box, ranges, axes) or (asks_isl and integer_sets.come_in_order(box, ranges, axes))


def _ascends(box: Box, ranges: Sequence[Range], axes: Sequence[int]) -> bool:
    """Only the first of the axes is cut, by loops that move nothing else, and each tile follows the one before."""
    free = _free_ranges(ranges)
    moving = [range for range in free if varies_with([box[axis] for axis in axes], range)]
    if not moving:
        return True
    if any(varies_with([*box[: axes[0]], *box[axes[0] + 1 :]], range) for range in moving):
        return False
    for outer, inner in itertools.combinations(free, 2):
        if (outer in moving) != (inner in moving) and outer.variable in index.variables(*inner[1:]):
            return False
    return all(_separates(box[axes[0]], range, moving[depth:], ranges) for depth, range in enumerate(moving))


def covers(box: Box, ranges: Sequence[Range], shape: Sequence[Index], asks_isl: bool = False) -> bool:
    """Whether every element of the shape is in the tile of some iteration."""
    return _covers(box, ranges, shape) or (asks_isl and integer_sets.covers(box, ranges, shape))


def _covers(box: Box, ranges: Sequence[Range], shape: Sequence[Index]) -> bool:
    spans = list(box)
    for depth, range in reversed(list(enumerate(ranges))):
        moving = [axis for axis, span in enumerate(spans) if varies_with([span], range)]
        if at_most(range.lower + 1, range.upper) and (not moving or _runs_once(range)):
            spans = [Span(_at(span.offset, range, range.lower), _at(span.size, range, range.lower)) for span in spans]
        elif len(moving) == 1 and (union := _union(spans[moving[0]], ranges, depth)):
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


def _union(span: Span, nest: Sequence[Range], depth: int) -> Span | None:
    """A span that one loop's iterations cover together: each must reach the next one's offset, or a fixed end."""
    range = nest[depth]
    if _may_change({*index.variables(span.offset)} - {range.variable}, nest[depth:], nest):
        return None
    following = _next(span.offset, range)
    ends = [end for end in _lower_bounds(span.end) if not at_most(following, end)]
    if range.variable in index.variables(*ends):
        return None
    anywhere = index.variable(Variable("anywhere"))
    if isinstance(range.step, int) and isinstance(trips := range.trips, int):
        beyond = _at(span.offset, range, range.lower + max(trips, 0) * range.step)
    elif at_most(_at(span.offset, range, anywhere), _at(span.offset, range, anywhere + 1)):
        beyond = _at(span.offset, range, range.upper)  # which may be short of the next step, so no offset may fall
    else:
        return None
    start = _at(span.offset, range, range.lower)
    if not ends or not at_most(index.minimum(*ends), beyond):
        ends.insert(0, beyond)
    return Span(start, index.minimum(*ends) - start)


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
    if (iterations := iterations_of(ranges)) is None:
        return None
    tiles = []
    for values in iterations:
        pairs = [(index.substitute(span.offset, values), index.substitute(span.size, values)) for span in box]
        static = tuple((offset, size) for offset, size in pairs if isinstance(offset, int) and isinstance(size, int))
        if len(static) < len(box):
            return None
        if all(size > 0 for _, size in static):
            tiles.append(static)
    rows = (sorted({tile[axis] for tile in tiles}) for axis, _ in enumerate(box))
    return (
        None if any(may_overlap([Span(*a)], [Span(*b)]) for row in rows for a, b in itertools.pairwise(row)) else tiles
    )
