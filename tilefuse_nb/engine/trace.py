"""The lazy trace: where a compute op's tile lies, and which slices it touches, in any iteration.

A `Trace` holds expressions, read from the IR as it stands, whichever compiler tiled it. NumPy evaluates them only
on the iterations that a query names, so a nest of 10^8 tiles costs no more than a small one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilefuse_nb.analysis.indices import Size, Span, destination_of, expression, ranges_of, shape_of, size_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim, is_linear, sole_dim
from tilefuse_nb.ir.dialects.scalar import constant_value, predicate
from tilefuse_nb.ir.dialects.scf import LOOPS, carried, loop_of
from tilefuse_nb.ir.dialects.tensor import EMPTIES, INSERTS, slice_dimensions
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of

Integers = NDArray[np.int64]

COMPUTE_OPS = STRUCTURED_OPS | {"linalg.softmax", "linalg.pack", "linalg.unpack", "tensor.pad"}
DEFAULT_SIZE = 100  # no power of two divides it far, so short tiles show
DEFAULT_INDEX = 8  # an index argument that sizes nothing is most often a tile size
_SAMPLES = 2**18  # evaluations of one span; past that, inner loops are sampled at their two ends
_PLACING_ROUNDS = 4

_SPELLINGS: dict[str, Callable[..., Any]] = {
    "* arith.muli": lambda *factors: reduce(np.multiply, factors),
    "min arith.minsi arith.minui": lambda *values: reduce(np.minimum, values),
    "max arith.maxsi arith.maxui": lambda *values: reduce(np.maximum, values),
    "floordiv arith.floordivsi arith.divui": np.floor_divide,
    "ceildiv arith.ceildivsi arith.ceildivui": lambda a, b: -(-a // b),
    "mod arith.remui": np.mod,
    "arith.divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "arith.remsi": np.fmod,
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrui arith.shrsi": np.right_shift,
    "arith.select": np.where,
    "math.absi": np.abs,
    "arith.index_cast arith.index_castui arith.extsi arith.extui": lambda value: value,
    "eq": np.equal,
    "ne": np.not_equal,
    "slt ult": np.less,
    "sle ule": np.less_equal,
    "sgt ugt": np.greater,
    "sge uge": np.greater_equal,
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}


class Axis(NamedTuple):
    """The part of one dimension of a whole tensor that a value holds."""

    offset: Index
    size: Index
    stride: Index
    extent: Index  # of the whole tensor
    # The same offset and extent, leaving out slices taken before any loop: those are no part of the tiling.
    tile_offset: Index
    tiled_extent: Index


class Access(NamedTuple):
    tensor: Value  # the value that the user knows the whole tensor by
    role: str  # "reads", "writes", or "updates" for both
    root: Value  # where the chain of slices begins
    axes: list[Axis]  # one for each dimension of the root
    subscripts: dict[int, Index]  # how the op's loops index those dimensions, where it has a map


class Tiles(NamedTuple):
    """Boxes have the shape (*iterations asked for, dimensions, 2), with half-open bounds on the last axis."""

    values: list[Integers]  # of the induction variables
    box: Integers
    slices: list[Integers]  # for each access
    empty: NDArray[np.bool_]


def compute_ops(root: Op) -> list[Op]:
    """In program order, leaving out any in the body of another."""
    inner = (op for region in root.regions for op in region if op.regions or op.name in COMPUTE_OPS)
    return [found for op in inner for found in ([op] if op.name in COMPUTE_OPS else compute_ops(op))]


def loops_around(op: Op) -> list[Op]:
    """From the outside in."""
    return [outer for outer in op.ancestors() if outer.name in LOOPS][::-1]


def assembled(tile: Value) -> Value:
    """The tensor that a result ends up in, once its loops have put the tiles together."""
    for user in tile.users:
        if user.name == "tensor.parallel_insert_slice" and user.operand("source") is tile:
            loop = loops_around(user)[-1]
            return assembled(loop.results[carried(loop).index(user.operand("dest"))])
        if user.name == "tensor.insert_slice" and user.operand("source") is tile and loops_around(user):
            return assembled(user.result)
        if user.name == "tensor.cast" and len(tile.users) == 1:
            return assembled(user.result)
        if user.name == "scf.yield" and user.parent_op:
            return assembled(user.parent_op.results[user.operands.index(tile)])
    return tile


class Trace:
    """One compute op in its loops. Raises `Error`, with the reason, where only a run could place its tiles."""

    def __init__(self, op: Op, sizes: Mapping[str, int] | None = None) -> None:
        self.loops = loops_around(op)
        self.ranges = ranges_of(*self.loops)
        self.names, self.iterators = _iteration_space(op)
        origins = _place_temporaries(op)
        self.accesses = _accesses(op, origins)
        self.axes = [_best(candidates) for candidates in _loop_axes(op, self.accesses)]
        self._meanings: dict[Atom, Index] = {}
        self._tie_sizes()

        self.guards: list[tuple[Index, bool]] = []  # conditions of the enclosing scf.if ops, and the branch
        self.guarded_by_data = False
        for inner in (op, *op.ancestors()):
            if (branch := inner.parent_op) and branch.name == "scf.if":
                condition = index.variable(branch.operand("condition"))
                try:
                    self.inputs_of(condition)
                    self.guards.append((condition, inner.block is branch.body))
                except Error:
                    self.guarded_by_data = True

        every_axis = [*self.axes, *(axis for access in self.accesses for axis in access.axes)]
        parts = [part for range in self.ranges for part in range[1:]] + [part for axis in every_axis for part in axis]
        variables = {range.variable for range in self.ranges}
        unknown = [atom for atom in self.inputs_of(*parts, *dict(self.guards)) if atom not in variables]
        self._given = {atom: (sizes or {}).get(str(atom), _default(atom)) for atom in unknown}
        self.sizes = {str(atom): value for atom, value in self._given.items()}  # what the program leaves open

    def _tie_sizes(self) -> None:
        """A `?` that must agree with another size follows it, so that no choice of sizes is inconsistent."""
        lengths = [axis.tiled_extent for axis in self.axes]
        for access in self.accesses:
            for number, subscript in access.subscripts.items():
                size = index.sole_atom(access.axes[number].tiled_extent)
                if isinstance(size, Size) and size not in self._meanings and is_linear(subscript):
                    needed = _image(subscript, lengths).end
                    if size not in self.inputs_of(needed):
                        self._meanings[size] = needed

    def _arguments(self, atom: Atom) -> Sequence[Index] | None:
        """What an atom is computed from; None for an induction variable or a size that the caller gives."""
        if isinstance(atom, Call):
            return atom.arguments
        if atom in self._meanings:
            return [self._meanings[atom]]
        if isinstance(atom, Size):
            if branch := atom.tensor.made_by("scf.if"):
                size = size_of(branch.regions[-1].yielded[atom.tensor.number], atom.axis)
            elif (size := size_of(atom.tensor, atom.axis)) == index.variable(atom):
                return None
            return [self._meanings.setdefault(atom, size)]
        assert isinstance(atom, Value)
        if not (op := atom.op):
            if not (loop := loop_of(atom)) or atom not in carried(loop):
                return None
            raise Error(f"its tiles depend on {atom}, which a loop carries from one iteration to the next")
        if (constant := constant_value(atom)) is not None:
            return [self._meanings.setdefault(atom, int(constant))]
        if op.name in _FUNCTIONS or op.name == "arith.cmpi":
            return [index.variable(operand) for operand in op.operands]
        if (meaning := expression(atom)) != index.variable(atom):
            return [self._meanings.setdefault(atom, meaning)]
        if op.name == "func.call" and not op.operands and not loops_around(op):
            return None  # as good as an argument
        origin = "is read from a tensor" if op.name == "tensor.extract" else f"comes from {op.name}"
        raise Error(f"its tiles depend on {atom}, which {origin}, so only a run could place them")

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

    def _evaluate(self, expression: Index, known: dict[Atom, Any]) -> Integers:
        total = np.asarray(index.constant_of(expression))
        for atom, factor in index.terms_of(expression).items():
            if atom not in known:
                arguments = [self._evaluate(argument, known) for argument in self._arguments(atom) or ()]
                with np.errstate(divide="ignore"):
                    known[atom] = arguments[0] if atom in self._meanings else _function_of(atom)(*arguments)
            total = total + known[atom] * factor
        return total

    def _trips(self, number: int, known: dict[Atom, Any]) -> Integers:
        lower, upper, step = (self._evaluate(bound, known) for bound in self.ranges[number][1:])
        return np.asarray(np.maximum(-((lower - upper) // np.maximum(step, 1)), 0))

    def _enter(self, number: int, iteration: ArrayLike, known: dict[Atom, Any]) -> None:
        variable, lower, _, step = self.ranges[number]
        known[variable] = self._evaluate(lower, known) + self._evaluate(step, known) * np.asarray(iteration)

    def _at(self, iterations: Sequence[ArrayLike]) -> dict[Atom, Any]:
        known: dict[Atom, Any] = dict(self._given)
        for number, iteration in enumerate(iterations):
            self._enter(number, iteration, known)
        return known

    def value(self, expression: Index, iterations: Sequence[int]) -> int:
        return int(self._evaluate(expression, self._at(iterations)))

    def trips(self, iterations: Sequence[int]) -> int:
        """How often the next induction variable runs, given an iteration number for each one outside it."""
        return int(self._trips(len(iterations), self._at(iterations)))

    def tiles(self, iterations: Sequence[ArrayLike]) -> Tiles:
        """The tiles at these iteration numbers, which count from 0 and broadcast against each other.

        They are for the outermost induction variables. A box bounds all that the remaining loops do inside.
        """
        arrays = [np.asarray(iteration) for iteration in iterations]
        shape = np.broadcast_shapes(*(array.shape for array in arrays))

        def box(spans: Iterable[tuple[Index, Index, Index]]) -> Integers:
            bounds = [np.broadcast_to(bound, shape) for span in spans for bound in self._hull(span, arrays)]
            return np.stack(bounds, -1).reshape(*shape, -1, 2) if bounds else np.zeros((*shape, 0, 2), np.int64)

        known = self._at(arrays)
        values = [np.broadcast_to(known[range.variable], shape) for range in self.ranges[: len(arrays)]]
        tile = box((axis.tile_offset, axis.size, 1) for axis in self.axes)
        slices = [box(axis[:3] for axis in access.axes) for access in self.accesses]
        unit = box([(0, 1, 1)])  # empty only where a guard fails, which an op of rank 0 has no other way to show
        empty = (np.diff(np.concatenate([tile, unit], -2)) <= 0).any((-1, -2))
        return Tiles(values, tile, slices, np.asarray(empty))

    def _hull(self, span: tuple[Index, Index, Index], outer: Sequence[Integers]) -> tuple[Integers, Integers]:
        """The bounds of a span over the loops inside `outer`. Only loops that move it get an array axis."""
        needed = set(self.inputs_of(*span, *dict(self.guards)))
        for loop in reversed(self.ranges):
            if loop.variable in needed:
                needed.update(self.inputs_of(*loop[1:]))
        moving = [number for number, loop in enumerate(self.ranges) if loop.variable in needed]
        inner = [number for number in moving if number >= len(outer)]
        known = self._at([array.reshape(array.shape + (1,) * len(inner)) for array in outer])
        budget = _SAMPLES / math.prod(outer[number].size for number in moving if number < len(outer))
        runs = np.ones((1,) * len(inner), bool)
        for later, number in zip(reversed(range(len(inner))), inner):
            trips = self._trips(number, known)
            samples = max(2, min(int(trips.max()), int(budget / 2**later)))
            budget /= samples
            sample = np.arange(samples).reshape(-1, *(1,) * later)
            iteration = np.where(sample < samples // 2, sample, trips - samples + sample)
            self._enter(number, np.clip(iteration, 0, np.maximum(trips - 1, 0)), known)
            runs = runs & (trips > 0)
        for condition, branch in self.guards:
            runs = runs & ((self._evaluate(condition, known) != 0) == branch)
        offset, size, stride = (self._evaluate(part, known) for part in span)
        first, last, runs = np.broadcast_arrays(offset, offset + (size - 1) * stride, runs & (size > 0))
        axes, huge = tuple(range(-len(inner), 0)), np.iinfo(np.int64).max
        low = np.minimum(first, last).min(axes, where=runs, initial=huge)
        high = np.maximum(first, last).max(axes, where=runs, initial=-huge) + 1
        return np.where(runs.any(axes), low, first.min(axes)), np.where(runs.any(axes), high, first.min(axes))


def _function_of(atom: Atom) -> Callable[..., Any]:
    if isinstance(atom, Call):
        return _FUNCTIONS[atom.function]
    assert isinstance(atom, Value) and atom.op
    return _FUNCTIONS[predicate(atom.op) if atom.op.name == "arith.cmpi" else atom.op.name]


def _default(unknown: Atom) -> int:
    if not isinstance(unknown, Value):
        return DEFAULT_SIZE
    if unknown.type.bits == 1:
        return 1
    is_size = any(user.name in EMPTIES or unknown in user.mixed("upper") for user in unknown.users)
    return DEFAULT_SIZE if is_size else DEFAULT_INDEX


def _iteration_space(op: Op) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The name and the kind of each of the op's own loops."""
    if op.name in STRUCTURED_OPS:
        structure = structure_of(op)
        return structure.loop_names, structure.iterators
    loops = range((op.operand("source") if op.name == "linalg.pack" else op.result).type.rank)
    reduced = op.attributes["dimension"] if op.name == "linalg.softmax" else None
    return tuple(f"d{n}" for n in loops), tuple("reduction" if n == reduced else "parallel" for n in loops)


def _operands(op: Op) -> list[tuple[Value, Sequence[Index]]]:
    """The tensors read and then the results, with subscripts for as many leading dimensions as have them."""
    if op.name in STRUCTURED_OPS:
        pairs = zip([*op.values("ins"), *op.results], structure_of(op).maps)
        return [(value, map.results) for value, map in pairs if value.type.is_tensor]
    identity = [dim(n) for n, _ in enumerate(_iteration_space(op)[0])]
    return [(op.operands[0], identity if op.name == "linalg.softmax" else ()), (op.result, identity)]


def _image(subscript: Index, sizes: Sequence[Index]) -> Span:
    """What a linear subscript covers while the loops run from 0 to their sizes."""
    first: Index = index.constant_of(subscript)
    size: Index = 1
    for loop, factor in index.terms_of(subscript).items():
        assert isinstance(loop, Dim)
        first += (sizes[loop.position] - 1) * min(factor, 0)
        size += (sizes[loop.position] - 1) * abs(factor)
    return Span(first, size)


Origins = dict[tuple[Value, int], Span]  # where a temporary's dimension begins in a larger one, and that one's extent


def _outside_branch(tensor: Value) -> Value:
    """The result of the scf.if that yields this tensor, or else itself. A tiled pad stands in such a branch."""
    value = tensor
    while len(value.users) == 1:
        (user,) = value.users
        if user.name == "scf.yield" and (branch := user.parent_op) and branch.name == "scf.if":
            return branch.results[user.operands.index(value)]
        if user.name != "tensor.cast":
            break
        value = user.result
    return tensor


def _view(value: Value, origins: Origins) -> tuple[Value, Value, list[Axis], list[int]]:
    """The name of the tensor that a value is part of, its root, the part, and the root's dimensions that it keeps."""
    slices: list[Op] = []
    named = None
    while True:
        step = value.made_by("tensor.extract_slice", "tensor.cast")
        if step and step.operands[0].type.is_ranked:
            slices += [step] * (step.name == "tensor.extract_slice")
            value = step.operands[0]
        elif (loop := loop_of(value)) and value in carried(loop):
            number = carried(loop).index(value)
            init = loop.values("inits")[number]
            value = loop.results[number] if init.made_by(*EMPTIES) else init
        else:
            named = named or value
            # Each use of one `tensor.empty` is a tensor of its own, which may lie anywhere.
            if not (destination := destination_of(value)) or destination.made_by(*EMPTIES):
                break
            value = destination
    root = _outside_branch(value)
    axes = []
    for number, size in enumerate(shape_of(value)):
        origin, extent = origins.get((root, number), (0, size))
        axes.append(Axis(origin, size, 1, extent, origin, extent))
    kept = list(range(len(axes)))
    for slice in reversed(slices):
        parts = (map(expression, slice.mixed(group)) for group in ("offsets", "sizes", "strides"))
        for number, offset, size, stride in zip(kept, *parts):
            axis = axes[number]
            tiled: tuple[Index, Index] = (0, size)
            if loops_around(slice):
                step_size = stride if isinstance(stride, int) and stride > 0 else 1
                tiled = (axis.tile_offset + offset) // step_size, index.ceildiv(axis.tiled_extent, step_size)
            axes[number] = Axis(axis.offset + offset * axis.stride, size, axis.stride * stride, axis.extent, *tiled)
        kept = [kept[number] for number in slice_dimensions(slice)]
    return named, root, axes, kept


def _accesses(op: Op, origins: Origins) -> list[Access]:
    accesses = []
    for value, subscripts in _operands(op):
        named, root, axes, kept = _view(value, origins)
        for number, subscript in zip(kept, subscripts):
            if isinstance(subscript, int):
                axis = axes[number]
                axes[number] = axis._replace(offset=axis.offset + axis.stride * subscript, size=1)
        role = "reads"
        if value.op is op:
            accumulates = op.name in STRUCTURED_OPS and structure_of(op).accumulators[value.number].users
            named, role = assembled(value), "updates" if accumulates else "writes"
        accesses.append(Access(named, role, root, axes, dict(zip(kept, subscripts))))
    return accesses


def _loop_axes(op: Op, accesses: Sequence[Access]) -> list[list[Axis]]:
    """For each of the op's own loops, the operand dimensions that it indexes directly, the results' first."""
    candidates: list[list[Axis]] = [[] for _ in _iteration_space(op)[0]]
    for access in reversed(accesses):
        for number, subscript in access.subscripts.items():
            if (loop := sole_dim(subscript)) is not None:
                candidates[loop].append(access.axes[number])
    return candidates


def _best(candidates: Sequence[Axis]) -> Axis:
    """The one that the most loops move: a temporary knows only of the loops inside it."""
    return max(candidates, key=lambda axis: (_movers(axis.tile_offset), isinstance(axis.tiled_extent, int)))


def _movers(offset: Index) -> int:
    return len(index.variables(offset))


def _place_temporaries(op: Op) -> Origins:
    """Place each tile-sized tensor of a nest in the tensor that it stands for, going by the ops that use it."""
    origins: Origins = {}

    def place(root: Value, number: int, axis: Axis, offset: Index, extent: Index) -> None:
        origin = offset - axis.tile_offset + seen.get((root, number), Span(0, 0)).offset
        loops = [loop for atom in index.variables(origin) if isinstance(atom, Value) and (loop := loop_of(atom))]
        if root.op and _movers(offset) > _movers(axis.tile_offset) and all(loop.encloses(root.op) for loop in loops):
            origins[root, number] = Span(origin, extent)

    nest = [user for loop in loops_around(op)[:1] for user in loop.walk() if user.name in (*INSERTS, *COMPUTE_OPS)]
    for _ in range(_PLACING_ROUNDS):
        before = dict(origins)
        for user in reversed(nest):
            seen = dict(origins)
            if user.name in INSERTS:
                _, root, axes, kept = _view(user.operand("source"), origins)
                _, _, outer, outer_kept = _view(user.operand("dest"), origins)
                for number, dimension in zip(kept, slice_dimensions(user)):
                    target, offset = outer[outer_kept[dimension]], expression(user.mixed("offsets")[dimension])
                    if expression(user.mixed("strides")[dimension]) == 1:
                        place(root, number, axes[number], target.tile_offset + offset, target.tiled_extent)
            elif user.name in COMPUTE_OPS:
                accesses = _accesses(user, origins)
                space = [_best(candidates) for candidates in _loop_axes(user, accesses)]
                offsets: dict[Atom, Index] = {Dim(loop): axis.tile_offset for loop, axis in enumerate(space)}
                for access in accesses:
                    for number, subscript in access.subscripts.items():
                        if is_linear(subscript):
                            offset = index.substitute(subscript - index.constant_of(subscript), offsets)
                            extent = _image(subscript, [axis.tiled_extent for axis in space]).end
                            place(access.root, number, access.axes[number], offset, extent)
        if origins == before:
            break
    return origins
