"""Parts of a buffer, and whether two of them overlap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most, equal
from tilefuse_nb.analysis.indices import box_of, expression, has_unit_strides, shape_of, whole
from tilefuse_nb.analysis.tiles import may_overlap, same_box, same_slice
from tilefuse_nb.ir.dialects.memref import ReinterpretCastOp
from tilefuse_nb.ir.dialects.shaped import CastLike, ReassociativeReshapeOp, SliceOp
from tilefuse_nb.ir.interfaces import views_to
from tilefuse_nb.ir.nodes import Op, Value

Step = Op | Value  # a view, or a value that shows some part which is known only at run time


class Place(NamedTuple):
    """Part of the memory that `root` was given: what these slices and reshapes pick, one after another."""

    root: Value
    path: tuple[Step, ...] = ()

    def through(self, op: Step) -> Place:
        return self if isinstance(op, CastLike) or _keeps_all(op) else Place(self.root, (*self.path, op))

    def back_or_through(self, op: Op) -> Place:
        """As `through`, but a reshape that undoes the last one leads back to where that started."""
        return Place(self.root, self.path[:-1]) if self.path and _undoes(op, self.path[-1]) else self.through(op)

    def contains(self, other: Place) -> bool:
        is_shorter = self.root is other.root and len(self.path) <= len(other.path)
        return is_shorter and all(map(_same_step, self.path, other.path))

    def equals(self, other: Place) -> bool:
        return len(self.path) == len(other.path) and self.contains(other)

    def may_overlap(self, other: Place) -> bool:
        fork = next((pair for pair in zip(self.path, other.path) if not _same_step(*pair)), None)
        return self.root is other.root and not (fork and _are_apart(*fork))


Places = tuple[Place, ...]  # a branch's result lies in one of several


def are_same(left: Places, right: Places) -> bool:
    return 0 < len(left) == len(right) and all(map(Place.equals, left, right))


def overlap(left: Sequence[Place], right: Sequence[Place]) -> bool:
    return any(a.may_overlap(b) for a in left for b in right)


def either(value: Value, choices: Sequence[Places]) -> Places:
    """Where a value lies that is one of these at run time."""
    if all(are_same(choices[0], other) for other in choices):
        return choices[0]
    return somewhere_in(value, [place for places in choices for place in places])


def somewhere_in(value: Value, places: Iterable[Place]) -> Places:
    paths: dict[Value, tuple[Step, ...]] = {}
    for root, path in places:
        shared = takewhile(lambda pair: _same_step(*pair), zip(paths.get(root, path), path))
        paths[root] = tuple(step for step, _ in shared)
    return tuple(Place(root, (*path, value)) for root, path in paths.items())


def _keeps_all(op: Step) -> bool:
    if not isinstance(op, SliceOp) or op.tile.type.rank != op.whole.type.rank:
        return False
    return has_unit_strides(op) and same_box(box_of(op), whole(shape_of(op.whole)))


def may_repeat_elements(op: Step) -> bool:
    """A stride of 0 shows one element many times, and each must be able to get its own new value."""
    strides = map(expression, op.strides if isinstance(op, SliceOp) else ())
    return not all(at_most(1, stride) or at_most(stride, -1) for stride in strides)


def _same_step(left: Step, right: Step) -> bool:
    if left is right or not (isinstance(left, SliceOp) and isinstance(right, SliceOp)):
        return left is right
    return left.kept_dimensions == right.kept_dimensions and same_slice(left, right)


def _are_apart(left: Step, right: Step) -> bool:
    boxes = [box_of(op) for op in (left, right) if isinstance(op, SliceOp) and has_unit_strides(op)]
    return len(boxes) == 2 and not may_overlap(boxes[0], boxes[1])


def place_of(memref: Value) -> Place:
    """Its root is the first memref on the way back that is not a view."""
    views = list(views_to(memref))
    place = Place(views[-1].viewed if views else memref)
    for view in reversed(views):
        place = Place(place.root, (view,)) if isinstance(view, ReinterpretCastOp) else place.back_or_through(view)
    return place


def _undoes(second: Step, first: Step) -> bool:
    if not (isinstance(first, ReassociativeReshapeOp) and isinstance(second, ReassociativeReshapeOp)):
        return False
    before, after = shape_of(first.source), shape_of(second.result)
    return len(before) == len(after) and all(map(equal, before, after))
