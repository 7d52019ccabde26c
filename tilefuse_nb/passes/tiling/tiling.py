"""Tiling: replace an op by loops that each time run it on one tile.

%c = op ins(%a) outs(%init)      ->      %c = for %i (%iter_arg = %init) {
                                           %tile = op ins(%a[%i]) outs(%iter_arg[%i])
                                           yield %iter_arg with [%i] = %tile
                                         }

On memrefs the tile works on subviews, and the loops carry nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.analysis.bounds import at_most, equal, simplify
from tilefuse_nb.analysis.indices import Box, Span, describe, ranges_of
from tilefuse_nb.analysis.tiles import overlapping_range
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.gpu import is_axis
from tilefuse_nb.ir.dialects.scalar import CmpFOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.generics import reorders_updates
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling import tileable
from tilefuse_nb.passes.tiling.interface import TilingInterface
from tilefuse_nb.passes.tiling.nests import add_output, open_for, open_forall, write_tile


class Tiled(NamedTuple):
    op: Op
    loops: list[LoopLike]  # from the outside in


class Nest(NamedTuple):
    """Empty loops, and the iterations of the op that one trip through them stands for."""

    loops: list[LoopLike]
    box: Box


def tile_using_for(rewriter: Rewriter, op: Op, sizes: Sequence[Index], interchange: Sequence[int] = ()) -> Tiled:
    target = tileable(op, rewriter)
    cuts = cuts_of(target, sizes, interchange)
    if not cuts:
        return Tiled(op, [])
    check_cuts(target, cuts)
    check_order(target, cuts)
    rewriter.before(op)
    return _fill_in(target, target.destinations(), for_nest(target, cuts))


def tile_using_forall(
    rewriter: Rewriter,
    op: Op,
    sizes: Sequence[Index],
    are_thread_counts: bool = False,
    mapping: Sequence[Opaque] = (),
    normalized: bool = True,
    interchange: Sequence[int] = (),
) -> Tiled:
    target = tileable(op, rewriter)
    cuts = cuts_of(target, sizes, interchange)
    if not cuts:
        raise Failure(f"every size is 0, so there is no loop to make for {op}", hint="Give at least one size above 0.")
    check_mapping(mapping, len(cuts))
    check_cuts(target, cuts, are_thread_counts)
    _check_memory(target, cuts, are_thread_counts)
    rewriter.before(op)
    destinations = target.destinations()
    nest = forall_nest(target, cuts, are_thread_counts, mapping, normalized)
    _check_threads(target, nest, cuts, "num_threads" if are_thread_counts else "tile_sizes")
    return _fill_in(target, destinations, nest)


def _fill_in(target: TilingInterface, destinations: list[Value], nest: Nest) -> Tiled:
    """Put the tile in the loops, and the loops in the op's place."""
    rewriter, op = target.rewriter, target.op
    if target.is_on_buffers:
        views = zip(destinations, target.result_tile_positions(nest.box))
        outputs = [rewriter.extract(memref, place) if place else memref for memref, place in views]
        tile = target.tiled_implementation(nest.box, outputs, {})
        rewriter.erase(op)
        return Tiled(tile.op, nest.loops)
    tensors = [add_output(rewriter, nest.loops, dest, stem(result)) for dest, result in zip(destinations, op.results)]
    places = target.result_tile_positions(nest.box)
    for number, tensor in enumerate(tensors):
        rewriter.shapes_by_loops[tensor] = target.result_shape(number, nest.box, {})
    tile = target.tiled_implementation(
        nest.box, [rewriter.extract(tensor, place) for tensor, place in zip(tensors, places)], {}
    )
    for tensor, result, place in zip(tensors, tile.results, places):
        write_tile(rewriter, nest.loops[-1], tensor, result, place)
    rewriter.replace(op, nest.loops[0].results, rename=True)
    return Tiled(tile.op, nest.loops)


def for_nest(target: TilingInterface, cuts: dict[int, Index]) -> Nest:
    loops, box = list[LoopLike](), target.whole()
    for loop, size in cuts.items():
        loops.append(open_for(target.rewriter, target.loop_names[loop], simplify(target.domain[loop]), size))
        offset = index.variable(loops[-1].induction_variables[0])
        box[loop] = _span(target, loop, offset, index.minimum(size, target.domain[loop] - offset))
    return Nest(loops, box)


def forall_nest(
    target: TilingInterface,
    cuts: dict[int, Index],
    are_thread_counts: bool,
    mapping: Sequence[Opaque],
    normalized: bool,
) -> Nest:
    """A normalized loop counts tiles. Any other counts elements, in steps of a tile."""
    extents, given = [target.domain[loop] for loop in cuts], list(cuts.values())
    quotients = [index.ceildiv(extent, number) for extent, number in zip(extents, given)]
    trips, sizes = (given, quotients) if are_thread_counts else (quotients, given)
    uppers, steps = (trips, [1] * len(cuts)) if normalized else (extents, sizes)
    names = [_mapped_name(attribute) for attribute in mapping] or [target.loop_names[loop] for loop in cuts]
    forall, box = open_forall(target.rewriter, names, uppers, steps, mapping), target.whole()
    for loop, variable, extent, size in zip(cuts, forall.induction_variables, extents, sizes):
        offset = index.variable(variable) * (size if normalized else 1)
        remaining = index.minimum(size, extent - offset)
        # With more threads than elements left, the last ones start past the end.
        box[loop] = _span(target, loop, offset, index.maximum(0, remaining) if are_thread_counts else remaining)
    return Nest([forall], box)


def _span(target: TilingInterface, loop: int, offset: Index, size: Index) -> Span:
    """Also makes the values, so that they get the loop's name."""
    size, extent = simplify(size), target.domain[loop]
    span = Span(offset, extent if isinstance(extent, int) and equal(size, extent) else size)
    target.rewriter.index(span.size, f"{target.loop_names[loop]}_size")
    target.rewriter.index(span.offset, f"{target.loop_names[loop]}_offset")
    return span


def _mapped_name(attribute: Opaque) -> str:
    """`block_x` for #gpu.block<x>, `thread_0` for #gpu.thread<linear_dim_0>."""
    name = f"{attribute.text.partition('<')[0].rpartition('.')[2]}_{attribute.inner.removeprefix('linear_dim_')}"
    return name if name.isidentifier() and name.isascii() else "id"


def cuts_of(target: TilingInterface, sizes: Sequence[Index], interchange: Sequence[int] = ()) -> dict[int, Index]:
    """The sizes by loop, from the outermost in. A size of 0, or none, leaves the loop whole."""
    if len(sizes) > len(target.domain):
        loops = f"{count(len(target.domain), 'loop')} ({', '.join(target.loop_names)})"
        raise Failure(
            f"{count(len(sizes), 'size')} were given, but {target.op} has {loops}", hint="Give one size per loop."
        )
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Failure("a size cannot be negative", hint="Write 0 to leave a loop whole.")
    return {loop: sizes[loop] for loop in loop_order(target, interchange) if loop < len(sizes) and sizes[loop] != 0}


def loop_order(target: TilingInterface, interchange: Sequence[int]) -> list[int]:
    order = [*interchange, *range(len(interchange), len(target.domain))]
    if sorted(order) != list(range(len(target.domain))):
        raise Failure(
            f"the interchange {list(interchange)} is not a permutation of the loops of {target.op}",
            hint=f"Name each of 0 to {len(target.domain) - 1} once, from the outermost loop in.",
        )
    return order


def check_mapping(mapping: Sequence[Opaque], loops: int) -> None:
    if mapping and len(mapping) != loops:
        message = f"the mapping has {len(mapping)} entries, but the forall has {count(loops, 'dimension')}"
        raise Failure(message, hint="Give one entry for each size that is not 0.")
    for entry in mapping:
        if not isinstance(entry, Opaque) or (entry.text.startswith("#gpu.") and not is_axis(entry)):
            raise Failure(
                f"`{entry}` is not a mapping", hint="Entries look like #gpu.block<y> or #gpu.thread<linear_dim_0>."
            )
    if len(set(mapping)) < len(mapping):
        raise Failure("the mapping names one dimension twice", hint="Use each of x, y and z at most once.")
    if len({"linear" in entry.inner for entry in mapping}) > 1:
        raise Failure("the mapping mixes x, y and z with linear dimensions", hint="Use one kind or the other.")


def sizes_text(target: TilingInterface, cuts: dict[int, Index]) -> str:
    return "[" + ", ".join(describe(cuts.get(loop, 0)) for loop, _ in enumerate(target.domain)) + "]"


def _is_one_tile(target: TilingInterface, loop: int, size: Index, is_thread_count: bool = False) -> bool:
    """For where a step is refused if it is not."""
    extent = target.domain[loop]
    return 1 in (size, extent) if is_thread_count else integer_sets.at_most(extent, size)


def check_cuts(target: TilingInterface, cuts: dict[int, Index], are_thread_counts: bool = False) -> None:
    for loop, size in cuts.items():
        if (reason := target.why_whole(loop)) and not _is_one_tile(target, loop, size, are_thread_counts):
            allowed = sizes_text(target, {other: size for other, size in cuts.items() if other != loop})
            target.rewriter.refuse(
                f"{target.op} cannot be cut along its loop `{target.loop_names[loop]}`: {reason}",
                f"Leave that loop whole, with the sizes {allowed}.",
            )


def check_order(target: TilingInterface, cuts: dict[int, Index]) -> None:
    """Tiles of two accumulating loops visit the updates of one element in a new order."""
    accumulating = target.accumulating_loops()

    def keeps_order(at_most: Callable[[Index, Index], bool]) -> bool:
        cut = [loop for loop, size in cuts.items() if loop in accumulating and not at_most(target.domain[loop], size)]
        return not reorders_updates(accumulating, cut) and all(cuts[loop] == 1 for loop in cut[:-1])

    if not (keeps_order(at_most) or target.is_permutable() or keeps_order(integer_sets.at_most)):
        refuse_reordering(target)
    _check_memory(target, cuts)


def _check_memory(target: TilingInterface, cuts: dict[int, Index], are_thread_counts: bool = False) -> None:
    cause = target.memory_dependence()
    if cause and not all(_is_one_tile(target, loop, size, are_thread_counts) for loop, size in cuts.items()):
        target.rewriter.refuse(
            f"an iteration of {target.op} may use what another writes, so their order matters: {cause}",
            "Let it write to a buffer that it does not read, or tile before you bufferize.",
        )


def refuse_reordering(target: TilingInterface) -> None:
    first, *others = (f"`{target.loop_names[loop]}`" for loop in target.accumulating_loops())
    hint = f"Keep those loops in their order, and cut only the first, {first}."
    if target.op.find(CmpFOp):
        hint += " A maximum by cmpf and select counts only if a NaN never replaces the output. Try arith.maximumf."
    target.rewriter.refuse(
        f"this changes the order of the loops {', '.join([first, *others])} of {target.op}, and its body depends on "
        "that order: it is not a sum, product, minimum or maximum into its output",
        hint,
    )


def _check_threads(target: TilingInterface, nest: Nest, cuts: dict[int, Index], keyword: str) -> None:
    shared = [loop for loop in cuts if loop in target.reducing_loops()]
    ranges, handle = ranges_of(*nest.loops), target.rewriter.listener.subject
    for number, result in enumerate(target.written if shared else []):
        if culprit := overlapping_range(target.result_tile_position(number, nest.box), ranges, asks_isl=True):
            loop = list(cuts)[ranges.index(culprit)]
            others = {other: size for other, size in cuts.items() if other not in shared}
            hint = (
                "To spread a reduction over threads, give each its own partial result:\n"
                f"  tile_reduction_using_forall {handle} by {keyword} = {sizes_text(target, {loop: cuts[loop]})}"
            )
            if target.is_on_buffers or not target.reduces_in_parts(loop):
                sizes = sizes_text(target, cuts)
                hint = f"Run those tiles one after another:\n  tile_using_for {handle} tile_sizes {sizes}"
            if others:
                hint += (
                    f"\nOr leave that loop whole:\n  tile_using_forall {handle} {keyword} {sizes_text(target, others)}"
                )
            target.rewriter.refuse(
                f"threads would race: they share out the loop `{target.loop_names[loop]}` of {target.op}, "
                f"whose iterations update the same elements of {result}",
                hint,
            )
            return
