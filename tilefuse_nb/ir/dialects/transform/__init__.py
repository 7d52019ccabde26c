"""The transform dialect: its types, and what its ops share. Each family of ops has a module here.

What the ops do is in script/. A script in a cell may leave out the types, so they are read only if they are there.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.fields import Flag, Operand
from tilefuse_nb.ir.nodes import Field, Op, Value, values_in
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part, signature_of
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.types import Type, parse_type
from tilefuse_nb.ir.verifier import invalid, listed, types_of

ANY_OP = parse_type("!transform.any_op")
ANY_VALUE = parse_type("!transform.any_value")
PARAMETER = parse_type("!transform.param<i64>")
TYPE_PARAMETER = parse_type("!transform.type")
MAP_PARAMETER = parse_type("!transform.affine_map")


class Switch(Flag):
    """A flag that MLIR writes as `= true` or `= false`."""

    def __init__(self, default: bool = False) -> None:
        self.key, self.default = "", default

    def __get__(self, op: Op, kind: object) -> bool:
        return bool(op.attributes.get(self.key, self.default))

    def __set__(self, op: Op, value: bool) -> None:
        op.attributes[self.key] = value


class Integers(Field):
    """A list of integers, which is empty where it is not given."""

    def declare(self, kind: type[Op], name: str, annotation: object) -> None:
        self.key, kind.attribute_kinds[name] = name, tuple

    def __get__(self, op: Op, kind: object) -> list[int]:
        given = op.attributes.get(self.key, ())
        if not isinstance(given, tuple) or not all(isinstance(item, int) for item in given):
            raise Error(f"`{self.key}` must be a list of integers")
        return [item for item in given if isinstance(item, int)]


def types_part(write: Callable[[Op], str], results: int = 0, arrow: str = "->") -> Part:
    """Reads `: (operands) -> results`, `: operands -> results` or `: operands`."""

    def read(cursor: Cursor, op: Op) -> None:
        if cursor.accept(":"):
            if cursor.next.text == "(":
                cursor.listed(Cursor.type)
            else:
                cursor.types()
        if cursor.accept("->") or cursor.accept(arrow):
            for type in cursor.result_types():
                op.add_result(type, "")
        while 0 < len(op.results) < results:  # one type stands for all
            op.add_result(op.results[0].type, "")

    def write_if_known(printer: Printer, op: Op) -> str:
        is_known = len(op.results) >= results and UNTYPED not in types_of(op.operands + op.results)
        return write(op) if is_known else ""

    return Part(read, write_if_known)


def operand_types(op: Op) -> str:
    return f": {listed(types_of(op.operands))}" if op.operands else ""


SIGNATURE = types_part(lambda op: f": {signature_of(op)}")
OPERAND_TYPES = types_part(operand_types)


def step_format(text: str, *parts: Part, types: Part = SIGNATURE) -> Format:
    """That text, then the other attributes, then the types."""
    return Format(f"{text} attributes {{}}", *parts, types)


class TransformOp(Op):
    result_count: ClassVar[int | None] = None  # a script with no types may leave out the last results
    returns: ClassVar[int] = 1  # how many it has in MLIR
    gives: ClassVar[Type] = ANY_OP  # what they are, where the script does not say
    consumes: ClassVar[Sequence[str]] = ()  # groups of operands
    allows_repeats: ClassVar[bool] = False  # of an op in a handle that it consumes
    returns_its_target: ClassVar[bool] = False  # as its first result, so that %root outlives being consumed

    @classmethod
    def short_name(cls) -> str:
        return cls.name.rpartition(".")[2]

    @property
    def consumed(self) -> list[Value]:
        return [handle for group in self.consumes for handle in values_in(self.groups[group])]

    def handles_returned(self) -> int:
        """As `returns`, for an op whose operands or attributes decide that."""
        return self.returns

    def verify(self) -> None:
        for inner in (inner for region in self.regions for inner in region):
            if not isinstance(inner, TransformOp):
                raise invalid(inner, "cannot stand in a transform script")

    def type_results_like(self, handles: Sequence[Value]) -> None:
        """For an op that writes no result types, since each result has the type of the handle that it comes from."""
        for result, handle in zip(self.results, handles):
            if result.type == UNTYPED and len(set(types_of(handles))) == 1:
                result.type = handle.type


class TargetOp(TransformOp):
    """Its first operand holds what it works on."""

    format = step_format("%target")
    target: Operand

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.arities = {"target": ""} | cls.arities


class ConsumingOp(TargetOp):
    """It replaces its targets, and returns handles to what it made."""

    consumes: ClassVar[Sequence[str]] = ("target",)


class InPlaceOp(TargetOp):
    """It returns nothing."""

    format = step_format("%target", types=OPERAND_TYPES)
    returns = 0
