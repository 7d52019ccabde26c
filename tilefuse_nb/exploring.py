"""`cost` and `explore`: a schedule in figures and in pictures."""

from __future__ import annotations

from tilefuse_nb.api import Program
from tilefuse_nb.engine.costs import Cost, account_of
from tilefuse_nb.engine.kernel import choose_function
from tilefuse_nb.engine.open_sizes import Wanted, by_name
from tilefuse_nb.errors import Error


def cost(program: Program, *, function: str | None = None, sizes: Wanted = None) -> Cost:
    """Count a schedule's arithmetic, recomputation, bytes moved, working set and idle threads. Nothing runs.

    `sizes` is one number for every `?`, or shapes and numbers by argument, as in `{"%a": (128, 64), "%n": 5}`.
    """
    chosen = choose_function(_expect_program(program, "cost")._module, function)
    return account_of(chosen, by_name([chosen], sizes)).cost


def _expect_program(program: object, caller: str) -> Program:
    if not isinstance(program, Program):
        raise Error(f"{caller} takes a program, not a {type(program).__name__}", hint="Make one with `parse(text)`.")
    return program
