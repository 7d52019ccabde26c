"""Operand tiles copied into shared memory, and accumulators kept across the K loop, as script steps."""

import re

import numpy as np
import pytest
from sample_payloads import Function, layer, matmul
from schedule_support import apply, expand, outline, right

import tilefuse_nb as tfn

THREADS = "(mapping = [#gpu.thread<y>, #gpu.thread<x>])"
BLOCKS = "%block, %blocks = tile_using_forall $mm tile_sizes [8, 8] (mapping = [#gpu.block<y>, #gpu.block<x>]);"
PADDED = '%block = pad %block pad_to_multiple_of [8, 8, 4] {padding_dimensions = [0, 1, 2], copy_back_op = "none"};'
STAGED = (
    "%step, %k = tile_using_for %block [0, 0, 4]; %operands = get_operand %step[0, 1];"
    "%shared = promote_tensor to #gpu.address_space<workgroup> %operands; %copies = get_defining_op %shared;"
    "map_copy_to_threads %copies total_num_threads = 4 desired_bit_alignment = 128;"
    f"tile_using_forall %step num_threads [2, 2] {THREADS};"
)


def hoist(threads):
    return f"fuse_and_hoist %root {{workgroup_size = {threads}}}"


def two_thread_loops(producers):
    function = Function(a="12x8", b="12x8", c="8x12").named("first", "abs", "a", "b")
    payload = function.generic("out", "first", "c", "i, j -> j, i | i, j", "%y0 = arith.negf %x0 : f32")
    script = f"tile_using_forall $first num_threads {producers} {THREADS};"
    return payload.returning("out"), script + f"tile_using_forall $out num_threads [2, 3] {THREADS};"


def test_a_block_stages_its_operands_and_each_thread_keeps_its_accumulator():
    payload = matmul(16, 16, 12)
    copies = "alloc_tensor forall { copy } " * 2
    assert outline(right(payload, BLOCKS + STAGED)) == "forall { for { " + copies + "forall { matmul } } }"
    program = right(payload, BLOCKS + STAGED + hoist(4))
    assert outline(program) == "forall { alloc_tensor alloc_tensor forall { for { copy copy matmul } } }"
    assert str(program).count("iree_gpu.barrier_region") == 2
    assert re.search(r"scf\.for %k .* -> \(tensor<4x4xf32>\)", str(program))
    a, b, c = (np.random.default_rng(0).integers(-4, 5, s).astype(np.float32) for s in [(16, 12), (12, 16), (16, 16)])
    np.testing.assert_array_equal(program.run(a, b, c), a @ b + c)


def test_ragged_blocks_are_padded_as_they_are_copied():
    program = right(matmul(13, 10, 7), BLOCKS + PADDED + STAGED + hoist(4))
    assert outline(program) == "forall { alloc_tensor alloc_tensor forall { pad for { pad copy pad copy matmul } } }"


@pytest.mark.parametrize("producers, loops", [([2, 3], 0), ([6, 2], 1), ([4, 2], 1), ([1, 1], 1), ([5, 5], 1)])
def test_any_number_of_producers_is_shared_among_the_threads(producers, loops):
    payload, script = two_thread_loops(producers)
    text = str(right(payload, script + hoist(6)))
    assert (text.count("scf.forall ("), text.count("barrier_region"), text.count("scf.for ")) == (1, 1, loops)


@pytest.mark.parametrize("step", [hoist(12), "fuse_and_hoist %root"])
def test_no_barrier_goes_into_a_loop_that_is_not_the_whole_workgroup(step):
    payload, script = two_thread_loops([2, 3])
    assert outline(right(payload, script + step)) == "forall { abs } forall { generic }"


def test_the_workgroup_size_may_come_from_translation_info():
    payload, script = two_thread_loops([2, 3])
    info = "attributes {translation_info = #iree_codegen.translation_info<pipeline = None workgroup_size = [3, 2, 1]>}"
    assert "barrier_region" in str(apply(payload.replace(" {\n", f" {info} {{\n", 1), script + "fuse_and_hoist %root"))


def test_the_loop_that_threads_share_cannot_be_peeled():
    payload, script = two_thread_loops([4, 2])
    with pytest.raises(tfn.Error, match="shares the tiles of a barrier region"):
        apply(payload, script + hoist(6) + '; %l = match ops{["scf.for"]} in %root; peel %l')


def test_a_panel_is_packed_once_for_all_the_rows_that_read_it():
    script = (
        "%panel, %n = tile_using_for $mm [0, 4]; %b = get_operand %panel[1]; promote_tensor %b;"
        "%t, %rows, %k = tile_using_for %panel [4, 0, 1]; hoist_loop_invariant_subsets %k"
    )
    program = right(matmul(), script)
    assert outline(program) == "for { alloc_tensor materialize_in_destination for { for { matmul } } }"
    assert re.search(r"scf\.for %k .* -> \(tensor<4x4xf32>\)", str(program))


@pytest.mark.parametrize("op, copies", [("$fill[1]", 0), ("$mm[2]", 1)])
def test_only_a_tensor_whose_elements_are_read_is_copied(op, copies):
    program = right(layer(), f"%v = get_operand {op}; promote_tensor %v")
    assert (str(program).count("alloc_tensor"), str(program).count("materialize")) == (1, copies)


def test_threads_within_a_warp_stay_in_two_loops_and_a_note_says_why():
    payload, _ = two_thread_loops([])
    program = right(
        payload,
        "%tile, %warps = tile_using_forall $out num_threads [2] (mapping = [#gpu.warp<x>]);"
        "%first_tile, %same = fuse_into_containing_op $first into %warps;"
        f"tile_using_forall %first_tile num_threads [3, 2] {THREADS};"
        f"tile_using_forall %tile num_threads [2, 3] {THREADS};" + hoist(6),
    )
    assert outline(program) == "forall { forall { abs } forall { generic } }"
    assert ["a barrier waits for a whole block" in note.message for note in program.notes] == [True]


@pytest.mark.parametrize(
    ("second", "why"),
    [
        ("tile_using_forall $last num_threads [2] (mapping = [#gpu.warp<x>]);", "a block of 32 threads or more"),
        (
            f"tile_using_forall $third num_threads [2, 2] {THREADS};"
            f"tile_using_forall $last num_threads [4, 1] {THREADS}; {hoist(4)};",
            "another number of threads",
        ),
    ],
    ids=["warps", "another barrier"],
)
def test_no_barrier_goes_into_a_block_that_needs_another_size(second, why):
    payload = """!t = tensor<8x8xf32>
    func.func @main(%x: !t, %steps: index) -> (!t, !t) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %p, %q = scf.for %step = %c0 to %steps step %c1 iter_args(%a = %x, %b = %x) -> (!t, !t) {
        %first = linalg.abs ins(%a : !t) outs(%a : !t) -> !t
        %out = linalg.transpose ins(%first : !t) outs(%a : !t) permutation = [1, 0]
        %third = linalg.negf ins(%b : !t) outs(%b : !t) -> !t
        %last = linalg.transpose ins(%third : !t) outs(%b : !t) permutation = [1, 0]
        scf.yield %out, %last : !t, !t
      }
      return %p, %q : !t, !t
    }"""
    before = apply(payload, second)
    after = before.transform(expand(two_thread_loops([3, 2])[1] + hoist(6)))
    assert str(after).count("barrier_region") == str(before).count("barrier_region")
    assert why in after.notes[-1].message


def test_one_thread_waits_for_nobody_so_its_work_may_leave_its_loop():
    payload, _ = two_thread_loops([])
    program = right(
        payload,
        "%tile, %blocks = tile_using_forall $out num_threads [2] (mapping = [#gpu.block<x>]);"
        "%first_tile, %same = fuse_into_containing_op $first into %blocks;"
        f"tile_using_forall %first_tile num_threads [1, 1] {THREADS};"
        f"%last, %threads = tile_using_forall %tile num_threads [1, 1] {THREADS};"
        + hoist(1)
        + "; apply_licm to %threads",
    )
    assert str(program).count("scf.forall (") == 2 and "barrier_region" not in str(program)
