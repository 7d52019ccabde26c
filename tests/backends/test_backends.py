"""Each compiled backend computes what NumPy does."""

from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from backend_campaign import AGREES, WRONG, outcome, random_case
from backend_support import shipped, under_address_sanitizer, whole
from numpy.testing import assert_array_equal
from support import require

import tilefuse_nb as tfn

BLOCKS, THREADS = (f"(mapping = [#gpu.{unit}<y>, #gpu.{unit}<x>])" for unit in ("block", "thread"))
MATMUL = """func.func @f(%a: tensor<?x?xT>, %b: tensor<?x?xT>, %c: tensor<?x?xT>) -> tensor<?x?xT> {
  %d = linalg.matmul ins(%a, %b : tensor<?x?xT>, tensor<?x?xT>) outs(%c : tensor<?x?xT>) -> tensor<?x?xT>
  return %d : tensor<?x?xT>
}"""
THROUGH_SHARED_MEMORY = f"""
%mm = match ops{{["linalg.matmul"]}} in %root
%block, %blocks = tile_using_forall %mm tile_sizes [8, 16] {BLOCKS}
%step, %k = tile_using_for %block tile_sizes [0, 0, 4]
%operands = get_operand %step[0, 1]
promote_tensor %operands
tile_using_forall %step tile_sizes [2, 4] {THREADS}
"""
WITH_SCALARS = """
func.func private @twice(%x: f32) -> f32 {
  %y = arith.addf %x, %x : f32
  return %y : f32
}
func.func @f(%x: tensor<?xf32>, %at: tensor<3xindex>, %n: index, %scale: f16) -> (tensor<3xf32>, f32, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = arith.extf %scale : f16 to f32
  %picked = tensor.generate {
  ^bb0(%i: index):
    %where = tensor.extract %at[%i] : tensor<3xindex>
    %element = tensor.extract %x[%where] : tensor<?xf32>
    %doubled = func.call @twice(%element) : (f32) -> f32
    tensor.yield %doubled : f32
  } : tensor<3xf32>
  %sum, %sums = scf.for %i = %c0 to %n step %c1 iter_args(%total = %start, %all = %x) -> (f32, tensor<?xf32>) {
    %element = tensor.extract %all[%i] : tensor<?xf32>
    %more = arith.addf %total, %element : f32
    %written = tensor.insert %more into %all[%i] : tensor<?xf32>
    scf.yield %more, %written : f32, tensor<?xf32>
  }
  return %picked, %sum, %sums : tensor<3xf32>, f32, tensor<?xf32>
}"""


@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16), ("i8", np.int8)])
def test_ragged_tiles_of_dynamic_shapes(backend, element, dtype):
    kernel = tfn.parse(MATMUL.replace("T", element)).transform(THROUGH_SHARED_MEMORY).compile(backend)
    for m, n, k in [(19, 21, 10), (8, 16, 4), (1, 1, 1), (0, 5, 3), (4, 5, 0)]:
        a, b, c = whole(k, m, dtype=dtype).T, whole(k, 2 * n, dtype=dtype)[:, ::2], whole(m, n, dtype=dtype)
        expected, before = (a.astype(int) @ b.astype(int) + c.astype(int)).astype(dtype), c.copy()
        assert_array_equal(kernel(a, b, c), expected, strict=True)
        assert_array_equal(c, before)
    for left, right in [(3, 9), (9, 3)]:
        with pytest.raises(tfn.Error, match=f"{left} is not {right}"):
            kernel(whole(4, left, dtype=dtype), whole(right, 4, dtype=dtype), whole(4, 4, dtype=dtype))


def test_numpy_too_refuses_shapes_that_only_the_tiled_program_could_take():
    with pytest.raises(tfn.Error, match=r"needs dim\(%a, 1\) to equal dim\(%b, 0\), and 9 is not 3"):
        tfn.parse(MATMUL.replace("T", "f32")).transform(THROUGH_SHARED_MEMORY).run(
            whole(4, 9), whole(3, 4), whole(4, 4)
        )


def test_scalars_gathers_calls_and_loops_around_kernels(backend):
    kernel, x = tfn.parse(WITH_SCALARS).compile(backend), np.arange(1, 6, dtype=np.float32)
    picked, total, sums = kernel(x, [4, 0, 2], 3, 0.5)
    assert (picked.tolist(), total, sums.tolist()) == ([10, 2, 6], 6.5, [1.5, 3.5, 6.5, 4, 5])
    for arguments, line in [(([4, 5, 2], 3), 13), (([0, 0, 0], 6), 18)]:
        with pytest.raises(tfn.Error, match="reaches outside its tensor") as caught:
            kernel(x, *arguments, 0.5)
        assert caught.value.line == line


def test_the_schedules_of_the_benchmarks(backend):
    if backend == "cpu":
        a, b, bias, image = whole(512, 512), whole(512, 512).T, whole(512), whole(66, 66)
        assert_array_equal(shipped("cpu_dense", n1024=512).compile(backend)(a, b, bias), np.maximum(a @ b + bias, 0))
        means = np.lib.stride_tricks.sliding_window_view(image, (3, 3)).mean((2, 3))
        np.testing.assert_allclose(shipped("cpu_blur", n4098=66, n4096=64).compile(backend)(image), means, atol=1e-6)
    a, b = whole(128, 128), whole(128, 128).T
    assert_array_equal(shipped("gpu_matmul", n4096=128).compile(backend)(a, b), a @ b)
    assert_array_equal(shipped("gpu_transpose", n8192=128).compile(backend)(a), a.T)
    assert_array_equal(
        shipped("gpu_chain", n67108864=16384).compile(backend)(a.ravel()), np.maximum(2 * a + 1, 0).ravel() ** 2
    )


def test_rows_a_page_apart_are_read_from_a_dense_copy():
    require("c++")
    payload = """!a = tensor<64x32xf32> !b = tensor<32x1024xf32> !c = tensor<64x1024xf32>
    func.func @f(%a: !a, %b: !b, %c: !c) -> !c {
      %d = linalg.matmul ins(%a, %b : !a, !b) outs(%c : !c) -> !c
      return %d : !c }"""
    script = """%mm = match value "%d" in %root
    %panel = tile_using_forall %mm tile_sizes [0, 64]
    tile_using_for %panel tile_sizes [4, 0, 1]"""
    kernel = tfn.parse(payload).transform(script).compile("cpu")
    a, b, c = whole(64, 32), whole(32, 1024), whole(64, 1024)
    assert "b_dense" in kernel.source
    assert_array_equal(kernel(a, b, c), a @ b + c)


@pytest.mark.parametrize("is_for_gpu", [False, True])
def test_random_schedules(backend, is_for_gpu):
    outcomes = [outcome(*random_case(f"quick/{number}", is_for_gpu), backend) for number in range(6)]
    assert not [detail for kind, detail in outcomes if kind == WRONG]
    assert sum(kind == AGREES for kind, _ in outcomes) >= 4


def test_kernels_stay_inside_their_memory():
    done = under_address_sanitizer("""
import test_backends as tests
for backend in ("cpu", "cuda-sim"):
    tests.test_ragged_tiles_of_dynamic_shapes(backend, "f32", tests.np.float32)
    tests.test_scalars_gathers_calls_and_loops_around_kernels(backend)
""")
    assert done.returncode == 0, done.stderr[-3000:]


def test_names_and_strings_never_become_code(backend):
    names = [
        "%int",
        "%threadIdx.x",
        "%0",
        "%a-b$c",
        "%error",
        "%smaller",
        "%runtime",
        "%lane",
        "%floatx8",
        "%INFINITY",
        "%results",
    ]
    sums = [f"{new} = arith.addf {old}, {old} : tensor<4xf32>" for old, new in pairwise(names)]
    text = f"""func.func @"f(){{}} */ int x;\\0A"({names[0]}: tensor<4xf32>, %ok: i1) -> tensor<4xf32> {{
      cf.assert %ok, "\\0A#error ??/\\0A*/ \\5C"
      {" ".join(sums)}
      return {names[-1]} : tensor<4xf32> }}"""
    kernel = tfn.parse(text).compile(backend)
    assert_array_equal(kernel(whole(4), True), whole(4) * 2**10)
    with pytest.raises(tfn.Error, match="#error"):
        kernel(whole(4), False)


def test_a_call_past_the_memory_limit_is_refused(backend):
    text = """func.func @f(%n: index, %x: f32) -> tensor<?x?xf32> {
      %all = tensor.splat %x[%n, %n] : tensor<?x?xf32>
      return %all : tensor<?x?xf32> }"""
    kernel = tfn.parse(text).compile(backend, memory=1000)
    assert_array_equal(kernel(3, 2), np.full((3, 3), 2))
    for size in (20, 2**40):
        with pytest.raises(tfn.Error, match="limit of 1,000 bytes"):
            kernel(size, 2)


def test_an_unknown_backend_gets_the_nearest_name():
    with pytest.raises(tfn.Error, match="Did you mean `cuda-sim`"):
        tfn.parse(MATMUL.replace("T", "f32")).compile("cudasim")


def test_tensor_bitcast_keeps_the_bits(backend):
    program = tfn.parse("""func.func @main(%x: tensor<?xf32>) -> (tensor<4xi32>, tensor<?xui32>) {
      %a = tensor.bitcast %x : tensor<?xf32> to tensor<4xi32>
      %b = tensor.bitcast %x : tensor<?xf32> to tensor<?xui32>
      return %a, %b : tensor<4xi32>, tensor<?xui32>
    }""")
    x = np.array([1.0, -2.5, np.inf, -0.0], np.float32)
    for kernel in (program.compile(), program.compile(backend)):
        assert [each.tolist() for each in kernel(x)] == [x.view(np.int32).tolist(), x.view(np.uint32).tolist()]
