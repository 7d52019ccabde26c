"""Threads that meet at a barrier region: each sees what all wrote, and races are judged between barriers."""

import numpy as np
import pytest
from interpreter_support import check, edited, function, numbers, run, spelt_out
from plain_interpreter import interpret

import tilefuse_nb as tfn
from tilefuse_nb.analysis import bounds
from tilefuse_nb.analysis.barriers_as_foralls import holds_barrier, without_barriers

ROTATED = function(
    "%x: <8xf32>",
    """%head = tensor.extract_slice %x[0] [2] [1] : <8xf32> to <2xf32>
    %tail = tensor.extract_slice %x[2] [6] [1] : <8xf32> to <6xf32>
    %r = tensor.concat dim(0) %tail, %head : (<6xf32>, <2xf32>) -> <8xf32>""",
    "%r : <8xf32>",
)
EXCHANGED = function(
    "%x: <8xf32>",
    """%buffer = bufferization.alloc_tensor() : <8xf32>
    %r = scf.forall (%t) in (4) shared_outs(%out = %x) -> <8xf32> {
      %at = arith.muli %t, %c2 : index
      %next = affine.apply @(t) -> ((2 * t + 2) mod 8)@(%t)
      %all = iree_gpu.barrier_region ins(%buffer : <8xf32>) {
      ^bb0(%shared: <8xf32>):
        %mine = tensor.extract_slice %x[%at] [2] [1] : <8xf32> to <2xf32>
        %put = tensor.insert_slice %mine into %shared[%at] [2] [1] : <2xf32> into <8xf32>
        iree_gpu.yield %put : <8xf32>
      } : <8xf32>
      %theirs = tensor.extract_slice %all[%next] [2] [1] : <8xf32> to <2xf32>
      scf.forall.in_parallel { tensor.parallel_insert_slice %theirs into %out[%at] [2] [1] : <2xf32> into <8xf32> }
    }""",
    "%r : <8xf32>",
)


def test_after_the_barrier_a_thread_reads_what_its_neighbour_wrote():
    x = numbers(8)
    np.testing.assert_array_equal(run(EXCHANGED, [x])[0], np.roll(x, -2))
    np.testing.assert_array_equal(interpret(tfn.parse(EXCHANGED), [x])[0], np.roll(x, -2))  # judges planted faults
    assert check(ROTATED, EXCHANGED) and check(EXCHANGED, ROTATED)
    assert "barrier_region" in tfn.parse(EXCHANGED).compile().source


REGION = EXCHANGED[EXCHANGED.index("%all =") : EXCHANGED.index("%theirs =")]
PUT = """%mine = tensor.extract_slice %x[%at] [2] [1] : <8xf32> to <2xf32>
    %put = tensor.insert_slice %mine into %buffer[%at] [2] [1] : <2xf32> into <8xf32>"""
ON_THE_WAY = f"""{PUT}
    %all = iree_gpu.barrier_region ins(%put : <8xf32>) {{
    ^bb0(%shared: <8xf32>): iree_gpu.yield %shared : <8xf32> }} : <8xf32>
    """
IN_ROUNDS = """%all = iree_gpu.barrier_region ins(%buffer : <8xf32>) { ^bb0(%shared: <8xf32>):
      %end = arith.addi %c4, %c4 : index
      %filled = scf.for %i = %t to %end step %c4 iter_args(%so_far = %shared) -> <8xf32> {
        %from = tensor.extract_slice %x[%i] [1] [1] : <8xf32> to <1xf32>
        %to = tensor.extract_slice %so_far[%i] [1] [1] : <8xf32> to <1xf32>
        %copy = linalg.copy ins(%from : <1xf32>) outs(%to : <1xf32>) -> <1xf32>
        %put = tensor.insert_slice %copy into %so_far[%i] [1] [1] : <1xf32> into <8xf32>
        scf.yield %put : <8xf32> }
      iree_gpu.yield %filled : <8xf32> } : <8xf32>
    """


@pytest.mark.parametrize(
    ("region", "buffer", "at"),
    [(ON_THE_WAY, "%buffer", "%at"), (IN_ROUNDS, "%so_far", "%i")],
    ids=["on the way", "in rounds"],
)
def test_other_ways_to_fill_the_buffer(region, buffer, at):
    text, x = edited(EXCHANGED, REGION, region), numbers(8)
    np.testing.assert_array_equal(run(text, [x])[0], np.roll(x, -2))
    halved = f"%half = affine.apply @(i) -> (i floordiv 2)@({at})\n%put ="
    piled_up = edited(text, "%put =", halved, f"into {buffer}[{at}]", f"into {buffer}[%half]")
    assert check(ROTATED, piled_up).findings[0].kind == "race"


def test_a_tensor_of_each_threads_own_is_no_shared_buffer():
    own = edited(
        spelt_out(ON_THE_WAY), PUT, "%v = tensor.extract %x[%t] : tensor<8xf32>\n%put = tensor.splat %v : tensor<8xf32>"
    )
    assert "not one buffer" in check(ROTATED, edited(EXCHANGED, REGION, own)).headline


def test_two_threads_write_one_element():
    (finding,) = check(ROTATED, edited(EXCHANGED, "%shared[%at]", "%shared[%t]")).findings
    (element,), threads = finding.element, {iteration["%t"] for iteration in finding.iterations}
    assert (finding.kind, finding.op, threads) == ("race", "tensor.insert_slice", {element - 1, element})
    assert "two threads in iree_gpu.barrier_region %all both write %shared" in str(finding)


def test_before_the_barrier_a_thread_may_not_read_its_neighbours_tile():
    (finding,) = check(ROTATED, edited(EXCHANGED, "slice %x[%at]", "slice %shared[%next]")).findings
    reader, writer = (iteration["%t"] for iteration in finding.iterations)
    assert finding.kind == "race" and writer == (reader + 1) % 4


def test_what_no_thread_wrote_is_undefined():
    (finding,) = check(ROTATED, edited(EXCHANGED, "in (4)", "in (3)")).findings
    assert (finding.kind, finding.element) == ("undefined", (4,))


def test_a_barrier_that_only_some_threads_reach():
    text = edited(
        EXCHANGED,
        *("%all = iree", "%low = arith.cmpi slt, %t, %c2 : index\n%all = scf.if %low -> <8xf32> {\n%some = iree"),
        *("} : <8xf32>", "} : <8xf32>\nscf.yield %some : <8xf32> } else { scf.yield %x : <8xf32> }"),
    )
    verdict = check(ROTATED, text)
    assert verdict.status == "cannot tell" and "Every thread must come to a barrier" in verdict.headline
    with pytest.raises(tfn.Error, match="differently for different threads") as raised:
        run(text, [numbers(8)])
    assert "barrier_region" in text.splitlines()[raised.value.line - 1]


@pytest.mark.parametrize(("n", "k"), [(16, 24), (13, 21)], ids=["even", "threads in groups"])
def test_a_matmul_through_shared_memory(n, k):
    left, right, square = f"<{n}x{k}xf32>", f"<{k}x{n}xf32>", f"<{n}x{n}xf32>"
    line = f"%c = linalg.matmul ins(%a, %b : {left}, {right}) outs(%d : {square}) -> {square}"
    before = tfn.parse(function(f"%a: {left}, %b: {right}, %d: {square}", line, f"%c : {square}"))
    after = before.transform("""%mm = match ops{["linalg.matmul"]} in %root
    %block = tile_using_forall %mm tile_sizes [8, 8] (mapping = [#gpu.block<y>, #gpu.block<x>])
    %padded = pad %block pad_to_multiple_of [8, 8, 8] {padding_dimensions = [0, 1, 2], copy_back_op = "none"}
    %step = tile_using_for %padded tile_sizes [0, 0, 8]
    %operands = get_operand %step[0, 1]
    %shared = promote_tensor to #gpu.address_space<workgroup> %operands
    %copies = get_defining_op %shared
    map_copy_to_threads %copies total_num_threads = 16 desired_bit_alignment = 32
    tile_using_forall %step num_threads [4, 4] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
    fuse_and_hoist %root {workgroup_size = 16}""")
    a, b, d = numbers((n, k)), numbers((k, n), seed=1), numbers((n, n), seed=2)
    assert str(after).count("barrier_region") == 2 and tfn.check(before, after)
    np.testing.assert_array_equal(after.run(a, b, d), a @ b + d)


ROUNDS = edited(EXCHANGED, REGION, IN_ROUNDS)
AS_A_WHOLE = edited(
    EXCHANGED,
    REGION,
    """%all = iree_gpu.barrier_region ins(%buffer : <8xf32>) { ^bb0(%shared: <8xf32>):
      %filled = scf.for %i = %t to %c1 step %c4 iter_args(%so_far = %shared) -> <8xf32> {
        %copy = linalg.copy ins(%x : <8xf32>) outs(%so_far : <8xf32>) -> <8xf32>
        scf.yield %copy : <8xf32> }
      iree_gpu.yield %filled : <8xf32> } : <8xf32>
    """,
)


def starting_at(first, *edits):
    return edited(
        ROUNDS,
        "%filled =",
        f"%first = affine.apply @(t) -> ({first})@(%t)\n%filled =",
        "= %t to",
        "= %first to",
        *edits,
    )


def with_index(expression, *edits):
    return edited(ROUNDS, "%from =", f"%j = affine.apply @(i) -> ({expression})@(%i)\n%from =", *edits)


RIGHT_REGIONS = {
    "in rounds": ROUNDS,
    "last thread first": starting_at("3 - t"),
    "in pairs": starting_at("2 * t", "step %c4", "step %c8")
    .replace("[%i] [1]", "[%i] [2]")
    .replace("<1xf32>", "<2xf32>"),
    "one thread writes all": AS_A_WHOLE,
    "one thread yields another tensor": edited(AS_A_WHOLE, "scf.yield %copy", "scf.yield %x"),
    "from its own output tile": edited(EXCHANGED, "slice %x[%at]", "slice %out[%at]"),
}
FAULTY_REGIONS = {
    "the first round is skipped": (starting_at("t + 1"), "undefined"),
    "all start at 0": (edited(ROUNDS, "= %t to", "= %c0 to"), "race"),
    "two start alike": (starting_at("t floordiv 2"), "do not take its values in turns"),
    "the step is too long": (edited(ROUNDS, "step %c4", "step %c5"), "do not take its values in turns"),
    "the last round is skipped": (edited(ROUNDS, "to %end", "to %c7"), "undefined"),
    "tiles overlap": (
        with_index("i floordiv 2", "into %so_far[%i]", "into %so_far[%j]"),
        "race",
    ),
    "all write one tile": (edited(ROUNDS, "into %so_far[%i]", "into %so_far[0]"), "race"),
    "two threads write all": (edited(AS_A_WHOLE, "to %c1", "to %c2"), "race"),
    "a thread overwrites its tile": (with_index("i mod 4", "into %so_far[%i]", "into %so_far[%j]"), "overwrites what"),
    "an earlier round is read": (with_index("i mod 4", "slice %x[%i]", "slice %so_far[%j]"), "may read what"),
    "the tile before is read": (with_index("i - 1", "slice %x[%i]", "slice %so_far[%j]"), "may read what"),
    "the buffer is not yielded": (
        edited(EXCHANGED, "iree_gpu.yield %put", "iree_gpu.yield %x"),
        "does not yield them",
    ),
    "another's output is read": (edited(EXCHANGED, "slice %x[%at]", "slice %out[%next]"), "it reads %out"),
}


@pytest.fixture(params=[None, True, False], ids=["honest", "proves all", "proves nothing"])
def any_prover(request, monkeypatch):
    if request.param is not None:
        monkeypatch.setattr(bounds._Prover, "nonnegative", lambda self, goal: request.param)


@pytest.mark.parametrize("name", RIGHT_REGIONS)
def test_a_right_region_is_right_whatever_the_prover_says(any_prover, name):
    x = numbers(8)
    np.testing.assert_array_equal(run(RIGHT_REGIONS[name], [x])[0], np.roll(x, -2))
    assert check(ROTATED, RIGHT_REGIONS[name])


@pytest.mark.parametrize("name", FAULTY_REGIONS)
def test_a_fault_in_a_region_never_passes_whatever_the_prover_says(any_prover, name):
    text, expected = FAULTY_REGIONS[name]
    verdict = check(ROTATED, text)
    if expected in ("race", "undefined"):
        assert verdict.findings[0].kind == expected
    else:
        assert verdict.status == "cannot tell" and expected in verdict.headline


def test_taking_regions_apart_asks_the_prover_nothing(monkeypatch):
    programs = [tfn.parse(text) for text in RIGHT_REGIONS.values()]
    monkeypatch.delattr(bounds, "_Prover")
    for program in programs:
        assert not holds_barrier(without_barriers(program._module))
