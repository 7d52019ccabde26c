"""Cutting a function into kernels.

`fuse` pulls in every producer that is not a loop yet. So with the kernels made in order, to group is only to choose
each one's last op. A group joins that of its readers wherever the model gains by it. A first round goes backwards
through the function, and stops at the inputs of products, so that each gets its epilogue. Later rounds merge across
the largest tensors first.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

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
_FOR_NO_MORE = 0.15  # of the function's time, to have no more kernels than products
_FOR_FEWER = {False: 1.02, True: 1.25}  # in a near tie, fewer kernels win; the model of a GPU is rougher


class Planner:
    """It remembers what it found for a group, since a model repeats its layers."""

    def __init__(self, sizes: Sizes, machine: Machine) -> None:
        self.sizes, self.machine = sizes, machine
        self._best: dict[Nest, list[Plan]] = defaultdict(list)  # of the groups that end in each op
        self._ranked: dict[Hashable, list[tuple[float, Plan]]] = {}

    def group(self, nests: Sequence[Nest]) -> Group:
        return Group(sorted(nests, key=lambda nest: -nest.op.order), self.sizes, self.machine)

    def ranked(self, group: Group) -> list[tuple[float, Plan]]:
        if (key := signature(group)) not in self._ranked:
            self._ranked[key] = ranked_plans(group, self._best[group.root])
        self._best[group.root] += [plan for _, plan in self._ranked[key][:1] if plan not in self._best[group.root]]
        return self._ranked[key]

    def least(self, *groups: Group) -> float:
        """The cycles of their best plans."""
        return sum(next((cycles for cycles, _ in self.ranked(group)), math.inf) for group in groups)


class Grouping:
    def __init__(self, function: FuncOp, planner: Planner) -> None:
        ops = [op for op in function.body if is_tileable(op) and op.results and is_pure(op) and not _goes_along(op)]
        nests = {op: Nest(op, planner.sizes) for op in ops}
        self._planner, self._readers = planner, {nest: _readers(nest, nests) for nest in nests.values()}
        self._group_of = {nest: planner.group([nest]) for nest in nests.values()}
        for nest in reversed(nests.values()):
            if not any(_is_factor(nest, reader) for reader in self._readers[nest]):
                self._merge_if_better(self._group_of[nest])
        while sum(map(self._merge_if_better, sorted(reversed(self.groups), key=_result_bytes, reverse=True))):
            pass
        self._merge_down_to(sum(nest.is_product for nest in nests.values()))

    @property
    def groups(self) -> list[Group]:
        """In the order in which they run."""
        return [group for nest, group in self._group_of.items() if group.root is nest]

    def _reader_of(self, group: Group) -> Group | None:
        """The one group that reads it, if it can be fused into that."""
        readers = {self._group_of[reader] for reader in self._readers[group.root]}
        return readers.pop() if len(readers) == 1 and self._group_of[group.root] is group else None

    def _together(self, parts: Sequence[Group]) -> Group | None:
        whole = self._planner.group([nest for part in parts for nest in part.nests])
        return whole if len(whole.nests) <= _MOST_OPS and whole.cuttable else None

    def _take(self, group: Group) -> None:
        self._group_of.update(dict.fromkeys(group.nests, group))

    def _merge_if_better(self, group: Group) -> bool:
        """A softmax may gain only together with the products on both sides, so that is tried too."""
        if not (reader := self._reader_of(group)):
            return False
        least, bias = self._planner.least, _FOR_FEWER[self._planner.machine.is_gpu]
        is_plain_gain = _is_plain_gain(group, self._readers[group.root])
        earlier = (other for other in self.groups if group.online and self._reader_of(other) is group)
        for parts in chain([[reader, group]], ([reader, group, other] for other in earlier)):
            most = bias ** (len(parts) - 1)  # for each kernel that is saved
            if (whole := self._together(parts)) and (is_plain_gain or most * least(*parts) >= least(whole)):
                self._take(whole)
                return True
        return False

    def _merge_down_to(self, products: int) -> None:
        """What only scales or moves data should go with some product, even at a small loss. The least comes first."""
        least = self._planner.least
        spare = _FOR_NO_MORE * least(*self.groups) if len(self.groups) > products > 0 else -math.inf
        while len(self.groups) > products:
            pairs = ([reader, group] for group in self.groups if (reader := self._reader_of(group)))
            losses = {whole: least(whole) - least(*parts) for parts in pairs if (whole := self._together(parts))}
            best = min(losses, key=losses.__getitem__, default=None)
            if not best or not (spare := spare - losses[best]) >= 0:
                return
            self._take(best)


def _result_bytes(group: Group) -> int:
    return group.root.outputs[0].bytes(group.root.domain)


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
