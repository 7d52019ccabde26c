"""Reductions in parts: each part starts from the combiner's identity, and a last op combines the parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.buffers.dependences import writes_memory
from tilefuse_nb.analysis.indices import Box, Span, ranges_of
from tilefuse_nb.analysis.reductions import Reduction, reduction_into
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dim, dims_in
from tilefuse_nb.ir.attributes import IntArray, Opaque
from tilefuse_nb.ir.dialects.linalg import FillOp, GenericOp, ReduceOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.generics import expect_structured, set_structure
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling import tiling
from tilefuse_nb.passes.tiling.nests import add_output, write_tile
from tilefuse_nb.passes.tiling.structured import Structured


class Parts(NamedTuple):
    fills: list[Op]
    partial: Op
    merges: list[Op]
    loops: list[LoopLike]


def reductions_of(target: Structured) -> list[Reduction]:
    op, structure, handle = target.op, target.structure, target.rewriter.listener.subject
    if target.is_on_buffers or writes_memory(op):
        hint = f"Do this before you bufferize. On memrefs, `tile_using_for {handle} tile_sizes […]` tiles a reduction."
        raise Failure(f"{op} writes to a memref, and only tensors are reduced in parts", hint=hint)
    found = [reduction for n, _ in enumerate(op.results) if (reduction := reduction_into(structure, n))]
    if len(found) < len(op.results):
        raise Failure(
            f"{op} cannot be reduced in parts: its body must end in one associative op that combines the output "
            "with a term, such as a sum, product, minimum or maximum, and use the output nowhere else",
            hint=f"`tile_using_for {handle} tile_sizes […]` tiles a reduction and keeps its order.",
        )
    varying = (map.with_results(result for result in map.results if dims_in(result)) for map in structure.output_maps)
    if not all(map.is_projected_permutation for map in varying):
        raise Failure(f"{op} cannot be reduced in parts: each subscript of an output must be one loop, or a constant")
    return found


def identities(rewriter: Rewriter, reduction: Reduction, sizes: Sequence[Index], name: str) -> FillOp:
    empty = rewriter.empty(sizes, reduction.term.type, f"{name}_empty")
    identity = rewriter.constant(reduction.identity, "identity")
    fill = FillOp(ins=[identity], outs=[empty])
    rewriter.make(fill, empty.type, f"{name}_parts")
    return fill


def merge_parts(rewriter: Rewriter, reduction: Reduction, parts: Value, output: Value, axes: Sequence[int]) -> ReduceOp:
    combiner, element = reduction.combiner, reduction.term.type
    body = Block([(element, "part"), (element, "total")])
    combine = body.insert(type(combiner)(inputs=body.arguments, attributes=combiner.attributes))
    body.insert(LinalgYieldOp(yielded=[combine.add_result(element, "combined")]))
    kept = [size for axis, size in enumerate(parts.type.shape) if axis not in axes]
    output = rewriter.cast(output, output.type.with_shape(kept))
    merge = ReduceOp(ins=[parts], outs=[output], dimensions=IntArray(axes), regions=[body])
    rewriter.make(merge, output.type, f"{stem(parts)}_merged")
    return merge


def tile_reduction_using_for(rewriter: Rewriter, op: Op, sizes: Sequence[int], chosen: Sequence[int]) -> Parts:
    """Each position within a tile has a part of its own."""
    target, cuts, split, reductions = _plan(rewriter, op, sizes, chosen)
    rewriter.before(op)
    fills = _start_parts(target, reductions, [cuts[loop] for loop in split])
    nest = tiling.for_nest(target, cuts)
    tile = _accumulate(target, nest, fills, [Span(0, nest.box[loop].size) for loop in split], is_one_part=False)
    _keep_loops_in_outputs(tile, target, split)
    return Parts(fills, tile, _merge_after(target, reductions, nest.loops[0]), nest.loops)


def tile_reduction_using_forall(
    rewriter: Rewriter,
    op: Op,
    sizes: Sequence[int],
    chosen: Sequence[int],
    are_thread_counts: bool,
    mapping: Sequence[Opaque],
) -> Parts:
    """Each tile has a part of its own."""
    target, cuts, split, reductions = _plan(rewriter, op, sizes, chosen)
    tiling.check_mapping(mapping, len(cuts))
    if shared := [loop for loop in cuts if loop not in split and loop in target.reducing_loops()]:
        name = target.loop_names[shared[0]]
        rewriter.refuse(
            f"threads would race: they share out the loop `{name}` of {op}, with no parts of their own",
            f"Add {shared[0]} to reduction_dims.",
        )
    rewriter.before(op)
    counts = [cuts[loop] if are_thread_counts else index.ceildiv(target.domain[loop], cuts[loop]) for loop in split]
    fills = _start_parts(target, reductions, counts)
    nest = tiling.forall_nest(target, cuts, are_thread_counts, mapping, normalized=are_thread_counts)
    ranges = dict(zip(cuts, ranges_of(*nest.loops)))
    own = [Span(index.floordiv(index.variable(ranges[loop].variable), ranges[loop].step), 1) for loop in split]
    tile = _accumulate(target, nest, fills, own, is_one_part=True)
    return Parts(fills, tile, _merge_after(target, reductions, nest.loops[0]), nest.loops)


class _Plan(NamedTuple):
    target: Structured
    cuts: dict[int, Index]
    split: list[int]  # the loops that get parts
    reductions: list[Reduction]


def _plan(rewriter: Rewriter, op: Op, sizes: Sequence[int], chosen: Sequence[int]) -> _Plan:
    """Of the chosen loops, or with none of all reduction loops, those that are cut get parts."""
    target = Structured(expect_structured(op), rewriter)
    cuts, outputs = tiling.cuts_of(target, sizes), target.structure.output_maps
    reducing = [loop for loop, _ in enumerate(target.domain) if all(loop not in map.positions for map in outputs)]
    split = [loop for loop in chosen or sorted(reducing) if loop in cuts]
    if not cuts.keys() & set(reducing) or len(set(chosen) & set(reducing)) < len(chosen):
        names = ", ".join(f"{loop} (`{target.loop_names[loop]}`)" for loop in reducing)
        hint = f"Its reduction loops are {names}." if names else "It has none. Use tile_using_for or tile_using_forall."
        raise Failure(f"the loops to reduce in parts must be reduction loops of {op} with a size above 0", hint=hint)
    return _Plan(target, cuts, split, reductions_of(target))


def _start_parts(target: Structured, reductions: Sequence[Reduction], counts: Sequence[Index]) -> list[Op]:
    """The parts of each result lie along new dimensions, after its own."""
    return [
        identities(target.rewriter, reduction, [*target.shape(result), *counts], stem(result))
        for reduction, result in zip(reductions, target.op.results)
    ]


def _accumulate(target: Structured, nest: tiling.Nest, fills: Sequence[Op], own: Box, is_one_part: bool) -> LinalgOp:
    """Put the op's tile in the loops, adding into the parts at `own`. A single part needs no dimensions."""
    rewriter, dropped = target.rewriter, len(own) if is_one_part else 0
    tensors = [add_output(rewriter, nest.loops, fill.result, stem(fill.result)) for fill in fills]
    places = [place + own for place in target.result_tile_positions(nest.box)]
    outputs = [rewriter.extract(tensor, place, len(place) - dropped) for tensor, place in zip(tensors, places)]
    tile = expect_structured(target.tiled_implementation(nest.box, outputs, {}).op)
    for tensor, result, place in zip(tensors, tile.results, places):
        write_tile(rewriter, nest.loops[-1], tensor, result, place)
    return tile


def _merge_after(target: Structured, reductions: Sequence[Reduction], loop: Op) -> list[Op]:
    rewriter, op = target.rewriter, target.op
    rewriter.before(op)
    merges: list[Op] = [
        merge_parts(rewriter, reduction, parts, output, range(output.type.rank, parts.type.rank))
        for reduction, parts, output in zip(reductions, loop.results, op.outs)
    ]
    rewriter.replace(op, [merge.result for merge in merges], rename=True)
    return merges


def _keep_loops_in_outputs(tile: LinalgOp, target: Structured, loops: Sequence[int]) -> None:
    maps = tile.indexing_maps if isinstance(tile, GenericOp) else target.structure.maps
    outputs = [map.with_results([*map.results, *(dim(loop) for loop in loops)]) for map in target.structure.output_maps]
    iterators = ["parallel" if loop in loops else kind for loop, kind in enumerate(target.structure.iterators)]
    set_structure(tile, target.structure, [*maps[: target.inputs], *outputs], iterators)
