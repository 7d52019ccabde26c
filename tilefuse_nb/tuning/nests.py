"""An op as the scheduler sees it: loops of known lengths, subscripts, and a cost for each point. It has no name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeGuard

from tilefuse_nb.analysis.bounds import static_bound
from tilefuse_nb.analysis.indices import domain_of, has_unit_strides, shape_of
from tilefuse_nb.analysis.open_sizes import DEFAULT_SIZE
from tilefuse_nb.analysis.reductions import accumulating_loops, is_permutable, is_rounding, reduction_into
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, Dim, is_linear
from tilefuse_nb.ir.dialects.scalar import DivisionOp, MathOp, MaxOp, MinOp
from tilefuse_nb.ir.dialects.shaped import ReassociativeReshapeOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp, ExtractOp, ExtractSliceOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import ConstantLike
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.structured import LinalgOp
from tilefuse_nb.ir.types import Type
from tilefuse_nb.passes.rewriter import Rewriter
from tilefuse_nb.passes.tiling import tileable

Extents = tuple[int, ...]
_INSTRUCTIONS = {MathOp: 16, DivisionOp: 8, MaxOp | MinOp: 3, ExtractOp: 4, ConstantLike: 0}  # any other op is one


class Sizes(NamedTuple):
    """The values of the `?` sizes, by name."""

    named: Mapping[str, int]

    def of(self, size: Index) -> int:
        """Within a kernel, that of a whole tile."""
        if (most := static_bound(size)) is not None:
            return most
        return max(int(index.evaluate(size, {}, lambda atom: self.named.get(str(atom), DEFAULT_SIZE))), 0)

    def shape(self, tensor: Value) -> Extents:
        return tuple(map(self.of, shape_of(tensor)))


def is_a_view(op: Op | None) -> TypeGuard[ReassociativeReshapeOp | ExtractSliceOp]:
    """Whether fusion can take a tile through it."""
    return isinstance(op, ReassociativeReshapeOp) or (isinstance(op, ExtractSliceOp) and has_unit_strides(op))


def views_behind(tensor: Value) -> list[ReassociativeReshapeOp | ExtractSliceOp]:
    views = []
    while is_a_view(view := tensor.op):
        views.append(view)
        tensor = view.source
    return views


def producer_of(tensor: Value) -> Op | None:
    return views[-1].source.op if (views := views_behind(tensor)) else tensor.op


def itemsize(type: Type) -> int:
    return max(type.element.bits // 8, 1)


class Access(NamedTuple):
    tensor: Value
    shape: Extents
    subscripts: tuple[Mapping[int, int] | None, ...]  # each loop's factor; None for one with a division

    @property
    def loops(self) -> set[int]:
        return {loop for subscript in self.subscripts for loop in subscript or ()}

    @property
    def loops_alone(self) -> list[int | None]:
        """For each dimension, the loop that is all of its subscript, if one is."""
        return [next(iter(terms)) if terms and [*terms.values()] == [1] else None for terms in self.subscripts]

    def tile(self, extents: Extents) -> Extents:
        """What a tile of the loops touches."""
        return tuple(
            size if terms is None else min(size, 1 + sum(abs(by) * (extents[loop] - 1) for loop, by in terms.items()))
            for size, terms in zip(self.shape, self.subscripts)
        )

    def bytes(self, extents: Extents) -> int:
        return math.prod(self.tile(extents)) * itemsize(self.tensor.type)

    def is_contiguous_along(self, loop: int) -> bool:
        """Or does not move at all."""
        *outer, last = [terms for terms, size in zip(self.subscripts, self.shape) if size != 1] or [{}]
        return last is not None and last.get(loop, 1) == 1 and all(t is not None and loop not in t for t in outer)

    def has_alone(self, loop: int) -> bool:
        """Whether the loop is all of a subscript, wherever it is in one."""
        return all(terms is not None and (loop not in terms or terms == {loop: 1}) for terms in self.subscripts)


class Nest:
    """Of any op that can be tiled."""

    def __init__(self, op: Op, sizes: Sizes) -> None:
        self.op, self.is_structured = op, isinstance(op, LinalgOp)
        if isinstance(op, LinalgOp):
            domain, maps, self.reducing = domain_of(op), op.structure.maps, accumulating_loops(op.structure)
            inputs = [(tensor, map) for tensor, map in zip(op.ins, maps) if tensor.type.is_tensor]
            inputs = [pair for pair in inputs if not isinstance(producer_of(pair[0]), EmptyOp)]  # a pooling's window
            outputs = list(zip(op.outs, op.structure.output_maps))
        else:  # it moves elements, much as a copy does
            domain, self.reducing = tileable(op, Rewriter()).domain, []
            tensors = [tensor for tensor in op.operands if tensor.type.is_tensor and tensor.type.rank >= len(domain)]
            every = AffineMap.picking(len(domain), range(len(domain)))
            inputs, outputs = [(tensor, every) for tensor in tensors], [(op.result, every)]
        self.domain, self._loop_sizes = tuple(max(sizes.of(size), 1) for size in domain), domain
        self.inputs = [_access(tensor, map, sizes) for tensor, map in inputs]
        self.outputs = [_access(tensor, map, sizes) for tensor, map in outputs]

    @cached_property
    def parallel(self) -> list[int]:
        """In the order of the result's dimensions."""
        written = (loop for terms in self.outputs[-1].subscripts for loop in terms or ())
        return [loop for loop in dict.fromkeys(written) if loop not in self.reducing]

    @cached_property
    def instructions(self) -> int:
        """For one point. A product and the sum that takes it are one."""
        ops = list(self.op.structure.body)[:-1] if isinstance(self.op, LinalgOp) else []
        total = sum(next((n for kind, n in _INSTRUCTIONS.items() if isinstance(op, kind)), 1) for op in ops)
        return max(total - bool(self.reducing), 1)

    @cached_property
    def itemsize(self) -> int:
        """Of the widest number that it computes with. Narrow floats are computed in f32."""
        types = [access.tensor.type.element for access in self.inputs + self.outputs]
        return max(max(itemsize(type), 4 * type.is_float) for type in types)

    @cached_property
    def is_product(self) -> bool:
        """Whether it reduces, and uses an input's elements for several results, as a matmul or a convolution does."""
        moving = {loop for loop in self.parallel if self.domain[loop] > 1}
        reducing = {loop for loop in self.reducing if self.domain[loop] > 1}
        return any(moving - access.loops and reducing & access.loops for access in self.inputs)

    @cached_property
    def is_permutable(self) -> bool:
        return isinstance(self.op, LinalgOp) and is_permutable(self.op.structure)

    @cached_property
    def combiner(self) -> Op | None:
        """If it can be reduced in parts."""
        is_simple = isinstance(self.op, LinalgOp) and len(self.outputs) == 1 and self.reducing
        reduction = reduction_into(self.op.structure, 0) if isinstance(self.op, LinalgOp) and is_simple else None
        return reduction and reduction.combiner

    @property
    def keeps_order(self) -> bool:
        """Whether a backend must take its terms one by one."""
        return not self.combiner or is_rounding(self.combiner)

    def is_static(self, loop: int) -> bool:
        return isinstance(self._loop_sizes[loop], int)

    def is_contiguous_along(self, loop: int) -> bool:
        return all(access.is_contiguous_along(loop) for access in self.inputs + self.outputs)

    def tile_sizes(self, cuts: Mapping[int, int]) -> list[int]:
        """As a step takes them."""
        return [cuts.get(loop, 0) for loop in range(max(cuts, default=-1) + 1)]


def volume(extents: Extents, loops: Sequence[int]) -> int:
    return math.prod(extents[loop] for loop in loops)


def _access(tensor: Value, map: AffineMap, sizes: Sizes) -> Access:
    subscripts = tuple(
        {atom.position: by for atom, by in index.terms_of(at).items() if isinstance(atom, Dim)}
        if is_linear(at)
        else None
        for at in map.results
    )
    return Access(tensor, tuple(max(size, 1) for size in sizes.shape(tensor)), subscripts)
