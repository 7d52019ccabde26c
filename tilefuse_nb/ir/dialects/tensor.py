"""The tensor dialect."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scalar import BitcastOp
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import (
    Constraint,
    DestinationStyle,
    InferShape,
    ReturnLike,
    SameShape,
    Sizes,
    ViewLike,
    constant_value,
    equal_sizes,
    source_of,
)
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.text.formats import YIELD, Format, typed_by
from tilefuse_nb.ir.types import INDEX, Shape, Type, shapes_agree, static_shape
from tilefuse_nb.ir.verifier import expect_block, expect_indices, expect_tensors, expect_types, invalid


def _expect_values(op: Op, operands: Sequence[OpFoldResult], wanted: int, why: str) -> None:
    if not wanted == len(values := values_in(operands)) == len(operands):
        raise invalid(op, f"needs {count(wanted, 'index value')}, {why}, but has {len(values)}")
    expect_indices(op, values)


def expect_one_element_type(op: Op, tensors: Sequence[Value], are_ranked: bool = True) -> None:
    expect_tensors(op, tensors if are_ranked else ())
    if not all(tensor.type.is_tensor for tensor in tensors) or len({tensor.type.element for tensor in tensors}) > 1:
        raise invalid(op, f"needs tensors of one element type, not {' and '.join(str(t.type) for t in tensors)}")


def expect_shape(op: Op, shape: Shape) -> None:
    if not shapes_agree(op.result.type.shape, shape):
        raise invalid(op, f"gives {op.result.type.with_shape(shape)}, not {op.result.type}")


def _elements(shape: Sequence[int | None]) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)


class TensorYieldOp(ReturnLike):
    name = "tensor.yield"
    format = YIELD


# Making tensors


class SizedOp(InferShape):
    """It makes a tensor, and has an operand for each `?` of its type."""

    sizes: Operands = Operands()

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        shape = self.result.type.shape
        return sizes.index(self.sizes[shape[:axis].count(None)]) if shape[axis] is None else shape[axis]

    def verify(self) -> None:
        expect_tensors(self, self.results)
        type = self.result.type
        _expect_values(self, self.sizes, type.shape.count(None), f"one for each `?` in {type}")


class EmptyLike(SizedOp):
    @property
    def is_undefined(self) -> bool:
        return True


class EmptyOp(EmptyLike):
    name = "tensor.empty"
    format = Format("(%sizes*) attributes : results")


class SplatOp(SizedOp):
    name = "tensor.splat"
    format = Format("%value<[#sizes]> attributes : results")
    value: Operand

    def verify(self) -> None:
        super().verify()
        expect_types(self, "an operand", [self.value], [self.result.type.element])


class GenerateOp(SizedOp):
    name = "tensor.generate"
    format = Format("%sizes* region attributes : results")
    terminators = (TensorYieldOp,)

    def verify(self) -> None:
        super().verify()
        expect_block(self, self.body, [INDEX] * self.result.type.rank, [self.result.type.element])


class FromElementsOp(Op):
    name = "tensor.from_elements"
    format = Format("%elements* attributes : results")
    elements: Operands

    def verify(self) -> None:
        expect_tensors(self, self.results)
        type = self.result.type
        if _elements(type.shape) != len(self.elements):
            raise invalid(self, f"cannot make {type} of {count(len(self.elements), 'element')}")
        expect_types(self, "elements", self.elements, [type.element] * len(self.elements))


# Shapes and elements


class ShapeQuery(Op):
    """It looks at no element of its source."""

    def verify(self) -> None:
        source, *indices = self.operands
        expect_one_element_type(self, [source], are_ranked=False)
        expect_indices(self, indices + self.results)


class RankOp(ShapeQuery):
    name = "tensor.rank"
    format = Format("%source attributes : {}", typed_by("source", lambda _: INDEX))
    source: Operand


class DimOp(ShapeQuery):
    name = "tensor.dim"
    format = Format("attributes %source, %index : {}", typed_by("source", lambda _: INDEX))
    source: Operand
    index: Operand

    def verify(self) -> None:
        super().verify()
        source, position = self.source.type, constant_value(self.index)
        if source.is_ranked and not source.rank:
            raise invalid(self, f"needs a tensor with dimensions, not {source}")
        if position is not None and source.is_ranked and not 0 <= position < source.rank:
            raise invalid(self, f"asks for dimension {position}, but {source} has {count(source.rank, 'dimension')}")


def _verify_element(op: Op, tensor: Value, indices: Sequence[Value], element: Value) -> None:
    expect_tensors(op, [tensor])
    _expect_values(op, indices, tensor.type.rank, f"one for each dimension of {tensor.type}")
    expect_types(op, "an element", [element], [tensor.type.element])


class ExtractOp(Op):
    name = "tensor.extract"
    format = Format("%source[#indices] attributes : {}", typed_by("source", lambda type: type.element))
    source: Operand
    indices: Operands

    def verify(self) -> None:
        _verify_element(self, self.source, self.indices, self.result)


class InsertOp(DestinationStyle):
    name = "tensor.insert"
    format = Format("%value into %dest[#indices] attributes : {}", typed_by("dest", lambda type: type))
    value: Operand
    dest: Operand
    indices: Operands

    def verify(self) -> None:
        _verify_element(self, self.dest, self.indices, self.value)
        expect_types(self, "a result", self.results, [self.dest.type])


class CastOp(ViewLike, SameShape):
    name = "tensor.cast"
    format = Format("%source attributes : type:source to results")
    source: Operand

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.size(self.source, axis) if self.source.type.is_ranked else None

    def verify(self) -> None:
        source, target = self.source.type, self.result.type
        expect_one_element_type(self, [self.source, self.result], are_ranked=False)
        if source.is_ranked and target.is_ranked and not shapes_agree(source.shape, target.shape):
            raise invalid(self, f"cannot make {target} of {source}", "A cast only turns sizes into `?`, or back.")


class TensorBitcastOp(BitcastOp):
    """As arith.bitcast, but only on tensors. Their integers may have a sign."""

    name = "tensor.bitcast"

    @staticmethod
    def allows(a: Type, b: Type) -> bool:
        return a.bits == b.bits > 0 and INDEX not in (a, b)

    def normalize(self) -> None:
        """It may also turn a size into `?`, or back. That part becomes a cast."""
        for source, result in zip(self.inputs, self.results):
            if source.type.is_tensor and (wanted := result.type.with_element(source.type.element)) != source.type:
                cast = self.block.insert(CastOp(source=source, location=self.location), before=self)
                self.inputs = [cast.add_result(wanted, "cast")]

    def verify_types(self) -> None:
        expect_one_element_type(self, self.inputs, are_ranked=False)
        super().verify_types()


# Slices


def kept_dimensions(sizes: Shape, shape: Shape) -> list[int] | None:
    """Which dimensions of a slice remain in its type. A rank-reducing slice drops some of size 1."""
    kept: list[int] = []
    for dimension, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(dimension)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


class SliceOp(InferShape):
    """It relates a `tile` to a box of a `whole` tensor. In MLIR, OffsetSizeAndStrideOpInterface."""

    offsets: Indices
    sizes: Indices
    strides: Indices

    @property
    def tile(self) -> Value:
        return self.result

    @property
    def whole(self) -> Value:
        return self.operands[0]

    @property
    def kept_dimensions(self) -> list[int]:
        """The whole's dimension for each of the tile's."""
        kept = kept_dimensions(static_shape(self.sizes), self.tile.type.shape)
        assert kept is not None
        return kept

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        yield from equal_sizes(sizes.shape(self.tile), (sizes.index(self.sizes[n]) for n in self.kept_dimensions))
        for extent, *box in zip(sizes.shape(self.whole), self.offsets, self.sizes, self.strides):
            offset, size, stride = map(sizes.index, box)
            yield Constraint(extent - offset - (size - 1) * stride - 1, False)

    def verify(self) -> None:
        tile, whole = self.tile.type, self.whole.type
        expect_one_element_type(self, [self.tile, self.whole])
        for group, entries in {"offsets": self.offsets, "sizes": self.sizes, "strides": self.strides}.items():
            if len(entries) != whole.rank:
                raise invalid(self, f"has {len(entries)} {group}, but {whole} has {count(whole.rank, 'dimension')}")
        if any(isinstance(entry, int) and entry < 0 for entry in self.offsets + self.sizes):
            raise invalid(self, "cannot have a negative offset or size")
        if kept_dimensions(static_shape(self.sizes), tile.shape) is None:
            message = f"has the sizes of {whole.with_shape(static_shape(self.sizes))}, but the slice's type is {tile}"
            raise invalid(self, message, "The type may only leave out dimensions of size 1.")
        # As in MLIR, a static offset must lie inside the tensor even where the slice is empty.
        for axis, (offset, size, stride, extent) in enumerate(zip(self.offsets, self.sizes, self.strides, whole.shape)):
            if isinstance(offset, int) and extent is not None:
                reach = (size - 1) * stride if isinstance(size, int) and size and isinstance(stride, int) else 0
                for position in (offset, offset + reach):
                    if not 0 <= position < extent:
                        raise invalid(self, f"reaches index {position} in dimension {axis}, outside {whole}")


BOX = "[#offsets] [#sizes] [#strides] attributes :"


class ExtractSliceOp(SliceOp, ViewLike):
    name = "tensor.extract_slice"
    format = Format(f"%source{BOX} type:source to results")
    source: Operand

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.index(self.sizes[self.kept_dimensions[axis]])


class InsertSliceLike(SliceOp):
    source: Operand
    dest: Operand

    @property
    def tile(self) -> Value:
        return self.source

    @property
    def whole(self) -> Value:
        return self.dest


class InsertSliceOp(InsertSliceLike, DestinationStyle):
    name = "tensor.insert_slice"
    format = Format(f"%source into %dest{BOX} type:source into {{}}", typed_by("dest", lambda type: type))

    def verify(self) -> None:
        super().verify()
        expect_types(self, "a result", self.results, [self.dest.type])


class ParallelInsertSliceOp(InsertSliceLike):
    name = "tensor.parallel_insert_slice"
    format = Format(f"%source into %dest{BOX} type:source into type:dest")
    result_count = 0

    def verify(self) -> None:
        if not self.parent_op or self.parent_op.name != "scf.forall.in_parallel":
            raise invalid(self, "must be inside scf.forall.in_parallel")
        super().verify()


def is_undefined(tensor: Value) -> bool:
    """Whether this is `tensor.empty`, or a slice of one."""
    empty = source_of(tensor, ExtractSliceOp, CastOp).made_by(EmptyLike)
    return bool(empty and empty.is_undefined)


# Changing shapes


class PadOp(InferShape):
    name = "tensor.pad"
    format = Format("%source <nofold> low[#low] high[#high] region attributes : type:source to results")
    terminators = (TensorYieldOp,)
    source: Operand
    low: Indices
    high: Indices
    nofold: Flag = Flag()

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        low, high = sizes.index(self.low[axis]), sizes.index(self.high[axis])
        return low + sizes.size(self.source, axis) + high

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        return equal_sizes(self.result_shape(sizes), sizes.shape(self.result))

    def verify(self) -> None:
        source, result = self.source.type, self.result.type
        expect_one_element_type(self, [self.source, self.result])
        if not len(self.low) == len(self.high) == source.rank:
            raise invalid(self, f"needs a low and a high padding for each dimension of {source}")
        if result.rank != source.rank:
            raise invalid(self, f"keeps the rank of {source}, so it cannot give {result}")
        expect_shape(self, padded := self.static_result_shape())
        if any(size is not None and written is None for size, written in zip(padded, result.shape)):
            raise invalid(self, f"gives {source.with_shape(padded)}, not {result}", "Write the sizes that are known.")
        expect_block(self, self.body, [INDEX] * source.rank, [source.element])


def is_reassociation(groups: object) -> bool:
    """Whether this is a list of lists of dimensions, such as `[[0, 1], [2]]`."""
    return type(groups) is tuple and all(
        type(group) is tuple and group and all(type(axis) is int for axis in group) for group in groups
    )


class ReassociativeReshapeOp(ViewLike, InferShape):
    """Each dimension of the `flat` tensor is a group of the `expanded` one's."""

    source: Operand
    reassociation: Attr[tuple[tuple[int, ...], ...]]

    @property
    def flat(self) -> Value:
        return self.source if isinstance(self, ExpandShapeOp) else self.result

    @property
    def expanded(self) -> Value:
        return self.result if isinstance(self, ExpandShapeOp) else self.source

    def verify(self) -> None:
        expect_one_element_type(self, [self.source, self.result])
        flat, expanded, groups = self.flat.type, self.expanded.type, self.reassociation
        axes = [axis for group in groups for axis in group] if is_reassociation(groups) else None
        is_in_order = axes == list(range(expanded.rank)) if groups else set(expanded.shape) <= {1}  # one element
        if len(groups) != flat.rank or not is_in_order:
            message = f"needs groups that take the dimensions of {expanded} in order, one group for each of {flat}"
            raise invalid(self, message)
        merged = tuple(_elements([expanded.shape[axis] for axis in group]) for group in groups)
        if merged != flat.shape:
            raise invalid(self, f"relates {expanded} to {flat.with_shape(merged)}, not to {flat}")


class CollapseShapeOp(ReassociativeReshapeOp):
    name = "tensor.collapse_shape"
    format = Format("%source $reassociation attributes : type:source into results")

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return index.product(sizes.size(self.source, part) for part in self.reassociation[axis])


class ExpandShapeOp(ReassociativeReshapeOp):
    name = "tensor.expand_shape"
    format = Format("%source $reassociation output_shape [#output_shape] attributes : type:source into results")
    source: Operand
    output_shape: Indices

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.index(self.output_shape[axis])

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        shape = sizes.shape(self.result)
        merged = (index.product(shape[axis] for axis in group) for group in self.reassociation)
        return equal_sizes(sizes.shape(self.source), merged)

    def verify(self) -> None:
        super().verify()
        if not shapes_agree(static_shape(self.output_shape), self.result.type.shape):
            raise invalid(self, f"has an output_shape that is not that of {self.result.type}")


class ReshapeOp(ViewLike):
    name = "tensor.reshape"
    format = Format("%source(%shape) attributes : signature")
    source: Operand
    shape: Operand

    def verify(self) -> None:
        source, shape, result = self.source.type, self.shape.type, self.result.type
        expect_one_element_type(self, [self.source, self.result], are_ranked=False)
        if shape.rank != 1 or not shape.element.is_integer or (result.is_ranked and shape.shape != (result.rank,)):
            raise invalid(self, f"needs a 1-D tensor with an integer for each dimension of {result}, not {shape}")
        counts = tuple(_elements(type.shape) if type.is_ranked else None for type in (source, result))
        if not shapes_agree(counts[:1], counts[1:]):
            raise invalid(self, f"cannot make {result} of {source}: the numbers of elements differ")


class ConcatOp(InferShape):
    name = "tensor.concat"
    format = Format("dim($dim) %inputs* attributes : signature")
    inputs: Operands
    dim: Attr[int]

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sum(sizes.size(tensor, axis) for tensor in (self.inputs if axis == self.dim else self.inputs[:1]))

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        yield Constraint(self.result_shape(sizes)[self.dim] - sizes.size(self.result, self.dim))
        for one, other in pairwise(map(sizes.shape, (*self.inputs, self.result))):
            yield from (same for axis, same in enumerate(equal_sizes(one, other)) if axis != self.dim)

    def verify(self) -> None:
        axis, result = self.dim, self.result.type
        expect_one_element_type(self, [*self.inputs, self.result])
        if not self.inputs or not 0 <= axis < result.rank or any(each.type.rank != result.rank for each in self.inputs):
            raise invalid(self, f"needs inputs with the rank of {result}, and a dimension within it")
        length = self.static_result_shape()[axis]
        for tensor in self.inputs:
            expect_shape(self, (*tensor.type.shape[:axis], length, *tensor.type.shape[axis + 1 :]))
