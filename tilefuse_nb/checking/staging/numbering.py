"""Value numbering across programs: two values get one number if they are computed alike, whatever their names."""

from __future__ import annotations

from collections.abc import Hashable

from tilefuse_nb.ir.attributes import Dense, spell
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Block, Op, Value


class CannotCut(Exception):
    """The programs do not fall into stages, so they are compared whole."""


def is_a_value(op: Op) -> bool:
    """Such an op counts only through its users."""
    return bool(op.results) and is_pure(op)


class Numbering:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self.of: dict[Value, int] = {}

    def _number(self, *key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def head(self, op: Op) -> int:
        """Without its regions. Copies of a large constant share their elements, which need not be read."""
        groups = (tuple(self.of[x] if isinstance(x, Value) else (x,) for x in group) for group in op.groups.values())
        attributes = ((name, id(it) if isinstance(it, Dense) else spell(it)) for name, it in op.attributes.items())
        return self._number(op.name, *groups, *attributes, *(result.type for result in op.results))

    def whole(self, op: Op) -> int:
        """Numbers all that is in the op too."""
        head, regions = self.head(op), []
        for region in op.regions:
            self.enter(region, head)
            numbers = {inner: self.whole(inner) for inner in region}
            regions.append(tuple(number for inner, number in numbers.items() if not is_a_value(inner)))
        whole = self._number(head, *regions)
        self.of.update({result: self._number(whole, n) for n, result in enumerate(op.results)})
        return whole

    def enter(self, block: Block, owner: int) -> None:
        depth = len(list(block.terminator.ancestors())) if block.last else 0
        self.of.update({each: self._number(owner, depth, n, each.type) for n, each in enumerate(block.arguments)})
