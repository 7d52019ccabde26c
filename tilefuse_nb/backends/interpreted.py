"""The `numpy` backend: the interpreter, which compiles nothing."""

import numpy as np

from tilefuse_nb.backends.registry import Backend, Request
from tilefuse_nb.interpreter.execution import NumpyKernel


def _kernel(request: Request) -> NumpyKernel:
    return NumpyKernel(request.module, request.function, request.memory, request.work, request.agreement)


BACKEND = Backend(_kernel, lambda: f"NumPy {np.__version__}", "mlir")
