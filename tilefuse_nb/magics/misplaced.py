"""Cells that were meant for a cell magic. IPython would read their MLIR as Python, and blame its syntax."""

from __future__ import annotations

import ast
import re
from itertools import pairwise

from tilefuse_nb.errors import Error
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.dialects.transform import TransformOp

_PREAMBLE = re.compile(r"\s*(?:#|//|%load_ext |```|$)")
_CELL_MAGIC = re.compile(r"\s*(%%(?:tileir|transform))\b")
_LINE_MAGIC = re.compile(r"%(tileir|transform)\b")
_PROGRAM = re.compile(r'\s*(?:![\w$.]+ *= |"?(?:func|util)\.func\b|"builtin\.module"|module +(?:@|attributes|\{))')
_RESULTS = re.compile(r'\s*%[\w$.:]+(?:, *%[\w$.:]+)* *= *"?([\w.]+)')
_BARE_STEP = re.compile(r'\s*([\w.]+) +[%@"\w]')


class MisplacedCells:
    """An input transformer that changes nothing, and refuses such cells."""

    has_side_effects = True  # keeps IPython from calling it on a cell that is still being typed

    def __call__(self, lines: list[str]) -> list[str]:
        first, second, *_ = [line for line in lines if not _PREAMBLE.match(line)] + ["", ""]
        if (magic := _CELL_MAGIC.match(first)) and not lines[0].startswith("%%"):
            hint = "Remove the spaces before it." if first is lines[0] else "Move what is above it to another cell."
            raise Error(f"`{magic[1]}` must be the first line of its cell", hint=hint)
        if later := _later_magic(lines):
            raise Error(f"`{later}` must be the first line of its cell", hint="Move what is above it to another cell.")
        if (magic := _LINE_MAGIC.match(first)) and _language_of(second):
            hint = f"Write `%%{magic[1]}`, with two percent signs."
            raise Error(f"`{magic[0]}` does not read the lines below it", hint=hint)
        if (language := _language_of(first)) == "MLIR":
            raise Error("this cell holds MLIR, not Python", hint="Put `%%tileir NAME` on its first line.")
        if language:
            raise Error("this cell holds a script, not Python", hint="Put `%%transform NAME -o OUT` on its first line.")
        return lines


def _later_magic(lines: list[str]) -> str:
    """One below Python, or in a cell of ours. In a string, or under a magic such as `%%time`, it may be meant."""
    if lines and (not lines[0].startswith("%%") or _CELL_MAGIC.match(lines[0])):
        for above, line in pairwise(lines):
            if '"""' in above or "'''" in above:
                break
            if magic := _CELL_MAGIC.match(line):
                return magic[1]
    return ""


def _language_of(line: str) -> str:
    """Of a line that Python cannot mean: "MLIR", "script", or else nothing."""
    if results := _RESULTS.match(line):
        return "MLIR" if "." in results[1] and not _is_step(results[1]) else "script"
    if _PROGRAM.match(line) and not _is_python(line):
        return "MLIR"
    step = _BARE_STEP.match(line)
    return "script" if step and _is_step(step[1]) and "%" in line and not _is_python(line) else ""


def _is_step(name: str) -> bool:
    kind = current_context().op_named(name, in_script=True)
    return bool(kind and issubclass(kind, TransformOp))


def _is_python(line: str) -> bool:
    try:
        ast.parse(line.strip())
    except (SyntaxError, ValueError):
        return False
    return True
