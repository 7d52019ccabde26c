"""The backends by name. Each loads on first use."""

from __future__ import annotations

from typing import Any

from tilefuse_nb.engine.kernel import NumpyKernel, check_limits
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.nodes import Op

BACKENDS = ("numpy", "cpu", "cuda", "cuda-sim")


def expect_backend(backend: object) -> None:
    if backend not in BACKENDS:
        hint = f"{did_you_mean(str(backend), BACKENDS)} The backends are {', '.join(BACKENDS)}."
        raise Error(f"there is no `{backend}` backend", hint=hint.strip())


def make_kernel(backend: str, module: Op, function: str | None, memory: int, work: int) -> Any:
    expect_backend(backend)
    check_limits(memory, work)
    if backend == "numpy":
        return NumpyKernel(module, function, memory, work)
    if backend == "cpu":
        from tilefuse_nb.codegen.cpu import CpuKernel

        return CpuKernel(module, function, memory)
    from tilefuse_nb.codegen.cuda import CudaKernel
    from tilefuse_nb.codegen.gpu import Gpu
    from tilefuse_nb.codegen.simulator import Simulator

    return CudaKernel(module, function, memory, Gpu if backend == "cuda" else Simulator)
