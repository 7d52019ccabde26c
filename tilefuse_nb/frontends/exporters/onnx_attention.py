"""ONNX's Attention as the plain ONNX ops that it stands for, since IREE's importer lacks it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilefuse_nb.errors import Error

_OPTIONS = {"is_causal", "scale", "softcap", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode"}
_PLAINER = "Export the attention as MatMul and Softmax, which an opset before 23 does."


def decompose_attention(onnx: Any, graph: Any) -> bool:
    """Returns whether there was any."""
    if not any(map(_is_attention, graph.node)):
        return False
    types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    for weight in graph.initializer:
        types[weight.name] = onnx.helper.make_tensor_type_proto(weight.data_type, weight.dims).tensor_type
    nodes = [new for old in graph.node for new in (_Attention(onnx, old, types).nodes if _is_attention(old) else [old])]
    del graph.node[:]
    graph.node.extend(nodes)
    return True


def _is_attention(node: Any) -> bool:
    return bool(node.op_type == "Attention" and node.domain in ("", "ai.onnx"))


class _Attention:
    def __init__(self, onnx: Any, node: Any, types: Mapping[str, Any]) -> None:
        self.onnx, self.types, self.result = onnx, types, node.output[0]
        self.options = {option.name: onnx.helper.get_attribute_value(option) for option in node.attribute}
        self.nodes: list[Any] = []
        query, key, value, mask, past_key, past_value, lengths = (*node.input, "", "", "", "")[:7]
        _, present_key, present_value, scores = (*node.output, "", "", "")[:4]
        lacking = [*sorted(self.options.keys() - _OPTIONS), "nonpad_kv_seqlen" * bool(lengths)]
        for name in filter(None, [*lacking, "qk_matmul_output" * bool(scores)]):
            raise Error(f"Attention's `{name}` is not supported", hint=_PLAINER)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(types[query].elem_type)

        q, (_, heads, queries, width) = self.by_head(query, "q_num_heads")
        k, (_, groups, keys, _) = self.by_head(key, "kv_num_heads")
        v, _ = self.by_head(value, "kv_num_heads")
        past = self.shape(past_key)[2] if past_key else 0
        k, v = self.after_past(past_key, k, present_key), self.after_past(past_value, v, present_value)
        if heads != groups:
            k, v = (self.repeated(each, heads // groups, [0, heads, past + keys, -1]) for each in (k, v))
        result = self.attend(self.scores(q, k, width, mask, queries, past + keys, past), v, bool(mask))
        if len(self.shape(query)) == 3:
            result = self.op("Reshape", self.op("Transpose", result, perm=[0, 2, 1, 3]), self.integers([0, 0, -1]))
        self.nodes.append(onnx.helper.make_node("Identity", [result], [self.result]))

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.result}/attention/{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(kind, inputs, [name], **attributes))
        return name

    def integers(self, values: Any) -> str:
        return self.op("Constant", value=self.onnx.numpy_helper.from_array(np.array(values, np.int64)))

    def number(self, value: float) -> str:
        return self.op("Constant", value=self.onnx.numpy_helper.from_array(np.array(value, self.dtype)))

    def shape(self, name: str) -> list[int]:
        """An unknown batch is 0, which tells Reshape to keep it."""
        shape = [size.dim_value for size in self.types[name].shape.dim] if name in self.types else []
        if not shape or not all(shape[len(shape) > 2 :]):
            hint = "Export it with no dynamic axis but the batch."
            raise Error(f"Attention needs static sizes, which `{name}` lacks", hint=hint)
        return shape

    def by_head(self, name: str, option: str) -> tuple[str, list[int]]:
        """As batch x heads x tokens x width, with that shape."""
        if len(shape := self.shape(name)) == 4:
            return name, shape
        (batch, tokens, hidden), heads = shape, self.options[option]
        split = self.op("Reshape", name, self.integers([batch, tokens, heads, hidden // heads]))
        return self.op("Transpose", split, perm=[0, 2, 1, 3]), [batch, heads, tokens, hidden // heads]

    def after_past(self, past: str, new: str, present: str) -> str:
        joined = self.op("Concat", past, new, axis=2) if past else new
        if present:
            self.nodes.append(self.onnx.helper.make_node("Identity", [joined], [present]))
        return joined

    def repeated(self, heads: str, times: int, shape: list[int]) -> str:
        apart = self.op("Unsqueeze", heads, self.integers([2]))
        return self.op("Reshape", self.op("Expand", apart, self.integers([1, 1, times, 1, 1])), self.integers(shape))

    def scores(self, q: str, k: str, width: int, mask: str, queries: int, keys: int, past: int) -> str:
        products = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Mul", products, self.number(self.options.get("scale", width**-0.5)))
        if (cap := self.options.get("softcap", 0)) > 0:
            scores = self.op("Mul", self.op("Tanh", self.op("Div", scores, self.number(cap))), self.number(cap))
        if self.options.get("is_causal"):
            rows = self.op("Range", *map(self.integers, (past, past + queries, 1)))
            columns = self.op("Range", *map(self.integers, (0, keys, 1)))
            is_later = self.op("Less", self.op("Unsqueeze", rows, self.integers([1])), columns)
            scores = self.op("Where", is_later, self.number(-np.inf), scores)
        if mask and self.shape(mask)[-1] != keys:
            raise Error(f"Attention's mask `{mask}` is shorter than its {keys} keys", hint="Pad the mask.")
        if mask and self.types[mask].elem_type == self.onnx.TensorProto.BOOL:
            return self.op("Where", mask, scores, self.number(-np.inf))
        return self.op("Add", scores, self.op("CastLike", mask, scores)) if mask else scores

    def attend(self, scores: str, v: str, is_masked: bool) -> str:
        last = self.integers([3])
        top = self.op("ReduceMax", scores, last)
        powers = self.op("Exp", self.op("Sub", scores, top))
        result = self.op("MatMul", self.op("Div", powers, self.op("ReduceSum", powers, last)), v)
        if is_masked:  # a row that is wholly masked gives 0, not NaN
            return self.op("Where", self.op("Equal", top, self.number(-np.inf)), self.number(0), result)
        return result
