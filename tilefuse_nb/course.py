"""`tilefuse course`: a copy of the notebooks to work in, with the manual inside it."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilefuse_nb.errors import Error

_PACKAGE = Path(__file__).parent
# A wheel holds the notebooks and the manual inside the package. In a checkout they stand beside it.
_ROOT = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
NOTEBOOKS, MANUAL = _ROOT / "notebooks", _ROOT / "docs"
STARTER = "tilefuse_starter"  # in the metadata of an answer cell: its text as it is handed out
_NOT_FOR_STUDENTS = {"conftest.py", "refresh.py", "__pycache__"}
_CODE_OR_LINK = re.compile(r"(?ms)^```.*?^```|`[^`\n]*`|(!?)\[([^\]\n]*)\]\((?!\w+:)([^)#\s]*)(#[^)\s]*)?\)")


class Copy(NamedTuple):
    new: list[Path]
    kept: list[Path]  # files that were there already, and differ from the course's


def copy_course(folder: Path, with_solutions: bool = False) -> Copy:
    """Adds the files that are missing. One that exists may be a student's work, and is never touched."""
    if any(folder.resolve().is_relative_to(root.resolve()) for root in (NOTEBOOKS, MANUAL)):
        hint = "Name a folder elsewhere. Your work there would be handed out with every later copy."
        raise Error(f"{folder} is among the course's originals", hint=hint)
    places, copy = _places(with_solutions), Copy([], [])
    for source, name in places.items():
        target, content = folder / name, _content(source, places)
        try:
            if not (target.exists() or target.is_symlink()):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                copy.new.append(target)
            elif not target.is_file() or (
                (own := target.read_bytes()) != content and own != _content(source, _places(not with_solutions))
            ):
                copy.kept.append(target)
        except OSError as error:
            hint = "Name a folder that you can write to, or one that does not exist yet."
            raise Error(f"cannot write {target}: {error.strerror}", hint=hint) from None
    return copy


def _places(with_solutions: bool) -> dict[Path, str]:
    """Each file, and its name in a copy. The manual goes inside, since Jupyter serves nothing above its folder."""
    left_out = _NOT_FOR_STUDENTS | (set() if with_solutions else {"solutions"})
    return {
        path.resolve(): prefix + path.relative_to(root).as_posix()
        for root, prefix in ((NOTEBOOKS, ""), (MANUAL, "docs/"))
        for path in sorted(root.rglob("*"))
        if path.is_file() and not any(part in left_out or part[0] == "." for part in path.relative_to(root).parts)
    }


def _content(source: Path, places: Mapping[Path, str]) -> bytes:
    if source.suffix not in (".md", ".ipynb"):
        return source.read_bytes()
    if source.suffix == ".md":
        return _relinked(source.read_text(encoding="utf-8"), source, places).encode()
    notebook = read_notebook(source)
    if any(map(_is_worked_in, notebook["cells"])):
        restore_starters(notebook)
    notebook["metadata"].pop("widgets", None)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            cell["source"] = _relinked("".join(cell["source"]), source, places).splitlines(keepends=True)
    return (json.dumps(notebook, indent=1, ensure_ascii=False) + "\n").encode()


def read_notebook(path: Path) -> dict[str, Any]:
    hint = "Restore it, or see whether Jupyter opens it and save it from there."
    try:
        notebook = json.loads(path.read_bytes())
    except ValueError as error:
        raise Error(f"{path} is not a notebook: {error}", hint=hint) from None
    match notebook:
        case {"cells": list(cells), "metadata": dict()} if all(map(_is_cell, cells)):
            return dict(notebook)
    raise Error(f"{path} is not a notebook: it has no list of cells", hint=hint)


def _is_cell(cell: object) -> bool:
    return isinstance(cell, dict) and cell.keys() >= {"cell_type", "metadata", "source"}


def restore_starters(notebook: dict[str, Any]) -> None:
    """Any output, and a widget's state, could show an answer too."""
    for cell in notebook["cells"]:
        if STARTER in cell["metadata"]:
            cell["source"] = cell["metadata"][STARTER].splitlines(keepends=True)
        cell |= {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else {}
    notebook["metadata"].pop("widgets", None)


def _is_worked_in(cell: dict[str, Any]) -> bool:
    return STARTER in cell["metadata"] and "".join(cell["source"]) != cell["metadata"][STARTER]


def _relinked(markdown: str, source: Path, places: Mapping[Path, str]) -> str:
    def in_copy(match: re.Match[str]) -> str:
        bang, words, link, anchor = match.groups("")
        if not (link or anchor):
            return match[0]
        target = (source.parent / link).resolve() if link else source
        if target not in places and target.is_relative_to((NOTEBOOKS / "solutions").resolve()):
            target, anchor = (NOTEBOOKS / "README.md").resolve(), "#Solutions"  # which says how to get them
        if target not in places:
            return words
        here = posixpath.dirname("/" + places.get(source, ""))
        path = link and posixpath.relpath("/" + places[target], here)
        return f"{bang}[{words}]({path}{anchor and _anchors_of(target).get(anchor, anchor)})"

    return _CODE_OR_LINK.sub(in_copy, markdown)


def _anchors_of(page: Path) -> dict[str, str]:
    """From GitHub's name for each heading to JupyterLab's, which keeps capitals and punctuation."""
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text(encoding="utf-8"))
    names = (heading.replace("`", "").replace(" ", "-") for heading in headings)
    return {"#" + re.sub(r"[^\w-]", "", name.lower()): f"#{name}" for name in names}
