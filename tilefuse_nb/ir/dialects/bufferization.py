"""The ops that tell bufferization where a tensor lives."""

from __future__ import annotations

from tilefuse_nb.ir.dialects.tensor import EmptyLike, expect_one_element_type, expect_shape
from tilefuse_nb.ir.fields import Attr, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.index import Index
from tilefuse_nb.ir.interfaces import DestinationStyle, Effect, MemoryEffects, SameShape, Sizes
from tilefuse_nb.ir.text.formats import Format
from tilefuse_nb.ir.verifier import expect_tensors, expect_types, invalid


class AllocTensorOp(EmptyLike, MemoryEffects):
    name = "bufferization.alloc_tensor"
    format = Format("(%sizes*) <copy(%copy)> <size_hint = %size_hint> attributes : results")
    effects = Effect.ALLOCATE
    sizes: Operands = Operands()
    copy: OptionalOperand = OptionalOperand()
    size_hint: OptionalOperand = OptionalOperand()
    memory_space: Attr[object] = Attr(None)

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


class MaterializeInDestinationOp(DestinationStyle, SameShape):
    name = "bufferization.materialize_in_destination"
    format = Format("%source in %dest attributes : signature")
    overwrites_all = True
    source: Operand
    dest: Operand

    def verify(self) -> None:
        expect_one_element_type(self, self.operands)
        expect_types(self, "a result", self.results, [self.dest.type])
        expect_shape(self, self.source.type.shape)
