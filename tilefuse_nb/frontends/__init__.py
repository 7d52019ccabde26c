"""Python functions and models into programs. No framework is imported until its function is called."""

from tilefuse_nb.frontends.exporters.jax_functions import from_jax
from tilefuse_nb.frontends.exporters.onnx_files import from_onnx
from tilefuse_nb.frontends.exporters.torch_modules import from_torch
from tilefuse_nb.frontends.tracing import from_numpy

__all__ = ["from_jax", "from_numpy", "from_onnx", "from_torch"]
