"""The interpreter's loop: give each op its operands, run its rule, and forget what is no longer needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tilefuse_nb.errors import Error
from tilefuse_nb.hints import setting
from tilefuse_nb.interpreter.barrier_regions import BarrierResults
from tilefuse_nb.interpreter.data import Array, CannotRun, Data, Sizes, dtype_of
from tilefuse_nb.interpreter.lanes import Iteration, Lane, Lanes, describe, first_where, keep_small, uniform
from tilefuse_nb.interpreter.memory import Memory, MemRef
from tilefuse_nb.ir import index, interfaces
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scalar import AssociativeOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.tensor import DimOp, ExtractOp, InsertOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import InferShape, LoopLike, Terminator
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import Type

T = TypeVar("T")
Rule = Callable[["Machine", Any], Sequence[Any]]  # from an op of the class that it is for, to the op's results
STEP_COST = 20_000  # what Python's own time for one op is worth, in scalar operations
_LEEWAY = 4
_SCRATCH = 2**28  # bytes for the lanes that are worked on at one time, however small the tensors are
_RAISE = "Try the schedule on smaller shapes, or raise the limit with {}."

# Ops that either keep nothing of an operand's memory, or see to its ownership themselves.
_CAREFUL = (SliceOp, LoopLike, DimOp, ExtractOp, InsertOp)


class Rules(dict[type[Op], Rule]):
    """What some ops mean. rules.py joins the modules' tables."""

    def of(self, *kinds: type[OpT]) -> Callable[[Callable[[Machine, OpT], Sequence[Any]]], None]:
        return lambda rule: self.update(dict.fromkeys(kinds, rule))


class Fault(Error):
    """The program did something that has no meaning: it left a tensor's bounds, or raced."""

    def __init__(
        self, kind: str, message: str, op: Op, iterations: Sequence[Iteration], element: Sizes | None = None
    ) -> None:
        where = " and ".join(f"({describe(iteration)})" for iteration in iterations if iteration)
        super().__init__(f"{message}{f', at {where}' if where else ''}", op.location)
        self.kind, self.op, self.iterations, self.element = kind, op, tuple(iterations), element


class Needs(NamedTuple):
    work: int
    memory: int  # the most bytes of arguments and computed tensors at one time


class Machine:
    """One run. `wide` computes every float in f64, and `tick` is called often, for a progress bar."""

    def __init__(
        self, run_op: Rule, memory: int, work: int, wide: bool = False, tick: Callable[[], None] = lambda: None
    ) -> None:
        self.run_op = run_op  # rules.py's, or a check's, which watches or perturbs that one
        self.memory, self.work, self.wide, self.tick = memory, work, wide, tick
        self.spent, self._allowed = 0.0, work
        self.lanes = Lanes()
        self.buffers = Memory()
        self.values: dict[Value, Any] = {}
        self.callers: list[dict[Value, Any]] = []  # the values of the functions that wait for this one
        self.loop_indices: list[list[Array]] = []  # of the linalg ops that are running
        self.folded: dict[Op, int] = {}  # an op that also reduces along a lane axis of the loop around it
        self.watched: dict[Op, list[list[Any]]] = {}  # an op that may race, and where each forall notes its reads
        self.barrier_results: list[BarrierResults] = []  # of the foralls that are running
        self.external: Callable[[Machine, FuncOp, list[Data]], list[Data]] | None = None
        self.on_insert: Callable[[Op, Data, int], Data] = lambda op, tile, rank: tile
        self.reduce: Callable[[Machine, AssociativeOp, Data, list[Data], Sizes], Data] | None = None  # as reducing.py's
        self.unreadable: set[Op] = set()  # slices that come out undefined, to see whether anything depends on them
        self.is_hurried = False  # a large sum of f16 or bf16 products is rounded once, at its end
        self._uncounted = 0  # elements made since memory was last added up
        self._facts: dict[tuple[object, object], Any] = {}

    def fact(self, compute: Callable[[Any], T], about: object) -> T:
        """What `compute` says about an op or a block, worked out once."""
        key = (compute, about)
        if key not in self._facts:
            self._facts[key] = compute(about)
        result: T = self._facts[key]
        return result

    # Operands

    def __getitem__(self, value: Value) -> Data:
        data: Data = self.values[value]
        return data

    def memref(self, value: Value) -> MemRef:
        view: MemRef = self.values[value]
        return view

    def index(self, operand: OpFoldResult, op: Op) -> Array:
        """An offset, a size or a bound. Nothing can go on if it is undefined."""
        if isinstance(operand, int):
            return np.asarray(operand, np.int64)
        data = self[operand]
        if data.undefined is not None and data.undefined.dtype == bool and data.undefined.any():
            raise self.fault("undefined", f"{op} needs {operand}, which is undefined", op, first_where(data.undefined))
        return data.array

    def integers(self, operands: Sequence[OpFoldResult], op: Op) -> Sizes:
        """Numbers that all lanes must share, such as sizes."""
        return tuple(operand if isinstance(operand, int) else uniform(self.index(operand, op)) for operand in operands)

    def shape(self, tensor: Value) -> Sizes:
        return self[tensor].shape(tensor.type.rank)

    def dtype(self, type: Type) -> np.dtype[Any]:
        return dtype_of(type, self.wide)

    def take(self, value: Value, op: Op) -> Data:
        """An operand that the op wants to update. It stays owned only if nothing will look at it again."""
        data = self[value]
        if value.users[op] > 1 or value not in self.fact(last_uses, op.block).get(op, ()):
            data.is_owned = False
        return data

    # Running

    def run_block(self, block: Block, arguments: Sequence[Any], skip: Collection[Op] = ()) -> None:
        values, dying = self.values, self.fact(last_uses, block)
        values.update(zip(block.arguments, arguments))
        for op in block:
            if isinstance(op, Terminator) or op in skip:
                continue
            self.spend(STEP_COST)
            if not isinstance(op, _CAREFUL):
                for operand in op.operands:
                    values[operand].is_owned = False
            try:
                values.update(zip(op.results, self.run_op(self, op)))
            except Error as error:
                error._place(op.location)
                raise
            for dead in () if skip else dying.get(op, ()):
                values.pop(dead, None)

    def run_region(self, block: Block, arguments: Sequence[Any]) -> list[Any]:
        self.run_block(block, arguments)
        return [self.take(value, block.terminator) for value in block.yielded]

    def in_lanes(
        self, lanes: Sequence[Lane], body: Callable[[], T], size_of: Callable[[T], int] = lambda result: 0
    ) -> list[T]:
        """The body's result for each group of lanes. `size_of` says how many elements one keeps in memory."""
        start, groups, kept = self.spent, 0, 0

        def after_group(result: T, done: float) -> None:
            nonlocal groups, kept
            groups, kept = groups + 1, kept + size_of(result)
            if groups >= 3 and done < 1:  # the first few may be the odd ones at an edge
                self.foresee(start, done)
                self.check_room(int(kept / done))

        def undoably() -> T:
            with self.buffers.undone_on_failure():
                return body()

        return self.lanes.each_group(lanes, undoably if self.buffers.watches else body, after_group)

    def counting(self, name: str, lower: int, upper: int, step: int = 1, is_summed: bool = False) -> Lane:
        self.reserve((index.length_of(range(lower, upper, step)),), 1)
        first = index.in_64_bits(lower)  # an unsigned bound may be past 2**63
        return Lane(name, np.arange(first, first + upper - lower, step, dtype=np.int64), is_summed and not self.wide)

    def fault(self, kind: str, message: str, op: Op, lane: Sequence[int] = (), element: Sizes | None = None) -> Fault:
        return Fault(kind, message, op, [self.lanes.snapshot().iteration(lane)], element)

    # Limits

    def fits(self, needs: Needs) -> bool:
        return needs.work <= self.work and needs.memory <= self.memory

    def admit(self, needs: Needs) -> Machine:
        """Refuse a run now, or else see it through, even if it takes somewhat more than was foreseen."""
        if not self.fits(needs):
            raise self._refusal(needs)
        self._allowed = max(self.work, _LEEWAY * needs.work)
        return self

    def spend(self, work: float) -> None:
        self.spent += work
        self.tick()
        if self.spent > self._allowed:
            raise CannotRun(
                f"the run passed the limit of {self.work:.1e} operations, in work that its text does not foretell",
                hint=_RAISE.format(f"{setting('work', _rounded_up(10 * self.spent))} or more"),
            )

    def foresee(self, start: float, done: float) -> None:
        """Give up now if the rest of a loop, at the pace so far, would pass the limit."""
        if (work := start + (self.spent - start) / done) > self._allowed:
            raise self._refusal(Needs(int(min(2 * work, 1e300)), 0))

    def _refusal(self, needs: Needs) -> CannotRun:
        causes, settings = [], []
        if needs.memory > self.memory:
            causes.append(f"{_in_units(needs.memory)} of memory or more, and the limit is {_in_units(self.memory)}")
        if needs.work > self.work:
            causes.append(f"about {needs.work:.2e} operations, and the limit is {self.work:.2e}")
            settings.append(setting("work", _rounded_up(needs.work)))
        if _LEEWAY * needs.memory + min(8 * needs.memory, _SCRATCH) > self.memory:  # for copies on the way
            settings.append(setting("memory", _rounded_up(_LEEWAY * needs.memory + _SCRATCH)))
        return CannotRun(f"the run needs {'; it needs '.join(causes)}", hint=_RAISE.format(" and ".join(settings)))

    def reserve(self, shape: Sizes, rank: int) -> None:
        """Call before making an array of this shape, of which all but the last `rank` axes are lanes."""
        keep_small(shape[: len(shape) - rank], math.prod(shape[len(shape) - rank :]))
        self.check_room(math.prod(shape))
        self.spend(math.prod(shape))

    def check_room(self, elements: int) -> None:
        """Adding up what is in use takes time, so small arrays go uncounted until there are enough to matter."""
        self._uncounted += elements
        if 8 * self._uncounted > self.memory // 16:
            self._uncounted = 0
            live = (data for values in (*self.callers, self.values) for data in values.values())
            held = (
                data.buffer if isinstance(data, MemRef) else data for data in live if isinstance(data, Data | MemRef)
            )
            arrays = (_owner(each.array) for each in held)
            if (needed := 8 * elements + sum({id(array): array.nbytes for array in arrays}.values())) > self.memory:
                raise self._refusal(Needs(0, needed))


class RunTimeSizes(interfaces.Sizes):
    """The numbers for an op's shape rules, just before it runs."""

    def __init__(self, machine: Machine, op: InferShape) -> None:
        self.machine, self.op = machine, op

    def index(self, operand: OpFoldResult) -> int:
        return self.machine.integers([operand], self.op)[0]

    def size(self, tensor: Value, axis: int) -> Index:
        if tensor.owner is not self.op:
            return self.machine.shape(tensor)[axis]
        return index.variable((tensor, axis)) if (size := self.op.result_size(axis, self)) is None else size

    def shape(self, tensor: Value) -> list[Index]:
        if tensor.owner is not self.op:
            return list(self.machine.shape(tensor))
        return [self.size(tensor, axis) for axis in range(tensor.type.rank)]

    def of_result(self) -> list[int]:
        return list(map(index.constant_of, self.op.result_shape(self)))

    def fit(self) -> bool:
        """Whether the operands meet the op's constraints."""
        known = (each for each in self.op.size_constraints(self) if isinstance(each.slack, int))
        return all(slack == 0 if is_equation else index.constant_of(slack) >= 0 for slack, is_equation in known)


def _owner(array: Array) -> Array:
    """The array whose memory a view shows."""
    owner, link = array, array.base
    while link is not None:
        owner, link = link if isinstance(link, np.ndarray) else owner, getattr(link, "base", None)
    return owner


def _rounded_up(number: float) -> str:
    exponent = math.floor(math.log10(number))
    digit = math.floor(number / 10**exponent) + 1
    return f"{digit}e{exponent}" if digit < 10 else f"1e{exponent + 1}"


def _in_units(size: int) -> str:
    if size < 2**20:
        return f"{size:,} bytes"
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"


def last_uses(block: Block) -> dict[Op, set[Value]]:
    """For each op, the block's own values that nothing after it needs."""
    last: dict[Op, set[Value]] = {}
    for value in (*block.arguments, *(result for op in block for result in op.results)):
        users = [outer for user in value.users if (outer := user.ancestor_in(block))]
        if users:
            final = max(users, key=lambda op: op.order)
            if users.count(final) == 1 or not final.regions:
                last.setdefault(final, set()).add(value)
    return last
