"""Handles: a script's names for lists of ops, values or numbers, and the rule that a consumed one is gone."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.nodes import Op, Value


@dataclass(eq=False)
class Handle:
    payload: list[Any]  # ops, values, or attributes
    consumed_by: Op | None = None  # the script's op
    consumed_as: str = ""  # the name that it gave the ops, which may be another handle's


def owner_of(item: object) -> Op | None:
    if isinstance(item, Value):
        return item.op or item.block.parent
    return item if isinstance(item, Op) else None


@dataclass
class Handles:
    root: Op
    by_value: dict[Value, Handle] = field(default_factory=dict)
    _by_op: dict[Op, list[Handle]] = field(default_factory=dict)
    _bindings: list[Handle] = field(default_factory=list)
    _consumed_at: dict[Op, int] = field(default_factory=dict)  # how many bindings there were by then

    def bind(self, name: Value, handle: Handle) -> None:
        if len(handle.payload) > limits.HANDLE_ENTRIES:
            raise Error(f"{name} would hold more than the limit of {limits.HANDLE_ENTRIES:,} entries")
        self.by_value[name] = handle
        self._bindings.append(handle)
        for item in handle.payload:
            if op := owner_of(item):
                self._by_op.setdefault(op, []).append(handle)

    def is_held(self, op: Op) -> bool:
        return any(not handle.consumed_by for handle in self._by_op.get(op, ()))

    def is_in_program(self, item: object) -> bool:
        op = owner_of(item)
        return op is self.root or (op.parent is not None if op else not isinstance(item, Value))

    def read(self, name: Value) -> list[Any]:
        """Ops that have been erased since drop out, as in MLIR."""
        handle = self.by_value[name]
        if consumer := handle.consumed_by:
            assert consumer.location
            how = (
                "it"
                if handle.consumed_as == str(name)
                else f"{handle.consumed_as}, which holds the same ops or ops around them"
            )
            successors = [str(result) for result in consumer.results if result.name]
            hint = (
                f"Use {successors[0]}, which that line returned."
                if successors
                else "Name that line's result, and use that."
            )
            raise Error(
                f"the handle {name} is no longer valid: `{consumer.name.rpartition('.')[2]}` at "
                f"{consumer.location.source.name}, line {consumer.location.line}, consumed {how}",
                hint=f"{hint} Or match the op again.",
            )
        return [item for item in handle.payload if self.is_in_program(item)]

    def holders(self, name: Value) -> list[Handle]:
        """The handles that go when this one is consumed: all that hold its ops, or ops within them."""
        ops = [item for item in self.read(name) if isinstance(item, Op)]
        return [self.by_value[name], *(handle for op in ops for handle in self._holding_part_of(op))]

    def _holding_part_of(self, op: Op) -> list[Handle]:
        if op not in self._consumed_at:
            return [handle for inner in op.walk() for handle in self._by_op.get(inner, ())]
        # A loop that grows is consumed again and again. Only newer handles can be left in it.
        newer = self._bindings[self._consumed_at[op] :]
        return [
            h for h in newer if any((inner := owner_of(x)) is op or (inner and op.encloses(inner)) for x in h.payload)
        ]

    def consume(self, name: Value, holders: list[Handle], line: Op) -> None:
        self._consumed_at.update((op, len(self._bindings)) for op in self.by_value[name].payload if isinstance(op, Op))
        for holder in holders:
            if not holder.consumed_by:
                holder.consumed_by, holder.consumed_as = line, str(name)
