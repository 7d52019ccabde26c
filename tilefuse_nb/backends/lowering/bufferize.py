"""From a function to statements on buffers: the function itself, and its scalars."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import Counter, Variable, equal, outer_bound, simplify
from tilefuse_nb.analysis.indices import ARITHMETIC
from tilefuse_nb.analysis.symbol_table import inline_call
from tilefuse_nb.backends.lowering import control_flow, memref_ops, tensor_ops
from tilefuse_nb.backends.lowering.buffer_views import View
from tilefuse_nb.backends.lowering.builder import Builder, Rules, cannot_compile
from tilefuse_nb.backends.lowering.statements import Allocate, Assign, Buffer, Compute, Float, Function, Name, Region
from tilefuse_nb.desugaring.vector_builder import is_vector
from tilefuse_nb.interpreter.data import Array, dtype_of
from tilefuse_nb.interpreter.scalars import constant_array
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.affine import AffineIndexOp
from tilefuse_nb.ir.dialects.func import AssertOp, CallOp, FuncOp
from tilefuse_nb.ir.dialects.iree_gpu import BarrierRegionOp
from tilefuse_nb.ir.dialects.memref import DeallocOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.index import DIVISIONS, Call, Index
from tilefuse_nb.ir.interfaces import LoopLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import F32, INDEX, Type

RULES = Rules(tensor_ops.RULES | memref_ops.RULES | control_flow.RULES)  # which this module completes
_LONGEST_EXPRESSION = 100  # atoms; a longer one gets a variable, or shared parts could double it at every op


def lower(function: FuncOp, loads_vectors: bool = False) -> Function:
    """Edits the function, a private copy in core ops. With `loads_vectors`, no vector is just a view of memory."""
    _inline_calls(function)
    memref_ops.gather_globals(function)
    builder = Builder(function, _lower_op, loads_vectors)
    arguments = [_argument(builder, argument) for argument in function.body.arguments]
    for value, result in zip(function.body.yielded, builder.block(function.body, arguments)):
        _return(builder, function.body.terminator, value, result)
    builder.function.buffers = {value: view.buffer for value, view in builder.views.items()}
    return builder.function


def _lower_op(builder: Builder, op: Op) -> Sequence[View | Index]:
    """An op on a memref that may be one of several is lowered once for each."""
    if not (rule := RULES.find(type(op))):
        raise cannot_compile(op, "there is no C++ for it")
    for operand in op.operands if not isinstance(op, LoopLike | WhileOp | DeallocOp) else ():
        if operand.type.is_memref and (view := builder.views[operand]).unless:

            def given(case: View, operand: Value = operand, view: View = view) -> Sequence[View | Index]:
                builder.views[operand] = case
                results = _lower_op(builder, op)
                builder.views[operand] = view
                return results

            cases = [partial(given, case) for case in (view.unless[1], view._replace(unless=None))]
            return control_flow.either(builder, op, view.unless[0], cases)
    return rule(builder, op)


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
        return [_number(array, type)]
    buffer = Buffer(op.result.name or "constant", type.element, array.size)
    if is_vector(op.result) and not array.ndim:
        buffer.filled_with = _number(array, type.element)
    else:
        builder.function.constants[buffer] = np.ascontiguousarray(array)
    view = View.dense(buffer, [size or 0 for size in type.shape])
    return [view if array.ndim else view._replace(address=0)]


def _number(array: Array, type: Type) -> Index:
    return index.variable(Float(float(array), type)) if type.is_float else int(array)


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
    if op.results[0].type.is_memref:  # a select
        yes, no = ([builder.views[value]] for value in op.inputs[1:])
        return control_flow.either(builder, op, builder.index(op.inputs[0]) - 1, [lambda: yes, lambda: no])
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


# Barriers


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
