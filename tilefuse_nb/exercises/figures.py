"""The figures that a goal may name. Each is read in every part of an answer, and all readings must meet the goal."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from tilefuse_nb.costs.account import OpCost
from tilefuse_nb.costs.traffic import LevelCost
from tilefuse_nb.errors import Error, count
from tilefuse_nb.exercises import lowered
from tilefuse_nb.exercises.answers import Answer
from tilefuse_nb.exercises.readings import LISTED, Reading, Scope
from tilefuse_nb.exercises.representatives import distinct_blocks, distinct_warps
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp, TransformYieldOp
from tilefuse_nb.ir.dialects.transform.loop_ops import PatternSetOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.lineage import is_forced
from tilefuse_nb.viz.choice import Choice
from tilefuse_nb.viz.naming import tensor_named
from tilefuse_nb.viz.pages import Page
from tilefuse_nb.viz.views import VIEWS

_Part = TypeVar("_Part", LevelCost, OpCost)
Read = Callable[[Answer, Scope], Iterable[Reading]]


def _largest(parts: Iterable[_Part], figure: str) -> list[_Part]:
    size = operator.attrgetter(figure)
    return sorted(filter(size, parts), key=size, reverse=True)[:LISTED]


def _in_each_op(answer: Answer, scope: Scope, read: Callable[[Op], Iterable[Reading]]) -> list[Reading]:
    """An op without the figure is passed over, unless the goal names it, or another part of it has the figure."""
    readings, failures = dict[Op, list[Reading]](), dict[Op, Error]()
    for op in answer.ops(scope.op):
        try:
            readings[op] = list(read(op))
        except Error as error:
            failures[op] = error
    for op, failure in failures.items():
        if scope.op or not readings or any(answer.are_parts_of_one(op, other) for other in readings):
            raise failure
    return [reading for own in readings.values() for reading in own]


# Of the whole function


def _bytes(figure: str, blamed: str, words: str, answer: Answer, scope: Scope) -> Iterator[Reading]:
    cost = answer.account.cost
    kernels = [level for level in cost.levels if not level.depth] if figure.startswith("outer_") else cost.kernels
    lines = [f"{kernel.name}: {getattr(kernel, blamed):,} bytes {words}" for kernel in _largest(kernels, blamed)]
    yield Reading(getattr(cost, figure), lines)


def _kernels(answer: Answer, scope: Scope) -> Iterator[Reading]:
    kernels = answer.account.cost.kernels
    yield Reading(len(kernels), [kernel.name for kernel in kernels])


def _steps(answer: Answer, scope: Scope) -> Iterator[Reading]:
    """Those within a block or a named sequence count too."""
    scripts = [made._record.script for made in answer.scripts if made._record]
    tops = [op for script in scripts for op in (*script.lines, *script.sequences.values())]
    parts = (TransformYieldOp, NamedSequenceOp, PatternSetOp)
    yield Reading(sum(not isinstance(op, parts) for top in tops for op in top.walk()))


def _forced_steps(answer: Answer, scope: Scope) -> Iterator[Reading]:
    notes = [note.message for made in answer.scripts for note in made.notes if is_forced(note)]
    yield Reading(len(notes), notes[:LISTED])


def _proved(answer: Answer, scope: Scope) -> Iterator[Reading]:
    """Not by the mark's own verdict, whose proof gives way to trials sooner."""
    verdict = answer.proof
    yield Reading(verdict.proved, [verdict.headline])


# Of all the ops, or of those that the goal names


def _costs(answer: Answer, scope: Scope) -> list[OpCost]:
    """A function that is called twice has two."""
    chosen = [answer.account.ops[op] for op in answer.ops(scope.op)]
    return [cost for cost in answer.account.cost.ops if cost in chosen]


def _work(figure: str, answer: Answer, scope: Scope) -> Iterator[Reading]:
    def source(op: OpCost) -> str:
        if figure == "arithmetic":
            return f"{op.op} {op.name}: {count(op.arithmetic, 'operation')}"
        return f"{op.op} {op.name} computes {op.computed:,} points, of which {op.distinct:,} are new"

    costs = _costs(answer, scope)
    yield Reading(sum(getattr(op, figure) for op in costs), list(map(source, _largest(costs, figure))))


def _thread_counts(op: OpCost) -> list[str]:
    return [f"{op.op} {op.name}: {count(op.threads, 'thread')}, {op.idle_threads:,} idle"]


def _idle_threads(answer: Answer, scope: Scope) -> Iterator[Reading]:
    for op in sorted(_costs(answer, scope), key=lambda op: op.idle_threads)[-1:]:
        yield Reading(op.idle_threads, _thread_counts(op))


def _threads(answer: Answer, scope: Scope) -> Iterator[Reading]:
    """Threads count where the work is: on a fill, or on a sliver of an op, they leave the rest of it to one."""
    costs = {op: cost for op in answer.ops(scope.op) if (cost := answer.account.ops[op]).computed}

    def parts_of(op: Op) -> list[OpCost]:
        return [cost for other, cost in costs.items() if other.location == op.location]

    chosen = list(costs.values())
    if chosen and not scope.op:
        heaviest = max(map(parts_of, costs), key=lambda parts: sum(part.arithmetic for part in parts))
        chosen = [*heaviest, max(chosen, key=lambda op: op.threads)]
    return (Reading(op.threads, _thread_counts(op)) for op in chosen)


def _tiles(answer: Answer, scope: Scope) -> Iterator[Reading]:
    tiles = {op: answer.subject.counts(op).tiles() for op in answer.ops(scope.op)}
    yield Reading(sum(tiles.values()), [f"{op}: {count(number, 'tile')}" for op, number in tiles.items()][:LISTED])


def _tile_size(answer: Answer, scope: Scope) -> list[Reading]:
    def read(op: Op) -> Iterator[Reading]:
        counts = answer.subject.counts(op)
        boxes = [counts.trace.axes]
        if scope.tensor:
            names = (scope.tensor, f"%{scope.tensor}")
            boxes = [own.axes for own in counts.trace.accesses if answer.subject.access_name(op, own) in names]
        elif scope.axis is not None:
            boxes = [access.axes for access in counts.trace.accesses if access.role != "reads"][:1]
        if not boxes or (scope.axis is not None and any(scope.axis >= len(box) for box in boxes)):
            raise Error(f"{op} has no {scope.tensor or 'result'}" + f" with an axis {scope.axis}" * bool(boxes))
        for box in boxes:
            sizes = [axis.size for axis in (box if scope.axis is None else [box[scope.axis]])]
            for volume in counts.extremes(sizes):
                yield Reading(volume, [answer.subject.label(op)])

    return _in_each_op(answer, scope, read)


def _dynamic_shapes(answer: Answer, scope: Scope) -> Iterator[Reading]:
    types = {op: [value.type for value in op.operands if None in value.type.shape] for op in answer.ops(scope.op)}
    lines = [f"{op} takes a {own[0]}" for op, own in types.items() if own]
    yield Reading(len(lines), lines[:LISTED])


class Figure(NamedTuple):
    read: Read
    takes: Sequence[str] = ()  # of a scope's fields
    is_a_claim: bool = False  # with no bound, it must be true


FIGURES: Mapping[str, Figure] = {
    "bytes_moved": Figure(partial(_bytes, "bytes_moved", "bytes_moved", "moved")),
    "intensity": Figure(partial(_bytes, "intensity", "bytes_moved", "moved")),
    "working_set": Figure(partial(_bytes, "working_set", "working_set", "touched at a time")),
    "outer_bytes_moved": Figure(partial(_bytes, "outer_bytes_moved", "bytes_moved", "moved")),
    "outer_working_set": Figure(partial(_bytes, "outer_working_set", "working_set", "touched at a time")),
    "kernels": Figure(_kernels),
    "proved": Figure(_proved, is_a_claim=True),
    "steps": Figure(_steps),
    "forced_steps": Figure(_forced_steps),
    **{name: Figure(partial(_work, name), ["op"]) for name in ("arithmetic", "recomputation", "computed")},
    "threads": Figure(_threads, ["op"]),
    "idle_threads": Figure(_idle_threads, ["op"]),
    "tiles": Figure(_tiles, ["op"]),
    "dynamic_shapes": Figure(_dynamic_shapes, ["op"]),
    "tile_size": Figure(_tile_size, ["op", "tensor", "axis"]),
    "vector_width": Figure(lowered.vector_width, ["op"]),
    "strided_loads": Figure(lowered.strided_loads, ["op"]),
    "copies": Figure(lowered.copies),
    "allocations": Figure(lowered.allocations),
    "buffer_bytes": Figure(lowered.buffer_bytes),
}


# The facts of the views


def fact(view: str, name: str, answer: Answer, scope: Scope) -> list[Reading]:
    if name in VIEWS[view].warp_facts:
        return list(_in_each_warp(view, name, answer, scope))

    def read(op: Op) -> Iterator[Reading]:
        is_in_all = VIEWS[view].is_of_block and scope.at is None
        for at in distinct_blocks(answer.subject.counts(op)) if is_in_all else [scope.at]:
            scene = _page(answer, view, op, scope._replace(at=at)).scene
            if name not in scene.facts:
                known = f"It has {', '.join(scene.facts)}." if scene.facts else str(scene)
                raise Error(f"the {view} view has no {name!r} for this answer", hint=known)
            yield Reading(scene.facts[name], str(scene).splitlines()[:3])  # its title, and its main point

    return _in_each_op(answer, scope, read)


def _page(answer: Answer, view: str, op: Op, scope: Scope) -> Page:
    page = Page(answer.page.history, Choice(view, op=answer.subject.ops.index(op), at=scope.at))
    return Page(page.history, page.choice._replace(tensor=tensor_named(page, scope.tensor))) if scope.tensor else page


def _in_each_warp(view: str, name: str, answer: Answer, scope: Scope) -> Iterator[Reading]:
    (space, figure), ops = VIEWS[view].warp_facts[name], answer.ops(scope.op)
    accesses = answer.page.history.accesses(answer.subject, answer.subject.own(answer.function))
    if scope.tensor:
        places = _in_each_op(answer, scope, lambda op: [Reading(_page(answer, view, op, scope).choice.tensor)])
        buffers = {accesses[place.value].name for place in places if place.value is not None}
        accesses = [access for access in accesses if access.name in buffers]
    accesses = [access for access in accesses if access.space == space]
    if scope.op:
        accesses = [access for access in accesses if access.op in ops]
    if not accesses:
        raise Error(f"the kernel has no such load or store in {space} memory")
    for access in accesses:
        source = f"{access.text}: {'store to' if access.is_write else 'load from'} {scope.tensor or access.name}"
        for place, addresses in distinct_warps(access.site):
            yield Reading(figure(addresses, access.width), [f"{source}, in {place}"])
