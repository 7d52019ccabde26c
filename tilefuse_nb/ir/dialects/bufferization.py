"""The ops that tell bufferization where a tensor lives."""

from __future__ import annotations

from collections.abc import Iterable

from tilefuse_nb.ir.dialects.memref import expect_memrefs
from tilefuse_nb.ir.dialects.tensor import EmptyLike
from tilefuse_nb.ir.fields import Attr, Flag, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import DestinationStyle, Effect, MemoryEffects, SameShape, Sizes
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.text.formats import Format
from tilefuse_nb.ir.types import shapes_agree
from tilefuse_nb.ir.verifier import expect_tensors, expect_types, invalid


class AllocTensorOp(EmptyLike, MemoryEffects):
    name = "bufferization.alloc_tensor"
    format = Format("(%sizes*) <copy(%copy)> <size_hint = %size_hint> attributes : results")
    sizes: Operands = Operands()
    copy: OptionalOperand = OptionalOperand()
    size_hint: OptionalOperand = OptionalOperand()
    memory_space: Attr[object] = Attr(None)

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.ALLOCATE, self.result)]

    @property
    def is_undefined(self) -> bool:
        return not self.copy

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.size(self.copy, axis) if self.copy else super().result_size(axis, sizes)

    def verify(self) -> None:
        if not self.copy:
            return super().verify()
        expect_tensors(self, self.results)
        expect_types(self, "a tensor to copy", [self.copy], [self.result.type])
        if self.sizes:
            raise invalid(self, f"takes its sizes from {self.copy}, so it needs none in `(…)`")


class MaterializeInDestinationOp(DestinationStyle, SameShape, MemoryEffects):
    """Into a memref it is a copy, and has no result."""

    name = "bufferization.materialize_in_destination"
    format = Format("%source in <restrict> <writable> %dest attributes : signature")
    result_count = None
    overwrites_all = True
    source: Operand
    dest: Operand
    restrict: Flag = Flag()
    writable: Flag = Flag()

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.WRITE, self.dest)] if self.dest.type.is_memref else []

    def verify(self) -> None:
        source, dest = self.source.type, self.dest.type
        expect_tensors(self, [self.source] if dest.is_memref else self.operands)
        expect_types(self, "a result", self.results, [] if dest.is_memref else [dest])
        if source.element != dest.element or not shapes_agree(source.shape, dest.shape):
            raise invalid(self, f"cannot put {source} into {dest}", "They need one shape and element type.")
        if self.writable != dest.is_memref:
            raise invalid(self, "needs `writable` before a memref, and only there")


class _Crossing(SameShape, MemoryEffects):
    """Its result has the shape and the elements of its source."""

    source: Operand

    def result_size(self, axis: int, sizes: Sizes) -> Index | None:
        return sizes.size(self.source, axis)

    def verify(self) -> None:
        source, result = self.source.type, self.result.type
        (expect_tensors if isinstance(self, ToBufferOp) else expect_memrefs)(self, [self.source])
        (expect_tensors if isinstance(self, ToTensorOp) else expect_memrefs)(self, self.results)
        if (source.shape, source.element) != (result.shape, result.element):
            raise invalid(self, f"cannot make {result} of {source}", "They need one shape and element type.")


class ToTensorOp(_Crossing):
    """What the buffer holds now."""

    name = "bufferization.to_tensor"
    format = Format("%source <restrict> <writable> attributes : type:source to results")
    restrict: Flag = Flag()
    writable: Flag = Flag()

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.READ, self.source)]


class ToBufferOp(_Crossing):
    """A buffer that starts with the tensor's elements. Writing to it leaves the tensor as it is."""

    name = "bufferization.to_buffer"
    format = Format("%source <read_only> attributes : type:source to results")
    read_only: Flag = Flag()

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.ALLOCATE, self.result)]


class CloneOp(_Crossing):
    name = "bufferization.clone"
    format = Format("%source attributes : type:source to results")

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.READ, self.source), (Effect.ALLOCATE, self.result)]
