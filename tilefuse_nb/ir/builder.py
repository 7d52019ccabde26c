"""Making ops at one place, with no reasoning about them. In MLIR, OpBuilder."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import USER_OP, Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import INDEX, Type


class Builder:
    """New ops go before `origin`, or at the end of `block`. In messages they have its name and its place."""

    def __init__(self, origin: Op, block: Block | None = None) -> None:
        self.origin, self.block, self.point = origin, block or origin.block, None if block else origin

    def inside(self, block: Block) -> Builder:
        return Builder(self.origin, block)

    def before(self, op: Op) -> Builder:
        moved = Builder(op)
        moved.origin = self.origin
        return moved

    def insert(self, op: OpT) -> OpT:
        op.location = op.location or self.origin.location
        op.attributes.setdefault(USER_OP, self.origin.title)
        return self.block.insert(op, self.point)

    def make(self, op: Op, type: Type, name: str = "") -> Value:
        return self.insert(op).add_result(type, name)

    def constant(self, number: float, type: Type = INDEX) -> Value:
        return self.make(ConstantOp(value=Number.of(number, type)), type)

    def value(self, expression: Index, name: str = "") -> Value:
        """Its variables are values. The map may hold a `min` or a `max`, so this op is to run, not to print."""
        if isinstance(expression, int):
            return self.constant(expression)
        if isinstance(atom := index.sole_atom(expression), Value):
            return atom
        inputs = [each for each in index.variables(expression) if isinstance(each, Value)]
        result = index.substitute(expression, {value: dim(n) for n, value in enumerate(inputs)})
        return self.make(AffineApplyOp(inputs=inputs, map=AffineMap(len(inputs), (result,))), INDEX, name)

    def index(self, expression: Index) -> OpFoldResult:
        return expression if isinstance(expression, int) else self.value(expression)

    def replace_origin(self, values: Sequence[Value] = ()) -> None:
        """The values take its results' names, if they have none."""
        for old, new in zip(self.origin.results, values):
            new.name = new.name or old.name
            old.replace_with(new)
        self.origin.erase()
