"""The sizes and index arguments that a check tries. They come from the numbers that the programs hold."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tilefuse_nb.analysis.indices import Size
from tilefuse_nb.analysis.loop_levels import compute_ops, loops_around
from tilefuse_nb.analysis.size_constraints import Choice, SizeChooser
from tilefuse_nb.interpreter.budget import Extent
from tilefuse_nb.ir import index
from tilefuse_nb.ir.dialects import OPS, scalar
from tilefuse_nb.ir.dialects.affine import AffineIndexOp, AffineMapOp, AffineMaxOp
from tilefuse_nb.ir.dialects.memref import LoadOp, StoreOp
from tilefuse_nb.ir.dialects.packing import RelayoutOp
from tilefuse_nb.ir.dialects.scalar import ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.shaped import DimLike, SliceOp
from tilefuse_nb.ir.dialects.tensor import ExtractOp, PadOp
from tilefuse_nb.ir.dialects.vector import VectorOp
from tilefuse_nb.ir.index import Atom, Call, Index
from tilefuse_nb.ir.interfaces import LoopLike, constant_value
from tilefuse_nb.ir.nodes import Op, OpFoldResult, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import I1, INDEX, Type

Extents = tuple[Extent, ...]
_PRIMES = (7, 11, 5, 13, 3, 17, 19, 23)
_SMALL_INDICES = (3, 1, 2, 5, 0)
_COMFORTABLE = 2**18  # the product of all sizes, past which only one of them is made large at a time
_LONG = 4099  # a sum of this many terms outgrows 16 bits
_FARTHEST = 2**16
_SIDES = ((1, -1), (1, 0), (1, 1), (2, 0), (2, 1))  # a multiple of a boundary, and a step from there
_BEYOND_MEMORY = 2**30  # a constant from here on stands for "no limit"
_WHOLE_UP_TO = {"f16": 2048, "bf16": 256}
_SIGN_AWARE = (scalar.CmpIOp, scalar.MaxOp, scalar.DivisionOp, AffineMaxOp, scalar.MathOp)
_FOLDED: dict[type[Op], Callable[[int, int], int]] = {
    scalar.MulIOp: operator.mul,
    scalar.AddIOp: operator.add,
    scalar.SubIOp: operator.sub,
}


class SizePlan:
    """Every start is moved until the first function's ops agree on their shapes, and then given as `Extents`."""

    def __init__(self, before: Op, after: Op, addresses: Sequence[int]) -> None:
        self._arguments = before.body.arguments
        self._chooser = SizeChooser(before)
        self._chooser.agree_with_tiles(op for op in compute_ops(before) if loops_around(op))
        self._scalars = [each for n in addresses if (each := self._arguments[n]).type.is_integer and each.type != INDEX]
        self._sizes: list[Atom] = [unknown for unknown in self._chooser.free if isinstance(unknown, Size)]
        self._indices: list[Atom] = [unknown for unknown in self._chooser.free if unknown not in self._sizes]
        self._indices += self._scalars
        self.is_open = bool(self._chooser.unknowns or self._scalars)
        boundaries = [_Boundaries(before), _Boundaries(after)] if self.is_open else []
        self._numbers = sorted({number for each in boundaries for number in each.found if 1 < number < _BEYOND_MEMORY})
        self._minds_signs = self.is_open and boundaries[0].minds_signs
        self._primes: Choice = dict(zip(self._sizes, itertools.cycle(_PRIMES)))
        self._base: Choice = {**self._primes, **dict.fromkeys(self._indices, _SMALL_INDICES[0])}
        self._starts: dict[Extents, Choice] = {}

    def build_on(self, extents: Extents) -> None:
        """These work, so the later ones vary them."""
        self._base = self._starts.get(extents, self._base)

    def _fitted(self, starts: Iterable[Choice]) -> Iterator[Extents]:
        for start in starts:
            start = {**self._base, **start}
            if (choice := self._chooser.fitted(start)) is not None:
                extents = self._extents_of({**start, **choice})
                self._starts.setdefault(extents, start)
                yield extents

    def _extents_of(self, choice: Choice) -> Extents:
        def shape(tensor: Value) -> Extent:
            return tuple(choice[Size(tensor, n)] if size is None else size for n, size in enumerate(tensor.type.shape))

        return tuple(choice[argument] if argument in choice else shape(argument) for argument in self._arguments)

    def named(self, sizes: Mapping[str, int]) -> Extents:
        """Under names such as `dim(%a, 0)` and `%n`."""
        return self._extents_of({**self._base, **{unknown: sizes[str(unknown)] for unknown in self._chooser.unknowns}})

    def _with_small_indices(self, starts: Sequence[Choice]) -> Iterator[Choice]:
        rounds = max(len(starts), 2 * len(_SMALL_INDICES) if self._indices else 0)
        for number, start in zip(range(rounds), itertools.cycle(starts)):
            places = (number + offset * (number % 2) for offset in range(len(self._indices)))
            yield {**start, **{index: _SMALL_INDICES[at % 5] for index, at in zip(self._indices, places)}}

    def small(self, wanted: Sequence[int]) -> Iterator[Extents]:
        """Distinct primes and all ones, or else the sizes that the user wants."""
        starts = [dict.fromkeys(self._sizes, size) for size in wanted or (1, _PRIMES[0])]
        found = list(self._fitted(self._with_small_indices([self._primes] * (not wanted) + starts)))
        yield from found or [self._extents_of(dict.fromkeys([*self._chooser.unknowns, *self._scalars], _PRIMES[0]))]

    def _sides(self) -> list[int]:
        """Either side of each number, and of a second tile of that size."""
        sides = {number * times + step for number in self._numbers for times, step in _SIDES}
        return sorted({1, 2, 3, 8} | sides)

    def indices(self) -> Iterator[Extents]:
        """Each index argument in turn."""
        values = [0, *self._sides()]
        values += [-value for value in values if value] * self._minds_signs
        yield from self._fitted({index: value} for index in self._indices for value in values)

    def around_boundaries(self, is_cheap: Callable[[Extents], bool]) -> Iterator[Extents]:
        """Each dimension at each size beside a boundary. They share trials, where that keeps the tensors small."""
        tile, largest = math.lcm(*self._numbers[:8]), self._largest_comfortable()
        is_small = (2 * tile) ** len(self._sizes) <= _COMFORTABLE
        if not (is_small and all(map(is_cheap, self._fitted([dict.fromkeys(self._sizes, 2 * tile)])))):
            tile = largest
        together = [largest + 1, tile]
        if self._base.items() & self._primes.items() != self._primes.items():  # something ties the sizes together
            together += [size for size in self._sides() if size ** len(self._sizes) <= 64 * _COMFORTABLE]
        yield from self._fitted(dict.fromkeys(self._sizes, size) for size in together)
        yield from self._fitted([{size: tile * times for size, times in zip(self._sizes, itertools.cycle((2, 1, 3)))}])
        yield from self._fitted(self._packed())
        yield from self._fitted([*({size: 0} for size in self._sizes), dict.fromkeys(self._sizes, 0)])

    def _packed(self) -> Iterator[Choice]:
        pending = {size: self._sides() for size in self._sizes}
        for turn in itertools.count():
            waiting = [size for size in self._sizes if pending[size]]
            if not waiting:
                return
            start = dict(self._primes)
            for size in waiting[turn % len(waiting) :] + waiting[: turn % len(waiting)]:
                others = [value for other, value in start.items() if other != size]
                room = _COMFORTABLE // math.prod(others)
                fitting = (value for value in pending[size] if value <= room and value not in others)
                is_first = size == waiting[turn % len(waiting)]
                if value := pending[size][0] if is_first else next(fitting, 0):
                    pending[size].remove(value)
                    start[size] = value
            yield start

    def far(self, is_cheap: Callable[[Extents], bool], is_long: bool = False) -> Iterator[Extents]:
        """Each in turn past the product of the numbers, as a grid of tiles is. Or long enough for a sum to overflow."""
        for unknown in self._sizes if is_long else self._sizes + self._indices:
            reach = _LONG if is_long else min(math.prod(self._numbers[-16:]) * max([2, *self._numbers]), _FARTHEST) + 3
            while reach > max(_PRIMES):
                if extents := next(filter(is_cheap, self._fitted([{unknown: reach}])), None):
                    yield extents
                    break
                reach = reach // 2 | 1

    def _largest_comfortable(self) -> int:
        fitting = (number for number in self._numbers if (number + 8) ** max(len(self._sizes), 2) <= _COMFORTABLE)
        return max(fitting, default=4)

    def typical(self) -> Iterator[Extents]:
        """Past the tiles and with a remainder, so that unusual values meet every part of a schedule."""
        tile = self._largest_comfortable()
        sizes = {size: tile + prime + ((tile + prime) % tile == 0) for size, prime in self._primes.items()}
        yield from self._fitted([sizes | dict.fromkeys(self._indices, tile + 1), sizes, dict.fromkeys(sizes, tile + 1)])


class _Scalar(NamedTuple):
    is_open: bool = False  # it depends on a `?` or an index argument
    numbers: frozenset[int] = frozenset()  # that went into it, if it is not


class _Boundaries:
    """The constants at which a function may begin to treat its sizes differently: tiles, caps, grids, masks, moduli."""

    def __init__(self, inlined: Op) -> None:
        self.found: set[int] = set()
        self._scalars: dict[Value, _Scalar] = {}
        self._stored: dict[Type, list[Value]] = {}  # a load may give any of those of its type
        self.minds_signs = False  # so that a negative index may be meant
        for op in inlined.walk():
            self._visit(op)

    def _visit(self, op: Op) -> None:
        if op.results and (type := op.results[0].type).is_tensor and type.element in (INDEX, I1):
            # A mask, or a vector of indices: its length is a tile size for any size that goes into it.
            scalars = [value for value in op.needs() if value.type.is_integer]
            self._meet(scalars, filter(None, type.shape))
        if isinstance(op, (ScalarOp, ConstantOp, AffineIndexOp)):
            known = self._meet([entry for group in op.groups.values() for entry in group], _numbers_in(op))
            self._scalars |= dict.fromkeys(op.results, known)
            self.minds_signs |= known.is_open and _minds_signs(op)
        elif isinstance(op, LoopLike):
            for variable, *bounds in zip(op.induction_variables, op.lower, op.upper, op.step):
                self._scalars[variable] = self._meet(bounds)
        elif isinstance(op, DimLike):
            shape, axis = op.source.type.shape, constant_value(op.index)
            if axis in range(len(shape)) and (size := shape[int(axis or 0)]) is not None:
                self._scalars[op.result] = _Scalar(False, frozenset([size]))
        elif isinstance(op, LinalgOp) and op.regions:  # elements are no sizes
            self._scalars |= dict.fromkeys(op.body.arguments, _Scalar())
        elif isinstance(op, ExtractOp | LoadOp | StoreOp):
            shaped = op.source if isinstance(op, ExtractOp) else op.memref
            if isinstance(op, StoreOp):
                self._stored.setdefault(op.value.type, []).append(op.value)
            else:
                is_kept = isinstance(op, LoadOp) and op.result.type.is_integer
                self._scalars[op.result] = self._meet(self._stored.get(op.result.type, []) if is_kept else [])
            for at, size in zip(op.indices, shaped.type.shape):
                self._meet([at, size or 0], is_open=size is None)
        elif isinstance(op, SliceOp):
            for size, *box in zip(op.whole.type.shape, op.offsets, op.sizes, op.strides):
                self._meet([*box, size or 0], is_open=size is None)
        elif isinstance(op, PadOp | RelayoutOp) and any(None in value.type.shape for value in op.operands):
            self._meet(op.low + op.high if isinstance(op, PadOp) else op.inner_tiles, is_open=True)

    def _meet(self, operands: Iterable[OpFoldResult], numbers: Iterable[int] = (), is_open: bool = False) -> _Scalar:
        found = set(numbers)
        for operand in operands:
            if isinstance(operand, int):
                found.add(abs(operand))
            else:
                known = self._scalars.get(operand, _Scalar(operand.type.is_integer))
                is_open |= known.is_open
                found |= known.numbers
        if not is_open:
            return _Scalar(False, frozenset(sorted(found)[-16:]))
        self.found |= found
        return _Scalar(True)


def _numbers_in(op: Op) -> Iterator[int]:
    if isinstance(op, ConstantOp):
        if (number := constant_value(op.result) or 0) and math.isfinite(number) and number == int(number):
            yield abs(int(number))
    elif isinstance(op, AffineMapOp):
        for result in op.map.results:
            yield from _numbers_of(result)
    elif isinstance(op, scalar.ShiftOp) and (count := constant_value(op.operands[1])) in range(64):
        yield 2 ** int(count or 0)
    elif (fold := _FOLDED.get(op.__class__)) and None not in (both := list(map(constant_value, op.operands))):
        yield abs(fold(*(int(number or 0) for number in both)))
    if op.operands and (type := op.results[0].type) != op.operands[0].type:  # a cast, which may wrap or round
        yield from (2 ** (type.bits - 1), 2**type.bits) if type.is_integer else [_WHOLE_UP_TO.get(type.text, 0)]


def _numbers_of(expression: Index) -> Iterator[int]:
    yield abs(index.constant_of(expression))
    for atom, factor in index.terms_of(expression).items():
        yield abs(factor)
        for argument in atom.arguments if isinstance(atom, Call) else ():
            yield from _numbers_of(argument)


def _minds_signs(op: Op) -> bool:
    """What a vector op was desugared into keeps lanes in range, which is no sign that a negative index is meant."""
    if issubclass(OPS.get(op.title, Op), VectorOp):
        return False
    atoms = index.atoms(*op.map.results) if isinstance(op, AffineMapOp) else ()
    return isinstance(op, _SIGN_AWARE) or any(
        isinstance(atom, Call) and atom.function in ("mod", "floordiv") for atom in atoms
    )
