"""Running a function on the user's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import zip_longest
from numbers import Real
from typing import Any

import numpy as np

from tilefuse_nb.analysis.symbol_table import choose_function
from tilefuse_nb.errors import Error, count, stops_in_one_line
from tilefuse_nb.hints import setting
from tilefuse_nb.interpreter.agreement import Agreement
from tilefuse_nb.interpreter.barrier_regions import runnable
from tilefuse_nb.interpreter.budget import Budget, extents_of
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, dtype_of, within_memory
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.piecewise import as_type, copied
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.interpreter.scalars import wrapped
from tilefuse_nb.interpreter.scf_rules import call
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.ir.types import shapes_agree
from tilefuse_nb.ir.verifier import listed
from tilefuse_nb.tab import IS_TAB

if IS_TAB:  # a browser has neither threads nor BLAS
    _on_one_thread: Callable[[], Any] = nullcontext
else:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    _on_one_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")

_CONVERT = "Convert the array with `.astype('{}')`."


def with_parameters(function: Op, given: Sequence[Any]) -> list[tuple[Value, Any]]:
    parameters = function.body.arguments
    if len(given) != len(parameters):
        hint = f"They are ({listed(f'{parameter}: {parameter.type}' for parameter in parameters)})."
        raise Error(f"{function} takes {count(len(parameters), 'argument')}, not {len(given)}", hint=hint)
    return list(zip(parameters, given))


def as_arguments(function: Op, given: Sequence[Any]) -> list[Array]:
    return [as_argument(parameter, value) for parameter, value in with_parameters(function, given)]


def _check_shape(parameter: Value, shape: tuple[int, ...]) -> None:
    if not shapes_agree(shape, parameter.type.shape):
        raise Error(f"{parameter} is a {parameter.type}, but the array given has the shape {shape}")


def check_as_it_is(parameter: Value, array: Any) -> None:
    """For an array that is not NumPy's to convert, such as one on a GPU. Only its shape and dtype are looked at."""
    _check_shape(parameter, tuple(array.shape))
    if array.dtype != (dtype := dtype_of(parameter.type)):
        message = f"{parameter} is a {parameter.type}, but the array given holds {array.dtype}"
        raise Error(message, hint=_CONVERT.format(dtype))


def as_argument(parameter: Value, value: Any) -> Array:
    """Floats are rounded to the parameter's type. Integers must fit it, signed or unsigned."""
    type, dtype = parameter.type, dtype_of(parameter.type)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise Error(f"{parameter} needs numbers of type {type}", hint="Pass a NumPy array, or a number for a scalar.")
    _check_shape(parameter, array.shape)
    if type.element.is_float or (array.dtype == dtype and dtype.itemsize * 8 == type.element.bits):
        with np.errstate(over="ignore"):
            return array.astype(dtype, copy=False)
    half = 2 ** (type.element.bits - 1)
    if array.dtype.kind not in "biu" or int(array.min(initial=0)) < -half or int(array.max(initial=0)) >= 2 * half:
        raise Error(f"{parameter} needs integers that fit in {type.element}", hint=_CONVERT.format(dtype))
    return wrapped(array, type)


def check_limits(memory: object, work: object) -> None:
    if not all(isinstance(limit, Real) and float(limit) > 0 for limit in (memory, work)):
        raise Error(
            "`memory` and `work` must be numbers above 0", hint=f"`memory` is in bytes: {setting('memory', '8e9')}."
        )


def execute(
    machine: Machine, function: Op, arguments: Sequence[Array], marks: Sequence[Array | None] = ()
) -> list[Data]:
    """`marks` start as the arguments' `undefined`."""
    try:
        # BLAS's threads wait for one another, which on a busy machine makes a run ten times slower.
        with np.errstate(all="ignore"), _on_one_thread(), within_memory("the run"):
            data = [
                Data(as_type(array, machine.dtype(parameter.type)), mark)
                for array, parameter, mark in zip_longest(arguments, function.body.arguments, marks)
            ]
            results = call(machine, function, data)
    except RecursionError:
        raise CannotRun("calls and loops go too deep inside one another") from None
    for result in results:  # a view of one number may stand for a huge tensor
        machine.reserve(result.array.shape, result.array.ndim)
    return results


def as_results(function: Op, arrays: Sequence[Any]) -> Any:
    """What a kernel returns: a scalar as a number, and one result alone or several in a tuple."""
    results = [array if value.type.is_tensor else array[()] for array, value in zip(arrays, function.body.yielded)]
    return results[0] if len(results) == 1 else tuple(results)


def as_tuple(results: Any) -> tuple[Any, ...]:
    """What a kernel returned, with one entry for each result."""
    return results if isinstance(results, tuple) else (results,)


class NumpyKernel:
    """A function of a program, to call with arrays."""

    def __init__(self, module: Op, function: str | None, memory: int, work: int, agreement: Agreement) -> None:
        self._module, self._function = module, choose_function(runnable(module), function)
        self._limits, self._agreement, self._budget = (memory, work), agreement, Budget(self._function)

    @property
    def source(self) -> str:
        """The NumPy backend runs the IR itself."""
        return print_op(self._module)

    @stops_in_one_line
    @within_memory("the run")
    def __call__(self, *arguments: Any) -> Any:
        """An element that the program leaves undefined comes back as NaN, or as 0 in an integer tensor."""
        inputs = as_arguments(self._function, arguments)
        self._agreement.expect(inputs)
        machine = Machine(run_op, *self._limits)
        machine.admit(self._budget.needs(machine, extents_of(self._function, inputs)))
        results = execute(machine, self._function, inputs)
        arrays = []
        for result, value in zip(results, self._function.body.yielded):
            array = copied(result.array)
            if result.undefined is not None:
                array[np.broadcast_to(result.undefined, array.shape)] = np.nan if value.type.element.is_float else 0
            arrays.append(array)
        return as_results(self._function, arrays)
