"""The ops by which the threads of a warp hand one another values."""

from __future__ import annotations

from collections.abc import Iterable

from tilefuse_nb.ir.attributes import Number, Opaque
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, ScalarOp
from tilefuse_nb.ir.dialects.vector import COMBINING_KINDS
from tilefuse_nb.ir.fields import Attr, Flag, Operand
from tilefuse_nb.ir.interfaces import Effect, MemoryEffects
from tilefuse_nb.ir.nodes import Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.types import I1, I32
from tilefuse_nb.ir.verifier import expect_types, invalid, listed

_MODES = ("xor", "up", "down", "idx")


class WarpOp(MemoryEffects):
    """The lanes wait for one another, so it may be neither moved nor dropped."""

    value: Operand

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.READ, None), (Effect.WRITE, None)]

    def verify(self) -> None:
        type = self.value.type
        if type.is_tensor or type.is_memref:
            raise invalid(self, f"needs a scalar or a vector, not {type}")


def _word_in(attribute: object) -> str:
    return str(attribute)[:-1].rpartition(" ")[2]


def _word(key: str, enum: str) -> Part:
    def read(cursor: Cursor, op: WarpOp) -> None:
        op.attributes[key] = Opaque(f"#gpu<{enum} {cursor.take('WORD', 'a word, such as `xor`').text}>")

    return Part(read, lambda printer, op: _word_in(op.attributes[key]), (key,))


def _read_shuffled_type(cursor: Cursor, op: GpuShuffleOp) -> None:
    op.add_result(cursor.type(), "")
    op.add_result(I1, "")


class GpuShuffleOp(WarpOp):
    """Each lane gets another's value, and whether that lane is among the first `width`."""

    name = "gpu.shuffle"
    format = Format(
        "{} %value, %offset, %width attributes : {}",
        _word("mode", "shuffle_mode"),
        Part(_read_shuffled_type, lambda printer, op: str(op.value.type)),
    )
    result_count = 2
    value: Operand
    offset: Operand
    width: Operand
    mode: Attr[Opaque]

    @property
    def word(self) -> str:
        return _word_in(self.mode)

    def verify(self) -> None:
        super().verify()
        if self.word not in _MODES:
            raise invalid(self, f"needs one of the modes {listed(_MODES)}")
        expect_types(self, "an offset and a width", [self.offset, self.width], [I32, I32])
        expect_types(self, "results", self.results, [self.value.type, I1])


def _read_cluster(cursor: Cursor, op: SubgroupReduceOp) -> None:
    def entry(inner: Cursor) -> None:
        if (key := inner.next.text) not in ("size", "stride"):
            raise inner.expected("`size` or `stride`")
        inner.take()
        inner.expect("=")
        op.attributes[f"cluster_{key}"] = Number(inner.take("NUMBER", "a number").text, I32)

    if cursor.accept("cluster"):
        cursor.listed(entry)


def _write_cluster(printer: Printer, op: SubgroupReduceOp) -> str:
    stride = f", stride = {op.cluster_stride.text}" * (op.cluster_stride.value != 1)
    return f"cluster(size = {op.cluster_size.text}{stride})" if op.cluster_size else ""


class SubgroupReduceOp(WarpOp):
    """Each lane gets the reduction over its warp, or over its cluster: `size` lanes that lie `stride` apart."""

    name = "gpu.subgroup_reduce"
    format = Format(
        "{} %value <uniform> {} attributes : signature",
        _word("op", "all_reduce_op"),
        Part(_read_cluster, _write_cluster, ("cluster_size", "cluster_stride")),
    )
    kind: Attr[Opaque] = Attr(key="op")
    uniform: Flag = Flag()
    cluster_size: Attr[Number | None] = Attr(None)
    cluster_stride: Attr[Number] = Attr(Number("1", I32))

    @property
    def combiner(self) -> type[ScalarOp] | None:
        return SCALAR_OPS.get(
            "arith." + COMBINING_KINDS.get(_word_in(self.kind), ("", ""))[not self.value.type.element.is_float]
        )

    def verify(self) -> None:
        super().verify()
        expect_types(self, "a result", self.results, [self.value.type])
        if not self.combiner:
            raise invalid(
                self,
                f"cannot combine {self.value.type} by `{_word_in(self.kind)}`",
                f"It knows {listed(COMBINING_KINDS)}.",
            )
        numbers = (int(number.value) for number in (self.cluster_size, self.cluster_stride) if number)
        if any(number < 1 or number.bit_count() != 1 for number in numbers):
            raise invalid(self, "needs a cluster whose size and stride are powers of two")
