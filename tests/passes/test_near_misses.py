"""Steps that look illegal and are right, each beside a near neighbour that is refused and does harm when forced."""

import subprocess
import sys
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pytest
from sample_payloads import HORNER, MAX, NEGATE, SUM, Function, layer, rows
from schedule_support import apply, expand

import tilefuse_nb as tfn
from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.passes.rewriter import Refusal

LAST = NEGATE  # in a reduction, the last step wins
DIFFERENCE = "%y0 = arith.subf %o0, %x0 : f32"
RUNNING = f"{SUM} %y1 = arith.mulf %x0, %y0 : f32"


def is_same(payload, program):
    """On whole numbers, all different, so that sums are exact and every misplaced element shows."""
    original, random = tfn.parse(payload), np.random.default_rng(0)
    (function,) = original._module.body
    shapes = [[size or 12 for size in argument.type.shape] for argument in function.body.arguments]
    inputs = [(random.permutation(int(np.prod(shape))) + 1).reshape(shape).astype(np.float32) for shape in shapes]
    return tfn.check(original, tfn.parse(str(program)), inputs=inputs).status == "same"


def two_reductions(body):
    return Function(a="4x3", c="").generic("out", "a", "c", "k, l -> k, l | ", body, "kl").returning("out")


def then(maps, body, shape, reduces):
    function = Function(a="4x3", b="4x3", c=shape).named("first", "abs", "a", "b")
    return function.generic("out", "first", "c", maps, body, reduces).returning("out")


def transposing(shape, result):
    function = Function(a=shape, c=result)
    return function.generic("out", "a", "c", "i, j -> i, j | j, i", NEGATE).returning("out")


def filled_rows(body):
    function = Function(a="3x6", c="3").named("fill", "fill", "one", "c")
    return function.generic("out", "a", "fill", "i, k -> i, k | i", body, "k").returning("out")


def spread(size):
    function = Function(a="2x3", c=f"2x{size}")
    return function.generic("out", "a", "c", "i, k -> i, k | i, 2 * k", SUM).returning("out")


def filled(body):
    function = Function(a="?", c="?").named("fill", "fill", "one", "c")
    return function.generic("out", "a", "fill", "i -> i | i", body).returning("out")


def softmax(size):
    function = Function(a=size, c=size)
    return function.op("out", size, "linalg.softmax dimension(0) ins(%a : @a) outs(%c : @c) -> @c").returning("out")


def scattered(offset, body=NEGATE, start="b", upper="s0"):
    """%loop copies each %a[i] to `offset`, for an even size s0; %out reads all of the result."""
    function = Function(whole="?", c="" if body != NEGATE else "?")
    function.lines += [
        "%lo = arith.constant 0 : index %by = arith.constant 1 : index %m = tensor.dim %whole, %lo : tensor<?xf32>",
        "%n = affine.apply affine_map<()[s0] -> (s0 floordiv 2 * 2)>()[%m]",
        f"%hi = affine.apply affine_map<()[s0] -> ({upper})>()[%n]",
    ]
    function.op("a", "?", "tensor.extract_slice %whole[0] [%n] [1] : @whole to @a").named("b", "square", "a", "a")
    function.named("zeros", "fill", "zero", "a").named("ones", "fill", "one", "a")
    function.op(
        "loop",
        "?",
        f"""scf.for %i = %lo to %hi step %by iter_args(%s = %{start}) -> (@a) {{
          %at = affine.apply affine_map<(i)[s0] -> ({offset})>(%i)[%n]
          %t = tensor.extract_slice %a[%i] [1] [1] : @a to tensor<1xf32>
          %w = tensor.insert_slice %t into %s[%at] [1] [1] : tensor<1xf32> into @a
          scf.yield %w : @a }}""",
    )
    if body == NEGATE:
        return function.named("out", "negf", "loop", "a").returning("out")
    return function.generic("out", "loop", "c", "k -> k | ", body, "k").returning("out")


def remainder(size):
    """%out has this size, in terms of the argument's."""
    function = Function(whole="?")
    function.lines += [
        "%lo = arith.constant 0 : index %m = tensor.dim %whole, %lo : tensor<?xf32>",
        f"%n = affine.apply affine_map<()[s0] -> ({size})>()[%m]",
    ]
    function.op("a", "?", "tensor.extract_slice %whole[0] [%n] [1] : @whole to @a")
    return function.named("out", "negf", "a", "a").returning("out")


def two_sweeps(read):
    """The first loop writes the even elements of a buffer, and the second reads at `read`."""
    return f"""func.func @main(%m: memref<20xf32>, %out: memref<20xf32>) {{
      %lo = arith.constant 0 : index %hi = arith.constant 16 : index %by = arith.constant 2 : index
      %v = arith.constant 0.5 : f32
      scf.for %i = %lo to %hi step %by {{ memref.store %v, %m[%i] : memref<20xf32> }}
      scf.for %j = %lo to %hi step %by {{
        %at = affine.apply affine_map<(j) -> ({read})>(%j)
        %x = memref.load %m[%at] : memref<20xf32>
        memref.store %x, %out[%j] : memref<20xf32> }}
      return }}"""


class Pair(NamedTuple):
    legal: tuple[str, str]  # a payload and a script
    illegal: tuple[str, str]
    cause: str
    needs_isl: bool = False


def payloads(legal, illegal, script, cause, needs_isl=False):
    return Pair((legal, script), (illegal, script), cause, needs_isl)


def scripts(payload, legal, illegal, cause):
    return Pair((payload, legal), (payload, illegal), cause)


def padded(value):
    return f"pad $out pad_to_multiple_of [5] {{padding_values = [{value} : f32, 0.0 : f32], padding_dimensions = [1]}}"


FUSE = "fuse_consumer $out into $loop"
FUSE_AFTER = "%t, %l = tile_using_{} $first tile_sizes {}; fuse_consumer $out into %l".format
SWAPPED = "i + 1 - (i mod 2) * 2"
PAIRS = {
    "the last step wins in tiles too": payloads(
        two_reductions(LAST), two_reductions(HORNER), "tile_using_for $out [3, 2] interchange = [1, 0]", "that order"
    ),
    "and in packed tiles": payloads(
        two_reductions(LAST), two_reductions(HORNER), "pack $out packed_sizes = [3, 2]", "that order"
    ),
    "a fill before a tile that is overwritten": payloads(
        filled_rows(LAST),
        filled_rows(SUM),
        "%t, %l = tile_using_for $out [0, 4]; fuse_into_containing_op $fill into %l",
        "reset the accumulator",
    ),
    "a transpose of one row": payloads(
        transposing("1x3", "3x1"), transposing("2x3", "3x2"), "flatten_elementwise $out", "another order"
    ),
    "a difference padded with zeros": scripts(rows(DIFFERENCE, 2, 3), padded("0.0"), padded("1.0"), "adds steps"),
    "a maximum that is padded twice": scripts(
        filled_rows(MAX).replace("linalg.fill ins(%one", "linalg.fill ins(%zero"),
        f"%p = {padded('0.0').replace('[1]', '[0]')}; {padded('0.0').replace('$out', '%p')}",
        f"%p = {padded('0.0').replace('[1]', '[0]')}; {padded('99.0').replace('$out', '%p')}",
        "adds steps",
    ),
    "added steps that write only padding": payloads(spread(6), spread(7), padded("1.0"), "adds steps"),
    "a fill that is overwritten": payloads(filled(NEGATE), filled(SUM), "vectorize $fill vector_sizes [4]", "left out"),
    "spare threads on a softmax of one": payloads(
        softmax("1"), softmax("2"), "tile_using_forall $out num_threads [2]", "cannot be cut"
    ),
    "a maximum of running maxima": payloads(
        rows(MAX, 2, 7),
        rows(SUM, 2, 7),
        "%f, %t, %m, %l = tile_reduction_using_for $out by tile_sizes = [0, 3]; fuse_consumer %m into %l",
        "again and again",
    ),
    "an ordered consumer gets whole rows": scripts(
        then("k, l -> k, l | ", HORNER, "", "kl"), FUSE_AFTER("for", [3]), FUSE_AFTER("for", [0, 2]), "a new order"
    ),
    "threads reduce into elements of their own": payloads(
        then("i, j -> i, j | i floordiv 2, j", SUM, "2x3", "i"),
        then("i, j -> i, j | i mod 2, j", SUM, "2x3", "i"),
        FUSE_AFTER("forall", [2]),
        "threads would race",
    ),
    "gaps that hold the identity": payloads(
        scattered("i", SUM, "zeros", "s0 floordiv 2"), scattered("i", SUM, "ones", "s0 floordiv 2"), FUSE, "gaps"
    ),
    "an ordered consumer of tiles that run forwards": payloads(
        scattered("i", HORNER), scattered("s0 - 1 - i", HORNER), FUSE, "a new order"
    ),
    "tiles that swap places": payloads(scattered(SWAPPED), scattered("i - i mod 2"), FUSE, "gaps", True),
    "tiles that swap places come once": payloads(
        scattered(SWAPPED, SUM), scattered("i - i mod 2", SUM), FUSE, "again and again", True
    ),
    "a size with a hidden bound": payloads(
        remainder("(s0 + 3) mod 4 + (s0 + 1) mod 4"),
        remainder("(s0 + 3) mod 4 + (s0 + 2) mod 4"),
        "vectorize $out vector_sizes [4]",
        "left out",
        True,
    ),
    "loops that keep to odd and even elements": payloads(
        two_sweeps("j + 3"),
        two_sweeps("j + 2"),
        '%l = match ops{["scf.for"]} in %root; %a, %b = split_handle %l; transform.loop.fuse_sibling %a into %b',
        "overtake",
        True,
    ),
}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_the_legal_one_is_right_and_its_neighbour_is_refused(pair, monkeypatch):
    with pytest.raises(Refusal, match=pair.cause):
        apply(*pair.illegal)
    assert not is_same(pair.illegal[0], apply(*pair.illegal, force=True))
    if not pair.needs_isl or find_spec("islpy"):
        assert is_same(pair.legal[0], apply(*pair.legal))
    monkeypatch.setattr(integer_sets, "find_spec", lambda name: None)
    if pair.needs_isl:
        with pytest.raises(Refusal):
            apply(*pair.legal)
    else:
        apply(*pair.legal)


def test_the_merge_of_parts_that_outnumber_the_terms_goes_into_the_loop():
    script = "%f, %t, %m, %l = tile_reduction_using_for $out by tile_sizes = [0, 8]; fuse_consumer %m into %l"
    a, start = -np.arange(1, 7, dtype=np.float32).reshape(2, 3), np.full(2, -9, np.float32)
    np.testing.assert_array_equal(apply(rows(MAX, 2, 3), script).run(a, start), a.max(1))


@pytest.mark.parametrize("script", ["pack $out packed_sizes = [0, 4]", padded("0.0")])
def test_an_ordered_body_skips_the_added_steps(script):
    a, total = np.arange(14, dtype=np.float32).reshape(2, 7), np.ones(2, np.float32)
    right, forced = (apply(rows(HORNER, 2, 7), script, force).run(a, total) for force in (False, True))
    for column in a.T:
        total = column - 2 * total
    np.testing.assert_array_equal(right, total)
    assert (forced != total).all()


def test_a_running_sum_is_padded_with_zeros_and_needs_no_mask():
    function = Function(a="2x3", s="2", c="2x3").generic("out all", "a", "s c", "i, k -> i, k | i | i, k", RUNNING, "k")
    program = apply(function.returning("out all"), "pack $out packed_sizes = [0, 2]")
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    sums, products = program.run(a, np.zeros(2, np.float32), a)
    assert not program.notes and (sums == a.sum(1)).all() and (products == a * a.cumsum(1)).all()


def test_padding_may_spoil_a_result_that_nothing_uses():
    body = f"{MAX} %y1 = arith.negf %x0 : f32"
    function = Function(a="2x3", s="2", c="2x3").generic("out all", "a", "s c", "i, k -> i, k | i | i, k", body, "k")
    script, unused = "pad $out pad_to_multiple_of [2] {padding_dimensions = [1]}", function.returning("all")
    assert is_same(unused, apply(unused, script))
    with pytest.raises(Refusal, match="adds steps"):
        apply(function.returning("out all"), script)


def test_threads_may_not_each_copy_the_tensor_that_they_share():
    payload, threads = then("i, j -> i, j | i, j", NEGATE, "4x3", ""), "(mapping = [#gpu.thread<x>])"
    script = f"""tile_using_forall $first num_threads [2] {threads}; tile_using_forall $out num_threads [4] {threads}
        fuse_and_hoist %root {{workgroup_size = 4}}"""
    program, step = apply(payload, script), '%op = match ops{{["{}"]}} in %root\nbufferize_to_allocation %op {{}}'
    assert is_same(payload, program.transform(step.format("linalg.abs")))
    with pytest.raises(Refusal, match="own copy"):
        program.transform(step.format("tensor.insert_slice"))
    assert not is_same(payload, program.transform(step.format("tensor.insert_slice"), force=True))


def test_ordinary_steps_do_not_load_isl():
    script = expand("%t, %l = tile_using_forall $mm num_threads [3]; fuse_consumer $out into %l")
    code = f"import sys, tilefuse_nb as t; t.parse({layer('?')!r}).transform({script!r}); exit('islpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
