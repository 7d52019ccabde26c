"""A proof as part of a verdict. Where it fails, only a run can say that the programs differ."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import cached_property

from tilefuse_nb.checking.comparison import Comparison
from tilefuse_nb.checking.proof import reasons
from tilefuse_nb.checking.proof.counterexamples import Case, OneElement, cases, compact_inputs, iterations_of
from tilefuse_nb.checking.proof.prover import Attempt, Difference, prove, within_limits
from tilefuse_nb.checking.proof.sets import Unsupported
from tilefuse_nb.checking.proof.walk import Obligation, located
from tilefuse_nb.checking.verdict import Finding
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.interpreter.lanes import describe
from tilefuse_nb.ir.dialects.scf import ForallOp

_WORTH_RUNNING = 2 * 10**9  # operations. Past them, one element is computed alone first
_ORDINARY = 5  # the smallest size that trials give a `?`, but for 0 and 1


class Outcome:
    def __init__(self, comparison: Comparison, seconds: float, may_be_bounded: bool) -> None:
        self.comparison, self.seconds = comparison, seconds
        self.holds = self.has_premises = False
        self.sizes = ""  # for which it holds, if not for all
        self.reason = ""  # why it holds, or why not
        self._failed: Attempt | None = None
        self._is_tried = False  # where it fails, whole or for one element
        self.is_past_running = False
        try:
            proof = prove(self.comparison.before, self.comparison.after, seconds, may_be_bounded)
        except Unsupported as reason:
            self.reason = str(reason)
            return
        attempt, failure = proof.attempt, proof.attempt.failure
        if not failure:
            self.holds, self.sizes = True, reasons.range_of(proof) * bool(proof.bounded)
            with suppress(Unsupported), within_limits(self.seconds):
                self.reason = "" if proof.bounded else reasons.why_it_holds(attempt)
            self.has_premises = bool(attempt.left_out)
            if (own := attempt.left_out) and not proof.bounded:
                self.reason += f" Left out where the first program is not valid: {located(own.op)} {own.message}."
                self.reason = self.reason.strip()
        elif isinstance(failure, Difference):
            name = self.comparison.pairing.outputs[failure.result].name
            self._failed, self.reason = attempt, f"for {name}, {reasons.where_it_stops(attempt)}"
        else:
            doubt = "" if failure.message.startswith("may") else "it is not ruled out that "
            self._failed, self.reason = attempt, f"{doubt}{located(failure.op)} {failure.message}"

    @cached_property
    def _cases(self) -> list[Case]:
        if self._failed:
            self._failed.sets.deadline = time.process_time() + self.seconds
            with suppress(Unsupported), within_limits(self.seconds):
                return list(cases(self._failed))
        return []

    def _is_large(self, case: Case) -> bool:
        pair = self.comparison.pair
        return not pair.fits(case.extents) or pair.needs(case.extents).work > _WORTH_RUNNING

    @property
    def needs_odd_sizes(self) -> bool:
        """If not, the trials' sizes make a better picture than the smallest, which are often 1."""
        return any(abs(value) > _ORDINARY for case in self._cases[:1] for value in case.parameters.values())

    def run_the_smallest(self) -> Finding | None:
        """At the sizes at which the proof fails."""
        cases, self._is_tried = [] if self._is_tried else self._cases, True
        for case in cases:
            with suppress(CannotRun):
                if self.comparison.pair.fits(case.extents) and (finding := self.comparison.search_at(case.extents)):
                    return finding
        return None

    def compute_one_element(self) -> Finding | None:
        """Where even the smallest sizes at which the proof fails are slow to run."""
        attempt, case = self._failed, next(iter(self._cases), None)
        if not attempt or not case or not self._is_large(case) or any(each.argument < 0 for each in case.parameters):
            return None

        attempt.sets.deadline = time.process_time() + 4 * self.seconds
        with suppress(Unsupported), within_limits(self.seconds):
            assert attempt.failure
            if isinstance(attempt.failure, Difference):
                finding = self._of_element(attempt, attempt.failure, case)
                self._is_tried = not finding
                return finding
            return self._of_obligation(attempt, attempt.failure, case)
        self.is_past_running = not self.comparison.pair.fits(case.extents)
        if self.is_past_running:
            self.reason += f"; it fails at {list(case.point)}{self._at(attempt, case)}, which is too much to compute"
        return None

    def _of_element(self, attempt: Attempt, difference: Difference, case: Case) -> Finding | None:
        for seed in range(3):  # the terms that differ may cancel
            inputs = compact_inputs(attempt, case, self.comparison.settings.seed + seed)
            element = OneElement(attempt, case, inputs)
            wanted, found = (element.of(pieces, case.point) for pieces in (difference.first, difference.second))
            if wanted is None or not math.isfinite(expected := wanted[0].item()):
                continue
            actual = None if found is None else found[0].item()
            if actual is None or element.are_apart(wanted, found):
                name = self.comparison.pairing.outputs[difference.result].name
                message = (
                    f"{name} of @{self.comparison.name}, element {list(case.point)}{self._at(attempt, case)}: expected "
                    f"{expected:g}, found {'an undefined value' if actual is None else f'{actual:g}'}. "
                    "The programs are slow to run whole, so this element was computed alone."
                )
                kind = "undefined" if actual is None else "value"
                return Finding(
                    kind, message, self.comparison.name, tuple(inputs), difference.result, case.point, expected, actual
                )
        return None

    def _of_obligation(self, attempt: Attempt, obligation: Obligation, case: Case) -> Finding | None:
        """Its subscripts need no data, so the point itself shows it. A race may rest on an overestimate."""
        is_exact = isinstance(obligation.op, ForallOp) and attempt.second.has_exact_accesses
        if obligation.kind == "limit" or (obligation.kind == "race" and not is_exact):
            return None
        iterations = [each for each in iterations_of(obligation, case) if each]
        where = " and ".join(f"({describe(iteration)})" for iteration in iterations)
        element = case.point[obligation.scope.depth : len(case.point) // 2] if obligation.kind == "race" else None
        message = f"in @{self.comparison.name}{self._at(attempt, case)}, {obligation.op} {obligation.message}"
        message += f"{f': {list(element)}' if element else ''}{f', at {where}' if where else ''}."
        inputs = tuple(compact_inputs(attempt, case, self.comparison.settings.seed))
        return Finding(
            obligation.kind,
            message,
            self.comparison.name,
            inputs,
            None,
            element,
            op=str(obligation.op),
            iterations=tuple(iterations),
        )

    def _at(self, attempt: Attempt, case: Case) -> str:
        sizes = ", ".join(
            f"{reasons.named(attempt, parameter)} = {value:,}" for parameter, value in case.parameters.items()
        )
        return sizes and f", with {sizes}"
