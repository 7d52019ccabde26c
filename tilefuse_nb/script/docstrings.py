"""The parts of a step's docstring: paragraphs of prose, then a script, then perhaps a `before   ->   after` sketch."""

from __future__ import annotations

import inspect
import textwrap
from typing import NamedTuple


class Docstring(NamedTuple):
    prose: list[str]
    script: str
    sketch: str


def docstring_of(step: object) -> Docstring:
    """Parts are told apart by their order, since the formatter may take their indentation away."""
    paragraphs = [textwrap.dedent(paragraph) for paragraph in inspect.cleandoc(step.__doc__ or "").split("\n\n")]
    sketch = paragraphs.pop() if "   ->   " in paragraphs[-1] else ""
    return Docstring(paragraphs[:-1], paragraphs[-1], sketch)
