"""What the cost model knows of a processor. Its rates are typical ones: they rank schedules, and predict no time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tilefuse_nb.backends.cpu.target import VectorUnit, likely_target

KB, MB = 2**10, 2**20
PORTS = 2  # a CPU's vector instructions in a cycle, and its loads
LATENCY, LOOP = 4, 6  # its cycles until a sum can be added to again, and to start a loop


class Cache(NamedTuple):
    bytes: float
    rate: float  # bytes that one core gets from it in a cycle


class Machine(NamedTuple):
    is_gpu: bool
    cores: int  # of a GPU, its multiprocessors
    vector_unit: VectorUnit
    caches: tuple[Cache, ...]  # from the nearest to main memory; on a GPU, the first is a block's shared memory
    launch: int  # the cycles that it takes to start a kernel

    def rate(self, working_set: float) -> float:
        """It falls by degrees, from when a cache is half full, since other data lies there too."""
        cycles, held = 0.0, 0.0
        for cache in self.caches:
            share = min(1.0, cache.bytes / 2 / max(working_set, 1)) ** 2
            cycles, held = cycles + (share - held) / cache.rate, share
        return 1 / cycles

    def lanes(self, itemsize: int) -> int:
        return max(self.vector_unit.bytes // itemsize, 1)


# An A100, with only the shared memory that a T4 has too.
GPU = Machine(True, 108, VectorUnit(64, 128), (Cache(64 * KB, 128), Cache(40 * MB, 32), Cache(math.inf, 10)), 8_000)


def this_cpu() -> Machine:
    target = likely_target()
    cores, unit = target.threads(), target.vector_unit
    sizes = {1: 32 * KB, 2: 512 * KB, 3: 16 * MB} | dict(_data_caches())
    caches = Cache(sizes[1], 2 * unit.bytes), Cache(sizes[2], 32), Cache(sizes[3] / cores, 7), Cache(math.inf, 4)
    return Machine(False, cores, unit, tuple(sorted(caches)), 60_000)


def _data_caches() -> Iterator[tuple[int, int]]:
    """The level and the bytes of each, where Linux lists them."""
    for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        if (size.parent / "type").read_text().strip() != "Instruction":
            yield int((size.parent / "level").read_text()), int(size.read_text().strip().removesuffix("K")) * KB
