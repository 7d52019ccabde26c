"""Closing a loop: from what one iteration writes, to what each element is after all of them, or before any one.

An element is its last write. Where a write only combines terms into the element that was there, the element is a
reduction: of the last write that does not, or else the start, and of the terms of each later one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilefuse_nb.checking.proof.sets import (
    IN,
    OUT,
    Map,
    Scope,
    Set,
    any_of,
    as_map,
    as_set,
    dims,
    first_dims,
    identity,
    longer,
    union,
    widened,
)
from tilefuse_nb.checking.proof.tensors import Computed, Tensor, Updated, updates
from tilefuse_nb.checking.proof.terms import (
    Combiner,
    IterArg,
    Node,
    Origins,
    Piece,
    Reduction,
    combiner_of,
    composed,
    flattened,
    resolved,
    restricted,
    tidied,
    without,
)


class _Accumulation(NamedTuple):
    combiner: Combiner
    flags: frozenset[str]
    where: Set  # in which iterations, and at which elements
    terms: list[Piece]


class Carried:
    """One tensor or buffer that a loop updates. Its maps go from the outer counters, the loop's, and the subscripts."""

    def __init__(self, outer: Scope, inner: Scope, start: Tensor) -> None:
        self.outer, self.inner, self.start, self.sets = outer, inner, start, outer.sets
        self.node = IterArg()
        self.tensor = Computed(start.sizes, self.node, inner.depth)
        self.writes: Origins = []
        self.region = union([], inner.over(start.sizes)[0].instances)
        self.noted: dict[bool, list[Set]] = {True: [], False: []}  # a forall's writes and reads, idle ones too
        self._accumulation: _Accumulation | None = None

    def take(self, end: Tensor) -> None:
        """Learn what an iteration makes of it."""
        writes, self.region = updates(self.inner, end, self.tensor)
        self.writes = resolved(writes)

    def after_parallel(self) -> Tensor:
        """Each iteration sees the start, and no two write one element. Obligations say so."""
        inner, at = self.inner.over(self.start.sizes)
        self.node.define = lambda: self.start.at(inner, at)
        writer = self._iterations(has_time=False).intersect_range(self.region)
        pieces = composed(writer, resolved(self.writes))
        return Updated(self.start.sizes, self.outer.depth, pieces, writer.domain().coalesce(), self.start)

    def after_sequential(self) -> Tensor:
        same = identity(self.region)
        changes = tidied(Piece(node, map.subtract(same) if node is self.node else map) for node, map in self.writes)
        self.writes = [rest for piece in changes for rest in self._take_accumulation(piece)]
        inner, at = self.inner.over(self.start.sizes)
        self.node.define = lambda: self._contents(self.inner).at(inner, at)
        return self._contents(self.outer)

    def _take_accumulation(self, piece: Piece) -> Origins:
        """Returns the part of a write that is none."""
        combiner, known = combiner_of(piece.node), self._accumulation
        if not combiner or (known and known.combiner != combiner) or not self._is_term_of(piece.node, combiner, set()):
            return [piece]
        terms, flags = flattened(piece, combiner, lambda part: self._is_term_of(part.node, combiner, set()))
        count = piece.map.dim(IN)
        own = [map for node, map in terms if node is self.node]
        places = [first_dims(map.domain(), count) for map in own]
        is_in_place = all(
            map.is_subset(widened(identity(at), count, map.dim(IN) - count)) for map, at in zip(own, places)
        )
        is_once = all(as_map(map.domain(), count).is_single_valued() for map in own)
        if (
            not is_in_place
            or not is_once
            or any(not a.is_disjoint(b) for n, a in enumerate(places) for b in places[:n])
        ):
            return [piece]
        where = union(places, self.region)
        others = [
            Piece(node, map.intersect_domain(where.insert_dims(OUT, count, map.dim(IN) - count)))
            for node, map in terms
            if node is not self.node
        ]
        known = known or _Accumulation(combiner, flags, where, [])
        self._accumulation = _Accumulation(
            combiner, known.flags | flags, known.where.union(where), known.terms + others
        )
        return without([piece], where)

    def _is_term_of(self, node: Node, combiner: Combiner, seen: set[Node]) -> bool:
        """Whether it can be, from the nodes alone."""
        if node in seen or node.serial <= self.node.serial:
            return node is self.node
        seen.add(node)
        edges = node.edges if combiner_of(node) == combiner else ()
        if isinstance(node, IterArg) and node.define:
            edges = [node.definition]
        return any(self._is_term_of(inner, combiner, seen) for pieces in edges for inner, _ in pieces)

    def _iterations(self, has_time: bool) -> Map:
        """From an element to itself in each iteration. With `has_time`, from one iteration to each earlier one."""
        around, own, rank = self.outer.depth, self.inner.depth - self.outer.depth, len(self.start.sizes)
        inputs = around + own * has_time + rank
        steps = dims(inputs + around, own)
        same = self.sets.all_equal(
            [*dims(0, around), *dims(inputs - rank, rank)], [*dims(inputs, around), *dims(inputs + around + own, rank)]
        )
        earlier = self.sets.before(steps, dims(around, own)) if has_time else "true"
        return self.sets.relation(inputs, around + own + rank, same, earlier)

    def _contents(self, scope: Scope) -> Updated:
        """After the loop, or for the loop's own scope, before each iteration."""
        elements, at = scope.over(self.start.sizes)
        iterations = self._iterations(has_time=scope is self.inner).intersect_domain(elements.instances)
        last = iterations.intersect_range(union((map.domain() for _, map in self.writes), self.region))
        last = (last if last.is_single_valued() else last.lexmax()).coalesce()
        pieces, region = composed(last, self.writes), last.domain()
        if found := self._accumulation:
            later = iterations.intersect_range(found.where)
            if pieces:
                later = later.subtract(last.union(last.apply_range(self._iterations(has_time=True))))
            summed = later.domain().coalesce()
            starts = restricted(pieces, summed) + restricted(self.start.at(elements, at), summed.subtract(region))
            each = self._told_apart(later.coalesce())
            terms = [
                Piece(node, joined.coalesce())
                for node, map in found.terms
                if not (joined := longer(each, map.dim(IN) - each.dim(OUT)).apply_range(map)).is_empty()
            ]
            reduction = Reduction(summed, starts + terms, found.combiner, found.flags)
            pieces, region = [*without(pieces, summed), Piece(reduction, identity(summed))], region.union(summed)
        return Updated(self.start.sizes, scope.depth, tidied(pieces), region.coalesce(), self.start)

    def _told_apart(self, later: Map) -> Map:
        """The same relation as a function, with the loop's counters added to its inputs."""
        inputs, own = later.dim(IN), self.inner.depth - self.outer.depth
        same = self.sets.all_equal(dims(inputs, own), dims(inputs + own + self.outer.depth, own))
        return widened(later, inputs, own).intersect(self.sets.relation(inputs + own, later.dim(OUT), same))


def races(tensors: Sequence[Carried]) -> Iterator[tuple[Carried, bool, Set]]:
    """For each tensor of a forall, and for writes and then reads: two iterations, with the element that they share."""
    reads: dict[Node, list[Set]] = {each.node: [*each.noted[False]] for each in tensors}
    pending, seen = [each.writes for each in tensors], set[Node]()
    for pieces in pending:
        for node, map in resolved(pieces):
            if node in reads:
                reads[node].append(map.range())
            elif node not in seen and node.serial > tensors[0].node.serial:
                seen.add(node)
                pending += node.edges
    for each in tensors:
        around, own = each.outer.depth, each.inner.depth - each.outer.depth
        count = each.region.dim(OUT)
        mine, theirs = dims(around, own), dims(count + around, own)
        apart = any_of([each.sets.before(mine, theirs), each.sets.before(theirs, mine)])
        same = each._iterations(has_time=False)
        written = union(each.noted[True], each.region) if each.noted[True] else each.region
        rivals = same.reverse().apply_range(same).intersect_range(written)
        for is_write, touched in ((True, written), (False, union(reads[each.node], each.region))):
            pairs = rivals.intersect_domain(touched).intersect(each.sets.relation(count, count, apart))
            yield each, is_write, as_set(pairs)
