"""What a run will take, from the shapes and trip counts in the text, so that it can be refused before it starts.

The count follows the interpreter: a value is computed once for each iteration of the loops that it varies with. A loop
variable stands at the middle of its range. What only the run can tell, such as a bound that is read from a tensor,
counts as 1 here, and the machine counts it as it goes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from itertools import pairwise

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.indices import Size, domain_of, expression, ranges_of, shape_of
from tilefuse_nb.analysis.reductions import depends_on
from tilefuse_nb.analysis.symbol_table import inlined
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import Array, Sizes, dtype_of
from tilefuse_nb.interpreter.linalg_rules import plan_of, product_summed_by
from tilefuse_nb.interpreter.machine import STEP_COST, Machine, Needs, last_uses
from tilefuse_nb.interpreter.memory_races import writes_buffers
from tilefuse_nb.interpreter.reducing import MATMUL_SPEED, goes_in_order
from tilefuse_nb.interpreter.scalars import cost_of
from tilefuse_nb.interpreter.scf_rules import goes_step_by_step
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dims_in
from tilefuse_nb.ir.dialects.bufferization import CloneOp, ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp
from tilefuse_nb.ir.dialects.linalg import IndexOp, SoftmaxOp
from tilefuse_nb.ir.dialects.memref import AllocLike, LoadOp, StoreOp, SubViewOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scalar import IndexCastOp, IndexCastUIOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForOp, IfOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.dialects.tensor import ConcatOp, GenerateOp, PadOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import Effect, LoopLike, MemoryEffects, Terminator, effects_in, views_to
from tilefuse_nb.ir.nodes import Block, Op, Value, values_in
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX

Extent = Sizes | int  # an argument's shape, or its value if it is an `index`
_Loops = frozenset[Hashable]  # induction variables, and the loops of a linalg op by their numbers
_COMPUTED = (ScalarOp, SoftmaxOp)
_COPIED = (PadOp, ConcatOp, GenerateOp, RelayoutOp)
_BUFFERED = (AllocLike, ToBufferOp, CloneOp)
_PER_TOUCH = 2  # an element of a buffer is moved, and then looked at for races
_MOST = 10**300


def extents_of(function: Op, arguments: Sequence[Array]) -> list[Extent]:
    pairs = zip(function.body.arguments, arguments)
    return [int(array) if parameter.type == INDEX else array.shape for parameter, array in pairs]


class Budget:
    """Of one function, for any sizes."""

    def __init__(self, function: FuncOp) -> None:
        self.function = inlined(function)
        self.shape_of, self.domain_of, self.ranges_of = cache(shape_of), cache(domain_of), cache(ranges_of)
        self.plan_of, self.last_uses, self.is_stepped = cache(plan_of), cache(last_uses), cache(_is_stepped)
        self.writes_buffers = cache(writes_buffers)

    def needs(self, machine: Machine, extents: Sequence[Extent]) -> Needs:
        count, body = _Count(self, machine), self.function.body
        for parameter, extent in zip(body.arguments, extents):
            if isinstance(extent, int):
                count.values[parameter] = extent
            else:
                count.values |= {Size(parameter, axis): size for axis, size in enumerate(extent)}
        try:
            needs = count.of_block(body)
        except RecursionError:
            return Needs(0, 0)  # the run will say that the calls go too deep
        memory = max([sum(map(count.bytes_in, body.arguments)) + needs.memory, *map(count.bytes_in, body.yielded)])
        return Needs(min(needs.work + sum(map(count.elements_in, body.yielded)), _MOST), min(memory, _MOST))


def _is_stepped(loop: LoopLike) -> bool:
    """A loop that writes to buffers tries lanes. That fails if a write stays in place, or if the next trip meets it."""
    if not isinstance(loop, ForOp) or loop.inits or loop.variable.type != INDEX or not writes_buffers(loop):
        return goes_step_by_step(loop)
    aliases, (steps,) = Aliases(), ranges_of(loop)
    written = {root for root in aliases.written(loop) if not (root.op and loop.encloses(root.op))}
    starts: dict[object, set[int]] = {}
    for effect, memref, op in effects_in(loop):
        if memref and memref.type.is_memref and (roots := written.intersection(aliases.roots(memref))):
            offsets = [view.offsets for view in views_to(memref) if isinstance(view, SubViewOp)]
            offsets += [[*op.indices]] if isinstance(op, LoadOp | StoreOp) else []
            if effect is Effect.WRITE and not _moves(memref, op, loop):
                return True
            for axis, at in (pair for row in offsets for pair in enumerate(map(expression, row))):
                if (pace := index.terms_of(at).get(loop.variable)) and isinstance(steps.step, int):
                    key = frozenset(roots), axis, at - index.constant_of(at)
                    starts.setdefault(key, set()).add(index.constant_of(at) // (pace * steps.step))
    trips = steps.trips if isinstance(steps.trips, int) else math.inf
    return any(later - earlier < trips for each in starts.values() for earlier, later in pairwise(sorted(each)))


def _moves(memref: Value, op: Op, loop: ForOp) -> bool:
    """Whether the place that the op writes may depend on the loop's variable, or on that of a loop that does."""
    variables = [loop.variable]
    for inner in loop.find(LoopLike)[1:]:
        if any(depends_on(bound, variables) for bound in values_in(inner.lower)):
            variables += inner.induction_variables
    return any(depends_on(value, variables) for value in [memref, *(op.indices if isinstance(op, StoreOp) else ())])


class _Count:
    def __init__(self, budget: Budget, machine: Machine) -> None:
        self.budget, self.machine = budget, machine
        self.values: dict[Atom, int] = {}
        self.trips: dict[Hashable, int] = {}  # of the loops that run as lanes
        self.varies: dict[Value, _Loops] = {}
        self.open: _Loops = frozenset()  # those of them that are around the op at hand
        self.callees: dict[Op, Needs] = {}

    def of_block(self, block: Block) -> Needs:
        work = peak = in_use = 0
        held, dying = dict[Value, int](), self.budget.last_uses(block)
        for op in (op for op in block if not isinstance(op, Terminator)):
            loops = self.open if isinstance(op, _BUFFERED) else self._loops_of(op.needs())
            needs = self._of_op(op, loops)
            self.varies |= dict.fromkeys(op.results, loops)
            work += STEP_COST + needs.work
            for result in op.results if self._makes_tensors(op) else ():
                held[result] = self.bytes_in(result)
                in_use += held[result]
            peak = max(peak, in_use + needs.memory)
            in_use -= sum(held.pop(value, 0) for value in dying.get(op, ()))
        return Needs(work, peak)

    def _makes_tensors(self, op: Op) -> bool:
        """And not views of older ones, as a fill or a copy does."""
        if isinstance(op, LinalgOp):
            body = self.budget.plan_of(op).structure.body
            return body.first is not body.last
        return isinstance(op, (*_COMPUTED, *_BUFFERED, ToTensorOp))

    def _of_op(self, op: Op, loops: _Loops) -> Needs:
        if isinstance(op, CallOp) and (function := op.function()).regions:  # too many to write out, or recursive
            if function not in self.callees:
                self.callees[function] = Needs(0, 0)
                self.callees[function] = self.of_block(function.body)
            return self.callees[function]
        if isinstance(op, IndexCastOp | IndexCastUIOp) and op.operands[0] in self.values:  # a count given as an i32
            self.values[op.result] = self.values[op.operands[0]]
        if isinstance(op, LoopLike):
            return self._of_loop(op)
        if isinstance(op, WhileOp):
            return max(map(self.of_block, op.regions))
        if isinstance(op, IfOp) and self.budget.writes_buffers(op) and self._loops_of([op.condition]):
            return max(map(self.of_block, op.regions))  # a guard, which most lanes pass
        if isinstance(op, IfOp):
            return min(map(self.of_block, op.regions)) if len(op.regions) == 2 else Needs(0, 0)
        if isinstance(op, LinalgOp):
            return Needs(self._of_structured(op) + self._of_touches(op), 0)
        if isinstance(op, _COMPUTED + _COPIED) and op.operands:
            made = op.results[0] if op.results else op.operands[-1]
            return Needs(self._lanes(loops) * self.elements_in(made) * cost_of(op) + self._of_touches(op), 0)
        return Needs(self._of_touches(op), 0)

    def _of_touches(self, op: Op) -> int:
        work = 0
        for effect, memref in op.effects() if isinstance(op, MemoryEffects) else ():
            if memref and memref.type.is_memref and effect is not Effect.FREE:
                if isinstance(op, LoadOp | StoreOp):
                    loops, elements = self._loops_of(op.operands), 1
                else:
                    loops, elements = (
                        self.open if memref.op is op else self._loops_of([memref]),
                        self.elements_in(memref),
                    )
                work += STEP_COST + _PER_TOUCH * self._lanes(loops) * elements
        return work

    def _of_loop(self, loop: LoopLike) -> Needs:
        steps, outside = 1, self.open
        for variable, *bounds in self.budget.ranges_of(loop):
            lower, upper, step = map(self._number, bounds)
            trips = 1
            if lower is not None and upper is not None and step is not None and step > 0:
                trips = max(0, -((lower - upper) // step))
                self.values[variable] = lower + (trips - 1) // 2 * step
            if self.budget.is_stepped(loop) or not trips:
                steps *= trips
            else:
                self.trips[variable], self.varies[variable] = trips, frozenset([variable])
                self.open |= {variable}
        body = self.of_block(loop.body) if steps else Needs(0, 0)
        self.open = outside
        return Needs((body.work + STEP_COST) * steps + sum(map(self.elements_in, loop.results)), body.memory)

    def _of_structured(self, op: LinalgOp) -> int:
        structure, lanes, reductions = self.budget.plan_of(op)
        domain = list(map(self._size, self.budget.domain_of(op)))
        self.trips |= {loop: size if loop in lanes else 1 for loop, size in enumerate(domain)}
        for argument, operand, map_ in zip(structure.body.arguments, op.operands, structure.maps):
            self.varies[argument] = self._loops_of([operand]).union(dims_in(*map_.results))
        products = {product_summed_by(reduction) for reduction in reductions.values()}
        work = STEP_COST
        for inner in (inner for inner in structure.body if not isinstance(inner, Terminator)):
            own = [inner.dim] if isinstance(inner, IndexOp) else []
            self.varies |= dict.fromkeys(inner.results, loops := self._loops_of(inner.needs()).union(own))
            if inner in products:
                points, operands = self._lanes(loops), sum(self._lanes(self._loops_of([v])) for v in inner.operands)
                in_order = goes_in_order(self.machine, inner.result.type, points, operands)
                work += operands + (points if in_order else points // MATMUL_SPEED)
            elif not any(operand.op in products for operand in inner.operands if operand.op):
                work += STEP_COST + self._lanes(loops) * cost_of(inner)
        return work * math.prod(size for loop, size in enumerate(domain) if loop not in lanes or not size)

    def _loops_of(self, values: Iterable[Value]) -> _Loops:
        return frozenset[Hashable]().union(*(self.varies.get(value, ()) for value in values))

    def _lanes(self, loops: _Loops) -> int:
        return math.prod(self.trips[loop] for loop in loops)

    def bytes_in(self, value: Value) -> int:
        is_array = value.type.is_shaped and value.type.is_ranked
        return self.elements_in(value) * dtype_of(value.type, self.machine.wide).itemsize if is_array else 0

    def elements_in(self, value: Value) -> int:
        return math.prod(map(self._size, self.budget.shape_of(value))) if value.type.is_ranked else 1

    def _size(self, size: Index) -> int:
        return 1 if (number := self._number(size)) is None else max(0, number)

    def _number(self, expression: Index) -> int | None:
        try:
            number = expression if isinstance(expression, int) else index.substitute(expression, self.values)
        except Error:  # a divisor of 0
            return None
        return number if isinstance(number, int) else None
