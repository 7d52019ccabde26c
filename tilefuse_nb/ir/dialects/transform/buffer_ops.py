"""Transform ops that bufferize, and those that work on buffers."""

from __future__ import annotations

from typing import ClassVar

from tilefuse_nb.ir.attributes import Attribute, Number, Opaque
from tilefuse_nb.ir.dialects.bufferization import AllocTensorOp, MaterializeInDestinationOp
from tilefuse_nb.ir.dialects.memref import AllocOp, MemRefCopyOp
from tilefuse_nb.ir.dialects.tensor import EmptyOp
from tilefuse_nb.ir.dialects.transform import (
    ANY_OP,
    ANY_VALUE,
    OPERAND_TYPES,
    SIGNATURE,
    ConsumingOp,
    InPlaceOp,
    Integers,
    Switch,
    TargetOp,
    step_format,
)
from tilefuse_nb.ir.fields import Attr, Flag
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import UNTYPED, take_region
from tilefuse_nb.ir.types import I32
from tilefuse_nb.ir.verifier import invalid

LAYOUTS = ("InferLayoutMap", "IdentityLayoutMap", "FullyDynamicLayoutMap")
_Space = Opaque | Number | int | str | dict[str, Attribute] | None


def _read_layout(cursor: Cursor, op: OneShotBufferizeOp) -> None:
    if cursor.accept("layout"):
        inner = cursor.inside(take_region(cursor))
        if (word := inner.take()).text not in LAYOUTS or not inner.at_end:
            raise inner.expected(f"one of {', '.join(LAYOUTS)}", word)
        op.function_boundary_type_conversion = Number.of(LAYOUTS.index(word.text), I32)


def _write_layout(printer: Printer, op: OneShotBufferizeOp) -> str:
    return "" if op.function_boundary_type_conversion is None else f"layout{{{LAYOUTS[op.layout]}}}"


class OneShotBufferizeOp(ConsumingOp):
    name = "transform.bufferization.one_shot_bufferize"
    format = step_format("{} %target", Part(_read_layout, _write_layout, ("function_boundary_type_conversion",)))
    returns_its_target = True
    function_boundary_type_conversion: Attr[Number | int | None] = Attr(None)
    allow_return_allocs_from_loops: Switch
    allow_unknown_ops: Switch
    bufferize_function_boundaries: Switch
    dump_alias_sets: Switch
    test_analysis_only: Switch
    print_conflicts: Switch
    check_parallel_regions: Switch = Switch(True)
    memcpy_op: Attr[str] = Attr(MemRefCopyOp.name)

    @property
    def layout(self) -> int:
        """Its place among the LAYOUTS."""
        given = self.function_boundary_type_conversion
        return int(given.value if isinstance(given, Number) else given or 0)

    def verify(self) -> None:
        if self.layout not in range(len(LAYOUTS)):
            raise invalid(self, f"has no layout {self.layout}", "Write `layout{IdentityLayoutMap}` before the handle.")


class BufferizeToAllocationOp(TargetOp):
    name = "transform.structured.bufferize_to_allocation"
    format = step_format("%target", types=OPERAND_TYPES)
    returns = 2
    memory_space: Attr[_Space] = Attr(None)
    memcpy_op: Attr[str] = Attr(MaterializeInDestinationOp.name)
    alloc_op: Attr[str] = Attr(AllocOp.name)
    bufferize_destination_only: Flag
    emit_dealloc: Flag

    @property
    def consumed(self) -> list[Value]:
        return [] if self.bufferize_destination_only else [self.target]

    def normalize(self) -> None:
        if self.target.type != UNTYPED and len(self.results) == self.returns:
            self.results[0].type, self.results[1].type = ANY_VALUE, ANY_OP


class EliminateEmptyTensorsOp(InPlaceOp):
    name = "transform.bufferization.eliminate_empty_tensors"


class EliminateEmptyInputsOp(InPlaceOp):
    name = "transform.structured.eliminate_empty_tensors"


class EmptyTensorToAllocTensorOp(ConsumingOp):
    name = "transform.bufferization.empty_tensor_to_alloc_tensor"
    takes: ClassVar[type[Op]] = EmptyOp
    makes: ClassVar[tuple[type[Op], ...]] = (AllocTensorOp,)


class BufferLoopHoistingOp(InPlaceOp):
    name = "transform.bufferization.buffer_loop_hoisting"


class PromoteOp(ConsumingOp):
    name = "transform.structured.promote"
    operands_to_promote: Integers
    use_full_tile_buffers: Integers
    use_full_tiles_by_default: Flag
    use_original_subview_size: Flag
    use_alloca: Flag
    memory_space: Attr[_Space] = Attr(None)
    mapping: Attr[tuple[Opaque, ...]] = Attr(())
    alignment: Attr[int | None] = Attr(None)


class ConvertToLoopsOp(ConsumingOp):
    name = "transform.structured.convert_to_loops"


class EraseDeadAllocAndStoresOp(InPlaceOp):
    name = "transform.memref.erase_dead_alloc_and_stores"
    format = step_format("%target", types=SIGNATURE)
