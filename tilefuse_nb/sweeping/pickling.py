"""Programs and a user's definitions as bytes, for a worker process."""

from __future__ import annotations

import io
import pickle
import re
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from tilefuse_nb.errors import Error
from tilefuse_nb.extending.user_steps import define
from tilefuse_nb.ir import current_context
from tilefuse_nb.ir.context import UserDefined
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.transform import TransformOp
from tilefuse_nb.ir.index import Expr
from tilefuse_nb.ir.nodes import Block, Op, Value


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Ops link to their neighbours, and pickle would recurse along the links. So each node is filled in later.

    So is the class of a user's op, since its function may refer to a program that uses it.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.unfilled: list[Op | Block | Value | type[UserDefined]] = []

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, Op | Block | Value):
            self.unfilled.append(item)
            return object.__new__, (type(item),)
        if isinstance(item, type) and issubclass(item, Op) and item.name:  # a row has no global name
            if OPS.get(item.name) is item:
                return _op_named, (item.name,)
            if issubclass(item, UserDefined):
                self.unfilled.append(item)
                return _row_of, (item.__base__, item.name)
        if isinstance(item, Expr):  # it remembers its hash, which differs between processes
            return Expr, (item.terms, item.constant)
        return super().reducer_override(item)


def _op_named(name: str) -> type[Op]:
    return OPS[name]


def _row_of(base: type[Op], name: str) -> type[Op]:
    return base.row(name)


def _refusal_to_send(kind: type[UserDefined]) -> Error | None:
    try:
        _Packer(io.BytesIO()).dump(kind.function)
    except (TypeError, pickle.PicklingError) as error:
        hint = "Its function, and the global variables that it uses, must be ones that pickle takes."
        return Error(f"`{_as_written(kind)}` cannot be sent to a worker process: {error}", hint=hint)
    return None


def _as_written(kind: type[UserDefined]) -> str:
    return kind.short_name() if issubclass(kind, TransformOp) else kind.name


def _members_of(kind: type[UserDefined]) -> dict[str, object]:
    """A program can go without the function that made it, which only a replay of its steps would call."""
    members = {name: member for name, member in vars(kind).items() if not name.startswith("__")}
    if refusal := _refusal_to_send(kind):
        message, hint = refusal.message, refusal.hint

        def stand_in(*arguments: object, **options: object) -> None:
            raise Error(message, hint=hint)

        members["function"] = stand_in
    return members


def pack(item: object) -> bytes:
    """A program's text would not do: it has neither the live handles, nor which ops are copies of one."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(item)
    while packer.unfilled:
        node = packer.unfilled.pop()
        slots = _members_of(node) if isinstance(node, type) else {slot: getattr(node, slot) for slot in node.__slots__}
        packer.dump((node, slots))
    packer.dump(None)
    return file.getvalue()


def unpack(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    item = unpickler.load()
    for node, slots in iter(unpickler.load, None):
        for slot, value in slots.items():
            setattr(node, slot, value)
    return item


def packed_definitions(text: str) -> list[bytes]:
    """Calls that define the user's ops again. What cannot be sent matters only if the text uses it."""
    packed = []
    for kind in current_context().definitions:
        if not (refusal := _refusal_to_send(kind)):
            packed.append(pack(partial(define, kind)))
        elif re.search(rf"\b{re.escape(_as_written(kind))}\b", text):
            raise refusal
    return packed
