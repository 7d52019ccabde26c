"""`tilefuse course`: a copy of the notebooks, to work in."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from tilefuse_nb.errors import Error

_PACKAGE = Path(__file__).parent
# A wheel holds the notebooks inside the package. In a checkout they stand beside it.
NOTEBOOKS = _PACKAGE / "notebooks" if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent / "notebooks"
_NOT_FOR_STUDENTS = {"conftest.py", "refresh.py", "__pycache__"}


class Copy(NamedTuple):
    new: list[Path]
    kept: list[Path]  # files that were there already, and differ from the course's


def copy_course(folder: Path, with_solutions: bool = False) -> Copy:
    """Adds the files that are missing. One that exists may be a student's work, and is never touched."""
    left_out, copy = _NOT_FOR_STUDENTS | (set() if with_solutions else {"solutions"}), Copy([], [])
    for source in sorted(path for path in NOTEBOOKS.rglob("*") if path.is_file()):
        name = source.relative_to(NOTEBOOKS)
        if any(part in left_out or part.startswith(".") for part in name.parts):
            continue
        target, content = folder / name, source.read_bytes()
        try:
            if target.exists() or target.is_symlink():
                copy.kept.extend([target] if not target.is_file() or target.read_bytes() != content else [])
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)
                copy.new.append(target)
        except OSError as error:
            hint = "Name a folder that you can write to, or one that does not exist yet."
            raise Error(f"cannot write {target}: {error.strerror}", hint=hint) from None
    return copy
