"""What runs around the CUDA kernels: allocating, counting, branching and launching."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilefuse_nb.analysis.bounds import Variable
from tilefuse_nb.analysis.launch import MAX_GRID
from tilefuse_nb.backends.compiled import out_of_memory
from tilefuse_nb.backends.cuda.device import Device
from tilefuse_nb.backends.cuda.source import dynamic_shared
from tilefuse_nb.backends.lowering.evaluation import Evaluator
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Body,
    Buffer,
    Compute,
    If,
    Launch,
    Load,
    Loop,
    Require,
    Statement,
)
from tilefuse_nb.interpreter.data import CannotRun, dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom


def check_limits(kernel: Launch, values: Mapping[Atom, int], shared_limit: int) -> None:
    """Refuse a launch that cannot work. Without `values`, only what is static can be checked."""
    for id, most in zip(kernel.blocks, MAX_GRID):
        if isinstance(size := index.substitute(id.upper, values), int) and size > most:
            message = f"the grid would have {size:,} blocks along {id.name[-1]}, and CUDA allows {most:,}"
            raise CannotRun(message, kernel.op.location, "Use larger tiles, or map the longest loop to #gpu.block<x>.")
    if isinstance(size := index.substitute(kernel.shared_bytes, values), int) and size > shared_limit:
        starts = [*(Evaluator({**values}).number(start) for start in kernel.shared.values()), size]
        parts = ", ".join(
            f"%{buffer.name} {end - start:,}" for buffer, start, end in zip(kernel.shared, starts, starts[1:])
        )
        raise CannotRun(
            f"a block would need {size:,} bytes of shared memory ({parts}), and may have {shared_limit:,}",
            kernel.op.location,
            "Use a smaller block tile, tile the reduction, or fuse the temporary's producer into the threads' loop.",
        )


class Failed(Exception):
    """A `Require` did not hold."""


Signature = tuple[Sequence[Buffer | Variable], bool]  # a kernel's parameters, and whether it may fail a check


class Host(Evaluator):
    """One call. `values` has a flat device array for each buffer, and a number for each variable."""

    def __init__(
        self, device: Device, signatures: Mapping[Launch, Signature], values: dict[Atom, Any], memory: int
    ) -> None:
        super().__init__(values)
        self.device, self.signatures, self.memory = device, signatures, memory
        self.bytes: dict[Buffer, int] = {}
        self.error: Any = None

    def body(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case Launch():
                self.launch(statement)
            case Allocate(buffer):
                self.bytes[buffer] = self.number(buffer.size) * buffer.itemsize
                if sum(self.bytes.values()) > self.memory:
                    raise out_of_memory(self.memory)
                self.values[buffer] = self.device.empty((self.number(buffer.size),), dtype_of(buffer.element))
            case Assign():
                self.assign(statement)
            case Compute():
                self.compute(statement)
            case Load(variable, buffer, address):
                self.check()
                self.values[variable] = self.device.download(self.values[buffer][self.number(address) :][:1])[0]
            case Require(condition, number) if self.number(condition) < 0:
                self.check()
                raise Failed(number)
            case If(condition, then, otherwise):
                self.body(then if self.number(condition) >= 0 else otherwise)
            case Loop(counter, body):
                self.values[counter] = self.number(counter.lower)
                while self.values[counter] < self.number(counter.upper):  # which an scf.while moves
                    self.body(body)
                    self.values[counter] += self.number(counter.step)

    def launch(self, kernel: Launch) -> None:
        parameters, may_fail = self.signatures[kernel]
        sizes = index.variables(kernel.shared_bytes, *(id.upper for id in kernel.blocks))
        if sizes:
            check_limits(kernel, {size: int(self.values[size]) for size in sizes}, self.device.shared_limit)
        arguments = [
            self.values[each] if isinstance(each, Buffer) else self.scalar(index.variable(each), dtype_of(each.type))
            for each in parameters
        ]
        if may_fail:
            self.error = self.device.zeros([1], np.dtype(np.int32)) if self.error is None else self.error
            arguments.append(self.error)
        grid, block = (tuple(self.number(id.upper) for id in ids) for ids in (kernel.blocks, kernel.threads))
        self.device.launch(kernel.name, grid, block, self.number(dynamic_shared(kernel)), arguments)

    def check(self) -> None:
        """Wait for the kernels, if any of them may have failed."""
        if self.error is not None and (number := int(self.device.download(self.error)[0])):
            raise Failed(number)
