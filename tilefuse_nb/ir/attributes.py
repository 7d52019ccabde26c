"""Attributes: the constants that ops carry.

Most are plain Python: an `int` is an i64, and `bool`, `str`, `tuple` and `dict` are what they seem.
Types and affine maps are attributes too. The classes here are the rest.
"""

from __future__ import annotations

import binascii
import math
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.types import I1, FunctionType, Type

Attribute: TypeAlias = (
    "int | str | Number | Dense | Symbol | Opaque | AffineMap | Type | FunctionType"
    " | tuple[Attribute, ...] | Mapping[str, Attribute]"
)


@dataclass(frozen=True, slots=True)
class Opaque:
    """An attribute that is carried as it came, such as `#gpu.thread<x>`."""

    text: str

    @property
    def inner(self) -> str:
        """What stands between the angle brackets."""
        return self.text.partition("<")[2][:-1].strip()

    def __str__(self) -> str:
        return self.text


UNIT = Opaque("unit")


@dataclass(frozen=True, slots=True)
class Symbol:
    name: str

    def __str__(self) -> str:
        return "@" + _bare_or_quoted(self.name)


class IntArray(tuple[int, ...]):
    """`array<i64: 1, 2>`, which is not the same attribute as `[1, 2]`."""

    def __str__(self) -> str:
        return f"array<i64{': ' if self else ''}{', '.join(map(str, self))}>"


@dataclass(frozen=True, slots=True)
class Number:
    """A scalar with its type. It keeps its spelling, so no digit is lost on the way through."""

    text: str
    type: Type

    @staticmethod
    def of(value: float, type: Type) -> Number:
        if not type.is_float:
            return Number(str(int(value)), type)
        if math.isfinite(value):
            mantissa, _, exponent = repr(float(value)).partition("e")
            mantissa += "" if "." in mantissa else ".0"  # MLIR does not read `1e+20`
            return Number(f"{mantissa}e{exponent}" if exponent else mantissa, type)
        packed = struct.pack(">" + _STRUCT_CODES[type.text], value)
        return Number("0x" + packed[: type.bits // 8].hex().upper(), type)

    @property
    def value(self) -> int | float:
        return scalar_value(self.text, self.type)

    def __str__(self) -> str:
        return ("true" if self.value else "false") if self.type == I1 else f"{self.text} : {self.type}"


_STRUCT_CODES = {"f16": "e", "bf16": "f", "f32": "f", "f64": "d"}  # a bf16 is the high half of an f32
_ELEMENT = re.compile(r"[^][,\s]+")
_ESCAPES = {"n": b"\n", "t": b"\t", '"': b'"', "\\": b"\\"}
_LITERAL = re.compile(r"-?(?:0x[\da-fA-F]{1,32}|\d{1,400}(?:\.\d*(?:[eE][-+]?\d+)?)?)", re.ASCII)


def scalar_value(text: str, type: Type) -> int | float:
    """What a literal means in a type. A hex literal of a float type gives the float's bits."""
    if text in ("true", "false") and type == I1:
        return int(text == "true")
    if not _LITERAL.fullmatch(text):
        hint = "Floats look like `1.0` or `1.0e-3`."
        raise Error(f"expected a number of type {type}, found `{text[:30]}`", hint=hint)
    return _float_value(text, type) if type.is_float else _integer_value(text, type)


def _float_value(text: str, type: Type) -> float:
    if "." in text:
        return float(text)
    if not text.startswith("0x"):
        raise Error(f"`{text}` is an integer, but the type is {type}", hint=f"Write `{text}.0`.")
    if int(text, 16) >> type.bits:
        raise Error(f"`{text}` has more bits than {type}")
    if type.text not in _STRUCT_CODES:
        return math.nan  # carried, never run
    code = ">" + _STRUCT_CODES[type.text]
    packed = int(text, 16).to_bytes(type.bits // 8).ljust(struct.calcsize(code), b"\0")
    return float(struct.unpack(code, packed)[0])


def _integer_value(text: str, type: Type) -> int:
    if not type.bits:
        raise Error(f"a number cannot have the type {type}", hint="For a tensor, write `dense<…> : tensor<…>`.")
    if "." in text:
        raise Error(f"`{text}` is a float, but the type is {type}", hint="Write an integer, or use a float type.")
    value = int(text, 16 if "x" in text else 10)
    if text[0] == "-":
        fits = value < 0 and (~value).bit_length() < type.bits and not type.text.startswith("ui")
    else:  # a signless integer may use its sign bit
        fits = value.bit_length() <= type.bits - type.text.startswith(("si", "index"))
    if not fits:
        raise Error(f"{text} does not fit in {type}", hint="Change the number, or its type.")
    return value


def hex_bytes(literal: str) -> bytes:
    if literal.startswith('"0x') and literal.endswith('"'):
        with suppress(ValueError):
            return binascii.a2b_hex(literal[3:-1])
    raise Error('expected pairs of hex digits, as in dense<"0x0000803F">')


@dataclass(frozen=True, slots=True)
class Dense:
    """`dense<…> : tensor<…>`, with what stands between the brackets."""

    text: str
    type: Type

    def elements(self) -> list[int | float] | bytes:
        """One element, which fills the tensor, or all of them in row-major order. Hex gives little-endian bytes."""
        shape = [size for size in self.type.shape if size is not None]
        if not (self.type.is_tensor or self.type.is_vector) or not self.type.is_ranked or len(shape) < self.type.rank:
            raise Error(f"a dense constant needs a tensor type with a static shape, not {self.type}")
        size: int = math.prod(shape)
        if self.text.startswith('"'):
            return self._bytes(size)
        literals = _ELEMENT.findall(self.text)
        if literals != [self.text] and (size or self.text) and not self._is_nested_as(shape):
            raise Error(
                f"the {count(len(literals), 'element')} of this constant do not have the shape of {self.type}",
                hint="Give one element for the whole tensor, or one level of brackets for each dimension.",
            )
        element = self.type.element
        return [scalar_value(literal, element) for literal in literals]

    def _is_nested_as(self, shape: list[int]) -> bool:
        if math.prod(size or 1 for size in shape) > len(self.text):
            return False
        skeleton = "0"
        for size in reversed(shape):
            skeleton = "[" + ",".join([skeleton] * size) + "]"
        return "".join(_ELEMENT.sub("0", self.text).split()) == skeleton

    def _bytes(self, elements: int) -> bytes:
        bits = self.type.element.bits
        data, width = hex_bytes(self.text), (bits + 7) // 8
        wanted = (elements + 7) // 8 if bits == 1 else width * elements  # eight i1 share a byte
        is_splat = data in (b"\x00", b"\xff") if bits == 1 else len(data) == width
        if len(data) != wanted and not is_splat:
            raise Error(f"this constant has {count(len(data), 'byte')}, but {self.type} takes {wanted:,}")
        return data

    def __str__(self) -> str:
        return f"dense<{self.text}> : {self.type}"


def depth_of(attribute: Attribute) -> int:
    """How deep its lists and dictionaries nest."""
    if not isinstance(attribute, tuple | dict):
        return 0
    return 1 + max(map(depth_of, attribute.values() if isinstance(attribute, dict) else attribute), default=0)


def quote(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return "".join(f"\\{byte:02X}" for byte in match[0].encode(errors="surrogateescape"))

    return '"' + re.sub(r'["\\\x00-\x1f\udc80-\udcff]', escape, text) + '"'


def unquote(literal: str) -> str:
    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1].decode(errors="replace")
        if len(code) == 2:
            return bytes.fromhex(code)
        if code not in _ESCAPES:
            raise Error(f"`\\{code}` is not an escape", hint='Strings know \\n, \\t, \\", \\\\ and two hex digits.')
        return _ESCAPES[code]

    if "\\" not in literal:
        return literal[1:-1]
    data = literal[1:-1].encode(errors="replace")
    return re.sub(rb"\\([\da-fA-F]{2}|.)", unescape, data).decode(errors="surrogateescape")


def _bare_or_quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w$.]*", name, re.ASCII) else quote(name)


def spell(attribute: Attribute) -> str:
    if isinstance(attribute, bool):
        return "true" if attribute else "false"
    if isinstance(attribute, str):
        return quote(attribute)
    if isinstance(attribute, Mapping):
        entries = (
            _bare_or_quoted(key) + ("" if value == UNIT else f" = {spell(value)}") for key, value in attribute.items()
        )
        return "{" + ", ".join(entries) + "}"
    if isinstance(attribute, tuple) and not isinstance(attribute, IntArray):
        return "[" + ", ".join(map(spell, attribute)) + "]"
    return str(attribute)
