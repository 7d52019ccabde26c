"""Points one after another in this process, for a browser tab, which can start no other."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tilefuse_nb.placeholders import spelled
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.job import Job
from tilefuse_nb.sweeping.rows import Row, RowInParts, stages_of
from tilefuse_nb.tab.signals import Late, time_limit


def results_here(
    job: Job, timeout: float, is_timed: bool, points: Iterable[tuple[int, Point]]
) -> Iterator[tuple[int, Row]]:
    for number, point in points:
        parts, values = RowInParts(), {name: spelled(value) for name, value in point.items()}
        try:
            with time_limit(timeout):
                parts.add(stages_of(job, values, is_timed))
        except Late:
            parts.lose("timed out", f"no answer after {timeout:g} s")
        except SystemExit:
            parts.lose("crashed", "a step called `exit`")
        yield number, parts.row()
