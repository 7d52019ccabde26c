"""Do two programs compute the same thing? Run both on the same inputs, in f64, and compare."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.analysis.functions import choose_function, entry_points, functions_of, module_of
from tilefuse_nb.engine import compiled
from tilefuse_nb.engine.barriers import runnable
from tilefuse_nb.engine.budget import extents_of
from tilefuse_nb.engine.closeness import TOLERANCE, are_close, narrowest_float, tolerance_for
from tilefuse_nb.engine.coverage import Coverage
from tilefuse_nb.engine.data import Array, CannotRun, Data
from tilefuse_nb.engine.inputs import stand_in
from tilefuse_nb.engine.kernel import as_arguments, check_limits, execute
from tilefuse_nb.engine.lanes import describe, first_where
from tilefuse_nb.engine.machine import Fault, Machine
from tilefuse_nb.engine.progress import Progress
from tilefuse_nb.engine.trials import Trial, Trials
from tilefuse_nb.engine.verdict import Finding, Verdict
from tilefuse_nb.engine.writers import writer_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.kinds import listed
from tilefuse_nb.ir.nodes import Op

_HEADLINES = {
    "value": "the values differ",
    "undefined": "a result depends on undefined data",
    "shape": "the shapes do not fit",
    "race": "parallel iterations race",
    "bounds": "a slice leaves its tensor",
    "assertion": "an assertion fails",
}


class Settings(NamedTuple):
    function: str | None
    inputs: Sequence[Any] | None
    sizes: Sequence[int] | None
    seed: int
    memory: int
    work: int
    backend: str = "numpy"  # for messages
    run_after: Callable[[str], Callable[..., Any]] | None = None  # compiles the second program's function of a name


def compare(before: Op, after: Op, settings: Settings) -> Verdict:
    settings = _validated(settings)
    try:
        pairs = _pairs(runnable(before), runnable(after), settings)
    except CannotRun as reason:
        return _undecided([_in_words(reason)], [])
    findings: list[Finding] = []
    tried, doubts = list[str](), [] if pairs else ["there is no function to run"]
    with closing(Progress()) as progress:
        for name, first, second in pairs:
            if not second:
                doubts.append(f"the second program has no function @{name}")
                continue
            comparison = _Comparison(name, first, second, settings, progress)
            try:
                findings += filter(None, [comparison.search()])
            except CannotRun as reason:
                doubts.append(f"@{name}: {_in_words(reason)}")
            except MemoryError:
                doubts.append(f"@{name}: this machine has too little memory for the check")
            tried += comparison.report()
    if findings:
        return Verdict("differs", f"Wrong: {_HEADLINES[findings[0].kind]}.", tuple(findings), tuple(tried))
    if doubts:
        return _undecided(doubts, tried)
    return Verdict("same", "Same values, no race, in bounds.", (), tuple(tried))


def _undecided(doubts: list[str], tried: list[str]) -> Verdict:
    headline = f"Cannot tell: {'; '.join(doubts)}"
    return Verdict("cannot tell", headline + "." * (not headline.endswith("?")), (), tuple(tried))


def _in_words(reason: CannotRun) -> str:
    return f"{reason.message}. {reason.hint}".strip().removesuffix(".")


def _validated(settings: Settings) -> Settings:
    sizes = [] if settings.sizes is None else [*np.ravel(np.asarray(settings.sizes, object))]
    if not all(isinstance(number, Integral) and int(number) >= 0 for number in (settings.seed, *sizes)):
        raise Error("the seed and the sizes must be whole numbers from 0 up")
    check_limits(settings.memory, settings.work)
    if not isinstance(settings.inputs, Sequence | None):
        raise Error("`inputs` must be a list with one entry for each argument", hint="For one, write `inputs=[x]`.")
    return settings._replace(sizes=[int(size) for size in sizes])


def _pairs(before: Op, after: Op, settings: Settings) -> list[tuple[str, Op, Op | None]]:
    """Functions go by name, unless each program has only one."""
    firsts, seconds = entry_points(before), functions_of(after)
    if len(firsts) == len(entry_points(after)) == 1:
        seconds |= dict(zip(firsts, entry_points(after).values()))
    if settings.function or settings.inputs is not None:
        chosen = choose_function(before, settings.function)
        firsts = {name: op for name, op in functions_of(before).items() if op is chosen}
    return [(name, first, seconds.get(name)) for name, first in firsts.items()]


class _Comparison:
    """Of two versions of one function."""

    def __init__(self, name: str, before: Op, after: Op, settings: Settings, progress: Progress) -> None:
        self.name, self.before, self.after, self.settings, self.progress = name, before, after, settings, progress
        self.trials = Trials(before, after, settings.seed, self._machine)
        self.tolerance = tolerance_for(module_of(before), module_of(after))
        self.tried: list[tuple[str, str]] = []  # the kind and the sizes of each trial that both programs ran
        self.skipped: list[Finding] = []  # the first program's own faults
        self.coverage = Coverage()
        self.kernel = settings.run_after and cache(partial(settings.run_after, _name_of(after)))
        self.kernel_tolerances: list[float] = []

    def _machine(self, wide: bool = True) -> Machine:
        machine = Machine(self.settings.memory, self.settings.work, wide, self.progress.tick)
        machine.external = stand_in
        return machine

    def _trials(self) -> Iterable[Trial]:
        if self.settings.inputs is not None:
            arguments = as_arguments(self.before, self.settings.inputs)
            self.trials.check_budgets(extents_of(self.before, arguments))
            return [self.trials.on("given", arguments)]
        return self.trials.chosen(self.settings.sizes, self.progress, whole=bool(self.kernel))

    def search(self) -> Finding | None:
        if mismatch := self._compare_signatures():
            return mismatch
        for trial in self._trials():
            if trial.fault:
                self.skipped = [self._from_fault(trial.fault, trial.arguments, "already in the first program, ")]
                if trial.fault.kind == "race":  # a race is the program's own fault, at any size
                    return self.skipped[0]
            elif finding := self._judge(trial) or self._judge_kernel(trial):
                return finding
            self.progress.done += 1
        if not self.tried:
            last = self.skipped[0]
            if self.settings.inputs is None and _describe_sizes(self.before, last.inputs):
                raise CannotRun(f"no size tried works: {last.message[:-1]}", hint="Give `sizes` or `inputs`.")
            return last
        if not self.before.body.yielded:
            raise CannotRun("it returns nothing, so there was nothing to compare")
        if blank := self.coverage.blank_result():
            raise CannotRun(f"{blank}, so there was nothing to compare")
        if min(self.kernel_tolerances, default=0) >= compiled.USELESS:
            raise CannotRun(
                f"its sums are so long for their type that rounding would hide a fault of {self.settings.backend}",
                hint="Try smaller shapes, or add up in f32.",
            )
        return None

    def _compare_signatures(self) -> Finding | None:
        first, second = (function.attributes["function_type"] for function in (self.before, self.after))
        for verb, types, others in (("takes", first.inputs, second.inputs), ("returns", first.results, second.results)):
            if [(type.element, type.rank) for type in types] != [(type.element, type.rank) for type in others]:
                message = f"@{self.name} {verb} ({listed(types)}) at first, and then ({listed(others)})"
                if verb == "takes":
                    raise CannotRun(message)
                return Finding("shape", message, self.name)
        return None

    def _run_second(self, arguments: list[Array]) -> list[Data]:
        try:
            as_arguments(self.after, arguments)
        except Error as error:
            raise CannotRun(f"the second program does not take the first one's inputs: {error.message}") from None
        return execute(self._machine(), self.after, arguments)

    def _judge(self, trial: Trial) -> Finding | None:
        try:
            actual, finding = self._run_second(trial.arguments), None
        except Fault as fault:
            actual, finding = [], self._from_fault(fault, trial.arguments)
        self.tried.append((trial.kind, _describe_sizes(self.before, trial.arguments)))
        if finding := finding or self._compare_shapes(trial, actual):
            return finding
        for number, (want, got) in enumerate(zip(trial.expected, actual)):
            wrong = ~want.mask() & (got.mask() | ~are_close(want.array, got.array, self.tolerance))
            if wrong.any():
                return self._with_writer(self._counterexample(trial.arguments, number, wrong, want, got))
            self.coverage.note(number, want, got)
        return None

    def _judge_kernel(self, trial: Trial) -> Finding | None:
        """Only once NumPy has found the second program right, so that a kernel never leaves its arrays."""
        if not self.kernel:
            return None
        results = compiled.run_kernel(self.kernel, self.settings.backend, trial.arguments, trial.expected)
        if not (finding := self._compare_shapes(trial, results)):
            masks, tolerance = compiled.judge(self.before, self.after, trial, results, self._machine)
            self.kernel_tolerances.append(tolerance)
            for number, (wrong, want, got) in enumerate(zip(masks, trial.expected, results)):
                if wrong.any() and not finding:
                    finding = self._counterexample(trial.arguments, number, wrong, want, got)
        blame = f"The program is right on NumPy, so the fault is in the {self.settings.backend} backend."
        return finding and replace(finding, message=f"{str(finding).removesuffix('.')}. {blame}")

    def _compare_shapes(self, trial: Trial, actual: list[Data]) -> Finding | None:
        for number, (want, got) in enumerate(zip(trial.expected, actual)):
            if want.array.shape != got.array.shape:
                shapes = f"{list(got.array.shape)}, not {list(want.array.shape)}"
                message = f"result {number} of @{self.name} has the shape {shapes}"
                return Finding("shape", message, self.name, tuple(trial.arguments), number)
        return None

    # Findings

    def _counterexample(self, arguments: list[Array], number: int, wrong: Array, want: Data, got: Data) -> Finding:
        element = first_where(wrong)
        expected, actual = want.array[element].item(), None if got.mask()[element] else got.array[element].item()
        message = (
            f"result {number} of @{self.name}, element {list(element)}: {_contrast(expected, actual)} "
            f"({int(wrong.sum()):,} of {count(wrong.size, 'element')} differ)."
        )
        kind = "undefined" if actual is None else "value"
        return Finding(kind, message, self.name, tuple(arguments), number, element, expected, actual, wrong=wrong)

    def _with_writer(self, finding: Finding) -> Finding:
        assert finding.result is not None and finding.element is not None
        try:
            writer = writer_of(self._machine(), self.after, finding.inputs, finding.result, finding.element)
        except CannotRun:
            return finding
        if not writer:
            return replace(finding, message=f"{finding} No op wrote it: it comes from an argument.")
        op, iteration = writer
        source = "No op wrote it: it comes from" if op.name == "tensor.empty" else "It was written by"
        message = f"{finding} {source} {op}{f', at {describe(iteration)}' if iteration else ''}."
        return replace(finding, message=message, op=str(op), iterations=(iteration,))

    def _from_fault(self, fault: Fault, arguments: list[Array], opening: str = "") -> Finding:
        finding = Finding(fault.kind, f"{opening}{fault.message}.", self.name, tuple(arguments))
        return replace(finding, element=fault.element, op=str(fault.op), iterations=fault.iterations)

    def report(self) -> list[str]:
        if not self.tried:
            return []
        kinds, sizes = (dict.fromkeys(column) for column in zip(*self.tried))
        seed = "" if self.settings.inputs is not None else f", seed {self.settings.seed}"
        lines = [f"Tried @{self.name} in f64 on {count(len(self.tried), 'set')} of inputs ({', '.join(kinds)}){seed}."]
        if any(sizes):
            lines.append(f"Sizes: {'; '.join(sizes)}.")
        if self.trials.followed_terms:
            lines.append("Followed each input element into the maxima and minima.")
        if self.skipped and self.skipped[0].kind != "race":
            lines.append(f"Left out some inputs: {self.skipped[0]}")
        lines += self.coverage.gaps()
        if self.tolerance > TOLERANCE:
            lines.append(f"The float constants changed, so differences below {self.tolerance:.0e} count as rounding.")
        if (narrowest := narrowest_float(self.after)) != narrowest_float(self.before) and narrowest:
            lines.append(f"The narrowest float type became {narrowest}. How that rounds was not compared.")
        if tolerances := self.kernel_tolerances:
            exact, least = tolerances.count(0), min(filter(None, tolerances), default=0)
            how = [f"{exact} to the last digit"] * bool(exact)
            how += [f"{len(tolerances) - exact} allowing {least:.0e} or more for rounding"] * bool(least)
            lines.append(f"Ran {self.settings.backend} on them in the declared types: {', and '.join(how)}.")
        return lines


def _name_of(function: Op) -> str:
    return next(name for name, op in functions_of(module_of(function)).items() if op is function)


def _contrast(expected: float, actual: float | None) -> str:
    """With enough digits to tell them apart."""
    digits = next((n for n in (6, 12) if actual is None or f"{expected:.{n}g}" != f"{actual:.{n}g}"), 17)

    def spelt(number: float) -> str:
        return str(number).lower() if isinstance(number, int) else f"{number:.{digits}g}"

    return f"expected {spelt(expected)}, found {'an undefined value' if actual is None else spelt(actual)}"


def _describe_sizes(function: Op, arguments: Sequence[Array]) -> str:
    """What was chosen for each `?` and each index argument."""
    return ", ".join(
        f"{parameter} {'x'.join(map(str, array.shape)) or array}"
        for parameter, array in zip(function.body.arguments, arguments)
        if None in parameter.type.shape or parameter.type.text == "index"
    )
