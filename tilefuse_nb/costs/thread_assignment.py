"""Which thread of a block runs an iteration, going by the loops' mappings. CUDA numbers them with x fastest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.analysis.launch import MappedLoop, block_shape
from tilefuse_nb.costs.access_counts import LARGEST_FACTOR, AccessCounts, Factor
from tilefuse_nb.interpreter.data import broadcast
from tilefuse_nb.ir.dialects.gpu import THREADS_OF, owner_of
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.interfaces import LoopLike

_MOST_TURNS = 2**17  # of all the threads together


class Turns(NamedTuple):
    """What the threads of a block do in the mapped loops around an op. The arrays have the shape (threads, rounds)."""

    iterations: dict[int, NDArray[np.int64]]  # of each mapped variable
    runs: NDArray[np.bool_]  # where a thread has an iteration of them all
    rounds: int  # the arrays may hold only the first of these


def variables_by_loop(counts: AccessCounts) -> list[LoopLike]:
    """The loop of each induction variable."""
    return [loop for loop in counts.trace.loops for _ in loop.induction_variables]


def is_mapped(counts: AccessCounts) -> bool:
    return any(owner_of(loop) in THREADS_OF for loop in counts.trace.loops)


def _around(counts: AccessCounts, kernel: Sequence[MappedLoop]) -> list[MappedLoop]:
    """The loops that share out a block, from the outside in."""
    every = (loop for outer in kernel for loop in outer.walk())
    return [loop for loop in every if loop.op in counts.trace.loops and loop.mapping.level != "block"]


def turns_by_thread(counts: AccessCounts, kernel: Sequence[MappedLoop], most: int = _MOST_TURNS) -> Turns:
    """`kernel` has the outermost mapped loops of the op's kernel."""
    shape, loops = block_shape(kernel), variables_by_loop(counts)
    members = threads = math.prod(shape)
    member, iterations, rounds = np.arange(threads, dtype=np.int64)[:, None], dict[int, NDArray[np.int64]](), 1
    runs = np.ones((threads, 1), bool)
    for depth, loop in enumerate(_around(counts, kernel)):
        variables = {axis: loops.index(loop.op) + n for n, axis in enumerate(loop.mapping.axes)}
        each = THREADS_OF[loop.mapping.level]
        (position, member), workers, members = np.divmod(member, each), max(members // each, 1), each
        if depth == 0 and loop.lies_along(shape):
            sizes = dict(enumerate(shape))
        else:
            sizes = {axis: bound or counts.trips[n] or 1 for (axis, n), bound in zip(variables.items(), loop.trips)}
        own = -(-math.prod(sizes.values()) // workers)
        shown, rounds = min(own, max(most // runs.size, 1)), rounds * own
        runs = np.repeat(runs & (position < workers), shown, 1)
        iterations = {n: np.repeat(iteration, shown, 1) for n, iteration in iterations.items()}
        position = position + np.arange(runs.shape[1], dtype=np.int64) % shown * workers
        for axis in sorted(sizes):
            position, iteration = np.divmod(position, sizes[axis])
            trips = counts.trips[variables[axis]] if axis in variables else 1
            runs &= iteration < trips
            if axis in variables:
                iterations[variables[axis]] = np.minimum(iteration, max(trips - 1, 0))
        runs &= position == 0
    return Turns(iterations, runs, rounds)


def count_threads(counts: AccessCounts, kernel: Sequence[MappedLoop]) -> tuple[int, int]:
    """All the threads, and those that the op never gives work. With no mapping, a parallel iteration is one."""
    loops, mapped = variables_by_loop(counts), is_mapped(counts)
    parallel = [n for n, loop in enumerate(loops) if (owner_of(loop) if mapped else isinstance(loop, ForallOp))]
    factors = counts.busy(parallel)
    if not mapped:
        threads = math.prod(counts.trips[n] for n in parallel)
        return threads, max(threads - counts.total(factors, parallel), 0)
    blocks = [n for n in parallel if owner_of(loops[n]) == "block"]
    size, teams = math.prod(block_shape(kernel)), _around(counts, kernel)
    room = [size, *(THREADS_OF[loop.mapping.level] for loop in teams)]
    if all(loop.threads is not None and loop.threads <= members for loop, members in zip(teams, room)):
        busy = counts.total(factors, parallel) * room[-1]  # no thread has two iterations
    else:
        busy = counts.total(_busy_in_rounds(counts, kernel, factors, blocks), blocks)
    threads = size * math.prod(counts.trips[n] for n in blocks)
    return threads, max(threads - busy, 0)


def _busy_in_rounds(
    counts: AccessCounts, kernel: Sequence[MappedLoop], factors: Sequence[Factor], blocks: Sequence[int]
) -> list[Factor]:
    """From which iterations have work, to how many threads of each block have any."""
    factors = [factor for factor in factors if not factor.all()]
    shape = broadcast((1,) * (len(counts.loops) + 2), *(factor.shape for factor in factors))
    iterations, runs, _ = turns_by_thread(
        counts, kernel, min(_MOST_TURNS, LARGEST_FACTOR // math.prod(shape[n] for n in blocks))
    )
    busy = runs.reshape((1,) * len(counts.loops) + runs.shape)
    for factor in factors:
        whole = np.indices(factor.shape, np.intp, sparse=True)
        at = [iterations[n] if n in iterations and factor.shape[n] > 1 else whole[n] for n in range(factor.ndim)]
        busy = busy & (factor[tuple(at)] != 0)
    return [np.any(busy, -1, keepdims=True).sum(-2, np.int64, keepdims=True)]
