"""The Python that runs in the tab: Pyodide from npm and wheels from pip, compiled ahead so that a page starts fast."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jupyterlite_pyodide_kernel.constants import PYODIDE_CDN_URL, PYODIDE_VERSION  # type: ignore[import-untyped]

from tilefuse_nb.site.programs import run
from tilefuse_nb.site.wheels import members_of, write_zip

_HERE = Path(__file__).parent
_CORE = ("pyodide.mjs", "pyodide.asm.mjs", "pyodide.asm.wasm")
_STDLIB, _LOCK = "python_stdlib.zip", "pyodide-lock.json"
_UNUSED = re.compile(
    r"^[^/]*\.data/|/tests/|/django-stubs/|/typeshed/third_party/|^numpy/.*\.[ah]$"
)  # each slows a start
_ONLINE = "The build downloads it, through the index or mirror that `{}` is set to use."


class Runtime(NamedTuple):
    folder: Path  # named for its contents, so that no browser mixes the files of two builds
    packages: list[str]  # those that it holds


class Downloads(NamedTuple):
    pyodide: Path
    wheels: list[Path]


def download(work: Path) -> Downloads:
    run("get Pyodide", "npm", "pack", f"pyodide@{PYODIDE_VERSION}", folder=work, hint=_ONLINE.format("npm"))
    (pyodide := work / "pyodide").mkdir()
    with tarfile.open(work / f"pyodide-{PYODIDE_VERSION}.tgz") as archive:
        for name in (*_CORE, _STDLIB, _LOCK):
            member = archive.extractfile(f"package/{name}")
            assert member
            (pyodide / name).write_bytes(member.read())
    info = json.loads((pyodide / _LOCK).read_bytes())["info"]
    target = ["--platform", f"pyemscripten_{info['abi_version']}_wasm32", "--python-version", info["python"]]
    command = ["-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest=wheels", *target]
    run(
        "get the tab's packages",
        sys.executable,
        *command,
        "-r",
        _HERE / "packages.txt",
        folder=work,
        hint=_ONLINE.format("pip"),
    )
    return Downloads(pyodide, sorted((work / "wheels").iterdir()))


def write_runtime(pyodide: Path, wheels: Sequence[Path], work: Path, parent: Path) -> Runtime:
    """Pyodide's other packages stay listed, at its own address, for a cell that imports one."""
    (folder := work / "runtime").mkdir()
    for name in _CORE:
        shutil.copy(pyodide / name, folder)
    _write_compiled(pyodide, wheels, work / "unpacked", folder)
    lock = json.loads((pyodide / _LOCK).read_bytes())
    for entry in lock["packages"].values():
        entry["file_name"] = f"{PYODIDE_CDN_URL}/{entry['file_name']}"
    own = {entry["name"]: entry for entry in (_entry(folder / wheel.name) for wheel in wheels)}
    lock["packages"] |= own
    (folder / _LOCK).write_text(json.dumps(lock))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.iterdir()))).hexdigest()
    return Runtime(Path(shutil.move(folder, parent / digest[:12])), list(own))


def _write_compiled(pyodide: Path, wheels: Sequence[Path], unpacked: Path, folder: Path) -> None:
    """Compiling the source at each start would take longer than all the rest."""
    places = {pyodide / _STDLIB: unpacked / "stdlib", **dict.fromkeys(wheels, unpacked / "packages")}
    names = {archive: _unpack(archive, place) for archive, place in places.items()}
    names[pyodide / _STDLIB].append(Path(shutil.copy(_HERE / "sitecustomize.py", unpacked / "stdlib")).name)
    hint = "It needs Node.js 20 or later."
    run("run Pyodide", "node", _HERE / "precompile.mjs", pyodide, unpacked, folder=unpacked, hint=hint)
    compiled = {path: _source_of(path) for path in unpacked.rglob("*.pyc")}
    for archive, place in places.items():
        sources = {place / name for name in names[archive]}
        files = sorted(sources | {path for path, source in compiled.items() if source in sources})
        write_zip(folder / archive.name, {path.relative_to(place).as_posix(): path.read_bytes() for path in files})


def _source_of(bytecode: Path) -> Path:
    folder = bytecode.parents[bytecode.parent.name == "__pycache__"]
    return folder / f"{bytecode.name.partition('.')[0]}.py"


def _unpack(archive: Path, place: Path) -> list[str]:
    members = {name: content for name, content in members_of(archive).items() if not _UNUSED.search(name)}
    for name, content in members.items():
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (place / name).write_bytes(content)
    return list(members)


def _entry(wheel: Path) -> dict[str, Any]:
    """All are loaded at the start, so none has to name its imports or its dependencies."""
    name, version, *_ = wheel.name.split("-")
    return {
        "name": name.lower().replace("_", "-"),
        "version": version,
        "file_name": wheel.name,
        "sha256": hashlib.sha256(wheel.read_bytes()).hexdigest(),
        "package_type": "package",
        "install_dir": "site",
        "imports": [],
        "depends": [],
    }
