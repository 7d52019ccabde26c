"""Bufferization leaves loops that carry a buffer round and never change which one it is. Here they no longer carry it.

A loop with no `iter_args` may run as lanes, and its buffers need no following.
"""

from __future__ import annotations

from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.nodes import Op, Value


def _unchanged(loop: ForOp) -> list[Value]:
    return [own for own, end in zip(loop.iter_args, loop.body.yielded) if own is end and own.type.is_memref]


def applies_to(op: Op) -> bool:
    return isinstance(op, ForOp) and bool(_unchanged(op))


def rewrite(root: Op) -> None:
    for loop in [op for op in root.walk_inside_out() if isinstance(op, ForOp)]:
        for argument in _unchanged(loop):
            number, inits, yielded = loop.iter_args.index(argument), list(loop.inits), loop.body.yielded
            buffer = inits.pop(number)
            loop.inits = inits
            loop.body.terminator.set("yielded", yielded[:number] + yielded[number + 1 :])
            loop.body.arguments.remove(argument)
            argument.replace_with(buffer)
            loop.results.pop(number).replace_with(buffer)
