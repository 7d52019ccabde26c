"""A pass log, cut into dumps, and those into functions. Nothing is parsed: what cannot be read spoils only itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tilefuse_nb.errors import Source
from tilefuse_nb.ir import iree

# Standard output is buffered, so with `2>&1` a heading can start in the middle of one of its lines.
_HEADER = re.compile(r"(?:^[ \t]*+(?://[ /*-]*+|\*\*\* )|// -----// )IR Dump (Before|After) (.*)", re.M)
SPLIT_MARKER = re.compile(r"^[ \t]*// -----[ \t]*$", re.M)
NAME = r'[\w$.-]++|"[^"\n]*+"'
_DEFINITION = re.compile(
    rf"\s*+(?:\w+\.(?P<kind>func|global)\b(?!\.)[\w ]*+@(?P<name>{NAME})"
    r'|"\w+\.(?P<generic_kind>func|global)"\(\).*?\bsym_name = "(?P<generic>[^"]*+)")'
)
_OP = re.compile(r'\s*+(?:%\S+ = )?"?(?:module\b|\w+\.\w)')
_MODULE = re.compile(r'(\s*+)(?:module\b|"builtin\.module")')
_NOT_PAYLOAD = re.compile(rf'\s*+(?:%\S+ = )?"?(?:transform\.|{iree.LAUNCH_OPS})')
_LAUNCH = re.compile(rf"\s*+(?=hal\.|iree_codegen\.)(?:{iree.LAUNCH_OPS})[\w ]*+@({NAME})")
_ALIAS = re.compile(r"\s*+([#!][\w$]++) = (?!loc\()(.*)")
_ALIAS_USE = re.compile(r"[#!][\w$.]++")
_BLOB = re.compile(rf'\s*+({NAME}): "0x')
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_LEADER = re.compile(r"\s*+[#!][\w$]++ = ")
_TRAILER = re.compile(r"\s*+(?:$|\{-#|#loc\d* = )")
_SYMBOL_USE = re.compile(rf"(?<!::)@({NAME})(?!::)")
_PRINTED_BY_A_PASS = re.compile(r"\[\[\[ IR printer|IR Dump|: (?:error|warning|remark|note): .*:\s*$")
_CARET = re.compile(r"\s*+\^~*+\s*+")  # under a line that a diagnostic quotes
_CRASH = re.compile(r"^\s*+(?:Stack dump|PLEASE submit a bug report|LLVM ERROR)", re.M)
_BETWEEN_RUNS = re.compile(r"Pass Manager with \d+ passes:|: error: ")
_ALIAS_CHARACTERS = 100_000  # aliases of aliases can double at every line


class Header(NamedTuple):
    when: str  # "Before" or "After"; "Output" for the IR that mlir-opt prints in the end
    pass_name: str
    line: int


class Definition(NamedTuple):
    """A function, a declaration or a global."""

    text: str
    line: int
    is_function: bool
    uses: tuple[str, ...]

    @property
    def is_private(self) -> bool:
        return bool(re.search(r'\.func private\b|sym_visibility = "private"', self.text.partition("\n")[0]))


@dataclass(eq=False)
class Dump:
    header: Header
    definitions: dict[str, Definition] = field(default_factory=dict)
    repeated: set[str] = field(default_factory=set)  # names that it defines in several modules
    blobs: dict[str, str] = field(default_factory=dict)
    launches: dict[str, str] = field(default_factory=dict)  # for a dispatch, the op that says how to launch it
    loose_ops: list[str] = field(default_factory=list)  # the lines of ops outside any function
    is_lone: bool = False  # one function, without its module
    has_module_scope: bool = False  # the whole module, whichever op the pass ran on
    is_cut: bool = False
    is_torn: bool = False  # it broke into the dump before it, so its text may be another thread's
    has_failed: bool = False
    is_before_crash: bool = False
    is_last: bool = False  # the text after it shows that its compilation is over
    twin: Dump | None = None  # the dump on the other side of the same run of its pass


def has_dump(log: Source) -> bool:
    return bool(_HEADER.search(_with_plain_spaces(log.text)))


def _with_plain_spaces(text: str) -> str:
    """A log that was copied from a web page has no-break spaces."""
    return text.replace("\N{NO-BREAK SPACE}", " ")


def dumps_in(log: Source) -> list[Dump]:
    dumps = list(_dumps(log))
    for first, second in pairwise(dumps):
        second.is_torn = first.is_cut
    _pair(dumps)
    return dumps


def _dumps(log: Source) -> Iterator[Dump]:
    preamble, *parts = _HEADER.split(_with_plain_spaces(log.text))
    line = log.first_line + preamble.count("\n")
    for when, title, body in zip(parts[::3], parts[1::3], parts[2::3]):
        title, failures = re.subn(r" Failed\b", "", title)
        header, lines = Header(when, re.split(r"\{| \('| //-| \*\*\*", title)[0].strip(), line), body.split("\n")
        start = next((number for number, text in enumerate(lines[:-1]) if _OP.match(text)), len(lines))
        end = _end_of_dump(lines, start)
        dump, rest = _dump(header, lines[:end]), "\n".join(lines[end:]) if end else ""
        dump.is_cut, dump.has_failed, dump.has_module_scope = not end, bool(failures), "' operation" in title
        dump.is_lone = len(dump.definitions) == 1 and bool(start < len(lines) and _DEFINITION.match(lines[start]))
        dump.is_before_crash = bool(_CRASH.search(body if dump.is_cut else rest))
        dump.is_last = dump.is_before_crash or bool(SPLIT_MARKER.search(rest) or _BETWEEN_RUNS.search(rest))
        yield dump
        if end and (output := _output(lines, end, len(lines[start]) - len(lines[start].lstrip()))):
            dump.is_last = False
            yield _dump(Header("Output", "", line + output.start), lines[output], is_last=True)
        line += len(lines) - 1


def _pair(dumps: list[Dump]) -> None:
    """Threads run a pass on several functions at once, so the twin is the last open dump of the same functions."""
    running: dict[str, list[Dump]] = {}
    for dump in dumps:
        others = running.setdefault(dump.header.pass_name, [])
        if dump.header.when == "Before":
            others.append(dump)
        elif dump.header.when == "After":
            alike = [other for other in others if other.is_lone == dump.is_lone or dump.is_cut]
            shared = [other for other in alike if not other.definitions.keys().isdisjoint(dump.definitions)]
            if candidates := shared or [other for other in alike if not dump.is_lone]:
                dump.twin, candidates[-1].twin = candidates[-1], dump
                others.remove(candidates[-1])
        if dump.is_before_crash:
            running.clear()


def _output(lines: list[str], after: int, indent: int) -> slice | None:
    """The module that mlir-opt printed in the end, if the lines from `after` on hold that of one compilation alone."""
    found, number = [], after
    while number < len(lines):
        start, module = number, _MODULE.match(lines[number])
        number += 1
        is_quoted = number < len(lines) and _CARET.fullmatch(lines[number])
        if not module or len(module[1]) != indent or is_quoted:
            continue
        if not (number := _end_of_dump(lines, start) or 0):
            return None
        while start > after and _LEADER.match(lines[start - 1]):
            start -= 1
        if not _PRINTED_BY_A_PASS.search(lines[start - 1]):
            found.append(slice(start, number))
    if len(found) != 1 or SPLIT_MARKER.search("\n".join(lines[after : found[0].start])):
        return None
    _, *later_parts = SPLIT_MARKER.split("\n".join(lines[found[0].stop :]))
    return None if "".join(later_parts).strip() else found[0]


def _end_of_dump(lines: list[str], start: int) -> int | None:
    """With its locations and blobs, or None if it is cut off. Diagnostics and printed IR may follow it."""
    end = _end_of(lines, start)
    while end and end < len(lines) and (_TRAILER.match(lines[end]) or _DEFINITION.match(lines[end])):
        end = _end_of(lines, end)
    return end


def _end_of(lines: list[str], start: int) -> int | None:
    depth = 0
    for number in range(start, len(lines)):
        line = lines[number]
        if (opened := line.count("{") - line.count("}")) and '"' in line:
            line = _STRING.sub("", line)
            opened = line.count("{") - line.count("}")
        if (depth := depth + opened) <= 0:
            return number + 1
    return None


def _dump(header: Header, lines: list[str], is_last: bool = False) -> Dump:
    """Aliases are written out, because each dump numbers its own."""
    dump, aliases = Dump(header, is_last=is_last), dict[str, str]()

    def written_out(text: str) -> str:
        return _ALIAS_USE.sub(lambda use: aliases.get(use[0], use[0]), text) if aliases else text

    number = 0
    while number < len(lines):
        line, end = lines[number], number + 1
        if alias := _ALIAS.match(line):
            if sum(len(aliases.get(use, "")) for use in _ALIAS_USE.findall(alias[2])) < _ALIAS_CHARACTERS:
                aliases[alias[1]] = written_out(alias[2])
        elif found := _DEFINITION.match(line):
            end = _end_of(lines, number) or len(lines)
            text = written_out("\n".join(lines[number:end]))
            name, uses = found["name"] or found["generic"] or "", tuple(dict.fromkeys(_SYMBOL_USE.findall(text)))
            is_declared = end == number + 2 and bool(found["generic"])  # the generic form prints an empty region
            is_function = "func" in (found["kind"], found["generic_kind"]) and end > number + 1 and not is_declared
            if not iree.is_stub(name, text):
                dump.repeated |= {name} & dump.definitions.keys()
                dump.definitions[name] = Definition(text, header.line + number, is_function, uses)
        elif blob := _BLOB.match(line):
            dump.blobs[blob[1]] = line.rstrip(" ,")
        elif _NOT_PAYLOAD.match(line):
            end = _end_of(lines, number) or len(lines)
            if launch := _LAUNCH.match(line):
                dump.launches[launch[1]] = written_out("\n".join(lines[number:end]))
        elif "%" in line and not _TRAILER.match(line):
            dump.loose_ops.append(written_out(line.strip()))
        number = end
    return dump
