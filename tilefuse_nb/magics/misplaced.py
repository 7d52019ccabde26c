"""Cells that were meant for a cell magic. IPython would read their MLIR as Python, and blame its syntax."""

from __future__ import annotations

import re

from tilefuse_nb.errors import Error

_PREAMBLE = re.compile(r"\s*(?:#|%load_ext |$)")
_CELL_MAGIC = re.compile(r"%%(?:tileir|transform)\b")
_ONE_PERCENT = re.compile(r"%tileir +\w+\s*$")
_PROGRAM = re.compile(r"(?:func|util)\.func +(?:@|public |private )|module +(?:@\S+ +)?(?:attributes +)?\{")
_STEP = re.compile(r"%\w+(?:, *%\w+)* = (?:transform\.|match |tile_|fuse)")


class MisplacedCells:
    """An input transformer that changes nothing, and refuses such cells."""

    has_side_effects = True  # keeps IPython from calling it on a cell that is still being typed

    def __call__(self, lines: list[str]) -> list[str]:
        first = next((n for n, line in enumerate(lines) if not _PREAMBLE.match(line)), None)
        if first is None:
            return lines
        line = lines[first]
        if first and (magic := _CELL_MAGIC.match(line)):
            raise Error(
                f"`{magic[0]}` must be the first line of its cell", hint="Move what is above it to another cell."
            )
        if _ONE_PERCENT.match(line) and any(rest.strip() for rest in lines[first + 1 :]):
            raise Error("`%tileir` reads a file, not its cell", hint="Write `%%tileir`, with two percent signs.")
        if _PROGRAM.match(line):
            raise Error("this cell holds MLIR, not Python", hint="Put `%%tileir NAME` on its first line.")
        if _STEP.match(line):
            raise Error("this cell holds a script, not Python", hint="Put `%%transform NAME -o OUT` on its first line.")
        return lines
