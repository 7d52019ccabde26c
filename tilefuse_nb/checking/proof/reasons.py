"""Why a proof holds or where it stops, in the user's terms."""

from __future__ import annotations

import re
from itertools import takewhile

from tilefuse_nb.checking.proof.prover import Attempt, Proof
from tilefuse_nb.checking.proof.sets import IN, OUT, Counter, Map, Parameter, as_map, union
from tilefuse_nb.checking.proof.terms import INDEX_VALUE, UNDEFINED, Apply, Leaf, Node, Reduction
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.structured import LinalgOp


def named(attempt: Attempt, parameter: Parameter) -> str:
    argument = attempt.before.body.arguments[parameter.argument]
    return str(argument) if parameter.axis is None else f"dim({argument}, {parameter.axis})"


def range_of(proof: Proof) -> str:
    names = " and ".join(named(proof.attempt, parameter) for parameter in proof.bounded)
    return f"{names} from 0 to {proof.bound}"


def why_it_holds(attempt: Attempt) -> str:
    """Who computes each point of the op with the most loops, if the proof has found that."""
    nodes = [one for one, _ in attempt.equality.answers if isinstance(one, Apply) and one.scope.loops]
    plain = [node for node in nodes if all(isinstance(each.op, LinalgOp) for each in node.scope.loops)]
    node = max(plain, key=lambda node: (node.scope.depth, -node.serial), default=None)
    found = [
        (other, pairs)
        for (one, other), answers in attempt.equality.answers.items()
        if one is node and not (pairs := union((answer for _, answer in answers), answers[0][1])).is_empty()
    ]
    if not node or not found or node.scope.depth != len(node.scope.loops):
        return ""
    names, op = [each.name for each in node.scope.loops], node.scope.loops[0].op
    maps = [as_map(pairs, len(names)).intersect_params(attempt.valid) for _, pairs in found]
    apart = all(a.domain().is_disjoint(b.domain()) for n, a in enumerate(maps) for b in maps[:n])
    point = f"({', '.join(names)})" if len(names) > 1 else names[0]
    if not apart or not all(map.is_single_valued() for map in maps):
        return f"Each {point} of {op} that a result needs is computed, some of them more than once."
    (other, _), *more = found
    owner = _owner(maps[0], other.scope.loops, names) if isinstance(other, Apply) and not more else ""
    return f"Each {point} of {op} is computed once{owner}."


def _owner(map: Map, loops: tuple[Counter, ...], names: list[str]) -> str:
    """The outermost forall, or band of scf.for loops."""
    if not loops or not isinstance(first := loops[0].op, LoopLike):
        return ""
    band = list(
        takewhile(lambda each: each.op is first or (isinstance(first, ForOp) and isinstance(each.op, ForOp)), loops)
    )
    pieces = map.project_out(OUT, len(band), map.dim(OUT) - len(band)).as_pw_multi_aff().gist(map.domain()).coalesce()
    formulas = []
    for position in range(len(band)):
        formula = pieces.get_pw_aff(position)
        if formula.n_piece() != 1:
            return ""
        aff = formula.get_pieces()[0][1]
        for number, name in enumerate(names):
            aff = aff.set_dim_name(IN, number, name)
        text = str(aff).rpartition("-> [(")[2].removesuffix(")] }")
        formulas.append(re.sub(r"floor\(\((\w+)\)/(\d+)\)", r"\1 / \2", text))
    who = owner_of(first)
    listed = f"({', '.join(formulas)})" if len(formulas) > 1 else formulas[0]
    return "" if re.search(r"floor|p\d", listed) else f", {f'by {who}' if who else 'in iteration'} {listed}"


def where_it_stops(attempt: Attempt) -> str:
    if not (pair := attempt.equality.mismatch):
        return ""
    first, second = (_in_words(attempt, node) for node in pair)
    one, other = pair
    if first == second and isinstance(one, Apply) and isinstance(other, Apply) and (flags := other.flags - one.flags):
        if "rounded" in flags:
            return "the second rounds a product that the first, in math.fma, does not"
        return f"both take {first}, but only the second promises {' and '.join(f'`{flag}`' for flag in sorted(flags))}"
    if first == second:
        return f"both take {first}, but of other {'elements' if isinstance(one, Leaf) else 'terms'}"
    return f"the first takes {first} where the second takes {second}"


def _in_words(attempt: Attempt, node: Node) -> str:
    if isinstance(node, Reduction):
        return f"a reduction by {node.combiner.kind.name}"
    if isinstance(node, Apply):
        return node.op.name if node.op else "a gather"
    if not isinstance(node, Leaf) or node is UNDEFINED or node is INDEX_VALUE:
        return "an undefined value" if node is UNDEFINED else "an index"
    if isinstance(node.key, int):
        return str(attempt.before.body.arguments[node.key])
    return "a constant" if node.elements.ndim else f"the constant {node.elements}"
