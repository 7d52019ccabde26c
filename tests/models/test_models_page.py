"""The commands of docs/models.md do what the page says, with the real compilers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from support import require

import tilefuse_nb as tfn

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


FROM_ONNX, FROM_JAX, DISPATCHES, CHECK_LOG = blocks("sh")
SUMMARY, BLAME = blocks("text")


def shell(commands, folder, needs):
    path = os.pathsep.join([str(Path(require(needs)).parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-ec", commands]
    return subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)


def test_from_onnx_with_weights_and_a_dynamic_batch(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        main (float[N, 12] x) => (float[N, 10] y) { product = MatMul(x, w) y = Relu(product) }""")
    random = np.random.default_rng(0)
    x, w = random.normal(size=(3, 12)).astype("f"), random.normal(size=(12, 10)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, tmp_path / "model.onnx")
    done = shell(FROM_ONNX + DISPATCHES, tmp_path, "iree-compile")
    assert done.returncode == 0, done.stderr

    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(tfn.parse((tmp_path / "model.mlir").read_text()).run(x), expected, atol=1e-5)
    (source,) = (tmp_path / "dispatches").iterdir()
    np.testing.assert_allclose(tfn.parse(source.read_text()).run(w, x, np.zeros_like(expected)), expected, atol=1e-5)


def test_from_jax(tmp_path):
    done = shell(FROM_JAX, tmp_path, "iree-compile")
    assert done.returncode == 0, done.stderr
    random = np.random.default_rng(0)
    x, w = random.normal(size=(8, 16)).astype("f"), random.normal(size=(16, 4)).astype("f")
    program = tfn.parse((tmp_path / "model.mlir").read_text())
    np.testing.assert_allclose(program.run(x, w), np.maximum(x @ w, 0), atol=1e-5)


def test_the_log_names_the_pass(tmp_path):
    (tmp_path / "matmul.mlir").write_text(*blocks("mlir"))
    done = shell(CHECK_LOG, tmp_path, "mlir-opt-22")
    assert done.returncode == 1 and done.stdout.startswith(BLAME), done


def test_the_summary_is_as_shown():
    assert tfn.example("mlp").summary() == SUMMARY.rstrip()
