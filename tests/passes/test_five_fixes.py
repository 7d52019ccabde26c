"""The five upstream fixes that the project began from, each for its whole kind."""

import itertools
import re

import numpy as np
import pytest
from mlir_runner import run_with_mlir
from sample_payloads import ADD, NEGATE, SHAPES, Function, between, diamond, layer, matmul, two_results
from schedule_support import apply, expand, outline, right, verdict

every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
HOIST = "; fuse_and_hoist %root"


def random_arrays(*shapes):
    generator = np.random.default_rng(0)
    return [generator.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


# 1. fuse-and-hoist


@every_shape
def test_hoist_fuses_both_ends_and_lifts_the_forall_out_of_the_for(shape):
    script = "%t, %k = tile_using_for $mm [0, 0, 4]; tile_using_forall %t tile_sizes [4, 4]"
    assert outline(apply(layer(*shape), script)) == "fill for { forall { matmul } } generic"
    nest = outline(right(layer(*shape), script + HOIST))
    assert nest == "forall { fill for { matmul } generic }"


@pytest.mark.parametrize("sizes", ["[4, 2]", "[3, 8]", "[5, 3]", "[1, 1]"])
def test_hoist_ends_on_an_unpack_whatever_its_tiles(sizes):
    program = right(between("unpack"), f"tile_using_forall $out tile_sizes {sizes}" + HOIST)
    assert outline(program) == "forall { negf unpack abs }"
    assert str(program.transform("fuse_and_hoist %root")) == str(program)


def test_hoist_fuses_an_unaligned_unpack_once_for_each_forall():
    script = "%t, %l = tile_using_forall $out tile_sizes [5, 3]; tile_using_forall %t tile_sizes [2, 2]"
    program = right(between("unpack"), script + HOIST)
    assert outline(program) == "forall { forall { negf unpack abs } }"
    arrays = random_arrays((3, 4, 4, 2), (3, 4, 4, 2), (12, 8), (12, 8))
    expected = np.abs(arrays[0]).transpose(0, 2, 1, 3).reshape(12, 8)
    np.testing.assert_array_equal(run_with_mlir(str(program), arrays)[0], expected)


def test_hoist_merges_warps_with_their_lanes():
    script = (
        "%t, %l = tile_using_forall $mm tile_sizes [4] (mapping = [#gpu.warp<linear_dim_0>]);"
        "tile_using_forall %t tile_sizes [0, 2] (mapping = [#gpu.lane<linear_dim_0>])"
    )
    program = right(matmul(), script + HOIST)
    assert outline(program) == "forall { matmul }"
    assert "in (3, 4)" in str(program) and "#gpu.thread<linear_dim_1>, #gpu.thread<linear_dim_0>" in str(program)


def test_hoist_moves_a_pad_in():
    assert (
        outline(right(between("pad"), "tile_using_forall $out tile_sizes [5, 4]" + HOIST)) == "forall { negf pad abs }"
    )


@pytest.mark.parametrize("sizes, moves", [("[4]", True), ("[4, 4]", False)])
def test_hoist_moves_a_collapse_in_where_tiles_stay_contiguous(sizes, moves):
    function = Function(a="12x8", c="12x8").named("first", "negf", "a", "c")
    function.op("flat", "96", "tensor.collapse_shape %first [[0, 1]] : @a into @flat")
    text = str(right(function.returning("flat"), f"tile_using_forall $first tile_sizes {sizes}" + HOIST))
    assert ("collapse_shape" not in text.partition("in_parallel")[2]) == moves


def test_a_tile_through_a_collapse_divides_by_no_size_of_0():
    text = """func.func @main(%a: tensor<4x?xf32>, %c: tensor<?xf32>) -> tensor<?xf32> {
      %first = linalg.negf ins(%a : tensor<4x?xf32>) outs(%a : tensor<4x?xf32>) -> tensor<4x?xf32>
      %flat = tensor.collapse_shape %first [[0, 1]] : tensor<4x?xf32> into tensor<?xf32>
      %zero = arith.constant 0 : index
      %end = tensor.dim %flat, %zero : tensor<?xf32>
      %r = scf.forall (%i) in (2) shared_outs(%o = %c) -> tensor<?xf32> {
        %tile = tensor.extract_slice %flat[%end] [0] [1] : tensor<?xf32> to tensor<0xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %tile into %o[0] [0] [1] : tensor<0xf32> into tensor<?xf32> }
      }
      return %r : tensor<?xf32> }"""
    program = right(text, HOIST[2:])
    assert "floordiv" in str(program) and program.run(np.ones((4, 0)), np.ones(2)).tolist() == [1, 1]


# 2. Consumer fusion through nests

NESTS = [nest for depth in (1, 2, 3) for nest in itertools.product(("forall", "for"), repeat=depth)]


def nest_script(nest):
    sizes = ("[6]", "[0, 4]", "[2]")
    lines = (
        f"%t, %l{n} = tile_using_{loop} {'%t' if n else '$mm'} tile_sizes {sizes[n]};" for n, loop in enumerate(nest)
    )
    return "".join(lines)


@every_shape
@pytest.mark.parametrize("nest", NESTS, ids=" ".join)
def test_a_consumer_finds_its_way_through_any_nest(nest, shape):
    program = right(layer(*shape), nest_script(nest) + "fuse_consumer $out into %l0")
    assert outline(program) == f"fill {' { '.join(nest)} {{ matmul generic{' }' * len(nest)}"


@pytest.mark.parametrize("nest", [("forall", "for"), ("forall", "forall")], ids=" ".join)
def test_mlir_runs_the_nests_that_it_cannot_fuse(nest):
    payload = layer(13, 7, 10, returning="out mm")
    program = apply(payload, nest_script(nest) + "transform.test.fuse_consumer $out into (%l0, %l1)")
    assert outline(program) == f"fill forall {{ {nest[1]} {{ matmul generic }} }}"
    a, b, bias, *_ = arrays = random_arrays((13, 10), (10, 7), 7, (13, 7), (13, 7))
    np.testing.assert_array_equal(run_with_mlir(str(program), arrays), [a @ b + bias, a @ b])


@pytest.mark.parametrize("loop", ["for", "forall"])
def test_a_chain_of_consumers_whose_dynamic_outputs_are_all_arguments(loop):
    function = Function(a="?x?", b="?x?", c="?x?", d="?x?").named("first", "abs", "a", "b")
    payload = function.named("second", "negf", "first", "c").named("out", "square", "second", "d").returning("out")
    program = apply(payload, f"%t, %l = tile_using_{loop} $first tile_sizes [5]")
    for consumer in ("second", "out"):
        program = program.transform(expand(f"%t, %l = fuse_consumer ${consumer} into %l"))
    assert outline(program) == f"{loop} {{ abs negf square }}"
    assert verdict(payload, program)


def test_a_fill_goes_in_where_only_the_inputs_are_static():
    payload = Function(a="8x8", c="?x?").named("fill", "fill", "zero", "c").named("mm", "matmul", "a a", "fill")
    script = "%t, %l = tile_using_forall $mm tile_sizes [4]; fuse_into_containing_op $fill into %l"
    assert outline(right(payload.returning("mm"), script)) == "forall { fill matmul }"


def test_a_consumer_goes_only_into_the_loops_that_are_named():
    program = right(layer(), nest_script(("forall", "forall")) + "transform.test.fuse_consumer $out into (%l0)")
    assert outline(program) == "fill forall { forall { matmul } generic }"


def test_a_consumers_other_operand_may_be_made_after_the_loop():
    program = right(diamond(), "%t, %l = tile_using_forall $left tile_sizes [5]; fuse_consumer $out into %l")
    assert outline(program) == "negf square forall { abs add }"


def test_the_spelling_of_llvm_19_finds_the_loops_around_the_insert():
    script = (
        '%t, %l:2 = tile_using_for $mm [4, 4]; %i = match ops{["tensor.insert_slice"]} in %root;'
        "%old, %new = transform.test.fuse_consumer %i; tile_using_forall %new tile_sizes [2]"
    )
    assert outline(right(layer(), script)) == "fill for { for { matmul forall { generic } } }"


# 3. Offsets


def into_a_slice():
    function = Function(a="12x8", c="20x16")
    function.op("part", "12x8", "tensor.extract_slice %c[3, 5] [12, 8] [1, 1] : @c to @part")
    function.op("view", "10x6", "tensor.extract_slice %part[1, 2] [10, 6] [1, 1] : @part to @view")
    function.op("in", "10x6", "tensor.extract_slice %a[2, 1] [10, 6] [1, 1] : @a to @in")
    return function.generic("out", "in", "view", "i, j -> i, j | i, j", ADD.replace("x1", "o0")).returning("out")


@pytest.mark.parametrize(
    "script",
    [
        "tile_using_for $out [4, 4]",
        "tile_using_forall $out num_threads [3, 4] (mapping = [#gpu.thread<y>, #gpu.thread<x>])",
        "%t, %l = tile_using_forall $out tile_sizes [4, 4]; tile_using_forall %t num_threads [3, 2]",
        "%p = param.constant 3; tile_using_forall $out num_threads [%p, 2]",
        "%parts = split $out after 3 {dimension = 0}; %more = split %parts after 2 {dimension = 1};"
        "tile_using_forall %more tile_sizes [2, 3]",
    ],
)
@pytest.mark.parametrize("fold", ["", "; apply_patterns to %root { tensor.merge_consecutive_insert_extract_slice }"])
def test_tiles_land_right_in_a_destination_that_is_a_slice(script, fold):
    a, c = arrays = random_arrays((12, 8), (20, 16))
    np.testing.assert_array_equal(right(into_a_slice(), script + fold).run(*arrays), a[2:, 1:7] + c[4:14, 7:13])


@pytest.mark.parametrize("keyword", ["num_threads", "tile_sizes"])
def test_a_size_may_be_computed_by_the_program(keyword):
    function = Function(a="?x8", c="?x8", sizes="?")
    function.lines += ["%c0 = arith.constant 0 : index", "%n = tensor.dim %sizes, %c0 : tensor<?xf32>"]
    payload = function.generic("out", "a", "c", "i, j -> i, j | i, j", NEGATE).returning("out")
    program = apply(payload, f"tile_using_forall $out {keyword} [$n]")
    assert outline(program) == "forall { generic }" and "%n" in str(program).partition("%n =")[2]
    for size in (1, 4, 7, 20):
        a, *_ = arrays = random_arrays((13, 8), (13, 8), size)
        np.testing.assert_array_equal(program.run(*arrays), -a)


def test_two_tile_sizes_fill_a_loop_with_no_short_tile():
    script = (
        "%low, %high, %point = multitile_sizes $mm {dimension = 0, target_size = 3};"
        "%x, %y = split %mm after %point {dimension = 0}; tile_using_for %x [%low]; tile_using_for %y [%high]"
    )
    text = str(right(matmul(13), script))
    assert re.findall(r"linalg.matmul.*-> tensor<(\w+)x8", text) == ["2", "3"] and "affine.min" not in text


# 4. fuse_into_containing_op


@pytest.mark.parametrize(
    "order",
    [*itertools.permutations(["$top", "$left", "$right"]), ("$top", "$left", "$top", "$right", "$left")],
    ids=" ".join,
)
def test_producers_fuse_in_any_order_and_share_a_tile(order):
    script = f"%t, %l = tile_using_forall $out tile_sizes [5, 4]; %p = merge_handles {', '.join(order)};"
    program = right(diamond(), script + "%fused, %same = fuse_into_containing_op %p into %l")
    assert outline(program) in ("forall { negf abs square add }", "forall { negf square abs add }")
    assert len(program.steps[-1].handles["%fused"]) == 3


def test_a_producer_that_cannot_be_tiled_is_copied_whole():
    function = Function(c="12x8").op("ones", "12x8", "tensor.splat %one : @c").named("out", "negf", "ones", "c")
    script = "%t, %l = tile_using_forall $out tile_sizes [4]; fuse_into_containing_op $ones into %l"
    before, _, inside = str(right(function.returning("out"), script)).partition("scf.forall")
    assert "tensor.splat" not in before and "tensor.splat %one : tensor<12x8xf32>" in inside


# 5. Several results


@every_shape
@pytest.mark.parametrize(
    "script, nest",
    [
        ("tile_using_for $out [5, 3] interchange = [1, 0]", "for { for { generic } } abs"),
        ("tile_using_forall $out num_threads [5]", "forall { generic } abs"),
        ("split $out after 3 {dimension = 1}", "generic generic abs"),
        (
            "%t, %l = tile_using_forall $last tile_sizes [0, 5]; fuse_into_containing_op $out into %l",
            "generic forall { generic abs }",  # as in MLIR, it stays for the result that the loop does not read
        ),
        ("%t, %l = tile_using_forall $out tile_sizes [5]; fuse_consumer $last into %l", "forall { generic abs }"),
        ("tile_using_forall $out tile_sizes [5]" + HOIST, "forall { generic abs }"),
    ],
)
def test_results_of_different_ranks_and_maps(script, nest, shape):
    assert outline(right(two_results(*shape), script)) == nest


@pytest.mark.parametrize("shape, before", [("even", ""), ("ragged", ""), ("dynamic", "generic ")])
def test_the_loop_yields_every_result_that_it_is_known_to_cover(shape, before):
    program = right(two_results(*SHAPES[shape]), "fuse_and_yield $last [0, 5]")
    assert outline(program) == before + "for { generic abs }"


def test_a_consumer_may_have_several_results():
    function = Function(a="13x8", b="13x8", t="8x13", s="13").named("first", "abs", "a", "b")
    function.generic(
        "out sums", "first", "t s", "i, j -> i, j | j, i | i", NEGATE + " %y1 = arith.addf %x0, %o1 : f32", "j"
    )
    script = "%t, %l = tile_using_forall $first tile_sizes [5]; fuse_consumer $out into %l"
    a, *_, s = arrays = random_arrays((13, 8), (13, 8), (8, 13), 13)
    sums, transposed = right(function.returning("sums out"), script).run(*arrays)
    np.testing.assert_array_equal(sums, s + np.abs(a).sum(axis=1))
    np.testing.assert_array_equal(transposed, -np.abs(a).T)
