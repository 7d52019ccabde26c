"""A packed layout beside the plain one: the order of the elements in each memory, and the padding."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.analysis.indices import expression, has_unit_strides, shape_of
from tilefuse_nb.analysis.loop_levels import by
from tilefuse_nb.analysis.operand_boxes import assembled
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.errors import count
from tilefuse_nb.ir.dialects.linalg import TransposeOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp, PadOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.viz import styles
from tilefuse_nb.viz.choice import window
from tilefuse_nb.viz.layout import Entry, FlowLayout, Frame, Panel, Ruler, centred
from tilefuse_nb.viz.scene import Box, Line, Mark, Scene, Spot
from tilefuse_nb.viz.subject import Subject
from tilefuse_nb.viz.views.cuts import around
from tilefuse_nb.viz.views.operands import Operand
from tilefuse_nb.viz.wording import Bounds, elements_text

_ELEMENTS = (16, 24)  # rows and columns to show, unless two tiles take more
_ELEMENT, _WIDTH, _HEIGHT, _STRIP = 24, 408, 290, 408  # pixels
_LARGEST_TILE, _MOST_RUNS = 2**16, 1500


class _Tile(NamedTuple):
    box: Bounds  # in the plain tensor, with its padding
    filled: Bounds
    start: int  # its address in the packed one


class Packing(NamedTuple):
    names: tuple[str, str]  # of the plain tensor, and the packed one
    shapes: tuple[list[int], list[int]]
    strides: list[int]  # within a packed tile, for each plain dimension
    axes: list[int]  # the one or two on show
    tiles: list[_Tile]  # those around the chosen one
    chosen: _Tile

    def addresses(self, tile: _Tile, is_packed: bool) -> NDArray[np.int64]:
        """In the shape of the tile. Only the packed tensor holds the padding."""
        if is_packed:
            return _addresses([[0, stop - start] for start, stop in tile.box], self.strides) + tile.start
        return _addresses(tile.filled, _row_major(self.shapes[0]))

    def runs(self, tile: _Tile, is_packed: bool) -> list[tuple[int, int]]:
        """The stretches of neighbours that it lies in."""
        return _runs(self.addresses(tile, is_packed))

    def padding(self, tile: _Tile) -> list[tuple[int, int]]:
        is_padding = np.ones([stop - start for start, stop in tile.box], bool)
        is_padding[tuple(slice(low - at, high - at) for (low, high), (at, _) in zip(tile.filled, tile.box))] = False
        return _runs(self.addresses(tile, True)[is_padding])


def _row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[n + 1 :]) for n, _ in enumerate(shape)]


def _addresses(box: Bounds, strides: Sequence[int]) -> NDArray[np.int64]:
    return np.asarray(sum(np.ix_(*(np.arange(*ends, dtype=np.int64) * stride for ends, stride in zip(box, strides)))))


def _runs(addresses: NDArray[np.int64]) -> list[tuple[int, int]]:
    ordered = np.sort(addresses, axis=None)
    parts = np.split(ordered, np.flatnonzero(np.diff(ordered) != 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts if part.size]


def _shown(shape: Sequence[int], tile: Sequence[int]) -> dict[int, int]:
    """The dimensions on show, and how many tiles along each."""
    axes = sorted(sorted(range(len(shape)), key=lambda axis: (tile[axis] > 1, shape[axis] > 1, axis))[-2:])
    return {axis: max(most // tile[axis], 2) for axis, most in zip(axes, _ELEMENTS[-len(axes) :])}


def _is_drawable(shape: Sequence[int], tile: Sequence[int]) -> bool:
    return bool(shape) and min(*shape, *tile) > 0 and math.prod(tile) <= _LARGEST_TILE and math.prod(shape) < 2**56


# The two ways to pack


def packing_of(
    subject: Subject, trace: Trace, operands: Sequence[Operand], at: Sequence[int], slices: Sequence[Bounds]
) -> Packing | None:
    """If the op is a pack, an unpack or a hoisted pad. `slices` are those of the selected iteration."""
    if isinstance(op := trace.op, RelayoutOp):
        plain, packed = (0, 1) if isinstance(op, PackOp) else (1, 0)
        return _of_relayout(op, trace, operands[plain], operands[packed], at, slices[plain])
    return _of_hoisted_pad(subject, op, trace, operands[0], at) if isinstance(op, PadOp) else None


def _of_relayout(
    op: RelayoutOp, trace: Trace, plain: Operand, packed: Operand, at: Sequence[int], focus: Bounds
) -> Packing | None:
    layout, shape = op.layout, plain.shape
    tile = [trace.value(expression(layout.tiles.get(axis, 1)), at) for axis in range(len(layout.order))]
    if len(shape) != len(tile) or not _is_drawable(shape, tile):
        return None
    counts = [-(-size // side) for size, side in zip(shape, tile)]
    packed_shape = [*layout.to_packed_order(counts), *(tile[axis] for axis in layout.tiles)]
    if packed_shape != packed.shape:  # it packs a slice, into a tensor of its own
        return None
    strides = _row_major(packed_shape)
    outer, inner = layout.to_plain_order(strides), dict(zip(layout.tiles, strides[len(shape) :]))

    def tile_at(place: Sequence[int]) -> _Tile:
        box = [[n * side, (n + 1) * side] for n, side in zip(place, tile)]
        filled = [[start, min(stop, size)] for (start, stop), size in zip(box, shape)]
        return _Tile(box, filled, sum(n * stride for n, stride in zip(place, outer)))

    chosen, shown = [start // side for (start, _), side in zip(focus, tile)], _shown(shape, tile)
    places = product(*(window(counts[axis], n, shown.get(axis, 1)) for axis, n in enumerate(chosen)))
    strides, tiles = [inner.get(axis, 0) for axis, _ in enumerate(shape)], [*map(tile_at, places)]
    return Packing((plain.name, packed.name), (shape, packed_shape), strides, [*shown], tiles, tile_at(chosen))


def _of_hoisted_pad(subject: Subject, op: PadOp, trace: Trace, plain: Operand, at: Sequence[int]) -> Packing | None:
    """Loops put each padded tile, transposed or not, into a tensor with a dimension for each of them."""
    padded, order = op.result, list(range(op.result.type.rank))
    for user in (user for user in op.result.users if isinstance(user, TransposeOp) and user.results):
        padded, order = user.result, list(user.permutation)
    insert = next((user for user in padded.users if isinstance(user, InsertSliceOp) and user.source is padded), None)
    if not insert or insert.dest.type.rank <= len(order) or len(plain.shape) != len(order) or {*plain.strides} != {1}:
        return None

    def values(expressions: Iterable[Index], iterations: Sequence[int] = at) -> list[int]:
        known = trace.at(iterations)
        return [int(trace.evaluate(each, known)) for each in expressions]

    tile, packed_shape = values(shape_of(op.result)), values(shape_of(insert.dest))
    if not _is_drawable(plain.shape, tile) or not has_unit_strides(insert) or insert.block is not op.block:
        return None
    strides, axes, shown = _row_major(packed_shape), plain.access.axes, _shown(plain.shape, tile)
    offsets, lows = [*map(expression, insert.offsets)], [*map(expression, op.low)]

    def tile_at(iterations: Sequence[int]) -> _Tile:
        starts, sizes = (values((axis[part] for axis in axes), iterations) for part in (0, 1))
        box = [[start - low, start - low + side] for start, low, side in zip(starts, values(lows, iterations), tile)]
        address = sum(n * stride for n, stride in zip(values(offsets, iterations), strides))
        return _Tile(box, [[start, start + max(size, 0)] for start, size in zip(starts, sizes)], address)

    windows = [range(n, n + 1) for n in at]
    for axis, most in shown.items():
        for loop in [loop for loop in trace.movers(axes[axis].offset) if loop in trace.movers(*offsets)][-1:]:
            windows[loop] = window(trace.trips(at[:loop]), at[loop], most)
    tiles, chosen = [*map(tile_at, product(*windows))], tile_at(at)
    shifts = {tuple(own[0] - other[0] for own, other in zip(each.box, chosen.box)) for each in tiles}
    if len(shifts) < len(tiles) or any(n % side for shift in shifts for n, side in zip(shift, tile)):
        return None  # the tiles overlap, so an element has several places
    inner = [strides[insert.kept_dimensions[order.index(axis)]] for axis, _ in enumerate(tile)]
    names = plain.name, subject.name(assembled(padded))
    return Packing(names, (plain.shape, packed_shape), inner, [*shown], tiles, chosen)


# The picture


def draw_packing(flow: FlowLayout, packing: Packing) -> list[Entry]:
    """The elements as each tensor orders them, and under that its memory. Returns what the legend must explain."""
    scene, tiles = flow.scene, packing.tiles
    flow.new_row()
    sides = [_Side(packing, is_packed) for is_packed in (False, True)]
    for side in sides:
        side.draw(flow)

    def spot(tile: _Tile, frame: Frame) -> Spot:
        return Spot(frame.place(tile.box), _sentence(packing, tile), [mark for s in sides for mark in s.outline(tile)])

    scene.add_zone("packed tiles", [spot(tile, sides[1].grid) for tile in tiles], tiles.index(packing.chosen))
    scene.marks += [mark._replace(style="selected") for side in sides for mark in side.outline(packing.chosen)]
    _explain(scene, packing, is_numbered=sides[1].is_numbered)
    return [("padding", "", "padding")] * any(tile.box != tile.filled for tile in tiles)


class _Side:
    def __init__(self, packing: Packing, is_packed: bool) -> None:
        self.packing, self.is_packed = packing, is_packed
        self.runs = {tile.start: packing.runs(tile, is_packed) for tile in packing.tiles}
        self._whole = around([tile.box for tile in packing.tiles])
        extents = [self._whole[axis][1] - self._whole[axis][0] for axis in packing.axes]
        self._scale = min(_ELEMENT, *(most / size for most, size in zip((_WIDTH, _HEIGHT), extents[::-1])))
        largest = max(
            int(packing.addresses(tile, side).max(initial=0)) for tile in packing.tiles for side in (False, True)
        )
        self.is_numbered = bool(centred(str(largest), (0, 0, self._scale, self._scale)))

    def _panels(self) -> list[Panel]:
        packing, name = self.packing, self.packing.names[self.is_packed]
        shown = self._whole if self.is_packed else around([tile.filled for tile in packing.tiles])
        ends = {axis: shown[axis] for axis in packing.axes}
        rulers = [
            Ruler(f"dim {n}", n, low, high, max((high - low) * self._scale, 8)) for n, (low, high) in ends.items()
        ]
        tile = by(stop - start for start, stop in packing.chosen.box)
        caption = by(packing.shapes[self.is_packed]) + (f", in tiles of {tile}" if self.is_packed else ", row by row")
        ((low, high),) = around([[run] for runs in self.runs.values() for run in runs] or [[[0, 1]]])
        memory = Panel(
            f"the memory of {name}", "each element in the colour of its tile", [Ruler("element", 0, low, high, _STRIP)]
        )
        below = sum((self._whole[r.axis][1] - r.stop) * self._scale for r in rulers[:-1])  # so the two memories line up
        title = f"{'packed' if self.is_packed else 'plain'}: {name}"
        return [Panel(title, caption, rulers, overhang=(0, below)), memory]

    def draw(self, flow: FlowLayout) -> None:
        self.grid, self.strip = flow.add(self._panels(), [(0, 0), (1, 0)])
        packing, marks = self.packing, flow.scene.marks
        is_crowded = sum(map(len, self.runs.values())) > _MOST_RUNS
        for tile in packing.tiles:
            colour = styles.owner_colour([tile.box[n][0] // (tile.box[n][1] - tile.box[n][0]) for n in packing.axes])
            marks += [Box("padding", self.grid.place(tile.box))] * (self.is_packed and tile.box != tile.filled)
            marks.append(Box("tile", self.grid.place(tile.filled), colour))
            marks += [Box("flat", self.strip.place([run], 1), colour) for run in self._runs_of(tile) if not is_crowded]
            padding = packing.padding(tile) if self.is_packed and not is_crowded else []
            marks += [Box("flat", self.strip.place([run]), styles.PADDING) for run in padding if len(padding) <= 32]
        if self._scale >= 6:
            marks += self._order()

    def _runs_of(self, tile: _Tile) -> list[tuple[int, int]]:
        runs = self.runs[tile.start]
        return runs if len(runs) <= 64 else [(runs[0][0], runs[-1][1])]

    def outline(self, tile: _Tile) -> list[Box]:
        box = self.grid.place(tile.box if self.is_packed else tile.filled)
        return [Box("lit", rect) for rect in (box, *(self.strip.place([run], 2) for run in self._runs_of(tile)))]

    def _order(self) -> list[Mark]:
        """Each element's address if that fits, and else a line from each to the next in memory."""
        cells, axes = {}, self.packing.axes
        for tile in self.packing.tiles:
            box, addresses = tile.box if self.is_packed else tile.filled, self.packing.addresses(tile, self.is_packed)
            for place in np.ndindex(*(size if n in axes else min(size, 1) for n, size in enumerate(addresses.shape))):
                element = [[start + n, start + n + 1] for (start, _), n in zip(box, place)]
                cells[int(addresses[place])] = self.grid.place(element)
        if self.is_numbered:
            return [label for address, cell in cells.items() for label in centred(str(address), cell)]
        centres = {at: (round(x + w / 2, 1), round(y + h / 2, 1)) for at, (x, y, w, h) in sorted(cells.items())}
        lines: list[Line] = []
        for (at, one), (later, other) in pairwise(centres.items()):
            style = "order" if math.dist(one, other) < 1.2 * self._scale else "jump"
            if later == at + 1 and lines and (lines[-1].style, lines[-1].points[-1]) == (style, one):
                lines[-1] = Line(style, [*lines[-1].points, other])
            elif later == at + 1:
                lines.append(Line(style, [one, other]))
        return [*sorted(lines, key=lambda line: line.style)]


def _sentence(packing: Packing, tile: _Tile) -> str:
    def stretch(is_packed: bool) -> str:
        runs = packing.runs(tile, is_packed)
        return f"{count(len(runs), 'run')} of {runs[0][1] - runs[0][0]:,} from {runs[0][0]:,}" if runs else "nothing"

    padding = sum(stop - start for start, stop in packing.padding(tile))
    text = f"{packing.names[0]}{elements_text(tile.filled)} lies in {stretch(False)}; in {packing.names[1]}, "
    return f"{text}in {stretch(True)}" + f", {padding:,} of them padding" * bool(padding)


def _explain(scene: Scene, packing: Packing, is_numbered: bool) -> None:
    plain, packed = (packing.runs(packing.chosen, is_packed) for is_packed in (False, True))
    padding = sum(stop - start for start, stop in packing.padding(packing.chosen))
    scene.facts["layout"] = {"plain": plain, "packed": packed, "padding": padding}
    order = "Each element shows its place in memory." if is_numbered else "A line joins neighbours in memory."
    scene.notes += [f"{_sentence(packing, packing.chosen)}.", order]
