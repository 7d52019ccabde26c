"""Bufferizing a whole function: its loops, branches and calls.

A loop works on each tensor's buffer, so it has nothing left to carry:

%r = for %i (%t = %init) { yield update(%t) }      ->      for %i { update(%init) }
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilefuse_nb.analysis.buffers.plan import BufferPlan, Options
from tilefuse_nb.analysis.buffers.reuse import BRANCHES
from tilefuse_nb.analysis.buffers.sharing import chooses_a_tensor, stays_on_tensors
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.memref import MemRefCastOp, memref_of
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.nodes import Block, Op, Value
from tilefuse_nb.ir.types import MemRefType, Type
from tilefuse_nb.passes.bufferization import memrefs
from tilefuse_nb.passes.bufferization.conversion import Converter
from tilefuse_nb.passes.rewriter import Rewriter, resized


def _without(values: Sequence[Value], numbers: Collection[int]) -> list[Value]:
    return [value for number, value in enumerate(values) if number not in numbers]


class FunctionConverter(Converter):
    def __init__(self, rewriter: Rewriter, plan: BufferPlan, options: Options, copy: memrefs.CopyKind) -> None:
        super().__init__(rewriter, plan, copy)
        self.options = options
        self.types: dict[Op, list[Type]] = {}  # of each op's operands, as they were
        self.unknown: set[Op] = set()
        self.returned: list[int] = []  # the results that were tensors

    def function(self, function: FuncOp) -> None:
        body = function.body
        self.types = {op: [value.type for value in op.operands] for op in function.walk()}
        self.unknown = {op for op in function.walk() if stays_on_tensors(op, self.options)}
        ops = list(body)[:-1]
        self.rewriter.before(body.first or function)
        for argument, type in zip(body.arguments, function.function_type.inputs):
            argument.type = type
            self.enter(argument)
        self.convert_all(ops)
        self.rewriter.before(end := body.terminator)
        self.returned = [number for number, type in enumerate(self.types[end]) if type.is_tensor]
        end.set("yielded", self.as_types(end, end.operands, function.function_type.results))

    def finish(self, function: FuncOp) -> None:
        made = set(self.made)
        for op in reversed(list(function.walk())):
            if op.parent and (op in made or isinstance(op, MemRefCastOp)):
                self.rewriter.erase_if_unused(op)

    def enter(self, value: Value) -> None:
        """Give a tensor's users its buffer."""
        if value.type.is_tensor:
            users, buffer = set(value.users), memrefs.as_memref(self.rewriter, value)
            value.replace_with(buffer, users.__contains__)
            self.made += filter(None, [buffer.op])

    def as_types(self, op: Op, values: Sequence[Value], types: Sequence[Type]) -> list[Value]:
        def as_type(value: Value, type: Type) -> Value:
            if type.is_tensor:
                return memrefs.as_tensor(self.rewriter, value, type)
            return self.conform(op, value, type) if isinstance(type, MemRefType) and value.type != type else value

        done = {pair: as_type(*pair) for pair in dict.fromkeys(zip(values, types))}
        return [done[pair] for pair in zip(values, types)]

    def block(self, block: Block) -> None:
        self.convert_all(list(block)[:-1])
        self.rewriter.before(block.terminator)

    def convert_all(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.rewriter.before(op)
            if op in self.unknown:
                self.keep_on_tensors(op)
            elif isinstance(op, ForOp):
                self.for_loop(op)
            elif isinstance(op, ForallOp):
                self.forall(op)
            elif isinstance(op, WhileOp):
                self.while_loop(op)
            elif isinstance(op, BRANCHES):
                self.branch(op)
            elif isinstance(op, CallOp):
                self.call(op)
            elif chooses_a_tensor(op):
                op.result.type = type = memrefs.common_type(op.operands[1:])
                op.set("inputs", [op.operands[0], *self.as_types(op, op.operands[1:], [type] * 2)])
            else:
                for region in op.regions:
                    self.block(region)
                self.rewriter.before(op)
                if any(type.is_tensor for type in (*self.types[op], *(result.type for result in op.results))):
                    self.convert(op)

    def keep_on_tensors(self, op: Op) -> None:
        tensors: dict[Value, Value] = {}
        for inner in op.walk():
            for value, type in zip(inner.operands, self.types[inner]):
                if type.is_tensor and value.type.is_memref and value not in tensors:
                    tensors[value] = memrefs.as_tensor(self.rewriter, value, type)
            inner.replace_operands(tensors)
        for result in op.results:
            self.rewriter.after(result)
            self.enter(result)

    # Loops

    def start_loop(self, op: ForOp | ForallOp | WhileOp, names: Sequence[Value], keys: Sequence[Value]) -> list[int]:
        """Returns the numbers of the iter_args that stay in one buffer. The plan knows each by its key."""
        inits, staying = list(op.inits), []
        for number, (name, key) in enumerate(zip(names, keys)):
            if name.type.is_tensor:
                inits[number] = buffer = self.destination(key, inits[number])
                if name in self.plan.carried:
                    name.type = memrefs.any_layout(name.type, memref_of(buffer).space)
                    inits[number] = self.rewriter.cast(buffer, name.type)
                else:
                    name.replace_with(buffer)
                    staying.append(number)
        op.inits = inits
        return staying

    def end_iteration(self, op: ForOp | WhileOp, names: Sequence[Value], end: Op, staying: Sequence[int]) -> None:
        values = end.operands
        for number, name in enumerate(names):
            if self.plan.carried.get(name):
                values[number] = self.copy(values[number], self.allocate_like(values[number]))
        self.move_all([(end, values[number], op.inits[number]) for number in staying])
        types = [name.type for name in _without(names, staying)]
        end.set("yielded", self.as_types(end, _without(values, staying), types))

    def end_loop(self, op: ForOp | ForallOp, staying: Sequence[int]) -> None:
        for number, (name, init, result) in enumerate(zip(op.iter_args, op.inits, op.results)):
            result.type = name.type
            if number in staying:
                result.replace_with(init)
        op.body.arguments = op.induction_variables + _without(op.iter_args, staying)
        op.inits, op.results = _without(op.inits, staying), _without(op.results, staying)

    def for_loop(self, op: ForOp) -> None:
        staying = self.start_loop(op, op.iter_args, op.results)
        self.block(op.body)
        self.end_iteration(op, op.iter_args, op.body.terminator, staying)
        self.end_loop(op, staying)

    def forall(self, op: ForallOp) -> None:
        staying = self.start_loop(op, op.iter_args, op.results)
        self.block(op.body)
        self.move_all([(insert, insert.source, self.slice_of(insert.dest, insert)) for insert in op.inserts()])
        for insert in op.inserts():
            self.rewriter.erase(insert)
        self.end_loop(op, staying)

    def while_loop(self, op: WhileOp) -> None:
        test, body = op.regions
        staying = self.start_loop(op, test.arguments, test.arguments)
        self.block(test)
        forwarded = test.yielded[1:]
        tensors = [result.number for result in op.results if result.type.is_tensor]
        known = [number for number in tensors if forwarded[number].is_visible_at(op)]
        for number in tensors:
            for value in (body.arguments[number], op.results[number]):
                value.type = forwarded[number].type
                if number in known:
                    value.replace_with(forwarded[number])
        self.block(body)
        self.end_iteration(op, test.arguments, body.terminator, staying)
        test.terminator.set("forwarded", _without(forwarded, known))
        body.arguments, op.results = _without(body.arguments, known), _without(op.results, known)
        test.arguments, op.inits = _without(test.arguments, staying), _without(op.inits, staying)

    # Branches and calls

    def branch(self, op: Op) -> None:
        """A result is no longer needed where every branch yields the same buffer from outside."""
        for region in op.regions:
            self.block(region)
        known = []
        for result in (result for result in op.results if result.type.is_tensor):
            choices = [region.yielded[result.number] for region in op.regions]
            result.type = memrefs.common_type(choices)
            if len(set(choices)) == 1 and choices[0].is_visible_at(op):
                result.replace_with(choices[0])
                known.append(result.number)
        op.results = _without(op.results, known)
        for end in (region.terminator for region in op.regions):
            self.rewriter.before(end)
            end.set("yielded", self.as_types(end, _without(end.operands, known), [each.type for each in op.results]))

    def call(self, op: CallOp) -> None:
        type, given = op.function().function_type, op.operands
        for number, operand in enumerate(given):
            if changed := self.plan.given.get((op, number)):
                given[number] = self.destination(changed, operand)
        op.arguments = self.as_types(op, given, type.inputs)
        for result, returned in zip(op.results, type.results):
            result.type = returned
            if result in self.plan.returned_as_given:
                passed = op.arguments[self.plan.returned_as_given[result]]
                buffer = cast.source if (cast := passed.made_by(MemRefCastOp)) else passed
                result.replace_with(self.rewriter.cast(buffer, resized(buffer.type, returned.shape)))
