"""The example models that are defined in ONNX. Weights are inputs, so a check tries many, and the files stay small."""

from __future__ import annotations

import onnx

_MODELS = {
    "mlp": """
        main (float[32, 48] x, float[48, 64] w1, float[64] b1, float[64, 16] w2, float[16] b2) => (float[32, 16] y) {
            first = Gemm(x, w1, b1)
            hidden = Relu(first)
            y = Gemm(hidden, w2, b2)
        }""",
    "layernorm": """
        main (float[4, 16, 48] x, float[48] scale, float[48] bias) => (float[4, 16, 48] y) {
            y = LayerNormalization<axis = -1, epsilon = 1e-5>(x, scale, bias)
        }""",
    "attention": """
        main (float[2, 32, 16] q, float[2, 24, 16] k, float[2, 24, 16] v) => (float[2, 32, 16] y)
        <float scale = {0.25}> {
            keys = Transpose<perm = [0, 2, 1]>(k)
            scores = MatMul(q, keys)
            scaled = Mul(scores, scale)
            weights = Softmax<axis = -1>(scaled)
            y = MatMul(weights, v)
        }""",
    "conv_block": """
        main (float[2, 3, 16, 16] image, float[8, 3, 3, 3] filter, float[8] bias) => (float[2, 8, 8, 8] y) {
            features = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(image, filter, bias)
            active = Relu(features)
            y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
        }""",
    "quantized_matmul": """
        main (int8[32, 48] a, int8[48, 24] b) => (int8[32, 24] y)
        <float a_scale = {0.0625}, int8 a_zero = {5}, float b_scale = {0.03125}, int8 b_zero = {-3},
         float y_scale = {2.0}, int8 y_zero = {2}> {
            y = QLinearMatMul(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
        }""",
}


def onnx_models() -> dict[str, onnx.ModelProto]:
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    return {name: onnx.parser.parse_model(header + text) for name, text in _MODELS.items()}
