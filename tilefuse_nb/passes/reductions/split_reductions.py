"""Splitting a reduction with no loop: one op makes the parts, and a second combines them.

s += x[k]      ->      parts[outer] += x[outer, inner];  s += parts[outer]
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import describe
from tilefuse_nb.ir.affine import AffineMap, dim, dims_in
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import I1
from tilefuse_nb.passes.fusion.slice_propagation import expand
from tilefuse_nb.passes.generics import expect_structured, generalize, interchange, rewrite_indices, set_structure
from tilefuse_nb.passes.reductions.partial_reductions import Parts, identities, merge_parts, reductions_of
from tilefuse_nb.passes.rewriter import Failure, Rewriter, stem
from tilefuse_nb.passes.tiling.structured import Structured


def split_reduction(
    rewriter: Rewriter, op: Op, factor: int, position: int, inner_parallel: bool, scaling: bool, use_alloc: bool
) -> Parts:
    """Replace the loop k by two, with k = outer * size + inner. One of them becomes parallel.

    The operands get a dimension for each, or with `scaling` keep their shape and are indexed by that sum.
    """
    target = Structured(op := expect_structured(op), rewriter)
    structure, loop = target.structure, _loop_to_split(target, scaling)
    (reduction,), output = reductions_of(target), op.outs[0]
    rest = _check_split(target, loop, factor, position, scaling) // factor
    split = _Split(loop, (rest, factor) if inner_parallel or scaling else (factor, rest), structure.loop_names)
    parallel = loop + 1 if inner_parallel and not scaling else loop

    rewriter.before(op)
    inputs, maps = _scaled_inputs(target, split) if scaling else _expanded_inputs(target, split)
    subscripts, shape = structure.maps[-1](split.old_loops), target.shape(output)
    subscripts.insert(position, dim(parallel))
    shape.insert(position, split.sizes[parallel - loop])
    fill = identities(rewriter, reduction, shape, stem(op.result))
    if use_alloc and (empty := fill.outs[0].op):
        empty.become(AllocTensorOp)

    partial = target.with_operands(inputs, fill.results)
    iterators = [*structure.iterators[:loop], "reduction", *structure.iterators[loop:]]
    iterators[parallel] = "parallel"
    set_structure(partial, structure, [*maps, split.both.with_results(subscripts)], iterators)
    if scaling:
        partial.body.add_argument(I1, "unused")
        partial.body.arguments.insert(-1, partial.body.arguments.pop())
    rewrite_indices(rewriter, partial, split.old_loops)
    if not inner_parallel and not scaling:  # MLIR numbers this loop as it numbers the output's new dimension
        order = [other for other, _ in enumerate(iterators) if other != parallel]
        interchange(rewriter, partial, [*order[:position], parallel, *order[position:]])
        rewriter.before(op)

    merge = merge_parts(rewriter, reduction, partial.result, output, [position])
    generalize(merge)
    rewriter.replace(op, merge.results, rename=True)
    return Parts([fill], partial, [merge], [])


def _loop_to_split(target: Structured, scaling: bool) -> int:
    op, loops = target.op, [loop for loop, kind in enumerate(target.structure.iterators) if kind == "reduction"]
    if len(op.results) != 1 or not loops or (len(loops) > 1 and not scaling):
        raise Failure(
            f"{op} must have one result and one reduction loop, but has {len(op.results)} and {len(loops)}",
            hint="Try tile_reduction_using_for.",
        )
    return loops[0]


def _check_split(target: Structured, loop: int, factor: int, position: int, scaling: bool) -> int:
    """Returns the loop's size, which is static if the split can be made."""
    maps, output = target.structure.maps, target.op.outs[0]
    extent, name = target.domain[loop], target.structure.loop_names[loop]
    if not isinstance(extent, int) or factor <= 1 or extent % factor or loop in maps[-1].positions:
        raise Failure(
            f"the split_factor must be above 1 and divide {describe(extent)}, the size of the loop `{name}`",
            hint="tile_reduction_using_for takes any size.",
        )
    if not 0 <= position <= output.type.rank:
        raise Failure(f"insert_split_dimension must be from 0 to {output.type.rank}, the rank of {output}")
    if not scaling and any(loop in dims_in(result) and result != dim(loop) for map in maps for result in map.results):
        raise Failure(
            f"{target.op} uses `{name}` within a sum or a quotient, so its operand has no dimension to split",
            hint="Add `use_scaling_algorithm`, or use tile_reduction_using_for.",
        )
    return extent


class _Split:
    """One loop as an outer and an inner one, of these sizes."""

    def __init__(self, loop: int, sizes: tuple[int, int], names: Sequence[str]) -> None:
        self.loop, self.sizes = loop, sizes
        self.old_loops: list[Index] = [dim(n + (n > loop)) for n, _ in enumerate(names)]  # in terms of the new ones
        self.old_loops[loop] = dim(loop) * sizes[1] + dim(loop + 1)
        names = (*names[:loop], f"{names[loop]}_outer", f"{names[loop]}_inner", *names[loop + 1 :])
        self.both = AffineMap.picking(len(names), (loop, loop + 1), names if len(set(names)) == len(names) else ())


def _expanded_inputs(target: Structured, split: _Split) -> tuple[list[Value], list[AffineMap]]:
    """x[k] becomes x[outer, inner]."""
    inputs, maps = [], []
    for operand, map in zip(target.op.ins, target.structure.maps):
        subscripts, shape, groups = list[Index](), list[Index](), list[tuple[int, ...]]()
        for old, new, size in zip(map.results, map(split.old_loops), target.shape(operand)):
            is_split = old == dim(split.loop)
            groups.append(tuple(range(len(shape), len(shape) + 1 + is_split)))
            subscripts += split.both.results if is_split else [new]
            shape += split.sizes if is_split else [size]
        inputs.append(expand(target.rewriter, operand, shape, tuple(groups)) if len(shape) > len(groups) else operand)
        maps.append(split.both.with_results(subscripts))
    return inputs, maps


def _scaled_inputs(target: Structured, split: _Split) -> tuple[list[Value], list[AffineMap]]:
    """x[k] becomes x[outer * size + inner]. One more input, never read, tells the two loops how far to run."""
    maps = [split.both.with_results(map(split.old_loops)) for map in target.structure.maps[: target.inputs]]
    return [*target.op.ins, target.rewriter.empty(split.sizes, I1, "loop_sizes")], [*maps, split.both]
