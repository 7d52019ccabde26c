"""The checker catches every planted fault that does damage."""

from interpreter_support import function, numbers
from planted_faults import FAULTS, LOWERED_FAULTS, plant, plant_lowered

import tilefuse_nb as tfn

LAYERS = function(
    "%a: <3x4xf32>, %b: <4x4xf32>",
    """%zero = arith.constant 0.0 : f32
    %p = tensor.pad %a low[0, 0] high[1, 0] {
    ^bb0(%i: index, %j: index):
      tensor.yield %zero : f32
    } : <3x4xf32> to <4x4xf32>
    %e = tensor.empty() : <4x4xf32>
    %f = linalg.fill ins(%zero : f32) outs(%e : <4x4xf32>) -> <4x4xf32>
    %m = linalg.matmul ins(%p, %b : <4x4xf32>, <4x4xf32>) outs(%f : <4x4xf32>) -> <4x4xf32>
    %u = linalg.matmul ins(%m, %p : <4x4xf32>, <4x4xf32>) outs(%b : <4x4xf32>) -> <4x4xf32>
    %r = linalg.sub ins(%u, %b : <4x4xf32>, <4x4xf32>) outs(%e : <4x4xf32>) -> <4x4xf32>""",
    "%r : <4x4xf32>",
)


def test_every_fault_that_does_damage_is_caught():
    caught = set()
    for seed in range(10):
        for name, harm, said, program in plant(seed):
            assert said != "same" or harm == "harmless", f"seed {seed}: missed {name} in\n{program}"
            caught |= {name} if harm != "harmless" and said != "cannot tell" else set()
    assert caught == {fault.__name__ for fault in FAULTS}


def test_so_is_every_fault_in_what_mlir_has_vectorized_or_bufferized():
    before, caught = tfn.parse(LAYERS), set()
    after = before.transform('%last = match value "%r" in %root\ntile_using_for %last tile_sizes [2]')
    inputs = [numbers((3, 4)), numbers((4, 4), seed=1)]
    for seed, name, harm, said, program in plant_lowered([(seed, before, after, inputs) for seed in range(4)]):
        assert (said == "same") == (harm == "harmless") and said != "cannot tell", f"seed {seed}: {name} in\n{program}"
        caught |= {name} if harm != "harmless" else set()
    assert caught == {fault.__name__ for fault in LOWERED_FAULTS}
