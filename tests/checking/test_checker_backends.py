"""Judging a compiled kernel. Kernels written in NumPy stand for right and faulty backends."""

import numpy as np
import pytest
from interpreter_support import function
from mlir_runner import FLOATS
from support import require

import tilefuse_nb as tfn
from tilefuse_nb import limits
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.checking.checker import Settings, compare
from tilefuse_nb.interpreter.execution import check_as_it_is


def judged(text, kernel):
    module = tfn.parse(text)._module
    settings = Settings(None, None, None, 0, limits.RUN_MEMORY, limits.RUN_WORK, "toy", lambda name: kernel)
    return compare(module, module, settings)


def row_sums(type, length, first="%y = arith.negf %x"):
    body = f"""{first} : <8x{length}x{type}>
    %zero = arith.constant dense<0.0> : <8x{type}>
    %r = linalg.reduce {{ arith.addf }} ins(%y : <8x{length}x{type}>) outs(%zero : <8x{type}>) dimensions = [1]"""
    return function(f"%x: <8x{length}x{type}>", body, f"%r : <8x{type}>")


def one_by_one(terms):
    total = np.zeros(len(terms), terms.dtype)
    for column in terms.T:
        total = total + column
    assert total.dtype == terms.dtype
    return total


@pytest.mark.parametrize(("type", "length"), [("f16", 4096), ("bf16", 512), ("f32", 4096), ("f64", 64)])
def test_rounding_in_any_order_passes_and_a_dropped_term_does_not(type, length):
    text = row_sums(type, length)
    for kernel in (lambda x: one_by_one(-x), lambda x: one_by_one(-x[:, ::-1])):
        verdict = judged(text, kernel)
        assert verdict and "to the last digit" in str(verdict), verdict
    (finding,) = judged(text, lambda x: one_by_one(-x[:, 1:])).findings
    assert finding.inputs[0].dtype == FLOATS[type] and "the toy backend" in finding.message


def test_inexact_arithmetic_gets_a_tolerance_for_its_type():
    text = row_sums("f32", 100, "%y = math.cos %x")
    assert judged(text, lambda x: one_by_one(np.cos(x)[:, ::-1]))
    assert judged(text, lambda x: one_by_one(np.cos(x)) * 1.0001).status == "differs"


def test_agreement_within_a_useless_tolerance_is_not_a_pass():
    verdict = judged(row_sums("f16", 2048, "%y = math.sin %x"), lambda x: one_by_one(np.sort(np.sin(x))))
    assert verdict.status == "cannot tell" and "rounding would hide" in verdict.headline


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(("type", "total"), [("bf16", 256), ("f16", 2048), ("f32", 4096)])
def test_a_sum_of_ones_stops_where_its_type_does_and_no_backend_is_blamed(backend, type, total):
    if backend == "cpu":
        require("c++")
    program, ones = tfn.parse(row_sums(type, 4096, "%y = math.absf %x")), np.ones((8, 4096))
    assert program.compile(backend)(ones).tolist() == [total] * 8
    assert tfn.check(program, program, backend=backend, inputs=[ones])
    assert tfn.check(program, program, backend=backend)


def test_undefined_elements_may_hold_anything():
    body = "%e = tensor.empty() : <2xf32>\n%r = tensor.insert %x into %e[%c1] : <2xf32>"
    text = function("%x: f32", body, "%r, %x : <2xf32>, f32")
    assert judged(text, lambda x: (np.array([77, x], np.float32), x))
    assert judged(text, lambda x: (np.array([x, 77], np.float32), x)).findings[0].element == (1,)
    assert judged(text, lambda x: (np.array([x], np.float32), x)).findings[0].kind == "shape"


def test_a_backend_that_refuses_cannot_tell():
    def refuse(x):
        raise tfn.Error("there is no compiler", hint="Install one.")

    verdict = judged(row_sums("f32", 4), refuse)
    assert verdict.status == "cannot tell" and "there is no compiler. Install one" in verdict.headline


def test_arrays_that_are_not_converted_must_fit_as_they_are():
    (parameter,) = choose_function(tfn.parse(row_sums("f32", 4))._module, None).body.arguments
    check_as_it_is(parameter, np.zeros((8, 4), np.float32))
    for array, words in ((np.zeros((8, 4)), "holds float64"), (np.zeros((4, 8), np.float32), "shape")):
        with pytest.raises(tfn.Error, match=words):
            check_as_it_is(parameter, array)


def test_a_program_that_magnifies_rounding_blames_no_kernel():
    body = """%zeros = arith.constant dense<0.0> : <512x64xf16>
    %steep = arith.constant dense<1000.0> : <512x64xf16>
    %scores = linalg.matmul ins(%q, %k : <512x256xf16>, <256x64xf16>) outs(%zeros : <512x64xf16>) -> <512x64xf16>
    %scaled = arith.mulf %scores, %steep : <512x64xf16>
    %r = linalg.softmax dimension(1) ins(%scaled : <512x64xf16>) outs(%zeros : <512x64xf16>) -> <512x64xf16>"""
    require("c++")
    program = tfn.parse(function("%q: <512x256xf16>, %k: <256x64xf16>", body, "%r : <512x64xf16>"))
    random = np.random.default_rng(0)
    inputs = [random.uniform(-1, 1, shape) for shape in ((512, 256), (256, 64))]
    assert tfn.check(program, program, backend="cpu", inputs=inputs).status != "differs"
    gentle = tfn.parse(str(program).replace("1000.0", "2.0"))
    assert tfn.check(gentle, gentle, backend="cpu").status != "differs"
