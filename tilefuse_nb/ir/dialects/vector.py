"""The vector dialect: small arrays of a static shape, held in registers. Moving them is in vector_memory.py."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import IntArray, Opaque
from tilefuse_nb.ir.dialects.flags import flags_part, verify_flags
from tilefuse_nb.ir.fields import Attr, Indices, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.interfaces import ReturnLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, TERMINATOR, Format, Part, inferred, typed_by
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_region
from tilefuse_nb.ir.types import I1, INDEX, Shape, Type, vector_type
from tilefuse_nb.ir.verifier import expect_types, invalid, listed, types_of

# For each way to combine two elements: the op of arith on floats, and on integers.
COMBINING_KINDS = {
    "add": ("addf", "addi"),
    "mul": ("mulf", "muli"),
    **{name: (name, "") for name in ("minnumf", "maxnumf", "minimumf", "maximumf")},
    **{name: ("", name) for name in ("minui", "minsi", "maxui", "maxsi")},
    **{name: ("", f"{name}i") for name in ("and", "or", "xor")},
}


def combining_kind(name: str) -> Opaque:
    return Opaque(f"#vector.kind<{name}>")


def expect_vectors(op: Op, values: Sequence[Value]) -> None:
    for value in values:
        if not value.type.is_vector:
            raise invalid(op, f"needs a vector, not {value.type}")


def _expect_one_element_type(op: Op, values: Sequence[Value]) -> None:
    if len({value.type.element for value in values}) > 1 or any(v.type.is_tensor or v.type.is_memref for v in values):
        raise invalid(op, f"needs vectors or scalars of one element type, not ({listed(types_of(values))})")


def _of_shape(shape: Sequence[int | None], element: Type) -> Type:
    """Rank 0 means a scalar here."""
    return vector_type(shape, element) if shape else element


class VectorOp(Op):
    """An op of this dialect."""

    def may_trap(self) -> bool:
        return False


class Maskable(VectorOp):
    """It may stand in a `vector.mask`."""

    @property
    def mask_shape(self) -> Shape:
        raise NotImplementedError


class VectorYieldOp(ReturnLike):
    name = "vector.yield"
    format = TERMINATOR


def _read_masked(cursor: Cursor, op: Op) -> None:
    body = read_region(cursor, op)
    if not isinstance(body.last, VectorYieldOp):
        body.insert(VectorYieldOp(yielded=body.last.results if body.last else [], location=op.location))


def _write_masked(printer: Printer, op: MaskOp) -> str:
    if not (inner := op.masked) or inner.results != op.body.yielded:
        return printer.block(op.body)
    return f"{{ {inner.name}{inner.format.whole.write(printer, inner)} }}"


class MaskOp(VectorOp):
    """Its op skips the lanes that are off. Their results are the `passthru`'s, or undefined."""

    name = "vector.mask"
    format = Format("%mask<, %passthru> {} attributes : type:mask {}", Part(_read_masked, _write_masked), ARROW)
    result_count = None
    terminators = (VectorYieldOp,)
    mask: Operand
    passthru: OptionalOperand = OptionalOperand()

    @property
    def masked(self) -> Maskable | None:
        return self.body.first if isinstance(self.body.first, Maskable) else None

    def verify(self) -> None:
        expect_types(self, "results", self.results, types_of(self.body.yielded))
        if len(list(self.body)) != 1 + bool(self.masked):
            raise invalid(self, "holds one transfer, gather, contraction, outer product or reduction, and no more")
        shape = self.masked.mask_shape if self.masked else self.mask.type.shape
        expect_types(self, "a mask", [self.mask], [vector_type(shape, I1)])
        if self.passthru:
            expect_types(self, "a result", self.results, [self.passthru.type])


class ConstantMaskOp(VectorOp):
    name = "vector.constant_mask"
    format = Format("$mask_dim_sizes[] attributes : results")
    mask_dim_sizes: Attr[IntArray]

    def verify(self) -> None:
        type, sizes = self.result.type, self.mask_dim_sizes
        expect_types(self, "a result", self.results, [vector_type(type.shape, I1)])
        limits = [limit or 0 for limit in type.shape or (1,)]
        if len(sizes) != len(limits) or not all(0 <= size <= limit for size, limit in zip(sizes, limits)):
            raise invalid(self, f"needs a size for each dimension of {type}, from 0 up to that dimension's")


class CreateMaskOp(VectorOp):
    name = "vector.create_mask"
    format = Format("%sizes* attributes : results")
    sizes: Operands

    def verify(self) -> None:
        expect_types(self, "a result", self.results, [vector_type(self.result.type.shape, I1)])
        expect_types(self, "sizes", self.sizes, [INDEX] * (self.result.type.rank or 1))


# Arithmetic


def _read_kind(cursor: Cursor, op: Combining) -> None:
    cursor.expect("<")
    op.kind = combining_kind(cursor.take("WORD", "a kind, such as `add`").text)
    cursor.expect(">")


_KIND = Part(_read_kind, lambda printer, op: f"<{op.kind.inner}>", ("kind",))


class Combining(Maskable):
    kind: Attr[Opaque] = Attr(combining_kind("add"))

    @property
    def combiner(self) -> str:
        """The name of the scalar op."""
        return "arith." + COMBINING_KINDS.get(self.kind.inner, ("", ""))[not self.result.type.element.is_float]

    def verify(self) -> None:
        if self.combiner == "arith.":
            hint = f"The kinds are {listed(COMBINING_KINDS)}."
            raise invalid(self, f"cannot combine {self.result.type.element} by `{self.kind.inner}`", hint)


class ReductionOp(Combining):
    name = "vector.reduction"
    format = Format("{}, %source<, %acc> {} attributes : type:source into results", _KIND, flags_part("fastmath"))
    source: Operand
    acc: OptionalOperand = OptionalOperand()

    @property
    def mask_shape(self) -> Shape:
        return self.source.type.shape

    def verify(self) -> None:
        expect_vectors(self, [self.source])
        if self.source.type.rank > 1:
            raise invalid(self, f"reduces one dimension, not those of {self.source.type}", "Use multi_reduction.")
        for scalar in filter(None, (self.acc, self.result)):
            expect_types(self, "an accumulator and a result", [scalar], [self.source.type.element])
        verify_flags(self)
        super().verify()


class MultiReductionOp(Combining):
    name = "vector.multi_reduction"
    format = Format("{}, %source, %acc attributes $reduction_dims[] : type:source to results", _KIND)
    source: Operand
    acc: Operand
    reduction_dims: Attr[IntArray]

    @property
    def mask_shape(self) -> Shape:
        return self.source.type.shape

    def verify(self) -> None:
        expect_vectors(self, [self.source])
        source = self.source.type
        if len(set(self.reduction_dims) & set(range(source.rank))) != len(self.reduction_dims):
            raise invalid(self, f"needs distinct dimensions below {source.rank}")
        kept = _of_shape([n for axis, n in enumerate(source.shape) if axis not in self.reduction_dims], source.element)
        expect_types(self, "an accumulator and a result", [self.acc, self.result], [kept] * 2)
        super().verify()


_TRAITS = ("indexing_maps", "iterator_types", "kind")


def _read_traits(cursor: Cursor, op: Op) -> None:
    at, traits = cursor.next, cursor.attribute()
    if not isinstance(traits, dict):
        raise cursor.expected("`{indexing_maps = […], iterator_types = […]}`", at)
    op.attributes.update(traits)


def _write_traits(printer: Printer, op: VectorContractOp) -> str:
    return printer.attribute(dict(zip(_TRAITS, (op.indexing_maps, op.iterator_types, op.kind))))


class VectorContractOp(Combining):
    """`acc = kind(acc, lhs * rhs)`, for each point of its loops. Narrower inputs are first widened, with their sign."""

    name = "vector.contract"
    format = Format(
        "{} %lhs, %rhs, %acc attributes : {} into results",
        Part(_read_traits, _write_traits, _TRAITS),
        inferred("lhs rhs", lambda op: []),
    )
    lhs: Operand
    rhs: Operand
    acc: Operand
    indexing_maps: Attr[tuple[AffineMap, ...]]
    iterator_types: Attr[tuple[str, ...]]

    def normalize(self) -> None:
        if isinstance(kinds := self.attributes.get("iterator_types"), tuple):
            self.iterator_types = tuple(kind.inner if isinstance(kind, Opaque) else str(kind) for kind in kinds)

    @property
    def mask_shape(self) -> Shape:
        """The sizes of its loops."""
        pairs = zip(self.indexing_maps, self.operands)
        sizes = {loop: size for map, operand in pairs for loop, size in zip(map.positions, operand.type.shape)}
        return tuple(sizes.get(loop) for loop in range(len(self.iterator_types)))

    def verify(self) -> None:
        expect_vectors(self, [self.lhs, self.rhs])
        expect_types(self, "a result", self.results, [self.acc.type])
        maps, loops = self.indexing_maps, len(self.iterator_types)
        if len(maps) != 3 or not all(isinstance(map, AffineMap) and map.is_projected_permutation for map in maps):
            raise invalid(self, "needs three indexing maps, each of which only picks loops")
        for map, operand in zip(maps, self.operands):
            if map.dims != loops or map.symbols or len(map.results) != operand.type.rank:
                raise invalid(self, f"has {count(loops, 'loop')}, so it cannot index {operand.type} with {map}")
            if tuple(self.mask_shape[loop] for loop in dims_in(*map.results)) != operand.type.shape:
                raise invalid(self, f"gives one loop two sizes, at {operand}", "The sizes along a loop must be equal.")
        written = dims_in(*maps[2].results)
        if None in self.mask_shape or self.iterator_types != tuple(
            "parallel" if loop in written else "reduction" for loop in range(loops)
        ):
            raise invalid(self, 'needs "parallel" for each loop of its accumulator, and "reduction" for each other one')
        inputs, result = (self.lhs.type.element, self.rhs.type.element), self.result.type.element
        if any(each.is_float != result.is_float or each.bits > result.bits for each in inputs):
            raise invalid(self, f"cannot accumulate products of {inputs[0]} and {inputs[1]} in {result}")
        super().verify()


class OuterProductOp(Combining):
    """With a scalar `rhs`, it scales `lhs`."""

    name = "vector.outerproduct"
    format = Format("%lhs, %rhs<, %acc> attributes : {}", inferred("lhs rhs", lambda op: [op.product_type]))
    lhs: Operand
    rhs: Operand
    acc: OptionalOperand = OptionalOperand()

    @property
    def product_type(self) -> Type:
        return vector_type(self.lhs.type.shape + self.rhs.type.shape, self.lhs.type.element)

    @property
    def mask_shape(self) -> Shape:
        return self.result.type.shape

    def verify(self) -> None:
        _expect_one_element_type(self, self.operands)
        if self.lhs.type.rank != 1 or self.rhs.type.rank != self.rhs.type.is_vector:
            raise invalid(self, "needs a vector of one dimension, and then another or a scalar")
        for value in filter(None, (self.acc, self.result)):
            expect_types(self, "an accumulator and a result", [value], [self.product_type])
        super().verify()


class VectorFmaOp(VectorOp):
    name = "vector.fma"
    format = Format("%lhs, %rhs, %acc attributes : {}", typed_by("lhs", lambda type: type))
    lhs: Operand
    rhs: Operand
    acc: Operand

    def verify(self) -> None:
        expect_vectors(self, self.results)
        expect_types(self, "operands", self.operands, [self.result.type] * 3)
        if not self.result.type.element.is_float:
            raise invalid(self, f"works on floats, not on {self.result.type}")


class StepOp(VectorOp):
    name = "vector.step"
    format = Format("attributes : results")

    def verify(self) -> None:
        expect_types(self, "a result", self.results, [vector_type(self.result.type.shape[:1] or [1], INDEX)])


# Shapes


class _Rearranging(VectorOp):
    format = Format("%source attributes : type:source to results")
    source: Operand

    def verify(self) -> None:
        expect_vectors(self, self.results if isinstance(self, VectorBroadcastOp) else [self.source, self.result])
        if not self.fits(self.source.type, self.result.type):
            raise invalid(self, f"cannot make {self.result.type} of {self.source.type}", type(self).__doc__ or "")

    def fits(self, source: Type, result: Type) -> bool:
        raise NotImplementedError


def _elements(type: Type) -> int:
    return math.prod(size or 0 for size in type.shape)


class VectorBroadcastOp(_Rearranging):
    """It adds leading dimensions, and stretches those of size 1."""

    name = "vector.broadcast"

    def fits(self, source: Type, result: Type) -> bool:
        stretches = all(size in (1, wanted) for size, wanted in zip(source.shape[::-1], result.shape[::-1]))
        is_scalar_or_vector = source.is_vector or not source.is_shaped
        return is_scalar_or_vector and source.element == result.element and source.rank <= result.rank and stretches


class ShapeCastOp(_Rearranging):
    """It keeps the elements, and their order."""

    name = "vector.shape_cast"

    def fits(self, source: Type, result: Type) -> bool:
        return source.element == result.element and _elements(source) == _elements(result)


class VectorBitcastOp(_Rearranging):
    """It keeps the bits of each row."""

    name = "vector.bitcast"

    def fits(self, source: Type, result: Type) -> bool:
        has_rows = source.rank == result.rank and source.shape[:-1] == result.shape[:-1]
        return has_rows and _elements(source) * source.element.bits == _elements(result) * result.element.bits


class VectorTransposeOp(_Rearranging):
    """Dimension i of the result is the source's dimension `permutation[i]`."""

    name = "vector.transpose"
    format = Format("%source, $permutation[] attributes : type:source to results")
    permutation: Attr[IntArray]

    def fits(self, source: Type, result: Type) -> bool:
        is_permutation = sorted(self.permutation) == list(range(source.rank))
        return is_permutation and result == source.with_shape(source.shape[axis] for axis in self.permutation)


def _is_box_in(shape: Shape, offsets: Sequence[object], sizes: Sequence[object], strides: Sequence[object]) -> bool:
    ends = [at + n for at, n in zip(offsets, sizes) if isinstance(at, int) and isinstance(n, int) and at >= 0 < n]
    fits = len(ends) == len(offsets) == len(sizes) <= len(shape) and all(a <= (b or 0) for a, b in zip(ends, shape))
    return fits and all(stride == 1 for stride in strides)


class ExtractStridedSliceOp(_Rearranging):
    """It takes a box of the leading dimensions, with strides of 1."""

    name = "vector.extract_strided_slice"
    offsets: Attr[tuple[int, ...]]
    sizes: Attr[tuple[int, ...]]
    strides: Attr[tuple[int, ...]]

    def fits(self, source: Type, result: Type) -> bool:
        is_inside = _is_box_in(source.shape, self.offsets, self.sizes, self.strides)
        return is_inside and result == source.with_shape(self.sizes + source.shape[len(self.sizes) :])


class InsertStridedSliceOp(VectorOp):
    name = "vector.insert_strided_slice"
    format = Format("%source, %dest attributes : type:source into {}", typed_by("dest", lambda type: type))
    source: Operand
    dest: Operand
    offsets: Attr[tuple[int, ...]]
    strides: Attr[tuple[int, ...]]

    def verify(self) -> None:
        source, dest = self.source.type, self.dest.type
        expect_vectors(self, self.operands)
        _expect_one_element_type(self, self.operands)
        expect_types(self, "a result", self.results, [dest])
        sizes = (1,) * (dest.rank - source.rank) + source.shape
        if not _is_box_in(dest.shape, self.offsets, sizes, self.strides):
            raise invalid(
                self, f"needs an offset for each dimension of {dest} at which {source} fits, and strides of 1"
            )


class _Positioned(VectorOp):
    """The position is in the leading dimensions. One of -1 gives an undefined result."""

    position: Indices

    def may_trap(self) -> bool:
        return not all(isinstance(at, int) for at in self.position)

    def verify_position(self, part: Value, whole: Value) -> None:
        expect_vectors(self, [whole])
        shape = whole.type.shape
        if len(self.position) > len(shape) or any(
            isinstance(at, int) and not -1 <= at < (size or 0) for at, size in zip(self.position, shape)
        ):
            raise invalid(self, f"has a position that is outside {whole.type}")
        expect_types(self, "a part", [part], [_of_shape(shape[len(self.position) :], whole.type.element)])


class VectorExtractOp(_Positioned):
    name = "vector.extract"
    format = Format("%source[#position] attributes : results from type:source")
    source: Operand

    def verify(self) -> None:
        self.verify_position(self.result, self.source)


class VectorInsertOp(_Positioned):
    name = "vector.insert"
    format = Format("%source, %dest [#position] attributes : type:source into {}", typed_by("dest", lambda type: type))
    source: Operand
    dest: Operand

    def verify(self) -> None:
        self.verify_position(self.source, self.dest)
        expect_types(self, "a result", self.results, [self.dest.type])


class VectorFromElementsOp(VectorOp):
    name = "vector.from_elements"
    format = Format("%elements* attributes : results")
    elements: Operands

    def verify(self) -> None:
        expect_vectors(self, self.results)
        if _elements(type := self.result.type) != len(self.elements):
            raise invalid(self, f"cannot make {type} of {count(len(self.elements), 'element')}")
        expect_types(self, "elements", self.elements, [type.element] * len(self.elements))


def _each_element(op: ToElementsOp) -> list[Type]:
    if not op.source.type.is_vector or _elements(op.source.type) > 1_000:
        raise Error(f"{op.name} needs a vector of at most 1,000 elements, not {op.source.type}")
    return [op.source.type.element] * _elements(op.source.type)


class ToElementsOp(VectorOp):
    name = "vector.to_elements"
    format = Format("%source attributes : {}", inferred("source", _each_element))
    result_count = None
    source: Operand

    def verify(self) -> None:
        expect_types(self, "results", self.results, _each_element(self))


class ShuffleOp(VectorOp):
    """It picks rows of its two operands, laid end to end. A row of -1 is undefined."""

    name = "vector.shuffle"
    format = Format("%v1, %v2 $mask[] attributes : {}", inferred("v1 v2", lambda op: [op.shuffled_type]))
    v1: Operand
    v2: Operand
    mask: Attr[IntArray]

    @property
    def shuffled_type(self) -> Type:
        return vector_type((len(self.mask), *self.v1.type.shape[1:]), self.v1.type.element)

    def verify(self) -> None:
        expect_vectors(self, self.operands)
        _expect_one_element_type(self, self.operands)
        expect_types(self, "a result", self.results, [self.shuffled_type])
        (first, *row), (second, *other) = self.v1.type.shape or (1,), self.v2.type.shape or (1,)
        if row != other or not all(-1 <= at < (first or 0) + (second or 0) for at in self.mask):
            raise invalid(self, "needs two vectors with rows of one shape, and a mask that picks among those rows")


def _interleaves(half: Type, whole: Type) -> bool:
    return half.is_vector and whole == half.with_shape((*half.shape[:-1], 2 * ((half.shape or (1,))[-1] or 0)))


class InterleaveOp(VectorOp):
    name = "vector.interleave"
    format = Format("%lhs, %rhs attributes : type:lhs -> results")
    lhs: Operand
    rhs: Operand

    def verify(self) -> None:
        if self.lhs.type != self.rhs.type or not _interleaves(self.lhs.type, self.result.type):
            raise invalid(self, "needs two vectors of one type, and gives one whose last dimension is twice as long")


def _read_halves(cursor: Cursor, op: Op) -> None:
    for type in [cursor.type()] * 2:
        op.add_result(type, "")


class DeinterleaveOp(VectorOp):
    name = "vector.deinterleave"
    format = Format(
        "%source attributes : type:source -> {}", Part(_read_halves, lambda printer, op: str(op.results[0].type))
    )
    result_count = 2
    source: Operand

    def verify(self) -> None:
        if not all(_interleaves(half.type, self.source.type) for half in self.results):
            raise invalid(self, "gives two vectors whose last dimension is half as long as its operand's")
