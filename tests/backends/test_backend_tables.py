"""The tables of lowering rules and of backends leave nothing out."""

import pytest

from tilefuse_nb.backends.lowering.bufferize import RULES
from tilefuse_nb.backends.registry import BACKENDS, backend_named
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
def test_a_backend_loads_without_its_hardware_and_its_simulator_speaks_its_language(name):
    backend = backend_named(name)
    simulator = backend_named(backend.simulator or name)
    assert simulator.language == backend.language and simulator.is_simulated == name.startswith("cuda")
