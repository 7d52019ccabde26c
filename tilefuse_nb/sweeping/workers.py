"""Each point runs in a child process of whatever the executor runs it on.

An executor cannot stop a task that hangs, and a task that crashes breaks most pools. A child can die or be killed
without harm to its task. Children are used again, since starting one takes longer than most points.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.rows import Row, RowInParts

START_SECONDS = 120
IDLE_SECONDS = 10  # nobody tells a remote machine that the sweep is over
_SERVE = "from tilefuse_nb.sweeping.serving import serve; serve()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Task(NamedTuple):
    sweep: str  # unique, so that no child keeps an earlier sweep's definitions
    job: bytes
    is_timed: bool
    timeout: float


class Lost(Exception):
    """The child is gone. The arguments are the row's status, and the cause."""


class Worker:
    def __init__(self, task: Task) -> None:
        self.task, self.is_prepared, self.is_late = task, False, False
        self.retirement: threading.Timer | None = None  # set while it is idle
        threads = {} if task.is_timed else _ONE_THREAD
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **threads, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # so that Ctrl-C goes to the sweep alone, and `kill` reaches a compiler too
        )

    def updates(self, point: Point) -> Iterator[Row]:
        if not self.is_prepared:
            yield from self._ask(self.task.job, START_SECONDS)
            self.is_prepared = True
        yield from self._ask((self.task.is_timed, point), self.task.timeout)

    def _ask(self, request: object, timeout: float) -> Iterator[Row]:
        assert self.process.stdin and self.process.stdout
        alarm = _after(timeout, self._time_out)
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            while (update := pickle.load(self.process.stdout)) is not None:
                yield update
        except (EOFError, OSError, pickle.UnpicklingError):
            code = self.process.wait()
            if self.is_late:
                raise Lost("timed out", f"no answer after {timeout:g} s") from None
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise Lost("crashed", f"the process ended ({cause})") from None
        finally:
            alarm.cancel()

    def _time_out(self) -> None:
        self.is_late = True
        self.kill()

    def kill(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                if sys.platform == "win32":
                    self.process.kill()
                else:
                    os.killpg(self.process.pid, signal.SIGKILL)


_lock = threading.Lock()
_workers: set[Worker] = set()  # of this process, busy or idle
_ended: set[str] = set()


def run_point(task: Task, point: Point) -> Row:
    """What an executor is given. It returns a row, whatever happens at the point."""
    worker, parts = _hire(task), RowInParts()
    try:
        parts.add(worker.updates(point))
    except Lost as lost:
        parts.lose(*lost.args)
        _dismiss(worker)
    except BaseException:
        _dismiss(worker)
        raise
    else:
        with _lock:
            worker.retirement = _after(IDLE_SECONDS, lambda: _retire(worker))
    return parts.row()


def end_sweep(sweep: str) -> None:
    """Kill this process's children of a sweep. A busy one is then dismissed by the task that waits for it."""
    with _lock:
        _ended.add(sweep)
        ours = [worker for worker in _workers if worker.task.sweep == sweep]
    for worker in ours:
        worker.kill()
        _retire(worker)


def _hire(task: Task) -> Worker:
    with _lock:
        if task.sweep in _ended:
            raise InterruptedError("the sweep has ended")
        for worker in _workers:
            if worker.task == task and worker.process.poll() is None and not worker.is_late and _claim(worker):
                return worker
        worker = Worker(task)
        _workers.add(worker)
        return worker


def _claim(worker: Worker) -> bool:
    """Whether it was idle. The caller holds the lock."""
    timer, worker.retirement = worker.retirement, None
    if timer:
        timer.cancel()
    return bool(timer)


def _retire(worker: Worker) -> None:
    with _lock:
        was_idle = _claim(worker)
    if was_idle:
        _dismiss(worker)


def _dismiss(worker: Worker) -> None:
    with _lock:
        _workers.discard(worker)
    worker.kill()
    with suppress(OSError), worker.process:  # closes the pipes, and waits
        pass


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
