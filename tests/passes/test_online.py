"""online_reduction, against NumPy's own softmax, on the forms that front ends print and on rows with infinities."""

import numpy as np
import pytest
from mlir_runner import run_with_mlir
from schedule_support import RUN_SCRIPT, expand, outline
from support import mlir_opt, require

import tilefuse_nb as tfn

RANDOM = np.random.default_rng(0)
CUTS = ["tile_sizes [1]", "tile_sizes [5]", "tile_sizes [64]", "num_threads [3]", "num_threads [20]"]


def numbers(*shape, dtype=np.float32):
    return (3 * RANDOM.standard_normal(shape)).astype(dtype)


def weights(scores, axis=-1):
    top = scores.max(axis, keepdims=True)
    powers = np.exp(scores - top)
    return powers / powers.sum(axis, keepdims=True)


def log_sum_exp(scores):
    top = scores.max(-1)
    shift = np.where(np.isfinite(top), top, 0)  # as SciPy and JAX do
    return np.log(np.exp(scores - shift[:, None]).sum(-1)) + shift


def late_scale(scores):
    top = scores.max(-1, keepdims=True)
    powers = np.exp2((scores - top) * 0.3)
    return powers / powers.sum(-1, keepdims=True)


def moments(scores, values):
    shares = weights(scores)
    return (shares * values).sum(-1), (shares * shares).sum(-1), 2 - (shares * values**2).sum(-1)


def online(program, cut, then=""):
    return program.transform(expand(f"%max, %sums, %keys = online_reduction $top {cut}{then}"))


def agree(found, expected):
    for got, want in zip(*(each if isinstance(each, tuple) else [each] for each in (found, expected)), strict=True):
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-5)


Q, K, V = numbers(2, 6, 4), numbers(2, 13, 4), numbers(2, 13, 3)
LATE = np.arange(13) >= np.arange(6)[:, None] * 2  # each row begins with more keys that are masked
SCORES = numbers(6, 13)
FORMS = {
    "scale": (lambda q, k, v: weights(q @ k.swapaxes(1, 2) / 2) @ v, Q, K, V),
    "bias": (lambda q, k, v, b: weights(np.einsum("hid,hjd->hij", q, k) + b) @ v, Q, K, V, SCORES),
    "mask": (lambda q, k, v, m: weights(np.where(m, q @ k.swapaxes(1, 2), -np.inf)) @ v, Q, K, V, LATE),
    "dropout": (lambda s, v, m: (weights(s) * m * 1.25) @ v, SCORES, V[0], LATE),
    "scale after the maximum": (lambda s, v: late_scale(s) @ v, SCORES, V[0]),
    "softmax": (weights, SCORES),
    "columns": (lambda s, v: v.T @ weights(s, 0), SCORES.T, V[0]),
    "two axes": (lambda s: weights(s, (1, 2)), K),
    "one row": (weights, SCORES[0]),
    "far from zero": (log_sum_exp, SCORES * 100 - 2000),
    "several sums": (moments, SCORES, V[0, :, 0]),
    "heads joined after": (lambda s, v: weights(s).reshape(6, 2, 13) @ v, numbers(2, 3, 2, 13), numbers(6, 13, 3)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_what_numpy_does(form):
    function, *arguments = FORMS[form]
    program = tfn.from_numpy(function, *arguments)
    for cut in CUTS:
        after = tfn.parse(str(online(program, cut)))
        assert ("forall" if "threads" in cut else "for") in outline(after)
        agree(after.run(*arguments), function(*arguments))


@pytest.mark.parametrize("function", [weights, log_sum_exp, lambda s: weights(s) @ V[0], lambda s: moments(s, s)[1]])
def test_infinities_and_nan_come_out_as_they_did(function):
    scores = numbers(8, 13)
    scores[0, :11], scores[1], scores[2, 7], scores[3, 0], scores[4, 12] = -np.inf, -np.inf, np.inf, np.nan, np.nan
    scores[5, :6], scores[5, 6:], scores[6, 0], scores[7, ::2] = -np.inf, -500, np.inf, -np.inf
    program = tfn.from_numpy(function, scores)
    with np.errstate(all="ignore"):
        expected = function(scores)
    assert np.isfinite(expected[0]).all() and not np.isfinite(expected[1]).any()
    for cut in CUTS:
        agree(online(program, cut).run(scores), expected)


def clamped(scores):
    top = scores.max(-1, keepdims=True)
    powers = np.exp(scores - np.maximum(top, -1e4))
    return (powers / np.maximum(powers.sum(-1, keepdims=True), 1e-9)) @ V[0]


def with_a_sink(scores):
    top = scores.max(-1, keepdims=True)
    shift = np.maximum(top, -200)
    powers = np.exp(scores - shift)
    return (powers / (powers.sum(-1, keepdims=True) + np.exp(-200 - shift))) @ V[0]


@pytest.mark.parametrize("function", [clamped, with_a_sink])
def test_a_guarded_row_of_minus_infinity_gives_zeros(function):
    scores = np.where(np.arange(6)[:, None] == 2, -np.inf, SCORES).astype(np.float32)
    assert not function(scores)[2].any()
    for cut in CUTS:
        agree(online(tfn.from_numpy(function, scores), cut).run(scores), function(scores))


FROM_STARTS = """
#all = affine_map<(i, k) -> (i, k)>
#row = affine_map<(i, k) -> (i)>
func.func @main(%x: tensor<3x?xf32>, %least: tensor<3xf32>, %start: tensor<3xf32>) -> (tensor<3xf32>, tensor<3xf32>) {
  %top = linalg.reduce { arith.maximumf } ins(%x : tensor<3x?xf32>) outs(%least : tensor<3xf32>) dimensions = [1]
  %sum = linalg.generic {indexing_maps = [#all, #row, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %top, %top : tensor<3x?xf32>, tensor<3xf32>, tensor<3xf32>) outs(%start : tensor<3xf32>) {
  ^bb0(%score: f32, %shift: f32, %divisor: f32, %total: f32):
    %less = arith.subf %score, %shift : f32
    %power = math.exp %less : f32
    %term = arith.divf %power, %divisor : f32
    %new = arith.addf %total, %term : f32
    linalg.yield %new : f32
  } -> tensor<3xf32>
  return %top, %sum : tensor<3xf32>, tensor<3xf32>
}"""


@pytest.mark.parametrize("keys", [0, 1, 13])
def test_the_maximum_and_the_sum_keep_their_starts_even_with_no_keys(keys):
    scores, least, start = SCORES[:3, :keys], np.float32([np.inf, 0 if not keys else 2, -50]), np.float32([1, 2, 3])
    top = np.maximum(scores.max(1, initial=-np.inf), least)
    expected = top, start + (np.exp(scores - top[:, None]) / top[:, None]).sum(1)
    for cut in ("tile_sizes [4]", "num_threads [3]"):
        agree(online(tfn.parse(FROM_STARTS), cut).run(scores, least, start), expected)


def test_threads_may_go_online_in_turn_and_be_mapped():
    require("c++")
    function, *arguments = FORMS["mask"]
    cuts = "num_threads [3] (mapping = [#gpu.block<x>])", "; online_reduction %max tile_sizes [2]"
    after = online(tfn.from_numpy(function, *arguments), *cuts)
    assert outline(after).count("for {") == 1
    for backend in ("cpu", "cuda-sim"):
        agree(after.compile(backend)(*arguments), function(*arguments))


def test_attention_computes_each_score_once_and_stores_no_row_of_them():
    arguments = [np.zeros(shape, np.float32) for shape in [(1, 64, 8), (1, 1000, 8), (1, 1000, 8)]]
    after = online(tfn.from_numpy(FORMS["scale"][0], *arguments), "tile_sizes [20]")
    assert not [line for line in str(after).splitlines() if "linalg." in line and "x1000xf32" in line]
    assert outline(after).count("batch_matmul") == 1 and tfn.cost(after).recomputation == 0


def test_a_dump_with_an_argmax_and_unit_dimensions_within_ragged_tiles():
    attention = tfn.example("attention")
    script = "%tile, %blocks = fuse $21 tile_sizes [1, 5] {use_forall}; online_reduction %tile tile_sizes [7]"
    after, (q, k, v) = attention.transform(expand(script)), (numbers(2, rows, 16) for rows in (32, 24, 24))
    expected = weights(q @ k.swapaxes(1, 2) / 4) @ v
    agree(after.run(q, k, v), expected)
    agree(run_with_mlir(str(after), [q, k, v])[0], expected)


SOFTMAX = """
func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %top = linalg.softmax dimension(1) ins(%x : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %top : tensor<?x?xf32>
}"""


@pytest.mark.parametrize("cut", ["tile_sizes [4]", "num_threads [3]"])
def test_linalg_softmax_of_any_size(cut):
    after = online(tfn.parse(SOFTMAX), cut)
    for scores in (SCORES, SCORES[:1, :1], np.where(LATE, SCORES, -np.inf).astype(np.float32)):
        agree(after.run(scores), weights(scores))
    assert after.run(SCORES[:, :0]).shape == (6, 0)


def test_a_sum_of_halves_does_not_overflow_before_it_is_divided():
    scores, values = np.zeros((2, 300), np.float16), np.full(300, 1000, np.float16)
    after = online(tfn.from_numpy(lambda s, v: (weights(s) * v).sum(-1), scores, values), "tile_sizes [100]")
    np.testing.assert_allclose(after.run(scores, values), 1000, rtol=2e-3)


def other_scores(scores, others):
    top = others.max(-1, keepdims=True)
    return np.exp(scores - top).sum(-1)


def of_top(body):
    def function(scores, others):
        top = scores.max(-1, keepdims=True)
        return body(scores, top, others)

    return function


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (other_scores, "is not what the maximum was taken of"),
        (of_top(lambda s, top, _: np.exp(s * 2 - top).sum(-1)), "is not what the maximum was taken of"),
        (of_top(lambda s, top, _: ((s - top) ** 2).sum(-1)), "through arith.subf"),
        (of_top(lambda s, top, _: np.tanh(np.exp(s - top)).sum(-1)), "through math.tanh"),
        (of_top(lambda s, top, x: np.exp((s - top) * x).sum(-1)), "or that times one number"),
        (of_top(lambda s, top, _: np.exp((s - top) * -0.5).sum(-1)), "not above 0"),
        (of_top(lambda s, top, _: (1 / np.exp(s - top)).sum(-1)), "divide by something that changes"),
        (of_top(lambda s, top, _: np.exp(s - top).sum(0)), "along other loops"),
        (of_top(lambda s, top, _: np.exp(s - top).prod(-1)), "not a sum of floats"),
        (of_top(lambda s, top, x: np.where(x > 0, np.exp(s - top), 0).sum(-1)), "Mask the scores with -inf"),
        (of_top(lambda s, top, _: s - top), "needs no correction"),
    ],
)
def test_where_no_correction_is_known_the_step_says_why(function, cause):
    with pytest.raises(tfn.Error, match=cause) as refused:
        online(tfn.from_numpy(function, SCORES, SCORES), "tile_sizes [4]")
    assert refused.value.line == 2


def test_a_sum_with_no_correction_stays_behind_unless_it_is_named():
    def function(scores):
        shares = weights(scores)
        entropy = (shares * np.log(shares)).sum(-1)
        return entropy

    program = tfn.from_numpy(function, SCORES)
    after = online(program, "tile_sizes [4]")
    assert "%entropy stays after the loop" in str(after.notes[0])
    agree(after.run(SCORES), function(SCORES))
    with pytest.raises(tfn.Error, match=r"through math\.log"):
        program.transform(expand("online_reduction $entropy tile_sizes [4]"))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("$top", "needs one size"),
        ("$top tile_sizes [0, 4]", "Cut the others first"),
        ("$top tile_sizes [0]", "above 0"),
        ("$top tile_sizes [4] (mapping = [#gpu.thread<x>])", "take no mapping"),
        ("$top_start tile_sizes [4]", "is no maximum"),
    ],
)
def test_mistakes_in_the_step(step, cause):
    with pytest.raises(tfn.Error, match=cause):
        tfn.from_numpy(weights, SCORES).transform(expand(f"online_reduction {step}"))


def test_export_starts_after_the_step_and_mlir_runs_the_rest():
    function, *arguments = FORMS["scale"]
    rest = "; %total, %product = split_handle %sums; tile_using_for %product tile_sizes [1, 2]"
    after = online(tfn.from_numpy(function, *arguments), "tile_sizes [5]", rest)
    after = after.transform("tile_using_for %total tile_sizes [1]")
    theirs = mlir_opt(after.export(), *RUN_SCRIPT)
    assert theirs.count("scf.for") == 4
    agree(tfn.parse(theirs).run(*arguments), function(*arguments))
