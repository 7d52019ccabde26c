"""The files that a student sees: the course, the manual, and a lecturer's own."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nbformat.v4 import to_notebook_json

from tilefuse_nb.course import copy_course, read_notebook, remove_answers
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
_FOR_NBGRADER = re.compile(r"BEGIN (SOLUTION|HIDDEN TESTS|MARK SCHEME)")
_SOLUTIONS = re.compile(r"(?<![a-z])solution", re.IGNORECASE)
_WELCOME = """
> **All of this runs in your browser**, and your work is saved there as you type. To hand it in or take it to another
> computer, use File → Download. The Playground, at the top right, makes a link to a schedule.
> [What a tab cannot do](docs/site.md#What-a-tab-lacks).
"""


def write_contents(folder: Path, own: Sequence[Path], with_solutions: bool, site: Path) -> list[Path]:
    """Returns what it leaves out of the lecturer's `own`, since its name says that it holds solutions."""
    for path in copy_course(folder, with_solutions).new:
        if path.suffix == ".ipynb":
            path.write_bytes(_for_the_tab(path, with_solutions=True))
    left_out = []
    for source, name in (pair for path in own for pair in _files_in(path, site)):
        if not with_solutions and _SOLUTIONS.search(name.as_posix()):
            left_out.append(source)
            continue
        if (target := folder / name).exists() or any(parent.is_file() for parent in target.parents):
            raise Error(f"the site has a file called {name.as_posix()} already", hint=f"Rename {source}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(_for_the_tab(source, with_solutions) if source.suffix == ".ipynb" else source.read_bytes())
    title, _, rest = (folder / "README.md").read_text(encoding="utf-8").partition("\n")
    (folder / "README.md").write_text(f"{title}\n{_WELCOME}{rest}", encoding="utf-8")
    return left_out


def _files_in(path: Path, site: Path) -> Iterator[tuple[Path, Path]]:
    """Each with its name on the site, where a folder keeps its own."""
    if not path.exists():
        raise Error(f"there is no {path}", hint="`--notebooks` takes a notebook, or a folder of them.")
    top = Path(os.path.abspath(path))
    if top.is_file():
        yield path, Path(top.name)
    for folder, inner, files in os.walk(top):
        inner[:] = sorted(name for name in inner if _is_shown(name) and Path(folder, name).resolve() != site)
        for file in (Path(folder, name) for name in sorted(files) if _is_shown(name)):
            yield file, file.relative_to(top.parent)


def _is_shown(name: str) -> bool:
    return name[0] != "." and name != "__pycache__"


def _for_the_tab(path: Path, with_solutions: bool) -> bytes:
    notebook = read_notebook(path)
    if not with_solutions:
        remove_answers(notebook)
        for number, cell in enumerate(notebook["cells"], 1):
            if marker := _FOR_NBGRADER.search("".join(cell["source"])):
                hint = "Give the copy that `nbgrader generate_assignment` makes, or publish it with `--solutions`."
                raise Error(f"cell {number} of {path} has `{marker[0]}`, which students would see", hint=hint)
    notebook["metadata"] |= _KERNEL
    notebook = to_notebook_json(notebook)  # type: ignore[no-untyped-call]  # JupyterLite would join lines with commas
    return json.dumps(notebook, indent=1, ensure_ascii=False).encode()
