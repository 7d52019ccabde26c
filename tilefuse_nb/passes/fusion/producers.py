"""Producer fusion: where a loop takes a slice of an op's result, compute just that slice, there.

%p = op ins(%a)                          for %i {
for %i { use(%p[%i]) }          ->         use(op ins(%a[%i]))
                                         }

fuse_into.py chooses the producers, and destinations.py takes one that the loop starts from.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Box, Span, box_of, expression, has_unit_strides, ranges_of, shape_of
from tilefuse_nb.analysis.tiles import covers, overlapping_range, same_box
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.fusion.reshapes import Reshape
from tilefuse_nb.passes.fusion.slice_propagation import look_through
from tilefuse_nb.passes.rewriter import Rewriter, stem
from tilefuse_nb.passes.tiling import tileable
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult
from tilefuse_nb.passes.tiling.nests import add_output, position_of, write_tile


class Fused(NamedTuple):
    box: Box  # of the producer's iterations
    tile: TilingResult


def direct_slices(producer: Op, container: Op) -> list[ExtractSliceOp]:
    users = (user for result in producer.results for user in result.users)
    return [
        user for user in users if isinstance(user, ExtractSliceOp) and user.result.users and container.encloses(user)
    ]


def worth_fusing(rewriter: Rewriter, producer: Op, slices: Iterable[ExtractSliceOp]) -> list[ExtractSliceOp]:
    target = tileable(producer, rewriter)
    return [slice for slice in slices if target.is_worth_fusing(box_of(slice))]


def slices_within(rewriter: Rewriter, producer: Op, container: Op) -> list[ExtractSliceOp]:
    """The container's slices of the producer. Slices of slices are folded first."""
    views = list(producer.results)
    for view in views:
        for user in [user for user in view.users if isinstance(user, ExtractSliceOp)]:
            if not container.encloses(user):
                views.append(user.result)
                continue
            while user.source.op is not producer:
                look_through(rewriter, user)
    rewriter.sweep_unused()
    return direct_slices(producer, container)


def fuse_slices(rewriter: Rewriter, producer: Op, slices: Iterable[ExtractSliceOp]) -> list[Fused]:
    """Replace each slice by a tile of the producer. Slices that need the same tile share it."""
    target = (
        Reshape(producer, rewriter) if isinstance(producer, ReassociativeReshapeOp) else tileable(producer, rewriter)
    )
    done: list[Fused] = []
    for slice in sorted(slices, key=position_of):
        number = slice.source.number
        box = target.iteration_tile_from_result(number, bounding_box(rewriter, slice))
        fused = next(
            (old for old in done if same_box(old.box, box) and old.tile.results[number].is_visible_at(slice)), None
        )
        if not fused:
            rewriter.before(slice)
            fused = Fused(box, target.tiled_implementation(box, output_tiles(target, box), {}))
            done.append(fused)
        read_from_tile(rewriter, slice, fused.tile.results[number], target.result_tile_position(number, box))
    return done


def output_tiles(target: TilingInterface, box: Box) -> list[Value]:
    return [
        target.rewriter.extract(dest, target.result_tile_position(n, box))
        for n, dest in enumerate(target.destinations())
    ]


def bounding_box(rewriter: Rewriter, slice: ExtractSliceOp) -> Box:
    """A strided slice needs the elements between those that it picks too."""
    box = box_of(slice, rewriter.known)
    for axis, (span, extent) in enumerate(zip(box, shape_of(slice.source))):
        stride = expression(slice.strides[axis])
        if stride != 1:
            forwards = isinstance(stride, int) and stride > 0
            box[axis] = (
                Span(span.offset, index.maximum((span.size - 1) * stride + 1, 0)) if forwards else Span(0, extent)
            )
    return box


def read_from_tile(rewriter: Rewriter, slice: ExtractSliceOp, tile: Value, place: Box) -> None:
    wanted = box_of(slice, rewriter.known)
    if has_unit_strides(slice) and slice.result.type.rank == len(place) and same_box(wanted, place):
        rewriter.replace(slice, [tile], rename=stem(slice.result) == stem(tile))
    else:
        rewriter.before(slice)
        rewriter.release(slice.operands)
        slice.offsets = [rewriter.index(inner.offset - outer.offset, "offset") for inner, outer in zip(wanted, place)]
        slice.source = tile


# A producer that ops after the loop use too


def yield_for_later_users(
    rewriter: Rewriter, producer: Op, fused: Fused, loops: Sequence[LoopLike], also_unread: bool
) -> None:
    """Let the loop assemble the producer's result from its tiles, so that it need not be computed twice."""
    outer, target = loops[0], tileable(producer, rewriter)

    def is_later(user: Op) -> bool:
        beside = user.ancestor_in(outer.block)
        return beside is not None and beside.order > outer.order

    for result, tile in zip(producer.results, fused.tile.results):
        if tile.block is not loops[-1].body or not (tile.users or also_unread) or not any(map(is_later, result.users)):
            continue
        place, ranges = target.result_tile_position(result.number, fused.box), ranges_of(*loops)
        if overlapping_range(place, ranges):
            fault = f"the tiles of {result} that {outer} computes may overlap"
        elif not covers(place, ranges, shape_of(result)):
            fault = f"the tiles of {result} that {outer} computes may leave gaps"
        else:
            fault = ""
        if fault and rewriter.avoids(fault, f"{producer} also stays before the loop, for its other users"):
            continue
        rewriter.before(outer)
        tensor = add_output(rewriter, loops, target.destinations()[result.number], stem(result))
        if isinstance(op := fused.tile.op, LinalgOp | SoftmaxOp):  # it can compute in place
            rewriter.before(op)
            rewriter.release(outputs := list(op.outs))
            outputs[result.number] = rewriter.cast(rewriter.extract(tensor, place), outputs[result.number].type)
            op.outs = outputs
        write_tile(rewriter, loops[-1], tensor, tile, place)
        rewriter.after(outer.results[-1])
        result.replace_with(rewriter.cast(outer.results[-1], result.type), is_later)
