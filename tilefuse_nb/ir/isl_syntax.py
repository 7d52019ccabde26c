"""An index expression in the syntax of isl, the integer set library."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir import index
from tilefuse_nb.ir.index import Atom, Call, Index

_LARGEST_FACTOR = 2**31  # beyond it, arithmetic on real sizes could wrap round, and isl's integers do not


def spell(expression: Index, other: Callable[[Atom], str]) -> str:
    """`other` spells the variables, and the calls that are not affine. A huge factor raises `OverflowError`."""
    if any(abs(factor) >= _LARGEST_FACTOR for factor in index.terms_of(expression).values()):
        raise OverflowError("an index is multiplied by so much that it could overflow")
    terms = (f"{factor}*({_atom(atom, other)})" for atom, factor in index.terms_of(expression).items())
    return " + ".join([*terms, str(index.constant_of(expression))]).replace("+ -", "- ")


def _atom(atom: Atom, other: Callable[[Atom], str]) -> str:
    if not isinstance(atom, Call) or atom.function == "*":
        return other(atom)
    if atom.function in ("min", "max"):
        return f"{atom.function}({', '.join(spell(argument, other) for argument in atom.arguments)})"
    if not isinstance(divisor := atom.arguments[1], int):
        return other(atom)
    dividend = spell(atom.arguments[0], other)
    return f"({dividend}) mod {divisor}" if atom.function == "mod" else f"{atom.function[:-3]}(({dividend})/{divisor})"
