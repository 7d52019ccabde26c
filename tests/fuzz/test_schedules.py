"""Random programs under random schedules end right or refused. campaign.py runs the same at length."""

import random
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from mlir_judge import ask_mlir
from random_steps import Step
from schedule_judge import REFUSED, RIGHT, WRONG, fault_in, judge_steps, random_case, replay, without_idle_steps

import tilefuse_nb as tfn

SUM = """func.func @main(%x: tensor<8xf32>, %init: tensor<f32>) -> tensor<f32> {
  %sum = linalg.reduce { arith.addf } ins(%x : tensor<8xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}
"""
RANDOMS = st.integers(0, 2**32).map(random.Random)


def quick(examples):
    checks = list(HealthCheck)
    return settings(
        max_examples=examples, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=checks
    )


@quick(50)
@given(RANDOMS)
def test_a_schedule_ends_right_or_refused(source):
    _, case = random_case(source)
    assert case.outcome != WRONG, f"Save this, and run campaign.py --replay on it:\n{without_idle_steps(case)}"


@quick(6)
@given(RANDOMS)
def test_mlir_verifies_and_runs_the_output(source):
    payload, case = random_case(source)
    if case.outcome == RIGHT:
        ask_mlir(payload, case)
    assert case.outcome != WRONG, str(case)


def test_the_judge_tells_right_from_refused_and_wrong():
    script = '%sum = match value "%sum" in %root\ntile_using_{} %sum tile_sizes [2]'
    assert judge_steps(SUM, [Step("tile", script.format("for"))]).outcome == RIGHT
    refused = judge_steps(SUM, [Step("tile", script.format("forall"))])
    assert refused.outcome == REFUSED
    assert replay(str(refused)).signature == refused.signature
    assert fault_in(tfn.parse(SUM), tfn.parse(SUM.replace("addf", "mulf"))).cause == "value"


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("found").glob("*.mlir")), ids=lambda path: path.stem)
def test_a_case_that_once_ended_wrong(path):
    case = replay(path.read_text())
    assert case.outcome != WRONG, str(case)
