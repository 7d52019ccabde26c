"""The annotations with which an op's class declares its operands and attributes.

Each is a keyword of the constructor, and reads and writes like an attribute of the op. Writing keeps the use lists
right; changing a list that was read does not. A field with a value, as in `copy: OptionalOperand = OptionalOperand()`,
may be left out of the constructor.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Generic, TypeVar, get_args, get_origin

from tilefuse_nb.ir.attributes import UNIT
from tilefuse_nb.ir.nodes import Field, Op, OpFoldResult, Value

T = TypeVar("T")


class _Group(Field):
    arity = ""  # one operand. `?` is at most one, `*` any number, and `#` any number with integers among them

    def __init__(self, arity: str | None = None) -> None:
        self.arity = self.arity if arity is None else arity

    def declare(self, kind: type[Op], name: str, annotation: object) -> None:
        self.key, kind.arities[name] = name, self.arity


class Operand(_Group):
    def __get__(self, op: Op, kind: object) -> Value:
        return op.groups[self.key][0]  # type: ignore[return-value]

    def __set__(self, op: Op, value: Value) -> None:
        op.set(self.key, [value])


class OptionalOperand(_Group):
    arity = "?"

    def __get__(self, op: Op, kind: object) -> Value | None:
        return next(iter(op.groups[self.key]), None)  # type: ignore[return-value]

    def __set__(self, op: Op, value: Value | None) -> None:
        op.set(self.key, [value] if value else [])


class _List(_Group, Generic[T]):
    def __get__(self, op: Op, kind: object) -> list[T]:
        return op.groups[self.key]  # type: ignore[return-value]

    def __set__(self, op: Op, values: Sequence[T]) -> None:
        op.set(self.key, values)  # type: ignore[arg-type]


class Operands(_List[Value]):
    arity = "*"


class Indices(_List[OpFoldResult]):
    """Offsets, sizes or bounds, each an integer or an index value."""

    arity = "#"


class Attr(Field, Generic[T]):
    """`Attr[int]` must be there. `Attr[int] = Attr(1)` reads as 1 where it is not. `key` is its name in the text."""

    def __init__(self, *default: T, key: str = "") -> None:
        self.default, self.key = default, key

    def declare(self, kind: type[Op], name: str, annotation: object) -> None:
        self.key = self.key or name
        (held,) = get_args(annotation)
        choices = get_args(held) if isinstance(held, UnionType) else [held]
        classes = tuple(get_origin(choice) or choice for choice in choices if choice is not NoneType)
        kind.attribute_kinds[self.key] = classes[0] if len(classes) == 1 else classes
        if not self.default:
            kind.required_attributes |= {self.key}

    def __get__(self, op: Op, kind: object) -> T:
        held = op.attributes.get(self.key, self.default[0]) if self.default else op.attributes[self.key]
        return held  # type: ignore[return-value]

    def __set__(self, op: Op, value: T) -> None:
        if (value,) == self.default:
            op.attributes.pop(self.key, None)
        else:
            op.attributes[self.key] = value  # type: ignore[assignment]


class Flag(Field):
    """An attribute that is set by being there. `= false` unsets it too."""

    def __init__(self, key: str = "") -> None:
        self.key = key

    def declare(self, kind: type[Op], name: str, annotation: object) -> None:
        self.key = self.key or name
        kind.attribute_kinds[self.key] = object

    def __get__(self, op: Op, kind: object) -> bool:
        return bool(op.attributes.get(self.key))

    def __set__(self, op: Op, value: bool) -> None:
        if value:
            op.attributes[self.key] = UNIT
        else:
            op.attributes.pop(self.key, None)
