"""What a figure is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

LISTED = 4  # ops or kernels that a miss names


class Scope(NamedTuple):
    """The part of an answer that a goal is about."""

    op: str | None = None
    tensor: str | None = None
    axis: int | None = None
    at: Sequence[int] | None = None


class Reading(NamedTuple):
    value: Any
    sources: Sequence[str] = ()  # where in the schedule it comes from
