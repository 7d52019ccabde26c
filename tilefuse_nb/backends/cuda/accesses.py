"""The addresses that a warp uses in each load and store of the CUDA kernels: in the first block, on the first trip."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

from tilefuse_nb.analysis.bounds import Variable
from tilefuse_nb.backends.compiled import private_copy
from tilefuse_nb.backends.cuda.placement import make_kernels
from tilefuse_nb.backends.lowering.bufferize import lower
from tilefuse_nb.backends.lowering.evaluation import Evaluator
from tilefuse_nb.backends.lowering.statements import (
    Access,
    Allocate,
    Assign,
    Bind,
    Body,
    Buffer,
    Compute,
    If,
    Launch,
    Load,
    Loop,
    Vector,
    accesses_in,
    bodies,
    defined_in,
    expressions_of,
    is_write,
    walk,
)
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import LEVELS, WARP, owner_of
from tilefuse_nb.ir.index import Atom, delinearized
from tilefuse_nb.ir.interfaces import DestinationStyle
from tilefuse_nb.ir.nodes import Op, Value


class Site(NamedTuple):
    access: Access
    host: Body  # the whole function
    given: Mapping[Atom, Any]  # its sizes and scalar arguments


class WarpAccess(NamedTuple):
    op: Op | None  # None for an op of a function that is called
    text: str
    name: str  # of the buffer, which tensors that are updated in place share
    tensor: Value | None  # the op's operand or result that lives there
    space: str
    is_write: bool
    is_from_data: bool  # then every element that the address depends on is taken to be 0
    width: int  # bytes for each lane
    threads: int  # in a block
    mapped_to: str  # the innermost level of the mapped loops around it; the backend chose the threads below that
    # Of a warp, for each lane: the byte in the buffer, or in the block's shared memory; None if the lane is idle.
    addresses: Callable[[int], Sequence[int | None]]
    site: Site  # for those who follow it through the other blocks and trips

    @property
    def warps(self) -> int:
        return -(-self.threads // WARP)


def accesses(module: Op, function: str, given: Mapping[int, int | Sequence[int]]) -> list[WarpAccess]:
    """`given` has, by position, the shape of each tensor argument and the value of any scalar."""
    copies: dict[Op, Op] = {}
    lowered = lower(private_copy(module, function, True, copies), loads_vectors=True)
    originals, kernels = {copy: op for op, copy in copies.items()}, make_kernels(lowered)
    values: dict[Atom, Any] = {
        argument: given.get(position, 0)
        for position, argument in enumerate(lowered.arguments)
        if isinstance(argument, Variable)
    }
    for size, (position, axis) in lowered.sizes.items():
        values[size] = shape[axis] if isinstance(shape := given[position], Sequence) else shape
    from_data = _read_from_tensors(lowered.body)

    @cache
    def thread(kernel: Launch, number: int) -> dict[Access, int]:
        first = _FirstTrips({**values}, from_data, kernel, number)
        with suppress(Error):  # a divisor of 0, which the kernel would refuse too
            first.body(lowered.body)
        return first.addresses

    def addresses(kernel: Launch, access: Access, warp: int) -> list[int | None]:
        numbers = range(warp * WARP, (warp + 1) * WARP)
        return [thread(kernel, n).get(access) if n < kernel.block_size else None for n in numbers]

    return [
        WarpAccess(
            originals.get(access.op),
            str(access.op),
            f"%{access.buffer.name}",
            _tensor(access, originals.get(access.op), lowered.buffers),
            access.buffer.space,
            is_write(access),
            not from_data.isdisjoint(index.variables(access.address)),
            access.buffer.itemsize * (access.width if isinstance(access, Vector) else 1),
            kernel.block_size,
            _innermost_level(access, around),
            partial(addresses, kernel, access),
            Site(access, lowered.body, values),
        )
        for kernel in kernels
        for access, around in accesses_in(kernel.body)
        if access.buffer.space != "local"
    ]


def _tensor(access: Access, original: Op | None, buffers: Mapping[Value, Buffer | None]) -> Value | None:
    """In place, one buffer holds an input, the destination and the result. A load is of an input, if it can be."""
    if not original:
        return None
    op = access.op
    destinations = op.destinations if isinstance(op, DestinationStyle) else []
    operands, results = list(zip(op.operands, original.operands)), list(zip(op.results, original.results))
    inputs = [pair for pair in operands if op.operands.count(pair[0]) > destinations.count(pair[0])]
    pairs = [*inputs * (not is_write(access)), *results, *operands]
    return next((tensor for copy, tensor in pairs if buffers.get(copy) is access.buffer), None)


def _innermost_level(access: Access, around: Body) -> str:
    """The statements know the loops of a caller, and the IR those that a register tile's load was moved out of."""
    loops = [bind.op for bind in around if isinstance(bind, Bind) and bind.op and not bind.is_elementwise]
    return max(filter(None, map(owner_of, [*loops, *access.op.ancestors()])), key=LEVELS.index, default="")


def _read_from_tensors(body: Body) -> set[Atom]:
    """The variables whose values depend on elements of tensors."""
    found: set[Atom] = set()
    for statement in walk(body):
        is_derived = isinstance(statement, Assign | Compute) and found & {*index.variables(*expressions_of(statement))}
        if is_derived or isinstance(statement, Load):
            found |= defined_in([statement])
    return found


class _FirstTrips(Evaluator):
    """Runs the host up to one kernel, and then one of its threads."""

    def __init__(self, values: dict[Atom, Any], from_data: set[Atom], kernel: Launch, thread: int) -> None:
        super().__init__(values)
        self.from_data, self.kernel, self.addresses = from_data, kernel, dict[Access, int]()
        self.starts: dict[Buffer, int] = {}  # in bytes
        ids = kernel.threads[::-1]
        values.update(zip(ids, delinearized(thread, [id.upper for id in ids])))
        values.update(dict.fromkeys(kernel.blocks, 0))

    def body(self, body: Body) -> None:
        for statement in body:
            match statement:
                case Launch() if statement is self.kernel:
                    self.starts = {buffer: self.number(start) for buffer, start in statement.shared.items()}
                    self.body(statement.body)
                case Allocate(buffer, within=(pool, start)):
                    self.starts[buffer] = self.starts.get(pool, 0) + self.number(start) * buffer.itemsize
                case Assign():
                    self.assign(statement)
                case Compute(results) if all(result.type.is_float for result in results):
                    self.values.update(dict.fromkeys(results, 0))
                case Compute():
                    self.compute(statement)
                case Loop(counter, inner) if self.may_hold(counter.upper - counter.lower - 1):
                    self.values[counter] = self.number(counter.lower)
                    self.body(inner)
                case If(condition, then, otherwise):
                    self.body(then if self.may_hold(condition) else [])
                    self.body(otherwise if self.may_hold(-condition - 1) else [])
                case Bind(values, condition, inner) if self.may_hold(condition):
                    self.values.update({counter: self.number(value) for counter, value in values.items()})
                    self.body(inner)
                case _ if isinstance(statement, Access):
                    self.access(statement)
                case _ if not isinstance(statement, Launch | Loop | Bind):
                    self.body([inner for body in bodies(statement) for inner in body])

    def may_hold(self, condition: index.Index) -> bool:
        return not self.from_data.isdisjoint(index.variables(condition)) or self.number(condition) >= 0

    def access(self, access: Access) -> None:
        buffer = access.buffer
        self.addresses[access] = self.starts.get(buffer, 0) + self.number(access.address) * buffer.itemsize
        if isinstance(access, Load):
            self.values[access.variable] = 0
