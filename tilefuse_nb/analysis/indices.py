"""Index values and tensor sizes as expressions over the values that cannot be looked through."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.scalar import AddIOp, CeilDivSIOp, FloorDivSIOp, MaxSIOp, MinSIOp, MulIOp, SubIOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.shaped import CastLike, DimLike, SliceOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import ConstantLike, InferShape, LoopLike, Sizes, constant_value, destination_of, loop_of
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX

_LOOK_THROUGH = 300  # ops for one expression: shared subexpressions could otherwise double it at every op
_DEEPEST = 40
_LISTED = 4096  # iterations: more than any GPU has threads in a block
ARITHMETIC: dict[type[Op], Callable[[Index, Index], Index]] = {
    AddIOp: lambda a, b: a + b,
    SubIOp: lambda a, b: a - b,
    MulIOp: lambda a, b: a * b,
    MinSIOp: index.minimum,
    MaxSIOp: index.maximum,
}
_DIVISIONS: dict[type[Op], Callable[[Index, Index], Index]] = {FloorDivSIOp: index.floordiv, CeilDivSIOp: index.ceildiv}


@dataclass(frozen=True, slots=True)
class Size:
    """The size of a `?` dimension."""

    tensor: Value
    axis: int

    def __str__(self) -> str:
        return f"dim({self.tensor}, {self.axis})"


class Span(NamedTuple):
    offset: Index
    size: Index

    @property
    def end(self) -> Index:
        return self.offset + self.size


Box = list[Span]  # a tile of a tensor or of an iteration space


class Range(NamedTuple):
    """What one induction variable runs over."""

    variable: Value
    lower: Index
    upper: Index
    step: Index

    @property
    def trips(self) -> Index:
        return index.ceildiv(self.upper - self.lower, self.step)


def whole(sizes: list[Index]) -> Box:
    return [Span(0, size) for size in sizes]


def describe(expression: Index) -> str:
    """An expression as a message shows it."""
    return index.spell(expression, str)


def describe_box(box: Box) -> str:
    return "[" + ", ".join(f"{describe(span.offset)} : {describe(span.end)}" for span in box) + "]"


class Expander(Sizes):
    """`seen` collects the values that were looked through, so that a builder can use them again."""

    def __init__(self, seen: dict[Index, Value] | None = None) -> None:
        self.seen = seen
        self.budget = self.depth = 0

    def _enter(self) -> bool:
        """Go one op deeper, and say whether there is room to. Each question from outside has a budget of its own."""
        self.budget = (self.budget if self.depth else _LOOK_THROUGH) - 1
        self.depth += 1
        return self.budget > 0 and self.depth <= _DEEPEST

    def index(self, operand: OpFoldResult) -> Index:
        if isinstance(operand, int):
            return operand
        found = self._meaning(operand) if self._enter() and operand.type == INDEX else None
        self.depth -= 1
        if found is None:
            return index.variable(operand)
        if self.seen is not None:
            self.seen.setdefault(found, operand)
        return found

    def _meaning(self, value: Value) -> Index | None:
        if not (op := value.op):
            return None
        if isinstance(op, ConstantLike):
            return int(constant_value(value) or 0)
        if isinstance(op, DimLike):
            axis = constant_value(op.index)
            return self.size(op.source, int(axis)) if axis is not None and op.source.type.is_ranked else None
        if isinstance(op, AffineIndexOp):
            return op.meaning([self.index(entry) for entry in op.entries])[value.number]
        if function := ARITHMETIC.get(type(op)) or _DIVISIONS.get(type(op)):
            left, right = map(self.index, op.operands)
            return function(left, right) if type(op) in ARITHMETIC or (isinstance(right, int) and right > 0) else None
        return None

    def size(self, tensor: Value, axis: int) -> Index:
        while (static := tensor.type.shape[axis]) is None and (earlier := same_shape_as(tensor)):
            tensor = earlier
        if static is not None:
            return static
        found = op.result_size(axis, self) if self._enter() and (op := tensor.made_by(InferShape)) else None
        self.depth -= 1
        return index.variable(Size(tensor, axis)) if found is None else found


def expression(operand: OpFoldResult, seen: dict[Index, Value] | None = None) -> Index:
    return operand if isinstance(operand, int) else Expander(seen).index(operand)


def size_of(tensor: Value, axis: int, seen: dict[Index, Value] | None = None) -> Index:
    return Expander(seen).size(tensor, axis)


def shape_of(tensor: Value, seen: dict[Index, Value] | None = None) -> list[Index]:
    return Expander(seen).shape(tensor)


def domain_of(op: LinalgOp, seen: dict[Index, Value] | None = None) -> list[Index]:
    return op.loop_sizes(Expander(seen))


def ranges_of(*loops: LoopLike, seen: dict[Index, Value] | None = None) -> list[Range]:
    rows = (row for loop in loops for row in zip(loop.induction_variables, loop.lower, loop.upper, loop.step))
    return [Range(variable, *(expression(bound, seen) for bound in bounds)) for variable, *bounds in rows]


def iterations_of(ranges: Sequence[Range]) -> list[dict[Atom, Index]] | None:
    """The variables' values in each iteration, if there are few enough to list."""
    trips = [max(count, 0) for range in ranges if isinstance(count := range.trips, int)]
    if len(trips) < len(ranges) or max(math.prod(trips), *trips, 0) > _LISTED:
        return None
    points = itertools.product(*map(range, trips))
    return [{loop.variable: loop.lower + loop.step * n for loop, n in zip(ranges, point)} for point in points]


def box_of(slice: SliceOp, seen: dict[Index, Value] | None = None) -> Box:
    """The offsets and sizes of a slice op. Its strides are not included."""
    return [Span(expression(offset, seen), expression(size, seen)) for offset, size in zip(slice.offsets, slice.sizes)]


def spelt_alike(left: SliceOp, right: SliceOp) -> bool:
    """Whether two slices are plainly the same, with nothing to prove."""
    pairs = (*zip(left.offsets, right.offsets), *zip(left.sizes, right.sizes), *zip(left.strides, right.strides))
    return all(a == b or expression(a) == expression(b) for a, b in pairs)


def has_unit_strides(slice: SliceOp) -> bool:
    return all(expression(stride) == 1 for stride in slice.strides)


def init_of(value: Value) -> Value | None:
    """What this starts from, if it is one of a loop's iter_args."""
    loop = loop_of(value)
    return loop.inits[loop.iter_args.index(value)] if loop and value in loop.iter_args else None


def same_shape_as(tensor: Value) -> Value | None:
    """An earlier tensor that is sure to have the same shape."""
    if loop := loop_of(tensor) or tensor.made_by(ForOp):
        number = tensor.number if tensor.op else loop.iter_args.index(tensor)
        return loop.inits[number] if _keeps_shape(loop, number) else None
    if cast := tensor.made_by(CastLike):
        return cast.source if cast.source.type.is_ranked else None
    if mask := tensor.made_by(MaskOp):
        return destination_of(mask.body.yielded[tensor.number])
    return destination_of(tensor)


def _keeps_shape(loop: LoopLike, number: int) -> bool:
    """An scf.for may yield a tensor of another size than it was given."""
    if isinstance(loop, ForallOp):
        return True
    value: Value | None = loop.body.yielded[number]
    while value and value.op and value.block is loop.body:
        value = same_shape_as(value)
    return value is loop.iter_args[number]
