"""From a function on tensors to statements on buffers: the function itself, its loops and its scalars."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import Counter, Variable, equal, outer_bound, simplify
from tilefuse_nb.analysis.indices import ARITHMETIC, has_unit_strides
from tilefuse_nb.analysis.symbol_table import inline_call
from tilefuse_nb.analysis.tiles import band_writing
from tilefuse_nb.backends.lowering import tensor_ops
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import Builder, Rules, cannot_compile, zero
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Assign,
    Buffer,
    Compute,
    Float,
    Function,
    If,
    Loop,
    Name,
    Parallel,
    Region,
    defined_in,
)
from tilefuse_nb.interpreter.data import dtype_of
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp, FuncOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.scf import ForallOp, ForOp, IfOp
from tilefuse_nb.ir.index import DIVISIONS, Call, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import F32, INDEX

RULES = Rules(tensor_ops.RULES)  # a copy, which this module completes
_LONGEST_EXPRESSION = 100  # atoms; a longer one gets a variable, or shared parts could double it at every op
_CHANGES_SHAPE = "yields a tensor of another shape than it was given, which only `numpy` runs"


def lower(function: FuncOp) -> Function:
    """Edits the function, which must be a private copy."""
    _inline_calls(function)
    builder = Builder(function, RULES)
    arguments = [_argument(builder, argument) for argument in function.body.arguments]
    for value, result in zip(function.body.yielded, builder.block(function.body, arguments)):
        _return(builder, function.body.terminator, value, result)
    builder.function.buffers = {value: view.buffer for value, view in builder.views.items()}
    return builder.function


def _inline_calls(function: FuncOp) -> None:
    pending: list[tuple[Op, FuncOp, int]] = [(op, op.function(), 0) for op in function.find(CallOp)]
    copied = 0
    while pending:
        call, called, depth = pending.pop()
        if not called.regions:
            raise cannot_compile(call, f"{called} has no body", "Define it.")
        if depth > limits.CALL_DEPTH or copied > limits.UNROLLED_OPS or called is function:
            raise cannot_compile(call, "calls are inlined, and these are recursive, or too many")
        ops = inline_call(call, called)
        pending += [(ops[old], old.function(), depth + 1) for old in ops if isinstance(old, CallOp)]
        copied += len(ops)


def _argument(builder: Builder, argument: Value) -> View | Index:
    function, type = builder.function, argument.type
    dtype_of(type)
    if not type.is_tensor:  # no calling convention agrees on floats of 16 bits
        variable = Variable(argument.name, F32 if type.is_float and type.bits == 16 else type)
        function.arguments.append(variable)
        return index.variable(variable)
    sizes: list[Index] = []
    for axis, size in enumerate(type.shape):
        if size is None:
            variable = Variable(f"{argument.name}_dim{axis}", is_size=True)
            function.sizes[variable] = argument.number, axis
        sizes.append(index.variable(variable) if size is None else size)
    buffer = Buffer(argument.name, type.element, index.product(sizes))
    function.arguments.append(buffer)
    return View.dense(buffer, sizes)


def _return(builder: Builder, end: Op, value: Value, result: View | Index) -> None:
    """A temporary that holds just the result becomes the result. Anything else is copied."""
    function = builder.function
    if not isinstance(result, View):
        view = builder.allocate(end, value, [])
        with builder.each(end, []):
            builder.store(end, view, [], result)
    else:
        own = [statement.buffer for statement in function.body if isinstance(statement, Allocate)]
        view, buffer = result, result.buffer
        is_whole = (
            buffer and view.is_same(View.dense(buffer, view.sizes)) and equal(buffer.size, index.product(view.sizes))
        )
        if not is_whole or buffer not in own or buffer in function.results:
            view = builder.allocate(end, value, result.sizes)
            builder.copy(end, result, view)
    assert view.buffer
    function.results[view.buffer] = view.sizes


# Scalars


@RULES.add(ConstantOp)
def _constant(builder: Builder, op: ConstantOp) -> list[View | Index]:
    array, type = constant_array(op), op.result.type
    if not type.is_tensor:
        return [index.variable(Float(float(array), type)) if type.is_float else int(array)]
    buffer = Buffer(op.result.name or "constant", type.element, array.size)
    builder.function.constants[buffer] = np.ascontiguousarray(array)
    view = View.dense(buffer, [size or 0 for size in type.shape])
    return [view if array.ndim else view._replace(address=0)]


def _is_long(expression: Index) -> bool:
    return sum(1 for _ in index.atoms(expression)) > _LONGEST_EXPRESSION


def _with_bounds_of(expression: Index, name: str) -> Variable:
    """A temporary of this size still needs a bound that holds in every iteration."""
    least, most = (
        outer_bound(expression, lambda atom: not isinstance(atom, Counter), upper) for upper in (False, True)
    )
    if least is None or most is None:
        return Variable(name)
    least, most = simplify(least), simplify(most)
    return Variable(name) if _is_long(least) or _is_long(most) else Counter(name, lower=least, upper=most + 1)


def _named(builder: Builder, value: Value, expression: Index) -> Index:
    expression = simplify(expression)
    may_wrap = any(abs(factor) >> 31 for factor in index.terms_of(expression).values())
    if may_wrap or _is_long(expression):
        variable = Variable(value.name) if may_wrap else _with_bounds_of(expression, value.name)
        builder.body.append(Assign(variable, expression))
        return index.variable(variable)
    if isinstance(index.sole_atom(expression), Call):
        builder.body.append(Name(value.name, expression))
    return index.in_64_bits(expression) if isinstance(expression, int) else expression


@RULES.add(AffineIndexOp)
def _affine(builder: Builder, op: AffineIndexOp) -> list[Index]:
    results = op.meaning(builder.indices(op.entries))
    calls = (atom for atom in index.atoms(*results) if isinstance(atom, Call))
    divisors = [call.arguments[1] for call in calls if call.function in DIVISIONS]
    for divisor in dict.fromkeys(reversed(divisors)):  # inner ones first, since a check may itself divide
        builder.require(op, "divides by a number that is not positive", divisor - 1)
    return [_named(builder, value, result) for value, result in zip(op.results, results)]


@RULES.add(ScalarOp)
def _arithmetic(builder: Builder, op: ScalarOp) -> Sequence[View | Index]:
    if not op.results[0].type.is_tensor:
        operands = builder.indices(op.inputs)
        if type(op) in ARITHMETIC and op.result.type == INDEX:
            return [_named(builder, op.result, ARITHMETIC[type(op)](*operands))]
        return _compute(builder, op, operands)
    tensors = {value: builder.views[value] for value in op.operands if value.type.is_tensor}
    sizes = next(iter(tensors.values())).sizes
    for view in tensors.values():
        builder.require_equal(op, view.sizes, sizes)
    outputs = [builder.allocate(op, result, sizes) for result in op.results]
    with builder.each(op, sizes) as at:
        elements = {value: builder.load(op, view, at, value.type.element, "element") for value, view in tensors.items()}
        operands = [elements[value] if value in elements else builder.scalars[value] for value in op.operands]
        for output, element in zip(outputs, _compute(builder, op, operands)):
            builder.store(op, output, at, element)
    return outputs


def _compute(builder: Builder, op: ScalarOp, operands: Sequence[Index]) -> list[Index]:
    results = [Variable(result.name or "value", result.type.element) for result in op.results]
    builder.body.append(Compute(results, op, operands))
    return [index.variable(result) for result in results]


@RULES.add(AssertOp)
def _assert(builder: Builder, op: AssertOp) -> list[Index]:
    builder.require(op, f"fails: {op.msg}", builder.index(op.condition) - 1)
    return []


# Loops and branches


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
        moves = [(each.source, tensor_ops.slice_of(builder, each, builder.views[each.dest])) for each in inserts]
        builder.copy_all(inserts[0] if inserts else op, moves)
    return views


@RULES.add(ForOp)
def _for(builder: Builder, op: ForOp) -> list[View | Index]:
    iter_args = [
        builder.destination(op, n) if arg.type.is_tensor else builder.mutable(arg.name, arg.type, builder.index(init))
        for n, (arg, init) in enumerate(zip(op.iter_args, op.inits))
    ]
    apart = [
        view.buffer
        for view, result in zip(iter_args, op.results)
        if isinstance(view, View) and view.buffer and _keeps_to_own_tile(result)
        if sum(isinstance(other, View) and other.buffer is view.buffer for other in iter_args) == 1
    ]
    loop = Loop(_counters(builder, op)[0], [], op, apart=apart)
    builder.body.append(loop)
    with builder.inside(loop.body):
        builder.block(op.body, [index.variable(loop.counter), *iter_args])
        pairs = list(zip(op.body.yielded, iter_args))
        tensors = [(value, view) for value, view in pairs if isinstance(view, View)]
        for value, view in tensors:
            builder.require_equal(op, builder.views[value].sizes, view.sizes, _CHANGES_SHAPE)
        builder.copy_all(op, tensors)
        scalars = [(value, target) for value, target in pairs if not isinstance(target, View)]
        nexts = [builder.scalars[value] for value, _ in scalars]
        if len(scalars) > 1:  # one may be made from another
            nexts = [builder.mutable(value.name, value.type, next) for (value, _), next in zip(scalars, nexts)]
        for (_, target), next in zip(scalars, nexts):
            builder.assign(target, next)
    return iter_args


def _keeps_to_own_tile(result: Value) -> bool:
    band = band_writing(result)
    if not band or not has_unit_strides(band.insert) or not band.reads_only_its_tile():
        return False
    return not band.overlapping_range()


@RULES.add(IfOp)
def _if(builder: Builder, op: IfOp) -> list[View | Index]:
    branch, outcomes = If(builder.index(op.condition) - 1, []), []
    bodies = [branch.body, branch.otherwise]
    for region, body in zip(op.regions, bodies):
        with builder.inside(body):
            outcomes.append(builder.block(region, []))
    results: list[View | Index] = []
    for result, *values in zip(op.results, *outcomes):
        if result.type.is_tensor:
            results.append(_either_tensor(builder, op, result, branch, values))
            continue
        results.append(target := builder.mutable(result.name, result.type, zero(result.type)))
        for body, value in zip(bodies, values):
            with builder.inside(body):
                builder.assign(target, value)
    builder.body.append(branch)
    return results


def _either_tensor(builder: Builder, op: IfOp, result: Value, branch: If, views: Sequence[View]) -> View:
    """Memory for the larger of two tensors, into which each branch copies its own."""
    cases = list(zip(views[0].sizes, views[1].sizes))
    if defined_in([branch]) & set(index.variables(*(size for pair in cases for size in pair))):
        raise cannot_compile(op, "the size of its result is computed from data inside a branch")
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


@RULES.add(BarrierRegionOp)
def _barrier_region(builder: Builder, op: BarrierRegionOp) -> list[View | Index]:
    views = []
    for argument, start in zip(op.body.arguments, map(builder.value, op.ins)):
        if not isinstance(start, View) or start.buffer:
            raise cannot_compile(op, "its operands must be new tensors, from `bufferization.alloc_tensor`")
        views.append(view := builder.allocate(op, op.results[0] if len(op.results) == 1 else argument, start.sizes))
        assert view.buffer
        view.buffer.space = "shared"
    region = Region([], op)
    builder.body.append(region)
    with builder.inside(region.body):
        results = builder.block(op.body, views)
    if not all(isinstance(result, View) and any(result.buffer is view.buffer for view in views) for result in results):
        raise cannot_compile(op, "it must update its operands in place, and yield them")
    return results
