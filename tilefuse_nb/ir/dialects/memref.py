"""The memref dialect: buffers, views of them, loads and stores."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tilefuse_nb.errors import Error, count, did_you_mean
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import UNIT, Dense, Number, Opaque, Symbol, quote
from tilefuse_nb.ir.dialects.func import NAME, ModuleOp, symbols
from tilefuse_nb.ir.dialects.shaped import (
    CastLike,
    CollapseShapeLike,
    DimLike,
    ExpandShapeLike,
    ExtractSliceLike,
    RankLike,
    ReshapeLike,
    ShapedOp,
    SizedOp,
    element_count,
)
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Effect, MemoryEffects, SameShape, Sizes, ViewLike
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part, typed_by
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import (
    I32,
    INDEX,
    MemRefType,
    Shape,
    Type,
    memref_type,
    shapes_agree,
    static_shape,
    tensor_type,
)
from tilefuse_nb.ir.verifier import expect_indices, expect_subscripts, expect_types, invalid

_Effects = Iterable[tuple[Effect, Value | None]]


def memref_of(value: Value) -> MemRefType:
    """Its type, once the verifier has seen that it is a memref."""
    assert isinstance(value.type, MemRefType)
    return value.type


def expect_memrefs(op: Op, values: Iterable[Value]) -> None:
    for value in values:
        if not value.type.is_memref:
            raise invalid(op, f"needs a memref, not {value.type}")


class MemRefOp(ShapedOp):
    """An op of this dialect."""

    container = "memref"


# Buffers


class AllocLike(MemRefOp, SizedOp, MemoryEffects):
    format = Format("(%sizes*)<[#symbols]> attributes : results")
    sizes: Operands = Operands()
    symbols: Operands = Operands()

    def effects(self) -> _Effects:
        return [(Effect.ALLOCATE, self.result)]

    def verify(self) -> None:
        super().verify()
        type = memref_of(self.result)
        if self.symbols or (type.layout and None in (*type.strides, type.offset)):
            raise invalid(self, f"with a `?` in the layout of {type} is not supported", "Leave the layout out.")


class AllocOp(AllocLike):
    name = "memref.alloc"


class AllocaOp(AllocLike):
    """It ends with its function."""

    name = "memref.alloca"


class DeallocOp(MemRefOp, MemoryEffects):
    name = "memref.dealloc"
    format = Format("%memref attributes : type:memref")
    result_count = 0
    memref: Operand

    def effects(self) -> _Effects:
        return [(Effect.FREE, self.memref)]

    def verify(self) -> None:
        expect_memrefs(self, self.operands)


def _read_global(cursor: Cursor, op: GlobalOp) -> None:
    if cursor.next.type == "STRING":
        op.attributes["sym_visibility"] = cursor.attribute()
    op.constant = cursor.accept("constant")
    NAME.read(cursor, op)
    cursor.expect(":")
    op.type = cursor.type()
    if cursor.accept("="):
        elements = tensor_type(op.type.shape, op.type.element)
        op.attributes["initial_value"] = UNIT if cursor.accept("uninitialized") else cursor.attribute_of_type(elements)


def _write_global(printer: Printer, op: GlobalOp) -> str:
    words = [quote(op.sym_visibility)] * bool(op.sym_visibility) + ["constant"] * op.constant
    value = op.initial_value and printer.attribute(op.initial_value).rpartition(" : ")[0]
    start = "" if value is None else f" = {value or 'uninitialized'}"
    return " ".join([*words, f"{Symbol(op.sym_name)} : {op.type}{start}"])


class GlobalOp(MemRefOp):
    name = "memref.global"
    format = Format(
        "{} attributes",
        Part(_read_global, _write_global, ("sym_name", "sym_visibility", "type", "constant", "initial_value")),
    )
    result_count = 0
    sym_name: Attr[str]
    type: Attr[Type]
    sym_visibility: Attr[str] = Attr("")
    constant: Flag = Flag()
    initial_value: Attr[Dense | Opaque | None] = Attr(None)

    def verify(self) -> None:
        if not isinstance(self.parent_op, ModuleOp):
            raise invalid(self, f"cannot stand inside {self.parent_op}", "Move it above the function.")
        if not self.type.is_memref or None in self.type.shape:
            raise invalid(self, f"needs a memref with a static shape, not {self.type}")
        value, elements = self.initial_value, tensor_type(self.type.shape, self.type.element)
        if value not in (None, UNIT) and not (isinstance(value, Dense) and value.type == elements):
            raise invalid(self, f"starts as `dense<…>` with the elements of {elements}, or as `uninitialized`")


class GetGlobalOp(MemRefOp):
    name = "memref.get_global"
    format = Format("$name : results attributes")
    symbol: Attr[Symbol] = Attr(key="name")

    @property
    def definition(self) -> GlobalOp:
        name, known = self.symbol.name, symbols(self.enclosing(ModuleOp) or self)
        if isinstance(found := known.get(name), GlobalOp):
            return found
        hint = did_you_mean(name, list(known)[:1_000]) or "Paste its `memref.global` too."
        raise invalid(self, f"names {self.symbol}, which is not defined", hint)

    def may_trap(self) -> bool:
        return False

    def verify(self) -> None:
        expect_types(self, "a result", self.results, [self.definition.type])


# Reading and writing


class LoadLike(MemoryEffects):
    memref: Operand
    indices: Operands

    def effects(self) -> _Effects:
        return [(Effect.READ, self.memref)]


class StoreLike(MemoryEffects):
    result_count = 0
    value: Operand
    memref: Operand
    indices: Operands

    def effects(self) -> _Effects:
        return [(Effect.WRITE, self.memref)]


class LoadOp(MemRefOp, LoadLike):
    name = "memref.load"
    format = Format("%memref[#indices] attributes : {}", typed_by("memref", lambda type: type.element))

    def verify(self) -> None:
        expect_memrefs(self, [self.memref])
        expect_subscripts(self, self.memref, self.indices)
        expect_types(self, "an element", self.results, [self.memref.type.element])


class StoreOp(MemRefOp, StoreLike):
    name = "memref.store"
    format = Format("%value, %memref[#indices] attributes : type:memref")

    def verify(self) -> None:
        expect_memrefs(self, [self.memref])
        expect_subscripts(self, self.memref, self.indices)
        expect_types(self, "an element", [self.value], [self.memref.type.element])


class MemRefCopyOp(MemRefOp, MemoryEffects, SameShape):
    name = "memref.copy"
    format = Format("%source, %target attributes : type:source to type:target")
    result_count = 0
    source: Operand
    target: Operand

    def effects(self) -> _Effects:
        return [(Effect.READ, self.source), (Effect.WRITE, self.target)]

    def verify(self) -> None:
        expect_memrefs(self, self.operands)
        source, target = self.source.type, self.target.type
        if source.element != target.element or not shapes_agree(source.shape, target.shape):
            raise invalid(self, f"needs two memrefs of one shape and element type, not {source} and {target}")


class MemRefDimOp(MemRefOp, DimLike):
    name = "memref.dim"


class MemRefRankOp(MemRefOp, RankLike):
    name = "memref.rank"


class ExtractStridedMetadataOp(MemRefOp):
    """The whole buffer as a memref of rank 0, then the offset, the sizes and the strides."""

    name = "memref.extract_strided_metadata"
    format = Format("%source : type:source -> results attributes")
    result_count = None
    source: Operand

    def verify(self) -> None:
        expect_memrefs(self, self.operands)
        source = memref_of(self.source)
        base = memref_type((), source.element, space=source.space)
        expect_types(self, "results", self.results, [base, *[INDEX] * (1 + 2 * source.rank)])


# Views


def _unknown(number: int | None) -> Index:
    return index.variable(object()) if number is None else number


class MemRefView(MemRefOp, ViewLike):
    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        """The result's strides and offset, given the source's."""
        return list(strides), offset

    def viewed_type(self, shape: Shape) -> MemRefType:
        """The result's type, with all of its layout that the source's type settles."""
        source = memref_of(self.viewed)
        strides, offset = self.layout(list(map(_unknown, source.strides)), _unknown(source.offset), Sizes.written())
        return memref_type(shape, source.element, static_shape([*strides, offset]), source.space)

    def verify_layout(self) -> None:
        """MLIR asks that a view's type spell its layout. Here it need only not contradict it."""
        result = memref_of(self.result)
        wanted = self.viewed_type(result.shape)
        pairs = [(a, b) for a, b, size in zip(wanted.strides, result.strides, result.shape) if size != 1]
        if not shapes_agree(*zip(*pairs, (wanted.offset, result.offset))) or wanted.space != result.space:
            raise invalid(self, f"gives {wanted}, not {result}")


class SubViewOp(MemRefView, ExtractSliceLike):
    name = "memref.subview"

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        start = sum((sizes.index(at) * stride for at, stride in zip(self.offsets, strides)), offset)
        return [strides[axis] * sizes.index(self.strides[axis]) for axis in self.kept_dimensions], start

    def verify(self) -> None:
        super().verify()
        self.verify_layout()


def subview_type(source: Value, offsets: Sequence[OpFoldResult], sizes: Sequence[OpFoldResult]) -> MemRefType:
    """Of a subview with strides of 1 that keeps every dimension."""
    type = memref_of(source)
    moves = (Sizes.written().index(at) * _unknown(stride) for at, stride in zip(offsets, type.strides))
    layout = (*type.strides, *static_shape([sum(moves, _unknown(type.offset))]))
    return memref_type(static_shape(sizes), type.element, layout, type.space)


class MemRefCastOp(MemRefView, CastLike):
    name = "memref.cast"

    def verify(self) -> None:
        super().verify()
        self.verify_layout()


class MemorySpaceCastOp(MemRefView, CastLike):
    name = "memref.memory_space_cast"


def _read_alignment(cursor: Cursor, op: AssumeAlignmentOp) -> None:
    op.alignment = Number(cursor.take("NUMBER", "a number of bytes").text, I32)


class AssumeAlignmentOp(MemRefView, CastLike):
    name = "memref.assume_alignment"
    format = Format(
        "%source, {} attributes : {}",
        Part(_read_alignment, lambda printer, op: op.alignment.text, ("alignment",)),
        typed_by("source", lambda type: type),
    )
    alignment: Attr[Number]


def row_major(sizes: Sequence[Index], last: Index = 1) -> list[Index]:
    """The strides of elements that lie `last` apart, with no other gaps."""
    return [last * index.product(sizes[axis + 1 :]) for axis in range(len(sizes))]


class MemRefExpandShapeOp(MemRefView, ExpandShapeLike):
    name = "memref.expand_shape"

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        shape = self.result_shape(sizes)
        parts = (row_major([shape[axis] for axis in group], last) for group, last in zip(self.reassociation, strides))
        return [stride for part in parts for stride in part] or [1] * len(shape), offset

    def verify(self) -> None:
        super().verify()
        self.verify_layout()


class MemRefCollapseShapeOp(MemRefView, CollapseShapeLike):
    """The dimensions of a group must follow one another in memory."""

    name = "memref.collapse_shape"

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        wide = ([axis for axis in group if sizes.size(self.source, axis) != 1] or group for group in self.reassociation)
        return [strides[group[-1]] for group in wide], offset

    def verify(self) -> None:
        super().verify()
        source = memref_of(self.source)
        for group in self.reassociation:
            wide = [axis for axis in group if source.shape[axis] != 1]
            for outer, inner in pairwise(wide):
                size, stride, gap = source.shape[inner], source.strides[inner], source.strides[outer]
                if size is not None and stride is not None and gap not in (None, size * stride):
                    hint = "Copy it to a buffer of its own first."
                    raise invalid(self, f"cannot join dimensions {outer} and {inner} of {source}, which has gaps", hint)


def has_no_gaps(memref: Value) -> bool:
    """Whether its type shows that all its dimensions can be joined."""
    type = memref_of(memref)
    wide = [(size, stride) for size, stride in zip(type.shape, type.strides) if size != 1]
    return not type.layout or all(
        size and stride and gap == size * stride for (_, gap), (size, stride) in pairwise(wide)
    )


def collapsed_type(source: Value, groups: Sequence[Sequence[int]]) -> MemRefType:
    """With the layout that MLIR infers."""
    type = memref_of(source)
    shape = [element_count([type.shape[axis] for axis in group]) for group in groups]
    strides = []
    for group in groups:
        last = next((axis for axis in reversed(group) if type.shape[axis] != 1), group[0])
        strides.append(type.strides[last] if type.shape[last] is not None or last == group[0] else None)
    return memref_type(shape, type.element, (*strides, type.offset) if type.layout else None, type.space)


class MemRefReshapeOp(MemRefView, ReshapeLike):
    name = "memref.reshape"

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        return row_major(sizes.shape(self.result)), offset

    def verify(self) -> None:
        super().verify()
        if memref_of(self.source).layout or memref_of(self.result).layout:
            raise invalid(self, "needs memrefs with no layout")


def _write_permutation(printer: Printer, op: MemRefTransposeOp) -> str:
    return str(op.permutation).removeprefix("affine_map<")[:-1]


def _read_permutation(cursor: Cursor, op: MemRefTransposeOp) -> None:
    def names() -> list[str]:
        return cursor.listed(lambda inner: inner.take("WORD", "the name of a dimension").text)

    inputs = names()
    cursor.expect("->")
    if sorted(results := names()) != sorted(set(inputs)):
        raise Error("expected a permutation, such as `(i, j) -> (j, i)`")
    op.permutation = AffineMap.picking(len(inputs), map(inputs.index, results), inputs)


class MemRefTransposeOp(MemRefView):
    name = "memref.transpose"
    format = Format(
        "%source {} attributes : type:source to results", Part(_read_permutation, _write_permutation, ("permutation",))
    )
    source: Operand
    permutation: Attr[AffineMap]

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.size(self.source, dims_in(*self.permutation.results)[axis])

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        return self.permutation(strides), offset

    def verify(self) -> None:
        expect_memrefs(self, [self.source, self.result])
        source, result = self.source.type, self.result.type
        if not self.permutation.is_permutation or not self.permutation.dims == source.rank == result.rank:
            raise invalid(self, f"needs a permutation of the {count(source.rank, 'dimension')} of {source}")
        if (self.static_result_shape(), source.element) != (result.shape, result.element):
            raise invalid(self, f"cannot make {result} of {source}")
        self.verify_layout()


class ReinterpretCastOp(MemRefView):
    """A view of its source's whole buffer, whatever part of it the source shows."""

    name = "memref.reinterpret_cast"
    format = Format(
        "%source to offset {} [#offsets], sizes {} [#sizes], strides {} [#strides] attributes : type:source to results",
        *[Part(lambda cursor, op: cursor.expect(":"), lambda printer, op: ":")] * 3,
    )
    source: Operand
    offsets: Indices
    sizes: Indices
    strides: Indices

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.index(self.sizes[axis])

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        return list(map(sizes.index, self.strides)), sizes.index(self.offsets[0])

    def verify(self) -> None:
        expect_memrefs(self, [self.source, self.result])
        result = self.result.type
        if len(self.offsets) != 1 or not len(self.sizes) == len(self.strides) == result.rank:
            raise invalid(self, f"needs one offset, and a size and a stride for each dimension of {result}")
        if not shapes_agree(static_shape(self.sizes), result.shape) or result.element != self.source.type.element:
            raise invalid(self, f"cannot make {result} of {self.source.type} with these sizes")
        self.verify_layout()


class ViewOp(MemRefView, SizedOp):
    """It sees bytes as elements of another type."""

    name = "memref.view"
    format = Format("%source[#byte_shift][#sizes] attributes : type:source to results")
    source: Operand
    byte_shift: Operand

    def layout(self, strides: Sequence[Index], offset: Index, sizes: Sizes) -> tuple[list[Index], Index]:
        """The offset is from `byte_shift`."""
        return row_major(self.result_shape(sizes)), 0

    def verify(self) -> None:
        super().verify()
        expect_memrefs(self, [self.source])
        expect_indices(self, [self.byte_shift])
        source = memref_of(self.source)
        if source.rank != 1 or source.element.bits != 8 or source.layout or memref_of(self.result).layout:
            raise invalid(self, "makes a memref with no layout, of a memref<…xi8> with one dimension and no layout")
