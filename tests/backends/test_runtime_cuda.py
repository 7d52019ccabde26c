"""The devices, simulated and real, and NVRTC."""

import re
import sys

import cupy_stand_in
import ml_dtypes
import numpy as np
import pytest
from backend_support import ON_A_GPU, require_gpu, require_nvrtc, under_address_sanitizer
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.backends.cpp import scalars
from tilefuse_nb.backends.cuda import resources
from tilefuse_nb.backends.cuda.cupy_device import Gpu
from tilefuse_nb.backends.cuda.simulator import Simulator

HEAD = (
    'extern "C" __global__ void __launch_bounds__(1024) {}(const float* __restrict__ a, float* out, int n, int* error)'
)
PASS_ROUND = """__shared__ __align__(16) float tile[64];
  for (int round = 0; round < 2; ++round) {{
    tile[t] = a[t] + round;
    {}
    out[t] += tile[{}];
    {}
  }}"""
SYNC = "__syncthreads();"
GROUP = "__barrier_sync_count(t / 128 + 1, 128);"
BODIES = {
    "positions": """const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + t;
  out[block * n + thread] += block * n + thread;""",
    "reverse": PASS_ROUND.format(SYNC, "63 - t", SYNC),
    "early_read_of_first": PASS_ROUND.format("", "0", SYNC),
    "early_read_of_last": PASS_ROUND.format("", "63", SYNC),
    "early_write_of_first": PASS_ROUND.format(SYNC, "0", ""),
    "early_write_of_last": PASS_ROUND.format(SYNC, "63", ""),
    "no_barrier": PASS_ROUND.format("", "0", ""),
    "within_warps": PASS_ROUND.format("__syncwarp();", "t ^ 1", "__syncwarp();"),
    "across_warps": PASS_ROUND.format("__syncwarp();", "t ^ 32", "__syncwarp();"),
    "within_warpgroups": f"__shared__ float tile[256];\n  tile[t] = a[t];\n  {GROUP}\n  out[t] = tile[t ^ n];",
    "deserted": f"if (t / 32 == n) return;\n  {GROUP}",
    "stale": "__shared__ float kept[1];\n  if (blockIdx.x == 1) out[0] = kept[0];\n  kept[0] = 1;",
    "divergent": f"if (t < n) {SYNC}\n  else {SYNC}",
    "early_exit": f"if (t % 2) {{ *error = t; return; }}\n  {SYNC}\n  out[t] = 1;",
    "dynamic": f"""extern __shared__ __align__(16) char shared_memory[];
  float* const far = (float*)shared_memory + n;
  far[t] = a[t];
  {SYNC}
  out[t] = far[blockDim.x - 1 - t];""",
    "wide": """__align__(16) float own[4];
  copy_vector<16>(own, &a[4 * t + n]);
#pragma unroll
  for (int i = 0; i < 4; ++i) own[i] *= 2;
  copy_vector<16>(&out[4 * t], own);""",
    "indexed": f"float own[256];\n  for (int i = 0; i < 256; ++i) own[i] = a[i] + t;\n  {SYNC}\n  out[t] = own[n];",
}
A = np.arange(1024, dtype=np.float32)


def source_of(*names):
    code = "".join(f"{HEAD.format(name)} {{\n  const int t = threadIdx.x;\n  {BODIES[name]}\n}}\n" for name in names)
    return scalars.prelude(code, cuda=True) + code


@pytest.fixture(scope="module")
def simulator():
    require("c++")
    return Simulator(source_of(*BODIES))


@pytest.fixture(scope="module", params=["cuda-sim", ON_A_GPU, "cuda on a stand-in for CuPy"])
def device(request):
    if request.param == "cuda-sim":
        return request.getfixturevalue("simulator")
    if "stand-in" in request.param:
        require_nvrtc()
        with pytest.MonkeyPatch.context() as patch:
            require("c++")
            cupy_stand_in.install(patch)
            return Gpu(source_of(*BODIES))
    require_gpu()
    return Gpu(source_of(*BODIES))


def launch(device, name, grid=(1,), block=(64,), n=0, shared_bytes=0, size=64):
    out, error = device.upload(np.zeros(size, np.float32)), device.upload(np.zeros(1, np.int32))
    device.launch(name, grid, block, shared_bytes, [device.upload(A), out, np.int32(n), error])
    return device.download(out), device.download(error)[0]


def test_each_thread_of_each_block_runs_once(device):
    out, _ = launch(device, "positions", (7, 5, 3), (16, 3, 4), n=192, size=105 * 192)
    np.testing.assert_array_equal(out, np.arange(105 * 192))


def test_an_empty_grid_does_nothing(device):
    assert not launch(device, "reverse", (1, 0))[0].any()


def test_barriers_order_shared_memory(device):
    np.testing.assert_array_equal(launch(device, "reverse")[0], 2 * A[63::-1] + 1)
    np.testing.assert_array_equal(launch(device, "within_warps")[0], 2 * (np.arange(64) ^ 1) + 1)


def test_a_warpgroup_has_a_barrier_of_its_own(device):
    out, _ = launch(device, "within_warpgroups", block=[256], n=96, size=256)
    np.testing.assert_array_equal(out, np.arange(256) ^ 96)


def test_a_thread_that_has_left_holds_up_no_barrier(device):
    out, error = launch(device, "early_exit")
    assert out.tolist() == [1, 0] * 32
    assert error in range(1, 64, 2)


def test_dynamic_shared_memory_may_pass_48_kb(device):
    out, _ = launch(device, "dynamic", block=[1024], n=14 * 1024, shared_bytes=60 * 1024, size=1024)
    np.testing.assert_array_equal(out, A[::-1])


def test_vectors_move_whole(device):
    np.testing.assert_array_equal(launch(device, "wide", block=[16], n=4)[0], 2 * A[4:68])


def test_arrays_go_and_come_back(device):
    for array in (A.reshape(32, 32).T[::2], A[:0], np.array(2.5)):
        uploaded = device.upload(array)
        assert device.owns(uploaded) and not device.owns(array) and uploaded.flags.c_contiguous
        assert device.upload(uploaded) is uploaded
        np.testing.assert_array_equal(device.download(uploaded), array, strict=True)
    out, error = device.empty([4], A.dtype), device.empty([1], np.dtype("i4"))
    device.launch("wide", [1], [1], 0, [device.upload(device.upload(A)[1:]), out, np.int32(0), error])
    assert device.download(out).tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"block": (64, 32)}, "2,048 threads in a block, and the limit is 1,024"),
        ({"block": (1, 1, 65)}, "65 threads along z"),
        ({"grid": (1, 65536)}, "65,536 blocks along y"),
        ({"shared_bytes": 10**6}, "1,000,000 bytes of shared memory"),
    ],
)
def test_what_no_gpu_can_launch_is_refused(device, shape, message):
    with pytest.raises(tfn.Error, match=message):
        launch(device, "positions", **shape)


@pytest.mark.parametrize("name", [name for name in BODIES if name.startswith(("early_r", "early_w", "no_", "across"))])
def test_a_missing_barrier_shows_whichever_thread_should_wait(simulator, name):
    assert np.isnan(launch(simulator, name)[0]).any()


def test_a_warpgroups_barrier_orders_only_its_own_threads_and_needs_them_all(simulator):
    assert np.isnan(launch(simulator, "within_warpgroups", block=[256], n=128, size=256)[0]).any()
    for warp in (0, 6):
        with pytest.raises(tfn.Error, match="wait for others that never come"):
            launch(simulator, "deserted", block=[256], n=warp)


def test_each_block_starts_with_poisoned_shared_memory(simulator):
    assert np.isnan(launch(simulator, "stale", [3], [1])[0][0])


@pytest.mark.parametrize("split", [5, 32])
def test_divergent_barriers_are_an_error(simulator, split):
    line = source_of(*BODIES).splitlines().index(f"  else {SYNC}")
    with pytest.raises(tfn.Error, match=f"different barriers, on lines {line} and {line + 1}"):
        launch(simulator, "divergent", n=split)
    np.testing.assert_array_equal(launch(simulator, "reverse")[0], 2 * A[63::-1] + 1)


def test_a_misaligned_vector_is_an_error(simulator):
    with pytest.raises(tfn.Error, match="16 bytes at once at a misaligned address"):
        launch(simulator, "wide", block=[16], n=2)


def test_an_argument_of_another_type_is_an_error(simulator):
    array = simulator.upload(A)
    with pytest.raises(TypeError, match="`n` of wide must be a NumPy scalar of int32"):
        simulator.launch("wide", [1], [1], 0, [array, array, np.int64(0), array])


def test_address_sanitizer_sees_through_fibers():
    script = f"""
import numpy as np
from tilefuse_nb.backends.cuda.simulator import Simulator
device = Simulator({source_of("indexed")!r})
a, out, error = (device.upload(np.arange(256, dtype=dtype)) for dtype in "ffi")
for n in 255, 256:
    device.launch("indexed", [2], [64], 0, [a, out, np.int32(n), error])
    print(out[0], flush=True)
"""
    done = under_address_sanitizer(script)
    assert done.stdout == "255.0\n", done.stderr
    assert "stack-buffer-overflow" in done.stderr


def test_vectors_are_128_bit_instructions_on_registers():
    require_nvrtc()
    accesses = re.findall(r"\b(ld|st)\.(?!param)(\w+)(?:\.nc)?\.(\w+)", resources.ptx(source_of("wide")))
    assert accesses == [("ld", "global", "v4"), ("st", "global", "v4")]


def test_resources_are_reported_by_kernel():
    require_nvrtc()
    found = resources.resources(source_of("reverse", "wide", "indexed"))
    assert {name: used[1:] for name, used in found.items()} == {
        "reverse": (256, 0, 0),
        "wide": (0, 0, 0),
        "indexed": (0, 0, 1024),
    }
    assert re.fullmatch(r"[1-9]\d? registers, 256 bytes of shared memory, no spills", str(found["reverse"]))


def test_spills_are_reported():
    require_nvrtc()
    each = "\n#pragma unroll\nfor (int i = 0; i < 100; ++i)"
    body = f"float own[100]; {each} own[i] = out[i]; {SYNC} {each} out[i + n] = own[i];"
    assert resources.resources(f"{HEAD.format('greedy')} {{ {body} }}")["greedy"].spill_bytes > 100


def test_what_nvrtc_rejects_is_an_error():
    require_nvrtc()
    with pytest.raises(tfn.Error, match='"unheard_of" is undefined'):
        resources.ptx(f"{HEAD.format('wrong')} {{ unheard_of(); }}")


def test_a_missing_nvrtc_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(tfn.Error, match=r"(?s)NVRTC.*is not installed.*tilefuse-nb\[(nvrtc|cuda|cuda12)\].*cuda-sim"):
        resources.resources("")


@pytest.mark.parametrize(
    ("cupy", "message"),
    [
        (None, "CuPy, which is not installed"),
        ({"driver": 0}, "driver, which is not installed"),
        ({"driver": 12040, "failure": "cudaErrorInsufficientDriver"}, "for CUDA 12, which is too old"),
        ({"failure": "cudaErrorNoDevice"}, "finds no GPU"),
    ],
)
def test_the_message_says_what_is_missing(monkeypatch, cupy, message):
    cupy_stand_in.install(monkeypatch, **cupy) if cupy else monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(tfn.Error, match=message) as caught:
        Gpu("")
    assert "cuda-sim" in caught.value.hint


def test_an_nvrtc_newer_than_the_driver_is_named(monkeypatch):
    require_nvrtc()
    cupy_stand_in.install(monkeypatch, driver=11080)
    with pytest.raises(tfn.Error, match="for CUDA 11, which is too old for NVRTC"):
        Gpu("")


def test_a_gpu_that_nvrtc_does_not_know_yet_is_named(monkeypatch):
    require_nvrtc()
    cupy_stand_in.install(monkeypatch)
    monkeypatch.setattr(cupy_stand_in.Device, "compute_capability", "990")
    with pytest.raises(tfn.Error, match=r"(?s)capability 99\.0, is too new for NVRTC.*pip install --upgrade"):
        Gpu("")


def test_bf16_asks_for_the_numpy_that_cupy_needs(monkeypatch):
    require_nvrtc()
    require("c++")
    cupy_stand_in.install(monkeypatch)
    monkeypatch.setattr(np, "__version__", "2.0.2")
    device, halves = Gpu(""), A.astype(ml_dtypes.bfloat16)
    assert device.owns(device.upload(A))
    for attempt in (lambda: device.upload(halves), lambda: device.empty([4], halves.dtype)):
        with pytest.raises(tfn.Error, match=r"bf16 only with NumPy 2\.1\.2 or later, and this is NumPy 2\.0\.2"):
            attempt()
