"""Reading and writing wheels, this package's own among them."""

from __future__ import annotations

import base64
import hashlib
import zipfile
from collections.abc import Mapping
from importlib.metadata import distribution
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LEFT_OUT = ("notebooks", "docs")  # the first holds the solutions
_WHEEL = b"Wheel-Version: 1.0\nGenerator: tilefuse\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def members_of(archive: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist() if not name.endswith("/")}


def write_zip(path: Path, members: Mapping[str, bytes]) -> None:
    """With no dates, so that the same members give the same file, which browsers need not fetch again."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def write_own_wheel(folder: Path) -> Path:
    """Of the code that is running, so that a site is built alike from a clone and from an install."""
    own = distribution("tilefuse-nb")
    stem = f"tilefuse_nb-{own.version}"
    paths = (path.relative_to(_PACKAGE) for path in sorted(_PACKAGE.rglob("*")) if path.is_file())
    members = {
        f"tilefuse_nb/{path.as_posix()}": (_PACKAGE / path).read_bytes()
        for path in paths
        if path.parts[0] not in _LEFT_OUT and not any(part == "__pycache__" or part[0] == "." for part in path.parts)
    }
    members |= {
        f"{stem}.dist-info/{name}": (own.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")
    }
    members[f"{stem}.dist-info/WHEEL"] = _WHEEL
    record = f"{stem}.dist-info/RECORD"
    lines = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in members.items()]
    write_zip(
        path := folder / f"{stem}-py3-none-any.whl", members | {record: "".join([*lines, f"{record},,\n"]).encode()}
    )
    return path


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
