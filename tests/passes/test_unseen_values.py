"""No step runs an op that can fail on values that the program never gave it, or takes one value for another."""

import pytest
from schedule_support import apply, outline

import tilefuse_nb as tfn

SHARES = """
func.func @f(%a: tensor<2x2xi32>, %c: tensor<2xi32>, %n: tensor<2xi32>) -> tensor<2xi32> {
  %sum = linalg.reduce { arith.addi } ins(%a : tensor<2x2xi32>) outs(%c : tensor<2xi32>) dimensions = [1]
  %out = linalg.div ins(%n, %sum : tensor<2xi32>, tensor<2xi32>) outs(%c : tensor<2xi32>) -> tensor<2xi32>
  return %out : tensor<2xi32>
}"""


def test_a_consumer_does_not_divide_by_an_unfinished_sum():
    arguments = [[0, 2], [1, 3]], [0, 0], [8, 8]  # the first row's sum is 0 after one step
    in_the_sum = "%t, %l = tile_using_for $sum [0, 1]; fuse_consumer $out into %l"
    with pytest.raises(tfn.Error, match="could fail on its unfinished values"):
        apply(SHARES, in_the_sum)
    after_it = apply(SHARES, "%t, %i, %k = tile_using_for $sum [1, 1]; transform.test.fuse_consumer $out into (%i, %k)")
    assert outline(after_it) == "for { for { reduce } div }"
    assert after_it.run(*arguments).tolist() == [4, 2]


def test_a_division_stays_in_a_loop_that_may_not_run():
    payload = """
    func.func @f(%n: index) -> index {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %loop = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %c0) -> index {
        %row, %column = affine.delinearize_index %c1 into (4, %n) : index, index
        %next = arith.addi %sum, %column : index
        scf.yield %next : index
      }
      return %loop : index
    }"""
    program = apply(payload, "apply_licm to $loop")
    assert [program.run(n) for n in (0, 1, 3)] == [0, 0, 3]


def test_the_indices_of_two_nested_ops_are_not_common():
    generic = 'linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%c : !t)'
    payload = f"""
    !t = tensor<3xindex>
    func.func @f(%c: !t, %at: index) -> !t {{
      %out = {generic} {{ ^bb0(%o: index):
        %i = linalg.index 0 : index
        %iota = {generic} {{ ^bb0(%p: index):
          %j = linalg.index 0 : index
          linalg.yield %j : index
        }} -> !t
        %element = tensor.extract %iota[%at] : !t
        %sum = arith.addi %element, %i : index
        linalg.yield %sum : index
      }} -> !t
      return %out : !t
    }}"""
    assert apply(payload, "apply_cse to %root").run([0, 0, 0], 2).tolist() == [2, 3, 4]


def test_a_signed_loop_is_no_sibling_of_an_unsigned_one():
    loop = """%i = %low to %high step %one iter_args(%n = %one) -> (i8) : i8 {
        %m = arith.addi %n, %one : i8
        scf.yield %m : i8
      }"""
    payload = f"""
    func.func @f(%low: i8, %high: i8, %one: i8) -> (i8, i8) {{
      %first = scf.for {loop}
      %second = scf.for unsigned {loop}
      return %first, %second : i8, i8
    }}"""
    assert tfn.parse(payload).run(-2, 2, 1) == (5, 1)
    with pytest.raises(tfn.Error, match="may not run equally often"):
        apply(payload, "fuse_sibling $first into $second")
