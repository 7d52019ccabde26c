"""Do two programs compute the same thing? Run both on the same inputs, in f64, and compare."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.engine import extremes, inputs
from tilefuse_nb.engine.data import Array, CannotRun, Data
from tilefuse_nb.engine.kernel import as_arguments, choose_function, entry_points, execute, functions_of
from tilefuse_nb.engine.lanes import describe, first_where
from tilefuse_nb.engine.machine import Fault, Machine, check_memory
from tilefuse_nb.engine.progress import Progress
from tilefuse_nb.engine.sizes import Choice, SizeChooser, tile_sizes_in
from tilefuse_nb.engine.verdict import Finding, Verdict
from tilefuse_nb.engine.writers import writer_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import spell
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.kinds import listed, types_of
from tilefuse_nb.ir.nodes import Op

_TOLERANCE = 1e-9  # f64 rounds far below this, and one term in a sum of millions is far above it
_ROUNDING = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-23}
_SATURATING = (
    "math.exp",
    "math.tanh",
    "math.erf",
    "linalg.exp",
    "linalg.tanh",
    "linalg.erf",
    "linalg.softmax",
    "linalg.elementwise",
)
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


def compare(before: Op, after: Op, settings: Settings) -> Verdict:
    if settings.seed < 0 or any(not isinstance(size, int) or size < 0 for size in settings.sizes or ()):
        raise Error("the seed and the sizes must be whole numbers from 0 up")
    if settings.function or settings.inputs is not None:
        chosen = choose_function(before, settings.function)
        firsts = {name: op for name, op in functions_of(before).items() if op is chosen}
    else:
        firsts = entry_points(before)
    seconds = functions_of(after)
    if len(entry_points(before)) == len(entry_points(after)) == 1 and not settings.function:
        seconds |= dict(zip(firsts, entry_points(after).values()))
    findings, tried, doubts = [], [], [] if firsts else ["there is no function to run"]
    with closing(Progress()) as progress:
        for name, first in firsts.items():
            if name not in seconds:
                doubts.append(f"the second program has no function @{name}")
                continue
            comparison = _Comparison(name, first, seconds[name], settings, progress)
            try:
                findings += filter(None, [comparison.search()])
            except CannotRun as reason:
                doubts.append(f"@{name}: {reason.message}. {reason.hint}".strip().removesuffix("."))
            tried += comparison.report()
    if findings:
        return Verdict("differs", f"Wrong: {_HEADLINES[findings[0].kind]}.", tuple(findings), tuple(tried))
    if doubts:
        return Verdict("cannot tell", f"Cannot tell: {'; '.join(doubts)}.", (), tuple(tried))
    return Verdict("same", "Same values, no race, in bounds.", (), tuple(tried))


class _Comparison:
    def __init__(self, name: str, before: Op, after: Op, settings: Settings, progress: Progress) -> None:
        self.name, self.before, self.after, self.settings, self.progress = name, before, after, settings, progress
        self.modules = [[*function.ancestors()][-1] for function in (before, after)]
        self.random = np.random.default_rng(settings.seed)
        self.tolerance = max(
            [
                _TOLERANCE,
                *(4 * _ROUNDING.get(type, 0) for type, _ in _constants(self.modules[1]) - _constants(self.modules[0])),
            ]
        )
        self.integer_limit = inputs.INTEGER_LIMIT
        self.unseen = set(range(len(before.body.yielded)))  # results with no number compared yet
        self.kinds: list[str] = []
        self.shapes: list[str] = []
        self.skipped: list[tuple[Fault, list[Array]]] = []

    def search(self) -> Finding | None:
        if mismatch := self._compare_signatures():
            return mismatch
        for kind, arguments, expected in self._trials():
            self.kinds.append(kind)
            self.shapes.append(_describe_sizes(self.before, arguments))
            if finding := self._judge(arguments, expected):
                return finding
            self.progress.done += 1
        if not self.kinds:
            fault, arguments = self.skipped[0]
            if self.settings.inputs is None and _describe_sizes(self.before, arguments):
                raise CannotRun(
                    f"the first program fails at every size tried: {fault.message}", hint="Give `sizes` or `inputs`."
                )
            return self._from_fault(fault, arguments, "first")
        if self.unseen or not self.before.body.yielded:
            what = f"result {min(self.unseen)} is all NaN or undefined" if self.unseen else "it returns nothing"
            raise CannotRun(f"{what}, so there was nothing to compare")
        return None

    def _compare_signatures(self) -> Finding | None:
        first, second = (function.attributes["function_type"] for function in (self.before, self.after))
        for types, others, are_results in ((first.inputs, second.inputs, False), (first.results, second.results, True)):
            if [(type.element, type.rank) for type in types] != [(type.element, type.rank) for type in others]:
                message = f"@{self.name} {'returns' if are_results else 'takes'} ({listed(types)}) at first, and then ({listed(others)})"
                if not are_results:
                    raise CannotRun(message)
                return Finding("shape", message, self.name)
        return None

    # Choosing inputs

    def _trials(self) -> Iterator[tuple[str, list[Array], list[Data]]]:
        """Inputs on which the first program has a meaning, with its results."""
        if self.settings.inputs is not None:
            yield from self._if_valid("given", as_arguments(self.before, self.settings.inputs))
            return
        choices = SizeChooser(self.before).choices(tile_sizes_in(self.after), self.settings.sizes)
        kinds = [inputs.MIXED, inputs.POSITIVE, inputs.NEGATIVE]
        kinds += [inputs.SMALL] * any(op.name.startswith(_SATURATING) for op in self.modules[0].walk())
        self.progress.total += len(kinds) + 2 * (len(choices) - 1)
        valid: list[Choice] = []
        for choice in choices:
            runs = len(self.kinds)
            for kind in kinds[:2] if valid else kinds:
                yield from self._random_trial(choice, kind)
            valid += [choice] * (len(self.kinds) > runs)
        if valid and extremes.takes_extremes(self.modules[0]):
            quiet = self._draw(max(valid, key=lambda choice: sum(choice.values())), inputs.SMALL)
            is_float = [argument.type.element.is_float for argument in self.before.body.arguments]
            with suppress(Fault):
                for spiked in extremes.spiked_inputs(quiet, is_float, self._run_smoothly):
                    yield from self._if_valid("one large term", spiked)
            self.kinds.append("smoothed extremes")

    def _draw(self, choice: Choice, kind: str) -> list[Array]:
        elements = sum(math.prod(inputs.shape_for(argument, choice)) for argument in self.before.body.arguments)
        check_memory(24 * elements, self.settings.memory)  # as drawn, in their own type, and widened
        return inputs.random_inputs(self.before, choice, kind, self.random, self.integer_limit)

    def _random_trial(self, choice: Choice, kind: str) -> Iterator[tuple[str, list[Array], list[Data]]]:
        """Integers may be indices for a gather, so they shrink until the first program stays in bounds."""
        has_integers = any(
            type.element.is_integer and type.text != "index" for type in types_of(self.before.body.arguments)
        )
        limit = self.integer_limit
        while not (trial := list(self._if_valid(kind, self._draw(choice, kind)))):
            if not has_integers or self.skipped[-1][0].kind != "bounds" or self.integer_limit == 1:
                break
            self.integer_limit = self.integer_limit * 3 // 4
        self.integer_limit = limit
        yield from trial

    def _if_valid(self, kind: str, arguments: list[Array]) -> Iterator[tuple[str, list[Array], list[Data]]]:
        try:
            expected = execute(self._machine(), self.before, arguments)
        except Fault as fault:
            self.skipped = [*self.skipped[:1], (fault, arguments)]
            if fault.kind != "race":
                return
            expected = []  # a race is the program's own fault, at any size
        yield kind, arguments, expected

    def _machine(self) -> Machine:
        machine = Machine(self.settings.memory, self.settings.work, wide=True, tick=self.progress.tick)
        machine.external = inputs.stand_in
        return machine

    def _run_smoothly(self, arguments: Sequence[Array]) -> tuple[list[Data], list[Data]]:
        machines = self._machine(), self._machine()
        for machine in machines:
            machine.overrides = extremes.SMOOTH
        return execute(machines[0], self.before, arguments), execute(machines[1], self.after, arguments)

    # Comparing

    def _judge(self, arguments: list[Array], expected: list[Data]) -> Finding | None:
        if self.skipped and self.skipped[-1][0].kind == "race":
            return self._from_fault(self.skipped[-1][0], arguments, "first")
        try:
            as_arguments(self.after, arguments)
        except Error as error:
            raise CannotRun(f"the second program does not take the first one's inputs: {error.message}") from None
        try:
            actual = execute(self._machine(), self.after, arguments)
        except Fault as fault:
            return self._from_fault(fault, arguments, "")
        for number, (want, got) in enumerate(zip(expected, actual)):
            if want.array.shape != got.array.shape:
                message = f"result {number} of @{self.name} has the shape {list(got.array.shape)}, not {list(want.array.shape)}"
                return Finding("shape", message, self.name, tuple(arguments), number)
            defined = ~want.mask()
            if not want.array.size or (defined & (want.array == want.array)).any():
                self.unseen.discard(number)
            wrong = defined & (got.mask() | ~self._close(want.array, got.array))
            if wrong.any():
                return self._counterexample(arguments, number, wrong, want, got)
        return None

    def _close(self, want: Array, got: Array) -> Array:
        same: Array = np.asarray(want == got)
        if want.dtype.kind != "f" or same.all():
            return same
        finite = np.abs(want[np.isfinite(want)])
        typical = float(np.median(finite)) if finite.size else 0.0  # an element near 0 may be the difference of such
        with np.errstate(all="ignore"):
            return np.asarray(
                np.isclose(got, want, self.tolerance, self.tolerance * typical / 10 + 1e-13, equal_nan=True)
            )

    def _counterexample(self, arguments: list[Array], number: int, wrong: Array, want: Data, got: Data) -> Finding:
        element = first_where(wrong)
        expected, actual = want.array[element].item(), None if got.mask()[element] else got.array[element].item()
        digits = next((n for n in (6, 12) if actual is None or f"{expected:.{n}g}" != f"{actual:.{n}g}"), 20)
        message = (
            f"result {number} of @{self.name}, element {list(element)}: expected {expected:.{digits}g}, "
            f"found {'an undefined value' if actual is None else f'{actual:.{digits}g}'} "
            f"({int(wrong.sum()):,} of {count(wrong.size, 'element')} differ)"
        )
        finding = Finding(
            "undefined" if actual is None else "value",
            message,
            self.name,
            tuple(arguments),
            number,
            element,
            expected,
            actual,
        )
        try:
            writer = writer_of(self._machine(), self.after, arguments, number, element)
        except CannotRun:
            return finding
        if not writer:
            return replace(finding, message=f"{message}. No op wrote it: it comes from an argument.")
        op, iteration = writer
        source = "No op wrote it: it comes from" if op.name == "tensor.empty" else "It was written by"
        message += f". {source} {op}{f', at {describe(iteration)}' if iteration else ''}."
        return replace(finding, message=message, op=str(op), iterations=(iteration,))

    def _from_fault(self, fault: Fault, arguments: list[Array], program: str) -> Finding:
        message = f"{f'already in the {program} program, ' if program else ''}{fault.message}."
        return Finding(
            fault.kind,
            message,
            self.name,
            tuple(arguments),
            element=fault.element,
            op=str(fault.op),
            iterations=fault.iterations,
        )

    def report(self) -> list[str]:
        if not self.kinds:
            return []
        shapes = [shape for shape in dict.fromkeys(self.shapes) if shape]
        line = f"Tried @{self.name} in f64 on {count(len(self.shapes), 'set')} of inputs ({', '.join(dict.fromkeys(self.kinds))})"
        line += "" if self.settings.inputs is not None else f", seed {self.settings.seed}"
        lines = [line + "."] + [f"Sizes: {'; '.join(shapes)}."] * bool(shapes)
        if self.tolerance > _TOLERANCE:
            lines.append(
                f"The second program has float constants of its own, so differences below {self.tolerance:.0e} count as rounding."
            )
        return lines


def _constants(module: Op) -> set[tuple[str, str]]:
    """Those that a compiler may have rounded while folding others."""
    found = set()
    for op in module.walk():
        if op.name == "arith.constant" and op.result.type.element.is_float:
            value = constant_value(op.result)
            if value is None:
                found.add((op.result.type.element.text, spell(op.attributes["value"]).partition(":")[0]))
            elif abs(value) < 1e30 and value * 16 != round(value * 16):
                found.add((op.result.type.text, f"{value:.5g}"))
    return found


def _describe_sizes(function: Op, arguments: Sequence[Array]) -> str:
    """What was chosen for each `?` and each index argument."""
    return ", ".join(
        f"{parameter} {'x'.join(map(str, array.shape)) or array}"
        for parameter, array in zip(function.body.arguments, arguments)
        if None in parameter.type.shape or parameter.type.text == "index"
    )
