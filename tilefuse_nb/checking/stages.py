"""A check in stages, for a large program in which a few steps changed the arithmetic, as `online_reduction` does.

No proof gets past such a step, and trials of the whole would take many minutes. So prove what lies before it and after
it, and try the step itself on one tile: on the body of the loop that is all it changed. Only a green verdict comes of
this. Where any stage fails, the whole programs are compared.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import box_of, expression, has_unit_strides, ranges_of
from tilefuse_nb.checking.checker import Settings, compare
from tilefuse_nb.checking.verdict import Verdict
from tilefuse_nb.errors import Error, count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense, spell
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.func import FuncOp, as_module
from tilefuse_nb.ir.dialects.linalg import FillOp, IndexOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import CastOp, EmptyOp, ExtractSliceOp, InsertSliceLike
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import INDEX, Type

_Loop = ForOp | ForallOp
_QUICK_ELEMENTS = 2**13


class Change(NamedTuple):
    """The programs on both sides of a step."""

    before: Op
    after: Op
    line: int


class _NoTile(Exception):
    pass


def is_worth_it(module: Op, settings: Settings) -> bool:
    """Not where the whole is quick to try, or the user asks for a proof or for particular runs."""
    if settings.only_proves or settings.inputs is not None or settings.sizes is not None or settings.run_after:
        return False
    types = (result.type for op in module.walk() for result in op.results if result.type.is_ranked)
    return any(math.prod(size or 1 for size in type.shape) > _QUICK_ELEMENTS for type in types)


def compare_in_stages(before: Op, changes: Sequence[Change], after: Op, settings: Settings) -> Verdict | None:
    starts, ends = [before, *(each.after for each in changes)], [*(each.before for each in changes), after]
    try:
        tiles = [_Tiles(change) for change in changes]
        pairs = [each.pairs() for each in tiles]
    except (_NoTile, Error):
        return None
    for start, end in zip(starts, ends):
        proof = compare(start, end, settings._replace(work=1))  # with which nothing runs
        if not proof.proved or proof._has_premises:
            return None
    lines = ", ".join(str(change.line) for change in changes)
    tried, gaps = [f"Proved for every step but {count(len(changes), 'change')} of the arithmetic, at line {lines}."], ""
    for each, programs in zip(tiles, pairs):
        verdicts = [compare(*pair, settings._replace(function=None)) for pair in programs]
        if not all(verdicts):
            return None
        which = "first and the last tile" if len(programs) > 1 else "last tile"
        tried += [f"Tried line {each.line} on the {which} of {each.loops[0][0]}.", verdicts[0].tried[0]]
        gaps = gaps or max(verdict.headline.partition(". ")[2] for verdict in verdicts)
    return Verdict("same", f"Same on the inputs tried: same values, no race, in bounds. {gaps}".strip(), (), (*tried,))


class _Tiles:
    """The loop nest in whose body two programs differ. They must be alike everywhere else."""

    def __init__(self, change: Change) -> None:
        self.line, self.loops = change.line, list[tuple[_Loop, _Loop]]()
        self._numbers: dict[Hashable, int] = {}  # equal for values that are computed alike, in either program
        self._of: dict[Value, int] = {}
        functions = zip(change.before.find(FuncOp), change.after.find(FuncOp), strict=True)
        if not all(self._are_alike(first.body, second.body) for first, second in functions if first.regions):
            raise _NoTile
        if not self.loops or not all(is_pure(loop) for loop in self.loops[0]):
            raise _NoTile

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def _head(self, op: Op) -> int:
        groups = (
            tuple(self._of[each] if isinstance(each, Value) else (each,) for each in g) for g in op.groups.values()
        )
        attributes = ((name, id(it) if isinstance(it, Dense) else spell(it)) for name, it in op.attributes.items())
        return self._number(op.name, *groups, *attributes, *(result.type for result in op.results))

    def _whole(self, op: Op) -> int:
        """Numbers all that is in the op."""
        head, regions = self._head(op), []
        for region in op.regions:
            self._enter(region, head)
            numbers = {inner: self._whole(inner) for inner in region}
            regions.append(tuple(number for inner, number in numbers.items() if not _is_a_value(inner)))
        whole = self._number(head, *regions)
        self._of.update({result: self._number(whole, n) for n, result in enumerate(op.results)})
        return whole

    def _enter(self, block: Block, owner: int) -> None:
        depth = len(list(block.terminator.ancestors())) if block.last else 0
        self._of.update({each: self._number(owner, depth, n, each.type) for n, each in enumerate(block.arguments)})

    def _are_alike(self, first: Block, second: Block) -> bool:
        """But for the body of one loop, which goes into `loops`."""
        found, ends = len(self.loops), []
        for block in (first, second):
            if isinstance(block.parent, FuncOp):
                self._enter(block, -1)
        originals = [(op, self._whole(op)) for op in first]
        loops = iter([(op, whole) for op, whole in originals if isinstance(op, _Loop)])
        for op in second:
            whole = self._whole(op)
            twin, theirs = next(loops, (None, whole)) if isinstance(op, _Loop) else (None, whole)
            if isinstance(op, _Loop) and twin and theirs != whole:
                if len(self.loops) > found or (found and first.parent is not self.loops[-1][0]):
                    return False
                if self._head(twin) != self._head(op):
                    return False
                self.loops.append((twin, op))
                if not self._are_alike(twin.body, op.body):
                    del self.loops[found + 1 :]
                self._of.update({mine: self._of[result] for mine, result in zip(op.results, twin.results)})
                whole = theirs
            ends += [whole] * (not _is_a_value(op))
        return ends == [whole for op, whole in originals if not _is_a_value(op)]

    def pairs(self) -> list[tuple[Op, Op]]:
        """Two small programs for the last iteration, and for the first too if the body asks where it is."""
        ends = (False, True) if self.loops[-1][0].find(IndexOp) else (True,)
        points = {tuple(self._iteration(0, is_last).values()): is_last for is_last in ends}
        return [self._pair(is_last) for is_last in points.values()]

    def _iteration(self, side: int, is_last: bool) -> dict[Atom, Index]:
        point: dict[Atom, Index] = {}
        for each in ranges_of(*(pair[side] for pair in self.loops)):
            lower, step, trips = (_static(part, point) for part in (each.lower, each.step, each.trips))
            point[each.variable] = lower + step * (trips - 1) * is_last
        return point

    def _pair(self, is_last: bool) -> tuple[Op, Op]:
        inputs: dict[Hashable, Type] = {}
        tiles = [
            _Tile(loop, self._iteration(side, is_last), self._of, inputs) for side, loop in enumerate(self.loops[-1])
        ]
        if tiles[0].places != tiles[1].places:
            raise _NoTile
        return tiles[0].module(inputs), tiles[1].module(inputs)


def _is_a_value(op: Op) -> bool:
    """Such an op counts only through its users."""
    return bool(op.results) and is_pure(op)


def _static(size: Index, point: Mapping[Atom, Index]) -> int:
    if not isinstance(value := index.substitute(size, point), int):
        raise _NoTile
    return value


class _Tile:
    """One iteration as a function, from the slices that it takes to those that it puts back."""

    def __init__(
        self, loop: _Loop, point: Mapping[Atom, Index], numbers: Mapping[Value, int], inputs: dict[Hashable, Type]
    ) -> None:
        self.loop, self.point, self.numbers, self.inputs = loop, point, numbers, inputs
        self.body, self.arguments, self.copies = Block(), dict[Hashable, Value](), dict[Value, Value]()
        self.builder, end = Builder(loop, self.body), loop.body.terminator
        writes = list(end.body) if isinstance(loop, ForallOp) else [value.op for value in end.operands]
        inserts = [op for op in writes if isinstance(op, InsertSliceLike) and op.dest in loop.iter_args]
        if len(inserts) < len(writes):
            raise _NoTile
        self.places = [self._place(insert.dest, insert) for insert in inserts]
        self.results = [self._copy(insert.source) for insert in inserts]

    def _place(self, tensor: Value, slice: ExtractSliceOp | InsertSliceLike) -> Hashable:
        if not has_unit_strides(slice):
            raise _NoTile
        return self.numbers[tensor], *(_static(part, self.point) for span in box_of(slice) for part in span)

    def _copy(self, value: Value) -> Value:
        op = value.op
        if value in self.copies:
            return self.copies[value]
        if value.type == INDEX and isinstance(number := index.substitute(expression(value), self.point), int):
            self.copies[value] = self.builder.constant(number)
        elif isinstance(op, ExtractSliceOp) and self._is_given(op.source):
            sizes = [_static(span.size, self.point) for span in box_of(op)]
            type = value.type.with_shape(sizes[axis] for axis in op.kept_dimensions)
            tile = self._argument((self._place(op.source, op), type), type, value.name)
            self.copies[value] = tile if type == value.type else self.builder.make(CastOp(source=tile), value.type)
        elif not op or self._is_given(value):
            if value.type == INDEX or None in value.type.shape:
                raise _NoTile
            self.copies[value] = self._argument(self.numbers[value], value.type, value.name)
        else:
            for needed in op.needs():
                self._copy(needed)
            self.body.insert(op.clone(self.copies))
        return self.copies[value]

    def _is_given(self, value: Value) -> bool:
        """What a step may know of an op outside the loop is that it is a number, a fill, or empty."""
        op = value.op
        is_known = op and (isinstance(op, FillOp | EmptyOp) or not (op.operands or value.type.is_shaped))
        return not (op and (is_known or self.loop.encloses(op)))

    def _argument(self, key: Hashable, type: Type, name: str) -> Value:
        self.inputs[key] = type
        if key not in self.arguments:
            self.arguments[key] = self.body.add_argument(type, name)
        return self.arguments[key]

    def module(self, inputs: Mapping[Hashable, Type]) -> Op:
        """With the arguments of both programs."""
        self.body.arguments[:] = [self._argument(key, type, "unused") for key, type in list(inputs.items())]
        return as_module("tile", self.body, self.results)
