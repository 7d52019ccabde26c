"""The buffer plan of a function on tensors, as data: where each tensor lives, what is copied, and why."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from tilefuse_nb.analysis.buffers.in_place import Conflict
from tilefuse_nb.analysis.buffers.places import Places
from tilefuse_nb.ir.dialects.bufferization import ToTensorOp
from tilefuse_nb.ir.dialects.scf import InParallelOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import EmptyOp
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import Op, Value


class Options(NamedTuple):
    """As MLIR names them."""

    bufferize_function_boundaries: bool = False  # arguments may be overwritten, and calls take buffers
    allow_return_allocs_from_loops: bool = False  # an iteration may hand a new buffer to the next
    check_parallel_regions: bool = True  # threads do not write to a buffer that they share, but for `shared_outs`


class Cause(enum.Enum):
    READ_LATER = enum.auto()
    READ_ONLY = enum.auto()
    SHARED_BY_THREADS = enum.auto()
    WRITTEN_TWICE = enum.auto()  # by two results of one op
    MADE_ELSEWHERE = enum.auto()  # than where an insert or a yield puts it


class Reason(NamedTuple):
    """Why `op` does not work on `tensor` where it lies."""

    op: Op
    tensor: Value
    cause: Cause
    conflict: Conflict | None = None  # for READ_LATER
    origin: Value | None = None  # the root of the tensor's memory
    behind: Reason | None = None  # for MADE_ELSEWHERE: why that root was not made in place

    @property
    def why(self) -> str:
        if self.conflict:
            writer, tensor, reader, is_next = self.conflict
            who = "it" if writer is self.op else placed(writer)
            if isinstance(reader, InParallelOp):
                return f"{who} would overwrite {tensor} outside the tile that its iteration inserts"
            if reader is writer and not is_next:
                return f"{who} would overwrite {tensor} while it still reads it"
            when = "in the next iteration" if is_next else "later"
            return f"{who} would overwrite {tensor}, which {placed(reader)} reads {when}"
        if self.behind:
            return f"{placed(self.behind.op)} got a buffer of its own, as {self.behind.why}"
        origin = self.origin or self.tensor
        if self.cause is Cause.READ_ONLY:
            return f"{origin} is {_read_only_kind(origin)}"
        if self.cause is Cause.SHARED_BY_THREADS:
            return f"the iterations of a parallel loop would all write to {origin}"
        if self.cause is Cause.WRITTEN_TWICE:
            return "another of its results is written there"
        return f"it lies in the buffer of {origin}, and not where it has to go"

    @property
    def remedy(self) -> str:
        if self.behind:
            return self.behind.remedy
        maker = self.origin.op if self.origin else None
        if self.conflict:
            return f"Give {self.conflict.writer} a destination that nothing reads afterwards."
        if self.cause is Cause.READ_ONLY and self.origin and not maker:
            return "With `bufferize_function_boundaries`, an argument may be overwritten unless it is marked otherwise."
        if self.cause is Cause.MADE_ELSEWHERE and isinstance(maker, EmptyOp):
            return "`eliminate_empty_tensors` computes it in place, where it can."
        return ""

    def __str__(self) -> str:
        return f"{placed(self.op)} copies {self.tensor}: {self.why}"


def placed(op: Op) -> str:
    return f"{op} ({op.location.source.name}, line {op.location.line})" if op.location else str(op)


def _position(op: Op) -> list[float]:
    return [outer.order for outer in reversed([op, *op.ancestors()])]


def _read_only_kind(root: Value) -> str:
    if not root.op:
        return "an argument, which belongs to the caller"
    if isinstance(root.op, ConstantLike):
        return "a constant"
    return "not marked `writable`" if isinstance(root.op, ToTensorOp) else "not known to be writable"


class Buffer(NamedTuple):
    root: Value  # the first tensor in it
    tensors: list[Value]  # all that may lie in it, or in part of it, in the order of the text
    is_allocated: bool  # by this function, and so not an argument or a constant
    first: Op  # the function, for an argument
    last: Op  # the last op in the root's block that uses it, itself or within


@dataclass
class BufferPlan:
    in_place: set[Value] = field(default_factory=set)  # the results that lie in their destination's memory
    places: dict[Value, Places] = field(default_factory=dict)
    allocated: set[Value] = field(default_factory=set)  # the roots that are new memory
    written: set[Value] = field(default_factory=set)  # the roots that are overwritten
    read_only: set[Value] = field(default_factory=set)  # the tensors that may not be
    reasons: dict[Value, Reason] = field(default_factory=dict)  # for each result that is not in place, why not
    copied: set[Value] = field(default_factory=set)  # those of them that start as a copy of their destination
    moves: list[Reason] = field(default_factory=list)  # the inserts and yields that are copies
    carried: dict[Value, bool] = field(default_factory=dict)  # iter_args that change buffer; whether to a new copy
    given: dict[tuple[Op, int], Value] = field(default_factory=dict)  # an operand as the called function leaves it
    returned_as_given: dict[Value, int] = field(default_factory=dict)  # a call's result, and the operand that it is

    @property
    def copies(self) -> list[Reason]:
        """In the order of the text. A pad, a concat or an op that says `copy` makes its own besides."""
        copies = [reason for result, reason in self.reasons.items() if result in self.copied] + self.moves
        return sorted(copies, key=lambda reason: _position(reason.op))

    def cost(self) -> tuple[int, int]:
        return len(self.copied) + len(self.moves), len(self.reasons)

    @property
    def buffers(self) -> list[Buffer]:
        """Each buffer's lifetime, and the tensors that share it."""
        sharing: dict[Value, list[Value]] = {}
        stand_ins = set(self.given.values())
        for tensor, places in self.places.items():
            for place in places:
                sharing.setdefault(place.root, []).extend([tensor] * (tensor not in stand_ins or tensor is place.root))
        return [self._buffer(root, tensors) for root, tensors in sharing.items()]

    def _buffer(self, root: Value, tensors: list[Value]) -> Buffer:
        first = root.op or root.block.parent
        assert first
        users = [user for tensor in tensors for user in tensor.users if not isinstance(user, ShapeQuery)]
        uses = [user.ancestor_in(root.block) or user for user in users]
        return Buffer(root, tensors, root in self.allocated, first, max([first, *uses], key=_position))
