"""What an element is: a term over the input elements.

A node stands for one scalar in each of its instances, which are points of an integer space. An edge is a list of
pieces, each of which says for some instances which instance of which node they use.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tilefuse_nb.checking.proof.sets import IN, OUT, Map, Scope, Set, Unsupported, expect_few_divisions, longer
from tilefuse_nb.ir.dialects.scalar import AssociativeOp, DivisionOp, FPToSIOp, FPToUIOp, ScalarOp, ShiftOp
from tilefuse_nb.ir.types import Type

_serial_numbers = itertools.count()
_MOST_TERMS = 600  # groups in one flattened sum: `x + x`, again and again, doubles them
_MOST_COPIES = 12  # from one iter_arg to another, for one element


@dataclass(eq=False)
class Node:
    serial: int = field(default_factory=lambda: next(_serial_numbers), init=False)

    @property
    def edges(self) -> Sequence[Origins]:
        return ()


class Piece(NamedTuple):
    node: Node
    map: Map


Origins = list[Piece]  # their domains are disjoint


@dataclass(eq=False)
class Leaf(Node):
    """An argument or a constant, whose instances are its elements; or an index, whose instance is its value."""

    key: Hashable
    elements: Any = None  # of a constant


UNDEFINED, INDEX_VALUE = Leaf("undefined"), Leaf("index")


class Combiner(NamedTuple):
    """An op that is associative and commutative."""

    kind: type[AssociativeOp]
    type: Type


@dataclass(eq=False)
class Apply(Node):
    """A scalar op, of which nothing is assumed but that equal operands give equal results."""

    key: Hashable
    op: ScalarOp | None  # on scalars, for evaluating it. A gather has none
    number: int  # which result
    flags: frozenset[str]  # what it promises, such as `nnan`, and whether it is `rounded`
    scope: Scope
    operands: list[Origins]

    @property
    def edges(self) -> Sequence[Origins]:
        return self.operands

    @property
    def combiner(self) -> Combiner | None:
        return Combiner(type(self.op), self.op.result.type) if isinstance(self.op, AssociativeOp) else None

    @property
    def instances(self) -> Set:
        return self.scope.instances

    @property
    def is_partial(self) -> bool:
        """Whether some operands make its result undefined."""
        divides = isinstance(self.op, DivisionOp) and not self.op.on_floats
        return divides or isinstance(self.op, ShiftOp | FPToSIOp | FPToUIOp)


@dataclass(eq=False)
class Terms(Node):
    """Each instance has a set of terms. The inputs of their maps are the instance, and then what tells them apart."""

    instances: Set
    terms: list[Piece]

    @property
    def edges(self) -> Sequence[Origins]:
        return [self.terms]


@dataclass(eq=False)
class Reduction(Terms):
    """Its terms are combined in any order."""

    combiner: Combiner
    flags: frozenset[str]


class Table(Terms):
    """A whole tensor, for a gather. Its terms are told apart by their subscripts."""


@dataclass(eq=False)
class IterArg(Node):
    """An element of what a loop carries, at the start of an iteration. What it is, is known once the loop is closed."""

    define: Callable[[], Origins] | None = None

    @cached_property
    def definition(self) -> Origins:
        assert self.define
        return self.define()


def tidied(pieces: Iterable[Piece]) -> Origins:
    """One piece for each node, and none that is empty."""
    maps: dict[Node, Map] = {}
    for node, map in pieces:
        expect_few_divisions(map)
        if not map.is_empty():
            maps[node] = maps[node].union(map) if node in maps else map
    return [Piece(node, map.coalesce()) for node, map in maps.items()]


def composed(first: Map, pieces: Origins) -> Origins:
    return tidied(Piece(node, first.apply_range(map)) for node, map in pieces)


def restricted(pieces: Origins, where: Set) -> Origins:
    return tidied(Piece(node, map.intersect_domain(where)) for node, map in pieces)


def without(pieces: Origins, where: Set) -> Origins:
    return tidied(Piece(node, map.subtract_domain(where)) for node, map in pieces)


def resolved(pieces: Origins, depth: int = 0) -> Origins:
    """With what each iter_arg of a closed loop stands for."""
    if not any(isinstance(node, IterArg) and node.define for node, _ in pieces):
        return pieces
    if depth > _MOST_COPIES:
        raise Unsupported("a loop hands an element on from one place to another in each iteration")
    return [
        inner
        for node, map in pieces
        for inner in (
            resolved(composed(map, node.definition), depth + 1)
            if isinstance(node, IterArg) and node.define
            else [Piece(node, map)]
        )
    ]


def may_be_undefined(pieces: Origins) -> bool:
    """From the nodes alone. What a loop that is still open carries may be anything."""
    pending, seen = [node for node, _ in pieces], set[Node]()
    for node in (node for node in pending if node not in seen):
        seen.add(node)
        is_open = isinstance(node, IterArg) and not node.define
        if node is UNDEFINED or is_open or (isinstance(node, Apply) and node.is_partial):
            return True
        edges = [node.definition] if isinstance(node, IterArg) else node.edges
        pending += [inner for edge in edges for inner, _ in edge]
    return False


def combiner_of(node: Node) -> Combiner | None:
    return node.combiner if isinstance(node, Apply | Reduction) else None


class Flattened(NamedTuple):
    terms: list[Piece]  # as those of `Terms`
    flags: frozenset[str]


def flattened(root: Piece, combiner: Combiner, opens: Callable[[Piece], bool]) -> Flattened:
    """What a tree or a chain of this op combines. A node of another op is one term, as is one that `opens` leaves."""
    terms, flags = list[Piece](), set[str]()
    pending = [(root, frozenset[Node]())]
    while pending:
        piece, around = pending.pop()
        node, map = piece
        is_open = node not in around and len(terms) + len(pending) < _MOST_TERMS
        if not isinstance(node, Apply | Reduction) or node.combiner != combiner or not is_open or not opens(piece):
            terms.append(piece)
            continue
        flags |= node.flags
        for inner, edge in reversed([piece for pieces in node.edges for piece in pieces]):
            pieces = composed(longer(map, edge.dim(IN) - map.dim(OUT)), [Piece(inner, edge)])
            pending += [(piece, around | {node}) for piece in resolved(pieces)]
    return Flattened(terms, frozenset(flags))
