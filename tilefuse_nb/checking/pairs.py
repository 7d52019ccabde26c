"""Two versions of a function, and their runs on one set of inputs."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial

import numpy as np

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.checking.arithmetic import Arithmetic, Contrast
from tilefuse_nb.checking.shared_runs import MOST_BYTES, SHARED
from tilefuse_nb.interpreter.budget import Budget, Extent, extents_of
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, Sizes, either, either_along, over_tensor
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.machine import Fault, Machine, Needs
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.interpreter.scalars import converted
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp

FIRST, SECOND = 0, 1
_PATIENCE = 10**8  # the work after which a `while` is taken not to end, if the usual inputs took much less


class Precision(Enum):
    WIDE = "every float in f64"
    DECLARED = "as `run` does"
    HURRIED = "the declared types, but a large sum of 16-bit products is rounded only once"


class Pair:
    def __init__(
        self, before: FuncOp, after: FuncOp, memory: int, work: int, tick: Callable[[], None] = lambda: None
    ) -> None:
        self.functions, self._limits, self._tick = (before, after), (memory, work), tick
        self._budgets = Budget(before), Budget(after)
        self.inlined = self._budgets[FIRST].function, self._budgets[SECOND].function
        self.contrast = Contrast(*map(Arithmetic, self.inlined))
        self._needs: dict[tuple[object, ...], Needs] = {}
        self.shared = [shared.of(function) for function in self.functions] if (shared := SHARED.get()) else []
        self._overrun = 1.0  # of the work that runs took over their counts, as when lanes split into many groups
        self._may_not_end = any(module_of(function).find(WhileOp) for function in self.functions)

    def _blank(self, precision: Precision, most_work: float = math.inf) -> Machine:
        memory, work = self._limits
        machine = Machine(run_op, memory, int(min(work, most_work)), precision is Precision.WIDE, self._tick)
        machine.external, machine.is_hurried = _stand_in, precision is Precision.HURRIED
        return machine

    @property
    def screening(self) -> Precision:
        """For a first look at the declared types."""
        return Precision.HURRIED if self.contrast.sums_alike else Precision.DECLARED

    def needs(self, extents: Sequence[Extent], *precisions: Precision) -> Needs:
        """The most that a run of either program takes, so that a limit that does for one does for both."""
        precisions = precisions or (Precision.WIDE, *[self.screening] * self.contrast.differs)
        if (key := (precisions, *extents)) not in self._needs:
            every = (budget.needs(self._blank(each), extents) for budget in self._budgets for each in precisions)
            self._needs[key] = Needs(*map(max, zip(*every)))
        return self._needs[key]

    def likely_work(self, extents: Sequence[Extent]) -> float:
        """Going by the runs so far."""
        return self.needs(extents).work * self._overrun

    def note_run(self, extents: Sequence[Extent], work: float) -> None:
        self._overrun = max(self._overrun, work / max(self.needs(extents).work, 1))

    def shares_runs(self, extents: Sequence[Extent]) -> bool:
        return bool(self.shared) and self.needs(extents).memory <= MOST_BYTES

    def fits(self, extents: Sequence[Extent]) -> bool:
        return self._blank(Precision.WIDE).fits(self.needs(extents))

    def machine(
        self, extents: Sequence[Extent], precision: Precision = Precision.WIDE, is_needed: bool = True
    ) -> Machine:
        """Raises `CannotRun` if the run would pass a limit. That is lower for inputs that may keep a loop going."""
        needs = self.needs(extents) if precision is Precision.WIDE else self.needs(extents, Precision.WIDE, precision)
        patience = max(_PATIENCE, 4 * needs.work * self._overrun) if self._may_not_end and not is_needed else math.inf
        return self._blank(precision, patience).admit(needs)


class Trial:
    """One set of inputs. Each run is made when it is first asked for."""

    def __init__(self, pair: Pair, kind: str, arguments: list[Array], is_edge: bool = False) -> None:
        self.pair, self.kind, self.arguments = pair, kind, arguments
        self.is_edge = is_edge  # chosen for its values, on which the first program need not have a meaning
        self.is_needed = not is_edge  # so that there is no verdict if it cannot be run
        self.extents = extents_of(pair.functions[FIRST], arguments)
        self.batch: Sequence[list[Array]] = ()  # the inputs that may run side by side with these
        self._runs: dict[tuple[int, Precision], list[Data] | Fault] = {}

    def machine(self, precision: Precision = Precision.WIDE) -> Machine:
        return self.pair.machine(self.extents, precision, self.is_needed)

    def outcome(self, program: int, precision: Precision = Precision.WIDE) -> list[Data] | Fault:
        if precision is Precision.HURRIED and not self.pair.contrast.has_short_sums:
            precision = Precision.DECLARED
        program = FIRST if self.pair.functions[FIRST] is self.pair.functions[SECOND] else program
        if (program, precision) not in self._runs:
            try:
                self._runs[program, precision], work = self._run(program, precision)
                self.pair.note_run(self.extents, work)
            except Fault as fault:
                self._runs[program, precision] = fault.with_traceback(None)
        return self._runs[program, precision]

    def _run(self, program: int, precision: Precision) -> tuple[list[Data], float]:
        function = self.pair.functions[program]
        if self.pair.shares_runs(self.extents):
            new_machine = partial(self.machine, precision)
            return self.pair.shared[program].of(function, new_machine, self.arguments, self.batch)
        machine = self.machine(precision)
        return execute(machine, function, self.arguments), machine.spent

    def results(self, program: int, precision: Precision = Precision.WIDE) -> list[Data]:
        if isinstance(outcome := self.outcome(program, precision), Fault):
            raise outcome
        return outcome

    @property
    def fault(self) -> Fault | None:
        """Why the first program has no results."""
        return outcome if isinstance(outcome := self.outcome(FIRST), Fault) else None


def _stand_in(machine: Machine, function: FuncOp, arguments: Sequence[Data]) -> list[Data]:
    """A function with no body is some fixed pure function of its arguments. This one is smooth, and uses them all."""
    type, seed = function.function_type, zlib.crc32(function.sym_name.encode(errors="replace"))
    phase, undefined = np.asarray(seed / 2**29), None
    for number, (argument, argument_type) in enumerate(zip(arguments, type.inputs)):
        shape, axes = argument.shape(argument_type.rank), tuple(range(-argument_type.rank, 0))
        machine.reserve(argument.array.shape, len(shape))
        phase = phase + (argument.array * np.cos(_numbered(shape) + 0.7 * number + 0.3)).sum(axes)
        if argument.undefined is not None:
            undefined = either(undefined, either_along(argument.undefined, axes).squeeze(axes))
    results = []
    for number, result in enumerate(type.results):
        alike = [data.shape(result.rank) for data, other in zip(arguments, type.inputs) if other.rank == result.rank]
        if None in result.shape and not alike:
            raise CannotRun(
                f"we cannot tell the shape that {function} returns", hint="Give it a body, or a static result type."
            )
        shape = tuple(alike[0][axis] if size is None else size for axis, size in enumerate(result.shape))
        machine.reserve(phase.shape + shape, len(shape))
        spread = over_tensor(Data(phase, undefined), shape)
        wave = np.sin(spread.array + _numbered(shape) + number)
        numbers = wave if result.element.is_float else np.nan_to_num(wave * 3.99 + 5).astype(np.int64)
        results.append(Data(converted(machine, numbers, result), spread.undefined))
    return results


def _numbered(shape: Sizes) -> Array:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
