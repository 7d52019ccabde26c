"""Where a tile-sized tensor or buffer belongs, in the whole one that never exists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilefuse_nb.analysis.indices import Span, expression
from tilefuse_nb.analysis.loop_levels import compute_ops, is_compute_op
from tilefuse_nb.analysis.operand_boxes import Access, Axis, Origins, count_movers, reach_of, view_of
from tilefuse_nb.costs.buffer_uses import users_of
from tilefuse_nb.costs.spaces import Spaces, own_accesses
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, is_linear
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.dialects.memref import AllocLike
from tilefuse_nb.ir.dialects.packing import UnPackOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceLike, PadOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import loop_of
from tilefuse_nb.ir.nodes import Op, Value

_PLACING_ROUNDS = 4


def _places_by_source(op: Op, accesses: Sequence[Access]) -> Iterator[tuple[int, Span]]:
    """For a tile that was padded, or unpacked in whole inner tiles, only the source says where the result lies."""
    if not isinstance(op, PadOp | UnPackOp) or len(accesses[0].axes) != op.source.type.rank:
        return
    source, result = accesses
    if isinstance(op, PadOp):
        for number, axis, low in zip(result.subscripts, source.axes, op.low):
            is_clamped = any(
                isinstance(atom, Call) and atom.function in ("min", "max") for atom in index.atoms(axis.tile_offset)
            )
            if expression(low) == 0 and not is_clamped:
                yield number, Span(axis.tile_offset, axis.tiled_extent)
    else:
        layout = op.layout
        for plain, (number, outer) in enumerate(zip(result.subscripts, layout.to_plain_order(source.axes))):
            tile = expression(layout.tiles.get(plain, 1))
            yield number, Span(outer.tile_offset * tile, outer.tiled_extent * tile)


def _is_scratch(buffer: Value, nest: Op) -> bool:
    return all(map(nest.encloses, users_of(buffer)))


def place_temporaries(outermost: Op, spaces: Spaces) -> Origins:
    """Place each tile-sized tensor of a nest in the tensor that it stands for, going by the ops that use it."""
    origins: Origins = {}

    def place(root: Value, number: int, axis: Axis, offset: Index, extent: Index) -> None:
        origin = offset - axis.tile_offset + seen.get((root, number), Span(0, 0)).offset
        loops = [loop for atom in index.variables(origin) if isinstance(atom, Value) and (loop := loop_of(atom))]
        # A buffer that each iteration fills anew may be made outside the loop.
        is_refilled = root.made_by(AllocTensorOp) or (root.made_by(AllocLike) and _is_scratch(root, outermost))
        inside = users.get(root, []) if is_refilled else [root.op] * bool(root.op)
        is_in_scope = inside and all(op and loop.encloses(op) for loop in loops for op in inside)
        if is_in_scope and count_movers(offset) > count_movers(axis.tile_offset):
            origins[root, number] = Span(origin, extent)

    nest = [user for user in outermost.walk() if isinstance(user, InsertSliceLike) or is_compute_op(user)]
    users: dict[Value, list[Op | None]] = {}
    for op in compute_ops(outermost):
        for access in own_accesses(op, {}):
            users.setdefault(access.root, []).append(op)
    for _ in range(_PLACING_ROUNDS):
        before = dict(origins)
        for user in reversed(nest):
            seen = dict(origins)
            if isinstance(user, InsertSliceLike):
                _, root, axes, kept = view_of(user.source, origins)
                _, _, outer, outer_kept = view_of(user.dest, origins)
                for number, dimension in zip(kept, user.kept_dimensions):
                    target, offset = outer[outer_kept[dimension]], expression(user.offsets[dimension])
                    if expression(user.strides[dimension]) == 1:
                        place(root, number, axes[number], target.tile_offset + offset, target.tiled_extent)
            else:
                _, _, accesses, space, _, _ = spaces.of(user, origins)
                for number, (offset, extent) in _places_by_source(user, accesses):
                    place(accesses[1].root, number, accesses[1].axes[number], offset, extent)
                offsets: dict[Atom, Index] = {Dim(loop): axis.tile_offset for loop, axis in enumerate(space)}
                for access in accesses:
                    for number, subscript in access.subscripts.items():
                        if is_linear(subscript):
                            offset = index.substitute(subscript - index.constant_of(subscript), offsets)
                            place(access.root, number, access.axes[number], offset, reach_of(subscript, space))
        if origins == before:
            break
    return origins
