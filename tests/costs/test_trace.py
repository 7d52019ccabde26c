"""The trace's numbers, against values worked out on paper or by plain loops."""

import itertools

import numpy as np

from tilefuse_nb import ir
from tilefuse_nb.analysis.loop_levels import compute_ops
from tilefuse_nb.analysis.open_sizes import DEFAULT_INDEX, DEFAULT_SIZE
from tilefuse_nb.costs.trace import Traces


def traced(text, name, **sizes):
    module = ir.read_module(ir.source(text, "<test>"))
    (op,) = (op for op in compute_ops(module) if op.name == name)
    return Traces(sizes)[op]


def slices(trace, *iterations):
    boxes = trace.tiles(iterations).slices
    return {f"{access.role} {access.tensor}": box.tolist() for access, box in zip(trace.accesses, boxes)}


# Blocks of 4 rows, and in each 3 threads of 2 rows. The last block has 2 rows, and no third thread has any.
RAGGED = """
func.func @f(%a: tensor<10x7xf32>, %v: tensor<7xf32>, %init: tensor<10xf32>) -> tensor<10xf32> {
  %y = scf.forall (%b) = (0) to (10) step (4) shared_outs(%all = %init) -> tensor<10xf32> {
    %rows = affine.min affine_map<(b) -> (4, 10 - b)>(%b)
    %a1 = tensor.extract_slice %a[%b, 0] [%rows, 7] [1, 1] : tensor<10x7xf32> to tensor<?x7xf32>
    %y1 = tensor.extract_slice %all[%b] [%rows] [1] : tensor<10xf32> to tensor<?xf32>
    %block = scf.forall (%t) in (3) shared_outs(%part = %y1) -> tensor<?xf32> {
      %at = affine.apply affine_map<(t) -> (t * 2)>(%t)
      %left = affine.min affine_map<(at, rows) -> (2, rows - at)>(%at, %rows)
      %n = affine.max affine_map<(left) -> (0, left)>(%left)
      %a2 = tensor.extract_slice %a1[%at, 0] [%n, 7] [1, 1] : tensor<?x7xf32> to tensor<?x7xf32>
      %y2 = tensor.extract_slice %part[%at] [%n] [1] : tensor<?xf32> to tensor<?xf32>
      %r = linalg.matvec ins(%a2, %v : tensor<?x7xf32>, tensor<7xf32>) outs(%y2 : tensor<?xf32>) -> tensor<?xf32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %r into %part[%at] [%n] [1] : tensor<?xf32> into tensor<?xf32>
      }
    }
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %block into %all[%b] [%rows] [1] : tensor<?xf32> into tensor<10xf32>
    }
  }
  return %y : tensor<10xf32>
}
"""


def test_slices_of_slices_are_absolute():
    assert slices(traced(RAGGED, "linalg.matvec"), 1, 1) == {
        "reads %a": [[6, 8], [0, 7]],
        "reads %v": [[0, 7]],
        "updates %y": [[6, 8]],
    }


def test_every_tile_agrees_with_plain_loops():
    tiles = traced(RAGGED, "linalg.matvec").tiles(np.ix_(range(3), range(3)))
    for block, thread in itertools.product(range(3), range(3)):
        rows = list(range(10))[4 * block :][:4][2 * thread :][:2]
        assert list(range(*tiles.box[block, thread, 0])) == rows
        assert tiles.empty[block, thread] == (not rows)


def test_an_outer_tile_bounds_the_inner_ones_that_are_not_empty():
    assert traced(RAGGED, "linalg.matvec").tiles([np.arange(3)]).box[:, 0].tolist() == [[0, 4], [4, 8], [8, 10]]


def in_a_loop(body, arguments="%a: tensor<64xf32>", upper="%c8"):
    return f"""
    func.func @f({arguments}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c8 = arith.constant 8 : index
      scf.for %i = %c0 to {upper} step %c1 {{
        {body}
      }}
      return
    }}"""


def exp_of_slice(offset, size="4", source="tensor<64xf32>"):
    tile = f"tensor<{size if size.isdigit() else '?'}xf32>"
    return f"""
      %s = tensor.extract_slice %a[{offset}] [{size}] [1] : {source} to {tile}
      %e = linalg.exp ins(%s : {tile}) outs(%s : {tile}) -> {tile}"""


def test_strided_and_rank_reducing_slices():
    body = """
      %plane = tensor.extract_slice %a[%i, 1, 0] [1, 10, 30] [1, 2, 1] : tensor<8x20x30xf32> to tensor<10x30xf32>
      %column = tensor.extract_slice %plane[2, %i] [3, 1] [3, 1] : tensor<10x30xf32> to tensor<3xf32>
      %e = linalg.exp ins(%column : tensor<3xf32>) outs(%column : tensor<3xf32>) -> tensor<3xf32>"""
    trace = traced(in_a_loop(body, "%a: tensor<8x20x30xf32>"), "linalg.exp")
    assert slices(trace, 5)["reads %a"] == [[5, 6], [5, 18], [5, 6]]  # rows 5, 11 and 17
    assert trace.accesses[0].axes[1].stride == 6


def test_a_temporary_is_placed_by_the_op_that_reads_it():
    body = """
      %at = affine.apply affine_map<(i) -> (i * 4)>(%i)
      %one = arith.constant 1.0 : f32
      %buffer = tensor.empty() : tensor<6xf32>
      %halo = linalg.fill ins(%one : f32) outs(%buffer : tensor<6xf32>) -> tensor<6xf32>
      %tile = tensor.extract_slice %out[%at] [4] [1] : tensor<32xf32> to tensor<4xf32>
      %r = linalg.conv_1d ins(%halo, %w : tensor<6xf32>, tensor<3xf32>) outs(%tile : tensor<4xf32>) -> tensor<4xf32>"""
    trace = traced(in_a_loop(body, "%w: tensor<3xf32>, %out: tensor<32xf32>"), "linalg.fill")
    assert slices(trace, 2) == {"writes %halo": [[8, 14]]}
    assert trace.axes[0].tiled_extent == 34


def test_a_long_loop_is_not_enumerated():
    source = f"tensor<{10**12}xf32>"
    text = in_a_loop(exp_of_slice("%i", "1", source), f"%a: {source}, %n: index", "%n")
    trace = traced(text, "linalg.exp", **{"%n": 10**12})
    assert trace.trips([]) == 10**12
    assert trace.tiles([]).box.tolist() == [[0, 10**12]]
    assert trace.tiles([10**11]).box.tolist() == [[10**11, 10**11 + 1]]


def test_open_sizes_have_defaults_and_can_be_set():
    text = in_a_loop(exp_of_slice("%i", "%t", "tensor<?xf32>"), "%a: tensor<?xf32>, %t: index")
    assert traced(text, "linalg.exp").sizes == {"%t": DEFAULT_INDEX, "dim(%a, 0)": DEFAULT_SIZE}
    assert traced(text, "linalg.exp", **{"%t": 3}).tiles([2]).box.tolist() == [[2, 5]]


def test_sizes_that_must_agree_follow_each_other():
    text = """
    func.func @f(%x: tensor<?xf32>, %w: tensor<3xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %r = linalg.conv_1d ins(%x, %w : tensor<?xf32>, tensor<3xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
      return %r : tensor<?xf32>
    }"""
    trace = traced(text, "linalg.conv_1d", **{"dim(%y, 0)": 20})
    assert trace.sizes == {"dim(%y, 0)": 20}
    assert slices(trace)["reads %x"] == [[0, 22]]


def test_a_guard_empties_the_iterations_that_skip_the_op():
    body = f"""
      %parity = arith.remui %i, %c2 : index
      %even = arith.cmpi eq, %parity, %c0 : index
      scf.if %even {{ {exp_of_slice("%i")} }}"""
    assert traced(in_a_loop(body), "linalg.exp").tiles([np.arange(4)]).empty.tolist() == [False, True, False, True]


def test_an_offset_read_from_a_tensor_is_left_for_the_user_to_give():
    body = "%at = tensor.extract %offsets[%i] : tensor<8xindex>" + exp_of_slice("%at")
    trace = traced(in_a_loop(body, "%a: tensor<64xf32>, %offsets: tensor<8xindex>"), "linalg.exp")
    assert (trace.from_data, trace.sizes) == (["%at"], {"%at": 0})


def test_a_pack_runs_over_its_outer_dimensions():
    body = """
      %at = affine.apply affine_map<(i) -> (i * 8)>(%i)
      %s = tensor.extract_slice %a[%at] [8] [1] : tensor<64xf32> to tensor<8xf32>
      %d = tensor.extract_slice %b[%i, 0] [1, 8] [1, 1] : tensor<8x8xf32> to tensor<1x8xf32>
      %p = linalg.pack %s inner_dims_pos = [0] inner_tiles = [8] into %d : tensor<8xf32> -> tensor<1x8xf32>"""
    trace = traced(in_a_loop(body, "%a: tensor<64xf32>, %b: tensor<8x8xf32>"), "linalg.pack")
    assert trace.tiles([3]).box.tolist() == [[3, 4]]
    assert slices(trace, 3) == {"reads %a": [[24, 32]], "writes %p": [[3, 4], [0, 8]]}
