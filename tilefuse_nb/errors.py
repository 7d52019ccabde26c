"""Errors and notes that point at a place in the user's text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

EXCERPT_WIDTH = 110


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
        """The line, cut to a window where it is long, over a caret."""
        line, at = self.line_text.replace("\t", " "), self.column - 1
        start = max(0, min(at - EXCERPT_WIDTH // 2, len(line) - EXCERPT_WIDTH))
        before, after = "…" * (start > 0), "…" * (start + EXCERPT_WIDTH < len(line))
        return f"  {before}{line[start : start + EXCERPT_WIDTH]}{after}\n  {' ' * (len(before) + at - start)}^"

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
        if self.hint:
            lines.append("hint: " + self.hint.replace("\n", "\n      "))
        return "\n".join(lines)


class Error(Exception):
    """The base of every error that input can cause. `str()` gives the place, the cause and a remedy."""

    def __init__(self, message: str, location: Location | None = None, hint: str = "") -> None:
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


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A hint with the nearest known name, or nothing."""
    import difflib

    nearest = difflib.get_close_matches(word[:100], list(known), n=1)
    return f"Did you mean `{nearest[0]}`?" if nearest else ""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
