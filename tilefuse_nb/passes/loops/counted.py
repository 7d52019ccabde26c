"""The two loops that count one variable up in order, `scf.for` and `affine.for`, behind one set of questions."""

from __future__ import annotations

from tilefuse_nb.analysis.barriers_as_foralls import shares_out_rounds
from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.analysis.indices import Range, expression
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.affine_loops import AffineForOp
from tilefuse_nb.ir.dialects.scalar import IndexCastOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value, is_pure
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.nests import move_before, ops_to_move

Counted = ForOp | AffineForOp


def expect_counted(rewriter: Rewriter, loop: Op) -> tuple[Counted, Range]:
    if not isinstance(loop, Counted):
        hint = "tile_using_for returns such loops, after the tile, and forall_to_for makes them of a forall."
        raise Failure(f"{loop} is not an scf.for or an affine.for", hint=hint)
    if is_unsigned(loop):
        raise Failure(f"{loop} is `unsigned`, and this step counts with signs", hint="Let it count in `index`.")
    rewriter.before(loop)
    return loop, range_of_loop(loop, rewriter.known if loop.body.arguments[0].type == INDEX else None)


def is_unsigned(loop: Op) -> bool:
    return isinstance(loop, ForOp) and loop.is_unsigned


def carried_by(loop: Counted) -> list[Value]:
    return loop.body.arguments[1:]


def bound_values(loop: Counted) -> list[Value]:
    return loop.bound_values if isinstance(loop, ForOp) else loop.lower_inputs + loop.upper_inputs


def range_of_loop(loop: Counted, seen: dict[Index, Value] | None = None) -> Range:
    def bound(value: Value) -> Index:
        number = None if value.type == INDEX else constant_value(value)
        return expression(value, seen) if number is None else int(number)

    variable = loop.body.arguments[0]
    if isinstance(loop, ForOp):
        return Range(variable, *map(bound, loop.bound_values))
    lower = index.maximum(*loop.lower_map(list(map(bound, loop.lower_inputs))))
    upper = index.minimum(*loop.upper_map(list(map(bound, loop.upper_inputs))))
    return Range(variable, lower, upper, int(loop.step.value))


def invariant_ops(values: list[Value], loop: Op) -> list[Op] | None:
    """The ops that must move before the loop for the values to be seen there. None if an iteration changes them."""
    moving = ops_to_move(values, loop)
    return moving if moving is not None and all(map(is_pure, moving)) else None


def new_variable(loop: Counted, name: str) -> Value:
    """Give the loop another induction variable, an index. The caller says what the old one's users get."""
    loop.body.arguments[0] = Value(INDEX, name, loop.body)
    return loop.body.arguments[0]


def count_in_indices(rewriter: Rewriter, loop: Counted) -> Range:
    """A loop over another type of integer gets an index instead, and its body a cast of that."""
    old = loop.body.arguments[0]
    rewriter.before(loop)
    if isinstance(loop, ForOp) and old.type != INDEX:
        rewriter.release(loop.operands)
        loop.lower, loop.upper, loop.step = ([_as_index(rewriter, bound)] for bound in loop.bound_values)
        rewriter.after(variable := new_variable(loop, rewriter.fresh(f"{old.name}_index")))
        old.replace_with(rewriter.make(IndexCastOp(inputs=[variable]), old.type, old.name))
        rewriter.before(loop)
    return range_of_loop(loop, rewriter.known)


def _as_index(rewriter: Rewriter, bound: Value) -> Value:
    number = constant_value(bound)
    return rewriter.make(IndexCastOp(inputs=[bound]), INDEX, "bound") if number is None else rewriter.value(int(number))


def set_bounds(
    rewriter: Rewriter, loop: Counted, lower: Index | None = None, upper: Index | None = None, step: Index | None = None
) -> None:
    """Those that are not given stay."""
    rewriter.before(loop)
    rewriter.release(loop.operands)
    if isinstance(loop, ForOp):
        for group, bound, name in (("lower", lower, "split"), ("upper", upper, "split"), ("step", step, "step")):
            if bound is not None:
                loop.set(group, [rewriter.value(bound, name)])
        return
    if lower is not None:
        loop.lower_map, loop.lower_inputs = _affine_bound(rewriter, lower, "max")
    if upper is not None:
        loop.upper_map, loop.upper_inputs = _affine_bound(rewriter, upper, "min")
    if isinstance(step, int):
        loop.step = Number.of(step, INDEX)


def _affine_bound(rewriter: Rewriter, bound: Index, extreme: str) -> tuple[AffineMap, list[Value]]:
    """The map takes the extreme itself, since what an `affine.max` gives is not always a valid operand of one."""
    inputs: list[Value] = []
    results: list[Index] = []
    for case in index.arguments_of(atom, extreme) if (atom := index.sole_atom(bound)) else [bound]:
        results.append(case if isinstance(case, int) else dim(len(inputs)))
        inputs += [] if isinstance(case, int) else [rewriter.value(case, "split")]
    return AffineMap(len(inputs), tuple(results)), inputs


def cut(rewriter: Rewriter, loop: Counted, first_ends: Index, second_starts: Index) -> Counted:
    """Let a copy of the loop run the first iterations. Returns the copy; the loop runs the rest."""
    if shares_out_rounds(loop):
        raise Failure(
            f"{loop} shares the tiles of a barrier region among threads, so it cannot be cut in two",
            hint="Unroll it by a factor that divides its trip count, or leave it.",
        )
    if isinstance(loop, AffineForOp) and len(loop.lower_map.results + loop.upper_map.results) > 2:
        hint = "Compute the bound before the loop, or use scf.for."
        raise Failure(f"{loop} has a `min` or a `max` for a bound, so no map can say where to cut it", hint=hint)
    rewriter.before(loop)
    first = rewriter.clone(loop, "_first")
    set_bounds(rewriter, first, upper=simplify(first_ends))
    set_bounds(rewriter, loop, lower=simplify(second_starts))
    loop.inits = first.results
    return first


def inline_if_single(rewriter: Rewriter, loop: Counted) -> bool:
    """A loop that is known to run once, or never, needs no loop."""
    range = range_of_loop(loop)
    if is_unsigned(loop) or not isinstance(range.trips, int) or range.trips > 1:
        return False
    results = loop.inits
    if range.trips == 1:
        rewriter.before(loop)
        start = loop.bound_values[0] if isinstance(loop, ForOp) else rewriter.value(range.lower, range.variable.name)
        for argument, value in zip(loop.body.arguments, [start, *results]):
            argument.replace_with(value)
        results = loop.body.yielded
        move_before(list(loop.body)[:-1], loop)
    rewriter.replace(loop, results)
    return True
