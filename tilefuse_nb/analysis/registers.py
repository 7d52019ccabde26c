"""The ops that lowering leaves in place of a structured one: loads into registers, arithmetic there, and stores."""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.ir.dialects.memref import LoadLike, StoreLike
from tilefuse_nb.ir.dialects.scalar import ConversionOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp, YieldOp
from tilefuse_nb.ir.dialects.tensor import GenerateOp, PadOp
from tilefuse_nb.ir.dialects.vector import Combining, MaskOp, VectorFmaOp, VectorOp
from tilefuse_nb.ir.dialects.vector_memory import GatherOp, ScatterOp, TransferOp, VectorAccess, VectorWrite
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import I1, INDEX

Transfer = VectorAccess | LoadLike | StoreLike
Store = VectorWrite | StoreLike
_SEARCHED = 200  # ops


def is_on_registers(op: Op | None) -> bool:
    """Whether it moves a box of elements or computes on them, and is not just part of another op's body."""
    if not isinstance(op, Transfer | ScalarOp | Combining | VectorFmaOp) or isinstance(op, GatherOp | ScatterOp):
        return False
    if any(isinstance(outer, LinalgOp | PadOp | GenerateOp) for outer in op.ancestors()):
        return False
    return not isinstance(op, ScalarOp) or _is_arithmetic(op)


def _is_arithmetic(op: ScalarOp) -> bool:
    """Conversions are free, and so is working out an index or a mask."""
    elements, type = {value.type.element for value in op.inputs}, op.results[0].type
    if isinstance(op, ConversionOp) or INDEX in elements or elements <= {I1}:
        return False
    return type.is_vector or (not type.is_shaped and _is_near_memory(op))


def _is_near_memory(op: Op) -> bool:
    """Whether scalars join it to a load, a store or a vector."""
    ops, seen = [op], {op}
    for each in ops:
        if isinstance(each, LoadLike | StoreLike | VectorOp):
            return True
        if isinstance(each, ScalarOp | YieldOp | ForOp | IfOp) and len(ops) < _SEARCHED:
            data = [value for value in each.operands + each.results if not value.type.is_shaped and value.type != INDEX]
            near = [
                *(value.op for value in data),
                *(user for value in data if value.op is each for user in value.users),
            ]
            near += [each.parent_op] * isinstance(each, YieldOp)
            ops += (new := [other for other in dict.fromkeys(near) if other and other not in seen])
            seen.update(new)
    return False


def base_of(op: Transfer) -> Value:
    return op.base if isinstance(op, VectorAccess) else op.memref


def base_dims(op: Op) -> Sequence[int | None]:
    """For each dimension of what a transfer moves, the base's along which it runs. None where it is broadcast."""
    if not isinstance(op, VectorAccess):
        return ()
    if isinstance(op, TransferOp):
        return op.permutation_map.positions
    rank = op.base.type.rank
    return [n if n >= 0 else None for n in range(rank - op.vector.type.rank, rank)]


def with_mask(op: Op) -> Op:
    """The `vector.mask` that the op stands in, whose results are the ones with names; or else the op."""
    return mask if isinstance(mask := op.parent_op, MaskOp) else op


def unmasked(value: Value) -> Value:
    return mask.body.yielded[value.number] if (mask := value.made_by(MaskOp)) else value
