"""Every structured op as maps and a body, so that tiling, running and drawing are each written once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, sole_dim
from tilefuse_nb.ir.fields import Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Constraint, DestinationStyle, Effect, InferShape, MemoryEffects, Sizes
from tilefuse_nb.ir.nodes import Block, Value, values_in
from tilefuse_nb.ir.verifier import expect_block, expect_tensors, expect_types, invalid, types_of

_KNOWN_TO_FIT: set[object] = set()  # a model repeats a few shapes many times


class Structure(NamedTuple):
    """For each point of the loops, run `body` on the elements that `maps` pick, and store what it yields."""

    maps: tuple[AffineMap, ...]  # for the `ins`, then the `outs`
    iterators: tuple[str, ...]  # "parallel" or "reduction"
    body: Block  # shared between named ops: copy it before changing it

    @property
    def loop_names(self) -> tuple[str, ...]:
        return self.maps[0].input_names

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.maps[len(self.maps) - len(self.body.yielded) :]

    @property
    def accumulators(self) -> list[Value]:
        """The body's arguments for the `outs`."""
        return self.body.arguments[len(self.maps) - len(self.body.yielded) :]


class OnTensorsOrBuffers(DestinationStyle, MemoryEffects):
    """On memrefs it updates its destinations in place, and has no results."""

    result_count = None

    @property
    def is_on_buffers(self) -> bool:
        return not self.results

    def reads_destination(self, number: int) -> bool:
        return not self.overwrites_all

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        if self.is_on_buffers:
            inputs = (
                value for group, values in self.groups.items() if group not in ("outs", "dest") for value in values
            )
            yield from ((Effect.READ, value) for value in values_in(inputs) if value.type.is_memref)
            for number, out in enumerate(self.destinations):
                yield from [(Effect.READ, out)] * self.reads_destination(number)
                yield Effect.WRITE, out

    def expect_one_kind(self, values: Sequence[Value]) -> None:
        """All must be tensors, with a result for each destination, or else all memrefs."""
        if all(value.type.is_memref for value in values):
            return expect_types(self, "results", self.results, [])
        expect_tensors(self, values)
        expect_types(self, "results", self.results, types_of(self.destinations))


class LinalgOp(OnTensorsOrBuffers, InferShape):
    """A structured op. dialects/linalg.py says how each comes by its maps and its body."""

    needs_exact_shapes: ClassVar[bool] = False  # its operands must agree on which sizes are static
    ins: Operands
    outs: Operands

    @property
    def destinations(self) -> list[Value]:
        return self.outs

    @property
    def structure(self) -> Structure:
        try:
            maps = self.maps()
            return Structure(maps, self.iterators(maps[-1]), self.body if self.regions else self.implied_body())
        except Error as error:
            raise invalid(self, error.message, error.hint) from None

    def reads_destination(self, number: int) -> bool:
        return bool(self.structure.accumulators[number].users)

    def maps(self) -> tuple[AffineMap, ...]:
        raise NotImplementedError

    def iterators(self, output: AffineMap) -> tuple[str, ...]:
        return _iterators_writing(output)

    def implied_body(self) -> Block:
        raise NotImplementedError

    def loop_sizes(self, sizes: Sizes) -> list[Index]:
        """How far each loop runs. A static size is preferred, and then an output's."""
        maps, found = self.structure.maps, dict[int, Index]()
        for map, operand in reversed(list(zip(maps, self.operands))):
            for axis, loop in enumerate(map.positions):
                if loop is not None and not isinstance(found.get(loop), int):
                    size = sizes.size(operand, axis)
                    found[loop] = size if isinstance(size, int) else found.get(loop, size)
        return [found[loop] for loop in range(maps[0].dims)]

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        last = [size - 1 for size in self.loop_sizes(sizes)]
        for map, operand in zip(self.structure.maps, self.operands):
            for size, at, loop in zip(sizes.shape(operand), map(last), map.positions):
                yield Constraint(size - at - 1, loop is not None)

    def verify(self) -> None:
        operands, outs = self.operands, self.outs
        if not outs:
            raise invalid(self, "needs at least one operand in `outs`")
        self.expect_one_kind(outs + [value for value in self.ins if value.type.is_shaped])
        structure = self.structure
        if self.regions:
            elements = [value.type.element for value in operands]
            expect_block(self, self.body, elements, elements[-len(outs) :])
        key = (self.name, structure.maps, len(structure.iterators), len(outs), *types_of(operands))
        if key not in _KNOWN_TO_FIT:
            _verify_maps(self, structure)
            self.verify_promises(structure)
            if self.needs_exact_shapes:
                _verify_equal_sizes(self, structure)
            _verify_extents(self, structure)
            _verify_bounds(self, structure)
            if len(_KNOWN_TO_FIT) > 10_000:
                _KNOWN_TO_FIT.clear()
            _KNOWN_TO_FIT.add(key)

    def verify_promises(self, structure: Structure) -> None:
        """What the op's name promises of its maps and its operands' types."""
        if len(self.outs) != 1:
            raise invalid(self, "takes one operand in `outs`")


@lru_cache(maxsize=1024)
def _iterators_writing(output: AffineMap) -> tuple[str, ...]:
    written = dims_in(*output.results)
    return tuple("parallel" if loop in written else "reduction" for loop in range(output.dims))


def _verify_maps(op: LinalgOp, structure: Structure) -> None:
    loops, maps = len(structure.iterators), structure.maps
    if len(maps) != len(op.operands):
        raise invalid(op, f"has {count(len(op.operands), 'operand')}, but {count(len(maps), 'indexing map')}")
    for map, operand in zip(maps, op.operands):
        if map.dims != loops or map.symbols:
            message = f"has {count(loops, 'loop')}, so the map of {operand} needs that many inputs and no symbols"
            raise invalid(op, message, f"Its map is {map}.")
        if len(map.results) != operand.type.rank:
            message = f"indexes {operand} with {count(len(map.results), 'subscript')}, but its type is {operand.type}"
            raise invalid(op, message, f"Its map is {map}.")
    for loop in set(range(loops)) - {position for map in maps for position in map.positions}:
        message = f"does not say how far the loop `{structure.loop_names[loop]}` runs"
        raise invalid(op, message, "Each loop must stand alone as a subscript of some operand.")


def _verify_equal_sizes(op: LinalgOp, structure: Structure) -> None:
    """For these ops, a `?` does not match a number."""
    op.expect_one_kind(op.operands)
    first: dict[int | None, tuple[int | None, Value]] = {}
    for map, operand in zip(structure.maps, op.operands):
        for loop, size in zip(map.positions, operand.type.shape):
            extent, other = first.setdefault(loop, (size, operand))
            if (extent is None) != (size is None):
                message = f"needs the same sizes in {other} ({other.type}) and {operand} ({operand.type})"
                raise invalid(op, message, "`tensor.cast` turns a size into `?`, or back.")


def _subscripts(op: LinalgOp, structure: Structure) -> Iterator[tuple[Index, int | None, Value, int]]:
    """For each dimension of each operand: its subscript, its size, the operand and the dimension's number."""
    for map, operand in zip(structure.maps, op.operands):
        for axis, (subscript, size) in enumerate(zip(map.results, operand.type.shape)):
            yield subscript, size, operand, axis


def _verify_extents(op: LinalgOp, structure: Structure) -> None:
    extents: dict[int, tuple[int, str]] = {}
    for subscript, size, operand, axis in _subscripts(op, structure):
        if size is not None and (loop := sole_dim(subscript)) is not None:
            where = f"dimension {axis} of {operand} ({operand.type})"
            extent, first = extents.setdefault(loop, (size, where))
            if extent != size:
                message = f"runs its loop `{structure.loop_names[loop]}` over {first} and {where}"
                raise invalid(op, f"{message}, but {extent} is not {size}", "The sizes along one loop must be equal.")


def _verify_bounds(op: LinalgOp, structure: Structure) -> None:
    """As in MLIR, only where every loop is static, and only at the first and the last iteration."""
    extents: dict[int | None, int | None] = {}
    for subscript, size, _, _ in _subscripts(op, structure):
        extents.setdefault(sole_dim(subscript), size)
    last = [(extents[loop] or 0) - 1 for loop in range(len(structure.iterators))]
    if -1 in last:
        return
    for subscript, size, operand, axis in _subscripts(op, structure):
        if size is not None and sole_dim(subscript) is None:
            for corner in ([0] * len(last), last):
                (position,) = AffineMap(len(last), (subscript,))(corner)
                if not 0 <= index.constant_of(position) < size:
                    message = f"reaches index {position} in dimension {axis} of {operand}, outside {operand.type}"
                    raise invalid(op, message, f"The subscript is `{structure.maps[0].spell(subscript)}`.")
