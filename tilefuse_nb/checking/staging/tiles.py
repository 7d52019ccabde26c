"""Where two programs differ only in the body of one loop nest: one iteration of that, as two small programs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

from tilefuse_nb.analysis.indices import box_of, expression, has_unit_strides, ranges_of
from tilefuse_nb.checking.staging.numbering import CannotCut, Numbering, is_a_value
from tilefuse_nb.ir import index
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.func import FuncOp, as_module
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import CastOp, EmptyOp, ExtractSliceOp, InsertSliceLike
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX, Type

_Loop = ForOp | ForallOp
_MOST_TILES = 2048


class Tiles:
    def __init__(self, before: Op, after: Op) -> None:
        self.loops, self._numbering = list[tuple[_Loop, _Loop]](), Numbering()
        functions = zip(before.find(FuncOp), after.find(FuncOp), strict=True)
        if not all(self._are_alike(first.body, second.body) for first, second in functions if first.regions):
            raise CannotCut
        if not self.loops or not all(is_pure(loop) for loop in self.loops[0]):
            raise CannotCut

    def _are_alike(self, first: Block, second: Block) -> bool:
        """But for the body of one loop, which goes into `loops`."""
        found, ends = len(self.loops), []
        for block in (first, second):
            if isinstance(block.parent, FuncOp):
                self._numbering.enter(block, -1)
        originals = [(op, self._numbering.whole(op)) for op in first]
        loops = iter([(op, whole) for op, whole in originals if isinstance(op, _Loop)])
        for op in second:
            whole = self._numbering.whole(op)
            twin, theirs = next(loops, (None, whole)) if isinstance(op, _Loop) else (None, whole)
            if isinstance(op, _Loop) and twin and theirs != whole:
                if len(self.loops) > found or (found and first.parent is not self.loops[-1][0]):
                    return False
                if self._numbering.head(twin) != self._numbering.head(op):
                    return False
                self.loops.append((twin, op))
                if not self._are_alike(twin.body, op.body):
                    del self.loops[found + 1 :]
                self._numbering.of.update(
                    {mine: self._numbering.of[result] for mine, result in zip(op.results, twin.results)}
                )
                whole = theirs
            ends += [whole] * (not is_a_value(op))
        return ends == [whole for op, whole in originals if not is_a_value(op)]

    def pairs(self) -> list[tuple[Op, Op]]:
        """Two small programs for each iteration that may compute differently from the others, the last one first.

        Those are the values of each variable that a body reads, as one does that makes a mask from `linalg.index`.
        """
        loop, points = self.loops[-1][0], list[tuple[int, ...]]([()])
        bodies = (inner for op in loop.find(LinalgOp) for region in op.regions for inner in region)
        needed = (value for op in bodies for value in op.needs() if value.type == INDEX)
        seen = index.variables(*map(expression, needed))
        ranges = ranges_of(*(pair[0] for pair in self.loops))
        for each in ranges:
            longer = []
            for point in points:
                known: dict[Atom, Index] = {other.variable: at for other, at in zip(ranges, point)}
                lower, step, trips = (_static(part, known) for part in (each.lower, each.step, each.trips))
                taken = range(trips)[::-1] if each.variable in seen else range(trips)[-1:]
                longer += [(*point, lower + step * trip) for trip in taken[:_MOST_TILES]]
            if len(points := longer) >= _MOST_TILES:
                raise CannotCut
        return [*map(self._pair, points)]

    def _pair(self, point: Sequence[int]) -> tuple[Op, Op]:
        inputs, tiles = dict[Hashable, Type](), list[_Tile]()
        for side, loop in enumerate(self.loops[-1]):
            variables = (each for pair in self.loops for each in pair[side].induction_variables)
            tiles.append(_Tile(loop, dict(zip(variables, point)), self._numbering.of, inputs))
        if tiles[0].places != tiles[1].places:
            raise CannotCut
        return tiles[0].module(inputs), tiles[1].module(inputs)


def _static(size: Index, point: Mapping[Atom, Index]) -> int:
    if not isinstance(value := index.substitute(size, point), int):
        raise CannotCut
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
            raise CannotCut
        self.places = [self._place(insert.dest, insert) for insert in inserts]
        self.results = [self._copy(insert.source) for insert in inserts]

    def _place(self, tensor: Value, slice: ExtractSliceOp | InsertSliceLike) -> Hashable:
        if not has_unit_strides(slice):
            raise CannotCut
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
                raise CannotCut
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
