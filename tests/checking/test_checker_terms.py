"""A term that is dropped from a count or a product, where most inputs hide it."""

import pytest
from interpreter_support import check, function

import tilefuse_nb as tfn

COUNTED = "\n%e = arith.extui %is : i1 to i32\n%v = arith.addi %e, %total : i32"
TERMS = {
    "labels that match": ("i32", "i32", 0, "%is = arith.cmpi eq, %a, %b : i32" + COUNTED),
    "floats that match": ("f32", "i32", 0, "%is = arith.cmpf oeq, %a, %b : f32" + COUNTED),
    "all floats match": ("f32", "i1", "true", "%is = arith.cmpf oeq, %a, %b : f32\n%v = arith.andi %is, %total : i1"),
    "one value": ("f32", "i32", 0, "%k = arith.constant 2.5 : f32\n%is = arith.cmpf oeq, %a, %k : f32" + COUNTED),
    "outliers": ("f32", "i32", 0, "%k = arith.constant 1.0e3 : f32\n%is = arith.cmpf ogt, %a, %k : f32" + COUNTED),
    "a product of integers": ("i32", "i32", 1, "%v = arith.muli %a, %total : i32"),
    "a product that underflows": ("f16", "f16", 1.0, "%v = arith.mulf %a, %total : f16"),
}


def reduced(terms, of, element, result, start, body):
    whole, part = f"<{of}x{element}>", f"<{terms}x{element}>"
    lines = f"""%xs = tensor.extract_slice %x[0] [{terms}] [1] : {whole} to {part}
    %ys = tensor.extract_slice %y[0] [{terms}] [1] : {whole} to {part}
    %start = arith.constant dense<{start}> : <{result}>
    %r = linalg.generic {{indexing_maps = [@(i) -> (i)@, @(i) -> (i)@, @(i) -> ()@], iterator_types = ["reduction"]}}
        ins(%xs, %ys : {part}, {part}) outs(%start : <{result}>) {{
    ^bb0(%a: {element}, %b: {element}, %total: {result}):
      {body}
      linalg.yield %v : {result}
    }} -> <{result}>"""
    return function(f"%x: {whole}, %y: {whole}", lines, f"%r : <{result}>")


@pytest.mark.parametrize("case", TERMS.values(), ids=TERMS)
@pytest.mark.parametrize("seed", range(3))
def test_the_last_term_is_missed(case, seed):
    texts = reduced(1000, 1000, *case), reduced(999, 1000, *case)
    (finding,) = check(*texts, seed=seed).findings
    want, got = (tfn.parse(text).run(*finding.inputs) for text in texts)
    assert want == finding.expected != finding.actual == got


def test_a_maximum_of_products_shows_a_zero_among_its_terms():
    body = "%p = arith.muli %a, %b : i32\n%v = arith.maxsi %p, %total : i32"
    assert check(*(reduced(40, 40, "i32", "i32", start, body) for start in (-2, 0))).status == "differs"
