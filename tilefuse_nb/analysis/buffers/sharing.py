"""One-Shot Bufferize's analysis: which tensors share a buffer, through loops, branches, calls and memrefs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.bounds import equal
from tilefuse_nb.analysis.buffers.dependences import accesses, may_share_buffer, same_elements
from tilefuse_nb.analysis.buffers.in_place import Conflict, settle
from tilefuse_nb.analysis.buffers.places import Place, are_same, overlap, somewhere_in
from tilefuse_nb.analysis.buffers.plan import BufferPlan, Cause, Options, Reason
from tilefuse_nb.analysis.buffers.reuse import BRANCHES, IN_ORDER, Plans, Reuse
from tilefuse_nb.analysis.indices import shape_of
from tilefuse_nb.analysis.reads import is_looked_at
from tilefuse_nb.ir.dialects.bufferization import MaterializeInDestinationOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scalar import PoisonOp, SelectOp
from tilefuse_nb.ir.dialects.scf import ForallOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.tensor import EmptyLike, GenerateOp, PadOp
from tilefuse_nb.ir.interfaces import ConstantLike, DestinationStyle, LoopLike, ViewLike
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.structured import LinalgOp

WRITABLE, _ACCESS = "bufferization.writable", "bufferization.access"
_SECOND_THOUGHTS = 20_000  # tensors to walk past, in all


def plan_buffers(function: FuncOp, options: Options, called: Plans | None = None) -> BufferPlan:
    """A function that is not in `called` may read and overwrite all that it is given."""
    given: dict[tuple[Op, int], Value] = {}

    def best(takes_first: bool) -> BufferPlan:
        def walk(own_memory: dict[Value, Conflict]) -> _Sharing:
            return _Sharing(own_memory, takes_first, options, called or {}, given).through(function)

        return _without_needless(settle(walk), walk).finished()

    plan = best(takes_first=True)
    return min(plan, best(takes_first=False), key=BufferPlan.cost) if plan.copies else plan


def _without_needless(last: _Sharing, walk: Callable[[dict[Value, Conflict]], _Sharing]) -> _Sharing:
    """A later decision may have removed an earlier one's conflict. So try each again, for as long as that is quick."""
    dearest = sorted(last.own_memory, key=lambda result: result not in last.plan.copied)
    for result in dearest[: _SECOND_THOUGHTS // (1 + len(last.tensors))] if dearest[1:] else ():
        other = walk({each: conflict for each, conflict in last.own_memory.items() if each is not result})
        if not other.culprits and other.plan.cost() <= last.plan.cost():
            last = other
        elif result in other.culprits and result in last.plan.reasons:
            last.own_memory[result] = other.culprits[result]
            last.plan.reasons[result] = last.plan.reasons[result]._replace(conflict=other.culprits[result])
    return last


def stays_on_tensors(op: Op, options: Options) -> bool:
    """Whether it takes or makes tensors, and has no form on memrefs."""
    if isinstance(op, CallOp):
        lacks_form = not options.bufferize_function_boundaries
    else:
        is_known = isinstance(op, (*IN_ORDER, DestinationStyle, GenerateOp, PadOp))
        lacks_form = isinstance(op, RelayoutOp | BarrierRegionOp | PoisonOp) or (bool(op.regions) and not is_known)
    return lacks_form and bool(_tensors(op.operands + op.results))


def chooses_a_tensor(op: Op) -> bool:
    return isinstance(op, SelectOp) and op.result.type.is_tensor and not op.inputs[0].type.is_shaped


def _tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.type.is_tensor]


def _attribute(function: FuncOp, number: int, name: str, default: object) -> object:
    return function.arg_attrs[number].get(name, default) if function.arg_attrs else default


class _Sharing(Reuse):
    def through(self, function: Op) -> _Sharing:
        assert isinstance(function, FuncOp)
        for argument in _tensors(function.body.arguments):
            is_writable = _attribute(function, argument.number, WRITABLE, True)
            self.outside(argument, bool(is_writable) and self.options.bufferize_function_boundaries)
        return super().through(function)

    def needs_elements(self, result: Value, dest: Value) -> bool:
        if isinstance(call := result.op, CallOp):
            number = next(number for (op, number), value in self.plan.given.items() if value is result)
            return dest not in self.undefined and _reads_argument(call, number)
        return super().needs_elements(result, dest)

    def block(self, block: Block) -> None:
        super().block(block)
        self.read(block.terminator, *(op.result for op in block if isinstance(op, ToBufferOp)))

    def visit(self, op: Op) -> None:
        if stays_on_tensors(op, self.options):
            self.unknown(op)
        elif isinstance(op, ConstantLike) and op.result.type.is_tensor:
            self.outside(op.result, is_writable=False)
        elif isinstance(op, EmptyLike) and op.is_undefined:
            self.define(op.result, (Place(op.result),), op.block)
            self.undefined.add(op.result)
        elif isinstance(op, MaterializeInDestinationOp) and op.results:
            self.insert(op, op.dest, op.source)
        elif isinstance(op, BRANCHES):
            self.branch(op)
        elif chooses_a_tensor(op):
            self.read(op, *op.operands)
            self.alias(op.result, [(tensor, op) for tensor in op.operands[1:]])
        elif isinstance(op, WhileOp):
            self.while_loop(op)
        elif isinstance(op, CallOp):
            self.call(op)
        elif isinstance(op, ToTensorOp):
            self.to_tensor(op)
        elif isinstance(op, ToBufferOp):
            self.to_buffer(op)
        elif op.regions and not isinstance(op, DestinationStyle):
            with self.repeating(op):
                super().visit(op)
        else:
            super().visit(op)
        if self.snapshots and not isinstance(op, (*IN_ORDER, ForallOp)):
            self.write_to_memrefs(op)

    def view(self, op: ViewLike) -> None:
        if op.result in self.own_memory:
            self.read(op, op.viewed)
            self.sets_apart(op, op.result, op.viewed)
            self.define(op.result, (Place(op.result),), op.block)
        else:
            super().view(op)
            self.unread.add(op.result)
        if op.viewed in self.undefined:
            self.undefined.add(op.result)

    def read_before_overwritten(self, op: LinalgOp) -> list[Value]:
        early = [value for value in op.ins if value in self.tensors]
        for position, output in enumerate(op.outs, len(op.ins)):
            in_step, written = self.read_in_step_with(op, position), self.places(output)
            early = [value for value in early if value in in_step or not overlap(self.places(value), written)]
        return early

    def insert(self, op: Op, dest: Value, source: Value | None) -> None:
        super().insert(op, dest, source)
        if op.result in self.in_place:
            self.unread.add(op.result)
        else:
            self.reads[dest] = op
        if source:
            places = self.places(op.result)
            self.moves(op, source, places if isinstance(op, MaterializeInDestinationOp) else self.within(places, op))

    def unknown(self, op: Op) -> None:
        """Whoever bufferizes it later may let it return what it was given."""
        tensors = _tensors(op.needs())
        self.read(op, *tensors)
        shown = tuple(place for tensor in tensors for place in self.places(tensor)) * isinstance(op, CallOp)
        for result in _tensors(op.results):
            self.outside(result, False, shown)

    def branch(self, op: Op) -> None:
        start = next(self.clock)
        for region in op.regions:
            self.hidden.append(range(start, next(self.clock)))
            self.block(region)
            self.hidden.pop()
        for result in _tensors(op.results):
            self.alias(result, [(region.yielded[result.number], region.terminator) for region in op.regions])

    def body_of(self, op: LoopLike) -> None:
        with self.repeating(op):
            for name in _tensors(op.iter_args):
                self.renew(name)
            super().body_of(op)
        if isinstance(op, ForallOp):
            for insert in op.inserts():
                self.moves(insert, insert.source, self.within(self.places(insert.dest), insert))
            return
        self.hand_on(op, op.iter_args, op.body.terminator)
        for name, result in zip(op.iter_args, op.results):
            if name in self.plan.carried:
                self.tensors[result] = self.tensors[result]._replace(places=somewhere_in(result, self.places(name)))

    def hand_on(self, loop: LoopLike | WhileOp, names: Sequence[Value], end: Op) -> None:
        """What an iteration yields is copied to its iter_arg's buffer, unless the loop can carry another buffer."""
        taken: list[Place] = []
        for name, init, value in zip(names, loop.inits, end.operands):
            if not name.type.is_tensor or are_same(places := self.places(value), own := self.places(name)):
                continue
            is_private = self.may_write(value, end) and not overlap(places, taken)
            is_private &= all(self.is_new_in(loop, a.root) or any(b.contains(a) for b in own) for a in places)
            keeps_shape = any(all(map(equal, shape_of(value), shape_of(earlier))) for earlier in (name, init))
            if is_private and (self.options.allow_return_allocs_from_loops or not keeps_shape):
                self.plan.carried[name] = False
                taken += places
            else:
                is_in_the_way = any(overlap(places, self.places(other)) for other in names)
                if not keeps_shape or (is_in_the_way and self.options.allow_return_allocs_from_loops):
                    self.plan.carried[name] = True
                self.moves(end, value, own)

    def is_new_in(self, loop: Op, root: Value) -> bool:
        maker = root.op or root.block.parent
        return root in self.plan.allocated and maker is not None and loop.encloses(maker)

    def while_loop(self, op: WhileOp) -> None:
        test, body = op.regions
        self.update(op, {name: init for name, init in zip(test.arguments, op.inits) if name.type.is_tensor})
        with self.repeating(op):
            for name in _tensors(test.arguments):
                self.tensors[name] = self.tensors[name]._replace(owner=test)
                self.renew(name)
            self.block(test)
            for name in _tensors(body.arguments):
                self.alias(name, [(test.yielded[name.number + 1], test.terminator)])
            self.block(body)
        self.hand_on(op, test.arguments, body.terminator)
        for result in _tensors(op.results):
            self.alias(result, [(test.yielded[result.number + 1], test.terminator)])
            if any(name in self.plan.carried for name in test.arguments):
                self.tensors[result] = self.tensors[result]._replace(places=somewhere_in(result, self.places(result)))

    def call(self, op: CallOp) -> None:
        """The function overwrites some operands as it starts, and then reads the others."""
        function, given, written = op.function(), dict[Value, Value](), dict[Value, Value | None]()
        inner, operands = self.called.get(function), op.operands
        for number, operand in ((n, operand) for n, operand in enumerate(operands) if operand.type.is_tensor):
            may_write = "write" in str(_attribute(function, number, _ACCESS, "write"))
            if function.body.arguments[number] in inner.written if inner else may_write:
                operands[number] = self.plan.given.setdefault((op, number), Value(operand.type, operand.name, op))
                written[operands[number]] = operand
        self.update(op, written)
        self.read(op, *(each for n, each in enumerate(operands) if each not in written and _reads_argument(op, n)))
        for result in _tensors(op.results):
            if not inner:
                self.outside(result, False, tuple(place for each in _tensors(operands) for place in self.places(each)))
            else:
                self.returned(result, inner, function.body.yielded[result.number], operands, given)

    def returned(
        self, result: Value, inner: BufferPlan, value: Value, operands: Sequence[Value], roots: dict[Value, Value]
    ) -> None:
        """`roots` has, for each of the function's own buffers, the first result that shows it."""
        places, call = inner.places[value], result.op
        assert call
        arguments = [operands[root.number] for root, _ in places if root.owner is value.block]
        is_writable = value not in inner.read_only and all(self.may_write(each, call) for each in arguments)
        if len(places) == len(arguments) == 1 and not places[0].path:
            self.plan.returned_as_given[result] = places[0].root.number
            return self.alias(result, [(arguments[0], call)])
        own = [root for root, _ in places if root.owner is not value.block]
        shown = [place for each in arguments for place in self.places(each)]
        shown += (Place(roots.setdefault(root, result)) for root in own)
        self.define(result, somewhere_in(result, shown), call.block if is_writable else None)
        if inner.allocated.issuperset(own):
            self.plan.allocated.add(result)

    # Between tensors and memrefs

    def to_tensor(self, op: ToTensorOp) -> None:
        if conflict := self.own_memory.get(op.result):
            self.plan.reasons[op.result] = Reason(op, op.source, Cause.READ_LATER, conflict)
            self.plan.copied.add(op.result)
            return self.define(op.result, (Place(op.result),), op.block)
        others = (Place(other.result) for other in self.snapshots if may_share_buffer(other.source, op.source))
        self.outside(op.result, op.writable, tuple(others))
        self.in_place.add(op.result)
        self.snapshots.append(op)

    def write_to_memrefs(self, op: Op) -> None:
        for _, memref, _ in (access for access in accesses(op) if access.changes):
            for each in (each for each in self.snapshots if memref and may_share_buffer(each.source, memref)):
                is_back = isinstance(op, MaterializeInDestinationOp) and same_elements(op.dest, each.source)
                if not (is_back and are_same(self.places(op.operands[0]), self.places(each.result))):
                    self.write((Place(each.result),), each.result, op)
                    self.read(op, *(op.operands if not is_back else ()))

    def to_buffer(self, op: ToBufferOp) -> None:
        """The memref counts as read when its block ends."""
        leaving = [value for value in op.block.yielded if value.type.is_memref and not isinstance(op.parent_op, FuncOp)]
        if any(op.result in Aliases().roots(value) for value in leaving):
            self.own_memory.setdefault(op.result, Conflict(op.parent_op or op, op.result, op.block.terminator))
        if op.read_only and op.result not in self.own_memory:
            self.in_place.add(op.result)
            self.define(op.result, self.places(op.source), None, op.source, self.damage(op.source))
            self.unread.add(op.result)
        else:
            self.update(op, {op.result: op.source})


def _reads_argument(call: CallOp, number: int) -> bool:
    function = call.function()
    if function.regions:
        return is_looked_at(function.body.arguments[number])
    return "read" in str(_attribute(function, number, _ACCESS, "read"))
