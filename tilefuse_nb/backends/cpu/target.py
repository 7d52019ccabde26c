"""What the compiler can do for this CPU: its flags, its vectors, and whether it has OpenMP."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from tilefuse_nb.backends.toolchain import BuildError, build, built, command_for, macros
from tilefuse_nb.errors import Error

# Tuned for AMD's own cores, GCC loads a vector again for each product that uses it, which halves a matmul's speed.
_X86 = ("-march=native", "-mtune=haswell", "-mprefer-vector-width=512")
_OUR_VECTORS_ONLY = ("-fno-tree-vectorize", "-fno-tree-slp-vectorize")  # simd.py says why
_FLOATS = ("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast")  # nothing reads errno or the float flags
_FLAGS = ("-O2", "-falign-loops=64", *_OUR_VECTORS_ONLY, *_FLOATS, "-pthread")
_ASK_OPENMP = """extern "C" int omp_get_max_threads();
extern "C" int threads() { return omp_get_max_threads(); }
extern "C" void start(int* n) {
#pragma omp parallel
  *n = _OPENMP;
}"""


class VectorUnit(NamedTuple):
    registers: int
    bytes: int  # in each


_VECTOR_UNITS = {"__AVX512F__": VectorUnit(32, 64), "__AVX__": VectorUnit(16, 32), "__aarch64__": VectorUnit(32, 16)}


class Target(NamedTuple):
    flags: Sequence[str]
    vector_unit: VectorUnit
    has_openmp: bool
    threads: Callable[[], int]  # for a forall that starts now


def cpu_target() -> Target:
    return _target_of(command_for(()), platform.machine().lower())


def likely_target() -> Target:
    """With no compiler to ask, four cores with AVX2."""
    try:
        return cpu_target()
    except Error:
        return Target(_FLAGS, _VECTOR_UNITS["__AVX__"], True, lambda: 4)


@cache
def _target_of(compiler: Sequence[str], machine: str) -> Target:
    """`compiler` is there so that a change to CXX or CXXFLAGS gets a new answer."""
    native = _X86 if machine in ("x86_64", "amd64") else ("-mcpu=native",)
    flags = (*_FLAGS, *native) if macros(command_for(native)) else _FLAGS  # an older Clang on a Mac has no `native`
    names = {word for line in macros(command_for(flags)) for word in line.split()[1:2]}
    unit = next((unit for macro, unit in _VECTOR_UNITS.items() if macro in names), VectorUnit(16, 16))
    with suppress(BuildError):
        built(_ASK_OPENMP, (*flags, "-fopenmp"))
        with _waiting_asleep():
            threads = build(_ASK_OPENMP, (*flags, "-fopenmp")).threads
            threads()
        return Target((*flags, "-fopenmp"), unit, True, threads)
    return Target(flags, unit, False, _threads_without_openmp)


@contextmanager
def _waiting_asleep() -> Iterator[None]:
    """Threads that spin while they wait make a call many times slower on a busy machine.

    OpenMP has no call for that, and reads its variable once, as it starts. So it is set for just that moment.
    """
    if "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    os.putenv("OMP_WAIT_POLICY", "passive")
    try:
        yield
    finally:
        os.unsetenv("OMP_WAIT_POLICY")


def _threads_without_openmp() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(wanted) if wanted.isdecimal() else 0, 1024) or os.cpu_count() or 1
