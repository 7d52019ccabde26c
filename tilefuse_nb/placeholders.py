"""`${name}` in a program or a script."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

import numpy as np

from tilefuse_nb.errors import Error, Location, Source, did_you_mean

# Strings are matched so that a `//` inside one does not start a comment.
_COMMENT_OR_STRING = re.compile(r'(//.*)|"(?:[^"\\\n]|\\.)*"')
_PLACEHOLDER = re.compile(r"\$\{([^}\n]*)(\}?)")


def substituted(cell: Source, namespace: Mapping[str, object]) -> str:
    """The text with each `${name}` outside comments replaced. No line moves, so messages still point right."""

    def value(name: str, at: Location) -> str:
        if name not in namespace:
            raise Error(f"there is no Python variable `{name}`", at, did_you_mean(name, namespace))
        if len((text := spelled(namespace[name])).splitlines()) > 1:
            raise Error(f"`{name}` prints as several lines, and `${{…}}` takes one", at)
        return text.rstrip("\r\n")

    return _replaced(cell, value)


def spelled(value: object) -> str:
    """MLIR writes a list as `[4, 8]`, which is not how a tuple, an array or a list of NumPy's numbers prints."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return str(value)
    return f"[{', '.join(map(spelled, value))}]"


def names_in(cell: Source) -> list[str]:
    """The names that `substituted` would look up, each once."""
    names: dict[str, str] = {}
    _replaced(cell, lambda name, at: names.setdefault(name, ""))
    return list(names)


def _replaced(cell: Source, value: Callable[[str, Location], str]) -> str:
    def replacement(placeholder: re.Match[str]) -> str:
        if any(start <= placeholder.start() < end for start, end in comments):
            return placeholder[0]
        name, at = placeholder[1].strip(), Location(cell, placeholder.start())
        if not placeholder[2]:
            raise Error("this `${` is never closed", at)
        if not name.isidentifier():
            hint = "Compute the value in a Python cell, as in `T = 2 * 16`, and write `${T}`."
            raise Error("`${…}` takes the name of a Python variable, and nothing else", at, hint)
        return value(name, at)

    if "${" not in cell.text:
        return cell.text
    comments = [match.span() for match in _COMMENT_OR_STRING.finditer(cell.text) if match[1]]
    return _PLACEHOLDER.sub(replacement, cell.text)
