"""Choosing sizes for a function's `?` dimensions, and values for its index arguments, that its ops allow."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Size, box_of, domain_of, expression, shape_of
from tilefuse_nb.analysis.operand_boxes import accesses_of, loop_axes, needed_extents
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.packing import PackOp, UnPackOp
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.dialects.tensor import ConcatOp, ExpandShapeOp, ExtractSliceOp, InsertSliceLike, PadOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.legacy import tile_and_whole
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX

Choice = dict[Atom, int]


class _Rule(NamedTuple):
    """`slack == 0`, or `slack >= 0`."""

    slack: Index
    is_equation: bool = True


def _rules_of(op: Op) -> Iterator[_Rule]:
    if isinstance(op, LinalgOp):
        domain = domain_of(op)
        for map, operand in zip(op.structure.maps, op.operands):
            last = map([size - 1 for size in domain])
            yield from (
                _Rule(size - at - 1, loop is not None) for size, at, loop in zip(shape_of(operand), last, map.positions)
            )
    elif isinstance(op, PackOp | UnPackOp):
        layout = op.layout
        packed, tiles = shape_of(layout.packed), {axis: expression(tile) for axis, tile in layout.tiles.items()}
        yield from (_Rule(size - tile) for size, tile in zip(packed[len(layout.order) :], tiles.values()))
        for axis, (count, size) in enumerate(zip(layout.to_plain_order(packed), shape_of(layout.plain))):
            is_exact = isinstance(op, PackOp) and not op.mixed("padding_value")
            yield _Rule(
                count * tiles.get(axis, 1) - size if is_exact else count - index.ceildiv(size, tiles.get(axis, 1))
            )
    elif isinstance(op, ExtractSliceOp | InsertSliceLike):
        (tile, whole), box = tile_and_whole(op), box_of(op)
        yield from (_Rule(size - box[axis].size) for size, axis in zip(shape_of(tile), op.kept_dimensions))
        for extent, span, stride in zip(shape_of(whole), box, op.mixed("strides")):
            yield _Rule(extent - span.offset - (span.size - 1) * expression(stride) - 1, False)
    elif isinstance(op, ExpandShapeOp):
        sizes = shape_of(op.result)
        for size, group in zip(shape_of(op.source), op.attributes["reassociation"]):
            yield _Rule(size - index.product(sizes[axis] for axis in group))
    elif isinstance(op, PadOp):
        parts = zip(op.mixed("low"), shape_of(op.source), op.mixed("high"), shape_of(op.result))
        yield from (_Rule(expression(low) + size + expression(high) - total) for low, size, high, total in parts)
    elif isinstance(op, ConcatOp):
        axis, shapes = op.attributes["dim"], [shape_of(tensor) for tensor in (*op.operands, op.result)]
        yield _Rule(sum(shape[axis] for shape in shapes[:-1]) - shapes[-1][axis])
        yield from (
            _Rule(a - b)
            for one, next in itertools.pairwise(shapes)
            for n, (a, b) in enumerate(zip(one, next))
            if n != axis
        )
    elif op.name.startswith(("arith.", "math.", "linalg.softmax", "tensor.cast", "bufferization.materialize")):
        tensors = [value for value in op.operands + op.results if value.type.is_tensor and value.type.is_ranked]
        for one, other in itertools.pairwise(tensors):
            yield from (_Rule(a - b) for a, b in zip(shape_of(one), shape_of(other)))


class SizeChooser:
    def __init__(self, function: Op) -> None:
        arguments = function.body.arguments
        self.unknowns: list[Atom] = [
            Size(a, axis) for a in arguments for axis, size in enumerate(a.type.shape) if size is None
        ]
        self.unknowns += [argument for argument in arguments if argument.type == INDEX]
        self.settled: dict[Atom, Index] = {}  # in terms of the free ones
        self.rules: list[_Rule] = []
        for op in function.walk() if self.unknowns else ():
            is_guarded = any(isinstance(outer, IfOp) for outer in op.ancestors())  # so other sizes may be meant too
            for rule in _rules_of(op):
                if set(index.variables(rule.slack)) <= set(self.unknowns) and (rule.is_equation or not is_guarded):
                    self._add(rule)

    @property
    def free(self) -> list[Atom]:
        return [unknown for unknown in self.unknowns if unknown not in self.settled]

    def _settle(self, unknown: Atom, value: Index) -> None:
        self.settled = {other: index.substitute(to, {unknown: value}) for other, to in self.settled.items()}
        self.settled[unknown] = value

    def _add(self, rule: _Rule) -> None:
        """An equation settles one unknown, if it can be solved for it."""
        slack = index.substitute(rule.slack, self.settled)
        for atom, factor in index.terms_of(slack).items() if rule.is_equation else ():
            rest = slack - index.variable(atom) * factor
            if abs(factor) == 1 and not isinstance(atom, Call) and atom not in index.variables(rest):
                self._settle(atom, rest * -factor)
                return
        self.rules.append(rule)

    def agree_with_tiles(self, ops: Iterable[Op]) -> None:
        """A tile's operands agree in any case, but the arguments that they are cut from must agree too."""
        for op in ops if self.free else ():
            accesses = accesses_of(op, {})
            for pair in needed_extents(accesses, loop_axes(op, accesses)):
                extent, needed = (index.substitute(side, self.settled) for side in pair)
                size, sources = index.sole_atom(extent), index.variables(needed)
                is_free = (isinstance(atom, Size) and atom in self.free for atom in (size, *sources))
                if sources and size not in sources and all(is_free):
                    self._settle(size, needed)

    def fitted(self, start: Choice) -> Choice | None:
        """Move the free unknowns, upwards where possible, until every rule holds."""
        values, least = dict(start), 0 not in start.values()  # a size is 0 only where that is asked for
        rules = self.rules + [_Rule(to - (least and isinstance(of, Size)), False) for of, to in self.settled.items()]
        for _ in range(4 * len(rules) + 1):
            broken = next((rule for rule in rules if not self._holds(rule, values)), None)
            if not broken:
                return {unknown: self._value(index.variable(unknown), values) or 0 for unknown in self.unknowns}
            gap = abs(self._value(broken.slack, values) or 0)
            steps = (*[gap, -gap] * (not broken.is_equation), *range(1, 257), gap, -gap)
            involved = index.variables(index.substitute(broken.slack, self.settled))
            moves = ((unknown, values[unknown] + step) for step in steps for unknown in involved)
            moved = ({**values, unknown: value} for unknown, value in moves if value >= 0)
            values = next((each for each in moved if self._holds(broken, each)), {})
            if not values:
                return None
        return None

    def _value(self, expression: Index, values: Choice) -> int | None:
        try:
            return index.constant_of(index.substitute(index.substitute(expression, self.settled), values))
        except Error:  # a divisor of 0
            return None

    def _holds(self, rule: _Rule, values: Choice) -> bool:
        slack = self._value(rule.slack, values)
        return slack is not None and (slack == 0 if rule.is_equation else slack >= 0)
