"""A dispatch reads and writes buffers that the runtime binds. Here it becomes a function from tensors to tensors."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.attributes import Number
from tilefuse_nb.ir.dialects.scalar import constant_value
from tilefuse_nb.ir.iree.stand_ins import BINDING, BUFFER, LOAD, PUSHED, RESHAPE, SIZES, STORE, tensor_in
from tilefuse_nb.ir.nodes import Block, Mixed, Op, Value
from tilefuse_nb.ir.types import INDEX, Type

_SCALAR_MAKERS = ("arith.", "affine.apply", "tensor.dim")


def _insert(before: Op, op: Op, name: str) -> Value:
    op.location, op.result.name = before.location, name
    return before.block.insert(op, before).result


def size_of(tensor: Value, axis: int, before: Op, name: str) -> Value:
    which = _insert(before, Op("arith.constant", {}, {"value": Number.of(axis, INDEX)}, [INDEX]), f"axis{axis}")
    return _insert(before, Op("tensor.dim", {"source": [tensor], "index": [which]}, {}, [INDEX]), name)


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
        unused += [maker for maker in makers if maker.name.startswith(_SCALAR_MAKERS) and len(maker.results) == 1]


def unwrap_dispatch(body: Block, ops: Sequence[Op]) -> tuple[int, int]:
    """Bindings become arguments, and those that are written become results too. Returns how many of each."""
    bindings, accesses = ([op for op in ops if op.name in names] for names in ([BINDING], [LOAD, STORE]))
    for op in accesses:
        _reshape_tensors_instead(op)
    for op in ops:
        if op.name == PUSHED:
            replace(op, [body.add_argument(op.result.type, op.result.name)])
    sizes = _join_halves(body, ops)
    sized = _bind(body, bindings)  # for each buffer, an op that gives its dynamic sizes
    for op in accesses:
        sized.setdefault(op.operand("buffer"), op)
    buffers = [argument for argument in body.arguments if BUFFER.fullmatch(argument.type.text)]
    for buffer in buffers:
        buffer.type = tensor_in(buffer.type)
    for buffer in buffers:
        if buffer in sized:
            _take_sizes_from(buffer, sized[buffer])
    written = _make_slices(body, buffers, accesses, sized)
    body.terminator.set("values", [*body.yielded, *written])
    for op in bindings:
        replace(op)
    body.arguments[:] = [argument for argument in body.arguments if argument.users or argument not in sizes]
    return len(buffers), len(written)


def _reshape_tensors_instead(access: Op) -> None:
    """A load from a reshaped buffer is a reshaped load, and likewise a store."""
    while "offsets" not in access.groups and (view := access.operand("buffer").made_by(RESHAPE)):
        type = tensor_in(view.operand("buffer").type)
        if access.name == STORE:
            access.set("tile", [_insert(access, _reshape(access.operand("tile"), type, view), "reshaped")])
        elif access.next:
            loaded = access.result
            access.results = [Value(type, loaded.name, access)]
            loaded.replace_with(_insert(access.next, _reshape(access.result, loaded.type, view), "reshaped"))
        access.set("buffer", view.values("buffer"))
        if not view.result.users:
            replace(view)


def _reshape(tensor: Value, type: Type, view: Op) -> Op:
    groups = {"reassociation": view.attributes["reassociation"]}
    if type.rank <= tensor.type.rank:
        return Op("tensor.collapse_shape", {"source": [tensor]}, groups, [type])
    shape = view.mixed("output_shape") or [size for size in type.shape if size is not None]
    if len(shape) != type.rank:
        raise Error("a store to a collapsed buffer of dynamic size is not supported", view.location)
    return Op("tensor.expand_shape", {"source": [tensor], "output_shape": shape}, groups, [type])


def _bind(body: Block, bindings: list[Op]) -> dict[Value, Op]:
    """Bindings at one place are the same memory, so they are one argument. Only if none is written may types differ."""
    places: dict[object, list[Op]] = {}
    for op in bindings:
        offset = [value if (number := constant_value(value)) is None else number for value in op.values("offset")]
        places.setdefault((op.attributes["buffer"], *offset), []).append(op)
    sized = {}
    for first, *others in places.values():
        is_written = any(user.name == STORE for op in (first, *others) for user in op.result.users)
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
    """A size arrives as `low | high << 32`, or as its low half alone where the rest is known to be 0.

    Each becomes one argument. Returns those arguments, and the halves that they replace.
    """

    def is_half(value: Value) -> bool:
        return value.owner is body and value.type.text == "i32" and len(value.users) == 1

    def is_widened_half(value: Value) -> bool:
        widen = value.made_by("arith.extui")
        return bool(widen and is_half(widen.operands[0]))

    def is_high_half(value: Value) -> bool:
        shift = value.made_by("arith.shli")
        return bool(shift and is_widened_half(shift.operands[0]) and constant_value(shift.operands[1]) == 32)

    used, sizes = [argument for argument in body.arguments if argument.users], set[Value]()
    for cast in ops:
        if cast.name == "arith.index_castui" and cast.parent and cast.result.type == INDEX:
            join, users = cast.operands[0].made_by("arith.ori"), cast.result.users
            is_joined = join and any(map(is_widened_half, join.operands)) and any(map(is_high_half, join.operands))
            is_size = any(cast.result in user.values(SIZES) for user in users)
            is_offset = not is_size and all(user.name == BINDING for user in users)
            if (is_joined and not is_offset) or (is_size and is_half(cast.operands[0])):
                sizes.add(size := body.add_argument(INDEX, cast.result.name))
                replace(cast, [size])
    return sizes | {argument for argument in used if not argument.users}


def _dynamic_axes(buffer: Value, sized: Op) -> list[int]:
    axes = [axis for axis, size in enumerate(buffer.type.shape) if size is None]
    if len(axes) != len(sized.values(SIZES)):
        raise Error(f"expected a size in `{{…}}` for each `?` of {buffer}, a {buffer.type}", sized.location)
    return axes


def _take_sizes_from(buffer: Value, sized: Op) -> None:
    """A tensor knows its own sizes, so they need not be arguments as well."""
    body = buffer.block
    for number, axis in enumerate(_dynamic_axes(buffer, sized)):
        size = sized.values(SIZES)[number]
        if size.owner is body and body.first:
            size.replace_with(size_of(buffer, axis, body.first, size.name))


def _box(access: Op, buffer: Value, sized: Op) -> dict[str, list[Mixed]] | None:
    """The offsets, sizes and strides, or nothing where they take the whole buffer whatever its size."""
    given = dict(zip(_dynamic_axes(buffer, sized), sized.values(SIZES)))
    shape: list[Mixed] = [given[axis] if size is None else size for axis, size in enumerate(buffer.type.shape)]
    whole: dict[str, list[Mixed]] = {"offsets": [0] * len(shape), "sizes": shape, "strides": [1] * len(shape)}
    box = {group: access.groups.get(group, default) for group, default in whole.items()}
    tile = access.operand("tile") if access.name == STORE else access.result
    own = all(_is_size_of(buffer, axis, size) for axis, size in given.items())
    return None if box == whole and own and tile.type == buffer.type else box


def _is_size_of(buffer: Value, axis: int, size: Value) -> bool:
    dim = size.made_by("tensor.dim")
    return bool(dim and dim.operand("source") is buffer and constant_value(dim.operand("index")) == axis)


def _make_slices(body: Block, buffers: list[Value], accesses: list[Op], sized: dict[Value, Op]) -> list[Value]:
    """Each load sees the stores before it. Returns what the written buffers hold in the end."""
    contents, written = {buffer: buffer for buffer in buffers}, set()
    for op in accesses:
        buffer = op.operand("buffer")
        if buffer not in contents:
            raise Error(f"{buffer} is not a binding", op.location, "Paste the IR from before bufferization.")
        box = _box(op, buffer, sized[buffer])
        if op.name == LOAD:
            load = box and Op("tensor.extract_slice", {"source": [contents[buffer]], **box}, {}, [op.result.type])
            op.result.replace_with(_insert(op, load, op.result.name) if load else contents[buffer])
            continue
        if op.parent is not body:
            hint = "Paste the dispatch's source, or a dump in which a loop returns the tensor that is stored."
            raise Error(f"a store inside {op.parent_op} is not supported", op.location, hint)
        tile = op.operand("tile")
        store = box and Op(
            "tensor.insert_slice", {"source": [tile], "dest": [contents[buffer]], **box}, {}, [buffer.type]
        )
        contents[buffer] = _insert(op, store, "stored") if store else tile
        written.add(buffer)
    for op in accesses:
        replace(op)
    return [contents[buffer] for buffer in buffers if buffer in written]
