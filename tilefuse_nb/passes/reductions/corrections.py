"""Which sums can run beside the maximum that their terms subtract, and how to correct them when it grows.

All rests on one identity, for any `old` and `new`:

    sum of v * exp(s - new)  =  exp(old - new) * sum of v * exp(s - old)

So a term must be a product. A factor may be such a power, or not depend on the maximum, or be the same for the whole
row, like the divisor of a softmax. The last kind is not known until the row ends, and moves out of the sum.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.analysis.reductions import Reduction, reduction_into, running_reduction
from tilefuse_nb.ir.affine import dim, dims_in
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import (
    AddFOp,
    DivFOp,
    Exp2Op,
    ExpOp,
    ExtFOp,
    MaxOp,
    MulFOp,
    NegFOp,
    SelectOp,
    SubFOp,
    TruncFOp,
)
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.reductions import elements
from tilefuse_nb.passes.reductions.elements import Apply, Constant, Formula, Read, apply, constant, loops_in, reads_in
from tilefuse_nb.passes.rewriter import Failure

_EXPONENTIALS = (ExpOp, Exp2Op)
_MOST_FACTORS = 64
_KNOWN = (
    "A correction is known for a sum of products of `exp(score - maximum)`, of what does not depend on the maximum, "
    "and of what is the same for a whole row."
)


class Maximum(NamedTuple):
    result: Value
    op: LinalgOp
    reduction: Reduction
    score: Formula  # what it is the maximum of
    keys: list[int]  # the loops that it reduces; the first is cut


class Power(NamedTuple):
    """A factor `exp(scale * (score - shift))`. The shift is the maximum, or whatever the program makes of that."""

    formula: Formula
    difference: Apply
    point: tuple[Index, ...]  # for each loop of the maximum's op, where it is in the loops of the sum

    @property
    def shift(self) -> Formula:
        return self.difference.operands[1]

    def of(self, score: Formula, shift: Formula) -> Formula:
        new = apply(SubFOp, *(elements.converted(each, self.difference.type) for each in (score, shift)))
        return elements.rewritten(self.formula, lambda part: new if part is self.difference else None)


class Sum(NamedTuple):
    op: LinalgOp
    term: Formula  # with its powers, and without the row's factors
    powers: list[Power]
    row_factors: list[tuple[type[Op], Formula]]  # to multiply or divide by, at the end
    key: int


def maximum_in(op: Op) -> Maximum | None:
    if not isinstance(op, LinalgOp) or not elements.is_plain(op):
        return None
    for number, result in enumerate(op.results):
        reduction, keys = running_reduction(op.structure, number), elements.reducing_loops(op, number)
        if reduction and keys and isinstance(reduction.combiner, MaxOp) and result.type.element.is_float:
            return Maximum(result, op, reduction, elements.formula_of(op, reduction.term), keys)
    return None


def nearest_maximum(op: Op) -> Op | None:
    """The op itself, or the last before it that it depends on. A linalg.softmax counts."""
    needed, earlier = {op}, op
    while not (earlier in needed and (isinstance(earlier, SoftmaxOp) or maximum_in(earlier))):
        if earlier in needed:
            needed.update(value.op for value in earlier.needs() if value.op)
        if not earlier.previous:
            return None
        earlier = earlier.previous
    return earlier


def sums_after(maximum: Maximum) -> dict[LinalgOp, Sum | Failure]:
    """Each reduction whose terms subtract the maximum in an exponential, and how to correct it or why we cannot."""
    late, found = {*maximum.op.results}, dict[LinalgOp, Sum | Failure]()
    direct, op = {maximum.result}, maximum.op.next  # made from the maximum with no reduction between
    while op:
        needs = set() if isinstance(op, ShapeQuery) else set(op.needs())
        if isinstance(op, LinalgOp) and op.results and elements.reducing_loops(op, 0) and needs & direct:
            try:
                if elements.is_plain(op) and (sum := _Factoring(maximum, late, op).as_sum()):
                    found[op] = sum
            except Failure as failure:
                found[op] = failure
        elif needs & direct:
            direct.update(op.results)
        late.update(op.results if needs & late else ())
        op = op.next
    return found


class _Factoring:
    def __init__(self, maximum: Maximum, late: set[Value], op: LinalgOp) -> None:
        self.maximum, self.late, self.op = maximum, late, op  # what is late depends on the maximum
        self.reducing, self.factors = elements.reducing_loops(op, 0), 0
        self.powers: list[Power] = []
        self.row_factors: list[tuple[type[Op], Formula]] = []

    def as_sum(self) -> Sum | None:
        op, structure = self.op, self.op.structure
        if not any(self._reads_maximum(self._formula(value)) for value in structure.body.yielded):
            return None
        reduction = reduction_into(structure, 0)
        if len(op.results) > 1 or not reduction or not isinstance(reduction.combiner, AddFOp):
            raise self._unknown("it is not a sum of floats with one result")
        term = self._without_row_factors(self._formula(reduction.term))
        if not term or not self.powers:
            raise self._unknown("its terms hold no `exp(score - maximum)`")
        if len({power.point for power in self.powers}) > 1:
            raise self._unknown("its terms mix the powers of several rows")
        return Sum(op, term, self.powers, self.row_factors, *dims_in(self.powers[0].point[self.maximum.keys[0]]))

    def _formula(self, scalar: Value) -> Formula:
        return elements.inlined(elements.formula_of(self.op, scalar), self.late.__contains__)

    def _reads_maximum(self, formula: Formula) -> list[Read]:
        return [each for each in reads_in(formula) if each.source is self.maximum.result]

    def _is_late(self, formula: Formula) -> bool:
        return any(each.source in self.late for each in reads_in(formula))

    def _is_of_the_row(self, formula: Formula) -> bool:
        return loops_in(formula).isdisjoint(self.reducing)

    def _unknown(self, cause: str, hint: str = _KNOWN) -> Failure:
        return Failure(f"no correction is known for {self.op} when {self.maximum.result} grows: {cause}", hint=hint)

    def _without_row_factors(self, part: Formula) -> Formula | None:
        """None if nothing else is left."""
        self.factors += 1
        if not self._is_late(part):
            return part
        if self._is_of_the_row(part):
            self.row_factors.append((MulFOp, part))
            return None
        if not isinstance(part, Apply):
            late = next(each.source for each in reads_in(part) if each.source in self.late)
            raise self._unknown(f"it reads {late}, which needs the maximum, and is not made element by element")
        if self.factors > _MOST_FACTORS:
            raise self._unknown(f"its terms have more than {_MOST_FACTORS} factors")
        if part.kind in _EXPONENTIALS:
            self.powers.append(self._power(part))
            return part
        if part.kind is DivFOp and self._is_late(part.operands[1]):
            if not self._is_of_the_row(part.operands[1]):
                raise self._unknown("its terms divide by something that changes with both the key and the maximum")
            self.row_factors.append((DivFOp, part.operands[1]))
            return self._without_row_factors(part.operands[0])
        if part.kind not in (MulFOp, DivFOp, NegFOp, ExtFOp, TruncFOp):
            hint = "Mask the scores with -inf, before the maximum." if part.kind is SelectOp else _KNOWN
            raise self._unknown(f"the maximum reaches its terms through {part.kind.name}", hint)
        left = [self._without_row_factors(operand) for operand in part.operands]
        if part.kind is MulFOp and None in left:
            return left[0] or left[1]
        return elements.with_operands(part, [each or constant(1.0, part.type) for each in left])

    def _power(self, exponential: Apply) -> Power:
        inner = exponential.operands[0]
        while isinstance(inner, Apply) and inner.kind in (MulFOp, DivFOp, ExtFOp, TruncFOp):
            varying = [operand for operand in inner.operands if self._is_late(operand) or loops_in(operand)]
            if len(varying) > 1 or (inner.kind is DivFOp and varying[0] is inner.operands[1]):
                break
            if any(isinstance(each, Constant) and not float(each.text) > 0 for each in inner.operands):
                raise self._unknown("an exponent is scaled by a number that is not above 0")
            (inner,) = varying
        if not isinstance(inner, Apply) or inner.kind is not SubFOp or self._is_late(inner.operands[0]):
            raise self._unknown("an exponent is not `score - maximum`, or that times one number")
        score, shift = inner.operands
        if not self._is_of_the_row(shift):
            raise self._unknown("it sums along other loops than the maximum runs along")
        wanted, found = (_unconverted(elements.inlined(each)) for each in (self.maximum.score, score))
        for point in self._points(shift):
            if elements.at_point(wanted, dict(enumerate(point))) is found:
                return Power(exponential, inner, point)
        hint = "Scale, bias and mask the scores first, and take the maximum of those."
        raise self._unknown("what it subtracts the maximum from is not what the maximum was taken of", hint)

    def _points(self, shift: Formula) -> Iterator[tuple[Index, ...]]:
        """The ways in which the maximum's loops may match the sum's."""
        maximum, theirs, ours = self.maximum, domain_of(self.maximum.op), domain_of(self.op)
        rows = maximum.op.structure.output_maps[maximum.result.number].positions
        for top in self._reads_maximum(shift):
            for keys in permutations(self.reducing, len(maximum.keys)):
                sizes = [(theirs[key], ours[own]) for key, own in zip(maximum.keys, keys)]
                if all(a == b or not (isinstance(a, int) and isinstance(b, int)) for a, b in sizes):
                    at = dict(zip(rows, top.subscripts)) | dict(zip(maximum.keys, map(dim, keys)))
                    yield tuple(at.get(loop, 0) for loop, _ in enumerate(theirs))


def _unconverted(formula: Formula) -> Formula:
    """Widening changes no value."""
    while isinstance(formula, Apply) and formula.kind is ExtFOp:
        formula = formula.operands[0]
    return formula
