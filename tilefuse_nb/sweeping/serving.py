"""The other end of `workers.Worker`: a process that reads a job and then points, and answers with rows."""

from __future__ import annotations

import os
import pickle
import queue
import sys
import threading
from contextlib import suppress
from typing import Any

from tilefuse_nb.sweeping.job import Job
from tilefuse_nb.sweeping.pickling import unpack
from tilefuse_nb.sweeping.rows import Row, stages_of


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a user's transform prints must not get among the answers
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()

    def send(update: Row | None) -> None:
        pickle.dump(update, answers)
        answers.flush()

    job: Job = unpack(requests.get())
    send(None)
    while True:
        is_timed, point = requests.get()
        for update in stages_of(job, point, is_timed):
            send(update)
        sys.stdout.flush()
        send(None)


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    """The pipe closes when the sweep's process dies. Then this one ends too, even in the middle of a hang."""
    with suppress(EOFError), os.fdopen(os.dup(0), "rb") as pipe:
        while True:
            requests.put(pickle.load(pipe))
    os._exit(0)
