"""Putting a barrier wherever a thread may touch what another has touched, and one of the two writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.backends.lowering.footprints import Footprint, sweep_of
from tilefuse_nb.backends.lowering.statements import (
    Barrier,
    Bind,
    Body,
    Buffer,
    If,
    Loop,
    Statement,
    accesses_in,
    assigned_again,
    bodies,
    defined_in,
    find,
    is_write,
)
from tilefuse_nb.ir.index import Atom


class _Touch(NamedTuple):
    buffer: Buffer
    is_write: bool
    footprint: Footprint | None  # None if we cannot tell which thread touches what


def _clash(earlier: Iterable[_Touch], later: Collection[_Touch]) -> bool:
    """Threads write different elements. So with equal footprints, each meets only its own."""
    return any(
        a.buffer is b.buffer and (a.is_write or b.is_write) and (a.footprint is None or a.footprint != b.footprint)
        for a in earlier
        for b in later
    )


class _Ends(NamedTuple):
    """What some statements touch before their first barrier, and after their last."""

    first: set[_Touch]
    last: set[_Touch]
    always_waits: bool


def add_barriers(kernel: Body) -> None:
    _Team(assigned_again(kernel), "block").body(kernel)


def waits_in_warpgroups(kernel: Body) -> bool:
    """Such a barrier counts its threads. Unlike the others, it waits for ever for a warp that has left the kernel."""
    return any(barrier.team == "warpgroup" for barrier in find(kernel, Barrier))


class _Team:
    """The threads of a block, a warpgroup or a warp, which run the statements outside any `Bind` together."""

    def __init__(self, changing: set[Atom], level: str) -> None:
        self.changing, self.level = changing, level

    def body(self, body: Body) -> _Ends:
        first, last, has_waited = set[_Touch](), set[_Touch](), False
        for statement in list(body):
            ends = self.statement(statement)
            if _clash(last, ends.first):
                body.insert(body.index(statement), Barrier(self.level))
                last, has_waited = set(), True
            if not has_waited:
                first |= ends.first
            last = ends.last if ends.always_waits else last | ends.last
            has_waited |= ends.always_waits
        return _Ends(first, last, has_waited)

    def statement(self, statement: Statement) -> _Ends:
        if isinstance(statement, Loop):
            return self.loop(statement)
        if isinstance(statement, If):
            then, otherwise = map(self.body, bodies(statement))
            always_waits = then.always_waits and otherwise.always_waits
            return _Ends(then.first | otherwise.first, then.last | otherwise.last, always_waits)
        if isinstance(statement, Bind) and statement.team:
            _Team(self.changing, statement.team).body(statement.body)
        changing, touches = self.changing | defined_in([statement]), set[_Touch]()
        for access, around in accesses_in([statement]):
            if access.buffer.space != "local":
                sweep = sweep_of(access, around, changing)
                touches.add(_Touch(access.buffer, is_write(access), sweep.footprint if sweep else None))
        return _Ends(touches, touches, False)

    def loop(self, loop: Loop) -> _Ends:
        inside, changing = self.body(loop.body), defined_in([loop])
        first, last = (
            {
                touch._replace(footprint=None) if touch.footprint and changing & {*touch.footprint.variables} else touch
                for touch in touches
            }
            for touches in (inside.first, inside.last)
        )
        always_waits = inside.always_waits
        if not at_most(loop.counter.trips, 1) and _clash((t for t in last if t.buffer not in loop.apart), first):
            loop.body.append(Barrier(self.level))
            last, always_waits = set(), True
        return _Ends(first, last, always_waits and at_most(1, loop.counter.trips))
