"""What the tensor and memref dialects share: sizes, slices, casts and reshapes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import ClassVar

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.fields import Attr, Indices, Operand, Operands
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Constraint, InferShape, SameShape, Sizes, ViewLike, constant_value, equal_sizes
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.text.formats import Format, typed_by
from tilefuse_nb.ir.types import INDEX, Shape, shapes_agree, static_shape
from tilefuse_nb.ir.verifier import expect_index_values, expect_indices, invalid, types_of


class ShapedOp(InferShape):
    container: ClassVar[str] = "tensor"  # or memref

    def expect_shaped(self, values: Sequence[Value], are_ranked: bool = True) -> None:
        """They must be what this op's dialect works on, with one element type."""
        for type in types_of(values) if are_ranked else ():
            if not type.text.startswith(self.container) or not type.is_ranked:
                raise invalid(self, f"needs a ranked {self.container}, not {type}")
        types = types_of(values)
        if not all(type.text.startswith(self.container) for type in types) or len({t.element for t in types}) > 1:
            raise invalid(self, f"needs {self.container}s of one element type, not {' and '.join(map(str, types))}")

    def expect_shape(self, shape: Shape) -> None:
        if not shapes_agree(self.result.type.shape, shape):
            raise invalid(self, f"gives {self.result.type.with_shape(shape)}, not {self.result.type}")


def element_count(shape: Sequence[int | None]) -> int | None:
    return None if None in shape else math.prod(size or 0 for size in shape)


class SizedOp(ShapedOp):
    """It has an operand for each `?` of its result's type."""

    sizes: Operands = Operands()

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        shape = self.result.type.shape
        return sizes.index(self.sizes[shape[:axis].count(None)]) if shape[axis] is None else shape[axis]

    def verify(self) -> None:
        self.expect_shaped(self.results)
        type = self.result.type
        expect_index_values(self, self.sizes, type.shape.count(None), f"one for each `?` in {type}")


class ShapeQuery(ShapedOp):
    """It looks at no element of its source."""

    def verify(self) -> None:
        source, *indices = self.operands
        self.expect_shaped([source], are_ranked=False)
        expect_indices(self, indices + self.results)


class RankLike(ShapeQuery):
    format = Format("%source attributes : {}", typed_by("source", lambda _: INDEX))
    source: Operand


class DimLike(ShapeQuery):
    format = Format("attributes %source, %index : {}", typed_by("source", lambda _: INDEX))
    source: Operand
    index: Operand

    def verify(self) -> None:
        super().verify()
        source, position = self.source.type, constant_value(self.index)
        if source.is_ranked and not source.rank:
            raise invalid(self, f"needs a {self.container} with dimensions, not {source}")
        if position is not None and source.is_ranked and not 0 <= position < source.rank:
            raise invalid(self, f"asks for dimension {position}, but {source} has {count(source.rank, 'dimension')}")


class CastLike(ShapedOp, SameShape, ViewLike):
    format = Format("%source attributes : type:source to results")
    source: Operand

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.size(self.source, axis) if self.source.type.is_ranked else None

    def verify(self) -> None:
        source, target = self.source.type, self.result.type
        self.expect_shaped([self.source, self.result], are_ranked=False)
        if source.is_ranked and target.is_ranked and not shapes_agree(source.shape, target.shape):
            raise invalid(self, f"cannot make {target} of {source}", "A cast only turns sizes into `?`, or back.")


def kept_dimensions(sizes: Shape, shape: Shape) -> list[int] | None:
    """Which dimensions of a slice remain in its type. A rank-reducing slice drops some of size 1."""
    kept: list[int] = []
    for dimension, size in enumerate(sizes):
        if len(kept) < len(shape) and size == shape[len(kept)]:
            kept.append(dimension)
        elif size != 1:
            return None
    return kept if len(kept) == len(shape) else None


class SliceOp(ShapedOp):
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
        self.expect_shaped([self.tile, self.whole])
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


class ExtractSliceLike(SliceOp, ViewLike):
    format = Format(f"%source{BOX} type:source to results")
    source: Operand

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.index(self.sizes[self.kept_dimensions[axis]])


def is_reassociation(groups: object) -> bool:
    """Whether this is a list of lists of dimensions, such as `[[0, 1], [2]]`."""
    return type(groups) is tuple and all(
        type(group) is tuple and group and all(type(axis) is int for axis in group) for group in groups
    )


class ReassociativeReshapeOp(ShapedOp, ViewLike):
    """Each dimension of the `flat` tensor is a group of the `expanded` one's."""

    source: Operand
    reassociation: Attr[tuple[tuple[int, ...], ...]]

    @property
    def flat(self) -> Value:
        return self.source if isinstance(self, ExpandShapeLike) else self.result

    @property
    def expanded(self) -> Value:
        return self.result if isinstance(self, ExpandShapeLike) else self.source

    def verify(self) -> None:
        self.expect_shaped([self.source, self.result])
        flat, expanded, groups = self.flat.type, self.expanded.type, self.reassociation
        axes = [axis for group in groups for axis in group] if is_reassociation(groups) else None
        is_in_order = axes == list(range(expanded.rank)) if groups else set(expanded.shape) <= {1}  # one element
        if len(groups) != flat.rank or not is_in_order:
            message = f"needs groups that take the dimensions of {expanded} in order, one group for each of {flat}"
            raise invalid(self, message)
        merged = tuple(element_count([expanded.shape[axis] for axis in group]) for group in groups)
        if merged != flat.shape:
            raise invalid(self, f"relates {expanded} to {flat.with_shape(merged)}, not to {flat}")


class CollapseShapeLike(ReassociativeReshapeOp):
    format = Format("%source $reassociation attributes : type:source into results")

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return index.product(sizes.size(self.source, part) for part in self.reassociation[axis])


class ExpandShapeLike(ReassociativeReshapeOp):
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


class ReshapeLike(ShapedOp, ViewLike):
    format = Format("%source(%shape) attributes : signature")
    source: Operand
    shape: Operand

    def verify(self) -> None:
        source, shape, result = self.source.type, self.shape.type, self.result.type
        self.expect_shaped([self.source, self.result], are_ranked=False)
        if shape.rank != 1 or not shape.element.is_integer or (result.is_ranked and shape.shape != (result.rank,)):
            raise invalid(
                self, f"needs a 1-D {self.container} with an integer for each dimension of {result}, not {shape}"
            )
        counts = tuple(element_count(type.shape) if type.is_ranked else None for type in (source, result))
        if not shapes_agree(counts[:1], counts[1:]):
            raise invalid(self, f"cannot make {result} of {source}: the numbers of elements differ")
