"""Sliders for the `${T}` of a script. They move the report and the pictures, and bind nothing."""

# ipywidgets carries no types.
# mypy: allow-untyped-calls

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import ipywidgets  # type: ignore[import-untyped]

from tilefuse_nb.errors import Error, Source
from tilefuse_nb.magics.outcomes import Outcome, spelled_values
from tilefuse_nb.placeholders import names_in
from tilefuse_nb.viz.report import Report
from tilefuse_nb.viz.widget import ExplorerWidget

_USUAL_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_MOST_VALUES = 10_000
_FLAG = re.compile(r"(\w+)(?:=(?:(\d{1,12}):(\d{1,12})(?::([1-9]\d{0,11}))?|(\d{1,12}(?:,\d{1,12})*)))?")


def slider_values(flag: str, script: Source, namespace: Mapping[str, object]) -> tuple[str, list[int]]:
    """A name and the values for it, which include the one that the Python variable has."""
    if not (match := _FLAG.fullmatch(flag)):
        raise Error(f"cannot read `--slider {flag}`", hint="Write `T`, `T=8,16,32`, or `T=4:64:4` for 4, 8, … 64.")
    name, first, last, step, listed = match.groups()
    if name not in names_in(script):
        raise Error(f"the script has no `${{{name}}}` for the slider to set")
    values: Sequence[int] = [int(value) for value in listed.split(",")] if listed else _USUAL_SIZES
    values = range(int(first), int(last) + 1, int(step or 1)) if first else values
    if not 0 < len(values) <= _MOST_VALUES:
        raise Error(f"a slider takes from 1 to {_MOST_VALUES:,} values, and `{flag}` gives {len(values):,}")
    if not isinstance(own := namespace.get(name, values[0]), Integral):
        raise Error(f"a slider sets a whole number, and `{name}` is a {type(own).__name__}")
    return name, sorted({*values, int(own)})


class Sliders:
    """Sliders above a report and an explorer. Those two always speak of the same values."""

    def __init__(self, values: Mapping[str, Sequence[int]], start: Outcome) -> None:
        self.key = uuid.uuid4().hex[:12]
        """For the cell's own report, which a saved notebook keeps. It is hidden while these are on the page."""
        self._start, self._report = start, ipywidgets.HTML()
        self._sliders = {
            name: ipywidgets.SelectionSlider(description=name, options=options, value=start.values[name])
            for name, options in values.items()
        }
        self.show(start.report())

    def around(self, explorer: ExplorerWidget) -> Any:
        for slider in self._sliders.values():
            slider.observe(lambda _change: self._moved(explorer), "value")
        row = ipywidgets.HBox([*self._sliders.values()], layout={"flex_flow": "row wrap"})
        return ipywidgets.VBox([row, self._report, explorer]).add_class("tf-with-sliders")

    def show(self, report: Report) -> None:
        self._report.value = report.html_in_place_of(self.key)

    def _moved(self, explorer: ExplorerWidget) -> None:
        values, waiting = {name: slider.value for name, slider in self._sliders.items()}, Report()
        waiting.say(f"Trying {spelled_values(values)}…")
        try:
            self.show(waiting)
            outcome = self._start if values == self._start.values else self._start.at(values)
            explorer.turn_to(outcome.page().history)  # first, since a check takes longer
            explorer.layout.display = None
            if outcome.awaits_check:
                outcome.check(only_if_quick=True)
                explorer.turn_to(outcome.page().history)
            report = outcome.report(self._start)
        except (Exception, KeyboardInterrupt) as error:  # here it would only reach the log
            explorer.layout.display, report = "none", Report()
            report.error(f"No result with {spelled_values(values)}.", _as_error(error))
        self.show(report)


def _as_error(error: BaseException) -> Error:
    if isinstance(error, Error):
        return error
    return Error(f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "it was interrupted")
