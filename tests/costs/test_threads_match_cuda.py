"""A mapping means the same in the pictures, in the costs and in the CUDA kernel."""

import re

import numpy as np
import pytest
from picture_programs import BLOCKS, THREADS, matmul, one_op, scheduled
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.analysis.launch import kernel_around
from tilefuse_nb.analysis.loop_levels import compute_ops
from tilefuse_nb.analysis.open_sizes import by_name, settle
from tilefuse_nb.backends.cuda.simulator import Simulator
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.thread_assignment import turns_by_thread
from tilefuse_nb.costs.trace import Traces


def linear(level):
    return f"(mapping = [#gpu.{level}<linear_dim_1>, #gpu.{level}<linear_dim_0>])"


def threads_of_last_kernel(program):
    require("c++")
    return int(re.findall(r"__launch_bounds__\((\d+)", program.compile("cuda-sim").source)[-1])


@pytest.mark.parametrize(
    ("first", "second", "threads"),
    [
        (f"[4, 8] {THREADS}", f"[8, 2] {THREADS}", 8 * 8),  # the largest along each axis
        (f"[4, 8] {THREADS}", f"[5, 9] {linear('thread')}", 6 * 8),  # whole rows, until 45 fit
        (f"[3, 5] {linear('thread')}", f"[2, 4] {linear('thread')}", 15),
        (f"[2, 2] {linear('warp')}", f"[4, 8] {THREADS}", 4 * 32),
        (f"[2, 1] {linear('warpgroup')}", f"[1, 3] {linear('warp')}", 2 * 128),
    ],
)
def test_a_block_has_as_many_threads_in_the_picture_as_in_the_kernel(first, second, threads):
    script = f"""%block, %blocks = tile_using_forall %op tile_sizes [32, 32] {BLOCKS}
    %halves = split %block after 4 {{dimension = 2}}
    %first, %second = split_handle %halves
    tile_using_forall %first num_threads {first}
    tile_using_forall %second num_threads {second}"""
    program = scheduled(matmul(64, 64, 8), script)
    assert tfn.explore(program, "threads").facts["threads"] == threads_of_last_kernel(program) == threads
    assert tfn.cost(program).threads == 4 * threads


def test_a_loop_around_thread_loops_is_one_kernel_though_an_op_in_it_keeps_a_running_sum():
    program = scheduled(
        """!t = tensor<8x6xf32>
        func.func @f(%x: !t) -> !t {
          %empty = tensor.empty() : !t
          %soft = linalg.softmax dimension(1) ins(%x : !t) outs(%empty : !t) -> !t
          %r = linalg.negf ins(%soft : !t) outs(%empty : !t) -> !t
          return %r : !t
        }""",
        """%soft = match value "%soft" in %root
        %rows, %loop = tile_using_for %op tile_sizes [4]
        %soft_rows = fuse_into_containing_op %soft into %loop
        tile_using_forall %soft_rows num_threads [4] (mapping = [#gpu.thread<x>])
        tile_using_forall %rows num_threads [2] (mapping = [#gpu.thread<x>])""",
    )
    assert tfn.explore(program, "threads").facts["threads"] == threads_of_last_kernel(program) == 4
    x = np.random.default_rng(0).random((8, 6), np.float32)
    np.testing.assert_allclose(program.compile("cuda-sim")(x), -np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)


def nest(*levels):
    """Each level is tile sizes and a mapping."""
    handles = ["%op", *(f"%tile{n}" for n in range(len(levels)))]
    lines = (
        f"{new} = tile_using_forall {old} tile_sizes {level}" for old, new, level in zip(handles, handles[1:], levels)
    )
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("type", "shape", "script"),
    [
        ("7x9x", (7, 9), nest("[2, 2] (mapping = [#gpu.thread<x>, #gpu.thread<z>])")),
        ("20x30x", (20, 30), nest(f"[10, 30] {linear('warpgroup')}", f"[5, 16] {linear('warp')}", f"[2, 3] {THREADS}")),
        ("20x30x", (20, 30), nest(f"[8, 30] {linear('warpgroup')}", f"[1, 2] {linear('thread')}")),
        ("?x?x", (5, 7), nest(f"[1, 2] {THREADS}")),
        ("?x?x", (30, 41), nest(f"[1, 2] {THREADS}")),  # in rounds
        ("?x?x", (30, 11), nest(f"[3, 8] {linear('warp')}", f"[1, 1] {linear('lane')}")),
        ("?x?x", (5, 6), nest(f"[8, 8] {BLOCKS}", f"[1, 2] {THREADS}")),  # sized for a whole tile
    ],
)
def test_each_element_has_the_owner_that_the_kernel_gives_it(type, shape, script):
    """The kernel is edited to store the number of its thread."""
    program, sizes = scheduled(one_op("abs", type, type), script), {"%a": shape, "%c": shape} if "?" in type else None
    threads, kernel = threads_of_last_kernel(program), program.compile("cuda-sim")
    number = "float((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x)"
    kernel._device = Simulator(re.sub(r"fabsf\([^()]*\)", number, kernel.source))
    owners = kernel(*np.zeros((2, *shape), np.float32))

    (op,) = compute_ops(program._module)
    function = next(outer for outer in op.ancestors() if outer.name == "func.func")
    counts = AccessCounts(Traces(settle(function, by_name([function], sizes))[1])[op])
    turns, drawn = turns_by_thread(counts, kernel_around(counts.trace.loops)), np.full(shape, -1)
    for thread, round in zip(*np.nonzero(turns.runs)):
        known = counts.trace.at(
            [int(turns.iterations[n][thread, round]) if n in turns.iterations else 0 for n in counts.loops]
        )
        spans = [[int(counts.trace.evaluate(part, known)) for part in axis[:2]] for axis in counts.trace.axes]
        drawn[tuple(slice(start, start + max(size, 0)) for start, size in spans)] = thread
    np.testing.assert_array_equal(drawn, owners)

    idle = threads - len(np.unique(owners))
    facts, cost = tfn.explore(program, "threads", sizes=sizes).facts, tfn.cost(program, sizes=sizes)
    assert (facts["threads"], facts["idle"]) == (cost.threads, cost.idle_threads) == (threads, idle)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (nest(f"[8, 8] {THREADS}", f"[4, 4] {THREADS}"), "over threads cannot run inside a forall over threads"),
        (nest(f"[32, 32] {linear('warp')}", f"[8, 8] {linear('warpgroup')}"), "over warpgroups cannot run inside"),
        (nest(f"[32, 32] {linear('warp')}", f"[4, 4] {THREADS}"), "needs 64 lanes, and a warp has 32"),
        (nest(f"[32, 64] {linear('warpgroup')}", f"[16, 16] {linear('warp')}"), "8 warps, and a warpgroup has 4"),
        (nest(f"[16, 16] {linear('warpgroup')}"), "2,048 threads, and CUDA allows 1,024"),
        (nest("[16, 16] (mapping = [#gpu.warp<y>, #gpu.thread<x>])"), "cannot run a forall mapped to"),
    ],
)
def test_what_the_backend_refuses_is_not_drawn(script, message):
    program = scheduled(one_op("abs", "64x64x", "64x64x"), script)
    with pytest.raises(tfn.Error, match=message):
        program.compile("cuda-sim")
    assert message in repr(tfn.explore(program, "threads"))


@pytest.mark.parametrize(
    ("script", "says"),
    [
        ("", "the backend chose them: 256 threads for each block"),
        (nest(f"[8, 8] {BLOCKS}"), "the backend chose them: 64 threads for each block"),
        (nest(f"[32, 32] {linear('warpgroup')}"), "the backend chose them: 128 threads for each warpgroup"),
        (nest(f"[8, 8] {BLOCKS}", f"[1, 1] {THREADS}"), None),
    ],
)
def test_the_memory_view_says_when_the_backend_chose_the_threads(script, says):
    text = repr(tfn.explore(scheduled(one_op("abs", "64x64x", "64x64x"), script), "memory"))
    assert says in text if says else "chose" not in text
