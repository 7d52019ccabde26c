"""What fuse_and_hoist makes can be checked, and runs on every backend."""

import random

import numpy as np
import pytest
from backend_campaign import AGREES, outcome
from numpy.testing import assert_allclose, assert_array_equal
from random_regions import region_case
from sample_payloads import Function
from schedule_judge import WRONG, judge
from schedule_support import right

import tilefuse_nb as tfn

LAYERS = """!t = tensor<{0}x{0}xf32>
func.func @main(%x: !t, %w: !t) -> !t {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %last = scf.for %layer = %c0 to %c3 step %c1 iter_args(%h = %x) -> !t {{
    %mm = linalg.matmul ins(%h, %w : !t, !t) outs(%h : !t) -> !t
    %act = linalg.tanh ins(%mm : !t) outs(%h : !t) -> !t
    scf.yield %act : !t
  }}
  return %last : !t
}}"""
LINEAR = "(mapping = [#gpu.thread<linear_dim_0>])"
GRID = "(mapping = [#gpu.thread<y>, #gpu.thread<x>])"
TIDY = "; apply_patterns to %root { transform.apply_patterns.canonicalization }"
X, W = np.random.default_rng(0).uniform(-1, 1, (2, 6, 6)).astype(np.float32)


@pytest.mark.parametrize(
    ("size", "producers", "then"),
    [(6, 4, ""), (6, 6, ""), ("?", 8, ""), (6, 1, TIDY), ("?", 1, TIDY)],
    ids=["one each", "uneven", "two each", "one writes all", "one writes all, of any size"],
)
def test_layers_in_a_loop_that_all_write_the_iter_arg(backend, size, producers, then):
    script = (
        f"tile_using_forall $mm num_threads [{producers}] {LINEAR}; tile_using_forall $act num_threads [2, 2] {GRID}"
    )
    program = right(LAYERS.format(size), script + "; fuse_and_hoist %root {workgroup_size = 4}" + then)
    assert "barrier_region" in str(program)
    expected = X
    for _ in range(3):
        expected = np.tanh(expected + expected @ W)
    assert_allclose(program.run(X, W), expected, atol=1e-5)
    assert_allclose(program.compile(backend)(X, W), expected, atol=1e-5)


@pytest.mark.parametrize(
    "larger", [f"[6] {LINEAR}", f"[1, 3] {GRID}", f"[6, 6] {GRID}"], ids=["linear", "along x", "both ways"]
)
def test_a_loop_that_is_larger_than_the_workgroup_runs_in_rounds(backend, larger):
    function = Function(a="6x6", w="6x6").named("first", "abs", "a", "w").named("second", "add", "first w", "w")
    payload = function.generic("out", "second", "a", "i, j -> j, i | i, j", "%y0 = arith.negf %x0 : f32")
    program = right(
        payload.returning("out"),
        f"""%tile, %blocks = tile_using_forall $out tile_sizes [6, 6] (mapping = [#gpu.block<y>, #gpu.block<x>])
        %second_tile, %same = fuse_into_containing_op $second into %blocks
        %first_tile, %again = fuse_into_containing_op $first into %same
        tile_using_forall %first_tile num_threads [3] {LINEAR}; tile_using_forall %second_tile num_threads [2, 2] {GRID}
        tile_using_forall %tile num_threads {larger}; fuse_and_hoist %root {{workgroup_size = 4}}""",
    )
    assert "barrier_region" in str(program)
    assert_array_equal(program.compile(backend)(X, W), -(abs(X) + W).T)


def test_random_schedules_through_shared_memory(backend):
    kinds = []
    for number in range(100):
        payload, schedule = region_case(random.Random(number))
        case = judge(payload.text, schedule, payload.inputs(3))
        assert case.outcome != WRONG, str(case)
        if "barrier_region" in case.output:
            kind, detail = outcome(tfn.parse(payload.text), tfn.parse(case.output), payload.inputs(3), None, backend)
            assert kind == AGREES or "cannot run inside a forall" in detail, f"{detail}\n{case}"
            kinds.append(kind)
        if kinds.count(AGREES) == 5:
            return
    pytest.fail("too few schedules made a barrier region")
