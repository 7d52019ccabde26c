"""A module's functions, and which of them the user means."""

from __future__ import annotations

from tilefuse_nb.errors import Error, did_you_mean
from tilefuse_nb.ir.nodes import Op


def function_of(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name == "func.func"), None)


def module_of(function: Op) -> Op:
    return [*function.ancestors()][-1]


def functions_of(module: Op) -> dict[str, Op]:
    """The functions with a body. One whose name is taken gets a number."""
    found: dict[str, Op] = {}
    for op in module.walk():
        if op.name == "func.func" and op.regions:
            name = op.attributes["sym_name"]
            found[name if name not in found else f"{name}#{len(found)}"] = op
    return found


def entry_points(module: Op) -> dict[str, Op]:
    functions = functions_of(module)
    return {
        name: op for name, op in functions.items() if op.attributes.get("sym_visibility", "public") == "public"
    } or functions


def choose_function(module: Op, name: str | None) -> Op:
    functions, entries = functions_of(module), entry_points(module)
    if name is None and len(entries) == 1:
        return next(iter(entries.values()))
    chosen = (name or "main").removeprefix("@")
    if chosen not in functions:
        message = f"there is no function @{chosen}" if name or not functions else "the program has several functions"
        hint = (
            name and did_you_mean(chosen, functions)
        ) or f"Pick one with `function=`: {', '.join(functions) or 'there are none'}."
        raise Error(message, hint=hint)
    return functions[chosen]
