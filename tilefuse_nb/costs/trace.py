"""The lazy trace: where a compute op's tile lies, and which slices it touches, in any iteration.

A `Trace` holds expressions, read from the IR as it stands, whichever compiler tiled it. NumPy evaluates them only
on the iterations that a query names, so a nest of 10^8 tiles costs no more than a small one.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilefuse_nb.analysis.indices import Size, expression, init_of, ranges_of, size_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.open_sizes import comes_from_data, default_for
from tilefuse_nb.analysis.operand_boxes import Origins, needed_extents
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.costs.spaces import Spaces
from tilefuse_nb.costs.temporaries import place_temporaries
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter import scalars
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import sole_dim
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.scalar import ScalarOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import constant_value, loop_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX

Integers = NDArray[np.int64]

_SAMPLES = 2**18  # evaluations of one span; past that, inner loops are sampled at their two ends


class Tiles(NamedTuple):
    """Boxes have the shape (*iterations asked for, dimensions, 2), with half-open bounds on the last axis."""

    values: list[Integers]  # of the induction variables
    box: Integers
    slices: list[Integers]  # for each access
    empty: NDArray[np.bool_]


class Trace:
    """One compute op in its loops. Raises `Error`, with the reason, where only a run could place its tiles."""

    def __init__(self, op: Op, sizes: Mapping[str, int], origins: Origins, spaces: Spaces) -> None:
        if loop := op.enclosing(WhileOp):
            hint = "With `scf.for`, the bounds say that."
            raise Error(f"it stands in an {loop.title}, and only a run could say how often that repeats", hint=hint)
        self.op, self.loops, self.origins = op, loops_around(op), origins
        self.ranges = ranges_of(*self.loops)
        self.names, self.iterators, self.accesses, self.axes, self.feeding, self.echoes = spaces.of(op, origins)
        self._chosen, self._meanings = sizes, dict[Atom, Index]()
        if not is_on_registers(op):
            self._tie_sizes()

        self.guards: list[tuple[Index, bool]] = []  # conditions of the enclosing scf.if ops, and the branch
        self.guarded_by_data = False
        for inner in (op, *op.ancestors()):
            if isinstance(branch := inner.parent_op, IfOp):
                condition = index.variable(branch.condition)
                try:
                    is_known = not any(map(comes_from_data, self.inputs_of(condition)))
                except Error:
                    is_known = False
                self.guards += [(condition, inner.block is branch.body)] * is_known
                self.guarded_by_data |= not is_known

        every_axis = [*self.axes, *(axis for access in self.accesses for axis in access.axes)]
        parts = [part for range in self.ranges for part in range[1:]] + [part for axis in every_axis for part in axis]
        variables = {range.variable for range in self.ranges}
        unknown = [atom for atom in self.inputs_of(*parts, *dict(self.guards)) if atom not in variables]
        self._given = {atom: self._open_size(atom) for atom in unknown}
        self.sizes = {str(atom): int(value) for atom, value in self._given.items()}  # what the program leaves open
        self.from_data = [str(atom) for atom in unknown if comes_from_data(atom)]

    def _open_size(self, atom: Atom) -> np.int64:
        return np.int64(self._chosen.get(str(atom), default_for(atom)))

    def _tie_sizes(self) -> None:
        """A `?` that must agree with another size follows it, so that no choice of sizes is inconsistent."""
        for extent, needed in needed_extents(self.accesses, self.axes):
            size = index.sole_atom(extent)
            if isinstance(size, Size) and size not in self._meanings and size not in self.inputs_of(needed):
                self._meanings[size] = needed

    def _arguments(self, atom: Atom) -> Sequence[Index] | None:
        """What an atom is computed from; None for an induction variable or a size that the caller gives."""
        if isinstance(atom, Call):
            return atom.arguments
        if atom in self._meanings:
            return [self._meanings[atom]]
        if isinstance(atom, Size):
            if branch := atom.tensor.made_by(IfOp):
                size = size_of(branch.regions[-1].yielded[atom.tensor.number], atom.axis)
            elif (size := size_of(atom.tensor, atom.axis)) == index.variable(atom):
                return None
            return [self._meanings.setdefault(atom, size)]
        assert isinstance(atom, Value)
        if not (op := atom.op):
            if not init_of(atom):
                return None
            raise Error(f"its tiles depend on {atom}, which a loop carries from one iteration to the next")
        if comes_from_data(atom):
            return None  # the caller gives one value, for all iterations
        if (constant := constant_value(atom)) is not None:
            return [self._meanings.setdefault(atom, int(constant))]
        if isinstance(op, ScalarOp) and all(value.type.is_integer for value in op.inputs):
            return [index.variable(operand) for operand in op.operands]
        if (meaning := expression(atom)) != index.variable(atom):
            return [self._meanings.setdefault(atom, meaning)]
        if isinstance(op, CallOp) and not op.operands and not loops_around(op):
            return None  # as good as an argument
        raise Error(f"its tiles depend on {atom}, which comes from {op.name}, so only a run could place them")

    def inputs_of(self, *expressions: Index) -> list[Atom]:
        """The induction variables and open sizes that the expressions depend on."""
        inputs, pending = [], [atom for expression in expressions for atom in index.terms_of(expression)]
        seen = set()
        for atom in pending:
            if atom not in seen:
                seen.add(atom)
                if (arguments := self._arguments(atom)) is None:
                    inputs.append(atom)
                pending += [inner for argument in arguments or () for inner in index.terms_of(argument)]
        return inputs

    def movers(self, *expressions: Index) -> list[int]:
        """The induction variables, by number, that the expressions depend on, and those that their bounds do."""
        needed = set(self.inputs_of(*expressions))
        for loop in reversed(self.ranges):
            if loop.variable in needed:
                needed.update(self.inputs_of(*loop[1:]))
        return [number for number, loop in enumerate(self.ranges) if loop.variable in needed]

    def evaluate(self, expression: Index, known: dict[Atom, Any]) -> Integers:
        def variable(atom: Atom) -> Integers:
            if (parts := self._arguments(atom)) is None:
                return np.asarray(self._open_size(atom))
            arguments = [self.evaluate(part, known) for part in parts]
            return arguments[0] if atom in self._meanings else _computed(atom, arguments)

        with np.errstate(over="ignore"):  # an index wraps, as in a run
            return np.asarray(index.evaluate(expression, known, variable, _call), np.int64)

    def passes_guards(self, known: dict[Atom, Any]) -> Any:
        """In which of these iterations every scf.if around the op takes its branch."""
        passes: Any = np.True_
        for condition, branch in self.guards:
            passes = passes & ((self.evaluate(condition, known) != 0) == branch)
        return passes

    def _bound(self, bound: Index, variable: Value, known: dict[Atom, Any]) -> Integers:
        value = self.evaluate(bound, known)
        return value if variable.type == INDEX else _as_compared(value, variable)

    def trip_counts(self, number: int, known: dict[Atom, Any]) -> Integers:
        loop = self.ranges[number]
        lower, upper, step = (self._bound(bound, loop.variable, known) for bound in loop[1:])
        return np.asarray(np.maximum(-((lower - upper) // np.maximum(step, 1)), 0))

    def enter(self, number: int, iteration: ArrayLike, known: dict[Atom, Any]) -> None:
        variable, lower, _, step = self.ranges[number]
        first, stride = self._bound(lower, variable, known), self._bound(step, variable, known)
        known[variable] = first + stride * np.asarray(iteration, np.int64)

    def at(self, iterations: Sequence[ArrayLike]) -> dict[Atom, Any]:
        known: dict[Atom, Any] = dict(self._given)
        for number, iteration in enumerate(iterations):
            self.enter(number, iteration, known)
        return known

    def value(self, expression: Index, iterations: Sequence[int]) -> int:
        return int(self.evaluate(expression, self.at(iterations)))

    def trips(self, iterations: Sequence[int]) -> int:
        """How often the next induction variable runs, given an iteration number for each one outside it."""
        return int(self.trip_counts(len(iterations), self.at(iterations)))

    def tiles(self, iterations: Sequence[ArrayLike]) -> Tiles:
        """The tiles at these iteration numbers, which count from 0 and broadcast against each other.

        They are for the outermost induction variables. A box bounds all that the remaining loops do inside.
        """
        arrays = [np.asarray(iteration, np.int64) for iteration in iterations]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))

        def box(spans: Iterable[tuple[Index, Index, Index]]) -> Integers:
            bounds = [np.broadcast_to(bound, shape) for span in spans for bound in self._hull(span, arrays)]
            return np.stack(bounds, -1).reshape(*shape, -1, 2) if bounds else np.zeros((*shape, 0, 2), np.int64)

        known = self.at(arrays)
        values = [np.broadcast_to(known[range.variable], shape) for range in self.ranges[: len(arrays)]]
        tile = box((axis.tile_offset, axis.size, 1) for axis in self.axes)
        slices = [box(axis[:3] for axis in access.axes) for access in self.accesses]
        unit = box([(0, 1, 1)])  # empty only where a guard fails, which an op of rank 0 has no other way to show
        empty = (np.diff(np.concatenate([tile, unit], -2)) <= 0).any((-1, -2))
        return Tiles(values, tile, slices, np.asarray(empty))

    def misplaced(self, box: Sequence[Sequence[int]], slices: Sequence[Sequence[Sequence[int]]]) -> list[list[int]]:
        """Where a tile is inserted, in the tensor that its loops carry, if that is not the place of its iterations."""
        for access, bounds in zip(self.accesses, slices):
            corners = [axis.offset - axis.tile_offset for axis in access.axes] if access.is_moved else []
            if corners and not self.movers(*corners):
                place = [[bound - self.value(corner, []) for bound in span] for span, corner in zip(bounds, corners)]
                loops = {number: sole_dim(subscript) for number, subscript in access.subscripts.items()}
                if any(loop is not None and place[number][0] != box[loop][0] for number, loop in loops.items()):
                    return place
        return []

    def _hull(self, span: tuple[Index, Index, Index], outer: Sequence[Integers]) -> tuple[Integers, Integers]:
        """The bounds of a span over the loops inside `outer`. Only loops that move it get an array axis."""
        moving = self.movers(*span, *dict(self.guards))
        inner = [number for number in moving if number >= len(outer)]
        known = self.at([array.reshape(array.shape + (1,) * len(inner)) for array in outer])
        budget = _SAMPLES / math.prod(outer[number].size for number in moving if number < len(outer))
        runs = np.ones((1,) * len(inner), bool)
        for later, number in zip(reversed(range(len(inner))), inner):
            trips = self.trip_counts(number, known)
            samples = max(2, min(int(trips.max()), int(budget / 2**later)))
            budget /= samples
            sample = np.arange(samples, dtype=np.int64).reshape(-1, *(1,) * later)
            iteration = np.where(sample < samples // 2, sample, trips - samples + sample)
            self.enter(number, np.clip(iteration, 0, np.maximum(trips - 1, 0)), known)
            runs = runs & (trips > 0)
        runs = runs & self.passes_guards(known)
        offset, size, stride = (self.evaluate(part, known) for part in span)
        first, last, runs = np.broadcast_arrays(offset, offset + (size - 1) * stride, runs & (size > 0))
        axes, huge = tuple(range(-len(inner), 0)), np.iinfo(np.int64).max
        low = np.minimum(first, last).min(axes, where=runs, initial=huge)
        high = np.maximum(first, last).max(axes, where=runs, initial=-huge) + 1
        return np.where(runs.any(axes), low, first.min(axes)), np.where(runs.any(axes), high, first.min(axes))


class Traces:
    """The traces of one program at one choice of sizes, each made when it is first asked for."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        self.sizes, self._spaces = sizes, Spaces()
        self._origins: dict[Op, Origins] = {}  # by outermost loop
        self._traces: dict[Op, Trace] = {}

    def __getitem__(self, op: Op) -> Trace:
        if op not in self._traces:
            loops = loops_around(op)
            if loops and loops[0] not in self._origins:
                self._origins[loops[0]] = place_temporaries(loops[0], self._spaces)
            self._traces[op] = Trace(op, self.sizes, self._origins[loops[0]] if loops else {}, self._spaces)
        return self._traces[op]


def _call(function: str, arguments: list[Any]) -> Any:
    if function in index.DIVISIONS:  # an iteration that never runs may have any divisor
        arguments = [arguments[0], np.maximum(arguments[1], 1, dtype=np.int64)]
    return scalars.call_on_arrays(function, arguments)


def _computed(atom: Atom, arguments: list[Integers]) -> Integers:
    """The interpreter says what each op means, so that a tile is counted and drawn as it runs."""
    assert isinstance(atom, Value) and atom.op
    operands = [scalars.wrapped(argument, operand.type) for argument, operand in zip(arguments, atom.op.operands)]
    return results_of(atom.op, operands)[atom.number].astype(np.int64, copy=False)


def _as_compared(bound: Integers, variable: Value) -> Integers:
    """A loop over a narrow integer reads its bounds in that type, and with `unsigned` has none below 0."""
    loop, bits = loop_of(variable), variable.type.bits
    view = scalars.unsigned if isinstance(loop, ForOp) and loop.is_unsigned else scalars.signed
    return view(scalars.wrapped(bound, variable.type), bits).astype(np.int64)
