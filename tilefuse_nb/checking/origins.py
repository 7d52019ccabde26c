"""Which ops a value's elements come from, and the same for what each buffer holds. arithmetic.py follows them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir.dialects.scalar import CmpOp
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import USER_OP, Op, Value
from tilefuse_nb.ir.structured import OnTensorsOrBuffers

FEW = 32  # numbers in a dense constant that are worth trying one by one
_NO_FLAGS = ("predicate", "dimension", USER_OP)


class Node(NamedTuple):
    """An op, as far as it decides what is computed. Or an argument, whose kind is `Value`."""

    kind: type[Op] | type[Value]
    types: str = ""
    detail: str = ""
    numbers: tuple[float, ...] = ()  # of a constant, if they are few

    def is_a(self, *kinds: type[Op]) -> bool:
        return issubclass(self.kind, kinds)


def node_of(op: Op) -> Node:
    results = op.destinations if isinstance(op, OnTensorsOrBuffers) else op.results
    kind, types = type(op), " ".join(value.type.element.text for value in (*op.operands[:1], *results[:1]))
    if not isinstance(op, ConstantLike):
        flags = (str(value) for name, value in op.attributes.items() if name not in _NO_FLAGS)
        return Node(kind, types, " ".join([*([op.predicate] if isinstance(op, CmpOp) else []), *flags]))
    array = constant_array(op).ravel()
    if array.size <= 1024:
        with np.errstate(invalid="ignore"):
            distinct = np.unique(array.astype(np.float64) if op.result.type.element.is_float else array).tolist()
        if len(distinct) <= FEW:
            return Node(kind, types, str(distinct), tuple(number for number in distinct if number == number))
    return Node(kind, types, str(array.view(f"u{array.itemsize}").sum(dtype=np.uint64)))  # the same in any layout


class Origins(NamedTuple):
    """Where a value's elements come from."""

    sure: frozenset[Node] = frozenset()
    possible: frozenset[Node] = frozenset()  # those, and what an op has overwritten, which its tiles may leave standing
    arguments: frozenset[int] = frozenset()  # that it may be computed from, but for sizes
    inputs: frozenset[int] = frozenset()  # that it surely is

    @staticmethod
    def of(node: Node, arguments: Iterable[int] = (), inputs: Iterable[int] = ()) -> Origins:
        return Origins(frozenset([node]), frozenset([node]), frozenset(arguments), frozenset(inputs))


def as_destination(origins: Origins) -> Origins:
    """An argument that tiles are put into is most often all overwritten."""
    sure = frozenset(node for node in origins.sure if node.kind is not Value)
    return origins._replace(sure=sure, inputs=origins.inputs if sure else frozenset())


def union(origins: Iterable[Origins]) -> Origins:
    return Origins(*(frozenset().union(*column) for column in zip(*origins)))


class Buffers:
    """What each buffer holds at one point of a function.

    No subscripts are compared. So a read is sure only of the latest write, and all the earlier ones are possible.
    """

    def __init__(self) -> None:
        self.aliases = Aliases()
        self.contents: dict[Value, Origins] = {}  # by root

    def read(self, memref: Value) -> Origins:
        return union(self.contents.get(root, Origins()) for root in self.aliases.roots(memref))

    def write(self, memref: Value, new: Origins) -> None:
        for root in self.aliases.roots(memref):
            self.contents[root] = union([new, only_possible(self.contents.get(root, Origins()))])

    def join(self, other: dict[Value, Origins]) -> None:
        """With what they would hold, had the program come another way."""
        for root, origins in other.items():
            self.contents[root] = union([origins, self.contents.get(root, origins)])


def only_possible(origins: Origins) -> Origins:
    return Origins(possible=origins.possible, arguments=origins.arguments)
