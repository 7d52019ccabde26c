"""The few calls of CuPy that the `cuda` backend makes, with the rules that CuPy 14's source gives them.

Kernels run on the simulator. This exercises the launcher where there is no GPU; it says nothing about hardware.
"""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tilefuse_nb.codegen.simulator import SimulatedArray

SHARED_WITHOUT_ASKING = 48 * 1024


class CudaError(RuntimeError):
    pass


class Device(nullcontext):
    id, compute_capability = 0, "90"

    def __init__(self, id=0):
        super().__init__()
        self.attributes = {"MaxSharedMemoryPerBlockOptin": 227 * 1024}

    def __eq__(self, other):
        return self.id == other.id


class Array(SimulatedArray):
    device = Device()
    data = property(lambda self: SimpleNamespace(ptr=self.ctypes.data))

    def set(self, array):
        assert type(array) is np.ndarray and (array.shape, array.dtype) == (self.shape, self.dtype)
        self[...] = array

    def get(self):
        return np.array(self)


class Kernel:
    shared_size_bytes, max_dynamic_shared_size_bytes = 0, SHARED_WITHOUT_ASKING

    def __init__(self, simulator, name):
        self.simulator, self.name = simulator, name

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert type(grid) is type(block) is tuple
        if shared_mem > self.max_dynamic_shared_size_bytes:
            raise CudaError("CUDA_ERROR_INVALID_VALUE")
        values = [x if isinstance(x, Array) else np.asarray(x).reshape(())[()] for x in args]
        self.simulator.launch(self.name, *([max(1, n) for n in sizes] for sizes in (grid, block)), shared_mem, values)


def cupy(simulator=None, driver=99000, failure=None):
    def count_devices():
        if failure:
            raise CudaError(failure)
        return 1

    def load(*, path):
        assert Path(path).read_bytes().startswith(b"\x7fELF")
        return SimpleNamespace(get_function=lambda name: Kernel(simulator, name))

    cuda = SimpleNamespace(
        Device=Device,
        get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
        runtime=SimpleNamespace(
            driverGetVersion=lambda: driver, getDeviceCount=count_devices, CUDARuntimeError=CudaError
        ),
        driver=SimpleNamespace(CUDADriverError=CudaError),
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    )
    return SimpleNamespace(cuda=cuda, ndarray=Array, RawModule=load, empty=lambda *given: np.empty(*given).view(Array))
