"""The text of linalg's structured ops. Their rules are in linalg_rules.py, and what they mean in ir/structured.py."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tilefuse_nb.errors import count
from tilefuse_nb.ir.attributes import Dense, IntArray, Opaque
from tilefuse_nb.ir.dialects.func import YIELD
from tilefuse_nb.ir.dialects.linalg_rules import verify_named_body, verify_structured
from tilefuse_nb.ir.kinds import (
    KINDS,
    OpKind,
    define,
    expect_indices,
    expect_tensors,
    expect_types,
    invalid,
    types_of,
    verify_form,
)
from tilefuse_nb.ir.named_ops import NAMED_OPS
from tilefuse_nb.ir.nodes import Block, Op
from tilefuse_nb.ir.structured import STRUCTURED_OPS, structure_of
from tilefuse_nb.ir.text.cursor import Cursor
from tilefuse_nb.ir.text.formats import ARROW, Format, Part, unwritten
from tilefuse_nb.ir.text.op_names import kind_named, unknown_op
from tilefuse_nb.ir.text.printer import Printer
from tilefuse_nb.ir.text.reader import read_argument, read_block, take_region
from tilefuse_nb.ir.types import INDEX, shapes_agree

OPERANDS = "<ins(%ins* : type:ins)> outs(%outs* : type:outs)"
_TRAITS = ("indexing_maps", "iterator_types", "doc", "library_call")
_SHORT = "short body"  # no attribute that is written without quotes can have this name


def _normalize_generic(op: Op) -> None:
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


def _write_traits(printer: Printer, op: Op) -> str:
    return printer.attribute({name: op.attributes[name] for name in _TRAITS if name in op.attributes})


def _write_extra_attributes(printer: Printer, op: Op) -> str:
    text = printer.other_attributes(op)
    return text and f"attrs = {text}"


def normalize_named(op: Op) -> None:
    """The name gives the maps and the body, so those that the generic form spells out are checked and dropped."""
    op.attributes.pop("linalg.memoized_indexing_maps", None)
    if op.regions:
        written = op.regions.pop()
        verify_form(op)
        verify_structured(op)
        verify_named_body(op, written)
        for inner in list(written):
            inner.erase()


def _read_short_body(cursor: Cursor, op: Op) -> None:
    """`{ arith.addf }`. The operands are not known yet, so the op waits in an attribute."""
    if cursor.next.text != "{":
        return
    inner = cursor.inside(take_region(cursor))
    name, attributes = inner.take("WORD", "an op's name").text, inner.dictionary()
    if not inner.at_end:
        raise inner.expected("`}`")
    if not name.startswith(("arith.", "math.", "complex.", "func.call", "affine.apply", "linalg.index")):
        raise invalid(op, f"cannot apply `{name}`", "Name an op of arith or math, as in `{ arith.addf }`.")
    kind = kind_named(name, in_script=False)
    if not kind:
        raise unknown_op(name, False, cursor.location(inner.pieces[0]))
    op.attributes[_SHORT] = Op(kind.name, {}, attributes, location=op.location)


def _read_body(cursor: Cursor, op: Op) -> None:
    if not isinstance(op.attributes.get(_SHORT), Op):
        read_block(cursor, op, cursor.listed(read_argument))
        return
    scalar, inputs = op.attributes.pop(_SHORT), len(op.values("ins"))
    body = Block((value.type.element, "in" if n < inputs else "out") for n, value in enumerate(op.operands))
    accumulator = body.arguments[inputs:] if op.name == "linalg.reduce" else []
    operands = accumulator + body.arguments[:inputs]
    group, arity = next(iter(KINDS[scalar.name].groups), ("", ""))
    if not body.arguments or (not arity and len(operands) != bool(group)):
        raise invalid(op, f"cannot apply `{scalar.name}` to {count(len(operands), 'operand')}")
    if group:
        scalar.set(group, operands)
    result = body.insert(scalar).add_result(body.arguments[-1].type, "")
    body.insert(Op("linalg.yield", {"values": [result]}, location=op.location))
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
    if not parent or parent is not op.parent_op:
        raise invalid(op, "must stand directly in the body of a linalg op", "Move it there.")
    loops = len(structure_of(parent).iterators)
    if not 0 <= op.attributes["dim"] < loops:
        raise invalid(op, f"asks for loop {op.attributes['dim']}, but {parent} has {count(loops, 'loop')}")


def _read_index(cursor: Cursor, op: Op) -> None:
    op.attributes["dim"] = cursor.attribute_of(cursor.take("NUMBER", "the number of a loop"))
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
_MORE_ATTRIBUTES = unwritten(lambda cursor, op: op.attributes.update(cursor.dictionary()))
_RESULTS_OF_OUTS, _SHORT_BODY = unwritten(_add_results), unwritten(_read_short_body)
_BODY_PARTS = (_SHORT_BODY, _MORE_ATTRIBUTES, Part(_read_body, _write_body), _RESULTS_OF_OUTS)
_KIND = Part(_read_kind, lambda printer, op: f"kind={op.attributes['kind']}", ("kind",))

NAMED = Format(f"{_MAPS} attributes {OPERANDS} {{}} {{}}", _MORE_ATTRIBUTES, ARROW)
_ELEMENTWISE = Format(f"{{}} {_MAPS} attributes {OPERANDS} {{}} {{}}", _KIND, _MORE_ATTRIBUTES, ARROW)
_MAP = Format(f"{{}} {{}} {OPERANDS} attributes {{}}{{}}", *_BODY_PARTS)
_REDUCE = Format(f"{{}} {{}} {OPERANDS} dimensions = $dimensions[] attributes {{}}{{}}", *_BODY_PARTS)
_GENERIC = Format(
    f"{{}} {OPERANDS} {{}} region {{}}",
    Part(_read_traits, _write_traits, _TRAITS),
    Part(_read_extra_attributes, _write_extra_attributes),
    ARROW,
)
_NAMED_ATTRIBUTES = {"indexing_maps?": tuple, "cast?": Opaque, "strides?": Dense, "dilations?": Dense}
_GENERIC_ATTRIBUTES = {"indexing_maps": tuple, "iterator_types": tuple, "doc?": str, "library_call?": str}


def _define(
    name: str,
    format: Format,
    attributes: Mapping[str, type],
    operands: str = "ins* outs*",
    normalize: Callable[[Op], None] | None = normalize_named,
) -> None:
    define(OpKind(name, operands, format, verify_structured, attributes, None, ["linalg.yield"], normalize=normalize))


for _name in NAMED_OPS:
    _define(_name, NAMED, _NAMED_ATTRIBUTES)
_define("linalg.generic", _GENERIC, _GENERIC_ATTRIBUTES, normalize=_normalize_generic)
_define("linalg.elementwise", _ELEMENTWISE, {"kind": Opaque, "indexing_maps?": tuple})
_define("linalg.map", _MAP, {}, "ins* outs", normalize=None)
_define("linalg.reduce", _REDUCE, {"dimensions": IntArray}, normalize=None)
for _name, _list in (("linalg.transpose", "permutation"), ("linalg.broadcast", "dimensions")):
    _format = Format(f"{{}} {OPERANDS} {_list} = ${_list}[] attributes{{}}", _MORE_ATTRIBUTES, _RESULTS_OF_OUTS)
    _define(_name, _format, {_list: IntArray}, "ins outs")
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
define(OpKind("linalg.yield", "values*", YIELD, results=0))
