"""The pieces that the vector ops are said in: linalg ops on small tensors, their corners, and their masks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import mul
from typing import Any, TypedDict

from tilefuse_nb.analysis.indices import expression, same_shape_as, shape_of
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.attributes import Dense
from tilefuse_nb.ir.builder import Builder
from tilefuse_nb.ir.dialects import tensor
from tilefuse_nb.ir.dialects.linalg import GenericOp
from tilefuse_nb.ir.dialects.linalg_bodies import LinalgYieldOp
from tilefuse_nb.ir.dialects.memref import MemRefDimOp
from tilefuse_nb.ir.dialects.scalar import AndIOp, CmpIOp, ConstantOp, ScalarOp
from tilefuse_nb.ir.dialects.vector import ConstantMaskOp, CreateMaskOp
from tilefuse_nb.ir.dialects.vector_memory import VectorWrite
from tilefuse_nb.ir.index import Atom, Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import I1, INDEX, Type, static_shape, tensor_type

_VECTORS = "tilefuse.vectors"
Operand = tuple[Value, AffineMap]
Rule = Callable[["VectorBuilder", OpT], Sequence[Value]]


class Box(TypedDict):
    offsets: list[OpFoldResult]
    sizes: list[OpFoldResult]
    strides: list[OpFoldResult]


def mark_vectors(op: Op, results: Iterable[Value] = ()) -> None:
    op.attributes[_VECTORS] = tuple(result.number for result in results)


def is_on_vectors(op: Op) -> bool:
    """Whether a core op stands for part of one on vectors. A backend keeps those in registers."""
    return _VECTORS in op.attributes


def is_vector(result: Value) -> bool:
    numbers = result.op.attributes.get(_VECTORS) if result.op else None
    return isinstance(numbers, tuple) and result.number in numbers


class Rules(dict[type[Op], Rule[Any]]):
    """What each op is, in core ops. A rule gives the values that replace the op's results."""

    def of(self, kind: type[OpT]) -> Callable[[Rule[OpT]], Rule[Any]]:
        return lambda rule: self.setdefault(kind, rule)


def lengths(vector: Value) -> list[int]:
    return [size or 0 for size in vector.type.shape]


def identity(rank: int) -> AffineMap:
    return AffineMap.picking(rank, range(rank))


def term(operand: OpFoldResult) -> Index:
    """A number where it is a constant. Nothing is proved here, since a check is there to find the prover's faults."""
    return index.variable(operand) if (number := constant_value(operand)) is None else int(number)


def prefix_of(mask: Value) -> list[Index] | None:
    """If the lanes that are on are a box that starts at lane 0: its sizes."""
    sizes: Sequence[Index]
    if not mask.type.rank:
        return None
    match mask.op:
        case CreateMaskOp() as op:
            sizes = [*map(term, op.sizes)]
        case ConstantMaskOp() as op:
            sizes = op.mask_dim_sizes
        case ConstantOp(value=Dense(text="true" | "false" as text)):
            sizes = [length * (text == "true") for length in lengths(mask)]
        case ScalarOp(inputs=[left, right]) as op if isinstance(op, AndIOp):
            one, other = prefix_of(left), prefix_of(right)
            return [*map(index.minimum, one, other)] if one and other else None
        case _:
            return None
    return [clamped(size, length) for size, length in zip(sizes, lengths(mask))]


def clamped(size: Index, length: int) -> Index:
    return index.maximum(index.minimum(size, length), 0)


class VectorBuilder(Builder):
    """All vectors have become tensors by now. `mask` is that of the `vector.mask` around the op."""

    def __init__(self, origin: Op, block: Block | None = None, mask: Value | None = None) -> None:
        super().__init__(origin, block)
        self.mask = mask

    def inside(self, block: Block) -> VectorBuilder:
        return VectorBuilder(self.origin, block)

    def make(self, op: Op, type: Type, name: str = "") -> Value:
        """A fault in any part is told under the name of the whole."""
        value = super().make(op, type, name or "".join(result.name for result in self.origin.results[:1]))
        is_written = isinstance(self.origin, VectorWrite) and isinstance(op, tensor.InsertSliceOp | tensor.InsertOp)
        if type.is_tensor:
            mark_vectors(op, [] if is_written else [value])
        return value

    # Scalars

    def scalar(self, kind: type[ScalarOp], *inputs: Value, type: Type | None = None) -> Value:
        return self.make(kind(inputs=inputs), type or inputs[-1].type)

    def is_below(self, left: Value, right: Value) -> Value:
        return self.make(CmpIOp(inputs=[left, right], predicate_number=CmpIOp.predicates.index("slt")), I1)

    def all_of(self, conditions: Sequence[Value]) -> Value:
        *others, last = conditions
        return self.scalar(AndIOp, self.all_of(others), last) if others else last

    def element(self, source: Value, indices: Sequence[Index] = ()) -> Value:
        return self.make(tensor.ExtractOp(source=source, indices=[*map(self.value, indices)]), source.type.element)

    def size(self, base: Value, axis: int) -> Index:
        """Asked of the earliest tensor that has it, so that a loop's tiles do not seem to depend on what it carries."""
        while base.type.shape[axis] is None and (earlier := same_shape_as(base)):
            base = earlier
        if (static := base.type.shape[axis]) is not None:
            return static
        kind = MemRefDimOp if base.type.is_memref else tensor.DimOp
        return index.variable(self.make(kind(source=base, index=self.constant(axis)), INDEX))

    # Whole vectors

    def undefined(self, shape: Sequence[int | None], element: Type) -> Value:
        return self.make(tensor.EmptyOp(), tensor_type(shape, element))

    def splat(self, scalar: Value, shape: Sequence[int | None] = ()) -> Value:
        return self.make(tensor.SplatOp(value=scalar), tensor_type(shape, scalar.type))

    def generic(
        self, ins: Sequence[Operand], out: Operand, body: Callable[[VectorBuilder, list[Value]], Value]
    ) -> Value:
        """The loops that `out` lacks reduce."""
        block = Block((value.type.element, "") for value, _ in (*ins, out))
        inner = self.inside(block)
        inner.insert(LinalgYieldOp(yielded=[body(inner, block.arguments)]))
        written = dims_in(*out[1].results)
        op = GenericOp(
            ins=[value for value, _ in ins],
            outs=[out[0]],
            indexing_maps=tuple(map for _, map in (*ins, out)),
            iterator_types=tuple("parallel" if loop in written else "reduction" for loop in range(out[1].dims)),
            regions=[block],
        )
        return self.make(op, out[0].type)

    def spread(self, source: Value, axes: Sequence[int], shape: Sequence[int | None]) -> Value:
        """A transpose and a broadcast in one: the source's dimensions become these `axes` of the result."""
        if list(axes) == list(range(len(shape))):
            return source
        out = self.undefined(shape, source.type.element), identity(len(shape))
        return self.generic([(source, AffineMap.picking(len(shape), axes))], out, lambda _, elements: elements[0])

    def reshaped(self, source: Value, shape: Sequence[int]) -> Value:
        """Only the dimensions that must are joined, and then split again."""
        old = lengths(source)
        ends = sorted({*accumulate(old, mul)} & {*accumulate(shape, mul)} - {1})
        joined = [end // start for start, end in zip([1, *ends], ends)]

        def groups(sizes: Sequence[int]) -> tuple[tuple[int, ...], ...]:
            numbers = [sum(end < product for end in ends) for product in accumulate(sizes, mul)]
            return tuple(tuple(axis for axis, n in enumerate(numbers) if n == group) for group in range(len(ends)))

        if old == list(shape):
            return source
        if old != joined:
            collapse = tensor.CollapseShapeOp(source=source, reassociation=groups(old))
            source = self.make(collapse, source.type.with_shape(joined))
        if joined != list(shape):
            expand = tensor.ExpandShapeOp(source=source, reassociation=groups(shape), output_shape=shape)
            source = self.make(expand, source.type.with_shape(shape))
        return source

    # Parts of vectors

    def box(self, offsets: Sequence[OpFoldResult], sizes: Sequence[Index], strides: Sequence[int] = ()) -> Box:
        """The operands of a slice. Offsets that are left out at the end are 0."""
        return {
            "offsets": [*offsets, *[0] * (len(sizes) - len(offsets))],
            "sizes": [*map(self.index, sizes)],
            "strides": [*strides] or [1] * len(sizes),
        }

    def part(self, source: Value, box: Box, kept: Sequence[int] | None = None) -> Value:
        sizes = box["sizes"] if kept is None else [box["sizes"][axis] for axis in kept]
        return self.make(
            tensor.ExtractSliceOp(source=source, **box), tensor_type(static_shape(sizes), source.type.element)
        )

    def with_part(self, dest: Value, box: Box, part: Value) -> Value:
        return self.make(tensor.InsertSliceOp(source=part, dest=dest, **box), dest.type)

    def corner(self, vector: Value, sizes: Sequence[Index]) -> Value:
        """The lanes that a prefix mask leaves on."""
        if list(sizes) == lengths(vector):
            return vector
        if (inner := _put_in_corner(vector)) and inner.type.shape == static_shape(sizes):
            values = (value for value in index.variables(*sizes) if isinstance(value, Value))
            expanded: dict[Atom, Index] = {value: expression(value) for value in values}
            if shape_of(inner) == [index.substitute(size, expanded) for size in sizes]:
                return inner
        return self.part(vector, self.box([], sizes))

    def with_corner(self, vector: Value, sizes: Sequence[Index], corner: Value) -> Value:
        return corner if list(sizes) == lengths(vector) else self.with_part(vector, self.box([], sizes), corner)

    def padded(self, corner: Value, sizes: Sequence[Index], shape: Sequence[int], padding: Value) -> Value:
        if list(sizes) == list(shape):
            return corner
        body = Block([(INDEX, "")] * len(shape))
        self.inside(body).insert(tensor.TensorYieldOp(yielded=[padding]))
        high = [self.index(length - size) for length, size in zip(shape, sizes)]
        pad = tensor.PadOp(source=corner, low=[0] * len(shape), high=high, regions=[body])
        return self.make(pad, tensor_type(shape, padding.type))


def unspread(vector: Value) -> Operand:
    """What a vector is a transpose or a broadcast of, and where each of its lanes is in that."""
    op = vector.made_by(GenericOp)
    if not (op and is_vector(vector) and len(op.ins) == 1 and op.body.yielded == op.body.arguments[:1]):
        return vector, identity(vector.type.rank)
    source, inner = unspread(op.ins[0])
    return source, op.indexing_maps[0].with_results(inner(op.indexing_maps[0].results))


def _put_in_corner(vector: Value) -> Value | None:
    match vector.op:
        case tensor.PadOp() as pad if set(pad.low) == {0}:
            return pad.source
        case tensor.InsertSliceOp() as insert if set(insert.offsets) == {0} and set(insert.strides) == {1}:
            return insert.source if insert.source.type.rank == vector.type.rank else None
    return None
