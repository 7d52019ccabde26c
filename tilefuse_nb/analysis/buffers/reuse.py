"""The walk of in_place.py, free to overwrite all that MLIR would, and keeping the reason for each decision.

Arguments and empty tensors are memory too, and a sequential loop may overwrite a tensor from outside, if no later
iteration reads that. sharing.py says what each kind of op does with this.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import takewhile

from tilefuse_nb.analysis.buffers.in_place import Conflict, Walk, Write
from tilefuse_nb.analysis.buffers.places import Place, Places, are_same, either, somewhere_in
from tilefuse_nb.analysis.buffers.plan import BufferPlan, Cause, Options, Reason
from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.reads import starts_from_destination
from tilefuse_nb.ir.dialects.bufferization import ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import ExecuteRegionOp, WhileOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.nodes import Block, Op, Value

BRANCHES = (IfOp, ExecuteRegionOp, MaskOp)
IN_ORDER = (*BRANCHES, ForOp, WhileOp)
Plans = Mapping[FuncOp, BufferPlan]


class Reuse(Walk):
    def __init__(
        self,
        own_memory: dict[Value, Conflict],
        takes_first: bool,
        options: Options,
        called: Plans,
        given: dict[tuple[Op, int], Value],
    ) -> None:
        super().__init__(own_memory)
        self.takes_first = takes_first
        self.options, self.called, self.plan = options, called, BufferPlan(self.in_place, given=given)
        self.undefined: set[Value] = set()  # so nothing can destroy them
        self.unread: set[Value] = set()  # they show their parent's elements, and have not read them yet
        self.reads: dict[Value, Op] = {}  # within the innermost region that repeats
        self.is_repeating = False  # those reads are being made again
        self.hidden: list[range] = []  # the times of the branches that did not run, if this one does
        self.snapshots: list[ToTensorOp] = []

    def finished(self) -> BufferPlan:
        plan = self.plan
        plan.places = {value: tensor.places for value, tensor in self.tensors.items()}
        plan.read_only = {value for value, tensor in self.tensors.items() if not tensor.owner}
        plan.written = set(self.writes)
        return plan

    # What is where, and what has been destroyed

    def define(
        self, value: Value, places: Places, owner: Block | None, parent: Value | None = None, lost: Sequence[Write] = ()
    ) -> None:
        super().define(value, places, owner, parent, lost)
        if places == (Place(value),):
            self.plan.allocated.add(value)

    def outside(self, value: Value, is_writable: bool, others: Places = ()) -> None:
        """It lies in memory that the function did not allocate, or else somewhere in those other places."""
        super().define(value, (Place(value), *somewhere_in(value, others)), value.block if is_writable else None)

    def alias(self, value: Value, choices: Sequence[tuple[Value, Op]]) -> None:
        """It is one of these tensors, each handed over by an op."""
        is_writable = all(self.may_write(tensor, op) for tensor, op in choices)
        places = either(value, [self.places(tensor) for tensor, _ in choices])
        parent = choices[0][0] if len(choices) == 1 else None
        self.define(value, places, value.block if is_writable else None, parent)

    def within(self, places: Places, op: Op) -> Places:
        return tuple(place.back_or_through(op) for place in places)

    def damage(self, value: Value, outside: Sequence[Place] = ()) -> list[Write]:
        found = [] if value in self.undefined else super().damage(value, outside)
        return [write for write in found if not any(write.time in times for times in self.hidden)]

    def read(self, reader: Op, *values: Value) -> None:
        known = [value for value in values if value in self.tensors]
        super().read(reader, *known)
        self.reads |= dict.fromkeys(known, reader)

    @contextmanager
    def repeating(self, op: Op) -> Iterator[None]:
        """What its regions read from outside, they read again after all their writes."""
        outer, self.reads, start = self.reads, {}, next(self.clock)
        yield
        inner, self.reads, self.is_repeating = self.reads, outer, True
        for value, reader in inner.items():
            while (tensor := self.tensors[value]).born > start and value in self.unread and tensor.parent:
                value = tensor.parent
            if tensor.born < start:
                self.read(reader, value)
        self.is_repeating = False

    # Decisions

    def may_write(self, tensor: Value, op: Op) -> bool:
        owner = self.tensors[tensor].owner
        around = takewhile(lambda outer: not owner or outer is not owner.parent, op.ancestors())
        return owner is not None and all(map(self.runs_in_order, around))

    def runs_in_order(self, op: Op) -> bool:
        if isinstance(op, ForallOp):
            return not self.options.check_parallel_regions or all(each.trips == 1 for each in ranges_of(op))
        return isinstance(op, IN_ORDER)

    def needs_elements(self, result: Value, dest: Value) -> bool:
        return dest not in self.undefined and starts_from_destination(result)

    def takes_place(self, op: Op, result: Value, dest: Value, taken: Sequence[Place] = ()) -> bool:
        if not super().takes_place(op, result, dest, taken):
            self.sets_apart(op, result, dest)
        return result in self.in_place

    def sets_apart(self, op: Op, result: Value, dest: Value) -> None:
        """Say why the result has memory of its own."""
        roots, conflict = [place.root for place in self.places(dest)], self.own_memory.get(result)
        cause = Cause.READ_LATER if conflict else Cause.WRITTEN_TWICE
        if not conflict and not self.may_write(dest, op):
            cause = Cause.SHARED_BY_THREADS if self.tensors[dest].owner else Cause.READ_ONLY
            roots.sort(key=lambda root: self.tensors[root].owner is not None)
        self.plan.reasons[result] = Reason(op, dest, cause, conflict, roots[0])
        if self.needs_elements(result, dest):
            self.plan.copied.add(result)

    def lineage(self, value: Value | None) -> Iterator[Value]:
        while value:
            yield value
            value = self.tensors[value].parent

    def blame(self, reader: Op, value: Value, damage: Sequence[Write]) -> None:
        """Two lines of tensors lead from one buffer, to the write and to the read. One of them has to leave it."""
        for write in damage:
            conflict = Conflict(write.op, value, reader, self.is_repeating)
            if isinstance(write.result.op, ToTensorOp):  # by an op on memrefs, which cannot write elsewhere
                self.culprits.setdefault(write.result, conflict)
                continue
            reading, writing = list(self.lineage(value)), list(self.lineage(write.result))
            while reading and writing[1:] and reading[-1] is writing[-1]:
                del reading[-1], writing[-1]
            if self.culprits.keys().isdisjoint(reading + writing):
                self.culprits[self.culprit(reading, writing)] = conflict

    def culprit(self, reading: Sequence[Value], writing: Sequence[Value]) -> Value:
        """MLIR takes the first op of either line. Often the write is cheaper, or another op that needs no copy."""
        write = self.tensors[writing[0]].born
        movable = [each for each in reading if each in self.in_place or each.made_by(ExtractSliceOp, ToBufferOp)]
        movable = [each for each in movable if each not in self.own_memory and self.tensors[each].born < write]
        movable = [each for each in writing if each in self.in_place and not each.made_by(ToTensorOp)] + movable
        if self.takes_first:
            return min(movable, key=lambda each: self.tensors[each].born)
        return min(movable, key=lambda each: self.needs_elements(each, self.tensors[each].parent or each))

    def moves(self, op: Op, source: Value, target: Places) -> None:
        if not are_same(self.places(source), target):
            root = self.places(source)[0].root
            behind = None if any(place.root is root for place in target) else self.plan.reasons.get(root)
            self.plan.moves.append(Reason(op, source, Cause.MADE_ELSEWHERE, None, root, behind))
