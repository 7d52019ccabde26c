"""Calling native code on another thread, so that this one can still take an interrupt.

That also lets a forked child run kernels. GCC's OpenMP keeps a team for each thread that starts one, and a child would
wait for ever for a team that it did not inherit. Here it starts a new thread, and so gets a new team.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue

_Job = tuple[Callable[[], int], Future[int]]
_idle: list[SimpleQueue[_Job]] = []  # each is served by a thread, which is kept for the sake of its team
PATIENCE = 0.1  # seconds; on Windows, an interrupt does not end a wait

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def call_interruptibly(call: Callable[[], int], stop: Callable[[], None]) -> int:
    """`stop` asks the call to return soon."""
    future = Future[int]()
    try:
        _idle_thread().put((call, future))
        while not wait([future], PATIENCE).done:
            pass
    except BaseException:
        stop()
        raise
    return future.result()


def _idle_thread() -> SimpleQueue[_Job]:
    try:
        return _idle.pop()
    except IndexError:
        jobs = SimpleQueue[_Job]()
        threading.Thread(target=_serve, args=[jobs], name="tilefuse kernel", daemon=True).start()
        return jobs


def _serve(jobs: SimpleQueue[_Job]) -> None:
    while True:
        _answer(*jobs.get(), jobs)


def _answer(call: Callable[[], int], future: Future[int], jobs: SimpleQueue[_Job]) -> None:
    try:
        tell = partial(future.set_result, call())
    except Exception as error:
        tell = partial(future.set_exception, error)
    _idle.append(jobs)  # first, so that the caller's next call finds it
    tell()
