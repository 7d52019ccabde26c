"""What a structured op's body does with its outputs."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.affine import dims_in, is_linear
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.scalar import AddFOp, AddOp, AssociativeOp, CmpOp, MaxOp, MulFOp, SelectOp, SubOp
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import Structure
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

_ORDERS = ("gt", "ge", "lt", "le")


class Reduction(NamedTuple):
    """`output = combiner(output, term)`, where the term does not depend on any output."""

    combiner: AssociativeOp
    term: Value

    @property
    def identity(self) -> Number:
        """To a combiner that promises to meet no NaN or no infinity, those are poison."""
        combiner, type, identity = self.combiner, self.term.type, float(self.combiner.neutral)
        if math.isnan(identity) and combiner.promises("nnan"):
            identity = -math.inf if isinstance(combiner, MaxOp) else math.inf
        if math.isinf(identity) and not combiner.on_floats:
            return number_in(type, (1 << type.bits - 1) - (identity > 0))  # the greatest, or one more, which wraps
        if math.isinf(identity) and combiner.promises("ninf") and type.text in FLOAT_FORMATS:
            identity = math.copysign(FLOAT_FORMATS[type.text].largest, identity)
        return number_in(type, identity)


def number_in(type: Type, number: float) -> Number:
    if not math.isfinite(number) and type.text not in FLOAT_FORMATS:
        raise Error(f"{number} is not a number of type {type}", hint="Reduce in f16, bf16, f32 or f64.")
    half = 1 << max(type.bits - 1, 0)
    return Number.of(number if type.is_float else (int(number) + half) % (2 * half) - half, type)


def is_rounding(combiner: Op) -> bool:
    """Whether its result depends on the order of the terms."""
    return isinstance(combiner, (AddFOp, MulFOp))


def reduction_into(structure: Structure, output: int) -> Reduction | None:
    accumulator, result = structure.accumulators[output], structure.body.yielded[output]
    combiner = result.made_by(AssociativeOp)
    if not combiner or accumulator.users != {combiner: 1} or sum(result.users.values()) > 1:
        return None
    term = next(operand for operand in combiner.operands if operand is not accumulator)
    return None if depends_on(term, structure.accumulators) else Reduction(combiner, term)


def depends_on(value: Value, sources: list[Value]) -> bool:
    """Whether a value is computed from any of some arguments of its block, or of a block around it."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if value in sources:
            return True
        if value.op and any(value.op.ancestor_in(source.block) for source in sources[:1]):
            needs = set(value.op.needs()) - seen
            seen |= needs
            pending += needs
    return False


def accumulating_loops(structure: Structure) -> list[int]:
    """The loops along which some element of an output is visited again."""
    once = set(range(len(structure.iterators)))
    for map in structure.output_maps:
        once &= {loops[0] for result in map.results if len(loops := dims_in(result)) == 1 and is_linear(result)}
    return [loop for loop in range(len(structure.iterators)) if loop not in once]


def is_order_free(structure: Structure) -> bool:
    """Whether the iterations that update one element may come in any order."""
    return all(
        reduction_into(structure, output) or _commutes_otherwise(structure, output)
        for output, _ in enumerate(structure.accumulators)
    )


def _commutes_otherwise(structure: Structure, output: int) -> bool:
    accumulator, op = structure.accumulators[output], structure.body.yielded[output].op
    if not accumulator.users and len(structure.output_maps[output].positions) == len(structure.iterators):
        # Written once, and not from a running total.
        is_permutation = structure.output_maps[output].is_projected_permutation
        return is_permutation and not depends_on(structure.body.yielded[output], structure.accumulators)
    if isinstance(op, SelectOp):  # a maximum or minimum, spelt as a comparison
        condition, *choices = op.operands
        compare = condition.made_by(CmpOp)
        if not compare or set(compare.operands) != set(choices) or compare.predicate[-2:] not in _ORDERS:
            return False
        # A NaN must lose every comparison. One that got in would be replaced by whatever came next.
        on_nan = choices[0] if compare.predicate.startswith("u") else choices[1]
        skips_nan = not compare.on_floats or on_nan is accumulator or compare.promises("nnan")
        terms = [choice for choice in choices if choice is not accumulator]
        return skips_nan and len(terms) == 1 and not depends_on(terms[0], structure.accumulators)
    # A chain of sums and differences, such as (output + a) - b.
    while isinstance(op, AddOp | SubOp):
        running = [operand for operand in op.operands if depends_on(operand, structure.accumulators)]
        if len(running) != 1 or (isinstance(op, SubOp) and running[0] is not op.operands[0]):
            return False
        if running[0] is accumulator:
            return True
        op = running[0].op
    return False
