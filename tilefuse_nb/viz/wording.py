"""Numbers and names, short enough for a picture."""

from __future__ import annotations

import re
from collections.abc import Sequence

Bounds = Sequence[Sequence[int]]  # a start and a stop for each dimension

ARROW, TIMES, DOT = "\N{RIGHTWARDS ARROW}", "\N{MULTIPLICATION SIGN}", "\N{MIDDLE DOT}"
MARKS = {"same": "\N{CHECK MARK}", "differs": "\N{BALLOT X}", "cannot tell": "?"}
# For listings and pseudo-code. It has fewer kinds than the editor's lexer, which keeps a long listing small.
TOKENS = re.compile(
    r'(?P<string>"(?:[^"\\\n]|\\.)*")|(?P<value>%[\w$.#-]+)|(?P<type>tensor<[^<>]*>|\b(?:b?f\d+|i\d+|index)\b)'
    r"|(?P<symbol>[@#^][\w$.]+)|(?P<op>\b(?:[a-z_]+(?:\.\w+)+|return|module|forall|for|if|else)\b)"
)


def shortened(text: str, longest: int = 24) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def abridged(text: str, longest: int) -> str:
    """As `shortened`, for names that often differ only at their ends."""
    end = (longest - 1) // 2
    return text if len(text) <= longest else f"{text[: longest - 1 - end]}…{text[len(text) - end :]}"


def _scaled(number: float, base: int, units: Sequence[str]) -> str:
    power = 0
    while number >= 999.5 and power < len(units) - 1:
        number, power = number / base, power + 1
    return f"{number:.3g}{units[power]}"


def amount(number: float) -> str:
    return (
        f"{number:,}"
        if isinstance(number, int) and number < 10_000
        else _scaled(number, 1000, ["", *(f" {unit}" for unit in "kMGTPE")])
    )


def size_in_bytes(number: int) -> str:
    return _scaled(number, 1024, [" B", *(f" {unit}iB" for unit in "KMGTPE")])


def slice_text(bounds: Bounds, strides: Sequence[int] = ()) -> str:
    steps = ["" if stride == 1 else f":{stride}" for stride in strides] or [""] * len(bounds)
    return "[" + ", ".join(f"{start}:{stop}{step}" for (start, stop), step in zip(bounds, steps)) + "]"


def elements_text(bounds: Bounds) -> str:
    """As `slice_text`, but one element is written as an index."""
    return "[" + ", ".join(str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in bounds) + "]"


def listed(items: Sequence[object], most: int = 6) -> str:
    return ", ".join(map(str, items[:most])) + f" and {len(items) - most:,} more" * (len(items) > most)
