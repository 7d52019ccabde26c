"""Making buffers, views and copies."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from tilefuse_nb.analysis.indices import Expander, shape_of
from tilefuse_nb.ir.attributes import Attribute, spell
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.linalg import CopyOp, IndexOp, MapOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.dialects.memref import AllocLike, AllocOp, MemRefCopyOp, SubViewOp, memref_of, subview_type
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import InferShape
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value
from tilefuse_nb.ir.types import INDEX, MemRefType, Type, memref_type, tensor_type
from tilefuse_nb.passes.rewriter import Rewriter, stem

CopyKind = type[MemRefCopyOp] | type[CopyOp] | type[MaterializeInDestinationOp]


def space_of(attribute: Attribute | None) -> str:
    """As a memref's type spells it."""
    text = "" if attribute is None else spell(attribute).removesuffix(" : i64")
    return "" if text == "0" else text


def dense(type: Type, space: str = "") -> MemRefType:
    return memref_type(type.shape, type.element, space=space)


def any_layout(type: Type, space: str = "") -> MemRefType:
    return memref_type(type.shape, type.element, (None,) * (type.rank + 1), space)


def common_type(memrefs: Sequence[Value]) -> MemRefType:
    first = memref_of(memrefs[0])
    return first if all(each.type == first for each in memrefs) else any_layout(first, first.space)


def can_cast(source: MemRefType, target: MemRefType) -> bool:
    """Whether every memref of one type has the other's layout."""
    pairs = list(zip((*source.strides, source.offset), (*target.strides, target.offset)))
    fits = all(wanted in (None, known) for known, wanted in pairs)
    is_open = not target.layout and source.layout and None in target.strides
    return source.space == target.space and fits and not is_open


def collapsed_type(source: MemRefType, type: Type, groups: Sequence[Sequence[int]]) -> MemRefType | None:
    """None if the dimensions of a group may have gaps between them."""
    if not source.layout:
        return dense(type, source.space)
    strides = []
    for group in groups:
        wide = [axis for axis in group if source.shape[axis] != 1] or group[:1]
        for outer, inner in pairwise(wide):
            size, stride = source.shape[inner], source.strides[inner]
            if size is None or stride is None or source.strides[outer] != size * stride:
                return None
        is_known = source.shape[wide[-1]] is not None or wide[-1] == group[0]  # a `?` may turn out to be 1
        strides.append(source.strides[wide[-1]] if is_known else None)
    return memref_type(type.shape, type.element, (*strides, source.offset), source.space)


def allocate(
    rewriter: Rewriter, type: MemRefType, sizes: Sequence[Index], name: str, kind: type[AllocLike] = AllocOp
) -> Value:
    dynamic = [rewriter.value(size, "size") for size, static in zip(sizes, type.shape) if static is None]
    return rewriter.make(kind(sizes=dynamic), type, name)


def result_sizes(rewriter: Rewriter, op: Op) -> list[Index]:
    sizes = Expander(rewriter.known)
    return op.result_shape(sizes) if isinstance(op, InferShape) else sizes.shape(op.result)


def copy(rewriter: Rewriter, source: Value, target: Value, kind: CopyKind = MemRefCopyOp) -> Op:
    """The source may be a tensor."""
    if kind is MaterializeInDestinationOp:
        return rewriter.insert(MaterializeInDestinationOp(source=source, dest=target, writable=True))
    source = as_memref(rewriter, source)
    return rewriter.insert(
        CopyOp(ins=[source], outs=[target]) if kind is CopyOp else MemRefCopyOp(source=source, target=target)
    )


def as_memref(rewriter: Rewriter, value: Value) -> Value:
    """To read from. Nothing is known of a tensor's layout."""
    if not value.type.is_tensor:
        return value
    return rewriter.make(ToBufferOp(source=value, read_only=True), any_layout(value.type), f"{stem(value)}_buffer")


def as_tensor(rewriter: Rewriter, memref: Value, type: Type | None = None, writable: bool = False) -> Value:
    type = type or tensor_type(memref.type.shape, memref.type.element)
    if not writable and (crossing := memref.made_by(ToBufferOp)) and crossing.read_only:
        return crossing.source
    name = f"{stem(memref).removesuffix('_buffer')}_tensor"
    return rewriter.make(ToTensorOp(source=memref, restrict=True, writable=writable), type, name)


def window(rewriter: Rewriter, memref: Value, offsets: Sequence[Index], like: Value) -> Value:
    """The part of a buffer that takes `like`, at these offsets."""
    starts: list[OpFoldResult] = [
        rewriter.value(at) if at == extent else rewriter.index(at, "offset")  # an empty part may start at the end
        for at, extent in zip(offsets, memref.type.shape)
    ]
    shape = zip(shape_of(like, rewriter.known), like.type.shape)
    sizes: list[OpFoldResult] = [rewriter.value(size, "size") if static is None else static for size, static in shape]
    view = SubViewOp(source=memref, offsets=starts, sizes=sizes, strides=[1] * len(sizes))
    return rewriter.make(view, subview_type(memref, starts, sizes), f"{stem(memref)}_part")


def map_into(rewriter: Rewriter, memref: Value, inputs: Sequence[Value] = ()) -> MapOp:
    """A linalg.map whose body still yields what was there."""
    body = Block(
        (each.type.element, rewriter.fresh("in" if each is not memref else "out")) for each in (*inputs, memref)
    )
    body.insert(LinalgYieldOp(yielded=body.arguments[-1:]))
    return rewriter.insert(MapOp(ins=list(inputs), outs=[memref], regions=[body]))


def generate_into(rewriter: Rewriter, memref: Value, generator: Block) -> MapOp:
    """Fill a buffer from the region of a pad or a generate. The ops move out of it."""
    map = map_into(rewriter, memref)
    end = map.body.terminator
    for axis, position in enumerate(generator.arguments):
        if position.users:
            position.replace_with(rewriter.insert(IndexOp(dim=axis), end).add_result(INDEX, position.name))
    end.set("yielded", generator.yielded)
    for op in list(generator)[:-1]:
        map.body.insert(op.detach(), end)
    return map
