"""Sliders for the `${T}` of a script. They move the pictures, and bind nothing."""

# ipywidgets carries no types.
# mypy: allow-untyped-calls

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from html import escape
from numbers import Integral
from typing import Any

import ipywidgets  # type: ignore[import-untyped]

from tilefuse_nb.api import Program
from tilefuse_nb.engine.verdict import Verdict
from tilefuse_nb.errors import Error, Source
from tilefuse_nb.placeholders import names_in
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.widget import ExplorerWidget, failure
from tilefuse_nb.viz.wording import MARKS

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


def with_sliders(
    values: Mapping[str, Sequence[int]],
    starts: Mapping[str, object],
    apply: Callable[[Mapping[str, object]], Program],
    judge: Callable[[Program], Verdict] | None,
    page_of: Callable[[Program, Verdict | None], Page],
    explorer: ExplorerWidget,
) -> Any:
    """The explorer under a row of sliders."""
    sliders = {
        name: ipywidgets.SelectionSlider(description=name, options=options, value=starts[name])
        for name, options in values.items()
    }
    outcome = ipywidgets.HTML()

    def moved(_change: object) -> None:
        chosen = {name: slider.value for name, slider in sliders.items()}
        try:
            explorer.turn_to(page_of(program := apply(chosen), None).book)  # first, since a check takes longer
            outcome.value = "Checking…" * bool(judge)
            if judge:
                verdict = judge(program)
                outcome.value = escape(f"{MARKS[verdict.status]} {verdict.headline}")
                if verdict.status == "differs":
                    explorer.turn_to(page_of(program, verdict).book)
        except Exception as error:  # an exception here would only reach the log
            outcome.value = f"<b>{MARKS['differs']} The picture is of an earlier value:</b> {escape(failure(error))}"

    for slider in sliders.values():
        slider.observe(moved, "value")
    return ipywidgets.VBox([ipywidgets.HBox([*sliders.values(), outcome], layout={"flex_flow": "row wrap"}), explorer])
