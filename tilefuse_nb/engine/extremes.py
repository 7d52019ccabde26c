"""Finding a term that was dropped from a maximum or a minimum.

Random inputs almost never show one: it matters only where it is the largest. So run both programs with a
smooth maximum, to which every term adds a little. If they then differ, halve the inputs until one element
is left that makes the difference, and make that one the largest. The real programs judge that input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.reductions import reduction_into
from tilefuse_nb.engine.data import Array, Data
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of

_SHARPNESS = 30  # a term that is 1 below the largest then counts for 1e-13 of it


class _Smooth:
    def __init__(self, sign: int) -> None:
        self.scale = sign * _SHARPNESS

    def __call__(self, left: Array, right: Array) -> Any:
        return np.logaddexp(left * self.scale, right * self.scale) / self.scale

    def reduce(self, terms: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
        scaled = terms * self.scale
        largest = np.nan_to_num(scaled.max(axis, keepdims=keepdims), posinf=0, neginf=0)
        return (np.log(np.exp(scaled - largest).sum(axis, keepdims=keepdims)) + largest) / self.scale


class _SmoothSkippingNan(_Smooth):
    def __call__(self, left: Array, right: Array) -> Any:
        return super().__call__(self._cleared(left), self._cleared(right))

    def reduce(self, terms: Array, axis: tuple[int, ...], keepdims: bool) -> Any:
        return super().reduce(self._cleared(terms), axis, keepdims)

    def _cleared(self, array: Array) -> Array:
        return np.where(np.isnan(array), -np.inf * self.scale, array)


SMOOTH = {
    "arith.maximumf": _Smooth(1),
    "arith.minimumf": _Smooth(-1),
    "arith.maxnumf": _SmoothSkippingNan(1),
    "arith.minnumf": _SmoothSkippingNan(-1),
}
RunBoth = Callable[[Sequence[Array]], tuple[list[Data], list[Data]]]


def takes_extremes(module: Op) -> bool:
    structures = (structure_of(op) for op in module.walk() if op.name in STRUCTURED_OPS)
    reductions = (
        reduction_into(structure, n) for structure in structures for n, _ in enumerate(structure.accumulators)
    )
    return any(reduction and reduction.combiner.name in SMOOTH for reduction in reductions)


def spiked_inputs(quiet: Sequence[Array], is_float: Sequence[bool], run_smoothly: RunBoth) -> Iterator[list[Array]]:
    """Inputs worth trying, if the smooth programs differ on `quiet`, which is near zero."""
    for result, (before, after) in enumerate(zip(*run_smoothly(quiet))):
        if before.array.shape != after.array.shape or before.array.dtype.kind != "f":
            continue
        differs = ~np.isclose(before.array, after.array, rtol=1e-9, atol=1e-12, equal_nan=True) & ~before.mask()
        if differs.any():
            element = np.unravel_index(np.argmax(differs), differs.shape)
            for number in (number for number, wanted in enumerate(is_float) if wanted and quiet[number].size):
                for height in (1, -1):
                    yield _narrow(quiet, number, height, run_smoothly, result, element, float(before.array[element]))
            return


def _narrow(
    quiet: Sequence[Array], number: int, height: int, run: RunBoth, result: int, element: Any, calm: float
) -> list[Array]:
    def spiked(start: int, stop: int) -> list[Array]:
        inputs = list(quiet)
        inputs[number] = quiet[number].copy()
        inputs[number].flat[start:stop] = height
        return inputs

    start, stop = 0, quiet[number].size
    while stop - start > 1:
        middle = (start + stop) // 2
        before, after = (float(results[result].array[element]) for results in run(spiked(start, middle)))
        is_culprit = abs(before - calm) > 0.1 and abs(before - after) > 1e-8
        start, stop = (start, middle) if is_culprit else (middle, stop)
    return spiked(start, stop)
