"""Every scalar op, on every type that compiles, against the NumPy interpreter."""

import ctypes
from functools import cache

import numpy as np
import pytest
from backend_support import require_gpu, require_nvrtc
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.backends import toolchain
from tilefuse_nb.backends.cpp import scalars
from tilefuse_nb.backends.cuda import resources
from tilefuse_nb.backends.cuda.cupy_device import Gpu
from tilefuse_nb.backends.cuda.simulator import Simulator
from tilefuse_nb.interpreter.data import CannotRun, dtype_of
from tilefuse_nb.ir import read_module, source
from tilefuse_nb.ir.dialects.flags import ROUNDING_MODES
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, CmpFOp, CmpIOp, SIToFPOp
from tilefuse_nb.ir.nodes import Block
from tilefuse_nb.ir.types import parse_type

TYPES = [
    parse_type(text) for text in ("i1", "i4", "i8", "i16", "i32", "i48", "i64", "index", "f16", "bf16", "f32", "f64")
]
OPS = [name for name in SCALAR_OPS if not name.startswith("complex.")]
CASTS = {  # by whether the source and the target are floats
    (True, True): "extf truncf bitcast",
    (True, False): "fptosi fptoui bitcast",
    (False, True): "sitofp uitofp bitcast",
    (False, False): "extsi extui trunci index_cast index_castui bitcast",
}
ROUNDED_ONCE = "arith. math.abs math.ceil math.floor math.round math.trunc math.copysign math.clampf math.sqrt"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def edge_values(type):
    dtype = dtype_of(type)
    if type.is_float:
        plain = [0, 0.3, 0.5, 1, 1.5, 2.5, 7, 127.9, 128.5, 256, 65519, 65520, 2**31, 2**63, 2.0**64, 1e39, np.inf]
        plain += [2.0**-14, 3e-8, 1e-40, 1e-310, 1 + 2**-8, 1 + 2**-11, 1 + 2**-24]
        return np.array([*plain, *(-float(x) for x in plain), np.nan]).astype(dtype)
    if type.bits == 1:
        return np.array([False, True])
    low, bits = -(2 ** (type.bits - 1)), type.bits
    plain = [0, 1, -1, 2, -2, 3, 7, -7, 100, bits - 1, bits, low, low + 1, -low - 1, 0x123456789ABCDEF1, 2**32 + 5]
    low = low * (dtype.kind == "i")
    return np.array([(x - low) % 2**bits + low for x in plain], dtype)


def parameters_on(type):
    return {"a": type, "b": type, "c": type, "flag": parse_type("i1"), "n": parse_type("i32")}


def header(type):
    return ", ".join(f"%{name}: tensor<?x{type}>" for name, type in parameters_on(type).items())


def parsed(text, type):
    results = "%r:2" if "extended" in text or "sincos" in text else "%r"
    try:
        module = read_module(source(f"func.func @main({header(type)}) {{ {results} = {text}\n return }}", "case"))
    except tfn.Error:
        return None
    return next(op for op in module.walk() if op.name in OPS)


@cache
def forms(type):
    """Each way to write an op that is no cast on this type, with {0} for the type. The parser picks."""
    special = {
        **{kind.name: [f"{word}, %a, %b : {{0}}" for word in kind.predicates] for kind in (CmpIOp, CmpFOp)},
        "arith.select": ["%flag, %a, %b : tensor<?xi1>, {0}"],
        "arith.addui_extended": ["%a, %b : {0}, tensor<?xi1>"],
        "math.fpowi": ["%a, %n : {0}, tensor<?xi32>"],
        "math.clampf": ["%a to [%b, %c] : {0}"],
    }
    usual = ["%a : {0}", "%a, %b : {0}", "%a, %b, %c : {0}"]
    tried = [f"{name} {rest}" for name in OPS for rest in special.get(name, usual)]
    return [form for form in tried if parsed(form.format(f"tensor<?x{type}>"), type)]


def spellings(type):
    yield from (form.format(f"tensor<?x{type}>") for form in forms(parse_type("f32" if type.is_float else "i32")))
    for target in TYPES:
        for name in CASTS[type.is_float, target.is_float].split():
            for mode in ["", *ROUNDING_MODES] if name == "truncf" else [""]:
                yield f"arith.{name} %a {mode} : tensor<?x{type}> to tensor<?x{target}>"


class Cases:
    """All the ops on one type, as one MLIR function and as one C++ loop body."""

    def __init__(self, type):
        self.type = type
        a, b = (grid.ravel() for grid in np.meshgrid(*[edge_values(type)] * 2))
        random = np.random.default_rng(0)
        self.inputs = [a, b, random.permutation(a), random.random(a.size) < 0.5, random.integers(-3, 4, a.size, "i4")]
        self.types = parameters_on(type)
        self.ops = {text: op for text in spellings(type) if (op := parsed(text, type))}
        self.results = [(text, op, result) for text, op in self.ops.items() for result in op.results]

    def source(self, head, loop, cuda):
        parameters = ", ".join(f"const {scalars.c_type(type)}* {name}s" for name, type in self.types.items())
        lines = [f"const {scalars.c_type(type)} {name} = {name}s[i];" for name, type in self.types.items()]
        texts = (text for op in self.ops.values() for text in scalars.expressions(op, [x.name for x in op.operands]))
        for row, (text, (*_, result)) in enumerate(zip(texts, self.results, strict=True)):
            lines.append(f"(({scalars.c_type(result.type)}*)(out + {row * self.inputs[0].size}))[i] = {text};")
        return (
            f'extern "C" {head} on_{self.type}({parameters}, long long* out) {{ {loop} {{\n' + "\n".join(lines) + "}}\n"
        )

    def output(self):
        return np.zeros((len(self.results), self.inputs[0].size), np.int64)

    def program(self):
        lines = [f"%r{n}:{len(op.results)} = {text}" for n, (text, op) in enumerate(self.ops.items())]
        names = ", ".join(f"%r{n}#{k}" for n, op in enumerate(self.ops.values()) for k, _ in enumerate(op.results))
        types = ", ".join(str(result.type) for *_, result in self.results)
        body = "\n".join([*lines, f"return {names} : {types}"])
        return tfn.parse(f"func.func @main({header(self.type)}) -> ({types}) {{ {body} }}")

    @cache  # noqa: B019
    def expected(self):
        return self.program().run(*self.inputs)

    def check(self, out):
        a, b = self.inputs[:2]
        faults = []
        for (text, op, _), row, expected in zip(self.results, out, self.expected(), strict=True):
            got = row.view(expected.dtype)[: a.size]
            if (wrong := np.flatnonzero(~agrees(op, got, expected) & is_defined(op, a, b))).size:
                faults.append(f"{text} on {a[wrong[0]]}, {b[wrong[0]]}: {got[wrong[0]]}, not {expected[wrong[0]]}")
        assert not faults, "\n".join(faults)


def is_defined(op, a, b):
    """Where MLIR gives no poison."""
    bits = op.results[0].type.element.bits
    if op.name in ("arith.shli", "arith.shrsi", "arith.shrui"):
        return (b >= 0) & (b < bits)
    if op.name.endswith(("divsi", "divui", "remsi", "remui")):
        return b != 0
    if op.name in ("arith.fptosi", "arith.fptoui"):
        low, whole = -(2.0 ** (bits - 1)) * (op.name == "arith.fptosi"), np.trunc(a.astype(float))
        return (low <= whole) & (whole < low + 2.0**bits)
    return True


def agrees(op, got, expected):
    if not op.results[0].type.element.is_float:
        return got == expected
    got_bits, expected_bits = (x.view(f"i{x.itemsize}").astype(object) for x in (got, expected))
    steps = 0 if op.name.startswith(tuple(ROUNDED_ONCE.split())) else 1 if got.itemsize == 2 else 4
    same = (abs(got_bits - expected_bits) <= steps) | (np.isnan(got) & np.isnan(expected))
    return same | ((got == 0) & (expected == 0) & ("numf" in op.name))  # which zero these give is left open


@pytest.fixture(scope="module")
def cases():
    require("c++")
    return [Cases(type) for type in TYPES]


def whole_source(cases, cuda):
    head, loop = ("__global__ void", "const int i = blockIdx.x;") if cuda else ("void", "for (int i = 0; i < {}; ++i)")
    code = "".join(each.source(head, loop.format(each.inputs[0].size), cuda) for each in cases)
    return scalars.prelude(code, cuda) + code


def test_every_op_has_a_case(cases):
    assert {op.name for each in cases for op in each.ops.values()} == set(OPS)


@pytest.mark.slow
def test_ops_on_the_cpu(cases, compiler):
    """The inputs are repeated so far that all of them fall in whole vectors."""
    for each in cases:
        kernel, size = each.program().compile("cpu"), each.inputs[0].size
        each.check(kernel(*(np.resize(x, size + 64) for x in each.inputs)))


def test_ops_in_the_simulator_have_no_undefined_behaviour(cases, monkeypatch, capfd):
    monkeypatch.setenv(
        "CXXFLAGS", "-O0 -fsanitize=shift,integer-divide-by-zero,signed-integer-overflow,float-cast-overflow"
    )
    device = Simulator(whole_source(cases, cuda=True))
    for each in cases:
        arguments = [device.upload(x) for x in [*each.inputs, each.output()]]
        device.launch(f"on_{each.type}", [each.inputs[0].size], [1], 0, arguments)
        each.check(device.download(arguments[-1]))
    assert "runtime error" not in capfd.readouterr().err


@pytest.mark.gpu
def test_ops_on_a_gpu():
    require_gpu()
    for each in map(Cases, TYPES):
        device = Gpu(whole_source([each], cuda=True))
        arguments = [device.upload(x) for x in [*each.inputs, each.output()]]
        device.launch(f"on_{each.type}", [each.inputs[0].size], [1], 0, arguments)
        each.check(device.download(arguments[-1]))


def test_ops_compile_for_a_gpu(cases):
    require_nvrtc()
    assert resources.ptx(whole_source(cases, cuda=True)).count(".entry") == len(TYPES)


def compiled(code, *arrays):
    require("c++")
    toolchain.build(scalars.prelude(code, cuda=False) + code, ["-O1"]).run(
        *(x.ctypes.data_as(ctypes.c_void_p) for x in arrays)
    )


@pytest.mark.parametrize("type", [parse_type("f16"), parse_type("bf16")], ids=str)
def test_narrow_floats_convert_exactly_and_round_to_the_nearest_even(type):
    bits = np.arange(2**16, dtype=np.uint16)
    exact = bits.view(dtype_of(type)).astype(np.float64)
    lower = bits[:-1][np.isfinite(exact[:-1]) & np.isfinite(exact[1:])]
    ties = (exact[lower] + exact[lower + 1]) / 2
    probes = np.concatenate([ties * (1 - 2**-40), ties, ties * (1 + 2**-40)])
    widened, rounded, name = np.empty(bits.size, np.float32), np.empty(probes.size, np.uint16), scalars.c_type(type)
    code = f"""extern "C" void run({name}* all, float* widened, double* probes, {name}* rounded) {{
      for (int i = 0; i < {bits.size}; ++i) widened[i] = all[i];
      for (int i = 0; i < {probes.size}; ++i) rounded[i] = probes[i];
    }}"""
    compiled(code, bits, widened, probes, rounded)
    np.testing.assert_array_equal(widened, exact)
    np.testing.assert_array_equal(rounded, np.concatenate([lower, lower + lower % 2, lower + 1]))


def test_a_wide_integer_is_rounded_once():
    op = SIToFPOp(inputs=Block([(parse_type("i64"), "")]).arguments, result_types=[parse_type("bf16")])
    (text,), out = scalars.expressions(op, [str(2**60 + 2**52 + 1)]), np.zeros(1)
    compiled(f'extern "C" void run(double* out) {{ *out = {text}; }}', out)
    assert out[0] == 2**60 + 2**53


def test_a_fused_multiply_add_keeps_the_whole_product():
    text = "func.func @main(%a: f64, %c: f64) -> f64 { %r = math.fma %a, %a, %c : f64\n return %r : f64 }"
    assert tfn.parse(text).run(1 + 2.0**-30, -1 - 2.0**-29) == 2.0**-60


def test_literals_are_exact():
    types = [*TYPES, *map(parse_type, ["si8", "ui4", "ui32", "ui64"])]
    arrays = [edge_values(type) for type in types]
    outs = [np.zeros_like(array) for array in arrays]
    parameters = ", ".join(f"{scalars.c_type(type)}* to_{type}" for type in types)
    body = "\n".join(
        f"to_{type}[{n}] = {scalars.literal(float(x) if type.is_float else int(x), type)};"
        for type, array in zip(types, arrays)
        for n, x in enumerate(array)
    )
    compiled(f'extern "C" void run({parameters}) {{ {body} }}', *outs)
    assert [out.tobytes() for out in outs] == [array.tobytes() for array in arrays]
    assert [scalars.literal(0.1, parse_type(name)) for name in ("f32", "f64")] == ["0.1f", "0.1"]


def test_index_helpers_round_as_python_does():
    pairs = [(a, b) for a in (-(2**40), -7, -6, 0, 1, 6, 7) for b in (-3, 1, 3)]
    names, out = ("floordiv", "ceildiv", "floormod", "smaller", "larger"), np.zeros((len(pairs), 5), np.int64)
    body = "".join(f"*out++ = {name}({a}LL, {b});" for a, b in pairs for name in names)
    compiled(f'extern "C" void run(long long* out) {{ {body} }}', out)
    assert out.tolist() == [[a // b, -(-a // b), a % b, min(a, b), max(a, b)] for a, b in pairs]


def test_the_prelude_holds_only_what_is_used():
    assert scalars.prelude("c = a * b;  // half of it", cuda=True) == ""
    text = scalars.prelude("floormod(a, b)", cuda=True)
    assert text.index(" floordiv(A") < text.index(" floormod(A")
    assert "ceildiv" not in text


@pytest.mark.parametrize("type", ["i128", "f80", "complex<f32>"])
def test_other_types_are_refused(type):
    with pytest.raises(CannotRun, match="types that run"):
        scalars.c_type(parse_type(type))
