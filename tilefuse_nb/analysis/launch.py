"""The block that mapped loops need: how they may nest, and how many threads it has along each axis.

The CUDA backend, the costs and the pictures all ask here, so that a mapping means the same in each.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.barriers_as_foralls import holds_barrier
from tilefuse_nb.analysis.bounds import simplify, static_bound
from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.gpu import LEVELS, THREADS_OF, Mapping, mapping_of, owner_of
from tilefuse_nb.ir.dialects.scf import ForallOp, IfOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op

MAX_THREADS = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
PLAIN_BLOCK = 256  # threads, where the schedule does not say how many


class MappedLoop(NamedTuple):
    op: ForallOp
    mapping: Mapping
    trips: Sequence[int | None]  # the most along each of its dimensions; None where that depends on a `?`
    holds_barrier: bool
    inner: Sequence[MappedLoop]  # the outermost mapped loops in its body

    @property
    def threads(self) -> int | None:
        """How many it needs to run all its iterations at once."""
        if None in self.trips:
            return None
        return math.prod(trips or 0 for trips in self.trips) * THREADS_OF.get(self.mapping.level, 0)

    @property
    def shape(self) -> list[int] | None:
        """Its threads along x, y and z, if its dimensions are those of a block."""
        if self.mapping.level != "thread" or self.mapping.is_linear or None in self.trips:
            return None
        along = dict(zip(self.mapping.axes, self.trips))
        return [along.get(axis) or 1 for axis in range(3)]

    def lies_along(self, block: Sequence[int]) -> bool:
        """Whether thread (x, y, z) runs iteration (x, y, z). Otherwise thread n runs iteration n, in rounds."""
        return self.shape is not None and all(own <= size for own, size in zip(self.shape, block))

    def walk(self) -> Iterator[MappedLoop]:
        yield self
        for loop in self.inner:
            yield from loop.walk()


def block_shape(kernel: Sequence[MappedLoop]) -> list[int]:
    """Threads along x, y and z, for a kernel's outermost mapped loops."""
    return _sized(kernel)[0]


def _sized(kernel: Sequence[MappedLoop]) -> tuple[list[int], MappedLoop | None]:
    """The largest loop along each axis, grown until the linear ones fit too; and the last loop that made it grow.

    No thread may miss a barrier. So a loop that holds one sets the size, and a larger one runs in rounds.
    """
    loops = [loop for outer in kernel for loop in (outer.inner if outer.mapping.level == "block" else [outer])]
    waiting = [loop for loop in loops if loop.mapping.level == "thread" and loop.holds_barrier]
    needed = max((THREADS_OF.get(loop.mapping.level, 1) for loop in loops), default=1)
    shape, largest = [1, 1, 1], None
    for loop in waiting[:1] or loops:
        before = shape, needed
        if loop.shape:
            shape = [*map(max, shape, loop.shape)]
        else:
            needed = max(needed, PLAIN_BLOCK if loop.threads is None else loop.threads)
        largest = loop if before != (shape, needed) else largest
    last = 1 if shape[1] * shape[2] > 1 else 0
    shape[last] = max(shape[last], -(-needed * shape[last] // math.prod(shape)))
    return shape, largest


def why_no_launch(kernel: Sequence[MappedLoop]) -> Error | None:
    """The first thing about these loops that no GPU can run."""
    return next(_problems(kernel), None)


def _problems(kernel: Sequence[MappedLoop]) -> Iterator[Error]:
    every = [loop for outer in kernel for loop in outer.walk()]
    for loop in every:
        if not loop.mapping.is_regular:
            yield Error(
                f"CUDA cannot run a forall mapped to [{', '.join(map(str, loop.op.mapping))}]",
                loop.op.location,
                f"Map all its dimensions to one of {', '.join(f'#gpu.{level}' for level in LEVELS)}: each to its own "
                "axis, or each to its own `linear_dim_N`.",
            )
    for loop in every:
        level = loop.mapping.level
        for inner in loop.inner:
            if THREADS_OF.get(inner.mapping.level, math.inf) >= THREADS_OF.get(level, math.inf):
                yield misplaced(inner, f"a forall over {level}s")
            elif level != "block":
                yield from _crowded(inner, level)
        if level == "lane":
            yield from _crowded(loop, "warp")
    (x, y, z), largest = _sized(kernel)
    if largest and (x * y * z > MAX_THREADS or z > MAX_BLOCK[2]):
        yield Error(
            f"this forall makes the block {x} x {y} x {z} = {x * y * z:,} threads, "
            f"and CUDA allows {MAX_THREADS:,}, with at most {MAX_BLOCK[2]} along z",
            largest.op.location,
            f"Give each {largest.mapping.level} a larger tile, or each block a smaller one. A block has, along each "
            "axis, the threads of its largest forall; with `linear_dim_N` mappings only the total counts.",
        )


def misplaced(loop: MappedLoop, outer: str) -> Error:
    hint = "Nest them as blocks, warpgroups, warps and threads, each once at most; a forall may have many dimensions."
    return Error(f"a forall over {loop.mapping.level}s cannot run inside {outer}", loop.op.location, hint)


def _crowded(loop: MappedLoop, team: str) -> Iterator[Error]:
    if loop.threads and loop.threads > THREADS_OF[team]:
        member, each = "lane" if team == "warp" else loop.mapping.level, THREADS_OF[loop.mapping.level]
        message = f"this forall needs {loop.threads // each:,} {member}s, and a {team} has {THREADS_OF[team] // each}"
        yield Error(message, loop.op.location, f"Give each {member} a larger tile, or use more {team}s.")


# From the IR. The backend has its own loops, with calls inlined, and makes the same records of them.


def _mapped_loops(op: Op) -> list[MappedLoop]:
    """The op if it is a mapped loop, or else the outermost ones in it."""
    inner = [loop for region in op.regions for child in region for loop in _mapped_loops(child)]
    if not isinstance(op, ForallOp) or not (mapping := mapping_of(op)) or not mapping.level:
        return inner
    trips = [static_bound(simplify(range.trips)) for range in ranges_of(op)]
    return [MappedLoop(op, mapping, trips, holds_barrier(op), inner)]


def kernel_around(loops: Sequence[Op]) -> list[MappedLoop]:
    """The outermost mapped loops of the kernel that runs an op, given the loops around it from the outside in."""
    for loop in loops:
        levels = {*map(owner_of, loop.walk())} - {""}
        if owner_of(loop) or (levels and "block" not in levels and not carries_scalars(loop)):
            return _mapped_loops(loop)
    return []


def carries_scalars(loop: Op) -> bool:
    """Then the host runs it, and launches what is inside."""
    results = (result for op in loop.walk() if isinstance(op, (LoopLike, IfOp)) for result in op.results)
    return any(not result.type.is_tensor for result in results)
