"""Kinds of inputs for a check. No one kind shows every fault, so they are chosen by what the programs do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tilefuse_nb.checking.arithmetic import Contrast
from tilefuse_nb.interpreter.data import Array, Sizes, dtype_of
from tilefuse_nb.interpreter.piecewise import piecewise
from tilefuse_nb.interpreter.scalars import wrapped
from tilefuse_nb.ir.types import FLOAT_FORMATS, Type

Pool = Callable[[Type], Array]  # the numbers to draw from, for an element type
_BOTH, _PLUS, _MINUS = (1, -1), (1,), (-1,)
_POOL = 4096
_HUGE = 1000  # as an exponent: far enough that a square overflows, in any type
_NOT_FINITE = (math.nan, math.inf, -math.inf)  # an integer takes -1 and the two ends of its range for them


class Kind(NamedTuple):
    """Numbers from one pool, of which a `share` are replaced from another. With a share of 0, one element is."""

    name: str
    pool: Pool
    special: Pool | None = None
    share: float = 0.5
    only: int | None = None  # the argument that gets the special numbers, if not all do
    order: int = 0  # 1 to sort them, and -1 to sort them backwards

    def draw(self, random: np.random.Generator, number: int, element: Type, shape: Sizes) -> Array:
        array = drawn(random, self.pool(element), shape)
        if self.special and self.only in (None, number):
            array = sprinkled(random, array, self.special(element), self.share)
        return np.sort(array, None)[:: self.order].reshape(shape).copy() if self.order else array


def drawn(random: np.random.Generator, pool: Array, shape: Sizes) -> Array:
    blank = np.broadcast_to(0, shape)
    return np.array(piecewise(lambda piece: pool.take(random.integers(0, len(pool), piece.shape, np.uint16)), blank))


def sprinkled(random: np.random.Generator, array: Array, pool: Array, share: float) -> Array:
    if share:
        is_special = drawn(random, np.arange(64) < 64 * share, array.shape)
        return np.asarray(piecewise(np.where, is_special, drawn(random, pool, array.shape), array))
    if array.size:
        array.flat[random.integers(array.size)] = pool[random.integers(len(pool))]
    return array


def indices(random: np.random.Generator, element: Type, shape: Sizes, within: range) -> Array:
    """Both ends are among them, so that a range that is too wide shows at once."""
    blank, stop = np.broadcast_to(0, shape), min(within.stop, 2 ** (element.bits - 1))
    array = np.array(piecewise(lambda piece: wrapped(random.integers(within.start, stop, piece.shape), element), blank))
    for place, end in zip(random.choice(array.size, min(array.size, 2), replace=False), (stop - 1, within.start)):
        array.flat[place] = end
    return array


# Pools


def _in_type(numbers: Array, element: Type) -> Array:
    """Floats stay finite."""
    if not element.is_float:
        return wrapped(np.rint(numbers).astype(np.int64), element)
    largest = FLOAT_FORMATS[element.text].largest
    return np.asarray(np.clip(numbers, -largest, largest).astype(dtype_of(element)))


def _truths(signs: Sequence[int]) -> Array:
    return np.arange(100) < (50 if len(signs) == 2 else 99 if signs[0] > 0 else 1)


@lru_cache(maxsize=256)
def _short(signs: tuple[int, ...], exponent: int, element: Type) -> Array:
    """Around 2**exponent, and never 0. Floats have few digits, so that sums of their products are exact in f64."""
    if element.bits == 1:
        return _truths(signs)
    if dtype_of(element).kind in "iu":
        largest = 2 ** min(max(exponent + 6, 2), element.bits - 1 + (element.bits == 2), 62) - 1
        return _in_type(np.outer(signs, np.linspace(1, largest, min(largest, _POOL))).ravel(), element)
    most, steps = FLOAT_FORMATS[element.text].max_exponent, 2 ** {"bf16": 6, "f16": 9}.get(element.text, 12)
    exponent = most * 2 // 3 if exponent == _HUGE else min(max(exponent, 1 - most), most)
    sizes = np.arange(1, steps + 1, dtype=np.int64) / steps  # up to 1, where `exp` does not saturate
    if len(signs) == 1:  # from 1/2 to 2, which keeps a long product in range
        sizes = np.round(np.exp2(2 * sizes - 1 - 1 / steps) * steps) / steps
    return _in_type(np.outer(signs, sizes).ravel() * 2.0**exponent, element)


@lru_cache(maxsize=256)
def _long(signs: tuple[int, ...], spread: int, element: Type) -> Array:
    """With every digit in use, over `spread` powers of 2: floats around 1, and integers down from the largest."""
    random = np.random.default_rng(0)
    if element.bits == 1:
        return _truths(signs)
    if element.is_float:
        sizes = np.exp2(random.uniform(-spread / 2, spread / 2, _POOL))
        return _in_type(sizes * random.choice(signs, _POOL), element)
    sizes = random.integers(2**62, 2**63, _POOL) >> (64 - element.bits)
    sizes = np.maximum(sizes >> random.integers(0, min(spread**2 // 4, element.bits - 1), _POOL), 1)
    return wrapped(sizes * random.choice(signs, _POOL), element)


def _minus_zero(element: Type) -> Array:
    return _in_type(np.array([-0.0, -0.0]), element)


def _far_from_zero(element: Type) -> Array:
    """A variance that is the difference of two large sums loses all its digits here."""
    if not element.is_float:
        return _long(_PLUS, 2, element)
    middle = 2.0 ** (FLOAT_FORMATS[element.text].fraction_bits // 2)
    return _in_type(middle + _long(_BOTH, 4, element).astype(np.float64) / 4, element)


@lru_cache(maxsize=256)
def exactly(numbers: tuple[float, ...], element: Type) -> Array:
    if element.is_float:
        with np.errstate(over="ignore"):
            return np.array(numbers, np.float64).astype(dtype_of(element))
    ends = {math.inf: 2 ** (element.bits - 1) - 1, -math.inf: 2 ** (element.bits - 1)}
    whole = (round(number) if math.isfinite(number) else ends.get(number, -1) for number in numbers)
    return wrapped(np.array([number % 2**64 for number in whole], np.uint64), element)


def _either_side(numbers: tuple[float, ...], element: Type) -> Array:
    """The numbers, and their neighbours in the type. But for 0, whose neighbours are too small to compute with."""
    own = exactly(numbers, element)
    if not element.is_float:
        return wrapped(own[:, None].astype(np.int64) + np.array([0, 0, -1, 1], np.int64), element).ravel()
    own = own[np.isfinite(own)]
    with np.errstate(over="ignore"):
        sides = [np.where(own == 0, own, np.nextafter(own, end)) for end in exactly(_NOT_FINITE[1:], element)]
    pool = np.concatenate([own, own, *sides])
    return pool[np.isfinite(pool)] if own.size else exactly((0,), element)


def _near(numbers: Sequence[float]) -> tuple[float, ...]:
    """Those, and what may reach one of them after an op, or lie between two."""
    pairs = list(itertools.permutations(numbers[:6], 2))
    derived = [*(-a for a in numbers), *(abs(a) ** 0.5 for a in numbers)]
    derived += [c for a, b in pairs for c in (a - b, a + b, a * b, a / b, (a + b) / 2) if 2**-64 < abs(c) < 2**64]
    own = (0, *numbers)
    return (*own * max(1, len(derived) // len(own)), *derived)


# Kinds


def _scaled(exponent: int, signs: tuple[int, ...] = _BOTH) -> Kind:
    return Kind("near zero" if exponent < 0 else "large", partial(_short, signs, exponent))


MIXED = Kind("both signs", partial(_short, _BOTH, 0))
POSITIVE = Kind("positive", partial(_short, _PLUS, 0))
NEGATIVE = Kind("negative", partial(_short, _MINUS, 0))
WHOLE = Kind("small whole numbers", lambda element: exactly((1, 0) if element.bits == 1 else _BOTH, element))
DIGITS = Kind("every digit", partial(_long, _BOTH, 16))
_TIED = Kind("ties and zeros", partial(exactly, (0, 1, -1)))
_HALVES = Kind("ties and zeros", partial(exactly, tuple(np.arange(-8, 9) / 2)))
_SORTED = [Kind("in order", DIGITS.pool, order=order) for order in (1, -1)]  # so that an extreme is at either end
_SIGNED_ZEROS = Kind("zeros of both signs", lambda element: np.concatenate([_TIED.pool(element), _minus_zero(element)]))
LONG_SUMS = (Kind("every digit", partial(_long, _PLUS, 2)), Kind("every digit", partial(_long, _BOTH, 4)))


def _with(numbers: tuple[float, ...], share: float, only: int | None = None, base: Kind = MIXED) -> Kind:
    if not all(map(math.isfinite, numbers)):
        return Kind("NaN and extremes", base.pool, partial(exactly, numbers), share, only)
    name = "the programs' constants" if any(numbers) else _TIED.name
    return Kind(name, base.pool, partial(exactly if share == 1 else _either_side, numbers), share, only)


def _past(numbers: Sequence[float]) -> int:
    """The power of 2 at which inputs fall on both sides of every constant."""
    return math.ceil(math.log2(max([4, *map(abs, numbers)]))) + 1


def for_structure(contrast: Contrast) -> list[Kind]:
    """Enough to take every branch, so that an element in the wrong place cannot hide behind one."""
    kinds = [_scaled(-5), _scaled(12)] * contrast.saturates
    if contrast.has_thresholds:
        kinds += [_TIED, _scaled(_past(contrast.numbers)), DIGITS, *_SORTED * contrast.has_steps]
        kinds += [_with(_near(contrast.numbers), 0.5)] * bool(contrast.numbers)
    return kinds + [_with(_NOT_FINITE, 0.5)] * contrast.tests_for_nan


def with_opposite_signs(arguments: Sequence[int]) -> list[Kind]:
    """Only so is every product negative, which a maximum needs to show a 0 among its terms."""
    return [Kind("opposite signs", POSITIVE.pool, NEGATIVE.pool, 1, only) for only in arguments if len(arguments) > 1]


def for_arithmetic(contrast: Contrast) -> list[Kind]:
    """Where bodies, types or constants differ: one of each thing that can go wrong."""
    return [
        *LONG_SUMS,
        DIGITS,
        _TIED,
        _HALVES,
        _with((0,), 1),
        _with(_near(contrast.numbers), 0.5),
        *map(_scaled, (-12, 7, 17)),
        _scaled(34, _MINUS),
        Kind("far from zero", _far_from_zero),
        _with(_NOT_FINITE, 0.25),
        *(_with((number,), 0, base=POSITIVE) for number in _NOT_FINITE),
        _with((-math.inf,), 1),
        *[_SIGNED_ZEROS] * contrast.reads_signs,
    ]


def by_urgency(contrast: Contrast) -> list[Kind]:
    """For a changed way of summing exponentials. The first show a wrong correction, and what a mask does to it."""
    first = [_scaled(4), _with((-math.inf,), 0.5), NEGATIVE, _with((0,), 1), _with((-math.inf,), 1), *_SORTED]
    return [*first, *for_arithmetic(contrast), *for_structure(contrast)]


def _at_every_scale() -> list[Kind]:
    scales = (3, 7, 11, 17, 34, _HUGE, -5, -12, -24, -40)
    return [_scaled(exponent, signs) for signs in (_BOTH, _PLUS, _MINUS) for exponent in scales]


def for_more_numbers(contrast: Contrast) -> list[Kind]:
    past = _past(contrast.numbers)
    return [_scaled(past, _PLUS), _scaled(past, _MINUS), _scaled(-5, _PLUS), *_at_every_scale()]


def strays(contrast: Contrast, end: int, element: Type) -> Iterator[Array]:
    """Pools of indices that a table of this size lacks. A guard may let through only one of them."""
    yield from (pool(element) for pool in (DIGITS.pool, MIXED.pool))
    for number in dict.fromkeys((-1, -end, end, math.inf, -math.inf, *contrast.numbers[:8])):
        yield exactly((number,), element)


def in_turn(contrast: Contrast, arguments: Sequence[int], random: np.random.Generator) -> Iterator[Kind]:
    """The same again in smaller doses, which small tensors and lone numbers need. The last are chosen at random."""
    specials = [(number,) for number in (0, *_NOT_FINITE, *contrast.numbers[:8])]
    yield from (_with(numbers, share) for numbers in specials for share in (0.5, 1))
    yield from _at_every_scale()
    for only in arguments if len(arguments) > 1 else ():
        yield from (_with(numbers, 1, only) for numbers in specials[:8])
    mixtures = [_TIED, _HALVES, DIGITS, _with(_NOT_FINITE, 0.25), _with((0, *_NOT_FINITE), 0.75)]
    mixtures += [_with(_near(contrast.numbers), share) for share in (0.25, 0.99, 1, 1, 1)]
    yield from (mixtures[at] for at in random.integers(len(mixtures), size=40))
