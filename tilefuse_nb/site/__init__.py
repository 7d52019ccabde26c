"""`tilefuse site`: the course, the manual and a playground, as static files that run in a browser tab."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path

from tilefuse_nb.errors import Error

_MARKER = "tilefuse-site.txt"  # lists what a build wrote, for the next one to replace


def build_site(folder: Path, own: Sequence[Path], with_solutions: bool, say: Callable[[str], None]) -> None:
    """The folder changes only once all is built. Files that no build wrote, such as `.git` or `CNAME`, stay."""
    if not all(map(find_spec, ("jupyterlite_core", "jupyterlite_pyodide_kernel", "jupyter_server", "pip"))):
        raise Error("building a site needs JupyterLite", hint='In a clone of the project, run `pip install ".[site]"`.')
    try:
        earlier = _earlier_build(folder)
        with tempfile.TemporaryDirectory(prefix="tilefuse-site-") as work:
            built = _build(Path(work), own, with_solutions, folder.resolve(), say)
            _replace(earlier, built, folder)
    except OSError as error:
        hint = "The site's folder must be one that you can write to, and your notebooks ones that you can read."
        raise Error(f"cannot use {error.filename or folder}: {error.strerror}", hint=hint) from None


def _earlier_build(folder: Path) -> list[str]:
    if (folder / _MARKER).is_file():
        listed = (folder / _MARKER).read_text().split()
        return [path.name for path in folder.iterdir() if path.name in listed]
    if folder.exists() and any(path.name[0] != "." for path in folder.iterdir()):
        raise Error(f"{folder} holds other files", hint="Name a new or empty folder, or a site that was built earlier.")
    return []


def _build(work: Path, own: Sequence[Path], with_solutions: bool, folder: Path, say: Callable[[str], None]) -> Path:
    from tilefuse_nb.site.contents import write_contents
    from tilefuse_nb.site.lite import build_lite, kernel_wheels
    from tilefuse_nb.site.playground_files import write_playground
    from tilefuse_nb.site.programs import expect_node
    from tilefuse_nb.site.runtime import download, write_runtime
    from tilefuse_nb.site.wheels import write_own_wheel

    expect_node()
    for path in write_contents(contents := work / "contents", own, with_solutions, folder):
        say(f"Left out {path}, by its name. `--solutions` would publish it.")
    say("Downloading Python for the browser…")
    pyodide, wheels = download(work)
    say("Compiling it…")
    (python := work / "python").mkdir()
    runtime = write_runtime(pyodide, [*wheels, *kernel_wheels(), write_own_wheel(python)], work, python)
    say("Building the pages…")
    build_lite(contents, wheels, runtime, work, site := work / "site")
    write_playground(site / "playground", runtime.folder.name)
    shutil.move(python, site / "pyodide")
    (site / ".nojekyll").touch()  # or GitHub Pages would turn the manual into its own pages
    return site


def _replace(earlier: Sequence[str], built: Path, folder: Path) -> None:
    names = sorted(path.name for path in built.iterdir())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("".join(f"{name}\n" for name in names))
    for path in (folder / name for name in {*earlier, *names}):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    for name in names:
        shutil.move(built / name, folder / name)
