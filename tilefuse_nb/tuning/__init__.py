"""`autoschedule`: a schedule for a whole function, as an ordinary script.

tidying.py and grouping.py cut the function into kernels. plans.py searches model.py for each one's tiles, kernels.py
writes a plan as steps, and search.py times the likeliest plans.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from numbers import Real
from time import monotonic

from tilefuse_nb.analysis.open_sizes import Wanted, by_name, settle
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.api import Program, check
from tilefuse_nb.backends.registry import backend_named, expect_to_run
from tilefuse_nb.errors import Error, Note, count, stops_in_one_line
from tilefuse_nb.sweeping.driver import expect_executor
from tilefuse_nb.tuning.machines import GPU, this_cpu
from tilefuse_nb.tuning.nests import Sizes
from tilefuse_nb.tuning.progress import Progress
from tilefuse_nb.tuning.schedules import Schedule
from tilefuse_nb.tuning.search import Search


@stops_in_one_line
def autoschedule(
    program: Program,
    backend: str = "cpu",
    seconds: float = 60,
    *,
    function: str | None = None,
    sizes: Wanted = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Program:
    """Find a fast schedule for `cpu` or `cuda`. The result is checked, and its `script` is there to read and edit.

    A cost model ranks the candidates, and the best are timed for up to `seconds`; with 0, none is.
    An interrupt returns the best so far. `sizes` are those to tune for, and `executor` is as for `sweep`.
    """
    fast = unchecked_schedule(program, backend, seconds, function, sizes, executor, progress)
    try:
        verdict = check(program, fast, function=function)
    except KeyboardInterrupt:
        hint = "`tfn.check(program, fast)` checks it."
        return replace(fast, notes=(*fast.notes, Note("warning", "stopped before the schedule was checked", hint=hint)))
    if verdict.status == "differs":
        raise Error(f"the scheduled program is wrong: {verdict.findings[0]}", verdict.step and verdict.step._location)
    return replace(fast, notes=(*fast.notes, Note("note" if verdict else "warning", verdict.headline)))


def unchecked_schedule(
    program: Program,
    backend: str,
    seconds: float,
    function: str | None,
    sizes: Wanted,
    executor: Executor | None,
    progress: bool,
) -> Program:
    start = monotonic()
    _expect_options(program, backend, seconds)
    expect_executor(executor)
    chosen = choose_function(program._module, function)
    machine = GPU if backend_named(backend).language == "cuda" else this_cpu()
    schedule = Schedule(program, chosen.sym_name, Sizes(settle(chosen, by_name([chosen], sizes))[1]), machine)
    if not schedule.tasks:
        hint = "It tiles the linalg ops on tensors that are in no loop yet. Give it the program from before any script."
        raise Error(f"{chosen} has no op to schedule", chosen.location, hint)
    search, obstacle = Search(schedule.tasks, backend, start, start + seconds), ""
    if seconds and not (obstacle := _why_not_timed(backend, executor)):
        with closing(Progress(search, progress)) as shown:
            search.run(executor, shown.update)
    fast = schedule.best()
    warnings = (note for note in fast.notes if note.severity != "note")
    return replace(fast, notes=(*warnings, *_account(schedule, search, obstacle, bool(seconds))))


def _why_not_timed(backend: str, executor: Executor | None) -> str:
    if backend_named(backend).is_simulated:
        return "a simulator's times say nothing about a GPU"
    try:
        expect_to_run(backend)
        if not executor:
            backend_named(backend).equipment()
    except Error as error:
        return error.message
    return ""


def _account(schedule: Schedule, search: Search, obstacle: str, was_to_time: bool) -> Iterator[Note]:
    kernels = count(sum(len(task.kernels) for task in schedule.tasks), "kernel")
    if search.trials:
        stopped = ", before the search was stopped" * search.was_stopped
        best = f"{search.trials[-1].best * 1e3:.3g} ms"
        yield Note("note", f"{kernels}, which took {best}: the best of {count(search.timed, 'candidate')}{stopped}")
        return
    yield Note("note", f"{kernels}, chosen by the cost model alone")
    if was_to_time:
        late = "the search was stopped first" if search.was_stopped else "the time ran out first"
        yield Note("warning", f"no whole schedule was timed: {obstacle or search.failure or late}")


def _expect_options(program: object, backend: str, seconds: object) -> None:
    if not isinstance(program, Program):
        hint = "Make one with `parse(text)`, or with `from_numpy(function, *examples)`."
        raise Error(f"autoschedule takes a program, not a {type(program).__name__}", hint=hint)
    if backend_named(backend).language == "mlir":
        raise Error(f"no schedule makes the `{backend}` backend faster", hint="Schedule for `cpu` or `cuda`.")
    if not isinstance(seconds, Real) or not 0 <= float(seconds) < math.inf:
        raise Error(f"`seconds` must be a number from 0 up, not {seconds!r:.40}", hint="With 0, nothing is timed.")
