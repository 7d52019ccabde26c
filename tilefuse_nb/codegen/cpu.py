"""The `cpu` backend: one C++ function, with OpenMP threads for each outermost forall."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.resources import files
from typing import Any

import numpy as np

from tilefuse_nb.analysis.bounds import static_bound
from tilefuse_nb.codegen import registers
from tilefuse_nb.codegen.compiled import CompiledKernel, out_of_memory
from tilefuse_nb.codegen.printer import Printer
from tilefuse_nb.codegen.scalars import c_type, prelude
from tilefuse_nb.codegen.spelling import identifier
from tilefuse_nb.codegen.statements import (
    Allocate,
    Body,
    Buffer,
    Function,
    Loop,
    Parallel,
    Require,
    Statement,
    bodies,
    holds,
    walk,
)
from tilefuse_nb.codegen.toolchain import CPU_FLAGS, build
from tilefuse_nb.engine.data import Array, dtype_of
from tilefuse_nb.ir.nodes import Op

_REGISTER_BYTES = 2048  # all that AVX-512 has; on a smaller machine the rest of a tile stays in the first cache
_STACK_BYTES = 256 * 1024  # for all temporaries together; a thread's stack may be as small as 512 KB
_ALIGNMENT = 64  # a cache line
_MOST_UNROLLED = 32  # copies of a loop's body
_Allocator = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_double)


def _fits(elements: int, buffer: Buffer) -> bool:
    return elements * buffer.itemsize <= _REGISTER_BYTES


def _outermost_foralls(body: Body) -> Iterator[Statement]:
    for statement in body:
        if not isinstance(statement, Parallel):
            yield from (forall for inner in bodies(statement) for forall in _outermost_foralls(inner))
        elif statement.is_forall and statement.counters:
            yield statement


def _unroll_around_vectors(body: Body) -> int | None:
    """Unroll the small loops of an op, but not the one that is to be SIMD. Returns the copies that this makes."""
    copies: int | None = 1
    for statement in body:
        inner = [_unroll_around_vectors(nested) for nested in bodies(statement)]
        made = None if None in inner else max([1, *filter(None, inner)])
        if isinstance(statement, Loop) and not _is_simd(statement):
            trips, is_the_users = statement.counter.trips, statement.op and statement.op.name.startswith("scf.")
            made = made * trips if made and isinstance(trips, int) and not is_the_users else None
            made = made if made and made <= _MOST_UNROLLED else None
            statement.unrolled = trips if made and isinstance(trips, int) else 0
        copies = max(copies, made) if copies and made else None
    return copies


def _is_simd(loop: Loop) -> bool:
    """The innermost parallel loop of an op, once any short reduction inside it is unrolled."""
    inner = [statement for statement in walk(loop.body) if isinstance(statement, Loop)]
    is_innermost = all(other.unrolled and not other.is_elementwise for other in inner)
    return loop.is_elementwise and is_innermost and not _may_throw(loop.body)


def _may_throw(body: Body) -> bool:
    return holds(body, Require) or any(isinstance(s, Allocate) and s.buffer.space != "local" for s in walk(body))


def _schedule(function: Function) -> None:
    body, stack = registers.in_order(function.body, _fits, {*_outermost_foralls(function.body)}), 0
    for temporary in walk(body):
        if isinstance(temporary, Allocate) and temporary.buffer not in function.results:
            size = temporary.buffer.size
            if isinstance(size, int) and stack + size * temporary.buffer.itemsize <= _STACK_BYTES:
                temporary.buffer.space, stack = "local", stack + size * temporary.buffer.itemsize
    function.body = registers.keep_in_registers(body, _fits)
    _unroll_around_vectors(function.body)


class _CpuPrinter(Printer):
    def whole(self, name: str) -> str:
        function, spell = self.function, self.spell
        parameters = [
            f"const {c_type(parameter.element)}* __restrict__ {spell.declare(parameter, parameter.name)}"
            if isinstance(parameter, Buffer)
            else f"{c_type(parameter.type)} {spell.declare(parameter, parameter.name)}"
            for parameter in function.parameters
        ]
        with self.braces(
            f'extern "C" int {name}({", ".join([*parameters, "Allocator memory", "long long* results"])}) try'
        ):
            self.body(function.body)
            self.line("// For each result: where it is, then its shape.")
            for buffer, shape in function.results.items():
                for number in (f"reinterpret_cast<long long>({spell.names[buffer]})", *map(spell.sum, shape)):
                    self.line(f"*results++ = {number};")
            self.line("return 0;")
        self.catch("return failure;")
        return "\n".join(self.lines) + "\n"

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
            self.line(f"Temporary<{type}> {name}({elements});")

    def loop(self, loop: Loop) -> None:
        if loop.unrolled:
            self.line(f"#pragma GCC unroll {loop.unrolled}")
        elif _is_simd(loop):
            self.line("#pragma omp simd")
        super().loop(loop)

    def statement(self, statement: Statement) -> None:
        if not isinstance(statement, Parallel):
            return super().statement(statement)
        self.say_where_from(statement.op)
        with self.rethrowing() if _may_throw(statement.body) else nullcontext(), self.spell.scope():
            self.line(f"#pragma omp parallel for collapse({len(statement.counters)}) schedule(guided)")
            *outer, innermost = map(self.loop_head, statement.counters)
            for head in outer:
                self.line(head)
            with self.braces(innermost + (" try" if _may_throw(statement.body) else "")):
                self.body(statement.body)
            if _may_throw(statement.body):
                self.catch("#pragma omp atomic write", "error = failure;")

    @contextmanager
    def rethrowing(self) -> Iterator[None]:
        """An exception must not leave its thread."""
        with self.braces():
            self.line("int error = 0;")
            yield
            self.line("if (error) throw error;")


class CpuKernel(CompiledKernel):
    def __init__(self, module: Op, function: str | None, memory: int) -> None:
        super().__init__(module, function, memory, has_barriers=False)
        _schedule(self._lowered)
        name = f"{identifier(self._lowered.name)}_on_cpu"
        code = _CpuPrinter(self._lowered, self._lowered.body, "long long").whole(name)
        self._source = "\n".join([prelude(code, cuda=False), files(__package__).joinpath("cpu.h").read_text(), code])
        self._native = getattr(build(self._source, CPU_FLAGS), name)

    def _run(self, given: Sequence[Any]) -> list[Any]:
        arguments = self._arguments(given)
        arrays: dict[int, Array] = {}

        def allocate(size: float) -> int | None:
            try:
                if sum(array.size for array in arrays.values()) + size > self._memory:
                    return None
                room = np.empty(int(size) + _ALIGNMENT, np.uint8)
            except MemoryError:
                return None
            array = room[-room.ctypes.data % _ALIGNMENT :][: int(size)]
            arrays[address := room.ctypes.data + -room.ctypes.data % _ALIGNMENT] = array
            return address

        results = self._lowered.results
        answer = (ctypes.c_longlong * sum(1 + len(shape) for shape in results.values()))()
        values = [
            np.require(value, requirements="CA") if isinstance(parameter, Buffer) else value
            for parameter, value in arguments.items()
        ]
        if failure := self._native(*map(_as_c, values), _Allocator(allocate), answer):
            raise out_of_memory(self._memory) if failure < 0 else self._error(failure)
        numbers, outputs = iter(answer), []
        for buffer, sizes in results.items():
            array, shape = arrays[next(numbers)].view(dtype_of(buffer.element)), [next(numbers) for _ in sizes]
            outputs.append(array[: math.prod(shape)].reshape(shape))
        return outputs


def _as_c(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())  # type: ignore[call-arg]
