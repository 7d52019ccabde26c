"""Online reductions: a maximum and the sums that subtract it, in one pass over the keys. This is FlashAttention's loop.

top = max of s                           for each tile of keys {
total = sum of exp(s - top)      ->        new = max(top, max of s)
                                           total = total * exp(top - new) + sum of exp(s - new)
                                           top = new
                                         }

corrections.py says which sums may do so. On threads, each takes some keys, and their parts are corrected at the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.indices import Size, Span, domain_of, shape_of, whole
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dim
from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.linalg import GenericOp, SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import AbsFOp, AddFOp, MulFOp, SelectOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike, constant_value, source_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import F32, INDEX, Type
from tilefuse_nb.passes.forms.building import fill, maker_of
from tilefuse_nb.passes.forms.softmax import decompose_softmax
from tilefuse_nb.passes.fusion.elementwise import everywhere
from tilefuse_nb.passes.fusion.fuse_into import fuse_unshared
from tilefuse_nb.passes.reductions import elements
from tilefuse_nb.passes.reductions.corrections import Maximum, Power, Sum, maximum_in, nearest_maximum, sums_after
from tilefuse_nb.passes.reductions.elements import (
    Constant,
    Formula,
    Read,
    apply,
    compared,
    constant,
    converted,
    read,
    reads_in,
)
from tilefuse_nb.passes.rewriter import Failure, Rewriter, is_plumbing, set_yielded, stem
from tilefuse_nb.passes.tiling import tiling
from tilefuse_nb.passes.tiling.nests import add_output, move_before, ops_to_move, write_tile
from tilefuse_nb.passes.tiling.structured import Structured


class Online(NamedTuple):
    """The ops that work on one tile of keys, and the loop."""

    maximum: Op
    sums: list[Op]
    loop: LoopLike


def online_reduction(rewriter: Rewriter, op: Op, size: Index, on_threads: bool, mapping: Sequence[Opaque]) -> Online:
    """`size` is that of a tile, or else the number of threads."""
    tiling.check_mapping(mapping, 1)
    maximum, sums = _plan(rewriter, op)
    builder = _Builder(rewriter, maximum, sums)
    online, top, totals = builder.on_threads(size, mapping) if on_threads else builder.in_tiles(size)
    builder.finish(top, totals)
    fuse_unshared(rewriter, online.loop)
    return online


def _plan(rewriter: Rewriter, op: Op) -> tuple[Maximum, list[Sum]]:
    source = nearest_maximum(op)
    if isinstance(source, SoftmaxOp):
        source = nearest_maximum(decompose_softmax(rewriter, source))
    if not source or not (maximum := maximum_in(source)):
        hint = (
            "Give a linalg.softmax, an op on tensors that reduces with arith.maximumf or maxnumf, or an op after one."
        )
        raise Failure(f"{op} is no maximum of floats, and reads none that is computed beside it", hint=hint)
    found = sums_after(maximum)
    sums = [each for each in found.values() if isinstance(each, Sum)]
    for other, failure in found.items():
        if isinstance(failure, Failure):
            if other is op or not sums:
                raise failure
            rewriter.note(f"{other} stays after the loop: {failure.message}", failure.hint)
    if not sums:
        hint = "A maximum by itself needs no correction: cut it with `tile_using_for`."
        raise Failure(f"no sum beside {maximum.op} subtracts it in an exponential", hint=hint)
    if not elements.gives_extents(maximum.score, _output(maximum.op, maximum.result)) or not all(
        elements.gives_extents(sum.term, _output(sum.op, sum.op.result), _scores(maximum, sum.powers[0]))
        and elements.loops_in(sum.term) >= {*elements.reducing_loops(sum.op, 0)}
        for sum in sums
    ):
        raise Failure(f"a loop of {maximum.op} or of a sum after it takes its length from an operand that it ignores")
    needed = _needs(maximum, sums)
    if (moving := ops_to_move(needed, maximum.op)) is None:
        raise Failure(f"the sums after {maximum.op} need something that cannot be computed before it")
    move_before(moving, maximum.op)
    return maximum, sums


def _needs(maximum: Maximum, sums: Sequence[Sum]) -> list[Value]:
    """What the loop will read."""
    zero = constant(0.0, maximum.score.type)
    terms = [
        elements.rewritten(sum.term, {each.formula: each.of(zero, zero) for each in sum.powers}.get) for sum in sums
    ]
    sizes = index.variables(*(size for sum in sums for size in domain_of(sum.op)))
    tensors = [atom.tensor if isinstance(atom, Size) else atom for atom in sizes]
    return [*(each.source for each in reads_in(*terms)), *(each for each in tensors if isinstance(each, Value))]


def _output(op: LinalgOp, result: Value, tensor: Value | None = None) -> Read:
    """The element of the result that an iteration updates, or that of another tensor of its shape."""
    return read(tensor or result, op.structure.output_maps[result.number].results)


def _scores(maximum: Maximum, power: Power) -> Formula:
    return elements.at_point(maximum.score, dict(enumerate(power.point)))


def _finite(top: Formula) -> Formula:
    """What a tile subtracts. While a row holds only -inf, subtracting its maximum would give NaN."""
    is_infinite = compared("oeq", apply(AbsFOp, top), constant(math.inf, top.type))
    return apply(SelectOp, is_infinite, constant(0.0, top.type), top)


class _Builder:
    """It writes the new ops for all keys at once, and then asks each for a tile, as tiling does."""

    def __init__(self, rewriter: Rewriter, maximum: Maximum, sums: Sequence[Sum]) -> None:
        self.rewriter, self.maximum, self.sums = rewriter, maximum, sums
        self.name, self.combiner = stem(maximum.result), type(maximum.reduction.combiner)
        self.start = maximum.op.outs[maximum.result.number]
        rewriter.before(maximum.op)
        self.target = Structured(maximum.op, rewriter)
        self.keys: dict[GenericOp, int | None] = {}  # of each op for all keys, the loop to cut
        start = self._row(self.start)
        self.top = self._whole(
            apply(self.combiner, start, maximum.score), start, f"{self.name}_so_far", maximum.op, maximum.keys[0]
        )
        shift = _finite(self._row(self.top.result))
        self.shift = self._whole(
            shift, self._like(maximum.op, maximum.result, shift.type, "shift"), "shift", maximum.op, None
        )
        self._powers: dict[Formula, GenericOp] = {}
        self.totals = [self._total(sum) for sum in sums]

    # Ops for all keys

    def _row(self, tensor: Value, power: Power | None = None) -> Read:
        """The element of a tensor that is shaped like the maximum, in the loops of that or of a power's sum."""
        map = self.maximum.op.structure.output_maps[self.maximum.result.number]
        return read(tensor, map(power.point) if power else map.results)

    def _new(self, formula: Formula, op: LinalgOp, name: str) -> Read:
        """A place for the formula's value, with a dimension for each loop of the op that it depends on."""
        domain, loops = domain_of(op, self.rewriter.known), sorted(elements.loops_in(formula))
        return read(self.rewriter.empty([domain[n] for n in loops], formula.type, f"{name}_empty"), [*map(dim, loops)])

    def _like(self, op: LinalgOp, result: Value, type: Type, name: str) -> Read:
        domain, map = domain_of(op, self.rewriter.known), op.structure.output_maps[result.number]
        sizes = [1 if loop is None else domain[loop] for loop in map.positions]
        return _output(op, result, self.rewriter.empty(sizes, type, f"{name}_empty"))

    def _compute(self, formula: Formula, output: Read, name: str, like: LinalgOp) -> GenericOp:
        return elements.compute(self.rewriter, formula, output, name, like.structure.loop_names)

    def _whole(self, formula: Formula, output: Read, name: str, like: LinalgOp, key: int | None) -> GenericOp:
        op, loops = self._compute(formula, output, name, like), elements.loops_of(formula, output)
        self.keys[op] = loops.index(key) if key in loops else None
        return op

    def _power(self, power: Power) -> Formula:
        """Sums share their powers."""
        maximum = self.maximum
        formula = power.of(maximum.score, self._row(self.shift.result))
        if formula not in self._powers:
            place = self._new(formula, maximum.op, "powers")
            self._powers[formula] = self._whole(formula, place, "powers", maximum.op, maximum.keys[0])
        return read(self._powers[formula].result, [power.point[n] for n in sorted(elements.loops_in(formula))])

    def _total(self, sum: Sum) -> GenericOp:
        term = elements.rewritten(sum.term, {power.formula: self._power(power) for power in sum.powers}.get)
        start = self._like(sum.op, sum.op.result, _wide(sum), f"{stem(sum.op.result)}_sum")
        added = apply(AddFOp, start, converted(term, start.type))
        return self._whole(added, start, f"{stem(sum.op.result)}_sum", sum.op, sum.key)

    def _filled(self, like: Value, number: Constant, name: str) -> Value:
        rewriter = self.rewriter
        empty = rewriter.empty(shape_of(like, rewriter.known), number.type, f"{name}_empty")
        return fill(rewriter, elements.scalar(rewriter, number), empty, name)

    def _lowest(self) -> Value:
        identity = constant(self.maximum.reduction.identity.value, self.start.type.element)
        return self._filled(self.start, identity, f"{self.name}_start")

    @property
    def _starts_lowest(self) -> bool:
        """If not, the loop finds the maximum of the scores alone, and the start is taken in afterwards."""
        return str(_number_in_all(self.start)) in ("-inf", str(self.maximum.reduction.identity.value))

    def _zeros(self, total: GenericOp) -> Value:
        return self._filled(total.result, constant(0.0, total.result.type.element), f"{stem(total.result)}_start")

    # Their tiles

    def _tiles(self, keys: Span, top: Value, start_of: Callable[[int, Value], Value]) -> tuple[Op, list[Op]]:
        """`start_of` gives what a sum adds to, from its number and from what this tile subtracts."""
        tiles: dict[Value, Value] = {}
        for op, key in self.keys.items():
            target = Structured(op, self.rewriter)
            box = [keys if loop == key else span for loop, span in enumerate(target.whole())]
            if op in self.totals:
                output = start_of(self.totals.index(op), tiles[self.shift.result])
            else:
                sizes = [span.size for span in target.result_tile_position(0, box)]
                output = top if op is self.top else self.rewriter.empty(sizes, op.result.type.element, "empty")
            inputs = {n: tiles[tensor] for n, tensor in enumerate(op.ins) if tensor in tiles}
            (tiles[op.result],) = target.tiled_implementation(box, [output], inputs).results
        return maker_of(tiles[self.top.result]), [maker_of(tiles[total.result]) for total in self.totals]

    def _correction(self, sum: Sum, old: Formula, shift: Formula) -> Formula:
        """From sums that subtracted `old` to sums that subtract `shift`. Before any finite score, they are 0."""
        factor = _product(sum, [power.of(old, shift) for power in sum.powers])
        has_begun = compared("ogt", old, constant(-math.inf, old.type))
        return apply(SelectOp, has_begun, factor, constant(0.0, factor.type))

    def _stored(self, formula: Formula, sum: Sum, name: str) -> Formula:
        """Once for each row, where the sum has many elements in one."""
        if elements.loops_in(formula) == elements.loops_in(_output(sum.op, sum.op.result)):
            return formula
        place = self._new(formula, sum.op, name)
        return read(self._compute(formula, place, name, sum.op).result, place.subscripts)

    def in_tiles(self, size: Index) -> tuple[Online, Value, list[Value]]:
        rewriter, key = self.rewriter, self.maximum.keys[0]
        lowest, zeros = self.start if self._starts_lowest else self._lowest(), [*map(self._zeros, self.totals)]
        (loop,), box = tiling.for_nest(self.target, {key: size})
        old = add_output(rewriter, [loop], lowest, self.name)
        carried = [add_output(rewriter, [loop], start, stem(op.result)) for start, op in zip(zeros, self.totals)]

        def rescaled(number: int, shift: Value) -> Value:
            sum, power = self.sums[number], self.sums[number].powers[0]
            correction = self._correction(sum, self._row(old, power), self._row(shift, power))
            total = _output(sum.op, sum.op.result, carried[number])
            product = apply(MulFOp, total, self._stored(correction, sum, "correction"))
            return self._compute(product, total, f"{stem(sum.op.result)}_rescaled", sum.op).result

        top, totals = self._tiles(box[key], old, rescaled)
        set_yielded(loop.body, [op.result for op in (top, *totals)])
        return Online(top, totals, loop), loop.results[0], loop.results[1:]

    def on_threads(self, threads: Index, mapping: Sequence[Opaque]) -> tuple[Online, Value, list[Value]]:
        rewriter, maximum, key = self.rewriter, self.maximum, self.maximum.keys[0]
        wholes = [op.result for op in (self.top, *self.totals)]
        shapes = [shape_of(tensor, rewriter.known) for tensor in wholes]
        empties = [
            rewriter.empty([*shape, threads], tensor.type.element, "empty") for tensor, shape in zip(wholes, shapes)
        ]
        (loop,), box = tiling.forall_nest(self.target, {key: threads}, True, mapping, normalized=True)
        shared = [
            add_output(rewriter, [loop], empty, f"{stem(tensor)}_parts") for empty, tensor in zip(empties, wholes)
        ]
        top, totals = self._tiles(box[key], self._lowest(), lambda number, shift: self._zeros(self.totals[number]))
        own = Span(index.variable(loop.induction_variables[0]), 1)
        for tensor, op, shape in zip(shared, (top, *totals), shapes):
            write_tile(rewriter, loop, tensor, op.result, [*whole(shape), own])

        def part(tensor: Value, element: Read, op: LinalgOp) -> Formula:
            return read(tensor, [*element.subscripts, dim(len(op.structure.iterators))])

        rewriter.before(maximum.op)
        tops, row = loop.results[0], self._row(self.start if self._starts_lowest else self._lowest())
        greatest = apply(self.combiner, row, part(tops, row, maximum.op))
        largest = elements.compute(rewriter, greatest, row, self.name).result
        merged = []
        for sum, total, parts in zip(self.sums, self.totals, loop.results[1:]):
            row, start = self._row(largest, sum.powers[0]), _output(sum.op, sum.op.result, self._zeros(total))
            term = apply(
                MulFOp, part(parts, start, sum.op), self._correction(sum, part(tops, row, sum.op), _finite(row))
            )
            merged.append(elements.compute(rewriter, apply(AddFOp, start, term), start, stem(total.result)).result)
        return Online(top, totals, loop), largest, merged

    # After the loop

    def finish(self, top: Value, totals: Sequence[Value]) -> None:
        """`top` is the maximum of the scores, and the totals have subtracted that."""
        rewriter, maximum, dropped = self.rewriter, self.maximum, list[Value]()
        results = [self._finished(sum, total, top) for sum, total in zip(self.sums, totals)]
        rewriter.before(maximum.op)
        if not self._starts_lowest:
            start = self._row(self.start)
            top = self._compute(apply(self.combiner, start, self._row(top)), start, self.name, maximum.op).result
        maximum.result.replace_with(rewriter.cast(top, maximum.result.type))
        for op in reversed(self.keys):
            rewriter.erase(op)
        for sum, result in zip(self.sums, results):
            dropped += map(source_of, sum.op.operands)
            rewriter.replace(sum.op, [result], rename=True)
        rewriter.sweep_unused()
        _drop_unused(rewriter, [*dropped, maximum.result])

    def _finished(self, sum: Sum, total: Value, top: Value) -> Value:
        """Corrected to what the program subtracts, and with the row's factors.

        The correction takes the true maximum. So a row of -inf gives 0 or NaN, whichever its terms were.
        """
        self.rewriter.before(sum.op)
        last = _product(sum, [power.of(self._row(top, power), power.shift) for power in sum.powers])
        value: Formula = _output(sum.op, sum.op.result, total)
        for kind, factor in [(MulFOp, last), *sum.row_factors]:
            factor = factor if isinstance(factor, Read) else self._stored(factor, sum, "row")
            value = apply(kind, value, converted(factor, value.type))
        start, name = _output(sum.op, sum.op.result, sum.op.outs[0]), stem(sum.op.result)
        value, domain = converted(value, start.type), domain_of(sum.op, self.rewriter.known)
        terms = index.minimum(*(domain[loop] for loop in elements.reducing_loops(sum.op, 0)))
        if not at_most(1, terms):  # with no terms, the row's factors may well be NaN
            has_terms = compared("sgt", read(self.rewriter.value(terms, "terms")), constant(0, INDEX))
            value = apply(SelectOp, has_terms, value, constant(0.0, start.type))
        if _number_in_all(start.source) == 0:
            return self._compute(value, self._like(sum.op, sum.op.result, start.type, name), name, sum.op).result
        return self._compute(apply(AddFOp, start, value), start, name, sum.op).result


def _wide(sum: Sum) -> Type:
    """Until the end a sum is not divided, so it may pass the range of a narrow type."""
    type = sum.op.result.type.element
    return type if type.bits >= F32.bits else F32


def _product(sum: Sum, factors: Sequence[Formula]) -> Formula:
    first, *others = (converted(factor, _wide(sum)) for factor in factors)
    for other in others:
        first = apply(MulFOp, first, other)
    return first


def _number_in_all(tensor: Value) -> float | None:
    filler = everywhere(tensor)
    return constant_value(filler) if isinstance(filler, Value) else None if filler is None else filler.value


def _drop_unused(rewriter: Rewriter, tensors: list[Value]) -> None:
    """The ops that made these, and nothing that is still needed."""
    while tensors:
        if (op := tensors.pop().op) and op.parent and not is_plumbing(op):
            sources = [*map(source_of, op.operands)]
            rewriter.erase_if_unused(op)
            rewriter.sweep_unused()
            tensors += [] if op.parent else sources
