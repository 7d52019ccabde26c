"""Which elements a check really compared. Two NaNs agree, but that says nothing of the programs."""

from __future__ import annotations

import numpy as np

from tilefuse_nb.engine.closeness import NOISE
from tilefuse_nb.engine.data import Array, Data, Sizes
from tilefuse_nb.engine.piecewise import piecewise
from tilefuse_nb.errors import count


class Coverage:
    def __init__(self) -> None:
        self._compared: set[int] = set()  # results in which some number was compared
        self._blank: dict[int, str] = {}  # results in which, in some trial, none could be
        self._unseen: dict[tuple[int, Sizes], Array | None] = {}  # elements that have been NaN in every trial so far

    def note(self, result: int, want: Data, got: Data) -> None:
        key = result, want.array.shape
        unseen = self._unseen.get(key, np.True_)
        if not want.array.size or (unseen is None and result in self._compared):
            return
        is_nan = want.array != want.array
        if unseen is not None:
            unseen = unseen & is_nan & ~want.mask()
            self._unseen[key] = np.asarray(unseen) if unseen.any() else None
        numbers = ~want.mask() & ~is_nan
        if want.mask().all():
            self._blank[result] = "all undefined, as when a reduction adds into a `tensor.empty` that nothing filled"
        elif not numbers.any():
            self._blank[result] = "all NaN or undefined"
        elif ((want.array != got.array) & numbers).any() and not (piecewise(_is_clear, want.array) & numbers).any():
            self._blank[result] = "too near zero to tell a fault from rounding"
        else:
            self._compared.add(result)

    def blank_result(self) -> str | None:
        """What is the matter with the first result of which nothing was compared."""
        result = min(self._blank.keys() - self._compared, default=None)
        return None if result is None else f"result {result} is {self._blank[result]}"

    def gaps(self) -> list[str]:
        shown = {result: unseen for (result, _), unseen in self._unseen.items() if unseen is not None}
        return [
            f"In result {result}, {int(unseen.sum()):,} of {count(unseen.size, 'element')} stayed NaN on all inputs."
            for result, unseen in shown.items()
            if result in self._compared
        ]


def _is_clear(array: Array) -> Array:
    """Of the noise that cancelling leaves."""
    return (array >= 1000 * NOISE) | (array <= -1000 * NOISE)
