"""Reading and writing slices. Where each lane has its own offsets, they index a view of all possible windows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilefuse_nb.engine.data import Array, Data, Sizes, broadcast, either, over_tensor
from tilefuse_nb.engine.lanes import Snapshot, at_lane, first_where, positions
from tilefuse_nb.engine.machine import Machine, rule
from tilefuse_nb.ir.dialects.tensor import slice_dimensions
from tilefuse_nb.ir.nodes import Op


class Place(NamedTuple):
    """A slice's box at run time. Only the offsets may differ from lane to lane."""

    offsets: Sequence[Array]
    sizes: Sizes
    strides: Sizes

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
    """A tensor that loops are updating tile by tile: how it began, and the tiles to put in. See loops.py."""

    def __init__(self, start: Data, writes: Sequence[Access] = ()) -> None:
        self.start, self.writes = start, writes

    def shape(self, rank: int) -> Sizes:
        return self.start.shape(rank)


def place_of(machine: Machine, op: Op, shape: Sizes) -> Place:
    """Where a slice op or an element op points. A slice with no elements is in bounds wherever it is."""
    if "indices" in op.groups:
        place = Place([machine.array(at) for at in op.mixed("indices")], (1,) * len(shape), (1,) * len(shape))
    else:
        offsets = [machine.array(offset) for offset in op.mixed("offsets")]
        place = Place(offsets, machine.integers(op.mixed("sizes")), machine.integers(op.mixed("strides")))
    tensor = op.operand("dest" if "dest" in op.groups else "source")
    if min(place.sizes, default=0) < 0:
        raise machine.fault("bounds", f"{op} takes a slice of {tensor} with the negative sizes {list(place.sizes)}", op)
    for axis, (offset, size, stride, extent) in enumerate(zip(*place, shape) if all(place.sizes) else ()):
        reach = (size - 1) * stride
        outside = (offset < max(0, -reach)) | (offset >= min(extent, extent - reach))
        if outside.any():
            lane = first_where(with_lanes(outside, place.lanes))
            element = [at_lane(offset, lane) for offset in place.offsets]
            element[axis] += reach * (0 <= element[axis] < extent)
            message = f"{op} reaches {tensor}{element}, but its shape is {'x'.join(map(str, shape))}"
            raise machine.fault("bounds", message, op, lane, tuple(element))
    return place


def with_lanes(array: Array, lanes: Sizes) -> Array:
    return np.broadcast_to(array, broadcast(array.shape, lanes))


def windows(array: Array, place: Place) -> tuple[Array, tuple[Any, ...]]:
    """A view and an index such that `view[index]` is each lane's slice, to read or to assign."""
    lanes = array.ndim - len(place.sizes)
    steps = tuple(byte * stride for byte, stride in zip(array.strides[lanes:], place.strides))
    # Some of these windows hang over the edge, but `place_of` has made sure that none of those is indexed.
    bits = array.view(f"u{array.itemsize}")  # as_strided would lose a dtype from outside NumPy, such as bfloat16
    view = as_strided(bits, array.shape + place.sizes, array.strides + steps).view(array.dtype)
    if math.prod(place.lanes) > 1:
        return view, (*positions(array.shape[:lanes]), *place.offsets)
    return view, (*[slice(None)] * lanes, *(int(offset.flat[0]) for offset in place.offsets), ...)


def read(machine: Machine, source: Data, place: Place) -> Data:
    rank = len(place.sizes)
    if not all(place.sizes):
        return Data(np.zeros(place.sizes, source.array.dtype))

    def gather(array: Array) -> Array:
        if not any(array.strides):  # one value everywhere, as tensor.empty and linalg.fill make
            return np.broadcast_to(array.flat[0], place.sizes)
        view, at = windows(array, place)
        if source.is_owned or math.prod(place.lanes) > 1:
            machine.reserve(broadcast(array.shape[: array.ndim - rank], place.lanes) + place.sizes, rank)
        tile: Array = view[at]
        return tile.copy() if source.is_owned and np.may_share_memory(tile, array) else tile

    return source.moved(gather)


def write(machine: Machine, dest: Data, tiles: Sequence[tuple[Place, Data]], rank: int) -> Data:
    """The tensor with the tiles put in. Lanes of loops that have ended all write to the one result."""
    tiles = [(place, tile) for place, tile in tiles if all(place.sizes)]
    if not tiles:
        return dest
    depth, shape = len(machine.lanes), dest.shape(rank)
    every = broadcast(dest.lanes(rank), *(broadcast(place.lanes, tile.lanes(rank)) for place, tile in tiles))
    lanes = every[max(0, len(every) - depth) :]
    if (
        len(tiles) == 1
        and tiles[0][0].sizes == shape
        and set(tiles[0][0].strides) <= {1}
        and math.prod(every) == math.prod(lanes)
    ):
        return tiles[0][1].moved(lambda array: array.reshape(array.shape[max(0, array.ndim - depth - rank) :]))

    def scatter(array: Array, parts: list[Array]) -> Array:
        if not (dest.is_owned and array.shape == lanes + shape and array.flags.writeable and array.base is None):
            machine.reserve(lanes + shape, rank)
            array = np.broadcast_to(array, lanes + shape).astype(
                np.result_type(array, *parts) if array.dtype == bool else array.dtype, order="C"
            )
        parts = [part.copy() if np.may_share_memory(part, array) else part for part in parts]
        for (place, _), part in zip(tiles, parts):
            machine.spend(part.size)
            inner = part.shape[: max(0, part.ndim - rank - depth)]
            if rank and math.prod(inner) > 1:  # the same offsets in lanes with different tiles: the last one wins
                place = place._replace(offsets=[with_lanes(place.offsets[0], inner + (1,) * depth), *place.offsets[1:]])
            elif inner:
                part = part[(-1,) * len(inner)]
            view, at = windows(array, place)
            view[at] = part
        return array

    array, undefined = scatter(dest.array, [tile.array for _, tile in tiles]), None
    if dest.undefined is not None or any(tile.undefined is not None for _, tile in tiles):
        undefined = scatter(dest.mask(), [tile.mask() for _, tile in tiles])
        written = sum(math.prod(broadcast(place.lanes, lanes) + place.sizes) for place, _ in tiles)
        if written * 8 >= undefined.size and not undefined.any():  # not worth a look after a small write
            undefined = None
    return Data(array, undefined, is_owned=True)


def _reshaped(data: Data, old_rank: int, shape: Sizes) -> Data:
    return data.moved(lambda array: array.reshape(array.shape[: array.ndim - old_rank] + shape))


def note_read(machine: Machine, op: Op, place: Place) -> None:
    if op in machine.watched:
        machine.watched[op].append(Access(op, place, machine.lanes.snapshot()))


@rule("tensor.extract_slice")
def _extract_slice(machine: Machine, op: Op) -> list[Data]:
    source, rank = machine.values[op.operand("source")], len(op.mixed("sizes"))
    place = place_of(machine, op, source.shape(rank))
    note_read(machine, op, place)
    if isinstance(source, Pending):  # the loop writes just what it reads, so an earlier write is this very tile
        tile = source.writes[0].tile if source.writes else read(machine, source.start, place)
    else:
        tile = read(machine, source, place)
    assert tile
    return [_reshaped(tile, rank, tuple(place.sizes[axis] for axis in machine.fact(slice_dimensions, op)))]


def access_of(machine: Machine, insert: Op, shape: Sizes) -> Access:
    place, source = place_of(machine, insert, shape), insert.operand("source")
    tile, rank = machine[source], source.type.rank
    tile.is_owned = False
    if tile.shape(rank) != tuple(place.sizes[axis] for axis in machine.fact(slice_dimensions, insert)):
        raise machine.fault(
            "shape", f"{insert} has the sizes {list(place.sizes)}, but {source} has {list(tile.shape(rank))}", insert
        )
    return Access(insert, place, machine.lanes.snapshot(), _reshaped(tile, rank, place.sizes))


@rule("tensor.insert_slice")
def _insert_slice(machine: Machine, op: Op) -> list[Data | Pending]:
    dest: Data | Pending = machine.take(op.operand("dest"), op)
    rank = op.result.type.rank
    access = access_of(machine, op, dest.shape(rank))
    if isinstance(dest, Pending):
        return [Pending(dest.start, [access])]
    assert access.tile
    return [write(machine, dest, [(access.place, access.tile)], rank)]


@rule("tensor.extract")
def _extract(machine: Machine, op: Op) -> list[Data]:
    source, rank = machine[op.operand("source")], op.operand("source").type.rank
    unknown = [mask for at in op.values("indices") if (mask := machine[at].undefined) is not None]
    place = place_of(machine, op, source.shape(rank))
    note_read(machine, op, place)
    machine.reserve(broadcast(source.lanes(rank), place.lanes), 0)
    element = source.moved(
        lambda array: np.array(array[(*positions(array.shape[: array.ndim - rank]), *place.offsets)])
    )
    return [Data(element.array, either(element.undefined, *unknown))]


@rule("tensor.insert")
def _insert(machine: Machine, op: Op) -> list[Data]:
    dest, rank = machine.take(op.operand("dest"), op), op.result.type.rank
    place = place_of(machine, op, dest.shape(rank))
    return [write(machine, dest, [(place, over_tensor(machine[op.operand("value")], place.sizes))], rank)]
