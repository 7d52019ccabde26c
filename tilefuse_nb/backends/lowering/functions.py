"""From a function on tensors to statements on buffers: the function itself, its loops and its scalars."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import Counter, Variable, equal, outer_bound, simplify
from tilefuse_nb.analysis.indices import ARITHMETIC, box_of, has_unit_strides
from tilefuse_nb.analysis.symbol_table import inline_call
from tilefuse_nb.analysis.tiles import band_writing, overlapping_range
from tilefuse_nb.backends.lowering import tensor_ops
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import RULES, Builder, cannot_compile, rule, zero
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
from tilefuse_nb.ir.dialects.func import CallOp
from tilefuse_nb.ir.index import DIVISIONS, Call, Index
from tilefuse_nb.ir.legacy import (
    AFFINE_OPS,
    BOUND_GROUPS,
    KINDS,
    meaning,
)
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import INDEX, parse_type

_LONGEST_EXPRESSION = 100  # atoms; a longer one gets a variable, or shared parts could double it at every op
_CHANGES_SHAPE = "yields a tensor of another shape than it was given, which only `numpy` runs"


def lower(function: Op) -> Function:
    """Edits the function, which must be a private copy."""
    _inline_calls(function)
    builder = Builder(function)
    arguments = [_argument(builder, argument) for argument in function.body.arguments]
    for value, result in zip(function.body.yielded, builder.block(function.body, arguments)):
        _give_back(builder, function.body.terminator, value, result)
    builder.function.homes = {value: view.buffer for value, view in builder.views.items()}
    return builder.function


def _inline_calls(function: Op) -> None:
    pending = [(op, op.function(), 0) for op in function.walk() if isinstance(op, CallOp)]
    copied = 0
    while pending:
        call, called, depth = pending.pop()
        if not called.regions:
            raise cannot_compile(call, f"{called} has no body", "Define it.")
        if depth > limits.CALL_DEPTH or copied > limits.UNROLLED_OPS or called is function:
            raise cannot_compile(call, "calls are inlined, and these are recursive, or too many")
        ops = inline_call(call, called)
        pending += [(new, old.function(), depth + 1) for old, new in ops.items() if isinstance(old, CallOp)]
        copied += len(ops)


def _argument(builder: Builder, argument: Value) -> View | Index:
    function, type = builder.function, argument.type
    dtype_of(type)
    if not type.is_tensor:  # no calling convention agrees on floats of 16 bits
        variable = Variable(argument.name, parse_type("f32") if type.is_float and type.bits == 16 else type)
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


def _give_back(builder: Builder, end: Op, value: Value, result: View | Index) -> None:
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


@rule("arith.constant")
def _constant(builder: Builder, op: Op) -> list[View | Index]:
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


@rule(*AFFINE_OPS)
def _affine(builder: Builder, op: Op) -> list[Index]:
    results = meaning(op, [operand for group in op.groups for operand in builder.indices(op, group)])
    calls = (atom for atom in index.atoms(*results) if isinstance(atom, Call))
    divisors = [call.arguments[1] for call in calls if call.function in DIVISIONS]
    for divisor in dict.fromkeys(reversed(divisors)):  # inner ones first, since a check may itself divide
        builder.require(op, "divides by a number that is not positive", divisor - 1)
    return [_named(builder, value, result) for value, result in zip(op.results, results)]


@rule(*(name for name in KINDS if name.startswith(("arith.", "math.")) and name not in RULES))
def _arithmetic(builder: Builder, op: Op) -> Sequence[View | Index]:
    if not op.results[0].type.is_tensor:
        operands = builder.indices(op, "inputs")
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


def _compute(builder: Builder, op: Op, operands: Sequence[Index]) -> list[Index]:
    results = [Variable(result.name or "value", result.type.element) for result in op.results]
    builder.body.append(Compute(results, op, operands))
    return [index.variable(result) for result in results]


@rule("cf.assert")
def _assert(builder: Builder, op: Op) -> list[Index]:
    builder.require(op, f"fails: {op.attributes['msg']}", builder.indices(op, "condition")[0] - 1)
    return []


# Loops and branches


def _counters(builder: Builder, loop: Op) -> list[Counter]:
    lowers, uppers, steps = (builder.indices(loop, group) for group in BOUND_GROUPS)
    too_far = "counts close to or past the largest signed number, which only `numpy` runs"
    if "unsignedCmp" in loop.attributes:
        builder.require(loop, too_far, *lowers, *uppers)
    builder.require_room_to_add(loop, too_far, *(term for pair in zip(uppers, steps) if pair[1] != 1 for term in pair))
    builder.require(loop, "has a step that is not positive", *(step - 1 for step in steps))
    return [
        Counter(name.name, lower=lower, upper=upper, step=step)
        for name, lower, upper, step in zip(loop.induction_variables, lowers, uppers, steps)
    ]


@rule("scf.forall")
def _forall(builder: Builder, op: Op) -> list[View]:
    views = [builder.destination(result) for result in op.results]
    loop = Parallel(_counters(builder, op), [], op, is_forall=True)
    builder.body.append(loop)
    with builder.inside(loop.body):
        builder.block(op.body, [*map(index.variable, loop.counters), *views])
        inserts = op.inserts()
        targets = [tensor_ops.slice_of(builder, insert, builder.view(insert, "dest")) for insert in inserts]
        moves = [(insert.source, target) for insert, target in zip(inserts, targets)]
        builder.copy_all(inserts[0] if inserts else op, moves)
    return views


def _changing(builder: Builder, value: Value, start: Index) -> Index:
    variable = Variable(value.name, value.type)
    builder.body.append(Assign(variable, start, "first"))
    return index.variable(variable)


def _set(builder: Builder, target: Index, value: Index) -> None:
    variable = index.sole_atom(target)
    assert isinstance(variable, Variable)
    builder.body.append(Assign(variable, value, "again"))


@rule("scf.for")
def _for(builder: Builder, op: Op) -> list[View | Index]:
    state = [
        builder.destination(result) if result.type.is_tensor else _changing(builder, name, builder.scalars[init])
        for result, name, init in zip(op.results, op.iter_args, op.values("inits"))
    ]
    apart = [
        view.buffer
        for view, result in zip(state, op.results)
        if isinstance(view, View) and view.buffer and _keeps_to_own_tile(result)
        if sum(isinstance(other, View) and other.buffer is view.buffer for other in state) == 1
    ]
    loop = Loop(_counters(builder, op)[0], [], op, apart=apart)
    builder.body.append(loop)
    with builder.inside(loop.body):
        builder.block(op.body, [index.variable(loop.counter), *state])
        pairs = list(zip(op.body.yielded, state))
        tensors = [(value, view) for value, view in pairs if isinstance(view, View)]
        for value, view in tensors:
            builder.require_equal(op, builder.views[value].sizes, view.sizes, _CHANGES_SHAPE)
        builder.copy_all(op, tensors)
        scalars = [(value, target) for value, target in pairs if not isinstance(target, View)]
        nexts = [builder.scalars[value] for value, _ in scalars]
        if len(scalars) > 1:  # one may be made from another
            nexts = [_changing(builder, value, next) for (value, _), next in zip(scalars, nexts)]
        for (_, target), next in zip(scalars, nexts):
            _set(builder, target, next)
    return state


def _keeps_to_own_tile(result: Value) -> bool:
    band = band_writing(result)
    if not band or not has_unit_strides(band.insert) or not band.reads_only_its_tile():
        return False
    return not overlapping_range(box_of(band.insert), band.ranges)


@rule("scf.if")
def _if(builder: Builder, op: Op) -> list[View | Index]:
    branch, outcomes = If(builder.indices(op, "condition")[0] - 1, []), []
    bodies = [branch.body, branch.otherwise]
    for region, body in zip(op.regions, bodies):
        with builder.inside(body):
            outcomes.append(builder.block(region, []))
    results: list[View | Index] = []
    for result, *values in zip(op.results, *outcomes):
        if result.type.is_tensor:
            results.append(_either_tensor(builder, result, branch, values))
            continue
        results.append(target := _changing(builder, result, zero(result.type)))
        for body, value in zip(bodies, values):
            with builder.inside(body):
                _set(builder, target, value)
    builder.body.append(branch)
    return results


def _either_tensor(builder: Builder, result: Value, branch: If, views: Sequence[View]) -> View:
    """Room for the larger of two tensors, into which each branch copies its own."""
    op, cases = result.op, list(zip(views[0].sizes, views[1].sizes))
    assert op
    if defined_in([branch]) & set(index.variables(*(size for pair in cases for size in pair))):
        raise cannot_compile(op, "the size of its result is computed from data inside a branch")
    room = builder.allocate(op, result, [a if a == b else simplify(index.maximum(a, b, 0)) for a, b in cases])
    sizes = list(room.sizes)
    for axis, (a, b) in enumerate(cases):
        if a != b:
            size = Counter(f"{result.name}_dim{axis}", upper=sizes[axis] + 1)
            builder.body.append(Assign(size, b, "first"))
            branch.body.append(Assign(size, a, "again"))
            sizes[axis] = index.variable(size)
    for body, view in zip((branch.body, branch.otherwise), views):
        with builder.inside(body):
            builder.copy(op, view, room._replace(sizes=view.sizes))
    return room._replace(sizes=sizes)


@rule("iree_gpu.barrier_region")
def _barrier_region(builder: Builder, op: Op) -> list[View | Index]:
    starts = [builder.value(operand) for operand in op.operands]
    views = []
    for argument, start in zip(op.body.arguments, starts):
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
