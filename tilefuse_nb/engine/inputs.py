"""Inputs for a check. No one kind shows every fault, so there are several."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.engine.data import Array, CannotRun, Data, Sizes, dtype_of, either, either_along, over_tensor
from tilefuse_nb.engine.machine import Machine
from tilefuse_nb.engine.piecewise import piecewise
from tilefuse_nb.engine.scalars import converted, wrapped
from tilefuse_nb.engine.sizes import Choice
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX, Type

MIXED, POSITIVE, NEGATIVE, SMALL = "both signs", "positive", "negative", "near zero"
WHOLE, TIED, LARGE = "small whole numbers", "ties and zeros", "large"


def shape_for(argument: Value, choice: Choice) -> Sizes:
    return tuple(
        choice[Size(argument, axis)] if size is None else size for axis, size in enumerate(argument.type.shape)
    )


def random_inputs(
    function: Op, choice: Choice, kind: str, random: np.random.Generator, below: int = 0, reach: int = 0
) -> list[Array]:
    """With `below`, integers are indices into something of that size. Large numbers go up to 2 ** `reach`."""
    arrays = []
    for argument in function.body.arguments:
        type, shape = argument.type, shape_for(argument, choice)
        if type == INDEX:
            array = np.asarray(choice[argument])
        elif below and is_countable(type):
            array = _indices(random, type, shape, below)
        else:
            array = _drawn(random, _pool(type.element, kind, reach), shape)
        arrays.append(array)
    return arrays


def _drawn(random: np.random.Generator, pool: Array, shape: Sizes) -> Array:
    blank = np.broadcast_to(0, shape)
    return np.asarray(piecewise(lambda piece: pool.take(random.integers(0, len(pool), piece.shape, np.uint16)), blank))


def _indices(random: np.random.Generator, type: Type, shape: Sizes, below: int) -> Array:
    """The last one is among them."""
    blank = np.broadcast_to(0, shape)
    array: Array = piecewise(lambda piece: wrapped(random.integers(0, below, piece.shape), type), blank)
    if array.size > 1:
        array.flat[random.integers(array.size)] = wrapped(below - 1, type)
    return array


def is_countable(type: Type) -> bool:
    """Whether an argument's elements may be indices. A lone `index` gets its values from sizes.py."""
    return type.element.is_integer and type.element.bits > 1 and type != INDEX


@lru_cache
def _pool(element: Type, kind: str, reach: int) -> Array:
    """The numbers to draw from. Floats have few digits, so that sums of their products are exact in f64."""
    dtype, signs = dtype_of(element), {POSITIVE: [1], NEGATIVE: [-1]}.get(kind, [1, -1])
    if element.bits == 1:
        trues = {POSITIVE: 99, NEGATIVE: 1}.get(kind, 50)
        return np.arange(100) < trues
    if kind in (WHOLE, TIED, LARGE):
        powers = np.arange(min(reach, 15) if element.text == "f16" else reach)
        large = np.outer(2.0**powers, np.arange(9, 17) / 8).ravel()
        numbers = np.outer(signs, {WHOLE: [1], TIED: [0, 1, 1]}.get(kind, large)).ravel()
        return numbers.astype(dtype) if element.is_float else wrapped(numbers.astype(np.int64), element)
    if not element.is_float:
        return wrapped(np.outer(signs, np.arange(kind != MIXED, 64)).ravel(), element)
    steps = 2 ** {"bf16": 6, "f16": 9}.get(element.text, 12)
    sizes = np.arange(1, steps + 1) / steps  # up to 1, where `exp` does not saturate
    if len(signs) == 1:  # from 1/2 to 2, which keeps a long product in range
        sizes = np.round(np.exp2(2 * sizes - 1 - 1 / steps) * steps) / steps
    return (np.outer(signs, sizes).ravel() / (32 if kind == SMALL else 1)).astype(dtype)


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
