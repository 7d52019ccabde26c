"""The tensor dialect. What it shares with memref is in shaped.py."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tilefuse_nb.errors import count
from tilefuse_nb.ir.dialects.scalar import BitcastOp
from tilefuse_nb.ir.dialects.shaped import (
    BOX,
    CastLike,
    CollapseShapeLike,
    DimLike,
    ExpandShapeLike,
    ExtractSliceLike,
    RankLike,
    ReshapeLike,
    ShapedOp,
    SizedOp,
    SliceOp,
    element_count,
)
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Constraint, DestinationStyle, ReturnLike, Sizes, equal_sizes, source_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.formats import YIELD, Format, typed_by
from tilefuse_nb.ir.types import INDEX, Type
from tilefuse_nb.ir.verifier import expect_block, expect_subscripts, expect_tensors, expect_types, invalid


class TensorYieldOp(ReturnLike):
    name = "tensor.yield"
    format = YIELD


# Making tensors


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
        if element_count(type.shape) != len(self.elements):
            raise invalid(self, f"cannot make {type} of {count(len(self.elements), 'element')}")
        expect_types(self, "elements", self.elements, [type.element] * len(self.elements))


# Shapes and elements


class RankOp(RankLike):
    name = "tensor.rank"


class DimOp(DimLike):
    name = "tensor.dim"


def _verify_element(op: Op, tensor: Value, indices: Sequence[Value], element: Value) -> None:
    expect_tensors(op, [tensor])
    expect_subscripts(op, tensor, indices)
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


class CastOp(CastLike):
    name = "tensor.cast"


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
        if not self.inputs[0].type.is_tensor:
            raise invalid(self, f"needs a tensor, not {self.inputs[0].type}", "Use arith.bitcast.")
        super().verify_types()


# Slices


class ExtractSliceOp(ExtractSliceLike):
    name = "tensor.extract_slice"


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


class PadOp(ShapedOp):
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
        self.expect_shaped([self.source, self.result])
        if not len(self.low) == len(self.high) == source.rank:
            raise invalid(self, f"needs a low and a high padding for each dimension of {source}")
        if result.rank != source.rank:
            raise invalid(self, f"keeps the rank of {source}, so it cannot give {result}")
        self.expect_shape(padded := self.static_result_shape())
        if any(size is not None and written is None for size, written in zip(padded, result.shape)):
            raise invalid(self, f"gives {source.with_shape(padded)}, not {result}", "Write the sizes that are known.")
        expect_block(self, self.body, [INDEX] * source.rank, [source.element])


class CollapseShapeOp(CollapseShapeLike):
    name = "tensor.collapse_shape"


class ExpandShapeOp(ExpandShapeLike):
    name = "tensor.expand_shape"


class ReshapeOp(ReshapeLike):
    name = "tensor.reshape"


class ConcatOp(ShapedOp):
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
        self.expect_shaped([*self.inputs, self.result])
        if not self.inputs or not 0 <= axis < result.rank or any(each.type.rank != result.rank for each in self.inputs):
            raise invalid(self, f"needs inputs with the rank of {result}, and a dimension within it")
        length = self.static_result_shape()[axis]
        for tensor in self.inputs:
            self.expect_shape((*tensor.type.shape[:axis], length, *tensor.type.shape[axis + 1 :]))
