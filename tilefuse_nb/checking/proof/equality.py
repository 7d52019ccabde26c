"""Where two terms are equal. Each question is a set of pairs of instances, and its answer the pairs that are proved.

An answer is the very set that was asked about, where all of it is proved. That saves comparing the two.
"""

from __future__ import annotations

import itertools
from functools import partial

from tilefuse_nb.checking.proof.constants import Constants
from tilefuse_nb.checking.proof.sets import (
    IN,
    SET,
    Map,
    Set,
    Sets,
    Unsupported,
    as_map,
    as_set,
    dims,
    first_dims,
    identity,
    union,
    widened,
)
from tilefuse_nb.checking.proof.tensors import lifted
from tilefuse_nb.checking.proof.terms import (
    UNDEFINED,
    Apply,
    Combiner,
    Flattened,
    Leaf,
    Node,
    Origins,
    Piece,
    Reduction,
    Table,
    combiner_of,
    flattened,
    resolved,
)
from tilefuse_nb.ir.dialects.scalar import AddOp, MulFOp, MulOp, XOrIOp

_ROUNDS = 4  # of narrowing a guess about a recurrence
Pair = tuple[Node, Node]


class Equality:
    def __init__(self, sets: Sets, constants: Constants) -> None:
        self.sets, self.constants = sets, constants
        self.answers: dict[Pair, list[tuple[Set, Set]]] = {}
        self.mismatch: Pair | None = None  # the first two nodes that met and could not be equal
        self._assumed: dict[Pair, Set | None] = {}  # the pairs that are being asked about; None assumes all
        self._recurring: dict[Pair, Set] = {}  # the pairs of their instances that a question led back to
        self._searching = 0  # within a search for which terms of two reductions correspond

    def pieces(self, asked: Set, left: Origins, right: Origins) -> Set:
        """Both go from the points of `asked`, and cover them, since every access is in bounds."""
        proved, is_all, right = [], True, resolved(right)
        for (one, first), (other, second) in itertools.product(resolved(left), right):
            self.sets.tick()
            may_match = self._may_match(one, other)
            if not (may_match or is_all):
                continue
            both = first.intersect_domain(asked).flat_range_product(second)
            if both.is_empty():
                continue
            if one is UNDEFINED:
                raise Unsupported("the first program computes with undefined elements")
            pairs = both.range().coalesce()
            equal = self._nodes(one, other, pairs, first.range().dim(SET)) if may_match else None
            if equal is not pairs:
                is_all = False
                if not self._searching and not self.mismatch:
                    self.mismatch = one, other
            if equal is not None:
                proved.append((both if equal is pairs else both.intersect_range(equal)).domain())
        return asked if is_all else union(proved, asked)

    def _may_match(self, one: Node, other: Node) -> bool:
        if isinstance(one, Leaf) and isinstance(other, Leaf):
            return one.key == other.key
        if isinstance(one, Apply) and isinstance(other, Apply) and one.key == other.key:
            return other.flags <= one.flags
        return isinstance(one, Table) or any(map(_may_be_one_term, (one, other)))

    def _nodes(self, one: Node, other: Node, asked: Set, split: int) -> Set:
        """The first `split` dimensions are the first node's."""
        if isinstance(one, Leaf) and isinstance(other, Leaf):
            same = self.sets.set(2 * split, self.sets.all_equal(dims(0, split), dims(split, split)))
            return asked if asked.is_subset(same) else asked.intersect(same)
        pair = one, other
        if pair in self._assumed:
            self._recurring[pair] = self._recurring.get(pair, asked).union(asked)
            return _narrowed(asked, self._assumed[pair])
        for earlier, answer in self.answers.get(pair, ()):
            if asked.is_subset(earlier):
                return asked if answer is earlier else _narrowed(asked, answer)
        answer = self._assuming(pair, asked, split, None)
        if pair in self._recurring:
            answer = _narrowed(asked, self._invariant(pair, asked, split))
        self.answers.setdefault(pair, []).append((asked, answer))
        return answer

    def _assuming(self, pair: Pair, asked: Set, split: int, assumed: Set | None) -> Set:
        """What was found under an assumption is forgotten with it."""
        self._assumed[pair], known = assumed, len(self.answers)
        lengths = {key: len(answers) for key, answers in self.answers.items()} if self._recurring else None
        try:
            return self._compare(*pair, asked, split)
        finally:
            del self._assumed[pair]
            if pair in self._recurring:
                kept = itertools.islice(self.answers.items(), known if lengths else 0)
                self.answers = {key: answers[: lengths[key]] for key, answers in kept if lengths}

    def _invariant(self, pair: Pair, asked: Set, split: int) -> Set:
        """Two recurrences are equal wherever that follows from their being equal at all earlier steps.

        The first guess widens the steps that were met to all that obey the same equations. The second is every step.
        """
        one, other = pair
        if not isinstance(one, Apply | Reduction) or not isinstance(other, Apply | Reduction):
            raise Unsupported("a loop's iterations depend on one another in a way that the other program's do not")
        self._searching += 1
        every = one.instances.flat_product(other.instances).intersect_params(asked.params())
        guess, proved = asked, union([], asked)
        for _ in range(_ROUNDS):
            guess = every.intersect(Set.from_basic_set(guess.union(self._recurring[pair]).affine_hull()))
            self._assuming(pair, guess, split, None)
            if self._recurring[pair].is_subset(guess):
                break
        for start in (guess, every):
            if not asked.is_subset(proved):
                proved = proved.union(self._narrowed_until_it_holds(pair, start, split))
        self._searching -= 1
        del self._recurring[pair]
        return proved

    def _narrowed_until_it_holds(self, pair: Pair, guess: Set, split: int) -> Set:
        for _ in range(_ROUNDS):
            narrower = self._assuming(pair, guess, split, guess)
            if narrower is guess or guess.is_subset(narrower):
                return guess
            guess = narrower
        return union([], guess)

    def _compare(self, one: Node, other: Node, asked: Set, split: int) -> Set:
        if isinstance(one, Table) or isinstance(other, Table):
            assert isinstance(one, Table) and isinstance(other, Table)
            return self._matched(asked, split, one.terms, other.terms, "by subscripts")
        proved = union([], asked)
        if isinstance(one, Apply) and isinstance(other, Apply) and one.key == other.key:
            left = [lifted(pieces, split, asked.dim(SET) - split) for pieces in one.operands]
            right = [lifted(pieces, 0, split) for pieces in other.operands]
            for order in (right, right[::-1]) if one.combiner else (right,):
                equal = asked
                for first, second in zip(left, order):
                    if (equal := self.pieces(equal, first, second)) is not asked and equal.is_empty():
                        break
                if equal is asked or asked.is_subset(proved := proved.union(equal).coalesce()):
                    return asked
                self._searching += order is right and bool(one.combiner)
            self._searching -= bool(one.combiner)
            if not _may_regroup(one, other):
                return proved
        combiner = next(filter(None, (combiner_of(n) for n in (one, other) if isinstance(n, Reduction))), None)
        combiner = combiner or combiner_of(one if _may_be_one_term(one) else other) or combiner_of(one)
        assert combiner
        equal = self._reductions(one, other, asked, split, combiner)
        return asked if equal is asked else proved.union(equal).coalesce()

    def _reductions(self, one: Node, other: Node, asked: Set, split: int, combiner: Combiner) -> Set:
        """Terms are taken apart no further than is needed, since equal ones are harder to pair off."""
        pairs, proved, tried = as_map(asked, split), union([], asked), None
        roots = Piece(one, identity(pairs.domain())), Piece(other, identity(pairs.range()))
        may_repeat = not issubclass(combiner.kind, AddOp | MulOp | XOrIOp)  # as max(x, x) is x
        for opened in ((), (Reduction,), (Node,)):
            left, right = (flattened(root, combiner, partial(_opens, root, opened)) for root in roots)
            nodes = [node for side in (left, right) for node, _ in side.terms]
            if nodes != tried and right.flags <= left.flags and not self._looks_uneven(left, right, combiner, opened):
                ours, theirs = (self._without_identities(side, combiner, left.flags) for side in (left, right))
                equal = self._matched(asked, split, ours, theirs, "any number of times" if may_repeat else "one to one")
                if equal is asked or asked.is_subset(proved := proved.union(equal).coalesce()):
                    return asked
                tried = nodes
        return proved

    def _looks_uneven(self, left: Flattened, right: Flattened, combiner: Combiner, opened: tuple[type, ...]) -> bool:
        """Whether only one side has reductions among its terms, as where it keeps partial results."""
        nests = [
            any(isinstance(n, Reduction) and n.combiner == combiner for n, _ in side.terms) for side in (left, right)
        ]
        return not opened and nests[0] != nests[1]

    def _without_identities(self, side: Flattened, combiner: Combiner, flags: frozenset[str]) -> list[Piece]:
        found = ((piece, self.constants.identities([piece], combiner, flags)) for piece in side.terms)
        kept = (piece if idle is None else Piece(piece.node, piece.map.subtract_domain(idle)) for piece, idle in found)
        return [piece for piece in kept if not piece.map.is_empty()]

    def _matched(self, asked: Set, split: int, left: list[Piece], right: list[Piece], how: str) -> Set:
        """The pairs for which each term of either side has an equal one on the other."""
        count = asked.dim(SET)
        left, right = lifted(left, split, count - split), lifted(right, 0, split)
        mine, theirs = (
            [map.domain().intersect(asked.add_dims(SET, map.dim(IN) - count)) for _, map in side]
            for side in (left, right)
        )
        every = [*mine], [*theirs]
        self._searching += 1
        for (i, one), (j, other) in itertools.product(enumerate(left), enumerate(right)):
            if mine[i].plain_is_empty() and (theirs[j].plain_is_empty() or how != "any number of times"):
                continue
            if not self._may_match(one.node, other.node) and one.node is not UNDEFINED:
                continue
            a, b = one.map.dim(IN) - count, other.map.dim(IN) - count
            first, second = (every[0][i], every[1][j]) if how == "any number of times" else (mine[i], theirs[j])
            candidates = first.add_dims(SET, b).intersect(second.insert_dims(SET, count, a))
            if how == "by subscripts":
                candidates = candidates.intersect(self._aligned(count, a, b))
            if candidates.is_empty():
                continue
            wide = Piece(one.node, widened(one.map, count + a, b)), Piece(other.node, widened(other.map, count, a))
            equal = self.pieces(candidates, [wide[0]], [wide[1]])
            if not equal.is_empty():
                equal = self._one_to_one(equal, count, a) if how == "one to one" else equal
                mine[i] = _rest(mine[i], first_dims(equal, count + a))
                theirs[j] = _rest(theirs[j], equal.project_out(SET, count, a))
        self._searching -= 1
        unmatched = [first_dims(rest, count) for rest in mine + theirs if not rest.is_empty()]
        return asked.subtract(union(unmatched, asked)).coalesce() if unmatched else asked

    def _aligned(self, count: int, a: int, b: int) -> Set:
        """Where the last of what tells one side's terms apart is the last of the other's."""
        shared = min(a, b)
        same = self.sets.all_equal(dims(count + a - shared, shared), dims(count + a + b - shared, shared))
        return self.sets.set(count + a + b, same)

    def _one_to_one(self, equal: Set, count: int, a: int) -> Set:
        """Where several terms are equal, any choice will do. One that leaves some over proves less."""
        b = equal.dim(SET) - count - a

        def swapped(pairs: Set, first: int, second: int) -> Set:
            order = [*dims(0, count), *dims(count + first, second), *dims(count, first)]
            return pairs.apply(self.sets.function(count + a + b, order))

        def choices(pairs: Set) -> tuple[Map, Map]:
            return as_map(pairs, count + a), as_map(swapped(pairs, a, b), count + b)

        for pairs in (equal, equal.intersect(self._aligned(count, a, b))):
            if all(map.is_single_valued() for map in choices(pairs)) and (pairs is equal or a == b):
                return pairs
        return swapped(as_set(choices(as_set(choices(equal)[0].lexmin()))[1].lexmin()), b, a)


def _opens(root: Piece, kinds: tuple[type, ...], piece: Piece) -> bool:
    """A piece with no more inputs than the root is a single term, such as a reduction's start."""
    return piece.map.dim(IN) == root.map.dim(IN) or isinstance(piece.node, kinds)


def _rest(terms: Set, matched: Set) -> Set:
    rest = terms.subtract(matched)
    return union([], rest) if rest.is_empty() else rest.coalesce()


def _narrowed(asked: Set, proved: Set | None) -> Set:
    return asked if proved is None or asked.is_subset(proved) else asked.intersect(proved)


def _may_be_one_term(node: Node) -> bool:
    """A reduction may have only one, and so may `x + 0`."""
    if isinstance(node, Apply) and node.combiner:
        inner = (inner for pieces in node.operands for inner, _ in pieces)
        return any(isinstance(each, Leaf) and each.elements is not None for each in inner)
    return isinstance(node, Reduction)


def _may_regroup(one: Apply, other: Apply) -> bool:
    """How a product of floats is grouped decides where it overflows, so only a loop's may change."""
    inner = [node for side in (one, other) for pieces in side.operands for node, _ in resolved(pieces)]
    nested = [node for node in inner if one.combiner and combiner_of(node) == one.combiner]
    return any(isinstance(node, Reduction) or not isinstance(one.op, MulFOp) for node in nested)
