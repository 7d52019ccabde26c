"""What a schedule costs, counted from the trace. docs/pictures.md defines each figure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from tilefuse_nb.analysis.launch import kernel_around
from tilefuse_nb.analysis.loop_levels import compute_ops, is_compute_op, loops_around
from tilefuse_nb.analysis.open_sizes import settle
from tilefuse_nb.analysis.operand_boxes import assembled, outputs_of
from tilefuse_nb.analysis.registers import Transfer, is_on_registers
from tilefuse_nb.costs.access_counts import AccessCounts
from tilefuse_nb.costs.dataflow import advancing_loops
from tilefuse_nb.costs.lanes import has_odd_mask, is_masking
from tilefuse_nb.costs.thread_assignment import count_threads, is_mapped
from tilefuse_nb.costs.trace import Traces
from tilefuse_nb.costs.traffic import LevelCost, by_kernel, kernel_cost, level_costs
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import within_memory
from tilefuse_nb.ir.dialects.bufferization import ToTensorOp
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.dialects.linalg import SoftmaxOp
from tilefuse_nb.ir.dialects.scalar import ConversionOp, FmaOp, ScalarOp
from tilefuse_nb.ir.dialects.tensor import ConcatOp, ExtractOp, GenerateOp, InsertOp, SplatOp
from tilefuse_nb.ir.dialects.vector import Combining, OuterProductOp, VectorContractOp, VectorFmaOp
from tilefuse_nb.ir.dialects.vector_memory import GatherOp, ScatterOp
from tilefuse_nb.ir.interfaces import SameShape, ViewLike
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX
from tilefuse_nb.ir.verifier import types_of

_SOFTMAX = 5  # max, subtract, exp, add, divide
_UNCOUNTED = (ConcatOp, GenerateOp, SplatOp, ExtractOp, InsertOp, GatherOp, ScatterOp)


@dataclass(frozen=True)
class OpCost:
    name: str  # of its result
    op: str
    computed: int  # points of its loops that run
    distinct: int  # those that have not run before
    arithmetic: int
    recomputation: int
    threads: int
    idle_threads: int


@dataclass(frozen=True, repr=False)
class Cost:
    arithmetic: int
    recomputation: int
    bytes_moved: int
    working_set: int
    intensity: float
    threads: int
    idle_threads: int
    outer_bytes_moved: int
    outer_working_set: int
    kernels: tuple[LevelCost, ...]
    levels: tuple[LevelCost, ...]
    ops: tuple[OpCost, ...]
    sizes: dict[str, int]
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        lines = [
            f"arithmetic     {self.arithmetic:,} operations",
            f"recomputation  {self.recomputation:,} operations",
            f"bytes moved    {self.bytes_moved:,}",
            f"working set    {self.working_set:,} bytes",
            f"intensity      {self.intensity:.3g} operations per byte",
            f"idle threads   {self.idle_threads:,} of {self.threads:,}",
        ]
        sizes = (f"with {name} = {size}" for name, size in self.sizes.items())
        return "\n".join([*lines, *self._level_lines(), *sizes, *self.notes])

    def _level_lines(self) -> list[str]:
        lines = ["if fast memory held one whole iteration of"] * any(level.depth for level in self.levels)
        for level in self.levels:
            figures = f"{level.bytes_moved:,} bytes moved, working set {level.working_set:,}"
            lines.append(f"{'  ' * (level.depth + 1)}{level.name}: {figures}")
        return lines


class Account(NamedTuple):
    """A cost, and the IR that each of its rows is about."""

    cost: Cost
    levels: Mapping[Op, LevelCost]  # by first loop, or by untiled op
    ops: Mapping[Op, OpCost]


@within_memory("the count")
def account_of(function: Op, sizes: Mapping[str, int], traces: Traces | None = None) -> Account:
    chosen, every = settle(function, sizes)
    traces, notes = traces or Traces(every), list[str]()
    levels: list[tuple[Op, LevelCost]] = []
    ops: list[tuple[Op, OpCost]] = []
    kernels: list[LevelCost] = []
    for called in _with_callees(function, ()):
        all_counts = [_count(traces, op) for op in compute_ops(called)]
        levels += (own := dict(level_costs(all_counts))).items()
        kernels += (kernel_cost(own[first], inside) for first, inside in by_kernel(all_counts).items())
        ops += op_costs(all_counts, traces)
        notes += _left_out(called, all_counts)
        chosen |= {
            name: size for counts in all_counts for name, size in counts.trace.sizes.items() if name not in every
        }
    outermost = [level for _, level in levels if not level.depth]
    arithmetic, moved = sum(op.arithmetic for _, op in ops), sum(level.bytes_moved for level in kernels)
    idle, threads = max(((op.idle_threads, op.threads) for _, op in ops), default=(0, 1))
    cost = Cost(
        arithmetic=arithmetic,
        recomputation=sum(op.recomputation for _, op in ops),
        bytes_moved=moved,
        working_set=max((level.working_set for level in kernels), default=0),
        intensity=arithmetic / moved if moved else 0.0,
        threads=threads,
        idle_threads=idle,
        outer_bytes_moved=sum(level.bytes_moved for level in outermost),
        outer_working_set=max((level.working_set for level in outermost), default=0),
        kernels=tuple(kernels),
        levels=tuple(level for _, level in levels),
        ops=tuple(op for _, op in ops),
        sizes=chosen,
        notes=tuple(dict.fromkeys(notes)),
    )
    return Account(cost, dict(levels), dict(ops))


def _count(traces: Traces, op: Op) -> AccessCounts:
    try:
        return AccessCounts(traces[op])
    except Error as error:
        raise Error(f"cannot count {op}: {error.message}", op.location, error.hint) from None


def _with_callees(function: Op, callers: tuple[Op, ...]) -> Iterator[Op]:
    yield function
    for call in function.find(CallOp):
        if (called := call.function()).regions and _computes(called):
            is_dynamic = any(None in operand.type.shape or operand.type == INDEX for operand in call.operands)
            if call.parent_op is not function or called in (*callers, function) or is_dynamic:
                message = f"cannot count the call of {called}: it is in a loop or branch, recursive, or passes on sizes"
                raise Error(
                    message, call.location, "Count that function on its own, with `tfn.cost(program, function=…)`."
                )
            yield from _with_callees(called, (*callers, function))


def _computes(function: Op) -> bool:
    return any(is_compute_op(op) or isinstance(op, CallOp) for op in function.walk())


def uncounted_ops(root: Op) -> Iterator[Op]:
    for op in root.walk():
        is_elementwise = isinstance(op, SameShape) and not isinstance(op, ViewLike) and not is_compute_op(op)
        is_elementwise &= not isinstance(op, ToTensorOp) and any(result.type.is_tensor for result in op.results)
        if isinstance(op, _UNCOUNTED) or is_elementwise or (isinstance(op, Transfer) and not is_compute_op(op)):
            yield op


def _left_out(function: Op, all_counts: Sequence[AccessCounts]) -> Iterator[str]:
    yield from (f"{op.name} is not counted." for op in uncounted_ops(function))
    for counts in all_counts:
        for name in counts.trace.from_data:
            yield f"{name} comes from data, and is counted as {counts.trace.sizes[name]} in every iteration."
        made = (access.root.op for access in counts.trace.accesses if access.by and access.role == "writes")
        if any(op and loops_around(op) for op in made) and operations_per_point(counts.trace.op):
            yield "Where loads and stores pass a temporary tile on, there may be more recomputation than is counted."
        if has_odd_mask(counts.trace.op):
            yield f"The mask of {counts.trace.op.title} is not a corner of its vector, and is counted as all on."
        if counts.trace.guarded_by_data:
            yield f"{counts.trace.op} stands in an scf.if that depends on data, and is counted as if it always ran."


# Arithmetic and threads


def operations_per_point(op: Op) -> int:
    """Conversions and index arithmetic are free."""
    if isinstance(op, (VectorContractOp, VectorFmaOp, FmaOp)) or (isinstance(op, OuterProductOp) and op.acc):
        return 2
    if not isinstance(op, LinalgOp):
        return (
            _SOFTMAX if isinstance(op, SoftmaxOp) else int(isinstance(op, ScalarOp | Combining) and not is_masking(op))
        )
    scalars = (inner for outer in op.structure.body for inner in outer.find(ScalarOp))
    counted = (each for each in scalars if not isinstance(each, ConversionOp) and INDEX not in types_of(each.inputs))
    return sum(map(operations_per_point, counted))


def op_costs(all_counts: Sequence[AccessCounts], traces: Traces) -> Iterator[tuple[Op, OpCost]]:
    kernel = cache(kernel_around)
    copies: dict[Hashable, list[AccessCounts]] = {}
    for counts in all_counts:
        op, computed = counts.trace.op, counts.points()
        distinct = math.prod(int(counts.length(axis, 0).item()) for axis in (*counts.trace.axes, *counts.trace.echoes))
        distinct *= math.prod(counts.trips[number] for number in advancing_loops(counts.trace, traces))
        body = tuple(each.name for each in op.find(ScalarOp) if INDEX not in types_of(each.inputs))
        origin = op.name, op.location and op.location.offset, body  # one step may make many ops
        earlier = copies.setdefault((*origin, counts.trace.iterators), [])
        distinct = max(min(distinct, computed) - _done_before(counts, earlier), 0)
        earlier.append(counts)
        each, name = operations_per_point(op), "".join(str(assembled(out)) for out in outputs_of(op)[:1])
        threads = count_threads(counts, kernel(tuple(counts.trace.loops)) if is_mapped(counts) else [])
        yield op, OpCost(name, op.title, computed, distinct, computed * each, (computed - distinct) * each, *threads)


def _done_before(counts: AccessCounts, earlier: Sequence[AccessCounts]) -> int:
    """The points that another copy of the op has computed: fusion copies a producer for each of its uses."""
    copies = [other for other in earlier[-8:] if is_copy(counts, other)]
    if not copies or not (own := _solid_box(counts)):
        return 0
    boxes = [box for other in copies if (box := _solid_box(other))]
    return _volume_of_union([[(max(a, c), min(b, d)) for (a, b), (c, d) in zip(own, box)] for box in boxes])


def is_copy(one: AccessCounts, other: AccessCounts) -> bool:
    """Copies that unrolling left side by side, each with temporaries of its own, do different work."""
    first, second = one.trace.op, other.trace.op
    if is_on_registers(first) or not first.location or (type(first), first.location) != (type(second), second.location):
        return False
    extents, reads = [], []
    for counts in (one, other):
        extents.append([int(counts.values(axis.extent).max()) for axis in counts.trace.axes])
        reads.append([access.root for access in counts.trace.accesses if access.role == "reads"])
    is_elsewhere = one.trace.loops[-1:] != other.trace.loops[-1:] and one.trace.loops[:1] != other.trace.loops[:1]
    return extents[0] == extents[1] and (reads[0] == reads[1] or is_elsewhere)


def _solid_box(counts: AccessCounts) -> list[tuple[int, int]] | None:
    box = [(int(low.item()), int(high.item())) for low, high in (counts.bounds(axis, 0) for axis in counts.trace.axes)]
    lengths = [counts.length(axis, 0).item() for axis in counts.trace.axes]
    return box if lengths == [high - low for low, high in box] else None


def _volume_of_union(boxes: Sequence[Sequence[tuple[int, int]]]) -> int:
    if not boxes or not boxes[0]:
        return min(len(boxes), 1)
    edges = sorted({edge for box in boxes for edge in box[0]})
    return sum(
        (high - low) * _volume_of_union([box[1:] for box in boxes if box[0][0] <= low and high <= box[0][1]])
        for low, high in pairwise(edges)
    )
