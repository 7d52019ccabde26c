"""The tables of lowering rules and of backends leave nothing out."""

import pytest

import tilefuse_nb as tfn
from tilefuse_nb.backends.lowering.bufferize import RULES
from tilefuse_nb.backends.registry import BACKENDS, backend_named, kernel_to_read
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.interfaces import Terminator


def test_every_op_of_a_payload_has_a_lowering_rule():
    desugared = ("vector.", "ub.", "gpu.", "affine.for", "affine.if", "affine.load", "affine.store")
    desugared += ("scf.parallel", "scf.execute_region")
    payload = {name: kind for name, kind in OPS.items() if not name.startswith(("transform.", "pdl.", *desugared))}
    without = {name for name, kind in payload.items() if not RULES.find(kind) and not issubclass(kind, Terminator)}
    # Calls are inlined, and a forall lowers its own inserts.
    assert without == {"builtin.module", "func.func", "func.call", "memref.global", "tensor.parallel_insert_slice"}


@pytest.mark.parametrize("name", BACKENDS)
def test_a_backend_shows_its_source_with_no_hardware_and_no_compiler(name, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    word = {"mlir": "linalg.matmul", "c++": 'extern "C"', "cuda": "__global__"}[backend_named(name).language]
    assert word in kernel_to_read(name, tfn.example("mlp")._module, None).source
