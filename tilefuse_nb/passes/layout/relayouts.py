"""linalg.pack and linalg.unpack themselves: their layouts, and making them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import expression, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import IntArray
from tilefuse_nb.ir.dialects.linalg import TransposeOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import OpFoldResult, Value
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem


class Tiling(NamedTuple):
    """A layout apart from its tensors: the order of the outer dimensions, and the tile of each that has one."""

    order: list[int]
    tiles: dict[int, OpFoldResult]

    @staticmethod
    def of(op: RelayoutOp) -> Tiling:
        return Tiling(list(op.layout.order), op.layout.tiles)

    def is_same(self, other: Tiling) -> bool:
        ours, theirs = ([(axis, expression(tile)) for axis, tile in each.tiles.items()] for each in (self, other))
        return self.order == other.order and ours == theirs

    def packed_shape(self, plain: Sequence[Index]) -> list[Index]:
        tiles = {axis: tile if isinstance(tile, int) else index.variable(tile) for axis, tile in self.tiles.items()}
        return [index.ceildiv(plain[axis], tiles.get(axis, 1)) for axis in self.order] + list(tiles.values())

    def with_packed_transposed(self, permutation: Sequence[int]) -> Tiling | None:
        """None if that would mix inner dimensions with outer ones."""
        rank, tiles = len(self.order), list(self.tiles.items())
        if any(axis >= rank for axis in permutation[:rank]):
            return None
        return Tiling([self.order[n] for n in permutation[:rank]], dict(tiles[n - rank] for n in permutation[rank:]))

    def with_plain_renumbered(self, numbers: Sequence[int]) -> Tiling:
        return Tiling(
            [numbers[axis] for axis in self.order], {numbers[axis]: tile for axis, tile in self.tiles.items()}
        )

    def give_to(self, op: RelayoutOp) -> None:
        op.inner_dims_pos, op.inner_tiles = IntArray(self.tiles), list(self.tiles.values())
        op.outer_dims_perm = IntArray(self.order if self.order != sorted(self.order) else ())


def make_pack(rewriter: Rewriter, source: Value, tiling: Tiling, padding: Value | None) -> PackOp:
    name = f"{stem(source)}_packed"
    dest = rewriter.empty(tiling.packed_shape(shape_of(source, rewriter.known)), source.type.element, f"{name}_empty")
    op = PackOp(source=source, dest=dest, padding_value=padding, inner_tiles=[], inner_dims_pos=IntArray())
    tiling.give_to(op)
    rewriter.make(op, dest.type, name)
    return op


def make_unpack(rewriter: Rewriter, source: Value, tiling: Tiling, dest: Value) -> UnPackOp:
    op = UnPackOp(source=source, dest=dest, inner_tiles=[], inner_dims_pos=IntArray())
    tiling.give_to(op)
    rewriter.make(op, dest.type, f"{stem(source)}_unpacked")
    return op


def transposed(rewriter: Rewriter, tensor: Value, permutation: Sequence[int], dest: Value | None = None) -> TransposeOp:
    """Dimension n of the result is dimension `permutation[n]` of the tensor. Without `dest` it gets an empty one."""
    name = f"{stem(tensor)}_transposed"
    if not dest:
        shape = shape_of(tensor, rewriter.known)
        dest = rewriter.empty([shape[axis] for axis in permutation], tensor.type.element, f"{name}_empty")
    tensor = rewriter.cast(tensor, tensor.type.with_shape(dest.type.shape[n] for n in inverse(permutation)))
    op = TransposeOp(ins=[tensor], outs=[dest], permutation=IntArray(permutation))
    rewriter.make(op, dest.type, name)
    return op


def inverse(permutation: Sequence[int]) -> list[int]:
    return [permutation.index(axis) for axis in range(len(permutation))]


def expect_permutation(given: Sequence[int], size: int, option: str, of: str) -> list[int]:
    """An empty list leaves the order as it is."""
    if given and sorted(given) != list(range(size)):
        hint = f"List each of {list(range(size))} once."
        raise Failure(f"`{option}` is {list(given)}, which is not an order of {of}", hint=hint)
    return list(given or range(size))
