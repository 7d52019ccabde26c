"""Which compute op makes what another reads, looking through slices, reshapes and loops."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.engine.placement import COMPUTE_OPS, loops_around
from tilefuse_nb.ir.dialects.scf import carried, loop_of, parallel_inserts
from tilefuse_nb.ir.nodes import Op, Value


def makers(tensor: Value) -> list[Op]:
    """The compute ops that last wrote elements of a tensor."""
    found, pending = dict[Op, None](), [tensor]
    for value in pending:
        if value.op and value.op.name in COMPUTE_OPS:
            found[value.op] = None
        else:
            pending += [source for source in _sources(value) if source.type.is_tensor and source not in pending]
    return list(found)


def _sources(value: Value) -> Iterator[Value]:
    if not (op := value.op):
        if (loop := loop_of(value)) and value in carried(loop):
            yield loop.values("inits")[carried(loop).index(value)]
        elif (outer := value.block.parent) and len(outer.operands) == len(value.block.arguments):
            yield outer.operands[value.number]
    elif op.name == "scf.forall":
        yield from (insert.operand("source") for insert in parallel_inserts(op, carried(op)[value.number]))
    elif op.regions and op.name != "tensor.generate":
        yield from (region.yielded[value.number] for region in op.regions)
    elif op.values("dest") and op.values("source") and (loops_around(op) or "offsets" not in op.groups):
        yield op.operand("source")  # tile by tile, a loop overwrites all of its destination
    else:
        yield from op.operands


def shared_loops(one: Op, other: Op) -> list[Op]:
    return [loop for loop, same in zip(loops_around(one), loops_around(other)) if loop is same]
