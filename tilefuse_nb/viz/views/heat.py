"""How often each element of a producer's result is computed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, product

import numpy as np

from tilefuse_nb.analysis.operand_boxes import Axis
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.account import is_copy, op_costs
from tilefuse_nb.costs.dataflow import advancing_loops
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import cuts_around, nearest
from tilefuse_nb.viz.views.operands import operands_of
from tilefuse_nb.viz.wording import Bounds

_CELLS = 17  # along a side of a heat map: 8 tiles and their halos, and one more
_CUTS = (1024, 256, 64)  # along a side, before neighbours that are computed equally often are joined
_COPIES = 8

Cells = list[tuple[Bounds, int]]


class Producer:
    """An op, with the copies of it that fusion made for other uses."""

    def __init__(self, subject: Subject, op: Op) -> None:
        self.op, self._traces, counts = op, subject.traces(op), subject.counts(op)
        operands = operands_of(subject, counts.trace, [0] * len(counts.loops))
        self.operand = next(number for number, operand in enumerate(operands) if operand.access.role != "reads")
        self.result = operands[self.operand]
        twins = [other for other in subject.ops if other.location == op.location and other is not op][:_COPIES]
        self._all_counts = [counts, *(other for other in map(subject.counts, twins) if self._is_alike(counts, other))]
        self.copies = [each.trace.op for each in self._all_counts]
        costs = [cost for _, cost in op_costs(self._all_counts, self._traces)]
        axes = zip(counts.trace.axes, counts.trace.iterators)
        terms = max(math.prod(int(counts.length(axis, 0).item()) for axis, kind in axes if kind != "parallel"), 1)
        self.computed = sum(cost.computed for cost in costs) // terms  # elements, counting each time
        self.distinct = sum(cost.distinct for cost in costs) // terms

    def _is_alike(self, counts: AccessCounts, other: AccessCounts) -> bool:
        return is_copy(counts, other) and len(self._axes(counts)) == len(self._axes(other))

    def _axes(self, counts: AccessCounts) -> list[Axis]:
        return counts.trace.accesses[self.operand].axes

    def _repeating_loops(self, counts: AccessCounts) -> list[int]:
        """A loop that steps through a reduction finishes an element, and one that brings new inputs replaces it."""
        trace = counts.trace

        def movers(kind: str) -> set[int]:
            used = trace.inputs_of(*(axis.offset for axis, own in zip(trace.axes, trace.iterators) if own == kind))
            return {number for number, loop in enumerate(trace.ranges) if loop.variable in used}

        others = {*advancing_loops(trace, self._traces), *(movers("reduction") - movers("parallel"))}
        return [number for number in counts.loops if number not in others]

    def cells(self, focus: Bounds) -> Cells:
        """As much of the result as can be counted at once, around the focus and in its first plane."""
        for cuts in _CUTS:
            with suppress(Error):
                return self._cells(focus, cuts)
        return self._cells(focus, _CELLS)

    def _cells(self, focus: Bounds, cuts: int) -> Cells:
        shown, edges = self.result.axes, [[start, start + 1] for start, _ in focus]
        is_small = all(self.result.shape[axis] <= _CELLS for axis in shown)  # then each element gets its own number
        for axis in shown:
            spans = [
                np.broadcast_arrays(*map(counts.values, self._axes(counts)[axis][:3])) for counts in self._all_counts
            ]
            offsets, sizes, strides = (np.concatenate(parts, axis=None) for parts in zip(*spans))
            edges[axis] = cuts_around(
                focus[axis][0], self.result.whole[axis], offsets, sizes, strides * (not is_small), cuts
            )
        heat = np.zeros([1, 1, *(len(edges[axis]) - 1 for axis in shown)][-2:], np.int64)
        for counts in self._all_counts:
            heat += self._coverage(counts, edges)
        for side, axis in zip((1, 0), reversed(shown)) if not is_small else ():
            changes = np.flatnonzero(np.diff(heat, axis=side, prepend=-1).any(1 - side))
            joined = [*(edges[axis][change] for change in changes), edges[axis][-1]]
            first, edges[axis] = nearest(joined, focus[axis][0], _CELLS)
            heat = heat.take(changes[first : first + _CELLS], side)
        return list(zip(product(*map(pairwise, edges)), heat.ravel().tolist()))

    def _coverage(self, counts: AccessCounts, edges: Sequence[Sequence[int]]) -> np.ndarray:
        loops, columns = (1,) * len(counts.loops), self.result.axes[-1:]
        starts = [
            np.reshape(each[:-1], (*loops, 1, -1) if [n] == columns else (*loops, -1, 1))
            for n, each in enumerate(edges)
        ]
        return counts.coverage(list(zip(self._axes(counts), starts)), self._repeating_loops(counts))
