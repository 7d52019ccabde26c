"""A check in stages must find green only what is right. Faults are planted in the step that it takes on trial."""

import numpy as np
import pytest
from schedule_support import expand

import tilefuse_nb as tfn
from tilefuse_nb.checking.checker import Settings
from tilefuse_nb.checking.staging import Change, compare_in_stages

SETTINGS = Settings(None, None, None, 0, 2**32, 10**10)


def attention(q, k, v):
    scores = q @ k.T
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    result = powers / powers.sum(-1, keepdims=True) @ v
    return result


def layers(x, w):
    first = np.tanh(x @ w)
    second = np.tanh(first @ w)
    third = np.tanh(second @ w)
    fourth = np.tanh(third @ w)
    return fourth


def traced(function, *shapes):
    return tfn.from_numpy(function, *(np.zeros(shape, np.float32) for shape in shapes))


def damaged(program, old, new):
    assert old in str(program)
    return tfn.parse(str(program).replace(old, new, 1))


@pytest.fixture(scope="module")
def flash():
    plain = traced(attention, (100_003, 4), (20, 4), (20, 4))
    tiled = plain.transform(expand("%tile, %loop = fuse $result tile_sizes [8] {use_forall}"))
    return plain, tiled, tiled.transform("online_reduction %tile tile_sizes [8]")


def test_a_large_online_reduction_is_tried_on_one_tile(flash):
    verdict = tfn.check(flash[0], flash[2], work=10**7)  # a run of the whole takes more
    assert verdict and not verdict.proved and "the last tile of scf.forall %result" in str(verdict)
    assert tfn.check(flash[0], tfn.parse(str(flash[2])), work=10**7).status == "cannot tell"


@pytest.mark.parametrize(
    ("old", "new"),
    [("arith.cmpf ogt", "arith.cmpf olt"), ("arith.constant 20 : index", "arith.constant 16 : index")],
    ids=["no correction", "a lost tile of keys"],
)
def test_a_faulty_step_is_not_green(flash, old, new):
    plain, tiled, online = (each._module for each in (*flash[:2], damaged(flash[2], old, new)))
    assert compare_in_stages(plain, online, lambda: [Change(tiled, online, 1)], SETTINGS) is None


def test_a_fault_outside_the_tile_or_after_the_step_is_not_green(flash):
    plain, tiled, online = (each._module for each in flash)
    short = damaged(flash[2], "to (100003)", "to (100000)")._module
    assert compare_in_stages(plain, short, lambda: [Change(tiled, short, 1)], SETTINGS) is None
    assert compare_in_stages(plain, short, lambda: [Change(tiled, online, 1)], SETTINGS) is None


def test_with_no_prover_the_stages_around_the_step_are_tried(monkeypatch):
    monkeypatch.setattr("tilefuse_nb.checking.checker.find_spec", lambda name: None)
    plain = traced(attention, (500, 4), (20, 4), (20, 4))
    tiled = plain.transform(expand("%tile, %loop = fuse $result tile_sizes [8] {use_forall}"))
    online = tiled.transform("online_reduction %tile tile_sizes [8]")
    verdict = tfn.check(plain, online)
    assert verdict and "Tried whole except" in str(verdict) and "Proved" not in str(verdict)
    short, change = damaged(online, "to (500)", "to (496)")._module, Change(tiled._module, online._module, 1)
    assert compare_in_stages(plain._module, short, lambda: [change], SETTINGS) is None


PADDED = """
#all = affine_map<(i, k) -> (i, k)>
func.func @main(%x: tensor<640x16xf32>) -> tensor<640x16xf32> {
  %c200 = arith.constant 200 : index
  %low = arith.constant 0xFF800000 : f32
  %masked = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]}
      outs(%x : tensor<640x16xf32>) {
  ^bb0(%score: f32):
    %row = linalg.index 0 : index
    %is_padding = arith.cmpi eq, %row, %c200 : index
    %new = arith.select %is_padding, %low, %score : f32
    linalg.yield %new : f32
  } -> tensor<640x16xf32>
  return %masked : tensor<640x16xf32>
}"""


def test_a_fault_in_a_middle_tile_that_only_its_place_shows_is_not_green():
    plain = tfn.parse(PADDED)
    tiled = plain.transform(expand("fuse $masked tile_sizes [64] {use_forall}"))
    wrong = damaged(tiled, "%is_padding, %low, %score", "%is_padding, %score, %score")._module
    assert compare_in_stages(plain._module, wrong, lambda: [Change(tiled._module, wrong, 1)], SETTINGS) is None
    right = damaged(tiled, "cmpi eq, %row, %c200", "cmpi eq, %c200, %row")._module
    assert compare_in_stages(plain._module, right, lambda: [Change(tiled._module, right, 1)], SETTINGS)


def test_many_kernels_are_proved_one_by_one_and_a_forced_step_is_still_found():
    plain = traced(layers, (128, 96), (96, 96))
    script = "; ".join(f"fuse ${name} tile_sizes [24]" for name in ("first", "second", "third", "fourth"))
    verdict = tfn.check(plain, plain.transform(expand(script)))
    assert verdict.proved and "kernel by kernel" in str(verdict)
    forced = plain.transform(expand(f"fuse $matmul_3 tile_sizes [0, 0, 32]; {script}"), force=True)
    assert tfn.check(plain, forced).status == "differs"
