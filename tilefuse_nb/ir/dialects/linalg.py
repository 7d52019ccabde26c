"""The text and the rules of linalg's structured ops. What they mean is in ir/structured.py."""

from __future__ import annotations

from tilefuse_nb.errors import count
from tilefuse_nb.ir import index
from tilefuse_nb.ir.affine import AffineMap, dims_in, sole_dim
from tilefuse_nb.ir.attributes import Dense, IntArray, Opaque
from tilefuse_nb.ir.cursor import Cursor
from tilefuse_nb.ir.dialects.func import TERMINATOR
from tilefuse_nb.ir.formats import ARROW, Format, Part
from tilefuse_nb.ir.kinds import (
    KINDS,
    OpKind,
    define,
    expect_block,
    expect_indices,
    expect_tensors,
    expect_types,
    invalid,
    types_of,
)
from tilefuse_nb.ir.named_ops import NAMED_OPS
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.printer import Printer
from tilefuse_nb.ir.reader import read_argument, read_block
from tilefuse_nb.ir.structured import STRUCTURED_OPS, Structure, structure_of
from tilefuse_nb.ir.types import INDEX, shapes_agree

OPERANDS = "<ins(%ins* : type:ins)> outs(%outs* : type:outs)"
_KNOWN_TO_FIT: set[object] = set()  # a model repeats a few shapes many times


def _verify_structured(op: Op) -> None:
    outs = op.values("outs")
    expect_tensors(op, outs + [value for value in op.values("ins") if value.type.is_tensor])
    if not outs:
        raise invalid(op, "needs at least one operand in `outs`")
    expect_types(op, "results", op.results, types_of(outs))
    structure = structure_of(op)
    if op.regions:
        elements = [value.type.element for value in op.operands]
        expect_block(op, op.body, elements, elements[-len(outs) :])
    key = (structure.maps, len(structure.iterators), *types_of(op.operands))
    if key not in _KNOWN_TO_FIT:
        _verify_maps(op, structure)
        _verify_shapes(op, structure)
        if len(_KNOWN_TO_FIT) > 10_000:
            _KNOWN_TO_FIT.clear()
        _KNOWN_TO_FIT.add(key)


def _verify_maps(op: Op, structure: Structure) -> None:
    loops, maps = len(structure.iterators), structure.maps
    if len(maps) != len(op.operands):
        raise invalid(op, f"has {count(len(op.operands), 'operand')}, but {count(len(maps), 'indexing map')}")
    for map, operand in zip(maps, op.operands):
        if map.dims != loops or map.symbols:
            raise invalid(
                op, f"has {count(loops, 'loop')}, so the map of {operand} needs that many inputs and no symbols"
            )
        if len(map.results) != operand.type.rank:
            message = f"indexes {operand} with {count(len(map.results), 'subscript')}, but its type is {operand.type}"
            raise invalid(op, message, f"Its map is {map}.")
    for loop in set(range(loops)) - {position for map in maps for position in map.positions}:
        message = f"does not say how far the loop `{structure.loop_names[loop]}` runs"
        raise invalid(op, message, "Each loop must stand alone as a subscript of some operand.")


def _verify_shapes(op: Op, structure: Structure) -> None:
    subscripts = [
        (result, size, operand, axis)
        for map, operand in zip(structure.maps, op.operands)
        for axis, (result, size) in enumerate(zip(map.results, operand.type.shape))
        if size is not None
    ]
    extents: dict[int, tuple[int, str]] = {}
    for result, size, operand, axis in subscripts:
        if (loop := sole_dim(result)) is not None:
            where = f"dimension {axis} of {operand} ({operand.type})"
            extent, first = extents.setdefault(loop, (size, where))
            if extent != size:
                message = (
                    f"runs its loop `{structure.loop_names[loop]}` over {first} and {where}, but {extent} is not {size}"
                )
                raise invalid(op, message, "The sizes along one loop must be equal.")
    if any(extent == 0 for extent, _ in extents.values()):
        return
    last = [extents.get(loop, (1, ""))[0] - 1 for loop in range(len(structure.iterators))]
    for result, size, operand, axis in subscripts:
        if set(dims_in(result)) <= set(extents):
            for corner in ([0] * len(last), last):
                (position,) = AffineMap(len(last), (result,))(corner)
                if not 0 <= index.constant_of(position) < size:
                    message = f"reaches index {position} in dimension {axis} of {operand}, outside {operand.type}"
                    raise invalid(op, message, f"The subscript is `{structure.maps[0].spell(result)}`.")


def _normalize_generic(op: Op) -> None:
    if not op.regions:
        raise invalid(op, "needs a region")
    kinds = op.attributes.get("iterator_types")
    if isinstance(kinds, tuple):
        op.attributes["iterator_types"] = tuple(kind.inner if isinstance(kind, Opaque) else kind for kind in kinds)


def _read_traits(cursor: Cursor, op: Op) -> None:
    at, traits = cursor.next, cursor.attribute() if cursor.next.type != "WORD" else None
    if not isinstance(traits, dict):
        raise cursor.expected("`{indexing_maps = […], iterator_types = […]}`", at)
    op.attributes.update(traits)


def _read_extra_attributes(cursor: Cursor, op: Op) -> None:
    if cursor.accept("attrs"):
        cursor.expect("=")
        op.attributes.update(cursor.dictionary())


_TRAITS = ("indexing_maps", "iterator_types", "doc", "library_call")
_GENERIC = Format(
    f"{{}} {OPERANDS} {{}} region {{}}",
    Part(
        _read_traits,
        lambda printer, op: printer.attribute({k: op.attributes[k] for k in _TRAITS if k in op.attributes}),
        _TRAITS,
    ),
    Part(_read_extra_attributes, lambda printer, op: (text := printer.other_attributes(op)) and f"attrs = {text}"),
    ARROW,
)


def normalize_named(op: Op) -> None:
    """The name gives the maps and the body, so those that the generic form spells out are checked and dropped."""
    op.attributes.pop("linalg.memoized_indexing_maps", None)
    if op.regions:
        written = op.regions.pop()
        verify = KINDS[op.name].verify
        assert verify
        verify(op)
        if {inner.name for inner in written} != {inner.name for inner in structure_of(op).body}:
            raise invalid(op, "has a body that is not the one its name gives", "Write it as a linalg.generic.")
        for inner in list(written):
            inner.erase()


def _read_short_body(cursor: Cursor, op: Op) -> None:
    """`{ arith.addf }`. The operands are not known yet, so the op waits in an attribute."""
    if cursor.next.text == "{":
        group = cursor.take()
        if group.type == "OPEN_DICTIONARY":
            name, flags = group.parts[0].parts[0].text if group.parts else "", {}
        else:
            inner = cursor.inside(group)
            name, flags = inner.take("WORD", "an op's name").text, inner.dictionary()
        if name not in KINDS or not name.startswith(("arith.", "math.")):
            raise invalid(op, f"cannot apply `{name}`", "Name an op of arith or math, as in `{ arith.addf }`.")
        op.attributes["short body"] = (name, flags)


def _read_body(cursor: Cursor, op: Op) -> None:
    if "short body" not in op.attributes:
        read_block(cursor, op, cursor.listed(read_argument))
        return
    name, flags = op.attributes.pop("short body")
    inputs = len(op.values("ins"))
    body = Block((value.type.element, "in" if n < inputs else "out") for n, value in enumerate(op.operands))
    operands = body.arguments[:inputs] if op.name == "linalg.map" else body.arguments[::-1]
    if len(operands) != 1 and KINDS[name].operands != "operands*":
        raise invalid(op, f"cannot apply `{name}` to {count(len(operands), 'operand')}")
    scalar = body.insert(Op(name, {"operands": operands}, flags, types_of(body.arguments[-1:]), location=op.location))
    body.insert(Op("linalg.yield", {"values": scalar.results}, location=op.location))
    op.add_region(body)


def _write_body(printer: Printer, op: Op) -> str:
    return f"({printer.arguments(op.body.arguments)}) {printer.block(op.body)}"


def _add_results(cursor: Cursor, op: Op) -> None:
    for out in op.values("outs"):
        op.add_result(out.type, "")


def _verify_softmax(op: Op) -> None:
    expect_tensors(op, op.operands)
    source, dest = types_of(op.operands)
    expect_types(op, "a result", op.results, [dest])
    if not shapes_agree(source.shape, dest.shape) or source.element != dest.element or not source.element.is_float:
        raise invalid(op, f"needs two float tensors of one shape, not {source} and {dest}")
    if not 0 <= op.attributes["dimension"] < source.rank:
        raise invalid(op, f"has no dimension {op.attributes['dimension']} in {source}")


def structured_parent(op: Op) -> Op | None:
    return next((outer for outer in op.ancestors() if outer.name in STRUCTURED_OPS), None)


def _verify_index(op: Op) -> None:
    expect_indices(op, op.results)
    parent = structured_parent(op)
    if not parent:
        raise invalid(op, "must be inside the body of a linalg op")
    loops = len(structure_of(parent).iterators)
    if not 0 <= op.attributes["dim"] < loops:
        raise invalid(op, f"asks for loop {op.attributes['dim']}, but {parent} has {count(loops, 'loop')}")


def _read_index(cursor: Cursor, op: Op) -> None:
    op.attributes["dim"] = cursor.mixed()
    op.attributes.update(cursor.dictionary())
    cursor.expect(":")
    cursor.expect("index")
    op.add_result(INDEX, "")


def _write_index(printer: Printer, op: Op) -> str:
    return " ".join(filter(None, [str(op.attributes["dim"]), printer.other_attributes(op), ": index"]))


def _read_kind(cursor: Cursor, op: Op) -> None:
    if cursor.accept("<"):  # the spelling after MLIR 22
        op.attributes["kind"] = Opaque(f"#linalg.elementwise_kind<{cursor.take('WORD', 'a kind, such as `add`').text}>")
        cursor.expect(">")
    else:
        cursor.expect("kind")
        cursor.expect("=")
        op.attributes["kind"] = cursor.attribute()


_MAPS = "<indexing_maps = $indexing_maps>"
_MORE_ATTRIBUTES = Part(lambda cursor, op: op.attributes.update(cursor.dictionary()), lambda printer, op: "")
_RESULTS_OF_OUTS = Part(_add_results, lambda printer, op: "")
_SHORT_BODY, _BODY = Part(_read_short_body, lambda printer, op: ""), Part(_read_body, _write_body)
NAMED = Format(f"{_MAPS} attributes {OPERANDS} {{}} {{}}", _MORE_ATTRIBUTES, ARROW)
_NAMED_ATTRIBUTES = {"indexing_maps?": tuple, "cast?": Opaque, "strides?": Dense, "dilations?": Dense}


def _define(
    name: str, format: Format, attributes: dict[str, type], has_body: bool = False, operands: str = "ins* outs*"
) -> None:
    normalize = _normalize_generic if has_body else normalize_named
    define(OpKind(name, operands, format, _verify_structured, attributes, None, ["linalg.yield"], normalize=normalize))


for _name in NAMED_OPS:
    _define(_name, NAMED, _NAMED_ATTRIBUTES)
_define("linalg.generic", _GENERIC, {"indexing_maps": tuple, "iterator_types": tuple}, has_body=True)
_define(
    "linalg.elementwise",
    Format(
        f"{{}} {_MAPS} attributes {OPERANDS} {{}}",
        Part(_read_kind, lambda printer, op: f"kind={op.attributes['kind']}", ("kind",)),
        ARROW,
    ),
    {"kind": Opaque, "indexing_maps?": tuple},
)
_define(
    "linalg.map",
    Format(f"{{}} {OPERANDS} attributes {{}}{{}}", _SHORT_BODY, _BODY, _RESULTS_OF_OUTS),
    {},
    True,
    "ins* outs",
)
_define(
    "linalg.reduce",
    Format(f"{{}} {OPERANDS} dimensions = $dimensions[] attributes {{}}{{}}", _SHORT_BODY, _BODY, _RESULTS_OF_OUTS),
    {"dimensions": IntArray},
    has_body=True,
)
for _name, _list in (("linalg.transpose", "permutation"), ("linalg.broadcast", "dimensions")):
    _define(
        _name,
        Format(f"{OPERANDS} {_list} = ${_list}[] attributes{{}}", _RESULTS_OF_OUTS),
        {_list: IntArray},
        operands="ins outs",
    )
define(
    OpKind(
        "linalg.softmax",
        "ins outs",
        Format("attributes dimension($dimension) ins(%ins : type:ins) outs(%outs : type:outs) {}", ARROW),
        _verify_softmax,
        {"dimension": int},
    )
)
define(OpKind("linalg.index", "", Format("{}", Part(_read_index, _write_index, ("dim",))), _verify_index, {"dim": int}))
define(OpKind("linalg.yield", "values*", TERMINATOR, results=0))
