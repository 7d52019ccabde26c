"""Compiled programs on memrefs."""

import numpy as np
import pytest
from backend_support import whole
from overlapping_views import RandomBuffers

import tilefuse_nb as tfn


def test_views_that_overlap_at_will(backend):
    program = RandomBuffers(0, 8)
    assert np.array_equal(tfn.parse(program.text).compile(backend)(*program.arguments), program.expected)


VIEWS = """
memref.global "private" constant @table : memref<4xf32> = dense<[1.0, 2.0, 3.0, 4.0]>
memref.global "private" @total : memref<4xf32> = dense<10.0>
!row = memref<4xf32>
!strided = memref<4xf32, strided<[?], offset: ?>>
func.func @main(%m: memref<?x8xf32>, %gaps: memref<2x4xf32, strided<[16, 2], offset: 3>>, %n: index)
    -> (!row, !row, memref<2x2xf32>, !row, tensor<4xf32>, memref<?x8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %table = memref.get_global @table : !row
  %total = memref.get_global @total : !row
  %again = memref.get_global @total : !row
  %before = bufferization.to_tensor %again : !row to tensor<4xf32>
  linalg.add ins(%table, %total : !row, !row) outs(%total : !row)

  %base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %gaps
    : memref<2x4xf32, strided<[16, 2], offset: 3>> -> memref<f32>, index, index, index, index, index
  %start = arith.addi %offset, %strides#0 : index
  %second = memref.reinterpret_cast %base to offset: [%start], sizes: [4], strides: [%strides#1] : memref<f32> to !strided
  %bytes = memref.alloca() : memref<32xi8>
  %seen = memref.view %bytes[%c16][] : memref<32xi8> to !row
  %shape = memref.view %bytes[%c0][] : memref<32xi8> to memref<2xi32>
  memref.copy %second, %seen : !strided to !row
  %two = arith.constant 2 : i32
  linalg.fill ins(%two : i32) outs(%shape : memref<2xi32>)
  %own = bufferization.clone %seen : !row to !row
  %square = memref.reshape %own(%shape) : (!row, memref<2xi32>) -> memref<2x2xf32>

  %doubled = scf.for %i = %c0 to %n step %c1 iter_args(%old = %table) -> !row {
    %new = memref.alloc() : !row
    linalg.add ins(%old, %old : !row, !row) outs(%new : !row)
    scf.yield %new : !row
  }
  %is_many = arith.cmpi sgt, %n, %c1 : index
  %either = scf.if %is_many -> !row {
    %new = bufferization.clone %doubled : !row to !row
    scf.yield %new : !row
  } else {
    scf.yield %total : !row
  }
  linalg.add ins(%either, %table : !row, !row) outs(%either : !row)
  %count, %grown = scf.while (%k = %c0, %t = %before) : (index, tensor<4xf32>) -> (index, tensor<4xf32>) {
    %more = arith.cmpi slt, %k, %n : index
    scf.condition(%more) %k, %t : index, tensor<4xf32>
  } do {
  ^bb0(%k: index, %t: tensor<4xf32>):
    %next = arith.addi %k, %c1 : index
    %sum = arith.addf %t, %before : tensor<4xf32>
    scf.yield %next, %sum : index, tensor<4xf32>
  }

  %rows = memref.dim %m, %c0 : memref<?x8xf32>
  %cube = memref.expand_shape %m [[0], [1, 2]] output_shape [%rows, 2, 4] : memref<?x8xf32> into memref<?x2x4xf32>
  %flat = memref.collapse_shape %cube [[0, 1], [2]] : memref<?x2x4xf32> into memref<?x4xf32>
  linalg.softmax dimension(1) ins(%flat : memref<?x4xf32>) outs(%flat : memref<?x4xf32>)
  %x = memref.load %m[%n, %c0] : memref<?x8xf32>
  memref.store %x, %flat[%c0, %c0] : memref<?x4xf32>
  return %again, %doubled, %square, %either, %grown, %m : !row, !row, memref<2x2xf32>, !row, tensor<4xf32>, memref<?x8xf32>
}"""  # noqa: E501


def test_every_view_and_every_way_to_hand_a_buffer_on(backend):
    kernel, m, gaps, table = tfn.parse(VIEWS).compile(backend), whole(3, 8), whole(2, 4), np.arange(1, 5)
    powers = np.exp(m.reshape(6, 4))
    for n in (0, 2):
        total, doubled, square, either, grown, shares = kernel(m, gaps, n)
        assert np.array_equal(total, 10 + table * (1 if n else 2))
        assert np.array_equal(doubled, table * 2**n)
        assert np.array_equal(square, gaps[1].reshape(2, 2))
        assert np.array_equal(either, doubled + table if n else total)
        assert np.array_equal(grown, [10 * (n + 1)] * 4)
        expected = (powers / powers.sum(1, keepdims=True)).reshape(3, 8)
        expected[0, 0] = expected[n, 0]
        assert np.allclose(shares, expected) and np.array_equal(m, whole(3, 8))
    with pytest.raises(tfn.Error, match=r"memref\.load %x reaches outside its memref"):
        kernel(m, gaps, 3)


def test_only_an_argument_that_is_written_is_copied():
    text = """!m = memref<?x?xf32>
    func.func @main(%a: !m, %b: !m, %c: !m) {
      linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m)
      return
    }"""
    kernel, a, b, c = tfn.parse(text).compile("cpu"), whole(5, 7), whole(7, 19), whole(5, 19)
    assert np.array_equal(kernel(a, b, c), a @ b + c)
    assert kernel.source.count("= allocate<") == 1 and "floatx" in kernel.source


def test_a_while_loop_whose_tensor_grows_is_refused():
    text = """func.func @main(%t: tensor<8xf32>) -> tensor<?xf32> {
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %n, %r = scf.while (%k = %c1) : (index) -> (index, tensor<?xf32>) {
        %part = tensor.extract_slice %t[0] [%k] [1] : tensor<8xf32> to tensor<?xf32>
        %more = arith.cmpi slt, %k, %c5 : index
        scf.condition(%more) %k, %part : index, tensor<?xf32>
      } do {
      ^bb0(%k: index, %unused: tensor<?xf32>):
        %next = arith.addi %k, %c1 : index
        scf.yield %next : index
      }
      return %r : tensor<?xf32>
    }"""
    with pytest.raises(tfn.Error, match="is not known before it runs"):
        tfn.parse(text).compile("cpu")


def test_bytes_as_two_types_at_once(backend):
    text = """func.func @main(%bytes: memref<?xi8>, %x: f64, %at: index) -> (i32, f32) {
      %c4 = arith.constant 4 : index
      %double = memref.view %bytes[%at][] : memref<?xi8> to memref<f64>
      %words = memref.view %bytes[%c4][] : memref<?xi8> to memref<3xi32>
      %float = memref.view %bytes[%c4][] : memref<?xi8> to memref<f32>
      %two = arith.constant 2 : index
      memref.store %x, %double[] : memref<f64>
      %high = memref.load %words[%two] : memref<3xi32>
      %y = memref.load %float[] : memref<f32>
      return %high, %y : i32, f32
    }"""
    kernel, before = tfn.parse(text).compile(backend), np.array([1.5, -0.3, 0, 0], np.float32)
    high, y, after = kernel(before.view(np.int8), -0.1, 8)
    assert after.tobytes() == before[:2].tobytes() + np.float64(-0.1).tobytes()
    assert (high, y) == (after.view(np.int32)[3], before[1])
    with pytest.raises(tfn.Error, match=r"memref\.view %double reaches outside its buffer"):
        kernel(before.view(np.int8), -0.1, 16)


KERNEL = """
!shared = memref<8x8xf32, #gpu.address_space<workgroup>>
func.func @main(%m: memref<8x8xf32>) {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  gpu.launch blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1)
             threads(%i, %j, %tz) in (%sx = %c8, %sy = %c8, %sz = %c1) {
    %tile = memref.alloc() : !shared
    %x = memref.load %m[%j, %i] : memref<8x8xf32>
    memref.store %x, %tile[%j, %i] : !shared
    gpu.barrier
    %y = memref.load %tile[%i, %j] : !shared
    %sum = arith.subf %x, %y : f32
    memref.store %sum, %m[%j, %i] : memref<8x8xf32>
    gpu.terminator
  }
  return
}"""


def test_a_distributed_kernel(backend):
    m = whole(8, 8)
    assert np.array_equal(tfn.parse(KERNEL).compile(backend)(m), m - m.T)
