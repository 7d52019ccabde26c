"""Unroll and jam: unroll an outer loop, and let the copies of its body share their inner loops.

for i { a(i); for j { b(i, j) } }      ->      for i step 2 { a(i); a(i + 1); for j { b(i, j); b(i + 1, j) } }

This runs part of iteration i + 1 before the end of iteration i, so neither may depend on the other there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tilefuse_nb.analysis.bounds import is_multiple
from tilefuse_nb.analysis.buffers.dependences import Access
from tilefuse_nb.analysis.indices import Range
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.loops.counted import (
    Counted,
    bound_values,
    carried_by,
    expect_counted,
    inline_if_single,
    invariant_ops,
    range_of_loop,
)
from tilefuse_nb.passes.loops.dependences import (
    Footprint,
    Offset,
    box_touched,
    first_differences,
    footprints_in,
    may_meet,
    rivals,
)
from tilefuse_nb.passes.loops.unrolling import check_factor, lengthen_step
from tilefuse_nb.passes.rewriter import Failure, Rewriter, set_yielded, stem

_Copy = dict[Value, Value]  # what one copy of the body calls each value


def unroll_and_jam(rewriter: Rewriter, loop: Op, factor: int) -> None:
    loop, range_ = expect_counted(rewriter, loop)
    factor = min(factor, max(range_.trips, 1)) if isinstance(range_.trips, int) else factor
    check_factor(loop, range_, factor)
    if factor == 1:
        return
    for inner in _nested_loops(loop):
        if invariant_ops(bound_values(inner), loop) is None:
            hint = "Peel the outer loop first, so that its tiles are all of one size."
            raise Failure(f"the bounds of {inner} change within {loop}, so its copies cannot share it", hint=hint)
    for carried in carried_by(loop):
        _check_carried(loop, carried, Offset(range_, range_, 1, factor))
    _check_memory(rewriter, loop, Offset(range_, range_, 1, factor))

    main, counters = lengthen_step(rewriter, loop, factor)
    chained = {name for carried in carried_by(main) for name in _names_within(main, carried)}
    variable, ops = main.body.arguments[0], list(main.body)[:-1]
    rewriter.after(variable)
    copies = [{variable: rewriter.held_value(counter, variable.name or "i")} for counter in counters]
    _jam(rewriter, main, ops, copies, chained)
    inline_if_single(rewriter, main)


def mlir_can_jam(loop: Op, factor: int) -> bool:
    """Of scf.for loops, MLIR 22 takes only those with no results and no iterations left over."""
    if not isinstance(loop, ForOp) or factor <= 1:
        return True
    trips = range_of_loop(loop).trips
    return not loop.results and isinstance(trips, int) and (trips < factor or is_multiple(trips, factor))


def _inner_loops(loop: Op) -> list[Counted]:
    """As in MLIR, only those of its own kind are shared."""
    return [op for op in loop.body if isinstance(op, Counted) and type(op) is type(loop)]


def _nested_loops(loop: Op) -> Iterator[Counted]:
    for inner in _inner_loops(loop):
        yield inner
        yield from _nested_loops(inner)


def _is_in_tail(op: Op, loop: Op) -> bool:
    """Whether it comes after all the inner loops, where the copies still run one after another."""
    top = op.ancestor_in(loop.body)
    return top is not None and all(inner.order < top.order for inner in _inner_loops(loop))


def _names_within(loop: Counted, carried: Value) -> list[Value]:
    """A tensor that is handed straight inwards has a name in each loop."""
    band = band_writing(loop.results[carried.number - 1])
    return band.tensors if band and not all(_is_in_tail(user, loop) for user in carried.users) else [carried]


def _check_carried(loop: Counted, carried: Value, apart: Offset) -> None:
    """Either only the tail needs it, or it is a tensor of which each copy has tiles of its own."""
    if all(_is_in_tail(user, loop) for user in carried.users):
        return
    band = band_writing(loop.results[carried.number - 1])
    if band and band.reads_only_its_tile() and all(band.tensors[-1] in read.operands for read in band.reads):
        tensor = band.tensors[-1]
        tile = {band.start: box_touched(band.insert, tensor)}
        write, *reads = (
            Footprint(Access(op, tensor, op is band.insert), loop, tile) for op in (band.insert, *band.reads)
        )
        is_plain = all(isinstance(inner, ForOp) for inner in band.loops) and _is_in_tail(band.insert, band.loops[-1])
        if is_plain and not any(_overtakes(loop, write, later, apart) for later in (write, *reads)):
            return
    raise Failure(
        f"each iteration of {loop} needs {carried} as the inner loops of the one before left it",
        hint="Jam a loop whose iterations write tiles of their own, or use `unroll`.",
    )


def _check_memory(rewriter: Rewriter, loop: Counted, apart: Offset) -> None:
    footprints = footprints_in(loop)
    for first, second in rivals(footprints, footprints):
        if _overtakes(loop, first, second, apart):
            message = f"{second} may touch the same element as {first} in an earlier iteration, and would overtake it"
            return rewriter.refuse(message, "`unroll` keeps the order.")


def _overtakes(loop: Counted, first: Footprint, second: Footprint, apart: Offset) -> bool:
    return any(may_meet(first, second, order, asks_isl=True) for order in _swaps(loop, first, second, apart))


def _swaps(loop: Counted, first: Footprint, second: Footprint, apart: Offset) -> Iterator[list[Offset]]:
    """The ways in which the second access, in a later copy, would come to run before the first."""
    shared: list[Range] = []
    while inner := next(
        (op for op in _inner_loops(loop) if op.encloses(first.access.op) and op.encloses(second.access.op)), None
    ):
        loop = inner
        shared.append(range_of_loop(inner))
    yield from ([apart, *order] for order in first_differences(shared, shared, -1))
    late, early = (each.access.op.ancestor_in(loop.body) for each in (first, second))
    if early and late and any(early.order <= inner.order <= late.order for inner in _inner_loops(loop)):
        yield [apart, *(Offset(each, each, 0) for each in shared)]


def _jam(rewriter: Rewriter, loop: Counted, ops: Sequence[Op], copies: list[_Copy], chained: Collection[Value]) -> None:
    """Repeat each run of ops between inner loops. The `chained` iter_args pass from copy to copy."""
    run: list[Op] = []
    for op in ops:
        if not isinstance(op, Counted) or type(op) is not type(loop):
            run.append(op)
            continue
        rewriter.before(op)
        for copy in copies:
            for each in run:
                rewriter.clone(each, "", copy)
        run = []
        _share(rewriter, op, copies, chained)

    rewriter.before(loop.body.terminator)
    yielded = loop.body.yielded
    latest = {carried: value for carried, value in zip(carried_by(loop), yielded) if carried in chained}
    for copy in copies:
        copy.update(latest)
        for each in run:
            rewriter.clone(each, "", copy)
        latest = {carried: copy.get(old, old) for carried, old in zip(carried_by(loop), yielded) if carried in chained}
    set_yielded(loop.body, [latest.get(carried, old) for carried, old in zip(carried_by(loop), yielded)])


def _share(rewriter: Rewriter, loop: Counted, copies: list[_Copy], chained: Collection[Value]) -> None:
    """Let an inner loop carry each copy's values beside its own."""
    rows = [row for row in zip(loop.inits, carried_by(loop), loop.results, loop.body.yielded) if row[1] not in chained]
    for copy in copies:
        for init, carried, result, _ in rows:
            loop.inits = [*loop.inits, copy.get(init, init)]
            copy[carried] = loop.body.add_argument(carried.type, rewriter.fresh(stem(carried)))
            copy[result] = loop.add_result(result.type, rewriter.fresh(stem(result)))
    _jam(rewriter, loop, list(loop.body)[:-1], copies, chained)
    set_yielded(loop.body, loop.body.yielded + [copy.get(row[3], row[3]) for copy in copies for row in rows])
