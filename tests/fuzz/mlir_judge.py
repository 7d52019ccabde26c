"""A second opinion on a case that ended right: MLIR 22 verifies the output and runs it."""

import re

import numpy as np
from mlir_runner import run_with_mlir
from schedule_judge import WRONG, Problem, gist
from support import mlir_opt

import tilefuse_nb as tfn


def _agree(expected, actual):
    if expected.shape != actual.shape or expected.dtype.kind != "f":
        return np.array_equal(expected, actual)
    if not np.isfinite(expected).all():  # where f32 overflows, the order decides
        return True
    return np.allclose(actual, expected, rtol=1e-3, atol=1e-4 * max(1, np.abs(expected).max(initial=0)))


def _disagreement(payload, text):
    arguments = payload.inputs(3)
    expected = tfn.parse(payload.text).run(*arguments)
    try:
        actual = run_with_mlir(text, arguments)
    except Exception as error:
        return Problem(f"MLIR cannot run it: {_first_error(error)}", str(error)[:1500])
    for number, (want, got) in enumerate(zip(expected if isinstance(expected, tuple) else [expected], actual)):
        if not _agree(np.asarray(want), np.asarray(got)):
            return Problem("MLIR computes other values", f"result {number}: expected\n{want}\nMLIR gives\n{got}")
    return None


def _first_error(error):
    return gist(str(error).partition("error: ")[2] or str(error) or type(error).__name__)


def ask_mlir(payload, case):
    """Marks the case wrong if MLIR objects. Returns False where MLIR cannot judge: it gets even the original wrong."""
    if "iree_gpu." in case.output:  # IREE's, which mlir-opt lacks
        return False
    try:
        mlir_opt(case.output)
    except AssertionError as error:
        case.end(WRONG, Problem(f"MLIR rejects it: {_first_error(error)}", str(error)[:1500]))
        return True
    if re.search(r"linalg.softmax .*memref", case.output):  # MLIR lowers it only on tensors
        return False
    if problem := _disagreement(payload, case.output):
        if _disagreement(payload, payload.text):
            return False
        case.end(WRONG, problem)
    return True
