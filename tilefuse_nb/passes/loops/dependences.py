"""Dependences between iterations: whether two accesses that a step would swap may touch the same element.

What cannot be shown to be apart counts as a dependence.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import bounds, integer_sets
from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.buffers.dependences import Access, accesses, may_share_buffer
from tilefuse_nb.analysis.indices import Box, Range, Size, Span, box_of, expression, shape_of, whole
from tilefuse_nb.analysis.tiles import may_overlap
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine_loops import AffineForOp, AffineLoadOp, AffineStoreOp
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.memref import GetGlobalOp, LoadLike, ReinterpretCastOp, StoreLike, SubViewOp
from tilefuse_nb.ir.dialects.shaped import CastLike, SliceOp
from tilefuse_nb.ir.dialects.vector_memory import GatherOp, ScatterOp, TransferOp, VectorAccess
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import views_to
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.loops.counted import range_of_loop


class Footprint(NamedTuple):
    """An access, and where it lies."""

    access: Access
    scope: Op  # what is defined within it may differ from one run of the access to the next
    boxes: dict[Value, Box]  # in its memref, and in each that this is a view of

    def __str__(self) -> str:
        op, memref, changes = self.access
        where = f" at line {op.location.line}" if op.location else ""
        return f"the {'write' if changes else 'read'} of {memref or 'memory'} by {op.name}{where}"


class Offset(NamedTuple):
    """How the iterations of two accesses relate in one loop, or in two loops with equal bounds."""

    first: Range
    second: Range
    sign: int  # of the second's iteration minus the first's
    reach: int | None = None  # they are fewer than this many apart


def footprints_in(scope: Op) -> list[Footprint]:
    """Without those in a buffer that does not outlive the scope."""
    aliases, may_escape = Aliases(), any(result.type.is_memref for result in scope.results)
    return [
        Footprint(access, scope, _boxes(access.op, access.memref) if access.memref else {})
        for access in accesses(scope)
        if may_escape or not access.memref or not all(_is_private(root, scope) for root in aliases.roots(access.memref))
    ]


def _is_private(root: Value, scope: Op) -> bool:
    return _is_within(root, scope) and not root.made_by(GetGlobalOp)


def _is_within(value: Value, scope: Op) -> bool:
    owner = value.block.parent
    return owner is not None and (owner is scope or scope.encloses(owner))


def box_touched(op: Op, shaped: Value) -> Box:
    """A box around the elements that an op reads or writes of a tensor or a memref."""
    if isinstance(op, SliceOp):
        tile = whole(list(map(expression, op.sizes)))
        return _in_source(op, tile) or whole(shape_of(shaped))
    if not isinstance(op, LoadLike | StoreLike | VectorAccess) or isinstance(op, GatherOp | ScatterOp):
        return whole(shape_of(shaped))
    starts, sizes = list(map(expression, op.indices)), dict[int | None, int | None]()
    if isinstance(op, AffineLoadOp | AffineStoreOp):
        starts = op.map(starts)
    elif isinstance(op, TransferOp):
        sizes.update(zip(op.permutation_map.positions, op.vector.type.shape))
    elif isinstance(op, VectorAccess):
        sizes.update(enumerate(op.vector.type.shape, len(starts) - op.vector.type.rank))
    return [Span(start, sizes.get(axis) or 1) for axis, start in enumerate(starts)]


def _in_source(slice: SliceOp, box: Box) -> Box | None:
    """A box with an entry for each of the slice's sizes, in the coordinates of what is sliced."""
    strides = list(map(expression, slice.strides))
    if not all(bounds.at_most(1, stride) for stride in strides):
        return None
    spans = zip(box_of(slice), box, strides)
    return [Span(outer.offset + span.offset * stride, (span.size - 1) * stride + 1) for outer, span, stride in spans]


def _boxes(op: Op, memref: Value) -> dict[Value, Box]:
    views = list(views_to(memref))
    if isinstance(op, CallOp) or any(
        isinstance(view, ReinterpretCastOp) or not view.viewed.type.is_ranked for view in views
    ):
        return {}
    boxes = {memref: box_touched(op, memref)} if memref.type.is_ranked else {}
    for view in views:
        box = boxes.get(view.result)
        if box is not None and isinstance(view, SubViewOp):
            kept = dict(zip(view.kept_dimensions, box))
            box = _in_source(view, [kept.get(axis, Span(0, 1)) for axis, _ in enumerate(view.sizes)])
        elif not isinstance(view, CastLike):
            box = None
        boxes[view.viewed] = whole(shape_of(view.viewed)) if box is None else box
    return boxes


class _Instance:
    """One run of an op, with variables of its own for all that is defined within a scope."""

    def __init__(self, scope: Op) -> None:
        self.scope = scope
        self.values: dict[Atom, Index] = {}

    def of(self, expression: Index) -> Index:
        for atom in index.variables(expression):
            if atom not in self.values:
                self.values[atom] = index.variable(self._own(atom))
        return index.substitute(expression, self.values)

    def box(self, box: Box) -> Box:
        return [Span(self.of(offset), self.of(size)) for offset, size in box]

    def counter(self, range: Range | bounds.Counter) -> bounds.Counter:
        return bounds.Counter("i", lower=self.of(range.lower), upper=self.of(range.upper), step=self.of(range.step))

    def _own(self, atom: Atom) -> Atom:
        value = atom.tensor if isinstance(atom, Size) else atom
        if not isinstance(value, Value) or not _is_within(value, self.scope):
            return atom
        loop = None if value.op else value.block.parent
        if isinstance(loop, AffineForOp) and atom is loop.body.arguments[0]:
            return self.counter(range_of_loop(loop))
        range = bounds.range_of(atom)
        return self.counter(range) if range else bounds.Variable("unknown", is_size=isinstance(atom, Size))


def may_meet(first: Footprint, second: Footprint, offsets: Sequence[Offset] = (), asks_isl: bool = False) -> bool:
    """Whether they may touch one element, in iterations that relate so. In other loops each may be anywhere."""
    one, other = _Instance(first.scope), _Instance(second.scope)
    for offset in offsets:
        counter = one.counter(offset.first)
        early = late = index.variable(counter)
        if offset.sign:
            end = index.minimum(counter.upper, early + counter.step * offset.reach) if offset.reach else counter.upper
            late = index.variable(bounds.Counter("later", lower=early + counter.step, upper=end, step=counter.step))
        pair = (early, late) if offset.sign > 0 else (late, early)
        one.values[offset.first.variable], other.values[offset.second.variable] = pair
    shared = (view for view in first.boxes if view in second.boxes and not _is_within(view, first.scope))
    pairs = [(one.box(first.boxes[view]), other.box(second.boxes[view])) for view in shared]
    if not all(may_overlap(*boxes) for boxes in pairs):
        return False
    return not (asks_isl and any(integer_sets.are_apart(*boxes) for boxes in pairs))


def rivals(firsts: Iterable[Footprint], seconds: Sequence[Footprint]) -> Iterator[tuple[Footprint, Footprint]]:
    """The pairs that may be in one buffer, with a write among them."""
    for first, second in itertools.product(firsts, seconds):
        (_, one, writes), (_, other, other_writes) = first.access, second.access
        if (writes or other_writes) and (not one or not other or may_share_buffer(one, other)):
            yield first, second


def first_differences(firsts: Sequence[Range], seconds: Sequence[Range], sign: int) -> Iterator[list[Offset]]:
    """The ways in which one iteration of a nest comes before another: alike in the outer loops, and then not."""
    pairs = list(zip(firsts, seconds))
    for depth, pair in enumerate(pairs):
        yield [*(Offset(*outer, 0) for outer in pairs[:depth]), Offset(*pair, sign)]
