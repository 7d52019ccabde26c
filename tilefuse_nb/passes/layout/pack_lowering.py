"""linalg.pack and linalg.unpack as the simpler ops that they stand for.

A pack pads to whole tiles, splits each tiled dimension in two, and transposes the tiles' dimensions to the end.
"""

from __future__ import annotations

from typing import NamedTuple

from tilefuse_nb.analysis.indices import shape_of, whole
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg import CopyOp
from tilefuse_nb.ir.dialects.packing import Layout, PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.shaped import element_count, kept_dimensions
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, ExpandShapeOp, ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.layout.pads import pad_to
from tilefuse_nb.passes.layout.relayouts import inverse, transposed
from tilefuse_nb.passes.rewriter import Rewriter, stem


class _Split(NamedTuple):
    """The shape between the two layouts: the plain order, with each tile right after its count."""

    places: list[int]  # where each of its dimensions stands in the packed tensor
    groups: tuple[tuple[int, ...], ...]  # its dimensions for each plain one

    @staticmethod
    def of(layout: Layout) -> _Split:
        places: list[int] = []
        groups, rank, tiled = [], len(layout.order), list(layout.tiles)
        for axis in range(rank):
            own = [layout.order.index(axis), *([rank + tiled.index(axis)] if axis in tiled else [])]
            groups.append(tuple(range(len(places), len(places) + len(own))))
            places += own
        return _Split(places, tuple(groups))


def _is_one_tile(layout: Layout) -> bool:
    """Whether packing only pads, and adds dimensions of size 1."""
    outer = layout.packed.type.shape[: len(layout.order)]
    return list(layout.tiles) == list(range(len(layout.tiles))) and set(outer) <= {1}


def _padded_source(rewriter: Rewriter, op: PackOp) -> Value:
    layout, packed = op.layout, shape_of(op.dest, rewriter.known)
    counts, tiles = layout.to_plain_order(packed), dict(zip(layout.tiles, packed[len(layout.order) :]))
    plain = shape_of(op.source, rewriter.known)
    sizes = [counts[axis] * tiles[axis] if axis in tiles else size for axis, size in enumerate(plain)]
    padding = op.padding_value or rewriter.constant(Number.of(0, op.source.type.element), "padding")
    return pad_to(rewriter, op.source, sizes, padding).result


def _insert_all(rewriter: Rewriter, tile: Value, dest: Value, kept: list[int]) -> Value:
    """The tile has only these dimensions of `dest`. The others have size 1."""
    box = rewriter.box_operands(whole(shape_of(dest, rewriter.known)))
    tile = rewriter.cast(tile, tile.type.with_shape(static_shape(box["sizes"])[axis] for axis in kept))
    return rewriter.make(InsertSliceOp(source=tile, dest=dest, **box), dest.type, f"{stem(tile)}_written")


def _extract(rewriter: Rewriter, tensor: Value, sizes: list[Index], kept: list[int]) -> Value:
    slice = ExtractSliceOp(source=tensor, **rewriter.box_operands(whole(sizes)))
    type = tensor.type.with_shape(static_shape(slice.sizes)[axis] for axis in kept)
    return rewriter.make(slice, type, f"{stem(tensor)}_tile")


def lower_pack(rewriter: Rewriter, op: PackOp, may_insert: bool) -> list[Op | None]:
    """Returns the pad, the expand_shape and the transpose. With `may_insert`, one tile needs only the first."""
    rewriter.before(op)
    padded, split, type = _padded_source(rewriter, op), _Split.of(op.layout), op.dest.type
    kept = kept_dimensions(type.shape, padded.type.shape)
    if may_insert and _is_one_tile(op.layout) and kept is not None:
        rewriter.replace(op, [_insert_all(rewriter, padded, op.dest, kept)], rename=True)
        return [padded.op, None, None]
    packed, shape = shape_of(op.dest, rewriter.known), [type.shape[place] for place in split.places]
    sizes = [
        rewriter.value(packed[place], "size") if size is None else size for place, size in zip(split.places, shape)
    ]
    flat = rewriter.cast(padded, type.with_shape(element_count([shape[n] for n in group]) for group in split.groups))
    expand = ExpandShapeOp(source=flat, reassociation=split.groups, output_shape=sizes)
    rewriter.make(expand, type.with_shape(shape), f"{stem(op.source)}_split")
    transpose = transposed(rewriter, expand.result, inverse(split.places), op.dest)
    rewriter.replace(op, transpose.results, rename=True)
    return [padded.op, expand, transpose]


def lower_unpack(rewriter: Rewriter, op: UnPackOp, may_extract: bool) -> list[Op | None]:
    """Returns the empty, the transpose, the collapse_shape and the slice. One tile may need only the last."""
    rewriter.before(op)
    layout, plain, rank = op.layout, shape_of(op.dest, rewriter.known), op.dest.type.rank
    if may_extract and _is_one_tile(layout) and len(layout.tiles) == rank:
        slice = _extract(rewriter, op.source, [*[1] * rank, *plain], list(range(rank, 2 * rank)))
        rewriter.replace(op, [slice], rename=True)
        return [None, None, None, slice.op]
    split = _Split.of(layout)
    transpose = transposed(rewriter, op.source, split.places)
    type = transpose.result.type
    collapse = CollapseShapeOp(source=transpose.result, reassociation=split.groups)
    flat = type.with_shape(element_count([type.shape[axis] for axis in group]) for group in split.groups)
    slice = rewriter.extract(rewriter.make(collapse, flat, f"{stem(op.source)}_joined"), whole(plain))
    copy = rewriter.make(CopyOp(ins=[slice], outs=[op.dest]), op.dest.type, "copy")
    rewriter.replace(op, [copy], rename=True)
    return [transpose.outs[0].op, transpose, collapse, slice.op]


# Patterns, for an op that has one tile along each tiled dimension: what tiling it by 1 leaves.


def _untiled(op: RelayoutOp) -> dict[int, int] | None:
    """For each plain dimension with no tile, its place in the packed tensor. None if there may be several tiles."""
    layout, shape = op.layout, op.layout.packed.type.shape
    places = {axis: place for place, axis in enumerate(layout.order)}
    is_single = all(shape[places[axis]] == 1 for axis in layout.tiles)
    return {axis: place for axis, place in places.items() if axis not in layout.tiles} if is_single else None


def decompose_pack(rewriter: Rewriter, op: Op) -> bool:
    """pack(x)   ->   insert(transpose(pad(x)))"""
    if not isinstance(op, PackOp) or (untiled := _untiled(op)) is None:
        return False
    moved = [place for (axis, place), plain in zip(untiled.items(), sorted(untiled)) if axis != plain]
    if any(op.dest.type.shape[place] != 1 for place in moved):  # MLIR leaves this one too
        return False
    rewriter.before(op)
    source = _padded_source(rewriter, op) if op.padding_value else op.source
    kept, packed = [*untiled.values(), *range(source.type.rank, op.dest.type.rank)], shape_of(op.dest, rewriter.known)
    empty = rewriter.empty([packed[place] for place in kept], source.type.element, f"{stem(op.result)}_empty")
    tile = transposed(rewriter, source, [*untiled, *op.layout.tiles], empty).result
    rewriter.replace(op, [_insert_all(rewriter, tile, op.dest, kept)], rename=True)
    return True


def decompose_unpack(rewriter: Rewriter, op: Op) -> bool:
    """unpack(x)   ->   insert(slice(transpose(slice(x))))"""
    if not isinstance(op, UnPackOp) or (untiled := _untiled(op)) is None:
        return False
    rewriter.before(op)
    rank, plain = op.dest.type.rank, shape_of(op.dest, rewriter.known)
    places = {axis: place for axis, place in untiled.items() if op.source.type.shape[place] != 1}
    places |= {axis: rank + n for n, axis in enumerate(op.layout.tiles)}
    tile = _extract(rewriter, op.source, shape_of(op.source, rewriter.known), list(places.values()))
    kept = sorted(places)
    tile = transposed(rewriter, tile, [list(places).index(axis) for axis in kept]).result
    tile = rewriter.extract(tile, whole([plain[axis] for axis in kept]))
    dest = rewriter.cast(
        op.dest, op.dest.type.with_shape(size if n in places else 1 for n, size in enumerate(op.dest.type.shape))
    )
    rewriter.replace(op, [_insert_all(rewriter, tile, dest, kept)], rename=True)
    return True
