"""A whole function's schedule: its kernels, the plans that each may take, and the script for a choice of them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error
from tilefuse_nb.tuning.grouping import Grouping, Planner, signature
from tilefuse_nb.tuning.kernels import Kernel
from tilefuse_nb.tuning.machines import Machine
from tilefuse_nb.tuning.model import Group, Plan
from tilefuse_nb.tuning.nests import Sizes
from tilefuse_nb.tuning.paragraphs import Paragraph
from tilefuse_nb.tuning.tidying import Tidied

_NAME = "<autoschedule>"
_ATTEMPTS = 12  # plans that may fail before a group is taken apart


@dataclass(eq=False)
class Task:
    """Kernels that are alike, and so are tuned once."""

    kernels: list[Kernel]
    ranked: list[tuple[float, Plan]]  # by the model's cycles; the first is known to apply
    seconds: dict[Plan, float] = field(default_factory=dict)

    @property
    def best(self) -> Plan:
        return min(self.seconds, key=self.seconds.__getitem__, default=self.ranked[0][1])


class Schedule:
    def __init__(self, program: Program, function: str, sizes: Sizes, machine: Machine) -> None:
        self.program, self._tidied = program, Tidied(program, function, sizes)
        self._planner, self._tasks = Planner(sizes, machine), dict[Hashable, Task]()
        self._kernels: list[tuple[Kernel, Task]] = []
        groups = Grouping(self._tidied.function, self._planner).groups
        for group in groups:
            self._add(group, is_numbered=len(groups) > 1)

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def _add(self, group: Group, is_numbered: bool) -> None:
        kernel = Kernel(group, self._tidied.scope, str(len(self._kernels) + 1) * is_numbered)
        key = signature(group)
        task = self._tasks.get(key)
        if not task and (ranked := _from_the_first_that_applies(kernel, self._planner.ranked(group))):
            task = self._tasks[key] = Task([], ranked)
        if task:
            task.kernels.append(kernel)
            self._kernels.append((kernel, task))
        elif len(group.nests) > 1:
            for nest in reversed(group.nests):
                self._add(self._planner.group([nest]), is_numbered=True)

    def best(self) -> Program:
        """With each kernel's best plan. Where `?` sizes relate otherwise in the whole function, one may be left out."""
        paragraphs = [str(self._tidied.paragraph), *(kernel.script(task.best) for kernel, task in self._kernels)]
        paragraphs = [f"{text}\n" for text in paragraphs if text]
        while True:
            try:
                return replace(
                    self.program.transform("\n".join(paragraphs), name=_NAME), _tidying_steps=self._tidied.steps
                )
            except Error as error:
                if error._location is None or error._location.source.name != _NAME:
                    raise
                ends = list(accumulate(text.count("\n") + 1 for text in paragraphs))
                left_out = Paragraph("")
                left_out.say(f"A kernel is left as it was: {error.message}.")
                paragraphs[bisect_left(ends, error._location.line)] = f"{left_out}\n"


def _from_the_first_that_applies(kernel: Kernel, ranked: list[tuple[float, Plan]]) -> list[tuple[float, Plan]]:
    for number in _thinning(len(ranked)):
        try:
            kernel.script(ranked[number][1])
        except Error:
            continue
        return ranked[number:]
    return []


def _thinning(length: int) -> Iterator[int]:
    """Plans that are ranked alike tend to fail alike."""
    return islice(dict.fromkeys(min(n * n // 2 + n // 2, length - 1) for n in range(length)), _ATTEMPTS)
