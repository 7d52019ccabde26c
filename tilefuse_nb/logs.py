"""Pass logs: which pass changed what a function computes?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from tilefuse_nb import ir, limits
from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.engine.verdict import Verdict
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir import iree
from tilefuse_nb.ir.pass_logs import HEADER, Function, functions_in

_SHOWN_DOUBTS = 5
_Check = Callable[[Program, Program], Verdict]


def is_log(text: str) -> bool:
    return "IR Dump " in text and bool(HEADER.search(text.removeprefix("\ufeff")))


def read_log(
    text: str,
    *,
    name: str = "<log>",
    line: int = 1,
    function: str | None = None,
    sizes: Sequence[int] | None = None,
    seed: int = 0,
    memory: int = limits.RUN_MEMORY,
    work: int = limits.RUN_WORK,
) -> Log:
    """Read what `--mlir-print-ir-after-all` or `--mlir-print-ir-before-all` printed. Nothing runs until asked for.

    `function` keeps one function's dumps. `sizes`, `seed`, `memory` and `work` are those of `check`.
    """
    if not isinstance(text, str):
        raise Error(f"read_log takes a log's text, not a {type(text).__name__}", hint="Use `Path(file).read_text()`.")
    functions = list(functions_in(ir.source(text, name, line)))
    if not functions:
        hint = "Make one with `mlir-opt --mlir-print-ir-after-all … 2> passes.log`."
        raise Error(f"{name} is not a pass log: no function follows an `IR Dump` line", hint=hint)
    if function is not None:
        names, wanted = dict.fromkeys(shown.name for shown in functions), function.removeprefix("@")
        if not (functions := [shown for shown in functions if shown.name == wanted]):
            hint = did_you_mean(wanted, names) or f"It has {', '.join(list(names)[:10])}."
            raise Error(f"{name} has no function @{wanted}", hint=hint)
    compare = partial(check, sizes=sizes, seed=seed, memory=memory, work=work)
    latest, steps = dict[str, LogStep](), []
    for shown in functions:
        latest[shown.name] = LogStep(shown, name, latest.get(shown.name), compare)
        steps.append(latest[shown.name])
    return Log(steps)


def _without_layout(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines()]


class LogStep:
    """One function, as one dump shows it."""

    def __init__(self, shown: Function, log_name: str, previous: LogStep | None, compare: _Check) -> None:
        self._shown, self._log_name, self._previous, self._compare = shown, log_name, previous, compare
        self.function, self.line, self.source = shown.name, shown.header.line, shown.text
        self.changed: bool = not previous or _without_layout(previous.source) != _without_layout(self.source)
        """Whether its text differs from that of the function's last dump."""
        self._first_alike: LogStep = previous._first_alike if previous and not self.changed else self

    @property
    def text(self) -> str:
        when, name, _ = self._shown.header
        return f"{when} {name}".strip()

    @property
    def pass_name(self) -> str:
        """The pass that made this IR, or "" if the log does not say."""
        if self._shown.header.when == "After":
            return self._shown.header.pass_name
        earlier = self._previous and self._previous._shown.header
        return earlier.pass_name if earlier and earlier.when == "Before" else ""

    @cached_property
    def _parsed(self) -> Program | Error:
        try:
            return parse(self.source, name=self._log_name, line=self._shown.line)
        except Error as error:
            return error.with_traceback(None)

    @property
    def program(self) -> Program | None:
        """None if the dump cannot be read. `error` then says why."""
        parsed = self._first_alike._parsed
        return parsed if isinstance(parsed, Program) else None

    @property
    def error(self) -> Error | None:
        parsed = self._first_alike._parsed
        return parsed if isinstance(parsed, Error) else None

    @property
    def before(self) -> LogStep | None:
        """What it is checked against: the last dump of the function that can be read."""
        step = self._previous
        while step and not step.program:
            step = step._first_alike._previous
        return step

    @cached_property
    def verdict(self) -> Verdict | None:
        """None for the first dump of a function that can be read. It "differs" only if the fault is new here."""
        if self.error:
            return Verdict("cannot tell", f"Cannot tell: {self.error.message}.")
        if self._shown.has_namesake:
            return Verdict("cannot tell", "Cannot tell: functions in several modules have one name.")
        if not self.changed:
            return Verdict("same", "Unchanged.")
        if not (before := self.before):
            return None
        assert before.program and self.program
        verdict = self._compare(before.program, self.program)
        if verdict.status != "differs":
            return verdict
        if before._own_fault is not None:
            doubt = "the dump before it has a fault already"
        elif not (doubt := iree.doubt_about(before.source, self.source, verdict.findings[0].kind)):
            return verdict
        return replace(verdict, status="cannot tell", headline=f"Cannot tell: {doubt}.")

    @cached_property
    def _own_fault(self) -> Verdict | None:
        """A race, or a slice that leaves its tensor."""
        verdict = self._compare(self.program, self.program) if self.program else None
        return verdict if verdict is not None and verdict.status == "differs" else None

    def __repr__(self) -> str:
        return f"<LogStep at line {self.line}: {self.text}, @{self.function}>"


class Log:
    """The dumps of a pass log, each checked against the last one of the same function."""

    def __init__(self, steps: Sequence[LogStep]) -> None:
        self.steps = tuple(steps)

    @cached_property
    def culprit(self) -> LogStep | None:
        """The first dump in which a pass changed the values, added a race or left the bounds."""
        return next((step for step in self.steps if _status(step) == "differs"), None)

    @cached_property
    def verdict(self) -> Verdict:
        """True only if every dump was read, and no pass broke anything."""
        if step := self.culprit:
            assert step.verdict is not None
            tried = (*step.verdict.tried, "A pass that the log has no dump for counts as part of its neighbour.")
            return replace(step.verdict, headline=f"{step.verdict.headline} {_blame(step)}", tried=tried)
        for step in self.steps:
            if _status(step) == "first" and (fault := step._own_fault) is not None:
                where = f"@{step.function} has the fault in its first dump, at line {step.line} ({step.text})."
                return replace(fault, headline=f"{fault.headline} {where}")
        return self._without_findings()

    def _without_findings(self) -> Verdict:
        changed = [step for step in self.steps if step.changed]
        found = Counter(map(_status, changed))
        checked = f"Checked {count(found['same'], 'change')} in {count(len(self.steps), 'dump')}."
        if doubts := [step for step in self.steps if (step.changed or step.program) and _status(step) == "cannot tell"]:
            firsts = [step for step in doubts if not (step.error and step._previous and step._previous.error)]
            lines = [_row(step) for step in firsts[:_SHOWN_DOUBTS]]
            headline = f"Cannot tell for {count(len(doubts), 'dump')}. No other pass broke anything."
            return Verdict("cannot tell", headline, (), (checked, *lines))
        if found["first"] == len(self.steps):
            hint = "Add --mlir-print-ir-before-all, so that the log holds the input too."
            return Verdict("cannot tell", "Cannot tell: no function is dumped twice.", (), (hint,))
        unseen = [step for step in changed if _status(step) == "first" and step.pass_name][:1]
        lines = [f"The log does not hold the input of {step.pass_name}, so that is not checked." for step in unseen]
        return Verdict("same", "No pass changed the values, added a race or left the bounds.", (), (checked, *lines))

    def __str__(self) -> str:
        return "\n".join([str(self.verdict), *(_row(step) for step in self.steps if step.changed)])

    def __repr__(self) -> str:
        functions = {step.function for step in self.steps}
        return f"<Log: {count(len(self.steps), 'dump')} of {count(len(functions), 'function')}>"


def _status(step: LogStep) -> str:
    return "first" if step.verdict is None else step.verdict.status


def _row(step: LogStep) -> str:
    outcome = "The first dump that can be read." if step.verdict is None else step.verdict.headline
    return f"line {step.line}, @{step.function}, {step.text}: {outcome}"


def _blame(step: LogStep) -> str:
    assert step.before
    if step.before is step._previous and step.pass_name:
        return f"The first pass that breaks @{step.function} is {step.pass_name}; see the dump at line {step.line}."
    return (
        f"A pass between the dumps at line {step.before.line} ({step.before.text}) "
        f"and line {step.line} ({step.text}) breaks @{step.function}."
    )
