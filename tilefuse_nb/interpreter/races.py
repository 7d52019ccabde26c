"""Whether two iterations of a loop touch one element, judged from the slices that they really took."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilefuse_nb.interpreter.data import Array, Sizes, broadcast, with_axes
from tilefuse_nb.interpreter.lanes import Iteration, Snapshot, at_lane, first_where
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.slicing import Access, windows, with_lanes


class Group(NamedTuple):
    """What some iterations that ran together did to one tensor."""

    when: Snapshot
    writes: Sequence[Access]
    reads: Sequence[Access] = ()


class Clash(NamedTuple):
    access: Access
    element: Sizes
    iteration: Iteration
    writer: Iteration  # the other one


def find_clash(machine: Machine, groups: Sequence[Group], shape: Sizes) -> Clash | None:
    """Stamp each written element with its iteration's number, then see that each iteration finds its own."""
    depth = len(machine.lanes)
    accesses = [access for group in groups for access in (*group.writes, *group.reads)]
    if not any(group.writes for group in groups) or (len(accesses) == 1 and _plainly_apart(accesses[0], depth)):
        return None
    every = broadcast(*(access.place.lanes for access in accesses))
    outer = every[max(0, len(every) - depth) :]
    machine.reserve(outer + shape, len(shape))
    stamps, numbered, first = np.zeros(outer + shape, np.int64), [], 1
    for group in groups:
        own = group.when.shape[: len(group.when.open) - depth] + (1,) * depth
        machine.reserve((math.prod(own),), 1)
        numbered.append(np.arange(first, first + math.prod(own), dtype=np.int64).reshape(own))
        first += math.prod(own)

    def tiles(access: Access, numbers: Array) -> tuple[Array, tuple[Array, ...], Array]:
        offsets = [with_lanes(offset, numbers.shape) for offset in access.place.offsets]
        touched = math.prod(broadcast(numbers.shape, outer, access.place.lanes) + access.place.sizes)
        machine.check_room(touched // 2)
        machine.spend(touched)
        view, at = windows(stamps, access.place._replace(offsets=offsets))
        return view, at, numbers.reshape(numbers.shape + (1,) * len(shape))

    for group, numbers in zip(groups, numbered):
        for access in (access for access in group.writes if all(access.place.sizes)):
            view, at, mine = tiles(access, numbers)
            view[at] = mine if shape else mine.max()
    for group, numbers in zip(groups, numbered):
        for access in (access for access in (*group.writes, *group.reads) if all(access.place.sizes)):
            view, at, mine = tiles(access, numbers)
            found = view[at]
            foreign = (found != mine) & (found != 0)
            if foreign.any():
                where = first_where(foreign)
                lane, within = where[: len(where) - len(shape)], where[len(where) - len(shape) :]
                number = at_lane(found, where)
                other, theirs = next(pair for pair in zip(groups, numbered) if pair[1].max() >= number)
                their_lane = (*first_where(theirs == number)[: theirs.ndim - depth], *lane[len(lane) - depth :])
                offsets, _, strides = access.place
                element = tuple(at_lane(offset, lane) + n * step for offset, n, step in zip(offsets, within, strides))
                return Clash(access, element, access.when.iteration(lane), other.when.iteration(their_lane))
    return None


def _plainly_apart(access: Access, depth: int) -> bool:
    """The usual case: each loop moves its own dimension, by a tile or more at each step."""
    lanes = access.when.shape
    for axis in range(len(lanes) - depth):
        if lanes[axis] > 1 and not any(
            _moves_by(with_axes(offset, len(lanes)), axis, depth, abs((size - 1) * stride) + 1)
            for offset, size, stride in zip(*access.place)
        ):
            return False
    return True


def _moves_by(offset: Array, axis: int, depth: int, length: int) -> bool:
    inner = offset.shape[: offset.ndim - depth]
    return 1 < offset.shape[axis] == math.prod(inner) and bool((np.diff(offset, axis=axis) >= length).all())
