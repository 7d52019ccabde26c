"""Running scalar statements in Python: on the host around the kernels, and to find the addresses of a warp."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilefuse_nb.analysis.bounds import Variable
from tilefuse_nb.backends.lowering.statements import Assign, Compute, Float
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import DIVISIONS, Atom, Call, Index


class Evaluator:
    def __init__(self, values: dict[Atom, Any]) -> None:
        self.values = values

    def number(self, expression: Index) -> int:
        """Exact. `index.evaluate` wraps constants to 64 bits, which would let a vast size pass for a small one."""
        terms = index.terms_of(expression).items()
        return index.constant_of(expression) + sum(self._atom(atom) * factor for atom, factor in terms)

    def _atom(self, atom: Atom) -> int:
        if not isinstance(atom, Call):
            return int(self.values[atom])
        numbers = [self.number(argument) for argument in atom.arguments]
        if atom.function in DIVISIONS:
            numbers[1] = max(numbers[1], 1)
        return index.call_on_integers(atom.function, numbers)

    def scalar(self, value: Index, dtype: np.dtype[Any]) -> Any:
        atom = index.sole_atom(value)
        if isinstance(atom, Float | Variable):
            return np.asarray(atom.value if isinstance(atom, Float) else self.values[atom]).astype(dtype)[()]
        return np.asarray(self.number(value) % 2**64, np.uint64).astype(dtype)[()]

    def assign(self, assign: Assign) -> None:
        self.values[assign.variable] = self.scalar(assign.value, dtype_of(assign.variable.type))

    def compute(self, compute: Compute) -> None:
        pairs = zip(compute.op.operands, compute.operands)
        operands = [np.asarray(self.scalar(operand, dtype_of(name.type))) for name, operand in pairs]
        for variable, result in zip(compute.results, results_of(compute.op, operands)):
            self.values[variable] = result[()]
