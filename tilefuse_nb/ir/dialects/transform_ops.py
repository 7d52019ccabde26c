"""The text of each transform op. What they do is in script/."""

from __future__ import annotations

from collections.abc import Callable

from tilefuse_nb.ir.attributes import UNIT, IntArray, Symbol, spell
from tilefuse_nb.ir.dialects.func import FunctionLike
from tilefuse_nb.ir.dialects.transform import (
    OPERAND_TYPES,
    RETURNS_NO_LOOPS,
    ROWS,  # noqa: F401
    SCOPE_TYPES,
    TransformOp,
    define_transform,
    one_type_for,
    types_part,
)
from tilefuse_nb.ir.nodes import Op, Value
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import KEYWORD_ATTRIBUTES, Part, literal, unwritten
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_block
from tilefuse_nb.ir.verifier import invalid, listed, types_of


def _braced(name: str, read: Callable[[Cursor], object], write: Callable[[object], str] = spell) -> Part:
    """`ops{["linalg.matmul"]}` and `interface{LinalgOp}`."""

    def read_braced(cursor: Cursor, op: Op) -> None:
        if cursor.next.type == "OPEN_DICTIONARY" and len(cursor.next.parts) == 1:
            word = cursor.take().parts[0].parts[0]
            op.attributes[name] = (cursor.attribute_of(word),) if name == "ops" else word.text
        else:
            op.attributes[name] = read(cursor.inside(cursor.take("OPEN_REGION", "`{`")))

    return Part(read_braced, lambda printer, op: "{" + write(op.attributes[name]) + "}", (name,))


def _word(name: str) -> Part:
    return Part(
        lambda cursor, op: op.attributes.update({name: cursor.take("WORD", f"a word for `{name}`").text}),
        lambda printer, op: str(op.attributes[name]),
        (name,),
    )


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
        packed = printer.operands(op.mixed(f"packed_{name}"))
        return f"*({packed})" if packed else f"[{printer.operands(op.mixed(name))}]"

    return Part(read, write, (name, f"packed_{name}"))


def _read_alternatives(cursor: Cursor, op: Op) -> None:
    cursor.separated(lambda _: read_block(cursor, op))


def _read_fuse_interchange(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "interchange" and cursor.after_next.text == "[":
        cursor.take()
        op.set("tile_interchange", cursor.index_list())


def _read_positions(cursor: Cursor, op: Op) -> None:
    """`[0, -1]`, `[except(0, -1)]`, or `[all]`, which is all except none."""
    items = cursor.next.parts if cursor.next.type == "OPEN_BRACKET" else []
    if [(item.type, item.text) for item in items] in ([("WORD", "all")], [("CALL", "except")]):
        op.attributes["is_inverted"] = UNIT
        (word,) = cursor.take().parts
        positions = cursor.inside(word.parts[0]).separated(Cursor.index) if word.parts else []
    else:
        positions = cursor.index_list()
    if not all(isinstance(position, int) for position in positions):
        raise invalid(op, "takes integers as positions, not values")
    op.attributes["positions"] = IntArray(position for position in positions if isinstance(position, int))


def _write_positions(printer: Printer, op: Op) -> str:
    positions = listed(op.attributes["positions"])
    if "is_inverted" in op.attributes:
        return f"[except({positions})]" if positions else "[all]"
    return f"[{positions}]"


_MAPPING = {"mapping?": tuple}
FUSE_INTERCHANGE = Part(
    _read_fuse_interchange,
    lambda printer, op: (
        f"interchange [{printer.operands(op.mixed('tile_interchange'))}]" if op.mixed("tile_interchange") else ""
    ),
)
_INTERCHANGE = Part(
    lambda cursor, op: cursor.expect("interchange"),
    lambda printer, op: "interchange",
    begins=lambda cursor: cursor.next.text == "interchange" and cursor.after_next.text == "=",
)

# Control flow
TransformYieldOp = define_transform("yield", "yielded*", "%yielded*", types=OPERAND_TYPES)
_BODY = [TransformYieldOp]


class NamedSequenceOp(FunctionLike, TransformOp):
    name = "transform.named_sequence"
    terminators = _BODY
    has_implicit_terminator = True


define_transform(
    "sequence",
    "targets*",
    "%targets* {} failures({}) {} region",
    SCOPE_TYPES,
    _word("failures"),
    KEYWORD_ATTRIBUTES,
    types=None,
    regions=_BODY,
)
define_transform(
    "include", "arguments*", "$target failures({}) (%arguments*)", _word("failures"), attributes={"target": Symbol}
)
define_transform(
    "foreach", "targets*", "%targets* <with_zip_shortest> {} region attributes", SCOPE_TYPES, types=None, regions=_BODY
)
define_transform(
    "alternatives",
    "targets?",
    "<%targets> {} {} {}",
    SCOPE_TYPES,
    KEYWORD_ATTRIBUTES,
    Part(_read_alternatives, lambda printer, op: ", ".join(printer.block(region, label=True) for region in op.regions)),
    types=None,
    regions=_BODY * 64,
)

# Handles
define_transform(
    "structured.match",
    "target",
    "<value $value> <ops{}> <interface{}> <{} $op_attrs> <filter_result_type = $filter_result_type> "
    "<filter_operand_types = $filter_operand_types> in %target",
    _braced("ops", Cursor.attribute),
    _braced("interface", lambda cursor: cursor.take("WORD", "an interface").text, str),
    literal("attributes"),
    attributes={"value?": str, "ops?": tuple, "op_attrs?": dict, "filter_operand_types?": tuple},
)
define_transform(
    "split_handle",
    "target",
    "%target",
    attributes={"overflow_result?": int},
    flags="pass_through_empty_handle fail_on_payload_too_small",
)
define_transform(
    "merge_handles",
    "targets*",
    "<deduplicate> %targets*",
    types=types_part(lambda op: f": {listed(types_of(op.operands[:1]))}"),
)
define_transform("replicate", "pattern targets*", "num(%pattern) %targets*", types=OPERAND_TYPES)
define_transform(
    "cast", "target", "%target", types=types_part(lambda op: f": {op.operands[0].type} to {op.result.type}", 1)
)
define_transform("select", "target", "$op_name in %target", attributes={"op_name": str})
define_transform(
    "get_parent_op",
    "target",
    "%target",
    attributes={"op_name?": str, "nth_parent?": int},
    flags="isolated_from_above deduplicate allow_empty_results",
)
define_transform("get_defining_op", "target", "%target")
for _name in ("get_producer_of_operand", "get_consumers_of_result"):
    define_transform(_name, "target", "%target$positions[]", attributes={"positions": IntArray})
for _name in ("get_operand", "get_result"):
    _POSITIONS = Part(_read_positions, _write_positions, ("positions", "is_inverted"))
    define_transform(_name, "target", "%target{}", _POSITIONS, attributes={"positions": IntArray})
define_transform("num_associations", "target", "%target")
define_transform(
    "annotate", "target parameter?", "%target $name <= %parameter>", types=OPERAND_TYPES, attributes={"name": str}
)
define_transform(
    "param.constant", "", "$value", types=types_part(lambda op: f"-> {op.result.type}", 1), attributes={"value": object}
)
define_transform(
    "print", "target?", "<%target>", types=OPERAND_TYPES, flags="name assume_verified use_local_scope skip_regions"
)
define_transform("verify", "target", "%target", types=OPERAND_TYPES)
define_transform(
    "debug.emit_remark_at", "target", "%target, $message", types=OPERAND_TYPES, attributes={"message": str}
)
define_transform(
    "debug.emit_param_as_remark", "parameter anchor?", "%parameter<, $message> <at %anchor>", types=OPERAND_TYPES
)

# Tiling and fusion
define_transform(
    "structured.tile_using_for",
    "target sizes#",
    "%target tile_sizes [#sizes] <{} = $interchange[]>",
    _INTERCHANGE,
    attributes={"interchange?": tuple},
)
define_transform(
    "structured.tile_using_forall",
    "target num_threads# tile_sizes# packed_num_threads? packed_tile_sizes?",
    "%target <num_threads {}> <tile_sizes {}> {} <(mapping = $mapping)>",
    _sizes("num_threads"),
    _sizes("tile_sizes"),
    unwritten(lambda cursor, op: cursor.accept("num_threads") and _sizes("num_threads").read(cursor, op)),
    attributes=_MAPPING,
)
define_transform(
    "structured.fuse",
    "target tile_sizes# tile_interchange#",
    "%target <tile_sizes [#tile_sizes]> {}",
    FUSE_INTERCHANGE,
    flags="apply_cleanup use_forall",
)
define_transform("structured.fuse_into_containing_op", "producers container", "%producers into %container")
_LOOPS = Part(
    lambda cursor, op: op.set(
        "loops", cursor.parenthesized(Cursor.values) if cursor.next.text == "(" else [cursor.value()]
    ),
    lambda printer, op: f"({printer.operands(op.mixed('loops'))})",
)
for _name in ("test.fuse_consumer", "fuse_consumer"):
    define_transform(_name, "target loops*", "%target into {}", _LOOPS)
define_transform(
    "test.fuse_consumer_using_slice",
    "target* loops*",
    "%target* in (%loops*) <num_consumer_to_fuse = $consumers>",
    attributes={"consumers?": int},
    flags=RETURNS_NO_LOOPS,
)
define_transform(
    "test.fuse_and_yield",
    "target tile_sizes# tile_interchange#",
    "%target [#tile_sizes] {} <use_forall $use_forall>",
    FUSE_INTERCHANGE,
)
define_transform(
    "structured.multitile_sizes",
    "target",
    "%target",
    types=one_type_for(3),
    attributes={"dimension": int, "target_size": int, "divisor?": int},
)
define_transform(
    "structured.continuous_tile_sizes",
    "target",
    "%target",
    types=one_type_for(2),
    attributes={"dimension": int, "target_size": int},
)
define_transform(
    "structured.split",
    "target chunk_sizes#",
    "%target after {}",
    Part(
        lambda cursor, op: op.set("chunk_sizes", [cursor.index()]),
        lambda printer, op: printer.operands(op.mixed("chunk_sizes")),
    ),
    types=OPERAND_TYPES,
    attributes={"dimension": int},
    flags="multiway",
)
define_transform(
    "structured.split_reduction",
    "target",
    "%target",
    attributes={"split_factor": int, "insert_split_dimension?": int},
    flags="inner_parallel use_scaling_algorithm use_alloc",
)
_REDUCTION_ATTRIBUTES = {"reduction_dims?": tuple, "tile_sizes?": tuple, "num_threads?": tuple, **_MAPPING}
REDUCTION_DIMS = "%target <reduction_dims = $reduction_dims[]> by"
define_transform(
    "structured.tile_reduction_using_for",
    "target",
    f"{REDUCTION_DIMS} tile_sizes = $tile_sizes[]",
    attributes={**_REDUCTION_ATTRIBUTES, "tile_sizes": tuple},
)
define_transform(
    "structured.tile_reduction_using_forall",
    "target",
    f"{REDUCTION_DIMS} <num_threads = $num_threads[]>{{}} <tile_sizes = $tile_sizes[]>{{}} <mapping = $mapping>",
    *[Part(lambda cursor, op: cursor.accept(","), lambda printer, op: "")] * 2,  # until MLIR 20 there were commas
    attributes=_REDUCTION_ATTRIBUTES,
)
define_transform(
    "structured.interchange",
    "target",
    "%target <iterator_interchange = $iterator_interchange[]>",
    attributes={"iterator_interchange?": tuple},
)
define_transform("structured.generalize", "target", "%target")
define_transform("structured.scalarize", "target", "%target")
define_transform(
    "structured.pad",
    "target pad_to_multiple_of#",
    "%target <pad_to_multiple_of [#pad_to_multiple_of]> <use_prescribed_tensor_shapes>",
    attributes={"padding_values?": tuple, "padding_dimensions?": tuple, "nofold_flags?": tuple, "copy_back_op?": str},
    flags="transpose_paddings",  # MLIR reads it, and pads the same
)
define_transform(
    "structured.gpu.map_copy_to_threads",
    "target",
    "%target total_num_threads = $total_num_threads desired_bit_alignment = $desired_bit_alignment",
    attributes={"total_num_threads": int, "desired_bit_alignment": int},
)

define_transform(
    "structured.promote_tensor", "target", "<to $memory_space> %target", types=OPERAND_TYPES, flags="memory_space"
)

# Loops and clean-up
define_transform("loop.hoist_loop_invariant_subsets", "target", "%target", types=OPERAND_TYPES)
define_transform("loop.peel", "target", "%target", flags="peel_front fail_if_already_divisible")
define_transform("loop.unroll", "target", "%target", types=OPERAND_TYPES, attributes={"factor": int})
define_transform("loop.fuse_sibling", "target source", "%target into %source")
for _name in ("apply_cse", "apply_dce", "apply_licm"):
    define_transform(_name, "target", "to %target", types=OPERAND_TYPES)
define_transform(
    "apply_patterns",
    "target",
    "to %target region",
    types=OPERAND_TYPES,
    flags="apply_cse max_iterations max_num_rewrites",
    regions=[None],
)
PATTERNS = (
    "canonicalization",
    "linalg.tiling_canonicalization",
    "linalg.fold_unit_extent_dims_via_reshapes",
    "scf.for_loop_canonicalization",
    "tensor.merge_consecutive_insert_extract_slice",
    "tensor.fold_tensor_subset_ops",
    "tensor.fold_tensor_empty",
    "tensor.bubble_up_extract_slice",
)
for _name in PATTERNS:
    define_transform(f"apply_patterns.{_name}", "", "attributes", types=None)
define_transform(
    "apply_registered_pass",
    "target",
    "$pass_name <with options = $options> to %target",
    attributes={"pass_name": str, "options?": object},
)
define_transform("fuse_and_hoist", "target", "%target", types=OPERAND_TYPES, attributes={"workgroup_size?": int})
