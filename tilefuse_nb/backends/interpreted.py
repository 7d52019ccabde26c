"""The `numpy` backend: the interpreter, which compiles nothing."""

import numpy as np

from tilefuse_nb.backends.registry import Backend
from tilefuse_nb.interpreter.execution import NumpyKernel

BACKEND = Backend(lambda request: NumpyKernel(*request[:-1]), lambda: f"NumPy {np.__version__}", "mlir")
