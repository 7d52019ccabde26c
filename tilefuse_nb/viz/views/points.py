"""An untiled op as if each point of its parallel loops were a tile, which shows its access pattern."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence

from tilefuse_nb.analysis.indices import Range, Span, expression
from tilefuse_nb.analysis.operand_boxes import Access, Axis
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dims_in, is_linear, subscript_range
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.types import INDEX


def by_points(whole: Trace) -> Trace:
    trace, parallel = copy.copy(whole), [n for n, kind in enumerate(whole.iterators) if kind == "parallel"]
    variables = dict(zip(parallel, Block((INDEX, whole.names[n]) for n in parallel).arguments))
    trace.ranges = [Range(variable, 0, whole.axes[n].size, 1) for n, variable in variables.items()]
    trace.axes = [
        axis._replace(tile_offset=index.variable(variables[n]), size=1) if n in variables else axis
        for n, axis in enumerate(whole.axes)
    ]
    trace.accesses = [_narrowed(access, _spans(whole.op, access, trace.axes)) for access in whole.accesses]
    return trace


def _narrowed(access: Access, spans: Mapping[int, Span]) -> Access:
    axes = [
        axis._replace(offset=axis.offset + spans[n].offset * axis.stride, size=spans[n].size) if n in spans else axis
        for n, axis in enumerate(access.axes)
    ]
    return access._replace(axes=axes)


def _spans(op: Op, access: Access, space: Sequence[Axis]) -> dict[int, Span]:
    """What one point touches, in the dimensions where that is known."""
    point = [axis.tile_offset for axis in space]
    if not access.subscripts:
        is_whole = 0 < len(access.axes) == access.value.type.rank
        return dict(enumerate(_source_spans(op, point, [axis.size for axis in access.axes]))) if is_whole else {}
    starts: dict[Atom, Index] = {Dim(n): start for n, start in enumerate(point)}
    spans = {}
    for number, subscript in access.subscripts.items():
        offset, loops = index.substitute(subscript, starts), dims_in(subscript)
        if loops and is_linear(subscript):
            first, last = subscript_range(subscript - index.constant_of(subscript), [axis.size for axis in space])
            spans[number] = Span(offset + first, last - first + 1)
        elif loops and all(space[n].size == 1 for n in loops):
            spans[number] = Span(offset, 1)
    return spans


def _source_spans(op: Op, point: Sequence[Index], shape: Sequence[Index]) -> list[Span]:
    """For the ops that have no indexing map for their source."""
    if isinstance(op, PadOp):
        offsets = [at - expression(low) for at, low in zip(point, op.low)]
        return [Span(offset, index.minimum(1, offset + 1, size - offset)) for offset, size in zip(offsets, shape)]
    if not isinstance(op, RelayoutOp):
        return []
    layout = op.layout
    tiles = [expression(layout.tiles.get(axis, 1)) for axis in range(len(point))]
    if isinstance(op, PackOp):
        starts = [at * tile for at, tile in zip(layout.to_plain_order(point), tiles)]
        return [Span(start, index.minimum(tile, size - start)) for start, tile, size in zip(starts, tiles, shape)]
    outer = layout.to_packed_order([Span(index.floordiv(at, tile), 1) for at, tile in zip(point, tiles)])
    return outer + [Span(index.mod(point[axis], tiles[axis]), 1) for axis in layout.tiles]
