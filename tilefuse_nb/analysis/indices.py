"""Index values and tensor sizes as expressions over the values that cannot be looked through."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import (
    CastOp,
    CollapseShapeOp,
    DimOp,
    ExpandShapeOp,
    ExtractSliceOp,
    InsertSliceOp,
    PadOp,
)
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value, loop_of
from tilefuse_nb.ir.legacy import (
    BOX_GROUPS,
    meaning,
)
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX

_LOOK_THROUGH = 300  # ops for one expression: shared subexpressions could otherwise double it at every op
ARITHMETIC: dict[str, Callable[[Index, Index], Index]] = {
    "arith.addi": lambda a, b: a + b,
    "arith.subi": lambda a, b: a - b,
    "arith.muli": lambda a, b: a * b,
    "arith.minsi": index.minimum,
    "arith.maxsi": index.maximum,
}
_DIVISIONS = {"arith.floordivsi": index.floordiv, "arith.ceildivsi": index.ceildiv}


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


class _Expander:
    def __init__(self, seen: dict[Index, Value] | None) -> None:
        self.budget = _LOOK_THROUGH
        self.seen = seen

    def operand(self, operand: OpFoldResult, depth: int = 0) -> Index:
        if isinstance(operand, int):
            return operand
        self.budget -= 1
        op = operand.op
        found = self._result(op, operand, depth + 1) if op and self.budget > 0 and depth < 40 else None
        if found is None:
            return index.variable(operand)
        if self.seen is not None:
            self.seen.setdefault(found, operand)
        return found

    def _result(self, op: Op, value: Value, depth: int) -> Index | None:
        if value.type != INDEX:
            return None
        if isinstance(op, ConstantOp):
            return int(constant_value(value) or 0)
        if isinstance(op, DimOp):
            source, axis = op.source, constant_value(op.index)
            return self.size(source, int(axis), depth) if axis is not None and source.type.is_ranked else None
        if isinstance(op, AffineIndexOp) or op.name in ARITHMETIC or op.name in _DIVISIONS:
            operands = [self.operand(operand, depth) for group in op.groups.values() for operand in group]
            if isinstance(op, AffineIndexOp):
                return meaning(op, operands)[value.number]
            if op.name in _DIVISIONS:
                return _DIVISIONS[op.name](*operands) if isinstance(operands[1], int) and operands[1] > 0 else None
            return ARITHMETIC[op.name](*operands)
        return None

    def size(self, tensor: Value, axis: int, depth: int = 0) -> Index:
        while (static := tensor.type.shape[axis]) is None and (earlier := same_shape_as(tensor)):
            tensor = earlier
        if static is not None:
            return static
        self.budget -= 1
        op, depth = tensor.op, depth + 1
        if op and self.budget > 0 and depth < 40:
            if isinstance(op, ExtractSliceOp):
                return self.operand(op.mixed("sizes")[op.kept_dimensions[axis]], depth)
            if op.mixed("sizes") and not isinstance(op, InsertSliceOp):
                return self.operand(op.mixed("sizes")[tensor.type.shape[:axis].count(None)], depth)
            if isinstance(op, ExpandShapeOp):
                return self.operand(op.mixed("output_shape")[axis], depth)
            if isinstance(op, CollapseShapeOp):
                group = op.attributes["reassociation"][axis]
                return index.product(self.size(op.source, part, depth) for part in group)
            if isinstance(op, PadOp):
                low, high = (self.operand(op.mixed(side)[axis], depth) for side in ("low", "high"))
                return low + self.size(op.source, axis, depth) + high
        return index.variable(Size(tensor, axis))


def expression(operand: OpFoldResult, seen: dict[Index, Value] | None = None) -> Index:
    """`seen` collects the values that were looked through, so that a builder can use them again."""
    return _Expander(seen).operand(operand)


def size_of(tensor: Value, axis: int, seen: dict[Index, Value] | None = None) -> Index:
    return _Expander(seen).size(tensor, axis)


def shape_of(tensor: Value, seen: dict[Index, Value] | None = None) -> list[Index]:
    return [size_of(tensor, axis, seen) if size is None else size for axis, size in enumerate(tensor.type.shape)]


def box_of(slice: Op, seen: dict[Index, Value] | None = None) -> Box:
    """The offsets and sizes of a slice op. Its strides are not included."""
    pairs = zip(slice.mixed("offsets"), slice.mixed("sizes"))
    return [Span(expression(offset, seen), expression(size, seen)) for offset, size in pairs]


def spelt_alike(left: Op, right: Op) -> bool:
    """Whether two slices are plainly the same, with nothing to prove."""
    pairs = (pair for group in BOX_GROUPS for pair in zip(left.mixed(group), right.mixed(group)))
    return all(a == b or expression(a) == expression(b) for a, b in pairs)


def has_unit_strides(slice: Op) -> bool:
    return all(expression(stride) == 1 for stride in slice.mixed("strides"))


def destination_of(result: Value) -> Value | None:
    """The operand that an op in destination-passing style updates to make this result."""
    if not (op := result.op):
        return None
    destinations = op.values("outs") or op.values("dest") or op.values("inits")
    return destinations[result.number] if destinations else None


def same_shape_as(tensor: Value) -> Value | None:
    """An earlier tensor that is sure to have the same shape."""
    loop = loop_of(tensor) or tensor.made_by(ForOp)
    if loop:
        number = tensor.number if tensor.op else loop.iter_args.index(tensor)
        return loop.values("inits")[number] if _keeps_shape(loop, number) else None
    if cast := tensor.made_by(CastOp):
        return cast.source if cast.source.type.is_ranked else None
    return destination_of(tensor)


def _keeps_shape(loop: Op, number: int) -> bool:
    """An scf.for may yield a tensor of another size than it was given."""
    if isinstance(loop, ForallOp):
        return True
    value: Value | None = loop.body.yielded[number]
    while value and value.op and value.block is loop.body:
        value = same_shape_as(value)
    return value is loop.iter_args[number]


def ranges_of(*loops: Op, seen: dict[Index, Value] | None = None) -> list[Range]:
    return [
        Range(variable, *(expression(bound, seen) for bound in bounds))
        for loop in loops
        for variable, *bounds in zip(
            loop.induction_variables, loop.mixed("lower"), loop.mixed("upper"), loop.mixed("step")
        )
    ]


def domain_of(op: Op, seen: dict[Index, Value] | None = None) -> list[Index]:
    """How far each loop of a structured op runs. A static size is preferred, and then an output's."""
    structure = op.structure
    sizes: dict[int, Index] = {}
    for map, operand in reversed(list(zip(structure.maps, op.operands))):
        for axis, loop in enumerate(map.positions):
            if loop is not None and not isinstance(sizes.get(loop), int):
                size = size_of(operand, axis, seen)
                sizes[loop] = size if isinstance(size, int) else sizes.get(loop, size)
    return [sizes[loop] for loop in range(len(structure.iterators))]
