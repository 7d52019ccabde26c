"""Errors and notes that point at a place in the user's text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import NamedTuple, ParamSpec, TypeVar

EXCERPT_WIDTH = 110
_PREFIX = re.compile(r"(.*\.|[%#!@]?)(.*)", re.S)
_UNSEEN = "\N{REPLACEMENT CHARACTER}"
_ALIKE = 0.6
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Source(NamedTuple):
    """A text and the name that messages call it by."""

    text: str
    name: str
    first_line: int = 1


class Location(NamedTuple):
    source: Source
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + self.source.first_line

    @property
    def column(self) -> int:
        return self.offset - self.source.text.rfind("\n", 0, self.offset)

    @property
    def line_text(self) -> str:
        end = self.source.text.find("\n", self.offset)
        return self.source.text[self.offset - self.column + 1 : end if end >= 0 else None]

    def excerpt(self) -> str:
        """The line, cut to a window where it is long, over a caret. An empty line comes with the one above it."""
        if not self.line_text.strip() and (above := self.source.text[: self.offset].rstrip()):
            return Location(self.source, len(above)).excerpt().rpartition("\n")[0] + "\n\n  ^"
        line, at = self.line_text.replace("\t", " "), self.column - 1
        start = max(0, min(at - EXCERPT_WIDTH // 2, len(line) - EXCERPT_WIDTH))
        before, after = "…" * (start > 0), "…" * (start + EXCERPT_WIDTH < len(line))
        shown = "".join(_UNSEEN if _is_hidden(c) else c for c in line[start : start + EXCERPT_WIDTH])
        return f"  {before}{shown}{after}\n  {' ' * (len(before) + at - start)}^"

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class Note(NamedTuple):
    """Something that the user should know, which did not stop the work."""

    severity: str
    message: str
    location: Location | None = None
    hint: str = ""

    def __str__(self) -> str:
        lines = [f"{self.severity}: {self.message}"]
        if self.location:
            lines = [f"{self.location}: {lines[0]}", self.location.excerpt()]
            hidden = map(character_name, filter(_is_hidden, self.location.line_text[:10_000]))
            if names := [name for name in dict.fromkeys(hidden) if name not in self.message]:
                lines.append(f"note: this line has an invisible character, shown as {_UNSEEN}: {names[0]}")
        if self.hint:
            lines.append("hint: " + self.hint.replace("\n", "\n      "))
        return "\n".join(lines)


class Error(Exception):
    """The base of every error that input can cause. `str()` gives the place, the cause and a remedy."""

    def __init__(self, message: str, location: Location | None = None, hint: str = "") -> None:
        if not (message.isascii() and message.isprintable()):
            message = "".join(f"<{character_name(c)}>" if is_invisible(c) else c for c in message)
        super().__init__(message)
        self.message = message
        self.hint = hint
        self._location = location

    @property
    def line(self) -> int | None:
        return self._location.line if self._location else None

    @property
    def column(self) -> int | None:
        return self._location.column if self._location else None

    def _place(self, location: Location | None) -> None:
        """Point at `location`, unless the error already points somewhere more exact."""
        self._location = self._location or location

    def __str__(self) -> str:
        return str(Note("error", self.message, self._location, self.hint))

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of Python's frames."""
        return str(self).splitlines()


class Unavailable(Error):
    """The input is fine, but a browser tab lacks something. A cell says so in one line, and the notebook goes on."""


def stops_in_one_line(call: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """For a call that can take long. In IPython, Stop then shows none of our frames; elsewhere nothing changes."""

    @wraps(call)
    def run(*arguments: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        try:
            return call(*arguments, **options)
        except KeyboardInterrupt as stop:
            name = "a kernel" if call.__name__ == "__call__" else f"`{call.__name__}`"
            line = f"Stopped in {name}. It returned nothing, and the rest of the cell did not run."
            vars(stop)["_render_traceback_"] = partial(list, [line])
            raise

    return run


def is_invisible(character: str) -> bool:
    """Or not to be told from a plain space."""
    is_blank = unicodedata.name(character, "").startswith(("VARIATION SELECTOR", "HANGUL FILLER"))
    return is_blank or not (character.isprintable() or character in "\t\n")


def _is_hidden(character: str) -> bool:
    """Any kind of space does for a space."""
    return is_invisible(character) and not character.isspace()


def character_name(character: str) -> str:
    return f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint with the nearest known name, or nothing."""
    from difflib import get_close_matches

    word, known = word[:100], list(known)
    ending, likeness = word.rpartition(".")[2], partial(_likeness, word)
    likely = {*get_close_matches(word, known, n=20), *(name for name in known if ending in name)}
    nearest = max(sorted(likely), key=likeness, default="")
    return f"Did you mean `{nearest}`?" if nearest and likeness(nearest) >= _ALIKE else ""


def _likeness(word: str, name: str) -> float:
    """A shared dialect or sigil counts for nothing: it would make any two names look alike."""
    from difflib import SequenceMatcher

    (prefix, typed), (other_prefix, meant) = _PREFIX.findall(word)[0], _PREFIX.findall(name)[0]
    if typed.isdigit() and typed != meant:  # `%10` is no nearer to `%1` than to `%9`
        return 0
    if prefix != other_prefix:
        whole = SequenceMatcher(None, name, word).ratio()
        return 1 + whole if typed == meant else whole * SequenceMatcher(None, meant, typed).ratio() ** 0.5
    is_begun = len(typed) >= 3 and meant.startswith(typed)  # `mat` is `matmul` cut short, not `max` mistyped
    return is_begun + SequenceMatcher(None, meant, typed).ratio()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
