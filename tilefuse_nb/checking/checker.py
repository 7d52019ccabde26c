"""Do two programs compute the same thing? Pair their functions, compare each pair, and give one verdict."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from numbers import Integral

import numpy as np

from tilefuse_nb import limits
from tilefuse_nb.analysis.symbol_table import choose_function, counterparts, entry_points, functions_of
from tilefuse_nb.checking.comparison import Comparison, Settings
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.signatures import Pairing, Version, versions_of
from tilefuse_nb.checking.verdict import Finding, Verdict
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.interpreter.execution import check_limits
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.tab import IS_TAB

__all__ = ["Settings", "compare", "has_prover"]

_NO_ISL = "islpy " + (
    "does not run in a browser tab" if IS_TAB else "is not installed, and has wheels only for Linux and macOS"
)
_OPS_FOR_MORE_TIME = 200  # each so many get a proof the limit again
_MOST_TIME = 15  # times the limit, however many ops
_ALONE = 5  # times the limit, where no trials follow
_HEADLINES = {
    "value": "the values differ",
    "undefined": "a result depends on undefined data",
    "shape": "the shapes do not fit",
    "race": "parallel iterations race",
    "bounds": "a slice leaves its tensor",
    "assertion": "an assertion fails",
    "freed": "a buffer is used after its end",
    "overwritten": "an input is overwritten",
}


def has_prover() -> bool:
    return bool(find_spec("islpy"))


def compare(before: Op, after: Op, settings: Settings) -> Verdict:
    settings = _validated(settings)
    try:
        pairs = _pairs(before, after, settings)
    except CannotRun as reason:
        return _undecided([_in_words(reason)], [])
    found = _Found()
    found.doubts += [] if pairs else ["there is no function to run"]
    with closing(Progress()) as progress:
        for name, first, second in pairs:
            if not second:
                found.doubts.append(f"the second program has no function @{name}")
                continue
            comparison = None
            try:
                comparison = Comparison(name, Pairing(first, second), settings, progress)
                found.findings += filter(None, [_settle(comparison, found)])
            except CannotRun as reason:
                found.doubts.append(f"@{name}: {_in_words(reason)}")
            except MemoryError:
                found.doubts.append(f"@{name}: this machine has too little memory for the check")
            if comparison and comparison.tried:
                found.tried += comparison.report()
                found.unchecked += [f"in @{name}, " * (len(pairs) > 1) + gap for gap in comparison.gaps()]
    tried = tuple(found.tried + found.unproved * (not found.findings))
    if found.findings:
        return Verdict("differs", f"Wrong: {_HEADLINES[found.findings[0].kind]}.", tuple(found.findings), tried)
    if found.doubts:
        return _undecided(found.doubts, tried)
    how = f"Proved for {' and '.join(found.ranges) + ', and all other' if found.ranges else 'all'} sizes and inputs"
    but = f" Not checked: {'; '.join(found.unchecked)}." * bool(found.unchecked)
    kernel = f"; the {settings.backend} kernel agrees on the inputs tried" * bool(settings.run_after)
    is_proved = found.proved == len(pairs)
    how, kernel = (how, kernel) if is_proved else ("Same on the inputs tried", "")
    headline = f"{how}: same values, no race, in bounds{kernel}.{but}"
    return Verdict("same", headline, (), tried, proved=is_proved and not found.ranges, _has_premises=found.has_premises)


@dataclass
class _Found:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    unproved: list[str] = field(default_factory=list)  # why each function that is not proved is not
    proved: int = 0
    has_premises: bool = False
    ranges: list[str] = field(default_factory=list)  # of the sizes, where a proof is not for all


def _settle(comparison: Comparison, found: _Found) -> Finding | None:
    """The proof comes first, unless the user has asked for particular runs."""
    settings, name = comparison.settings, comparison.name
    if mismatch := comparison.compare_signatures():
        return mismatch
    if settings.inputs is not None or settings.sizes or settings.brevity or not limits.PROOF_SECONDS:
        return comparison.search()
    if not has_prover():
        if settings.only_proves:
            raise CannotRun(f"no proof was tried: {_NO_ISL}", hint="`check` runs the programs instead.")
        found.unproved[:] = [f"No proof was tried: {_NO_ISL}."]
        return comparison.search()
    from tilefuse_nb.checking.proof.outcome import Outcome

    ops = sum(1 for function in (comparison.before, comparison.after) for _ in function.walk())
    seconds = limits.PROOF_SECONDS * min(1 + ops / _OPS_FOR_MORE_TIME, _MOST_TIME)
    seconds *= _ALONE if settings.only_proves else 1
    proof = Outcome(comparison, seconds, may_be_bounded=settings.only_proves)
    if proof.holds:
        found.proved += 1
        found.has_premises |= proof.has_premises
        found.ranges += [proof.sizes] * bool(proof.sizes)
        found.tried.append(
            f"Proved @{name}: each result element is the same term of the same inputs. {proof.reason}".strip()
        )
        return comparison.search() if settings.run_after else None  # only a run shows what the compiler made of it
    if finding := proof.compute_one_element():
        return finding
    if (settings.only_proves or proof.needs_odd_sizes) and (finding := proof.run_the_smallest()):
        return finding
    if settings.only_proves:
        hint = "Try smaller shapes." if proof.is_past_running else "`check` tries more inputs."
        raise CannotRun(f"there is no proof, and no counterexample: {proof.reason}", hint=hint)
    found.unproved.append(f"No proof for @{name}: {proof.reason}.")
    try:
        return comparison.search() or proof.run_the_smallest()
    except CannotRun:
        if finding := proof.run_the_smallest():
            return finding
        raise


def _undecided(doubts: list[str], tried: Sequence[str]) -> Verdict:
    headline = f"Cannot tell: {'; '.join(doubts)}"
    return Verdict("cannot tell", headline + "." * (not headline.endswith("?")), (), tuple(tried))


def _in_words(reason: CannotRun) -> str:
    return f"{reason.message}. {reason.hint}".strip().removesuffix(".")


def _validated(settings: Settings) -> Settings:
    sizes = [] if settings.sizes is None else [*np.ravel(np.asarray(settings.sizes, object))]
    if not all(isinstance(number, Integral) and int(number) >= 0 for number in (settings.seed, *sizes)):
        raise Error("the seed and the sizes must be whole numbers from 0 up")
    check_limits(settings.memory, settings.work)
    if not isinstance(settings.inputs, Sequence | None):
        raise Error("`inputs` must be a list with one entry for each argument", hint="For one, write `inputs=[x]`.")
    return settings._replace(sizes=[int(size) for size in sizes])


def _pairs(before: Op, after: Op, settings: Settings) -> list[tuple[str, Version, Version | None]]:
    firsts, seconds = entry_points(before), counterparts(before, after)
    if settings.function or settings.inputs is not None:
        chosen = choose_function(before, settings.function)
        firsts = {name: op for name, op in functions_of(before).items() if op is chosen}
    versions = versions_of(before) | ({} if after is before else versions_of(after))
    return [(name, versions[op], versions[seconds[name]] if name in seconds else None) for name, op in firsts.items()]
