"""Exact sums over all the iterations of a nest, without visiting them.

A tile's volume is a product with a factor for each dimension, and each factor depends on few of the loops. So each
factor is an array with an axis for every loop, long only where it matters, and the loops are summed out one by one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.analysis.operand_boxes import Axis
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import broadcast
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Index

Factor = NDArray[Any]  # an axis for each induction variable, then a picture's rows and columns
LARGEST_FACTOR = 2**23
_FAR = 2**62
_sum = partial(np.sum, dtype=np.int64)  # of bools too, which NumPy counts in the platform's width


class AccessCounts:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.loops = trace, range(len(trace.ranges))
        self._known = trace.at([])
        self.trips: list[int] = []  # the most that each loop makes
        self._conditions: list[Factor] = []  # an iteration runs where all of them hold
        self._ragged: set[int] = set()
        for number, loop in enumerate(trace.ranges):
            self._enter(trace.movers(*loop[1:]))
            trips = trace.trip_counts(number, self._known)
            self.trips.append(int(trips.max()))
            if trips.min() < self.trips[-1]:
                self._expect_room(trips.size * self.trips[-1])
                self._conditions.append(self._iterations(number) < trips)
                self._ragged.add(number)
        self._conditions += [(self.values(condition) != 0) == branch for condition, branch in trace.guards]
        self._sizes = [self.values(axis.size).clip(0) for axis in trace.axes]

    def _iterations(self, number: int) -> Factor:
        return np.arange(max(self.trips[number], 1), dtype=np.int64).reshape(
            (1,) * number + (-1,) + (1,) * (len(self.loops) - number + 1)
        )

    def _enter(self, numbers: Sequence[int]) -> None:
        self._expect_room(math.prod(self.trips[number] for number in numbers))
        for number in numbers:
            if self.trace.ranges[number].variable not in self._known:
                self.trace.enter(number, self._iterations(number), self._known)

    def _expect_room(self, elements: int) -> None:
        if elements > LARGEST_FACTOR:
            message = f"{self.trace.op} has {elements:,} uneven tiles along one dimension, which is too many to count"
            raise Error(message, self.trace.op.location, "Try the schedule on smaller shapes.")

    def _factor(self, array: Any) -> Factor:
        if np.ndim(array):
            return np.asarray(array)
        return np.full((1,) * (len(self.loops) + 2), array, np.int64 if array < 2**63 else object)

    def values(self, expression: Index) -> Factor:
        if not isinstance(expression, int):
            self._enter(self.trace.movers(expression))
        return self._factor(self.trace.evaluate(expression, self._known))

    # Sums

    def total(self, factors: Iterable[Factor], loops: Iterable[int]) -> int:
        """The sum of the factors' product over these loops, which must be all that they depend on."""
        return math.prod(int(factor.item()) for factor in self._eliminate(factors, loops, _sum))

    def largest(self, factors: Iterable[Factor], loops: Iterable[int]) -> int:
        return math.prod(int(factor.item()) for factor in self._eliminate(factors, loops, np.max))

    def _eliminate(self, factors: Iterable[Factor], loops: Iterable[int], how: Callable[..., Any]) -> list[Factor]:
        factors, left = list(factors), list(loops)

        def joint_size(loop: int) -> int:
            return math.prod(map(max, zip(*(factor.shape for factor in factors if factor.shape[loop] > 1))))

        while left:
            left.remove(loop := min(left, key=joint_size))
            self._expect_room(joint_size(loop))
            using = [factor for factor in factors if factor.shape[loop] > 1]
            factors = [factor for factor in factors if factor.shape[loop] == 1]
            if using:
                factors.append(how(reduce(np.multiply, using), axis=loop, keepdims=True))
            else:
                factors.append(self._factor(self.trips[loop] if how is _sum else min(self.trips[loop], 1)))
        return factors

    def points(self) -> int:
        """How often the op's body runs."""
        return self.total([*self._sizes, *self._conditions], self.loops)

    def tiles(self) -> int:
        """How often the op runs with anything to do."""
        return self.total(self.busy(self.loops), self.loops)

    def extremes(self, sizes: Sequence[Index]) -> tuple[int, ...]:
        """The least and the greatest volume of a box with these sizes, in the tiles that have anything to do."""
        busy, sides = self.busy(self.loops), [self.values(size).clip(0) for size in sizes]
        if not self.largest(busy, self.loops):
            return ()
        shortest = (int(side.max()) - self.largest([side.max() - side, *busy], self.loops) for side in sides)
        return math.prod(shortest), self.largest([*sides, *busy], self.loops)

    def busy(self, loops: Sequence[int]) -> list[Factor]:
        """Which iterations of these loops have anything to do, in any iteration of the others."""
        others = [loop for loop in self.loops if loop not in loops]
        return self._eliminate([*(size > 0 for size in self._sizes), *self._conditions], others, np.max)

    def iterations(self, depth: int) -> int:
        """Of the outermost `depth` loops together."""
        own = [condition for number, condition in zip(sorted(self._ragged), self._conditions) if number < depth]
        return self.total(own, range(depth))

    def coverage(self, spans: Sequence[tuple[Axis, Factor]], loops: Sequence[int]) -> Factor:
        """How many iterations of these loops hold each point of a picture, given its coordinate along each axis."""
        factors = [*(size > 0 for size in self._sizes), *self._conditions]
        for axis, at in spans:
            offset, size, stride = map(self.values, axis[:3])
            self._expect_room(math.prod(broadcast(offset.shape, size.shape, at.shape)))
            turn, rest = np.divmod(at - offset, np.where(stride == 0, 1, stride))
            factors.append((turn >= 0) & (turn < size) & (rest == 0))
        factors = self._eliminate(factors, (loop for loop in self.loops if loop not in loops), np.max)
        counts: Factor = reduce(np.multiply, self._eliminate(factors, loops, _sum), self._factor(1))
        return counts.reshape(counts.shape[-2:])

    # What one iteration of the outermost `depth` loops touches of a dimension, with all the loops inside it

    def length(self, axis: Axis, depth: int) -> Factor:
        """How many distinct indices."""
        if (regular := self._regular_length(axis, depth)) is not None:
            return self._factor(regular)
        starts, stops, sizes = self._spans(axis, depth)
        order = np.argsort(starts, axis=-1)
        starts, stops = np.take_along_axis(starts, order, -1), np.take_along_axis(stops, order, -1)
        reached = np.maximum.accumulate(stops, axis=-1)
        starts[..., 1:] = np.maximum(starts[..., 1:], reached[..., :-1])
        fresh = np.where(stops > starts, stops - starts, 0)
        return self._outer(np.minimum(fresh.sum(-1), sizes.sum(-1)))  # a strided slice is less than its span

    def bounds(self, axis: Axis, depth: int) -> tuple[Factor, Factor]:
        starts, stops, _ = self._spans(axis, depth)
        return self._outer(starts.min(-1)), self._outer(stops.max(-1))

    def _outer(self, array: Any) -> Factor:
        return np.reshape(array, np.shape(array) + (1,) * (len(self.loops) + 2 - np.ndim(array)))

    def _spans(self, axis: Axis, depth: int) -> list[Factor]:
        """Starts, stops and sizes, with the inner iterations flattened into the last axis."""
        offset, size, stride = map(self.values, axis[:3])
        moving = [loop for loop in self.loops[depth:] if max(offset.shape[loop], size.shape[loop]) > 1]
        relevant = [condition for condition in self._conditions if any(condition.shape[loop] > 1 for loop in moving)]
        runs, last = reduce(np.logical_and, relevant, size > 0), offset + (size - 1) * stride
        starts, stops = np.minimum(offset, last), np.maximum(offset, last) + 1
        parts = np.where(runs, starts, _FAR), np.where(runs, stops, 1 - _FAR), np.where(runs, size, 0)
        return [part.reshape(*part.shape[:depth], -1) for part in np.broadcast_arrays(*parts)]

    def _regular_length(self, axis: Axis, depth: int) -> int | None:
        """The closed form for equal tiles at even distances, however many there are."""
        numbers = {loop.variable: number for number, loop in enumerate(self.trace.ranges)}
        size = self.values(axis.size)
        if size.size > 1 or axis.stride != 1 or self.trace.guards:
            return None
        repeats = []  # a distance, and how often
        for atom, factor in index.terms_of(axis.offset).items():
            if all(loop < depth for loop in self.trace.movers(index.variable(atom))):
                continue
            if atom not in numbers or numbers[atom] in self._ragged:
                return None
            _, lower, _, step = self.trace.ranges[numbers[atom]]
            if not isinstance(step, int) or any(loop >= depth for loop in self.trace.movers(lower)):
                return None
            repeats.append((abs(factor * step), self.trips[numbers[atom]]))
        length = span = max(int(size.item()), 0)
        for distance, times in sorted(repeats):
            if distance < span and length < span and times > 1:
                return None
            length = length * times if distance >= span or not times else length + distance * (times - 1)
            span += distance * (times - 1)
        return length
