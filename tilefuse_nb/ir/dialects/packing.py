"""linalg.pack and linalg.unpack, which move between a plain layout and a layout in tiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.dialects.tensor import static_shape
from tilefuse_nb.ir.kinds import OpKind, define, expect_tensors, expect_types, invalid
from tilefuse_nb.ir.nodes import Mixed, Op, Value
from tilefuse_nb.ir.text.formats import Format
from tilefuse_nb.ir.types import shapes_agree

T = TypeVar("T")


class Layout(NamedTuple):
    """The packed tensor has an outer dimension for each plain one, in `order`, and then the `tiles`."""

    plain: Value
    packed: Value
    order: Sequence[int]
    tiles: dict[int, Mixed]  # by plain dimension, in the order of the inner dimensions

    def to_packed_order(self, by_plain_dimension: Sequence[T]) -> list[T]:
        return [by_plain_dimension[axis] for axis in self.order]

    def to_plain_order(self, by_outer_dimension: Sequence[T]) -> list[T]:
        return [by_outer_dimension[self.order.index(axis)] for axis in range(len(self.order))]


def layout_of(op: Op) -> Layout:
    plain, packed = op.operand("source"), op.operand("dest")
    if op.name == "linalg.unpack":
        plain, packed = packed, plain
    order = op.attributes.get("outer_dims_perm") or range(plain.type.rank)
    return Layout(plain, packed, order, dict(zip(op.attributes["inner_dims_pos"], op.mixed("inner_tiles"))))


def _verify(op: Op) -> None:
    expect_tensors(op, op.operands[:2])
    layout = layout_of(op)
    plain, rank = layout.plain.type, layout.plain.type.rank
    expect_types(op, "a result", op.results, [op.operand("dest").type])
    if op.mixed("padding_value"):
        expect_types(op, "a padding value", op.values("padding_value"), [plain.element])
    if sorted(layout.order) != list(range(rank)):
        raise invalid(op, f"needs an outer_dims_perm that is a permutation of the {rank} dimensions of {plain}")
    one_each = len(layout.tiles) == len(op.mixed("inner_tiles")) == len(op.attributes["inner_dims_pos"])
    if not one_each or not set(layout.tiles) <= set(layout.order):
        raise invalid(op, f"needs one inner tile for each of its inner_dims_pos, which are distinct and below {rank}")
    if any((size := constant_value(tile)) is not None and size <= 0 for tile in layout.tiles.values()):
        raise invalid(op, "needs positive inner tiles")
    _verify_packed_type(op, layout)


def _verify_packed_type(op: Op, layout: Layout) -> None:
    plain, packed = layout.plain.type, layout.packed.type
    must_divide = op.name == "linalg.pack" and not op.mixed("padding_value")
    outer = list(plain.shape)
    for axis, tile in layout.tiles.items():
        size, outer[axis] = outer[axis], None
        if size is not None and isinstance(tile, int):
            outer[axis] = -(-size // tile)
            if must_divide and size % tile:
                hint = "Give it a `padding_value(…)`."
                raise invalid(op, f"cannot cut the size {size} into whole tiles of {tile}", hint)
    inner = static_shape(list(layout.tiles.values()))
    wanted = (*layout.to_packed_order(outer), *inner)
    # A tile that is a constant value may be static in the type, or not.
    inner_fits = all(
        size == static or (size is not None and size == constant_value(tile))
        for size, static, tile in zip(packed.shape[plain.rank :], inner, layout.tiles.values())
    )
    if not shapes_agree(packed.shape, wanted) or not inner_fits or packed.element != plain.element:
        raise invalid(op, f"needs the packed type {plain.with_shape(wanted)}, not {packed}")


_TILES = (
    "<outer_dims_perm = $outer_dims_perm[]> inner_dims_pos = $inner_dims_pos[] inner_tiles = [#inner_tiles] into %dest"
)
_TYPES = "attributes : type:source -> results"
_ATTRIBUTES = {"inner_dims_pos": IntArray, "outer_dims_perm?": IntArray}
_PACK = Format(f"%source <padding_value(%padding_value : type:padding_value)> {_TILES} {_TYPES}")

define(OpKind("linalg.pack", "source dest padding_value? inner_tiles#", _PACK, _verify, _ATTRIBUTES))
define(OpKind("linalg.unpack", "source dest inner_tiles#", Format(f"%source {_TILES} {_TYPES}"), _verify, _ATTRIBUTES))
