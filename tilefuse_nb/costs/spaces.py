"""Each compute op's iteration space, and where its operands lie.

An op on registers is seen as the statement that it is part of, with the loads that feed it and the stores that it
feeds. So a `vector.contract` has a matmul's three loops and three operands, and so has the `addf` of a scalar nest.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from tilefuse_nb.analysis.indices import expression, init_of
from tilefuse_nb.analysis.loop_levels import loops_around
from tilefuse_nb.analysis.operand_boxes import (
    Access,
    Axis,
    Origins,
    accesses_of,
    assembled,
    best_axis,
    iteration_space,
    loop_axes,
    view_of,
)
from tilefuse_nb.analysis.registers import Store, Transfer, base_dims, base_of, is_on_registers, unmasked, with_mask
from tilefuse_nb.costs.lanes import Dims, lanes_of, maps_of, working_lanes
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import dim
from tilefuse_nb.ir.dialects.scf import ForOp, YieldOp
from tilefuse_nb.ir.dialects.vector import VectorYieldOp
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import loop_of
from tilefuse_nb.ir.nodes import Op, Value

_FOLLOWED = 48  # values, each way


class Space(NamedTuple):
    names: tuple[str, ...]  # of its loops
    iterators: tuple[str, ...]
    accesses: list[Access]
    axes: list[Axis]
    # The induction variables that give a statement new inputs, other than by moving its loads.
    feeding: frozenset[Value] = frozenset()
    # More ways in which its points differ. They are not drawn, since the loops that move them move `axes` too.
    echoes: Sequence[Axis] = ()


class _Statement(NamedTuple):
    op: Op
    sizes: Sequence[Index]  # of its loops over lanes
    kept: Dims  # those that are no reductions
    transfers: dict[Transfer, Dims]  # the loads, then the stores
    feeding: frozenset[Value]


def own_accesses(op: Op, origins: Origins) -> list[Access]:
    """What the op itself moves."""
    if isinstance(op, Transfer):
        return [_access(op, origins)]
    return [] if is_on_registers(op) else accesses_of(op, origins)


class Spaces:
    """Of one program, which must not change."""

    def __init__(self) -> None:
        self._working_lanes, self._statement = cache(working_lanes), cache(self._statement_of)

    def of(self, op: Op, origins: Origins) -> Space:
        if is_on_registers(op):
            return _space(self._statement(op), origins)
        accesses = accesses_of(op, origins)
        return Space(*iteration_space(op), accesses, loop_axes(op, accesses))

    def _statement_of(self, op: Op) -> _Statement:
        loops = loops_around(op)
        if isinstance(op, Transfer):
            lanes = lanes_of(op)
            dims = [None if axis is None else list(lanes).index(axis) for axis in base_dims(op)]
            loads, feeding = _loads([(op.value, dims)] if isinstance(op, Store) else [], op)
            return _Statement(op, [each.on for each in lanes.values()], dims, loads | {op: dims}, feeding)
        maps = maps_of(op)
        assert maps
        loads, feeding = _loads(maps.operands, op)
        stores = {store: dims for store, dims in _stores(op, maps.result) if _is_among(store, loops)}
        return _Statement(op, self._working_lanes(with_mask(op).block)[op], maps.result, loads | stores, feeding)


def _is_among(op: Op, loops: Sequence[Op]) -> bool:
    return all(loop in loops for loop in loops_around(op))


def _followed(dims: Dims, one: Dims, other: Dims) -> Dims:
    """One of an op's vectors has the statement's loops `dims`. These are another's."""
    loops = {own: loop for own, loop in zip(one, dims) if own is not None}
    return [None if own is None else loops.get(own) for own in other]


def _loads(operands: Sequence[tuple[Value, Dims]], user: Op) -> tuple[dict[Transfer, Dims], frozenset[Value]]:
    loops, loads, feeding = loops_around(user), dict[Transfer, Dims](), set[Value]()
    pending, seen, is_whole = list(operands), set[Value](), True
    for value, dims in islice(pending, _FOLLOWED):
        if (value := unmasked(value)) in seen:
            continue
        seen.add(value)
        op = value.op
        if loop := loop_of(value):
            feeding.update(loop.induction_variables)
            pending += [(init, dims)] if (init := init_of(value)) else []
        elif isinstance(op, Transfer) and is_on_registers(op) and _is_among(op, loops):
            loads[op] = dims
        elif isinstance(op, ForOp):
            is_whole = False
            pending.append((op.inits[value.number], dims))
        elif op and (op.regions or any(each.type.is_tensor or each.type.is_memref for each in op.operands)):
            is_whole = False
        elif op and (maps := maps_of(op)):
            pending += [(operand, _followed(dims, maps.result, own)) for operand, own in maps.operands]
        elif op:
            pending += [(operand, ()) for operand in op.operands]
    if not is_whole or len(pending) > _FOLLOWED:
        feeding.update(variable for loop in loops for variable in loop.induction_variables)
    return dict(sorted(loads.items(), key=lambda pair: with_mask(pair[0]).order)), frozenset(feeding)


def _stores(op: Op, dims: Dims) -> Iterator[tuple[Transfer, Dims]]:
    pending = [(result, dims) for result in op.results]
    for value, dims in islice(pending, _FOLLOWED):
        for user in value.users:
            if isinstance(user, Store) and user.value is value and is_on_registers(user):
                yield user, dims
            elif isinstance(user, YieldOp | VectorYieldOp) and (outer := user.parent_op) and outer.results:
                pending.append((outer.results[user.operands.index(value)], dims))
            elif maps := maps_of(user):
                own = next(own for operand, own in maps.operands if operand is value)
                pending += [(result, _followed(dims, own, maps.result)) for result in user.results]


def _access(op: Transfer, origins: Origins) -> Access:
    value = op.results[0] if isinstance(op, Store) and op.results else base_of(op)
    named, root, axes, kept = view_of(value, origins)
    lanes = lanes_of(op)
    for n, (number, at) in enumerate(zip(kept, op.indices)):
        axes[number] = axes[number].part(expression(at), lanes[n].on if n in lanes else 1, 1, bool(loops_around(op)))
    if isinstance(op, Store):
        return Access(assembled(value) if op.results else named, "writes", value, root, axes, {}, by=(op,), kept=kept)
    return Access(named, "reads", value, root, axes, {}, by=(op,), kept=kept)


def _is_made_in(root: Value, movers: Iterable[Atom]) -> bool:
    """Whether it is a new tile each time that these change. Then it says nothing of where that tile lies."""
    loops = [loop_of(atom) if isinstance(atom, Value) else None for atom in movers]
    return all(root.op and loop and loop.encloses(root.op) for loop in loops) and bool(root.op)


def _moving_part(offset: Index) -> Index:
    return offset - index.constant_of(offset)


def _space(statement: _Statement, origins: Origins) -> Space:
    """A loop for each dimension of lanes, and one of size 1 for each other way in which the transfers move."""
    accesses = [_access(op, origins) for op in statement.transfers]
    for access, (op, dims) in zip(accesses, statement.transfers.items()):
        pairs = zip(base_dims(op), dims)
        access.subscripts.update({access.kept[n]: dim(loop) for n, loop in pairs if n is not None and loop is not None})
    stores_first = sorted(accesses, key=lambda access: access.role == "reads")
    axes, shifts = [], list[Axis]()
    for loop, size in enumerate(statement.sizes):
        own = [(a, a.axes[n]) for a in stores_first for n, at in a.subscripts.items() if at == dim(loop)]
        movers = index.variables(*(axis.offset for _, axis in own))
        placed = [(a, axis) for a, axis in own if index.variables(axis.offset) or not _is_made_in(a.root, movers)]
        written = [axis for a, axis in placed if a.role == "writes"]
        chosen = best_axis(written or [axis for _, axis in own] or [Axis(0, size, 1, size, 0, size)])
        axes.append(chosen._replace(size=size))
        for _, axis in placed:
            shifts.append(axis._replace(offset=axis.offset - chosen.offset, tile_offset=axis.offset - chosen.offset))
    others = [(access, n) for access in stores_first for n, _ in enumerate(access.axes) if n not in access.subscripts]
    # Arithmetic that is stored to another place each time is the same arithmetic.
    telling = {_moving_part(a.axes[n].offset) for a, n in others if a.role == "reads" or a.by == (statement.op,)}
    steps = _steps([*(axis for a, n in others if _moving_part((axis := a.axes[n]).offset) in telling), *shifts])
    echoes = [steps.pop(offset) for offset in _echoing(axes, steps)]
    for access, n in others:
        if (key := _moving_part(access.axes[n].offset)) in steps and access.axes[n].size == 1:
            access.subscripts[n] = dim(len(axes) + list(steps).index(key))
    written_loops: list[Index] = [dim(n) for n in statement.kept if n is not None]
    written_loops += [at for access in accesses if access.role == "writes" for at in access.subscripts.values()]
    axes += steps.values()
    iterators = tuple("parallel" if dim(n) in written_loops else "reduction" for n, _ in enumerate(axes))
    return Space(_names(axes), iterators, _with_updates(accesses), axes, statement.feeding, echoes)


def _steps(axes: Sequence[Axis]) -> dict[Index, Axis]:
    """Those whose offsets tell iterations apart. Beside `i` and `k`, `i + k` does not."""
    offsets = [_moving_part(axis.offset) for axis in axes]
    alone = {index.sole_atom(offset) for offset in offsets}
    steps: dict[Index, Axis] = {}
    for offset, axis in zip(offsets, axes):
        variables = index.variables(offset)
        if variables and ([index.sole_atom(offset)] == [*variables] or not alone.issuperset(variables)):
            steps.setdefault(offset, axis._replace(size=1, stride=1))
    return steps


def _echoing(axes: Sequence[Axis], offsets: Iterable[Index]) -> list[Index]:
    """Those that bring no new variable, as `m floordiv 4` beside `m`."""
    known, echoing = set(index.variables(*(axis.offset for axis in axes))), []
    for offset in sorted(offsets, key=lambda offset: len(index.variables(offset))):
        echoing += [offset] * known.issuperset(index.variables(offset))
        known.update(index.variables(offset))
    return echoing


def _names(axes: Sequence[Axis]) -> tuple[str, ...]:
    """Each after a loop that moves it."""
    names: list[str] = []
    for number, axis in enumerate(axes):
        movers = (atom.name for atom in index.variables(axis.tile_offset) if isinstance(atom, Value) and loop_of(atom))
        unused = (name for name in movers if name not in names and name[:1].isalpha() and len(name) <= 8)
        names.append(min(unused, default=f"d{number}"))
    return tuple(names)


def _with_updates(accesses: Sequence[Access]) -> list[Access]:
    """A load and a store of the same elements are one update."""
    merged: dict[object, Access] = {}
    for access in accesses:
        key = access.root, *(axis[:3] for axis in access.axes)
        if key in merged and access.role == "writes" and merged[key].role == "reads":
            access = access._replace(role="updates", by=(*merged.pop(key).by, *access.by))
        merged.setdefault(key, access)
    return list(merged.values())
