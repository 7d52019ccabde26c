"""Cutting a function into CUDA kernels, and finding each temporary a place in registers, shared or global memory."""

from __future__ import annotations

from collections.abc import Collection

from tilefuse_nb.analysis.bounds import at_most, outer_bound, simplify, static_bound
from tilefuse_nb.analysis.launch import carries_scalars
from tilefuse_nb.backends.cuda.mapping import levels_in, mapped, mapped_kernel, plain_kernel
from tilefuse_nb.backends.cuda.synchronization import add_barriers, waits_in_warpgroups
from tilefuse_nb.backends.cuda.vectors import WIDEST, use_vectors
from tilefuse_nb.backends.lowering import registers
from tilefuse_nb.backends.lowering.builder import cannot_compile
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Barrier,
    Bind,
    Body,
    Buffer,
    Function,
    If,
    Launch,
    Loop,
    Parallel,
    Region,
    Require,
    Statement,
    accesses_in,
    assigned_again,
    bodies,
    defined_in,
    find,
    holds,
    nested,
    value_of,
    walk,
    written_in,
)
from tilefuse_nb.desugaring.vector_builder import is_on_vectors
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import owner_of
from tilefuse_nb.ir.dialects.memref import StoreOp
from tilefuse_nb.ir.index import Atom, Index, linearized

_REGISTERS = 128  # for one tile, of the 255 that a thread may have
_LOCAL_BYTES = 4096  # a thread's temporary that is larger goes to global memory


def _fits(elements: int, buffer: Buffer) -> bool:
    return elements * max(buffer.itemsize, 4) <= _REGISTERS * 4


def make_kernels(function: Function) -> list[Launch]:
    """What is left around the kernels runs on the host."""
    function.body = _on_host(function.body)
    return find(function.body, Launch)


def _on_host(body: Body) -> Body:
    host: Body = []
    for statement in body:
        levels = levels_in([statement])
        is_one_block = levels and "block" not in levels and not isinstance(statement, If) and _is_closed(statement)
        if mapped(statement) or is_one_block:
            host += _finished(mapped_kernel(statement))
        elif isinstance(statement, Parallel) and statement.is_forall and levels:
            host += _on_host(nested(statement.counters, statement.body, op=statement.op))
        elif isinstance(statement, Parallel):
            host += _finished(plain_kernel(statement))
        elif isinstance(statement, Loop) and statement.op and _is_one_threads_work(statement):
            host += _finished(plain_kernel(Parallel([], [statement], statement.op, is_forall=True)))
        elif isinstance(statement, Region):  # the end of a kernel is a barrier already
            host += _on_host(statement.body)
        else:
            if isinstance(statement, Allocate):
                statement.buffer.space = "global"
            for inner in bodies(statement):
                inner[:] = _on_host(inner)
            host.append(statement)
    return host


def _is_closed(statement: Statement) -> bool:
    """Whether it can run on the device: it hands no scalar back to the host."""
    own = {assign.variable for assign in find([statement], Assign) if assign.kind == "first"}
    op = getattr(statement, "op", None)
    return assigned_again([statement]) <= own and not (op and carries_scalars(op))


def _is_one_threads_work(loop: Loop) -> bool:
    """A loop over stores or vectors has no op to share out, and a launch for each would take far longer."""
    ops = find(loop.body, Parallel)
    is_scalar = [isinstance(each.op, StoreOp) or is_on_vectors(each.op) for each in ops]
    return bool(ops) and all(is_scalar) and _is_closed(loop) and not holds(loop.body, Region)


def _finished(kernel: Launch) -> Body:
    """The kernel, after the global memory that its temporaries need."""
    body = registers.in_order(kernel.body, _fits)
    for buffer in (temporary.buffer for temporary in find(body, Allocate) if temporary.buffer.space == "global"):
        if (size := static_bound(buffer.size)) is not None and size * buffer.itemsize <= _LOCAL_BYTES:
            buffer.space, buffer.is_in_registers = "local", _fits(size, buffer)
    registers.give_threads_their_parts(body, _fits)
    (grid,) = body = registers.keep_in_registers(body, _fits)
    add_barriers(bodies(grid)[0])
    _fence_regions(bodies(grid)[0], _thread_numbers(kernel), [])
    _expect_no_early_exit(body)
    workspace = _place_temporaries(kernel)
    kernel.body = use_vectors(body)
    registers.unroll_register_tiles(kernel.body, _fits)
    return [*workspace, kernel]


def _thread_numbers(kernel: Launch) -> set[Atom]:
    """The variables that may differ between the threads of a block."""
    numbers: set[Atom] = {*kernel.threads}
    for bind in find(kernel.body, Bind):
        numbers |= {name for name, value in bind.values.items() if numbers & {*index.variables(value)}}
    return numbers


def _fence_regions(body: Body, varying: Collection[Atom], around: Body) -> None:
    """A barrier region waits for all its writers; in a thread's loop, also for the readers of the last trip.

    Regions that follow one another, and do not read one another, share their barriers.
    """
    group: list[Region] = []
    for statement in list(body):
        if isinstance(statement, Region):
            inside = around[next((n for n, outer in enumerate(around) if isinstance(outer, Bind)), len(around)) :]
            differing = {*varying, *defined_in(inside[:1])}
            if not (inside and _is_thread_loop(inside[0]) and all(_all_agree(outer, differing) for outer in inside)):
                why = "every thread of a block must reach it, in a forall over threads"
                hint = "Give all of a block's foralls with barriers one size, no less than any warp or warpgroup in it."
                raise cannot_compile(statement.op, why, hint)
            if group and not written_in(group) & {access.buffer for access, _ in accesses_in([statement])}:
                group[-1].body.pop()
            else:
                group = []
                statement.body[:0] = [Barrier()] if any(isinstance(outer, Loop) for outer in inside) else []
            statement.body.append(Barrier())
            group.append(statement)
        elif any(accesses_in([statement])):
            group = []
        for inner in bodies(statement):
            _fence_regions(inner, varying, [*around, statement])


def _expect_no_early_exit(body: Body) -> None:
    """Beside a warpgroup's barrier, a thread that fails a check leaves only its loop. So no barrier may be in that."""
    for loop in filter(_is_thread_loop, walk(body) if waits_in_warpgroups(body) else []):
        if (regions := find([loop], Region)) and holds([loop], Require):
            why = "its threads check bounds at run time, in a block whose warpgroups have barriers of their own"
            hint = "Use warps in place of the warpgroups, or leave this loop unfused."
            raise cannot_compile(regions[0].op, why, hint)


def _is_thread_loop(statement: Statement) -> bool:
    loop = statement.op if isinstance(statement, Bind) and statement.values else None
    return loop is not None and owner_of(loop) == "thread"


def _all_agree(statement: Statement, varying: Collection[Atom]) -> bool:
    deciding = statement.counter.trips if isinstance(statement, Loop) else getattr(statement, "condition", 0)
    return not any(variable in varying for variable in index.variables(deciding))


def _place_temporaries(kernel: Launch) -> Body:
    inside, workspace = defined_in(kernel.body) | {*kernel.blocks, *kernel.threads}, Body()
    ids = [*reversed(kernel.blocks), *reversed(kernel.threads)]
    temporaries = [temporary for temporary in find(kernel.body, Allocate) if temporary.buffer.space != "local"]
    for temporary in sorted(temporaries, key=lambda temporary: not isinstance(temporary.buffer.size, int)):
        buffer, lanes = temporary.buffer, WIDEST // temporary.buffer.itemsize
        bounds = [outer_bound(size, lambda atom: atom not in inside) for size in temporary.shape]
        if None in bounds:
            raise cannot_compile(temporary.op, "the size of its result is computed from data, inside a kernel")
        elements = index.ceildiv(index.product(_not_negative(bound or 0) for bound in bounds), lanes) * lanes
        if buffer.space == "shared":
            owner, owners = temporary.owner
            pool = buffer
            if owners > 1:
                pool = Buffer(f"{buffer.name}_of_teams", buffer.element, elements * owners, "shared")
                temporary.within = pool, owner * elements
            kernel.shared[pool] = kernel.shared_bytes
            kernel.shared_bytes += elements * owners * buffer.itemsize
        else:
            shape = [*(id.upper for id in ids), elements]
            pool = Buffer(f"{buffer.name}_of_threads", buffer.element, index.product(shape))
            thread = linearized([value_of(id) for id in ids], shape)
            workspace.append(Allocate(pool, temporary.op, shape))
            temporary.within = pool, thread * elements
    return workspace


def _not_negative(size: Index) -> Index:
    return size if at_most(0, size) else simplify(index.maximum(size, 0))
