"""Where the elements come from that the ops of tensor, memref and bufferization make, move and show."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb.checking.proof.sets import Unsupported, any_of, identity
from tilefuse_nb.checking.proof.tensors import (
    Computed,
    Piecewise,
    Subscripts,
    Tensor,
    View,
    constantly,
    everywhere,
    updated,
)
from tilefuse_nb.checking.proof.terms import Apply, Piece, Table
from tilefuse_nb.checking.proof.walk import Meaning, MemRef, Rules, Walk, undefined
from tilefuse_nb.interpreter.scalars import constant_array, dense_array
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects import bufferization, memref, shaped, tensor
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.index import Index, delinearized, linearized
from tilefuse_nb.ir.interfaces import ConstantLike, ViewLike
from tilefuse_nb.ir.nodes import Op, Value

RULES = Rules()


@RULES.of(tensor.EmptyLike)
def _empty(walk: Walk, op: tensor.EmptyLike) -> list[Meaning]:
    copy = op.copy if isinstance(op, bufferization.AllocTensorOp) else None
    return [walk.tensor(copy) if copy else undefined(walk.result_sizes(op))]


@RULES.of(tensor.SplatOp)
def _splat(walk: Walk, op: tensor.SplatOp) -> list[Meaning]:
    return [everywhere(walk.tensor(op.value), walk.result_sizes(op))]


@RULES.of(shaped.DimLike)
def _dim(walk: Walk, op: shaped.DimLike) -> list[Meaning]:
    if (axis := walk.index(op.index)) not in range(op.source.type.rank) or not isinstance(axis, int):
        raise Unsupported("the dimension is not a constant")
    return [walk.shape(op.source)[axis]]


@RULES.of(shaped.RankLike)
def _rank(walk: Walk, op: shaped.RankLike) -> list[Meaning]:
    return [op.source.type.rank]


# Views


def _expect_true_layout(op: memref.MemRefView) -> None:
    """The prover follows subscripts, and a kernel the strides and the offset that a type states."""
    was, now = memref.memref_of(op.viewed), memref.memref_of(op.result)
    if was.layout or now.layout or isinstance(op, memref.SubViewOp):
        known = op.viewed_type(now.shape)
        strides = [(old, new) for old, new, size in zip(known.strides, now.strides, now.shape) if size != 1]
        rules_out_gaps = not now.layout and None in now.strides
        if rules_out_gaps or any(
            old is None and new is not None for old, new in [*strides, (known.offset, now.offset)]
        ):
            raise Unsupported("the new type says more of the layout than the old one")


def _viewed(walk: Walk, op: ViewLike, sizes: Sequence[Index], subscripts: Subscripts) -> list[Meaning]:
    source = walk.values[op.viewed]
    if isinstance(source, MemRef):
        assert isinstance(op, memref.MemRefView)
        _expect_true_layout(op)
        return [MemRef(source.buffer, sizes, lambda at: source.subscripts(subscripts(at)))]
    return [View(sizes, walk.tensor(op.viewed), subscripts)]


@RULES.of(shaped.CastLike)
def _cast(walk: Walk, op: shaped.CastLike) -> list[Meaning]:
    source, result = op.source.type, op.result.type
    if not (source.is_ranked and result.is_ranked):
        raise Unsupported("a rank is unknown")
    sizes = walk.result_sizes(op)
    viewed = _viewed(walk, op, sizes, list)
    return [walk.values[op.source]] if sizes == walk.shape(op.source) else viewed


def slice_of(walk: Walk, op: shaped.SliceOp) -> tuple[list[Index], Subscripts]:
    """Its tile's sizes, and where each of the tile's elements lies. An empty slice is in bounds wherever it is."""
    (offsets, sizes, strides), kept = map(walk.indices, (op.offsets, op.sizes, op.strides)), op.kept_dimensions
    at_least_zero = walk.sets.at_least_zero
    walk.require("bounds", op, "has a negative size", *map(at_least_zero, sizes))
    nonempty = walk.scope.where(*(at_least_zero(size - 1) for size in sizes))
    for corner in (offsets, [first + (size - 1) * stride for first, size, stride in zip(offsets, sizes, strides)]):
        walk.require_within(op, nonempty, corner, op.whole)
    if not isinstance(op, tensor.ExtractSliceOp):
        moving = (any_of(map(at_least_zero, (step - 1, -step - 1, 1 - size))) for size, step in zip(sizes, strides))
        walk.require("limit", op, "may have a stride of 0", *moving)

    def place(at: Sequence[Index]) -> list[Index]:
        steps = dict(zip(kept, at))
        return [first + steps.get(axis, 0) * stride for axis, (first, stride) in enumerate(zip(offsets, strides))]

    return [sizes[axis] for axis in kept], place


@RULES.of(shaped.ExtractSliceLike)
def _extract_slice(walk: Walk, op: shaped.ExtractSliceLike) -> list[Meaning]:
    return _viewed(walk, op, *slice_of(walk, op))


def inserted(walk: Walk, op: tensor.InsertSliceLike, dest: Tensor) -> Tensor:
    sizes, place = slice_of(walk, op)
    walk.require_equal(op, walk.shape(op.source), sizes)
    return updated(walk.scope, dest, place, View(sizes, walk.tensor(op.source), list))


@RULES.of(tensor.InsertSliceOp)
def _insert_slice(walk: Walk, op: tensor.InsertSliceOp) -> list[Meaning]:
    return [inserted(walk, op, walk.tensor(op.dest))]


@RULES.of(shaped.ExpandShapeLike)
def _expand(walk: Walk, op: shaped.ExpandShapeLike) -> list[Meaning]:
    sizes, groups = walk.result_sizes(op), op.reassociation
    return _viewed(walk, op, sizes, lambda at: [linearized([at[n] for n in g], [sizes[n] for n in g]) for g in groups])


@RULES.of(shaped.CollapseShapeLike)
def _collapse(walk: Walk, op: shaped.CollapseShapeLike) -> list[Meaning]:
    old = walk.shape(op.source)
    if op.source.type.is_memref and (type := memref.memref_of(op.source)).layout:
        wide = ([axis for axis in group if type.shape[axis] != 1] for group in op.reassociation)
        if any(type.strides[a] is None or (a != g[0] and type.shape[a] is None) for g in wide if g[1:] for a in g):
            raise Unsupported("the type does not say whether the dimensions have gaps between them")

    def subscripts(at: Sequence[Index]) -> list[Index]:
        parts = (delinearized(each, [old[axis] for axis in group]) for each, group in zip(at, op.reassociation))
        return [subscript for part in parts for subscript in part] or [0] * len(old)

    return _viewed(walk, op, walk.result_sizes(op), subscripts)


@RULES.of(tensor.ReshapeOp)
def _reshape(walk: Walk, op: tensor.ReshapeOp) -> list[Meaning]:
    old, sizes = walk.shape(op.source), [size or 0 for size in op.result.type.shape]
    shape = op.shape.made_by(ConstantLike)
    if not shape or np.broadcast_to(constant_array(shape), len(sizes)).tolist() != list(op.result.type.shape):
        raise Unsupported("the new shape is not the constant that its type says")
    walk.require_equal(op, [index.product(old)], [index.product(sizes)])
    return _viewed(walk, op, sizes, lambda at: delinearized(linearized(at, sizes), old))


@RULES.of(memref.MemRefTransposeOp)
def _transpose(walk: Walk, op: memref.MemRefTransposeOp) -> list[Meaning]:
    order = dims_in(*op.permutation.results)
    return _viewed(walk, op, walk.result_sizes(op), lambda at: [at[order.index(n)] for n in range(len(order))])


# Elements


@RULES.of(tensor.ExtractOp, memref.LoadOp)
def _extract(walk: Walk, op: Op) -> list[Meaning]:
    source, *subscripts = op.operands
    table, scope = walk.tensor(source), walk.scope
    if walk.is_affine(*subscripts):
        at = walk.indices(subscripts)
        walk.require_within(op, scope, at, source)
        walk.note(walk.values[source], scope, at)
        return [View((), table, constantly(at))]
    whole, walk.has_exact_accesses = Table(scope.instances, walk.read(source).at(*scope.over(table.sizes))), False
    operands = [*map(walk.scalar, subscripts), [Piece(whole, identity(scope.instances))]]
    node = Apply(("gather", len(subscripts)), None, 0, frozenset(), scope, operands)
    walk.traps.append((op, node))
    return [Computed((), node, scope.depth)]


@RULES.of(tensor.InsertOp)
def _insert(walk: Walk, op: tensor.InsertOp) -> list[Meaning]:
    at = walk.indices(op.indices)
    walk.require_within(op, walk.scope, at, op.dest)
    return [updated(walk.scope, walk.tensor(op.dest), constantly(at), walk.tensor(op.value))]


def _at_offsets(walk: Walk, dest: Tensor, offsets: Sequence[Index], tile: Tensor) -> Tensor:
    return updated(walk.scope, dest, lambda at: [a + b for a, b in zip(at, offsets)], tile)


@RULES.of(tensor.FromElementsOp)
def _from_elements(walk: Walk, op: tensor.FromElementsOp) -> list[Meaning]:
    sizes = [size or 0 for size in op.result.type.shape]
    result = undefined(sizes)
    for at, element in zip(np.ndindex(*sizes), op.elements):
        result = _at_offsets(walk, result, at, everywhere(walk.tensor(element), [1] * len(sizes)))
    return [result]


@RULES.of(tensor.ConcatOp)
def _concat(walk: Walk, op: tensor.ConcatOp) -> list[Meaning]:
    result = undefined(walk.result_sizes(op))
    offsets: list[Index] = [0] * len(result.sizes)
    for part in map(walk.tensor, op.inputs):
        result = _at_offsets(walk, result, list(offsets), part)
        offsets[op.dim] += part.sizes[op.dim]
    return [result]


def _generated(walk: Walk, op: Op, sizes: Sequence[Index]) -> Tensor:
    outer = walk.scope
    inner, at = outer.over(sizes)
    (element,) = walk.run_body(op.body, at, inner)
    walk.scope = inner
    pieces = walk.as_tensor(element).at(inner, ())
    walk.scope = outer
    return Piecewise(sizes, outer.depth, pieces)


@RULES.of(tensor.GenerateOp)
def _generate(walk: Walk, op: tensor.GenerateOp) -> list[Meaning]:
    return [_generated(walk, op, walk.result_sizes(op))]


@RULES.of(tensor.PadOp)
def _pad(walk: Walk, op: tensor.PadOp) -> list[Meaning]:
    low = walk.indices(op.low)
    walk.require("shape", op, "has a negative padding", *map(walk.sets.at_least_zero, low + walk.indices(op.high)))
    sizes, known, traps = walk.result_sizes(op), len(walk.obligations), len(walk.traps)
    padding = _generated(walk, op, sizes)  # as if it ran for the source's elements too
    if op.body.first is not op.body.last:
        walk.overestimated_since(known)
    if walk.is_first:
        del walk.traps[traps:]
    return [_at_offsets(walk, padding, low, walk.read(op.source))]


@RULES.of(PackOp, UnPackOp)
def _relayout(walk: Walk, op: RelayoutOp) -> list[Meaning]:
    layout, source, sizes = op.layout, walk.tensor(op.source), walk.shape(op.dest)
    tiles = {axis: walk.index(tile) for axis, tile in layout.tiles.items()}
    walk.require(
        "shape", op, "has a tile that is not positive", *(walk.sets.at_least_zero(n - 1) for n in tiles.values())
    )
    constraints = list(op.size_constraints(walk))
    walk.require_equal(op, [slack for slack, is_equation in constraints if is_equation], [0] * len(constraints))
    walk.require(
        "shape", op, "has too few tiles", *(walk.sets.at_least_zero(s) for s, equal in constraints if not equal)
    )

    def packed(at: Sequence[Index]) -> list[Index]:
        outer = [index.floordiv(each, tiles.get(axis, 1)) for axis, each in enumerate(at)]
        return layout.to_packed_order(outer) + [index.mod(at[axis], tile) for axis, tile in tiles.items()]

    def plain(at: Sequence[Index]) -> list[Index]:
        inner = dict(zip(tiles, at[len(layout.order) :]))
        return [each * tiles.get(axis, 1) + inner.get(axis, 0) for axis, each in enumerate(layout.to_plain_order(at))]

    if isinstance(op, PackOp) and op.padding_value:
        room = [count * tiles.get(axis, 1) for axis, count in enumerate(layout.to_plain_order(sizes))]
        source = updated(walk.scope, everywhere(walk.tensor(op.padding_value), room), list, source)
    return [View(sizes, source, plain if isinstance(op, PackOp) else packed)]


# Buffers


@RULES.of(memref.AllocLike)
def _alloc(walk: Walk, op: memref.AllocLike) -> list[Meaning]:
    _expect_plain(op.result)
    return [walk.allocate(op.result, undefined(walk.result_sizes(op)))]


def _expect_plain(buffer: Value) -> None:
    """A layout of its own may put two elements at one address."""
    type, reach = memref.memref_of(buffer), 1
    known = ((abs(stride), size or 2**63) for stride, size in zip(type.strides, type.shape) if stride is not None)
    for stride, size in sorted(known) if type.layout else ():
        if size != 1 and stride < reach:
            raise Unsupported(f"the layout of {buffer} may repeat elements")
        reach = reach if size == 1 else stride * size


@RULES.of(memref.DeallocOp)
def _dealloc(walk: Walk, op: memref.DeallocOp) -> list[Meaning]:
    buffer = walk.memref(op.memref).buffer
    if not buffer.origin.made_by(memref.AllocOp) or buffer.origin.block is not op.block or buffer not in walk.memory:
        raise Unsupported(f"{buffer.origin} may be freed twice, or not be memref.alloc's")
    del walk.memory[buffer]
    return []


@RULES.of(memref.GetGlobalOp)
def _global(walk: Walk, op: memref.GetGlobalOp) -> list[Meaning]:
    value, sizes = op.definition.initial_value, [size or 0 for size in op.result.type.shape]
    if not op.definition.constant or not isinstance(value, Dense):
        raise Unsupported("the global may change between calls")
    leaf = walk.constants.leaf(dense_array(value, value.type), value.type)
    contents = Computed(sizes, leaf) if leaf.elements.ndim else everywhere(Computed((), leaf), sizes)
    return [walk.allocate(op.result, contents, is_writable=False)]


@RULES.of(bufferization.ToBufferOp, bufferization.CloneOp)
def _to_buffer(walk: Walk, op: Op) -> list[Meaning]:
    _expect_plain(op.result)
    is_read_only = isinstance(op, bufferization.ToBufferOp) and op.read_only
    return [walk.allocate(op.result, walk.read(op.operands[0]), not is_read_only)]


@RULES.of(bufferization.ToTensorOp)
def _to_tensor(walk: Walk, op: bufferization.ToTensorOp) -> list[Meaning]:
    return [walk.read(op.source)]


@RULES.of(memref.StoreOp)
def _store(walk: Walk, op: memref.StoreOp) -> list[Meaning]:
    at, view = walk.indices(op.indices), walk.memref(op.memref)
    walk.require_within(op, walk.scope, at, op.memref)
    walk.write(MemRef(view.buffer, (), lambda _: view.subscripts(at)), walk.tensor(op.value))
    return []


def require_in_step(
    walk: Walk, op: Op, domain: Sequence[Index], read: tuple[Value, Subscripts], written: tuple[Value, Subscripts]
) -> None:
    """Where an op's operands share a buffer, no iteration may read an element that another writes."""
    source, target = walk.values[read[0]], walk.memref(written[0])
    if isinstance(source, MemRef) and source.buffer is target.buffer:
        inner, mine = walk.scope.over(domain)
        both, theirs = inner.over(domain)
        shared = walk.sets.all_equal(source.subscripts(read[1](mine)), target.subscripts(written[1](theirs)))
        message = f"overwrites through {written[0]} what it reads through {read[0]}"
        walk.require("race", op, message, walk.sets.all_equal(mine, theirs), scope=both.where(shared))


@RULES.of(memref.MemRefCopyOp, bufferization.MaterializeInDestinationOp)
def _copy(walk: Walk, op: Op) -> list[Meaning]:
    source, target = op.operands
    walk.require_equal(op, walk.shape(source), walk.shape(target))
    if op.results:
        return [walk.tensor(source)]
    require_in_step(walk, op, walk.shape(target), (source, list), (target, list))
    walk.write(walk.memref(target), walk.read(source))
    return []
