"""How many lanes each loop gets, and which of them are masked off."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilefuse_nb.analysis import integer_sets
from tilefuse_nb.analysis.bounds import at_most, static_bound
from tilefuse_nb.analysis.indices import describe
from tilefuse_nb.analysis.reads import is_read
from tilefuse_nb.errors import count
from tilefuse_nb.ir.dialects.linalg import FillOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.types import Shape
from tilefuse_nb.passes.rewriter import Failure, Rewriter
from tilefuse_nb.passes.vectorization.builder import VectorBuilder


class Options(NamedTuple):
    vector_sizes: Sequence[int] = ()
    nd_extract: bool = False
    assume_sizes_match: bool = False
    named_contraction: bool = False
    flatten_depthwise: bool = False


class Lanes:
    """A vector's `shape`, of which only `sizes` are in use."""

    def __init__(self, shape: Sequence[int], sizes: Sequence[Index]) -> None:
        self.shape, self.sizes = list(shape), list(sizes)
        self.loops = list(range(len(shape)))
        self._masks: dict[tuple[int, ...], Value | None] = {}

    def shape_along(self, loops: Sequence[int]) -> list[int]:
        return [self.shape[loop] for loop in loops]

    def mask(self, builder: VectorBuilder, loops: Sequence[int] | None = None) -> Value | None:
        """For a vector that runs along these loops, or along all."""
        key = tuple(self.loops if loops is None else loops)
        if key not in self._masks:
            self._masks[key] = builder.mask([self.sizes[loop] for loop in key], self.shape_along(key))
        return self._masks[key]

    @property
    def possibly_empty(self) -> list[int]:
        return [loop for loop in self.loops if not at_most(1, self.sizes[loop])]


def _is_overwritten(op: Op) -> bool:
    """Whether it fills a tensor of which later ops need only the shape."""
    return isinstance(op, FillOp) and not op.is_on_buffers and not is_read(op.result)


def choose_lanes(
    rewriter: Rewriter, op: Op, static: Shape, sizes: Sequence[Index], options: Options, noun: str = "loop"
) -> Lanes:
    """`static` is what the op's types say of the `sizes`. One vector must hold all of each."""
    shape = list(options.vector_sizes) or [size for size in static if size is not None]
    if 0 in static:
        raise Failure(f"{op} has a {noun} of size 0, and a vector cannot be empty", hint="Leave it as it is.")
    if len(shape) != len(static):
        bounds = [static_bound(size) for size in sizes]
        hint = f"Write `vector_sizes {bounds}`." if all(bounds) else "Tile it, and give the tile's `vector_sizes […]`."
        if options.vector_sizes:
            raise Failure(
                f"there are {count(len(shape), 'vector size')}, but {op} has {count(len(static), noun)}", hint=hint
            )
        raise Failure(f"{noun} {static.index(None)} of {op} has a dynamic size, and a vector's is static", hint=hint)
    for n, (lanes, known) in enumerate(zip(shape, static)):
        if lanes < (known or 1):
            hint = "`vectorize` makes no loops. Tile first, or give a greater size: its last lanes are masked off."
            raise Failure(f"a vector size of {lanes} cannot hold {noun} {n} of {op}, of size {known or '?'}", hint=hint)
    used: list[Index] = []
    for n, (lanes, size) in enumerate(zip(shape, sizes)):
        is_assumed = options.assume_sizes_match and static[n] is None
        if is_assumed and not (integer_sets.at_most(size, lanes) and integer_sets.at_most(lanes, size)):
            rewriter.refuse(
                f"{noun} {n} of {op} has the size {describe(size)}, which need not be {lanes}",
                "Leave `assume_dynamic_dims_match_vec_sizes` out, so that the vectors are masked.",
            )
        elif not integer_sets.at_most(size, lanes) and not _is_overwritten(op):
            rewriter.refuse(
                f"{noun} {n} of {op} has the size {describe(size)}, and all past the first {lanes} would be left out",
                f"`vectorize` makes no loops: first tile that {noun} by {lanes}.",
            )
        used.append(lanes if is_assumed or at_most(lanes, size) else size)
    return Lanes(shape, used)
