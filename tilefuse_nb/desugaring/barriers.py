"""A barrier is where one loop over threads ends and the next begins. This is loop fission, as in MCUDA and Polygeist.

    forall t {                          forall t { shared[t] = a[t];  kept[t] = f(t) }
      shared[t] = a[t];  x = f(t)       for k {
      for k {                    ->       forall t { use(shared[k], kept[t]) }
        barrier                         }
        use(shared[k], x)
      }
    }

A loop or a branch that holds a barrier moves outside, so all threads must take the same way through it. A value that
crosses a cut is computed again if it is index arithmetic, and else kept in a buffer with a slot for each thread.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.errors import Error
from tilefuse_nb.ir import index
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.func import AssertOp
from tilefuse_nb.ir.dialects.gpu import FENCED, SHARED_SPACES, THREADS_OF, BarrierOp, owner_of, space_of
from tilefuse_nb.ir.dialects.memref import AllocaOp, AllocLike, DeallocOp, LoadOp, MemRefCopyOp, StoreOp, SubViewOp
from tilefuse_nb.ir.dialects.scalar import AddIOp, CeilDivSIOp, CmpIOp, MaxSIOp, MulIOp, SubIOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp, InParallelOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.vector_memory import VectorLoadOp, VectorStoreOp
from tilefuse_nb.ir.interfaces import Sizes, is_pure
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, Value, values_in
from tilefuse_nb.ir.types import I1, INDEX, Type, memref_type, static_shape

AMONG_LANES = "tilefuse.among_lanes"  # on a barrier that only a warp waits at


def is_over_threads(loop: Op) -> bool:
    """Or over warps or lanes: anything within a block."""
    return owner_of(loop) in THREADS_OF


def new_forall(origin: Op, names: Iterable[str], sizes: Sequence[OpFoldResult]) -> ForallOp:
    body, rank = Block((INDEX, name) for name in names), len(sizes)
    body.insert(InParallelOp(regions=[Block()], location=origin.location))
    return ForallOp(lower=[0] * rank, upper=sizes, step=[1] * rank, regions=[body], location=origin.location)


def cut_at_barriers(threads: ForallOp, is_whole_kernel: bool) -> None:
    """The barriers stay, between the new loops. In a whole kernel so does any mapped loop, which all threads share."""
    *_, team = (loop for loop in (threads, *threads.ancestors()) if is_over_threads(loop))
    shared = (root for root in Aliases().written(team) if not _is_private(root, team))
    written = set(map(space_of, shared))
    for barrier in threads.find(BarrierOp):
        if (
            barrier.fenced != SHARED_SPACES
            and AMONG_LANES not in barrier.attributes
            and written.isdisjoint(barrier.fenced)
        ):
            barrier.erase()
    barriers = threads.find(BarrierOp)
    if barriers or is_whole_kernel:
        mapped = [op for op in threads.find(ForallOp) if is_whole_kernel and owner_of(op) and op is not threads]
        marks_fences = team is threads and not all(written <= {*barrier.fenced} for barrier in barriers)
        _Fission(threads, [*barriers, *mapped], marks_fences).run()


def _is_private(root: Value, threads: Op) -> bool:
    return space_of(root) == "private" or bool(root.op and threads.encloses(root.op) and space_of(root) != "workgroup")


def _refusal(op: Op, why: str, hint: str) -> Error:
    return Error(f"cannot run {op} across a barrier: {why}", op.location, hint)


def _normalize(loop: ForallOp) -> None:
    """So that its variables count the threads from 0."""
    outside, inside, written = Builder(loop), Builder(loop.body.first or loop), Sizes.written()
    sizes = []
    for variable, *bounds in zip(loop.induction_variables, loop.lower, loop.upper, loop.step):
        lower, upper, step = map(written.index, bounds)
        sizes.append(outside.index(index.maximum(index.ceildiv(upper - lower, step), 0)))
        users = set(variable.users)
        variable.replace_with(inside.value(lower + index.variable(variable) * step), users.__contains__)
    loop.lower, loop.upper, loop.step = [0] * len(sizes), sizes, [1] * len(sizes)


def store_slot(builder: Builder, value: Value, slots: Value, thread: list[Value]) -> None:
    at = thread + [builder.constant(0)] * value.type.rank if value.type.rank else thread
    if value.type.is_vector:
        builder.insert(VectorStoreOp(value=value, base=slots, indices=at))
    else:
        builder.insert(StoreOp(value=value, memref=slots, indices=at))


def load_slot(builder: Builder, type: Type, slots: Value, thread: list[Value]) -> Value:
    at = thread + [builder.constant(0)] * type.rank if type.rank else thread
    op = VectorLoadOp(base=slots, indices=at) if type.is_vector else LoadOp(memref=slots, indices=at)
    return builder.make(op, type, slots.name)


@dataclass(eq=False)
class _Piece:
    """One of the new loops over threads."""

    loop: ForallOp
    values: dict[Value, Value] = field(default_factory=dict)  # what it has for each value that was made elsewhere

    def at_end(self, origin: Op) -> Builder:
        return Builder(origin).before(self.loop.body.terminator)


class _Fission:
    """A value is uniform if the block computes it once, outside the loops over threads."""

    def __init__(self, threads: ForallOp, cuts: Sequence[Op], marks_fences: bool) -> None:
        self.threads, self.marks_fences = threads, marks_fences
        self.cuts = {op for op in cuts if owner_of(op) != "block"}
        around = {outer for op in cuts for outer in (op, *op.ancestors()) if threads.encloses(outer)}
        inside_cuts = {inner for op in self.cuts for inner in op.walk()}
        self.holders = [op for op in threads.walk() if op in around and op not in inside_cuts]
        self.uniform: dict[Op, bool] = dict.fromkeys([*self.cuts, *self.holders], True)
        self.pieces: dict[Block, _Piece] = {}
        self.originals: dict[Value, Value] = {}  # of those that a piece has computed again, or loaded
        self.slots: dict[Value, Value] = {}

    def run(self) -> None:
        threads = self.threads
        if threads.results:
            raise _refusal(threads, "it has `shared_outs`", "On tensors, write iree_gpu.barrier_region.")
        _normalize(threads)
        for op in self.holders:
            self._carry_in_slots(op)
        self._share_workgroup_buffers()
        for loop in threads.find(ForOp):
            bounds = loop.bound_values if loop in self.holders else loop.bound_values[:1]
            if not loop.is_unsigned and not all(map(self._is_uniform, bounds)):
                _count_trips(loop)
        for op in self.holders:
            self._agree_on_way_through(op)
        self._cut(threads.body)
        self._fence(threads.body.terminator, SHARED_SPACES)
        for piece in self.pieces.values():
            self._finish(piece)
        for op in list(threads.body)[:-1]:
            threads.block.insert(op.detach(), threads)
        threads.erase()

    def _is_uniform(self, value: Value) -> bool:
        if not value.op:
            return value.owner is not self.threads.body and value.owner not in self.pieces
        return self._runs_once(value.op)

    def _runs_once(self, op: Op) -> bool:
        if op not in self.uniform:
            is_inside = self.threads.encloses(op)
            self.uniform[op] = not is_inside or (is_pure(op) and all(map(self._is_uniform, op.needs())))
        return self.uniform[op]

    def _once(self, value: Value) -> Value:
        assert value.op
        self.uniform[value.op] = True
        return value

    def _share_workgroup_buffers(self) -> None:
        for op in self.threads.find(DeallocOp):
            if space_of(op.memref) == "workgroup":
                op.erase()
        for alloc in self.threads.find(AllocLike):
            if space_of(alloc.result) == "workgroup":
                block = next(op for op in alloc.ancestors() if op is self.threads or owner_of(op) == "block").body
                if not alloc.sizes:
                    block.insert(alloc.detach(), block.first)
                elif alloc.parent is not block or not all(map(self._is_uniform, alloc.sizes)):
                    message = f"cannot tell the size of {alloc.result}, which a block's threads share"
                    raise Error(message, alloc.location, "Allocate it at the start of the kernel, with one size.")
                self._once(alloc.result)

    def _new_slots(self, before: Op, like: Value) -> Value:
        type, alloc = like.type, like.made_by(AllocLike)
        own = alloc.sizes if alloc else []
        if type.is_tensor or (type.is_memref and not (alloc and all(map(self._is_uniform, own)))):
            hint = "Keep scalars, vectors and buffers of one size for each thread, or make it again after the barrier."
            raise _refusal(like.op or before, f"{like} is a {type} that differs from thread to thread", hint)
        sizes = self.threads.upper
        slots = memref_type((*static_shape(sizes), *type.shape), type.element)
        return self._once(Builder(before).make(AllocaOp(sizes=[*values_in(sizes), *own]), slots, like.name))

    # Loops and branches that hold a barrier

    def _carry_in_slots(self, op: Op) -> None:
        """What it hands from region to region is each thread's own, but for memrefs."""
        ends = [region.terminator for region in op.regions]
        if isinstance(op, ForOp):
            self._demote(op, [(op, "inits"), (ends[0], "yielded")], [op.body.arguments, op.results])
        elif isinstance(op, WhileOp):
            self._demote(op, [(op, "inits"), (ends[1], "yielded")], [op.body.arguments])
            self._demote(op, [(ends[0], "forwarded")], [op.regions[1].arguments, op.results])
        elif isinstance(op, IfOp):
            self._demote(op, [(end, "yielded") for end in ends], [op.results])
        elif op.results or not isinstance(op, ForallOp):
            raise _refusal(op, "only scf.for, scf.if and scf.while can hold one", "Move the barrier out of it.")

    def _demote(self, op: Op, senders: list[tuple[Op, str]], receivers: list[list[Value]]) -> None:
        """Each sender's operands arrive as the last values of each receiver."""
        thread = self.threads.induction_variables
        for number, like in reversed(list(enumerate(receivers[-1]))):
            if like.type.is_memref:
                continue
            slots, from_end = self._new_slots(op, like), number - len(receivers[-1])
            for sender, group in senders:
                sent = values_in(sender.groups[group])
                store_slot(Builder(sender), sent.pop(from_end), slots, thread)
                sender.set(group, sent)
            for values in receivers:
                value = values.pop(from_end)
                start = op.next if value.op else value.block.first
                value.replace_with(load_slot(Builder(start or op), value.type, slots, thread))

    def _agree_on_way_through(self, op: Op) -> None:
        user = op.body.terminator if isinstance(op, WhileOp) else op
        for value in dict.fromkeys(user.operands):
            if value.type.is_integer and not self._is_uniform(value):
                user.replace_operands({value: self._of_first_thread(value, user, op)})

    def _of_first_thread(self, value: Value, user: Op, holder: Op) -> Value:
        if wait := next((op for op in holder.walk() if AMONG_LANES in op.attributes), None):
            message = f"cannot run {wait.title} in {holder}, where the warps may take different ways"
            raise Error(message, wait.location, "Move it out, and select its result.")
        builder, thread, slots = Builder(user), self.threads.induction_variables, self._new_slots(user, value)
        store_slot(builder, value, slots, thread)
        first = self._once(load_slot(builder, value.type, slots, [builder.constant(0)] * len(thread)))
        is_same = builder.make(CmpIOp(inputs=[value, first], predicate_number=CmpIOp.predicates.index("eq")), I1)
        message = f"every thread of a block must reach the barrier in {holder}, and as often"
        builder.insert(AssertOp(condition=is_same, msg=message))
        return first

    # The cut

    def _cut(self, block: Block) -> None:
        piece: _Piece | None = None
        for op in list(block)[:-1]:
            if op in self.cuts or op in self.holders:
                piece = None
                self._keep_outside(op)
            elif not self._runs_once(op):
                piece = piece or self._new_piece(op)
                for inner in op.walk() if (fetched := self._fetch_all(op.needs(), piece)) else ():
                    inner.replace_operands(fetched)
                piece.loop.body.insert(op.detach(), piece.loop.body.terminator)
            elif isinstance(op, LoadOp):  # of the first thread's slot
                piece = None
            elif piece:
                block.insert(op.detach(), piece.loop)

    def _keep_outside(self, op: Op) -> None:
        if op in self.cuts:
            needed = op.needs()
            self._fence(op, op.fenced if isinstance(op, BarrierOp) else SHARED_SPACES)
        else:
            needed = [*op.operands, *(value for region in op.regions for value in region.yielded)]
        if own := next((value for value in needed if not self._is_uniform(value)), None):
            message = f"a block's threads run {op} together, but its {own} differs from thread to thread"
            raise Error(message, op.location, "Compute it from the block's ids alone.")
        for region in op.regions if op in self.holders else ():
            self._cut(region)

    def _new_piece(self, before: Op) -> _Piece:
        threads = self.threads
        loop = new_forall(threads, (variable.name for variable in threads.induction_variables), threads.upper)
        loop.attributes = threads.attributes | ({FENCED: ()} if self.marks_fences else {})
        piece = self.pieces[loop.body] = _Piece(before.block.insert(loop, before))
        for old, new in zip(threads.induction_variables, loop.induction_variables):
            piece.values[old], self.originals[new] = new, old
        return piece

    def _fence(self, before: Op, spaces: tuple[str, ...]) -> None:
        if self.marks_fences:
            self._new_piece(before).loop.attributes[FENCED] = spaces

    def _fetch_all(self, values: Iterable[Value], piece: _Piece) -> dict[Value, Value]:
        return {value: own for value in values if (own := self._fetch(value, piece)) is not value}

    def _fetch(self, value: Value, piece: _Piece) -> Value:
        """The value, as a piece can have it."""
        value = self.originals.get(value, value)
        if value in piece.values or value.block is piece.loop.body or self._is_uniform(value):
            return piece.values.get(value, value)
        op = value.op
        assert op
        builder, thread = piece.at_end(op), piece.loop.induction_variables
        if isinstance(op, AllocLike) or _is_cheap(op):
            made = self._fetch_all(op.operands, piece)
            builder.insert(op.clone(made))
            for result in op.results:
                piece.values[result], self.originals[made[result]] = made[result], result
            if isinstance(op, AllocLike):
                builder.insert(MemRefCopyOp(source=self._own_slot(value, piece), target=made[value]))
        else:
            own = piece.values[value] = load_slot(builder, value.type, self._slots_of(value, op), thread)
            self.originals[own] = value
        return piece.values[value]

    def _slots_of(self, value: Value, maker: Op) -> Value:
        if value not in self.slots:
            home = self.pieces[value.block]
            self.slots[value] = self._new_slots(home.loop, value)
            if isinstance(maker, AllocLike):
                home.values[value] = value
            else:
                store_slot(home.at_end(maker), value, self.slots[value], home.loop.induction_variables)
        return self.slots[value]

    def _own_slot(self, buffer: Value, piece: _Piece) -> Value:
        """Where a thread's private buffer waits between pieces."""
        alloc, thread, type = buffer.made_by(AllocLike), piece.loop.induction_variables, buffer.type
        assert alloc
        dynamic, plain = iter(alloc.sizes), memref_type(type.shape, type.element)
        sizes: list[OpFoldResult] = [1] * len(thread)
        sizes += (next(dynamic) if size is None else size for size in type.shape)
        offsets: list[OpFoldResult] = [*thread, *[0] * type.rank]
        view = SubViewOp(source=self._slots_of(buffer, alloc), offsets=offsets, sizes=sizes, strides=[1] * len(sizes))
        return piece.at_end(alloc).make(
            view, memref_type(type.shape, type.element, (*plain.strides, None)), buffer.name
        )

    def _finish(self, piece: _Piece) -> None:
        for buffer, own in piece.values.items():
            if alloc := buffer.made_by(AllocLike):
                for dealloc in [user for user in own.users if isinstance(user, DeallocOp)]:
                    dealloc.erase()
                piece.at_end(alloc).insert(MemRefCopyOp(source=own, target=self._own_slot(buffer, piece)))
        for op in reversed(list(piece.loop.body)):
            if _is_cheap(op) and not op.may_trap() and not any(result.users for result in op.results):
                op.erase()
        if piece.loop.body.first is piece.loop.body.last and not piece.loop.attributes.get(FENCED):
            piece.loop.erase()


def _is_cheap(op: Op) -> bool:
    """Index arithmetic, or a view."""
    values = [*op.operands, *op.results]
    return not op.regions and is_pure(op) and all(value.type.is_integer or value.type.is_memref for value in values)


def _count_trips(loop: ForOp) -> None:
    """Threads that start at different places can then go through the loop together, if they make as many trips."""
    (lower, upper, step), type = loop.bound_values, loop.variable.type
    outside, inside, users = Builder(loop), Builder(loop.body.first or loop), set(loop.variable.users)
    zero, length = outside.constant(0, type), outside.make(SubIOp(inputs=[upper, lower]), type)
    trips = outside.make(MaxSIOp(inputs=[outside.make(CeilDivSIOp(inputs=[length, step]), type), zero]), type)
    moved = inside.make(MulIOp(inputs=[loop.variable, step]), type)
    loop.variable.replace_with(inside.make(AddIOp(inputs=[lower, moved]), type), users.__contains__)
    loop.lower, loop.upper, loop.step = [zero], [trips], [outside.constant(1, type)]
