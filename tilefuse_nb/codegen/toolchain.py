"""From C++ text to a loaded library, through the system's compiler and a cache."""

from __future__ import annotations

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from tilefuse_nb.errors import Error

# Tuned for AMD's own cores, GCC loads a vector again for each product that uses it, which halves a matmul's speed.
_X86 = ("-march=native", "-mtune=haswell", "-mprefer-vector-width=512")
_NATIVE = _X86 if platform.machine() == "x86_64" else ("-mcpu=native",)
# Nothing reads errno or the floating-point flags, and keeping them exact would stop loops from being vectorised.
CPU_FLAGS = ("-O3", *_NATIVE, "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast")
_ALWAYS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-w")
_STILL_WORKS = "The `numpy` backend works without it."
_GET_A_COMPILER = (
    "Install one: `apt install g++` on Debian, Ubuntu or WSL, `brew install gcc` on macOS, or "
    f"`conda install cxx-compiler`. If it is not called `c++`, name it in the environment variable CXX.\n{_STILL_WORKS}"
)
_GET_OPENMP = (
    "Set the environment variable CXX to a GCC (`apt install g++`, `brew install gcc`), "
    f"or give Clang its OpenMP library (`apt install libomp-dev`).\n{_STILL_WORKS}"
)


class VectorUnit(NamedTuple):
    registers: int
    bytes: int  # in each


_VECTOR_UNITS = {"__AVX512F__": VectorUnit(32, 64), "__AVX__": VectorUnit(16, 32), "__aarch64__": VectorUnit(32, 16)}


def vector_unit() -> VectorUnit:
    """Of the CPU that the compiler builds for."""
    macros = {word for line in _identity(_command(CPU_FLAGS)) for word in line.split()[1:2]}
    return next((unit for macro, unit in _VECTOR_UNITS.items() if macro in macros), VectorUnit(16, 16))


def _command(flags: Sequence[str]) -> tuple[str, ...]:
    return (*(_from_environment("CXX") or ["c++"]), *_ALWAYS, *flags, *_from_environment("CXXFLAGS"))


def build(source: str, flags: Sequence[str]) -> ctypes.CDLL:
    command = _command(flags)
    key = hashlib.sha256(repr((source, command, _identity(command))).encode()).hexdigest()
    library = platformdirs.user_cache_path("tilefuse-nb") / f"{key[:32]}.so"
    try:
        return ctypes.CDLL(str(library))
    except OSError:  # not built yet, or damaged
        _compile(command, source, library)
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        hint = f"Check that CXX and CXXFLAGS build for this Python.\n{_STILL_WORKS}"
        raise Error(f"the compiled code does not load: {error}", hint=hint) from None


def _from_environment(name: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(name, ""))
    except ValueError as error:
        raise Error(f"cannot read the environment variable {name}: {error}", hint="Check its quotes.") from None


def _run(command: Sequence[str], source: str, *flags: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [*command, *flags, "-x", "c++", "-"], input=source, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as error:
        raise Error(f"there is no C++ compiler: `{command[0]}`: {error.strerror}", hint=_GET_A_COMPILER) from None


@cache
def _identity(command: Sequence[str]) -> list[str]:
    """The predefined macros name the compiler's version and, with -march=native, every feature of this CPU."""
    return sorted(_run(command, "", "-E", "-dM").stdout.splitlines())


def _compile(command: Sequence[str], source: str, library: Path) -> None:
    """Each build has its own folder and ends in one rename, so that nobody can load half a file."""
    try:
        library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            output = os.path.join(folder, library.name)
            done = _run(command, source, "-o", output)
            if done.returncode or not os.path.exists(output):
                raise _failure(command, done.stderr, output)
            os.replace(output, library)
    except OSError as error:
        hint = "Make it writable, or name another folder in the environment variable XDG_CACHE_HOME."
        raise Error(f"cannot keep compiled code in {library.parent}: {error.strerror}", hint=hint) from None


def _failure(command: Sequence[str], messages: str, output: str) -> Error:
    """Smaller builds tell whether the compiler, OpenMP or the source is at fault."""

    def works(command: Sequence[str]) -> bool:
        probe = "void probe(int* p) {\n#pragma omp parallel\n*p = 0;\n}"
        return not _run(command, probe, "-o", output).returncode and os.path.exists(output)

    said = "\n".join(line[:200] for line in messages.splitlines()[:12])
    if works(command):
        return Error(f"`{command[0]}` rejects the generated code:\n{said}", hint="The `numpy` backend may run it.")
    if works([flag for flag in command if flag != "-fopenmp"]):
        return Error(f"`{command[0]}` has no OpenMP, which the `cpu` backend needs", hint=_GET_OPENMP)
    return Error(f"`{shlex.join(command)}` cannot build even a trivial library:\n{said}", hint=_GET_A_COMPILER)
