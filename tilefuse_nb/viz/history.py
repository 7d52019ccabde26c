"""How a program came to be, as data: the lines of its scripts, or the passes of a log."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Location
from tilefuse_nb.ir.nodes import Op, Value

_RESULTS_AND_PREFIXES = re.compile(r"^%[^=]*=\s*|(?<=fuse)_into_containing_op|(?<=tile)_using|tile_sizes |num_threads ")
_PREFIXES_AND_TYPES = re.compile(r"(?<![\w.!\"])transform\.(?:structured\.)?|\s+:\s+\(?!(?:transform|pdl)\.[^{]*$")


@dataclass(eq=False)
class Stage:
    """The program at one point. What is costly is a function, called when the user first looks."""

    text: str
    module: Callable[[], Op]  # raises `Error` for a dump that cannot be read
    check: Callable[[], Verdict | None] | None = None
    verdict: Verdict | None = None
    line: int | None = None
    remark: str = ""
    earlier: Stage | None = None  # what it changed
    handles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    consumed: Sequence[str] = ()
    # An op keeps its location through every transform, and a new op gets that of the line that made it.
    touched: Collection[Location | None] = ()
    rewrites: Sequence[Stage] = ()

    @property
    def short(self) -> str:
        """The line without the prefixes and types that a script may leave out, which would hide its sizes."""
        return _PREFIXES_AND_TYPES.sub("", self.text)

    @property
    def brief(self) -> str:
        """The line without its results and prefixes."""
        text = _RESULTS_AND_PREFIXES.sub("", self.short)
        return f"{self.line}: {text}" if self.line else text

    def checked(self) -> Verdict | None:
        if self.verdict is None and self.check:
            self.verdict = self.check()
        return self.verdict


class WarpAccess(Protocol):
    """One load or store of a generated kernel."""

    @property
    def op(self) -> Op | None: ...
    @property
    def text(self) -> str: ...
    @property
    def name(self) -> str: ...
    @property
    def tensor(self) -> Value | None: ...
    @property
    def space(self) -> str: ...
    @property
    def is_write(self) -> bool: ...
    @property
    def is_from_data(self) -> bool: ...
    @property
    def width(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def warps(self) -> int: ...
    @property
    def mapped_to(self) -> str: ...
    def addresses(self, warp: int) -> Sequence[int | None]: ...


class History(NamedTuple):
    stages: Sequence[Stage]
    accesses: Callable[[Op, Op, Mapping[str, int]], Sequence[WarpAccess]]  # of a module's function, at some sizes
    rival: Stage | None = None  # another schedule, to compare costs with
