"""Finding a term that was dropped from a maximum, a minimum, an `and`, an `or`, a count or a product.

Random inputs almost never show one: it matters only where it decides the result. So give each input element
a random weight, and run both programs with every op adding up the weights of its operands. A result then
carries the weight of all that went into it. Where the programs differ in that, find an input element that makes
the difference, and let it stand out. That is only a suspect: the programs' real values judge it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from tilefuse_nb.analysis.reductions import accumulating_loops
from tilefuse_nb.checking.arithmetic import Arithmetic, Contrast, Kinds
from tilefuse_nb.checking.input_kinds import exactly
from tilefuse_nb.interpreter.data import Array, Data, Sizes
from tilefuse_nb.interpreter.lanes import first_where
from tilefuse_nb.ir.dialects.scalar import AddOp, AndIOp, CmpOp, MaxOp, MinOp, MulOp, OrIOp, SelectOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import INDEX, Type

_CHOOSERS = (MaxOp, MinOp, SelectOp, CmpOp, AndIOp, OrIOp, MulOp)
_FEW = 4  # constants
Weights = Sequence[Array | None]
RunBoth = Callable[[Weights], tuple[list[Data], list[Data]]]


def may_hide_a_term(module: Op, arithmetic: Arithmetic) -> bool:
    """Whether a running value is chosen from its terms, or adds up terms that may be 0, or is a product, which may."""
    structures = (op.structure for op in module.find(LinalgOp))
    running = [value for each in structures if accumulating_loops(each) for value in each.accumulators]
    running += [value for loop in module.find(ForOp) for value in loop.iter_args]
    users = (user for value in running for user in value.users)
    kinds: Kinds = (*_CHOOSERS, AddOp) if arithmetic.counts else _CHOOSERS
    return any(isinstance(user, kinds) for user in users) or arithmetic.feeds_itself(*kinds)


def suspects(
    function: Op, arguments: Sequence[Array], expected: list[Data], run_both: RunBoth, random: np.random.Generator
) -> Iterator[tuple[int, int]]:
    """Arguments, and flat positions in them, that count more often in one program than in the other."""
    weights = [
        None if parameter.type == INDEX else np.asarray(random.integers(1, 2**40, array.shape))
        for parameter, array in zip(function.body.arguments, arguments)
    ]
    for result, (before, after) in enumerate(zip(*run_both(weights))):
        gaps = np.where(expected[result].mask(), 0, before.mask().astype(np.int64) - after.mask())
        if gaps.any():
            element = first_where(gaps != 0)
            yield from _sources_of(abs(int(gaps[element])), weights, run_both, result, element)


def _sources_of(
    gap: int, weights: Weights, run_both: RunBoth, result: int, element: Sizes
) -> Iterator[tuple[int, int]]:
    weighted = [(number, array) for number, array in enumerate(weights) if array is not None]
    for number, array in weighted:  # one lost term gives itself away
        yield from ((number, int(at)) for at in np.flatnonzero(array == gap))

    def differ_in(number: int, array: Array, start: int, stop: int) -> bool:
        part = np.zeros_like(array)
        part.flat[start:stop] = array.flat[start:stop]
        before, after = run_both([part if n == number else None for n in range(len(weights))])
        return bool(before[result].mask()[element] != after[result].mask()[element])

    for number, array in weighted:
        if differ_in(number, array, 0, array.size):
            # A term that is only counted twice does no harm, so look at both the last and the first.
            for from_end in (True, False):
                yield number, _bisect(partial(differ_in, number, array), array.size, from_end)


def _bisect(differ_in: Callable[[int, int], bool], size: int, from_end: bool) -> int:
    start, stop = 0, size
    while stop - start > 1:
        middle = (start + stop) // 2
        tried, other = ((start, middle), (middle, stop))[:: -1 if from_end else 1]
        start, stop = tried if differ_in(*tried) else other
    return start


def standing_out(
    function: Op, arguments: Sequence[Array], number: int, position: int, contrast: Contrast
) -> Iterator[list[Array]]:
    """Inputs in which one element is the largest, or the smallest, or the only one of its kind, or passes a test."""
    elements = [parameter.type.element for parameter in function.body.arguments]
    type = elements[number]
    far = max([100, *(2 * abs(constant) for constant in contrast.numbers)])
    plans: list[tuple[int | None, float]] = [(None, far), (None, -far), (1, 2)]
    plans += [(0, 1), (0, -1), (-1, 0)] * (type.is_integer or contrast.has_steps)
    plans += [(0, 0), *((None, constant) for constant in contrast.numbers[:_FEW])] * contrast.has_steps
    for background, spike in plans:
        inputs = [
            np.full_like(array, _as_element(background, type)) if background is not None and element == type else array
            for array, element in zip(arguments, elements)
        ]
        inputs[number] = inputs[number].copy()
        inputs[number].flat[position] = _as_element(spike, type)
        yield inputs


def _as_element(number: float, type: Type) -> Array:
    return np.asarray(exactly((number,), type)[0])
