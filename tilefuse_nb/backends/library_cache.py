"""The folder of built code. It holds only whole files, and drops those that have gone unused for longest."""

from __future__ import annotations

import os
import shutil
import time
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs

from tilefuse_nb import limits
from tilefuse_nb.errors import Error

_ABANDONED = 3600  # seconds, after which nobody can still be writing it


def path_for(key: str) -> Path:
    return platformdirs.user_cache_path("tilefuse-nb") / f"{key}.so"


def is_kept(library: Path) -> bool:
    """Asking counts as a use."""
    with suppress(OSError):
        os.utime(library)
    return os.path.exists(library)


def keep(built: Path, library: Path) -> None:
    """It ends in one rename, so that nobody can load half a file."""
    part = library.with_suffix(f".{uuid.uuid4().hex}.part")
    try:
        library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.copy(built, part)
        os.replace(part, library)
    except OSError as error:
        hint = "Make it writable, or name another folder in the environment variable XDG_CACHE_HOME."
        raise Error(f"cannot keep compiled code in {library.parent}: {error.strerror}", hint=hint) from None
    finally:
        _remove(part)
    _prune(library)


def _prune(newest: Path) -> None:
    entries = []
    for entry in os.scandir(newest.parent):
        with suppress(OSError):  # another process may be pruning too
            entries.append((entry.stat().st_mtime, entry.stat().st_size, entry.name))
    total = 0
    for used, size, name in sorted(entries, reverse=True):
        total += size
        is_stale = total > limits.CACHE_BYTES if name.endswith(".so") else used < time.time() - _ABANDONED
        if is_stale and name != newest.name:
            _remove(newest.with_name(name))


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
