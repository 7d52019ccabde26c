"""The bytes that a loop nest moves and holds: at each level of tiling, and with all its levels at work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import init_of
from tilefuse_nb.analysis.loop_levels import bands_of, counted, loops_around, noun_for
from tilefuse_nb.analysis.operand_boxes import Access, accesses_of, assembled
from tilefuse_nb.costs.access_counts import AccessCounts, Factor
from tilefuse_nb.costs.dataflow import input_of
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.tensor import EmptyLike, InsertSliceOp
from tilefuse_nb.ir.interfaces import LoopLike, ViewLike, destination_of, loop_of
from tilefuse_nb.ir.nodes import Op, Value

_Path = tuple[LoopLike, ...]  # the last loop of each level around an op, from the outside in


@dataclass(frozen=True)
class LevelCost:
    name: str
    depth: int
    iterations: int  # in all, with the loops around it
    bytes_moved: int
    working_set: int


class _Touch(NamedTuple):
    counts: AccessCounts
    access: Access


def level_costs(all_counts: Sequence[AccessCounts]) -> Iterator[tuple[Op, LevelCost]]:
    """Each level by its first loop, and each untiled op, as if fast memory held one whole iteration of it."""
    levels: dict[Op, tuple[int, Sequence[Op], list[AccessCounts]]] = {}
    for counts in all_counts:
        bands: Sequence[Sequence[Op]] = bands_of(counts.trace.loops)
        for depth, band in enumerate(bands or [[counts.trace.op]]):
            levels.setdefault(band[0], (depth, band, []))[2].append(counts)
    for first, (depth, band, inside) in levels.items():
        variables, tensors = _variables(band[-1]), _by_tensor(inside)
        moved = sum(_bytes(way, variables)[0] for touches in tensors for way in _transfers(touches, band[-1]))
        held = sum(_bytes(touches, variables)[1] for touches in tensors)
        name = f"untiled {first}"
        if isinstance(first, LoopLike):
            name = counted(inside[0].trips[_variables(first) - len(first.upper) : variables], noun_for(first))
        yield first, LevelCost(name, depth, inside[0].iterations(variables), moved, held)


def kernel_cost(outermost: LevelCost, inside: Sequence[AccessCounts]) -> LevelCost:
    """An outermost level, if each op fetches its slices for one of its own innermost tiles at a time.

    What the kernel makes for its own use is not fetched: it stays in fast memory until its last user has run.
    """
    paths = {counts: tuple(band[-1] for band in bands_of(counts.trace.loops)) for counts in inside}
    if all(len(path) <= 1 for path in paths.values()):
        return outermost
    kernel, moved, fetched, kept = paths[inside[0]][0], 0, Counter[_Path](), Counter[_Path]()
    for touches in _by_tensor(inside):
        is_passed_on = _is_passed_on([touch.access for touch in touches], kernel)
        shared = _home(touches, [paths[touch.counts] for touch in touches], kernel) if is_passed_on else ()
        homes: dict[_Path, list[_Touch]] = {}
        for touch in touches:
            homes.setdefault(shared or _fetched_at(touch, paths[touch.counts]), []).append(touch)
        transfers = _transfers(touches, kernel)
        for home, own in homes.items():
            variables = _variables(home[-1])
            moved += sum(_bytes([touch for touch in way if touch in own], variables)[0] for way in transfers)
            outlasts_a_tile = is_passed_on or any(paths[touch.counts] != home for touch in own)
            (kept if outlasts_a_tile else fetched)[home] += _bytes(own, variables)[1]
    held = max(fetched[path] + sum(kept[path[: n + 1]] for n, _ in enumerate(path)) for path in paths.values())
    return LevelCost(outermost.name, 0, outermost.iterations, moved, held)


def _is_passed_on(accesses: Sequence[Access], kernel: Op) -> bool:
    """Whether the kernel makes a tensor's elements for its own ops, and does not just work on a part of a result."""
    if any(access.role != "reads" and not _is_stored(access, kernel) for access in accesses):
        return True
    is_made_here = any(input_of(access) and not _is_loaded(access, kernel) for access in accesses)
    return is_made_here and any(access.role != "updates" for access in accesses)


def _fetched_at(touch: _Touch, path: _Path) -> _Path:
    """The innermost level; but a GPU thread keeps its sums in registers, through the steps that add to them."""
    if touch.access.role == "updates" and any(owner_of(loop) == "thread" for loop in path):
        movers = touch.counts.trace.movers(*(part for axis in touch.access.axes for part in axis[:2]))
        while isinstance(path[-1], ForOp) and all(number < _variables(path[-2]) for number in movers):
            path = path[:-1]
    return path


def _home(touches: Sequence[_Touch], paths: Sequence[_Path], kernel: Op) -> _Path:
    """The innermost level that has all the users of a tensor, and the whole of it if it is a temporary."""
    wholes = [access.tensor for _, access in touches if access.role != "reads" and not _is_stored(access, kernel)]

    def has_all(loop: Op) -> bool:
        return all(loop in path for path in paths) and all(_is_in(whole, loop) for whole in wholes)

    return tuple(takewhile(has_all, paths[0]))


def _variables(loop: Op) -> int:
    """How many induction variables the body of a loop sees. An untiled op stands for a loop with none."""
    return sum(len(each.upper) for each in (*loops_around(loop), loop)) if isinstance(loop, LoopLike) else 0


def _by_tensor(all_counts: Sequence[AccessCounts]) -> Iterable[list[_Touch]]:
    tensors: dict[Hashable, list[_Touch]] = {}
    for counts in all_counts:
        for placed, own in zip(counts.trace.accesses, accesses_of(counts.trace.op, {})):
            access = (
                own if own.root.made_by(AllocTensorOp) else placed
            )  # a buffer is reused, wherever its contents belong
            tensors.setdefault(_storage(access), []).append(_Touch(counts, access))
    return tensors.values()


def _transfers(touches: Sequence[_Touch], loop: Op) -> tuple[list[_Touch], list[_Touch]]:
    """Of one tensor: the touches that bring elements into an iteration of the loop, and those that take them out."""
    loads = [touch for touch in touches if _is_loaded(touch.access, loop)]
    if loads and all(touch.access.role != "writes" for touch in touches):
        loads = list(touches)  # as in the parts of a split op: each updates elements that came from outside
    return loads, [touch for touch in touches if _is_stored(touch.access, loop)]


def _is_in(value: Value, loop: Op) -> bool:
    """Whether an iteration of the loop makes the value."""
    maker = value.op or value.block.parent
    return maker is not None and loop.encloses(maker)


def _is_loaded(access: Access, loop: Op) -> bool:
    """Whether the op reads elements that were there before the iteration."""
    if not (value := input_of(access)):
        return False
    while _is_in(value, loop) and (source := _viewed(value)):
        value = source
    return not _is_in(value, loop) and not value.made_by(EmptyLike)


def _is_stored(access: Access, loop: Op) -> bool:
    """Whether the op writes elements that outlast the iteration."""
    value: Value | None = access.tensor if access.role != "reads" else None
    while value and _is_in(value, loop):
        value = _continued(value)
    return value is not None


def _continued(tensor: Value) -> Value | None:
    """The tensor that this one becomes when more tiles are put into it, as by the other parts of a split op."""
    for user in tensor.users:
        if isinstance(user, LoopLike) and tensor in user.inits:
            return assembled(user.results[user.inits.index(tensor)])
        if isinstance(user, InsertSliceOp) and user.dest is tensor:
            return assembled(user.result)
    return None


def _viewed(value: Value) -> Value | None:
    return view.viewed if (view := value.made_by(ViewLike)) else init_of(value)


def _storage(access: Access) -> Hashable:
    """Ops that begin from slices of one `tensor.empty` each make a tensor of their own."""
    value, first = access.value, None
    while access.root.made_by(EmptyLike) and (earlier := _viewed(value) or destination_of(value)):
        if not value.made_by(ViewLike):
            first = value.op or loop_of(value)
        value = earlier
    return access.root, first


def _bytes(touches: Iterable[_Touch], depth: int) -> tuple[int, int]:
    """Of one tensor, in all the iterations of the outermost `depth` loops, and in the largest."""
    touches = list({tuple(axis[:3] for axis in touch.access.axes): touch for touch in touches}.values())
    if not touches:
        return 0, 0
    lengths = [[counts.length(axis, depth) for axis in access.axes] for counts, access in touches]
    volumes = [[*own, *touch.counts.busy(range(depth))] for touch, own in zip(touches, lengths)]
    counts, loops = touches[0].counts, range(depth)
    total, largest = sum(counts.total(v, loops) for v in volumes), sum(counts.largest(v, loops) for v in volumes)
    if len(touches) > 1:  # where slices overlap, the box around them all is nearer the truth
        box = [_merged(touches, axis, own, depth) for axis, own in enumerate(zip(*lengths))]
        total, largest = min(total, counts.total(box, loops)), min(largest, counts.largest(box, loops))
    size = -(-touches[0].access.value.type.element.bits // 8)
    return total * size, largest * size


def _merged(touches: Sequence[_Touch], axis: int, lengths: Sequence[Factor], depth: int) -> Factor:
    def outer(factor: Factor) -> Factor:
        return factor.reshape((*factor.shape[:depth], 1))

    lows, highs = zip(*(counts.bounds(access.axes[axis], depth) for counts, access in touches))
    around = reduce(np.maximum, map(outer, highs)) - reduce(np.minimum, map(outer, lows))
    merged: Factor = np.minimum(around.clip(0), sum(map(outer, lengths)))
    return merged
