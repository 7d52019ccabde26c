"""Cutting a dimension where slices begin and end, so that one cell can stand for many like elements."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from tilefuse_nb.viz.choice import window
from tilefuse_nb.viz.wording import Bounds


def cuts_around(
    focus: int, span: Sequence[int], offsets: ArrayLike, sizes: ArrayLike, strides: ArrayLike, most: int
) -> list[int]:
    """The edges of at most `most` cells within `span`, around `focus`. No slice covers a part of a cell."""
    low, high = span[0], max(span[1], span[0] + 1)
    if np.any(np.not_equal(strides, 1)):
        start = max(low, min(focus - most // 2, high - most))
        return list(range(start, min(start + most, high) + 1))
    ends = np.concatenate([np.ravel(offsets), np.add(offsets, sizes).ravel(), [low, high]])
    return nearest(np.unique(ends.clip(low, high)).tolist(), focus, most)[1]


def around(boxes: Sequence[Bounds]) -> Bounds:
    return [[min(ends[0] for ends in axis), max(ends[1] for ends in axis)] for axis in zip(*boxes)]


def nearest(edges: list[int], focus: int, most: int) -> tuple[int, list[int]]:
    """The number of the first of `most` cells around `focus`, and their edges."""
    first = window(len(edges) - 1, bisect.bisect_left(edges, focus), most).start
    return first, edges[first : first + most + 1]
