"""`time` on a GPU, and on a stand-in whose clock is a model. No test looks at how long anything really took."""

import runpy
from pathlib import Path

import cupy_stand_in
import numpy as np
import pytest
from backend_support import ON_A_GPU, require_gpu, require_nvrtc, shipped
from support import require

import tilefuse_nb as tfn
from tilefuse_nb import timing

GATHER = """func.func @f(%x: tensor<9xf32>, %at: tensor<3xindex>, %scale: tensor<f32>) -> tensor<3xf32> {
  %picked = tensor.generate {
  ^bb0(%i: index):
    %where = tensor.extract %at[%i] : tensor<3xindex>
    %element = tensor.extract %x[%where] : tensor<9xf32>
    %factor = tensor.extract %scale[] : tensor<f32>
    %scaled = arith.mulf %element, %factor : f32
    tensor.yield %scaled : f32
  } : tensor<3xf32>
  return %picked : tensor<3xf32>
}"""
FILL = """func.func @f(%x: f32) -> (tensor<8xf32>, f32) {
  %empty = tensor.empty() : tensor<8xf32>
  %filled = linalg.fill ins(%x : f32) outs(%empty : tensor<8xf32>) -> tensor<8xf32>
  return %filled, %x : tensor<8xf32>, f32
}"""


@pytest.fixture(autouse=True)
def few_calls(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_CALLS", 1)


@pytest.fixture
def stand_in(monkeypatch):
    require("c++")
    require_nvrtc()
    cupy_stand_in.install(monkeypatch)


@pytest.fixture(params=[ON_A_GPU, "stand-in"])
def gpu(request):
    require_gpu() if request.param == "cuda" else request.getfixturevalue("stand_in")


def test_only_the_kernel_is_timed_though_it_checks_its_bounds(stand_in):
    inputs = [np.arange(9, dtype=np.float32), np.array([8, 0, 3]), np.array(2, np.float32)]
    row, _ = tfn.time(tfn.parse(GATHER), backend="cuda", inputs=inputs).rows
    assert (row.fastest, row.slowest) == pytest.approx([cupy_stand_in.KERNEL_SECONDS] * 2)


def test_a_kernel_that_fails_a_check_gets_no_time(gpu):
    inputs = [np.arange(9, dtype=np.float32), np.array([9, 0, 3]), np.array(2, np.float32)]
    with pytest.raises(tfn.Error, match="reaches outside"):
        timing.seconds(tfn.parse(GATHER).compile("cuda"), inputs)


@pytest.mark.parametrize("peer", [None, lambda x: (np.full(8, x), x)], ids=["no peer", "a peer on the host"])
def test_no_argument_need_be_a_tensor(gpu, peer):
    ours, _ = tfn.time(tfn.parse(FILL), backend="cuda", peer=peer).rows
    assert ours.gbps * ours.seconds * 1e9 == pytest.approx(4 * (1 + 8 + 1))


def test_a_plain_product_stands_beside_cublas(gpu):
    assert [row.name for row in tfn.time(shipped("gpu_matmul", n4096=128), backend="cuda").rows] == [
        "schedule",
        "cuBLAS",
    ]


@pytest.mark.slow
def test_the_benchmark_runs_at_small_sizes(stand_in, capsys, monkeypatch):
    monkeypatch.setenv("CUPY_TF32", "1")  # so that the benchmark's own setting is undone afterwards
    main = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gpu.py"))["main"]
    main(lambda name: shipped(f"gpu_{name}", n4096=128, n8192=64, n67108864=4096))
    printed = capsys.readouterr().out
    assert "a stand-in" in printed and "% of cuBLAS" in printed and printed.count("% of a device copy") == 2
