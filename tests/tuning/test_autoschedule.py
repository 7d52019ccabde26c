"""autoschedule: its kernels against NumPy, its scripts against MLIR, and its search against made-up times."""

import _thread
import re
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
import tuning_campaign
from IPython.utils.capture import capture_output
from numpy.lib.stride_tricks import sliding_window_view
from schedule_support import RUN_SCRIPT
from support import mlir_opt, require, require_package
from tuning_campaign import softmax

import tilefuse_nb as tfn
from tilefuse_nb.backends.cpu.target import VectorUnit
from tilefuse_nb.tuning import machines, unchecked_schedule

RANDOM = np.random.default_rng(0)
KB = 2**10


def numbers(*shape):
    return RANDOM.standard_normal(shape, np.float32) / 4


def normalized(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 4, -1) @ v


def encoder(x, wq, wk, wv, wo, up, down):
    q, k, v = ((x @ w).reshape(*x.shape[:2], 4, -1).transpose(0, 2, 1, 3) for w in (wq, wk, wv))
    x = normalized(x + attention(q, k, v).transpose(0, 2, 1, 3).reshape(x.shape) @ wo)
    return normalized(x + np.maximum(x @ up, 0) @ down)


def convolution(image, filters):
    windows = sliding_window_view(np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    return np.maximum(np.einsum("nchwij,fcij->nfhw", windows, filters), 0)


def dense(x, w):
    return np.tanh(x @ w)


LAYERS = {
    "dense": (dense, numbers(203, 301), numbers(301, 157)),
    "transposed weights": (lambda x, w: x @ w.T, numbers(203, 101), numbers(157, 101)),
    "layernorm": (normalized, numbers(3, 211, 149)),
    "convolution": (convolution, numbers(2, 11, 23, 19), numbers(37, 11, 3, 3)),
    "a total": (lambda x: x / (x * x).sum(), numbers(1009, 503)),
    "joined": (lambda x, y: np.concatenate([x * y, x], 1).max(0), numbers(503, 101), numbers(503, 101)),
    "gated halves": (lambda x, w: (y := x @ w)[:, :75] * np.tanh(y[:, 75:]), numbers(203, 61), numbers(61, 150)),
}


@pytest.fixture(autouse=True)
def one_machine(monkeypatch):
    """So that the choices are the same wherever the tests run."""
    caches = [(32 * KB, 64), (512 * KB, 32), (4096 * KB, 7), (np.inf, 4)]
    machine = machines.Machine(False, 4, VectorUnit(16, 32), tuple(machines.Cache(*each) for each in caches), 60_000)
    monkeypatch.setattr("tilefuse_nb.tuning.this_cpu", lambda: machine)


def kernels(program):
    return len(tfn.cost(program).kernels)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_is_proved_and_gives_what_numpy_does(layer, backend):
    require("c++")
    function, *arguments = LAYERS[layer]
    program = tfn.from_numpy(function, *arguments)
    fast = tfn.autoschedule(program, backend, seconds=0)
    assert fast.notes[-1].message.startswith("Proved for all") and fast.steps and fast.script.startswith("// ")
    assert str(program.transform(fast.script)) == str(fast)
    kernel = fast.compile("cuda-sim" if backend == "cuda" else backend)
    np.testing.assert_allclose(kernel(*arguments), function(*arguments), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
@pytest.mark.parametrize("layer", ["dense", "transposed weights", "layernorm", "convolution", "joined"])
@pytest.mark.slow
def test_mlir_runs_the_exported_script(layer, backend):
    function, *arguments = LAYERS[layer]
    fast = unchecked_schedule(tfn.from_numpy(function, *arguments), backend, 0, None, None, None, False)
    theirs = mlir_opt(fast.export(), *RUN_SCRIPT)
    assert theirs.count("scf.forall (") >= str(fast).count("scf.forall (") > 0  # its `fuse` may leave a dead copy
    assert ("#gpu.block" in theirs) == (backend == "cuda")
    np.testing.assert_allclose(tfn.parse(theirs).run(*arguments), function(*arguments), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_an_encoder_layer_is_at_most_eight_kernels(backend):
    require("c++")
    arguments = [numbers(2, 101, 132), *(numbers(132, 132) for _ in range(4)), numbers(132, 500), numbers(500, 132)]
    fast = tfn.autoschedule(tfn.from_numpy(encoder, *arguments), backend, seconds=0)
    assert kernels(fast) <= 8 and fast.notes[-1].severity == "note"
    np.testing.assert_allclose(fast.compile("cpu")(*arguments), encoder(*arguments), rtol=1e-3, atol=1e-3)


def test_attention_goes_online_and_holds_no_more_for_more_keys():
    def scheduled(keys):
        program = tfn.from_numpy(attention, *(np.zeros((2, rows, 48), np.float32) for rows in (1500, keys, keys)))
        return unchecked_schedule(program, "cpu", 0, None, None, None, False)

    for keys in (4001, 40_001):
        fast = scheduled(keys)
        assert "online_reduction" in fast.script and kernels(fast) == 1
        assert not [line for line in str(fast).splitlines() if "linalg." in line and f"x{keys}x" in line]
    assert "mlir-opt has no online_reduction" in fast.export() and "scf.for" in mlir_opt(fast.export(), *RUN_SCRIPT)


def test_what_a_product_reads_is_not_computed_again_for_each_column():
    def function(x, w):
        return np.einsum("abc,cd->dab", np.tanh(x), w)

    program = tfn.from_numpy(function, numbers(5, 100, 64), numbers(64, 300))
    tanh = sum(op.computed for op in tfn.cost(tfn.autoschedule(program, seconds=0)).ops if op.name.startswith("%tanh"))
    assert 5 * 100 * 64 <= tanh <= 8 * 5 * 100 * 64  # once for each of a few tiles, and not 300 times


TWO = """
func.func private @twice(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = linalg.add ins(%x, %x : tensor<?x?xf32>, tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}
func.func @other(%x: tensor<8xf32>) -> tensor<8xf32> {
  %1 = linalg.exp ins(%x : tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}
func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = call @twice(%x) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = linalg.softmax dimension(1) ins(%0 : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %1 : tensor<?x?xf32>
}"""


def test_calls_dynamic_sizes_and_one_function_of_several():
    require("c++")
    fast = unchecked_schedule(tfn.parse(TWO), "cpu", 0, "main", 500, None, False)
    assert str(fast).count("scf.forall (") == 1
    for x in (numbers(37, 91), numbers(1, 1), numbers(700, 3)):
        np.testing.assert_allclose(fast.compile("cpu", function="main")(x), softmax(2 * x, 1), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(16))
def test_random_programs(number):
    require("c++")
    assert tuning_campaign.outcome(*tuning_campaign.random_case(0, number), "cpu").startswith("right")


class MadeUp(Executor):
    """Answers in a worker's place, with a time that the test chooses for each script."""

    def __init__(self, seconds_of):
        self.seconds_of, self.times = seconds_of, {}

    def submit(self, function, task, point):
        future, row = Future(), {"status": "unchecked", "message": ""}
        if task.is_timed:
            self.times[point["script"]] = row["seconds"] = self.seconds_of(point["script"], len(self.times))
        future.set_result(row)
        return future


@pytest.fixture
def layer():
    return tfn.from_numpy(dense, numbers(500, 300), numbers(300, 400))


def test_the_fastest_candidate_wins_over_the_models_choice(layer):
    executor = MadeUp(lambda script, _: 1e-3 * (1 + sum(map(ord, script)) % 97))
    fast = tfn.autoschedule(layer, executor=executor, progress=False)
    best = min(executor.times, key=executor.times.get)
    assert 5 < len(executor.times) <= 24 and best != next(iter(executor.times)) and fast.script == best + "\n"
    assert f"{executor.times[best] * 1e3:.3g} ms: the best of {len(executor.times)} candidates" in str(fast.notes[0])


def test_stop_returns_the_best_so_far(layer):
    def seconds_of(script, number):
        if number == 4:
            _thread.interrupt_main()
            time.sleep(5)
        return [3e-3, 2e-3, 1e-3, 4e-3][number]

    fast = tfn.autoschedule(layer, executor=(executor := MadeUp(seconds_of)), progress=False)
    assert fast.script == list(executor.times)[2] + "\n" and "before the search was stopped" in str(fast.notes[0])
    assert fast.notes[-1].message.startswith("Proved")


def test_an_executor_that_never_answers_costs_only_the_time_given(layer):
    class Silent(Executor):
        def submit(self, *arguments):
            return Future()

    fast = tfn.autoschedule(layer, seconds=0.5, executor=Silent(), progress=False)
    assert "the time ran out" in str(fast.notes[1]) and fast.script == tfn.autoschedule(layer, seconds=0).script


def test_with_no_seconds_nothing_is_timed_and_cuda_needs_no_gpu(layer):
    tfn.autoschedule(layer, seconds=0, executor=(executor := MadeUp(lambda *_: 1)))
    assert not executor.times and "#gpu.block" in str(tfn.autoschedule(layer, "cuda", seconds=2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["threads", "dask"])
def test_real_times(layer, kind):
    require("c++")
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with ThreadPoolExecutor(2) if kind == "threads" else require_package("distributed").Client(**options) as pool:
        fast = tfn.autoschedule(layer, seconds=6, executor=pool if kind == "threads" else pool.get_executor())
    assert re.search(r"which took [\d.]+ ms: the best of \d+ candidate", str(fast.notes[0]))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "gpu"}, "no `gpu` backend"),
        ({"backend": "numpy"}, "no schedule makes the `numpy` backend faster"),
        ({"seconds": -1}, "from 0 up"),
        ({"seconds": "60"}, "from 0 up"),
        ({"executor": 4}, "concurrent.futures.Executor"),
        ({"function": "layer"}, "layer"),
    ],
)
def test_mistakes_in_the_call(layer, options, cause):
    with pytest.raises(tfn.Error, match=cause):
        tfn.autoschedule(layer, **options)


def test_what_is_no_program_or_has_nothing_left_to_schedule(layer):
    with pytest.raises(tfn.Error, match="from_numpy"):
        tfn.autoschedule(dense)
    with pytest.raises(tfn.Error, match="has no op to schedule"):
        tfn.autoschedule(tfn.autoschedule(layer, seconds=0), seconds=0)


def test_the_magic_binds_checks_and_shows_the_script(fresh_shell, layer):
    fresh_shell.user_ns["layer"] = layer
    fresh_shell.run_line_magic("load_ext", "tilefuse_nb")
    with capture_output() as captured:
        fresh_shell.run_cell("%autoschedule layer -o fast --seconds 0 --view none").raise_error()
    text = captured.outputs[0].data["text/plain"]
    assert text.startswith("Proved for all") and fresh_shell.user_ns["fast"].script.strip() in text
