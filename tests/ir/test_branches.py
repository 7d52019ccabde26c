"""What --convert-scf-to-cf makes is read as the loops and branches that it came from."""

import itertools
import random

import pytest
from support import mlir_each

import tilefuse_nb as tfn

NUMBERS = "\n".join(f"%c{n} = arith.constant {n} : i32" for n in range(4))


def function(body):
    return f"func.func @main(%x: i32, %n: i32) -> i32 {{\n{NUMBERS}\n{body}\n}}"


def nest(choose, names, x, depth):
    """Ops that make a new value of `x`, and its name."""
    y = f"%v{next(names)}"
    if not depth:
        return f"{y}_m = arith.muli {x}, %c3 : i32\n{y} = arith.addi {y}_m, %n : i32", y
    kind = choose(["for", "if", "while", "do", "both"])
    inner, end = nest(choose, names, x if kind in ("if", "both") else f"{y}_a", depth - 1)
    other, last = nest(choose, names, end if kind == "both" else x, choose([0, depth - 1]))
    test = f"{y}_j = arith.addi {y}_i, %c1 : i32\n{y}_go = arith.cmpi sgt, %n, {y}_j : i32"
    head = f"{y}_k, {y} = scf.while ({y}_i = %c0, {y}_{'a' if kind == 'do' else 'b'} = {x}) : (i32, i32) -> (i32, i32)"
    return {
        "both": f"{inner}\n{other}\n{y} = arith.xori {last}, {x} : i32",
        "for": f"""{y} = scf.for {y}_i = %c1 to %n step %c2 iter_args({y}_a = {x}) -> i32 : i32 {{
          {inner}\n{y}_s = arith.addi {end}, {y}_i : i32\nscf.yield {y}_s : i32 }}""",
        "if": f"""{y}_is = arith.trunci {x} : i32 to i1
          {y} = scf.if {y}_is -> i32 {{ {inner}\nscf.yield {end} : i32 }} else {{ {other}\nscf.yield {last} : i32 }}""",
        "while": f"""{head} {{ {test}\nscf.condition({y}_go) {y}_j, {y}_b : i32, i32 }} do {{
          ^bb0({y}_l: i32, {y}_a: i32): {inner}\nscf.yield {y}_l, {end} : i32, i32 }}""",
        "do": f"""{head} {{ {inner}\n{test}\nscf.condition({y}_go) {y}_j, {end} : i32, i32 }} do {{
          ^bb0({y}_l: i32, {y}_b: i32): scf.yield {y}_l, {y}_b : i32, i32 }}""",
    }[kind], y


@pytest.mark.parametrize("cleanup", [[], ["--canonicalize", "--cse"]])
def test_random_nests_come_back_with_their_values(cleanup):
    nests = [nest(random.Random(seed).choice, itertools.count(), "%x", depth=3) for seed in range(20)]
    texts = [function(f"{body}\nreturn {result} : i32") for body, result in nests]
    for text, lowered in zip(texts, mlir_each(texts, "--convert-scf-to-cf", *cleanup), strict=True):
        before, after = tfn.parse(text), tfn.parse(lowered)
        assert [after.run(x, n) for x, n in [(5, 0), (6, 4)]] == [before.run(x, n) for x, n in [(5, 0), (6, 4)]]
        assert cleanup or all(str(after).count(op) == text.count(op) for op in ("scf.for", "scf.if", "scf.while"))


COUNTING = function("""cf.br ^head(%c0, %x : i32, i32)
^head(%i: i32, %sum: i32):
  %done = arith.cmpi sge, %i, %n : i32
  cf.cond_br %done, ^exit, ^body
^body:
  %more = arith.addi %sum, %i : i32
  %next = arith.addi %i, %c2 : i32
  cf.br ^head(%next, %more : i32, i32)
^exit:
  %r = arith.muli %sum, %i : i32
  return %r : i32""")


def test_a_loop_that_leaves_on_true_and_uses_its_counter_afterwards():
    assert tfn.parse(COUNTING).run(1, 5) == (1 + 0 + 2 + 4) * 6


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("cf.br ^head(%next,", "cf.cond_br %done, ^exit, ^head(%next,", "several blocks"),
        ("cf.br ^head(%c0,", "%is = arith.constant true\ncf.cond_br %is, ^body, ^head(%c0,", "several blocks"),
        ("%done, ^exit, ^body", "%done, ^body, ^body", "several blocks"),
        ("muli %sum", "muli %more", "not defined on every way"),
        ("^exit, ", "^out, ", "not a block of this region"),
        ("%next, %more : i32, i32", "%next : i32", r"arguments for \^head"),
        ("^body:", "^exit:", "two blocks have this name"),
    ],
)
def test_other_branches_are_refused(old, new, words):
    with pytest.raises(tfn.Error, match=words) as caught:
        tfn.parse(COUNTING.replace(old, new))
    assert caught.value.line


def test_branches_with_a_word_missing_are_refused():
    words = COUNTING.replace("\n", " \n").split(" ")
    for number in (number for number, word in enumerate(words) if "^" in word or "cf." in word or "return" in word):
        with pytest.raises(tfn.Error):
            tfn.parse(" ".join(words[:number] + words[number + 1 :]))
