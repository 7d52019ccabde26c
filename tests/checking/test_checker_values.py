"""Changes to what a program computes with its numbers. Each wrong one must reproduce, here and in MLIR."""

import re

import numpy as np
import pytest
from interpreter_support import check, function
from mlir_runner import run_with_mlir

import tilefuse_nb as tfn
from tilefuse_nb.checking import judging

CASTS = ("extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "bitcast")
SPELT = {"inf": "0x7F800000", "ninf": "0xFF800000"}


def program(formula, types="f32", shape="8"):
    """From nested calls such as `addf(x, mulf(y, 2.0))`.

    A cast takes its type last, and a comparison its predicate first. `sum(t)`, or `reduce_maximumf(t, start)`, gives
    every element the total. A suffix such as `addf_nnan` is a flag.
    """
    types = dict(zip("xyz", (types.split() * 3)[:3]))
    tokens, lines = iter(re.findall(r"[\w.+-]+|[(),]", formula + ")")), []

    def emit(text, type):
        lines.append(f"%v{len(lines)} = {text}")
        return f"%v{len(lines) - 1}", type

    def tensor(type):
        return f"<{shape}x{type}>"

    def term(word):
        if (following := next(tokens)) != "(":
            return (f"%{word}", types[word]) if word in types else (word, None), following
        operands = []
        while following != ")":
            operand, following = term(next(tokens))
            operands.append(operand)
        return call(word, operands), next(tokens)

    def value(operand, type, of=tensor):
        if operand[1]:
            return operand[0]
        return emit(f"arith.constant dense<{SPELT.get(operand[0], operand[0])}> : {of(type)}", type)[0]

    def call(word, operands):
        name, _, flag = word.partition("_")
        type = next(type for _, type in [*operands[name == "select" :], (0, types["x"])] if type)
        if name in ("sum", "reduce"):
            start = operands[1] if flag else ("0.0" if "f" in type else "0", None)
            outs, combiner = value(start, type, "<{}>".format), flag or ("addf" if "f" in type else "addi")
            ins = f"ins({operands[0][0]} : {tensor(type)}) outs({outs} : <{type}>) dimensions = [0]"
            total = emit(f"linalg.reduce {{ arith.{combiner} }} {ins}", type)[0]
            outs = f"outs({operands[0][0]} : {tensor(type)})"
            return emit(f"linalg.broadcast ins({total} : <{type}>) {outs} dimensions = [0]", type)
        if name in CASTS:
            target = operands[1][0]
            return emit(f"arith.{name} {operands[0][0]} : {tensor(type)} to {tensor(target)}", target)
        if name == "softmax":
            both = f"({operands[0][0]} : {tensor(type)})"
            return emit(f"linalg.softmax dimension(0) ins{both} outs{both} -> {tensor(type)}", type)
        compares = name.startswith("cmp")
        names = ", ".join([word for word, _ in operands[:compares]] + [value(o, type) for o in operands[compares:]])
        dialect = "arith" if name[-1] in "fi" and name not in ("absf", "absi", "erf", "powf") else "math"
        flag = flag and f"{'overflow' if flag in ('nsw', 'nuw') else 'fastmath'}<{flag}>"
        if name == "select":
            return emit(f"arith.select {names} : {tensor('i1')}, {tensor(type)}", type)
        return emit(f"{dialect}.{name} {names} {flag} : {tensor(type)}", "i1" if compares else type)

    (result, type), _ = term(next(tokens))
    arguments = ", ".join(f"%{name}: {tensor(type)}" for name, type in types.items())
    return function(arguments, "\n".join(lines), f"{result} : {tensor(type)}")


CENTRED = "subf(x, divf(sum(x), 64.0))"
VARIANCE = f"divf(sum(mulf({CENTRED}, {CENTRED})), 64.0)"
SHIFTED = "exp(subf(x, reduce_maximumf(x, ninf)))"
SIGMOID = "divf(1.0, addf(1.0, exp(negf(x))))"
DOT = "sum(mulf(x, y))"

WRONG = {
    "a sum narrowed to bf16": ("sum(x)", "extf(sum(truncf(x, bf16)), f32)", "f32", "100"),
    "a sum narrowed to f32": ("sum(x)", "extf(sum(truncf(x, f32)), f64)", "f64", "100"),
    "an f16 result summed in f16": ("truncf(sum(extf(x, f32)), f16)", "sum(x)", "f16", "3000"),
    "factors narrowed": (DOT, "sum(mulf(extf(truncf(x, f16), f32), y))", "f32", "512"),
    "a product narrowed": ("sum(mulf(extf(x, f32), extf(y, f32)))", "sum(extf(mulf(x, y), f32))", "bf16", "64"),
    "f16 through bf16": ("negf(x)", "negf(truncf(extf(truncf(extf(x, f32), bf16), f32), f16))", "f16", "64"),
    "a sum of i8 in i16": ("sum(extsi(x, i32))", "extsi(sum(extsi(x, i16)), i32)", "i8", "1000"),
    "integers summed as floats": ("sum(extsi(x, i64))", "fptosi(sum(sitofp(x, f32)), i64)", "i32"),
    "a variance in one pass": (
        VARIANCE,
        "subf(divf(sum(mulf(x, x)), 64.0), mulf(divf(sum(x), 64.0), divf(sum(x), 64.0)))",
        "f32",
        "64",
    ),
    "log1p spelt out": ("log1p(x)", "log(addf(x, 1.0))"),
    "expm1 spelt out in f64": ("expm1(x)", "subf(exp(x), 1.0)", "f64"),
    "a tiny epsilon": (f"rsqrt(addf({VARIANCE}, 1.0e-12))", f"rsqrt(addf({VARIANCE}, 1.0e-11))", "f32", "64"),
    "an epsilon dropped": ("divf(x, addf(absf(y), 1.0e-20))", "divf(x, absf(y))"),
    "an epsilon moved": ("divf(x, sqrt(addf(mulf(y, y), 1.0e-8)))", "divf(x, addf(sqrt(mulf(y, y)), 1.0e-8))"),
    "a constant in its fifth digit": ("mulf(x, 0.044715)", "mulf(x, 0.044716)"),
    "an f64 constant in its eleventh": ("mulf(x, 3.14159265359)", "mulf(x, 3.1415926535)", "f64"),
    "a softmax with no shift, in f16": ("softmax(x)", "divf(exp(x), sum(exp(x)))", "f16"),
    "a softmax with no shift, in f64": ("softmax(x)", "divf(exp(x), sum(exp(x)))", "f64"),
    "a softmax shifted by the least": (
        f"divf({SHIFTED}, sum({SHIFTED}))",
        f"divf({SHIFTED}, sum({SHIFTED}))".replace("maximumf(x, ninf)", "minimumf(x, inf)"),
    ),
    "a softmax shifted by at least 0": (
        f"divf({SHIFTED}, sum({SHIFTED}))",
        f"divf({SHIFTED}, sum({SHIFTED}))".replace("ninf", "0.0"),
    ),
    "a softmax shifted by another tensor": (
        f"addf(divf({SHIFTED}, sum({SHIFTED})), exp(subf(y, reduce_maximumf(y, ninf))))",
        "addf(divf(E, sum(E)), exp(subf(y, M)))".replace("E", "exp(subf(x, M))").replace(
            "M", "reduce_maximumf(y, ninf)"
        ),
    ),
    "log of softmax": (f"subf(subf(x, reduce_maximumf(x, ninf)), log(sum({SHIFTED})))", "log(softmax(x))"),
    "a sigmoid that overflows": (SIGMOID, "divf(exp(x), addf(1.0, exp(x)))"),
    "a softplus with no cut": ("select(cmpf(ogt, x, 20.0), x, log1p(exp(x)))", "log1p(exp(x))"),
    "a scale after the product, in f16": ("mulf(mulf(x, 0.001), y)", "mulf(mulf(x, y), 0.001)", "f16"),
    "a scale after the square, in f16": ("mulf(mulf(x, 0.001), x)", "mulf(mulf(x, x), 0.001)", "f16"),
    "a length that overflows": ("absf(x)", "sqrt(mulf(x, x))"),
    "a clamp at the end of f16": ("truncf(minimumf(x, 65504.0), f16)", "truncf(x, f16)"),
    "a clamp at a million": ("minimumf(x, 1.0e6)", "maximumf(x, x)"),
    "a clamp behind a scale": ("minimumf(mulf(x, 1.0e-6), 100.0)", "mulf(x, 1.0e-6)"),
    "a threshold moved a little": ("cmpf(ogt, x, 100.5)", "cmpf(ogt, x, 100.51)"),
    "a tie at a tenth": ("cmpf(olt, x, 0.1)", "cmpf(ole, x, 0.1)"),
    "a tie behind a shift": ("cmpf(ogt, subf(x, 37.25), 100.0)", "cmpf(oge, subf(x, 37.25), 100.0)"),
    "a tie between two": ("select(cmpf(ogt, x, y), z, x)", "select(cmpf(oge, x, y), z, x)"),
    "a tie in rounding": ("round(x)", "roundeven(x)"),
    "a lone number's tie": ("cmpf(ogt, x, 123.0)", "cmpf(oge, x, 123.0)", "f32", "1"),
    "a ReLU that keeps NaN": ("select(cmpf(ogt, x, 0.0), x, 0.0)", "maximumf(x, 0.0)"),
    "an unordered comparison": ("cmpf(olt, x, y)", "cmpf(ult, x, y)"),
    "a maximum that skips NaN": ("reduce_maximumf(x, ninf)", "reduce_maxnumf(x, ninf)", "f32", "300"),
    "a maximum from the least float": ("reduce_maximumf(x, ninf)", "reduce_maximumf(x, -3.4028235e38)"),
    "x - x": ("addf(subf(x, x), y)", "maximumf(y, y)"),
    "a guard of x log x": ("select(cmpf(oeq, x, 0.0), 0.0, mulf(x, log(x)))", "mulf(x, log(x))"),
    "a guard dropped under fast math": ("select(cmpf(oeq, y, 0.0), 0.0, divf_fast(x, y))", "divf_fast(x, y)"),
    "a guard for an empty row": (
        "select(cmpf(oeq, sum(absf(x)), 0.0), 0.0, divf(x, sum(absf(x))))",
        "divf(x, sum(absf(x)))",
        "f32",
        "200",
    ),
    "a guard for a masked row": (
        "exp(subf(x, select(cmpf(oeq, reduce_maximumf(x, ninf), ninf), 0.0, reduce_maximumf(x, ninf))))",
        SHIFTED,
    ),
    "a mask as a large number": ("select(y, x, ninf)", "select(y, x, -1.0e30)", "f32 i1"),
    "an average that wraps": (
        "trunci(shrsi(addi(extsi(x, i64), extsi(y, i64)), 1), i32)",
        "shrsi(addi(x, y), 1)",
        "i32",
    ),
    "a comparison by subtraction": ("cmpi(slt, x, y)", "cmpi(slt, subi(x, y), 0)", "i64"),
    "the least integer's size": ("absi(extsi(x, i64))", "extsi(absi(x), i64)", "i32"),
    "one value of 2**32": ("select(cmpi(eq, x, 123456789), y, x)", "ori(x, x)", "i32"),
    "a remainder as a mask": ("remsi(x, 8)", "andi(x, 7)", "i32"),
    "a saturation dropped": ("trunci(maxsi(minsi(x, 32767), -32768), i16)", "trunci(x, i16)", "i32"),
    "an integer division's guard": ("divsi(x, select(cmpi(eq, y, 0), 1, y))", "divsi(x, maxsi(y, 1))", "i32"),
    "a cast with no rounding": ("fptosi(roundeven(mulf(x, 0.3)), i32)", "fptosi(mulf(x, 0.3), i32)"),
    "a cast for a floor": ("fptosi(floor(x), i32)", "fptosi(x, i32)"),
    "a count off by one, in bf16": ("divf(x, 256.0)", "divf(x, 255.0)", "bf16"),
}

RIGHT = {
    "sums regrouped": ("addf(addf(x, y), z)", "addf(x, addf(y, z))"),
    "sums regrouped in f16": ("subf(addf(x, y), z)", "addf(x, subf(y, z))", "f16", "512"),
    "products regrouped": ("mulf(mulf(x, y), z)", "mulf(x, mulf(y, z))", "f32", "512"),
    "a product multiplied out": ("mulf(x, addf(y, z))", "addf(mulf(x, y), mulf(x, z))", "f32", "512"),
    "two sums as one": ("addf(sum(x), sum(y))", "sum(addf(x, y))", "f16", "1000"),
    "one sum as two": ("sum(addf(x, y))", "addf(sum(x), sum(y))", "bf16", "1000"),
    "a scale out of a sum": ("sum(mulf(x, 0.1))", "mulf(sum(x), 0.1)", "f32", "1000"),
    "a fused multiply-add": ("addf(mulf(x, y), z)", "fma(x, y, z)", "f32", "512"),
    "a multiply-add unfused": ("fma(x, y, z)", "addf(mulf(x, y), z)", "f64", "512"),
    "a wider sum": ("sum(x)", "truncf(sum(extf(x, f32)), f16)", "f16", "3000"),
    "a sum in f64": (DOT, "truncf(sum(mulf(extf(x, f64), extf(y, f64))), f32)", "f32", "1000"),
    "one op in f16": ("truncf(mulf(extf(x, f32), extf(y, f32)), f16)", "mulf(x, y)", "f16", "512"),
    "constants folded": ("addf(addf(mulf(mulf(x, 0.3), 0.7), 0.1), 0.2)", "addf(mulf(x, 0.21), 0.3)", "f32", "512"),
    "constants folded in bf16": ("mulf(mulf(x, 0.3), 0.7)", "mulf(x, 0.2109)", "bf16", "512"),
    "constants folded to nothing": ("mulf(mulf(x, 0.1), 10.0)", "maximumf(x, x)"),
    "a reciprocal in f16": ("divf(x, 255.0)", "mulf(x, 3.921570e-03)", "f16", "512"),
    "a reciprocal before rounding": ("roundeven(divf(x, 0.3))", "roundeven(mulf(x, 3.3333333))", "f32", "20000"),
    "a reciprocal before a threshold": (
        "cmpf(ogt, divf(x, 3.0), y)",
        "cmpf(ogt, mulf(x, 0.33333334), y)",
        "f32",
        "512",
    ),
    "a root folded": ("divf(x, sqrt(2.0))", "mulf(x, 0.70710677)"),
    "rsqrt": (f"divf({CENTRED}, sqrt(addf({VARIANCE}, 1.0e-5)))", f"mulf({CENTRED}, rsqrt(addf({VARIANCE}, 1.0e-5)))"),
    "a sigmoid by tanh": (SIGMOID, "addf(mulf(tanh(mulf(x, 0.5)), 0.5), 0.5)", "f32", "512"),
    "exp by exp2": ("exp(x)", "exp2(mulf(x, 1.442695))", "f32", "512"),
    "a square": ("powf(x, 2.0)", "mulf(x, x)"),
    "a softmax written out, in f16": (
        "softmax(x)",
        f"divf({SHIFTED}, sum({SHIFTED}))".replace("ninf", "0xFC00"),
        "f16",
    ),
    "a softmax by a reciprocal": ("softmax(x)", f"mulf({SHIFTED}, divf(1.0, sum({SHIFTED})))", "f32", "300"),
    "a softmax divided last": (
        "sum(mulf(softmax(x), y))",
        f"divf(sum(mulf({SHIFTED}, y)), sum({SHIFTED}))",
        "f32",
        "64",
    ),
    "a softmax made stable": ("divf(exp(x), sum(exp(x)))", "softmax(x)"),
    "a variance made stable": (
        "subf(divf(sum(mulf(x, x)), 64.0), mulf(divf(sum(x), 64.0), divf(sum(x), 64.0)))",
        VARIANCE,
        "f32",
        "64",
    ),
    "NaN waived": ("maximumf_nnan(x, y)", "maxnumf_nnan(x, y)"),
    "NaN waived by the second": ("maximumf(x, y)", "maxnumf_nnan(x, y)"),
    "infinity waived": ("addf(mulf_fast(x, 0.0), y)", "maximumf(y, y)"),
    "wrapping waived": ("extsi(addi_nsw(x, y), i32)", "addi(extsi(x, i32), extsi(y, i32))", "i8"),
    "wrapping waived in i64": ("cmpi(sgt, addi_nsw(x, 1), x)", "cmpi(eq, x, x)", "i64"),
    "a division by -1": ("divsi(extsi(x, i32), -1)", "subi(0, extsi(x, i32))", "i16"),
    "a cast for a trunc": ("fptosi(trunc(mulf(x, 0.3)), i32)", "fptosi(mulf(x, 0.3), i32)", "f32", "512"),
    "a whole reciprocal in bf16": ("divf(x, 0.0073)", "mulf(x, 137.0)", "bf16", "512"),
    "a shift for a product": ("muli(x, 8)", "shli(x, 3)", "i32"),
    "clamps in another order": ("minimumf(maximumf(x, 0.0), 6.0)", "maximumf(minimumf(x, 6.0), 0.0)"),
    "a branch turned round": ("select(cmpf(olt, x, 0.5), y, z)", "select(cmpf(uge, x, 0.5), z, y)"),
    "a sign bit flipped": ("negf(divf(x, y))", "bitcast(xori(bitcast(divf(x, y), i32), -2147483648), f32)"),
}


def programs(case):
    first, second, *rest = case
    return program(first, *rest), program(second, *rest)


@pytest.mark.parametrize("case", WRONG.values(), ids=WRONG)
def test_a_fault_is_found_and_reproduces(case):
    texts = programs(case)
    verdict = check(*texts)
    assert verdict.status == "differs", verdict
    (finding,) = verdict.findings
    want, got = (float(tfn.parse(text).run(*finding.inputs)[finding.element]) for text in texts)
    np.testing.assert_array_equal([want, got], [float(finding.expected), float(finding.actual)])
    assert not np.array_equal(want, got, equal_nan=True)


# MLIR itself lowers log1p to log(1 + x).
@pytest.mark.parametrize("name", [name for name in list(WRONG)[::3] if "log1p" not in name])
def test_mlir_sees_the_same_difference(name):
    texts = programs(WRONG[name])
    (finding,) = check(*texts).findings
    want, got = (float(run_with_mlir(text, finding.inputs)[0][finding.element]) for text in texts)
    assert not np.array_equal(want, got, equal_nan=True)
    np.testing.assert_allclose([want, got], [finding.expected, finding.actual], rtol=1e-6)


@pytest.mark.parametrize("case", RIGHT.values(), ids=RIGHT)
def test_rounding_is_no_fault(case):
    verdict = check(*programs(case))
    assert verdict and not re.search("Not checked: (?!whether your inputs keep to)", verdict.headline), verdict


def test_given_inputs_run_in_the_declared_types():
    texts, x = programs(("softmax(x)", "divf(exp(x), sum(exp(x)))")), np.full(8, 100.0)
    (finding,) = check(*texts, inputs=[x, x, x]).findings
    assert finding.expected == 0.125 and np.isnan(finding.actual) and "overflows" in finding.message
    assert check(*texts, inputs=[x / 10, x, x])
    assert "all NaN" in check(texts[1], texts[1], inputs=[x, x, x]).headline


def test_a_narrowed_sum_of_many_results_is_not_perturbed_for_ever(monkeypatch):
    def matmul(total, result):
        lines = f"%zero = arith.constant dense<0.0> : <96x96x{total}>\n"
        lines += f"%c = linalg.matmul ins(%a, %b : <96x512xbf16>, <512x96xbf16>) outs(%zero : <96x96x{total}>)"
        return function(
            "%a: <96x512xbf16>, %b: <512x96xbf16>", f"{lines} -> <96x96x{total}>\n{result}", "%r : <96x96xbf16>"
        )

    runs, execute = [], judging.execute
    monkeypatch.setattr(judging, "execute", lambda *arguments: runs.append(1) or execute(*arguments))
    wide = matmul("f32", "%r = arith.truncf %c : <96x96xf32> to <96x96xbf16>")
    assert check(wide, matmul("bf16", "%r = tensor.cast %c : <96x96xbf16> to <96x96xbf16>")).status == "differs"
    assert len(runs) < 100


def test_a_changed_epsilon_is_shown_where_it_is_plain():
    (finding,) = check(*programs(WRONG["a tiny epsilon"])).findings
    assert finding.expected > 2 * finding.actual


def test_the_sign_of_a_zero_counts_where_it_is_read():
    (finding,) = check(program("copysign(y, addf(x, 0.0))"), program("copysign(y, x)")).findings
    assert finding.inputs[0][finding.element] == 0 and finding.expected == -finding.actual


def test_a_promise_that_only_the_second_makes_is_in_the_headline():
    plain, promising = program("addi(x, y)", "i32"), program("addi_nsw(x, y)", "i32")
    assert "Not checked: whether your inputs keep to `nsw`" in check(plain, promising).headline
    assert "Not checked" not in check(promising, plain).headline
