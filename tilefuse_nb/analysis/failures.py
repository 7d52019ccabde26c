"""Which ops can fail. A transform may run any other op on values that the program never gave it."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dim
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.index import Call
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.legacy import meaning
from tilefuse_nb.ir.nodes import Block, Op

_DIVISIONS = ("arith.divs", "arith.divu", "arith.rems", "arith.remu", "arith.ceildiv", "arith.floordiv")
_NEVER_FAIL = ("arith.", "math.", "complex.", "linalg.index", "linalg.yield", "scf.if", "scf.yield", "func.return")


def can_fail(op: Op, callers: tuple[Op, ...] = ()) -> bool:
    """Whether some operands make it divide by 0, leave a tensor's bounds or break an assertion. If in doubt, yes."""
    if isinstance(op, CallOp):
        called = op.function()
        return not called.regions or called in callers or any(fallible_ops(called.body, (*callers, called)))
    if op.name.startswith(_DIVISIONS):
        return constant_value(op.operands[1]) in (None, 0, -1)  # the least integer over -1 overflows
    if isinstance(op, AffineIndexOp):
        entries = (entry for group in op.groups.values() for entry in group)
        results = meaning(op, [entry if isinstance(entry, int) else dim(n) for n, entry in enumerate(entries)])
        calls = (atom for atom in index.atoms(*results) if isinstance(atom, Call))
        return any(call.function in index.DIVISIONS and not isinstance(call.arguments[1], int) for call in calls)
    return op.name == "math.ipowi" or not op.name.startswith(_NEVER_FAIL)


def fallible_ops(body: Block, callers: tuple[Op, ...] = ()) -> Iterator[Op]:
    return (op for outer in body for op in outer.walk() if can_fail(op, callers))
