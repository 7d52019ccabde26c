"""The bodies that linalg's named ops imply."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.named_ops import ELEMENTWISE
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, AssociativeOp, ConstantOp
from tilefuse_nb.ir.interfaces import ReturnLike, constant_value
from tilefuse_nb.ir.nodes import Block, Value
from tilefuse_nb.ir.text.formats import YIELD
from tilefuse_nb.ir.types import I1, INDEX, Type


class LinalgYieldOp(ReturnLike):
    name = "linalg.yield"
    format = YIELD


# A scalar function as an op on floats, on integers, and on i1 where that differs.
_FUNCTIONS: dict[str, Sequence[str]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori"),
    "sub": ("arith.subf", "arith.subi", ""),
    "mul": ("arith.mulf", "arith.muli", "arith.andi"),
    "div": ("arith.divf", "arith.divsi", ""),
    "div_unsigned": ("", "arith.divui", ""),
    "max_signed": ("arith.maximumf", "arith.maxsi"),
    "min_signed": ("arith.minimumf", "arith.minsi"),
    "max_unsigned": ("", "arith.maxui", ""),
    "min_unsigned": ("", "arith.minui", ""),
    "negf": ("arith.negf", ""),
    "abs": ("math.absf", ""),
    "reciprocal": ("arith.divf", ""),
    "square": ("arith.mulf", ""),
}


class ScalarBody:
    def __init__(self, types: Sequence[Type], unsigned: bool) -> None:
        inputs = ["in"] if len(types) == 2 else ["lhs", "rhs", "lhs_zero", "rhs_zero"][: len(types) - 1]
        self.block = Block(zip(types, [*inputs, "out"]))
        self.type, self.unsigned = types[-1], unsigned

    def emit(self, name: str, *operands: Value) -> Value:
        op = self.block.insert(SCALAR_OPS[name](inputs=operands))
        result = op.add_result(self.type, name.partition(".")[2])
        try:
            op.verify()
        except Error:
            raise Error(f"cannot compute {self.type} from {' and '.join(str(v.type) for v in operands)}") from None
        return result

    def apply(self, function: str, *operands: Value) -> Value:
        choices = _FUNCTIONS.get(function, (f"math.{function}", ""))
        name = choices[0] if self.type.is_float else choices[-1] if self.type == I1 else choices[1]
        if self.type.is_complex:
            name = f"complex.{function}"
        if name not in SCALAR_OPS or self.type == INDEX:
            raise Error(f"cannot apply `{function}` to {self.type}")
        return self.emit(name, *operands)

    def cast(self, value: Value) -> Value:
        source, target, sign = value.type, self.type, "u" if self.unsigned else "s"
        if source == target:
            return value
        if target == INDEX:
            raise Error(f"cannot convert {source} to index", hint="Write it as a linalg.generic.")
        if source == INDEX:
            name = "index_cast"
        elif source.is_float != target.is_float:
            name = f"fpto{sign}i" if source.is_float else f"{sign}itofp"
        elif source.is_float:
            name = "extf" if source.bits < target.bits else "truncf"
        else:
            name = f"ext{sign}i" if source.bits < target.bits else "trunci"
        return self.emit(f"arith.{name}", value)


@lru_cache(maxsize=1024)
def named_body(function: str, types: tuple[Type, ...], unsigned: bool) -> Block:
    inputs = {"copy": 1, "move": 1, "quantized": 4}.get(function) or ELEMENTWISE.get(function, 2)
    if len(types) != inputs + 1:
        raise Error(f"takes {count(inputs, 'input')} and one output, but has {count(len(types), 'operand')}")
    body = ScalarBody(types, unsigned or function.endswith("_unsigned"))
    *ins, out = body.block.arguments
    if function == "multiply_add":
        result = body.apply("add", out, body.apply("mul", *map(body.cast, ins)))
    elif function == "quantized":
        lhs, rhs = (body.apply("sub", body.cast(ins[n]), body.cast(ins[n + 2])) for n in (0, 1))
        result = body.apply("add", out, body.apply("mul", lhs, rhs))
    elif function.startswith("pool "):
        result = body.apply(function.removeprefix("pool "), out, body.cast(ins[0]))
    elif function == "copy" or (function == "move" and types[0] == types[1]):
        result = body.cast(ins[0])
    elif function == "move":
        hint = "Convert first, with linalg.copy for a tensor or an op of arith for a scalar."
        raise Error(f"cannot change the element type from {types[0]} to {types[1]}", hint=hint)
    elif function == "select":
        result = body.emit("arith.select", *ins)
    elif function == "square":
        result = body.apply("square", ins[0], ins[0])
    elif function == "reciprocal":
        one = body.block.insert(ConstantOp(value=Number.of(1, out.type))).add_result(out.type, "")
        result = body.apply("reciprocal", one, ins[0])
    else:
        result = body.apply(function, *ins)
    body.block.insert(LinalgYieldOp(yielded=[result]))
    return body.block


def compute_alike(one: Block, other: Block) -> bool:
    numbers: dict[object, int] = {}
    return _number_yielded(one, numbers) == _number_yielded(other, numbers)


def _number_yielded(body: Block, numbers: dict[object, int]) -> list[int]:
    """Value numbering: two values get the same number if they are computed in the same way."""
    known = {argument: numbers.setdefault(place, len(numbers)) for place, argument in enumerate(body.arguments)}

    def number(value: Value) -> int:
        if (constant := constant_value(value)) is not None:
            return numbers.setdefault((constant, value.type), len(numbers))
        return known.get(value, -1)

    for op in body:
        operands = [number(operand) for operand in op.operands]
        if isinstance(op, AssociativeOp) or op.name in ("complex.add", "complex.mul"):
            operands.sort()  # canonicalization may swap them
        for result in op.results:
            known[result] = numbers.setdefault((op.name, result.type, *operands), len(numbers))
    return [number(value) for value in body.yielded]
