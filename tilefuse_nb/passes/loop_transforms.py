"""Rewrites of whole loops: peeling, unrolling, and fusing two that stand side by side."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb import limits
from tilefuse_nb.analysis.barriers_as_foralls import shares_out_rounds
from tilefuse_nb.analysis.bounds import at_most, equal, is_multiple, simplify
from tilefuse_nb.analysis.indices import Range, box_of, describe, expression, has_unit_strides, ranges_of, shape_of
from tilefuse_nb.analysis.tiles import Band, band_writing
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineMaxOp, AffineMinOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value, values_in
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_whole, set_yielded
from tilefuse_nb.passes.tiling.nests import hoist_tile, move_before, ops_to_move


def _counts_in_indices(loop: ForOp) -> bool:
    return loop.variable.type == INDEX and not loop.is_unsigned


def _expect_for(rewriter: Rewriter, loop: Op) -> tuple[ForOp, Range]:
    if not isinstance(loop, ForOp) or not _counts_in_indices(loop):
        hint = "tile_using_for returns such loops, after the tile."
        raise Failure(f"{loop} is not an scf.for over an index", hint=hint)
    rewriter.before(loop)
    return loop, ranges_of(loop, seen=rewriter.known)[0]


def _cut(rewriter: Rewriter, loop: ForOp, first_ends: Index, second_starts: Index) -> ForOp:
    """Let a copy of the loop run the first iterations. Returns the copy; the loop runs the rest."""
    if shares_out_rounds(loop):
        raise Failure(
            f"{loop} shares the tiles of a barrier region among threads, so it cannot be cut in two",
            hint="Unroll it by a factor that divides its trip count, or leave it.",
        )
    upper, lower = rewriter.value(simplify(first_ends), "split"), rewriter.value(simplify(second_starts), "split")
    first = rewriter.clone(loop, "_first")
    rewriter.release(loop.operands)
    first.upper, loop.lower, loop.inits = [upper], [lower], first.results
    return first


def peel(rewriter: Rewriter, loop: Op, front: bool) -> tuple[Op, Op]:
    """Returns the main loop, and a loop of at most one iteration: the first, or the last if that is short."""
    loop, (_, lower, upper, step) = _expect_for(rewriter, loop)
    if front:
        if at_most(upper, lower + step):
            raise Failure(f"{loop} has at most one iteration, so there is nothing to peel")
        loops = loop, _cut(rewriter, loop, index.minimum(lower + step, upper), lower + step)
    else:
        if step == 1 or index.mod(upper - lower, step) == 0:
            raise Failure(f"the step of {loop} already divides its range, so there is no short iteration to peel")
        split = lower + index.floordiv(upper - lower, step) * step
        loops = _cut(rewriter, loop, split, index.maximum(lower, split)), loop
    for part in loops:
        _drop_needless_clamps(rewriter, part)
    return loops


def _drop_needless_clamps(rewriter: Rewriter, loop: Op) -> None:
    for op in [op for op in loop.walk() if isinstance(op, AffineMinOp | AffineMaxOp)]:
        old = expression(op.result)
        if (new := simplify(old)) != old:
            rewriter.before(op)
            rewriter.replace(op, [rewriter.value(new, op.result.name or "size")])


def _copy_body(
    rewriter: Rewriter, loop: Op, ops: Sequence[Op], yielded: Sequence[Value], arguments: Sequence[Value]
) -> list[Value]:
    values = dict(zip(loop.body.arguments, arguments))
    for op in ops:
        rewriter.clone(op, "", values)
    return [values.get(value, value) for value in yielded]


def unroll(rewriter: Rewriter, loop: Op, factor: int) -> None:
    loop, range_ = _expect_for(rewriter, loop)
    if factor < 1:
        raise Failure("the factor must be 1 or more")
    if isinstance(range_.trips, int) and range_.trips < factor:
        return
    function, lower, step = loop.enclosing(FuncOp) or loop, range_.lower, range_.step
    size = sum(1 for _ in loop.walk()) * (factor - 1) + sum(1 for _ in function.walk())
    if size > limits.UNROLLED_OPS:
        raise Error(
            f"unrolling would make {size:,} ops, and the limit is {limits.UNROLLED_OPS:,}", hint="Use a smaller factor."
        )
    main = loop
    if not is_multiple(range_.trips, factor):
        end = lower + index.floordiv(index.maximum(range_.trips, 0), factor) * factor * step
        main = _cut(rewriter, loop, end, end)
        inline_if_single(rewriter, loop)
    rewriter.before(main)
    rewriter.release(main.operands)
    main.step = [rewriter.value(step * factor, "step")]
    *ops, end_of_body = main.body
    yielded = values = main.body.yielded
    for copy in range(1, factor):
        rewriter.before(end_of_body)
        counter = rewriter.value(index.variable(main.variable) + step * copy, main.variable.name or "i")
        values = _copy_body(rewriter, main, ops, yielded, [counter, *values])
    set_yielded(main.body, values)
    inline_if_single(rewriter, main)


def inline_if_single(rewriter: Rewriter, loop: ForOp) -> bool:
    """An scf.for that is known to run once, or never, needs no loop."""
    (range_,) = ranges_of(loop)
    if not _counts_in_indices(loop) or not isinstance(range_.trips, int) or range_.trips > 1:
        return False
    results = loop.inits
    if range_.trips == 1:
        for argument, value in zip(loop.body.arguments, values_in(loop.lower) + results):
            argument.replace_with(value)
        results = loop.body.yielded
        move_before(list(loop.body)[:-1], loop)
    rewriter.replace(loop, results)
    return True


def hoist_subsets(rewriter: Rewriter, loop: Op) -> bool:
    if not isinstance(loop, LoopLike):
        raise Failure(f"{loop} is not a loop")
    moved = False
    for result in loop.results:
        while (band := band_writing(result)) and hoist_subset(rewriter, band):
            moved = True
    return moved


def hoist_subset(rewriter: Rewriter, band: Band) -> bool:
    """As `hoist_tile`, but a tile that is the whole tensor needs no slices at all."""
    loop, insert = band.loops[-1], band.insert
    if not _may_slice_early(band) or not hoist_tile(rewriter, band):
        return False
    result = insert.source
    for slice in (loop.inits[result.number].made_by(ExtractSliceOp), insert):
        if slice and is_whole(slice):
            rewriter.replace(slice, [slice.source], rename=slice is insert)
    return True


def _may_slice_early(band: Band) -> bool:
    """If the loop may not run at all, its tile need not lie inside the tensor."""
    runs = all(at_most(range.lower + 1, range.upper) for range in ranges_of(band.loops[-1]))
    spans = zip(box_of(band.insert), shape_of(band.tensors[-1]))
    return runs or (
        has_unit_strides(band.insert)
        and all(at_most(0, span.offset) and at_most(span.end, size) for span, size in spans)
    )


def fuse_siblings(rewriter: Rewriter, target: Op, source: Op) -> Op:
    """One loop that runs both bodies. Its results are the target's, then the source's."""
    if (
        not (isinstance(target, LoopLike) and isinstance(source, LoopLike) and type(target) is type(source))
        or target is source
        or target.block is not source.block
    ):
        raise Failure(f"{target} and {source} must be two loops of one kind, side by side in one block")
    if isinstance(target, ForOp) and isinstance(source, ForOp) and target.is_unsigned != source.is_unsigned:
        raise Failure(f"only one of {target} and {source} is `unsigned`, so they may not run equally often")
    bounds = [[bound for range_ in ranges_of(loop) for bound in range_[1:]] for loop in (target, source)]
    mappings = {loop.mapping for loop in (target, source) if isinstance(loop, ForallOp)}
    if len(bounds[0]) != len(bounds[1]) or not all(map(equal, *bounds)) or len(mappings) > 1:
        described = " and ".join(f"({', '.join(map(describe, own))})" for own in bounds)
        raise Failure(
            f"the two loops need the same bounds, steps and mapping, but have {described}",
            hint="Tile both with the same sizes.",
        )
    first, second = sorted((target, source), key=lambda loop: loop.order)
    moving = ops_to_move(second.needs(), first)
    if moving is None:
        raise Failure(
            f"{second} needs the finished result of {first}, so they cannot run together", hint="Try fuse_consumer."
        )
    move_before(moving, first)

    for old, new in zip(second.induction_variables, first.induction_variables):
        old.replace_with(new)
    own = len(first.results)
    for argument in second.iter_args:
        argument.replace_with(first.body.add_argument(argument.type, argument.name))
    first.inits = first.inits + second.inits
    results = [first.add_result(result.type, result.name) for result in second.results]
    *ops, end = second.body
    move_before(ops, first.body.terminator)
    set_yielded(first.body, first.body.yielded + end.operands)
    for insert in list(end.body) if end.regions else ():
        first.body.terminator.body.insert(insert.detach())
    if second is target:
        _rotate_outputs(first, own)
    rewriter.replace(second, results)
    return first


def _rotate_outputs(loop: LoopLike, count: int) -> None:
    """Move the first `count` iter_args to the end."""
    tensors = loop.iter_args
    loop.body.arguments[len(loop.body.arguments) - len(tensors) :] = tensors[count:] + tensors[:count]
    loop.results = loop.results[count:] + loop.results[:count]
    loop.inits = loop.inits[count:] + loop.inits[:count]
    set_yielded(loop.body, loop.body.yielded[count:] + loop.body.yielded[:count])
