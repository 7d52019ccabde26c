"""Lowering the ops on memrefs. A memref is a `View`, as a tensor is, so two that share memory share a `Buffer`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from tilefuse_nb.analysis.bounds import at_most, simplify
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import MISFIT, Builder, Rules, cannot_compile, may_be_huge
from tilefuse_nb.backends.lowering.footprints import Axis, Footprint
from tilefuse_nb.backends.lowering.statements import Allocate, Buffer
from tilefuse_nb.backends.lowering.tensor_ops import OUTSIDE, fitted, result_shape, slice_of, within
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.interpreter.scalars import dense_array
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.dialects import memref
from tilefuse_nb.ir.dialects.bufferization import CloneOp, MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.memref import memref_of
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import ViewLike, constant_value, destination_of
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Type

RULES = Rules()


# Buffers


def _new(builder: Builder, op: Op, sizes: Sequence[Index]) -> View:
    """Laid out as its type says. A stride that the type leaves open steps over all the others."""
    type = memref_of(op.result)
    if not type.layout:
        return View.dense(_buffer(builder, op, type.element, sizes), sizes)
    known = [(size, stride) for size, stride in zip(sizes, type.strides) if stride is not None]
    if any(stride < 0 for _, stride in known):
        raise cannot_compile(op, f"the layout of {type} has a negative stride")
    length: Index = 1 + sum(simplify(index.maximum(size - 1, 0)) * stride for size, stride in known)
    strides = list[Index]()
    for size, stride in reversed(list(zip(sizes, type.strides))):
        strides.insert(0, length if stride is None else stride)
        length *= size if stride is None else 1
    offset = type.offset or 0
    return _strided(_buffer(builder, op, type.element, [offset + length]), offset, sizes, strides)


def _buffer(builder: Builder, op: Op, element: Type, shape: Sequence[Index]) -> Buffer:
    buffer = Buffer(op.result.name or "temporary", element, index.product(shape))
    builder.body.append(Allocate(buffer, op, shape))
    return buffer


def _strided(buffer: Buffer, offset: Index, sizes: Sequence[Index], strides: Sequence[Index]) -> View:
    """With strides of the program's own choosing, which may lay two elements on one another."""
    axes = Footprint.in_order(Axis(stride, size) for stride, size in zip(strides, sizes) if size != 1)
    buffer.may_repeat |= not Footprint(0, axes, frozenset()).has_no_repeats
    return View.strided(buffer, offset, sizes, strides)


@RULES.add(memref.AllocLike)
def _alloc(builder: Builder, op: memref.AllocLike) -> list[View]:
    """Bytes that are each seen as only one other type get a buffer for each type."""
    sizes, users = result_shape(builder, op), [user for user in op.result.users if not isinstance(user, _FREE)]
    views = [user for user in users if isinstance(user, memref.ViewOp)]
    if not views or len(views) < len(users) or any(_may_pun(*pair) for pair in combinations(views, 2)):
        return [_new(builder, op, sizes)]
    for element in dict.fromkeys(view.result.type.element for view in views):
        length = simplify(index.floordiv(sizes[0], dtype_of(element).itemsize))
        builder.typed_bytes[op.result, element] = _buffer(builder, op, element, [length])
    return [View.dense(None, sizes)]


_FREE = (memref.DeallocOp, memref.MemRefDimOp)  # of any type


def _may_pun(one: memref.ViewOp, other: memref.ViewOp) -> bool:
    def ends_before(first: memref.ViewOp, second: memref.ViewOp) -> bool:
        type, start, end = first.result.type, constant_value(first.byte_shift), constant_value(second.byte_shift)
        length = index.product(size or 0 for size in type.shape) * dtype_of(type).itemsize
        return not (first.sizes or start is None or end is None) and at_most(length, int(end - start))

    return one.result.type.element != other.result.type.element and not (
        ends_before(one, other) or ends_before(other, one)
    )


@RULES.add(memref.ViewOp)
def _view_of_bytes(builder: Builder, op: memref.ViewOp) -> list[View]:
    """Where the bytes have no buffer of this type, each element is put together from its bytes, which is slow."""
    source, element = builder.views[op.source], op.result.type.element
    if bytes := source.buffer:
        if bytes.bytes:
            raise cannot_compile(op, "its bytes are themselves a view of another type")
        typed = Buffer(op.result.name, element, index.floordiv(bytes.size, dtype_of(element).itemsize), bytes=bytes)
        builder.typed_bytes.setdefault((bytes, element), bytes if element == bytes.element else typed)
    buffer = builder.typed_bytes[bytes or op.source, element]
    shift, sizes = builder.index(op.byte_shift), result_shape(builder, op)
    builder.require_small(op, MISFIT, shift)
    builder.require_small(op, MISFIT, *sizes)
    builder.require(op, "starts in the middle of an element", -index.mod(source.offset + shift, buffer.itemsize))
    room = source.sizes[0] - shift - index.product(sizes) * buffer.itemsize
    builder.require(op, OUTSIDE.format("buffer"), shift, room, unless_empty=sizes)
    start = simplify(index.floordiv(source.offset + shift, buffer.itemsize))
    return [View.strided(buffer, start, sizes, memref.row_major(sizes))]


@RULES.add(memref.DeallocOp)
def _dealloc(builder: Builder, op: memref.DeallocOp) -> list[View]:
    """A buffer lasts until the end of the block that made it."""
    return []


def gather_globals(function: FuncOp) -> None:
    """Leave one op for each global, at the start, so that it is one buffer."""
    first: dict[Op, memref.GetGlobalOp] = {}
    for op in function.find(memref.GetGlobalOp):
        if first.setdefault(op.definition, op) is op:
            function.body.insert(op.detach(), function.body.first)
        else:
            op.result.replace_with(first[op.definition].result)
            op.erase()


@RULES.add(memref.GetGlobalOp)
def _global(builder: Builder, op: memref.GetGlobalOp) -> list[View]:
    """Each call starts from the initial value."""
    value, sizes = op.definition.initial_value, builder.shape(op.result)
    if value is None:
        raise cannot_compile(op, f"{op.definition} is defined elsewhere", "Give it a value, as in `= dense<0.0>`.")
    if not isinstance(value, Dense):
        return [_new(builder, op, sizes)]
    array = np.broadcast_to(dense_array(value, value.type), [size or 0 for size in value.type.shape])
    buffer = Buffer(op.symbol.name, value.type.element, array.size)
    builder.function.constants[buffer] = np.ascontiguousarray(array)
    return [_starting_as(builder, op, View.dense(buffer, sizes))]


@RULES.add(ToBufferOp)
@RULES.add(CloneOp)
def _to_buffer(builder: Builder, op: ToBufferOp | CloneOp) -> list[View]:
    return [_starting_as(builder, op, builder.views[op.source])]


def _starting_as(builder: Builder, op: Op, source: View) -> View:
    """An argument or a constant never changes. If the new buffer does not either, it needs no memory of its own."""
    type, function = memref_of(op.result), builder.function
    is_given = source.buffer in function.arguments or source.buffer in function.constants
    is_laid_out = all(slack == 0 for slack in _layout_errors(op.result, source)) and not type.offset
    is_dense = source.is_same(View.dense(source.buffer, source.sizes))
    if is_given and is_dense and is_laid_out and op.result not in builder.written_memrefs:
        return source
    builder.copy(op, source, view := _new(builder, op, source.sizes))
    return view


@RULES.add(ToTensorOp)
def _to_tensor(builder: Builder, op: ToTensorOp) -> list[View]:
    source = builder.views[op.source]
    if not _needs_a_snapshot(builder, op) and not builder.loads_vector(op):
        return [source]
    builder.copy(op, source, copy := builder.allocate(op, op.result, source.sizes))
    return [copy]


def _needs_a_snapshot(builder: Builder, op: ToTensorOp) -> bool:
    """Whether the tensor is to be overwritten, or the memref may change while the tensor is still in use."""
    tensors = list(_with_its_views(op.result))
    users = [user for tensor in tensors for user in tensor.users]
    if any(
        destination_of(result) in tensors for user in users for result in user.results if result in builder.in_place
    ):
        return True
    last = max((user.ancestor_in(op.block) or op for user in users), key=lambda each: each.order, default=op)
    roots = builder.aliases.roots(op.source)
    each: Op = op
    while each is not last and each.next:
        each = each.next
        is_one_copy = each is last and isinstance(each, MaterializeInDestinationOp)  # which sets its source aside
        if not is_one_copy and not builder.aliases.written(each).isdisjoint(roots):
            return True
    return False


def _with_its_views(tensor: Value) -> Iterator[Value]:
    yield tensor
    for user in tensor.users:
        if isinstance(user, ViewLike) and user.viewed is tensor:
            yield from _with_its_views(user.result)


# Views


def _layout_errors(value: Value, view: View) -> Iterator[Index]:
    """By how much the view's offset and strides differ from those that its type states."""
    type = memref_of(value)
    stated = type.strides if type.layout else memref.row_major(view.sizes)
    if type.offset is not None:
        yield view.offset - type.offset
    for size, said, stride in zip(view.sizes, stated, view.strides):
        if said is not None and size != 1:
            yield (stride - said) * (1 if isinstance(size, int) else index.minimum(size - 1, 1))


def _as_typed(builder: Builder, op: Op, view: View) -> list[View]:
    slacks = (slack for error in _layout_errors(op.result, view) for slack in (error, -error))
    builder.require(op, f"does not have the layout of {op.result.type}", *slacks, unless_empty=view.sizes)
    return [view]


@RULES.add(memref.SubViewOp)
def _subview(builder: Builder, op: memref.SubViewOp) -> list[View]:
    view = slice_of(builder, op, builder.views[op.source])
    if view.buffer and not all(at_most(1, stride) or at_most(stride, -1) for stride in builder.indices(op.strides)):
        view.buffer.may_repeat = True
    return [view]


@RULES.add(memref.MemRefView)
def _view(builder: Builder, op: memref.MemRefView) -> list[View]:
    source, sizes = builder.views[op.viewed], result_shape(builder, op)
    strides, offset = op.layout(source.strides, source.offset, builder)
    if isinstance(op, memref.MemRefExpandShapeOp):
        builder.require_groups(op, source.sizes, op.reassociation, sizes)
    for group, last in zip(op.reassociation, strides) if isinstance(op, memref.MemRefCollapseShapeOp) else ():
        for axis, stride in zip(group, memref.row_major([source.sizes[axis] for axis in group], last)):
            gap, excuses = source.strides[axis] - stride, [*sizes, source.sizes[axis] - 1]
            builder.require(op, "joins dimensions that have gaps between them", gap, -gap, unless_empty=excuses)
    return _as_typed(builder, op, View.strided(source.buffer, offset, sizes, strides))


@RULES.add(memref.MemRefReshapeOp)
def _reshape(builder: Builder, op: memref.MemRefReshapeOp) -> list[View]:
    source, axes = builder.views[op.source], range(op.result.type.rank)
    sizes = [builder.load(op, builder.views[op.shape], [axis], op.shape.type.element, "size") for axis in axes]
    builder.require_groups(op, [index.product(source.sizes)], [axes], sizes := fitted(builder, op, sizes))
    return [View.strided(source.buffer, source.offset, sizes, memref.row_major(sizes))]


@RULES.add(memref.ReinterpretCastOp)
def _reinterpret(builder: Builder, op: memref.ReinterpretCastOp) -> list[View]:
    buffer, sizes = builder.views[op.source].buffer, result_shape(builder, op)
    assert buffer
    view = _strided(buffer, builder.index(op.offsets[0]), sizes, builder.indices(op.strides))
    return _as_typed(builder, op, _inside_buffer(builder, op, view))


def _inside_buffer(builder: Builder, op: Op, view: View) -> View:
    assert view.buffer
    builder.require(op, MISFIT, *(2**56 + step for step in view.strides if may_be_huge(step)))
    for size, step in [(1, view.offset), *zip(view.sizes, view.strides)]:
        builder.require_small(op, MISFIT, size, simplify(index.maximum(step, -step)))
    reaches = [(size - 1) * stride for size, stride in zip(view.sizes, view.strides)]
    first = view.offset + sum(0 if at_most(0, s) else index.minimum(r, 0) for r, s in zip(reaches, view.strides))
    last = view.offset + sum(r if at_most(0, s) else index.maximum(r, 0) for r, s in zip(reaches, view.strides))
    slacks = view.offset, first, view.buffer.size - 1 - last
    builder.require(op, OUTSIDE.format("buffer"), *slacks, unless_empty=view.sizes)
    return view


@RULES.add(memref.ExtractStridedMetadataOp)
def _metadata(builder: Builder, op: memref.ExtractStridedMetadataOp) -> list[View | Index]:
    view = builder.views[op.source]
    return [View.dense(view.buffer, []), view.offset, *view.sizes, *view.strides]


# Reading and writing


def _element(builder: Builder, op: memref.LoadOp | memref.StoreOp) -> tuple[View, list[Index]]:
    view, at = builder.views[op.memref], builder.indices(op.indices)
    builder.require(op, OUTSIDE.format("memref"), *within(at, view.sizes))
    if view.buffer and op.memref.made_by(memref.ExtractStridedMetadataOp):
        builder.require(op, OUTSIDE.format("buffer"), view.buffer.size - 1)
    return view, at


@RULES.add(memref.LoadOp)
def _load(builder: Builder, op: memref.LoadOp) -> list[Index]:
    return [builder.load(op, *_element(builder, op), op.result.type, op.result.name)]


@RULES.add(memref.StoreOp)
def _store(builder: Builder, op: memref.StoreOp) -> list[Index]:
    view, at = _element(builder, op)
    with builder.each(op, []):
        builder.store(op, view, at, builder.index(op.value))
    return []


@RULES.add(memref.MemRefCopyOp)
def _copy(builder: Builder, op: memref.MemRefCopyOp) -> list[Index]:
    builder.copy_all(op, [(op.source, builder.views[op.target])])
    return []
