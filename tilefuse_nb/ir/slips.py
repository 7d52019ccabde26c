"""Hints for the slips of someone who knows Python and is new to MLIR."""

from __future__ import annotations

import re
from collections.abc import Container

from tilefuse_nb.errors import Error, Location

READ_THE_FILE = "For a file, pass `Path(FILE).read_text()`, or write `%tileir NAME FILE` in a notebook."
_NAME = r"[A-Za-z_]\w*"
_UNMARKED_RESULTS = re.compile(rf"\s*+(%?{_NAME}(?:\s*+,\s*+%?{_NAME})*+)\s*+=\s*+[a-z][\w.]*+(?:[ (]|$)")


def explain_slip(error: Error, values: Container[str]) -> None:
    """If such a slip stands where `error` points, say so. `values` are the names that are defined there."""
    if not (at := error._location):
        return
    if re.fullmatch(r"\s*+\S{1,500}\.(?:mlir|log|txt)\s*+", at.source.text):
        error.message, error.hint = "this is the name of a file, not its text", READ_THE_FILE
        return
    if not error.message.startswith(("expected", "the transform op", "`")):
        return
    before, rest = at.line_text[: at.column - 1], at.line_text[at.column - 1 :]
    word = re.match(_NAME, rest)
    results = _UNMARKED_RESULTS.match(at.line_text)
    # As a region's first op, `{ y = arith.negf …` is taken for attributes, and fails further on.
    if results and (len(before) < results.end(1) or error.message.startswith("expected `,` or `}`")):
        names = re.findall(r"%?\w+", results[1])
        if unmarked := [name for name in names if not name.startswith("%")]:
            error.message = f"the name `{unmarked[0]}` lacks its `%`"
            error.hint = f"Write `{', '.join('%' + name.removeprefix('%') for name in names)} =`."
            error._location = Location(at.source, at.offset - len(before) + results.start(1))
    elif not error.message.startswith("expected"):
        return
    elif re.match(r"#(?:\s|#|$)", rest):
        error.hint = "A comment in MLIR starts with `//`."
    elif rest.startswith(tuple("'\u2018\u2019“”")):
        error.hint = 'A string in MLIR stands between plain double quotes: "…".'
    elif rest.startswith("```"):
        error.hint = "Leave out the Markdown fences."
    elif word and word[0] in values:
        error.hint = f"Write `%{word[0]}`."
    elif word and error.message.startswith("expected an integer or a value"):
        error.hint = f"In a cell or a sweep, the Python variable `{word[0]}` is written `${{{word[0]}}}`."
