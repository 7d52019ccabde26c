"""The backends by name. Each loads on first use."""

from __future__ import annotations

from typing import Any

from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.interpreter.agreement import Agreement
from tilefuse_nb.interpreter.kernel import NumpyKernel, check_limits
from tilefuse_nb.ir.nodes import Op

BACKENDS = ("numpy", "cpu", "cuda", "cuda-sim")


def expect_backend(backend: object) -> None:
    if backend not in BACKENDS:
        hint = f"{did_you_mean(str(backend), BACKENDS)} The backends are {', '.join(BACKENDS)}."
        raise Error(f"there is no `{backend}` backend", hint=hint.strip())


def make_kernel(
    backend: str, module: Op, function: str | None, memory: int, work: int, original: Op | None = None
) -> Any:
    """The arguments of each call must also fit the `original` module, from which this one was made."""
    expect_backend(backend)
    check_limits(memory, work)
    agreement = Agreement(choose_function(original, function) if original else None)
    if backend == "numpy":
        return NumpyKernel(module, function, memory, work, agreement)
    if backend == "cpu":
        from tilefuse_nb.backends.cpu.kernel import CpuKernel

        return CpuKernel(module, function, memory, agreement)
    from tilefuse_nb.backends.cuda.kernel import CudaKernel

    if backend == "cuda":
        from tilefuse_nb.backends.cuda.gpu import Gpu

        return CudaKernel(module, function, memory, agreement, Gpu)
    from tilefuse_nb.backends.cuda.simulator import Simulator

    return CudaKernel(module, function, memory, agreement, Simulator)
