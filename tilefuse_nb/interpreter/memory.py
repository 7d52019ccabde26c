"""Buffers at run time, and a journal of the writes to them.

A loop's body may have to run again, with its lanes in smaller groups or one at a time. On tensors that needs no care.
On buffers, what the abandoned try wrote must first be undone.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.interpreter.data import LARGEST_VIEW, Array, Sizes, along_axes, strided
from tilefuse_nb.interpreter.lanes import Lane, Snapshot, at_lane
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Type

_clock = itertools.count(1)


@dataclass(eq=False)
class Buffer:
    """One that is made inside loops has a part for each of their lanes, end to end."""

    origin: Value
    shape: Sizes
    array: Array  # flat
    undefined: Array | None
    element: Type  # what `array` holds now: memref.view sees bytes as another type
    depth: int = 0  # how many lanes were open when it was made
    is_writable: bool = True
    ended_by: Op | None = None
    born: int = field(default_factory=lambda: next(_clock))

    def contents(self) -> tuple[Array, Array | None, Type]:
        return self.array.copy(), None if self.undefined is None else self.undefined.copy(), self.element


@dataclass(eq=False)
class _Windows:
    """Stands for a view of all windows that is too large for NumPy, by giving each element an address of its own."""

    flat: Array
    sizes: Sizes
    strides: Sizes

    def _addresses(self, offsets: Array) -> Array:
        return sum(along_axes(self.sizes, self.strides), offsets.reshape(offsets.shape + (1,) * len(self.sizes)))

    def __getitem__(self, offsets: Array) -> Any:
        return self.flat[self._addresses(offsets)]

    def __setitem__(self, offsets: Array, elements: Any) -> None:
        self.flat[self._addresses(offsets)] = elements


@dataclass(eq=False)
class MemRef:
    """A view of a buffer. Only where it begins may differ from lane to lane. All is counted in elements."""

    buffer: Buffer
    element: Type
    base: Array  # where this lane's part of the buffer begins
    capacity: int  # and how long that is
    offset: Array
    sizes: Sizes
    strides: Sizes
    is_owned = False

    def shape(self, rank: int) -> Sizes:
        return self.sizes

    @property
    def reach(self) -> tuple[int, int]:
        """How far before and after `offset` its elements lie."""
        ends = [(size - 1) * stride for size, stride in zip(self.sizes, self.strides)]
        return sum(end for end in ends if end < 0), sum(end for end in ends if end > 0)

    def windows(self, flat: Array) -> Array | _Windows:
        """`windows(flat)[offset]` is each lane's elements. Some windows hang over the edge, but none that is picked."""
        if flat.nbytes * math.prod(self.sizes) > LARGEST_VIEW:
            return _Windows(flat, self.sizes, self.strides)
        return strided(flat, (len(flat), *self.sizes), [flat.itemsize * stride for stride in (1, *self.strides)])

    def element_of_buffer(self, lane: Sequence[int], within: Sequence[int]) -> Sizes:
        """An element's subscripts in the memref that was allocated, if that is plain, and else its address."""
        address = at_lane(np.asarray(self.offset - self.base), lane) + sum(map(operator.mul, within, self.strides))
        is_plain = math.prod(self.buffer.shape) == self.capacity and self.buffer.origin.type.element == self.element
        return tuple(map(int, np.unravel_index(address, self.buffer.shape))) if is_plain else (address,)

    def is_same(self, other: MemRef) -> bool:
        is_alike = (self.buffer, self.sizes, self.strides) == (other.buffer, other.sizes, other.strides)
        return is_alike and np.array_equal(self.offset, other.offset)


class Touch(NamedTuple):
    op: Op
    memref: MemRef
    is_write: bool
    when: Snapshot

    def repeats(self, other: Touch) -> bool:
        pairs = list(itertools.zip_longest(self.when.open, other.when.open))
        same_lanes = all(a is b or (a and b and np.array_equal(a.values, b.values)) for a, b in pairs)
        return same_lanes and self.memref.is_same(other.memref)


@dataclass(eq=False)
class Watch:
    """A loop that writes to buffers while its iterations run as lanes, and what they have touched."""

    loop: Op
    lanes: Sequence[Lane]
    depth: int  # how many lanes were open around it
    is_parallel: bool  # or else it only hopes that its iterations are independent
    touches: list[Touch] = field(default_factory=list)
    latest: dict[tuple[Op, bool, Buffer], Touch] = field(default_factory=dict)
    born: int = field(default_factory=lambda: next(_clock))

    def note(self, touch: Touch) -> None:
        """A reduction touches the same tile at each step, and once is enough."""
        key = touch.op, touch.is_write, touch.memref.buffer
        if touch.memref.buffer.born < self.born and not (key in self.latest and touch.repeats(self.latest[key])):
            self.latest[key] = touch
            self.touches.append(touch)


class _Journal:
    """What one try has overwritten in one buffer: write by write, until a copy of the whole is smaller."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.room = buffer, buffer.array.size
        self.entries: list[tuple[MemRef, Array, Any]] = []
        self.whole: tuple[Array, Array | None, Type] | None = None

    def before_writing(self, memref: MemRef | None, elements: int) -> None:
        if self.whole:
            return
        self.room -= elements + 64
        if memref and self.room > 0:
            array, mask = self.buffer.array, self.buffer.undefined
            marks = False if mask is None else np.array(memref.windows(mask)[memref.offset])
            self.entries.append((memref, np.array(memref.windows(array)[memref.offset]), marks))
        else:
            self.whole = self.buffer.contents()

    def undo(self) -> None:
        buffer = self.buffer
        if self.whole:
            buffer.array, buffer.undefined, buffer.element = self.whole
        buffer.ended_by = None
        for memref, elements, marks in reversed(self.entries):
            memref.windows(buffer.array)[memref.offset] = elements
            if buffer.undefined is not None:
                memref.windows(buffer.undefined)[memref.offset] = marks


class Memory:
    def __init__(self) -> None:
        self.watches: list[Watch] = []
        self.globals: dict[Op, MemRef] = {}
        self.stack: list[Buffer] = []  # those of memref.alloca
        self.in_order: set[Op] = set()  # the loops whose iterations have turned out to depend on one another
        # For the readers and then the writers of each element since its last fence: the last thread and the first,
        # each counted from 1 at its own end, or 0 for none.
        self.unfenced: dict[tuple[Buffer, Type], Array] = {}
        self._tries: list[tuple[int, dict[Buffer, _Journal]]] = []

    def before_changing(self, buffer: Buffer, part: MemRef | None = None, elements: int = 0) -> None:
        for began, journals in self._tries:
            if buffer.born < began:
                if buffer not in journals:
                    journals[buffer] = _Journal(buffer)
                journals[buffer].before_writing(part, elements)

    @contextmanager
    def undone_on_failure(self) -> Iterator[None]:
        watch = self.watches[-1] if self.watches else None
        touches, journals = len(watch.touches) if watch else 0, dict[Buffer, _Journal]()
        unfenced = self.unfenced
        self._tries.append((next(_clock), journals))
        try:
            yield
        except Exception:
            self.unfenced = unfenced
            for journal in journals.values():
                journal.undo()
            if watch:
                del watch.touches[touches:]
                watch.latest.clear()
            raise
        finally:
            self._tries.pop()
