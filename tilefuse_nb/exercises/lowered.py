"""The figures of vectors and buffers. Those of buffers are of the answer once it is bufferized."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilefuse_nb.analysis.aliases import leaves, passed_to
from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.registers import unmasked
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.lifetimes import lifetimes_of
from tilefuse_nb.costs.trace import Trace
from tilefuse_nb.costs.traffic import bytes_of
from tilefuse_nb.errors import Error, count
from tilefuse_nb.exercises.answers import Answer
from tilefuse_nb.exercises.readings import LISTED, Reading, Scope
from tilefuse_nb.ir.dialects.vector_memory import VectorAccess, VectorWrite
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX

# Vectors


def _arithmetic_ops(answer: Answer, scope: Scope) -> list[Op]:
    return [op for op in answer.ops(scope.op) if answer.account.ops[op].arithmetic]


def vector_width(answer: Answer, scope: Scope) -> Iterator[Reading]:
    for op in _arithmetic_ops(answer, scope):
        types = [result.type for result in op.results if result.type.is_vector][:1]
        lengths = [size for type in types for size in type.shape if size and size > 1]
        yield Reading(lengths[-1] if lengths else 1, [f"{op.title} makes {f'a {types[0]}' if types else 'no vector'}"])


def strided_loads(answer: Answer, scope: Scope) -> Iterator[Reading]:
    """An unrolled loop has several loads from one tensor, and they count as one."""
    loops = {loop for op in _arithmetic_ops(answer, scope) for loop in loops_around(op)[-1:]}
    loads: dict[tuple[Op, Value], list[Trace]] = {}
    for op in answer.ops(None):
        if isinstance(op, VectorAccess) and not isinstance(op, VectorWrite):
            trace = answer.subject.trace(op)
            for loop in loops.intersection(trace.loops[-1:]):
                loads.setdefault((loop, trace.accesses[0].root), []).append(trace)
    lines = [
        f"the innermost loop does not read {root} in the order of its memory"
        for (loop, root), traces in loads.items()
        if not (root.is_visible_at(loop) and _are_in_order(traces))
    ]
    yield Reading(len(lines), lines[:LISTED])


def _are_in_order(loads: Sequence[Trace]) -> bool:
    """Whether the first iteration reads a stretch with no gap, and the second reads on from its end."""
    first, second = ({address for load in loads for address in _addresses(load, turn)} for turn in (0, 1))
    return bool(first) and max(first) - min(first) + 1 == len(first) and min(second, default=-1) == max(first) + 1


def _addresses(load: Trace, turn: int) -> list[int]:
    access, at, addresses = load.accesses[0], [0] * (len(load.ranges) - 1) + [turn], [0]
    for axis, extent in zip(access.axes, shape_of(access.root)):
        offset, size, stride, length = (load.value(part, at) for part in (*axis[:3], extent))
        addresses = [outer * length + offset + n * stride for outer in addresses for n in range(size)]
    return addresses


# Buffers


def copies(answer: Answer, scope: Scope) -> Iterator[Reading]:
    """Whichever op does it: one that stores what it loads, and computes nothing, copies."""
    lowered, lines = answer.bufferized, []
    for op in lowered.ops(None):
        moved = {access.role: access.tensor for access in lowered.subject.trace(op).accesses}
        sources = [tensor for role, tensor in moved.items() if role == "reads" and tensor.type.is_shaped]
        if sources and len(moved) > 1 and not _computes(lowered, op):
            lines.append(f"{op.title} copies from {sources[0]}")
    yield Reading(len(lines), lines[:LISTED])


def _computes(lowered: Answer, op: Op) -> bool:
    """Whether it has arithmetic, or stores a vector or a scalar that arithmetic made."""

    def has_arithmetic(op: Op | None) -> bool:
        return op is not None and op in lowered.account.ops and bool(lowered.account.ops[op].arithmetic)

    def in_registers(values: Sequence[Value]) -> list[Value]:
        return [unmasked(value) for value in values if not value.type.is_memref and value.type.element != INDEX]

    def earlier(value: Value) -> list[Value]:
        if has_arithmetic(value.op):
            return []
        return in_registers(passed_to(value) or (value.op.operands if value.op else []))

    origins = (leaf.op for value in in_registers(op.operands) for leaf in leaves(value, earlier))
    return any(map(has_arithmetic, (op, *origins)))


def _allocated(lowered: Answer) -> Iterator[tuple[Value, AccessCounts]]:
    """Each buffer that an op may use, and the counts of an op in the same loops."""
    for function in lowered.functions:
        for root in (life.root for life in lifetimes_of(function).buffers if life.is_allocated):
            beside = [op for op in lowered.ops(None) if op.ancestor_in(root.block)]
            if not beside:
                raise Error(f"no op computes in the block that allocates {root}")
            yield root, lowered.subject.counts(beside[0])


def allocations(answer: Answer, scope: Scope) -> Iterator[Reading]:
    times = {
        root: counts.iterations(len(loops_around(root.block.terminator)))
        for root, counts in _allocated(answer.bufferized)
    }
    lines = [f"{root} is allocated {count(number, 'time')}" for root, number in times.items()]
    yield Reading(sum(times.values()), lines[:LISTED])


def buffer_bytes(answer: Answer, scope: Scope) -> Iterator[Reading]:
    sizes = {
        root: math.prod(int(counts.values(size).max()) for size in shape_of(root)) * bytes_of(root.type.element)
        for root, counts in _allocated(answer.bufferized)
    }
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:LISTED]
    yield Reading(sum(sizes.values()), [f"{root} takes {sizes[root]:,} bytes" for root in largest])
