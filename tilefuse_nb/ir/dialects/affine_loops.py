"""The affine dialect's loops, branches, loads and stores, whose bounds and subscripts are maps."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, dim, parse_map
from tilefuse_nb.ir.attributes import Number, Opaque
from tilefuse_nb.ir.dialects.affine import read_map_operands, write_map_operands
from tilefuse_nb.ir.dialects.memref import LoadLike, StoreLike, expect_memrefs
from tilefuse_nb.ir.dialects.scf import BRANCHES, read_inits, verify_branches, write_inits
from tilefuse_nb.ir.fields import Attr, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Constraint, ReturnLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, TERMINATOR, Format, Part, typed_by
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.ir.verifier import expect_block, expect_indices, expect_types, invalid, types_of


class AffineYieldOp(ReturnLike):
    name = "affine.yield"
    format = TERMINATOR


def _expect_inputs(op: Op, map: AffineMap, inputs: Sequence[Value]) -> None:
    expect_indices(op, inputs)
    if len(inputs) != map.dims + map.symbols:
        raise invalid(op, f"needs an operand for each input of {map}")


def _read_bound(cursor: Cursor, op: Op, extreme: str) -> tuple[AffineMap, list[Value]]:
    if cursor.next.type in ("NUMBER", "VALUE"):
        bound = cursor.index()
        return (AffineMap(0, (bound,)), []) if isinstance(bound, int) else (AffineMap(0, (dim(0),), 1), [bound])
    has_word, at, map = cursor.accept(extreme), cursor.next, cursor.attribute()
    if not isinstance(map, AffineMap) or (len(map.results) > 1 and not has_word):
        raise cursor.expected(f"a number, a value, a map, or `{extreme}` and a map with several results", at)
    return map, read_map_operands(cursor, op, map)


def _write_bound(printer: Printer, map: AffineMap, inputs: list[Value], extreme: str) -> str:
    if len(map.results) == 1 and not map.dims and (map.results[0] == dim(0) if len(inputs) == 1 else not inputs):
        return printer.operands(inputs) or str(map.results[0])
    return f"{extreme} " * (len(map.results) > 1) + str(map) + write_map_operands(printer, map, inputs)


def _read_for(cursor: Cursor, op: AffineForOp) -> None:
    if cursor.next.type == "RESULTS":  # `%i = max …` looks like the start of an op
        variable = Token("VALUE", cursor.next.text[:-1].rstrip(), cursor.take().start_pos)
    else:
        variable = cursor.take("VALUE", "a name, such as `%i`")
        cursor.expect("=")
    op.lower_map, op.lower_inputs = _read_bound(cursor, op, "max")
    cursor.expect("to")
    op.upper_map, op.upper_inputs = _read_bound(cursor, op, "min")
    step = cursor.index() if cursor.accept("step") else 1
    if not isinstance(step, int):
        raise invalid(op, "takes a number as its step", "For any other step, use scf.for.")
    op.step = Number.of(step, INDEX)
    read_block(cursor, op, [(variable, INDEX), *read_inits(cursor, op, "iter_args")])


def _write_for(printer: Printer, op: AffineForOp) -> str:
    lower = _write_bound(printer, op.lower_map, op.lower_inputs, "max")
    upper = _write_bound(printer, op.upper_map, op.upper_inputs, "min")
    step = f" step {op.step.value}" * (op.step.value != 1)
    head = f"{printer.declare(op.body.arguments[0])} = {lower} to {upper}{step}{write_inits(printer, op, 'iter_args')}"
    return f"{head} {printer.block(op.body)}"


class AffineForOp(Op):
    """It runs from the largest result of one map to the smallest of another."""

    name = "affine.for"
    format = Format("{} attributes", Part(_read_for, _write_for, ("lowerBoundMap", "upperBoundMap", "step")))
    result_count = None
    terminators = (AffineYieldOp,)
    has_implicit_terminator = True
    lower_inputs: Operands
    upper_inputs: Operands
    inits: Operands = Operands()
    lower_map: Attr[AffineMap] = Attr(key="lowerBoundMap")
    upper_map: Attr[AffineMap] = Attr(key="upperBoundMap")
    step: Attr[Number]

    def verify(self) -> None:
        _expect_inputs(self, self.lower_map, self.lower_inputs)
        _expect_inputs(self, self.upper_map, self.upper_inputs)
        if self.step.type != INDEX or self.step.value <= 0 or not self.lower_map.results or not self.upper_map.results:
            raise invalid(self, "needs two bounds and a positive step")
        expect_types(self, "results", self.results, types_of(self.inits))
        expect_block(self, self.body, [INDEX, *types_of(self.inits)], types_of(self.inits))


def _parse_set(condition: object) -> tuple[AffineMap, list[bool]]:
    """`affine_set<(i)[n] : (i >= 0, n - i == 0)>` as a map to each constraint's slack, and which are equations."""
    if not (parts := re.fullmatch(r"affine_set\s*<([^:]*):\s*\((.*)\)\s*>", str(condition), re.S)):
        raise Error("expected a set, such as `affine_set<(i)[n] : (n - i - 1 >= 0)>`")
    slacks, are_equations = [], []
    for constraint in parts[2].split(",") if parts[2].strip() else ():
        if len(sides := re.split(r"([<>=]=)", constraint)) != 3:
            raise Error(f"expected `>=`, `<=` or `==` once in `{constraint.strip()[:40]}`")
        larger, smaller = sides[:: -2 if sides[1] == "<=" else 2]
        slacks.append(f"({larger}) - ({smaller})")
        are_equations.append(sides[1] == "==")
    return parse_map(f"affine_map<{parts[1]} -> ({', '.join(slacks)})>"), are_equations


def _read_condition(cursor: Cursor, op: AffineIfOp) -> None:
    op.attributes["condition"] = cursor.attribute()
    op.inputs = read_map_operands(cursor, op, _parse_set(op.condition)[0])


def _write_condition(printer: Printer, op: AffineIfOp) -> str:
    return str(op.condition) + write_map_operands(printer, _parse_set(op.condition)[0], op.inputs)


class AffineIfOp(Op):
    name = "affine.if"
    format = Format("{} {} {} attributes", Part(_read_condition, _write_condition, ("condition",)), ARROW, BRANCHES)
    result_count = None
    terminators = (AffineYieldOp, AffineYieldOp)
    has_implicit_terminator = has_optional_region = True
    inputs: Operands
    condition: Attr[Opaque]

    def constraints(self, inputs: Sequence[Index]) -> list[Constraint]:
        slacks, are_equations = _parse_set(self.condition)
        return list(map(Constraint, slacks(inputs), are_equations))

    def verify(self) -> None:
        _expect_inputs(self, _parse_set(self.condition)[0], self.inputs)
        verify_branches(self)


_SUBSCRIPT_VALUE = re.compile(r"(symbol\s*\(\s*)?(%(?:[0-9]+|[A-Za-z_$.][\w$.-]*)(?:#\d+)?)(?(1)\s*\))")


def _read_subscripts(cursor: Cursor, op: AffineLoadOp | AffineStoreOp) -> None:
    """`[%i * 2 + symbol(%n), %j]`, which the lexer leaves as one token."""
    token = cursor.take("OTHER" if cursor.next.text.startswith("[") else "OPEN_BRACKET", "subscripts in `[…]`")
    names: tuple[dict[Value, str], ...] = ({}, {})  # dimensions, and symbols

    def rename(match: re.Match[str]) -> str:
        value, known = (
            cursor.value_of(Token("VALUE", match[2], token.start_pos + match.start(2))),
            names[bool(match[1])],
        )
        return known.setdefault(value, f"{'s' if match[1] else 'd'}{len(known)}")

    results = _SUBSCRIPT_VALUE.sub(rename, token.text)[1:-1]
    dims, symbols = (", ".join(known.values()) for known in names)
    op.map, op.indices = parse_map(f"affine_map<({dims})[{symbols}] -> ({results})>"), [*names[0], *names[1]]


def _write_subscripts(printer: Printer, op: AffineLoadOp | AffineStoreOp) -> str:
    names = [printer.operands([value]) for value in op.indices]
    inputs: dict[index.Atom, str] = {
        Dim(n): name if n < op.map.dims else f"symbol({name})" for n, name in enumerate(names)
    }
    return "[" + ", ".join(index.spell(result, inputs.__getitem__) for result in op.map.results) + "]"


_SUBSCRIPTS = Part(_read_subscripts, _write_subscripts, ("map",))


def _verify_access(op: AffineLoadOp | AffineStoreOp, element: Value) -> None:
    expect_memrefs(op, [op.memref])
    _expect_inputs(op, op.map, op.indices)
    if len(op.map.results) != op.memref.type.rank:
        raise invalid(op, f"needs a subscript for each dimension of {op.memref.type}")
    expect_types(op, "an element", [element], [op.memref.type.element])


class AffineLoadOp(LoadLike):
    name = "affine.load"
    format = Format("%memref{} attributes : {}", _SUBSCRIPTS, typed_by("memref", lambda type: type.element))
    map: Attr[AffineMap]

    def verify(self) -> None:
        _verify_access(self, self.result)


class AffineStoreOp(StoreLike):
    name = "affine.store"
    format = Format("%value, %memref{} attributes : type:memref", _SUBSCRIPTS)
    map: Attr[AffineMap]

    def verify(self) -> None:
        _verify_access(self, self.value)
