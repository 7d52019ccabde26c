"""Where each operand of a compute op lies in a whole tensor, as expressions over the loops around the op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Span, expression, init_of, shape_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.registers import unmasked
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dim, is_linear, sole_dim, subscript_range
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp, BarrierYieldOp
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.packing import PackOp
from tilefuse_nb.ir.dialects.scf import IfOp, YieldOp
from tilefuse_nb.ir.dialects.shaped import CastLike, ExtractSliceLike, SliceOp
from tilefuse_nb.ir.dialects.tensor import (
    CastOp,
    EmptyLike,
    EmptyOp,
    ExtractSliceOp,
    InsertSliceLike,
    InsertSliceOp,
    ParallelInsertSliceOp,
)
from tilefuse_nb.ir.dialects.vector import MaskOp, VectorYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Effect, MemoryEffects, SameShape, destination_of, loop_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp


class Axis(NamedTuple):
    """The part of one dimension of a whole tensor that a value holds."""

    offset: Index
    size: Index
    stride: Index
    extent: Index  # of the whole tensor
    # The same offset and extent, leaving out slices taken before any loop: those are no part of the tiling.
    tile_offset: Index
    tiled_extent: Index

    def part(self, offset: Index, size: Index, stride: Index, is_in_loop: bool) -> Axis:
        tiled: tuple[Index, Index] = (0, size)
        if is_in_loop:
            step = stride if isinstance(stride, int) and stride > 0 else 1
            tiled = (self.tile_offset + offset) // step, index.ceildiv(self.tiled_extent, step)
        return Axis(self.offset + offset * self.stride, size, self.stride * stride, self.extent, *tiled)


class Access(NamedTuple):
    tensor: Value  # the value that the user knows the whole tensor by
    role: str  # "reads", "writes", or "updates" for both
    value: Value  # the op's own operand or result
    root: Value  # where the chain of slices begins
    axes: list[Axis]  # one for each dimension of the root
    subscripts: dict[int, Index]  # how the op's loops index those dimensions, where it has a map
    is_moved: bool = False  # a result's tile, which its insert may put elsewhere than it was cut from
    by: tuple[Op, ...] = ()  # for an op on registers: the load that moves it, the store, or both
    kept: Sequence[int] = ()  # and the root's dimensions that they index


def assembled(tile: Value) -> Value:
    """The tensor that a result ends up in, once its loops have put the tiles together."""
    for user in tile.users:
        if isinstance(user, ParallelInsertSliceOp) and user.source is tile:
            loop = loops_around(user)[-1]
            return assembled(loop.results[loop.iter_args.index(user.dest)])
        if isinstance(user, InsertSliceOp) and user.source is tile and loops_around(user):
            return assembled(user.result)
        if isinstance(user, CastOp) and len(tile.users) == 1:
            return assembled(user.result)
        if isinstance(user, YieldOp | BarrierYieldOp | VectorYieldOp) and user.parent_op:
            return assembled(user.parent_op.results[user.operands.index(tile)])
    return tile


def iteration_space(op: Op) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The name and the kind of each of the op's own loops."""
    if isinstance(op, LinalgOp):
        structure = op.structure
        return structure.loop_names, structure.iterators
    loops = range((op.source if isinstance(op, PackOp) else outputs_of(op)[0]).type.rank)
    reduced = op.dimension if isinstance(op, SoftmaxOp) else None
    return tuple(f"d{n}" for n in loops), tuple("reduction" if n == reduced else "parallel" for n in loops)


def outputs_of(op: Op) -> list[Value]:
    """Its results, or else the buffers that it writes."""
    effects = op.effects() if isinstance(op, MemoryEffects) and not op.results else ()
    return op.results or [buffer for effect, buffer in effects if effect is Effect.WRITE and buffer]


def _operands(op: Op) -> list[tuple[Value, Sequence[Index]]]:
    """The tensors read and then the outputs, with subscripts for as many leading dimensions as have them."""
    if isinstance(op, LinalgOp):
        pairs = zip([*op.ins, *outputs_of(op)], op.structure.maps)
        return [(value, map.results) for value, map in pairs if value.type.is_shaped]
    identity = [dim(n) for n, _ in enumerate(iteration_space(op)[0])]
    return [(op.operands[0], identity if isinstance(op, SameShape) else ()), (outputs_of(op)[0], identity)]


def reach_of(subscript: Index, loops: Sequence[Axis]) -> Index:
    """The extent that a subscript needs for all the tiles together."""
    return subscript_range(subscript, [axis.tiled_extent for axis in loops])[1] + 1


Origins = dict[tuple[Value, int], Span]  # where a temporary's dimension begins in a larger one, and that one's extent


def _outside_branch(tensor: Value) -> Value:
    """The result of the scf.if that yields this tensor, or else itself. A tiled pad stands in such a branch."""
    value = tensor
    while len(value.users) == 1:
        (user,) = value.users
        if isinstance(user, YieldOp) and isinstance(branch := user.parent_op, IfOp):
            return branch.results[user.operands.index(value)]
        if not isinstance(user, CastOp):
            break
        value = user.result
    return tensor


def view_of(value: Value, origins: Origins) -> tuple[Value, Value, list[Axis], list[int]]:
    """The name of the tensor that a value is part of, its root, the part, and the root's dimensions that it keeps."""
    slices: list[SliceOp] = []
    named = None
    while True:
        if isinstance(step := value.op, (ExtractSliceLike, CastLike)) and step.source.type.is_ranked:
            slices += [step] if isinstance(step, ExtractSliceLike) else []
            value = step.source
        elif value.made_by(MaskOp):
            named, value = named or value, unmasked(value)
        elif (loop := loop_of(value)) and (init := init_of(value)):
            value = loop.results[loop.iter_args.index(value)] if init.made_by(EmptyLike) else init
        elif not value.op and isinstance(barrier := value.block.parent, BarrierRegionOp):
            value = barrier.operands[value.number]
        elif barrier := value.made_by(BarrierRegionOp):
            named, value = named or value, barrier.body.yielded[value.number]
        else:
            named = named or value
            # Each use of one `tensor.empty` is a tensor of its own, which may lie anywhere.
            if not (destination := destination_of(value)) or destination.made_by(EmptyOp):
                break
            value = destination
    root = _outside_branch(value)
    axes = []
    for number, size in enumerate(shape_of(value)):
        origin, extent = origins.get((root, number), (0, size))
        axes.append(Axis(origin, size, 1, extent, origin, extent))
    return named, root, *_sliced(axes, list(range(len(axes))), reversed(slices))


def _sliced(axes: list[Axis], kept: list[int], slices: Iterable[SliceOp]) -> tuple[list[Axis], list[int]]:
    for slice in slices:
        parts = (map(expression, group) for group in (slice.offsets, slice.sizes, slice.strides))
        for number, offset, size, stride in zip(kept, *parts):
            axes[number] = axes[number].part(offset, size, stride, bool(loops_around(slice)))
        kept = [kept[number] for number in slice.kept_dimensions]
    return axes, kept


def _landing(result: Value) -> InsertSliceLike | None:
    """The insert that places a tile, if that was cut from another place, or from another tensor as in LLVM 15."""
    slice = destination.made_by(ExtractSliceOp) if (destination := destination_of(result)) else None
    insert = next((user for user in result.users if isinstance(user, InsertSliceLike) and user.source is result), None)
    if not slice or not insert or not (loops := loops_around(insert)):
        return None
    source = slice.source
    if source is insert.dest:
        cut, put = (list(map(expression, op.offsets)) for op in (slice, insert))
        return insert if cut != put else None
    return insert if source.is_visible_at(loops[0]) and not source.made_by(EmptyLike) else None


def whole_of(tile: Value) -> Value:
    return view_of(tile, {})[0]


def accesses_of(op: Op, origins: Origins) -> list[Access]:
    accesses = []
    operands = _operands(op)
    for output, (value, subscripts) in enumerate(operands, len(outputs_of(op)) - len(operands)):
        named, root, axes, kept = view_of(value, origins)
        if insert := _landing(value) if value.op is op else None:
            named, root, axes, kept = view_of(insert.dest, origins)
            axes, kept = _sliced(axes, kept, [insert])
        for number, subscript in zip(kept, subscripts):
            if isinstance(subscript, int):
                axis = axes[number]
                axes[number] = axis._replace(offset=axis.offset + axis.stride * subscript, size=1)
        role = "reads"
        if output >= 0:
            accumulates = isinstance(op, LinalgOp) and op.reads_destination(output)
            named, role = assembled(value) if value.type.is_tensor else named, "updates" if accumulates else "writes"
        accesses.append(Access(named, role, value, root, axes, dict(zip(kept, subscripts)), bool(insert)))
    return accesses


def loop_axes(op: Op, accesses: Sequence[Access]) -> list[Axis]:
    """For each of the op's own loops, an operand dimension that it indexes directly, a result's if that is as good.

    An insert says where a tile goes, and not what it computes, so a result that one moves comes last.
    """
    candidates: list[list[Axis]] = [[] for _ in iteration_space(op)[0]]
    for access in sorted(reversed(accesses), key=lambda access: access.is_moved):
        for number, subscript in access.subscripts.items():
            if (loop := sole_dim(subscript)) is not None:
                candidates[loop].append(access.axes[number])
    return [best_axis(axes) for axes in candidates]


def needed_extents(accesses: Sequence[Access], axes: Sequence[Axis]) -> Iterator[tuple[Index, Index]]:
    """The extent of each operand dimension, and the extent that the op's loops reach."""
    for access in accesses:
        for number, subscript in access.subscripts.items():
            if is_linear(subscript):
                yield access.axes[number].tiled_extent, reach_of(subscript, axes)


def best_axis(candidates: Sequence[Axis]) -> Axis:
    """The one that the most loops move: a temporary knows only of the loops inside it."""

    def knowledge(axis: Axis) -> tuple[int, ...]:
        return count_movers(axis.tile_offset), isinstance(axis.tiled_extent, int), axis.extent != axis.size

    return max(candidates, key=knowledge)


def count_movers(offset: Index) -> int:
    return len(index.variables(offset))
