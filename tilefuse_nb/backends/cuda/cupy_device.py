"""`cuda`: kernels on a real GPU, through CuPy. All work goes to CuPy's current stream, in order."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tilefuse_nb.backends.cuda.device import KERNEL_HEAD, DeviceArray, launch_shape
from tilefuse_nb.backends.cuda.extras import extra_for_this_machine, has_cuda_12
from tilefuse_nb.backends.cuda.kernel import CudaKernel
from tilefuse_nb.backends.cuda.resources import architectures, machine_code, nvrtc_version
from tilefuse_nb.backends.registry import Backend
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, CannotRun

_SIMULATE = "The `cuda-sim` backend runs the same kernel without a GPU."
_CUDA_12 = "run `pip install 'tilefuse-nb[cuda12]'` in a new environment."
_STALL = """extern "C" __global__ void stall(long long cycles) {
  for (const long long end = clock64() + cycles; clock64() < end;) {}
}"""
_HEAD_START = 2_000_000  # cycles: about a millisecond, in which Python can queue some tens of kernels


def _cupy() -> Any:
    """Or an error that names the first thing missing."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load: {error.__cause__ or error}"
        extra = extra_for_this_machine()
        hint = f"Run `pip install 'tilefuse-nb[{'cuda12' if has_cuda_12() else extra or 'cuda'}]'`"
        hint += "." if extra else " on a machine with an NVIDIA GPU. Here `nvidia-smi` lists none."
        raise Error(f"the `cuda` backend needs CuPy, which {cause}", hint=f"{hint}\n{_SIMULATE}") from None
    runtime = cupy.cuda.runtime
    driver = runtime.driverGetVersion() // 1000
    if not driver:
        hint = f"If this machine has an NVIDIA GPU, install its driver, so that `nvidia-smi` runs.\n{_SIMULATE}"
        raise Error("the `cuda` backend needs NVIDIA's driver, which is not installed", hint=hint)
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if "InsufficientDriver" in str(error):
            raise _too_old(driver, "this CuPy") from None
        hint = f"See what `nvidia-smi` lists, and check CUDA_VISIBLE_DEVICES.\n{_SIMULATE}"
        raise Error(f"the `cuda` backend finds no GPU ({error})", hint=hint) from None
    if (compiler := nvrtc_version()[0]) > driver:  # the driver could not load what it compiles
        raise _too_old(driver, f"NVRTC {compiler}")
    return cupy


def _too_old(driver: int, what: str) -> Error:
    hint = f"Update the driver. Or, for CUDA 12, {_CUDA_12}\n{_SIMULATE}"
    return Error(f"NVIDIA's driver is for CUDA {driver}, which is too old for {what}", hint=hint)


def _architecture(capability: int) -> str:
    """NVRTC's name for a compute capability, where 70 is 7.0."""
    known, (major, minor) = architectures(), nvrtc_version()
    if capability in known:
        return f"sm_{capability}"
    if capability > known[0]:
        age, hint = "new", f"Update NVRTC: `pip install --upgrade nvidia-cuda-nvrtc{'-cu12' * (major == 12)}`."
    else:
        age, hint = "old", f"CUDA 12 goes back to 5.0: {_CUDA_12}" if major > 12 else "Use a newer GPU."
    message = f"this GPU, of compute capability {capability / 10}, is too {age} for NVRTC {major}.{minor}"
    raise Error(message, hint=f"{hint}\n{_SIMULATE}")


def _expect_known(dtype: np.dtype[Any]) -> None:
    if dtype.name == "bfloat16" and np.lib.NumpyVersion(np.__version__) < "2.1.2":
        message = f"CuPy has bf16 only with NumPy 2.1.2 or later, and this is NumPy {np.__version__}"
        raise CannotRun(message, hint=f"Use f16 or f32, or an environment with a newer NumPy.\n{_SIMULATE}")


class Gpu:
    """The GPU that is current when this is made."""

    def __init__(self, source: str) -> None:
        self._cupy = cupy = _cupy()
        self._device = cupy.cuda.Device()
        with self._on_device(), tempfile.TemporaryDirectory() as folder:
            self.shared_limit: int = self._device.attributes["MaxSharedMemoryPerBlockOptin"]
            # Given the text, CuPy would compile with -ftz=true, which turns the smallest floats into zero.
            path = Path(folder, "kernels.cubin")
            path.write_bytes(machine_code(source, _architecture(int(self._device.compute_capability))))
            module = cupy.RawModule(path=str(path))
            self._kernels = {head["name"]: module.get_function(head["name"]) for head in KERNEL_HEAD.finditer(source)}

    def owns(self, array: object) -> bool:
        return isinstance(array, self._cupy.ndarray)

    def upload(self, array: DeviceArray) -> DeviceArray:
        _expect_known(array.dtype)
        with self._on_device():
            if self.owns(array):
                is_ready = array.flags.c_contiguous and array.data.ptr % 16 == 0 and array.device == self._device
                return array if is_ready else array.copy(order="C")
            uploaded = self._cupy.empty(array.shape, array.dtype)
            uploaded.set(np.asarray(array, order="C"))
            return uploaded

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        _expect_known(dtype)
        with self._on_device():
            return self._cupy.empty(tuple(shape), dtype)

    def zeros(self, shape: Sequence[int], dtype: np.dtype[Any]) -> DeviceArray:
        with self._on_device():
            return self._cupy.zeros(tuple(shape), dtype)

    def download(self, array: DeviceArray) -> Array:
        with self._on_device():
            return np.asarray(array.get())

    def launch(
        self, name: str, grid: Sequence[int], block: Sequence[int], shared_bytes: int, arguments: Sequence[Any]
    ) -> None:
        kernel = self._kernels[name]
        with self._on_device():
            shape = launch_shape(name, grid, block, kernel.shared_size_bytes + shared_bytes, self.shared_limit)
            if not shape:  # CuPy would run one block
                return
            if shared_bytes > kernel.max_dynamic_shared_size_bytes:
                kernel.max_dynamic_shared_size_bytes = shared_bytes
            # CuPy passes the bytes of a 0-d NumPy array as they are, whatever its dtype.
            values = tuple(argument if self.owns(argument) else np.asarray(argument) for argument in arguments)
            kernel(*shape, values, shared_mem=shared_bytes)

    def seconds(self, call: Callable[[], object]) -> float:
        """Between two CUDA events. An idle GPU would pass the first at once, and then count Python's time too."""
        cuda = self._cupy.cuda
        with self._on_device():
            start, stop = cuda.Event(), cuda.Event()
            self._stall.launch("stall", [1], [1], 0, [np.int64(_HEAD_START)])
            start.record()
            call()
            stop.record()
            stop.synchronize()
            return float(cuda.get_elapsed_time(start, stop)) / 1e3

    @cached_property
    def _stall(self) -> Gpu:
        return Gpu(_STALL)

    def __str__(self) -> str:
        name = self._cupy.cuda.runtime.getDeviceProperties(self._device.id)["name"].decode()
        return f"{name}, CuPy {self._cupy.__version__}, NVRTC {'.'.join(map(str, nvrtc_version()))}"

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        cuda = self._cupy.cuda
        try:
            with cuda.Device(self._device.id):
                yield
        except cuda.memory.OutOfMemoryError as error:
            raise CannotRun(f"the GPU has too little memory: {error}", hint="Use smaller tensors.") from None
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            hint = f"After a fault in a kernel, CUDA works again only in a new Python process. {_SIMULATE}"
            raise Error(f"the GPU reports {error}", hint=hint) from None


BACKEND = Backend(partial(CudaKernel, Gpu), lambda: str(Gpu("")), "cuda")
