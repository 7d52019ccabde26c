"""A transfer on a memref as loops: over its rows, or over the elements of a row that is not contiguous.

A row of a vector has no address, so a loop cannot pick one. The rows go through a small buffer instead.

v = read 4x8   ->   for i in 4 { buffer[i] = read 8 };  v = [buffer[0], buffer[1], buffer[2], buffer[3]]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import expression, size_of
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, LoadOp, StoreOp
from tilefuse_nb.ir.dialects.scalar import AndIOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp, YieldOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, memref_type
from tilefuse_nb.passes.rewriter import Pattern, set_yielded
from tilefuse_nb.passes.vectorization.builder import Place, VectorBuilder, lanes_of, pattern, positions_in
from tilefuse_nb.passes.vectorization.lower_transfers import has_contiguous_rows

_Position = Sequence[OpFoldResult]


def transfer_to_scf(max_rank: int, full_unroll: bool) -> Pattern:
    @pattern(TransferOp)
    def lower(builder: VectorBuilder, op: TransferOp) -> Sequence[Value] | None:
        rank = op.vector.type.rank
        if not op.base.type.is_memref or builder.masks_by_region:
            return None
        if rank > max(max_rank, 1):
            return _by_rows(builder, op, rank - max(max_rank, 1), full_unroll)
        if rank == max_rank == 1 and not (Place.of(op).is_minor_identity and has_contiguous_rows(op.base)):
            return _by_elements(builder, op)
        return None

    return lower


def _fill(builder: VectorBuilder, op: Op, block: Block, build: Callable[[], Sequence[Value]]) -> None:
    point = builder.rewriter.point
    op.add_region(block)
    builder.rewriter.before(block.insert(YieldOp()))
    set_yielded(block, build())
    builder.rewriter.before(point)


def _for(
    builder: VectorBuilder, trips: int, inits: Sequence[Value], build: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    """`build` gets the induction variable and the iter_args."""
    lower, upper, step = map(builder.index, (0, trips, 1))
    types = [init.type for init in inits]
    loop = builder.insert(ForOp(lower=[lower], upper=[upper], step=[step], inits=inits), types, "lanes")
    body = Block([(INDEX, builder.rewriter.fresh("i")), *((type, builder.rewriter.fresh("lanes")) for type in types)])
    _fill(builder, loop, body, lambda: build(body.arguments))
    return loop.results


def _if(
    builder: VectorBuilder,
    conditions: Sequence[Value],
    build: Callable[[], Sequence[Value]],
    otherwise: Sequence[Value],
) -> Sequence[Value]:
    if not conditions:
        return build()
    condition, *others = conditions
    for other in others:
        condition = builder.elementwise(AndIOp, condition, other)
    branch = builder.insert(IfOp(condition=condition), [value.type for value in otherwise], "guarded")
    _fill(builder, branch, Block(), build)
    if otherwise:
        _fill(builder, branch, Block(), lambda: otherwise)
    return branch.results


def _part_at(builder: VectorBuilder, place: Place, position: _Position) -> tuple[Place, list[Value]]:
    """Where a part of the vector lies, with no mask, and the conditions for it to be in bounds."""
    indices, conditions = list(place.indices), []
    for axis, is_inside, at in zip(place.axes, place.in_bounds, position):
        if axis >= 0:
            start, size = expression(indices[axis], builder.rewriter.known) + expression(at), size_of(place.base, axis)
            indices[axis] = builder.index(start)
            if not is_inside and not at_most(start + 1, size):
                conditions.append(builder.is_less(indices[axis], builder.index(size)))
    return Place(place.base, indices, place.axes[len(position) :], place.in_bounds[len(position) :]), conditions


def _by_elements(builder: VectorBuilder, op: TransferOp) -> list[Value]:
    place, (lanes,) = Place.of(op), lanes_of(op.vector)

    def move(arguments: list[Value]) -> Sequence[Value]:
        lane, *carried = arguments
        element, conditions = _part_at(builder, place, [lane])
        if place.mask:
            conditions.append(builder.extract(place.mask, [lane if place.axes[0] >= 0 else 0]))

        def load() -> list[Value]:
            loaded = builder.make(LoadOp(memref=op.base, indices=element.indices), op.base.type.element, "element")
            return [builder.insert_at(loaded, carried[0], [lane])]

        def store() -> list[Value]:
            value = builder.extract(op.vector, [lane])
            return builder.insert(StoreOp(value=value, memref=op.base, indices=element.indices), [], "").results

        return _if(builder, conditions, load if carried else store, carried)

    return _for(
        builder, lanes, [builder.broadcast(op.padding, [lanes])] if isinstance(op, TransferReadOp) else [], move
    )


class _Rows:
    """A vector's rows in a buffer, where a loop can reach them."""

    def __init__(self, builder: VectorBuilder, like: Value, rank: int) -> None:
        self.builder, self.row_shape = builder, lanes_of(like)[rank:]
        point = builder.rewriter.point
        threads = (op for op in point.ancestors() if isinstance(op, FuncOp | LoopLike) and not isinstance(op, ForOp))
        builder.rewriter.before(point.ancestor_in(next(threads).body) or point)
        self.buffer = builder.make(AllocaOp(), memref_type(like.type.shape, like.type.element), "rows")
        builder.rewriter.before(point)

    @staticmethod
    def of(builder: VectorBuilder, value: Value, rank: int) -> _Rows:
        rows = _Rows(builder, value, rank)
        for position in positions_in(lanes_of(value)[:rank]):
            rows.put(position, builder.extract(value, position))
        return rows

    def _place(self, position: _Position) -> Place:
        return _part_at(self.builder, self.builder.start_of(self.buffer), position)[0]

    def get(self, position: _Position) -> Value:
        return self.builder.read(self._place(position), self.row_shape)

    def put(self, position: _Position, row: Value) -> None:
        self.builder.write(row, self._place(position))


def _row_picker(builder: VectorBuilder, value: Value, rank: int, is_unrolled: bool) -> Callable[[_Position], Value]:
    if is_unrolled or not rank:
        return lambda position: builder.extract(value, position)
    return _Rows.of(builder, value, rank).get


def _mask_picker(
    builder: VectorBuilder, place: Place, rank: int, is_unrolled: bool
) -> Callable[[_Position], Value | None]:
    """A mask is in the base's order of dimensions, and lacks those that are broadcast."""
    if not place.mask:
        return lambda position: None
    outer, inner = ([axis for axis in axes if axis >= 0] for axes in (place.axes[:rank], sorted(place.axes[rank:])))
    mask = builder.transpose(place.mask, list(map(sorted(outer + inner).index, outer + inner)))
    mask = mask if inner else builder.shape_cast(mask, [*lanes_of(mask)[: len(outer)], 1])
    pick = _row_picker(builder, mask, len(outer), is_unrolled)
    return lambda position: pick([at for at, axis in zip(position, place.axes) if axis >= 0])


def _by_rows(builder: VectorBuilder, op: TransferOp, rank: int, full_unroll: bool) -> list[Value]:
    """A row is what is left of the vector at a position in its first `rank` dimensions."""
    place, shape = Place.of(op), lanes_of(op.vector)
    is_unrolled = full_unroll or math.prod(shape[:rank]) == 1
    mask_at = _mask_picker(builder, place, rank, is_unrolled)

    def each_row(move: Callable[[_Position], object], position: _Position = ()) -> list[Value]:
        if is_unrolled:
            for at in positions_in(shape[:rank]):
                move(at)
        elif len(position) == rank:
            move(position)
        else:
            _for(builder, shape[len(position)], [], lambda counter: each_row(move, [*position, *counter]))
        return []

    def read_row(position: _Position) -> Value:
        assert isinstance(op, TransferReadOp)
        row, conditions = _part_at(builder, place, position)
        row, padding = row._replace(mask=mask_at(position)), op.padding
        outside = [builder.broadcast(padding, shape[rank:])] if conditions else []
        return _if(builder, conditions, lambda: [builder.read(row, shape[rank:], padding)], outside)[0]

    def write_row(position: _Position) -> None:
        row, conditions = _part_at(builder, place, position)
        _if(
            builder,
            conditions,
            lambda: builder.write(row_at(position), row._replace(mask=mask_at(position))).results,
            [],
        )

    if not isinstance(op, TransferReadOp):
        row_at = _row_picker(builder, op.vector, rank, is_unrolled)
        return each_row(write_row)
    if is_unrolled:
        return [builder.assemble(op.result.type, rank, read_row)]
    rows = _Rows(builder, op.result, rank)
    each_row(lambda position: rows.put(position, read_row(position)))
    return [builder.assemble(op.result.type, rank, rows.get)]
