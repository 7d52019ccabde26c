"""Choosing sizes for a function's `?` dimensions, and values for its index arguments, that its ops allow."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tilefuse_nb.analysis.indices import Expander, Size, expression, ranges_of, size_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.operand_boxes import accesses_of, loop_axes, needed_extents
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp, SubViewOp
from tilefuse_nb.ir.dialects.scf import IfOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import Constraint, InferShape
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.types import INDEX

Choice = dict[Atom, int]


class SizeChooser:
    def __init__(self, function: Op) -> None:
        self._function, arguments = function, function.body.arguments
        self.unknowns: list[Atom] = [
            Size(a, axis) for a in arguments for axis, size in enumerate(a.type.shape) if size is None
        ]
        self.unknowns += [argument for argument in arguments if argument.type == INDEX]
        self.settled: dict[Atom, Index] = {}  # in terms of the free ones
        self.rules: list[Constraint] = []
        for op in function.find(InferShape) if self.unknowns else ():
            is_guarded = op.enclosing(IfOp)  # so other sizes may be meant too
            for rule in op.size_constraints(Expander()):
                if set(index.variables(rule.slack)) <= set(self.unknowns) and (rule.is_equation or not is_guarded):
                    self._add(rule)

    @property
    def free(self) -> list[Atom]:
        return [unknown for unknown in self.unknowns if unknown not in self.settled]

    def _settle(self, unknown: Atom, value: Index) -> None:
        self.settled = {other: index.substitute(to, {unknown: value}) for other, to in self.settled.items()}
        self.settled[unknown] = value

    def _add(self, rule: Constraint) -> None:
        """An equation settles one unknown, if it can be solved for it."""
        slack = index.substitute(rule.slack, self.settled)
        for atom, factor in index.terms_of(slack).items() if rule.is_equation else ():
            rest = slack - index.variable(atom) * factor
            if abs(factor) == 1 and not isinstance(atom, Call) and atom not in index.variables(rest):
                self._settle(atom, rest * -factor)
                return
        self.rules.append(rule)

    def agree_with_tiles(self, ops: Iterable[Op]) -> None:
        """A tile's operands agree in any case, but the arguments that they are cut from must agree too.

        So must those that lowered loops sweep. Of several sweeps of one dimension, the one that goes furthest counts.
        """
        for op in (op for op in ops if op.results and not is_on_registers(op)) if self.free else ():
            accesses = accesses_of(op, {})
            for extent, needed in needed_extents(accesses, loop_axes(op, accesses)):
                self._agree(extent, needed)
        swept = [pair for op in self._function.walk() for pair in _swept_by(op)] if self.free else []
        large = dict.fromkeys(self.unknowns, 1000)
        for extent, needed in sorted(swept, key=lambda pair: -index.constant_of(index.substitute(pair[1], large))):
            self._agree(extent, needed)

    def _agree(self, extent: Index, needed: Index) -> None:
        extent, needed = (index.substitute(side, self.settled) for side in (extent, needed))
        size, sources = index.sole_atom(extent), index.variables(needed)
        is_free = (isinstance(atom, Size) and atom in self.free for atom in (size, *sources))
        if sources and size not in sources and all(is_free):
            self._settle(size, needed)

    def fitted(self, start: Choice) -> Choice | None:
        """Move the free unknowns, upwards where possible, until every rule holds."""
        values, least = dict(start), 0 not in start.values()  # a size is 0 only where that is asked for
        rules = self.rules + [
            Constraint(to - (least and isinstance(of, Size)), False) for of, to in self.settled.items()
        ]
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

    def _holds(self, rule: Constraint, values: Choice) -> bool:
        slack = self._value(rule.slack, values)
        return slack is not None and (slack == 0 if rule.is_equation else slack >= 0)


def _swept_by(op: Op) -> Iterator[tuple[Index, Index]]:
    """For each dimension of a buffer: its size, and how far the op has gone by the end of the loops around it."""
    if isinstance(op, SubViewOp):
        boxes = zip(*(map(expression, group) for group in (op.offsets, op.sizes, op.strides)))
        memref, ends = op.source, [offset + (size - 1) * stride + 1 for offset, size, stride in boxes]
    elif isinstance(op, LoadOp | StoreOp):
        memref, ends = op.memref, [expression(at) + 1 for at in op.indices]
    else:
        return
    ranges = ranges_of(*loops_around(op))
    for axis, end in enumerate(ends if ranges and not op.enclosing(IfOp) else ()):
        steps = set[Index]()
        with suppress(Error):  # a divisor of 0
            for variable, _, upper, step in reversed(ranges):
                steps |= {step} if variable in index.variables(end) else set()
                end = index.substitute(end, {variable: upper - 1})
            # A longer step may stop short of `upper - 1`, unless the last tile is cut to end there in any case.
            if steps <= {1} or isinstance(index.sole_atom(end), Size):
                yield size_of(memref, axis), end
