"""What a sweep's worker does with one candidate: compile it, and later time it."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, dtype_of
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.types import Type
from tilefuse_nb.sweeping.grid import Point
from tilefuse_nb.sweeping.rows import Row
from tilefuse_nb.timing import seconds
from tilefuse_nb.tuning.nests import Extents

_ANY_MEMORY = 2**40  # whoever asks for a time means the kernel to run


@dataclass(frozen=True)
class Measurement:
    """A point has a `task`, which picks a program, and a `script` for that."""

    programs: Sequence[Program]
    sizes: Sequence[Sequence[Extents | int]]  # of each one's arguments
    backend: str

    def judge(self, point: Point) -> Iterator[Row]:
        try:
            self._compiled(point)  # many at once; `time` will find the code in the cache
            yield {"status": "unchecked"}
        except Error as error:
            yield {"status": "refused", "message": error.message}

    def time(self, point: Point) -> Iterator[Row]:
        number, random = int(str(point["task"])), np.random.default_rng(0)
        (function,) = self.programs[number]._module.find(FuncOp)
        arguments = [
            _sample(each.type, size, random) for each, size in zip(function.body.arguments, self.sizes[number])
        ]
        try:  # other programs only ever slow a call down, so a low time says more than the median
            yield {
                "seconds": statistics.quantiles(seconds(self._compiled(point), arguments), n=4, method="inclusive")[0]
            }
        except Error as error:
            yield {"message": error.message}

    def _compiled(self, point: Point) -> Any:
        program = self.programs[int(str(point["task"]))]
        return program.transform(str(point["script"])).compile(self.backend, memory=_ANY_MEMORY)


def _sample(type: Type, size: Extents | int, random: np.random.Generator) -> Array:
    """An integer may be an index, so it is 0. Floats are positive, so that roots and logarithms are numbers."""
    dtype = dtype_of(type)
    if isinstance(size, int) or not (type.element.is_float or type.element.bits == 1):
        return np.full(() if isinstance(size, int) else size, size if isinstance(size, int) else 0, dtype)
    numbers = np.asarray(random.random(size, np.float32))
    return np.asarray((numbers / 8 + 1 / 64 if type.element.is_float else numbers < 0.5), dtype)
