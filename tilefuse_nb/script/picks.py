"""How an exported script finds the op that `match value` found, since MLIR cannot match by a result's name.

It finds it by its place among the ops of its name. But MLIR's `fuse` copies a producer for each of its uses, where we
share one, and then the places differ. So an op that is matched after a `fuse` gets a mark before the first of them,
which its tiles inherit.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.rewriter import stem
from tilefuse_nb.passes.tiling import is_tileable


class Pick(NamedTuple):
    name: str
    places: tuple[int, ...]
    among: int


class Mark(NamedTuple):
    line: Op  # the step before which the op gets it
    pick: Pick  # the op or its tiles, as they are then
    stem: str


def pick_of(found: Sequence[Op], candidates: Sequence[Op]) -> Pick | None:
    """Of one op, or of the tiles of one."""
    kinds = {(op.name, stem_of_op(op) or op) for op in found}
    alike = [op for op in candidates if found and op.name == found[0].name]
    return Pick(found[0].name, tuple(map(alike.index, found)), len(alike)) if len(kinds) == 1 else None


def stem_of_op(op: Op) -> str:
    """The same for an op and its tiles. It is empty for one that has none."""
    return stem(op.results[0]) if op.results and is_tileable(op) else ""


def marks_before(line: Op, program: Op) -> dict[str, Mark]:
    places, among = defaultdict[tuple[str, str], list[int]](list), Counter[str]()
    for op in filter(is_tileable, program.walk_inside_out()):
        places[stem_of_op(op), op.name].append(among[op.name])
        among[op.name] += 1
    return {own: Mark(line, Pick(name, tuple(at), among[name]), own) for (own, name), at in places.items()}


def mark_for(match: Op, found: Sequence[Op], candidates: Sequence[Op], marks: dict[str, Mark]) -> Mark | None:
    """If just the ops that were found carry it."""
    mark = marks.get(stem_of_op(found[0])) if found else None
    if not mark or not mark.stem or mark.line.parent is not match.parent:
        return None
    carriers = [op for op in candidates if stem_of_op(op) == mark.stem]
    return mark if carriers == list(found) and all(op.name == mark.pick.name for op in found) else None
