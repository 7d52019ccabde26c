"""`cuda-sim`: CUDA text, compiled by the system's compiler and run on the CPU with real barriers.

A thread runs as far ahead of the others as its barriers allow. That shows a missing barrier only if the thread that
should have waited runs first, so each launch runs twice, forwards and backwards. Elements on which the two disagree
are poisoned.
"""

from __future__ import annotations

import ctypes
import math
import re
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.resources import files
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.backends import toolchain
from tilefuse_nb.backends.cpp.scalars import C_TYPES, declarations
from tilefuse_nb.backends.cuda.device import KERNEL_HEAD, LEAST_SHARED, DeviceArray, launch_shape
from tilefuse_nb.backends.cuda.kernel import CudaKernel
from tilefuse_nb.backends.interruptible import PATIENCE, call_interruptibly
from tilefuse_nb.backends.registry import Backend
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, CannotRun

_FLAGS = ("-O1", "-fno-strict-aliasing", "-fno-threadsafe-statics", "-fno-exceptions", "-ffp-contract=off")
_POISON = 0xFF
_ONE_AT_A_TIME = threading.Lock()  # shared memory and the fibers are global variables
_DTYPES = {c_type: dtype for dtype, c_type in C_TYPES.items()}

_ALIGN = r"(?:__align__\(\d+\)\s+)?"
_DYNAMIC_SHARED = re.compile(rf"extern __shared__\s+{_ALIGN}([\w ]+) (\w+)\[\];")
_STATIC_SHARED = re.compile(rf"__shared__\s+{_ALIGN}[\w ]+ (\w+)(?:\[[^\]]+\])*;")
_VECTOR = re.compile(r"\bcopy_vector<(\d+)>\(")


class _Launch(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("first_block", ctypes.c_longlong),
        ("end_block", ctypes.c_longlong),
        ("arguments", ctypes.c_void_p),
        ("dynamic_shared", ctypes.c_void_p),
        ("dynamic_bytes", ctypes.c_longlong),
        ("run_fibers", ctypes.c_void_p),
        ("wait_at", ctypes.c_void_p),
        ("is_backwards", ctypes.c_int),
        ("misaligned_bytes", ctypes.c_int),
        ("divergent_lines", ctypes.c_int * 2),
    )


class _Parameter(NamedTuple):
    name: str
    dtype: str
    is_pointer: bool
    is_written: bool


class _Kernel(NamedTuple):
    parameters: list[_Parameter]
    most_threads: float
    has_barrier: bool


class SimulatedArray(np.ndarray[Any, np.dtype[Any]]):
    """Stands for an array in a GPU's memory."""


class Simulator:
    shared_limit = LEAST_SHARED

    def __init__(self, source: str) -> None:
        self._kernels = _kernels_in(source)
        self._library = toolchain.build(_translation_unit(source, self._kernels), _FLAGS)

    def owns(self, array: object) -> bool:
        return isinstance(array, SimulatedArray)

    def upload(self, array: Array) -> DeviceArray:
        if self.owns(array) and array.flags.c_contiguous and array.ctypes.data % 16 == 0:
            return array
        return np.array(array, order="C").view(SimulatedArray)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        array = np.empty(shape, dtype)
        _bytes_of(array)[...] = 1 if array.dtype == bool else _POISON
        return array.view(SimulatedArray)

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        return np.zeros(shape, dtype).view(SimulatedArray)

    def download(self, array: DeviceArray) -> Array:
        return np.array(array)

    def launch(
        self, name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int, arguments: Sequence[Any]
    ) -> None:
        if not (shape := launch_shape(name, grid, block, shared_bytes, self.shared_limit)):
            return
        kernel = self._kernels[name]
        self._check(name, math.prod(shape[1]), arguments)
        written = [(at, array) for at, array in zip(kernel.parameters, arguments) if at.is_written]
        before = [array.copy() for _, array in written]
        self._run(name, *shape, shared_bytes, arguments, is_backwards=True)
        backwards = [array.copy() for _, array in written]
        for (_, array), old in zip(written, before):
            array[...] = old
        self._run(name, *shape, shared_bytes, arguments, is_backwards=False)
        for (parameter, array), other in zip(written, backwards):
            if parameter.name == "error":  # threads may fail different checks, and either number will do
                np.maximum(array, other, out=array)
            elif (differs := _bytes_of(array) != _bytes_of(other)).any():
                _bytes_of(array)[differs.any(axis=1)] = 1 if array.dtype == bool else _POISON

    def seconds(self, call: Callable[[], object]) -> float:
        start = perf_counter()
        call()  # a launch has ended when it returns
        return perf_counter() - start

    def _check(self, name: str, threads: int, arguments: Sequence[Any]) -> None:
        """A GPU would take the bytes of a wrong argument for a right one."""
        kernel = self._kernels[name]
        if threads > kernel.most_threads:
            raise ValueError(f"{name} has launch bounds of {kernel.most_threads:.0f} threads, but got {threads}")
        for parameter, argument in zip(kernel.parameters, arguments, strict=True):
            is_right_kind = self.owns(argument) if parameter.is_pointer else isinstance(argument, np.generic)
            if not is_right_kind or argument.dtype.name != parameter.dtype or not argument.flags.c_contiguous:
                kind = "a contiguous device array" if parameter.is_pointer else "a NumPy scalar"
                raise TypeError(f"`{parameter.name}` of {name} must be {kind} of {parameter.dtype}")

    def _run(
        self,
        name: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        arguments: Sequence[Any],
        is_backwards: bool,
    ) -> None:
        values = [np.array(x.ctypes.data, np.uintp) if self.owns(x) else np.array(x) for x in arguments]
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        shared = np.empty(shared_bytes, np.uint8)
        launch = _Launch(grid, block, 0, 0, pointers.ctypes.data, shared.ctypes.data, shared_bytes)
        launch.is_backwards = is_backwards
        is_stopped = threading.Event()

        def run_blocks(*alive: object) -> int:
            with _ONE_AT_A_TIME:
                if self._kernels[name].has_barrier:
                    launch.run_fibers, launch.wait_at = _start_fibers(math.prod(block))
                step = 1
                while launch.end_block < math.prod(grid) and not is_stopped.is_set():
                    start, launch.first_block = perf_counter(), launch.end_block
                    launch.end_block = min(math.prod(grid), launch.first_block + step)
                    self._library[f"__launch_{name}"](ctypes.byref(launch))
                    _raise_faults(name, launch)
                    step *= 2 if perf_counter() - start < PATIENCE else 1
            return 0

        if self._kernels[name].has_barrier:
            _fibers()  # built on this thread, where an interrupt ends the compiler
        call_interruptibly(partial(run_blocks, arguments, values, pointers, shared), is_stopped.set)


BACKEND = Backend(partial(CudaKernel, Simulator), toolchain.compiler, "cuda", is_simulated=True)


def _bytes_of(array: Array) -> Array:
    """A row for each element."""
    return np.asarray(array).reshape(-1).view(np.uint8).reshape(-1, array.itemsize)


def _raise_faults(name: str, launch: _Launch) -> None:
    if launch.misaligned_bytes:
        raise Error(
            f"the kernel {name} moves {launch.misaligned_bytes} bytes at once at a misaligned address",
            hint="On a GPU, the address of a vector must be a multiple of its size.",
        )
    if launch.divergent_lines[0]:
        first, second = sorted(launch.divergent_lines)
        if not first:
            raise Error(
                f"threads of the kernel {name} wait for others that never come, on line {second} of its source",
                hint="On a GPU this hangs. All 128 threads of a warpgroup must reach its barrier.",
            )
        raise Error(
            f"threads of the kernel {name} wait at different barriers, on lines {first} and {second} of its source",
            hint="On a GPU this may hang. Every thread of a block must reach the same `__syncthreads()`.",
        )


def _header(name: str) -> str:
    return (files(__package__) / name).read_text()


@cache
def _fibers() -> ctypes.CDLL:
    return toolchain.build(_header("fibers.h"), ["-O2"])


def _start_fibers(threads: int) -> tuple[ctypes.c_void_p, ...]:
    library = _fibers()
    if not library.start_fibers(threads):
        raise CannotRun(f"there is no memory for the stacks of {threads} threads", hint="Use smaller blocks.")
    return tuple(ctypes.cast(function, ctypes.c_void_p) for function in (library.run_fibers, library.wait_at))


def _kernels_in(source: str) -> dict[str, _Kernel]:
    code = re.sub(r"//.*", "", source)
    heads = list(KERNEL_HEAD.finditer(code))
    outside = code[: heads[0].start()] if heads else ""
    kernels = {}
    for head, end in zip(heads, [*(head.start() for head in heads[1:]), len(code)]):
        parameters = [_parameter(text) for text in head["parameters"].split(",") if text.strip()]
        has_barrier = bool(re.search("__sync|__barrier", outside + code[head.end() : end]))
        kernels[head["name"]] = _Kernel(parameters, float(head["threads"] or "inf"), has_barrier)
    return kernels


def _parameter(text: str) -> _Parameter:
    *words, name = re.findall(r"\w+", text)
    type = " ".join(word for word in words if word not in ("const", "__restrict__"))
    return _Parameter(name, _DTYPES[type], "*" in text, "*" in text and words[0] != "const")


def _translation_unit(source: str, kernels: dict[str, _Kernel]) -> str:
    """The text keeps its lines. Only shared memory and vectors need more than a macro."""
    text = _DYNAMIC_SHARED.sub(r"\1*& \2 = reinterpret_cast<\1*&>(__simulator::dynamic_shared);", source)
    text = _STATIC_SHARED.sub(r"\g<0> static __simulator::Shared __poisoned_\1(&\1, sizeof \1);", text)
    text = _VECTOR.sub(r"__simulator::if_aligned(\1, copy_vector<\1>, ", text)
    parts = [_header("simulator.h"), declarations(source), '#line 1 "kernel.cu"', text]
    for name, kernel in kernels.items():
        arguments = ", ".join(f"__simulator::Argument{{__values[{n}]}}" for n, _ in enumerate(kernel.parameters))
        parts.append(
            f'extern "C" void __launch_{name}(void* __launch) {{\n'
            f"  __simulator::run_grid(__launch, [](void** __values) {{ {name}({arguments}); }});\n}}"
        )
    return "\n".join(parts)
