"""The gpu dialect: attributes that map a forall to hardware, such as `#gpu.thread<x>`, and a kernel's own ops."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import ClassVar, NamedTuple

from tilefuse_nb.ir.attributes import Attribute, Number, Opaque
from tilefuse_nb.ir.dialects.scalar import SCALAR_OPS, ScalarOp
from tilefuse_nb.ir.dialects.vector import COMBINING_KINDS
from tilefuse_nb.ir.fields import Attr, Flag, Operand, Operands
from tilefuse_nb.ir.interfaces import Effect, MemoryEffects, Terminator
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.types import I1, I32, INDEX, MemRefType
from tilefuse_nb.ir.verifier import expect_indices, expect_types, invalid, listed

WARP = 32  # threads
THREADS_OF = {"warpgroup": 4 * WARP, "warp": WARP, "thread": 1, "lane": 1}  # that run one iteration together
LEVELS = ("block", *THREADS_OF)
_AXIS = re.compile(rf"#gpu\.({'|'.join(LEVELS)})<\s*(?:([xyz])|linear_dim_(\d))\s*>")
_IREE_WORKGROUP = re.compile(r"#iree_codegen\.workgroup_mapping<\s*([xyz])\s*(?::\s*(\d)\s*)?>")
_IREE_LANE = re.compile(r"#iree_gpu\.lane_id<\s*(\d)\s*>")


class Mapping(NamedTuple):
    level: str  # who runs an iteration; empty if no entry says
    axes: tuple[int, ...]  # of each of the loop's dimensions: 0 is x, or the linear dimension that moves fastest
    is_linear: bool
    is_regular: bool  # one level, no axis twice, and no mask or other entry


def is_axis(entry: Opaque) -> bool:
    """Whether it names a level and one of its dimensions."""
    return bool(_AXIS.fullmatch(entry.text))


def is_mask(entry: Opaque) -> bool:
    return entry.text.startswith("#gpu.mask<")


def linear_threads(dimensions: int) -> tuple[Opaque, ...]:
    """The mapping under which the last dimension moves fastest."""
    return tuple(Opaque(f"#gpu.thread<linear_dim_{n}>") for n in reversed(range(dimensions)))


def _entries(op: Op) -> tuple[Opaque, ...]:
    return getattr(op, "mapping", ())


def is_mapped_to(op: Op, *levels: str) -> bool:
    """Whether this is a forall over hardware of these levels, such as `#gpu.thread<`."""
    return bool(mapping := _entries(op)) and all(entry.text.startswith(levels) for entry in mapping)


def as_gpu_mapping(mapping: tuple[Attribute, ...]) -> tuple[Attribute, ...]:
    """IREE numbers the workgroup axes past the third `z:1`, `z:2` and so on."""
    axes = [isinstance(entry, Opaque) and _IREE_WORKGROUP.fullmatch(entry.text) for entry in mapping]
    is_linear = any(axis and axis[2] for axis in axes)

    def convert(entry: Attribute, axis: re.Match[str] | bool | None) -> Attribute:
        if isinstance(axis, re.Match):
            linear = f"linear_dim_{'xyz'.index(axis[1]) + int(axis[2] or 0)}"
            return Opaque(f"#gpu.block<{linear if is_linear else axis[1]}>")
        lane = isinstance(entry, Opaque) and _IREE_LANE.fullmatch(entry.text)
        return Opaque(f"#gpu.lane<linear_dim_{lane[1]}>") if lane else entry

    return tuple(map(convert, mapping, axes))


def mapping_of(loop: Op) -> Mapping | None:
    return _read(entries) if (entries := _entries(loop)) else None


@cache
def _read(entries: tuple[Opaque, ...]) -> Mapping:
    found = [_AXIS.fullmatch(str(new)) for old, new in zip(entries, as_gpu_mapping(entries)) if not is_mask(old)]
    named = [entry for entry in found if entry]
    level = min((entry[1] for entry in named), key=LEVELS.index, default="")
    axes = tuple("xyz".index(entry[2]) if entry[2] else int(entry[3]) for entry in named)
    kinds = {(entry[1], not entry[2]) for entry in named}
    if len(kinds) == 1 and len({*axes}) == len(found):
        return Mapping(level, axes, not named[0][2], is_regular=len(found) == len(entries))
    return Mapping(level, tuple(reversed(range(len(found)))), is_linear=True, is_regular=False)


def owner_of(loop: Op) -> str:
    """Who runs an iteration of a mapped loop: a block, warpgroup, warp, thread or lane. Empty for any other loop."""
    return mapping.level if (mapping := mapping_of(loop)) else ""


# Once loops are spread over a GPU

KNOWN_SIZES = {"block": "gpu.known_grid_size", "thread": "gpu.known_block_size"}  # attributes of a kernel's function
SHARED_SPACES = ("global", "workgroup")  # where one thread can see what another wrote
# On each loop that barriers have cut from one, if some of them leave a space out: the spaces that are fenced after it.
# On an allocation: every barrier fences this one.
FENCED = "tilefuse.fenced"


def known_sizes(function: Op, level: str) -> list[int] | None:
    """How many blocks or threads run it along x, y and z, if it says."""
    if (given := function.attributes.get(key := KNOWN_SIZES[level])) is None:
        return None
    sizes = re.fullmatch(r"array<\s*i32\s*:\s*(\d{1,9})\s*,\s*(\d{1,9})\s*,\s*(\d{1,9})\s*>", str(given))
    if not sizes:
        raise invalid(function, f"needs three sizes in `{key}`, as in `array<i32: 64, 1, 1>`")
    return list(map(int, sizes.groups()))


def _space_named(text: str) -> str:
    """The numbers are those of NVVM and AMDGPU."""
    number = text.partition(":")[0].strip()
    return (
        "workgroup"
        if "<workgroup>" in text or number == "3"
        else "private"
        if "<private>" in text or number == "5"
        else "global"
    )


def space_of(memref: Value) -> str:
    """global, workgroup or private."""
    return _space_named(memref.type.space if isinstance(memref.type, MemRefType) else "")


def _read_axis(cursor: Cursor, op: LaunchQuery) -> None:
    if cursor.next.text not in ("x", "y", "z"):
        raise cursor.expected("`x`, `y` or `z`")
    op.dimension = Opaque(f"#gpu<dim {cursor.take().text}>")
    if cursor.accept("upper_bound"):
        op.upper_bound = Number(cursor.take("NUMBER", "a number").text, INDEX)
    op.add_result(INDEX, "")


def _write_axis(printer: Printer, op: LaunchQuery) -> str:
    return "xyz"[op.axis] + (f" upper_bound {op.upper_bound.text}" if op.upper_bound else "")


class LaunchQuery(Op):
    """Which thread or block this is along an axis, or how many there are."""

    format = Format("{} attributes", Part(_read_axis, _write_axis, ("dimension", "upper_bound")))
    level: ClassVar[str]  # thread or block
    is_count: ClassVar[bool]
    dimension: Attr[Opaque]
    upper_bound: Attr[Number | None] = Attr(None)

    @property
    def axis(self) -> int:
        return "xyz".find(self.dimension.inner[-1:] or "?")

    def may_trap(self) -> bool:
        return False

    def verify(self) -> None:
        expect_indices(self, self.results)
        if self.axis < 0 or (self.upper_bound and self.upper_bound.value < 1):
            raise invalid(self, "needs the axis x, y or z, and a positive bound if it has one")


ThreadIdOp = LaunchQuery.row("gpu.thread_id", level="thread", is_count=False)
BlockDimOp = LaunchQuery.row("gpu.block_dim", level="thread", is_count=True)
BlockIdOp = LaunchQuery.row("gpu.block_id", level="block", is_count=False)
GridDimOp = LaunchQuery.row("gpu.grid_dim", level="block", is_count=True)


class BarrierOp(MemoryEffects):
    """The threads of a block wait for one another. `address_spaces`, if given, limits whose writes they then see."""

    name = "gpu.barrier"
    format = Format("<memfence $address_spaces> attributes")
    result_count = 0
    address_spaces: Attr[tuple[Opaque, ...] | None] = Attr(None)

    @property
    def fenced(self) -> tuple[str, ...]:
        named = (
            SHARED_SPACES if self.address_spaces is None else [_space_named(str(each)) for each in self.address_spaces]
        )
        return tuple(space for space in SHARED_SPACES if space in named)

    def effects(self) -> Iterable[tuple[Effect, Value | None]]:
        return [(Effect.READ, None), (Effect.WRITE, None)]


class GpuTerminatorOp(Terminator):
    name = "gpu.terminator"
    format = Format("attributes")


def _read_launch(cursor: Cursor, op: LaunchOp) -> None:
    def name(inner: Cursor) -> Token:
        return inner.take("VALUE", "a name, such as `%x`")

    def size(inner: Cursor) -> Token:
        named = name(inner)
        inner.expect("=")
        op.sizes = [*op.sizes, inner.value()]
        return named

    ids, sizes = [], []
    for word in ("blocks", "threads"):
        cursor.expect(word)
        ids += cursor.listed(name)
        cursor.expect("in")
        sizes += cursor.listed(size)
    read_block(cursor, op, [(each, INDEX) for each in ids + sizes])


def _write_launch(printer: Printer, op: LaunchOp) -> str:
    values = [printer.operands([size]) for size in op.sizes]
    names = list(map(printer.declare, op.body.arguments))
    sizes = [f"{name} = {value}" for name, value in zip(names[6:], values)]
    blocks, threads = (f"({', '.join(names[n : n + 3])}) in ({', '.join(sizes[n : n + 3])})" for n in (0, 3))
    return f"blocks{blocks} threads{threads} {printer.block(op.body)}"


class LaunchOp(Op):
    """`sizes` are the grid's x, y and z, then the block's. The body's arguments are the six ids, then those sizes."""

    name = "gpu.launch"
    format = Format("{} attributes", Part(_read_launch, _write_launch))
    result_count = 0
    terminators = (GpuTerminatorOp,)
    sizes: Operands

    def normalize(self) -> None:
        self.attributes.pop("workgroup_attributions", None)

    def verify(self) -> None:
        expect_types(self, "sizes", self.sizes, [INDEX] * 6)
        expect_types(self, "block arguments", self.body.arguments, [INDEX] * 12)


# The threads of a warp hand one another values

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
