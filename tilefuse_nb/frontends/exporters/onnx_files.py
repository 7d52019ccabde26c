"""An ONNX model, through the importer that comes with IREE."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, stops_in_one_line
from tilefuse_nb.frontends.exporters.lowering import Port, framework, lowered
from tilefuse_nb.frontends.exporters.onnx_attention import decompose_attention
from tilefuse_nb.frontends.exporters.onnx_shapes import with_shapes
from tilefuse_nb.frontends.user_errors import first_line

_OLDEST_OPSET = 17  # IREE lacks many ops' older versions


@stops_in_one_line
def from_onnx(path: str | os.PathLike[str]) -> Program:
    """The program that an ONNX file holds. Its initializers become constants, and a size with a name becomes `?`."""
    onnx = framework("onnx")
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not a {type(path).__name__}", hint="Write one with `onnx.save`.")
    try:
        model = onnx.load(Path(path).expanduser())
        onnx.checker.check_model(model)
    except OSError as error:
        hint = f"Paths are relative to {Path.cwd()}."
        raise Error(f"cannot read {path}: {error.strerror or error}", hint=hint) from None
    except Exception as error:
        raise Error(f"{path} is not a valid ONNX model: {_cause(error)}", hint="Export it again.") from None

    def ports(values: Any) -> list[Port]:
        types = (onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type) for value in values)
        return [Port(value.name, type.startswith("UINT")) for value, type in zip(values, types)]

    try:
        model = _prepared(onnx, model)
        text = _imported(model)
    except Error:
        raise
    except Exception as error:
        raise Error(f"IREE cannot import {path}: {_cause(error)}") from None
    return lowered(text, ports(model.graph.input), ports(model.graph.output))


def _cause(error: Exception) -> str:
    return first_line(error)[:300]


def _prepared(onnx: Any, model: Any) -> Any:
    """With the shape of each value, and only ops that IREE may know."""
    if model.functions:
        model = import_module("onnx.inliner").inline_local_functions(model)
    if any(opset.version < _OLDEST_OPSET for opset in model.opset_import if opset.domain in ("", "ai.onnx")):
        model = import_module("onnx.version_converter").convert_version(model, _OLDEST_OPSET)
    # Old exporters list the weights among the inputs too.
    weights = {initializer.name for initializer in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name in weights]:
        model.graph.input.remove(value)
    model.ir_version = max(model.ir_version, 4)
    model = with_shapes(onnx, model)
    return with_shapes(onnx, model) if decompose_attention(onnx, model.graph) else model


def _imported(model: Any) -> str:
    importer = import_module("iree.compiler.extras.onnx_importer")
    info = importer.ModelInfo(model)
    module = info.create_module(context=import_module("iree.compiler.ir").Context()).operation
    importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return str(module.get_asm())
