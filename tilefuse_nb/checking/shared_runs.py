"""Runs that the checks of one pass log share.

Each dump is the second program of one check and the first of the next, on the same inputs. And a lowered kernel is many
small ops, whose time is Python's own, so several sets of inputs side by side take little longer than one.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.interpreter.data import Array, CannotRun, Data
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.machine import Fault, Machine
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.printer import print_op

MOST_BYTES = 2**23  # that a run may take, to be kept or to run beside others
_PROGRAMS = 4  # whose runs are kept
_Run = tuple[list[Data], float]  # the results, and the work that they took


class Runs:
    """Of one function, by their inputs."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], _Run] = {}

    def of(
        self, function: Op, new_machine: Callable[[], Machine], arguments: list[Array], coming: Sequence[list[Array]]
    ) -> _Run:
        """`coming` are all the inputs, these among them, that will be asked for at these sizes."""
        machine = new_machine()
        if (key := _key(machine, arguments)) not in self._known and coming and arguments is coming[0]:
            with suppress(Fault, CannotRun):  # then each run says for itself what is wrong
                together = new_machine()
                for each, results in zip(coming, _side_by_side(together, function, coming)):
                    self._known[_key(machine, each)] = results, together.spent / len(coming)
        if key not in self._known:
            self._known[key] = execute(machine, function, arguments), machine.spent
        return self._known[key]


def _key(machine: Machine, arguments: Sequence[Array]) -> tuple[object, ...]:
    digests = ((array.shape, array.dtype, hashlib.sha1(array.tobytes()).digest()) for array in arguments)
    return machine.wide, machine.is_hurried, *digests


def _side_by_side(machine: Machine, function: Op, inputs: Sequence[list[Array]]) -> list[list[Data]]:
    stacked, ranks = [np.stack(arrays) for arrays in zip(*inputs)], [each.type.rank for each in function.body.yielded]
    found: dict[int, list[Data]] = {}

    def run_group() -> None:
        numbers = machine.lanes.open[0].values
        results = execute(machine, function, [array[numbers] for array in stacked])
        for lane, number in enumerate(numbers):
            found[number] = [_of_lane(data, rank, lane, len(numbers)) for data, rank in zip(results, ranks)]

    machine.in_lanes([machine.counting("the trial", 0, len(inputs))], run_group)
    return [found[number] for number in range(len(inputs))]


def _of_lane(data: Data, rank: int, lane: int, lanes: int) -> Data:
    return data.moved(lambda array: np.broadcast_to(array, (lanes, *data.shape(rank)))[lane, ...])


class SharedRuns:
    def __init__(self) -> None:
        self._by_text: dict[str, Runs] = {}

    def of(self, function: Op) -> Runs:
        text = print_op(function) + print_op(module_of(function))
        runs = self._by_text[text] = self._by_text.pop(text, Runs())  # now the latest
        if len(self._by_text) > _PROGRAMS:
            del self._by_text[next(iter(self._by_text))]
        return runs

    @contextmanager
    def in_use(self) -> Iterator[None]:
        token = SHARED.set(self)
        try:
            yield
        finally:
            SHARED.reset(token)


SHARED = ContextVar[SharedRuns | None]("shared runs", default=None)
