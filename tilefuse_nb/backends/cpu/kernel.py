"""The `cpu` backend: a C++ function, and the call to it."""

from __future__ import annotations

import ctypes
import math
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tilefuse_nb.backends.compiled import CompiledKernel, out_of_memory
from tilefuse_nb.backends.cpp.spelling import identifier
from tilefuse_nb.backends.cpu.arrangement import arrange
from tilefuse_nb.backends.cpu.source import ALIGNMENT, cpu_source
from tilefuse_nb.backends.cpu.target import cpu_target, likely_target
from tilefuse_nb.backends.interruptible import call_interruptibly
from tilefuse_nb.backends.lowering.builder import cannot_compile
from tilefuse_nb.backends.registry import Backend, Request
from tilefuse_nb.backends.toolchain import build, compiler
from tilefuse_nb.interpreter.data import Array, dtype_of

_MOST_PARAMETERS = 1022  # ctypes passes 1,024, and two are ours
_HUGE_PAGE, _KEPT_BYTES = 2 * 2**20, 32 * 2**20
_Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_double)


class _Runtime(ctypes.Structure):
    """As in cpu.h."""

    _fields_ = (
        ("allocate", _Allocator),
        ("memory_limit", ctypes.c_double),
        ("threads", ctypes.c_int),
        ("stop", ctypes.c_int),
    )


class _Memory:
    """The arrays of one call, by their addresses. `spare` are the last call's temporaries: fresh pages are slow."""

    def __init__(self, limit: int, spare: list[Array]) -> None:
        self.limit, self.spare, self.arrays = min(limit, sys.maxsize // 2), spare, dict[int, Array]()

    def allocate(self, size: float) -> int | None:
        if not 0 <= size <= self.limit - sum(array.size for array in self.arrays.values()):
            return None
        number = next((n for n, array in enumerate(self.spare) if array.size == int(size)), None)
        try:
            array = _aligned(int(size)) if number is None else self.spare.pop(number)
        except MemoryError:
            return None
        self.arrays[address := array.ctypes.data] = array
        return int(address)

    def worth_keeping(self) -> list[Array]:
        arrays = [array for array in self.arrays.values() if array.size]
        return arrays if sum(array.size for array in arrays) <= _KEPT_BYTES else []


def _aligned(size: int) -> Array:
    """On Linux, NumPy asks for huge pages for a large array, and gets those that lie wholly inside it."""
    unit = _HUGE_PAGE if size >= _HUGE_PAGE else ALIGNMENT
    block = np.empty(size + -size % unit + unit, np.uint8)
    return block[-block.ctypes.data % unit :][:size]


class CpuKernel(CompiledKernel):
    def __init__(self, request: Request) -> None:
        super().__init__(request, is_gpu=False)
        if (count := len(self._lowered.parameters)) > _MOST_PARAMETERS:
            why = f"it has {count:,} arguments, `?` sizes and constant tensors, and `cpu` takes {_MOST_PARAMETERS:,}"
            raise cannot_compile(self._function, why)
        self._target = likely_target() if request.is_only_read else cpu_target()
        name = f"{identifier(self._lowered.name)}_on_cpu"
        arrange(self._lowered, self._target.vector_unit)
        self._source = cpu_source(self._lowered, name, self._target.has_openmp)
        if not request.is_only_read:
            self._native = getattr(build(self._source, self._target.flags), name)
        self._latest, self._spare = 0.0, deque[list[Array]](maxlen=1)

    def _stopwatch(self, arguments: Sequence[Any]) -> Callable[[], float]:
        def seconds() -> float:
            self(*arguments)
            return self._latest  # in native code, without Python's time and the way to the kernel's thread

        return seconds

    def _run(self, given: Sequence[Any]) -> list[Any]:
        arguments, results, spare = self._arguments(given), self._lowered.results, list[Array]()
        with suppress(IndexError):  # another thread's call may have them
            spare = self._spare.pop()
        memory = _Memory(self._memory, spare)
        answer = (ctypes.c_longlong * sum(1 + len(shape) for shape in results.values()))()
        values = [*map(_as_c, arguments.values())]
        runtime = _Runtime(_Allocator(memory.allocate), memory.limit, self._target.threads())

        def call() -> int:
            start = perf_counter()
            failure: int = self._native(*values, ctypes.byref(runtime), answer)
            self._latest = perf_counter() - start
            return failure

        if failure := call_interruptibly(call, stop=partial(setattr, runtime, "stop", 1)):
            raise self._error(failure) if failure > 0 else out_of_memory(self._memory)
        numbers, outputs = iter(answer), []
        for buffer, sizes in results.items():
            array = memory.arrays.pop(next(numbers)).view(dtype_of(buffer.element))
            shape = [next(numbers) for _ in sizes]
            outputs.append(array[: math.prod(shape)].reshape(shape))
        self._spare.append(memory.worth_keeping())
        return outputs


BACKEND = Backend(CpuKernel, compiler, "c++")


def _as_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value if value.flags.c_contiguous and value.flags.aligned else value.copy()
        return value.ctypes.data_as(ctypes.c_void_p)  # which keeps the array alive
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
