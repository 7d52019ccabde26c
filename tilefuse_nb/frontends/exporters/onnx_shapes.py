"""The shape of each value of an ONNX graph.

An exporter computes a Reshape's target with Shape, Slice, Mod and the like. ONNX's inference gives up at some of them,
and IREE at a value of unknown rank. So what depends on static sizes alone is computed here, by ONNX's own evaluator.
"""

from __future__ import annotations

import math
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np

_SHAPE_ELEMENTS = 64  # a constant with more is data


def with_shapes(onnx: Any, model: Any) -> Any:
    while True:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        if not _fold_shape_arithmetic(onnx, model):
            return model


def _static_shapes(graph: Any) -> dict[str, list[int]]:
    types = ((value.name, value.type.tensor_type) for value in (*graph.input, *graph.value_info, *graph.output))
    shapes = {name: [size.dim_value for size in type.shape.dim] for name, type in types if type.HasField("shape")}
    return {name: shape for name, shape in shapes.items() if all(shape)}


def _fold_shape_arithmetic(onnx: Any, model: Any) -> bool:
    graph, changed = model.graph, False
    shapes, opsets = _static_shapes(graph), {opset.domain: opset.version for opset in model.opset_import}
    small = (weight for weight in graph.initializer if math.prod(weight.dims) <= _SHAPE_ELEMENTS)
    known = {weight.name: onnx.numpy_helper.to_array(weight) for weight in small}
    for node in graph.node:
        inputs = {name: known.get(name) for name in node.input if name}
        if node.op_type in ("Shape", "Size") and node.input[0] in shapes:
            inputs = {node.input[0]: np.broadcast_to(0, shapes[node.input[0]])}
        is_small = len(node.output) == 1 and math.prod(shapes.get(node.output[0], [])) <= _SHAPE_ELEMENTS
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))
        if not is_small or is_random or any(value is None for value in inputs.values()):
            continue
        with suppress(Exception):  # an op that the evaluator lacks is left to IREE
            (result,) = import_module("onnx.reference").ReferenceEvaluator(node, opsets).run(None, inputs)
            if result.size <= _SHAPE_ELEMENTS:
                known[node.output[0]] = result
                if node.op_type != "Constant":
                    value = onnx.numpy_helper.from_array(np.asarray(result))
                    node.CopyFrom(onnx.helper.make_node("Constant", [], list(node.output), value=value))
                    changed = True
    return changed
