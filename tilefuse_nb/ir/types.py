"""The types of values."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from tilefuse_nb import limits
from tilefuse_nb.errors import Error

FLOAT_BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
Shape = tuple[int | None, ...]  # None is `?`


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, a tensor, or a type that is carried as it came. Types are equal when they print the same."""

    text: str

    @property
    def is_float(self) -> bool:
        return self.text in FLOAT_BITS or self.text.startswith(("f", "tf"))

    @property
    def is_integer(self) -> bool:
        """True for `index` too."""
        return self.text == "index" or (self.text[0] == "i" and self.text[1:].isdigit())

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


INDEX = Type("index")
I1 = Type("i1")
I64 = Type("i64")
F64 = Type("f64")

SCALAR = r"(?:index|[su]?i\d{1,7}|bf16|tf32|f(?:16|32|64|80|128)|f[468]E\w+|none)"
_TENSOR = re.compile(
    r"tensor\s*<\s*(\*\s*x\s*|(?:(?:\d{1,18}|\?)\s*x\s*)*)([^,<\s]+(?:<.*?>)?)\s*(?:,\s*(.*?))?\s*>", re.S
)


def tensor_type(shape: Iterable[int | None], element: Type, encoding: str = "") -> Type:
    sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
    return Type(f"tensor<{sizes}{element}{', ' + encoding if encoding else ''}>")


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    if re.match(r"(memref|vector)\b", text):
        raise Error(
            f"`{text}` is not supported: only tensors and scalars are",
            hint="Paste the IR from before bufferization and vectorization.",
        )
    if not text.startswith("tensor"):
        return Type(text)
    shape, element, encoding = _parts(text)
    if not re.fullmatch(SCALAR + r"|[!].*|complex<.*", element.text, re.S):
        raise Error(
            f"expected sizes and an element type in `{text}`, found `{element}`",
            hint="A tensor type looks like `tensor<4x?xf32>`. Elements are f16, bf16, f32, f64, i1 to i64, or index.",
        )
    if len(shape) > limits.RANK:
        raise Error(f"this tensor has rank {len(shape)}, and the limit is {limits.RANK}")
    return Type(f"tensor<*x{element}>") if re.match(r"tensor\s*<\s*\*", text) else tensor_type(shape, element, encoding)


@lru_cache(maxsize=4096)
def _parts(text: str) -> tuple[Shape, Type, str]:
    if not text.startswith("tensor"):
        return (), Type(text), ""
    parts = _TENSOR.fullmatch(text)
    if not parts:
        raise Error(f"`{text}` is not a tensor type", hint="A tensor type looks like `tensor<4x?xf32>`.")
    sizes = re.findall(r"\d+|\?", parts[1])
    return tuple(None if size == "?" else int(size) for size in sizes), Type(parts[2]), parts[3] or ""


def shapes_agree(left: Shape, right: Shape) -> bool:
    """Whether two shapes can be the same at run time."""
    return len(left) == len(right) and all(a is None or b is None or a == b for a, b in zip(left, right))
