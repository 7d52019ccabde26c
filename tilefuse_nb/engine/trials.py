"""Which inputs a check tries: those on which the first program has a meaning."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.functions import module_of
from tilefuse_nb.engine import extremes, inputs
from tilefuse_nb.engine.budget import Extent, check_budget
from tilefuse_nb.engine.data import Array, Data
from tilefuse_nb.engine.kernel import execute
from tilefuse_nb.engine.machine import Fault, Machine, check_memory
from tilefuse_nb.engine.progress import Progress
from tilefuse_nb.engine.scalars import constant_array
from tilefuse_nb.engine.sizes import Choice, SizeChooser, tile_sizes_in
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX

_SATURATING = (
    *(f"{dialect}.{name}" for dialect in ("math", "linalg") for name in ("exp", "tanh", "erf")),
    *("linalg.softmax", "linalg.elementwise"),
)
_SINGULAR = (
    "arith.divf",
    "math.",
    "linalg.div",
    "linalg.reciprocal",
    "linalg.log",
    "linalg.rsqrt",
    "linalg.elementwise",
)
_CLAMPS = (
    "arith.max",
    "arith.min",
    "arith.cmp",
    "arith.rem",
    "math.clampf",
    "linalg.max",
    "linalg.min",
    "linalg.elementwise",
)


class Trial(NamedTuple):
    kind: str
    arguments: list[Array]
    expected: list[Data]  # the first program's results
    fault: Fault | None = None  # or why it has none


def _reach_of_thresholds(ops: Sequence[Op]) -> int:
    """The power of 2 that inputs must reach to pass every clamp, such as ReLU6's, or 0 if ordinary ones do."""
    largest = max((2.0**op.result.type.element.bits for op in ops if op.name == "arith.trunci"), default=0.0)
    if any(op.name.startswith(_CLAMPS) for op in ops):
        for op in ops:
            if op.name == "arith.constant" and op.result.type != INDEX and (array := constant_array(op)).size == 1:
                size = abs(float(array.item()))
                largest = max(largest, size) if size < 2**15 else largest  # a larger one stands for infinity
    return math.ceil(math.log2(largest)) + 1 if largest >= 1 else 0


class Trials:
    def __init__(self, before: Op, after: Op, seed: int, new_machine: Callable[[], Machine]) -> None:
        self.before, self.after, self.new_machine = before, after, new_machine
        self.random = np.random.default_rng(seed)
        self.followed_terms = False
        self.ops = [op for function in (before, after) for op in module_of(function).walk()]
        # Past 2 ** 4, `exp` leaves nothing to compare.
        self.reach = min(_reach_of_thresholds(self.ops), 4 if self._has(_SATURATING) else 40)

    def _has(self, names: tuple[str, ...]) -> bool:
        return any(op.name.startswith(names) for op in self.ops)

    def check_budgets(self, extents: Sequence[Extent]) -> None:
        for function in (self.before, self.after):
            check_budget(self.new_machine(), function, extents)

    def on(self, kind: str, arguments: list[Array]) -> Trial:
        try:
            return Trial(kind, arguments, execute(self.new_machine(), self.before, arguments))
        except Fault as fault:
            return Trial(kind, arguments, [], fault)

    def chosen(self, sizes: Sequence[int] | None, progress: Progress, whole: bool) -> Iterator[Trial]:
        """Every kind of input at the first sizes that work, and fewer at the others. `whole` adds small integers."""
        choices = SizeChooser(self.before).choices(tile_sizes_in(self.after), sizes)
        always = [*[inputs.WHOLE] * whole, inputs.MIXED, inputs.POSITIVE]
        kinds = [*always, inputs.NEGATIVE, *[inputs.SMALL] * self._has(_SATURATING), *[inputs.LARGE] * bool(self.reach)]
        kinds += [inputs.TIED] * (self._has(("arith.cmp",)) and not self._has(_SINGULAR))
        has_extremes = extremes.takes_extremes(module_of(self.before))
        progress.total += len(kinds) + len(always) * (len(choices) - 1)
        for choice in choices:
            self.check_budgets(
                [choice.get(each, inputs.shape_for(each, choice)) for each in self.before.body.arguments]
            )
            limits, works = self._integer_limits(choice), False
            for kind in kinds:
                trial = self._random(choice, kind, limits)
                yield trial
                works |= not trial.fault
                if has_extremes and kind == inputs.POSITIVE and not trial.fault:
                    yield from self._with_one_term_standing_out(trial)
            kinds = always if works else kinds

    def at(self, choice: Choice, kind: str) -> Trial:
        return self._random(choice, kind, self._integer_limits(choice))

    def _integer_limits(self, choice: Choice) -> list[int]:
        """Integers may be indices for a gather. If any will not do, try those below each size in turn."""
        arguments = self.before.body.arguments
        if not any(inputs.is_countable(argument.type) for argument in arguments):
            return [0]
        tables = [op.operands[0] for op in module_of(self.before).walk() if op.name.startswith("tensor.extract")]
        shapes = [table.type.shape for table in tables] + [inputs.shape_for(argument, choice) for argument in arguments]
        return [0, *sorted({size for shape in shapes for size in shape if size} | {1, 2, 4, 8, 16, 32}, reverse=True)]

    def _random(self, choice: Choice, kind: str, limits: list[int]) -> Trial:
        """A limit that does not work is taken off the list."""
        elements = sum(math.prod(inputs.shape_for(argument, choice)) for argument in self.before.body.arguments)
        check_memory(16 * elements, self.new_machine().memory)  # in their own type, and widened
        while True:
            trial = self.on(kind, inputs.random_inputs(self.before, choice, kind, self.random, limits[0], self.reach))
            if not trial.fault or trial.fault.kind == "race" or len(limits) == 1:
                return trial._replace(kind=f"{kind} with integers below {limits[0]:,}") if limits[0] else trial
            del limits[0]

    def _with_one_term_standing_out(self, trial: Trial) -> Iterator[Trial]:
        def run_both(weights: extremes.Weights) -> tuple[list[Data], list[Data]]:
            before, after = (
                execute(self.new_machine(), f, trial.arguments, weights) for f in (self.before, self.after)
            )
            return before, after

        self.followed_terms = True
        for number, position in extremes.suspects(self.before, trial.arguments, trial.expected, run_both, self.random):
            for arguments in extremes.standing_out(self.before, trial.arguments, number, position):
                if not (spiked := self.on("one term standing out", arguments)).fault:
                    yield spiked
