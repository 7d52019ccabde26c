"""What a magic takes from the user's line and namespace."""

from __future__ import annotations

import keyword
import re
import unicodedata
from argparse import Namespace
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from IPython.core.error import UsageError
from IPython.utils.process import arg_split  # type: ignore[attr-defined]

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.logs import Log

_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|(?:^|\s)(?:#|//(?!\S*/)).*""")  # `//host/share` is a path


def without_comment(line: str) -> str:
    """Python's kind or MLIR's."""
    return _COMMENT.sub(lambda match: match[1] or "", line).strip()


def magic_arguments_of(magic: Any, line: str) -> Namespace:
    try:
        arguments: Namespace = magic.parser.parse_intermixed_args(arg_split(without_comment(line)))
    except (UsageError, ValueError) as error:  # ValueError is for a quote left open
        raise Error(f"%{magic.__name__}: {error}", hint=_remedy(magic, without_comment(line), str(error))) from None
    return arguments


def _remedy(magic: Any, line: str, complaint: str) -> str:
    if dash := next((mark for mark in line if mark != "-" and unicodedata.category(mark) == "Pd"), ""):
        return f"A flag starts with a plain `-`, and this line has `{dash}` ({unicodedata.name(dash)})."
    extra = complaint.removeprefix("unrecognized arguments: ")
    if extra.isidentifier() and "-o" in magic.parser._option_string_actions and not re.search(r"\s-o", f" {line}"):
        return f"To name the result, write `-o {extra}`."
    return f"`%{magic.__name__}?` lists its arguments."


def variable_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"`{name}` cannot be the name of a Python variable", hint="Use a name such as `layer` or `tiled`.")
    return name


def program_named(name: str, namespace: Mapping[str, object]) -> Program:
    programs = [known for known, value in namespace.items() if isinstance(value, Program) and known[0] != "_"]
    hint = did_you_mean(name, programs) or f"Run a `%%tileir {name}` cell first."
    if name not in namespace:
        raise Error(f"there is no program named `{name}`", hint=hint)
    if isinstance(program := namespace[name], Log):
        raise Error(
            f"`{name}` is a pass log, not a program", hint=f"Pick a dump, as in `last = {name}.steps[-1].program`."
        )
    if isinstance(program, str):
        raise Error(f"`{name}` is a Python str, not a program", hint=f"Read it with `tilefuse_nb.parse({name})`.")
    if not isinstance(program, Program):
        raise Error(f"`{name}` is a Python {type(program).__name__}, not a program", hint=hint)
    return program


def names_of_programs(namespace: Mapping[str, object], *typed: str) -> dict[Program, str]:
    """What the user calls each program: the name just typed, or else its oldest. IPython's own start with `_`."""
    names = [*typed, *(name for name in namespace if not name.startswith("_"))]
    return {program: name for name in reversed(names) if isinstance(program := namespace[name], Program)}


def value_named(name: str, namespace: Mapping[str, Any]) -> Any:
    """A variable, or an attribute of one, such as `np.matmul`."""
    variable, _, attributes = name.partition(".")
    try:
        return attrgetter(attributes)(namespace[variable]) if attributes else namespace[variable]
    except (KeyError, AttributeError):
        hint = did_you_mean(variable, set(namespace) - {variable}) or "Define it in an earlier cell."
        raise Error(f"there is no Python variable `{name}`", hint=hint) from None
