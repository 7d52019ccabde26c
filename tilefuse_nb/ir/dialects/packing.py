"""linalg.pack and linalg.unpack, which move between a plain layout and a layout in tiles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.fields import Attr, Indices, Operand, OptionalOperand
from tilefuse_nb.ir.interfaces import Constraint, DestinationStyle, InferShape, Sizes, constant_value, equal_sizes
from tilefuse_nb.ir.nodes import OpFoldResult, Value
from tilefuse_nb.ir.text.formats import Format
from tilefuse_nb.ir.types import shapes_agree, static_shape
from tilefuse_nb.ir.verifier import expect_tensors, expect_types, invalid

T = TypeVar("T")


class Layout(NamedTuple):
    """The packed tensor has an outer dimension for each plain one, in `order`, and then the `tiles`."""

    plain: Value
    packed: Value
    order: Sequence[int]
    tiles: dict[int, OpFoldResult]  # by plain dimension, in the order of the inner dimensions

    def to_packed_order(self, by_plain_dimension: Sequence[T]) -> list[T]:
        return [by_plain_dimension[axis] for axis in self.order]

    def to_plain_order(self, by_outer_dimension: Sequence[T]) -> list[T]:
        return [by_outer_dimension[self.order.index(axis)] for axis in range(len(self.order))]


class RelayoutOp(DestinationStyle, InferShape):
    overwrites_all = True
    source: Operand
    dest: Operand
    inner_tiles: Indices
    inner_dims_pos: Attr[IntArray]
    outer_dims_perm: Attr[IntArray] = Attr(IntArray())

    @property
    def layout(self) -> Layout:
        plain, packed = (self.source, self.dest) if isinstance(self, PackOp) else (self.dest, self.source)
        order = self.outer_dims_perm or range(plain.type.rank)
        return Layout(plain, packed, order, dict(zip(self.inner_dims_pos, self.inner_tiles)))

    @property
    def may_be_ragged(self) -> bool:
        """Whether the last tiles may reach past the plain tensor. No tile may lie wholly past it."""
        return not isinstance(self, PackOp) or bool(self.padding_value)

    def size_constraints(self, sizes: Sizes) -> Iterable[Constraint]:
        layout = self.layout
        packed, tiles = sizes.shape(layout.packed), {axis: sizes.index(tile) for axis, tile in layout.tiles.items()}
        yield from equal_sizes(packed[len(layout.order) :], tiles.values())
        for axis, (count, size) in enumerate(zip(layout.to_plain_order(packed), sizes.shape(layout.plain))):
            tile = tiles.get(axis, 1)
            yield Constraint(count - index.ceildiv(size, tile) if self.may_be_ragged else count * tile - size)

    def verify(self) -> None:
        if self.source.type.is_memref or self.dest.type.is_memref:
            hint = "Write it on tensors, and run `lower_pack` or `lower_unpack` before you bufferize."
            raise invalid(self, "works only on tensors in MLIR 22, not on memrefs", hint)
        expect_tensors(self, [self.source, self.dest])
        layout = self.layout
        plain, rank = layout.plain.type, layout.plain.type.rank
        expect_types(self, "a result", self.results, [self.dest.type])
        if isinstance(self, PackOp) and self.padding_value:
            expect_types(self, "a padding value", [self.padding_value], [plain.element])
        if sorted(layout.order) != list(range(rank)):
            raise invalid(self, f"needs an outer_dims_perm that is a permutation of the {rank} dimensions of {plain}")
        one_each = len(layout.tiles) == len(self.inner_tiles) == len(self.inner_dims_pos)
        if not one_each or not set(layout.tiles) <= set(layout.order):
            message = f"needs one inner tile for each of its inner_dims_pos, which are distinct and below {rank}"
            raise invalid(self, message)
        if any((size := constant_value(tile)) is not None and size <= 0 for tile in self.inner_tiles):
            raise invalid(self, "needs positive inner tiles")
        self._verify_packed_type(layout)

    def _verify_packed_type(self, layout: Layout) -> None:
        plain, packed = layout.plain.type, layout.packed.type
        outer = list(plain.shape)
        for axis, tile in layout.tiles.items():
            size, outer[axis] = outer[axis], None
            if size is not None and isinstance(tile, int):
                outer[axis] = -(-size // tile)
                if size % tile and not self.may_be_ragged:
                    hint = "Give it a `padding_value(…)`."
                    raise invalid(self, f"cannot cut the size {size} into whole tiles of {tile}", hint)
        inner = static_shape(self.inner_tiles)
        wanted = (*layout.to_packed_order(outer), *inner)
        # A tile that is a constant value may be static in the type, or not.
        inner_fits = all(
            size == static or (size is not None and size == constant_value(tile))
            for size, static, tile in zip(packed.shape[plain.rank :], inner, self.inner_tiles)
        )
        if not shapes_agree(packed.shape, wanted) or not inner_fits or packed.element != plain.element:
            raise invalid(self, f"needs the packed type {plain.with_shape(wanted)}, not {packed}")


_TILES = (
    "<outer_dims_perm = $outer_dims_perm[]> inner_dims_pos = $inner_dims_pos[] inner_tiles = [#inner_tiles] into %dest"
    " attributes : type:source -> results"
)


class PackOp(RelayoutOp):
    name = "linalg.pack"
    format = Format(f"%source <padding_value(%padding_value : type:padding_value)> {_TILES}")
    source: Operand
    dest: Operand
    padding_value: OptionalOperand = OptionalOperand()


class UnPackOp(RelayoutOp):
    name = "linalg.unpack"
    format = Format(f"%source {_TILES}")
