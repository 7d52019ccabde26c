"""Cutting a function into kernels.

`fuse` pulls in every producer that is not a loop yet. So with the kernels made in order, to group is only to choose
each one's last op. Two rounds go backwards through the function, and take a merge wherever the model gains by it.
The first stops at the inputs of products, so that each gets its epilogue. The second merges whole groups.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp, ShapeQuery
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.interfaces import is_pure, source_of, views_to
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.tuning.machines import Machine
from tilefuse_nb.tuning.model import Group, Plan
from tilefuse_nb.tuning.nests import Nest, Sizes
from tilefuse_nb.tuning.plans import ranked_plans

_MOST_OPS = 48  # in a kernel; more would be slow to compile, and gain little
_FOR_FEWER = 1.05  # in a near tie, fewer kernels win


class Planner:
    """It remembers what it found for a group, since a model repeats its layers."""

    def __init__(self, sizes: Sizes, machine: Machine) -> None:
        self.sizes, self.machine = sizes, machine
        self._ranked: dict[Hashable, list[tuple[float, Plan]]] = {}

    def group(self, nests: Sequence[Nest]) -> Group:
        return Group(sorted(nests, key=lambda nest: -nest.op.order), self.sizes, self.machine)

    def ranked(self, group: Group) -> list[tuple[float, Plan]]:
        if (key := signature(group)) not in self._ranked:
            self._ranked[key] = ranked_plans(group)
        return self._ranked[key]

    def groups(self, function: FuncOp) -> list[Group]:
        """In the order in which they run."""
        ops = [op for op in function.body if is_tileable(op) and op.results and is_pure(op) and not _goes_along(op)]
        nests = {op: Nest(op, self.sizes) for op in ops}
        readers = {nest: _readers(nest, nests) for nest in nests.values()}
        group_of = {nest: self.group([nest]) for nest in nests.values()}
        for crosses_products in (False, True):
            for nest in reversed(nests.values()):
                own, later = group_of[nest], readers[nest]
                if own.root is not nest or not later or len({group_of[reader] for reader in later}) > 1:
                    continue
                if crosses_products or not any(_is_factor(nest, reader) for reader in later):
                    other = group_of[later[0]]
                    both = self.group([*other.nests, *own.nests])
                    if self._may_take(other, both) and (_is_plain_gain(own, later) or self._gains(both, own, other)):
                        group_of.update(dict.fromkeys(both.nests, both))
        return [group_of[nest] for nest in nests.values() if group_of[nest].root is nest]

    def _may_take(self, group: Group, grown: Group) -> bool:
        return len(grown.nests) <= _MOST_OPS and bool(grown.cuttable)

    def _gains(self, both: Group, *parts: Group) -> bool:
        def least(group: Group) -> float:
            return next((cycles for cycles, _ in self.ranked(group)), math.inf)

        return least(both) <= _FOR_FEWER * sum(map(least, parts))


def _users(result: Value) -> Iterator[tuple[Op, Value]]:
    """Beyond any reshapes, each with the tensor that it uses."""
    for user in result.users:
        if isinstance(user, ReassociativeReshapeOp):
            yield from _users(user.result)
        elif not isinstance(user, ShapeQuery):
            yield user, result


def _goes_along(op: Op) -> bool:
    """A fill is made again in each kernel that starts from it."""
    return isinstance(op, FillOp) and all(is_tileable(user) for user, _ in _users(op.result))


def _readers(nest: Nest, nests: dict[Op, Nest]) -> list[Nest]:
    """None at all, unless the op can be fused into every one."""
    readers = []
    for user, tensor in (each for result in nest.op.results for each in _users(result)):
        if not (reader := nests.get(user)) or not all(map(_passes_tiles_on, (nest, reader))):
            return []
        accesses = [access for access in reader.inputs + reader.outputs if access.tensor is tensor]
        is_sliced = all(view.result.type.rank for view in views_to(tensor)) and source_of(tensor).type.rank
        if not accesses or not is_sliced or any(None in access.subscripts for access in accesses):
            return []
        readers.append(reader)
    return readers


def _passes_tiles_on(nest: Nest) -> bool:
    return nest.is_structured or isinstance(nest.op, PadOp)


def _is_factor(nest: Nest, reader: Nest) -> bool:
    return reader.is_product and any(source_of(access.tensor).op is nest.op for access in reader.inputs)


def _is_plain_gain(group: Group, readers: Sequence[Nest]) -> bool:
    """An elementwise op that its readers take element by element needs no model."""
    (nest, *others), reader = group.nests, readers[0]
    accesses = [access for access in reader.inputs if access.tensor.op is nest.op]
    is_one_to_one = all(access.subscripts == reader.outputs[-1].subscripts for access in accesses)
    return not (others or nest.reducing or reader.reducing or readers[1:]) and bool(accesses) and is_one_to_one


def signature(group: Group) -> Hashable:
    """Equal for groups that the model cannot tell apart."""
    place: dict[Op | None, int] = {nest.op: number for number, nest in enumerate(group.nests)}
    outside: dict[Value, int] = {}

    def origin(tensor: Value) -> Hashable:
        if not group.makes(tensor):
            return outside.setdefault(tensor, len(outside))
        return place[source_of(tensor).op], tuple(view.operands[0].type for view in views_to(tensor))

    return tuple(
        (
            type(nest.op),
            nest.domain,
            tuple(type(inner) for inner in nest.op.walk()),
            *((origin(each.tensor), each.tensor.type, each.shape, str(each.subscripts)) for each in nest.inputs),
            *((each.tensor.type, str(each.subscripts)) for each in nest.outputs),
        )
        for nest in group.nests
    )
