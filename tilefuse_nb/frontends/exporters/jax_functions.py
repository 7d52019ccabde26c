"""A JAX function, through the StableHLO that `jax.jit` lowers it to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilefuse_nb.api import Program
from tilefuse_nb.errors import Error, stops_in_one_line
from tilefuse_nb.frontends.exporters.lowering import Port, framework, lowered
from tilefuse_nb.frontends.programs import argument_names
from tilefuse_nb.frontends.user_errors import at_users_line, definition_of


@stops_in_one_line
def from_jax(function: Callable[..., Any], *examples: Any) -> Program:
    """The program that a JAX function is, for arguments of these shapes and types.

    A dict or a tuple of arrays gives an argument for each, in the order of `jax.tree.leaves`.
    """
    jax = framework("jax")
    names = argument_names(function, examples)
    with at_users_line("JAX cannot trace the function", "It must run under `jax.jit`, with no static arguments."):
        traced = jax.jit(function, keep_unused=True).trace(*examples)
        text = traced.lower(lowering_platforms=("cpu",)).as_text()

    def ports(name: str, tree: Any) -> list[Port]:
        leaves = jax.tree_util.tree_leaves_with_path(tree)
        return [Port((name + jax.tree_util.keystr(path)).rstrip("']"), _is_unsigned(leaf)) for path, leaf in leaves]

    arguments = [port for name, tree in zip(names, traced.args_info[0]) for port in ports(name, tree)]
    if not (results := ports("result", traced.out_info)):
        raise Error("the function returns no array", definition_of(function), "Return an array, or a tuple of them.")
    return lowered(text, arguments, results)


def _is_unsigned(array: Any) -> bool:
    return str(array.dtype).startswith("uint")
