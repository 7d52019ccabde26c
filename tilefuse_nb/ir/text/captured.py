"""What terminals, PowerShell and CI add to a program's output. No line moves, so messages still point right."""

from __future__ import annotations

import re

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|\([0-B])")
_TIMESTAMP = re.compile(
    r"\n\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d++)?(?:Z|[+-]\d\d:?\d\d)?\]?(?: \d\d[OE](?!\S))?(?!\S)"
)
_COMMAND = re.compile(r"[\w.\\/:-]++ : ")
_POSITION = re.compile(r".*: ?\d+\s*")  # "At line:1 char:1", in any language
_EMPTY_LINE = "System.Management.Automation.RemoteException"


def as_printed(text: str) -> str:
    """Colour codes take no room on screen, so they go. Prefixes do, so they become spaces."""
    text = _ESCAPE.sub("", text)
    text = _TIMESTAMP.sub(lambda stamp: "\n".ljust(len(stamp[0])), "\n" + text)[1:]
    if "+ CategoryInfo" in text or _EMPTY_LINE in text:
        text = "\n".join(_without_error_records(_unwrapped(text.split("\n"))))
    return _without_command(text)


def _without_command(text: str) -> str:
    prefix = _COMMAND.match(text)
    return " " * prefix.end() + text[prefix.end() :] if prefix else text


def _unwrapped(lines: list[str]) -> list[str]:
    """PowerShell breaks a line after a space, or inside a word that fills the window, and does not indent the rest."""
    width, start = max(map(len, lines)), 0
    pieces: list[list[str]] = []
    for number, line in enumerate(lines):
        last = lines[number - 1] if number else ""
        is_broken = last.strip() and (last.endswith(" ") or (len(last) == width and " " not in last.strip()))
        pieces.append([])
        if not (is_broken and line[:1].strip()):
            start = number
        pieces[start].append(line)
    return ["".join(line) for line in pieces]


def _without_error_records(lines: list[str]) -> list[str]:
    """Windows PowerShell reports the first line of standard error as its own error, with the command under it."""
    lines = ["" if line == _EMPTY_LINE else line for line in lines]
    for number, line in enumerate(lines):
        if not line.lstrip().startswith("+ CategoryInfo"):
            continue
        start, below = number, range(number, min(number + 8, len(lines)))
        end = next((last for last in below if "+ FullyQualifiedErrorId" in lines[last]), number)
        while start and (not lines[start - 1] or lines[start - 1].lstrip().startswith("+")):
            start -= 1
        if start and _POSITION.fullmatch(lines[start - 1]):
            start -= 1
        lines[start : end + 1] = [""] * (end + 1 - start)
        message = next((above for above in reversed(range(start)) if lines[above]), 0)
        lines[message] = _without_command(lines[message])
    return lines
