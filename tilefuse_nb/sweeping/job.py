"""What is done at one point of a sweep. This runs in a worker process."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.engine.open_sizes import Wanted
from tilefuse_nb.errors import Error, Source
from tilefuse_nb.exploring import cost
from tilefuse_nb.placeholders import substituted
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.packing import unpack

Row = dict[str, Any]
COSTS = ("arithmetic", "recomputation", "bytes_moved", "working_set", "intensity", "threads", "idle_threads")
COLUMNS = ("status", *COSTS, "seconds", "message")
USABLE = ("same", "unchecked", "cannot tell")  # the schedule was made, and is not known to be wrong


@dataclass(frozen=True)
class Job:
    """Its stages yield the columns as they learn them, so a crash or a hang loses only what came after.

    They yield `stage` to say what they do next, and `message` for each line of that column.
    """

    program: Program | str
    script: str
    definitions: list[bytes]  # the user's, which this process has yet to make
    force: bool
    checks: bool
    backend: str | None  # to time on
    function: str | None
    sizes: Wanted

    def judge(self, point: Point) -> Iterator[Row]:
        yield {"stage": "transforming"}
        try:
            before, after = self._programs(point)
        except Error as error:
            yield {"status": "refused", "message": _in_brief(error)}
            return
        yield from ({"message": f"warning: {note.message}"} for note in after.notes if note.severity == "warning")

        yield {"status": "unchecked", "stage": "counting the cost"}
        try:
            figures = cost(after, function=self.function, sizes=self.sizes)
            yield {name: getattr(figures, name) for name in COSTS}
        except Error as error:
            yield {"message": f"no cost: {error.message}"}

        try:
            if self.backend:  # here many points compile at once, and `time` will find the code in the cache
                yield {"stage": "compiling"}
                after.compile(self.backend, function=self.function)
            if self.checks:
                yield {"stage": "checking"}
                verdict = check(before, after, function=self.function, backend=self.backend or "numpy")
                yield {"status": verdict.status}
                if not verdict:
                    yield {"message": str(verdict.findings[0]) if verdict.findings else verdict.headline}
        except Error as error:
            yield {"status": "refused", "message": _in_brief(error)}

    def time(self, point: Point) -> Iterator[Row]:
        from tilefuse_nb.timing import sample_arguments, seconds

        assert self.backend
        yield {"stage": "timing"}
        try:
            before, after = self._programs(point)
            kernel = after.compile(self.backend, function=self.function)
            yield {"seconds": statistics.median(seconds(kernel, sample_arguments(before, self.function, self.sizes)))}
        except Error as error:
            yield {"message": f"no time: {error.message}"}

    def _programs(self, point: Point) -> tuple[Program, Program]:
        while self.definitions:
            unpack(self.definitions[0])()
            del self.definitions[0]  # only now, so that one that fails does so at every point
        before = self.program
        if isinstance(before, str):
            before = parse(substituted(Source(before, "<program>"), point), name="<program>")
        return before, before.transform(substituted(Source(self.script, "<script>"), point), force=self.force)


def _in_brief(error: Error) -> str:
    return f"line {error.line}: {error.message}" if error.line else error.message
