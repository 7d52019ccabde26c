"""`time`: schedules side by side on a backend, each checked before it is timed."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.open_sizes import Wanted, by_name
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.api import Program, check
from tilefuse_nb.backends.compiled import CompiledKernel
from tilefuse_nb.backends.cuda.kernel import CudaKernel
from tilefuse_nb.backends.registry import backend_named, expect_to_run
from tilefuse_nb.checking.kernels import Reference
from tilefuse_nb.checking.signatures import Pairing, Version, versions_of
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.costs.account import account_of
from tilefuse_nb.errors import Error, Unavailable, stops_in_one_line
from tilefuse_nb.interpreter.barrier_regions import runnable
from tilefuse_nb.interpreter.data import Array, dtype_of
from tilefuse_nb.interpreter.execution import NumpyKernel, as_tuple, check_limits
from tilefuse_nb.interpreter.machine import Fault
from tilefuse_nb.lineage import Lineage, forced_steps
from tilefuse_nb.viz.wording import listed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kernel = Callable[..., Any]

SIMULATED = " These are a simulator's times, and say nothing about a GPU."
_WARM_UP, _MEASURE = 0.05, 0.2  # seconds
_FEWEST_CALLS, _MOST_CALLS = 5, 200
_SHORTEST = 1e-9  # a GPU that is given no work may report no time
_ANY_WORK = 10**15  # whoever asks for a time means the program to run


class Timing(NamedTuple):
    name: str
    seconds: float  # the median
    fastest: float
    slowest: float
    gflops: float  # the first program's arithmetic over the median, so recomputation earns nothing
    gbps: float  # the bytes of the arguments and results over the median


@dataclass(frozen=True, repr=False)
class Timings:
    """A row for each schedule, and the last for the peer. As a cell's value it is a bar chart."""

    rows: tuple[Timing, ...]
    backend: str
    _doubts: Mapping[str, str]  # why the checker could not run a schedule

    def __repr__(self) -> str:
        width = max(len(row.name) for row in self.rows)
        lines = [
            f"{row.name:{width}}  {row.seconds * 1e3:9.3f} ms ({row.fastest * 1e3:.3f} to {row.slowest * 1e3:.3f})"
            f"  {row.gflops:9.2f} GFLOP/s  {row.gbps:8.2f} GB/s"
            for row in self.rows
        ]
        return "\n".join([self._caption, *lines, *(f"{name}: {why}" for name, why in self._doubts.items())])

    @property
    def _caption(self) -> str:
        is_simulated = backend_named(self.backend).is_simulated
        caption = f"On {self.backend}, each result checked first." + SIMULATED * is_simulated
        return caption + f"\nNot checked for races and bounds: {listed([*self._doubts], 3)}." * bool(self._doubts)

    def figure(self) -> Figure:
        """GFLOP/s and GB/s as bars, with the range of the calls."""
        from tilefuse_nb.viz.speeds import speed_chart

        return speed_chart(self.rows, self._caption)

    def _repr_png_(self) -> bytes | None:
        try:
            from tilefuse_nb.viz.figure import small_png
        except Unavailable:  # the table is shown
            return None
        return small_png(self.figure())


@stops_in_one_line
def time(
    programs: Program | Mapping[str, Program],
    *,
    backend: str = "cpu",
    peer: Kernel | None = None,
    function: str | None = None,
    inputs: Sequence[Any] | None = None,
    sizes: Wanted = None,
    memory: int = limits.RUN_MEMORY,
    work: int = limits.RUN_WORK,
) -> Timings:
    """Time schedules of one program, given by name, beside a peer. A wrong result or a race is an `Error`.

    All are compared with the program that the first was made from. `peer` is a function that computes the same; on
    `cuda` it gets CuPy arrays. Without one, a plain product of two matrices stands beside BLAS or cuBLAS, and
    anything else beside the `numpy` backend on that first program. `work` limits the check of each schedule.
    """
    expect_to_run(backend)
    is_simulated = backend_named(backend).is_simulated
    check_limits(memory, work)
    named = dict(programs) if isinstance(programs, Mapping) else {"schedule": programs}
    if not named or not all(isinstance(program, Program) for program in named.values()):
        raise Error("time takes programs", hint='Give one, or several by name: `time({"plain": a, "tiled": b})`.')
    if not (peer is None or callable(peer)):
        raise Error(f"the peer must be a function, not a {type(peer).__name__}", hint="For example, `np.matmul`.")
    original = next(iter(named.values()))._original
    first = _version(original, function)
    chosen = first.function
    with _not_timed(next(iter(named)), Fault):
        reference = Reference(chosen, inputs, by_name([chosen], sizes), memory, _ANY_WORK)
    arguments = reference.arguments
    compare, doubts = partial(check, function=function, memory=memory, work=work), dict[str, str]()
    for name, program in named.items():
        with _not_timed(name):
            if forced_steps(program):
                _expect_cleared(program, partial(compare, inputs=inputs))
            own = Pairing(first, _version(program._original, function)).second_arguments(arguments, reference.results)
            if doubt := _doubt(program, original, partial(compare, inputs=own)):
                doubts[str(name)] = doubt
    runners: list[tuple[str, Kernel]] = [
        (str(name), program.compile(backend, function=function, memory=memory, work=_ANY_WORK))
        for name, program in named.items()
    ]
    gpu = kernel if isinstance(kernel := runners[0][1], CudaKernel) and not is_simulated else None
    if peer:
        runners.append((getattr(peer, "__name__", "peer"), peer))
    elif _is_matmul(reference):
        runners.append(("cuBLAS" if gpu else "NumPy's BLAS", np.matmul))  # which hands CuPy's arrays to CuPy
    else:
        runners.append(("NumPy, op by op", original.compile(function=function, memory=memory, work=_ANY_WORK)))

    arithmetic = account_of(chosen, reference.sizes).cost.arithmetic
    results = zip(reference.result_sizes, chosen.body.yielded)
    moved = sum(a.nbytes for a in reference.arguments) + sum(n * dtype_of(value.type).itemsize for n, value in results)
    rows = []
    for (name, kernel), program in zip_longest(runners, named.values()):
        device = None if isinstance(kernel, NumpyKernel) else gpu
        run, own = partial(_from_host, kernel, device), arguments
        try:
            with _not_timed(name):
                if program and (pairing := Pairing(first, _version(program, function))).has_buffers:
                    own = pairing.second_arguments(arguments, reference.results)
                    run = partial(_in_the_first_form, pairing, partial(run, *own), own)
                mismatch = reference.mismatch(run)
        except Exception as error:
            if isinstance(error, Error) or kernel is not peer:
                raise
            hint = f"It is called with the program's arguments: {', '.join(map(str, chosen.body.arguments))}."
            raise Error(f"the peer `{name}` raised {type(error).__name__}: {error}", hint=hint) from error
        if mismatch:
            hint = "Each must compute what the first program does. `check` finds the step that breaks a schedule."
            raise Error(f"`{name}` is not timed, because {mismatch}", hint=hint)
        times = seconds(kernel, own, device)
        median = statistics.median(times)
        rows.append(Timing(name, median, min(times), max(times), arithmetic / median / 1e9, moved / median / 1e9))
    return Timings(tuple(rows), backend, doubts)


def _version(program: Program, function: str | None) -> Version:
    return versions_of(program._module)[choose_function(program._module, function)]


def _in_the_first_form(pairing: Pairing, run: Kernel, own_arguments: Sequence[Array], *_: Array) -> tuple[Any, ...]:
    """A bufferized program may leave a result in an argument, or return a destination besides."""
    results = pairing.second_results(own_arguments, as_tuple(run()))
    return tuple(results[: len(pairing.versions[0].function.body.yielded)])


@contextmanager
def _not_timed(name: str, caught: type[Error] = Error) -> Iterator[None]:
    try:
        yield
    except caught as error:
        hint = error.hint or "All are given the arguments of the first program."
        raise Error(f"`{name}` is not timed, because {error.message}", error._location, hint) from None


def _expect_cleared(program: Program, compare: Callable[..., Verdict]) -> None:
    """A forced step is wrong until a whole check says otherwise: one set of inputs may well miss its fault."""
    if not (verdict := compare(program._original, program)):
        _expect_no_finding(program, verdict)
        forced = forced_steps(program)[0]
        raise Error(f"no check clears a step that was {forced.message}", forced.location, verdict.headline)


def _doubt(program: Program, first: Program, compare: Callable[..., Verdict]) -> str:
    """A kernel that races may give the right result, so the checker runs each schedule. Returns why it could not.

    Only the work of scripts may go unchecked, since they refuse what they cannot show to be right. What was written by
    hand has to run, as the `first` program already has.
    """
    original, doubt = program._original, ""
    if program is not original:
        # A proof needs no work, and a check in stages little. Either is far quicker than one run of a large schedule.
        is_online = any(step._is_online for each in program._lineage for step in each.steps)
        quick = compare(original, program, inputs=None, **({} if is_online else {"work": 1}))
        if verdict := quick or compare(original, program):
            return ""
        _expect_no_finding(program, verdict)
        doubt = verdict.headline
    if original is not first and not (verdict := compare(original, original, work=_ANY_WORK)):
        _expect_no_finding(original, verdict)
        raise Error("it could not be checked for races", hint=verdict.headline)
    return doubt


def _expect_no_finding(program: Program, verdict: Verdict) -> None:
    if verdict.status == "differs":
        step, cause = verdict.step, str(verdict.findings[0]).removeprefix("already in the first program, ")
        hint = (
            f"This step breaks it. {Lineage(program).blame(verdict)}"
            if step
            else "`check` has the inputs that show it."
        )
        raise Error(f"it is wrong: {cause.removesuffix('.')}", step and step._location, hint.strip())


def sample_arguments(
    program: Program, function: str | None = None, sizes: Wanted = None, memory: int = limits.RUN_MEMORY
) -> list[Array]:
    """Random inputs on which the program has a meaning."""
    chosen = choose_function(runnable(program._original._module), function)
    return Reference(chosen, None, by_name([chosen], sizes), memory, _ANY_WORK).arguments


def seconds(kernel: Kernel, arguments: Sequence[Any], gpu: CudaKernel | None = None) -> list[float]:
    """The times of some calls, after a warm-up. On a GPU the arguments are there already, and it keeps the time."""
    if isinstance(kernel, CompiledKernel):
        stopwatch = kernel._stopwatch(arguments)
    elif gpu:
        stopwatch = partial(gpu._device.seconds, partial(kernel, *gpu._keep_on_device(arguments)))
    else:
        stopwatch = partial(_on_the_host, partial(kernel, *arguments))

    def calls(fewest: int, duration: float) -> list[float]:
        times: list[float] = []
        while len(times) < fewest or (sum(times) < duration and len(times) < _MOST_CALLS):
            times.append(max(stopwatch(), _SHORTEST))
        return times

    calls(1, _WARM_UP)
    return calls(_FEWEST_CALLS, _MEASURE)


def _on_the_host(call: Kernel) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _is_matmul(reference: Reference) -> bool:
    """By what the program does, however it is written."""
    match reference.arguments:
        case [left, right] if left.ndim == right.ndim == 2 and left.dtype == right.dtype:
            has_blas = left.dtype.name in ("float32", "float64")
            fits = left.shape[1] == len(right) and reference.result_sizes == [len(left) * right.shape[1]]
            return has_blas and fits and not reference.mismatch(np.matmul)
    return False


def _from_host(kernel: Kernel, gpu: CudaKernel | None, *arguments: Array) -> Any:
    """Copies, since a peer may write to its arguments."""
    if not gpu:
        return kernel(*(argument.copy() for argument in arguments))
    device, results = gpu._device, as_tuple(kernel(*gpu._keep_on_device(arguments)))
    return tuple(device.download(result) if device.owns(result) else result for result in results)
