"""Coalescing: a perfect nest becomes one loop, which visits the same points in the same order.

for i in 0..4 { for j in 0..8 { a(i, j) } }      ->      for n in 0..32 { a(n / 8, n % 8) }
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from tilefuse_nb.analysis.barriers_as_foralls import shares_out_rounds
from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineMapOp, DelinearizeIndexOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.interfaces import ConstantLike, is_pure
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.loops.counted import (
    Counted,
    bound_values,
    carried_by,
    count_in_indices,
    expect_counted,
    invariant_ops,
    is_unsigned,
    new_variable,
    range_of_loop,
    set_bounds,
)
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.nests import move_before


def coalesce(rewriter: Rewriter, loop: Op, sinks_any: bool = False) -> None:
    """Index arithmetic between the loops sinks into the body. With `sinks_any`, so does any op without effects."""
    loop, _ = expect_counted(rewriter, loop)
    nest = _nest_from(
        loop, is_pure if sinks_any else lambda op: isinstance(op, AffineMapOp | ConstantLike | ShapeQuery)
    )
    if len(nest) < 2 or shares_out_rounds(loop):
        hint = (
            "Give it the outermost loop. `coalesce_nested` also sinks the ops between loops, if they have no effects."
        )
        raise Failure(f"the body of {loop} is not just one more loop of its kind", hint=hint)
    if not (bands := _bands_in(nest)):
        raise Failure(
            f"no two loops of the nest in {loop} can be joined",
            hint="The inner one must have the same bounds in every iteration, and carry just what the outer one does.",
        )
    for band in bands:
        _check_carried(rewriter, band)
    for band in bands:
        _join(rewriter, band)


def _nest_from(loop: Counted, may_sink: Callable[[Op], bool]) -> list[Counted]:
    *between, inner, _ = [loop, *loop.body]
    if inner is loop or not isinstance(inner, Counted) or type(inner) is not type(loop) or is_unsigned(inner):
        return [loop]
    return [loop, *_nest_from(inner, may_sink)] if all(map(may_sink, between[1:])) else [loop]


def _bands_in(nest: Sequence[Counted]) -> list[Sequence[Counted]]:
    """The longest stretches that can be joined, from the inside out, as MLIR finds them."""
    if len(nest) < 2:
        return []
    start = next(start for start, _ in enumerate(nest) if _is_rectangular(nest[start:]))
    return [nest[start:]] * (start < len(nest) - 1) + _bands_in(nest[:start])


def _is_rectangular(band: Sequence[Counted]) -> bool:
    return all(
        invariant_ops(bound_values(inner), band[0]) is not None
        and inner.inits == carried_by(outer)
        and inner.results == outer.body.yielded
        for outer, inner in pairwise(band)
    )


def _check_carried(rewriter: Rewriter, band: Sequence[Counted]) -> None:
    for outer, inner in pairwise(band):
        for carried in carried_by(outer):
            if any(user is not inner and not isinstance(user, ShapeQuery) for user in carried.users):
                rewriter.refuse(
                    f"{inner} reads {carried} as it was before its first iteration, which one loop would not keep",
                    "Let it read its own iter_arg.",
                )


def _join(rewriter: Rewriter, band: Sequence[Counted]) -> None:
    outer = band[0]
    for loop in band:
        count_in_indices(rewriter, loop)
        move_before(invariant_ops(bound_values(loop), outer) or [], outer)
    ranges = [range_of_loop(loop, rewriter.known) for loop in band]
    trips = [simplify(index.maximum(0, range.trips)) for range in ranges]  # two below 0 would make a product above
    rewriter.before(outer)
    basis = [max(count, 1) if isinstance(count, int) else rewriter.value(count, "trips") for count in trips]
    set_bounds(rewriter, outer, 0, index.product(trips), 1)

    counter = new_variable(outer, rewriter.fresh("_".join(range.variable.name for range in ranges)))
    rewriter.after(counter)
    digits = rewriter.insert(DelinearizeIndexOp(indices=[counter], basis=basis))
    for range in ranges:
        digit = index.variable(digits.add_result(INDEX, rewriter.fresh(f"{range.variable.name}_trip")))
        range.variable.replace_with(rewriter.value(range.lower + digit * range.step, range.variable.name))
    for inner in band[1:]:
        for carried, init in zip(carried_by(inner), inner.inits):
            carried.replace_with(init)
        move_before(list(inner.body)[:-1], inner)
        rewriter.replace(inner, inner.body.yielded)
