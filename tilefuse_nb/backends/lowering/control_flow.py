"""Lowering loops and branches, and the values that they hand on.

A scalar is handed on in a variable, and a tensor by a copy. A memref must stay the very same memory, and no analysis
here follows pointers. So one that may be any of several is a choice among their views, and its users branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from tilefuse_nb.analysis.aliases import leaves, passed_to
from tilefuse_nb.analysis.bounds import Counter, simplify
from tilefuse_nb.analysis.indices import has_unit_strides
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import Builder, Rules, cannot_compile, zero
from tilefuse_nb.backends.lowering.statements import Allocate, Assign, Body, Buffer, If, Loop, Parallel, defined_in
from tilefuse_nb.backends.lowering.tensor_ops import slice_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.bufferization import CloneOp, ToBufferOp
from tilefuse_nb.ir.dialects.memref import AllocLike
from tilefuse_nb.ir.dialects.scalar import SelectOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.shaped import CastLike
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX

RULES = Rules()
_CHANGES_SHAPE = "yields a {} of another shape than it was given, which only `numpy` runs"
_Branch = Callable[[], Sequence[View | Index]]


# Branches


@RULES.add(IfOp)
def _if(builder: Builder, op: IfOp) -> list[View | Index]:
    return either(
        builder, op, builder.index(op.condition) - 1, [partial(builder.block, each, []) for each in op.regions]
    )


def either(builder: Builder, op: Op, condition: Index, branches: Sequence[_Branch]) -> list[View | Index]:
    """The op's results, from the first branch if the condition holds, and else from the second."""
    branch, outcomes = If(condition, []), []
    bodies = [branch.body, branch.otherwise]
    for lower, body in zip(branches, bodies):
        with builder.inside(body):
            outcomes.append(lower())
    results: list[View | Index] = []
    for result, *values in zip(op.results, *outcomes):
        if result.type.is_shaped:
            results.append(
                (_either_tensor if result.type.is_tensor else _either_memref)(builder, op, result, branch, values)
            )
            continue
        results.append(target := builder.mutable(result.name, result.type, zero(result.type)))
        for body, value in zip(bodies, values):
            with builder.inside(body):
                builder.assign(target, value)
    if branch.body or branch.otherwise or isinstance(op, IfOp):
        builder.body.append(branch)
    return results


def _expect_known_outside(op: Op, body: Body, expressions: Sequence[Index]) -> None:
    if defined_in(body) & set(index.variables(*expressions)):
        raise cannot_compile(op, "the size of its result is computed from data inside a branch")


def _either_tensor(builder: Builder, op: Op, result: Value, branch: If, views: Sequence[View]) -> View:
    """Memory for the larger of two tensors, into which each branch copies its own."""
    cases = list(zip(views[0].sizes, views[1].sizes))
    _expect_known_outside(op, [branch], [size for pair in cases for size in pair])
    memory = builder.allocate(op, result, [a if a == b else simplify(index.maximum(a, b, 0)) for a, b in cases])
    sizes = list(memory.sizes)
    for axis, (a, b) in enumerate(cases):
        if a != b:
            size = Counter(f"{result.name}_dim{axis}", upper=sizes[axis] + 1)
            builder.body.append(Assign(size, b, "first"))
            branch.body.append(Assign(size, a, "again"))
            sizes[axis] = index.variable(size)
    for body, view in zip((branch.body, branch.otherwise), views):
        with builder.inside(body):
            builder.copy(op, view, memory._replace(sizes=view.sizes))
    return memory._replace(sizes=sizes)


def _either_memref(builder: Builder, op: Op, result: Value, branch: If, views: Sequence[View]) -> View:
    """A buffer that a branch makes and yields is made before the branch instead."""
    cases = [*views[0].cases(), *views[1].cases()]
    for body in (branch.body, branch.otherwise):
        for made in [each for each in body if isinstance(each, Allocate)]:
            if any(view.buffer and made.buffer in (view.buffer, view.buffer.bytes) for view in cases):
                _expect_known_outside(op, [branch], made.shape)
                made.shape = [simplify(index.maximum(size, 0)) for size in made.shape]
                made.buffer.size = index.product(made.shape)
                builder.body.append(body.pop(body.index(made)))
    _expect_known_outside(op, [branch], [part for view in cases for part in (view.address, *view.sizes)])
    distinct = _distinct(cases)
    if len(distinct) == 1:
        return distinct[0]
    number = builder.mutable(f"which_{result.name}", INDEX, 0)
    for body, view in zip((branch.body, branch.otherwise), views):
        with builder.inside(body):
            _for_each_case(builder, view, lambda case: builder.assign(number, distinct.index(case)))
    return View.one_of(distinct, number)


def _distinct(views: Sequence[View]) -> list[View]:
    return [view for n, view in enumerate(views) if view not in views[:n]]


def _for_each_case(builder: Builder, view: View, lower: Callable[[View], None]) -> None:
    if not view.unless:
        return lower(view)
    builder.body.append(branch := If(view.unless[0], []))
    for body, case in ((branch.body, view.unless[1]), (branch.otherwise, view._replace(unless=None))):
        with builder.inside(body):
            _for_each_case(builder, case, lower)


# What loops carry


class _Memrefs:
    """The memrefs that one argument of a loop may be. If the loop makes new ones, their elements are handed on."""

    def __init__(self, builder: Builder, loop: Op, argument: Value, like: Sequence[Index] | None) -> None:
        def is_inside(value: Value) -> bool:
            return value.block in loop.regions or bool(value.block.parent and loop.encloses(value.block.parent))

        def earlier(value: Value) -> list[Value]:
            if value.made_by(CastLike, SelectOp) and value.op and is_inside(value):
                return [operand for operand in value.op.operands if operand.type.is_memref]
            return passed_to(value) if is_inside(value) else []

        sources = leaves(argument, earlier)
        outer = [view for source in sources if not is_inside(source) for view in builder.views[source].cases()]
        self.builder, self.loop, self.outer, self.own = builder, loop, _distinct(outer), list[View]()
        if made := [source for source in sources if is_inside(source)]:
            if like is None or not all(source.made_by(AllocLike, CloneOp, ToBufferOp) for source in made):
                raise cannot_compile(loop, f"it hands on {made[0]}, which is a view or has no set size")
            buffer = Buffer(argument.name, argument.type.element, index.product(like))
            builder.body.append(Allocate(buffer, loop, like))
            self.own = [View.dense(buffer, like)]
        views = self.outer + self.own
        self.number = builder.mutable(f"which_{argument.name}", INDEX, 0) if len(views) > 1 else 0
        self.view = View.one_of(views, self.number)

    def foreign_buffers(self, view: View) -> set[Buffer | None]:
        return {case.buffer for case in view.cases()} - {each.buffer for each in self.outer}

    def number_for(self, view: View) -> Index:
        """What `number` must become, to stand for the view."""
        builder = self.builder
        number = builder.mutable("next", INDEX, 0) if self.number != 0 else 0

        def take(case: View) -> None:
            same = [n for n, each in enumerate(self.outer) if each[:2] == case[:2]]
            same = [n for n in same if self.outer[n].sizes == case.sizes] or same  # a cast respells the sizes
            if not same and self.own and case == View.dense(case.buffer, case.sizes):
                builder.require_equal(self.loop, case.sizes, self.own[0].sizes, _CHANGES_SHAPE.format("memref"))
                builder.copy(self.loop, case._replace(sizes=self.own[0].sizes), self.own[0])
            elif len(same) != 1:
                raise cannot_compile(self.loop, "it cannot tell which memref it hands to its next trip")
            if number != 0:
                builder.assign(number, same[0] if same else len(self.outer))

        _for_each_case(builder, view, take)
        return number


_Slot = View | Index | _Memrefs


def _held_in(slots: Sequence[_Slot]) -> list[View | Index]:
    return [slot.view if isinstance(slot, _Memrefs) else slot for slot in slots]


def _hand_on(builder: Builder, op: Op, values: Sequence[Value], slots: Sequence[_Slot]) -> None:
    """As if all at once."""
    pairs = list(zip(values, slots))
    tensors = [(value, slot) for value, slot in pairs if isinstance(slot, View)]
    for value, view in tensors:
        builder.require_equal(op, builder.views[value].sizes, view.sizes, _CHANGES_SHAPE.format("tensor"))
    builder.copy_all(op, tensors)
    memrefs = [(builder.views[value], slot) for value, slot in pairs if isinstance(slot, _Memrefs)]
    copied = [slot.foreign_buffers(view) | {own.buffer for own in slot.own} for view, slot in memrefs]
    if sum(map(len, copied)) > len(set().union(*copied)):
        raise cannot_compile(op, "a buffer that it makes is handed to its next trip in more than one place")
    numbers = [(slot.number, slot.number_for(view)) for view, slot in memrefs]
    scalars = [(value, slot) for value, slot in pairs if not isinstance(slot, View | _Memrefs)]
    nexts = [builder.scalars[value] for value, _ in scalars]
    if len(scalars) > 1:  # one may be made from another
        nexts = [builder.mutable(value.name, value.type, next) for (value, _), next in zip(scalars, nexts)]
    for target, next in [*zip((slot for _, slot in scalars), nexts), *(pair for pair in numbers if pair[0] != 0)]:
        builder.assign(target, next)


def _slot(builder: Builder, op: Op, argument: Value, sizes: Sequence[Index] | None) -> _Slot:
    if argument.type.is_memref:
        return _Memrefs(builder, op, argument, sizes)
    if not argument.type.is_tensor:
        return builder.mutable(argument.name, argument.type, zero(argument.type))
    if sizes is None:
        raise cannot_compile(op, f"the size of {argument} is not known before it runs")
    return builder.allocate(op, argument, sizes)


def _started(builder: Builder, op: Op, argument: Value, init: Value) -> _Slot:
    if not argument.type.is_shaped:
        return builder.mutable(argument.name, argument.type, builder.index(init))
    _hand_on(builder, op, [init], [slot := _slot(builder, op, argument, builder.views[init].sizes)])
    return slot


# Loops


def _counters(builder: Builder, loop: LoopLike) -> list[Counter]:
    lowers, uppers, steps = map(builder.indices, (loop.lower, loop.upper, loop.step))
    too_far = "counts close to or past the largest signed number, which only `numpy` runs"
    if isinstance(loop, ForOp) and loop.is_unsigned:
        builder.require(loop, too_far, *lowers, *uppers)
    builder.require_no_overflow(loop, too_far, *(term for pair in zip(uppers, steps) if pair[1] != 1 for term in pair))
    builder.require(loop, "has a step that is not positive", *(step - 1 for step in steps))
    return [
        Counter(name.name, lower=lower, upper=upper, step=step)
        for name, lower, upper, step in zip(loop.induction_variables, lowers, uppers, steps)
    ]


@RULES.add(ForallOp)
def _forall(builder: Builder, op: ForallOp) -> list[View]:
    views = [builder.destination(op, number) for number in range(len(op.results))]
    loop = Parallel(_counters(builder, op), [], op, is_forall=True)
    builder.body.append(loop)
    with builder.inside(loop.body):
        builder.block(op.body, [*map(index.variable, loop.counters), *views])
        inserts = op.inserts()
        moves = [(each.source, slice_of(builder, each, builder.views[each.dest])) for each in inserts]
        builder.copy_all(inserts[0] if inserts else op, moves)
    return views


@RULES.add(ForOp)
def _for(builder: Builder, op: ForOp) -> list[View | Index]:
    slots = [
        builder.destination(op, n) if argument.type.is_tensor else _started(builder, op, argument, init)
        for n, (argument, init) in enumerate(zip(op.iter_args, op.inits))
    ]
    apart = [
        view.buffer
        for view, result in zip(slots, op.results)
        if isinstance(view, View) and view.buffer and _keeps_to_own_tile(result)
        if sum(isinstance(other, View) and other.buffer is view.buffer for other in slots) == 1
    ]
    loop = Loop(_counters(builder, op)[0], [], op, apart=apart)
    builder.body.append(loop)
    with builder.inside(loop.body):
        builder.block(op.body, [index.variable(loop.counter), *_held_in(slots)])
        _hand_on(builder, op, op.body.yielded, slots)
    return _held_in(slots)


def _keeps_to_own_tile(result: Value) -> bool:
    band = band_writing(result)
    if not band or not has_unit_strides(band.insert) or not band.reads_only_its_tile():
        return False
    return not band.overlapping_range()


@RULES.add(WhileOp)
def _while(builder: Builder, op: WhileOp) -> list[View | Index]:
    """A loop that moves its own end: `end = 1; for (trip = 0; trip < end; ++trip) { test; if (…) { body; ++end } }`."""
    (test, rest), end = op.regions, builder.mutable("end", INDEX, 1)
    before = [_started(builder, op, argument, init) for argument, init in zip(test.arguments, op.inits)]
    loop = Loop(Counter("trip", upper=end), [], op)
    with builder.inside(loop.body):
        _, *forwarded = builder.block(test, _held_in(before))
    shapes = [value.sizes if isinstance(value, View) else [] for value in forwarded]
    scalars = (slot for slot in before if not isinstance(slot, View | _Memrefs))
    changing = defined_in([loop]).union(index.variables(*scalars))
    known = [None if changing & set(index.variables(*shape)) else shape for shape in shapes]
    after = [_slot(builder, op, argument, shape) for argument, shape in zip(rest.arguments, known)]
    with builder.inside(loop.body):
        _hand_on(builder, op, test.yielded[1:], after)
        builder.body.append(branch := If(builder.index(test.yielded[0]) - 1, []))
        with builder.inside(branch.body):
            builder.block(rest, _held_in(after))
            _hand_on(builder, op, rest.yielded, before)
            builder.assign(end, end + 1)
    builder.body.append(loop)
    return _held_in(after)
