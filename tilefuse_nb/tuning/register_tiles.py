"""Register tiles: BLAS's micro-kernel, for any op that reduces.

One keeps some rows of a few vectors of the result in registers, and goes once through a *panel* of the operands that
vary along those vectors. The other rows then reuse that panel.

    for each panel { copy it; for each strip of rows { for each term { sums[rows, vectors] += … } } }
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.tuning.machines import KB, LATENCY, LOOP, PORTS, Machine
from tilefuse_nb.tuning.nests import Extents, Nest, itemsize, producer_of, volume
from tilefuse_nb.tuning.paragraphs import Inner, Paragraph, Style

_PANELS = (24 * KB, 96 * KB, 384 * KB)  # for each depth of a style
_MOST_ROWS = 12
_MASKED = 1.6  # how much slower a ragged register tile is
_SHALLOW = 512  # terms; with fewer, zeroing the result by itself is a cost that shows


def in_register_tiles(nest: Nest, extents: Extents, machine: Machine, style: Style) -> Iterator[Inner]:
    """With vectors along each loop that can have them, as it is or packed."""
    moving = [loop for loop in nest.parallel if extents[loop] > 1]
    for along in moving if isinstance(nest.op, LinalgOp) else ():
        is_packed = along != moving[-1] or not nest.is_contiguous_along(along)
        if not is_packed or (nest.combiner and all(each.has_alone(along) for each in nest.inputs + nest.outputs)):
            yield _RegisterTile(nest, extents, machine, style, along, is_packed).inner()


class _RegisterTile:
    def __init__(
        self, nest: Nest, extents: Extents, machine: Machine, style: Style, along: int, is_packed: bool
    ) -> None:
        assert isinstance(nest.op, LinalgOp)
        self.nest, self.op, self.extents, self.machine = nest, nest.op, extents, machine
        self.along, self.is_packed, self.lanes = along, is_packed, machine.lanes(nest.itemsize)
        self.varying = [access for access in nest.inputs if along in access.loops]
        rest = [loop for loop in nest.parallel if extents[loop] > 1 and loop != along]
        self.reusing = [loop for loop in rest if not any(loop in access.loops for access in self.varying)]
        self.row = max(self.reusing or rest, key=lambda loop: (extents[loop], loop), default=None)
        self.others = [loop for loop in rest if loop != self.row]
        self.height = 1 if self.row is None else extents[self.row]
        self.rows, self.width = min(self._shapes(style), key=self._cycles_for_a_term)

        reuses, deepest = volume(extents, self.reusing) / self.rows, max(nest.reducing, key=extents.__getitem__)
        size = volume(extents, nest.reducing) * self.width * nest.itemsize
        blocks = math.ceil(size / _PANELS[style.depth]) if reuses > 1 and nest.is_permutable else 1
        depth = max(math.ceil(extents[deepest] / blocks / 16) * 16, 64)
        panel = {loop: 1 for loop in self.others if loop not in self.reusing} | {along: self.width, deepest: depth}
        strips = {loop: self.rows if loop == self.row else 1 for loop in rest if loop not in panel}
        self.panel, self.strips = (
            {n: size for n, size in cuts.items() if size < extents[n]} for cuts in (panel, strips)
        )
        self.one_panel = tuple(self.panel.get(loop, extent) for loop, extent in enumerate(extents))
        is_dense = all(access.tile(self.one_panel)[-1] == access.shape[-1] for access in self.varying)
        self.promoted = self.varying * (reuses > 2 and not is_packed and not is_dense)

    def _shapes(self, style: Style) -> Iterator[tuple[int, int]]:
        """Rows and widths that nearly fill the registers, but for the quarter that holds operands."""
        room = self.machine.vector_unit.registers * 3 // 4 // len(self.nest.outputs)
        widest = room // (3 if self.row is None else 4) // (3 if style.is_narrow else 1)
        for vectors in range(1, min(max(widest, 1), math.ceil(self.extents[self.along] / self.lanes)) + 1):
            most = max(min(room // vectors, _MOST_ROWS, self.height), 1)
            width = min(vectors * self.lanes, self.extents[self.along])
            yield from ((rows, width) for rows in range(max(most * 2 // 3, 1), most + 1))

    def _cycles_for_a_term(self, shape: tuple[int, int]) -> float:
        """In all the register tiles of this shape, along the rows and the vectors."""

        def one(rows: int, width: int) -> float:
            vectors = width // self.lanes + (width % self.lanes).bit_count()
            loads = rows + vectors if self.reusing else rows * vectors * len(self.nest.inputs)
            return max(rows * vectors * self.nest.instructions / PORTS, loads / PORTS, LATENCY) + loads / 8 + 0.5

        rows, width = shape
        (strips, rows_left), (panels, width_left) = divmod(self.height, rows), divmod(self.extents[self.along], width)
        if self.is_packed and width_left:  # it is padded
            panels, width_left = panels + 1, 0
        last_width = min(width, math.ceil(width_left / self.lanes) * self.lanes)
        edges = (strips + bool(rows_left)) * bool(width_left) * one(rows, last_width)
        edges += panels * bool(rows_left) * one(rows_left, width)
        return strips * panels * one(rows, width) + _MASKED * edges

    def inner(self) -> Inner:
        nest, extents, one_panel = self.nest, self.extents, self.one_panel
        panels = math.prod(math.ceil(extents[loop] / size) for loop, size in self.panel.items())
        cycles = self._cycles_for_a_term((self.rows, self.width)) * volume(extents, [*nest.reducing, *self.others])
        cycles += panels * volume(one_panel, nest.parallel) * (2 / self.lanes + LOOP / (self.rows * self.width))
        copied = [*self.varying, *nest.outputs, *nest.outputs] if self.is_packed else self.promoted
        for access in copied:
            elements = panels * access.bytes(one_panel) / itemsize(access.tensor.type)
            cycles += elements * (2 / self.lanes if access.is_contiguous_along(self.along) else 1.5)
        for access in (each for each in nest.inputs if self.along not in each.loops):  # each panel reads these again
            size = access.bytes(extents)
            cycles += (panels * access.bytes(one_panel) - size) / self.machine.rate(size) / 4
        how = "packed so that vectors fit it" if self.is_packed else "copied to lie together" * bool(self.promoted)
        comment = f"{{}} keeps {self.rows}x{self.width} results in registers." + f" Each panel is first {how}." * bool(
            how
        )
        write = self._write if self.panel or self.strips or self.is_packed else None
        return Inner(cycles, sum(access.bytes(one_panel) for access in copied), comment, write)

    def _takes_its_fill(self) -> bool:
        """Then the sums start in registers. But `fuse` would take in whatever makes an input as well."""
        nest, makers = self.nest, (producer_of(access.tensor) for access in self.nest.inputs)
        is_one_sweep = volume(self.extents, nest.reducing) <= _SHALLOW and self.panel.keys().isdisjoint(nest.reducing)
        is_filled = all(tensor.made_by(FillOp) for tensor in self.op.outs)
        return is_filled and is_one_sweep and not self.is_packed and not any(op and is_tileable(op) for op in makers)

    def _write(self, paragraph: Paragraph, op: str) -> None:
        nest, cut = self.nest, "fuse" if self._takes_its_fill() else "tile_using_for"
        if self.panel:
            (op,) = paragraph.step(f"{cut} {op} tile_sizes {nest.tile_sizes(self.panel)}", "panel")
        if self.is_packed:
            sizes = [self.width * (loop == self.along) for loop, _ in enumerate(nest.domain)]
            (op,) = paragraph.step(f"pack {op} packed_sizes = {sizes}", "packed")
        if self.promoted:
            numbers = sorted({self.op.ins.index(access.tensor) for access in self.promoted})
            (operands,) = paragraph.step(f"get_operand {op}{numbers}", "reused")
            paragraph.step(f"promote_tensor {operands}")
        if self.strips:
            paragraph.step(f"{cut} {op} tile_sizes {nest.tile_sizes(self.strips)}")
