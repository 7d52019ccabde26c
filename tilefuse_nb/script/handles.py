"""Handles: a script's names for lists of ops, values or numbers, and the rule that a consumed one is gone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilefuse_nb import limits
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import Attribute, spell
from tilefuse_nb.ir.dialects.func import ModuleOp
from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.dialects.transform.control_ops import NamedSequenceOp
from tilefuse_nb.ir.nodes import Op, Value

ENTRY_POINT = "__transform_main"


@dataclass(eq=False)
class Handle:
    payload: list[Any]  # ops, values, or attributes
    consumed_by: TransformOp | None = None  # the script's op
    consumed_as: str = ""  # the name that it gave the ops, which may be another handle's
    successor: str = ""  # the result of that op to go on with


def op_of(item: object) -> Op | None:
    if isinstance(item, Value):
        return item.op or item.block.parent
    return item if isinstance(item, Op) else None


def describe_entry(item: Op | Value | Attribute) -> str:
    return str(item) if isinstance(item, Op | Value) else spell(item)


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
            if op := op_of(item):
                self._by_op.setdefault(op, []).append(handle)

    @contextmanager
    def looking(self) -> Iterator[None]:
        """For steps that consume nothing. The handles that they bind hold nothing in place afterwards."""
        earlier = len(self._bindings)
        try:
            yield
        finally:
            while len(self._bindings) > earlier:
                for op in filter(None, map(op_of, self._bindings.pop().payload)):
                    self._by_op[op].pop()

    def is_held(self, op: Op) -> bool:
        """A handle to a value does not count: it would keep the value's producers from ever going."""
        return any(not handle.consumed_by and isinstance(handle.payload[0], Op) for handle in self._by_op.get(op, ()))

    def is_in_program(self, item: object) -> bool:
        op = op_of(item)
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
            if handle.successor:
                hint = f"Use {handle.successor}, which that line returned. Or match the op again."
            elif how == "it" and not any(result.name for result in consumer.results):
                hint = "Name that line's result, if it has one, and use that. Or match the op again."
            else:
                hint = "Match the op again."
            raise Error(
                f"the handle {name} is no longer valid: `{consumer.short_name()}` at "
                f"{consumer.location.source.name}, line {consumer.location.line}, consumed {how}",
                hint=hint,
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
        return [handle for handle in newer if any(_is_part_of(item, op) for item in handle.payload)]

    def consume(self, name: Value, holders: list[Handle], line: TransformOp, results: Sequence[Sequence[Any]]) -> None:
        consumed = self.by_value[name]
        self._consumed_at.update((op, len(self._bindings)) for op in consumed.payload if isinstance(op, Op))
        for holder in holders:
            outlives = line.returns_its_target and holder.payload == [self.root]
            if not holder.consumed_by and not outlives:  # %root is still the program
                holder.consumed_by, holder.consumed_as = line, str(name)
                is_alias = holder.payload == consumed.payload and not _is_in_region(line)
                holder.successor = _successor(consumed, line, results) if holder is consumed or is_alias else ""


def _is_part_of(item: object, op: Op) -> bool:
    inner = op_of(item)
    return inner is not None and (inner is op or op.encloses(inner))


def _is_in_region(line: Op) -> bool:
    """The results of such a line cannot be named from outside."""
    scope = line.parent_op
    is_entry_point = isinstance(scope, NamedSequenceOp) and scope.sym_name == ENTRY_POINT
    return bool(scope and not isinstance(scope, ModuleOp) and not is_entry_point)


def _successor(consumed: Handle, line: Op, results: Sequence[Sequence[Any]]) -> str:
    """The named result that holds the same ops, or else ops of their kind, or else any of them."""
    named = [(str(result), payload) for result, payload in zip(line.results, results) if result.name]
    kinds = {type(op) for op in consumed.payload if isinstance(op, Op)}
    same = [name for name, payload in named if payload and list(payload) == consumed.payload]
    alike = [name for name, payload in named if any(type(op) in kinds for op in payload)]
    return " or ".join(same[:1] or alike[:1] or [name for name, _ in named])
