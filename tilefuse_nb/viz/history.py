"""How a program came to be, as data: the lines of its scripts, or the passes of a log."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Error, Location
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.subject import Originals, Subject, originals_in

if TYPE_CHECKING:
    from tilefuse_nb.backends.cuda.accesses import WarpAccess

_KEPT_PROGRAMS = 32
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


class History:
    """The stages, and what their pages share."""

    def __init__(
        self,
        stages: Sequence[Stage],
        accesses: Callable[[Subject, FuncOp], Sequence[WarpAccess]],  # of the function's generated kernel
        sizes: Mapping[str, int],
        opens_at: int,
        baseline: Stage | None,  # another schedule, to compare costs with
    ) -> None:
        self.stages, self.sizes, self.opens_at, self.baseline = stages, sizes, opens_at % len(stages), baseline
        originals: Originals = {}
        with suppress(Error):
            originals = originals_in(stages[0].module())
        self._subject = lru_cache(_KEPT_PROGRAMS)(lambda stage, sizes: Subject(stage.module(), dict(sizes), originals))
        self.accesses = lru_cache(2)(accesses)

    def subject(self, stage: Stage, sizes: Mapping[str, int]) -> Subject:
        return self._subject(stage, tuple(sizes.items()))
