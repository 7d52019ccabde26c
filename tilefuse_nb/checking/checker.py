"""Do two programs compute the same thing? Pair their functions, compare each pair, and give one verdict."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from numbers import Integral

import numpy as np

from tilefuse_nb.analysis.symbol_table import choose_function, counterparts, entry_points, functions_of
from tilefuse_nb.checking.comparison import Comparison, Settings
from tilefuse_nb.checking.progress import Progress
from tilefuse_nb.checking.signatures import Pairing, Version, versions_of
from tilefuse_nb.checking.verdict import Finding, Verdict
from tilefuse_nb.errors import Error
from tilefuse_nb.interpreter.data import CannotRun
from tilefuse_nb.interpreter.execution import check_limits
from tilefuse_nb.ir.nodes import Op

__all__ = ["Settings", "compare"]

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


def compare(before: Op, after: Op, settings: Settings) -> Verdict:
    settings = _validated(settings)
    try:
        pairs = _pairs(before, after, settings)
    except CannotRun as reason:
        return _undecided([_in_words(reason)], [])
    findings: list[Finding] = []
    tried, unchecked, doubts = list[str](), list[str](), [] if pairs else ["there is no function to run"]
    with closing(Progress()) as progress:
        for name, first, second in pairs:
            if not second:
                doubts.append(f"the second program has no function @{name}")
                continue
            try:
                comparison = Comparison(name, Pairing(first, second), settings, progress)
            except CannotRun as reason:
                doubts.append(f"@{name}: {_in_words(reason)}")
                continue
            try:
                findings += filter(None, [comparison.search()])
            except CannotRun as reason:
                doubts.append(f"@{name}: {_in_words(reason)}")
            except MemoryError:
                doubts.append(f"@{name}: this machine has too little memory for the check")
            tried += comparison.report()
            unchecked += [f"in @{name}, " * (len(pairs) > 1) + gap for gap in comparison.gaps()]
    if findings:
        return Verdict("differs", f"Wrong: {_HEADLINES[findings[0].kind]}.", tuple(findings), tuple(tried))
    if doubts:
        return _undecided(doubts, tried)
    but = f" Not checked: {'; '.join(unchecked)}." * bool(unchecked)
    return Verdict("same", f"Same values, no race, in bounds.{but}", (), tuple(tried))


def _undecided(doubts: list[str], tried: list[str]) -> Verdict:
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
