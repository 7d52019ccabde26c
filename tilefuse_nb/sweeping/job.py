"""What is done at one point of a sweep. This runs in a worker process, except in a browser tab."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilefuse_nb.analysis.open_sizes import Wanted, settle
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Error, Source
from tilefuse_nb.exploring import cost
from tilefuse_nb.interpreter.machine import Fault
from tilefuse_nb.lineage import Lineage, forced_steps
from tilefuse_nb.placeholders import substituted
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.pickling import unpack
from tilefuse_nb.sweeping.rows import COSTS, Row


@dataclass(frozen=True)
class Job:
    """Its stages yield the columns as they learn them.

    They yield `stage` to say what they do next, and `message` for each line of that column.
    """

    program: list[Program] | str  # from the original on, so that pickle need not recurse along the parents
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
            after = self._scheduled(point)
        except Error as error:
            yield {"status": "refused", "message": _in_brief(error)}
            return
        forced = forced_steps(after)
        warnings = dict.fromkeys([*forced, *(note for note in after.notes if note.severity == "warning")])
        yield from ({"message": f"warning: {note.message}"} for note in warnings)

        yield {"status": "forced" if forced else "unchecked", "stage": "counting the cost"}
        try:
            figures = cost(after, function=self.function, sizes=self.sizes)
            yield {name: getattr(figures, name) for name in COSTS}
            yield from ({"message": f"cost: {note}"} for note in figures.notes)
        except Error as error:
            yield {"message": f"no cost: {error.message}"}

        try:
            if self.backend:  # here many points compile at once, and `time` will find the code in the cache
                yield {"stage": "compiling"}
                after.compile(self.backend, function=self.function)
            if self.checks:
                yield {"stage": "checking"}
                verdict = self._check(after)
                yield {"status": "forced" if forced and verdict.status == "cannot tell" else verdict.status}
                if words := _in_words(after, verdict):
                    yield {"message": words}
        except Error as error:
            yield {"status": "refused", "message": _in_brief(error)}

    def time(self, point: Point) -> Iterator[Row]:
        from tilefuse_nb.timing import sample_arguments, seconds

        assert self.backend
        yield {"stage": "timing"}
        try:
            after = self._scheduled(point)
            arguments = sample_arguments(after, self.function, self.sizes)
            if self.checks and settle(choose_function(after._original._module, self.function), {})[0]:
                verdict = self._check(after, arguments)  # the first check chose sizes of its own
                if not verdict:
                    yield {"status": verdict.status, "message": _in_words(after, verdict)}
                if verdict.status == "differs":
                    return
            yield {
                "seconds": statistics.median(seconds(after.compile(self.backend, function=self.function), arguments))
            }
        except Fault as fault:
            yield {"status": "differs", "message": fault.message}
        except Error as error:
            yield {"message": f"no time: {error.message}"}

    def _check(self, after: Program, inputs: list[Any] | None = None) -> Verdict:
        return check(after._original, after, function=self.function, backend=self.backend or "numpy", inputs=inputs)

    def _scheduled(self, point: Point) -> Program:
        while self.definitions:
            unpack(self.definitions[0])()
            del self.definitions[0]  # only now, so that one that fails does so at every point
        if isinstance(self.program, str):
            before = parse(substituted(Source(self.program, "<program>"), point), name="<program>")
        else:
            before = self.program[-1]
        return before.transform(substituted(Source(self.script, "<script>"), point), force=self.force)


def _in_words(program: Program, verdict: Verdict) -> str:
    if verdict:  # the status says what its first sentence does, and the rest is what went unchecked
        return verdict.headline.partition(". ")[2]
    if not verdict.findings:
        return verdict.headline
    step = verdict.step and f"It breaks at line {verdict.step.line}: {verdict.step.text}"
    return "\n".join(filter(None, [Lineage(program).blame(verdict), str(verdict.findings[0]), step]))


def _in_brief(error: Error) -> str:
    return f"line {error.line}: {error.message}" if error.line else error.message
