"""The types of values."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.affine import dim, parse_map

Shape = tuple[int | None, ...]  # None is `?`


class _Uniqued(type):
    """As in MLIR, equal parameters give the very same type, so comparing two costs nothing."""

    made: ClassVar[dict[tuple[object, ...], object]] = {}

    def __call__(cls, *parameters: Hashable) -> Any:
        key = (cls, *parameters)
        return _Uniqued.made.get(key) or _Uniqued.made.setdefault(key, super().__call__(*parameters))


class Type(metaclass=_Uniqued):
    """A scalar counts as having rank 0 and being its own element, so that one rule can serve it and tensors."""

    is_float = is_integer = is_complex = False
    is_shaped = is_tensor = is_vector = is_memref = False
    is_ranked = True
    bits = rank = 0
    shape: Shape = ()

    def __init__(self, text: str) -> None:
        self.text, self.element = text, self

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        return tensor_type(shape, self.element)

    def with_element(self, element: Type) -> Type:
        return element

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_type, (self.text,)

    def __repr__(self) -> str:
        return self.text


class IndexType(Type):
    is_integer, bits = True, 64


class IntegerType(Type):
    """Ops compute on the signless ones. A `sign` of `s` or `u` makes one that is only carried."""

    def __init__(self, bits: int, sign: str) -> None:
        super().__init__(f"{sign}i{bits}")
        self.bits, self.sign, self.is_integer = bits, sign, not sign


class FloatType(Type):
    is_float = True

    def __init__(self, text: str, bits: int) -> None:
        super().__init__(text)
        self.bits = bits


class ComplexType(Type):
    is_complex = True


class OpaqueType(Type):
    """One that is carried as it came, such as `!transform.any_op`."""


class ShapedType(Type):
    is_shaped = True

    def __init__(self, keyword: str, shape: Shape, element: Type, *extras: str) -> None:
        sizes = "".join("?x" if size is None else f"{size}x" for size in shape)
        super().__init__(f"{keyword}<{sizes}{', '.join([element.text, *filter(None, extras)])}>")
        self.shape = tuple(size if size is None else int(size) for size in shape)
        self.rank, self.element = len(shape), element


class TensorType(ShapedType):
    is_tensor = True

    def __init__(self, shape: Shape, element: Type, encoding: str) -> None:
        super().__init__("tensor", shape, element, encoding)
        self.encoding = encoding

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        return TensorType(tuple(shape), self.element, self.encoding)

    def with_element(self, element: Type) -> Type:
        return TensorType(self.shape, element, self.encoding)


class VectorType(ShapedType):
    is_vector = True

    def __init__(self, shape: Shape, element: Type) -> None:
        super().__init__("vector", shape, element)

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        return VectorType(tuple(shape), self.element)

    def with_element(self, element: Type) -> Type:
        return VectorType(self.shape, element)


class MemRefType(ShapedType):
    """An element lies at `offset + sum(index * stride)` in its buffer. With no `layout`, that is row-major from 0."""

    is_memref = True

    def __init__(self, shape: Shape, element: Type, layout: str, space: str) -> None:
        super().__init__("memref", shape, element, layout, space)
        self.layout, self.space = layout, space
        *strides, self.offset = _strides_and_offset(layout, self.shape)
        self.strides: Shape = tuple(strides)

    def with_shape(self, shape: Iterable[int | None]) -> Type:
        """It has no layout."""
        return MemRefType(tuple(shape), self.element, "", self.space)

    def with_element(self, element: Type) -> Type:
        return MemRefType(self.shape, element, self.layout, self.space)


class UnrankedTensorType(Type):
    is_shaped, is_tensor, is_ranked = True, True, False

    def __init__(self, element: Type) -> None:
        super().__init__(f"tensor<*x{element}>")
        self.element = element

    def with_element(self, element: Type) -> Type:
        return UnrankedTensorType(element)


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

INDEX: Type = IndexType("index")
I1: Type = IntegerType(1, "")
I32: Type = IntegerType(32, "")
I64: Type = IntegerType(64, "")
F32: Type = FloatType("f32", 32)
F64: Type = FloatType("f64", 64)

SCALAR = r"(?:index|[su]?i[0-9]{1,7}|bf16|tf32|f(?:16|32|64|80|128)|f[468]E[0-9]M[0-9A-Z]+|none)"
_SIZES = re.compile(r"\w++\s*+<\s*+(\*\s*+x|(?:(?:[0-9]{1,18}|\?)\s*+x\s*+)*+)")
_STRIDED = re.compile(r"strided<\[((?:(?:-?\d{1,18}|\?),?)*+)\](?:,offset:(-?\d{1,18}|\?))?>")
_ENCODING = re.compile(rf'[-\d"#!@{{[]|\w+\s*<|true|false|unit|{SCALAR}')  # how an attribute may begin
_ELEMENT = re.compile(rf"(?!none){SCALAR}|!.+|(?:complex|vector|memref)<.+>", re.S)


def tensor_type(shape: Iterable[int | None], element: Type) -> Type:
    return TensorType(tuple(shape), element, "")


def vector_type(shape: Iterable[int | None], element: Type) -> Type:
    return VectorType(tuple(shape), element)


def memref_type(shape: Iterable[int | None], element: Type, layout: Shape | None = None, space: str = "") -> MemRefType:
    """`layout` is the strides, and then the offset."""
    *strides, offset = ["?" if number is None else str(number) for number in layout or (0,)]
    strided = f"strided<[{', '.join(strides)}]{f', offset: {offset}' * (offset != '0')}>"
    return MemRefType(tuple(shape), element, strided if layout else "", space)


def _strides_and_offset(layout: str, shape: Shape) -> Shape:
    if not layout:
        rests = (shape[axis + 1 :] for axis in range(len(shape)))
        return (*(None if None in rest else math.prod(size or 0 for size in rest) for rest in rests), 0)
    if strided := _STRIDED.fullmatch("".join(layout.split())):
        numbers = [*filter(None, strided[1].split(",")), strided[2] or "0"]
        if len(numbers) == len(shape) + 1:
            return tuple(None if number == "?" else int(number) for number in numbers)
    elif layout.startswith("affine_map") and (map := parse_map(layout)).dims == len(shape) and len(map.results) == 1:
        symbols = [dim(n) for n in range(map.dims, map.dims + map.symbols)]
        start, *steps = (map([*(int(n == axis) for n in range(map.dims)), *symbols])[0] for axis in range(-1, map.dims))
        moved = sum((dim(axis) * (step - start) for axis, step in enumerate(steps)), start)
        if moved == map.results[0]:
            return static_shape([*(step - start for step in steps), start])
    hint = "A layout has a stride for each dimension, as in `strided<[8, 1], offset: ?>`."
    raise Error(f"the layout `{layout[:80]}` is not supported for this memref", hint=hint)


@lru_cache(maxsize=4096)
def parse_type(text: str) -> Type:
    if text.startswith("tensor"):
        return _parse_tensor(text)
    if text.startswith(("vector", "memref")):
        return _parse_vector_or_memref(text)
    if text.startswith("complex"):
        return ComplexType("".join(text.split()))
    if not re.fullmatch(SCALAR, text) or not (width := re.match(r"([su]?i|[bt]?f)(\d+)", text)):
        return INDEX if text == "index" else OpaqueType(text)
    return FloatType(text, int(width[2])) if "f" in width[1] else IntegerType(int(width[2]), width[1][:-1])


def _parse_tensor(text: str) -> Type:
    shape, element, encoding = _parts(text)
    if not _ELEMENT.fullmatch(element):
        raise Error(
            f"expected sizes and an element type in `{text[:80]}`, found `{element[:40]}`",
            hint="A tensor type looks like `tensor<4x?xf32>`. Elements are f16, bf16, f32, f64, i1 to i64, or index.",
        )
    if encoding and not _ENCODING.match(encoding):
        raise Error(f"expected `>` or an encoding after the element type, found `{encoding[:40]}`")
    if len(shape) > limits.RANK:
        raise Error(f"this tensor has rank {len(shape)}, and the limit is {limits.RANK}")
    if re.match(r"tensor\s*<\s*\*", text):
        return UnrankedTensorType(parse_type(element))
    return TensorType(shape, parse_type(element), encoding)


def _parse_vector_or_memref(text: str) -> Type:
    """Those that no value may have come out opaque, since an attribute may yet mention one."""
    shape, element, extras = _parts(text)
    if re.match(r"\w+\s*<[\sx\d]*[\[*]", text) or element.startswith(("vector", "memref")):
        return OpaqueType(text)
    is_vector = text.startswith("vector")
    if not _ELEMENT.fullmatch(element) or (is_vector and (extras or not all(shape))) or len(shape) > limits.RANK:
        example = "`vector<4x8xf32>`, with positive sizes and no `?`" if is_vector else "`memref<4x?xf32>`"
        raise Error(f"expected sizes and an element type in `{text[:80]}`", hint=f"It looks like {example}.")
    if is_vector:
        return VectorType(shape, parse_type(element))
    layout, space = _up_to_comma(extras) if extras.startswith(("strided", "affine_map")) else ("", extras)
    space = "" if space == "0" else space.removesuffix(" : i64")
    if layout.startswith("strided"):
        return memref_type(shape, parse_type(element), _strides_and_offset(layout, shape), space)
    is_identity = layout and parse_map(layout).positions == list(range(len(shape)))
    return MemRefType(shape, parse_type(element), "" if is_identity else layout, space)


def _up_to_comma(text: str) -> tuple[str, str]:
    depth = 0
    for mark in re.finditer(r"->|[<>,]", text):  # a type or an attribute may have commas within its own brackets
        depth += {"<": 1, ">": -1}.get(mark[0], 0)
        if mark[0] == "," and not depth:
            return text[: mark.start()].strip(), text[mark.end() :].strip()
    return text.strip(), ""


def _parts(text: str) -> tuple[Shape, str, str]:
    """The shape, the element type, and what follows it."""
    sizes = _SIZES.match(text)
    if not sizes:
        return (), text, ""
    shape = tuple(None if size == "?" else int(size) for size in re.findall(r"\d+|\?", sizes[1]))
    return shape, *_up_to_comma(text[sizes.end() : -1])


def static_shape(sizes: Iterable[object]) -> Shape:
    return tuple([size if isinstance(size, int) else None for size in sizes])


def why_unsupported(type: Type) -> str:
    """Attributes may mention such types, but no value may have one."""
    text = type.element.text
    if not text.startswith(("memref", "vector")):
        return ""
    if re.match(r"vector\s*<[\sx\d]*\[", text):
        return "scalable vectors depend on the machine's vector length"
    return "a memref needs a rank" if "*" in text.partition("x")[0] else "elements must be scalars"


def shapes_agree(left: Shape, right: Shape) -> bool:
    """Whether two shapes can be the same at run time."""
    return len(left) == len(right) and all(a is None or b is None or a == b for a, b in zip(left, right))
