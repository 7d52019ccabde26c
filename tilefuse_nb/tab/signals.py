"""Stop and time limits, for a Python that no other thread or process can reach. signals.js is the other half."""

from __future__ import annotations

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.resources import files
from traceback import walk_stack
from types import FrameType
from typing import Any


class Late(BaseException):
    """No `Exception`, or a user's step might catch it."""


def _sleep(seconds: float) -> None:
    """Pyodide's own hands over to the event loop, where no signal reaches the sleeper."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@cache
def _signals() -> Any:
    vars(time)["sleep"] = _sleep
    signals = import_module("pyodide.code").run_js(files(__package__).joinpath("signals.js").read_text())
    import_module("pyodide_js").setInterruptBuffer(signals)
    return signals


def listen_for_stop(shell: Any) -> None:
    def listen(*_: object) -> None:
        _signals().listen(shell.kernel.get_parent()["header"]["session"])

    def stop(_number: int, frame: FrameType | None) -> None:
        # While a cell awaits, the event loop runs, which would not survive the exception.
        if any(each.f_code.co_name == "run_code" for each, _ in walk_stack(frame)):
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, stop)
    shell.events.register("pre_run_cell", listen)
    shell.events.register("post_run_cell", lambda _result: _signals().listen(None))
    listen()  # this cell has begun already


def _raise_late(*_: object) -> None:
    raise Late


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    earlier = signal.signal(signal.SIGALRM, _raise_late)
    _signals().alarm(seconds * 1000)
    try:
        yield
    finally:
        _signals().alarm(None)
        signal.signal(signal.SIGALRM, earlier)
