"""Cutting a function into kernels.

`fuse` pulls in every producer that is not a loop yet. So with the kernels made in order, to group is only to choose
each one's last op. A group joins that of its readers wherever the model gains by it. A first round goes backwards
through the function, and stops at the inputs of products, so that each gets its epilogue. Later rounds merge across
the largest tensors first.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.dialects.shaped import ShapeQuery
from tilefuse_nb.ir.dialects.tensor import PadOp
from tilefuse_nb.ir.interfaces import is_pure
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.passes.tiling import is_tileable
from tilefuse_nb.tuning.machines import Machine
from tilefuse_nb.tuning.model import Group, Plan
from tilefuse_nb.tuning.nests import Nest, Sizes, is_a_view, producer_of, views_behind
from tilefuse_nb.tuning.plans import ranked_plans

_MOST_OPS = 48  # in a kernel; more would be slow to compile, and gain little
_FOR_FEWER = 1.02  # in a near tie, fewer kernels win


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

        def merge(nest: Nest) -> bool:
            own, later = group_of[nest], readers[nest]
            if own.root is not nest or len({group_of[reader] for reader in later}) != 1:
                return False
            other = group_of[later[0]]
            both = self.group([*other.nests, *own.nests])
            is_taken = self._may_take(both) and (_is_plain_gain(own, later) or self._gains(both, own, other))
            group_of.update(dict.fromkeys(both.nests if is_taken else (), both))
            return is_taken

        for nest in reversed(nests.values()):
            if not any(_is_factor(nest, reader) for reader in readers[nest]):
                merge(nest)
        by_size = sorted(reversed(nests.values()), key=lambda nest: -nest.outputs[0].bytes(nest.domain))
        while [nest for nest in by_size if merge(nest)]:
            pass
        return [group_of[nest] for nest in nests.values() if group_of[nest].root is nest]

    def _may_take(self, grown: Group) -> bool:
        return len(grown.nests) <= _MOST_OPS and bool(grown.cuttable)

    def _gains(self, both: Group, *parts: Group) -> bool:
        def least(group: Group) -> float:
            return next((cycles for cycles, _ in self.ranked(group)), math.inf)

        return least(both) <= _FOR_FEWER * sum(map(least, parts))


def _users(result: Value) -> Iterator[tuple[Op, Value]]:
    """Beyond any views, each with the tensor that it uses."""
    for user in result.users:
        if is_a_view(user) and user.source is result:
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
        is_sliced = tensor.type.rank and all(view.source.type.rank for view in views_behind(tensor))
        if not accesses or not is_sliced or any(None in access.subscripts for access in accesses):
            return []
        readers.append(reader)
    return readers


def _passes_tiles_on(nest: Nest) -> bool:
    return nest.is_structured or isinstance(nest.op, PadOp)


def _is_factor(nest: Nest, reader: Nest) -> bool:
    return reader.is_product and any(producer_of(access.tensor) is nest.op for access in reader.inputs)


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
        return place[producer_of(tensor)], tuple(
            (view.source.type, str(view.groups.get("offsets"))) for view in views_behind(tensor)
        )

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
