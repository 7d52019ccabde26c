"""Computing an input within the body that reads it, but only where that repeats no work worth the name.

t[i, j] = x[j, i];  y[i, j] = exp(t[i, j])      ->      y[i, j] = exp(x[j, i])

linalg-fuse-elementwise-ops would go further: it computes a row's `sqrt` again for each element of the row, and an
activation again for each column of the matmul after it. Whether that pays is for a schedule to say.
"""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.analysis.indices import domain_of
from tilefuse_nb.frontends.tidying.kinds import elementwise_maker, is_contraction, view_maker
from tilefuse_nb.ir.affine import AffineMap
from tilefuse_nb.ir.dialects.linalg import GenericOp, IndexOp
from tilefuse_nb.ir.dialects.scalar import DivisionOp, MathOp, ScalarOp
from tilefuse_nb.ir.dialects.tensor import DimOp
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.passes.fusion import elementwise
from tilefuse_nb.passes.fusion.elementwise import MOST_INPUTS, replace_input
from tilefuse_nb.passes.fusion.reshapes import keeps_extents
from tilefuse_nb.passes.rewriter import Pattern, Rewriter

_FEW_OPS = 12


def _is_worth_inlining(producer: GenericOp, consumer: GenericOp, map: AffineMap) -> bool:
    if view_maker(producer.result):
        return True
    if is_contraction(consumer) or len(consumer.ins) + len(producer.ins) > MOST_INPUTS:
        return False
    if _is_cheap_without_inputs(producer):
        return True
    users = {user: uses for user, uses in producer.result.users.items() if not isinstance(user, DimOp)}
    longer_loops = {loop for loop, size in enumerate(domain_of(consumer)) if size != 1}
    return users == {consumer: 1} and longer_loops <= set(map.positions) and is_pure(producer)


def _is_cheap_without_inputs(op: GenericOp) -> bool:
    """Such as a causal mask, which is sooner computed than loaded."""
    inner = [] if op.ins else list(op.body)[:-1]
    is_cheap = (isinstance(each, ScalarOp | IndexOp) and not isinstance(each, MathOp | DivisionOp) for each in inner)
    return not op.ins and len(inner) <= _FEW_OPS and all(is_cheap)


def _inline_producer(rewriter: Rewriter, consumer: GenericOp) -> bool:
    for position, (tensor, map) in enumerate(zip(consumer.ins, consumer.indexing_maps)):
        producer = elementwise_maker(tensor)
        if not producer or not _is_worth_inlining(producer, consumer, map):
            continue
        written = producer.indexing_maps[-1].positions
        loops = [map.results[written.index(loop)] for loop in range(len(written))]
        reads = list(zip(producer.ins, producer.indexing_maps))
        if not all(keeps_extents(operand, old, loops, consumer) for operand, old in reads):
            continue
        domain, element = domain_of(consumer), consumer.body.arguments[position]
        inputs = [(operand, map.with_results(old(loops))) for operand, old in reads]
        elements = elementwise.inline_body(rewriter, producer, loops, {tensor: element}, consumer.body)
        replace_input(rewriter, consumer, position, inputs, elements[:-1])
        if unbounded := _loops_without_extent(consumer):  # a pooling gets its window's size in the same way
            rewriter.before(consumer)
            window = rewriter.empty([domain[loop] for loop in unbounded], element.type, "window")
            consumer.body.arguments.insert(len(consumer.ins), Value(element.type, "", consumer.body))
            maps, place = consumer.indexing_maps, len(consumer.ins)
            consumer.indexing_maps = (*maps[:place], AffineMap.picking(map.dims, unbounded), *maps[place:])
            consumer.ins = [*consumer.ins, window]
        rewriter.erase_if_unused(producer)
        return True
    return False


def _loops_without_extent(op: GenericOp) -> list[int]:
    alone = {loop for map in op.indexing_maps for loop in map.positions}
    return [loop for loop in range(len(op.iterator_types)) if loop not in alone]


def on_generics(rule: Callable[[Rewriter, GenericOp], bool]) -> Pattern:
    return lambda rewriter, op: isinstance(op, GenericOp) and rule(rewriter, op)


_OF_FUSION = (
    elementwise.drop_result,
    elementwise.drop_input,
    elementwise.forget_destination,
    elementwise.forward_copy,
)
OPERAND_RULES = [on_generics(rule) for rule in _OF_FUSION]
RULES = [*OPERAND_RULES, on_generics(_inline_producer)]
