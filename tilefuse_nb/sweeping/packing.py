"""Programs and a user's definitions as bytes, for a worker process."""

from __future__ import annotations

import io
import pickle
import re
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from tilefuse_nb.errors import Error
from tilefuse_nb.extending.definitions import DEFINITIONS
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.index import Expr
from tilefuse_nb.ir.nodes import Block, Op, Value


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Ops link to their neighbours, and pickle would recurse along the links. So each node is filled in later."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.unfilled: list[Op | Block | Value] = []

    def reducer_override(self, item: object) -> Any:
        if isinstance(item, Op | Block | Value):
            self.unfilled.append(item)
            return object.__new__, (type(item),)
        if isinstance(item, type) and issubclass(item, Op) and OPS.get(item.name) is item:  # a row has no global name
            return _op_named, (item.name,)
        if isinstance(item, Expr):  # it remembers its hash, which differs between processes
            return Expr, (item.terms, item.constant)
        return super().reducer_override(item)


def _op_named(name: str) -> type[Op]:
    return OPS[name]


def pack(item: object) -> bytes:
    """A program's text would not do: it has neither the live handles, nor which ops are copies of one."""
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(item)
    while packer.unfilled:
        node = packer.unfilled.pop()
        packer.dump((node, {slot: getattr(node, slot) for slot in node.__slots__}))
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
    """Ops come first, since rewrites name them. What cannot be sent matters only if the text uses it."""
    packed = []
    for name in sorted(DEFINITIONS, key=lambda name: "." not in name):
        try:
            packed.append(pack(DEFINITIONS[name]))
        except (TypeError, pickle.PicklingError) as error:
            if re.search(rf"\b{re.escape(name)}\b", text):
                hint = "Its function, and the global variables that it uses, must be ones that pickle takes."
                raise Error(f"`{name}` cannot be sent to a worker process: {error}", hint=hint) from None
    return packed
