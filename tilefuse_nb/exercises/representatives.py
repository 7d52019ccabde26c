"""One of each kind of block and of warp, so that a goal holds in them all without a visit to each.

Whatever a figure depends on is an array with an axis for each loop. Iterations that agree in all of them are alike.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilefuse_nb.analysis.bounds import Counter
from tilefuse_nb.backends.cuda.accesses import Site
from tilefuse_nb.backends.lowering import statements
from tilefuse_nb.backends.lowering.statements import Allocate, Assign, Bind, Buffer, Compute, If, Launch, Loop
from tilefuse_nb.costs.access_counts import LARGEST_FACTOR, AccessCounts
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import broadcast, dtype_of
from tilefuse_nb.interpreter.one_op import results_of
from tilefuse_nb.interpreter.scalars import call_on_arrays
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.gpu import WARP
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.viz.views.memory import LINE, Addresses
from tilefuse_nb.viz.views.threads import block_depth

Array = NDArray[Any]


def _distinct(arrays: Sequence[Array], axis: int) -> list[int]:
    """The first iteration of each kind."""
    rows = [np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1) for array in arrays if array.shape[axis] > 1]
    return _firsts(np.hstack(rows)) if rows else [0]


def _firsts(rows: Array) -> list[int]:
    numbers: dict[bytes, int] = {}
    for number, row in enumerate(rows):
        numbers.setdefault(row.tobytes(), number)
    return list(numbers.values())


def distinct_blocks(counts: AccessCounts) -> Iterator[Sequence[int]]:
    """Iterations of the loops down to the blocks. They differ in which tiles run, or in their slices' layout."""
    depth, arrays = block_depth(counts), counts.busy(counts.loops)
    for axis in (axis for access in counts.trace.accesses for axis in access.axes):
        offset, size, stride = map(counts.values, axis[:3])
        arrays += [offset - offset.min(tuple(counts.loops[depth:]), keepdims=True), size, stride]
    return itertools.product(*(_distinct(arrays, loop) for loop in range(depth)))


def distinct_warps(site: Site) -> Iterator[tuple[str, Addresses]]:
    """Where each is, and its lanes' addresses. Those that lie whole lines apart have the same sectors and banks."""
    every = _EveryTurn(site)
    conditions, parts = every.conditions(), every.parts_of_address()
    kept = [_distinct([*conditions, *parts], axis) for axis in range(len(every.loops))]
    threads = range(every.kernel.block_size)
    shape = (*map(len, kept), len(threads))
    _expect_countable(math.prod(shape))

    def thinned(array: Array) -> Array:
        return array[np.ix_(*(own if size > 1 else [0] for own, size in zip([*kept, threads], array.shape)))]

    runs = reduce(np.logical_and, map(thinned, conditions), np.ones(shape, bool))
    padding = [(0, 0)] * len(kept) + [(0, -len(threads) % WARP)]
    runs, addresses = (
        np.pad(np.broadcast_to(array, shape), padding).reshape(-1, WARP) for array in (runs, sum(map(thinned, parts)))
    )
    lowest = addresses.min(1, where=runs, initial=2**62, keepdims=True)
    addresses = np.where(runs, addresses - lowest // LINE * LINE, -1)
    for number in _firsts(addresses):
        if runs[number].any():
            *turns, warp = np.unravel_index(number, (*shape[:-1], -(-len(threads) // WARP)))
            places = [every.place(loop, own[turn]) for loop, own, turn in zip(every.loops, kept, turns) if turn]
            yield ", ".join([*places, f"warp {warp}"]), [None if at < 0 else at for at in addresses[number].tolist()]


def _expect_countable(elements: int) -> None:
    if elements > LARGEST_FACTOR:
        raise Error("the kernel has too many unlike warps to count", hint="Use tiles that divide their loops.")


def _call_in_kernel(function: str, arguments: list[Any]) -> Any:
    """There a divisor is at least 1."""
    if function in index.DIVISIONS:
        arguments = [arguments[0], np.maximum(arguments[1], 1, dtype=np.int64)]
    return call_on_arrays(function, arguments)


class _FromData(Error):
    pass


class _EveryTurn:
    """Values at a load or store: an axis for each dimension of the grid and each loop around it, and the threads."""

    def __init__(self, site: Site) -> None:
        self._access, self._statements = site.access, list(statements.walk(site.host))
        self._around = next(around for access, around in statements.accesses_in(site.host) if access is site.access)
        self.kernel = next(outer for outer in self._around if isinstance(outer, Launch))
        self.loops = [*self.kernel.blocks, *(outer.counter for outer in self._around if isinstance(outer, Loop))]
        self._bound = {id: at for outer in self._around if isinstance(outer, Bind) for id, at in outer.values.items()}
        self._known: dict[Atom, Array] = {atom: self._array(value) for atom, value in site.given.items()}
        ids, threads = self.kernel.threads[::-1], np.arange(self.kernel.block_size, dtype=np.intp)
        self._known.update(
            zip(ids, map(self._array, np.unravel_index(threads, [int(self._of(id.upper).item()) for id in ids])))
        )

    def place(self, loop: Counter, turn: int) -> str:
        if loop in self.kernel.blocks:
            return f"block {'xyz'[self.kernel.blocks.index(loop)]}={turn}"
        return f"turn {turn} of the loop `{loop.name}`"

    def conditions(self) -> list[Array]:
        """A thread runs the access where all of them hold. One that depends on data may."""
        holding, conditions = [loop.upper - index.variable(loop) - 1 for loop in self.loops], []
        for outer, inner in itertools.pairwise([*self._around, self._access]):
            if isinstance(outer, If | Bind):
                holding.append(outer.condition if inner in outer.body else -outer.condition - 1)
        for condition in holding:
            with suppress(_FromData):
                conditions.append(self._of(condition) >= 0)
        return conditions

    def parts_of_address(self) -> list[Array]:
        """In bytes. A part that all threads share matters only within a line."""
        address = self._start(self._access.buffer) + self._access.address * self._access.buffer.itemsize
        terms = [self._of(index.variable(atom) * factor) for atom, factor in index.terms_of(address).items()]
        parts = [self._array(index.constant_of(address)), *terms]
        return [part if part.shape[-1] > 1 else part % LINE for part in parts]

    def _start(self, buffer: Buffer) -> Index:
        for statement in self._statements:
            if isinstance(statement, Allocate) and statement.buffer is buffer and statement.within:
                pool, start = statement.within
                return self._start(pool) + start * buffer.itemsize
        return self.kernel.shared.get(buffer, 0)

    def _array(self, value: Any) -> Array:
        return np.asarray(value, np.int64).reshape((1,) * len(self.loops) + (-1,))

    def _of(self, expression: Index) -> Array:
        for atom in (variables := index.variables(expression)):
            if atom not in self._known:
                self._known[atom] = self._computed(atom).astype(np.int64)
        _expect_countable(math.prod(broadcast(*(self._known[atom].shape for atom in variables))))
        value = index.evaluate(expression, self._known, call=_call_in_kernel)
        return self._array(value) if np.ndim(value) == 0 else np.asarray(value)

    def _computed(self, atom: Atom) -> Array:
        if isinstance(atom, Counter) and atom in self._bound:
            return self._of(self._bound[atom])
        if isinstance(atom, Counter):
            _expect_countable(trips := max(int(self._of(atom.trips).max()), 1))
            turns = np.moveaxis(self._array(np.arange(trips, dtype=np.int64)), -1, self.loops.index(atom))
            return np.asarray(self._of(atom.lower) + turns * self._of(atom.step))
        for statement in self._statements:
            match statement:
                case Assign(variable, value, "constant") if variable is atom and variable.type.is_integer:
                    return self._of(value).astype(dtype_of(variable.type))
                case Compute(results, op, operands) if atom in results:
                    arrays = [self._of(own).astype(dtype_of(name.type)) for name, own in zip(op.operands, operands)]
                    if not any(value.type.is_float for value in (*op.operands, *op.results)):
                        return results_of(op, arrays)[results.index(atom)]
        raise _FromData(
            f"an address in {self._access.op} depends on data, or on a value that a loop or a branch yields"
        )
