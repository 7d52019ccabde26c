"""Loops in a CPU's vectors give what NumPy gives, at every length, with GCC and with Clang."""

import itertools
import math
import platform

import ml_dtypes
import numpy as np
import pytest
from backend_campaign import AGREES, WRONG, outcome, random_case
from backend_support import whole
from numpy.testing import assert_array_equal

import tilefuse_nb as tfn

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64, "i8": np.int8}
DTYPES |= {"i1": bool, "i32": np.int32, "i64": np.int64}
LAST_PLACES = {"exp": 1.5, "log": 1.5, "tanh": 3, "erf": 1.5}  # as docs/backends.md states


def function(parameters, lines):
    """`lines` has the type of each result, by its text."""
    body = "\n".join(f"%r{n} = {text}" for n, text in enumerate(lines))
    names, types = ", ".join(f"%r{n}" for n, _ in enumerate(lines)), ", ".join(lines.values())
    return tfn.parse(f"func.func @f({parameters}) -> ({types}) {{\n{body}\nreturn {names} : {types} }}")


def generic(maps, kinds, ins, out, body):
    """Operands are written `%x : tensor<…>`, and the body has their elements as %a, %b and %out."""
    maps = ", ".join(f"affine_map<({', '.join('ijk'[: len(kinds)])}) -> ({map})>" for map in maps.split("|"))
    kinds = ", ".join('"parallel"' if kind == "p" else '"reduction"' for kind in kinds)
    names, types = zip(*(operand.split(" : ") for operand in [*ins, out]))
    elements = [type[:-1].replace("<", "x").rpartition("x")[2] for type in types]
    arguments = ", ".join(f"%{name}: {element}" for name, element in zip([*"ab"[: len(ins)], "out"], elements))
    text = f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
      ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({out}) {{
      ^bb0({arguments}): {body}\nlinalg.yield %new : {elements[-1]} }} -> {types[-1]}"""
    return {text: types[-1]}


def test_short_strided_sums(compiler):
    """GCC 12's own vectoriser got these wrong."""
    type = "tensor<6x6xf32>"
    text = f"linalg.matmul ins(%a, %b : {type}, {type}) outs(%c : {type}) -> {type}"
    matmul, (a, b, c) = function(f"%a: {type}, %b: {type}, %c: {type}", {text: type}), whole(3, 6, 6)
    for step in (
        "split_reduction %m {split_factor = 3, insert_split_dimension = 2}",
        "tile_reduction_using_for %m by tile_sizes = [0, 0, 3]",
    ):
        kernel = matmul.transform(f'%m = match value "%r0" in %root\n{step}').compile("cpu")
        assert_array_equal(kernel(a, b, c), a @ b + c)


@pytest.mark.slow
def test_random_schedules(compiler):
    outcomes = [outcome(*random_case(f"{compiler}/{number}", False), "cpu") for number in range(12)]
    assert not [detail for kind, detail in outcomes if kind == WRONG]
    assert sum(kind == AGREES for kind, _ in outcomes) >= 10


@pytest.mark.parametrize("type", ["f32", "f64"])
def test_the_error_of_each_function(compiler, type):
    dtype, tensor, random = DTYPES[type], f"tensor<?x{type}>", np.random.default_rng(0)
    kernel = function(f"%x: {tensor}", {f"math.{name} %x : {tensor}": tensor for name in LAST_PLACES}).compile("cpu")
    info = np.finfo(dtype)
    ends = np.log([info.max, info.tiny, info.smallest_subnormal])
    parts = [random.uniform(-size, size, 20_000) for size in (1, 7, 25, 800)]
    parts += [np.frombuffer(random.bytes(400_000), dtype), *(end + np.linspace(-1, 1, 999) for end in [*ends, 1])]
    with np.errstate(all="ignore"):
        x = np.concatenate([[0, -0.0, 1, np.inf, -np.inf, np.nan, info.smallest_subnormal], *parts]).astype(dtype)
        wide = x.astype(np.longdouble)
        truths = [np.exp(wide), np.log(wide), np.tanh(wide), np.array([*map(math.erf, x)], np.longdouble)]
        for name, truth, got in zip(LAST_PLACES, truths, results := kernel(x)):
            rounded = truth.astype(dtype)
            is_finite, is_reference_rounded = np.isfinite(rounded), type == "f64" and name == "erf"
            assert_array_equal(got[~is_finite], rounded[~is_finite])
            assert_array_equal(np.signbit(got[:3]), np.signbit(rounded[:3]))
            errors = abs(got - truth)[is_finite] / np.spacing(abs(rounded[is_finite]))
            assert errors.max() <= LAST_PLACES[name] + is_reference_rounded / 2, name
    for at in range(0, len(x), 997):  # alone, it is in no vector
        assert_array_equal(kernel(x[at : at + 1]), [result[at : at + 1] for result in results])


@pytest.mark.parametrize(
    ("type", "combiners"),
    [
        ("f32", "maximumf minimumf maxnumf minnumf addf"),
        ("bf16", "maximumf addf"),
        ("i8", "addi muli xori andi ori maxsi minui"),
        ("i64", "addi minsi"),
        ("i1", "andi ori xori"),
    ],
)
def test_a_reduction_along_rows_of_any_length(compiler, type, combiners):
    rows, totals, lines = f"%x : tensor<?x?x{type}>", f"%y : tensor<?x{type}>", {}
    for name in combiners.split():
        term = f"%t = arith.divf %a, %b : {type}" if name == "addf" else f"%t = arith.{name} %a, %b : {type}"
        body = f"{term}\n%new = arith.{name} %out, %t : {type}"
        lines |= generic("i, j | 0, j | i", "pr", [rows, rows], totals, body)
    program, random = function(f"{rows}, {totals}", lines), np.random.default_rng(0)
    kernel = program.compile("cpu")
    assert kernel.source.count("partial[" if type[0] == "i" else "terms[") > 2
    for length in (0, 1, 7, 8, 31, 32, 33, 127, 128, 129, 300):
        x = random.integers(-60, 60, (40, length)) * 2 + 1
        x = (x < 117 if type == "i1" else x).astype(DTYPES[type])
        if type[0] != "i":
            x[2:4, length // 2 : length // 2 + 1] = [[np.nan], [-np.inf]]
        y = random.integers(-9, 9, 40).astype(DTYPES[type])
        for got, expected in zip(kernel(x, y), program.run(x, y), strict=True):
            assert_array_equal(got.astype(float if type[0] != "i" else int), expected)


def test_indices_masks_and_mixed_widths_in_one_loop(compiler):
    body = """%i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %far = affine.apply affine_map<(j) -> (40 - 3 * j)>(%j)
    %seen = arith.cmpi sle, %i, %far : index
    %kept = arith.andi %seen, %b : i1
    %whole = arith.index_cast %j : index to i8
    %sum = arith.addi %a, %whole : i8
    %float = arith.sitofp %sum : i8 to f16
    %rounded = math.floor %float : f16
    %new = arith.select %kept, %rounded, %out : f16"""
    for length in ("?", 23):
        operands = [f"%{name} : tensor<5x{length}x{type}>" for name, type in zip("xyz", ("i8", "i1", "f16"))]
        kernel = function(", ".join(operands), generic("i, j | i, j | i, j", "pp", operands[:2], operands[2], body))
        kernel = kernel.compile("cpu")
        x, y, z = whole(5, 23, dtype=np.int8), whole(23, 5).T > -2, whole(5, 23, dtype=np.float16)
        i, j = np.indices(x.shape)
        assert "lane_numbers<" in kernel.source
        assert_array_equal(kernel(x, y, z), np.where((i <= 40 - 3 * j) & y, x + j, z))


def test_a_softmax_along_either_axis(compiler):
    type = "tensor<?x?xf32>"
    lines = {f"linalg.softmax dimension({axis}) ins(%x : {type}) outs(%x : {type}) -> {type}": type for axis in (0, 1)}
    kernel = function(f"%x: {type}", lines).compile("cpu")
    for shape in itertools.product((1, 9, 77), repeat=2):
        x = whole(*shape) * 30
        for axis, got in enumerate(kernel(x)):
            powers = np.exp(x.astype(float) - x.max(axis, keepdims=True))
            np.testing.assert_allclose(got, powers / powers.sum(axis, keepdims=True), rtol=1e-5, atol=1e-40)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize(("flags", "vector"), [("-march=x86-64", "floatx4"), ("-march=x86-64-v4", "floatx16")])
def test_other_vector_units(compiler, monkeypatch, flags, vector):
    monkeypatch.setenv("CXXFLAGS", flags)
    program = tfn.example("layernorm")
    assert vector in program.compile("cpu").source
    if vector == "floatx4":  # which every such machine can run
        assert tfn.check(program, program, backend="cpu")


@pytest.mark.parametrize("type", ["i8", "i32"])
def test_a_sum_over_a_loop_that_counts_in_a_narrow_type(compiler, type):
    text = f"""scf.for %i = %r0 to %n step %r1 iter_args(%total = %r0) -> {type} : {type} {{
      %square = arith.muli %i, %i : {type}
      %new = arith.addi %total, %square : {type}
      scf.yield %new : {type} }}"""
    lines = dict.fromkeys([f"arith.constant 0 : {type}", f"arith.constant 1 : {type}", text], type)
    kernel = function(f"%n: {type}", lines).compile("cpu")
    assert "lane_numbers<" in kernel.source
    for n in (-5, 0, 7, 127):
        assert kernel(n)[-1] == np.array(sum(i * i for i in range(n))).astype(DTYPES[type])


def test_a_long_body_is_unrolled_less(compiler):
    """Each copy costs the compiler time, and beside so much arithmetic a tile in registers gains nothing."""
    x, y, z = whole(4, 9), whole(9, 8), whole(4, 8)
    operands = ["%x : tensor<4x9xf32>", "%y : tensor<9x8xf32>", "%z : tensor<4x8xf32>"]
    for count, is_unrolled in ((1, True), (20, False)):
        chain = "".join(f"%t{n + 1} = math.tanh %t{n} : f32\n" for n in range(count))
        body = f"%t0 = arith.mulf %a, %b : f32\n{chain}%new = arith.addf %out, %t{count} : f32"
        program = function(", ".join(operands), generic("i, k | k, j | i, j", "ppr", operands[:2], operands[2], body))
        kernel = program.compile("cpu")
        assert ("#pragma GCC unroll 4" in kernel.source.partition("long long k =")[2][:200]) == is_unrolled
        np.testing.assert_allclose(kernel(x, y, z), program.run(x, y, z), atol=1e-4)


def test_an_op_that_goes_lane_by_lane_in_a_long_vector(compiler):
    tensor = "tensor<127xi8>"
    kernel = function(f"%x: {tensor}, %y: {tensor}", {f"arith.floordivsi %x, %y : {tensor}": tensor}).compile("cpu")
    x, y = np.arange(-63, 64, dtype=np.int8), whole(127, dtype=np.int8) * 2 + 1
    assert_array_equal(kernel(x, y), x // y)
