"""A model's program gives what its own framework gives."""

import re
import shlex
import subprocess
import warnings
from importlib.util import find_spec

import numpy as np
import pytest
from numpy_support import assert_alike, normal, ops_of
from support import mlir_opt, require, require_package

import tilefuse_nb as tfn
from tilefuse_nb.frontends.exporters import lowering

slow = pytest.mark.slow
X, W = normal(4, 6), normal(6, 5)
Q, K, V = normal(2, 4, 5, 8), normal(2, 4, 7, 8), normal(2, 4, 7, 8)[::-1].copy()
MASK = (normal(5, 7) > -0.5) & (np.arange(5) != 3)[:, None]  # one row is wholly masked


@pytest.fixture
def jax():
    require_package("iree.compiler")
    return require_package("jax")


@pytest.fixture
def torch():
    require_package("iree.compiler")
    module = require_package("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def onnx():
    require_package("iree.compiler")
    require_package("onnx.reference")
    return require_package("onnx")


def agrees(program, arguments, expected):
    assert_alike(program.run(*arguments), [np.asarray(each) for each in expected], ulps=128)
    return program


def names_in(program):
    return re.findall(r"%(\w+):", program.summary().splitlines()[0])


def assert_plain_attention(program):
    """Two products, a maximum and a sum, with no reshape between them and no second search of the scores."""
    lines = program.summary().splitlines()
    sums = [number for number, line in enumerate(lines) if "sum_" in line]
    assert len(sums) == 3 and ops_of(program).count("fill") == 4
    assert not [line for line in lines[sums[0] : sums[1]] if "tensor." in line or "transpose" in line]


@pytest.mark.parametrize(
    ("name", "absent", "command"),
    [("jax", "jax", "jax"), ("torch", "torch", "torch"), ("onnx", "iree", "iree-base-compiler")],
)
def test_a_missing_package_is_named(monkeypatch, name, absent, command):
    monkeypatch.setattr(lowering, "find_spec", lambda package: package != absent or find_spec("no_such_package"))
    with pytest.raises(tfn.Error, match=rf"(?s)needs {command}.*pip install {command}.*tilefuse-nb\[{name}\]"):
        getattr(tfn, f"from_{name}")(abs)


# JAX


def from_jax(jax, function, *arguments):
    return agrees(tfn.from_jax(function, *arguments), jax.tree.leaves(arguments), jax.tree.leaves(function(*arguments)))


@slow
def test_jax_keeps_each_argument_and_arrives_tidy(jax):
    def layer(unused, x, weights):
        bias = jax.numpy.broadcast_to(jax.numpy.asarray(W[0]), (4, 5))
        return (x * 1 + 0) @ jax.numpy.asarray(W.T).T + bias + weights["shift"]

    program = from_jax(jax, layer, X, X, {"shift": W[1]})
    assert names_in(program) == ["unused", "x", "weights_shift"] and not program.steps
    assert ops_of(program) == ["constant", "constant", "fill", "matmul", "generic"]
    assert "indexing_maps" not in next(line for line in str(program).splitlines() if "linalg.matmul" in line)


@slow
@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"mask": MASK}], ids=["plain", "causal", "masked"])
def test_jax_attention(jax, options):
    arguments = (each.swapaxes(1, 2) for each in (Q, K, V))
    assert_plain_attention(from_jax(jax, lambda q, k, v: jax.nn.dot_product_attention(q, k, v, **options), *arguments))


@slow
def test_jax_types(jax):
    mask, ones = np.tri(20, dtype=bool), jax.numpy.ones((1, 1000), "bfloat16")
    program = from_jax(
        jax, lambda u, x: (u // 3 + 150, jax.numpy.where(mask, x, 0)), np.uint8([250, 3]), normal(20, 20)
    )
    mlir_opt(str(program))
    assert tfn.from_jax(lambda a: a @ a.T, ones).run(ones) == 1000
    with jax.enable_x64():
        from_jax(jax, lambda x: x * np.pi, X.astype(float))


@slow
def test_what_jax_cannot_do(jax):
    with pytest.raises(tfn.Error, match=rf"{re.escape(__file__)}:\d+:\d+: error: JAX cannot trace"):
        tfn.from_jax(lambda x: x if x.sum() > 0 else -x, X)
    with pytest.raises(tfn.Error, match="needs `sort`"):
        tfn.from_jax(jax.numpy.sort, X)


# PyTorch


def from_torch(torch, module, *arrays):
    tensors = [torch.tensor(array) for array in arrays]
    with torch.no_grad():
        results = module(*tensors)
    results = [each for each in (results if isinstance(results, tuple) else [results]) if each is not None]
    return agrees(tfn.from_torch(module, *tensors), arrays, results)


def encoder(torch):
    return torch.nn.TransformerEncoderLayer(16, 4, 24, activation="gelu", batch_first=True).eval()


@slow
def test_torch_encoder(torch):
    program = from_torch(torch, encoder(torch), normal(2, 5, 16))
    assert names_in(program) == ["src"] and not {"transpose", "broadcast"} & set(ops_of(program))
    mlir_opt(str(program))


@slow
@pytest.mark.parametrize(
    ("options", "masks"), [({"is_causal": True}, ()), ({}, (MASK,)), ({"scale": 0.3}, (normal(5, 7),))], ids=str
)
def test_torch_attention(torch, options, masks):
    attend = torch.nn.functional.scaled_dot_product_attention
    assert_plain_attention(from_torch(torch, lambda *tensors: attend(*tensors, **options), Q, K, V, *masks))


@slow
def test_torch_multihead_attention_and_grouped_heads(torch):
    heads, padding = torch.nn.MultiheadAttention(8, 2, batch_first=True).eval(), np.arange(5) > [[2], [4]]
    from_torch(torch, heads, Q[:, 0], K[:, 0], V[:, 0])
    from_torch(torch, lambda x, pad: heads(x, x, x, key_padding_mask=pad, need_weights=False), Q[:, 0], padding)
    attend = torch.nn.functional.scaled_dot_product_attention
    from_torch(torch, lambda q, k, v: attend(q, k, v, enable_gqa=True), Q, K[:, :2], V[:, :2])


@slow
def test_torch_buffers_are_constants_once_they_stand_still(torch):
    nn, image = torch.nn, normal(2, 3, 8, 8)
    net = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    net(torch.tensor(image))
    with pytest.raises(tfn.Error, match=r"(?s)changes its buffer.*eval\(\)"):
        tfn.from_torch(net, image)
    assert names_in(from_torch(torch, net.eval(), image)) == ["input"]


@slow
def test_torch_tied_weights_and_a_buffer_that_is_not_saved(torch):
    class Tied(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = torch.nn.Embedding(11, 8), torch.nn.Linear(8, 11, bias=False)
            self.head.weight = self.table.weight
            self.register_buffer("mask", torch.ones(16, 16, dtype=bool).triu(1), persistent=False)

        def forward(self, tokens):
            return self.head(self.table(tokens)).masked_fill(self.mask[:3, :11], 0)

    from_torch(torch, Tied(), np.array([[0, 10, 4]]))


@slow
def test_torch_functions(torch):
    same = torch.tensor(X)
    program = tfn.from_torch(lambda unused, a, b: (a - b, b.argmax(1)), same, same, same)
    assert names_in(agrees(program, (X, X, 3 * X), (X - 3 * X, X.argmax(1)))) == ["unused", "a", "b"]
    for function, words in [
        (lambda x: x[x > 0], "depends on a tensor's values"),
        (lambda x: x.add_(1), "writes to its argument `x`"),
        (torch.nn.Dropout(), "random numbers"),
    ]:
        with pytest.raises(tfn.Error, match=words):
            tfn.from_torch(function, same)


@slow
def test_the_passes_in_the_hint_decompose_a_dumps_attention(torch, tmp_path):
    class Attention(torch.nn.Module):
        def forward(self, q, k, v):
            return torch.nn.functional.scaled_dot_product_attention(q, k, v)

    tensors, importer = (
        tuple(map(torch.tensor, (Q, K, V))),
        require_package("iree.compiler.extras.fx_importer").FxImporter(),
    )
    importer.import_frozen_program(torch.export.export(Attention(), tensors))
    command = [require("iree-compile"), "--compile-to=input", "-", "-o", tmp_path / "FILE"]
    subprocess.run(command, input=str(importer.module_op), text=True, check=True)
    with pytest.raises(tfn.Error) as caught:
        tfn.parse((tmp_path / "FILE").read_text())
    dump = subprocess.check_output(shlex.split(caught.value.hint.splitlines()[-1]), cwd=tmp_path, text=True)
    agrees(tfn.parse(dump), (Q, K, V), [Attention()(*tensors)])


# ONNX


def saved(onnx, path, graph, opset=23, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> net {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


def from_onnx(onnx, path, **inputs):
    program = tfn.from_onnx(path)
    assert names_in(program) == list(inputs)
    return agrees(program, inputs.values(), onnx.reference.ReferenceEvaluator(str(path)).run(None, inputs))


DENSE = "(float[N, 6] x, float[4] unused) => (float[N, 5] y) { g = Gemm<transB=1>(x, w, b) y = Relu(g) }"


def test_onnx_with_a_dynamic_batch_arrives_tidy(onnx, tmp_path):
    path = saved(onnx, tmp_path / "dense.onnx", DENSE, 13, w=W.T, b=np.zeros(5, "f"))
    program = from_onnx(onnx, path, x=X, unused=X[:, 0])
    assert ops_of(program) == ["constant", "fill", "matmul", "generic"] and "addf" not in str(program)


@slow
def test_the_magic_reads_onnx(onnx, fresh_shell):
    saved(onnx, "model.onnx", DENSE, w=W.T, b=W[0])
    fresh_shell.run_cell("%load_ext tilefuse_nb\n%tileir model model.onnx --view none").raise_error()
    agrees(fresh_shell.user_ns["model"], (X, X[:, 0]), [np.maximum(X @ W + W[0], 0)])


@slow
@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ("<is_causal=1>", dict(q=Q, k=K, v=V)),
        ("", dict(q=Q, k=K, v=V, mask=MASK)),
        (
            "<q_num_heads=4, kv_num_heads=2, softcap=1.5, scale=0.3>",
            dict(q=Q[0], k=K[0, ..., :4], v=V[0], bias=normal(5, 7)),
        ),
        ("<is_causal=1>", dict(q=Q, k=Q * 2, v=-Q, bias=normal(5, 12), past_k=K, past_v=V)),
    ],
)
def test_onnx_attention(onnx, tmp_path, options, inputs):
    typed = ", ".join(f"{'bool' if a.dtype == bool else 'float'}{list(a.shape)} {name}" for name, a in inputs.items())
    result = ",".join("?" * inputs["q"].ndim)
    graph = f"({typed}) => (float[{result}] y) {{ y = Attention{options}({', '.join(inputs)}) }}"
    assert_plain_attention(from_onnx(onnx, saved(onnx, tmp_path / "attention.onnx", graph), **inputs))


@slow
def test_onnx_of_torchs_encoder(onnx, torch, tmp_path):
    model, x = torch.nn.Sequential(encoder(torch)).eval(), normal(2, 5, 16)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.tensor(x),), tmp_path / "encoder.onnx", dynamo=False, input_names=["x"])
    assert "transpose" not in ops_of(from_onnx(onnx, tmp_path / "encoder.onnx", x=x))


def test_what_is_no_onnx_model(onnx, tmp_path):
    (tmp_path / "text.onnx").write_text("hello")
    for name, words in [("text.onnx", "not a valid ONNX model"), ("absent.onnx", "cannot read")]:
        with pytest.raises(tfn.Error, match=words):
            tfn.from_onnx(tmp_path / name)


def test_irees_constants_of_bools_are_read():
    bools = normal(3, 7) > 0
    constant = f'arith.constant dense<"0x{bools.tobytes().hex()}"> : tensor<3x7xi1>'
    program = tfn.parse(f"func.func @main() -> tensor<3x7xi1> {{\n%c = {constant}\nreturn %c : tensor<3x7xi1>\n}}")
    np.testing.assert_array_equal(program.run(), bools)
