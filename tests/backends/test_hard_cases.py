"""Programs and arguments that no schedule makes, on which compiled code could be wrong, crash or hang."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_updates import disagreement
from support import require

import tilefuse_nb as tfn

X = np.arange(1, 5, dtype=np.float32)
HUGE = 2**63 - 1
WITH_INDICES = """!t = tensor<?xf32>
func.func @f(%x: !t, %at: index, %n: index, %stride: index, %pad: index, %rows: index, %end: index, %parts: index)
    -> (!t, !t, f32, !t) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %y = arith.addf %x, %x : !t
  %part = tensor.extract_slice %y[%at][%n][%stride] : !t to !t
  %padded = tensor.pad %x low[%pad] high[%pad] { ^bb0(%i: index): tensor.yield %zero : f32 } : !t to !t
  %matrix = tensor.expand_shape %x [[0, 1]] output_shape [%rows, 4] : !t into tensor<?x4xf32>
  %sum = scf.for %i = %c0 to %end step %c4 iter_args(%total = %zero) -> f32 {
    %corner = tensor.extract %matrix[%c0, %c0] : tensor<?x4xf32>
    %more = arith.addf %total, %corner : f32
    scf.yield %more : f32
  }
  %doubled = linalg.add ins(%part, %part : !t, !t) outs(%part : !t) -> !t
  %is_split = arith.cmpi sgt, %parts, %c0 : index
  %first = scf.if %is_split -> !t {
    %size = affine.apply affine_map<()[parts] -> (4 floordiv parts)>()[%parts]
    %start = tensor.extract_slice %x[0][%size][1] : !t to !t
    scf.yield %start : !t
  } else {
    scf.yield %x : !t
  }
  return %doubled, %padded, %sum, %first : !t, !t, f32, !t
}"""


def test_extreme_indices(backend):
    kernel = tfn.parse(WITH_INDICES).compile(backend)

    def call(**changes):
        usual = {"at": 3, "n": 2, "stride": -2, "pad": 1, "rows": 1, "end": 9, "parts": 2}
        return [np.asarray(result).tolist() for result in kernel(X, *(usual | changes).values())]

    assert call() == [[16, 8], [0, 1, 2, 3, 4, 0], 3, [1, 2]]
    assert call(stride=0, n=5)[0] == [16] * 5
    assert call(parts=0)[3] == [1, 2, 3, 4]
    for changes, line in [
        ({"at": HUGE - 2**40, "n": 2**41, "stride": 1}, 8),
        ({"at": 0, "n": 5, "stride": 2**62}, 8),
        ({"pad": HUGE}, 9),
        ({"rows": 2**62 + 1}, 10),
        ({"end": HUGE}, 11),
    ]:
        with pytest.raises(tfn.Error) as caught:
            call(**changes)
        assert caught.value.line == line


def test_part_of_a_warp_takes_no_turn_and_a_barrier_region_runs_outside_any_kernel(backend):
    text = """!t = tensor<?xf32> !u = tensor<300xf32>
    func.func @f(%x: !t, %y: !u) -> (!t, !u) {
      %room = bufferization.alloc_tensor() {memory_space = #gpu.address_space<workgroup>} : !u
      %twice = iree_gpu.barrier_region ins(%room : !u) {
      ^bb0(%shared: !u):
        %sum = linalg.add ins(%y, %y : !u, !u) outs(%shared : !u) -> !u
        iree_gpu.yield %sum : !u
      } : !u
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : !t
      %p, %q = scf.forall (%block) in (1) shared_outs(%left = %x, %right = %y) -> (!t, !u) {
        %by_warps = linalg.add ins(%x, %left : !t, !t) outs(%left : !t) -> !t
        %by_threads = linalg.copy ins(%twice : !u) outs(%right : !u) -> !u
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %by_warps into %left[0][%n][1] : !t into !t
          tensor.parallel_insert_slice %by_threads into %right[0][300][1] : !u into !u
        }
      } {mapping = [#gpu.block<x>]}
      return %p, %q : !t, !u
    }"""
    script = """%warps = match value "%by_warps" in %root
    tile_using_forall %warps tile_sizes [1] (mapping = [#gpu.warp<x>])
    %threads = match value "%by_threads" in %root
    tile_using_forall %threads tile_sizes [1] (mapping = [#gpu.thread<x>])"""
    x, y = np.arange(20, dtype=np.float32), np.arange(300, dtype=np.float32)
    p, q = tfn.parse(text).transform(script).compile(backend)(x, y)
    assert_array_equal(p, 2 * x)
    assert_array_equal(q, 2 * y)


def test_the_first_fault_is_reported_and_temporaries_take_what_they_need(backend):
    text = """!t = tensor<?x?xf32>
    func.func @f(%x: tensor<4xf32>, %n: index, %rounds: index) -> tensor<4xf32> {
      %first = tensor.generate { ^bb0(%i: index):
        %at = arith.addi %i, %n : index
        %element = tensor.extract %x[%at] : tensor<4xf32>
        tensor.yield %element : f32 } : tensor<4xf32>
      %second = tensor.generate { ^bb0(%i: index):
        %at = arith.addi %i, %n : index
        %element = tensor.extract %first[%at] : tensor<4xf32>
        %c0 = arith.constant 0 : index
        %size = affine.min affine_map<()[n] -> (n, 100000)>()[%rounds]
        %room = tensor.splat %element[%size, %size] : !t
        %corner = tensor.extract %room[%c0, %c0] : !t
        tensor.yield %corner : f32 } : tensor<4xf32>
      return %second : tensor<4xf32>
    }"""
    kernel = tfn.parse(text).compile(backend, memory=1000)
    assert_array_equal(kernel(X, 0, 2), X)
    with pytest.raises(tfn.Error, match="limit of 1,000 bytes"):
        kernel(X, 0, 20)
    with pytest.raises(tfn.Error, match="reaches outside") as caught:
        kernel(X, 1, 2)
    assert caught.value.line == 5


def test_an_interrupt_ends_a_cpu_kernel_at_its_next_allocation():
    require("c++")
    text = """func.func @f(%x: f32, %n: index) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %sum = scf.for %i = %c0 to %n step %c1 iter_args(%total = %x) -> f32 {
        %more = arith.addf %total, %x : f32
        scf.yield %more : f32
      }
      %is_positive = arith.cmpf ogt, %sum, %x : f32
      cf.assert %is_positive, "keeps the loop before the allocation"
      %all = tensor.splat %sum : tensor<4xf32>
      return %all : tensor<4xf32>
    }"""
    kernel, before = tfn.parse(text).compile("cpu"), signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        kernel(1, 3 * 10**8)
    signal.signal(signal.SIGVTALRM, before)
    assert_array_equal(kernel(1, 2), [3] * 4)


@pytest.mark.parametrize("seed", range(3))
def test_tensors_that_are_still_needed_are_not_overwritten(backend, seed):
    assert disagreement(seed, backend) is None
