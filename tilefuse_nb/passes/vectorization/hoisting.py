"""Keeping a vector in registers for a whole loop, where each iteration would read it and write it back.

for k { c = read(m); write(c + a[k], m) }   ->   c = for k (c = read(m)) { c + a[k] };  write(c, m)
"""

from __future__ import annotations

from collections.abc import Sequence

from tilefuse_nb.analysis.bounds import at_most
from tilefuse_nb.analysis.buffers.dependences import Access, accesses, may_alias, same_elements
from tilefuse_nb.analysis.indices import box_of, has_unit_strides, ranges_of
from tilefuse_nb.analysis.tiles import may_overlap
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.shaped import DimLike, SliceOp
from tilefuse_nb.ir.dialects.vector import VectorBroadcastOp, VectorExtractOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.interfaces import LoopLike, is_pure
from tilefuse_nb.ir.nodes import Op, values_in
from tilefuse_nb.passes.cleanup import move_loop_invariant_code
from tilefuse_nb.passes.loops.hoisting import hoist_subsets
from tilefuse_nb.passes.rewriter import Rewriter, set_yielded, stem
from tilefuse_nb.passes.tiling.nests import move_before, ops_to_move
from tilefuse_nb.passes.vectorization.builder import mask_of, producer, with_mask
from tilefuse_nb.passes.vectorization.overlap import box_in_use, box_of_lanes, gives_back, is_inside


def hoist_transfers(rewriter: Rewriter, scope: Op, only_if_it_runs: bool) -> None:
    """From the inside out, so that a pair leaves as many loops as it can."""
    for loop in [op for op in scope.walk_inside_out() if isinstance(op, LoopLike)]:
        move_loop_invariant_code(loop)
        if isinstance(loop, ForOp) and loop.find(TransferOp) and (_runs(loop) or not only_if_it_runs):
            hoist_subsets(rewriter, loop)
            hoist_from_tensors(rewriter, loop)
            while any(_hoist_from_memref(rewriter, loop, read) for read in _transfers_in(loop)):
                pass


def _runs(loop: LoopLike) -> bool:
    return all(at_most(range.lower + 1, range.upper) for range in ranges_of(loop))


def _transfers_in(loop: Op) -> list[TransferOp]:
    """Those that every iteration runs."""
    return [op for op in loop.find(TransferOp) if with_mask(op).block is loop.body]


def _are_a_pair(read: TransferReadOp, write: TransferWriteOp) -> bool:
    is_in_order = with_mask(read).order < with_mask(write).order
    return is_in_order and read.permutation_map == write.permutation_map and gives_back(read, write)


def _is_harmless(op: Op) -> bool:
    """Whether it stays in bounds even where the loop around it does not run."""
    if isinstance(op, TransferOp):
        return (box := box_in_use(op)) is not None and is_inside(box, op.base)
    if isinstance(op, SliceOp):
        return has_unit_strides(op) and is_inside(box_of(op), op.whole)
    return isinstance(op, DimLike) or not op.may_trap()


def _prepare(rewriter: Rewriter, loop: ForOp, transfers: Sequence[TransferOp]) -> bool:
    """Move what the transfers need to before the loop, if they may follow."""
    needs = [value for op in transfers for value in (*op.operands, mask_of(op)) if value]
    flowing = {op.vector for op in transfers} | {op.base for op in transfers if op.base.type.is_tensor}
    moving = ops_to_move((value for value in needs if value not in flowing), loop)
    if moving is None or not all(map(is_pure, moving)):
        return False
    if not _runs(loop) and not all(map(_is_harmless, [*moving, *transfers])):
        message = f"{loop} may not run at all, and then its access to {transfers[0].base} need not be in bounds"
        if rewriter.avoids(message, "the transfer stays in the loop"):
            return False
    move_before(moving, loop)
    return True


def _carry(rewriter: Rewriter, loop: ForOp, reads: Sequence[TransferReadOp], write: TransferWriteOp) -> None:
    """The first read goes before the loop, the write after it, and the vector from one iteration to the next."""
    first, name = with_mask(reads[0]), stem(write.value)
    rewriter.before(loop)
    carried = loop.body.add_argument(first.result.type, rewriter.fresh(f"{name}_carried"))
    for read in map(with_mask, reads):
        read.result.replace_with(carried)
        if read is not first:
            rewriter.erase(read)
    move_before([first], loop)
    loop.inits = [*loop.inits, first.result]
    set_yielded(loop.body, [*loop.body.yielded, write.value])
    write.value = loop.add_result(carried.type, rewriter.fresh(name))
    loop.block.insert(with_mask(write).detach(), loop.next)


# Tensors


def hoist_from_tensors(rewriter: Rewriter, loop: Op) -> bool:
    moved = False
    for number in range(len(loop.results)):
        while isinstance(loop, ForOp) and _hoist_from_tensor(rewriter, loop, number):
            moved = True
    return moved


def _transfers_on(loop: ForOp, number: int) -> list[TransferOp]:
    """All that is done with an iter_arg, if that is a chain of writes with reads along it. Otherwise nothing."""
    tensor, last_user, transfers = loop.body.yielded[number], loop.body.terminator, list[TransferOp]()
    while tensor.block is loop.body and tensor.users.get(last_user) == 1:
        others = [user for user in tensor.users if user is not last_user]
        reads = [user for user in others if isinstance(user, TransferReadOp) and with_mask(user).block is loop.body]
        if len(reads) < sum(not isinstance(user, DimLike) for user in others):
            break
        transfers += reads
        if tensor is loop.iter_args[number]:
            return transfers
        if not (write := producer(tensor, TransferWriteOp)):
            break
        transfers.append(write)
        tensor, last_user = write.base, write
    return []


def _hoist_from_tensor(rewriter: Rewriter, loop: ForOp, number: int) -> bool:
    transfers = _transfers_on(loop, number)
    for user in [user for transfer in transfers for user in transfer.base.users if isinstance(user, DimLike)]:
        user.replace_operands({user.operands[0]: loop.inits[number]})  # a write keeps the shape
    for write in [transfer for transfer in transfers if isinstance(transfer, TransferWriteOp)]:
        near = [op for op in transfers if op is not write and may_overlap(box_of_lanes(op), box_of_lanes(write))]
        reads = [op for op in near if isinstance(op, TransferReadOp) and _are_a_pair(op, write)]
        if reads and reads == near and _prepare(rewriter, loop, [*reads, write]):
            written, result = with_mask(write).result, loop.results[number]
            written.replace_with(write.base)
            result.replace_with(written)
            reads[0].base, write.base = loop.inits[number], result
            _carry(rewriter, loop, reads, write)
            _drop_if_unchanged(loop, number)
            return True
    return False


def _drop_if_unchanged(loop: ForOp, number: int) -> None:
    """A tensor that the loop only hands on need not be carried. Its place goes to the last iter_arg."""
    argument, inits, yielded = loop.iter_args[number], list(loop.inits), list(loop.body.yielded)
    if yielded[number] is argument:
        for value in (argument, loop.results[number]):
            value.replace_with(inits[number])
        for values, at in (
            (inits, number),
            (yielded, number),
            (loop.results, number),
            (loop.body.arguments, number + 1),
        ):
            values[at] = values[-1]
            values.pop()
        loop.inits = inits
        set_yielded(loop.body, yielded)


# Memrefs


def _hoist_from_memref(rewriter: Rewriter, loop: ForOp, read: TransferOp) -> bool:
    """A read that nothing in the loop overwrites goes alone."""
    if not isinstance(read, TransferReadOp) or not read.base.type.is_memref:
        return False
    near = [access for access in accesses(loop) if _may_touch(access, read)]
    changes = [access.op for access in near if access.changes]
    if not changes:
        if is_ready := _prepare(rewriter, loop, [read]):
            move_before([with_mask(read)], loop)
        return is_ready
    write, own = changes[0], _transfers_in(loop)
    if not isinstance(write, TransferWriteOp) or write not in own or _may_idle_among_threads(loop):
        return False
    reads = [
        op for op, *_ in near if isinstance(op, TransferReadOp) and op in own and same_elements(op.base, write.base)
    ]
    if len(reads) + 1 < len(near) or not all(_are_a_pair(op, write) for op in reads):
        return False
    if is_ready := _prepare(rewriter, loop, [*reads, write]):
        _carry(rewriter, loop, reads, write)
    return is_ready


def _may_touch(access: Access, read: TransferOp) -> bool:
    if isinstance(access.op, TransferOp) and same_elements(access.op.base, read.base):
        return may_overlap(box_of_lanes(access.op), box_of_lanes(read))
    return not access.memref or may_alias(access.memref, read.base)


def _may_idle_among_threads(loop: ForOp) -> bool:
    """A thread with no iterations would write back what it read, over what another has written since."""
    parallel = [op for op in loop.ancestors() if isinstance(op, LoopLike) and not isinstance(op, ForOp)]
    return bool(parallel) and not _runs(loop) and ops_to_move(loop.bound_values, parallel[-1]) is None


# Broadcasts


def hoist_broadcasts(rewriter: Rewriter, scope: Op) -> None:
    """for (v) { broadcast(f(extract(v))) }   ->   broadcast(for (x = extract(v)) { f(x) })"""
    for loop in [op for op in scope.walk_inside_out() if isinstance(op, LoopLike)]:
        move_loop_invariant_code(loop)
        for number in range(len(loop.results)):
            if isinstance(loop, ForOp):
                _hoist_broadcast(rewriter, loop, number)


def _hoist_broadcast(rewriter: Rewriter, loop: ForOp, number: int) -> None:
    argument, yielded, result = loop.iter_args[number], list(loop.body.yielded), loop.results[number]
    extract, broadcast = next(iter(argument.users), None), yielded[number].made_by(VectorBroadcastOp)
    if not isinstance(extract, VectorExtractOp) or not broadcast or broadcast.source.type != extract.result.type:
        return
    if len(argument.users) > 1 or sum(broadcast.result.users.values()) > 1 or extract.block is not loop.body:
        return
    if not all(at.is_visible_at(loop) for at in values_in(extract.position)):
        return
    message = f"if {loop} does not run, its result is all of {loop.inits[number]}, and not a broadcast of one part"
    if not _runs(loop) and rewriter.avoids(message, "the broadcast stays in the loop"):
        return
    extract.source = loop.inits[number]
    extract.result.replace_with(argument)
    move_before([extract], loop)
    loop.inits = [extract.result if n == number else init for n, init in enumerate(loop.inits)]
    yielded[number] = broadcast.source
    set_yielded(loop.body, yielded)
    result.replace_with(broadcast.result)
    argument.type = result.type = extract.result.type
    broadcast.source = result
    loop.block.insert(broadcast.detach(), loop.next)
