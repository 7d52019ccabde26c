"""The backends by name. To add one, write a module that defines `BACKEND`, and give it a line in the table."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from tilefuse_nb import limits, tab
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.interpreter.agreement import Agreement
from tilefuse_nb.interpreter.execution import check_limits
from tilefuse_nb.ir.nodes import Op

_MODULES = {  # each loads on first use
    "numpy": "interpreted",
    "cpu": "cpu.kernel",
    "cuda": "cuda.cupy_device",
    "cuda-sim": "cuda.simulator",
}
BACKENDS = tuple(_MODULES)


class Request(NamedTuple):
    module: Op
    function: str | None
    memory: int
    work: int
    agreement: Agreement
    is_only_read: bool = False  # then it needs no compiler and no hardware, and cannot be called


class Backend(NamedTuple):
    compile: Callable[[Request], Callable[..., Any]]  # a kernel: it takes arrays, and has a `source`
    equipment: Callable[[], str]  # what it runs on, or an `Error` that says what to install
    language: str  # of a kernel's source
    is_simulated: bool = False  # so its times say nothing about the hardware


def expect_backend(name: object) -> None:
    if name not in BACKENDS:
        hint = f"{did_you_mean(str(name), BACKENDS)} The backends are {', '.join(BACKENDS)}."
        raise Error(f"there is no `{name}` backend", hint=hint.strip())


def expect_to_run(name: str) -> None:
    """Before any long work, which the lack of a compiler would waste."""
    expect_backend(name)
    if name != "numpy":
        tab.expect_computer(f"the `{name}` backend", "a compiler")


def backend_named(name: str) -> Backend:
    expect_backend(name)
    backend: Backend = import_module(f"{__package__}.{_MODULES[name]}").BACKEND
    return backend


def make_kernel(name: str, module: Op, function: str | None, memory: int, work: int, original: Op | None = None) -> Any:
    """The arguments of each call must also fit the `original` module, from which this one was made."""
    expect_to_run(name)
    backend = backend_named(name)
    check_limits(memory, work)
    agreement = Agreement(choose_function(original, function) if original else None)
    return backend.compile(Request(module, function, memory, work, agreement))


def kernel_to_read(name: str, module: Op, function: str | None) -> Any:
    request = Request(module, function, limits.RUN_MEMORY, limits.RUN_WORK, Agreement(None), is_only_read=True)
    return backend_named(name).compile(request)
