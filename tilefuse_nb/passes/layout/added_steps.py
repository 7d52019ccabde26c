"""The iterations that padding adds. Those of a parallel loop are cut off again; a reduction's must change nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.failures import fallible_ops
from tilefuse_nb.analysis.reductions import Reduction, number_in, reduction_into, running_reduction, subtrahend_of
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.affine import Dim, dims_in
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.linalg import GenericOp, IndexOp
from tilefuse_nb.ir.dialects.scalar import CmpIOp, SelectOp
from tilefuse_nb.ir.index import Atom, Index, substitute
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import I1, INDEX
from tilefuse_nb.passes.generics import generalize
from tilefuse_nb.passes.layout.padded_terms import fold, is_neutral
from tilefuse_nb.passes.rewriter import set_yielded
from tilefuse_nb.passes.tiling.structured import Structured

Padding = Number | None  # None is poison


class Harm(NamedTuple):
    """The steps that padding adds to a loop may change a result."""

    loop: int
    result: int
    reduction: Reduction | None  # or else the body updates the result in some other way
    term: float | None  # what each would combine into it, if that is known

    def cause(self, target: Structured) -> str:
        start = f"padding adds steps to the loop `{target.loop_names[self.loop]}` of {target.op}, and each would"
        if not self.reduction:
            return f"{start} update the result again"
        return (
            f"{start} combine "
            f"{'a term that is not always neutral' if self.term is None else self.term} into the result with "
            f"{self.reduction.combiner.name}, whose identity is {self.reduction.identity.value}"
        )


def check_body(target: Structured, grown: Sequence[int]) -> None:
    """Refuse what neither a padding value nor a mask makes harmless."""
    op, structure, rewriter = target.op, target.structure, target.rewriter
    if grown and (touchy := next(fallible_ops(structure.body), None)):
        rewriter.refuse(
            f"the body of {op} has a {touchy.name}, which the padding could send out of bounds or make fail",
            "Peel the loop instead, with loop.peel.",
        )


def _writes_past_the_end(target: Structured, result: int, loop: int) -> bool:
    """Under a subscript such as `2 * i`, the added steps may write nothing but padding."""
    first_added: dict[Atom, Index] = {Dim(loop): target.domain[loop]}
    pairs = zip(target.structure.output_maps[result].results, target.shape(target.op.outs[result]))
    return any(
        dims_in(subscript) == [loop] and at_most(size, substitute(subscript, first_added)) for subscript, size in pairs
    )


def harms_of(target: Structured, grown: Sequence[int], values: Sequence[Padding]) -> Iterator[Harm]:
    op, structure = target.op, target.structure
    for loop, (number, output) in product(grown, enumerate(structure.output_maps)):
        is_dead = not op.results[number].users and reduction_into(structure, number)
        if loop in output.positions or is_dead or _writes_past_the_end(target, number, loop):
            continue
        known: dict[Value, float] = {}  # under a subscript such as `i + k`, an added step still reads real elements
        poisoned = []
        for argument, operand, map, value in zip(structure.body.arguments, op.ins, structure.maps, values):
            if (constant := constant_value(operand)) is not None:
                known[argument] = constant
            elif value is None:
                poisoned.append(argument)
            elif loop in map.positions:
                known[argument] = value.value
        if reduction := running_reduction(structure, number):
            term = fold(structure.body, known, reduction.term, poisoned)
            if not is_neutral(term, reduction, op.results[number]):
                yield Harm(loop, number, reduction, term)
        elif not (taken := subtrahend_of(structure, number)) or fold(structure.body, known, taken, poisoned) != 0:
            yield Harm(loop, number, None, None)


def harmless_values(
    target: Structured, grown: Sequence[int], values: Sequence[Padding], harm: Harm
) -> list[Padding] | None:
    """Other padding for the inputs, if some would do."""
    for number in (harm.reduction.identity.value if harm.reduction else 0, 0, 1, -math.inf, math.inf):
        with suppress(Error):  # not every type has every number
            others = [*(number_in(value.type.element, number) for value in target.op.ins), *values[target.inputs :]]
            if not any(harms_of(target, grown, others)):
                return others
    return None


def will_mask(target: Structured, harm: Harm) -> bool:
    """Where no padding would do, we mask the added steps, and say so. Under `force` we do not."""
    cause = harm.cause(target)
    if harm.term is None and harm.reduction and harm.reduction.term.type.is_float:
        cause += " (even 0 * x is NaN where x is infinite)"
    becomes = "" if isinstance(target.op, GenericOp) else ", in a linalg.generic"
    return target.rewriter.avoids(cause, f"the added steps are masked{becomes}")


def mask(target: Structured, padded: LinalgOp, harms: Sequence[Harm]) -> None:
    """`out + term` becomes `out + (k < size ? term : 0)`, and any other `f(out)` becomes `k < size ? f(out) : out`."""
    rewriter, outside = target.rewriter, target.rewriter.point
    rewriter.before(padded)
    sizes = {harm.loop: rewriter.value(target.domain[harm.loop], "size") for harm in harms}
    generalize(padded)
    less = CmpIOp.predicates.index("slt")
    for harm in harms:
        structure, name = padded.structure, target.loop_names[harm.loop]
        reduction = running_reduction(structure, harm.result)
        rewriter.before(reduction.combiner if reduction else structure.body.terminator)
        step = rewriter.make(IndexOp(dim=harm.loop), INDEX, name)
        is_real = rewriter.make(CmpIOp(inputs=[step, sizes[harm.loop]], predicate_number=less), I1, f"{name}_is_real")
        yielded = list(structure.body.yielded)
        real = reduction.term if reduction else yielded[harm.result]
        idle = rewriter.constant(reduction.identity, "identity") if reduction else structure.accumulators[harm.result]
        masked = rewriter.make(SelectOp(inputs=[is_real, real, idle]), real.type, "masked")
        if reduction:
            reduction.combiner.replace_operands({real: masked})
        else:
            yielded[harm.result] = masked
            set_yielded(structure.body, yielded)
    rewriter.before(outside)
