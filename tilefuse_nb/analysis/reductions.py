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


def running_reduction(structure: Structure, output: int) -> Reduction | None:
    """The body may use the total so far for other outputs too."""
    combiner = structure.body.yielded[output].made_by(AssociativeOp)
    if not combiner or structure.accumulators[output] not in combiner.operands:
        return None
    terms = [operand for operand in combiner.operands if not depends_on(operand, structure.accumulators)]
    return Reduction(combiner, terms[0]) if terms else None


def reduction_into(structure: Structure, output: int) -> Reduction | None:
    uses = (sum(value.users.values()) for value in (structure.accumulators[output], structure.body.yielded[output]))
    return running_reduction(structure, output) if all(count == 1 for count in uses) else None


def subtrahend_of(structure: Structure, output: int) -> Value | None:
    """The term of `output = output - term`."""
    op = structure.body.yielded[output].made_by(SubOp)
    if not op or op.operands[0] is not structure.accumulators[output]:
        return None
    return None if depends_on(op.operands[1], structure.accumulators) else op.operands[1]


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
    return all(_commutes(structure, output) for output, _ in enumerate(structure.accumulators))


def is_permutable(structure: Structure) -> bool:
    """Whether its loops may be tiled and interchanged at will. The last update of an element then stays the last."""
    outputs = range(len(structure.accumulators))
    return all(_commutes(structure, output) or _is_overwritten(structure, output) for output in outputs)


def _is_overwritten(structure: Structure, output: int) -> bool:
    """Whether each iteration writes it anew, and not from a running total."""
    is_running = depends_on(structure.body.yielded[output], structure.accumulators)
    is_read = bool(structure.accumulators[output].users)
    return structure.output_maps[output].is_projected_permutation and not is_read and not is_running


def _commutes(structure: Structure, output: int) -> bool:
    accumulator, op = structure.accumulators[output], structure.body.yielded[output].op
    if reduction_into(structure, output):
        return True
    if not accumulator.users and len(structure.output_maps[output].positions) == len(structure.iterators):
        return _is_overwritten(structure, output)  # and just once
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
