"""The affine ops that compute indices."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operands
from tilefuse_nb.ir.index import Call, Index
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.ir.verifier import expect_indices, invalid


class AffineIndexOp(Op):
    """It computes indices from indices."""

    @property
    def entries(self) -> list[OpFoldResult]:
        """Its operands, with the integers among them."""
        return [entry for group in self.groups.values() for entry in group]

    def meaning(self, entries: Sequence[Index]) -> list[Index]:
        """Its results, given an expression for each of its entries."""
        raise NotImplementedError

    def may_trap(self) -> bool:
        results = self.meaning([entry if isinstance(entry, int) else dim(n) for n, entry in enumerate(self.entries)])
        calls = (atom for atom in index.atoms(*results) if isinstance(atom, Call))
        return any(call.function in index.DIVISIONS and not isinstance(call.arguments[1], int) for call in calls)


def read_map_operands(cursor: Cursor, op: Op, map: object) -> list[Value]:
    dims = cursor.parenthesized(Cursor.values)
    symbols = cursor.value_list() if cursor.next.text == "[" else []
    if isinstance(map, AffineMap) and (len(dims), len(symbols)) != (map.dims, map.symbols):
        wanted = f"{count(map.dims, 'dimension')} in `(…)` and {count(map.symbols, 'symbol')} in `[…]`"
        raise invalid(op, f"needs {wanted} for its map, but has {len(dims)} and {len(symbols)}")
    return dims + symbols


def _read_inputs(cursor: Cursor, op: AffineMapOp) -> None:
    op.inputs = read_map_operands(cursor, op, op.map)
    op.add_result(INDEX, "")


def write_map_operands(printer: Printer, map: AffineMap, inputs: list[Value]) -> str:
    dims, symbols = inputs[: map.dims], inputs[map.dims :]
    return f"({printer.operands(dims)})" + (f"[{printer.operands(symbols)}]" if symbols else "")


class AffineMapOp(AffineIndexOp):
    format = Format(
        "$map{} attributes", Part(_read_inputs, lambda printer, op: write_map_operands(printer, op.map, op.inputs))
    )
    inputs: Operands
    map: Attr[AffineMap]

    def meaning(self, entries: Sequence[Index]) -> list[Index]:
        return [(index.maximum if isinstance(self, AffineMaxOp) else index.minimum)(*self.map(entries))]

    def verify(self) -> None:
        expect_indices(self, self.inputs + self.results)
        inputs, results = self.map.dims + self.map.symbols, len(self.map.results)
        if len(self.inputs) != inputs:
            raise invalid(self, f"has {count(len(self.inputs), 'operand')}, but its map has {count(inputs, 'input')}")
        if not results or (isinstance(self, AffineApplyOp) and results > 1):
            raise invalid(self, f"cannot use a map with {count(results, 'result')}")


class AffineApplyOp(AffineMapOp):
    name = "affine.apply"


class AffineMinOp(AffineMapOp):
    name = "affine.min"


class AffineMaxOp(AffineMapOp):
    name = "affine.max"


class _MixedRadixOp(AffineIndexOp):
    indices: Operands
    basis: Indices

    @property
    def digits(self) -> list[Value]:
        return self.indices if isinstance(self, LinearizeIndexOp) else self.results

    def meaning(self, entries: Sequence[Index]) -> list[Index]:
        radices = entries[len(entries) - len(self.digits) + 1 :]  # the outermost one, if given, is only a hint
        strides = [index.product(radices[position:]) for position in range(len(self.digits))]
        if isinstance(self, LinearizeIndexOp):
            return [sum(digit * stride for digit, stride in zip(entries, strides))]
        quotients = [index.floordiv(entries[0], stride) for stride in strides]
        return [quotients[0], *(index.mod(quotient, radix) for quotient, radix in zip(quotients[1:], radices))]

    def verify(self) -> None:
        expect_indices(self, self.operands + self.results)
        if len(values_in(self.indices)) < len(self.indices):
            raise invalid(self, "takes values as its indices, not integers", "Make an `arith.constant` of each.")
        if not self.digits or len(self.digits) - len(self.basis) not in (0, 1):
            raise invalid(self, "needs a basis element for each index value, or for all but the first")
        if any(isinstance(radix, int) and radix <= 0 for radix in self.basis):
            raise invalid(self, "needs a positive basis")


class LinearizeIndexOp(_MixedRadixOp):
    name = "affine.linearize_index"
    format = Format("<disjoint> [#indices] by (#basis) attributes : results")
    disjoint: Flag = Flag()


class DelinearizeIndexOp(_MixedRadixOp):
    name = "affine.delinearize_index"
    format = Format("%indices into (#basis) attributes : results")
    result_count = None
    indices: Operands = Operands("")
