"""Which compute op makes what another reads, looking through slices, reshapes and loops."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.indices import init_of
from tilefuse_nb.analysis.loop_levels import is_compute_op, loops_around
from tilefuse_nb.analysis.operand_boxes import Access
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.costs.buffer_uses import last_writers, overwrites, users_of, writers_of
from tilefuse_nb.costs.trace import Trace, Traces
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.tensor import GenerateOp, InsertSliceOp
from tilefuse_nb.ir.index import Atom
from tilefuse_nb.ir.interfaces import LoopLike, destination_of, loop_of, source_of
from tilefuse_nb.ir.nodes import Op, Value


def makers(tensor: Value, reader: Op) -> list[Op]:
    """The compute ops that last wrote elements of a tensor, or of a buffer before the reader."""
    return last_writers(tensor, reader) if tensor.type.is_memref else tensor_makers(tensor)


def tensor_makers(tensor: Value) -> list[Op]:
    return list(dict.fromkeys(value.op for value in _lineage(tensor) if value.op and is_compute_op(value.op)))


def _lineage(tensor: Value) -> list[Value]:
    """The tensor, and all that its elements were moved from."""
    values, seen = [tensor], {tensor}
    for value in values:
        if not is_compute_op(value.op):
            values += (new := [source for source in _sources(value) if source.type.is_tensor and source not in seen])
            seen.update(new)
    return values


def input_of(access: Access) -> Value | None:
    """The operand whose elements an access reads, if it reads any."""
    if access.role == "updates" and access.value.type.is_tensor:
        return destination_of(access.value)
    return None if access.role == "writes" else access.value


def producers_of(trace: Trace) -> list[Op]:
    inputs = (value for access in trace.accesses if (value := input_of(access)))
    found = dict.fromkeys(maker for value in inputs for maker in makers(value, trace.op))
    return [maker for maker in found if maker is not trace.op]


def advancing_loops(trace: Trace, traces: Traces) -> list[int]:
    """The induction variables that leave the op's tile where it is, yet give it new inputs, as steps in time do.

    Their iterations are not recomputation.
    """
    moving = trace.inputs_of(*(axis.offset for axis in trace.axes))
    if is_on_registers(trace.op):  # its places are only those of its loads, which a new input may have again
        moving = []
    still = {loop.variable: number for number, loop in enumerate(trace.ranges) if loop.variable not in moving}
    upstream, changing = [trace.op] * bool(still), set[Atom]()
    for op in upstream:
        with suppress(Error):  # a producer that cannot be traced is reported on its own
            changing.update(_feeding_variables(traces[op]))
            if op is not trace.op or not is_on_registers(op):
                reads = (access for access in traces[op].accesses if access.role == "reads")
                changing.update(traces[op].inputs_of(*(axis.offset for access in reads for axis in access.axes)))
            upstream += [new for new in producers_of(traces[op]) if new not in upstream and shared_loops(new, trace.op)]
    return [number for variable, number in still.items() if variable in changing]


def _feeding_variables(trace: Trace) -> Iterator[Atom]:
    """Those that carry along a tensor that the op reads, or that its scalars come from."""
    for access in trace.accesses:
        if value := input_of(access):
            loops = (loop_of(source) for source in _lineage(value))
            yield from (loop.variable for loop in loops if isinstance(loop, ForOp))
            for loop in _carriers(value, trace) if value.type.is_memref else ():
                yield from loop.induction_variables
    yield from trace.feeding
    scalars = [] if is_on_registers(trace.op) else [value for value in trace.op.needs() if not value.type.is_shaped]
    for value in scalars:
        operands = value.op.operands if value.op else ()
        scalars += [operand for operand in operands if operand not in scalars and not operand.type.is_tensor]
        yield value


def _carriers(memref: Value, reader: Trace) -> Iterator[LoopLike]:
    """The loops in which the op may read what an earlier iteration left in the buffer."""
    root, writers = source_of(memref), writers_of(memref)
    fresh = [op for op in last_writers(memref, reader.op) if overwrites(op, memref)]
    unseen = [op for op in users_of(memref) if not is_compute_op(op)]  # a call or a yield may hide a write
    is_chosen = Aliases().roots(root) != [root]  # by a branch or a loop, so its writers go by other names
    for loop in reader.loops:
        is_fresh = not isinstance(loop, ForOp) or any(op and loop.encloses(op) for op in (root.op, *fresh))
        if (any(map(loop.encloses, writers)) and not is_fresh) or is_chosen or any(map(loop.encloses, unseen)):
            yield loop


def _sources(value: Value) -> Iterator[Value]:
    if not (op := value.op):
        if init := init_of(value):
            yield init
        elif (outer := value.block.parent) and len(outer.operands) == len(value.block.arguments):
            yield outer.operands[value.number]
    elif isinstance(op, ForallOp):
        yield from (insert.source for insert in op.inserts(op.iter_args[value.number]))
    elif op.regions and not isinstance(op, GenerateOp):
        yield from (region.yielded[value.number] for region in op.regions)
    elif isinstance(op, InsertSliceOp) and loops_around(op):
        yield op.source  # tile by tile, a loop overwrites all of its destination
    else:
        yield from op.operands


def shared_loops(one: Op, other: Op) -> list[LoopLike]:
    return [loop for loop, same in zip(loops_around(one), loops_around(other)) if loop is same]
