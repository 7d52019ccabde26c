"""What the CUDA kernels look like: their threads, barriers, memory and addresses."""

import re
import sys

import cupy_stand_in
import numpy as np
import pytest
from backend_support import ON_A_GPU, require_gpu, require_nvrtc, shipped
from support import require
from test_backends import BLOCKS, MATMUL, THREADS, THROUGH_SHARED_MEMORY, whole

import tilefuse_nb as tfn
from tilefuse_nb.backends.cuda.accesses import accesses
from tilefuse_nb.backends.cuda.simulator import Simulator


@pytest.fixture(autouse=True)
def a_compiler_for_the_simulator(request):
    if not request.node.get_closest_marker("gpu"):
        require("c++")


def matmul(size, script):
    return tfn.parse(MATMUL.replace("?", str(size)).replace("T", "f32")).transform(script)


def in_blocks(size, tile, rest):
    first = f'%mm = match value "%d" in %root\n%block = tile_using_forall %mm tile_sizes [{tile}, {tile}] {BLOCKS}\n'
    return matmul(size, first + rest)


@pytest.mark.parametrize("last_step", ["", "fuse_and_hoist %root {workgroup_size = 16}"])
def test_every_barrier_is_needed(last_step):
    mapped = "%shared = promote_tensor %operands\n%copies = get_defining_op %shared\n"
    mapped += "map_copy_to_threads %copies total_num_threads = 16 desired_bit_alignment = 32"
    program = matmul(32, THROUGH_SHARED_MEMORY.replace("promote_tensor %operands", mapped) + last_step)
    assert ("barrier_region" in str(program)) == bool(last_step)
    kernel, (a, b, c) = program.compile("cuda-sim"), whole(3, 32, 32)
    np.testing.assert_array_equal(kernel(a, b, c), a @ b + c)
    barriers = list(re.finditer(r"__syncthreads\(\);", kernel.source))
    assert len(barriers) == 2  # after the copies, and before the next ones
    for barrier in barriers:
        kernel._device = Simulator(kernel.source[: barrier.start()] + kernel.source[barrier.end() :])
        assert not np.array_equal(kernel(a, b, c), a @ b + c)


def test_threads_that_keep_to_their_own_elements_need_no_barrier_and_no_shared_memory():
    source = shipped("gpu_chain").compile("cuda-sim").source
    assert "__syncthreads" not in source and "__shared__" not in source
    assert "// line 28: tile_using_forall %block tile_sizes [4]" in source


def test_a_kernel_knows_its_resources():
    require_nvrtc()
    (used,) = shipped("gpu_matmul").compile("cuda-sim").resources.values()
    assert (used.spill_bytes, used.stack_bytes, used.shared_bytes) == (0, 0, 4 * (64 * 16 + 16 * 128))


def test_warps_and_lanes(backend):
    script = """%warp = tile_using_forall %block num_threads [2, 2] (mapping = [#gpu.warp<y>, #gpu.warp<x>])
    %step = tile_using_for %warp tile_sizes [0, 0, 8]
    %operand = get_operand %step[1]
    promote_tensor %operand
    tile_using_forall %step num_threads [4, 7] (mapping = [#gpu.lane<linear_dim_1>, #gpu.lane<linear_dim_0>])"""
    kernel, (a, b, c) = in_blocks(40, 24, script).compile(backend), whole(3, 40, 40)
    np.testing.assert_array_equal(kernel(a, b, c), a @ b + c)
    assert backend == "cpu" or ("__syncwarp" in kernel.source and "__syncthreads" not in kernel.source)


def linear(level):
    return f"(mapping = [#gpu.{level}<linear_dim_1>, #gpu.{level}<linear_dim_0>])"


IN_WARPGROUPS = f"""%group = tile_using_forall %block num_threads [2, 1] {linear("warpgroup")}
    %step = tile_using_for %group tile_sizes [0, 0, 8]
    %operand = get_operand %step[1]
    promote_tensor %operand
    %warp = tile_using_forall %step num_threads [2, 2] {linear("warp")}
    tile_using_forall %warp num_threads [4, 7] {linear("lane")}"""


def test_warpgroups_of_warps_of_lanes(backend):
    kernel, (a, b, c) = in_blocks(35, 24, IN_WARPGROUPS).compile(backend), whole(3, 35, 35)
    np.testing.assert_array_equal(kernel(a, b, c), a @ b + c)
    assert backend == "cpu" or ("__launch_bounds__(256)" in kernel.source and "__syncthreads" not in kernel.source)


def test_each_barrier_of_a_warpgroup_is_needed():
    kernel, (a, b, c) = in_blocks(24, 24, IN_WARPGROUPS).compile("cuda-sim"), whole(3, 24, 24)
    barriers = list(re.finditer(r"__barrier_sync_count\(.*, 128\);", kernel.source))
    assert len(barriers) == 2
    for barrier in barriers:
        kernel._device = Simulator(kernel.source[: barrier.start()] + kernel.source[barrier.end() :])
        assert not np.array_equal(kernel(a, b, c), a @ b + c)


def test_a_failed_check_leaves_no_warpgroup_waiting(backend):
    program = tfn.parse("""!rows = tensor<2x128xf32>
    func.func @f(%x: tensor<9xf32>, %at: tensor<2x128xindex>) -> !rows {
      %empty = tensor.empty() : !rows
      %picked = linalg.map ins(%at : tensor<2x128xindex>) outs(%empty : !rows) (%i: index, %old: f32) {
        %element = tensor.extract %x[%i] : tensor<9xf32>
        linalg.yield %element : f32
      }
      %r = linalg.negf ins(%picked : !rows) outs(%empty : !rows) -> !rows
      return %r : !rows
    }""").transform("""%r = match value "%r" in %root
    %picked = match value "%picked" in %root
    %row, %groups = tile_using_forall %r tile_sizes [1] (mapping = [#gpu.warpgroup<x>])
    fuse_into_containing_op %picked into %groups
    tile_using_forall %row tile_sizes [0, 4] (mapping = [#gpu.thread<x>])""")
    kernel, x, at = program.compile(backend), whole(9), np.arange(256).reshape(2, 128) % 9
    assert backend == "cpu" or "__barrier_sync_count" in kernel.source
    np.testing.assert_array_equal(kernel(x, at), -x[at])
    at[1, 32:64] = 9  # a whole warp
    with pytest.raises(tfn.Error, match="reaches outside its tensor") as caught:
        kernel(x, at)
    assert caught.value.line == 5


@pytest.mark.parametrize(
    ("size", "tile", "script", "line", "message"),
    [
        (64, 64, f"tile_using_forall %block tile_sizes [1, 1] {THREADS}", 3, "4,096 threads, and CUDA allows 1,024"),
        (1024, 32, "%a = get_operand %block[0]\npromote_tensor %a", 2, "131,072 bytes of shared memory"),
        (2**17, 1, "", 2, "131,072 blocks along y, and CUDA allows 65,535"),
        (64, 32, f"tile_using_forall %block tile_sizes [8, 8] {BLOCKS}", 3, "over blocks cannot run inside"),
    ],
)
def test_what_no_gpu_can_run_is_refused_at_its_script_line(size, tile, script, line, message):
    with pytest.raises(tfn.Error, match=message) as caught:
        in_blocks(size, tile, script).compile("cuda-sim")
    assert caught.value.line == line


@pytest.mark.parametrize("device", [ON_A_GPU, "stand-in"])
def test_device_arrays_come_back_as_device_arrays(monkeypatch, device):
    require_nvrtc()
    require_gpu() if device == "cuda" else cupy_stand_in.install(monkeypatch)
    program, (a, b, c) = matmul(32, THROUGH_SHARED_MEMORY), whole(3, 32, 32)
    kernel = program.compile("cuda")
    result = kernel(kernel._device.upload(a).T, b, c)
    assert isinstance(result, sys.modules["cupy"].ndarray) and type(kernel(a, b, c)) is np.ndarray
    np.testing.assert_array_equal(result.get(), a.T @ b + c)
    with pytest.raises(tfn.Error, match="holds float64"):
        kernel(kernel._device.upload(a.astype(float)), b, c)
    assert [row.name for row in tfn.time(program, backend="cuda", peer=lambda a, b, c: a @ b + c).rows][1] == "<lambda>"


def test_the_addresses_of_a_warp():
    program = in_blocks(64, 20, f"tile_using_forall %block tile_sizes [1, 1] {THREADS}")
    a, b = (next(x for x in accesses(program._module, "f", {}) if x.name == name) for name in ("%a", "%b"))
    threads = range(384, 416)  # warp 12 of a block of 20 x 20, so its upper half is idle
    assert (a.warps, a.width, a.op.name) == (13, 4, "linalg.matmul")
    assert a.addresses(12) == [t // 20 * 64 * 4 if t < 400 else None for t in threads]
    assert b.addresses(12) == [t % 20 * 4 if t < 400 else None for t in threads]
