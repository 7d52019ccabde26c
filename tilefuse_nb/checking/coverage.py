"""Which elements a check really compared. Two NaNs agree, but that says nothing of the programs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilefuse_nb.errors import count
from tilefuse_nb.interpreter.data import Array, Data, Sizes


class Coverage:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names  # of the results
        self._compared: set[int] = set()  # results in which some number was compared
        self._blank: dict[int, str] = {}  # results in which, in some trial, none could be
        self._unseen: dict[tuple[int, Sizes], Array | None] = {}  # elements that no trial so far could compare
        self._latest: dict[int, Sizes] = {}  # most trials are made at the last sizes

    def note(self, result: int, want: Data, excused: Array | None = None) -> None:
        """`excused` marks the elements that were far apart, and that rounding or overflow may have put so."""
        self._latest[result] = want.array.shape
        key = result, want.array.shape
        unseen = self._unseen.get(key, np.True_)
        if not want.array.size or (unseen is None and result in self._compared):
            return
        with np.errstate(invalid="ignore"):
            is_nan = want.array != want.array
        is_lost = is_nan if excused is None else is_nan | excused
        if unseen is not None:
            unseen = unseen & is_lost & ~want.mask()
            self._unseen[key] = np.asarray(unseen) if unseen.any() else None
        if want.mask().all():
            self._blank[result] = "all undefined, as when a reduction adds into a `tensor.empty` that nothing filled"
        elif (want.mask() | is_nan).all():
            self._blank[result] = "all NaN or undefined"
        elif (want.mask() | is_lost).all():
            self._blank[result] = "decided by rounding or overflow"
        else:
            self._compared.add(result)

    def blank_result(self) -> str | None:
        """What is the matter with the first result of which nothing was compared."""
        blank = {result: why for result, why in self._blank.items() if result not in self._compared}
        return f"{self._names[min(blank)]} is {blank[min(blank)]}" if blank else None

    def gaps(self) -> list[str]:
        return [
            f"{int(unseen.sum()):,} of {count(unseen.size, 'element')} of {self._names[result]}, "
            "which were NaN or decided by rounding on all inputs"
            for result, shape in self._latest.items()
            if (unseen := self._unseen.get((result, shape))) is not None
        ]
