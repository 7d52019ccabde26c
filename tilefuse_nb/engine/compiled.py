"""Judging a compiled kernel, which computes in the declared types and so cannot be widened.

A tolerance that allows for rounding in f16 hides a dropped term. So watch the first program run: where every
number in it is small and whole, nothing rounds in any order, and the kernel must agree to the last digit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tilefuse_nb.analysis.functions import module_of
from tilefuse_nb.analysis.reductions import accumulating_loops
from tilefuse_nb.engine.closeness import ROUNDING, TOLERANCE, are_close, typical
from tilefuse_nb.engine.data import Array, CannotRun, Data
from tilefuse_nb.engine.kernel import as_tuple, execute
from tilefuse_nb.engine.loops import loop_ranges
from tilefuse_nb.engine.machine import RULES, Machine
from tilefuse_nb.engine.structured import domain_at_run_time
from tilefuse_nb.engine.trials import Trial
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of

USELESS = 0.25  # a relative tolerance from which agreement says nothing
_SLACK = 4  # times as far as rounding moved the results on NumPy
_THRESHOLDS = ("arith.cmpf", "arith.fpto", "arith.remf", "math.floor", "math.ceil", "math.round", "math.trunc")


def run_kernel(
    make: Callable[[], Callable[..., Any]], backend: str, arguments: Sequence[Array], expected: Sequence[Data]
) -> list[Data]:
    try:
        results = make()(*arguments)
    except Error as error:
        raise CannotRun(f"the {backend} backend cannot run it: {error.message}", hint=error.hint) from None
    return as_data(as_tuple(results), expected)


def as_data(results: Sequence[Any], expected: Sequence[Data]) -> list[Data]:
    """A kernel's results, in the types of those that they are compared with."""
    return [Data(np.asarray(got).astype(want.array.dtype)) for got, want in zip(results, expected, strict=True)]


def judge(
    before: Op, after: Op, trial: Trial, results: list[Data], new_machine: Callable[[bool], Machine]
) -> tuple[list[Array], float]:
    """The elements of each result that rounding does not explain, and the tolerance: 0 if nothing was rounded.

    NumPy also runs the second program in the declared types, to show how far rounding moves each result.
    """
    watcher = _Watcher(new_machine(True))
    execute(watcher.machine, before, trial.arguments)
    rounded = _results(new_machine(False), after, trial)
    tolerance = 0.0 if watcher.is_exact and not any(map(_drift, trial.expected, rounded)) else watcher.tolerance
    wrong = list(map(partial(_unexplained, tolerance), trial.expected, results, rounded))
    if tolerance and any(mask.any() for mask in wrong):
        shaken = _results(_with_noisy_sums(new_machine(False)), after, trial)
        still = map(partial(_unexplained, tolerance), trial.expected, results, shaken)
        wrong = list(map(np.logical_and, wrong, still))
        outcomes = zip(wrong, trial.expected, shaken)
        if any(mask.any() and _is_unstable(want, other, tolerance) for mask, want, other in outcomes):
            raise CannotRun(
                "the kernel differs, but the program magnifies rounding so much that a right one might",
                hint="Compute in a wider type, or give `inputs` that are small whole numbers.",
            )
        for want, other in zip(trial.expected, shaken):
            tolerance = max(tolerance, _SLACK * _drift(want, other) / (typical(want.array) or math.inf))
    if tolerance and any(op.name.startswith(_THRESHOLDS) for op in module_of(after).walk()):
        _doubt_stray_elements(wrong)
    return wrong, tolerance


def _results(machine: Machine, function: Op, trial: Trial) -> list[Array]:
    results = execute(machine, function, trial.arguments)
    return [data.array.astype(want.array.dtype) for data, want in zip(results, trial.expected)]


def _unexplained(tolerance: float, want: Data, got: Data, rounded: Array) -> Array:
    close = are_close(want.array, got.array, tolerance, share=1, slack=_SLACK * _drift(want, rounded))
    return np.asarray(~want.mask() & ~close & ~are_close(rounded, got.array, tolerance))


def _with_noisy_sums(machine: Machine) -> Machine:
    """NumPy rounds a sum once, and a kernel after every term. Add the error that those roundings walk up to."""
    random = np.random.default_rng(0)

    def shaken(data: Data, error: float) -> Data:
        numbers = np.abs(_numbers(data))
        size = np.maximum(np.abs(data.array), numbers.sum() / max(numbers.size, 1))
        noisy = np.where(np.isfinite(size), data.array + error * size * random.normal(size=size.shape), data.array)
        return Data(noisy.astype(data.array.dtype), data.undefined)

    def run(machine: Machine, op: Op) -> Sequence[Any]:
        terms = _terms(machine, op) if op.name in STRUCTURED_OPS else 1
        results = RULES[op.name](machine, op)
        errors = [ROUNDING.get(value.type.element.text, 0) * math.sqrt(max(terms - 1, 0)) / 4 for value in op.results]
        return [shaken(data, error) if error else data for data, error in zip(results, errors)]

    machine.rules = dict.fromkeys(RULES, run)
    return machine


def _is_unstable(want: Data, rounded: Array, tolerance: float) -> bool:
    """Whether rounding alone moves some element further than the ops themselves explain."""
    is_near = are_close(want.array, rounded, tolerance, share=1)
    return bool((~want.mask() & ~is_near & np.isfinite(rounded)).any())


def _drift(want: Data, rounded: Array) -> float:
    """How far rounding moves all but the last hundredth of the elements, which may have crossed a threshold."""
    if want.array.dtype.kind != "f":
        return 0.0
    with np.errstate(invalid="ignore"):
        gaps = np.abs(want.array - rounded)
    gaps = gaps[np.isfinite(gaps) & ~want.mask()]
    return float(np.quantile(gaps, 0.99)) if gaps.size else 0.0


def _doubt_stray_elements(wrong: list[Array]) -> None:
    strays = sum(int(mask.sum()) for mask in wrong)
    if 0 < strays <= sum(mask.size for mask in wrong) / 10_000:
        raise CannotRun(
            f"the kernel differs in {count(strays, 'element')}, which may have been rounded across a threshold",
            hint="Give `inputs` that are small whole numbers.",
        )


class _Watcher:
    """Sees each op's results, and keeps how much the run may have rounded had it not been in f64."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.is_exact, self.tolerance = machine, True, TOLERANCE
        machine.rules = dict.fromkeys(RULES, self._run)

    def _run(self, machine: Machine, op: Op) -> Sequence[Any]:
        terms = _terms(machine, op)
        largest_term = math.prod(max(1, _largest(machine[value])) for value in op.values("ins")) if terms > 1 else 0
        results = RULES[op.name](machine, op)
        for data, value in zip(results, op.results):
            if isinstance(data, Data) and (rounding := ROUNDING.get(value.type.element.text)):
                # Errors in a sum add up as a random walk, until the terms are too small to move it.
                self.tolerance = max(
                    self.tolerance, rounding * (8 + 2 * math.sqrt(terms)) + (rounding * terms / 2) ** 2
                )
                if self.is_exact:
                    largest_partial_sum = _largest(data) + 3 * math.sqrt(terms) * largest_term
                    is_whole = not (np.modf(_numbers(data))[0] != 0).any()
                    self.is_exact = is_whole and largest_partial_sum <= 2 / rounding
        return results


def _terms(machine: Machine, op: Op) -> int:
    """How many numbers may be added up into one element."""
    if op.name == "scf.for":
        return len(loop_ranges(machine, op)[0])
    if op.name == "linalg.softmax":
        return machine.shape(op.operand("ins"))[int(op.attributes["dimension"])]
    if op.name not in STRUCTURED_OPS:
        return 1
    structure = structure_of(op)
    if all(user.name.startswith(("arith.max", "arith.min")) for each in structure.accumulators for user in each.users):
        return 1
    domain = domain_at_run_time(machine, op, structure)
    return math.prod(domain[loop] for loop in accumulating_loops(structure))


def _numbers(data: Data) -> Array:
    """The finite elements, without the copies that a view makes of one."""
    array = data.array[tuple(slice(None if stride else 1) for stride in data.array.strides)]
    return np.asarray(array[np.isfinite(array)], np.float64)


def _largest(data: Data) -> float:
    return float(np.abs(_numbers(data)).max(initial=0))
