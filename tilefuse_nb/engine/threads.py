"""Which thread of a block runs an iteration, going by the loops' mappings. CUDA numbers them with x fastest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.engine.census import Census
from tilefuse_nb.ir.dialects.gpu import WARP, owner_of
from tilefuse_nb.ir.dialects.scf import induction_variables
from tilefuse_nb.ir.nodes import Op

LANES = {"warp": WARP, "warpgroup": 4 * WARP}


class _Team(NamedTuple):
    """One loop that is mapped to parts of a block."""

    owner: str
    variables: dict[int, int]  # by axis, where 0 moves fastest
    has_axes: bool  # its x, y and z are the block's


def variables_by_loop(census: Census) -> list[Op]:
    """The loop of each induction variable."""
    return [loop for loop in census.trace.loops for _ in induction_variables(loop)]


def _teams(census: Census) -> Iterator[_Team]:
    loops, is_outermost = variables_by_loop(census), True
    for loop in census.trace.loops:
        if (owner := owner_of(loop)) not in ("", "block"):
            ids = [str(entry).rstrip(">")[-1] for entry in loop.attributes["mapping"]]
            axes = ["xyz".index(id) if id in "xyz" else int(id) if id.isdigit() else 0 for id in ids]
            variables = {axis: loops.index(loop) + n for n, axis in enumerate(axes)}
            yield _Team(owner, variables, is_outermost and owner == "thread" and set(ids) <= set("xyz"))
            is_outermost = False


def is_mapped(census: Census) -> bool:
    return any(_teams(census))


def block_shape(kernel: Iterable[Census]) -> list[int]:
    """Threads along x, y and z: the largest loop along each axis, grown until the other loops fit too.

    codegen/mapping.py sizes its blocks by the same rule.
    """
    shape, needed = [1, 1, 1], 1
    for census in kernel:
        for team in list(_teams(census))[:1]:
            trips = {axis: census.trips[variable] for axis, variable in team.variables.items()}
            if team.has_axes:
                shape = [max(size, trips.get(axis, 1)) for axis, size in enumerate(shape)]
            else:
                needed = max(needed, math.prod(trips.values()) * LANES.get(team.owner, 1))
    last = int(shape[1] * shape[2] > 1)
    shape[last] = max(shape[last], -(-needed * shape[last] // math.prod(shape)))
    return shape


def iterations_by_thread(
    census: Census, shape: Sequence[int]
) -> tuple[dict[int, NDArray[np.int64]], NDArray[np.bool_]]:
    """For each mapped variable, every thread's iteration of it; and which threads have one of them all."""
    member = np.arange(math.prod(shape))
    iterations, runs = {}, np.ones(len(member), bool)
    for team in _teams(census):
        position, member = np.divmod(member, LANES.get(team.owner, 1))
        for axis in range(3) if team.has_axes else sorted(team.variables):
            trips = census.trips[team.variables[axis]] if axis in team.variables else 1
            position, iteration = np.divmod(position, shape[axis] if team.has_axes else max(trips, 1))
            runs &= iteration < trips
            if axis in team.variables:
                iterations[team.variables[axis]] = np.minimum(iteration, max(trips - 1, 0))
        runs &= position == 0
    return iterations, runs


def count_threads(census: Census, shape: Sequence[int]) -> tuple[int, int]:
    """All the threads, and those that the op never gives work. With no mapping, a parallel iteration is one."""
    loops, mapped = variables_by_loop(census), is_mapped(census)
    parallel = [n for n, loop in enumerate(loops) if (owner_of(loop) if mapped else loop.name == "scf.forall")]
    busy = census.total(census.busy(parallel), parallel)
    if mapped:
        threads = math.prod(shape) * math.prod(census.trips[n] for n in parallel if owner_of(loops[n]) == "block")
        busy *= LANES.get(owner_of(loops[parallel[-1]]), 1)
    else:
        threads = math.prod(census.trips[n] for n in parallel)
    return threads, max(threads - busy, 0)
