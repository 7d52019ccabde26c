"""How an op uses a CPU's vectors within a kernel's tile: as it is, in register tiles, or with partial sums."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb.tuning.machines import LATENCY, LOOP, PORTS, Machine
from tilefuse_nb.tuning.nests import Extents, Nest, volume
from tilefuse_nb.tuning.paragraphs import Inner, Paragraph, Style
from tilefuse_nb.tuning.register_tiles import in_register_tiles

_LINE = 64  # bytes
_STRIP = 4  # rows that are summed side by side


def inner_on_cpu(nest: Nest, extents: Extents, machine: Machine, style: Style) -> Inner:
    ways = [_as_it_is(nest, extents, machine)]
    if volume(extents, nest.reducing) > 1:
        ways += [*in_register_tiles(nest, extents, machine, style), *_with_partial_sums(nest, extents, machine)]
    return min(ways, key=lambda way: way.cycles)


def _per_vector(nest: Nest) -> float:
    return max(nest.instructions, len(nest.inputs) + len(nest.outputs)) / PORTS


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
        return Inner(points * (max(_per_vector(nest), LATENCY * (along in nest.reducing)) + misses))
    vectors = extents[along] // lanes + (extents[along] % lanes).bit_count()
    each_row = LOOP + vectors * _per_vector(nest) + lanes * nest.instructions * (along in nest.reducing)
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

    cycles = math.prod(extents) / lanes * _per_vector(nest) + volume(extents, nest.parallel) * (width + LOOP)
    yield Inner(cycles, 0, f"{{}} keeps {width} partial results for each row, so that it can use vectors.", write)
