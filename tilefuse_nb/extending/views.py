"""What a user's function sees of the program: ops, values and boxes, to read and not to change."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tilefuse_nb.analysis.indices import Span, box_of, describe_box, has_unit_strides, shape_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir import index, nodes
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.index import Expr, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.text.printer import print_op
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.tiling import is_tileable, tileable
from tilefuse_nb.passes.tiling.interface import TilingInterface
from tilefuse_nb.passes.tiling.nests import position_of

Pairs = Iterable[Sequence[Any]]  # a box as a user may write it: (offset, size) for each dimension


class Box(list[Span]):
    def __hash__(self) -> int:  # type: ignore[override]
        """So that a step can keep what it has made by box."""
        return hash(tuple(self))

    def __repr__(self) -> str:
        return describe_box(self)


@dataclass(frozen=True, repr=False)
class Value:
    """The result of an op, or the argument of a function or a loop."""

    _node: nodes.Value
    _rewriter: Rewriter

    @property
    def op(self) -> Op | None:
        """The op whose result this is."""
        return Op(self._node.op, self._rewriter) if self._node.op else None

    @property
    def users(self) -> list[Op]:
        """The ops that take it, in the order of the text."""
        return [Op(user, self._rewriter) for user in sorted(live_value(self).users, key=position_of)]

    @property
    def type(self) -> str:
        """Its type, as text."""
        return str(self._node.type)

    @property
    def shape(self) -> list[Index]:
        """A tensor's sizes, as indices."""
        return shape_of(live_tensor(self), self._rewriter.known)

    def __repr__(self) -> str:
        return str(self._node)


@dataclass(frozen=True, repr=False)
class Op:
    """One op of the program."""

    _node: nodes.Op
    _rewriter: Rewriter

    @property
    def name(self) -> str:
        """Such as "linalg.matmul"."""
        return self._node.title

    @property
    def text(self) -> str:
        """Its MLIR."""
        return print_op(live_op(self), abbreviate=True).rstrip()

    @property
    def operands(self) -> list[Value]:
        """The values that it takes."""
        return self._values(live_op(self).operands)

    @property
    def results(self) -> list[Value]:
        """The values that it makes."""
        return self._values(live_op(self).results)

    @property
    def parent(self) -> Op | None:
        """The op around it."""
        outer = live_op(self).parent_op
        return Op(outer, self._rewriter) if outer else None

    def find(self, *names: str) -> list[Op]:
        """The ops within this one, in the order of the text; with names, only those."""
        _, *inside = live_op(self).walk()
        return [Op(op, self._rewriter) for op in inside if not names or op.name in names or op.title in names]

    def encloses(self, other: Op) -> bool:
        """Whether the other op is within this one."""
        return live_op(self).encloses(live_op(other))

    @property
    def variables(self) -> list[Index]:
        """A loop's induction variables."""
        return [index.variable(variable) for variable in live_op_of(self, LoopLike).induction_variables]

    @property
    def box(self) -> Box:
        """Where a slice op reads or writes, in the coordinates of its own source or destination."""
        slice = live_op_of(self, SliceOp)
        if not has_unit_strides(slice):
            raise Error(f"{self} has strides, so it is not a box")
        return Box(box_of(slice, self._rewriter.known))

    # The tiling interface

    @property
    def is_tileable(self) -> bool:
        """Whether it has a `domain`, and can say which iterations make or read a slice."""
        return is_tileable(live_op(self))

    @property
    def domain(self) -> list[Index]:
        """How far each of its loops runs."""
        return list(described(self).domain)

    @property
    def reductions(self) -> list[int]:
        """The loops whose iterations update the same elements of a result."""
        return described(self).reducing_loops()

    def result_box(self, result: int, box: Pairs) -> Box:
        """Where in a result these iterations land."""
        target = described(self)
        _numbered(self.results, result, f"results of {self}")
        return Box(target.result_tile_position(result, iterations(box, target)))

    def box_making(self, result: int, slice: Pairs) -> Box:
        """The iterations that make this slice of a result."""
        tensor = _numbered(self.results, result, f"results of {self}")
        return Box(described(self).iteration_tile_from_result(result, part_of(slice, live_tensor(tensor))))

    def box_reading(self, operand: int, slice: Pairs) -> Box:
        """The iterations that read just this slice of an operand."""
        tensor = _numbered(self.operands, operand, f"operands of {self}")
        box = described(self).iteration_tile_from_operands({operand: part_of(slice, live_tensor(tensor))})
        if isinstance(box, str):
            raise Error(f"no tile of {self} reads just that slice: {box}")
        return Box(box)

    def _values(self, values: Iterable[nodes.Value]) -> list[Value]:
        return [Value(value, self._rewriter) for value in values]

    def __repr__(self) -> str:
        return str(self._node)


def minimum(first: Any, *others: Any) -> Index:
    """The least of some indices, which may depend on loop variables."""
    return index.minimum(*map(as_index, (first, *others)))


def maximum(first: Any, *others: Any) -> Index:
    """The greatest of some indices, which may depend on loop variables."""
    return index.maximum(*map(as_index, (first, *others)))


# From what a user passes to what the passes take. Each says what is wrong, where the passes would only assert.


def live_op(op: object) -> nodes.Op:
    if not isinstance(op, Op):
        hint = "The op that makes a value is `value.op`." if isinstance(op, Value) else ""
        raise Error(f"expected an op, not {op!r}", hint=hint)
    if not op._node.parent and not isinstance(op._node, ModuleOp):
        raise Error(f"{op} is no longer in the program: it has been erased or replaced")
    return op._node


def live_op_of(op: object, kind: type[nodes.OpT]) -> nodes.OpT:
    if not isinstance(node := live_op(op), kind):
        names = (name for name, other in OPS.items() if issubclass(other, kind))
        raise Error(f"expected {' or '.join(names)}, not {op}")
    return node


def live_value(value: object) -> nodes.Value:
    if not isinstance(value, Value):
        hint = "An op's values are its `results`." if isinstance(value, Op) else ""
        raise Error(f"expected a value, not {value!r}", hint=hint)
    owner = value._node.op or value._node.block.parent
    if not owner or not owner.parent:
        raise Error(f"{value} is no longer in the program: its op has been erased or replaced")
    return value._node


def live_tensor(value: object) -> nodes.Value:
    tensor = live_value(value)
    if not tensor.type.is_tensor or not tensor.type.is_ranked:
        raise Error(f"expected a tensor, but {tensor} is {tensor.type}")
    return tensor


def described(op: Op) -> TilingInterface:
    return tileable(live_op(op), op._rewriter)


def as_index(number: object) -> Index:
    if isinstance(number, Value) and number._node.type == INDEX:
        return index.variable(live_value(number))
    if isinstance(number, numbers.Integral):
        return int(number)
    if not isinstance(number, Expr):
        raise Error(f"expected an integer or an index expression, not {number!r}", hint="Divide with `//`.")
    return number


def iterations(box: Pairs, target: TilingInterface) -> list[Span]:
    return _as_box(box, len(target.domain), f"{target.op} has {count(len(target.domain), 'loop')}")


def part_of(box: Pairs, tensor: nodes.Value) -> list[Span]:
    return _as_box(box, tensor.type.rank, f"{tensor} has {count(tensor.type.rank, 'dimension')}")


def _as_box(box: Pairs, rank: int, why: str) -> list[Span]:
    try:
        spans = [Span(as_index(offset), as_index(size)) for offset, size in box]
    except (TypeError, ValueError):
        raise Error(f"expected a box, not {box!r}", hint="A box is a list of (offset, size) pairs.") from None
    if len(spans) != rank:
        raise Error(f"the box {describe_box(spans)} has {count(len(spans), 'dimension')}, but {why}")
    return spans


def _numbered(values: list[Value], number: int, what: str) -> Value:
    if number not in range(len(values)):
        raise Error(f"there is no number {number!r} among the {what}, which has {len(values)}", hint="Count from 0.")
    return values[number]
