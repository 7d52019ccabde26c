"""Structured ops: their loops become lanes, and their body runs once on whole arrays.

A reduction that is a plain sum, product, minimum or maximum is lanes too, and is then reduced by NumPy; a
sum of products goes to `matmul`. Any other loop that comes back to an element runs step by step.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.reductions import Reduction, reduction_into
from tilefuse_nb.interpreter import scalars
from tilefuse_nb.interpreter.data import Array, Data, broadcast, last_axes, with_axes
from tilefuse_nb.interpreter.lanes import positions
from tilefuse_nb.interpreter.machine import STEP_COST, Machine, Rules
from tilefuse_nb.interpreter.memref_rules import on_buffers
from tilefuse_nb.interpreter.piecewise import copied
from tilefuse_nb.interpreter.reducing import reduce_lanes
from tilefuse_nb.interpreter.slicing import Place, read
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.scalar import AddOp, MulOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp, Structure

RULES = Rules()


class _Plan(NamedTuple):
    structure: Structure
    lanes: list[int]  # the loops that become lanes
    reductions: dict[int, Reduction]  # by output, where NumPy does the reducing


def plan_of(op: LinalgOp, folded: bool = False) -> _Plan:
    structure = op.structure
    loops, outputs = range(len(structure.iterators)), structure.output_maps
    varying = outputs if folded else [map.with_results(filter(dims_in, map.results)) for map in outputs]  # `sum[i, 0]`
    if all(map.is_projected_permutation for map in varying):
        reduced = [n for n, map in enumerate(varying) if len(map.results) < len(loops) or folded]
        reductions = {n: reduction for n in reduced if (reduction := reduction_into(structure, n))}
        if len(reductions) == len(reduced):
            return _Plan(structure, list(loops), reductions)

    def is_free(loop: int, map: AffineMap) -> bool:
        return loop in map.positions and sum(loop in dims_in(result) for result in map.results) == 1

    return _Plan(structure, [loop for loop in loops if all(is_free(loop, map) for map in outputs)], {})


_folded_plan = partial(plan_of, folded=True)


def domain_at_run_time(machine: Machine, op: LinalgOp, structure: Structure) -> list[int]:
    sizes: dict[int, tuple[int, Value]] = {}
    for map, operand in zip(structure.maps, op.operands):
        for loop, size in zip(map.positions, machine.shape(operand)):
            if loop is not None and sizes.setdefault(loop, (size, operand))[0] != size:
                extent, first = sizes[loop]
                message = f"{op} runs its loop `{structure.loop_names[loop]}` to {extent} in {first}"
                raise machine.fault("shape", f"{message}, but to {size} in {operand}", op)
    return [sizes[loop][0] for loop in range(len(sizes))]


class _Execution:
    """One run of one op. Inside its body, arrays have the op's own lanes, then those of the loops around it."""

    def __init__(self, machine: Machine, op: LinalgOp, operands: Sequence[Data]) -> None:
        self.machine, self.op = machine, op
        self.folded = machine.folded.get(op)
        self.structure, self.lanes, self.reductions = machine.fact(plan_of if self.folded is None else _folded_plan, op)
        self.domain = domain_at_run_time(machine, op, self.structure)
        self.depth = len(machine.lanes)
        self.inputs = operands[: len(op.ins)]
        self.outputs = [Data(data.array, data.undefined) for data in operands[len(op.ins) :]]

    def run(self) -> list[Data]:
        if all(self.domain):
            names, maps = self.structure.loop_names, self.structure.output_maps
            summed = {loop for loop in self.lanes if any(loop not in map.positions for map in maps)}
            lanes = [self.machine.counting(names[n], 0, self.domain[n], is_summed=n in summed) for n in self.lanes]
            self.machine.in_lanes(lanes, self._run_group)
        return self.outputs

    def _run_group(self) -> None:
        machine, structure, maps = self.machine, self.structure, self.structure.maps
        point = [np.asarray(0, np.int64)] * len(self.domain)
        for number, loop in enumerate(self.lanes):
            point[loop] = machine.lanes.variable(self.depth + number)
        stepped = [loop for loop in range(len(point)) if loop not in self.lanes]
        steps, start = math.prod(self.domain[loop] for loop in stepped), machine.spent
        # The outputs change only when the whole group is done, since it may yet have to be split and run again.
        latest: list[dict[tuple[int, ...], tuple[list[Array], Data]]] = [{} for _ in self.outputs]
        for done, values in enumerate(_points([self.domain[loop] for loop in stepped]), 1):
            for loop, value in zip(stepped, values):
                point[loop] = np.asarray(value, np.int64)
            keys = [self._key(map, point) for map in structure.output_maps]
            arguments = [self._gather(n, data, point) for n, data in enumerate(self.inputs)]
            for n, (output, key, seen) in enumerate(zip(self.outputs, keys, latest), len(self.inputs)):
                arguments.append(seen[key][1] if key in seen else self._gather(n, output, point))
            machine.loop_indices.append(point)
            try:
                results = self._run_body(arguments)
            finally:
                machine.loop_indices.pop()
            for key, seen, result in zip(keys, latest, results):
                seen[key] = list(point), result
            machine.spend(STEP_COST)
            if done > 2:
                machine.foresee(start, done / steps)
        self.outputs = [
            self._scatter(output, map, list(seen.values()))
            for output, map, seen in zip(self.outputs, maps[len(self.inputs) :], latest)
        ]

    def _key(self, map: AffineMap, point: list[Array]) -> tuple[int, ...]:
        """Tells the elements of an output apart, but for the lanes."""
        stepped = (result for result, loop in zip(map.results, map.positions) if loop not in self.lanes)
        return tuple(int(scalars.evaluate(result, point)) for result in stepped)

    def _run_body(self, arguments: list[Data]) -> list[Data]:
        machine, body = self.machine, self.structure.body
        if not self.reductions:
            return machine.run_region(body, arguments)
        products = {n: product for n, reduction in self.reductions.items() if (product := product_summed_by(reduction))}
        machine.run_block(body, arguments, {*products.values(), *(r.combiner for r in self.reductions.values())})
        results = []
        for number, (map, yielded) in enumerate(zip(self.structure.output_maps, body.yielded)):
            if number not in self.reductions:
                results.append(machine[yielded])
                continue
            lanes = [self.depth + loop for loop in self.lanes if loop not in map.positions]
            axes = tuple(len(machine.lanes) - 1 - lane for lane in [*lanes, self.folded] if lane is not None)
            combiner, term = self.reductions[number]
            factors = products[number].operands if number in products else [term]
            start = machine[self.structure.accumulators[number]]
            reduce = machine.reduce or reduce_lanes
            results.append(reduce(machine, combiner, start, [machine[factor] for factor in factors], axes))
        return results

    def _is_whole(self) -> bool:
        return [len(lane.values) for lane in self.machine.lanes.open[self.depth :]] == self.domain

    def _axes_in_body(self, map: AffineMap) -> list[int]:
        """Where each axis of an operand, with all the outer lanes, goes among the body's axes."""
        own = len(self.lanes)
        return [
            *range(own, own + self.depth),
            *(own - 1 - self.lanes.index(loop) for loop in map.positions if loop is not None),
        ]

    def _gather(self, position: int, operand: Data, point: list[Array]) -> Data:
        """The element that each lane reads."""
        map, rank = self.structure.maps[position], len(self.structure.maps[position].results)
        if map.is_projected_permutation and not self.structure.body.arguments[position].users:
            return Data(np.zeros((), operand.array.dtype))
        if operand.is_owned:  # an output that an earlier group began, and that this one will overwrite
            return self._picked(position, operand, point)
        if not rank:
            return operand
        if map.is_projected_permutation and len(self.lanes) == len(self.domain):
            return operand.moved(lambda array: self._turn_into_body(array, map))
        return self._picked(position, operand, point)

    def _picked(self, position: int, operand: Data, point: list[Array]) -> Data:
        """The same for any map. The windows of a convolution are evenly spaced, so they too are a view."""
        map, rank = self.structure.maps[position], len(self.structure.maps[position].results)
        subscripts = [scalars.evaluate(result, point) for result in map.results]
        for axis, (subscript, extent) in enumerate(zip(subscripts, operand.shape(rank))):
            if subscript.min() < 0 or subscript.max() >= extent:
                at = subscript.min() if subscript.min() < 0 else subscript.max()
                message = f"{self.op} reaches index {at} in dimension {axis} of {self.op.operands[position]}"
                raise self.machine.fault("bounds", f"{message}, whose size is {extent}", self.op)
        return read(self.machine, operand, Place.of_element(subscripts)).reshaped(rank, ())

    def _turn_into_body(self, array: Array, map: AffineMap) -> Array:
        """A view, with no copy, wherever the group's lanes lie side by side."""
        for axis, loop in enumerate(map.positions, -len(map.results)):
            values = self.machine.lanes.open[self.depth + (loop or 0)].values
            if len(values) < array.shape[axis]:
                part = slice(values[0], values[-1] + 1) if values[-1] - values[0] + 1 == len(values) else values
                array = array[(..., part, *[slice(None)] * (-axis - 1))]
        targets, total = self._axes_in_body(map), self.depth + len(self.lanes)
        return np.moveaxis(with_axes(array, total), range(total - len(targets), total), targets)

    def _scatter(self, output: Data, map: AffineMap, elements: Sequence[tuple[list[Array], Data]]) -> Data:
        rank, total = len(map.results), self.depth + len(self.lanes)
        shape = output.shape(rank)
        depth = self.depth if self.folded is None else self.folded  # the folded loop's lanes are gone from the result
        if self._is_whole() and map.is_projected_permutation:

            def turn_out_of_body(array: Array) -> Array:
                sources = self._axes_in_body(map)
                array = np.moveaxis(with_axes(array, total), sources, range(total - len(sources), total))
                array = last_axes(array, depth + rank)
                return np.broadcast_to(array, array.shape[:depth] + shape)

            return elements[0][1].moved(turn_out_of_body)

        every = broadcast(output.lanes(rank), *(data.lanes(0) for _, data in elements))
        lanes = every[max(0, len(every) - depth) :] if depth else ()
        if not output.is_owned or output.array.shape != lanes + shape:
            self.machine.reserve(lanes + shape, rank)
            output = output.moved(lambda array: copied(np.broadcast_to(array, lanes + shape)))
        for point, data in elements:
            at = (*positions(lanes), *(scalars.evaluate(result, point) for result in map.results))
            fitted = data.moved(partial(last_axes, count=max((part.ndim for part in at), default=0)))
            output.array[at] = fitted.array
            if data.undefined is not None and (output.undefined is None or output.undefined.dtype == bool):
                output.undefined = output.mask().astype(data.undefined.dtype, copy=output.undefined is None)
            if output.undefined is not None:
                output.undefined[at] = fitted.mask()
        output.is_owned = True
        return output


def _points(sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """As `itertools.product`, which would first list every range."""
    if not sizes:
        yield ()
    else:
        yield from ((first, *rest) for first in range(sizes[0]) for rest in _points(sizes[1:]))


def product_summed_by(reduction: Reduction) -> Op | None:
    product = reduction.term.made_by(MulOp) if isinstance(reduction.combiner, AddOp) else None
    is_private = sum(reduction.term.users.values()) == 1 and reduction.term.block is reduction.combiner.block
    return product if is_private and reduction.term.type.bits > 1 else None


@RULES.of(LinalgOp)
def _structured(machine: Machine, op: LinalgOp) -> list[Data]:
    if not op.is_on_buffers:
        return _Execution(machine, op, [machine[value] for value in op.operands]).run()
    structure = machine.fact(plan_of, op).structure
    is_used = [bool(element.users) or number >= len(op.ins) for number, element in enumerate(structure.body.arguments)]
    maps = [map if used else None for map, used in zip(structure.maps, is_used)]
    domain = domain_at_run_time(machine, op, structure)
    return on_buffers(machine, op, maps, domain, lambda operands: _Execution(machine, op, operands).run())


@RULES.of(IndexOp)
def _index(machine: Machine, op: IndexOp) -> list[Data]:
    return [Data(machine.loop_indices[-1][op.dim])]
