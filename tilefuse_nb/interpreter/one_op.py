"""One scalar op outside any run, by the rule that runs it: for costs, pictures and a kernel's host code."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.interpreter.data import Array, Data, Sizes
from tilefuse_nb.interpreter.machine import Machine
from tilefuse_nb.interpreter.rules import run_op
from tilefuse_nb.ir.nodes import Op


class _Unbounded(Machine):
    def reserve(self, shape: Sizes, rank: int) -> None:
        """No loop is running that could be split, and the caller has bounded its arrays."""


def results_of(op: Op, operands: Sequence[Array]) -> list[Array]:
    """The operands have their declared types, and broadcast against each other."""
    machine = _Unbounded(run_op, limits.RUN_MEMORY, limits.RUN_WORK)
    machine.values.update(zip(op.operands, map(Data, operands)))
    with np.errstate(all="ignore"):
        return [result.array for result in run_op(machine, op)]
