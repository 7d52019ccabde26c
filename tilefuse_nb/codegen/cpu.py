"""The `cpu` backend: one C++ function, with OpenMP threads for each outermost forall."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tilefuse_nb.analysis.bounds import Variable, static_bound
from tilefuse_nb.codegen.compiled import CompiledKernel, out_of_memory
from tilefuse_nb.codegen.cpu_loops import arrange, is_simd, may_throw
from tilefuse_nb.codegen.printer import Printer
from tilefuse_nb.codegen.scalars import c_type, prelude
from tilefuse_nb.codegen.spelling import identifier
from tilefuse_nb.codegen.statements import (
    Allocate,
    Buffer,
    Compute,
    Function,
    Load,
    Loop,
    Parallel,
    Statement,
    Store,
    accesses_in,
)
from tilefuse_nb.codegen.toolchain import CPU_FLAGS, build, vector_unit
from tilefuse_nb.engine.agreement import Agreement
from tilefuse_nb.engine.data import Array, dtype_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom
from tilefuse_nb.ir.nodes import Op

_ALIGNMENT = 64  # a cache line
_Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_double)


class _CpuPrinter(Printer):
    def __init__(self, function: Function) -> None:
        super().__init__(function, function.body, "long long")
        self.vectors: dict[Atom, str] = {}  # the variables that are vectors, with their types
        self.typedefs: dict[str, str] = {}

    def whole(self, name: str) -> str:
        function, spell = self.function, self.spell
        parameters = [
            f"const {c_type(parameter.element)}* __restrict__ {spell.declare(parameter, parameter.name)}"
            if isinstance(parameter, Buffer)
            else f"{c_type(parameter.type)} {spell.declare(parameter, parameter.name)}"
            for parameter in function.parameters
        ]
        parameters += ["void* (*memory)(double)", "double memory_limit", "long long* results"]
        with self.braces(f'extern "C" int {name}({", ".join(parameters)}) try'):
            self.body(function.body)
            self.line("// For each result: where it is, then its shape.")
            for buffer, shape in function.results.items():
                for number in (f"reinterpret_cast<long long>({spell.names[buffer]})", *map(spell.sum, shape)):
                    self.line(f"*results++ = {number};")
            self.line("return 0;")
        self.catch("return failure;")
        return "\n".join([*self.typedefs.values(), *self.lines]) + "\n"

    def catch(self, *handler: str) -> None:
        self.lines.pop()
        with self.braces("} catch (int failure)"):
            for line in handler:
                self.line(line)

    def failure(self, number: int) -> str:
        return f"throw {number};"

    def allocate(self, temporary: Allocate) -> None:
        buffer = temporary.buffer
        if buffer.space == "local":
            self.array(buffer, static_bound(buffer.size) or 0, f"alignas({_ALIGNMENT})")
            return
        type, sizes = c_type(buffer.element), [self.spell.factor(size) for size in temporary.shape]
        elements, name = " * ".join(["1.0", *sizes]), self.spell.declare(buffer, buffer.name)
        if self.depth == 1:
            self.line(f"{type}* __restrict__ {name} = allocate<{type}>(memory, {elements});")
        else:
            self.line(f"Temporary<{type}> {name}({elements}, memory_limit);")

    def loop(self, loop: Loop) -> None:
        if loop.unrolled:
            self.line(f"#pragma GCC unroll {loop.unrolled}")
        elif is_simd(loop):
            self.line("#pragma omp simd")
        if loop.lanes == 1:
            return super().loop(loop)
        with self.braces(self.loop_head(loop.counter, step=loop.lanes)):
            self.in_vectors(loop)

    def in_vectors(self, row: Loop) -> None:
        """What is the same all along the row stays a scalar."""
        buffer = next(access.buffer for access, _ in accesses_in(row.body))
        type = f"{c_type(buffer.element)}x{row.lanes}"
        layout = f"vector_size({row.lanes * buffer.itemsize}), aligned({buffer.itemsize})"
        self.typedefs[type] = f"typedef {c_type(buffer.element)} {type} __attribute__(({layout}));\n"
        for statement in row.body:
            match statement:
                case Load(variable, address=address) if row.counter in index.variables(address):
                    self.vectors[variable] = type
                    self.define(variable, f"*({type}*)&{self.element(statement)}")
                case Store(value):
                    spread = "" if index.sole_atom(value) in self.vectors else f" - {type}{{}}"
                    scalar = self.spell.scalar(value, buffer.element)
                    self.line(f"*({type}*)&{self.element(statement)} = {scalar}{spread};")
                case Compute([result], operands=operands) if self.vectors.keys() & index.variables(*operands):
                    self.vectors[result] = type
                    self.statement(statement)
                case _:
                    self.statement(statement)

    def type_of(self, variable: Variable) -> str:
        return self.vectors.get(variable) or super().type_of(variable)

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, Parallel):
            return super().statement(statement)
        self.say_where_from(statement.op)
        throws = may_throw(statement.body)
        with self.rethrowing() if throws else nullcontext(), self.spell.scope():
            self.line(f"#pragma omp parallel for collapse({len(statement.counters)}) schedule(guided)")
            *outer, innermost = map(self.loop_head, statement.counters)
            for head in outer:
                self.line(head)
            with self.braces(innermost + (" try" if throws else "")):
                self.body(statement.body)
            if throws:
                self.catch("#pragma omp atomic write", "error = failure;")

    @contextmanager
    def rethrowing(self) -> Iterator[None]:
        """An exception must not leave its thread."""
        with self.braces():
            self.line("int error = 0;")
            yield
            self.line("if (error) throw error;")


class _Memory:
    """The arrays of one call, by their addresses."""

    def __init__(self, limit: int) -> None:
        self.limit, self.arrays = min(limit, sys.maxsize // 2), dict[int, Array]()
        self.interruption: BaseException | None = None

    def allocator(self) -> Any:
        requests = self._serve()
        next(requests)
        return _Allocator(requests.send)

    def _serve(self) -> Generator[int | None, float, None]:
        """An interrupt strikes as Python resumes, and ctypes would turn it into a wild pointer.

        A function could not catch that, but a generator resumes inside its `try`.
        """
        address = None
        try:
            while True:
                address = self._allocate((yield address))
        except GeneratorExit:
            return
        except BaseException as error:
            self.interruption = None if isinstance(error, MemoryError) else error
        yield None

    def _allocate(self, size: float) -> int:
        if not 0 <= size <= self.limit - sum(array.size for array in self.arrays.values()):
            raise MemoryError
        room = np.empty(int(size) + _ALIGNMENT, np.uint8)
        skipped = -room.ctypes.data % _ALIGNMENT
        self.arrays[address := room.ctypes.data + skipped] = room[skipped:][: int(size)]
        return address


class CpuKernel(CompiledKernel):
    def __init__(self, module: Op, function: str | None, memory: int, agreement: Agreement) -> None:
        super().__init__(module, function, memory, agreement, has_barriers=False)
        arrange(self._lowered, vector_unit())
        name = f"{identifier(self._lowered.name)}_on_cpu"
        code = _CpuPrinter(self._lowered).whole(name)
        self._source = "\n".join(filter(None, [prelude(code, cuda=False), code]))
        # Threads that spin while they wait make a call many times slower on a busy machine.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
        self._native = getattr(build(self._source, CPU_FLAGS), name)

    def _run(self, given: Sequence[Any]) -> list[Any]:
        arguments, memory, results = self._arguments(given), _Memory(self._memory), self._lowered.results
        answer = (ctypes.c_longlong * sum(1 + len(shape) for shape in results.values()))()
        values = [
            np.require(value, requirements=["C", "ALIGNED"]) if isinstance(parameter, Buffer) else value
            for parameter, value in arguments.items()
        ]
        if failure := self._native(*map(_as_c, values), memory.allocator(), ctypes.c_double(memory.limit), answer):
            raise self._error(failure) if failure > 0 else memory.interruption or out_of_memory(self._memory)
        numbers, outputs = iter(answer), []
        for buffer, sizes in results.items():
            array, shape = memory.arrays[next(numbers)].view(dtype_of(buffer.element)), [next(numbers) for _ in sizes]
            outputs.append(array[: math.prod(shape)].reshape(shape))
        return outputs


def _as_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
