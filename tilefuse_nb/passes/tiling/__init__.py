"""Which ops can be tiled. To add one, implement interface.py in a module of its own, and give it a line here."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.packing import PackOp, RelayoutOp, UnPackOp
from tilefuse_nb.ir.dialects.tensor import ConcatOp, PadOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.concat import Concat
from tilefuse_nb.passes.tiling.interface import TilingInterface
from tilefuse_nb.passes.tiling.pack_unpack import Pack, Unpack
from tilefuse_nb.passes.tiling.pad import Pad
from tilefuse_nb.passes.tiling.softmax import Softmax
from tilefuse_nb.passes.tiling.structured import Structured

IMPLEMENTATIONS: dict[type[Op], type[TilingInterface]] = {
    LinalgOp: Structured,
    SoftmaxOp: Softmax,
    PackOp: Pack,
    UnPackOp: Unpack,
    PadOp: Pad,
    ConcatOp: Concat,
}


def _implementation_for(op: Op) -> type[TilingInterface] | None:
    return next((IMPLEMENTATIONS[kind] for kind in type(op).__mro__ if kind in IMPLEMENTATIONS), None)


def is_tileable(op: Op) -> bool:
    return _implementation_for(op) is not None


def tileable(op: Op, rewriter: Rewriter) -> TilingInterface:
    if not (implementation := _implementation_for(op)):
        raise Failure(f"{op} cannot be tiled", hint=f"The ops that can are linalg's{other_tileable_ops()}.")
    return implementation(op, rewriter)


def other_tileable_ops() -> str:
    """How a list that begins with linalg's ops goes on."""
    *names, last = (kind.name for kind in IMPLEMENTATIONS if not issubclass(kind, LinalgOp | SoftmaxOp | RelayoutOp))
    return "".join(f", {name}" for name in names) + f" and {last}"
