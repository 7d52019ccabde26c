"""tensor.expand_shape and tensor.collapse_shape: their tiles, and the rules that fold them away.

A reshape keeps the elements in row-major order. A tile of its result is therefore a reshaped tile of its source
only if the same elements form a box on both sides. Of 12 elements seen as 3x4:

    [4 : 12] is [1 : 3, 0 : 4]        [2 : 4] is [0 : 1, 2 : 4]        [3 : 6] is no box
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, chain

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.indices import Box, Size, describe, describe_box, domain_of, shape_of, size_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in, sole_dim
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, kept_dimensions
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExpandShapeOp, ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import source_of, views_to
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import static_shape
from tilefuse_nb.passes.fusion.slice_propagation import (
    Groups,
    collapse,
    collapse_box,
    expand,
    expand_box,
    linearize,
    look_through,
)
from tilefuse_nb.passes.generics import rewrite_indices, set_structure
from tilefuse_nb.passes.rewriter import Failure, Pattern, Rewriter, stem
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult


def hides_producer(op: Op) -> bool:
    """Whether this is a reshape of the result of an op that can be tiled."""
    producer = source_of(op.result, ReassociativeReshapeOp).op if isinstance(op, ReassociativeReshapeOp) else None
    return bool(producer and is_tileable(producer))


class Reshape(TilingInterface):
    """Only producer fusion asks for these tiles. A reshape computes nothing, so it gets no loops of its own."""

    op: ReassociativeReshapeOp

    def __init__(self, op: ReassociativeReshapeOp, rewriter: Rewriter) -> None:
        super().__init__(op, rewriter)
        self.groups = op.reassociation
        self.expanded_shape = self.shape(op.expanded)

    def destinations(self) -> list[Value]:
        return []

    def tiled_implementation(self, box: Box, outputs: Sequence[Value], inputs: Mapping[int, Value]) -> TilingResult:
        source, earlier = self.op.source, self._source_box(box, self.groups)
        assert earlier is not None
        tile = self.rewriter.extract(source, earlier) if earlier else source
        if isinstance(self.op, ExpandShapeOp) and not self.groups and any(span.size != 1 for span in box):
            tile = self.rewriter.extract(expand(self.rewriter, tile, self.expanded_shape, ()), box)  # it may be empty
        elif isinstance(self.op, ExpandShapeOp):
            tile = expand(self.rewriter, tile, [span.size for span in box], self.groups)
        else:
            tile = collapse(self.rewriter, tile, self.groups)
        tile.name = self.rewriter.fresh(f"{stem(self.op.result)}_tile")
        assert tile.op
        return TilingResult(tile.op, [tile])

    def iteration_tile_from_operands(self, slices: Mapping[int, Box]) -> Box | str:
        return "a reshape is fused only as a producer"

    def obstacle(self, box: Box) -> Failure | None:
        """Why this tile cannot be taken through the reshape, and through the reshapes straight before it."""
        earlier = self._source_box(box, self.groups)
        if earlier is None:
            return self._no_box(box)
        reshape = self.op.source.made_by(ReassociativeReshapeOp)
        return Reshape(reshape, self.rewriter).obstacle(earlier) if reshape else None

    def _source_box(self, box: Box, groups: Groups) -> Box | None:
        return (collapse_box if isinstance(self.op, ExpandShapeOp) else expand_box)(box, self.expanded_shape, groups)

    def _no_box(self, box: Box) -> Failure:
        expands = isinstance(self.op, ExpandShapeOp)
        axis, group = next(
            (axis, group)
            for axis, group in enumerate(self.groups)
            if self._source_box(box if expands else [box[axis]], (group,)) is None
        )
        parts = [describe(self.expanded_shape[part]) for part in group]
        if expands:
            cause = f"splits dimension {axis} into {' x '.join(parts)}, and the tile's elements lie apart there"
            hint = (
                f"Of the dimensions {group[0]} to {group[-1]} of {self.op.result}, cut one freely, "
                "tile those before it by 1, and leave those after it whole."
            )
        else:
            cause = f"joins {' x '.join(parts)} into dimension {axis}, and we cannot show that the tile is a box there"
            hint = f"Tile dimension {axis} of {self.op.result} by a multiple of {' x '.join(parts[1:])}"
            hint += f", or by a divisor of {parts[-1]}." if parts[-1].isdigit() else "."
            if self.op.result.type.shape[axis] is None:
                hint += f" The tiled op's destination must also take that size from {self.op.result}."
        return Failure(f"the tile {describe_box(box)} cannot pass through {self.op}: it {cause}", hint=hint)


# Dimensions of size 1


def kept_axes(shape: Sequence[Index], fewer: Sequence[Index]) -> list[int] | None:
    """Where the sizes `fewer` stand in the shape, if it has only ones besides."""
    if [size for size in shape if size != 1] != [size for size in fewer if size != 1]:
        return None
    return kept_dimensions(static_shape(shape), static_shape(fewer))


def groups_keeping(kept: Sequence[int], rank: int) -> Groups:
    """Each dimension that is not kept joins the kept one before it, or else the first."""
    starts = [0, *kept[1:]] if kept else []
    return tuple(tuple(range(start, end)) for start, end in zip(starts, [*starts[1:], rank]))


# Reshaping the operands of a structured op


def keeps_extents(operand: Value, map: AffineMap, old_loops: Sequence[Index], op: LinalgOp) -> bool:
    """A loop of `op` that stands alone as a subscript runs over all that dimension. Is it so where it newly would?"""
    return all(
        equal(size_of(operand, axis), domain_of(op)[loop])
        for axis, (old, new) in enumerate(zip(map.results, map(old_loops)))
        if sole_dim(old) is None and (loop := sole_dim(new)) is not None
    )


def set_operands(
    rewriter: Rewriter, op: LinalgOp, operands: Sequence[Value], restore: Callable[[Value], Value]
) -> None:
    """The op's results take the shapes of its new `outs`. `restore` makes of such a result what its users had."""
    op.ins, op.outs = operands[: len(op.ins)], operands[len(op.ins) :]
    for result, output in zip(op.results, op.outs):
        if result.type != output.type:
            rewriter.retype(result, output.type, restore)


def split_loops(rewriter: Rewriter, op: LinalgOp, map: AffineMap, reshape: ReassociativeReshapeOp) -> bool:
    """Split a generic's loops as the reshape splits the dimensions that `map` indexes with them, if that can be done.

    for i in 12: y[i] = f(x[i])      ->      for i in 3, j in 4: y[i, j] = f(x[i, j])
    """
    structure, flat, expanded = op.structure, reshape.flat, reshape.expanded
    splits = _splits(op, map, reshape, shape_of(expanded, rewriter.known))
    if not splits:
        return False
    new_loops = _consecutive([len(splits.get(loop, [1])) for loop in range(map.dims)])
    old_loops = [linearize([dim(new) for new in group], splits.get(loop, [1])) for loop, group in enumerate(new_loops)]
    iterators = [kind for kind, group in zip(structure.iterators, new_loops) for _ in group]
    maps, operands, groups = [], [], list[Groups]()
    rewriter.before(op)
    for operand, old in zip(op.operands, structure.maps):
        rows = [
            [subscript] if loop is None else [dim(new) for new in new_loops[loop]]
            for loop, subscript in zip(old.positions, old(old_loops))
        ]
        maps.append(AffineMap(len(iterators), tuple(chain(*rows))))
        groups.append(_consecutive([len(row) for row in rows]))
        if operand is flat and old == map:
            operand = expanded
        elif len(maps[-1].results) > len(rows):
            sizes = zip(old.positions, shape_of(operand, rewriter.known))
            shape = [part for loop, size in sizes for part in ([size] if loop is None else splits.get(loop, [size]))]
            operand = expand(rewriter, operand, shape, groups[-1])
        operands.append(operand)
    del groups[: len(op.ins)]
    set_operands(rewriter, op, operands, lambda result: collapse(rewriter, result, groups[result.number]))
    set_structure(op, structure, maps, iterators)
    rewrite_indices(rewriter, op, old_loops)
    return True


def _splits(
    op: LinalgOp, map: AffineMap, reshape: ReassociativeReshapeOp, shape: Sequence[Index]
) -> dict[int, list[Index]]:
    """The sizes of each loop's parts. A loop must stand alone wherever it is a subscript, and the sizes be known."""
    in_sums = dims_in(*(result for each in op.structure.maps for result in each.results if sole_dim(result) is None))
    splits = {}
    for loop, group in zip(map.positions, reshape.reassociation):
        if len(group) > 1:
            if loop is None or loop in in_sums or map.positions.count(loop) > 1:
                return {}
            splits[loop] = [shape[axis] for axis in group]
    needed = (atom.tensor if isinstance(atom, Size) else atom for atom in index.variables(*chain(*splits.values())))
    return splits if all(isinstance(value, Value) and value.is_visible_at(op) for value in needed) else {}


def _consecutive(lengths: Sequence[int]) -> Groups:
    return tuple(tuple(range(end - length, end)) for length, end in zip(lengths, accumulate(lengths)))


# Rules. Each takes a reshape away, or moves it to an earlier tensor.


def fold_reshape_of_reshape(rewriter: Rewriter, op: Op) -> bool:
    """Reshapes that together change nothing, or only add or only drop dimensions of size 1, become at most one."""
    if not isinstance(op, ReassociativeReshapeOp):
        return False
    shape = shape_of(op.result, rewriter.known)
    for reshape in views_to(op.source, ReassociativeReshapeOp):
        earlier, earlier_shape = reshape.viewed, shape_of(reshape.viewed)
        rewriter.before(op)
        if earlier_shape == shape:
            rewriter.replace(op, [earlier])
        elif (kept := kept_axes(earlier_shape, shape)) is not None:
            rewriter.replace(op, [collapse(rewriter, earlier, groups_keeping(kept, len(earlier_shape)))], rename=True)
        elif (kept := kept_axes(shape, earlier_shape)) is not None:
            rewriter.replace(op, [expand(rewriter, earlier, shape, groups_keeping(kept, len(shape)))], rename=True)
        else:
            continue
        rewriter.did(f"fold {op} with the reshape before it")
        return True
    return False


def fold_reshape_of_fill(rewriter: Rewriter, op: Op) -> bool:
    """An empty or a filled tensor can be made in the new shape at once."""
    maker = op.source.op if isinstance(op, ReassociativeReshapeOp) else None
    if not isinstance(maker, EmptyOp | FillOp):
        return False
    rewriter.before(op)
    if isinstance(maker, EmptyOp):
        made = rewriter.empty(shape_of(op.result, rewriter.known), op.result.type.element, stem(maker.result))
    else:
        destination = rewriter.clone(op, values={maker.result: maker.outs[0]}).result
        made = rewriter.clone(maker, values={maker.outs[0]: destination}).result
        made.type = destination.type
    rewriter.replace(op, [made])
    rewriter.erase_if_unused(maker)
    if not maker.parent:
        made.name = maker.result.name
    rewriter.did(f"fold {op} into {maker}")
    return True


def slice_before_reshape(rewriter: Rewriter, op: Op) -> bool:
    """Slice, then reshape the tile. This is the step that MLIR needs before it can fuse through a reshape."""
    return isinstance(op, ExtractSliceOp) and bool(
        op.source.made_by(ReassociativeReshapeOp) and look_through(rewriter, op)
    )


RESHAPE_RULES: list[Pattern] = [fold_reshape_of_reshape, fold_reshape_of_fill]
