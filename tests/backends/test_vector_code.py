"""A vector in the IR is a vector in the generated code."""

import re
import subprocess

import numpy as np
import pytest
from backend_support import SCHEDULES, whole
from support import require

import tilefuse_nb as tfn
from tilefuse_nb.backends.cpu import kernel as cpu
from tilefuse_nb.backends.cpu.target import VectorUnit, cpu_target

MATMUL = """!m = tensor<?x?xf32>
func.func @main(%a: !m, %b: !m, %c: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}"""
MASKED = """
%matmul = match value "%r" in %root
%tile, %i, %j, %k = tile_using_for %matmul tile_sizes [2, 16, 1]
vectorize %tile vector_sizes [2, 16, 1]
hoist_redundant_vector_transfers %root
"""


def assembly(source, machine):
    """Of only the innermost loops that multiply."""
    flags = [flag for flag in cpu_target().flags if not flag.startswith("-march")]
    if len(flags) == len(cpu_target().flags):
        pytest.skip("this reads x86 instructions")
    command = [require("g++"), "-std=c++17", *flags, f"-march={machine}", "-S", "-xc++", "-", "-o", "-"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    return [block for block in re.split(r"^\.L\d+:", text, flags=re.MULTILINE) if "vfmadd" in block]


def test_a_packed_micro_kernel_is_nothing_but_loads_and_vector_sums(monkeypatch):
    require("c++")
    monkeypatch.setattr(cpu, "cpu_target", lambda: cpu_target()._replace(vector_unit=VectorUnit(16, 32)))
    text = (SCHEDULES / "cpu_packed_matmul.mlir").read_text()
    for name, number in {"M": 12, "N": 53, "K": 67, "MR": 4, "NR": 24}.items():
        text = text.replace(f"${{{name}}}", str(number))
    kernel, a, b = tfn.parse(text).transform().compile("cpu"), whole(12, 67), whole(67, 53)
    for _ in range(2):  # the second call finds the first one's temporaries
        assert np.array_equal(kernel(a := -a, b), a @ b)
    for block in assembly(kernel.source, "haswell"):
        loop = re.split(r"\tj\w+\t", block)[0]
        assert len(re.findall(r"vfmadd\d+ps.*%ymm", loop)) == 4 * 3 * 4
        assert not re.search(r"%ymm\d+, -?\d*\(%r", loop)  # no store, and so no spill


@pytest.mark.parametrize(
    ("unit", "machine", "masked"), [((16, 32), "haswell", "vmaskmovps"), ((32, 64), "skylake-avx512", "{%k")]
)
def test_a_masked_edge_is_in_vectors_too(monkeypatch, unit, machine, masked):
    require("c++")
    monkeypatch.setattr(cpu, "cpu_target", lambda: cpu_target()._replace(vector_unit=VectorUnit(*unit)))
    kernel = tfn.parse(MATMUL).transform(MASKED).compile("cpu")
    for m, n, k in (5, 37, 3), (1, 1, 1), (2, 16, 0):
        assert np.array_equal(kernel(whole(m, k), whole(k, n), whole(m, n)), whole(m, k) @ whole(k, n) + whole(m, n))
    sums = "".join(assembly(kernel.source, machine))
    assert masked in sums and not re.search(r"vfmadd\d+ss", sums)


ADD = """!t = tensor<?x?xf32>
func.func @main(%a: !t, %b: !t) -> !t {
  %r = linalg.add ins(%a, %b : !t, !t) outs(%b : !t) -> !t
  return %r : !t
}"""
ON_THREADS = """
%add = match value "%r" in %root
%block, %blocks = tile_using_forall %add tile_sizes [4, 32] (mapping = [#gpu.block<y>, #gpu.block<x>])
%tile, %threads = tile_using_forall %block tile_sizes [1, 4] (mapping = [#gpu.thread<y>, #gpu.thread<x>])
vectorize %tile vector_sizes [1, 4]
"""


def test_a_thread_moves_a_vector_at_once_wherever_it_is_whole_and_aligned(backend):
    kernel = tfn.parse(ADD).transform(ON_THREADS).compile(backend)
    for shape in (5, 40), (6, 37):
        assert np.array_equal(kernel(whole(*shape), 2 * whole(*shape)), 3 * whole(*shape))
    assert kernel.source.count("_first<floatx4>(&" if backend == "cpu" else "copy_vector<16>(&") >= 3
