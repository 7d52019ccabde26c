"""One class and one line of the table make an op tileable, and fusable as a producer and as a consumer."""

import pytest
from sample_payloads import NEGATE, Function
from schedule_support import right

from tilefuse_nb.ir.dialects.scalar import MathOp
from tilefuse_nb.passes.tiling import IMPLEMENTATIONS
from tilefuse_nb.passes.tiling.interface import TilingInterface, TilingResult

PAYLOAD = (
    Function(a="10x6", y="10x6")
    .generic("first", "a", "y", "i, j -> i, j | i, j", NEGATE)
    .op("mid", "10x6", "math.tanh %first : @first")
    .generic("out", "mid", "y", "i, j -> i, j | i, j", NEGATE)
    .returning("out")
)


class Unary(TilingInterface):
    def tiled_implementation(self, box, outputs, inputs):
        source = inputs.get(0) or self.rewriter.extract(self.op.inputs[0], box)
        tiled = self.clone_onto(self.op, [source])
        tiled.inputs = [source]
        return TilingResult(tiled, tiled.results)

    def iteration_tile_from_operands(self, slices):
        return slices[0]


@pytest.fixture(autouse=True)
def math_has_tiles(monkeypatch):
    monkeypatch.setitem(IMPLEMENTATIONS, MathOp, Unary)


@pytest.mark.parametrize(
    "script",
    [
        "tile_using_for $mid tile_sizes [5, 3]",
        "fuse $out tile_sizes [5, 3]",
        "%t, %l = tile_using_forall $out tile_sizes [5, 3]; fuse_into_containing_op $mid into %l",
        "%t, %l = tile_using_forall $first tile_sizes [5, 3]; fuse_consumer $mid into %l",
        "tile_using_forall $first tile_sizes [5, 3]; fuse_and_hoist %root",
    ],
)
def test_every_driver_takes_the_new_op(script):
    (line,) = (line for line in str(right(PAYLOAD, script)).splitlines() if "math.tanh" in line)
    assert line.endswith("tensor<5x3xf32>")
