"""IREE's barrier region: the threads of the nearest scf.forall write one buffer, and then each may read all of it."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.func import TERMINATOR
from tilefuse_nb.ir.kinds import OpKind, define, expect_block, invalid, types_of
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.formats import Format

BARRIER_REGION = "iree_gpu.barrier_region"


def _verify_region(op: Op) -> None:
    if not op.regions:
        raise invalid(op, "needs a region")
    expect_block(op, op.body, types_of(op.operands), types_of(op.results))


define(OpKind("iree_gpu.yield", "values*", TERMINATOR, results=0))
define(
    OpKind(
        BARRIER_REGION,
        "ins*",
        Format("<ins(%ins* : type:ins)> region attributes : results"),
        _verify_region,
        results=None,
        terminators=["iree_gpu.yield"],
    )
)
