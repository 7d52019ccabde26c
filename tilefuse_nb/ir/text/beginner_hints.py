"""Hints for the mistakes of someone who knows Python and is new to MLIR, and for text that is not MLIR at all."""

from __future__ import annotations

import re
from collections.abc import Container

from tilefuse_nb.errors import Error, Location, Source, character_name, is_invisible
from tilefuse_nb.ir.text.lexer import without_comments

READ_THE_FILE = "For a file, pass `Path(FILE).read_text()`, or write `%tileir NAME FILE` in a notebook."
_NAME = r"[A-Za-z_]\w*"
_UNMARKED_RESULTS = re.compile(rf"\s*+(%?{_NAME}(?:\s*+,\s*+%?{_NAME})*+)\s*+=\s*+[a-z][\w.]*+(?:[ (]|$)")
_QUOTES = "'\u2018\u2019“”"
_NOT_ASCII = re.compile(r'"(?:[^"\\]|\\.)*+"?|([^\s -~])')  # strings match too, so that they are left alone
# `{name}` is also a flag, as in `{use_forall}`, so it counts only where a number or a list could stand.
_PLACEHOLDER = re.compile(
    rf"\$\{{({_NAME})\}}|(?<![\w%$.@#!^])\$({_NAME}?)(?=x[\d?$]|x(?:b?f|i)\d|\W|$)|(?<=[\d?]x)\$([A-Za-wyz_]++)"
    rf"|(?:[\[(<,=]|[\d?}}]x|sizes|threads)\s*+\{{({_NAME})\}}"
)
_SIZE_BY_NAME = re.compile(r"tensor<(?:[\d?]++x)*+([A-Z][A-Z_\d]*+)x")
_COMPLAINT = re.compile(
    r"^[ \t]*+(?:(?:[^\s\"]++ ?){1,3}?(?<=: )|)(?:(?:fatal )?error: |LLVM ERROR|Unknown command line argument)"
    r"|^[^\n\"%]{0,200}(?:: (?:command )?not found$|is not recognized as )|^cannot open input file",
    re.M,
)
_START = 100_000  # characters, in which to look for a complaint


def complaint_in(text: Source) -> Error | None:
    """A command that fails leaves its message in the file that was meant for its IR."""
    if not (found := _COMPLAINT.search(without_comments(text.text[:_START]))):
        return None
    at = Location(text, found.end() - len(found[0].lstrip()))
    hint = "The command that wrote it failed. Mend what this line says, and run that command again."
    return Error("this is an error message, not IR", at, hint)


def explain_mistake(error: Error, values: Container[str]) -> None:
    """If such a mistake stands where `error` points, say so. `values` are the names that are defined there."""
    if not (at := error._location):
        return
    if re.fullmatch(r"\s*+\S{1,500}\.(?:mlir|log|txt|onnx)\s*+", at.source.text):
        error.message, error.hint = "this is the name of a file, not its text", READ_THE_FILE
    elif better := complaint_in(at.source) or _foreign_character(at):
        error.message, error.hint, error._location = better.message, better.hint, better._location
    elif hint := _advice_on_variables(at):
        error.hint = hint
    elif error.message.startswith(("expected", "the transform op", "`")):
        _explain_habit(error, at, values)


def _foreign_character(at: Location) -> Error | None:
    """Outside strings and comments MLIR is all ASCII, so such a character is the fault, whatever it led to."""
    line = without_comments(at.line_text)
    found = next((match for match in _NOT_ASCII.finditer(line) if match[1]), None)
    if not found or found[1] in _QUOTES or re.search(r"#(?:\s|#)", line[: found.start()]):
        return None
    place, name = Location(at.source, at.offset - at.column + 1 + found.start()), character_name(found[1])
    if is_invisible(found[1]):
        return Error(f"there is an invisible character here: {name}", place, "Delete it, or type the line again.")
    return Error(f"MLIR has no `{found[1]}` ({name})", place, "Outside strings and comments, type only plain ASCII.")


def _advice_on_variables(at: Location) -> str:
    line = without_comments(at.line_text)
    found = _PLACEHOLDER.search(re.sub(r'"[^"]*+"', "", line)) or _SIZE_BY_NAME.match(line, at.column - 1)
    if not found:
        return ""
    if found[0].startswith("${"):
        return f"Only a cell or a sweep fills in `{found[0]}`. Here, put the value itself into the text."
    return _as_variable(found[found.lastindex or 0])


def _as_variable(name: str) -> str:
    return f"In a cell or a sweep, the Python variable `{name}` is written `${{{name}}}`."


def _explain_habit(error: Error, at: Location, values: Container[str]) -> None:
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
    elif rest.startswith(tuple(_QUOTES)):
        error.hint = 'A string in MLIR stands between plain double quotes: "…".'
    elif rest.startswith("```"):
        error.hint = "Leave out the Markdown fences."
    elif word and word[0] in values:
        error.hint = f"Write `%{word[0]}`."
    elif word and (error.message.startswith("expected an integer or a value") or word[0].isupper()):
        error.hint = _as_variable(word[0])
