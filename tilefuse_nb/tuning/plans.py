"""Searching the model for a group's tile sizes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product

from tilefuse_nb.tuning.model import Group, Plan

_USUAL = sorted({factor << shift for factor in (1, 3) for shift in range(1, 21)} | {1})
_KEYS = (32, 64, 128, 256, 512, 1024, 4096)
_REACH = 4  # how many sizes up and down a step of the search looks


def sizes_for(extent: int, cores: int) -> list[int]:
    """Round numbers, sizes that share the loop out evenly, and divisors, which a reshape may need."""
    shares = {math.ceil(extent / (parts * each)) for parts in (1, 2, 4, 8) for each in (1, cores)}
    divisors = {extent // parts for parts in range(1, 17) if extent % parts == 0}
    rounded = {math.ceil(share / unit) * unit for share in shares for unit in (16, 6) if share > 4 * unit}
    return sorted(size for size in {*_USUAL, *shares, *divisors, *rounded} if size <= extent)


def ranked_plans(group: Group, earlier_best: Sequence[Plan]) -> list[tuple[float, Plan]]:
    """All that a descent met, with their cycles, the best first. It may start from those of smaller groups."""
    root, cycles = group.root, dict[Plan, float]()
    choices = {loop: sizes_for(root.domain[loop], group.machine.cores) for loop in group.cuttable}
    online = group.online
    keys = [size for size in _KEYS if online and size < online.maximum.domain[online.keys[online.maximum.op]]]

    def cost(plan: Plan) -> float:
        if plan not in cycles:
            cycles[plan] = group.cycles(plan)
        return cycles[plan]

    def is_possible(plan: Plan) -> bool:
        sizes = (choices.get(loop, [extent]) for loop, extent in enumerate(root.domain))
        return plan.keys in (0, *keys) and all(size in each for size, each in zip(plan.tile, sizes))

    def along(plan: Plan, loop: int) -> Iterator[Plan]:
        sizes, at = choices[loop], choices[loop].index(plan.tile[loop])
        near = sizes[max(at - _REACH, 0) : at + _REACH + 1]
        return (_with(plan, loop, size) for size in {*near, *sizes[at % _REACH :: _REACH], sizes[0], sizes[-1]})

    def traded(plan: Plan) -> Iterator[Plan]:
        """Twice as long one way and half as long another takes the same room, so no single step leads there."""
        for longer, shorter in permutations(choices, 2):
            for factor in (2, 4):
                wider = _with(plan, longer, _nearest(choices[longer], plan.tile[longer] * factor))
                yield _with(wider, shorter, _nearest(choices[shorter], plan.tile[shorter] / factor))
        for loop, size in product(choices, keys if plan.keys else ()):
            yield _with(plan, loop, _nearest(choices[loop], plan.tile[loop] * plan.keys / size))._replace(keys=size)

    starts = sorted(dict.fromkeys([*_starts(group, choices, keys), *filter(is_possible, earlier_best)]), key=cost)
    for plan in [*[each for each in starts if not each.keys][:2], *[each for each in starts if each.keys][:2]]:
        earlier = None
        while plan != earlier:
            earlier = plan
            for loop in choices:
                plan = min([plan, *along(plan, loop)], key=cost)
            plan = min([plan, *(plan._replace(keys=size) for size in keys if plan.keys)], key=cost)
            plan = min([plan, *traded(plan)], key=cost) if plan == earlier else plan
    return sorted((each, plan) for plan, each in cycles.items() if math.isfinite(each))


def _with(plan: Plan, loop: int, size: int) -> Plan:
    return plan._replace(tile=(*plan.tile[:loop], size, *plan.tile[loop + 1 :]))


def _nearest(sizes: list[int], wanted: float) -> int:
    return min(sizes, key=lambda size: abs(math.log(size / wanted)))


def _starts(group: Group, choices: dict[int, list[int]], keys: list[int]) -> Iterator[Plan]:
    """Everything in one tile; and along each loop, a strip of rows and a small square."""
    domain = group.root.domain
    order = [loop for loop in group.root.parallel if loop in choices and domain[loop] > 1]
    strips = [dict.fromkeys(order[:-1], 1) | {row: 32} for row in order[:-1]] or [{}]
    for wanted in ({}, *strips, *(strip | dict.fromkeys(order[-1:], 64) for strip in strips)):
        cut = {loop: max(size for size in choices[loop] if size <= most) for loop, most in wanted.items()}
        tile = tuple(cut.get(loop, extent) for loop, extent in enumerate(domain))
        yield from (Plan(tile, size) for size in [0, *keys[len(keys) // 2 :][:1]])
