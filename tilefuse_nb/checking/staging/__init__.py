"""A check in stages, for a program that a script made and that is too large to try whole.

A proof of a whole model outlasts its limit, so each kernel is proved by itself. And no proof gets past a step that
changes the arithmetic, as `online_reduction` does. So what lies before it and after it is proved, and the step itself
is tried on one tile: on the body of the loop that is all it changed. With no prover, those stages are tried
too, which takes few trials, since they keep the arithmetic.

Only a green verdict comes of this. Where any stage fails, the whole programs are compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.symbol_table import choose_function, entry_points
from tilefuse_nb.checking.checker import Settings, compare, has_prover
from tilefuse_nb.checking.staging.numbering import CannotCut, Numbering
from tilefuse_nb.checking.staging.parts import cut_points, parts_of
from tilefuse_nb.checking.staging.tiles import Tiles
from tilefuse_nb.checking.trials import Brevity
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op

_QUICK_ELEMENTS = 2**13  # in one tensor
_FEW_LOOPS = 3  # so many kernels are still proved as one


class Change(NamedTuple):
    """The programs on both sides of a step that changes the arithmetic."""

    before: Op
    after: Op
    line: int


def compare_in_stages(
    before: Op, after: Op, changes_between: Callable[[], Sequence[Change]], settings: Settings
) -> Verdict | None:
    if settings.inputs is not None or settings.sizes is not None or settings.run_after:
        return None
    types = (result.type for op in before.walk() for result in op.results if result.type.is_ranked)
    if all(math.prod(size or 1 for size in type.shape) <= _QUICK_ELEMENTS for type in types):
        return None
    try:
        if settings.function:
            choose_function(before, settings.function)  # all are compared, but that one must exist
        return _Stages(settings).verdict(before, changes_between(), after)
    except (CannotCut, Error):
        return None


class _Stages:
    def __init__(self, settings: Settings) -> None:
        self.settings, self._numbering = settings, Numbering()
        self._verdicts: dict[tuple[int, int], Verdict] = {}  # a model repeats its layers

    def verdict(self, before: Op, changes: Sequence[Change], after: Op) -> Verdict:
        if (changes and self.settings.only_proves) or not (
            changes or (has_prover() and _has_many_kernels(before, after))
        ):
            raise CannotCut
        tiles = [Tiles(change.before, change.after) for change in changes]
        pairs = [each.pairs() for each in tiles]
        starts, ends = [before, *(each.after for each in changes)], [*(each.before for each in changes), after]
        around = []
        for start, end in zip(starts, ends):
            if has_prover():
                self._prove(start, end, is_last=end is after)
            else:
                around.append(self._compare(start, end, self.settings))
        if not changes:
            how = "Proved kernel by kernel: each result element is the same term of the same inputs."
            return Verdict(
                "same", "Proved for all sizes and inputs: same values, no race, in bounds.", (), (how,), proved=True
            )
        if not all(pairs):
            raise CannotCut
        # One tile gets every kind of input that there is time for. The others differ from it only in their place.
        verdicts = [self._compare(*each[0], self.settings._replace(brevity=Brevity.EDGES)) for each in pairs]
        for pair in (pair for each in pairs for pair in each[1:]):
            self._compare(*pair, self.settings._replace(brevity=Brevity.ONCE))
        which = "each place of a tile in" if any(each[1:] for each in pairs) else "the last tile of"
        lines = f"line{'s' * (len(changes) > 1)} {', '.join(str(change.line) for change in changes)}"
        loops = ", ".join(str(each.loops[0][0]) for each in tiles)
        rest = "Tried whole" if around else "Proved"
        how = f"{rest} except where the arithmetic changes, at {lines}. That was tried on {which} {loops}."
        verdicts += around
        gaps = dict.fromkeys(verdict.headline.partition(". ")[2] for verdict in verdicts)
        headline = " ".join(filter(None, ["Same on the inputs tried: same values, no race, in bounds.", *gaps]))
        return Verdict("same", headline, (), (how, *dict.fromkeys(verdict.tried[0] for verdict in verdicts)))

    def _prove(self, before: Op, after: Op, is_last: bool) -> None:
        """Parts that no step has touched wait for the last stage, which shows every part to stay in bounds."""
        functions = _only_functions(before, after)
        for first, second in parts_of(*functions) if functions else [(before, after)]:
            if is_last or self._numbering.whole(first) != self._numbering.whole(second):
                proof = self._compare(first, second, self.settings._replace(work=1))  # with which nothing runs
                if not proof.proved or proof._has_premises:
                    raise CannotCut

    def _compare(self, first: Op, second: Op, settings: Settings) -> Verdict:
        key = self._numbering.whole(first), self._numbering.whole(second)
        if key not in self._verdicts:
            self._verdicts[key] = compare(first, second, settings._replace(function=None, only_proves=False))
        if not self._verdicts[key]:
            raise CannotCut
        return self._verdicts[key]


def _only_functions(before: Op, after: Op) -> tuple[FuncOp, FuncOp] | None:
    match [*entry_points(before).values()], [*entry_points(after).values()]:
        case [first], [second] if all(len(module.find(FuncOp)) == 1 for module in (before, after)):
            return first, second
    return None


def _has_many_kernels(before: Op, after: Op) -> bool:
    functions = _only_functions(before, after)
    loops = (second.op for _, second in cut_points(*functions)) if functions else ()
    return sum(1 for op in loops if isinstance(op, LoopLike)) > _FEW_LOOPS
