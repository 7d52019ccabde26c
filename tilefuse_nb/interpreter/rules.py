"""What every op means, in one table. An op that has no rule of its own has that of its nearest base class."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tilefuse_nb.interpreter import linalg_rules, memref_rules, scalars, scf_rules, slicing, tensor_rules
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.interpreter.machine import Machine, Rule
from tilefuse_nb.ir.nodes import Op

RULES = scalars.RULES | slicing.RULES | tensor_rules.RULES | linalg_rules.RULES | scf_rules.RULES | memref_rules.RULES


@lru_cache(maxsize=1024)
def rule_for(kind: type) -> Rule | None:
    return next((RULES[base] for base in kind.__mro__ if base in RULES), None)


def run_op(machine: Machine, op: Op) -> Sequence[Any]:
    kind: type = type(op)
    if not (rule := rule_for(kind)):
        raise CannotRun(f"cannot run {op}", op.location)
    return rule(machine, op)
