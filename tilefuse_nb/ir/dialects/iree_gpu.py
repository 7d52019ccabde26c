"""IREE's barrier region: the threads of the nearest scf.forall write one buffer, and then each may read all of it."""

from __future__ import annotations

from tilefuse_nb.ir.fields import Operands
from tilefuse_nb.ir.interfaces import ReturnLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.formats import TERMINATOR, Format
from tilefuse_nb.ir.verifier import expect_block, invalid, types_of


class BarrierYieldOp(ReturnLike):
    name = "iree_gpu.yield"
    format = TERMINATOR


class BarrierRegionOp(Op):
    name = "iree_gpu.barrier_region"
    format = Format("<ins(%ins* : type:ins)> region attributes : results")
    result_count = None
    terminators = (BarrierYieldOp,)
    ins: Operands

    def verify(self) -> None:
        if not self.regions:
            raise invalid(self, "needs a region")
        expect_block(self, self.body, types_of(self.ins), types_of(self.results))
