"""The cost model: the cycles that a group of ops takes as one kernel, at given tile sizes.

A tile of the last op is pushed back through the maps, as fusion will push it. So recomputation needs no rule: an op
whose tile does not shrink is paid for in every tile.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from tilefuse_nb.backends.cpu.arrangement import STACK_BYTES
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.reductions.corrections import Sum, maximum_in, sums_after
from tilefuse_nb.tuning.cpu_tiles import inner_on_cpu
from tilefuse_nb.tuning.gpu_tiles import inner_on_gpu
from tilefuse_nb.tuning.machines import Machine
from tilefuse_nb.tuning.nests import Access, Extents, Nest, Sizes, itemsize, producer_of, views_behind, volume
from tilefuse_nb.tuning.paragraphs import Inner, Style

_TILE = 60  # cycles to start one
_RUN = 192  # bytes that a jump in memory costs: the rest of a cache line, and a prefetcher that starts anew
_PAGE_FAULTS = 0.5  # cycles for each byte of temporaries beyond the stack, which need new pages
_MOST_COPIES = 64  # counting more would change no choice
_ALONE, _SHARED_BY_BLOCKS = 0.6, 160 * 2**10  # the time that a lone block loses; a core's shared memory
_UNEVEN = 0.04  # of a tile's time: a core that is held up makes the others wait


class Plan(NamedTuple):
    """One way to run a group."""

    tile: Extents  # of the last op's loops
    keys: int = 0  # the tile of an online reduction, if there is one
    style: Style = Style()


class Online(NamedTuple):
    maximum: Nest
    keys: Mapping[Op, int]  # for it and its sums, the loop that is cut


class Group:
    """The ops of one kernel, the last first. The fills and views between them go without saying."""

    def __init__(self, nests: Sequence[Nest], sizes: Sizes, machine: Machine) -> None:
        self.nests, self.root, self.sizes, self.machine = nests, nests[0], sizes, machine
        self.ops = {nest.op for nest in nests}
        self._inner: dict[tuple[Nest, Extents, Style], Inner] = {}
        self._shapes, self._makes = dict[Op, Extents](), dict[Value, bool]()

    def makes(self, tensor: Value) -> bool:
        if tensor not in self._makes:
            self._makes[tensor] = producer_of(tensor) in self.ops
        return self._makes[tensor]

    @cached_property
    def online(self) -> Online | None:
        for nest in self.nests:
            found = sums_after(maximum) if (maximum := maximum_in(nest.op)) else {}
            sums: dict[Op, int] = {
                op: each.key for op, each in found.items() if op in self.ops and isinstance(each, Sum)
            }
            if maximum and sums:
                return Online(nest, {nest.op: maximum.keys[0], **sums})
        return None

    @cached_property
    def split(self) -> int | None:
        """A lone reduction with too few results for the cores is cut along this loop instead."""
        root = self.root
        if len(self.nests) > 1 or not root.combiner or volume(root.domain, root.parallel) >= self.machine.cores:
            return None
        return max(root.reducing, key=root.domain.__getitem__)

    @cached_property
    def cuttable(self) -> list[int]:
        return [self.split] if self.split is not None else sorted(self.root.parallel)

    @cached_property
    def copies(self) -> dict[Nest, int]:
        """An op is computed once for each place at which slices of it are taken."""
        places: dict[Op | None, set[tuple[object, ...]]] = {self.root.op: {()}}
        for nest in self.nests:
            for access in filter(partial(self._is_inside, nest), nest.inputs + nest.outputs):
                slices = (view for view in views_behind(access.tensor) if isinstance(view, ExtractSliceOp))
                shift = tuple(tuple(view.offsets) for view in slices if any(at != 0 for at in view.offsets))
                known = places.setdefault(producer_of(access.tensor), set())
                known.update((*place, *shift) for place in islice(places[nest.op], _MOST_COPIES))
        return {nest: len(places[nest.op]) for nest in self.nests}

    def _is_inside(self, nest: Nest, access: Access) -> bool:
        return self.makes(access.tensor) and access.tensor.op is not nest.op

    def tiles(self, plan: Plan) -> dict[Nest, Extents] | None:
        """Of each op's loops. None if some tile would be no box, beyond a reshape."""
        wanted, tiles = dict[Value, Extents](), dict[Nest, Extents]()
        for nest in self.nests:
            extents = list(plan.tile if nest is self.root else nest.domain)
            for result, output in zip(nest.op.results, nest.outputs):
                for loop, size in zip(output.loops_alone, wanted.get(result, ())):
                    if loop is not None:
                        extents[loop] = size
            if plan.keys and self.online and (key := self.online.keys.get(nest.op)) is not None:
                extents[key] = min(plan.keys, extents[key])
            tiles[nest] = tuple(extents)
            for access in filter(partial(self._is_inside, nest), nest.inputs + nest.outputs):
                tensor, tile = access.tensor, access.tile(tiles[nest])
                for view in views_behind(tensor):
                    if (earlier := self._before(view, tile)) is None:
                        return None
                    tensor, tile = view.source, earlier
                wanted[tensor] = tuple(map(max, tile, wanted.get(tensor, tile)))
        return tiles

    def _before(self, view: ReassociativeReshapeOp | ExtractSliceOp, tile: Extents) -> Extents | None:
        if isinstance(view, ExtractSliceOp):
            kept = dict(zip(view.kept_dimensions, tile))
            return tuple(kept.get(axis, 1) for axis in range(view.source.type.rank))
        if view not in self._shapes:
            self._shapes[view] = tuple(max(size, 1) for size in self.sizes.shape(view.expanded))
        earlier = list[int]()
        for axis, group in enumerate(view.reassociation):
            sizes = [self._shapes[view][n] for n in group]
            if isinstance(view, ExpandShapeOp):
                part = _as_run([tile[n] for n in group], sizes)
            else:
                part = _as_box(tile[axis], sizes)
            if not part:
                return None
            earlier += part
        return tuple(earlier) or (1,) * view.source.type.rank

    def inner(self, nest: Nest, extents: Extents, style: Style) -> Inner:
        if (key := (nest, extents, style)) not in self._inner:
            self._inner[key] = (inner_on_gpu if self.machine.is_gpu else inner_on_cpu)(
                nest, extents, self.machine, style
            )
        return self._inner[key]

    def cycles(self, plan: Plan) -> float:
        machine, whole = self.machine, self.tiles(plan._replace(keys=0))
        tiles = self.tiles(plan) if plan.keys else whole
        if not tiles or not whole:
            return math.inf
        computing, moving, temporaries, staged = float(_TILE), 0.0, 0, 0
        outside: dict[Value, float] = {}
        for nest, extents in tiles.items():
            inner, repeats = self.inner(nest, extents, plan.style), math.prod(whole[nest]) / math.prod(extents)
            copies = self.copies[nest]
            computing += copies * repeats * (inner.cycles + _TILE * (repeats > 1))
            staged = staged + inner.staged if machine.is_gpu else max(staged, inner.staged)
            for access in nest.inputs:
                if self.makes(access.tensor):
                    moving += copies * repeats * access.bytes(extents)
                else:
                    cycles = self._from_memory(access, whole[nest])
                    outside[access.tensor] = max(cycles, outside.get(access.tensor, 0))
            size = copies * sum(access.bytes(extents) for access in nest.outputs)
            is_rescaled = repeats > 1 and self.online and nest.op in self.online.keys
            moving += repeats * size * (4 if is_rescaled else 1)
            temporaries += size * (nest is not self.root or repeats > 1)
        computing += sum(outside.values()) + sum(2 * self._from_memory(each, plan.tile) for each in self.root.outputs)
        working_set = temporaries + staged
        if machine.is_gpu:  # a block that does not fit cannot run, but this leads a search to one that does
            computing = (computing + moving / machine.caches[0].rate) * max(
                1, working_set / machine.caches[0].bytes
            ) ** 8
        else:
            computing += moving / machine.rate(working_set)
        count = math.prod(math.ceil(size / tile) for size, tile in zip(self.root.domain, plan.tile))
        waves = math.ceil(count / machine.cores)
        if machine.is_gpu:  # while a block waits at a barrier or for memory, only others can keep its core busy
            computing *= 1 + _ALONE / min(waves, max(_SHARED_BY_BLOCKS // max(working_set, 1), 1), 8)
        fresh = 0 if machine.is_gpu else _PAGE_FAULTS * max(temporaries - STACK_BYTES, 0)
        return machine.launch * (1 + (self.split is not None)) + fresh + computing * (waves + _UNEVEN)

    def _from_memory(self, access: Access, extents: Extents) -> float:
        """The cycles to move a tile of a tensor that lies outside the kernel."""
        tile, size, run = access.tile(extents), itemsize(access.tensor.type), 1
        for extent, length in zip(reversed(tile), reversed(access.shape)):
            run *= extent
            if extent < length:
                break
        machine, all_of_it = self.machine, math.prod(access.shape) * size
        is_kept = tile == access.shape and not machine.is_gpu  # in this core's own caches, from tile to tile
        rate = machine.rate(all_of_it if is_kept else max(all_of_it, 4 * machine.caches[-3].bytes))
        return math.prod(tile) * (size + (0 if is_kept else _RUN / run)) / rate


def _as_run(tile: Sequence[int], sizes: Sequence[int]) -> list[int]:
    """Its length, if it is all of the last dimensions, part of one, and a point of those before. Or else nothing."""
    first = next((axis for axis, extent in enumerate(tile) if extent > 1), len(tile))
    return [math.prod(tile)] * (list(tile[first + 1 :]) == list(sizes[first + 1 :]))


def _as_box(flat: int, sizes: Sequence[int]) -> list[int]:
    """Runs of that length, one after another, as a box of these dimensions. Empty if they are none."""
    box = []
    for axis in reversed(range(len(sizes))):
        if axis and flat % sizes[axis] and sizes[axis] % flat:
            return []
        box.append(min(flat, sizes[axis]))
        flat = max(flat // sizes[axis], 1)
    return box[::-1]
