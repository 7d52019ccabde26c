"""Which ops can be tiled, and by which implementation of the interface."""

from __future__ import annotations

from tilefuse_nb.ir.legacy import STRUCTURED_OPS
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.tiling.interface import TilingInterface
from tilefuse_nb.passes.tiling.pack_unpack import Pack, Unpack
from tilefuse_nb.passes.tiling.pad import Pad
from tilefuse_nb.passes.tiling.softmax import Softmax
from tilefuse_nb.passes.tiling.structured import Structured

IMPLEMENTATIONS: dict[str, type[TilingInterface]] = {
    **dict.fromkeys(STRUCTURED_OPS, Structured),
    "linalg.softmax": Softmax,
    "linalg.pack": Pack,
    "linalg.unpack": Unpack,
    "tensor.pad": Pad,
}


def is_tileable(op: Op) -> bool:
    return op.name in IMPLEMENTATIONS


def tileable(op: Op, rewriter: Rewriter) -> TilingInterface:
    if not is_tileable(op):
        raise Failure(f"{op} cannot be tiled", hint="The ops that can are linalg's and tensor.pad.")
    return IMPLEMENTATIONS[op.name](op, rewriter)
