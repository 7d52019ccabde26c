"""Pairs that differ in a way that is easy for a prover to overlook. Most have a twin that is right, and is proved."""

from collections import Counter
from unittest.mock import patch

import loop_nests
import numpy as np
import pytest
from interpreter_support import edited, function

import tilefuse_nb as tfn
from tilefuse_nb import limits

PAIRS = {}  # the first program, a right second one, and a wrong one
INPUTS = {}  # that show a difference, where the trials' own do not


def pair(name, first, right, *edits):
    PAIRS[name] = first, right, edited(right, *edits)


def scalars(arguments, body, type):
    return function(arguments, body.replace("; ", "\n"), f"%r : {type}")


same = scalars("%x: f32, %y: f32", "%r = math.copysign %y, %x : f32", "f32")
added = "%z = arith.constant -0.0 : f32; %s = arith.addf %x, %z : f32; %r = math.copysign %y, %s : f32"
INPUTS["the sign of a zero"] = [np.float32(-0.0), np.float32(1)]
pair("the sign of a zero", same, scalars("%x: f32, %y: f32", added, "f32"), "-0.0", "0.0")

product = "%p = arith.mulf %x, %y : f32; %n = arith.negf %p : f32; %r = math.fma %x, %y, %n : f32"
same = scalars("%x: f32, %y: f32", product, "f32")
INPUTS["a product that is rounded"] = [np.float32(0.1), np.float32(0.3)]
pair("a product that is rounded", same, same, "math.fma %x, %y, %n", "arith.addf %p, %n")

zero = """%e = tensor.empty() : <i32>; %u = tensor.extract %e[] : <i32>; %z = arith.constant 0 : i32
%p = arith.muli %z, %y : i32; %s = arith.addi %x, %p : i32; %r = arith.addi %s, %y : i32"""
same = scalars("%x: i32, %y: i32", "%r = arith.addi %x, %y : i32", "i32")
pair("0 times an undefined number", same, scalars("%x: i32, %y: i32", zero, "i32"), "%z, %y", "%z, %u")

add = "%s = arith.addf %x, %y : <?xf32>"
first, wrong = (
    scalars("%x: <?xf32>, %y: <?xf32>, %on: i1", body, "<?xf32>")
    for body in (
        f"%r = scf.if %on -> (<?xf32>) {{ {add}; scf.yield %s : <?xf32> }} else {{ scf.yield %x : <?xf32> }}",
        f"{add}; %r = arith.select %on, %s, %x : <?xf32>",
    )
)
INPUTS["sizes that only one branch needs equal"] = [np.ones(2, np.float32), np.ones(3, np.float32), np.False_]
PAIRS["sizes that only one branch needs equal"] = first, None, wrong

either = """%big = arith.cmpi sgt, %n, %c2 : index
%r = scf.if %big -> (index) { %i = arith.index_cast %a : i32 to index; scf.yield %i : index
} else { %j = arith.index_cast %b : i32 to index; scf.yield %j : index }"""
same = scalars("%n: index, %a: i32, %b: i32", either, "index")
pair("an index from the data in each branch", same, same, "index_cast %b", "index_cast %a")

scaled = "%f = arith.constant 4 : index; %m = arith.muli %n, %f : index; %r = arith.floordivsi %m, %f : index"
same = scalars("%n: index", "%r = arith.addi %n, %c0 : index", "index")
pair("an index that wraps round", same, scalars("%n: index", scaled, "index"), "4 : index\n%m", f"{2**62} : index\n%m")
wide = scaled.replace("constant 4", f"constant {2**40}").replace("%n", "%f")
wrong = scalars("%n: index", wide, "index")
PAIRS["a constant that wraps round"] = (
    scalars("%n: index", f"%r = arith.constant {2**40} : index", "index"),
    None,
    wrong,
)

divided = "%q = affine.apply @(a, b)[d] -> (b + a floordiv d)@(%c0, %n)[%c2]; %r = arith.addi %q, %c0 : index"
pair("0 divided by 0", same, scalars("%n: index", divided, "index"), "[%c2]", "[%n]")

idle = """%e = tensor.empty() : <index>; %u = tensor.extract %e[] : <index>; %r = arith.subi %n, %c0 : index
scf.for %i = %c0 to %n step %c1 { }"""
same, wrong = scalars("%n: index", idle, "index"), scalars("%n: index", idle.replace("to %n", "to %u"), "index")
PAIRS["an undefined bound"] = scalars("%n: index", "%r = arith.subi %n, %c0 : index", "index"), None, wrong

M = "memref<8xf32>"
negated = function(f"%x: {M}", f"linalg.negf ins(%x : {M}) outs(%x : {M})", "")
THREADS = function(
    f"%x: {M}",
    f"""scf.forall (%t) in (8) {{
      scf.for %i = %c0 to %c8 step %c1 {{
        %mine = arith.cmpi eq, %i, %t : index
        scf.if %mine {{
          %old = memref.load %x[%i] : {M}
          %new = arith.negf %old : f32
          memref.store %new, %x[%i] : {M}
        }}
      }}
    }}""",
    "",
)
store = f"memref.store %new, %x[%i] : {M}\n        }}"
back = f"{store} else {{ %kept = memref.load %x[%i] : {M}\nmemref.store %kept, %x[%i] : {M} }}"
pair("a thread that writes back what it read", negated, THREADS, store, back)
pair("a load that nothing uses", negated, THREADS, store, f"{store}\n%other = memref.load %x[%i] : {M}")

negated = function("%x: <8xf32>", "%r = arith.negf %x : <8xf32>", "%r : <8xf32>")
shared = """%r = scf.forall (%t) in (8) shared_outs(%o = %x) -> (<8xf32>) {
  %other = tensor.extract %x[%c0] : <8xf32>
  %tile = tensor.extract_slice %o[%t] [1] [1] : <8xf32> to <1xf32>
  %new = arith.negf %tile : <1xf32>
  scf.forall.in_parallel { tensor.parallel_insert_slice %new into %o[%t] [1] [1] : <1xf32> into <8xf32> } }"""
pair("an element that nothing uses", negated, function("%x: <8xf32>", shared, "%r : <8xf32>"), "%x[%c0]", "%o[%c0]")

D, S = "memref<?x?xf32>", "memref<?x?xf32, strided<[?, 1]>>"
rows = f"""%m = memref.dim %y, %c0 : {D}
%n = memref.dim %y, %c1 : {D}
%part = memref.subview %x[0, 0] [%m, %n] [1, 1] : {D} to {S}
memref.copy %part, %y : {S} to {D}"""
same = function(f"%x: {D}, %y: {D}", rows, "")
cast = f"%dense = memref.cast %part : {S} to {D}\nmemref.copy %dense, %y : {D}"
pair("a cast that hides gaps between rows", same, same, f"memref.copy %part, %y : {S}", cast)

moved = """%i = affine.apply @(n) -> (n mod 4)@(%n)
%part = memref.subview %x[%i] [2] [1] : memref<8xf32> to VIEW
%same = memref.assume_alignment %part, 4 : VIEW
%r = memref.load %same[%c0] : VIEW""".replace("VIEW", "memref<2xf32, strided<[1], offset: ?>>")
same = function(f"%x: {M}, %n: index", moved, "%r : f32")
PAIRS["a type that states the wrong offset"] = same, same, same.replace("offset: ?", "offset: 2")


def repeated(step):
    steps = (step.replace("#", str(n)).replace("OLD", f"%v{n}").replace("NEW", f"%v{n + 1}") for n in range(40))
    return "\n".join(steps).replace("; ", "\n")


def outcome(program, inputs):
    try:
        return np.asarray(program.run(*inputs)).tolist()
    except tfn.Error:
        return None


@pytest.mark.parametrize("name", PAIRS)
def test_only_the_right_twin_is_proved(name):
    first, right, wrong = (text and tfn.parse(text) for text in PAIRS[name])
    assert not right or tfn.prove(first, right).headline.startswith("Proved for all")
    assert not tfn.prove(first, wrong)
    if name in INPUTS:
        assert outcome(first, INPUTS[name]) not in (None, outcome(wrong, INPUTS[name]))
        return
    with patch.object(limits, "PROOF_SECONDS", 0):
        (finding,) = tfn.check(first, wrong).findings
    assert [each.kind for each in tfn.check(first, wrong).findings] == [finding.kind]


def test_a_first_program_that_needs_a_size_of_0_proves_nothing():
    body = "%n = tensor.dim %x, %c0 : <?xf32>\n%r = tensor.extract_slice %x[1] [%n] [1] : <?xf32> to <?xf32>"
    shifted = tfn.parse(function("%x: <?xf32>", body, "%r : <?xf32>"))
    assert "fails unless a size is 0" in tfn.prove(shifted, shifted).headline


def test_the_sizes_that_the_first_program_rules_out_are_owned_up_to():
    program = tfn.parse(function(f"%x: {D}, %y: {D}", rows, ""))
    assert "first program is not valid: memref.subview %part (line 13) reaches outside" in str(
        tfn.prove(program, program)
    )


def test_a_layout_with_equal_strides_is_taken():
    type = "memref<?x1x2xf32, strided<[2, 2, 1]>>"
    program = tfn.parse(function(f"%x: {type}", f"linalg.negf ins(%x : {type}) outs(%x : {type})", ""))
    assert tfn.prove(program, program)


@pytest.mark.parametrize(
    "step",
    [
        "%a# = arith.floordivsi OLD, %c2 : index; %b# = arith.andi OLD, %c3 : index; NEW = arith.addi %a#, %b# : index",
        "%a# = arith.cmpi slt, OLD, %w : index; NEW = arith.select %a#, %c1, OLD : index",
        "NEW = affine.apply @(v, w) -> ((v * 3 + w) floordiv 7)@(OLD, %w)",
    ],
)
def test_an_index_that_grows_with_each_op_is_given_up(step):
    program = tfn.parse(function("%v0: index, %w: index", repeated(step), "%v40 : index"))
    assert "too long a formula" in tfn.prove(program, program).headline


def test_a_changed_loop_nest_is_proved_only_if_it_runs_the_same(monkeypatch):
    monkeypatch.setattr(limits, "PROOF_SECONDS", 0.05)
    endings = Counter(map(loop_nests.outcome, range(16)))
    assert not endings["PROVED"] and endings["same"] and endings["differs"]


def test_a_long_chain_of_shuffles_is_given_up():
    step = """%e# = tensor.expand_shape OLD [[0, 1]] output_shape [37, 41] : <1517xf32> into <37x41xf32>
    %t# = linalg.transpose ins(%e# : <37x41xf32>) outs(%o : <41x37xf32>) permutation = [1, 0]
    NEW = tensor.collapse_shape %t# [[0, 1]] : <41x37xf32> into <1517xf32>"""
    program = tfn.parse(function("%v0: <1517xf32>, %o: <41x37xf32>", repeated(step), "%v40 : <1517xf32>"))
    assert "too many divisions" in tfn.prove(program, program).headline
