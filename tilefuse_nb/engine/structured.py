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
from tilefuse_nb.engine import scalars
from tilefuse_nb.engine.data import Array, Data, Sizes, broadcast, either, with_axes
from tilefuse_nb.engine.lanes import CHUNK, keep_small, positions
from tilefuse_nb.engine.machine import Machine, rule
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, Structure, structure_of

_MATMUL_SPEED = 64  # multiply-adds that BLAS does in the time of one of NumPy's scalar operations


class _Plan(NamedTuple):
    structure: Structure
    lanes: list[int]  # the loops that become lanes
    reductions: dict[int, Reduction]  # by output, where NumPy does the reducing


def _plan(op: Op, folded: bool = False) -> _Plan:
    structure = structure_of(op)
    loops, outputs = range(len(structure.iterators)), structure.output_maps
    if all(map.is_projected_permutation for map in outputs):
        reduced = [n for n, map in enumerate(outputs) if len(map.results) < len(loops) or folded]
        reductions = {n: reduction for n in reduced if (reduction := reduction_into(structure, n))}
        if len(reductions) == len(reduced):
            return _Plan(structure, list(loops), reductions)

    def is_free(loop: int, map: AffineMap) -> bool:
        return loop in map.positions and sum(loop in dims_in(result) for result in map.results) == 1

    return _Plan(structure, [loop for loop in loops if all(is_free(loop, map) for map in outputs)], {})


def _folded_plan(op: Op) -> _Plan:
    return _plan(op, folded=True)


def _domain(machine: Machine, op: Op, structure: Structure) -> list[int]:
    sizes: dict[int, tuple[int, Value]] = {}
    for map, operand in zip(structure.maps, op.operands):
        for loop, size in zip(map.positions, machine.shape(operand)):
            if loop is not None and sizes.setdefault(loop, (size, operand))[0] != size:
                extent, first = sizes[loop]
                message = f"{op} runs its loop `{structure.loop_names[loop]}` to {extent} in {first}, but to {size} in {operand}"
                raise machine.fault("shape", message, op)
    return [sizes[loop][0] for loop in range(len(sizes))]


class _Execution:
    """One run of one op. Inside its body, arrays have the op's own lanes, then those of the loops around it."""

    def __init__(self, machine: Machine, op: Op) -> None:
        self.machine, self.op = machine, op
        self.folded = machine.folded.get(op)
        self.structure, self.lanes, self.reductions = machine.fact(_plan if self.folded is None else _folded_plan, op)
        self.domain = _domain(machine, op, self.structure)
        self.depth = len(machine.lanes)
        self.inputs = [machine[value] for value in op.values("ins")]
        self.outputs = [Data(machine[value].array, machine[value].undefined) for value in op.values("outs")]

    def run(self) -> list[Data]:
        if all(self.domain):
            names = self.structure.loop_names
            self.machine.in_lanes(
                [self.machine.counting(names[loop], 0, self.domain[loop]) for loop in self.lanes], self._run_group
            )
        return self.outputs

    def _run_group(self) -> None:
        machine, structure, maps = self.machine, self.structure, self.structure.maps
        point = [np.asarray(0)] * len(self.domain)
        for number, loop in enumerate(self.lanes):
            point[loop] = machine.lanes.variable(self.depth + number)
        stepped = [loop for loop in range(len(point)) if loop not in self.lanes]
        steps, start = math.prod(self.domain[loop] for loop in stepped), machine.spent
        # The outputs change only when the whole group is done, since it may yet have to be split and run again.
        latest: list[dict[tuple[int, ...], tuple[list[Array], Data]]] = [{} for _ in self.outputs]
        for done, values in enumerate(_points([self.domain[loop] for loop in stepped]), 1):
            for loop, value in zip(stepped, values):
                point[loop] = np.asarray(value)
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
            machine.spend(1_000)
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
        products = {
            n: product for n, reduction in self.reductions.items() if (product := _product_summed_by(reduction))
        }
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
            total = _reduce(machine, combiner, [machine[factor] for factor in factors], axes)
            results += scalars.apply(
                machine, combiner.name, [machine[self.structure.accumulators[number]], total], term.type, term.type
            )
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
        if not rank:
            return operand
        if (
            not self.structure.body.arguments[position].users
            and position >= len(self.inputs)
            and map.is_projected_permutation
        ):
            return Data(np.zeros((), operand.array.dtype))
        if map.is_projected_permutation and len(self.lanes) == len(self.domain):
            return operand.moved(lambda array: self._turn_into_body(array, map))
        subscripts = [scalars.evaluate(result, point) for result in map.results]
        for axis, (subscript, extent) in enumerate(zip(subscripts, operand.shape(rank))):
            if subscript.min() < 0 or subscript.max() >= extent:
                at = subscript.min() if subscript.min() < 0 else subscript.max()
                message = f"{self.op} reaches index {at} in dimension {axis} of {self.op.operands[position]}, whose size is {extent}"
                raise self.machine.fault("bounds", message, self.op)
        self.machine.reserve(broadcast(operand.lanes(rank), *(subscript.shape for subscript in subscripts)), 0)
        return operand.moved(
            lambda array: np.asarray(array[(*positions(array.shape[: array.ndim - rank]), *subscripts)])
        )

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
                array = array.reshape(array.shape[total - depth - rank :])
                return np.broadcast_to(array, array.shape[:depth] + shape)

            return elements[0][1].moved(turn_out_of_body)

        every = broadcast(output.lanes(rank), *(data.lanes(0) for _, data in elements))
        lanes = every[max(0, len(every) - depth) :] if depth else ()
        if not output.is_owned or output.array.shape != lanes + shape:
            self.machine.reserve(lanes + shape, rank)
            output = output.moved(lambda array: np.broadcast_to(array, lanes + shape).copy())
        for point, data in elements:
            at = (*positions(lanes), *(scalars.evaluate(result, point) for result in map.results))
            fitted = data.moved(partial(_last_axes, count=max((part.ndim for part in at), default=0)))
            output.array[at] = fitted.array
            if data.undefined is not None or output.undefined is not None:
                output.undefined = np.array(output.mask()) if output.undefined is None else output.undefined
                output.undefined[at] = fitted.mask()
        output.is_owned = True
        return output


def _last_axes(array: Array, count: int) -> Array:
    """Drop the leading axes of length 1 that a reduction leaves."""
    return array.reshape(array.shape[max(0, array.ndim - count) :])


def _points(sizes: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """As `itertools.product`, which would first list every range."""
    if not sizes:
        yield ()
    else:
        yield from ((first, *rest) for first in range(sizes[0]) for rest in _points(sizes[1:]))


def _product_summed_by(reduction: Reduction) -> Op | None:
    product = reduction.term.made_by(
        {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}.get(reduction.combiner.name, "")
    )
    is_private = sum(reduction.term.users.values()) == 1 and reduction.term.block is reduction.combiner.block
    return product if is_private and reduction.term.type.bits > 1 else None


def _reduce(machine: Machine, combiner: Op, factors: list[Data], axes: tuple[int, ...]) -> Data:
    """Combine a term, or the product of two, along some lanes. Those keep their place, with length 1."""
    full, type = machine.lanes.shape, combiner.result.type
    along = tuple(length if axis in axes else 1 for axis, length in enumerate(full))
    arrays = [with_axes(factor.array, len(full)) for factor in factors]
    masks = (factor.undefined for factor in factors if factor.undefined is not None)
    undefined = either(*(with_axes(mask, len(full)).any(axes, keepdims=True) for mask in masks))
    if type.is_float and arrays[0].itemsize < 4:  # NumPy is slow, and for long sums poor, in 16 bits
        arrays = [array.astype(np.float32) for array in arrays]
    if len(arrays) == 2:
        total = _contract(machine, arrays[0], arrays[1], along, axes)
    else:
        term = np.broadcast_to(arrays[0], broadcast(arrays[0].shape, along))
        machine.reserve(term.shape, 0)
        function = (
            machine.overrides.get(combiner.name)
            or (scalars.ON_FLOATS | scalars.ON_SIGNED | scalars.ON_UNSIGNED)[combiner.name]
        )
        if not type.is_float:
            term = (scalars.signed if combiner.name in scalars.ON_SIGNED else scalars.unsigned)(term, type.bits)
        total = function.reduce(term, axis=axes, keepdims=True)
    return Data(
        total.astype(machine.dtype(type), copy=False) if type.is_float else scalars.wrapped(total, type), undefined
    )


def _contract(machine: Machine, left: Array, right: Array, along: Sizes, axes: tuple[int, ...]) -> Array:
    """The sum of `left * right` along `axes`, as one batched matmul."""
    left, right = (np.broadcast_to(array, broadcast(array.shape, along)) for array in (left, right))
    kept = [axis for axis in range(left.ndim) if axis not in axes]
    batch = [axis for axis in kept if left.shape[axis] == right.shape[axis]]
    rows = [axis for axis in kept if left.shape[axis] > right.shape[axis]]
    columns = [axis for axis in kept if left.shape[axis] < right.shape[axis]]
    shape = tuple(1 if axis in axes else max(pair) for axis, pair in enumerate(zip(left.shape, right.shape)))
    machine.reserve(shape, 0)
    for array in (left, right):  # they are copied into matrices
        if array.size > 8 * CHUNK:
            keep_small(array.shape, 1)
    work = math.prod(shape) * math.prod(along) / (_MATMUL_SPEED if left.dtype.kind == "f" else 1)
    machine.spend(work + left.size + right.size)

    def as_matrices(array: Array, first: Sequence[int], second: Sequence[int], unit: Sequence[int]) -> Array:
        sizes = [math.prod(array.shape[axis] for axis in group) for group in (batch, first, second)]
        return array.transpose(*batch, *first, *second, *unit).reshape(sizes)

    product = as_matrices(left, rows, axes, columns) @ as_matrices(right, axes, columns, rows)
    order = [*batch, *rows, *columns, *axes]
    return product.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


@rule(*STRUCTURED_OPS)
def _structured(machine: Machine, op: Op) -> list[Data]:
    return _Execution(machine, op).run()


@rule("linalg.index")
def _index(machine: Machine, op: Op) -> list[Data]:
    return [Data(machine.loop_indices[-1][op.attributes["dim"]])]
