"""What a schedule costs, counted from the trace. docs/pictures.md defines each figure."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tilefuse_nb.analysis.indices import destination_of, ranges_of
from tilefuse_nb.engine.census import Census, Factor
from tilefuse_nb.engine.dataflow import advancing_loops, input_of
from tilefuse_nb.engine.nests import COMPUTE_OPS, bands_of, compute_ops, counted, loops_around, noun_for
from tilefuse_nb.engine.open_sizes import settle
from tilefuse_nb.engine.placement import BUFFER, Access, accesses_of, assembled
from tilefuse_nb.engine.threads import block_shape, count_threads
from tilefuse_nb.engine.trace import Traces
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.func import callee
from tilefuse_nb.ir.dialects.scf import carried, loop_of
from tilefuse_nb.ir.dialects.tensor import EMPTIES, VIEWS
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of
from tilefuse_nb.ir.types import INDEX

_SOFTMAX = 5  # max, subtract, exp, add, divide
_FREE = ("constant", "ext", "trunc", "bitcast", "index_cast", "sitofp", "uitofp", "fpto")
_UNCOUNTED = ("tensor.concat", "tensor.generate", "tensor.splat", "tensor.extract", "tensor.insert")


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


@dataclass(frozen=True)
class LevelCost:
    name: str
    depth: int
    iterations: int  # in all, with the loops around it
    bytes_moved: int
    working_set: int


@dataclass(frozen=True, repr=False)
class Cost:
    arithmetic: int
    recomputation: int
    bytes_moved: int
    working_set: int
    intensity: float
    threads: int
    idle_threads: int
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
        for level in self.levels:
            figures = f"{level.bytes_moved:,} bytes moved, working set {level.working_set:,}"
            lines.append(f"{'  ' * (level.depth + 1)}{level.name}: {figures}")
        return "\n".join([*lines, *(f"with {name} = {size}" for name, size in self.sizes.items()), *self.notes])


class Account(NamedTuple):
    """A cost, and the IR that each of its rows is about."""

    cost: Cost
    levels: Mapping[Op, LevelCost]  # by first loop, or by untiled op
    ops: Mapping[Op, OpCost]


def account_of(function: Op, sizes: Mapping[str, int], traces: Traces | None = None) -> Account:
    chosen, every = settle(function, sizes)
    traces, notes = traces or Traces(every), list[str]()
    levels: list[tuple[Op, LevelCost]] = []
    ops: list[tuple[Op, OpCost]] = []
    for called in _with_callees(function, ()):
        censuses = [_census(traces, op) for op in compute_ops(called)]
        levels += _level_costs(censuses)
        ops += op_costs(censuses, traces)
        notes += _left_out(called, censuses)
        chosen |= {name: size for census in censuses for name, size in census.trace.sizes.items() if name not in every}
    kernels = [level for _, level in levels if not level.depth]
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
        levels=tuple(level for _, level in levels),
        ops=tuple(op for _, op in ops),
        sizes=chosen,
        notes=tuple(dict.fromkeys(notes)),
    )
    return Account(cost, dict(levels), dict(ops))


def _census(traces: Traces, op: Op) -> Census:
    try:
        return Census(traces[op])
    except Error as error:
        raise Error(f"cannot count {op}: {error.message}", op.location, error.hint) from None


def _with_callees(function: Op, callers: tuple[Op, ...]) -> Iterator[Op]:
    yield function
    for call in function.walk():
        if call.name == "func.call" and (called := callee(call)).regions and _computes(called):
            is_dynamic = any(None in operand.type.shape or operand.type == INDEX for operand in call.operands)
            if call.parent_op is not function or called in (*callers, function) or is_dynamic:
                message = f"cannot count the call of {called}: it is in a loop or branch, recursive, or passes on sizes"
                raise Error(message, call.location, "Count that function on its own, with `function=`.")
            yield from _with_callees(called, (*callers, function))


def _computes(function: Op) -> bool:
    return any(op.name in COMPUTE_OPS or op.name == "func.call" for op in function.walk())


def _left_out(function: Op, censuses: Sequence[Census]) -> Iterator[str]:
    for op in function.walk():
        on_tensors = (
            op.name.startswith(("arith.", "math.")) and op.name != "arith.constant" and op.results[0].type.is_tensor
        )
        if op.name in _UNCOUNTED or on_tensors:
            yield f"{op.name} is not counted."
    for census in censuses:
        for name in census.trace.from_data:
            yield f"{name} comes from data, and is counted as {census.trace.sizes[name]} in every iteration."
        if census.trace.guarded_by_data:
            yield f"{census.trace.op} stands in an scf.if that depends on data, and is counted as if it always ran."


# Arithmetic and threads


def operations_per_point(op: Op) -> int:
    """Conversions and index arithmetic are free."""
    if op.name not in STRUCTURED_OPS:
        return _SOFTMAX * (op.name == "linalg.softmax")
    return sum(
        inner.name.startswith(("arith.", "math.", "complex."))
        and not inner.name.removeprefix("arith.").startswith(_FREE)
        and INDEX not in (value.type for value in inner.operands)
        for outer in structure_of(op).body
        for inner in outer.walk()
    )


def op_costs(censuses: Sequence[Census], traces: Traces) -> Iterator[tuple[Op, OpCost]]:
    kernels: dict[Op, list[Census]] = {}  # by outermost loop
    for census in censuses:
        for loop in census.trace.loops[:1]:
            kernels.setdefault(loop, []).append(census)
    blocks = {loop: block_shape(kernel) for loop, kernel in kernels.items()}
    copies: dict[Hashable, list[Census]] = {}
    for census in censuses:
        op, computed = census.trace.op, census.points()
        distinct = math.prod(int(census.length(axis, 0).item()) for axis in census.trace.axes)
        distinct *= math.prod(census.trips[number] for number in advancing_loops(census.trace, traces))
        earlier = copies.setdefault((op.name, op.location and op.location.offset, census.trace.iterators), [])
        distinct = max(min(distinct, computed) - _done_before(census, earlier), 0)
        earlier.append(census)
        each, name = operations_per_point(op), str(assembled(op.results[0])) if op.results else ""
        threads = count_threads(census, blocks[census.trace.loops[0]]) if census.trace.loops else (1, 0)
        yield op, OpCost(name, op.title, computed, distinct, computed * each, (computed - distinct) * each, *threads)


def _done_before(census: Census, earlier: Sequence[Census]) -> int:
    """The points that another copy of the op has computed: fusion copies a producer for each of its uses."""
    copies = [other for other in earlier[-8:] if is_copy(census, other)]
    if not copies or not (own := _solid_box(census)):
        return 0
    boxes = [box for other in copies if (box := _solid_box(other))]
    return _volume_of_union([[(max(a, c), min(b, d)) for (a, b), (c, d) in zip(own, box)] for box in boxes])


def is_copy(one: Census, other: Census) -> bool:
    """Copies that unrolling left side by side, each with temporaries of its own, do different work."""
    first, second = one.trace.op, other.trace.op
    if not first.location or (first.name, first.location) != (second.name, second.location):
        return False
    extents, reads = [], []
    for census in (one, other):
        extents.append([int(census.values(axis.extent).max()) for axis in census.trace.axes])
        reads.append([access.root for access in census.trace.accesses if access.role == "reads"])
    is_elsewhere = one.trace.loops[-1:] != other.trace.loops[-1:] and one.trace.loops[:1] != other.trace.loops[:1]
    return extents[0] == extents[1] and (reads[0] == reads[1] or is_elsewhere)


def _solid_box(census: Census) -> list[tuple[int, int]] | None:
    box = [(int(low.item()), int(high.item())) for low, high in (census.bounds(axis, 0) for axis in census.trace.axes)]
    lengths = [census.length(axis, 0).item() for axis in census.trace.axes]
    return box if lengths == [high - low for low, high in box] else None


def _volume_of_union(boxes: Sequence[Sequence[tuple[int, int]]]) -> int:
    if not boxes or not boxes[0]:
        return min(len(boxes), 1)
    edges = sorted({edge for box in boxes for edge in box[0]})
    return sum(
        (high - low) * _volume_of_union([box[1:] for box in boxes if box[0][0] <= low and high <= box[0][1]])
        for low, high in pairwise(edges)
    )


# Bytes


class _Touch(NamedTuple):
    census: Census
    access: Access


def _level_costs(censuses: Sequence[Census]) -> Iterator[tuple[Op, LevelCost]]:
    levels: dict[Op, tuple[int, list[Op], list[Census]]] = {}
    for census in censuses:
        for depth, band in enumerate(bands_of(census.trace.loops) or [[census.trace.op]]):
            levels.setdefault(band[0], (depth, band, []))[2].append(census)
    for first, (depth, band, inside) in levels.items():
        yield first, _level_cost(depth, band, inside)


def _level_cost(depth: int, band: Sequence[Op], inside: Sequence[Census]) -> LevelCost:
    is_loop = band[0].name not in COMPUTE_OPS
    variables = len(ranges_of(*loops_around(band[0]), *band)) if is_loop else 0
    tensors: dict[Hashable, list[_Touch]] = {}
    for census in inside:
        for placed, own in zip(census.trace.accesses, accesses_of(census.trace.op, {})):
            access = own if own.root.made_by(BUFFER) else placed  # a buffer is reused, wherever its contents belong
            tensors.setdefault(_storage(access), []).append(_Touch(census, access))
    moved = held = 0
    for touches in tensors.values():
        loads = [touch for touch in touches if _is_loaded(touch.access, band[-1])]
        stores = [
            touch for touch in touches if touch.access.role != "reads" and not _is_in(touch.access.tensor, band[-1])
        ]
        moved += _bytes(loads, variables)[0] + _bytes(stores, variables)[0]
        held += _bytes(touches, variables)[1]
    name, iterations = f"untiled {band[0]}", inside[0].iterations(variables)
    if is_loop:
        trips = inside[0].trips[variables - len(ranges_of(*band)) : variables]
        name = counted(trips, noun_for(band[0]))
    return LevelCost(name, depth, iterations, moved, held)


def _is_in(value: Value, loop: Op) -> bool:
    """Whether an iteration of the loop makes the value."""
    maker = value.op or value.block.parent
    return maker is not None and loop.encloses(maker)


def _is_loaded(access: Access, loop: Op) -> bool:
    """Whether the op reads elements that were there before the iteration."""
    if not (value := input_of(access)):
        return False
    while _is_in(value, loop) and (source := _viewed(value)):
        value = source
    return not _is_in(value, loop) and not value.made_by(*EMPTIES)


def _viewed(value: Value) -> Value | None:
    if view := value.made_by(*VIEWS):
        return view.operands[0]
    loop = loop_of(value)
    return loop.values("inits")[carried(loop).index(value)] if loop else None


def _storage(access: Access) -> Hashable:
    """Ops that begin from slices of one `tensor.empty` each make a tensor of their own."""
    value, first = access.value, None
    while access.root.made_by(*EMPTIES) and (earlier := _viewed(value) or destination_of(value)):
        if not value.made_by(*VIEWS):
            first = value.op or loop_of(value)
        value = earlier
    return access.root, first


def _bytes(touches: Iterable[_Touch], depth: int) -> tuple[int, int]:
    """Of one tensor, in all the iterations of the outermost `depth` loops, and in the largest."""
    touches = list({tuple(axis[:3] for axis in touch.access.axes): touch for touch in touches}.values())
    if not touches:
        return 0, 0
    lengths = [[census.length(axis, depth) for axis in access.axes] for census, access in touches]
    volumes = [[*own, *touch.census.busy(range(depth))] for touch, own in zip(touches, lengths)]
    census, loops = touches[0].census, range(depth)
    total, largest = sum(census.total(v, loops) for v in volumes), sum(census.largest(v, loops) for v in volumes)
    if len(touches) > 1:  # where slices overlap, the box around them all is nearer the truth
        box = [_merged(touches, axis, own, depth) for axis, own in enumerate(zip(*lengths))]
        total, largest = min(total, census.total(box, loops)), min(largest, census.largest(box, loops))
    size = -(-touches[0].access.value.type.element.bits // 8)
    return total * size, largest * size


def _merged(touches: Sequence[_Touch], axis: int, lengths: Sequence[Factor], depth: int) -> Factor:
    def outer(factor: Factor) -> Factor:
        return factor.reshape((*factor.shape[:depth], 1))

    lows, highs = zip(*(census.bounds(access.axes[axis], depth) for census, access in touches))
    around = reduce(np.maximum, map(outer, highs)) - reduce(np.minimum, map(outer, lows))
    merged: Factor = np.minimum(around.clip(0), sum(map(outer, lengths)))
    return merged
