"""The numbers at which a function may begin to treat its sizes differently: tiles, caps, grids, masks and moduli."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import AddIOp, ConstantOp, MulIOp, SubIOp
from tilefuse_nb.ir.dialects.tensor import DimOp, ExtractOp, ExtractSliceOp, InsertSliceLike
from tilefuse_nb.ir.index import Call, Index
from tilefuse_nb.ir.interfaces import LoopLike, constant_value
from tilefuse_nb.ir.legacy import (
    BOUND_GROUPS,
    BOX_GROUPS,
    tile_and_whole,
)
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.structured import LinalgOp

_BEYOND_MEMORY = 2**30  # a constant from here on stands for "no limit"
_WHOLE_UP_TO = {"f16": 2048, "bf16": 256}
_SIGN_AWARE = ("arith.cmpi", "arith.max", "arith.rem", "arith.div", "arith.floor", "arith.ceil", "affine.max", "math.")


class _Scalar(NamedTuple):
    is_open: bool = False  # it depends on a `?` or an index argument
    numbers: frozenset[int] = frozenset()  # that went into it, if it is not


class Landmarks:
    """Of functions whose calls have been written out."""

    def __init__(self, *functions: Op) -> None:
        self._found: set[int] = set()
        self._scalars: dict[Value, _Scalar] = {}
        self.minds_signs = False  # so that a negative index may be meant
        for op in (op for function in functions for op in function.walk()):
            self._visit(op)
        self.numbers = sorted(number for number in self._found if 1 < number < _BEYOND_MEMORY)

    def _visit(self, op: Op) -> None:
        if op.name.startswith(("arith.", "math.", "affine.")):
            scalar = self._meet([entry for group in op.groups.values() for entry in group], _numbers_in(op))
            self._scalars |= dict.fromkeys(op.results, scalar)
            self.minds_signs |= scalar.is_open and (op.name.startswith(_SIGN_AWARE) or _divides(op))
        elif isinstance(op, LoopLike):
            for variable, *bounds in zip(op.induction_variables, *map(op.mixed, BOUND_GROUPS)):
                self._scalars[variable] = self._meet(bounds)
        elif isinstance(op, DimOp):
            shape, axis = op.source.type.shape, constant_value(op.index)
            if axis in range(len(shape)) and (size := shape[int(axis or 0)]) is not None:
                self._scalars[op.result] = _Scalar(False, frozenset([size]))
        elif isinstance(op, LinalgOp) or isinstance(op, ExtractOp):  # elements are no sizes
            self._scalars |= dict.fromkeys(op.body.arguments if op.regions else op.results, _Scalar())
            for at, size in zip(op.values("indices"), op.operands[0].type.shape):
                self._meet([at, size or 0], is_open=size is None)
        elif isinstance(op, ExtractSliceOp | InsertSliceLike):
            for size, *box in zip(tile_and_whole(op)[1].type.shape, *map(op.mixed, BOX_GROUPS)):
                self._meet([*box, size or 0], is_open=size is None)
        elif any(None in value.type.shape for value in op.operands):
            self._meet([*op.mixed("inner_tiles"), *op.mixed("low"), *op.mixed("high")], is_open=True)

    def _meet(self, operands: Iterable[OpFoldResult], numbers: Iterable[int] = (), is_open: bool = False) -> _Scalar:
        found = set(numbers)
        for operand in operands:
            if isinstance(operand, int):
                found.add(abs(operand))
            else:
                scalar = self._scalars.get(operand, _Scalar(operand.type.is_integer))
                is_open |= scalar.is_open
                found |= scalar.numbers
        if not is_open:
            return _Scalar(False, frozenset(sorted(found)[-16:]))
        self._found |= found
        return _Scalar(True)


def _numbers_in(op: Op) -> Iterator[int]:
    if isinstance(op, ConstantOp):
        if (number := constant_value(op.result) or 0) and math.isfinite(number) and number == int(number):
            yield abs(int(number))
    elif "map" in op.attributes:
        for result in op.attributes["map"].results:
            yield from _numbers_of(result)
    elif op.name.startswith("arith.sh") and (count := constant_value(op.operands[1])) in range(64):
        yield 2 ** int(count or 0)
    elif isinstance(op, MulIOp | AddIOp | SubIOp) and None not in (both := _constants(op)):
        a, b = (int(number or 0) for number in both)
        yield abs({"arith.muli": a * b, "arith.addi": a + b, "arith.subi": a - b}[op.name])
    if op.operands and (type := op.results[0].type) != op.operands[0].type:  # a cast, which may wrap or round
        yield from (2 ** (type.bits - 1), 2**type.bits) if type.is_integer else [_WHOLE_UP_TO.get(type.text, 0)]


def _constants(op: Op) -> list[float | None]:
    return [constant_value(operand) for operand in op.operands]


def _numbers_of(expression: Index) -> Iterator[int]:
    yield abs(index.constant_of(expression))
    for atom, factor in index.terms_of(expression).items():
        yield abs(factor)
        for argument in atom.arguments if isinstance(atom, Call) else ():
            yield from _numbers_of(argument)


def _divides(op: Op) -> bool:
    atoms = index.atoms(*op.attributes["map"].results) if "map" in op.attributes else ()
    return any(isinstance(atom, Call) and atom.function in ("mod", "floordiv") for atom in atoms)
