"""Other LLVM versions' spellings of transform ops. As with the payload's, no other module sees one."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir.attributes import UNIT, IntArray, Number, Symbol, unquote
from tilefuse_nb.ir.context import Spelling
from tilefuse_nb.ir.dialects.func import NAME, FuncOp
from tilefuse_nb.ir.dialects.scf import ForOp
from tilefuse_nb.ir.dialects.transform import ANY_OP, OPERAND_TYPES, SIGNATURE, TransformOp, step_format
from tilefuse_nb.ir.dialects.transform.control_ops import IncludeOp, NamedSequenceOp, SequenceOp
from tilefuse_nb.ir.dialects.transform.handle_ops import (
    EmitParamAsRemarkOp,
    EmitRemarkAtOp,
    GetParentOp,
    MatchOp,
    SplitHandleOp,
)
from tilefuse_nb.ir.dialects.transform.layout_ops import PadOperandsOp
from tilefuse_nb.ir.dialects.transform.loop_ops import PeelOp
from tilefuse_nb.ir.dialects.transform.rewriting_ops import (
    InterchangeOp,
    TileReductionUsingForallOp,
    TileReductionUsingForOp,
)
from tilefuse_nb.ir.dialects.transform.tiling_ops import (
    FUSE_INTERCHANGE,
    FuseConsumerOp,
    FuseConsumerUsingSliceOp,
    FuseOp,
    TileUsingForallOp,
    TileUsingForOp,
)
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
_SINCE_MLIR_18 = (NamedSequenceOp, TileUsingForOp, TileUsingForallOp, TileReductionUsingForOp)


def _mark_old(op: Op) -> None:
    op.attributes[_AGE] = UNIT


def _loop_last(op: Op) -> None:
    op.results = op.results[1:] + op.results[:1]


def _old_forall(op: Op) -> None:
    thread_mapping(op)
    _loop_last(op)
    _mark_old(op)


def _integers(op: Op, name: str) -> IntArray:
    given = op.attributes[name]
    if not isinstance(given, tuple) or not all(isinstance(item, int) for item in given):
        raise invalid(op, f"needs a list of integers for `{name}`")
    return IntArray(item for item in given if isinstance(item, int))


def _lists_from_attributes(*groups: str) -> Callable[[Op], None]:
    def upgrade(op: Op) -> None:
        for group in groups:
            if group in op.attributes:
                op.set(group, _integers(op, group))
                del op.attributes[group]

    return upgrade


def _unit_flags(op: Op) -> None:
    for flag in ("apply_cleanup", "use_forall"):
        if op.attributes.pop(flag, False):
            op.attributes[flag] = UNIT


def _pad_attributes(op: Op) -> None:
    if "pack_paddings" in op.attributes:
        op.attributes["nofold_flags"] = op.attributes.pop("pack_paddings")
    _lists_from_attributes("pad_to_multiple_of")(op)
    is_oldest = len(op.results) == 1 and op.result.type != UNTYPED
    if not op.attributes.pop("copy_back", not is_oldest):
        op.attributes.setdefault("copy_back_op", "none")
    _more_results(3)(op)


def _more_results(wanted: int) -> Callable[[Op], None]:
    """Later versions return more handles, after those that the op always had."""

    def upgrade(op: Op) -> None:
        while 0 < len(op.results) < wanted and op.results[0].type != UNTYPED:
            op.add_result(ANY_OP, "")

    return upgrade


def _read_old_fuse_consumer(cursor: Cursor, op: Op) -> None:
    """Until MLIR 21 it named the insert, and returned the consumer and its tile."""
    if cursor.next.text == "into":
        raise cursor.expected("`in`")
    Format("<in (%loops*)> <num_consumer_to_fuse = $consumers>").whole.read(cursor, op)
    op.become(FuseConsumerUsingSliceOp).returns_no_loops = True


def _interchange_as_array(op: Op) -> None:
    for name in ("interchange", "iterator_interchange"):
        if isinstance(op.attributes.get(name), tuple):
            op.attributes[name] = _integers(op, name)


def _read_pattern(cursor: Cursor, op: PdlPatternOp) -> None:
    """Of PDL we read only the pattern that old tests used to find an op by its name."""
    while cursor.next.type != "OPEN_REGION":
        cursor.take(wanted="the pattern's body")
    pieces = cursor.take().parts
    words = [piece.text.removeprefix("pdl.") for piece in pieces]
    strings = [(word, piece.text) for word, piece in zip(words, pieces[1:]) if piece.type == "STRING"]
    names = [unquote(string) for word, string in strings if word == "operation"]
    if len(names) != 1 or {"attribute", "apply_native_constraint", "operand", "type"} & set(words):
        raise invalid(op, "is supported only where it matches an op by name", "Use transform.structured.match.")
    op.ops = tuple(names)


def _pdl_match(op: Op) -> None:
    op.attributes[_PATTERN] = op.attributes.pop("pattern", UNIT)


def _look_up_pattern(op: MatchOp) -> None:
    wanted = op.attributes.pop(_PATTERN)
    patterns = (other for outer in op.ancestors() for region in outer.regions for other in region)
    named = (other for other in patterns if isinstance(other, PdlPatternOp))
    found = next((other for other in named if Symbol(other.sym_name) == wanted), None)
    if not found:
        raise invalid(op, f"uses the pattern {wanted}, which is not defined")
    op.ops = found.ops


def _failure_mode(op: Op) -> None:
    """Before LLVM 16 failures always propagated. The generic form gives the mode a number."""
    mode = op.attributes.pop("failure_propagation_mode", None)
    op.attributes.setdefault("failures", "suppress" if isinstance(mode, Number) and mode.value == 2 else "propagate")


def _parent_for(op: Op) -> None:
    op.attributes.update(op_name=ForOp.name, deduplicate=UNIT, nth_parent=op.attributes.pop("num_loops", 1))


def _read_bare_tile_sizes(cursor: Cursor, op: FuseOp) -> None:
    if cursor.next.text == "[":
        op.tile_sizes = cursor.index_list()


def _read_bare_thread_counts(cursor: Cursor, op: TileUsingForallOp) -> None:
    if cursor.next.text == "[":
        op.num_threads = cursor.index_list()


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


def _is_before_mlir_18(script: list[TransformOp]) -> bool:
    handles = [result for op in script for result in op.results]
    handles += [argument for op in script for region in op.regions for argument in region.arguments]
    if any(_AGE in op.attributes for op in script) or any(handle.type.text == "!pdl.operation" for handle in handles):
        return True
    if any(isinstance(op, _SINCE_MLIR_18) for op in script):
        return False
    return any(isinstance(op, SequenceOp) and not op.operands for op in script)


def settle_script(module: Op) -> None:
    """The upgrades that need the whole script.

    `tile_reduction_using_forall` kept its name when its loop moved from first to last, so the other ops must say.
    """
    outside_functions = [op for top in module.body if not isinstance(top, FuncOp) for op in top.walk()]
    script = [op for op in outside_functions if isinstance(op, TransformOp)]
    is_old = _is_before_mlir_18(script)
    for op in script:
        op.attributes.pop(_AGE, None)
        if isinstance(op, MatchOp) and _PATTERN in op.attributes:
            _look_up_pattern(op)
        if is_old and isinstance(op, TileReductionUsingForallOp):
            _loop_last(op)
    for pattern in (op for op in outside_functions if isinstance(op, PdlPatternOp)):
        pattern.erase()


_OLD_TILE = step_format("%target [#sizes] <interchange = $interchange[]>")
_OLD_FORALL = step_format(
    "%target {} <num_threads [#num_threads]> <tile_sizes [#tile_sizes]> <({})>",
    unwritten(_read_bare_thread_counts),
    Part(_read_old_mapping, lambda printer, op: "", ("mapping",)),
)
_FUSE = step_format(
    "%target {} <tile_sizes [#tile_sizes]> {} {}",
    unwritten(_read_bare_tile_sizes),
    FUSE_INTERCHANGE,
    unwritten(
        Format("<tile_sizes [#tile_sizes]> <apply_cleanup = $apply_cleanup> <use_forall = $use_forall>").whole.read
    ),
)
_ATTRIBUTES_ONLY = Format("%target {} {}", unwritten(_read_attributes), SIGNATURE)
_TILE = spelling(TileUsingForOp, _interchange_as_array, older=_OLD_TILE)
_SEQUENCE = spelling(SequenceOp, _failure_mode, older=Format("%targets* region"))
_SPLIT = spelling(SplitHandleOp, format=step_format("%target {}", unwritten(_skip_handle_count)))
_OLD_SIZES = (_lists_from_attributes("sizes"), _mark_old)
_UPGRADED = (
    _TILE,
    _SEQUENCE,
    _SPLIT,
    spelling(FuseOp, _lists_from_attributes("tile_sizes", "tile_interchange"), _unit_flags, format=_FUSE),
    spelling(IncludeOp, _failure_mode),
    spelling(FuseConsumerOp, older=step_format("%target* {}", unwritten(_read_old_fuse_consumer))),
    spelling(PadOperandsOp, _pad_attributes),
    spelling(PeelOp, _more_results(2)),
    spelling(InterchangeOp, _interchange_as_array),
    spelling(_TILE, *_OLD_SIZES, name=_S + "tile", format=_OLD_TILE, older=_ATTRIBUTES_ONLY),
    spelling(_TILE, *_OLD_SIZES, name=_S + "tile_to_scf_for", format=_OLD_TILE),
    spelling(TileUsingForallOp, _old_forall, name=_S + "tile_to_foreach_thread_op", format=_OLD_FORALL),
    spelling(TileUsingForallOp, _old_forall, name=_S + "tile_to_forall_op", format=_OLD_FORALL),
    spelling(TileReductionUsingForOp, _old_forall, name=_S + "tile_reduction_using_scf", older=_ATTRIBUTES_ONLY),
    spelling(
        TileReductionUsingForallOp, _mark_old, name=_S + "tile_reduction_using_foreach_thread", older=_ATTRIBUTES_ONLY
    ),
    spelling(
        _SEQUENCE, _mark_old, name="transform.with_pdl_patterns", format=Format("%targets* {} region", OPERAND_TYPES)
    ),
    spelling(MatchOp, _pdl_match, name="transform.pdl_match", format=step_format("$pattern in %target")),
    spelling(GetParentOp, _parent_for, name="transform.loop.get_parent_for"),
    spelling(
        GetParentOp,
        lambda op: op.attributes.update(isolated_from_above=UNIT, deduplicate=UNIT),
        name="transform.get_closest_isolated_parent",
    ),
)


class PdlPatternOp(Spelling):
    """It goes once the ops that name it have looked it up."""

    name = "pdl.pattern"
    format = Format("{} {}", NAME, unwritten(_read_pattern))
    meant = MatchOp
    result_count = 0
    sym_name: Attr[str]
    ops: Attr[tuple[str, ...]]


SCRIPT_SPELLINGS = {
    **{kind.name: kind for kind in (*_UPGRADED, PdlPatternOp)},
    "transform.split_handles": _SPLIT,
    "transform.test_print_param": EmitParamAsRemarkOp,
    "transform.test_print_remark_at_operand": EmitRemarkAtOp,
}
