"""Reading a user's file, for the command and for the magics."""

from __future__ import annotations

from pathlib import Path

from tilefuse_nb.errors import Error


def file_text(path: str) -> str:
    try:
        return decoded(Path(path).expanduser().read_bytes(), path)
    except (OSError, RuntimeError) as error:  # RuntimeError is for `~name` with no such user
        cause = getattr(error, "strerror", None) or error
        raise Error(f"cannot read {path}: {cause}", hint=f"Paths are relative to {Path.cwd()}.") from None


def decoded(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        hint = (
            "Save it as UTF-8. Windows PowerShell's `>` writes UTF-16, which\n"
            "`(Get-Content FILE) | Set-Content -Encoding utf8 FILE` converts.\n"
            "If it is MLIR bytecode, `mlir-opt FILE` prints it as text."
        )
        raise Error(f"{name} is not UTF-8 text", hint=hint) from None
