"""The ops that move a vector out of a tensor or a memref, or into one."""

from __future__ import annotations

from collections.abc import Iterable

from tilefuse_nb.errors import Error
from tilefuse_nb.ir.affine import AffineMap, dims_in
from tilefuse_nb.ir.dialects.vector import Maskable, VectorOp, expect_vectors
from tilefuse_nb.ir.fields import Attr, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.interfaces import DestinationStyle, Effect, MemoryEffects
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.formats import ARROW, Format, inferred
from tilefuse_nb.ir.types import I1, Shape, Type, vector_type
from tilefuse_nb.ir.verifier import expect_subscripts, expect_types, invalid


class VectorAccess(VectorOp, MemoryEffects):
    """Its vector begins at `indices` in `base`."""

    base: Operand
    indices: Operands

    @property
    def vector(self) -> Value:
        return self.result

    def may_trap(self) -> bool:
        return True

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        effect = Effect.WRITE if isinstance(self, VectorWrite) else Effect.READ
        return [(effect, self.base)] if self.base.type.is_memref else []

    def verify(self) -> None:
        base, vector = self.base.type, self.vector.type
        takes_tensors = isinstance(self, TransferOp | _Indexed)
        if not (base.is_memref or (takes_tensors and base.is_tensor and base.is_ranked)):
            raise invalid(self, f"needs a {'tensor or a ' * takes_tensors}memref, not {base}")
        expect_subscripts(self, self.base, self.indices)
        expect_vectors(self, [self.vector])
        if base.element != vector.element or (vector.rank > max(base.rank, 1) and not takes_tensors):
            raise invalid(self, f"cannot move {vector} to or from {base}")


class VectorWrite(VectorAccess, DestinationStyle):
    result_count = None
    value: Operand

    @property
    def vector(self) -> Value:
        return self.value

    @property
    def destinations(self) -> list[Value]:
        return [self.base] if self.base.type.is_tensor else []

    def verify(self) -> None:
        super().verify()
        expect_types(self, "results", self.results, [tensor.type for tensor in self.destinations])


def _expect_mask(op: Op, mask: Value | None, shape: Shape) -> None:
    if mask:
        expect_types(op, "a mask", [mask], [vector_type(shape, I1)])


class TransferOp(VectorAccess, Maskable):
    """Along a dimension that is not `in_bounds`, the lanes past the end are padding, or are not written."""

    mask: OptionalOperand = OptionalOperand()
    given_map: Attr[AffineMap | None] = Attr(None, key="permutation_map")
    given_in_bounds: Attr[tuple[bool, ...]] = Attr((), key="in_bounds")

    @property
    def permutation_map(self) -> AffineMap:
        """For each dimension of the vector: the base's dimension along which it runs, or 0 where it is broadcast."""
        return self.given_map or self._minor_identity

    @property
    def _minor_identity(self) -> AffineMap:
        rank = self.base.type.rank
        if self.vector.type.rank > rank:
            raise Error(
                f"{self.name} needs a `permutation_map`, as {self.vector.type} has more dimensions than its base"
            )
        return AffineMap.picking(rank, range(rank - self.vector.type.rank, rank))

    @property
    def in_bounds(self) -> tuple[bool, ...]:
        return self.given_in_bounds or (False,) * self.vector.type.rank

    @property
    def mask_shape(self) -> Shape:
        """A mask is in the base's order of dimensions, and has none of those that are broadcast."""
        pairs = zip(self.permutation_map.positions, self.vector.type.shape)
        return tuple(size for _, size in sorted((axis, size) for axis, size in pairs if axis is not None)) or (1,)

    def verify(self) -> None:
        super().verify()
        map, vector = self.permutation_map, self.vector.type
        broadcasts = map.results.count(0) * isinstance(self, TransferReadOp)
        moving = [axis for axis in map.positions if axis is not None]
        if (map.dims, map.symbols, len(map.results)) != (self.base.type.rank, 0, vector.rank) or (
            len(dims_in(*map.results)) != len(moving) or len(moving) + broadcasts != vector.rank
        ):
            hint = "Each result is a different dimension, or in a read the constant 0."
            raise invalid(self, f"cannot go from {self.base.type} to {vector} by {map}", hint)
        if len(self.in_bounds) != vector.rank or not all(isinstance(each, bool) for each in self.in_bounds):
            raise invalid(self, f"needs `true` or `false` in `in_bounds` for each dimension of {vector}")
        _expect_mask(self, self.mask, self.mask_shape)


class TransferReadOp(TransferOp):
    name = "vector.transfer_read"
    format = Format("%base[#indices], %padding<, %mask> attributes : {}, results", inferred("base", lambda op: []))
    base: Operand
    indices: Operands
    padding: Operand

    def verify(self) -> None:
        super().verify()
        expect_types(self, "padding", [self.padding], [self.base.type.element])


def _updated(op: VectorWrite) -> list[Type]:
    return [tensor.type for tensor in op.destinations]


class TransferWriteOp(VectorWrite, TransferOp):
    name = "vector.transfer_write"
    format = Format("%value, %base[#indices]<, %mask> attributes : {}", inferred("value base", _updated))


class VectorLoadOp(VectorAccess):
    name = "vector.load"
    format = Format("%base[#indices] attributes : {}, results", inferred("base", lambda op: []))


class VectorStoreOp(VectorWrite):
    name = "vector.store"
    format = Format("%value, %base[#indices] attributes : {}", inferred("base value", _updated))


class MaskedLoadOp(VectorAccess):
    name = "vector.maskedload"
    format = Format(
        "%base[#indices], %mask, %passthru attributes : {} into results", inferred("base mask passthru", lambda op: [])
    )
    base: Operand
    indices: Operands
    mask: Operand
    passthru: Operand

    def verify(self) -> None:
        super().verify()
        _expect_mask(self, self.mask, self.vector.type.shape)
        expect_types(self, "a result", self.results, [self.passthru.type])


class MaskedStoreOp(VectorWrite):
    name = "vector.maskedstore"
    format = Format("%base[#indices], %mask, %value attributes : {}", inferred("base mask value", _updated))
    base: Operand
    indices: Operands
    mask: Operand

    def verify(self) -> None:
        super().verify()
        _expect_mask(self, self.mask, self.vector.type.shape)


class _Indexed(VectorAccess, Maskable):
    """Each lane's element lies `offsets` further on than `indices`, in row-major order."""

    base: Operand
    indices: Operands
    offsets: Operand
    mask: Operand

    @property
    def mask_shape(self) -> Shape:
        return self.vector.type.shape

    def verify(self) -> None:
        super().verify()
        _expect_mask(self, self.mask, self.mask_shape)
        offsets = self.offsets.type
        if not offsets.element.is_integer or offsets != self.vector.type.with_element(offsets.element):
            raise invalid(self, f"needs an integer offset for each lane of {self.vector.type}, not {offsets}")


_INDEXED = "%base[#indices] [#offsets], %mask,"


class GatherOp(_Indexed):
    name = "vector.gather"
    format = Format(
        f"{_INDEXED} %passthru attributes : {{}} into results", inferred("base offsets mask passthru", lambda op: [])
    )
    base: Operand
    indices: Operands
    offsets: Operand
    mask: Operand
    passthru: Operand

    def verify(self) -> None:
        super().verify()
        expect_types(self, "a result", self.results, [self.passthru.type])


class ScatterOp(_Indexed, VectorWrite):
    name = "vector.scatter"
    format = Format(
        f"{_INDEXED} %value attributes : {{}} {{}}", inferred("base offsets mask value", lambda op: []), ARROW
    )
