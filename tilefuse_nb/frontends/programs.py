"""What all front ends share: a function's names, and the last step to a `Program`."""

from __future__ import annotations

import inspect
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilefuse_nb import ir
from tilefuse_nb.api import Program, parse
from tilefuse_nb.errors import Error, Note, count
from tilefuse_nb.frontends.tidying import tidy
from tilefuse_nb.frontends.user_errors import definition_of
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.text.printer import print_op


def identifier(name: str) -> str:
    """MLIR's names are ASCII, so a letter from elsewhere is spelt out: `alpha`."""
    letters = unicodedata.normalize("NFKD", name)
    spelt = (c if c.isascii() else unicodedata.name(c, "").split(" ")[-1].lower() * c.isalpha() for c in letters)
    plain = re.sub(r"\W+", "_", "".join(spelt))
    return plain if re.match("[A-Za-z_]", plain) else f"v{plain}"


def argument_names(function: Callable[..., Any], examples: Sequence[object]) -> list[str]:
    """One for each example. Those that `*rest` takes are numbered."""
    if not callable(function):
        hint = "Pass the function itself, then an example of each argument."
        raise Error(f"expected a function, not a {type(function).__name__}", hint=hint)
    try:
        signature = inspect.signature(function)
    except ValueError:  # some builtins have none
        return [f"arg{number}" for number in range(len(examples))]
    try:
        bound = signature.bind(*examples).arguments
    except TypeError as error:
        message = f"the function takes {signature}, but got {count(len(examples), 'example')}: {error}"
        hint = "Give an example of each argument, in order. Fix the others with `functools.partial`."
        raise Error(message, definition_of(function), hint) from None
    names = []
    for name, given in bound.items():
        is_rest = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}{number}" for number in range(len(given))] if is_rest else [name]
    return names


def program_of(module: ModuleOp, notes: Iterable[Note] = ()) -> Program:
    """It is read back from its text, which verifies it and gives later messages a line to point at."""
    with ir.collector_paused():
        tidy(module)
    return replace(parse(print_op(module), name="<program>"), notes=tuple(notes))
