"""The buffer plan: which results may overwrite their destination, and which need memory of their own.

Tensors are values, and memory is not. Assume that every op writes in place, walk through the function, and note
what each write destroys. If an op then reads something destroyed, the write that did it gets its own memory.
Repeat until nothing is; each round only takes writes out of place, so this ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.buffers.places import Place, may_repeat_elements
from tilefuse_nb.analysis.reads import needs_destination
from tilefuse_nb.ir.dialects.scf import ForallOp, InParallelOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import EmptyLike, InsertOp, InsertSliceOp
from tilefuse_nb.ir.interfaces import ConstantLike, DestinationStyle, LoopLike, ViewLike, destination_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp


def results_in_place(function: Op) -> set[Value]:
    """The results that share their destination's memory. The function must hold no calls."""
    own_memory: set[Value] = set()
    while True:
        walk = _Walk(own_memory)
        walk.block(function.body)
        if not walk.culprits:
            return walk.in_place
        own_memory |= walk.culprits


class _Write(NamedTuple):
    place: Place
    result: Value


class _Tensor(NamedTuple):
    place: Place
    owner: Block | None  # only here may it be overwritten: a loop inside would do so again and again
    born: int  # how many writes its root had seen by then
    inherited: Sequence[_Write]


class _Walk:
    def __init__(self, own_memory: set[Value]) -> None:
        self.own_memory = own_memory
        self.in_place: set[Value] = set()
        self.culprits: set[Value] = set()
        self.tensors: dict[Value, _Tensor] = {}  # arguments, constants and empty tensors are never written to
        self.writes: dict[Value, list[_Write]] = {}  # by root

    def define(self, value: Value, place: Place, owner: Block | None, inherited: Sequence[_Write] = ()) -> None:
        self.tensors[value] = _Tensor(place, owner, len(self.writes.setdefault(place.root, [])), inherited)

    def place(self, value: Value) -> Place | None:
        return self.tensors[value].place if value in self.tensors else None

    def damage(self, value: Value, outside: Sequence[Place] = ()) -> list[_Write]:
        if not (tensor := self.tensors.get(value)):
            return []
        writes = (*tensor.inherited, *self.writes[tensor.place.root][tensor.born :])
        return [
            write
            for write in writes
            if write.place.may_overlap(tensor.place) and not any(place.contains(write.place) for place in outside)
        ]

    def blame(self, damage: Sequence[_Write]) -> None:
        self.culprits.update(write.result for write in damage[:1])

    def read(self, *values: Value) -> None:
        for value in values:
            self.blame(self.damage(value))

    def block(self, block: Block) -> None:
        for op in block:
            if isinstance(op, ViewLike):
                self.view(op)
            elif isinstance(op, (InsertSliceOp, InsertOp)):
                self.insert(op)
            elif isinstance(op, LoopLike):
                self.loop(op)
            elif not isinstance(op, (ShapeQuery, ConstantLike)) and not (isinstance(op, EmptyLike) and op.is_undefined):
                self.compute(op)

    def view(self, op: ViewLike) -> None:
        self.read(*op.operands[1:])
        if source := self.tensors.get(op.viewed):
            owner = None if may_repeat_elements(op) else source.owner
            self.define(op.result, source.place.through(op), owner, self.damage(op.viewed))

    def may_overwrite(self, result: Value) -> Place | None:
        destination = destination_of(result)
        tensor = self.tensors.get(destination) if destination else None
        return tensor.place if tensor and tensor.owner is result.block and result not in self.own_memory else None

    def update(self, op: Op) -> list[Place]:
        """Give each result that is a tensor its place, and note the writes."""
        results = [result for result in op.results if result.type.is_tensor]
        self.read(*(dest for result in results if (dest := destination_of(result)) and needs_destination(result)))
        places: list[Place] = []
        for result in results:
            place = self.may_overwrite(result)
            if place and not any(map(place.may_overlap, places)):
                self.in_place.add(result)
                self.writes[place.root].append(_Write(place, result))
                places.append(place)
            else:
                places.append(Place(result))
        for result, place in zip(results, places):
            self.define(result, place, op.block)
        return places

    def compute(self, op: Op) -> None:
        inputs, early = op.operands, self.read_just_before_overwritten(op) if isinstance(op, LinalgOp) else []
        for destination in op.destinations if isinstance(op, DestinationStyle) else ():
            inputs.remove(destination)
        self.read(*early)
        self.update(op)
        self.read(*(value for value in inputs if value not in early))
        for region in op.regions if not isinstance(op, InParallelOp) else ():
            for argument in region.arguments:  # those of a barrier region
                if argument.type.is_tensor:
                    self.define(argument, Place(argument), region)
            self.block(region)

    def read_just_before_overwritten(self, op: LinalgOp) -> list[Value]:
        """The inputs of which each iteration reads only the element that it is about to write."""
        structure = op.structure
        map, output = structure.maps[-1], self.place(op.operands[-1])
        if len(op.results) > 1 or not output or not map.is_permutation:
            return []
        inputs = list(zip(op.ins, structure.maps))
        otherwise = [value for value, own in inputs if own != map]
        return [value for value, _ in inputs if value not in otherwise and output.equals(self.place(value))]

    def insert(self, op: InsertSliceOp | InsertOp) -> None:
        dest, sources = op.dest, [op.source] if isinstance(op, InsertSliceOp) else []
        self.read(*sources)
        place = self.place(dest)
        target = place.through(op) if place and sources else place
        rest = self.damage(dest, [target] if target and sources else [])
        if place and target and self.may_overwrite(op.result):
            self.in_place.add(op.result)
            if not (sources and target.equals(self.place(sources[0]))):
                self.writes[place.root].append(_Write(target, op.result))
            self.define(op.result, place, op.block, rest)
        else:
            self.blame(rest)
            self.define(op.result, Place(op.result), op.block)

    def loop(self, op: LoopLike) -> None:
        """To all that is outside, the loop overwrites its tensors as it starts."""
        places = self.update(op)
        names = [name for name in op.iter_args if name.type.is_tensor]
        for name, place in zip(names, places):
            self.define(name, place, op.body)
        before = {place.root: len(self.writes[place.root]) for place in places}
        self.block(op.body)
        if isinstance(op, ForallOp):
            self.read(*(insert.source for insert in op.inserts()))
            for name, place in zip(names, places):
                self.blame(self.damage(name, [place.through(insert) for insert in op.inserts(name)]))
        for root, count in before.items():
            del self.writes[root][count:]
