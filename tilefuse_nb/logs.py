"""Pass logs: which pass changed what a function computes?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from tilefuse_nb import hints, ir, limits
from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.checking.shared_runs import SharedRuns
from tilefuse_nb.checking.verdict import Finding, Verdict
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir import iree
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.text.beginner_hints import complaint_in
from tilefuse_nb.ir.text.dumps import has_dump
from tilefuse_nb.ir.text.pass_logs import AFTER_ALL, BEFORE_ALL, Function, Gap, compilations_in

MAKE_A_LOG = f"Make one with `mlir-opt … {BEFORE_ALL} {AFTER_ALL} 2> passes.log`."
_SHOWN = 5  # lines of one kind under a headline
_IN_HEADLINE = 2
_KERNELS, _LLVM, _HOST = "of kernel code", "in the LLVM dialect", "of host code"  # the parts that are counted apart
_Check = Callable[[Program, Program], Verdict]


def is_log(text: str) -> bool:
    return "Dump" in text and has_dump(ir.source(text, "the log"))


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
    """Read what `--mlir-print-ir-before-all` and `--mlir-print-ir-after-all` printed. Nothing runs until asked for.

    `function` keeps one function's dumps. `sizes`, `seed`, `memory` and `work` are those of `check`.
    """
    if not isinstance(text, str):
        raise Error(f"read_log takes a log's text, not a {type(text).__name__}", hint="Use `Path(file).read_text()`.")
    compilations = compilations_in(source := ir.source(text, name, line))
    names = dict.fromkeys(shown.name for compilation in compilations for shown in compilation.functions)
    if not names:
        message = f"{name} is not a pass log: no function follows an `IR Dump` line"
        raise complaint_in(source) or Error(message, hint=MAKE_A_LOG)
    if function is not None:
        if (wanted := function.removeprefix("@")) not in names:
            hint = did_you_mean(wanted, names) or f"It has {', '.join(list(names)[:10])}."
            raise Error(f"{name} has no function @{wanted}", hint=hint)
        names = {wanted: None}
    compare = hints.shown_in(hints.PLACE.get())(partial(check, sizes=sizes, seed=seed, memory=memory, work=work))
    compare = SharedRuns().in_use()(compare)
    steps, gaps = list[LogStep](), list[Gap]()
    for compilation in compilations:
        latest: dict[str, LogStep] = {}
        for shown in compilation.functions:
            if shown.name in names:
                previous = latest.get(shown.name) or latest.get(iree.earlier_name(shown.name))
                latest[shown.name] = LogStep(shown, name, previous, compare)
                steps.append(latest[shown.name])
        if latest or function is None:
            gaps += [gap for gap in compilation.gaps if function is None or gap.function in ("", *names)]
    return Log(steps, gaps, [compilation.line for compilation in compilations[1:]])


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
        return self._shown.cause.pass_name

    @cached_property
    def _parsed(self) -> Program | Error:
        try:
            program = parse(self.source, name=self._log_name, line=self._shown.line)
        except Error as error:
            return error.with_traceback(None)
        for function in program._module.find(FuncOp) if iree.is_kernel(self.source) else ():
            if function.sym_name == self.function:  # those that it calls keep theirs
                iree.drop_unused_scalars(function)
        return program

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
        if self._shown.has_failed:
            return Verdict("cannot tell", f"Cannot tell: {self.pass_name} failed, so this is not its result.")
        if self.error:
            return Verdict("cannot tell", f"Cannot tell: {self.error.message}.")
        if self._shown.has_namesake:
            return Verdict("cannot tell", "Cannot tell: functions in several modules have one name.")
        if not self.changed:
            return Verdict("same", "Unchanged.")
        if not (before := self.before) or (verdict := self._comparison) is None:
            return None
        if verdict.status == "same":
            doubt = iree.mismatch_between(before.source, self.source)
        elif doubt := self._doubt_about_order(before):
            outcome = "differs from" if verdict.findings else "cannot be compared with"
            doubt = f"it {outcome} the dump at line {before.line}, but {doubt}"
        elif verdict.findings:
            doubt = self._doubt_about(verdict.findings[0], before)
        return verdict.doubted(doubt) if doubt else verdict

    @cached_property
    def _comparison(self) -> Verdict | None:
        before = self.before
        return self._compare(before.program, self.program) if before and before.program and self.program else None

    def _changes(self) -> Iterator[LogStep]:
        """The function's dumps that changed, from this one back."""
        step: LogStep | None = self
        while step:
            yield step._first_alike
            step = step._first_alike._previous

    def _doubt_about_order(self, before: LogStep) -> str:
        """Why this dump may not descend from that one."""
        for step in self._changes():
            if doubt := step._shown.cause.doubt:
                if step.line > before.line:
                    return doubt
                if not self._shown.cause.is_in_turn and step._previous and not step._comparison:
                    return f"at line {step.line} {doubt}"
        return ""

    def _doubt_about(self, finding: Finding, before: LogStep) -> str:
        """Why the check may find this between two dumps that are the same to the compiler."""
        if before._own_fault is not None:
            return "the dump before it has a fault already"
        if finding.kind not in ("value", "shape", "overwritten"):
            return ""
        if iree.has_elided_constants(before.source) or iree.has_elided_constants(self.source):
            return "its constants are elided, and the pass may have folded or reordered them"
        return iree.mismatch_between(before.source, self.source)

    @cached_property
    def _own_fault(self) -> Verdict | None:
        """A race, or a slice that leaves its tensor."""
        verdict = self._compare(self.program, self.program) if self.program else None
        return verdict if verdict is not None and verdict.status == "differs" else None

    def __repr__(self) -> str:
        return f"<LogStep at line {self.line}: {self.text}, @{self.function}>"


class Log:
    """The dumps of a pass log, each checked against the last one of the same function in its compilation."""

    def __init__(self, steps: Sequence[LogStep], gaps: Sequence[Gap], restarts: Sequence[int]) -> None:
        self.steps, self._gaps, self._restarts = tuple(steps), gaps, restarts
        self._kernels = {step.function for step in steps if step.changed and iree.is_kernel(step.source)}

    @cached_property
    def culprit(self) -> LogStep | None:
        """The first dump in which a pass changed the values, added a race or left the bounds."""
        return next((step for step in self.steps if _status(step) == "differs"), None)

    @cached_property
    def verdict(self) -> Verdict:
        """True only if the log has the input and the output of its passes, and no change broke anything."""
        changes = [step for step in self.steps if step.changed and step._previous and not step._shown.has_failed]
        tally, gaps = self._tally(changes), _reasons(self._gaps)
        if step := self.culprit:
            assert step.verdict is not None
            flag = step._shown.cause.missing_flag
            others = [_row(other) for other in changes if _status(other) == "differs" and other is not step]
            advice = [f"The log does not show both sides of that pass: to be sure of it, add {flag}."] * bool(flag)
            return _extended(step.verdict, [_blame(step), tally, *advice], others[:_SHOWN])
        for step in self.steps:
            if _status(step) == "first" and (fault := step._own_fault) is not None:
                where = f"@{step.function} has the fault in its first dump, at line {step.line} ({step.text})."
                return _extended(fault, [where, *gaps[:_IN_HEADLINE], tally], [])
        doubts = [step for step in self.steps if step.changed and _status(step) == "cannot tell"]
        doubts = [step for step in doubts if not step._shown.has_failed]  # those are among the gaps
        if not (gaps or doubts):
            return self._clean(tally)
        own_gaps = _reasons(gap for gap in self._gaps if self._part_of(gap) == _KERNELS)
        own_doubts = [step for step in doubts if self._part_of(step) == _KERNELS or _has_finding(step)]
        if own_gaps or own_doubts:
            return self._undecided(own_gaps, own_doubts, tally)
        if not any(self._part_of(step) == _KERNELS for step in changes):
            return self._undecided(gaps, doubts, tally)
        whose = "a kernel's" if len({*map(iree.earlier_name, self._kernels)}) > 1 else "the kernel's"
        known = f"no pass before the LLVM dialect changed {whose} values, added a race or left the bounds"
        verdict = Verdict("cannot tell", f"Cannot tell for the whole log, but {known}.")
        return _extended(verdict, [tally], [*gaps[:_SHOWN], *map(_row, _causes(doubts))])

    def _part_of(self, change: LogStep | Gap) -> str:
        """In a log without dispatches, all is one part."""
        if not self._kernels:
            return _KERNELS
        if isinstance(change, Gap):
            is_own = change.function in ("", *self._kernels) and not change.is_outside_functions
            return _KERNELS if is_own else _HOST
        if change.source.lstrip().startswith("llvm."):
            return _LLVM
        return _KERNELS if change.function in self._kernels else _HOST

    def _tally(self, changes: Sequence[LogStep]) -> str:
        totals = Counter(map(self._part_of, changes)) + Counter(map(self._part_of, self._gaps))
        checked = Counter(self._part_of(step) for step in changes if _status(step) in ("same", "differs"))
        first = f"Checked {checked[_KERNELS]:,} of {count(totals[_KERNELS], 'change')}"
        others = [f"{checked[part]:,} of {totals[part]:,} {part}" for part in (_LLVM, _HOST) if totals[part]]
        return ", ".join([f"{first} {_KERNELS}", *others] if others else [first]) + "."

    def _undecided(self, gaps: list[str], doubts: list[LogStep], tally: str) -> Verdict:
        sentences = gaps[:_IN_HEADLINE]
        doubts = sorted(doubts, key=lambda step: not _has_finding(step))  # what may be a fault comes first
        if doubts:
            first = f"@{doubts[0].function} at line {doubts[0].line} ({doubts[0].text})"
            more = f", nor on {count(len(doubts) - 1, 'more dump')}" * (len(doubts) > 1)
            warning = ", which differs from its last dump" * _has_finding(doubts[0])
            sentences.append(f"There is no verdict on {first}{warning}{more}.")
        lines = [*gaps[_IN_HEADLINE:][:_SHOWN], *map(_row, _causes(doubts))]
        return _extended(Verdict("cannot tell", "Cannot tell."), [*sentences, tally], lines)

    def _clean(self, tally: str) -> Verdict:
        passes = [*dict.fromkeys(name for step in self.steps if (name := step._shown.header.pass_name))]
        sentences = [tally]
        if len(passes) == 1:
            sentences.append(f"Its only pass is {passes[0]}.")
        if self._restarts:
            more = f" and {count(len(self._restarts) - 1, 'more place')}" * (len(self._restarts) > 1)
            sentences.append(f"It starts over at line {self._restarts[0]}{more}, and each part is checked by itself.")
        if any(iree.has_elided_constants(step.source) for step in self.steps if step.changed):
            sentences.append("Elided constants are taken to be unchanged.")
        more = f" and {len(passes) - _SHOWN:,} more" * (len(passes) > _SHOWN)
        verdict = Verdict("same", "No pass in the log changed the values, added a race or left the bounds.")
        return _extended(verdict, sentences, [f"Passes: {', '.join(passes[:_SHOWN])}{more}."] * (len(passes) > 1))

    def __str__(self) -> str:
        return "\n".join([str(self.verdict), *(_row(step) for step in self.steps if step.changed)])

    def __repr__(self) -> str:
        functions = {step.function for step in self.steps}
        return f"<Log: {count(len(self.steps), 'dump')} of {count(len(functions), 'function')}>"


def _status(step: LogStep) -> str:
    return "first" if step.verdict is None else step.verdict.status


def _reasons(gaps: Iterable[Gap]) -> list[str]:
    return list(dict.fromkeys(f"{gap.reason}." for gap in gaps))


def _causes(doubts: Sequence[LogStep]) -> list[LogStep]:
    """Of a run of dumps that cannot be read, only the first."""
    return [step for step in doubts if not (step.error and step._previous and step._previous.error)][:_SHOWN]


def _has_finding(step: LogStep) -> bool:
    return step.verdict is not None and bool(step.verdict.findings)


def _extended(verdict: Verdict, sentences: Sequence[str], lines: Sequence[str]) -> Verdict:
    return replace(verdict, headline=" ".join([verdict.headline, *sentences]), tried=(*verdict.tried, *lines))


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
