"""Which of a notebook's variables are left over from an earlier run.

A cell that fails leaves every variable as it was. That is right for work in progress, but a mark must not take the
old answer for the new one. So this follows the cells as they run, and changes nothing.
"""

from __future__ import annotations

import ast
import re
import sys
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tilefuse_nb.api import Program

_WORD = re.compile(r"[^\W\d]\w*")
_MAGIC = re.compile(r"^[ \t]*%%?(tileir|transform)\b(.*?)(?:\s(?:#|//).*)?$", re.MULTILINE)
_OUTPUT = re.compile(r"\s-o[\s=]*(\w+)")
_ASSIGNMENT = re.compile(r"^[ \t]*([\w, ]+?)[ \t]*(?::[^=\n]+)?=(?!=)", re.MULTILINE)
_ALIKE = 0.6  # the share of its words that a cell keeps through an edit


@dataclass
class _Cell:
    text: str
    id: str | None  # JupyterLab says which cell it runs; not every front end does
    has_failed: bool = False

    def is_edit_of(self, earlier: _Cell) -> bool:
        if self.id and earlier.id:
            return self.id == earlier.id
        if not self.has_failed or _set_by_magics(self.text) or _set_by_python(self.text) - _set_by_python(earlier.text):
            return False
        return SequenceMatcher(None, _WORD.findall(earlier.text), _WORD.findall(self.text)).ratio() > _ALIKE


def _cell_of(info: Any) -> _Cell:
    return _Cell(getattr(info, "raw_cell", ""), getattr(info, "cell_id", None))


class _Binding(NamedTuple):
    value: object
    cell: _Cell | None  # that set it; None if that was before the watch began
    doubt: str = ""


class _Watch:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace, self._running = namespace, list[_Cell]()  # `%%capture` runs a cell within a cell
        self._bindings = {name: _Binding(value, None) for name, value in self._answers().items()}

    def _answers(self) -> dict[str, object]:
        variables = list(self._namespace.items())
        return {name: value for name, value in variables if isinstance(value, Program | str) and name[:1] != "_"}

    def started(self, info: Any) -> None:
        self._running.append(_cell_of(info))

    def ended(self, result: Any) -> None:
        # The cell in which the watch begins has an end and no start.
        cell = self._running.pop() if self._running else _cell_of(result and result.info)
        cell.has_failed |= result is None or not result.success
        if self._running:
            self._running[-1].has_failed |= cell.has_failed
            return
        by_magics, by_python = _set_by_magics(cell.text), _set_by_python(cell.text)
        earlier, self._bindings = self._bindings, {}
        for name, value in self._answers().items():
            old = earlier.get(name)
            # A magic always makes a new program, but Python may assign the very same one again.
            is_set = not old or old.value is not value or name in by_python
            if old and not (is_set or name in by_magics or (old.cell and cell.is_edit_of(old.cell))):
                self._bindings[name] = old
            elif cell.has_failed:
                self._bindings[name] = _Binding(value, cell, f"The cell that sets `{name}` failed when it last ran.")
            elif is_set:
                self._bindings[name] = _Binding(value, cell)
            else:
                self._bindings[name] = _Binding(value, cell, f"The cell that once set `{name}` no longer does.")

    def doubt_about(self, value: object) -> str:
        text = self._running[-1].text if self._running else ""
        names = [name for name, held in self._answers().items() if held is value]
        # Of several names for it, those that the running cell uses are the ones that the user means.
        names = [name for name in names if name in _WORD.findall(text)] or names
        if _set_by_python(text).intersection(names):
            return ""
        bindings = (self._bindings.get(name) for name in names)
        return next((own.doubt for own in bindings if own and own.value is value and own.doubt), "")


def _set_by_magics(text: str) -> set[str]:
    """Generously, since the mistake may be in the magic's own line."""
    names = set[str]()
    for magic, line in _MAGIC.findall(text):
        words = _WORD.findall(re.sub(r"\s--(?:view|op|size|backend|slider)[\s=]+\S+|\s-\S+", " ", line))
        names.update(words[:1] if magic == "tileir" else _OUTPUT.findall(line) or words[1:])
    return names


def _set_by_python(text: str) -> set[str]:
    try:
        pending: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {name for targets in _ASSIGNMENT.findall(text) for name in _WORD.findall(targets)}
    for node in pending:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.comprehension):
            pending += ast.iter_child_nodes(node)
    return {node.id for node in pending if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


_watches: WeakKeyDictionary[Any, _Watch] = WeakKeyDictionary()


def _shell() -> Any:
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def watch() -> None:
    """Follow the cells from now on, if this is IPython."""
    if (shell := _shell()) and shell not in _watches:
        _watches[shell] = own = _Watch(shell.user_ns)
        shell.events.register("pre_run_cell", own.started)
        shell.events.register("post_run_cell", own.ended)


def why_stale(value: object) -> str:
    """A sentence, if the variable that holds the value is not what its cell last made."""
    return _watches[shell].doubt_about(value) if (shell := _shell()) and shell in _watches else ""
