"""A function as C++ for a CPU, with threads for each outermost forall and vectors for each SIMD loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from tilefuse_nb.analysis.bounds import Counter, Variable, at_most, static_bound
from tilefuse_nb.backends.cpp.emitter import Emitter
from tilefuse_nb.backends.cpp.scalars import c_type, prelude
from tilefuse_nb.backends.cpu.simd import Varying, masked_length, parts_of, varying_along
from tilefuse_nb.backends.cpu.simd_ops import UNROLLED_LANES, VectorSpeller, on_a_cpu, takes_scalars
from tilefuse_nb.backends.lowering.footprints import stride_of
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Buffer,
    Compute,
    Function,
    Load,
    Loop,
    Name,
    Parallel,
    Poll,
    Prefetch,
    Require,
    Statement,
    Store,
    bodies,
    find,
    holds,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Index, delinearized
from tilefuse_nb.ir.types import INDEX, Type

ALIGNMENT = 64  # a cache line


def cpu_source(function: Function, name: str, has_openmp: bool) -> str:
    emitter = _CpuEmitter(function, has_openmp)
    emitter.whole(name)
    code = "\n".join(emitter.lines) + "\n"
    typedefs = "".join(f"{line}\n" for line in emitter.typedefs.values())
    return "\n".join(filter(None, [prelude(code, cuda=False), typedefs, code]))


def _on_the_heap(body: Sequence[Statement]) -> list[Buffer]:
    return [temporary.buffer for temporary in find(body, Allocate) if temporary.buffer.space != "local"]


class _CpuEmitter(Emitter):
    failure, expressions = "throw {};", staticmethod(on_a_cpu)

    def __init__(self, function: Function, has_openmp: bool) -> None:
        super().__init__(function, function.body, "long long")
        self.has_openmp, self.typedefs = has_openmp, dict[str, str]()
        self.simd: _SimdBody | None = None  # of the loop around this point

    def whole(self, name: str) -> None:
        function, spell = self.function, self.spell
        parameters = [
            f"const {c_type(parameter.element)}* __restrict__ {spell.declare(parameter, parameter.name)}"
            if isinstance(parameter, Buffer)
            else f"{c_type(parameter.type)} {spell.declare(parameter, parameter.name)}"
            for parameter in function.parameters
        ]
        parameters += ["Runtime* runtime", "long long* results"]
        with self.braces(f'extern "C" int {name}({", ".join(parameters)}) try'):
            for statement in function.body:
                self.outermost(statement)
            self.line("// For each result: where it is, then its shape.")
            for buffer, shape in function.results.items():
                for number in (f"reinterpret_cast<long long>({spell.names[buffer]})", *map(spell.sum, shape)):
                    self.line(f"*results++ = {number};")
            self.line("return 0;")
        self.catch("return failure;")

    def catch(self, handler: str) -> None:
        self.lines.pop()
        with self.braces("} catch (int failure)"):
            self.line(handler)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Parallel):
            self.in_threads(statement)
        elif isinstance(statement, Poll):
            self.line("if (runtime->stop) break;")
        elif isinstance(statement, Prefetch):
            start, address = self.spell.names[statement.buffer], self.spell.sum(statement.address)
            self.line(f"__builtin_prefetch(&{start}[{address}]);")
        elif not (self.simd and self.simd.emits(statement)):
            super().statement(statement)

    def body(self, body: Sequence[Statement]) -> None:
        if not self.simd:
            return super().body(body)
        for statement in body:
            self.statement(statement)

    # Memory

    def outermost(self, statement: Statement) -> None:
        inside = [buffer for body in bodies(statement) for buffer in _on_the_heap(body)]
        with self.braces() if inside else nullcontext():
            for buffer in inside:
                self.line(f"Scratch {self.spell.declare((buffer, 'scratch'), f'{buffer.name}_room')};")
            self.statement(statement)

    def allocate(self, temporary: Allocate) -> None:
        buffer = temporary.buffer
        if buffer.space == "local":
            self.array(buffer, static_bound(buffer.size) or 0, f"alignas({ALIGNMENT})")
            return
        type, sizes = c_type(buffer.element), [self.spell.factor(size) for size in temporary.shape]
        elements, scratch = " * ".join(["1.0", *sizes]), self.spell.names.get((buffer, "scratch"))
        getting = f"{f'{scratch}.take' if scratch else 'allocate'}<{type}>(runtime, {elements})"
        self.line(f"{type}* __restrict__ {self.spell.declare(buffer, buffer.name)} = {getting};")

    # Loops

    def loop(self, loop: Loop) -> None:
        counter, is_masked = loop.counter, bool(masked_length(loop))
        if loop.lanes == 1 and not is_masked:
            self.unroll(loop.unrolled)
            return super().loop(loop)
        varying, left = varying_along(counter, loop.body), counter.upper - index.variable(counter)
        for lower, upper, lanes in parts_of(loop):
            if loop.unrolled and (lanes > 1 or isinstance(lower, int)):
                self.unroll((static_bound(upper - lower) or 0) // lanes)
            outer = self.simd
            with self.spell.scope(), self.braces(self.loop_head(counter, upper, lanes, lower)):
                if is_masked:
                    self.line(f"if ({self.spell.condition(-left)}) continue;")
                if varying and lanes > 1:
                    self.simd = _SimdBody(self, counter, varying, lanes, self.spell.sum(left) * is_masked)
                self.body(loop.body)
            self.simd = outer

    def unroll(self, trips: int) -> None:
        if trips > 1:
            self.line(f"#pragma GCC unroll {trips}")

    def in_threads(self, loop: Parallel) -> None:
        self.say_where_from(loop.op)
        scratch = [self.spell.names[buffer, "scratch"] for buffer in _on_the_heap(loop.body)]
        throws = bool(scratch) or holds(loop.body, Require)
        threads = self.with_openmp if self.has_openmp else self.without_openmp
        with self.rethrowing() if throws else nullcontext(), self.spell.scope(), threads(loop.counters, scratch):
            with self.braces("try") if throws else nullcontext():
                self.body(loop.body)
            if throws:  # only the first fault is real: it cuts the other threads' loops short, which may cause more
                self.catch("if (!__atomic_exchange_n(&runtime->stop, 1, __ATOMIC_RELAXED)) error = failure;")

    @contextmanager
    def with_openmp(self, counters: Sequence[Counter], own: Sequence[str]) -> Iterator[None]:
        clauses = f"collapse({len(counters)}) schedule(guided) num_threads(runtime->threads)"
        self.line(f"#pragma omp parallel for {clauses}" + f" private({', '.join(own)})" * bool(own))
        *outer, innermost = map(self.loop_head, counters)
        for head in outer:
            self.line(head)
        with self.braces(innermost):
            self.line("if (runtime->stop) continue;")
            yield

    @contextmanager
    def without_openmp(self, counters: Sequence[Counter], own: Sequence[str]) -> Iterator[None]:
        trips = [counter.trips for counter in counters]
        count, number = self.spell.sum(index.product(trips)), Variable("iteration", is_size=True)
        body = f"[{', '.join(['&', *own])}](long long {self.spell.declare(number, number.name)}) mutable"
        with self.braces(f"in_parallel(runtime, {count}, {body}"):
            for counter, trip in zip(counters, delinearized(index.variable(number), trips)):
                self.define(counter, self.spell.sum(counter.lower + counter.step * trip))
            yield
        self.lines[-1] += ");"

    @contextmanager
    def rethrowing(self) -> Iterator[None]:
        """An exception must not leave its thread."""
        with self.braces():
            self.line("int error = 0;")
            yield
            self.line("if (error) throw error;")


class _SimdBody:
    """Emits what differs from lane to lane. The loop's counter is that of the first lane."""

    def __init__(self, emitter: _CpuEmitter, counter: Counter, varying: Varying, lanes: int, lanes_on: str) -> None:
        self.emitter, self.spell, self.counter, self.varying = emitter, emitter.spell, counter, varying
        self.vectors = VectorSpeller(lanes, varying.itemsize, emitter.typedefs, lanes_on)

    def varies(self, *expressions: Index) -> bool:
        return not self.varying.variables.isdisjoint(index.variables(*expressions))

    def emits(self, statement: Statement) -> bool:
        line, names, vectors = self.emitter.line, self.spell.names, self.vectors
        match statement:
            case Allocate(buffer):
                line(f"{vectors.type(buffer.element)} {self.spell.declare(buffer, buffer.name)};")
            case Load(variable, buffer) if variable in self.varying.variables:
                first = self.emitter.element(statement)
                self.define(
                    variable,
                    first
                    if buffer in self.varying.buffers
                    else vectors.load(first, buffer.element, self.has_room(statement)),
                )
            case Store(value, buffer):
                first, vector = self.emitter.element(statement), self.vector(value, buffer.element)
                is_own = buffer in self.varying.buffers
                line(
                    f"{first} = {vector};"
                    if is_own
                    else vectors.store(first, vector, buffer.element, self.has_room(statement))
                )
            case Assign(variable, value, "again"):
                line(f"{names[variable]} = {self.vector(value, variable.type)};")
            case Assign(variable, value, kind) if variable in self.varying.variables:
                self.define(variable, self.vector(value, variable.type), "const " * (kind == "constant"))
            case Compute(operands=operands) if self.varies(*operands):
                self.compute(statement)
            case _:
                return isinstance(statement, Name) and self.varies(statement.expression)
        return True

    def has_room(self, access: Load | Store) -> bool:
        """Whether even the lanes that are off lie inside registers, which no other thread sees."""
        buffer, length = access.buffer, static_bound(self.counter.upper)
        if not (self.vectors.lanes_on and buffer.is_in_registers and length):
            return False
        return at_most(index.substitute(access.address, {self.counter: length}), buffer.size)

    def define(self, variable: Variable, value: str, qualifier: str = "const ") -> None:
        name = self.spell.declare(variable, variable.name)
        self.emitter.line(f"{qualifier}{self.vectors.type(variable.type)} {name} = {value};")

    def is_vector(self, value: Index) -> bool:
        atom = index.sole_atom(value)
        return atom in self.varying.variables and atom is not self.counter

    def vector(self, value: Index, type: Type) -> str:
        if self.is_vector(value):
            return self.spell.names[index.sole_atom(value)]
        if not self.varies(value):
            return self.vectors.splat(self.spell.scalar(value, type), type)
        step = stride_of(value, self.counter)
        assert step is not None
        steps = f"lane_numbers<{self.vectors.type(INDEX)}>()" + f" * {self.spell.factor(step)}" * (step != 1)
        return self.vectors.from_index(f"({steps} + {self.spell.factor(value)})", type)

    def compute(self, compute: Compute) -> None:
        op, results = compute.op, compute.results
        operands = [(operand, value.type.element) for operand, value in zip(compute.operands, op.operands)]
        uniform = self.spell.scalar if takes_scalars(op) else self.vector
        texts = [(self.vector if self.varies(operand) else uniform)(operand, type) for operand, type in operands]
        if text := self.vectors.expression(op, texts):
            self.define(results[0], text)
            return
        texts = [
            self.vectors.from_lane(self.vector(operand, type), type)
            if self.varies(operand)
            else self.spell.scalar(operand, type)
            for operand, type in operands
        ]
        for result, text in zip(results, on_a_cpu(op, texts)):
            self.define(result, "{}", "")
            assignment = self.vectors.set_lane(self.spell.names[result], text, result.type)
            self.emitter.unroll(min(self.vectors.lanes, UNROLLED_LANES))
            self.emitter.line(f"for (int lane = 0; lane < {self.vectors.lanes}; ++lane) {assignment}")
