"""The few calls of CuPy that the `cuda` backend makes, with the rules that CuPy 14's source gives them.

Kernels run on the simulator. This exercises the launcher where there is no GPU; it says nothing about hardware.
"""

import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tilefuse_nb.backends.cuda import cupy_device, resources
from tilefuse_nb.backends.cuda.simulator import SimulatedArray, Simulator

SHARED_WITHOUT_ASKING = 48 * 1024
HOST_SECONDS, KERNEL_SECONDS, HERTZ = 30e-6, 5e-6, 2e9  # of the model in `Stream`


class CudaError(RuntimeError):
    pass


class Stream:
    """A model of time. Python takes a while over each call, and the GPU starts a job once it is queued and free."""

    now = free_at = 0.0

    @classmethod
    def queue(cls, seconds):
        cls.now += HOST_SECONDS
        cls.free_at = max(cls.free_at, cls.now) + seconds
        return cls.free_at

    @classmethod
    def wait(cls):
        cls.now = max(cls.now, cls.free_at)


class Event:
    def record(self):
        self.at = Stream.queue(0)

    def synchronize(self):
        Stream.wait()


def get_elapsed_time(start, stop):
    if stop.at > Stream.now:
        raise CudaError("cudaErrorNotReady")
    return (stop.at - start.at) * 1e3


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
        Stream.wait()  # as a copy from pageable memory may
        self[...] = array

    def get(self):
        Stream.wait()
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
        Stream.queue(KERNEL_SECONDS if self.simulator else values[0] / HERTZ)
        if self.simulator:
            shape = ([max(1, n) for n in sizes] for sizes in (grid, block))
            self.simulator.launch(self.name, *shape, shared_mem, values)


def install(monkeypatch, driver=99000, failure=None):
    """Makes `import cupy` give the stand-in."""
    sources = {}

    def machine_code(source, architecture):
        sources[code := resources.machine_code(source, architecture)] = source
        return code

    def load(*, path):
        source = sources[Path(path).read_bytes()]
        simulator = None if "clock64" in source else Simulator(source)  # that kernel only waits, for so many cycles
        return SimpleNamespace(get_function=lambda name: Kernel(simulator, name))

    def count_devices():
        if failure:
            raise CudaError(failure)
        return 1

    runtime = SimpleNamespace(
        driverGetVersion=lambda: driver,
        getDeviceCount=count_devices,
        getDeviceProperties=lambda id: {"name": b"a stand-in"},
        CUDARuntimeError=CudaError,
    )
    cuda = SimpleNamespace(
        Device=Device,
        Event=Event,
        get_elapsed_time=get_elapsed_time,
        runtime=runtime,
        driver=SimpleNamespace(CUDADriverError=CudaError),
        memory=SimpleNamespace(OutOfMemoryError=MemoryError),
    )
    cupy = SimpleNamespace(__version__="14", cuda=cuda, ndarray=Array, RawModule=load)
    cupy.empty, cupy.zeros = (lambda *given, make=make: make(*given).view(Array) for make in (np.empty, np.zeros))
    monkeypatch.setattr(cupy_device, "machine_code", machine_code)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
