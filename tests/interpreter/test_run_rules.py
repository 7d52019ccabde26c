"""The table of what ops mean is complete, and an op that is new to it needs nothing but its rule."""

import numpy as np
import pytest
from interpreter_support import function

import tilefuse_nb as tfn
from tilefuse_nb.checking.arithmetic import Arithmetic, Contrast
from tilefuse_nb.interpreter.data import Data
from tilefuse_nb.interpreter.rules import RULES, rule_for
from tilefuse_nb.ir import new_context
from tilefuse_nb.ir.dialects import OPS
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.fields import Operand
from tilefuse_nb.ir.interfaces import SameShape, Terminator
from tilefuse_nb.ir.text.formats import Format

T = "tensor<6xf32>"


def test_every_op_that_computes_has_a_rule():
    not_run = ("transform.", "pdl.", "complex.", "builtin.module", "func.func", "memref.global")
    not_run += ("tensor.parallel_insert_slice", "iree_gpu.barrier_region")  # a forall's rule sees to these
    not_run += ("vector.", "ub.", "gpu.", "affine.for", "affine.if", "affine.load", "affine.store")  # desugared
    not_run += ("scf.parallel", "scf.execute_region")
    lacking = [name for name, kind in OPS.items() if not rule_for(kind) and not issubclass(kind, Terminator)]
    assert [name for name in lacking if not name.startswith(not_run)] == []


@pytest.fixture
def new_op():
    class CapOp(SameShape):
        name = "test.cap"
        format = Format("%source attributes : type:source to results")
        source: Operand

    with new_context() as context:
        context.ops[CapOp.name] = CapOp
        yield CapOp


def capped():
    return tfn.parse(function(f"%x: {T}", f"%r = test.cap %x : {T} to {T}", f"%r : {T}"))


def test_an_op_with_no_rule_is_refused(new_op):
    with pytest.raises(tfn.Error, match=r"cannot run test\.cap %r"):
        capped().run(np.zeros(6))


def test_the_checker_takes_an_unknown_op_for_arithmetic_that_differs(new_op, monkeypatch):
    monkeypatch.setitem(RULES, new_op, lambda machine, op: [Data(np.minimum(machine[op.source].array, 1000))])
    verdict = tfn.check(tfn.parse(function(f"%x: {T}", "", f"%x : {T}")), capped())
    assert verdict.status == "differs"
    assert verdict.findings[0].actual == 1000 < verdict.findings[0].expected
    (main,) = capped()._module.find(FuncOp)
    assert Contrast(Arithmetic(main), Arithmetic(main)).differs
