"""One set of inputs and a function's results on it, to judge any number of kernels by."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.analysis.open_sizes import settle
from tilefuse_nb.checking import inputs, kernels
from tilefuse_nb.checking.pairs import FIRST, Pair, Trial
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.trials import Trials
from tilefuse_nb.errors import count
from tilefuse_nb.interpreter.data import CannotRun, Data
from tilefuse_nb.interpreter.kernel import as_arguments, as_tuple
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX


class Reference:
    def __init__(
        self, function: Op, given: Sequence[Any] | None, sizes: Mapping[str, int], memory: int, work: int
    ) -> None:
        """Without `given` inputs, random ones of these `sizes`."""
        self._function, pair = function, Pair(function, function, memory, work)
        if given is None:
            trials, every = Trials(pair, np.random.default_rng(0), Progress()), settle(function, sizes)[1]
            extents = trials.plan.named(every)
            trial = trials.drawn(extents, inputs.MIXED)
            trial = trial if _has_numbers(trial) else trials.drawn(extents, inputs.POSITIVE)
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
    def result_sizes(self) -> list[int]:
        return [result.array.size for result in self._trial.results(FIRST)]

    def mismatch(self, kernel: Callable[..., Any]) -> str:
        """What is wrong with the kernel's results, or nothing."""
        arrays, expected = as_tuple(kernel(*self.arguments)), self._trial.results(FIRST)
        if (shapes := [np.shape(array) for array in arrays]) != (right := [want.array.shape for want in expected]):
            return f"its results have the shapes {shapes}, not {right}"
        masks, tolerance = kernels.judge(self._trial, list(map(Data, arrays)))
        for number, wrong in enumerate(masks):
            if wrong.any():
                return f"result {number} differs in {int(wrong.sum()):,} of {count(wrong.size, 'element')}"
        return "it rounds so much in its types that rounding would hide a fault" * (tolerance >= kernels.USELESS)


def _has_numbers(trial: Trial) -> bool:
    results = [] if trial.fault else [result for result in trial.results(FIRST) if result.array.size]
    return not trial.fault and all((np.isfinite(result.array) & ~result.mask()).any() for result in results)
