"""Every op of arith and math, on the edge values of every type, against Python's own numbers and against MLIR."""

import itertools
import math
import operator

import numpy as np
import pytest
from interpreter_support import assert_like_mlir, function, run
from mlir_runner import FLOATS, dtype_for

WIDTHS = {"i1": 1, "i3": 3, "i8": 8, "i13": 13, "i32": 32, "i33": 33, "i64": 64, "index": 64}
ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def towards_zero(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


def integer_ops(bits):
    """On signed Python integers. Where one raises or gives None, the result is undefined."""

    def u(number):
        return number % 2**bits

    return {
        **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
        **{"arith.andi": operator.and_, "arith.ori": operator.or_, "arith.xori": operator.xor},
        **{"arith.maxsi": max, "arith.minsi": min, "arith.divsi": towards_zero, "arith.floordivsi": operator.floordiv},
        "arith.maxui": lambda a, b: max(u(a), u(b)),
        "arith.minui": lambda a, b: min(u(a), u(b)),
        "arith.ceildivsi": lambda a, b: -(-a // b),
        "arith.remsi": lambda a, b: a - b * towards_zero(a, b),
        "arith.divui": lambda a, b: u(a) // u(b),
        "arith.ceildivui": lambda a, b: -(-u(a) // u(b)),
        "arith.remui": lambda a, b: u(a) % u(b),
        "arith.shli": lambda a, b: a << u(b) if u(b) < bits else None,
        "arith.shrsi": lambda a, b: a >> u(b) if u(b) < bits else None,
        "arith.shrui": lambda a, b: u(a) >> u(b) if u(b) < bits else None,
        "math.ipowi": lambda a, b: pow(a, abs(b), 2**bits) if b >= 0 or abs(a) == 1 else 0,
        "math.absi": lambda a: abs(a),
        "math.ctpop": lambda a: u(a).bit_count(),
        "math.ctlz": lambda a: bits - u(a).bit_length(),
        "math.cttz": lambda a: next((n for n in range(bits) if a >> n & 1), bits),
        "arith.mulsi_extended": lambda a, b: a * b >> bits,
        "arith.mului_extended": lambda a, b: u(a) * u(b) >> bits,
        "arith.addui_extended": lambda a, b: u(a) + u(b) >> bits,
        **{f"arith.cmpi {'s' * (name not in 'eq ne')}{name},": order for name, order in ORDERS.items()},
        **{f"arith.cmpi u{name},": lambda a, b, f=ORDERS[name]: f(u(a), u(b)) for name in ("lt", "le", "gt", "ge")},
    }


def edges(bits):
    half = 2 ** (bits - 1)
    return sorted({n for n in (0, 1, 2, 3, 7, bits, -1, -2, -7, half - 1, half // 3, -half) if -half <= n < half})


def on_tensors_and_scalars(line, types, results, columns):
    """The last result of one op, on whole tensors. The scalar form must agree on the last row."""
    names = ", ".join(f"%x{n}" for n in range(len(types)))
    answers = []
    for form, arrays in (("<?x{}>", columns), ("{}", [column[-1] for column in columns])):
        typed = [form.format(type) for type in types]
        body = f"%r:{len(results)} = " + line.format(names, *typed, r=form.format(results[-1]))
        arguments = ", ".join(f"%x{n}: {type}" for n, type in enumerate(typed))
        answers += run(function(arguments, body, f"%r#{len(results) - 1} : {form.format(results[-1])}"), arrays)
    assert answers[0].dtype == answers[1].dtype == dtype_for(results[-1])
    np.testing.assert_array_equal(answers[0][-1:].astype(float), float(answers[1]))
    return answers[0]


@pytest.mark.parametrize("type", WIDTHS)
def test_integer_ops(type):
    bits = WIDTHS[type]
    for name, meaning in integer_ops(bits).items():
        arity = 1 if name in ("math.absi", "math.ctpop", "math.ctlz", "math.cttz") else 2
        rows = list(itertools.product(edges(bits), repeat=arity))
        result = "i1" if "cmpi" in name or "addui" in name else type
        line = f"{name} {{0}} : {{1}}" + ", {r}" * ("addui" in name)
        columns = [np.array(column).astype(dtype_for(type)) for column in zip(*rows)]
        found = on_tensors_and_scalars(line, [type] * arity, [type] * ("extended" in name) + [result], columns)
        for row, got in zip(rows, found.tolist()):
            want = (0 if row[-1] == 0 and ("div" in name or "rem" in name) else meaning(*row)) or 0
            half = 2 ** (WIDTHS[result] - 1)
            assert got == (bool(want & 1) if result == "i1" else (want + half) % (2 * half) - half), (name, row)


SAME_NAME = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 sin sinh"
FLOAT_OPS = {
    **{(f"math.{name}", 1): getattr(math, name) for name in f"{SAME_NAME} sqrt tan tanh ceil floor trunc".split()},
    **{("math.absf", 1): abs, ("arith.negf", 1): operator.neg, ("math.rsqrt", 1): lambda x: 1 / math.sqrt(x)},
    **{("math.roundeven", 1): round, ("math.round", 1): lambda x: math.copysign(math.floor(abs(x) + 0.5), x)},
    **{("arith.addf", 2): operator.add, ("arith.subf", 2): operator.sub, ("arith.mulf", 2): operator.mul},
    **{("arith.divf", 2): operator.truediv, ("arith.remf", 2): math.fmod, ("math.powf", 2): math.pow},
    **{("math.atan2", 2): math.atan2, ("math.copysign", 2): math.copysign, ("math.fma", 3): lambda a, b, c: a * b + c},
}


@pytest.mark.parametrize("type", FLOATS)
def test_float_ops(type):
    tolerance = {"f16": 2e-3, "bf16": 2e-2, "f32": 1e-6, "f64": 1e-14}[type]
    others = [
        ("math.sincos {0} : {1}", [type], 2, math.cos),
        ("math.fpowi {0} : {1}, {2}", [type, "i32"], 1, lambda x, n: x ** int(n)),
        ("math.clampf %x0 to [%x1, %x2] : {1}", [type] * 3, 1, lambda x, low, high: min(max(x, low), high)),
    ]
    uniform = [(f"{name} {{0}} : {{1}}", [type] * arity, 1, meaning) for (name, arity), meaning in FLOAT_OPS.items()]
    for line, types, results, meaning in uniform + others:
        rows = list(itertools.product([-2.5, -0.5, 0.25, 0.5, 1.5, 3.0], repeat=len(types)))
        columns = [np.array(column).astype(dtype_for(element)) for column, element in zip(zip(*rows), types)]
        for row, got in zip(rows, on_tensors_and_scalars(line, types, [type] * results, columns).astype(float)):
            try:
                want = meaning(*row)
            except ValueError:
                want = math.nan
            assert got == pytest.approx(want, rel=tolerance, nan_ok=True), (line, row)


def assert_lines_like_mlir(type, lines, columns):
    """Each line is an op on %a and %b, with the type of its result."""
    body = "\n".join(f"%r{n} = {line}" for n, (line, _) in enumerate(lines))
    results = ", ".join(f"%r{n}" for n in range(len(lines))) + " : " + ", ".join(f"<?x{to}>" for _, to in lines)
    assert_like_mlir(function(f"%a: <?x{type}>, %b: <?x{type}>", body, results), columns, lines)


@pytest.mark.parametrize("type", ["f16", "f32"])
def test_nan_infinity_and_zero_as_in_mlir(type):
    tensor, values = f"<?x{type}>", [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -2.0, 1e-7]
    words = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
    lines = [(f"arith.cmpf {word}, %a, %b : {tensor}", "i1") for word in words.split()]
    lines += [(f"arith.{name}f %a, %b : {tensor}", type) for name in ("maximum", "minimum", "maxnum", "minnum", "div")]
    lines += [(f"arith.select %r2, %a, %b : <?xi1>, {tensor}", type)]
    assert_lines_like_mlir(type, lines, [np.array(c, FLOATS[type]) for c in zip(*itertools.product(values, repeat=2))])


def test_zeros_keep_their_sign_in_a_maximum():
    zeros = np.array([0.0, -0.0, -0.0], np.float32), np.array([-0.0, 0.0, -0.0], np.float32)
    for name, negative in (("maximumf", [False, False, True]), ("minimumf", [True, True, True])):
        found = on_tensors_and_scalars(f"arith.{name} {{0}} : {{1}}", ["f32"] * 2, ["f32"], zeros)
        assert np.signbit(found).tolist() == negative


def test_kinds_of_float():
    values = np.array([math.nan, -math.inf, 0, 2**-15, 2**-14], np.float16)
    for name, want in {"nan": "10000", "inf": "01000", "finite": "00111", "normal": "00001"}.items():
        found = on_tensors_and_scalars(f"math.is{name} {{0}} : {{1}}", ["f16"], ["i1"], [values])
        assert "".join(map(str, found.astype(int))) == want


CASTS = {
    "i1": "extsi:i8 extui:i3 sitofp:f32 uitofp:f16 index_cast:index index_castui:index",
    "i13": "extsi:i33 extui:i16 trunci:i1 trunci:i5 sitofp:f16 uitofp:f32 index_castui:index bitcast:i13",
    "i64": "trunci:i33 sitofp:f32 uitofp:f64 index_cast:index bitcast:f64",
    "index": "index_cast:i3 index_castui:i32",
    "f32": "extf:f64 truncf:f16 fptosi:i13 fptoui:i8 fptoui:i64 bitcast:i32",
}


@pytest.mark.parametrize("type", CASTS)
def test_casts_as_in_mlir(type):
    values = np.array(edges(WIDTHS[type]) if type in WIDTHS else [0, -0.9, 1 / 3, 2.5, 255.9]).astype(dtype_for(type))
    casts = [cast.split(":") for cast in CASTS[type].split()]
    lines = [(f"arith.{name} %a : <?x{type}> to <?x{to}>", to) for name, to in casts]
    assert_lines_like_mlir(type, lines, [values, values])


@pytest.mark.parametrize(
    ("mode", "steps"),
    {
        "to_nearest_even": [0, 0, 1, 0],
        "to_nearest_away": [0, 1, 1, 1],
        "downward": [0, 0, 0, 1],
        "upward": [1, 1, 1, 0],
        "toward_zero": [0, 0, 0, 0],
    }.items(),
)
def test_rounding_modes(mode, steps):
    for type, step in (("f16", 2.0**-10), ("bf16", 2.0**-7)):
        signs = np.array([1, 1, 1, -1])
        values = (signs * (1 + step * np.array([0.25, 0.5, 0.75, 0.5]))).astype(np.float32)
        found = on_tensors_and_scalars(f"arith.truncf {{0}} {mode} : {{1}} to {{r}}", ["f32"], [type], [values])
        assert found.astype(float).tolist() == (signs * (1 + step * np.array(steps))).tolist()


def test_constants_and_index_arithmetic_as_in_mlir():
    constants = {
        "dense<[[1.5, -2.0], [0x7F800000, 0.1]]>": "<2x2xf32>",
        'dense<"0x003C00C0">': "<2xf16>",
        'dense<"0x803F">': "<3xbf16>",
        'dense<"0x0501">': "<9xi1>",
        'dense<"0xFF">': "<20xi1>",
        'dense<"0xFF1F0100">': "<2xi13>",
        "dense<[255, -3]>": "<2xi8>",
        "dense<7>": "<i3>",
        "dense<>": "<0x2xi32>",
        "18446744073709551615": "i64",
    }
    lines = [(f"arith.constant {value} : {type}", type) for value, type in constants.items()]
    for map in ("a floordiv 3", "a ceildiv 3", "a mod 3", "(a * 2 - b) mod 5 + b ceildiv 2"):
        lines += [(f"affine.apply @(a, b) -> ({map})@(%a, %b)", "index")]
    lines += [(f"affine.{name} @(a)[b] -> (a, -b, 2)@(%a)[%b]", "index") for name in ("min", "max")]
    lines += [("affine.linearize_index [%c2, %c1, %c3] by (%b, 4) : index", "index")]
    body = "".join(f"%r{n} = {line}\n" for n, (line, _) in enumerate(lines))
    body += "%d:3 = affine.delinearize_index %b into (2, 3, %c2) : index, index, index"
    names = [f"%r{n}" for n in range(len(lines))] + ["%d#0", "%d#1", "%d#2"]
    results = f"{', '.join(names)} : {', '.join(type for _, type in lines)}, index, index, index"
    assert_like_mlir(function("%a: index, %b: index", body, results), [np.int64(-7), np.int64(11)])
