"""Who wrote this element? Run again, with each element carrying a tag where it would carry `undefined`.

Ops that only move elements move the tags too. An op that computes elements tags them as its own.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

import numpy as np

from tilefuse_nb.engine.data import Array, Data, Sizes, over_tensor
from tilefuse_nb.engine.kernel import execute
from tilefuse_nb.engine.lanes import Iteration, Snapshot
from tilefuse_nb.engine.machine import RULES, Machine, Rule
from tilefuse_nb.ir.nodes import Op

_MOVERS = (
    "scf.",
    "func.",
    "tensor.extract_slice",
    "tensor.insert_slice",
    "tensor.cast",
    "tensor.expand",
    "tensor.collapse",
)


def writer_of(
    machine: Machine, function: Op, inputs: Sequence[Array], result: int, element: Sizes
) -> tuple[Op, Iteration] | None:
    """None if the element comes straight from an argument."""
    firsts, tagged = [1], list[tuple[Op, Snapshot]]()

    def tagging(run: Rule) -> Rule:
        def rule(machine: Machine, op: Op) -> list[Data]:
            kept = {operand: machine.values[operand] for operand in op.needs()}
            machine.values.update(
                {operand: Data(data.array) for operand, data in kept.items() if isinstance(data, Data)}
            )
            rules, machine.rules = machine.rules, RULES
            try:
                results = run(machine, op)
            finally:
                machine.values.update(kept)
                machine.rules = rules
            if not op.results or not op.results[0].type.is_tensor:
                return [Data(data.array) for data in results]
            when = machine.lanes.snapshot()
            when = when._replace(open=when.open[: machine.folded.get(op)])
            tags = Data(np.arange(firsts[-1], firsts[-1] + math.prod(when.shape)).reshape(when.shape))
            firsts.append(firsts[-1] + tags.array.size)
            tagged.append((op, when))
            return [
                Data(data.array, over_tensor(tags, data.shape(v.type.rank)).array)
                for data, v in zip(results, op.results)
            ]

        return rule

    machine.rules = {name: run if name.startswith(_MOVERS) else tagging(run) for name, run in RULES.items()}
    tag = int(execute(machine, function, inputs)[result].mask()[element])
    if not tag:
        return None
    number = bisect.bisect_right(firsts, tag) - 1
    op, when = tagged[number]
    return op, when.iteration(
        [int(at) for at in np.unravel_index(tag - firsts[number], when.shape)] if when.shape else []
    )
