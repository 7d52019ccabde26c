"""A module's functions: which of them the user means, and writing out the calls between them."""

from __future__ import annotations

from tilefuse_nb import limits
from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.hints import setting
from tilefuse_nb.ir.dialects.func import CallOp, FuncOp, symbols
from tilefuse_nb.ir.nodes import Op

FOR_CALLERS = "tilefuse.for_callers"  # on a second version of a function, which desugaring keeps for those that call it


def module_of(function: Op) -> Op:
    return [*function.ancestors()][-1]


def functions_of(module: Op) -> dict[str, FuncOp]:
    """The functions with a body. One whose name is taken gets a number."""
    found: dict[str, FuncOp] = {}
    for op in module.find(FuncOp):
        if op.regions and FOR_CALLERS not in op.attributes:
            found[op.sym_name if op.sym_name not in found else f"{op.sym_name}#{len(found)}"] = op
    return found


def entry_points(module: Op) -> dict[str, FuncOp]:
    functions = functions_of(module)
    return {name: op for name, op in functions.items() if op.sym_visibility == "public"} or functions


def choose_function(module: Op, name: str | None) -> FuncOp:
    functions, entries = functions_of(module), entry_points(module)
    called = {call.callee.name for call in module.find(CallOp)}
    outermost = [op for op in entries.values() if op.sym_name not in called]  # what `outline` makes is public too
    if name is None and (len(entries) == 1 or (len(outermost) == 1 and "main" not in functions)):
        return [*outermost, *entries.values()][0]
    chosen = (name or "main").removeprefix("@")
    if chosen not in functions:
        message = f"there is no function @{chosen}" if name or not functions else "the program has several functions"
        hint = (
            name and did_you_mean(chosen, functions)
        ) or f"Pick one with {setting('function')}: {', '.join(functions) or 'there are none'}."
        raise Error(message, hint=hint)
    return functions[chosen]


def counterparts(before: Op, after: Op) -> dict[str, FuncOp]:
    """The second module's functions, by their names in the first. If each has only one, those two pair up."""
    firsts, seconds = entry_points(before), entry_points(after)
    renamed = dict(zip(firsts, seconds.values())) if len(firsts) == len(seconds) == 1 else {}
    return functions_of(after) | renamed


def inline_call(call: Op, called: FuncOp) -> dict[Op, Op]:
    """Put the function's body in the call's place. Returns the copy of each op."""
    values, ops = dict(zip(called.body.arguments, call.operands)), dict[Op, Op]()
    for op in list(called.body)[:-1]:
        call.block.insert(op.clone(values, ops), call)
    for result, returned in zip(call.results, called.body.yielded):
        result.replace_with(values[returned])
    call.erase()
    return ops


def inlined(function: FuncOp) -> FuncOp:
    """A copy with its calls written out. Itself, if it has none, or they recurse or would make too many ops."""
    known = symbols(function.parent_op or function)
    sizes: dict[Op, int] = {}

    def defined(call: Op) -> FuncOp | None:
        found = known.get(call.callee.name) if isinstance(call, CallOp) else None
        return found if isinstance(found, FuncOp) and found.regions else None

    def size_of(caller: Op, depth: int) -> int:
        if caller not in sizes:
            sizes[caller] = limits.UNROLLED_OPS  # while it is being counted, which is for a recursive call
            if depth <= limits.CALL_DEPTH:
                sizes[caller] = sum(size_of(inner, depth + 1) if (inner := defined(op)) else 1 for op in caller.walk())
        return sizes[caller]

    if not any(map(defined, function.walk())) or size_of(function, 0) >= limits.UNROLLED_OPS:
        return function
    copy = function.clone({})
    pending = list(copy.walk())
    for call in pending:
        if inner := defined(call):
            pending += inline_call(call, inner).values()
    copy.parent = function.parent  # not among the module's ops, but it finds the external functions there
    return copy
