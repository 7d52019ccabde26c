"""Transform ops that tile and fuse."""

from __future__ import annotations

from tilefuse_nb.ir.attributes import Opaque
from tilefuse_nb.ir.dialects.transform import ConsumingOp, Integers, Switch, TransformOp, step_format
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand, Operands, OptionalOperand
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Part, unwritten
from tilefuse_nb.ir.text.printer import Printer

_INTERCHANGE = Part(
    lambda cursor, op: cursor.expect("interchange"),
    lambda printer, op: "interchange",
    begins=lambda cursor: cursor.next.text == "interchange" and cursor.after_next.text == "=",
)


class TileUsingForOp(ConsumingOp):
    name = "transform.structured.tile_using_for"
    format = step_format("%target tile_sizes [#sizes] <{} = $interchange[]>", _INTERCHANGE)
    sizes: Indices
    interchange: Integers

    def handles_returned(self) -> int:
        return 1 + sum(size != 0 for size in self.sizes)


def _read_packed_handle(cursor: Cursor) -> Value:
    handle = cursor.value()
    if cursor.accept(":"):  # until MLIR 18
        cursor.type()
    return handle


def _sizes(name: str) -> Part:
    """`[4, %size]`, or `*(%sizes)` for one handle that holds them all."""

    def read(cursor: Cursor, op: Op) -> None:
        if cursor.accept("*"):
            op.set(f"packed_{name}", [cursor.parenthesized(_read_packed_handle)])
        else:
            op.set(name, cursor.index_list())

    def write(printer: Printer, op: Op) -> str:
        packed = printer.operands(op.groups[f"packed_{name}"])
        return f"*({packed})" if packed else f"[{printer.operands(op.groups[name])}]"

    return Part(read, write, (name, f"packed_{name}"))


class TileUsingForallOp(ConsumingOp):
    name = "transform.structured.tile_using_forall"
    format = step_format(
        "%target <num_threads {}> <tile_sizes {}> {} <(mapping = $mapping)>",
        _sizes("num_threads"),
        _sizes("tile_sizes"),
        unwritten(lambda cursor, op: cursor.accept("num_threads") and _sizes("num_threads").read(cursor, op)),
    )
    returns = 2
    num_threads: Indices
    tile_sizes: Indices
    packed_num_threads: OptionalOperand
    packed_tile_sizes: OptionalOperand
    mapping: Attr[tuple[Opaque, ...]] = Attr(())


def _read_fuse_interchange(cursor: Cursor, op: TileAndFuseOp) -> None:
    if cursor.next.text == "interchange" and cursor.after_next.text == "[":
        cursor.take()
        op.tile_interchange = cursor.index_list()


FUSE_INTERCHANGE = Part(
    _read_fuse_interchange,
    lambda printer, op: f"interchange [{printer.operands(op.tile_interchange)}]" if op.tile_interchange else "",
)


class TileAndFuseOp(ConsumingOp):
    tile_sizes: Indices
    tile_interchange: Indices
    apply_cleanup: Flag
    use_forall: Flag

    def handles_returned(self) -> int:
        return 2 if self.use_forall else 1 + sum(size != 0 for size in self.tile_sizes)


class FuseOp(TileAndFuseOp):
    name = "transform.structured.fuse"
    format = step_format("%target <tile_sizes [#tile_sizes]> {}", FUSE_INTERCHANGE)


class FuseAndYieldOp(TileAndFuseOp):
    name = "transform.test.fuse_and_yield"
    format = step_format("%target [#tile_sizes] {} <use_forall $use_forall>", FUSE_INTERCHANGE)
    use_forall: Switch


class FuseIntoContainingOp(TransformOp):
    name = "transform.structured.fuse_into_containing_op"
    format = step_format("%producers into %container")
    returns = 2
    consumes = ("producers",)
    allows_repeats = True
    producers: Operand
    container: Operand


class ConsumerFusionOp(TransformOp):
    """It returns the fused op, and then a handle for each of its `loops`."""

    consumes = ("target", "loops")
    loops: Operands

    def handles_returned(self) -> int:
        return 1 + len(self.loops)


def _read_loops(cursor: Cursor, op: ConsumerFusionOp) -> None:
    op.loops = cursor.parenthesized(Cursor.values) if cursor.next.text == "(" else [cursor.value()]


class FuseConsumerOp(ConsumerFusionOp):
    name = "transform.test.fuse_consumer"
    format = step_format("%target into {}", Part(_read_loops, lambda printer, op: f"({printer.operands(op.loops)})"))
    target: Operand


class FuseConsumerIntoNestOp(FuseConsumerOp):
    """Ours alone: one loop may stand for its nest."""

    name = "transform.fuse_consumer"


class FuseConsumerUsingSliceOp(ConsumerFusionOp):
    name = "transform.test.fuse_consumer_using_slice"
    format = step_format("%target* in (%loops*) <num_consumer_to_fuse = $consumers>")
    target: Operands
    consumers: Attr[int] = Attr(1)
    returns_no_loops: Flag  # as it was written until MLIR 21


class ScalarizeOp(ConsumingOp):
    name = "transform.structured.scalarize"


class MapCopyToThreadsOp(ConsumingOp):
    name = "transform.structured.gpu.map_copy_to_threads"
    format = step_format(
        "%target total_num_threads = $total_num_threads desired_bit_alignment = $desired_bit_alignment"
    )
    returns = 2
    total_num_threads: Attr[int]
    desired_bit_alignment: Attr[int]
