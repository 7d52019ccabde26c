"""Which ops use a buffer, through any view of it, and which of them wrote what another reads."""

from __future__ import annotations

from tilefuse_nb.analysis.buffers.places import place_of
from tilefuse_nb.analysis.loop_levels import is_compute_op, loops_around
from tilefuse_nb.analysis.operand_boxes import outputs_of
from tilefuse_nb.analysis.registers import is_on_registers
from tilefuse_nb.ir.dialects.memref import DeallocOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.interfaces import ViewLike, source_of
from tilefuse_nb.ir.nodes import Op, Value


def position(op: Op) -> list[float]:
    """Sorts ops as the text has them."""
    return [outer.order for outer in reversed([op, *op.ancestors()])]


def users_of(memref: Value) -> list[Op]:
    """Those that may touch its elements, or hand it on."""
    views, users = [source_of(memref)], list[Op]()
    for view in views:
        views += [user.result for user in view.users if isinstance(user, ViewLike) and user.viewed is view]
        users += [user for user in view.users if not isinstance(user, ViewLike | ShapeQuery | DeallocOp)]
    return list(dict.fromkeys(users))


def writers_of(memref: Value) -> list[Op]:
    root = source_of(memref)
    ops = (op for op in users_of(root) if is_compute_op(op) and root in map(source_of, outputs_of(op)))
    return sorted(ops, key=position)


def overwrites(op: Op, memref: Value) -> bool:
    """Whether one run of the op is sure to write all of it."""
    return not is_on_registers(op) and any(place_of(out).contains(place_of(memref)) for out in outputs_of(op))


def last_writers(memref: Value, reader: Op) -> list[Op]:
    """Tile by tile, another loop is taken to overwrite all."""
    found, here = list[Op](), position(reader)
    for op in reversed([op for op in writers_of(memref) if position(op) < here]):
        found.append(op)
        if overwrites(op, memref) or not all(loop.encloses(reader) for loop in loops_around(op)):
            break
    return found
