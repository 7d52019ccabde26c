"""A padded reduction gives the original's result on all data, NaN and the infinities included, or is refused."""

import itertools
import re

import numpy as np
import pytest
from sample_payloads import MAX, SUM, Function, matmul, rows
from schedule_support import apply, outline, right

import tilefuse_nb as tfn

INF, NAN = np.inf, np.nan
MINUS_INF = "0xFF800000"


def pad(loops, multiples, *values, handle="$out"):
    given = f"padding_values = [{', '.join(f'{value} : f32' for value in values)}], " * bool(values)
    return f"pad {handle} pad_to_multiple_of {multiples} {{{given}padding_dimensions = {loops}}}"


def summing(term):
    return f"{term} %y0 = arith.addf %o0, %t : f32"


def is_masked(program):
    return any("masked" in note.message for note in program.notes)


def expect(program, arguments, wanted):
    np.testing.assert_allclose(tfn.parse(str(program)).run(*arguments), wanted, rtol=1e-5)


ROWS = np.array([[0.5, 2, 3], [INF, 1, 2], [NAN, NAN, NAN], [1e30, 0.25, 4]], np.float32)
ENTROPY = summing("%l = math.log %x0 : f32 %t = arith.mulf %x0, %l : f32")


@pytest.mark.parametrize(
    ("body", "value", "cause", "reference"),
    [
        (ENTROPY, "0.0", "combine nan", lambda a, c: c + (a * np.log(a)).sum(1)),
        (summing("%t = arith.divf %one, %x0 : f32"), "0.0", "combine inf", lambda a, c: c + (1 / a).sum(1)),
        (summing("%t = math.rsqrt %x0 : f32"), "0.0", "combine inf", lambda a, c: c + (a**-0.5).sum(1)),
        (summing("%t = math.exp %x0 : f32"), "0.0", "combine 1.0", lambda a, c: c + np.exp(a).sum(1)),
        (
            "%y0 = arith.maxnumf %x0, %o0 : f32",
            MINUS_INF,
            "identity is nan",
            lambda a, c: np.fmax(c, np.fmax.reduce(a, 1)),
        ),
        (MAX, "0x7FC00000", "combine nan", lambda a, c: np.maximum(c, a.max(1))),
    ],
)
def test_a_wrong_padding_is_refused_with_one_that_works(body, value, cause, reference):
    payload, start = rows(body, 4, 3), np.array([1, 2, NAN, 4], np.float32)
    with pytest.raises(tfn.Error, match=cause) as caught:
        apply(payload, pad([1], [4], value, "0.0"))
    (values,) = re.findall(r"`(padding_values = .*)`", caught.value.hint)
    program = apply(payload, f"pad $out pad_to_multiple_of [4] {{{values}, padding_dimensions = [1]}}")
    assert not program.notes
    with np.errstate(all="ignore"):
        expect(program, (ROWS, start), reference(ROWS, start))


@pytest.mark.parametrize(
    ("term", "reference"),
    [
        ("%r = math.rsqrt %x0 : f32 %t = arith.mulf %x0, %r : f32", lambda a, s: a * a**-0.5),
        ("%t = arith.divf %x0, %x0 : f32", lambda a, s: a / a),
        ("%t = math.cosh %x0 : f32", lambda a, s: np.cosh(a)),
        ("%t = arith.mulf %x0, %x1 : f32", lambda a, s: a * s),
        ("%t = math.powf %x0, %x1 : f32", lambda a, s: a**s),
        ("%d = arith.subf %x0, %x1 : f32 %t = math.exp %d : f32", lambda a, s: np.exp(a - s)),
        ("%t = arith.mulf %x0, %scale : f32", lambda a, s: a * s[0]),
    ],
)
def test_where_no_padding_would_do_the_added_steps_are_masked(term, reference):
    function = Function(a="4x3", s="4", c="4")
    function.lines += ["%first = arith.constant 0 : index", "%scale = tensor.extract %s[%first] : tensor<4xf32>"]
    payload = function.generic("out", "a s", "c", "i, k -> i, k | i | i", summing(term), "k").returning("out")
    program, scales = apply(payload, pad([0, 1], [3, 4])), np.array([INF, -1, 2, -INF], np.float32)
    assert is_masked(program)
    with np.errstate(all="ignore"):
        expect(program, (ROWS, scales, np.ones(4)), 1 + reference(ROWS, scales[:, None]).sum(1))


def test_a_factor_that_overflows_only_in_its_own_type():
    term = "%n = arith.constant 100.0 : f32 %d = arith.subf %n, %x0 : f32 %e = math.exp %d : f32"
    payload, a = rows(summing(term + " %t = arith.mulf %x0, %e : f32"), 1, 3), np.array([[99.0, 100, 101]])
    expect(apply(payload, pad([1], [4])), (a, [0]), (a * np.exp(100 - a)).sum(1))


def windowed(op, size):
    return (
        Function(a=f"1x{size}x1", w="3x1" if "conv" in op else "3", c=f"1x{'?' if size == '?' else 6}x1")
        .named("out", op, "a w", "c")
        .returning("out")
    )


@pytest.mark.parametrize("size", [8, "?"])
@pytest.mark.parametrize("then", ["", "; tile_using_for %p [0, 4, 0, 2]"])
@pytest.mark.parametrize(
    ("op", "reference"),
    [("depthwise_conv_1d_nwc_wc", lambda x: x @ [1, 2, 3]), ("pooling_nwc_max", max), ("pooling_nwc_sum", sum)],
)
def test_a_padded_window_does_not_reach_the_next_element(op, reference, then, size):
    payload, script = windowed(op, size), "%p = " + pad([3], [4]) + then
    a = np.array([1, 2, 3, 4, 5, INF, 7, NAN])
    arguments = a.reshape(1, 8, 1), np.reshape([1, 2, 3], (3, 1) if "conv" in op else 3), np.zeros((1, 6, 1))
    wanted = [reference(a[i : i + 3]) for i in range(5)] + [NAN]
    program = right(payload, script)
    assert "masked, in a linalg.generic" in program.notes[0].message
    expect(program, arguments, np.reshape(wanted, (1, 6, 1)))
    assert not np.isfinite(apply(payload, script, force=True).run(*arguments)[0, 2, 0])  # as in MLIR


def test_a_mask_follows_the_size_of_a_ragged_tile():
    body = summing("%t = arith.mulf %x0, %x1 : f32")
    payload = (
        Function(a="2x?", s="2", c="2").generic("out", "a s", "c", "i, k -> i, k | i | i", body, "k").returning("out")
    )
    program = right(payload, "%t, %l = tile_using_for $out [0, 4]; pad %t {padding_dimensions = [1]}")
    for size in (0, 1, 4, 7):
        expect(program, (np.ones((2, size)), [INF, 2], [5, 5]), [INF if size else 5, 5 + 2 * size])


def from_a_fill(combiner):
    function = Function(a="6x7", c="6").named("fill", "fill", "one", "c")
    body = f"%y0 = arith.{combiner} %x0, %o0 : f32"
    return function.generic("out", "a", "fill", "i, k -> i, k | i", body, "k").returning("out")


CONVOLUTION = Function(a="1x8x3", w="3x3x2", c="1x6x2").named("out", "conv_1d_nwc_wcf", "a w", "c").returning("out")
TILED = "%b, %l = tile_using_forall $out tile_sizes [4]; %t, %k = tile_using_for %b [0, 4];"
UNTOUCHED = {
    "a matmul": (matmul(5, 6, 7), pad([0, 1, 2], [4, 4, 4], handle="$mm")),
    "all of a convolution but its window": (CONVOLUTION, pad([1, 2, 4], [4, 4, 4])),
    "a convolution of integers": (CONVOLUTION.replace("xf32", "xi8"), pad([3], [4])),
    "the output of a pooling": (windowed("pooling_nwc_max", 8), pad([1, 2], [4, 4])),
    "a sum of squares": (rows(summing("%t = arith.mulf %x0, %x0 : f32")), pad([1], [5])),
    "a sum of the positive elements": (
        rows(summing("%p = arith.cmpf ogt, %x0, %zero : f32 %t = arith.select %p, %x0, %zero : f32")),
        pad([1], [5]),
    ),
    "a tiled maximum that starts from a number": (
        from_a_fill("maxnumf"),
        TILED + pad([1], [4], MINUS_INF, "0.0", handle="%t"),
    ),
}


@pytest.mark.parametrize(("payload", "script"), UNTOUCHED.values(), ids=UNTOUCHED)
def test_a_padding_that_is_right_needs_no_mask(payload, script):
    program = right(payload, script)
    assert not program.notes and "linalg.index" not in str(program) and "pad" in outline(program)


def test_zero_does_not_absorb_poison():
    """Only the weights are padded. The element after the last window does not fit an i8."""
    payload = """
    func.func @f(%a: tensor<4xf32>, %w: tensor<2xi8>, %c: tensor<2xi8>) -> tensor<2xi8> {
      %out = linalg.conv_1d ins(%a, %w : tensor<4xf32>, tensor<2xi8>) outs(%c : tensor<2xi8>) -> tensor<2xi8>
      return %out : tensor<2xi8>
    }"""
    expect(apply(payload, pad([1], [3])), ([1, 2, 3, 1e9], [1, 10], [0, 0]), [21, 32])


POSITIVE = '%p = arith.cmpf ogt, %x0, %zero : f32 cf.assert %p, "positive" '


def calling(body):
    callee = f"func.func private @g(%x0: f32) -> f32 {{ %zero = arith.constant 0.0 : f32 {body} return %x0 : f32 }}"
    return callee + rows(summing("%t = func.call @g(%x0) : (f32) -> f32"))


@pytest.mark.parametrize("payload", [rows(POSITIVE + SUM), calling(POSITIVE)], ids=["here", "in a callee"])
def test_padding_does_not_reach_an_assertion(payload):
    with pytest.raises(tfn.Error, match="make fail"):
        apply(payload, pad([0], [4]))


def test_a_call_that_cannot_fail_may_be_padded():
    assert is_masked(right(calling(""), pad([0, 1], [4, 5])))


@pytest.mark.parametrize(
    ("combiner", "flags", "identity"),
    [("maximumf", "ninf", -np.finfo("f4").max), ("minnumf", "nnan", INF), ("minnumf", "fast", np.finfo("f4").max)],
)
def test_an_identity_keeps_the_promise_of_a_fastmath_flag(combiner, flags, identity):
    payload = rows(f"%y0 = arith.{combiner} %x0, %o0 fastmath<{flags}> : f32")
    (text,) = re.findall(
        r"%identity = arith.constant (\S+)", str(apply(payload, "tile_reduction_using_for $out by tile_sizes = [0, 4]"))
    )
    assert (np.uint32(int(text, 16)).view("f4") if "x" in text else np.float32(text)) == identity
    with pytest.raises(tfn.Error, match="padding adds steps"):
        apply(payload, pad([1], [5], MINUS_INF if "max" in combiner else "0x7FC00000", "0.0"))


@pytest.mark.parametrize(
    ("predicate", "choices"), [*itertools.product(["ogt", "ugt", "ole", "ult"], ["%x0, %o0", "%o0, %x0"])]
)
def test_a_maximum_by_comparison_is_reordered_only_if_nan_cannot_tell(predicate, choices):
    body = f"%p = arith.cmpf {predicate}, %x0, %o0 : f32 %y0 = arith.select %p, {choices} : f32"
    payload = Function(a="2x2", c="").generic("out", "a", "c", "k, l -> k, l | ", body, "kl").returning("out")
    script = "interchange $out iterator_interchange = [1, 0]"
    before, forced = tfn.parse(payload), apply(payload, script, force=True)
    inputs = [np.reshape(order, (2, 2)) for order in itertools.permutations([1, 2, 3, NAN])]
    is_same = all(np.array_equal(before.run(a, 2.5), forced.run(a, 2.5), equal_nan=True) for a in inputs)
    assert is_same == (not forced.notes)
