"""The affine ops that compute indices."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.kinds import OpKind, define, expect_indices, invalid
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import INDEX

AFFINE_OPS = ("affine.apply", "affine.min", "affine.max", "affine.linearize_index", "affine.delinearize_index")


def meaning(op: Op, operands: Sequence[Index]) -> list[Index]:
    """What an affine op computes, given an expression for each entry of its operand groups in turn."""
    if "map" in op.attributes:
        results = op.attributes["map"](operands)
        return [index.maximum(*results) if op.name == "affine.max" else index.minimum(*results)]
    inputs = len(op.mixed("indices"))
    digits = max(inputs, len(op.results))
    radices = operands[len(operands) - digits + 1 :]  # the outermost one, if given, is only a hint
    strides = [index.product(radices[position:]) for position in range(digits)]
    if op.name == "affine.linearize_index":
        return [sum(digit * stride for digit, stride in zip(operands[:inputs], strides))]
    quotients = [index.floordiv(operands[0], stride) for stride in strides]
    return [quotients[0], *(index.mod(quotient, radix) for quotient, radix in zip(quotients[1:], radices))]


def _read_inputs(cursor: Cursor, op: Op) -> None:
    dims = cursor.parenthesized(Cursor.values)
    symbols = cursor.value_list() if cursor.next.text == "[" else []
    map = op.attributes["map"]
    if isinstance(map, AffineMap) and (len(dims), len(symbols)) != (map.dims, map.symbols):
        wanted = f"{count(map.dims, 'dimension')} in `(…)` and {count(map.symbols, 'symbol')} in `[…]`"
        raise invalid(op, f"needs {wanted} for its map, but has {len(dims)} and {len(symbols)}")
    op.set("inputs", dims + symbols)
    op.add_result(INDEX, "")


def _write_inputs(printer: Printer, op: Op) -> str:
    dims, inputs = op.attributes["map"].dims, op.operands
    return f"({printer.operands(inputs[:dims])})" + (f"[{printer.operands(inputs[dims:])}]" if inputs[dims:] else "")


def _verify_map(op: Op) -> None:
    map = op.attributes["map"]
    expect_indices(op, op.operands + op.results)
    inputs = map.dims + map.symbols
    if len(op.operands) != inputs:
        raise invalid(op, f"has {count(len(op.operands), 'operand')}, but its map has {count(inputs, 'input')}")
    if not map.results or (op.name == "affine.apply" and len(map.results) > 1):
        raise invalid(op, f"cannot use a map with {count(len(map.results), 'result')}")


def _verify_basis(op: Op) -> None:
    digits, basis = op.mixed("indices") if op.name == "affine.linearize_index" else op.results, op.mixed("basis")
    expect_indices(op, op.operands + op.results)
    if len(op.values("indices")) < len(op.mixed("indices")):
        raise invalid(op, "takes values as its indices, not integers", "Make an `arith.constant` of each.")
    if not digits or len(basis) not in (len(digits), len(digits) - 1):
        raise invalid(op, "needs a basis element for each index value, or for all but the first")
    if any(not isinstance(radix, Value) and radix <= 0 for radix in basis):
        raise invalid(op, "needs a positive basis")


_APPLICATION = Format("$map{} attributes", Part(_read_inputs, _write_inputs))
for _name in AFFINE_OPS[:3]:
    define(OpKind(_name, "inputs*", _APPLICATION, _verify_map, {"map": AffineMap}))
define(
    OpKind(
        "affine.linearize_index",
        "indices* basis#",
        Format("<disjoint> [#indices] by (#basis) attributes : results"),
        _verify_basis,
    )
)
define(
    OpKind(
        "affine.delinearize_index",
        "indices basis#",
        Format("%indices into (#basis) attributes : results"),
        _verify_basis,
        results=None,
    )
)
