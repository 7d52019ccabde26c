"""Inputs for a check. No one kind shows every fault, so there are several."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.engine.data import Array, CannotRun, Data, Sizes, dtype_of, either, over_tensor
from tilefuse_nb.engine.machine import Machine
from tilefuse_nb.engine.scalars import wrapped
from tilefuse_nb.engine.sizes import Choice
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX, Type

MIXED, POSITIVE, NEGATIVE, SMALL = "both signs", "positive", "negative", "near zero"
INTEGER_LIMIT = 64


def shape_for(argument: Value, choice: Choice) -> Sizes:
    return tuple(
        choice[Size(argument, axis)] if size is None else size for axis, size in enumerate(argument.type.shape)
    )


def random_inputs(
    function: Op, choice: Choice, kind: str, random: np.random.Generator, integer_limit: int
) -> list[Array]:
    """Below `INTEGER_LIMIT`, integers are taken to be indices into something, and run from 0."""
    return [
        np.asarray(choice[argument])
        if argument.type == INDEX
        else _random(argument.type, shape_for(argument, choice), kind, random, integer_limit)
        for argument in function.body.arguments
    ]


def _random(type: Type, shape: Sizes, kind: str, random: np.random.Generator, integer_limit: int) -> Array:
    """Floats have few digits, so that every type holds them, and sums of their products are exact in f64."""
    element, signs = type.element, random.integers(0, 2, shape, np.int8) * 2 - 1
    if element.bits == 1:
        return np.asarray(signs > 0 if kind in (MIXED, SMALL) else (random.random(shape) < 0.99) == (kind == POSITIVE))
    sign = {POSITIVE: 1, NEGATIVE: -1}.get(kind, signs)
    if not element.is_float:
        if integer_limit < INTEGER_LIMIT:
            return wrapped(random.integers(0, integer_limit, shape), type)
        return wrapped(random.integers(1, integer_limit, shape) * sign, type)
    steps = 2 ** {"bf16": 6, "f16": 9}.get(element.text, 12)
    uniform = random.random(shape, np.float32)
    # Sizes from 1/2 to 2 keep a long product in range. The others stay below 1, where `exp` does not saturate.
    sizes = np.ceil((np.exp2(2 * uniform - 1) if kind in (POSITIVE, NEGATIVE) else uniform + 1e-7) * steps) / steps
    return np.asarray(sizes * sign / (32 if kind == SMALL else 1)).astype(dtype_of(type))


def stand_in(machine: Machine, function: Op, arguments: Sequence[Data]) -> list[Data]:
    """An external function is some fixed pure function of its arguments. This one is smooth, and uses them all."""
    type, seed = (
        function.attributes["function_type"],
        zlib.crc32(function.attributes["sym_name"].encode(errors="replace")),
    )
    phase, undefined = np.asarray(seed % 1000 / 100), None
    for number, (argument, argument_type) in enumerate(zip(arguments, type.inputs)):
        shape, axes = argument.shape(argument_type.rank), tuple(range(-argument_type.rank, 0))
        machine.reserve(argument.array.shape, len(shape))
        phase = phase + (argument.array * np.cos(_numbered(shape) + 0.7 * number + 0.3)).sum(axes)
        undefined = either(undefined, None if argument.undefined is None else argument.undefined.any(axes))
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
        results.append(
            Data(
                wave.astype(machine.dtype(result))
                if result.element.is_float
                else wrapped((wave * 3.99 + 5).astype(int), result),
                spread.undefined,
            )
        )
    return results


def _numbered(shape: Sizes) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)
