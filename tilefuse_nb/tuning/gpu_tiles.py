"""How the threads of a block share an op: an element each, a small tile each, or a part of each row's reduction."""

from __future__ import annotations

import math
from collections.abc import Iterator

from tilefuse_nb.analysis.launch import PLAIN_BLOCK
from tilefuse_nb.ir.dialects.gpu import linear_threads
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.interfaces import source_of
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.tuning.machines import Machine
from tilefuse_nb.tuning.nests import Extents, Nest, volume
from tilefuse_nb.tuning.paragraphs import Inner, Paragraph, Style

_AT_ONCE = 64  # threads' instructions in a cycle
_BARRIER = 40  # cycles
_DEPTHS = (8, 16, 32)  # of the slices in shared memory, for each depth of a style
_MOST_FOR_A_THREAD = 64  # results in its registers


def inner_on_gpu(nest: Nest, extents: Extents, machine: Machine, style: Style) -> Inner:
    results, terms = volume(extents, nest.parallel), volume(extents, nest.reducing)
    each = nest.instructions + 2 * len(nest.inputs) * (8 if terms > 1 else 1)  # a thread to a row reads with a stride
    ways = [Inner(_rounds(results) * terms * each + _BARRIER)]
    if terms > 1:
        ways += [*_in_thread_tiles(nest, extents, style), *_with_partial_results(nest, extents)]
    return min(ways, key=lambda way: way.cycles)


def _rounds(threads: int) -> float:
    """The cycles for one instruction of each. Other blocks make up for some idle threads."""
    return (math.ceil(threads / PLAIN_BLOCK) * PLAIN_BLOCK + threads) / 2 / _AT_ONCE


def _with_partial_results(nest: Nest, extents: Extents) -> Iterator[Inner]:
    results, along = volume(extents, nest.parallel), max(nest.reducing, key=extents.__getitem__)
    width = min(2 ** max((PLAIN_BLOCK // results).bit_length() - 1, 3), 2 ** (extents[along].bit_length() // 2 + 1))
    if not nest.combiner or width >= extents[along]:
        return

    def write(paragraph: Paragraph, op: str) -> None:
        paragraph.step(f"tile_reduction_using_for {op} by tile_sizes = {nest.tile_sizes({along: width})}")

    steps = volume(extents, nest.reducing) / width * (nest.instructions + 2 * len(nest.inputs))
    cycles = _rounds(results * width) * steps + _rounds(results) * 3 * width + 3 * _BARRIER
    yield Inner(cycles, results * width * nest.itemsize, f"{width} threads share each row of {{}}.", write)


def _in_thread_tiles(nest: Nest, extents: Extents, style: Style) -> Iterator[Inner]:
    moving = [loop for loop in nest.parallel if extents[loop] > 1]
    if not nest.is_product or not nest.is_permutable or not moving:
        return
    own = dict.fromkeys(sorted(moving), 1)

    def threads() -> int:
        return math.prod(math.ceil(extents[loop] / size) for loop, size in own.items())

    while threads() > PLAIN_BLOCK:  # a square tile reads the least, and four neighbours are one access
        growing = [loop for loop in reversed(moving) if own[loop] < extents[loop]]
        widest = 2 if style.is_narrow else 4
        own[min(growing, key=lambda loop: own[loop] + 99 * (loop == moving[-1] and own[loop] >= widest))] *= 2
    if (results := math.prod(own.values())) > _MOST_FOR_A_THREAD:
        return
    deepest = max(nest.reducing, key=extents.__getitem__)
    cuts = {loop: _DEPTHS[style.depth] if loop == deepest else 1 for loop in nest.reducing}
    cuts = {loop: size for loop, size in cuts.items() if size < extents[loop]}
    one_step = tuple(cuts.get(loop, extent) for loop, extent in enumerate(extents))
    a_point = tuple(own.get(loop, 1) for loop, _ in enumerate(extents))
    steps = math.prod(math.ceil(extents[loop] / size) for loop, size in cuts.items())
    staged = [access for access in nest.inputs if not set(moving) <= access.loops]
    size = sum(access.bytes(one_step) for access in staged)

    outside = [each.tensor for each in staged if source_of(each.tensor).block is not nest.op.block]
    promoted = [tensor for tensor in outside if cuts or tensor.made_by(ExtractSliceOp)]

    def write(paragraph: Paragraph, op: str) -> None:
        assert isinstance(nest.op, LinalgOp)
        if cuts:
            (op,) = paragraph.step(f"tile_using_for {op} tile_sizes {nest.tile_sizes(cuts)}", "step")
        if numbers := sorted(set(map(nest.op.ins.index, promoted))):
            (operands,) = paragraph.step(f"get_operand {op}{numbers}", "reused")
            paragraph.step(f"promote_tensor to #gpu.address_space<workgroup> {operands}")
        mapping = ", ".join(map(str, linear_threads(len(own))))
        paragraph.step(f"tile_using_forall {op} tile_sizes {nest.tile_sizes(own)} (mapping = [{mapping}])")

    loads = sum(math.prod(access.tile(a_point)) for access in nest.inputs)
    cycles = _rounds(threads()) * volume(extents, nest.reducing) * (results * nest.instructions + loads)
    cycles += steps * (2 * _BARRIER + _rounds(size // nest.itemsize) * 4)
    shape = "x".join(str(own[loop]) for loop in moving)
    how = ", and the block copies its operands to shared memory" * bool(promoted)
    yield Inner(cycles, size, f"Each thread keeps {shape} results of {{}}{how}.", write)
