"""A shuffle is a store, a wait for the warp, and a load from another lane's slot. A reduction loads several."""

from __future__ import annotations

from tilefuse_nb.desugaring.barriers import AMONG_LANES, load_slot, store_slot
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.attributes import UNIT
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.gpu import FENCED, WARP, BarrierOp, GpuShuffleOp, SubgroupReduceOp, WarpOp
from tilefuse_nb.ir.dialects.memref import AllocOp
from tilefuse_nb.ir.dialects.scalar import AddIOp, CmpIOp, IndexCastOp, PoisonOp, SelectOp, SubIOp, XOrIOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import Sizes, constant_value
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.types import I1, INDEX, memref_type


def exchange_through_memory(threads: ForallOp) -> None:
    """`threads` are all those of a block, with x last."""
    thread: Index = 0
    sizes = list(map(Sizes.written().index, threads.upper))
    for variable, size in zip(threads.induction_variables, sizes):
        thread = thread * size + index.variable(variable)
    count = index.product(sizes)
    for op in threads.find(WarpOp):
        lanes, builder, type = _lanes_of(op), Builder(op), op.value.type
        if not lanes or not isinstance(count, int) or count % lanes:
            hint = "The block needs a constant size that whole warps fill, and a shuffle a constant width."
            raise Error(f"cannot tell which threads take part in {op}", op.location, hint)
        buffer = memref_type((count, *type.shape), type.element, space="#gpu.address_space<workgroup>")
        slots = builder.make(AllocOp(attributes={FENCED: UNIT}), buffer, op.results[0].name)
        store_slot(builder, op.value, slots, [builder.value(thread)])
        builder.insert(BarrierOp(address_spaces=(), attributes={AMONG_LANES: UNIT}))
        if isinstance(op, GpuShuffleOp):
            results = _shuffled(builder, op, slots, thread, lanes)
        else:
            assert isinstance(op, SubgroupReduceOp)
            results = [_reduced(builder, op, slots, thread, lanes)]
        builder.insert(BarrierOp(address_spaces=(), attributes={AMONG_LANES: UNIT}))
        builder.replace_origin(results)


def _lanes_of(op: WarpOp) -> int | None:
    """How many neighbours work together. A width over 32 is for a GPU with wider warps."""
    if isinstance(op, SubgroupReduceOp):
        return int(op.cluster_size.value * op.cluster_stride.value) if op.cluster_size else WARP
    width = constant_value(op.operands[-1])
    return None if width is None else max(WARP, int(width))


def _shuffled(builder: Builder, op: GpuShuffleOp, slots: Value, thread: Index, lanes: int) -> list[Value]:
    own, type = builder.value(index.mod(thread, lanes)), op.value.type
    offset, width = (builder.make(IndexCastOp(inputs=[each]), INDEX) for each in (op.offset, op.width))
    move = {"xor": XOrIOp, "up": SubIOp, "down": AddIOp}.get(op.word)
    other = builder.make(move(inputs=[own, offset]), INDEX) if move else offset
    is_valid = builder.make(CmpIOp(inputs=[other, width], predicate_number=CmpIOp.predicates.index("ult")), I1)
    lane = builder.make(SelectOp(inputs=[is_valid, other, own]), INDEX)
    found = load_slot(builder, type, slots, [builder.value(thread - index.variable(own) + index.variable(lane))])
    return [builder.make(SelectOp(inputs=[is_valid, found, builder.make(PoisonOp(), type)]), type), is_valid]


def _reduced(builder: Builder, op: SubgroupReduceOp, slots: Value, thread: Index, lanes: int) -> Value:
    stride, type = int(op.cluster_stride.value) if op.cluster_size else 1, op.value.type
    first = thread - index.mod(thread, lanes) + index.mod(thread, stride)
    total, *terms = (load_slot(builder, type, slots, [builder.value(first + n)]) for n in range(0, lanes, stride))
    for term in terms:
        assert op.combiner
        total = builder.make(op.combiner(inputs=[total, term]), type)
    return total
