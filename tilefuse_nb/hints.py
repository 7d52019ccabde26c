"""A hint names the way that works where it is shown: a keyword in Python, `%config` in a cell, a flag in a shell."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Place = Literal["python", "cell", "shell", "playground"]
PLACE: ContextVar[Place] = ContextVar("place", default="python")
_CONFIGURED = ("memory", "work")  # the magics take the others as flags


@contextmanager
def shown_in(place: Place) -> Iterator[None]:
    """Also a decorator, for a function that is called later, as a click on a picture does."""
    token = PLACE.set(place)
    try:
        yield
    finally:
        PLACE.reset(token)


def setting(name: str, value: str = "…") -> str:
    if PLACE.get() == "python":
        return f"`{name}={value}`"
    if PLACE.get() == "playground":
        return f"`{name}={value}` in a notebook"
    if PLACE.get() == "cell" and name in _CONFIGURED:
        return f"`%config TileMagics.{name} = {value}`"
    return f"`--{name} {value}`"


def list_of_steps() -> str:
    return "`%tilehelp`" if PLACE.get() == "cell" else "docs/transforms.md"
