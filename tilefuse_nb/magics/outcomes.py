"""What a `%%transform` cell makes of its script, at one set of slider values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from tilefuse_nb.api import Program
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.exploring import check_if_quick, script_stages
from tilefuse_nb.lineage import Check, Lineage
from tilefuse_nb.viz.history import Stage
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.report import Report


class Cell(NamedTuple):
    apply: Callable[[Mapping[str, object]], Program]  # runs the script, with these values for its sliders
    compare: Check | None
    names: Mapping[Program, str]
    output: str | None
    page: Callable[[Sequence[Stage], str | None], Page]  # given the view that fits the result


def spelled_values(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


class Outcome:
    def __init__(self, cell: Cell, values: Mapping[str, object]) -> None:
        self._cell, self.values, self.program = cell, values, cell.apply(values)
        self._compare = cell.compare and lru_cache(1)(cell.compare)  # the Steps view may have asked already
        self._lineage = Lineage(self.program, cell.names)
        self._verdict: Verdict | None = None

    def at(self, values: Mapping[str, object]) -> Outcome:
        return Outcome(self._cell, values)

    @property
    def awaits_check(self) -> bool:
        return bool(self._compare) and self._verdict is None

    def check(self, only_if_quick: bool = False) -> None:
        if self._compare:
            verdict = self._lineage.judged(partial(check_if_quick, self._compare) if only_if_quick else self._compare)
            setting = f" With {spelled_values(self.values)}." * bool(self.values)
            self._verdict = replace(verdict, headline=verdict.headline + setting)

    def page(self) -> Page:
        is_wrong = self._verdict is not None and self._verdict.status == "differs"
        return self._cell.page(
            script_stages(self._lineage, self._verdict, self._compare), "tiles" if is_wrong else None
        )

    def report(self, bound: Outcome | None = None) -> Report:
        """`bound` is the outcome that the cell's `-o` names, if that may be another."""
        report, output = Report(), self._cell.output
        if self._verdict is not None:
            report.verdict(self._verdict)
        report.notes(self.program.notes)
        if bound and bound is not self and output:
            report.program(self.program._module, None, f"`{output}` is still for {spelled_values(bound.values)}")
        else:
            report.program(self.program._module, output)
        return report
