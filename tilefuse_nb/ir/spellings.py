"""Other LLVM versions' spellings. Each becomes its MLIR 22 form as it is read, so no other module sees one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from tilefuse_nb.ir.affine import AffineMap, dim
from tilefuse_nb.ir.attributes import UNIT, IntArray, Number, Opaque, Symbol, unquote
from tilefuse_nb.ir.cursor import Cursor
from tilefuse_nb.ir.dialects import linalg, transform
from tilefuse_nb.ir.dialects.func import NAME
from tilefuse_nb.ir.dialects.scf import carried
from tilefuse_nb.ir.dialects.tensor import is_reassociation, static_shape
from tilefuse_nb.ir.formats import Format, Part, unwritten
from tilefuse_nb.ir.kinds import KINDS, RENAMED, OpKind, define, invalid, types_of
from tilefuse_nb.ir.nodes import Mixed, Op, Value
from tilefuse_nb.ir.reader import UNTYPED
from tilefuse_nb.ir.structured import structure_of
from tilefuse_nb.ir.types import INDEX

_S = "transform.structured."
_SUCCESSORS: dict[str, str] = {}
_AGE = "written before MLIR 18"  # marks an op until `settle_result_order` has seen it
_SINCE_MLIR_18 = (
    "transform.named_sequence",
    _S + "tile_using_for",
    _S + "tile_using_forall",
    _S + "tile_reduction_using_for",
)

RENAMED.update(
    {
        "scf.foreach_thread.perform_concurrently": "scf.forall.in_parallel",
        "scf.foreach_thread.parallel_insert_slice": "tensor.parallel_insert_slice",
        "arith.maxf": "arith.maximumf",
        "arith.minf": "arith.minimumf",
        "math.abs": "math.absf",
        "tensor.pack": "linalg.pack",
        "tensor.unpack": "linalg.unpack",
        "transform.split_handles": "transform.split_handle",
        "transform.test_print_remark_at_operand": "transform.debug.emit_remark_at",
    }
)


def _also(name: str, upgrade: Callable[[Op], None]) -> None:
    """Run `upgrade` on every op of this name."""
    kind = KINDS[name]
    kind.normalize = _then(upgrade, kind.normalize)


def _then(first: Callable[[Op], None], second: Callable[[Op], None] | None) -> Callable[[Op], None]:
    def both(op: Op) -> None:
        first(op)
        if second:
            second(op)

    return both


def _formerly(old: str, new: str, upgrade: Callable[[Op], None], format: Format | None = None) -> None:
    def rename(op: Op) -> None:
        upgrade(op)
        op.name = new
        if normalize := KINDS[new].normalize:
            normalize(op)

    define(replace(KINDS[new], name=old, format=format or KINDS[new].format, normalize=rename, is_old=True))
    _SUCCESSORS[old] = new


def successor_of(name: str) -> str:
    """What an op that was written with this name is called once it has been read."""
    return _SUCCESSORS.get(name) or RENAMED.get(name, name)


def answers_to(op: Op, name: str) -> bool:
    """Whether a script's name means this op. Several old ops have one successor, and mean only their part of it."""
    if name.startswith("linalg.elemwise_"):
        return op.name == successor_of(name) and len(op.mixed("ins")) == (1 if name.endswith("unary") else 2)
    if name.endswith(("_transpose_a", "_transpose_b")) and op.name == successor_of(name):
        operand = "ab".index(name[-1])
        *_, row, column = structure_of(op).maps[operand].positions
        return (row, column)[operand] == len(structure_of(op).iterators) - 1
    return successor_of(name) in (op.name, op.title)


# Payload ops


def _thread_mapping(op: Op) -> None:
    dimensions = op.attributes.pop("thread_dim_mapping", None)
    if dimensions:
        if not isinstance(dimensions, tuple) or any(type(axis) is not int or not 0 <= axis <= 2 for axis in dimensions):
            raise invalid(op, "needs thread dimensions from 0 to 2")
        op.attributes["mapping"] = tuple(Opaque(f"#gpu.thread<{'xyz'[axis]}>") for axis in dimensions)


def _foreach_thread(op: Op) -> None:
    """In LLVM 15 there were no shared_outs: each insert wrote to a tensor from outside, and made a result."""
    _thread_mapping(op)
    if op.results and not op.mixed("inits") and op.body.terminator.regions:
        for insert in op.body.terminator.body:
            if insert.name != "tensor.parallel_insert_slice":
                continue  # the verifier will refuse it
            outside = insert.operand("dest")
            op.set("inits", [*op.mixed("inits"), outside])
            op.body.add_argument(outside.type, "shared")
            insert.set("dest", carried(op)[-1:])


def _init_tensor(op: Op) -> None:
    """Its list held the static sizes too."""
    if [result.type.shape for result in op.results] != [static_shape(op.mixed("sizes"))]:
        raise invalid(op, "needs a size in `[…]` for each dimension of its type: the number, or a value for a `?`")
    op.set("sizes", op.values("sizes"))


def _elemwise(op: Op) -> None:
    function = op.attributes.pop("fun", None)
    kind = function.inner if isinstance(function, Opaque) else "exp" if op.name.endswith("unary") else "add"
    op.attributes["kind"] = Opaque(f"#linalg.elementwise_kind<{kind}>")
    types = types_of(op.operands)
    if len({type.element for type in types}) != 1:
        hint = "Write it as a linalg.generic."
        raise invalid(op, "needs operands of one element type, as its successor linalg.elementwise does", hint)
    rank = types[-1].rank
    if any(type.rank != rank for type in types):  # it repeated its scalars
        op.attributes["indexing_maps"] = tuple(AffineMap.picking(rank, range(rank * bool(type.rank))) for type in types)
    op.attributes.pop("cast", None)


def _transposing(matmul: str, operand: int) -> Callable[[Op], None]:
    def upgrade(op: Op) -> None:
        op.name = matmul
        op.attributes.pop("indexing_maps", None)
        maps = list(structure_of(op).maps)
        *batch, row, column = maps[operand].results
        maps[operand] = maps[operand].with_results([*batch, column, row])
        op.attributes["indexing_maps"] = tuple(maps)

    return upgrade


def _map_without_output_argument(op: Op) -> None:
    if op.regions and len(op.body.arguments) == len(op.mixed("ins")) and op.mixed("outs"):
        op.body.add_argument(op.operands[-1].type.element, "out")


def _infer_output_shape(op: Op) -> None:
    """With at most one `?` in a group, the source's size settles it."""
    if op.mixed("output_shape") or len(op.results) != 1:
        return
    shape = op.result.type.shape
    sizes: list[Mixed] = [size or 0 for size in shape]

    def insert(new: Op, name: str) -> Value:
        new.location = op.location
        return op.block.insert(new, before=op).add_result(INDEX, name)

    groups = op.attributes.get("reassociation", ())
    if not is_reassociation(groups) or any(not 0 <= position < len(shape) for group in groups for position in group):
        return  # the verifier will say what is wrong
    for axis, group in enumerate(groups):
        unknown = [position for position in group if shape[position] is None]
        if len(unknown) > 1:
            raise invalid(op, "needs an `output_shape`, since one of its groups has more than one `?`")
        for position in unknown:
            which = insert(Op("arith.constant", {}, {"value": Number.of(axis, INDEX)}), f"c{axis}")
            whole = insert(Op("tensor.dim", {"source": op.mixed("source"), "index": [which]}), "dim")
            quotient = AffineMap(1, (dim(0) // math.prod(shape[other] or 1 for other in group),))
            sizes[position] = insert(Op("affine.apply", {"inputs": [whole]}, {"map": quotient}), "size")
    op.set("output_shape", sizes)


_formerly("scf.foreach_thread", "scf.forall", _foreach_thread)
_formerly("linalg.init_tensor", "tensor.empty", _init_tensor, Format("[#sizes] attributes : results"))
for _name in ("unary", "binary"):
    _formerly(f"linalg.elemwise_{_name}", "linalg.elementwise", _elemwise, linalg.NAMED)
for _name in ("linalg.matmul", "linalg.batch_matmul"):
    for _operand, _letter in enumerate("ab"):
        _formerly(f"{_name}_transpose_{_letter}", _name, _transposing(_name, _operand))
_also("linalg.map", _map_without_output_argument)
_also("tensor.expand_shape", _infer_output_shape)
KINDS["tensor.expand_shape"].older_formats.append(
    Format("%source $reassociation attributes : type:source into results")
)


# Transform ops


def _mark_old(op: Op) -> None:
    op.attributes[_AGE] = UNIT


def _loop_last(op: Op) -> None:
    op.results = op.results[1:] + op.results[:1]


def _old_forall(op: Op) -> None:
    _thread_mapping(op)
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
    op.name = "transform.test.fuse_consumer_using_slice"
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
    wanted = op.attributes.pop("pattern", None)
    patterns = (other for outer in op.ancestors() for region in outer.regions for other in region)
    named = (other for other in patterns if other.name == "pdl.pattern")
    found = next((other for other in named if Symbol(other.attributes["sym_name"]) == wanted), None)
    if not found:
        raise invalid(op, f"uses the pattern {wanted}, which is not defined above it")
    op.attributes["ops"] = found.attributes["ops"]


def _failure_mode(op: Op) -> None:
    """Before LLVM 16 failures always propagated. The generic form gives the mode a number."""
    mode = op.attributes.pop("failure_propagation_mode", None)
    op.attributes.setdefault("failures", "suppress" if isinstance(mode, Number) and mode.value == 2 else "propagate")


def _parent_for(op: Op) -> None:
    op.attributes.update(op_name="scf.for", deduplicate=UNIT, nth_parent=op.attributes.pop("num_loops", 1))


def _read_bare_tile_sizes(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "[":
        op.set("tile_sizes", cursor.mixed_list())


def _read_bare_thread_counts(cursor: Cursor, op: Op) -> None:
    if cursor.next.text == "[":
        op.set("num_threads", cursor.mixed_list())


def _skip_handle_count(cursor: Cursor, op: Op) -> None:
    if cursor.accept("in"):
        cursor.mixed_list()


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


def settle_result_order(module: Op) -> None:
    """`tile_reduction_using_forall` kept its name when its loop moved from first to last. The script must say."""
    outside_functions = (op for top in module.body if top.name != "func.func" for op in top.walk())
    script = [op for op in outside_functions if op.name.startswith("transform.")]
    is_old = _is_before_mlir_18(script)
    for op in script:
        op.attributes.pop(_AGE, None)
        if is_old and op.name == _S + "tile_reduction_using_forall":
            _loop_last(op)


_SIGNATURE = transform.SIGNATURE
_OLD_TILE = Format("%target [#sizes] <interchange = $interchange[]> attributes {}", _SIGNATURE)
_OLD_FORALL = Format(
    "%target {} <num_threads [#num_threads]> <tile_sizes [#tile_sizes]> <({})> attributes {}",
    unwritten(_read_bare_thread_counts),
    Part(_read_old_mapping, lambda printer, op: "", ("mapping",)),
    _SIGNATURE,
)
KINDS[_S + "tile_using_for"].older_formats.append(_OLD_TILE)
KINDS[_S + "fuse"].format = Format(
    "%target {} <tile_sizes [#tile_sizes]> {} {} attributes {}",
    unwritten(_read_bare_tile_sizes),
    transform.FUSE_INTERCHANGE,
    unwritten(
        Format("<tile_sizes [#tile_sizes]> <apply_cleanup = $apply_cleanup> <use_forall = $use_forall>").whole.read
    ),
    _SIGNATURE,
)
KINDS["transform.split_handle"].format = Format("%target {} attributes {}", unwritten(_skip_handle_count), _SIGNATURE)
KINDS["transform.sequence"].older_formats.append(Format("%targets* region"))
_also(
    _S + "fuse",
    _then(_lists_from_attributes(tile_sizes="tile_sizes", tile_interchange="tile_interchange"), _unit_flags),
)
_also("transform.sequence", _failure_mode)
_also("transform.include", _failure_mode)
KINDS["transform.test.fuse_consumer"].older_formats.append(
    Format("%target* {} attributes {}", unwritten(_read_old_fuse_consumer), _SIGNATURE)
)
_also(_S + "pad", _pad_attributes)
_also("transform.loop.peel", _more_results(2))
_also(_S + "tile_using_for", _interchange_as_array)
_also(_S + "interchange", _interchange_as_array)
for _name in ("tile", "tile_to_scf_for"):
    _formerly(_S + _name, _S + "tile_using_for", _then(_lists_from_attributes(sizes="sizes"), _mark_old), _OLD_TILE)
for _name in ("tile_to_foreach_thread_op", "tile_to_forall_op"):
    _formerly(_S + _name, _S + "tile_using_forall", _old_forall, _OLD_FORALL)
_formerly(_S + "tile_reduction_using_scf", _S + "tile_reduction_using_for", _old_forall)
_formerly(_S + "tile_reduction_using_foreach_thread", _S + "tile_reduction_using_forall", _mark_old)
for _name in ("tile", "tile_reduction_using_scf", "tile_reduction_using_foreach_thread"):
    KINDS[_S + _name].older_formats = [Format("%target {} {}", unwritten(_read_attributes), _SIGNATURE)]
_formerly(
    "transform.with_pdl_patterns",
    "transform.sequence",
    _mark_old,
    Format("%targets* {} region", transform.OPERAND_TYPES),
)
_formerly("transform.pdl_match", _S + "match", _pdl_match, Format("$pattern in %target attributes {}", _SIGNATURE))
_formerly("transform.loop.get_parent_for", "transform.get_parent_op", _parent_for)
_formerly(
    "transform.get_closest_isolated_parent",
    "transform.get_parent_op",
    lambda op: op.attributes.update(isolated_from_above=UNIT, deduplicate=UNIT),
)
define(
    OpKind(
        "pdl.pattern",
        "",
        Format("{} {}", NAME, unwritten(_read_pattern)),
        attributes={"sym_name": str, "ops": tuple},
        results=0,
        is_old=True,
    )
)
