"""Every built-in step, by the class of its op.

To add one, declare its op in a module of ir/dialects/transform/, and write a function with `@transform(ItsOp)` in one
of the modules below. Its docstring goes into docs/transforms.md and %tilehelp, and its example into syntax errors.
"""

from __future__ import annotations

import inspect
import textwrap
from typing import NamedTuple

from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.script import (
    buffer_steps,
    control_steps,
    form_steps,
    handle_steps,
    layout_steps,
    loop_steps,
    match_steps,
    op_steps,
    pass_steps,
    tiling_steps,
    vector_steps,
)
from tilefuse_nb.script.interpreter import Transform

FAMILIES = {
    heading: [step for step in vars(module).values() if isinstance(step, Transform)]
    for heading, module in (
        ("Tiling and fusion", tiling_steps),
        ("Rewriting one op", op_steps),
        ("Padding and packing", layout_steps),
        ("Other forms of one op", form_steps),
        ("Buffers", buffer_steps),
        ("Loops and clean-up", loop_steps),
        ("Vectors", vector_steps),
        ("Passes on a whole model", pass_steps),
        ("Handles", handle_steps),
        ("Matchers", match_steps),
        ("Control flow", control_steps),
    )
}
TRANSFORMS: dict[type[Op], Transform] = {
    kind: step for steps in FAMILIES.values() for step in steps for kind in step.kinds
}


class Docstring(NamedTuple):
    prose: list[str]  # paragraphs
    script: str
    sketch: str  # `before   ->   after`, if there is one


def docstring_of(step: Transform) -> Docstring:
    """Parts are told apart by their order, since the formatter may take their indentation away."""
    paragraphs = [textwrap.dedent(paragraph) for paragraph in (inspect.getdoc(step.apply) or "").split("\n\n")]
    sketch = paragraphs.pop() if "   ->   " in paragraphs[-1] else ""
    return Docstring(paragraphs[:-1], paragraphs[-1], sketch)


def example_of(name: str) -> str:
    """How the step of this name is written. Other ops have no example."""
    kind = current_context().meaning_of(name, in_script=True)
    if kind and issubclass(kind, UserDefined):
        return kind.example
    return docstring_of(TRANSFORMS[kind]).script if kind in TRANSFORMS else ""
