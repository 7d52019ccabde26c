"""From C++ text to a loaded library, through the system's compiler."""

from __future__ import annotations

import ctypes
import hashlib
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from tilefuse_nb import limits
from tilefuse_nb.backends import library_cache
from tilefuse_nb.backends.interruptible import PATIENCE
from tilefuse_nb.errors import Error

_ALWAYS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w")
_STILL_WORKS = "The `numpy` backend works without it."
_GET_A_COMPILER = (
    "Install one: `apt install g++` on Debian, Ubuntu or WSL, `xcode-select --install` on macOS, or "
    f"`conda install cxx-compiler`. If it is not called `c++`, name it in the environment variable CXX.\n{_STILL_WORKS}"
)


class BuildError(Error):
    """The compiler ran to its end, and made nothing that loads."""


def command_for(flags: Sequence[str]) -> tuple[str, ...]:
    return (*(_from_environment("CXX") or ["c++"]), *_ALWAYS, *flags, *_from_environment("CXXFLAGS"))


def _from_environment(name: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(name, ""))
    except ValueError as error:
        raise Error(f"cannot read the environment variable {name}: {error}", hint="Check its quotes.") from None


@cache
def macros(command: Sequence[str]) -> list[str]:
    """They name the compiler's version and, with -march=native, every feature of this CPU. None, if a flag is bad."""
    done = _run([*command, "-E", "-dM"], "")
    return [] if done.returncode else sorted(done.stdout.splitlines())


def built(source: str, flags: Sequence[str], again: bool = False) -> Path:
    command = command_for(flags)
    library = library_cache.path_for(hashlib.sha256(repr((source, command, macros(command))).encode()).hexdigest()[:32])
    if again or not library_cache.is_kept(library):
        with tempfile.TemporaryDirectory(prefix="tilefuse-", ignore_cleanup_errors=True) as folder:
            output = Path(folder, library.name)
            _compile(command, source, output)
            library_cache.keep(output, library)
    return library


def build(source: str, flags: Sequence[str]) -> ctypes.CDLL:
    with suppress(OSError):  # the file may be damaged
        return ctypes.CDLL(str(built(source, flags)))
    try:
        return ctypes.CDLL(str(built(source, flags, again=True)))
    except OSError as error:
        hint = f"Check that CXX and CXXFLAGS build for this Python.\n{_STILL_WORKS}"
        raise BuildError(f"the compiled code does not load: {error}", hint=hint) from None


def compiler() -> str:
    """Its name, once it has built something."""
    build("", [])
    return f"the compiler `{os.environ.get('CXX') or 'c++'}`"


def _compile(command: Sequence[str], source: str, output: Path) -> None:
    def messages(source: str) -> str | None:
        done = _run([*command, "-o", str(output)], source, TMPDIR=str(output.parent))
        return done.stderr if done.returncode or not output.exists() else None

    if (said := messages(source)) is None:
        return
    said = "\n".join(line[:200] for line in said.splitlines()[:12])
    if messages("int trivial;") is None:
        raise BuildError(f"`{command[0]}` rejects the generated code:\n{said}", hint="The `numpy` backend may run it.")
    raise BuildError(f"`{shlex.join(command)}` cannot build even a trivial library:\n{said}", hint=_GET_A_COMPILER)


def _run(command: Sequence[str], source: str, **variables: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryFile() as text:
        text.write(source.encode())
        text.seek(0)
        try:
            process = subprocess.Popen(
                [*command, "-x", "c++", "-"],
                stdin=text,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | variables,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            raise Error(f"there is no C++ compiler: `{command[0]}`: {error.strerror}", hint=_GET_A_COMPILER) from None
    deadline = time.monotonic() + limits.COMPILE_SECONDS
    with process:
        try:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    output, errors = process.communicate(timeout=PATIENCE)
                    return subprocess.CompletedProcess(command, process.returncode, output, errors)
        finally:
            if process.returncode is None:
                _end_with_children(process.pid)
    message = f"`{command[0]}` was stopped, since it had not finished after {limits.COMPILE_SECONDS} seconds"
    raise Error(message, hint=f"Unroll less, or name another compiler in CXX.\n{_STILL_WORKS}")


def _end_with_children(pid: int) -> None:
    """A compiler is only a driver, and its children do the work. They stay in our process group, and so end with it."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()  # so that it starts no more
        for child in process.children():
            _end_with_children(child.pid)
        process.kill()
