"""The text of the ops that IREE wraps round a computation. Each is read as a stand-in, which `unwrap` then removes."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise

from tilefuse_nb.errors import Error, Source
from tilefuse_nb.ir.attributes import Dense, Number, Symbol
from tilefuse_nb.ir.dialects.func import FUNCTION, NAME, TERMINATOR
from tilefuse_nb.ir.kinds import KINDS, OpKind
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, unwritten
from tilefuse_nb.ir.text.lexer import Token
from tilefuse_nb.ir.text.op_names import ADVICE, WRAPPERS
from tilefuse_nb.ir.text.reader import ELIDED_CONSTANT, is_elided, read_ops, read_region, take_region
from tilefuse_nb.ir.types import INDEX, Type, parse_type

BINDING = "iree.binding"  # a buffer that the runtime passes in
PUSHED = "iree.push_constant"  # a scalar that the runtime passes in
LOAD, STORE = "iree.load", "iree.store"  # of a box of a `buffer`, or with no box of all of it
RESHAPE = "iree.reshape"  # of a `buffer`, for a load or a store of all of it
IMPORT, EXPORT = "iree.import", "iree.export"
SIZE = "iree.size"  # of a tensor that is yet to be imported
IDENTITY = "iree.identity"
REGION, YIELD = "iree.region", "iree.yield"  # ops that IREE has set apart to become a dispatch
GLOBAL, GLOBAL_LOAD = "iree.global", "iree.global_load"
ELIDED = "iree.elided"
DROPPED = "iree.dropped"  # `what` says what stood here, if that is worth telling

SIZES = "sizes_of_type"  # the group of operands for a type's `{%n, %m}`
ASYNC = "$async"
_VISIBILITIES = ("public", "private")
BUFFER = re.compile(r"memref<(.*?)(?:,.*)?>|!\w+\.dispatch\.tensor<\w+:\s*(?:tensor<(.*)>|(.*))>")
_DISPATCHES = "Paste one dispatch, from `--iree-hal-dump-executable-sources-to=DIR`"
_EARLIER = "Paste the model as `iree-compile --compile-to=input` or `--compile-to=global-optimization` prints it."
_ADVICE = {
    "iree_linalg_ext": "IREE's own compute ops have no counterpart in linalg. Paste a dispatch that has none of them.",
    "iree_codegen.inner_tiled": "It stands for a matrix instruction. Paste the IR from before GPUPackToIntrinsics.",
    "iree_encoding": "It belongs to data tiling. Compile with `--iree-opt-data-tiling=false`.",
    **dict.fromkeys(("flow", "stream", "hal"), f"It belongs to IREE's runtime. {_DISPATCHES}, or an earlier stage."),
    **dict.fromkeys(("torch", "torch_c", "stablehlo", "chlo", "tosa"), f"It is not yet lowered to linalg. {_EARLIER}"),
}


def without_assumptions(source: Source) -> Source:
    """The bounds in `util.assume.int` become spaces. In a list, they are not an attribute that the grammar knows."""
    if "[<u" not in source.text:
        return source
    return source._replace(text=re.sub(r"(?<=\w)\[<u[\w =,<>]*+\]", lambda bounds: " " * len(bounds[0]), source.text))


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


def _sized_type(cursor: Cursor, op: Op) -> Type:
    """`tensor<?x4xf32>{%n}`. The sizes become operands."""
    type = cursor.type()
    if cursor.next.type == "OPEN_REGION" and cursor.next.parts[0].type == "VALUE":
        op.set(SIZES, cursor.inside(cursor.take()).values())
    return type


def _last_type(cursor: Cursor, op: Op) -> Type:
    """Of types that `,`, `->` and the like join."""
    type = _sized_type(cursor, op)
    while any(cursor.accept(word) for word in (",", "->", "to", "into", "as")):
        type = _sized_type(cursor, op)
    return type


def _read_operands(cursor: Cursor, op: Op) -> list[Value]:
    """The values up to the `:`, but for those in brackets, which are fences and the like."""
    op.set("values", [cursor.value_of(token) for token in _skip_to(cursor, ":") if token.type == "VALUE"])
    return op.values("values")


def _read_identity(cursor: Cursor, op: Op) -> None:
    for value in _read_operands(cursor, op):
        op.add_result(value.type, "")
    _last_type(cursor, op)


def _read_barrier(cursor: Cursor, op: Op) -> None:
    _skip_to(cursor, "join")
    cursor.parenthesized(lambda inner: _read_identity(inner, op))
    _skip_to(cursor, ":")
    cursor.type()


def _read_conversion(cursor: Cursor, op: Op) -> None:
    """Between a tensor and the runtime's view of it."""
    if len(_read_operands(cursor, op)) != 1:
        raise Error("expected one value to import or export")
    op.add_result(_last_type(cursor, op), "")


def _read_binding(cursor: Cursor, op: Op) -> None:
    """`… binding(0) … offset(%c0) … : type`, or in the stream dialect `%buffer[%c0] : type`."""
    tokens = _skip_to(cursor, ":")
    clauses = {name.text: group.parts for name, group in pairwise(tokens)}
    buffer = [*clauses.get("set", ()), *clauses.get("binding", tokens[:1])]
    offset = clauses.get("offset", tokens[-1].parts if tokens else ())
    op.attributes["buffer"] = tuple(token.text for token in buffer)
    op.set("offset", [cursor.value_of(token) for token in offset if token.type == "VALUE"])
    tensor_in(op.add_result(_last_type(cursor, op), "").type)


def _read_pushed(cursor: Cursor, op: Op) -> None:
    _skip_to(cursor, ":")
    op.add_result(cursor.type(), "")


def _read_access(cursor: Cursor, op: Op) -> None:
    if op.name == STORE:
        op.set("tile", [cursor.value()])
        cursor.expect(",")
    op.set("buffer", [cursor.value()])
    if cursor.next.text == ",":
        Format(", offsets = [#offsets], sizes = [#sizes], strides = [#strides]").whole.read(cursor, op)
    _skip_to(cursor, ":")
    type = _last_type(cursor, op)
    if op.name == LOAD:
        op.add_result(type, "")


def _read_reshape(cursor: Cursor, op: Op) -> None:
    Format("%buffer $reassociation <output_shape [#output_shape]> :").whole.read(cursor, op)
    op.add_result(_last_type(cursor, op), "")


def _read_region(cursor: Cursor, op: Op) -> None:
    _skip_to(cursor, "->")
    for type in cursor.listed(lambda inner: _sized_type(inner, op)):
        op.add_result(type, "")
    if cursor.accept("attributes"):
        cursor.dictionary()
    last = read_region(cursor, op).last
    if not last or last.name != YIELD or [v.type for v in last.operands] != [v.type for v in op.results]:
        raise Error("a dispatch region must end with a `flow.return` of its results")
    if cursor.accept("count"):
        _skip_region(cursor, op)


def _read_global(cursor: Cursor, op: Op) -> None:
    while cursor.next.type != "SYMBOL":
        op.attributes["is_mutable"] = cursor.take(wanted="a name").text == "mutable"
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
        op.attributes["value"] = value


def _read_global_load(cursor: Cursor, op: Op) -> None:
    op.attributes["is_immutable"] = cursor.accept("immutable")
    NAME.read(cursor, op)
    _read_pushed(cursor, op)


def _skip_region(cursor: Cursor, op: Op) -> None:
    while cursor.take(wanted="a region in `{…}`").type != "OPEN_REGION":
        pass


def _read_executable(cursor: Cursor, op: Op) -> None:
    """Its variants and exports say how to launch the functions of the module within."""
    op.attributes["what"] = "the executable's shell"
    while cursor.next.type != "OPEN_REGION":
        cursor.take(wanted="a region in `{…}`")
    inner = cursor.inside(cursor.take())
    while not inner.at_end:
        word = inner.take().text
        if word == "hal.executable.variant":
            _read_executable(inner, op)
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
        op.name, op.attributes["what"] = DROPPED, "the synchronous stub"
        _skip_region(cursor, op)
    else:
        FUNCTION.whole.read(cursor, op)
        op.block.insert(Op(DROPPED), before=op)


def _read_size(cursor: Cursor, op: Op) -> None:
    cursor.expect("<")
    op.set("values", [cursor.value()])
    _skip_to(cursor, ">")
    Format("$dimension[] :").whole.read(cursor, op)
    op.add_result(cursor.type(), "")
    if len(op.attributes["dimension"]) != 1 or op.result.type != INDEX:
        raise Error("expected one dimension, and the type index")


def _define(stand_in: str, read: Callable[[Cursor, Op], object], names: str) -> None:
    for name in names.split():
        WRAPPERS[name] = OpKind(stand_in, "", Format("{}", unwritten(read)))


def _of_dispatch(name: str) -> str:
    """These ops moved from one dialect to another in IREE 3.4."""
    return f"iree_tensor_ext.dispatch.{name} flow.dispatch.{name}"


ADVICE.update(_ADVICE)
WRAPPERS.update({"util.return": KINDS["func.return"], "util.call": KINDS["func.call"]})
_define("func.func", _read_function, "util.func")
_define(BINDING, _read_binding, "hal.interface.binding.subspan stream.binding.subspan")
_define(PUSHED, _read_pushed, "hal.interface.constant.load")
_define(ELIDED, _read_pushed, ELIDED_CONSTANT)
_define(LOAD, _read_access, f"{_of_dispatch('tensor.load')} iree_codegen.load_from_buffer")
_define(STORE, _read_access, f"{_of_dispatch('tensor.store')} iree_codegen.store_to_buffer")
_define(RESHAPE, _read_reshape, "memref.expand_shape memref.collapse_shape")
_define(IMPORT, _read_conversion, "hal.tensor.import")
_define(EXPORT, _read_conversion, "hal.tensor.export")
_define(SIZE, _read_size, "hal.buffer_view.dim")
_define(IDENTITY, _read_barrier, "hal.tensor.barrier")
_define(
    IDENTITY,
    _read_identity,
    f"""{_of_dispatch("workload.ordinal")} util.assume.int util.optimization_barrier flow.tensor.tie_shape
    flow.dispatch.tie_shape
    iree_tensor_ext.compute_barrier iree_tensor_ext.compute_barrier.start iree_tensor_ext.compute_barrier.end
    iree_codegen.fusion_barrier iree_gpu.value_barrier amdgpu.fat_raw_buffer_cast iree_gpu.buffer_resource_cast
    memref.assume_alignment iree_codegen.swizzle_hint iree_codegen.index_hint""",
)
_define(REGION, _read_region, "flow.dispatch.region")
_define(YIELD, lambda cursor, op: TERMINATOR.whole.read(cursor, op), "flow.return")
_define(GLOBAL, _read_global, "util.global")
_define(GLOBAL_LOAD, _read_global_load, "util.global.load")
_define(DROPPED, _skip_region, "iree_codegen.dispatch_config util.initializer")
_define(DROPPED, lambda cursor, op: cursor.take(), "iree_codegen.workgroup_count_hint")
_define(DROPPED, _read_executable, "hal.executable hal.executable.variant flow.executable stream.executable")
