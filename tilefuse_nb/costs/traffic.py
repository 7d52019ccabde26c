"""The bytes that a loop nest moves and holds: at each level of tiling, and with all its levels at work."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import takewhile

import numpy as np

from tilefuse_nb.analysis.loop_levels import bands_of, counted, noun_for
from tilefuse_nb.analysis.registers import is_on_registers, unmasked, with_mask
from tilefuse_nb.costs.access_counts import AccessCounts, Factor
from tilefuse_nb.costs.touches import Touch, by_tensor, is_in, is_passed_on, kept_inside, transfers_of, variables_in
from tilefuse_nb.desugaring.vector_builder import lengths
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.vector_memory import VectorAccess
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Type

_Path = tuple[LoopLike, ...]  # the last loop of each level around an op, from the outside in


@dataclass(frozen=True)
class LevelCost:
    name: str
    depth: int
    iterations: int  # in all, with the loops around it
    bytes_moved: int
    working_set: int


def by_kernel(all_counts: Sequence[AccessCounts]) -> dict[Op, list[AccessCounts]]:
    """By outermost loop, or by untiled op. A run of untiled ops on registers goes by the first of them."""
    kernels: dict[Op, list[AccessCounts]] = {}
    run: Op | None = None
    for counts in all_counts:
        op, loops = counts.trace.op, counts.trace.loops
        run = (run or op) if not loops and is_on_registers(op) else None
        kernels.setdefault(loops[0] if loops else run or op, []).append(counts)
    return kernels


def level_costs(all_counts: Sequence[AccessCounts]) -> Iterator[tuple[Op, LevelCost]]:
    """Each level by its first loop, and each untiled op, as if fast memory held one whole iteration of it."""
    levels: dict[Op, tuple[int, Sequence[Op], list[AccessCounts]]] = {}
    for kernel, inside in by_kernel(all_counts).items():
        for counts in inside:
            bands: Sequence[Sequence[Op]] = bands_of(counts.trace.loops)
            for depth, band in enumerate(bands or [[kernel]]):
                levels.setdefault(band[0], (depth, band, []))[2].append(counts)
    for first, (depth, band, inside) in levels.items():
        variables, tensors = variables_in(band[-1]), by_tensor(inside)
        moved = sum(_bytes(way, variables)[0] for touches in tensors for way in transfers_of(touches, band[-1]))
        held = sum(_bytes(touches, variables)[1] for touches in tensors)
        name = f"untiled {first}" + f" and {len(inside) - 1:,} more" * (len(inside) > 1)
        if isinstance(first, LoopLike):
            name = counted(inside[0].trips[variables_in(first) - len(first.upper) : variables], noun_for(first))
        yield first, LevelCost(name, depth, inside[0].iterations(variables), moved, held)


def kernel_cost(outermost: LevelCost, inside: Sequence[AccessCounts]) -> LevelCost:
    """An outermost level, if each op fetches its slices for one of its own innermost tiles at a time.

    What the kernel makes for its own use is not fetched: it stays in fast memory until its last user has run.
    """
    paths = {counts: tuple(band[-1] for band in bands_of(counts.trace.loops)) for counts in inside}
    loaded_before = sum(map(_vector_bytes, (value for loop in inside[0].trace.loops[:1] for value in loop.needs())))
    if all(len(path) <= 1 for path in paths.values()):
        return replace(outermost, working_set=outermost.working_set + loaded_before)
    kernel, moved, fetched, kept = paths[inside[0]][0], 0, Counter[_Path](), Counter[_Path]()
    for touches in by_tensor(inside):
        passed_on = is_passed_on(touches, kernel)
        shared = _home(touches, [paths[touch.counts] for touch in touches], kernel) if passed_on else ()
        homes: dict[_Path, list[Touch]] = {}
        for touch in touches:
            homes.setdefault(shared or _fetched_at(touch, paths[touch.counts]), []).append(touch)
        transfers = transfers_of(touches, kernel)
        for home, own in homes.items():
            variables = variables_in(home[-1])
            here = {(touch.counts, touch.access.value) for touch in own}
            ways = ([touch for touch in way if (touch.counts, touch.access.value) in here] for way in transfers)
            moved += sum(_bytes(way, variables)[0] for way in ways)
            outlasts_a_tile = passed_on or any(paths[touch.counts] != home or _is_hoisted(touch) for touch in own)
            (kept if outlasts_a_tile else fetched)[home] += _bytes(own, variables)[1]
    held = max(fetched[path] + sum(kept[path[: n + 1]] for n, _ in enumerate(path)) for path in paths.values())
    return LevelCost(outermost.name, 0, outermost.iterations, moved, held + loaded_before)


def _vector_bytes(value: Value) -> int:
    """Of a vector that was loaded."""
    is_loaded = value.type.is_vector and unmasked(value).made_by(VectorAccess)
    return math.prod(lengths(value)) * bytes_of(value.type.element) if is_loaded else 0


def bytes_of(element: Type) -> int:
    return -(-element.bits // 8)


def _is_hoisted(touch: Touch) -> bool:
    """Whether a load's registers stay full through a loop that follows it."""
    loads = (with_mask(op) for op in touch.access.by)
    users = (user.ancestor_in(load.block) for load in loads for result in load.results for user in result.users)
    return touch.access.role != "writes" and any(isinstance(user, LoopLike) for user in users)


def _fetched_at(touch: Touch, path: _Path) -> _Path:
    """The innermost level; but a GPU thread keeps its sums in registers, through the steps that add to them."""
    if touch.access.role == "updates" and any(owner_of(loop) == "thread" for loop in path):
        movers = touch.counts.trace.movers(*(part for axis in touch.access.axes for part in axis[:2]))
        while isinstance(path[-1], ForOp) and all(number < variables_in(path[-2]) for number in movers):
            path = path[:-1]
    return path


def _home(touches: Sequence[Touch], paths: Sequence[_Path], kernel: Op) -> _Path:
    """The innermost level that has all the users of a tensor, and the whole of it if it is a temporary."""
    wholes = [touch.access.tensor for touch in kept_inside(touches, kernel) if is_in(touch.access.tensor, kernel)]

    def has_all(loop: Op) -> bool:
        return all(loop in path for path in paths) and all(is_in(whole, loop) for whole in wholes)

    return tuple(takewhile(has_all, paths[0]))


def _bytes(touches: Iterable[Touch], depth: int) -> tuple[int, int]:
    """Of one tensor, in all the iterations of the outermost `depth` loops, and in the largest."""
    touches = list({tuple(axis[:3] for axis in touch.access.axes): touch for touch in touches}.values())
    if not touches:
        return 0, 0
    sides = [[counts.length(axis, depth) for axis in access.axes] for counts, access in touches]
    volumes = [[*own, *touch.counts.busy(range(depth))] for touch, own in zip(touches, sides)]
    counts, loops = touches[0].counts, range(depth)
    total, largest = sum(counts.total(v, loops) for v in volumes), sum(counts.largest(v, loops) for v in volumes)
    if len(touches) > 1:  # where slices overlap, the box around them all is nearer the truth
        box = [_merged(touches, axis, own, depth) for axis, own in enumerate(zip(*sides))]
        total, largest = min(total, counts.total(box, loops)), min(largest, counts.largest(box, loops))
    size = bytes_of(touches[0].access.value.type.element)
    return total * size, largest * size


def _merged(touches: Sequence[Touch], axis: int, sides: Sequence[Factor], depth: int) -> Factor:
    def outer(factor: Factor) -> Factor:
        return factor.reshape((*factor.shape[:depth], 1))

    lows, highs = zip(*(counts.bounds(access.axes[axis], depth) for counts, access in touches))
    around = reduce(np.maximum, map(outer, highs)) - reduce(np.minimum, map(outer, lows))
    merged: Factor = np.minimum(around.clip(0), sum(map(outer, sides)))
    return merged
