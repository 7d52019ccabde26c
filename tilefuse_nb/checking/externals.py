"""What a check puts in place of a function that is declared, and has no body."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np

from tilefuse_nb.interpreter.data import Array, CannotRun, Data, Sizes, either, either_along, over_tensor
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.scalars import converted
from tilefuse_nb.ir.nodes import Op


def stand_in(machine: Machine, function: Op, arguments: Sequence[Data]) -> list[Data]:
    """An external function is some fixed pure function of its arguments. This one is smooth, and uses them all."""
    type, name = function.attributes["function_type"], function.attributes["sym_name"]
    seed = zlib.crc32(name.encode(errors="replace"))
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
        numbers = wave if result.element.is_float else (wave * 3.99 + 5).astype(int)
        results.append(Data(converted(machine, numbers, result), spread.undefined))
    return results


def _numbered(shape: Sizes) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)
