"""Hands the points of a sweep to an executor, and gathers the rows."""

from __future__ import annotations

import itertools
import math
import os
import sys
import threading
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from tilefuse_nb.analysis.open_sizes import Wanted
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.api import Program
from tilefuse_nb.backends.registry import backend_named, expect_backend, expect_to_run
from tilefuse_nb.bars import progress_bar
from tilefuse_nb.errors import Error, Source, Unavailable, count
from tilefuse_nb.placeholders import names_in, spelled
from tilefuse_nb.sweeping.grid import Grid, Point, expect_names, points_of
from tilefuse_nb.sweeping.in_process import results_here
from tilefuse_nb.sweeping.job import Job
from tilefuse_nb.sweeping.pickling import pack, packed_definitions
from tilefuse_nb.sweeping.remainder import Pending, Remainder
from tilefuse_nb.sweeping.rows import COLUMNS, COSTS, USABLE, Row
from tilefuse_nb.sweeping.table import Table, announced
from tilefuse_nb.sweeping.workers import Task, end_sweep, run_point
from tilefuse_nb.tab import IS_TAB
from tilefuse_nb.timing import SIMULATED

IN_FLIGHT = 256  # points that the executor knows of at once; each carries the program
TIMED_BATCH = 16  # the most points that are judged together, and then timed one by one
_Answers = Callable[[bool, list[tuple[int, Point]]], Iterator[tuple[int, Row]]]  # times the points, or judges them


def sweep(
    program: Program | str,
    script: str,
    grid: Grid,
    *,
    check: bool = True,
    time: str | None = None,
    force: bool = False,
    function: str | None = None,
    sizes: Wanted = None,
    timeout: float = 120,
    executor: Executor | None = None,
    progress: bool = True,
) -> Table:
    """Try a script at each point of a grid of `${name}` values, and return a row for each.

    `grid` is `{"M": [16, 32], "N": [8, 64]}` for every combination, or a list of dicts for some. `program` may be
    MLIR text with placeholders too. `time` names a backend to measure on, one point at a time.
    A point that is refused, crashes or outlasts `timeout` seconds is a row.
    An interrupt returns the rows so far, and their `resume()` goes on.
    """
    _expect_options(program, script, time, timeout)
    points, text = points_of(grid), program if isinstance(program, str) else ""
    expect_names(points, names_in(Source(text, "<program>")) + names_in(Source(script, "<script>")), COLUMNS)
    if isinstance(program, Program):
        choose_function(program._module, function)
    lineage = program._lineage if isinstance(program, Program) else program
    untimed = ""
    try:
        expect_to_run(time or "numpy")
    except Unavailable as error:  # the other columns are still worth having
        time, untimed = None, f" Nothing was timed: {error.message}."
    job = Job(lineage, script, [] if IS_TAB else packed_definitions(text + script), force, check, time, function, sizes)
    whole = _Sweep(
        job if IS_TAB else pack(job), bool(time), timeout, (_caption(program, check, time) + untimed).strip()
    )
    return announced(whole.run([Pending(point) for point in points], executor, progress))


class _Sweep(NamedTuple):
    job: Job | bytes  # packed, unless it runs in this process
    times: bool
    timeout: float
    caption: str

    def run(self, pending: Sequence[Pending], executor: Executor | None, progress: bool) -> Table:
        expect_executor(executor)
        points = [each.point for each in pending]
        rows = {number: each.judged for number, each in enumerate(pending) if each.judged}
        finished, timed = set[int](), 0
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            answers = self._answers(executor, stack)
            quiet: dict[str, Any] = {} if progress else {"disable": True}  # `False` would overrule TQDM_DISABLE
            bar = stack.enter_context(progress_bar(total=len(points), initial=len(rows), unit=" points", **quiet))
            for number, row, is_final in stack.enter_context(closing(self._rows(answers, pending))):
                is_new, rows[number] = number not in rows, row
                finished.update([number] * is_final)
                if is_new:
                    bar.update()
                else:
                    bar.set_postfix_str(f"{(timed := timed + 1):,} timed")
        rest = [Pending(point, self.run, rows.get(n)) for n, point in enumerate(points) if n not in finished]
        return Table([row for _, row in sorted(rows.items())], Remainder(rest, points if rest else ()), [self.caption])

    def _answers(self, executor: Executor | None, stack: ExitStack) -> _Answers:
        if isinstance(self.job, Job):
            return partial(results_here, self.job, self.timeout)
        task = Task(uuid.uuid4().hex, self.job, False, self.timeout)
        pool = executor or stack.enter_context(ThreadPoolExecutor(cores()))
        stack.callback(end_sweep, task.sweep)
        return lambda is_timed, points: results(pool, task._replace(is_timed=is_timed), points)

    def _rows(self, answers: _Answers, pending: Sequence[Pending]) -> Generator[tuple[int, Row, bool]]:
        """Each point's number and row, and whether that is final. While a point is timed, the executor has no other."""
        figures = dict.fromkeys((*COSTS, "seconds") if self.times else COSTS, math.nan)
        for batch in _batches(len(pending)) if self.times else [range(len(pending))]:
            to_time = {number: row for number in batch if (row := pending[number].judged)}
            for number, judged in answers(False, [(n, pending[n].point) for n in batch if n not in to_time]):
                row = {**pending[number].point, "status": "", **figures, "message": "", **judged}
                if self.times and row["status"] in USABLE:
                    to_time[number] = row
                yield number, row, number not in to_time
            for number, row in sorted(to_time.items()):
                ((_, timed),) = answers(True, [(number, pending[number].point)])
                yield number, {**row, **timed, "message": f"{row['message']}\n{timed['message']}".strip()}, True


def _batches(points: int) -> Iterator[range]:
    """They start small, so that the first times come soon."""
    start, size = 0, 2
    while start < points:
        yield range(start, min(start + size, points))
        start, size = start + size, min(2 * size, TIMED_BATCH)


def _caption(program: Program | str, checks: bool, backend: str | None) -> str:
    scripts = len(program._lineage) if isinstance(program, Program) else 1
    against = f" Checks compare with the original program, {count(scripts, 'script')} earlier."
    return (against * checks + SIMULATED * bool(backend and backend_named(backend).is_simulated)).strip()


def results(
    executor: Executor, task: Task, points: Iterable[tuple[int, Point]], deadline: float | None = None
) -> Generator[tuple[int, Row]]:
    """As they come. Past the deadline, on the monotonic clock, it raises a `TimeoutError`."""
    waiting, running = iter(points), dict[Future[Row], int]()
    try:
        while True:
            for number, point in itertools.islice(waiting, IN_FLIGHT - len(running)):
                running[_submit(executor, task, point)] = number
            if not running:
                return
            if not (done := wait(running, deadline and max(deadline - monotonic(), 0), FIRST_COMPLETED).done):
                raise TimeoutError
            for future in done:
                yield running.pop(future), _row_of(future)
    finally:
        for future in running:
            future.cancel()


def _submit(executor: Executor, task: Task, point: Point) -> Future[Row]:
    """Values travel as the text that they stand for, so they need not pickle."""
    try:
        return executor.submit(run_point, task, {name: spelled(value) for name, value in point.items()})
    except RuntimeError as error:  # it is broken, or shut down; the rows so far are still worth having
        failed: Future[Row] = Future()
        failed.set_exception(error)
        return failed


def _row_of(future: Future[Row]) -> Row:
    try:
        return future.result()
    except Exception as error:
        return {"status": "crashed", "message": f"the executor failed: {type(error).__name__}: {error}"}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _expect_options(program: Any, script: Any, time: Any, timeout: Any) -> None:
    if not isinstance(program, Program | str):
        raise Error(f"sweep takes a program or its text, not a {type(program).__name__}")
    if not isinstance(script, str):
        raise Error(
            f"the script must be text, not a {type(script).__name__}", hint="Call `sweep(program, script, grid)`."
        )
    if time is not None:
        expect_backend(time)
    if not isinstance(timeout, int | float) or not 0 < timeout < threading.TIMEOUT_MAX:
        raise Error(f"`timeout` must be a positive number of seconds, not {timeout!r}")


def expect_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        hint = "For Dask, pass `client.get_executor()`."
        raise Error(f"`executor` must be a concurrent.futures.Executor, not a {type(executor).__name__}", hint=hint)
