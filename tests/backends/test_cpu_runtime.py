"""A `cpu` kernel in its process: threads, interrupts, forks, and compilers that lack something."""

import _thread
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from backend_support import use_compiler, whole
from numpy.testing import assert_array_equal
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.backends import interruptible
from tilefuse_nb.backends.cpu.target import cpu_target

LAYER = """!t = tensor<?x?xf32>
func.func @f(%a: !t, %b: !t, %c: !t) -> !t {
  %minus = linalg.negf ins(%a : !t) outs(%a : !t) -> !t
  %d = linalg.matmul ins(%minus, %b : !t, !t) outs(%c : !t) -> !t
  return %d : !t }"""
FUSED = '%mm = match value "%d" in %root\nfuse %mm tile_sizes [3, 16] {use_forall}'
ENDLESS = """func.func @f(%x: tensor<2xf32>, %n: index) -> tensor<2xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.forall (%t) in (2) shared_outs(%o = %x) -> tensor<2xf32> {
    %own = tensor.extract_slice %o[%t] [1] [1] : tensor<2xf32> to tensor<1xf32>
    %trips = arith.muli %t, %n : index
    %last = scf.for %i = %c0 to %trips step %c1 iter_args(%y = %own) -> tensor<1xf32> {
      %z = linalg.add ins(%y, %y : tensor<1xf32>, tensor<1xf32>) outs(%y : tensor<1xf32>) -> tensor<1xf32>
      scf.yield %z : tensor<1xf32> }
    scf.forall.in_parallel { tensor.parallel_insert_slice %last into %o[%t] [1] [1] : tensor<1xf32> into tensor<2xf32> }
  }
  return %r : tensor<2xf32> }"""


@pytest.fixture(params=["g++", "clang++", "no OpenMP"])
def any_compiler(request, monkeypatch, tmp_path):
    if request.param == "no OpenMP":
        use_compiler(monkeypatch, tmp_path, 'case "$*" in *-fopenmp*) exit 1;; esac')
    else:
        monkeypatch.setenv("CXX", require(request.param))


def in_a_new_python(script):
    require("g++")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CXX": "g++", "OMP_NUM_THREADS": "3"}
    environment.pop("OMP_WAIT_POLICY", None)
    opening = f"import tilefuse_nb as tfn\nprogram = tfn.parse({LAYER!r}).transform({FUSED!r})\n"
    done = subprocess.run([sys.executable, "-c", opening + script], env=environment, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr.decode()


def test_temporaries_of_any_size_in_threads(any_compiler):
    kernel = tfn.parse(LAYER).transform(FUSED).compile("cpu", memory=10**7)
    for m, n, k in [(19, 37, 10), (4, 1, 100_000), (0, 5, 3), (5, 0, 3), (4, 5, 0)]:
        a, b, c = whole(m, k), whole(k, n), whole(m, n)
        assert_array_equal(kernel(a, b, c), c - a @ b)
    with pytest.raises(tfn.Error, match="more memory"):
        tfn.parse(LAYER).transform(FUSED).compile("cpu", memory=1000)(whole(3, 200), whole(200, 1), whole(3, 1))


def test_an_interrupt_stops_every_thread(any_compiler):
    kernel = tfn.parse(ENDLESS).compile("cpu")
    assert kernel([1, 1], 3).tolist() == [1, 8]
    idle = len(interruptible._idle)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        kernel([1, 1], 2**50)
    deadline = time.time() + 60
    while len(interruptible._idle) < idle:
        assert time.time() < deadline
        time.sleep(0.01)
    assert kernel([1, 1], 2).tolist() == [1, 4]


def test_a_thread_that_a_fault_cut_short_reports_none_of_its_own(any_compiler):
    program = tfn.parse("""func.func @f(%short: index, %endless: index) -> index {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      scf.forall (%t) in (2) {
        %is_second = arith.cmpi eq, %t, %c1 : index
        %trips = arith.select %is_second, %endless, %short : index
        %last = scf.for %i = %c0 to %trips step %c1 iter_args(%before = %c0) -> index {
          %next = arith.addi %i, %c1 : index
          scf.yield %next : index }
        %is_done = arith.cmpi eq, %last, %trips : index
        cf.assert %is_done, "always holds"
        cf.assert %is_second, "the real fault" }
      return %c0 : index }""")
    with pytest.raises(tfn.Error, match="the real fault"):
        program.compile("cpu")(10**8, 2**60)


def test_an_interrupt_stops_the_simulator():
    require("c++")
    kernel = tfn.parse(LAYER).compile("cuda-sim")
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(*[np.ones((4096, 4096), np.float32)] * 3)
    assert kernel(*[np.ones((2, 2))] * 3).tolist() == [[-1, -1]] * 2


def test_threads_may_call_one_kernel_at_once():
    require("c++")
    kernel, results = tfn.parse(LAYER).transform(FUSED).compile("cpu"), {}

    def call(n):
        results[n] = kernel(*[np.full((50, 50), n)] * 3)

    threads = [threading.Thread(target=call, args=[n]) for n in range(6)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert all((results[n] == n - 50 * n * n).all() for n in range(6))


def test_a_forked_child_runs_what_its_parent_ran_and_the_environment_stays():
    in_a_new_python("""
import multiprocessing, subprocess, numpy as np, psutil
variables, threads = subprocess.check_output("env"), psutil.Process().num_threads()
kernel = program.compile("cpu")
def corner(n):
    return kernel(*[np.full((40, 40), n)] * 3)[-1, -1]
assert corner(1) == -39 and psutil.Process().num_threads() >= threads + 3
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(corner, [1, 2, 3]).get(100) == [-39, -158, -357]
assert corner(2) == -158 and subprocess.check_output("env") == variables
""")


def test_as_many_arguments_as_a_call_can_pass():
    def returning_the_last_of(count):
        parameters = ", ".join(f"%a{n}: i32" for n in range(count))
        return tfn.parse(f"func.func @f({parameters}) -> i32 {{ return %a{count - 1} : i32 }}")

    require("c++")
    assert returning_the_last_of(1022).compile("cpu")(*range(1022)) == 1021
    with pytest.raises(tfn.Error, match="1,023 arguments"):
        returning_the_last_of(1023).compile("cpu")


def test_windows_name_for_x86(monkeypatch, tmp_path):
    use_compiler(monkeypatch, tmp_path, "exit 0")
    monkeypatch.setattr("tilefuse_nb.backends.cpu.target.macros", lambda command: ["#define __AVX__ 1"])
    monkeypatch.setattr("platform.machine", lambda: "AMD64")
    assert "-march=native" in cpu_target().flags


def test_a_forall_whose_count_would_overflow_is_refused():
    require("c++")
    text = """func.func @f(%x: tensor<3x3xf32>, %m: index, %n: index) -> tensor<3x3xf32> {
      %r = scf.forall (%i, %j) in (%m, %n) shared_outs(%o = %x) -> tensor<3x3xf32> {
        %one = tensor.extract_slice %x[%j, %i] [1, 1] [1, 1] : tensor<3x3xf32> to tensor<f32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %one into %o[%i, %j] [1, 1] [1, 1] : tensor<f32> into tensor<3x3xf32> } }
      return %r : tensor<3x3xf32> }"""
    kernel, x = tfn.parse(text).compile("cpu"), whole(3, 3)
    assert_array_equal([kernel(x, 3, 3), kernel(x, 0, 2**40), kernel(x, -(2**40), -(2**40))], [x.T, x, x])
    with pytest.raises(tfn.Error, match="more than 4,294,967,296 iterations"):
        kernel(x, 2**32, 2**32)
