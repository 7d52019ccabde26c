"""Each example becomes one loop over blocks, and computes what its definition says on every backend."""

from functools import cache

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import onnx_models
from support import require

import tilefuse_nb as tfn

FUSED = '%model = apply_registered_pass "linalg-fuse-elementwise-ops" to %root\n'
FOLDED_AND_FUSED = (
    '%folded = apply_registered_pass "linalg-fold-unit-extent-dims" to %root\n'
    '%model = apply_registered_pass "linalg-fuse-elementwise-ops" to %folded\n'
)
# The clean-up, the last op, and tile sizes that leave a remainder.
SCHEDULES = {
    "attention": (FOLDED_AND_FUSED, "%21", [1, 12]),
    "conv_block": (FUSED, "%9", [1, 4, 3]),
    "embedding": (FUSED, "%29", [1, 5]),
    "layernorm": (FOLDED_AND_FUSED, "%18", [1, 5]),
    "mlp": (FUSED, "%13", [5]),
    "quantized_matmul": (FUSED, "%8", [8, 16]),
}


@cache
def scheduled(name):
    clean_up, last, sizes = SCHEDULES[name]
    model = tfn.example(name)
    script = f'{clean_up}%last = match value "{last}" in %model\nfuse %last tile_sizes {sizes} {{use_forall}}'
    return model, model.transform(script)


@pytest.mark.parametrize("name", SCHEDULES)
def test_every_op_ends_up_in_one_loop(name):
    lines = str(scheduled(name)[1]).splitlines()
    (loop,) = [line for line in lines if "= scf.for" in line]
    depth = len(loop) - len(loop.lstrip())
    computing = [line for line in lines if "= linalg." in line or "= tensor.pad" in line]
    assert computing and all(line.startswith(" " * (depth + 1)) for line in computing)


@pytest.mark.parametrize("backend", ["numpy", "cpu", "cuda-sim"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_checks(name, backend):
    if backend != "numpy":
        require("c++")
    verdict = tfn.check(*scheduled(name), backend=backend)
    assert verdict, verdict


@pytest.mark.parametrize("name", onnx_models())
def test_matches_onnx(name):
    model, random, inputs = onnx_models()[name], np.random.default_rng(0), {}
    for argument in model.graph.input:
        shape = [size.dim_value for size in argument.type.tensor_type.shape.dim]
        is_quantized = name == "quantized_matmul"
        inputs[argument.name] = (
            random.integers(-128, 128, shape, "i1") if is_quantized else random.normal(size=shape).astype("f")
        )
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    assert len(np.unique(expected)) > 50
    for program in scheduled(name):
        np.testing.assert_allclose(program.run(*inputs.values()), expected, rtol=1e-4, atol=1e-4)


def test_embedding_is_a_gather_and_a_gelu():
    random = np.random.default_rng(0)
    table, positions = random.normal(size=(100, 32)).astype("f"), random.normal(size=(12, 32)).astype("f")
    tokens = random.integers(-100, 100, (4, 12), np.int32)
    x = table[tokens] + positions
    expected = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
    for program in scheduled("embedding"):
        np.testing.assert_allclose(program.run(table, tokens, positions), expected, atol=1e-5)


def test_an_unknown_name_lists_the_examples():
    with pytest.raises(tfn.Error, match=f"Did you mean `layernorm`\\? The examples are {', '.join(SCHEDULES)}"):
        tfn.example("layer_norm")
