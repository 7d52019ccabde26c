"""What a launcher needs from a GPU, real or simulated, and the limits that every CUDA launch has."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tilefuse_nb.analysis.launch import MAX_BLOCK, MAX_GRID, MAX_THREADS
from tilefuse_nb.interpreter.data import Array, CannotRun

DeviceArray = Any  # a CuPy array, or the simulator's stand-in
LEAST_SHARED = 99 * 1024  # bytes for one block, on a GPU of compute capability 8.0 or later

KERNEL_HEAD = re.compile(
    r'^\s*extern "C" __global__\s+void\s+(?:__launch_bounds__\((?P<threads>\d+)[^)]*\)\s*)?'
    r"(?P<name>\w+)\s*\((?P<parameters>[^)]*)\)",
    re.MULTILINE,
)


class Device(Protocol):
    """Made from CUDA text, whose kernels it launches."""

    shared_limit: int  # bytes for one block

    def owns(self, array: object) -> bool:
        """Whether this is a device array already."""

    def upload(self, array: Array | DeviceArray) -> DeviceArray:
        """Contiguous, and aligned to 16 bytes. A device array that is so already is not copied."""

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray: ...

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        """Unlike an upload, it does not wait for earlier launches."""

    def download(self, array: DeviceArray) -> Array: ...

    def launch(
        self, name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int, arguments: Sequence[Any]
    ) -> None:
        """`shared_bytes` counts dynamic shared memory. Arguments are device arrays, or NumPy scalars of the C type."""

    def seconds(self, call: Callable[[], object]) -> float:
        """How long the device takes over the work that the call gives it."""


def launch_shape(
    name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int, shared_limit: int
) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The grid and the block as (x, y, z), or None if there is nothing to run. Refuses what a GPU would."""
    grid, block = (tuple(map(int, (*sizes, 1, 1, 1)[:3])) for sizes in (grid, block))
    if min(*grid, *block) <= 0:
        return None
    limits = [(math.prod(block), MAX_THREADS, "threads in a block")]
    limits += [(size, most, f"threads along {axis}") for size, most, axis in zip(block, MAX_BLOCK, "xyz")]
    limits += [(size, most, f"blocks along {axis}") for size, most, axis in zip(grid, MAX_GRID, "xyz")]
    for size, most, what in [*limits, (shared_bytes, shared_limit, "bytes of shared memory")]:
        if size > most:
            hint = "Choose tile sizes that need fewer" + (", or map the longest loop to x." if "along" in what else ".")
            raise CannotRun(f"the kernel {name} needs {size:,} {what}, and the limit is {most:,}", hint=hint)
    return grid, block
