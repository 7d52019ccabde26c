"""What the ops on buffers mean. A memref's elements are read into a tensor's `Data`, and written from one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tilefuse_nb.interpreter.data import Array, CannotRun, Data, Sizes, broadcast, dtype_of, either
from tilefuse_nb.interpreter.lanes import first_where, uniform
from tilefuse_nb.interpreter.machine import Machine, Rules, RunTimeSizes
from tilefuse_nb.interpreter.memory import Buffer, MemRef
from tilefuse_nb.interpreter.memory_races import note_touch
from tilefuse_nb.interpreter.scalars import dense_array
from tilefuse_nb.interpreter.slicing import Place, place_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dim, is_linear
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects import bufferization, memref
from tilefuse_nb.ir.dialects.memref import memref_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import OnTensorsOrBuffers
from tilefuse_nb.ir.types import Type, shapes_agree

RULES = Rules()
_WIDEST = 8  # bytes in an element. Each lane's part of a buffer of bytes is a multiple, for memref.view


def _live(machine: Machine, op: Op, value: Value) -> MemRef:
    view = machine.memref(value)
    if end := view.buffer.ended_by:
        line = f" at line {end.location.line}" if end.location else ""
        how = f"{end}{line} has freed" if isinstance(end, memref.DeallocOp) else f"ended when {end} returned"
        raise machine.fault("freed", f"{op} uses the buffer {view.buffer.origin}, which {how}", op)
    if view.buffer.element != view.element:
        _retype(machine, view.buffer, view.element)
    return view


def _retype(machine: Machine, buffer: Buffer, element: Type) -> None:
    machine.buffers.before_changing(buffer)
    old, new = dtype_of(buffer.element), dtype_of(element)
    buffer.array = buffer.array.astype(old).view(new).astype(machine.dtype(element))
    if buffer.undefined is not None:
        buffer.undefined = np.repeat(buffer.undefined, old.itemsize).reshape(-1, new.itemsize).max(1, initial=False)
    buffer.element = element


def load(machine: Machine, op: Op, view: MemRef) -> Data:
    buffer = view.buffer
    if not all(view.sizes):
        return Data(np.zeros(view.sizes, buffer.array.dtype))
    machine.reserve(view.offset.shape + view.sizes, len(view.sizes))
    note_touch(machine, op, view, is_write=False)
    offsets = view.offset[None]  # an index array always makes a copy, which later writes leave alone
    mask = None if buffer.undefined is None else view.windows(buffer.undefined)[offsets][0]
    return Data(view.windows(buffer.array)[offsets][0], np.asarray(mask) if mask is not None and mask.any() else None)


def store(machine: Machine, op: Op, view: MemRef, data: Data) -> None:
    buffer, rank = view.buffer, len(view.sizes)
    if not all(view.sizes):
        return
    if not buffer.is_writable:
        raise machine.fault("bounds", f"{op} writes to {buffer.origin}, which may only be read", op)
    note_touch(machine, op, view, is_write=True)
    data, lanes = machine.on_insert(op, data, rank), broadcast(view.offset.shape, data.lanes(rank))
    machine.reserve(lanes + view.sizes, rank)
    machine.buffers.before_changing(buffer, view, view.offset.size * math.prod(view.sizes))
    offsets = np.broadcast_to(view.offset, lanes)[None]
    view.windows(buffer.array)[offsets] = data.array
    if data.undefined is not None:
        marks = np.zeros(buffer.array.shape, bool) if buffer.undefined is None else buffer.undefined
        buffer.undefined = marks.astype(np.result_type(marks, data.undefined), copy=False)
    if buffer.undefined is not None:
        view.windows(buffer.undefined)[offsets] = False if data.undefined is None else data.undefined


# Buffers


def _allocate(machine: Machine, result: Value, sizes: Sizes, lanes: Sizes) -> MemRef:
    """A stride that the type leaves open steps over all the others."""
    type = memref_of(result)
    if min(sizes, default=0) < 0:
        raise machine.fault(
            "shape", f"{result} would have the shape {list(sizes)}", result.op or result.block.terminator
        )
    written = type.strides if type.layout else (None,) * len(sizes)
    strides, length = list(written), 1 + sum((size - 1) * abs(step or 0) for size, step in zip(sizes, written) if size)
    for axis in reversed(range(len(sizes))):
        if strides[axis] is None:
            strides[axis], length = length, length * sizes[axis]
    steps, start = tuple(step or 0 for step in strides), type.offset or 0
    if start + sum(min((size - 1) * step, 0) for size, step in zip(sizes, steps) if size) < 0:
        raise CannotRun(f"the layout of {type} reaches before the start of its buffer")
    capacity = start + length
    each = -(-capacity // _WIDEST) * _WIDEST if type.element.bits <= 8 else capacity
    machine.reserve((*lanes, each), 1)
    count = math.prod(lanes)
    array, mask = np.zeros(count * each, machine.dtype(type)), np.ones(count * each, bool)
    base = np.arange(count, dtype=np.int64).reshape(lanes) * each
    buffer = Buffer(result, sizes, array, mask, type.element, len(lanes))
    return MemRef(buffer, type.element, base, capacity, np.asarray(base + start), sizes, steps)


def _filled(machine: Machine, op: Op, data: Data, lanes: Sizes) -> MemRef:
    view = _allocate(machine, op.result, data.shape(op.result.type.rank), lanes)
    if all(view.sizes):
        view.windows(view.buffer.array)[view.offset[None]] = data.array
        view.buffer.undefined = (
            None if data.undefined is None else np.zeros_like(view.buffer.array, data.undefined.dtype)
        )
        if view.buffer.undefined is not None:
            view.windows(view.buffer.undefined)[view.offset[None]] = data.undefined
    return view


@RULES.of(memref.AllocLike)
def _alloc(machine: Machine, op: memref.AllocLike) -> list[MemRef]:
    view = _allocate(machine, op.result, tuple(RunTimeSizes(machine, op).of_result()), machine.lanes.shape)
    if isinstance(op, memref.AllocaOp):
        machine.buffers.stack.append(view.buffer)
    return [view]


@RULES.of(memref.DeallocOp)
def _dealloc(machine: Machine, op: memref.DeallocOp) -> list[Data]:
    view = _live(machine, op, op.memref)
    if view.buffer.origin.made_by(memref.AllocaOp, memref.GetGlobalOp):
        raise machine.fault("freed", f"{op} frees {view.buffer.origin}, which memref.alloc did not make", op)
    note_touch(machine, op, replace(view, offset=view.base, sizes=(max(view.capacity, 1),), strides=(1,)), True)
    machine.buffers.before_changing(view.buffer)
    view.buffer.ended_by = op
    return []


def _definition(op: memref.GetGlobalOp) -> memref.GlobalOp:
    return op.definition


@RULES.of(memref.GetGlobalOp)
def _global(machine: Machine, op: memref.GetGlobalOp) -> list[MemRef]:
    """Each run starts from the initial value."""
    definition, known = machine.fact(_definition, op), machine.buffers.globals
    if definition not in known:
        if (value := definition.initial_value) is None:
            raise CannotRun(f"{definition} is defined elsewhere", hint="Give it a value, as in `= dense<0.0>`.")
        sizes = tuple(size or 0 for size in op.result.type.shape)
        if isinstance(value, Dense):
            view = _filled(machine, op, Data(np.broadcast_to(dense_array(value, value.type), sizes)), ())
        else:
            view = _allocate(machine, op.result, sizes, ())
        view.buffer.born, view.buffer.is_writable, known[definition] = 0, not definition.constant, view
    return [known[definition]]


@RULES.of(bufferization.ToBufferOp, bufferization.CloneOp)
def _to_buffer(machine: Machine, op: Op) -> list[MemRef]:
    assert isinstance(op, bufferization.ToBufferOp | bufferization.CloneOp)
    data = load(machine, op, _live(machine, op, op.source)) if op.source.type.is_memref else machine[op.source]
    view = _filled(machine, op, data, machine.lanes.shape)
    view.buffer.is_writable = not (isinstance(op, bufferization.ToBufferOp) and op.read_only)
    return [view]


@RULES.of(bufferization.ToTensorOp)
def _to_tensor(machine: Machine, op: bufferization.ToTensorOp) -> list[Data]:
    return [load(machine, op, _live(machine, op, op.source))]


# Views


def _at(view: MemRef, place: Place) -> Array:
    return np.asarray(sum((at * stride for at, stride in zip(place.offsets, view.strides)), view.offset))


def _is_only_indexed(view: Value) -> bool:
    """Then MLIR takes a `?` stride from the descriptor, and gaps between rows do no harm. IREE relies on it."""
    return all(
        isinstance(user, memref.SubViewOp | memref.LoadOp | memref.StoreOp | memref.MemRefDimOp) for user in view.users
    )


def _fitting(machine: Machine, op: Op, view: MemRef) -> list[MemRef]:
    """The view, once it is known to be one that the result's type allows."""
    type = memref_of(op.result)
    if min(view.sizes, default=0) < 0 or not shapes_agree(view.sizes, type.shape):
        raise machine.fault("shape", f"{op} would have the shape {list(view.sizes)}, which is not {type}", op)
    stated = type.strides if type.layout or _is_only_indexed(op.result) else memref.row_major(view.sizes)
    is_moved = type.offset is not None and np.any(view.offset - view.base != type.offset)
    is_spaced = any(size > 1 and said not in (None, step) for size, said, step in zip(view.sizes, stated, view.strides))
    if all(view.sizes) and (is_moved or is_spaced):
        found = f"the strides {list(view.strides)} and the offset {(view.offset - view.base).flat[0]}"
        raise machine.fault("shape", f"{op} would have {found}, which is not the layout of {type}", op)
    return [view]


@RULES.of(memref.SubViewOp)
def _subview(machine: Machine, op: memref.SubViewOp) -> list[MemRef]:
    view = machine.memref(op.source)
    place, kept = place_of(machine, op, view.sizes), op.kept_dimensions
    sizes, strides = (place.sizes[n] for n in kept), (view.strides[n] * place.strides[n] for n in kept)
    return [replace(view, offset=_at(view, place), sizes=tuple(sizes), strides=tuple(strides))]


@RULES.of(memref.MemRefView)
def _view(machine: Machine, op: memref.MemRefView) -> list[MemRef]:
    view, known = machine.memref(op.viewed), RunTimeSizes(machine, op)
    sizes, strides = tuple(known.of_result()), tuple(map(index.constant_of, op.layout(view.strides, 0, known)[0]))
    if not known.fit():
        raise machine.fault("shape", f"{op} cannot make the shape {list(sizes)} of {list(view.sizes)}", op)
    for group, step in zip(op.reassociation, strides) if isinstance(op, memref.MemRefCollapseShapeOp) else ():
        parts = zip(group, memref.row_major([view.sizes[axis] for axis in group], step))
        if all(sizes) and any(view.sizes[axis] > 1 and view.strides[axis] != wanted for axis, wanted in parts):
            raise machine.fault("shape", f"{op} joins dimensions of {op.viewed} that have gaps between them", op)
    return _fitting(machine, op, replace(view, sizes=sizes, strides=strides))


def _within_buffer(machine: Machine, op: Op, view: MemRef) -> list[MemRef]:
    (before, after), start = view.reach, view.offset - view.base
    if all(view.sizes) and (outside := (start + before < 0) | (start + after >= view.capacity)).any():
        message = f"{op} reaches outside {view.buffer.origin}, which has room for {view.capacity} of its elements"
        raise machine.fault("bounds", message, op, first_where(outside))
    return _fitting(machine, op, view)


def _dense(sizes: Sequence[int]) -> Sizes:
    return tuple(map(index.constant_of, memref.row_major(sizes)))


@RULES.of(memref.ReinterpretCastOp)
def _reinterpret(machine: Machine, op: memref.ReinterpretCastOp) -> list[MemRef]:
    view, sizes, strides = machine.memref(op.source), machine.integers(op.sizes, op), machine.integers(op.strides, op)
    offset = np.asarray(view.base + machine.index(op.offsets[0], op))
    return _within_buffer(machine, op, replace(view, offset=offset, sizes=sizes, strides=strides))


@RULES.of(memref.MemRefReshapeOp)
def _reshape(machine: Machine, op: memref.MemRefReshapeOp) -> list[MemRef]:
    view, shape = machine.memref(op.source), load(machine, op, _live(machine, op, op.shape)).array
    sizes = tuple(uniform(shape[..., axis]) for axis in range(op.result.type.rank))
    if math.prod(sizes) != math.prod(view.sizes):
        raise machine.fault("shape", f"{op} cannot make the shape {list(sizes)} of {list(view.sizes)}", op)
    return _fitting(machine, op, replace(view, sizes=sizes, strides=_dense(sizes)))


@RULES.of(memref.ViewOp)
def _view_of_bytes(machine: Machine, op: memref.ViewOp) -> list[MemRef]:
    bytes, element = machine.memref(op.source), op.result.type.element
    shift, width = uniform(machine.index(op.byte_shift, op)), dtype_of(element).itemsize
    if shift % width:
        raise CannotRun(f"{op} starts at byte {shift}, which is not a multiple of its elements' size")
    sizes, start = tuple(RunTimeSizes(machine, op).of_result()), np.asarray((bytes.offset + shift) // width)
    capacity = (bytes.sizes[0] - shift) // width if shift >= 0 else 0
    return _within_buffer(machine, op, MemRef(bytes.buffer, element, start, capacity, start, sizes, _dense(sizes)))


@RULES.of(memref.ExtractStridedMetadataOp)
def _metadata(machine: Machine, op: memref.ExtractStridedMetadataOp) -> list[MemRef | Data]:
    view = machine.memref(op.source)
    whole = replace(view, offset=view.base, sizes=(), strides=())
    return [whole, Data(view.offset - view.base), *map(Data, view.sizes + view.strides)]


# Reading and writing


def _element(machine: Machine, op: memref.LoadOp | memref.StoreOp) -> MemRef:
    view = _live(machine, op, op.memref)
    return replace(view, offset=_at(view, place_of(machine, op, view.sizes)), sizes=(), strides=())


@RULES.of(memref.LoadOp)
def _load(machine: Machine, op: memref.LoadOp) -> list[Data]:
    element = load(machine, op, _element(machine, op))
    return [Data(element.array, either(element.undefined, *(machine[at].undefined for at in op.indices)))]


@RULES.of(memref.StoreOp)
def _store(machine: Machine, op: memref.StoreOp) -> list[Data]:
    for at in op.indices:
        machine.index(at, op)
    store(machine, op, _element(machine, op), machine[op.value])
    return []


def copy_into(machine: Machine, op: Op, source: Value, target: Value) -> list[Data]:
    into = _live(machine, op, target)
    if machine.shape(source) != into.sizes:
        raise machine.fault("shape", f"{op} has a source and a destination of different shapes", op)
    if source.type.is_memref:
        every = AffineMap.picking(len(into.sizes), range(len(into.sizes)))
        _expect_no_hazard(machine, op, (source, every), (target, every), into.sizes)
    store(
        machine, op, into, load(machine, op, _live(machine, op, source)) if source.type.is_memref else machine[source]
    )
    return []


@RULES.of(memref.MemRefCopyOp)
def _copy(machine: Machine, op: memref.MemRefCopyOp) -> list[Data]:
    return copy_into(machine, op, op.source, op.target)


def on_buffers(
    machine: Machine,
    op: OnTensorsOrBuffers,
    maps: Sequence[AffineMap | None],
    domain: Sequence[int],
    compute: Callable[[list[Data]], list[Data]],
) -> list[Data]:
    """Run a linalg op as it would on tensors: read all, then write all. An input with no map is never looked at."""
    if not all(domain):
        return []
    inputs, operands = len(op.operands) - len(op.destinations), []
    accesses = [(value, map) for value, map in zip(op.operands, maps) if map]
    for place, written in enumerate(accesses[-len(op.destinations) :], len(accesses) - len(op.destinations)):
        for read in (access for access in accesses[:place] if access[0].type.is_memref):
            _expect_no_hazard(machine, op, read, written, domain)
    for number, (value, map) in enumerate(zip(op.operands, maps)):
        if not value.type.is_memref:
            operands.append(machine[value])
        elif map and (number < inputs or op.reads_destination(number - inputs) or not map.is_projected_permutation):
            operands.append(load(machine, op, _live(machine, op, value)))
        else:
            operands.append(Data(np.broadcast_to(np.zeros((), machine.dtype(value.type)), machine.shape(value))))
    for value, result in zip(op.destinations, compute(operands)):
        store(machine, op, _live(machine, op, value), result)
    return []


def _expect_no_hazard(
    machine: Machine, op: Op, read: tuple[Value, AffineMap], written: tuple[Value, AffineMap], domain: Sequence[int]
) -> None:
    """Where operands share elements, each iteration may read only the one that it writes, and write it only once."""
    source, target = machine.memref(read[0]), machine.memref(written[0])
    if source.buffer is not target.buffer or not all(source.sizes + target.sizes):
        return
    point = [dim(loop) if size > 1 else 0 for loop, size in enumerate(domain)]
    moves = [
        sum(at * n for at, n in zip(map(point), view.strides))
        for view, map in ((source, read[1]), (target, written[1]))
    ]
    is_once = is_linear(moves[1]) and len(index.terms_of(moves[1])) == sum(size > 1 for size in domain)
    if moves[0] == moves[1] and is_once and np.all(source.offset == target.offset):
        return
    lanes = broadcast(source.offset.shape, target.offset.shape)
    machine.reserve(lanes + source.sizes, len(source.sizes))
    numbers = np.arange(1, math.prod(lanes) + 1, dtype=np.int64)
    stamps = np.zeros(len(target.buffer.array), np.int64)
    target.windows(stamps)[np.broadcast_to(target.offset, lanes)] = np.reshape(
        numbers, lanes + (1,) * len(target.sizes)
    )
    found = source.windows(stamps)[np.broadcast_to(source.offset, lanes)]
    if (shared := found == np.reshape(numbers, lanes + (1,) * len(source.sizes))).any():
        if not (read[1].is_projected_permutation and written[1].is_projected_permutation):
            raise CannotRun(f"{op} updates {written[0]} in place through a window of {read[0]}, so its order matters")
        where = first_where(np.asarray(shared))
        element = source.element_of_buffer(where[: len(lanes)], where[len(lanes) :])
        message = f"{op} overwrites {source.buffer.origin}{list(element)} through {written[0]}, while another of its"
        raise machine.fault(
            "race", f"{message} iterations needs it through {read[0]}", op, where[: len(lanes)], element
        )
