"""Two versions of a function, cut wherever both have a tensor of one name: *cut points*, as in checking circuits.

If each part gives equal results from equal inputs, so does the whole. A name is only a guess at where to cut. Where it
is wrong, that part is not proved.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilefuse_nb.checking.staging.numbering import CannotCut
from tilefuse_nb.ir.dialects.func import FuncOp, as_module
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.interfaces import LoopLike, is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp


def cut_points(first: FuncOp, second: FuncOp) -> list[tuple[Value, Value]]:
    """In the order of the second function."""
    theirs = {(value.name, value.type): value for op in first.body for value in op.results}
    made = (op for op in second.body if isinstance(op, LoopLike | LinalgOp) and not isinstance(op, FillOp))
    static = (value for op in made for value in op.results if value.type.is_ranked and None not in value.type.shape)
    return [(theirs[key], value) for value in static if (key := (value.name, value.type)) in theirs]


def parts_of(first: FuncOp, second: FuncOp) -> Iterator[tuple[Op, Op]]:
    """Each as two modules."""
    working = (op for function in (first, second) for op in list(function.body)[:-1])
    if first.function_type != second.function_type or not all(map(is_pure, working)):
        raise CannotCut
    known, seen = list(zip(first.body.arguments, second.body.arguments)), set[Op]()
    by_op: dict[Op | None, list[tuple[Value, Value]]] = {}
    for pair in cut_points(first, second):
        by_op.setdefault(pair[1].op, []).append(pair)
    for results in [*by_op.values(), list(zip(first.body.yielded, second.body.yielded))]:
        sides = [_made_from([pair[side] for pair in results], {pair[side] for pair in known}) for side in (0, 1)]
        needed = {value for ops in sides for op in ops for value in op.needs()}.union(*results)
        inputs = [pair for pair in known if not needed.isdisjoint(pair)]
        seen.update(sides[1])
        yield _module(sides[0], 0, inputs, results), _module(sides[1], 1, inputs, results)
        known += results
    if any(
        op not in seen and op.operands and op.results for op in second.body
    ):  # it may leave its bounds, even if nothing reads it
        raise CannotCut


def _made_from(results: Sequence[Value], known: set[Value]) -> list[Op]:
    ops, pending = set[Op](), list(results)
    while pending:
        if (value := pending.pop()) not in known and value.op and value.op not in ops:
            ops.add(value.op)
            pending += value.op.needs()
    return sorted(ops, key=lambda op: op.order)


def _module(
    ops: Sequence[Op], side: int, inputs: Sequence[tuple[Value, Value]], results: Sequence[tuple[Value, Value]]
) -> Op:
    body = Block((pair[side].type, pair[side].name.replace("#", "_")) for pair in inputs)
    values = dict(zip((pair[side] for pair in inputs), body.arguments))
    for op in ops:
        body.insert(op.clone(values))
    return as_module("part", body, [values[pair[side]] for pair in results])
