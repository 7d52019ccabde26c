"""Judging a compiled kernel by NumPy's run of the same program, in the same types.

A kernel may still round otherwise: it fuses a product into a sum, and has its own `exp`. A tolerance that allows for
that in f16 would hide a dropped term. So watch the program run: where every number in it is small and whole, nothing
rounds in any order, and the kernel must agree to the last digit.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.analysis.open_sizes import settle
from tilefuse_nb.analysis.reductions import accumulating_loops
from tilefuse_nb.checking import input_kinds
from tilefuse_nb.checking.closeness import ROUNDING, are_identical, distance, magnitude, typical
from tilefuse_nb.checking.judging import Suspects
from tilefuse_nb.checking.pairs import FIRST, SECOND, Pair, Precision, Trial
from tilefuse_nb.checking.perturbation import Perturbation, in_its_type
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.trials import Trials
from tilefuse_nb.errors import Error, count
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, within_memory, without_copies
from tilefuse_nb.interpreter.execution import as_arguments, as_tuple, execute
from tilefuse_nb.interpreter.linalg_rules import domain_at_run_time
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.interpreter.scf_rules import loop_ranges
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import MaxOp, MinOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.index import length_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp, OnTensorsOrBuffers
from tilefuse_nb.ir.types import INDEX

USELESS = 0.25  # a relative tolerance from which agreement says nothing


def run_kernel(make: Callable[[], Callable[..., Any]], backend: str, arguments: Sequence[Array]) -> tuple[Any, ...]:
    try:
        return as_tuple(make()(*arguments))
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
    gaps = []
    for own, wide, got in zip(rounded, exact, results):
        to_nearer = np.minimum(distance(own.array, got.array), distance(wide.array, got.array))
        gaps.append(np.where(own.mask() | wide.mask(), 0, to_nearer))
    if are_identical(exact, rounded) and _Watcher(trial.machine()).sees_no_rounding(function, trial.arguments):
        return [gap > 0 for gap in gaps], 0
    types = [value.type.element for value in function.body.yielded]
    sizes = [magnitude(wide.array) + typical(wide.array) for wide in exact]
    shares = [in_its_type(type) if type.is_float else 0 for type in types]
    suspects = Suspects(trial, gaps, [share * size for share, size in zip(shares, sizes)])
    suspects.perturb({SECOND: Perturbation(np.random.default_rng(0), in_its_type)}, not trial.pair.contrast.has_steps)
    tolerance = max(*shares, ROUNDING["f64"])
    if 2 * len(suspects.gaps) > sum(gap.size for gap in gaps):
        size = max(typical(wide.array) for wide in exact) or 1
        tolerance = max(tolerance, float(np.quantile(suspects.allowed, 0.5, method="lower")) / size)
    return suspects.masks(), tolerance


class _Watcher:
    """Sees each op's results in f64."""

    def __init__(self, machine: Machine) -> None:
        self.machine, self.is_exact = machine, True
        machine.run_op = self._run

    def sees_no_rounding(self, function: Op, arguments: Sequence[Array]) -> bool:
        execute(self.machine, function, arguments)
        return self.is_exact

    def _run(self, machine: Machine, op: Op) -> Sequence[Any]:
        terms = _terms(machine, op) if self.is_exact else 1
        factors = op.ins if terms > 1 and isinstance(op, LinalgOp | SoftmaxOp) else ()
        largest_term = math.prod(max(1, _largest(_held(machine, value))) for value in factors) if terms > 1 else 0
        results = run_op(machine, op)
        updated = op.destinations if isinstance(op, OnTensorsOrBuffers) and op.is_on_buffers else []
        for data, value in [*zip(results, op.results), *((_held(machine, value), value) for value in updated)]:
            if self.is_exact and isinstance(data, Data) and (rounding := ROUNDING.get(value.type.element.text)):
                largest_partial_sum = _largest(data) + 3 * math.sqrt(terms) * largest_term  # as a random walk
                is_whole = not np.modf(magnitude(without_copies(data.array)))[0].any()
                self.is_exact = is_whole and largest_partial_sum <= 2 / rounding
        return results


def _held(machine: Machine, value: Value) -> Data:
    """Of a memref, all of its buffer."""
    return Data(machine.memref(value).buffer.array) if value.type.is_memref else machine[value]


def _terms(machine: Machine, op: Op) -> int:
    """How many numbers may be added up into one element."""
    if isinstance(op, ForOp):
        return length_of(loop_ranges(machine, op)[0])
    if isinstance(op, SoftmaxOp):
        return machine.shape(op.ins[0])[op.dimension]
    if not isinstance(op, LinalgOp):
        return 1
    structure = op.structure
    if all(isinstance(user, MaxOp | MinOp) for each in structure.accumulators for user in each.users):
        return 1
    domain = domain_at_run_time(machine, op, structure)
    return math.prod(domain[loop] for loop in accumulating_loops(structure))


def _largest(data: Data) -> float:
    return float(magnitude(without_copies(data.array).astype(np.float64)).max(initial=0))


class Reference:
    """One set of inputs and a function's results on it, to judge any number of kernels by."""

    @within_memory("the check")
    def __init__(
        self, function: FuncOp, given: Sequence[Any] | None, sizes: Mapping[str, int], memory: int, work: int
    ) -> None:
        """Without `given` inputs, random ones of these `sizes`."""
        self._function, pair = function, Pair(function, function, memory, work)
        if given is None:
            trials, every = Trials(pair, np.random.default_rng(0), Progress()), settle(function, sizes)[1]
            extents = trials.plan.named(every)
            trial = trials.drawn(extents, input_kinds.MIXED)
            trial = trial if _has_numbers(trial) else trials.drawn(extents, input_kinds.POSITIVE)
        else:
            trial = Trial(pair, "given", as_arguments(function, given))
        if trial.fault:
            raise trial.fault
        if not _has_numbers(trial):
            raise CannotRun(f"a result of {function} holds no number to check", hint="Give `inputs` on which it does.")
        self._trial, self.arguments = trial, trial.arguments

    @property
    def sizes(self) -> dict[str, int]:
        """Of the arguments, by the names that `settle` knows."""
        pairs = list(zip(self._function.body.arguments, self.arguments))
        sizes = {str(Size(tensor, axis)): size for tensor, array in pairs for axis, size in enumerate(array.shape)}
        return sizes | {str(scalar): int(array) for scalar, array in pairs if scalar.type == INDEX}

    @property
    def results(self) -> list[Array]:
        return [result.array for result in self._trial.results(FIRST)]

    @property
    def result_sizes(self) -> list[int]:
        return [result.size for result in self.results]

    def mismatch(self, kernel: Callable[..., Any]) -> str:
        """What is wrong with the kernel's results, or nothing."""
        arrays, expected = as_tuple(kernel(*self.arguments)), self._trial.results(FIRST)
        if (shapes := [np.shape(array) for array in arrays]) != (right := [want.array.shape for want in expected]):
            return f"its results have the shapes {shapes}, not {right}"
        masks, tolerance = judge(self._trial, list(map(Data, arrays)))
        for number, wrong in enumerate(masks):
            if wrong.any():
                return f"result {number} differs in {int(wrong.sum()):,} of {count(wrong.size, 'element')}"
        return "it rounds so much in its types that rounding would hide a fault" * (tolerance >= USELESS)


def _has_numbers(trial: Trial) -> bool:
    results = [] if trial.fault else [result for result in trial.results(FIRST) if result.array.size]
    return not trial.fault and all((np.isfinite(result.array) & ~result.mask()).any() for result in results)
