"""Exercises that mark an answer by what it means and what it costs, never by its text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.engine.costs import Cost
from tilefuse_nb.engine.open_sizes import Wanted
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.exploring import cost, explore

_LISTED = 4  # ops or kernels that a hint names


def _kernels(counted: Cost) -> list[Any]:
    return [level for level in counted.levels if not level.depth]


def _largest(parts: Any, figure: str) -> list[Any]:
    return sorted((part for part in parts if getattr(part, figure)), key=lambda part: -getattr(part, figure))[:_LISTED]


def _traffic(counted: Cost) -> list[str]:
    return [f"{each.name}: {each.bytes_moved:,} bytes moved" for each in _largest(_kernels(counted), "bytes_moved")]


def _repeats(counted: Cost) -> list[str]:
    ops = _largest(counted.ops, "recomputation")
    return [f"{op.op} {op.name} computes {op.computed:,} points, of which {op.distinct:,} are new" for op in ops]


def _footprints(counted: Cost) -> list[str]:
    kernels = _largest(_kernels(counted), "working_set")
    return [f"{kernel.name}: {kernel.working_set:,} bytes touched at a time" for kernel in kernels]


def _idlers(counted: Cost) -> list[str]:
    ops = _largest(counted.ops, "idle_threads")
    return [f"{op.op} {op.name} leaves {op.idle_threads:,} of {count(op.threads, 'thread')} idle" for op in ops]


# The figures that a goal may name, each with where it comes from in a given schedule.
_SOURCES: Mapping[str, Callable[[Cost], list[str]]] = {
    "arithmetic": _repeats,
    "recomputation": _repeats,
    "bytes_moved": _traffic,
    "intensity": _traffic,
    "working_set": _footprints,
    "threads": _idlers,
    "idle_threads": _idlers,
    "kernels": lambda counted: [kernel.name for kernel in _kernels(counted)],
}


@dataclass
class _Answer:
    program: Program
    function: str | None
    sizes: Wanted

    @cached_property
    def cost(self) -> Cost:
        return cost(self.program, function=self.function, sizes=self.sizes)


class Goal:
    """A bound on one figure of an answer: `at_least`, `at_most` or `equals`. On a miss, `hint` is shown.

    The figure is a number of `cost` or "kernels"; or with `view=` one of that view's `facts`, where `op=`, `tensor=`
    and `at=` choose as in `explore`; or whatever `measure(answer)` returns. A measure with no bound must be true.
    """

    def __init__(
        self,
        name: str,
        measure: Callable[[Program], Any] | None = None,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        equals: Any = None,
        hint: str = "",
        view: str | None = None,
        op: str | None = None,
        tensor: str | None = None,
        at: list[int] | None = None,
    ) -> None:
        bounds = {"at least": at_least, "at most": at_most, "exactly": equals}
        self._bounds = {words: bound for words, bound in bounds.items() if bound is not None}
        self._name, self._measure, self._hint = name, measure, hint
        self._view, self._op, self._tensor, self._at = view, op, tensor, at
        if measure is not None and not callable(measure):
            hint = f'Give a bound by its name: `Goal("{name}", at_most={measure!r:.40})`.'
            raise Error("a goal's measure is a function of the answer", hint=hint)
        if not (measure or view or name in _SOURCES):
            hint = did_you_mean(name, _SOURCES) or f"Name one of {', '.join(_SOURCES)}, or give a measure or a `view=`."
            raise Error(f"there is no figure named {name!r}", hint=hint)
        if not (measure or self._bounds):
            raise Error(f"the goal {name!r} has no bound", hint="Give `at_most=`, `at_least=` or `equals=`.")
        if not view and (op, tensor, at) != (None, None, None):
            raise Error("`op`, `tensor` and `at` choose within a view", hint='Name the view too, as in `view="tiles"`.')

    def __repr__(self) -> str:
        bounds = " and ".join(f"{words} {_spelled(bound)}" for words, bound in self._bounds.items())
        chosen = "".join(f" {word} {what}" for word, what in (("of", self._op), ("on", self._tensor)) if what)
        return f"{self._name.replace('_', ' ')}{chosen}{': ' * bool(bounds)}{bounds}"

    def _judge(self, answer: _Answer) -> tuple[bool, list[str]]:
        """Whether the answer meets the goal, and the lines that say so."""
        try:
            figure, sources = self._figure(answer)
        except Error as error:
            return False, [f"✗ {self}; not measured", *_hints([error.message, error.hint], self._hint)]
        tests = {
            "at least": lambda bound: figure >= bound,
            "at most": lambda bound: figure <= bound,
            "exactly": lambda bound: figure == bound,
        }
        is_met = all(tests[words](bound) for words, bound in self._bounds.items()) if self._bounds else bool(figure)
        line = f"{self}; measured {_spelled(figure)}" if self._bounds else str(self)
        return is_met, [f"✓ {line}"] if is_met else [f"✗ {line}", *_hints(sources, self._hint)]

    def _figure(self, answer: _Answer) -> tuple[Any, list[str]]:
        if self._measure:
            return self._measure(answer.program), []
        if not self._view:
            figure = len(_kernels(answer.cost)) if self._name == "kernels" else getattr(answer.cost, self._name)
            return figure, _SOURCES[self._name](answer.cost)
        program, function, sizes = answer.program, answer.function, answer.sizes
        shown = explore(
            program, self._view, op=self._op, tensor=self._tensor, at=self._at, function=function, sizes=sizes
        )
        if self._name not in shown.facts:
            known = f"It has {', '.join(shown.facts)}." if shown.facts else str(shown)
            raise Error(f"the {self._view} view has no {self._name!r} for this answer", hint=known)
        return shown.facts[self._name], str(shown).splitlines()[:_LISTED]


@dataclass(frozen=True, repr=False)
class Mark:
    """True if the answer passed. Its text says what was measured."""

    passed: bool
    _lines: tuple[str, ...]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n  ".join(["Passed." if self.passed else "Not yet.", *self._lines])


class Exercise:
    """A program to schedule, and the goals that the schedule must meet.

    With `by_hand`, the answer may be any program with the same values, and need not come from a script.
    `function` and `sizes` choose what is measured, as in `cost`.
    """

    def __init__(
        self, program: Program, *goals: Goal, by_hand: bool = False, function: str | None = None, sizes: Wanted = None
    ) -> None:
        if not isinstance(program, Program) or not all(isinstance(goal, Goal) for goal in goals):
            hint = 'Write `Exercise(program, Goal("recomputation", at_most=0), …)`.'
            raise Error("an exercise takes a program, and then its goals one by one", hint=hint)
        self._program, self._goals, self._by_hand = program, goals, by_hand
        self._function, self._sizes = function, sizes

    def __repr__(self) -> str:
        task = "Write a program with the values of" if self._by_hand else "Schedule"
        return "\n  ".join([f"{task} {self._program!r}.", *map(str, self._goals)])

    def mark(self, answer: Program | str) -> Mark:
        """Judge a program, or the text of a script; with `by_hand`, the text is the program's. A miss never raises."""
        try:
            program = self._program_of(answer)
            verdict = check(self._program, program)
        except Error as error:
            return Mark(False, tuple(str(error).splitlines()))
        if not verdict:
            headline, *details = str(verdict).splitlines()
            return Mark(False, (f"✗ {headline}", *details[: len(details) - len(verdict.tried)]))
        measured = _Answer(program, self._function, self._sizes)
        results = [goal._judge(measured) for goal in self._goals]
        lines = (line for _, lines in results for line in lines)
        return Mark(all(is_met for is_met, _ in results), (f"✓ {verdict.headline}", *lines))

    def _program_of(self, answer: object) -> Program:
        if isinstance(answer, str):
            return parse(answer, name="<answer>") if self._by_hand else self._program.transform(answer, name="<answer>")
        if not isinstance(answer, Program):
            hint = "`%%transform NAME -o answer` makes a program."
            raise Error(f"an answer is a program or its text, not a {type(answer).__name__}", hint=hint)
        # By text, because running a cell again makes a new program that is just the same.
        if not self._by_hand and str(self._program) not in map(str, _lineage(answer)):
            hint = "Transform that program. If you have edited its cell, undo the edit and run it again."
            raise Error(f"the answer is not a schedule of {self._program!r}", hint=hint)
        return answer


def _lineage(program: Program | None) -> Iterator[Program]:
    while program:
        yield program
        program = program._parent


def _hints(sources: list[str], hint: str) -> list[str]:
    lines = [line for source in sources for line in source.splitlines()]
    return [f"    {line}" for line in [*lines, *[f"hint: {hint}"] * bool(hint)]]


def _spelled(figure: object) -> str:
    if isinstance(figure, float):
        return f"{figure:,.6g}"
    return f"{figure:,}" if type(figure) is int else str(figure)
