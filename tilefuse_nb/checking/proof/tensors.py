"""A tensor, or what a buffer holds at some moment, as a way to ask where an element comes from. A scalar has rank 0."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilefuse_nb.checking.proof.sets import Scope, Set, dims, union, widened
from tilefuse_nb.checking.proof.terms import Node, Origins, Piece, composed, restricted, tidied, without
from tilefuse_nb.ir.index import Index

Subscripts = Callable[[Sequence[Index]], Sequence[Index]]


@dataclass(eq=False)
class Tensor:
    sizes: Sequence[Index]

    def at(self, scope: Scope, subscripts: Sequence[Index]) -> Origins:
        """For each instance of a scope, which lies within the one where the tensor was made."""
        raise NotImplementedError


@dataclass(eq=False)
class Computed(Tensor):
    """Each element is an instance of one node: the counters of the loops around it, then its subscripts."""

    node: Node
    depth: int = 0

    def at(self, scope: Scope, subscripts: Sequence[Index]) -> Origins:
        return [Piece(self.node, scope.to([*dims(0, self.depth), *subscripts]))]


@dataclass(eq=False)
class View(Tensor):
    source: Tensor
    subscripts: Subscripts

    def at(self, scope: Scope, subscripts: Sequence[Index]) -> Origins:
        return self.source.at(scope, self.subscripts(subscripts))


def constantly(subscripts: Sequence[Index]) -> Subscripts:
    return lambda _: subscripts


def everywhere(scalar: Tensor, sizes: Sequence[Index]) -> Tensor:
    return View(sizes, scalar, constantly(()))


@dataclass(eq=False)
class Piecewise(Tensor):
    depth: int
    pieces: Origins  # from the counters and the subscripts

    def at(self, scope: Scope, subscripts: Sequence[Index]) -> Origins:
        return composed(scope.to([*dims(0, self.depth), *subscripts]), self.pieces)


@dataclass(eq=False)
class Updated(Piecewise):
    """Outside its region it is an earlier tensor. That stays implicit, since a box's complement has many pieces."""

    region: Set
    earlier: Tensor

    def at(self, scope: Scope, subscripts: Sequence[Index]) -> Origins:
        pieces, rest, tensor = list[Piece](), scope.instances, self
        while True:
            place = scope.to([*dims(0, tensor.depth), *subscripts]).intersect_domain(rest)
            if not (inside := place.intersect_range(tensor.region)).is_empty():
                pieces += composed(inside, tensor.pieces)
                rest = rest.subtract(inside.domain()).coalesce()
                if rest.is_empty():
                    return tidied(pieces)
            if not isinstance(tensor.earlier, Updated):
                return tidied(pieces + restricted(tensor.earlier.at(scope, subscripts), rest))
            tensor = tensor.earlier


def updated(scope: Scope, dest: Tensor, place: Subscripts, tile: Tensor) -> Updated:
    """With each element of the tile where `place` puts it, which must be a different place for each."""
    inner, at = scope.over(tile.sizes)
    back = inner.to([*scope.counters, *place(at)]).reverse()
    return Updated(dest.sizes, scope.depth, composed(back, tile.at(inner, at)), back.domain().coalesce(), dest)


def updates(scope: Scope, end: Tensor, start: Tensor) -> tuple[Origins, Set]:
    """What was written to make `end` of `start`, and where, over a scope's counters and the subscripts."""
    inner, at = scope.over(end.sizes)
    pieces, region = list[Piece](), union([], inner.instances)
    while end is not start and isinstance(end, Updated) and end.depth == scope.depth:
        pieces += without(end.pieces, region) if pieces else end.pieces
        region, end = region.union(end.region), end.earlier
    if end is start:
        return tidied(pieces), region.coalesce()
    return tidied(pieces + without(end.at(inner, at), region)), inner.instances


def lifted(pieces: Origins, at: int, count: int) -> Origins:
    return [Piece(node, widened(map, at, count)) for node, map in pieces]
