"""The loop in which the threads of a barrier region take turns over its tiles. One trip of one thread is a round.

The checker depends on these answers, so they come from how the indices are written, and never from the prover.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.indices import Range, Span, box_of, has_unit_strides, iterations_of, ranges_of
from tilefuse_nb.analysis.reads import needs_destination
from tilefuse_nb.analysis.tiles import may_overlap
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import mapping_of
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractSliceOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp


def thread_ranges(forall: ForallOp) -> list[Range]:
    """From the fastest dimension to the slowest: x, y, z, or linear_dim_0 and up."""
    ranges = ranges_of(forall)
    axes = mapping.axes if (mapping := mapping_of(forall)) else ()
    return [range for _, range in sorted(zip(axes, ranges), key=lambda pair: pair[0])] or ranges[::-1]


def thread_id(forall: ForallOp) -> Index:
    """Numbers the iterations from 0, as the hardware numbers a block's threads."""
    number: Index = 0
    for range in reversed(thread_ranges(forall)):
        number = number * range.trips + index.floordiv(index.variable(range.variable) - range.lower, range.step)
    return number


def thread_count(forall: ForallOp) -> Index:
    return index.product(max(n, 0) if isinstance(n := range.trips, int) else n for range in ranges_of(forall))


def taken_in_turns(rounds: Range, threads: ForallOp) -> tuple[int, int] | None:
    """The start and the step of one loop that takes each value that some thread takes, if no two take the same."""
    if rounds.lower == thread_id(threads) and rounds.step == thread_count(threads):
        return 0, 1
    each = iterations_of(ranges_of(threads))
    if not each or not isinstance(rounds.step, int) or rounds.step <= 0 or rounds.step % len(each):
        return None
    starts = {index.substitute(rounds.lower, thread) for thread in each}
    first, gap = min(map(index.constant_of, starts)), rounds.step // len(each)
    return (first, gap) if starts == set(range(first, first + rounds.step, gap)) else None


def overwrites(later: SliceOp, earlier: SliceOp, rounds: Range) -> bool:
    """Whether one insert, in a thread's next round, plainly meets the tile that another has in this round."""
    following: dict[Atom, Index] = {rounds.variable: index.variable(rounds.variable) + rounds.step}
    box = [Span(*(index.substitute(part, following) for part in span)) for span in box_of(later)]
    is_dense = has_unit_strides(later) and has_unit_strides(earlier)
    return all(a == b or (is_dense and may_overlap([a], [b], _may_be_at_most)) for a, b in zip(box, box_of(earlier)))


def _may_be_at_most(small: Index, large: Index) -> bool:
    return not isinstance(room := large - small, int) or room >= 0


def reads_own_tile(read: Op, inserts: Sequence[SliceOp]) -> bool:
    """Whether it is a slice that starts at an insert's corner, or some way on, and does not plainly pass its end."""
    return isinstance(read, ExtractSliceOp) and any(
        all(
            _only_adds(part.offset - tile.offset) and _may_be_at_most(part.end, tile.end)
            for part, tile in zip(box_of(read), box_of(insert))
        )
        for insert in inserts
    )


def is_only_overwritten(read: Op) -> bool:
    """Whether it is a slice that gives linalg ops nothing but the shape of their output."""
    return isinstance(read, ExtractSliceOp) and all(
        isinstance(user, LinalgOp)
        and read.result not in user.ins
        and not any(needs_destination(result) for result, out in zip(user.results, user.outs) if out is read.result)
        for user in read.result.users
    )


def _only_adds(distance: Index) -> bool:
    return min([index.constant_of(distance), *index.terms_of(distance).values()]) >= 0
