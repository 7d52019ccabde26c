"""Tiling on memrefs, and ops that must not move across a write."""

import numpy as np
import pytest
from schedule_support import apply, expand, outline, right

import tilefuse_nb as tfn

MATMUL = """func.func @main(%a: memref<?x5xf32>, %b: memref<5x6xf32>, %c: memref<?x6xf32>) {
  linalg.matmul ins(%a, %b : memref<?x5xf32>, memref<5x6xf32>) outs(%c : memref<?x6xf32>)
  return
}"""
FIND = "%op = match interface{LinalgOp} in %root\n"


def update(read, written="[0, 0]"):
    """Adds a 4x4 window of a buffer to another."""
    types = [f"memref<4x4xi32, strided<[8, 1], offset: {8 * int(at[1]) + int(at[4])}>>" for at in (read, written)]
    return f"""func.func @main(%m: memref<8x8xi32>) {{
      %x = memref.subview %m{read} [4, 4] [1, 1] : memref<8x8xi32> to {types[0]}
      %y = memref.subview %m{written} [4, 4] [1, 1] : memref<8x8xi32> to {types[1]}
      linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}} ins(%x : {types[0]}) outs(%y : {types[1]}) {{
      ^bb0(%in: i32, %out: i32):
        %sum = arith.addi %in, %out : i32
        linalg.yield %sum : i32
      }}
      return
    }}"""


@pytest.mark.parametrize(
    ("step", "nest"),
    [
        ("tile_using_for %op tile_sizes [3, 4, 2] interchange = [2, 0, 1]", "for { for { for { matmul } } }"),
        ("tile_using_forall %op num_threads [4, 4]", "forall { matmul }"),
        ("split %op after 2 {dimension = 2}", "matmul matmul"),
        ("scalarize %op", "for { matmul }"),
    ],
)
def test_tiles_of_a_matmul_are_subviews(step, nest):
    program = apply(MATMUL, FIND + step)
    a, b, c = (np.random.default_rng(0).integers(-9, 9, size).astype("f4") for size in ((7, 5), (5, 6), (7, 6)))
    assert outline(program) == nest
    assert "tensor" not in str(program)
    assert np.array_equal(tfn.parse(str(program)).run(a, b, c.copy()), c + a @ b)


def test_threads_may_not_share_a_reduction():
    with pytest.raises(tfn.Error, match="threads would race"):
        apply(MATMUL, FIND + "tile_using_forall %op tile_sizes [0, 0, 2]")


@pytest.mark.parametrize("read", ["[4, 0]", "[0, 4]", "[0, 0]"])
def test_views_that_are_apart_or_the_same_may_run_in_any_order(read):
    right(update(read), FIND + "tile_using_forall %op tile_sizes [2, 3]")


@pytest.mark.parametrize(
    "step",
    [
        "tile_using_for %op tile_sizes [0, 2]",
        "tile_using_forall %op tile_sizes [2]",
        "split %op after 1 {dimension = 1}",
        "interchange %op iterator_interchange = [1, 0]",
    ],
)
def test_views_that_overlap_keep_their_order(step):
    with pytest.raises(tfn.Error, match="%y may overlap %x"):
        apply(update("[0, 1]", "[1, 0]"), FIND + step)


def test_a_caller_may_pass_one_buffer_twice():
    text = """func.func private @flip(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
      linalg.transpose ins(%a : memref<4x4xf32>) outs(%b : memref<4x4xf32>) permutation = [1, 0]
      return
    }
    func.func @main(%a: memref<4x4xf32>, %b: memref<4x4xf32>) {
      call @flip(%a, OTHER) : (memref<4x4xf32>, memref<4x4xf32>) -> ()
      return
    }"""
    script = FIND + "tile_using_for %op tile_sizes [2, 2]"
    right(text.replace("OTHER", "%b"), script)
    with pytest.raises(tfn.Error, match="may overlap"):
        apply(text.replace("OTHER", "%a"), script)


def test_a_load_is_not_fused_past_a_store():
    text = """func.func @main(%m: memref<f32>, %t: tensor<8xf32>, %v: f32) -> tensor<8xf32> {
      %old = memref.load %m[] : memref<f32>
      memref.store %v, %m[] : memref<f32>
      %r = linalg.fill ins(%old : f32) outs(%t : tensor<8xf32>) -> tensor<8xf32>
      return %r : tensor<8xf32>
    }"""
    script = "%tile, %loop = tile_using_for $r tile_sizes [2]; fuse_into_containing_op $old into %loop"
    with pytest.raises(tfn.Error, match=r"reads %m, which .* may write"):
        tfn.parse(text).transform(expand(script))
    arguments = np.array(1, "f4"), np.zeros(8, "f4"), 2.0
    assert (tfn.parse(text).run(*arguments)[0][0], apply(text, script, force=True).run(*arguments)[0][0]) == (1, 2)
