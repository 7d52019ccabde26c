"""What ops have in common, under MLIR's names. A client asks `isinstance(op, LoopLike)`, and never for a name.

Two more live elsewhere: `LinalgOp` in structured.py, and `TilingInterface` with the passes that build tiles.
"""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import ClassVar, NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense, Number
from tilefuse_nb.ir.fields import Attr, Indices, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.types import Shape, static_shape


class Terminator(Op):
    """It ends a region."""

    result_count = 0


class ReturnLike(Terminator):
    """It hands its operands to the op around it."""

    yielded: Operands = Operands()

    def may_trap(self) -> bool:
        return False


class ConstantLike(Op):
    value: Attr[Number | Dense | int]

    def may_trap(self) -> bool:
        return False


def constant_value(operand: OpFoldResult) -> int | float | None:
    """The number, if the operand is a scalar constant."""
    if isinstance(operand, int):
        return operand
    value = operand.owner.value if isinstance(operand.owner, ConstantLike) else None
    return value.value if isinstance(value, Number) else int(value) if isinstance(value, int) else None


class Effect(enum.Enum):
    READ, WRITE, ALLOCATE, FREE, ABORT = range(5)


class MemoryEffects(Op):
    """It may do more than compute its results from its operands. Any other op has only the effects of those within."""

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        """Each with the memref that it is on. None stands for any memory."""
        raise NotImplementedError


def effects_in(op: Op) -> Iterator[tuple[Effect, Value | None, Op]]:
    """Of the op and all within it, each with the op that has it."""
    for inner in op.walk():
        if isinstance(inner, MemoryEffects):
            yield from ((effect, memref, inner) for effect, memref in inner.effects())


def is_pure(op: Op) -> bool:
    """Whether the op may be moved or repeated: it touches no buffer, and never aborts."""
    return not isinstance(op, Terminator) and all(
        effect is Effect.ALLOCATE and value and value.type.is_tensor for effect, value, _ in effects_in(op)
    )


def is_removable(op: Op) -> bool:
    """Whether the op may be dropped when nothing uses its results."""
    harmless = (Effect.READ, Effect.ALLOCATE)
    return not isinstance(op, Terminator) and all(effect in harmless for effect, _, _ in effects_in(op))


class DestinationStyle(Op):
    """Each result is an operand, updated. Bufferization may do that in place."""

    overwrites_all: ClassVar[bool] = False  # so the destination gives nothing but its shape

    @property
    def destinations(self) -> list[Value]:
        """One for each result. Most ops call theirs `dest`."""
        return values_in(self.groups["dest"])


def destination_of(result: Value) -> Value | None:
    """The operand that an op in destination-passing style updates to make this result."""
    return result.owner.destinations[result.number] if isinstance(result.owner, DestinationStyle) else None


class LoopLike(DestinationStyle):
    """The bounds have an entry for each induction variable. The body's arguments are those, then the `iter_args`."""

    lower: Indices
    upper: Indices
    step: Indices
    inits: Operands = Operands()
    result_count = None
    has_implicit_terminator = True

    @property
    def destinations(self) -> list[Value]:
        return self.inits

    @property
    def induction_variables(self) -> list[Value]:
        return self.body.arguments[: len(self.upper)]

    @property
    def iter_args(self) -> list[Value]:
        """The body's names for the `inits`."""
        return self.body.arguments[len(self.upper) :]

    @property
    def bound_values(self) -> list[Value]:
        """The bounds and steps that are not static."""
        return values_in(self.lower + self.upper + self.step)


def loop_of(value: Value) -> LoopLike | None:
    """The loop whose induction variable or iter_arg this is."""
    owner = None if value.op else value.block.parent
    return owner if isinstance(owner, LoopLike) else None


class ViewLike(Op):
    """Its result is elements of its source under other subscripts. It computes and moves nothing."""

    @property
    def viewed(self) -> Value:
        return self.operands[0]


def views_to(tensor: Value, *kinds: type[ViewLike]) -> Iterator[ViewLike]:
    """The views through which a tensor comes, nearest first, for as long as they are of these classes (or of any)."""
    while isinstance(view := tensor.owner, kinds or ViewLike):
        yield view
        tensor = view.viewed


def source_of(tensor: Value, *kinds: type[ViewLike]) -> Value:
    """The tensor behind those views."""
    for view in views_to(tensor, *kinds):
        tensor = view.viewed
    return tensor


class Sizes(ABC):
    """What a client knows of index values and sizes: numbers in a run, expressions in an analysis or in C++."""

    @abstractmethod
    def index(self, operand: OpFoldResult) -> Index: ...

    @abstractmethod
    def size(self, tensor: Value, axis: int) -> Index: ...

    def shape(self, tensor: Value) -> list[Index]:
        return [self.size(tensor, axis) if size is None else size for axis, size in enumerate(tensor.type.shape)]

    @staticmethod
    def written() -> Sizes:
        """What the types and the integers in the text say. All else is a variable."""
        return _WrittenSizes()


class _WrittenSizes(Sizes):
    def index(self, operand: OpFoldResult) -> Index:
        return operand if isinstance(operand, int) else index.variable(operand)

    def size(self, tensor: Value, axis: int) -> Index:
        return index.variable((tensor, axis)) if (size := tensor.type.shape[axis]) is None else size


class Constraint(NamedTuple):
    """`slack == 0`, or `slack >= 0`."""

    slack: Index
    is_equation: bool = True


def equal_sizes(left: Iterable[Index], right: Iterable[Index]) -> list[Constraint]:
    return [Constraint(a - b) for a, b in zip(left, right)]


class InferShape(Op):
    """The op's shape rules, for the verifier, the analyses, the interpreter and the backends alike."""

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        """From the operands alone; None if they do not settle it, or if the op has a destination that does."""
        return None

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        """What must hold for the op to run."""
        return ()

    def result_shape(self, sizes: Sizes) -> list[Index]:
        """As `result_size`, with the result's own size where that gives none."""
        inferred = (self.result_size(axis, sizes) for axis in range(self.result.type.rank))
        return [sizes.size(self.result, axis) if size is None else size for axis, size in enumerate(inferred)]

    def static_result_shape(self) -> Shape:
        """What the operands' types and integers say of it."""
        return static_shape(self.result_shape(Sizes.written()))


class SameShape(InferShape):
    """All its tensors, operands and results, have one shape."""

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        tensors = [value for value in self.operands + self.results if value.type.is_shaped and value.type.is_ranked]
        for one, other in pairwise(tensors):
            yield from equal_sizes(sizes.shape(one), sizes.shape(other))
