"""Comparing two versions of one function: take trial after trial, until one is a counterexample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.checking import kernels
from tilefuse_nb.checking.closeness import are_identical, is_float
from tilefuse_nb.checking.coverage import Coverage
from tilefuse_nb.checking.input_kinds import NEGATIVE, WHOLE
from tilefuse_nb.checking.judging import Difference, Judge, is_plain
from tilefuse_nb.checking.pairs import FIRST, SECOND, Pair, Precision, Trial
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.signatures import Pairing
from tilefuse_nb.checking.size_plan import Extents
from tilefuse_nb.checking.trials import Brevity, Trials, isolating
from tilefuse_nb.checking.verdict import Finding
from tilefuse_nb.checking.writers import blind_read_behind, writer_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.interpreter.budget import Extent
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, within_memory
from tilefuse_nb.interpreter.execution import as_arguments
from tilefuse_nb.interpreter.lanes import describe, first_where
from tilefuse_nb.interpreter.machine import Fault
from tilefuse_nb.ir.dialects.memref import AllocLike
from tilefuse_nb.ir.dialects.tensor import EmptyOp
from tilefuse_nb.ir.nodes import USER_OP, Op
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.ir.verifier import listed

_GIVEN = "given"
_MOST_HALVINGS = 64
_MOST_FOR_A_PLAINER_ONE = 20  # trials
_SHOWN_SIZES = 3


class Settings(NamedTuple):
    function: str | None
    inputs: Sequence[Any] | None
    sizes: Sequence[int] | None
    seed: int
    memory: int
    work: int
    backend: str = "numpy"  # for messages
    run_after: Callable[[str], Callable[..., Any]] | None = None  # compiles the second program's function of a name
    only_proves: bool = False
    brevity: Brevity | None = None


class Comparison:
    def __init__(self, name: str, pairing: Pairing, settings: Settings, progress: Progress) -> None:
        self.name, self.pairing, self.settings, self.progress = name, pairing, settings, progress
        self.before, self.after = pairing.functions
        self.random = np.random.default_rng(settings.seed)
        self.judge, self.coverage = Judge(self.random), Coverage([output.name for output in pairing.outputs])
        self.tried: list[tuple[str, str]] = []  # the kind and the sizes of each trial that both programs ran
        self.skipped: Finding | None = None  # the first program's own fault, on ordinary inputs
        self.left_out: list[str] = []  # what could not be run
        self.unconfirmed: Trial | None = None  # differs in f64, and not in the declared types
        self.is_faint = False  # the latest finding shows only in the last digits
        self.kernel = settings.run_after and cache(partial(settings.run_after, pairing.versions[SECOND].name))
        self.kernel_tolerances: list[tuple[str, float]] = []  # with the kind of the trial

    @cached_property
    def pair(self) -> Pair:
        return Pair(self.before, self.after, self.settings.memory, self.settings.work, self.progress.tick)

    @within_memory("the check")
    def search(self) -> Finding | None:
        if mismatch := self.compare_signatures():
            return mismatch
        trials = self._trials()
        if finding := next(self._findings(trials), None):
            return self._plainer_than(finding, trials)
        if self.unconfirmed and (finding := self._isolate(self.unconfirmed)):
            return finding
        if not self.tried:
            assert self.skipped
            if self.settings.inputs is None and self._describe([array.shape for array in self.skipped.inputs]):
                raise CannotRun(f"no size tried works: {self.skipped.message[:-1]}", hint="Give `sizes` or `inputs`.")
            return self.skipped
        self._doubt_what_shows_nothing()
        return None

    @within_memory("the check")
    def search_at(self, extents: Extents) -> Finding | None:
        if (NEGATIVE.name, self._describe(extents)) in self.tried:  # the last of the kinds that this would try
            return None
        return next(self._findings(Trials(self.pair, self.random, self.progress).at(extents)), None)

    def _findings(self, trials: Iterable[Trial]) -> Iterator[Finding]:
        for trial in trials:
            self.is_faint = False
            try:
                yield from filter(None, [self._judge(trial)])
            except CannotRun as reason:
                if trial.is_needed or not self.tried:
                    raise
                which = trial.kind if trial.is_edge else self._describe(trial.extents)
                self.left_out.append(f"some inputs ({which}), since {reason.message}")
            self.progress.done += 1

    def _plainer_than(self, first: Finding, trials: Iterator[Trial]) -> Finding:
        """A changed epsilon shows in the last digits on most inputs, and in the first digit on some."""
        if not self.is_faint or not self.pair.contrast.differs:
            return first
        unusual = itertools.islice((trial for trial in trials if trial.is_edge), _MOST_FOR_A_PLAINER_ONE)
        with suppress(CannotRun):
            promising = filter(self._differs_plainly, unusual)
            return next((other for other in self._findings(promising) if not self.is_faint), first)
        return first

    def _differs_plainly(self, trial: Trial) -> bool:
        """Two runs, where to judge takes forty."""
        wanted, found = (trial.outcome(program, self.pair.screening) for program in (FIRST, SECOND))
        if isinstance(wanted, Fault) or isinstance(found, Fault):
            return False
        return any(
            want.array.shape == got.array.shape and is_plain(want, got).any() for want, got in zip(wanted, found)
        )

    def _trials(self) -> Iterator[Trial]:
        if self.settings.inputs is not None:
            yield Trial(self.pair, _GIVEN, as_arguments(self.before, self.settings.inputs))
            return
        trials = Trials(self.pair, self.random, self.progress)
        if self.settings.brevity:
            yield from trials.brief(self.settings.brevity)
            return
        yield from trials.chosen(self.settings.sizes or (), has_kernel=bool(self.kernel))
        yield from itertools.takewhile(lambda _: self.coverage.gaps(), trials.at_other_scales())
        if trials.too_large:
            smallest = min(trials.too_large, key=lambda extents: self.pair.needs(extents).work)
            self.left_out.append(f"sizes as large as {self._describe(smallest)}, which `sizes` or `inputs` can give")

    def _doubt_what_shows_nothing(self) -> None:
        if all(output.is_input for output in self.pairing.outputs):
            raise CannotRun("it returns nothing, so there was nothing to compare")
        if blank := self.coverage.blank_result():
            raise CannotRun(f"{blank}, so there was nothing to compare")
        if self.unconfirmed and not self.pair.contrast.differs:
            raise CannotRun("the results differ in exact arithmetic, but on the inputs tried, rounding hides it")
        is_exact_somewhere = (WHOLE.name, 0) in self.kernel_tolerances
        if not is_exact_somewhere and any(tolerance >= kernels.USELESS for _, tolerance in self.kernel_tolerances):
            raise CannotRun(
                f"it rounds so much in its types that rounding would hide a fault of {self.settings.backend}",
                hint="Try smaller shapes, or compute in f32.",
            )

    def compare_signatures(self) -> Finding | None:
        first, second = self.before.function_type, self.after.function_type
        for verb, types, others in (("takes", first.inputs, second.inputs), ("returns", first.results, second.results)):
            if [(type.element, type.rank) for type in types] != [(type.element, type.rank) for type in others]:
                message = f"@{self.name} {verb} ({listed(types)}) at first, and then ({listed(others)})"
                if verb == "takes":
                    raise CannotRun(message)
                return Finding("shape", message, self.name)
        return None

    # One trial

    def _judge(self, trial: Trial) -> Finding | None:
        contrast = self.pair.contrast
        is_screened = contrast.differs and trial.is_edge  # most of these agree to the last digit, and need no more
        precision = self.pair.screening if is_screened else Precision.WIDE
        if isinstance(wanted := trial.outcome(FIRST, precision), Fault):
            own = self._from_fault(wanted, trial, "already in the first program, ")
            self.skipped = self.skipped if trial.is_edge else self.skipped or own
            return own if wanted.kind == "race" else None  # a race is the program's own fault, on any inputs
        try:
            as_arguments(self.after, trial.arguments)
        except Error as error:
            raise CannotRun(f"the second program does not take the first one's inputs: {error.message}") from None
        found = trial.outcome(SECOND, precision)
        self.tried.append((trial.kind, self._describe(trial.extents)))
        if not isinstance(found, Fault) and are_identical(wanted, found) and is_screened:
            self._note(wanted)
            return None
        if self._fault_in(trial, precision) or self._fault_in(trial, Precision.WIDE):
            # A float may have decided an index or a branch, and then only the declared types count.
            return self._fault_in(trial, Precision.DECLARED if contrast.has_steps else precision)
        if trial.fault:
            return None
        return self._judge_values(trial) or self._judge_kernel(trial)

    def _fault_in(self, trial: Trial, precision: Precision) -> Finding | None:
        """Of the second program, where the first has none."""
        if isinstance(wanted := trial.outcome(FIRST, precision), Fault):
            return None
        if isinstance(found := trial.outcome(SECOND, precision), Fault):
            return self._from_fault(found, trial)
        return self._compare_shapes(trial, wanted, found)

    def _judge_values(self, trial: Trial) -> Finding | None:
        wrong, excused = self.judge.in_exact_arithmetic(trial) or ([], [])
        if any(mask.any() for mask in wrong):
            if finding := self._confirm(trial, wrong):
                return finding
            self.unconfirmed = self.unconfirmed or trial
        if not self.pair.contrast.differs and trial.kind != _GIVEN:
            self._note(trial.results(FIRST), excused)
            return None
        precision = self.pair.screening
        if isinstance(wanted := trial.outcome(FIRST, precision), Fault):
            return None
        if self._fault_in(trial, precision):
            return self._fault_in(trial, Precision.DECLARED)
        if lost := self.judge.lost_accuracy(trial, precision, floors=trial.kind not in (_GIVEN, "near zero")):
            return self._of_program(trial, lost)
        self._note(wanted, excused if not are_identical(wanted, trial.results(SECOND, precision)) else ())
        return None

    def _confirm(self, trial: Trial, wrong: list[Array]) -> Finding | None:
        try:
            difference = self.judge.reproduced(trial, wrong)
        except CannotRun as reason:
            message = f"the results differ in f64, but to confirm that in their own types, {reason.message}"
            raise CannotRun(message, hint=reason.hint) from None
        return difference and self._of_program(trial, difference)

    def _note(self, results: list[Data], excused: Sequence[Array] = ()) -> None:
        for number, (want, mask) in enumerate(itertools.zip_longest(results, excused)):
            self.coverage.note(number, want, mask)

    def _isolate(self, trial: Trial) -> Finding | None:
        """Set more and more of the inputs to 0, for as long as the difference stays."""
        candidates = isolating(trial, self.random) if self.settings.inputs is None else iter(())
        for _ in range(_MOST_HALVINGS):
            if (arguments := next(candidates, None)) is None:
                break
            thinned = Trial(self.pair, "mostly zeros", arguments, is_edge=True)
            if not thinned.fault and not self._fault_in(thinned, Precision.WIDE):
                wrong, _ = self.judge.in_exact_arithmetic(thinned) or ([], [])
                if any(mask.any() for mask in wrong):
                    if finding := self._confirm(thinned, wrong):
                        return finding
                    candidates = isolating(thinned, self.random)
        return None

    def _judge_kernel(self, trial: Trial) -> Finding | None:
        """Only once NumPy has found the second program right, so that a kernel never leaves its arrays."""
        if not self.kernel or isinstance(wanted := trial.outcome(SECOND, Precision.HURRIED), Fault):
            return None
        arguments = self.pairing.second_arguments(trial.arguments, [want.array for want in wanted])
        returned = kernels.run_kernel(self.kernel, self.settings.backend, arguments)
        results = list(map(Data, self.pairing.second_results(arguments, returned)))
        if not (finding := self._compare_shapes(trial, wanted, results)):
            masks, tolerance = kernels.judge(trial, results)
            if not trial.is_edge and any(got.array.size for got in results):
                self.kernel_tolerances.append((trial.kind, tolerance))
            for number, wrong in enumerate(masks):
                if wrong.any() and not finding:
                    want = trial.results(SECOND, Precision.DECLARED)[number]
                    difference = Difference(number, first_where(wrong), wrong, want, results[number])
                    finding = self._counterexample(trial, difference)
        blame = f"The program is right on NumPy, so the fault is in the {self.settings.backend} backend."
        return finding and replace(finding, message=f"{str(finding).removesuffix('.')}. {blame}")

    # Findings

    def _compare_shapes(self, trial: Trial, wanted: list[Data], found: list[Data]) -> Finding | None:
        for number, (want, got) in enumerate(zip(wanted, found, strict=True)):
            if want.array.shape != got.array.shape:
                shapes = f"{list(got.array.shape)}, not {list(want.array.shape)}"
                message = f"{self.pairing.outputs[number].name} of @{self.name} has the shape {shapes}"
                return Finding("shape", message, self.name, tuple(trial.arguments), number)
        return None

    def _counterexample(self, trial: Trial, difference: Difference) -> Finding:
        number, element, wrong, want, got, cause = difference
        expected, actual = _number(want.array, element), None if got.mask()[element] else _number(got.array, element)
        output = self.pairing.outputs[number]
        message = (
            f"{output.name} of @{self.name}, element {list(element)}: {_contrast(expected, actual)} "
            f"({int(wrong.sum()):,} of {count(wrong.size, 'element')} differ{'s' * (wrong.size == 1)})."
        )
        message = " ".join(filter(None, [message, self._circumstances(trial), cause]))
        kind = "overwritten" if output.is_input else "undefined" if actual is None else "value"
        message += " On tensors it is no op's destination, so the caller expects it to stay as it is." * output.is_input
        return Finding(kind, message, self.name, tuple(trial.arguments), number, element, expected, actual, wrong=wrong)

    def _of_program(self, trial: Trial, difference: Difference) -> Finding:
        finding = self._with_writer(trial, self._counterexample(trial, difference))
        self.is_faint = not is_plain(difference.want, difference.got)[difference.element]
        return finding

    def _circumstances(self, trial: Trial) -> str:
        parts = [f"inputs of the kind “{trial.kind}”"] * trial.is_edge + [self._describe(trial.extents)]
        return f"That is with {', and '.join(filter(None, parts))}." * any(parts)

    def _with_writer(self, trial: Trial, finding: Finding) -> Finding:
        assert finding.result is not None and finding.element is not None
        question = self.after, finding.inputs, finding.result, finding.element
        try:
            if finding.kind == "undefined" and (read := blind_read_behind(trial.machine, *question)):
                cause = f"{read.buffer}{list(read.element)} is never written before {_with_line(read.op)} reads it."
                return replace(finding, message=f"{finding} {cause}", op=str(read.op))
            writer = writer_of(trial.machine(), *question, follows_copies=finding.kind != "overwritten")
        except (CannotRun, Fault):
            return finding
        if not writer:
            return replace(finding, message=f"{finding} No op wrote it: it comes from an argument.")
        op, iteration = writer
        source = "No op wrote it: it comes from" if isinstance(op, EmptyOp | AllocLike) else "It was written by"
        message = f"{finding} {source} {_with_line(op)}{f', at {describe(iteration)}' if iteration else ''}."
        return replace(finding, message=message, op=str(op), iterations=(iteration,))

    def _from_fault(self, fault: Fault, trial: Trial, opening: str = "") -> Finding:
        name, placed = str(fault.op), _with_line(fault.op)
        if fault.message.startswith(name):
            cause = placed + fault.message.removeprefix(name)
        else:
            cause = fault.message + f". It shows in {placed}" * (placed != name)
        message = f"{opening}{cause}. {self._circumstances(trial)}".strip()
        finding = Finding(fault.kind, message, self.name, tuple(trial.arguments))
        return replace(finding, element=fault.element, op=str(fault.op), iterations=fault.iterations)

    def _describe(self, extents: Sequence[Extent]) -> str:
        """What was chosen for each `?` and each index argument."""
        return ", ".join(
            f"{parameter} = {extent}" if isinstance(extent, int) else f"{parameter} {_shape_in_words(extent)}"
            for parameter, extent in zip(self.before.body.arguments, extents)
            if None in parameter.type.shape or parameter.type == INDEX
        )

    # The report

    def gaps(self) -> list[str]:
        """What a verdict of "same" does not cover."""
        flags = " and ".join(f"`{flag}`" for flag in self.pair.contrast.new_promises) if self.tried else ""
        promised = [f"whether your inputs keep to {flags}, which only the second program promises"] * bool(flags)
        return [*self.coverage.gaps(), *dict.fromkeys(self.left_out), *promised, *self.pairing.gaps()]

    def report(self) -> list[str]:
        if not self.tried:
            return []
        kinds, sizes = (list(dict.fromkeys(column)) for column in zip(*self.tried))
        seed = "" if self.settings.inputs is not None else f", seed {self.settings.seed}"
        is_declared = self.pair.contrast.differs or self.settings.inputs is not None
        how = "in f64 and in the declared types," if is_declared else "in f64"
        lines = [f"Tried @{self.name} {how} on {count(len(self.tried), 'set')} of inputs ({', '.join(kinds)}){seed}."]
        if any(sizes):
            more = f"; and {len(sizes) - _SHOWN_SIZES:,} more" * (len(sizes) > _SHOWN_SIZES)
            lines.append(f"Sizes: {'; '.join(sizes[:_SHOWN_SIZES])}{more}.")
        if self.skipped and self.skipped.kind != "race":
            lines.append(f"Left out some inputs: {self.skipped}")
        if tolerances := [tolerance for _, tolerance in self.kernel_tolerances]:
            exact, least = tolerances.count(0), min(filter(None, tolerances), default=0)
            ways = [f"{exact} to the last digit"] * bool(exact)
            ways += [f"{len(tolerances) - exact} allowing {least:.0e} or more for rounding"] * bool(least)
            lines.append(f"Ran {self.settings.backend} on them in the declared types: {', and '.join(ways)}.")
        return lines


def _with_line(op: Op) -> str:
    """An op on buffers mostly has no result to be known by, and names say little once a program is lowered."""
    is_lowered = USER_OP in op.attributes and not op.regions
    is_on_buffers = any(value.type.is_memref for value in op.operands + op.results)
    return f"{op} at line {op.location.line}" if op.location and (is_lowered or is_on_buffers) else str(op)


def _shape_in_words(shape: Sequence[int]) -> str:
    return f"of length {shape[0]}" if len(shape) == 1 else "x".join(map(str, shape))


def _number(array: Array, element: Sequence[int]) -> Any:
    return float(array[tuple(element)]) if is_float(array) else array[tuple(element)].item()


def _contrast(expected: float, actual: float | None) -> str:
    """With enough digits to tell them apart."""
    digits = next((n for n in (6, 12) if actual is None or f"{expected:.{n}g}" != f"{actual:.{n}g}"), 17)

    def spelt(number: float) -> str:
        if isinstance(number, int):
            return str(number).lower()
        return "NaN" if math.isnan(number) else f"{number:.{digits}g}"

    return f"expected {spelt(expected)}, found {'an undefined value' if actual is None else spelt(actual)}"
