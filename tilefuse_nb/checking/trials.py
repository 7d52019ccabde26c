"""Which inputs a check tries, and in what order: ordinary numbers at every size, then unusual ones at one size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum

import numpy as np

from tilefuse_nb.analysis.symbol_table import module_of
from tilefuse_nb.checking import extremes, input_kinds
from tilefuse_nb.checking.input_kinds import Kind
from tilefuse_nb.checking.pairs import FIRST, Pair, Trial
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.size_plan import Extents, SizePlan
from tilefuse_nb.interpreter.data import Array, CannotRun, Data
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.machine import Fault, Machine
from tilefuse_nb.interpreter.scalars import wrapped
from tilefuse_nb.ir.dialects.memref import LoadOp
from tilefuse_nb.ir.dialects.shaped import ExtractSliceLike
from tilefuse_nb.ir.dialects.tensor import ExtractOp

_CHEAP = 10**8  # the work of a run that nobody waits for
_EFFORT = 2 * 10**8  # for all the trials that only add to the evidence
_MOST_FOR_A_SIZE = 2 * 10**9  # of our own choosing
_MOST_FLAGS = 6
_SIDE_BY_SIDE = 16
_LOOKING_UP = (ExtractOp, LoadOp, ExtractSliceLike)


class Brevity(Enum):
    """For a part of a program, of static shapes, whose structure has been proved."""

    EDGES = "ordinary inputs, and as many unusual ones as there is time for"
    ONCE = "one set of ordinary inputs"


class Trials:
    def __init__(self, pair: Pair, random: np.random.Generator, progress: Progress) -> None:
        self.pair, self.random, self.progress = pair, random, progress
        self.before = pair.functions[FIRST]
        self.types = [argument.type.element for argument in self.before.body.arguments]
        addresses = sorted(pair.contrast.first.addresses)
        self.addresses = [n for n in addresses if self.types[n].is_integer and self.types[n].bits > 1]
        self.plan = SizePlan(*pair.inlined, self.addresses)
        self.follows_terms = extremes.may_hide_a_term(module_of(self.before), pair.contrast.first)
        self.too_large: list[Extents] = []
        self._works: dict[Extents, bool] = {}
        self._ranges: dict[Extents, dict[int, range]] = {}  # in which the indices of a gather must stay
        self._typical: Extents | None = None

    def chosen(self, sizes: Sequence[int], has_kernel: bool) -> Iterator[Trial]:
        contrast, whole = self.pair.contrast, [input_kinds.WHOLE] * has_kernel
        few = [*whole, input_kinds.MIXED, *[input_kinds.POSITIVE] * (not contrast.is_polynomial)]
        every = [*whole, input_kinds.MIXED, input_kinds.POSITIVE, input_kinds.NEGATIVE]
        small = list(self.plan.small(sizes))
        for extents in small if sizes else small[:1]:
            self.pair.machine(extents)  # to refuse before anything runs
        others = [self.plan.indices()]
        if not sizes:
            others += [self.plan.around_boundaries(self._is_cheap), self.plan.far(self._is_cheap)]
        for extents in itertools.chain(small, *others if self.plan.is_open else ()):
            yield from self._at(extents, few if self._typical is not None else every, extents in small)
            if self._typical is None and self._works.get(extents):
                self._typical = extents
                self.plan.build_on(extents)
        for extents in filter(self._is_cheap, self.plan.typical() if self.plan.is_open and not sizes else ()):
            yield from self._at(extents, every, False)
            if self._works.get(extents):
                self._typical = extents
                break
        if self._typical is not None:
            yield from self._unusual(self._typical, tries_long_sums=not sizes)

    def brief(self, brevity: Brevity) -> Iterator[Trial]:
        extents = next(iter(self.plan.small(())))
        yield self.drawn(extents, input_kinds.MIXED)
        if brevity is Brevity.EDGES:
            yield from self._edges(
                extents, self._affordable(extents, input_kinds.by_urgency(self.pair.contrast), least=4)
            )

    def at(self, extents: Extents) -> Iterator[Trial]:
        return self._at(extents, [input_kinds.MIXED, input_kinds.POSITIVE, input_kinds.NEGATIVE], is_needed=True)

    def _is_cheap(self, extents: Extents) -> bool:
        least = self.pair.likely_work(self._typical) if self._typical is not None else 0
        return self.pair.fits(extents) and self.pair.likely_work(extents) <= max(_CHEAP, 2 * least)

    def _at(self, extents: Extents, kinds: Sequence[Kind], is_needed: bool) -> Iterator[Trial]:
        if extents in self._works or extents in self.too_large:
            return
        least = self.pair.needs(self._typical).work if self._typical is not None else 0
        is_slow = self.pair.needs(extents).work > max(_MOST_FOR_A_SIZE, 4 * least) and not is_needed
        if is_slow or not self.pair.fits(extents):
            self.too_large.append(extents)
            return
        self._works[extents] = False
        self.progress.total += len(kinds)
        for kind, trial in zip(kinds, self._drawn_in_turn(extents, kinds)):
            trial.is_needed = is_needed
            yield trial
            self._works[extents] |= not trial.fault
            if self.follows_terms and kind == input_kinds.POSITIVE and not trial.fault:
                yield from self._with_one_term_standing_out(trial)

    def _unusual(self, extents: Extents, tries_long_sums: bool) -> Iterator[Trial]:
        contrast = self.pair.contrast
        yield from self._with_every_flag(extents)
        if contrast.differs and tries_long_sums:
            for long in self.plan.far(self._is_cheap, is_long=True):
                yield from self._edges(long, input_kinds.LONG_SUMS)
        yield from self._edges(extents, input_kinds.for_structure(contrast))
        free = [number for number, extent in enumerate(extents) if not isinstance(extent, int)]
        if self.follows_terms:
            yield from self._edges(extents, self._affordable(extents, input_kinds.with_opposite_signs(free), least=2))
        if contrast.differs or contrast.has_thresholds:
            yield from self._with_stray_indices(extents)
        if contrast.differs:
            yield from self._edges(extents, input_kinds.for_arithmetic(contrast))
            yield from self._edges(extents, self._affordable(extents, input_kinds.in_turn(contrast, free, self.random)))

    def at_other_scales(self) -> Iterator[Trial]:
        """For elements that have been NaN, or have overflowed, on all inputs so far."""
        if self._typical is not None:
            kinds = input_kinds.for_more_numbers(self.pair.contrast)
            for kind in self._affordable(self._typical, kinds, least=4):
                yield self.drawn(self._typical, kind, is_edge=True)

    def _affordable(self, extents: Extents, kinds: Iterable[Kind], least: int = 0) -> list[Kind]:
        elements = sum(math.prod(extent) for extent in extents if not isinstance(extent, int))
        most = int(_EFFORT / (self.pair.likely_work(extents) + 8 * elements + 1))
        return list(itertools.islice(kinds, max(least, most)))

    def _edges(self, extents: Extents, kinds: Sequence[Kind]) -> Iterator[Trial]:
        self.progress.total += len(kinds)
        return self._drawn_in_turn(extents, kinds, is_edge=True)

    def _with_every_flag(self, extents: Extents) -> Iterator[Trial]:
        shapes = {
            n: extent for n, extent in enumerate(extents) if self.types[n].bits == 1 and not isinstance(extent, int)
        }
        flags = [number for number, shape in shapes.items() if math.prod(shape) == 1]
        settings: Iterable[Sequence[int]] = itertools.product((0, 1), repeat=len(flags)) if flags else ()
        if len(flags) > _MOST_FLAGS:
            settings = self.random.integers(2, size=(2**_MOST_FLAGS, len(flags))).tolist()
        for setting in settings:
            arguments = self._arguments(extents, input_kinds.MIXED, self._ranges[extents])
            for number, flag in zip(flags, setting):
                arguments[number] = np.full(shapes[number], bool(flag))
            yield Trial(self.pair, "every setting of the flags", arguments)

    # Drawing

    def drawn(self, extents: Extents, kind: Kind, is_edge: bool = False) -> Trial:
        self.pair.machine(extents)
        if extents not in self._ranges:
            self._ranges[extents] = self._widest_ranges(extents, kind)
        return Trial(self.pair, kind.name, self._arguments(extents, kind, self._ranges[extents]), is_edge)

    def _drawn_in_turn(self, extents: Extents, kinds: Sequence[Kind], is_edge: bool = False) -> Iterator[Trial]:
        """Or several at once, if they may run side by side."""
        trials = (self.drawn(extents, kind, is_edge) for kind in kinds)
        while batch := list(itertools.islice(trials, _SIDE_BY_SIDE if self.pair.shares_runs(extents) else 1)):
            for trial in batch:
                trial.batch = [each.arguments for each in batch if len(batch) > 1]
            yield from batch

    def _arguments(self, extents: Extents, kind: Kind, ranges: dict[int, range]) -> list[Array]:
        arguments = []
        for number, (extent, type) in enumerate(zip(extents, self.types)):
            if isinstance(extent, int):
                arguments.append(wrapped(extent, type))
            elif number in ranges:
                arguments.append(input_kinds.indices(self.random, type, extent, ranges[number]))
            else:
                arguments.append(kind.draw(self.random, number, type, extent))
        return arguments

    def _has_a_meaning(self, arguments: list[Array], extents: Extents) -> bool:
        """Indices may be loop bounds too, so this gives up early."""
        own, work = self.pair.machine(extents), max(_CHEAP, 8 * self.pair.needs(extents).work)
        machine = Machine(own.run_op, own.memory, min(own.work, work), True, own.tick)
        machine.external = own.external
        try:
            execute(machine, self.before, arguments)
        except Fault as fault:
            return fault.kind == "race"
        except CannotRun:
            return False
        return True

    def _widest_ranges(self, extents: Extents, kind: Kind) -> dict[int, range]:
        """Try the size of each table, from the largest down: first for all the indices, then for each by itself."""
        numbers = [number for number in self.addresses if not isinstance(extents[number], int)]
        if not numbers:
            return {}
        tables = [op.operands[0] for op in module_of(self.before).walk() if isinstance(op, _LOOKING_UP)]
        shapes = [*(table.type.shape for table in tables), *(shape for shape in extents if not isinstance(shape, int))]
        sizes = sorted({size for shape in shapes for size in shape if size} | {1, 2, 4, 8, 16, 32}, reverse=True)
        candidates = [range(first, first + size) for first in (0, 1) for size in sizes]

        def works(ranges: dict[int, range]) -> bool:
            return self._has_a_meaning(self._arguments(extents, kind, ranges), extents)

        ranges = next(filter(works, (dict.fromkeys(numbers, each) for each in candidates)), {})
        for number in numbers if len(ranges) > 1 else ():
            wider = (ranges | {number: each} for each in candidates[: candidates.index(ranges[number])])
            ranges = next(filter(works, wider), ranges)
        return ranges or dict.fromkeys(numbers, range(1))

    def _with_stray_indices(self, extents: Extents) -> Iterator[Trial]:
        """An index outside its table is an input like any other, if the first program guards against it."""
        ranges = self._ranges[extents]
        for number in self.addresses:
            end = ranges[number].stop if number in ranges else 0
            for pool in input_kinds.strays(self.pair.contrast, end, self.types[number]):
                arguments = self._arguments(extents, input_kinds.MIXED, ranges)
                for share in (0.5, 0):
                    arguments[number] = input_kinds.sprinkled(self.random, np.array(arguments[number]), pool, share)
                if self._has_a_meaning(arguments, extents):
                    yield Trial(self.pair, "unusual indices", arguments, is_edge=True)

    def _with_one_term_standing_out(self, trial: Trial) -> Iterator[Trial]:
        def run_both(weights: extremes.Weights) -> tuple[list[Data], list[Data]]:
            before, after = (execute(trial.machine(), f, trial.arguments, weights) for f in self.pair.functions)
            return before, after

        expected, contrast = trial.results(FIRST), self.pair.contrast
        for number, position in extremes.suspects(self.before, trial.arguments, expected, run_both, self.random):
            for arguments in extremes.standing_out(self.before, trial.arguments, number, position, contrast):
                yield Trial(self.pair, "one term standing out", arguments, is_edge=True)


def isolating(trial: Trial, random: np.random.Generator) -> Iterator[list[Array]]:
    """The inputs with half of one argument's floats set to 0. A small difference may then survive the rounding."""
    for number, (array, parameter) in enumerate(zip(trial.arguments, trial.pair.functions[FIRST].body.arguments)):
        places = random.permutation(np.flatnonzero(array != 0)) if parameter.type.element.is_float else ()
        for half in filter(len, np.array_split(places, 2)):
            thinned = array.copy()
            thinned.flat[half] = 0
            yield [*trial.arguments[:number], thinned, *trial.arguments[number + 1 :]]
