"""One set of inputs and a function's results on it, to judge any number of kernels by."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.engine import compiled, inputs
from tilefuse_nb.engine.data import CannotRun
from tilefuse_nb.engine.kernel import as_arguments, as_tuple
from tilefuse_nb.engine.machine import Machine
from tilefuse_nb.engine.open_sizes import settle
from tilefuse_nb.engine.sizes import SizeChooser
from tilefuse_nb.engine.trials import Trial, Trials
from tilefuse_nb.errors import count
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX


class Reference:
    def __init__(
        self, function: Op, given: Sequence[Any] | None, sizes: Mapping[str, int], memory: int, work: int
    ) -> None:
        """Without `given` inputs, random ones of these `sizes`."""
        self._function, self._limits = function, (memory, work)
        trials = Trials(function, function, 0, lambda: self._machine(True))
        if given is None:
            every = settle(function, sizes)[1]
            choice = {unknown: every[str(unknown)] for unknown in SizeChooser(function).unknowns}
            trial = trials.at(choice, inputs.MIXED)
            trial = trial if _has_numbers(trial) else trials.at(choice, inputs.POSITIVE)
        else:
            trial = trials.on("given", as_arguments(function, given))
        if trial.fault:
            raise trial.fault
        if not _has_numbers(trial):
            raise CannotRun(f"a result of {function} holds no number to check", hint="Give `inputs` on which it does.")
        self._trial, self.arguments = trial, trial.arguments

    def _machine(self, wide: bool) -> Machine:
        return Machine(*self._limits, wide)

    @property
    def sizes(self) -> dict[str, int]:
        """Of the arguments, by the names that `settle` knows."""
        pairs = list(zip(self._function.body.arguments, self.arguments))
        sizes = {str(Size(tensor, axis)): size for tensor, array in pairs for axis, size in enumerate(array.shape)}
        return sizes | {str(scalar): int(array) for scalar, array in pairs if scalar.type == INDEX}

    @property
    def result_sizes(self) -> list[int]:
        return [result.array.size for result in self._trial.expected]

    def mismatch(self, kernel: Callable[..., Any]) -> str:
        """What is wrong with the kernel's results, or nothing."""
        arrays, expected = as_tuple(kernel(*self.arguments)), self._trial.expected
        if (shapes := [np.shape(array) for array in arrays]) != (right := [want.array.shape for want in expected]):
            return f"its results have the shapes {shapes}, not {right}"
        actual = compiled.as_data(arrays, expected)
        masks, tolerance = compiled.judge(self._function, self._function, self._trial, actual, self._machine)
        for number, wrong in enumerate(masks):
            if wrong.any():
                return f"result {number} differs in {int(wrong.sum()):,} of {count(wrong.size, 'element')}"
        return "its sums are so long for their type that rounding would hide a fault" * (tolerance >= compiled.USELESS)


def _has_numbers(trial: Trial) -> bool:
    results = [result for result in trial.expected if result.array.size]
    return not trial.fault and all((np.isfinite(result.array) & ~result.mask()).any() for result in results)
