"""A function on memrefs, as a function on tensors that never writes to its caller's arrays.

    func.func @f(%a: memref<…>, %b: memref<…>) {        func.func @f(%a: tensor<…>, %b: tensor<…>) -> tensor<…> {
                                                          %x = bufferization.to_buffer %a read_only
                                                   ->     %y = bufferization.to_buffer %b
      memref.copy %a, %b                                  memref.copy %x, %y
      return                                              return bufferization.to_tensor %y
    }                                                   }

After its own results it returns what is left in each argument that it may write, unless that is a result already.
"""

from __future__ import annotations

from typing import NamedTuple

from tilefuse_nb.analysis.aliases import Aliases
from tilefuse_nb.analysis.symbol_table import FOR_CALLERS
from tilefuse_nb.ir.attributes import UNIT, Symbol
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects.bufferization import ToBufferOp, ToTensorOp
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, ModuleOp, symbols
from tilefuse_nb.ir.dialects.memref import DeallocOp
from tilefuse_nb.ir.interfaces import Effect
from tilefuse_nb.ir.nodes import USER_OP, Op, Value
from tilefuse_nb.ir.types import FunctionType, Type, tensor_type

_BOUNDARY = "tilefuse.boundary"


class Boundary(NamedTuple):
    """What a function on tensors was made from. All are numbers of arguments, but for `own_results`."""

    buffers: tuple[int, ...]  # those that were memrefs
    changed: tuple[int, ...]  # those that it may write or free
    holders: tuple[int, ...]  # for each result, the one whose last contents it is, or else -1
    own_results: int  # how many results it had


def boundary_of(function: FuncOp) -> Boundary:
    count = len(function.function_type.results)
    found = function.attributes.get(_BOUNDARY)
    return found if isinstance(found, Boundary) else Boundary((), (), (-1,) * count, count)


def has_memref_signature(op: Op) -> bool:
    types = (*op.function_type.inputs, *op.function_type.results) if isinstance(op, FuncOp) and op.regions else ()
    return any(type.is_memref for type in types) and FOR_CALLERS not in op.attributes


def give_tensor_signatures(root: Op) -> None:
    aliases, calls = Aliases(), root.find(CallOp)
    boundaries = {op: _plan(op, aliases) for op in root.find(FuncOp) if has_memref_signature(op)}
    entries = {function: _set_apart_from_callers(function, calls) for function in boundaries}
    for function, boundary in boundaries.items():
        _rewrite(entries[function], boundary)


def _plan(function: FuncOp, aliases: Aliases) -> Boundary:
    body, effects = function.body, aliases.effects(function)
    buffers = [argument for argument in body.arguments if argument.type.is_memref]
    changed = [each for each in buffers if (Effect.WRITE, each) in effects or (Effect.FREE, each) in effects]
    returned = [aliases.sole_root(value) if value.type.is_memref else None for value in body.yielded]
    freed = [aliases.sole_root(op.memref) for op in body if isinstance(op, DeallocOp)]
    added = [each for each in buffers if (Effect.WRITE, each) in effects and each not in returned + freed]
    holders = (root.number if root and root.owner is body else -1 for root in [*returned, *added])
    return Boundary(_numbers(buffers), _numbers(changed), tuple(holders), len(returned))


def _numbers(arguments: list[Value]) -> tuple[int, ...]:
    return tuple(argument.number for argument in arguments)


def _set_apart_from_callers(function: FuncOp, calls: list[CallOp]) -> FuncOp:
    """Returns the version that keeps the name. The function's own ops stay in the one that is more likely to run."""
    module, name = function.parent_op, function.sym_name
    own = [call for call in calls if call.callee.name == name and call.enclosing(ModuleOp) is module]
    if not module or not own:
        return function
    taken = symbols(module)
    while name in taken:
        name += ".on_memrefs"
    for call in own:
        call.callee = Symbol(name)
    copy = function.block.insert(function.clone({}), function.next)
    calls += copy.find(CallOp)
    entry, called = (function, copy) if function.sym_visibility == "public" else (copy, function)
    called.sym_name, called.sym_visibility, called.attributes[FOR_CALLERS] = name, "private", UNIT
    return entry


def _rewrite(function: FuncOp, boundary: Boundary) -> None:
    body = function.body
    start = Builder(next(iter(body)))
    for number in boundary.buffers:
        argument = body.arguments[number]
        op = ToBufferOp(source=argument, read_only=number not in boundary.changed, location=function.location)
        op.attributes[USER_OP] = "the argument"
        argument.replace_with(start.make(op, argument.type, argument.name))
        op.source, argument.type = argument, _as_tensor(argument.type)
    added = [buffer_for(body.arguments[number]) for number in boundary.holders[boundary.own_results :]]
    results = [contents_of(each, function) if each.type.is_memref else each for each in body.yielded + added]
    set_results(function, results)
    function.attributes[_BOUNDARY] = boundary


def _as_tensor(type: Type) -> Type:
    return tensor_type(type.shape, type.element)


def buffer_for(argument: Value) -> Value:
    """Of an argument that was a memref."""
    return next(user.result for user in argument.users if isinstance(user, ToBufferOp))


def contents_of(memref: Value, function: FuncOp) -> Value:
    """As the function returns."""
    return Builder(function.body.terminator).make(ToTensorOp(source=memref), _as_tensor(memref.type), memref.name)


def set_results(function: FuncOp, results: list[Value]) -> None:
    """The function's type follows its body."""
    function.body.terminator.set("yielded", results)
    inputs, outputs = (tuple(value.type for value in values) for values in (function.body.arguments, results))
    function.function_type, function.arg_attrs, function.res_attrs = FunctionType(inputs, outputs), None, None
