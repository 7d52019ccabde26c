"""The text of the ops that IREE wraps round a computation. Each is read as a stand-in, which `unwrap` then removes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from tilefuse_nb.errors import Error, Source
from tilefuse_nb.ir.attributes import Dense, IntArray, Number, Symbol
from tilefuse_nb.ir.dialects.func import NAME, CallOp, FuncOp, ReturnOp
from tilefuse_nb.ir.dialects.gpu import BlockDimOp, BlockIdOp, GridDimOp
from tilefuse_nb.ir.fields import Attr, Flag, Indices, Operand, Operands
from tilefuse_nb.ir.iree.launches import Launch, read_config, read_hint, read_query
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import TERMINATOR, Format, unwritten
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.reader import ELIDED_CONSTANT, is_elided, read_ops, read_region, take_region
from tilefuse_nb.ir.types import INDEX, Type, parse_type

ASYNC = "$async"
_VISIBILITIES = ("public", "private")
BUFFER = re.compile(r"memref<(.*?)(?:,.*)?>|!\w+\.dispatch\.tensor<\w+:\s*(?:tensor<(.*)>|(.*))>")
_BOOLS = re.compile(r'dense<"0x((?:0[01]|FF)++)"> : tensor<((?:\d{1,18}x)++)i1>')
_DISPATCHES = "Paste one dispatch, from `--iree-hal-dump-executable-sources-to=DIR`"
_EARLIER = "Paste the model as `iree-compile --compile-to=input` or `--compile-to=global-optimization` prints it."
_ATTENTION = (
    "`tfn.from_torch`, `from_jax` and `from_onnx` decompose attention. For a dump, run\n"
    "iree-opt FILE --pass-pipeline='builtin.module(util.func("
    "iree-linalg-ext-convert-attention-to-online-attention,iree-linalg-ext-decompose-attention))'"
)
ADVICE = {
    **dict.fromkeys(("iree_linalg_ext.attention", "iree_linalg_ext.online_attention"), _ATTENTION),
    "iree_linalg_ext": "It is one of IREE's own compute ops. `iree-opt --help` lists the iree-linalg-ext passes that "
    "decompose some of them; or paste a dispatch that has none.",
    "iree_codegen.inner_tiled": "It stands for a matrix instruction. Paste the IR from before GPUPackToIntrinsics.",
    "iree_encoding": "It belongs to data tiling. Compile with `--iree-opt-data-tiling=false`.",
    **dict.fromkeys(("flow", "stream", "hal"), f"It belongs to IREE's runtime. {_DISPATCHES}, or an earlier stage."),
    **dict.fromkeys(("torch", "torch_c", "stablehlo", "chlo", "tosa"), f"It is not yet lowered to linalg. {_EARLIER}"),
}


class StandIn(Op):
    type_sizes: Operands = Operands()  # a type's `{%n, %m}`


class Binding(StandIn):
    """A buffer that the runtime passes in."""

    name = "iree.binding"
    offset: Operands
    buffer: Attr[tuple[str, ...]]


class PushConstant(StandIn):
    """A scalar that the runtime passes in."""

    name = "iree.push_constant"


class Access(StandIn):
    """To a box of a buffer, or with no box to all of it."""

    buffer: Operand
    offsets: Indices
    sizes: Indices
    strides: Indices
    has_box: Flag


class Load(Access):
    name = "iree.load"


class Store(Access):
    name = "iree.store"
    tile: Operand


class Identity(StandIn):
    name = "iree.identity"
    inputs: Operands


class Import(Identity):
    name = "iree.import"


class Export(Identity):
    name = "iree.export"


class Size(StandIn):
    """Of a tensor that is yet to be imported."""

    name = "iree.size"
    view: Operand
    dimension: Attr[IntArray]


class Region(StandIn):
    """Ops that IREE has set apart to become a dispatch."""

    name = "iree.region"


class Yield(StandIn):
    name = "iree.yield"
    yielded: Operands


class Global(StandIn):
    name = "iree.global"
    sym_name: Attr[str]
    is_mutable: Flag
    value: Attr[Dense | Number | int | None] = Attr(None)


class Weight(StandIn):
    """A load of a global, or with no name a constant whose elements were left out."""

    name = "iree.weight"
    sym_name: Attr[str] = Attr("")
    is_immutable: Flag


class Dropped(StandIn):
    name = "iree.dropped"
    what: Attr[str] = Attr("")  # stood here, if that is worth telling


def without_assumptions(source: Source) -> Source:
    """The bounds in `util.assume.int` become spaces. In a list, they are not an attribute that the grammar knows."""
    if "[<u" not in source.text:
        return source
    return source._replace(text=re.sub(r"(?<=\w)\[<u[\w =,<>]*+\]", lambda bounds: " " * len(bounds[0]), source.text))


def with_packed_bools(source: Source) -> Source:
    """IREE's MLIR gives each i1 of a constant a byte, and MLIR 22 a bit. Spaces keep the later columns in place."""

    def packed(constant: re.Match[str]) -> str:
        digits, elements = constant[1], math.prod(map(int, constant[2].split("x")[:-1]))
        if len(digits) != 2 * elements or elements == 1:
            return constant[0]
        bits = "".join("01"[digit != "0"] for digit in digits[::-2])
        data = int(bits, 2).to_bytes((elements + 7) // 8, "little")
        return f'dense<"0x{data.hex().upper()}"> : tensor<{constant[2]}i1>'.ljust(len(constant[0]))

    return source._replace(text=_BOOLS.sub(packed, source.text)) if "xi1>" in source.text else source


def tensor_in(buffer: Type) -> Type:
    """`tensor<4xf32>`, for `memref<4xf32, …>` and for `!iree_tensor_ext.dispatch.tensor<readonly:tensor<4xf32>>`."""
    if not (match := BUFFER.fullmatch(buffer.text)):
        raise Error(f"expected a binding's type, found {buffer}")
    return parse_type(f"tensor<{match[1] or match[2] or match[3]}>")


def _skip_to(cursor: Cursor, text: str) -> list[Token]:
    """Pass over clauses that matter only to the runtime, and then over `text`."""
    skipped = []
    while not cursor.accept(text):
        if cursor.next.type == "RESULTS":
            raise cursor.expected(f"`{text}`")
        skipped.append(cursor.take(wanted=f"`{text}`"))
    return skipped


def _sized_type(cursor: Cursor, op: StandIn) -> Type:
    """`tensor<?x4xf32>{%n}`. The sizes become operands."""
    type = cursor.type()
    if cursor.next.type == "OPEN_REGION" and cursor.next.parts[0].type == "VALUE":
        op.type_sizes = cursor.inside(cursor.take()).values()
    return type


def _last_type(cursor: Cursor, op: StandIn) -> Type:
    """Of types that `,`, `->` and the like join."""
    type = _sized_type(cursor, op)
    while any(cursor.accept(word) for word in (",", "->", "to", "into", "as")):
        type = _sized_type(cursor, op)
    return type


def _read_operands(cursor: Cursor, op: Identity) -> list[Value]:
    """The values up to the `:`, but for those in brackets, which are fences and the like."""
    op.inputs = [cursor.value_of(token) for token in _skip_to(cursor, ":") if token.type == "VALUE"]
    return op.inputs


def _read_identity(cursor: Cursor, op: Identity) -> None:
    for value in _read_operands(cursor, op):
        op.add_result(value.type, "")
    _last_type(cursor, op)


def _read_barrier(cursor: Cursor, op: Identity) -> None:
    _skip_to(cursor, "join")
    cursor.parenthesized(lambda inner: _read_identity(inner, op))
    _skip_to(cursor, ":")
    cursor.type()


def _read_conversion(cursor: Cursor, op: Identity) -> None:
    """Between a tensor and the runtime's view of it."""
    if len(_read_operands(cursor, op)) != 1:
        raise Error("expected one value to import or export")
    op.add_result(_last_type(cursor, op), "")


def _read_binding(cursor: Cursor, op: Binding) -> None:
    """`… binding(0) … offset(%c0) … : type`, or in the stream dialect `%buffer[%c0] : type`."""
    tokens = _skip_to(cursor, ":")
    clauses = {name.text: group.parts for name, group in pairwise(tokens)}
    buffer = [*clauses.get("set", ()), *clauses.get("binding", tokens[:1])]
    offset = clauses.get("offset", tokens[-1].parts if tokens else ())
    op.buffer = tuple(token.text for token in buffer)
    op.offset = [cursor.value_of(token) for token in offset if token.type == "VALUE"]
    tensor_in(op.add_result(_last_type(cursor, op), "").type)


def _read_pushed(cursor: Cursor, op: Op) -> None:
    _skip_to(cursor, ":")
    op.add_result(cursor.type(), "")


def _read_access(cursor: Cursor, op: Access) -> None:
    if isinstance(op, Store):
        op.tile = cursor.value()
        cursor.expect(",")
    op.buffer, op.has_box = cursor.value(), cursor.next.text == ","
    if op.has_box:
        Format(", offsets = [#offsets], sizes = [#sizes], strides = [#strides]").whole.read(cursor, op)
    _skip_to(cursor, ":")
    type = _last_type(cursor, op)
    if isinstance(op, Load):
        op.add_result(type, "")


def _read_region(cursor: Cursor, op: Region) -> None:
    _skip_to(cursor, "->")
    for type in cursor.listed(lambda inner: _sized_type(inner, op)):
        op.add_result(type, "")
    if cursor.accept("attributes"):
        cursor.dictionary()
    last = read_region(cursor, op).last
    if not isinstance(last, Yield) or [v.type for v in last.operands] != [v.type for v in op.results]:
        raise Error("a dispatch region must end with a `flow.return` of its results")
    if cursor.accept("count"):
        _skip_region(cursor, op)


def _read_global(cursor: Cursor, op: Global) -> None:
    while cursor.next.type != "SYMBOL":
        op.is_mutable = cursor.take(wanted="a name").text == "mutable"
    NAME.read(cursor, op)
    if cursor.accept("<"):
        _skip_to(cursor, ">")
    cursor.dictionary()
    if cursor.accept(":"):
        cursor.type()
    if not cursor.accept("="):
        return
    if is_elided(cursor):
        Format("{} : results", unwritten(lambda cursor, op: cursor.take())).whole.read(cursor, op)
    elif isinstance(value := cursor.attribute(), Dense | Number | int):
        op.value = value


def _read_global_load(cursor: Cursor, op: Weight) -> None:
    op.is_immutable = cursor.accept("immutable")
    NAME.read(cursor, op)
    _read_pushed(cursor, op)


def _skip_region(cursor: Cursor, op: Op) -> None:
    while cursor.take(wanted="a region in `{…}`").type != "OPEN_REGION":
        pass


def _read_executable(cursor: Cursor, op: Dropped) -> None:
    """Its variants and exports say how to launch the functions of the module within."""
    op.what = "the executable's shell"
    while cursor.next.type != "OPEN_REGION":
        cursor.take(wanted="a region in `{…}`")
    inner = cursor.inside(cursor.take())
    while not inner.at_end:
        word = inner.take().text
        if word == "hal.executable.variant":
            _read_executable(inner, op)
        elif word == "hal.executable.export":
            read_config(inner, op.block.insert(Launch(location=op.location)))
        elif word in ("builtin.module", "module"):
            if inner.accept("attributes"):
                inner.take()
            read_ops(inner.inside(take_region(inner)), op.block)


def _read_function(cursor: Cursor, op: Op) -> None:
    """A function that only calls its asynchronous twin and waits for it is not read."""
    start = cursor.position
    name = cursor.after_next if cursor.next.text in _VISIBILITIES else cursor.next
    later = (token for token in cursor.pieces[start : start + 12] if token.type == "OPEN_REGION")
    words = {token.text for token in next(later, name).parts}
    symbol = cursor.attribute_of(name) if name.type == "SYMBOL" else None
    if isinstance(symbol, Symbol) and {str(Symbol(symbol.name + ASYNC)), "hal.fence.await"} <= words:
        op.become(Dropped).what = "the synchronous stub"
        _skip_region(cursor, op)
    else:
        FuncOp.format.whole.read(cursor, op.become(FuncOp))
        op.block.insert(Dropped(), before=op)


def _read_size(cursor: Cursor, op: Size) -> None:
    cursor.expect("<")
    op.view = cursor.value()
    _skip_to(cursor, ">")
    Format("$dimension[] :").whole.read(cursor, op)
    op.add_result(cursor.type(), "")
    if len(op.dimension) != 1 or op.result.type != INDEX:
        raise Error("expected one dimension, and the type index")


def _read_as(kind: type[Op], read: Callable[[Cursor, Any], object], names: str) -> dict[str, type[Op]]:
    return dict.fromkeys(names.split(), kind.row(kind.name, format=Format("{}", unwritten(read))))


def _of_dispatch(name: str) -> str:
    """These ops moved from one dialect to another in IREE 3.4."""
    return f"iree_tensor_ext.dispatch.{name} flow.dispatch.{name}"


WRAPPERS: dict[str, type[Op]] = {
    "util.return": ReturnOp,
    "util.call": CallOp,
    **_read_as(FuncOp, _read_function, "util.func"),
    **_read_as(Binding, _read_binding, "hal.interface.binding.subspan stream.binding.subspan"),
    **_read_as(PushConstant, _read_pushed, "hal.interface.constant.load"),
    **_read_as(Weight, _read_pushed, ELIDED_CONSTANT),
    **_read_as(Load, _read_access, f"{_of_dispatch('tensor.load')} iree_codegen.load_from_buffer"),
    **_read_as(Store, _read_access, f"{_of_dispatch('tensor.store')} iree_codegen.store_to_buffer"),
    **_read_as(Import, _read_conversion, "hal.tensor.import"),
    **_read_as(Export, _read_conversion, "hal.tensor.export"),
    **_read_as(Size, _read_size, "hal.buffer_view.dim"),
    **_read_as(Identity, _read_barrier, "hal.tensor.barrier"),
    **_read_as(
        Identity,
        _read_identity,
        f"""{_of_dispatch("workload.ordinal")} util.assume.int util.optimization_barrier flow.tensor.tie_shape
    flow.dispatch.tie_shape
    iree_tensor_ext.compute_barrier iree_tensor_ext.compute_barrier.start iree_tensor_ext.compute_barrier.end
    iree_codegen.fusion_barrier iree_gpu.value_barrier amdgpu.fat_raw_buffer_cast iree_gpu.buffer_resource_cast
    iree_codegen.swizzle_hint iree_codegen.index_hint iree_vector_ext.to_layout""",
    ),
    **_read_as(Region, _read_region, "flow.dispatch.region"),
    **_read_as(Yield, lambda cursor, op: TERMINATOR.whole.read(cursor, op), "flow.return"),
    **_read_as(Global, _read_global, "util.global"),
    **_read_as(Weight, _read_global_load, "util.global.load"),
    **_read_as(Dropped, _skip_region, "util.initializer"),
    **_read_as(Launch, read_config, "iree_codegen.dispatch_config hal.executable.export"),
    **_read_as(Launch, read_hint, "iree_codegen.workgroup_count_hint"),
    **_read_as(BlockIdOp, read_query, "hal.interface.workgroup.id"),
    **_read_as(GridDimOp, read_query, "hal.interface.workgroup.count"),
    **_read_as(BlockDimOp, read_query, "hal.interface.workgroup.size"),
    **_read_as(Dropped, _read_executable, "hal.executable hal.executable.variant flow.executable stream.executable"),
}
