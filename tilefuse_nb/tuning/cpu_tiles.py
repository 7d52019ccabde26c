"""How an op uses a CPU's vectors within a kernel's tile: as it is, in register tiles, or with partial sums.

A register tile is BLAS's micro-kernel. It keeps some rows of a few vectors of the result in registers, and goes once
through a *panel* of the operand that varies along those vectors. Every row of the tile then reuses that panel.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.tuning.machines import KB, Machine
from tilefuse_nb.tuning.nests import Access, Extents, Nest, itemsize, producer_of, volume
from tilefuse_nb.tuning.paragraphs import Inner, Paragraph, Style

_PORTS, _LATENCY = 2, 4  # vector instructions or loads in a cycle; cycles until a sum can be added to again
_PANELS = (24 * KB, 96 * KB, 384 * KB)  # for each depth of a style
_MOST_ROWS = 12
_MASKED = 1.6  # how much slower a ragged register tile is
_LOOP = 6  # cycles to start a loop
_LINE = 64  # bytes
_STRIP = 4  # rows that are summed side by side
_SHALLOW = 512  # terms; with fewer, zeroing the result by itself is a cost that shows


def inner_on_cpu(nest: Nest, extents: Extents, machine: Machine, style: Style) -> Inner:
    ways = [_as_it_is(nest, extents, machine)]
    if volume(extents, nest.reducing) > 1:
        ways += [*_in_register_tiles(nest, extents, machine, style), *_with_partial_sums(nest, extents, machine)]
    return min(ways, key=lambda way: way.cycles)


def _per_vector(nest: Nest) -> float:
    return max(nest.instructions, len(nest.inputs) + len(nest.outputs)) / _PORTS


def _as_it_is(nest: Nest, extents: Extents, machine: Machine) -> Inner:
    """The backend finds vectors along the last parallel loop, or along a reduction whose order is free."""
    points, lanes = math.prod(extents), machine.lanes(nest.itemsize)
    moving = [loop for loop, extent in enumerate(extents) if extent > 1]
    along = moving[-1] if moving and moving[-1] in nest.reducing else None
    if along is None:
        along = next((loop for loop in reversed(nest.parallel) if extents[loop] > 1), None)
    if along is None or not nest.is_contiguous_along(along) or (along in nest.reducing and nest.keeps_order):
        # Each element of a strided operand lies in another cache line, and maybe page. The next row needs them again.
        strided = [each for each in nest.inputs if along is not None and not each.is_contiguous_along(along)]
        misses = sum(_LINE / machine.rate(4 * _LINE * extents[along or 0]) for _ in strided)
        return Inner(points * (max(_per_vector(nest), _LATENCY * (along in nest.reducing)) + misses))
    vectors = extents[along] // lanes + (extents[along] % lanes).bit_count()
    each_row = _LOOP + vectors * _per_vector(nest) + lanes * nest.instructions * (along in nest.reducing)
    return Inner(points / extents[along] * each_row)


def _with_partial_sums(nest: Nest, extents: Extents, machine: Machine) -> Iterator[Inner]:
    lanes = machine.lanes(nest.itemsize)
    along = [loop for loop in nest.reducing if extents[loop] >= 2 * lanes and nest.is_contiguous_along(loop)]
    if not along or not nest.combiner or not nest.keeps_order:
        return
    rows = [loop for loop in nest.parallel if extents[loop] > 1]
    strip = dict.fromkeys(rows[:-1], 1) | {loop: _STRIP for loop in rows[-1:] if extents[loop] > _STRIP}
    width = lanes if rows or extents[along[-1]] < 16 * lanes else _STRIP * lanes

    def write(paragraph: Paragraph, op: str) -> None:
        if strip:
            (op,) = paragraph.step(f"tile_using_for {op} tile_sizes {nest.tile_sizes(strip)}", "strip")
        step = f"tile_reduction_using_for {op} by tile_sizes = {nest.tile_sizes({along[-1]: width})}"
        if nest.is_static(along[-1]) and extents[along[-1]] % width == 0:
            paragraph.step(step)
        else:  # so that the other steps have a static size
            paragraph.step(f"transform.loop.peel {paragraph.step(step, 'zeros', 'parts', 'total', 'steps')[-1]}")

    cycles = math.prod(extents) / lanes * _per_vector(nest) + volume(extents, nest.parallel) * (width + _LOOP)
    yield Inner(cycles, 0, f"{{}} keeps {width} partial results for each row, so that it can use vectors.", write)


class _RegisterTile(NamedTuple):
    nest: Nest
    panel: dict[int, int]  # the loops that are cut around the copy of the panel
    strips: dict[int, int]  # and those within
    packed: dict[int, int]  # the loop that is made contiguous, if it is not
    promoted: list[Access]
    starts_late: bool  # the fill that it starts from is fused into its loops

    def write(self, paragraph: Paragraph, op: str) -> None:
        nest, cut = self.nest, "fuse" if self.starts_late else "tile_using_for"
        assert isinstance(nest.op, LinalgOp)
        if self.panel:
            (op,) = paragraph.step(f"{cut} {op} tile_sizes {nest.tile_sizes(self.panel)}", "panel")
        if self.packed:
            sizes = [self.packed.get(loop, 0) for loop, _ in enumerate(nest.domain)]
            (op,) = paragraph.step(f"pack {op} packed_sizes = {sizes}", "packed")
        if self.promoted:
            numbers = sorted({nest.op.ins.index(access.tensor) for access in self.promoted})
            paragraph.step(f"promote_tensor {paragraph.step(f'get_operand {op}{numbers}', 'reused')[0]}")
        if self.strips:
            paragraph.step(f"{cut} {op} tile_sizes {nest.tile_sizes(self.strips)}")


def _in_register_tiles(nest: Nest, extents: Extents, machine: Machine, style: Style) -> Iterator[Inner]:
    moving, lanes = [loop for loop in nest.parallel if extents[loop] > 1], machine.lanes(nest.itemsize)
    for along in moving if nest.is_structured else ():
        is_packed = not nest.is_contiguous_along(along) or along != moving[-1]
        if is_packed and not (nest.combiner and all(each.has_alone(along) for each in nest.inputs + nest.outputs)):
            continue
        varying = [access for access in nest.inputs if along in access.loops]
        reusing = [loop for loop in moving if loop != along and not any(loop in each.loops for each in varying)]
        row = max(reusing or set(moving) - {along}, key=lambda loop: (extents[loop], loop), default=None)
        room = machine.vector_unit.registers * 3 // 4 // len(nest.outputs)  # the other registers hold operands
        widest = max(room // (3 if row is None else 6 if style.is_narrow else 4) // (1 + style.is_narrow), 1)
        shapes = [
            (rows, min(vectors * lanes, extents[along]))
            for vectors in range(1, min(widest, math.ceil(extents[along] / lanes)) + 1)
            for most in [1 if row is None else max(min(room // vectors, _MOST_ROWS, extents[row]), 1)]
            for rows in range(max(most * 2 // 3, 1), most + 1)
        ]
        size = 1 if row is None else extents[row], extents[along]
        step = partial(_cycles_of_a_step, nest, size, lanes, bool(reusing), is_packed)
        rows, width = min(shapes, key=step)
        yield _register_tile(nest, extents, machine, style, along, width, row, rows, reusing, step((rows, width)))


def _cycles_of_a_step(
    nest: Nest, size: tuple[int, int], lanes: int, is_reused: bool, is_padded: bool, shape: tuple[int, int]
) -> float:
    """For one step of the reduction, in all the register tiles of this shape that cover that size."""

    def one(rows: int, width: int) -> float:
        vectors = width // lanes + (width % lanes).bit_count()
        loads = rows + vectors if is_reused else rows * vectors * len(nest.inputs)
        return max(rows * vectors * nest.instructions / _PORTS, loads / _PORTS, _LATENCY) + loads / 8 + 0.5

    (strips, rows_left), (panels, width_left) = divmod(size[0], shape[0]), divmod(size[1], shape[1])
    if is_padded and width_left:
        panels, width_left = panels + 1, 0
    ragged_width = min(shape[1], -(-width_left // lanes) * lanes)
    edges = (strips + bool(rows_left)) * bool(width_left) * one(shape[0], ragged_width)
    edges += panels * bool(rows_left) * one(rows_left, shape[1])
    return strips * panels * one(*shape) + _MASKED * edges


def _register_tile(
    nest: Nest,
    extents: Extents,
    machine: Machine,
    style: Style,
    along: int,
    width: int,
    row: int | None,
    rows: int,
    reusing: list[int],
    step: float,
) -> Inner:
    assert isinstance(nest.op, LinalgOp)
    moving, lanes = [loop for loop in nest.parallel if extents[loop] > 1], machine.lanes(nest.itemsize)
    is_packed = not nest.is_contiguous_along(along) or along != moving[-1]
    terms, deepest = volume(extents, nest.reducing), max(nest.reducing, key=extents.__getitem__)
    reuses = volume(extents, reusing) / rows
    blocks = math.ceil(terms * width * nest.itemsize / _PANELS[style.depth]) if reuses > 1 and nest.is_permutable else 1
    depth = max(math.ceil(extents[deepest] / blocks / 16) * 16, 64)
    others = [loop for loop in moving if loop not in (along, row)]
    panel = {loop: 1 for loop in others if loop not in reusing} | {along: width, deepest: depth}
    strips = {loop: 1 for loop in others if loop in reusing} | ({} if row is None else {row: rows})
    panel, strips = ({loop: n for loop, n in cuts.items() if n < extents[loop]} for cuts in (panel, strips))
    one_panel = tuple(panel.get(loop, extent) for loop, extent in enumerate(extents))
    panels = math.prod(math.ceil(extents[loop] / size) for loop, size in panel.items())

    varying = [access for access in nest.inputs if along in access.loops]
    is_dense = all(access.tile(one_panel)[-1] == access.shape[-1] for access in varying)
    promoted = [access for access in varying if reuses > 2 and not is_packed and not is_dense]
    copied = [*varying, *nest.outputs, *nest.outputs] if is_packed else promoted
    cycles = step * terms * volume(extents, others)
    cycles += panels * volume(one_panel, moving) / lanes * (2 + _LOOP * lanes / (rows * width))  # loading the tiles
    for access in copied:
        is_in_vectors = access.is_contiguous_along(along) and (not is_packed or extents[along] % width == 0)
        cycles += (
            panels * access.bytes(one_panel) / itemsize(access.tensor.type) * (2 / lanes if is_in_vectors else 1.5)
        )
    for access in (each for each in nest.inputs if along not in each.loops):  # each panel reads these again
        cycles += (panels * access.bytes(one_panel) - access.bytes(extents)) / machine.rate(access.bytes(extents)) / 4

    is_filled = all(tensor.made_by(FillOp) for tensor in nest.op.outs)
    makers = (producer_of(access.tensor) for access in nest.inputs)  # which `fuse` would take in as well
    starts_late = is_filled and terms <= _SHALLOW and deepest not in panel and not is_packed
    starts_late &= not any(maker and is_tileable(maker) for maker in makers)
    tile = _RegisterTile(nest, panel, strips, {along: width} if is_packed else {}, promoted, starts_late)
    how = "packed so that vectors fit it" if is_packed else "copied to lie together" * bool(promoted)
    comment = f"{{}} keeps {rows}x{width} results in registers." + f" Each panel is first {how}." * bool(how)
    has_steps = panel or strips or is_packed
    return Inner(cycles, sum(each.bytes(one_panel) for each in copied), comment, tile.write if has_steps else None)
