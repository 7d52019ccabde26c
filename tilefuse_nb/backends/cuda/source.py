"""CUDA kernels as text."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import Counter, Variable, simplify, static_bound
from tilefuse_nb.backends.cpp.emitter import Emitter
from tilefuse_nb.backends.cpp.scalars import c_type, prelude
from tilefuse_nb.backends.cpp.spelling import comment
from tilefuse_nb.backends.cuda.synchronization import waits_in_warpgroups
from tilefuse_nb.backends.cuda.vectors import WIDEST
from tilefuse_nb.backends.lowering.statements import (
    Access,
    Allocate,
    Barrier,
    Bind,
    Buffer,
    Function,
    Launch,
    Loop,
    Require,
    Statement,
    Vector,
    defined_in,
    expressions_of,
    find,
    holds,
    value_of,
    walk,
    written_in,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import THREADS_OF
from tilefuse_nb.ir.index import Atom, Call, Index, linearized

_STATIC_SHARED = 48 * 1024  # bytes; a kernel that needs more must ask for it at launch


def dynamic_shared(kernel: Launch) -> Index:
    """The bytes to ask for at launch."""
    is_static = isinstance(kernel.shared_bytes, int) and kernel.shared_bytes <= _STATIC_SHARED
    return 0 if is_static else kernel.shared_bytes


def parameters_of(kernel: Launch) -> list[Buffer | Variable]:
    """The buffers and scalars that come from the host. A kernel that checks anything also takes `error`."""
    temporaries = find(kernel.body, Allocate)
    buffers = [statement.buffer for statement in walk(kernel.body) if isinstance(statement, Access)]
    buffers.sort(key=written_in(kernel.body).__contains__)
    buffers += [temporary.within[0] for temporary in temporaries if temporary.within]
    own = {*defined_in(kernel.body), *kernel.blocks, *kernel.threads, *kernel.shared, *(t.buffer for t in temporaries)}
    scalars = [atom for atom in index.variables(*_expressions(kernel)) if isinstance(atom, Variable)]
    things: list[Buffer | Variable] = [*buffers, *scalars]
    return [thing for thing in dict.fromkeys(things) if thing not in own]


def _expressions(kernel: Launch) -> list[Index]:
    return [*kernel.shared.values(), *(e for statement in walk(kernel.body) for e in expressions_of(statement))]


def _largest(expression: Index) -> float:
    """A bound on the size of every partial result."""
    terms = index.terms_of(expression).items()
    return abs(index.constant_of(expression)) + sum(abs(factor) * max(_largest_of(atom), 1) for atom, factor in terms)


def _largest_of(atom: Atom) -> float:
    if isinstance(atom, Counter):
        return max(_largest(atom.lower), _largest(atom.upper)) + _largest(atom.step)
    if isinstance(atom, Call):
        sizes = [max(_largest(argument), 1) for argument in atom.arguments]
        return math.prod(sizes) if atom.function == "*" else max(sizes)
    return 2**atom.type.bits if isinstance(atom, Variable) and atom.type.is_integer else 1


def _index_type(kernel: Launch) -> str:
    """A GPU needs two registers and more instructions for 64 bits, so use 32 wherever they must be enough."""
    computed = (e for e in _expressions(kernel) if isinstance(index.sole_atom(e), Call | Counter | None))
    counters = (atom for atom in defined_in(kernel.body) if isinstance(atom, Counter))
    return "int" if max([0, *map(_largest, computed), *map(_largest_of, counters)]) < 2**31 else "long long"


def cuda_source(function: Function, kernels: Sequence[Launch]) -> str:
    code = "\n".join(_CudaEmitter(function, kernel).whole() for kernel in kernels)
    return "\n".join(filter(None, [prelude(code, cuda=True), code]))


class _CudaEmitter(Emitter):
    failure = "return note_fault(error, {});"

    def __init__(self, function: Function, kernel: Launch) -> None:
        super().__init__(function, kernel.body, _index_type(kernel))
        self.kernel, self.keeps_threads = kernel, waits_in_warpgroups(kernel.body)
        for id in (*kernel.blocks, *kernel.threads):  # CUDA's own are unsigned
            self.spell.names[id] = f"({self.spell.index_type}){id.name}"

    def whole(self) -> str:
        kernel = self.kernel
        pools = {temporary.within[0] for temporary in find(kernel.body, Allocate) if temporary.within}
        written = written_in(kernel.body) | pools
        parameters = [self.parameter(thing, thing in written) for thing in parameters_of(kernel)]
        parameters += ["int* error"] if holds(kernel.body, Require) else []
        grid, block = (" x ".join(_size(id.upper) for id in ids) for ids in (kernel.blocks, kernel.threads))
        self.line(comment(f"A grid of {grid} blocks, each of {block} threads."))
        self.line(f'extern "C" __global__ void __launch_bounds__({kernel.block_size})')
        with self.braces(f"{kernel.name}({', '.join(parameters)})"):
            self.shared_memory()
            (whole,) = kernel.body
            assert isinstance(whole, Bind)
            self.say_where_from(whole.op, whole.is_elementwise)
            if whole.condition != 0:
                self.line(f"if (!({self.spell.condition(whole.condition)})) return;")
            self.bound_body(whole)
        return "\n".join(self.lines) + "\n"

    def parameter(self, thing: Buffer | Variable, is_written: bool) -> str:
        name = self.spell.declare(thing, thing.name)
        if isinstance(thing, Variable):
            return f"{c_type(thing.type)} {name}"
        type = c_type(thing.element)  # `__restrict__` on what threads write would let accesses cross a barrier
        return f"{type}* {name}" if is_written else f"const {type}* __restrict__ {name}"

    def shared_memory(self) -> None:
        starts = [*self.kernel.shared.values(), self.kernel.shared_bytes]
        if dynamic_shared(self.kernel) != 0:
            self.line(f"extern __shared__ __align__({WIDEST}) char shared_memory[];")
        for buffer, start, end in zip(self.kernel.shared, starts, starts[1:]):
            if dynamic_shared(self.kernel) == 0:
                length = (static_bound(end - start) or 0) // buffer.itemsize
                self.array(buffer, length, f"__shared__ __align__({WIDEST})")
            else:
                self.pointer(buffer, f"({c_type(buffer.element)}*)&shared_memory[{self.spell.sum(start)}]")

    def pointer(self, buffer: Buffer, value: str) -> None:
        self.line(f"{c_type(buffer.element)}* {self.spell.declare(buffer, buffer.name)} = {value};")

    def allocate(self, temporary: Allocate) -> None:
        if temporary.within:
            pool, start = temporary.within
            self.pointer(temporary.buffer, f"&{self.spell.names[pool]}[{self.spell.sum(start)}]")
        elif temporary.buffer.space == "local":
            self.array(temporary.buffer, static_bound(temporary.buffer.size) or 0, f"__align__({WIDEST})")

    def loop(self, loop: Loop) -> None:
        counter = loop.counter
        if loop.unrolled:
            self.line("#pragma unroll")
        if not loop.unrolled or isinstance(counter.trips, int):
            return super().loop(loop)
        with self.braces(self.loop_head(counter, counter.lower + counter.step * loop.unrolled)):
            self.line(f"if ({self.spell.names[counter]} >= {self.spell.sum(counter.upper)}) break;")
            self.body(loop.body)

    def barrier(self, team: str) -> None:
        if team == "warpgroup":  # each has a barrier of its own, and number 0 is the block's
            ids, size = self.kernel.threads[::-1], THREADS_OF[team]
            thread = linearized([value_of(id) for id in ids], [id.upper for id in ids])
            self.line(f"__barrier_sync_count({self.spell.sum(simplify(thread // size) + 1)}, {size});")
        else:
            self.line("__syncwarp();" if team == "warp" else "__syncthreads();")

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, Barrier):
            self.barrier(statement.team)
        elif isinstance(statement, Bind) and self.keeps_threads and holds(statement.body, Require):
            self.line(comment("A thread that fails a check leaves only this, since its warpgroup waits for it."))
            with self.braces("[&]"):
                super().statement(statement)
            self.lines[-1] += "();"
        elif isinstance(statement, Vector):
            ends = [f"&{self.spell.names[statement.local]}[{statement.position}]", f"&{self.element(statement)}"]
            size = statement.width * statement.buffer.itemsize
            self.line(f"copy_vector<{size}>({', '.join(ends[::-1] if statement.is_store else ends)});")
        else:
            super().statement(statement)


def _size(size: Index) -> str:
    return str(size) if isinstance(size, int) else "?"
