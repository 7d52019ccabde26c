"""The loops right around the program's own vectors, where every instruction counts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeGuard

from tilefuse_nb.analysis.bounds import Counter
from tilefuse_nb.backends.cpu.simd import is_of_a_vector, masked_length
from tilefuse_nb.backends.lowering.statements import (
    Allocate,
    Body,
    If,
    Loop,
    Parallel,
    Statement,
    accesses_in,
    defined_in,
    find,
    holds,
    substituted,
)
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.scf_lowered import WhileOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import LoopLike


def _is_innermost(loop: Statement) -> TypeGuard[Loop]:
    """Whether it is an `scf.for` over vectors, with none of the program's loops inside."""
    if not isinstance(loop, Loop) or not isinstance(loop.op, ForOp) or loop.is_elementwise or holds([loop], Parallel):
        return False
    inner = (each for each in find(loop.body, Loop) if not each.is_elementwise)
    return (
        not any(isinstance(each.op, LoopLike | WhileOp) for each in inner)
        and all(made.buffer.space == "local" for made in find(loop.body, Allocate))
        and any(is_of_a_vector(access) for access, _ in accesses_in(loop.body))
    )


def counting_tiles(loop: Statement) -> Body:
    """A packed tile's number is `k / step`. A compiler divides anew on each trip, so count that instead of `k`."""
    if not _is_innermost(loop) or loop.counter.lower != 0 or not isinstance(step := loop.counter.step, int):
        return [loop]
    old, addresses = loop.counter, [access.address for access, _ in accesses_in(loop.body)]
    if step == 1 or index.sole_atom(index.variable(old) // step) not in index.atoms(*addresses):
        return [loop]
    tile = Counter(f"{old.name}_tile", upper=index.ceildiv(old.upper, step))
    values: dict[Atom, Index] = {old: index.variable(tile) * step}
    return [Loop(tile, [_copied(each, {}, values) for each in loop.body], loop.op)]


def with_version_for_whole_tiles(loop: Statement) -> Body:
    """Most tiles are whole. Where a loop's masks stay the same from trip to trip, those go without."""
    if not _is_innermost(loop):
        return [loop]
    lengths = {each.counter.upper: length for each in find(loop.body, Loop) if (length := masked_length(each))}
    lengths = {on: length for on, length in lengths.items() if defined_in([loop]).isdisjoint(index.variables(on))}
    if not lengths:
        return [loop]
    return [If(index.minimum(*(on - length for on, length in lengths.items())), [_copied(loop, lengths, {})], [loop])]


def _copied(statement: Statement, uppers: Mapping[Index, int], values: dict[Atom, Index]) -> Statement:
    """With other values for some variables, and with loops that ran to one of the `uppers` running to its number."""
    copy = substituted(statement, values)
    if isinstance(copy, Loop):
        old = copy.counter
        lower, upper, step = (index.substitute(each, values) for each in (old.lower, old.upper, old.step))
        copy.counter = Counter(old.name, lower=lower, upper=uppers.get(upper, upper), step=step)
        values[old] = index.variable(copy.counter)
    if isinstance(copy, Loop | If):
        copy.body = [_copied(inner, uppers, values) for inner in copy.body]
    if isinstance(copy, If):
        copy.otherwise = [_copied(inner, uppers, values) for inner in copy.otherwise]
    return copy
