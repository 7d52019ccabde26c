"""Whether two results differ by more than rounding explains.

There are two ways to be wrong. The programs may compute different things, which shows most sharply in f64. Or they
compute the same thing, and the second does it much worse in its own types. Either way, a difference counts only if
the declared types show it, so that the user can run it again.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tilefuse_nb.checking.closeness import ROUNDING, are_identical, distance, is_float, magnitude, typical
from tilefuse_nb.checking.pairs import FIRST, SECOND, Precision, Trial
from tilefuse_nb.checking.perturbation import Perturbation, by_one_place, in_f64, in_its_type
from tilefuse_nb.interpreter.data import Array, Data, Sizes
from tilefuse_nb.interpreter.execution import execute
from tilefuse_nb.interpreter.lanes import first_where
from tilefuse_nb.interpreter.machine import Fault
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.types import FLOAT_FORMATS

_PATIENCE = 20  # perturbed runs that explain nothing more. One takes a number across a near threshold half the time.
_HARDLY_ANY = 50  # one suspect in this many: among thousands, every run explains a few by luck
_MARGIN = 1.25


class Difference(NamedTuple):
    """With the values that the declared types give."""

    result: int
    element: Sizes
    wrong: Array
    want: Data
    got: Data
    cause: str = ""


def is_plain(want: Data, got: Data) -> Array:
    """Where nobody would take the difference for rounding, or for an underflow."""
    least = FLOAT_FORMATS["f16"].least_normal * (want.array.dtype == np.float16)
    return np.asarray(got.mask() | (distance(want.array, got.array) > magnitude(want.array) / 16 + least))


class Suspects:
    """The elements of each result that are further apart than a first tolerance, and how far noise has moved them."""

    def __init__(self, trial: Trial, gaps: Sequence[Array], tolerances: Sequence[Array]) -> None:
        self.trial, self.places = trial, [np.asarray(gap > tolerance) for gap, tolerance in zip(gaps, tolerances)]
        self.gaps, self.tolerances = self._picked(gaps), self._picked(tolerances)
        self.moved = np.zeros((2, len(self.gaps)))  # in each program

    def _picked(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate([np.broadcast_to(array, at.shape)[at] for array, at in zip(arrays, self.places)])

    @property
    def allowed(self) -> Array:
        return np.asarray(self.tolerances + _MARGIN * self.moved.sum(0))

    def masks(self) -> list[Array]:
        """For each result, the suspects that are left."""
        left, masks = self.gaps > self.allowed, [np.array(at) for at in self.places]
        for mask, part in zip(masks, np.split(left, np.cumsum([at.sum() for at in self.places])[:-1])):
            mask[np.array(mask)] = part
        return masks

    def perturb(self, noises: dict[int, Perturbation], is_smooth: bool) -> None:
        """Until none is left, or it is clear that some will be. `is_smooth`: a small change has a small effect."""
        left, idle, rounds = len(self.gaps), 0, 0
        while left and idle < _PATIENCE:
            for program, noise in noises.items():
                with suppress(Fault):  # the noise may have reached an index
                    self.moved[program] = np.maximum(self.moved[program], self._movement(program, noise))
            earlier, left = left, int((self.gaps > self.allowed).sum())
            idle, rounds = (idle + 1) * (earlier - left <= earlier // _HARDLY_ANY), rounds + 1
            noises = {program: noise for program, noise in noises.items() if noise.has_moved}
            is_gross = np.isfinite(self.gaps) & (self.gaps > 100 * self.allowed) & self.moved.any(0)
            if not noises or (is_smooth and rounds > 2 and is_gross.any()):
                return

    def _movement(self, program: int, noise: Perturbation) -> Array:
        trial = self.trial
        perturbed = execute(noise.install(trial.machine()), trial.pair.functions[program], trial.arguments)
        parts = []
        for still, moved, at in zip(trial.results(program), perturbed, self.places):
            if moved.array.shape != at.shape:
                return np.zeros(len(self.gaps))
            is_marked = np.broadcast_to(moved.mask() & ~still.mask(), at.shape)[at]
            parts.append(np.where(is_marked, np.inf, distance(still.array[at], moved.array[at])))
        return np.concatenate(parts)


class Judge:
    """Of the trials of one pair of functions. Both must have run, and given results of one shape."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self._usual: list[float] = []  # the size of each result on the first inputs

    def _gap(self, trial: Trial, want: Data, got: Data) -> Array:
        gap = np.where(got.mask(), np.inf, distance(want.array, got.array))
        if is_float(want.array) and not trial.pair.contrast.drops_a_guard:
            # Whether infinities meet and make a NaN depends on how the terms are grouped.
            with np.errstate(invalid="ignore"):
                a, b = want.array, got.array
                gap[((np.isnan(a) & np.isinf(b)) | (np.isinf(a) & np.isnan(b))) & ~got.mask()] = 0
        return np.where(want.mask(), 0, gap)

    def _for_second(self, trial: Trial, noise: Perturbation) -> Perturbation:
        """Its promises excuse it only from inputs that are NaN or infinite, and not from making such numbers."""
        with np.errstate(invalid="ignore"):
            noise.keeps_promises = not all(np.isfinite(array).all() for array in trial.arguments)
        noise.is_reference = False
        return noise

    def in_exact_arithmetic(self, trial: Trial) -> tuple[list[Array], list[Array]] | None:
        """The elements that differ in f64, and those that are far apart but excused."""
        wanted, found, contrast = trial.results(FIRST), trial.results(SECOND), trial.pair.contrast
        self._usual = self._usual or [typical(want.array) for want in wanted]
        if are_identical(wanted, found):
            return None
        # One term in a sum of millions is far above this. Below it, only a changed f64 constant is worth a look.
        share = 1e-13 if contrast.differs else 1e-9
        sizes = [magnitude(want.array) + typical(want.array) / 10 for want in wanted]
        gaps = [self._gap(trial, want, got) for want, got in zip(wanted, found)]
        suspects = Suspects(trial, gaps, [share * size for size in sizes])
        first, second = (Perturbation(self.random, in_f64, contrast.changed) for _ in range(2))
        is_smooth = not (contrast.has_steps and contrast.differs)
        suspects.perturb({FIRST: first, SECOND: self._for_second(trial, second)}, is_smooth)
        wrong = suspects.masks()
        return wrong, [(gap > size / 16) & ~mask for gap, size, mask in zip(gaps, sizes, wrong)]

    def reproduced(self, trial: Trial, wrong: list[Array]) -> Difference | None:
        """The first of those elements at which the declared types show at least half of the difference."""
        wanted, found = (trial.outcome(program, Precision.DECLARED) for program in (FIRST, SECOND))
        if isinstance(wanted, Fault) or isinstance(found, Fault):
            return None
        for number, (want, got, mask) in enumerate(zip(wanted, found, wrong)):
            if mask.any() and want.array.shape == got.array.shape == mask.shape:
                exact = self._gap(trial, trial.results(FIRST)[number], trial.results(SECOND)[number])
                shows = mask & (self._gap(trial, want, got) >= exact / 2)
                if shows.any():
                    plain = shows & is_plain(want, got)
                    return Difference(number, first_where(plain if plain.any() else shows), mask, want, got)
        return None

    def lost_accuracy(self, trial: Trial, precision: Precision, floors: bool) -> Difference | None:
        """Both are measured against the first in f64. `floors` forgives what would be tiny in a usual result."""
        wanted, found = trial.results(FIRST, precision), trial.results(SECOND, precision)
        exact, contrast = trial.results(FIRST), trial.pair.contrast
        if are_identical(wanted, found) or [e.array.shape for e in exact] != [w.array.shape for w in wanted]:
            return None
        error_of = by_one_place if contrast.narrows else in_its_type
        gaps, tolerances, types = [], [], trial.pair.functions[FIRST].function_type.results
        for want, got, truth, usual, value in zip(wanted, found, exact, self._usual, types):
            gaps.append(np.minimum(self._gap(trial, want, got), self._gap(trial, truth, got)))
            tolerances.append(distance(want.array, truth.array))
            if (type := value.element).is_float and not contrast.narrows:
                floor = error_of(type) * max(typical(truth.array), usual * floors)
                tolerances[-1] = tolerances[-1] * (error_of(type) / ROUNDING[type.text]) + floor
            gaps[-1] = np.where(np.isinf(tolerances[-1]) | truth.mask(), 0, gaps[-1])
        suspects, first = Suspects(trial, gaps, tolerances), Perturbation(self.random, error_of, contrast.changed)
        folded = {node for node in contrast.changed if node.is_a(ConstantLike)}
        second = Perturbation(self.random, None, folded, longest_sums=first.longest_sums)
        suspects.perturb({SECOND: self._for_second(trial, second), FIRST: first}, not contrast.has_steps)
        for number, wrong in enumerate(suspects.masks()):
            if wrong.any() and precision is Precision.HURRIED:
                return self.lost_accuracy(trial, Precision.DECLARED, floors)
            if wrong.any():
                worst = first_where(np.where(wrong, gaps[number], 0) == gaps[number][wrong].max())
                how = "overflows or makes a NaN" if np.isinf(gaps[number][worst]) else "loses accuracy"
                cause = f"They agree in exact arithmetic, but in its own types the second program {how}."
                exact_gap = self._gap(trial, exact[number], trial.results(SECOND)[number])
                is_alike = exact_gap[worst] < gaps[number][worst] / 2
                return Difference(number, worst, wrong, wanted[number], found[number], cause * bool(is_alike))
        return None
