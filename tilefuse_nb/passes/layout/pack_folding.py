"""Patterns in which a linalg.pack or a linalg.unpack takes over its neighbour's work, or turns out to have none."""

from __future__ import annotations

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.indices import box_of, expression, has_unit_strides, shape_of
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractSliceOp, PadOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import Shape, shapes_agree, static_shape
from tilefuse_nb.passes.layout.pads import best_known, constant_padding, outside_pad
from tilefuse_nb.passes.layout.relayouts import Tiling, inverse, make_pack, make_unpack
from tilefuse_nb.passes.rewriter import Pattern, Rewriter, stem


def fold_into_empty(rewriter: Rewriter, op: Op) -> bool:
    """Moving undefined elements changes nothing. Padding is defined, so it stays."""
    if isinstance(op, RelayoutOp) and op.source.made_by(EmptyOp) and not (isinstance(op, PackOp) and op.padding_value):
        rewriter.replace(op, [op.dest])
    return not op.parent


def _pads_with(op: PackOp, value: Value) -> bool:
    """Whether all its padding, if it has any, is this value. -0.0 is not 0.0."""
    if not op.padding_value or op.padding_value is value:
        return True
    number = constant_value(value) if value.type == op.padding_value.type else None
    return number is not None and repr(number) == repr(constant_value(op.padding_value))


def _needs_every_tile(op: RelayoutOp, smaller: Value) -> bool:
    """Whether the packed tensor is also that of this part of the plain one. No tile may be padding alone."""
    tiling, part = Tiling.of(op), shape_of(smaller)
    packed, plain = shape_of(op.layout.packed), shape_of(op.layout.plain)
    return all(
        equal(count, wanted) if axis in tiling.tiles else equal(part[axis], plain[axis])
        for axis, count, wanted in zip(tiling.order, packed, tiling.packed_shape(part))
    )


def fold_pad_into_pack(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, PackOp) or not (pad := op.source.made_by(PadOp)) or pad.nofold:
        return False
    padding = constant_padding(pad)
    if not padding or any(expression(low) != 0 for low in pad.low):
        return False
    if not _pads_with(op, padding) or not _needs_every_tile(op, pad.source):
        return False
    rewriter.before(op)
    op.source, op.padding_value = pad.source, outside_pad(rewriter, pad, padding)
    return True


def fold_slice_into_unpack(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, ExtractSliceOp) or not (unpack := op.source.made_by(UnPackOp)):
        return False
    is_corner = has_unit_strides(op) and all(span.offset == 0 for span in box_of(op))
    if not is_corner or op.result.type.rank != op.source.type.rank or not _needs_every_tile(unpack, op.result):
        return False
    return _replace_by_unpack(rewriter, op, unpack.source, Tiling.of(unpack))


def _replace_by_unpack(rewriter: Rewriter, op: Op, source: Value, tiling: Tiling) -> bool:
    rewriter.before(op)
    dest = rewriter.empty(shape_of(op.result, rewriter.known), source.type.element, f"{stem(op.result)}_empty")
    rewriter.replace(op, make_unpack(rewriter, source, tiling, dest).results, rename=True)
    return True


def _replace_by_pack(rewriter: Rewriter, op: Op, source: Value, tiling: Tiling, padding: Value | None) -> bool:
    rewriter.before(op)
    rewriter.replace(op, make_pack(rewriter, source, tiling, padding).results, rename=True)
    return True


def _permutation_of(op: Op | None) -> list[int] | None:
    """If the op only transposes a tensor: the dimension of its input for each of its result's."""
    if not isinstance(op, LinalgOp) or len(op.ins) != 1 or len(op.results) != 1:
        return None
    (read, written), _, body = op.structure
    moves = body.yielded == body.arguments[:1] and body.first is body.last
    if not moves or read == written or not read.is_permutation or not written.is_permutation:
        return None
    return [read.positions.index(loop) for loop in written.positions]


def fold_transpose_before(rewriter: Rewriter, op: Op) -> bool:
    """pack(transpose(x)) is a pack of x in another layout. Likewise an unpack."""
    if not isinstance(op, RelayoutOp) or not (transpose := op.source.op) or not (order := _permutation_of(transpose)):
        return False
    source, tiling = transpose.operands[0], Tiling.of(op)
    if isinstance(op, PackOp):
        return _replace_by_pack(rewriter, op, source, tiling.with_plain_renumbered(order), op.padding_value)
    earlier = tiling.with_packed_transposed(inverse(order))
    return earlier is not None and _replace_by_unpack(rewriter, op, source, earlier)


def fold_transpose_after(rewriter: Rewriter, op: Op) -> bool:
    """transpose(pack(x)) is a pack of x in another layout. Likewise an unpack."""
    if not (order := _permutation_of(op)) or not (relayout := op.operands[0].made_by(RelayoutOp)):
        return False
    source, tiling = relayout.source, Tiling.of(relayout)
    if not isinstance(relayout, PackOp):
        return _replace_by_unpack(rewriter, op, source, tiling.with_plain_renumbered(inverse(order)))
    later = tiling.with_packed_transposed(order)
    return later is not None and _replace_by_pack(rewriter, op, source, later, relayout.padding_value)


def fold_round_trip(rewriter: Rewriter, op: Op) -> bool:
    """unpack(pack(x)) is x. So is pack(unpack(x)), unless it pads where x held other values."""
    if not isinstance(op, RelayoutOp) or not (earlier := op.source.made_by(RelayoutOp)) or type(earlier) is type(op):
        return False
    pads = isinstance(op, PackOp) and op.padding_value
    is_whole = isinstance(op, PackOp) or all(map(equal, shape_of(earlier.source), shape_of(op.dest)))
    if not pads and is_whole and Tiling.of(op).is_same(Tiling.of(earlier)):
        rewriter.replace(op, [earlier.source])
    return not op.parent


def fold_pack_of_fill(rewriter: Rewriter, op: Op) -> bool:
    if not isinstance(op, PackOp) or not (fill := op.source.made_by(FillOp)) or not _pads_with(op, fill.ins[0]):
        return False
    rewriter.before(op)
    rewriter.replace(op, [rewriter.make(FillOp(ins=fill.ins, outs=[op.dest]), op.dest.type, "filled")], rename=True)
    return True


def make_relayout_static(rewriter: Rewriter, op: Op) -> bool:
    """Constant tiles, and sizes that a cast hid or that the other tensor settles, become part of the types."""
    if not isinstance(op, RelayoutOp):
        return False
    layout = op.layout
    tiles = {axis: int(constant_value(tile) or 0) or tile for axis, tile in layout.tiles.items()}
    tiling, sizes = Tiling(list(layout.order), tiles), shape_of(layout.plain)
    wanted, known = static_shape(tiling.packed_shape(sizes)), static_shape(shape_of(layout.packed))
    packed = best_known(wanted, known)
    untiled: Shape = tuple(None if n in tiles else size for n, size in enumerate(layout.to_plain_order(packed)))
    plain = best_known(static_shape(sizes), untiled)
    if (tiles, plain, packed) == (layout.tiles, layout.plain.type.shape, layout.packed.type.shape):
        return False
    is_cut = any(size and isinstance(tile := tiles.get(n), int) and size % tile for n, size in enumerate(plain))
    inner_fits = packed[len(plain) :] == static_shape(list(tiles.values()))
    if not shapes_agree(wanted, known) or not inner_fits or (is_cut and not op.may_be_ragged):
        return False
    rewriter.before(op)
    shapes = (plain, packed) if isinstance(op, PackOp) else (packed, plain)
    op.source, op.dest = (rewriter.cast(v, v.type.with_shape(shape)) for v, shape in zip((op.source, op.dest), shapes))
    op.inner_tiles = list(tiles.values())
    rewriter.retype(op.result, op.dest.type)
    return True


INTO_PACK_AND_UNPACK: list[Pattern] = [
    fold_pad_into_pack,
    fold_slice_into_unpack,
    fold_transpose_before,
    fold_transpose_after,
]
CANONICALIZATION = [fold_round_trip, fold_pack_of_fill, make_relayout_static]
