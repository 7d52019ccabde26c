"""Other LLVM versions' spellings of transform ops. As with the payload's, no other module sees one."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir.attributes import UNIT, IntArray, Number, Symbol, unquote
from tilefuse_nb.ir.dialects import OPS, transform, transform_ops
from tilefuse_nb.ir.dialects.func import NAME
from tilefuse_nb.ir.dialects.transform import SIGNATURE
from tilefuse_nb.ir.fields import Attr
from tilefuse_nb.ir.nodes import Op
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import Format, Part, unwritten
from tilefuse_nb.ir.text.reader import UNTYPED
from tilefuse_nb.ir.text.spellings import spelling, thread_mapping
from tilefuse_nb.ir.verifier import invalid

_S = "transform.structured."
_AGE = "written before MLIR 18"  # marks an op until `settle_script` has seen it
_PATTERN = "its PDL pattern"  # likewise, since the pattern may stand below the op
_SINCE_MLIR_18 = (
    "transform.named_sequence",
    _S + "tile_using_for",
    _S + "tile_using_forall",
    _S + "tile_reduction_using_for",
)


def _mark_old(op: Op) -> None:
    op.attributes[_AGE] = UNIT


def _loop_last(op: Op) -> None:
    op.results = op.results[1:] + op.results[:1]


def _old_forall(op: Op) -> None:
    thread_mapping(op)
    _loop_last(op)
    _mark_old(op)


def _lists_from_attributes(**groups: str) -> Callable[[Op], None]:
    def upgrade(op: Op) -> None:
        for attribute, group in groups.items():
            sizes = op.attributes.pop(attribute, None)
            if sizes is not None:
                if not isinstance(sizes, tuple) or not all(isinstance(size, int) for size in sizes):
                    raise invalid(op, f"needs a list of integers for `{attribute}`")
                op.set(group, sizes)

    return upgrade


def _unit_flags(op: Op) -> None:
    for flag in ("apply_cleanup", "use_forall"):
        if op.attributes.pop(flag, False):
            op.attributes[flag] = UNIT


def _pad_attributes(op: Op) -> None:
    if "pack_paddings" in op.attributes:
        op.attributes["nofold_flags"] = op.attributes.pop("pack_paddings")
    _lists_from_attributes(pad_to_multiple_of="pad_to_multiple_of")(op)
    is_oldest = len(op.results) == 1 and op.result.type != UNTYPED
    if not op.attributes.pop("copy_back", not is_oldest):
        op.attributes.setdefault("copy_back_op", "none")
    _more_results(3)(op)


def _more_results(wanted: int) -> Callable[[Op], None]:
    """Later versions return more handles, after those that the op always had."""

    def upgrade(op: Op) -> None:
        while 0 < len(op.results) < wanted and op.results[0].type != UNTYPED:
            op.add_result(transform.ANY_OP, "")

    return upgrade


def _read_old_fuse_consumer(cursor: Cursor, op: Op) -> None:
    """Until MLIR 21 it named the insert, and returned the consumer and its tile."""
    if cursor.next.text == "into":
        raise cursor.expected("`in`")
    Format("<in (%loops*)> <num_consumer_to_fuse = $consumers>").whole.read(cursor, op)
    op.become(OPS["transform.test.fuse_consumer_using_slice"])
    op.attributes[transform.RETURNS_NO_LOOPS] = UNIT


def _interchange_as_array(op: Op) -> None:
    for name in ("interchange", "iterator_interchange"):
        if isinstance(order := op.attributes.get(name), tuple):
            if not all(isinstance(position, int) for position in order):
                raise invalid(op, f"needs a list of integers for `{name}`")
            op.attributes[name] = IntArray(order)


def _read_pattern(cursor: Cursor, op: Op) -> None:
    """Of PDL we read only the pattern that old tests used to find an op by its name."""
    while cursor.next.type != "OPEN_REGION":
        cursor.take(wanted="the pattern's body")
    pieces = cursor.take().parts
    words = [piece.text.removeprefix("pdl.") for piece in pieces]
    strings = [(word, piece.text) for word, piece in zip(words, pieces[1:]) if piece.type == "STRING"]
    names = [unquote(string) for word, string in strings if word == "operation"]
    if len(names) != 1 or {"attribute", "apply_native_constraint", "operand", "type"} & set(words):
        raise invalid(op, "is supported only where it matches an op by name", "Use transform.structured.match.")
    op.attributes["ops"] = tuple(names)


def _pdl_match(op: Op) -> None:
    op.attributes[_PATTERN] = op.attributes.pop("pattern", UNIT)


def _look_up_pattern(op: Op) -> None:
    wanted = op.attributes.pop(_PATTERN)
    patterns = (other for outer in op.ancestors() for region in outer.regions for other in region)
    named = (other for other in patterns if other.name == "pdl.pattern")
    found = next((other for other in named if Symbol(other.attributes["sym_name"]) == wanted), None)
    if not found:
        raise invalid(op, f"uses the pattern {wanted}, which is not defined")
    op.attributes["ops"] = found.attributes["ops"]


def _failure_mode(op: Op) -> None:
    """Before LLVM 16 failures always propagated. The generic form gives the mode a number."""
    mode = op.attributes.pop("failure_propagation_mode", None)
    op.attributes.setdefault("failures", "suppress" if isinstance(mode, Number) and mode.value == 2 else "propagate")


def _parent_for(op: Op) -> None:
    op.attributes.update(op_name="scf.for", deduplicate=UNIT, nth_parent=op.attributes.pop("num_loops", 1))


def _read_bare_tile_sizes(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "[":
        op.set("tile_sizes", cursor.index_list())


def _read_bare_thread_counts(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "[":
        op.set("num_threads", cursor.index_list())


def _skip_handle_count(cursor: Cursor, op: Op) -> None:
    if cursor.accept("in"):
        cursor.index_list()


def _read_attributes(cursor: Cursor, op: Op) -> None:
    """The first versions of some ops took their sizes as attributes."""
    if cursor.next.type != "OPEN_DICTIONARY":
        raise cursor.expected("attributes in `{…}`")
    op.attributes.update(cursor.dictionary())


def _read_old_mapping(cursor: Cursor, op: Op) -> None:
    text = "mapped to dims $thread_dim_mapping" if cursor.next.text == "mapped" else "mapping = $mapping"
    Format(text).whole.read(cursor, op)


def _is_before_mlir_18(script: list[Op]) -> bool:
    handles = [result for op in script for result in op.results]
    handles += [argument for op in script for region in op.regions for argument in region.arguments]
    if any(_AGE in op.attributes for op in script) or any(handle.type.text == "!pdl.operation" for handle in handles):
        return True
    if any(op.name in _SINCE_MLIR_18 for op in script):
        return False
    return any(op.name == "transform.sequence" and not op.operands for op in script)


def settle_script(module: Op) -> None:
    """The upgrades that need the whole script.

    `tile_reduction_using_forall` kept its name when its loop moved from first to last, so the other ops must say.
    """
    outside_functions = (op for top in module.body if top.name != "func.func" for op in top.walk())
    script = [op for op in outside_functions if op.name.startswith("transform.")]
    is_old = _is_before_mlir_18(script)
    for op in script:
        op.attributes.pop(_AGE, None)
        if _PATTERN in op.attributes:
            _look_up_pattern(op)
        if is_old and op.name == _S + "tile_reduction_using_forall":
            _loop_last(op)


_OLD_TILE = Format("%target [#sizes] <interchange = $interchange[]> attributes {}", SIGNATURE)
_OLD_FORALL = Format(
    "%target {} <num_threads [#num_threads]> <tile_sizes [#tile_sizes]> <({})> attributes {}",
    unwritten(_read_bare_thread_counts),
    Part(_read_old_mapping, lambda printer, op: "", ("mapping",)),
    SIGNATURE,
)
_FUSE = Format(
    "%target {} <tile_sizes [#tile_sizes]> {} {} attributes {}",
    unwritten(_read_bare_tile_sizes),
    transform_ops.FUSE_INTERCHANGE,
    unwritten(
        Format("<tile_sizes [#tile_sizes]> <apply_cleanup = $apply_cleanup> <use_forall = $use_forall>").whole.read
    ),
    SIGNATURE,
)
_ATTRIBUTES_ONLY = Format("%target {} {}", unwritten(_read_attributes), SIGNATURE)
_TILE = spelling(OPS[_S + "tile_using_for"], _interchange_as_array, older=_OLD_TILE)
_SEQUENCE = spelling(OPS["transform.sequence"], _failure_mode, older=Format("%targets* region"))
_SPLIT = spelling(
    OPS["transform.split_handle"], format=Format("%target {} attributes {}", unwritten(_skip_handle_count), SIGNATURE)
)
_OLD_SIZES = (_lists_from_attributes(sizes="sizes"), _mark_old)
_UPGRADED = (
    _TILE,
    _SEQUENCE,
    _SPLIT,
    spelling(
        OPS[_S + "fuse"],
        _lists_from_attributes(tile_sizes="tile_sizes", tile_interchange="tile_interchange"),
        _unit_flags,
        format=_FUSE,
    ),
    spelling(OPS["transform.include"], _failure_mode),
    spelling(
        OPS["transform.test.fuse_consumer"],
        older=Format("%target* {} attributes {}", unwritten(_read_old_fuse_consumer), SIGNATURE),
    ),
    spelling(OPS[_S + "pad"], _pad_attributes),
    spelling(OPS["transform.loop.peel"], _more_results(2)),
    spelling(OPS[_S + "interchange"], _interchange_as_array),
    spelling(_TILE, *_OLD_SIZES, name=_S + "tile", format=_OLD_TILE, older=_ATTRIBUTES_ONLY),
    spelling(_TILE, *_OLD_SIZES, name=_S + "tile_to_scf_for", format=_OLD_TILE),
    *(
        spelling(OPS[_S + "tile_using_forall"], _old_forall, name=_S + name, format=_OLD_FORALL)
        for name in ("tile_to_foreach_thread_op", "tile_to_forall_op")
    ),
    *(
        spelling(
            OPS[f"{_S}tile_reduction_using_{new}"],
            upgrade,
            name=f"{_S}tile_reduction_using_{old}",
            older=_ATTRIBUTES_ONLY,
        )
        for old, new, upgrade in (("scf", "for", _old_forall), ("foreach_thread", "forall", _mark_old))
    ),
    spelling(
        _SEQUENCE,
        _mark_old,
        name="transform.with_pdl_patterns",
        format=Format("%targets* {} region", transform.OPERAND_TYPES),
    ),
    spelling(
        OPS[_S + "match"],
        _pdl_match,
        name="transform.pdl_match",
        format=Format("$pattern in %target attributes {}", SIGNATURE),
    ),
    spelling(OPS["transform.get_parent_op"], _parent_for, name="transform.loop.get_parent_for"),
    spelling(
        OPS["transform.get_parent_op"],
        lambda op: op.attributes.update(isolated_from_above=UNIT, deduplicate=UNIT),
        name="transform.get_closest_isolated_parent",
    ),
)


class PdlPatternOp(Op):
    name = "pdl.pattern"
    format = Format("{} {}", NAME, unwritten(_read_pattern))
    result_count = 0
    sym_name: Attr[str]
    ops: Attr[tuple[str, ...]]


SCRIPT_SPELLINGS = {
    **{kind.name: kind for kind in (*_UPGRADED, PdlPatternOp)},
    "transform.split_handles": _SPLIT,
    "transform.test_print_param": OPS["transform.debug.emit_param_as_remark"],
    "transform.test_print_remark_at_operand": OPS["transform.debug.emit_remark_at"],
}
