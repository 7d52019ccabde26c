"""The types of values."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error

Shape = tuple[int | None, ...]  # None is `?`


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, a tensor, or a type that is carried as it came. Types are equal when they print the same."""

    text: str

    @property
    def is_float(self) -> bool:
        return self.text.startswith(("f", "bf", "tf"))

    @property
    def is_integer(self) -> bool:
        """True for `index` too."""
        return self.text == "index" or (self.text[0] == "i" and self.text[1:].isdigit())

    @property
    def is_complex(self) -> bool:
        return self.text.startswith("complex<")

    @property
    def bits(self) -> int:
        if self.text == "index":
            return 64
        width = re.match(r"(?:[su]?i|[bt]?f)(\d+)", self.text)
        return int(width[1]) if width else 0

    @property
    def is_tensor(self) -> bool:
        return self.text.startswith("tensor<")

    @property
    def is_ranked(self) -> bool:
        return not self.text.startswith("tensor<*")

    @property
    def shape(self) -> Shape:
        """Empty for a scalar."""
        return _parts(self.text)[0]

    @property
    def rank(self) -> int:
        return len(_parts(self.text)[0])

    @property
    def element(self) -> Type:
        """A scalar is its own element."""
        return _parts(self.text)[1]

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        return tensor_type(shape, self.element, _parts(self.text)[2])

    def with_element(self, element: Type) -> Type:
        if not self.is_ranked:
            return Type(f"tensor<*x{element}>")
        return tensor_type(self.shape, element, _parts(self.text)[2]) if self.is_tensor else element

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        results = ", ".join(map(str, self.results))
        return f"({', '.join(map(str, self.inputs))}) -> {results if len(self.results) == 1 else f'({results})'}"


class FloatFormat(NamedTuple):
    fraction_bits: int
    max_exponent: int

    @property
    def epsilon(self) -> float:
        """From 1 to the next float."""
        return 2.0**-self.fraction_bits

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0**self.max_exponent

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)


FLOAT_FORMATS = {
    "f16": FloatFormat(10, 15),
    "bf16": FloatFormat(7, 127),
    "f32": FloatFormat(23, 127),
    "f64": FloatFormat(52, 1023),
}

INDEX = Type("index")
I1 = Type("i1")
I64 = Type("i64")
F64 = Type("f64")

SCALAR = r"(?:index|[su]?i[0-9]{1,7}|bf16|tf32|f(?:16|32|64|80|128)|f[468]E[0-9]M[0-9A-Z]+|none)"
_SIZES = re.compile(r"tensor\s*+<\s*+(\*\s*+x|(?:(?:[0-9]{1,18}|\?)\s*+x\s*+)*+)")
_ENCODING = re.compile(rf'[-\d"#!@{{[]|\w+\s*<|true|false|unit|{SCALAR}')  # how an attribute may begin
_ELEMENT = re.compile(rf"(?!none){SCALAR}|!.+|(?:complex|vector|memref)<.+>", re.S)


def tensor_type(shape: Iterable[int | None], element: Type, encoding: str = "") -> Type:
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return Type(f"tensor<{sizes}{element}{', ' + encoding if encoding else ''}>")


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    if not text.startswith("tensor"):
        return Type("".join(text.split()) if text.startswith("complex") else text)
    shape, element, encoding = _parts(text)
    if not _ELEMENT.fullmatch(element.text):
        raise Error(
            f"expected sizes and an element type in `{text[:80]}`, found `{element.text[:40]}`",
            hint="A tensor type looks like `tensor<4x?xf32>`. Elements are f16, bf16, f32, f64, i1 to i64, or index.",
        )
    if encoding and not _ENCODING.match(encoding):
        raise Error(f"expected `>` or an encoding after the element type, found `{encoding[:40]}`")
    if len(shape) > limits.RANK:
        raise Error(f"this tensor has rank {len(shape)}, and the limit is {limits.RANK}")
    if re.match(r"tensor\s*<\s*\*", text):
        return Type(f"tensor<*x{element}>")
    return tensor_type(shape, element, encoding)


@lru_cache(maxsize=4096)
def _parts(text: str) -> tuple[Shape, Type, str]:
    """The shape, the element type and the encoding."""
    sizes = _SIZES.match(text)
    if not sizes:
        return (), Type(text), ""
    shape = tuple(None if size == "?" else int(size) for size in re.findall(r"\d+|\?", sizes[1]))
    rest, depth = text[sizes.end() : -1], 0
    for mark in re.finditer(r"->|[<>,]", rest):  # the element type may have commas within its own brackets
        depth += {"<": 1, ">": -1}.get(mark[0], 0)
        if mark[0] == "," and not depth:
            return shape, Type(rest[: mark.start()].strip()), rest[mark.end() :].strip()
    return shape, Type(rest.strip()), ""


def is_memref_or_vector(type: Type) -> bool:
    """Attributes may mention such types, but no value may have one."""
    return type.element.text.startswith(("memref", "vector"))


def shapes_agree(left: Shape, right: Shape) -> bool:
    """Whether two shapes can be the same at run time."""
    return len(left) == len(right) and all(a is None or b is None or a == b for a, b in zip(left, right))
