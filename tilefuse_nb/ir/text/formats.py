"""An op's custom syntax, written once and used both to read and to print.

A format is a row of parts:

    %name  %name*      one operand; any number, with commas
    [#name]  (#name)   integers and index values
    $name  $name[]     an attribute; a list of integers
    type:name          the types of a group of operands
    results            the result types
    signature          (operand types) -> result types
    attributes         the attributes that no other part shows
    region             a region whose arguments follow a label
    < … >              optional; `<word>` alone is a flag
    ( … )              parentheses
    {}                 the next of the `Part`s that were passed in

Anything else is a literal.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import UNIT, IntArray, spell
from tilefuse_nb.ir.nodes import Op, OpFoldResult, values_in
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.types import FunctionType, Type
from tilefuse_nb.ir.verifier import listed, types_of

_WORD = re.compile(r"(\s*)(\[#\w+\]|\(#\w+\)|\$\w+(?:\[\])?|%?[\w:]+\*?|->|\{\}|\S)")  # with the space before it


@dataclass
class Part:
    read: Callable[[Cursor, Any], object]  # these two take an op of the class whose format it is
    write: Callable[[Printer, Any], str]
    shows: tuple[str, ...] = ()  # the attributes and operand groups that it stands for
    begins: Callable[[Cursor], bool] = lambda cursor: True
    spaced: bool = True


def unwritten(read: Callable[[Cursor, Any], object]) -> Part:
    """A part that is read, and never printed."""
    return Part(read, lambda printer, op: "")


class Format:
    def __init__(self, text: str, *custom: Part) -> None:
        self.text = text
        self.custom = custom
        self._whole: Part | None = None

    @property
    def whole(self) -> Part:
        if not self._whole:  # a program uses few of the formats, and the command must start fast
            words = _WORD.findall(self.text if self.text.startswith("(") else " " + self.text)
            self._whole = _row(_parts(iter(words), iter(self.custom)))
        return self._whole


def _parts(words: Iterator[tuple[str, str]], custom: Iterator[Part]) -> list[Part]:
    parts = []
    for space, word in words:
        if word in (")", ">"):
            break
        if word == "(":
            part = _parenthesized(_row(_parts(words, custom)))
        elif word == "<":
            part = _optional(_parts(words, custom))
        else:
            part = next(custom) if word == "{}" else _simple(word)
        parts.append(Part(part.read, part.write, part.shows, part.begins, bool(space)))
    return parts


def _row(parts: list[Part]) -> Part:
    readers = [part.read for part in parts]

    def read(cursor: Cursor, op: Op) -> None:
        for read_part in readers:
            read_part(cursor, op)

    def write(printer: Printer, op: Op) -> str:
        return "".join(" " * part.spaced + text for part in parts if (text := part.write(printer, op)))

    shows = tuple(name for part in parts for name in part.shows)
    return Part(read, write, shows, parts[0].begins if parts else lambda cursor: False)


def _parenthesized(inner: Part) -> Part:
    return Part(
        lambda cursor, op: cursor.parenthesized(lambda within: inner.read(within, op)),
        lambda printer, op: f"({inner.write(printer, op).strip()})",
        inner.shows,
        lambda cursor: cursor.next.text == "(",
    )


def _optional(parts: list[Part]) -> Part:
    inner = _row(parts)
    flag = "" if inner.shows else inner.write(Printer(), Op()).strip()
    shows = inner.shows or (flag,)

    def read(cursor: Cursor, op: Op) -> None:
        if inner.begins(cursor):
            inner.read(cursor, op)
            if flag:
                op.attributes[flag] = UNIT

    def write(printer: Printer, op: Op) -> str:
        present = any(name in op.attributes or op.groups.get(name) for name in shows)
        return inner.write(printer, op).strip() if present else ""

    return Part(read, write, shows, inner.begins)


def _simple(word: str) -> Part:
    name = word.removeprefix("type:").strip("%$*#[]()")
    if word[0] == "%":
        many = word.endswith("*")
        return Part(
            lambda cursor, op: op.set(name, cursor.values() if many else [cursor.value()]),
            lambda printer, op: printer.operands(op.groups[name]),
            (name,),
            lambda cursor: cursor.next.type == "VALUE",
        )
    if word[1:2] == "#":
        return Part(
            lambda cursor, op: op.set(name, _read_list(cursor, op, name, word[0])),
            lambda printer, op: word[0] + printer.operands(op.groups[name]) + word[-1],
            (name,),
            lambda cursor: cursor.next.text == word[0],
        )
    if word[0] == "$":
        return _integers(name) if word.endswith("]") else _attribute(name)
    if word.startswith("type:"):
        return _operand_types(name)
    return _KEYWORDS.get(word) or literal(word)


def _read_list(cursor: Cursor, op: Op, group: str, bracket: str) -> list[OpFoldResult]:
    at, items = cursor.next, cursor.index_list() if bracket == "[" else cursor.listed(Cursor.index)
    if not op.arities.get(group, "#") and not len(items) == len(values_in(items)) == 1:
        raise cursor.expected("one value in `[…]`", at)
    return items


def literal(word: str) -> Part:
    """Just this word, even one that a format would take for a directive."""
    return Part(
        lambda cursor, op: cursor.expect(word), lambda printer, op: word, (), lambda cursor: cursor.next.text == word
    )


def _attribute(name: str) -> Part:
    return Part(
        lambda cursor, op: op.attributes.update({name: cursor.attribute()}),
        lambda printer, op: printer.attribute(op.attributes[name]),
        (name,),
        lambda cursor: cursor.next.type in ("STRING", "NUMBER", "OPEN_BRACKET", "ATTRIBUTE"),
    )


def _integers(name: str) -> Part:
    def read(cursor: Cursor, op: Op) -> None:
        at, items = cursor.location(), cursor.index_list()
        integers = IntArray(item for item in items if isinstance(item, int))
        if len(integers) < len(items):
            raise Error(f"`{name}` takes integers, not values", at)
        op.attributes[name] = integers

    return Part(read, lambda printer, op: spell(tuple(op.attributes[name])), (name,))


def _operand_types(name: str) -> Part:
    def read(cursor: Cursor, op: Op) -> None:
        at = cursor.next
        cursor.check_types(values_in(op.groups[name]), cursor.types(), at)

    return Part(read, lambda printer, op: listed(types_of(values_in(op.groups[name]))))


def typed_by(group: str, result: Callable[[Type], Type]) -> Part:
    """The type of one operand, from which the result type follows."""
    return inferred(group, lambda op: [result(op.groups[group][0].type)])


def inferred(groups: str, results: Callable[[Any], list[Type]]) -> Part:
    """The types of these single operands, with commas between. The result types follow from the op."""
    names = groups.split()

    def read(cursor: Cursor, op: Op) -> None:
        for name in names:
            if name != names[0]:
                cursor.expect(",")
            at = cursor.next
            cursor.check_types(values_in(op.groups[name]), [cursor.type()], at)
        for type in results(op):
            op.add_result(type, "")

    return Part(read, lambda printer, op: listed(value.type for name in names for value in op.groups[name]))


def _read_results(cursor: Cursor, op: Op) -> None:
    for type in cursor.result_types() if cursor.next.text == "(" else cursor.types():
        op.add_result(type, "")


def _read_signature(cursor: Cursor, op: Op) -> None:
    at, signature = cursor.next, cursor.function_type()
    cursor.check_types(op.operands, signature.inputs, at)
    for type in signature.results:
        op.add_result(type, "")


def signature_of(op: Op) -> FunctionType:
    return FunctionType(tuple(types_of(op.operands)), tuple(types_of(op.results)))


def _read_arrow(cursor: Cursor, op: Op) -> None:
    if cursor.accept("->"):
        for type in cursor.result_types():
            op.add_result(type, "")


def _write_arrow(printer: Printer, op: Op) -> str:
    types = listed(types_of(op.results))
    if not types:
        return ""
    return f"-> {types}" if len(op.results) == 1 and not op.name.startswith(("scf.", "affine.")) else f"-> ({types})"


def _read_attributes(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "<" and cursor.after_next.type == "OPEN_DICTIONARY":  # after LLVM 22, an op's own come first
        cursor.take()
        op.attributes.update(cursor.dictionary())
        cursor.expect(">")
    op.attributes.update(cursor.dictionary())


def _read_attributes_after_keyword(cursor: Cursor, op: Op) -> None:
    if cursor.accept("attributes"):
        op.attributes.update(cursor.dictionary())


def _write_attributes_after_keyword(printer: Printer, op: Op) -> str:
    text = printer.other_attributes(op)
    return text and f"attributes {text}"


ARROW = Part(_read_arrow, _write_arrow)
KEYWORD_ATTRIBUTES = Part(_read_attributes_after_keyword, _write_attributes_after_keyword)
_KEYWORDS = {
    "results": Part(_read_results, lambda printer, op: listed(types_of(op.results))),
    "signature": Part(_read_signature, lambda printer, op: str(signature_of(op))),
    "attributes": Part(_read_attributes, Printer.other_attributes),
    "region": Part(lambda cursor, op: read_block(cursor, op), lambda printer, op: printer.block(op.body, label=True)),
}
TERMINATOR = Format("attributes <%yielded* : type:yielded>")
YIELD = Format("<%yielded* attributes : type:yielded>")  # of linalg and tensor, which put the attributes second
