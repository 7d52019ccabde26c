"""Exercises that mark an answer by what it means and what it costs, never by its text."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any, TypeVar

from tilefuse_nb.api import Program, check, parse
from tilefuse_nb.engine.costs import Cost, OpCost
from tilefuse_nb.engine.open_sizes import Wanted
from tilefuse_nb.engine.traffic import LevelCost
from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.exploring import cost, explore
from tilefuse_nb.viz.choice import VIEWS

_LISTED = 4  # ops or kernels that a hint names
_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "exactly": operator.eq}
_Part = TypeVar("_Part", LevelCost, OpCost)


def _kernels(counted: Cost) -> list[LevelCost]:
    return list(counted.kernels)


def _largest(parts: Iterable[_Part], figure: str) -> list[_Part]:
    size = operator.attrgetter(figure)
    return sorted(filter(size, parts), key=size, reverse=True)[:_LISTED]


def _traffic(counted: Cost) -> list[str]:
    kernels = _largest(_kernels(counted), "bytes_moved")
    return [f"{kernel.name}: {kernel.bytes_moved:,} bytes moved" for kernel in kernels]


def _footprints(counted: Cost) -> list[str]:
    kernels = _largest(_kernels(counted), "working_set")
    return [f"{kernel.name}: {kernel.working_set:,} bytes touched at a time" for kernel in kernels]


def _work(counted: Cost) -> list[str]:
    return [f"{op.op} {op.name}: {count(op.arithmetic, 'operation')}" for op in _largest(counted.ops, "arithmetic")]


def _repeats(counted: Cost) -> list[str]:
    ops = _largest(counted.ops, "recomputation")
    return [f"{op.op} {op.name} computes {op.computed:,} points, of which {op.distinct:,} are new" for op in ops]


def _crews(counted: Cost) -> list[str]:
    ops = _largest(counted.ops, "idle_threads") or _largest(counted.ops, "threads")
    return [f"{op.op} {op.name}: {count(op.threads, 'thread')}, {op.idle_threads:,} idle" for op in ops]


# The figures that a goal may name, each with how to say where in a schedule it comes from.
_SOURCES: Mapping[str, Callable[[Cost], list[str]]] = {
    "arithmetic": _work,
    "recomputation": _repeats,
    "bytes_moved": _traffic,
    "intensity": _traffic,
    "working_set": _footprints,
    "threads": _crews,
    "idle_threads": _crews,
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
        at: Sequence[int] | None = None,
    ) -> None:
        bounds = zip(_COMPARISONS, (at_least, at_most, equals))
        self._bounds = {words: bound for words, bound in bounds if bound is not None}
        self._name, self._measure, self._hint, self._view = name, measure, hint, view
        self._explore = partial(explore, op=op, tensor=tensor, at=at)
        self._subject = "".join(f" {word} {what}" for word, what in (("of", op), ("on", tensor)) if what)
        if measure is not None and not callable(measure):
            remedy = f'Give a bound by its name: `Goal("{name}", at_most={measure!r:.40})`.'
            raise Error("a goal's measure is a function of the answer", hint=remedy)
        if view not in (None, *VIEWS) or (not view and (op, tensor, at) != (None, None, None)):
            raise Error(f"the goal {name!r} needs a view to measure in", hint=f"`view` is one of {', '.join(VIEWS)}.")
        if not (measure or view or name in _SOURCES):
            remedy = did_you_mean(name, _SOURCES) or f"Name one of {', '.join(_SOURCES)}, or give a measure or a view."
            raise Error(f"there is no figure named {name!r}", hint=remedy)
        if not (measure or self._bounds):
            raise Error(f"the goal {name!r} has no bound", hint="Give `at_most=`, `at_least=` or `equals=`.")
        if not all(isinstance(bound, Real | None) for bound in (at_least, at_most)):
            raise Error("`at_least` and `at_most` take numbers", hint="Write 32 KiB as `32 * 1024`.")

    def __repr__(self) -> str:
        bounds = " and ".join(f"{words} {_spelled(bound)}" for words, bound in self._bounds.items())
        name = self._name if self._measure else self._name.replace("_", " ")
        return f"{name}{self._subject}{': ' * bool(bounds)}{bounds}"

    def _judge(self, answer: _Answer) -> tuple[bool, list[str]]:
        """Whether the answer meets the goal, and the lines that say so."""
        try:
            figure, sources = self._figure(answer)
        except Error as error:  # such as sectors, for an answer that cannot become a GPU kernel
            return False, self._missed(f"{self}; not measured", [error.message, *error.hint.splitlines()])
        line = f"{self}; measured {_spelled(figure)}" if self._bounds else str(self)
        return (True, [f"✓ {line}"]) if self._is_met_by(figure) else (False, self._missed(line, sources))

    def _figure(self, answer: _Answer) -> tuple[Any, list[str]]:
        """The figure, and lines that say where it comes from."""
        if self._measure:
            return self._measure(answer.program), []
        if not self._view:
            figure = len(_kernels(answer.cost)) if self._name == "kernels" else getattr(answer.cost, self._name)
            return figure, _SOURCES[self._name](answer.cost)
        shown = self._explore(answer.program, self._view, function=answer.function, sizes=answer.sizes)
        if self._name not in shown.facts:
            known = f"It has {', '.join(shown.facts)}." if shown.facts else str(shown)
            raise Error(f"the {self._view} view has no {self._name!r} for this answer", hint=known)
        return shown.facts[self._name], str(shown).splitlines()[:3]  # its title, and its main point

    def _is_met_by(self, figure: Any) -> bool:
        if self._bounds.keys() - {"exactly"} and not isinstance(figure, Real):
            hint = "Use `equals=`, or a measure that picks a number out of it."
            raise Error(f"the goal {self._name!r} bounds {figure!r:.60}, which is not a number", hint=hint)
        if not self._bounds:
            return bool(figure)
        return all(_COMPARISONS[words](figure, bound) for words, bound in self._bounds.items())

    def _missed(self, line: str, sources: list[str]) -> list[str]:
        details = [*sources, f"hint: {self._hint}"] if self._hint else sources
        return [f"✗ {line}", *(f"    {detail}" for detail in details)]


class Mark:
    """True if the answer passed. Its text says what was measured."""

    def __init__(self, has_passed: bool, lines: Sequence[str]) -> None:
        self._has_passed, self._lines = has_passed, lines

    def __bool__(self) -> bool:
        return self._has_passed

    def __repr__(self) -> str:
        return "\n  ".join(["Passed." if self else "Not yet.", *self._lines])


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
        """Judge a program, or a script's text; with `by_hand`, the text is a program's. A miss does not raise."""
        try:
            program = self._program_of(answer)
            verdict = check(self._program, program)
        except Error as error:
            return Mark(False, str(error).splitlines())
        if not verdict:  # the cost of a wrong program is beside the point
            headline, *details = str(verdict).splitlines()
            return Mark(False, [f"✗ {headline}", *details[: len(details) - len(verdict.tried)]])
        measured = _Answer(program, self._function, self._sizes)
        results = [goal._judge(measured) for goal in self._goals]
        lines = (line for _, lines in results for line in lines)
        return Mark(all(is_met for is_met, _ in results), [f"✓ {verdict.headline}", *lines])

    def _program_of(self, answer: object) -> Program:
        if isinstance(answer, str):
            return parse(answer, name="<answer>") if self._by_hand else self._program.transform(answer, name="<answer>")
        if not isinstance(answer, Program):
            hint = "`%%transform NAME -o answer` makes a program."
            raise Error(f"an answer is a program or its text, not a {type(answer).__name__}", hint=hint)
        # By text, because running a cell again makes a new program that is just the same.
        if not self._by_hand and str(self._program) not in map(str, answer._lineage):
            hint = "Run this exercise's answer cell, and see that it transforms the exercise's program, unedited."
            raise Error(f"the answer is not a schedule of {self._program!r}", hint=hint)
        return answer


def _spelled(figure: object) -> str:
    if isinstance(figure, float):
        return f"{figure:,.6g}"
    return f"{figure:,}" if type(figure) is int else str(figure)
