"""Packing and hoisted pads give NumPy's values at any size, or say why they do not apply."""

import random

import numpy as np
import pytest
from layout_cases import (
    BLIS,
    DYNAMIC,
    PACKED,
    PACKS,
    RAGGED,
    UNPACKS,
    layout,
    packing,
    padded_operand,
    patterns,
    relayout,
    unpacking,
)
from sample_payloads import HORNER, MAX, POSITION, Function, convolution, mapped, matmul, rows
from schedule_support import apply, outline, right

import tilefuse_nb as tfn
from tilefuse_nb.passes.rewriter import Refusal


def run(program, *arguments):
    return tfn.parse(str(program)).run(*arguments)


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(np.float32)


def packed_by_numpy(plain, axes, tiles, order):
    """Element by element, padded with ones."""
    sizes = dict(zip(axes, tiles))
    packed = np.ones([-(-plain.shape[axis] // sizes.get(axis, 1)) for axis in order] + tiles, np.float32)
    for at in np.ndindex(plain.shape):
        packed[(*(at[n] // sizes.get(n, 1) for n in order), *(at[n] % sizes[n] for n in axes))] = plain[at]
    return packed


@pytest.mark.parametrize("seed", range(16))
def test_a_random_layout_is_lowered_and_decomposed(seed):
    draw = random.Random(seed)
    plain = numbers(*(draw.randint(1, 5) for _ in range(draw.randint(1, 3))))
    axes, order = (draw.sample(range(plain.ndim), n) for n in (draw.randint(1, plain.ndim), plain.ndim))
    tiles = [draw.randint(1, 5) for _ in axes]
    packed, hidden = packed_by_numpy(plain, axes, tiles, order), [draw.random() < 0.3 for _ in order]
    outer = ["?" if hidden[axis] else size for axis, size in zip(order, packed.shape)]
    shapes = [["?" if hides else size for hides, size in zip(hidden, plain.shape)], outer + tiles]
    given = *("x".join(map(str, shape)) for shape in shapes), axes, tiles, order
    by_tile = [dict(zip(axes, tiles)).get(axis, 0) for axis in range(plain.ndim)]
    tidy = f"{patterns('linalg.decompose_pack_unpack')}; {patterns('canonicalization')}"
    for script in (f"{PACKS}; lower_pack %all", f"tile_using_for $out {[1] * plain.ndim}; {tidy}"):
        program = apply(packing(*given, True), script)
        assert "linalg.pack" not in str(program)
        np.testing.assert_array_equal(run(program, plain, packed * 0), packed)
    for script in (f"{UNPACKS}; lower_unpack %all", f"tile_using_for $out {by_tile}; {tidy}"):
        program = apply(unpacking(*given), script)
        assert "linalg.unpack" not in str(program)
        np.testing.assert_array_equal(run(program, packed, plain * 0), plain)


@pytest.mark.parametrize("seed", range(16))
def test_a_matmul_is_packed_at_random(seed):
    draw = random.Random(seed)
    m, n, k = sizes = [draw.randint(1, 9) for _ in range(3)]
    tiles, operand = [draw.randint(1, 4) for _ in sizes], draw.randrange(3)
    order = draw.sample(range(3), 3)
    script = draw.choice(
        [
            f"%p = pack_greedily $mm matmul_packed_sizes = {tiles} matmul_inner_dims_order = {order};"
            f"%x = get_producer_of_operand %p[{operand}]; pack_transpose %x with_compute_op(%p) inner_perm = [1, 0]",
            f"pad_tiling_interface $mm to padding_sizes {tiles} pad_to_multiple_of",
            f"{padded_operand(operand, tiles)} hoist_pad %pad by {draw.randint(1, 3)} loops"
            + ", transpose by [1, 0]" * (operand < 2 and draw.random() < 0.5),
            BLIS,
        ]
    )
    a, b, c = numbers(m, k), numbers(k, n), numbers(m, n)
    program = apply(matmul(*(draw.choice([size, "?"]) for size in sizes)), script)
    np.testing.assert_array_equal(run(program, a, b, c), c + a @ b)


def test_micro_panels_leave_only_the_product_in_the_innermost_loop():
    program = apply(matmul(1000, 999, 1001), BLIS)
    assert outline(program) == "for { for { pad } } for { for { pad } for { pad for { matmul } } }"
    assert "tensor<334x1001x3x1xf32>" in str(program)


def test_a_ragged_maximum_is_padded_with_its_identity():
    a, start, script = -1 - abs(numbers(4, 7)), np.full(4, -99, np.float32), "pack $out packed_sizes = [0, 4]"
    program = apply(rows(MAX, 4, 7), script)
    assert "padded with -inf" in program.notes[0].message
    np.testing.assert_array_equal(run(program, a, start), a.max(1))
    assert not run(apply(rows(MAX, 4, 7), script, force=True), a, start).any()


def test_a_term_that_no_padding_makes_neutral_is_masked():
    body = "%t = arith.mulf %x0, %x1 : f32 %y0 = arith.addf %o0, %t : f32"
    function = Function(a="?x?", s="?", c="?").generic("out", "a s", "c", "i, k -> i, k | i | i", body, "k")
    a, scale = 1 + abs(numbers(2, 5)), np.array([np.inf, 2], np.float32)
    program = apply(function.returning("out"), "pack $out packed_sizes = [3, 4]")
    np.testing.assert_array_equal(run(program, a, scale, np.zeros(2, np.float32)), a.sum(1) * scale)


def test_a_packed_body_still_sees_its_position():
    a, (i, j) = numbers(12, 8), np.indices((12, 8))
    program = apply(mapped(body=POSITION), "pack $out packed_sizes = [5, 3]")
    np.testing.assert_array_equal(run(program, a, a), a + 16 * i + j)


def test_sizes_from_the_payload_pack_and_lower():
    size = """%c0 = arith.constant 0 : index
      %rows = tensor.dim %a, %c0 : tensor<?x?xf32>
      %size = affine.apply affine_map<(n) -> (n floordiv 2 + 1)>(%rows)"""
    payload = DYNAMIC.replace("%zero", f"{size}\n%zero", 1)
    lower = f"{PACKS}; lower_pack %all; {UNPACKS.replace('%all', '%undo')}; lower_unpack %undo"
    program = right(payload, f"pack $mm packed_sizes = [$size, 0, $size]; {lower}")
    with pytest.raises(tfn.Error, match="tiles are not static"):
        program.export()


def test_poison_pads_only_what_is_cut_off():
    script = "pad_tiling_interface $mm to padding_sizes {} {{padding_values = [#ub.poison, #ub.poison, #ub.poison]}}"
    assert "ub.poison" in str(right(RAGGED, script.format([16, 8])))
    for payload in (RAGGED, RAGGED.replace("f32", "i32").replace(".0 :", " :")):
        with pytest.raises(Refusal, match="not always neutral"):
            apply(payload, script.format([0, 0, 12]))


def test_a_round_trip_folds_only_where_it_loses_nothing():
    def there_and_back(rows):
        function = Function(a="7x2", p="2x2x4", c=f"{rows}x2")
        relayout(function, "mid", "pack", "a", "p", layout([0], [4], None, True))
        return relayout(function, "out", "unpack", "mid", "c", layout([0], [4])).returning("out")

    assert outline(right(there_and_back(7), patterns("canonicalization"))) == ""
    assert outline(right(there_and_back(8), patterns("canonicalization"))) == "pack unpack"


@pytest.mark.parametrize("build", [packing, unpacking])
def test_no_tile_may_lie_wholly_past_the_plain_tensor(build):
    program = tfn.parse(build("?", "?x4", [0], [4], None, build is packing))
    arguments = [numbers(5), numbers(3, 4)]
    with pytest.raises(tfn.Error, match="cannot relate the shape"):
        program.run(*(arguments if build is packing else arguments[::-1]))


def test_a_pack_on_memrefs_is_refused():
    with pytest.raises(tfn.Error, match="only on tensors in MLIR 22"):
        tfn.parse(packing("8", "2x4", [0], [4]).replace("tensor<", "memref<"))


TWO_LOOPS = Function(a="4x6", c="").generic("out", "a", "c", "i, k -> i, k | ", HORNER, "ik").returning("out")
GUARDED = """func.func @main(%a: tensor<?xf32>, %c: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %out = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %c) -> tensor<4xf32> {
    %head = tensor.extract_slice %a[0] [3] [1] : tensor<?xf32> to tensor<3xf32>
    %pad = tensor.pad %head low[0] high[1] {
    ^bb0(%j: index): tensor.yield %zero : f32
    } : tensor<3xf32> to tensor<4xf32>
    %next = arith.addf %sum, %pad : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %out : tensor<4xf32>
}"""
WRAPPED = Function(a="4").op(
    "out",
    "6",
    "tensor.pad %a low[0] high[2] { ^bb0(%i: index): %j = affine.apply affine_map<(i) -> (i - 4)>(%i)"
    " %x = tensor.extract %a[%j] : @a tensor.yield %x : f32 } : @a to @out",
)
OF_A = f"{PACKED}; %a = get_producer_of_operand %p[0];"


@pytest.mark.parametrize(
    ("payload", "script", "cause"),
    [
        (TWO_LOOPS, "pack $out packed_sizes = [2, 3]", "order"),
        (DYNAMIC, "pad_tiling_interface $mm to padding_sizes [8]", "may have more than 8 steps"),
        (RAGGED, "pad_tiling_interface $mm to padding_sizes [8]", "has 13 steps"),
        (RAGGED, "pack $mm packed_sizes = [4]", "has 3 loops"),
        (RAGGED, "pack $mm packed_sizes = [-4, 0, 0]", "cannot be -4"),
        (convolution(), "pack $out packed_sizes = [0, 2, 0, 0, 0, 0, 0]", "just one dimension"),
        (RAGGED, "pack_greedily $mm matmul_packed_sizes = [2, 2, 2] matmul_inner_dims_order = [0, 0, 1]", "an order"),
        (RAGGED, f"{OF_A} pack_transpose %a with_compute_op(%p) outer_perm = [0]", "2 outer dimensions"),
        (RAGGED, f"{OF_A} pack_transpose %a with_compute_op(%p)", "nothing to transpose"),
        (GUARDED, "hoist_pad $pad by 1 loops", "may not run"),
        (WRAPPED.returning("out"), patterns("linalg.decompose_pad"), "would run for every element"),
        (RAGGED, "lower_pack $mm", "not linalg.pack"),
        (RAGGED, padded_operand(2, [4, 3, 0]) + "hoist_pad %pad by 1 loops", "another tile"),
        (RAGGED, padded_operand(2, copy="linalg.copy") + "hoist_pad %pad by 1 loops", "cannot carry the padded tile"),
        (RAGGED, padded_operand(0) + "hoist_pad %pad by 1 loops, transpose by [1]", "not an order"),
    ],
)
def test_a_step_says_why_it_stops(payload, script, cause):
    with pytest.raises(tfn.Error, match=cause) as caught:
        apply(payload, script)
    assert caught.value.line
    assert caught.value.hint
