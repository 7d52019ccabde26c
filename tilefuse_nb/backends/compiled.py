"""What the compiled backends share: lowering a function, and taking a call's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.barriers_as_foralls import without_barriers
from tilefuse_nb.analysis.bounds import Variable
from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.backends.lowering.bufferize import lower
from tilefuse_nb.backends.lowering.statements import Buffer
from tilefuse_nb.backends.registry import Request
from tilefuse_nb.desugaring import desugared
from tilefuse_nb.errors import Error, stops_in_one_line
from tilefuse_nb.hints import setting
from tilefuse_nb.interpreter.data import CannotRun, dtype_of
from tilefuse_nb.interpreter.execution import as_argument, as_results, check_as_it_is, with_parameters
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.nodes import Op


def out_of_memory(memory: int) -> CannotRun:
    return CannotRun(
        f"the results and temporaries need more memory than there is, or than the limit of {memory:,} bytes",
        hint=f"Raise it with {setting('memory')}, or fuse the temporaries away.",
    )


def private_copy(module: Op, function: str | None, has_barriers: bool, ops: dict[Op, Op] | None = None) -> FuncOp:
    """Of a function, in core ops, for lowering to edit. `ops` gets the copy of each op."""
    copy = desugared(module, ops=ops)
    copy = module.clone({}, ops) if copy is module else copy
    return choose_function(copy if has_barriers else without_barriers(copy), function)


class CompiledKernel:
    """A function of a program as native code, to call with arrays."""

    _source: str

    def __init__(self, request: Request, is_gpu: bool) -> None:
        self._function = private_copy(request.module, request.function, has_barriers=is_gpu)
        self._lowered = lower(self._function, loads_vectors=is_gpu)
        self._memory, self._agreement = request.memory, request.agreement

    @property
    def source(self) -> str:
        """The text that is compiled."""
        return self._source

    @stops_in_one_line
    def __call__(self, *arguments: Any) -> Any:
        """An element that the program leaves undefined comes back as whatever the memory held."""
        return as_results(self._function, self._run(arguments))

    def _run(self, given: Sequence[Any]) -> list[Any]:
        raise NotImplementedError

    def _stopwatch(self, arguments: Sequence[Any]) -> Callable[[], float]:
        """A function that runs the kernel once, and returns the seconds that it took without any transfer."""
        raise NotImplementedError

    def _arguments(
        self, given: Sequence[Any], is_on_device: Callable[[object], bool] = lambda _: False
    ) -> dict[Buffer | Variable, Any]:
        """A value for each of the lowered function's parameters, in their order."""
        values: dict[Buffer | Variable, Any] = {}
        for lowered, (parameter, value) in zip(self._lowered.arguments, with_parameters(self._function, given)):
            if is_on_device(value):
                check_as_it_is(parameter, value)
            if isinstance(lowered, Buffer):
                values[lowered] = value if is_on_device(value) else as_argument(parameter, value)
            else:
                number = as_argument(parameter, value.item() if is_on_device(value) else value)
                values[lowered] = number.astype(dtype_of(lowered.type))[()]
        self._agreement.expect(list(values.values()))
        for size, (argument, axis) in self._lowered.sizes.items():
            values[size] = np.int64(values[self._lowered.arguments[argument]].shape[axis])
        values.update(self._lowered.constants.items())
        return values

    def _error(self, number: int) -> Error:
        error = self._lowered.errors[number - 1]
        return Error(error.message, error._location, error.hint)
