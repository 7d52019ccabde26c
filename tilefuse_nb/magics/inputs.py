"""What a magic takes from the user's namespace and disk."""

from __future__ import annotations

import keyword
import re
from collections.abc import Mapping
from pathlib import Path

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, Location, Source, did_you_mean

# Strings are matched so that a `//` inside one does not start a comment.
_COMMENT_OR_STRING = re.compile(r'(//.*)|"(?:[^"\\\n]|\\.)*"')
_PLACEHOLDER = re.compile(r"\$\{([^}\n]*)(\}?)")


def variable_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise Error(f"`{name}` cannot be the name of a Python variable", hint="Use a name such as `layer` or `tiled`.")
    return name


def program_named(name: str, namespace: Mapping[str, object]) -> Program:
    programs = [known for known, value in namespace.items() if isinstance(value, Program) and known[0] != "_"]
    hint = did_you_mean(name, programs) or f"Run a `%%tileir {name}` cell first."
    if name not in namespace:
        raise Error(f"there is no program named `{name}`", hint=hint)
    if not isinstance(program := namespace[name], Program):
        raise Error(f"`{name}` is a Python {type(program).__name__}, not a program", hint=hint)
    return program


def file_text(path: str) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        hint = "If it is MLIR bytecode, `mlir-opt FILE` prints it as text."
        raise Error(f"{path} is not UTF-8 text", hint=hint) from None
    except (OSError, RuntimeError) as error:  # RuntimeError is for `~name` with no such user
        cause = getattr(error, "strerror", None) or error
        raise Error(f"cannot read {path}: {cause}", hint=f"Paths are relative to {Path.cwd()}.") from None


def substituted(cell: Source, namespace: Mapping[str, object]) -> str:
    """The text with each `${name}` outside comments replaced. No line moves, so messages still point right."""

    def value(placeholder: re.Match[str]) -> str:
        if any(start <= placeholder.start() < end for start, end in comments):
            return placeholder[0]
        name, at = placeholder[1].strip(), Location(cell, placeholder.start())
        if not placeholder[2]:
            raise Error("this `${` is never closed", at)
        if not name.isidentifier():
            hint = "Compute the value in a Python cell, as in `T = 2 * 16`, and write `${T}`."
            raise Error("`${…}` takes the name of a Python variable, and nothing else", at, hint)
        if name not in namespace:
            raise Error(f"there is no Python variable `{name}`", at, did_you_mean(name, namespace))
        if len((text := str(namespace[name])).splitlines()) > 1:
            raise Error(f"`{name}` prints as several lines, and `${{…}}` takes one", at)
        return text.rstrip("\r\n")

    if "${" not in cell.text:
        return cell.text
    comments = [match.span() for match in _COMMENT_OR_STRING.finditer(cell.text) if match[1]]
    return _PLACEHOLDER.sub(value, cell.text)
