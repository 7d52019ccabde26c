"""A dispatch reads and writes buffers that the runtime binds. Here they become its arguments.

While it only loads and stores whole tensors or boxes, it becomes a function from tensors to tensors.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.affine import AffineApplyOp
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.memref import MemRefDimOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ExtUIOp, IndexCastUIOp, OrIOp, ScalarOp, ShLIOp
from tilefuse_nb.ir.dialects.shaped import DimLike, ExpandShapeLike, ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import CollapseShapeOp, DimOp, ExpandShapeOp, ExtractSliceOp, InsertSliceOp
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.iree.stand_ins import BUFFER, Access, Binding, PushConstant, StandIn, Store, tensor_in
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import I32, INDEX, FunctionType, MemRefType, Type
from tilefuse_nb.ir.verifier import types_of

_SCALAR_MAKERS = (ScalarOp, ConstantOp, AffineApplyOp, DimLike)
_Box = tuple[list[OpFoldResult], ...]  # offsets, sizes and strides


def _insert(before: Op, op: Op, type: Type, name: str) -> Value:
    op.location = before.location
    return before.block.insert(op, before).add_result(type, name)


def size_of(tensor: Value, axis: int, before: Op, name: str) -> Value:
    which = _insert(before, ConstantOp(value=Number.of(axis, INDEX)), INDEX, f"axis{axis}")
    dim = MemRefDimOp if tensor.type.is_memref else DimOp
    return _insert(before, dim(source=tensor, index=which), INDEX, name)


def replace(op: Op, values: Sequence[Value] = ()) -> None:
    """Scalars that were computed for this op alone, such as a buffer's offset, go with it."""
    for result, value in zip(op.results, values):
        result.replace_with(value)
    unused = [op]
    while unused:
        last = unused.pop()
        operands = dict.fromkeys(last.operands)
        last.erase()
        makers = (value.op for value in operands if value.op and not value.users and not value.type.is_tensor)
        unused += [maker for maker in makers if isinstance(maker, _SCALAR_MAKERS) and len(maker.results) == 1]


def unwrap_dispatch(body: Block, ops: Sequence[Op]) -> tuple[int, int]:
    """Bindings become arguments, and those that are written become results too. Returns how many of each."""
    bindings, accesses = [op for op in ops if isinstance(op, Binding)], [op for op in ops if isinstance(op, Access)]
    is_on_memrefs = any(op.result.type.is_memref and _is_used_as_memref(op.result) for op in bindings)
    for access in [] if is_on_memrefs else accesses:
        _reshape_tensors_instead(access)
    for op in ops:
        if isinstance(op, PushConstant):
            replace(op, [body.add_argument(op.result.type, op.result.name)])
    sizes = _join_halves(body, ops)
    if is_on_memrefs:
        _keep_memrefs(bindings, accesses, ops)
    sized = _bind(body, bindings, is_on_memrefs)  # for each buffer, an op that gives its dynamic sizes
    for access in accesses:
        sized.setdefault(access.buffer, access)
    buffers = [argument for argument in body.arguments if BUFFER.fullmatch(argument.type.text)]
    for buffer in [] if is_on_memrefs else buffers:
        buffer.type = tensor_in(buffer.type)
    for buffer in buffers:
        if buffer in sized:
            _take_sizes_from(buffer, sized[buffer])
    written = _make_slices(body, buffers, accesses, sized)
    body.terminator.set("yielded", [*body.yielded, *written])
    for op in bindings:
        replace(op)
    body.arguments[:] = [each for each in body.arguments if each.users or each not in sizes]
    return len(buffers), len(written)


def drop_unused_scalars(function: FuncOp) -> None:
    """Passes fold away the scalars that only place a binding, and the dumps of a log must take the same."""
    for body in function.regions:
        body.arguments[:] = [each for each in body.arguments if each.users or each.type.is_shaped]
        function.function_type = FunctionType(tuple(types_of(body.arguments)), function.function_type.results)


def _is_used_as_memref(buffer: Value) -> bool:
    users = (user for user in buffer.users if not isinstance(user, Access))
    return any(not isinstance(user, ReassociativeReshapeOp) or _is_used_as_memref(user.result) for user in users)


def _keep_memrefs(bindings: list[Binding], accesses: list[Access], ops: Sequence[Op]) -> None:
    """Loads and stores of tensors become MLIR's own, and IREE's name for global memory is dropped."""
    for binding in [op for op in bindings if not op.result.type.is_memref]:
        if binding.result.users:
            hint = "Paste the dispatch from before bufferization, or from after it."
            raise Error(f"{binding.result} is bound as a tensor, and others as memrefs", binding.location, hint)
        bindings.remove(binding)
        replace(binding)
    while accesses:
        if isinstance(op := accesses.pop(), Store):
            store = MaterializeInDestinationOp(source=op.tile, dest=op.buffer, writable=True, location=op.location)
            op.block.insert(store, op)
            replace(op)
        else:
            replace(op, [_insert(op, ToTensorOp(source=op.buffer, restrict=True), op.result.type, op.result.name)])
    for value in (
        value for op in ops for values in (op.results, *(r.arguments for r in op.regions)) for value in values
    ):
        if isinstance(type := value.type, MemRefType) and type.space.startswith("#hal."):
            value.type = MemRefType(type.shape, type.element, type.layout, "")


def _reshape_tensors_instead(access: Access) -> None:
    """A load from a reshaped buffer is a reshaped load, and likewise a store."""
    while not access.has_box and (view := access.buffer.made_by(ReassociativeReshapeOp)):
        type = tensor_in(view.source.type)
        if isinstance(access, Store):
            access.tile = _insert(access, _reshape(access.tile, type, view), type, "reshaped")
        elif access.next:
            loaded = access.result
            access.results = [Value(type, loaded.name, access)]
            reshape = _reshape(access.result, loaded.type, view)
            loaded.replace_with(_insert(access.next, reshape, loaded.type, "reshaped"))
        access.buffer = view.source
        if not view.result.users:
            replace(view)


def _reshape(tensor: Value, type: Type, view: ReassociativeReshapeOp) -> Op:
    if type.rank <= tensor.type.rank:
        return CollapseShapeOp(source=tensor, reassociation=view.reassociation)
    given = view.output_shape if isinstance(view, ExpandShapeLike) else []
    shape = given or [size for size in type.shape if size is not None]
    if len(shape) != type.rank:
        raise Error("a store to a collapsed buffer of dynamic size is not supported", view.location)
    return ExpandShapeOp(source=tensor, output_shape=shape, reassociation=view.reassociation)


def _bind(body: Block, bindings: list[Binding], is_on_memrefs: bool) -> dict[Value, StandIn]:
    """Bindings at one place are the same memory, so they are one argument. Only if none is written may types differ."""
    places: dict[object, list[Binding]] = {}
    for op in bindings:
        offset = [value if (number := constant_value(value)) is None else number for value in op.offset]
        places.setdefault((op.buffer, *offset), []).append(op)
    sized: dict[Value, StandIn] = {}
    for first, *others in places.values():
        users = (user for op in (first, *others) for user in op.result.users)
        is_written = is_on_memrefs or any(isinstance(user, Store) for user in users)
        for op in others:
            if tensor_in(op.result.type) != tensor_in(first.result.type):
                if not is_written:
                    continue
                message = f"{op.result} and {first.result} are one buffer under two types, and it is written"
                raise Error(message, op.location, "Paste the dispatch from a pass where it has one type.")
            op.result.replace_with(first.result)
            bindings.remove(op)
            replace(op)
    for op in bindings:
        argument = body.add_argument(op.result.type, op.result.name)
        op.result.replace_with(argument)
        sized[argument] = op
    return sized


def _join_halves(body: Block, ops: Sequence[Op]) -> set[Value]:
    """A size arrives as `low | high << 32`, or as its low half where the rest is 0.

    Each becomes one argument. Returns those arguments, and the halves that they replace.
    """

    def is_half(value: Value) -> bool:
        return value.owner is body and value.type == I32 and len(value.users) == 1

    def is_widened_half(value: Value) -> bool:
        widen = value.made_by(ExtUIOp)
        return bool(widen and is_half(widen.operands[0]))

    def is_high_half(value: Value) -> bool:
        shift = value.made_by(ShLIOp)
        return bool(shift and is_widened_half(shift.operands[0]) and constant_value(shift.operands[1]) == 32)

    used, sizes = [argument for argument in body.arguments if argument.users], set[Value]()
    for cast in ops:
        if isinstance(cast, IndexCastUIOp) and cast.parent and cast.result.type == INDEX:
            join, users = cast.operands[0].made_by(OrIOp), cast.result.users
            is_joined = join and any(map(is_widened_half, join.operands)) and any(map(is_high_half, join.operands))
            is_size = any(isinstance(user, StandIn) and cast.result in user.type_sizes for user in users)
            is_offset = not is_size and all(isinstance(user, Binding) for user in users)
            if (is_joined and not is_offset) or (is_size and is_half(cast.operands[0])):
                sizes.add(size := body.add_argument(INDEX, cast.result.name))
                replace(cast, [size])
    return sizes | {argument for argument in used if not argument.users}


def _dynamic_axes(buffer: Value, sized: StandIn) -> list[int]:
    axes = [axis for axis, size in enumerate(buffer.type.shape) if size is None]
    if len(axes) != len(sized.type_sizes):
        raise Error(f"expected a size in `{{…}}` for each `?` of {buffer}, a {buffer.type}", sized.location)
    return axes


def _take_sizes_from(buffer: Value, sized: StandIn) -> None:
    """A tensor knows its own sizes, so they need not be arguments as well."""
    body = buffer.block
    for number, axis in enumerate(_dynamic_axes(buffer, sized)):
        size = sized.type_sizes[number]
        if size.owner is body and body.first:
            size.replace_with(size_of(buffer, axis, body.first, size.name))


def _box(access: Access, buffer: Value, sized: StandIn) -> _Box | None:
    """Nothing, where it takes the whole buffer whatever its size."""
    given = dict(zip(_dynamic_axes(buffer, sized), sized.type_sizes))
    shape = [given[axis] if size is None else size for axis, size in enumerate(buffer.type.shape)]
    whole: _Box = ([0] * len(shape), shape, [1] * len(shape))
    box = (access.offsets, access.sizes, access.strides) if access.has_box else whole
    tile = access.tile if isinstance(access, Store) else access.result
    own = all(_is_size_of(buffer, axis, size) for axis, size in given.items())
    return None if box == whole and own and tile.type == buffer.type else box


def _is_size_of(buffer: Value, axis: int, size: Value) -> bool:
    dim = size.made_by(DimOp)
    return bool(dim and dim.source is buffer and constant_value(dim.index) == axis)


def _make_slices(body: Block, buffers: list[Value], accesses: list[Access], sized: dict[Value, StandIn]) -> list[Value]:
    """Each load sees the stores before it. Returns what the written buffers hold in the end."""
    contents, written = {buffer: buffer for buffer in buffers}, set()
    for op in accesses:
        buffer = op.buffer
        if buffer not in contents:
            raise Error(f"{buffer} is not a binding", op.location, "Paste the IR from before bufferization.")
        box = _box(op, buffer, sized[buffer])
        if not isinstance(op, Store):
            load = box and ExtractSliceOp(source=contents[buffer], offsets=box[0], sizes=box[1], strides=box[2])
            op.result.replace_with(_insert(op, load, op.result.type, op.result.name) if load else contents[buffer])
            continue
        if op.parent is not body:
            hint = "Paste the dispatch's source, or a dump in which a loop returns the tensor that is stored."
            raise Error(f"a store inside {op.parent_op} is not supported", op.location, hint)
        store = box and InsertSliceOp(
            source=op.tile, dest=contents[buffer], offsets=box[0], sizes=box[1], strides=box[2]
        )
        contents[buffer] = _insert(op, store, buffer.type, "stored") if store else op.tile
        written.add(buffer)
    for op in accesses:
        replace(op)
    return [contents[buffer] for buffer in buffers if buffer in written]
