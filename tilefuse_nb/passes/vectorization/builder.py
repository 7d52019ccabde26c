"""Making vector ops, and writing patterns that rewrite them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from tilefuse_nb import limits
from tilefuse_nb.analysis.bounds import simplify
from tilefuse_nb.errors import Error
from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import Dense, IntArray, Number
from tilefuse_nb.ir.dialects import vector
from tilefuse_nb.ir.dialects.func import FuncOp
from tilefuse_nb.ir.dialects.scalar import CmpIOp, ConstantOp, PoisonOp, ScalarOp, SelectOp
from tilefuse_nb.ir.dialects.vector import MaskOp
from tilefuse_nb.ir.dialects.vector_memory import TransferOp, TransferReadOp, TransferWriteOp
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import constant_value
from tilefuse_nb.ir.nodes import Block, Op, OpFoldResult, OpT, Value
from tilefuse_nb.ir.types import I1, Type, vector_type
from tilefuse_nb.passes.rewriter import Pattern, Rewriter, stem


def lanes_of(value: Value) -> list[int]:
    """A vector's shape. A scalar's is empty."""
    return [size or 0 for size in value.type.shape]


def with_mask(op: Op) -> Op:
    """The `vector.mask` around the op, or else the op."""
    return op.parent_op if isinstance(op.parent_op, MaskOp) else op


def mask_of(op: Op) -> Value | None:
    """From the `vector.mask` around the op, or from a transfer's own operand."""
    if isinstance(op.parent_op, MaskOp):
        return op.parent_op.mask
    return op.mask if isinstance(op, TransferOp) else None


def producer(value: Value, kind: type[OpT]) -> OpT | None:
    """As `made_by`, but it looks into a `vector.mask`."""
    mask = value.made_by(MaskOp)
    op = mask.masked if mask and not mask.passthru else value.op
    return op if isinstance(op, kind) else None


def splat_of(value: Value) -> Number | None:
    """What every lane holds, if this is such a constant."""
    dense = constant.value if (constant := value.made_by(ConstantOp)) else None
    is_splat = isinstance(dense, Dense) and value.type.is_vector and dense.text[:1] not in '["'
    return Number(dense.text, value.type.element) if isinstance(dense, Dense) and is_splat else None


def expect_few(ops: int) -> None:
    if ops > limits.UNROLLED_OPS:
        raise Error(
            f"unrolling these vectors would make more than the limit of {limits.UNROLLED_OPS:,} ops",
            hint="Tile to the size of a few registers before `vectorize`.",
        )


def positions_in(shape: Sequence[int]) -> list[tuple[int, ...]]:
    """In row-major order, for a lowering that makes ops for each."""
    expect_few(math.prod(shape))
    return list(itertools.product(*map(range, shape)))


class Place(NamedTuple):
    """Where a transfer's vector lies in a tensor or a memref."""

    base: Value
    indices: Sequence[Value]
    axes: Sequence[int]  # the base's dimension for each of the vector's; negative where a read is broadcast
    in_bounds: Sequence[bool]
    mask: Value | None = None

    @staticmethod
    def of(transfer: TransferOp) -> Place:
        axes = [~n if axis is None else axis for n, axis in enumerate(transfer.permutation_map.positions)]
        return Place(transfer.base, transfer.indices, axes, transfer.in_bounds, mask_of(transfer))

    @property
    def is_minor_identity(self) -> bool:
        """Whether the vector runs along the base's last dimensions, in their order."""
        rank = self.base.type.rank
        return len(self.axes) <= rank and list(self.axes) == list(range(rank - len(self.axes), rank))

    @property
    def is_inside(self) -> bool:
        return all(inside or axis < 0 for inside, axis in zip(self.in_bounds, self.axes))


class VectorBuilder:
    """New ops go before `op`. A method that has nothing to do returns its operand."""

    def __init__(self, rewriter: Rewriter, op: Op, masks_by_region: bool = False) -> None:
        self.rewriter = rewriter
        self.masks_by_region = masks_by_region  # a transfer's mask may be a `vector.mask` around it, or an operand
        rewriter.before(with_mask(op))

    def make(self, op: Op, type: Type, name: str, mask: Value | None = None) -> Value:
        return self.insert(op, [type], name, mask).result

    def insert(self, op: Op, types: Sequence[Type], name: str, mask: Value | None = None) -> Op:
        """Returns the op, or with a `mask` the `vector.mask` around it."""
        if mask:
            op.location, body = self.rewriter.location, Block()
            body.insert(op)
            body.insert(vector.VectorYieldOp(yielded=[op.add_result(type, "") for type in types]))
            op = MaskOp(mask=mask, regions=[body])
        for type in types:
            op.add_result(type, self.rewriter.fresh(name.rstrip("0123456789_") or "v"))
        return self.rewriter.insert(op)

    # Constants and arithmetic

    def index(self, expression: Index) -> Value:
        return self.rewriter.value(simplify(expression))

    def splat(self, number: Number, type: Type) -> Value:
        if not type.is_vector:
            return self.rewriter.constant(number, "cst")
        text = ("true" if number.value else "false") if number.type == I1 else number.text
        return self.make(ConstantOp(value=Dense(text, type)), type, "cst")

    def constant(self, number: float, type: Type) -> Value:
        return self.splat(Number.of(number, type.element), type)

    def poison(self, type: Type) -> Value:
        """One for the whole function, among the constants at its start."""
        function = self.rewriter.point.enclosing(FuncOp)
        assert function
        for op in itertools.takewhile(lambda op: not op.operands and op is not self.rewriter.point, function.body):
            if isinstance(op, PoisonOp) and op.result.type == type:
                return op.result
        return self.rewriter.insert(PoisonOp(), function.body.first).add_result(type, self.rewriter.fresh("poison"))

    def elementwise(self, kind: type[ScalarOp], *inputs: Value) -> Value:
        """Scalars among vectors are broadcast."""
        widest = next((value for value in inputs if value.type.is_vector), None)
        operands = [self.broadcast(value, lanes_of(widest)) if widest else value for value in inputs]
        return self.make(kind(inputs=operands), operands[-1].type, kind.name.partition(".")[2])

    def like(self, op: ScalarOp, inputs: Sequence[Value]) -> Op:
        """The same op on operands of another shape."""
        types = [inputs[-1].type.with_element(result.type.element) for result in op.results]
        name = stem(op.results[0]) if op.results[0].name else op.name.partition(".")[2]
        return self.insert(type(op)(inputs=inputs, attributes=op.attributes), types, name)

    def is_less(self, left: Value, right: Value) -> Value:
        compare = CmpIOp(inputs=[left, right], predicate_number=CmpIOp.predicates.index("slt"))
        return self.make(compare, left.type.with_element(I1), "is_inside")

    def where(self, mask: Value | None, value: Value, otherwise: Value) -> Value:
        return self.make(SelectOp(inputs=[mask, value, otherwise]), value.type, "select") if mask else value

    def mask(self, sizes: Sequence[Index], shape: Sequence[int]) -> Value | None:
        """The lanes below `sizes` are on. None if that is all of them."""
        type, known = vector_type(shape, I1), [size for size in sizes if isinstance(size, int)]
        if list(sizes) == list(shape):
            return None
        if len(known) < len(sizes):
            return self.make(vector.CreateMaskOp(sizes=list(map(self.index, sizes))), type, "mask")
        clamped = [min(size, lanes) if min(known) > 0 else 0 for size, lanes in zip(known, shape)]
        return self.make(vector.ConstantMaskOp(mask_dim_sizes=IntArray(clamped)), type, "mask")

    # Shapes

    def broadcast(self, value: Value, shape: Sequence[int]) -> Value:
        type = vector_type(shape, value.type.element)
        if value.type == type:
            return value
        if (constant := value.made_by(ConstantOp)) and isinstance(constant.value, Number):
            return self.splat(constant.value, type)
        if (number := constant_value(value)) is not None:
            return self.constant(number, type)
        return self.make(vector.VectorBroadcastOp(source=value), type, stem(value))

    def transpose(self, value: Value, permutation: Sequence[int]) -> Value:
        if list(permutation) == sorted(permutation):
            return value
        type = value.type.with_shape(value.type.shape[axis] for axis in permutation)
        return self.make(vector.VectorTransposeOp(source=value, permutation=IntArray(permutation)), type, stem(value))

    def shape_cast(self, value: Value, shape: Sequence[int]) -> Value:
        type = value.type.with_shape(shape)
        return value if value.type == type else self.make(vector.ShapeCastOp(source=value), type, stem(value))

    def arrange(self, value: Value, has: Sequence[int], wanted: Sequence[int], shape: Sequence[int]) -> Value:
        """From dimensions with the labels `has` to those with the labels `wanted`, by a broadcast and a transpose."""
        if not value.type.is_vector:
            return self.broadcast(value, shape)
        new = {label: size for label, size in zip(wanted, shape) if label not in has}
        order = [*new, *has]
        return self.transpose(self.broadcast(value, [*new.values(), *lanes_of(value)]), list(map(order.index, wanted)))

    def extract(self, value: Value, position: Sequence[OpFoldResult]) -> Value:
        """A position in every dimension gives a scalar."""
        shape = value.type.shape[len(position) :]
        type = value.type.with_shape(shape) if shape and value.type.is_vector else value.type.element
        if value.type == type:
            return value
        return self.make(vector.VectorExtractOp(source=value, position=position), type, stem(value))

    def insert_at(self, part: Value, whole: Value, position: Sequence[OpFoldResult]) -> Value:
        if part.type == whole.type:
            return part
        return self.make(vector.VectorInsertOp(source=part, dest=whole, position=position), whole.type, "parts")

    def assemble(self, type: Type, rank: int, part_at: Callable[[tuple[int, ...]], Value]) -> Value:
        """A vector, from a part for each position in its first `rank` dimensions."""
        if not rank:
            part = part_at(())
            return self.broadcast(part, lanes_of(part)) if type.is_vector else part
        whole = self.constant(0, type)
        for position in positions_in(lanes_of(whole)[:rank]):
            whole = self.insert_at(part_at(position), whole, position)
        return whole

    def slice(self, value: Value, offsets: Sequence[int], sizes: Sequence[int]) -> Value:
        if list(sizes) == lanes_of(value):
            return value
        box = vector.ExtractStridedSliceOp(
            source=value, offsets=tuple(offsets), sizes=tuple(sizes), strides=(1,) * len(sizes)
        )
        return self.make(box, value.type.with_shape(sizes), stem(value))

    def insert_slice(self, part: Value, whole: Value, offsets: Sequence[int]) -> Value:
        if part.type == whole.type:
            return part
        op = vector.InsertStridedSliceOp(source=part, dest=whole, offsets=tuple(offsets), strides=(1,) * part.type.rank)
        return self.make(op, whole.type, "parts")

    # Transfers

    def start_of(self, base: Value, axes: Iterable[int] | None = None, mask: Value | None = None) -> Place:
        """At index 0, and in bounds. By default the vector has the base's dimensions."""
        axes = list(range(base.type.rank) if axes is None else axes)
        return Place(base, [self.index(0) for _ in base.type.shape], axes, [True] * len(axes), mask)

    def read(self, place: Place, shape: Sequence[int], padding: Value | None = None) -> Value:
        """With no `padding`, the lanes that are masked off or out of bounds are undefined."""
        element = place.base.type.element
        read = TransferReadOp(base=place.base, indices=place.indices, padding=padding or self.poison(element))
        return self._transfer(read, place, [vector_type(shape, element)], f"{stem(place.base)}_vector").result

    def write(self, value: Value, place: Place) -> Op:
        value = self.broadcast(value, lanes_of(value))
        write = TransferWriteOp(value=value, base=place.base, indices=place.indices)
        return self._transfer(write, place, [base.type for base in write.destinations], f"{stem(place.base)}_written")

    def _transfer(self, op: TransferOp, place: Place, types: Sequence[Type], name: str) -> Op:
        if not place.is_minor_identity:
            op.given_map = AffineMap(place.base.type.rank, tuple(dim(axis) if axis >= 0 else 0 for axis in place.axes))
        in_bounds = tuple(inside or axis < 0 for inside, axis in zip(place.in_bounds, place.axes))
        op.given_in_bounds = in_bounds if any(in_bounds) else ()
        if self.masks_by_region:
            return self.insert(op, types, name, place.mask)
        op.mask = place.mask
        return self.insert(op, types, name)


def replace(rewriter: Rewriter, op: Op, new: Value | Op | Sequence[Value]) -> None:
    """The `vector.mask` around the op goes with it."""
    values = [new] if isinstance(new, Value) else new.results if isinstance(new, Op) else new
    old = with_mask(op)
    for result, value in zip(old.results, values):
        if result.name and value.op and not value.users and len(value.op.results) == 1:
            value.name = result.name.replace("#", "_")
    rewriter.replace(old, values)


Rewrite = Callable[[VectorBuilder, OpT], Value | Op | Sequence[Value] | None]


def pattern(*kinds: type[OpT]) -> Callable[[Rewrite[OpT]], Pattern]:
    """The function returns what replaces the op and the mask around it, or None if it has changed nothing."""

    def as_pattern(rewrite: Rewrite[OpT]) -> Pattern:
        def apply(rewriter: Rewriter, op: Op) -> bool:
            mask = op.parent_op if isinstance(op.parent_op, MaskOp) else None
            if not isinstance(op, kinds) or (mask and mask.passthru):
                return False
            new = rewrite(VectorBuilder(rewriter, op, masks_by_region=bool(mask)), op)
            if new is not None:
                replace(rewriter, op, new)
            return new is not None

        return apply

    return as_pattern


def within_limit(lowering: Pattern) -> Pattern:
    """Many small unrollings may add up to too many ops."""
    made = 0

    def apply(rewriter: Rewriter, op: Op) -> bool:
        nonlocal made
        old = with_mask(op)
        block, previous, following = old.block, old.previous, old.next
        if not lowering(rewriter, op):
            return False
        new = following.previous if following else block.last
        while new and new is not previous:
            new, made = new.previous, made + 1
        expect_few(made)
        return True

    return apply
