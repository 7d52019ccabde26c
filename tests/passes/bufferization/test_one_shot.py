"""One-Shot Bufferize keeps the values, copies no more than MLIR does, and says why it copies."""

import random
import re

import numpy as np
import pytest
from buffer_support import right
from random_payloads import random_payload
from random_sharing import random_program
from schedule_support import RUN_SCRIPT, TIDY, apply, outline
from support import mlir_each, mlir_opt

import tilefuse_nb as tfn
from tilefuse_nb.analysis.buffers.plan import Cause, Options
from tilefuse_nb.analysis.buffers.sharing import plan_buffers
from tilefuse_nb.ir.dialects.func import FuncOp

WHOLE = "one_shot_bufferize %root {bufferize_function_boundaries = true}"
INSIDE = "one_shot_bufferize %root"
TWO_PRODUCTS = """!t = tensor<4x4xf32>
func.func @main(%a: !t, %b: !t) -> (!t, !t) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !t
  %start = linalg.fill ins(%zero : f32) outs(%empty : !t) -> !t
  %ab = linalg.matmul ins(%a, %b : !t, !t) outs(%start : !t) -> !t
  %ba = linalg.matmul ins(%b, %a : !t, !t) outs(%start : !t) -> !t
  return %ab, %ba : !t, !t
}"""


def function(arguments, result, body, before=""):
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in range(4))
    return f"""!t = tensor<4xf32> !d = tensor<?xf32> !m = memref<4xf32> {before}
    func.func @main({arguments}) -> ({result}) {{ {constants} %one = arith.constant 1.0 : f32
    {body} : {result} }}"""


def counts(text):
    return text.count("memref.copy"), text.count("memref.alloc")


def test_random_programs_keep_their_values():
    printed = []
    for seed in range(24):
        program = tfn.parse(random_program(seed))
        options = f"bufferize_function_boundaries = {seed % 4 > 0}, allow_return_allocs_from_loops = {seed % 3 == 0}"
        layout = "layout{IdentityLayoutMap}" * (seed % 5 == 0)
        printed.append(str(program.transform(f"one_shot_bufferize {layout} %root {{{options.lower()}}}")))
        x, y = np.random.default_rng(seed).integers(-99, 99, (2, 8)).astype(np.int32)
        expected = program.run(x, y, seed % 4)
        assert np.array_equal(tfn.parse(printed[-1]).run(x, y, seed % 4)[:2], expected), seed
    assert all(mlir_each(printed))


def tiled_layer(seed):
    source = random.Random(seed)
    program = tfn.parse(random_payload(source).text)
    last = program._module.find(FuncOp)[0].body.yielded[-1]
    sizes = [source.choice([0, 2, 3]) for _ in last.type.shape]
    try:
        step = f"fuse $last tile_sizes {sizes} {'{use_forall}' * (seed % 2)}"
        return str(apply(str(program), step.replace("$last", "$" + last.name.partition("#")[0])))
    except tfn.Error:
        return str(program)


def test_it_copies_and_allocates_no_more_than_mlir():
    texts = [random_program(seed, tame=True, steps=2 + seed % 4) for seed in range(0, 80, 2)]
    texts += [text for text in map(tiled_layer, range(40)) if "pack" not in text]
    texts = [str(tfn.parse(text).transform("apply_dce to %root")) for text in texts]
    theirs = mlir_each(texts, "--one-shot-bufferize=bufferize-function-boundaries", *TIDY)
    ours = mlir_each([str(tfn.parse(text).transform(WHOLE)) for text in texts], *TIDY)
    compared = [(counts(own), counts(other), text) for own, other, text in zip(ours, theirs, texts) if other]
    assert len(compared) > 50
    for own, other, text in compared:
        assert own[0] <= other[0], text
        assert own[1] <= other[1], text


def test_a_note_names_the_read_that_forces_a_copy():
    program = right(TWO_PRODUCTS, WHOLE)
    (note,) = program.notes
    assert counts(str(program)) == (1, 2)
    assert note.message == (
        "linalg.matmul %ab (<string>, line 6) copies %start: it would overwrite %start, "
        "which linalg.matmul %ba (<string>, line 7) reads later"
    )


def test_a_note_follows_a_copy_back_to_a_read_in_the_next_iteration():
    body = """%r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %y) -> !t {
      %sum = linalg.add ins(%t, %x : !t, !t) outs(%x : !t) -> !t
      scf.yield %sum : !t }
    return %r"""
    (note,) = right(function("%x: !t, %y: !t", "!t", body), WHOLE).notes
    assert re.sub(r" \(.*?\)", "", note.message) == (
        "scf.yield copies %sum: linalg.add %sum got a buffer of its own, "
        "as it would overwrite %x, which linalg.add %sum reads in the next iteration"
    )


def test_the_plan_is_data():
    (main,) = tfn.parse(TWO_PRODUCTS)._module.find(FuncOp)
    plan = plan_buffers(main, Options(bufferize_function_boundaries=True))
    (copy,) = plan.copies
    assert (copy.cause, str(copy.conflict.reader)) == (Cause.READ_LATER, "linalg.matmul %ba")
    lives = {" ".join(map(str, each.tensors)): (each.is_allocated, each.last.location.line) for each in plan.buffers}
    assert lives == {"%a": (False, 7), "%b": (False, 7), "%empty %start %ba": (True, 8), "%ab": (True, 8)}


def test_the_analysis_alone_marks_the_operands_as_mlir_does():
    program = apply(TWO_PRODUCTS, WHOLE.replace("{", "{test_analysis_only = true, "))
    theirs = mlir_opt(TWO_PRODUCTS, "--one-shot-bufferize=bufferize-function-boundaries test-analysis-only")
    marks = (
        [part.partition("]")[0] for part in text.split("__inplace_operands_attr__")[1:]]
        for text in (str(program), theirs)
    )
    assert next(marks) == next(marks)


GROWING = """%r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> !d {
      %longer = tensor.concat dim(0) %t, %x : (!d, !d) -> !d
      scf.yield %longer : !d }
    return %r"""
RECURSIVE = """func.func private @f(%t: !t, %n: index) -> !t {
      %c0 = arith.constant 0 : index %c1 = arith.constant 1 : index
      %done = arith.cmpi eq, %n, %c0 : index
      %r = scf.if %done -> !t { scf.yield %t : !t } else {
        %m = arith.subi %n, %c1 : index
        %inner = func.call @f(%t, %m) : (!t, index) -> !t
        %sum = linalg.add ins(%inner, %t : !t, !t) outs(%t : !t) -> !t
        scf.yield %sum : !t }
      return %r : !t }"""
PROGRAMS = {
    "a loop that grows": ("%x: !d", "!d", GROWING),
    "recursion": ("%x: !t", "!t, !t", "%r = call @f(%x, %c3) : (!t, index) -> !t return %r, %x", RECURSIVE),
    "elementwise": (
        "%x: !d",
        "!d",
        "%less = arith.cmpf olt, %x, %x : !d %e = math.exp %x : !d "
        "%r = arith.select %less, %x, %e : tensor<?xi1>, !d return %r",
    ),
    "new tensors": (
        "%x: !d, %v: f32",
        "!d, tensor<2x1xf32>, !d, tensor<f32>",
        """%n = tensor.dim %x, %c0 : !d  %s = tensor.splat %v[%n] : !d
        %e = tensor.from_elements %v, %one : tensor<2x1xf32>  %z = tensor.splat %v : tensor<f32>
        %g = tensor.generate %n { ^bb0(%i: index): %at = tensor.extract %x[%i] : !d tensor.yield %at : f32 } : !d
        return %s, %e, %g, %z""",
    ),
    "reshapes of a slice": (
        "%x: tensor<4x?x6xf32>",
        "tensor<6xf32>, tensor<3x2xf32>, tensor<?x?xf32>",
        """%s = tensor.extract_slice %x[1, 0, 1] [2, 1, 3] [1, 1, 1] : tensor<4x?x6xf32> to tensor<2x3xf32>
        %flat = tensor.collapse_shape %s [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
        %shape = tensor.from_elements %c3, %c2 : tensor<2xindex>
        %r = tensor.reshape %s(%shape) : (tensor<2x3xf32>, tensor<2xindex>) -> tensor<3x2xf32>
        %any = tensor.cast %s : tensor<2x3xf32> to tensor<?x?xf32>
        return %flat, %r, %any""",
    ),
    "a masked write": (
        "%x: !t",
        "!t, !t",
        """%v = vector.broadcast %one : f32 to vector<4xf32>  %mask = vector.create_mask %c2 : vector<4xi1>
        %r = vector.mask %mask { vector.transfer_write %v, %x[%c0] : vector<4xf32>, !t } : vector<4xi1> -> !t
        return %r, %x""",
    ),
    "a store after to_tensor": (
        "%x: !t",
        "!t, !t",
        """%m = bufferization.to_buffer %x : !t to !m  %t = bufferization.to_tensor %m restrict : !m to !t
        memref.store %one, %m[%c1] : !m  %u = bufferization.to_tensor %m : !m to !t
        %r = linalg.add ins(%t, %u : !t, !t) outs(%u : !t) -> !t
        return %r, %x""",
    ),
    "two results in one tensor": (
        "%x: !t",
        "!t, !t",
        """%r:2 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>,
          affine_map<(i) -> (3 - i)>],
          iterator_types = ["parallel"]} ins(%x : !t) outs(%x, %x : !t, !t) { ^bb0(%a: f32, %b: f32, %c: f32):
          %s = arith.addf %a, %one : f32 linalg.yield %s, %a : f32, f32 } -> (!t, !t)
        return %r#0, %r#1""",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_kind_of_op(name):
    text = function(*PROGRAMS[name])
    programs = [str(right(text, script)) for script in (WHOLE, INSIDE)]
    assert "tensor" not in programs[0].replace("_tensor", "")
    assert all(mlir_each(programs))


def test_an_argument_may_be_kept_from_being_overwritten():
    body = "%r = tensor.insert %one into %x[%c0] : !t return %r"
    assert counts(str(right(function("%x: !t", "!t", body), WHOLE))) == (0, 0)
    kept = right(function("%x: !t {bufferization.writable = false}", "!t", body), WHOLE)
    assert "%x is an argument" in kept.notes[0].message


def test_the_pass_takes_the_options_and_exports():
    options = '{"bufferize-function-boundaries" = true, "function-boundary-type-conversion" = "identity-layout-map"}'
    by_pass = right(TWO_PRODUCTS, f'apply_registered_pass "one-shot-bufferize" with options = {options} to %root')
    by_step = right(TWO_PRODUCTS, WHOLE.replace("%root", "layout{IdentityLayoutMap} %root") + "; apply_cse to %root")
    assert str(by_pass) == str(by_step)
    for theirs in mlir_each([by_pass.export(), by_step.export()], *RUN_SCRIPT):
        assert (outline(theirs), counts(theirs), "strided" in theirs) == ("fill matmul matmul", (1, 2), False)


def test_a_pack_has_to_be_lowered_first():
    body = """%e = tensor.empty() : tensor<2x2xf32>
    %r = linalg.pack %x inner_dims_pos = [0] inner_tiles = [2] into %e : !t -> tensor<2x2xf32> return %r"""
    text = function("%x: !t", "tensor<2x2xf32>", body)
    with pytest.raises(tfn.Error, match="lower_pack"):
        apply(text, WHOLE)
    assert "linalg.pack" in str(right(text, WHOLE.replace("{", "{allow_unknown_ops = true, ")))
