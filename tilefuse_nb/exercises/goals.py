"""A bound on one figure of an answer."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.exercises.answers import Answer
from tilefuse_nb.exercises.figures import FIGURES, Figure, fact
from tilefuse_nb.exercises.readings import Reading, Scope
from tilefuse_nb.viz.views import VIEWS

_VIEWS_ARE = f"`view` is one of {', '.join(VIEWS)}."
_COMPARISONS = {"at least": operator.ge, "at most": operator.le, "exactly": operator.eq}


class Goal:
    """A bound on one figure of an answer: `at_least`, `at_most` or `equals`. On a miss, `hint` is shown.

    The figure is one that docs/teaching.md lists; or with `view=` one of that view's `facts`; or whatever
    `measure(answer)` returns, which with no bound must be true. The bound must hold in every op, tile and warp,
    unless `op=`, `tensor=`, `axis=` or `at=` choose some. `label` is what the mark calls the figure.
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
        label: str = "",
        view: str | None = None,
        op: str | None = None,
        tensor: str | None = None,
        axis: int | None = None,
        at: Sequence[int] | None = None,
    ) -> None:
        bounds = zip(_COMPARISONS, (at_least, at_most, equals))
        self._bounds = {words: bound for words, bound in bounds if bound is not None}
        self._hint, self._scope, self._figure = hint, Scope(op, tensor, axis, at), _figure(name, measure, view)
        scope = "".join(f" {word} {what}" for word, what in (("of", op), ("on", tensor)) if what)
        self._label = label or (name if measure else name.replace("_", " ")) + scope
        for option, value in self._scope._asdict().items():
            if value is not None and option not in self._figure.takes:
                users = ", ".join(known for known, figure in FIGURES.items() if option in figure.takes)
                remedy = _VIEWS_ARE + f" With none, `{option}=` is for {users}." * bool(users)
                raise Error(f"with `{option}=`, the goal {name!r} needs a view or another figure", hint=remedy)
        if not (self._figure.is_a_claim or self._bounds):
            raise Error(f"the goal {name!r} has no bound", hint="Give `at_most=`, `at_least=` or `equals=`.")
        if not all(isinstance(bound, Real | None) for bound in (at_least, at_most)):
            raise Error("`at_least` and `at_most` take numbers", hint="Write 32 KiB as `32 * 1024`.")
        if axis is not None and not (isinstance(axis, int) and axis >= 0):
            raise Error(f"`axis` counts from 0, and cannot be {axis!r}")

    def __repr__(self) -> str:
        bounds = " and ".join(f"{words} {_spelled(bound)}" for words, bound in self._bounds.items())
        return f"{self._label}{': ' * bool(bounds)}{bounds}"

    def _judge(self, answer: Answer) -> tuple[bool, list[str]]:
        """Whether the answer meets the goal, and the lines that say so."""
        try:
            if not (readings := list(self._figure.read(answer, self._scope))):
                raise Error("the answer has no op to measure")
            misses = [reading for reading in readings if not self._is_met_by(reading.value)]
        except Exception as error:  # a lecturer's measure cannot foresee every answer
            return False, self._missed(f"{self}; not measured", in_words(error))
        if misses:
            worst = max(misses, key=lambda miss: self._distance(miss.value))
            return False, self._missed(self._measured([worst.value]), worst.sources)
        return True, [f"✓ {self._measured([reading.value for reading in readings])}"]

    def _is_met_by(self, value: Any) -> bool:
        if self._bounds.keys() - {"exactly"} and not isinstance(value, Real):
            hint = "The goal needs `equals=`, or a measure that picks a number out of it."
            raise Error(f"the figure is {value!r:.60}, which is not a number", hint=hint)
        if not self._bounds:
            return bool(value)
        return all(np.all(_COMPARISONS[words](value, bound)) for words, bound in self._bounds.items())

    def _distance(self, value: Any) -> float:
        bounds = [bound for bound in self._bounds.values() if isinstance(bound, Real) and isinstance(value, Real)]
        return min((abs(float(value) - float(bound)) for bound in bounds), default=0)

    def _measured(self, values: Sequence[Any]) -> str:
        ends = (min(values), max(values)) if all(isinstance(value, Real) for value in values) else values[:1]
        return str(self) + f"; measured {' to '.join(dict.fromkeys(map(_spelled, ends)))}" * bool(self._bounds)

    def _missed(self, line: str, sources: Sequence[str]) -> list[str]:
        details = [*sources, f"hint: {self._hint}"] if self._hint else sources
        return [f"✗ {line}", *(f"    {detail}" for detail in details)]


def _figure(name: str, measure: Callable[[Program], Any] | None, view: str | None) -> Figure:
    if measure is not None and not callable(measure):
        remedy = f'Give a bound by its name: `Goal("{name}", at_most={measure!r:.40})`.'
        raise Error("a goal's measure is a function of the answer", hint=remedy)
    if view not in (None, *VIEWS):
        raise Error(f"the goal {name!r} needs a view to measure in", hint=_VIEWS_ARE)
    if measure:
        return Figure(lambda answer, _: [Reading(measure(answer.program))], is_a_claim=True)
    if view:
        return Figure(partial(fact, view, name), ["op", "tensor", "at"])
    if name not in FIGURES:
        remedy = did_you_mean(name, FIGURES) or f"Name one of {', '.join(FIGURES)}; or else the goal needs a view."
        raise Error(f"there is no figure named {name!r}", hint=remedy)
    return FIGURES[name]


def in_words(error: Exception) -> list[str]:
    if isinstance(error, Error):
        return [error.message, *error.hint.splitlines()]
    return [f"{type(error).__name__}: {error}".removesuffix(": "), *getattr(error, "__notes__", ())]


def _spelled(figure: object) -> str:
    if isinstance(figure, float):
        return f"{figure:,.6g}"
    return f"{figure:,}" if type(figure) is int else str(figure)
