"""Timing the plans that the model likes best, until they or the time run out."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import chain, islice
from time import monotonic
from typing import NamedTuple

from tilefuse_nb.errors import Error
from tilefuse_nb.sweeping import workers
from tilefuse_nb.sweeping.driver import cores, results
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.pickling import pack
from tilefuse_nb.sweeping.rows import Row
from tilefuse_nb.tuning.measuring import Measurement
from tilefuse_nb.tuning.model import Plan
from tilefuse_nb.tuning.schedules import Task

_MOST_PLANS = 24  # for one task
_HOPELESS = 1.5  # times the best plan's cycles
_ALIKE = 1.4  # the ratio within which two tile sizes hardly differ
_FINALISTS = 3  # are timed twice, since one lucky time must not decide


class Trial(NamedTuple):
    """Both times are for the whole function."""

    at: float  # seconds since the search began
    seconds: float  # with this candidate, and the best of every other kernel
    best: float


class Search:
    def __init__(self, tasks: Sequence[Task], backend: str, start: float, deadline: float) -> None:
        self.tasks, self.backend, self.start, self.deadline = tasks, backend, start, deadline
        self.trials: list[Trial] = []
        self.failure, self.was_stopped = "", False
        self._queues = {task: _candidates(task) for task in tasks}
        self._asked, self._answered = dict.fromkeys(tasks, 0), set[Task]()

    @property
    def timed(self) -> int:
        return sum(len(task.seconds) for task in self.tasks)

    def run(self, executor: Executor | None, report: Callable[[], None]) -> None:
        """An interrupt ends it early. `report` is called after each candidate."""
        kernels = [task.kernels[0] for task in self.tasks]
        job = Measurement([each.program for each in kernels], [each.argument_sizes() for each in kernels], self.backend)
        order = workers.Task(uuid.uuid4().hex, pack(job), False, self.deadline - self.start)
        try:
            with suppress(TimeoutError), ExitStack() as stack:
                executor = executor or stack.enter_context(ThreadPoolExecutor(cores()))
                stack.callback(workers.end_sweep, order.sweep)

                def rows(points: Sequence[tuple[int, Point]], is_timed: bool) -> list[tuple[int, Row]]:
                    with closing(results(executor, order._replace(is_timed=is_timed), points, self.deadline)) as found:
                        return sorted(found, key=lambda pair: pair[0])

                while batch := list(islice(self._next_candidates(), 2 * cores())):
                    points = [
                        (n, {"task": self.tasks.index(task), "script": text}) for n, (task, _, text) in enumerate(batch)
                    ]
                    for number, row in rows(points, is_timed=False):  # while one is timed, nothing else runs
                        if row["status"] == "unchecked":
                            ((_, row),) = rows([points[number]], is_timed=True)
                        self._note(*batch[number][:2], row)
                        report()
        except KeyboardInterrupt:
            self.was_stopped = True

    def _next_candidates(self) -> Iterator[tuple[Task, Plan, str]]:
        """Each task once, and then each in proportion to its time."""

        def need(task: Task) -> float:
            return math.inf if not self._asked[task] else _seconds_of(task) / self._asked[task]

        while self._queues and monotonic() < self.deadline:
            task = max(self._queues, key=need)
            if self._asked[task] and len(self._answered) < len(self.tasks):
                return  # the first times come soon, and guide the rest
            self._asked[task] += 1
            if candidate := next(self._queues[task], None):
                yield task, *candidate
            else:
                del self._queues[task]

    def _note(self, task: Task, plan: Plan, row: Row) -> None:
        self._answered.add(task)
        if "seconds" not in row:
            self.failure = self.failure or row["message"]
            return
        task.seconds[plan] = (row["seconds"] + task.seconds.get(plan, row["seconds"])) / 2
        if len(self._answered) == len(self.tasks):
            best = sum(map(_seconds_of, self.tasks))
            slower = len(task.kernels) * (task.seconds[plan] - task.seconds[task.best])
            self.trials.append(Trial(monotonic() - self.start, best + slower, best))


def _seconds_of(task: Task) -> float:
    return len(task.kernels) * task.seconds.get(task.best, 0)


def _candidates(task: Task) -> Iterator[tuple[Plan, str]]:
    """Each with its script. Plans that the model tells apart may still be the same script."""
    scripts: dict[Plan, str] = {}
    for plan in islice(_plans(task), 4 * _MOST_PLANS):
        with suppress(Error):
            if (script := task.kernels[0].script(plan, "%root")) not in scripts.values():
                scripts[plan] = script
                yield plan, script
        if len(scripts) == _MOST_PLANS:
            break
    for plan in sorted(task.seconds, key=task.seconds.__getitem__)[: _FINALISTS * (len(task.seconds) > 1)]:
        yield plan, scripts[plan]


def _plans(task: Task) -> Iterator[Plan]:
    """In turn: the model's next tile that is unlike those before, and another style for the best so far."""
    tried: list[Plan] = []

    def is_new(plan: Plan) -> bool:
        pairs = (zip((*plan.tile, plan.keys), (*other.tile, other.keys)) for other in tried)
        return not any(all(max(a, b) <= _ALIKE * min(a, b) for a, b in each) for each in pairs)

    def restyled() -> Iterator[Plan]:
        best, style = task.best, task.best.style
        styles = [style._replace(is_narrow=not style.is_narrow), *(style._replace(depth=n) for n in (2, 0, 1))]
        return (plan for each in styles if (plan := best._replace(style=each)) not in tried)

    ranked = (plan for cycles, plan in task.ranked if cycles <= _HOPELESS * task.ranked[0][0])
    while True:
        earlier = len(tried)
        retiled = (plan._replace(style=task.best.style) for plan in ranked if is_new(plan))
        for plan in chain(islice(retiled, 1), islice(restyled(), 1)):
            tried.append(plan)
            yield plan
        if len(tried) == earlier:
            return
