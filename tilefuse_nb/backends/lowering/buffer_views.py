"""A tensor or a memref as part of a buffer. Slices and reshapes only change how an index becomes an address."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.backends.lowering.statements import Buffer
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import Dim, dim
from tilefuse_nb.ir.index import Index, delinearized, linearized


class View(NamedTuple):
    buffer: Buffer | None  # None for a tensor whose elements are all undefined
    address: Index  # of the element whose indices are `dim(0)`, `dim(1)`, …
    sizes: Sequence[Index]
    unless: tuple[Index, View] | None = None  # where this condition holds, a memref is that other view

    @staticmethod
    def strided(buffer: Buffer | None, offset: Index, sizes: Sequence[Index], strides: Sequence[Index]) -> View:
        return View(buffer, sum((dim(axis) * stride for axis, stride in enumerate(strides)), offset), list(sizes))

    @staticmethod
    def one_of(views: Sequence[View], number: Index) -> View:
        first, *others = views
        return first._replace(unless=(number - 1, View.one_of(others, number - 1))) if others else first

    def cases(self) -> list[View]:
        return [self._replace(unless=None), *(self.unless[1].cases() if self.unless else ())]

    @property
    def offset(self) -> Index:
        return self.at([0] * len(self.sizes))

    @property
    def strides(self) -> list[Index]:
        """Of a memref. A tensor that was reshaped may have none."""
        axes = range(len(self.sizes))
        return [self.at([int(n == axis) for n in axes]) - self.offset for axis in axes]

    @staticmethod
    def dense(buffer: Buffer | None, sizes: Sequence[Index]) -> View:
        return View(buffer, linearized([dim(axis) for axis, _ in enumerate(sizes)], sizes), list(sizes))

    def at(self, indices: Sequence[Index]) -> Index:
        return index.substitute(self.address, {Dim(axis): at for axis, at in enumerate(indices)})

    def is_same(self, other: View) -> bool:
        indices = [0 if size == 1 else dim(axis) for axis, size in enumerate(self.sizes)]
        return self.buffer is other.buffer and self.sizes == other.sizes and self.at(indices) == other.at(indices)

    def sliced(
        self, offsets: Sequence[Index], sizes: Sequence[Index], strides: Sequence[Index], kept: Sequence[int]
    ) -> View:
        indices = list(offsets)
        for position, axis in enumerate(kept):
            indices[axis] += dim(position) * strides[axis]
        return View(self.buffer, self.at(indices), [sizes[axis] for axis in kept])

    def expanded(self, groups: Sequence[Sequence[int]], sizes: Sequence[Index]) -> View:
        indices = [linearized([dim(axis) for axis in group], [sizes[axis] for axis in group]) for group in groups]
        return View(self.buffer, self.at(indices), list(sizes))

    def collapsed(self, groups: Sequence[Sequence[int]]) -> View:
        indices: list[Index] = [0] * len(self.sizes)
        for position, group in enumerate(groups):
            wide = [axis for axis in group if self.sizes[axis] != 1]
            if wide and self._is_one_run(wide):
                indices[wide[-1]] = dim(position)
            else:
                for axis, at in zip(wide, delinearized(dim(position), [self.sizes[axis] for axis in wide])):
                    indices[axis] = at
        sizes = [index.product(self.sizes[axis] for axis in group) for group in groups]
        return View(self.buffer, self.at(indices), sizes)

    def flattened(self) -> View:
        return self.collapsed([range(len(self.sizes))])

    def _is_one_run(self, axes: Sequence[int]) -> bool:
        """Whether counting on along the last of these dimensions walks through the others too."""
        indices: list[Index] = [0 if axis in axes else dim(axis) for axis, _ in enumerate(self.sizes)]
        indices[axes[-1]] = linearized([dim(axis) for axis in axes], [self.sizes[axis] for axis in axes])
        return self.at(indices) == self.address
