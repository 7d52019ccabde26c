"""A pass log, cut into the texts of its functions. Nothing is parsed, so what cannot be read spoils only itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tilefuse_nb.errors import Source
from tilefuse_nb.ir import iree

HEADER = re.compile(r"^[ \t]*(?://[ /*-]*|\*\*\* )IR Dump (Before|After) (.*)", re.M)
_NAME = r'[\w$.-]++|"[^"\n]*+"'
_DEFINITION = re.compile(
    rf"\s*+(?:\w+\.(?P<kind>func|global)\b(?!\.)[\w ]*+@(?P<name>{_NAME})"
    r'|"\w+\.func"\(\).*?\bsym_name = "(?P<generic>[^"]*+)")'
)
_ALIAS = re.compile(r"\s*+([#!][\w$]++) = (?!loc\()(.*)")
_ALIAS_USE = re.compile(r"[#!][\w$.]++")
_BLOB = re.compile(rf'\s*+({_NAME}): "0x')
_TRAILER = re.compile(r"\s*+(?:$|\{-#|#loc)")
_SYMBOL_USE = re.compile(rf"@({_NAME})")
_BLOB_USE = re.compile(rf"dense_resource<({_NAME})>")
_ALIAS_CHARACTERS = 100_000  # aliases of aliases can double at every line


class Header(NamedTuple):
    when: str  # "Before" or "After"; "Output" for the IR that mlir-opt prints in the end
    pass_name: str
    line: int


class Function(NamedTuple):
    """One function as one dump shows it."""

    header: Header
    name: str
    text: str  # with the functions, globals and blobs that it needs after it
    line: int
    has_namesake: bool  # some dump so far held another function of this name, in another module


class _Definition(NamedTuple):
    text: str
    line: int
    is_function: bool
    uses: tuple[str, ...]

    @property
    def is_private(self) -> bool:
        return bool(re.search(r'\.func private\b|sym_visibility = "private"', self.text.partition("\n")[0]))


def functions_in(log: Source) -> Iterator[Function]:
    """For each dump, its entry points. A dump of a private function counts as one of those that call it."""
    known: dict[str, _Definition] = {}
    blobs: dict[str, str] = {}
    repeated: set[str] = set()
    for header, lines, first_line in _dumps(log):
        blobs |= {blob[1]: line.rstrip(" ,") for line in lines if (blob := _BLOB.match(line))}
        definitions = list(_definitions(lines, first_line))
        shown = dict(definitions)
        repeated |= {name for name, definition in definitions if definition is not shown[name]}
        known |= shown
        called = {name for caller, definition in known.items() for name in definition.uses if name != caller}
        for name, definition in known.items():
            if not definition.is_function or (definition.is_private and name in called):
                continue
            needed = _needed_by(name, known)
            if any(other in shown and known[other].is_function for other in needed):
                text = "\n".join(known[other].text for other in needed)
                text += _metadata(text, blobs)
                has_namesake = any(other in repeated and known[other].is_function for other in needed)
                yield Function(header, name.removesuffix(iree.ASYNC), text, definition.line, has_namesake)


def _dumps(log: Source) -> Iterator[tuple[Header, list[str], int]]:
    preamble, *parts = HEADER.split(log.text)
    line = log.first_line + preamble.count("\n")
    for start in range(0, len(parts), 3):
        when, title, body = parts[start : start + 3]
        name = re.split(r"\{| \('| //-| \*\*\*| Failed\b", title)[0].strip()
        lines = body.split("\n")
        end = _end_of_first_op(lines)
        yield Header(when, name, line), lines[:end], line
        if when == "Before" and start + 3 == len(parts):
            yield Header("Output", "", line + end), lines[end:], line + end
        line += len(lines) - 1


def _end_of_first_op(lines: list[str]) -> int:
    """Where a dump ends, with its locations and blobs. Diagnostics and printed IR may follow it."""
    start = next((number for number, line in enumerate(lines) if line.rstrip().endswith("{")), len(lines))
    end = _end_of(lines, start)
    while end < len(lines) and (_TRAILER.match(lines[end]) or _DEFINITION.match(lines[end])):
        end = _end_of(lines, end)
    return end


def _end_of(lines: list[str], start: int) -> int:
    depth = 0
    for number in range(start, len(lines)):
        depth += lines[number].count("{") - lines[number].count("}")
        if depth <= 0:
            return number + 1
    return len(lines)


def _definitions(lines: list[str], first_line: int) -> Iterator[tuple[str, _Definition]]:
    """Aliases are written out, because each dump numbers its own."""
    aliases: dict[str, str] = {}

    def written_out(text: str) -> str:
        return _ALIAS_USE.sub(lambda use: aliases.get(use[0], use[0]), text) if aliases else text

    number = 0
    while number < len(lines):
        end = number + 1
        if alias := _ALIAS.match(lines[number]):
            if sum(len(aliases.get(use, "")) for use in _ALIAS_USE.findall(alias[2])) < _ALIAS_CHARACTERS:
                aliases[alias[1]] = written_out(alias[2])
        elif found := _DEFINITION.match(lines[number]):
            end = _end_of(lines, number)
            text = written_out("\n".join(lines[number:end]))
            name, uses = found["name"] or found["generic"] or "", dict.fromkeys(_SYMBOL_USE.findall(text))
            is_function = found["kind"] != "global" and end > number + 1
            if not iree.is_stub(name, text):
                yield name, _Definition(text, first_line + number, is_function, tuple(uses))
        number = end


def _needed_by(name: str, known: dict[str, _Definition]) -> list[str]:
    needed = [name]
    for user in needed:
        needed += [used for used in known[user].uses if used in known and used not in needed]
    return needed


def _metadata(text: str, blobs: dict[str, str]) -> str:
    used = [blobs[name] for name in dict.fromkeys(_BLOB_USE.findall(text)) if name in blobs]
    return "\n{-#\ndialect_resources: { builtin: {\n" + ",\n".join(used) + "\n} }\n#-}" if used else ""
