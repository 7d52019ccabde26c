"""Fusing two loops that stand side by side."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.buffers.dependences import ops_between
from tilefuse_nb.analysis.indices import describe, ranges_of
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.loops.dependences import Offset, first_differences, footprints_in, may_meet, rivals
from tilefuse_nb.passes.rewriter import Failure, Rewriter, set_yielded
from tilefuse_nb.passes.tiling.nests import move_before, ops_to_move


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
    users = (user.ancestor_in(first.block) for result in first.results for user in result.users)
    if any(user and user.order <= second.order for user in users) and ops_to_move(second.needs(), first) is None:
        raise Failure(
            f"{second} needs the finished result of {first}, so they cannot run together", hint="Try fuse_consumer."
        )
    _check_interleaving(rewriter, first, second)
    second_leads = second is target and _may_lead(rewriter, first, second)
    _bring_together(rewriter, first, second, prefers_sinking=second is source)

    for old, new in zip(second.induction_variables, first.induction_variables):
        old.replace_with(new)
    own = len(first.results)
    for argument in second.iter_args:
        argument.replace_with(first.body.add_argument(argument.type, argument.name))
    first.inits = first.inits + second.inits
    results = [first.add_result(result.type, result.name) for result in second.results]
    *ops, end = second.body
    move_before(ops, next(iter(first.body)) if second_leads else first.body.terminator)
    set_yielded(first.body, first.body.yielded + end.operands)
    for insert in list(end.body) if end.regions else ():
        first.body.terminator.body.insert(insert.detach())
    if second is target:
        _rotate_outputs(first, own)
    rewriter.replace(second, results)
    return first


def _check_interleaving(rewriter: Rewriter, first: LoopLike, second: LoopLike) -> None:
    """The second loop's iterations will run before the first one's later ones, or in a forall before any other."""
    signs = (-1, 1) if isinstance(first, ForallOp) else (-1,)
    orders = [order for sign in signs for order in first_differences(ranges_of(first), ranges_of(second), sign)]
    for early, late in rivals(footprints_in(first), footprints_in(second)):
        if any(may_meet(early, late, order, asks_isl=True) for order in orders):
            message = f"{late} may touch the same element as {early} in another iteration, and would overtake it"
            return rewriter.refuse(message, "Leave the loops apart, or let each iteration keep to its own elements.")


def _may_lead(rewriter: Rewriter, first: LoopLike, second: LoopLike) -> bool:
    """MLIR puts the target's body first, even if its loop came second."""
    alike = [Offset(*pair, 0) for pair in zip(ranges_of(first), ranges_of(second))]
    for early, late in rivals(footprints_in(first), footprints_in(second)):
        if may_meet(early, late, alike):
            return not rewriter.avoids(f"{late} would come before {early}", "the bodies keep their order")
    return True


def _bring_together(rewriter: Rewriter, first: Op, second: Op, prefers_sinking: bool) -> None:
    """Either the first loop sinks to the second, or the second rises with the ops that it needs."""
    between, needed = ops_between(first, second)[1:-1], ops_to_move(second.needs(), first)
    may_sink = not any(result in op.needs() for op in between for result in first.results)
    passed = [op for op in between if op not in (needed or ())]
    objections = {True: _swapped([first], between)} if may_sink else {}  # by whether the first sinks
    if needed is not None:
        objections[False] = _swapped(passed, [second])
    sinks = min(objections, key=lambda way: (bool(objections[way]), way != prefers_sinking))
    if objections[sinks]:
        message = f"to bring the loops together, {objections[sinks]}"
        rewriter.refuse(message, "Move the ops between them out of the way.")
    move_before(*(([first], second) if sinks else (needed or [], first)))


def _swapped(staying: Sequence[Op], rising: Sequence[Op]) -> str:
    """A dependence that would be broken if these ops came before those, in words."""
    for early in staying:
        lates = [access for op in rising if early.order < op.order for access in footprints_in(op)]
        for pair in rivals(footprints_in(early) if lates else [], lates):
            if may_meet(*pair):
                return f"{pair[1]} would come before {pair[0]}"
    return ""


def _rotate_outputs(loop: LoopLike, count: int) -> None:
    """Move the first `count` iter_args to the end."""
    tensors = loop.iter_args
    loop.body.arguments[len(loop.body.arguments) - len(tensors) :] = tensors[count:] + tensors[:count]
    loop.results = loop.results[count:] + loop.results[:count]
    loop.inits = loop.inits[count:] + loop.inits[:count]
    set_yielded(loop.body, loop.body.yielded[count:] + loop.body.yielded[:count])
