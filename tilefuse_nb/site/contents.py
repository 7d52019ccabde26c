"""The files that a student sees: the course, the manual, and a lecturer's own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from nbformat.v4 import to_notebook_json

from tilefuse_nb.course import STARTER, copy_course, read_notebook, restore_starters
from tilefuse_nb.errors import Error

# As the tab's kernel would write them. With any others, just opening a notebook would change it.
_KERNEL = {
    "kernelspec": {"name": "python", "display_name": "Python (Pyodide)", "language": "python"},
    "language_info": {
        "codemirror_mode": {"name": "python", "version": 3},
        "file_extension": ".py",
        "mimetype": "text/x-python",
        "name": "python",
        "nbconvert_exporter": "python",
        "pygments_lexer": "ipython3",
        "version": "3.8",
    },
}
_FOR_NBGRADER = re.compile(rb"BEGIN (SOLUTION|HIDDEN TESTS|MARK SCHEME)")
_SOLUTIONS = re.compile(r"(?<!re)solution", re.IGNORECASE)
_UNSEEN = re.compile(r"^[.#]|^__pycache__$|~$|\.(orig|bak)$")  # an editor's backup may hold an answer
_WELCOME = """
> **All of this runs in your browser**, and your work is saved there as you type. To hand it in or take it to another
> computer, use File → Download. The Playground, at the top right, makes a link to a schedule.
> [What a tab cannot do](docs/site.md#What-a-tab-lacks).
"""


def write_contents(folder: Path, own: Sequence[Path], with_solutions: bool, site: Path) -> list[Path]:
    """Returns what it leaves out of the lecturer's `own`, since its name says that it holds solutions."""
    for path in copy_course(folder, with_solutions).new:
        if path.suffix == ".ipynb":
            path.write_bytes(_for_the_tab(read_notebook(path)))
    left_out = []
    for source, name in (pair for path in own for pair in _files_in(path, site)):
        if not with_solutions and _SOLUTIONS.search(f"{source} {os.path.relpath(source.resolve(), source.parent)}"):
            left_out.append(source)
        elif (target := folder / name).exists() or any(parent.is_file() for parent in target.parents):
            raise Error(f"the site has a file called {name.as_posix()} already", hint=f"Rename {source}.")
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(_content(source, with_solutions))
    title, _, rest = (folder / "README.md").read_text(encoding="utf-8").partition("\n")
    (folder / "README.md").write_text(f"{title}\n{_WELCOME}{rest}", encoding="utf-8")
    return left_out


def _files_in(path: Path, site: Path) -> Iterator[tuple[Path, Path]]:
    """Each with its name on the site, where a folder keeps its own."""
    if not path.exists():
        raise Error(f"there is no {path}", hint="`--notebooks` takes a notebook, or a folder of them.")
    top = Path(Path(os.path.abspath(path)).name)
    if path.is_file():
        yield path, top
    for folder, inner, files in os.walk(path):
        inner[:] = sorted(name for name in inner if not _UNSEEN.search(name) and Path(folder, name).resolve() != site)
        for link in filter(Path.is_symlink, (Path(folder, name) for name in inner)):
            raise Error(f"{link} is a link to another folder", hint="Move it out, and give it a `--notebooks` too.")
        for file in (Path(folder, name) for name in sorted(files) if not _UNSEEN.search(name)):
            yield file, top / file.relative_to(path)


def _content(path: Path, with_solutions: bool) -> bytes:
    if path.suffix == ".ipynb":
        notebook = read_notebook(path)
        if not with_solutions and any(STARTER in cell["metadata"] for cell in notebook["cells"]):
            restore_starters(notebook)
        content = _for_the_tab(notebook)
    else:
        content = path.read_bytes()
    if not with_solutions and (marker := _FOR_NBGRADER.search(content)):
        hint = "Give the copy that `nbgrader generate_assignment` makes, or publish it with `--solutions`."
        raise Error(f"{path} has `{marker[0].decode()}`, and students would see what follows", hint=hint)
    return content


def _for_the_tab(notebook: dict[str, Any]) -> bytes:
    notebook["metadata"] |= _KERNEL
    joined = to_notebook_json(notebook)  # type: ignore[no-untyped-call]  # JupyterLite would put commas between lines
    return json.dumps(joined, indent=1, ensure_ascii=False).encode()
