"""Parallel loops as sequential ones, or as one another. Any order of a parallel loop's iterations is right."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import ranges_of
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.ir.dialects.gpu import BarrierOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, YieldOp
from tilefuse_nb.ir.dialects.scf_lowered import ParallelOp, ParallelReduceOp
from tilefuse_nb.ir.dialects.tensor import InsertSliceOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.loops.counted import Counted, inline_if_single, range_of_loop
from tilefuse_nb.passes.rewriter import Failure, Rewriter, box_operands_of, set_yielded, stem
from tilefuse_nb.passes.tiling.nests import add_output, move_before


def forall_to_for(rewriter: Rewriter, loop: Op) -> list[ForOp]:
    """A read of a shared output sees it as it was before the loop, so only a tile's own may use the carried tensor."""
    loop = _expect_forall(rewriter, loop)
    bands = list(map(band_writing, loop.results))
    own_tiles = [band and band.reads_only_its_tile() and not band.overlapping_range() for band in bands]
    nest = _for_nest(rewriter, loop)
    carried = [add_output(rewriter, nest, init, stem(init)) for init in loop.inits]
    rewriter.before(nest[-1].body.terminator)
    set_yielded(nest[-1].body, _inserted_in_order(rewriter, loop, carried))
    for shared, tensor, init, is_own in zip(loop.iter_args, carried, loop.inits, own_tiles):
        shared.replace_with(tensor if is_own else init)
    rewriter.replace(loop, nest[0].results, rename=True)
    return nest


def forall_to_parallel(rewriter: Rewriter, loop: Op) -> ParallelOp:
    loop = _expect_forall(rewriter, loop)
    if loop.results:
        hint = "Bufferize first, or use `forall_to_for`."
        raise Failure(f"{loop} has shared outputs, which an scf.parallel cannot have", hint=hint)
    rewriter.before(loop)
    lower, upper, step = (_values(rewriter, bounds) for bounds in (loop.lower, loop.upper, loop.step))
    body = Block((INDEX, variable.name) for variable in loop.induction_variables)
    parallel = rewriter.insert(ParallelOp(lower=lower, upper=upper, step=step, regions=[body]))
    if loop.mapping:
        parallel.attributes["mapping"] = loop.mapping
    _move_body(loop, body.arguments, body.insert(ParallelReduceOp()))
    rewriter.erase(loop)
    return parallel


def parallel_to_for(rewriter: Rewriter, loop: Op) -> list[ForOp]:
    if not isinstance(loop, ParallelOp):
        raise Failure(f"{loop} is not an scf.parallel", hint="For an scf.forall, use `forall_to_for`.")
    if loop.results:
        raise Failure(f"{loop} has reductions", hint="Write it as an scf.for with iter_args.")
    _check_no_waiting(rewriter, loop)
    nest = _for_nest(rewriter, loop)
    rewriter.erase(loop)
    return nest


def promote_if_one_iteration(rewriter: Rewriter, loop: Op) -> bool:
    if not isinstance(loop, LoopLike | Counted | ParallelOp):
        raise Failure(f"{loop} is not a loop")
    if isinstance(loop, Counted):
        return range_of_loop(loop).trips == 1 and inline_if_single(rewriter, loop)
    if not isinstance(loop, ForallOp) or any(range.trips != 1 for range in ranges_of(loop)):
        return False
    if any(region.enclosing(ForallOp) is loop for region in loop.find(BarrierRegionOp)):
        return False
    rewriter.before(loop)
    _move_body(loop, _values(rewriter, loop.lower), loop)
    results = _inserted_in_order(rewriter, loop, loop.inits)
    for shared, init in zip(loop.iter_args, loop.inits):
        shared.replace_with(init)
    rewriter.replace(loop, results)
    return True


def _expect_forall(rewriter: Rewriter, loop: Op) -> ForallOp:
    if not isinstance(loop, ForallOp) or not loop.upper:
        raise Failure(
            f"{loop} is not an scf.forall with a variable", hint="tile_using_forall returns one, after the tile."
        )
    if loop.find(BarrierRegionOp):
        hint = "Do this before `fuse_and_hoist`."
        raise Failure(f"{loop} holds a barrier region, whose work its threads share out", hint=hint)
    _check_no_waiting(rewriter, loop)
    return loop


def _check_no_waiting(rewriter: Rewriter, loop: Op) -> None:
    for barrier in loop.find(BarrierOp):
        if next(outer for outer in barrier.ancestors() if isinstance(outer, ForallOp | ParallelOp)) is loop:
            message = f"the iterations of {loop} wait for one another at a barrier, so they cannot run one by one"
            return rewriter.refuse(message, "Split the loop in two at the barrier.")


def _values(rewriter: Rewriter, bounds: Sequence[OpFoldResult]) -> list[Value]:
    return [rewriter.value(bound) if isinstance(bound, int) else bound for bound in bounds]


def _for_nest(rewriter: Rewriter, loop: ForallOp | ParallelOp) -> list[ForOp]:
    """Loops before this one, which take its body from it."""
    rewriter.before(loop)
    nest = []
    for variable, *bounds in zip(loop.body.arguments, loop.lower, loop.upper, loop.step):
        lower, upper, step = _values(rewriter, bounds)
        body = Block([(INDEX, variable.name)])
        nest.append(rewriter.insert(ForOp(lower=[lower], upper=[upper], step=[step], regions=[body])))
        rewriter.before(body.insert(YieldOp()))
    _move_body(loop, [each.variable for each in nest], rewriter.point)
    return nest


def _move_body(loop: Op, variables: Sequence[Value], point: Op) -> None:
    for old, new in zip(loop.body.arguments, variables):
        old.replace_with(new)
    move_before(list(loop.body)[:-1], point)


def _inserted_in_order(rewriter: Rewriter, loop: ForallOp, tensors: Sequence[Value]) -> list[Value]:
    """These tensors, each with the tiles that one iteration gives its shared output."""
    latest = dict(zip(loop.iter_args, tensors))
    for parallel in loop.inserts():
        insert = InsertSliceOp(source=parallel.source, dest=latest[parallel.dest], **box_operands_of(parallel))
        latest[parallel.dest] = rewriter.make(insert, parallel.dest.type, f"{stem(parallel.source)}_written")
    return list(latest.values())
