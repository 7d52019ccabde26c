"""Reductions in parts: each part starts from the combiner's identity, and a last op combines the parts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Span, describe, ranges_of
from tilefuse_nb.analysis.reductions import Reduction, reduction_into
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.attributes import Attribute, IntArray
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import I1
from tilefuse_nb.passes import tiling
from tilefuse_nb.passes.generics import interchange, rewrite_indices, set_structure, structured
from tilefuse_nb.passes.nests import add_output, write_tile
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.slices import expand
from tilefuse_nb.passes.tileable.structured import Structured


class Parts(NamedTuple):
    fills: list[Op]
    partial: Op
    merges: list[Op]
    loops: list[Op]


def _reductions(target: Structured) -> list[Reduction]:
    op, structure = target.op, target.structure
    found = [reduction for n, _ in enumerate(op.results) if (reduction := reduction_into(structure, n))]
    if len(found) < len(op.results):
        raise Failure(
            f"{op} cannot be reduced in parts: its body must end in one associative op that combines the output "
            "with a term, such as a sum, product, minimum or maximum, and use the output nowhere else",
            hint=f"`tile_using_for {target.rewriter.subject} tile_sizes […]` tiles a reduction and keeps its order.",
        )
    varying = (map.with_results(result for result in map.results if dims_in(result)) for map in structure.output_maps)
    if not all(map.is_projected_permutation for map in varying):
        raise Failure(f"{op} cannot be reduced in parts: each subscript of an output must be one loop, or a constant")
    return found


def _identities(rewriter: Rewriter, reduction: Reduction, sizes: Sequence[Index], name: str) -> Op:
    empty = rewriter.empty(sizes, reduction.term.type, f"{name}_empty")
    identity = rewriter.constant(reduction.identity, "identity")
    fill = rewriter.make("linalg.fill", {"ins": [identity], "outs": [empty]}, empty.type, f"{name}_parts").op
    assert fill
    return fill


def _merge(rewriter: Rewriter, reduction: Reduction, parts: Value, output: Value, axes: Sequence[int]) -> Op:
    combiner, type = reduction.combiner, reduction.term.type
    body = Block([(type, "part"), (type, "total")])
    combined = body.insert(Op(combiner.name, {"operands": body.arguments}, combiner.attributes)).add_result(
        type, "combined"
    )
    body.insert(Op("linalg.yield", {"values": [combined]}))
    kept = [size for axis, size in enumerate(parts.type.shape) if axis not in axes]
    merge = Op(
        "linalg.reduce",
        {"ins": [parts], "outs": [rewriter.cast(output, output.type.with_shape(kept))]},
        {"dimensions": IntArray(axes)},
        regions=[body],
    )
    rewriter.insert(merge).add_result(merge.operand("outs").type, rewriter.fresh(f"{stem(parts)}_merged"))
    return merge


def tile_reduction(
    rewriter: Rewriter,
    op: Op,
    sizes: Sequence[int],
    chosen: Sequence[int],
    is_parallel: bool,
    are_thread_counts: bool = False,
    mapping: Sequence[Attribute] = (),
) -> Parts:
    """In a `for`, each position within a tile has a part of its own. In a `forall`, each tile has."""
    structured(op)
    target = Structured(op, rewriter)
    cuts, outputs = tiling.cuts_of(target, sizes), target.structure.output_maps
    reducing = [loop for loop, _ in enumerate(target.domain) if all(loop not in map.positions for map in outputs)]
    split = list(chosen) or [loop for loop in cuts if loop in reducing]
    if not split or len(set(split) & set(cuts) & set(reducing)) < len(split):
        names = ", ".join(f"{loop} (`{target.loop_names[loop]}`)" for loop in reducing)
        hint = (
            f"Its reduction loops are {names}." if reducing else "It has none. Use tile_using_for or tile_using_forall."
        )
        raise Failure(f"the loops to reduce in parts must be reduction loops of {op} with a size above 0", hint=hint)
    reductions = _reductions(target)
    if is_parallel:
        tiling.check_mapping(mapping, len(cuts))
        if shared := [loop for loop in cuts if loop not in split and loop in target.reducing_loops()]:
            name = target.loop_names[shared[0]]
            rewriter.refuse(
                f"threads would race: they share out the loop `{name}` of {op}, with no parts of their own",
                f"Add {shared[0]} to reduction_dims.",
            )

    rewriter.before(op)
    counts = [
        index.ceildiv(target.domain[loop], cuts[loop]) if is_parallel and not are_thread_counts else cuts[loop]
        for loop in split
    ]
    fills = [
        _identities(rewriter, reduction, [*target.shape(result), *counts], stem(result))
        for reduction, result in zip(reductions, op.results)
    ]
    nest = (
        tiling.forall_nest(target, cuts, are_thread_counts, mapping, are_thread_counts)
        if is_parallel
        else tiling.for_nest(target, cuts)
    )
    ranges = dict(zip(cuts, ranges_of(*nest.loops)))
    own = [
        Span(index.floordiv(index.variable(ranges[loop].variable), ranges[loop].step), 1)
        if is_parallel
        else Span(0, nest.box[loop].size)
        for loop in split
    ]
    tensors = [add_output(rewriter, nest.loops, fill.result, stem(fill.result)) for fill in fills]
    places = [target.result_box(number, nest.box) + own for number, _ in enumerate(tensors)]
    dropped = len(split) * is_parallel
    tile = target.tile(
        nest.box, [rewriter.extract(t, place, len(place) - dropped) for t, place in zip(tensors, places)], {}
    ).op
    if not is_parallel:
        _keep_loops_in_outputs(tile, target, split)
    for tensor, result, place in zip(tensors, tile.results, places):
        write_tile(rewriter, nest.loops[-1], tensor, result, place)

    rewriter.before(op)
    merges = [
        _merge(rewriter, reduction, parts, output, range(output.type.rank, parts.type.rank))
        for reduction, parts, output in zip(reductions, nest.loops[0].results, op.values("outs"))
    ]
    rewriter.replace(op, [merge.result for merge in merges], rename=True)
    return Parts(fills, tile, merges, nest.loops)


def _keep_loops_in_outputs(tile: Op, target: Structured, loops: Sequence[int]) -> None:
    inputs = (tile.attributes["indexing_maps"] if tile.name == "linalg.generic" else target.structure.maps)[
        : target.inputs
    ]
    outputs = [map.with_results([*map.results, *(dim(loop) for loop in loops)]) for map in target.structure.output_maps]
    iterators = ["parallel" if loop in loops else kind for loop, kind in enumerate(target.structure.iterators)]
    set_structure(tile, target.structure, [*inputs, *outputs], iterators)


def split_reduction(
    rewriter: Rewriter, op: Op, factor: int, position: int, inner_parallel: bool, scaling: bool, use_alloc: bool
) -> Parts:
    """Replace the loop k by two, with k = outer * size + inner. One of them becomes parallel.

    The operands get a dimension for each, or with `scaling` keep their shape and are indexed by that sum.
    """
    structure = structured(op)
    target = Structured(op, rewriter)
    loops = [loop for loop, kind in enumerate(structure.iterators) if kind == "reduction"]
    if len(op.results) != 1 or not loops or (len(loops) > 1 and not scaling):
        raise Failure(
            f"{op} must have one result and one reduction loop, but has {len(op.results)} and {len(loops)}",
            hint="Try tile_reduction_using_for.",
        )
    (reduction,), loop, output = _reductions(target), loops[0], op.operand("outs")
    extent, name = target.domain[loop], structure.loop_names[loop]
    if not isinstance(extent, int) or factor <= 1 or extent % factor or loop in structure.maps[-1].positions:
        raise Failure(
            f"the split_factor must be above 1 and divide {describe(extent)}, the size of the loop `{name}`",
            hint="tile_reduction_using_for takes any size.",
        )
    if not 0 <= position <= output.type.rank:
        raise Failure(f"insert_split_dimension must be from 0 to {output.type.rank}, the rank of {output}")
    if not scaling and any(
        loop in dims_in(result) and result != dim(loop) for map in structure.maps for result in map.results
    ):
        raise Failure(
            f"{op} uses `{name}` within a sum or a quotient, so its operand has no dimension to split",
            hint="Add `use_scaling_algorithm`, or use tile_reduction_using_for.",
        )

    sizes = (extent // factor, factor) if inner_parallel or scaling else (factor, extent // factor)
    parallel = loop + (inner_parallel and not scaling)
    old_loops = [
        dim(other + (other > loop)) if other != loop else dim(loop) * sizes[1] + dim(loop + 1)
        for other, _ in enumerate(target.domain)
    ]
    names = (*structure.loop_names[:loop], f"{name}_outer", f"{name}_inner", *structure.loop_names[loop + 1 :])
    both = AffineMap.picking(len(names), (loop, loop + 1), names if len(set(names)) == len(names) else ())
    rewriter.before(op)
    inputs, maps = [], []
    for operand, map in zip(op.values("ins"), structure.maps):
        results, shape, groups = list[Index](), list[Index](), list[tuple[int, ...]]()
        for old, new, size in zip(map.results, map(old_loops), target.shape(operand)):
            is_split = old == dim(loop) and not scaling
            groups.append(tuple(range(len(shape), len(shape) + 1 + is_split)))
            results += both.results if is_split else [new]
            shape += sizes if is_split else [size]
        inputs.append(expand(rewriter, operand, shape, tuple(groups)) if len(shape) > len(groups) else operand)
        maps.append(both.with_results(results))
    if scaling:  # an operand that is never read tells the two loops how far to run
        inputs.append(rewriter.empty(sizes, I1, "loop_sizes"))
        maps.append(both)
    results, shape = structure.maps[-1](old_loops), target.shape(output)
    results.insert(position, dim(parallel))
    shape.insert(position, sizes[parallel - loop])
    fill = _identities(rewriter, reduction, shape, stem(op.result))
    if use_alloc and (empty := fill.operand("outs").op):
        empty.name = "bufferization.alloc_tensor"

    partial = target.copy(ins=inputs, outs=fill.results)
    iterators = [*structure.iterators[:loop], "reduction", *structure.iterators[loop:]]
    iterators[parallel] = "parallel"
    set_structure(partial, structure, [*maps, both.with_results(results)], iterators)
    if scaling:
        partial.body.add_argument(I1, "unused")
        partial.body.arguments.insert(-1, partial.body.arguments.pop())
    rewrite_indices(rewriter, partial, old_loops)
    if not inner_parallel and not scaling:  # MLIR numbers this loop as it numbers the output's new dimension
        order = [other for other, _ in enumerate(iterators) if other != parallel]
        interchange(rewriter, partial, [*order[:position], parallel, *order[position:]])
        rewriter.before(op)
    merge = _merge(rewriter, reduction, partial.result, output, [position])
    merged = structured(merge)
    set_structure(merge, merged, merged.maps, merged.iterators)
    rewriter.replace(op, merge.results, rename=True)
    return Parts([fill], partial, [merge], [])
