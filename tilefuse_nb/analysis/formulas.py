"""Scalar ops as the expressions that one would write on paper."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.gpu import LaunchQuery
from tilefuse_nb.ir.dialects.scalar import BitcastOp, CmpOp, ConversionOp, NegFOp, SelectOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp
from tilefuse_nb.ir.dialects.vector import ConstantMaskOp, VectorTransposeOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import ConstantLike, constant_value
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value

CHOICE, BITS, COMPARISON, SUM, PRODUCT, SIGN, ATOM = range(7)  # from the loosest binding to the tightest


def _rows(*rows: tuple[str, str]) -> dict[str, str]:
    return {name: symbol for names, symbol in rows for name in names.split()}


_SUMS = _rows(("addf addi add", "+"), ("subf subi sub", "-"))
_PRODUCTS = _rows(("mulf muli mul", "*"), ("divf divsi div", "/"))
_BITWISE = _rows(("andi", "&"), ("ori", "|"), ("xori", "^"), ("shli", "<<"), ("shrsi", ">>"))
_FUNCTIONS = _rows(("maximumf maxsi", "max"), ("minimumf minsi", "min"), ("absf absi", "abs"), ("powf", "pow"))
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Formula(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


Formulas = Mapping[Value, Formula]


def of_operand(operand: OpFoldResult, known: Formulas) -> Formula:
    return Formula(str(operand)) if isinstance(operand, int) else known[operand]


def of_index(expression: Index, inputs: Sequence[Formula]) -> Formula:
    """An expression whose variables are positions among `inputs`."""
    if isinstance(position := index.sole_atom(expression), int):
        return inputs[position]
    names: dict[object, str] = {position: formula.within(SIGN) for position, formula in enumerate(inputs)}
    text = index.spell(expression, names.__getitem__)
    is_call = text.startswith(("min(", "max(")) and index.sole_atom(expression) is not None
    return Formula(text, ATOM if is_call or isinstance(expression, int) else SUM)


def variables(how_many: int) -> list[Index]:
    return [index.variable(position) for position in range(how_many)]


def element(tensor: str, subscripts: Sequence[Formula]) -> Formula:
    return Formula(f"{tensor}[{', '.join(subscript.text for subscript in subscripts)}]" if subscripts else tensor)


def call(function: str, operands: Sequence[Formula]) -> Formula:
    return Formula(f"{function}({', '.join(operand.text for operand in operands)})")


def infix(left: Formula, symbol: str, right: Formula, binding: int) -> Formula:
    """Floats do not associate, so brackets show the order of evaluation."""
    return Formula(f"{left.within(binding if binding >= SUM else SUM)} {symbol} {right.within(binding + 1)}", binding)


def _number(value: float) -> Formula:
    return Formula(f"{value:.7g}" if isinstance(value, float) else str(value), SIGN if value < 0 else ATOM)


def constant(op: ConstantLike) -> Formula | None:
    """For a scalar, and for a tensor that is one number throughout."""
    if not isinstance(value := op.value, Dense):
        return _number(constant_value(op.result) or 0)
    if value.text.startswith(("[", '"')) or not value.text or not value.type.element.bits:
        return None
    return _number(value.elements()[0])


def _comparison(op: CmpOp, operands: list[Formula]) -> Formula:
    """How a comparison of floats treats NaN is left out."""
    name = op.predicate
    if name[-2:] not in _RELATIONS:
        return call(name, operands)
    is_unsigned = not op.on_floats and name.startswith("u")
    return infix(operands[0], _RELATIONS[name[-2:]] + "u" * is_unsigned, operands[1], COMPARISON)


def mnemonic(op: Op) -> str:
    """Its name without the dialect."""
    return op.name.rpartition(".")[2]


def formulas_of(op: Op, known: Formulas) -> list[Formula]:
    """One for each result. An op that has no notation of its own is a call of its name."""
    entries = [entry for group in op.groups.values() for entry in group]
    operands = [of_operand(entry, known) for entry in entries]
    if isinstance(op, AffineIndexOp):
        inputs = [entry if isinstance(entry, int) else index.variable(n) for n, entry in enumerate(entries)]
        return [of_index(result, operands) for result in op.meaning(inputs)]
    whole = _formula(op, operands + [Formula("…")] * bool(op.regions))
    return [whole] if len(op.results) == 1 else [Formula(f"{whole.text}#{n}") for n in range(len(op.results))]


def _formula(op: Op, operands: list[Formula]) -> Formula:
    name = mnemonic(op)
    for symbols, binding in ((_SUMS, SUM), (_PRODUCTS, PRODUCT), (_BITWISE, BITS)):
        if name in symbols:
            return infix(operands[0], symbols[name], operands[1], binding)
    match op:
        case CmpOp():
            return _comparison(op, operands)
        case ConversionOp() if not isinstance(op, BitcastOp):
            return call(op.result.type.element.text, [call("unsigned", operands)] if op.is_unsigned else operands)
        case ConstantLike():
            return constant(op) or Formula("constant")
        case _ if isinstance(op, NegFOp):
            return Formula(f"-{operands[0].within(ATOM)}", SIGN)
        case SelectOp():
            condition, chosen, other = (operand.within(BITS) for operand in operands)
            return Formula(f"{condition} ? {chosen} : {other}", CHOICE)
        case ExtractOp():
            return element(operands[0].within(ATOM), operands[1:])
        case LaunchQuery():
            return Formula(f"{name}.{'xyz'[op.axis]}")
        case ConstantMaskOp():
            return call(name, [*map(_number, op.mask_dim_sizes)])
        case VectorTransposeOp():
            return call(name, [*operands, Formula(str(list(op.permutation)))])
        case CallOp():
            return call(str(op.callee), operands)
    return call(_FUNCTIONS.get(name, name), operands)
