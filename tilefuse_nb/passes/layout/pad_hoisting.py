"""Moving a tensor.pad out of its loops. Its tiles are then made once, and lie one after another: they are packed.

for j { for k { use(pad(a[k])) } }   ->   for k { packed[k] = pad(a[k]) }; for j { for k { use(packed[k]) } }
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most, outer_bound, range_of, simplify
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.indices import (
    Box,
    Expander,
    Size,
    Span,
    box_of,
    expression,
    has_unit_strides,
    ranges_of,
    shape_of,
    whole,
)
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.analysis.tiles import Band, same_box
from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import ForOp, YieldOp
from tilefuse_nb.ir.dialects.tensor import CastOp, ExtractSliceOp, InsertSliceOp, PadOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import loop_of, source_of
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.passes.layout.relayouts import expect_permutation, inverse, transposed
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_plumbing, set_yielded, stem
from tilefuse_nb.passes.tiling import nests


class Hoisted(NamedTuple):
    pad: PadOp  # in its new place
    outermost: Op  # the first packing loop, or the pad if there is none
    slices: int  # how many of them, one of another, left the loops with it
    is_output: bool = False


def loops_around(pad: PadOp, most: int | None = None) -> list[ForOp]:
    """From the inside out."""
    outers = islice(takewhile(lambda outer: isinstance(outer, ForOp), pad.ancestors()), most)
    return [outer for outer in outers if isinstance(outer, ForOp)]


def hoist_pad(rewriter: Rewriter, pad: PadOp, loops: list[ForOp], transpose: Sequence[int], replace: bool) -> Hoisted:
    """Without `replace` the packed tensor is built, and the loops go on using the old pad."""
    rank = pad.result.type.rank
    order = expect_permutation(transpose, rank, "transpose by", f"the {count(rank, 'dimension')} of {pad}")
    if None in pad.result.type.shape:
        hint = "Name every tiled loop in `padding_dimensions`."
        raise Failure(f"{pad} gives {pad.result.type}, and only tiles of one static size can be packed", hint=hint)
    for tensor in (tensor for loop in loops for tensor in loop.iter_args if tensor.type.is_tensor):
        rewriter.resolve_sizes(tensor)
    if _carried_by(loops[0], pad):
        if transpose:
            raise Failure(f"{pad} pads what {loops[0]} updates, so it cannot be transposed", hint="Leave that out.")
        return _hoist_accumulator(rewriter, pad, loops, replace)

    recipe = _recipe(pad, loops)
    packing = [loop for loop in recipe if isinstance(loop, ForOp)]
    slices = [op for op in recipe if isinstance(op, ExtractSliceOp)]
    for loop in (loop for loop in loops if loop not in packing):
        _check_guard(rewriter, loop, slices)
    counts = [_most_trips(loop, loops[-1]) for loop in packing]
    rewriter.before(loops[-1])
    copy, packed = _build_packing_nest(rewriter, pad, recipe, counts, order if transpose else None)
    if replace:
        rewriter.before(pad)
        tile = _tile_of(rewriter, packed, packing) if packing else packed
        rewriter.replace(pad, [transposed(rewriter, tile, inverse(order)).result if transpose else tile])
    return Hoisted(copy, packed.op if packing and packed.op else copy, len(slices))


def _recipe(pad: PadOp, loops: list[ForOp]) -> list[Op]:
    """What within the loops the pad depends on, in order: slices, index arithmetic, and the loops that those use."""
    found: set[Op] = set()
    pending = pad.needs()
    while pending:
        value = pending.pop()
        if value.is_visible_at(loops[-1]) or value.op in found:
            continue
        if (loop := loop_of(value)) and value in loop.induction_variables:
            found.add(loop)
            pending += loop.bound_values
        elif value.op and is_plumbing(value.op):
            found.add(value.op)
            pending += value.op.needs()
        else:
            can = sum(map(value.is_visible_at, loops))
            raise Failure(
                f"{pad} needs {value}, which is not there before {loops[-1]}",
                hint=f"It can leave {count(can, 'loop')}."
                if can
                else "Hoist the pad of an operand that is only sliced.",
            )
    return sorted(found, key=nests.position_of)


def _check_guard(rewriter: Rewriter, loop: ForOp, slices: list[ExtractSliceOp]) -> None:
    """The slices will be taken even if this loop never runs. One over another tensor's size is no guard of theirs."""
    (range,) = ranges_of(loop)
    if at_most(range.lower + 1, range.upper):
        return
    atoms = [atom for atom in index.variables(range.upper - range.lower) if not range_of(atom)]
    for slice in slices:
        is_unrelated = atoms and all(isinstance(a, Size) and a.tensor is not source_of(slice.source) for a in atoms)
        fits = all(at_most(0, slack) for slack, _ in slice.size_constraints(Expander()))
        if not is_unrelated and not (fits and all(at_most(0, span.offset) for span in box_of(slice))):
            rewriter.refuse(
                f"{loop} may not run, and {slice} may then be out of bounds before it", "Hoist by fewer loops."
            )


def _most_trips(loop: ForOp, outermost: ForOp) -> Index:
    def is_outer(atom: Atom) -> bool:
        value = atom.tensor if isinstance(atom, Size) else atom
        return isinstance(value, Value) and value.is_visible_at(outermost)

    (range,) = ranges_of(loop)
    trips = outer_bound(simplify(range.trips), is_outer)
    if trips is None:
        raise Failure(f"how often {loop} runs is not known before {outermost}", hint="Hoist by fewer loops.")
    return trips if at_most(0, trips) else index.maximum(trips, 0)


def _place(packed: Value, loops: Sequence[ForOp]) -> Box:
    """Where the tile of this iteration lies."""
    numbers = [index.floordiv(index.variable(each.variable) - each.lower, each.step) for each in ranges_of(*loops)]
    return [Span(number, 1) for number in numbers] + whole(shape_of(packed)[len(loops) :])


def _tile_of(rewriter: Rewriter, packed: Value, loops: Sequence[ForOp]) -> Value:
    slice = ExtractSliceOp(source=packed, **rewriter.box_operands(_place(packed, loops)))
    return rewriter.make(slice, packed.type.with_shape(packed.type.shape[len(loops) :]), f"{stem(packed)}_tile")


def _build_packing_nest(
    rewriter: Rewriter, pad: PadOp, recipe: list[Op], counts: list[Index], order: list[int] | None
) -> tuple[PadOp, Value]:
    """Returns the copy of the pad, and the tensor with all its tiles."""
    copies: dict[Value, Value] = {}
    loops: list[ForOp] = []
    shape, name = shape_of(pad.result), f"{stem(source_of(pad.source))}_packed"
    sizes = counts + [shape[axis] for axis in order or range(len(shape))]
    empty = rewriter.empty(sizes, pad.result.type.element, f"{name}_empty")
    for op in recipe:
        if isinstance(op, ForOp):
            loops.append(_open_like(rewriter, op, copies))
        else:
            rewriter.clone(op, values=copies)
    copy = rewriter.clone(pad, values=copies)
    if not loops:
        return copy, transposed(rewriter, copy.result, order, empty).result if order else copy.result
    carried, tile = nests.add_output(rewriter, loops, empty, name), copy.result
    if order:
        tile = transposed(rewriter, tile, order, _tile_of(rewriter, carried, loops)).result
    insert = InsertSliceOp(source=tile, dest=carried, **rewriter.box_operands(_place(carried, loops)))
    set_yielded(loops[-1].body, [rewriter.make(insert, carried.type, f"{name}_written")])
    loops[0].result.name = rewriter.fresh(name)
    return copy, loops[0].result


def _open_like(rewriter: Rewriter, loop: ForOp, copies: dict[Value, Value]) -> ForOp:
    """A loop with the same bounds and an empty body, in which building goes on."""
    (variable,) = loop.induction_variables
    body = Block([(INDEX, rewriter.fresh(variable.name))])
    copy = ForOp(lower=loop.lower, upper=loop.upper, step=loop.step, regions=[body])
    rewriter.insert(copy).replace_operands(copies)
    copies[variable] = body.arguments[0]
    rewriter.before(body.insert(YieldOp()))
    return copy


# The pad of an output. No tile is made ahead: the loop carries the padded tile instead.
#
#     for k (t) { cut(op(pad(t))) }   ->   cut(for k (p = pad(t)) { op(p) })


def _carried_by(loop: ForOp, pad: PadOp) -> Value | None:
    """The iter_arg that the pad takes, or takes a slice of."""
    slice = pad.source.made_by(ExtractSliceOp)
    tensor = slice.source if slice else pad.source
    return tensor if tensor in loop.iter_args else None


class _Update(NamedTuple):
    """How a loop's body goes on from the pad."""

    padded: Value  # the padded tile after its last update
    cut: ExtractSliceOp | None  # takes the padding off. A pad that adds nothing has none
    needs: list[Value]  # what the pad and the cut use besides


def _hoist_accumulator(rewriter: Rewriter, pad: PadOp, loops: list[ForOp], replace: bool) -> Hoisted:
    for done, loop in enumerate(loops):
        try:
            update = _carry_tile(rewriter, pad, loop)
        except Failure as failure:
            if not done:
                raise
            rewriter.note(f"{pad} left only {count(done, 'loop')}: {failure.message}")
            break
        nests.move_before(nests.ops_to_move(update.needs, loop) or [], loop)
        if not replace:
            rewriter.before(loop)
            pad = rewriter.clone(pad, values={pad.source: loop.inits[loop.iter_args.index(pad.source)]})
            break
        _carry_padded(rewriter, pad, update, loop)
    return Hoisted(pad, pad, 1, is_output=True)


def _carry_tile(rewriter: Rewriter, pad: PadOp, loop: ForOp) -> _Update:
    """Make the pad's source an iter_arg of its own, if it is a slice of one."""
    if not (tensor := _carried_by(loop, pad)):
        raise Failure(f"{loop} does not carry {pad.source}")
    yielded = loop.body.yielded[loop.iter_args.index(tensor)]
    insert = yielded.made_by(InsertSliceOp) if pad.source is not tensor else None
    if not (update := _update_of(pad, source_of(insert.source if insert else yielded, CastOp))):
        hint = 'The loop must pad, update and cut the tile, and no more: pad with `copy_back_op = "none"`.'
        raise Failure(f"{pad} pads what {loop} updates, and the loop cannot carry the padded tile", hint=hint)
    moving = nests.ops_to_move(update.needs, loop)
    is_one_tile = moving is not None and all(map(is_plumbing, moving)) and (pad.source is tensor or insert)
    if not is_one_tile or (insert and not nests.hoist_tile(rewriter, Band([loop], [tensor], insert))):
        hint = "Only a reduction's loop updates one tile throughout. Tile so that it is the innermost."
        raise Failure(f"{pad} pads another tile of what {loop} updates in each iteration", hint=hint)
    return update


def _update_of(pad: PadOp, tile: Value) -> _Update | None:
    cut, needs = tile.made_by(ExtractSliceOp), [value for value in pad.needs() if value is not pad.source]
    if cut and _undoes(cut, pad):
        update = _Update(cut.source, cut, needs + nests.box_values(cut))
    elif all(expression(amount) == 0 for amount in pad.low + pad.high):
        update = _Update(tile, None, needs)
    else:
        return None
    return update if _only_accumulates(pad, update.padded) else None


def _undoes(cut: ExtractSliceOp, pad: PadOp) -> bool:
    inside = [Span(expression(low), size) for low, size in zip(pad.low, shape_of(pad.source))]
    return has_unit_strides(cut) and cut.result.type.rank == len(inside) and same_box(box_of(cut), inside)


def _only_accumulates(pad: PadOp, last: Value) -> bool:
    """Whether nothing sees the padding, which from the second iteration on holds whatever the ops left there."""
    value = pad.result
    while sum(value.users.values()) == 1:
        if value is last:
            return True
        (user,) = value.users
        if not isinstance(user, LinalgOp) or value not in user.outs or user.block is not pad.block:
            return False
        number, body = user.outs.index(value), user.structure.body
        others = [yielded for n, yielded in enumerate(body.yielded) if n != number]
        others += [need for op in fallible_ops(body) for need in (op.ancestor_in(body) or op).needs()]
        if any(depends_on(other, [user.structure.accumulators[number]]) for other in others):
            return False
        value = user.results[number]
    return False


def _carry_padded(rewriter: Rewriter, pad: PadOp, update: _Update, loop: ForOp) -> None:
    carried, number, cut = pad.source, loop.iter_args.index(pad.source), update.cut

    def cut_off(padded: Value) -> Value:
        return rewriter.clone(cut, values={cut.source: padded}).result if cut else padded

    pad.source = loop.inits[number]
    rewriter.release([loop.body.yielded[number]])
    set_yielded(loop.body, [update.padded if n == number else old for n, old in enumerate(loop.body.yielded)])
    rewriter.retype(carried, pad.result.type, cut_off)
    rewriter.retype(loop.results[number], pad.result.type, cut_off)
    pad.result.replace_with(carried)
    nests.move_before([pad], loop)
    nests.start_from(loop, number, pad.result)
