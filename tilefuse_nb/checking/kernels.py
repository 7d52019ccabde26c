"""Judging a compiled kernel by NumPy's run of the same program, in the same types.

A kernel may still round otherwise: it fuses a product into a sum, and has its own `exp`. A tolerance that allows for
that in f16 would hide a dropped term. So watch the program run: where every number in it is small and whole, nothing
rounds in any order, and the kernel must agree to the last digit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.reductions import accumulating_loops
from tilefuse_nb.checking.closeness import ROUNDING, are_identical, distance, magnitude, typical
from tilefuse_nb.checking.judging import Suspects
from tilefuse_nb.checking.pairs import SECOND, Precision, Trial
from tilefuse_nb.checking.shaking import Shaker, in_its_type
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, without_copies
from tilefuse_nb.interpreter.kernel import as_tuple, execute
from tilefuse_nb.interpreter.loops import loop_ranges
from tilefuse_nb.interpreter.machine import RULES, Machine
from tilefuse_nb.interpreter.structured import domain_at_run_time
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp

USELESS = 0.25  # a relative tolerance from which agreement says nothing


def run_kernel(make: Callable[[], Callable[..., Any]], backend: str, arguments: Sequence[Array]) -> list[Data]:
    try:
        return [Data(result) for result in as_tuple(make()(*arguments))]
    except Error as error:
        raise CannotRun(f"the {backend} backend cannot run it: {error.message}", hint=error.hint) from None


def judge(trial: Trial, results: list[Data]) -> tuple[list[Array], float]:
    """The elements of each result that rounding does not explain, and the tolerance: 0 if it needed none."""
    wrong, tolerance = _judge(trial, results, Precision.HURRIED)
    if trial.pair.contrast.has_short_sums and (tolerance >= USELESS or any(mask.any() for mask in wrong)):
        return _judge(trial, results, Precision.DECLARED)
    return wrong, tolerance


def _judge(trial: Trial, results: list[Data], precision: Precision) -> tuple[list[Array], float]:
    rounded, exact, function = trial.results(SECOND, precision), trial.results(SECOND), trial.pair.functions[SECOND]
    if are_identical(rounded, results):
        return [], 0
    gaps = [
        np.where(
            own.mask() | wide.mask(), 0, np.minimum(distance(own.array, got.array), distance(wide.array, got.array))
        )
        for own, wide, got in zip(rounded, exact, results)
    ]
    if are_identical(exact, rounded) and _Watcher(trial.machine()).sees_no_rounding(function, trial.arguments):
        return [gap > 0 for gap in gaps], 0
    types = [value.type.element for value in function.body.yielded]
    sizes = [magnitude(wide.array) + typical(wide.array) for wide in exact]
    shares = [in_its_type(type) if type.is_float else 0 for type in types]
    suspects = Suspects(trial, gaps, [share * size for share, size in zip(shares, sizes)])
    suspects.shake({SECOND: Shaker(np.random.default_rng(0), in_its_type)}, not trial.pair.contrast.has_steps)
    tolerance = max(*shares, ROUNDING["f64"])
    if 2 * len(suspects.gaps) > sum(gap.size for gap in gaps):
        size = max(typical(wide.array) for wide in exact) or 1
        tolerance = max(tolerance, float(np.quantile(suspects.allowed, 0.5, method="lower")) / size)
    return suspects.masks(), tolerance


class _Watcher:
    """Sees each op's results in f64."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.is_exact = machine, True
        machine.rules = dict.fromkeys(RULES, self._run)

    def sees_no_rounding(self, function: Op, arguments: Sequence[Array]) -> bool:
        execute(self.machine, function, arguments)
        return self.is_exact

    def _run(self, machine: Machine, op: Op) -> Sequence[Any]:
        terms = _terms(machine, op) if self.is_exact else 1
        largest_term = math.prod(max(1, _largest(machine[value])) for value in op.values("ins")) if terms > 1 else 0
        results = RULES[op.name](machine, op)
        for data, value in zip(results, op.results):
            if self.is_exact and isinstance(data, Data) and (rounding := ROUNDING.get(value.type.element.text)):
                largest_partial_sum = _largest(data) + 3 * math.sqrt(terms) * largest_term  # as a random walk
                is_whole = not np.modf(magnitude(without_copies(data.array)))[0].any()
                self.is_exact = is_whole and largest_partial_sum <= 2 / rounding
        return results


def _terms(machine: Machine, op: Op) -> int:
    """How many numbers may be added up into one element."""
    if isinstance(op, ForOp):
        return len(loop_ranges(machine, op)[0])
    if isinstance(op, SoftmaxOp):
        return machine.shape(op.operand("ins"))[int(op.attributes["dimension"])]
    if not isinstance(op, LinalgOp):
        return 1
    structure = op.structure
    if all(user.name.startswith(("arith.max", "arith.min")) for each in structure.accumulators for user in each.users):
        return 1
    domain = domain_at_run_time(machine, op, structure)
    return math.prod(domain[loop] for loop in accumulating_loops(structure))


def _largest(data: Data) -> float:
    return float(magnitude(without_copies(data.array).astype(np.float64)).max(initial=0))
