"""One element of an array, within the body of a linalg.generic. Arithmetic on it writes the ops of that body.

MLIR's integers have no sign, and each op says how it reads them. So an element keeps its NumPy dtype, to pick the op.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.errors import Error
from tilefuse_nb.frontends.tensors import number
from tilefuse_nb.frontends.tidying.scalars import MATH
from tilefuse_nb.ir.dialects import scalar
from tilefuse_nb.ir.dialects.linalg import IndexOp
from tilefuse_nb.ir.dialects.scalar import CmpFOp, CmpIOp, ConstantOp, ScalarOp
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import I1, INDEX, IntegerType, Type, parse_type

DType = np.dtype[Any]
BOOL, INT64, FLOAT32 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float32)
_FLOATS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


def type_of(dtype: DType) -> Type:
    if dtype.kind in "biu":
        return I1 if dtype == BOOL else IntegerType(dtype.itemsize * 8, "")
    if dtype.name not in _FLOATS:
        raise Error(f"cannot trace {dtype}", hint="Use bool, an integer type, or a float type of up to 64 bits.")
    return parse_type(_FLOATS[dtype.name])


def is_float(dtype: DType) -> bool:
    return dtype.name in _FLOATS


def accumulating(dtype: DType) -> DType:
    """NumPy works on 16-bit floats in float32, and rounds at the end."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


class _ByKind(NamedTuple):
    """The op for floats, for signed and for unsigned integers, and for bools."""

    floats: type[ScalarOp]
    signed: type[ScalarOp]
    unsigned: type[ScalarOp]
    bools: type[ScalarOp]

    def __call__(self, left: Element, right: Element | float) -> Element:
        return left.apply(self["fiub".index("f" if left.is_float else left.dtype.kind)], right)


add = _ByKind(scalar.AddFOp, scalar.AddIOp, scalar.AddIOp, scalar.OrIOp)
subtract = _ByKind(scalar.SubFOp, scalar.SubIOp, scalar.SubIOp, scalar.XOrIOp)
multiply = _ByKind(scalar.MulFOp, scalar.MulIOp, scalar.MulIOp, scalar.AndIOp)
divide = _ByKind(scalar.DivFOp, scalar.DivSIOp, scalar.DivUIOp, scalar.DivUIOp)  # towards zero
remainder = _ByKind(scalar.RemFOp, scalar.RemSIOp, scalar.RemUIOp, scalar.RemUIOp)  # with the dividend's sign
maximum = _ByKind(scalar.MaximumFOp, scalar.MaxSIOp, scalar.MaxUIOp, scalar.OrIOp)
minimum = _ByKind(scalar.MinimumFOp, scalar.MinSIOp, scalar.MinUIOp, scalar.AndIOp)
fmax, fmin = maximum._replace(floats=scalar.MaxNumFOp), minimum._replace(floats=scalar.MinNumFOp)


class Element:
    def __init__(self, body: Block, value: Value, dtype: DType) -> None:
        self.body, self.value, self.dtype, self.is_float = body, value, dtype, is_float(dtype)

    @staticmethod
    def made(body: Block, op: Op, dtype: DType) -> Element:
        return Element(body, body.insert(op).add_result(type_of(dtype), ""), dtype)

    @staticmethod
    def position(body: Block, loop: int) -> Element:
        """How far that loop has come."""
        index = body.insert(IndexOp(dim=loop)).add_result(INDEX, "")
        return Element.made(body, scalar.IndexCastOp(inputs=[index]), INT64)

    def as_index(self) -> Value:
        cast = self.value.made_by(scalar.IndexCastOp)
        return (
            cast.inputs[0] if cast else self.body.insert(scalar.IndexCastOp(inputs=[self.value])).add_result(INDEX, "")
        )

    def like(self, other: Element | float) -> Element:
        """A Python number becomes a constant of this one's type."""
        if isinstance(other, Element):
            return other
        return Element.made(self.body, ConstantOp(value=number(other, self.value.type)), self.dtype)

    def apply(self, kind: type[ScalarOp], *others: Element | float, dtype: DType | None = None) -> Element:
        inputs = [self.like(each).value for each in (self, *others)]
        return Element.made(self.body, kind(inputs=inputs), self.dtype if dtype is None else dtype)

    def math(self, name: str, *others: Element | float) -> Element:
        return self.apply(MATH[name], *others, dtype=BOOL if issubclass(MATH[name], scalar.ClassifyOp) else None)

    def compare(self, relation: str, other: Element | float) -> Element:
        """`relation` is eq, ne, lt, le, gt or ge. Only ne holds for a NaN."""
        if self.is_float:
            kind, prefix = CmpFOp, "u" if relation == "ne" else "o"
        else:
            kind, prefix = CmpIOp, "" if relation in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
        op = kind(
            inputs=[self.value, self.like(other).value], predicate_number=kind.predicates.index(prefix + relation)
        )
        return Element.made(self.body, op, BOOL)

    def choose(self, yes: Element | float, no: Element | float) -> Element:
        typed = yes if isinstance(yes, Element) else no
        assert isinstance(typed, Element)
        return self.apply(scalar.SelectOp, typed.like(yes), typed.like(no), dtype=typed.dtype)

    def to(self, dtype: DType) -> Element:
        source, target, is_signed = self.value.type, type_of(dtype), self.dtype.kind == "i"
        if source == target:
            return Element(self.body, self.value, dtype)
        if dtype == BOOL:
            return self.compare("ne", 0)
        if self.is_float and target.is_float:
            if source.bits == target.bits:
                return self.to(FLOAT32).to(dtype)
            kind = scalar.ExtFOp if source.bits < target.bits else scalar.TruncFOp
        elif self.is_float:
            if dtype.name not in ("int32", "int64", "uint64"):  # so that -1.0 wraps to 255, as it does in NumPy
                return self.to(np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)).to(dtype)
            kind = scalar.FPToSIOp if dtype.kind == "i" else scalar.FPToUIOp
        elif target.is_float:
            kind = scalar.SIToFPOp if is_signed else scalar.UIToFPOp
        else:
            kind = scalar.TruncIOp if source.bits > target.bits else scalar.ExtSIOp if is_signed else scalar.ExtUIOp
        return self.apply(kind, dtype=dtype)

    def __add__(self, other: Element | float) -> Element:
        return add(self, other)

    def __sub__(self, other: Element | float) -> Element:
        return subtract(self, other)

    def __mul__(self, other: Element | float) -> Element:
        return multiply(self, other)

    def __truediv__(self, other: Element | float) -> Element:
        return divide(self, other)

    def __neg__(self) -> Element:
        return self.apply(scalar.NegFOp) if self.is_float else self.like(0) - self

    def __and__(self, other: Element | float) -> Element:
        return self.apply(scalar.AndIOp, other)

    def __or__(self, other: Element | float) -> Element:
        return self.apply(scalar.OrIOp, other)

    def __xor__(self, other: Element | float) -> Element:
        return self.apply(scalar.XOrIOp, other)

    def __invert__(self) -> Element:
        return self ^ -1

    def __lt__(self, other: Element | float) -> Element:
        return self.compare("lt", other)

    def __gt__(self, other: Element | float) -> Element:
        return self.compare("gt", other)

    def equals(self, other: Element | float) -> Element:
        return self.compare("eq", other)

    def is_nan(self) -> Element:
        return self.compare("ne", self)
