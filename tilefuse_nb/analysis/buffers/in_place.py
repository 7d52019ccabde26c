"""Which results may overwrite their destination, and which need memory of their own.

Tensors are values, and memory is not. Assume that every op writes in place, walk through the function, and note
what each write destroys. If an op then reads something destroyed, the write that did it gets its own memory.
Repeat until nothing is; each round only takes writes out of place, so this ends.

The walk here overwrites only temporaries of the same block, which is what the backends want: they keep those in
registers. reuse.py widens it to arguments, branches and calls.
"""

from __future__ import annotations

import itertools
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tilefuse_nb.analysis.buffers.places import Place, Places, are_same, may_repeat_elements, overlap
from tilefuse_nb.analysis.reads import needs_destination
from tilefuse_nb.ir.dialects.scf import ForallOp, InParallelOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import EmptyLike, InsertOp, InsertSliceOp
from tilefuse_nb.ir.interfaces import ConstantLike, DestinationStyle, LoopLike, ViewLike, destination_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp

WalkT = TypeVar("WalkT", bound="Walk")


class Write(NamedTuple):
    place: Place
    result: Value
    op: Op
    time: int


class Conflict(NamedTuple):
    """`reader` needs elements of `tensor` after `writer` has overwritten them."""

    writer: Op
    tensor: Value
    reader: Op
    in_next_iteration: bool = False


class Tensor(NamedTuple):
    places: Places
    owner: Block | None  # only here may it be overwritten: a loop inside would do so again and again
    born: int
    inherited: Sequence[Write]  # what had destroyed part of it by then
    parent: Value | None  # whose memory it took


def results_in_place(function: Op) -> set[Value]:
    """The results that share their destination's memory. The function must hold no calls."""
    return settle(lambda own_memory: Walk(own_memory).through(function)).in_place


def settle(walk: Callable[[dict[Value, Conflict]], WalkT]) -> WalkT:
    """The first walk that finds no conflict."""
    own_memory: dict[Value, Conflict] = {}
    while (last := walk(own_memory)).culprits:
        own_memory |= last.culprits
    return last


class Walk:
    def __init__(self, own_memory: dict[Value, Conflict]) -> None:
        self.own_memory = own_memory
        self.in_place: set[Value] = set()
        self.culprits: dict[Value, Conflict] = {}
        self.tensors: dict[Value, Tensor] = {}  # what is not here is never written to
        self.writes: dict[Value, list[Write]] = {}  # by root
        self.clock = itertools.count()

    def through(self: WalkT, function: Op) -> WalkT:
        self.block(function.body)
        return self

    # What is where, and what has been destroyed

    def define(
        self, value: Value, places: Places, owner: Block | None, parent: Value | None = None, lost: Sequence[Write] = ()
    ) -> None:
        self.tensors[value] = Tensor(places, owner, next(self.clock), lost, parent)

    def renew(self, value: Value) -> None:
        """The writes so far made it, and did not destroy it."""
        self.tensors[value] = self.tensors[value]._replace(born=next(self.clock))

    def places(self, value: Value) -> Places:
        return self.tensors[value].places if value in self.tensors else ()

    def within(self, places: Places, op: Op) -> Places:
        return tuple(place.through(op) for place in places)

    def write(self, places: Places, result: Value, op: Op) -> None:
        for place in places:
            self.writes.setdefault(place.root, []).append(Write(place, result, op, next(self.clock)))

    def damage(self, value: Value, outside: Sequence[Place] = ()) -> list[Write]:
        if not (tensor := self.tensors.get(value)):
            return []
        writes = list(tensor.inherited)
        for place in tensor.places:
            log = self.writes.get(place.root, [])
            writes += log[bisect(log, tensor.born, key=lambda write: write.time) :]
        return [
            write
            for write in writes
            if any(map(write.place.may_overlap, tensor.places))
            and not any(place.contains(write.place) for place in outside)
        ]

    def blame(self, reader: Op, value: Value, damage: Sequence[Write]) -> None:
        for write in damage[:1]:
            self.culprits.setdefault(write.result, Conflict(write.op, value, reader))

    def read(self, reader: Op, *values: Value) -> None:
        for value in values:
            self.blame(reader, value, self.damage(value))

    # Decisions

    def may_write(self, tensor: Value, op: Op) -> bool:
        return tensor in self.tensors and self.tensors[tensor].owner is op.block

    def needs_elements(self, result: Value, dest: Value) -> bool:
        return needs_destination(result)

    def takes_place(self, op: Op, result: Value, dest: Value, taken: Sequence[Place] = ()) -> bool:
        """Decide whether the result lies where its destination does. The op's other results have `taken` places."""
        if self.may_write(dest, op) and result not in self.own_memory and not overlap(self.places(dest), taken):
            self.in_place.add(result)
        return result in self.in_place

    def update(self, op: Op, dests: dict[Value, Value | None]) -> None:
        """Give each result its place, and note the writes."""
        self.read(op, *(dest for result, dest in dests.items() if dest and self.needs_elements(result, dest)))
        taken: list[Place] = []
        for result, dest in dests.items():
            if dest and self.takes_place(op, result, dest, taken):
                self.write(self.places(dest), result, op)
                taken += self.places(dest)
        for result, dest in dests.items():
            parent = dest if result in self.in_place else None
            self.define(result, self.places(parent) if parent else (Place(result),), op.block, parent)

    # Ops

    def block(self, block: Block) -> None:
        for op in block:
            self.visit(op)

    def visit(self, op: Op) -> None:
        if isinstance(op, ViewLike):
            self.view(op)
        elif isinstance(op, InsertSliceOp | InsertOp):
            self.insert(op, op.dest, op.source if isinstance(op, InsertSliceOp) else None)
        elif isinstance(op, LoopLike):
            self.loop(op)
        elif not isinstance(op, ShapeQuery | ConstantLike) and not (isinstance(op, EmptyLike) and op.is_undefined):
            self.compute(op)

    def view(self, op: ViewLike) -> None:
        self.read(op, *op.operands[1:])
        if source := self.tensors.get(op.viewed):
            owner = None if may_repeat_elements(op) else source.owner
            self.define(op.result, self.within(source.places, op), owner, op.viewed, self.damage(op.viewed))

    def compute(self, op: Op) -> None:
        inputs, early = op.operands, self.read_before_overwritten(op) if isinstance(op, LinalgOp) else []
        for destination in op.destinations if isinstance(op, DestinationStyle) else ():
            inputs.remove(destination)
        self.read(op, *early)
        self.update(op, destinations_of(op))
        self.read(op, *(value for value in inputs if value not in early))
        for region in op.regions if not isinstance(op, InParallelOp) else ():
            for argument in region.arguments:  # those of a barrier region
                if argument.type.is_tensor:
                    self.define(argument, (Place(argument),), region)
            self.block(region)

    def read_before_overwritten(self, op: LinalgOp) -> list[Value]:
        return self.read_in_step_with(op, len(op.ins)) if len(op.results) == 1 else []

    def read_in_step_with(self, op: LinalgOp, output: int) -> list[Value]:
        """The inputs of which each iteration reads only the element that it is about to write to that operand."""
        maps, written = op.structure.maps, self.places(op.operands[output])
        if not written or not maps[output].is_permutation:
            return []
        otherwise = [value for value, own in zip(op.ins, maps) if own != maps[output]]
        return [value for value in op.ins if value not in otherwise and are_same(written, self.places(value))]

    def insert(self, op: Op, dest: Value, source: Value | None) -> None:
        """What it replaces may be destroyed already. It passes the rest on, and so does not read that yet."""
        places = self.places(dest)
        target = self.within(places, op) if isinstance(op, InsertSliceOp) else places
        self.read(op, *[source] if source else [])
        rest = self.damage(dest, target if source else ())
        if self.takes_place(op, op.result, dest):
            if not (source and are_same(target, self.places(source))):
                self.write(target, op.result, op)
            self.define(op.result, places, op.block, dest, rest)
        else:
            self.blame(op, dest, rest)
            self.define(op.result, (Place(op.result),), op.block)

    def loop(self, op: LoopLike) -> None:
        """To all that is outside, the loop overwrites its tensors as it starts."""
        self.update(op, destinations_of(op))
        names = {name: result for name, result in zip(op.iter_args, op.results) if name.type.is_tensor}
        for name, result in names.items():
            self.define(name, self.places(result), op.body, result)
        self.body_of(op)
        for result in names.values():
            self.renew(result)

    def body_of(self, op: LoopLike) -> None:
        self.block(op.body)
        if isinstance(op, ForallOp):
            for insert in op.inserts():
                self.read(insert, insert.source)
            for name in op.iter_args:
                tiles = [tile for insert in op.inserts(name) for tile in self.within(self.places(name), insert)]
                self.blame(op.body.terminator, name, self.damage(name, tiles))


def destinations_of(op: Op) -> dict[Value, Value | None]:
    return {result: destination_of(result) for result in op.results if result.type.is_tensor}
