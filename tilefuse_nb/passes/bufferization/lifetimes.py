"""When buffers begin and end: hoisting them out of loops, freeing them, and dropping those that nothing reads."""

from __future__ import annotations

from collections.abc import Iterator

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.buffers.dependences import accesses, may_alias, ops_from, same_elements
from tilefuse_nb.analysis.indices import expression
from tilefuse_nb.ir.dialects.affine_loops import AffineForOp
from tilefuse_nb.ir.dialects.bufferization import ToTensorOp
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocLike, AllocOp, DeallocOp, MemRefView, StoreLike
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.shaped import element_count
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp, VectorWrite
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.rewriter import Pattern, Rewriter
from tilefuse_nb.passes.tiling.nests import move_before


def _shows(aliases: Aliases, value: Value, buffer: Value) -> bool:
    """A tensor that is made of a buffer may still lie in it, once it is bufferized in turn."""
    value = crossing.source if (crossing := value.made_by(ToTensorOp)) else value
    return value.type.is_memref and buffer in aliases.roots(value)


def _leaves_its_block(aliases: Aliases, buffer: Value) -> bool:
    return any(_shows(aliases, value, buffer) for value in buffer.block.yielded)


def _deallocs(aliases: Aliases, buffer: Value) -> list[DeallocOp]:
    frees = (free for op in ops_from(buffer.op) for free in op.find(DeallocOp))
    return [free for free in frees if _shows(aliases, free.memref, buffer)]


def hoist_buffers(scope: Op) -> None:
    """for { %m = alloc; use(%m) }   ->   %m = alloc; for { use(%m) }. Threads keep their own."""
    aliases = Aliases()
    for op in scope.find(AllocLike):
        while isinstance(loop := op.parent_op, ForOp | AffineForOp | WhileOp) and loop is not scope.parent_op:
            frees = _deallocs(aliases, op.result)
            is_plain = all(free.block is op.block and free.memref is op.result for free in frees)
            is_fixed = all(size.is_visible_at(loop) for size in op.operands)
            if not is_plain or not is_fixed or _leaves_its_block(aliases, op.result):
                break
            move_before([op], loop)
            move_before(frees, loop.next or loop)


def deallocate(rewriter: Rewriter, scope: Op) -> None:
    """Free each buffer at the end of its block. The caller frees those that a function returns."""
    aliases = Aliases()
    for op in (op for op in scope.find(AllocOp) if not _deallocs(aliases, op.result)):
        if not _leaves_its_block(aliases, op.result):
            rewriter.insert(DeallocOp(memref=op.result), op.block.terminator)
        elif not isinstance(op.parent_op, FuncOp):
            hint = "MLIR tracks its owner at run time. Here, allocate it outside."
            rewriter.note(f"{op.result} leaves {op.parent_op}, so it is never freed", hint)


def alloc_to_alloca(size_limit: int) -> Pattern:
    """For a static buffer that is freed in its own block, and has fewer bytes than the limit, unless that is 0."""

    def pattern(rewriter: Rewriter, op: Op) -> bool:
        if not isinstance(op, AllocOp) or (elements := element_count(op.result.type.shape)) is None:
            return False
        frees = [user for user in op.result.users if isinstance(user, DeallocOp) and user.block is op.block]
        if len(frees) != 1 or 0 < size_limit <= elements * -(-op.result.type.element.bits // 8):
            return False
        rewriter.erase(frees[0])
        op.become(AllocaOp)
        return True

    return pattern


def erase_dead_alloc_and_stores(rewriter: Rewriter, scope: Op) -> None:
    writes = [op for op in scope.find(TransferWriteOp) if _moves_every_lane(op)]
    for write in writes:
        _forward(rewriter, write)
    for write in filter(_is_overwritten, writes):
        rewriter.erase(write)
    for op in scope.find(AllocLike):
        ops = list(_users_through_views(op.result))
        if all(isinstance(user, StoreLike | VectorWrite | DeallocOp | MemRefView) for user in ops):
            for user in (*ops, op):
                rewriter.erase(user.parent_op if isinstance(user.parent_op, MaskOp) else user)


def _users_through_views(memref: Value) -> Iterator[Op]:
    for user in memref.users:
        yield from _users_through_views(user.result) if isinstance(user, MemRefView) else ()
        yield user


def _moves_every_lane(op: TransferOp) -> bool:
    return op.base.type.is_memref and all(op.in_bounds) and not op.mask and not isinstance(op.parent_op, MaskOp)


def _moves_the_same(write: TransferWriteOp, other: Op) -> bool:
    return (
        isinstance(other, TransferOp)
        and _moves_every_lane(other)
        and (other.vector.type, other.permutation_map) == (write.vector.type, write.permutation_map)
        and same_elements(other.base, write.base)
        and [*map(expression, other.indices)] == [*map(expression, write.indices)]
    )


def _touches(op: Op, memref: Value, changes: bool) -> bool:
    found = (access for access in accesses(op) if access.changes == changes)
    return any(not access.memref or may_alias(access.memref, memref) for access in found)


def _forward(rewriter: Rewriter, write: TransferWriteOp) -> None:
    """Until something else may write there, a read gives the vector that was written."""
    for op in list(ops_from(write.next)):
        if _touches(op, write.base, changes=True):
            return
        for read in op.find(TransferReadOp):
            if _moves_the_same(write, read):
                rewriter.replace(read, [write.vector])


def _is_overwritten(write: TransferWriteOp) -> bool:
    for op in ops_from(write.next):
        if _touches(op, write.base, changes=False):
            break
        if isinstance(op, TransferWriteOp) and _moves_the_same(write, op):
            return True
    return False
