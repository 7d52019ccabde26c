"""Which ops on memrefs must keep their order: those that may touch the same element, where one of them writes it.

As in MLIR's linalg, a function's arguments are apart, unless a call in the program passes it the same buffer twice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.buffers.places import place_of
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ModuleOp
from tilefuse_nb.ir.dialects.memref import GetGlobalOp
from tilefuse_nb.ir.interfaces import Effect, effects_in
from tilefuse_nb.ir.nodes import Op, Value


def may_share_buffer(left: Value, right: Value, entered: frozenset[Op] = frozenset()) -> bool:
    """At any two times, such as in different iterations of a loop."""
    aliases = Aliases()
    return any(_may_be_one(a, b, entered) for a in aliases.roots(left) for b in aliases.roots(right))


def _may_be_one(left: Value, right: Value, entered: frozenset[Op]) -> bool:
    if left is right:
        return True
    if isinstance(left.op, GetGlobalOp) and isinstance(right.op, GetGlobalOp):
        return left.op.symbol == right.op.symbol
    if not all(root.op is None or isinstance(root.op, GetGlobalOp) for root in (left, right)):
        return False
    function = (right if left.op else left).block.parent
    if not isinstance(function, FuncOp):  # a loop that we do not look through
        return True
    for call in (function.enclosing(ModuleOp) or function).find(CallOp):
        if call.callee.name == function.sym_name and call not in entered:
            a, b = (call.operands[root.number] if root.owner is function.body else root for root in (left, right))
            if a.type.is_memref and b.type.is_memref and may_share_buffer(a, b, entered | {call}):
                return True
    return False


def may_alias(left: Value, right: Value) -> bool:
    """Whether two memrefs may show the same element, within one iteration of the loops around them."""
    a, b = place_of(left), place_of(right)
    return a.may_overlap(b) if a.root is b.root else may_share_buffer(left, right)


def same_elements(left: Value, right: Value) -> bool:
    """Whether two memrefs are sure to show the same elements under the same subscripts."""
    return place_of(left).equals(place_of(right))


class Access(NamedTuple):
    op: Op
    memref: Value | None  # a barrier orders all memory
    changes: bool  # it writes or frees


def accesses(*ops: Op) -> Iterator[Access]:
    """Of the ops and all within them. A call has those of its function."""
    for effect, memref, inner in (found for op in ops for found in effects_in(op)):
        if not isinstance(inner, CallOp):
            effects: Iterable[tuple[Effect, Value | None]] = [(effect, memref)]
        else:
            effects = Aliases().effects(inner) if effect is Effect.WRITE else []
        for kind, touched in effects:
            if kind in (Effect.READ, Effect.WRITE, Effect.FREE):
                yield Access(inner, touched, kind is not Effect.READ)


def writes_memory(op: Op) -> bool:
    return any(access.changes for access in accesses(op))


class Dependence(NamedTuple):
    first: Access
    second: Access

    def __str__(self) -> str:
        memref = self.first.memref or self.second.memref
        verb = "writes" if self.first.changes else "reads"
        other = "may write" if self.second.changes else "may read"
        return f"{self.first.op} {verb} {memref or 'memory'}, which {self.second.op} {other}"


def dependence(
    firsts: Iterable[Access], seconds: Iterable[Access], in_one_iteration: bool = False
) -> Dependence | None:
    """A pair that may not change places, if there is one."""
    firsts, overlap = list(firsts), may_alias if in_one_iteration else may_share_buffer
    for second in seconds if firsts else ():
        for first in firsts:
            matters = (first.changes or second.changes) and first.op is not second.op
            if matters and (not first.memref or not second.memref or overlap(first.memref, second.memref)):
                return Dependence(first, second)
    return None


def ops_from(first: Op | None) -> Iterator[Op]:
    while first:
        yield first
        first = first.next


def ops_between(earlier: Op, later: Op) -> list[Op]:
    """All that may run from the start of one to the end of the other, which stands in its block or deeper."""
    last = later.ancestor_in(earlier.block)
    if not last:
        return [op for op in earlier.ancestors() if op.encloses(later)][:1]
    return list(takewhile(lambda op: op.order <= last.order, ops_from(earlier)))


def dependence_between(moving: Op, earlier: Op, later: Op) -> Dependence | None:
    """What keeps an op from moving between two places, of which one is its own."""
    own = list(accesses(moving))
    others = (access for access in accesses(*ops_between(earlier, later)) if not moving.encloses(access.op))
    return dependence(own, others) if own else None
