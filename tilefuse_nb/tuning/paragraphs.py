"""The lines of a script for one kernel, as they are written."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import NamedTuple

_WIDTH = 116


class Paragraph:
    def __init__(self, suffix: str) -> None:
        """Each handle's name ends in the suffix, so that kernels do not share one."""
        self.lines: list[str] = []
        self._suffix, self._taken = suffix, set[str]()

    def say(self, comment: str) -> None:
        self.lines += textwrap.wrap(comment, _WIDTH, initial_indent="// ", subsequent_indent="// ")

    def step(self, text: str, *names: str) -> list[str]:
        """Returns the handles."""
        handles = [*map(self._fresh, names)]
        self.lines.append(f"{', '.join(handles)} = {text}" if handles else text)
        return handles

    def _fresh(self, name: str) -> str:
        handle, number = f"%{name}{self._suffix}", 1
        while handle in self._taken:
            handle = f"%{name}{self._suffix}_{(number := number + 1)}"
        self._taken.add(handle)
        return handle

    def __str__(self) -> str:
        return "\n".join(self.lines)


class Style(NamedTuple):
    """The choices within a tile that the model cannot judge well, and timing can."""

    depth: int = 1  # how much of a product's reduction is taken at a time, from 0 to 2
    is_narrow: bool = False  # a register tile, or a thread's, is narrower than it could be


class Inner(NamedTuple):
    """How one op runs within a kernel's tile."""

    cycles: float
    staged: int = 0  # bytes of its own copies
    comment: str = ""  # with {} for the op's name
    write: Callable[[Paragraph, str], None] | None = None  # the steps, given a handle to the op
