"""Limits refuse before the memory is taken or the work is done, and a long check shows progress and can be stopped."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from interpreter_support import check, function

import tilefuse_nb as tfn
from tilefuse_nb import cli, limits
from tilefuse_nb.analysis.symbol_table import functions_of
from tilefuse_nb.checking import input_kinds, progress
from tilefuse_nb.checking.pairs import Pair
from tilefuse_nb.interpreter import piecewise
from tilefuse_nb.interpreter.machine import Machine

pytestmark = pytest.mark.usefixtures("no_proofs")
FIXED = {name: value for name, value in vars(limits).items() if name.isupper() and not name.startswith("RUN")}


def squared(size, times=1):
    type = f"<{size}x{size}xf32>"
    line = f"linalg.matmul ins(%r0, %r0 : {type}, {type}) outs(%r0 : {type}) -> {type}"
    return function(f"%r0: {type}", "\n".join(f"%r{n + 1} = {line}" for n in range(times)), f"%r{times} : {type}")


def looping(bound, depth):
    loops = "".join(
        f"%r{n} = scf.for %i{n} = %c0 to %n step %c1 iter_args(%x{n + 1} = %x{n}) -> f32 {{\n" for n in range(depth)
    )
    ends = "".join(f"scf.yield %r{n} : f32 }}\n" for n in range(depth, 0, -1))
    return function("%x0: f32", f"%n = {bound}\n{loops}%r{depth} = math.sin %x{depth} : f32\n{ends}", "%r0 : f32")


def doubling_calls(depth):
    text = "func.func private @f0(%x: f32) -> f32 { return %x : f32 }\n"
    for n in range(depth):
        calls = f"%y = call @f{n}(%x) : (f32) -> f32\n%z = call @f{n}(%y) : (f32) -> f32"
        text += f"func.func {'private' * (n < depth - 1)} @f{n + 1}(%x: f32) -> f32 {{ {calls}\nreturn %z : f32 }}\n"
    return text


HUGE = "%n = affine.max @(i) -> (i, 100000)@(%i)\n"
PAST_A_LIMIT = {
    "arguments": (squared(100_000), "memory"),
    "many matmuls": (squared(2000, times=50), "operations"),
    "nested loops": (looping("arith.constant 100000 : index", 2), "operations"),
    "a loop whose length is computed": (
        looping("arith.shli %c8, %c8 : index", 1).replace("%c8 = arith.constant 8", "%c8 = arith.constant 40"),
        "operations",
    ),
    "a tree of calls": (doubling_calls(30), "operations"),
    "recursion": (function("%x: f32", "%r = call @main(%x) : (f32) -> f32", "%r : f32"), "deeper"),
    "a result": (
        function("%x: f32, %i: index", HUGE + "%r = tensor.splat %x[%n, %n] : <?x?xf32>", "%r : <?x?xf32>"),
        "memory",
    ),
    "a temporary": (
        function(
            "%x: f32, %i: index",
            HUGE + "%t = tensor.splat %x[%n, %n] : <?x?xf32>\n%r = math.exp %t : <?x?xf32>",
            "%x : f32",
        ),
        "memory",
    ),
    "threads": (
        function("%x: f32, %i: index", HUGE + "%m = arith.muli %n, %n : index\nscf.forall (%t) in (%m) {}", "%x : f32"),
        "memory",
    ),
}


@pytest.mark.parametrize(("text", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_refusal_comes_before_the_work_and_the_memory(text, words, monkeypatch):
    steps = []
    monkeypatch.setattr(progress.Progress, "tick", lambda self: steps.append(1))
    tracemalloc.start()
    try:
        verdict = check(text, text)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict.status == "cannot tell" and words in verdict.headline
    assert peak < 20e6 and len(steps) < 1000


def test_sizes_for_a_question_mark_are_refused_before_inputs_are_made(monkeypatch):
    monkeypatch.setattr(input_kinds, "drawn", None)
    for size, words in ((8000, "operations"), (10**30, "memory")):
        assert words in check(squared("?"), squared("?"), sizes=[size]).headline


def test_a_huge_tensor_still_transforms_and_prints():
    script = '%mm = match ops{["linalg.matmul"]} in %root\ntile_using_forall %mm tile_sizes [8, 8]'
    assert "in (12500, 12500)" in str(tfn.parse(squared(100_000)).transform(script))


def test_memory_and_work_can_be_set():
    program, x = tfn.parse(squared(256)), np.eye(256)
    for limit in ({"memory": 2**18}, {"work": 10**6}):
        with pytest.raises(tfn.Error, match=f"raise the limit with `{next(iter(limit))}="):
            program.run(x, **limit)
        assert tfn.check(program, program, **limit).status == "cannot tell"
    np.testing.assert_array_equal(program.run(x, memory=2**23, work=10**7), 2 * x)


def convolutions(size, times, type="f32"):
    image, lines = f"<1x{size}x{size}x32x{type}>", []
    for n in range(times):
        lines += [
            f"%p{n} = tensor.pad %r{n} low[0, 1, 1, 0] high[0, 1, 1, 0] {{",
            "^bb0(%a: index, %b: index, %c: index, %d: index):",
            f"tensor.yield %zero : {type} }} : {image} to <1x{size + 2}x{size + 2}x32x{type}>",
            f"%r{n + 1} = linalg.conv_2d_nhwc_hwcf",
            f"ins(%p{n}, %w : <1x{size + 2}x{size + 2}x32x{type}>, <3x3x32x32x{type}>)",
            f"outs(%r0 : {image}) -> {image}",
        ]
    body = "\n".join([f"%zero = arith.constant 0.0 : {type}", *lines])
    return function(f"%r0: {image}, %w: <3x3x32x32x{type}>", body, f"%r{times} : {image}")


@pytest.mark.parametrize(
    ("text", "script"),
    [
        (convolutions(64, 3), "tile_using_forall %op tile_sizes [0, 7, 9]"),
        (convolutions(48, 1), "tile_using_for %op tile_sizes [0, 5, 0, 8, 1]"),
        (squared(300), "tile_using_for %op tile_sizes [7, 7, 64]"),
        (squared(300), "tile_using_forall %op num_threads [7, 7]"),
    ],
    ids=["convolutions", "window in steps", "ragged tiles", "threads"],
)
def test_a_check_past_its_budget_says_so_first_with_a_value_that_does(text, script, monkeypatch):
    before = tfn.parse(text)
    after = before.transform(f'%op = match value "%r1" in %root\n{script}')
    with monkeypatch.context() as nothing_runs:
        nothing_runs.setattr(Machine, "run_block", None)
        nothing_runs.setattr(input_kinds, "drawn", None)
        headline = tfn.check(before, after, work=1e5, memory=1e5).headline
        wanted = {name: float(value) for name, value in re.findall(r"`(\w+)=(\de\d+)`", headline)}
        assert "operations" in tfn.check(before, after, **wanted | {"work": wanted["work"] / 2.1}).headline
    assert tfn.check(before, after, **wanted).headline == "Same on the inputs tried: same values, no race, in bounds."


def test_the_memory_that_is_asked_for_covers_a_sum_that_goes_term_by_term():
    first = squared(40).replace("f32", "f16")
    second = first.replace("return %r1", "%r = arith.negf %r1 : tensor<40x40xf16>\nreturn %r")
    headline = check(first, second, memory=100).headline
    assert "the limit is 100 bytes" in headline
    assert check(first, second, memory=float(re.search(r"`memory=(\w+)`", headline)[1])).status == "differs"


def test_a_trip_count_that_comes_as_an_i32_is_foreseen():
    lines = """%n = arith.index_cast %count : i32 to index
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> <8xf32> {
      %z = arith.addf %y, %x : <8xf32>
      scf.yield %z : <8xf32>
    }"""
    main = next(
        iter(functions_of(tfn.parse(function("%x: <8xf32>, %count: i32", lines, "%r : <8xf32>"))._module).values())
    )
    pair = Pair(main, main, 2**30, 10**9)
    assert pair.fits([(8,), 100]) and not pair.fits([(8,), 10**6])


def test_the_command_takes_the_limits(tmp_path):
    (path := tmp_path / "squared.mlir").write_text(squared(64))
    flags = [[], ["--memory", "1e4"], ["--work", "1e4"], ["--work", "nan"]]
    assert [cli.main(["check", str(path), str(path), *each]) for each in flags] == [0, 2, 2, 2]


def test_no_one_call_of_numpy_is_long(monkeypatch):
    """Python acts on an interrupt only between them."""
    pieces, spend = [], Machine.spend
    monkeypatch.setattr(Machine, "spend", lambda self, work: pieces.append(work) or spend(self, work))
    tfn.parse(squared(1600)).run(np.eye(1600))
    assert sum(pieces) > 1600**3 / 16 and max(pieces) < 1.5e8


@pytest.fixture
def bars(fresh_shell, monkeypatch):
    """What a notebook's output holds at each moment, with the bar shown from the first."""
    shown = []
    fresh_shell.kernel = object()
    monkeypatch.setattr(fresh_shell.display_pub, "publish", lambda data, **_: shown.append(data))
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    return shown


def test_a_long_check_shows_a_bar_and_takes_it_away(bars):
    assert check(squared(4), squared(4))
    assert "checking" in bars[0]["text/plain"] and 'max="3"' in bars[-2]["text/html"] and bars[-1] == {}


def test_an_interrupt_gets_through_and_loses_nothing(bars, monkeypatch):
    before = tfn.parse(squared(8))
    after = before.transform('%mm = match ops{["linalg.matmul"]} in %root\ntile_using_forall %mm tile_sizes [3, 3]')
    text, spend, countdown = str(after), Machine.spend, iter(range(30))

    def interrupted(self, work):
        if next(countdown, None) == 29:
            raise KeyboardInterrupt
        spend(self, work)

    monkeypatch.setattr(Machine, "spend", interrupted)
    with pytest.raises(KeyboardInterrupt):
        tfn.check(before, after)
    assert bars[0] and bars[-1] == {}
    assert tfn.check(before, after) and str(after) == text


def test_tensors_that_are_needed_together_are_refused_before_any_is_made(monkeypatch):
    """Each takes 8 MB, as does the argument."""
    type = "<1000x1000xf64>"
    made = "".join(f"%v{n} = math.exp %s0 : {type}\n" for n in range(4))
    summed = "".join(f"%s{n + 1} = arith.addf %s{n}, %v{n} : {type}\n" for n in range(4))
    program, x = tfn.parse(function(f"%s0: {type}", made + summed, f"%s4 : {type}")), np.zeros((1000, 1000))
    assert (program.run(x, memory=49e6) == 4).all()
    monkeypatch.setattr(Machine, "run_block", None)
    with pytest.raises(tfn.Error, match="memory"):
        program.run(x, memory=47e6)


def test_large_arrays_give_the_same_in_pieces(monkeypatch):
    monkeypatch.setattr(piecewise, "PIECE", 7)
    monkeypatch.setattr(piecewise, "_SMALL", 0)
    type, x = "<3x4x5xf64>", np.random.default_rng(0).normal(size=(5, 4, 3)).T
    body = f"""%sin, %cos = math.sincos %x : {type}
    %sum = arith.maximumf %sin, %x : {type}
    %shares = linalg.softmax dimension(1) ins(%sum : {type}) outs(%x : {type}) -> {type}
    %part = tensor.extract_slice %cos[0, 0, 0] [3, 3, 5] [1, 1, 1] : {type} to <3x3x5xf64>
    %r = tensor.insert_slice %part into %shares[0, 1, 0] [3, 3, 5] [1, 1, 1] : <3x3x5xf64> into {type}"""
    text = function(f"%x: {type}", body, f"%r : {type}")
    powers = np.exp(np.maximum(np.sin(x), x))
    want = np.concatenate([(powers / powers.sum(1, keepdims=True))[:, :1], np.cos(x)[:, :3]], 1)
    np.testing.assert_allclose(tfn.parse(text).run(x), want)
    assert check(text, text) and not check(text, text.replace("%sin, %x", "%cos, %x"))


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    assert [name for name, value in FIXED.items() if f"| {value:,} |" not in page] == []
    assert f"{limits.RUN_MEMORY // 2**30} GiB" in page and f"{limits.RUN_WORK:,}" in page
