"""IREE's own logs of a dense layer. iree_faults.py plants a fault in every dump; here are a few."""

import re
from functools import cache

import numpy as np
import pytest
from iree_faults import compiled, is_blamed, kernel_changes, with_fault
from support import require

import tilefuse_nb as tfn

SIZES = {"cpu": (16, 4, 8), "cuda": (64, 32, 4)}


@cache
def log_text(target):
    return compiled(target, *SIZES[target], compiler=require("iree-compile"))


def step_after(target, name):
    return next(step for step in kernel_changes(tfn.read_log(log_text(target))) if name in step.pass_name)


@pytest.mark.slow
def test_the_headline_says_what_is_known_of_the_kernel():
    log = tfn.read_log(log_text("cuda"))
    changes = len(kernel_changes(log))
    assert log.verdict.status == "cannot tell" and "no pass before the LLVM dialect changed" in log.verdict.headline
    assert changes > 40 and f"Checked {changes} of {changes} changes of kernel code, 0 of" in log.verdict.headline


@pytest.mark.parametrize("target", SIZES)
def test_the_last_dump_before_llvm_computes_the_layer(target):
    (m, n, k), random = SIZES[target], np.random.default_rng(0)
    x, w, b = (random.normal(size=shape).astype("f") for shape in [(m, k), (k, n), n])
    program = kernel_changes(tfn.read_log(log_text(target)))[-1].program
    np.testing.assert_allclose(program.run(x, w, b, np.zeros((m, n), "f")), np.maximum(x @ w + b, 0), atol=1e-5)


@pytest.mark.parametrize(
    ("target", "name"), [("cpu", "FoldGlobals"), ("cpu", "ComprehensiveBufferize"), ("cuda", "GPUDistributeForall")]
)
def test_a_planted_fault_is_named_by_its_pass(target, name):
    step = step_after(target, name)
    assert is_blamed(with_fault(log_text(target), step, seed=0)[1], step)


def test_too_few_workgroups_are_a_fault_of_the_pass_that_counts_them():
    step, text = step_after("cuda", "ResolveWorkgroupCountHints"), log_text("cuda")
    assert is_blamed(re.sub(r"(iree_codegen.yield) %c\d+, (%\w+)", r"\1 \2, \2", text, count=1), step)
