"""A position in a row of pieces, and how to read types, attributes and values from there."""

from __future__ import annotations

import re
from collections.abc import Callable, MutableMapping, Sequence
from functools import cached_property
from typing import TypeVar

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, Location, Source, did_you_mean
from tilefuse_nb.ir.affine import parse_map
from tilefuse_nb.ir.attributes import (
    UNIT,
    Attribute,
    Dense,
    IntArray,
    Number,
    Opaque,
    Symbol,
    depth_of,
    hex_bytes,
    scalar_value,
    spell,
    unquote,
)
from tilefuse_nb.ir.context import Context
from tilefuse_nb.ir.nodes import OpFoldResult, Value
from tilefuse_nb.ir.text.brackets import too_deep
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.line_ends import Layout
from tilefuse_nb.ir.types import F64, I1, I64, FunctionType, Type, parse_type, why_unsupported

T = TypeVar("T")
_ENDS = ("END", "CLOSE_PARENTHESIS", "CLOSE_BRACE")
_WORDS: dict[str, Attribute] = {"true": True, "false": False, "unit": UNIT}
_BLOB = re.compile(r'(?<![\w$.-])([\w$.-]++)"?\s*+:\s*+"0x[0-9a-fA-F]{8}([^"]*+)"')
_CARRIED = ("affine_set", "array", "distinct", "sparse", "strided")  # builtin attributes that no op of ours reads
_INTEGER = re.compile(r"-?(?:[0-9]{1,18}|0x[0-9a-fA-F]{1,15})")
_UNTYPED_CONSTANT = re.compile(r"arith\.constant\s++-?\d[\w.+-]*+(?!\s*+:)")
_ALIAS_USE = re.compile(r'"(?:[^"\\]|\\.)*+"|[#!][\w$.]++(?!<)')  # strings match too, so that they are left alone
_GROWTH = 64  # how many times longer aliases may make a text: aliases of aliases can double it at every line
_SUGGESTIONS = 1_000  # how many of the latest names a misspelt one is compared with


class Names:
    """The values and aliases that a text has defined so far."""

    def __init__(self, source: Source, context: Context, example_of: Callable[[str], str]) -> None:
        self.source, self.context, self.example_of = source, context, example_of
        self.in_script = False
        self.values: MutableMapping[str, Value] = {}
        self.aliases: dict[str, Attribute] = {}
        self.types: dict[str, Type] = {}  # by spelling, since a program repeats a few types many times
        self.has_unsupported_types = False
        self._alias_lengths: dict[str, int] = {}
        self._characters_left = _GROWTH * len(source.text) + 2**20

    def define_alias(self, name: str, value: Attribute) -> None:
        if name in self.aliases:
            raise Error(f"{name} is defined twice", hint="Give one of them another name.")
        if name.startswith("!") and not isinstance(value, Type):
            raise Error(f"{name} must stand for a type", hint="The alias of an attribute begins with `#`.")
        if depth_of(value) > limits.NESTING:
            raise Error(f"{name} nests deeper than the limit of {limits.NESTING}")
        self.aliases[name] = value
        self._alias_lengths[name] = len(spell(value))

    def use_alias(self, name: str) -> Attribute:
        if name not in self.aliases:
            hint = did_you_mean(name, list(self.aliases)[-_SUGGESTIONS:])
            raise Error(f"{name} is not defined", hint=hint or f"Paste the line `{name} = …` above it too.")
        self.grow(self._alias_lengths[name])
        return self.aliases[name]

    def grow(self, characters: int) -> None:
        self._characters_left -= characters
        if self._characters_left < 0:
            raise Error(f"aliases make this text longer than the limit of {_GROWTH} times its written size")

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.source, self.context)

    @cached_property
    def resources(self) -> dict[str, str]:
        """The hex digits of each blob in the `{-# … #-}` that ends a file, less the four bytes of its alignment."""
        start = self.source.text.find("{-#")
        return dict(_BLOB.findall(self.source.text, start)) if start >= 0 else {}


class Cursor:
    def __init__(self, pieces: Sequence[Token], names: Names, depth: int = 0) -> None:
        self.pieces = pieces  # the last one marks the end
        self.position = 0
        self.next = pieces[0]
        self.names = names
        self.depth = depth

    # Moving

    @property
    def at_end(self) -> bool:
        return self.next.type in _ENDS

    @property
    def after_next(self) -> Token:
        return self.pieces[min(self.position + 1, len(self.pieces) - 1)]

    def take(self, type: str = "", wanted: str = "more") -> Token:
        token = self.next
        if token.type != type if type else self.at_end:
            raise self.expected(wanted)
        self.position += 1
        self.next = self.pieces[self.position]
        return token

    def accept(self, text: str) -> bool:
        if self.next.text != text:
            return False
        self.position += 1
        self.next = self.pieces[self.position]
        return True

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.expected(f"`{text}`")

    def inside(self, group: Token) -> Cursor:
        self._check_depth(group, self.depth)
        return Cursor(group.parts, self.names, self.depth + 1)

    def parenthesized(self, read: Callable[[Cursor], T]) -> T:
        inner = self.inside(self.take("OPEN_PARENTHESIS", "`(`"))
        result = read(inner)
        if not inner.at_end:
            raise inner.expected("`)`")
        return result

    def separated(self, read: Callable[[Cursor], T]) -> list[T]:
        items = [read(self)]
        while self.accept(","):
            items.append(read(self))
        return items

    def listed(self, read: Callable[[Cursor], T]) -> list[T]:
        """`(a, b, c)`, or `()`."""
        return self.parenthesized(lambda inner: [] if inner.at_end else inner.separated(read))

    # Errors

    def location(self, token: Token | None = None) -> Location:
        return Location(self.names.source, (token or self.next).start_pos)

    def expected(self, wanted: str, token: Token | None = None) -> Error:
        return self.names.layout.expected(wanted, token or self.next)

    def _check_depth(self, token: Token, depth: int) -> None:
        if depth >= limits.NESTING:
            raise too_deep(self.location(token))

    # Values

    def value(self) -> Value:
        return self.value_of(self.take("VALUE", "a value, such as `%x`"))

    def values(self) -> list[Value]:
        return self.separated(Cursor.value) if self.next.type == "VALUE" else []

    def value_list(self) -> list[Value]:
        """`[%a, %b]`"""
        tokens = self.take("OPEN_BRACKET", "a list in `[…]`").parts
        for token in tokens:
            if token.type != "VALUE":
                raise self.expected("a value, such as `%x`", token)
        return [self.value_of(token) for token in tokens]

    def value_of(self, token: Token) -> Value:
        name, known = token.text[1:], self.names.values
        value = known.get(name) or known.get(f"{name}#0") or known.get(name.removesuffix("#0"))
        if not value:
            hint = did_you_mean(token.text, (f"%{other}" for other in list(known)[-_SUGGESTIONS:]))
            if not hint and self.names.in_script:
                hint = (
                    f'Make the handle first, as in `{token.text[:80]} = match ops{{["linalg.matmul"]}} in %root`. '
                    "An earlier script's handles belong to its result, not to the program that it started from."
                )
            hint = hint or "A value must be defined above its use, in this region or one around it."
            raise Error(f"{token.text[:80]} is not defined", self.location(token), hint)
        return value

    def index(self) -> OpFoldResult:
        return self.index_of(self.take(wanted="an integer or a value"))

    def index_of(self, token: Token) -> OpFoldResult:
        if token.type == "VALUE":
            if token.parts and not self.names.in_script:
                raise Error(
                    "a value in this list is written without a type", self.location(token.parts[0]), "Remove it."
                )
            return self.value_of(token)
        if token.type == "OPEN_BRACKET":
            raise Error(
                "scalable sizes, such as `[[4]]`, are not supported",
                self.location(token),
                "They depend on the machine's vector length. Write a plain size, such as `[4]`.",
            )
        if not _INTEGER.fullmatch(token.text) or token.parts:
            raise self.expected("an integer or a value", token)
        return int(token.text, 16 if "x" in token.text else 10)

    def index_list(self) -> list[OpFoldResult]:
        return [self.index_of(token) for token in self.take("OPEN_BRACKET", "a list in `[…]`").parts]

    def check_types(self, values: Sequence[Value], types: Sequence[Type], at: Token) -> None:
        """The types written beside operands must be those that the operands have."""
        if len(values) != len(types):
            raise Error(f"expected {len(values)} types, one for each operand, found {len(types)}", self.location(at))
        for value, type in zip(values, types):
            if value.type is not type and value.type != type:
                raise self._type_error(value, type, self.location(at))

    def _type_error(self, value: Value, wanted: Type, at: Location) -> Error:
        made = value.op.location if value.op else None
        if made and not wanted.is_tensor and (bare := _UNTYPED_CONSTANT.match(self.names.layout.text, made.offset)):
            message = f"this constant has no type, so it is {value.type}, but line {at.line} uses it as {wanted}"
            return Error(message, self.names.layout.at(bare.end()), f"Add `: {wanted}`.")
        hint = f"Write {value.type} here, or change where {value} is defined."
        return Error(f"{value} has the type {value.type}, but is used here as {wanted}", at, hint)

    # Types

    def type(self) -> Type:
        if self.next.type != "TYPE" and self.after_next.text == "<":
            raise Error(f"this `{self.next.text[:40]}<` is never closed", self.location(), "Add the missing `>`.")
        return self._type_of(self.take("TYPE", "a type, such as `f32` or `tensor<4x8xf32>`"))

    def types(self) -> list[Type]:
        return self.separated(Cursor.type)

    def result_types(self) -> list[Type]:
        """One type, or any number in parentheses."""
        return self.listed(Cursor.type) if self.next.text == "(" else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.listed(Cursor.type)
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def _type_of(self, token: Token) -> Type:
        if known := self.names.types.get(token.text):
            return known
        try:
            type = self.names.types[token.text] = parse_type(self._without_aliases(token.text))
        except Error as error:
            error._place(self.location(token))
            raise
        self.names.has_unsupported_types |= bool(why_unsupported(type))
        return type

    # Attributes

    def attribute(self) -> Attribute:
        token = self.take(wanted="an attribute")
        if token.type in ("NUMBER", "ATTRIBUTE") and self.next.text == ":" and self.after_next.type == "TYPE":
            self.take()
            token.parts = [self.take()]
        return self.attribute_of(token)

    def attribute_of_type(self, type: Type) -> Attribute:
        """A `dense<…>` whose type goes without saying."""
        token = self.take("ATTRIBUTE", "`dense<…>`")
        token.parts = [Token("TYPE", type.text, token.start_pos)]
        return self.attribute_of(token)

    def dictionary(self) -> dict[str, Attribute]:
        """An optional `{name = attribute, …}`."""
        return self._entries(self.take(), 1) if self.next.type == "OPEN_DICTIONARY" else {}

    def attribute_of(self, token: Token, depth: int = 0) -> Attribute:
        self._check_depth(token, depth)
        try:
            return self._convert(token, depth + 1)
        except Error as error:
            error._place(self.location(token))
            raise

    def _convert(self, token: Token, depth: int) -> Attribute:
        match token.type:
            case "ATTRIBUTE":
                return self._bracketed(token)
            case "STRING":
                return self._opaque(token) if token.parts else unquote(token.text)
            case "NUMBER":
                type = self._type_of(token.parts[0]) if token.parts else F64 if "." in token.text else I64
                value = scalar_value(token.text, type)
                return int(value) if type == I64 else Number(token.text, type)
            case "OPEN_BRACKET":
                return tuple([self.attribute_of(part, depth) for part in token.parts])
            case "OPEN_DICTIONARY":
                return self._entries(token, depth)
            case "OPEN_REGION":  # to the lexer, since it does not begin with `name =`
                first, *rest = token.parts
                if first.type == "WORD" and rest:
                    raise self.expected("`=`", rest[0])
                raise self.expected("the name of an attribute", first)
            case "TYPE":
                return self._type_of(token)
            case "FUNCTION_TYPE":
                return Cursor([*token.parts, Token("END", "", token.start_pos)], self.names).function_type()
            case "SYMBOL" if "::@" in token.text:
                return Opaque(token.text)
            case "SYMBOL":
                return Symbol(unquote(token.text[1:]) if token.text[1] == '"' else token.text[1:])
            case "WORD" if token.text in _WORDS:
                return _WORDS[token.text]
        raise self.expected('an attribute, such as `4`, `"text"` or `[1, 2]`', token)

    def _entries(self, token: Token, depth: int) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}
        for entry in token.parts:
            key, *value = entry.parts
            name = unquote(key.text) if key.type == "STRING" else key.text
            if not name:
                raise self.expected("the name of an attribute", key)
            if name in entries:
                raise Error(f"`{name}` is given twice", self.location(key), "Remove one of them.")
            entries[name] = self.attribute_of(value[0], depth) if value else UNIT
        return entries

    def _bracketed(self, token: Token) -> Attribute:
        if token.text in self.names.aliases:
            return self.names.use_alias(token.text)
        keyword, _, inner = token.text.partition("<")
        keyword, inner = keyword.strip(), inner[:-1].strip()
        if keyword == "affine_map":
            return parse_map(token.text)
        if keyword in ("dense", "dense_resource"):
            if not token.parts:
                raise Error("a dense constant needs its type", hint="For example: `dense<1> : tensor<2xi64>`.")
            type = self._type_of(token.parts[0])
            if keyword == "dense_resource":
                inner = self._resource(inner.strip('"'), type)
            dense = Dense(inner if '"' in inner else " ".join(inner.split()), type)
            if type.element.bits:  # we carry constants of other types without looking inside
                dense.elements()
            return dense
        if keyword == "array" and re.match(r"i64\b", inner):
            items = inner.partition(":")[2].split(",") if ":" in inner else []
            return IntArray(int(scalar_value(item.strip(), I64)) for item in items)
        if not keyword.startswith(("#", *_CARRIED)):
            raise Error(f"`{keyword[:40]}<…>` is not an attribute", hint="A dialect's attributes begin with `#`.")
        return self._opaque(token)

    def _resource(self, name: str, type: Type) -> str:
        """A blob from the end of the file, as the text of a hex constant."""
        if name not in self.names.resources:
            hint = "Paste the `{-# … #-}` from the end of the file too, or make this tensor an argument."
            raise Error(f"the elements of `dense_resource<{name[:40]}>` are not in the text", hint=hint)
        digits = self.names.resources[name]
        self.names.grow(len(digits))
        if type.element == I1:  # a blob gives each a byte, and a hex constant gives each a bit
            bits = "".join("01"[byte & 1] for byte in reversed(hex_bytes(f'"0x{digits}"')))
            digits = int(bits or "0", 2).to_bytes((len(bits) + 7) // 8, "little").hex()
        return f'"0x{digits}"'

    def _opaque(self, token: Token) -> Opaque:
        text = self._without_aliases(token.text)
        return Opaque(f"{text} : {self._type_of(token.parts[0])}" if token.parts else text)

    def _without_aliases(self, text: str) -> str:
        def expand(match: re.Match[str]) -> str:
            is_alias = match[0][0] != '"' and "." not in match[0]
            return spell(self.names.use_alias(match[0])) if is_alias else match[0]

        return _ALIAS_USE.sub(expand, text.replace("\n", " "))

    def alias(self) -> None:
        token = self.take("ALIAS")
        try:
            self.names.define_alias(token.text[:-1].strip(), self.attribute())
        except Error as error:
            error._place(self.location(token))
            raise
