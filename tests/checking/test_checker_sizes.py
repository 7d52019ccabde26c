"""Faults that only some sizes and indices show. The checker must find those in the programs themselves."""

import numpy as np
import pytest
from interpreter_support import check, edited, function, spelt_out

import tilefuse_nb as tfn

ARGUMENTS = "%x: <?x?xf32>, %y: <?x?xf32>, %p: index"
SIZES = "%m = tensor.dim %x, %c0 : <?x?xf32>\n%n = tensor.dim %x, %c1 : <?x?xf32>\n"
SUM = "%sum = linalg.add ins(%x, %y : <?x?xf32>, <?x?xf32>) outs(%x : <?x?xf32>) -> <?x?xf32>\n"
ADDED = function(ARGUMENTS, SUM, "%sum : <?x?xf32>")


def added_unless(lines):
    """The last line makes an i1."""
    body = f"{SIZES}{SUM}{lines}\n%r = arith.select %bad, %y, %sum : <?x?xf32>"
    return function(ARGUMENTS, body, "%r : <?x?xf32>")


def compared(expression, predicate, number):
    return f"{expression}\n%k = arith.constant {number} : index\n%bad = arith.cmpi {predicate}, %v, %k : index"


def applied(formula):
    return f"%v = affine.apply @(m, n, p) -> ({formula})@(%m, %n, %p)"


def through(type):
    return f"%s = arith.index_cast %n : index to {type}\n%v = arith.index_cast %s : {type} to index\n"


NARROW = {
    "one size": (compared(applied("n"), "eq", 777), lambda m, n, p: n == 777),
    "past a cap": (compared(applied("m"), "sgt", 20_000), lambda m, n, p: m > 20_000),
    "a modulus": (compared(applied("n mod 96"), "eq", 95), lambda m, n, p: n % 96 == 95),
    "a grid of tiles": (compared(applied("m ceildiv 48"), "sgt", 40), lambda m, n, p: m > 1920),
    "an area": (compared("%v = arith.muli %m, %n : index", "sgt", 50_000), lambda m, n, p: m * n > 50_000),
    "a tall matrix": (compared(applied("m - n"), "sgt", 64), lambda m, n, p: m > n + 64),
    "a wide matrix": (compared(applied("n - m"), "sgt", 64), lambda m, n, p: n > m + 64),
    "whole tiles": (compared(applied("m mod 12 + n mod 8"), "eq", 0), lambda m, n, p: m % 12 == n % 8 == 0),
    "an index": (compared(applied("p"), "eq", 4321), lambda m, n, p: p == 4321),
    "a size in 16 bits": (through("i16") + "%bad = arith.cmpi ne, %v, %n : index", lambda m, n, p: n >= 2**15),
    "a size in bf16": (
        "%s = arith.index_cast %n : index to i32\n%f = arith.sitofp %s : i32 to bf16\n"
        "%t = arith.fptosi %f : bf16 to i32\n%bad = arith.cmpi ne, %s, %t : i32",
        lambda m, n, p: n > 256,
    ),
    "a shifted bit": (
        "%ten = arith.constant 10 : index\n%v = arith.shrui %m, %ten : index\n%bad = arith.cmpi eq, %v, %c1 : index",
        lambda m, n, p: m >> 10 == 1,
    ),
}


@pytest.mark.parametrize(("lines", "is_bad"), NARROW.values(), ids=NARROW)
@pytest.mark.parametrize("is_outlined", [False, True], ids=["", "in a callee"])
def test_sizes_come_from_the_programs(lines, is_bad, is_outlined):
    second = added_unless(lines)
    if is_outlined:
        call = "%r = call @kernel(%x, %y, %p) : (<?x?xf32>, <?x?xf32>, index) -> <?x?xf32>"
        second = second.replace("@main", "private @kernel") + function(ARGUMENTS, call, "%r : <?x?xf32>")
    x, _, p = check(ADDED, second).findings[0].inputs
    assert is_bad(*x.shape, p)


def test_a_size_that_is_too_large_to_try_is_in_the_headline():
    verdict = check(ADDED, added_unless(compared(applied("n"), "eq", 900_000_000)))
    assert "Not checked: sizes as large as" in verdict.headline and "899999999" in verdict.headline


def matmul(rows="%m", columns="%n", start="%zeros"):
    body = f"""%m = tensor.dim %a, %c0 : <?x?xf32>\n%k = tensor.dim %a, %c1 : <?x?xf32>
    %n = tensor.dim %b, %c1 : <?x?xf32>
    %zero = arith.constant 0.0 : f32
    %zeros = tensor.splat %zero[%m, %n] : <?x?xf32>
    %r = scf.forall (%i, %j) = (0, 0) to ({rows}, {columns}) step (32, 32) shared_outs(%c = {start}) -> <?x?xf32> {{
      %h = affine.min @(i, m) -> (32, m - i)@(%i, %m)
      %w = affine.min @(j, n) -> (32, n - j)@(%j, %n)
      %rows = tensor.extract_slice %a[%i, 0] [%h, %k] [1, 1] : <?x?xf32> to <?x?xf32>
      %columns = tensor.extract_slice %b[0, %j] [%k, %w] [1, 1] : <?x?xf32> to <?x?xf32>
      %old = tensor.extract_slice %c[%i, %j] [%h, %w] [1, 1] : <?x?xf32> to <?x?xf32>
      %new = linalg.matmul ins(%rows, %columns : <?x?xf32>, <?x?xf32>) outs(%old : <?x?xf32>) -> <?x?xf32>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %new into %c[%i, %j] [%h, %w] [1, 1] : <?x?xf32> into <?x?xf32> }}
    }}"""
    return function("%a: <?x?xf32>, %b: <?x?xf32>", body, "%r : <?x?xf32>")


@pytest.mark.parametrize("bounds", [("%n", "%m"), ("%m", "%m"), ("%m", "%k"), ("%k", "%n")], ids=" ".join)
def test_a_loop_with_another_dimensions_bound(bounds):
    assert check(matmul(), matmul(*bounds)).status == "differs"


def test_a_tiled_program_is_given_only_arguments_that_agree():
    verdict = check(matmul(), edited(matmul(), "tensor.dim %a, %c1", "tensor.dim %b, %c0"))
    assert verdict and "Left out" not in str(verdict)


def test_an_empty_tensor():
    body = """%n = tensor.dim %x, %c0 : <?xf32>\n%first = arith.constant dense<1.0> : <f32>
    %r = linalg.reduce { arith.mulf } ins(%x : <?xf32>) outs(%first : <f32>) dimensions = [0]"""
    product = function("%x: <?xf32>", body, "%r : <f32>")
    peeled = """%head = tensor.extract_slice %x[0] [1] [1] : <?xf32> to <f32>
    %rest = arith.subi %n, %c1 : index\n%tail = tensor.extract_slice %x[1] [%rest] [1] : <?xf32> to <?xf32>
    %r = linalg.reduce { arith.mulf } ins(%tail : <?xf32>) outs(%head"""
    second = edited(product, "%r = linalg.reduce { arith.mulf } ins(%x : <?xf32>) outs(%first", peeled)
    assert check(product, second).findings[0].inputs[0].shape == (0,)


def test_a_sum_is_tried_long_enough_to_outgrow_its_type():
    def total(type):
        body = f"""%wide = arith.extui %x : <?xi1> to <?x{type}>\n%zero = arith.constant dense<0> : <{type}>
        %sum = linalg.reduce {{ arith.addi }} ins(%wide : <?x{type}>) outs(%zero : <{type}>) dimensions = [0]
        %r = arith.extui %sum : <{type}> to <i64>"""
        return function("%x: <?xi1>", body, "%r : <i64>")

    assert check(total("i32"), total("i8")).findings[0].expected > 255


def lookup(guard, type="i32"):
    """`guard` makes %at of %id."""
    body = f"""%none = arith.constant -100 : {type}\n%zero = arith.constant 0 : {type}
    %rows = arith.constant 50 : {type}
    %r = tensor.generate {{ ^bb0(%i: index):
      %id = tensor.extract %ids[%i] : <6x{type}>
      {guard.replace("T", type)}
      %row = arith.index_cast %at : {type} to index
      %v = tensor.extract %table[%row] : <50xf32>
      tensor.yield %v : f32 }} : <6xf32>"""
    return function(f"%table: <50xf32>, %ids: <6x{type}>", body, "%r : <6xf32>")


@pytest.mark.parametrize(
    "guard",
    [
        "%is = arith.cmpi eq, %id, %none : T\n%at = arith.select %is, %zero, %id : T",
        "%is = arith.cmpi slt, %id, %zero : T\n%up = arith.addi %id, %rows : T\n%at = arith.select %is, %up, %id : T",
        "%at = arith.remui %id, %rows : T",
        "%at = arith.maxsi %id, %zero : T",
    ],
    ids=["a label to ignore", "from the end", "wrapped", "clamped"],
)
def test_a_gathers_guard(guard):
    assert check(lookup(guard), lookup(guard))
    assert check(lookup(guard), lookup("%at = arith.addi %id, %zero : T")).findings[0].kind == "bounds"


def test_indices_that_count_from_1():
    text = lookup("%one = arith.constant 1 : T\n%at = arith.subi %id, %one : T", "i64")
    assert check(text, text)


@pytest.mark.parametrize("type", ["index", "i32"])
def test_an_offset_that_is_clamped_at_0(type):
    def picked(guard):
        cast = "%q = arith.index_cast %p : i32 to index" if type == "i32" else "%q = arith.addi %p, %c0 : index"
        body = f"{cast}\n%at = arith.{guard} %q, %c0 : index\n%r = tensor.extract %x[%at] : <9xf32>"
        return function(f"%x: <9xf32>, %p: {type}", body, "%r : f32")

    assert check(picked("maxsi"), picked("addi")).findings[0].inputs[1] < 0


def test_every_setting_of_the_flags():
    def negated(last):
        body = f"""%true = arith.constant true\n%not = arith.xori %c, %true : i1\n%ab = arith.andi %a, %b : i1
        %abc = arith.andi %ab, %not : i1\n%abcd = arith.andi %abc, %d : i1\n%all = arith.andi %abcd, {last} : i1
        %minus = arith.negf %x : f32\n%r = arith.select %all, %minus, %x : f32"""
        return function("%x: f32, %a: i1, %b: i1, %c: i1, %d: i1, %e: i1", body, "%r : f32")

    assert check(negated("%e"), negated("%d")).findings[0].inputs[1:] == (True, True, False, True, False)


def test_a_term_that_rounding_hides_is_shown_among_zeros():
    def total(terms):
        body = f"""%part = tensor.extract_slice %x[0] [{terms}] [1] : <20000xbf16> to <{terms}xbf16>
        %squares = arith.mulf %part, %part : <{terms}xbf16>\n%zero = arith.constant dense<0.0> : <bf16>
        %r = linalg.reduce {{ arith.addf }} ins(%squares : <{terms}xbf16>) outs(%zero : <bf16>) dimensions = [0]"""
        return tfn.parse(function("%x: <20000xbf16>", body, "%r : <bf16>"))

    (x,) = tfn.check(total(20000), total(19999)).findings[0].inputs
    assert total(20000).run(x) > total(19999).run(x) and np.count_nonzero(x) < 5000


def test_sizes_agree_through_a_call():
    types = "<?x?xf32>, <?x?xf32>, <?x?xf32>"
    body = "%r = linalg.matmul ins(%a, %b : <?x?xf32>, <?x?xf32>) outs(%c : <?x?xf32>) -> <?x?xf32>"
    plain = function("%a: <?x?xf32>, %b: <?x?xf32>, %c: <?x?xf32>", body, "%r : <?x?xf32>")
    calling = edited(plain, body, f"%r = call @kernel(%a, %b, %c) : ({types}) -> <?x?xf32>")
    verdict = check(plain.replace("@main", "private @kernel") + spelt_out(calling), plain)
    assert verdict and "Left out" not in str(verdict)


def test_an_argmax_is_tried_at_the_last_position():
    def argmax(type):
        body = f"""%low = arith.constant dense<0xFF800000> : <f32>\n%zero = arith.constant dense<0> : <i32>
        %r:2 = linalg.generic {{indexing_maps = [@(j) -> (j)@, @(j) -> ()@, @(j) -> ()@],
          iterator_types = ["reduction"]}} ins(%x : <257xf32>) outs(%low, %zero : <f32>, <i32>) {{
          ^bb0(%a: f32, %best: f32, %at: i32):
          %j = linalg.index 0 : index\n%short = arith.index_cast %j : index to {type}
          %here = arith.extui %short : {type} to i32\n%wins = arith.cmpf oge, %a, %best : f32
          %value = arith.select %wins, %a, %best : f32\n%place = arith.select %wins, %here, %at : i32
          linalg.yield %value, %place : f32, i32 }} -> (<f32>, <i32>)"""
        return function("%x: <257xf32>", body, "%r#1 : <i32>")

    assert check(argmax("i16"), argmax("i8")).findings[0].expected == 256
