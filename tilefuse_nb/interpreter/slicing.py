"""Reading and writing slices, for all lanes at once.

Evenly spaced tiles are one strided view of the tensor. Any others are picked from a view of all its windows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilefuse_nb.interpreter.data import (
    LARGEST_VIEW,
    Array,
    Data,
    Sizes,
    along_axes,
    broadcast,
    either,
    last_axes,
    over_tensor,
    strided,
)
from tilefuse_nb.interpreter.lanes import Snapshot, at_lane, first_where, positions
from tilefuse_nb.interpreter.machine import Machine, Rules
from tilefuse_nb.interpreter.piecewise import assign, copied
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp
from tilefuse_nb.ir.dialects.shaped import SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp, ExtractSliceOp, InsertOp, InsertSliceLike, InsertSliceOp
from tilefuse_nb.ir.nodes import Op

RULES = Rules()


class Place(NamedTuple):
    """A slice's box at run time. Only the offsets may differ from lane to lane."""

    offsets: Sequence[Array]
    sizes: Sizes
    strides: Sizes

    @staticmethod
    def of_element(indices: Sequence[Array]) -> Place:
        return Place(indices, (1,) * len(indices), (1,) * len(indices))

    @staticmethod
    def of_box(offsets: Sequence[int], sizes: Sizes) -> Place:
        return Place([np.asarray(offset, np.int64) for offset in offsets], sizes, (1,) * len(sizes))

    @property
    def lanes(self) -> Sizes:
        return broadcast(*(offset.shape for offset in self.offsets))


class Access(NamedTuple):
    """A read or a write by some lanes of a loop, kept until the loop ends."""

    op: Op
    place: Place
    when: Snapshot
    tile: Data | None = None


class Pending:
    """A tensor that loops are updating tile by tile: how it began, and the tiles to put in. See scf_rules.py."""

    is_owned = False

    def __init__(self, start: Data, writes: Sequence[Access] = ()) -> None:
        self.start, self.writes = start, writes

    def shape(self, rank: int) -> Sizes:
        return self.start.shape(rank)


def place_of(machine: Machine, op: SliceOp | ExtractOp | InsertOp | LoadOp | StoreOp, shape: Sizes) -> Place:
    """Where a slice op or an element op points. A slice with no elements is in bounds wherever it is."""
    if isinstance(op, SliceOp):
        tensor, offsets = op.whole, [machine.index(offset, op) for offset in op.offsets]
        place = Place(offsets, machine.integers(op.sizes, op), machine.integers(op.strides, op))
    else:
        tensor = op.operands[isinstance(op, InsertOp | StoreOp)]  # after the value, if there is one
        place = Place.of_element([machine[at].array for at in op.indices])
    if min(place.sizes, default=0) < 0:
        raise machine.fault("bounds", f"{op} takes a slice of {tensor} with the negative sizes {list(place.sizes)}", op)
    for axis, (offset, size, stride, extent) in enumerate(zip(*place, shape) if all(place.sizes) else ()):
        reach = (size - 1) * stride
        lowest, limit = max(0, -reach), min(extent, extent - reach)
        if not (
            lowest <= offset.item() < limit if offset.size == 1 else lowest <= offset.min() <= offset.max() < limit
        ):
            lane = first_where(with_lanes((offset < lowest) | (offset >= limit), place.lanes))
            element = [at_lane(offset, lane) for offset in place.offsets]
            element[axis] += reach * (0 <= element[axis] < extent)
            message = f"{op} reaches {tensor}{element}, but its shape is {'x'.join(map(str, shape))}"
            raise machine.fault("bounds", message, op, lane, tuple(element))
    return place


def with_lanes(array: Array, lanes: Sizes) -> Array:
    return np.broadcast_to(array, broadcast(array.shape, lanes))


def _spacing(offset: Array) -> list[int] | None:
    """How far an offset moves from one lane to the next along each axis, if that never changes."""
    if offset.size == 1:
        return []
    first, steps = offset.item(0), [0] * offset.ndim
    even = first
    for axis, length in enumerate(offset.shape):
        if length > 1:
            steps[axis] = offset.item(math.prod(offset.shape[axis + 1 :])) - first
            even = even + np.arange(length, dtype=np.int64).reshape(-1, *[1] * (offset.ndim - 1 - axis)) * steps[axis]
    return steps if (offset == even).all() else None


def windows(array: Array, place: Place) -> tuple[Array, tuple[Any, ...]]:
    """A view and an index such that `view[index]` is each lane's slice, to read or to assign."""
    depth = array.ndim - len(place.sizes)
    within = [byte * stride for byte, stride in zip(array.strides[depth:], place.strides)]
    spacings = [spacing for offset in place.offsets if (spacing := _spacing(offset)) is not None]
    if len(spacings) < len(place.offsets):
        corners = (*positions(array.shape[:depth]), *place.offsets)
        if array.nbytes * math.prod(place.sizes) > LARGEST_VIEW:  # then each element gets subscripts of its own
            steps = [0] * depth + along_axes(place.sizes, place.strides)
            return array, tuple(at.reshape(at.shape + (1,) * len(place.sizes)) + n for at, n in zip(corners, steps))
        # Some of these windows hang over the edge, but `place_of` has made sure that none of those is picked.
        return strided(array, array.shape + place.sizes, [*array.strides, *within]), corners
    lanes = broadcast(array.shape[:depth], place.lanes)
    between = [0] * (len(lanes) - depth) + [byte * (n > 1) for byte, n in zip(array.strides, array.shape[:depth])]
    for byte, spacing in zip(array.strides[depth:], spacings):
        for axis, step in enumerate(spacing, -len(spacing)):
            between[axis] += byte * step
    corner: tuple[Any, ...] = (..., *(slice(offset.flat[0], None) for offset in place.offsets))
    return strided(array[corner], lanes + place.sizes, between + within), (...,)


def read(machine: Machine, source: Data, place: Place) -> Data:
    rank = len(place.sizes)
    if not all(place.sizes):
        return Data(np.zeros(place.sizes, source.array.dtype))

    def gather(array: Array) -> Array:
        if not any(array.strides):  # one value everywhere, as tensor.empty and linalg.fill make
            return np.broadcast_to(array.flat[0], place.sizes)
        view, at = windows(array, place)
        if source.is_owned or at[0] is not ...:
            machine.reserve(broadcast(array.shape[: array.ndim - rank], place.lanes) + place.sizes, rank)
        tile: Array = view[at]
        return tile.copy("K") if source.is_owned and at[0] is ... else tile  # its owner may overwrite the source

    return source.moved(gather)


def write(machine: Machine, dest: Data, tiles: Sequence[tuple[Place, Data]], rank: int) -> Data:
    """The tensor with the tiles put in. Lanes of loops that have ended all write to the one result, and never clash."""
    tiles = [(place, tile) for place, tile in tiles if all(place.sizes)]
    if not tiles:
        return dest
    depth, shape = len(machine.lanes), dest.shape(rank)
    every = broadcast(dest.lanes(rank), *(broadcast(place.lanes, tile.lanes(rank)) for place, tile in tiles))
    lanes = every[max(0, len(every) - depth) :]
    place, tile = tiles[0]
    if len(tiles) == 1 and place.sizes == shape and set(place.strides) <= {1} and math.prod(every) == math.prod(lanes):
        return tile.moved(lambda array: last_axes(array, depth + rank))

    def updated(array: Array, parts: list[Array]) -> Array:
        dtype = np.result_type(array.dtype, *{part.dtype for part in parts})
        if not (dest.is_owned and array.base is None and (array.shape, array.dtype) == (lanes + shape, dtype)):
            machine.reserve(lanes + shape, rank)
            array = copied(np.broadcast_to(array, lanes + shape), dtype=dtype)
        parts = [part.copy() if np.may_share_memory(part, array) else part for part in parts]
        for (place, _), part in zip(tiles, parts):
            machine.spend(part.size)
            view, at = windows(array, place)
            if at[0] is ...:
                assign(view, part)
            else:
                view[at] = part
        return array

    array, undefined = updated(dest.array, [tile.array for _, tile in tiles]), None
    if dest.undefined is not None or any(tile.undefined is not None for _, tile in tiles):
        undefined = updated(dest.mask(), [tile.mask() for _, tile in tiles])
        written = sum(math.prod(broadcast(place.lanes, lanes) + place.sizes) for place, _ in tiles)
        if written * 8 >= undefined.size and not undefined.any():  # not worth a look after a small write
            undefined = None
    return Data(array, undefined, is_owned=True)


def _tile_shape(op: SliceOp, place: Place) -> Sizes:
    is_rank_reducing = op.tile.type.rank < len(place.sizes)
    return tuple(place.sizes[axis] for axis in op.kept_dimensions) if is_rank_reducing else place.sizes


def note_read(machine: Machine, op: Op, place: Place) -> None:
    for reads in machine.watched.get(op, ()):
        reads.append(Access(op, place, machine.lanes.snapshot()))


@RULES.of(ExtractSliceOp)
def _extract_slice(machine: Machine, op: ExtractSliceOp) -> list[Data]:
    source, rank = machine.values[op.source], len(op.sizes)
    place = place_of(machine, op, source.shape(rank))
    note_read(machine, op, place)
    if isinstance(source, Pending):  # the loop writes just what it reads, so an earlier write is this very tile
        tile = source.writes[0].tile if source.writes else read(machine, source.start, place)
    else:
        tile = read(machine, source, place)
    assert tile
    if op in machine.unreadable:
        tile = Data(tile.array, np.broadcast_to(True, place.sizes))
    return [tile.reshaped(rank, _tile_shape(op, place))]


def access_of(machine: Machine, insert: InsertSliceLike, shape: Sizes) -> Access:
    place, source = place_of(machine, insert, shape), insert.source
    tile, rank = machine[source], source.type.rank
    tile.is_owned = False
    if tile.shape(rank) != _tile_shape(insert, place):
        message = f"{insert} has the sizes {list(place.sizes)}, but {source} has {list(tile.shape(rank))}"
        raise machine.fault("shape", message, insert)
    tile = machine.on_insert(insert, tile, rank).reshaped(rank, place.sizes)
    return Access(insert, place, machine.lanes.snapshot(), tile)


@RULES.of(InsertSliceOp)
def _insert_slice(machine: Machine, op: InsertSliceOp) -> list[Data | Pending]:
    dest: Data | Pending = machine.take(op.dest, op)
    rank = op.result.type.rank
    access = access_of(machine, op, dest.shape(rank))
    if isinstance(dest, Pending):
        return [Pending(dest.start, [access])]
    assert access.tile
    return [write(machine, dest, [(access.place, access.tile)], rank)]


@RULES.of(ExtractOp)
def _extract(machine: Machine, op: ExtractOp) -> list[Data]:
    source, rank = machine[op.source], op.source.type.rank
    unknown = [mask for at in op.indices if (mask := machine[at].undefined) is not None]
    place = place_of(machine, op, source.shape(rank))
    note_read(machine, op, place)
    machine.reserve(broadcast(source.lanes(rank), place.lanes), 0)
    element = source.moved(
        lambda array: np.array(array[(*positions(array.shape[: array.ndim - rank]), *place.offsets)])
    )
    return [Data(element.array, either(element.undefined, *unknown))]


@RULES.of(InsertOp)
def _insert(machine: Machine, op: InsertOp) -> list[Data]:
    dest, rank = machine.take(op.dest, op), op.result.type.rank
    for at in op.indices:
        machine.index(at, op)
    place, value = place_of(machine, op, dest.shape(rank)), machine.on_insert(op, machine[op.value], 0)
    return [write(machine, dest, [(place, over_tensor(value, place.sizes))], rank)]
